"""Models on one design. Data sets are simulated from one of them, and fitted by any as the units of one density."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.density.base import NOTABLE_ERROR, Density
from likelier.errors import DataError, ModelError, prefixed
from likelier.families.normal import Normal
from likelier.fitting.fit import estimate
from likelier.fitting.fitted import Estimates, Fitted
from likelier.fitting.inputs import generator
from likelier.fitting.refit import has_rival, is_lost
from likelier.fitting.setup import Setup, density_of, integrated_by
from likelier.graph.expr import NAN, ONE, ZERO, Expr, constant, where
from likelier.graph.walk import symbols
from likelier.inference.cells import outcomes_of
from likelier.language.priors import NO_FAMILY, with_priors
from likelier.language.structure import Observation, Structure
from likelier.model.hierarchy import drawn_effects
from likelier.model.likelihood import WEIGHT, likelihood_of
from likelier.model.preparation import blank_columns, with_computed
from likelier.model.recording import with_new_responses
from likelier.model.sample import Sample
from likelier.model.simulation import simulate_responses
from likelier.optimize.verdict import BOUNDARY
from likelier.parallel import run_blocks
from likelier.selection.candidate import Candidate, frequencies, on_grid, pooled
from likelier.selection.comparable import in_codes_of
from likelier.selection.complexity import PRECISION, Integrand, Penalty, penalty_of
from likelier.tables import Table

MOST_ROWS = 5_000_000
_ROWS_AT_ONCE = 2**17
# Random effects make each fit so much dearer that a few fill a batch, and an executor has more batches to share.
_DATA_SETS_AT_ONCE, _HIERARCHIES_AT_ONCE = 2048, 64
_NORMAL_NODES = 5


class Drawn(NamedTuple):
    """Data sets from the model `source` at the points `truth`: each row's place in the design, and its responses.

    `carried` are further columns, such as weights, that go with the rows to whichever model reads them. `effects` has
    each random effect by row.
    """

    source: Candidate
    truth: Floats
    rows: Ints
    counts: Ints
    responses: dict[Expr, Floats]
    carried: dict[Expr, Floats]
    effects: dict[Expr, Floats]


class Batch(NamedTuple):
    """Data sets to draw from the model `source`, one for each column of `truth`, with random numbers of their own."""

    source: int
    truth: Floats
    stream: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class _SimulatedSetup(Setup):
    """Lets simulated data sets be treated as any fit's units are. It stays in the process that made it."""

    made: Density = None  # type: ignore[assignment]

    @property
    def density(self) -> Density:
        return self.made

    @property
    def structure(self) -> Structure:
        return self.made.likelihood.structure

    def with_density(self, density: Density) -> Setup:
        return replace(self, made=density)


