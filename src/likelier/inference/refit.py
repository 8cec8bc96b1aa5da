"""Fits a model again to many data sets that resemble the one it was fitted to."""

from typing import NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.density.base import Differenced
from likelier.density.indexed import IndexedProblem
from likelier.density.levels_fitting import refit_indexed
from likelier.fitting.fit import estimate
from likelier.fitting.fitted import Fitted
from likelier.inference.approximate import Approximate
from likelier.optimize.descend import descend
from likelier.optimize.finish import from_start
from likelier.optimize.objective import Objective, Runs
from likelier.optimize.quadratic import shape_of, spiking
from likelier.optimize.verdict import BOUNDARY, FAILED, OK, UNBOUNDED, Trouble, Verdicts, judge
from likelier.optimize.zeros import off_idle_zeros

# Another optimum this close in log-likelihood may well be the best one of a resample.
_RIVAL = 5.0


class Refits(NamedTuple):
    """By data set: the estimates, the objective there, the verdict, and each parameter's `Trouble`."""

    point: Floats
    value: Floats
    status: Ints
    trouble: Ints


class Starts(NamedTuple):
    """By unit of a fit: where its refits begin, and whether they need the full search."""

    point: Floats
    searched: Flags


def with_lanes(verdicts: Verdicts, lanes: Ints, others: Verdicts) -> Verdicts:
    point, value, covariance = verdicts.point.copy(), verdicts.value.copy(), verdicts.covariance.copy()
    status, trouble = verdicts.status.copy(), verdicts.trouble.copy()
    point[:, lanes], value[lanes], status[lanes] = others.point, others.value, others.status
    trouble[:, lanes], covariance[lanes] = others.trouble, others.covariance
    runs = verdicts.runs.replaced(lanes, others.runs)
    return verdicts._replace(runs=runs, point=point, value=value, status=status, trouble=trouble, covariance=covariance)


def rivals(fitted: Fitted, within: Floats | float) -> Runs:
    """The other proper optima that the search met, whose log-likelihood is this close to their unit's best."""
    objective, runs = fitted.problem, fitted.estimates.optima
    best = fitted.estimates.verdicts.value
    with np.errstate(invalid="ignore"):
        gap = runs.value - best[runs.units]
    runs = runs[runs.converged & (gap > 1e-3) & (gap < np.broadcast_to(within, len(best))[runs.units])]
    if len(runs) == 0:
        return runs
    return runs[shape_of(objective, runs).regular & ~spiking(objective, runs).any(axis=0)]


def has_rival(fitted: Fitted, within: Floats | float) -> Flags:
    return np.bincount(rivals(fitted, within).units, minlength=fitted.problem.units) > 0


def starts_of(fitted: Fitted, search: bool | None = None) -> Starts:
    """By default the search is repeated where the fit is no plain maximum, or has a rival."""
    verdicts = fitted.estimates.verdicts
    point = verdicts.runs.point.copy()
    on_edge = np.flatnonzero((verdicts.trouble == Trouble.EDGE).any(axis=0))
    if len(on_edge) and not isinstance(fitted.problem, IndexedProblem) and (violation := fitted.problem.violation()):
        point[:, on_edge] = descend(violation, point[:, on_edge], on_edge, steps=20).point
    if search is not None:
        return Starts(point, np.full(len(verdicts.status), search))
    # Most mixtures have rivals that rest on a few rows, and it is the fitted components that are asked about.
    rivalled = has_rival(fitted, 0.0 if fitted.problem.has_spikes else _RIVAL)
    return Starts(point, (verdicts.status > BOUNDARY) | rivalled)


def refit(objective: Objective, starts: Starts, parents: Ints, seed: int) -> Refits:
    """Every unit of `objective`, from the start of its parent. Each route takes only what the one before it left."""
    points, searched = starts.point[:, parents], starts.searched[parents]
    if isinstance(objective, IndexedProblem):
        return Refits(*refit_indexed(objective, points, searched, seed))
    count = len(parents)
    found = Refits(points.copy(), np.full(count, np.inf), np.full(count, FAILED), np.zeros(points.shape, np.int64))

    def keep(lanes: Ints, verdicts: Verdicts) -> None:
        found.point[:, lanes], found.value[lanes] = verdicts.point, verdicts.value
        found.status[lanes], found.trouble[:, lanes] = verdicts.status, verdicts.trouble

    left = np.flatnonzero(~searched) if objective.size else np.zeros(0, np.int64)
    if isinstance(objective, Approximate):
        # Each data set needs an approximation of its own.
        objective, warm, left = objective.loosened(), left, left[:0]
        if len(warm):
            keep(warm, estimate(objective, start=points[:, warm], how=False, units=warm).verdicts)
    if len(left) and not (objective.has_kinks or objective.space.rough.any()):
        # Most data sets have a plain maximum nearby, which needs neither the barrier nor the verdict's experiments.
        runs = descend(objective.without_barrier(), points[:, left], left, steps=12, damping=1e-7)
        inside = ((runs.point > objective.lower[:, left]) & (runs.point < objective.upper[:, left])).all(axis=0)
        plain = runs.converged & inside & shape_of(objective, runs).regular
        found.point[:, left], found.value[left], found.status[left] = (
            runs.point,
            runs.value,
            np.where(plain, OK, FAILED),
        )
        left = left[~plain]
    if len(left):
        runs = from_start(objective, points[:, left], left)
        keep(left, judge(objective, off_idle_zeros(objective, runs, np.zeros(runs.point.shape, bool))))
    if len(left := np.flatnonzero(found.status >= UNBOUNDED)):
        start = np.clip(points[:, left], objective.lower[:, left], objective.upper[:, left])
        keep(left, estimate(objective, start=start, seed=seed, units=left).verdicts)
    if isinstance(objective, Differenced):
        on_edge = objective.on_edges(found.point, np.arange(count)) & (found.trouble == Trouble.NONE)
        found.trouble[on_edge], found.status[on_edge.any(axis=0) & (found.status == OK)] = Trouble.EDGE, BOUNDARY
    return found
