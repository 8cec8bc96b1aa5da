"""Sets out on the profiles of a block of parameters or quantities, and makes sure that none ends too soon.

The values that fit well enough need not be connected, so an interval is carried on from any region beyond its end.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from likelier.arrays import Flags, Floats, Ints, offsets
from likelier.density.base import NOTABLE_ERROR
from likelier.fitting.fitted import Fitted
from likelier.fitting.levels import Levels, beside_spikes, levels_of
from likelier.fitting.refit import doubtful_levels, has_rival, is_lost
from likelier.fitting.symmetries import has_labels
from likelier.graph.expr import BY_ROW
from likelier.graph.walk import substitute
from likelier.inference.crossing import BOUND, CROSSED, FAILED, INFINITE, Arrival, Departure, find_crossings
from likelier.inference.cutoffs import Cutoffs, cutoffs, parameter_cutoffs
from likelier.inference.quantities import Quantity, covariance_among, delta_error
from likelier.inference.regions import (
    Regions,
    along_scans,
    among,
    at_level_rivals,
    at_rivals,
    is_settled_by_scan,
    on_plateaus,
    paired,
    past_bends,
    past_jumps,
    to_edges,
    under_own_labels,
)
from likelier.inference.scanning import accurate, breakpoints
from likelier.inference.slices import Lanes, OtherStarts, ParameterLanes, QuantityLanes
from likelier.model.relaxation import kinks_of
from likelier.optimize.curvature import SHARED
from likelier.optimize.descend import evaluate
from likelier.optimize.objective import FAR, Runs
from likelier.optimize.search import Sought
from likelier.optimize.starts import draw
from likelier.optimize.verdict import DIVERGED, OK, UNBOUNDED, UNIDENTIFIED, Trouble

# In log-likelihood units below the maximum.
_WITHIN_REACH = 10.0
_DRAWS = 18
_MOST_EXTREMES = 12
# As starts for each point of a profile.
_MOST_PLATEAUS = 32
# As shares of the way to an end: what is worth walking on for, and what clears a jump at the end.
_BEYOND, _PAST = 1e-3, 1e-5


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
        sizes=twice(np.abs(space.origin[:, units]) + space.scale[:, units]),
        may_leap=np.full(2 * len(units), not (fitted.density.has_one_minimum or fitted.density.is_rough)),
    )


def _first_walk(fitted: Fitted, level: float, plateaus: Runs, units: Ints, which: Ints) -> _Profiles:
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
    return _Profiles(
        fitted, level, plateaus, ParameterLanes(objective, np.repeat(units, 2), np.repeat(which, 2)), start
    )


def walk_parameters(fitted: Fitted, level: float, block: tuple[Ints, Ints]) -> Arrival:
    """The block has the unit and the parameter of each item."""
    if not (levels := levels_of(fitted)):
        return _walk_parameters(fitted, level, block).found
    units, which = block
    sole = levels.unit_of[which, units]
    return _by_level_too(
        levels,
        sole,
        lambda own: _walk_parameters(levels, level, (sole[own], levels.slots[which[own]])),
        lambda rest: _walk_parameters(fitted, level, (units[rest], which[rest])),
    )


def _by_level_too(
    levels: Levels, sole: Ints, apart: Callable[[Flags], _Profiles], together: Callable[[Flags], _Profiles]
) -> Arrival:
    """Items that read one level, their `sole` one, are also walked in that alone, with all the care that a group gets.

    If the levels are independent, that is all. Else its ends are points that the walk of the whole must reach.
    """
    if not (own := sole >= 0).any():
        return together(~own).found
    lanes, units, found = np.flatnonzero(own.repeat(2)), sole[own].repeat(2), apart(own).found
    point, best = (levels.in_whole(points, units) for points in (found.point, found.best))
    gain = levels.estimates.verdicts.value[units] - found.least
    found = Arrival(found.end, found.kind, point, levels.whole_value[levels.owners[units]] - gain, best)
    if levels.are_independent:
        parts = [found] if own.all() else [found, together(~own).found]
        order = np.argsort(np.argsort(~own.repeat(2), kind="stable"))
        return Arrival(*(np.concatenate(x, axis=-1)[..., order] for x in zip(*parts, strict=True)))
    profiles = together(np.ones(len(own), bool))
    profiles.take(lanes, found)
    return profiles.found


def _walk_parameters(fitted: Fitted, level: float, block: tuple[Ints, Ints]) -> _Profiles:
    fitted = beside_spikes(fitted)
    objective, plateaus = fitted.density, on_plateaus(fitted, block[0], level)
    profiles, (units, which) = _first_walk(fitted, level, plateaus, *block), np.repeat(block, 2, axis=1)
    start, first = profiles.start, profiles.found
    profiles.reach(at_rivals(fitted, units, start.fall))
    profiles.reach(at_level_rivals(fitted, which, units, start))
    if objective.size <= _MOST_EXTREMES and not (
        has_labels(objective) or objective.has_one_minimum or fitted.density.is_approximate
    ):
        lanes, every = _doubtful(fitted, units, profiles.found), np.arange(objective.size)
        profiles.reach(_at_extremes(fitted, level, plateaus, lanes, units, start, every, (which, first)))
    profiles.reach(past_bends(fitted, units, start, profiles.found, profiles.lanes.slicer(_alone(fitted))))
    profiles.reach(past_jumps(accurate(fitted, units), units, which, start, profiles.found))
    return profiles


class _Profiles:
    """Walks each lane to an end, which is `found`, and on from any region beyond it that `reach` is given."""

    def __init__(self, fitted: Fitted, level: float, plateaus: Runs, lanes: Lanes, start: Departure) -> None:
        self.fitted, self.plateaus, self.lanes, self.start = fitted, plateaus, lanes, start
        self.others = _other_starts(fitted, plateaus, lanes.units)
        regions, best = along_scans(fitted, level, plateaus, lanes, start)
        on_steps = among(fitted, plateaus, lanes.units, start.fall)
        regions = regions.and_also(on_steps) if len(lanes.involved) else regions
        furthest = self._furthest(to_edges(fitted.density, lanes, regions, start))
        self.found = found = self._walked(_aimed(start, *furthest))
        # The scan may have met a better optimum than the fit's.
        own, chosen = paired(lanes.units, best.units)
        lower = best.worst[chosen] < found.least[own]
        found.least[own[lower]], found.best[:, own[lower]] = best.worst[chosen[lower]], best.point[:, chosen[lower]]
        self._carry_on(*furthest)
        self.reach(on_steps)

    def _walked(self, start: Departure) -> Arrival:
        """A refit that strays onto a plateau misleads those after it, so a failed walk is repeated with more starts.

        So is one that met a wall as a parameter ran off, since that may come back from infinity on the other side.
        """
        found = self._crossings(start)
        far = (np.abs(found.point) > FAR * np.maximum(np.abs(start.point), start.sizes)).any(axis=0)
        failed = (found.kind == FAILED) | ((found.kind == BOUND) & (found.end != start.limit) & far)
        failed &= np.isfinite(start.value + start.fall)
        if not failed.any() or self.fitted.density.is_approximate:
            return found
        others = _other_starts(self.fitted, self.plateaus, self.lanes.units[failed], always=True)
        again = find_crossings(self.lanes.slicer(others), _only(self.start, failed))
        return merged(found, again, failed & (again.kind != FAILED))

    def _crossings(self, start: Departure) -> Arrival:
        """A point within the cut-off is so whatever other valleys exist, so these are sought only where a walk ends.

        If one goes further, the walk goes on in that. One that fails, or that keeps changing valleys, is done again
        with the other starts at every point.
        """
        found = find_crossings(self.lanes.slicer(self.others.of_levels()), start)
        going = np.isin(self.lanes.units, self.others.wary) & np.isfinite(start.value + start.fall)
        failed = going & (found.kind == FAILED)
        going &= ~failed
        for is_last in (False, False, True):
            lanes, points, positions = self._outdone(start, found, np.flatnonzero(going & (found.end != start.limit)))
            start, going = _aimed(start, lanes, points, positions), np.isin(np.arange(len(going)), lanes)
            if not (doubted := going | (failed & is_last)).any():
                continue
            others = self.others if is_last else self.others.of_levels()
            again = find_crossings(self.lanes.slicer(others), _only(start, doubted))
            failed |= doubted & (again.kind == FAILED)
            kept = ~(start.side * again.end < start.side * found.end) & (is_last | ~failed)
            found = merged(found, again, doubted & kept)
        return found

    def _outdone(self, start: Departure, found: Arrival, lanes: Ints) -> tuple[Ints, Floats, Floats]:
        """Those of these lanes whose profile goes on in another valley, with a point and its position there."""
        if len(lanes) == 0:
            return lanes, found.point[:, lanes], np.zeros(0)
        slicer, side, origin = self.lanes.slicer(self.others), start.side[lanes], self.start.estimate[lanes]
        # An estimate may lie on the very jump that ends its interval.
        way = side * np.maximum(side * (found.end[lanes] - origin), 1e-10 * start.scale[lanes])
        points = found.point[:, lanes]
        targets = side * np.minimum(side * (origin + (1 + slicer.shortfall + _PAST) * way), side * start.limit[lanes])
        cut = slicer.cut(lanes, targets, points, points)
        # A jump can resist the first pull, and the second is stiffer.
        if (side * (cut.position - origin - way) < _PAST * np.abs(way)).any() and slicer.shortfall:
            cut = slicer.cut(lanes, targets, points, points)
        with np.errstate(all="ignore"):
            # Where the profile would cross if its root were straight, as a share of the way.
            share = (cut.position - origin) / way / np.sqrt((cut.value - start.value[lanes]) / start.fall[lanes])
            is_past = (side * (cut.position - origin - way) > _PAST * np.abs(way)) | (slicer.shortfall == 0)
        further = (cut.value < np.inf) & ~(share < 1 + _BEYOND) & is_past
        return lanes[further], cut.point[:, further], cut.position[further]

    def reach(self, regions: Regions) -> None:
        self._carry_on(*self._furthest(regions))

    def take(self, lanes: Ints, other: Arrival) -> None:
        """Goes at least as far as another walk of these lanes, wherever the points of that are within the cut-off."""
        start, units = self.start, self.lanes.units[lanes]
        within = evaluate(self.fitted.density, other.point, units).value < (start.value + start.fall)[lanes] + 1e-3
        is_open = within & ((other.kind == INFINITE) | ((other.kind == BOUND) & (other.end == start.limit[lanes])))
        self.found.end[lanes[is_open]], self.found.kind[lanes[is_open]] = other.end[is_open], other.kind[is_open]
        lower = other.least < self.found.least[lanes]
        self.found.least[lanes[lower]], self.found.best[:, lanes[lower]] = other.least[lower], other.best[:, lower]
        self.reach(Regions(lanes[within], other.point[:, within]))

    def _furthest(self, regions: Regions) -> tuple[Ints, Floats, Floats]:
        """The lanes that have a region on their side; and of each one's furthest, the point and the position."""
        lanes, points = regions
        if len(lanes) == 0:
            return lanes, points, np.zeros(0)
        points = under_own_labels(self.fitted, points, self.lanes.units[lanes])
        positions = self.lanes.position(points, lanes)
        with np.errstate(invalid="ignore"):
            excess = self.start.side[lanes] * (positions - self.start.estimate[lanes])
            chosen = np.flatnonzero((excess > 0) & (excess < np.inf))
        chosen = chosen[np.argsort(-excess[chosen], kind="stable")]
        chosen = chosen[np.unique(lanes[chosen], return_index=True)[1]]
        return lanes[chosen], points[:, chosen], positions[chosen]

    def _carry_on(self, lanes: Ints, points: Floats, positions: Floats) -> None:
        """Walks on from those of these points that are beyond the ends of their lanes."""
        start, found = self.start, self.found
        ends = np.where(found.kind == FAILED, start.estimate, found.end)[lanes]
        beyond = start.side[lanes] * (positions - ends) > _BEYOND * np.abs(ends - start.estimate[lanes])
        if beyond.any():
            estimate, point = start.estimate.copy(), start.point.copy()
            estimate[lanes], point[:, lanes] = positions, points
            moved = np.isin(np.arange(len(estimate)), lanes[beyond])
            step = np.minimum(start.step, np.abs(estimate - start.estimate))
            again = start._replace(estimate=estimate, point=point, step=step, tangent=np.zeros(point.shape))
            self.found = merged(found, self._crossings(_only(again, moved)), moved)


