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
from likelier.fitting.sd_coordinates import SdCoordinates
from likelier.optimize.verdict import UNBOUNDED, Trouble

SCORES = np.linspace(-4, 4, 65)
# The distances from the estimate at which the likelihood may be taken, in widths. They end at so many
# widths or at an ordinary size, whichever is further: near 0 a profile may rise only with the sd's logarithm.
_RUNGS, _FIRST, _FURTHEST = 2.0 ** np.arange(-16, 32), 16, 128
# Roots of twice the fall in log-likelihood: one that needs no rung within it, one that ends the tail, and a wall's.
_NEAR, _FAR, _WALL = 0.6, 5.0, 40.0
# In seeking the width of an sd's profile: the most tries, and the largest factor between two.
_TRIES, _LEAP = 12, 16.0
# With this many groups for each parameter, their degrees of freedom do not show.
_MANY = 30


def _has_few_groups(fitted: Fitted) -> bool:
    return bool(
        fitted.integrated and not fitted.has_priors and (fitted.integrated.group_counts < _MANY * fitted.k).any()
    )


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


def likely_values(fitted: Fitted, coordinates: SdCoordinates) -> tuple[Ints, Floats]:
    """The sds and any correlation that lacks an error; and their quantiles at the `SCORES`, (these, units, scores)."""
    spreads, lacking = coordinates.spreads, np.isnan(coordinates.covariance.diagonal(0, 1, 2).sum(axis=0))
    chosen = np.unique([*spreads, *(i for some in spreads.values() for i in some if lacking[i])]).astype(np.int64)
    found = np.repeat(coordinates.point[chosen, :, None], len(SCORES), axis=2)
    verdicts = fitted.estimates.verdicts
    has_run_off = verdicts.trouble > Trouble.FLAT
    # A parameter may run off while the sd that it spells goes to 0, or stays. The sd's own profile tells.
    is_spelt = np.isin(chosen, coordinates.places)[:, None]
    place, units = np.nonzero((~has_run_off[chosen] | is_spelt) & (verdicts.status < UNBOUNDED))
    if len(units) == 0:
        return chosen, found
    values, roots = _Profiles(fitted, coordinates, which := chosen[place], units).on_ladder()
    groups, spent = groups_behind(fitted), np.full(fitted.point.shape, float(fitted.setup.method != "reml"))
    if fitted.setup.method != "reml" and _has_few_groups(fitted):
        spent = np.fmax(freedom_of(fitted).spent, 1)
    nodes, reads = np.arange(values.shape[1]), dict(zip(coordinates.places, coordinates.reads, strict=True))
    for lane, parameter in enumerate(which):
        behind = reads.get(parameter, [parameter]), units[lane]
        if has_run_off[behind].any() and roots[lane, len(nodes) // 2 :].max() < _NEAR:
            continue
        x, root = (np.interp(np.arange(0, nodes[-1], 1 / 32), nodes, own[lane]) for own in (values, roots))
        heights = np.exp(-(root**2) / 2)
        # The user's prior on an sd takes the place of Jeffreys's.
        priors = fitted.density.priors
        if parameter in spreads and not (priors and priors.stated[parameter] and parameter not in reads):
            x, heights = _of_sd(x, root, groups[behind].min(), spent[behind].max())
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


class _Profiles:
    """Of one coordinate in each lane: downwards in the first half of the lanes, and upwards in the second.

    In place of a refit the other coordinates stay, or follow as their covariance says, whichever fits better.
    """

    @np.errstate(all="ignore")
    def __init__(self, fitted: Fitted, coordinates: SdCoordinates, which: Ints, units: Ints) -> None:
        density, point, self.count = fitted.density, fitted.estimates.verdicts.runs.point, len(units)
        assert isinstance(density, Hierarchical)
        self.density, self.coordinates = density, coordinates
        self.which, self.units = which, units = np.tile(which, 2), np.tile(units, 2)
        self.start, self.variance = coordinates.inwards(point)[:, units], coordinates.covariance[units, which, which]
        self.here, alone = self.start[which, np.arange(len(units))], np.eye(density.size)[:, which]
        self.ways = alone, np.where(alone, 1.0, np.nan_to_num(coordinates.covariance[units, which].T / self.variance))
        self.best = self._values(point, np.arange(density.units))[units]

    def _values(self, points: Floats, units: Ints) -> Floats:
        return self.density.losses(points, units) + self.density.penalty(points, units)

    def _at(self, values: Floats, lanes: Ints) -> tuple[Floats, Floats]:
        """The nearest values that the model allows, and the roots of twice the fall in log-likelihood there."""
        coordinates, units, here = self.coordinates, np.tile(self.units[lanes], 2), self.here[lanes]
        tries = np.hstack([self.start[:, lanes] + x[:, lanes] * (values - here) for x in self.ways])
        points = coordinates.outwards(np.clip(tries, coordinates.lower[:, units], coordinates.upper[:, units]), units)
        losses = self._values(points, units).reshape(2, -1).min(axis=0)
        reached = coordinates.inwards(points)[self.which[lanes], np.arange(len(lanes))]
        reached = np.clip(reached, np.minimum(here, values), np.maximum(here, values))
        return reached, np.fmin(np.sqrt(2 * np.maximum(losses - self.best[lanes], 0)), _WALL)

    def _widths(self) -> Floats:
        """The errors. An sd is raised to a root near 1, since close to 0 its error may be lacking or far too small."""
        sizes = np.fmax(self.coordinates.scale[self.which, self.units], np.abs(self.here))
        widths = np.fmin(np.sqrt(self.variance), sizes)[self.count :]
        lanes = np.flatnonzero(np.isin(self.which[self.count :], [*self.coordinates.spreads]))
        trial = widths[lanes]
        for attempt in range(_TRIES):
            if len(lanes) == 0:
                break
            roots = self._at(self.here[lanes] + trial, lanes)[1]
            is_found = (roots > _NEAR) & (roots < 1 / _NEAR)
            widths[lanes[is_found]] = trial[is_found]
            # Near 0 the root grows as the sd's square.
            trial = trial * np.clip(1 / roots, 1 / _LEAP, _LEAP) ** np.where(roots < 1, 0.5, 1)
            trial = np.where((roots < 1) & (attempt == 0), np.fmax(trial, sizes[lanes]), trial)
            lanes, trial = lanes[~is_found], trial[~is_found]
        return np.tile(widths, 2)

    @np.errstate(all="ignore")
    def on_ladder(self) -> tuple[Floats, Floats]:
        """(profiles, nodes): rising values, and the roots there."""
        count, here, own = self.count, self.here, (self.which, self.units)
        widths = self._widths()
        distances = np.minimum(widths * _RUNGS[:, None], np.fmax(_FURTHEST * widths, self.coordinates.scale[own]))
        values = here + np.repeat([-1, 1], count) * distances
        asked = np.clip(values, self.coordinates.lower[own], self.coordinates.upper[own])
        values, roots = np.full((2, *asked.shape), np.nan)
        for rung in (*range(_FIRST, len(_RUNGS)), *range(_FIRST - 1, -1, -1)):
            before = rung - np.sign(rung - _FIRST)
            is_wanted = roots[before] < _FAR if rung > _FIRST else (roots[before] > _NEAR) | (rung == _FIRST)
            # Beyond a bound there is nothing new.
            is_same = is_wanted & (asked[rung] == asked[before]) & (rung != _FIRST)
            values[rung, is_same], roots[rung, is_same] = values[before, is_same], roots[before, is_same]
            if len(lanes := np.flatnonzero(is_wanted & ~is_same)):
                values[rung, lanes], roots[rung, lanes] = self._at(asked[rung, lanes], lanes)
        # A rung that was not tried repeats the estimate, or the last one that was.
        is_skipped, is_inner = np.isnan(roots), (np.arange(len(_RUNGS)) < _FIRST)[:, None]
        last = (len(_RUNGS) - 1 - (~is_skipped)[::-1].argmax(axis=0), np.arange(2 * count))
        pairs = ((values, here), (roots, 0.0))
        both = (np.where(is_skipped, np.where(is_inner, first, x[last]), x) for x, first in pairs)
        values, roots = (np.vstack([x[::-1, :count], x[:, count:]]).T for x in both)
        return values, roots
