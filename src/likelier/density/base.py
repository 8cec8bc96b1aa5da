"""A model row by row: log densities, scores and new samples. Another kind of model registers with `rows_of`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache, singledispatch
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from likelier.arrays import Flags, Floats, Ints, offsets, ranges
from likelier.density.compiled import Problem, summed_loss
from likelier.errors import DataError, ModelError
from likelier.families.interval import Interval
from likelier.graph.derivatives import differentiate
from likelier.graph.expr import BY_PARAMETER, BY_ROW, ONE, ZERO, Expr, any_of, equal, gate, jump, symbol, total, where
from likelier.graph.walk import in_order, substitute, symbols
from likelier.kernel.routine import Workspace
from likelier.language.structure import Observation, State
from likelier.model.likelihood import WEIGHT, Likelihood
from likelier.model.prediction import RESIDUAL_SD, with_noise
from likelier.model.sample import Sample
from likelier.model.simulation import draw_many, simulate_responses
from likelier.optimize.objective import Objective
from likelier.tables import Table, number_label

_MOST_EXPANDED = 20_000_000


class Cases(NamedTuple):
    """What is exchangeable: rows, sequences or clusters. They are numbered in the order of the units.

    Unit u has the cases `bounds[u]` up to `bounds[u + 1]`. With `copies`, each is a row that stands for that many.
    """

    of_row: Ints
    bounds: Ints
    copies: Floats | None
    noun: str

    @property
    def per_unit(self) -> Floats:
        return np.diff(self.bounds) * 1.0 if self.copies is None else np.add.reduceat(self.copies, self.bounds[:-1])


class ModelRows:
    """The rows of a problem: its own, or ones that were made from them."""

    # Whether rows share random effects, and so can be drawn or left out only by the group.
    has_groups = False
    # Whether the model is a Python function, which cannot be simulated, and whether it gives each row's likelihood.
    is_function, by_row = False, True
    # The most that rounding, differencing or integration leaves in a score, as a share of it.
    score_error = 1e-9

    def __init__(self, problem: Problem, table: Table, redundant: Ints | None = None) -> None:
        """`redundant` counts each unit's parameters that take no degree of freedom from its residuals."""
        self.problem, self.table = problem, table
        self.redundant = np.zeros(problem.units, np.int64) if redundant is None else redundant
        self.likelihood, self.sample = problem.likelihood, problem.sample

    def on(self, sample: Sample, parents: Ints) -> ModelRows:
        return type(self)(self.problem.on(sample, parents), self.table, self.redundant[parents])

    def of_units(self, units: Ints) -> ModelRows:
        if np.array_equal(units, np.arange(self.problem.units)):
            return self
        return self.on(self.sample.of_units(units), units)

    @cached_property
    def observations(self) -> list[Observation]:
        """Those that are scored, with the normal errors that least squares implies."""
        return with_noise(self.likelihood.observations)

    @cached_property
    def weights(self) -> Floats:
        return self.sample.columns.get(WEIGHT, np.ones(len(self.sample)))

    @cached_property
    def scored(self) -> Ints:
        """The rows that count, by unit and then in the table's order. Two models of the same data agree on it."""
        test = any_of(map(self.likelihood.scores, self.likelihood.observations))
        rows = np.flatnonzero((self.sample.values([test])[0] != 0) & (self.weights > 0))
        if not self.likelihood.structure.resets:
            return rows
        return rows[np.lexsort([self.sample.table_rows(rows), self.sample.unit_of_row[rows]])]

    def parameters(self, points: Floats, unbiased: bool = True) -> dict[Expr, Floats]:
        """With the residual sd of a least-squares fit: on n - p degrees of freedom, or else on n."""
        values = self.problem.parameter_values(points)
        if self.likelihood.squares:
            spare = np.maximum(self.problem.trials - unbiased * (self.problem.size - self.redundant), 1)
            values[RESIDUAL_SD] = np.sqrt(summed_loss(self.problem, points) / spare)
        return values

    def values(self, roots: Sequence[Expr], parameters: dict[Expr, Floats]) -> Floats:
        return self.sample.values(roots, parameters, self.likelihood.states)

    def log_densities(self, parameters: dict[Expr, Floats]) -> Floats:
        """Of one copy of each row: NaN outside the valid region, and 0 where the row is not scored."""
        return self.values([_log_density(self.likelihood)], parameters)[0]  # type: ignore[no-any-return]

    def log_density_gradients(self, parameters: dict[Expr, Floats]) -> Floats:
        """(1 + parameters, rows): `log_densities`, and their gradients, which are the scores."""
        likelihood = self.likelihood
        roots, states = with_gradient(_log_density(likelihood), likelihood.parameters, tuple(likelihood.states))
        return self.sample.values(roots, parameters, states)

    def threshold_gradients(self, parameters: dict[Expr, Floats]) -> list[Floats]:
        """(parameters, rows) for each place at which the density jumps. These tell of parameters as scores do."""
        likelihood = self.likelihood
        tests = [node.args[0] for node in in_order(likelihood.roots) if node.op is jump]
        gaps = [test.args[0] - test.args[1] for test in tests if len(test.args) == 2]
        gaps += [
            where(likelihood.scores(one) & end.applies, end.high - end.low, 0)
            for one in likelihood.observations
            for end in one.family.limits(one.response)
            if end.of_support and end.reachable is not ZERO
        ]
        jets = (
            with_gradient(gap, likelihood.parameters, tuple(likelihood.states)) for gap in gaps if gap.has_parameters
        )
        return [self.sample.values(roots[1:], parameters, states) for roots, states in jets]

    def cases(self, cluster: str | None = None, whole_sequences: bool = True) -> Cases:
        sample = self.sample
        has_sequences = whole_sequences and bool(self.likelihood.states)
        if cluster is None and not has_sequences:
            return Cases(np.arange(len(sample)), sample.bounds, sample.columns.get(WEIGHT), "rows")
        if cluster is None:
            of_row = np.repeat(np.arange(len(sample.sequences) - 1), np.diff(sample.sequences))
            return Cases(of_row, np.searchsorted(sample.sequences, sample.bounds), None, "sequences")
        if not isinstance(cluster, str):
            raise ModelError(f'A cluster is named by its column, such as "subject", not by {cluster!r}.')
        header = self.table.find(cluster)
        codes = self.table.column(header).levels().codes[sample.table_rows()]
        if len(blank := np.flatnonzero(np.isnan(codes))):
            place = self.table.describe_rows(np.sort(sample.table_rows(blank)))
            raise DataError(f"{header} is blank in {place}, so its cluster is unknown. Fill it in, or remove the row.")
        width = int(codes.max()) + 1
        keys, of_row = np.unique(sample.unit_of_row * width + codes.astype(np.int64), return_inverse=True)
        if has_sequences and not np.isin(np.flatnonzero(np.diff(of_row)) + 1, sample.sequences).all():
            raise ModelError(
                f"{header} changes within a sequence, which cannot be cut because its state runs through it. "
                f'Use a column that holds whole sequences, or add "reset {header}" to the model.'
            )
        bounds = np.searchsorted(keys, np.arange(len(sample.counts) + 1) * width)
        return Cases(of_row, bounds, None, f"levels of {header}")

    def check_held_out(self, cluster: str | None) -> None:
        """Refuses if these rows, or levels of `cluster`, cannot be scored apart from the others."""

    def require_several(self, cases: Cases, units: Ints, purpose: str) -> None:
        if (cases.per_unit[units] < 2).any():
            advice = " A model with a state keeps each sequence whole; reset says where they begin."
            raise DataError(
                f"{purpose} needs at least 2 {cases.noun} in each fit, and there is only 1."
                + advice * (cases.noun == "sequences")
            )

    def whole_weights(self, purpose: str) -> Ints:
        if len(odd := np.flatnonzero(self.weights != np.rint(self.weights))):
            place = self.table.describe_rows(np.sort(self.sample.table_rows(odd)))
            weight = number_label(self.weights[odd[0]])
            raise DataError(f"{purpose} needs weights that count rows, but the weight is {weight} in {place}.")
        return self.weights.astype(np.int64)

    @cached_property
    def expanded(self) -> ModelRows:
        """With each weighted row written out as that many rows."""
        if WEIGHT not in self.sample.columns or np.isin(self.weights, (0, 1)).all():
            return self
        if self.likelihood.states:
            raise ModelError("A row of a sequence cannot be drawn several times, so its weight must be 0 or 1.")
        if self.weights.sum() > _MOST_EXPANDED:
            raise DataError(
                f"The weights stand for {self.weights.sum():,.0f} rows, and at most {_MOST_EXPANDED:,} can be "
                "simulated. Give the data as counts, with binomial or multinomial."
            )
        copies = self.whole_weights("Simulation")
        rows = np.repeat(np.arange(len(copies)), copies)
        sample = self.sample.take(rows, np.add.reduceat(copies, self.sample.bounds[:-1]))
        return self.on(sample.with_columns({WEIGHT: np.ones(len(rows))}), np.arange(self.problem.units))

    def simulated(self, parents: Ints, points: Floats, rng: np.random.Generator) -> ModelRows:
        """A data set drawn for each of these units. `points` has a column for every unit of this problem."""
        structure, template = self.likelihood.structure, self.expanded.sample
        intervals = [one for one in self.observations if isinstance(one.family, Interval)]
        if any(self.sample.any(self.likelihood.scores(one) & ~equal(*one.response.args)) for one in intervals):
            raise ModelError(
                "The model does not say how the intervals came about, and exact draws would hold more information "
                'than the data do. Resample with bootstrap(kind="row"), and judge the fit by its residuals.'
            )
        observations = [*self.observations, *(one for one in structure.observations if one.given)]
        parameters, sample = self.parameters(points), template.of_units(parents)
        if len(observations) == 1 and not structure.states and (parents == parents[0]).all():
            own = {leaf: x[parents[:1]] for leaf, x in parameters.items()}
            drawn = draw_many(observations[0], template.of_units(parents[:1]), own, len(parents), rng)
        else:
            each = {leaf: x[parents] for leaf, x in parameters.items()}
            describe = self.table.describe_rows
            drawn = simulate_responses(structure, observations, sample, each, rng, describe, True)
        return self.on(sample.with_columns(drawn), parents)

    def resampled(self, parents: Ints, cases: Cases, rng: np.random.Generator) -> ModelRows:
        """For each of these units, as many of its cases as it has, drawn with replacement."""
        sample, first, number = self.sample, cases.bounds[parents], np.diff(cases.bounds)[parents]
        if cases.copies is not None:
            copies = self.whole_weights("Resampling")
            each = (copies[begin:end] for begin, end in zip(first, first + number, strict=True))
            drawn = np.concatenate([rng.multinomial(x.sum(), x / x.sum()) for x in each]).astype(float)
            kept = drawn > 0
            taken = sample.take(ranges(first, number)[kept], np.add.reduceat(kept, offsets(number)[:-1], dtype=int))
            return self.on(taken.with_columns({WEIGHT: drawn[kept]}), parents)
        chosen = np.repeat(first, number) + (rng.random(number.sum()) * np.repeat(number, number)).astype(np.int64)
        if cases.bounds[-1] == len(sample) and cases.noun == "rows":
            return self.on(sample.take(chosen, number), parents)
        sizes, by_case = np.bincount(cases.of_row), np.argsort(cases.of_row, kind="stable")
        rows = by_case[ranges(offsets(sizes)[chosen], sizes[chosen])]
        return self.on(sample.take(rows, np.add.reduceat(sizes[chosen], offsets(number)[:-1])), parents)


