"""Arithmetic on logarithms, and logarithms near 1."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from likelier.graph.elementary import exp, expm1, log1p, magnitude, plain_log, polynomial, softplus
from likelier.graph.expr import DIV, INFINITY, Expr, Primitive, fold, frozen, gate, total, where
from likelier.special.approximation import special

# p / (1 - p), from log p
_odds: Primitive = special("odds", lambda x: exp(x) / (0 - expm1(x)), lambda odds, x: (odds * (1 + odds),), steep=True)
# log(1 - exp(x)) for x <= 0, by Mächler's (2012) two branches
log1mexp = special(
    "log1mexp",
    lambda x: where(x > -math.log(2), plain_log(-expm1(x)), log1p(-exp(x))),
    lambda _, x: (-_odds(x),),
    bounds=lambda x: (-math.inf, 0.0),
    steep=True,
)


class Tails(NamedTuple):
    """log P(Y <= y) and log P(Y > y)"""

    lower: Expr
    upper: Expr

    @classmethod
    def from_one(cls, is_lower: Expr, tail: Expr) -> "Tails":
        """From the log of one tail, which should be the smaller or not much larger."""
        other = log1mexp(tail)
        return cls(where(is_lower, tail, other), where(is_lower, other, tail))

    def emptied(self, below: Expr, above: Expr) -> "Tails":
        """With all the probability in one tail where y lies below or above the support."""
        lower, upper = where(below, -INFINITY, self.lower), where(below, 0, self.upper)
        return Tails(where(above, 0, lower), where(above, -INFINITY, upper))

    def swapped(self) -> "Tails":
        return Tails(self.upper, self.lower)


def log_between(start: Tails, end: Tails) -> Expr:
    """The log probability between two points, as a difference in whichever tail is smaller."""
    if start.lower.high == -math.inf:
        return end.lower
    if end.upper.high == -math.inf:
        return start.upper
    left = end.lower < start.upper
    return log_difference(where(left, end.lower, start.upper), where(left, start.lower, end.upper))


def log_difference(larger: Expr, smaller: Expr) -> Expr:
    """log(exp(larger) - exp(smaller))"""
    return larger + where(smaller > -INFINITY, log1mexp(smaller - larger), 0)


def log_sum(a: Expr, b: Expr) -> Expr:
    """log(exp(a) + exp(b))"""
    high, low = where(a < b, b, a), where(a < b, a, b)
    return high + where(low > -INFINITY, softplus(low - high), 0)


def largest(values: Iterable[Expr]) -> Expr:
    return fold(lambda a, b: where(a < b, b, a), dict.fromkeys(values), -INFINITY)


def smallest(values: Iterable[Expr]) -> Expr:
    return fold(lambda a, b: where(b < a, b, a), dict.fromkeys(values), INFINITY)


def weighted_terms(weights: Sequence[Expr], logs: Sequence[Expr]) -> tuple[Expr, list[Expr]]:
    """A shift, and each weight times exp(log - shift). Outside the logs, a weight of 0 has finite derivatives."""
    pairs = list(zip(weights, logs, strict=True))
    top = largest(where(weight > 0, logged, -INFINITY) for weight, logged in pairs)
    shift = frozen(where(top > -INFINITY, top, 0))
    return shift, [gate(weight, exp(logged - shift)) for weight, logged in pairs]


def log_weighted_sum(weights: Sequence[Expr], logs: Sequence[Expr]) -> Expr:
    shift, terms = weighted_terms(weights, logs)
    return shift + plain_log(total(terms))


def tails_of_first(each: Sequence[Tails]) -> Tails:
    """Those of the smallest of independent variables. Either is a sum or a product, so nothing cancels."""
    lower, upper = each[0]
    for tails in each[1:]:
        lower, upper = log_sum(lower, upper + tails.lower), upper + tails.upper
    return Tails(lower, upper)


def log1p_ratio(u: Expr) -> Expr:
    """log(1 + u) / u, with derivatives that stay accurate down to u = 0."""
    series = polynomial(-u, [1 / n for n in range(1, 13)])
    return where(magnitude(u) < 0.03, series, log1p(u) / u)


def log_below_tangent(r: Expr) -> Expr:
    """log r - (r - 1). Near r = 1 both terms are accurate, so a large multiple of it keeps its digits."""
    return plain_log(r) - (r - 1)


def reciprocal(x: Expr) -> Expr:
    """1 / x. Seeing through a quotient lets a size written as 1/alpha reach alpha = 0."""
    return x.args[1] / x.args[0] if x.op is DIV else 1 / x
