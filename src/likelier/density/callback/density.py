"""A Python function on a sample, as an objective for the solver."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import pairwise
from operator import le
from typing import Any, NoReturn

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.density.base import Cases, ModelRows
from likelier.density.callback.differences import Loss, moved
from likelier.density.callback.edges import Lane, Spot
from likelier.density.callback.function import Call, Caller, unavailable
from likelier.errors import ModelError
from likelier.graph.expr import BY_ROW, ONE, Expr, symbol
from likelier.kernel.routine import Workspace
from likelier.model.likelihood import STARTS_SEQUENCE, WEIGHT
from likelier.model.sample import Sample
from likelier.optimize.newton import EPSILON
from likelier.optimize.objective import Objective, Space, layout
from likelier.optimize.starts import draw
from likelier.tables import Table

TRIALS = symbol("the trials", BY_ROW, (0.0, math.inf))
# Nanoseconds, as for a function that calls scipy.stats. Timing the function would make results depend on the clock.
_PER_CALL, _PER_ROW = 80_000, 50
_UNITS_KEPT = 256
# Beyond this, the solver's sums would overflow.
_LARGEST = 1e200


@dataclass(frozen=True, eq=False)
class Opaque:
    """Stands for the `Likelihood` of a function, of which only the parameters are known."""

    parameters: tuple[Expr, ...]
    squares = False
    states = ()

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(name) if name.startswith("_") else unavailable("This")


class FunctionProblem(Objective):
    """`rounding` is the function's relative error. `by_row` is whether it returns a value for each row."""

    def __init__(self, caller: Caller, likelihood: Opaque, sample: Sample, space: Space) -> None:
        self.caller, self.likelihood, self.space = caller, likelihood, space
        self.rounding, self.by_row, self.has_slopes = 2 * EPSILON, False, True
        self._set_rows(sample)

    def _set_rows(self, sample: Sample) -> None:
        function, self.sample = self.caller.function, sample
        self.lower, self.upper = (
            np.repeat(np.array(ends)[:, None], len(sample.counts), axis=1) for ends in (function.lower, function.upper)
        )
        weight, trials = (leaf if leaf in sample.columns else ONE for leaf in (WEIGHT, TRIALS))
        self.trials = sample.per_unit(weight * trials)
        self.noise = 4 * self.rounding * self.trials
        calls = 1 + self.size + self.size**2
        self.cost = calls * (_PER_CALL + _PER_ROW * len(sample) / len(sample.counts))
        self.call_of = lru_cache(_UNITS_KEPT)(self._call_of)
        self.loss_of = lru_cache(_UNITS_KEPT)(self._loss_of)

    def on(self, sample: Sample, units: Ints) -> FunctionProblem:
        """The same function on other rows."""
        other = copy.copy(self)
        other._set_rows(sample)
        return other

    def on_table(self, table: Table, sample: Sample) -> FunctionProblem:
        other = self.on(sample, np.arange(len(sample.counts)))
        other.caller = Caller(self.caller.function, table, self.caller.as_frame)
        return other

    def values_only(self) -> FunctionProblem:
        other = copy.copy(self)
        other.has_slopes = False
        return other

    def parameter_values(self, points: Floats) -> dict[Expr, Floats]:
        return dict(zip(self.likelihood.parameters, points, strict=True))

    def _call_of(self, unit: int) -> Call:
        """A unit that is made of several sequences is passed one at a time."""
        sample = self.sample
        rows = np.arange(*sample.bounds[unit : unit + 2])
        if STARTS_SEQUENCE not in sample.columns:
            return self.caller.on(sample.table_rows(rows))
        cuts = [*np.flatnonzero(sample.columns[STARTS_SEQUENCE][rows]), len(rows)]
        parts = [(self.caller.on(sample.table_rows(rows[a:b])), b - a) for a, b in pairwise(cuts)]
        return lambda point: np.concatenate([_shared(call(point), count) for call, count in parts])

    def _loss_of(self, unit: int) -> Loss:
        call, function, sample = self.call_of(unit), self.caller.function, self.sample
        lower, upper, add = function.lower, function.upper, np.add.reduce
        weights = sample.columns[WEIGHT][slice(*sample.bounds[unit : unit + 2])] if WEIGHT in sample.columns else None
        counted = None if weights is None else np.flatnonzero(weights)

        def loss(point: Sequence[float]) -> float:
            if not (all(map(le, lower, point)) and all(map(le, point, upper))):
                return math.inf
            total = call(point)
            if not isinstance(total, float):
                total = add(total if weights is None else weights[counted] * total[counted])
            # An infinite density is no more a value to compare than NaN is.
            return -float(total) if abs(total) < _LARGEST else math.inf

        return loss

    def row_logliks(self, unit: int, point: Sequence[float]) -> Floats:
        with np.errstate(all="ignore"):
            return _shared(self.call_of(unit)(point), self.sample.counts[unit])

    def lane(self, unit: int) -> Lane:
        function = self.caller.function
        ends = list(function.lower), list(function.upper)
        trials = float(self.trials[unit])
        return Lane(self.loss_of(unit), *ends, self.space.scale.tolist(), self.rounding, trials, [*range(self.size)])

    def evaluate(self, workspace: Workspace, units: Ints) -> None:
        self.evaluate_adding(workspace, units, None)

    def evaluate_adding(
        self, workspace: Workspace, units: Ints, term: Callable[[int, Sequence[float]], float] | None
    ) -> Flags:
        """As `evaluate`, which may move a trial that is not valid. Returns the lanes to which it has added `term`.

        These are the lanes at an edge, since only the sum can say whether to follow it. It takes a lane and a point.
        """
        at, slots = layout(self.size), workspace.values
        result, added = slots[at.evaluation], np.zeros(len(units), bool)
        result[:] = 0.0
        trials, anchors = slots[at.trial].T.tolist(), slots[at.point].T.tolist()
        curvatures = slots[at.hessian][at.diagonal].T.tolist()
        with np.errstate(all="ignore"):
            for index, unit in enumerate(units.tolist()):
                lane, trial, best = self.lane(unit), trials[index], math.inf
                if slots[at.running, index]:
                    best = slots[at.value, index]
                    lane.movable = np.flatnonzero(slots[at.lower, index] < slots[at.upper, index]).tolist()
                if term and any(_is_at_edge(lane, point) for point in (trial, anchors[index])):
                    lane, added[index] = _with_term(lane, term, index), True
                spot = lane.reached(trial, anchors[index]) if best < math.inf else lane.begun(trial)
                slots[at.trial, index], result[at.value, index] = spot.point, spot.value
                # A trial that will be rejected needs no slopes.
                if self.has_slopes and spot.value < best + 0.01 + 1e-9 * abs(best) + 2 * self.noise[unit]:
                    if (slopes := lane.slopes(spot, curvatures[index])) is None:
                        result[at.value, index] = math.inf
                    else:
                        result[at.gradient, index] = slopes.gradient
                        result[at.hessian, index] = slopes.hessian[at.rows, at.columns]
        result[at.value, result[at.value] == np.inf] = np.nan
        return added

    def on_edges(self, points: Floats, units: Ints) -> Flags:
        """(parameters, lanes): which are held by the edge beyond which the function has no value."""
        held = np.zeros(points.shape, bool)
        with np.errstate(all="ignore"):
            for index, (unit, point) in enumerate(zip(units.tolist(), points.T.tolist(), strict=True)):
                lane = self.lane(unit)
                if (value := lane.loss(point)) < math.inf:
                    held[lane.on_edge(Spot(point, value)), index] = True
        return held


