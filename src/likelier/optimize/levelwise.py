"""Minimising, searching and judging a separable objective, level by level.

Given the shared parameters, each level is searched in full and apart. Values for the shared ones come from the fit
with all levels alike, from fits of single levels, and from draws. They compete on a few levels, and the leaders on all.
"""

from functools import partial

import numpy as np

from likelier.arrays import Flags, Floats, Ints, offsets, ranges, scattered
from likelier.optimize.apart import tied_to_spikes
from likelier.optimize.descend import descend, evaluate, of_lanes
from likelier.optimize.finish import finish
from likelier.optimize.newton import LEAST_SMOOTHING
from likelier.optimize.objective import Objective, Runs, Scanner, one_after_another, side_by_side
from likelier.optimize.optima import KEPT, SAME
from likelier.optimize.quadratic import LEVEL, NEGLIGIBLE, quadratic_at, spiking
from likelier.optimize.scans import handicaps, scanned
from likelier.optimize.search import Mover, Search, Sought, search
from likelier.optimize.separable import Held, Profiled, Separable, profiled_at
from likelier.optimize.starts import draw
from likelier.optimize.verdict import (
    FAILED,
    FIRM_SMOOTHING,
    OK,
    STATUS_OF,
    UNBOUNDED,
    UNIDENTIFIED,
    Trouble,
    Verdicts,
    errors_at,
    judge,
    on_edges,
)

_FEW_CELLS = 24
_FINALISTS = 3
# A few levels can misrank optima whose log-likelihoods on them are this close.
_CLOSE = 12.0
_ROUNDS, _SHAKES = 8, 16
# A point that is this many times as remote as another is plainly the odder one.
_FURTHER = 100
# Nanoseconds of evaluation that may go to starts drawn at random.
_DRAW_BUDGET = 4e5
# Likewise to one evaluation of the few levels.
_FEW_CELLS_BUDGET = 2e5


def minimise_by_level(
    whole: Separable, points: Floats, units: Ints, held: Flags | None = None, doubted: Flags | None = None
) -> Runs:
    """From each column of `points`. The levels of `doubted` parameters are searched too, given the shared ones."""
    parts = []
    for these in whole.batches(len(units), int(np.diff(whole.first_cell).max())):
        pinned = None if held is None else held[:, these]
        profile = profiled_at(whole, points[:, these], units[these], pinned)
        lanes, fixed = np.arange(profile.units), None if pinned is None else pinned[profile.parameters]
        runs = profile.descend(lanes, fixed)
        wanted = np.repeat(runs.value == np.inf, profile.counts) & (held is None)
        if doubted is not None:
            wanted |= (
                (whole.by_cell(doubted[:, these].astype(float), profile.cells, profile.counts) == 1) & ~profile.held
            ).any(axis=0)
        if wanted.any() and len(moved := lanes[profile.search_cells(runs.point, lanes, 0, wanted)]):
            runs = runs.replaced(moved, profile.descend(moved, of_lanes(fixed, moved)))
        touched: Flags | bool = True
        if pinned is not None and profile.size == 0:
            # With nothing shared, holding one level's parameter leaves the other levels at their minima.
            touched = (whole.by_cell(pinned.astype(float), profile.cells, profile.counts) == 1).any(axis=0)
        rest = whole.settled(points[:, these], units[these])
        parts.append(
            profile.finished(runs, rest if pinned is None else np.where(pinned, points[:, these], rest), touched)
        )
    return one_after_another(parts)


