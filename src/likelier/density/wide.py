"""The derivatives of a sum over rows by many variables, at a cost for each row that follows what the row touches.

Nothing is written out for each pair of variables. The kernel sums the entries that are not 0. A parameter that a row
looks up counts as one variable, and its entries are added at the place that the row gives. What remains of the Hessian
is an outer product for each wide node, such as a linear predictor, and BLAS sums those over the rows.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple, Protocol

import numpy as np

from likelier.arrays import Floats, Ints, offsets
from likelier.graph.derivatives import Derivatives, Pair
from likelier.graph.elementary import maximum
from likelier.graph.expr import BY_ROW, NAN, ONE, Expr, constant, equal, total, where
from likelier.graph.lookup import pick
from likelier.graph.scan import State
from likelier.graph.walk import in_order
from likelier.kernel.routine import BLOCK, Rows, Workspace
from likelier.kernel.run import record
from likelier.model.likelihood import STARTS_SEQUENCE
from likelier.model.summing import chunks, differentiated, summing_routine

# Numbers that the kernel hands over at once: enough for BLAS to reach its speed, few enough to stay in the cache.
_NUMBERS_AT_ONCE = 2**20


class Term(NamedTuple):
    """Something to differentiate, with the options of `Sweeps.sweep`."""

    root: Expr
    defined: Sequence[Expr] = ()
    exactness: Expr = ONE
    outer: Sequence[Pair] = ()


class _Product(NamedTuple):
    """l rᵀ + r lᵀ. `left` and `right` are where the two lie, and `places` is where each entry of l rᵀ goes."""

    left: slice
    right: slice
    places: Ints
    on_diagonal: tuple[Ints, ...]

    def add(self, product: Floats, entries: Floats) -> None:
        product[self.on_diagonal] *= 2
        np.add.at(entries, self.places, product.ravel())


def _gathers(roots: Iterable[Expr], variables: Sequence[Expr], states: Sequence[State]) -> dict[Expr, Expr]:
    """The lookups among the variables, each with the position of the one that a row has, or NaN for a fixed level.

    Not those that a state depends on, which mean another variable by the time that the state is read.
    """
    position, carried = {x: index for index, x in enumerate(variables)}, set(in_order(chain(*states)))
    return {
        node: pick(node.args[0], *(position.get(x, NAN) for x in node.args[1:]))
        for node in in_order(roots)
        if node.op is pick and node not in carried and not position.keys().isdisjoint(node.args[1:])
        if all(x in position or not x.has_parameters for x in node.args[1:])
    }


class WideSum:
    """The sum of some terms over each lane's rows, and its derivatives up to `order`.

    `inputs` are the symbols that have a value for each lane. With `once` the terms are not summed, but taken once.
    """

    def __init__(
        self,
        terms: Sequence[Term],
        variables: Sequence[Expr],
        order: int,
        states: Sequence[State],
        blanks: Iterable[Expr],
        inputs: Sequence[Expr],
        once: bool = False,
    ) -> None:
        self.once, self.size = once, len(variables)
        self.length = 1 + self.size * (order > 0) + self.size * (self.size + 1) // 2 * (order > 1)
        gathers = _gathers((term.root for term in terms), variables, states)
        self._gathers, self._positions = list(gathers), [*gathers.values(), *map(constant, range(self.size))]
        self._variables = [*gathers, *variables]
        scan = differentiated(states, self._variables, order, blanks)
        # By its place among the results: a constant, or else an expression in the row.
        self._entries: defaultdict[Expr, list[Expr]] = defaultdict(list, {constant(0): [term.root for term in terms]})
        lefts: list[Derivatives] = []
        rights: defaultdict[int, defaultdict[int, list[Expr]]] = defaultdict(lambda: defaultdict(list))
        # A pair with a wide node is a term of its product. `lefts` are those nodes' gradients.
        for root, defined, exactness, outer in terms:
            for by, x in scan.sweep(root, order, defined, exactness, outer, lefts).items():
                if (factor := by[-1] - len(self._variables)) < 0:
                    self._enter(by, x)
                elif by[0] < len(gathers):
                    for (i,), slope in lefts[factor].items():
                        self._enter((by[0], i), x * slope)
                else:
                    other = lefts[by[0] - len(self._variables)] if by[0] >= len(self._variables) else {by[:1]: ONE}
                    for (i,), slope in other.items():
                        rights[factor][i].append((0.5 * x if by[0] == by[1] else x) * slope)

        fixed = {int(place.low): total(parts) for place, parts in self._entries.items() if place.is_constant}
        moving = {place: total(parts) for place, parts in self._entries.items() if not place.is_constant}
        self._places, self._moving = np.array(list(fixed)), len(moving)
        sums, records = list(fixed.values()), [*moving, *moving.values()]
        # A gradient that is the same in all rows needs one product for a lane, of sums.
        self._of_sums: list[_Product] = []
        self._of_records: list[_Product] = []
        for factor, right in rights.items():
            left = {i: slope for (i,), slope in lefts[factor].items()}
            by_row = any(slope.varies & BY_ROW for slope in left.values())
            kept, products = (records, self._of_records) if by_row else (sums, self._of_sums)
            products.append(self._product(len(kept), list(left), list(right)))
            kept += [*left.values(), *map(total, right.values())]
        reads, writes = {leaf: slot for slot, leaf in enumerate(inputs)}, dict(enumerate(sums, len(inputs)))
        self.routine, self.columns = summing_routine(reads, writes, scan.states, records)

    def _enter(self, by: tuple[int, ...], x: Expr) -> None:
        a, b = self._positions[by[0]], self._positions[by[-1]]
        if len(by) == 1:
            self._entries[1 + a].append(x)
            return
        if by[0] != by[1] and min(by) < len(self._gathers):
            # Two lookups may meet in one parameter, whose diagonal entry then gets both orders of the pair.
            first, second = ({*self._variables[i].args[1:], self._variables[i]} for i in by)
            x = x if first.isdisjoint(second) else where(equal(a, b), 2, 1) * x
        larger = maximum(a, b)
        self._entries[1 + self.size + 0.5 * larger * (larger + 1) + (a + b - larger)].append(x)

    def _product(self, begin: int, left: list[int], right: list[int]) -> _Product:
        a, b = np.array(left)[:, None] - len(self._gathers), np.array(right) - len(self._gathers)
        larger, middle = np.maximum(a, b), begin + len(left)
        places = 1 + self.size + larger * (larger + 1) // 2 + np.minimum(a, b)
        return _Product(slice(begin, middle), slice(middle, middle + len(right)), places.ravel(), np.nonzero(a == b))

    def __call__(self, inputs: Floats, rows: Rows) -> Floats:
        """(lanes, entries): the value, the gradient and the packed Hessian. `inputs` is (inputs, lanes)."""
        counts = np.ones_like(rows.count) if self.once else rows.count
        # The last entry takes what belongs to no parameter.
        entries = np.zeros((len(counts), self.length + 1))
        sums = np.zeros((len(counts), len(self.routine.writes)))
        with np.errstate(all="ignore"):
            for lanes, first, count in self._batches(rows, counts):
                workspace = Workspace(self.routine.slots, len(lanes))
                workspace.values[: len(inputs)] = inputs[:, lanes]
                records = record(self.routine, workspace, Rows(rows.columns, first, count))
                present, begins = np.unique(lanes, return_index=True)
                sums[present] += np.add.reduceat(workspace.values[len(inputs) :], begins, axis=1).T
                if self._moving:
                    places = np.fmin(records[:, : self._moving], self.length).astype(np.int64)
                    places += np.repeat(lanes * entries.shape[1], count)[:, None]
                    np.add.at(entries.ravel(), places.ravel(), records[:, self._moving : 2 * self._moving].ravel())
                for product in self._of_records:
                    for lane, own in zip(present, np.split(records, offsets(count)[begins[1:]]), strict=True):
                        product.add(own[:, product.left].T @ own[:, product.right], entries[lane])
            entries[:, self._places] += sums[:, : len(self._places)]
            for product in self._of_sums:
                for own, summed, number in zip(entries, sums, counts, strict=True):
                    # A wide node that no row needs may be NaN.
                    if summed[product.right].any():
                        product.add(np.outer(summed[product.left] / number, summed[product.right]), own)
        return entries[:, :-1]

    def _batches(self, rows: Rows, counts: Ints) -> Iterator[tuple[Ints, Ints, Ints]]:
        """Some chunks of rows at a time, each with its lane. There are enough to fill the vectors."""
        width = max(len(self.routine.records), 1)
        length = np.clip(-(-counts // BLOCK), 24, max(_NUMBERS_AT_ONCE // (BLOCK * width), 128))
        starts = rows.columns[self.columns.index(STARTS_SEQUENCE)] if STARTS_SEQUENCE in self.columns else None
        lanes, first, count = chunks(rows.first, counts, length, starts)
        at_once = BLOCK * max(1, _NUMBERS_AT_ONCE // (BLOCK * (self.routine.slots + width * int(count.max(initial=1)))))
        for begin in range(0, len(lanes), at_once):
            batch = slice(begin, begin + at_once)
            yield lanes[batch], first[batch], count[batch]


class Sum(Protocol):
    columns: tuple[Expr, ...]

    def __call__(self, inputs: Floats, rows: Rows) -> Floats: ...


def _added(parts: list[Floats], _: Floats) -> Floats:
    return sum(parts[1:], parts[0])


@dataclass(frozen=True)
class WideStage:
    """Reads the sums' inputs from the slots `inputs`, and writes their `combined` entries to the slots `results`.

    It is given the columns of each sum in turn. `combined` takes the sums and the inputs.
    """

    sums: Sequence[Sum]
    inputs: Sequence[int]
    results: Ints
    combined: Callable[[list[Floats], Floats], Floats] = _added

    @property
    def columns(self) -> tuple[Expr, ...]:
        return tuple(x for one in self.sums for x in one.columns)

    @property
    def slots(self) -> int:
        return 1 + max(int(self.results.max()), *self.inputs)

    def __call__(self, workspace: Workspace, rows: Rows) -> None:
        columns, inputs = iter(rows.columns), workspace.values[list(self.inputs)]
        parts = [one(inputs, Rows([next(columns) for _ in one.columns], rows.first, rows.count)) for one in self.sums]
        with np.errstate(all="ignore"):
            entries = self.combined(parts, inputs).T[: len(self.results)]
        workspace.values[self.results[: len(entries)]] = entries
        workspace.values[self.results[len(entries) :]] = 0
