"""Scans the parameters whose minima are too many and too narrow for random draws: frequencies, thresholds, locations.

The objective proposes candidates for one of them at a time, given the best point so far. Each is held while the other
parameters are refitted, and the best are then let go. That goes round until a whole turn gains nothing.
"""

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.optimize.descend import descend
from likelier.optimize.objective import Objective, Proposal, Runs, Scanner, side_by_side
from likelier.optimize.optima import CLEAR_LEAD, distinct, finish_leaders, ranks
from likelier.optimize.starts import draw

# Nanoseconds for one evaluation of a scan's candidates.
_BUDGET = 4e6
_MOST_TURNS = 8
_HELD_STEPS = 6
_SMOOTHING = 1e-5
_CONFIRMING = 16
# The candidates that are let go, and the tries of each.
_RELEASED, _RELEASED_TRIES = 6, 2
# A gain that is worth another turn.
_GAIN = 1e-3


def scanner_of(objective: Objective, units: Ints, start: Floats | None = None) -> Scanner | None:
    return objective.scanner(units, np.stack([objective.lower[:, units], objective.upper[:, units]]), start)


def handicaps(scanner: Scanner | None, runs: Runs, lanes: Ints) -> Floats:
    """What each run must lead by for its aliases. Those that can never win still count while there is nothing else."""
    return CLEAR_LEAD * scanner.aliases(runs.point, lanes) if scanner else np.zeros(len(runs))


def scanned(
    objective: Objective, scanner: Scanner, pool: Runs, seed: int, finishing: bool = True
) -> tuple[Runs, Flags]:
    """The pool, each unit's runs in a row, with what the scans find and without aliases; and the units cut short.

    Without `finishing`, the leaders need not have converged.
    """
    count, rng = len(scanner.limited), np.random.default_rng(seed)
    affordable = int(max(_BUDGET / objective.cost, 2))

    def merged(runs: Runs, lanes: Ints) -> tuple[Runs, Floats]:
        """Without the runs that have more aliases than the leader; and its rank with its handicap."""
        handicap = handicaps(scanner, runs, np.repeat(lanes, len(runs) // len(lanes))).reshape(len(lanes), -1)
        leader = (ranks(objective, runs).reshape(handicap.shape) + handicap).argmin(axis=1)
        allowed = handicap[np.arange(len(lanes)), leader]
        values = np.where((handicap > allowed[:, None]).ravel(), np.inf, runs.smoothed_value)
        kept = distinct(objective, runs.changed(runs.at.value, values), len(lanes))
        kept = finish_leaders(objective, kept, len(lanes)) if finishing else kept
        return kept, ranks(objective, kept[:: len(kept) // len(lanes)]) + allowed

    pool, standing = merged(pool, np.arange(count))
    width, idle = len(pool) // count, np.zeros(count, np.int64)
    partly = np.zeros((len(scanner.scans), count), bool)
    for which, scan in [*enumerate(scanner.scans)] * _MOST_TURNS:
        if len(lanes := np.flatnonzero((idle < len(scanner.scans)) & (standing < np.inf))) == 0:
            break
        own, leaders = (width * lanes[:, None] + np.arange(width)).ravel(), pool[width * lanes]
        idle[lanes] += 1
        proposal = scan(leaders.point, lanes, affordable)
        partly[which, lanes] = proposal.partly
        if found := _followed(objective, leaders, proposal, scanner, affordable, rng):
            kept, now = merged(side_by_side([pool[own], found], len(lanes)), lanes)
            idle[lanes[now < standing[lanes] - _GAIN]] = 0
            pool, standing[lanes] = pool.replaced(own, kept), now
    return pool, partly.any(axis=0) | ((idle < len(scanner.scans)) & (standing < np.inf))


def recurrences(objective: Objective, scanner: Scanner, leaders: Runs, seed: int) -> Ints:
    """How many runs return to each leader from fresh draws of the parameters that no scan has vouched for."""
    held, units = scanner.scanned[:, None], np.repeat(leaders.units, _CONFIRMING)
    draws = draw(objective, leaders.units, _CONFIRMING, np.random.default_rng(seed), 0.5)
    points = np.where(held[:, None], leaders.point[:, :, None], draws).reshape(objective.size, -1)
    runs = descend(objective, _straightened(objective, points, units), units, steps=40, held=held)
    return np.asarray((np.abs(runs.value.reshape(len(leaders), -1) - leaders.value[:, None]) < _GAIN).sum(axis=1))


def _straightened(objective: Objective, points: Floats, units: Ints) -> Floats:
    """With the linear parameters solved for. A run would sooner shrink a term's width than its height by decades."""
    linear = objective.space.linear[:, None]
    if not (objective.has_scoring and linear.any()):
        return points
    return descend(objective, points, units, steps=2, held=~linear, damping=1e-10, stride=1e30).point


def _followed(
    objective: Objective, leaders: Runs, proposal: Proposal, scanner: Scanner, affordable: int, rng: np.random.Generator
) -> Runs | None:
    """Equally many runs for each leader, from the best of its candidates."""
    space, (size, count, candidates), tries = objective.space, proposal.values.shape, proposal.tries
    # The first try keeps the leader's other parameters. The next draw the partners anew, and the fourth all of them.
    redrawn = np.zeros((size, tries), bool)
    redrawn[list(proposal.partners), 1:] = redrawn[:, 3:] = True
    draws = draw(objective, leaders.units, candidates * tries, rng, 0.5).reshape(size, count, candidates, tries)
    points = np.where((redrawn & ~scanner.scanned[:, None])[:, None, None], draws, leaders.point[:, :, None, None])
    values, units = np.repeat(proposal.values, tries).reshape(size, -1), np.repeat(leaders.units, candidates * tries)
    given = np.isfinite(values)
    if len(real := np.flatnonzero(given.any(axis=0))) == 0:
        return None
    points, held, units = np.where(given, values, points.reshape(size, -1))[:, real], given[:, real], units[real]
    for chain in map(list, space.chains):
        order = points[chain].argsort(axis=0)
        points[chain], held[chain] = (np.take_along_axis(x[chain], order, axis=0) for x in (points, held))
    points = _straightened(objective, points, units)
    tried = descend(objective, points, units, steps=_HELD_STEPS, held=held | space.rough[:, None], smoothing=_SMOOTHING)

    merit, lane = np.full((count, candidates, tries), np.inf), np.zeros((count, candidates, tries), np.int64)
    merit.flat[real], lane.flat[real] = tried.value, np.arange(len(real))
    by_try = merit.argsort(axis=2, kind="stable")[:, :, : _RELEASED_TRIES if affordable > _RELEASED else 1]
    by_candidate = merit.min(axis=2).argsort(axis=1, kind="stable")[:, : min(_RELEASED, affordable), None]
    merit, lane = (
        np.take_along_axis(np.take_along_axis(x, by_try, axis=2), by_candidate, axis=1).ravel() for x in (merit, lane)
    )
    valid = merit < np.inf
    spare = leaders[np.repeat(np.arange(count), len(lane) // count)].changed(leaders.at.value, np.inf)
    if not valid.any():
        return None
    points, units = tried.point[:, lane[valid]], units[lane[valid]]
    # A phase may have wandered through many turns.
    turned = (points + np.pi) % (2 * np.pi) - np.pi
    allowed = scanner.phases[:, None] & (turned >= objective.lower[:, units]) & (turned <= objective.upper[:, units])
    # A wider rounding would merge the valleys between neighbouring rows.
    released = descend(objective, np.where(allowed, turned, points), units, steps=40, smoothing=_SMOOTHING)
    return spare.replaced(valid, released)
