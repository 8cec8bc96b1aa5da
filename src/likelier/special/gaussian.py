"""The normal distribution function and its relatives, all from one rational function and one exponential.

For z >= 0 the hazard φ(z) / Φ(-z) is z + g, with the excess g = 1 / (z + k) and k ≈ 2/z approximated. These are the
first steps of Laplace's continued fraction, and they give the tail and its derivatives without cancellation.
"""

import math

from likelier.graph.elementary import exp, log1p, magnitude, plain_log, polynomial, square
from likelier.graph.expr import Expr, Primitive, gate, where
from likelier.graph.intervals import POSITIVE, TINY
from likelier.special import coefficients
from likelier.special.approximation import slope_of, special
from likelier.special.logarithmic import log1mexp

LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
_PEAK = 1 / math.sqrt(2 * math.pi)
# Stands for an infinite end of a band, since derivatives at a real infinity would be 0 times infinity.
FAR = 1e100


def log_phi(z: Expr) -> Expr:
    """The log of the standard normal density."""
    return -0.5 * square(z) - LOG_ROOT_TWO_PI


def _second_excess(size: Expr) -> tuple[Expr, Expr]:
    """The numerator and denominator of k. Far out, where they would overflow, k no longer counts beside z."""
    numerator, denominator = (polynomial(size, part) for part in coefficients.SECOND_EXCESS)
    return where(size < 1e9, numerator, 2), where(size < 1e9, denominator, size)


def _upper_excess(size: Expr) -> Expr:
    numerator, denominator = _second_excess(size)
    return where(size < 1e9, denominator, 1) / where(size < 1e9, size * denominator + numerator, size)


def _upper_hazard(size: Expr) -> Expr:
    return size + _upper_excess(size)


def _expand_phi(z: Expr) -> Expr:
    # The square of a 26-bit head is exact. Rounding z² would cost three digits far out in the tail.
    size = where(magnitude(z) > 40, 40, magnitude(z))
    head = (size + 2.0**32) - 2.0**32
    rest = (size - head) * (size + head)
    return exp(-0.5 * (head * head)) * polynomial(rest, [_PEAK, -_PEAK / 2, _PEAK / 8, -_PEAK / 48])


def _smaller_tail(z: Expr) -> Expr:
    return phi(magnitude(z)) / _upper_hazard(magnitude(z))


def _expand_log_Phi(z: Expr) -> Expr:
    # One logarithm serves both sides: of the hazard below 0, and of 1 - tail above, with its rounding put back.
    tail = _smaller_tail(z)
    rounded = 1 - tail
    logged = plain_log(where(z < 0, _upper_hazard(magnitude(z)), rounded))
    return where(z < 0, log_phi(z) - logged, logged + ((1 - rounded) - tail) * (1 + tail))


def _expand_hazard(z: Expr) -> Expr:
    return where(z > 0, _upper_hazard(magnitude(z)), phi(magnitude(z)) / (1 - _smaller_tail(z)))


def _expand_excess(z: Expr) -> Expr:
    return where(z > 0, _upper_excess(magnitude(z)), hazard(z) - z)


def _expand_excess_slope(z: Expr) -> Expr:
    numerator, denominator = _second_excess(magnitude(z))
    return where(z > 0, excess(z) * (excess(z) - numerator / denominator), hazard(z) * excess(z) - 1)


def _expand_log_mills(z: Expr) -> Expr:
    return where(z > 0, -plain_log(_upper_hazard(magnitude(z))), log1p(-_smaller_tail(z)) - log_phi(z))


phi: Primitive = special(
    "phi", _expand_phi, lambda density, z: (-gate(density, z),), bounds=lambda z: (TINY, _PEAK), log=log_phi
)
# φ(z) / Φ(-z)
hazard: Primitive = special(
    "hazard", _expand_hazard, lambda h, z: (_hazard_slope(z, h, excess(z)),), bounds=lambda z: POSITIVE
)
# hazard(z) - z, which is also the mean of a standard normal's excess over z
excess: Primitive = special("excess", _expand_excess, lambda _, z: (_quick_slope(z),), bounds=lambda z: POSITIVE)
# The excess's second derivative in closed form is quick, but loses a factor z² to cancellation. Where it is a third
# derivative, of log_Phi or of log_mills, it comes from the expansion instead.
_quick_slope: Primitive = special(
    "excess_slope", _expand_excess_slope, lambda slope, z: (hazard(z) * (square(excess(z)) + slope),)
)
_exact_slope = special("exact_excess_slope", _expand_excess_slope)
_exact_excess = special("exact_excess", _expand_excess, lambda _, z: (_exact_slope(z),))
_hazard_slope: Primitive = special(
    "hazard_slope", lambda z, h, g: h * g, lambda _, z, h, g: (slope_of(_exact_slope)(z), 0, 0)
)
# The log of Mills' ratio, Φ(-z) / φ(z)
log_mills = special("log_mills", _expand_log_mills, lambda _, z: (-_exact_excess(z),))
log_Phi = special("log_Phi", _expand_log_Phi, lambda _, z: (hazard(-z),), bounds=lambda z: (-math.inf, 0.0))
Phi: Primitive = special(
    "Phi",
    lambda z: where(z < 0, _smaller_tail(z), 1 - _smaller_tail(z)),
    lambda _, z: (phi(z),),
    bounds=lambda z: (TINY, 1.0),
    log=log_Phi,
    complement=lambda z: Phi(-z),
)


def log_Phi_between(low: Expr, high: Expr) -> Expr:
    """log(Φ(high) - Φ(low)), taken in the tail where both terms are small."""
    mirrored = low + high > 0
    larger, smaller = log_Phi(where(mirrored, -low, high)), log_Phi(where(mirrored, -high, low))
    return larger + log1mexp(smaller - larger)
