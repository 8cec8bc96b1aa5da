"""What a model expects at the rows of any table, and what it draws there."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from likelier.arrays import Flags, Floats, Ints
from likelier.errors import DataError, ModelError, listing
from likelier.families.censored import with_deadline
from likelier.families.curve import Curve
from likelier.families.normal import Normal
from likelier.graph.blanks import or_blank
from likelier.graph.expr import (
    ADD,
    BY_PARAMETER,
    INFINITY,
    MUL,
    NAN,
    ONE,
    ZERO,
    Expr,
    all_of,
    any_of,
    constant,
    equal,
    is_blank,
    symbol,
    where,
)
from likelier.graph.intervals import ANYTHING
from likelier.graph.lookup import is_among
from likelier.graph.scan import State, changed
from likelier.graph.walk import in_order, substitute, symbols
from likelier.language.binding import bind_to
from likelier.language.keys import label
from likelier.language.responses import columns_drawn_along, recorded_in, sources
from likelier.language.structure import Observation, Structure
from likelier.model.hierarchy import drawn_effects, hierarchy_of
from likelier.model.likelihood import all_resting
from likelier.model.preparation import arrange, blank_columns, by_group, read_columns, whole, with_computed
from likelier.model.recording import as_recorded
from likelier.model.sample import Sample
from likelier.model.simulation import simulate_responses
from likelier.tables import Table

# The sd that a least-squares fit implies.
RESIDUAL_SD = symbol("the residual sd", BY_PARAMETER)
# A share of the effects' distribution outside the valid region that is too small to matter.
NEGLIGIBLE_SHARE = 1e-3


class Design(NamedTuple):
    """A model on all the rows of a table, none left out. Results come back in the table's order.

    `effects` pairs each random effect that the structure has lost with what has taken its place.
    """

    structure: Structure
    table: Table
    sample: Sample
    effects: tuple[tuple[Expr, Expr], ...] = ()

    @property
    def states(self) -> list[State]:
        blanks = blank_columns(dict(self.sample.columns)) if self.structure.states else frozenset()
        return all_resting(self.structure.states, blanks)

    def in_table_order(self, values: NDArray[Any]) -> NDArray[Any]:
        if self.sample.origin is None:
            return values
        ordered = np.empty_like(values)
        ordered[..., self.sample.table_rows()] = values
        return ordered

    def values(self, roots: Sequence[Expr], parameters: Mapping[Expr, Floats]) -> Floats:
        """(expressions, rows), NaN where a blank is needed. `parameters` has a value per unit."""
        roots = substitute(roots, dict(self.effects)) if self.effects else roots
        self.require(roots)
        refuse_unestimated(self.structure, roots, parameters)
        blanks = blank_columns(dict(self.sample.columns))
        guarded = [or_blank(root, blanks) for root in roots]
        backward = [*self.structure.hidden.backward] if self.structure.hidden else []
        backward = changed(backward, lambda x: substitute(x, dict(self.effects)))
        return self.in_table_order(self.sample.values(guarded, parameters, [*self.states, *backward]))

    def repeated(self, count: int) -> Design:
        """With its table so many times over, and units of its own for each copy."""
        sample, length = self.sample, len(self.table)
        copies = sample.of_units(np.tile(np.arange(len(sample.counts)), count))
        origin = copies.table_rows() + np.repeat(length * np.arange(count), length)
        table = self.table.take(np.tile(np.arange(length), count))
        return self._replace(
            table=table, sample=replace(sample, columns=copies.columns, bounds=copies.bounds, origin=origin)
        )

    def require(self, roots: Sequence[Expr], drawn: Sequence[Expr] = ()) -> None:
        """Refuse a table that lacks a column which these expressions need, or has a level that the model lacks."""
        structure = self.structure
        used = set(symbols([*roots, *structure.resets, *(x for state in structure.states for x in state)])) - {*drawn}
        hidden = structure.hidden
        wanted = (used - hidden.optional).union(symbols(hidden.parts)) if hidden else used
        needed = [structure.columns[leaf] for leaf in sources(structure, wanted)]
        if absent := [facts.name for facts in needed if facts.header is None]:
            raise DataError(f"The model needs the column {listing(absent)}. The data have {listing(self.table.names)}.")
        for key, values, description in structure.lookups:
            leaves = symbols([key])
            if leaves and not key.has_parameters and used.issuperset(leaves):
                strange = self.sample.values([~is_blank(key) & ~is_among(key, values)])[0]
                if len(rows := np.sort(self.sample.table_rows(np.flatnonzero(strange)))):
                    headers = (str(structure.columns[leaf].header) for leaf in sources(structure, leaves))
                    cell = " with ".join(f"{name} = {self.table.column(name).show(rows[0])}" for name in headers)
                    cell += f" in {self.table.describe_rows(rows)}"
                    cell += " gives a value that" * (len(leaves) == 1 and key not in leaves)
                    raise DataError(f"{cell} is not one of the model's levels, {description}.")


def refuse_unestimated(structure: Structure, roots: Sequence[Expr], parameters: Mapping[Expr, Floats]) -> None:
    own = set(structure.parameters).difference(parameters)
    if lacking := [leaf.name for leaf in (symbols(roots) if own else ()) if leaf in own]:
        raise ModelError(f"Least squares does not estimate {listing(lacking)}, so fit by maximum likelihood.")


def design_of(structure: Structure, table: Table, groups: Ints | None = None) -> Design:
    """`groups` numbers each row's group from 0. The groups that occur, in order, are the sample's units."""
    structure = by_group(structure)
    sample = with_computed(whole(read_columns(structure, table), table), structure.derived)
    return Design(structure, table, arrange(structure, sample, None, groups)[0])


def on_new_table(structure: Structure, table: Table) -> Structure:
    """The same roles, levels and parameters, with nothing assumed of the columns' values."""
    facts = []
    for column in structure.columns.values():
        names = [name for name in (column.header, column.name) if name is not None]
        folded = {header.strip().casefold(): header for header in table.names}
        found = next((name for name in names if name in table.names), folded.get(names[0].strip().casefold()))
        facts.append(column._replace(header=found, span=ANYTHING))
    # Bound as if every column were there, so that the levels stay the fit's own.
    present = tuple(column._replace(header=column.header or column.name) for column in facts)
    rebound = bind_to(structure.outline, structure.roles, present, table, structure.indexing)
    by_name = {column.name: column for column in facts}
    columns = {leaf: by_name[column.name] for leaf, column in rebound.columns.items()}
    return Structure(**{**vars(rebound), "columns": columns})


