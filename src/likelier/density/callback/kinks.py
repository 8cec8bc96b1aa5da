"""Finds a function's kinks by experiment, and the minima that lie among them or on one.

A breakpoint has a valley between any two rows, which random starts miss, so its profile is scanned. On a kink Newton's
method stalls, so there the parameter is held while the others are refitted.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from likelier.arrays import Floats, scattered
from likelier.density.callback.differences import moved
from likelier.density.callback.edges import Lane
from likelier.density.callback.noise import has_kink
from likelier.optimize.descend import descend
from likelier.optimize.objective import Objective, Runs, one_after_another

# As a multiple of the rounding error: a difference that is the function's own.
_CLEAR = 1e3
# As shares of a parameter's size: how near to a kink a run stalls, and a step that sees nothing but the kink.
_NEAR, _TINY = 1e-3, 1e-7
# The values on a line that is searched for kinks, and the places of each pass of a scan.
_SAMPLES, _PLACES = 257, (40, 20)
_RELEASED = 4
# In log-likelihood units: a place this close to the best may have a better one beside it.
_RIVAL = 1.0
# Likewise, a difference too faint to follow up at a smooth function's cost.
_FAINT = 1e-5


def _least(lane: Lane, value: Floats | float) -> Floats:
    return np.asarray(_CLEAR * (lane.rounding * (np.abs(value) + lane.trials) + lane.error))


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
        return has_kink(lane.loss, ends[0], ends[1], max(least, _FAINT))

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


def scanned(objective: Objective, lane: Lane, leader: Runs, start: Floats, i: int, span: tuple[float, float]) -> Runs:
    """Runs from the lowest valleys of this parameter's profile."""
    held, (low, high), parts = (np.arange(objective.size) == i)[:, None], span, list[Runs]()
    for count in _PLACES:
        spacing, points = (high - low) / count, []
        for place in low + spacing * (np.arange(count) + 0.5):
            # A leader whose kink lies among the last rows has a slope that suits no other place.
            tries = [[*x[:i], place, *x[i + 1 :]] for x in (leader.point[:, 0].tolist(), start.tolist())]
            points.append(min(tries, key=lane.loss))
        units = np.repeat(leader.units, count)
        parts.append(descend(objective, np.array(points).T, units, steps=25, held=held, tolerance=1e-4))
        runs = one_after_another(parts)
        rivals = runs.point[i, runs.value <= runs.value.min() + _RIVAL]
        low, high = max(rivals.min() - spacing, low), min(rivals.max() + spacing, high)
    runs = runs[runs.point[i].argsort()]
    beside = np.pad(runs.value, 1, constant_values=np.inf)
    valleys = np.flatnonzero(runs.value <= np.minimum(beside[:-2], beside[2:]))
    runs = runs[valleys[runs.value[valleys].argsort()[:_RELEASED]]]
    return descend(objective, runs.point, runs.units, steps=40)


def _rises(lane: Lane, point: Sequence[float], i: int, step: float) -> Floats:
    return np.subtract([lane.loss(moved(point, i, side * step)) for side in (-1, 1)], lane.loss(point))


def onto_kinks(lane: Lane, start: Sequence[float]) -> tuple[list[float], list[int]]:
    """The point with parameters moved onto any kink that they have stalled beside, and those parameters."""
    point, kinked, sizes = list(start), list[int](), np.array(lane.sizes(start))
    least = _least(lane, lane.loss(point))
    for i in lane.movable:
        wide, narrow = (_rises(lane, point, i, share * _NEAR * sizes[i]).sum() for share in (1, 0.25))
        # A parabola's second difference falls to a sixteenth, and a kink's to a quarter.
        if least < wide < 10 * narrow < math.inf:
            there = _sharpest(lane, point, i, _NEAR * sizes[i])
            if _is_own_kink(lane, there, i):
                point, kinked = there, [*kinked, i]
    return point, kinked


def _sharpest(lane: Lane, point: list[float], i: int, step: float) -> list[float]:
    """The kink within a step along this axis, to the last digit."""
    for _ in range(45):
        step /= 2
        points = [moved(point, i, n * step) for n in range(-2, 3)]
        point = points[1 + int(np.diff([lane.loss(x) for x in points], 2).argmax())]
    # Even the last digit counts on the steep side of a cusp.
    return min((moved(point, i, n * math.ulp(point[i])) for n in (0, -1, 1)), key=lane.loss)


def _is_own_kink(lane: Lane, point: Sequence[float], i: int) -> bool:
    """Whether there is a kink here that stays in place as the other parameters move.

    A kink that several parameters move can stop each of them alone, while together they could still gain along it.
    """
    sizes = np.array(lane.sizes(point))
    shift, step = 0.1 * _NEAR * sizes * (0.5 + scattered(len(point))) * (np.arange(len(point)) != i), _TINY * sizes[i]
    shifted = point + np.where(point + shift < lane.upper, shift, -shift)
    here, there = (_rises(lane, x, i, step).sum() for x in (point, shifted.tolist()))
    is_sharp = _least(lane, lane.loss(point)) < _rises(lane, point, i, 4 * step).sum() < 10 * here
    return bool(is_sharp and here / 2 < there < math.inf)


def is_held(objective: Objective, lane: Lane, run: Runs, kinked: Sequence[int]) -> bool:
    """Whether the profiles rise both ways from these kinks, on which the run has minimised the other parameters."""
    point, least = run.point[:, 0].tolist(), _least(lane, run.value[0])
    sizes, held = lane.sizes(point), np.isin(np.arange(len(point)), kinked)[:, None]
    if not all(_rises(lane, point, i, _TINY * sizes[i]).min() > -least for i in kinked):
        return False
    # Slopes cannot tell a side that starts level from one that stays so, and leaves the parameter unidentified.
    beside = np.transpose([moved(point, i, side * _NEAR * sizes[i]) for i in kinked for side in (-1, 1)])
    refitted = descend(objective, beside, run.units.repeat(beside.shape[1]), held=held, damping=1e-6)
    return bool((refitted.value > run.value + least).all())
