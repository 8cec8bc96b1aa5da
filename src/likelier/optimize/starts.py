"""Draws start values over signs, decades, bounds and the data's own values."""

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.optimize.descend import evaluate
from likelier.optimize.objective import Objective

# Each draw strays from the expected sizes by one of these many decades.
_STRAYING = np.array([0.2, 0.5, 0.5, 1.0, 1.0, 2.0])

_COMPLETIONS = 16


def draw(objective: Objective, units: Ints, count: int, rng: np.random.Generator, boldness: float = 1.0) -> Floats:
    """(parameters, units, count) points within the bounds.

    All units share the random numbers, so that a unit's draws do not depend on which others are drawn with it.
    """
    space = objective.space
    shape = (objective.size, 1, count)
    sign_draw, kind, position, breadth = rng.random((4, *shape))
    straying = boldness * _STRAYING[np.arange(count) % len(_STRAYING)] * rng.standard_normal(shape)
    size = space.scale[:, None, None] * 10 ** (space.decades[:, None, None] * (2 * breadth - 1) + straying)
    lower, upper = objective.lower[:, units, None], objective.upper[:, units, None]
    points = np.empty((objective.size, len(units), count))
    points[:] = np.where(sign_draw < 0.65, size, -size)
    for parameter, places in space.places.items():
        among = position[parameter, 0] * (places.shape[1] - 1)
        below = among.astype(np.int64)
        inside = places[units][:, below] * (below + 1 - among) + places[units][:, below + 1] * (among - below)
        choice, offset = kind[parameter], points[parameter]
        points[parameter] = np.where(choice < 0.75, inside, np.where(choice < 0.92, inside + offset, offset))
    with np.errstate(invalid="ignore"):
        # A draw beyond a bound is taken as far inside it as its size, and failing that anywhere between the bounds.
        points = np.where(points <= lower, lower + size, np.where(points >= upper, upper - size, points))
        anywhere = lower + (upper - lower) * position
        inside = (points > lower) & (points < upper) & (sign_draw * 7 % 1 < 0.5)
        points = np.where(np.isfinite(anywhere) & ~inside, anywhere, points)
    for chain in space.chains:
        points[list(chain)] = np.sort(points[list(chain)], axis=0)
    return np.minimum(np.maximum(points, lower), upper)


def recombine(draws: Floats, parents: Floats, rng: np.random.Generator) -> Floats:
    """Each draw with most of its parameters taken from one of the unit's `parents`, (parameters, units, number).

    In a sum of components this keeps those that are right, and looks again for one that is not.
    """
    size, _, count = draws.shape
    chosen = (parents.shape[2] * rng.random(count) ** 2).astype(np.int64)
    # Parameters that are written next to one another tend to belong to one component.
    first, length = rng.integers(size, size=count), rng.integers(1, max(2, min(4, size)), size=count)
    redrawn = ((np.arange(size)[:, None] - first) % size < length) | (rng.random((size, count)) < 0.5 / size)
    return np.where(redrawn[:, None], draws, parents[:, :, chosen])


def completed(objective: Objective, start: Floats, units: Ints, seed: int) -> Floats:
    """`start`, (parameters, units), with the best of a few draws in the places where it is NaN."""
    if not np.isnan(start).any():
        return start
    draws = draw(objective, units, _COMPLETIONS, np.random.default_rng(seed))
    points = np.where(np.isnan(start)[:, :, None], draws, start[:, :, None]).reshape(len(start), -1)
    return evaluate(objective, points, np.repeat(units, _COMPLETIONS)).best_of(_COMPLETIONS).point
