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


class LinearModel(NamedTuple):
    """`fitted` is by REML if there are random effects. Contrasts are (parameters, items), in the model as written."""

    fitted: Fitted
    coefficients: Flags

    @property
    def basis(self) -> Basis:
        return Basis.SATTERTHWAITE if self.fitted.density.has_effects else Basis.F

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

    def covariance(self, contrasts: Floats, unit: int) -> Floats:
        """Among contrasts of one unit, with the residual variance on the degrees of freedom that are left."""
        fitted, contrasts = self._centred(contrasts, np.full(contrasts.shape[1], unit))
        return np.asarray(contrasts.T @ np.nan_to_num(fitted.covariance[unit]) @ contrasts * self._inflation[unit])

    @property
    def _inflation(self) -> Floats:
        fitted = self.fitted
        is_unbiased = fitted.is_least_squares or fitted.density.has_effects
        return np.ones(fitted.density.units) if is_unbiased else fitted.nobs / residual_df(fitted)

    def errors(self, contrasts: Floats, units: Ints) -> Floats:
        fitted, contrasts = self._centred(contrasts, units)
        return np.sqrt(quadratic_forms(np.nan_to_num(fitted.covariance), contrasts, units) * self._inflation[units])

    def df(self, contrasts: Floats, units: Ints) -> Floats:
        if not self.fitted.density.has_effects:
            return residual_df(self.fitted)[units]
        from likelier.fitting.freedom import freedom_of

        fitted, contrasts = self._centred(contrasts, units)
        return freedom_of(fitted).as_sample(contrasts, units)[0]

    def f_test(self, contrasts: Floats, values: Floats, unit: int) -> tuple[float, int, float, float]:
        """F for the `values` of these contrasts being 0, its two degrees of freedom, and p."""
        from scipy.special import fdtrc

        covariance = self.covariance(contrasts, unit)
        if not np.isfinite(covariance).all():
            return np.nan, len(values), np.nan, np.nan
        variances, axes = np.linalg.eigh(covariance)
        # Contrasts may repeat one another, and their sizes may differ by many powers of ten.
        sds = np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), 1.0))
        rank = int(np.linalg.matrix_rank(covariance / np.outer(sds, sds), 1e-10, hermitian=True))
        variances, axes = variances[len(values) - rank :], axes[:, len(values) - rank :]
        f, df = (
            float(np.mean((values @ axes) ** 2 / variances)),
            _pooled(self.df(contrasts @ axes, np.full(rank, unit))),
        )
        return f, rank, df, float(fdtrc(rank, min(df, 1e9), f))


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
