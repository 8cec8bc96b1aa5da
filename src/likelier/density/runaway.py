"""An sd that runs off, as where each group always gives the same answer.

Each integrand then becomes a cliff, and a rule's value rises by steps as cliffs pass its nodes. So the way out is found
where the value is still smooth, and beyond that only values are compared. A group whose answers differ loses much.
"""

from __future__ import annotations

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.optimize.descend import descend
from likelier.optimize.objective import Objective, Runs
from likelier.optimize.verdict import DIVERGED, Trouble, Verdicts

# In ordinary sizes: a parameter beyond the first may be on its way to infinity, an sd up to the second still has useful
# slopes, and one that gains all the way to the third is as good as at its limit.
FAR, SMOOTH, FURTHEST = 30, 60, 1e4
# Minus the log of a group's likelihood, up to which many members of the population would answer as it did.
COMMON = 5.0
# In ordinary sizes. A parameter that moves less as an sd doubles, such as another response's, does not run off with it.
_SETTLED = 0.1


@np.errstate(over="ignore")
def steepness(objective: Objective, spreads: Ints, points: Floats, units: Ints) -> Floats:
    """The largest of these sds, in ordinary sizes."""
    return np.asarray((np.abs(points[spreads]) / objective.space.scale[spreads][:, units]).max(axis=0, initial=0.0))


@np.errstate(over="ignore")
def steepest(objective: Objective, spreads: Ints, points: Floats, units: Ints) -> Ints:
    """Which parameter that is, or -1 if there is no sd."""
    relative = np.abs(points[spreads]) / objective.space.scale[spreads][:, units]
    return np.asarray(spreads[relative.argmax(axis=0)] if len(spreads) else np.full(len(units), -1))


def _is_far(objective: Objective, points: Floats, units: Ints) -> Flags:
    return np.asarray(np.abs(points - objective.space.origin[:, units]) > FAR * objective.space.scale[:, units])


def drawn_in(objective: Objective, spreads: Ints, points: Floats, units: Ints, size: float = SMOOTH) -> Floats:
    """With all that is far shrunk alike, until no sd exceeds this size."""
    factor = size / np.maximum(steepness(objective, spreads, points, units), size)
    return points * np.where(_is_far(objective, points, units), factor, 1.0)


def way_out(objective: Objective, spreads: Ints, points: Floats, units: Ints, sizes: Floats) -> Floats:
    """(parameters, lanes, sizes): the line through two minima with the largest sd held, where it has these sizes."""
    held = np.arange(len(points))[:, None] == steepest(objective, spreads, points, units)
    outer = descend(objective, drawn_in(objective, spreads, points, units), units, steps=30, held=held).point
    size = steepness(objective, spreads, outer, units)
    inner = descend(objective, outer * np.where(_is_far(objective, outer, units), 0.5, 1), units, steps=30, held=held)
    growth = outer - inner.point
    growth *= np.abs(growth) > _SETTLED * objective.space.scale[:, units]
    line = outer[..., None] + growth[..., None] * (2 * sizes / size[:, None] - 2)
    return np.clip(line, objective.lower[:, units, None], objective.upper[:, units, None])


def diverged(objective: Objective, runs: Runs) -> Verdicts:
    """On runs that have reached the limit."""
    is_far, lanes = _is_far(objective, runs.point, runs.units), len(runs)
    trouble = np.select([is_far & (runs.point > 0), is_far], [Trouble.RISING, Trouble.FALLING], Trouble.NONE)
    covariance = np.full((lanes, objective.size, objective.size), np.nan)
    return Verdicts(runs, runs.point, runs.value, np.full(lanes, DIVERGED), trouble, covariance)
