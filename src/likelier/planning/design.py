"""Chooses the pieces of a design and their numbers.

Shares are optimised over a few pieces at a time. The piece with the steepest slope then joins them, until none would
help: by the equivalence theorem (Kiefer and Wolfowitz 1960) no design on the grid is then better.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize

from likelier.arrays import Floats, Ints
from likelier.errors import ModelError
from likelier.parallel import run_blocks
from likelier.planning.goals import Goal
from likelier.planning.pool import Pool
from likelier.planning.sizing import apportioned
from likelier.selection.candidate import pieces

_ROUNDS = 40
# With no more pieces than this, rounding the shares is too coarse, and single pieces are exchanged.
_FEW = 24
_NEGLIGIBLE_SHARE = 1e-3
# A loss of half a per cent of the trials' worth, which is a fair price for a simpler design.
_HARDLY_MISSED = 5e-3


class Chosen(NamedTuple):
    pool: Pool
    counts: Ints


def where_valid(pool: Pool, truths: Sequence[Floats]) -> Pool:
    """The pieces at which every model is valid at all its true values."""
    experiment, invalid = pool.experiment, np.zeros(len(pool), bool)
    for model, sample, truth in zip(experiment.models, experiment.samples, truths, strict=True):
        for part in pieces(truth.shape[1], len(sample)):
            rows = np.flatnonzero(~model.valid_rows(sample, truth[:, part]).all(axis=0))
            invalid[pool.piece_of_row[sample.table_rows(rows)]] = True
    if invalid.all():
        raise ModelError("At these true values the model is valid nowhere in vary. Give other values to choose among.")
    return pool[~invalid] if invalid.any() else pool


def best_design(grid: Pool, goal_on: Callable[[Pool], Goal], truths: Sequence[Floats], zooms: int) -> Chosen:
    """`zooms` is how often the grid is made finer around the best pieces."""
    goal, count = goal_on(grid), round(grid.stock.copies.sum())
    first = np.unique(np.linspace(0, len(grid) - 1, 8 + 2 * len(truths[0])).astype(np.int64))
    if count == 1:
        return Chosen(grid, _exchanged(goal, np.bincount([0], minlength=len(grid))))
    active, shares = _best_shares(goal, first)
    if count <= _FEW:
        return Chosen(grid, _exchanged(goal, _rounded(grid, active, shares, count)))
    by_axis = zip(grid.stock.axes, grid.places.T, strict=True)
    steps = np.array([axis.is_range * np.diff(np.unique(x)).min(initial=1.0) for axis, x in by_axis])
    pool = grid
    if steps.any():
        for zoom in range(zooms):
            pool = where_valid(_around(pool[active], steps / 4**zoom), truths)
            active, shares = _best_shares(goal_on(pool), np.arange(len(active)))
        pool = where_valid(_merged(pool[active], shares, (1.6 if zooms else 3.1) * steps), truths)
        active, shares = _simplified(goal_on(pool))
    return Chosen(pool, _rounded(pool, active, shares, count))


def _simplified(goal: Goal) -> tuple[Ints, Floats]:
    """The best shares of the whole pool, without the smallest pieces if they are hardly missed."""
    active, shares = _shared_out(goal, np.arange(len(goal.pool)), np.full(len(goal.pool), 1 / len(goal.pool)))
    least = goal.evaluate(active, shares)[0] - _HARDLY_MISSED
    while len(active) > 1:
        kept = np.arange(len(active)) != shares.argmin()
        fewer = _shared_out(goal, active[kept], shares[kept] / shares[kept].sum())
        if not goal.evaluate(*fewer)[0] > least:
            break
        active, shares = fewer
    return active, shares


def _shared_out(goal: Goal, active: Ints, shares: Floats) -> tuple[Ints, Floats]:
    """The best shares of these pieces, less those that get none. As squares over their sum, shares need no bounds."""

    def loss(roots: Floats) -> tuple[float, Floats]:
        norm = roots @ roots
        value, slopes = goal.evaluate(active, roots**2 / norm)
        return -value, -2 * roots / norm * (slopes - slopes @ roots**2 / norm)

    options: Any = {
        "maxfun": goal.evaluations,
        "ftol": goal.tolerance**2 * 10,
        "gtol": goal.tolerance / 10,
    }
    squares = minimize(loss, np.sqrt(shares), jac=True, method="L-BFGS-B", options=options).x ** 2
    kept = squares > _NEGLIGIBLE_SHARE * squares.max()
    return active[kept], squares[kept] / squares[kept].sum()


def _best_shares(goal: Goal, first: Ints) -> tuple[Ints, Floats]:
    active, shares, kinds = first, np.full(len(first), 1 / len(first)), goal.pool.kinds
    best, idle = (-np.inf, active, shares), 0
    for _ in run_blocks(int, range(_ROUNDS), "Choosing a design"):
        if idle == 3:
            continue
        active, shares = _shared_out(goal, active, shares)
        value, slopes = goal.evaluate(active, shares, everywhere=True)
        idle = 0 if value > best[0] + goal.tolerance / 10 else idle + 1
        best = max(best, (value, active, shares), key=lambda found: found[0])
        helpful = np.setdiff1d(np.flatnonzero(slopes > (1 + goal.tolerance) * (slopes[active] @ shares)), active)
        if len(helpful) == 0:
            idle = 3
            continue
        # Neighbours on the grid are nearly the same piece, so only the steepest of each run of them joins.
        runs = np.split(helpful, np.flatnonzero((np.diff(helpful) > 1) | (np.diff(kinds[helpful]) != 0)) + 1)
        peaks = np.array([run[slopes[run].argmax()] for run in runs])
        joining = peaks[np.argsort(-slopes[peaks], kind="stable")[:12]]
        active, shares = np.append(active, joining), np.append(shares, np.full(len(joining), 0.3 / len(active)))
    return best[1:]


def _around(pool: Pool, steps: Floats) -> Pool:
    """These pieces first, and then a finer grid around each."""
    spread = np.linspace(-1, 1, 9 if np.count_nonzero(steps) < 3 else 3)
    moves = np.array(list(product(*(step * spread if step else [0.0] for step in steps))))
    near = np.clip(pool.places[:, None] + moves, 0, 1).reshape(-1, len(steps))
    return Pool(pool.stock, np.append(pool.kinds, np.repeat(pool.kinds, len(moves))), np.vstack([pool.places, near]))


def _merged(pool: Pool, shares: Floats, reach: Floats) -> Pool:
    """Neighbours that share what belongs to one place between them become that place."""
    left, merged = np.ones(len(pool), bool), []
    for piece in np.argsort(-shares, kind="stable"):
        if left[piece]:
            near = left & (pool.kinds == pool.kinds[piece]) & (np.abs(pool.places - pool.places[piece]) <= reach).all(1)
            merged.append([pool.kinds[piece], *np.average(pool.places[near], axis=0, weights=shares[near])])
            left &= ~near
    ordered = np.unique(np.round(merged, 12), axis=0)
    return Pool(pool.stock, ordered[:, 0].astype(np.int64), ordered[:, 1:])


def _rounded(pool: Pool, active: Ints, shares: Floats, count: int) -> Ints:
    copies = np.bincount(active, shares / pool.trials[active], len(pool)).astype(float)
    return apportioned(copies, count)


def shares_of(pool: Pool, counts: Ints | Floats) -> tuple[Ints, Floats]:
    active = np.flatnonzero(counts)
    trials = (counts * pool.trials)[active]
    return active, trials / trials.sum()


def _exchanged(goal: Goal, counts: Ints) -> Ints:
    """Moves one piece at a time for as long as that helps (Fedorov 1972)."""
    for _ in range(3 * int(counts.sum())):
        active, shares = shares_of(goal.pool, counts)
        value, slopes = goal.evaluate(active, shares, everywhere=True)
        most = 256 if counts.sum() == 1 else max(2, goal.evaluations**2 // 256)
        targets = np.union1d(active, np.argsort(-slopes, kind="stable")[:most])
        best = counts
        for source, target in product(active, targets):
            moved = counts + np.bincount([target], minlength=len(counts)) - np.bincount([source], minlength=len(counts))
            if source != target and (found := goal.evaluate(*shares_of(goal.pool, moved))[0]) > value + goal.tolerance:
                best, value = moved, found - goal.tolerance
        if best is counts or counts.sum() == 1:
            return best
        counts = best
    return counts
