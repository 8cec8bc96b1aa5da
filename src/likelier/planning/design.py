"""Chooses the pieces of a design and their numbers.

Shares are optimised over a few pieces at a time. The piece with the steepest slope then joins them, until none would
help: by the equivalence theorem (Kiefer and Wolfowitz 1960) no design on the grid is then better.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize

from likelier.arrays import Floats, Ints
from likelier.errors import ModelError, named
from likelier.fitting.inputs import generator
from likelier.inference.quantities import Quantity, parse_quantity
from likelier.parallel import run_blocks
from likelier.planning.experiment import Experiment
from likelier.planning.goals import Discrimination, Goal, Precision
from likelier.planning.plan import Plan, Truth
from likelier.planning.pool import Pool, apportioned, axes_of, resized, stock_of
from likelier.planning.recovery import contest
from likelier.selection.candidate import pieces
from likelier.selection.criteria import Criterion

# True values that the goal is averaged over; fewer where each needs whole sequences to be simulated.
_POINTS, _POINTS_OF_LEARNERS = 128, 32
_ROUNDS = 40
# With no more pieces than this, rounding the shares is too coarse, and single pieces are exchanged.
_FEW = 24
_NEGLIGIBLE_SHARE = 1e-3
# A loss of half a per cent of the trials' worth, which is a fair price for a simpler design.
_HARDLY_MISSED = 5e-3


class Chosen(NamedTuple):
    pool: Pool
    counts: Ints


class Optimised(NamedTuple):
    """`measures` are columns, each with the given design's value and then the best one's.

    For one model `gain` is a ratio of precisions, and for several a difference in the share of correct choices.
    """

    given: Experiment
    best: Experiment
    varied: list[str]
    gain: float
    error: float
    measures: dict[str, Sequence[float]]
    notes: list[str]


def optimise(
    plan: Plan, truth: Any, vary: Any, quantity: str | None, trials: int | None, criterion: Criterion, count: int
) -> Optimised:
    """The gain is measured at true values, or on `count` data sets, that the search did not use."""
    for position, model in enumerate(plan.experiment.models):
        with plan.experiment.about(position):
            model.refuse_effects("The search for a design", "Give the model of one participant.")
    truths, given, seed = plan.truths(truth), plan.experiment, plan.experiment.seed
    # This refuses a design without trials, or too large to simulate.
    given.batch_size(0)
    given = given if trials is None else resized(given, trials)
    stock, rng = stock_of(given, axes_of(given, vary)), generator(seed)
    given, varied, points = stock.experiment, [x.header for x in stock.axes], _points(stock.experiment, truths, rng)
    whole = stock.grid(21 if given.has_states else 201 if len(truths) == 1 else 61)
    grid, notes = _where_valid(whole, points), [*plan.notes, *(note for x in truths for note in x.notes)]
    if share := 100 * (1 - len(grid) / len(whole)):
        notes.append(
            f"{share:.2g}% of the conditions were left out, as a model is not valid there at some true values."
        )
    if len(truths) > 1:
        goal_on = partial(Discrimination, truths=points, rng=rng)
        pool, counts = _best_design(goal_on(grid), goal_on, points, 0)
        designs, correct, errors = {"given": given, "optimised": pool.design(counts)}, [], []
        for number, (name, design) in enumerate(designs.items(), 2 * seed + 1):
            found = contest(plan._replace(experiment=replace(design, seed=number)), truths, count, criterion, None)
            right = found.confusion.diagonal()
            correct.append(float(right.mean()))
            errors.append(float(np.sqrt(right @ (1 - right) / count)) / len(truths))
            notes += [f"In the {name} design: " + note for note in found.notes if note not in notes]
        gain, error = correct[1] - correct[0], float(np.linalg.norm(errors))
        return Optimised(given, designs["optimised"], varied, gain, error, {"correct": correct, "error": errors}, notes)
    aim = _quantity(given, points[0], quantity)
    goal = _precision(aim, seed, points[0], grid)
    if not goal.is_identified(*_shares(grid, np.ones(len(grid)))):
        raise ModelError("No design among these conditions can identify the model. Vary more, or fix a parameter.")
    chosen = _best_design(goal, partial(_precision, aim, seed, points[0]), points, 2 * (not given.has_states))
    best = chosen.pool.design(chosen.counts)
    before, after = _log_precisions(partial(_precision, aim, seed + 1, _points(best, truths, rng, 8)[0]), given, chosen)
    gain = float(np.exp((rises := after - before).mean()))
    error = gain * float(rises.std(ddof=1)) / len(rises) ** 0.5 if len(rises) > 1 and gain < np.inf else 0.0
    return Optimised(given, best, varied, gain, error, {"se": [np.exp(-x.mean() / 2) for x in (before, after)]}, notes)


def _points(experiment: Experiment, truths: Sequence[Truth], rng: np.random.Generator, least: int = 1) -> list[Floats]:
    """Repeats of a fixed truth, to make `least` points, show the error of an information that is simulated."""
    most = _POINTS_OF_LEARNERS if experiment.has_states else _POINTS
    count = min(most, max(most if truth.is_random else truth.rows for truth in truths))
    count *= -(-least // count)
    return [truth.draw(experiment, count, rng)[0] for truth in truths]


def _quantity(experiment: Experiment, points: Floats, text: str | None) -> Quantity | None:
    if not experiment.models[0].structure.parameters:
        raise ModelError("The model has no parameter to estimate.")
    if text is None:
        return None
    return parse_quantity(experiment.fit(0, experiment.draw(0, points[:, :1], generator(experiment.seed))), text)


def _precision(quantity: Quantity | None, seed: int, points: Floats, pool: Pool) -> Precision:
    gradients = None
    if quantity is not None:
        gradients = np.zeros(points.shape)
        gradients[quantity.involved] = quantity.gradient(points)
        if not (np.isfinite(gradients).all() and gradients.any(axis=0).all()):
            raise ModelError("The quantity has no slope, or no finite one, at some of the true values. Give others.")
    return Precision(pool, points, gradients, generator(seed, 1))


def _log_precisions(goal_on: Callable[[Pool], Precision], given: Experiment, chosen: Chosen) -> Iterator[Floats]:
    """By point: of the given design, which need not identify the model, and then of the chosen one."""
    stock, used = stock_of(given), np.flatnonzero(chosen.counts)
    for pool, counts in ((stock.as_given(), stock.copies), (chosen.pool[used], chosen.counts[used])):
        goal, shares = goal_on(pool), _shares(pool, counts)
        if goal.is_identified(*shares):
            yield goal.log_precisions(*shares) + np.log(given.trials)
        elif pool.stock is stock:
            yield np.full(1, -np.inf)
        else:
            raise ModelError(f"{given.trials:,.0f} trials are too few to identify the model. Give more.")


def _where_valid(pool: Pool, truths: Sequence[Floats]) -> Pool:
    """The pieces at which every model is valid at all its true values."""
    experiment, invalid = pool.experiment, np.zeros(len(pool), bool)
    for model, sample, truth in zip(experiment.models, experiment.samples, truths, strict=True):
        for part in pieces(truth.shape[1], len(sample)):
            rows = np.flatnonzero(~model.valid_rows(sample, truth[:, part]).all(axis=0))
            invalid[pool.piece_of_row[sample.table_rows(rows)]] = True
    if invalid.all():
        raise ModelError(
            "At these true values the model is valid nowhere in "
            + named("vary")
            + ". Give other values to choose among."
        )
    return pool[~invalid] if invalid.any() else pool


def _best_design(goal: Goal, goal_on: Callable[[Pool], Goal], truths: Sequence[Floats], zooms: int) -> Chosen:
    """`goal` is on the grid, and `zooms` is how often that is made finer around the best pieces."""
    grid, count = goal.pool, round(goal.pool.stock.copies.sum())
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
            pool = _where_valid(_around(pool[active], steps / 4**zoom), truths)
            active, shares = _best_shares(goal_on(pool), np.arange(len(active)))
        pool = _where_valid(_merged(pool[active], shares, (1.6 if zooms else 3.1) * steps), truths)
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

    options: Any = {"maxfun": goal.evaluations, "ftol": goal.tolerance**2 * 10, "gtol": goal.tolerance / 10}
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


def _shares(pool: Pool, counts: Ints | Floats) -> tuple[Ints, Floats]:
    active = np.flatnonzero(counts)
    trials = (counts * pool.trials)[active]
    return active, trials / trials.sum()


def _exchanged(goal: Goal, counts: Ints) -> Ints:
    """Moves one piece at a time for as long as that helps (Fedorov 1972)."""
    for _ in range(3 * int(counts.sum())):
        active, shares = _shares(goal.pool, counts)
        value, slopes = goal.evaluate(active, shares, everywhere=True)
        most = 256 if counts.sum() == 1 else max(2, goal.evaluations**2 // 256)
        targets = np.union1d(active, np.argsort(-slopes, kind="stable")[:most])
        best = counts
        for source, target in product(active, targets):
            moved = counts + np.bincount([target], minlength=len(counts)) - np.bincount([source], minlength=len(counts))
            if source != target and (found := goal.evaluate(*_shares(goal.pool, moved))[0]) > value + goal.tolerance:
                best, value = moved, found - goal.tolerance
        if best is counts or counts.sum() == 1:
            return best
        counts = best
    return counts
