"""Names the rows at which a point is invalid, or on an edge of the valid region."""

from collections.abc import Iterator, Sequence

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.density.compiled import Problem
from likelier.density.indexed import IndexedProblem
from likelier.errors import listing
from likelier.families.base import Limit
from likelier.graph.expr import BY_ROW, where
from likelier.graph.walk import symbols
from likelier.language.structure import Structure
from likelier.model.relaxation import relaxation_of
from likelier.optimize.descend import evaluate
from likelier.optimize.starts import draw
from likelier.tables import Table, number_label

_DRAWS = 200


def describe_row(structure: Structure, table: Table, rows: Ints) -> str:
    """Such as "row 1, where t = 0 and n = 100"."""
    headers = dict.fromkeys(facts.header for facts in structure.columns.values() if facts.header in table.names)
    cells = [f"{header} = {table.column(str(header)).show(rows[0])}" for header in headers]
    return table.describe_rows(rows) + (f", where {listing(cells, most=8)}" if cells else "")


def _broken(problem: Problem, limits: Sequence[Limit], points: Floats) -> Floats:
    tests = [limit.applies & ~(limit.low <= limit.high) for limit in limits]
    return problem.row_values(tests, points) if tests else np.zeros((0, len(problem.sample)))


def why_invalid(problem: Problem, unit: int, table: Table, point: Floats | None = None) -> str:
    """Why this point, or else every point that was tried, has no likelihood."""
    likelihood = problem.likelihood
    names = [parameter.name for parameter in likelihood.parameters]
    for name, low, high in zip(names, problem.lower[:, unit], problem.upper[:, unit], strict=True):
        if low > high:
            ends = f"at least {number_label(low)} and at most {number_label(high)}"
            return f"The model and the data need {name} to be {ends}."
    if isinstance(problem, IndexedProblem):
        return _why_cell_is_invalid(problem, unit, table, point)
    count = 1 if point is not None else int(np.clip(2e6 // problem.sample.counts[unit], 4, _DRAWS))
    units = np.full(count, unit)
    points = draw(problem, units[:1], count, np.random.default_rng(0))[:, 0] if point is None else point[:, None]
    copies = problem.on(problem.sample.of_units(units), units)
    invalid = ~np.isfinite(copies.row_values([likelihood.loss], points)[0]).reshape(count, -1)
    always = invalid.all(axis=0)
    fewest = int(invalid.sum(axis=1).argmin())
    culprits = np.flatnonzero(always if always.any() else invalid[fewest])
    if len(culprits) == 0:
        return "The likelihood has a value there, but its slope is infinite or undefined."
    broken = _broken(copies, likelihood.limits, points).reshape(-1, *invalid.shape)[:, :, culprits[0]]
    broken = broken if always.any() else broken[:, [fewest]]
    rules = dict.fromkeys(limit.rule for limit, fails in zip(likelihood.limits, broken, strict=True) if fails.any())
    cause = listing(rules) if rules else "the response is impossible there, or the model is undefined"
    row = describe_row(likelihood.structure, table, np.sort(copies.sample.table_rows(culprits)))
    if point is not None:
        return f"The model is not valid in {row}: {cause}."
    scope = "in" if always.any() else "in all rows at once. The nearest miss fails in"
    return (
        f"No parameter values make the model valid {scope} {row}: {cause}.\n"
        "Loosen the bounds, remove the row, or change the model: (1 + t)^-b can start at t = 0, and t^-b cannot."
    )


def _why_cell_is_invalid(problem: IndexedProblem, unit: int, table: Table, point: Floats | None) -> str:
    cells, counts = problem.cells_of(np.array([unit]))
    if point is None:
        points = draw(problem.cells, cells, _DRAWS, np.random.default_rng(0))
        points = np.where(problem.parameter[:, cells, None] < 0, problem.resting[:, cells, None], points)
    else:
        points = problem.by_cell(point[:, None], cells, counts)[:, :, None]
    tried = evaluate(problem.cells, points.reshape(len(points), -1), np.repeat(cells, points.shape[2]))
    valid = (tried.value < np.inf).reshape(len(cells), -1).sum(axis=1)
    worst = int(valid.argmin())
    if valid[worst] and point is None:
        return "No values of the shared parameters make the model valid at every level. Index more of them, or use by=."
    return why_invalid(problem.cells, cells[worst], table, None if point is None else points[:, worst, 0])


def edges_met(problem: Problem, unit: int, table: Table, point: Floats) -> Iterator[tuple[str, set[str]]]:
    """For each limit that the point lies on: the rule and the place in words, and the parameters in it."""
    alone = problem if problem.units == 1 else problem.on(problem.sample.of_units(np.array([unit])), np.array([unit]))
    names = np.array([parameter.name for parameter in problem.likelihood.parameters], object)
    points, members = point[:, None], np.arange(len(point))[:, None]
    if isinstance(alone, IndexedProblem):
        points, members = alone.by_cell(points, *alone.cells_of(np.zeros(1, np.int64))), alone.parameter
        alone = alone.cells
    likelihood = alone.likelihood
    sizes = dict(zip(relaxation_of(likelihood).sizes, problem.constants, strict=False))
    for limit in (*relaxation_of(likelihood).edges, *(box.limit for box in likelihood.boxes)):
        gap = limit.high - limit.low
        slack = alone.row_values([where(limit.applies & limit.reachable, gap, np.inf)], points)[0]
        if len(rows := np.flatnonzero(slack <= 1e-7 * sizes.get(gap, 0.0))):
            place = f" in {table.describe_rows(np.sort(alone.sample.table_rows(rows)))}" if gap.varies & BY_ROW else ""
            leaves = set(symbols([gap]))
            involved = members[[leaf in leaves for leaf in likelihood.parameters]][:, alone.sample.unit_of_row[rows]]
            yield limit.rule + place, set(names[np.unique(involved[involved >= 0])])
