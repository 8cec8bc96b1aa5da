"""The global search: draw many points, descend from the promising ones, and widen while the results disagree."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from enum import IntFlag, auto
from typing import NamedTuple, TypeAlias

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.optimize.descend import FIRST_SMOOTHING, descend, evaluate, made_valid, values_at
from likelier.optimize.finish import coordinates, from_rough_start, from_start, off_idle_bounds, plain_descent
from likelier.optimize.objective import Objective, Runs, one_after_another, side_by_side
from likelier.optimize.optima import CLEAR_LEAD, COSTLY, KEPT, SAME, SPIKE, distinct, finish_leaders, ranks
from likelier.optimize.quadratic import quadratic_at
from likelier.optimize.scans import recurrences, scanned, scanner_of
from likelier.optimize.starts import completed, draw, from_extremes, from_steep, plainest, recombine, spread_out

_ROUNDS = 7
_UNITS_AT_ONCE, _RUNS_AT_ONCE = 2048, 16384
# Nanoseconds that a unit may spend: per parameter on extra runs in the first round, on any round, and on all.
_FIRST_BUDGET, _ROUND_BUDGET, _WHOLE_BUDGET = 5e5, 3e8, 6e8
# As a multiple of the whole budget, what may go on confirming a regular minimum that has recurred.
_OVERDRAFT = 5.0
# Runs in a round. Only cost keeps a late round down to this many.
_NARROW = 16
# A minimum that fewer independent runs have reached may well have a better one that none has.
_RECURRING = 3
# Nanoseconds an evaluation, beyond which the subsample before must do.
_COSTLIEST_SEARCH = 1e7
# Moves (parameters, units, count) points somewhere better before they descend.
Mover: TypeAlias = Callable[[Objective, Floats, Ints, np.random.Generator], Floats]
_DRAWS_PER_RUN = 4
# With more parameters, a draw is seldom good in all: a long sum lies far out, and components miss their clusters.
_MOST_DRAWN_WELL = 12
# Runs take turns at these choices of coordinates, smoothing and damping, since no one of them suits every surface.
_COORDINATES = np.array([0, 1, 0, 2, 0, 1, 0, 1])
_SMOOTHING = FIRST_SMOOTHING * np.array([1, 1, 0.05, 1, 1, 0.05, 5, 1])
_DAMPING = np.array([1e-2, 1e-2, 1e-2, 1e-2, 1.0, 1.0, 1e-4, 1e-4])
# In log-likelihood units.
_FAR_BEHIND = 20.0


class Sought(IntFlag):
    """What was done to find a unit's minimum."""

    NOTHING_FREE = auto()
    GIVEN_START = auto()
    # One run, because the objective is proved to have one minimum.
    ONE_PEAK = auto()
    MANY_STARTS = auto()
    ANNEALED = auto()
    SUBSAMPLE = auto()
    BY_LEVEL = auto()
    WITHOUT_EFFECTS = auto()
    # The budget ran out before the best minimum had recurred, or before the scans were done.
    CUT_SHORT = auto()
    SCANNED = auto()
    # Aliases of a frequency were passed over.
    SAMPLING_LIMIT = auto()
    # On centred predictors there is a better minimum, which floating point cannot hold in the parameters as written.
    OUT_OF_RANGE = auto()
    # A predictor lies too far from 0 for a verdict, and bounds or random effects kept it from being centred.
    UNCENTRED = auto()


class Search(NamedTuple):
    """The `KEPT` best distinct minima of each unit, in a row and best first, and how each unit's were `Sought`.

    Spare lanes have an infinite value.
    """

    optima: Runs
    sought: Ints


