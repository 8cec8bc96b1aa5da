"""What a fit expects, and draws, at the rows of any table: for each group of `by`, and with any random effects."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.errors import DataError, ModelError, listing, option
from likelier.fitting.estimable import drift, has_ridge
from likelier.fitting.fitted import Fitted
from likelier.graph.expr import NAN, Expr, where
from likelier.model.expressions import Expression, with_expressions
from likelier.model.hierarchy import groupings_of, hierarchy_of
from likelier.model.population import with_effects, without_groups
from likelier.model.prediction import (
    RESIDUAL_SD,
    Design,
    design_of,
    expectations,
    on_new_table,
    predict,
    simulate_columns,
)
from likelier.model.simulation import copies_of
from likelier.tables import Table
from likelier.tables.table import folded

PREDICTED_FOR, SIMULATED_WITH = ("group", "population", "typical"), ("new", "group")
_ROWS_AT_ONCE = 2**18
# Times the greatest drift at a scored row.
_ADRIFT = 100


class Placed(NamedTuple):
    """A fit's model on a table.

    `design` has those of its `rows` whose group has a fit, or for None all. `unit_of_row` says which fit that is.
    """

    fitted: Fitted
    table: Table
    rows: Ints | None
    unit_of_row: Ints
    design: Design

    @property
    def units(self) -> Ints:
        """The fit's unit for each of the design's."""
        sample = self.design.sample
        return self.unit_of_row[sample.table_rows(sample.bounds[:-1])]

    def of_rows(self, rows: Ints) -> Placed:
        """On these rows of the design's table alone."""
        table, units = self.design.table.take(rows), self.unit_of_row[rows]
        return Placed(self.fitted, table, None, units, design_of(self.design.structure, table, units))

    def padded(self, values: Any) -> Any:
        """Columns of the design as those of the table, which are blank, or false, in the other rows."""
        shape, kind = (*values.shape[:-1], len(self.table)), values.dtype.kind
        if values.shape == shape:
            return values
        column = np.zeros(shape, bool) if kind == "b" else np.full(shape, None if kind == "O" else np.nan)
        column[..., self.rows] = values
        return column


def placed_on(fitted: Fitted, data: Table | None) -> Placed:
    """By default on the fit's own table."""
    setup, groups, structure = fitted.setup, fitted.setup.groups, fitted.setup.structure
    table, of_row = (setup.table, groups.of_row) if data is None else _keyed(fitted, data)
    rows, used, units = None, table, of_row
    if groups.causes:
        if len(rows := np.flatnonzero(groups.unit_of_group[of_row] >= 0)) == 0:
            raise DataError("No row belongs to a group that has a fit. " + groups.causes[int(of_row[0])]())
        used, units = table.take(rows), groups.unit_of_group[of_row[rows]]
    design = design_of(structure if data is None else on_new_table(structure, used), used, units if setup.by else None)
    return Placed(fitted, table, rows, units, design)


def placed_with(placed: Placed, texts: Sequence[str]) -> tuple[Placed, list[dict[str, Expression]]]:
    """With the further columns that these expressions read, and the expressions: each one's slots by name."""
    table = placed.design.table
    structure, found = with_expressions(placed.design.structure, table, texts)
    return placed._replace(design=design_of(structure, table, placed.unit_of_row)), found


def _keyed(fitted: Fitted, data: Table) -> tuple[Table, Ints]:
    """The table and each row's group. One without any key column is repeated for every group that has a fit."""
    groups = fitted.setup.groups
    if not groups.columns:
        return data, np.zeros(len(data), np.int64)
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


def predicted(placed: Placed, effects: str | None, further: Sequence[Expr] | None = None) -> dict[str | Expr, Any]:
    """The design's columns of expectations, `valid`, and the values of any `further` expressions.

    What the data do not fix is blank, and a row with such an expectation is not valid.
    """
    found = _at_estimates(placed, effects, further)
    if has_ridge(placed.fitted)[placed.units].any():
        drifts = _drifts(placed, effects, further or ())
        names, opened = list[str | Expr](expectations(placed.design.structure, False)), drifts > 0
        opened[: len(names)] = _beyond_scored(placed, drifts[: len(names)], lambda own: _drifts(own, effects, ()))
        for name, is_open in zip([*names, *(further or ())], opened, strict=True):
            found[name] = np.where(is_open, np.nan, found[name])
            found["valid"] = found["valid"] & ~(is_open & isinstance(name, str))
    return found


