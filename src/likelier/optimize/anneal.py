"""Simulated annealing (Kirkpatrick, Gelatt and Vecchi, 1983): every lane is a Metropolis chain that cools."""

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.optimize.descend import evaluate
from likelier.optimize.objective import Objective

_MOVES_PER_PARAMETER = 150
_COLDEST = 0.05


def anneal(objective: Objective, points: Floats, units: Ints, rng: np.random.Generator) -> Floats:
    """The lowest point that each chain visits. Points are (parameters, units, chains)."""
    size, count, chains = points.shape
    lanes = np.repeat(units, chains)
    lower, upper = objective.lower[:, lanes], objective.upper[:, lanes]
    current = best = points.reshape(size, -1)
    value = least = evaluate(objective, current, lanes).value
    # Begin hot enough to cross the differences between the chains' starts.
    table = value.reshape(count, chains)
    with np.errstate(invalid="ignore"):
        spread = np.nan_to_num(np.sort(table, axis=1)[:, chains // 2] - table.min(axis=1), posinf=0.0)
    hottest = np.repeat(np.maximum(spread, 10.0), chains)
    moves = _MOVES_PER_PARAMETER * min(size, 10)
    for move in range(moves):
        temperature = hottest * (_COLDEST / hottest) ** (move / moves)
        # Jumps of many lengths, in one parameter or several, need no tuning to the surface.
        moving = (rng.random((size, chains)) < 1 / size) | (np.arange(size)[:, None] == rng.integers(size, size=chains))
        jump = moving * rng.standard_cauchy((size, chains)) * 10 ** rng.uniform(-3, 0, chains)
        proposal = current + np.tile(jump, count) * objective.space.reach_at(best, lanes)
        proposal = np.where((proposal > lower) & (proposal < upper), proposal, current)
        proposed = evaluate(objective, proposal, lanes).value
        accepted = proposed < value + temperature * np.tile(rng.standard_exponential(chains), count)
        current, value = np.where(accepted, proposal, current), np.where(accepted, proposed, value)
        best, least = np.where(value < least, current, best), np.minimum(value, least)
    return best.reshape(points.shape)
