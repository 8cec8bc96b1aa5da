"""Searches the marginal likelihood on its coarsest rule, mostly from the fits without effects, which cost far less."""

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.density.marginal.accuracy import FAR
from likelier.density.marginal.quadrature import Quadrature
from likelier.optimize.descend import descend
from likelier.optimize.explore import Mover
from likelier.optimize.objective import Runs, side_by_side
from likelier.optimize.pool import KEPT, distinct
from likelier.optimize.search import Search, Sought, search
from likelier.optimize.starts import draw

_POOLED_OPTIMA = 3
_MOST_POOLED = 30
_DRAWS_PER_RUN = 8
# On the coarsest rule, runs this close in value have found one optimum.
AGREEING = 0.01
# Nanoseconds for one evaluation, times the parameters, up to which the solver's whole search is affordable.
_AFFORDABLE = 3e6


def explore(marginal: Quadrature, units: Ints, seed: int, mover: Mover | None) -> Search:
    """The results need not have converged."""
    count, annealed = len(units), mover is not None
    part = marginal.subsampled(0) or marginal
    pooled = _pooled_optima(marginal, units, seed)
    sought = np.full(count, Sought.MANY_STARTS | Sought.SUBSAMPLE * (part is not marginal))
    sought[~np.isnan(pooled).all(axis=(0, 2))] |= Sought.WITHOUT_EFFECTS
    runs = _round(part, units, pooled, np.random.default_rng([seed, 0]), 1)
    values = runs.value.reshape(count, -1)
    agreeing = (values < values.min(axis=1, keepdims=True) + AGREEING) & (values < np.inf)
    pool = distinct(part, runs, count)
    # The best fit without effects should lead to the best with them, and some other start should confirm it.
    if (doubtful := ~agreeing[:, 0] | (agreeing.sum(axis=1) < 2) | annealed).any():
        some, lanes = units[doubtful], np.repeat(doubtful, KEPT)
        # Where an sd is running off, runs disagree only in how far they got, and the coarse rule is all error.
        sds = pool.point[part.spreads][:, ::KEPT][:, doubtful] / part.space.scale[part.spreads, None]
        affordable = part.cost * part.size < _AFFORDABLE and not (sds > FAR).any(axis=0).all()
        if annealed or affordable or not agreeing[doubtful].any():
            further, also = search(part, some, seed, mover=mover)
            sought[doubtful] |= also
        else:
            further = _round(part, some, pooled[:, doubtful], np.random.default_rng([seed, 1]), 3)
        pool = pool.replaced(lanes, distinct(part, side_by_side([pool[lanes], further], len(some)), len(some)))
    return Search(pool, sought)


def _pooled_optima(marginal: Quadrature, units: Ints, seed: int) -> Floats:
    """(parameters that the model without effects has, units, optima), NaN where there is none."""
    plain = marginal.without_effects()
    # With very many parameters, the model without effects would take longer to compile than it could save.
    if plain.size == 0 or plain.size > _MOST_POOLED:
        return np.full((plain.size, len(units), _POOLED_OPTIMA), np.nan)
    optima = search(plain, units, seed).optima
    points = np.where(optima.value < np.inf, optima.point, np.nan).reshape(plain.size, len(units), KEPT)
    return points[:, :, :_POOLED_OPTIMA]


def _round(marginal: Quadrature, units: Ints, pooled: Floats, rng: np.random.Generator, repeats: int) -> Runs:
    """Runs from the best fit without effects, twice; from the next ones; and from draws alone."""
    size, count, space = marginal.size, len(units), marginal.space
    sources = np.tile([0, 0, *range(1, _POOLED_OPTIMA), -1], repeats)
    width = len(sources)
    points = draw(marginal, units, width * _DRAWS_PER_RUN, rng).reshape(size, count, width, _DRAWS_PER_RUN)
    known = np.where(sources[:, None] < 0, np.nan, pooled[:, :, sources, None])
    points[marginal.pooled_positions] = np.where(np.isnan(known), points[marginal.pooled_positions], known)
    ladder = 10 ** np.linspace(-2.5, 0.3, _DRAWS_PER_RUN)
    points[marginal.spreads, :, 0] = space.scale[marginal.spreads, None, None] * ladder
    # Correlations drawn one by one are seldom possible together.
    points[[i for some in marginal.partners for i in some]] *= (
        np.minimum(np.arange(width), 1)[:, None] / marginal.dimensions
    )
    lanes = np.repeat(units, width * _DRAWS_PER_RUN)
    points = np.clip(points.reshape(size, -1), marginal.lower[:, lanes], marginal.upper[:, lanes])
    best = marginal.losses(points, lanes).reshape(-1, _DRAWS_PER_RUN).argmin(axis=1)
    best += _DRAWS_PER_RUN * np.arange(len(best))
    return descend(marginal, points[:, best], lanes[best], steps=40 + size, damping=1e-2)
