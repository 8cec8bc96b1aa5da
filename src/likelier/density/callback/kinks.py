"""Finds a function's kinks by experiment, the minima that lie among them, and the errors at a minimum on one.

A breakpoint has a valley between any two rows, which random starts miss, so its profile is scanned.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from likelier.arrays import Flags, Floats, Ints
from likelier.density.callback.edges import Lane
from likelier.density.callback.noise import sharpness
from likelier.density.callback.sliding import SURVEY
from likelier.optimize.descend import descend
from likelier.optimize.objective import Objective, Runs, one_after_another
from likelier.optimize.optima import SAME, distinct, finish_leaders
from likelier.optimize.quadratic import quadratic_at
from likelier.optimize.search import explore

# As a multiple of the rounding error: a difference that is the function's own.
_CLEAR = 1e3
# In log-likelihood units: a rise within which a profile is a parabola, and far above a refit's error.
_RISE = 1e-3
# As a multiple of a parameter's scale: one that is further out has not merely drifted there.
_ORDINARY = 10.0
# The values on a line that is searched for kinks, and the places of each pass of a scan.
_SAMPLES, _PLACES = 257, (40, 20)
_RELEASED, _MOST_SCANS, _FURTHER_RUNS = 4, 6, 16
# In log-likelihood units: a place this close to the best may have a better one beside it.
_RIVAL = 1.0
# Likewise, a difference too faint to follow up at a smooth function's cost.
_FAINT = 1e-5


def _least(lane: Lane, value: Floats | float) -> Floats:
    return np.asarray(_CLEAR * (lane.rounding * (np.abs(value) + lane.trials) + lane.error))


def with_scans(objective: Objective, lane: Lane, pool: Runs, start: Sequence[float], has_slid: bool) -> Runs | None:
    """One unit's minima after scans of its breakpoints in turn, until none gains. None if it has none."""
    lane.error, idle = float(pool.error[0]), 0
    spans = breakpoints(lane, pool.point[:, 0])
    if not quadratic_at(objective, pool[:1]).regular[0]:
        # A breakpoint that has left the data meets no kink where it is.
        spans |= breakpoints(lane, np.array(start))
    if not spans:
        return None
    if has_slid:
        # The runs that agreed may all have found the widest valley.
        further = explore(objective, pool.units[:1], _FURTHER_RUNS, np.random.default_rng(0), None, None, 1)
        pool = distinct(objective, one_after_another([pool, further]), 1)
    for i in ([*spans] * _MOST_SCANS)[:_MOST_SCANS]:
        found, before = _scanned(objective, lane, pool[:1], np.array(start), i, spans[i]), pool.value[0]
        pool = distinct(objective, one_after_another([pool, found]), 1)
        if (idle := 1 if pool.value[0] < before - SAME else idle + 1) == len(spans):
            break
    return finish_leaders(objective, pool, 1)


def with_steps_scanned(objective: Objective, lane: Lane, pool: Runs) -> Runs:
    """One unit's minima after each change point in turn has tried all its steps, until none gains."""
    rough, idle = objective.space.rough, 0
    for i in np.tile(np.flatnonzero(rough), _MOST_SCANS):
        point, before = pool.point[:, 0].tolist(), pool.value[0]
        places = np.linspace(-2, 2, 2 * _SAMPLES) * lane.sizes(point)[i] + point[i]
        tries = [[*point[:i], x, *point[i + 1 :]] for x in np.clip(places, lane.lower[i], lane.upper[i]).tolist()]
        best = np.unique([*map(lane.loss, tries)], return_index=True)[1][: 2 * _RELEASED]
        units = pool.units[:1].repeat(len(best))
        found = descend(objective, np.array(tries)[best].T, units, steps=25, held=rough[:, None])
        pool = distinct(objective, one_after_another([pool, found]), 1)
        if (idle := 1 if pool.value[0] < before - SAME else idle + 1) == rough.sum():
            break
    return pool


def breakpoints(lane: Lane, point: Floats) -> dict[int, tuple[float, float]]:
    """The parameters that meet a kink when they move from this minimum, each with the range in which it does."""
    sizes, least = np.array(lane.sizes(point.tolist())), float(_least(lane, lane.loss(point.tolist())))

    def is_kinked(move: Floats) -> bool:
        ends = []
        for way in (-move, move):
            # Well short of a bound or an edge, where a smooth function may be singular.
            way = np.clip(point + way, lane.lower, lane.upper) - point
            valid = (share for share in (1, 0.3, 0.05) if lane.loss((point + share * way).tolist()) < math.inf)
            ends.append(point + 0.6 * next(valid, 0.0) * way)
        return sharpness(lane.loss, ends[0], ends[1], max(least, _FAINT)) == "kink"

    # The fit may never have called the function at such values, and must not be lost if it fails there.
    with suppress(Exception):
        kinked = [i for i, move in enumerate(np.diag(sizes)) if is_kinked(move)]
        return {i: span for i in kinked if (span := _span(lane, point.tolist(), i))}
    return {}


