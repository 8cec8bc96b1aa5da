"""The one interface through which everything above sees a model on a sample.

A density is an objective for the optimiser, minus the log-likelihood's kernel, with a unit for each data set. It can be
put on other rows, gives its values row by row, and knows the error of its own value. Where it has a formula, it can
also predict and simulate. The methods for fitting are the general algorithms, which suit any objective. A kind of
density replaces one only where its structure allows better.
"""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from likelier.arrays import Flags, Floats, Ints, offsets, ranges
from likelier.errors import DataError, ModelError
from likelier.graph.expr import Expr
from likelier.graph.rounding import EPSILON
from likelier.graph.scan import State
from likelier.language.structure import Observation, Variable
from likelier.model.function import unavailable
from likelier.model.likelihood import DRAWN, WEIGHT, Likelihood
from likelier.model.prediction import RESIDUAL_SD
from likelier.model.priors import Priors
from likelier.model.sample import Sample
from likelier.optimize.apart import with_the_rest_judged
from likelier.optimize.finish import from_rough_start, from_start
from likelier.optimize.objective import Objective, Runs
from likelier.optimize.search import Mover, Search, search
from likelier.optimize.verdict import Verdicts, judge
from likelier.tables.spelling import number_label
from likelier.tables.table import Table

# An error in a log-likelihood that could sway a close comparison of models.
NOTABLE_ERROR = 0.02
# In standard errors. An estimate that an approximation has moved further is no estimate.
MOST_BIASED = 2.0


class Cases(NamedTuple):
    """What is exchangeable: rows, sequences or clusters. They are numbered in the order of the units.

    Unit u has the cases `bounds[u]` up to `bounds[u + 1]`. With `copies`, each is a row that stands for that many.
    A resample keeps the number of cases in each of the `strata`, or without them in each unit.
    """

    of_row: Ints
    bounds: Ints
    copies: Floats | None
    noun: str
    strata: Ints | None = None

    @property
    def per_unit(self) -> Floats:
        return np.diff(self.bounds) * 1.0 if self.copies is None else np.add.reduceat(self.copies, self.bounds[:-1])


class Loss(NamedTuple):
    """Minus the log-likelihood's kernel, or the sum of squares, with its likely error, and the density that gave it."""

    value: Floats
    error: Floats
    density: Density


class Blocks(NamedTuple):
    """A density as a sum over the units of a smaller one. Unit u has the blocks `first[u]` up to `first[u + 1]`.

    By the smaller one's parameters: `own` are not shared between blocks, and for each block `parameter` is the whole's
    or -1, and `points` its value.
    """

    density: Density
    first: Ints
    own: Flags
    parameter: Ints
    points: Floats


