"""Correlations as the angles of their Cholesky factor's rows (the spherical parametrisation).

Correlations that are possible together fill a region with a curved edge, along which Newton's method can only crawl. In
angles every point is valid, and a singular matrix is an ordinary minimum. The sds stay coordinates, and so does one
correlation of choice, which a profile can then hold.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.density.laplace.factors import factors_of
from likelier.density.marginal.groups import Grouped
from likelier.kernel.routine import Workspace
from likelier.model.hierarchy import implied_limits, varies_by_effect
from likelier.model.relaxation import relaxation_of
from likelier.optimize.descend import evaluate
from likelier.optimize.objective import Runs, Wrapper
from likelier.optimize.verdict import OK, STATUS_OF, UNBOUNDED, Trouble, Verdicts, judge

# Correlations are shrunk by this much, so that rounding cannot take them over the edge.
_INSIDE = 1e-10
# A diagonal entry of the factor that is as good as 0, and the least that a run begins with: at 0 there is no slope.
_SINGULAR, _LEAST_START = 1e-3, 0.02


def _factor(angles: Floats, size: int) -> Floats:
    """(…, size, size), from the angles of its entries below the diagonal, which are (…, entries)."""
    full = np.zeros((*angles.shape[:-1], size, size))
    full[..., *np.tril_indices(size, -1)] = angles
    factor = np.cos(full)
    factor[..., 1:] *= np.cumprod(np.sin(full), axis=-1)[..., :-1]
    return np.asarray(factor)


def _correlations(angles: Floats, size: int) -> Floats:
    factor = _factor(angles, size)
    return np.asarray((1 - _INSIDE) * (factor @ factor.mT)[..., *np.tril_indices(size, -1)])


def _angles(correlations: Floats, size: int, least: float) -> Floats:
    """Correlations that are not possible together give way, the later ones first."""
    angles, below = np.zeros((size, size)), np.tril_indices(size, -1)
    wanted = np.zeros((size, size))
    wanted[below] = correlations
    for i, j in zip(*below, strict=True):
        factor, left = _factor(angles[below], size), np.sin(angles[i, :j]).prod()
        cosine = (wanted[i, j] - factor[i, :j] @ factor[j, :j]) / (left * factor[j, j])
        angles[i, j] = np.clip(np.arccos(np.clip(cosine, -1, 1)), least, np.pi - least)
    return angles[below]


class Angles(Wrapper):
    """One unit of a density, with angles in the places of three or more effects' correlations."""

    def __init__(self, density: Grouped, unit: int, order: Sequence[int], held: Flags | None = None) -> None:
        super().__init__(density, np.array([unit]))
        structure, position = density.likelihood.structure, {x: i for i, x in enumerate(density.symbols)}
        self.held = np.zeros(self.size, bool) if held is None else held.ravel()
        self.blocks: list[tuple[int, Ints]] = []
        # The sds that may pass through 0, each with its correlations, whose signs it then changes.
        self.signed: dict[int, Ints] = {}
        edges = [
            x for x in relaxation_of(density.likelihood).edges if not varies_by_effect(structure, [x.high - x.low])
        ]
        for together in (one for one in structure.effects if len(one.symbols) > 2):
            size, places = len(together.symbols), np.array([position.get(x, -1) for x in together.correlations])
            is_free = (places >= 0) & (self.lower[places, 0] == -1) & (self.upper[places, 0] == 1)
            if is_free.all() and self.held[places].sum() < 2:
                below, matrix = np.tril_indices(size, -1), np.zeros((size, size), np.int64)
                matrix[below] = matrix.T[below] = places
                is_held = np.isin(np.arange(size), np.array(below)[:, self.held[places]])
                ranks = [order.index(density.hierarchy.effects.index(x)) for x in together.symbols]
                own = np.lexsort(np.array([ranks, ~is_held]))
                self.blocks.append((size, matrix[np.ix_(own, own)][below]))
                for i, sd in enumerate(position.get(x, -1) for x in together.sds):
                    if sd in factors_of(density.likelihood).sds and not (is_held[i] or self.held[sd]):
                        self.signed[sd] = np.delete(matrix[i], i)
                edges = [x for x in edges if x not in [*implied_limits(together)]]
        self.is_angle = np.isin(np.arange(self.size), [place for _, places in self.blocks for place in places])
        self.lower[self.is_angle], self.upper[self.is_angle] = -np.inf, np.inf
        self.lower[list(self.signed)] = -np.inf
        # The scale limits a step, and half a turn would lead back.
        scale, origin = (
            np.where(self.is_angle[:, None], *x) for x in ((0.2, self.space.scale), (np.pi / 2, self.space.origin))
        )
        self.space, self.has_edges = replace(self.space, scale=scale, origin=origin), density.has_edges and bool(edges)

    def inwards(self, point: Floats, least: float = _LEAST_START) -> Floats:
        found = point.copy()
        for size, places in self.blocks:
            found[places] = _angles(point[places], size, least)
            if self.held[places[0]]:
                found[places[0]] = np.arccos(point[places[0]])
        return found

    def outwards(self, point: Floats) -> Floats:
        found = point.copy()
        for size, places in self.blocks:
            found[places] = _correlations(point[places], size)
        return self._signs(point) * found

    def _signs(self, point: Floats) -> Floats:
        signs = np.ones(self.size)
        for sd, partners in self.signed.items():
            signs[[sd, *partners]] *= np.copysign(1, point[sd])
        return signs

    def _derivatives(self, point: Floats, gradient: Floats) -> tuple[Floats, Floats]:
        """The slopes of `outwards`, and its second derivatives weighted by this gradient.

        Each correlation is a sinusoid in each angle, so differences over quarter turns are exact.
        """
        slopes, bends, signs = np.eye(self.size), np.zeros((self.size, self.size)), self._signs(point)
        gradient = signs * gradient
        for size, places in self.blocks:
            turns = np.pi / 2 * np.array([1, -1])[:, None, None] * np.eye(len(places))
            once = _correlations(point[places] + turns, size)
            twice = _correlations(point[places] + turns[:, None, :, None] + turns[:, None], size) @ gradient[places]
            slopes[np.ix_(places, places)] = (once[0] - once[1]).T / 2
            bends[np.ix_(places, places)] = (twice[0, 0] - twice[0, 1] - twice[1, 0] + twice[1, 1]) / 4
        return signs[:, None] * slopes, bends

    def evaluate(self, workspace: Workspace, units: Ints) -> None:
        at, slots = self.layout, workspace.values
        points = slots[at.trial].copy()
        slots[at.trial] = np.array([*map(self.outwards, points.T)]).T
        self.inner.evaluate(workspace, self.inner_units[units])
        slots[at.trial] = points
        for point, found in zip(points.T, slots[at.evaluation].T, strict=True) if self.blocks else ():
            with np.errstate(all="ignore"):
                slopes, bends = self._derivatives(point, found[at.gradient])
                hessian = slopes.T @ found[at.hessian][at.shape.unpacked] @ slopes + bends
                found[at.hessian], found[at.gradient] = hessian[at.rows, at.columns], found[at.gradient] @ slopes
                found[at.smoothing_gradient] = found[at.smoothing_gradient] @ slopes * self.is_smoothed
                found[at.smoothing_slope] = found[at.smoothing_slope] if self.is_smoothed else 0.0

    def written(self, run: Runs) -> Runs:
        """One run, in the density's own parameters."""
        if not self.blocks:
            return replace(run, units=self.inner_units)
        found = evaluate(self.inner, self.outwards(run.point[:, 0])[:, None], self.inner_units, run.smoothing)
        return found.changed(run.at.converged, run.converged)

    def judge(self, run: Runs) -> Verdicts:
        """Of one run in the density's own parameters. A singular matrix's correlations lie on an edge."""
        point, unit = self.inwards(run.point[:, 0], _INSIDE), np.zeros(1, np.int64)
        start = evaluate(self, point[:, None], unit, run.smoothing).changed(run.at.converged, run.converged)
        on_edge = np.zeros(self.size, bool)
        for size, places in self.blocks:
            on_edge[places] = np.abs(_factor(point[places], size).diagonal()).min() < _SINGULAR
        self.lower[list(self.signed)] = 0.0
        # Some of those angles may have no meaning, which says nothing against the other parameters.
        self.lower[on_edge] = self.upper[on_edge] = point[on_edge, None]
        found = judge(self, start if self.blocks else replace(run, units=unit), untested=True)
        trouble, covariance = (
            np.where(on_edge[:, None], Trouble.EDGE, found.trouble),
            np.nan_to_num(found.covariance[0]),
        )
        if on_edge.any():
            covariance = _with_following(found.runs.hessian[0], covariance, on_edge)
        trouble[self.is_angle] = np.minimum(trouble[self.is_angle], Trouble.FLAT)
        slopes = self._derivatives(found.point[:, 0], np.zeros(self.size))[0]
        status = np.where(found.status < UNBOUNDED, STATUS_OF[trouble].max(initial=OK), found.status)
        point, covariance = self.outwards(found.point[:, 0])[:, None], (slopes @ covariance @ slopes.T)[None]
        return Verdicts(self.written(found.runs), point, found.value, status, trouble, covariance).with_covariance(
            covariance
        )


def _with_following(hessian: Floats, covariance: Floats, held: Flags) -> Floats:
    """The covariance once the `held` coordinates follow the others, in the directions in which they are curved."""
    values, vectors = np.linalg.eigh(hessian[np.ix_(held, held)])
    pulls = (hessian[:, held] @ vectors)[:, values > 1e-3] / np.sqrt(values[values > 1e-3])
    moves = covariance @ pulls
    return np.asarray(covariance + moves @ np.linalg.pinv(np.eye(pulls.shape[1]) - pulls.T @ moves) @ moves.T)