def _span(lane: Lane, point: Sequence[float], i: int) -> tuple[float, float] | None:
    """From the first kink to the last. Elsewhere sixth differences fall by a factor of 64 as their spacing halves."""
    reach, span = 8 * lane.sizes(point)[i], None
    low, high = max(point[i] - reach, lane.lower[i]), min(point[i] + reach, lane.upper[i])
    for _ in range(4):
        places = np.linspace(low, high, _SAMPLES)
        values = np.array([lane.loss([*point[:i], x, *point[i + 1 :]]) for x in places.tolist()])
        fine, coarse = np.abs(np.diff(values, 6)), np.pad(np.abs(np.diff(values[::2], 6)).repeat(2), 6, "edge")
        around = sliding_window_view(coarse, 8).max(axis=1)[: len(fine)]
        if len(found := np.flatnonzero(fine > np.maximum(around / 12, _least(lane, values[3:-3])))) == 0:
            break
        span = float(places[found[0]]), float(places[found[-1] + 6])
        if span[1] - span[0] > (high - low) / 2:
            break
        low, high = span
    return span


def _scanned(objective: Objective, lane: Lane, leader: Runs, start: Floats, i: int, span: tuple[float, float]) -> Runs:
    """Runs from the lowest valleys of this parameter's profile."""
    held, (low, high), parts = (np.arange(objective.size) == i)[:, None], span, list[Runs]()
    for count in _PLACES:
        spacing, points = (high - low) / count, []
        for place in low + spacing * (np.arange(count) + 0.5):
            # A leader whose kink lies among the last rows has a slope that suits no other place.
            tries = [[*x[:i], place, *x[i + 1 :]] for x in (leader.point[:, 0].tolist(), start.tolist())]
            points.append(min(tries, key=lane.loss))
        units = np.repeat(leader.units, count)
        parts.append(descend(objective, np.array(points).T, units, steps=25, held=held, tolerance=SURVEY))
        runs = one_after_another(parts)
        rivals = runs.point[i, runs.value <= runs.value.min() + _RIVAL]
        low, high = max(rivals.min() - spacing, low), min(rivals.max() + spacing, high)
    runs = runs[runs.point[i].argsort()]
    beside = np.pad(runs.value, 1, constant_values=np.inf)
    valleys = np.flatnonzero(runs.value <= np.minimum(beside[:-2], beside[2:]))
    runs = runs[valleys[runs.value[valleys].argsort()[:_RELEASED]]]
    return descend(objective, runs.point, runs.units, steps=40)


def ends_at_kink(objective: Objective, lane: Lane, run: Runs, runaways: Flags) -> bool:
    """Whether parameters that seem to diverge have only drifted along a level stretch between kinks.

    Differences along such a ridge reach across its kinks, which unsettles the penalty path. But on the way to a limit
    each can go twice as far at no cost.
    """
    if (objective.space.remoteness(run)[runaways] > _ORDINARY).any():
        return False
    held = np.eye(objective.size, dtype=bool)[:, [i for i in breakpoints(lane, run.point[:, 0]) if runaways[i]]]
    if not held.any():
        return False
    further = descend(objective, run.point * (1 + held), run.units.repeat(held.shape[1]), held=held)
    return bool((further.value > run.value + _RISE).any())


@np.errstate(all="ignore")
def covariance_along_kinks(objective: Objective, run: Runs, smooth: Ints) -> Floats:
    """That of these parameters, from their profiles. To hold those that share a kink would make it too small.

    It is NaN for one whose profile is no parabola.
    """
    which, sides = smooth.repeat(2), np.tile([-1.0, 1.0], len(smooth))
    held, steps = np.arange(objective.size)[:, None] == which, np.sqrt(2 * _RISE / np.abs(run.curvature[smooth, 0]))
    for _ in range(2):
        ends = descend(objective, run.point + held * sides * steps.repeat(2), run.units.repeat(len(which)), held=held)
        rises = (ends.value - run.value).reshape(-1, 2)
        variances = np.where(rises.max(axis=1) < 2 * rises.min(axis=1), steps**2 / rises.sum(axis=1), np.nan)
        following = (ends.point[smooth, 1::2] - ends.point[smooth, ::2]) / (2 * steps)
        if (rises > _RISE / 4).all():
            break
        steps = steps * np.sqrt(_RISE / np.clip(rises.mean(axis=1), 1e-4 * _RISE, _RISE))
    return np.asarray((following * variances + (following * variances).T) / 2)
