"""What the special functions share: a primitive defined by its expansion, and rational approximations.

Derivatives that every fit needs are written out, for speed and for the last digit. Any other is that of the expansion,
which has every order and costs an approximation about two digits for each.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from likelier.graph.derivatives import gradient
from likelier.graph.elementary import polynomial
from likelier.graph.expr import BY_PARAMETER, Expr, Operand, Primitive, symbol
from likelier.graph.walk import Evaluator, substitute


def rational(x: Expr, table: Sequence[Sequence[float]]) -> Expr:
    return polynomial(x, table[0]) / polynomial(x, table[1])


def placeholders(count: int) -> list[Expr]:
    return [symbol(f"argument {i}", BY_PARAMETER) for i in range(count)]


def special(
    name: str, expand: Callable[..., Expr], partials: Callable[..., Sequence[Operand]] | None = None, **known: Any
) -> Primitive:
    """NumPy evaluates the expansion too, which spares a small fit the import of SciPy."""

    @cache
    def prepared(arity: int) -> tuple[list[Expr], Evaluator]:
        holders = placeholders(arity)
        return holders, Evaluator([expand(*holders)])

    def evaluate(*values: Any) -> Any:
        holders, evaluator = prepared(len(values))
        return evaluator(dict(zip(holders, values, strict=True)))[0]

    def of_expansion(_: Expr, *args: Expr) -> list[Expr]:
        return [slope_of(primitive, index, len(args))(*args) for index in range(len(args))]

    primitive = Primitive(name, evaluate, partials or of_expansion, expand=expand, **known)
    return primitive


@cache
def slope_of(function: Primitive, index: int = 0, arity: int = 1) -> Primitive:
    """The derivative of a function's expansion by one of its arguments."""
    assert function.expand
    holders = placeholders(arity)
    body = gradient(function.expand(*holders), [holders[index]])
    return special(f"{function}[{index}]", lambda *args: substitute(body, dict(zip(holders, args, strict=True)))[0])
