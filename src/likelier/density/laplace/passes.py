"""Evaluates expressions at every row: by the kernel if they read states, which NumPy would walk row by row."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from likelier.arrays import Floats
from likelier.graph.expr import BY_ROW, Expr, symbol
from likelier.graph.scan import State, changed, reached, restarting
from likelier.graph.walk import in_order, substitute, symbols
from likelier.kernel.routine import Routine, Rows, Workspace
from likelier.kernel.run import record
from likelier.model.likelihood import STARTS_SEQUENCE
from likelier.model.sample import Sample


class Pass:
    """`columns` has a symbol for each expression in the data alone, which is computed once."""

    def __init__(self, roots: Sequence[Expr], states: Sequence[State] = ()) -> None:
        states = reached([*{state.symbol: state for state in states}.values()], roots)
        every = [*roots, *(x for state in states for x in state[1:])]
        of_data = [x for x in in_order(every, lambda x: x.varies != BY_ROW) if x.varies == BY_ROW and x.args]
        own = self.columns = {x: symbol(f"computed {index}", BY_ROW, x.range) for index, x in enumerate(of_data)}
        self.roots, self.states = substitute(roots, own), changed(states, lambda some: substitute(some, own))

    @cached_property
    def _routine(self) -> Routine:
        distinct = [*dict.fromkeys(self.roots)]
        records, carries = restarting(distinct, self.states, STARTS_SEQUENCE)
        leaves = [leaf for leaf in symbols([*records, *carries.values()]) if leaf not in carries]
        reads = {leaf: slot for slot, leaf in enumerate(leaf for leaf in leaves if not leaf.varies & BY_ROW)}
        return Routine(reads, {}, [leaf for leaf in leaves if leaf not in reads], True, carries, records)

    def values(self, sample: Sample, parameters: Mapping[Expr, Floats], given: Mapping[Expr, Floats]) -> Floats:
        """(expressions, rows). `parameters` has a value for each unit, and `given` for each row."""
        whole = sample.with_columns({**given, **{leaf: sample.column(x) for x, leaf in self.columns.items()}})
        if not self.states:
            return whole.values(self.roots, parameters)
        routine, first = self._routine, sample.sequences[:-1]
        workspace = Workspace(routine.slots, len(first))
        for leaf, values in whole.given(list(routine.reads), parameters, first).items():
            workspace.values[routine.reads[leaf]] = values
        columns = [np.ascontiguousarray(whole.columns[leaf], float) for leaf in routine.columns]
        records = record(routine, workspace, Rows(columns, first, np.diff(sample.sequences)))
        return records.T[[*map([*dict.fromkeys(self.roots)].index, self.roots)]]
