"""Finds and follows the edge beyond which a function is NaN or -inf, since a maximum may lie on it.

Nothing is known of the edge but which side a point is on, so it is found by bisection. On it, one parameter, the pivot,
is whatever keeps the point there, and Newton's method moves the others.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from likelier.arrays import Floats
from likelier.density.callback.differences import Differences, Jet, LossAt, moved

# As shares of a parameter's size: how exactly the edge is found, and how near a point must be to count as on it.
_EXACT, _TOUCHING = 2.0**-51, 2.0**-40
# As a share of a parameter's size.
_LONGEST_STEP = 2.0**-7
# Each further edge multiplies the calls.
_MOST_PIVOTS = 3
# As a multiple of the error that is allowed for anyway: one that shows cancellation.
_CANCELLED = 100.0
# In log-likelihood units. While one parameter has more than this to gain, rounding decides nothing.
_NEAR = 1e-4
_REPAIRS = (1e-6, 1e-4, 1e-3, 0.01, 0.03, 0.1, 0.2, 0.4, 0.7, 0.95, 2.0, 5.0)


class Pivot(NamedTuple):
    """`outwards` is the parameter's size, with the sign of the direction in which the edge lies."""

    parameter: int
    outwards: float


class Spot(NamedTuple):
    point: list[float]
    value: float


def is_blocked(loss: LossAt, point: Sequence[float], pivot: Pivot) -> bool:
    return loss(moved(point, pivot.parameter, _TOUCHING * pivot.outwards)) == math.inf


def is_spike(loss: LossAt, spot: Spot, pivot: Pivot) -> bool:
    """Whether the loss falls without limit at the edge: by as much in the last thousandth of the way as before it."""
    near, far = (loss(moved(spot.point, pivot.parameter, -share * pivot.outwards)) for share in (1e-9, 1e-6))
    return near - spot.value > max(0.05, 0.1 * (far - near))


def towards(loss: LossAt, inside: Spot, outside: list[float], sizes: Sequence[float]) -> Spot:
    """From a valid point towards an invalid one, as far as the way leads down, which may be right to the edge."""
    span = max(abs(a - b) / size for a, b, size in zip(inside.point, outside, sizes, strict=True))
    for _ in range(64):
        if span < _TOUCHING / 64:
            break
        middle, span = [(a + b) / 2 for a, b in zip(inside.point, outside, strict=True)], span / 2
        if (value := loss(middle)) == math.inf:
            outside = middle
        elif value <= inside.value + 1e-12 * abs(value):
            inside = Spot(middle, value)
        else:
            break
    return inside


def settled(loss: LossAt, point: Sequence[float], pivots: Sequence[Pivot]) -> Spot:
    """The point with each pivot moved onto its edge. The value is infinite if some edge is not within reach."""
    if not pivots:
        return Spot(list(point), loss(point))
    *others, (parameter, outwards) = pivots

    def at(share: float) -> Spot:
        return settled(loss, moved(point, parameter, share * outwards), others)

    here = at(0.0)
    is_inside = here.value < math.inf
    # An edge that does not depend on the other parameters is still where it was.
    near, far = 0.0, _TOUCHING if is_inside else -_TOUCHING
    while ((there := at(far)).value < math.inf) == is_inside:
        if abs(far) >= 1:
            return Spot(list(point), math.inf)
        near, far, here = far, far * 256, there
    if is_inside and near == 0:
        return here
    (valid, best), invalid = ((near, here), far) if is_inside else ((far, there), near)
    while abs(invalid - valid) > 2 * _EXACT:
        if (there := at(middle := (valid + invalid) / 2)).value < math.inf:
            valid, best = middle, there
        else:
            invalid = middle
    return best


class Slopes(NamedTuple):
    """On an edge these are along it, and 0 for the `pivots`. `free` are the others, in the order of the `jet`."""

    gradient: Floats
    hessian: Floats
    pivots: list[Pivot]
    free: list[int]
    differences: Differences
    jet: Jet

    def kinked(self) -> list[int]:
        axes = enumerate(zip(self.free, self.jet.axes, strict=True))
        return [i for place, (i, axis) in axes if not self.differences.is_smooth(place, axis)]


