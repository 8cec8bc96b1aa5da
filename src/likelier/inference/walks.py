"""Walks a batch of profiles to their ends, and makes sure that none ends too soon.

The values that fit well enough need not be connected, so an interval is carried on from any region beyond its end.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from likelier.arrays import Flags, Floats, Ints, offsets
from likelier.density.base import Density
from likelier.fitting.fitted import Fitted
from likelier.fitting.refit import doubtful_levels, has_rival, is_lost
from likelier.fitting.symmetries import has_labels
from likelier.graph.expr import BY_ROW
from likelier.inference.crossing import BOUND, FAILED, INFINITE, Arrival, Departure, find_crossings
from likelier.inference.regions import (
    Regions,
    along_scans,
    among,
    is_settled_by_scan,
    paired,
    to_edges,
    under_own_labels,
)
from likelier.inference.scanning import breakpoints, stepped
from likelier.inference.slices import Lanes, OtherStarts
from likelier.model.relaxation import kinks_of
from likelier.optimize.curvature import SHARED
from likelier.optimize.descend import evaluate
from likelier.optimize.objective import FAR, Runs
from likelier.optimize.search import Sought
from likelier.optimize.starts import draw
from likelier.optimize.verdict import DIVERGED, UNIDENTIFIED

# In log-likelihood units below the maximum.
_WITHIN_REACH = 10.0
_DRAWS = 18
# As starts for each point of a profile.
_MOST_PLATEAUS = 32
# As shares of the way to an end: what is worth walking on for, and what clears a jump at the end.
_BEYOND, _PAST = 1e-3, 1e-5


class Profiles:
    """Walks each lane to an end, which is `found`, and on from any region beyond it that `reach` is given."""

    def __init__(self, fitted: Fitted, level: float, plateaus: Runs, lanes: Lanes, start: Departure) -> None:
        self.fitted, self.plateaus, self.lanes, self.start = fitted, plateaus, lanes, start
        self.others = other_starts(fitted, plateaus, lanes.units)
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
        others = other_starts(self.fitted, self.plateaus, self.lanes.units[failed], always=True)
        again = find_crossings(self.lanes.slicer(others), _only(self.start, failed))
        return merged(found, again, failed & (again.kind != FAILED))

    def _crossings(self, start: Departure) -> Arrival:
        """A point within the cut-off is so whatever other valleys exist, so these are sought only where a walk ends.

        If one goes further, the walk goes on in that. One that fails, or that keeps changing valleys, is done again
        with the other starts at every point.
        """
        quick = self.others.of_levels(stepped(self.fitted.density))
        found = find_crossings(self.lanes.slicer(quick), start)
        going = np.isin(self.lanes.units, self.others.wary) | (quick.pinned is not None)
        going &= np.isfinite(start.value + start.fall)
        failed = going & (found.kind == FAILED)
        going &= ~failed
        for is_last in (False, False, True):
            lanes, points, positions = self._outdone(start, found, np.flatnonzero(going & (found.end != start.limit)))
            start, going = _aimed(start, lanes, points, positions), np.isin(np.arange(len(going)), lanes)
            if not (doubted := going | (failed & is_last)).any():
                continue
            others = self.others if is_last else quick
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
        # Along a change point the root is anything but straight.
        is_stepped = (self.lanes.gradient(cut.point, lanes)[self.fitted.density.space.rough] != 0).any(axis=0)
        further = np.where(is_stepped, cut.value < (start.value + start.fall)[lanes], ~(share < 1 + _BEYOND))
        further &= (cut.value < np.inf) & is_past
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


def other_starts(fitted: Fitted, plateaus: Runs, units: Ints, always: bool = False) -> OtherStarts:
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


def no_other_starts(density: Density, aligned: Callable[[Floats, Ints], Floats] = lambda x, _: x) -> OtherStarts:
    return OtherStarts(np.zeros(0, np.int64), density.lower[:, :0, None], np.zeros(density.lower.shape, bool), aligned)


def merged(found: Arrival, further: Arrival, moved: Flags) -> Arrival:
    """The further ends of the lanes that `moved`, and the better optimum of either."""
    lower = further.least < found.least
    return Arrival(
        *(np.where(moved, new, old) for new, old in zip(further[:3], found[:3], strict=True)),
        *(np.where(lower, new, old) for new, old in zip(further[3:], found[3:], strict=True)),
    )
