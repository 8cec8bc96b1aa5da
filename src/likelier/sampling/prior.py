"""The prior as one distribution: each parameter's own, cut to where the model is valid whatever the responses are.

A limit that a response or a random effect sets, as the quickest time does on t0, is the likelihood's and cuts nothing.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats
from likelier.density.base import Density
from likelier.errors import ModelError, listing
from likelier.families.base import Limit
from likelier.graph.expr import Expr
from likelier.model.priors import Margin, Priors
from likelier.sampling.coordinates import ascending, joint_limits
from likelier.sampling.effects import members_of
from likelier.sampling.limits import region_of
from likelier.sampling.rows import lookups_of, row_stage
from likelier.sampling.target import as_one_model

# In sizes that the data suggest, the sd of a prior that is proposed.
_WEAK = 2.5
# Valid draws that give the log of their share to 0.01; the most that are tried; and the numbers in one batch.
_ENOUGH, _MOST_TRIED, _NUMBERS_AT_ONCE = 10_000, 4_000_000, 2**19
# The draws that show whether a model has a value by way of an infinity.
_FIRST = 1000


def _proposals(density: Density, chosen: list[int]) -> str:
    """Statements of weak priors on the data's scale, one for each name."""
    space, by_name = density.space, dict[str, list[int]]()
    for index in chosen:
        by_name.setdefault(density.variables[index].name, []).append(index)
    lines = []
    for name, own in by_name.items():
        centre, sd = float(space.origin[own].mean()), float(f"{_WEAK * np.median(space.scale[own]):.2g}")
        lines.append(f"    prior {name} ~ normal({round(centre, 1 - math.floor(math.log10(sd))) + 0:g}, {sd:g})")
    return "\n".join(lines)


def require_priors(density: Density, purpose: str = "") -> None:
    """Refuses a parameter without a prior or two bounds, and for a `purpose` one whose prior is improper too."""
    priors = as_one_model(density.likelihood)[1]
    pairs = enumerate(zip(priors.margins, priors.stated, strict=True))
    if lacking := [i for i, (margin, stated) in pairs if not margin.is_proper and (purpose or stated is None)]:
        names = listing(dict.fromkeys(density.variables[i].name for i in lacking))
        problem = f"{purpose} needs a proper prior for {names}" if purpose else f"There is no prior for {names}"
        raise ModelError(
            f"{problem}. Only a parameter with two bounds is uniform by default. On the scale of these data, weak "
            f"priors would be:\n{_proposals(density, lacking)}"
        )


class _Batch(NamedTuple):
    """`points` is (parameters, draws), and `is_valid` (units, draws)."""

    points: Floats
    is_valid: Flags


