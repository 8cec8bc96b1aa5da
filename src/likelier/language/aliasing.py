"""Finds the columns of a design matrix that the earlier ones add up to, without writing out a factor's indicators."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats, Ints

# The share of its sum of squares below which what is left of a column is checked on the rows, where rounding is less.
_SUSPECT = 1e-9
# As a share of the numbers that cancel: above the rounding of a file's 15 digits, and below any real spread.
_ROUNDING = 1e-12
_NUMBERS_AT_ONCE = 2**21
# So many rows for each column mostly show that none is aliased.
_FIRST_ROWS = 20
_GOLDEN = (5**0.5 - 1) / 2


class Rows(NamedTuple):
    """Some rows of a matrix. The columns `dense` have `values`, (columns, rows).

    The others come in sets, of which a row has one column, at `places`, with one of `weights`: both are (sets, rows).
    A place past the last column is none.
    """

    dense: Ints
    values: Floats
    places: Ints
    weights: Floats

    def times(self, coefficients: Floats) -> Floats:
        looked_up = (w[:, None] * coefficients[at] for at, w in zip(self.places, self.weights, strict=True))
        return sum(looked_up, self.values.T @ coefficients[self.dense])


class Design(NamedTuple):
    """`widest` marks the columns of the largest set, and `width` counts the dense columns and the sets."""

    read: Callable[[Ints], Rows]
    widest: Flags
    width: int

    def parts(self, rows: Ints, beside: int = 0) -> Iterator[Rows]:
        return map(self.read, np.array_split(rows, 1 + len(rows) * (self.width + beside) // _NUMBERS_AT_ONCE))

    def products(self, rows: Ints) -> Floats:
        size = len(self.widest) + 1
        found = np.zeros((size, size))
        for dense, values, places, weights in self.parts(rows):
            found[dense[:, None], dense] += values @ values.T
            for at, weight in zip(places, weights, strict=True):
                np.add.at(found.ravel(), (size * at + places).ravel(), (weight * weights).ravel())
                for both in (size * at + dense[:, None], size * dense[:, None] + at):
                    np.add.at(found.ravel(), both.ravel(), (weight * values).ravel())
        return found[:-1, :-1]


def aliased(design: Design, rows: Ints) -> tuple[Flags, Floats]:
    """Which columns are, and coefficients that give 0 at these rows and at their combinations, but at no other."""
    size = len(design.widest)
    found, direction = np.zeros(size, bool), np.zeros(size)
    # Steps of the golden ratio keep time with no design's period.
    some = (np.arange(_FIRST_ROWS * (size + design.width)) * _GOLDEN % 1 * len(rows)).astype(np.int64)
    for tried in (rows[some], rows) if 4 * len(some) < len(rows) else (rows,):
        if _has_full_rank(products := design.products(tried), design.widest):
            return found, direction
    norms = np.sqrt(products.diagonal())
    found, norms = norms == 0, np.where(norms == 0, 1, norms)
    products = products / norms / norms[:, None]
    kept = _independent(products)
    suspects = np.flatnonzero(~kept & ~found)
    null = np.zeros((size + 1, len(suspects)))
    null[suspects, np.arange(len(suspects))] = 1
    null[np.flatnonzero(kept)] = -np.linalg.solve(products[np.ix_(kept, kept)], products[np.ix_(kept, suspects)])
    units = np.append(norms, 1)[:, None]
    left, slopes = _residuals(design, rows, null / units)
    # The normal equations square the condition number, and one step from the true residuals wins that back.
    null[np.flatnonzero(kept)] -= np.linalg.solve(products[np.ix_(kept, kept)], (slopes / units)[:-1][kept])
    left = np.minimum(left, _residuals(design, rows, null / units)[0])
    is_null = np.sqrt(left) <= _ROUNDING * np.abs(null).sum(axis=0)
    # Unrelated weights, so that no two of the null vectors cancel.
    weights = np.random.default_rng(0).uniform(1, 2, size)
    null = np.where(np.abs(null) > _ROUNDING * np.abs(null).sum(axis=0), null, 0)
    direction = (found * weights + null[:-1, is_null] @ weights[suspects[is_null]]) / norms
    found[suspects[is_null]] = True
    return found, direction


def _has_full_rank(products: Floats, widest: Flags) -> bool:
    """The columns of one set never meet, so they are eliminated by a division."""
    squares, rest = products.diagonal(), ~widest
    if not squares.all():
        return False
    beside = products[:, rest]
    across = beside[widest] / np.sqrt(squares[widest, None])
    left = (beside[rest] - across.T @ across) / np.sqrt(squares[rest] * squares[rest, None])
    with suppress(np.linalg.LinAlgError):
        return bool((np.linalg.cholesky(left).diagonal() ** 2 > _SUSPECT).all())
    return False


def _independent(products: Floats) -> Flags:
    """Cholesky's method in the columns' own order, passing over each that has nothing left."""
    kept, factor = np.zeros(len(products), bool), np.zeros(products.shape)
    for j in np.flatnonzero(products.diagonal()):
        column = products[j:, j] - factor[j:, :j] @ factor[j, :j]
        if column[0] > _SUSPECT:
            kept[j], factor[j:, j] = True, column / np.sqrt(column[0])
    return kept


def _residuals(design: Design, rows: Ints, coefficients: Floats) -> tuple[Floats, Floats]:
    """The sums of squares of X times each column of coefficients, and Xᵀ times those products."""
    squares, slopes = np.zeros(coefficients.shape[1]), np.zeros(coefficients.shape)
    for part in design.parts(rows, len(squares)) if len(squares) else ():
        residuals = part.times(coefficients)
        squares += (residuals**2).sum(axis=0)
        slopes[part.dense] += part.values @ residuals
        for at, weight in zip(part.places, part.weights, strict=True):
            np.add.at(slopes, at, weight[:, None] * residuals)
    return squares, slopes
