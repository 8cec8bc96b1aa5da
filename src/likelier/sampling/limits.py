"""A model's limits in their plainest terms, so that the prior's range and the coordinates ignore their spelling."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache

from likelier.families.base import Limit
from likelier.graph.elementary import exp, expm1, logistic, maximum, softplus, tanh
from likelier.graph.expr import ADD, DIV, MUL, NEG, SUB, ZERO, Expr, all_of
from likelier.graph.lookup import store
from likelier.graph.scan import moved_by
from likelier.graph.walk import substitute, symbols
from likelier.model.likelihood import STARTS_SEQUENCE, Likelihood, signed_like
from likelier.special.gaussian import Phi
from likelier.special.stable import tight_range

# Over the whole line, and without a jump. A positive slope is not enough, as tan shows.
_RISING = (exp, expm1, logistic, softplus, tanh, Phi)


def _plain(low: Expr, high: Expr) -> list[tuple[Expr, Expr]]:
    """Pairs that together say low <= high. Where f rises, f(a) <= f(b) says a <= b, even if both round to 1."""
    while low.op is high.op and (inner := _within(low, high)):
        low, high = inner
    if high.op is NEG and high.args[0].op is maximum:
        return [pair for x in high.args[0].args for pair in _plain(low, -x)]
    if low.op is maximum:
        return [pair for x in low.args for pair in _plain(x, high)]
    if low is ZERO:
        high = signed_like(high)
        return _plain(*high.args[::-1]) if high.op is SUB and high.args[1] is not ZERO else [(low, high)]
    if high.op is ADD and low in {*high.args}:
        return _plain(ZERO, high.args[high.args[0] is low])
    if low.op is ADD and high in {*low.args}:
        return _plain(low.args[low.args[0] is high], ZERO)
    if low.op is SUB and low.args[0] is high:
        return _plain(ZERO, low.args[1])
    return [(low, high)]


def _within(low: Expr, high: Expr) -> tuple[Expr, Expr] | None:
    """The arguments in which two like operations differ, if they keep or reverse an order. The lower comes first."""
    op, below, above = low.op, low.args, high.args
    if op in _RISING or op is NEG:
        return (above[0], below[0]) if op is NEG else (below[0], above[0])
    shared = (
        [(0, 0), (1, 1), (0, 1), (1, 0)] if op in (ADD, MUL) else {SUB: [(0, 0), (1, 1)], DIV: [(1, 1)]}.get(op, [])
    )
    for i, j in shared:
        if below[i] is above[j]:
            least, most = tight_range(below[i]) if op in (MUL, DIV) else (-1, -1) if op is SUB and i == 0 else (1, 1)
            a, b = below[1 - i], above[1 - j]
            return (a, b) if least > 0 else (b, a) if most < 0 else None
    return None


@lru_cache(maxsize=64)
def plain_limits(likelihood: Likelihood) -> list[Limit]:
    pairs = ((limit, pair) for limit in likelihood.limits for pair in _plain(limit.low, limit.high))
    return [replace(x, low=low, high=high) for x, (low, high) in pairs if low.has_parameters or high.has_parameters]


def valid_for_any_response(likelihood: Likelihood) -> Expr:
    """A row's test of the limits that neither a response nor an effect enters. Before a first row, none has entered."""
    structure = likelihood.structure
    drawn = [leaf for one in likelihood.observations for leaf in one.columns]
    unknown = moved_by(structure.states, [*drawn, *(leaf for one in structure.effects for leaf in one.symbols)])
    first = {x.symbol: x.initial for x in likelihood.states if x.symbol in unknown and x.following.op is not store}
    tests = []
    for limit in (*likelihood.limits, *(box.limit for box in likelihood.boxes if not box.end.is_constant)):
        cases = [(limit.applies, [limit.low, limit.high])]
        if not first.keys().isdisjoint(symbols(cases[0][1])):
            cases.append((limit.applies & STARTS_SEQUENCE, substitute(cases[0][1], first)))
        # As it is written, a limit also fails where a term that both sides share has no value.
        pairs = ((applies, pair) for applies, sides in cases for pair in (sides, *_plain(*sides)))
        tests += [
            ~applies | (low <= high) for applies, (low, high) in pairs if unknown.isdisjoint(symbols([low, high]))
        ]
    return all_of(dict.fromkeys(tests))
