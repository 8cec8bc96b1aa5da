"""Follows a ridge by holding one parameter ever further along it and refitting the others.

Newton's method crawls along a valley that curves or narrows. Across it, it is quick.
"""

from collections.abc import Sequence

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.optimize.descend import affordable, descend, of_lanes, values_at
from likelier.optimize.objective import FAR, Objective, Runs
from likelier.optimize.quadratic import NEGLIGIBLE, looseness, quadratic_at

# Each stage moves the held parameter by a factor of about 3, or by a quarter where a refit loses the ridge by that.
_STRIDES = (1.2, 0.24)
# Of more parameters, only this many of the least determined are tried.
_MOST_HELD = 6


def follow(objective: Objective, runs: Runs, held: Flags | None = None, penalty: Floats | None = None) -> Runs:
    """Each run as far as moving any one parameter, either way, goes on gaining. `penalty` is as for `descend`."""
    stuck = np.arange(len(runs))
    for stride in _STRIDES:
        start, strength = runs[stuck], None if penalty is None else penalty[stuck]
        ends = _followed(objective, start, stride, of_lanes(held, stuck), strength)
        runs = runs.replaced(stuck, ends)
        if len(stuck := stuck[~ends.converged & ~(ends.worst < start.worst)]) == 0:
            break
    return runs


def _followed(objective: Objective, runs: Runs, stride: float, held: Flags | None, penalty: Floats | None) -> Runs:
    chosen = np.argsort(-looseness(objective, runs), kind="stable")[:, :_MOST_HELD]
    lane, place, side = np.indices((*chosen.shape, 2)).reshape(3, -1)
    parameter, ends = chosen[lane, place], runs[lane]
    moved = np.arange(objective.size)[:, None] == parameter
    pinned = moved | (False if held is None else of_lanes(held, lane))
    going = np.flatnonzero(~(moved & (False if held is None else of_lanes(held, lane))).any(axis=0))
    last, before = np.array([ends.point, ends.point])
    slopes = following(objective, ends, pinned, parameter)
    for stage in range(affordable(objective, 1200) // 30):
        here = ends[going]
        position = here.point[parameter[going], np.arange(len(going))]
        target = _further(objective, position, parameter[going], here.units, np.where(side[going], stride, -stride))
        if stage:
            guesses = _extrapolated(here.point, last[:, going], before[:, going])
        else:
            guesses = _along(here.point, slopes[:, going], position, target)
        there = descend(
            objective,
            best_guess(objective, here.units, guesses, moved[:, going], target),
            here.units,
            steps=25,
            held=pinned[:, going],
            smoothing=here.smoothing,
            penalty=None if penalty is None else penalty[lane[going]],
        )
        gained = there.worst < here.worst - 0.01 * NEGLIGIBLE
        if len(going := going[gained]) == 0:
            break
        before[:, going], last[:, going] = last[:, going], here.point[:, gained]
        ends = ends.replaced(going, there[gained])
    best = ends.best_of(2 * chosen.shape[1])
    if len(lanes := np.flatnonzero(best.worst < runs.worst)) == 0:
        return runs
    # Once more with the parameter let go, so that the result has all its derivatives.
    strength = None if penalty is None else penalty[lanes]
    start, held = best[lanes], of_lanes(held, lanes)
    freed = descend(
        objective, start.point, start.units, steps=20, held=held, smoothing=start.smoothing, penalty=strength
    )
    gained = freed.worst < runs.worst[lanes]
    return runs.replaced(lanes[gained], freed[gained])


@np.errstate(all="ignore")
def _further(objective: Objective, values: Floats, parameter: Ints, units: Ints, stride: Floats) -> Floats:
    """By a factor, except near the origin of a parameter that may cross it."""
    space = objective.space
    origin, scale = space.origin[parameter, units], space.scale[parameter, units]
    across = origin + scale * np.sinh(np.arcsinh((values - origin) / scale) + stride)
    return np.asarray(np.where((space.positive | space.divisor)[parameter], values * np.exp(stride), across))


@np.errstate(all="ignore")
def following(objective: Objective, runs: Runs, pinned: Flags, parameter: Ints) -> Floats:
    """How fast the others follow each lane's parameter, by the Hessian. Among levels they are left to the refit."""
    if runs.at.shape.has_levels:
        return np.zeros(runs.point.shape)
    pull = runs.hessian[np.arange(len(runs)), parameter]
    return np.asarray(np.nan_to_num(-np.einsum("lij,lj->il", quadratic_at(objective, runs, pinned).covariance, pull)))


@np.errstate(all="ignore")
def _along(points: Floats, slopes: Floats, here: Floats, target: Floats) -> list[Floats]:
    """Where the others may be once one parameter has gone from `here` to `target`: by sums, by powers, or in place."""
    return [points + slopes * (target - here), points * (target / here) ** (slopes * here / points), points]


@np.errstate(all="ignore")
def _extrapolated(points: Floats, last: Floats, before: Floats) -> list[Floats]:
    """Far along a ridge each parameter, or its log, is a constant plus a power of the held one.

    So the moves that led from the points `before` and `last` to these grow by one ratio.
    """

    def next_of(move: Floats, earlier: Floats) -> Floats:
        return np.asarray(move * np.clip(np.nan_to_num(move / earlier, nan=1.0), 0.0, 1e6))

    factor = points / last
    by_sums = points + next_of(points - last, last - before)
    by_logs = points * np.exp(next_of(log_move := np.log(factor), np.log(last / before)))
    moves_by_decades = np.abs(log_move) > np.log(FAR) / 3
    return [points, by_sums, points * factor, np.where(moves_by_decades, by_logs, by_sums)]


def best_guess(objective: Objective, units: Ints, guesses: Sequence[Floats], held: Flags, target: Floats) -> Floats:
    """Lane by lane, the best of these points, with the one `held` parameter at its `target`."""
    points = np.where(held[:, :, None], target[:, None], np.nan_to_num(np.stack(guesses, axis=2)))
    units = np.repeat(units, len(guesses))
    points = np.clip(points.reshape(objective.size, -1), objective.lower[:, units], objective.upper[:, units])
    return values_at(objective, points, units).best_of(len(guesses)).point
