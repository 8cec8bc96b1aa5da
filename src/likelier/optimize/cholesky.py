"""Inverts and solves large positive definite matrices by their Cholesky factors, which NumPy alone cannot reuse."""

import numpy as np

from likelier.arrays import Flags, Floats

# Smaller triangles go to LAPACK's general routines.
_LEAST_HALF = 24


def invert_in_place(matrices: Floats) -> tuple[Floats, Flags]:
    """Gives log determinants, and which matrices are positive definite. The others count as the identity."""
    try:
        roots = np.asarray(np.linalg.cholesky(matrices), float)
    except np.linalg.LinAlgError:
        if len(matrices) == 1:
            matrices[0] = np.eye(matrices.shape[1])
            return np.zeros(1), np.zeros(1, bool)
        logs, definite = zip(*map(invert_in_place, np.array_split(matrices, 2)), strict=True)
        return np.concatenate(logs), np.concatenate(definite)
    sums = 2 * np.log(roots.diagonal(0, 1, 2)).sum(axis=1)
    _invert_triangles(roots)
    _square_triangles(roots, matrices)
    return sums, np.isfinite(sums)


def _square_triangles(roots: Floats, out: Floats) -> None:
    """RᵀR by halves, which spares the products with zeros."""
    if (half := roots.shape[1] // 2) < _LEAST_HALF:
        np.matmul(roots.mT, roots, out=out)
        return
    first, corner, second = roots[:, :half, :half], roots[:, half:, :half], roots[:, half:, half:]
    _square_triangles(first, out[:, :half, :half])
    _square_triangles(second, out[:, half:, half:])
    out[:, :half, :half] += corner.mT @ corner
    np.matmul(second.mT, corner, out=out[:, half:, :half])
    out[:, :half, half:] = out[:, half:, :half].mT


def _invert_triangles(roots: Floats) -> None:
    """In place, by halves. SciPy has LAPACK's routine, but its threads would compete with NumPy's."""
    if (half := roots.shape[1] // 2) < _LEAST_HALF:
        roots[:] = np.linalg.inv(roots)
        return
    first, corner, second = roots[:, :half, :half], roots[:, half:, :half], roots[:, half:, half:]
    _invert_triangles(first)
    _invert_triangles(second)
    corner[:] = -second @ (corner @ first)


def solve_factored(root: Floats, rights: Floats) -> Floats:
    """(L Lᵀ)⁻¹ times (size, rights), for the lower triangular `root` L."""
    return _substituted(root, _substituted(root, rights, False), True)


def _substituted(root: Floats, rights: Floats, is_transposed: bool) -> Floats:
    if (half := len(root) // 2) < _LEAST_HALF:
        return np.asarray(np.linalg.solve(root.T if is_transposed else root, rights), float)
    first, second, corner = slice(half), slice(half, None), root[half:, :half]
    if is_transposed:
        first, second, corner = second, first, corner.T
    found = np.empty(rights.shape)
    found[first] = _substituted(root[first, first], rights[first], is_transposed)
    found[second] = _substituted(root[second, second], rights[second] - corner @ found[first], is_transposed)
    return found
