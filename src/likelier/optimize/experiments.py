"""Two experiments on a point that its Hessian does not settle: a penalty path, and probes of each parameter.

A faint penalty on distance from ordinary values is relaxed, and the parameters that diverge follow it for ever.
Where a minimum is attained, even along a flat ridge, the point settles as the penalty fades. Where it is only
approached, each relaxation lets the point go about as much further as the last did.
"""

from typing import NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats
from likelier.optimize.descend import FIRST_SMOOTHING, affordable, descend, evaluate, made_valid, with_exact_curvature
from likelier.optimize.finish import better, coordinates
from likelier.optimize.newton import distance
from likelier.optimize.objective import FAR, Objective, Runs, margin
from likelier.optimize.quadratic import NEGLIGIBLE, at_bounds, looseness, noise, quadratic_at
from likelier.optimize.ridges import best_guess, follow, following
from likelier.optimize.starts import draw

_FRESH_STARTS = 8
# A quotient's curvature holds its divisor's cube, which leaves floating point not far beyond this many times a scale.
_END_OF_RANGE = 1e95
# Rounding under this cannot have stopped a run that the weakest penalty did not.
_EXACT = 0.01 * NEGLIGIBLE
# In units of a parameter's reach. The short ones find ridges that bounds cut short.
_MOVES = np.array([-0.2, 0.2, -0.02, 0.02, -0.002, 0.002])
# A move that costs less than this times its square implies a standard error of over a hundred times the reach.
_FLAT = 2.5e-5
# Each probe is a refit, so of more parameters than the first number, only the second number of them are probed.
_ALL_PROBED, LEAST_FIXED = 32, 4
# Two falls of a profile agree if they are within this factor.
FACTOR = 4.0


class Runaways(NamedTuple):
    """The parameters that go to +∞, to -∞ and to 0. `runs` are the same minima, at plainer points if there are any.

    `dwindling` ones shrank all along the way, as one does whose product with a runaway is fixed. `stranded` ones lie
    very far out, on a ridge along which the penalty could not draw the point in. `overflowing` lanes have reached the
    end of floating point.
    """

    runs: Runs
    rising: Flags
    falling: Flags
    vanishing: Flags
    dwindling: Flags
    stranded: Flags
    overflowing: Flags


