"""The null distribution of likelihood-ratio statistics that are added up over groups.

χ² is a little off in each small group, and always in the same direction. The sum's error grows with the number of
groups and its spread only with their root, so 100 groups of ten trials reject a true null most of the time. The sum's
mean and variance are therefore simulated. Data sets drawn at the estimates are themselves a little off, by about as
much as those drawn at their own estimates are in turn, which corrects them (Davidson and MacKinnon 2007).
"""

import numpy as np
from scipy import special

from likelier.arrays import Floats
from likelier.inference.cells import outcomes_of, tally
from likelier.inference.cutoffs import mean_parameters
from likelier.selection.comparable import Entry

_SEVERAL, _MANY_DF = 5, 10
# The sum's bias in units of its sd, roughly, that is let pass.
_HARMLESS = 0.25
_MOST_REPLICATES = 200


def groups_to_calibrate(null: Entry, full: Entry) -> float:
    """The number of groups like these from which the sum no longer follows χ²."""
    if not full.rows.has_formula or not null.rows.has_formula or (_is_linear(null) and _is_linear(full)):
        return np.inf
    fitted, rows = full.fitted, full.rows.of_units(full.units)
    sizes, df = fitted.nobs[full.units], (full.k - null.k).mean()
    if fitted.integrated:
        sizes = fitted.integrated.group_counts[full.units] * 1.0
    # One fit that frees a parameter for each participant is such a sum itself.
    if df >= _MANY_DF and full.k.mean() * np.sqrt(df) * np.mean(1 / sizes) > _HARMLESS / 2:
        return 1
    if not fitted.integrated and all(map(outcomes_of, rows.observations)):
        # Many trials in a few conditions do not make a curve straight.
        sizes = tally(rows, fitted.point[:, full.units], True).sets
    bias = full.k.mean() * np.sqrt(df) * np.mean(1 / np.maximum(sizes, 1))
    return max(_SEVERAL, float(_HARMLESS / bias) ** 2)


def _is_linear(entry: Entry) -> bool:
    """Whether it is a linear model with normal errors and no restrictions, whose F is exact."""
    problem, of_mean = entry.fitted.density, mean_parameters(entry.fitted)
    if of_mean is None or not problem.space.linear[of_mean].all():
        return False
    return bool(np.isinf(problem.lower[of_mean]).all() and np.isinf(problem.upper[of_mean]).all())


def replicates_each(count: int, groups: int) -> int:
    """Groups are independent, so the more there are, the fewer replicates each needs."""
    return min(count, _MOST_REPLICATES, max(-(-count // groups), count // 50 + 2))


def calibrated_p(total: float, replicates: Floats) -> float:
    """From (2, groups, replicates): statistics of data drawn from the fit, and of data drawn from their fits."""
    first, second = (
        np.where(np.isnan(replicates[0]), np.fmax.reduce(replicates, axis=None), replicates[0]),
        replicates[1],
    )
    corrected = 2 * first - np.where(np.isnan(second), first, second)
    mean = corrected.mean(axis=1).sum()
    # The simulated mean has an error of its own.
    variance = first.var(axis=1, ddof=1).sum() + corrected.var(axis=1, ddof=1).sum() / first.shape[1]
    if not (mean > 0 and variance > 0):
        return 1.0
    return float(special.gammaincc(mean**2 / variance, total * mean / variance))
