"""Solves small symmetric systems for many lanes at once, in plain NumPy that can also be traced."""

from collections.abc import Sequence

import numpy as np

from likelier.kernel.tracing import Array


def solve_downhill(matrix: Array, rights: Sequence[Array]) -> tuple[list[Array], Array]:
    """A solution for each right side, and the least pivot, for a (size, size, lanes) matrix with a diagonal up to 1.

    Where it is not positive definite, pivots are raised as by Gill and Murray, which keeps each solution downhill.
    """
    remaining = np.stack([np.stack([right[i] for right in rights]) for i in range(len(matrix))])
    least, eliminated = matrix[0, 0], []
    for _ in range(len(matrix)):
        column, pivot = matrix[1:, 0], np.fmax(abs(matrix[0, 0]), 1e-16)
        inverse = 1 / (np.fmax(pivot, np.fmax.reduce(column * column)) if len(column) else pivot)
        least, ratios = np.fmin(least, matrix[0, 0]), (column * inverse)[:, None]
        eliminated.append((ratios, remaining[0] * inverse))
        remaining, matrix = remaining[1:] - ratios * remaining[0], matrix[1:, 1:] - ratios * column
    solution = eliminated.pop()[1][None]
    for ratios, head in reversed(eliminated):
        solution = np.concatenate([(head - np.add.reduce(ratios * solution))[None], solution])
    return [solution[:, i] for i in range(len(rights))], least