def search(
    objective: Objective, units: Ints, seed: int = 0, start: Floats | None = None, mover: Mover | None = None
) -> Search:
    """`start`, (parameters, units), is tried besides. It is NaN where it gives no value."""
    batches = [slice(begin, begin + _UNITS_AT_ONCE) for begin in range(0, len(units), _UNITS_AT_ONCE)]
    parts = [_by_subsamples(objective, units[batch], seed, mover) for batch in batches]
    pool, sought = one_after_another([part.optima for part in parts]), np.hstack([part.sought for part in parts])
    if start is not None:
        given = from_rough_start(objective, completed(objective, start, units, seed), units)
        pool, sought = side_by_side([pool, given], len(units)), sought | Sought.GIVEN_START
    return with_scans(objective, Search(pool, sought), units, seed, start)


def with_scans(objective: Objective, found: Search, units: Ints, seed: int, start: Floats | None = None) -> Search:
    pool, sought = found
    if scanner := scanner_of(objective, units, start):
        pool, unfinished = scanned(objective, scanner, pool, seed)
        sought |= Sought.SCANNED | Sought.SAMPLING_LIMIT * scanner.limited
        if not scanner.is_separable:
            unfinished[:] = True
        elif scanner.scanned.any() and len(short := np.flatnonzero(sought & Sought.CUT_SHORT)):
            hits = recurrences(objective, scanner, pool[KEPT * short], seed)
            sought[short[hits >= _RECURRING]] &= ~Sought.CUT_SHORT
        sought[unfinished] |= Sought.CUT_SHORT
    return Search(pool if len(pool) == KEPT * len(units) else distinct(objective, pool, len(units)), sought)


def _by_subsamples(objective: Objective, units: Ints, seed: int, mover: Mover | None) -> Search:
    """Search a small subsample, and carry its best minima up through larger ones.

    A weak signal does not show in a small subsample, so a unit is searched again at each size until one minimum
    stands clear of all others.
    """
    level = int(objective.has_one_minimum)
    part = objective.subsampled(level) or objective
    pool, sought = _search(part, units, seed, mover, part is objective)
    sought |= Sought.SUBSAMPLE * (part is not objective)
    undecided = np.ones(len(units), bool)
    while part is not objective:
        rank = ranks(part, pool).reshape(-1, KEPT)
        rivals = rank < rank[:, :1] + CLEAR_LEAD
        undecided &= rivals[:, 1] | ~quadratic_at(part, pool[::KEPT]).regular
        level += 1
        part = objective.subsampled(level) or objective
        refined = plain_descent(part, pool.point[:, rivals.ravel()], pool.units[rivals.ravel()])
        pool.slots[pool.at.value] = np.inf
        pool = distinct(part, pool.replaced(rivals.ravel(), refined), len(units))
        undecided = (undecided & (part.cost < _COSTLIEST_SEARCH)) | (pool.value[::KEPT] == np.inf)
        if count := int(undecided.sum()):
            lanes = np.repeat(undecided, KEPT)
            again = _search(part, units[undecided], seed, mover, part is objective)
            pool = pool.replaced(lanes, distinct(part, side_by_side([pool[lanes], again.optima], count), count))
            sought[undecided] = sought[undecided] & ~Sought.CUT_SHORT | again.sought
        # Not before the search, which may spare following a beaten run along a ridge.
        if part is objective or part.cost < COSTLY:
            pool = finish_leaders(part, pool, len(units))
    return Search(pool, sought)


