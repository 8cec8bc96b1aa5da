"""Tests of the participants' estimates, each fitted apart, as a sample from their population."""

from __future__ import annotations

from itertools import combinations
from typing import NamedTuple

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.errors import DataError, ModelError, listing, named, option
from likelier.fitting.fitted import Fitted
from likelier.inference.calibration import Aim
from likelier.inference.crossing import CROSSED, INFINITE
from likelier.inference.profile import profile_quantity
from likelier.inference.quantities import Quantity
from likelier.model.groups import groups_of
from likelier.optimize.verdict import UNBOUNDED, Trouble

METHODS = ("auto", "t", "rank")
_MOST_LEVELS = 30
# The level of the profile that tells whether a group has an estimate.
_NARROW = 0.2
# As a share of its ordinary size, the error of an estimate that the optimiser may leave.
_DIGITS = 1e-7


class Across(NamedTuple):
    """By ranks, `estimate` is a median, or a difference of medians, and has neither an error nor an interval."""

    estimate: float
    se: float
    lower: float
    upper: float
    statistic: float
    df: float
    p: float
    d: float
    n: int
    left_out: int
    method: str


def estimates_by_group(fitted: Fitted, quantity: Quantity) -> Floats:
    """Infinite where the data limit it on one side only, and NaN where they do on neither."""
    verdicts, values = fitted.estimates.verdicts, np.array(quantity.value(fitted.point))
    is_loose = np.asarray((verdicts.trouble[quantity.involved] >= Trouble.FLAT).any(axis=0))
    if len(units := np.flatnonzero(is_loose | (verdicts.status >= UNBOUNDED))):
        # A difference may be fixed though its parts are not, or free though one of them has run off.
        kinds = profile_quantity(fitted, units, quantity, Aim(_NARROW)).kinds
        assert kinds is not None
        is_open, is_closed = kinds == INFINITE, (kinds == CROSSED).any(axis=0)
        values[units] = np.select([~is_closed, is_open[0], is_open[1]], [np.nan, -np.inf, np.inf], values[units])
    if priors := fitted.density.priors:
        # A group without rows of some level has the prior's own mode there, and its curvature.
        is_unseen = np.isclose(verdicts.runs.curvature, priors.jets(verdicts.runs.point)[2], rtol=1e-6, atol=0)
        values[is_unseen[quantity.involved].any(axis=0)] = np.nan
    # Else the optimiser's last digits would break ties, and make a difference of nothing.
    size = np.median(np.abs(quantity.gradient(fitted.point)) * fitted.density.space.scale[quantity.involved], 1).sum()
    grain = 2.0 ** np.floor(np.log2(_DIGITS * size)) if 0 < size < np.inf else 0.0
    return np.asarray(fitted.setup.groups.spread(np.rint(values / grain) * grain if grain else values))


def _levels_by_group(fitted: Fitted, column: str) -> tuple[Ints, tuple[str, ...]]:
    """Each group's level of a column that does not change within one, or -1 where that is blank."""
    table, of_row = fitted.setup.table, fitted.setup.groups.of_row
    levels, found = table.column(column).levels(), np.full(len(fitted.setup.groups), -1)
    known = np.flatnonzero(~np.isnan(levels.codes))
    found[of_row[known]] = levels.codes[known]
    if len(odd := known[found[of_row[known]] != levels.codes[known]]):
        raise DataError(
            f"{column} changes within the group {fitted.setup.groups.describe(of_row[odd[0]])}. To compare its levels, "
            f"fit by it too, or give a parameter an index, as in a[{column}], and test the difference."
        )
    if not 2 <= len(np.unique(found[found >= 0])) <= _MOST_LEVELS:
        raise DataError(f"{column} must have from 2 to {_MOST_LEVELS} levels to compare.")
    return found, levels.labels


