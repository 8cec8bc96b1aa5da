"""Roots, powers, exponentials and logarithms, and the functions with a kink."""

import math
from collections.abc import Sequence

import numpy as np

from likelier.graph import intervals
from likelier.graph.expr import ADD, NAN, NEG, ONE, Expr, Primitive, choose, constant, equal, gate, where
from likelier.graph.intervals import POSITIVE, TINY, rising

_NOT_NEGATIVE = (0.0, math.inf)


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """c[0] + c[1] x + …, as two interleaved Horner chains, which halves the wait for the result."""
    if len(coefficients) > 6:
        return _horner(x * x, coefficients[::2]) + x * _horner(x * x, coefficients[1::2])
    return _horner(x, coefficients)


def _horner(x: Expr, coefficients: Sequence[float]) -> Expr:
    result = constant(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result * x + coefficient
    return result


def _simplify_magnitude(x: Expr) -> Expr | None:
    if x.op is NEG:
        return magnitude(x.args[0])
    return x if x.low >= 0 else -x if x.high <= 0 else None


def _sign_partials(_: Expr, x: Expr) -> tuple[Expr]:
    return (where(x < 0, -1, 1),)


# |x| inside a formula that is smooth as a whole. `absolute` is the one that the search treats as a kink.
magnitude = Primitive("magnitude", np.abs, _sign_partials, intervals.absolute, _simplify_magnitude)
absolute = Primitive(
    "abs", np.abs, _sign_partials, intervals.absolute, lambda x: x if x.low >= 0 else None, expand=magnitude
)
maximum = Primitive(
    "max",
    np.maximum,
    lambda _, a, b: (~(a < b), a < b),
    lambda a, b: (max(a[0], b[0]), max(a[1], b[1])),
    expand=lambda a, b: choose([(a < b, b), (b <= a, a)]),
)


def minimum(a: Expr, b: Expr) -> Expr:
    return -maximum(-a, -b)


square: Primitive = Primitive(
    "square",
    np.square,
    lambda _, x: (2 * x,),
    lambda x: intervals.times(intervals.absolute(x), intervals.absolute(x)),
    lambda x: square(x.args[0]) if x.op is NEG else None,
    expand=lambda x: x * x,
)
sqrt = Primitive(
    "sqrt", np.sqrt, lambda root, x: (0.5 / root,), rising(math.sqrt, _NOT_NEGATIVE, _NOT_NEGATIVE), steep=True
)
exp = Primitive(
    "exp",
    np.exp,
    lambda result, x: (result,),
    rising(math.exp, image=POSITIVE),
    log=lambda x: x,
    complement=lambda x: -expm1(x),
    steep=True,
)
# Exactly the logarithm of its argument. `stable.log` looks for a better route first.
plain_log = Primitive("log", np.log, lambda _, x: (1 / x,), rising(math.log, (TINY, math.inf)), steep=True)


def _nearest_integer(x: Expr) -> Expr:
    # Adding 2^52 pushes the fraction out of the mantissa. Larger numbers are whole already.
    shift = where(x < 0, -(2.0**52), 2.0**52)
    return where(magnitude(x) < 2.0**52, (x + shift) - shift, x)


rint = Primitive("rint", np.rint, bounds=lambda x: (x[0] - 0.5, x[1] + 0.5), expand=_nearest_integer)


def is_whole(x: Expr) -> Expr:
    return equal(rint(x), x)


def _expand_log1p(x: Expr) -> Expr:
    rounded = 1 + x
    lost = (x - (rounded - 1)) * (1 / rounded)
    return plain_log(rounded) + where((rounded > 0) & (rounded < 2.0**60), lost, 0)


def _expand_expm1(x: Expr) -> Expr:
    series = x + x * x * polynomial(x, [1 / math.factorial(n) for n in range(2, 15)])
    return where(magnitude(x) < 0.4, series, exp(x) - 1)


log1p = Primitive(
    "log1p", np.log1p, lambda _, x: (1 / (1 + x),), rising(math.log1p, (-1, math.inf)), expand=_expand_log1p, steep=True
)
expm1: Primitive = Primitive(
    "expm1",
    np.expm1,
    lambda _, x: (exp(x),),
    rising(math.expm1, image=(-1, math.inf)),
    expand=_expand_expm1,
    steep=True,
)


def _logistic_numpy(x: np.ndarray) -> np.ndarray:
    small = np.exp(-np.abs(x))
    return np.asarray(np.where(x < 0, small, 1.0) / (1 + small))


def _expand_logistic(x: Expr) -> Expr:
    # Written so that logistic(x), logistic(-x) and their logs share one exponential and one division.
    small = exp(-magnitude(x))
    return where(x < 0, small, 1) * (1 / (1 + small))


logistic: Primitive = Primitive(
    "logistic",
    _logistic_numpy,
    lambda result, x: (result * logistic(-x),),
    rising(lambda x: 1 / (1 + math.exp(-x)), image=(TINY, 1.0)),
    expand=_expand_logistic,
    log=lambda x: -softplus(-x),
    complement=lambda x: logistic(-x),
)
# log(1 + exp(x))
softplus: Primitive = Primitive(
    "softplus",
    lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),
    lambda _, x: (logistic(x),),
    lambda x: POSITIVE,
    expand=lambda x: where(x < 0, 0, x) + log1p(exp(-magnitude(x))),
)


