"""A model, a table and the options of a fit: what everything else is rebuilt from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.density.compiled import Problem
from likelier.density.indexed import problem_of
from likelier.density.validity import why_invalid
from likelier.errors import DataError, ModelError, listing
from likelier.fitting.fit import start_point
from likelier.language.binding import bind
from likelier.language.outline import outline
from likelier.language.responses import refuse_formula, refuse_improper, refuse_unmarked_misses
from likelier.language.roles import assign_roles
from likelier.language.structure import Structure
from likelier.model.double_use import refuse_double_use
from likelier.model.groups import Groups, groups_of
from likelier.model.preparation import Fault, Prepared, Unscored, nothing_scored, prepare
from likelier.model.sample import Sample
from likelier.tables import Table
from likelier.tables.spelling import as_number

_OWN_STREAMS = int.from_bytes(b"like")


@dataclass(frozen=True, eq=False)
class Setup:
    """`weights` and `by` are headers of the table. If `parameters` is given, those names are parameters and no others.

    With `by`, the units are the groups that can be fitted. `invalid` are groups in which the search found no valid
    point, and which are therefore units no longer.
    """

    model: str
    table: Table
    method: str | None = None
    weights: str | None = None
    seed: int = 0
    search: bool | str = True
    parameters: frozenset[str] | None = None
    by: tuple[str, ...] = ()
    invalid: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        checked_seed(self.seed)
        if self.search not in (True, False, "anneal"):
            raise ModelError(f'search is {self.search!r}. Use True, False or "anneal".')

    def __reduce__(self) -> tuple[Any, ...]:
        # Text and data travel; graphs and kernels are made again where they are needed.
        return type(self), tuple(getattr(self, field.name) for field in fields(self))

    @cached_property
    def structure(self) -> Structure:
        return self._bound.structure if self.by else bind(self.model, self.table, self.parameters)

    def refuse_improper(self) -> None:
        """Asked where a likelihood is first computed and not in binding, so that any saved fit still opens."""
        # A slip in the text comes first, but not the text column that only a formula would take for a predictor.
        with suppress(DataError):
            _ = self.structure
        refuse_formula(model := outline(self.model), assign_roles(model, self.table.names, self.parameters))
        refuse_improper(self.structure)
        refuse_unmarked_misses(self.structure)
        refuse_double_use(self.prepared.likelihood, self.prepared.sample, self.table)

    @cached_property
    def prepared(self) -> Prepared:
        if self.by:
            return self._study.prepared
        prepared = prepare(self.structure, self.table, self.method, self.weights)
        if prepared.faults:
            raise prepared.faults[0].error()
        return prepared

    @cached_property
    def groups(self) -> Groups:
        """The groups' keys, which of them are the units, and why the others are not."""
        return self._study.groups if self.by else groups_of(self.table, ())

    @cached_property
    def problem(self) -> Problem:
        if self.by:
            return self._study.problem
        prepared = self.prepared
        if len(self.table) == sum(map(len, prepared.unscored)):
            raise DataError(nothing_scored(map(len, prepared.unscored)))
        return problem_for(prepared)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(parameter.name for parameter in self.prepared.likelihood.parameters)

    @property
    def is_text(self) -> bool:
        """Whether the model is in the language. If not, it has no `structure`, and asking for one is refused."""
        return isinstance(self.model, str)

    @property
    def columns_used(self) -> list[str]:
        used = [(name.strip(), (header or name).strip()) for name, header in self.structure.roles.data]
        return [name if name == header else f"{name} ({header})" for name, header in used]

    @property
    def unscored(self) -> Unscored:
        return self.prepared.unscored

    @cached_property
    def _bound(self) -> Bound:
        return bind_study(self.model, self.table, self.parameters)

    @cached_property
    def _study(self) -> Study:
        study = study_of(self._bound, groups_of(self.table, self.by), self.method, self.weights)
        return study.without_invalid(self.invalid)

    def without_invalid(self, units: Ints) -> Setup:
        """The same without these units, in which no point is valid."""
        groups = tuple(self.groups.fitted[units].tolist())
        other = replace(self, invalid=self.invalid + groups)
        vars(other)["_study"] = self._study.without_invalid(groups)
        return other

    def of_unit(self, unit: int) -> Setup:
        table = self.table.take(self.groups.rows(self.groups.fitted[unit]))
        options = (self.method, self.weights, self.seed, self.search, self.parameters)
        return GroupSetup(self.model, table, *options, whole=self, unit=unit)


@dataclass(frozen=True, eq=False)
class GroupSetup(Setup):
    """One unit of `whole`, as if its rows were a table of their own. Levels and hints stay the whole table's."""

    whole: Setup = None  # type: ignore[assignment]
    unit: int = 0

    @cached_property
    def structure(self) -> Structure:
        return self.whole.structure

    @cached_property
    def prepared(self) -> Prepared:
        return self.whole._study.alone(self.unit)

    @cached_property
    def problem(self) -> Problem:
        return self.whole.problem.on(self.prepared.sample, np.array([self.unit]))


def checked_seed(seed: int) -> int:
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise ModelError(f"seed is {seed!r}. Use a whole number, 0 or more.")
    return int(seed)


def generator(seed: int, *stream: int) -> np.random.Generator:
    """Random numbers for a user's seed. Each `stream` has its own."""
    # Apart from default_rng(seed), with which the user may have drawn the very predictors that responses are drawn for.
    return np.random.default_rng(np.random.SeedSequence(checked_seed(seed), spawn_key=(_OWN_STREAMS, *stream)))


