"""Sets out on the profiles of a block of parameters or quantities, and makes sure that none ends too soon."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.density.indexed import IndexedProblem
from likelier.density.marginal.accuracy import NOTABLE_ERROR
from likelier.fitting.fitted import Fitted
from likelier.inference.crossing import CROSSED, FAILED, INFINITE, Arrival, Departure, find_crossings
from likelier.inference.cutoffs import Cutoffs, cutoffs, parameter_cutoffs
from likelier.inference.labels import has_labels
from likelier.inference.outposts import Outposts, at_rivals, carried_on, merged, paired, past_jumps
from likelier.inference.quantities import Quantity, delta_error
from likelier.inference.refit import has_rival
from likelier.inference.slices import HeldParameters, OtherStarts, PinnedQuantity, Slicer
from likelier.optimize.descend import evaluate
from likelier.optimize.starts import draw
from likelier.optimize.verdict import DIVERGED, OK, UNBOUNDED, UNIDENTIFIED, Trouble

# In log-likelihood units below the maximum.
_WITHIN_REACH = 10.0
_DRAWS = 18
_MOST_EXTREMES = 12


def _departure(
    fitted: Fitted, units: Ints, estimate: Floats, gradient: Floats, cut: Cutoffs, flat: Flags, bounds: Floats
) -> Departure:
    """Two lanes for each item, downwards and upwards. `bounds` is (2, items)."""
    verdicts, space = fitted.estimates.verdicts, fitted.problem.space
    # Just inside any edge, where the solver can go on from.
    point, covariance = verdicts.runs.point[:, units], fitted.covariance[units]
    error = delta_error(gradient, covariance)
    with np.errstate(all="ignore"):
        tangent = np.nan_to_num(np.einsum("lij,jl->il", np.nan_to_num(covariance), gradient) / error**2)
        scale, reach = (np.abs(gradient * size).sum(axis=0) for size in (space.scale[:, None], space.reach(point)))
        fallback = np.where(np.abs(estimate) > 0, np.abs(estimate), 1.0)
        scale, reach = (np.where((x > 0) & (x < np.inf), x, fallback) for x in (scale, reach))
        step = np.where(error > 0, np.minimum(error * cut.errors, 3 * reach), 0.03 * reach)
    value = np.where(verdicts.status[units] < UNBOUNDED, verdicts.value[units], np.nan)
    if fitted.integrated:
        # Where an sd has run off, a profile would spend minutes following the error of the integration.
        value[(verdicts.status[units] == DIVERGED) & (fitted.integrated.error[units] > NOTABLE_ERROR)] = np.nan
    twice = partial(np.repeat, repeats=2, axis=-1)
    return Departure(
        estimate=twice(estimate),
        point=twice(point),
        value=twice(value),
        fall=twice(cut.fall),
        side=np.tile([-1.0, 1.0], len(units)),
        limit=bounds.T.ravel(),
        step=twice(step),
        tangent=twice(tangent),
        scale=twice(scale),
        flat=twice(flat),
        sizes=np.abs(space.origin) + space.scale,
        may_leap=not (fitted.problem.has_one_minimum or fitted.integrated),
    )


def _first_walk(fitted: Fitted, level: float, units: Ints, which: Ints) -> tuple[Departure, Arrival]:
    objective = fitted.problem
    start = _departure(
        fitted,
        units,
        fitted.point[which, units],
        1.0 * (np.arange(objective.size)[:, None] == which),
        parameter_cutoffs(fitted, units, which, level),
        fitted.estimates.verdicts.trouble[which, units] >= Trouble.FLAT,
        np.array([objective.lower[which, units], objective.upper[which, units]]),
    )
    units, which = np.repeat(units, 2), np.repeat(which, 2)
    return start, _walked(fitted, units, start, partial(HeldParameters, objective, units, which))


def walk_parameters(fitted: Fitted, level: float, block: tuple[Ints, Ints]) -> Arrival:
    """The block has the unit and the parameter of each item."""
    objective, (start, first) = fitted.problem, _first_walk(fitted, level, *block)
    units, which = np.repeat(block, 2, axis=1)

    def slicer_from(_: Floats) -> Slicer:
        return HeldParameters(objective, units, which, _other_starts(fitted, units))

    def reaching(found: Arrival, outposts: Outposts) -> Arrival:
        positions = outposts.points[which[outposts.lanes], np.arange(len(outposts.lanes))]
        return carried_on(found, start, outposts, positions, slicer_from)

    found = reaching(first, at_rivals(fitted, units, start.fall))
    if isinstance(objective, IndexedProblem):
        return found
    if objective.size <= _MOST_EXTREMES and not (
        has_labels(objective) or objective.has_one_minimum or fitted.integrated
    ):
        lanes, every = _doubtful(fitted, units, found), np.arange(objective.size)
        found = reaching(found, _at_extremes(fitted, level, lanes, units, start, every, (which, first)))
    return reaching(found, past_jumps(objective, units, which, start, found))


def _other_starts(fitted: Fitted, units: Ints, always: bool = False) -> OtherStarts:
    """The units whose profiles may cross from one valley into another, and starts that can find it."""
    objective, verdicts = fitted.problem, fitted.estimates.verdicts
    # A parameter that has run off has no slope to bring it back, though a profile may need it to return.
    lost = (verdicts.status == UNIDENTIFIED) | ((verdicts.status == DIVERGED) & (not fitted.integrated))
    # A mixture's other valleys are the same fit under other labels, which must not widen its intervals.
    labelled = has_labels(objective)
    rugged = ((has_rival(fitted, _WITHIN_REACH) | lost) & (not labelled)) | always
    wary = np.intersect1d(units, np.flatnonzero(rugged & (not isinstance(objective, IndexedProblem))))
    own = verdicts.runs.point[:, wary, None]
    if len(wary) == 0 or labelled:
        return OtherStarts(wary, own)
    known = fitted.estimates.optima.point.reshape(objective.size, objective.units, -1)[:, wary]
    drawn = draw(objective, wary, _DRAWS, np.random.default_rng(0))
    return OtherStarts(wary, np.concatenate([own, known, drawn], axis=2))


def _walked(fitted: Fitted, units: Ints, start: Departure, slicer_with: Callable[[OtherStarts], Slicer]) -> Arrival:
    """A refit that strays onto a plateau misleads those after it, so a walk that fails is repeated with more starts."""
    found = find_crossings(slicer_with(_other_starts(fitted, units)), start)
    failed = (found.kind == FAILED) & np.isfinite(start.value + start.fall)
    if not failed.any() or fitted.integrated or isinstance(fitted.problem, IndexedProblem):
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
        np.nan_to_num(jet[1 : 1 + fitted.problem.size], posinf=0.0, neginf=0.0),
        cutoffs(fitted, units, level, quantity.involved),
        np.asarray((verdicts.trouble[quantity.involved][:, units] >= Trouble.FLAT).any(axis=0)),
        np.repeat([[-np.inf], [np.inf]], len(units), axis=1),
    )
    if start.flat.any():
        # Where an estimate has diverged, the slope there says nothing of the quantity's ordinary size.
        space = fitted.problem.space
        ordinary = quantity.value(np.repeat((space.origin + space.scale)[:, None], len(units), axis=1), items)
        size = np.repeat(np.nan_to_num(np.abs(ordinary), posinf=0.0), 2) * start.flat
        start = start._replace(scale=np.maximum(start.scale, size), step=np.maximum(start.step, 0.03 * size))
    units, items = np.repeat(units, 2), np.repeat(items, 2)
    pinned = partial(PinnedQuantity, fitted.problem, units, quantity, items)
    found = _walked(fitted, units, start, lambda others: pinned(others, start.estimate))
    extremes = _at_extremes(fitted, level, _doubtful(fitted, units, found), units, start, np.array(quantity.involved))
    for outposts in (at_rivals(fitted, units, start.fall), extremes):
        if len(outposts.lanes):
            positions = quantity.value(outposts.points, items[outposts.lanes])
            found = carried_on(found, start, outposts, positions, partial(pinned, _other_starts(fitted, units)))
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
) -> Outposts:
    """For these lanes, where the intervals of some parameters end. `known` has those that the lanes themselves hold.

    No pull moves a parameter in which a quantity has no slope, and one parameter may pass through infinity while
    another goes on smoothly.
    """
    size = fitted.problem.size
    items = (size * np.unique(units[lanes])[:, None] + parameters[:_MOST_EXTREMES]).ravel()
    parts = [] if known is None else [(units, known[1])]
    if len(missing := items if known is None else np.setdiff1d(items, size * units + known[0])):
        parts.append((np.repeat(missing // size, 2), _first_walk(fitted, level, *np.divmod(missing, size))[1]))
    if len(lanes) == 0:
        return Outposts(lanes, start.point[:, lanes])
    owners, points = np.hstack([part[0] for part in parts]), np.hstack([part[1].point for part in parts])
    usable = np.flatnonzero(np.hstack([part[1].kind == CROSSED for part in parts]))
    usable = usable[np.argsort(owners[usable], kind="stable")]
    if len(usable) == 0:
        return Outposts(usable, points[:, usable])
    # A normal mean's interval has a deeper cut-off than that of the sd.
    values = evaluate(fitted.problem, points[:, usable], owners[usable]).value
    asking, chosen = paired(units[lanes], owners[usable])
    within = values[chosen] < (start.value + start.fall)[lanes[asking]] + 1e-3
    return Outposts(lanes[asking[within]], points[:, usable[chosen[within]]])
