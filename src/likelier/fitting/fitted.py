"""The estimates of every unit, and the statistics that follow from them directly."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.density.base import ModelRows, rows_of
from likelier.density.compiled import Problem, summed_loss
from likelier.density.indexed import IndexedProblem
from likelier.density.validity import why_invalid
from likelier.errors import DataError, ModelError
from likelier.fitting.angles import within_half_a_turn
from likelier.fitting.fit import Estimates, estimate, joined, least_squares_covariance, start_point
from likelier.fitting.rank import is_merely_redundant, rank
from likelier.fitting.setup import NO_TRIALS, Setup, whole_point
from likelier.graph.elementary import square
from likelier.graph.expr import BY_INPUT, VECTOR, ZERO, gate, symbol, where
from likelier.optimize.descend import evaluate
from likelier.optimize.pool import SAME
from likelier.optimize.quadratic import shape_of, spiking
from likelier.optimize.starts import draw
from likelier.optimize.verdict import OK, UNBOUNDED
from likelier.parallel import run_blocks
from likelier.tables import number_label

if TYPE_CHECKING:
    from likelier.density.marginal.accuracy import Integrated

# A block has as many groups as this many nanoseconds evaluate once: about a second's search.
_BLOCK_COST = 2e6
_LARGEST_BLOCK = 4096
_CENTRE = symbol("the mean response", BY_INPUT)


@dataclass(frozen=True, eq=False)
class Fitted:
    """Every array has one entry, or one column, per unit."""

    setup: Setup
    estimates: Estimates

    def __reduce__(self) -> tuple[Any, ...]:
        return Fitted, (self.setup, self.estimates)

    def of_unit(self, unit: int) -> Fitted:
        """One group's fit, as that of a table of its rows alone."""
        return Fitted(self.setup.of_unit(unit), self.estimates.of_units(np.array([unit])))

    @cached_property
    def integrated(self) -> Integrated | None:
        """The integration over any random effects, at the estimates."""
        return _integrated(self.setup.problem, self.point, self.estimates.verdicts.value)

    @property
    def problem(self) -> Problem:
        return self.integrated.marginal if self.integrated else self.setup.problem

    @property
    def point(self) -> Floats:
        return self.estimates.verdicts.point

    @property
    def is_least_squares(self) -> bool:
        return self.problem.likelihood.squares

    @cached_property
    def rank(self) -> Ints:
        """The parameters, less any redundant directions among them."""
        return rank(rows_of(self.problem, self.setup.table), self.estimates.verdicts)

    @cached_property
    def status_but_for_redundancy(self) -> Ints:
        """`OK` too where a redundant direction is all that is wrong, which does not disturb a test."""
        verdicts = self.estimates.verdicts
        return np.where(is_merely_redundant(self.rows, verdicts, self.rank), OK, verdicts.status)

    @property
    def rows(self) -> ModelRows:
        redundant = self.problem.size - self.rank if self.is_least_squares else None
        return rows_of(self.problem, self.setup.table, redundant)

    @property
    def k(self) -> Ints:
        """With the σ that least squares implies."""
        return self.rank + self.is_least_squares

    @cached_property
    def covariance(self) -> Floats:
        """(units, parameters, parameters)."""
        verdicts = self.estimates.verdicts
        if self.is_least_squares:
            return least_squares_covariance(self.problem, verdicts, self.sse, self.rank)
        return verdicts.covariance

    @cached_property
    def constant(self) -> Floats:
        """What the log-likelihood's kernel leaves out."""
        return _constant(self.problem)

    @cached_property
    def loglik_kernel(self) -> Floats:
        verdicts = self.estimates.verdicts
        kernel = _kernel(self.problem, self.sse if self.is_least_squares else verdicts.value)
        return np.where((verdicts.status == UNBOUNDED) | self.is_exact, np.inf, kernel)

    @property
    def is_exact(self) -> Flags:
        """Whether a least-squares curve passes through every point, but for rounding."""
        if not self.is_least_squares:
            return np.zeros(self.problem.units, bool)
        return self.sse <= self.problem.trials * self.problem.rounding_variance

    @cached_property
    def loglik(self) -> Floats:
        return self.loglik_kernel + self.constant

    @cached_property
    def sse(self) -> Floats:
        return summed_loss(self.problem, self.point) if self.is_least_squares else self._squares[0]

    @cached_property
    def r2(self) -> Floats:
        with np.errstate(all="ignore"):
            return np.where(self._squares[1] > 0, 1 - self.sse / self._squares[1], np.nan)

    @cached_property
    def _squares(self) -> Floats:
        """The sums of squares about the curve and about each response's mean. NaN without a curve, and for angles."""
        problem, sums = self.problem, np.zeros((2, self.problem.units))
        likelihood, sample = problem.likelihood, problem.sample
        for response in dict.fromkeys(one.response for one in likelihood.observations):
            weight = observed = residual = ZERO
            for one in (one for one in likelihood.observations if one.response is response):
                curve, y = one.family.curve(), one.family.observed(response)
                if curve is None or y.op is VECTOR or one.family.angles():
                    return np.full_like(sums, np.nan)
                counted = likelihood.scores(one) & (one.family.trials(response) > 0)
                weight = where(counted, likelihood.weight, weight)
                observed = where(counted, y, observed)
                residual = where(counted, gate(weight, square(y - curve)), residual)
            mass, total, error = problem.unit_sums([weight, weight * observed, residual], self.point)
            with np.errstate(all="ignore"):
                centres = {_CENTRE: np.nan_to_num(total / mass)}
            about_centre = weight * square(observed - _CENTRE)
            # Only a binomial whose n is computed from parameters needs them here.
            states = likelihood.states if about_centre.has_parameters else ()
            sums += [error, sample.sums([about_centre], problem.parameter_values(self.point) | centres, states)[0]]
        return sums

    def optima(self, unit: int) -> tuple[Floats, Floats]:
        """The fit, then the unit's other converged runs: (parameters, optima), and their log-likelihoods."""
        runs, verdicts = self.estimates.optima, self.estimates.verdicts
        runs = runs[(runs.units == unit) & runs.converged & (runs.value < np.inf)]
        runs = runs[runs.value > verdicts.value[unit] + SAME]
        if len(runs):
            # A run that ended on a plateau has found no optimum.
            runs = runs[~spiking(self.problem, runs).any(axis=0) & shape_of(self.problem, runs).regular]
        logliks = self.loglik[unit] - np.append(0.0, runs.value - verdicts.value[unit])
        return np.hstack([self.point[:, [unit]], runs.point]), logliks

    @property
    def nobs(self) -> Floats:
        """N: trials, so that aggregated and trial-level data rank models alike, with random effects or without."""
        return self.problem.trials

    @property
    def aic(self) -> Floats:
        return 2 * self.k - 2 * self.loglik

    @property
    def aicc(self) -> Floats:
        spare = self.nobs - self.k - 1
        return np.where(spare > 0, self.aic + 2 * self.k * (self.k + 1) / np.where(spare > 0, spare, 1), np.nan)

    @property
    def bic(self) -> Floats:
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.asarray(self.k * np.log(self.nobs) - 2 * self.loglik)