def _only(start: Departure, chosen: Flags) -> Departure:
    return start._replace(value=np.where(chosen, start.value, np.nan))


def _aimed(start: Departure, lanes: Ints, points: Floats, positions: Floats) -> Departure:
    """With the first step of these lanes onto these points, which are known to count."""
    step, tangent, may_leap = start.step.copy(), start.tangent.copy(), start.may_leap.copy()
    ahead = start.side[lanes] * (positions - start.estimate[lanes]) > 0
    lanes, way = lanes[ahead], (positions - start.estimate[lanes])[ahead]
    step[lanes], tangent[:, lanes], may_leap[lanes] = (
        np.abs(way),
        (points[:, ahead] - start.point[:, lanes]) / way,
        False,
    )
    return start._replace(step=step, tangent=tangent, may_leap=may_leap)


def _other_starts(fitted: Fitted, plateaus: Runs, units: Ints, always: bool = False) -> OtherStarts:
    """The units whose profiles may cross from one valley into another, and starts that can find it."""
    objective, verdicts = fitted.density, fitted.estimates.verdicts
    # A parameter that has run off has no slope to bring it back, though a profile may need it to return.
    lost = is_lost(fitted) & (verdicts.status <= (UNIDENTIFIED if objective.is_approximate else DIVERGED))
    # A mixture's other valleys are the same fit under other labels, which must not widen its intervals.
    labelled = has_labels(objective)
    steps = np.bincount(plateaus.units, minlength=objective.units)
    rugged = has_rival(fitted, _WITHIN_REACH) | lost | (steps > 1) | _has_unscanned_kinks(fitted)
    # From a far start, each refit of a rough function takes thousands of calls.
    rugged &= not (labelled or objective.is_rough)
    rugged = (rugged & ((verdicts.status == DIVERGED) | (not is_settled_by_scan(objective)))) | always
    wary = np.intersect1d(units, np.flatnonzero(rugged))
    own, doubted = (
        verdicts.runs.point[:, wary, None],
        (doubtful_levels(fitted, _WITHIN_REACH) | always) & (not labelled),
    )
    aligned = partial(under_own_labels, fitted)
    if len(wary) == 0 or labelled:
        return OtherStarts(wary, own, doubted, aligned)
    known = fitted.estimates.optima.point.reshape(objective.size, objective.units, -1)[:, wary]
    # A draw of the shared parameters alone, since it could never suit all levels at once.
    drawn = draw(objective, wary, _DRAWS, np.random.default_rng(0))
    drawn = np.where((objective.layout.shape.level == SHARED)[:, None, None], drawn, own)
    # Each unit's plateaus, repeated or thinned to one number. A unit that has none takes its own point.
    count = min(steps[wary].max(), _MOST_PLATEAUS)
    chosen = offsets(steps)[wary, None] + steps[wary, None] * np.arange(count) // max(count, 1)
    stepped = np.where(steps[wary, None] > 0, plateaus.point[:, np.minimum(chosen, len(plateaus) - 1)], own)
    return OtherStarts(wary, np.concatenate([own, known, drawn, stepped], axis=2), doubted, aligned)