def suffix_of(structure: Structure, observation: Observation) -> str:
    """What tells its columns of results from those of the model's other responses."""
    return f"_{observation.names[0]}" * (len({one.names for one in structure.scored}) > 1)


def expectations(structure: Structure, required: bool = True) -> dict[str, Expr]:
    """By column name: `predicted` for a curve, a mean or a mean time, and `P(level)` for each level of a choice."""
    found: dict[str, Expr] = {}
    for one in structure.scored:
        family, suffix = one.family, suffix_of(structure, one)
        curve = family.curve() if len(one.names) == 1 else None
        cells = family.cells(one.response) if curve is None or family.over_levels else []
        columns = {f"P({_cell_label(structure, one, cell.value)}){suffix}": cell.probability for cell in cells}
        if outcomes := family.timed_outcomes():
            names = ["predicted", *(f"P({_cell_label(structure, one, value)})" for value in family.responses)]
            columns = {name + suffix: x for name, x in zip(names, outcomes, strict=True)}
        elif not cells and (mean := curve if curve is not None else family.mean()) is not None:
            columns = {f"predicted{suffix}": mean}
        found.update({name: where(one.applies, x, found.get(name, NAN)) for name, x in columns.items()})
    if required and not found:
        raise ModelError(
            f"{structure.scored[0].family.name} has no mean to predict. Use simulate to see what it gives."
        )
    return found


def _cell_label(structure: Structure, observation: Observation, value: float) -> str:
    if len(observation.names) > 1 and not observation.family.responses:
        return observation.names[int(value)]
    return structure.words[int(value)] if structure.holds_text(observation.columns[-1]) else label(value)


def validity(structure: Structure, known: set[Expr]) -> Expr:
    """The test that a row lies in the valid region, as far as the `known` symbols can tell."""
    tests = [
        ~one.applies | ~limit.applies | (limit.low <= limit.high)
        for one in structure.scored
        for limit in one.family.limits(one.response)
        if not limit.of_support
    ]
    return all_of([ONE, *(test for test in tests if known.issuperset(symbols([test])))])