@dataclass
class Lane:
    """`rounding` is the loss's relative error, as a share of its size plus `trials`. Only `movable` parameters move.

    `error` is the loss's error where cancellation has made it far larger than that, as last measured, and else 0.
    """

    loss: LossAt
    lower: list[float]
    upper: list[float]
    scale: list[float]
    rounding: float
    trials: float
    movable: list[int]
    error: float = 0.0

    def sizes(self, point: Sequence[float]) -> list[float]:
        return [max(abs(x), scale) for x, scale in zip(point, self.scale, strict=True)]

    def adding(self, term: LossAt) -> Lane:
        def loss(point: Sequence[float]) -> float:
            own = self.loss(point)
            return total if own < math.inf and math.isfinite(total := own + term(point)) else math.inf

        return replace(self, loss=loss)

    def blocked(self, point: Sequence[float], among: Sequence[int], known: Sequence[Pivot] = ()) -> list[Pivot]:
        """The parameters that an edge stops, which a bound does not, while the `known` ones keep to their edges."""

        def along(point: Sequence[float]) -> float:
            return settled(self.loss, point, known).value

        sizes = self.sizes(point)
        return [
            Pivot(i, side * sizes[i])
            for i in among
            for side, bound in ((1, self.upper[i]), (-1, self.lower[i]))
            if abs(bound - point[i]) > 1e-9 * sizes[i] and is_blocked(along, point, Pivot(i, side * sizes[i]))
        ]

    def begun(self, start: list[float]) -> Spot:
        """Where a run begins. If held values have put its start beyond an edge, the nearest valid point on an axis."""
        value, sizes = self.loss(start), self.sizes(start)
        if value == math.inf and len(self.movable) < len(start):
            for share in _REPAIRS:
                tried = [moved(start, i, side * share * sizes[i]) for i in self.movable for side in (1, -1)]
                if valid := [Spot(point, found) for point in tried if (found := self.loss(point)) < math.inf]:
                    return min(valid, key=lambda spot: spot.value)
        return Spot(start, value)

    def reached(self, trial: list[float], anchor: list[float]) -> Spot:
        """Where a step from a valid `anchor` ends: on the edge that it was following, or short of one that it meets."""
        resting = [i for i in self.movable if trial[i] == anchor[i]]
        pivots = self.blocked(anchor, resting)[:_MOST_PIVOTS] if resting and trial != anchor else []
        if pivots and (spot := settled(self.loss, trial, pivots)).value < math.inf:
            return spot
        if (value := self.loss(trial)) < math.inf:
            return Spot(trial, value)
        spot = towards(self.loss, Spot(anchor, self.loss(anchor)), trial, self.sizes(anchor))
        # A step that leaves the valid region at once can still slide along its edge.
        if max(abs(a - b) / size for a, b, size in zip(spot.point, anchor, self.sizes(anchor), strict=True)) < 1e-9:
            return settled(self.loss, trial, self.blocked(anchor, self.movable)[:1])
        return spot

    def _free(self, pivots: Sequence[Pivot]) -> list[int]:
        return [i for i in self.movable if i not in [pivot.parameter for pivot in pivots]] if pivots else self.movable

    def _noise(self, spot: Spot, pivots: Sequence[Pivot]) -> float:
        # The edge is found only so exactly, and the loss is steep across it.
        return self.rounding * (abs(spot.value) + max(self.trials, 1.0)) * (100 if pivots else 1)

    def differences(self, spot: Spot, pivots: Sequence[Pivot] = ()) -> Differences:
        """By the movable parameters but the `pivots`, which keep to their edges."""
        point, sizes, free = spot.point, self.sizes(spot.point), self._free(pivots)

        def reduced(values: Sequence[float]) -> float:
            whole = list(point)
            for i, x in zip(free, values, strict=True):
                whole[i] = x
            return settled(self.loss, whole, pivots).value

        noise = max(self._noise(spot, pivots), self.error)
        longest = [_LONGEST_STEP * sizes[i] for i in free]
        loss = self.loss if len(free) == len(point) else reduced
        return Differences(loss, [point[i] for i in free], spot.value, noise, longest)

    def slopes(
        self, spot: Spot, curvatures: Sequence[float], careful: bool = False, pivots: Sequence[Pivot] = ()
    ) -> Slopes | None:
        point, free, differences = spot.point, self._free(pivots), self.differences(spot, pivots)
        if (jet := differences.jet([curvatures[i] for i in free], careful)) is None:
            return None
        pushed = [i for i, axis in zip(free, jet.axes, strict=True) if axis.side and axis.first > 0]
        met = self.blocked(point, pushed, pivots) if pushed and len(pivots) < _MOST_PIVOTS else []
        if met and not is_spike(self.loss, spot, met[0]):
            return self.slopes(spot, curvatures, careful, [*pivots, met[0]])
        if len(free) == len(point):
            return Slopes(jet.gradient, jet.hessian, [], free, differences, jet)
        gradient, hessian = np.zeros(len(point)), np.zeros((len(point), len(point)))
        gradient[free], hessian[np.ix_(free, free)] = jet.gradient, jet.hessian
        for parameter, size in pivots:
            # Any firm curvature will do for a parameter that has no slope and is coupled to no other.
            hessian[parameter, parameter] = 1e4 / size / size
        return Slopes(gradient, hessian, list(pivots), free, differences, jet)

    def checked_slopes(self, spot: Spot, curvatures: Sequence[float]) -> Slopes | None:
        """Also measures `error`, where it can matter, so that the steps from here are long enough for it."""
        if (slopes := self.slopes(spot, curvatures)) is None:
            return None
        if self.error or all(axis.first * axis.first <= 2 * _NEAR * abs(axis.second) for axis in slopes.jet.axes):
            self.error = slopes.differences.error(slopes.jet, _CANCELLED * self._noise(spot, slopes.pivots))
        return slopes

    def on_edge(self, spot: Spot) -> list[int]:
        """The parameters that an edge holds: it stops them, and they do not gain by leaving it."""
        return [
            i
            for i, outwards in self.blocked(spot.point, self.movable)
            if self.loss(moved(spot.point, i, -1e-7 * outwards)) > spot.value
        ]
