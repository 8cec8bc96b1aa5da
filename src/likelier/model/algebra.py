"""Multiplies an expression out into terms of data and coefficients."""

from typing import NamedTuple

from likelier.graph.expr import ADD, BY_ROW, DIV, MUL, NEG, ONE, SUB, Expr
from likelier.graph.lookup import cases, is_choice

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
