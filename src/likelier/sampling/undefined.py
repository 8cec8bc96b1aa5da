"""Finds where an expression has no value, by evaluating it: whatever the function, and wherever it stands.

A fault begins at a node that makes NaN or infinity of finite numbers, and follows the arithmetic through the branches
taken and from row to row. Overflow is no fault, since the model has a value there.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from likelier.graph.expr import (
    BY_PARAMETER,
    BY_ROW,
    ZERO,
    Expr,
    all_of,
    any_of,
    constant,
    equal,
    gate,
    is_blank,
    symbol,
    truth,
)
from likelier.graph.intervals import TINY, Interval
from likelier.graph.lookup import chosen, is_choice, load, store, stored_likewise, stores
from likelier.graph.scan import State, moved_by
from likelier.sampling.marks import Marks

# On and beside the ends of the functions' domains, and too small for anything to overflow.
_PROBES = np.array([-2.5, -1, -0.5, 0, 0.5, 1, 2.5])


def is_finite(x: Expr) -> Expr:
    # A comparison with infinity would be settled by the range of x, which takes a value for granted.
    return equal(x - x, 0)


def spans_within(nodes: Sequence[Expr], ranges: Mapping[Expr, Interval]) -> dict[Expr, Interval]:
    """The range of each node while the parameters keep to these. The nodes are in order."""
    spans = dict[Expr, Interval]()
    for node in nodes:
        low, high = node.op.bounds(*(spans[x] for x in node.args)) if node.op.bounds else ranges.get(node, node.range)
        spans[node] = max(node.low, low), min(node.high, high)
    return spans


def may_fail(node: Expr, spans: Mapping[Expr, Interval]) -> bool:
    """Whether a fault may begin at it."""
    if is_choice(node):
        # A pole may be written out, as that of a power of 0 is.
        return any(map(_is_infinity, node.args))
    # Only a function with an infinite slope has a pole, or a domain that ends.
    if not node.op.steep or len(node.args) > 2:
        return False
    # An end at 0 that is never reached stands off from it.
    ends = ([math.copysign(1e-9, x) if abs(x) == TINY else x for x in spans[arg]] for arg in node.args)
    with np.errstate(all="ignore"):
        return not np.isfinite(node.op.evaluate(*np.meshgrid(*(np.clip(_PROBES, a, b) for a, b in ends)))).all()


def _is_infinity(x: Expr) -> bool:
    return x.is_constant and math.isinf(x.low)


def _begins(node: Expr) -> Expr:
    if is_choice(node):
        return chosen(node, {x: constant(_is_infinity(x)) for x in node.args})
    made = ~is_finite(node) & all_of(map(is_finite, node.args))
    # The log of what has overflowed below 0 has no value either.
    return made | (is_blank(node) & ~is_blank(node.args[0])) if len(node.args) == 1 else made


def faults(marks: Marks, states: Sequence[State], clear: Mapping[Expr, Expr]) -> tuple[dict[Expr, Expr], list[State]]:
    """For each node, the test that a fault reaches it; and the states that carry faults.

    One can begin at the nodes that `clear` has, in the rows that it gives for them.
    """
    faulty = moved_by(states, [x for x in clear if clear[x] is not ZERO])
    carriers = {x: symbol(f"fault in {x.name}", BY_PARAMETER | BY_ROW) for x, _, _ in states if x in faulty}
    found = dict[Expr, Expr]()
    for node in marks.nodes:
        args = node.args
        if not args or node.op.boolean or node.op is store:
            own = carriers.get(node, ZERO)
        elif node.op is load:
            own = equal(load(carriers[args[0]], *args[1:]), 1) if args[0] in carriers else ZERO
        elif is_choice(node) and args[0] in marks.random:
            # The effects may keep to any one branch.
            own = all_of(found[x] for x in args[1:])
        elif is_choice(node):
            own = chosen(node, found)
        elif node.op is gate:
            own = found[args[0]] | (truth(args[0]) & found[args[1]])
        else:
            own = any_of(found[x] for x in args)
        found[node] = own | (clear[node] & _begins(node) if node in clear else ZERO)
    carried = []
    for leaf, initial, following in (x for x in states if x.symbol in carriers):
        values = [found[one.args[3]] for one in stores(following)]
        later = stored_likewise(following, carriers[leaf], values) if values else found[following]
        carried.append(State(carriers[leaf], found[initial], later))
    return found, carried
