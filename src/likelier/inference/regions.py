"""Points that fit well enough, but that a walk from the estimates may not come to."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import permutations
from typing import NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats, Ints, ranges
from likelier.density.base import Density
from likelier.fitting.fitted import Fitted
from likelier.fitting.levels import levels_of
from likelier.fitting.refit import rivals
from likelier.fitting.symmetries import aligned, has_labels
from likelier.graph.expr import ONE
from likelier.graph.walk import symbols
from likelier.inference.crossing import CROSSED, INFINITE, Arrival, Departure
from likelier.inference.cutoffs import general_fall
from likelier.inference.scanning import (
    NUMBERS_AT_ONCE,
    accurate,
    breakpoints,
    change_points,
    grid_size,
    refitted,
    scan,
    scans_at_once,
)
from likelier.inference.slices import Lanes, Slicer
from likelier.model.convexity import has_one_peak
from likelier.model.hierarchy import pooled
from likelier.model.likelihood import likelihood_of
from likelier.optimize.curvature import SHARED
from likelier.optimize.descend import evaluate
from likelier.optimize.objective import Runs, one_after_another
from likelier.optimize.quadratic import LEVEL, at_bounds

_MOST_COMBINED, _SLID = 1000, 64
_MOST_SCANNED = 12
# Starts on an axis, as shares of the way to the parabola's cut-off.
_ALONG = np.linspace(-1, 1, 12)
# Nanoseconds for one integration, beyond which refits from so far away take minutes.
_COSTLY = 3e6
# How many of a lane's places go on after each step to their extremes, and the share of the fall that these leave.
_FURTHEST, _SPARE = (16, 4, 4), 2e-3


class Regions(NamedTuple):
    """Points that are within the cut-off of their lanes."""

    lanes: Ints
    points: Floats

    def and_also(self, other: Regions) -> Regions:
        return Regions(np.append(self.lanes, other.lanes), np.hstack([self.points, other.points]))


def paired(units: Ints, owners: Ints) -> tuple[Ints, Ints]:
    """Every pair of a position in `units` and one in `owners`, which is sorted, that hold the same unit."""
    first = np.searchsorted(owners, units)
    counts = np.searchsorted(owners, units, "right") - first
    return np.repeat(np.arange(len(units)), counts), ranges(first, counts)


def under_own_labels(fitted: Fitted, points: Floats, units: Ints) -> Floats:
    """Each point of these units as the equivalent one that is nearest to the estimates."""
    errors = np.sqrt(fitted.covariance.diagonal(0, 1, 2)[units].T)
    return aligned(fitted.density, points, fitted.point[:, units], errors, units)


def at_rivals(fitted: Fitted, units: Ints, fall: Floats) -> Regions:
    """At the other optima. `units` and `fall` are by lane."""
    within = np.zeros(fitted.density.units)
    np.fmax.at(within, units, fall)
    return among(fitted, rivals(fitted, within, proper=has_labels(fitted.density)), units, fall)


def among(fitted: Fitted, runs: Runs, units: Ints, fall: Floats) -> Regions:
    """At these runs, which are in the order of their units."""
    lanes, chosen = paired(units, runs.units)
    near = runs.value[chosen] < fitted.estimates.verdicts.value[units[lanes]] + fall[lanes]
    return Regions(lanes[near], runs.point[:, chosen[near]])


def on_plateaus(fitted: Fitted, units: Ints, level: float, involved: Sequence[int] = ()) -> Runs:
    """The best fit on each step of a change point that is within the cut-off, in the order of the units.

    No slope leads from one step to the next, and on any of them another parameter may reach furthest.
    """
    density, units = fitted.density, np.unique(units)
    rough = _swaying(density, change_points(density), involved)
    found = fitted.estimates.verdicts.runs[:0]
    for parameter in np.flatnonzero(rough)[:_MOST_SCANNED]:
        steps = scan(fitted, units, parameter, level)
        # A quantity may reach furthest with several change points away from their best.
        both = [_combined(fitted, found, steps, parameter, level)] if len(found) and len(involved) else []
        found = one_after_another([found, steps, *both])
        found = found[np.argsort(found.units, kind="stable")]
    return found


def _combined(fitted: Fitted, known: Runs, steps: Runs, parameter: int, level: float) -> Runs:
    """The `known` fits with this change point on each of its `steps` too, if they are still within the cut-off."""
    density, best = accurate(fitted, known.units), fitted.estimates.verdicts.value
    first, second = paired(known.units, steps.units)
    units = known.units[first]
    highest = best[units] + general_fall(fitted, units, level)
    hopeful = np.flatnonzero(known.value[first] + steps.value[second] - best[units] < highest + 1)
    hopeful = hopeful[:: 1 + len(hopeful) // (_MOST_COMBINED * len(np.unique(known.units)))]
    starts = known.point[:, first[hopeful]]
    starts[parameter] = steps.point[parameter, second[hopeful]]
    runs = refitted(density, starts, units[hopeful], np.broadcast_to(density.space.rough[:, None], starts.shape))
    return runs[runs.value < highest[hopeful]]


def _swaying(density: Density, chosen: Flags, involved: Sequence[int]) -> Flags:
    """The `chosen` parameters that are shared, or one of a few beside the shared or the `involved` ones."""
    shape = density.layout.shape
    found = chosen & (shape.level == SHARED)
    for near in (len(shape.shared) > 0, np.isin(shape.level, shape.level[list(involved)])):
        found |= chosen & near & ((chosen & near).sum() <= _MOST_SCANNED)
    return np.asarray(found)


def is_settled_by_scan(density: Density) -> bool:
    """Whether the scan of a lone breakpoint or change point leaves no valley to find.

    So it is if the curve has one best fit wherever that is held, whatever the spreads around it may be.
    """
    scanned = np.flatnonzero(breakpoints(density) | change_points(density))
    if not (density.has_formula and len(scanned) == 1 and density.layout.shape.level[scanned[0]] == SHARED):
        return False
    own = density.likelihood
    if density.has_effects:
        own = likelihood_of(pooled(own.structure), own.squares, own.weight is not ONE, own.blanks, own.proportions)
    curves = [one.family.curve() for one in own.observations]
    in_curves = symbols([own.loss if x is None else x for x in curves])
    return has_one_peak(own, frozenset(own.parameters).difference(in_curves) | {density.symbols[scanned[0]]})


def along_scans(fitted: Fitted, level: float, plateaus: Runs, lanes: Lanes, start: Departure) -> tuple[Regions, Runs]:
    """Where each lane reaches furthest with a breakpoint or change point held at each place that fits.

    An end is the quantity's extreme over the confidence region, which has many local ones along such a parameter. With
    that held the region is nearly an ellipsoid, whose extreme is known. Also returns each unit's best run.
    """
    density, units = fitted.density, lanes.units
    found, met = [Regions(units[:0], start.point[:, :0])], [plateaus]
    is_going = np.isfinite(start.value + start.fall)

    def follow(scanned: Runs, own: Ints) -> None:
        at_once = scans_at_once(density, np.bincount(scanned.units).max(initial=1))
        for begin in range(0, len(own) if len(scanned) else 0, at_once):
            found.extend(_furthest(fitted, scanned, lanes, own[begin : begin + at_once], start))

    follow(plateaus, np.flatnonzero(is_going))
    for_all = _swaying(density, bends := breakpoints(density) & ~density.space.rough, lanes.involved)
    for parameter in map(int, np.flatnonzero(bends)):
        if len(own := np.flatnonzero(is_going & (for_all[parameter] or lanes.reads(start.point, parameter)))):
            follow(scanned := scan(fitted, np.unique(units[own]), parameter, level), own)
            met.append(best_by_unit(scanned))
    return Regions(*map(np.hstack, zip(*found, strict=True))), best_by_unit(one_after_another(met))


def best_by_unit(runs: Runs) -> Runs:
    runs = runs[np.argsort(runs.worst, kind="stable")]
    return runs[np.unique(runs.units, return_index=True)[1]]


def _furthest(fitted: Fitted, scanned: Runs, lanes: Lanes, some: Ints, start: Departure) -> Iterator[Regions]:
    """Steps from each run of a scan towards the extremes of some lanes, keeping ever fewer.

    A parabola can misjudge which stretch of the scan reaches furthest, so those that beat their neighbours go first.
    """
    density, (pairs, chosen) = accurate(fitted, lanes.units[some]), paired(lanes.units[some], scanned.units)
    held, highest = breakpoints(density) | density.space.rough, start.value + start.fall
    owners, runs = some[pairs], scanned[chosen]
    for kept in _FURTHEST if len(owners) else ():
        side, aim = start.side[owners], (highest - _SPARE * start.fall)[owners]
        points = _extremes(density, runs, held, side * lanes.gradient(runs.point, owners), aim)
        reach, same = side * lanes.position(points, owners), np.diff(owners) == 0
        beaten = np.append(same & (np.diff(reach) > 0), False) | np.append(False, same & (np.diff(reach) < 0))
        order = np.lexsort((-reach, beaten, owners))
        order = np.sort(order[np.arange(len(owners)) - np.searchsorted(owners, owners) < kept])
        owners = owners[order]
        runs = evaluate(density, points[:, order], lanes.units[owners])
        within = runs.value < highest[owners]
        yield Regions(owners[within], runs.point[:, within])


def to_edges(density: Density, lanes: Lanes, regions: Regions, start: Departure) -> Regions:
    """Each lane's furthest few points, with every change point that it reads slid on for as long as they count."""
    sliding = [i for i in lanes.involved if density.space.rough[i]][:_MOST_SCANNED]
    if not sliding or len(regions.lanes) == 0:
        return regions
    order = np.lexsort((-start.side[regions.lanes] * lanes.position(regions.points, regions.lanes), regions.lanes))
    owners = regions.lanes[order]
    order = order[np.arange(len(order)) - np.searchsorted(owners, owners) < _SLID]
    owners, points = regions.lanes[order], regions.points[:, order]
    units, highest = lanes.units[owners], (start.value + start.fall)[owners]
    for i in sliding:
        stride = np.sign(start.side[owners] * lanes.gradient(points, owners)[i]) * density.space.scale[i, units]
        for halvings in range(28):
            tried = points.copy()
            tried[i] = np.clip(points[i] + stride / 2**halvings, density.lower[i, units], density.upper[i, units])
            points = np.where(evaluate(density.up_to(0), tried, units).value < highest, tried, points)
    return regions.and_also(Regions(owners, points))


