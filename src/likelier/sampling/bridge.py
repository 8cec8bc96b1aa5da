"""The evidence from a posterior's draws, by a bridge to a law whose constant is known (Meng and Wong 1996)."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.sampling.chains import flat, log_mean
from likelier.sampling.diagnostics import effective_size
from likelier.sampling.importance import fitted_to
from likelier.sampling.metric import Metric
from likelier.sampling.target import Target

_STEPS = 50


class Normals(NamedTuple):
    """Of one shape, and equally weighted. `centres`, (units, coordinates, modes), is NaN beyond a unit's last."""

    centres: Floats
    metric: Metric

    def any_modes(self, count: int, rng: np.random.Generator) -> Ints:
        return rng.integers((~np.isnan(self.centres[:, 0])).sum(axis=1, keepdims=True), size=(len(self.centres), count))

    def centres_of(self, modes: Ints) -> Floats:
        return np.take_along_axis(self.centres, modes[:, None], axis=2)

    def distances(self, points: Floats) -> Floats:
        """(units, draws, modes), squared."""
        each = (self.metric.whitened(points - centre[..., None]) for centre in np.moveaxis(self.centres, 2, 0))
        return np.fmin([np.square(x).sum(axis=1) for x in each], np.inf).transpose(1, 2, 0).astype(float)

    def nearest(self, points: Floats) -> Ints:
        if self.centres.shape[2] == 1:
            return np.zeros((len(points), points.shape[2]), np.int64)
        return np.asarray(self.distances(points).argmin(axis=2))

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        noise = rng.standard_normal((*self.centres.shape[:2], count))
        return self.centres_of(self.any_modes(count, rng)) + self.metric.coloured(noise)

    def log_density(self, points: Floats) -> Floats:
        share = (~np.isnan(self.centres[:, 0])).mean(axis=1, keepdims=True)
        constant = 0.5 * points.shape[1] * math.log(2 * math.pi) + self.metric.log_determinant + np.log(share)
        return np.asarray(log_mean(-0.5 * self.distances(points)) - constant)


class Independent:
    """A mixture for the parameters and one for each group, which suits groups that are far from normal."""

    def __init__(self, target: Target, points: Floats, rng: np.random.Generator) -> None:
        self.target, self.shared = target, fitted_to(points[:, : target.parameters], rng)
        self.by_group = {span: fitted_to(span.of(points), rng) for span in target.spans}

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        points = np.empty((self.target.units, self.target.size, count))
        points[:, : self.target.parameters] = self.shared.draw(count, rng)
        for span, mixture in self.by_group.items():
            span.put(points, mixture.draw(count, rng))
        return points

    def log_density(self, points: Floats) -> Floats:
        found = self.shared.densities(points[:, : self.target.parameters])[0]
        for span, mixture in self.by_group.items():
            found += mixture.densities(span.of(points))[0].reshape(len(points), span.groups, -1).sum(axis=1)
        return found


@np.errstate(all="ignore")
def bridged(
    target: Target, law: Normals | Independent, points: Floats, heights: Floats, rng: np.random.Generator
) -> Floats:
    """(units, 2): its log and the error of that (Frühwirth-Schnatter 2004). The law must not come from these chains."""
    drawn = law.draw(flat(points).shape[2], rng)
    own, others = flat(heights) - law.log_density(flat(points)), target.log_density(drawn) - law.log_density(drawn)
    value = np.median(own, axis=1, keepdims=True)
    for _ in range(_STEPS):
        towards, back = -np.logaddexp(0, value - others), -np.logaddexp(0, own - value)
        # A whole step would swing to and fro where the two hardly overlap.
        value += 0.5 * (log_mean(towards) - log_mean(back))[:, None]
    towards, back = (np.exp(x - log_mean(x)[:, None]) for x in (towards, back))
    cases = np.minimum(effective_size(back.reshape(heights.shape)), back.shape[1])
    return np.array([value[:, 0], np.sqrt(towards.var(axis=1) / towards.shape[1] + back.var(axis=1) / cases)]).T