def runaways(objective: Objective, runs: Runs) -> Runaways:
    space = objective.space
    # The weakest penalty must stop the point before its own error does.
    weakest = np.maximum(np.clip(margin(runs.error), NEGLIGIBLE, 100 * NEGLIGIBLE), 100 * objective.noise[runs.units])
    stages, astray = _penalty_path(objective, runs, weakest, 100)
    creeping = _creeping(objective, stages) & ~astray
    if len(lanes := np.flatnonzero(astray & (weakest > NEGLIGIBLE))):
        gentler, astray[lanes] = _penalty_path(objective, runs[lanes], weakest[lanes], 10)
        stages = [old.replaced(lanes, new) for old, new in zip(stages, gentler, strict=True)]
    strong, middle, weak, freed = stages
    # Under a barrier, the value of a run that has not converged is only a forecast.
    allowed = NEGLIGIBLE * np.where(freed.converged & ~runs.converged & (runs.smoothing > 0), 100, 0.5)
    best = with_exact_curvature(objective, better(runs, freed, -allowed))
    two_sided = (space.positive | space.divisor)[:, None]
    with np.errstate(all="ignore"):
        origin, scale = space.origin[:, runs.units], space.scale[:, runs.units]
        stops = [distance(stop.point, origin, scale, two_sided) for stop in (*stages, best)]
        first, second, last, _ = np.diff(stops, axis=0)
        # A run that still has a slope has stalled, or rounding holds it back, and cannot be said to settle.
        settling = (weak.converged & quadratic_at(objective, weak).stationary) * 0.1 * first.sum(axis=0)
        going = (second > 0.01) & (second.sum(axis=0) > np.maximum(0.03, settling))
        # A faint minimum far out shows only when the penalty is gone, and the point hardly moves.
        is_free = freed.converged & quadratic_at(objective, freed).stationary & (noise(objective, freed) < _EXACT)
        settled = is_free & (second.sum(axis=0) > np.maximum(0.01, 10 * np.abs(last).sum(axis=0)))
        going &= ~settled
        # One that only follows a runaway to a finite limit slows down beside it, and more than one that is its log.
        path = np.array([stop.point for stop in (strong, middle, weak)])
        moves = np.abs(np.diff(np.where(two_sided & (weak.point**2 < strong.point**2), 1 / path, path), axis=0))
        pace = np.where(going, np.fmin(moves[1] / moves[0], 1.0), 0.0)
        going &= pace >= np.where(second > 0.1, 0.4, 0.8) * pace.max(axis=0)
        # A faint minimum near by is also reached only as the penalty fades, but without leaving ordinary values.
        going &= (np.abs(weak.point - origin) > 0.5 * scale) | (two_sided & (weak.point**2 < middle.point**2))
        going |= creeping & (second > 0) & ~going.any(axis=0) & ~settled
        # The path may be that of a mirror image.
        going &= ~astray & (stops[-1] > np.minimum(stops[0], stops[1]))
        # A ridge may end at a bound beyond the last stage.
        low, high = np.logical_or(at_bounds(objective, runs), at_bounds(objective, best))
        going &= ~(going & np.where(weak.point > strong.point, high, low & ~two_sided)).any(axis=0)
        # A run that floating point has stopped cannot follow the last stages, but has shown where it was going.
        tiny = (np.abs(best.curvature) * scale**2 > _END_OF_RANGE**2) & (np.abs(best.point) < scale)
        tiny &= ~(best.converged & quadratic_at(objective, best).stationary)
        tiny |= space.divisor[:, None] & (best.point == 0)
        beyond = (np.abs(best.point) > _END_OF_RANGE * scale) & ~settled | tiny
        going |= beyond
    end = np.where(beyond.any(axis=0), best.point, weak.point)
    vanishing = going & (tiny | (two_sided & (np.abs(end) < np.abs(strong.point))))
    outwards, inwards = _in_step(objective, best, going.any(axis=0)) & ~going
    # A change point drifts freely between two data points, but gains nothing beyond the last.
    going, end = (going | outwards) & ~(space.rough & space.location)[:, None], np.where(outwards, best.point, end)
    saturated = _saturated(objective, best) & ~going
    going, end = going | saturated, np.where(saturated, best.point + origin, end)
    vanishing = (vanishing | (saturated & (space.steepness[:, None] < 0))) & going
    # What a bound holds back can only follow.
    going &= vanishing | np.isinf(
        np.where(end > origin, objective.upper[:, runs.units], objective.lower[:, runs.units])
    )
    rising = going & ~vanishing & (end > origin)
    dwindling = (np.diff(np.abs(path), axis=0) < -0.1 * np.abs(weak.point)).all(axis=0)
    return Runaways(
        best,
        rising,
        going & ~vanishing & ~rising,
        vanishing,
        (dwindling | inwards) & ~space.location[:, None] & going.any(axis=0),
        (space.reach(best) > FAR**3 * scale) & space.is_far(weak).any(axis=0) & ~settled,
        np.asarray(beyond.any(axis=0)),
    )


def _saturated(objective: Objective, runs: Runs) -> Flags:
    """The parameters that make the links steeper, where these are steps already, to rounding."""
    if not (power := objective.space.steepness[:, None]).any():
        return np.zeros(runs.point.shape, bool)
    lower, upper = objective.lower[:, runs.units], objective.upper[:, runs.units]
    steeper, flatter = (
        evaluate(objective, np.clip(runs.point * factor**power, lower, upper), runs.units).value - runs.value
        for factor in (FAR, FAR**-3)
    )
    is_free = np.where(power < 0, (lower <= 0) & (upper >= 0), np.isinf(np.where(runs.point > 0, upper, lower)))
    is_limit = (steeper < NEGLIGIBLE) & (flatter > 1 / FAR) & (is_free | (power == 0)).all(axis=0)
    return np.asarray(is_limit & (power != 0) & (runs.point != 0))


