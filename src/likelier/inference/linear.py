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

# Satterthwaite's result, which other programs give too, stands until a 5% test would reject more often than this.
_TOO_BOLD = 0.065
# The adjustments are of first order. On fewer degrees of freedom they would leave a test no power at all.
_FEWEST = 2.0
_COUNTLESS = 1e9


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
        plain = _plain_errors(fitted, contrasts, units)
        if not fitted.density.has_effects:
            return plain
        adjusted, inflation = _adjusted_errors(fitted, contrasts, units, plain)
        is_bold = _is_too_bold(1, plain.df, adjusted.df, inflation)
        return Errors(*(np.where(is_bold, x, y) for x, y in zip(adjusted, plain, strict=True)))

    def f_test(self, contrasts: Floats, values: Floats, unit: int) -> tuple[float, int, float, float, int]:
        """F for the `values` of these contrasts being 0, its two degrees of freedom, p, and the `Basis` of that."""
        from scipy.special import fdtrc

        fitted, contrasts = self._centred(contrasts, np.full(len(values), unit))
        covariance = contrasts.T @ np.nan_to_num(fitted.covariance[unit]) @ contrasts
        # Contrasts may repeat one another, and their sizes may differ by many powers of ten.
        sds = np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), 1.0))
        rank = int(np.linalg.matrix_rank(covariance / np.outer(sds, sds), 1e-10, hermitian=True))
        axes = np.linalg.eigh(covariance)[1][:, len(values) - rank :]
        contrasts, values, units = contrasts @ axes, values @ axes, np.full(rank, unit)
        found = _plain_errors(fitted, contrasts, units)
        left, df = 1.0, _pooled(found.df)
        if fitted.density.has_effects:
            adjusted, inflation = _adjusted_errors(fitted, contrasts, units, found)
            cases = _pooled(adjusted.df)
            spare = _left(cases, _spent_on_one_another(fitted, contrasts / found.errors, unit))
            if _is_too_bold(rank, df, spare, inflation.mean() * cases / spare):
                found, left, df = adjusted, float(spare / cases), float(spare)
        f = left * float(np.mean((values / found.errors) ** 2))
        return f, rank, df, float(fdtrc(rank, min(df, _COUNTLESS), f)), int(found.basis[0])


def _plain_errors(fitted: Fitted, contrasts: Floats, units: Ints) -> Errors:
    variances = quadratic_forms(np.nan_to_num(fitted.covariance), contrasts, units)
    if fitted.density.has_effects:
        from likelier.fitting.freedom import freedom_of

        df = freedom_of(fitted).as_sample(contrasts, units)[0]
        return Errors(np.sqrt(variances), df, np.full(len(units), Basis.SATTERTHWAITE))
    spare = residual_df(fitted)[units]
    variances *= 1.0 if fitted.is_least_squares else fitted.nobs[units] / spare
    return Errors(np.sqrt(variances), spare, np.full(len(units), Basis.F))


@np.errstate(all="ignore")
def _adjusted_errors(fitted: Fitted, contrasts: Floats, units: Ints, plain: Errors) -> tuple[Errors, Floats]:
    """With what Satterthwaite leaves out, and the factor by which that raises each variance on average.

    Where the weights are in doubt, the estimate is one adjusted for covariates, as in an analysis of covariance: each
    of those takes a degree of freedom, and their imbalance adds to the variance.
    """
    from likelier.fitting.freedom import doubts_of, freedom_of

    doubts, own = doubts_of(fitted), contrasts[freedom_of(fitted).coefficients] / plain.errors
    matrices = (doubts.observed, doubts.expected, *doubts.changes)
    observed, expected, *changes = (quadratic_forms(x, own, units) for x in matrices)
    cases = _left(plain.df, 1 - 1 / (1 + np.minimum(plain.df, _COUNTLESS) * np.square(changes).sum(axis=0) / 2))
    left = _left(cases, expected)
    errors = plain.errors * np.sqrt((1 + observed) * cases / left)
    return Errors(errors, left, np.full(len(units), Basis.ADJUSTED)), (1 + expected) * cases / left


def _spent_on_one_another(fitted: Fitted, contrasts: Floats, unit: int) -> float:
    """The share of their degrees of freedom that independent contrasts of unit variance lose in one test.

    It is 0 if they have one variance in common. If their whole covariance is estimated, it gives Hotelling's test.
    """
    from likelier.fitting.freedom import doubts_of, freedom_of

    freedom, rank = freedom_of(fitted), contrasts.shape[1]
    own = contrasts[freedom.coefficients]
    changes = own.T @ np.concatenate([freedom.changes[:, unit], doubts_of(fitted).changes[:, unit]]) @ own
    return float((np.square(changes).sum() - np.square(changes.trace(axis1=1, axis2=2)).sum() / rank) / (rank + 2))


def _left(df: Floats | float, share: Floats | float) -> Floats:
    """The degrees of freedom that remain when this share is spent."""
    df = np.minimum(df, _COUNTLESS)
    return np.asarray(np.maximum(df * (1 - share), np.minimum(df, _FEWEST)))


def _is_too_bold(rank: int, df: Floats | float, left: Floats, inflation: Floats) -> Flags:
    """Whether Satterthwaite's 5% test rejects too often, if F is on `left` degrees of freedom once it is deflated."""
    from scipy.special import fdtrc, fdtri

    return np.asarray(fdtrc(rank, left, fdtri(rank, np.minimum(df, _COUNTLESS), 0.95) / inflation) > _TOO_BOLD)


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
