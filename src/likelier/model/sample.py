"""Rows of numbers arranged by unit, and expressions evaluated over them with NumPy."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from likelier.arrays import Floats, Ints, offsets, ranges
from likelier.graph.expr import BY_PARAMETER, BY_ROW, Expr, symbol
from likelier.graph.lookup import Table, filled, load, slots_of
from likelier.graph.scan import Backward, State, reached, restarting
from likelier.graph.walk import Evaluator, in_order, substitute, symbols
from likelier.kernel.evaluator import KernelEvaluator
from likelier.kernel.lowering import has_code
from likelier.kernel.routine import Routine, Rows, Workspace
from likelier.kernel.run import record
from likelier.kernel.threads import share
from likelier.model.likelihood import STARTS_SEQUENCE
from likelier.special.adaptive import is_integral

# Rows evaluated at once, so that intermediate results stay in the cache.
_BLOCK = 16384
# NumPy walks a sequence of this length in about the time that compiling takes.
_LONG = 150


@lru_cache(maxsize=1024)
def evaluator(roots: tuple[Expr, ...]) -> Evaluator:
    """NumPy takes a tenth of a second to step through an adaptive integral, however few the rows."""
    return KernelEvaluator(roots) if any(map(is_integral, in_order(roots))) and has_code(roots) else Evaluator(roots)


@dataclass(frozen=True)
class Sample:
    """Unit u has rows `bounds[u]` up to `bounds[u + 1]`, at least one. A sequence's rows are together and in order.

    `origin` gives each row's position in the table, or is None if that is its own.
    """

    columns: Mapping[Expr, Floats]
    bounds: Ints
    origin: Ints | None = None
    _computed: dict[Expr, Floats] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return int(self.bounds[-1])

    @cached_property
    def counts(self) -> Ints:
        return self.bounds[1:] - self.bounds[:-1]

    @cached_property
    def unit_of_row(self) -> Ints:
        return np.repeat(np.arange(len(self.counts)), self.counts)

    @cached_property
    def sequences(self) -> Ints:
        """Where each sequence begins, and the last one ends."""
        return np.append(np.flatnonzero(self.columns[STARTS_SEQUENCE]), len(self))

    def table_rows(self, rows: Ints | None = None) -> Ints:
        rows = np.arange(len(self)) if rows is None else rows
        return rows if self.origin is None else self.origin[rows]

    def take(self, rows: Ints, counts: Ints) -> Sample:
        """These rows, as units of these sizes."""
        return Sample({leaf: x[rows] for leaf, x in self.columns.items()}, offsets(counts), self.table_rows(rows))

    def of_units(self, units: Ints) -> Sample:
        """These units, which may repeat."""
        return self.take(ranges(self.bounds[units], self.counts[units]), self.counts[units])

    def with_columns(self, columns: Mapping[Expr, Floats]) -> Sample:
        other = Sample({**self.columns, **columns}, self.bounds, self.origin)
        vars(other).update({name: vars(self)[name] for name in ("counts", "unit_of_row") if name in vars(self)})
        return other

    def column(self, x: Expr) -> Floats:
        """The values of an expression in the columns alone, kept for the next time."""
        if x in self.columns:
            return self.columns[x]
        if x not in self._computed:
            self._computed[x] = self.values([x])[0]
        return self._computed[x]

    def per_unit(self, x: Expr, combine: np.ufunc = np.add) -> Floats:
        """The sum, or another reduction, of an expression in the columns alone."""
        if x.is_constant:
            return np.asarray(x.low * (self.counts if combine is np.add else np.ones(len(self.counts))))
        if combine is np.add and x not in self.columns:
            return self.sums([x], {}).ravel()
        return np.asarray(
            combine.reduceat(self.columns[x] if x in self.columns else self.values([x])[0], self.bounds[:-1])
        )

    def given(self, leaves: Sequence[Expr], parameters: Mapping[Expr, Floats], rows: Ints | slice) -> dict[Expr, Any]:
        """What the symbols are at these rows. `parameters` has a value per unit."""
        given: dict[Expr, Any] = {leaf: self.columns[leaf][rows] for leaf in leaves if leaf in self.columns}
        units = 0 if len(self.counts) == 1 else self.unit_of_row[rows] if parameters else None
        return given | {leaf: parameters[leaf][units] for leaf in leaves if leaf in parameters}

    def values(
        self, roots: Sequence[Expr], parameters: Mapping[Expr, Floats] | None = None, states: Sequence[State] = ()
    ) -> Floats:
        """(expressions, rows). `parameters` has a value per unit."""
        states = reached(states, roots) if states else ()
        if any(isinstance(state, Backward) for state in states):
            return self._smoothed(roots, parameters or {}, states)
        if states and (self.has_long_sequence or any(slots_of(state.following) for state in states)):
            sample, roots = self.with_states(roots, parameters or {}, states)
            return sample.values(roots, parameters)
        evaluate, result = evaluator(tuple(roots)), np.empty((len(roots), len(self)))
        for rows, given in self.walk(evaluate.symbols, parameters or {}, states):
            for out, values in zip(result, evaluate(given), strict=True):
                out[rows] = values
        return result

    def _smoothed(self, roots: Sequence[Expr], parameters: Mapping[Expr, Floats], states: Sequence[State]) -> Floats:
        """The forward states become columns, and then the backward ones are forward states of the rows reversed."""
        backward, forward = ([x for x in states if isinstance(x, Backward) == side] for side in (True, False))
        sample, parts = self.with_states([*(x for one in backward for x in one[1:]), *roots], parameters, forward)
        backward = [State(x.symbol, *parts[2 * i : 2 * i + 2]) for i, x in enumerate(backward)]
        roots = parts[2 * len(backward) :]
        columns = {leaf: x[::-1] for leaf, x in sample.columns.items()}
        columns[STARTS_SEQUENCE] = np.roll(columns[STARTS_SEQUENCE], 1)
        mirrored = Sample(columns, len(self) - self.bounds[::-1])
        return mirrored.values(roots, {leaf: x[::-1] for leaf, x in parameters.items()}, backward)[:, ::-1]

    def sums(self, roots: Sequence[Expr], parameters: Mapping[Expr, Floats], states: Sequence[State] = ()) -> Floats:
        """(expressions, units): `values` summed by unit, without holding them all."""
        if states or len(self) <= _BLOCK:
            return np.add.reduceat(self.values(roots, parameters, states), self.bounds[:-1], axis=1)
        evaluate, sums = evaluator(tuple(roots)), np.zeros((len(roots), len(self.counts)))
        for begin in range(0, len(self), _BLOCK):
            end = min(begin + _BLOCK, len(self))
            units = slice(np.searchsorted(self.bounds, begin, "right") - 1, np.searchsorted(self.bounds, end))
            results = evaluate(self.given(evaluate.symbols, parameters, slice(begin, end)))
            cuts = np.maximum(self.bounds[units] - begin, 0)
            with np.errstate(invalid="ignore"):
                sums[:, units] += [np.add.reduceat(np.broadcast_to(x, end - begin), cuts) for x in results]
        return sums

    def any(self, test: Expr) -> bool:
        """Whether a test of the columns holds at some row."""
        evaluate, found = evaluator((test,)), []
        # Long blocks, so that the threads spend their time in NumPy rather than in waiting for one another.
        blocks = [slice(begin, begin + 4 * _BLOCK) for begin in range(0, len(self), 4 * _BLOCK)]
        share(lambda rows: found.append(evaluate.truths(self.given(evaluate.symbols, {}, rows))[0].any()), blocks)
        return any(found)

    @cached_property
    def has_long_sequence(self) -> bool:
        return bool(np.diff(self.sequences).max() > _LONG)

    def with_states(
        self, roots: Sequence[Expr], parameters: Mapping[Expr, Floats], states: Sequence[State]
    ) -> tuple[Sample, list[Expr]]:
        """With columns for what the roots read of the states, which the kernel carries; and the roots in these."""
        routine, leaves, roots = _recording(tuple(roots), tuple(states), frozenset(self.columns))
        if not leaves:
            return self, roots
        first = self.sequences[:-1]
        workspace = Workspace(routine.slots, len(first))
        for leaf, values in self.given(list(routine.reads), parameters, first).items():
            workspace.values[routine.reads[leaf]] = values
        columns = [np.ascontiguousarray(self.columns[leaf], float) for leaf in routine.columns]
        records = record(routine, workspace, Rows(columns, first, np.diff(self.sequences)))
        return self.with_columns(dict(zip(leaves, records.T, strict=True))), roots

    def walk(
        self, leaves: Sequence[Expr], parameters: Mapping[Expr, Floats], states: Sequence[State]
    ) -> Iterator[tuple[Ints | slice, dict[Expr, Any]]]:
        """Some rows at a time, with what the symbols are there.

        Each sequence's rows come in their order, and the states are updated from that mapping after it is handed out,
        so a simulation may put responses into it.
        """
        if not states:
            for begin in range(0, len(self), _BLOCK):
                yield (block := slice(begin, begin + _BLOCK)), self.given(leaves, parameters, block)
            return
        initial, following = (evaluator(tuple(state[part] for state in states)) for part in (1, 2))
        longest_first = np.argsort(-np.diff(self.sequences), kind="stable")
        first, lengths = self.sequences[longest_first], np.diff(self.sequences)[longest_first]
        opening = np.broadcast_arrays(first, *initial(self.given(initial.symbols, parameters, first)))[1:]
        sizes = (slots_of(state.following) for state in states)
        carried: list[Any] = [filled(x, size) if size else x for x, size in zip(opening, sizes, strict=True)]
        leaves = [*leaves, *following.symbols]
        for position, going in enumerate(np.searchsorted(-lengths, -np.arange(lengths[0]))):
            rows = first[:going] + position
            given = self.given(leaves, parameters, rows)
            for state, x in zip(states, carried, strict=True):
                given[state.symbol] = (
                    Table(x.committed().slots[:going]) if type(x) is Table else x[:going] if np.ndim(x) else x
                )
            yield rows, given
            carried = following(given)


@lru_cache(maxsize=64)
def _recording(
    roots: tuple[Expr, ...], states: tuple[State, ...], columns: frozenset[Expr]
) -> tuple[Routine, list[Expr], list[Expr]]:
    """The routine that records the states and slots which the roots read, their symbols, and the roots in those."""
    own = {state.symbol for state in states}
    read = [node for node in in_order(roots, lambda node: node.op is not load) if node in own or node.op is load]
    slots = {node: symbol(f"slot read {i}", BY_PARAMETER | BY_ROW) for i, node in enumerate(read) if node.args}
    records, carries = restarting(read, reached(states, read), STARTS_SEQUENCE)
    leaves = [leaf for leaf in symbols([*records, *carries.values()]) if leaf not in carries]
    reads = {leaf: slot for slot, leaf in enumerate(leaf for leaf in leaves if leaf not in columns)}
    routine = Routine(reads, {}, [leaf for leaf in leaves if leaf in columns], True, carries, records)
    return routine, [slots.get(node, node) for node in read], substitute(roots, slots)
