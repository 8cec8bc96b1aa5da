"""Linear functions of the coefficients of a normal linear model, whose errors give t and F.

Without random effects these are exact. With them they are from REML, on Satterthwaite's degrees of freedom.
"""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats, Ints, quadratic_forms
from likelier.fitting.fitted import Fitted
from likelier.graph.derivatives import gradient
from likelier.graph.expr import Expr, jump
from likelier.graph.walk import in_order
from likelier.inference.cutoffs import mean_parameters, residual_df
from likelier.inference.quantities import Quantity
from likelier.inference.references import Basis
from likelier.inference.scarcity import TOLERATED


class Errors(NamedTuple):
    """By contrast: its standard error, the degrees of freedom of that, and their `Basis`."""

    errors: Floats
    df: Floats
    basis: Ints


class LinearModel(NamedTuple):
    """`fitted` is by REML if there are random effects. Contrasts are (parameters, items), in the model as written."""

    fitted: Fitted
    coefficients: Flags

    @property
    def design_covariance(self) -> Floats:
        """That of ordinary least squares, up to a factor. It depends on no estimate."""
        if not self.fitted.density.has_effects:
            return self.fitted.covariance
        from likelier.fitting.freedom import covariance_without_effects

        return covariance_without_effects(self.fitted)

    def suits(self, contrasts: Floats, units: Ints) -> Flags:
        """Which contrasts are of coefficients alone, and of those that have errors."""
        has_error = self.coefficients[:, None] & ~np.isnan(self.fitted.covariance.diagonal(0, 1, 2).T)
        return np.asarray((has_error[:, units] | (contrasts == 0)).all(axis=0))

    def _centred(self, contrasts: Floats, units: Ints) -> tuple[Fitted, Floats]:
        if not self.fitted.centred:
            return self.fitted, contrasts
        centred, centring = self.fitted.centred
        return centred, centring.outwards.gradients(contrasts, centred.point, units)

    def errors(self, contrasts: Floats, units: Ints) -> Errors:
        fitted, contrasts = self._centred(contrasts, units)
        variances = quadratic_forms(np.nan_to_num(fitted.covariance), contrasts, units)
        if fitted.density.has_effects:
            return _with_effects(fitted, contrasts, units, variances)
        spare = residual_df(fitted)[units]
        variances *= 1.0 if fitted.is_least_squares else fitted.nobs[units] / spare
        return Errors(np.sqrt(variances), spare, np.full(len(units), Basis.F))

    def f_test(self, contrasts: Floats, values: Floats, unit: int) -> tuple[float, int, float, float, int]:
        """F for the `values` of these contrasts being 0, its two degrees of freedom, p, and the `Basis` of that."""
        from scipy.special import fdtrc

        fitted, centred = self._centred(contrasts, np.full(len(values), unit))
        covariance = centred.T @ np.nan_to_num(fitted.covariance[unit]) @ centred
        # Contrasts may repeat one another, and their sizes may differ by many powers of ten.
        sds = np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), 1.0))
        rank = int(np.linalg.matrix_rank(covariance / np.outer(sds, sds), 1e-10, hermitian=True))
        axes = np.linalg.eigh(covariance)[1][:, len(values) - rank :]
        errors, each, bases = self.errors(contrasts @ axes, np.full(rank, unit))
        f, df = float(np.mean((values @ axes / errors) ** 2)), _pooled(each)
        return f, rank, df, float(fdtrc(rank, min(df, 1e9), f)), int(bases.max())


def _with_effects(fitted: Fitted, contrasts: Floats, units: Ints, variances: Floats) -> Errors:
    """Satterthwaite's, unless what he leaves out would widen such an interval, on average, by more than is tolerated.

    Where the weights are in doubt, the estimate is one adjusted for covariates, as in an analysis of covariance: each
    of those takes a degree of freedom, and their imbalance adds to the variance.
    """
    from scipy.special import stdtrit

    from likelier.fitting.freedom import doubts_of, freedom_of

    freedom = freedom_of(fitted)
    df = freedom.as_sample(contrasts, units)[0]
    plain = Errors(np.sqrt(variances), df, np.full(len(units), Basis.SATTERTHWAITE))
    doubts, own = doubts_of(fitted), contrasts[freedom.coefficients]
    with np.errstate(all="ignore"):
        observed, expected, *changes = (
            quadratic_forms(x, own, units) / variances for x in (doubts.observed, doubts.expected, *doubts.changes)
        )
        cases = np.clip(1 / (1 / df + np.square(changes).sum(axis=0) / 2), 1.0, 1e9)
        left = np.maximum(cases * (1 - expected), 1.0)
        widening = (stdtrit(left, 0.975) / stdtrit(np.minimum(df, 1e9), 0.975)) ** 2 * (1 + expected) * cases / left
        adjusted = np.sqrt(variances * (1 + observed) * cases / left), left, Basis.ADJUSTED
    return Errors(*(np.where(widening > 1 + TOLERATED, x, y) for x, y in zip(adjusted, plain, strict=True)))


def _pooled(each: Floats) -> float:
    """Of the F with the same mean as the average square of independent t (Fai and Cornelius 1996)."""
    if np.ptp(each) < 1e-8 * each.min() or np.isinf(each).all():
        return float(each[0])
    return float(2 + 1 / np.mean(1 / (each - 2))) if (each > 2).all() else float(min(2.0, each.mean()))


def linear_model(fitted: Fitted) -> LinearModel | None:
    """If the fit is of one, without restrictions on its coefficients."""
    density = fitted.density
    if density.has_effects:
        from likelier.fitting.freedom import by_reml, linear_coefficients

        own = linear_coefficients(fitted)
        return None if own is None or (restricted := by_reml(fitted)) is None else LinearModel(restricted, own)
    if (own := mean_parameters(fitted)) is None or not density.has_formula or density.states:
        return None
    if not all(is_linear(Quantity(x.family.arguments()[0], density.symbols)) for x in density.likelihood.observations):
        return None
    is_free = np.isinf([density.lower[own], density.upper[own]]).all() and not fitted.setup.structure.restrictions
    return LinearModel(fitted, own) if is_free else None


def is_linear(quantity: Quantity) -> bool:
    return _is_linear(quantity.root, tuple(quantity.parameters[i] for i in quantity.involved))


@lru_cache(maxsize=128)
def _is_linear(root: Expr, parameters: tuple[Expr, ...]) -> bool:
    is_stepped = any(node.op is jump for node in in_order([root]))
    return not (is_stepped or any(slope.has_parameters for slope in gradient(root, parameters)))