class JointPrior:
    """An order among like parameters and a uniform correlation matrix are drawn as such, and other limits by trial.

    `log_share` is of the mass that the first two leave.
    """

    def __init__(self, density: Density, purpose: str) -> None:
        require_priors(density, purpose)
        self.density, self.purpose = density, purpose
        self.likelihood, self.priors = likelihood, priors = as_one_model(density.likelihood)
        position = {leaf: i for i, leaf in enumerate(likelihood.parameters)}
        self.orders = [
            [position[x] for x in run] for run in _like_chains(joint_limits(likelihood, density.sample), priors)
        ]
        each = ([position[x] for x in one.correlations] for one in likelihood.structure.effects)
        self.matrices = [own for own in each if own[1:] and {priors.margins[i] for i in own} == {Margin(None, -1, 1)}]
        self.log_share = -sum(math.lgamma(len(own) + 1) for own in self.orders)
        self.log_share += sum(_log_volume(_side(own)) - len(own) * math.log(2) for own in self.matrices)
        self.region = region_of(likelihood, density.sample)

    def _draws(self, count: int, rng: np.random.Generator) -> Floats:
        points = np.empty((self.density.size, count))
        for margin, own in self.priors.alike.items():
            points[own] = margin.draws(len(own) * count, rng).reshape(-1, count)
        for own in self.orders:
            points[own] = np.sort(points[own], axis=0)
        for own in self.matrices:
            # Those of a Wishart matrix on one degree of freedom more than its rows are uniform.
            rows = rng.standard_normal((count, _side(own), _side(own) + 1))
            rows /= np.linalg.norm(rows, axis=2, keepdims=True)
            points[own] = (rows @ rows.mT)[:, *np.tril_indices(_side(own), -1)].T
        return points

    def _scored(self, rng: np.random.Generator) -> Iterator[tuple[Floats, Floats]]:
        """Batches of draws, each with the region's score by unit."""
        density, members, numbers = self.density, members_of(self.density), lookups_of(self.likelihood)[1]
        size, (score, columns, states) = density.size + len(members.effect), self.region
        marked = density.on(density.sample.with_columns(columns), np.arange(density.units))
        stage = row_stage(marked, self.likelihood, members, score, states)
        count = int(np.clip(_NUMBERS_AT_ONCE // max(stage.numbers, size * density.units), 8, _ENOUGH))
        ledger = np.zeros((density.units, 2 * size + len(numbers), count))
        ledger[:, 2 * size :] = np.array(numbers)[:, None]
        for _ in range(_MOST_TRIED // count):
            ledger[:, size : size + density.size] = points = self._draws(count, rng)
            yield points, stage.forwards(ledger) if score.varies else np.zeros(ledger[:, 0].shape)

    def _batches(self, rng: np.random.Generator) -> Iterator[_Batch]:
        scored = self._scored(rng)
        first = [next(scored)]
        first += islice(scored, _FIRST // first[0][1].shape[1])
        # A model that is ever possible by way of an infinity, as logistic(b*log(t)) is at t = 0, has a value there.
        # To cut only the draws that these responses rule out would let them choose their prior.
        seen = np.hstack([scores for _, scores in first])
        takes_infinity = ((seen > 0) & (seen < np.inf)).any(axis=1) | (seen != 0).all(axis=1)
        for points, scores in chain(first, scored):
            yield _Batch(points, np.where(takes_infinity[:, None], scores >= 0, scores < np.inf))
        raise ModelError(
            f"{self.purpose} needs draws from the prior, and nearly all of it lies where the model is not valid. "
            "Give priors that keep to the model's limits."
        )

    def log_mass(self, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """By unit, the log of the share of the parameters' own priors that is valid, and its error."""
        valid, tried = np.zeros(self.density.units), 0
        if not self.region.score.varies:
            return valid + self.log_share, valid
        for _, is_valid in self._batches(rng):
            valid, tried = valid + is_valid.sum(axis=1), tried + is_valid.shape[1]
            is_last = tried + is_valid.shape[1] > _MOST_TRIED
            if (valid >= (_ENOUGH * (1.1 - valid / tried) if not is_last else 10)).all():
                break
        return np.log(valid / tried) + self.log_share, np.sqrt(1 / valid - 1 / tried)

    def draws(self, count: int, rng: np.random.Generator) -> Floats:
        """(units, parameters, draws)."""
        found, filled = np.empty((self.density.units, self.density.size, count)), np.zeros(self.density.units, np.int64)
        for points, is_valid in self._batches(rng):
            for unit in np.flatnonzero(filled < count):
                own = points[:, is_valid[unit]][:, : count - filled[unit]]
                found[unit, :, filled[unit] :][:, : own.shape[1]] = own
                filled[unit] += own.shape[1]
            if (filled == count).all():
                break
        return found


def _like_chains(limits: tuple[Limit, ...], priors: Priors) -> Iterator[list[Expr]]:
    """Runs of parameters that must rise, and that have the same prior."""
    margins, runs = dict(zip(priors.parameters, priors.margins, strict=True)), list[list[Expr]]()
    steps = {(limit.low, limit.high) for limit in limits}
    for leaf in ascending(limits):
        run = next((x for x in runs if (x[-1], leaf) in steps and margins[x[-1]] == margins[leaf]), None)
        if run is None:
            runs.append(run := [])
        run.append(leaf)
    return (run for run in runs if run[1:])


def _side(correlations: list[int]) -> int:
    return math.isqrt(2 * len(correlations)) + 1


def _log_volume(side: int) -> float:
    """Of the correlation matrices with this many rows (Lewandowski, Kurowicka and Joe 2009)."""
    return sum(j * (j * math.log(2) + 2 * math.lgamma((j + 1) / 2) - math.lgamma(j + 1)) for j in range(1, side))


def evidence_of(density: Density, log_mass: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """By unit, the log of the evidence and its error, from the sampler's `log_mass`."""
    share, error = JointPrior(density, "The evidence").log_mass(rng)
    return log_mass[:, 0] - share, np.hypot(log_mass[:, 1], error)
