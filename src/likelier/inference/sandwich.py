"""Standard errors that hold when the model's variance is wrong (Huber 1967; White 1982)."""

from typing import NamedTuple

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.fitting.fitted import Fitted
from likelier.fitting.levels import beside_spikes
from likelier.optimize.apart import tied_to
from likelier.optimize.verdict import Trouble


class Influence(NamedTuple):
    """How far each case moves the estimates: (parameters, cases). Unit i has the cases from `first[i]` on."""

    shifts: Floats
    copies: Floats
    first: Ints


def influence(fitted: Fitted, units: Ints, cluster: str | None, whole_sequences: bool) -> Influence:
    if fitted.centred:
        centred, centring = fitted.centred
        found = influence(centred, units, cluster, whole_sequences)
        owners = np.repeat(units, np.diff(found.first, append=len(found.copies)))
        return found._replace(shifts=centring.outwards.shifts(found.shifts, centred.point, owners))
    fitted = beside_spikes(fitted)
    density = fitted.density.of_units(units)
    cases = density.cases(cluster, whole_sequences)
    lone = cases.per_unit < 2
    if lone.all():
        density.require_several(cases, np.arange(len(units)), "A robust error")
    scores = density.log_density_gradients(density.parameters(fitted.point[:, units]))[1:]
    if cases.copies is None:
        scores = np.where(density.weights > 0, scores, 0.0) * density.weights
        scores = np.reshape([np.bincount(cases.of_row, score) for score in scores], (-1, cases.bounds[-1]))
    bread, first = _bread(fitted, units), cases.bounds[:-1]
    bread[lone] = np.nan
    copies = np.ones(cases.bounds[-1]) if cases.copies is None else cases.copies
    return Influence(times_by_unit(bread, scores, first), copies, first)


def times_by_unit(matrices: Floats, scores: Floats, first: Ints) -> Floats:
    """Each unit's matrix times its cases' scores. A parameter that is held has no effect, even if its score is NaN."""
    counts = np.diff(first, append=scores.shape[1])
    scores = np.where(np.repeat(matrices.any(axis=1).T, counts, axis=1), scores, 0.0)
    # The loop is over the units or the parameters, whichever are fewer.
    if len(matrices) <= len(scores):
        return np.hstack([x @ own for x, own in zip(matrices, np.split(scores, first[1:], axis=1), strict=True)])
    return sum(
        (np.repeat(x, counts, axis=1) * own for x, own in zip(matrices.T, scores, strict=True)), np.zeros(scores.shape)
    )


def _bread(fitted: Fitted, units: Ints) -> Floats:
    """The inverse information, with 0 for parameters that a bound holds. Least squares keeps Gauss–Newton's."""
    density, verdicts = fitted.density, fitted.estimates.verdicts.of(units)
    bread, trouble = np.nan_to_num(fitted.covariance[units]), verdicts.trouble
    if (leaning := ((trouble >= Trouble.EDGE) | (trouble == Trouble.KINK)).any(axis=0)).any():
        bread[leaning] = fitted.generalised_covariance[units[leaning]]
    # No curvature shows what a jump ties together, and a function's may be too faint to measure.
    lost = (trouble == Trouble.KINK) | (trouble == Trouble.SPIKE) & (not density.has_formula or density.is_approximate)
    lost |= (trouble >= Trouble.FLAT) & (density.space.rough | density.is_rough)[:, None]
    lost |= (lost & (density.space.rough | (not density.has_formula))[:, None]).any(axis=0)
    lanes, parameters = np.nonzero(tied_to(density, verdicts.runs, lost).T)
    bread[lanes, parameters, parameters] = np.nan
    return bread


def robust_errors(fitted: Fitted, units: Ints, cluster: str | None, small_sample: bool) -> Floats:
    """(parameters, units). Scores are uncorrelated along a sequence, so there too a row can be the case."""
    fitted.refuse_priors("A sandwich error would take what the priors say as certain, and so be too small.")
    shifts, copies, first = influence(fitted, units, cluster, whole_sequences=False)
    with np.errstate(over="ignore"):
        variance = np.add.reduceat(copies * shifts**2, first, axis=1)
    if small_sample:
        density = fitted.density
        count = np.bincount(density.sample.unit_of_row[density.scored], density.weights[density.scored])[units]
        spare = np.where(count > fitted.rank[units], count - fitted.rank[units], np.nan)
        clusters = count if cluster is None else np.add.reduceat(copies, first)
        variance *= clusters / np.maximum(clusters - 1, 1) * (count - 1) / spare
    return np.where(np.isnan(fitted.covariance[units].diagonal(0, 1, 2).T), np.nan, np.sqrt(variance))
