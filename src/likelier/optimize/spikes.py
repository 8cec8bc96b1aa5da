"""Spikes, where a density collapses onto some rows: whether one is near, and the plain points that lead to it."""

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.optimize.descend import affordable, descend, evaluate
from likelier.optimize.objective import Objective, Runs
from likelier.optimize.quadratic import spiking

# As a share of its ordinary size, a scale that is small but not degenerate.
NARROW = 0.1


def plain_scales(objective: Objective, units: Ints) -> Floats:
    """On rounded data, a scale under half their step gains by the ties alone."""
    return np.asarray(np.fmax(NARROW * objective.space.scale[:, units], objective.space.grain[:, units] / 2))


def plain_beside(objective: Objective, spikes: Runs, ordinary: Floats | None = None) -> Runs:
    """The best point that is no spike: with the collapsed scales widened, or with one parameter as in `ordinary`."""
    space, narrow = objective.space, plain_scales(objective, spikes.units)
    tries = [
        np.where(space.positive[:, None] & spiking(objective, spikes), np.fmax(spikes.point, narrow), spikes.point)
    ]
    if ordinary is not None:
        tries += [np.where(one[:, None], ordinary, spikes.point) for one in np.eye(objective.size, dtype=bool)]
    units = np.repeat(spikes.units, len(tries))
    points = np.stack(tries, axis=2).reshape(objective.size, -1)
    tried = evaluate(objective, np.clip(points, objective.lower[:, units], objective.upper[:, units]), units)
    tried.slots[tried.at.value, spiking(objective, tried).any(axis=0)] = np.inf
    return tried.best_of(len(tries))


def has_spike_nearby(objective: Objective, runs: Runs) -> Flags:
    """Whether shrinking one scale or shape sends the objective down without limit, at any of a few places."""
    space = objective.space
    scales, tries = np.flatnonzero(space.positive & objective.has_spikes)[:8], []
    for scale in scales:
        for location in [None, *space.places][:8]:
            points = runs.point.copy()
            points[scale] *= 1e-3 if location is not None else 0.05
            if location is not None:
                points[location] = space.places[location].quantile(runs.units, 0)
            tries.append(points)
    if not tries:
        return np.zeros(len(runs), bool)
    points = np.stack(tries, axis=2).reshape(objective.size, -1)
    ends = descend(objective, points, np.repeat(runs.units, len(tries)), steps=affordable(objective, 80))
    return np.asarray(spiking(objective, ends).reshape(objective.size, len(runs), -1).any(axis=(0, 2)))
