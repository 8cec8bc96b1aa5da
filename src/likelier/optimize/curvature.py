"""The curvature of an objective, kept in the shape that the model gives it, for many lanes at once.

A shape lists the entries of the Hessian's lower triangle that can be other than 0. In a dense one that is all of them.
In an arrow, each level's own parameters meet only one another and the shared ones, so that solving and inverting take
time in proportion to the levels. Arrays of entries and of vectors have the lanes last.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.kernel.threads import on_large_stack
from likelier.kernel.tracing import Array
from likelier.optimize.cholesky import invert_in_place, solve_factored

# The level of a parameter that belongs to none.
SHARED = -1
# Unrolled, the step for more parameters would take longer to compile than NumPy takes to run it.
MOST_TRACED = 12
# LAPACK takes one matrix at a time, and raises on a singular one. Working across lanes is quicker for inverses up to
# the size that is traced, and for solutions up to this one.
_MOST_SOLVED = 32
_ROUNDING = 1e-14

# From (lanes, size, size) matrices to their inverses, and which of these mean something.
Inverter: TypeAlias = Callable[[Floats], tuple[Floats, Flags]]


def _eliminate(matrix: Array, divisor: Callable[[int, Array, Array], Array]) -> Iterator[tuple[Array, Array, Array]]:
    """Gaussian elimination across lanes, in plain NumPy that can also be traced. Rows below the square are right sides.

    `divisor` gives what stands in for a pivot, from its number, itself and the column below it. Each step yields the
    pivot, the rest of its column, and that over the divisor.
    """
    size = len(matrix[0]) if len(matrix) else 0
    for i in range(size):
        pivot, column = matrix[0, 0], matrix[1:, 0]
        below = column[: size - i - 1]
        ratios = column * (1 / divisor(i, pivot, below))
        yield pivot, column, ratios
        matrix = matrix[1:, 1:] - ratios[:, None] * below


def _above_identity(matrix: Floats) -> Floats:
    size = len(matrix)
    stacked = np.zeros((2 * size, *matrix.shape[1:]))
    stacked[:size], stacked[np.arange(size, 2 * size), np.arange(size)] = matrix, 1.0
    return stacked


def solve_downhill(matrix: Array, rights: Array) -> tuple[Array, Array]:
    """(size, rights, lanes) solutions and the least pivot, for a (size, size, lanes) matrix with a diagonal up to 1.

    Where it is not positive definite, pivots are raised as by Gill and Murray, which keeps each solution downhill.
    """

    def raised(_: int, pivot: Array, column: Array) -> Array:
        floor = np.fmax(abs(pivot), 1e-16)
        return np.fmax(floor, np.fmax.reduce(column * column)) if len(column) else floor

    if len(matrix) > _MOST_SOLVED:
        return on_large_stack(lambda: _solve_shifted(matrix, rights))
    *steps, (least, _, last) = _eliminate(np.concatenate([matrix, rights]), raised)
    solution = last[None]
    for known, (pivot, _, ratios) in enumerate(reversed(steps), 1):
        following = np.add.reduce(ratios[:known][:, None] * solution)
        solution, least = np.concatenate([(ratios[known:] - following)[None], solution]), np.fmin(pivot, least)
    return solution, least


def _solve_shifted(matrix: Floats, rights: Floats) -> tuple[Floats, Floats]:
    """By LAPACK, with the diagonal raised until the matrix is positive definite (Nocedal and Wright 2006, §3.4)."""
    solutions, least = np.empty(rights.shape), np.empty(matrix.shape[2])
    for lane, given in enumerate(matrix.transpose(2, 0, 1)):
        one = np.where(np.isfinite(given), given, 0.0)
        shift, diagonal = 0.0, one.diagonal().copy()
        while True:
            with suppress(np.linalg.LinAlgError):
                root = np.linalg.cholesky(one)
                np.fill_diagonal(one, diagonal + 2 * shift)
                solutions[..., lane] = solve_factored(np.linalg.cholesky(one) if shift else root, rights[..., lane].T).T
                break
            shift = max(4 * shift, 1e-8 if shift == 0 else 1e-3, -diagonal.min())
            np.fill_diagonal(one, diagonal + shift)
        least[lane] = -shift or root.diagonal().min() ** 2
    return solutions.transpose(1, 0, 2), least


def partial_inverse(matrix: Floats, free: Flags | bool, least: Floats | float) -> tuple[Floats, Flags]:
    """The inverse among the `free` parameters of a (size, size, …) matrix, and which of them it takes in.

    One whose pivot is not above `least` times its curvature adds nothing to those before it, and is passed over.
    """
    size = len(matrix)
    floor = np.where(free, np.maximum(least * np.abs(matrix[range(size), range(size)]), 1e-200), np.inf)
    inverse, taken = np.zeros(matrix.shape), np.zeros(floor.shape, bool)
    steps = _eliminate(_above_identity(matrix), lambda i, pivot, _: np.where(pivot > floor[i], pivot, np.inf))
    for i, (pivot, column, ratios) in enumerate(steps):
        inverse += column[-size:, None] * ratios[-size:]
        taken[i] = pivot > floor[i]
    return inverse, taken


def inverse_root(matrix: Floats, least: float) -> Floats:
    """The upper triangular C with C Cᵀ the inverse of a (size, size, lanes) matrix, with no pivot below `least`."""
    steps = _eliminate(_above_identity(matrix), lambda _, pivot, __: np.fmax(pivot, least))
    return np.stack([column[-len(matrix) :] / np.sqrt(np.fmax(pivot, least)) for pivot, column, _ in steps], axis=1)


def inverses(matrices: Floats) -> tuple[Floats, Flags]:
    """Of (lanes, size, size) matrices, and which are positive definite. Other matrices' inverses mean nothing."""
    lanes, size, _ = matrices.shape
    if size > MOST_TRACED:
        is_finite = np.isfinite(matrices)
        found, definite = np.where(is_finite, matrices, 0.0), np.zeros(lanes, bool)
        if size > _MOST_SOLVED:
            definite = on_large_stack(lambda: invert_in_place(found))[1]
        values, vectors = np.linalg.eigh(np.where(is_finite[~definite], matrices[~definite], 0.0))
        found[~definite], definite[~definite] = (vectors / values[:, None]) @ vectors.mT, values[:, 0] > 0
        return found, definite & is_finite.all(axis=(1, 2))
    inverse, definite = np.zeros((size, size, lanes)), np.ones(lanes, bool)
    for pivot, column, ratios in _eliminate(_above_identity(matrices.transpose(1, 2, 0)), lambda _, pivot, __: pivot):
        inverse += column[-size:, None] * ratios[-size:]
        definite &= pivot > 0
    return inverse.transpose(2, 0, 1), definite


