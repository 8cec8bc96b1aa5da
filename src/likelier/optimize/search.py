"""The global search: draw many points, descend from the promising ones, and widen while the results disagree."""

from collections.abc import Iterator
from enum import IntFlag, auto
from typing import NamedTuple

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.optimize.explore import Mover, explore
from likelier.optimize.extremes import from_extremes
from likelier.optimize.finish import from_rough_start, from_start, plain_descent
from likelier.optimize.objective import Objective, Runs, one_after_another, side_by_side
from likelier.optimize.pool import COSTLY, KEPT, SAME, distinct, finish_leaders, ranks
from likelier.optimize.quadratic import quadratic_at
from likelier.optimize.starts import completed, draw

_ROUNDS = 7
_UNITS_AT_ONCE = 2048
# Nanoseconds that a unit may spend: per parameter on extra runs in the first round, on any round, and on all.
_FIRST_BUDGET, _ROUND_BUDGET, _WHOLE_BUDGET = 5e5, 3e8, 6e8
# More units than this share the first round's extra runs.
_UNHURRIED_UNITS = 250
# In log-likelihood units. Noise alone seldom gives one local minimum such a lead over another.
_CLEAR_LEAD = 12.0
# Nanoseconds an evaluation, beyond which the subsample before must do.
_COSTLIEST_SEARCH = 1e7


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
    if start is None:
        return Search(pool, sought)
    pool = side_by_side(
        [pool, from_rough_start(objective, completed(objective, start, units, seed), units)], len(units)
    )
    return Search(distinct(objective, pool, len(units)), sought | Sought.GIVEN_START)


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
        rivals = rank < rank[:, :1] + _CLEAR_LEAD
        undecided &= rivals[:, 1] | ~quadratic_at(part, pool[::KEPT]).regular
        level += 1
        part = objective.subsampled(level) or objective
        refined = plain_descent(part, pool.point[:, rivals.ravel()], pool.units[rivals.ravel()])
        pool.slots[pool.at.value] = np.inf
        pool = distinct(part, pool.replaced(rivals.ravel(), refined), len(units))
        if part is objective or part.cost < COSTLY:
            pool = finish_leaders(part, pool, len(units))
        undecided = (undecided & (part.cost < _COSTLIEST_SEARCH)) | (pool.value[::KEPT] == np.inf)
        if count := int(undecided.sum()):
            lanes = np.repeat(undecided, KEPT)
            again = _search(part, units[undecided], seed, mover, part is objective)
            pool = pool.replaced(lanes, distinct(part, side_by_side([pool[lanes], again.optima], count), count))
            sought[undecided] |= again.sought
    return Search(pool, sought)


def _rounds(objective: Objective) -> Iterator[tuple[int, bool]]:
    """The runs per unit in each round, and whether another round is affordable. Costs are estimated, never timed."""
    per_run, sharing = 30 * objective.cost, min(objective.units, 100)
    least = 8 * min(-(-objective.size // 3) + int(objective.space.rough.any()), 4)
    least = int(np.clip(_ROUND_BUDGET / per_run, 8, least))
    spare = min(_FIRST_BUDGET * objective.size / per_run, 4 * least) * min(1, _UNHURRIED_UNITS / objective.units)
    widest = np.clip(_ROUND_BUDGET / (per_run * sharing), 3 * least, 40 * least * objective.size)
    width, spent = max(least, spare), 0.0
    for attempt in range(_ROUNDS):
        spent += width * per_run
        yield int(width) // 8 * 8, attempt == 0 or spent < _WHOLE_BUDGET
        width = max(8, min(3 * width, widest, _ROUND_BUDGET / per_run))


def _search(objective: Objective, units: Ints, seed: int, mover: Mover | None, is_whole: bool) -> Search:
    """The minima of a subsample only seed the next, so they need not be finished where that is costly."""
    if objective.has_one_minimum and (only := _only_minimum(objective, units)):
        return Search(only, np.full(len(units), Sought.ONE_PEAK))
    pending = np.arange(len(units))
    hits, quiet = np.zeros((2, len(units)), np.int64)
    pool = None
    for attempt, (width, affordable) in enumerate(_rounds(objective)):
        rng, count = np.random.default_rng([seed, attempt]), len(pending)
        lanes = (KEPT * pending[:, None] + np.arange(KEPT)).ravel()
        known = None if pool is None else pool[lanes]
        runs = explore(objective, units[pending], width, rng, known, mover, attempt)
        merged = distinct(objective, runs if known is None else side_by_side([known, runs], count), count)
        if attempt == 0 and not objective.space.location.all():
            far = from_extremes(objective, merged[::KEPT])
            merged = distinct(objective, side_by_side([merged, far], count), count)
        if is_whole or objective.cost < COSTLY:
            merged = finish_leaders(objective, merged, count)
        pool = merged if pool is None else pool.replaced(lanes, merged)

        leaders = merged[::KEPT]
        improved = (
            np.ones(count, bool)
            if known is None
            else ranks(objective, leaders) < ranks(objective, known[::KEPT]) - SAME
        )
        with np.errstate(invalid="ignore"):
            agreeing = np.abs(runs.value.reshape(count, width) - leaders.value[:, None]) < 10 * SAME
        # Runs bred from the leaders return to them too easily to count as evidence.
        agreeing = agreeing[:, : width if known is None else width // 2]
        hits[pending] = np.where(improved, 0, hits[pending]) + agreeing.sum(axis=1)
        quiet[pending] = np.where(improved, 0, quiet[pending] + 1)
        # Many runs can agree on a plateau, where a term has vanished, so agreement on one proves less.
        regular = quadratic_at(objective, leaders).regular
        unanimous = regular & (agreeing.mean(axis=1) >= 0.6)
        confirmed = (quiet[pending] >= 1 + ~regular) & (hits[pending] >= 6)
        exhausted = ((quiet[pending] >= 3) | (not affordable)) & (leaders.value < np.inf)
        pending = pending[~(unanimous | confirmed | exhausted)]
        if len(pending) == 0:
            break
    assert pool is not None
    return Search(pool, np.full(len(units), Sought.MANY_STARTS | Sought.ANNEALED * (mover is not None)))


def _only_minimum(objective: Objective, units: Ints) -> Runs | None:
    """One run each, from the origin or near it. None if any of them fails to begin."""
    space, lower, upper = objective.space, objective.lower[:, units], objective.upper[:, units]
    origin = np.where(space.positive, space.scale, space.origin)[:, None]
    drawn = draw(objective, units, 1, np.random.default_rng(0))[:, :, 0]
    runs = from_start(objective, np.where((origin > lower) & (origin < upper), origin, drawn), units)
    return distinct(objective, runs, len(units)) if (runs.value < np.inf).all() else None
