"""Rows of numbers arranged by unit, and expressions evaluated over them with NumPy."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from likelier.arrays import Floats, Ints, offsets, ranges
from likelier.graph.expr import BY_INPUT, BY_PARAMETER, BY_ROW, Expr, equal, symbol, where
from likelier.graph.walk import Evaluator, substitute, symbols
from likelier.kernel.routine import Routine, Rows, Workspace
from likelier.kernel.run import is_compiled, run
from likelier.kernel.threads import share
from likelier.language.structure import State
from likelier.model.likelihood import STARTS_SEQUENCE

# Rows evaluated at once, so that intermediate results stay in the cache.
_BLOCK = 16384

evaluator = lru_cache(maxsize=1024)(Evaluator)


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
        return Sample({**self.columns, **columns}, self.bounds, self.origin)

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
        evaluate, result = evaluator(tuple(roots)), np.empty((len(roots), len(self)))
        for rows, given in self.walk(evaluate.symbols, parameters or {}, states):
            for out, values in zip(result, evaluate(given), strict=True):
                out[rows] = values
        return result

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
        return bool(np.diff(self.sequences).max() > LONG)

    def walk(
        self, leaves: Sequence[Expr], parameters: Mapping[Expr, Floats], states: Sequence[State], in_turn: bool = False
    ) -> Iterator[tuple[Ints | slice, dict[Expr, Any]]]:
        """Some rows at a time, with what the symbols are there.

        With `in_turn`, each sequence's rows come in their order, and the states are updated from that mapping after it
        is handed out, so a simulation may put responses into it.
        """
        if not states:
            for begin in range(0, len(self), _BLOCK):
                yield (block := slice(begin, begin + _BLOCK)), self.given(leaves, parameters, block)
            return
        initial, following = (evaluator(tuple(state[part] for state in states)) for part in (1, 2))
        first = self.sequences[:-1]
        opening = np.broadcast_arrays(first, *initial(self.given(initial.symbols, parameters, first)))[1:]
        pieces = Pieces(first, np.diff(self.sequences), np.array(opening, float))
        if self.has_long_sequence and not in_turn:
            pieces = cut(pieces, tuple(states), self.columns, lambda some, rows: self.given(some, parameters, rows))
        longest_first = np.argsort(-pieces.lengths, kind="stable")
        first, lengths = pieces.first[longest_first], pieces.lengths[longest_first]
        leaves, carried = [*leaves, *following.symbols], list(pieces.opening[:, longest_first])
        for position, going in enumerate(np.searchsorted(-lengths, -np.arange(lengths[0]))):
            rows = first[:going] + position
            given = self.given(leaves, parameters, rows)
            given.update(
                (state.symbol, x[:going] if np.ndim(x) else x) for state, x in zip(states, carried, strict=True)
            )
            yield rows, given
            carried = following(given)


# NumPy walks a sequence of this length in about the time that compiling takes.
LONG = 150
_SHORTEST, _LONGEST = 8, 256
# With this many pieces abreast, NumPy's overhead no longer counts.
_ENOUGH = 1024
_STEPS = symbol("the rows to run", BY_INPUT)


class Pieces(NamedTuple):
    """Each piece's first row and length, and (states, pieces): the states at that row."""

    first: Ints
    lengths: Ints
    opening: Floats


@lru_cache(maxsize=64)
def _advance(states: tuple[State, ...], columns: frozenset[Expr]) -> Routine:
    """Replaces the states in the first slots by what they are `_STEPS` rows later. Parameters have the other slots."""
    own = [state.symbol for state in states]
    leaves = [leaf for leaf in symbols(state.following for state in states) if leaf not in own]
    done, *carried = (symbol(f"advanced {i}", BY_PARAMETER | BY_ROW) for i in range(1 + len(states)))
    opening = [symbol(f"opening {i}", BY_PARAMETER) for i in range(len(states))]
    current = {leaf: where(equal(done, 0), *pair) for leaf, *pair in zip(own, opening, carried, strict=True)}
    following = substitute([state.following for state in states], current)
    reads = {leaf: slot for slot, leaf in enumerate([*opening, *(leaf for leaf in leaves if leaf not in columns)])}
    writes = {slot: where(equal(done + 1, _STEPS), x, 0) for slot, x in enumerate(following)}
    carries = dict(zip([done, *carried], [done + 1, *following], strict=True))
    return Routine(reads, writes, [_STEPS], [leaf for leaf in leaves if leaf in columns], True, carries)


def cut(
    pieces: Pieces,
    states: tuple[State, ...],
    columns: Mapping[Expr, Floats],
    given: Callable[[list[Expr], Ints], Mapping[Expr, Any]],
) -> Pieces:
    """`given` tells what parameters are at some rows. Without machine code, the pieces stay as they are."""
    first, lengths, opening = pieces
    shortest = np.clip(lengths.sum() // _ENOUGH, _SHORTEST, _LONGEST)
    if lengths.max() <= 2 * shortest or not is_compiled(routine := _advance(states, frozenset(columns))):
        return pieces
    data = [np.ascontiguousarray(columns[leaf], float) for leaf in routine.columns]
    parameters = list(routine.reads)[len(states) :]
    while (longest := int(lengths.max())) > shortest:
        steps = (longest + 1) // 2
        long = np.flatnonzero(lengths > steps)
        workspace = Workspace(routine.slots, len(long))
        workspace.values[: len(states)] = opening[:, long]
        for leaf, values in given(parameters, first[long]).items():
            workspace.values[routine.reads[leaf]] = values
        run([routine], workspace, Rows(data, np.array([float(steps)]), first[long], np.full(len(long), steps)))
        first = np.append(first, first[long] + steps)
        lengths = np.append(np.minimum(lengths, steps), lengths[long] - steps)
        opening = np.hstack([opening, workspace.values[: len(states)]])
    return Pieces(first, lengths, opening)
