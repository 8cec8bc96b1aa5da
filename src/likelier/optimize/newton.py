"""One step of damped Newton's method within bounds, for every lane at once.

It judges the trial that was just evaluated, and proposes the next. Nothing in it depends on the parameters' units.
Smoothing falls towards a floor as the lane converges, and each fall is anticipated by a step along the path of minima.

The code is plain NumPy without branches on values, so it also runs on traced arrays, which is how it is compiled.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from likelier.graph.expr import BY_INPUT, ONE, ZERO, Expr, symbol
from likelier.graph.rounding import EPSILON
from likelier.kernel.routine import Routine
from likelier.kernel.tracing import Array, Traced
from likelier.optimize.objective import ALWAYS, TWO_SIDED, Layout, layout, margin

LEAST_SMOOTHING = 1e-9
_LEAST_DAMPING = 1e-15
_MOST_REJECTIONS = 24
# No step goes further than this many times a parameter's reach, or powers of e.
_LONGEST_STEP = 3.0

_sum = np.add.reduce


class _Outcome(NamedTuple):
    """How the trial fared. `sharpened` lanes tried a lower smoothing. `best` is the evaluation at `point`."""

    accepted: Array
    sharpened: Array
    gain: Array
    noise: Array
    resolution: Array
    best: Array
    point: Array
    smoothing: Array
    exactness: Array


class _Parabola(NamedTuple):
    """The local model. `diagonal` replaces the Hessian's, `weight` scales the damping, and `longest` limits a move."""

    logarithmic: Array
    longest: Array
    diagonal: Array
    weight: Array


def step(slots: Array, at: Layout, smoothed: bool, scoring: bool, penalised: bool) -> list[tuple[slice | int, Array]]:
    """The slots to change, with their new values."""
    now = _judge(slots, at, smoothed, penalised)
    parabola = _parabola(slots, at, now)
    damping = _damping(slots, at, now, parabola)
    (move, *drift), undamped = _newton(slots, at, now, parabola, damping, smoothed)
    decrement = -0.5 * _sum(now.best[at.gradient] * move)

    near = calm = decrement < slots[at.tolerance] + 16 * now.resolution * now.resolution
    # A small promise counts only if damping is not what makes it small, or if less damping has just failed.
    trusted = undamped | (~now.accepted & ~now.sharpened)
    finished = calm & trusted
    changes: list[tuple[slice | int, Array]] = []
    if smoothed:
        floor = np.fmax(slots[at.least_smoothing], 30 * slots[at.noise])
        near = calm | ((decrement < slots[at.centring] * now.smoothing) & (now.smoothing > floor))
        shrinkage, lower_smoothing = _lower_smoothing(slots, at, now, drift[0])
        fall = np.where(near & trusted & (now.accepted | calm), np.fmax(lower_smoothing, floor) - now.smoothing, 0.0)
        fall = np.fmin(fall, 0.0)
        move, finished = move + fall * drift[0], finished & (now.smoothing <= floor)
    proposal, fraction, promised = _propose(slots, at, now, parabola, move)
    if smoothed:
        # Rounding must not leave the smoothing a hair above its floor.
        smoothing = np.where(fraction * fall < 0, np.fmax(now.smoothing + fraction * fall, floor), now.smoothing)
        changes += [(at.trial_smoothing, np.where(smoothing < 1.001 * floor, np.fmin(smoothing, floor), smoothing))]
        changes += [(at.shrinkage, shrinkage)]
    if scoring:
        # Within a fraction of a standard error the exact Hessian converges faster, and the verdict needs it.
        # Scoring misses the curvature of a rounded kink, so there the damping never falls.
        close = decrement < slots[at.scoring_gain]
        close = close if smoothed else (close & undamped) | (decrement < 1e-7)
        changes.append((at.trial_exactness, close | calm))
        finished = finished & ((now.exactness != 0) | ~now.accepted)
    running, started = slots[at.running] != 0, now.best[at.value] < np.inf
    rejections = np.where(now.accepted, 0.0, slots[at.rejections] + 1)
    return [
        *changes,
        (at.best, now.best),
        (at.point, now.point),
        (at.smoothing, now.smoothing),
        (at.exactness, now.exactness),
        (at.error, np.where(now.accepted, slots[at.trial_error], slots[at.error])),
        (at.converged, np.where(running, finished & started, slots[at.converged])),
        (at.running, running & started & ~finished & (rejections < _MOST_REJECTIONS)),
        (at.trial, np.where(started, proposal, slots[at.trial])),
        (at.damping, np.where(near & ~trusted, 1e-3 * damping, damping)),
        (at.promised, promised),
        (at.rejections, rejections),
    ]