class Shape:
    """The dense shape. Entry e lies at `rows[e]` and `columns[e]`, and `level` is each parameter's."""

    def __init__(self, size: int) -> None:
        self._set_entries(np.full(size, SHARED), *np.tril_indices(size))
        self.unpacked = np.zeros((size, size), np.int64)
        self.unpacked[self.rows, self.columns] = self.unpacked[self.columns, self.rows] = np.arange(len(self.rows))

    def _set_entries(self, level: Ints, rows: Ints, columns: Ints) -> None:
        self.level, self.rows, self.columns, self.shared = level, rows, columns, np.flatnonzero(level == SHARED)
        self.diagonal, self.is_diagonal = np.flatnonzero(rows == columns), (rows == columns)[:, None]

    @property
    def has_levels(self) -> bool:
        return len(self.shared) < len(self.level)

    def beside(self, parameters: Ints) -> Flags:
        """(parameters, these): which ones meet each of these directly. A shared one meets all."""
        return np.asarray((self.level[:, None] == self.level[parameters]) | (self.level[parameters] == SHARED))

    def connected(self, entries: Floats, chosen: Flags) -> Flags:
        """(parameters, lanes): the `chosen`, and all that entries other than 0 lead to from them."""
        while True:
            entry, lane = np.nonzero((entries != 0) & (chosen[self.rows] != chosen[self.columns]))
            if len(entry) == 0:
                return chosen
            chosen = chosen.copy()
            chosen[self.rows[entry], lane] = chosen[self.columns[entry], lane] = True

    def position(self, i: Ints, j: Ints) -> Ints:
        return self.unpacked[i, j]

    def solve(self, entries: Array, rights: Array) -> tuple[Array, Array]:
        """As `solve_downhill`."""
        if len(self.level) <= MOST_TRACED:
            return solve_downhill(entries[self.unpacked], rights)
        # Held parameters meet no others, and in one level of a crossed design they are nearly all.
        meeting = (entries != 0).any(axis=1) & ~self.is_diagonal[:, 0]
        coupled, pivots = np.flatnonzero(meeting[self.unpacked].any(axis=1)), entries[self.diagonal]
        solution, least = (rights / np.fmax(np.abs(pivots), 1e-16)).transpose(1, 0, 2), np.fmin.reduce(pivots)
        if len(coupled):
            block = self.unpacked if len(coupled) == len(pivots) else self.unpacked[np.ix_(coupled, coupled)]
            solution[coupled], pivot = solve_downhill(entries[block], rights[:, coupled])
            least = np.fmin(least, pivot)
        return solution, least

    def inverse(
        self, entries: Floats, unit: Floats, least: Floats | float = 0.0, invert: Inverter = inverses
    ) -> Inverse:
        """Among the parameters whose `unit` is not 0, and worked out in these units.

        The levels' own are eliminated first, with `least` as for `partial_inverse`, and `invert` gets what remains.
        """
        return Inverse(unit, *invert(self._in_units(entries, unit)[self.unpacked].transpose(2, 0, 1)))

    def _in_units(self, entries: Floats, unit: Floats) -> Floats:
        outer = unit[self.rows] * unit[self.columns]
        return np.where(outer == 0, self.is_diagonal, entries * outer)


