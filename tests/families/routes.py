"""Evaluates an expression and its derivatives by NumPy, by the kernel and by mpmath."""

import mpmath as mp
import numpy as np

from likelier.graph.derivatives import differentiate
from likelier.graph.expr import BY_PARAMETER, symbol
from likelier.graph.walk import Evaluator
from likelier.kernel.routine import Routine, Workspace
from likelier.kernel.run import run


def parameters(count):
    return [symbol(f"p{i}", BY_PARAMETER) for i in range(count)]


def by_numpy(roots, given):
    size = np.broadcast_shapes(*map(np.shape, given.values()))
    arrays = {leaf: np.asarray(value, dtype=float) for leaf, value in given.items()}
    return np.array([np.broadcast_to(value, size) for value in Evaluator(roots)(arrays)])


def by_kernel(roots, given):
    columns = np.broadcast_arrays(*given.values())
    workspace = Workspace(len(given) + len(roots), columns[0].size)
    workspace.values[: len(given)] = np.reshape(columns, (len(given), -1))
    run([Routine({leaf: i for i, leaf in enumerate(given)}, dict(enumerate(roots, len(given))))], workspace)
    return workspace.values[len(given) :].copy()


ROUTES = (by_numpy, by_kernel)


def jet(root, variables):
    """The value, the gradient and the Hessian's lower triangle, row by row."""
    return differentiate(root, variables).entries


def exact_jet(function, point, digits=90):
    """The same from mpmath, by central differences with far more digits than they lose."""
    with mp.workdps(digits):
        point = [mp.mpf(float(x)) for x in point]
        steps = [mp.mpf(10) ** -(digits // 4) * (abs(x) or 1) for x in point]

        def moved(*moves):
            shifted = list(point)
            for i, sign in moves:
                shifted[i] += sign * steps[i]
            return function(*shifted)

        value, indices = moved(), range(len(point))
        up, down = ([moved((i, sign)) for i in indices] for sign in (1, -1))

        def bend(i, j):
            if i == j:
                return (up[i] - 2 * value + down[i]) / steps[i] ** 2
            along = moved((i, 1), (j, 1)) + moved((i, -1), (j, -1)) + 2 * value
            return (along - up[i] - down[i] - up[j] - down[j]) / (2 * steps[i] * steps[j])

        slopes = [(up[i] - down[i]) / (2 * steps[i]) for i in indices]
        return np.array([value, *slopes, *(bend(i, j) for i in indices for j in range(i + 1))], dtype=float)


def exact_third(function, point, direction, digits=100):
    """The third derivative along a direction, likewise."""
    with mp.workdps(digits):
        step = mp.mpf(10) ** -(digits // 6)
        moved = [function(*(x + k * step * d for x, d in zip(point, direction, strict=True))) for k in (3, 1, -1, -3)]
        return float(mp.fdot((1, -3, 3, -1), moved) / (2 * step) ** 3)


def assert_same_jet(found, expected, point, tolerance):
    """Derivatives are compared in units of their variables' sizes, in which rounding errors are alike."""
    sizes = np.where(np.asarray(point) == 0, 1, np.abs(point))
    units = np.array([1, *sizes, *(sizes[i] * sizes[j] for i in range(len(sizes)) for j in range(i + 1))])
    scale = max(1, np.abs(expected * units)[1:].max(initial=0))
    np.testing.assert_allclose(found[0], expected[0], rtol=tolerance, atol=tolerance, equal_nan=False)
    np.testing.assert_allclose(
        found * units, expected * units, rtol=tolerance, atol=100 * tolerance * scale, equal_nan=False
    )