def _is_at_edge(lane: Lane, point: list[float]) -> bool:
    return lane.loss(point) == math.inf or bool(lane.blocked(point, lane.movable))


def _with_term(lane: Lane, term: Callable[[int, Sequence[float]], float], index: int) -> Lane:
    def loss(point: Sequence[float]) -> float:
        own = lane.loss(point)
        return total if own < math.inf and math.isfinite(total := own + term(index, point)) else math.inf

    return replace(lane, loss=loss)


def _shared(result: Any, count: int) -> Floats:
    """A total is shared equally among its rows."""
    return np.full(count, result / count) if isinstance(result, float) else result


_UNITS_TESTED = 3


class FunctionRows(ModelRows):
    problem: FunctionProblem  # type: ignore[assignment]
    is_function, score_error = True, 1e-5

    @property
    def by_row(self) -> bool:  # type: ignore[override]
        return self.problem.by_row

    @cached_property
    def observations(self) -> NoReturn:
        raise unavailable("Judging the fit by its residuals")

    @cached_property
    def expanded(self) -> NoReturn:
        raise unavailable("Simulating data")

    def simulated(self, parents: Ints, points: Floats, rng: np.random.Generator) -> NoReturn:
        raise unavailable("Simulating data")

    @cached_property
    def scored(self) -> Ints:
        return np.flatnonzero(self.weights * self.sample.columns.get(TRIALS, 1.0) > 0)

    def log_densities(self, parameters: dict[Expr, Floats]) -> Floats:
        self._require_rows("Cross-validation")
        return np.concatenate([self.problem.row_logliks(*each) for each in enumerate(self._points(parameters))])

    def log_density_gradients(self, parameters: dict[Expr, Floats]) -> Floats:
        self._require_rows("A sandwich error, or a BCa interval,")
        with np.errstate(all="ignore"):
            return np.hstack([self._scores(*each) for each in enumerate(self._points(parameters))])

    def cases(self, cluster: str | None = None, whole_sequences: bool = True) -> Cases:
        cases, name = super().cases(cluster), self.problem.caller.function.name
        if not whole_sequences or self._is_exchangeable:
            return cases
        if cluster is None:
            raise ModelError(
                f"In {name} a row's likelihood depends on other rows, as in a model of learning, so single rows cannot "
                'be resampled or left out.\nName a column that holds whole sequences, as in cluster="subject".'
            )
        in_pieces = self._in_pieces(cases).take(np.argsort(cases.of_row, kind="stable"), self.sample.counts)
        if not self._is_alike(in_pieces, 1):
            raise ModelError(
                f"In {name} the likelihood of one level of {cluster} depends on the others, so they cannot be "
                f"resampled or left out.\nUse a column that holds whole sequences, or start afresh at each {cluster}."
            )
        return cases

    def check_held_out(self, cluster: str | None) -> None:
        self._require_rows("Cross-validation")
        self.cases(cluster)

    def resampled(self, parents: Ints, cases: Cases, rng: np.random.Generator) -> ModelRows:
        if self._is_exchangeable:
            return super().resampled(parents, cases, rng)
        # Two copies of one participant must not run together into one long sequence.
        return ModelRows.resampled(self.on(self._in_pieces(cases), parents), parents, cases, rng)

    def _points(self, parameters: dict[Expr, Floats]) -> list[list[float]]:
        return list(np.array([parameters[leaf] for leaf in self.likelihood.parameters]).T.tolist())

    def _require_rows(self, purpose: str) -> None:
        if not self.by_row:
            raise ModelError(
                f"{purpose} needs a log-likelihood for each row, and {self.problem.caller.function.name} returns a "
                "total.\nReturn the rows' values without summing them."
            )

    def _scores(self, unit: int, point: Sequence[float]) -> Floats:
        """By the steps that suit the total."""
        lane, found = self.problem.lane(unit), np.full((1 + len(point), self.sample.counts[unit]), np.nan)
        if (value := lane.loss(point)) == math.inf:
            return found
        found[0] = self.problem.row_logliks(unit, point)
        for i, axis in enumerate(lane.differences(Spot(list(point), value)).axes([0.0] * len(point))):
            if axis is not None:
                near, other = (
                    self.problem.row_logliks(unit, moved(point, i, n * axis.step)) for n in (1, 2 if axis.side else -1)
                )
                found[1 + i] = (4 * near - other - 3 * found[0] if axis.side else near - other) / (2 * axis.step)
        return found

    def _in_pieces(self, cases: Cases) -> Sample:
        starts = np.zeros(len(self.sample))
        starts[np.unique(cases.of_row, return_index=True)[1]] = 1
        return self.sample.with_columns({STARTS_SEQUENCE: starts})

    @cached_property
    def _is_exchangeable(self) -> bool:
        """Whether the rows twice over, in any order, hold just twice the information."""
        twice = np.tile(np.arange(len(self.sample)), 2)
        order = np.lexsort([np.random.default_rng(0).random(len(twice)), self.sample.unit_of_row[twice]])
        return self._is_alike(self.sample.take(twice[order], 2 * self.sample.counts), 2)

    def _is_alike(self, sample: Sample, factor: float) -> bool:
        """Whether on these rows the log-likelihood is this multiple of its own, but for a constant."""
        problem, units = self.problem, np.argsort(-self.sample.counts, kind="stable")[:_UNITS_TESTED]
        other, start = problem.on(sample, units), np.array(problem.caller.function.start)[:, None]
        draws = draw(problem, units[:1], 8, np.random.default_rng(0))[:, 0]
        points = np.hstack([start, start + 0.1 * (draws - start)]).T.tolist()
        with np.errstate(all="ignore"):
            for unit in units.tolist():
                own, theirs = np.array([[x.loss_of(unit)(point) for point in points] for x in (problem, other)])
                gaps = (theirs - factor * own)[np.isfinite(own)]
                allowed = (1e-9 + 100 * problem.rounding) * (np.abs(own[np.isfinite(own)]) + problem.trials[unit])
                if len(gaps) and not np.ptp(gaps) <= allowed.max():
                    return False
        return True