def _expand_tanh(x: Expr) -> Expr:
    less_one = expm1(-2 * magnitude(x))
    return where(x < 0, less_one, -less_one) / (2 + less_one)


tanh = Primitive(
    "tanh",
    np.tanh,
    lambda _, x: (4 * logistic(2 * x) * logistic(-2 * x),),
    rising(math.tanh, image=(-1.0, 1.0)),
    expand=_expand_tanh,
    complement=lambda x: 2 * logistic(-2 * x),
)


def exponent_of(x: Expr) -> Expr | None:
    """z, if x is exp(z) or a fitted power, which overflows long before a sigmoid or the log of 1 + x does."""
    if x.op is power and x.args[1].has_parameters and (x.args[0].has_parameters or x.args[0].low >= 0):
        return gate(x.args[1], plain_log(x.args[0]))
    if x.op is where and x.args[2].op is exp and x.args[0].op is equal and x.args[1].op is where:
        # A power of a column that may be 0.
        return where(x.args[0], plain_log(x.args[1]), x.args[2].args[0])
    return x.args[0] if x.op is exp else None


def _simplify_power(base: Expr, exponent: Expr) -> Expr | None:
    if exponent.is_constant and abs(exponent.low) <= 64 and (2 * exponent.low).is_integer():
        n = exponent.low
        if n < 0:
            return 1 / power(base, -n)
        if not n.is_integer():
            return sqrt(base) if n == 0.5 else None
        return ONE if n == 0 else base if n == 1 else square(power(base, n // 2)) * (base if n % 2 else ONE)
    if base.op is ADD and base.args[0] is ONE and (base.low > 0 or exponent.has_parameters):
        term = base.args[1]
        return exp(exponent * (log1p(term) if (z := exponent_of(term)) is None else softplus(z)))
    if base.low > 0:
        return exp(exponent * plain_log(base))
    if base.low == 0 and not base.has_parameters:
        at_zero = where(exponent > 0, 0, where(exponent < 0, math.inf, 1))
        return where(equal(base, 0), at_zero, exp(exponent * plain_log(where(equal(base, 0), 1, base))))
    return None


def _expand_power(base: Expr, exponent: Expr) -> Expr:
    size = exp(gate(exponent, plain_log(magnitude(base))))
    sign = choose([(is_whole(0.5 * exponent), ONE), (is_whole(exponent), -1.0)], NAN)
    return where(base < 0, sign * size, size)


power: Primitive = Primitive(
    "power",
    np.power,
    lambda result, base, exponent: (gate(exponent, power(base, exponent - 1)), gate(result, plain_log(base))),
    lambda base, exponent: _NOT_NEGATIVE if base[0] >= 0 else intervals.ANYTHING,
    _simplify_power,
    expand=_expand_power,
    log=lambda base, exponent: gate(exponent, plain_log(base)) if base.low >= 0 else plain_log(power(base, exponent)),
    steep=True,
)
