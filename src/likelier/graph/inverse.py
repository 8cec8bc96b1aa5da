"""Undoes an expression of one column, as far as its steps can be undone."""

from collections.abc import Callable

from likelier.graph.elementary import exp, expm1, log1p, plain_log, sqrt, square
from likelier.graph.expr import ADD, DIV, MUL, NEG, SUB, Expr, Primitive, frozen
from likelier.graph.walk import symbols

_UNARY: dict[Primitive, Callable[[Expr], Expr]] = {
    NEG: NEG,
    frozen: frozen,
    plain_log: exp,
    exp: plain_log,
    log1p: expm1,
    sqrt: square,
}
# From the result and the other argument: the first argument, and the second.
_BINARY: dict[Primitive, Callable[[Expr, Expr], tuple[Expr, Expr]]] = {
    ADD: lambda result, other: (result - other, result - other),
    SUB: lambda result, other: (result + other, other - result),
    MUL: lambda result, other: (result / other, result / other),
    DIV: lambda result, other: (result * other, other / result),
}


def solved_for(leaf: Expr, x: Expr, result: Expr) -> Expr | None:
    """The leaf as an expression of `result`, given that x equals it. None if that cannot be done step by step."""
    while x is not leaf:
        holding = [position for position, arg in enumerate(x.args) if leaf in symbols([arg])]
        if len(holding) != 1 or (x.op not in _UNARY and x.op not in _BINARY):
            return None
        (position,) = holding
        result = _UNARY[x.op](result) if x.op in _UNARY else _BINARY[x.op](result, x.args[1 - position])[position]
        x = x.args[position]
    return result