def judge_by_level(whole: Separable, runs: Runs, with_errors: bool) -> Verdicts:
    """The verdict on the shared parameters with the others refitted, and then on each level."""
    profile, lanes = profiled_at(whole, runs.point, runs.units), np.arange(len(runs))
    smoothing = np.maximum(runs.smoothing - LEAST_SMOOTHING, LEAST_SMOOTHING * whole.is_smoothed)
    profile.smoothing[:] = np.repeat(runs.smoothing, profile.counts)
    outer = evaluate(profile, profile.shared_points, lanes, smoothing).changed(profile.layout.converged, runs.converged)
    if whole.has_spikes:
        # A run that stopped on a slope was only kept from tipping a level onto a spike, so now it may.
        sloping = (outer.gradient**2 > LEVEL * np.abs(outer.curvature)) & ~quadratic_at(profile, outer).pressed
        profile.on_spike |= np.repeat((sloping & ~profile.space.rough[:, None]).any(axis=0), profile.counts)
    # A point that is not valid has no verdict, although the levels could move to where it is.
    invalid = runs.value == np.inf
    point, failed, of_shared = outer.point, outer.value == np.inf, np.zeros(outer.point.shape, np.int64)
    if profile.size:
        here = _remoteness(profile, profile.points)
        judged, point, _, status, of_shared, _ = judge(profile, outer)
        # Along a ridge the experiments draw the shared parameters towards 0, which may send the levels' own far out.
        on_ridge = (status == UNIDENTIFIED) & np.isin(of_shared, (Trouble.NONE, Trouble.FLAT)).all(axis=0)
        if (on_ridge := on_ridge & (outer.value < judged.value + NEGLIGIBLE)).any():
            on_ridge &= _FURTHER * here < _remoteness(profile, profile.solve(judged.point, lanes)[1].point)
        point, outer = np.where(on_ridge, outer.point, point), judged.replaced(on_ridge, outer[on_ridge])
        failed = status == FAILED
    around, inside = held, own = profile.solve(outer.point, lanes)
    # Where the shared parameters have gone onto an edge, the curvature can be had only from just inside it.
    if not (stayed := np.repeat((point == outer.point).all(axis=0), profile.counts)).all():
        held, own = profile.solve(point, lanes)
    inner = judge(held, finish(held, own))
    runs = profile.as_whole(outer, around, inside.replaced(stayed, inner.runs[stayed]), whole.ordinary(runs.units))
    cells, counts = profile.cells, profile.counts
    trouble = np.where(held.held, Trouble.NONE, inner.trouble)
    trouble[profile.shared] = np.repeat(of_shared, counts, axis=1)
    trouble = whole.by_parameter(trouble, cells, counts, whole.trouble_beyond_cells(runs.units))
    trouble[on_edges(whole, runs) & (trouble == Trouble.NONE)] = Trouble.EDGE
    trouble, inverse = errors_at(whole, runs, trouble, partial(_relaxed, whole) if with_errors else None)
    status = STATUS_OF[trouble].max(axis=0, initial=OK)
    failed = failed | invalid | np.logical_or.reduceat(inner.status == FAILED, profile.first)
    value = whole.combined(inner.value, cells, counts)[0] + whole.beyond_cells(runs.point, runs.units)[runs.at.value]
    verdicts = Verdicts(
        runs,
        whole.by_parameter(inner.point, cells, counts, runs.point),
        np.where(invalid, np.inf, np.fmin(value, np.inf)),
        np.where(failed & (status != UNBOUNDED), FAILED, status),
        trouble,
        np.zeros((len(runs), 0, 0)),
    )
    if not with_errors:
        return verdicts
    # Only what is tied to a spike loses its error by it.
    tied = np.where(tied_to_spikes(whole, verdicts), Trouble.SPIKE, trouble)
    rest = verdicts._replace(status=np.where(failed, FAILED, OK), trouble=tied).with_covariance(inverse.matrix())
    return verdicts._replace(covariance=rest.covariance)


def _remoteness(profile: Profiled, points: Floats) -> Floats:
    """For each unit, the most times its ordinary size that a parameter of these cells lies from its origin."""
    space, cells = profile.inner.space, profile.cells
    return np.maximum.reduceat((space.reach_at(points, cells) / space.scale[:, cells]).max(axis=0), profile.first)


def _relaxed(whole: Separable, points: Floats, units: Ints) -> Runs:
    profile, lanes = profiled_at(whole, points, units), np.arange(len(units))
    if profile.size:
        runs = descend(profile, profile.shared_points, lanes, smoothing=FIRM_SMOOTHING, least_smoothing=FIRM_SMOOTHING)
    else:
        runs = evaluate(profile, profile.shared_points, lanes, FIRM_SMOOTHING)
    return profile.as_whole(runs, *profile.solve(runs.point, lanes, runs.smoothing), points)


