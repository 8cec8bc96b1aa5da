"""What the kernel runs: routines that read and write the slots of a workspace, lane by lane."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.graph.expr import Expr
from likelier.graph.walk import Evaluator

# Lanes are allotted in blocks of this many, which every SIMD width divides.
BLOCK = 8
# More slots than this hold a wide Hessian, which NumPy works on. Padding them would multiply its traffic with memory.
_MOST_PADDED = 10_000


@dataclass(frozen=True, eq=False)
class Routine:
    """Sets each slot in `writes` to its expression, after every read.

    reads      The slot that each symbol is read from.
    columns    Symbols that take the values of `Rows.columns`, in order.
    summed     Whether the expressions are summed over the lane's rows.
    carries    Symbols that are 0 at a lane's first row, and at each later one their expression at the row before.
               If that is a `store`, the symbol is a table.
    records    Expressions whose value at each row is kept, in `Rows.records`.
    """

    reads: Mapping[Expr, int]
    writes: Mapping[int, Expr]
    columns: Sequence[Expr] = ()
    summed: bool = False
    carries: Mapping[Expr, Expr] = field(default_factory=dict)
    records: Sequence[Expr] = ()

    @cached_property
    def roots(self) -> list[Expr]:
        return [*self.writes.values(), *self.records, *self.carries.values()]

    @cached_property
    def evaluator(self) -> Evaluator:
        return Evaluator(self.roots)

    @cached_property
    def slots(self) -> int:
        return 1 + max([0, *self.reads.values(), *self.writes])

    @cached_property
    def touched(self) -> Ints:
        return np.unique(np.array([*self.reads.values(), *self.writes], np.int64))

    def by_row(self, order: Iterable[Expr]) -> set[Expr]:
        """Of these nodes, each after its arguments, those that change from row to row."""
        changing = {*self.columns, *self.carries}
        changing.update(node for node in order if not changing.isdisjoint(node.args))
        return changing


@dataclass(frozen=True)
class Rows:
    """The data of a run: lane i covers `count[i]` rows of the columns from `first[i]` on.

    `records` is (rows, records), for the rows of one lane after another.
    """

    columns: Sequence[Floats]
    first: Ints
    count: Ints
    records: Floats | None = None


class Workspace:
    """A (slots, lanes) array, `values`, inside a buffer that whole blocks of lanes can be loaded from.

    A large one of few lanes `is_packed` without that room, unless it is `for_machine_code`.
    """

    def __init__(self, slots: int, lanes: int, for_machine_code: bool = False) -> None:
        self.is_packed = lanes < BLOCK and slots > _MOST_PADDED and not for_machine_code
        # An odd number of cache lines between slots keeps them from competing for one cache set.
        self.stride = lanes if self.is_packed else (-(-lanes // BLOCK) | 1) * BLOCK
        self.slots, self.lanes = slots, lanes
        raw = np.zeros(slots * self.stride + BLOCK)
        address: int = raw.__array_interface__["data"][0]
        skip = -address % 64 // 8
        self.address = address + 8 * skip
        self.values: Floats = raw[skip : skip + slots * self.stride].reshape(slots, self.stride)[:, :lanes]

    def of_lanes(self, lanes: Ints) -> Workspace:
        smaller = Workspace(self.slots, len(lanes))
        smaller.values[:] = self.values[:, lanes]
        return smaller
