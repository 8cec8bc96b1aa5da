"""Reads the surroundings of a point from its derivatives: whether it is a regular minimum, on a bound or on a spike."""

from typing import NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats
from likelier.graph.rounding import EPSILON
from likelier.optimize.curvature import Inverse
from likelier.optimize.descend import evaluate
from likelier.optimize.objective import Objective, Runs, margin

# The gain left, in log-likelihood units, that is of no consequence.
NEGLIGIBLE = 1e-7
# A curvature, over the parameters' reach, at which a direction counts as level.
LEVEL = 1e-3
# A variance that the other parameters inflate by less than this is the same whether they are held or not.
_UNCOUPLED = 1 + 1e-6


class Quadratic(NamedTuple):
    """`pressed` parameters are held at a bound by the slope. `inverse` is of the Hessian among the others.

    `regular` lanes are at a strict minimum whose standard errors are not absurd beside the parameters' sizes. `real`
    ones have a rounding error too small to have stopped them.
    """

    pressed: Flags
    inverse: Inverse
    stationary: Flags
    real: Flags
    regular: Flags

    @property
    def covariance(self) -> Floats:
        return self.inverse.matrix()


def resolution(runs: Runs) -> Floats:
    """How many conditional standard errors the rounding of the parameters amounts to."""
    with np.errstate(all="ignore"):
        return np.asarray(EPSILON * np.sqrt((np.abs(runs.curvature) * runs.point**2).sum(axis=0)))


def is_resolved(objective: Objective, runs: Runs) -> Flags:
    """Whether the parameters have the digits to place a minimum, as far as the data have."""
    return np.asarray(~(resolution(runs) > np.maximum(0.01, 1e4 * objective.noise[runs.units])))


def noise(objective: Objective, runs: Runs) -> Floats:
    """The rounding error of the value."""
    own = runs.error + 4 * EPSILON * np.abs(runs.smoothed_value) + np.minimum(4 * resolution(runs), 1e-3)
    return objective.noise[runs.units] + own


def held_by_smoothing(runs: Runs) -> Flags:
    """At an edge the curvature comes from the barrier, and this ratio nears 1. Elsewhere it nears 0."""
    with np.errstate(all="ignore"):
        return runs.smoothing * runs.smoothing_gradient**2 > 1e-3 * np.abs(runs.curvature) + 1e-300


def at_bounds(objective: Objective, runs: Runs) -> tuple[Flags, Flags]:
    """The parameters on their lower and on their upper bound, or so close that neither data nor reader could tell."""
    with np.errstate(all="ignore"):
        gaps = np.stack([runs.point - objective.lower[:, runs.units], objective.upper[:, runs.units] - runs.point])
        change = (np.abs(runs.gradient) + np.abs(runs.curvature) * gaps) * gaps
        low, high = (gaps <= 0) | ((gaps < 1e-7 * objective.space.scale[:, runs.units]) & (change < NEGLIGIBLE))
    return low, high


@np.errstate(all="ignore")
def on_a_few_rows(objective: Objective, runs: Runs, share: Floats | float) -> Flags:
    """The scales that are under this share of their ordinary size, and that five rows or fewer determine."""
    space, rows = objective.space, 0.5 * runs.curvature * runs.point**2
    return np.asarray(
        space.positive[:, None] & (runs.point < share * space.scale[:, runs.units]) & (rows < 5.5) & (rows > 0.1)
    )


def _at_valid_bounds(objective: Objective, runs: Runs, chosen: Flags, within: Floats) -> Flags:
    """The chosen parameters that are this near to a bound at which the objective has a value, and so a limit."""
    lower, upper = objective.lower[:, runs.units], objective.upper[:, runs.units]
    bounds = np.where(runs.point - lower < upper - runs.point, lower, upper)
    near = np.asarray(chosen & (np.abs(bounds - runs.point) < within))
    if len(lanes := np.flatnonzero(near.any(axis=0))):
        near[:, lanes] &= (
            evaluate(objective, np.where(near, bounds, runs.point)[:, lanes], runs.units[lanes]).value < np.inf
        )
    return near


