"""The modified Bessel function I0 and the ratio I1 / I0, for x >= 0, scaled so that nothing overflows or cancels."""

import math

from likelier.graph.elementary import plain_log, sqrt
from likelier.graph.expr import Expr, where
from likelier.special import coefficients
from likelier.special.approximation import rational, special

# Where the approximations in x² give way to those in 1/x.
_SWITCH = 20


def _expand_log_scaled_i0(x: Expr) -> Expr:
    near = x * x * rational(x * x, coefficients.BESSEL_NEAR) - x
    return where(x < _SWITCH, near, plain_log(sqrt(1 / x) * rational(1 / x, coefficients.BESSEL_FAR)))


def _far_remainder(t: Expr) -> Expr:
    return t * t * rational(t, coefficients.BESSEL_RATIO_FAR)


def _expand_ratio_gap(x: Expr) -> Expr:
    near = 1 - x * rational(x * x, coefficients.BESSEL_RATIO_NEAR)
    return where(x < _SWITCH, near, 0.5 * (1 / x) + _far_remainder(1 / x))


def _expand_ratio_slope(x: Expr) -> Expr:
    # 1 - A² - A/x, with its terms in 1/x cancelled by hand.
    far = 2 * _far_remainder(1 / x) + bessel_ratio_gap(x) * (1 / x - bessel_ratio_gap(x))
    return where(x < _SWITCH, rational(x * x, coefficients.BESSEL_SLOPE_NEAR), far)


_ratio_slope = special("bessel_ratio_slope", _expand_ratio_slope)
# 1 - I1(x) / I0(x)
bessel_ratio_gap = special("bessel_ratio_gap", _expand_ratio_gap, lambda _, x: (-_ratio_slope(x),))
# log I0(x) - x
log_scaled_i0 = special(
    "log_scaled_i0",
    _expand_log_scaled_i0,
    lambda _, x: (-bessel_ratio_gap(x),),
    bounds=lambda x: (-math.inf, 0.0 if x[0] >= 0 else math.inf),
)
