"""Judges a point apart from the search that found it.

Most points are settled by their Hessian. The others get two experiments: the penalty shows which parameters diverge,
and the probes which are unidentified, and whether the point is a minimum at all.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.optimize.descend import descend, evaluate
from likelier.optimize.experiments import probe, runaways
from likelier.optimize.finish import better, finish
from likelier.optimize.objective import Objective, Runs
from likelier.optimize.quadratic import (
    LEVEL,
    NEGLIGIBLE,
    at_bounds,
    held_by_smoothing,
    noise,
    resolution,
    shape_of,
    spiking,
)

STATUSES = ("ok", "boundary", "unidentified", "diverged", "unbounded", "failed")
OK, BOUNDARY, UNIDENTIFIED, DIVERGED, UNBOUNDED, FAILED = range(len(STATUSES))


class Trouble(IntEnum):
    """What is special about one parameter's estimate. `KINK` stands for any maximum that is no parabola."""

    NONE = 0
    KINK = 1
    LOWER_BOUND = 2
    UPPER_BOUND = 3
    EDGE = 4
    FLAT = 5
    RISING = 6
    FALLING = 7
    VANISHING = 8
    SPIKE = 9


_STATUS_OF = np.array([OK, OK, BOUNDARY, BOUNDARY, BOUNDARY, UNIDENTIFIED, DIVERGED, DIVERGED, DIVERGED, UNBOUNDED])


class Verdicts(NamedTuple):
    """Per lane. `point` and `value` lie exactly on any edge; `runs` is just inside, where the solver can go on from.

    `covariance` is the inverse Hessian, NaN for parameters in trouble, and conditional on those at a bound or edge.
    """

    runs: Runs
    point: Floats
    value: Floats
    status: Ints
    trouble: Ints
    covariance: Floats


def judge(objective: Objective, runs: Runs) -> Verdicts:
    shape = shape_of(objective, runs)
    trouble = np.where(spiking(objective, runs), Trouble.SPIKE, Trouble.NONE)
    covariance, settled = shape.covariance, shape.regular | trouble.any(axis=0)
    doubtful = np.flatnonzero(~settled & (runs.value < np.inf))
    if len(doubtful):
        examined, trouble[:, doubtful], settled[doubtful] = _examine(objective, runs[doubtful])
        runs = runs.replaced(doubtful, examined)
    for at_bound, kind in zip(at_bounds(objective, runs), (Trouble.LOWER_BOUND, Trouble.UPPER_BOUND), strict=True):
        _mark(trouble, at_bound, kind)
    _mark(trouble, on_edges(objective, runs), Trouble.EDGE)
    _mark(trouble, on_kinks(objective, runs), Trouble.KINK)
    if len(minima := doubtful[settled[doubtful]]):
        trouble[:, minima], covariance[minima] = _errors(objective, runs[minima], trouble[:, minima])

    point, value = runs.point.copy(), runs.value
    held = np.flatnonzero(((trouble == Trouble.EDGE) | (trouble == Trouble.KINK)).any(axis=0) & objective.is_smoothed)
    if len(held):
        exact = at_smoothing_zero(
            objective, runs[held], shape_of(objective, runs[held], trouble[:, held] >= Trouble.FLAT).covariance
        )
        point[:, held], value[held] = exact.point, exact.value
    low, high = trouble == Trouble.LOWER_BOUND, trouble == Trouble.UPPER_BOUND
    point, value = onto_bounds(objective, runs.units, point, value, low, high)

    status = np.where(settled, _STATUS_OF[trouble].max(axis=0, initial=OK), FAILED)
    missing = ((trouble != Trouble.NONE) | (status >= UNBOUNDED)).T
    covariance = np.where(missing[:, :, None] | missing[:, None, :], np.nan, covariance)
    return Verdicts(runs, point, value, status, trouble, covariance)


def _mark(trouble: Ints, parameters: Flags, kind: Trouble) -> None:
    """The first trouble found in a parameter stands."""
    trouble[parameters & (trouble == Trouble.NONE)] = kind


