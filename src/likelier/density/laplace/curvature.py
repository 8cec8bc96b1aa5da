"""Hessians for an objective that has only gradients: by differences where they matter, and between these by BFGS.

What a run has learnt lives in spare slots of its workspace, so lanes stay independent and results repeatable.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from likelier.arrays import Flags, Floats, Ints

# In conditional standard errors: the step of a difference, and the distance within which a Hessian counts as the same.
_STEP, _SAME_PLACE = 1e-4, 2e-3

# From points, their lanes and the modes to start from, to values, gradients and modes.
Slopes: TypeAlias = Callable[[Floats, Ints, Floats], tuple[Floats, Floats, Floats]]


class Known(NamedTuple):
    """Of a point, with the lanes last. `age` is 0 if nothing is known, and 1 if the Hessian is from differences."""

    age: Floats
    value: Floats
    point: Floats
    gradient: Floats
    hessian: Floats
    modes: Floats

    @staticmethod
    def length(size: int, effects: int) -> int:
        return 2 + 2 * size + size**2 + effects

    @staticmethod
    def within(slots: Floats, size: int) -> Known:
        """Its parts are views."""
        (age, value), point, gradient, hessian, modes = np.split(slots, np.cumsum([2, size, size, size**2]))
        return Known(age, value, point, gradient, hessian.reshape(size, size, slots.shape[1]), modes)

    def keep_only_the_shape(self) -> None:
        """For a like objective, as on other rows: the Hessian is then a first guess."""
        self.age[:], self.point[:] = 2 * np.sign(self.age), np.nan


class Direct(NamedTuple):
    """A way to the Hessian that is right but for the `rest` of the coordinates, and costs only a few gradients."""

    hessians: Callable[[Floats, Ints, Floats], Floats]
    rest: Ints
    # Whether it is cheaper than an update.
    is_for_every_step: bool = False


@np.errstate(all="ignore")
def advance(
    slopes: Slopes,
    known: Known,
    points: Floats,
    is_exact: Flags,
    reach: Floats,
    can_rise: Floats,
    direct: Direct | None,
    guess: Direct | None,
) -> Floats:
    """The values at these points, to which `known` is moved. `is_exact` lanes get a Hessian from differences.

    So does one that has had as many updates as differences would cost. `can_rise` is the room above each coordinate.
    A lane of which nothing is known starts from the `guess`, unless it is exact.
    """
    value, gradient, modes = known.value.copy(), known.gradient.copy(), known.modes.copy()
    if len(lanes := np.flatnonzero((known.age == 0) | (points != known.point).any(axis=0))):
        value[lanes], gradient[:, lanes], modes[:, lanes] = slopes(points[:, lanes], lanes, modes[:, lanes])
    valid, move = np.isfinite(value + gradient.sum(axis=0)), points - known.point
    curvature = np.abs(known.hessian.diagonal().T)
    stayed = (known.age == 1) & ((curvature * move**2).sum(axis=0) < _SAME_PLACE**2)
    is_due = (known.age == 0) | (known.age > 10 + 2 * len(points)) | bool(direct and direct.is_for_every_step)
    fresh = valid & ~stayed & (is_exact | is_due)
    if len(lanes := np.flatnonzero(valid & ~stayed & ~fresh)):
        change = (gradient - known.gradient)[:, lanes]
        known.hessian[..., lanes] = _updated(known.hessian[..., lanes], move[:, lanes], change, reach[:, lanes])
        known.age[lanes] += 1
    guessed = fresh & (known.age == 0) & ~is_exact & bool(guess)
    for chosen, way, age in ((guessed, guess, 2), (fresh & ~guessed, direct, 1)):
        if len(lanes := np.flatnonzero(chosen)) == 0:
            continue
        steps = _STEP * np.fmin(1 / np.sqrt(curvature), 0.1 * reach)
        steps = np.where(can_rise > steps, steps, -steps)[:, lanes]
        there = (points[:, lanes], gradient[:, lanes], modes[:, lanes])
        which = way.rest if way else np.arange(len(points))
        hessian = way.hessians(there[0], lanes, there[2]) if way else known.hessian[..., lanes]
        columns = _differenced(slopes, lanes, *there, which, steps[which])
        columns[which] = (columns[which] + columns[which].swapaxes(0, 1)) / 2
        hessian[:, which], hessian[which] = columns, columns.swapaxes(0, 1)
        known.hessian[..., lanes], known.age[lanes] = hessian, age
    known.value[valid], known.modes[:, valid] = value[valid], modes[:, valid]
    known.point[:, valid], known.gradient[:, valid] = points[:, valid], gradient[:, valid]
    return np.where(valid, value, np.nan)


def _differenced(
    slopes: Slopes, lanes: Ints, points: Floats, gradient: Floats, modes: Floats, which: Ints, steps: Floats
) -> Floats:
    size, steps = len(points), steps.ravel()
    columns, going = np.full((size, len(steps)), np.nan), np.arange(len(steps))
    # A step that leaves the valid region is taken the other way.
    for side in (1, -1) if len(which) else ():
        coordinate, lane = which[going // len(lanes)], going % len(lanes)
        moved = points[:, lane] + side * steps[going] * (np.arange(size)[:, None] == coordinate)
        value, there, _ = slopes(moved, lanes[lane], modes[:, lane])
        columns[:, going] = (there - gradient[:, lane]) / (moved - points[:, lane])[coordinate, range(len(going))]
        if len(going := going[~np.isfinite(value)]) == 0:
            break
    return columns.reshape(size, len(which), len(lanes))


def _updated(hessian: Floats, move: Floats, change: Floats, reach: Floats) -> Floats:
    """With Powell's damping, from a matrix that is first made positive definite."""
    unit = np.fmin(1 / np.sqrt(np.abs(hessian.diagonal())), 1e4 * reach.T)
    outer = unit[:, :, None] * unit[:, None]
    values, vectors = np.linalg.eigh(np.nan_to_num(hessian.transpose(2, 0, 1) * outer, posinf=0.0, neginf=0.0))
    hessian = ((vectors * np.maximum(np.abs(values), 1e-12)[:, None]) @ vectors.mT / outer).transpose(1, 2, 0)
    expected = np.einsum("ijl,jl->il", hessian, move)
    promised, found = (move * expected).sum(axis=0), (move * change).sum(axis=0)
    share = np.where(found < 0.2 * promised, 0.8 * promised / (promised - found), 1.0)
    change = share * change + (1 - share) * expected
    update = change * change[:, None] / (move * change).sum(axis=0) - expected * expected[:, None] / promised
    return np.asarray(hessian + np.where(promised > 1e-18, update, 0.0))