def search_by_level(whole: Separable, units: Ints, seed: int, start: Floats | None, mover: Mover | None) -> Search:
    """`start`, (parameters, units), is tried besides. It is NaN where it gives no value."""
    count = len(units)
    sought = np.full(count, Sought.BY_LEVEL | (Sought.ONE_PEAK if whole.has_one_minimum else Sought.MANY_STARTS))
    if not whole.members.is_shared.any():
        lanes = np.arange(count)
        points = whole.resting[:, whole.first_cell[units]]
    else:
        pooled = whole.alike()
        found = search(pooled, units, seed, None, mover)
        alike, sought = found.optima.point.reshape(pooled.size, count, KEPT), sought | found.sought
        lanes, points = np.arange(count), alike[:, :, 0]
        if not whole.has_one_minimum:
            candidates = np.concatenate([alike[:, :, :4], _other_candidates(whole, pooled, units, seed, mover)], axis=2)
            lanes, points = _finalists(whole, units, candidates, seed)
    cells, counts = whole.cells_of(units[lanes])
    by_cell = _for_cells(whole, points, cells, counts)
    if start is not None:
        # What the start leaves open is taken from the unit's leader.
        leaders = np.unique(lanes, return_index=True)[1]
        own, number = whole.cells_of(units)
        given = whole.by_cell(start, own, number)
        given = np.where(np.isnan(given), _for_cells(whole, points[:, leaders], own, number), given)
        lanes, by_cell = np.append(lanes, np.arange(count)), np.hstack([by_cell, given])
        sought |= Sought.GIVEN_START
    objective = Profiled(whole, units[lanes], *whole.cells_of(units[lanes]), by_cell)
    runs = _alternate(objective, seed, thorough=True)
    if objective.size and not (whole.has_one_minimum or whole.has_spikes):
        runs = _in_concert(objective, runs, _leaders(lanes, _rank(objective, runs)), seed)
    rank = _rank(objective, runs)
    close = np.flatnonzero(~runs.converged & (rank < rank[_leaders(lanes, rank)][lanes] + 3))
    if len(close) and objective.size:
        runs = runs.replaced(close, finish(objective, runs[close]))
        moved = close[objective.search_cells(runs.point[:, close], close, seed)]
        runs = runs.replaced(moved, objective.descend(moved)) if len(moved) else runs
    return Search(_best_of_each(objective, runs, lanes), sought)


def with_shared_scans(found: Search, profile: Profiled, scanner: Scanner, seed: int) -> Search:
    """Scans the shared parameters of each unit's leader, at which `profile` is, with the levels refitted."""
    (optima, sought), lanes = found, np.arange(profile.units)
    before = evaluate(profile, profile.shared_points, lanes).changed(profile.layout.converged, True)
    pool, unfinished = scanned(profile, scanner, before, seed, finishing=False)
    after = pool[::KEPT]
    sought = sought | Sought.SCANNED | Sought.SAMPLING_LIMIT * scanner.limited | Sought.CUT_SHORT * unfinished
    old, new = (runs.value + handicaps(scanner, runs, lanes) for runs in (before, after))
    if len(moved := lanes[new < old - SAME]) == 0:
        return Search(optima, sought)
    points = profile.finished(after[moved], optima.point[:, _FINALISTS * moved]).point
    leaders = minimise_by_level(profile.whole, points, profile.owners[moved], doubted=np.ones(points.shape, bool))
    places = _FINALISTS * moved[:, None] + np.arange(_FINALISTS)
    others = optima[places[:, :-1].ravel()]
    # What fits as well as the new leader is an alias of it.
    behind = others.value > np.repeat(leaders.value, _FINALISTS - 1) + SAME
    others = others.changed(others.at.value, np.where(behind, others.smoothed_value, np.inf))
    return Search(optima.replaced(places.ravel(), side_by_side([leaders, others], len(moved))), sought)


