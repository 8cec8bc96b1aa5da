"""What a fit expects, and draws, at the rows of any table: for each group of `by`, and with any random effects."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.errors import DataError, ModelError, listing, option
from likelier.fitting.fitted import Fitted
from likelier.graph.expr import Expr
from likelier.model.hierarchy import hierarchy_of
from likelier.model.population import NEGLIGIBLE_SHARE, with_effects, without_groups
from likelier.model.prediction import RESIDUAL_SD, Design, design_of, on_new_table, predict, simulate_columns, validity
from likelier.tables import Table

PREDICTED = ("group", "population", "typical")


def predicted(fitted: Fitted, design: Design, units: Ints, effects: str | None) -> dict[str, Any]:
    """`units` gives the fit's unit for each of the design's. The last column says which rows are valid."""
    if design.structure.effects or effects is not None:
        columns = predict_with_effects(fitted, design, units, effects)
    else:
        columns = predict(design, fitted.density.parameter_values(fitted.point[:, units]))
    name = "valid"
    while name in design.table.names:
        name += "_"
    columns[name] = columns.pop("valid")
    return columns


def simulated(
    fitted: Fitted, design: Design, units: Ints, rng: np.random.Generator, keep_missing: bool, effects: str | None
) -> dict[str, Any]:
    if effects is not None:
        design = for_simulation(fitted, design, units, effects)
    values = fitted.density.parameter_values(fitted.point[:, units])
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
        raise DataError("No row belongs to a group that has a fit. " + groups.causes[int(of_row[0])]())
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


def _by_row(design: Design, units: Ints) -> Ints:
    return design.in_table_order(units[design.sample.unit_of_row].astype(np.float64)).astype(np.int64)


def with_estimated_effects(fitted: Fitted, design: Design, units: Ints) -> Design:
    """`units` gives the fit's unit for each of the design's. Every group must be one that the fit has met."""
    assert fitted.integrated is not None
    effects = fitted.integrated.effects_at(fitted.setup.table, design.table, _by_row(design, units))
    if len(strangers := np.flatnonzero(np.isnan(effects[0]))) and design.table is not fitted.setup.table:
        raise DataError(
            f"The fit has no effects for the {design.structure.group} of {design.table.describe_rows(strangers)}. "
            "Use its own groups, or draw effects anew with " + option("effects", "new") + "."
        )
    return with_effects(design, effects)


def checked_effects(fitted: Fitted, effects: str | None, choices: tuple[str, ...]) -> str:
    """The first choice is the default."""
    if not fitted.setup.structure.effects:
        raise ModelError(f"effects is {effects!r}, but the model has no random effects.")
    if effects not in (None, *choices):
        raise ModelError(f"effects is {effects!r}. Use {listing(map(repr, choices), 'or')}.")
    return effects or choices[0]


def for_simulation(fitted: Fitted, design: Design, units: Ints, effects: str | None) -> Design:
    """A design that still has its effects gets new ones when it is simulated."""
    keeps = checked_effects(fitted, effects, ("new", "group")) == "group"
    return with_estimated_effects(fitted, design, units) if keeps else design


def predict_with_effects(fitted: Fitted, design: Design, units: Ints, effects: str | None) -> dict[str, Any]:
    """As `predict`, and `effects`, which says what each row's prediction is for. New groups get the population's.

    `units` gives the fit's unit for each of the design's.
    """
    effects, integrated = checked_effects(fitted, effects, PREDICTED), fitted.integrated
    assert integrated is not None
    structure, table, own, unit_of_row = design.structure, design.table, fitted.setup.table, _by_row(design, units)
    marginal, hierarchy = integrated.density, hierarchy_of(structure)
    values = marginal.parameter_values(integrated.points[:, np.unique(unit_of_row)])
    is_known, columns = np.zeros(len(table), bool), {}
    if effects == "group":
        estimates = integrated.effects_at(own, table, unit_of_row)
        if (is_known := ~np.isnan(estimates[0])).any():
            columns = _predicted(with_effects(design, estimates), values, hierarchy.effects)
        effects = "population"
    if len(rows := np.flatnonzero(~is_known)):
        rest, units = table.take(rows) if is_known.any() else table, unit_of_row[rows]
        values = marginal.parameter_values(integrated.points[:, np.unique(units)])
        others = _predicted(without_groups(structure, rest, units, effects), values, hierarchy.standard)
        columns = columns or others
        for name, column in columns.items():
            column[rows] = others[name]
    return columns | {"effects": np.where(is_known, "group", effects).astype(object)}


def _predicted(design: Design, values: Mapping[Expr, Floats], effects: Sequence[Expr]) -> dict[str, Any]:
    """`valid` also heeds the limits that these symbols enter."""
    structure, columns = design.structure, predict(design, values)
    known = {*values, *effects, *(state.symbol for state in structure.states)}
    known |= {leaf for leaf, facts in structure.columns.items() if facts.header is not None}
    share = design.values([validity(structure, known)], values)[0]
    expected = [x for name, x in columns.items() if name != "valid"]
    return columns | {"valid": (share > 1 - NEGLIGIBLE_SHARE) & np.isfinite(expected).any(axis=0)}