def _solved(density: Density, runs: Runs, held: Flags, rights: Floats) -> Floats:
    """Each of the `rights`, (number, parameters, runs), over the Hessian of the parameters that are free to move."""
    at = runs.at
    # Beyond the data a slope has no effect, and would be sent so far that the kink's rounding made a curve.
    free = runs.curvature * density.space.reach(runs) ** 2 > LEVEL
    free &= ~held & ~np.logical_or(*at_bounds(density, runs))
    unit = np.where(free, 1 / np.sqrt(runs.curvature), 0.0)
    entries = np.nan_to_num(runs.slots[at.hessian] * unit[at.rows] * unit[at.columns])
    entries[at.diagonal] = 1.0
    return np.asarray(unit * at.shape.solve(entries, np.nan_to_num(rights * unit))[0].swapaxes(0, 1))


def _extremes(density: Density, runs: Runs, held: Flags, slope: Floats, highest: Floats) -> Floats:
    """The furthest points up this slope at which each run's parabola stays below `highest`."""
    with np.errstate(all="ignore"):
        solved = _solved(density, runs, held[:, None], rights := np.stack([runs.gradient, slope]))
        gain, variance = np.nansum(rights * solved, axis=1)
        length = np.sqrt(np.maximum(2 * (highest - runs.value) + gain, 0.0) / variance)
        step = np.nan_to_num(length * solved[1] - solved[0], posinf=0.0, neginf=0.0)
    return np.asarray(np.clip(runs.point + step, density.lower[:, runs.units], density.upper[:, runs.units]))


