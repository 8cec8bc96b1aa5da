"""A model, a table and the options of a fit: what everything else is rebuilt from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.density.base import Density
from likelier.density.compiled import Compiled
from likelier.errors import DataError, ModelError, named, option
from likelier.fitting.inputs import checked_seed, checked_start, parameter_names, point_of
from likelier.language import syntax
from likelier.language.binding import bind
from likelier.language.outline import outline
from likelier.language.priors import with_priors
from likelier.language.responses import refuse_formula, refuse_improper, refuse_unmarked_misses
from likelier.language.roles import assign_roles
from likelier.language.structure import Structure, Variable
from likelier.model.double_use import refuse_double_use
from likelier.model.groups import Groups, groups_of
from likelier.model.likelihood import Likelihood
from likelier.model.preparation import Fault, Prepared, Unscored, nothing_scored, prepare
from likelier.model.rules import MOST_ON_A_GRID
from likelier.model.sample import Sample
from likelier.tables import Table
from likelier.tables.spelling import as_number

NO_TRIALS = "The rows hold no trials, so there is nothing to fit."


@dataclass(frozen=True, eq=False)
class Setup:
    """`weights` and `by` are headers of the table. If `parameters` is given, those names are parameters and no others.

    With `by`, the units are the groups that can be fitted. `invalid` are groups in which the search found no valid
    point, and which are therefore units no longer. With `whole`, the table is one `unit` of that study, whose levels
    and hints it keeps. `is_unconstrained` is as in a `Structure`.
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
    whole: Setup | None = None
    unit: int = 0
    integration: str | None = None
    is_unconstrained: bool = False

    def __post_init__(self) -> None:
        checked_seed(self.seed)
        if self.search not in (True, False, "anneal"):
            raise ModelError(f'search is {self.search!r}. Use True, False or "anneal".')
        if self.integration not in (None, "auto", "laplace"):
            raise ModelError(named("integration") + f' is {self.integration!r}. Use "auto" or "laplace".')

    def __reduce__(self) -> tuple[Any, ...]:
        # Text and data travel; graphs and kernels are made again where they are needed.
        return type(self), tuple(getattr(self, field.name) for field in fields(self))

    @property
    def structure(self) -> Structure:
        return self.whole.structure if self.whole else self._bound.structure

    @property
    def groups(self) -> Groups:
        """The groups' keys, which of them are the units, and why the others are not."""
        return self._study.groups

    @property
    def density(self) -> Density:
        return self._study.density

    @property
    def unscored(self) -> Unscored:
        return self._study.unscored

    @property
    def variables(self) -> tuple[Variable, ...]:
        return (self.whole or self).density.variables

    @property
    def priors(self) -> tuple[syntax.Prior, ...]:
        """The statements that are in force."""
        return tuple(one.statement for one in with_priors(self.structure).priors or ()) if self.method == "map" else ()

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(variable.label for variable in self.variables)

    @property
    def is_text(self) -> bool:
        """Whether the model is in the language. If not, it has no `structure`, and asking for one is refused."""
        return isinstance(self.model, str)

    @property
    def columns_used(self) -> list[str]:
        used = [(name.strip(), (header or name).strip()) for name, header in self.structure.roles.data]
        return [name if name == header else f"{name} ({header})" for name, header in used]

    def starting_at(self, start: Mapping[str, float] | None) -> tuple[Setup, Floats | None]:
        """The setup for a fit from the user's start, and that start. With the search on it may be partial."""
        self.refuse_improper()
        if start is None:
            if not self.search and self.names:
                raise ModelError(
                    option("search", False) + " needs " + option("start", words="a start") + " for every parameter."
                )
            return self, None
        return self, checked_start(self.variables, start, not self.search)

    def density_at(self, params: Mapping[str, float]) -> tuple[Density, Floats]:
        """For one evaluation at these values, with their point."""
        setup = replace(self, parameters=parameter_names(params))
        setup.refuse_improper()
        return setup.density, point_of(setup.variables, params)

    def refuse_improper(self) -> None:
        """Asked where a likelihood is first computed and not in binding, so that any saved fit still opens."""
        # A slip in the text comes first, but not the text column that only a formula would take for a predictor.
        with suppress(DataError):
            _ = self.structure
        refuse_formula(model := outline(self.model), assign_roles(model, self.table.names, self.parameters))
        refuse_improper(self.structure)
        refuse_unmarked_misses(self.structure)
        refuse_double_use(self.density.likelihood, self.density.sample, self.table)

    @cached_property
    def _bound(self) -> Bound:
        if self.by:
            return bind_study(self.model, self.table, self.parameters)
        return Bound(bind(self.model, self.table, self.parameters), self.table, [])

    @cached_property
    def _study(self) -> Study:
        if self.whole:
            return self.whole._study.alone(self.unit, self.table)
        return self._without(self._every_group(), self.invalid)

    def _every_group(self) -> Study:
        groups = groups_of(self.table, self.by)
        structure = integrated_by(self.structure, "reml" if self.method == "reml" else self.integration or "auto")
        if self.method == "map":
            structure = with_priors(structure, self.is_unconstrained)
        if self.by:
            return study_of(self._bound._replace(structure=structure), groups, self.method, self.weights)
        prepared = prepare(structure, self.table, self.method, self.weights)
        if prepared.faults:
            raise prepared.faults[0].error()
        if len(self.table) == sum(map(len, prepared.unscored)):
            raise DataError(nothing_scored(map(len, prepared.unscored)))
        return Study(groups, density_of(prepared.likelihood, prepared.sample, self.table), prepared.unscored)

    def _without(self, study: Study, groups: Sequence[int]) -> Study:
        return study.without_invalid(groups)

    def without_invalid(self, units: Ints) -> Setup:
        """The same without these units, in which no point is valid."""
        groups = tuple(self.groups.fitted[units].tolist())
        other = replace(self, invalid=self.invalid + groups)
        vars(other)["_study"] = self._without(self._study, groups)
        return other

    def with_density(self, density: Density) -> Setup:
        """For use within this process, since only the text and the table travel."""
        other = replace(self)
        vars(other).update(vars(self), _study=self._study._replace(density=density))
        return other

    def of_unit(self, unit: int) -> Setup:
        table = self.table.take(self.groups.rows(self.groups.fitted[unit]))
        return replace(self, table=table, by=(), invalid=(), whole=self, unit=unit)


