"""The entries B of the precision between the leading effects and the rest, kept dense or sparse as suits the design.

Vectors are (standard effects and a pad, sides). Square matrices among the rest are flat, as the pattern packs them.
"""

from __future__ import annotations

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from likelier.arrays import Floats, Ints, offsets, ranges, sums_by
from likelier.density.laplace.pattern import Pattern

# BLAS does about this many multiplications in the time of one by a gathered index.
DENSE_SPEED = 150
_MOST_PAIRS, _MOST_STACKED = 2e7, 1e4


class Pairs(NamedTuple):
    """The entries that are not 0, by row: each cell's, and each one's leading and other effect.

    Entry i has its pairs from `first[i]` on, each with a `partner` in the same row and a place in the `square`.
    """

    of_cell: Ints
    lead: Ints
    rest: Ints
    first: Ints
    partner: Ints
    square: Ints

    @staticmethod
    def of(pattern: Pattern) -> Pairs | None:
        """None where dense products are quicker."""
        work, cross = float((pattern.shapes[0] * pattern.shapes[1] ** 2.0).sum()), pattern.entries[0]
        if work < DENSE_SPEED * cross.size * len(pattern.others):
            return None
        _, where, of_cell = np.unique(cross, return_index=True, return_inverse=True)
        ends = (pattern.at[pattern.leading][:, None], pattern.at[pattern.others])
        lead, rest = (np.broadcast_to(x, cross.shape).ravel()[where] for x in ends)
        begins = np.flatnonzero(np.diff(lead, prepend=-1))
        counts = np.repeat(sizes := np.diff(begins, append=len(lead)), sizes)
        if counts.sum() > min(_MOST_PAIRS, work / DENSE_SPEED):
            return None
        partner, (row, column) = ranges(begins.repeat(sizes), counts), pattern.packed
        square = row[rest].repeat(counts) + column[rest][partner]
        return Pairs(of_cell.ravel(), lead, rest, offsets(counts), partner, square)


class Dense:
    """`by_cell` is (leading effects, other effects, cells)."""

    def __init__(self, pattern: Pattern, by_cell: Floats) -> None:
        flat = sums_by(pattern.entries[0], by_cell, pattern.batches[-1].cross.stop)
        self.pattern, self.blocks = pattern, [flat[x.cross].reshape(*x.lead.shape, -1) for x in pattern.batches]

    def gram(self) -> Floats:
        return np.concatenate([b.mT @ b for b in self.blocks], axis=None)

    def times(self, vectors: Floats, transposed: bool) -> Floats:
        found = np.zeros(vectors.shape)
        for (_, lead, rest, *_), b in zip(self.pattern.batches, self.blocks, strict=True):
            found[rest if transposed else lead] = b.mT @ vectors[lead] if transposed else b @ vectors[rest]
        return found

    def times_square(self, square: Floats) -> Floats:
        """At the cells' entries."""
        flat = np.empty(self.pattern.batches[-1].cross.stop)
        for batch, b in zip(self.pattern.batches, self.blocks, strict=True):
            np.matmul(b, batch.within(square), out=flat[batch.cross].reshape(b.shape))
        return flat[self.pattern.entries[0]]


class Stacked(Dense):
    """Several of them, one below the other. `by_cell` has a first axis for these."""

    def __init__(self, pattern: Pattern, by_cell: Floats) -> None:
        count, length = len(by_cell), pattern.batches[-1].cross.stop
        flat = sums_by(np.add.outer(length * np.arange(count), pattern.entries[0]), by_cell, count * length)
        parts = [flat.reshape(count, -1)[:, x.cross].reshape(count, *x.lead.shape, -1) for x in pattern.batches]
        self.pattern, self.count = pattern, count
        self.blocks = [x.swapaxes(0, 1).reshape(x.shape[1], -1, x.shape[3]) for x in parts]

    def times_square(self, square: Floats) -> Floats:
        products = (b @ batch.within(square) for batch, b in zip(self.pattern.batches, self.blocks, strict=True))
        flat = np.hstack([x.reshape(len(x), self.count, -1).swapaxes(0, 1).reshape(self.count, -1) for x in products])
        return flat.take(places := self.pattern.entries[0], 1).reshape(-1, *places.shape[1:])


class Sparse:
    def __init__(self, pattern: Pattern, pairs: Pairs, by_cell: Floats) -> None:
        from scipy.sparse import coo_array, csr_array

        self.pairs, self.shape, self.length = pairs, by_cell.shape, pattern.batches[-1].square.stop
        self.values = sums_by(pairs.of_cell, by_cell)
        self.matrix = coo_array((self.values, (pairs.lead, pairs.rest)), (pattern.size + 1,) * 2)
        # Entries by places of the square: one product gives BᵀB, and the other B times a square.
        self.paired = csr_array(
            (self.values[pairs.partner], pairs.square, pairs.first), (len(self.values), self.length)
        )

    def gram(self) -> Floats:
        return np.asarray(self.paired.T @ self.values)

    def times(self, vectors: Floats, transposed: bool) -> Floats:
        return np.asarray((self.matrix.T if transposed else self.matrix) @ vectors)

    def times_square(self, square: Floats) -> Floats:
        return np.asarray((self.paired @ square)[self.pairs.of_cell].reshape(self.shape))


_PAIRS: WeakKeyDictionary[Pattern, Pairs | None] = WeakKeyDictionary()


def cross_of(pattern: Pattern, by_cell: Floats) -> Dense | Sparse:
    return Dense(pattern, by_cell) if (pairs := _pairs(pattern)) is None else Sparse(pattern, pairs, by_cell)


def crosses_of(pattern: Pattern, each: Floats) -> list[Dense | Sparse]:
    """Small ones are stacked, to save calls."""
    if _pairs(pattern) is None and pattern.batches[-1].cross.stop < _MOST_STACKED:
        return [Stacked(pattern, each)]
    return [cross_of(pattern, x) for x in each]


def _pairs(pattern: Pattern) -> Pairs | None:
    if pattern not in _PAIRS:
        _PAIRS[pattern] = Pairs.of(pattern)
    return _PAIRS[pattern]
