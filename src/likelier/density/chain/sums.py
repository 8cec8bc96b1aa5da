"""Runs a chain's passes on chunks of its sequences, side by side, and joins their results by the chain rule.

The product of a chunk's matrices gives α at the next chunk's start and β at the end of the one before. The chunk then
takes its first α as further variables, so nothing is approximated.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

import numpy as np

from likelier.arrays import Flags, Floats, Ints, offsets, ranges
from likelier.density.chain.form import LinearForm
from likelier.density.chain.passes import ENDS_CHUNK, LEAST_CHANCE, Passes
from likelier.graph.expr import BY_ROW, Expr
from likelier.graph.walk import in_order
from likelier.kernel.routine import BLOCK, Rows
from likelier.model.likelihood import STARTS_SEQUENCE
from likelier.model.sample import Sample

# A sequence with much of its unit's rows is cut so as to fill a vector, into chunks of a length between these.
_SHORTEST, _LONGEST = 64, 8192
# The product of matrices has operations in the cube of the states, so a chain with more is not cut.
_MOST_CUT = 8
_NUMBERS_AT_ONCE = 2**20


class _Chunks:
    """Of rows that hold one lane after another. `heads` are the sequences' first chunks, and `firsts` the lanes'.

    `later` has the second chunks of all sequences, then the third, and so on.
    """

    def __init__(self, columns: dict[Expr, Floats], counts: Ints, states: int) -> None:
        begins, rows = np.flatnonzero(columns[STARTS_SEQUENCE]), offsets(counts)
        lengths, lanes = np.append(begins[1:], rows[-1]) - begins, np.searchsorted(rows, begins, "right") - 1
        wanted = np.minimum(np.maximum(counts // BLOCK, _SHORTEST), _LONGEST)
        is_cut = (3 * lengths > counts[lanes]) & (states <= _MOST_CUT)
        number = np.maximum(lengths // wanted[lanes] * is_cut, 1)
        self.sequence, self.heads = np.arange(len(begins)).repeat(number), offsets(number)[:-1]
        place = np.arange(len(self.sequence)) - self.heads[self.sequence]
        self.first = begins[self.sequence] + place * lengths[self.sequence] // number[self.sequence]
        self.count, self.lane = np.append(self.first[1:], rows[-1]) - self.first, lanes[self.sequence]
        self.firsts, self.cut = np.searchsorted(self.first, rows[:-1]), np.flatnonzero(number[self.sequence] > 1)
        self.later = [self.heads[number > i] + i for i in range(1, number.max())]
        marks, whole = np.zeros(rows[-1] + 1), rows[[0, -1]]
        marks[self.first] = marks[-1] = 1
        self.sample = Sample(columns | {STARTS_SEQUENCE: marks[:-1], ENDS_CHUNK: marks[1:]}, whole)
        self.mirrored = Sample({x: y[::-1] for x, y in columns.items()} | {STARTS_SEQUENCE: marks[:0:-1]}, whole)

    def by_lane(self, values: Floats) -> Floats:
        return np.add.reduceat(values, self.firsts)


class ChainSum:
    """The loss over each lane's rows, as the rounding error, the value, the gradient and the packed Hessian.

    A lane whose input `exactness` is 0 gets the far cheaper curvature of `Passes.scoring`.
    """

    def __init__(
        self,
        form: LinearForm,
        variables: Sequence[Expr],
        blanks: Iterable[Expr],
        inputs: Sequence[Expr],
        exactness: Expr,
    ) -> None:
        self.passes, self._exactness = Passes(form, variables, blanks, inputs), inputs.index(exactness)
        self.size, self.states, self._lower = len(variables), len(form.first), np.tril_indices(len(variables))
        roots = [*form.roots, *(x for own in form.scoring or () for pair in own for x in pair)]
        self.columns = (STARTS_SEQUENCE, *(x for x in in_order(roots) if x.varies == BY_ROW and not x.args))

    def __call__(self, inputs: Floats, rows: Rows) -> Floats:
        entries = np.empty((len(rows.first), 2 + self.size + len(self._lower[0])))
        with np.errstate(all="ignore"):
            for lanes, is_exact in self._batches(inputs[self._exactness] != 0, rows):
                first, count = rows.first[lanes], rows.count[lanes]
                own = slice(first[0], first[0] + count[0]) if len(lanes) == 1 else ranges(first, count)
                columns = {x: values[own] for x, values in zip(self.columns, rows.columns, strict=True)}
                entries[lanes] = self._entries(inputs[:, lanes], _Chunks(columns, count, self.states), is_exact)
        return entries

    def _batches(self, is_exact: Flags, rows: Rows) -> Iterator[tuple[Ints, bool]]:
        """Each lane needs its own copy of its rows, beside its β."""
        if len(is_exact) < 2:
            yield from ((np.zeros(1, np.int64), kind) for kind in is_exact)
            return
        starts = np.flatnonzero(rows.columns[0][(begin := rows.first.min()) : (rows.first + rows.count).max()]) + begin
        chunks = BLOCK + np.searchsorted(starts, rows.first + rows.count) - np.searchsorted(starts, rows.first)
        numbers = 3 * (len(self.columns) + self.states) * rows.count + 4 * self.size**2 * chunks
        for kind in (False, True):
            if len(lanes := np.flatnonzero(is_exact == kind)):
                ends = np.flatnonzero(np.diff(np.cumsum(numbers[lanes]) // _NUMBERS_AT_ONCE)) + 1
                yield from ((some, kind) for some in np.split(lanes, ends))

    def _edges(self, given: Floats, chunks: _Chunks, owners: Ints) -> tuple[Floats, Sample]:
        """α at each chunk's start, (chunks, states), and the rows with their β."""
        passes, count = self.passes, self.states
        first = passes.first([given[:, owners]], chunks.sample, chunks.first[owners], np.ones_like(owners))[0]
        alpha = first[np.searchsorted(owners, np.arange(len(chunks.lane)), "right") - 1]
        beta, across, cut = np.ones(alpha.shape), np.empty((len(alpha), count, count)), chunks.cut
        if len(cut):
            products = passes.across([given[:, cut]], chunks.sample, chunks.first[cut], chunks.count[cut])[0]
            across[cut] = products.reshape(-1, count, count)
        for ahead, behind in zip(chunks.later, chunks.later[::-1], strict=True):
            alpha[ahead] = _shares((alpha[ahead - 1, None] @ across[ahead - 1])[:, 0])
            beta[behind - 1] = _shares((across[behind] @ beta[behind, :, None])[..., 0])
        begins = (len(chunks.sample) - chunks.first - chunks.count)[::-1]
        (records,) = passes.backward([given[:, ::-1], beta[::-1].T], chunks.mirrored, begins, chunks.count[::-1])
        return alpha, chunks.sample.with_columns(dict(zip(passes.beta, records[::-1].T, strict=True)))

    def _beginnings(self, given: Floats, chunks: _Chunks, owners: Ints, outlooks: Floats) -> tuple[Floats, Floats]:
        """By sequence, the first chances' slopes, (variables, states). By lane, their part of the Hessian."""
        own, heads = self.passes.starting, chunks.heads
        slopes, bends = (
            np.zeros((len(owners), self.size, self.states)),
            np.zeros((len(chunks.firsts), self.size, self.size)),
        )
        if len(own):
            weights, lanes = np.add.reduceat(outlooks[heads], np.searchsorted(heads, owners)).T, owners.repeat(len(own))
            inputs = [given[:, lanes], weights.repeat(len(own), axis=1), np.tile(np.eye(len(own)), len(owners))]
            first, second, _ = self.passes.first_slopes(inputs, chunks.sample, chunks.first[lanes], np.ones_like(lanes))
            slopes[:, own] = first.reshape(len(owners), len(own), -1)
            second = second.reshape(len(owners), len(own), -1)
            bends[:, own[:, None], own] = np.add.reduceat(second, np.searchsorted(owners, chunks.firsts))
        return slopes[np.searchsorted(owners, heads, "right") - 1], bends

    def _entries(self, inputs: Floats, chunks: _Chunks, is_exact: bool) -> Floats:
        passes, given, heads = self.passes, inputs[:, chunks.lane], chunks.heads
        # Sequences whose first chances read no column share them.
        owners = heads if passes.begins_by_row else chunks.firsts
        alpha, sample = self._edges(given, chunks, owners)
        places, forward = passes.exact if is_exact else passes.scoring
        values, outlooks, slopes, further, _ = forward([given, alpha.T], sample, chunks.first, chunks.count)
        first_slopes, bends = self._beginnings(given, chunks, owners, outlooks)
        slopes = np.add.reduceat(slopes, heads) + (first_slopes @ outlooks[heads, :, None])[..., 0]
        sequences = np.searchsorted(heads, chunks.firsts)
        if is_exact:
            half = self._crossed(np.vstack([given, alpha.T]), sample, chunks, first_slopes)
            # So far these are the derivatives of each sequence's likelihood, scaled to 1, and not of its logarithm.
            squares = np.add.reduceat(slopes[:, :, None] * slopes[:, None], sequences)
            hessian = squares - bends - half - half.swapaxes(1, 2)
        else:
            scaled = first_slopes / (alpha[heads, None] + LEAST_CHANCE)
            hessian = np.add.reduceat(scaled @ first_slopes.swapaxes(1, 2), sequences)
        entries = np.hstack([chunks.by_lane(values), -np.add.reduceat(slopes, sequences), hessian[:, *self._lower]])
        entries[:, 2 + places] += chunks.by_lane(further)
        return entries

    def _crossed(self, given: Floats, sample: Sample, chunks: _Chunks, first_slopes: Floats) -> Floats:
        """By lane: for each two variables, what the first does to α, times what the second does at a later row."""
        moving, count = self.passes.moving, len(self.passes.moving)
        (seeds, crossed), number = self.passes.crossed, len(chunks.lane)
        lanes = np.arange(number).repeat(seeds.shape[1])
        sums = crossed([given[:, lanes], np.tile(seeds, number)], sample, chunks.first[lanes], chunks.count[lanes])[0]
        by_direction = sums.reshape(number, -1, count + self.states)
        own, by_alpha = np.zeros((number, self.size, count + self.states)), by_direction[:, count : count + self.states]
        own[:, moving] = by_direction[:, :count]
        tangents = np.empty((len(own), self.size, self.states))
        tangents[chunks.heads] = first_slopes
        for some in chunks.later:
            tangents[some] = tangents[some - 1] @ by_alpha[some - 1, :, count:] + own[some - 1, :, count:]
        half = np.zeros((len(chunks.firsts), self.size, self.size))
        half[:, :, moving] = chunks.by_lane(own[..., :count] + tangents @ by_alpha[..., :count])
        return half


chain_sum = lru_cache(maxsize=64)(ChainSum)


def _shares(values: Floats) -> Floats:
    return np.asarray(values / values.sum(axis=1, keepdims=True))
