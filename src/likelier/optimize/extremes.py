"""Looks for a better minimum far out along the ridges that pass through the best one.

Such minima, at a bound or at infinity, often have basins too small for random draws to hit: a learner with a tiny rate
and a huge temperature, or a psychometric function that is a step.
"""

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.optimize.descend import descend
from likelier.optimize.objective import Objective, Runs
from likelier.optimize.quadratic import quadratic_at

_FAR = 40.0
_MOST_PARAMETERS = 16
# A ridge that has risen by more than this, in log-likelihood units, is not followed further.
_HOPELESS = 4.0


def from_extremes(objective: Objective, leaders: Runs) -> Runs:
    """For each leader, runs in a row that began with one parameter held far up or far down, and were then let go."""
    swept = np.flatnonzero(~objective.space.location)[:_MOST_PARAMETERS]
    lane, index, upwards = np.indices((len(leaders), len(swept), 2)).reshape(3, -1)
    parameter, units = swept[index], leaders.units[lane]
    here = leaders.point[parameter, lane]
    bound = np.where(upwards, objective.upper[parameter, units], objective.lower[parameter, units])
    held = np.arange(objective.size)[:, None] == parameter
    target = _far(here, bound, objective.space.scale[parameter])
    covariance = quadratic_at(objective, leaders).covariance[lane, parameter].T
    points = np.where(held, target, _along_ridge(objective, leaders.point[:, lane], covariance, parameter, target))
    by_factors = ~objective.space.location[:, None]

    def descended(starts: Floats, lanes: Flags, steps: int, holding: bool) -> Runs:
        fixed = held[:, lanes] if holding else None
        return descend(
            objective, starts[:, lanes], units[lanes], steps=steps, held=fixed, logarithmic=by_factors, smoothing=1e-3
        )

    going, hopeless = np.ones(len(units), bool), leaders.value[lane] + _HOPELESS
    runs = descended(points, going, 3, True)
    # Several times what each slope promises is a generous guess at how far a run will still fall.
    with np.errstate(all="ignore"):
        promise = np.fmin(
            runs.gradient**2 / np.abs(runs.curvature), np.abs(runs.gradient) * objective.space.reach(runs.point)
        )
        going = (runs.value - 3 * np.nansum(promise, axis=0) < hopeless) & (here != bound)
    for steps, holding in ((10, True), (40, False)):
        if going.any():
            runs = runs.replaced(going, descended(runs.point, going, steps, holding))
        going &= runs.value < hopeless
    runs.slots[runs.at.value, ~going] = np.inf
    return runs


def _along_ridge(objective: Objective, points: Floats, covariance: Floats, parameter: Ints, target: Floats) -> Floats:
    """The others follow as powers of the moved parameter, with the exponents that the ridge has at its start."""
    lanes = np.arange(len(parameter))
    here = points[parameter, lanes]
    with np.errstate(all="ignore"):
        exponents = np.clip(covariance / covariance[parameter, lanes] * here / points, -1.0, 1.0)
        factors = np.clip(target / here, 1 / _FAR, _FAR) ** exponents
    return np.where(np.isfinite(factors) & ~objective.space.location[:, None], points * factors, points)


def _far(here: Floats, bound: Floats, scale: Floats) -> Floats:
    """Most of the way to a finite bound. Towards an infinite one, many times larger or many times nearer to 0."""
    with np.errstate(invalid="ignore"):
        outwards = np.sign(bound) * np.maximum(np.abs(here) * _FAR, scale)
        return np.where(
            np.isfinite(bound), bound + (here - bound) / _FAR, np.where(here * bound < 0, here / _FAR, outwards)
        )
