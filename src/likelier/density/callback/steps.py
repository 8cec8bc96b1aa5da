"""Finds whether a function has steps or noise, and whether these are the model's own or hide a smooth surface."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from likelier.density.callback.density import Callback
from likelier.density.callback.differences import MOST_ROUNDING, moved
from likelier.density.callback.edges import Lane
from likelier.density.callback.noise import FAINTEST_JUMP, jump_beside, jump_between, jump_within, noise_within
from likelier.density.callback.rough import STRAIGHT, Rough
from likelier.density.callback.surface import INTERVAL, ONE_ERROR, SLIGHT, Surface
from likelier.graph.rounding import EPSILON
from likelier.optimize.descend import descend

# In log-likelihood units: a rounding error that differences cannot bear.
_COARSE = 1e-5
# Likewise, a jump that moves a maximum by about a hundredth of a standard error at most.
_FAINT = 1e-4
# The noise whose window spans a 95% interval.
_FIRST_GUESS = 0.0625
# Across a window. Even rounding to one decimal gives more.
_FEW_STEPS = 16
# With more, a surface costs so many calls that faint rounding, as of single precision, is left to differences.
_FEW_PARAMETERS = 8


def smoothed_if_rough(density: Callback) -> Callback:
    """What counts is the noise near the maximum. So if the function shows any roughness, that is sought first."""
    if (valid := density.valid_start) is None:
        return density
    (unit, start), sizes = valid, density.space.scale[:, 0]
    loss, trials = density.loss_of(unit), float(density.trials[unit])
    size = abs(loss(start)) + trials
    jump = jump_beside(loss, np.array(start), sizes, max(100 * density.rounding, FAINTEST_JUMP) * size)
    # Values that are rounded to some decimals keep their error as they fall towards the minimum.
    is_coarse = density.rounding > max(100 * EPSILON, min(FAINTEST_JUMP, _COARSE / size))
    is_coarse &= density.size <= _FEW_PARAMETERS or density.rounding >= MOST_ROUNDING
    if not (jump or is_coarse or density.space.rough.any() or (jump := _jump_downhill(density, unit, start))):
        return density
    # From above, since a window that is too small fits one wiggle and finds little noise in it.
    rough = Rough(density, min(max(10 * jump, _FIRST_GUESS), INTERVAL))
    spot = min(rough.runs_from(unit, [start], 0, 4), key=lambda spot: spot.value)
    point, axes, least = np.array(spot.point), 0.1 * np.diag(rough.lane(unit).sizes(spot.point)), 0.0
    for _ in range(8):
        smoother = rough.smoother(unit)
        if (surface := smoother.minimum(point, axes)) is None:
            return density
        if loss(surface.point.tolist()) > spot.value + smoother.close:
            # Beside a plateau the surface may end up a wall, whose steps are far higher than any near the maximum.
            surface = surface._replace(point=np.array(spot.point), value=spot.value)
        point, ceiling = surface.point, surface.value + 2 * smoother.rise
        noise, faintest = noise_within(loss, point, surface.axes, ceiling), FAINTEST_JUMP * (abs(ceiling) + trials)
        # Where the maximum is one level step, only the start has shown the steps' height.
        least = least or jump_within(loss, point, surface.axes, ceiling, faintest)
        if not (least := least or min(jump, ONE_ERROR) * (noise == 0)):
            return density
        rough = Rough(density, max(noise, least / math.sqrt(12)))
        axes = surface.axes * math.sqrt(rough.smoother(unit).rise / smoother.rise)
        if 0.5 < rough.roughness / smoother.noise < 1.5:
            break
    assert surface is not None
    rough.axes = axes * math.sqrt(trials)
    return density if least > SLIGHT and _has_own_steps(smoother.lane, surface, least) else rough


def _jump_downhill(density: Callback, unit: int, start: Sequence[float]) -> float:
    """Within the 95% region of the point where Newton's method ends. At a mild start a solver may never change step."""
    run = descend(density, np.array(start)[:, None], np.array([unit]), damping=1e-6, tolerance=ONE_ERROR)
    lane, point = density.lane(unit), run.point[:, 0]
    sizes = np.array(lane.sizes(point.tolist()))
    if not np.isfinite(hessian := run.hessian[0] * np.outer(sizes, sizes)).all():
        return 0.0
    bends, turn = np.linalg.eigh(hessian)
    axes = turn.T * sizes * np.minimum(np.sqrt(2 * INTERVAL / np.abs(bends)), STRAIGHT)[:, None]
    lines = (np.clip([point - axis, point + axis], lane.lower, lane.upper) for axis in axes)
    jump = next(filter(None, (jump_between(lane.loss, begin, end, _FAINT) for begin, end in lines)), 0.0)
    # Jumps that are both rare and high have no surface beneath them. The fit's note tells of them instead.
    return jump if jump < INTERVAL else 0.0


def _has_own_steps(lane: Lane, surface: Surface, jump: float) -> bool:
    """Whether the steps are the model's own, as of a change point or a whole number, with no surface beneath them.

    Such steps are few, or one a row. Unlike those of rounding, they are high, or leave some other parameter smooth.
    """
    is_sparse, is_level, is_smooth, point = False, False, False, surface.point.tolist()

    def changes(i: int, width: float) -> list[bool]:
        line = [lane.loss(moved(point, i, step)) for step in np.linspace(-width, width, 8 * _FEW_STEPS)]
        return [a != b for a, b in pairwise(line) if a + b < math.inf]

    for i, (width, size) in enumerate(zip(np.linalg.norm(surface.axes, axis=1), lane.sizes(point), strict=True)):
        steps, ends = changes(i, width), (np.array(moved(point, i, side * width)) for side in (-1, 1))
        # A whole number's steps are even, however many of them a long ridge holds.
        if sum(steps) > _FEW_STEPS and jump > ONE_ERROR:
            fewer = changes(i, width * _FEW_STEPS / 2 / sum(steps))
            is_sparse |= 3 < sum(fewer) <= _FEW_STEPS and _are_even(fewer)
        if 0 < sum(steps) <= min(max(_FEW_STEPS, lane.trials * 2 * width / size), len(steps) / 2):
            # A narrow window may hold few steps of a simulation too. Those are uneven, and outnumber the rows.
            is_sparse |= _are_even(steps) or sum(wider := changes(i, max(size / 2, _FEW_STEPS * width))) <= max(
                lane.trials, len(wider) / 2
            )
        # As a change point is beyond the last row.
        is_level |= not any(steps)
        is_smooth |= all(steps) and not jump_between(lane.loss, next(ends), next(ends), 1e-3 * jump)
    return (is_smooth and (is_sparse or is_level)) or (is_sparse and jump > INTERVAL)


def _are_even(steps: Sequence[bool]) -> bool:
    return bool((np.abs(np.diff(np.flatnonzero(steps), 2)) <= 1).all())
