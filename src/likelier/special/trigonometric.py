"""Circular functions, and the Bessel functions I0 and I1 of x >= 0, scaled so that nothing overflows or cancels."""

import math

import numpy as np

from likelier.graph.elementary import magnitude, plain_log, polynomial, sqrt, square
from likelier.graph.expr import NAN, Expr, Primitive, equal, where
from likelier.graph.intervals import rising
from likelier.special import coefficients
from likelier.special.approximation import rational, special

# π/2 in four parts. The first three have at most 26 bits, so their products with half a count of turns are exact.
_HALF_PI = tuple(map(float.fromhex, ("0x1.921fb5p+0", "0x1.110b46p-26", "0x1.1a6263p-54", "0x1.8a2e03707344ap-81")))
# Beyond this, neighbouring numbers are a quarter of a radian apart, and compiled code gives NaN.
_LARGEST_ANGLE = 2.0**50
# Where the Bessel functions' approximations in x² give way to those in 1/x.
_SWITCH = 20


def _rounded(x: Expr, unit: float = 1.0) -> Expr:
    shift = 1.5 * 2.0**52 * unit
    return (x + shift) - shift


def _reduced(x: Expr) -> tuple[Expr, Expr, Expr]:
    """The quadrant k, from -2 to 2, and the sine and cosine of what is left of x after k quarter turns."""
    quarters = _rounded(x * (2 / math.pi))
    many = _rounded(quarters, 2.0**26)
    rest = where(magnitude(x) < _LARGEST_ANGLE, x, NAN)
    for part in _HALF_PI:
        rest = (rest - many * part) - (quarters - many) * part
    squared = rest * rest
    sine = rest + rest * squared * polynomial(squared, [(-1) ** n / math.factorial(2 * n + 1) for n in range(1, 9)])
    cosine = 1 + squared * polynomial(squared, [(-1) ** n / math.factorial(2 * n) for n in range(1, 10)])
    return quarters - _rounded(quarters, 4.0), sine, cosine


def _expand_sin(x: Expr) -> Expr:
    quadrant, sine, cosine = _reduced(x)
    return where(equal(magnitude(quadrant), 1), quadrant * cosine, (1 - magnitude(quadrant)) * sine)


def _expand_cos(x: Expr) -> Expr:
    quadrant, sine, cosine = _reduced(x)
    return where(equal(magnitude(quadrant), 1), -quadrant * sine, (1 - magnitude(quadrant)) * cosine)


def _expand_atan(x: Expr) -> Expr:
    steep = magnitude(x) > 1
    slope = where(steep, 1 / x, x)
    angle = slope * rational(slope * slope, coefficients.ATAN)
    return where(steep, where(x < 0, -math.pi / 2, math.pi / 2) - angle, angle)


sin: Primitive = Primitive("sin", np.sin, lambda _, x: (cos(x),), lambda x: (-1.0, 1.0), expand=_expand_sin)
cos: Primitive = Primitive("cos", np.cos, lambda _, x: (-sin(x),), lambda x: (-1.0, 1.0), expand=_expand_cos)
tan = Primitive("tan", np.tan, lambda result, x: (1 + square(result),), expand=lambda x: sin(x) / cos(x))
atan = Primitive(
    "atan",
    np.arctan,
    lambda _, x: (1 / (1 + square(x)),),
    rising(math.atan, image=(-math.pi / 2, math.pi / 2)),
    expand=_expand_atan,
)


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