def _has_unscanned_kinks(fitted: Fitted) -> Flags | bool:
    """Whether kinks pass the rows that no breakpoint's scan follows. A function's are those that its search met."""
    density, sought = fitted.density, fitted.estimates.sought
    if not density.has_formula:
        return sought is not None and np.asarray(sought & Sought.SCANNED != 0)
    gaps = kinks_of(density.likelihood.roots).values() if density.has_kinks and not density.has_one_minimum else ()
    return any(gap.varies & BY_ROW for gap in gaps) and not breakpoints(density).any()


def _alone(fitted: Fitted) -> OtherStarts:
    """No other starts."""
    point = fitted.point
    return OtherStarts(
        np.zeros(0, np.int64), point[:, :0, None], np.zeros(point.shape, bool), partial(under_own_labels, fitted)
    )


def walk_quantity(fitted: Fitted, level: float, quantity: Quantity, units: Ints, block: slice) -> Arrival:
    """Item i of the quantity belongs to the unit `units[i]`. Those in the `block` are walked."""
    quantity, units = quantity.of_items(block), units[block]
    if not (levels := levels_of(fitted)):
        return _walk_quantity(fitted, level, quantity, units).found
    sole = levels.sole_unit(np.array(quantity.involved), units, quantity.read(fitted.point[:, units]))
    slots = levels.density.symbols
    (root,) = substitute([quantity.root], {quantity.parameters[i]: slots[levels.slots[i]] for i in quantity.involved})
    return _by_level_too(
        levels,
        sole,
        lambda own: _walk_quantity(levels, level, Quantity(root, slots, quantity.columns).of_items(own), sole[own]),
        lambda rest: _walk_quantity(fitted, level, quantity.of_items(rest), units[rest]),
    )


