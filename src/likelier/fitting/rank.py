"""How many directions among its parameters a model can tell apart on its design: the k of AIC and of every df.

That is the rank of the scores at ordinary values. At the estimates it may be less, as when a choice temperature of 0
hides a learning rate, but the fit has spent that parameter all the same. No point has a higher rank than an ordinary
one, so the highest among a few is taken. A regular maximum proves full rank, and costs nothing here.
"""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.density.base import Density
from likelier.errors import LikelierError
from likelier.model.likelihood import WEIGHT
from likelier.optimize.descend import evaluate
from likelier.optimize.quadratic import LEVEL
from likelier.optimize.starts import draw
from likelier.optimize.verdict import UNBOUNDED, Trouble, Verdicts

# How far each trial point lies from the estimates towards a random draw. The near ones stay in a narrow valid region.
_STEPS = (0.0, 1.0, 1.0, 0.5, 1.0, 0.1, 1.0, 1.0, 1.0, 0.5, 1.0, 0.01, 1.0)
# The highest rank stands once every parameter has had a slope at this many points away from the estimates.
_CONFIRMATIONS = 3
# Cases for each parameter that show all its directions. Where the data have fewer, more responses are drawn.
_ENOUGH_CASES = 100
# Estimates lie only about this close to a point at which the rank falls, such as two components' merging.
_ESTIMATE_ERROR = 1e-5
_ROWS_AT_ONCE, _ROWS_DRAWN = 2**17, 2**15


def rank(density: Density, verdicts: Verdicts) -> Ints:
    """By unit."""
    trouble = verdicts.trouble
    ranks, sound = np.full(density.units, density.size), (trouble <= Trouble.KINK).sum(axis=0)
    # Bounds can hide a ridge by holding both its parameters, as those of a*b at a ceiling.
    doubtful = (trouble >= Trouble.FLAT).any(axis=0) | (density.size - sound > 1)
    units = np.flatnonzero(doubtful & (verdicts.status < UNBOUNDED))
    blocks = np.cumsum(density.sample.counts[units]) // _ROWS_AT_ONCE
    for block in np.unique(blocks):
        these = units[blocks == block]
        ranks[these] = np.maximum(_highest_rank(density, verdicts, these), sound[these])
    return ranks


def is_merely_redundant(density: Density, verdicts: Verdicts, ranks: Ints) -> Flags:
    """Whether a unit's maximum is an ordinary point, but for directions that are redundant everywhere."""
    chosen = np.isin(verdicts.trouble, (Trouble.NONE, Trouble.FLAT)).all(axis=0) & (ranks < density.size)
    if len(units := np.flatnonzero(chosen)):
        found = _rank_at(
            density.of_units(units), verdicts.runs.point[:, units], np.random.default_rng(0), _ESTIMATE_ERROR
        )
        chosen[units] = (found.rank >= ranks[units]) | ~found.has_spare_cases
    return np.asarray(chosen)


def _highest_rank(density: Density, verdicts: Verdicts, units: Ints) -> Ints:
    rng, trouble = np.random.default_rng(0), verdicts.trouble[:, units]
    draws = draw(density, units, len(_STEPS), rng, boldness=0.3)
    points, (kept, felt) = np.empty(trouble.shape), np.zeros((2, *trouble.shape), bool)
    (ranks, confirmed), too_few = np.zeros((2, len(units)), np.int64), np.ones(len(units), bool)
    # A step has no slope and still takes a direction. Only a text model without effects shows where its steps are.
    may_step = (~np.bool_(density.has_formula) | (density.has_effects & density.space.rough))[:, None]
    for turn, (step, drawn) in enumerate(zip(_STEPS, draws.transpose(2, 0, 1), strict=True)):
        if not len(lanes := np.flatnonzero((ranks < density.size) & (confirmed < _CONFIRMATIONS))):
            break
        start = np.where(trouble > Trouble.FLAT, drawn, verdicts.runs.point[:, units])
        share = np.where(trouble <= Trouble.KINK, 0.05 * step, step)
        points = np.where(kept, points, start + share * (drawn - start))
        found = _rank_at(density.of_units(units[lanes]), points[:, lanes], rng, density.score_error)
        all_felt = (found.felt | (may_step & ~felt[:, lanes])).all(axis=0)
        ranks[lanes], confirmed[lanes] = np.maximum(ranks[lanes], found.rank), confirmed[lanes] + all_felt * (step > 0)
        # Every other point gives a second chance to just those parameters that a draw had put on a plateau.
        kept[:, lanes] = found.settled | (found.felt & ~all_felt & (turn % 2 == 1))
        felt[:, lanes] |= found.felt
        too_few[lanes] &= ~found.has_spare_cases
    if len(lanes := np.flatnonzero(too_few & (ranks < felt.sum(axis=0)))):
        by_curvature = felt[:, lanes].sum(axis=0) - _ridges(density, verdicts, units[lanes])
        ranks[lanes] = np.maximum(ranks[lanes], by_curvature)
    return np.asarray(ranks + (may_step & ~felt).sum(axis=0))


class _Found(NamedTuple):
    """By unit; and by parameter and unit, those that have a slope, and those of a level that has full rank."""

    rank: Ints
    has_spare_cases: Flags
    felt: Flags
    settled: Flags


