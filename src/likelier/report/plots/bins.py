"""Rows pooled into the points of a figure, with their error bars."""

from typing import NamedTuple

import numpy as np
from scipy import special

from likelier.arrays import Floats, Ints
from likelier.report.plots.view import Outcome, View


class Rows(NamedTuple):
    """One outcome at some rows. Each stands for `mass` observations."""

    x: Floats
    observed: Floats
    predicted: Floats
    mass: Floats


class Points(NamedTuple):
    """`errors` are the distances down and up to the ends of each 95% interval, NaN where there is none."""

    x: Floats
    observed: Floats
    predicted: Floats
    errors: Floats


def rows_of(view: View, outcome: Outcome, x: Floats | None = None) -> Rows:
    """Without `x`, the prediction serves as it."""
    observed, predicted = view.values(outcome.observed, outcome.predicted)
    x = predicted if x is None else x
    return Rows(x, observed, predicted, np.where(np.isfinite(x + observed), view.mass(outcome.trials), 0.0))


def scored(rows: Rows, among: Ints) -> Rows:
    among = among[rows.mass[among] > 0]
    return Rows(*(values[among] for values in rows))


def bin_codes(rows: Rows, is_proportion: bool, bins: int | None) -> tuple[Ints, bool]:
    """Each row's point, and whether rows with different x share one."""
    values, codes = np.unique(rows.x, return_inverse=True)
    per_value = rows.mass.sum() / len(values)
    if bins is None and not is_proportion and len(codes) <= 500 and per_value < 3:
        return np.arange(len(codes)), False
    if len(values) <= (bins or (60 if per_value >= 10 else 12 if per_value >= 4 else 4)):
        return codes, False
    count = bins or int(np.clip(np.sqrt(rows.mass.sum()) / 2, 4, 20 if is_proportion else 30))
    # Bins hold about equally many observations, and never part rows of equal x.
    mass = np.bincount(codes, rows.mass)
    place = ((np.cumsum(mass) - mass / 2) / mass.sum() * count).astype(np.int64)
    return np.unique(place, return_inverse=True)[1][codes], True


def pooled(rows: Rows, codes: Ints, is_proportion: bool) -> Points:
    """Means by code, with Wilson's interval for a proportion and Student's for anything else."""
    n = np.bincount(codes, rows.mass)
    x, mean, predicted = (np.bincount(codes, rows.mass * values) / n for values in rows[:3])
    with np.errstate(all="ignore"):
        if is_proportion:
            z = special.ndtri(0.975)
            centre = (n * mean + z**2 / 2) / (n + z**2)
            half = z * np.sqrt(n * np.abs(mean * (1 - mean)) + z**2 / 4) / (n + z**2)
        else:
            squares = np.bincount(codes, rows.mass * (rows.observed - mean[codes]) ** 2)
            centre, half = mean, np.asarray(special.stdtrit(n - 1, 0.975) * np.sqrt(squares / (n - 1) / n), float)
    errors = np.abs([mean - centre + half, centre + half - mean])
    order = np.argsort(x, kind="stable")
    return Points(x[order], mean[order], predicted[order], errors[:, order])
