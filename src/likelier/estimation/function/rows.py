"""The rows of a model that is a Python function. Whether they are independent is found by experiment."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NoReturn

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.errors import ModelError
from likelier.estimation.function.calling import unavailable
from likelier.estimation.function.differences import moved
from likelier.estimation.function.edges import Spot
from likelier.estimation.function.problem import TRIALS, FunctionProblem
from likelier.estimation.likelihood import STARTS_SEQUENCE
from likelier.estimation.rows import Cases, ModelRows
from likelier.estimation.sample import Sample
from likelier.graph.expr import Expr
from likelier.solver.starts import draw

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