def _best_of_each(objective: Profiled, runs: Runs, owners: Ints) -> Runs:
    """Each unit's `_FINALISTS` best distinct runs, in a row, as those of the whole."""
    rank = _rank(objective, runs)
    order = np.lexsort([rank, owners])
    is_first = np.append(True, np.diff(owners[order]) > 0)
    order = order[is_first | (runs.converged[order] & (rank[order] > np.roll(rank[order], 1) + 100 * SAME))]
    place = np.arange(len(order)) - np.searchsorted(owners[order], owners[order])
    order, place = order[place < _FINALISTS], place[place < _FINALISTS]
    found = objective.finished(runs[order], objective.whole.ordinary(objective.owners[order]))
    kept = found[np.repeat(np.flatnonzero(place == 0), _FINALISTS)].changed(found.at.value, np.inf)
    return kept.replaced(_FINALISTS * owners[order] + place, found)


def _leaders(owners: Ints, rank: Floats) -> Ints:
    order = np.argsort(rank, kind="stable")
    return order[np.unique(owners[order], return_index=True)[1]]


def _for_cells(whole: Separable, points: Floats, cells: Ints, counts: Ints) -> Floats:
    """One point of a cell for each run of cells, given to them all."""
    return np.where(whole.parameter[:, cells] >= 0, np.repeat(points, counts, axis=1), whole.resting[:, cells])


