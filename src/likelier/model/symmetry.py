"""Changes of the parameters that the form of a model's graph suggests will leave its value as it is.

They are only candidates: a caller checks each by value, at the point where it would use one.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from itertools import combinations
from typing import TypeAlias

from likelier.graph.elementary import absolute, magnitude, maximum, square, tanh
from likelier.graph.expr import ADD, DIV, MUL, NEG, ONE, SUB, ZERO, Expr, either_gate, frozen, gate
from likelier.graph.lookup import is_choice
from likelier.graph.scan import State
from likelier.graph.walk import in_order
from likelier.special.stable import summands
from likelier.special.trigonometric import atan, cos, sin, tan

# What each parameter that changes becomes.
Change: TypeAlias = dict[Expr, Expr]

_SUMS = (ADD, SUB, NEG)
_PRODUCTS = (MUL, DIV, gate, either_gate)
_ODD = (*_SUMS, frozen, sin, tan, tanh, atan)
_EVEN = (square, absolute, magnitude, cos)


def exchanges(roots: Sequence[Expr], parameters: Sequence[Expr]) -> Iterator[Change]:
    """Two like terms of a sum, product or maximum trade the parameters that they do not share.

    A node's shape is its form with the parameters unnamed and signs ignored. Its colour adds where it is used, so that
    terms which something else tells apart, as the response does a softmax's, are not alike.
    """
    known = set(parameters)

    def is_atom(node: Expr) -> bool:
        """A weight and its complement are alike."""
        return node in known or (node.op is SUB and node.args[0] is ONE and node.args[1] in known)

    parts: dict[Expr, list[tuple[int, Expr]]] = {}
    waiting = list(roots)
    while waiting:
        if (node := waiting.pop()) not in parts:
            parts[node] = [] if is_atom(node) or not node.has_parameters else _parts(node, is_atom)
            waiting += [part for _, part in parts[node]]
    order, numbers = sorted(parts, key=lambda node: node.depth), dict[Hashable, int]()
    shape: dict[Expr, int] = {}
    for node in order:
        kind = None if is_atom(node) else node if not parts[node] else ADD if node.op in _SUMS else node.op
        below = tuple(sorted((place, shape[part]) for place, part in parts[node]))
        shape[node] = numbers.setdefault((kind, below), len(numbers))
    colour: dict[Expr, int] = {}
    uses: defaultdict[Expr, set[tuple[int, int]]] = defaultdict(set)
    for node in reversed(order):
        colour[node] = numbers.setdefault((shape[node], frozenset(uses[node])), len(numbers))
        for place, part in parts[node]:
            uses[part].add((place, colour[node]))

    def atoms(term: Expr) -> list[Expr]:
        return sorted(filter(is_atom, in_order([term], lambda x: not is_atom(x))), key=lambda x: colour.get(x, -1))

    for node in order:
        alike: defaultdict[tuple[int, int], list[Expr]] = defaultdict(list)
        for place, part in parts[node]:
            if part.has_parameters:
                alike[place, colour[part]].append(part)
        for terms in (terms for terms in alike.values() if len(terms) > 1):
            weights, inside = summands(node), {term: atoms(term) for term in terms}
            for one, other in combinations(terms, 2):
                own, others = ([x for x in inside[a] if x not in inside[b]] for a, b in ((one, other), (other, one)))
                if len(own) == len(others):
                    pairs = list(zip(own, others, strict=True))
                    yield _traded(pairs, None)
                    # Between terms with opposite signs, one of the parameters may take the sign along.
                    yield from (_traded(pairs, factor) for factor in own if weights[one] * weights[other] < 0)


def _parts(node: Expr, is_atom: Callable[[Expr], bool]) -> list[tuple[int, Expr]]:
    """What a node is made of, each with its place. Parts that may come in any order have the same place."""
    if node.op not in (*_SUMS, MUL, maximum):
        return [(0 if node.op.commutes else place, arg) for place, arg in enumerate(node.args)]
    ops = _SUMS if node.op in _SUMS else (node.op,)

    def joins(x: Expr) -> bool:
        return x.op in ops and not is_atom(x)

    return [(0, x) for x in in_order([node], joins) if not joins(x)]


def _traded(pairs: Sequence[tuple[Expr, Expr]], negated: Expr | None) -> Change:
    change: Change = {}
    for pair in pairs:
        for atom, other in (pair, pair[::-1]):
            value = -other if pair[0] is negated else other
            change[atom.args[1] if atom.args else atom] = 1 - value if atom.args else value
    return change


def phases(roots: Sequence[Expr], parameters: Sequence[Expr]) -> dict[Expr, list[Expr]]:
    """For each sine and cosine, the parameters that are terms of its argument."""
    known, circular = set(parameters), (node for node in in_order(roots) if node.op in (sin, cos))
    return {node: [x for x in in_order(node.args, lambda x: x.op in _SUMS) if x in known] for node in circular}


def reflections(root: Expr, states: Sequence[State], parameters: Sequence[Expr]) -> Iterator[Change]:
    """Sets of parameters that may change sign together, and of phases that go half a turn with them.

    Each such change is one bit, and whether a node changes sign is the sum of some of the bits, modulo 2. The terms of
    a sum must agree, and the argument of a function that is neither odd nor even must stay. That is a linear system.
    """
    roots = [root, *(x for state in states for x in state)]
    nodes, turning = in_order(roots, lambda node: node.has_parameters), phases(roots, parameters)
    leaves = [node for node in nodes if node.has_parameters and not node.args]
    turned = list(dict.fromkeys(x for terms in turning.values() for x in terms))
    bit = {leaf: 1 << index for index, leaf in enumerate(leaves)}
    half = {leaf: 1 << index for index, leaf in enumerate(turned, len(leaves))}
    sign: defaultdict[Expr, int] = defaultdict(int, bit)

    def agreeing(terms: Sequence[Expr]) -> int:
        first, *others = [sign[x] for x in terms if x is not ZERO and x.low == x.low] or [0]
        equations.update(first ^ other for other in others)
        return first

    equations = {bit[leaf] for leaf in leaves if not leaf.low < 0 < leaf.high}
    for node in (node for node in nodes if node.has_parameters and node.args):
        if node.op in _PRODUCTS:
            sign[node] = sign[node.args[0]] ^ sign[node.args[1]]
        elif node.op in _ODD:
            sign[node] = agreeing(node.args)
        elif is_choice(node):
            equations.add(sign[node.args[0]])
            sign[node] = agreeing(node.args[1:])
        elif node.op not in _EVEN:
            equations.update(sign[arg] for arg in node.args)
        sign[node] ^= sum(half[x] for x in turning.get(node, ()))
    for state in states:
        agreeing(state)
    basis = _solutions(equations | {sign[root]}, len(bit) + len(half))
    for bits in (*basis, *(one ^ other for one, other in combinations(basis, 2) if one & other)):
        yield _reflected(bits, {leaf: bit[leaf] for leaf in parameters if leaf in bit}, half)


def _reflected(bits: int, bit: Mapping[Expr, int], half: Mapping[Expr, int]) -> Change:
    change = {leaf: -leaf for leaf in bit if bits & bit[leaf]}
    return change | {leaf: change.get(leaf, leaf) + math.pi for leaf in half if bits & half[leaf]}


def _solutions(equations: set[int], size: int) -> list[int]:
    """A basis of the sets of bits that have an even number in common with every equation."""
    rows: dict[int, int] = {}
    for row in sorted(equations):
        while (leading := row.bit_length() - 1) in rows:
            row ^= rows[leading]
        if row:
            rows[leading] = row
    basis, ordered = [1 << free for free in range(size) if free not in rows], sorted(rows.items())
    for index, bits in enumerate(basis):
        for leading, row in ordered:
            bits |= (row & bits).bit_count() % 2 << leading
        basis[index] = bits
    return basis
