"""Fits and refits of a model with one big index, in the forms that any other model's take."""

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.density.indexed import MOST_DENSE, IndexedProblem
from likelier.density.levels_profiled import profiled_at
from likelier.density.levels_search import Found, search_indexed
from likelier.density.levels_verdict import Judged, covariance_of, judge_indexed
from likelier.optimize.anneal import anneal
from likelier.optimize.descend import evaluate
from likelier.optimize.objective import Layout, Runs
from likelier.optimize.pool import SAME
from likelier.optimize.search import Sought
from likelier.optimize.verdict import UNBOUNDED, Verdicts

_OPTIMA = 3
_CELLS_AT_ONCE = 50_000


class _PointsOnly(Layout):
    """For runs with too many parameters to keep their derivatives."""

    def __init__(self, size: int) -> None:
        self.size, self.slots = size, 0
        self.value, self.smoothing_slope, self.smoothing, self.converged = self._singles(4)
        self.point = self._block(size)


def _as_runs(problem: IndexedProblem, points: Floats, units: Ints, value: Floats, smoothing: Floats) -> Runs:
    if problem.size <= MOST_DENSE:
        runs = evaluate(problem, points, units, smoothing)
        runs.slots[runs.at.value, value == np.inf] = np.inf
    else:
        at = _PointsOnly(problem.size)
        runs = Runs(at, np.zeros((at.slots, len(units))), units)
        runs.slots[at.point], runs.slots[at.value], runs.slots[at.smoothing] = points, value, smoothing
    runs.slots[runs.at.converged] = value < np.inf
    return runs


def _from(problem: IndexedProblem, points: Floats, units: Ints) -> Found:
    objective, lanes = profiled_at(problem, points, units), np.arange(len(units))
    return Found(objective, objective.descend(lanes), lanes, np.full(len(units), Sought.GIVEN_START))


def estimate_indexed(
    problem: IndexedProblem, start: Floats | None, how: bool | str, seed: int, units: Ints
) -> tuple[Verdicts, Runs, Ints]:
    """The verdicts, each unit's best optima in a row, and how they were sought. The arguments are as for `estimate`."""
    if how:
        found = search_indexed(problem, units, seed, start, anneal if how == "anneal" else None)
    else:
        assert start is not None
        found = _from(problem, start, units)
    judged = judge_indexed(found.objective, found.runs[found.best])
    runs = _as_runs(problem, judged.inside, units, judged.value, judged.smoothing)
    covariance = covariance_of(found.objective, found.best, judged)
    verdicts = Verdicts(runs, judged.point, judged.value, judged.status, judged.trouble, covariance)
    return verdicts, _optima(found, judged, units) if problem.size <= MOST_DENSE else runs, found.sought


def _optima(found: Found, judged: Judged, units: Ints) -> Runs:
    objective, runs = found.objective, found.runs
    points, values = np.repeat(judged.inside[:, :, None], _OPTIMA, axis=2), np.full((len(units), _OPTIMA), np.inf)
    values[:, 0], kept = judged.value, np.ones(len(units), np.int64)
    for lane in np.argsort(runs.value, kind="stable"):
        unit = int(np.argmax(units == objective.owners[lane]))
        if (
            runs.converged[lane]
            and kept[unit] < _OPTIMA
            and runs.value[lane] > values[unit, kept[unit] - 1] + 100 * SAME
        ):
            entries, counts = objective.entries(np.array([lane]))
            point = objective.problem.by_parameter(
                objective.points[:, entries], objective.cells[entries], counts, judged.inside[:, [unit]]
            )
            points[:, unit, kept[unit]], values[unit, kept[unit]] = point[:, 0], runs.value[lane]
            kept[unit] += 1
    flat = points.reshape(len(points), -1)
    return _as_runs(
        objective.problem, flat, np.repeat(units, _OPTIMA), values.ravel(), np.repeat(judged.smoothing, _OPTIMA)
    )


def refit_indexed(
    problem: IndexedProblem, points: Floats, searched: Flags, seed: int
) -> tuple[Floats, Floats, Ints, Ints]:
    """Every unit from its column of `points`: the point, value, status and trouble. `searched` units get the search."""
    units = np.arange(problem.units)
    found = _from(problem, points, units)
    if len(again := np.flatnonzero(searched | (found.runs.value == np.inf))):
        found.objective.search_cells(found.objective.shared_points[:, again], again, seed)
        found = found._replace(runs=found.runs.replaced(again, found.objective.descend(again)))
    judged = judge_indexed(found.objective, found.runs)
    point, value, status, trouble = judged.point, judged.value, judged.status, judged.trouble
    if len(lost := np.flatnonzero(status > UNBOUNDED)):
        found = search_indexed(problem, lost, seed, points[:, lost], None)
        judged = judge_indexed(found.objective, found.runs[found.best])
        point[:, lost], value[lost], status[lost], trouble[:, lost] = judged[2:6]
    return point, value, status, trouble


def minimum_holding(problem: IndexedProblem, points: Floats, units: Ints, held: Flags) -> Runs:
    """From each column of `points`, with the `held` parameters as they are. The runs have no derivatives."""
    at = _PointsOnly(problem.size)
    slots = np.zeros((at.slots, len(units)))
    at_once = max(1, _CELLS_AT_ONCE // int(np.diff(problem.first_cell).max()))
    for begin in range(0, len(units), at_once):
        these = slice(begin, begin + at_once)
        objective = profiled_at(problem, points[:, these], units[these], held[:, these])
        runs = objective.descend(np.arange(objective.units), held[objective.parameters, these])
        cells, own = objective.solve(runs.point, runs.units)
        value = problem.combined(own.value, cells.cells, objective.counts)[0]
        slots[at.value, these] = np.where(np.isnan(value), np.inf, value)
        slots[at.point, these] = problem.by_parameter(own.point, cells.cells, objective.counts, points[:, these])
        slots[at.converged, these] = (runs.converged | (objective.size == 0)) & (value < np.inf)
    return Runs(at, slots, units)
