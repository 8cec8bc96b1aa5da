"""An sd of 0 needs care twice over: Newton's method stops just short of it, and once there it may be trapped."""

import numpy as np

from likelier.arrays import Flags, Ints
from likelier.optimize.descend import descend, evaluate
from likelier.optimize.finish import better, from_start
from likelier.optimize.objective import Objective, Runs
from likelier.optimize.quadratic import NEGLIGIBLE

_STEPS_TO_ESCAPE = 12


def onto_zero(objective: Objective, runs: Runs, spreads: Ints, held: Flags) -> Runs:
    """Set to 0 each sd that is no better than that."""
    for spread in spreads:
        sd, reachable = runs.point[spread], (objective.lower[spread, runs.units] == 0) & ~held[spread]
        if len(lanes := np.flatnonzero(reachable & (sd > 0) & (np.abs(runs.curvature[spread]) * sd**2 < 1e-8))):
            points = runs.point[:, lanes]
            points[spread] = 0.0
            at_zero = evaluate(objective, points, runs.units[lanes], runs.smoothing[lanes])
            at_zero.slots[at_zero.at.converged] = runs.converged[lanes]
            no_worse = at_zero.value < runs.value[lanes] + 1e-9
            runs = runs.replaced(lanes[no_worse], at_zero[no_worse])
    return runs


def off_zero(objective: Objective, runs: Runs, spreads: Ints, held: Flags) -> Runs:
    """Try each run that has an sd of 0 again from two larger ones, which move by factors and so cannot leap back."""
    is_spread = np.isin(np.arange(objective.size), spreads)[:, None]
    vanished = is_spread & (runs.point == 0) & ~held & (runs.value < np.inf)
    if len(lanes := np.flatnonzero(vanished.any(axis=0))) == 0:
        return runs
    twice, scale = np.repeat(lanes, 2), objective.space.scale[:, None]
    with np.errstate(all="ignore"):
        near = np.fmin(4 / np.sqrt(np.abs(runs.curvature[:, twice])), scale)
    points = np.where(vanished[:, twice], np.where(np.arange(len(twice)) % 2, 0.3 * scale, near), runs.point[:, twice])
    by_factors = objective.space.positive[:, None] | is_spread
    tried = descend(
        objective, points, runs.units[twice], steps=_STEPS_TO_ESCAPE, held=held[:, twice], logarithmic=by_factors
    ).best_of(2)
    if not (gained := tried.value < runs.value[lanes] - 100 * NEGLIGIBLE).any():
        return runs
    lanes = lanes[gained]
    finished = from_start(objective, tried.point[:, gained], runs.units[lanes], held[:, lanes])
    return runs.replaced(lanes, onto_zero(objective, better(runs[lanes], finished), spreads, held[:, lanes]))


def off_idle_zeros(objective: Objective, runs: Runs, held: Flags) -> Runs:
    """A likelihood that is even in a parameter has no slope at its bound of 0, however much there is to gain."""
    level = np.abs(runs.gradient) * objective.space.scale[:, None] < 1e-3
    idle = (runs.point == 0) & (objective.lower[:, runs.units] == 0) & level & (runs.curvature < 0) & ~held
    if len(lanes := np.flatnonzero(idle.any(axis=0))) == 0:
        return runs
    return runs.replaced(lanes, off_zero(objective, runs[lanes], np.flatnonzero(idle.any(axis=1)), held[:, lanes]))