def _few_cells(whole: Separable, units: Ints) -> tuple[Ints, Ints]:
    """Those with a fixed level, which may be what identifies the shared parameters, and a scattering of the rest."""
    cells, counts = whole.cells_of(units)
    is_reference = (whole.parameter[:, cells] < 0).any(axis=0)
    priority = scattered(int(counts.max()))[ranges(0 * counts, counts)]
    priority -= is_reference & np.repeat(np.add.reduceat(1 * is_reference, offsets(counts)[:-1]) < 8, counts)
    order = np.lexsort([priority, np.repeat(np.arange(len(units)), counts)])
    few = np.minimum(counts, int(np.clip(_FEW_CELLS_BUDGET / whole.cells.cost, _FEW_CELLS // 3, _FEW_CELLS)))
    return cells[order[ranges(offsets(counts)[:-1], few)]], few


def _other_candidates(whole: Separable, pooled: Objective, units: Ints, seed: int, mover: Mover | None) -> Floats:
    """Points of a cell, (slots, units, candidates), from fits of single levels and from draws."""
    inner, count = whole.cells, len(units)
    cells, counts = _few_cells(whole, units)
    apart = Held(inner, cells, whole.resting[:, cells], whole.parameter[:, cells] < 0)
    singles = search(apart, np.arange(len(cells)), seed, None, mover).optima[::KEPT].point
    singles = singles[:, offsets(counts)[:-1, None] + np.arange(_FEW_CELLS) % counts[:, None]]
    extra = int(np.clip(_DRAW_BUDGET / (inner.cost * len(cells) * count**0.5), 2, 8))
    drawn = draw(pooled, units, extra, np.random.default_rng(seed))
    points = np.concatenate([np.median(singles, axis=2)[:, :, None], singles[:, :, :extra], drawn], axis=2)
    return np.asarray(np.clip(points, pooled.lower[:, units, None], pooled.upper[:, units, None]))


def _finalists(whole: Separable, units: Ints, candidates: Floats, seed: int) -> tuple[Ints, Floats]:
    """Positions in `units`, each unit's leader first, and a point of a cell for each.

    The first of the `candidates`, (slots, units, number), has all levels alike, and so is valid at every row.
    """
    slots, count, width = candidates.shape
    owners = np.repeat(units, width)
    cells, counts = _few_cells(whole, owners)
    objective = Profiled(whole, owners, cells, counts, _for_cells(whole, candidates.reshape(slots, -1), cells, counts))
    # This only ranks the candidates, so all their cells together have the time of one search.
    objective.inner, objective.budget = whole.rough_cells(), 1 / (width * counts.max())
    runs = _alternate(objective, seed, thorough=False)
    rank = _rank(objective, runs).reshape(count, width)
    order = rank.argsort(axis=1, kind="stable")
    ranked = np.take_along_axis(rank, order, axis=1)
    chosen = (ranked <= ranked[:, :1] + _CLOSE) & (ranked < np.inf)
    chosen[:, 1:] &= ranked[:, 1:] > ranked[:, :-1] + 1e-2
    chosen &= chosen.cumsum(axis=1) <= _FINALISTS
    lanes, place = np.nonzero(chosen)
    winners = lanes * width + order[lanes, place]
    points = candidates.reshape(slots, -1)[:, winners]
    points[objective.shared] = runs.point[:, winners]
    # The few levels may allow what another does not, or may leave adrift what all of them fix.
    is_partial = (counts[::width] < np.diff(whole.first_cell)[units]) | (objective.inner is not whole.cells)
    again = np.flatnonzero(is_partial | ~chosen.any(axis=1))
    return np.append(lanes, again), np.hstack([points, candidates[:, again, 0]])


def _alternate(objective: Profiled, seed: int, thorough: bool) -> Runs:
    """Search the cells and descend in the shared parameters, in turn, until the search finds nothing better."""
    going = np.arange(objective.units)
    objective.search_cells(objective.shared_points, going, seed)
    runs = objective.descend(going, steps=40 if thorough else 20)
    for turn in range(1, (_ROUNDS if thorough else 2) if objective.size else 0):
        going = _contenders(objective, runs, going)
        if len(going):
            going = going[objective.search_cells(runs.point[:, going], going, seed + turn)]
        if len(going) == 0:
            break
        runs = runs.replaced(going, objective.descend(going, steps=40 if thorough else 20))
    return runs


def _in_concert(objective: Profiled, runs: Runs, lanes: Ints, seed: int) -> Runs:
    """Several levels may gain only by moving together with the shared parameters, which no turn of `_alternate` tries.

    So the shared ones are shaken by about their errors, and each level takes whichever of its optima is then best.
    """
    inner, rng = objective.inner, np.random.default_rng(seed)
    for _ in range(_ROUNDS):
        lanes = lanes[runs.value[lanes] < np.inf]
        each = lanes.repeat(_SHAKES)
        entries, counts = objective.entries(each)
        errors = np.nan_to_num(np.sqrt(np.abs(quadratic_at(objective, runs[each]).inverse.diagonal())))
        shaken = runs.point[:, each] + errors * np.tile(rng.standard_normal((objective.size, _SHAKES)), len(lanes))
        shaken = np.clip(shaken, objective.lower[:, each], objective.upper[:, each])
        points, cells = objective.optima[:, entries], objective.cells[entries]
        points[objective.shared] = np.repeat(shaken, counts, axis=1)[:, :, None]
        chosen = evaluate(inner, points.reshape(inner.size, -1), cells.repeat(KEPT)).value.reshape(-1, KEPT).argmin(1)
        if not chosen.any():
            break
        tried = Profiled(
            objective.whole, objective.owners[each], cells, counts, points[:, np.arange(len(cells)), chosen]
        )
        ends = tried.descend(np.arange(len(each)), steps=20).best_of(_SHAKES)
        if len(lanes := lanes[gained := ends.worst < runs.worst[lanes] - SAME]) == 0:
            break
        objective.points[:, objective.entries(lanes)[0]] = tried.points[:, tried.entries(ends.units[gained])[0]]
        objective.search_cells(ends.point[:, gained], lanes, seed)
        runs = runs.replaced(lanes, objective.descend(lanes, steps=40))
    return runs


def _contenders(objective: Profiled, runs: Runs, lanes: Ints) -> Ints:
    """The lanes that are valid, but only one of any that have met."""
    lanes = lanes[runs.value[lanes] < np.inf]
    lanes = lanes[np.lexsort([runs.value[lanes], objective.owners[lanes]])]
    repeats = (np.diff(objective.owners[lanes]) == 0) & (np.diff(runs.value[lanes]) < 1e-5)
    return np.sort(lanes[np.append(True, ~repeats)[: len(lanes)]])


def _rank(objective: Profiled, runs: Runs) -> Floats:
    is_spike = spiking(objective, runs).any(axis=0) & objective.has_spikes
    is_spike |= np.logical_or.reduceat(objective.on_spike, objective.first)
    return np.where(is_spike & (runs.value < np.inf), 1e300, runs.worst - 1e-6 * runs.converged)
