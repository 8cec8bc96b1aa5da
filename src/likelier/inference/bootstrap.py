"""The bootstrap: data sets drawn from the fit, or from its rows or clusters, and all refitted as lanes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.density.base import Cases, Density
from likelier.errors import ModelError
from likelier.fitting.fitted import Fitted
from likelier.fitting.inputs import generator
from likelier.fitting.refit import Starts, refit, starts_of
from likelier.fitting.symmetries import aligned
from likelier.inference.sandwich import Influence, influence
from likelier.optimize.descend import evaluate
from likelier.optimize.verdict import STATUSES, UNBOUNDED, Trouble
from likelier.parallel import run_blocks

KINDS = ("parametric", "row", "cluster")
_ROWS_AT_ONCE = 2**19
_DATA_SETS_AT_ONCE = 2**14
_DRAWS_FOR_SKEWNESS = 4000


class Block(NamedTuple):
    """Some of the replicates, which are numbered unit by unit. Each block has random numbers of its own."""

    begin: int
    end: int

    def parents(self, units: Ints, count: int) -> Ints:
        return units[np.arange(self.begin, self.end) // count]


def blocks_of(rows: Density, units: Ints, count: int) -> list[Block]:
    """For `count` replicates of each unit. Their size depends on the data alone, and bounds the memory in use."""
    size = int(np.clip(_ROWS_AT_ONCE // rows.sample.counts[units].max(initial=1), 1, _DATA_SETS_AT_ONCE))
    return [Block(begin, min(begin + size, count * len(units))) for begin in range(0, count * len(units), size)]


@dataclass(frozen=True)
class Plan:
    """What to draw. It pickles, so that another process can work on any block."""

    fitted: Fitted
    units: Ints
    count: int
    kind: str
    cluster: str | None
    seed: int

    @property
    def rows(self) -> Density:
        return self.fitted.density

    @property
    def blocks(self) -> list[Block]:
        return blocks_of(self.rows.expanded if self.kind == "parametric" else self.rows, self.units, self.count)

    def draw(self, block: Block, cases: Cases | None = None) -> tuple[Density, Ints]:
        """The block's data sets, and the unit that each came from. Without `cases` they are simulated."""
        parents, rng = block.parents(self.units, self.count), generator(self.seed, block.begin)
        if cases is None:
            return self.rows.simulated(parents, self.fitted.point, rng), parents
        return self.rows.resampled(parents, cases, rng), parents


class Replicates(NamedTuple):
    """`points` is (parameters, units, replicates): infinite where one diverged, and NaN where it has no estimate.

    `cases` are what was resampled, and None if the data sets were simulated.
    """

    plan: Plan
    points: Floats
    status: Ints
    cases: Cases | None


def can_simulate(fitted: Fitted, units: Ints) -> Ints:
    """The positions in `units` of those with estimates to draw from. A lone fit without them is refused."""
    status = fitted.estimates.verdicts.status[units]
    usable = np.flatnonzero(status < UNBOUNDED)
    if len(usable) == 0:
        raise ModelError(f"The fit's verdict is {STATUSES[status[0]]}, so it has no estimates to work from.")
    return usable


def bootstrap(plan: Plan, search: bool | None = None, executor: Any = None) -> Replicates:
    size, cases = plan.fitted.density.size, None
    if plan.kind != "parametric":
        cases = plan.rows.cases(plan.cluster)
        plan.rows.require_several(cases, plan.units, "Resampling")
    points = np.empty((size, len(plan.units) * plan.count))
    status = np.empty(points.shape[1], np.int64)
    blocks, work = plan.blocks, _Refitter(plan, cases, starts_of(plan.fitted, search))
    for block, found in zip(blocks, run_blocks(work, blocks, "Bootstrap", executor), strict=True):
        points[:, block.begin : block.end], status[block.begin : block.end] = found
    return Replicates(plan, points.reshape(size, len(plan.units), plan.count), status.reshape(-1, plan.count), cases)


