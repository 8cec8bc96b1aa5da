"""Minimises a rough function by the smooth surface beneath it, which is fitted to many values within a window.

The window is an ellipsoid, shaped until the loss rises by the same amount along each axis: far more than the noise, yet
little enough for a parabola. So it is a fixed number of standard errors wide, whatever the units and correlations.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.density.callback.differences import Differences, LossAt, moved
from likelier.density.callback.edges import Lane, Pivot, Spot, settled
from likelier.kernel.routine import Workspace
from likelier.optimize.descend import descend
from likelier.optimize.objective import Objective, Space

# In log-likelihood units: the falls at a 95% interval's ends and at one standard error, and one too slight to count.
INTERVAL, ONE_ERROR, SLIGHT = 2.0, 0.5, 0.01
_MOST_FITS = 30
# Pairs of points for each degree of effort. A window in many parameters has plenty already.
_MOST_ADDED = 100
# A window that never settles, as beside a plateau, is taken as it is after this many fits in one place.
_MOST_IDLE = 5
# In windows: a step so short that the parabola can be trusted for its end, and the longest first step.
_SHORT, _STRIDE = 0.3, 3.0
# In log-likelihood units. A simplex this level is within about a standard error of its goal.
_SPREAD = 0.25


class Surface(NamedTuple):
    """A convex parabola about `point`. `axes` are the window's, as columns, and `misfit` is the residual sd in it.

    `edge` is that of the valid region, if the point lies on one.
    """

    point: Floats
    value: float
    gradient: Floats
    hessian: Floats
    axes: Floats
    misfit: float
    edge: Pivot | None = None
    is_minimum: bool = False

    def at(self, point: Floats) -> Surface:
        step = point - self.point
        slope = self.gradient + self.hessian @ step
        return self._replace(point=point, value=self.value + float(step @ (self.gradient + slope)) / 2, gradient=slope)

    def distance(self, point: Floats) -> float:
        """In windows."""
        return float(np.linalg.norm(np.linalg.lstsq(self.axes, point - self.point, rcond=0)[0]))


@cache
def design(size: int, effort: int) -> Floats:
    """(points, size) in the unit ball: opposite pairs, at all distances. There are some four for each coefficient."""
    pairs = 4 + (size + 1) * (size + 2)
    pairs += (effort - 1) * min(pairs, _MOST_ADDED)
    directions = np.random.default_rng(0).normal(size=(pairs, size))
    half = directions * (np.linspace(0.05, 1, pairs) ** 0.5 / np.linalg.norm(directions, axis=1))[:, None]
    return np.vstack([half, -half])


@dataclass(frozen=True)
class Smoother:
    """For the loss of `lane`, whose error has the sd `noise`. `term` is a smooth function that is added to it."""

    lane: Lane
    space: Space
    noise: float
    term: LossAt | None = None

    @property
    def rise(self) -> float:
        """At the window's rim. It balances the noise, whose share falls with it, against the misfit, which grows."""
        return max(8 * math.sqrt(self.noise), 8 * self.noise)

    @property
    def close(self) -> float:
        """Values that differ by less are alike: within a 95% interval's fall, and the noise of both."""
        return INTERVAL + 4 * self.noise

    def holding(self, *parameters: int) -> Smoother:
        return replace(self, lane=replace(self.lane, movable=[i for i in self.lane.movable if i not in parameters]))

    def window(self, centre: Floats, axes: Floats, effort: int = 1) -> tuple[Floats, Floats]:
        """Its points within the bounds: in the parameters, and in its own coordinates."""
        points = np.clip(centre + design(len(centre), effort) @ axes.T, self.lane.lower, self.lane.upper)
        return points, np.asarray(np.linalg.solve(axes, (points - centre).T).T, float)

    def _fitted(self, centre: Floats, axes: Floats, share: float, effort: int) -> tuple[Surface | None, Floats]:
        """The surface, unless too few points are valid; and a better window, at this share of its due size."""
        (points, z), size = self.window(centre, axes, effort), len(centre)
        values = np.array([self.lane.loss(point) for point in points.tolist()])
        z, values = z[values < np.inf], values[values < np.inf]
        rows, columns = np.tril_indices(size)
        # The last terms take up the skew, which would otherwise pass for a slope.
        terms = np.column_stack([np.ones(len(z)), z, z[:, rows] * z[:, columns], z * (z * z).sum(axis=1)[:, None]])
        if len(z) < terms.shape[1] + 2:
            return None, axes / 2
        level = np.median(values)
        # A few points far up a wall must not set the parabola.
        weights = 1 / np.maximum(1, np.abs(values - level) / (self.rise + 4 * np.median(np.abs(values - level)))) ** 2
        fit = np.linalg.lstsq(terms * weights[:, None], (values - level) * weights, rcond=None)[0]
        misfit = np.linalg.norm((terms @ fit - values + level) * weights) / math.sqrt(len(z) - len(fit))
        half = np.zeros((size, size))
        half[rows, columns] = fit[1 + size : 1 + size + len(rows)]
        bends, turn = np.linalg.eigh(half + half.T)
        bends, back = np.maximum(np.abs(bends), 0.5 * self.noise), np.linalg.inv(axes)
        # A slope that is only error must not lead far along a level direction.
        hessian = back.T @ (turn * np.maximum(bends, 3 * max(self.noise, misfit))) @ turn.T @ back
        surface = Surface(centre, float(level + fit[0]), fit[1 : 1 + size] @ back, hessian, axes, float(misfit))
        wanted = axes @ turn * np.clip(share * np.sqrt(2 * self.rise / bends), 0.03, 4)
        # Where the loss is level, the parameters' own sizes and ranges limit the window.
        reach = np.minimum(self.lane.sizes(centre.tolist()), np.subtract(self.lane.upper, self.lane.lower))[:, None]
        turn, lengths, _ = np.linalg.svd(wanted / reach)
        return surface, reach * turn * np.clip(lengths, 1e-13, 0.7 * share)

    def minimum(self, start: Floats, axes: Floats, effort: int = 1) -> Surface | None:
        """From a valid start and a guess at the window. Where nothing is movable, it is the surface there."""
        point, found, edge, share, stride, idle = start, None, None, 1.0, _STRIDE, 0
        for _ in range(_MOST_FITS):
            surface, axes = self._fitted(point, axes, share, effort)
            if surface is None:
                continue
            changes = np.linalg.svd(np.linalg.solve(surface.axes, axes), compute_uv=False)
            is_shaped = changes.min() > 0.6 and changes.max() < 1.6
            if is_shaped and surface.misfit > 3 * self.noise + 0.03 * self.rise and share > 0.3:
                axes, share, is_shaped = axes / 2, share / 2, False
            point, edge, stride = self._step(surface, edge, stride)
            found, is_short = surface.at(point)._replace(edge=edge), surface.distance(point) < _SHORT
            idle = idle + 1 if is_short else 0
            if is_short and (is_shaped or idle >= _MOST_IDLE):
                # In a bent valley a parabola dips below anything that the function gives.
                own, slack = self.lane.loss(point.tolist()), 3 * self.noise
                return found._replace(value=min(max(found.value, own - slack), own + slack), is_minimum=True)
            if surface.distance(point) > 1:
                share = min(1.0, 2 * share)
        # Far from its window the last parabola is only a guess.
        return found and found._replace(value=self.lane.loss(point.tolist()))

    def descended(self, start: Sequence[float]) -> Spot:
        """By the simplex, in the movable parameters."""
        point, movable = np.array(start), self.lane.movable

        def loss(values: Sequence[float]) -> float:
            point[movable] = values
            return self.lane.loss(point.tolist()) + (self.term(point.tolist()) if self.term else 0.0)

        sizes = np.array(self.lane.sizes(start))[movable].tolist()
        point[movable], value = _simplex(loss, point[movable].tolist(), sizes, _SPREAD + 2 * self.noise)
        return Spot(point.tolist(), value)

    def _step(self, surface: Surface, edge: Pivot | None, stride: float) -> tuple[Floats, Pivot | None, float]:
        """Towards the parabola's minimum, as far as the loss bears it out; any edge there; and the next stride."""
        lane, term, here = self.lane, self.term or (lambda _: 0.0), surface.point
        if not lane.movable:
            return here, None, stride
        wall = self._wall(surface, edge) if edge else (lambda _: 0.0)
        bowl = _Bowl(self, surface, (lambda x: term(x) + wall(x)) if self.term or edge else None)
        step = bowl.minimum() - here
        step *= min(1.0, stride / max(surface.distance(here + step), 1e-300))
        highest = surface.value + term(here.tolist()) + 3 * max(self.noise, surface.misfit)
        for _ in range(8):
            spot, met = self._valid(here, np.clip(here + step, lane.lower, lane.upper), edge)
            length = surface.distance(point := np.array(spot.point))
            if spot.value + term(spot.point) < highest or (length < _SHORT and spot.value < math.inf):
                # A new edge must be followed before a short step can mean anything.
                if met and not edge:
                    return self._step(surface.at(point), met, _STRIDE)
                return point, met, max(_STRIDE, 2 * length)
            step /= 3
        return here, edge, _STRIDE

    def _valid(self, inside: Floats, trial: Floats, edge: Pivot | None) -> tuple[Spot, Pivot | None]:
        """The trial, or else a point on the edge beyond which it lies, with that edge."""
        lane = self.lane
        if (value := lane.loss(trial.tolist())) < math.inf:
            return Spot(trial.tolist(), value), None
        if edge:
            return settled(lane.loss, trial.tolist(), [edge]), edge
        for _ in range(50):
            middle = (inside + trial) / 2
            inside, trial = (middle, trial) if lane.loss(middle.tolist()) < math.inf else (inside, middle)
        pivots = lane.blocked(inside.tolist(), lane.movable)
        return Spot(inside.tolist(), lane.loss(inside.tolist())), next(iter(pivots), None)

    def _wall(self, surface: Surface, edge: Pivot) -> LossAt:
        """A steep penalty beyond the plane that touches the edge at the surface's point."""
        here, widths, pivot = surface.point, np.linalg.norm(surface.axes, axis=1), edge.parameter
        normal = np.eye(len(here))[pivot]
        for i in set(self.lane.movable) - {pivot}:
            step = 0.1 * widths[i] * (1 if here[i] + widths[i] < self.lane.upper[i] else -1)
            beside = settled(self.lane.loss, moved(here.tolist(), i, step), [edge])
            normal[i] = (here[pivot] - beside.point[pivot]) / step
        normal *= np.sign(edge.outwards) / np.linalg.norm(normal @ surface.axes)
        return lambda point: 1e3 * self.rise * max(0.0, float(normal @ (point - here))) ** 2