@lru_cache(maxsize=128)
def integrated_by(structure: Structure, how: str) -> Structure:
    if how != "auto" and not structure.effects:
        chosen = option("method", "reml") if how == "reml" else option("integration", how)
        raise ModelError(chosen + ' is for a model with random effects, such as "u[subject] ~ normal(0, sd)".')
    return structure if how == "auto" else replace(structure, integration=how)


def density_of(likelihood: Likelihood, sample: Sample, table: Table) -> Density:
    """The one that suits the model. The rarer kinds are loaded only for a model that needs them."""
    if likelihood.structure.effects:
        from likelier.density.laplace.density import Laplace, suits_laplace
        from likelier.density.marginal.density import Marginal
        from likelier.density.marginal.sampled import Sampled

        is_many = sum(len(together.symbols) for together in likelihood.structure.effects) > MOST_ON_A_GRID
        # Beside latent classes a group's effects have a peak for each class, and a rule's nodes lie around one.
        is_drawn = is_many or bool(likelihood.structure.outline.class_keys)
        return (Laplace if suits_laplace(likelihood) else Sampled if is_drawn else Marginal)(likelihood, sample, table)
    if likelihood.structure.big_index:
        from likelier.density.indexed import Indexed, one_level

        if not one_level(likelihood).members.is_shared.all():
            return Indexed(likelihood, sample, table)
    return Compiled(likelihood, sample, table)


class Study(NamedTuple):
    """A table's groups as the units of one density. A group that cannot be fitted is set aside with its cause."""

    groups: Groups
    density: Density
    unscored: Unscored

    def without_invalid(self, invalid: Sequence[int], point: Floats | None = None) -> Study:
        """Without these groups, in which this point or else every one is invalid. The rest keep their hints."""
        if not invalid:
            return self
        groups = some_fitted(self.groups.without(invalid, partial(self._why_invalid, point)))
        return Study(groups, self.density.of_units(self.groups.unit_of_group[groups.fitted]), self.unscored)

    def _why_invalid(self, point: Floats | None, group: int) -> str:
        return self.density.why_invalid(self.groups.unit_of_group[group], point)

    def alone(self, unit: int, table: Table) -> Study:
        """One unit, on the table of that group alone."""
        rows, sample = self.groups.rows(self.groups.fitted[unit]), self.density.sample.of_units(np.array([unit]))
        sample = Sample(sample.columns, sample.bounds, np.searchsorted(rows, sample.table_rows()))
        unscored = Unscored(*(np.flatnonzero(_among(rows, those)) for those in self.unscored))
        return Study(groups_of(table, ()), self.density.on(sample, np.array([unit]), table), unscored)


def some_fitted(groups: Groups) -> Groups:
    if len(groups.fitted) == 0:
        raise DataError(
            (f"No group can be fitted. For {groups.describe(0)}: " if groups.columns else "") + groups.causes[0]()
        )
    return groups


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
    density = density_of(prepared.likelihood, prepared.sample, groups.table)
    cornered = groups.fitted[(density.lower > density.upper).any(axis=0)]
    return Study(groups, density, prepared.unscored).without_invalid(cornered.tolist())


def _nothing_scored(unscored: Ints, group: int) -> str:
    return nothing_scored(unscored[:, group])


def _of_fitted(prepared: Prepared, groups: Groups) -> Prepared:
    sample = prepared.sample
    if len(some_fitted(groups).fitted) < len(prepared.groups):
        sample = sample.of_units(np.searchsorted(prepared.groups, groups.fitted))
    return replace(prepared, sample=sample, groups=groups.fitted, faults=[])
