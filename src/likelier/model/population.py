"""A model on the rows of any table, with its random effects given, at their means or averaged out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.errors import ModelError, option
from likelier.graph.expr import Expr
from likelier.graph.scan import State
from likelier.language.structure import Structure
from likelier.model.hierarchy import hierarchy_of, nested, without_effects
from likelier.model.prediction import Design, design_of
from likelier.model.rules import population
from likelier.model.sample import Sample
from likelier.tables.table import Table

_ROWS_AT_ONCE = 200_000


def with_effects(design: Design, effects: Floats) -> Design:
    """`effects` is (effects, rows), in the table's order. One that is NaN throughout is averaged out."""
    hierarchy, is_known = hierarchy_of(design.structure), np.asarray(~np.isnan(effects).all(axis=1))
    values = hierarchy.resolved(np.where(is_known, np.array(hierarchy.effects), np.array(hierarchy.given)).tolist())
    sample = design.sample.with_columns(
        dict(zip(hierarchy.effects, effects[:, design.sample.table_rows()], strict=True))
    )
    if unknown := tuple(compress(hierarchy.standard, ~is_known)):
        sample = _Population(sample.columns, sample.bounds, sample.origin, unknown)
    return Design(
        _apart(design.structure, values), design.table, sample, (*zip(hierarchy.effects, values, strict=True),)
    )


def _apart(structure: Structure, values: Sequence[Expr]) -> Structure:
    """With these values for the effects. Each group keeps a state of its own, if the table tells the groups apart."""
    hierarchy = hierarchy_of(structure)
    absent = [x for x in (*hierarchy.keys, *hierarchy.covariates) if structure.columns[x].header is None]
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
        sums, sizes, mass = np.zeros((3, len(roots), len(self)))
        for begin in range(0, len(weights), step := max(1, _ROWS_AT_ONCE // len(self))):
            some, share = nodes[:, begin : begin + step], weights[begin : begin + step]
            given = {leaf: np.tile(x, len(share)) for leaf, x in (parameters or {}).items()}
            given.update(zip(self.standard, np.repeat(some, len(units), axis=1), strict=True))
            found = self.of_units(np.tile(units, len(share))).values(roots, given, states)
            found = found.reshape(len(roots), len(share), len(self))
            sums += share @ np.where(np.isnan(found), 0.0, found)
            sizes += share @ np.abs(np.nan_to_num(found))
            mass += share @ ~np.isnan(found)
        # What cancels by symmetry is exactly 0, as the slope in an sd of 0 is, which has no error to multiply.
        sums[np.abs(sums) < 1e-13 * sizes] = 0.0
        return np.where(mass > 0.5, sums / np.maximum(mass, 0.5), np.nan)


def with_new_groups(design: Design, rng: np.random.Generator) -> Design:
    """The effects that it would average out are drawn instead, once for each unit."""
    sample = design.sample
    standard = sample.standard if isinstance(sample, _Population) else ()
    drawn = {leaf: rng.standard_normal(len(sample.counts))[sample.unit_of_row] for leaf in standard}
    return design._replace(sample=sample.with_columns(drawn))


def nodes_of(design: Design) -> int:
    """How often it evaluates each row."""
    return len(population(len(design.sample.standard))[1]) if isinstance(design.sample, _Population) else 1


def without_groups(structure: Structure, table: Table, unit_of_row: Ints, effects: str | None) -> Design:
    """For the "typical" group, whose effects are at their means, or on average over the "population"."""
    hierarchy = hierarchy_of(structure)
    values = hierarchy.means if effects == "typical" else hierarchy.values
    structure, _, sample, _ = design_of(_apart(structure, values), table, unit_of_row)
    if effects != "typical":
        sample = _Population(sample.columns, sample.bounds, sample.origin, hierarchy.standard)
    return Design(structure, table, sample, tuple(zip(hierarchy.effects, values, strict=True)))


def for_bands(design: Design, unit_of_row: Ints, effects: str | None, method: str) -> tuple[Design, str]:
    """The design whose expectations a confidence band is for, and the band's method."""
    structure = design.structure
    named = (all(structure.columns[key].header for key in one.keys) for one in hierarchy_of(structure).groupings)
    if effects in (None, "group") and any(named):
        raise ModelError(
            "A confidence band reflects the parameters' errors, and would leave out those of a group's own effects. "
            "Ask for " + option("effects", "population") + " or " + option("effects", "typical") + "."
        )
    if effects != "typical" and method == "profile":
        advice = "Use " + option("method", "wald", of="predict") + ", or " + option("effects", "typical") + "."
        raise ModelError("A mean over the population has no profile band. " + advice)
    return without_groups(structure, design.table, unit_of_row, effects), method if effects == "typical" else "wald"
