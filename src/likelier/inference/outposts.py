"""The values that fit well enough need not be connected. An interval is carried on from any that lie beyond its end."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats, Ints, ranges
from likelier.fitting.fitted import Fitted
from likelier.inference.crossing import CROSSED, FAILED, Arrival, Departure, find_crossings
from likelier.inference.labels import aligned
from likelier.inference.refit import rivals
from likelier.inference.slices import Slicer
from likelier.optimize.descend import descend
from likelier.optimize.objective import Objective

# Nanoseconds for one evaluation of all the points that one lane scans.
_SCAN_COST = 1e8


class Outposts(NamedTuple):
    """Points that are within the cut-off of their lanes."""

    lanes: Ints
    points: Floats


def paired(units: Ints, owners: Ints) -> tuple[Ints, Ints]:
    """Every pair of a position in `units` and one in `owners`, which is sorted, that hold the same unit."""
    first = np.searchsorted(owners, units)
    counts = np.searchsorted(owners, units, "right") - first
    return np.repeat(np.arange(len(units)), counts), ranges(first, counts)


def at_rivals(fitted: Fitted, units: Ints, fall: Floats) -> Outposts:
    """The other optima, under the labels of the fit itself. `units` and `fall` are by lane."""
    within = np.zeros(fitted.problem.units)
    np.fmax.at(within, units, fall)
    runs = rivals(fitted, within)
    errors = np.sqrt(fitted.covariance[runs.units].diagonal(0, 1, 2).T)
    points = aligned(fitted.problem, runs.point, runs.value, fitted.point[:, runs.units], errors, runs.units)
    lanes, chosen = paired(units, runs.units)
    near = runs.value[chosen] < fitted.estimates.verdicts.value[units[lanes]] + fall[lanes]
    return Outposts(lanes[near], points[:, chosen[near]])


def past_jumps(objective: Objective, units: Ints, which: Ints, start: Departure, found: Arrival) -> Outposts:
    """The profile of a change point is jagged, so the ground beyond its first crossing is scanned."""
    lanes = np.flatnonzero(objective.space.rough[which] & (found.kind == CROSSED))
    if len(lanes) == 0:
        return Outposts(lanes, found.point[:, lanes])
    count = int(np.clip(_SCAN_COST / objective.cost, 16, 160))
    width = np.fmax(np.abs(found.end - start.estimate), np.abs(np.diff(found.end.reshape(-1, 2))).repeat(2))
    far = np.maximum(30 * width, 3 * start.scale)
    distances = np.geomspace(0.02 * width[lanes] + 1e-12 * far[lanes], far[lanes], count, axis=1).ravel()
    lanes = np.repeat(lanes, count)
    targets = start.side[lanes] * np.minimum(
        (start.side * found.end)[lanes] + distances, (start.side * start.limit)[lanes]
    )
    held = np.arange(objective.size)[:, None] == which[lanes]
    runs = descend(objective, np.where(held, targets, start.point[:, lanes]), units[lanes], steps=25, held=held)
    within = runs.value < (start.value + start.fall)[lanes]
    return Outposts(lanes[within], runs.point[:, within])


def carried_on(
    found: Arrival, start: Departure, outposts: Outposts, positions: Floats, slicer_from: Callable[[Floats], Slicer]
) -> Arrival:
    """Walks on from each lane's furthest outpost, if that is beyond its end. The quantity is at `positions` there."""
    lanes, ends = outposts.lanes, np.where(found.kind == FAILED, start.estimate, found.end)[outposts.lanes]
    with np.errstate(invalid="ignore"):
        excess = start.side[lanes] * (positions - ends)
        chosen = np.flatnonzero((excess > 1e-3 * np.abs(ends - start.estimate[lanes])) & (excess < np.inf))
    if len(chosen) == 0:
        return found
    chosen = chosen[np.argsort(-excess[chosen], kind="stable")]
    lanes, first = np.unique(lanes[chosen], return_index=True)
    estimate, point = start.estimate.copy(), start.point.copy()
    estimate[lanes], point[:, lanes] = positions[chosen[first]], outposts.points[:, chosen[first]]
    moved = np.isin(np.arange(len(estimate)), lanes)
    step = np.minimum(start.step, np.abs(estimate - start.estimate))
    value, tangent = np.where(moved, start.value, np.nan), np.zeros(point.shape)
    again = start._replace(estimate=estimate, point=point, value=value, step=step, tangent=tangent)
    return merged(found, find_crossings(slicer_from(estimate), again), moved)


def merged(found: Arrival, further: Arrival, moved: Flags) -> Arrival:
    """The further ends of the lanes that `moved`, and the better optimum of either."""
    lower = further.least < found.least
    return Arrival(
        *(np.where(moved, new, old) for new, old in zip(further[:3], found[:3], strict=True)),
        *(np.where(lower, new, old) for new, old in zip(further[3:], found[3:], strict=True)),
    )
