"""What the special functions share: a primitive defined by its expansion, and rational approximations."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NoReturn

from likelier.graph.elementary import polynomial
from likelier.graph.expr import BY_PARAMETER, Expr, Operand, Primitive, symbol
from likelier.graph.walk import Evaluator


def no_higher_derivative(result: Expr, *_: Expr) -> NoReturn:
    """The `partials` of a second derivative. Leaving them out would silently make it flat."""
    raise NotImplementedError(f"{result.name} is a second derivative, and cannot be differentiated again.")


def rational(x: Expr, table: Sequence[Sequence[float]]) -> Expr:
    return polynomial(x, table[0]) / polynomial(x, table[1])


def by_expansion(expand: Callable[..., Expr]) -> Callable[..., Any]:
    """The NumPy function that evaluates an expansion, which spares a small fit the import of SciPy."""

    @cache
    def prepared(arity: int) -> tuple[list[Expr], Evaluator]:
        holders = [symbol(f"argument {i}", BY_PARAMETER) for i in range(arity)]
        return holders, Evaluator([expand(*holders)])

    def evaluate(*values: Any) -> Any:
        holders, evaluator = prepared(len(values))
        return evaluator(dict(zip(holders, values, strict=True)))[0]

    return evaluate


def special(
    name: str,
    expand: Callable[..., Expr],
    partials: Callable[..., Sequence[Operand]] = no_higher_derivative,
    **known: Any,
) -> Primitive:
    return Primitive(name, by_expansion(expand), partials, expand=expand, **known)