def _rounds(objective: Objective) -> Iterator[tuple[int, float]]:
    """The runs per unit in each round, and the share of the budget that is then spent. It is estimated, never timed."""
    per_run, free = 30 * objective.cost, (objective.lower < objective.upper).any(axis=1)
    size = max(int(free.sum()), 1)
    least = 8 * min(-(-size // 3) + int(objective.space.rough[free].any()), 4)
    least = int(np.clip(_ROUND_BUDGET / per_run, 8, least))
    width, spent = max(least, min(_FIRST_BUDGET * size / per_run, 4 * least)), 0.0
    widest = min(_ROUND_BUDGET / per_run, 8 * least * size**2)
    for attempt in range(_ROUNDS):
        spent += width * per_run
        share = spent / (objective.budget * _WHOLE_BUDGET) if objective.budget and attempt < _ROUNDS - 1 else np.inf
        yield int(width) // 8 * 8, share if attempt else 0.0
        width = max(8, min(3 * width, widest, 40 * least * size))


def _search(objective: Objective, units: Ints, seed: int, mover: Mover | None, is_whole: bool) -> Search:
    """Each unit goes on to wider rounds until its own runs give reason to stop."""
    if objective.has_one_minimum and (only := _only_minimum(objective, units)):
        return Search(only, np.full(len(units), Sought.ONE_PEAK))
    pending = np.arange(len(units))
    hits, quiet = np.zeros((2, len(units)), np.int64)
    seen = np.full((len(units), KEPT), np.inf)
    pool, sought = None, np.full(len(units), Sought.MANY_STARTS | Sought.ANNEALED * (mover is not None))
    for attempt, (width, spent) in enumerate(_rounds(objective)):
        lanes = KEPT * pending[:, None] + np.arange(KEPT)
        known, at_once = None if pool is None else pool[lanes.ravel()], max(1, _RUNS_AT_ONCE // width)
        parts = [
            _round(
                objective,
                units[pending[some]],
                None if pool is None else pool[lanes[some].ravel()],
                width,
                seed,
                attempt,
                mover,
                is_whole,
            )
            for some in (slice(begin, begin + at_once) for begin in range(0, len(pending), at_once))
        ]
        merged = one_after_another([part.optima for part in parts])
        agreeing, minima = np.vstack([part.agreeing for part in parts]), np.vstack([part.minima for part in parts])
        pool, leaders = merged if pool is None else pool.replaced(lanes.ravel(), merged), merged[::KEPT]
        improved = known is None or ranks(objective, leaders) < ranks(objective, known[::KEPT]) - SAME
        hits[pending] = np.where(improved, 0, hits[pending]) + agreeing.sum(axis=1)
        quiet[pending] = np.where(improved, 0, quiet[pending] + 1)
        # Many runs can agree on a plateau, where a term has vanished, so agreement on one proves less.
        regular = quadratic_at(objective, leaders).regular
        # A kink that passes a row leaves a valley on either side, of which most runs find the wider.
        unanimous = regular & (agreeing.mean(axis=1) >= 0.6) & (not objective.has_kinks)
        if (unanimous & (merged.value[1::KEPT] < np.inf)).any():
            # Where there is a second minimum there may well be a third, with a smaller basin.
            unanimous &= quadratic_at(objective, merged).regular.reshape(-1, KEPT).sum(axis=1) == 1
        # While runs still turn up new minima, the next may be the best, unless a scan will go through them all.
        before, seen[pending] = seen[pending], _least_distinct(np.hstack([seen[pending], minima]))
        is_complete = (seen[pending] >= before - 10 * SAME).all(axis=1)
        is_complete |= attempt > 0 and not is_complete.all() and scanner_of(objective, units[:1]) is not None
        confirmed = (quiet[pending] >= 1 + ~regular) & (hits[pending] >= 6) & is_complete
        found = leaders.value < np.inf
        has_rival = (merged.converged & (merged.value < np.inf)).reshape(-1, KEPT)[:, 1:].any(axis=1)
        is_in_doubt = regular & ((hits[pending] < _RECURRING) | ~is_complete | has_rival)
        # Rounds that cost has kept narrow prove little by finding nothing.
        finished = unanimous | confirmed | (found & (quiet[pending] >= 3) & ~(is_in_doubt & (width <= _NARROW)))
        stopped = ~finished & found & (spent >= np.where(is_in_doubt & (hits[pending] > 1), _OVERDRAFT, 1.0))
        sought[pending[stopped & is_in_doubt]] |= Sought.CUT_SHORT
        pending = pending[~(finished | stopped)]
        if len(pending) == 0:
            break
    assert pool is not None
    return Search(pool, sought)


def _least_distinct(values: Floats) -> Floats:
    """The `KEPT` least in each row."""
    values = np.sort(values)
    values[:, 1:][values[:, 1:] < values[:, :-1] + 10 * SAME] = np.inf
    return np.sort(values)[:, :KEPT]


class _Round(NamedTuple):
    """The best minima so far. By unit and run: which independent runs reached the leader, and the values of minima."""

    optima: Runs
    agreeing: Flags
    minima: Floats


def _round(
    objective: Objective,
    units: Ints,
    known: Runs | None,
    width: int,
    seed: int,
    attempt: int,
    mover: Mover | None,
    is_whole: bool,
) -> _Round:
    count, runs = (
        len(units),
        explore(objective, units, width, np.random.default_rng([seed, attempt]), known, mover, attempt),
    )
    merged = distinct(objective, runs if known is None else side_by_side([known, runs], count), count)
    far = [from_extremes(objective, merged[::KEPT])] if attempt == 0 else []
    if objective.space.has_lapse and objective.space.steepness.any():
        far.append(from_steep(objective, merged[::KEPT], np.random.default_rng([seed, attempt])))
    if far:
        merged = distinct(objective, side_by_side([merged, *far], count), count)
    # The minima of a subsample only seed the next, so they need not be finished where that is costly.
    if is_whole or objective.cost < COSTLY:
        merged = finish_leaders(objective, merged, count)
    with np.errstate(invalid="ignore"):
        agreeing = np.abs(runs.value.reshape(count, width) - merged.value[::KEPT, None]) < 10 * SAME
    # Runs bred from the leaders return to them too easily to count as evidence.
    minima = np.where(runs.converged & ~objective.space.is_far(runs).any(axis=0), runs.value, np.inf)
    return _Round(merged, agreeing[:, : width if known is None else width // 2], minima.reshape(count, width))


def _only_minimum(objective: Objective, units: Ints) -> Runs | None:
    """One run each, from the origin or near it. None if any of them fails to begin."""
    drawn = draw(objective, units, 1, np.random.default_rng(0))[:, :, 0]
    runs = from_start(objective, plainest(objective, units, drawn), units)
    return distinct(objective, runs, len(units)) if (runs.value < np.inf).all() else None


def explore(
    objective: Objective,
    units: Ints,
    width: int,
    rng: np.random.Generator,
    known: Runs | None,
    mover: Mover | None,
    attempt: int,
) -> Runs:
    """`width` runs for each unit: from fresh draws, and for the second half from crosses with the `known` minima."""
    count, size = len(units), objective.size
    share = width if known is None else width // 2
    draws = draw(objective, units, _DRAWS_PER_RUN * width, rng, 1 + attempt / 4)
    if known is not None:
        usable = (ranks(objective, known) < SPIKE).reshape(count, KEPT)
        parents = np.where(usable, known.point.reshape(size, count, KEPT), draws[:, :, :KEPT])
        crossed = draws[:, :, _DRAWS_PER_RUN * share :]
        crossed[:] = recombine(crossed, parents, rng)
    elif size > _MOST_DRAWN_WELL:
        draws[:, :, 0] = spread_out(objective, units)
    points, values = _screen(objective, draws, units)
    points = points[:, _chosen(values.reshape(-1, _DRAWS_PER_RUN * share), share)]
    if mover:
        points = mover(objective, points.reshape(size, count, width), units, rng).reshape(size, -1)
    runs = off_idle_bounds(objective, _descend_all(objective, points, np.repeat(units, width), width))
    return follow_spikes(objective, runs, width) if objective.has_spikes else runs


def _screen(objective: Objective, draws: Floats, units: Ints) -> tuple[Floats, Floats]:
    """The draws as lanes with their values, after solving for the linear parameters, and repair where few are valid."""
    space, per_unit = objective.space, draws.shape[2]
    points, units = draws.reshape(objective.size, -1), np.repeat(units, per_unit)
    if objective.has_scoring and space.linear.any():
        # With one sd for all, the draws are ranked by their curves alone.
        points = np.where((space.positive & ~space.linear)[:, None], space.scale[:, units], points)
        runs = descend(objective, points, units, steps=3, held=~space.linear[:, None], damping=1e-10, stride=1e30)
    else:
        runs = values_at(objective, points, units)
    points, values = runs.point, runs.value
    scarce = np.repeat((values < np.inf).reshape(-1, per_unit).mean(axis=1) < 0.03, per_unit) & (values == np.inf)
    if scarce.any() and objective.violation():
        points = made_valid(objective, points, units, chosen=scarce)
        values[scarce] = evaluate(objective, points[:, scarce], units[scarce]).value
    return points, values


def _chosen(values: Floats, count: int) -> Ints:
    """`count` lanes from each row: half by merit, and then any valid ones, as the best tend to share a basin."""
    priority = np.where(values < np.inf, 0.0, 1.0)
    merit = values.argsort(axis=1, kind="stable")[:, : count // 2]
    np.put_along_axis(priority, merit, np.linspace(-2, -1, count // 2), axis=1)
    first = values.shape[1] * np.arange(len(values))[:, None]
    return np.ravel(priority.argsort(axis=1, kind="stable")[:, :count] + first)


def _descend_all(objective: Objective, points: Floats, units: Ints, width: int) -> Runs:
    route = np.arange(len(units)) % len(_COORDINATES)
    logarithmic, steps = coordinates(objective)[:, _COORDINATES[route]], 40 + 4 * min(objective.size, 20)
    staged = not objective.is_smoothed
    first_steps = 4 + min(objective.size, 20) if staged else steps
    runs = descend(
        objective,
        points,
        units,
        steps=first_steps,
        logarithmic=logarithmic,
        smoothing=_SMOOTHING[route],
        damping=_DAMPING[route],
    )
    if not staged:
        return runs

    def carried_on(runs: Runs, lanes: Flags) -> Runs:
        lanes = lanes & ~runs.converged & (runs.value < np.inf)
        further = descend(objective, runs.point[:, lanes], units[lanes], steps=steps, logarithmic=logarithmic[:, lanes])
        return runs.replaced(lanes, further)

    # Each unit's leader finishes first, and runs that are already in its bowl need go no further.
    leader = np.repeat(runs.value.reshape(-1, width).argmin(axis=1) + np.arange(0, len(units), width), width)
    is_leader = leader == np.arange(len(units))
    runs = carried_on(runs, is_leader)
    absorbed = _in_bowl(runs, runs[leader])
    # Where each lane is very costly, those still far behind are given up.
    hopeful = (objective.cost < COSTLY) | (runs.value < runs.value[leader] + _FAR_BEHIND)
    return carried_on(runs.replaced(absorbed, runs[leader[absorbed]]), hopeful & ~absorbed & ~is_leader)


def _in_bowl(runs: Runs, minima: Runs) -> Flags:
    """Whether each run is near its minimum, with the value and the slope that the minimum's parabola has there."""
    with np.errstate(all="ignore"):
        offset = runs.point - minima.point
        slope = (minima.gradient * offset).sum(axis=0)
        bend = np.einsum("il,lij,jl->l", offset, minima.hessian, offset)
        value_error = np.abs(runs.value - minima.value - slope - bend / 2)
        slope_error = np.abs((runs.gradient * offset).sum(axis=0) - slope - bend)
        return np.asarray(minima.converged & (bend < 16) & (value_error + slope_error / 2 <= 0.5 * bend + 1e-6))


def follow_spikes(objective: Objective, runs: Runs, width: int) -> Runs:
    """Runs on their way into a spike would crowd out the regular minima, so they go on until that shows."""
    rank = ranks(objective, runs)
    settled = np.where(runs.converged, rank, SPIKE).reshape(-1, width).min(axis=1)
    ahead = ~runs.converged & (rank < np.repeat(settled, width))
    if not ahead.any():
        return runs
    return runs.replaced(
        ahead, descend(objective, runs.point[:, ahead], runs.units[ahead], smoothing=runs.smoothing[ahead])
    )
