"""Refits with a change point or breakpoint held at one place after another.

Its profile jumps or bends at every row that it passes, so the places are the data's own. A table that is too long to
try them all gets a coarse scan, whose gaps are halved for as long as they may hide a value within the cut-off.
"""

from __future__ import annotations

import numpy as np

from likelier.arrays import Flags, Floats, Ints, ranges
from likelier.density.base import Density
from likelier.fitting.fitted import Fitted
from likelier.fitting.levels import levels_of
from likelier.graph.expr import jump
from likelier.graph.walk import in_order, symbols
from likelier.inference.cutoffs import general_fall
from likelier.inference.slices import holding
from likelier.model.hierarchy import varies_by_effect
from likelier.model.relaxation import kinks_of
from likelier.model.scales import magnitudes_of
from likelier.optimize.descend import descend, made_valid
from likelier.optimize.objective import Runs, one_after_another
from likelier.optimize.optima import SAME
from likelier.optimize.starts import plainest

# Nanoseconds for one evaluation of all the points that one lane scans.
_SCAN_COST = 1e8
NUMBERS_AT_ONCE = 1_000_000
# Enough to come down to one row among millions.
_HALVINGS = 16
_REMOTE = 30


def breakpoints(density: Density) -> Flags:
    """The parameters that may carry a kink past one row after another, with a valley between any two."""
    is_bent = density.has_kinks and not density.has_one_minimum
    return density.space.location & ~density.space.linear & ~_is_blurred(density) & is_bent


def _is_blurred(density: Density) -> Flags:
    """The parameters of the kinks and jumps that a random effect moves too, so that the integral is smooth."""
    if not density.has_effects:
        return np.zeros(density.size, bool)
    own = density.likelihood
    sharp = [*kinks_of(own.roots), *(node for node in in_order(own.roots) if node.op is jump)]
    blurred = set(symbols(node for node in sharp if varies_by_effect(own.structure, [node])))
    return np.array([leaf in blurred for leaf in density.symbols], bool)


def change_points(density: Density) -> Flags:
    return density.space.rough & ~_is_blurred(density)


def stepped(density: Density) -> Flags:
    """The change points that enter nothing but tests, so that their profiles are level between two rows."""
    if not (density.has_formula and (chosen := change_points(density)).any()):
        return np.zeros(density.size, bool)
    roots = [*density.likelihood.roots, *(x for state in density.states for x in state)]
    sloped = set(in_order(roots, lambda node: node.op is not jump))
    return np.asarray(chosen & [leaf not in sloped for leaf in density.symbols])


def accurate(fitted: Fitted, units: Ints) -> Density:
    """The density, good enough around these units' estimates to compare with their maxima."""
    units = np.unique(units)
    return fitted.density.refined_near(fitted.estimates.verdicts.runs.point[:, units], units)


def refitted(density: Density, starts: Floats, units: Ints, held: Flags) -> Runs:
    starts = made_valid(density, starts, units, held, np.ones(len(units), bool))
    return holding(density, held, lambda x, i: descend(x, starts[:, i], units[i], steps=25, held=held[:, i]))


def grid_size(density: Density) -> int:
    return int(np.clip(_SCAN_COST / density.cost, 16, 160))


def _affordable(density: Density) -> int:
    """How many places cost little more to try than to choose among."""
    return 4 * int(max(_SCAN_COST / density.cost, 16))