def _examine(objective: Objective, runs: Runs, retries: int = 3) -> tuple[Runs, Ints, Flags]:
    """The runs, perhaps moved to a plainer or better point; their trouble; and whether each is a minimum at all."""
    before, had_converged = runs.value, runs.converged
    runs, rising, falling, vanishing = runaways(objective, runs)
    probed = probe(objective, runs)
    # A scale that goes to 0 by itself has met its bound. With others that run off, it is part of their limit.
    at_zero = vanishing & objective.space.positive[:, None] & ~(rising | falling).any(axis=0)
    kinds = [Trouble.RISING, Trouble.FALLING, Trouble.LOWER_BOUND, Trouble.VANISHING, Trouble.FLAT]
    trouble = np.select([rising, falling, at_zero, vanishing, probed.flat], kinds, Trouble.NONE)

    slack = 10 * NEGLIGIBLE + 4 * noise(objective, runs)
    beaten = probed.lowest.value < runs.value - slack
    is_minimum = ~beaten & (had_converged | trouble.any(axis=0) | _has_stopped(objective, runs))
    # Far out, a run also stops because the ridge has grown too narrow for rounding. That proves nothing.
    far = (objective.space.reach(runs.point) > 1e4 * objective.space.scale[:, None]).any(axis=0)
    is_minimum &= ~far | trouble.any(axis=0) | shape_of(objective, runs).stationary
    arrived = probed.arrived & ~beaten & ~trouble.any(axis=0)
    if arrived.any():
        there = probed.on_bound[arrived]
        runs = runs.replaced(arrived, evaluate(objective, there.point, there.units, there.smoothing))
    if retries and len(again := np.flatnonzero(beaten | (runs.value < before - 1e3 * slack))):
        start = better(runs, probed.lowest)[again]
        released = descend(objective, start.point, start.units, smoothing=start.smoothing)
        improved = finish(objective, better(start, released, -NEGLIGIBLE))
        examined, trouble[:, again], is_minimum[again] = _examine(objective, improved, retries - 1)
        runs = runs.replaced(again, examined)

    spike = spiking(objective, runs)
    if not objective.is_bounded:
        # A ridge that rises for ever grows too narrow to follow long before either parameter's own peak does.
        size = np.abs(runs.point) / objective.space.scale[:, None]
        spike |= (~is_minimum & (size > 1e12) & (resolution(runs) > 1e-9)) | (
            (size > 1e40) & (rising | falling) & probed.steep
        )
    return runs, np.where(spike, Trouble.SPIKE, trouble), is_minimum | spike.any(axis=0)


def _has_stopped(objective: Objective, runs: Runs) -> Flags:
    """Whether something other than the limit on steps explains why each run went no further."""
    low, high = at_bounds(objective, runs)
    lower, upper = objective.lower[:, runs.units], objective.upper[:, runs.units]
    creeping = ((low & (runs.point > lower)) | (high & (runs.point < upper))).any(axis=0)
    return np.asarray(runs.converged | creeping | objective.space.rough.any() | shape_of(objective, runs).stationary)


def _errors(objective: Objective, runs: Runs, trouble: Ints) -> tuple[Ints, Floats]:
    """The covariance at irregular minima, and their trouble with the parameters added for which it says nothing."""
    if (stiff := (trouble == Trouble.EDGE).any(axis=0)).any():
        # The faintest barrier is so stiff that rounding hides the curvature along its edge.
        near = runs[stiff]
        runs = runs.replaced(stiff, descend(objective, near.point, near.units, smoothing=1e-5, least_smoothing=1e-5))
    # A slope that remains at a minimum can only end in a jump or a kink.
    with np.errstate(all="ignore"):
        sloping = runs.gradient**2 > 1e-6 * np.abs(runs.curvature)
    jumping = sloping & objective.space.rough[:, None] & (trouble == Trouble.NONE)
    trouble[jumping] = Trouble.KINK
    covariance = covariance_apart_from(objective, runs, trouble, shape_of(objective, runs).pressed | jumping)
    _mark(trouble, ~(covariance.diagonal(0, 1, 2).T > 0), Trouble.KINK)
    return trouble, covariance