def parameter_names(params: Mapping[str, float]) -> frozenset[str]:
    if not hasattr(params, "keys"):
        raise ModelError('params maps parameters to numbers, such as {"a": 0.5}.')
    return frozenset(str(name).partition("[")[0] for name in params.keys())  # noqa: SIM118 (it may be a Series)


def whole_point(names: tuple[str, ...], params: Mapping[str, float], option: str = "params") -> Floats:
    point = start_point(names, params, option)
    if missing := [name for name, value in zip(names, point, strict=True) if np.isnan(value)]:
        raise ModelError(f"{option} gives no value for {listing(missing)}.")
    return point


NO_TRIALS = "The rows hold no trials, so there is nothing to fit."


class Study(NamedTuple):
    groups: Groups
    prepared: Prepared
    problem: Problem

    def without_invalid(self, invalid: Sequence[int]) -> Study:
        """The same without these groups, in which no point is valid. The others keep their hints."""
        if not invalid:
            return self
        groups = self.groups.without(invalid, self._why_invalid)
        prepared = _of_fitted(self.prepared, groups)
        return Study(groups, prepared, self.problem.on(prepared.sample, self.groups.unit_of_group[groups.fitted]))

    def _why_invalid(self, group: int) -> str:
        return why_invalid(self.problem, self.groups.unit_of_group[group], self.groups.table)

    def alone(self, unit: int) -> Prepared:
        """One unit, with its rows numbered as in a table of that group alone."""
        group = self.groups.fitted[unit]
        rows, sample = self.groups.rows(group), self.prepared.sample.of_units(np.array([unit]))
        sample = Sample(sample.columns, sample.bounds, np.searchsorted(rows, sample.table_rows()))
        unscored = Unscored(*(np.flatnonzero(_among(rows, those)) for those in self.prepared.unscored))
        return Prepared(self.prepared.likelihood, sample, np.zeros(1, np.int64), unscored, [])


def _among(rows: Ints, ordered: Ints) -> Ints:
    return np.searchsorted(ordered, rows, "right") - np.searchsorted(ordered, rows, "left")


class Bound(NamedTuple):
    """A model on a table, in which any cells that `faults` names have been blanked."""

    structure: Structure
    table: Table
    faults: list[Fault]


def bind_study(model: str, table: Table, parameters: frozenset[str] | None) -> Bound:
    """A stray word in a column of numbers is the fault of its own group alone."""
    try:
        return Bound(bind(model, table, parameters), table, [])
    except DataError:
        roles = assign_roles(outline(model), table.names, parameters)
        headers = [header for name, header in roles.data if header and name not in roles.with_levels]
        readings = {header: _numbers_among_words(table, header) for header in headers if table.column(header).is_text}
        mended = {header: read for header, read in readings.items() if 2 * len(read[1].rows) < len(table)}
        if not mended:
            raise
    table = table.with_columns({header: numbers for header, (numbers, _) in mended.items()})
    return Bound(bind(model, table, parameters), table, [fault for _, fault in mended.values()])


def _numbers_among_words(table: Table, header: str) -> tuple[Floats, Fault]:
    levels = table.column(header).levels()
    readings = [*map(as_number, levels.values), np.nan]
    codes = np.nan_to_num(levels.codes, nan=-1).astype(np.int64)
    is_word = np.array([number is None for number in readings])[codes]

    def describe(rows: Ints) -> str:
        cell = f"{header} = {table.column(header).show(rows[0])} in {table.describe_rows(rows)}"
        return f"{cell} is not a number.\nCorrect it, or leave the cell empty if the value is missing."

    return np.array(readings, float)[codes], Fault(np.flatnonzero(is_word), describe)


def problem_for(prepared: Prepared) -> Problem:
    if not prepared.likelihood.structure.effects:
        return problem_of(prepared.likelihood, prepared.sample)
    from likelier.density.marginal.density import Marginal

    return Marginal(prepared.likelihood, prepared.sample)


def study_of(bound: Bound, groups: Groups, method: str | None, weights: str | None) -> Study:
    prepared = prepare(bound.structure, bound.table, method, weights, groups.of_row)
    groups = groups.without_faults(bound.faults + prepared.faults)
    unscored = np.array([groups.count(rows) for rows in prepared.unscored])
    empty = np.flatnonzero(unscored.sum(axis=0) == np.bincount(groups.of_row))
    groups = groups.without(empty.tolist(), partial(_nothing_scored, unscored))
    prepared = _of_fitted(prepared, groups)
    trials = prepared.sample.per_unit(prepared.likelihood.trials)
    groups = groups.without(groups.fitted[trials == 0].tolist(), lambda _: NO_TRIALS)
    prepared = _of_fitted(prepared, groups)
    problem = problem_for(prepared)
    cornered = groups.fitted[(problem.lower > problem.upper).any(axis=0)]
    return Study(groups, prepared, problem).without_invalid(cornered.tolist())


def _nothing_scored(unscored: Ints, group: int) -> str:
    return nothing_scored(unscored[:, group])


def _of_fitted(prepared: Prepared, groups: Groups) -> Prepared:
    if len(groups.fitted) == 0:
        raise DataError(f"No group can be fitted. For {groups.describe(0)}: {groups.causes[0]()}")
    sample = prepared.sample
    if len(groups.fitted) < len(prepared.groups):
        sample = sample.of_units(np.searchsorted(prepared.groups, groups.fitted))
    return replace(prepared, sample=sample, groups=groups.fitted, faults=[])
