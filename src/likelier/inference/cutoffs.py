"""How far the log-likelihood may fall inside an interval, and how many standard errors that is."""

from collections.abc import Iterable, Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.density.base import Density
from likelier.families.normal import Normal
from likelier.fitting.fitted import Fitted
from likelier.fitting.levels import Levels, levels_of
from likelier.graph.expr import BY_ROW
from likelier.graph.intervals import TINY
from likelier.graph.walk import symbols

# A range marks what is merely positive by the least number, of which a root makes more.
_NEXT_TO_ZERO = TINY**0.125


class Cutoffs(NamedTuple):
    """`errors` multiplies a standard error from `Fitted.covariance`. Both are NaN with no degree of freedom left."""

    fall: Floats
    errors: Floats


def mean_parameters(fitted: Fitted) -> Flags | None:
    """The parameters of the mean, for least squares or a normal model with one sd that is quite free. Else None."""
    # Beside shared parameters that are held, a level's residuals say nothing of the whole's.
    return None if isinstance(fitted, Levels) and not fitted.are_independent else _of_mean(fitted.density)


def _of_mean(density: Density) -> Flags | None:
    if density.squares:
        return np.ones(density.size, bool)
    if not density.has_formula or density.has_effects:
        return None
    likelihood = density.likelihood
    families = [one.family for one in likelihood.observations]
    normal = [family for family in families if isinstance(family, Normal)]
    spreads = {leaf for leaf in symbols(family.sd for family in normal) if leaf.has_parameters}
    if len(normal) < len(families) or len(spreads) != 1 or any(family.sd.varies & BY_ROW for family in normal):
        return None
    # F rests on the sd taking whatever size the residuals have, from 0 to infinity.
    if any(family.sd.low > _NEXT_TO_ZERO or family.sd.high < np.inf for family in normal):
        return None
    others = [*(family.mean_ for family in normal), *(x for state in likelihood.states for x in state)]
    others += [x for limit in likelihood.structure.restrictions for x in (limit.low, limit.high)]
    return np.array([p not in spreads for p in likelihood.parameters]) if spreads.isdisjoint(symbols(others)) else None


def residual_df(fitted: Fitted) -> Floats:
    """By unit, for a fit that has `mean_parameters`, of whose k one is the sd. NaN if there are none to spare."""
    spare = fitted.nobs - (fitted.k - 1)
    return np.where(spare > 0, spare, np.nan)


def with_own_sds(fitted: Fitted) -> Levels | None:
    """The levels, if each is a normal model of its own."""
    if fitted.is_least_squares or not fitted.density.layout.shape.has_levels:
        return None
    blocks = fitted.density.blocks(fitted.point)
    return levels_of(fitted) if blocks.own.all() and _of_mean(blocks.density) is not None else None


def exact_parameters(fitted: Fitted) -> Flags:
    """Those that get F and t. So does a function of them, unless it spans levels that have their own sds."""
    of_mean = mean_parameters((levels := with_own_sds(fitted)) or fitted)
    if of_mean is None:
        return np.zeros(fitted.density.size, bool)
    return of_mean[levels.slots] if levels else of_mean


def have_exact_cutoffs(fitted: Fitted, functions: Iterable[Sequence[int]]) -> Flags:
    """For functions that read these parameters."""
    exact, level = exact_parameters(fitted), fitted.density.layout.shape.level * bool(with_own_sds(fitted))
    return np.array([exact[some].all() and np.ptp(level[some]) == 0 for some in map(list, functions)], bool)


def cutoffs(fitted: Fitted, units: Ints, level: float, involved: Sequence[int], read: Flags | bool = True) -> Cutoffs:
    """For a function of the `involved` parameters: from χ², or from F and t where they describe a normal mean.

    `read`, (involved, items), marks those that each item depends on.
    """
    is_exact = (exact := exact_parameters(fitted)).any() and exact[list(involved)].all()
    if levels := with_own_sds(fitted):
        fitted, units = levels, levels.sole_unit(np.array(involved, np.int64), units, read)
    return _cutoffs(fitted, units, level, is_exact & (units >= 0))


def parameter_cutoffs(fitted: Fitted, units: Ints, which: Ints, level: float) -> Cutoffs:
    exact = exact_parameters(fitted)[which]
    if levels := with_own_sds(fitted):
        fitted, units = levels, levels.unit_of[which, units]
    return _cutoffs(fitted, units, level, exact & (units >= 0))


def _cutoffs(fitted: Fitted, units: Ints, level: float, exact: Flags) -> Cutoffs:
    z = NormalDist().inv_cdf(0.5 + level / 2)
    fall, errors = np.full(len(units), z**2 / 2), np.full(len(units), z)
    if exact.any():
        from scipy.special import stdtrit

        count, spare = fitted.nobs[units[exact]], residual_df(fitted)[units[exact]]
        t = np.asarray(stdtrit(spare, 0.5 + level / 2), np.float64)
        # Maximum likelihood divides the squares by n, and t needs them divided by n - p.
        fall[exact] = count / 2 * np.log1p(t**2 / spare)
        errors[exact] = t if fitted.is_least_squares else t * np.sqrt(count / spare)
    return Cutoffs(fall, errors)
