"""The mean of a likelihood ratio from few simulated data sets, with the score statistic as a control variate.

Most of a ratio's variation is that of UᵀAU, where U is the score at the point that made the data. That has the same
mean as tr(AH) for the Hessian H there, whatever the fixed matrix A (Bartlett's identity). So only what the refits add
to the score statistic needs to be averaged.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats
from likelier.density.base import Density
from likelier.fitting.fitted import Fitted
from likelier.inference.references import on_support
from likelier.optimize.descend import evaluate
from likelier.optimize.verdict import inverse_apart_from

# The draws are looked at in this many parts, of eight or more. Fewer would not show their own error.
PARTS = 24
# So few may agree by chance, so their variance is taken at its upper limit, which errs this often.
_RISK = 0.01
# In standard errors. Scores whose mean is further from the known one have yet to meet some rare response.
_AMISS = 3.0


class Control(NamedTuple):
    """For data drawn at `point`. A is `axes` times their transpose, and has a column for each degree of freedom."""

    point: Floats
    axes: Floats

    def scores(self, drawn: Density) -> Floats:
        """Each data set's score statistic, shifted so that its mean is exactly the degrees of freedom."""
        there = evaluate(drawn, self.point.repeat(drawn.units, axis=1), np.arange(drawn.units))
        rows, columns = there.at.shape.rows, there.at.shape.columns
        weights = (self.axes @ self.axes.T)[rows, columns] * np.where(rows == columns, 1, 2)
        squares = ((self.axes.T @ there.gradient) ** 2).sum(axis=0)
        return np.asarray(squares - weights @ there.slots[there.at.hessian] + self.axes.shape[1])


def control_for(fitted: Fitted, unit: int, point: Floats, held: Flags, contrasts: Floats) -> Control | None:
    """For a test of the `contrasts` in the model without the `held` parameters, if the identity holds at the point."""
    density, units = fitted.density, np.array([unit])
    is_smooth = density.has_one_minimum and not (density.has_kinks or density.has_edges or density.is_approximate)
    if not is_smooth or density.squares or on_support(fitted)[:, unit].any():
        return None
    held = held[:, None] | (density.lower == density.upper)[:, units]
    trouble = fitted.estimates.verdicts.trouble[:, units] * ~contrasts.any(axis=1, keepdims=True)
    slopes = inverse_apart_from(density, evaluate(density, point, units), trouble, held)[0].matrix()[0] @ contrasts
    try:
        axes = np.linalg.solve(np.linalg.cholesky(contrasts.T @ slopes), slopes.T).T
    except np.linalg.LinAlgError:
        return None
    return Control(point, axes) if np.isfinite(axes).all() else None


@np.errstate(all="ignore")
def settled_factor(ratios: Floats, scores: Floats, df: float, count: int) -> float | None:
    """The ratios' mean over `df`, if these few already fix it as well as the plain mean of `count` of them would."""
    from scipy.special import chdtri

    if (size := len(ratios)) * PARTS < count:
        return None
    factor = ratios.mean() / scores.mean()
    variance = ((ratios / factor - scores) ** 2).sum() / chdtri(size - 1, 1 - _RISK)
    error = np.sqrt(variance / size) / scores.mean()
    is_typical = abs(scores.mean() - df) < _AMISS * scores.std(ddof=1) / np.sqrt(size)
    return float(factor) if is_typical and 0 <= error <= np.sqrt(2 / (df * count)) else None
