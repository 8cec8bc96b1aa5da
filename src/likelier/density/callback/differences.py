"""Gradients and Hessians by finite differences, with steps that are checked against the function itself.

A step is right when the second difference that it gives stands well clear of rounding and is still tiny in
log-likelihood units. That makes it a fixed share of a standard error, whatever the parameter's units. Where one side
is not valid the difference is taken on the other. Where parameters are nearly collinear, the small curvature is lost
between the large ones, so it is measured again along its own direction.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from likelier.arrays import Floats, scattered
from likelier.graph.rounding import EPSILON
from likelier.model.function import Function
from likelier.optimize.objective import Space

# Minus a log-likelihood, infinite where the point is not valid.
LossAt: TypeAlias = Callable[[Sequence[float]], float]

_TRIES = 14
# A second difference within this factor of its target is good enough.
_LEEWAY = 40.0
# Curvatures at two steps that differ by more than this share are not those of a parabola.
_AGREEMENT = 0.05
MOST_ROUNDING = 1e-6
_DECADES = 30
# As a share of a step: a move so short that the parabola holds to the last digits.
_NUDGE = 2.0**-12
# As a share of the longest step: how near to a jump a run comes.
_AT_JUMP = 1e-8


class Axis(NamedTuple):
    """Differences along one coordinate. `side` is 0 for central ones, and else the sign of the `step`.

    `uneven` is a step at which the curvature was quite another, as it is across a kink, or 0.
    """

    step: float
    side: int
    ahead: float
    behind: float
    first: float
    second: float
    brink: bool = False
    uneven: float = 0.0


class Jet(NamedTuple):
    gradient: Floats
    hessian: Floats
    axes: list[Axis]


def moved(point: Sequence[float], index: int, step: float) -> list[float]:
    other = list(point)
    other[index] += step
    return other


class Differences:
    """Of `loss` at `point`, where it is `value`, give or take `noise`. No step exceeds its entry in `longest`."""

    def __init__(self, loss: LossAt, point: Sequence[float], value: float, noise: float, longest: Sequence[float]):
        self.loss, self.point, self.value, self.noise, self.longest = loss, point, value, noise, longest
        # Balances rounding, which falls with the difference, against truncation, which grows with it.
        self.target = 8 * math.sqrt(noise) * math.sqrt(max(1.0, 1e-4 * abs(value)))

    def axes(self, curvatures: Sequence[float]) -> list[Axis | None]:
        """`curvatures` are guesses, or 0. None for a coordinate that cannot move either way."""
        steps = [
            math.sqrt(self.target / abs(curvature)) if 0 < abs(curvature) < math.inf else longest / 64
            for curvature, longest in zip(curvatures, self.longest, strict=True)
        ]
        return [self._fitted_axis(index, step, self.target) for index, step in enumerate(steps)]

    def jet(self, curvatures: Sequence[float], careful: bool = False) -> Jet | None:
        jet = self._over(self.axes(curvatures))
        return jet and self._along_principal_axes(jet, careful)

    def is_smooth(self, index: int, axis: Axis) -> bool:
        """Whether a step several times as long finds the same curvature, as it does not at a kink or a jump."""
        if axis.brink:
            return False
        longer = self._axis(index, 4 * abs(axis.step))
        return (
            longer is None or abs(longer.second / 16 - axis.second) <= _AGREEMENT * abs(axis.second) + 50 * self.noise
        )

    def error(self, jet: Jet, least: float) -> float:
        """The loss's rounding error here, if it is above `least`, and else 0.

        One call shows whether the value strays from the parabola. Only then is the error measured, along a short line.
        """
        origin, steps = np.array(self.point), np.array([axis.step for axis in jet.axes])
        # Irrational shares, since a move by a power of two may round just as the point itself does.
        move = (origin + _NUDGE * steps / np.sqrt(2 + np.arange(len(steps)))) - origin
        ahead, bend = self.loss((origin + move).tolist()), move @ jet.hessian @ move
        if not least / 10 < abs(ahead - self.value - jet.gradient @ move - bend / 2) < math.inf:
            return 0.0
        known = {0: self.value, 1: ahead}
        values = [known[n] if n in known else self.loss((origin + n * move).tolist()) for n in range(-4, 5)]
        misses = np.abs(np.diff(values, 2) - bend)
        # A kink or a jump does not move the median, and lies on one side. A 0/0 at the point itself shows from both.
        error = float(max(np.median(misses), min(misses[2], misses[4])))
        return error if least < error and np.isfinite(misses).all() else 0.0

    def _axis(self, index: int, step: float) -> Axis | None:
        loss, point, value = self.loss, self.point, self.value
        ahead, behind = loss(moved(point, index, step)), loss(moved(point, index, -step))
        if ahead < math.inf and behind < math.inf:
            return Axis(step, 0, ahead, behind, (ahead - behind) / 2, (ahead - value) + (behind - value))
        side, near = (1, ahead) if ahead < math.inf else (-1, behind)
        if near == math.inf:
            return None
        a, b, c = (near - value, *(loss(moved(point, index, n * side * step)) - value for n in (2, 3)))
        if b + c == math.inf:
            return None
        return Axis(side * step, side, near, math.inf, (18 * a - 9 * b + 2 * c) / 6, 4 * b - 5 * a - c)

    def _fitted_axis(self, index: int, step: float, target: float) -> Axis | None:
        shortest = max(math.ulp(self.point[index]), 1e-150)
        longest, found = _power_of_two(max(self.longest[index], shortest)), None
        for _ in range(_TRIES):
            # Powers of two add exactly, and stay the same from one iteration to the next.
            step = min(_power_of_two(max(step, shortest)), longest)
            if (axis := self._axis(index, step)) is None:
                if found or step <= shortest:
                    break
                longest, step = step / 2, step / 64
                continue
            if found and not (axis.side or found.side):
                short, long = sorted((found, axis))
                is_uneven = not 0.5 < short.second * (long.step / short.step) ** 2 / (long.second or math.inf) < 2
                axis = axis._replace(uneven=long.step if is_uneven and long.second > target else found.uneven)
            found, excess = axis, max(abs(axis.second), self.noise) / target
            if excess > _LEEWAY and step > shortest:
                longest, step = step / 2, step / min(math.sqrt(excess), 1e6)
            elif excess < 1 / _LEEWAY and step < longest:
                step /= math.sqrt(excess)
            else:
                break
        if found and self.value in (found.ahead, found.behind) and abs(found.second) > _LEEWAY * target:
            # Level on one side, and beyond all measure on the other: the brink of a step, which has no curvature.
            return found._replace(first=0.0, second=0.0, brink=True)
        near = _AT_JUMP * self.longest[index]
        if found and found.uneven and abs(found.step) < near and is_held_by_jump(self.loss, self.point, index, near):
            # Any firm curvature will do for a parameter that has no slope and is coupled to no other.
            return found._replace(first=0.0, second=(found.step / self.longest[index]) ** 2, brink=True)
        return found

    def _over(self, found: Sequence[Axis | None]) -> Jet | None:
        axes = [axis for axis in found if axis is not None]
        if len(axes) < len(found):
            return None
        hessian = np.empty((len(axes), len(axes)))
        for i, axis in enumerate(axes):
            hessian[i, i] = axis.second / axis.step / axis.step
            for j in range(i):
                hessian[i, j] = hessian[j, i] = self._cross(i, axis, j, axes[j]) / axis.step / axes[j].step
        return Jet(np.array([axis.first / axis.step for axis in axes]), hessian, axes)

    def _cross(self, i: int, a: Axis, j: int, b: Axis) -> float:
        if a.brink or b.brink:
            return 0.0

        def corner(m: int, n: int) -> float:
            beside = (a.ahead if m > 0 else a.behind) - self.value, (b.ahead if n > 0 else b.behind) - self.value
            if math.inf in beside:
                return math.inf
            there = self.loss(moved(moved(self.point, i, m * a.step), j, n * b.step))
            return m * n * (there - self.value - beside[0] - beside[1])

        # Opposite corners cancel each other's error. Beside an edge, one must do.
        for pair in (((1, 1), (-1, -1)), ((1, -1), (-1, 1))):
            if valid := [x for m, n in pair if math.isfinite(x := corner(m, n))]:
                return sum(valid) / len(valid)
        return 0.0

    def _along_principal_axes(self, jet: Jet, careful: bool) -> Jet:
        """The same, measured again along the Hessian's eigenvectors at two steps, and extrapolated to a step of 0."""
        inner = [i for i, axis in enumerate(jet.axes) if not axis.side and abs(axis.second) > 1e3 * self.noise]
        if len(inner) < 2 - careful:
            return jet
        block = (slice(None),) * 2 if len(inner) == len(jet.axes) else np.ix_(inner, inner)
        unit = np.abs(jet.hessian[block].diagonal()) ** -0.5
        scaled = jet.hessian[block] * unit * unit[:, None]
        doubt = 300 * self.target
        if not np.isfinite(scaled).all() or (not careful and len(inner) == 2 and abs(abs(scaled[0, 1]) - 1) > doubt):
            return jet
        values, vectors = np.linalg.eigh(scaled)
        # Far from a minimum, a rough Hessian gives as good a step.
        if not careful and (np.abs(values).min() > doubt or np.abs(jet.gradient[inner] * unit).max() > 1):
            return jet
        basis = np.zeros((len(jet.axes), len(inner)))
        basis[inner] = vectors * unit[:, None]
        origin, longest = np.array(self.point), (np.array(self.longest)[:, None] / np.abs(basis)).min(axis=0)
        turned = Differences(
            lambda z: self.loss((origin + basis @ z).tolist()), [0.0] * len(inner), self.value, self.noise, longest
        )
        target = self.target ** (2 / 3)
        steps = np.sqrt(target / np.maximum(np.abs(values), 1e-12)).tolist()
        far = turned._over([turned._fitted_axis(index, step, target) for index, step in enumerate(steps)])
        if far is None or any(axis.side for axis in far.axes):
            return jet
        near = turned._over([turned._axis(index, axis.step / 2) for index, axis in enumerate(far.axes)])
        if near is None:
            return jet
        back = vectors / unit[:, None]
        jet.gradient[inner] = back @ (4 * near.gradient - far.gradient) / 3
        jet.hessian[block] = back @ (4 * near.hessian - far.hessian) @ back.T / 3
        return jet


