"""The law of a likelihood ratio under a null point, by simulation.

An interval ends where the signed root reaches its quantile under the best fit with that end held (DiCiccio, Martin and
Stern 2001). Data sets from the estimates fall right around that quantile, so that one, suitably weighted, is worth many
from the end itself (Johns 1988). But they miss part of the tail where the end spreads the data more widely. So half are
from each, which keeps every weight below 2 (Hesterberg 1995).
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.density.base import Density
from likelier.errors import LikelierError
from likelier.fitting.fitted import Fitted
from likelier.fitting.inputs import generator
from likelier.inference.bootstrap import blocks_of
from likelier.inference.crossing import CROSSED
from likelier.inference.cutoffs import cutoffs
from likelier.inference.references import Basis, on_support, reference
from likelier.inference.slices import Lanes, ParameterLanes, QuantityLanes
from likelier.inference.walks import Profiles, no_other_starts
from likelier.optimize.descend import values_at
from likelier.optimize.objective import Runs
from likelier.optimize.quadratic import spiking
from likelier.parallel import run_blocks

# A root's quantile then has an error of about 1/√draws. A test's draws have no weights, and need to be more.
_LEAST, _MOST, _UNWEIGHTED = 64, 400, 3
# Nanoseconds for one evaluation of all a lane's draws.
_BUDGET = 4e6
# A search costs about this many refits.
_SEARCH = 100
# In place of a number of data sets, where some were wanted and the model cannot be simulated.
UNDRAWN = -1


class Aim(NamedTuple):
    """The `level` of intervals. With a `seed` they are calibrated, by so many `draws` if they need any.

    `simulates` is false where only theory can be afforded.
    """

    level: float
    seed: int | None = None
    draws: int | None = None
    simulates: bool = True


class Law(NamedTuple):
    """Of a root: at each of some ascending `roots`, the normal deviate with the same upper tail."""

    roots: Floats
    scores: Floats
    draws: int
    lost: int

    @staticmethod
    def of(roots: Floats, weights: Floats) -> Law:
        """A root that could not be had counts as the most extreme. Half of a tie counts, as in a mid-p."""
        from scipy.special import ndtri

        lost = np.isnan(roots) & (weights > 0)
        roots = np.where(lost, np.fmax.reduce(roots, initial=0.0), roots)[weights > 0]
        order = np.argsort(-roots, kind="stable")
        tails = np.cumsum(weights[weights > 0][order]) / (len(weights) + 1)
        values, tie, counts = np.unique(roots[order].round(5), return_inverse=True, return_counts=True)
        # Only the upper tail is well sampled.
        scores = -ndtri(np.minimum(np.bincount(tie, tails) / counts, 0.999))
        return Law(values, scores, len(weights), int(lost.sum()))

    def root(self, score: float) -> float:
        return float(score + np.interp(score, self.scores, self.roots - self.scores))

    def score(self, root: float) -> float:
        return float(root - np.interp(root, self.roots, self.roots - self.scores))


def draws_for(density: Density, aim: Aim, is_weighted: bool = True, is_searched: bool = False) -> int:
    """How many data sets to draw from each point, for a density of one unit."""
    more, affordable = 1 if is_weighted else _UNWEIGHTED, affordable_draws(density) / (_SEARCH if is_searched else 1)
    return aim.draws or int(np.clip(affordable, _LEAST * more, _MOST * more))


def affordable_draws(density: Density) -> float:
    return _BUDGET / density.cost


def bartlett_p(statistic: Floats, df: Floats | Ints, replicates: Floats) -> Floats:
    """From χ², scaled to the mean along the last axis (Bartlett 1937). One without a value counts as the largest."""
    from scipy.special import chdtrc

    largest = np.fmax.reduce(replicates, axis=-1, keepdims=True)
    with np.errstate(all="ignore"):
        return np.asarray(
            chdtrc(df, statistic * df / np.where(np.isnan(replicates), largest, replicates).mean(axis=-1))
        )


def data_sets(density: Density, points: Floats, count: int, seed: int, parts: int = 1) -> Iterator[Density]:
    """Blocks of them from a density of one unit, each with as many from every column of `points` in turn.

    All points get the same random numbers, so no result depends on what is asked for beside it. There are at
    least so many `parts`.
    """
    held, template = density.lower == density.upper, density.expanded.sample
    for begin, end in blocks_of(count, len(template), -(-count // parts)):
        parents = np.zeros(end - begin, np.int64)
        each = [density.simulated(parents, x[:, None], generator(seed, begin)).sample.columns for x in points.T]
        parents, columns = np.tile(parents, len(each)), {leaf: np.hstack([x[leaf] for x in each]) for leaf in each[0]}
        drawn = density.on(template.of_units(parents).with_columns(columns), parents)
        if held.any():
            drawn = drawn.holding(*(np.broadcast_to(x, drawn.lower.shape) for x in (held, density.lower)))
        yield drawn.loosened()


def can_draw(fitted: Fitted, unit: int) -> bool:
    try:
        next(data_sets(fitted.density.of_units(np.array([unit])), fitted.point[:, [unit]], 1, 0))
    except LikelierError:
        return False
    return True


def least(density: Density, points: Floats, units: Ints, held: Flags | None = None, is_searched: bool = False) -> Runs:
    """The best fits with the `held` parameters as in `points`. A search needs each unit once. A spike has no value."""
    if is_searched:
        optima = (density if held is None else density.holding(held, points)).search(units, 0, points, None).optima
        runs = optima[:: len(optima) // len(units)]
    else:
        runs = density.minimise(points, units, held)
    is_spike = spiking(density, runs).any(axis=0) if density.has_spikes else False
    return runs.changed(runs.at.value, np.where(is_spike, np.inf, runs.smoothed_value))


def calibrated(
    fitted: Fitted, aim: Aim, units: Ints, gradient: Floats, walk: Callable[[float, Floats | None], Profiles]
) -> Profiles:
    """The profiles of items with these gradients. `walk` takes a level that holds all ends, and each lane's root."""
    textbook = cutoffs(fitted, units, aim.level, np.arange(len(gradient)), gradient)
    usual, is_exact = np.sqrt(2 * textbook.fall).repeat(2), textbook.exact.repeat(2)
    roots, cutoff, is_doubted = usual.copy(), np.outer([Basis.F, 0, 0], is_exact), np.zeros(len(usual), bool)
    if aim.seed is not None:
        theory = reference(fitted, units, gradient)
        cutoff[0], is_doubted = theory.basis.repeat(2), theory.doubted.repeat(2) & aim.simulates
        if (own := (cutoff[0] > Basis.F) | ((cutoff[0] == Basis.F) & ~is_exact)).any():
            roots[own] = theory.reaches(aim.level).T.ravel()[own]

    def walked() -> Profiles:
        if np.array_equal(roots, usual, equal_nan=True):
            return walk(aim.level, None)
        return walk(float(np.clip(2 * NormalDist().cdf(np.nanmax([*roots, 0])) - 1, aim.level, 1 - 1e-9)), roots)

    profiles = walked()
    (ends, kinds, points, *_), start = profiles.found, profiles.start
    if len(lanes := np.flatnonzero(is_doubted & (kinds == CROSSED))) and can_draw(fitted, units[lanes[0] // 2]):
        # An estimate at the end of the responses' range can miss on one side only.
        is_lone = (on_support(fitted)[:, units] & (gradient != 0)).any(axis=0)[lanes // 2]
        tails = (1 - aim.level) / np.where(is_lone & (ends[lanes ^ 1] == start.estimate[lanes]), 1, 2)
        each = laws(fitted, profiles.lanes, lanes, points[:, lanes], start.side[lanes], aim)
        roots[lanes] = [law.root(-NormalDist().inv_cdf(tail)) for law, tail in zip(each, tails, strict=True)]
        cutoff[:, lanes] = np.transpose([(Basis.SIMULATION, law.draws, law.lost) for law in each])
        profiles = walked()
    else:
        cutoff[1, lanes] = UNDRAWN
    profiles.found = profiles.found._replace(cutoff=cutoff)
    return profiles


def laws(fitted: Fitted, lanes: Lanes, chosen: Ints, points: Floats, sides: Floats, aim: Aim) -> list[Law]:
    """Of each `chosen` lane's root under its column of `points`. It is positive where that lies on the lane's side."""
    units, order = lanes.units[chosen], np.argsort(lanes.units[chosen], kind="stable")

    def of_unit(own: Ints) -> list[Law]:
        density, estimates = (
            fitted.density.of_units(units[own[:1]]),
            fitted.estimates.verdicts.runs.point[:, units[own[0]]],
        )
        count, found = draws_for(density, aim), list[Law]()
        for begin, end in blocks_of(len(own), count * len(density.expanded.sample)):
            sources = np.c_[estimates, points[:, some := own[begin:end]]]
            each = (_roots(lanes, chosen[some], sources, x) for x in data_sets(density, sources, count, aim.seed or 0))
            roots, weights = np.concatenate([*each], axis=2)
            found += map(Law.of, -sides[some, None] * roots, weights)
        return found

    blocks = np.split(order, np.flatnonzero(np.diff(units[order])) + 1)
    found = [law for part in run_blocks(of_unit, blocks, "Calibrating") for law in part]
    return [found[index] for index in np.argsort(order)]


def _roots(lanes: Lanes, chosen: Ints, sources: Floats, drawn: Density) -> Floats:
    """(2, lanes, data sets): each estimate's signed root from the lane's point, and its weight under that point.

    The first of the `sources` serves all lanes, and each of the others is one lane's point.
    """
    count, every = drawn.units // sources.shape[1], np.arange(drawn.units)
    shared, own = np.split(every.reshape(-1, count), [1])
    units, each = np.hstack([shared.repeat(len(own), axis=0), own]).ravel(), chosen.repeat(2 * count)
    free, nulls = least(drawn, sources.repeat(count, axis=1), every), sources[:, 1:].repeat(2 * count, axis=1)
    estimates, targets = lanes.position(free.point[:, units], each), lanes.position(nulls, each)
    values, stretch = _held_at(lanes.on(drawn, units, each, estimates), targets, nulls)
    with np.errstate(all="ignore"):
        gain = np.where(np.isfinite(gain := values - free.value[units]), np.maximum(gain, 0.0), np.nan)
        odds = np.exp(_losses(drawn, nulls, units) - _losses(drawn, sources[:, :1].repeat(len(every), 1), every)[units])
        roots = np.sign(estimates - targets) * np.sqrt(2 * gain) * stretch
    return np.array([roots, np.nan_to_num(2 / (1 + odds))]).reshape(2, len(chosen), -1)


def _losses(density: Density, points: Floats, units: Ints) -> Floats:
    """Other responses may set other bounds."""
    is_inside = ((points >= density.lower[:, units]) & (points <= density.upper[:, units])).all(axis=0)
    return np.where(is_inside, values_at(density, points, units).value, np.inf)


def _held_at(lanes: ParameterLanes | QuantityLanes, targets: Floats, points: Floats) -> tuple[Floats, Floats]:
    """The least values with each lane's quantity near its target, and the factor that carries their roots on to it."""
    every = np.arange(len(targets))
    if isinstance(lanes, ParameterLanes):
        return least(lanes.density, points, lanes.units, lanes.gradient(points, every) != 0).value, np.ones(len(every))
    cut = lanes.slicer(no_other_starts(lanes.density)).cut(every, targets, points, points)
    with np.errstate(all="ignore"):
        stretch = (targets - lanes.estimates) / (cut.position - lanes.estimates)
    return cut.value, np.where(targets == lanes.estimates, 1.0, stretch)