def at_level_rivals(fitted: Fitted, which: Ints, units: Ints, start: Departure) -> Regions:
    """The fit with the level of each lane's parameter at another of its optima."""
    if not (levels := levels_of(fitted)) or has_labels(fitted.density):
        return Regions(units[:0], start.point[:, :0])
    lanes = np.flatnonzero((own := levels.unit_of[which, units]) >= 0)
    # By least squares, a level's log-likelihood is on the scale of its own residuals.
    pairs, points = at_rivals(levels, own[lanes], 5 * start.fall[lanes])
    lanes, points = lanes[pairs], levels.in_whole(points, own[lanes[pairs]])
    within = evaluate(fitted.density.up_to(0), points, units[lanes]).value < (start.value + start.fall)[lanes]
    return Regions(lanes[within], points[:, within])


def past_bends(fitted: Fitted, units: Ints, start: Departure, found: Arrival, slicer: Slicer) -> Regions:
    """A walk that ends far from where the parabola says has followed a bent valley, and may be on the wrong stretch.

    A bent valley can pass one value of the quantity several times, as amplitudes go round with a period. So just beyond
    the end, refits begin from all along the axis on which the parabola missed most.
    """
    errors, goal = np.sqrt(fitted.covariance.diagonal(0, 1, 2)[units].T), np.sqrt(2 * start.fall)
    with np.errstate(all="ignore"):
        miss = np.nan_to_num(np.abs(found.point - start.point - start.side * start.step * start.tangent) / errors)
    is_bent = (found.kind == CROSSED) & (miss.max(axis=0, initial=0) > goal / 2) & ~start.flat
    is_bent &= not (fitted.density.is_approximate and fitted.density.cost > _COSTLY)
    if len(lanes := np.flatnonzero(is_bent & start.may_leap & (not has_labels(fitted.density)))) == 0:
        return Regions(lanes, found.point[:, lanes])
    most = miss[:, lanes].argmax(axis=0)
    axis = np.nan_to_num(fitted.covariance[units[lanes], most].T) * goal[lanes] / errors[most, lanes]
    beyond = found.end + (2e-3 + 2 * slicer.shortfall) * (found.end - start.estimate)
    targets = (start.side * np.minimum(start.side * beyond, start.side * start.limit))[lanes]
    best, points = (start.value + start.fall)[lanes], found.point[:, lanes]
    for some in np.array_split(_ALONG, np.clip(axis.size * len(_ALONG) // NUMBERS_AT_ONCE, 1, len(_ALONG))):
        guesses = np.hstack([start.point[:, lanes] + share * axis for share in some])
        cut = slicer.cut(np.tile(lanes, len(some)), np.tile(targets, len(some)), guesses, guesses)
        values = np.where(cut.relabelled, np.inf, cut.value).reshape(len(some), -1)
        chosen = values.argmin(axis=0) * len(lanes) + np.arange(len(lanes))
        points = np.where(values.min(axis=0) < best, cut.point[:, chosen], points)
        best = np.fmin(best, values.min(axis=0))
    within = best < (start.value + start.fall)[lanes]
    return Regions(lanes[within], points[:, within])


def past_poles(density: Density, units: Ints, start: Departure, found: Arrival) -> Regions:
    """A valley that runs off to infinity on one side may come back from it on the other, far beyond that end.

    Out there each parameter is a constant plus a power of the remotest, whose sign is changed, and with it odd powers.
    """
    opposite = np.arange(len(units)) ^ 1
    is_half_open = (found.kind[opposite] == INFINITE) & (found.kind != INFINITE) & np.isinf(start.limit)
    points = found.point[:, opposite[lanes := np.flatnonzero(is_half_open & start.may_leap)]]
    if len(lanes) == 0:
        return Regions(lanes, points)
    units, remoteness = units[lanes], np.abs(points) / np.maximum(np.abs(start.point), start.sizes)[:, lanes]
    held = np.arange(density.size)[:, None] == remoteness.argmax(axis=0)
    runs, pull, moved = evaluate(density, points, units), np.zeros(points.shape), points * held
    with np.errstate(all="ignore"):
        for these, those in permutations([runs.at.rows, runs.at.columns]):
            np.add.at(pull, these, runs.slots[runs.at.hessian] * moved[those])
        # The valley's slope by the log of the remotest. It is too narrow to be found again from a rough guess.
        slope = moved - _solved(density, runs, held | density.space.rough[:, None], pull[None])[0]
        power = np.round(slope / points)
        guesses = np.where(power % 2 == 1, points - 2 * slope / power, points)
    runs = refitted(density, np.clip(guesses, density.lower[:, units], density.upper[:, units]), units, held)
    # Only a parameter that passes through 0 meanwhile joins the two sides. Without one, they are separate curves.
    is_joined = ((power < 0) & (points * runs.point < 0)).any(axis=0)
    within = is_joined & (runs.value < (start.value + start.fall)[lanes])
    return Regions(lanes[within], runs.point[:, within])


def past_jumps(objective: Density, units: Ints, which: Ints, start: Departure, found: Arrival) -> Regions:
    """The profile of a change point or breakpoint is jagged, so the ground beyond its first crossing is scanned.

    Another one may belong on another stretch there, above all close by, where two breakpoints make a step. So each
    place is also tried with one of them at a random distance.
    """
    jagged = objective.space.rough | breakpoints(objective)
    if len(lanes := np.flatnonzero(jagged[which] & (found.kind == CROSSED))) == 0:
        return Regions(lanes, found.point[:, lanes])
    count, rng = grid_size(objective), np.random.default_rng(0)
    met = jagged[:, None] & objective.layout.shape.beside(which[lanes])
    tries = 2 if met.sum(axis=0).max() > 1 else 1
    width = np.nan_to_num(np.abs(found.end - start.estimate), posinf=0.0).reshape(-1, 2).sum(axis=1).repeat(2)
    far = np.maximum(30 * width, 3 * start.scale)
    distances = np.geomspace(0.02 * width[lanes] + 1e-12 * far[lanes], far[lanes], count, axis=1).repeat(tries, axis=1)
    found_lanes, points, at_once = [], [], scans_at_once(objective, count)
    for block in (slice(begin, begin + at_once) for begin in range(0, len(lanes), at_once)):
        some = lanes[block].repeat(count * tries)
        side, starts = start.side[some], start.point[:, some]
        target = side * np.minimum(side * found.end[some] + distances[block].ravel(), side * start.limit[some])
        held = np.arange(objective.size)[:, None] == which[some]
        if tries > 1:
            others = met[:, block].repeat(count * tries, axis=1) & ~held
            lots = rng.random(held.shape) * others * (np.arange(len(some)) % 2)
            drawn = target + (starts - start.estimate[some]) * 10 ** rng.uniform(-2, 0.3, len(some))
            moved = (lots > 0) & (lots == lots.max(axis=0))
            # It would slide back before the slopes had adjusted.
            starts = np.select([held, moved], [target, drawn], starts)
            starts = refitted(objective, starts, units[some], held | moved).point
        runs = refitted(objective, np.where(held, target, starts), units[some], held)
        within = np.flatnonzero(runs.value < (start.value + start.fall)[some])
        # The targets go outwards, so a lane's last is enough, unless it may be the same fit under other labels.
        within = within[(np.diff(some[within], append=-1) != 0) | (tries > 1)]
        found_lanes.append(some[within])
        points.append(runs.point[:, within])
    return Regions(np.hstack(found_lanes), np.hstack(points))
