"""The directions in which the rows of a rough function change, by planes that are fitted to their values.

Noise and bends give every direction some slope. Those count that stand out from what the planes leave.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats
from likelier.graph.rounding import EPSILON

# In standard errors, as a root mean square over the rows: a slope that is no accident.
_CLEAR_SLOPE = 2.0


class Planes(NamedTuple):
    """`slopes`, (parameters, rows), and each row's `errors` are per unit of `triangle @ move`, which is orthonormal."""

    triangle: Floats
    slopes: Floats
    errors: Floats

    def clear(self, moving: Flags) -> Floats:
        """The clear directions, as columns, while only these parameters move."""
        basis = np.linalg.qr(self.triangle[:, moving])[0]
        turn, clarity, _ = np.linalg.svd(basis.T @ self.slopes / self.errors, full_matrices=False)
        return np.asarray(basis @ turn[:, clarity > _CLEAR_SLOPE * math.sqrt(len(self.errors))])

    def rank(self, moving: Flags) -> int:
        return int(self.clear(moving).shape[1])

    def clear_gradients(self) -> Floats:
        clear = self.clear(np.ones(len(self.slopes), bool))
        return np.asarray(np.linalg.pinv(self.triangle, 0) @ clear @ (clear.T @ self.slopes))


def planes_through(points: Floats, rows: Floats) -> Planes | None:
    """`rows` has the values at each of the `points`. None if too few of these are valid."""
    if (valid := np.isfinite(rows).all(axis=1)).sum() < points.shape[1] + 2:
        return None
    moves, rows = (x[valid] - x[valid].mean(axis=0) for x in (points, rows))
    basis, triangle = np.linalg.qr(moves)
    slopes = basis.T @ rows
    return Planes(triangle, slopes, (rows - basis @ slopes).std(axis=0) + EPSILON * (1 + np.abs(rows).max()))


def redundant(places: Iterable[Planes], size: int) -> Flags:
    """The parameters that change the rows, but only in ways that the others can make up for.

    No place has a higher rank than an ordinary one. Noise can pass for a slope, so those of the highest rank vote.
    """
    votes: dict[int, list[list[bool]]] = {}
    for planes in places:
        if (rank := planes.rank(np.ones(size, bool))) == size:
            return np.zeros(size, bool)
        vote = [planes.rank(one) > 0 and planes.rank(~one) >= rank for one in np.eye(size, dtype=bool)]
        votes.setdefault(rank, []).append(vote)
    return np.asarray(np.mean(votes[max(votes)], axis=0) > 0.5) if votes else np.zeros(size, bool)
