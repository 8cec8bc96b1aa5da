"""Correlations as the directions of their Cholesky factor's rows, in stereographic coordinates.

Correlations that are possible together fill a region with a curved edge, along which Newton's method can only crawl.
Here every point is valid, and a singular matrix of any rank is an ordinary minimum, provided that the effects which
the others determine come last. Spherical angles would not do: they lose their meaning where two dimensions are lost.

The sds stay coordinates, and so does one correlation of choice, which a profile can then hold.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.density.marginal.groups import Grouped
from likelier.kernel.routine import Workspace
from likelier.model.hierarchy import implied_limits, varies_by_effect
from likelier.model.relaxation import relaxation_of
from likelier.optimize.descend import evaluate
from likelier.optimize.objective import Runs, Wrapper
from likelier.optimize.quadratic import LEVEL
from likelier.optimize.verdict import OK, STATUS_OF, UNBOUNDED, Trouble, Verdicts, judge

# Correlations are shrunk by this much, so that rounding cannot take them over the edge.
_INSIDE = 1e-10
# A diagonal entry of the factor that is as good as 0, and the least that a run begins with: at 0 there is no slope.
_SINGULAR, _LEAST_START = 1e-3, 0.02
# A curvature of this many times its likely error is no mere noise.
_RESOLVED = 2.0
# A parameter's share in a ridge's direction that noise does not give it.
_ON_RIDGE = 0.05


class Doubts(NamedTuple):
    """What the noise in its draws means for a maximum.

    shortfall  How far below the true one it is expected to lie. This errs on the high side, by a factor of about 3.
    ridges     (coordinates, axes) along which no curvature is established.
    is_level   Whether one of those has none at all.
    """

    shortfall: float
    ridges: Floats
    is_level: bool


def _rows(coordinates: Floats, size: int) -> tuple[Floats, Floats]:
    """The coordinates below a unit diagonal, and the factor that these rows project onto."""
    rows = np.eye(size)
    rows[np.tril_indices(size, -1)] = coordinates
    return rows, 2 * rows / np.vecdot(rows, rows)[:, None] - np.eye(size)


def _correlations(coordinates: Floats, size: int) -> Floats:
    factor = _rows(coordinates, size)[1]
    return np.asarray((1 - _INSIDE) * (factor @ factor.T)[np.tril_indices(size, -1)])


def _coordinates(correlations: Floats, size: int, least: float) -> Floats:
    """Correlations that are not possible together give way, the later ones first. No angle is under `least`."""
    factor, below = np.eye(size), np.tril_indices(size, -1)
    for i, j, wanted in zip(*below, correlations, strict=True):
        cosine = (wanted - factor[i, :j] @ factor[j, :j]) / (factor[i, i] * factor[j, j])
        angle = np.clip(np.arccos(np.clip(cosine, -1, 1)), least, np.pi - least)
        factor[i, [j, i]] = factor[i, i] * np.array([np.cos(angle), np.sin(angle)])
    return np.asarray((factor / (1 + factor.diagonal()[:, None]))[below])


def _derivatives(coordinates: Floats, size: int, gradient: Floats) -> tuple[Floats, Floats]:
    """The slopes of `_correlations`, and its second derivatives weighted by this gradient."""
    (rows, factor), (i, j) = _rows(coordinates, size), np.tril_indices(size, -1)
    squares, weights = np.vecdot(rows, rows)[i, None], np.zeros((size, size))
    weights[i, j] = weights[j, i] = gradient
    # Each coordinate turns one row of the factor, and the gradient pulls on that row.
    turns, pulls = 2 * (np.eye(size)[j] - 2 * rows[i] * coordinates[:, None] / squares) / squares, weights @ factor
    slopes = (i[:, None] == i) * (factor[j] @ turns.T) + (j[:, None] == i) * (factor[i] @ turns.T)
    along, across = np.vecdot(pulls, rows)[i, None], np.outer(pulls[i, j], coordinates)
    within = along * (4 * np.outer(coordinates, coordinates) / squares - np.eye(len(i))) - across - across.T
    bends = weights[np.ix_(i, i)] * (turns @ turns.T) + (i[:, None] == i) * 4 * within / squares**2
    return (1 - _INSIDE) * slopes, (1 - _INSIDE) * bends


class Directions(Wrapper):
    """One unit of a density, with these coordinates in the places of three or more effects' correlations.

    The factor takes the effects in the given `order`, but for the two whose correlation is `held`, which come first.
    """

    def __init__(self, density: Grouped, unit: int, order: Sequence[int], held: Flags | None = None) -> None:
        super().__init__(density, np.array([unit]))
        structure, position = density.likelihood.structure, {x: i for i, x in enumerate(density.symbols)}
        self.held = np.zeros(self.size, bool) if held is None else held.ravel()
        self.blocks: list[tuple[int, Ints]] = []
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
                edges = [x for x in edges if x not in [*implied_limits(together)]]
        self.is_direction = np.isin(np.arange(self.size), [place for _, places in self.blocks for place in places])
        self.lower[self.is_direction], self.upper[self.is_direction] = -np.inf, np.inf
        # The sds of those effects, each with its correlations.
        spreads = zip(density.spreads.tolist(), density.partners, strict=True)
        self.partners = {sd: some for sd, some in spreads if self.is_direction[some].any() and not self.held[sd]}
        # The scale limits a step, and half a turn would lead back.
        scale, origin = (
            np.where(self.is_direction[:, None], *x) for x in ((0.2, self.space.scale), (0.0, self.space.origin))
        )
        self.space, self.has_edges = replace(self.space, scale=scale, origin=origin), density.has_edges and bool(edges)

    def inwards(self, point: Floats, least: float) -> Floats:
        found = point.copy()
        for size, places in self.blocks:
            found[places] = _coordinates(point[places], size, least)
            if self.held[places[0]]:
                found[places[0]] = np.tan(np.arcsin(point[places[0]]) / 2)
        return found

    def start(self, point: Floats) -> Floats:
        """Inwards, and clear of a singular matrix and of an sd of 0, where the correlations have no slope."""
        found, sds = self.inwards(point, _LEAST_START), list(self.partners)
        found[sds] += (found[sds] == 0) * _LEAST_START * np.minimum(self.space.scale, self.upper)[sds, 0]
        return found

    def outwards(self, point: Floats) -> Floats:
        found = point.copy()
        for size, places in self.blocks:
            found[places] = _correlations(point[places], size)
        return found

    def _derivatives(self, point: Floats, gradient: Floats) -> tuple[Floats, Floats]:
        """The slopes of `outwards`, and its second derivatives weighted by this gradient."""
        slopes, bends = np.eye(self.size), np.zeros((self.size, self.size))
        for size, places in self.blocks:
            own = np.ix_(places, places)
            slopes[own], bends[own] = _derivatives(point[places], size, gradient[places])
        return slopes, bends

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

    def _on_edge(self, point: Floats) -> Flags:
        on_edge = np.zeros(self.size, bool)
        for size, places in self.blocks:
            on_edge[places] = np.abs(_rows(point[places], size)[1].diagonal()).min() < _SINGULAR
        for sd, partners in self.partners.items():
            on_edge[partners] |= point[sd] == 0
        return on_edge

    def _axes(self, run: Runs, with_edges: bool) -> tuple[Floats, Floats, Floats]:
        """One run's principal curvatures, with their axes in units of the reach and in the density's own parameters."""
        point = self.inwards(run.point[:, 0], _INSIDE)
        slopes, bends = self._derivatives(point, run.gradient[:, 0])
        free = (self.lower[:, 0] < point) & (point < self.upper[:, 0]) & (with_edges | ~self._on_edge(point))
        reach = self.space.reach_at(point[:, None], np.zeros(1, np.int64))
        hessian = reach * (slopes.T @ run.hessian[0] @ slopes + bends) * reach.T
        curvatures, turns = np.linalg.eigh(np.nan_to_num(hessian[np.ix_(free, free)]))
        axes = np.eye(self.size)[:, free] @ turns
        return np.abs(curvatures), axes, slopes @ (reach * axes)

    @np.errstate(all="ignore")
    def doubts(self, run: Runs, in_gradient: Floats, in_hessian: Floats) -> Doubts:
        """From independent errors in one run's derivatives, each along the last axis.

        Where the curvature is h, an error g in the slope costs g²/2h. Where it is flat, that costs g over the reach.
        """
        curvatures, _, moves = self._axes(run, True)
        errors = np.linalg.norm(moves.T @ in_gradient, axis=1)
        shortfall = float((errors**2 / (2 * curvatures + errors + 1e-300)).sum())
        curvatures, axes, moves = self._axes(run, False)
        errors = np.linalg.norm((moves[:, :, None] * (moves.T @ in_hessian)).sum(axis=0), axis=1)
        return Doubts(shortfall, axes[:, curvatures < LEVEL + _RESOLVED * errors], bool((curvatures < LEVEL).any()))

    def judge(self, run: Runs, ridges: Floats | None = None) -> Verdicts:
        """Of one run in the density's own parameters. A singular matrix's correlations lie on an edge.

        `ridges` are as in `Doubts`. Experiments would take the draws' noise for their curvature, so they are held.
        """
        point, unit = self.inwards(run.point[:, 0], _INSIDE), np.zeros(1, np.int64)
        start = evaluate(self, point[:, None], unit, run.smoothing).changed(run.at.converged, run.converged)
        on_edge = self._on_edge(point)
        # Some of those directions may have no meaning, which says nothing against the other parameters.
        held, is_flat = on_edge.copy(), np.zeros(self.size, bool)
        if ridges is not None:
            is_flat = np.linalg.norm(ridges, axis=1) > _ON_RIDGE
            for _, places in self.blocks:
                is_flat[places] = is_flat[places].any()
            for _ in ridges.T:
                held[pivot := np.linalg.norm(ridges, axis=1).argmax()] = True
                ridges = ridges - np.outer(ridges @ ridges[pivot], ridges[pivot]) / (ridges[pivot] @ ridges[pivot])
        self.lower[held] = self.upper[held] = point[held, None]
        found = judge(self, start if self.blocks else replace(run, units=unit), untested=True)
        trouble, covariance = (
            np.where(on_edge[:, None], Trouble.EDGE, found.trouble),
            np.nan_to_num(found.covariance[0]),
        )
        trouble[is_flat] = Trouble.FLAT
        if on_edge.any():
            covariance = _with_following(found.runs.hessian[0], covariance, on_edge)
        trouble[self.is_direction] = np.minimum(trouble[self.is_direction], Trouble.FLAT)
        slopes = self._derivatives(found.point[:, 0], np.zeros(self.size))[0]
        status = np.where(found.status < UNBOUNDED, STATUS_OF[trouble].max(initial=OK), found.status)
        point, covariance = self.outwards(found.point[:, 0])[:, None], (slopes @ covariance @ slopes.T)[None]
        # The way there and back changes the last digits, and a new point would be integrated anew.
        point = run.point.copy() if (found.point == start.point).all() else point
        return Verdicts(self.written(found.runs), point, found.value, status, trouble, covariance).with_covariance(
            covariance
        )


def _with_following(hessian: Floats, covariance: Floats, held: Flags) -> Floats:
    """The covariance once the `held` coordinates follow the others, in the directions in which they are curved."""
    values, vectors = np.linalg.eigh(hessian[np.ix_(held, held)])
    pulls = (hessian[:, held] @ vectors)[:, values > 1e-3] / np.sqrt(values[values > 1e-3])
    moves = covariance @ pulls
    return np.asarray(covariance + moves @ np.linalg.pinv(np.eye(pulls.shape[1]) - pulls.T @ moves) @ moves.T)
