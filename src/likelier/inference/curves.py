"""The log-likelihood over a grid of one or two parameters."""

from collections.abc import Sequence

import numpy as np

from likelier.arrays import Floats
from likelier.fitting.fitted import Fitted
from likelier.inference.profile import profile_parameters
from likelier.inference.slices import refit_holding
from likelier.optimize.descend import evaluate


def default_axis(fitted: Fitted, unit: int, parameter: int, count: int) -> Floats:
    """Even steps across the 99.9% profile interval. An end that is infinite becomes three times the reach."""
    objective = fitted.density
    found = profile_parameters(fitted, np.array([unit]), np.array([parameter]), 0.999)
    wide = found.estimate + np.array([-3, 3]) * objective.space.reach(fitted.point[:, [unit]])[parameter]
    wide = np.clip(wide, objective.lower[parameter, unit], objective.upper[parameter, unit])
    low, high = np.where(np.isfinite(found.ends[:, 0]), found.ends[:, 0], wide)
    return np.linspace(low, high, count)


def loglik_over(fitted: Fitted, unit: int, which: Sequence[int], grid: Floats, refit: bool) -> tuple[Floats, Floats]:
    """The log-likelihood at each column of `grid`, -inf where there is none, and the points. `refit` profiles."""
    objective = fitted.density
    verdicts = fitted.estimates.verdicts
    units = np.full(grid.shape[1], unit)
    anchors = verdicts.runs.point[:, units]
    held = np.repeat(np.isin(np.arange(objective.size), which)[:, None], len(units), axis=1)
    lower, upper = objective.lower[:, [unit]], objective.upper[:, [unit]]
    points = anchors.copy()
    points[which] = grid
    allowed = ((points >= lower) & (points <= upper)).all(axis=0)
    points = np.clip(points, lower, upper)
    objective = objective.refined_near(points, units)
    if refit and not held.all():
        runs = refit_holding(objective, points, anchors, units, held)
        # Starting again from each neighbour carries a good valley along the grid.
        for shift in (1, -1):
            neighbours = np.where(held, points, np.roll(runs.point, shift, axis=1))
            again = refit_holding(objective, neighbours, anchors, units, held)
            gained = again.value < runs.value - 1e-7
            runs = runs.replaced(gained, again[gained])
    else:
        runs = evaluate(objective, points, units)
    loglik = np.where(allowed, fitted.loglik[unit] + verdicts.value[unit] - runs.value, -np.inf)
    return loglik, np.where(loglik > -np.inf, runs.point, np.nan)
