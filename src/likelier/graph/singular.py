"""Where a row can put 0 times infinity into the chain rule, although its value is fine.

A row can *pin* an expression, so that no parameter moves it: x = 0 pins `1 - exp(-b*x)` and `a - a*exp(-b*x)` at 0.
A logarithm, quotient, root or power of a pinned 0 has an infinite value or slope. To suspect too much costs only time.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache

from likelier.graph.elementary import log1p, maximum, power, sqrt
from likelier.graph.expr import ADD, BY_ROW, DIV, MUL, NEG, SUB, Expr, Primitive, gate, where
from likelier.graph.lookup import is_choice, load, pick
from likelier.graph.walk import in_order

# An infinity passes through these, and so either makes the point invalid or lies in a branch that is not taken.
_PASSING = {ADD, SUB, NEG, MUL, gate, where, pick, log1p}


def singular(order: Sequence[Expr], known: Iterable[Expr], is_part: bool = False) -> set[Expr]:
    """The nodes at and above a place where a row alone can give a blank or an infinity, as it can at those `known`.

    With `is_part`, there are more nodes above than `order` has.
    """
    found, pins = set(known).intersection(order), pinned(order)
    absorbed = set(order) if is_part else {node for node in order if node.op in (sqrt, power)}
    for node in reversed(order):
        if node in absorbed or (node.op.partials and node.op not in _PASSING):
            absorbed.update(node.args)
    for node in order:
        if not found.isdisjoint(node.args):
            found.add(node)
        elif node.op.steep and node in absorbed and (arg := node.args[node.op is DIV]) in pins:
            found.update(node for pole in _poles(node.op, len(node.args)) if arg.low <= pole <= arg.high)
    return found


@lru_cache(maxsize=1024)
def is_singular(node: Expr, blanks: frozenset[Expr]) -> bool:
    return node in singular(in_order([node]), blanks, is_part=True)


@cache
def _poles(op: Primitive, arity: int) -> list[float]:
    """Those among 0 and 1, which are what a pinned expression comes to."""
    if op in (DIV, power, sqrt):
        return [0.0]
    return [x for x in (0.0, 1.0) if arity == 1 and not math.isfinite(op(x).low)]


def pinned(order: Sequence[Expr]) -> set[Expr]:
    """The nodes that some row may pin. A state is one, as is any node whose arguments are not in `order`."""
    # As bits: the parameters that a node holds, and those that move it in every row.
    held: defaultdict[Expr, int] = defaultdict(int)
    moving: defaultdict[Expr, int] = defaultdict(int)

    def may_vanish(x: Expr) -> bool:
        return not moving[x] and x.low <= 0 <= x.high

    for place, node in enumerate(order):
        if not node.has_parameters or node.op is load:
            continue
        args, repeated = node.args[is_choice(node) :], 0
        for arg in args:
            repeated |= held[node] & held[arg]
            held[node] |= held[arg]
            moving[node] |= moving[arg]
        if not node.varies & BY_ROW:
            moving[node] = held[node] = held[node] or 1 << place
        elif is_choice(node) or node.op is maximum:
            moving[node] *= all(moving[arg] for arg in args)
        elif node.op in (MUL, gate, DIV, power) and any(map(may_vanish, args[: 1 if node.op is DIV else 2])):
            moving[node] = 0
        else:
            # A parameter on both sides may cancel.
            moving[node] &= ~repeated
    return {node for node in order if node.varies & BY_ROW and not moving[node]}
