"""Whether the data are too few for χ²: in all, in the cell that a quantity rests on, or in the number of groups."""

from __future__ import annotations

from weakref import WeakKeyDictionary

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.density.base import Density
from likelier.families.poisson import Poisson
from likelier.fitting.estimable import runs_off
from likelier.fitting.fitted import Fitted
from likelier.graph.walk import symbols
from likelier.inference.sandwich import influence
from likelier.optimize.curvature import SHARED
from likelier.optimize.verdict import UNBOUNDED

# With k parameters χ² overstates an sd's precision by about k²/2n, and another's by 3k/2n. At 1/8, 93.6% are covered.
TOLERATED, AS_A_MEAN = 0.125, 3
# A correction that needs no simulation is made from less.
_VISIBLE = 0.03
# The trials from which a group of binary responses is as good as a normal case.
TELLING = 30
# So few groups often agree by chance, and their sd is then 0 however large it truly is.
_HANDFUL = 5
# Rows of equal weight that an estimate must amount to, which some fifteen normal ones do.
_THIN = 8.0
# Rows times parameters: up to which every model's are counted, and beyond which none are.
_FEW_SCORES, _MOST_SCORES = 20_000, 5_000_000
_THIN_ONES: WeakKeyDictionary[Fitted, Flags] = WeakKeyDictionary()


def has_few_groups(fitted: Fitted) -> Flags:
    """By unit, whether Satterthwaite's correction could show, if every parameter varied only between the groups."""
    assert fitted.integrated
    return np.asarray(
        (fitted.k > _VISIBLE * fitted.integrated.group_counts.min(axis=0)) | (fitted.setup.method == "reml")
    )


def has_a_blurred_handful(fitted: Fitted) -> Flags:
    """By unit, whether the groups are so few and so small that their estimated sd is no guide to any cut-off."""
    assert fitted.integrated
    groups = fitted.integrated.group_counts.max(axis=0)
    return np.asarray((groups <= _HANDFUL) & (_cases(fitted) < TELLING * groups))


def is_small(fitted: Fitted, units: Ints, gradient: Floats) -> Flags:
    """Whether the data are too few for χ², in all or where they bear on an item. One with no slope stands for any."""
    reads, thin = gradient != 0, _thin(fitted)[:, units]
    found = _is_few_in_all(fitted, units, reads) | (thin & (reads | ~reads.any(axis=0))).any(axis=0)
    if fitted.density.has_one_minimum:
        # Separation is what a small cell does to a regression.
        found |= runs_off(fitted, units, gradient)
    if len(items := np.flatnonzero(thin.any(axis=0) & ~found)):
        covariance = np.nan_to_num(fitted.covariance)
        for item in items:
            among, slopes = covariance[units[item]], gradient[:, item]
            # A small cell gives a share of the error, though it has no coefficient of its own.
            shared = (among @ slopes) ** 2 > _VISIBLE * among.diagonal() * (slopes @ among @ slopes)
            found[item] = (shared & thin[:, item]).any()
    return np.asarray(found)


def _thin(fitted: Fitted) -> Flags:
    """(parameters, units): estimates that rest on a few rows, as in a small cell or with rare events."""
    density, verdicts = fitted.density, fitted.estimates.verdicts
    found, scores = np.zeros(fitted.point.shape, bool), density.sample.counts * density.size
    has_cells = any(one.levels for one in density.variables) or (
        density.has_formula and density.likelihood.structure.linears
    )
    if density.states or density.has_effects or density.layout.shape.has_levels or not density.has_formula:
        return found
    is_counted = (scores <= (_MOST_SCORES if has_cells else _FEW_SCORES)) & (density.sample.counts > 1)
    if len(units := np.flatnonzero(is_counted & (verdicts.status < UNBOUNDED))) == 0:
        return found
    if fitted not in _THIN_ONES:
        shifts, copies, first = influence(fitted, units, None, False)
        squares, owners = np.nan_to_num(shifts) ** 2, np.repeat(np.arange(len(units)), np.diff([*first, len(copies)]))
        # One outlier makes no small sample, so the largest counts as the next.
        is_largest = squares == np.maximum.reduceat(squares, first, axis=1)[:, owners]
        rest = np.maximum.reduceat(squares * ~is_largest, first, axis=1)[:, owners]
        squares = np.where(
            is_largest & (rest > 0) & (np.add.reduceat(is_largest, first, axis=1)[:, owners] == 1), rest, squares
        )
        with np.errstate(all="ignore"):
            rows = np.add.reduceat(copies * squares, first, axis=1) ** 2 / np.add.reduceat(
                copies * squares**2, first, axis=1
            )
        found[:, units] = rows * np.maximum(_cases(fitted)[units] / np.add.reduceat(copies, first), 1) < _THIN
        # The influences on a scale or a shape are always uneven, and it has a rule of its own.
        found[biased_by_others(density) & [not one.levels for one in density.variables]] = False
        _THIN_ONES[fitted] = found
    return _THIN_ONES[fitted]


def _cases(fitted: Fitted) -> Floats:
    """By unit: the trials, or of Poisson counts the events."""
    density = fitted.density
    if density.has_formula and all(isinstance(one.family, Poisson) for one in density.observations):
        return density.sample.per_unit(density.likelihood.summed(lambda one: one.response))
    return fitted.nobs


def _is_few_in_all(fitted: Fitted, units: Ints, reads: Flags) -> Flags:
    density = fitted.density
    k, n = fitted.k[units] * 1.0, fitted.nobs[units]
    if density.has_formula and density.likelihood.structure.indexing.apart and not density.has_effects:
        # Levels that share nothing are samples of their own.
        strata, owners = density.strata, density.sample.unit_of_row
        counts, first = np.bincount(strata, density.weights), np.searchsorted(owners, np.arange(density.units))
        first = np.minimum.reduceat(strata, first)
        share = np.minimum.reduceat(counts, first) / np.add.reduceat(counts, first)
        k, n = k / np.diff([*first, len(counts)])[units], n * share[units]
    elif (shape := density.layout.shape).has_levels:
        levels, is_own = shape.level.max() + 1, ~reads[shape.shared].any(axis=0)
        k, n = np.where(is_own, (k - len(shape.shared)) / levels, k), np.where(is_own, n / levels, n)
    if not (k**2 > 2 * TOLERATED * n).any():
        return np.zeros(len(units), bool)
    n = n * (_cases(fitted) / fitted.nobs)[units]
    overfitted = np.where(reads[biased_by_others(density)].any(axis=0), k, np.minimum(k, AS_A_MEAN))
    return np.asarray(k * overfitted > 2 * TOLERATED * n)


def biased_by_others(density: Density) -> Flags:
    """The parameters whose bias grows with every other one: scales, shapes, and those that many levels share."""
    shape = density.layout.shape
    found = density.space.positive | ((shape.level == SHARED) & shape.has_levels)
    if not density.has_formula:
        return np.asarray(found)
    curves = [density.likelihood.loss if x is None else x for x in (one.family.curve() for one in density.observations)]
    in_curves = {*symbols([*curves, *(x for state in density.states for x in state)])}
    return np.asarray(found | [leaf not in in_curves for leaf in density.symbols])