class _Bowl(Objective):
    """A surface plus a smooth term. Neither calls the function, so the optimiser may take its time."""

    def __init__(self, smoother: Smoother, surface: Surface, term: LossAt | None) -> None:
        self.surface, self.term, self.lane = surface._replace(value=0.0), term, smoother.lane
        self.lower, self.upper = (np.array(ends)[:, None] for ends in (self.lane.lower, self.lane.upper))
        self.space = replace(smoother.space, positive=np.zeros(self.size, bool))
        self.noise, self.cost = np.full(1, 1e-9), 1e4

    def minimum(self) -> Floats:
        held = ~np.isin(np.arange(self.size), self.lane.movable)[:, None]
        start, units = self.surface.point[:, None], np.zeros(1, np.int64)
        return descend(self, start, units, steps=30, held=held, damping=1e-12).point[:, 0]

    def evaluate(self, workspace: Workspace, units: Ints) -> None:
        at, slots = self.layout, workspace.values[:, 0]
        point, result = slots[at.trial], slots[at.evaluation]
        _, value, gradient, hessian = self.surface.at(point)[:4]
        if self.term:
            steps, added = (1e-4 * np.linalg.norm(self.surface.axes, axis=1)).tolist(), self.term(point.tolist())
            jet = Differences(self.term, point.tolist(), added, 1e-12, steps).jet([0.0] * self.size)
            value += added if jet else np.nan
            gradient, hessian = (gradient + jet.gradient, hessian + jet.hessian) if jet else (gradient, hessian)
        result[at.value], result[at.gradient], result[at.hessian] = value, gradient, hessian[at.rows, at.columns]


