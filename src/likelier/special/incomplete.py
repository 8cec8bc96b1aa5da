"""Both tails of the gamma and beta distributions, as logarithms, with derivatives in the shapes too.

The tail on the near side of the mean is a density-like factor over a continued fraction, and the other is what is
left. The beta fraction is that of DiDonato and Morris (1992), the lower gamma fraction its limit, the upper Legendre's.
"""

import math
from collections.abc import Callable

from likelier.graph.elementary import magnitude, plain_log, square
from likelier.graph.expr import INFINITY, NAN, Expr, frozen, where
from likelier.graph.loops import Loop, Recurrence
from likelier.special.gamma import stirling_error
from likelier.special.logarithmic import Tails, log_below_tangent

# At the mean, shapes of 10⁹ take about 10⁴ terms. A fraction that has not settled by this many is NaN.
_MOST_TERMS = 100_000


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