class Arrow(Shape):
    """`members`, (most in a level, levels), lists each level's own parameters, padded with -1."""

    def __init__(self, level: Ints) -> None:
        shared, own = np.flatnonzero(level == SHARED), np.flatnonzero(level != SHARED)
        own = own[np.argsort(level[own], kind="stable")]
        _, first, column = np.unique(level[own], return_index=True, return_inverse=True)
        place = np.arange(len(own)) - first[column]
        self.members = np.full((place.max(initial=0) + 1, len(first)), -1)
        self.members[place, column] = own
        blocks = [
            (self.members[:, None], self.members),
            (self.members, shared[:, None, None]),
            (shared[:, None], shared),
        ]
        keys = np.unique(np.concatenate([self._key(i, j, len(level)).ravel() for i, j in blocks]))
        self._keys = keys[keys >= 0]
        self._set_entries(level, *np.divmod(self._keys, len(level)))
        self._own, self._border, self._corner = (self.position(i, j) for i, j in blocks)
        # Two more entries, a 1 and a 0, pad the levels that have fewer parameters.
        self._own[(self._own < 0) & np.eye(len(self.members), dtype=bool)[:, :, None]] = -2

    @staticmethod
    def _key(i: Ints, j: Ints, size: int) -> Ints:
        return np.where(np.minimum(i, j) < 0, -1, np.maximum(i, j) * size + np.minimum(i, j))

    def position(self, i: Ints, j: Ints) -> Ints:
        """-1 where either is."""
        key = self._key(i, j, len(self.level))
        return np.where(key < 0, -1, np.searchsorted(self._keys, key))

    def _blocks(self, entries: Floats) -> tuple[Floats, Floats, Floats]:
        """(own, own, levels, lanes), (shared, own, levels, lanes) and (shared, shared, lanes)."""
        padded = np.vstack([entries, np.ones(entries.shape[1]), np.zeros(entries.shape[1])])
        return padded[self._own], padded[self._border], padded[self._corner]

    def _spread(self, own: Floats, shared: Floats) -> Floats:
        """By parameter, from (own, any, levels, lanes) and (shared, any, lanes)."""
        whole = np.empty((len(self.level) + 1, *shared.shape[1:]))
        whole[self.members], whole[self.shared] = own.transpose(0, 2, 1, 3), shared
        return whole[:-1]

    def solve(self, entries: Floats, rights: Floats) -> tuple[Floats, Floats]:
        (own, border, corner), count = self._blocks(entries), len(self.shared)
        sides = np.concatenate([border, np.where(self.members[:, :, None] < 0, 0.0, rights[:, self.members])])
        solved, least = solve_downhill(*(x.reshape(*x.shape[:2], -1) for x in (own, sides)))
        solved, least = solved.reshape(len(own), *sides.shape[:1], *own.shape[2:]), least.reshape(own.shape[2:])
        taken, shared = np.einsum("sovl,orvl->rsl", border, solved), rights[:, self.shared].transpose(1, 0, 2)
        if count:
            shared, pivot = solve_downhill(corner - taken[:count], rights[:, self.shared] - taken[count:])
            least = np.vstack([least, pivot])
        own = solved[:, count:] - np.einsum("osvl,srl->orvl", solved[:, :count], shared)
        return self._spread(own, shared), np.fmin.reduce(least)

    def inverse(
        self, entries: Floats, unit: Floats, least: Floats | float = 0.0, invert: Inverter = inverses
    ) -> Inverse:
        own, border, corner = self._blocks(self._in_units(entries, unit))
        own, taken = partial_inverse(own, True, least)
        rates = -np.einsum("opvl,spvl->osvl", own, border)
        schur, root = corner + np.einsum("sovl,otvl->stl", border, rates), np.sqrt(np.abs(corner.diagonal().T))
        # Where the levels make up for a shared parameter in full, what remains is rounding.
        shared, definite = invert(
            np.where(np.abs(schur) < _ROUNDING * root * root[:, None], 0.0, schur).transpose(2, 0, 1)
        )
        following = self._spread(rates, np.broadcast_to(np.eye(len(corner))[:, :, None], corner.shape))
        within = np.zeros((len(entries) + 2, entries.shape[1]))
        within[self._own] = own
        definite &= taken.all(axis=(0, 1))
        return _ArrowInverse(unit, shared, definite, self, following.transpose(2, 0, 1), within[:-2])


