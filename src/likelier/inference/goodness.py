"""Tests of whether the model could have given the data at all."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.fitting.fitted import Fitted
from likelier.fitting.inputs import generator
from likelier.fitting.refit import Starts, refit, starts_of
from likelier.inference.bootstrap import Block, Plan, can_simulate
from likelier.inference.cells import g2_and_x2, outcomes_of, tally
from likelier.inference.departures import shape_and_trend, trend_of_counts
from likelier.optimize.verdict import OK, UNBOUNDED
from likelier.parallel import run_blocks

METHODS = ("auto", "chi2", "bootstrap")
_DEFAULT_ROWS = 2e7


class Goodness(NamedTuple):
    """By unit. The statistics are G² and X² for counts, and otherwise those of shape and trend.

    In `single` units most cells hold one trial, so that G² and X² say little; then there is a trend statistic too.

    `lost` counts the replicates that could not be refitted. `dispersion` is X² / df, with its own p, over the rows
    as given where these can show it.
    """

    of_counts: bool
    statistics: Floats
    p: Floats
    df: Floats
    simulated: Flags
    sparse: Flags
    single: Flags
    lost: Ints
    dispersion: Floats
    dispersion_p: Floats


def bootstrap_p(observed: Floats, replicates: Floats) -> Floats:
    """Along the last axis. The data count as one replicate, and one without a value counts as more extreme."""
    with np.errstate(invalid="ignore"):
        reached = ~(replicates < observed[..., None] - 1e-6 * (1 + np.minimum(np.abs(observed[..., None]), 1e9)))
    return np.where(np.isnan(observed), np.nan, (1 + reached.sum(axis=-1)) / (1 + replicates.shape[-1]))


def default_replicates(fitted: Fitted) -> int:
    """999, but down to 99 for long tables, whose test would otherwise take minutes."""
    longest = np.bincount(fitted.density.sample.unit_of_row, fitted.density.weights).max()
    return int(np.clip(_DEFAULT_ROWS / longest // 100, 1, 10)) * 100 - 1


def goodness(fitted: Fitted, units: Ints, method: str, pool: bool, count: int, seed: int, executor: Any) -> Goodness:
    from scipy.special import chdtrc

    plan = Plan(fitted, units, count, "parametric", None, seed)
    rows, points = plan.rows.of_units(units), fitted.point[:, units]
    every = [outcomes_of(one) for one in rows.observations]
    of_counts = all(every)
    usable = np.isin(np.arange(len(units)), can_simulate(fitted, units))
    df, dispersion, dispersion_p = np.full((3, len(units)), np.nan)
    if of_counts:
        cells, as_given = tally(rows, points, pool), tally(rows, points, False)
        statistics, sparse, df = np.array([cells.g2, cells.x2]), cells.sparse, cells.free - fitted.rank[units]
        closed = all(outcomes.closed for outcomes in every if outcomes)
        if (single := closed & (cells.sets > 0.5 * rows.trials) & (df > 0)).any():
            statistics = np.vstack([statistics, trend_of_counts(rows.expanded, points)])
        doubtful = sparse | (fitted.status_but_for_redundancy[units] != OK)
        simulated = (doubtful & (method == "auto") & ((df > 0) | (cells.g2 > 1e-6))) | (method == "bootstrap")
        # Single trials cannot vary more than their mean allows.
        counts = (rows.trials > as_given.sets) | (not closed)
        x2, spare = np.where(counts, [as_given.x2, as_given.free - fitted.rank[units]], [cells.x2, df * ~sparse])
        spare = np.where(spare > 0, spare, np.nan)
        dispersion, dispersion_p = x2 / spare, chdtrc(spare, x2)
    else:
        statistics = shape_and_trend(rows.expanded, points, generator(seed, 0, 2))
        simulated, (sparse, single) = np.ones(len(units), bool), np.zeros((2, len(units)), bool)
    statistics = np.where(usable, statistics, np.nan)
    p, lost = np.where(df > 0, chdtrc(df, statistics), np.nan), np.zeros(len(units), np.int64)
    p[2:] = np.nan
    if (simulated := simulated & usable).any():
        plan = replace(plan, units=units[simulated])
        work = _Measurer(plan, starts_of(fitted), of_counts, pool, bool(single.any()))
        replicates = np.hstack(list(run_blocks(work, plan.blocks, "Testing the fit", executor)))
        replicates = replicates.reshape(len(statistics), -1, count)
        p[:, simulated] = bootstrap_p(statistics[:, simulated], replicates)
        lost[simulated] = np.isnan(replicates[0]).sum(axis=1)
    return Goodness(of_counts, statistics, p, df, simulated, sparse, single & simulated, lost, dispersion, dispersion_p)


@dataclass(frozen=True)
class _Measurer:
    plan: Plan
    starts: Starts
    of_counts: bool
    pool: bool
    with_trend: bool

    def __call__(self, block: Block) -> Floats:
        drawn, parents = self.plan.draw(block)
        found = refit(drawn, self.starts, parents, self.plan.seed)
        usable = found.status < UNBOUNDED
        points = np.where(usable, found.point, self.plan.fitted.point[:, parents])
        if self.of_counts:
            trend = [trend_of_counts(drawn, points)] if self.with_trend else []
            return np.where(usable, [*g2_and_x2(drawn, points, self.pool), *trend], np.nan)
        return np.where(usable, shape_and_trend(drawn, points, generator(self.plan.seed, block.begin, 1)), np.nan)