def _at_estimates(placed: Placed, effects: str | None, further: Sequence[Expr] | None) -> dict[str | Expr, Any]:
    if effects := checked_effects(placed.fitted, effects, PREDICTED_FOR):
        return _with_effects(placed, effects, further)
    return predict(placed.design, _estimates(placed.fitted, placed.units), (), further)


def _drifts(placed: Placed, effects: str | None, further: Sequence[Expr]) -> Floats:
    """(expectations and further expressions, rows)."""
    names: list[str | Expr] = [*expectations(placed.design.structure, False), *further]

    def columns(fitted: Fitted) -> Floats:
        found = _at_estimates(placed._replace(fitted=fitted), effects, further)
        return np.reshape([found[name] for name in names], (len(names), len(placed.unit_of_row)))

    return drift(placed.fitted, columns)


def _beyond_scored(placed: Placed, drifts: Floats, drifts_of: Callable[[Placed], Floats]) -> Flags:
    """The data do fix the response's distribution at the rows that were scored, so what drifts there is of no account.

    Such are a probability that is all but 0, and the mean of a component without weight.
    """
    own, density, most = (
        placed_on(placed.fitted, None),
        placed.fitted.density,
        np.zeros((len(placed.fitted.nobs), len(drifts))),
    )
    if drifts.any():
        scored = own.padded(drifts_of(own))[:, density.sample.table_rows(density.scored)]
        np.maximum.at(most, density.sample.unit_of_row[density.scored], scored.T)
    return np.asarray(drifts > _ADRIFT * most[placed.unit_of_row].T)


def blanked(values: Any, rows: Flags) -> Any:
    """Numbers or words."""
    return np.where(rows, np.array(None if values.dtype == object else np.nan), values)


def open_rows(placed: Placed, effects: str | None) -> Flags:
    """The design's rows at which the data do not fix the response's distribution."""
    fitted = placed.fitted
    if not has_ridge(fitted)[placed.units].any():
        return np.zeros(len(placed.unit_of_row), bool)

    def of_arguments(some: Placed) -> Floats:
        structure = some.design.structure
        roots = [where(one.applies, x, NAN) for one in structure.scored for x in one.family.arguments()]
        roots += [sd for one in structure.effects for sd in one.sds if effects == "population"]
        # Least squares estimates the curve alone.
        return _drifts(some, effects, () if fitted.is_least_squares else roots)

    return np.asarray(_beyond_scored(placed, of_arguments(placed), of_arguments).any(axis=0))


def written_out(placed: Placed) -> tuple[Placed, dict[str, Any]]:
    """With each row as often as its weight says, and the column of weights that is then due. One of 0 stays."""
    fitted, table, rows, _, design = placed
    if (name := fitted.setup.weights) is None or folded(name) not in map(folded, table.names):
        return placed, {}
    weights = table.column(name := table.find(name)).numbers()
    own = np.nan_to_num(weights if rows is None else weights[rows])[design.sample.table_rows()]
    if np.isin(own, (0, 1)).all():
        return placed, {}
    copies = copies_of(own, design.sample, bool(design.structure.states), design.table.describe_rows)
    copies = np.fmax(placed.padded(design.in_table_order(copies)), 1).astype(np.int64)
    weights = np.where(copies > 1, 1, weights).repeat(copies)
    weights = weights.astype(np.int64) if np.isin(weights, (0, 1)).all() else weights
    return placed_on(fitted, table.take(np.arange(len(table)).repeat(copies))), {name: weights}


def simulated(placed: Placed, count: int, rng: np.random.Generator, effects: str | None, is_own: bool) -> Table:
    """The table `count` times over, with responses drawn. If its rows are the fit's own, blank responses stay blank."""
    fitted, table, _, unit_of_row, design = placed
    # A design that still has its effects gets new ones.
    if (effects := checked_effects(fitted, effects, SIMULATED_WITH)) == "group":
        design = with_estimated_effects(fitted, design, unit_of_row, is_own)
    copies = Copies(design, to_draw_from(fitted, placed.units))
    each = (fitted.varied(*copies.of(size), unit_of_row, rng) for size in copies.sizes(count))
    blocks = [simulate_columns(*block, rng, is_own) for block in each]
    drawn = {name: np.concatenate([block[name] for block in blocks]).reshape(count, -1) for name in blocks[0]}
    if has_ridge(fitted).any():
        # A row's distribution may depend on the responses that were drawn before it.
        first = placed_on(fitted, design.table.with_columns({name: x[0] for name, x in drawn.items()}))
        if (is_open := open_rows(first, "population" if effects == "new" else effects)).any():
            drawn = {name: blanked(x, is_open) for name, x in drawn.items()}
    if count > 1:
        table = table.take(np.tile(np.arange(len(table)), count))
    return table.with_columns({name: placed.padded(columns).ravel() for name, columns in drawn.items()})