def _walk_quantity(fitted: Fitted, level: float, quantity: Quantity, units: Ints) -> _Profiles:
    fitted = beside_spikes(fitted)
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
    )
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
    profiles = _Profiles(fitted, level, plateaus, lanes, start)
    first = profiles.found
    profiles.reach(at_rivals(fitted, units, start.fall))
    for parameter in quantity.involved[:_MOST_EXTREMES]:
        profiles.reach(at_level_rivals(fitted, np.full(len(units), parameter), units, start))
    doubtful = _doubtful(fitted, units, first)
    profiles.reach(_at_extremes(fitted, level, plateaus, doubtful, units, start, np.array(quantity.involved)))
    if not is_settled_by_scan(density):
        profiles.reach(past_bends(fitted, units, start, first, lanes.slicer(_alone(fitted))))
    return profiles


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
        walk = walk_parameters(fitted, level, block) if is_apart else _first_walk(fitted, level, plateaus, *block).found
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


def merged(found: Arrival, further: Arrival, moved: Flags) -> Arrival:
    """The further ends of the lanes that `moved`, and the better optimum of either."""
    lower = further.least < found.least
    return Arrival(
        *(np.where(moved, new, old) for new, old in zip(further[:3], found[:3], strict=True)),
        *(np.where(lower, new, old) for new, old in zip(further[3:], found[3:], strict=True)),
    )
