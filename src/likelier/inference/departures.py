"""How far residuals are from what the model says of them: in their distribution, and along the predictors."""

import numpy as np

from likelier.arrays import Floats, Ints, offsets
from likelier.density.base import Density
from likelier.graph.expr import Expr
from likelier.graph.walk import symbols
from likelier.inference.cells import order_within, outcomes_of
from likelier.inference.residuals import rows_scored_by, tail_shares
from likelier.language.structure import Observation

# Ranks among this many draws stand in for a distribution function. More would add little power.
_DRAWS = 15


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