def finite_stand_ins(means: Iterable[Expr]) -> list[Expr]:
    """For those that a family may declare infinite. That is an answer, which an overflow or a division by 0 is not."""
    tests = {mean: any_of([mean is INFINITY, *map(_declares_infinite, in_order([mean]))]) for mean in means}
    return [where(equal(mean, INFINITY) & test, 0, mean) for mean, test in tests.items() if test is not ZERO]


def _declares_infinite(node: Expr) -> Expr:
    """With a fixed shape, the family's test has been settled in advance."""
    if node.op is where and node.args[2] is INFINITY:
        return ~node.args[0]
    return constant(node.op in (ADD, MUL) and INFINITY in node.args)


def predict(
    design: Design,
    parameters: Mapping[Expr, Floats],
    effects: Sequence[Expr] = (),
    further: Sequence[Expr] | None = None,
) -> dict[str | Expr, Any]:
    """The expectations, and `valid`: false outside the valid region, with the limits that the `effects` enter.

    Any `further` expressions are their own keys. If there may be such, the model need not have a mean.
    """
    structure = design.structure
    expected = expectations(structure, further is None)
    known = {*parameters, *effects, *(state.symbol for state in structure.states)}
    known |= {leaf for leaf, facts in structure.columns.items() if facts.header is not None}
    roots, others = [*expected.values(), *(further or ())], finite_stand_ins(expected.values())
    share, *values = design.values([validity(structure, known), *roots, *others], parameters)
    has_value = np.isfinite([*values[: len(expected)], *values[len(roots) :]]).any(axis=0) | (not expected)
    values, valid = values[: len(roots)], (share > 1 - NEGLIGIBLE_SHARE) & has_value
    return dict(zip([*expected, *(further or ()), "valid"], [*values, valid], strict=True))


def as_words(structure: Structure, codes: Floats) -> Any:
    """None for a blank, and for a word that the model has never met."""
    return np.array([*structure.words, None], object)[np.fmax(codes, -1).astype(np.int64)]


def with_noise(observations: Sequence[Observation]) -> list[Observation]:
    """Curves with the normal errors that least squares assumes."""
    return [
        one._replace(family=Normal(one.family.mean_, RESIDUAL_SD)) if isinstance(one.family, Curve) else one
        for one in observations
    ]


def simulate(design: Design, parameters: Mapping[Expr, Floats], rng: np.random.Generator, keep_missing: bool) -> Table:
    """The table with its responses drawn anew."""
    return design.table.with_columns(simulate_columns(design, parameters, rng, keep_missing))


def simulate_columns(
    design: Design, parameters: Mapping[Expr, Floats], rng: np.random.Generator, keep_missing: bool
) -> dict[str, Any]:
    """By header, in the table's order."""
    columns = as_columns(design, drawn_on(design, parameters, rng, keep_missing))
    return {name: design.in_table_order(values) for name, values in columns.items()}


def drawn_on(
    design: Design, parameters: Mapping[Expr, Floats], rng: np.random.Generator, keep_missing: bool
) -> dict[Expr, Floats]:
    """New responses for the design's sample, and new values of any random effects that its structure has."""
    structure = design.structure
    observations = with_noise(structure.observations) if RESIDUAL_SD in parameters else list(structure.observations)
    responses = [leaf for one in observations for leaf in one.columns]
    roots = [x for one in observations for x in (one.applies, one.family.log_density(one.response))]
    roots += [x for effects in structure.effects for x in (*effects.means, *effects.sds, *effects.keys)]
    design.require(roots, [*responses, *columns_drawn_along(structure)])
    refuse_unestimated(structure, roots, parameters)
    effects = _new_effects(design, parameters, rng) if structure.effects else {}
    sample, describe = design.sample.with_columns(effects), design.table.describe_rows
    return effects | simulate_responses(structure, observations, sample, parameters, rng, describe, keep_missing)


