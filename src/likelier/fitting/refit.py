"""Fits a model again to many data sets that resemble the one it was fitted to."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.density.base import Density
from likelier.fitting.apart import with_the_rest_estimated
from likelier.fitting.fit import estimate
from likelier.fitting.fitted import Fitted
from likelier.fitting.levels import levels_of
from likelier.optimize.curvature import SHARED
from likelier.optimize.descend import descend, made_valid
from likelier.optimize.objective import Runs
from likelier.optimize.quadratic import quadratic_at, spiking
from likelier.optimize.verdict import FAILED, OK, UNBOUNDED, Trouble

# Another optimum this close in log-likelihood may well be the best one of a resample.
_RIVAL = 5.0
# One that is closer than this is the same.
_DISTINCT = 1e-3


class Refits(NamedTuple):
    """By data set: the estimates, the objective there, the verdict, and each parameter's `Trouble`.

    `lost` parameters have no estimate.
    """

    point: Floats
    value: Floats
    status: Ints
    trouble: Ints
    lost: Flags


class Starts(NamedTuple):
    """By unit of a fit: where its refits begin, whether they need the full search, and else which levels need one."""

    point: Floats
    searched: Flags
    doubted: Flags

    def of(self, units: Ints) -> Starts:
        return Starts(self.point[:, units], self.searched[units], self.doubted[:, units])


def rivals(fitted: Fitted, within: Floats | float, proper: bool = True) -> Runs:
    """The other optima that the search met, whose log-likelihood is this close to their unit's best.

    A plateau is not a `proper` one, and a limit at infinity is none at all.
    """
    objective, runs = fitted.density, fitted.estimates.optima
    best = fitted.estimates.verdicts.value
    with np.errstate(invalid="ignore"):
        gap = runs.value - best[runs.units]
    runs = runs[runs.converged & (gap > _DISTINCT) & (gap < np.broadcast_to(within, len(best))[runs.units])]
    if len(runs) == 0:
        return runs
    is_plateau = ~objective.space.is_far(runs).any(axis=0) & (not proper)
    return runs[(quadratic_at(objective, runs).regular | is_plateau) & ~spiking(objective, runs).any(axis=0)]


def has_rival(fitted: Fitted, within: Floats | float) -> Flags:
    return np.bincount(rivals(fitted, within).units, minlength=fitted.density.units) > 0


def doubtful_levels(fitted: Fitted, within: float) -> Flags:
    """(parameters, units): a level's own parameters, if it has no plain maximum, or another optimum this close."""
    doubtful = fitted.estimates.verdicts.trouble >= Trouble.FLAT
    if levels := levels_of(fitted):
        doubtful |= np.append(has_rival(levels, within), False)[levels.unit_of]
    return np.asarray(doubtful & (fitted.density.layout.shape.level != SHARED)[:, None])


def is_lost(fitted: Fitted) -> Flags:
    """By unit, whether the fit failed, or any shared parameter is without a plain maximum."""
    verdicts, shared = fitted.estimates.verdicts, fitted.density.layout.shape.shared
    return np.asarray((verdicts.status >= UNBOUNDED) | (verdicts.trouble[shared] >= Trouble.FLAT).any(axis=0))


def starts_of(fitted: Fitted, search: bool | None = None) -> Starts:
    """By default the search is repeated where the fit is no plain maximum, has a rival, or may well get one."""
    density, verdicts = fitted.density, fitted.estimates.verdicts
    point = verdicts.runs.point
    if (on_edge := (verdicts.trouble == Trouble.EDGE).any(axis=0)).any():
        point = made_valid(density, point, verdicts.runs.units, chosen=on_edge)
    if search is not None:
        return Starts(point, np.full(density.units, search), np.zeros(point.shape, bool))
    # Most mixtures have rivals that rest on a few rows, and it is the fitted components that are asked about.
    within, shared = 0.0 if density.has_spikes else _RIVAL, density.layout.shape.level[:, None] == SHARED
    unsteady = _unsteady(fitted) & (within > 0)
    searched = is_lost(fitted) | has_rival(fitted, within) | (unsteady & shared).any(axis=0)
    return Starts(point, searched, doubtful_levels(fitted, within) | (unsteady & ~shared))


def _unsteady(fitted: Fitted) -> Flags:
    """(parameters, units): locations that other rows may draw into another valley, at a kink or if loosely fixed."""
    density, space = fitted.density, fitted.density.space
    is_bent = space.location & ~space.linear & (not density.has_one_minimum)
    is_loose = ~(np.sqrt(fitted.covariance.diagonal(0, 1, 2).T) < 0.1 * space.scale)
    return np.asarray(is_bent[:, None] & (is_loose | density.has_kinks | space.rough[:, None]))


def refit(density: Density, starts: Starts, parents: Ints, seed: int) -> Refits:
    """Every unit of `density`, from the start of its parent. Each route takes only what the one before it left."""
    density, (points, searched, doubted), count = density.loosened(), starts.of(parents), len(parents)
    trouble, lost = np.zeros(points.shape, np.int64), np.zeros(points.shape, bool)
    found = Refits(points.copy(), np.full(count, np.inf), np.full(count, FAILED), trouble, lost)
    is_smooth = density.has_formula and not (density.is_approximate or density.has_kinks or density.space.rough.any())
    # With many levels, one of them is nearly always on a bound or an edge.
    is_small = density.size > 0 and not density.layout.shape.has_levels
    if is_smooth and is_small and len(lanes := np.flatnonzero(~searched & ~doubted.any(axis=0))):
        # Most data sets have a plain maximum nearby, which needs neither the barrier nor the verdict's experiments.
        runs = descend(density.without_barrier(), points[:, lanes], lanes, steps=12, damping=1e-7)
        inside = ((runs.point > density.lower[:, lanes]) & (runs.point < density.upper[:, lanes])).all(axis=0)
        plain = runs.converged & inside & quadratic_at(density, runs).regular
        found.point[:, lanes], found.value[lanes], found.status[lanes[plain]] = runs.point, runs.value, OK
    for how in (False, True):
        if len(left := np.flatnonzero((found.status >= UNBOUNDED) & (how | ~searched))):
            verdicts = estimate(
                density,
                start=points[:, left],
                how=how,
                seed=seed,
                units=left,
                doubted=doubted[:, left],
                with_errors=False,
            ).verdicts
            verdicts, found.lost[:, left] = with_the_rest_estimated(density, verdicts)
            _, found.point[:, left], found.value[left], found.status[left], found.trouble[:, left], _ = verdicts
    return found
