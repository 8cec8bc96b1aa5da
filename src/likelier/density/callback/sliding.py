"""Minimises along kinks, where Newton's method stalls, by BFGS with a weak Wolfe search (Lewis and Overton 2013).

Each crossing of a kink teaches it a steep curvature in that direction alone, so its steps come to run along the kink,
however many parameters move it. Its slopes are differences so short that they seldom span one.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from likelier.arrays import Flags, Floats
from likelier.density.callback.edges import Lane, Slopes, Spot, settled
from likelier.density.callback.noise import Sharpness, sharpness
from likelier.graph.rounding import EPSILON
from likelier.optimize.newton import distance, penalty_at
from likelier.optimize.objective import TWO_SIDED, Layout, layout
from likelier.optimize.quadratic import NEGLIGIBLE

_MOST_STARTS, _STEPS_PER_PARAMETER, _MOST_TRIES = 12, 60, 60
# In steps of a difference: how far from the kinks a start lies, so that its slopes are those of one side.
_ASIDE = 1e4
# In log-likelihood units. A run with this tolerance only surveys the ground, and is not worth a slide.
SURVEY = 1e-3

Moved: TypeAlias = tuple[Spot, Slopes | None]
Move: TypeAlias = Callable[[Lane, Spot, Slopes, Sequence[float]], Moved]


def met_by(slopes: Slopes) -> set[Sharpness]:
    """What these differences have met. Only those that hint at something cost further calls."""
    differences, point = slopes.differences, np.array(slopes.differences.point)
    moves = [x for x in np.diag([axis.uneven * (not axis.brink) for axis in slopes.jet.axes]) if x.any()]
    return {sharpness(differences.loss, point - 2 * x, point + 2 * x, 100 * differences.noise) for x in moves}


def is_at_rest(slots: Floats, at: Layout) -> Flags:
    """The running lanes that have no slope but against a bound, and whose next step has no length."""
    point, slope, curvature = slots[at.point], slots[at.gradient], slots[at.hessian][at.diagonal]
    is_level = (slope**2 <= EPSILON**2 * np.abs(curvature)) | (point <= slots[at.lower]) | (point >= slots[at.upper])
    has_begun = (slots[at.running] != 0) & (slots[at.value] < math.inf)
    return np.asarray(has_begun & (is_level & (slots[at.trial] == point)).all(axis=0))


def under_penalty(move: Move, lane: Lane, start: list[float], slots: Floats, curvatures: Sequence[float]) -> Moved:
    """The optimiser adds any penalty in these slots itself. So that steers the move, but is no part of the result."""
    at, pulled = layout(len(start)), lane
    if slots[at.penalty]:
        hints = slots[at.origin], slots[at.scale], slots[at.logarithmic] == TWO_SIDED
        pulled = lane.adding(lambda point: float(slots[at.penalty] * distance(np.array(point), *hints).sum()))
    spot = Spot(start, pulled.loss(start))
    if slopes := pulled.slopes(spot, curvatures):
        spot, slopes = move(pulled, spot, slopes, curvatures)
    if slopes and slots[at.penalty]:
        slots[at.trial] = spot.point
        slopes.gradient[:] -= penalty_at(slots[:, None], at)[at.gradient, 0]
    return Spot(spot.point, lane.loss(spot.point)), slopes


def along_kinks(lane: Lane, spot: Spot, before: Slopes, curvatures: Sequence[float]) -> Moved:
    """The point that this one slides to. If that is a minimum on kinks, its slopes leave Newton's method at rest."""
    spot, is_least = _slid(lane, spot, before)
    slopes = lane.slopes(spot, curvatures)
    if slopes and is_least and len(slopes.pivots) == len(before.pivots) and (kinked := slopes.kinked()):
        inwards = 1.0 * np.less_equal(spot.point, lane.lower) - np.greater_equal(spot.point, lane.upper)
        slopes.gradient[:] = inwards * np.abs(slopes.gradient)
        # Across a kink the cross differences mean nothing.
        own = np.abs(slopes.hessian[kinked, kinked])
        slopes.hessian[kinked] = slopes.hessian[:, kinked] = 0.0
        slopes.hessian[kinked, kinked] = own
    return spot, slopes


def _slid(lane: Lane, spot: Spot, slopes: Slopes) -> tuple[Spot, bool]:
    """The lowest point that this one leads to, along any edges that it is on; and whether fresh starts gain no more."""
    free, point, rng = slopes.free, np.array(spot.point), np.random.default_rng(0)
    sizes, lower, upper = (np.array(x)[free] for x in (lane.sizes(spot.point), lane.lower, lane.upper))
    steps = np.abs([axis.step for axis in slopes.jet.axes]) / sizes
    steps = np.clip(steps / 100, 100 * lane.rounding, math.sqrt(lane.rounding) / 20)

    def at(shares: Floats) -> Spot:
        point[free] = np.minimum(np.maximum(shares * sizes, lower), upper)
        return settled(lane.loss, point.tolist(), slopes.pivots)

    def loss(shares: Floats) -> float:
        # A bound is one more kink, beyond which the loss rises.
        return at(shares).value + float(np.abs(shares * sizes - point[free]) @ (1 / sizes))

    for _ in range(_MOST_STARTS):
        start = np.array(spot.point)[free] / sizes + _ASIDE * steps * rng.normal(size=len(free))
        end = _descended(loss, start, steps)
        for bound in (lower / sizes, upper / sizes):
            beyond = np.where(np.abs(end - bound) < _ASIDE * steps, 2 * bound - end + np.sign(bound - end), end)
            end = beyond if at(beyond).value < at(end).value + NEGLIGIBLE else end
        before, spot = spot.value, min(spot, at(end), key=lambda spot: spot.value)
        if spot.value > before - NEGLIGIBLE - slopes.differences.noise:
            return spot, True
    return spot, False


def _descended(loss: Callable[[Floats], float], point: Floats, steps: Floats) -> Floats:
    def gradient(point: Floats, value: float) -> Floats:
        return np.array([(loss(x) - value) / step for x, step in zip(point + np.diag(steps), steps, strict=True)])

    identity, value = np.eye(len(point)), loss(point)
    slope = gradient(point, value)
    inverse = 0.01 * identity / max(1.0, float(np.linalg.norm(slope)))
    for _ in range(_STEPS_PER_PARAMETER * len(point)):
        move, short, long, share = -inverse @ slope, 0.0, math.inf, 1.0
        for _ in range(_MOST_TRIES):
            if not (np.abs((share - short) * move) > steps).any():
                return point + short * move if short else point
            if not (there := loss(point + share * move)) < value + 1e-4 * share * (slope @ move):
                long = share
            elif (ahead := gradient(point + share * move, there)) @ move < 0.5 * (slope @ move):
                short = share
            else:
                break
            share = min(2 * share, (short + long) / 2)
        else:
            return point + short * move
        move, change = share * move, ahead - slope
        turn = identity - np.outer(move, change) / (move @ change)
        inverse = turn @ inverse @ turn.T + np.outer(move, move) / (move @ change)
        point, value, slope = point + move, there, ahead
    return point
