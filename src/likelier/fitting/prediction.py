"""What each group's fit expects, and draws, at the rows that have its key."""

from typing import Any

import numpy as np

from likelier.arrays import Ints
from likelier.errors import DataError, listing
from likelier.fitting.fitted import Fitted
from likelier.model.prediction import RESIDUAL_SD, Design, design_of, on_new_table, predict, simulate_columns
from likelier.tables import Table


def predicted(fitted: Fitted, design: Design, units: Ints, effects: str | None) -> dict[str, Any]:
    """`units` gives the fit's unit for each of the design's. The last column says which rows are valid."""
    if design.structure.effects or effects is not None:
        from likelier.fitting.effects import predict_with_effects

        columns = predict_with_effects(fitted, design, units, effects)
    else:
        columns = predict(design, fitted.problem.parameter_values(fitted.point[:, units]))
    name = "valid"
    while name in design.table.names:
        name += "_"
    columns[name] = columns.pop("valid")
    return columns


def simulated(
    fitted: Fitted, design: Design, units: Ints, rng: np.random.Generator, keep_missing: bool, effects: str | None
) -> dict[str, Any]:
    if effects is not None:
        from likelier.fitting.effects import for_simulation

        design = for_simulation(fitted, design, units, effects)
    values = fitted.problem.parameter_values(fitted.point[:, units])
    if fitted.is_least_squares:
        values[RESIDUAL_SD] = np.sqrt(fitted.sse / fitted.nobs)[units]
    return simulate_columns(design, values, rng, keep_missing)


def predict_groups(fitted: Fitted, data: Table | None, effects: str | None = None) -> Table:
    table, rows, design, units = _by_group(fitted, data)
    columns = predicted(fitted, design, units, effects)
    return table.with_columns({name: _padded(x, rows, len(table)) for name, x in columns.items()})


def simulate_groups(fitted: Fitted, data: Table | None, rng: np.random.Generator, effects: str | None = None) -> Table:
    table, rows, design, units = _by_group(fitted, data)
    drawn = simulated(fitted, design, units, rng, data is None, effects)
    return table.with_columns({name: _padded(x, rows, len(table)) for name, x in drawn.items()})


def _by_group(fitted: Fitted, data: Table | None) -> tuple[Table, Ints, Design, Ints]:
    """The table, its rows whose group has a fit, the model on those, and the fit's unit for each of that design's."""
    setup, groups = fitted.setup, fitted.setup.groups
    table, of_row = (setup.table, groups.of_row) if data is None else _keyed(fitted, data)
    unit_of_row = groups.unit_of_group[of_row]
    rows = np.flatnonzero(unit_of_row >= 0)
    if len(rows) == 0:
        raise DataError(f"No row belongs to a group that has a fit. {groups.causes[int(of_row[0])]()}")
    used = table if len(rows) == len(table) else table.take(rows)
    design = design_of(
        setup.structure if data is None else on_new_table(setup.structure, used), used, unit_of_row[rows]
    )
    return table, rows, design, np.unique(unit_of_row[rows])


def _keyed(fitted: Fitted, data: Table) -> tuple[Table, Ints]:
    """The table and each row's group. One without any key column is repeated for every group that has a fit."""
    groups = fitted.setup.groups
    headers = {name.strip().casefold() for name in data.names}
    if headers.isdisjoint(name.strip().casefold() for name in groups.columns):
        of_row = np.repeat(groups.fitted, len(data))
        keys = groups.keys(of_row)
        repeated = data.take(np.tile(np.arange(len(data)), len(groups.fitted)))
        return repeated.with_columns({name: keys[name] for name in groups.columns}), of_row
    of_row = groups.match(data)
    if len(strangers := np.flatnonzero(of_row < 0)):
        key = listing(f"{name} = {data.column(data.find(name)).show(strangers[0])}" for name in groups.columns)
        raise DataError(
            f"No group has {key}, as {data.describe_rows(strangers)} has. "
            "Remove such rows, or leave out the key columns to get every group's results."
        )
    return data, of_row


def _padded(values: Any, rows: Ints, length: int) -> Any:
    """A column that is blank, or false, outside these rows."""
    if len(rows) == length:
        return values
    kind = values.dtype.kind
    column = np.zeros(length, bool) if kind == "b" else np.full(length, None if kind == "O" else np.nan)
    column[rows] = values
    return column