def samples(fitted: Fitted, values: Floats, between: str | None, within: str | None) -> dict[str, list[Floats]]:
    """By the name of each test, one sample or two independent ones."""
    table, keys = fitted.setup.table, fitted.setup.by
    between, within = (x if x is None else table.find(x) for x in (between, within))
    if within is not None and (within not in keys or len(keys) < 2 or within == between):
        raise ModelError(named("within") + f" must be one of several columns of by, which has {listing(keys)}.")
    groups = fitted.setup.groups
    first_rows, rest = np.unique(groups.of_row, return_index=True)[1], [x for x in keys if x not in (within, between)]
    # Each participant counts once, so some one column must tell them all apart.
    apart = ((x, *filter(None, (within, between))) for x in rest)
    if not any(len(groups_of(table, tuple(dict.fromkeys(x)))) == len(groups) for x in apart):
        raise ModelError(
            f"Groups by {listing(keys)} may belong to one participant, and then are not independent. Say which column "
            "varies " + option("within", keys[-1]) + " participants, or " + option("between", keys[0]) + " them."
        )
    each, owners = {"": values}, np.arange(len(groups))
    if within is not None:
        person = groups_of(table, tuple(x for x in keys if x != within)).of_row[first_rows]
        (level, labels), owners = _levels_by_group(fitted, within), np.unique(person, return_index=True)[1]
        wide = np.full((len(labels), len(owners)), np.nan)
        wide[level[level >= 0], person[level >= 0]] = values[level >= 0]
        with np.errstate(invalid="ignore"):
            pairs = combinations(np.unique(level[level >= 0]), 2)
            each = {f"{labels[i]} - {labels[j]}": wide[i] - wide[j] for i, j in pairs}
    if between is None:
        return {name: [x] for name, x in each.items()}
    level, labels = _levels_by_group(fitted, between)
    level = level[owners]
    return {
        f"{name}, " * bool(name) + f"{labels[i]} - {labels[j]}": [x[level == i], x[level == j]]
        for name, x in each.items()
        for i, j in combinations(np.unique(level[level >= 0]), 2)
    }


def across(parts: list[Floats], level: float, method: str) -> Across:
    """Student's test of one sample and Welch's of two. Ranks serve where an estimate is infinite."""
    from scipy.special import stdtr, stdtrit

    known = [x[~np.isnan(x)] for x in parts]
    counts, signs = np.array([len(x) for x in known]), np.array([1, -1][: len(parts)])
    n, left_out = int(counts.sum()), sum(map(len, parts)) - int(counts.sum())
    if counts.min() < 2:
        raise DataError(f"The test needs at least 2 groups with an estimate, and has {counts.min()}.")
    if (infinite := sum(np.isinf(x).sum() for x in known)) and method == "t":
        raise DataError(
            f"{infinite} estimates have diverged, so they have no mean. Use " + option("method", "rank") + "."
        )
    if infinite or method == "rank":
        from scipy.stats import mannwhitneyu, wilcoxon

        first, *second = (np.nan_to_num(x, posinf=1e300, neginf=-1e300) for x in known)
        statistic, p = mannwhitneyu(first, second[0]) if second else wilcoxon(first) if first.any() else (0.0, 1.0)
        median, name = float(signs @ [np.median(x) for x in known]), ("signed rank", "rank sum")[len(parts) - 1]
        return Across(median, np.nan, np.nan, np.nan, float(statistic), np.nan, float(p), np.nan, n, left_out, name)
    estimate, variances = signs @ [x.mean() for x in known], np.array([x.var(ddof=1) for x in known])
    with np.errstate(all="ignore"):
        se = np.sqrt((variances / counts).sum())
        df = se**4 / ((variances / counts) ** 2 / (counts - 1)).sum() if parts[1:] else n - 1.0
        t, half = estimate / se if estimate else 0.0, se * stdtrit(df, 0.5 + level / 2)
        d = estimate / np.sqrt(variances @ (counts - 1) / (counts - 1).sum())
    name = ("t", "welch")[len(parts) - 1]
    return Across(
        estimate, se, estimate - half, estimate + half, t, df, float(2 * stdtr(df, -abs(t))), d, n, left_out, name
    )
