"""Makes a routine that sums expressions over rows, with the states that they read, and cuts its rows into chunks."""

from collections.abc import Iterable, Mapping, Sequence
from math import comb

import numpy as np

from likelier.arrays import Floats, Ints, ranges
from likelier.errors import ModelError
from likelier.graph import expr
from likelier.graph.elementary import magnitude, square
from likelier.graph.expr import BY_PARAMETER, BY_ROW, Expr, symbol
from likelier.graph.lookup import Search
from likelier.graph.scan import Differentiated, State, reached, restarting
from likelier.graph.walk import in_order, rebuild, substitute, symbols
from likelier.kernel.routine import Routine
from likelier.language import limits
from likelier.model.likelihood import STARTS_SEQUENCE

_CHEAP = {expr.ADD, expr.SUB, expr.MUL, expr.NEG, expr.where, expr.gate, expr.either_gate, square, magnitude}


class _Counted(Differentiated):
    """Finds the first derivatives alone, and gives up as soon as the second would be too many to carry."""

    def __init__(self, states: Sequence[State], variables: Sequence[Expr], blanks: Iterable[Expr]) -> None:
        self.carried = len(states)
        super().__init__(states, variables, 1, blanks)

    def _carry(self, leaf: Expr, live: Iterable[tuple[int, ...]]) -> None:
        before = len(self.chained[leaf])
        super()._carry(leaf, live)
        size = len(self.chained[leaf])
        self.carried += comb(size + 2, 2) - comb(before + 2, 2)
        if self.carried > limits.CARRIED:
            raise ModelError(
                f"A state of the model depends on {size:,} parameters, and with all the states' derivatives over "
                f"{limits.CARRIED:,} numbers would go from row to row, which is the limit.\n"
                "If each level of an index has a history of its own, use a plain state and name the index after reset."
            )


def differentiated(
    states: Sequence[State], variables: Sequence[Expr], order: int, blanks: Iterable[Expr]
) -> Differentiated:
    """The states with their derivatives, unless those would be too many to carry."""
    if order > 1 and len(states) * comb(len(variables) + 2, 2) > limits.CARRIED:
        _Counted(states, variables, blanks)
    return Differentiated(states, variables, order, blanks)


def summing_routine(
    reads: Mapping[Expr, int],
    writes: Mapping[int, Expr],
    states: Sequence[State],
    records: Sequence[Expr] = (),
    given: Mapping[Expr, Expr] = {},
) -> tuple[Routine, tuple[Expr, ...]]:
    """The routine, and the expressions in the data that it reads. Costly ones are left for NumPy to compute once.

    `given` has the expressions that some symbols stand for.
    """
    roots = [*writes.values(), *records]
    roots, carries = restarting(roots, reached(states, roots), STARTS_SEQUENCE) if states else (roots, {})
    roots += carries.values()
    roots = rebuild(substitute(roots, given) if given else roots, _divided_once)
    costly: set[Expr] = set()
    for node in (node for node in in_order(roots) if node.varies == BY_ROW and node.args):
        # A level's position is one column, however many tests are made of it.
        is_built_on = any(arg in costly and not isinstance(arg.op, Search) for arg in node.args)
        cheap = (node.op in _CHEAP or node.op.boolean) and not is_built_on
        if not cheap:
            costly.add(node)
    outermost = [node for node in in_order(roots, lambda node: node not in costly) if node in costly]
    hoisted = {x: symbol(f"computed {i}", BY_ROW, x.range) for i, x in enumerate(outermost)}
    roots = substitute(roots, hoisted) if hoisted else roots
    columns = [leaf for leaf in symbols(roots) if leaf.varies == BY_ROW]
    sources, rest = {leaf: x for x, leaf in hoisted.items()}, iter(roots)
    writes, records = {slot: next(rest) for slot in writes}, [next(rest) for _ in records]
    routine = Routine(reads, writes, columns, True, dict(zip(carries, rest, strict=True)), records)
    return routine, tuple(sources.get(leaf, leaf) for leaf in columns)


def _divided_once(node: Expr, args: tuple[Expr, ...]) -> Expr | None:
    """Division is slow, and by parameters alone it can be done before the first row."""
    if node.op is expr.DIV and args[0].varies & BY_ROW and args[1].varies == BY_PARAMETER:
        return args[0] * (1 / args[1])
    return None


def chunks(first: Ints, count: Ints, length: Ints, starts: Floats | None) -> tuple[Ints, Ints, Ints]:
    """Ranges of rows cut into about these lengths: each chunk's range, first row and number of rows.

    A sequence is never cut. `starts` is the column that marks where one begins.
    """
    number = -(-count // length)
    owners, step = np.repeat(np.arange(len(first)), number), np.repeat(length, number)
    begins = first[owners] + ranges(0 * number, number) * step
    edges = np.array([begins, begins + step])
    if starts is not None:
        sequences = np.append(np.flatnonzero(starts), len(starts))
        edges = sequences[np.searchsorted(sequences, np.minimum(edges, len(starts)))]
    begins, ends = np.minimum(edges, (first + count)[owners])
    return owners[ends > begins], begins[ends > begins], (ends - begins)[ends > begins]
