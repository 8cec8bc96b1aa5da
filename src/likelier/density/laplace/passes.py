"""Evaluates expressions at every row: by the kernel if they read states, which NumPy would walk row by row."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np

from likelier.arrays import Floats
from likelier.graph.derivatives import differentiate
from likelier.graph.expr import ADD, BY_PARAMETER, BY_ROW, ZERO, Expr, any_of, equal, gate, symbol, total, where
from likelier.graph.intervals import UNIT
from likelier.graph.lookup import load, store, stores
from likelier.graph.scan import State, changed, reached, restarting
from likelier.graph.walk import in_order, rebuild, substitute, symbols
from likelier.kernel.routine import Routine, Rows, Workspace
from likelier.kernel.run import record
from likelier.model.likelihood import STARTS_SEQUENCE
from likelier.model.sample import Sample

_ENDS_SEQUENCE = symbol("the end of a sequence", BY_ROW, UNIT)


def row_inputs(name: str, *shape: int) -> np.ndarray:
    leaves = [symbol(f"{name} {index}", BY_PARAMETER | BY_ROW) for index in np.ndindex(shape)]
    return np.array(leaves, object).reshape(shape)


class Pass:
    """`columns` has a symbol for each expression in the data alone, which is computed once."""

    _begins, _order = STARTS_SEQUENCE, slice(None)

    def __init__(self, roots: Sequence[Expr], states: Sequence[State] = ()) -> None:
        states = reached([*{state.symbol: state for state in states}.values()], roots)
        every = [*roots, *(x for state in states for x in state[1:])]
        of_data = [x for x in in_order(every, lambda x: x.varies != BY_ROW) if x.varies == BY_ROW and x.args]
        own = self.columns = {x: symbol(f"computed {index}", BY_ROW, x.range) for index, x in enumerate(of_data)}
        self.roots, self.states = substitute(roots, own), changed(states, lambda some: substitute(some, own))

    @cached_property
    def _routine(self) -> Routine:
        distinct = [*dict.fromkeys(self.roots)]
        records, carries = restarting(distinct, self.states, self._begins)
        leaves = [leaf for leaf in symbols([*records, *carries.values()]) if leaf not in carries]
        reads = {leaf: slot for slot, leaf in enumerate(leaf for leaf in leaves if not leaf.varies & BY_ROW)}
        return Routine(reads, {}, [leaf for leaf in leaves if leaf not in reads], True, carries, records)

    def values(self, sample: Sample, parameters: Mapping[Expr, Floats], given: Mapping[Expr, Floats]) -> Floats:
        """(expressions, rows). `parameters` has a value for each unit, and `given` for each row."""
        whole = sample.with_columns({**given, **{leaf: sample.column(x) for x, leaf in self.columns.items()}})
        if not self.states:
            return whole.values(self.roots, parameters)
        routine, first = self._routine, sample.sequences[:-1][self._order]
        workspace = Workspace(routine.slots, len(first))
        for leaf, values in whole.given(list(routine.reads), parameters, first).items():
            workspace.values[routine.reads[leaf]] = values
        columns = [np.ascontiguousarray(whole.columns[leaf][self._order], float) for leaf in routine.columns]
        lengths = np.diff(sample.sequences)[self._order]
        records = record(routine, workspace, Rows(columns, lengths.cumsum() - lengths, lengths))[self._order]
        return records.T[[*map([*dict.fromkeys(self.roots)].index, self.roots)]]


class BackwardPass(Pass):
    """The root, and the slopes of its sum over a sequence by each row's own values of the variables.

    A first pass records what each row reads of the states. Then their adjoints are carried from last row to first.
    """

    _begins, _order = _ENDS_SEQUENCE, slice(None, None, -1)

    def __init__(self, root: Expr, variables: Sequence[Expr], states: Sequence[State], blanks: Iterable[Expr]) -> None:
        states = reached([*{state.symbol: state for state in states}.values()], [root])
        # A plain state is a table of one slot.
        writes = {x: [one.args[1:] for one in stores(later)] or [(ZERO, ZERO, later)] for x, _, later in states}
        parts = [root, *(x for some in writes.values() for one in some for x in one)]
        tables = {state.symbol for state in states if state.following.op is store}
        reads = [x for x in in_order(parts) if (x.args[0] in tables if x.op is load else x in writes.keys() - tables)]
        self._first, self._read = Pass([root, *reads], states), row_inputs("read", len(reads))
        recorded = dict(zip(reads, self._read, strict=True))
        weights = {(x, i): symbol(f"weight {i} of {x.name}", BY_ROW) for x in writes for i in range(len(writes[x]))}
        worth = root + total(gate(weight, writes[x][i][2]) for (x, i), weight in weights.items())
        (worth,) = rebuild([worth], lambda x, args: recorded.get(x, args[0] if x.op is load else None))
        slopes = differentiate(worth, [*variables, *self._read], second=False, blanks=[*blanks, *self._read]).gradient
        by_read, given, adjoints = dict(zip(reads, slopes[len(variables) :], strict=True)), dict[Expr, Expr](), []
        beginning = ZERO
        for leaf, initial, _ in states:
            whole, slots = (symbol(f"{name} of {leaf.name}", BY_PARAMETER | BY_ROW) for name in ("adjoint", "adjoints"))
            earlier, taken = by_read.get(leaf, ZERO), [whole]
            if leaf in tables:
                loads = [(x.args[1], slope) for x, slope in by_read.items() if x.args[:1] == (leaf,)]
                table, taken, added = _undone(slots, [one[0] for one in writes[leaf]], loads, writes[leaf][0][1])
                adjoints.append(State(slots, ZERO, table))
                earlier = whole - total(taken) + added
            adjoints.append(State(whole, ZERO, earlier))
            given |= {weights[leaf, i]: x for i, x in enumerate(taken)}
            beginning += gate(weight := symbol(f"first weight of {leaf.name}", BY_ROW), initial)
            given[weight] = where(STARTS_SEQUENCE, earlier, 0)
        at_first = differentiate(beginning, variables, second=False, blanks=blanks).gradient

        def filled(roots: list[Expr]) -> list[Expr]:
            return substitute(substitute(substitute(roots, given), given), recorded)

        super().__init__(filled([*map(ADD, slopes, at_first)]), changed(adjoints, filled))

    def values(self, sample: Sample, parameters: Mapping[Expr, Floats], given: Mapping[Expr, Floats]) -> Floats:
        value, *read = self._first.values(sample, parameters, given)
        columns = {**given, **dict(zip(self._read, read, strict=True))}
        columns[_ENDS_SEQUENCE] = np.roll(sample.columns[STARTS_SEQUENCE], -1)
        return np.vstack([value, super().values(sample, parameters, columns)])


def _undone(
    table: Expr, stored: Sequence[Expr], loads: Sequence[tuple[Expr, Expr]], size: Expr
) -> tuple[Expr, list[Expr], Expr]:
    """A table of adjoints before a row that stores at these places, and loads from others with these slopes.

    Then the adjoint that each store takes out of it, and the sum that the loads put in.
    """

    def within(place: Expr, x: Expr) -> Expr:
        return where((place >= 0) & (place < size), x, 0)

    def unless_stored(place: Expr, others: Sequence[Expr]) -> Expr:
        return where(any_of(equal(place, x) for x in others), 0, load(table, place, size))

    before = table
    for place in stored:
        before = store(before, place, size, 0)
    for place, _ in loads:
        added = total(where(equal(place, other), slope, 0) for other, slope in loads)
        before = store(before, place, size, unless_stored(place, stored) + added)
    taken = [within(place, unless_stored(place, stored[i + 1 :])) for i, place in enumerate(stored)]
    return before, taken, total(within(*one) for one in loads)