@dataclass(frozen=True)
class Inverse:
    """`shared`, (lanes, size, size), is its block among the shared parameters, in their `unit`s."""

    unit: Floats
    shared: Floats
    definite: Flags

    @np.errstate(all="ignore")
    def diagonal(self) -> Floats:
        return np.where(self.unit == 0, 0.0, self.shared.diagonal(0, 1, 2).T * self.unit**2)

    def form(self, vector: Floats) -> Floats:
        """vᵀ H⁻¹ v."""
        scaled = vector * self.unit
        return np.asarray(np.einsum("il,lij,jl->l", scaled, self.shared, scaled))

    def following(self, moves: Floats) -> Floats:
        """How all parameters move, in their units, with these (lanes, shared, moves) moves of the shared ones."""
        return moves

    @np.errstate(all="ignore")
    def matrix(self) -> Floats:
        """(lanes, parameters, parameters)."""
        outer = self.unit.T[:, :, None] * self.unit.T[:, None, :]
        return np.where(outer == 0, 0.0, self.shared * outer)


@dataclass(frozen=True)
class _ArrowInverse(Inverse):
    """It is `rates` `shared` `rates`ᵀ, plus the entries `within`: each level's inverse given the shared parameters."""

    shape: Arrow
    rates: Floats
    within: Floats

    @np.errstate(all="ignore")
    def diagonal(self) -> Floats:
        scaled = ((self.rates @ self.shared) * self.rates).sum(axis=2).T + self.within[self.shape.diagonal]
        return np.where(self.unit == 0, 0.0, scaled * self.unit**2)

    def form(self, vector: Floats) -> Floats:
        scaled, shape = vector * self.unit, self.shape
        reduced = np.einsum("lis,il->sl", self.rates, scaled)
        own = (self.within * (2 - shape.is_diagonal) * scaled[shape.rows] * scaled[shape.columns]).sum(axis=0)
        return np.asarray(own + np.einsum("il,lij,jl->l", reduced, self.shared, reduced))

    def following(self, moves: Floats) -> Floats:
        return self.rates @ moves

    @np.errstate(all="ignore")
    def matrix(self) -> Floats:
        rows, columns, rates = self.shape.rows, self.shape.columns, self.rates * self.unit.T[:, :, None]
        matrix = rates @ self.shared @ rates.transpose(0, 2, 1)
        matrix[:, rows, columns] += (self.within * self.unit[rows] * self.unit[columns]).T
        matrix[:, columns, rows] = matrix[:, rows, columns]
        return matrix
