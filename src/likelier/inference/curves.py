"""The log-likelihood, with the log of any priors, over a grid of one or two parameters."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from likelier.arrays import Floats
from likelier.errors import ModelError, listing
from likelier.fitting.fitted import Fitted
from likelier.inference.bootstrap import can_simulate
from likelier.inference.calibration import Aim
from likelier.inference.options import checked_count, positions_of
from likelier.inference.profile import profile_parameters
from likelier.inference.slices import refit_holding
from likelier.optimize.descend import evaluate

_MOST_POINTS = 1_000_000


def over_grid(fitted: Fitted, names: Sequence[str], values: Any, refit: bool) -> tuple[Floats, Floats]:
    """For a single fit, the points and the `height` at each. Each parameter has its `values`, or that many."""
    if isinstance(values, int | np.integer):
        values = [values] * len(names)
    elif not hasattr(values, "__len__") or len(values) != len(names):
        raise ModelError("values is a number of points along each axis, or two sequences, one for each parameter.")
    if len(which := positions_of(fitted.setup.variables, names)) != len(names):
        raise ModelError(f"Name {len(names)} different parameter(s) among {listing(fitted.setup.names)}.")
    can_simulate(fitted, np.arange(1))
    axes = [_axis(fitted, parameter, given) for parameter, given in zip(which, values, strict=True)]
    checked_count("The number of points", math.prod(map(len, axes)), 1, _MOST_POINTS)
    grid = np.array(np.meshgrid(*axes, indexing="ij")).reshape(len(axes), -1)
    loglik, points = _loglik_over(fitted, which, grid, refit)
    points[which] = grid
    return points, loglik


def _axis(fitted: Fitted, parameter: int, values: Any) -> Floats:
    if isinstance(values, int | np.integer):
        return _default_axis(fitted, parameter, checked_count("values", int(values), 2, _MOST_POINTS))
    with suppress(TypeError, ValueError):
        if (numbers := np.array(values, float)).ndim == 1 and np.isfinite(numbers).all():
            return numbers
    raise ModelError("values is a whole number of points, or a sequence of finite numbers.")


def _default_axis(fitted: Fitted, parameter: int, count: int) -> Floats:
    """Even steps across the 99.9% profile interval. An end that is infinite becomes three times the reach."""
    objective = fitted.density
    found = profile_parameters(fitted, np.arange(1), np.array([parameter]), Aim(0.999))
    wide = found.estimate + np.array([-3, 3]) * objective.space.reach_at(fitted.point, np.arange(1))[parameter]
    wide = np.clip(wide, objective.lower[parameter], objective.upper[parameter])
    low, high = np.where(np.isfinite(found.ends[:, 0]), found.ends[:, 0], wide)
    return np.linspace(low, high, count)


def _loglik_over(fitted: Fitted, which: Sequence[int], grid: Floats, refit: bool) -> tuple[Floats, Floats]:
    """The log-likelihood at each column of `grid`, -inf where there is none, and the points. `refit` profiles."""
    if refit and fitted.centred and not (outwards := fitted.centred[1].outwards).changed[list(which)].any():
        loglik, points = _loglik_over(fitted.centred[0], which, grid, refit)
        return loglik, outwards.points(points, np.zeros(len(loglik), np.int64))
    objective, verdicts = fitted.density, fitted.estimates.verdicts
    units = np.zeros(grid.shape[1], np.int64)
    anchors = verdicts.runs.point[:, units]
    held = np.repeat(np.isin(np.arange(objective.size), which)[:, None], len(units), axis=1)
    lower, upper = objective.lower, objective.upper
    points = anchors.copy()
    points[which] = grid
    allowed = ((points >= lower) & (points <= upper)).all(axis=0)
    points = np.clip(points, lower, upper)
    objective = objective.refined_near(points, units)
    if refit and not held.all():
        guesses = _along_valley(fitted, which, points) if fitted.centred else points
        runs = refit_holding(objective, guesses, anchors, units, held)
        # Starting again from each neighbour carries a good valley along the grid.
        for shift in (1, -1):
            neighbours = np.where(held, points, np.roll(runs.point, shift, axis=1))
            again = refit_holding(objective, neighbours, anchors, units, held)
            gained = again.value < runs.value - 1e-7
            runs = runs.replaced(gained, again[gained])
    else:
        runs = evaluate(objective, points, units)
    loglik = np.where(allowed, fitted.height[0] + verdicts.value[0] - runs.value, -np.inf)
    return loglik, np.where(loglik > -np.inf, runs.point, np.nan)


def _along_valley(fitted: Fitted, which: Sequence[int], points: Floats) -> Floats:
    """The others follow as the covariance says. Beside a far predictor, moving an intercept alone may overflow."""
    rows = np.nan_to_num(fitted.covariance[0, list(which)])
    errors = np.sqrt(rows[:, which].diagonal())[:, None]
    errors = np.where(errors > 0, errors, np.inf)
    slopes = np.linalg.pinv(rows[:, which] / errors / errors.T) @ (rows / errors)
    guesses = points + slopes.T @ ((points - fitted.point)[list(which)] / errors)
    guesses[list(which)] = points[list(which)]
    return np.asarray(np.clip(guesses, fitted.density.lower, fitted.density.upper))
