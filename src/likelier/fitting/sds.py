"""Doubt about the random effects' sds: how likely each value is, even from an estimate of 0, and what follows.

A group's own estimate varies by the sd and by noise. That variance gets Jeffreys's prior and the profile likelihood,
which for a normal sample of groups gives a new one Student's interval exactly.
"""

from __future__ import annotations

import numpy as np
from scipy.special import ndtr, ndtri, stdtrit

from likelier.arrays import Floats, Ints
from likelier.density.hierarchical import Hierarchical
from likelier.fitting.fitted import Fitted
from likelier.fitting.freedom import freedom_of, groups_behind
from likelier.optimize.verdict import UNBOUNDED, Trouble

SCORES = np.linspace(-4, 4, 65)
# The distances from the estimate at which the likelihood may be taken, in errors or else in ordinary sizes.
_RUNGS, _FIRST = 2.0 ** np.arange(-16, 8), 16
# Roots of twice the fall in log-likelihood: one that needs no rung within it, one that ends the tail, and a wall's.
_NEAR, _FAR, _WALL = 0.6, 5.0, 40.0
# With this many groups for each parameter, their degrees of freedom do not show.
_MANY = 30


def _has_few_groups(fitted: Fitted) -> bool:
    return bool(fitted.integrated and (fitted.integrated.group_counts < _MANY * fitted.k).any())


@np.errstate(all="ignore")
def widened(fitted: Fitted, covariance: Floats, level: float) -> Floats:
    """Along each direction that rests on few groups, so that the coefficients reach as far as Satterthwaite's t."""
    if not (_has_few_groups(fitted) and (freedom := freedom_of(fitted)).coefficients.any()):
        return covariance
    own, sds = np.flatnonzero(freedom.coefficients), np.sqrt(freedom.covariance.diagonal(0, 1, 2))[:, :, None]
    lengths, turns = np.linalg.eigh(np.nan_to_num(freedom.covariance / sds / sds.mT))
    slopes = np.where((lengths[:, None] > 1e-10) & (sds > 0), turns / sds / np.sqrt(lengths[:, None]), 0.0)
    changes = slopes.mT @ freedom.changes @ slopes
    slopes = slopes @ np.linalg.eigh((changes @ changes).sum(axis=0))[1]
    gradient = np.zeros((len(fitted.point), len(slopes) * len(own)))
    gradient[own] = np.hstack([*slopes])
    size, spent = freedom.as_sample(gradient, np.arange(len(slopes)).repeat(len(own)))
    ratios = (stdtrit(size - spent, 0.5 + level / 2) / ndtri(0.5 + level / 2)) ** 2 / (1 - spent / size)
    axes, covariance = freedom.covariance @ slopes, covariance.copy()
    covariance[:, own[:, None], own] += (axes * np.nan_to_num(ratios - 1).reshape(len(axes), 1, -1)) @ axes.mT
    return covariance


def likely_values(fitted: Fitted) -> tuple[Ints, Floats]:
    """The sds and any correlation that lacks an error; and their quantiles at the `SCORES`, (these, units, scores)."""
    lacking = np.isnan(fitted.covariance.diagonal(0, 1, 2).sum(axis=0))
    chosen = np.unique([*fitted.spreads, *(i for some in fitted.spreads.values() for i in some if lacking[i])]).astype(
        np.int64
    )
    found = np.repeat(fitted.point[chosen, :, None], len(SCORES), axis=2)
    verdicts = fitted.estimates.verdicts
    place, units = np.nonzero((verdicts.trouble[chosen] <= Trouble.FLAT) & (verdicts.status < UNBOUNDED))
    if len(units) == 0:
        return chosen, found
    values, roots = _profiles(fitted, which := chosen[place], units)
    groups, spent = groups_behind(fitted)[which, units], np.ones(len(units))
    if fitted.setup.method == "reml":
        spent[:] = 0.0
    elif _has_few_groups(fitted):
        spent = np.fmax(freedom_of(fitted).spent[which, units], 1)
    nodes = np.arange(values.shape[1])
    for lane, parameter in enumerate(which):
        x, root = (np.interp(np.arange(0, nodes[-1], 1 / 32), nodes, own[lane]) for own in (values, roots))
        x, heights = (
            _of_sd(x, root, groups[lane], spent[lane]) if parameter in fitted.spreads else (x, np.exp(-(root**2) / 2))
        )
        mass = np.append(0, np.cumsum(np.diff(x) * (heights[1:] + heights[:-1])))
        found[place[lane], units[lane]] = np.interp(ndtr(SCORES) * mass[-1], mass, x)
    return chosen, found


