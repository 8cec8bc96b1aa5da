"""Looks along each parameter's axis for valleys that random starts miss, as those of a frequency or a radius.

A function has no graph to show such a parameter. But a line of values costs less than one run, and shows them all.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from likelier.arrays import Floats
from likelier.density.callback.edges import Lane, Spot
from likelier.optimize.descend import descend
from likelier.optimize.objective import Objective, Runs, one_after_another
from likelier.optimize.optima import SAME, distinct, finish_leaders

# In units of a parameter's size. Places are even within the first, and go by factors out to the second.
_EVEN, _REACH = 0.2, 50.0
# A line's places are doubled until it has this many for each valley.
_FIRST_PLACES, _MOST_PLACES, _PER_VALLEY = 65, 4097, 12
_RELEASED, _MOST_TURNS = 4, 3


def with_axes_scanned(objective: Objective, lane: Lane, pool: Runs, start: Sequence[float]) -> Runs:
    """One unit's minima after runs from the deepest valleys on the axes, for as long as those gain.

    A leader in the wrong valley has shrunk the term that it cannot fit, so the axes through the start are tried too.
    """
    for turn in range(_MOST_TURNS):
        before, centres = pool.value[0], [pool.point[:, 0].tolist(), list(start)][: 1 if turn else 2]
        if not (starts := deepest_on_axes(lane, centres, SAME)):
            break
        runs = descend(objective, np.array(starts).T, pool.units[:1].repeat(len(starts)), steps=25, damping=1.0)
        pool = finish_leaders(objective, distinct(objective, one_after_another([pool, runs]), 1), 1)
        if not pool.value[0] < before - SAME:
            break
    return pool


def deepest_on_axes(lane: Lane, centres: Sequence[Sequence[float]], depth: float) -> list[list[float]]:
    """A few points for each centre, in valleys of at least this `depth`."""
    starts: list[list[float]] = []
    # The fit may never have called the function at such values, and must not be lost if it fails there.
    with suppress(Exception):
        for centre in centres:
            found = (spot for i in lane.movable for spot in _valleys(lane, centre, i, depth))
            starts += [spot.point for spot in sorted(found, key=lambda spot: spot.value)[:_RELEASED]]
    return starts


def _valleys(lane: Lane, point: Sequence[float], i: int, depth: float) -> Iterator[Spot]:
    """The minima on this axis, if it has several."""
    unit = _EVEN * lane.scale[i]
    reach = max(_REACH * lane.scale[i], 2 * abs(point[i]))
    low, high = max(lane.lower[i], -reach), min(lane.upper[i], reach)

    def at(stretched: float) -> list[float]:
        return [*point[:i], min(max(unit * float(np.sinh(stretched)), low), high), *point[i + 1 :]]

    def line(places: Floats) -> Floats:
        return np.array([lane.loss(at(place)) for place in places.tolist()])

    values = line(places := np.linspace(np.arcsinh(low / unit), np.arcsinh(high / unit), _FIRST_PLACES))
    while True:
        is_valley = values[1:-1] < np.minimum(values[:-2], values[2:]) - depth
        if _PER_VALLEY * is_valley.sum() <= np.isfinite(values).sum() or len(places) >= _MOST_PLACES:
            break
        middles, between = (places[1:] + places[:-1]) / 2, np.arange(1, len(places))
        places, values = np.insert(places, between, middles), np.insert(values, between, line(middles))
    for index in 1 + np.flatnonzero(is_valley & (is_valley.sum() > 1)):
        yield Spot(at(places[index]), float(values[index]))
