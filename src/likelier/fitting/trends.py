"""The joint density of a fit's parameters, where the random effects' sd has a trend and the groups are few.

One group's sd then says much about another's, and the coefficients' errors depend on which groups are taken to be
precise. An estimate often puts one end of the trend near 0, where neither shows. So no law for each parameter by itself
will do. As in `sds.py`, each sd coordinate has Jeffreys's prior for its variance together with the noise.
"""

from __future__ import annotations

from typing import Self

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.density.hierarchical import Hierarchical
from likelier.density.laplace.density import Laplace
from likelier.fitting.plausible import Plausible, even_normals
from likelier.fitting.sd_coordinates import sds_of
from likelier.graph.walk import symbols
from likelier.model.sample import evaluator
from likelier.optimize.descend import evaluate

# Importance sampling follows so many coordinates. Any more are those that the sds matter least to.
_MOST_SAMPLED = 12
# In errors, the width of a normal prior that has no say unless the likelihood levels off.
_GUARD = 10.0
# In errors, about how far a draw may pass a bound and be put back on it. Narrow bounds would else leave no draws.
_SLACK = 0.03


class JointDensity:
    """Of one unit. Its `size` variables are roughly standard normal, and move the `sampled` coordinates.

    The first of those are the `sds`, which move by factors. All others stay at their medians.
    """

    units = 1

    @np.errstate(all="ignore")
    def __init__(self, errors: Plausible, unit: int) -> None:
        density, coordinates = errors.working.density, errors.coordinates
        assert isinstance(density, Hierarchical)
        # The coefficients are integrated here, which REML would do a second time.
        self.density = density.changed(is_restricted=False) if isinstance(density, Laplace) else density
        self.errors, self.unit = errors, np.array([unit])
        self.centre = errors.coordinates_at(np.zeros((errors.axes.shape[2], 1)), self.unit)[:, 0, 0]
        places, self._roots = coordinates.places.tolist(), sds_of(density)
        plain = [i for i in coordinates.spreads if i not in places][: max(_MOST_SAMPLED // 2 - len(places), 0)]
        readers = [[density.symbols[i] in symbols([x]) for x in self._roots].index(True) for i in plain]
        self.sds, self._effects = np.array(places + plain), np.array([*coordinates.effects, *readers])
        # The user's prior on an sd takes the place of Jeffreys's.
        self._is_stated = np.array([bool(density.priors and density.priors.stated[i]) and i in plain for i in self.sds])
        self.noise = self._levelled()
        self._set_axes()

    def _point(self) -> Floats:
        return self.errors.allowed(self.centre[:, None, None], self.unit)[..., 0]

    def _levelled(self) -> Floats:
        """Centre the sds where they have no trend and are clear of 0. Returns their effects' variances from noise."""
        alone, coordinates = self.density.of_units(self.unit), self.errors.coordinates
        evaluate_sds, rows = evaluator(tuple(self._roots)), alone.members[1]

        def variances(point: Floats) -> tuple[Floats, Floats]:
            """(sds, groups): before the data and after. NaN in the groups of another grouping."""
            given = alone.sample.given(evaluate_sds.symbols, {}, rows) | alone.parameter_values(point)
            after = alone.posterior(point).sds ** 2
            before = np.array([np.broadcast_to(x, len(rows)) for x in evaluate_sds(given)]) ** 2 + 0 * after
            return before[self._effects], after[self._effects]

        ordinary = coordinates.scale[self.sds, self.unit]
        typical = np.sqrt(np.nanmean(variances(self.errors.working.point[:, self.unit])[0], axis=1))
        noise = np.zeros(len(self.sds))
        # Behind a link the noise depends on the sd, and so the second turn takes it nearer home.
        for sds in (ordinary, None):
            self.centre[self.sds] = np.sqrt(np.nan_to_num(typical) ** 2 + noise) if sds is None else sds
            before, after = variances(self._point())
            kept = np.nansum(1 - after / before, axis=1)
            noise = np.where(kept > 0, np.nansum(after, axis=1) / kept, self.centre[self.sds] ** 2)
        return noise

    def _set_axes(self) -> None:
        errors, covariance = self.errors, self.errors.covariance[self.unit[0]].copy()
        points = np.hstack([self._point(), errors.working.point[:, self.unit]])
        level, own = 1 / evaluate(self.density, points, self.unit.repeat(2)).hessian.diagonal(0, 1, 2)
        others = np.setdiff1d(np.flatnonzero(covariance.diagonal() > 0), [*errors.coordinates.spreads])
        # The errors at the estimates trust whichever groups have an sd near 0 there.
        added = np.nan_to_num(np.maximum(level - np.fmax(own, 0), 0), posinf=0.0)[others]
        others_first = others[np.argsort(-np.nan_to_num(level / own)[others], kind="stable")]
        covariance[others, others] += added
        self._free, self._rest = np.split(others_first, [max(_MOST_SAMPLED - len(self.sds), _MOST_SAMPLED // 2)])
        widths = np.sqrt(covariance.diagonal())
        free, rest, correlation = self._free, self._rest, covariance / np.outer(widths, widths)
        slopes = np.linalg.lstsq(correlation[np.ix_(rest, rest)], correlation[np.ix_(rest, free)])[0].T
        given = correlation[np.ix_(free, free)] - slopes @ correlation[np.ix_(rest, free)]
        lengths, turns = np.linalg.eigh(given)
        self._axes = widths[free, None] * turns * np.sqrt(np.maximum(lengths, 0))
        self._follows, self._widths = widths[free, None] * slopes / widths[rest], widths[free, None]
        self.sampled, self.size = np.append(self.sds, free), len(self.sds) + len(free)

    def of_units(self, units: Ints) -> Self:
        return self

    def _coordinates_at(self, steps: Floats) -> Floats:
        points = self.centre[:, None].repeat(steps.shape[1], axis=1)
        points[self.sds] *= np.exp(steps[: len(self.sds)])
        points[self._free] += self._axes @ steps[len(self.sds) :]
        return points

    @np.errstate(all="ignore")
    def log_density(self, points: Floats) -> Floats:
        """(1, draws), at (1, size, draws)."""
        asked, units = self._coordinates_at(steps := points[0]), self.unit.repeat(points.shape[2])
        reached = self.errors.coordinates.inwards(own := self.errors.allowed(asked[:, None], self.unit)[:, 0])
        sds = reached[self.sds]
        misses = np.vstack([np.log(sds / asked[self.sds]), (reached - asked)[self._free] / self._widths])
        found = -((misses / _SLACK) ** 2 + (steps / _GUARD) ** 2).sum(axis=0) / 2
        found += np.where(self._is_stated[:, None], np.log(sds), -np.log1p(self.noise[:, None] / sds**2)).sum(axis=0)
        if len(lanes := np.flatnonzero(np.isfinite(found))):
            own, units = own[:, lanes], units[lanes]
            found[lanes] -= self.density.losses(own, units) + self.density.penalty(own, units)
        return np.where(np.isfinite(found), found, -np.inf)[None]

    def completed(self, steps: Floats) -> Floats:
        """(parameters, draws) of the working fit, from (size, draws). The other coordinates vary by their own laws."""
        errors = self.errors
        points = errors.coordinates_at(even_normals(errors.axes.shape[2], steps.shape[1]), self.unit)[:, 0]
        points[self.sampled] = self._coordinates_at(steps)[self.sampled]
        points[self._free] += self._follows @ (points - self.centre[:, None])[self._rest]
        return errors.allowed(points[:, None], self.unit)[:, 0]