class Density(Objective):
    """`sample` has rows of `table`, and `symbols` stand for the parameters, which `variables` describe.

    trials          How many observations each unit holds.
    priors          If it has any, the objective has their `penalty` added to the loss.
    squares         The loss is a sum of squares, whose log is minimised.
    redundant       By unit, the parameters that take no degree of freedom from its residuals.
    has_formula     It has a `likelihood` in expressions, and so can predict and simulate.
    has_effects     Rows share random effects, and so can be drawn or left out only by the group.
    by_row          It gives each row's likelihood, and not only their total.
    is_approximate  Its value is good only near the points for which it has been refined.
    is_rough        It stands for the smooth surface beneath values that have steps, of the size `noise`.
    score_error     The most that rounding, differencing or integration leaves in a score, as a share of it.
    scatter         How far refits' log-likelihoods may lie off one smooth profile, as they do on different draws.
    """

    sample: Sample
    table: Table
    likelihood: Likelihood
    variables: tuple[Variable, ...]
    symbols: tuple[Expr, ...]
    trials: Floats
    redundant: Ints
    states: Sequence[State] = ()
    priors: Priors | None = None
    squares = has_formula = has_effects = is_approximate = is_rough = False
    by_row, score_error, scatter = True, 1e-9, 0.0

    # As a share of it, the error of the Hessian.
    curvature_error = EPSILON

    def on(self, sample: Sample, parents: Ints, table: Table | None = None) -> Self:
        """The same model on other rows, such as resamples. Each new unit takes its hints from its parent."""
        other = self._copy()
        other.table = self.table if table is None else table
        other.space, other.redundant = self.space.of_units(parents), self.redundant[parents]
        other._set_rows(sample, parents)
        return other

    @abstractmethod
    def _set_rows(self, sample: Sample, parents: Ints) -> None: ...

    def _copy(self) -> Self:
        """Without what has been cached about the rows."""
        other = copy.copy(self)
        for name in ("weights", "scored", "expanded", "is_exchangeable"):
            vars(other).pop(name, None)
        return other

    def of_units(self, units: Ints) -> Self:
        return self if np.array_equal(units, np.arange(self.units)) else self.on(self.sample.of_units(units), units)

    def alike_in_cost(self) -> list[Ints]:
        """The units in classes, each of which has by itself the `cost` that any of its units would have alone."""
        return [np.arange(self.units)]

    def holding(self, held: Flags, points: Floats) -> Self:
        """With both bounds of the `held` parameters at each unit's point."""
        other = copy.copy(self)
        other.lower, other.upper = (np.where(held, points, bound) for bound in (self.lower, self.upper))
        return other

    def with_rank(self, rank: Ints) -> Self:
        other = self._copy()
        other.redundant = self.size - rank
        return other

    @abstractmethod
    def loss_at(self, points: Floats, units: Ints) -> Loss:
        """As exactly as it can be had. NaN or infinite where a point is not valid."""

    def loglik_kernel(self, loss: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            return -0.5 * self.trials * (1 + np.log(loss / self.trials)) if self.squares else -loss

    def penalty(self, points: Floats, units: Ints) -> Floats:
        return np.asarray(self.priors.jets(points)[0].sum(axis=0)) if self.priors else np.zeros(len(units))

    def constant(self) -> Floats:
        """What the log-likelihood's kernel leaves out, by unit."""
        return np.zeros(self.units)

    def blocks(self, points: Floats) -> Blocks:
        """With each unit at its column of `points`."""
        parameter = np.repeat(np.arange(self.size)[:, None], self.units, axis=1)
        return Blocks(self, np.arange(self.units + 1), np.ones(self.size, bool), parameter, points)

    @abstractmethod
    def why_invalid(self, unit: int, point: Floats | None = None) -> str:
        """Why this point, or else every point that was tried, has no likelihood."""

    @abstractmethod
    def edges_met(self, unit: int, point: Floats) -> Iterator[tuple[str, set[str]]]:
        """For each limit that the point lies on: the rule and the place in words, and the parameters in it."""

    # Fitting

    def search(self, units: Ints, seed: int, start: Floats | None, mover: Mover | None) -> Search:
        """Each unit's best minima. `start` is tried besides, and is NaN where it gives no value."""
        return search(self, units, seed, start, mover)

    def approach(self, points: Floats, units: Ints, doubted: Flags | None = None) -> Runs:
        """The minimum that each start leads to, however rough it is. `doubted` is as for `minimise`."""
        return from_rough_start(self, points, units)

    def minimise(self, points: Floats, units: Ints, held: Flags | None = None, doubted: Flags | None = None) -> Runs:
        """The minimum near each point. Where there are levels, those of `doubted` parameters are searched in full."""
        return from_start(self, points, units, held)

    def judge(self, runs: Runs, with_errors: bool = True) -> Verdicts:
        """Without errors, the covariance may be left out."""
        return with_the_rest_judged(self, judge(self, runs))

    def why_failed(self, unit: int, point: Floats, trouble: Ints) -> str:
        """What kept this point from a verdict, and the way out, if the density knows. Its first sentence is a gist."""
        return ""

    def jump_near(self, unit: int, point: Floats, covariance: Floats) -> float:
        """In standard errors, a jump near this minimum that may be a numerical error of the model's own, or 0."""
        return 0.0

    def with_spikes(self) -> Self:
        """The same, for when a fit has shown that it has spikes."""
        other = copy.copy(self)
        other.has_spikes = True
        return other

    def loosened(self) -> Self:
        """For refits, whose many log-likelihoods need not be as exact as the one that is reported."""
        return self

    def refined_near(self, points: Floats, units: Ints) -> Self:
        """The same, made about as accurate at these points as a refit needs."""
        return self

    def refined(self, optima: Runs, count: int) -> tuple[Self, Runs]:
        """The same, made accurate at the minima that these runs of `count` units lead to; and those minima."""
        return self, optima

    # Row by row

    def parameter_values(self, points: Floats) -> dict[Expr, Floats]:
        return dict(zip(self.symbols, points, strict=True))

    def parameters(self, points: Floats, unbiased: bool = True) -> dict[Expr, Floats]:
        """With the residual sd of a least-squares fit: on n - p degrees of freedom, or else on n."""
        values = self.parameter_values(points)
        if self.squares:
            spare = np.maximum(self.trials - unbiased * (self.size - self.redundant), 1)
            values[RESIDUAL_SD] = np.sqrt(self.loss_at(points, np.arange(self.units)).value / spare)
        return values

    def _points(self, parameters: Mapping[Expr, Floats]) -> Floats:
        return np.array([parameters[leaf] for leaf in self.symbols]).reshape(-1, self.units)

    @cached_property
    @abstractmethod
    def scored(self) -> Ints:
        """The rows that count, by unit and then in the table's order. Two models of the same data agree on it."""

    @abstractmethod
    def log_densities(self, parameters: dict[Expr, Floats]) -> Floats:
        """Of one copy of each row: NaN outside the valid region, and 0 where the row is not scored."""

    @abstractmethod
    def log_density_gradients(self, parameters: dict[Expr, Floats]) -> Floats:
        """(1 + parameters, rows): `log_densities`, and their gradients, which are the scores."""

    def clear_gradients(self, parameters: dict[Expr, Floats]) -> Floats:
        """As `log_density_gradients`, without any direction in which the slopes are only noise."""
        return self.log_density_gradients(parameters)

    def threshold_gradients(self, parameters: dict[Expr, Floats]) -> list[Floats] | None:
        """(parameters, rows) for each place at which the density jumps, or None if these cannot be told."""
        return None

    @cached_property
    def weights(self) -> Floats:
        return self.sample.columns.get(WEIGHT, np.ones(len(self.sample)))

    def cases(self, cluster: str | None = None, whole_sequences: bool = True) -> Cases:
        sample = self.sample
        has_sequences = whole_sequences and bool(self.states)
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

    @property
    def strata(self) -> Ints:
        """For each row, a number that rows share if they share a parameter. They ascend with the units."""
        found = self.sample.unit_of_row
        for header in self.likelihood.structure.indexing.apart if self.has_formula else ():
            codes = np.nan_to_num(self.table.column(header).levels().codes[self.sample.table_rows()], nan=-1) + 1
            found = np.unique(found * (codes.max() + 1) + codes, return_inverse=True)[1]
        return found

    def stratified(self, cases: Cases) -> Cases:
        """To be drawn within levels that share nothing, if each case lies in one and each level has several."""
        of_row, strata = self.strata, np.zeros(cases.bounds[-1], np.int64)
        if of_row.max() < self.units:
            return cases
        strata[cases.of_row] = of_row
        is_nested = (strata[cases.of_row] == of_row).all() and np.bincount(strata, cases.copies).min() > 1
        return cases._replace(strata=strata) if is_nested else cases

    def effect_moments(self, points: Floats) -> tuple[Floats, Ints]:
        """(2, effects, groups): rough means and sds given the data, NaN in another grouping; and a row of each."""
        return np.zeros((2, 0, 0)), np.zeros(0, np.int64)

    def given_effects(self) -> Density:
        """The same parameters, with any standard effects as columns, drawn alike for all models of the table."""
        return self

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

    def resampled(self, parents: Ints, cases: Cases, rng: np.random.Generator) -> Self:
        """For each of these units, as many of its cases as it has, drawn with replacement."""
        sample, first, number = self.sample, cases.bounds[parents], np.diff(cases.bounds)[parents]
        # The strata of each parent in a row, with their first places in `order` and their sizes.
        begins, sizes, order = first, number, None
        if cases.strata is not None:
            order, edges = np.argsort(cases.strata, kind="stable"), offsets(np.bincount(cases.strata))
            low, high = np.searchsorted(edges, [first, first + number])
            begins, sizes = (x[ranges(low, high - low)] for x in (edges, np.diff(edges)))
        if cases.copies is not None:
            rows = ranges(begins, sizes) if order is None else order[ranges(begins, sizes)]
            each = np.split(self.whole_weights("Resampling")[rows], offsets(sizes)[1:-1])
            drawn = np.concatenate([rng.multinomial(x.sum(), x / x.sum()) for x in each]).astype(float)
            kept = drawn > 0
            taken = sample.take(rows[kept], np.add.reduceat(kept, offsets(number)[:-1], dtype=int))
            return self.on(taken.with_columns({WEIGHT: drawn[kept]}), parents)
        chosen = np.repeat(begins, sizes) + (rng.random(number.sum()) * np.repeat(sizes, sizes)).astype(np.int64)
        chosen = chosen if order is None else order[chosen]
        if cases.bounds[-1] == len(sample) and cases.noun == "rows":
            return self.on(sample.take(chosen, number), parents)
        sizes, by_case = np.bincount(cases.of_row), np.argsort(cases.of_row, kind="stable")
        rows = by_case[ranges(offsets(sizes)[chosen], sizes[chosen])]
        taken = sample.take(rows, np.add.reduceat(sizes[chosen], offsets(number)[:-1]))
        marks = {DRAWN: np.repeat(np.arange(len(chosen), dtype=float), sizes[chosen])} if self.has_effects else {}
        return self.on(taken.with_columns(marks), parents)

    # With a formula

    @property
    def observations(self) -> list[Observation]:
        """Those that are scored, with the normal errors that least squares implies."""
        raise unavailable("Judging the fit by its residuals")

    def values(self, roots: Sequence[Expr], parameters: dict[Expr, Floats]) -> Floats:
        """(expressions, rows), with any random effects at their estimates."""
        raise unavailable("This")

    def sums(self, roots: Sequence[Expr], parameters: dict[Expr, Floats]) -> Floats:
        """(expressions, units): `values` summed."""
        return np.add.reduceat(self.values(roots, parameters), self.sample.bounds[:-1], axis=1)

    @cached_property
    def expanded(self) -> Self:
        """With each weighted row written out as that many rows."""
        raise unavailable("Simulating data")

    def refuse_unlike_draws(self) -> None:
        """Raises ModelError if simulated data would not be recorded as these were, and so cannot stand for them."""

    def simulated(self, parents: Ints, points: Floats, rng: np.random.Generator) -> Self:
        """A data set drawn for each of these units. `points` has a column for every unit."""
        raise unavailable("Simulating data")