@dataclass(frozen=True, eq=False)
class Experiment:
    """`table` has the columns of the models' own table. No sequence runs across the rows' `groups`.

    A model that has a point among the `starts` is fitted from there, and searched only where that goes wrong.
    """

    names: tuple[str, ...]
    models: tuple[Candidate, ...]
    table: Table
    weights: str | None
    seed: int
    groups: Ints | None = None
    starts: Mapping[int, Floats] = field(default_factory=dict)

    def __reduce__(self) -> tuple[Any, ...]:
        return Experiment, (self.names, self.models, self.table, self.weights, self.seed, self.groups, self.starts)

    def on(self, table: Table, weights: str | None = None, groups: Ints | None = None) -> Experiment:
        return Experiment(self.names, self.models, table, weights, self.seed, groups)

    def about(self, model: int) -> AbstractContextManager[None]:
        """Errors name the model, if there are several."""
        return prefixed(f"{self.names[model]}: " * (len(self.names) > 1))

    @cached_property
    def samples(self) -> list[Sample]:
        return [model.sample(self.table, self.groups) for model in self.models]

    @cached_property
    def has_states(self) -> bool:
        return any(model.structure.states for model in self.models)

    @cached_property
    def has_effects(self) -> bool:
        return any(model.effects for model in self.models)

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
        found = [None if self.has_states else few_outcomes(x, self.distinct(i)) for i, x in enumerate(self.models)]
        return [x if x and len(x) * len(self.cells[0]) < self.copies.sum() else None for x in found]

    def batch_size(self, source: int) -> int:
        """It depends on the design alone, and bounds the memory in use."""
        if not self.trials > 0:
            raise DataError("The design holds no trials that the model describes.")
        outcomes = self._outcomes[source]
        rows = len(outcomes) * len(self.cells[0]) if outcomes else int(self.copies.sum())
        if rows > MOST_ROWS:
            raise DataError(f"One data set would have {rows:,} rows, and at most {MOST_ROWS:,} can be simulated.")
        return int(np.clip(_ROWS_AT_ONCE // rows, 1, _HIERARCHIES_AT_ONCE if self.has_effects else _DATA_SETS_AT_ONCE))

    def batches(self, source: int, truth: Floats, *stream: int) -> list[Batch]:
        size = self.batch_size(source)
        return [Batch(source, truth[:, i : i + size], (*stream, i)) for i in range(0, truth.shape[1], size)]

    def run(self, measure: Measure, batches: Sequence[Batch], description: str, executor: Any) -> Floats:
        """Draws the data sets and measures them, batch by batch."""
        return np.concatenate(list(run_blocks(partial(self._measured, measure), batches, description, executor)), -1)

    def _measured(self, measure: Measure, batch: Batch) -> Floats:
        return measure(self, self.draw(batch.source, batch.truth, rng := generator(self.seed, *batch.stream)), rng)

    def penalties(self, executor: Any, precision: float = PRECISION) -> dict[str, Penalty]:
        """Each model's complexity on this design."""
        found = {}
        for position, (name, model) in enumerate(zip(self.names, self.models, strict=True)):
            with self.about(position):
                found[name] = penalty_of(Integrand(model, self.table, self.weights), self.seed, executor, precision)
        return found

    def draw(self, source: int, points: Floats, rng: np.random.Generator, each_row: bool = False) -> Drawn:
        """A data set for each point. With `each_row`, trials that are alike are not merely counted."""
        model, sample, count = self.models[source], self.samples[source], points.shape[1]
        if not each_row and (outcomes := self._outcomes[source]):
            deal, cells = partial(rng.multinomial, self.cells[1].astype(np.int64)), self.distinct(source)
            each = cells.of_units(np.zeros(count, np.int64))
            effects = {leaf: x.reshape(count, -1) for leaf, x in _new_effects(model, each, points, rng).items()}
            return tabulated(model, outcomes, cells, points, lambda x: deal(x / x.sum(2, keepdims=True)), effects)
        rows = np.repeat(np.arange(len(sample)), self.copies[sample.table_rows()].astype(np.int64))
        sample = sample.take(np.tile(rows, count), np.full(count, len(rows)))
        given, sample = model.at(points), sample.with_columns(effects := _new_effects(model, sample, points, rng))
        drawn = simulate_responses(model.structure, model.observations, sample, given, rng, self._describe, False)
        return Drawn(model, points, sample.table_rows(), sample.counts, drawn, {}, effects)

    def _describe(self, rows: Ints) -> str:
        return self.table.describe_rows(np.unique(rows))

    def sample_of(self, target: int, drawn: Drawn) -> Sample:
        """The data sets as the target model reads them."""
        model, positions = self.models[target], self._positions[target][drawn.rows]
        order: Ints | slice = slice(None)
        if model.structure.states or model.effects:
            first = np.repeat(np.arange(len(drawn.counts)) * len(self.table), drawn.counts)
            order = np.argsort(first + positions, kind="stable")
        by_header = {drawn.source.header(leaf): x[order] for leaf, x in drawn.responses.items()}
        columns = {leaf: x[order] for leaf, x in drawn.carried.items()}
        for leaf in (*model.structure.columns, *model.structure.derived):
            if (values := by_header.get(model.header(leaf))) is not None:
                columns[leaf] = in_codes_of(model.structure, leaf, drawn.source.structure, values)
        return with_new_responses(model.structure, self.samples[target].take(positions[order], drawn.counts), columns)

    def density(self, target: int, sample: Sample, method: str | None = None) -> Density:
        model = self.models[target]
        structure = integrated_by(model.structure, "reml" if method == "reml" else "auto")
        if method == "map":
            if model.is_curve:
                raise ModelError(NO_FAMILY)
            structure = with_priors(structure)
        likelihood = partial(likelihood_of, structure, method == "lse" or model.is_curve, WEIGHT in sample.columns)
        sample = with_computed(sample, likelihood(frozenset(), frozenset()).derived)
        return density_of(likelihood(blank_columns(dict(sample.columns)), frozenset()), sample, self.table)

    def fit(self, target: int, drawn: Drawn, method: str | None = None) -> Fitted:
        """With the search and the verdict that `lk.fit` would give each data set."""
        density = self.density(target, self.sample_of(target, drawn), method)
        setup = _SimulatedSetup(self.models[target].model, self.table, method, seed=self.seed, made=density)
        if target not in self.starts:
            return Fitted(setup, estimate(density, seed=self.seed))
        near = Fitted(setup.with_density(density := density.loosened()), self._from(self.starts[target], density))
        if len(lost := np.flatnonzero(near.estimates.verdicts.status > BOUNDARY)):
            return near.with_verdicts(estimate(density, seed=self.seed, units=lost).verdicts)
        return near

    def _from(self, start: Floats, density: Density) -> Estimates:
        return estimate(density, start=np.repeat(start[:, None], density.units, axis=1), how=False, seed=self.seed)

    def with_starts(self, pilots: Drawn) -> Experiment:
        """Most of a fit with random effects is its search, which is spared a model if no pilot had any need of it."""
        starts = {}
        for target in (target for target, model in enumerate(self.models) if model.effects):
            searched = self.fit(target, pilots)
            if (is_lost(searched) | has_rival(searched, np.inf)).any():
                continue
            # A start on a bound, such as an sd of 0, may have no slope to follow.
            start = searched.point.mean(axis=1)
            found = self._from(start, searched.setup.density.loosened()).verdicts
            if (found.value < searched.estimates.verdicts.value + NOTABLE_ERROR).all():
                starts[target] = start
        return replace(self, starts=starts)

    def fit_each(self, drawn: Drawn) -> list[Fitted]:
        return [self.fit(model, drawn) for model in range(len(self.models))]


def _new_effects(model: Candidate, sample: Sample, points: Floats, rng: np.random.Generator) -> dict[Expr, Floats]:
    return drawn_effects(model.structure, sample, model.at(points), rng) if model.effects else {}


# Gives an array whose last axis is over the data sets.
Measure: TypeAlias = Callable[[Experiment, Drawn, np.random.Generator], Floats]


class Outcome(NamedTuple):
    """One of the few that a row can have."""

    probability: Expr
    responses: dict[Expr, Expr]


def few_outcomes(candidate: Candidate, sample: Sample, nodes: bool = False) -> list[Outcome] | None:
    """For rows of one trial each, else None. With `nodes`, Gauss–Hermite nodes stand for a normal's outcomes."""
    if candidate.structure.states or len(candidate.scored) < len(candidate.observations):
        return None
    # Only a simulation row by row checks what has been drawn.
    if candidate.effects_meet_limits:
        return None
    found: list[Outcome] = []
    covering = np.zeros(len(sample))
    for one in candidate.scored:
        covers, own = candidate.covers(one, sample), _outcomes(one, nodes)
        read = symbols([covers, *(x for outcome in own for x in (outcome.probability, *outcome.responses.values()))])
        if not own or not set(read).isdisjoint(candidate.responses):
            return None
        covering += sample.column(covers)
        found += [Outcome(ZERO, {})] * (len(own) - len(found))
        for position, (probability, responses) in enumerate(own):
            before = found[position]
            merged = {leaf: where(covers, x, before.responses.get(leaf, np.nan)) for leaf, x in responses.items()}
            found[position] = Outcome(where(covers, probability, before.probability), before.responses | merged)
    return found if (covering == 1).all() and (candidate.trials(sample) == 1).all() else None


def _outcomes(observation: Observation, nodes: bool) -> list[Outcome]:
    family, columns = observation.family, observation.columns
    if isinstance(family, Normal) and nodes:
        places, weights = np.polynomial.hermite_e.hermegauss(_NORMAL_NODES)
        weighted = zip(places, weights / weights.sum(), strict=True)
        return [Outcome(constant(weight), {columns[0]: family.mean_ + family.sd * z}) for z, weight in weighted]
    if not (counted := outcomes_of(observation)) or not counted.closed:
        return []
    if len(columns) > 1:
        pairs = zip(counted.rates, columns, strict=True)
        return [Outcome(p, {leaf: ONE if leaf is own else ZERO for leaf in columns}) for p, own in pairs]
    levels = {cell.value: cell.probability for cell in family.cells(observation.response)}
    return [Outcome(p, {columns[0]: constant(x)}) for x, p in (levels or dict(enumerate(counted.rates[::-1]))).items()]


def tabulated(
    model: Candidate,
    outcomes: list[Outcome],
    sample: Sample,
    truth: Floats,
    weigh: Callable[[Floats], Any] = np.asarray,
    effects: Mapping[Expr, Floats] = {},
) -> Drawn:
    """A weighted row for each outcome that occurs. `weigh` is given the probabilities: (points, rows, outcomes).

    Each of the `effects` is (points, rows).
    """

    def stacked(roots: list[Expr]) -> Floats:
        values = on_grid(roots, sample, {**model.at(truth), **effects})
        return np.stack([np.broadcast_to(x, (truth.shape[1], len(sample))) for x in values], axis=-1)

    # At a valid point only rounding can have made a probability negative.
    weights = np.asarray(weigh(np.abs(stacked([one.probability for one in outcomes]))), float)
    occurs = weights > 0
    responses = {leaf: stacked([one.responses.get(leaf, NAN) for one in outcomes])[occurs] for leaf in model.responses}
    point, row, _ = occurs.nonzero()
    rows, by_row = sample.table_rows(row), {leaf: x[point, row] for leaf, x in effects.items()}
    return Drawn(model, truth, rows, occurs.sum(axis=(1, 2)), responses, {WEIGHT: weights[occurs]}, by_row)
