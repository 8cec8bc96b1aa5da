"""A model on the rows of any table, with its effects drawn, estimated, at their means or averaged out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.density.marginal.accuracy import NEGLIGIBLE_SHARE, Integrated
from likelier.density.marginal.rules import population
from likelier.errors import DataError, ModelError, listing
from likelier.fitting.fitted import Fitted
from likelier.graph.expr import Expr
from likelier.language.structure import State, Structure
from likelier.model.groups import groups_of
from likelier.model.hierarchy import hierarchy_of, nested, without_effects
from likelier.model.prediction import Design, design_of, predict, validity
from likelier.model.sample import Sample
from likelier.tables import Table

PREDICTED = ("group", "population", "typical")
_ROWS_AT_ONCE = 200_000


def estimated_effects(integrated: Integrated, own: Table, table: Table, unit_of_row: Ints) -> Floats:
    """(effects, rows of `table`), NaN in a group that the fit to the table `own` has not met."""
    marginal = integrated.marginal
    header = str(marginal.likelihood.structure.group)
    effects = np.full((marginal.dimensions, len(table)), np.nan)
    if header.strip().casefold() in {name.strip().casefold() for name in table.names}:
        labels = groups_of(own, (header,))
        width = len(labels) + 1
        keys = np.repeat(integrated.units, marginal.group_counts) * width + labels.of_row[integrated.first_rows]
        wanted = unit_of_row * width + (labels.of_row if table is own else labels.match(table)) % width
        order = np.argsort(keys)
        nearest = order[np.minimum(np.searchsorted(keys[order], wanted), len(keys) - 1)]
        met = keys[nearest] == wanted
        effects[:, met] = integrated.posterior.means[:, nearest[met]]
    return effects


def _by_row(design: Design, units: Ints) -> Ints:
    return design.in_table_order(units[design.sample.unit_of_row].astype(np.float64)).astype(np.int64)


def _with_columns(design: Design, effects: Floats) -> Design:
    """`effects` is (effects, rows), in the table's order."""
    leaves, sample = hierarchy_of(design.structure).effects, design.sample
    columns = dict(zip(leaves, effects[:, sample.table_rows()], strict=True))
    return Design(_apart(design.structure, leaves), design.table, sample.with_columns(columns))


def with_estimated_effects(fitted: Fitted, design: Design, units: Ints) -> Design:
    """`units` gives the fit's unit for each of the design's. Every group must be one that the fit has met."""
    assert fitted.integrated is not None
    effects = estimated_effects(fitted.integrated, fitted.setup.table, design.table, _by_row(design, units))
    if len(strangers := np.flatnonzero(np.isnan(effects[0]))) and design.table is not fitted.setup.table:
        raise DataError(
            f"The fit has no effects for the {design.structure.group} of {design.table.describe_rows(strangers)}. "
            'Use its own groups, or draw effects anew with effects="new".'
        )
    return _with_columns(design, effects)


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


def _apart(structure: Structure, values: Sequence[Expr]) -> Structure:
    """With these values for the effects. Each group keeps a state of its own, if the table tells the groups apart."""
    hierarchy = hierarchy_of(structure)
    absent = [x for x in (hierarchy.group, *hierarchy.covariates) if structure.columns[x].header is None]
    resets = tuple(key for key in nested(structure).resets if key not in absent) if structure.states else ()
    return replace(without_effects(structure, values), resets=resets)


@dataclass(frozen=True)
class _Population(Sample):
    """Its values are means over the `standard` effects, leaving out those at which there is no value."""

    standard: tuple[Expr, ...] = ()

    def values(
        self, roots: Sequence[Expr], parameters: Mapping[Expr, Floats] | None = None, states: Sequence[State] = ()
    ) -> Floats:
        if not parameters and not states and not any(root.has_parameters for root in roots):
            return super().values(roots)
        (nodes, weights), units = population(len(self.standard)), np.arange(len(self.counts))
        sums, mass = np.zeros((2, len(roots), len(self)))
        for begin in range(0, len(weights), step := max(1, _ROWS_AT_ONCE // len(self))):
            some, share = nodes[:, begin : begin + step], weights[begin : begin + step]
            given = {leaf: np.tile(x, len(share)) for leaf, x in (parameters or {}).items()}
            given.update(zip(self.standard, np.repeat(some, len(units), axis=1), strict=True))
            found = self.of_units(np.tile(units, len(share))).values(roots, given, states)
            found = found.reshape(len(roots), len(share), len(self))
            sums += share @ np.where(np.isnan(found), 0.0, found)
            mass += share @ ~np.isnan(found)
        return np.where(mass > 0.5, sums / np.maximum(mass, 0.5), np.nan)


def without_groups(structure: Structure, table: Table, unit_of_row: Ints, effects: str | None) -> Design:
    """For the "typical" group, whose effects are at their means, or on average over the "population"."""
    hierarchy = hierarchy_of(structure)
    if effects == "typical":
        return design_of(_apart(structure, hierarchy.means), table, unit_of_row)
    design = design_of(_apart(structure, hierarchy.values), table, unit_of_row)
    sample = design.sample
    return design._replace(sample=_Population(sample.columns, sample.bounds, sample.origin, hierarchy.standard))


def for_bands(design: Design, unit_of_row: Ints, effects: str | None, method: str) -> tuple[Design, str]:
    """The design whose expectations a confidence band is for, and the band's method."""
    structure = design.structure
    if effects in (None, "group") and structure.columns[hierarchy_of(structure).group].header is not None:
        raise ModelError(
            "A confidence band reflects the parameters' errors, and would leave out those of a group's own effects. "
            'Ask for effects="population" or effects="typical".'
        )
    if effects != "typical" and method == "profile":
        raise ModelError('A mean over the population has no profile band. Use method="wald", or effects="typical".')
    return without_groups(structure, design.table, unit_of_row, effects), method if effects == "typical" else "wald"


def predict_with_effects(fitted: Fitted, design: Design, units: Ints, effects: str | None) -> dict[str, Any]:
    """As `predict`, and `effects`, which says what each row's prediction is for. New groups get the population's.

    `units` gives the fit's unit for each of the design's.
    """
    effects, integrated = checked_effects(fitted, effects, PREDICTED), fitted.integrated
    assert integrated is not None
    structure, table, own, unit_of_row = design.structure, design.table, fitted.setup.table, _by_row(design, units)
    marginal, hierarchy = integrated.marginal, hierarchy_of(structure)
    values = marginal.parameter_values(integrated.points[:, np.unique(unit_of_row)])
    is_known, columns = np.zeros(len(table), bool), {}
    if effects == "group":
        estimates = estimated_effects(integrated, own, table, unit_of_row)
        if (is_known := ~np.isnan(estimates[0])).any():
            columns = _predicted(_with_columns(design, estimates), values, hierarchy.effects)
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
