"""Local maximisation of a case's own likelihood by SciPy, in coordinates where the curvature is near 1."""

import numpy as np
from scipy import optimize

from .maths import Array
from .problem import Case

# Differences are taken over this share of a standard error: far above rounding, and far below any skew.
STEP = 1e-3
# Each round of whitening stretches a direction at most a hundredfold, so that noise cannot throw it far.
LEAST_CURVATURE = 1e-4
INVALID = 1e10


def _axes(case: Case, point: Array, free: Array) -> Array:
    """For each free parameter, a step that alone changes the log-likelihood by about 1."""
    steps = np.where(point == 0, 1, abs(point))[free, None] * 10.0 ** np.arange(-12, 5)
    moves = (steps[:, :, None] * np.eye(len(point))[free, None, :]).reshape(-1, len(point))
    values = case.values(np.vstack([point, point + moves, point - moves]))
    sides = abs(values[1:] - values[0]).reshape(2, *steps.shape)
    # The steeper side sets the step, since the other may be a plateau, unless the point is on that side's edge.
    change = np.where(np.isinf(sides[:, :, :1]), 0, sides).max(axis=0)
    small = np.maximum(np.logical_and.accumulate(change < 1, axis=1).sum(axis=1) - 1, 0)
    return np.eye(len(point))[:, free] * steps[np.arange(len(steps)), small]


def _derivatives(case: Case, point: Array, basis: Array) -> tuple[Array, Array]:
    """The gradient and the negated Hessian along the columns of `basis`."""
    size, steps = basis.shape[1], STEP * basis.T
    first, second = np.triu_indices(size)
    moves = np.vstack([steps, steps[first] + steps[second]])
    values = case.values(np.vstack([point, point + moves, point - moves]))
    ahead, behind = (values[1:] - values[0]).reshape(2, -1)
    bends, hessian = ahead + behind, np.zeros((size, size))
    hessian[first, second] = hessian[second, first] = (bends[first] + bends[second] - bends[size:]) / 2
    return (ahead - behind)[:size] / (2 * STEP), hessian / STEP**2


def whitened(case: Case, point: Array, free: Array) -> tuple[Array, bool]:
    """Directions of unit curvature, as columns, and whether the point is a stationary peak along them.

    At a peak, `basis @ basis.T` is the covariance.
    """
    basis = _axes(case, point, free)
    for _ in range(4):
        gradient, hessian = _derivatives(case, point, basis)
        if not np.isfinite(hessian).all():
            break
        curvatures, directions = np.linalg.eigh(hessian)
        basis = basis @ directions / np.sqrt(np.maximum(abs(curvatures), LEAST_CURVATURE))
        if 0.01 < abs(curvatures).min() <= abs(curvatures).max() < 100:
            slopes = gradient @ directions
            return basis, bool(curvatures[0] > 0 and (slopes**2 / curvatures).sum() < 1e-3)
    return basis, False


def _run(case: Case, start: Array, value: float, basis: Array, tolerance: float) -> tuple[Array, float, bool]:
    """One run of SLSQP, which takes the bounds as linear constraints. Gives its best point, and whether it is level."""
    low, high = case.problem.bounds
    size, best = basis.shape[1], [start, value, False]
    moves = np.vstack([np.zeros(len(start)), basis.T, -basis.T]) * STEP / 10

    def cost(z: Array) -> tuple[float, Array]:
        point = np.clip(start + basis @ z, low, high)
        values = case.values(point + moves)
        if values[0] == -np.inf:
            return INVALID, np.zeros(size)
        ahead, behind = values[1 : size + 1] - values[0], values[0] - values[size + 1 :]
        slopes = (ahead + behind) / 2
        if not np.isfinite(slopes).all():
            slopes = np.where(np.isfinite(slopes), slopes, np.where(ahead > -np.inf, ahead, behind))
            slopes[~np.isfinite(slopes)] = 0
        slopes *= 10 / STEP
        if values[0] >= best[1]:
            best[:] = point, values[0], slopes @ slopes < 10 * tolerance
        return min(value - values[0], INVALID), -slopes

    rows, room = np.vstack([basis, -basis]), np.concatenate([start - low, high - start])
    lengths = np.linalg.norm(rows, axis=1)
    kept = np.isfinite(room) & (lengths > 0)
    rows, room = rows[kept] / lengths[kept, None], room[kept] / lengths[kept]
    bounds = [{"type": "ineq", "fun": lambda z: room + rows @ z, "jac": lambda z: rows}] if kept.any() else []
    options = {"ftol": tolerance, "maxiter": 40}
    optimize.minimize(cost, np.zeros(size), jac=True, method="SLSQP", constraints=bounds, options=options)
    return best[0], float(best[1]), best[2]


def climb(
    case: Case, start: Array, held: int | None = None, basis: Array | None = None, tolerance: float = 1e-6
) -> tuple[Array, float]:
    """The best point found from `start`, and its log-likelihood. A `basis` saves the first whitening."""
    point, value, free = start, case.value(start), np.arange(len(start)) != held
    if value == -np.inf or not free.any():
        return point, value
    for _ in range(4):
        before, is_fresh = value, basis is None
        basis = whitened(case, point, free)[0] if is_fresh else basis
        point, value, is_level = _run(case, point, value, basis, tolerance)
        if is_level or (is_fresh and value - before < 10 * tolerance):
            break
        basis = None
    return point, value


def refit(case: Case, peak: Array, basis: Array, held: int, move: float, tolerance: float) -> tuple[Array, float]:
    """The best point with one parameter moved from the peak, whose whitened directions are `basis`."""
    low, high = case.problem.bounds
    target = peak[held] + move
    if not low[held] <= target <= high[held]:
        return peak, -np.inf
    # A ridge is often straight in the parameters or in their logarithms, so both are tried as starts.
    along = basis @ basis[held] / (basis[held] @ basis[held])
    ratio = np.log(target / peak[held]) * peak[held]
    guesses = [peak + along * move, peak + along * ratio, peak * np.exp(along / peak * move)]
    guesses += [peak * np.exp(along / peak * ratio), peak + along * move / 2, peak]
    starts = np.clip(guesses, low, high)
    starts[:, held] = target
    across = basis @ np.linalg.svd(basis[held : held + 1] / abs(basis[held]).max())[2][1:].T
    across[held] = 0
    return climb(case, starts[case.values(starts).argmax()], held, across, tolerance)
