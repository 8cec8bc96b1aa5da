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
        return has_kink(lane.loss, ends[0], ends[1], least)

    # The fit may never have called the function at such values, and must not be lost if it fails there.
    with suppress(Exception):
        # One line through all parameters is all that a smooth function pays.
        if is_kinked(sizes * (1 - 0.2 * scattered(len(point)))):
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
    return np.array([lane.loss(moved(point, i, side * step)) for side in (-1, 1)]) - lane.loss(point)


def onto_kinks(lane: Lane, start: Sequence[float]) -> tuple[list[float], list[int]]:
    """The point with parameters moved onto any kink that they have stalled beside, and those parameters."""
    point, kinked, sizes = list(start), [], np.array(lane.sizes(start))
    least = _least(lane, lane.loss(point))
    for i in lane.movable:
        wide, narrow = (_rises(lane, point, i, share * _NEAR * sizes[i]).sum() for share in (1, 0.25))
        # A parabola's second difference falls to a sixteenth, and a kink's to a quarter.
        if least < wide < 10 * narrow < math.inf:
            there = _lowest(lane, point, i, _NEAR * sizes[i])
            if holds(lane, there, i):
                point, kinked = there, [*kinked, i]
    return point, kinked


def holds(lane: Lane, point: Sequence[float], i: int) -> bool:
    """Whether the loss rises both ways from a kink in this parameter, which stays in place as the others move.

    A kink that several parameters move can stop each of them alone, while together they could still gain along it.
    """
    sizes = np.array(lane.sizes(point))
    shift = 0.1 * _NEAR * sizes * (0.5 + scattered(len(point))) * (np.arange(len(point)) != i)
    shifted = point + np.where(point + shift < lane.upper, shift, -shift)
    here, there = (_rises(lane, x, i, _TINY * sizes[i]) for x in (point, shifted.tolist()))
    is_sharp = _rises(lane, point, i, 4 * _TINY * sizes[i]).sum() < 10 * here.sum()
    return bool(is_sharp and here.min() > _least(lane, lane.loss(point)) and here.sum() / 2 < there.sum() < math.inf)


def _lowest(lane: Lane, point: list[float], i: int, step: float) -> list[float]:
    """Along one axis, within two steps, to the last digit."""
    value = lane.loss(point)
    for _ in range(45):
        for other in (moved(point, i, step), moved(point, i, -step)):
            if (found := lane.loss(other)) < value:
                point, value = other, found
        step /= 2
    return point
