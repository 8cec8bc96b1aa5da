"""The estimates of every unit, and the statistics that follow from them directly."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.density.base import Density, Loss
from likelier.errors import ModelError, option
from likelier.fitting.centring import Centring, centring_of
from likelier.fitting.rank import is_merely_redundant, rank
from likelier.fitting.setup import Setup
from likelier.graph.elementary import square
from likelier.graph.expr import BY_INPUT, VECTOR, ZERO, Expr, gate, symbol, where
from likelier.optimize.descend import evaluate
from likelier.optimize.objective import Runs, one_after_another
from likelier.optimize.optima import SAME
from likelier.optimize.quadratic import quadratic_at, spiking
from likelier.optimize.verdict import OK, UNBOUNDED, Trouble, Verdicts, errors_at, inverse_apart_from

if TYPE_CHECKING:
    from likelier.fitting.integrated import Integrated
    from likelier.model.prediction import Design
    from likelier.tables import Table

NEAR_OVERFLOW = 1e100
_CENTRE = symbol("the mean response", BY_INPUT)


# Variances that differ by this factor cannot both describe the likelihood.
_DISAGREEING = 3.0


class Estimates(NamedTuple):
    """By unit. `optima` has each unit's distinct results in a row, and `has_spike` whether one of them is a spike.

    `sought` has the flags of `Sought`, unless the estimates come from a file that does not record them.
    """

    verdicts: Verdicts
    optima: Runs
    has_spike: Flags
    sought: Ints | None = None

    def of(self, lanes: Ints) -> Estimates:
        optima = self.optima[np.arange(len(self.optima)).reshape(len(self.has_spike), -1)[lanes].ravel()]
        return Estimates(
            self.verdicts.of(lanes), optima, self.has_spike[lanes], None if self.sought is None else self.sought[lanes]
        )

    def of_units(self, units: Ints) -> Estimates:
        """These units' estimates, for a density that has them alone and in this order."""
        return self.of(units).renumbered(np.arange(len(units)))

    def renumbered(self, units: Ints) -> Estimates:
        verdicts = self.verdicts._replace(runs=replace(self.verdicts.runs, units=units))
        optima = replace(self.optima, units=np.repeat(units, len(self.optima) // len(units)))
        return self._replace(verdicts=verdicts, optima=optima)

    def followed_by(self, *others: Estimates) -> Estimates:
        verdicts, optima, *flags = zip(self, *others, strict=True)
        return Estimates(Verdicts.followed_by(*verdicts), one_after_another(optima), *map(np.hstack, flags))


def integrated_at(density: Density, points: Floats, found: Floats | None) -> Integrated:
    from likelier.fitting.integrated import integrated

    return integrated(density, points, found)


@dataclass(frozen=True, eq=False)
class Fitted:
    """Every array has one entry, or one column, per unit. `source` is what a sentence calls it."""

    setup: Setup
    estimates: Estimates
    source = "the fit"

    def __reduce__(self) -> tuple[Any, ...]:
        return Fitted, (self.setup, self.estimates)

    def of_unit(self, unit: int) -> Fitted:
        """One group's fit, as that of a table of its rows alone."""
        return Fitted(self.setup.of_unit(unit), self.estimates.of_units(np.array([unit])))

    def only(self, kept: Flags) -> Fitted:
        """With the other units' groups set aside, as if they had no fit."""
        if kept.all():
            return self
        return Fitted(self.setup.without_invalid(np.flatnonzero(~kept)), self.estimates.of_units(np.flatnonzero(kept)))

    def effects_at(self, table: Table, unit_of_row: Ints) -> Floats:
        """(effects, rows): their estimates, NaN in a group that the fit has not met."""
        assert self.integrated is not None
        return self.integrated.effects_at(self.setup.table, table, unit_of_row)

    def varied(
        self, copies: Design, parameters: dict[Expr, Floats], unit_of_row: Ints, rng: np.random.Generator
    ) -> tuple[Design, dict[Expr, Floats]]:
        """What to simulate from, for copies of a design whose rows have these units. A fit gives all the same."""
        return copies, parameters

    def with_verdicts(self, verdicts: Verdicts) -> Fitted:
        """With these in place of their units' own."""
        better = self.estimates.verdicts.replaced(verdicts.runs.units, verdicts)
        return Fitted(self.setup, self.estimates._replace(verdicts=better))

    @cached_property
    def centred(self) -> tuple[Fitted, Centring] | None:
        """The same fit on centred predictors, whose curvature is better conditioned, if it was made on such."""
        if (centring := centring_of(self.setup.density)) is None:
            return None
        inwards, (verdicts, optima, *_) = centring.inwards, self.estimates
        # The covariance as written has lost digits, or overflowed.
        point = inwards.points(verdicts.point, verdicts.runs.units)
        refined = inwards.density.loss_at(point, verdicts.runs.units).density if self.integrated else inwards.density
        runs = inwards._replace(density=refined).runs(verdicts.runs)
        covariance = errors_at(refined, runs, verdicts.trouble.copy(), None)[1].matrix()
        verdicts = verdicts._replace(runs=runs, point=point)
        estimates = self.estimates._replace(verdicts=verdicts.with_covariance(covariance), optima=inwards.runs(optima))
        return Fitted(self.setup.with_density(inwards.density), estimates), centring

    @property
    def needs_centring(self) -> bool:
        """Whether only the centred fit can be refitted: as written it may overflow, or drown an integral's error."""
        if not self.centred:
            return False
        sizes = np.abs(self.point[self.centred[1].outwards.changed])
        extreme = (sizes > NEAR_OVERFLOW) | ((sizes > 0) & (sizes < 1 / NEAR_OVERFLOW))
        return bool(extreme.any() or self.integrated)

    @property
    def working(self) -> Fitted:
        """With its predictors centred if they are far from 0, where its covariance has all its digits."""
        return self.centred[0] if self.centred else self

    @cached_property
    def integrated(self) -> Integrated | None:
        """The integration over any random effects, at the estimates."""
        if not self.setup.density.has_effects:
            return None
        return integrated_at(self.setup.density, self.point, self._found_loss)

    @property
    def has_priors(self) -> bool:
        return self.setup.density.priors is not None

    @property
    def maximised(self) -> str:
        """In a word, what the estimates maximise."""
        return "posterior" if self.has_priors else "likelihood"

    def refuse_priors(self, opening: str) -> None:
        """For what holds of a likelihood alone. The `opening` says why."""
        if self.has_priors:
            raise ModelError(opening + " Fit with " + option("method", "mle") + ", which ignores the priors.")

    @cached_property
    def _penalty(self) -> Floats:
        return self.setup.density.penalty(self.point, np.arange(self.point.shape[1]))

    @property
    def height(self) -> Floats:
        """The log-likelihood, plus the log of any priors' densities as they are before bounds cut them."""
        with np.errstate(invalid="ignore"):
            return self.loglik - self._penalty

    @property
    def _found_loss(self) -> Floats:
        """The objective at the estimates, without any priors."""
        with np.errstate(invalid="ignore"):
            return self.estimates.verdicts.value - self._penalty

    @property
    def spreads(self) -> dict[int, list[int]]:
        """Each parameter that is a random effect's sd, with the correlations that vanish with it."""
        return self.integrated.spreads if self.integrated else {}

    @property
    def error(self) -> Floats:
        """The likely error of the log-likelihood, from rounding or integration."""
        return self.integrated.error if self.integrated else self.setup.density.noise

    @cached_property
    def density(self) -> Density:
        """As the fit has come to know it: accurate at the estimates, and with its residuals' degrees of freedom."""
        if self.integrated:
            return self.integrated.density
        return self.setup.density.with_rank(self.rank) if self.is_least_squares else self.setup.density

    @property
    def point(self) -> Floats:
        return self.estimates.verdicts.point

    @property
    def is_least_squares(self) -> bool:
        return self.setup.density.squares

    @property
    def method_name(self) -> str:
        if self.is_least_squares:
            return "least squares"
        if self.has_priors:
            return "the posterior mode (MAP)"
        return "restricted maximum likelihood (REML)" if self.setup.method == "reml" else "maximum likelihood"

    @cached_property
    def rank(self) -> Ints:
        """The parameters, less any redundant directions among them."""
        if self.centred and (self.estimates.verdicts.status != OK).any():
            return self.centred[0].rank
        return rank(self.integrated.density if self.integrated else self.setup.density, self.estimates.verdicts)

    @cached_property
    def status_but_for_redundancy(self) -> Ints:
        """`OK` too where a redundant direction is all that is wrong, which does not disturb a test."""
        verdicts = self.estimates.verdicts
        return np.where(is_merely_redundant(self.density, verdicts, self.rank), OK, verdicts.status)

    @property
    def k(self) -> Ints:
        """With the σ that least squares implies."""
        return self.rank + self.is_least_squares

    @cached_property
    def covariance(self) -> Floats:
        """(units, parameters, parameters). For least squares it is s² (JᵀJ)⁻¹, with s² = SSE / (n - rank)."""
        return self._of_squares[0] if self.is_least_squares else self.estimates.verdicts.covariance

    @property
    def is_gauss_newton(self) -> Flags:
        """Whether the covariance is from JᵀJ. Where the Hessian belies that, as at a fold of the curve, it is not."""
        return self._of_squares[1] if self.is_least_squares else np.zeros(self.setup.density.units, bool)

    @cached_property
    def _of_squares(self) -> tuple[Floats, Flags]:
        if self.centred:
            fitted, centring = self.centred
            return centring.outwards.covariance(fitted.covariance, fitted.estimates.verdicts), fitted.is_gauss_newton
        covariance = self.estimates.verdicts.covariance
        unscaled = self._inverse_curvature(0.0)
        with np.errstate(all="ignore"):
            observed, ratio = covariance.diagonal(0, 1, 2), unscaled.diagonal(0, 1, 2) / covariance.diagonal(0, 1, 2)
            agrees = np.asarray(
                (np.isnan(observed) | ((ratio < _DISAGREEING) & (ratio > 1 / _DISAGREEING))).all(axis=1)
            )
        unscaled[~agrees] = covariance[~agrees]
        return np.where(np.isnan(covariance), np.nan, unscaled * self._variance_factor), agrees

    @property
    def _variance_factor(self) -> Floats:
        """The optimiser's value is (n/2) log of the padded mean square, by which it has divided the curvature."""
        density, runs = self.setup.density, self.estimates.verdicts.runs
        with np.errstate(all="ignore"):
            spare, divisor = density.trials - self.rank, np.exp(2 * runs.value / density.trials)
            return np.where(spare > 0, self.sse / spare / divisor, np.nan)[:, None, None]

    def _inverse_curvature(self, exactness: float) -> Floats:
        density, (runs, _, _, _, trouble, _) = self.density, self.estimates.verdicts
        there = evaluate(density, runs.point, runs.units, runs.smoothing, exactness=exactness)
        pressed = (trouble == Trouble.LOWER_BOUND) | (trouble == Trouble.UPPER_BOUND) | (density.lower == density.upper)
        if (trouble >= Trouble.FLAT).any():
            return inverse_apart_from(density, there, trouble, pressed)[0].matrix()
        return quadratic_at(density, there, pressed).covariance

    @property
    def generalised_covariance(self) -> Floats:
        """As `covariance`, with how the sound parameters lean on those along an edge, a kink or a ridge."""
        if not self.is_least_squares:
            return self._inverse_curvature(1.0)
        inverses = (self._inverse_curvature(exactness) for exactness in (0.0, 1.0))
        return np.asarray(np.where(self.is_gauss_newton[:, None, None], *inverses) * self._variance_factor)

    @cached_property
    def constant(self) -> Floats:
        """What the log-likelihood's kernel leaves out."""
        return self.setup.density.constant()

    @cached_property
    def loglik_kernel(self) -> Floats:
        verdicts = self.estimates.verdicts
        kernel = self.setup.density.loglik_kernel(self.sse if self.is_least_squares else self._found_loss)
        # Where a prior is what has no limit, the likelihood has its value still.
        is_spike = (verdicts.status == UNBOUNDED) & ~self.at_poles.any(axis=0)
        return np.where(is_spike | self.is_exact, np.inf, kernel)

    @property
    def at_poles(self) -> Flags:
        """(parameters, units): the estimates that have run into an infinite prior density."""
        priors, is_spike = self.setup.density.priors, self.estimates.verdicts.trouble == Trouble.SPIKE
        return np.asarray(is_spike & (priors.has_pole[:, None] if priors else False))

    @property
    def is_exact(self) -> Flags:
        """Whether a least-squares curve passes through every point, but for rounding."""
        return self.sse <= self._loss.error if self.is_least_squares else np.zeros(self.setup.density.units, bool)

    @cached_property
    def _loss(self) -> Loss:
        return self.setup.density.loss_at(self.point, np.arange(self.setup.density.units))

    @cached_property
    def loglik(self) -> Floats:
        return self.loglik_kernel + self.constant

    @cached_property
    def sse(self) -> Floats:
        return self._loss.value if self.is_least_squares else self._squares[0]

    @cached_property
    def r2(self) -> Floats:
        with np.errstate(all="ignore"):
            return np.where(self._squares[1] > 0, 1 - self.sse / self._squares[1], np.nan)

    @cached_property
    def _squares(self) -> Floats:
        """The sums of squares about the curve and about each response's mean. NaN without a curve, and for angles."""
        density, sums = self.density, np.zeros((2, self.density.units))
        if not density.has_formula:
            return np.full_like(sums, np.nan)
        likelihood, sample, values = density.likelihood, density.sample, density.parameter_values(self.point)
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
            mass, total, error = density.sums([weight, weight * observed, residual], values)
            with np.errstate(all="ignore"):
                centres = {_CENTRE: np.nan_to_num(total / mass)}
            about_centre = weight * square(observed - _CENTRE)
            # Only a binomial whose n is computed from parameters needs them here.
            states = likelihood.states if about_centre.has_parameters else ()
            sums += [error, sample.sums([about_centre], values | centres, states)[0]]
        return sums

    def optima(self, unit: int) -> tuple[Floats, Floats]:
        """The fit, then the unit's other converged runs: (parameters, optima), and the `height` of each."""
        runs, verdicts = self.estimates.optima, self.estimates.verdicts
        runs = runs[(runs.units == unit) & runs.converged & (runs.value < np.inf)]
        runs = runs[runs.value > verdicts.value[unit] + SAME]
        if len(runs):
            # A run that ended on a plateau has found no optimum.
            runs = runs[~spiking(self.density, runs).any(axis=0) & quadratic_at(self.density, runs).regular]
        heights = self.height[unit] - np.append(0.0, runs.value - verdicts.value[unit])
        return np.hstack([self.point[:, [unit]], runs.point]), heights

    @property
    def nobs(self) -> Floats:
        """N: trials, so that aggregated and trial-level data rank models alike, with random effects or without."""
        return self.setup.density.trials

    @property
    def _deviance(self) -> Floats:
        """For the criteria. They correct a maximum's optimism, and shrunken estimates have less than k says."""
        return np.full(len(self.loglik), np.nan) if self.has_priors else -2 * self.loglik

    @property
    def aic(self) -> Floats:
        return 2 * self.k + self._deviance

    @property
    def aicc(self) -> Floats:
        spare = self.nobs - self.k - 1
        return np.where(spare > 0, self.aic + 2 * self.k * (self.k + 1) / np.where(spare > 0, spare, 1), np.nan)

    @property
    def bic(self) -> Floats:
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.asarray(self.k * np.log(self.nobs) + self._deviance)
