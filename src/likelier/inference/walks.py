"""Sets out on the profiles of a block of parameters or quantities, and makes sure that none ends too soon.

The values that fit well enough need not be connected, so an interval is carried on from any region beyond its end.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats, Ints, ranges
from likelier.density.base import NOTABLE_ERROR
from likelier.fitting.fitted import Fitted
from likelier.fitting.refit import doubtful_levels, has_rival, is_lost, rivals
from likelier.fitting.symmetries import aligned, has_labels
from likelier.inference.crossing import CROSSED, FAILED, INFINITE, Arrival, Departure, find_crossings
from likelier.inference.cutoffs import Cutoffs, cutoffs, parameter_cutoffs
from likelier.inference.quantities import Quantity, covariance_among, delta_error
from likelier.inference.slices import AugmentedLagrangian, HeldParameters, OtherStarts, Slicer
from likelier.optimize.curvature import SHARED
from likelier.optimize.descend import descend, evaluate
from likelier.optimize.objective import Objective
from likelier.optimize.starts import draw
from likelier.optimize.verdict import DIVERGED, OK, UNBOUNDED, UNIDENTIFIED, Trouble

# In log-likelihood units below the maximum.
_WITHIN_REACH = 10.0
_DRAWS = 18
_MOST_EXTREMES = 12
# Nanoseconds for one evaluation of all the points that one lane scans.
_SCAN_COST = 1e8
_NUMBERS_AT_ONCE = 1_000_000


def _departure(
    fitted: Fitted,
    units: Ints,
    estimate: Floats,
    involved: Ints,
    gradient: Floats,
    cut: Cutoffs,
    flat: Flags,
    bounds: Floats,
) -> Departure:
    """Two lanes for each item, downwards and upwards. `bounds` is (2, items), and `gradient` by the `involved`."""
    verdicts, space = fitted.estimates.verdicts, fitted.density.space
    # Just inside any edge, where the optimiser can go on from.
    point, error = verdicts.runs.point[:, units], delta_error(gradient, covariance_among(fitted, units, involved))
    covariance = np.nan_to_num(fitted.covariance[units[:, None], involved.T])
    sizes = (space.scale[involved], np.take_along_axis(space.reach(point), involved, axis=0))
    with np.errstate(all="ignore"):
        tangent = np.nan_to_num(np.einsum("lji,jl->il", covariance, gradient) / error**2)
        scale, reach = (np.abs(gradient * size).sum(axis=0) for size in sizes)
        fallback = np.where(np.abs(estimate) > 0, np.abs(estimate), 1.0)
        scale, reach = (np.where((x > 0) & (x < np.inf), x, fallback) for x in (scale, reach))
        step = np.where(error > 0, np.minimum(error * cut.errors, 3 * reach), 0.03 * reach)
    value = np.where(verdicts.status[units] < UNBOUNDED, verdicts.value[units], np.nan)
    # Where an sd has run off, a profile would spend minutes following the error of the integration.
    value[(verdicts.status[units] == DIVERGED) & (fitted.error[units] > NOTABLE_ERROR)] = np.nan
    twice = partial(np.repeat, repeats=2, axis=-1)
    return Departure(
        estimate=twice(estimate),
        point=twice(point),
        value=twice(value),
        noise=twice(fitted.density.noise[units]),
        fall=twice(cut.fall),
        side=np.tile([-1.0, 1.0], len(units)),
        limit=bounds.T.ravel(),
        step=twice(step),
        tangent=twice(tangent),
        scale=twice(scale),
        flat=twice(flat),
        sizes=np.abs(space.origin) + space.scale,
        may_leap=not (fitted.density.has_one_minimum or fitted.density.is_approximate),
    )


def _first_walk(fitted: Fitted, level: float, units: Ints, which: Ints) -> tuple[Departure, Arrival]:
    objective = fitted.density
    start = _departure(
        fitted,
        units,
        fitted.point[which, units],
        which[None],
        np.ones((1, len(which))),
        parameter_cutoffs(fitted, units, which, level),
        fitted.estimates.verdicts.trouble[which, units] >= Trouble.FLAT,
        np.array([objective.lower[which, units], objective.upper[which, units]]),
    )
    units, which = np.repeat(units, 2), np.repeat(which, 2)
    return start, _walked(fitted, units, start, partial(HeldParameters, objective, units, which))


def walk_parameters(fitted: Fitted, level: float, block: tuple[Ints, Ints]) -> Arrival:
    """The block has the unit and the parameter of each item."""
    objective, (start, first) = fitted.density, _first_walk(fitted, level, *block)
    units, which = np.repeat(block, 2, axis=1)

    def slicer_from(_: Floats) -> Slicer:
        return HeldParameters(objective, units, which, _other_starts(fitted, units))

    def reaching(found: Arrival, regions: Regions) -> Arrival:
        positions = regions.points[which[regions.lanes], np.arange(len(regions.lanes))]
        return carried_on(found, start, regions, positions, slicer_from)

    found = reaching(first, at_rivals(fitted, units, start.fall))
    found = reaching(found, _at_level_rivals(fitted, units, which, start.fall))
    if objective.size <= _MOST_EXTREMES and not (
        has_labels(objective) or objective.has_one_minimum or fitted.density.is_approximate
    ):
        lanes, every = _doubtful(fitted, units, found), np.arange(objective.size)
        found = reaching(found, _at_extremes(fitted, level, lanes, units, start, every, (which, first)))
    return reaching(found, past_jumps(objective, units, which, start, found))


def _other_starts(fitted: Fitted, units: Ints, always: bool = False) -> OtherStarts:
    """The units whose profiles may cross from one valley into another, and starts that can find it."""
    objective, verdicts = fitted.density, fitted.estimates.verdicts
    # A parameter that has run off has no slope to bring it back, though a profile may need it to return.
    lost = is_lost(fitted) & (verdicts.status <= (UNIDENTIFIED if objective.is_approximate else DIVERGED))
    # A mixture's other valleys are the same fit under other labels, which must not widen its intervals.
    labelled = has_labels(objective)
    rugged = ((has_rival(fitted, _WITHIN_REACH) | lost) & (not labelled)) | always
    wary = np.intersect1d(units, np.flatnonzero(rugged))
    own, doubted = (
        verdicts.runs.point[:, wary, None],
        (doubtful_levels(fitted, _WITHIN_REACH) | always) & (not labelled),
    )
    if len(wary) == 0 or labelled:
        return OtherStarts(wary, own, doubted)
    known = fitted.estimates.optima.point.reshape(objective.size, objective.units, -1)[:, wary]
    # A draw of the shared parameters alone, since it could never suit all levels at once.
    drawn = draw(objective, wary, _DRAWS, np.random.default_rng(0))
    drawn = np.where((objective.layout.shape.level == SHARED)[:, None, None], drawn, own)
    return OtherStarts(wary, np.concatenate([own, known, drawn], axis=2), doubted)


def _walked(fitted: Fitted, units: Ints, start: Departure, slicer_with: Callable[[OtherStarts], Slicer]) -> Arrival:
    """A refit that strays onto a plateau misleads those after it, so a walk that fails is repeated with more starts."""
    found = find_crossings(slicer_with(_other_starts(fitted, units)), start)
    failed = (found.kind == FAILED) & np.isfinite(start.value + start.fall)
    if not failed.any() or fitted.density.is_approximate:
        return found
    slicer = slicer_with(_other_starts(fitted, units[failed], always=True))
    return merged(found, find_crossings(slicer, start._replace(value=np.where(failed, start.value, np.nan))), failed)


def walk_quantity(fitted: Fitted, level: float, quantity: Quantity, units: Ints, block: slice) -> Arrival:
    items, units = np.arange(len(units))[block], units[block]
    verdicts = fitted.estimates.verdicts
    jet = quantity.jet(verdicts.runs.point[:, units], items)
    start = _departure(
        fitted,
        units,
        jet[0],
        np.array(quantity.involved)[:, None],
        np.nan_to_num(jet[1 : 1 + len(quantity.involved)], posinf=0.0, neginf=0.0),
        cutoffs(fitted, units, level, quantity.involved),
        np.asarray((verdicts.trouble[quantity.involved][:, units] >= Trouble.FLAT).any(axis=0)),
        np.repeat([[-np.inf], [np.inf]], len(units), axis=1),
    )
    if start.flat.any():
        # Where an estimate has diverged, the slope there says nothing of the quantity's ordinary size.
        space = fitted.density.space
        ordinary = quantity.value(np.repeat((space.origin + space.scale)[:, None], len(units), axis=1), items)
        size = np.repeat(np.nan_to_num(np.abs(ordinary), posinf=0.0), 2) * start.flat
        start = start._replace(scale=np.maximum(start.scale, size), step=np.maximum(start.step, 0.03 * size))
    units, items = np.repeat(units, 2), np.repeat(items, 2)
    pinned = partial(AugmentedLagrangian, fitted.density, units, quantity, items)
    found = _walked(fitted, units, start, lambda others: pinned(others, start.estimate))
    extremes = _at_extremes(fitted, level, _doubtful(fitted, units, found), units, start, np.array(quantity.involved))
    levels = [
        _at_level_rivals(fitted, units, np.full(len(units), i), start.fall) for i in quantity.involved[:_MOST_EXTREMES]
    ]
    for regions in (at_rivals(fitted, units, start.fall), *levels, extremes):
        if len(regions.lanes):
            positions = quantity.value(regions.points, items[regions.lanes])
            found = carried_on(found, start, regions, positions, partial(pinned, _other_starts(fitted, units)))
    return found


def _doubtful(fitted: Fitted, units: Ints, found: Arrival) -> Ints:
    """The lanes whose walk may have ended too soon: of an irregular fit, or of an interval that did not close."""
    unclosed = (found.kind != CROSSED).reshape(-1, 2).any(axis=1).repeat(2)
    irregular = fitted.estimates.verdicts.status[units] != OK
    return np.flatnonzero((irregular | unclosed) & (found.kind != INFINITE))


def _at_extremes(
    fitted: Fitted,
    level: float,
    lanes: Ints,
    units: Ints,
    start: Departure,
    parameters: Ints,
    known: tuple[Ints, Arrival] | None = None,
) -> Regions:
    """For these lanes, where the intervals of some parameters end. `known` has those that the lanes themselves hold.

    No pull moves a parameter in which a quantity has no slope, and one parameter may pass through infinity while
    another goes on smoothly.
    """
    size = fitted.density.size
    items = (size * np.unique(units[lanes])[:, None] + parameters[:_MOST_EXTREMES]).ravel()
    parts = [] if known is None else [(units, known[1])]
    if len(missing := items if known is None else np.setdiff1d(items, size * units + known[0])):
        parts.append((np.repeat(missing // size, 2), _first_walk(fitted, level, *np.divmod(missing, size))[1]))
    if len(lanes) == 0:
        return Regions(lanes, start.point[:, lanes])
    owners, points = np.hstack([part[0] for part in parts]), np.hstack([part[1].point for part in parts])
    usable = np.flatnonzero(np.hstack([part[1].kind == CROSSED for part in parts]))
    usable = usable[np.argsort(owners[usable], kind="stable")]
    if len(usable) == 0:
        return Regions(usable, points[:, usable])
    # A normal mean's interval has a deeper cut-off than that of the sd.
    values = evaluate(fitted.density, points[:, usable], owners[usable]).value
    asking, chosen = paired(units[lanes], owners[usable])
    within = values[chosen] < (start.value + start.fall)[lanes[asking]] + 1e-3
    return Regions(lanes[asking[within]], points[:, usable[chosen[within]]])


class Regions(NamedTuple):
    """Points that are within the cut-off of their lanes."""

    lanes: Ints
    points: Floats


def paired(units: Ints, owners: Ints) -> tuple[Ints, Ints]:
    """Every pair of a position in `units` and one in `owners`, which is sorted, that hold the same unit."""
    first = np.searchsorted(owners, units)
    counts = np.searchsorted(owners, units, "right") - first
    return np.repeat(np.arange(len(units)), counts), ranges(first, counts)


def at_rivals(fitted: Fitted, units: Ints, fall: Floats) -> Regions:
    """The other optima, under the labels of the fit itself. `units` and `fall` are by lane."""
    within = np.zeros(fitted.density.units)
    np.fmax.at(within, units, fall)
    runs = rivals(fitted, within)
    errors = np.sqrt(fitted.covariance[runs.units].diagonal(0, 1, 2).T)
    points = aligned(fitted.density, runs.point, runs.value, fitted.point[:, runs.units], errors, runs.units)
    lanes, chosen = paired(units, runs.units)
    near = runs.value[chosen] < fitted.estimates.verdicts.value[units[lanes]] + fall[lanes]
    return Regions(lanes[near], points[:, chosen[near]])


def _at_level_rivals(fitted: Fitted, units: Ints, which: Ints, fall: Floats) -> Regions:
    """The fit with the level of each lane's parameter at another of its optima."""
    (optima, losses), point = fitted.level_optima, fitted.estimates.verdicts.runs.point
    lanes, rank = np.nonzero((losses[which, units] < fall[:, None]) & (not has_labels(fitted.density)))
    own = fitted.density.layout.shape.beside(which[lanes])
    return Regions(lanes, np.where(own, optima[:, units[lanes], rank], point[:, units[lanes]]))


