"""The bootstrap: data sets drawn from the fit, or from its rows or clusters, and all refitted as lanes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.density.base import Cases, Density
from likelier.errors import ModelError
from likelier.fitting.apart import rest_of
from likelier.fitting.fitted import Fitted
from likelier.fitting.inputs import generator
from likelier.fitting.refit import Refits, Starts, refit, starts_of
from likelier.fitting.symmetries import aligned
from likelier.inference.sandwich import Influence, influence, times_by_unit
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


def blocks_of(count: int, rows_each: int, most: int = _DATA_SETS_AT_ONCE) -> list[Block]:
    """Their size depends on the data alone, and bounds the memory in use."""
    size = int(np.clip(_ROWS_AT_ONCE // rows_each, 1, min(most, _DATA_SETS_AT_ONCE)))
    return [Block(begin, min(begin + size, count)) for begin in range(0, count, size)]


class Refitted(NamedTuple):
    """The data sets of one block, the unit that each was drawn from, and their fits."""

    block: Block
    density: Density
    parents: Ints
    found: Refits


@dataclass(frozen=True)
class Plan:
    """`count` data sets to draw from each of the `units`. It pickles, so that another process can work on any block."""

    fitted: Fitted
    units: Ints
    count: int
    kind: str = "parametric"
    cluster: str | None = None
    seed: int = 0

    @cached_property
    def cases(self) -> Cases | None:
        """What is resampled, or None if the data sets are simulated."""
        if self.kind == "parametric":
            return None
        cases = self.fitted.density.cases(self.cluster)
        self.fitted.density.require_several(cases, self.units, "Resampling")
        return self.fitted.density.stratified(cases)

    @property
    def blocks(self) -> list[Block]:
        density = self.fitted.density if self.cases else self.fitted.density.expanded
        return blocks_of(self.count * len(self.units), density.sample.counts[self.units].max(initial=1))

    def draw(self, block: Block) -> tuple[Density, Ints]:
        """The block's data sets, and the unit that each came from."""
        parents, rng = self.units[np.arange(*block) // self.count], generator(self.seed, block.begin)
        if self.cases:
            return self.fitted.density.resampled(parents, self.cases, rng), parents
        return self.fitted.density.simulated(parents, self.fitted.point, rng), parents

    def run(self, measure: Measure, description: str, executor: Any, search: bool | None = None) -> Floats:
        """(statistics, units, replicates): draws the data sets, refits them and measures them, block by block."""
        blocks, work = self.blocks, partial(self._measured, measure, starts_of(self.fitted, search))
        for block, found in zip(blocks, run_blocks(work, blocks, description, executor), strict=True):
            if block.begin == 0:
                values = np.empty((len(found), len(self.units) * self.count))
            values[:, block.begin : block.end] = found
        return values.reshape(-1, len(self.units), self.count)

    def _measured(self, measure: Measure, starts: Starts, block: Block) -> Floats:
        drawn, parents = self.draw(block)
        return measure(self, Refitted(block, drawn, parents, refit(drawn, starts, parents, self.seed)))


# Gives (statistics, data sets).
Measure: TypeAlias = Callable[[Plan, Refitted], Floats]


class Replicates(NamedTuple):
    """`points` is (parameters, units, replicates): infinite where one diverged, and NaN where it has no estimate."""

    plan: Plan
    points: Floats
    status: Ints

    @property
    def cases(self) -> Cases | None:
        return self.plan.cases


def can_simulate(fitted: Fitted, units: Ints, in_part: bool = False) -> Ints:
    """The positions in `units` of those with estimates to draw from. A lone fit without them is refused."""
    verdicts = fitted.estimates.verdicts.of(units)
    status = verdicts.status
    usable = np.flatnonzero((status < UNBOUNDED) | (in_part and ~rest_of(fitted.density, verdicts).lost.all(axis=0)))
    if len(usable) == 0:
        raise ModelError(
            f"The fit's verdict is {STATUSES[status[0]]}, so there is no whole set of estimates to work from."
        )
    return usable


def bootstrap(plan: Plan, search: bool | None = None, executor: Any = None) -> Replicates:
    found = plan.run(_estimates_and_status, "Bootstrap", executor, search)
    found[:-1][rest_of(plan.fitted.density, plan.fitted.estimates.verdicts.of(plan.units)).lost] = np.nan
    return Replicates(plan, found[:-1], found[-1].astype(np.int64))


def _estimates_and_status(plan: Plan, refitted: Refitted) -> Floats:
    fitted, (_, drawn, parents, found) = plan.fitted, refitted
    errors = np.sqrt(fitted.covariance.diagonal(0, 1, 2).T)
    # After a change of labels it is no longer known which parameter a verdict concerns.
    unsure = found.trouble >= Trouble.FLAT
    points = aligned(drawn, found.point, fitted.point[:, parents], errors[:, parents], unsure=unsure)
    if found.status.any():
        points = as_estimates(points, found.trouble, np.isnan(points) | found.lost)
    return np.vstack([points, found.status])


def as_estimates(points: Floats, trouble: Ints, lost: Flags) -> Floats:
    """Infinite where a parameter diverged, and NaN where it is unidentified or `lost`."""
    cases = [lost | (trouble == Trouble.FLAT), trouble == Trouble.RISING, trouble == Trouble.FALLING]
    return np.select(cases, [np.nan, np.inf, -np.inf], points)


def bootstrap_p(observed: Floats, replicates: Floats) -> Floats:
    """Along the last axis. The data count as one replicate, and one without a value counts as more extreme."""
    with np.errstate(invalid="ignore"):
        reached = ~(replicates < observed[..., None] - 1e-6 * (1 + np.minimum(np.abs(observed[..., None]), 1e9)))
    return np.where(np.isnan(observed), np.nan, (1 + reached.sum(axis=-1)) / (1 + replicates.shape[-1]))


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


def percentile_p(samples: Floats) -> Floats:
    """Along the last axis: one less the level at which the percentile interval would end at 0."""
    beyond = np.minimum((samples <= 0).sum(axis=-1), (samples >= 0).sum(axis=-1))
    return np.asarray(np.minimum(2 * (1 + beyond) / (1 + (~np.isnan(samples)).sum(axis=-1)), 1.0))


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
    if plan.cases:
        return influence(fitted, plan.units, plan.cluster, whole_sequences=True)
    if fitted.centred:
        centred, centring = fitted.centred
        found = _influence(replace(plan, fitted=centred))
        owners = np.repeat(plan.units, len(found.copies) // len(plan.units))
        return found._replace(shifts=centring.outwards.shifts(found.shifts, centred.point, owners))
    plan = replace(plan, count=min(plan.count, _DRAWS_FOR_SKEWNESS))
    data_sets = map(plan.draw, plan.blocks)
    scores = np.hstack(
        [-evaluate(x.up_to(1), fitted.point[:, own], np.arange(len(own))).gradient for x, own in data_sets]
    )
    first = plan.count * np.arange(len(plan.units))
    shifts = times_by_unit(np.nan_to_num(fitted.covariance[plan.units]), scores, first)
    return Influence(shifts, np.full(scores.shape[1], 1 / plan.count), first)
