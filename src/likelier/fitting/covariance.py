"""A covariance matrix, from as few of its entries as its shape needs.

In a model with one big index, two levels covary only through the shared parameters. So the shared parameters' rows and
each level's own block, which form an arrow, give every other entry: C[i, j] = C[i, J] C[I, J]⁻¹ C[I, j], where the
pivots I and J are the shared parameters. One of those may lack a variance, as on a kink, and still tie the levels
together. Then two levels that it ties have their rows kept too, and supply its pivot.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.optimize.curvature import SHARED

# A correlation that differs by less from the one that the pivots give differs by rounding.
_ROUNDING = 1e-12
_ROWS_AT_ONCE = 64


class Compact(NamedTuple):
    """`parameters` are those that have a variance. The first of them have whole `rows`, and the rest fill `blocks`.

    `pivots`, (2, count), are the positions in `rows` of I and J.
    """

    parameters: Ints
    rows: Floats
    blocks: Sequence[Floats]
    pivots: Ints

    def write_out(self, matrix: Floats) -> None:
        """Fills the matrix of all parameters, with NaN for those that have no variance."""
        known, end = self.parameters, len(self.rows)
        left, right = np.zeros((2, self.pivots.shape[1], len(matrix)))
        left[:, known], right[:, known] = _factors(self.rows, self.pivots)
        np.matmul(left.T, right, out=matrix)
        matrix[np.ix_(known, known[:end])] = self.rows.T
        matrix[np.ix_(known[:end], known)] = self.rows
        for block in self.blocks:
            own, end = known[end : end + len(block)], end + len(block)
            matrix[np.ix_(own, own)] = block
        unknown = np.setdiff1d(np.arange(len(matrix)), known)
        matrix[unknown] = matrix[:, unknown] = np.nan


def compact(matrix: Floats, level: Ints, hidden: int) -> Compact:
    """`level` is each parameter's, or SHARED. At most `hidden` of the shared ones vary without having a variance."""
    known = np.flatnonzero(~np.isnan(matrix.diagonal()))
    known = known[np.argsort(level[known], kind="stable")]
    is_whole = level[known] == SHARED
    whole, rest = known[is_whole], known[~is_whole]
    pivots = np.tile(np.flatnonzero(matrix[whole, whole] > 0) if len(rest) else rest, (2, 1))
    for _ in range(hidden):
        if not (pair := _worst_pair(matrix, level, whole, rest, pivots)):
            break
        moved = np.isin(level[rest], level[pair])
        whole, rest = np.append(whole, rest[moved]), rest[~moved]
        pivots = np.column_stack([pivots, [np.argmax(whole == one) for one in pair]])
    known = np.append(whole, rest)
    members = np.split(rest, 1 + np.flatnonzero(np.diff(level[rest]))) if len(rest) else []
    return Compact(known, matrix[np.ix_(whole, known)], [matrix[own[:, None], own] for own in members], pivots)


def _factors(rows: Floats, pivots: Ints) -> tuple[Floats, Floats]:
    """C[J, :] and C[I, J]⁻¹ C[I, :]. The solve is on correlations, so that units of measurement do not matter."""
    scale = np.sqrt(rows.diagonal())[pivots][:, :, None]
    first, second = rows[pivots] / scale
    return second, np.linalg.lstsq(first[:, pivots[1]] / scale[1].T, first, rcond=None)[0]


def _worst_pair(matrix: Floats, level: Ints, whole: Ints, rest: Ints, pivots: Ints) -> list[int]:
    """The two parameters of different levels whose covariance the pivots give least well, if they miss any."""
    left, right = (x[:, len(whole) :] for x in _factors(matrix[np.ix_(whole, np.append(whole, rest))], pivots))
    scale, worst, pair = np.sqrt(matrix[rest, rest]), _ROUNDING, []
    for begin in range(0, len(rest), _ROWS_AT_ONCE):
        these = slice(begin, begin + _ROWS_AT_ONCE)
        missed = np.abs(matrix[rest[these]][:, rest] - left[:, these].T @ right) / scale[these, None] / scale
        missed[level[rest[these], None] == level[rest]] = 0
        if missed.max() > worst:
            i, j = np.unravel_index(missed.argmax(), missed.shape)
            worst, pair = missed.max(), [int(rest[begin + i]), int(rest[j])]
    return pair