def _judge(slots: Array, at: Layout, smoothed: bool, penalised: bool) -> _Outcome:
    """Accept a trial that is valid, and no worse than the old point would be at the trial's smoothing."""
    new = slots[at.evaluation] + penalty_at(slots, at) if penalised else slots[at.evaluation]
    old, point, smoothing = slots[at.best], slots[at.point], slots[at.smoothing]
    running, movable = slots[at.running] != 0, slots[at.lower] < slots[at.upper]
    # Derivatives by a held parameter are never used, and may be infinite.
    usable = np.concatenate([running[None], movable, movable[at.rows] & movable[at.columns], running[None], movable])
    new = np.where(usable, new, 0.0)
    resolution = EPSILON * np.sqrt(_sum(abs(old[at.hessian][at.diagonal]) * point * point))
    rounding = np.fmin(resolution, 1e-3)
    if smoothed:
        # A barrier's curvature says nothing about rounding, but the force with which it holds the point does.
        force = EPSILON * abs(smoothing * old[at.smoothing_gradient] * point)
        rounding = np.where(_sum(force * force) > 0.1 * smoothing * resolution * resolution, _sum(force), rounding)
    noise = slots[at.noise] + 4 * (EPSILON * abs(old[at.value]) + rounding)
    shift = (slots[at.trial_smoothing] - smoothing) * old[at.smoothing_slope]
    gain = old[at.value] + shift - new[at.value]
    # Away from a kink its rounding is quadratic in the smoothing, so removing it gains half of what the slope says.
    charge = margin(slots[at.trial_error]) - margin(slots[at.error])
    accepted = running & (_sum(abs(new)) < np.inf) & (gain - charge >= -noise - 0.55 * abs(shift))
    return _Outcome(
        accepted=accepted,
        sharpened=slots[at.trial_smoothing] != smoothing,
        gain=gain,
        noise=noise,
        resolution=resolution,
        best=np.where(accepted, new, old),
        point=np.where(accepted, slots[at.trial], point),
        smoothing=np.where(accepted, slots[at.trial_smoothing], smoothing),
        exactness=np.where(accepted, slots[at.trial_exactness], slots[at.exactness]),
    )


def _parabola(slots: Array, at: Layout, now: _Outcome) -> _Parabola:
    point, gradient, curvature = now.point, now.best[at.gradient], now.best[at.hessian][at.diagonal]
    # Factors cannot take a parameter through 0, so one that the data hardly tell from 0 moves by sums again.
    distinct = abs(curvature) * point * point > 0.1
    logarithmic = ((slots[at.logarithmic] >= ALWAYS) | ((slots[at.logarithmic] > 0) & distinct)) & (point != 0)
    reach = np.fmax(abs(point - slots[at.origin]), slots[at.scale])
    longest = _LONGEST_STEP * np.where(logarithmic, abs(point), reach)
    curvature = curvature + np.where(logarithmic, now.exactness * gradient / point, 0.0)
    # Damping scales with the diagonal, so the step is the same in seconds or milliseconds.
    weight = np.fmax(np.fmax(abs(curvature), abs(gradient) / longest), 1e-14 / (longest * longest))
    return _Parabola(logarithmic, longest, np.where(curvature < 0, curvature, weight), weight)


def _damping(slots: Array, at: Layout, now: _Outcome, parabola: _Parabola) -> Array:
    """Less after a step that kept its promise. After a rejection, enough to cut the failed step to a quarter."""
    promised, damping, failed = slots[at.promised], slots[at.damping], slots[at.trial] - now.point
    eased = np.where(now.gain + now.noise > 0.75 * promised, 0.1, np.where(now.gain > 0.25 * promised, 0.7, 2.0))
    length = np.fmax(_sum(parabola.weight * failed * failed), 1e-300)
    raised = np.where(now.sharpened, damping, 2 * damping + 3 * abs(_sum(now.best[at.gradient] * failed)) / length)
    return np.fmax(np.where(now.accepted, damping * np.where(now.sharpened, 0.1, eased), raised), _LEAST_DAMPING)


def _newton(
    slots: Array, at: Layout, now: _Outcome, parabola: _Parabola, damping: Array, smoothed: bool
) -> tuple[list[Array], Array]:
    """The move, and if smoothed the minimum's drift per unit of smoothing; and whether the damping is negligible."""
    point, gradient, lower, upper = now.point, now.best[at.gradient], slots[at.lower], slots[at.upper]
    free = (lower < upper) & ~((point <= lower) & (gradient >= 0)) & ~((point >= upper) & (gradient <= 0))
    unit = np.where(free, 1 / np.sqrt(parabola.weight * (1 + damping)), 0.0)
    pivots = np.where(free, (parabola.diagonal + damping * parabola.weight) * unit * unit, 1.0)
    matrix = np.where(at.shape.is_diagonal, pivots[at.rows], now.best[at.hessian] * unit[at.rows] * unit[at.columns])
    slopes = [gradient, now.best[at.smoothing_gradient]] if smoothed else [gradient]
    solutions, least_pivot = at.shape.solve(matrix, np.stack([slope * unit for slope in slopes]))
    moves = [-solutions[:, side] * unit for side in range(len(slopes))]
    return moves, (damping < 0.1 * least_pivot) | (damping <= _LEAST_DAMPING)


