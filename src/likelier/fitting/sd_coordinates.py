"""Coordinates in which the random effects' sds are parameters themselves, however the model spells them.

Some parameters do nothing but shape sds, as a and b do in `exp(a + b*patient)`. As many groups' sds take their places,
and Newton's method leads back. An sd of 0 is then a bound, where the model as written may have it at infinity.
"""

from __future__ import annotations

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.density.hierarchical import Hierarchical
from likelier.fitting.fitted import Fitted
from likelier.graph.derivatives import gradient
from likelier.graph.expr import Expr
from likelier.graph.walk import substitute, symbols
from likelier.model.sample import evaluator
from likelier.optimize.starts import draw

# Random points, among which is one where every sd is positive and answers to its parameters.
_TRIES = 64
# A share of an sd, or of a slope, that is as good as none.
_NEGLIGIBLE = 1e-6
# A root's argument falls by a small factor in each, on its way to the square of a negligible sd.
_MOST_STEPS = 200


def sds_of(density: Hierarchical) -> list[Expr]:
    """Each effect's sd, with any effect that it reads at its mean."""
    hierarchy, laws = density.hierarchy, density.likelihood.structure.effects
    written = {leaf: sd for one in laws for leaf, sd in zip(one.symbols, one.sds, strict=True)}
    means = dict(zip(hierarchy.effects, hierarchy.means, strict=True))
    return substitute([written[leaf] for leaf in hierarchy.effects], means)


