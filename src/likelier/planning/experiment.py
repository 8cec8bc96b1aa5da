"""Models on one design. Data sets are simulated from one of them, and fitted by any as the units of one problem."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.density.base import Density
from likelier.errors import DataError, ModelError, listing
from likelier.fitting.fit import estimate
from likelier.fitting.fitted import Fitted
from likelier.fitting.setup import Setup, density_of
from likelier.graph.expr import Expr
from likelier.language.structure import Structure
from likelier.model.likelihood import WEIGHT
from likelier.model.preparation import blank_columns, with_computed
from likelier.model.recording import with_new_responses
from likelier.model.sample import Sample
from likelier.model.simulation import simulate_responses
from likelier.planning.outcomes import Outcome, outcomes_of, tabulated
from likelier.selection.candidate import Candidate, frequencies, pooled
from likelier.tables import Table

MOST_ROWS = 5_000_000
_ROWS_AT_ONCE = 2**17
_DATA_SETS_AT_ONCE = 2048


class Drawn(NamedTuple):
    """Data sets from the model `source`, one after another: each row's place in the design, and its responses.

    `carried` are further columns, such as weights, that go with the rows to whichever model reads them.
    """

    source: Candidate
    rows: Ints
    counts: Ints
    responses: dict[Expr, Floats]
    carried: dict[Expr, Floats]


@dataclass(frozen=True, eq=False)
class _SimulatedSetup(Setup):
    """Lets simulated data sets be treated as any fit's units are. It stays in the process that made it."""

    made: Density = None  # type: ignore[assignment]

    @property
    def density(self) -> Density:
        return self.made

    @cached_property
    def structure(self) -> Structure:
        return self.made.likelihood.structure

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(parameter.name for parameter in self.made.likelihood.parameters)


