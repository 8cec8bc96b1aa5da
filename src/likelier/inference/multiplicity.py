"""Adjusts p-values and the level of intervals for a family of comparisons."""

import numpy as np

from likelier.arrays import Floats, Ints

# As a methods section names them.
ADJUSTMENTS = {
    "holm": "Holm's method",
    "tukey": "Tukey's method",
    "bonferroni": "Bonferroni's method",
    "fdr": "Benjamini and Hochberg's method",
    "none": "",
}


def adjusted(p: Floats, adjust: str, means: Ints | int = 0, df: Floats | float = np.inf) -> Floats:
    """Each row of `p` is a family, in which NaN does not count. Tukey's is of all pairs of so many `means`."""
    if adjust == "none":
        return p
    if adjust == "tukey":
        return _by_range(p, means, df)
    count, order = (~np.isnan(p)).sum(axis=1, keepdims=True), np.argsort(p, axis=1)
    ordered, rank = np.take_along_axis(p, order, 1), np.arange(p.shape[1])
    if adjust == "holm":
        ordered = np.maximum.accumulate(ordered * (count - rank), axis=1)
    elif adjust == "fdr":
        ordered = np.fmin.accumulate((ordered * count / (rank + 1))[:, ::-1], axis=1)[:, ::-1]
    else:
        ordered = ordered * count
    return np.asarray(np.minimum(np.take_along_axis(ordered, np.argsort(order, axis=1), 1), 1.0))


def _by_range(p: Floats, means: Ints | int, df: Floats | float) -> Floats:
    from scipy.special import stdtrit
    from scipy.stats import studentized_range

    found = studentized_range.sf(-np.sqrt(2) * stdtrit(df, p / 2), means, df)
    # SciPy's integral is good to about 1e-11, and far out Bonferroni's bound is all but exact.
    bound = np.minimum(p * means * (means - 1) / 2, 1.0)
    return np.where(bound < 1e-9, bound, found)


def level_of_each(level: float, adjust: str, pairs: int, means: int, df: float) -> float:
    """At which all pairs' intervals cover together. Stepwise methods have none of their own, and take Bonferroni's."""
    if adjust != "tukey":
        return level if adjust == "none" else 1 - (1 - level) / pairs
    from scipy.special import stdtr
    from scipy.stats import studentized_range

    return float(2 * stdtr(df, studentized_range.ppf(level, means, df) / np.sqrt(2)) - 1)
