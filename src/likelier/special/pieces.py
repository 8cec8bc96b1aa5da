"""Cuts a variable's range where an expression jumps or has a kink, so that it is smooth in each piece.

The ends of the pieces are expressions, so an integral over them has the slopes that a moving threshold gives it.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations, pairwise
from typing import NamedTuple

from likelier.errors import ModelError
from likelier.graph.elementary import absolute, maximum, sqrt, square
from likelier.graph.expr import ONE, ZERO, Expr, any_of, at_most, constant, jump, less, where
from likelier.graph.solving import peeled
from likelier.graph.walk import in_order, rebuild, substitute
from likelier.special.adaptive import at, clipped, dependents, depends, inner_point, slope, zeros
from likelier.special.stable import collected

MOST_CUTS = 40
# Of one test that has no solution in closed form.
MOST_CROSSINGS = 4


class Piece(NamedTuple):
    """`values` are the expressions with their tests and kinks as they come out between the ends."""

    low: Expr
    high: Expr
    values: list[Expr]


class Pieces(NamedTuple):
    """`is_lost` tests for more crossings than were followed. `meetings` are 0 where cuts meet, appear or vanish."""

    pieces: list[Piece]
    is_lost: Expr
    meetings: list[Expr]


def pieces_of(roots: Sequence[Expr], variable: Expr, end: float, reach: float, gaps: Sequence[Expr] = ()) -> Pieces:
    """From -end to end, and cut also where the `gaps` are 0. Zeros without a formula are sought within ± reach."""
    inside = dependents([*roots, *gaps], [variable])
    tests = [node for node in in_order([*roots, *gaps], inside.__contains__) if node in inside and node.op is jump]
    outside_tests = in_order(roots, lambda node: node in inside and node.op is not jump)
    gaps = [*gaps, *(_gap(x.args[0]) for x in tests if x.args[0].op in (less, at_most))]
    gaps += [_gap(x) for x in outside_tests if x in inside and x.op in (absolute, maximum)]
    solved: dict[Expr, None] = {}
    sought: list[Expr] = []
    lost, meetings, seen = [], [], set[Expr]()
    for gap in (branch for whole in gaps for branch in _branches(whole, variable)):
        if seen & {gap, _reversed(gap)}:
            continue
        seen.add(gap)
        inner, target = peeled(gap, variable, ZERO, True)
        if (found := _of_polynomial(gap, variable) or _of_polynomial(inner - target, variable)) is not None:
            solved |= dict.fromkeys(found[0])
            meetings += found[1]
        else:
            crossings, has_more = zeros(inner - target, variable, reach, MOST_CROSSINGS)
            sought += crossings
            lost.append(has_more)
        if len(solved) + len(sought) > MOST_CUTS or len(seen) > 10 * MOST_CUTS:
            raise ModelError(f"A hidden variable meets more than {MOST_CUTS} thresholds and kinks, which is the limit.")
    ends = [constant(-end), *_sorted([clipped(x, -end, end) for x in (*solved, *sought)]), constant(end)]
    pieces = [Piece(low, high, _decided(roots, variable, inner_point(low, high))) for low, high in pairwise(ends)]
    return Pieces(pieces, any_of(lost), meetings + [a - b for a, b in combinations(solved, 2)])


def _gap(node: Expr) -> Expr:
    return node.args[0] if node.op is absolute else node.args[0] - node.args[1]


def _reversed(gap: Expr) -> Expr:
    return gap.args[1] - gap.args[0] if gap.op.name == "sub" else -gap


def _branches(gap: Expr, variable: Expr) -> Iterator[Expr]:
    """The smooth expressions that it is made of. A zero of a branch that does not hold there does no harm."""
    inside = dependents([gap], [variable])
    nodes = reversed(in_order([gap], inside.__contains__))
    if (node := next((x for x in nodes if x in inside and x.op in (jump, absolute, maximum)), None)) is None:
        yield gap
        return
    for branch in (
        (ZERO, ONE) if node.op is jump else (node.args[0], -node.args[0]) if node.op is absolute else node.args
    ):
        yield from _branches(at(gap, node, branch), variable)


def _of_polynomial(gap: Expr, variable: Expr) -> tuple[list[Expr], list[Expr]] | None:
    """Up to the second degree: the zeros, blank if they are not real, and what is 0 where they come and go."""
    if (first := collected(slope(gap, variable))) is ZERO:
        return [], [gap]
    second = collected(slope(first, variable))
    if depends(second, variable) or (second is ZERO and depends(first, variable)):
        return None
    c, b = substitute([gap, first], {variable: ZERO})
    if second is ZERO:
        return [-c / b], []
    # In this form neither zero is a difference of near equals.
    discriminant = square(b) - 2 * second * c
    larger = -(b + where(b < 0, -1, 1) * sqrt(discriminant))
    return [larger / second, 2 * c / larger], [discriminant]


def _sorted(values: list[Expr]) -> list[Expr]:
    for count in range(1, len(values)):
        for i in reversed(range(count)):
            a, b = values[i : i + 2]
            values[i : i + 2] = where(b < a, b, a), where(b < a, a, b)
    return values


def _decided(roots: Sequence[Expr], variable: Expr, point: Expr) -> list[Expr]:
    """Each jump and kink takes the side that it has at the point. It is none any more, as the ends move with it."""
    inside = dependents(roots, [variable])

    def change(node: Expr, args: tuple[Expr, ...]) -> Expr | None:
        if node not in inside or node.op not in (jump, absolute, maximum):
            return None
        if node.op is jump:
            return at(args[0], variable, point)
        first, second = args if node.op is maximum else (args[0], -args[0])
        return where(at(first < second, variable, point), second, first)

    return rebuild(roots, change)