def _lower_smoothing(slots: Array, at: Layout, now: _Outcome, drift: Array) -> tuple[Array, Array]:
    """The factor by which smoothing falls, bolder after each fall that worked; and the next smoothing to try."""
    shrinkage = slots[at.shrinkage]
    bolder = np.fmax(shrinkage * shrinkage, slots[at.least_shrinkage])
    shrinkage = np.where(now.sharpened, np.where(now.accepted, bolder, np.sqrt(shrinkage)), shrinkage)
    # This comes to the number of edges and kinks that hold the point. Without any, smoothing can all but go.
    holding = -now.smoothing * _sum(now.best[at.smoothing_gradient] * drift)
    return shrinkage, now.smoothing * shrinkage * np.where(holding < 0.02, 1e-3, 1.0)


def _propose(slots: Array, at: Layout, now: _Outcome, parabola: _Parabola, move: Array) -> tuple[Array, Array, Array]:
    """The next trial, the share of the move that it takes, and the gain that the parabola promises for it."""
    point, lower, upper, logarithmic = now.point, slots[at.lower], slots[at.upper], parabola.logarithmic
    # Stop at the first bound on the way, unless it is so close that sliding along it is better.
    room = np.where(move > 0, upper - point, point - lower)
    to_bound = np.where(logarithmic | (room <= 0), np.inf, np.fmax(room / abs(move) * (1 + 1e-9), 0.02))
    allowed = np.where(move == 0, np.inf, np.fmin(parabola.longest / abs(move), to_bound))
    fraction = np.fmin(1.0, np.fmin.reduce(allowed))
    move = fraction * move
    unbounded = np.where(logarithmic, point * np.exp(np.where(logarithmic, move / point, 0.0)), point + move)
    proposal = np.fmin(np.fmax(unbounded, lower), upper)
    move = np.where(proposal == unbounded, move, proposal - point)
    bend = np.where(at.shape.is_diagonal, 0.5 * parabola.diagonal[at.rows], now.best[at.hessian])
    return proposal, fraction, -_sum(now.best[at.gradient] * move) - _sum(bend * move[at.rows] * move[at.columns])


@cache
def step_routine(size: int, smoothed: bool, scoring: bool, penalised: bool) -> Routine:
    at = layout(size)
    leaves = [symbol(f"slot {slot}", BY_INPUT) for slot in range(at.slots)]
    values = np.array(leaves, object)[:, None]
    # What the variant never varies is folded away.
    if not smoothed:
        values[at.smoothing] = values[at.trial_smoothing] = ZERO
        for block in (at.best, at.evaluation):
            values[block][at.smoothing_slope :] = ZERO
    if not scoring:
        values[at.exactness] = values[at.trial_exactness] = ONE
    writes: dict[int, Expr] = {}
    for place, result in step(Traced(values), at, smoothed, scoring, penalised):
        writes.update(zip(np.ravel(np.arange(at.slots)[place]).tolist(), result.items.flat, strict=True))
    return Routine({leaf: slot for slot, leaf in enumerate(leaves)}, writes)


def distance(point: Array, origin: Array, scale: Array, two_sided: Array) -> Array:
    """Grows as twice the log of a parameter's distance from ordinary values, or also of its closeness to 0."""
    ratio = (point - origin) / (0.1 * scale)
    return np.log(1 + ratio * ratio) + np.where(two_sided, np.log(1 + 1e4 / (ratio * ratio)), 0.0)


def penalty_at(slots: Array, at: Layout) -> Array:
    """The evaluation of the summed distance at the trial. Its curvature is an upper bound, and so never negative."""
    offset, scale, strength = slots[at.trial] - slots[at.origin], slots[at.scale], slots[at.penalty]
    two_sided = slots[at.logarithmic] == TWO_SIDED
    outer = 2 / (offset * offset + 0.01 * scale * scale)
    inner = np.where(two_sided, 200 * scale * scale / (offset * offset * (offset * offset + 100 * scale * scale)), 0.0)
    value = np.add.reduce(distance(slots[at.trial], slots[at.origin], scale, two_sided))
    hessian = np.where(at.shape.is_diagonal, (outer + inner)[at.rows], 0.0)
    return strength * np.concatenate([value[None], (outer - inner) * offset, hessian, 0 * value[None], 0 * offset])
