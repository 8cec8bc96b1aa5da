"""Integrals inside an expression: compiled ones for densities, and sums over fixed nodes for expectations."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from likelier.arrays import Floats
from likelier.graph.derivatives import gradient
from likelier.graph.elementary import plain_log, rint, softplus
from likelier.graph.expr import BY_INPUT, NAN, Expr, Primitive, choose, constant, frozen, symbol, where
from likelier.graph.loops import Loop, Recurrence
from likelier.graph.walk import Evaluator
from likelier.special.approximation import placeholders

_ORDERS = (4, 6, 8, 12, 16, 22)
# Keeps a search from lingering over absurd parameters.
_MOST_PANELS = 3
# Rows times nodes evaluated at once.
_CELLS = 16384


def looked_up(index: Expr, table: Sequence[float], first: int = 0) -> Expr:
    if len(table) == 1:
        return constant(table[0])
    half = len(table) // 2
    return where(
        index < first + half, looked_up(index, table[:half], first), looked_up(index, table[half:], first + half)
    )


def log_unit_integral(name: str, arity: int, log_integrand: Callable[..., Expr]) -> Callable[..., Expr]:
    """A function (points, *arguments): the log of the integral of exp(log_integrand(x, *arguments)) over [0, 1].

    Each row's Gauss–Legendre rule has at least `points` nodes, up to 66. A blank there gives a blank, at no cost.
    """

    def define(points: Expr, *arguments: Expr) -> Recurrence:
        # The rules are symmetric, so the tables hold the lower half of each, one after another.
        rules = [np.array(np.polynomial.legendre.leggauss(order))[:, : order // 2] for order in _ORDERS]
        nodes, weights = np.concatenate(rules, axis=1)
        starts = itertools.accumulate((order // 2 for order in _ORDERS), initial=0)
        order = choose([(points <= order, order) for order in _ORDERS], _ORDERS[-1])
        start = choose([(order <= size, start) for size, start in zip(_ORDERS, starts, strict=False)])
        panels = rint(frozen(points) / _ORDERS[-1] + 0.4999)
        panels = where(panels > _MOST_PANELS, _MOST_PANELS, panels)

        def step(so_far: Expr, panel: Expr, point: Expr) -> tuple[Expr, ...]:
            mirrored, last = 2 * point >= order, point >= order - 1
            index = start + where(mirrored, (order - 1) - point, point)
            node = looked_up(index, ((nodes + 1) / 2).tolist())
            log_weight = looked_up(index, np.log(weights / 2).tolist()) - plain_log(panels)
            term = log_integrand((panel + where(mirrored, 1 - node, node)) * (1 / panels), *arguments) + log_weight
            return term + softplus(so_far - term), panel + last, where(last, 0, point + 1)

        # The log of an empty sum is finite here, so that the first step needs no case of its own.
        return Recurrence((where(panels > 0, -1e300, NAN), 0, 0), step, lambda _, panel, point: panel < panels)

    loop = Loop(name, arity + 1, define)
    return lambda points, *arguments: loop(frozen(points), *arguments)


def sums_over(name: str, arity: int, terms: Callable[..., Sequence[Expr]], *nodes: Floats) -> list[Primitive]:
    """Each of terms(*nodes, *arguments) summed over the nodes, as a function of the arguments, for NumPy only."""
    holders, given = placeholders(arity), {symbol(f"node {i}", BY_INPUT): x for i, x in enumerate(nodes)}
    return [_sum_over(f"{name} {i}", term, holders, given) for i, term in enumerate(terms(*given, *holders))]


def by_distinct_rows(function: Callable[..., Floats]) -> Callable[..., Any]:
    """A function of columns that sees each combination of values once: a design has few, however many rows."""

    def evaluate(*values: Any) -> Any:
        arguments = np.array(np.broadcast_arrays(*values), float)
        rows = np.ascontiguousarray(arguments.reshape(len(values), -1).T)
        _, first, copies = np.unique(rows.view(f"V{8 * len(values)}"), return_index=True, return_inverse=True)
        return function(*rows[first].T)[copies].reshape(arguments.shape[1:])[()]

    return evaluate


def _sum_over(name: str, term: Expr, holders: Sequence[Expr], nodes: Mapping[Expr, Floats]) -> Primitive:
    evaluator, count = Evaluator([term]), len(next(iter(nodes.values())))

    @by_distinct_rows
    def evaluate(*columns: Floats) -> Floats:
        sums = np.empty(len(columns[0]))
        for begin in range(0, len(sums), step := max(1, _CELLS // count)):
            some = [column[begin : begin + step, None] for column in columns]
            (terms,) = evaluator({**dict(zip(holders, some, strict=True)), **nodes})
            sums[begin : begin + step] = np.broadcast_to(terms, (len(some[0]), count)).sum(axis=1)
        return sums

    @cache
    def slopes() -> list[Primitive]:
        return [_sum_over(f"{name}[{i}]", slope, holders, nodes) for i, slope in enumerate(gradient(term, holders))]

    return Primitive(name, evaluate, lambda _, *args: [slope(*args) for slope in slopes()], steep=True)
