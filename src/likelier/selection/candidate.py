"""A model on a design: a table that has the predictors, and need not have any responses yet."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.errors import DataError, ModelError
from likelier.families.base import Limit
from likelier.families.curve import Curve
from likelier.families.multinomial import Multinomial
from likelier.graph.blanks import needs_blank
from likelier.graph.expr import Expr, constant, total, where
from likelier.graph.walk import substitute, symbols
from likelier.language.binding import bind
from likelier.language.responses import columns_drawn_along, read_by_model, refuse_improper
from likelier.language.structure import Observation, Structure, Variable
from likelier.model.hierarchy import hierarchy_of, unsteady_columns
from likelier.model.likelihood import Likelihood, likelihood_of
from likelier.model.prediction import RESIDUAL_SD, design_of, with_noise
from likelier.model.preparation import blank_columns, by_group
from likelier.model.sample import Sample, evaluator
from likelier.selection.comparable import header_of
from likelier.tables import Table, number_label

_NUMBERS_AT_ONCE = 2**20


@dataclass(frozen=True, eq=False)
class Candidate:
    """`table` settles the roles and levels. Points are (parameters, count), with a curve's residual sd last."""

    model: str
    table: Table
    named_parameters: frozenset[str] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Candidate, (self.model, self.table, self.named_parameters)

    @cached_property
    def structure(self) -> Structure:
        structure = bind(self.model, self.table, self.named_parameters, simulating=True)
        refuse_improper(structure)
        return by_group(structure)

    @cached_property
    def effects(self) -> tuple[Expr, ...]:
        return hierarchy_of(self.structure).effects if self.structure.effects else ()

    def refuse_effects(self, purpose: str, advice: str) -> None:
        if self.effects:
            raise ModelError(
                f"{purpose} needs the information to add up over trials, and with random effects it does not. " + advice
            )

    @cached_property
    def is_curve(self) -> bool:
        return all(isinstance(one.family, Curve) for one in self.structure.scored)

    @cached_property
    def parameters(self) -> tuple[Expr, ...]:
        return self.structure.parameters + (RESIDUAL_SD,) * self.is_curve

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        own = (self.structure.variables[leaf] for leaf in self.structure.parameters)
        return (*own, *[Variable("residual_sd", support=(0.0, np.inf))] * self.is_curve)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(one.label for one in self.variables)

    @cached_property
    def spellings(self) -> frozenset[str]:
        """The names, and `w2` for all of `w2[…]`."""
        return frozenset(x for one in self.variables for x in (one.label, one.name))

    @cached_property
    def bounds(self) -> Floats:
        """(2, parameters)."""
        return np.reshape([one.support for one in self.variables], (-1, 2)).T

    @cached_property
    def observations(self) -> list[Observation]:
        """All that are drawn: the task's too, and curves with normal errors."""
        return with_noise(self.structure.observations)

    @cached_property
    def scored(self) -> list[Observation]:
        return [one for one in self.observations if not one.given]

    @cached_property
    def responses(self) -> tuple[Expr, ...]:
        own = (leaf for one in self.observations for leaf in one.columns)
        return tuple(dict.fromkeys([*own, *columns_drawn_along(self.structure)]))

    @cached_property
    def predictors(self) -> list[Expr]:
        """The columns that are neither drawn nor read only to compute a response."""
        structure = self.structure
        drawn = {*self.responses, *set(symbols(structure.derived.values())).difference(read_by_model(structure))}
        return [leaf for leaf in (*structure.columns, *structure.derived) if leaf not in drawn]

    @cached_property
    def is_observed(self) -> bool:
        """Whether the table holds responses, and so can be fitted as it is."""
        headers = [facts.header for facts in self.structure.columns.values()]
        if None in headers:
            return False
        columns = self.sample(self.table).columns
        return any(not np.isnan(columns[leaf]).all() for one in self.scored for leaf in one.columns)

    @cached_property
    def limits(self) -> list[Limit]:
        """Those of the valid region that are known before anything is drawn."""
        later = {*self.responses, *self.effects, *(state.symbol for state in self.structure.states)}
        return [limit for limit, read in self._every_limit if later.isdisjoint(read)]

    @property
    def effects_meet_limits(self) -> bool:
        return any(not read.isdisjoint(self.effects) for _, read in self._every_limit)

    @cached_property
    def _every_limit(self) -> list[tuple[Limit, set[Expr]]]:
        likelihood = self.likelihood(False)
        stated = [*likelihood.limits, *(box.limit for box in likelihood.boxes)]
        return [(limit, set(symbols([limit.low, limit.high, limit.applies]))) for limit in stated]

    def likelihood(self, squares: bool, weighted: bool = False, blanks: frozenset[Expr] = frozenset()) -> Likelihood:
        return likelihood_of(self.structure, squares or self.is_curve, weighted, blanks, frozenset())

    def header(self, leaf: Expr) -> str:
        return header_of(self.structure, leaf)

    def blanks(self, sample: Sample) -> frozenset[Expr]:
        """The predictors that are blank somewhere."""
        return blank_columns({leaf: sample.columns[leaf] for leaf in self.predictors})

    def sample(self, table: Table, groups: Ints | None = None) -> Sample:
        """All rows of a table with this one's columns, as one unit. No sequence runs from one group into the next."""
        design = design_of(self.structure, table, groups)
        of_effects = [x for one in self.structure.effects for x in (*one.keys, *one.means, *one.sds)]
        design.require([*of_effects, *(x for one in self.observations for x in _expressions(one))], self.responses)
        return Sample(design.sample.columns, np.array([0, len(table)]), design.sample.origin)

    def covers(self, observation: Observation, sample: Sample) -> Expr:
        """The test for the rows that the observation applies to, and that have the predictors it needs."""
        blanks = self.blanks(sample)
        # Some responses hide a blank, as 0 successes do that of p, so the test is made at one that hides nothing.
        needed = [*_expressions(observation), *observation.family.arguments()]
        needed = substitute(needed, dict.fromkeys(self.responses, constant(0.5))) if blanks else []
        return observation.applies & ~needs_blank(needed, blanks)

    def check(self, table: Table) -> None:
        """Refuse a design at which no response could be drawn, whatever the parameters."""
        sample = self.sample(table)
        if self.effects:
            self._check_groups(table, sample)
        for one in self.observations:
            for need in one.family.requirements(one.response):
                unmet = self.covers(one, sample) & ~need.holds
                is_known = {*self.predictors}.issuperset(symbols([unmet]))
                if is_known and len(rows := np.flatnonzero(sample.column(unmet))):
                    value, place = sample.column(need.subject)[rows[0]], np.sort(sample.table_rows(rows))
                    name = "the value" if need.subject.args else f"{self.header(need.subject)} ="
                    raise DataError(f"{name} {number_label(value)} in {table.describe_rows(place)} {need.problem}.")

    def _check_groups(self, table: Table, sample: Sample) -> None:
        hierarchy = hierarchy_of(self.structure)
        for leaf in (*hierarchy.keys, *hierarchy.covariates):
            if len(rows := np.sort(sample.table_rows(np.flatnonzero(np.isnan(sample.columns[leaf]))))):
                place = table.describe_rows(rows)
                raise DataError(f"{self.header(leaf)} is blank in {place}, so no random effects can be drawn there.")
        for leaf, rows, problem in unsteady_columns(self.structure, sample):
            raise DataError(f"{self.header(leaf)} in {table.describe_rows(rows)} {problem}")

    def trials(self, sample: Sample) -> Floats:
        """By row. A row whose coverage depends on a response counts as covered."""
        each = []
        for one in self.scored:
            covered, trials = self.covers(one, sample), planned_trials(one)
            each.append(where(covered, trials, 0) if {*self.responses}.isdisjoint(symbols([covered])) else trials)
        trials_by_row: Floats = sample.values([total(each)])[0]
        if len(odd := np.flatnonzero(~((trials_by_row >= 0) & (trials_by_row < np.inf)))):
            raise DataError(
                f"The design does not say how many trials there are in row {sample.table_rows(odd)[0] + 1}. "
                "Give a count of 0 or more; for a multinomial, its counts or multinomial(…, n=trials)."
            )
        return trials_by_row

    def at(self, points: Floats) -> dict[Expr, Floats]:
        return dict(zip(self.parameters, points, strict=True))

    def valid_rows(self, sample: Sample, points: Floats) -> Flags:
        """(points, rows)."""
        valid, blanks = np.ones((points.shape[1], len(sample)), bool), self.blanks(sample)
        for limit in self.limits:
            holds = ~limit.applies | needs_blank([limit.low, limit.high], blanks) | (limit.low <= limit.high)
            valid &= on_grid([holds], sample, self.at(points))[0] != 0
        return valid

    def valid(self, sample: Sample, points: Floats) -> Flags:
        """By point, whether it lies within the bounds, and in the valid region at every row."""
        valid = ((points >= self.bounds[0][:, None]) & (points <= self.bounds[1][:, None])).all(axis=0)
        for part in pieces(points.shape[1], len(sample)) if self.limits else ():
            valid[part] &= self.valid_rows(sample, points[:, part]).all(axis=1)
        return np.asarray(valid)


