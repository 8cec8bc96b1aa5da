"""The global search of a model with one big index.

Given the shared parameters, each level is searched in full and apart. Values for the shared ones come from the fit
with all levels alike, from fits of single levels, and from draws. They compete on a few levels, and the leaders on all.
"""

from typing import NamedTuple

import numpy as np

from likelier.arrays import Floats, Ints, offsets, ranges, scattered
from likelier.density.indexed import IndexedProblem
from likelier.density.levels_held import Held
from likelier.density.levels_profiled import Profiled
from likelier.model.sample import Sample
from likelier.optimize.explore import Mover
from likelier.optimize.finish import finish
from likelier.optimize.objective import Objective, Runs
from likelier.optimize.pool import KEPT
from likelier.optimize.quadratic import spiking
from likelier.optimize.search import Sought, search
from likelier.optimize.starts import draw

_FEW_CELLS = 24
_FINALISTS = 3
# A few levels can misrank optima whose log-likelihoods on them are this close.
_CLOSE = 12.0
_ROUNDS = 8
# Nanoseconds of evaluation that may go to starts drawn at random.
_DRAW_BUDGET = 4e5
# Likewise to one evaluation of the few levels.
_FEW_CELLS_BUDGET = 2e5


class Found(NamedTuple):
    """`runs` has a lane for each unit of `objective`, and `best` is the lane that wins for each of the problem's."""

    objective: Profiled
    runs: Runs
    best: Ints
    sought: Ints


def search_indexed(problem: IndexedProblem, units: Ints, seed: int, start: Floats | None, mover: Mover | None) -> Found:
    """`start`, (parameters, units), is tried besides. It is NaN where it gives no value."""
    count = len(units)
    sought = np.full(count, Sought.BY_LEVEL | (Sought.ONE_PEAK if problem.has_one_minimum else Sought.MANY_STARTS))
    if not problem.members.is_shared.any():
        lanes = np.arange(count)
        points = problem.resting[:, problem.first_cell[units]]
    else:
        rows = problem.cells.sample
        pooled = problem.cells.on(
            Sample(rows.columns, rows.bounds[problem.first_cell], rows.origin), problem.first_cell[:-1]
        )
        found = search(pooled, units, seed, None, mover)
        alike, sought = found.optima.point.reshape(pooled.size, count, KEPT), sought | found.sought
        lanes, points = np.arange(count), alike[:, :, 0]
        if not problem.has_one_minimum:
            candidates = np.concatenate(
                [alike[:, :, :4], _other_candidates(problem, pooled, units, seed, mover)], axis=2
            )
            lanes, points = _finalists(problem, units, candidates, seed)
    cells, counts = problem.cells_of(units[lanes])
    by_cell = _for_cells(problem, points, cells, counts)
    if start is not None:
        # What the start leaves open is taken from the unit's leader.
        leaders = np.unique(lanes, return_index=True)[1]
        own, number = problem.cells_of(units)
        given = problem.by_cell(start, own, number)
        given = np.where(np.isnan(given), _for_cells(problem, points[:, leaders], own, number), given)
        lanes, by_cell = np.append(lanes, np.arange(count)), np.hstack([by_cell, given])
        sought |= Sought.GIVEN_START
    objective = Profiled(problem, units[lanes], *problem.cells_of(units[lanes]), by_cell)
    runs = _alternate(objective, seed, thorough=True)
    rank = _rank(objective, runs)
    close = np.flatnonzero(~runs.converged & (rank < rank[_leaders(lanes, rank)][lanes] + 3))
    if len(close) and objective.size:
        runs = runs.replaced(close, finish(objective, runs[close]))
        moved = close[objective.search_cells(runs.point[:, close], close, seed)]
        runs = runs.replaced(moved, objective.descend(moved)) if len(moved) else runs
    return Found(objective, runs, _leaders(lanes, _rank(objective, runs)), sought)


def _leaders(owners: Ints, rank: Floats) -> Ints:
    order = np.argsort(rank, kind="stable")
    return order[np.unique(owners[order], return_index=True)[1]]


