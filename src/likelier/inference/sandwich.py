"""Standard errors that hold when the model's variance is wrong (Huber 1967; White 1982)."""

from typing import NamedTuple

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.fitting.fitted import Fitted
from likelier.optimize.descend import evaluate
from likelier.optimize.quadratic import quadratic_at
from likelier.optimize.verdict import Trouble


class Influence(NamedTuple):
    """How far each case moves the estimates: (parameters, cases). Unit i has the cases from `first[i]` on."""

    shifts: Floats
    copies: Floats
    first: Ints


def influence(fitted: Fitted, units: Ints, cluster: str | None, whole_sequences: bool) -> Influence:
    rows = fitted.density.of_units(units)
    cases = rows.cases(cluster, whole_sequences)
    lone = cases.per_unit < 2
    if lone.all():
        rows.require_several(cases, np.arange(len(units)), "A robust error")
    scores = rows.log_density_gradients(rows.parameters(fitted.point[:, units]))[1:]
    if cases.copies is None:
        scores = np.where(rows.weights > 0, scores, 0.0) * rows.weights
        scores = np.array([np.bincount(cases.of_row, score) for score in scores], np.float64).reshape(
            -1, cases.bounds[-1]
        )
    bread, owner = _bread(fitted, units), np.repeat(np.arange(len(units)), np.diff(cases.bounds))
    bread[lone] = np.nan
    if len(units) == 1:
        shifts = bread[0] @ np.where(bread[0].any(axis=0)[:, None], scores, 0.0)
    else:
        shifts = np.zeros(scores.shape)
        for column, score in zip(bread.transpose(2, 1, 0), scores, strict=True):
            slopes = column[:, owner]
            shifts += slopes * np.where(slopes == 0, 0.0, score)
    return Influence(shifts, np.ones(len(owner)) if cases.copies is None else cases.copies, cases.bounds[:-1])


def _bread(fitted: Fitted, units: Ints) -> Floats:
    """The inverse information, with 0 for parameters that a bound holds. Least squares keeps Gauss–Newton's."""
    verdicts = fitted.estimates.verdicts
    bread = np.nan_to_num(fitted.covariance[units])
    # Sound parameters lean on those along an edge, a kink or a ridge, whose errors the covariance has blanked.
    trouble = verdicts.trouble[:, units]
    leaning = np.flatnonzero(((trouble == Trouble.EDGE) | (trouble == Trouble.KINK)).any(axis=0))
    if len(leaning):
        runs = verdicts.runs[units[leaning]]
        bread[leaning] = quadratic_at(
            fitted.density, evaluate(fitted.density, runs.point, runs.units, runs.smoothing)
        ).covariance
    bread[((trouble >= Trouble.FLAT) | (trouble == Trouble.KINK)).any(axis=0)] = np.nan
    return bread


def robust_errors(fitted: Fitted, units: Ints, cluster: str | None, small_sample: bool) -> Floats:
    """(parameters, units). Scores are uncorrelated along a sequence, so there too a row can be the case."""
    shifts, copies, first = influence(fitted, units, cluster, whole_sequences=False)
    variance = np.add.reduceat(copies * shifts**2, first, axis=1)
    if small_sample:
        rows = fitted.density
        count = np.bincount(rows.sample.unit_of_row[rows.scored], rows.weights[rows.scored])[units]
        spare = np.where(count > fitted.rank[units], count - fitted.rank[units], np.nan)
        clusters = count if cluster is None else np.add.reduceat(copies, first)
        variance *= clusters / np.maximum(clusters - 1, 1) * (count - 1) / spare
    return np.where(np.isnan(fitted.covariance[units].diagonal(0, 1, 2).T), np.nan, np.sqrt(variance))
