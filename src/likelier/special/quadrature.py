"""Integrals inside an expression, by Gauss–Legendre rules whose order each row chooses for itself."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from likelier.graph.elementary import plain_log, rint, softplus
from likelier.graph.expr import NAN, Expr, choose, constant, frozen, where
from likelier.graph.loops import Loop, Recurrence

_ORDERS = (4, 6, 8, 12, 16, 22)
# Keeps a search from lingering over absurd parameters.
_MOST_PANELS = 3


def _looked_up(index: Expr, table: Sequence[float], first: int = 0) -> Expr:
    if len(table) == 1:
        return constant(table[0])
    half = len(table) // 2
    return where(
        index < first + half, _looked_up(index, table[:half], first), _looked_up(index, table[half:], first + half)
    )


def log_unit_integral(name: str, arity: int, log_integrand: Callable[..., Expr]) -> Callable[..., Expr]:
    """A function (points, *arguments): the log of the integral of exp(log_integrand(x, *arguments)) over [0, 1].

    The rule has at least `points` nodes, up to 66. Where `points` is blank, so is the result, at no cost.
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
            node = _looked_up(index, ((nodes + 1) / 2).tolist())
            log_weight = _looked_up(index, np.log(weights / 2).tolist()) - plain_log(panels)
            term = log_integrand((panel + where(mirrored, 1 - node, node)) * (1 / panels), *arguments) + log_weight
            return term + softplus(so_far - term), panel + last, where(last, 0, point + 1)

        # The log of an empty sum is finite here, so that the first step needs no case of its own.
        return Recurrence((where(panels > 0, -1e300, NAN), 0, 0), step, lambda _, panel, point: panel < panels)

    loop = Loop(name, arity + 1, define)
    return lambda points, *arguments: loop(frozen(points), *arguments)
