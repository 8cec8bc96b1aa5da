"""Finds the jumps that leave a function without a verdict, as those of a solver that has turned unstable.

A jump at a fixed value of one parameter belongs to the model, as a shift's does at a response, and can hold a minimum.
One that several parameters move can stop each of them alone, while together they could still gain along it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import product

import numpy as np

from likelier.arrays import Floats, scattered
from likelier.density.callback.differences import is_held_by_jump, moved
from likelier.density.callback.edges import Lane, Slopes, Spot, towards
from likelier.density.callback.noise import jump_in_errors
from likelier.density.callback.surface import INTERVAL
from likelier.optimize.optima import SAME

# As shares of a parameter's size: a step that sees nothing but a jump, and how far from a minimum jumps matter.
_TINY, _NEARBY = 1e-10, 0.15
# Likewise: far enough for a solver to change its steps, and how exactly a jump is placed on so long a line.
_FAR, _PLACED = 0.6, 1e-7
_SAMPLES, _HALVINGS = 40, 26


def _is_shared(lane: Lane, point: list[float], i: int, within: float = _TINY) -> bool:
    """Whether the jump that lies here along this axis has gone once the other parameters have moved a little."""
    sizes = within * np.array(lane.sizes(point))
    shift = 1e4 * sizes * (0.5 + scattered(len(point))) * (np.arange(len(point)) != i)
    shifted = (point + np.where(point + shift < lane.upper, shift, -shift)).tolist()
    here, there = (lane.loss(moved(x, i, sizes[i])) - lane.loss(moved(x, i, -sizes[i])) for x in (point, shifted))
    return max(2 * abs(there), SAME) < abs(here)


def up_to_jump(lane: Lane, spot: Spot, slopes: Slopes, curvatures: Sequence[float]) -> tuple[Spot, Slopes | None]:
    """Where the slope meets a jump within these differences, which Newton's method would only creep up to and along."""

    def walled(point: Sequence[float], level: float = spot.value) -> float:
        return value if (value := lane.loss(point)) <= level else math.inf

    for i, axis in zip(slopes.free, slopes.jet.axes, strict=True):
        beyond = moved(spot.point, i, -math.copysign(2 * axis.uneven, slopes.gradient[i]))
        if axis.uneven and not axis.brink and walled(beyond) == math.inf:
            spot = towards(walled, spot, beyond, lane.sizes(spot.point))
    if (found := lane.slopes(spot, curvatures)) and is_against_jump(lane, spot.point):
        found.gradient[:] = 0.0
    return spot, found


def is_against_jump(lane: Lane, point: list[float]) -> bool:
    sizes = lane.sizes(point)
    held = (i for i in lane.movable if is_held_by_jump(lane.loss, point, i, _TINY * sizes[i]))
    return any(_is_shared(lane, point, i) for i in held)


def jump_near(lane: Lane, point: Floats, directions: Floats) -> tuple[float, Floats]:
    """The highest in these directions from a minimum, in standard errors, and its place.

    Between its changes of step a solver is smooth, however wrong. Only the jumps at those changes show its error.
    """
    sizes, moves = np.array(lane.sizes(point.tolist())), []
    for direction in np.nan_to_num(directions):
        move = _FAR * direction / np.abs(direction / sizes).max()
        moves += [np.clip(point + way * move, lane.lower, lane.upper) - point for way in (-1, 1)]
    # The fit may never have called the function so far out, and must not be lost if it fails there.
    with np.errstate(all="ignore"), suppress(Exception):
        return jump_in_errors(lane.loss, point, np.array(moves))
    return 0.0, point


def is_among_jumps(lane: Lane, point: list[float]) -> bool:
    """Whether jumps that several parameters move may hide a better minimum, or show an error above a standard one."""
    jumps = (jump_near(lane, np.array(point), axis[None]) for axis in np.eye(len(point)))
    is_off = (jump > 1 and _is_shared(lane, place.tolist(), i, _PLACED) for i, (jump, place) in enumerate(jumps))
    return _jumps_back(lane, point) or any(is_off)


def _jumps_back(lane: Lane, point: list[float]) -> bool:
    """Whether near this minimum the loss comes back down by a high jump that several parameters move.

    Beyond that lies a valley that no slope leads to. A penalty has none, since it only jumps up.
    """
    # The fit may never have called the function at such values, and must not be lost if it fails there.
    with suppress(Exception):
        for (i, size), side in product(enumerate(lane.sizes(point)), (-1, 1)):
            moves = side * _NEARBY * size * np.linspace(0, 1, _SAMPLES) ** 2
            values = np.array([lane.loss(moved(point, i, x)) for x in moves.tolist()])
            falls = np.flatnonzero((np.diff(values) < -INTERVAL) & (values[:-1] < math.inf))[:, None] + [0, 1]
            if any(_is_jump(lane, point, i, moves[ends], values[ends]) for ends in falls):
                return True
    return False


def _is_jump(lane: Lane, point: list[float], i: int, moves: Floats, values: Floats) -> bool:
    falls = []
    for _ in range(_HALVINGS):
        value = lane.loss(there := moved(point, i, float(moves.mean())))
        replaced = int(value < values.mean())
        moves[replaced], values[replaced] = moves.mean(), value
        falls.append(float(values[0] - values[1]))
        if not INTERVAL < falls[-1] < math.inf:
            return False
    # A fall that keeps growing is that from a density's own 0 to the floor that stands in for it.
    return falls[-1] < 1.1 * falls[_HALVINGS // 2] and _is_shared(lane, there, i)
