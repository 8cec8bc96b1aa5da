"""A model, a table and the options of a fit: what everything else is rebuilt from."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.errors import DataError, ModelError, listing
from likelier.estimation.double_use import refuse_double_use
from likelier.estimation.estimates import start_point
from likelier.estimation.groups import Groups, groups_of
from likelier.estimation.preparation import Prepared, Unscored, nothing_scored, prepare
from likelier.estimation.problem import Problem
from likelier.estimation.study import Bound, Study, bind_study, problem_for, study_of
from likelier.language.binding import bind
from likelier.language.outline import outline
from likelier.language.responses import refuse_formula, refuse_improper, refuse_unmarked_misses
from likelier.language.roles import assign_roles
from likelier.language.structure import Structure
from likelier.tables import Table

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