@np.errstate(all="ignore")
def _creeping(objective: Objective, stages: list[Runs]) -> Flags:
    """The parameters that lead to a limit so quickly that they need not leave ordinary values, as under a steep link.

    What a penalty costs at a minimum falls with its square, and on the way to a limit only in proportion to it.
    """
    values = np.array([evaluate(objective, stage.point, stage.units).value for stage in stages])
    costs, space = values[:3] - values[3], objective.space
    falls = costs[:2] / costs[1:]
    is_limit = ((falls > 10) & (falls < 300)).all(axis=0) & (costs[2] > 10 * noise(objective, stages[3]))
    first, second = np.diff([stage.point for stage in stages[:3]], axis=0)
    pace = np.where((second / first > 0.5) & ~space.location[:, None], np.abs(second / stages[2].point), 0.0)
    return np.asarray(is_limit & (pace > np.maximum(0.02, 0.5 * pace.max(axis=0))))


@np.errstate(all="ignore")
def _in_step(objective: Objective, runs: Runs, diverging: Flags) -> Flags:
    """The parameters that grow, and those that shrink, in step with one that is extreme.

    The penalty cannot draw a run back from where floating point stopped it. So the extreme parameter is held a little
    further in, twice, and the others are refitted. Those that keep pace with its log at least have no finite limit.
    """
    space, found = objective.space, np.zeros((2, *runs.point.shape), bool)
    logs = np.nan_to_num(np.log(np.abs(runs.point) / space.scale[:, runs.units]), neginf=0.0)
    if len(lanes := np.flatnonzero(diverging & (np.abs(logs) > 3 * np.log(FAR)).any(axis=0))) == 0:
        return found
    extreme = np.abs(logs[:, lanes]).argmax(axis=0)
    held, depth = np.arange(objective.size)[:, None] == extreme, logs[extreme, lanes]
    start, held = runs[lanes.repeat(3)], held.repeat(3, axis=1)
    points = start.point * np.exp(held * np.outer(np.sign(depth), [0, -0.5, -1]).ravel())
    ends = descend(objective, points, start.units, steps=60, held=held, smoothing=start.smoothing)
    outer, middle, inner = ends.point.reshape(objective.size, -1, 3).transpose(2, 0, 1)
    ratio, pace = (outer - middle) / (middle - inner), (outer - inner) * np.abs(depth)
    is_far = np.abs(offset := outer - space.origin[:, runs.units[lanes]]) > space.scale[:, runs.units[lanes]]
    found[0][:, lanes] = is_far & (pace / offset > 0.3) & (ratio > 0.8) & (ratio < 10)
    found[1][:, lanes] = ~is_far & (pace / outer < -0.3) & (ratio > 0.1) & (ratio < 1.25)
    # What is extreme by itself, as a value of all but 0 may be, is on no ridge.
    found[:, :, lanes] &= found[0][:, lanes].any(axis=0)
    return found


def _penalty_path(objective: Objective, runs: Runs, weakest: Floats, ratio: float) -> tuple[list[Runs], Flags]:
    """The minima under three penalties and none, and which were dragged into another valley and so say nothing."""
    stages = [drawn_in(objective, runs, ratio**2 * weakest)]
    for strength in (ratio * weakest, weakest, None):
        stages.append(_onwards(objective, stages[-1], strength))
    with np.errstate(invalid="ignore"):
        dragged = evaluate(objective, stages[0].point, runs.units).value - runs.value
        return stages, ~(stages[-1].value - runs.value <= np.maximum(10 * weakest, 0.05 * dragged))


def _both_ways(objective: Objective, pairs: int) -> Flags:
    """Lanes that move by sums and by factors in turn."""
    return np.tile(coordinates(objective)[:, [0, 2]], pairs)