def is_held_by_jump(loss: LossAt, point: Sequence[float], index: int, step: float) -> bool:
    """Whether the loss rises both ways within this step, and one way out of all proportion."""
    below, here, above = (loss(moved(point, index, n * step)) for n in (-1, 0, 1))
    return 0 < 1e3 * (min(below, above) - here) < max(below, above) - here < math.inf


def _power_of_two(x: float) -> float:
    return math.ldexp(0.5, math.frexp(x)[1]) if x < math.inf else x


def space_of(function: Function, loss: LossAt | None, start: Sequence[float], trials: float, units: int) -> Space:
    """Learns near the start what dimensional analysis tells of a model in the language.

    `loss` is valid at `start`. Without one, the start values and the bounds must do.
    """
    size = len(start)
    scale = np.array([abs(x) or 1.0 for x in start])
    positive, rough, is_idle = np.zeros((3, size), bool)
    if loss is not None:
        value = loss(start)
        for i, x in enumerate(start):
            # A start of 0 says nothing of the size, which is then what changes every row's likelihood.
            telling = 1.0 if x else max(1.0, trials / 4, abs(value) / 10)
            distance = _distance(loss, start, i, value, telling, float(scale[i]), may_shrink=not x)
            scale[i] = scale[i] if distance is None else distance
            is_idle[i] = distance is None
            rough[i] = not is_idle[i] and _is_still(loss, start, i, value, scale[i])
            positive[i] = function.lower[i] == 0 and loss(moved(start, i, -x)) == math.inf
        # A change point does nothing while the levels on its two sides start equal, so it is tried where they differ.
        room = np.minimum(scale, 0.5 * np.subtract(function.upper, start))
        other = (start + ~is_idle * room * scattered(size)).tolist()
        if is_idle.any() and (value := loss(other)) < math.inf:
            for i in np.flatnonzero(is_idle).tolist():
                matters = _distance(loss, other, i, value, 0.01, float(scale[i]), may_shrink=False) is not None
                rough[i] = matters and _is_still(loss, other, i, value, scale[i])
    scale = np.minimum(scale, np.subtract(function.upper, function.lower))
    factor = np.array(start) != 0
    return replace(Space.alike(scale, units), positive=positive, factor=factor & ~rough, rough=rough)


