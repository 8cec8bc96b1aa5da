"""Solves for a symbol, by undoing one function after another."""

from collections.abc import Callable

from likelier.graph.elementary import absolute, exp, logistic, plain_log, sqrt, square
from likelier.graph.expr import ADD, DIV, MUL, NEG, SUB, Expr, Primitive
from likelier.graph.walk import symbols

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


def peeled(x: Expr, leaf: Expr, target: Expr, keeps_all: bool) -> tuple[Expr, Expr]:
    """The equation x = target, undone for as long as one argument holds the leaf.

    With `keeps_all` no solution is lost, as the negative one of a square is.
    """
    while x.op in _INVERSES and not (keeps_all and x.op in (square, absolute)):
        holders = [position for position, arg in enumerate(x.args) if leaf in symbols([arg])]
        if len(holders) != 1:
            break
        x, target = x.args[holders[0]], _INVERSES[x.op](target, x.args[0], x.args[-1])[holders[0]]
    return x, target


def solved(x: Expr, parameter: Expr, target: Expr) -> Expr | None:
    """A value of the parameter at which x is `target`, if it stands in x once and under functions that invert."""
    x, target = peeled(x, parameter, target, False)
    return target if x is parameter else None