def _for_cells(problem: IndexedProblem, points: Floats, cells: Ints, counts: Ints) -> Floats:
    """One point of a cell for each run of cells, given to them all."""
    return np.where(problem.parameter[:, cells] >= 0, np.repeat(points, counts, axis=1), problem.resting[:, cells])


def _few_cells(problem: IndexedProblem, units: Ints) -> tuple[Ints, Ints]:
    """Those with a fixed level, which may be what identifies the shared parameters, and a scattering of the rest."""
    cells, counts = problem.cells_of(units)
    is_reference = (problem.parameter[:, cells] < 0).any(axis=0)
    priority = scattered(int(counts.max()))[ranges(0 * counts, counts)]
    priority -= is_reference & np.repeat(np.add.reduceat(1 * is_reference, offsets(counts)[:-1]) < 8, counts)
    order = np.lexsort([priority, np.repeat(np.arange(len(units)), counts)])
    few = np.minimum(counts, int(np.clip(_FEW_CELLS_BUDGET / problem.cells.cost, _FEW_CELLS // 3, _FEW_CELLS)))
    return cells[order[ranges(offsets(counts)[:-1], few)]], few


def _other_candidates(
    problem: IndexedProblem, pooled: Objective, units: Ints, seed: int, mover: Mover | None
) -> Floats:
    """Points of a cell, (slots, units, candidates), from fits of single levels and from draws."""
    inner, count = problem.cells, len(units)
    cells, counts = _few_cells(problem, units)
    apart = Held(inner, cells, problem.resting[:, cells], problem.parameter[:, cells] < 0)
    singles = search(apart, np.arange(len(cells)), seed, None, mover).optima[::KEPT].point
    singles = singles[:, offsets(counts)[:-1, None] + np.arange(_FEW_CELLS) % counts[:, None]]
    extra = int(np.clip(_DRAW_BUDGET / (inner.cost * len(cells) * count**0.5), 2, 8))
    drawn = draw(pooled, units, extra, np.random.default_rng(seed))
    points = np.concatenate([np.median(singles, axis=2)[:, :, None], singles[:, :, :extra], drawn], axis=2)
    return np.asarray(np.clip(points, pooled.lower[:, units, None], pooled.upper[:, units, None]))


def _finalists(problem: IndexedProblem, units: Ints, candidates: Floats, seed: int) -> tuple[Ints, Floats]:
    """Positions in `units`, each unit's leader first, and a point of a cell for each.

    The first of the `candidates`, (slots, units, number), has all levels alike, and so is valid at every row.
    """
    slots, count, width = candidates.shape
    owners = np.repeat(units, width)
    cells, counts = _few_cells(problem, owners)
    objective = Profiled(
        problem, owners, cells, counts, _for_cells(problem, candidates.reshape(slots, -1), cells, counts)
    )
    # Sums of squares are pooled by their numbers of rows, which subsampling would change.
    part = None if problem.likelihood.squares else problem.cells.subsampled(0)
    objective.inner = part or problem.cells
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
    is_partial = (counts[::width] < np.diff(problem.first_cell)[units]) | (part is not None)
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


def _contenders(objective: Profiled, runs: Runs, lanes: Ints) -> Ints:
    """The lanes that are valid, but only one of any that have met."""
    lanes = lanes[runs.value[lanes] < np.inf]
    lanes = lanes[np.lexsort([runs.value[lanes], objective.owners[lanes]])]
    repeats = (np.diff(objective.owners[lanes]) == 0) & (np.diff(runs.value[lanes]) < 1e-5)
    return np.sort(lanes[np.append(True, ~repeats)[: len(lanes)]])


def _rank(objective: Profiled, runs: Runs) -> Floats:
    is_spike = spiking(objective, runs).any(axis=0) & objective.has_spikes
    is_spike |= np.logical_or.reduceat(objective.on_spike, objective.first)
    return np.where(is_spike & (runs.value < np.inf), 1e300, runs.value - 1e-6 * runs.converged)