def _is_still(loss: LossAt, point: Sequence[float], index: int, value: float, scale: float) -> bool:
    return any(loss(moved(point, index, side * 1e-4 * scale)) == value for side in (1, -1))


def _distance(
    loss: LossAt, start: Sequence[float], index: int, value: float, change: float, step: float, may_shrink: bool
) -> float | None:
    """How far the parameter must move, to a power of ten, to change the loss this much. None if no move does."""

    def is_enough(step: float) -> bool:
        changes = [abs(loss(moved(start, index, side * step)) - value) for side in (1, -1)]
        return max((x for x in changes if x < math.inf), default=math.inf) >= change

    if not is_enough(step):
        return next((step * 10.0**n for n in range(1, _DECADES // 2) if is_enough(step * 10.0**n)), None)
    if not may_shrink:
        return step
    return next((step / 10.0**n for n in range(_DECADES) if not is_enough(step / 10.0 ** (n + 1))), step)


def rounding_of(loss: LossAt, start: Sequence[float], scale: Sequence[float], trials: float) -> float:
    """The loss's relative error. Its high differences over a short line hold nothing else (Moré and Wild 2011)."""
    found: list[float] = []
    # A line may cross a kink or leave the valid region, so there are two.
    for spacing in (1.37e-6, -0.83e-6):
        if found and 3 * found[0] <= 2 * EPSILON:
            break
        values = np.array(
            [
                loss([x + n * spacing * (abs(x) or size) for x, size in zip(start, scale, strict=True)])
                for n in range(1, 9)
            ]
        )
        if np.isfinite(values).all():
            found.append(math.sqrt((np.diff(values, 4) ** 2).mean() / 70) / (abs(values[0]) + trials))
    return float(np.clip(3 * min(found, default=0.0), 2 * EPSILON, MOST_ROUNDING))
