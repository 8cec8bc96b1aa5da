"""Two pieces of school algebra on the graph: multiplying out, and solving for a parameter."""

from collections.abc import Callable
from typing import NamedTuple

from likelier.graph.elementary import absolute, exp, logistic, plain_log, sqrt, square
from likelier.graph.expr import ADD, BY_ROW, DIV, MUL, NEG, ONE, SUB, Expr, Primitive
from likelier.graph.lookup import cases, is_choice
from likelier.graph.walk import symbols

# A product with more terms than this is left as it stands.
_MOST_TERMS = 400


class Term(NamedTuple):
    """`coefficient * data` in the `rows` that pass a test. What cannot be split stays in the coefficient."""

    rows: Expr
    data: Expr
    coefficient: Expr


def terms(x: Expr, known: dict[Expr, list[Term]] | None = None) -> list[Term]:
    """An expression as a sum, with each level of an indexed parameter in a term of its own."""
    known = {} if known is None else known
    if x not in known:
        known[x] = _terms(x, known)
    return known[x]


def _terms(x: Expr, known: dict[Expr, list[Term]]) -> list[Term]:
    whole = [Term(ONE, x, ONE) if x.varies == BY_ROW else Term(ONE, ONE, x)]
    if not (x.has_parameters and x.varies & BY_ROW) or x.depth > _MOST_TERMS // 2:
        return whole
    if is_choice(x) and not x.args[0].has_parameters:
        return [term._replace(rows=test & term.rows) for test, case in cases(x) for term in terms(case, known)]
    if x.op not in (ADD, SUB, NEG, MUL, DIV):
        return whole
    first, last = terms(x.args[0], known), terms(x.args[-1], known)
    if x.op in (ADD, SUB, NEG):
        signed = last if x.op is ADD else [term._replace(coefficient=-term.coefficient) for term in last]
        return first * (x.op is not NEG) + signed
    # A divisor's terms can be taken one by one only if each row has a single one, as with levels.
    is_sum = len({term.rows for term in last}) < len(last)
    if len(first) * len(last) > _MOST_TERMS or (x.op is DIV and is_sum):
        return whole
    return [
        Term(a.rows & b.rows, x.op(a.data, b.data), x.op(a.coefficient, b.coefficient)) for a in first for b in last
    ]


# (result, first argument, last argument) -> what the first argument must be, and what the last.
_INVERSES: dict[Primitive, Callable[[Expr, Expr, Expr], tuple[Expr, ...]]] = {
    ADD: lambda y, a, b: (y - b, y - a),
    SUB: lambda y, a, b: (y + b, a - y),
    MUL: lambda y, a, b: (y / b, y / a),
    DIV: lambda y, a, b: (y * b, a / y),
    NEG: lambda y, *_: (-y,),
    absolute: lambda y, *_: (y,),
    exp: lambda y, *_: (plain_log(y),),
    plain_log: lambda y, *_: (exp(y),),
    sqrt: lambda y, *_: (square(y),),
    square: lambda y, *_: (sqrt(y),),
    logistic: lambda y, *_: (plain_log(y / (1 - y)),),
}


def solved(x: Expr, parameter: Expr, target: Expr) -> Expr | None:
    """A value of the parameter at which x is `target`, if it stands in x once and under functions that invert."""
    while x is not parameter:
        holders = [position for position, arg in enumerate(x.args) if parameter in symbols([arg])]
        if len(holders) != 1 or x.op not in _INVERSES:
            return None
        x, target = x.args[holders[0]], _INVERSES[x.op](target, x.args[0], x.args[-1])[holders[0]]
    return target
