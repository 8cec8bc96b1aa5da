"""Tests of whether the model could have given the data at all."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.fitting.fitted import Fitted
from likelier.fitting.inputs import generator
from likelier.inference.bootstrap import Plan, Refitted, bootstrap_p, can_simulate
from likelier.inference.cells import g2_and_x2, outcomes_of, tally
from likelier.inference.departures import shape_and_trend, trend_of_counts
from likelier.optimize.verdict import OK, UNBOUNDED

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


def default_replicates(fitted: Fitted) -> int:
    """999, but down to 99 for long tables, whose test would otherwise take minutes."""
    longest = np.bincount(fitted.density.sample.unit_of_row, fitted.density.weights).max()
    return int(np.clip(_DEFAULT_ROWS / longest // 100, 1, 10)) * 100 - 1


def goodness(fitted: Fitted, units: Ints, method: str, pool: bool, count: int, seed: int, executor: Any) -> Goodness:
    from scipy.special import chdtrc

    density, points = fitted.density.of_units(units), fitted.point[:, units]
    every = [outcomes_of(one) for one in density.observations]
    of_counts = all(every)
    usable = np.isin(np.arange(len(units)), can_simulate(fitted, units))
    df, dispersion, dispersion_p = np.full((3, len(units)), np.nan)
    if of_counts:
        cells, as_given = tally(density, points, pool), tally(density, points, False)
        statistics, sparse, df = np.array([cells.g2, cells.x2]), cells.sparse, cells.free - fitted.rank[units]
        closed = all(outcomes.closed for outcomes in every if outcomes)
        if (single := closed & (cells.sets > 0.5 * density.trials) & (df > 0)).any():
            statistics = np.vstack([statistics, trend_of_counts(density.expanded, points)])
        doubtful = sparse | (fitted.status_but_for_redundancy[units] != OK)
        simulated = (doubtful & (method == "auto") & ((df > 0) | (cells.g2 > 1e-6))) | (method == "bootstrap")
        # Single trials cannot vary more than their mean allows.
        counts = (density.trials > as_given.sets) | (not closed)
        x2, spare = np.where(counts, [as_given.x2, as_given.free - fitted.rank[units]], [cells.x2, df * ~sparse])
        spare = np.where(spare > 0, spare, np.nan)
        dispersion, dispersion_p = x2 / spare, chdtrc(spare, x2)
    else:
        statistics = shape_and_trend(density.expanded, points, generator(seed, 0, 2))
        simulated, (sparse, single) = np.ones(len(units), bool), np.zeros((2, len(units)), bool)
    statistics = np.where(usable, statistics, np.nan)
    p, lost = np.where(df > 0, chdtrc(df, statistics), np.nan), np.zeros(len(units), np.int64)
    p[2:] = np.nan
    if (simulated := simulated & usable).any():
        plan = Plan(fitted, units[simulated], count, seed=seed)
        replicates = plan.run(partial(_statistics, of_counts, pool, bool(single.any())), "Testing the fit", executor)
        p[:, simulated] = bootstrap_p(statistics[:, simulated], replicates)
        lost[simulated] = np.isnan(replicates[0]).sum(axis=1)
    return Goodness(of_counts, statistics, p, df, simulated, sparse, single & simulated, lost, dispersion, dispersion_p)


def _statistics(of_counts: bool, pool: bool, with_trend: bool, plan: Plan, refitted: Refitted) -> Floats:
    block, drawn, parents, found = refitted
    usable = found.status < UNBOUNDED
    points = np.where(usable, found.point, plan.fitted.point[:, parents])
    if not of_counts:
        return np.where(usable, shape_and_trend(drawn, points, generator(plan.seed, block.begin, 1)), np.nan)
    trend = [trend_of_counts(drawn, points)] if with_trend else []
    return np.where(usable, [*g2_and_x2(drawn, points, pool), *trend], np.nan)