def _integrated(problem: Problem, points: Floats, found: Floats | None = None) -> Integrated | None:
    if not (isinstance(problem, Problem) and problem.likelihood.structure.effects):
        return None
    from likelier.density.marginal.accuracy import Integrated

    return Integrated(problem, points, found)


def _constant(problem: Problem) -> Floats:
    if problem.likelihood.squares:
        return -0.5 * float(np.log(2 * np.pi)) * problem.trials
    return problem.sample.per_unit(problem.likelihood.constant)


def _kernel(problem: Problem, loss: Floats) -> Floats:
    """The log-likelihood's kernel from the summed loss, which for least squares is the SSE."""
    with np.errstate(divide="ignore"):
        return -0.5 * problem.trials * (1 + np.log(loss / problem.trials)) if problem.likelihood.squares else -loss


def loglik_at(setup: Setup, point: Floats) -> float:
    setup.refuse_improper()
    problem, points = setup.problem, point[:, None]
    if ((points < problem.lower) | (points > problem.upper)).any():
        return -np.inf
    if integrated := _integrated(problem, points):
        integrated.warn_if_inexact()
    loss = integrated.value if integrated else summed_loss(problem, points)
    value = (_kernel(problem, loss) + _constant(problem)).sum()
    return -np.inf if np.isnan(value) else float(value)


def fit_setup(setup: Setup, start: Mapping[str, float] | None, executor: Any = None) -> Fitted:
    setup.refuse_improper()
    problem = setup.problem
    if not problem.trials.all():
        raise DataError(NO_TRIALS)
    if (problem.lower > problem.upper).any():
        raise DataError(why_invalid(problem, 0, setup.table))
    points = _start(setup, start)
    if setup.by:
        size = int(np.clip(_BLOCK_COST / problem.cost, 4, _LARGEST_BLOCK))
        units = np.split(np.arange(problem.units), range(size, problem.units, size))
        blocks = [(these, None if points is None else points[:, these]) for these in units]
        estimates = joined(list(run_blocks(partial(_estimate_block, setup), blocks, "Fitting groups", executor)))
    else:
        estimates = estimate(problem, start=points, how=setup.search, seed=setup.seed)
    estimates = within_half_a_turn(problem, estimates)
    invalid = estimates.verdicts.value == np.inf
    if invalid.all():
        if setup.search or points is None:
            raise DataError(why_invalid(problem, 0, setup.table))
        cause = why_invalid(problem, 0, setup.table, points[:, 0])
        raise ModelError(f"The fit cannot begin at start. {cause}\nGive another start, or leave search on.")
    if invalid.any():
        return Fitted(setup.without_invalid(np.flatnonzero(invalid)), estimates.of_units(np.flatnonzero(~invalid)))
    return Fitted(setup, estimates)


def _estimate_block(setup: Setup, block: tuple[Ints, Floats | None]) -> Estimates:
    # Each block is part of the whole problem, whose pooled hints and number of units steer the search.
    return estimate(setup.problem, start=block[1], how=setup.search, seed=setup.seed, units=block[0])


def _start(setup: Setup, start: Mapping[str, float] | None) -> Floats | None:
    """The user's start for every unit. With the search on it may be partial, and the best draw fills it in."""
    problem, names = setup.problem, setup.names
    if start is None:
        if not setup.search and names:
            raise ModelError("search=False needs a start for every parameter.")
        return None
    point = start_point(names, start) if setup.search else whole_point(names, start, "start")
    for name, value, parameter in zip(names, point, problem.likelihood.parameters, strict=True):
        if value < parameter.low or value > parameter.high:
            ends = ", ".join(map(number_label, parameter.range))
            raise ModelError(f"start gives {name} = {number_label(value)}, which is outside its bounds, [{ends}].")
    points = np.repeat(point[:, None], problem.units, axis=1)
    if np.isnan(point).any() and not isinstance(problem, IndexedProblem):
        units = np.arange(problem.units)
        draws = draw(problem, units, 16, np.random.default_rng(setup.seed)).reshape(len(names), -1)
        completed = np.where(np.isnan(point)[:, None], draws, point[:, None])
        points = evaluate(problem, completed, np.repeat(units, 16)).best_of(16).point
    return np.clip(points, problem.lower, problem.upper)