class SdCoordinates:
    """The `places` hold sds of the `effects` instead of their parameters. Each sd `reads` some of those parameters.

    `spreads` are the coordinates that are an sd, with the correlations that vanish with it. `point` and `covariance`
    are the fit's, and `lower`, `upper` and `scale` the density's, in these coordinates. A unit `has_trend` if its
    groups' sds change in more ways than there are places, so that some lie between or beyond those of the coordinates.
    """

    @np.errstate(all="ignore")
    def __init__(self, fitted: Fitted) -> None:
        self.density = density = fitted.density
        self.places, self.reads = np.zeros(0, np.int64), list[Ints]()
        self.has_trend, self.effects = np.zeros(density.units, bool), np.zeros(0, np.int64)
        self.spreads, self.point, self.covariance = dict(fitted.spreads), fitted.point, fitted.covariance
        self.lower, self.upper, self.scale = density.lower, density.upper, density.space.scale
        if isinstance(density, Hierarchical):
            self._choose(fitted, density)
        if len(places := self.places) == 0:
            return
        self.point, self.lower, self.upper = self.inwards(fitted.point), self.lower.copy(), self.upper.copy()
        self.lower[places], self.upper[places] = 0.0, np.inf
        self.scale = self.scale.copy()
        self.scale[places] = np.fmax(self._ordinary_sds, self.point[places].max(axis=0))
        self._slopes = np.tile(np.eye(density.size), (density.units, 1, 1))
        self._slopes[:, places[:, None], self._read] = self._jets(fitted.point)[:, 1:].transpose(2, 0, 1)
        self.covariance = self.covariance_of(fitted.covariance)

    def covariance_of(self, covariance: Floats) -> Floats:
        """From one of the parameters. It is NaN for a coordinate that has no error."""
        if len(self.places) == 0:
            return covariance
        is_lacking = ((self._slopes != 0) & np.isnan(covariance.diagonal(0, 1, 2))[:, None]).any(axis=2)
        is_lacking |= ~(np.isfinite(self._slopes).all(axis=2) & self._slopes.any(axis=2))
        slopes = np.where(is_lacking[..., None], 0.0, self._slopes)
        found = slopes @ np.nan_to_num(covariance) @ slopes.mT
        return np.where(is_lacking[:, None] | is_lacking[..., None], np.nan, found)

    def _choose(self, fitted: Fitted, density: Hierarchical) -> None:
        """The groups whose sds differ the most, and so fix those of the others best."""
        hierarchy, position = density.hierarchy, {leaf: index for index, leaf in enumerate(density.symbols)}
        laws = {x: (one, i) for one in density.likelihood.structure.effects for i, x in enumerate(one.symbols)}
        sds = sds_of(density)
        self._read = np.array([position[x] for x in symbols(sds) if x in position], np.int64)
        free = np.setdiff1d(self._read, [*density.pooled_positions, *density.spreads])
        if len(free) == 0:
            return
        # Few fits get here, and SciPy's linear algebra is slow to load.
        from scipy.linalg import qr

        sample, (grouping_of, firsts) = density.sample, density.members
        owners = np.repeat(np.arange(len(hierarchy.groupings)), [one.size for one in hierarchy.groupings])
        effects, groups = np.nonzero(owners[:, None] == grouping_of)
        self._leaves = [density.symbols[i] for i in self._read]
        self._roots = [[sd, *gradient(sd, self._leaves)] for sd in sds]
        self.effects, self._rows, units = effects, firsts[groups], sample.unit_of_row[firsts[groups]]
        tries = np.repeat(fitted.point[:, :, None], _TRIES, axis=2)
        tries[free] = draw(density, np.arange(density.units), _TRIES, np.random.default_rng(0))[free]
        self._start, slopes = fitted.point.copy(), []
        own = 1 + np.array([self._read.tolist().index(i) for i in free])
        for unit, points in enumerate(tries.swapaxes(0, 1)):
            self.effects, self._rows = effects[units == unit], firsts[groups[units == unit]]
            jets = self._jets(points)
            sizes = np.where(np.reshape(jets[:, own].any(axis=(1, 2)), (-1, 1)), np.log(jets[:, 0]), 0.0)
            is_valid = np.isfinite(sizes).all(axis=0) & np.isfinite(jets[:, own]).all(axis=(0, 1))
            if not is_valid.any():
                return
            # The most ordinary of them, where no function has saturated.
            oddness = np.abs(sizes - np.median(sizes[:, is_valid], axis=1, keepdims=True)).max(axis=0)
            best = np.where(is_valid, oddness, np.inf).argmin()
            self._start[:, unit] = points[:, best]
            slopes.append(jets[:, own, best] / np.exp(sizes[:, [best]]))
        # A unit's parameters mean the same at any unit's columns, so one choice of groups serves all.
        among = np.vstack(slopes)
        basis, triangle, order = qr(
            np.nan_to_num(among / np.linalg.norm(among, axis=0)), mode="economic", pivoting=True
        )
        rank = int((np.abs(triangle.diagonal()) > _NEGLIGIBLE).sum())
        chosen = np.sort(qr(basis[:, :rank].T, mode="r", pivoting=True)[1][:rank])
        by_unit, kept = np.argsort(units, kind="stable")[chosen], np.sort(order[:rank])
        self.effects, self._rows = effects[by_unit], firsts[groups[by_unit]]
        self.places, self._own = free[kept], own[kept]
        self.reads = [self.places[x != 0] for x in among[np.ix_(chosen, kept)]]
        ways = (np.round(x[x.any(axis=1)] / np.abs(among).max(axis=0).clip(1e-300) / _NEGLIGIBLE) for x in slopes)
        self.has_trend = np.array([len(np.unique(x, axis=0)) > rank for x in ways])
        self._ordinary_sds = np.abs(self._jets(self._start)[:, 0])
        for place, effect in zip(self.places.tolist(), self.effects, strict=True):
            together, index = laws[hierarchy.effects[effect]]
            pairs = zip(together.correlations, *np.tril_indices(len(together.symbols), -1), strict=True)
            self.spreads[place] = [position[x] for x, *pair in pairs if index in pair and x in position]

    def _jets(self, points: Floats) -> Floats:
        """(sds, 1 + parameters read, lanes): each sd and its slopes."""
        found = np.empty((len(self.effects), 1 + len(self._read), points.shape[1]))
        for effect in np.unique(self.effects):
            evaluate, own = evaluator(tuple(self._roots[effect])), self.effects == effect
            columns = self.density.sample.given(evaluate.symbols, {}, self._rows[own])
            given: dict[Expr, Floats] = {leaf: x[:, None] for leaf, x in columns.items()}
            for index, x in enumerate(evaluate(given | dict(zip(self._leaves, points[self._read], strict=True)))):
                found[own, index] = x
        return found

    @np.errstate(all="ignore")
    def inwards(self, points: Floats) -> Floats:
        """From (parameters, …) of the model."""
        if len(self.places) == 0:
            return points
        found = points.reshape(len(points), -1).copy()
        found[self.places] = np.abs(self._jets(found)[:, 0])
        return found.reshape(points.shape)

    @np.errstate(all="ignore")
    def outwards(self, points: Floats, units: Ints) -> Floats:
        """To (parameters, lanes) of the model. An sd that it cannot have is approached as far as it can be."""
        if len(places := self.places) == 0:
            return points
        found, largest = points.copy(), points[places].max(axis=0)
        least = _NEGLIGIBLE * np.where(largest > 0, largest, self._ordinary_sds[:, units].min(axis=0))
        # Along a trend, how near one group's sd is to 0 still matters to the others.
        least = np.fmin(least, np.where(self.point[places] > 0, self.point[places], np.inf)[:, units])
        targets, found[places] = np.log(np.maximum(points[places], least)), self._start[places][:, units]
        lower, upper = self.density.lower[places][:, units], self.density.upper[places][:, units]
        misses, steps, lengths = np.full(len(units), np.inf), np.zeros(targets.shape), np.ones(len(units))
        lanes = np.arange(len(units))
        for _ in range(_MOST_STEPS):
            trial = found[:, lanes]
            trial[places] = np.clip(trial[places] + (lengths * steps)[:, lanes], lower[:, lanes], upper[:, lanes])
            jets = self._jets(trial)
            gaps, slopes = targets[:, lanes] - np.log(jets[:, 0]), (jets[:, self._own] / jets[:, :1]).transpose(2, 0, 1)
            miss = np.linalg.norm(gaps, axis=0)
            is_better = (miss < misses[lanes]) & np.isfinite(np.linalg.slogdet(slopes)[1])
            better = lanes[is_better]
            found[:, better], misses[better] = trial[:, is_better], miss[is_better]
            steps[:, better] = np.linalg.solve(slopes[is_better], gaps.T[is_better, :, None])[..., 0].T
            lengths[lanes] = np.minimum(lengths[lanes] * np.where(is_better, 2, 0.5), 1)
            if len(lanes := lanes[(misses[lanes] > _NEGLIGIBLE) & (lengths[lanes] > np.finfo(float).eps)]) == 0:
                break
        return found