def planned_trials(observation: Observation) -> Expr:
    """A row's trials, from the design rather than from a multinomial's counts where it gives them."""
    family = observation.family
    return family.n if isinstance(family, Multinomial) and family.n is not None else family.trials(observation.response)


def _expressions(observation: Observation) -> list[Expr]:
    return [observation.applies, observation.family.log_density(observation.response)]


def pieces(count: int, numbers_each: int) -> list[slice]:
    """Slices of `count` things that keep the memory in use flat."""
    size = max(1, _NUMBERS_AT_ONCE // max(numbers_each, 1))
    return [slice(begin, begin + size) for begin in range(0, count, size)]


def on_grid(
    roots: Sequence[Expr], sample: Sample, parameters: Mapping[Expr, Floats], rows: Ints | slice = slice(None)
) -> list[Any]:
    """Values that broadcast to (points, rows). What depends on only one of the two is worked out once.

    `parameters` has a value for each point, or as a random effect does for each point and row.
    """
    evaluate = evaluator(tuple(roots))
    given = {
        leaf: np.atleast_2d(parameters[leaf].T).T if leaf in parameters else sample.columns[leaf][None, rows]
        for leaf in evaluate.symbols
    }
    return evaluate(given)


def frequencies(table: Table, weights: str | None) -> Floats:
    if weights is None:
        return np.ones(len(table))
    column = table.column(weights)
    if len(odd := np.flatnonzero(~((column.numbers() >= 0) & (column.numbers() < np.inf)))):
        raise DataError(f"{weights} = {column.show(odd[0])} in {table.describe_rows(odd)} is not a frequency.")
    return column.numbers()


def pooled(keys: Sequence[Floats], copies: Floats) -> tuple[Ints, Floats]:
    """The first of each set of rows that agree in the keys, and the copies that the set has in all, if any."""
    marked = np.nan_to_num(np.array([np.zeros(len(copies)), *keys]).T, nan=-1e308)
    first, which = np.unique(marked, axis=0, return_index=True, return_inverse=True)[1:]
    summed, order = np.bincount(which.ravel(), copies), np.argsort(first)
    order = order[summed[order] > 0]
    return first[order], summed[order].astype(float)
