"""Routes each parameter or quantity to its own level or to the whole fit, and sets out on its profile there."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.density.base import NOTABLE_ERROR
from likelier.fitting.fitted import Fitted
from likelier.fitting.levels import Levels, beside_spikes, levels_of
from likelier.fitting.symmetries import has_labels
from likelier.graph.walk import substitute
from likelier.inference.calibration import Aim, calibrated
from likelier.inference.crossing import CROSSED, INFINITE, Arrival, Departure, joined
from likelier.inference.cutoffs import Cutoffs, PooledLevels, cutoffs, parameter_cutoffs, pooled_levels
from likelier.inference.quantities import Quantity, delta_errors
from likelier.inference.regions import (
    Regions,
    at_level_rivals,
    at_rivals,
    is_settled_by_scan,
    on_plateaus,
    paired,
    past_bends,
    past_jumps,
    past_poles,
    under_own_labels,
)
from likelier.inference.scanning import accurate
from likelier.inference.slices import OtherStarts, ParameterLanes, QuantityLanes
from likelier.inference.walks import Profiles, no_other_starts
from likelier.optimize.descend import evaluate
from likelier.optimize.objective import Runs
from likelier.optimize.verdict import DIVERGED, OK, UNBOUNDED, Trouble

_MOST_EXTREMES = 12


def walk_parameters(fitted: Fitted, aim: Aim, block: tuple[Ints, Ints]) -> Arrival:
    """The block has the unit and the parameter of each item."""
    if not (levels := levels_of(fitted)):
        return _calibrated_parameters(fitted, aim, *block).found
    units, which = block
    levels, sole = pooled_levels(fitted, levels), levels.unit_of[which, units]
    return _by_level_too(
        levels,
        sole,
        lambda own: _calibrated_parameters(levels, _alone(aim, levels), sole[own], levels.slots[which[own]]),
        lambda rest: _calibrated_parameters(fitted, aim, units[rest], which[rest]),
    )


def walk_quantity(fitted: Fitted, aim: Aim, quantity: Quantity, units: Ints, block: slice) -> Arrival:
    """Item i of the quantity belongs to the unit `units[i]`. Those in the `block` are walked."""
    quantity, units = quantity.of_items(block), units[block]
    if not (levels := levels_of(fitted)):
        return _calibrated_quantity(fitted, aim, quantity, units).found
    sole = levels.sole_unit(np.array(quantity.involved), units, quantity.read(fitted.point[:, units]))
    if levels.blocks.own[levels.slots[quantity.involved]].all():
        levels = pooled_levels(fitted, levels)
    slots = levels.density.symbols
    (root,) = substitute([quantity.root], {quantity.parameters[i]: slots[levels.slots[i]] for i in quantity.involved})
    in_level = Quantity(root, slots, quantity.columns)
    return _by_level_too(
        levels,
        sole,
        lambda own: _calibrated_quantity(levels, _alone(aim, levels), in_level.of_items(own), sole[own]),
        lambda rest: _calibrated_quantity(fitted, aim, quantity.of_items(rest), units[rest]),
    )


def _alone(aim: Aim, levels: Levels) -> Aim:
    """For the walk in one level, which beside shared parameters only shows the way."""
    return aim if levels.are_independent or isinstance(levels, PooledLevels) else Aim(aim.level)


def _by_level_too(
    levels: Levels, sole: Ints, apart: Callable[[Flags], Profiles], together: Callable[[Flags], Profiles]
) -> Arrival:
    """Items that read one level, their `sole` one, are also walked in that alone, with all the care that a group gets.

    If the levels are independent or pooled, that is all. Else its ends are points that the whole's walk must reach.
    """
    if not (own := sole >= 0).any():
        return together(~own).found
    lanes, units, found = np.flatnonzero(own.repeat(2)), sole[own].repeat(2), apart(own).found
    point, best = (levels.in_whole(points, units) for points in (found.point, found.best))
    gain = levels.estimates.verdicts.value[units] - found.least
    found = found._replace(point=point, least=levels.whole_value[levels.owners[units]] - gain, best=best)
    if levels.are_independent or isinstance(levels, PooledLevels):
        parts = [found] if own.all() else [found, together(~own).found]
        return joined(parts, np.argsort(~own, kind="stable"))
    profiles = together(np.ones(len(own), bool))
    profiles.take(lanes, found)
    return profiles.found


def _calibrated_parameters(fitted: Fitted, aim: Aim, units: Ints, which: Ints) -> Profiles:
    fitted, gradient = beside_spikes(fitted), 1.0 * (np.arange(fitted.density.size)[:, None] == which)
    return calibrated(fitted, aim, units, gradient, partial(_walk_parameters, fitted, (units, which)))


def _calibrated_quantity(fitted: Fitted, aim: Aim, quantity: Quantity, units: Ints) -> Profiles:
    fitted = beside_spikes(fitted)
    gradient = quantity.whole_gradient(fitted.estimates.verdicts.runs.point[:, units])
    return calibrated(fitted, aim, units, gradient, partial(_walk_quantity, fitted, quantity, units))


def _walk_parameters(fitted: Fitted, block: tuple[Ints, Ints], level: float, reaches: Floats | None) -> Profiles:
    objective, plateaus = fitted.density, on_plateaus(fitted, block[0], level)
    profiles, (units, which) = _first_walk(fitted, level, plateaus, *block, reaches), np.repeat(block, 2, axis=1)
    start, first = profiles.start, profiles.found
    profiles.reach(at_rivals(fitted, units, start.fall))
    profiles.reach(at_level_rivals(fitted, which, units, start))
    if objective.size <= _MOST_EXTREMES and not (
        has_labels(objective) or objective.has_one_minimum or fitted.density.is_approximate
    ):
        lanes, every = _doubtful(fitted, units, profiles.found), np.arange(objective.size)
        profiles.reach(_at_extremes(fitted, level, plateaus, lanes, units, start, every, (which, first)))
    if not is_settled_by_scan(objective):
        profiles.reach(past_bends(fitted, units, start, profiles.found, profiles.lanes.slicer(_no_others(fitted))))
    profiles.reach(past_jumps(accurate(fitted, units), units, which, start, profiles.found))
    profiles.reach(past_poles(accurate(fitted, units), units, start, profiles.found))
    return profiles


def _no_others(fitted: Fitted) -> OtherStarts:
    return no_other_starts(fitted.density, partial(under_own_labels, fitted))


def _walk_quantity(fitted: Fitted, quantity: Quantity, units: Ints, level: float, reaches: Floats | None) -> Profiles:
    density, verdicts = fitted.density, fitted.estimates.verdicts
    rounded = (
        quantity.rounded(verdicts.runs.point[:, units], density.space.scale[:, units])
        if density.has_kinks and density.has_formula
        else None
    )
    items = np.arange(len(units))
    jet = quantity.jet(verdicts.runs.point[:, units], items)
    start = _departure(
        fitted,
        units,
        jet[0],
        np.array(quantity.involved)[:, None],
        np.nan_to_num(jet[1 : 1 + len(quantity.involved)], posinf=0.0, neginf=0.0),
        cutoffs(fitted, units, level, quantity.involved, jet[1 : 1 + len(quantity.involved)]),
        np.asarray((verdicts.trouble[quantity.involved][:, units] >= Trouble.FLAT).any(axis=0)),
        np.repeat([[-np.inf], [np.inf]], len(units), axis=1),
    ).reaching(reaches)
    if start.flat.any():
        # Where an estimate has diverged, the slope there says nothing of the quantity's ordinary size.
        space = fitted.density.space
        ordinary = quantity.value((space.origin + space.scale)[:, units], items)
        size = np.repeat(np.nan_to_num(np.abs(ordinary), posinf=0.0), 2) * start.flat
        size = np.where(size > 0, np.maximum(size, np.abs(start.estimate)), start.scale)
        start = start._replace(scale=size, step=np.where(start.flat, 0.03 * size, start.step))
    units, items = np.repeat(units, 2), np.repeat(items, 2)
    plateaus, lanes = (
        on_plateaus(fitted, units, level, quantity.involved),
        QuantityLanes(density, units, quantity, rounded, items, start.estimate),
    )
    profiles = Profiles(fitted, level, plateaus, lanes, start)
    first = profiles.found
    profiles.reach(at_rivals(fitted, units, start.fall))
    for parameter in quantity.involved[:_MOST_EXTREMES]:
        profiles.reach(at_level_rivals(fitted, np.full(len(units), parameter), units, start))
    doubtful = _doubtful(fitted, units, first)
    profiles.reach(_at_extremes(fitted, level, plateaus, doubtful, units, start, np.array(quantity.involved)))
    if not is_settled_by_scan(density):
        profiles.reach(past_bends(fitted, units, start, first, lanes.slicer(_no_others(fitted))))
    profiles.reach(past_poles(accurate(fitted, units), units, start, profiles.found))
    return profiles


def _first_walk(
    fitted: Fitted, level: float, plateaus: Runs, units: Ints, which: Ints, reaches: Floats | None = None
) -> Profiles:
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
    ).reaching(reaches)
    units, which = np.repeat(units, 2), np.repeat(which, 2)
    start, is_open = _back_from_limit(fitted, units, which, start)
    profiles = Profiles(fitted, level, plateaus, ParameterLanes(objective, units, which), start)
    profiles.found.end[is_open], profiles.found.kind[is_open] = start.limit[is_open], INFINITE
    return profiles


def _back_from_limit(fitted: Fitted, units: Ints, which: Ints, start: Departure) -> tuple[Departure, Flags]:
    """A diverged sd's profile leaps to where its integrals are smooth. Then the lanes that lead on to the limit."""
    verdicts, integrated = fitted.estimates.verdicts, fitted.integrated
    is_lost = np.isnan(start.value) & (verdicts.status[units] == DIVERGED)
    outwards = np.where(start.side > 0, Trouble.RISING, Trouble.FALLING)
    is_open = is_lost & (verdicts.trouble[which, units] == outwards) & np.isinf(start.limit)
    back = is_lost & (verdicts.trouble[which, units] == Trouble.RISING) & (start.side < 0)
    if not integrated or not (back := back & np.isin(which, [*integrated.spreads])).any():
        return start, is_open
    way = start.point - integrated.drawn_in(start.point, units)
    step = np.where(back, way[which, range(len(which))], start.step)
    value = np.where(back, verdicts.value[units], start.value)
    tangent = np.where(back, way / step, start.tangent)
    return start._replace(value=value, step=step, tangent=tangent, may_leap=start.may_leap & ~back), is_open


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
    point, error = verdicts.runs.point[:, units], delta_errors(fitted, units, involved, gradient)
    covariance = np.nan_to_num(fitted.covariance[units[:, None], involved.T])
    sizes = (space.scale[involved, units], np.take_along_axis(space.reach_at(point, units), involved, axis=0))
    with np.errstate(all="ignore"):
        tangent = np.nan_to_num(np.einsum("lji,jl->il", covariance, gradient) / error**2)
        scale, reach = (np.abs(gradient * size).sum(axis=0) for size in sizes)
        fallback = np.where(np.abs(estimate) > 0, np.abs(estimate), 1.0)
        scale, reach = (np.where((x > 0) & (x < np.inf), x, fallback) for x in (scale, reach))
        step = np.where(error > 0, np.minimum(error * cut.errors, 3 * reach), 0.03 * reach)
    value = np.where(verdicts.status[units] < UNBOUNDED, verdicts.value[units], np.nan)
    value[((verdicts.trouble[involved, units] == Trouble.SPIKE) & (gradient != 0)).any(axis=0)] = np.nan
    # Where an sd has run off, a profile would spend minutes following the error of the integration.
    spreads = [*fitted.spreads]
    is_rough = (fitted.error > NOTABLE_ERROR) | (verdicts.trouble[spreads] == Trouble.RISING).any(axis=0)
    value[((verdicts.status == DIVERGED) & is_rough)[units]] = np.nan
    twice = partial(np.repeat, repeats=2, axis=-1)
    return Departure(
        estimate=twice(estimate),
        point=twice(point),
        value=twice(value),
        noise=twice(fitted.density.noise[units] + fitted.density.scatter),
        fall=twice(cut.fall),
        side=np.tile([-1.0, 1.0], len(units)),
        limit=bounds.T.ravel(),
        step=twice(step),
        tangent=twice(tangent),
        scale=twice(scale),
        flat=twice(flat),
        sizes=twice(np.abs(space.origin[:, units]) + space.scale[:, units]),
        may_leap=np.full(2 * len(units), not (fitted.density.has_one_minimum or fitted.density.is_rough)),
    )