def scans_at_once(density: Density, places: int) -> int:
    return max(1, NUMBERS_AT_ONCE // (places * max(density.size, 1)))


def _distinct(owners: Ints, values: Floats) -> tuple[Ints, Floats]:
    """In the order of the owners, and then of the values."""
    order = np.lexsort((values, owners))
    owners, values = owners[order], values[order]
    is_new = (np.diff(owners, prepend=-1) > 0) | (np.diff(values, prepend=-np.inf) > 0)
    return owners[is_new], values[is_new]


def _places(fitted: Fitted, units: Ints, parameter: int) -> tuple[Ints, Floats]:
    """Midway between the values that the parameter is compared with, and for a breakpoint also on them.

    Each comes with the position of its unit among the `units`, which are sorted. There may be none.
    """
    blocks = fitted.density.blocks(fitted.point)
    slots, cells = np.nonzero(blocks.parameter == parameter)
    own, leaves = blocks.density, blocks.density.symbols
    data = magnitudes_of(own.likelihood).among.get(leaves[slots[0]]) if len(slots) and own.has_formula else None
    if data is None:
        return units[:0], np.zeros(0)
    cells = cells[np.isin(np.searchsorted(blocks.first, cells, "right") - 1, units)]
    owners = np.searchsorted(blocks.first[units], cells, "right").repeat(counts := own.sample.counts[cells]) - 1
    values = own.sample.column(data)[ranges(own.sample.bounds[cells], counts)]
    owners, values = _distinct(owners[np.isfinite(values)], values[np.isfinite(values)])
    gaps, middles = np.diff(owners) == 0, (values[1:] + values[:-1]) / 2
    # A change point needs no more than a place outside its data, where the first and the last value stand.
    kept = ~(np.append(gaps, False) & np.append(False, gaps)[: len(values)]) | ~fitted.density.space.rough[parameter]
    return _distinct(np.append(owners[1:][gaps], owners[kept]), np.append(middles[gaps], values[kept]))


def scan_notes(fitted: Fitted, by_level: bool = False) -> list[str]:
    """What to tell a reader unless the scans try every place. `by_level`, no interval concerns two levels."""
    density = fitted.density
    if len(jagged := np.flatnonzero(breakpoints(density) | change_points(density))) == 0:
        return []
    if by_level and (levels := levels_of(fitted)) and levels.are_independent:
        return scan_notes(levels)
    if len(jagged) > 1:
        cause = "Change points and breakpoints were not scanned in every combination"
    elif len(owners := _places(fitted, np.arange(density.units), jagged[0])[0]) == 0:
        cause = "A change point that is not compared with a column was scanned on a grid"
    elif np.bincount(owners).max() > _affordable(density):
        cause = "The rows are too many to scan a change point or breakpoint at each"
    else:
        return []
    return [f"{cause}, so a narrow stretch beyond an end may also fit."]


def scan(fitted: Fitted, units: Ints, parameter: int, level: float) -> Runs:
    """The different fits along this parameter that are within the cut-off, in the order of the sorted `units`."""
    density = fitted.density
    at_once = scans_at_once(density, grid_size(density) + int(density.sample.counts[units].max()))
    blocks = np.split(units, range(at_once, len(units), at_once))
    return one_after_another([_scan(fitted, some, parameter, level) for some in blocks])


def _scan(fitted: Fitted, units: Ints, parameter: int, level: float) -> Runs:
    density, verdicts, count = accurate(fitted, units), fitted.estimates.verdicts, grid_size(fitted.density)
    highest = verdicts.value[units] + general_fall(fitted, units, level)
    point, held = verdicts.runs.point[:, units], np.arange(density.size)[:, None] == parameter
    estimate, each, plain = point[parameter], np.arange(len(units)), plainest(density, units, point)
    owners, places = _places(fitted, units, parameter)
    far, low, high = 3 * density.space.reach_at(point, units)[parameter], estimate.copy(), estimate.copy()
    np.minimum.at(low, owners, places)
    np.maximum.at(high, owners, places)
    if is_unplaced := len(places) == 0:
        owners, places = each.repeat(count), np.linspace(low - far, high + far, count, axis=1).ravel()
    # Beyond its data a breakpoint leaves a straight line, along which others can go as far as it does.
    remote = np.stack([low - _REMOTE * far, high + _REMOTE * far])
    owners, places = np.append(owners, np.tile(each, 5)), np.hstack([places, estimate, low - far, high + far, *remote])
    bounds = density.lower[parameter, units[owners]], density.upper[parameter, units[owners]]
    owners, places = _distinct(owners, np.clip(places, *bounds))

    # A place goes by its rank in this list, and one between two of them by a fraction.
    def at(ranks: Floats) -> Runs:
        own, targets = owners[ranks.astype(np.int64)], np.interp(ranks, np.arange(len(places)), places)
        starts = np.where(
            held, targets, np.where((targets == remote[:, own]).any(axis=0), plain[:, own], point[:, own])
        )
        return refitted(density, starts, units[own], np.broadcast_to(held, starts.shape))

    ranks = np.flatnonzero(_is_tried_first(density, owners) | (places == estimate[owners])).astype(float)
    runs, needs_grid = at(ranks), is_unplaced or not stepped(density)[parameter]
    for _ in range(_HALVINGS):
        own, x = owners[ranks.astype(np.int64)], runs.point[parameter]
        excess, is_near = runs.value - highest[own], (x != remote[:, own]).all(axis=0)
        # Between two rows a profile may have a slope, so what is within the cut-off also gets a grid of its own.
        inside = np.flatnonzero(is_near & ((excess < 0) | (x == estimate[own])))
        low, high = estimate.copy(), estimate.copy()
        np.minimum.at(low, own[inside], x[inside])
        np.maximum.at(high, own[inside], x[inside])
        is_wide = needs_grid & (np.diff(x) > (2 * (high - low) / count)[own[1:]])
        is_open = (np.diff(own) == 0) & is_near[1:] & is_near[:-1] & _may_dip(excess, own)
        gaps = np.flatnonzero(is_open & ((np.diff(ranks) > 1) | is_wide))
        gaps = gaps[np.lexsort((-np.diff(ranks)[gaps], own[gaps]))]
        if len(gaps := gaps[np.arange(len(gaps)) - np.searchsorted(own[gaps], own[gaps]) < count]) == 0:
            break
        middles = (ranks[gaps] + ranks[gaps + 1]) / 2
        middles = np.where(np.diff(ranks)[gaps] > 1, np.floor(middles), middles)
        order = np.argsort(ranks := np.append(ranks, middles))
        ranks, runs = ranks[order], one_after_another([runs, at(middles)])[order]
    own = owners[ranks.astype(np.int64)]
    with np.errstate(invalid="ignore"):
        is_new = (np.abs(np.diff(runs.value, prepend=np.inf)) > SAME) | (np.diff(own, prepend=-1) > 0)
    return runs[(runs.value < highest[own]) & (is_new | (not is_unplaced))]


def _is_tried_first(density: Density, owners: Ints) -> Flags:
    """All of a unit's places if it can afford them. Else they are closest at the ends, where a row weighs most."""
    counts = np.bincount(owners)[owners]
    before = np.arange(len(owners)) - np.searchsorted(owners, owners) + 0.5
    stretch = np.floor(np.log(before / (counts - before)) / np.log(2 * counts) * grid_size(density) / 2)
    is_first = np.diff(stretch, prepend=np.inf) != 0
    return np.asarray(is_first | (counts - before < 2) | (counts <= _affordable(density) + 5))


def _may_dip(excess: Floats, owners: Ints) -> Flags:
    """For each gap, whether it would reach below 0 by twice the largest step of the profile near it."""
    with np.errstate(invalid="ignore"):
        steps = np.nan_to_num(np.abs(np.diff(excess)), posinf=0.0) * (np.diff(owners) == 0)
    largest = np.lib.stride_tricks.sliding_window_view(np.pad(steps, (2, 3)), 5).max(axis=1)[:-1]
    return np.asarray(np.minimum(excess[1:], excess[:-1]) < 2 * largest)
