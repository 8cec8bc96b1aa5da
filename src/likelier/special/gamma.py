"""The log of the gamma function, its derivatives and differences, and the tails of the gamma and beta distributions.

All rest on δ(x) = lgamma(x) - (x - 1/2) log x + x - log √(2π), the error of Stirling's formula. It falls like 1/(12x),
so a formula whose large terms are cancelled by hand keeps its digits at any size.

The tail on the near side of the mean is a density-like factor over a continued fraction, and the other is what is
left. The beta fraction is that of DiDonato and Morris (1992), the lower gamma fraction its limit, the upper Legendre's.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from likelier.graph.elementary import log1p, magnitude, plain_log, polynomial, rint, square
from likelier.graph.expr import INFINITY, NAN, Expr, Primitive, frozen, where
from likelier.graph.loops import Loop, Recurrence
from likelier.special import coefficients
from likelier.special.approximation import rational, special
from likelier.special.gaussian import LOG_ROOT_TWO_PI
from likelier.special.logarithmic import Tails, log1p_ratio, log_below_tangent
from likelier.special.trigonometric import cos, sin

# Up to this many values, a Python loop is quicker than anything that must first be imported.
_FEW = 20_000
# At the mean, shapes of 10⁹ take about 10⁴ terms. A fraction that has not settled by this many is NaN.
_MOST_TERMS = 100_000


def _shifted_reciprocal(x: Expr) -> Expr:
    """The approximations hold from 1 on. Below that, one step of the recurrence leads there."""
    return 1 / where(x < 1, x + 1, x)


def _expand_stirling_error(x: Expr) -> Expr:
    t = _shifted_reciprocal(x)
    return t * rational(t, coefficients.STIRLING) + where(x < 1, (x + 0.5) * log1p(1 / x) - 1, 0)


def _expand_stirling_slope(x: Expr) -> Expr:
    t = _shifted_reciprocal(x)
    return t * t * rational(t, coefficients.STIRLING_SLOPE) + where(x < 1, log1p(1 / x) - 0.5 * (1 / x + t), 0)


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
_trigamma = special(
    "trigamma",
    _reflected(
        lambda x: (1 / x) * (1 + 0.5 * (1 / x)) + _stirling_bend(x),
        lambda value, angle: square(math.pi / sin(angle)) - value,
    ),
)
_digamma = special(
    "digamma",
    _reflected(
        lambda x: plain_log(x) - 0.5 * (1 / x) + _stirling_slope(x),
        lambda value, angle: value - math.pi * cos(angle) / sin(angle),
    ),
    lambda _, x: (_trigamma(x),),
    steep=True,
)
# log |Γ(x)|
lgamma = Primitive(
    "lgamma",
    _lgamma_numpy,
    lambda _, x: (_digamma(x),),
    lambda x: (-0.1215 if x[0] >= 0 else -math.inf, math.inf),
    expand=lambda x: where(x <= -INFINITY, INFINITY, _expand_lgamma(x)),
    steep=True,
)


def log_factorial(count: Expr) -> Expr:
    # The magnitude tells the compiler that no reflection is needed.
    return lgamma(magnitude(count) + 1)


def _stirling_error_of_reciprocal(c: Expr) -> Expr:
    return where(c < 0.01, c * polynomial(c * c, [1 / 12, -1 / 360, 1 / 1260, -1 / 1680]), stirling_error(1 / c))


def log_rising_ratio(c: Expr, n: Expr) -> Expr:
    """log(Γ(x + n) / (Γ(x) xⁿ)) at x = 1/c: for a whole n, the sum of log(1 + jc) over j < n. Smooth down to c = 0."""
    u = n * c
    stirling = _stirling_error_of_reciprocal(c / (1 + u)) - _stirling_error_of_reciprocal(c)
    return n * (log1p_ratio(u) - 1) + (n - 0.5) * log1p(u) + stirling


def _continued_fraction(first: Expr, terms: Callable[[Expr], tuple[Expr, Expr, Expr]], valid: Expr) -> Recurrence:
    """first + a1 / (b1 + a2 / (b2 + …)), by Steed's algorithm. `terms(m)` gives a factor and a gap of a_m, and b_m.

    A gap of 0 ends the fraction but not its derivatives, so convergence is judged as if no gap were below 1.
    """

    def step(value: Expr, change: Expr, ratio: Expr, envelope: Expr, m: Expr) -> tuple[Expr, ...]:
        factor, gap, denominator = terms(m)
        following = 1 / (denominator + factor * gap * ratio)
        shrink = factor * following * where(m > 1, -ratio, 1)
        change = change * (gap * shrink)
        envelope = frozen(envelope * magnitude(where(magnitude(gap) < 1, 1, gap) * shrink))
        return where(m < _MOST_TERMS, value + change, NAN), change, following, envelope, m + 1

    def more(value: Expr, change: Expr, ratio: Expr, envelope: Expr, m: Expr) -> Expr:
        return valid & ((m < 2) | (envelope > 1e-17 * magnitude(value)))

    return Recurrence((where(valid, first, NAN), 1, 0, 1, 1), step, more)


def _define_gamma_fraction(a: Expr, x: Expr) -> Recurrence:
    lower = x < a + 1

    def terms(m: Expr) -> tuple[Expr, Expr, Expr]:
        share = x / (a + (2 * m - 1))
        below = m + m * share + (a + m) / (a + (2 * m + 1)) * ((a - x) + (2 * m + 1))
        factor = where(lower, (a + (m - 1)) * square(share), 1)
        return m * factor, where(lower, 1, a - m), where(lower, below, (x - a) + (2 * m + 1))

    first = where(lower, a / (a + 1) * ((a - x) + 1), (x - a) + 1)
    return _continued_fraction(first, terms, (a > 0) & (x >= 0) & (a + x < INFINITY))


def _define_beta_fraction(a: Expr, b: Expr, odds: Expr) -> Recurrence:
    rest = 1 / (1 + odds)
    x, distance = odds * rest, (a - b * odds) * rest + 1

    def terms(m: Expr) -> tuple[Expr, Expr, Expr]:
        share = x / (a + (2 * m - 1))
        denominator = m + m * (b - m) * share + (a + m) / (a + (2 * m + 1)) * (distance + m * (1 + rest))
        return m * ((a + (m - 1)) * share) * ((a + b + (m - 1)) * share), b - m, denominator

    return _continued_fraction(a / (a + 1) * distance, terms, (a > 0) & (b > 0) & (odds >= 0) & (a + b < INFINITY))


_gamma_fraction = Loop("gamma_fraction", 2, _define_gamma_fraction)
# x^a (1 - x)^b / (B(a, b) I_x(a, b)), from a, b and the odds x / (1 - x), which must not exceed (a + 1) / (b + 1)
beta_fraction = Loop("beta_fraction", 3, _define_beta_fraction)


def log_gamma_factor(a: Expr, x: Expr) -> Expr:
    """log(x^a exp(-x) / Γ(a)), accurate however large a is."""
    return a * log_below_tangent(x * (1 / a)) + (0.5 * plain_log(a / (2 * math.pi)) - stirling_error(a))


def log_beta_factor(a: Expr, b: Expr, x: Expr, rest: Expr) -> Expr:
    """log(x^a rest^b / B(a, b)), where rest = 1 - x, accurate however large a and b are."""
    both = a + b
    scale = 0.5 * plain_log(a / both * b / (2 * math.pi)) + stirling_error(both) - stirling_error(a) - stirling_error(b)
    # The derivatives of both / a by a large a would cancel.
    return a * log_below_tangent(x * (1 + b / a)) + b * log_below_tangent(rest * (1 + a / b)) + scale


def gamma_tails(a: Expr, x: Expr) -> Tails:
    return Tails.from_one(x < a + 1, log_gamma_factor(a, x) - plain_log(_gamma_fraction(a, x)))


def beta_tails(a: Expr, b: Expr, x: Expr, rest: Expr) -> Tails:
    """`rest` is 1 - x, which the caller may know better than subtraction would."""
    lower = x * (b + 1) < rest * (a + 1)
    odds = where(lower, x, rest) / where(lower, rest, x)
    fraction = beta_fraction(where(lower, a, b), where(lower, b, a), odds)
    return Tails.from_one(lower, log_beta_factor(a, b, x, rest) - plain_log(fraction))
