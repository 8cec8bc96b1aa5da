"""The log of the gamma function, its derivatives, and its differences.

All rest on δ(x) = lgamma(x) - (x - 1/2) log x + x - log √(2π), the error of Stirling's formula. It falls like 1/(12x),
so a formula whose large terms are cancelled by hand keeps its digits at any size.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from likelier.graph.elementary import log1p, magnitude, plain_log, polynomial, rint, square
from likelier.graph.expr import INFINITY, Expr, Primitive, where
from likelier.special import coefficients
from likelier.special.approximation import rational, special
from likelier.special.gaussian import LOG_ROOT_TWO_PI
from likelier.special.logarithmic import log1p_ratio
from likelier.special.trigonometric import cos, sin

# Up to this many values, a Python loop is quicker than anything that must first be imported.
_FEW = 20_000


def _shifted_reciprocal(x: Expr) -> Expr:
    """The approximations hold from 1 on. Below that, one step of the recurrence leads there."""
    return 1 / where(x < 1, x + 1, x)


def _log_step(x: Expr) -> Expr:
    return log1p(1 / x)


def _expand_stirling_error(x: Expr) -> Expr:
    t = _shifted_reciprocal(x)
    return t * rational(t, coefficients.STIRLING) + where(x < 1, (x + 0.5) * _log_step(x) - 1, 0)


def _expand_stirling_slope(x: Expr) -> Expr:
    t = _shifted_reciprocal(x)
    return t * t * rational(t, coefficients.STIRLING_SLOPE) + where(x < 1, _log_step(x) - 0.5 * (1 / x + t), 0)


def _expand_stirling_bend(x: Expr) -> Expr:
    t = _shifted_reciprocal(x)
    return t * t * (t * rational(t, coefficients.STIRLING_BEND) + where(x < 1, 0.5 * square(1 / x), 0))


_stirling_bend = special("stirling_bend", _expand_stirling_bend)
_stirling_slope = special("stirling_slope", _expand_stirling_slope, lambda _, x: (_stirling_bend(x),))
# δ(x), for x > 0
stirling_error = special("stirling_error", _expand_stirling_error, lambda _, x: (_stirling_slope(x),), steep=True)


def _positive_lgamma(x: Expr) -> Expr:
    # The zeros at 1 and 2 are factors, so that the relative error stays small beside them.
    z, z_less_one = where(x < 1, x, x - 1), where(x < 1, x - 1, x - 2)
    near = z * z_less_one * rational(z, coefficients.LGAMMA) - where(x < 1, plain_log(x), 0)
    t = 1 / x
    far = (x - 0.5) * (plain_log(x) - 1) + (LOG_ROOT_TWO_PI - 0.5) + t * rational(t, coefficients.STIRLING)
    return where(x < 3, near, far)


def _reflected(positive: Callable[[Expr], Expr], negative: Callable[[Expr, Expr], Expr]) -> Callable[[Expr], Expr]:
    """Extends a function below 0. `negative` takes its value at 1 - x, and πx less whole half turns."""

    def expand(x: Expr) -> Expr:
        value = positive(where(x < 0, 1 - x, x))
        return where(x < 0, negative(value, math.pi * (x - rint(x))), value)

    return expand


def _scalar_lgamma(x: float) -> float:
    try:
        return math.lgamma(x)
    except (ValueError, OverflowError):
        return math.inf


def _lgamma_numpy(x: Any) -> Any:
    values = np.asarray(x, dtype=float)
    repeats = values.size > 64 and values.min() >= 0 and values.max() < values.size / 2
    if repeats and np.array_equal(counts := values.astype(np.intp), values):
        return _lgamma_numpy(np.arange(counts.max() + 1))[counts]
    if values.size <= _FEW:
        return np.array([*map(_scalar_lgamma, values.ravel().tolist())]).reshape(values.shape)[()]
    from scipy.special import gammaln

    return gammaln(values)


_expand_lgamma = _reflected(_positive_lgamma, lambda value, angle: -plain_log(magnitude(sin(angle)) / math.pi) - value)
digamma = special(
    "digamma",
    _reflected(
        lambda x: plain_log(x) - 0.5 * (1 / x) + _stirling_slope(x),
        lambda value, angle: value - math.pi * cos(angle) / sin(angle),
    ),
    steep=True,
)
# log |Γ(x)|
lgamma = Primitive(
    "lgamma",
    _lgamma_numpy,
    lambda _, x: (digamma(x),),
    lambda x: (-0.1215 if x[0] >= 0 else -math.inf, math.inf),
    expand=lambda x: where(x <= -INFINITY, INFINITY, _expand_lgamma(x)),
    steep=True,
)


def log_factorial(count: Expr) -> Expr:
    # The magnitude tells the compiler that no reflection is needed.
    return lgamma(magnitude(count) + 1)


def log_choose(n: Expr, k: Expr) -> Expr:
    return log_factorial(n) - log_factorial(k) - log_factorial(n - k)


def _stirling_error_of_reciprocal(c: Expr) -> Expr:
    return where(c < 0.01, c * polynomial(c * c, [1 / 12, -1 / 360, 1 / 1260, -1 / 1680]), stirling_error(1 / c))


def log_rising_ratio(c: Expr, n: Expr) -> Expr:
    """log(Γ(x + n) / (Γ(x) xⁿ)) at x = 1/c: for a whole n, the sum of log(1 + jc) over j < n. Smooth down to c = 0."""
    u = n * c
    stirling = _stirling_error_of_reciprocal(c / (1 + u)) - _stirling_error_of_reciprocal(c)
    return n * (log1p_ratio(u) - 1) + (n - 0.5) * log1p(u) + stirling
