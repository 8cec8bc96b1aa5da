"""Tests of whether the model could have given the data at all: by its counts, or by its residuals."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats, Ints, numbered_within, offsets
from likelier.density.base import Density
from likelier.fitting.fitted import Fitted
from likelier.fitting.inputs import generator
from likelier.fitting.refit import has_rival, refit, starts_of
from likelier.graph.expr import Expr
from likelier.graph.walk import symbols
from likelier.inference.bootstrap import Measure, Plan, Refitted, bootstrap_p, can_simulate
from likelier.inference.cells import g2_and_x2, order_within, outcomes_of, tally
from likelier.inference.residuals import rows_scored_by, tail_shares
from likelier.language.structure import Observation
from likelier.optimize.optima import SAME
from likelier.optimize.verdict import DIVERGED, OK, UNBOUNDED

METHODS = ("auto", "chi2", "bootstrap")
_DEFAULT_ROWS = 2e7
# Ranks among this many draws stand in for a distribution function. More would add little power.
_DRAWS = 15
# A search that would lower p by a tenth of itself is found out 99 times in 100.
_PILOTS = 44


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
    if fitted.has_priors:
        # A shrunken estimate spends an unknown part of a degree of freedom.
        simulated, (df, dispersion, dispersion_p) = np.ones(len(units), bool), np.full((3, len(units)), np.nan)
    statistics = np.where(usable, statistics, np.nan)
    p, lost = np.where(df > 0, chdtrc(df, statistics), np.nan), np.zeros(len(units), np.int64)
    p[2:] = np.nan
    simulated, measure = simulated & usable, partial(_statistics, of_counts, pool, bool(single.any()))
    # A rating that was never used diverges in every replicate too, and the test needs only the likelihood's limit.
    spared = simulated & (fitted.estimates.verdicts.status[units] == DIVERGED)
    spared &= ~has_rival(fitted, np.inf)[units] if spared.any() else False
    observed = np.full((len(statistics), fitted.density.units), np.nan)
    observed[:, units] = statistics
    for chosen, how, search in (
        (simulated & ~spared, measure, None),
        (spared, partial(_searched, measure, observed), False),
    ):
        if chosen.any():
            replicates = Plan(fitted, units[chosen], count, seed=seed).run(how, "Testing the fit", executor, search)
            p[:, chosen] = bootstrap_p(statistics[:, chosen], replicates)
            lost[chosen] = np.isnan(replicates[0]).sum(axis=1)
    return Goodness(of_counts, statistics, p, df, simulated, sparse, single & simulated, lost, dispersion, dispersion_p)


def _searched(measure: Measure, observed: Floats, plan: Plan, refitted: Refitted) -> Floats:
    """A missed optimum makes a replicate seem extreme. So the first that count against p are searched, and if one of
    those is the better for it, all of its unit's."""
    (_, drawn, parents, found), starts = refitted, starts_of(plan.fitted, True)

    def search(lanes: Ints) -> Ints:
        again = refit(drawn.of_units(lanes), starts, parents[lanes], plan.seed)
        is_better = again.value < found.value[lanes] - SAME
        for whole, part in zip(found, again, strict=True):
            whole[..., lanes[is_better]] = part[..., is_better]
        return parents[lanes[is_better]]

    statistics = measure(plan, refitted)
    extreme = np.flatnonzero((statistics >= observed[:, parents]).any(axis=0))
    pilots = extreme[numbered_within(parents[extreme]) < _PILOTS]
    if len(pilots) == 0 or len(improved := search(pilots)) == 0:
        return statistics
    search(np.flatnonzero(np.isin(parents, improved)))
    return measure(plan, refitted)


def _statistics(of_counts: bool, pool: bool, with_trend: bool, plan: Plan, refitted: Refitted) -> Floats:
    block, drawn, parents, found = refitted
    usable = found.status < UNBOUNDED
    points = np.where(usable, found.point, plan.fitted.point[:, parents])
    if not of_counts:
        return np.where(usable, shape_and_trend(drawn, points, generator(plan.seed, block.begin, 1)), np.nan)
    trend = [trend_of_counts(drawn, points)] if with_trend else []
    return np.where(usable, [*g2_and_x2(drawn, points, pool), *trend], np.nan)


def shape_and_trend(density: Density, points: Floats, rng: np.random.Generator) -> Floats:
    """(2, units): how far the responses' quantiles are from uniform, and how far they drift along any predictor."""
    parameters, units = density.parameters(points), density.units
    shape, trend = np.zeros(units), np.full(units, np.nan)
    for one in density.observations:
        if len(used := rows_scored_by(density, one)):
            lower, upper = tail_shares(density, one, used, parameters, rng, _DRAWS)
            owner = density.sample.unit_of_row[used]
            shape += _anderson_darling(lower, upper, owner, units)
            for leaf in _predictors(density, one):
                trend = np.fmax(trend, _drift(lower, density.sample.columns[leaf][used], owner, units))
    return np.array([shape, trend])


def trend_of_counts(density: Density, points: Floats) -> Floats:
    """By unit, how far observed less expected counts drift along any predictor, or along the expectation itself."""
    parameters, units = density.parameters(points), density.units
    trend = np.zeros(units)
    for one in density.observations:
        if len(used := rows_scored_by(density, one)) and (outcomes := outcomes_of(one)):
            owner, predictors = density.sample.unit_of_row[used], _predictors(density, one)
            # The last outcome is what the others leave.
            for count, rate in list(zip(outcomes.counts, outcomes.rates, strict=True))[: -outcomes.closed or None]:
                excess, *axes = density.values([count - outcomes.trials * rate, rate, *predictors], parameters)[:, used]
                trend = np.fmax.reduce([trend, *(_drift(excess, axis, owner, units) for axis in axes)])
    return trend


def _predictors(density: Density, observation: Observation) -> list[Expr]:
    leaves = symbols([observation.family.log_density(observation.response)])
    return [leaf for leaf in leaves if leaf in density.sample.columns and leaf not in observation.columns]


def _anderson_darling(lower: Floats, upper: Floats, owner: Ints, units: int) -> Floats:
    order, sizes = np.argsort(owner + lower / 2, kind="stable"), np.bincount(owner, minlength=units)
    size, odd = sizes[owner], 2 * (np.arange(len(owner)) - offsets(sizes)[owner]) + 1
    with np.errstate(divide="ignore"):
        terms = (odd * np.log(lower[order]) + (2 * size - odd) * np.log(upper[order])) / size
    return np.asarray(-sizes - np.bincount(owner, terms, units))


def _drift(residuals: Floats, predictor: Floats, owner: Ints, units: int) -> Floats:
    """The mean square of the residuals' running sum along the predictor. NaN if that does not vary."""
    order, sizes = order_within(owner, predictor), np.maximum(np.bincount(owner, minlength=units), 1)
    running = np.cumsum((residuals - (np.bincount(owner, residuals, units) / sizes)[owner])[order])
    # Rows with equal values come in any order, so only the sum after the last of them counts.
    ordered = predictor[order]
    last = np.flatnonzero(np.append((ordered[1:] != ordered[:-1]) | (owner[1:] != owner[:-1]), True))
    squares = np.bincount(owner[last], np.diff(last, prepend=-1) * running[last] ** 2, units)
    return np.where(np.bincount(owner[last], minlength=units) > 1, 12 * squares / sizes**2, np.nan)
