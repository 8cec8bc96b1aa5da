"""What an unbounded fit still estimates: whatever does not depend on how far its spike has narrowed."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.density.base import Density
from likelier.optimize.apart import tied_to_spikes
from likelier.optimize.descend import evaluate
from likelier.optimize.finish import finish
from likelier.optimize.objective import Runs
from likelier.optimize.spikes import NARROW, plain_beside, plain_scales
from likelier.optimize.verdict import FAILED, OK, STATUS_OF, UNBOUNDED, Trouble, Verdicts


class Rest(NamedTuple):
    """A density that holds its spikes at plain points, and the verdicts on it. `lost` parameters have no estimate."""

    density: Density
    verdicts: Verdicts
    lost: Flags


def judged_apart_from(density: Density, held: Flags, runs: Runs) -> Verdicts:
    """The verdicts on the parameters that the density does not hold, at these minima."""
    verdicts = density.judge(runs)
    trouble = np.where(held, Trouble.NONE, verdicts.trouble)
    status = np.where(verdicts.status < UNBOUNDED, STATUS_OF[trouble].max(axis=0, initial=OK), verdicts.status)
    verdicts.covariance[held.T] = verdicts.covariance.transpose(0, 2, 1)[held.T] = 0.0
    return verdicts._replace(trouble=trouble, status=status)


def _holding(density: Density, held: Flags, points: Floats, units: Ints) -> Density:
    everywhere, values = np.zeros(density.lower.shape, bool), np.zeros(density.lower.shape)
    everywhere[:, units], values[:, units] = held, points
    return density.holding(everywhere, values)


def _freed(density: Density, spikes: Verdicts, scales: Flags) -> tuple[Flags, Floats]:
    """The parameters whose estimates and errors are alike at two widths of the collapsed `scales`; and a minimum.

    They may share terms with the spike, as a slope does with a one-row level whose intercept takes up its every move.
    """
    units, found, points = spikes.runs.units, list[Verdicts](), spikes.point
    # The rest is left at the first width. A wide one keeps its rows from swaying a scan, but would merge components.
    for share in (1.0, 0.5) if density.has_spikes else (1 / NARROW**2, 1.0):
        points = np.where(scales, share * plain_scales(density, units), points)
        points = np.clip(points, density.lower[:, units], density.upper[:, units])
        own = _holding(density, scales, points, units)
        # A run that met the spike stopped wherever the rest then was. In a mixture, a search would only leave it.
        if not (found or density.has_spikes):
            optima = own.search(units, 0, points, None).optima
            points = optima.point[:, :: len(optima) // len(units)]
        found.append(judged_apart_from(own, scales, own.minimise(points, units)))
        points = found[-1].point
    wide, narrow = (np.sqrt(x.covariance.diagonal(0, 1, 2).T) for x in found)
    moved = np.abs(found[0].point - found[1].point) + np.abs(narrow - wide)
    freed = np.asarray(moved < 1e-4 * wide)
    # A threshold has no error to go by, and goes with the others.
    is_threshold = density.space.rough[:, None] | (found[0].trouble == Trouble.KINK)
    return freed | (is_threshold & freed.any(axis=0)), found[0].point


def rest_of(density: Density, verdicts: Verdicts) -> Rest:
    """Each lane is another unit's."""
    lost, status, units = tied_to_spikes(density, verdicts), verdicts.status, verdicts.runs.units
    has_spike = np.asarray(lost.any(axis=0))
    lost |= (status == FAILED) | ((status == UNBOUNDED) & ~has_spike)
    if not density.has_formula or density.is_approximate or not has_spike.any():
        return Rest(density, verdicts, lost)
    held, points = lost & has_spike, verdicts.runs.point.copy()
    points[:, has_spike] = plain_beside(density, verdicts.runs[has_spike]).point
    scales = (verdicts.trouble == Trouble.SPIKE) & density.space.positive[:, None]
    if len(lanes := np.flatnonzero(scales.any(axis=0))):
        freed, minima = _freed(density, verdicts.of(lanes), scales[:, lanes])
        lanes = lanes[kept := (freed & lost[:, lanes]).any(axis=0)]
        lost[:, lanes] &= ~freed[:, kept]
        held[:, lanes], points[:, lanes] = scales[:, lanes], minima[:, kept]
    held &= (~lost & (density.lower < density.upper)[:, units]).any(axis=0)
    if len(lanes := np.flatnonzero(held.any(axis=0))) == 0:
        return Rest(density, verdicts, lost)
    density = _holding(density, held, points, units)
    runs = finish(density, evaluate(density, points[:, lanes], units[lanes], verdicts.runs.smoothing[lanes]))
    rest = judged_apart_from(density, held[:, lanes], runs)
    rest.trouble[lost[:, lanes]] = Trouble.SPIKE
    # A refit may have left out the covariance.
    rest = rest if verdicts.covariance.size else rest._replace(covariance=verdicts.covariance[lanes])
    return Rest(density, verdicts.replaced(lanes, rest), lost)


def with_the_rest_estimated(density: Density, verdicts: Verdicts) -> tuple[Verdicts, Flags]:
    """With estimates and errors for all that no spike decides; and the parameters that are left without any."""
    _, rest, lost = rest_of(density, verdicts)
    if not (freed := tied_to_spikes(density, verdicts) & ~lost).any():
        return verdicts, lost
    is_collapsed, lanes = (verdicts.trouble == Trouble.SPIKE) & density.space.positive[:, None], freed.any(axis=0)
    covariance = verdicts.covariance.copy()
    if covariance.size:
        covariance[lanes] = np.where((lost.T[:, None] | lost.T[:, :, None])[lanes], np.nan, rest.covariance[lanes])
    point, trouble = np.where(lanes & ~is_collapsed, rest.point, verdicts.point), verdicts.trouble.copy()
    trouble[freed] = rest.trouble[freed]
    return verdicts._replace(point=point, trouble=trouble, covariance=covariance), lost