def spiking(objective: Objective, runs: Runs) -> Flags:
    """The parameters in which the objective falls without limit, as far as floating point can follow it."""
    point, scale = runs.point, objective.space.scale[:, runs.units]
    if objective.is_bounded:
        return np.zeros(point.shape, bool)
    with np.errstate(all="ignore"):
        gain_per_factor, size = -runs.gradient * point, np.abs(point) / scale
        inside = (point > objective.lower[:, runs.units]) & (point < objective.upper[:, runs.units])
        # A location is no finer than its data, though it lie at 0.
        rounding = EPSILON * np.maximum(np.abs(point), scale * objective.space.location[:, None])
        narrow = np.abs(runs.curvature) * rounding**2 > 1e-5
        narrow &= ~_at_valid_bounds(objective, runs, narrow, 1e3 * rounding)
        # On the side of a narrow valley there is such a slope too, but the curvature soon ends it.
        lasting = 0.05 * np.fmax(runs.curvature * point**2 - gain_per_factor, 1.0)
        extreme = ((size < 1e-11) & (gain_per_factor < -lasting)) | ((size > 1e15) & (gain_per_factor > lasting))
        found = narrow | (extreme & inside)
        if objective.has_spikes:
            # A component on a handful of close rows is a spike, blunted only by their not being equal.
            # So is one far finer than the responses' rounding, which puts many rows in line by chance.
            is_finer = (point < 0.1 * objective.space.grain[:, runs.units]) & objective.space.positive[:, None]
            found |= (on_a_few_rows(objective, runs, 0.01) | is_finer) & inside & (gain_per_factor < 1)
        if objective.has_kinks:
            propped_up = runs.converged & (runs.smoothed_value - runs.value > 0.1)
            found |= propped_up & held_by_smoothing(runs)
        found |= found.any(axis=0) & objective.space.positive[:, None] & (size < 1e-6)
        # Far up a steep wall the curvature is as great, but so is the slope.
        level = (runs.gradient**2 <= 1e7 * np.abs(runs.curvature)) | (np.abs(gain_per_factor) < 1e7)
        return found & level.all(axis=0) & (runs.smoothed_value < np.inf)


def quadratic_at(objective: Objective, runs: Runs, held: Flags | None = None) -> Quadratic:
    gradient = runs.gradient
    low, high = at_bounds(objective, runs)
    reach = objective.space.reach(runs)
    with np.errstate(all="ignore"):
        push = gradient * reach
        pressed = (low & (push > 1e-5)) | (high & (push < -1e-5)) | (low & high)
        free = ~pressed if held is None else ~pressed & ~held
        curvature = np.abs(runs.curvature)
        inverse = runs.at.shape.inverse(runs.slots[runs.at.hessian], np.where(free, 1 / np.sqrt(curvature), 0.0))
        variance, slope = inverse.diagonal(), np.where(free, gradient, 0.0)
        inflation, gain = np.where(free, variance * curvature, 1.0), 0.5 * inverse.form(slope)
        stationary = (
            inverse.definite
            & (gain < NEGLIGIBLE + objective.noise[runs.units] + 100 * resolution(runs) ** 2)
            & (runs.smoothed_value < np.inf)
        )
        # A bound without a slope, as an sd's 0, holds by its curvature, if no other parameter shares in that.
        is_loose = (low | high) & free & ~(inflation < _UNCOUPLED)
        # A barrier inflates variances without harm. The last test sees a ridge whose curvature is only leftover slope.
        firm = (
            (inflation < np.where(runs.smoothing > 0, 1e14, 1e10))
            & ~is_loose
            & (variance < 100 * reach**2)
            & (variance * np.abs(slope) < 1e-3 * reach)
        )
    # Where its own error holds a run back, the slope that is left may be all that shows of a ridge.
    real = (margin(runs.error) < NEGLIGIBLE) | (runs.error < 1e4 * objective.noise[runs.units])
    real &= is_resolved(objective, runs)
    return Quadratic(pressed, inverse, stationary, real, stationary & firm.all(axis=0) & real)


def least_pivot(runs: Runs) -> Floats:
    """The share of a parameter's curvature that is only rounding. A barrier's dwarfs the rest without harm."""
    return np.where(runs.smoothing > 0, 1e-14, 1e-11)


def looseness(objective: Objective, runs: Runs) -> Floats:
    """(lanes, parameters): each one's variance in units of its reach, by the Hessian. It is large along any ridge."""
    reach, least = objective.space.reach(runs).T, 1e-8 / objective.size
    with np.errstate(all="ignore"):
        if runs.at.shape.has_levels:
            return np.asarray(1 / np.fmax(runs.curvature.T * reach**2, least))
        scaled = np.nan_to_num(runs.hessian * reach[:, :, None] * reach[:, None], posinf=0.0, neginf=0.0)
    values, vectors = np.linalg.eigh(scaled)
    return np.asarray((vectors**2 / np.maximum(values, least)[:, None]).sum(axis=2))