@dataclass(frozen=True, eq=False)
class Experiment:
    """`table` has the columns of the models' own table. No sequence runs across the rows' `groups`."""

    models: tuple[Candidate, ...]
    table: Table
    weights: str | None = None
    groups: Ints | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Experiment, (self.models, self.table, self.weights, self.groups)

    @cached_property
    def samples(self) -> list[Sample]:
        return [model.sample(self.table, self.groups) for model in self.models]

    @cached_property
    def has_states(self) -> bool:
        return any(model.structure.states for model in self.models)

    @cached_property
    def copies(self) -> Floats:
        """By row of the table."""
        copies = frequencies(self.table, self.weights)
        if len(odd := np.flatnonzero(copies != np.rint(copies))):
            raise DataError(
                f"Simulation needs weights that count rows, unlike that of {self.table.describe_rows(odd)}."
            )
        if self.has_states and (copies != 1).any():
            raise ModelError("A row of a sequence cannot stand for several, so a model with a state takes no weights.")
        return copies

    @cached_property
    def row_trials(self) -> Floats:
        """By row of the table, for one copy."""
        return self.models[0].trials(self.samples[0])[self._positions[0]]

    @cached_property
    def trials(self) -> float:
        return float(self.copies @ self.row_trials)

    @cached_property
    def _positions(self) -> list[Ints]:
        """For each model, where each row of the table is in its sample."""
        return [np.argsort(sample.table_rows()) for sample in self.samples]

    def keys(self, leave_out: frozenset[str] = frozenset()) -> list[Floats]:
        """Every predictor of any model, by row of the table."""
        return [
            sample.columns[leaf][positions]
            for model, sample, positions in zip(self.models, self.samples, self._positions, strict=True)
            for leaf in model.predictors
            if model.header(leaf) not in leave_out
        ]

    @cached_property
    def cells(self) -> tuple[Ints, Floats]:
        """The distinct rows of the table, and how often each is run."""
        return pooled([self.row_trials, *self.keys()], self.copies)

    def rows_of(self, model: int, rows: Ints) -> Sample:
        return self.samples[model].take(self._positions[model][rows], np.array([len(rows)]))

    def distinct(self, model: int) -> Sample:
        """Rows enough to tell whether a point is valid."""
        return self.rows_of(model, self.cells[0])

    @cached_property
    def _outcomes(self) -> list[list[Outcome] | None]:
        """Where many trials are alike, only the counts of their outcomes are drawn and fitted."""
        found = [None if self.has_states else outcomes_of(x, self.distinct(i)) for i, x in enumerate(self.models)]
        return [x if x and len(x) * len(self.cells[0]) < self.copies.sum() else None for x in found]

    def blocks(self, source: int, count: int) -> list[slice]:
        """Their size depends on the design alone, and bounds the memory in use."""
        if not self.trials > 0:
            raise DataError("The design holds no trials that the model describes.")
        outcomes = self._outcomes[source]
        rows = len(outcomes) * len(self.cells[0]) if outcomes else int(self.copies.sum())
        if rows > MOST_ROWS:
            raise DataError(f"One data set would have {rows:,} rows, and at most {MOST_ROWS:,} can be simulated.")
        size = int(np.clip(_ROWS_AT_ONCE // rows, 1, _DATA_SETS_AT_ONCE))
        return [slice(begin, min(begin + size, count)) for begin in range(0, count, size)]

    def draw(self, source: int, points: Floats, rng: np.random.Generator, each_row: bool = False) -> Drawn:
        """A data set for each point. With `each_row`, trials that are alike are not merely counted."""
        model, sample, count = self.models[source], self.samples[source], points.shape[1]
        if not each_row and (outcomes := self._outcomes[source]):
            shares, responses = tabulated(model, outcomes, self.distinct(source), points)
            counts = rng.multinomial(self.cells[1].astype(np.int64), shares / shares.sum(axis=-1, keepdims=True))
            return listed(model, self.cells[0], counts.astype(float), responses)
        rows = np.repeat(np.arange(len(sample)), self.copies[sample.table_rows()].astype(np.int64))
        sample = sample.take(np.tile(rows, count), np.full(count, len(rows)))
        given = model.at(points)
        drawn = simulate_responses(model.structure, model.observations, sample, given, rng, self._describe, False)
        return Drawn(model, sample.table_rows(), sample.counts, drawn, {})

    def _describe(self, rows: Ints) -> str:
        return self.table.describe_rows(np.unique(rows))

    def sample_of(self, target: int, drawn: Drawn) -> Sample:
        """The data sets as the target model reads them."""
        model, positions = self.models[target], self._positions[target][drawn.rows]
        order: Ints | slice = slice(None)
        if model.structure.states:
            first = np.repeat(np.arange(len(drawn.counts)) * len(self.table), drawn.counts)
            order = np.argsort(first + positions, kind="stable")
        by_header = {drawn.source.header(leaf): x[order] for leaf, x in drawn.responses.items()}
        code = {word: position for position, word in enumerate(model.structure.words)}
        recoded = np.array([*(code.get(word, -2.0) for word in drawn.source.structure.words), np.nan])
        columns = {leaf: x[order] for leaf, x in drawn.carried.items()}
        for leaf in (*model.structure.columns, *model.structure.derived):
            if (values := by_header.get(model.header(leaf))) is not None:
                is_text = model.structure.holds_text(leaf)
                columns[leaf] = recoded[np.nan_to_num(values, nan=-1).astype(np.int64)] if is_text else values
        return with_new_responses(model.structure, self.samples[target].take(positions[order], drawn.counts), columns)

    def problem(self, target: int, sample: Sample, method: str | None = None) -> Density:
        model, weighted = self.models[target], WEIGHT in sample.columns
        sample = with_computed(sample, model.likelihood(method == "lse", weighted).derived)
        return density_of(
            model.likelihood(method == "lse", weighted, blank_columns(dict(sample.columns))), sample, self.table
        )

    def fit(self, target: int, drawn: Drawn, seed: int, method: str | None = None) -> Fitted:
        """With the search and the verdict that `lk.fit` would give each data set."""
        problem = self.problem(target, self.sample_of(target, drawn), method)
        setup = _SimulatedSetup(self.models[target].model, self.table, method, seed=seed, made=problem)
        return Fitted(setup, estimate(problem, seed=seed))


def listed(source: Candidate, rows: Ints, weights: Floats, responses: dict[Expr, Floats]) -> Drawn:
    """From arrays of (data sets, rows, outcomes), a weighted row for each outcome that occurs."""
    occurs = weights > 0
    places = np.broadcast_to(rows[:, None], occurs.shape)[occurs]
    columns = {leaf: x[occurs] for leaf, x in responses.items()}
    return Drawn(source, places, occurs.sum(axis=(1, 2)), columns, {WEIGHT: weights[occurs]})


def require_same_responses(models: dict[str, Candidate]) -> None:
    def described(model: Candidate) -> dict[str, bool]:
        return {model.header(leaf): one.family.discrete for one in model.scored for leaf in one.columns}

    (first, own), *others = ((name, described(model)) for name, model in models.items())
    for name, theirs in others:
        if own.keys() != theirs.keys():
            raise ModelError(
                f"{first} describes {listing(own)} and {name} describes {listing(theirs)}, so neither can be fitted "
                "to the other's data. Give them the same responses."
            )
        if own != theirs:
            raise ModelError(f"Of {first} and {name}, one gives a probability and one a density, which do not compare.")