def past_jumps(objective: Objective, units: Ints, which: Ints, start: Departure, found: Arrival) -> Regions:
    """The profile of a change point is jagged, so the ground beyond its first crossing is scanned."""
    lanes = np.flatnonzero(objective.space.rough[which] & (found.kind == CROSSED))
    if len(lanes) == 0:
        return Regions(lanes, found.point[:, lanes])
    count = int(np.clip(_SCAN_COST / objective.cost, 16, 160))
    width = np.fmax(np.abs(found.end - start.estimate), np.abs(np.diff(found.end.reshape(-1, 2))).repeat(2))
    far = np.maximum(30 * width, 3 * start.scale)
    distances = np.geomspace(0.02 * width[lanes] + 1e-12 * far[lanes], far[lanes], count, axis=1).ravel()
    lanes = np.repeat(lanes, count)
    targets = start.side[lanes] * np.minimum(
        (start.side * found.end)[lanes] + distances, (start.side * start.limit)[lanes]
    )
    found_lanes, points, at_once = [], [], count * max(1, _NUMBERS_AT_ONCE // (count * objective.size))
    for begin in range(0, len(lanes), at_once):
        some, target = lanes[begin : begin + at_once], targets[begin : begin + at_once]
        held = np.arange(objective.size)[:, None] == which[some]
        runs = descend(objective, np.where(held, target, start.point[:, some]), units[some], steps=25, held=held)
        # The targets go outwards, and only a lane's last is wanted.
        within = np.flatnonzero(runs.value < (start.value + start.fall)[some])
        within = within[np.diff(some[within], append=-1) != 0]
        found_lanes.append(some[within])
        points.append(runs.point[:, within])
    return Regions(np.hstack(found_lanes), np.hstack(points))


def carried_on(
    found: Arrival, start: Departure, regions: Regions, positions: Floats, slicer_from: Callable[[Floats], Slicer]
) -> Arrival:
    """Walks on from each lane's furthest region, if that is beyond its end. The quantity is at `positions` there."""
    lanes, ends = regions.lanes, np.where(found.kind == FAILED, start.estimate, found.end)[regions.lanes]
    with np.errstate(invalid="ignore"):
        excess = start.side[lanes] * (positions - ends)
        chosen = np.flatnonzero((excess > 1e-3 * np.abs(ends - start.estimate[lanes])) & (excess < np.inf))
    if len(chosen) == 0:
        return found
    chosen = chosen[np.argsort(-excess[chosen], kind="stable")]
    lanes, first = np.unique(lanes[chosen], return_index=True)
    estimate, point = start.estimate.copy(), start.point.copy()
    estimate[lanes], point[:, lanes] = positions[chosen[first]], regions.points[:, chosen[first]]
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
