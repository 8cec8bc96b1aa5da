"""How far the log-likelihood may fall inside an interval, and how many standard errors that is."""

from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.families.normal import Normal
from likelier.fitting.fitted import Fitted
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
    density = fitted.density
    if fitted.is_least_squares:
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


def has_exact_cutoff(of_mean: Flags | None, involved: Sequence[int]) -> bool:
    """Whether a function of the `involved` parameters gets F and t. `of_mean` is from `mean_parameters`."""
    return of_mean is not None and bool(of_mean[list(involved)].all())


def cutoffs(fitted: Fitted, units: Ints, level: float, involved: Sequence[int]) -> Cutoffs:
    """For a function of the `involved` parameters: from χ², or from F and t where they describe a normal mean."""
    if not has_exact_cutoff(mean_parameters(fitted), involved):
        z = np.full(len(units), NormalDist().inv_cdf(0.5 + level / 2))
        return Cutoffs(z**2 / 2, z)
    from scipy.special import stdtrit

    count, spare = fitted.nobs[units], residual_df(fitted)[units]
    t = np.asarray(stdtrit(spare, 0.5 + level / 2), np.float64)
    # Maximum likelihood divides the squares by n, and t needs them divided by n - p.
    return Cutoffs(count / 2 * np.log1p(t**2 / spare), t if fitted.is_least_squares else t * np.sqrt(count / spare))


def parameter_cutoffs(fitted: Fitted, units: Ints, which: Ints, level: float) -> Cutoffs:
    fall, errors = np.empty((2, len(units)))
    for parameter in np.unique(which):
        chosen = which == parameter
        fall[chosen], errors[chosen] = cutoffs(fitted, units[chosen], level, [parameter])
    return Cutoffs(fall, errors)
