"""One step of a posterior's computation, which the kernel runs for many cells and draws at once.

A ledger, (units, slots, draws), holds every value of a draw. A cell of a stage reads some of its unit's slots, adds to
that unit's loss, and may fill further slots. The gradient goes back through the stages in a second ledger.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.graph.expr import BY_INPUT, MUL, Expr, symbol, total
from likelier.graph.scan import Differentiated, State
from likelier.kernel.routine import Routine, Rows, Workspace
from likelier.kernel.run import NO_ROWS, run
from likelier.model.sample import Sample
from likelier.model.summing import summing_routine


@dataclass(frozen=True, eq=False)
class Program:
    """What a cell computes from its `inputs` and its `fixed` numbers. With `states`, even none, it sums over rows."""

    inputs: Sequence[Expr]
    fixed: Sequence[Expr]
    loss: Expr
    outputs: Sequence[Expr] = ()
    states: Sequence[State] | None = None
    blanks: Iterable[Expr] = ()
    defined: Sequence[Expr] = ()

    @property
    def first_result(self) -> int:
        """A workspace has the inputs, the fixed numbers and the loss's slopes by the outputs, and then the results."""
        return len(self.inputs) + len(self.fixed) + len(self.outputs)

    @property
    def slots(self) -> int:
        return self.first_result + 1 + max(len(self.inputs), len(self.outputs))

    @cached_property
    def forwards(self) -> tuple[Routine, tuple[Expr, ...]]:
        """Gives the loss and the outputs; with the columns that it reads."""
        return self._routine([], [self.loss, *self.outputs], self.states)

    @cached_property
    def backwards(self) -> tuple[Routine, tuple[Expr, ...]]:
        """Gives the loss, and the slopes by the inputs of it and of all that follows from the outputs."""
        adjoints = [symbol(f"adjoint of output {i}", BY_INPUT) for i in range(len(self.outputs))]
        scan = Differentiated(self.states or (), self.inputs, 1, self.blanks)
        slopes = scan.jet(self.loss + total(map(MUL, adjoints, self.outputs)), self.defined).gradient
        return self._routine(adjoints, [self.loss, *slopes], None if self.states is None else scan.states)

    def _routine(
        self, adjoints: list[Expr], results: list[Expr], states: Sequence[State] | None
    ) -> tuple[Routine, tuple[Expr, ...]]:
        reads = {leaf: slot for slot, leaf in enumerate([*self.inputs, *self.fixed, *adjoints])}
        writes = dict(enumerate(results, self.first_result))
        return (Routine(reads, writes), ()) if states is None else summing_routine(reads, writes, states)


@dataclass(frozen=True, eq=False)
class Stage:
    """Cells come in the order of their `owners`, the units, each of which has some.

    `sources`, `targets` and `fixed` have a column for each cell: the slots that it reads and fills, and its numbers.
    So has `groups`: its group in each grouping, or -1 if it meets several. `rows` has a unit for each cell,
    or for each that `cells` names.
    """

    program: Program
    owners: Ints
    sources: Ints
    targets: Ints
    fixed: Floats
    groups: Ints
    rows: Sample | None = None
    cells: Ints | None = None
    _rooms: dict[int, tuple[Workspace, Rows]] = field(default_factory=dict, init=False, repr=False)

    def of_units(self, units: Ints) -> Stage:
        """These, which ascend."""
        own = np.flatnonzero(np.isin(self.owners, units))
        columns = self.sources[:, own], self.targets[:, own], self.fixed[:, own], self.groups[:, own]
        cells = own if self.cells is None else self.cells[own]
        return Stage(self.program, np.searchsorted(units, self.owners[own]), *columns, self.rows, cells)

    @property
    def numbers(self) -> int:
        """That a workspace holds for one draw."""
        return self.program.slots * len(self.owners)

    def forwards(self, ledger: Floats) -> Floats:
        """Fills the targets, and gives the loss of each unit and draw."""
        return self._by_unit(self.cell_losses(ledger))

    def cell_losses(self, ledger: Floats) -> Floats:
        """Likewise, of each cell and draw."""
        results = self._run(self.program.forwards, ledger)
        ledger[self.owners, self.targets] = results[1 : 1 + len(self.targets)]
        return np.asarray(results[0])

    def backwards(self, ledger: Floats, slopes: Floats) -> Floats:
        """Adds to the `slopes` by the sources what those by the targets imply, and gives the loss."""
        results = self._run(self.program.backwards, ledger, slopes)
        by_input = results[1 : 1 + len(self.sources)]
        if len(self.owners) == len(ledger) and self._are_distinct:
            slopes[self.owners, self.sources] += by_input
        else:
            for (units, slots, summing), values in zip(self._scattering, by_input, strict=True):
                slopes[units, slots] += summing @ values
        return self._by_unit(results[0])

    @cached_property
    def _are_distinct(self) -> bool:
        return bool(np.diff(np.sort(self.sources, axis=0), axis=0).all())

    @cached_property
    def _firsts(self) -> Ints:
        return np.flatnonzero(np.diff(self.owners, prepend=-1))

    def _by_unit(self, values: Floats) -> Floats:
        return np.add.reduceat(values, self._firsts)

    @cached_property
    def _scattering(self) -> list[tuple[Ints, Ints, Any]]:
        """For each input, the units and slots that it is read from, and the matrix that sums its cells by those."""
        from scipy.sparse import csr_array

        ones, cells, slots = np.ones(len(self.owners)), np.arange(len(self.owners)), self.sources.max(initial=0) + 1
        each = (np.unique(self.owners * slots + own, return_inverse=True) for own in self.sources)
        return [(places // slots, places % slots, csr_array((ones, (which, cells)))) for places, which in each]

    def _run(self, compiled: tuple[Routine, tuple[Expr, ...]], ledger: Floats, slopes: Floats | None = None) -> Floats:
        """(results, cells, draws)."""
        (routine, columns), (_, length, width), count = compiled, ledger.shape, len(self.sources)
        workspace, rows = self._room(width)
        slots = workspace.values.reshape(workspace.slots, -1, width)
        if len(self.owners) == len(ledger):
            slots[:count] = ledger[self.owners, self.sources]
        else:
            for slot, places in zip(slots, self.owners * length + self.sources, strict=False):
                ledger.reshape(-1, width).take(places, 0, slot, "clip")
        if slopes is not None:
            slots[count + len(self.fixed) : self.program.first_result] = slopes[self.owners, self.targets]
        run([routine], workspace, replace(rows, columns=[*map(self.rows.column, columns)]) if self.rows else rows)
        return np.asarray(slots[self.program.first_result :])

    def _room(self, width: int) -> tuple[Workspace, Rows]:
        """Kept for the last few widths."""
        if width not in self._rooms:
            workspace, rows = Workspace(self.program.slots, len(self.owners) * width), NO_ROWS
            workspace.values[len(self.sources) :][: len(self.fixed)] = self.fixed.repeat(width, axis=1)
            if self.rows:
                own = slice(None) if self.cells is None else self.cells
                rows = Rows((), self.rows.bounds[:-1][own].repeat(width), self.rows.counts[own].repeat(width))
            if len(self._rooms) > 2:
                self._rooms.clear()
            self._rooms[width] = workspace, rows
        return self._rooms[width]