def _rank_at(density: Density, points: Floats, rng: np.random.Generator, error: float) -> _Found:
    """A level's own parameters are eliminated level by level, which leaves a small matrix for the shared ones."""
    size, units = points.shape
    density, first, own, parameter, points = density.blocks(points)
    with np.errstate(all="ignore"):
        blocks, is_drawn = _scores(density, points, rng)
    found = _Found(np.zeros(units, np.int64), np.ones(units, bool), *np.zeros((2, size, units), bool))
    for unit in range(units):
        cells = range(first[unit], first[unit + 1])
        reduced = [np.linalg.qr(blocks[cell] * (parameter[:, cell] >= 0), "r") for cell in cells]
        # With a floor, for a column that is nothing but rounding.
        floors = 0.01 * np.sqrt([[len(blocks[cell])] for cell in cells])
        lengths = np.array([np.linalg.norm(block, axis=0) for block in reduced]) + floors
        lengths[:, ~own] = np.linalg.norm(lengths[:, ~own], axis=0)
        left = []
        for cell, block, length in zip(cells, reduced, lengths, strict=True):
            block = block / (error * length)
            basis, values, _ = np.linalg.svd(block[:, own], full_matrices=False)
            basis, used = basis[:, values > 1], parameter[:, cell] >= 0
            left.append(block[:, ~own] - basis @ (basis.T @ block[:, ~own]))
            found.rank[unit] += basis.shape[1]
            found.has_spare_cases[unit] &= is_drawn[cell] or len(blocks[cell]) >= (own & used).sum()
            found.felt[parameter[used, cell], unit] |= np.linalg.norm(block[:, used], axis=0) > 1
            found.settled[parameter[own & used, cell], unit] = basis.shape[1] == (own & used).sum()
        if not own.all():
            found.rank[unit] += (np.linalg.svd(np.vstack(left), compute_uv=False) > 1).sum()
    return found


def _scores(density: Density, points: Floats, rng: np.random.Generator) -> tuple[list[Floats], Flags]:
    """For each unit, (cases, parameters), and whether responses were drawn. One row of counts shows one direction."""
    units = np.arange(points.shape[1])
    if density.by_row:
        if WEIGHT in density.sample.columns:
            density = density.on(density.sample.with_columns({WEIGHT: np.sign(density.weights)}), units)
        parameters = density.parameters(points)
        jets, owner = density.clear_gradients(parameters), density.sample.unit_of_row
        cases = np.diff(density.cases(None, whole_sequences=False).bounds)
        valid = np.isfinite(np.add.reduceat(jets[0], density.sample.bounds[:-1]))
        copies = valid * np.minimum(len(points) + 1, _ENOUGH_CASES * len(points) // cases)
        # Where a case is a whole group of rows, a few for each parameter must do.
        copies = np.minimum(copies, np.maximum(2 * len(points) // cases + 1, _ROWS_DRAWN // density.sample.counts))
        scores, is_drawn = jets[1:] * (density.weights > 0), np.zeros(len(units), bool)
        for slopes in density.threshold_gradients(parameters) or ():
            scores, owner = np.hstack([scores, slopes]), np.append(owner, density.sample.unit_of_row)
        # Not every model can be simulated.
        with suppress(LikelierError):
            if len(parents := np.repeat(units, copies)):
                drawn = density.simulated(parents, points, rng)
                more = drawn.log_density_gradients({leaf: x[parents] for leaf, x in parameters.items()})
                scores = np.hstack([scores, more[1:] * (drawn.weights > 0)])
                owner, is_drawn = np.append(owner, parents[drawn.sample.unit_of_row]), copies > 0
    else:
        scores, owner, is_drawn = evaluate(density, points, units).gradient, units, np.zeros(len(units), bool)
    scores = scores * density.space.reach_at(points, units).take(owner, 1)
    # No case may drown the others. One without a finite score is no evidence, and can only leave the rank too low.
    largest = np.abs(scores).max(axis=0)
    scores = np.where(np.isfinite(largest), scores / np.maximum(largest, 1), 0.0)
    return np.split(scores.T[np.argsort(owner, kind="stable")], np.cumsum(np.bincount(owner))[:-1]), is_drawn


def _ridges(density: Density, verdicts: Verdicts, units: Ints) -> Ints:
    """Where cases are too few to show every direction: the flat combinations at the estimates.

    A parameter that is flat by itself there may matter elsewhere, and is no part of one.
    """
    flat = (verdicts.trouble[:, units] == Trouble.FLAT).T
    if density.layout.shape.has_levels:
        return np.asarray(flat.sum(axis=1))
    runs = evaluate(density, verdicts.runs.point[:, units], units)
    reach = density.space.reach(runs).T
    hessian = np.nan_to_num(runs.hessian * reach[:, None] * reach[:, :, None], posinf=0.0, neginf=0.0)
    curved = flat & (hessian.diagonal(0, 1, 2) > LEVEL)
    values = np.linalg.eigvalsh(hessian * curved[:, None] * curved[:, :, None])
    return np.asarray(
        curved.sum(axis=1) - (values > np.maximum(LEVEL, density.score_error * values[:, -1:])).sum(axis=1)
    )
