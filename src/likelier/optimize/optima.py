"""The local minima that a search keeps: how they rank, and which count as one."""

import numpy as np

from likelier.arrays import Flags, Floats
from likelier.optimize.finish import finish
from likelier.optimize.objective import Objective, Runs
from likelier.optimize.quadratic import on_a_few_rows, spiking
from likelier.optimize.spikes import NARROW, plain_beside

# Distinct minima kept per unit.
KEPT = 6
# Minima closer in value than this are one.
SAME = 1e-4
# The rank of a spike beside which a regular minimum is wanted.
SPIKE = 1e300
# Nanoseconds for one lane's evaluation, above which only promising runs are carried on.
COSTLY = 500_000
# In log-likelihood units. Noise alone seldom gives one local minimum such a lead over another.
CLEAR_LEAD = 12.0


def ranks(objective: Objective, runs: Runs) -> Floats:
    """The value at its worst, so that rounding wins nothing. A spike comes last if a regular minimum is wanted."""
    if not objective.has_spikes:
        return runs.worst
    # Any sample has a few rows that lie close by chance, so a narrow component on them must lead clearly.
    with np.errstate(over="ignore"):
        widest = (runs.point / objective.space.scale[:, runs.units])[objective.space.positive].max(axis=0, initial=0.0)
    handicap = CLEAR_LEAD * on_a_few_rows(objective, runs, NARROW * np.minimum(widest / 2, 1.0)).any(axis=0)
    return np.where(spiking(objective, runs).any(axis=0), SPIKE, runs.worst + handicap)


def distinct(objective: Objective, runs: Runs, count: int) -> Runs:
    """For each of `count` units with equally many runs in a row, the `KEPT` best that differ in value."""
    # Among equals, prefer one that has converged, and then the plainest: a positive width, a small phase, rising means.
    space = objective.space
    oddness = np.fmin(space.remoteness(runs), 30) + (runs.point < 0) * ~space.location[:, None]
    disorder = (np.diff(runs.point[space.location], axis=0) < 0).sum(axis=0)
    plainness = 1e-10 * (oddness.sum(axis=0) + 10 * disorder) - 1e-8 * runs.converged
    rank = (ranks(objective, runs) + plainness).reshape(count, -1)
    # Every spike is infinitely high, so they are ordered by the plain points that lead to them.
    tamed = np.zeros(len(runs))
    if (spikes := rank.ravel() == SPIKE).any():
        tamed[spikes] = plain_beside(objective, runs[spikes]).value
    order = np.lexsort([tamed.reshape(count, -1), rank])
    ranked = np.take_along_axis(rank, order, axis=1)
    spare = ranked == np.inf
    if objective.counts_twins:
        spare |= _repeats(runs[(order + order.shape[1] * np.arange(count)[:, None]).ravel()], ranked)
    else:
        spare[:, 1:] |= ranked[:, 1:] <= ranked[:, :-1] + SAME
    place = 1 * spare
    if objective.has_spikes:
        # Places are left for a spike, and for the best minimum, which runs on their way into one would crowd out.
        settled = np.take_along_axis(runs.converged.reshape(count, -1), order, axis=1) & ~spare
        place -= ~spare & ((ranked == SPIKE) | (settled & (settled.cumsum(axis=1) == 1)))
    chosen = place.argsort(axis=1, kind="stable")[:, :KEPT]
    position = chosen + rank.shape[1] * np.take_along_axis(spare, chosen, axis=1)
    chosen = np.sort(position)[:, np.arange(KEPT) % chosen.shape[1]] % rank.shape[1]
    kept = runs[(np.take_along_axis(order, chosen, axis=1) + rank.shape[1] * np.arange(count)[:, None]).ravel()]
    spare = np.take_along_axis(spare, chosen, axis=1) | (np.arange(KEPT) >= rank.shape[1])
    kept.slots[kept.at.value, spare.ravel()] = np.inf
    return kept


@np.errstate(all="ignore")
def _repeats(runs: Runs, ranked: Floats) -> Flags:
    """(units, runs): those that have an earlier one of the same value within two standard errors."""
    points, bends = (x.reshape(-1, *ranked.shape) for x in (runs.point, np.abs(runs.curvature)))
    found = np.zeros(ranked.shape, bool)
    for lag in range(1, ranked.shape[1]):
        if not (is_tied := (ranked[:, lag:] <= ranked[:, :-lag] + SAME) & ~found[:, lag:]).any():
            break
        distances = (bends[..., lag:] * np.square(points[..., lag:] - points[..., :-lag])).sum(axis=0)
        found[:, lag:] |= is_tied & ~((distances > 4) & (ranked[:, lag:] < SPIKE))
    return found


def finish_leaders(objective: Objective, pool: Runs, count: int) -> Runs:
    """Finish the runs that have not converged, if they lead or are close behind. A leader may turn out a spike."""
    if objective.budget < min(1.0, objective.cost / COSTLY):
        return pool
    leading = np.arange(len(pool)) % KEPT == 0
    rank = ranks(objective, pool).reshape(count, KEPT)
    close = ((rank < rank[:, :1] + 3) & (np.arange(KEPT) < (3 if objective.cost < COSTLY else 1))).ravel()
    wanted = ((close & ~pool.converged) | (leading & objective.space.rough.any())) & (rank.ravel() < SPIKE)
    for _ in range(KEPT):
        if not wanted.any():
            break
        pool = pool.replaced(wanted, finish(objective, pool[wanted]))
        fell = np.repeat(wanted[::KEPT] & (ranks(objective, pool[::KEPT]) == SPIKE), KEPT)
        pool = distinct(objective, pool, count)
        wanted = leading & fell & ~pool.converged & (ranks(objective, pool) < SPIKE)
    return pool