def _onwards(objective: Objective, runs: Runs, strength: Floats | None) -> Runs:
    """A faint barrier lets a point only crawl along a curved edge, so half the lanes begin with a strong one."""
    width = 4 if objective.has_edges else 2
    lanes = np.repeat(np.arange(len(runs)), width)
    smoothing = np.maximum(runs.smoothing[lanes], FIRST_SMOOTHING * (np.arange(len(lanes)) % width >= 2))
    ends = descend(
        objective,
        runs.point[:, lanes],
        runs.units[lanes],
        steps=affordable(objective, 400 if objective.has_edges else 150),
        patient=True,
        logarithmic=_both_ways(objective, len(lanes) // 2),
        smoothing=smoothing,
        penalty=None if strength is None else strength[lanes],
    ).best_of(width)
    arrived = ends.converged & quadratic_at(objective, ends).stationary & ~objective.space.is_far(ends).any(axis=0)
    if len(short := np.flatnonzero(~arrived)) == 0:
        return ends
    return ends.replaced(short, follow(objective, ends[short], penalty=None if strength is None else strength[short]))


def drawn_in(objective: Objective, runs: Runs, strength: Floats) -> Runs:
    """Far out, a curved ridge may be too narrow to be pulled back along, so it is also approached afresh from near by.

    That may lead to its mirror image, in which other parameters run off, so it must be clearly nearer to be taken.
    """
    own = _onwards(objective, runs, strength)
    if len(far := np.flatnonzero(objective.space.is_far(own).any(axis=0))) == 0:
        return own
    points = draw(objective, runs.units[far], _FRESH_STARTS, np.random.default_rng(0)).reshape(objective.size, -1)
    lanes, routes = np.repeat(far, _FRESH_STARTS), _both_ways(objective, _FRESH_STARTS // 2 * len(far))
    pulled = descend(objective, points, runs.units[lanes], logarithmic=routes, penalty=strength[lanes])
    pulled = pulled.best_of(_FRESH_STARTS)
    taken = evaluate(objective, pulled.point, pulled.units).value < runs.value[far] + 30 * strength[far]
    if not (taken := taken & (pulled.value < own.value[far] - 10 * strength[far])).any():
        return own
    return own.replaced(far[taken], _onwards(objective, pulled[taken], strength[far[taken]]))


class Probed(NamedTuple):
    """Per lane: the parameters that move at no cost, that gain by growing, or cost much to shrink; the lowest probe.

    Newton's method only creeps up to a bound at which the slope vanishes. Where a short probe has reached such a bound
    at no cost, `arrived` is true and `on_bound` is that probe. Where one could not be computed, the lane is `blocked`.
    It is `enclosed` if each parameter loses about equally on both sides, at some distance.
    """

    flat: Flags
    gaining: Flags
    steep: Flags
    lowest: Runs
    arrived: Flags
    on_bound: Runs
    blocked: Flags
    enclosed: Flags


def probe(objective: Objective, runs: Runs) -> Probed:
    """Moves each parameter a little and refits the others, to see what the move costs."""
    space, chosen = objective.space, np.tile(np.arange(objective.size), (len(runs), 1))
    loose = np.zeros(chosen.shape, bool)
    if objective.size > _ALL_PROBED:
        variance = looseness(objective, runs)
        on_bound = np.logical_or(*at_bounds(objective, runs)).T
        chosen, loose = (
            np.argsort(np.where(on_bound, 0, -variance))[:, :LEAST_FIXED],
            (2 * _FLAT * variance > 1) & ~on_bound,
        )
    shape = (*chosen.shape, len(_MOVES))
    lane, place, index = np.indices(shape).reshape(3, -1)
    parameter = chosen[lane, place]
    move, units, here = _MOVES[index], runs.units[lane], runs.point[parameter, lane]
    lower, upper = objective.lower[parameter, units], objective.upper[parameter, units]
    # A parameter that cannot cross 0 is moved in proportion to itself.
    proportional = (space.positive | space.divisor)[parameter] & (here != 0)
    target = here + move * np.where(proportional, np.abs(here), space.reach(runs)[parameter, lane])
    within = np.clip(target, lower, upper)
    held = np.arange(objective.size)[:, None] == parameter
    # From an edge, half of all moves leave the valid region. The other parameters may bring them back.
    points = made_valid(objective, np.where(held, within, runs.point[:, lane]), units, held)
    smoothing = np.where(runs.smoothing[lane] > 0, 1e-4, 0.0)
    probes = descend(objective, points, units, steps=50, held=held, smoothing=smoothing, damping=1e-8)
    if len(lost := np.flatnonzero((probes.value == np.inf) & (within == target))):
        # A valley may be so narrow that only a move along it has a value.
        start, pinned = runs[lane[lost]], held[:, lost]
        points = start.point + following(objective, start, pinned, parameter[lost]) * (within - here)[lost]
        points = best_guess(objective, start.units, [points], pinned, within[lost])
        again = descend(objective, points, start.units, steps=50, held=pinned, smoothing=smoothing[lost], damping=1e-8)
        probes = probes.replaced(lost, again)

    loss, is_short, per_lane = probes.value - runs.value[lane], np.abs(move) < 0.01, shape[1] * shape[2]
    allowed = _FLAT * move**2 + 2 * (noise(objective, runs) + np.minimum(runs.smoothing, NEGLIGIBLE))[lane] * ~is_short
    # Noise that would hide the loss of an ordinary standard error shows nothing.
    flat = (within == target) & (np.abs(loss) <= allowed) & (allowed < move**2 / 2)
    # Only a short move stays between two rows, and its refit may gain the little that the run had left.
    flat |= (within == target) & space.rough[parameter] & (loss > -NEGLIGIBLE) & (loss <= 0)
    arrived = (within != target) & (within != here) & is_short & (loss < 0.01 * NEGLIGIBLE)
    # Once a probe has confirmed a ridge, the Hessian's word is taken for the parameters that were not probed.
    is_flat, steep = loose & flat.reshape(len(runs), -1).any(axis=1)[:, None], np.zeros_like(loose)
    # On a slope a tenth of the move loses a tenth as much. A refit that has lost its ridge shows no such thing.
    with np.errstate(all="ignore"):
        is_sloping = (np.abs(move) > 0.1) & (loss > 0.05) & (np.abs(np.roll(loss, -2) / loss - 0.1) < 0.05)
    for flags, found in ((is_flat, flat), (steep, (move * here < 0) & is_sloping)):
        np.put_along_axis(flags, chosen, found.reshape(shape).any(axis=2), axis=1)
    # A refit that rounding keeps from converging is vouched for by one that loses as much on the other side.
    pairs = np.sort(np.where(within == target, loss - allowed, np.nan).reshape(*chosen.shape, -1, 2))
    is_even = pairs[..., 1] < FACTOR * pairs[..., 0]
    is_vouched = (is_even & probes.converged.reshape(pairs.shape).any(axis=3)).any(axis=2)
    gain = (-loss - allowed - 4 * noise(objective, runs)[lane]).reshape(-1, per_lane)
    growth = np.abs(probes.best_of(per_lane, -gain).point) - np.abs(runs.point)
    return Probed(
        # A threshold has no slope between two data points, however close they are.
        flat=is_flat.T | (space.rough[:, None] & (runs.gradient == 0) & (runs.curvature == 0)),
        gaining=(gain > 0).any(axis=1) & (growth > _MOVES[-1] / 2 * np.abs(runs.point)),
        steep=steep.T,
        lowest=probes.best_of(per_lane),
        arrived=np.asarray(arrived.reshape(-1, per_lane).any(axis=1)),
        on_bound=probes.best_of(per_lane, np.where(arrived, loss, np.inf)),
        blocked=np.asarray((is_short & (within == target) & (loss == np.inf)).reshape(-1, per_lane).any(axis=1)),
        # A ridge moves two parameters at least, so the refits for one of them need no voucher.
        enclosed=np.asarray(is_even.any(axis=2).all(axis=1) & ((~is_vouched).sum(axis=1) <= 1)),
    )