def covariance_apart_from(objective: Objective, runs: Runs, trouble: Ints, pressed: Flags) -> Floats:
    """The covariance of the parameters that are not in trouble, with the others free to adjust where they can.

    Only directions among the parameters in trouble are left out, and only those along which nothing changes.
    """
    size = objective.size
    loose = ((trouble >= Trouble.FLAT) & ~pressed).T
    # Relaxation confines the parameters on an edge or kink to it, so they need not be held.
    sound = (np.isin(trouble, (Trouble.NONE, Trouble.EDGE, Trouble.KINK)) & ~pressed).T
    reach = objective.space.reach(runs.point).T
    with np.errstate(all="ignore"):
        scale = reach[:, :, None] * reach[:, None, :]
        hessian = np.nan_to_num(runs.hessian * scale, posinf=0.0, neginf=0.0)
        values, vectors = np.linalg.eigh(hessian * loose[:, :, None] * loose[:, None, :])
        curved = values > np.maximum(LEVEL, 1e-13 * values[:, -1:])
        coupling = (hessian * loose[:, None, :]) @ vectors
        reduced = hessian - (coupling * np.where(curved, 1 / values, 0.0)[:, None, :]) @ coupling.transpose(0, 2, 1)
        slots = runs.slots.copy()
        slots[runs.at.hessian] = (reduced / scale)[:, runs.at.rows, runs.at.columns].T
    slots[runs.at.gradient] = 0.0
    shape = shape_of(objective, Runs(runs.at, slots, runs.units), ~sound.T)
    return np.where(shape.stationary[:, None, None], shape.covariance, np.full((size, size), np.nan))


def _curvature(objective: Objective, runs: Runs, factor: float) -> Floats:
    return np.abs(evaluate(objective, runs.point, runs.units, factor * runs.smoothing).curvature)


def on_edges(objective: Objective, runs: Runs) -> Flags:
    """The parameters whose curvature comes from the barrier, and so grows with the smoothing."""
    found = np.zeros(runs.point.shape, bool)
    if objective.has_edges:
        sharp = objective.with_sharp_kinks()
        pulled = evaluate(sharp, runs.point, runs.units, runs.smoothing) if objective.has_kinks else runs
        if len(lanes := np.flatnonzero(held_by_smoothing(pulled).any(axis=0))):
            found[:, lanes] = _curvature(sharp, runs[lanes], 2) > 1.1 * np.abs(pulled[lanes].curvature)
    return found


def on_kinks(objective: Objective, runs: Runs) -> Flags:
    """The parameters whose curvature comes from a rounded kink, and so falls as the rounding widens."""
    if not objective.has_kinks:
        return np.zeros(runs.point.shape, bool)
    return _curvature(objective, runs, 100) < 0.5 * np.abs(runs.curvature)


def at_smoothing_zero(objective: Objective, runs: Runs, covariance: Floats) -> Runs:
    """The points after a last step to smoothing 0, or as much of it as is valid."""
    with np.errstate(all="ignore"):
        force = runs.smoothing * runs.smoothing_gradient - runs.gradient
        move = np.nan_to_num(np.einsum("lij,jl->il", np.nan_to_num(covariance), force))
    # Rounding decides on which side of the edge a point falls, so rounder neighbours are tried too.
    tries = [_rounded(runs.point + move, bits) for bits in (30, 40)]
    tries += [runs.point + share * move for share in (1, 1 - 1e-4, 1 - 1e-2, 0.9, 0)]
    units = np.repeat(runs.units, len(tries))
    points = np.stack(tries, axis=2).reshape(objective.size, -1)
    tried = evaluate(objective, np.clip(points, objective.lower[:, units], objective.upper[:, units]), units)
    return tried.best_of(len(tries), tried.value + np.tile(1e-11 * np.arange(len(tries)), len(runs)))


def _rounded(points: Floats, bits: int) -> Floats:
    mantissa, exponent = np.frexp(points)
    return np.ldexp(np.rint(mantissa * 2.0**bits) / 2.0**bits, exponent)


def onto_bounds(
    objective: Objective, units: Ints, point: Floats, value: Floats, low: Flags, high: Flags
) -> tuple[Floats, Floats]:
    """Close the last gap to a bound that Newton's method could only approach, if the bound itself is valid."""
    target = np.where(low, objective.lower[:, units], np.where(high, objective.upper[:, units], point))
    short = ((low | high) & (target != point)).any(axis=0)
    if not short.any():
        return point, value
    there = value.copy()
    there[short] = evaluate(objective, target[:, short], units[short]).value
    closed = there < value + NEGLIGIBLE
    return np.where(closed, target, point), np.where(closed, there, value)