@lru_cache(maxsize=128)
def _log_density(likelihood: Likelihood) -> Expr:
    if not likelihood.squares:
        return substitute([likelihood.constant - likelihood.loss], {WEIGHT: ONE})[0]
    pairs = zip(likelihood.observations, with_noise(likelihood.observations), strict=True)
    return total(where(likelihood.scores(one), noisy.family.log_density(one.response), 0) for one, noisy in pairs)


@lru_cache(maxsize=128)
def with_gradient(
    root: Expr, parameters: tuple[Expr, ...], states: tuple[State, ...]
) -> tuple[list[Expr], list[State]]:
    """The root and its gradient, and the states with further ones that carry their own gradients."""
    carried = [state.symbol for state in states]
    slopes = [[symbol(f"d {leaf.name} / d {p.name}", BY_PARAMETER | BY_ROW) for leaf in carried] for p in parameters]

    def gradient(x: Expr) -> list[Expr]:
        columns = [leaf for leaf in symbols([x]) if not leaf.has_parameters]
        partial = differentiate(x, [*parameters, *carried], second=False, blanks=columns).gradient
        return [partial[i] + total(map(gate, row, partial[len(parameters) :])) for i, row in enumerate(slopes)]

    further = [
        State(row[i], initial, following)
        for i, state in enumerate(states)
        for row, initial, following in zip(slopes, gradient(state.initial), gradient(state.following), strict=True)
    ]
    return [root, *gradient(root)], [*states, *further]


@singledispatch
def rows_of(objective: Objective, table: Table, redundant: Ints | None = None) -> ModelRows:
    if not isinstance(objective, Differenced):
        raise ModelError("This needs the likelihood row by row, which this kind of model does not give.")
    from likelier.density.callback.density import FunctionRows

    return FunctionRows(objective, table)  # type: ignore[arg-type]


@rows_of.register
def _(objective: Problem, table: Table, redundant: Ints | None = None) -> ModelRows:
    if not objective.likelihood.structure.effects:
        return ModelRows(objective, table, redundant)
    from likelier.density.marginal.density import GroupRows

    return GroupRows(objective, table)


@runtime_checkable
class Differenced(Protocol):
    """It has no barrier, but finds the edge of its valid region by trial and follows it."""

    def evaluate_adding(
        self, workspace: Workspace, units: Ints, term: Callable[[int, Sequence[float]], float] | None
    ) -> Flags:
        """As `evaluate`. Returns the lanes at an edge, to which it has added `term` of the lane and a point."""

    def on_edges(self, points: Floats, units: Ints) -> Flags:
        """(parameters, lanes): which are held by an edge."""