def as_columns(design: Design, drawn: Mapping[Expr, Floats]) -> dict[str, Any]:
    """The responses as a table would hold them, by header and in the sample's order."""
    structure, observations = design.structure, design.structure.observations
    responses = {leaf: name for one in observations for leaf, name in zip(one.columns, one.names, strict=True)}
    drawn = {leaf: x for leaf, x in drawn.items() if leaf in responses or leaf in structure.columns}
    recorded, columns = as_recorded(structure, design.sample, drawn), {}
    measured = {one.columns[0] for one in observations if not one.family.discrete}
    measured |= {one.columns[-1] for one in observations if not (one.family.discrete or one.family.responses)}
    for leaf, values in recorded.items():
        facts = structure.columns.get(leaf)
        name = (facts.header or facts.name) if facts else responses[leaf]
        if facts is None and name in (structure.columns[x].header for x in sources(structure, [leaf])):
            if np.isnan(recorded[recorded_in(structure)[leaf]]).all():
                raise ModelError(
                    f"A simulated {name} cannot be turned back into the column {name}. Give it another name."
                )
            continue
        if facts and facts.timeouts and not structure.holds_text(leaf):
            values = np.where(_timed_out(design, drawn, leaf), facts.timeouts[0], values)
        if structure.holds_text(leaf):
            values = as_words(structure, values)
            if facts and facts.timeouts:
                values[_timed_out(design, drawn, leaf)] = facts.timeouts[0]
        elif leaf not in measured and (np.abs(values) < 2**53).all() and (values == np.rint(values)).all():
            values = values.astype(np.int64)
        columns[name] = values
    return columns


def _timed_out(design: Design, drawn: Mapping[Expr, Floats], column: Expr) -> Flags:
    """The rows that have a time, but no choice for this column."""
    given, structure = {**design.sample.columns, **drawn}, design.structure
    timed = (one.columns for one in structure.observations if with_deadline(one.family))
    own = [(given[time], given[choice]) for time, choice in timed if recorded_in(structure)[choice] is column]
    return np.asarray(np.any([~np.isnan(time) & np.isnan(choice) for time, choice in own], axis=0))


def as_if_drawn(design: Design) -> Table:
    """The table with its timeouts logged as a simulation logs them: at the deadline, and without a choice."""
    sample, moved = design.sample, dict[Expr, Floats]()
    for one in design.structure.observations:
        if (family := with_deadline(one.family)) is None or None in (family.cut(0), family.cut(1)):
            continue
        seen = np.array([moved.get(leaf, sample.columns[leaf]) for leaf in one.columns])
        ends = np.array([sample.column(family.known(one.response)), np.full(len(sample), np.nan)])
        is_missed = sample.column(one.applies & ~family.exact(one.response)) != 0
        logged = np.where(is_missed, family.as_recorded(ends, sample.column), seen)
        if not np.array_equal(logged, seen, equal_nan=True):
            moved |= zip(one.columns, logged, strict=True)
    if not moved:
        return design.table
    own = design.structure.headers(map(recorded_in(design.structure).__getitem__, moved))
    columns = as_columns(design, moved)
    return design.table.with_columns({name: design.in_table_order(columns[name]) for name in own})


def _new_effects(design: Design, parameters: Mapping[Expr, Floats], rng: np.random.Generator) -> dict[Expr, Floats]:
    structure, table, sample, _ = design
    hierarchy = hierarchy_of(structure)
    blanks = np.array([np.isnan(sample.columns[key]) for key in hierarchy.keys])
    # As in a fit, a row without its group is left out, unless it is part of a sequence.
    for rows, header in zip(blanks, structure.headers(hierarchy.keys), strict=True):
        if structure.states and len(blank := np.sort(sample.table_rows(np.flatnonzero(rows)))):
            raise DataError(f"{header} is blank in {table.describe_rows(blank)}, so it has no effects to draw.")
    for limit in structure.restrictions:
        test = limit.low <= limit.high
        is_known = test.has_parameters and {*parameters, *hierarchy.covariates}.issuperset(symbols([test]))
        if is_known and not sample.values([test], parameters).all():
            raise ModelError(f"At these parameter values the model is not valid: {limit.rule}.")
    effects, lacking = drawn_effects(structure, sample, parameters, rng), blanks.any(axis=0)
    return {x: np.where(lacking, np.nan, y) for x, y in effects.items()}