@dataclass(frozen=True)
class _Refitter:
    plan: Plan
    cases: Cases | None
    starts: Starts

    def __call__(self, block: Block) -> tuple[Floats, Ints]:
        fitted = self.plan.fitted
        drawn, parents = self.plan.draw(block, self.cases)
        found = refit(drawn, self.starts, parents, self.plan.seed)
        errors = np.sqrt(fitted.covariance.diagonal(0, 1, 2).T)
        points = aligned(drawn, found.point, found.value, fitted.point[:, parents], errors[:, parents])
        if found.status.any():
            # After a change of labels it is no longer known which parameter a verdict concerns.
            relabelled = (points != found.point).any(axis=0) & (found.trouble >= Trouble.FLAT).any(axis=0)
            for trouble, value in ((Trouble.RISING, np.inf), (Trouble.FALLING, -np.inf), (Trouble.FLAT, np.nan)):
                points[found.trouble == trouble] = value
            points[:, relabelled | (found.status >= UNBOUNDED)] = np.nan
        return points, found.status


def quantiles(samples: Floats, shares: Floats) -> Floats:
    """Along the last axis, leaving out NaN. `shares` is (ends, …). The rank is (n + 1) times the share."""
    ordered, count = np.sort(samples, axis=-1), (~np.isnan(samples)).sum(axis=-1)
    rank = np.clip(np.nan_to_num(shares) * (count + 1) - 1, 0, np.maximum(count - 1, 0))
    below, above = (
        np.take_along_axis(ordered[None], rounded(rank).astype(np.int64)[..., None], -1)[..., 0]
        for rounded in (np.floor, np.ceil)
    )
    with np.errstate(invalid="ignore"):
        between = np.where(
            np.isinf(below), below, np.where(np.isinf(above), above, below + (above - below) * (rank % 1))
        )
    return np.where(np.isnan(shares), np.nan, between)


def percentile_ends(samples: Floats, level: float) -> Floats:
    shares = np.array([0.5 - level / 2, 0.5 + level / 2])
    return quantiles(samples, shares.reshape(2, *[1] * (samples.ndim - 1)))


def bca_ends(plan: Plan, samples: Floats, estimates: Floats, gradients: Sequence[Floats], level: float) -> Floats:
    """Efron's (1987) interval, (2, quantities, units). Each quantity has a gradient of (parameters, units).

    NaN where it is undefined: with the estimate on a bound, say, or beyond every replicate.
    """
    from scipy.special import ndtr, ndtri

    shifts, copies, first = _influence(plan)
    owner = np.repeat(np.arange(len(first)), np.diff([*first, len(copies)]))
    with np.errstate(all="ignore"):
        moves = np.array([np.where(x[:, owner] == 0, 0.0, x[:, owner] * shifts).sum(axis=0) for x in gradients])
        second, third = (np.add.reduceat(copies * moves**power, first, axis=1) for power in (2, 3))
        acceleration = third / (6 * second**1.5)
        tied = np.isclose(samples, estimates[..., None], rtol=1e-8, atol=0)
        below = ((samples < estimates[..., None]) & ~tied).sum(axis=-1) + 0.5 * tied.sum(axis=-1)
        bias = ndtri(below / (~np.isnan(samples)).sum(axis=-1))
        z = bias + ndtri(np.array([0.5 - level / 2, 0.5 + level / 2]))[:, None, None]
        return quantiles(samples, ndtr(bias + z / np.maximum(1 - acceleration * z, 0)))


def _influence(plan: Plan) -> Influence:
    """The acceleration is a sixth of the skewness of the estimate's linear part, over cases or simulated data."""
    fitted = plan.fitted
    if plan.kind != "parametric":
        return influence(fitted, plan.units, plan.cluster, whole_sequences=True)
    plan = Plan(fitted, plan.units, min(plan.count, _DRAWS_FOR_SKEWNESS), plan.kind, None, plan.seed)
    shifts = []
    for drawn, parents in map(plan.draw, plan.blocks):
        slopes = evaluate(drawn, fitted.point[:, parents], np.arange(len(parents))).gradient
        shifts.append(-np.einsum("lij,jl->il", np.nan_to_num(fitted.covariance[parents]), slopes))
    joined = np.hstack(shifts)
    return Influence(joined, np.full(joined.shape[1], 1 / plan.count), plan.count * np.arange(len(plan.units)))