class Copies:
    """A design many times over, in blocks that bound the memory in use."""

    def __init__(self, design: Design, parameters: Mapping[Expr, Floats]) -> None:
        self.design, self.parameters, self._last = design, parameters, design

    def sizes(self, count: int) -> list[int]:
        size = max(1, _ROWS_AT_ONCE // len(self.design.table))
        return [min(size, count - begin) for begin in range(0, count, size)]

    def of(self, size: int) -> tuple[Design, dict[Expr, Floats]]:
        """A block, and its units' parameters."""
        if len(self._last.table) != size * len(self.design.table):
            self._last = self.design.repeated(size)
        return self._last, {leaf: np.tile(x, size) for leaf, x in self.parameters.items()}


def to_draw_from(fitted: Fitted, units: Ints) -> dict[Expr, Floats]:
    """The estimates, with the sd that least squares implies."""
    values = _estimates(fitted, units)
    if fitted.is_least_squares:
        values[RESIDUAL_SD] = fitted.density.parameters(fitted.point)[RESIDUAL_SD][units]
    return values


def _estimates(fitted: Fitted, units: Ints) -> dict[Expr, Floats]:
    return fitted.setup.density.parameter_values(fitted.point[:, units])


def checked_effects(fitted: Fitted, effects: str | None, choices: tuple[str, ...]) -> str | None:
    """The first choice is the default. None for a model without random effects."""
    if not fitted.setup.density.has_effects:
        if effects is not None:
            raise ModelError(f"effects is {effects!r}, but the model has no random effects.")
        return None
    if effects not in (None, *choices):
        raise ModelError(f"effects is {effects!r}. Use {listing(map(repr, choices), 'or')}.")
    return effects or choices[0]


def with_estimated_effects(fitted: Fitted, design: Design, unit_of_row: Ints, is_own: bool = False) -> Design:
    """Every group must be one that the fit has met, unless the rows are its own."""
    effects = fitted.effects_at(design.table, unit_of_row)
    for grouping in groupings_of(design.structure) if not (is_own or design.table is fitted.setup.table) else ():
        if len(strangers := np.flatnonzero(np.isnan(effects[grouping.effects.start]))):
            raise DataError(
                f"The fit has no effects for the {grouping.name} of {design.table.describe_rows(strangers)}. "
                "Use its own groups, or draw effects anew with " + option("effects", "new") + "."
            )
    return with_effects(design, effects)


def _with_effects(placed: Placed, effects: str, further: Sequence[Expr] | None) -> dict[str | Expr, Any]:
    """With a column `effects`, which says what each row's prediction is for."""
    hierarchy, units, columns = hierarchy_of(placed.design.structure), placed.unit_of_row, dict[str | Expr, Any]()
    for rows, part, kind in by_known_effects(placed, effects):
        estimates = _estimates(placed.fitted, np.unique(units[rows]))
        found = predict(part, estimates, (*hierarchy.effects, *hierarchy.standard), further)
        for name, values in (found | {"effects": np.full(len(rows), kind, object)}).items():
            columns.setdefault(name, np.empty(len(units), values.dtype))[rows] = values
    return columns


def by_known_effects(placed: Placed, effects: str) -> Iterator[tuple[Ints, Design, str]]:
    """Rows at which the same effects are known, their design, and what it is for. New groups get the population's."""
    fitted, _, _, unit_of_row, design = placed
    table, hierarchy = design.table, hierarchy_of(design.structure)
    estimates = np.full((len(hierarchy.effects), len(table)), np.nan)
    if effects == "group":
        estimates, effects = fitted.effects_at(table, unit_of_row), "population"
    is_known = ~np.isnan(estimates[[one.effects.start for one in hierarchy.groupings]])
    kinds = 2 ** np.arange(len(is_known)) @ is_known
    for kind in np.unique(kinds):
        rows = np.flatnonzero(kinds == kind)
        own, units, known = (
            table.take(rows) if len(rows) < len(table) else table,
            unit_of_row[rows],
            is_known[:, rows[0]],
        )
        if known.any():
            part = with_effects(design_of(design.structure, own, units), estimates[:, rows])
        else:
            part = without_groups(design.structure, own, units, effects)
        names = ", ".join(one.name for one in compress(hierarchy.groupings, known))
        yield rows, part, "group" if known.all() else names or effects