def _doubtful(fitted: Fitted, units: Ints, found: Arrival) -> Ints:
    """The lanes whose walk may have ended too soon: of an irregular fit, or of an interval that did not close."""
    unclosed = (found.kind != CROSSED).reshape(-1, 2).any(axis=1).repeat(2)
    irregular = fitted.estimates.verdicts.status[units] != OK
    return np.flatnonzero((irregular | unclosed) & (found.kind != INFINITE))


def _at_extremes(
    fitted: Fitted,
    level: float,
    plateaus: Runs,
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
        block, levels = np.divmod(missing, size), levels_of(fitted)
        is_apart = levels is not None and levels.are_independent and (levels.unit_of[block[::-1]] >= 0).all()
        walk = (
            walk_parameters(fitted, Aim(level), block)
            if is_apart
            else _first_walk(fitted, level, plateaus, *block).found
        )
        parts.append((np.repeat(missing // size, 2), walk))
    if len(lanes) == 0:
        return Regions(lanes, start.point[:, lanes])
    owners, points = np.hstack([part[0] for part in parts]), np.hstack([part[1].point for part in parts])
    usable = np.flatnonzero(np.hstack([part[1].kind == CROSSED for part in parts]))
    usable = usable[np.argsort(owners[usable], kind="stable")]
    if len(usable) == 0:
        return Regions(usable, points[:, usable])
    # A normal mean's interval has a deeper cut-off than that of the sd.
    values = evaluate(accurate(fitted, owners), points[:, usable], owners[usable]).value
    asking, chosen = paired(units[lanes], owners[usable])
    within = values[chosen] < (start.value + start.fall)[lanes[asking]] + 1e-3
    return Regions(lanes[asking[within]], points[:, usable[chosen[within]]])