def _simplex(loss: LossAt, start: Sequence[float], sizes: Sequence[float], spread: float) -> Spot:
    """Nelder and Mead's simplex, from a large one until its values lie within `spread`, which is above the noise.

    It only compares values, so it covers in few calls the ground that is too steep or uneven for a parabola.
    """

    def tried(point: Floats) -> Spot:
        return Spot(point.tolist(), loss(point.tolist()))

    size, spots = len(start), [tried(np.array(start))]
    for i, width in enumerate(sizes):
        sides = (tried(np.array(moved(start, i, share * width))) for share in (0.5, -0.5, 0.05, -0.05))
        spots.append(next((spot for spot in sides if spot.value < math.inf), spots[0]))
    for _ in range(150 * size):
        spots.sort(key=lambda spot: spot.value)
        best, worst, centre = spots[0], spots[-1], np.mean([spot.point for spot in spots[:-1]], axis=0)
        if not worst.value - best.value > spread:
            break
        away = centre - worst.point
        if (new := tried(centre + away)).value < best.value:
            new = min(new, tried(centre + 2 * away), key=lambda spot: spot.value)
        elif new.value >= spots[-2].value:
            limit = min(new.value, worst.value)
            if (new := tried(centre + (0.5 if new.value < worst.value else -0.5) * away)).value >= limit:
                spots[1:] = [tried(np.add(best.point, spot.point) / 2) for spot in spots[1:]]
                continue
        spots[-1] = new
    return min(spots, key=lambda spot: spot.value)
