"""Plausible values that are drawn all together, by importance sampling, where an sd's trend rests on few groups."""

from __future__ import annotations

from functools import cache, cached_property

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.fitting.fitted import Fitted
from likelier.fitting.inputs import generator
from likelier.fitting.plausible import EffectDraws, Plausible, even_normals
from likelier.fitting.trends import JointDensity
from likelier.graph.expr import Expr
from likelier.graph.walk import symbols
from likelier.optimize.verdict import UNBOUNDED, Trouble
from likelier.sampling.importance import first_proposal

# With this many groups for each sd coordinate, a law for each parameter by itself serves as well.
_ENOUGH_GROUPS = 15
# The fewest draws to weigh. Each that is kept costs an integration, and these should take so many nanoseconds in all.
_WEIGHED, _FEWEST_KEPT, _MOST_KEPT, _AFFORDABLE = 4096, 250, 2000, 2e9
_WEIGHED_FOR_EACH, _FEWEST_VALID, _ROWS_AT_ONCE = 8, 100, 2**18


def plausible(fitted: Fitted, level: float, most: int | None = None, seed: int = 0) -> Plausible:
    errors = Plausible(fitted, level, most)
    if not (fitted.integrated and (coordinates := errors.coordinates).has_trend.any()):
        return errors
    sizes = [one.size for one in fitted.integrated.groupings]
    places = np.bincount(np.repeat(np.arange(len(sizes)), sizes)[coordinates.effects], minlength=len(sizes))
    is_joint = coordinates.has_trend & (fitted.integrated.group_counts < _ENOUGH_GROUPS * places[:, None]).any(axis=0)
    is_joint &= fitted.estimates.verdicts.status < UNBOUNDED
    return Joint(errors, np.flatnonzero(is_joint), seed) if is_joint.any() else errors


def effect_draws(errors: Plausible) -> EffectDraws:
    return _JointEffects(errors) if isinstance(errors, Joint) else EffectDraws(errors)


class Joint(Plausible):
    """The `joint` units have a sample, whose draws come in turn. Any others keep the draws of `apart`."""

    def __init__(self, apart: Plausible, joint: Ints, seed: int) -> None:
        vars(self).update(vars(apart))
        self.apart, self.joint, self.is_known = apart, joint, apart.is_known.copy()
        self.is_known[joint[:, None], list(apart.coordinates.spreads)] = False
        self.kept = int(np.clip(_AFFORDABLE // self.working.density.cost, _FEWEST_KEPT, _MOST_KEPT))
        self.sample, self.seed = cache(self._sample), seed

    def _sample(self, unit: int) -> Floats:
        """(parameters, draws) of the working fit, in no order."""
        target, rng = JointDensity(self.apart, unit), generator(self.seed)
        start = even_normals(target.size, _WEIGHED)[None, None]
        mixture = first_proposal(target, np.ones((1, 1)), start, np.zeros((1, 2, target.size)), rng)[0].guarded()
        steps = mixture.draw(max(_WEIGHED, _WEIGHED_FOR_EACH * self.kept), rng)
        logs = (target.log_density(steps) - mixture.densities(steps)[0])[0]
        # Intervals hang on the largest sd, so the picks are spread evenly along it.
        order = np.argsort(steps[0, : len(target.sds)].max(axis=0))
        sums = np.exp(logs[order] - logs.max(initial=-1e300)).cumsum()
        # Restrictions that all but fix the parameters may leave hardly a draw valid.
        if (logs > -np.inf).sum() < _FEWEST_VALID:
            units, steps = np.array([unit]), even_normals(self.axes.shape[2], _WEIGHED)
            return self.allowed(self.coordinates_at(rng.permutation(steps, axis=1)[:, : self.kept], units), units)[:, 0]
        picks = order[np.searchsorted(sums, sums[-1] * (np.arange(self.kept) + 0.5) / self.kept)]
        return target.completed(steps[0][:, rng.permutation(picks)])

    def drawn(self, count: int, units: Ints) -> Floats:
        found, is_joint = np.empty((len(self.fitted.point), len(units), count)), np.isin(units, self.joint)
        if not is_joint.all():
            found[:, ~is_joint] = self.apart.drawn(count, units[~is_joint])
        for index in np.flatnonzero(is_joint):
            own = self.written(self.sample(units[index])[:, None], units[[index]])[:, 0]
            found[:, index] = own.take(np.arange(count), axis=1, mode="wrap")
        return found

    def follows_ridges(self, *roots: Expr) -> Flags:
        """By unit: whether the data leave nothing open but the trend's own parameters, which these do not read."""
        leaves, is_flat = symbols(roots), self.fitted.estimates.verdicts.trouble == Trouble.FLAT
        is_flat[[i for i in self.coordinates.places if self.fitted.density.symbols[i] not in leaves]] = False
        return np.asarray(np.isin(np.arange(is_flat.shape[1]), self.joint) & ~is_flat.any(axis=0))

    def medians(self, units: Ints) -> Floats:
        points = self.coordinates_at(np.zeros((self.axes.shape[2], 1)), units)
        for index in np.flatnonzero(np.isin(units, self.joint)):
            points[:, index, 0] = np.median(self.coordinates.inwards(self.sample(units[index])), axis=1)
        return self.written(self.allowed(points, units), units)[..., 0]


class _JointEffects(EffectDraws):
    """The effects' moments are integrated anew at each draw, since along a trend no slope foretells them."""

    errors: Joint

    @cached_property
    def _latest(self) -> dict[tuple[int, int], Floats]:
        return {}

    def _of_unit(self, unit: int, count: int) -> Floats:
        """(2, effects, its groups, draws)."""
        if (key := (unit, min(count, self.errors.kept))) not in self._latest:
            points = self.errors.drawn(key[1], np.array([unit]))[:, 0]
            distinct, which = np.unique(points, axis=1, return_inverse=True)
            size, parts = max(1, _ROWS_AT_ONCE // self.density.sample.counts[unit]), []
            for some in np.split(distinct, range(size, distinct.shape[1], size), axis=1):
                moments = np.array(self.density.of_units(np.full(some.shape[1], unit)).posterior(some))
                parts.append(moments.reshape(*moments.shape[:2], some.shape[1], -1).swapaxes(2, 3))
            # Rows come unit by unit, so one is enough to keep.
            self._latest.clear()
            self._latest[key] = np.concatenate(parts, axis=3)[..., which.ravel()]
        return self._latest[key]

    def following(self, groups: Ints, count: int) -> Floats:
        owners = self.integrated.unit_of_group
        units, turns = np.where(groups >= 0, owners[groups], -1), np.arange(count) % self.errors.kept
        is_apart = (units >= 0) & ~np.isin(units, self.errors.joint)
        found = super().following(groups, count) if is_apart.any() else np.zeros((2, *groups.shape, count))
        for unit in np.intersect1d(units, self.errors.joint).tolist():
            effects, rows = np.nonzero(units == unit)
            own = self._of_unit(unit, count)[:, effects, groups[effects, rows] - np.searchsorted(owners, unit)]
            found[:, effects, rows] = own[..., turns]
        return found
