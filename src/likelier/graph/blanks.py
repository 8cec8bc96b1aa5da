"""Finds the rows at which a blank is really needed: not in a branch not taken, nor under a weight of 0."""

from collections.abc import Collection, Sequence

from likelier.graph.expr import BY_ROW, DIV, MUL, NAN, NEG, ZERO, Expr, any_of, equal, gate, is_blank, where
from likelier.graph.lookup import chosen, is_choice
from likelier.graph.walk import in_order


def is_blank_test(node: Expr) -> bool:
    return node.op is equal and node.args[0] is node.args[1]


def sees_blanks(x: Expr) -> bool:
    """Whether it asks for blanks anywhere, so that a blank may give it a value."""
    return any(map(is_blank_test, in_order([x])))


def needs_blank(roots: Sequence[Expr], blank_columns: Collection[Expr], strict: bool = False) -> Expr:
    """Whether any of the roots does."""
    return any_of(each_needs_blank(roots, blank_columns, strict))


def each_needs_blank(roots: Sequence[Expr], blank_columns: Collection[Expr], strict: bool = False) -> list[Expr]:
    """Tests of the data alone. Where a parameter picks the branch, both count, so no row hangs on an estimate.

    One side of `and` or `or` can settle the test whatever the other is. If `strict`, only a side that asks for blanks
    can: otherwise a response would keep just those missed trials that count as failures.
    """
    asking: set[Expr] = set()
    needed: dict[Expr, Expr] = {}
    vanishes: dict[Expr, Expr] = {}
    for node in in_order(roots) if blank_columns else ():
        args = node.args
        if not node.varies & ~BY_ROW:
            vanishes[node] = equal(node, 0)
        elif node.op is MUL or node.op is gate:
            vanishes[node] = vanishes[args[0]] | vanishes[args[1]]
        elif is_choice(node) and not args[0].has_parameters:
            vanishes[node] = chosen(node, vanishes)
        else:
            vanishes[node] = vanishes[args[0]] if node.op is DIV or node.op is NEG else ZERO

        if not asking.isdisjoint(args):
            asking.add(node)
        if node in blank_columns:
            needed[node] = is_blank(node)
        elif is_blank_test(node):
            # The test for a blank has an answer there.
            needed[node] = ZERO
            asking.add(node)
        elif is_choice(node) and not args[0].has_parameters:
            needed[node] = needed[args[0]] | chosen(node, needed)
        elif node.op is gate:
            needed[node] = needed[args[0]] | (~vanishes[args[0]] & needed[args[1]])
        elif node.op.name in ("and", "or"):
            sides = [arg for arg in args if arg in asking or not strict]
            settles = [~needed[arg] & (vanishes[arg] if node.op.name == "and" else _holds(arg)) for arg in sides]
            needed[node] = (needed[args[0]] | needed[args[1]]) & ~any_of(settles)
        else:
            needed[node] = any_of(needed[arg] for arg in args)
    return [needed.get(root, ZERO) for root in roots]


def _holds(test: Expr) -> Expr:
    return ZERO if test.varies & ~BY_ROW else ~equal(test, 0)


def or_blank(x: Expr, blank_columns: Collection[Expr], strict: bool = False) -> Expr:
    """x, but blank wherever it needs a blank. Arithmetic sees to that by itself, and a comparison does not."""
    return where(needs_blank([x], blank_columns, strict), NAN, x) if x.args else x