def _of_sd(x: Floats, root: Floats, groups: float, spent: float) -> tuple[Floats, Floats]:
    """Values and their density, from a profile that has its estimate in the middle."""
    middle, rise = len(x) // 2, np.sqrt(2 / groups)
    # Without noise, a root of 1 would lie where the variance has risen by a known factor.
    estimate, above = x[middle] ** 2, np.interp(1, np.maximum.accumulate(root[middle:]), x[middle:]) ** 2
    noise = max((above - estimate) / np.expm1(rise + rise**2 / 6) - estimate, 1e-300)
    # The likelihood itself allows for one degree of freedom that the coefficients have spent.
    share = (groups + 1 - spent) / groups
    return x / np.sqrt(share), np.exp(-share * root**2 / 2) * x / np.sqrt(x**2 + noise)


@np.errstate(all="ignore")
def _profiles(fitted: Fitted, which: Ints, units: Ints) -> tuple[Floats, Floats]:
    """(lanes, nodes): rising values of one parameter, and the roots of twice the fall in log-likelihood there.

    In place of a refit the other parameters stay, or follow as their covariance says, whichever fits better.
    """
    density, count = fitted.density, len(units)
    assert isinstance(density, Hierarchical)
    which, units, side = np.tile(which, 2), np.tile(units, 2), np.repeat([-1, 1], count)
    start, variance = fitted.estimates.verdicts.runs.point[:, units], fitted.covariance[units, which, which]
    here, alone = start[which, np.arange(2 * count)], np.eye(density.size)[:, which]
    following = np.where(alone, 1.0, np.nan_to_num(fitted.covariance[units, which].T / variance))
    width = np.fmin(np.sqrt(variance), np.fmax(density.space.scale[which, units], np.abs(here)))
    lower, upper = density.lower[:, units], density.upper[:, units]
    values = np.clip(here + side * width * _RUNGS[:, None], density.lower[which, units], density.upper[which, units])
    best = density.losses(fitted.estimates.verdicts.runs.point, np.arange(density.units))[units]
    roots = np.full(values.shape, np.nan)
    for rung in (*range(_FIRST, len(_RUNGS)), *range(_FIRST - 1, -1, -1)):
        before = rung - np.sign(rung - _FIRST)
        is_wanted = roots[before] < _FAR if rung > _FIRST else (roots[before] > _NEAR) | (rung == _FIRST)
        # Beyond a bound there is nothing new.
        is_same = is_wanted & (values[rung] == values[before]) & (rung != _FIRST)
        roots[rung, is_same] = roots[before, is_same]
        if len(lanes := np.flatnonzero(is_wanted & ~is_same)):
            tries = (np.clip(start + x * (values[rung] - here), lower, upper)[:, lanes] for x in (alone, following))
            losses = density.losses(np.hstack([*tries]), np.tile(units[lanes], 2)).reshape(2, -1).min(axis=0)
            roots[rung, lanes] = np.fmin(np.sqrt(2 * np.maximum(losses - best[lanes], 0)), _WALL)
    # A rung that was not tried repeats the estimate, or the last one that was.
    is_skipped, is_inner = np.isnan(roots), (np.arange(len(_RUNGS)) < _FIRST)[:, None]
    last = (len(_RUNGS) - 1 - (~is_skipped)[::-1].argmax(axis=0), np.arange(2 * count))
    both = (np.where(is_skipped, np.where(is_inner, first, x[last]), x) for x, first in ((values, here), (roots, 0.0)))
    values, roots = (np.vstack([x[::-1, :count], x[:, count:]]).T for x in both)
    return values, roots
