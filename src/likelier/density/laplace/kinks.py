"""Kinks that effects pass through, rounded over about the width that the data leave them uncertain by.

A kinked peak has no curvature to tell its width, but the integral hardly sees detail finer than that width. Rounding
as by softplus would shift the estimates by the square of the width, so ours adds no area to the function it rounds.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from likelier.arrays import Floats
from likelier.graph.derivatives import gradient
from likelier.graph.elementary import absolute, logistic, softplus, sqrt, square
from likelier.graph.expr import Expr, at_most, jump, less, where
from likelier.graph.lookup import load, store
from likelier.graph.scan import State, changed, moved_by
from likelier.graph.walk import in_order, rebuild, symbols
from likelier.model.relaxation import kinks_of

# The scale of a logistic distribution whose sd is 1.
_LOGISTIC = math.sqrt(3) / math.pi
# In those scales. Further out, the rounding of a 0 would underflow, and a root or logarithm of it has no slope.
_FURTHEST = 150
# Likewise. A bump that lies this far up the ramp leaves it positive, as a rate must be.
_DIP = 0.55


def _roots(loss: Expr, states: Sequence[State]) -> list[Expr]:
    return [loss, *(x for state in states for x in state[1:])]


def sharp_nodes(loss: Expr, states: Sequence[State], sources: Iterable[Expr]) -> dict[Expr, Expr]:
    """The kinks and tests that these symbols move, each with the gap that is 0 there. That of a test is true above."""
    roots, moved = _roots(loss, states), moved_by(states, sources)
    tests = (node for node in in_order(roots) if node.op is jump)
    gaps = {x: x.args[0].args[1] - x.args[0].args[0] if x.args[0].op in (less, at_most) else x for x in tests}
    return {node: gap for node, gap in (kinks_of(roots) | gaps).items() if not moved.isdisjoint(symbols([gap]))}


def has_jump(loss: Expr, states: Sequence[State], sources: Sequence[Expr]) -> bool:
    """Whether a test that these symbols move has branches that do not meet where it changes. That is tried by value."""
    roots, moved = _roots(loss, states), moved_by(states, sources)
    for test, gap in sharp_nodes(loss, states, sources).items():
        if test.op is not jump:
            continue
        leaf, at = _mover(gap, moved), np.array([0.5, 0.6])
        for _ in range(20):
            there = np.broadcast_to(_at_random([gap], leaf, at)[gap], 2)
            at = at[0] - there[0] * np.diff(at) / np.where(there[0] == there[1], np.inf, np.diff(there))
            at = at + np.array([1e-9, -1e-9])
        found, jumping = _at_random(roots, leaf, at), set[Expr]()
        for node, values in found.items():
            is_reached = node.op is jump or not jumping.isdisjoint(node.args)
            if is_reached and not np.ptp(values) < 1e-6:
                jumping.add(node)
        if test not in jumping or not jumping.isdisjoint(roots):
            return True
    return False


def _is_plain(node: Expr) -> bool:
    return bool(node.args) and node.op is not load


def _mover(gap: Expr, moved: set[Expr]) -> Expr:
    """One of these symbols that the gap reads, or a slot of one."""
    return next(x for x in in_order([gap], _is_plain) if not _is_plain(x) and not moved.isdisjoint(symbols([x])))


@np.errstate(all="ignore")
def _at_random(roots: Sequence[Expr], leaf: Expr, at: Floats) -> dict[Expr, Any]:
    """Every node's value, with arbitrary ones for the other leaves and for whatever in them alone has none."""
    found, own = dict[Expr, Any](), {leaf}
    for node in in_order(roots, _is_plain):
        arbitrary = 0.3 + 0.6 * (node.digest % 997) / 997
        if node.is_constant or node is leaf:
            found[node] = at if node is leaf else node.low
        elif not _is_plain(node) or node.op is store:
            found[node] = found[node.args[3]] * np.nan if node.args[3:] else arbitrary
        else:
            found[node] = 1.0 * node.op.evaluate(*(np.float64(found[arg]) for arg in node.args))
            if not own.isdisjoint(node.args):
                own.add(node)
            elif np.isnan(found[node]):
                found[node] = arbitrary
    return found


def rounded(
    loss: Expr, states: Sequence[State], sources: Sequence[Expr], widths: Sequence[Expr]
) -> tuple[Expr, list[State]]:
    """With each of the `sharp_nodes` rounded over its one of `widths`."""
    gaps, moved = sharp_nodes(loss, states, sources), moved_by(states, sources)
    scales, rises = {node: _LOGISTIC * width for node, width in zip(gaps, widths, strict=True)}, dict[Expr, Expr]()

    def change(node: Expr, args: tuple[Expr, ...]) -> Expr | None:
        if node.op is where and (rise := rises.get(node.args[0])) is not None:
            # Its branches meet, so near the kink they differ by a multiple of the gap.
            apart, leaves = args[1] - args[2], [_mover(rise, moved)]
            slope = gradient(apart, leaves)[0] / gradient(rise, leaves)[0]
            return args[2] + args[0] * apart + slope * (_ramp(rise) - args[0] * rise)
        if (scale := scales.get(node)) is None:
            return None
        if node.op is jump:
            rises[node] = (args[0].args[1] - args[0].args[0]) / scale
            return logistic(rises[node])
        if node.op is sqrt:
            return sqrt(args[0] + square(scale))
        if node.op is absolute:
            return 2 * scale * _ramp(args[0] / scale, 0.0) - args[0]
        base, other = sorted(args, key=lambda x: not x.is_constant)
        return base + scale * _ramp((other - base) / scale)

    loss, *written = rebuild(_roots(loss, states), change)
    return loss, changed(states, lambda _: written)


def _ramp(z: Expr, dip: float = _DIP) -> Expr:
    """max(0, z), rounded. A bump at `dip` takes away the area that softplus adds."""
    z = where(z < -_FURTHEST, -_FURTHEST, z) if dip else z
    return softplus(z) - math.pi**2 / 6 * logistic(z - dip) * logistic(dip - z)
