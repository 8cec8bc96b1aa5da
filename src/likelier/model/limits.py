"""Limits in their plainest terms, so that what is made of them does not depend on how they were spelt."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from statistics import NormalDist

from likelier.families.base import Limit
from likelier.graph.elementary import exp, expm1, log1p, logistic, maximum, plain_log, softplus, sqrt, tanh
from likelier.graph.expr import ADD, BY_PARAMETER, DIV, MUL, NEG, ONE, SUB, ZERO, Expr, Primitive, constant
from likelier.graph.lookup import cases, is_choice
from likelier.special.gaussian import Phi
from likelier.special.stable import tight_range

# Functions that rise without a jump, and their inverses. A positive slope is not enough, as tan shows.
_RISING: dict[Primitive, Callable[[float], float]] = {
    exp: math.log,
    expm1: math.log1p,
    plain_log: math.exp,
    log1p: math.expm1,
    sqrt: lambda y: y * abs(y),
    logistic: lambda y: math.log(y / (1 - y)),
    softplus: lambda y: y + math.log(-math.expm1(-y)),
    tanh: math.atanh,
    Phi: lambda y: NormalDist().inv_cdf(y),
}


def plain(limit: Limit) -> Iterator[Limit]:
    """Limits that together say the same wherever both sides have a value, without what cannot change their order.

    Where f rises, f(a) <= f(b) says a <= b, even if both round to 1. They have no barrier of their own.
    """
    low, high = limit.low, limit.high
    if steps := [*_without_a_term(low, high)] or [*_without_a_function(low, high)] or [*_without_a_factor(low, high)]:
        for below, above, rows in steps:
            yield from plain(Limit(below, above, limit.rule, applies=limit.applies & rows))
    else:
        yield limit


# The lower side, the higher side, and the test for the rows at which they must be in that order.
_Steps = Iterator[tuple[Expr, Expr, Expr]]


def _without_a_term(low: Expr, high: Expr) -> _Steps:
    """One that both sides have, or a number that can go over to a side which is a number."""
    above, below = _terms(high), _terms(low)
    if low.is_constant != high.is_constant:
        terms, end = (above, low) if low.is_constant else (below, high)
        if terms[1:] and (number := next((x for x in terms if x.is_constant), None)) is not None:
            rest = terms[terms[0] is number]
            yield (end - number, rest, ONE) if low.is_constant else (rest, end - number, ONE)
        elif end is ZERO and (x := high if low is ZERO else low).op is SUB:
            yield (x.args[1], x.args[0], ONE) if low is ZERO else (x.args[0], x.args[1], ONE)
    elif low is not high and (shared := next((x for x in below if x in above), None)) is not None:
        low, high = (terms[terms[0] is shared] if terms[1:] else ZERO for terms in (below, above))
        yield low, high, ONE


def _terms(x: Expr) -> tuple[Expr, ...]:
    return x.args if x.op is ADD else (x.args[0], -x.args[1]) if x.op is SUB else (x,)


def _without_a_function(low: Expr, high: Expr) -> _Steps:
    if low.op is maximum:
        yield from ((x, high, ONE) for x in low.args)
    elif high.op is NEG and high.args[0].op is maximum:
        yield from ((low, -x, ONE) for x in high.args[0].args)
    elif NEG in (low.op, high.op) and all(x.op is NEG or x.is_constant for x in (low, high)):
        yield -high, -low, ONE
    elif low.op is high.op and low.op in _RISING:
        yield low.args[0], high.args[0], ONE
    elif low.is_constant and (end := _inverse(high.op, low)) is not None:
        yield end, high.args[0], ONE
    elif high.is_constant and (end := _inverse(low.op, high)) is not None:
        yield low.args[0], end, ONE


def _inverse(function: Primitive, value: Expr) -> Expr | None:
    """None if it does not rise, or never takes that value."""
    try:
        return constant(_RISING[function](value.low))
    except (KeyError, ValueError, ArithmeticError):
        return None


def _without_a_factor(low: Expr, high: Expr) -> _Steps:
    """One of known sign, which the other side shares, or can be divided by and stay a number."""
    for side, other in ((low, high), (high, low)):
        for factor, rest in _factors(side):
            if other is ZERO or (other.is_constant and factor.is_constant and factor is not ZERO):
                left = other / factor
            elif (left := dict(_factors(other)).get(factor, other)) is other:
                continue
            least, most = tight_range(factor)
            if least >= 0 or most <= 0:
                # A parameter is exactly 0 with probability 0.
                is_nonzero = least > 0 or most < 0 or all(x.varies == BY_PARAMETER for x in levels_of(factor) or [ZERO])
                rows = ONE if is_nonzero else factor > 0 if least >= 0 else factor < 0
                yield (rest, left, rows) if (side is low) == (least >= 0) else (left, rest, rows)
                return


def _factors(x: Expr) -> list[tuple[Expr, Expr]]:
    """Each with what it multiplies."""
    if x.op is DIV:
        return [(1 / x.args[1], x.args[0]), (x.args[0], 1 / x.args[1])][: 1 + (x.args[0] is not ONE)]
    return [(x.args[0], x.args[1]), (x.args[1], x.args[0])] if x.op is MUL else []


def by_level(limit: Limit) -> Iterator[Limit]:
    """A limit on an indexed parameter, as one limit for each level."""
    low, high = limit.low, limit.high
    if all(x.args and x.has_parameters and levels_of(x) for x in (low, high)) and _share_a_key(low, high):
        # By one key, a level meets only its own.
        for (rows, below), (_, above) in reversed([*zip(cases(low), cases(high), strict=True)]):
            yield from by_level(replace(limit, applies=limit.applies & rows, low=below, high=above))
        return
    for side in ("low", "high"):
        x: Expr = getattr(limit, side)
        if x.args and x.has_parameters and levels_of(x):
            for rows, level in reversed(cases(x)):
                low, high = (level, limit.high) if side == "low" else (limit.low, level)
                yield from by_level(replace(limit, applies=limit.applies & rows, low=low, high=high))
            return
    yield limit


def _share_a_key(first: Expr, second: Expr) -> bool:
    return first.op is second.op and first.args[0] is second.args[0] and len(first.args) == len(second.args)


def levels_of(x: Expr) -> list[Expr]:
    """The symbols and numbers among which the data choose x, or x if it is one itself. Empty for anything else."""
    if not x.args:
        return [x]
    each = [*map(levels_of, x.args[1:])] if is_choice(x) and not x.args[0].has_parameters else [[]]
    return [leaf for own in each for leaf in own] if all(each) else []
