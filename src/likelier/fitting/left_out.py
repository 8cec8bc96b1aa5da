"""A fit's density without some of its rows, and what rows that share random effects add to its log-likelihood."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from likelier.arrays import Floats, Ints, sums_by
from likelier.density.base import Cases, Density
from likelier.errors import option, prefixed
from likelier.fitting.setup import density_of
from likelier.model.likelihood import WEIGHT, likelihood_of

if TYPE_CHECKING:
    from likelier.density.laplace.integral import Integral
    from likelier.fitting.plausible import Errors


def without_rows(density: Density, parents: Ints, removed: Floats) -> Density:
    """These units, which may repeat, less this much weight at each of their rows.

    A row of a sequence is no longer scored, but the state still learns from it.
    """
    sample = density.sample.of_units(parents)
    weights = sample.columns.get(WEIGHT, 1.0) - removed
    is_kept = weights > 0
    if density.states:
        is_kept = np.logical_or.reduceat(is_kept, sample.sequences[:-1]).repeat(np.diff(sample.sequences))
    is_weighted = WEIGHT in sample.columns
    sample = sample.take(np.flatnonzero(is_kept), np.add.reduceat(is_kept, sample.bounds[:-1], dtype=np.int64))
    if not is_weighted and weights[is_kept].all():
        return density.on(sample, parents)
    sample = sample.with_columns({WEIGHT: weights[is_kept]})
    if is_weighted:
        return density.on(sample, parents)
    own = density.likelihood
    return density_of(
        likelihood_of(own.structure, own.squares, True, own.blanks, own.proportions), sample, density.table
    )


def scores_given_the_rest(errors: Errors, cases: Cases) -> tuple[Floats, bool]:
    """(axes, cases): the slope of each case's log-likelihood given all other rows, by one error along each axis.

    And whether these are exact, as they are for independent cases and the rows of a linear normal model. Any others
    take the effects that a case shares at their modes, which the case itself has drawn towards it, and so fall short.
    """
    from likelier.density.laplace.density import Laplace

    fitted, count = errors.fitted, cases.bounds[-1]
    density, owners = fitted.density, np.repeat(np.arange(fitted.density.units), np.diff(cases.bounds))
    independent = density.cases().of_row
    if len(np.unique(independent * count + cases.of_row)) == independent.max() + 1:
        scores = density.log_density_gradients(density.parameters(fitted.point))[1:] * density.weights
        scores = np.reshape([sums_by(cases.of_row, x, count) for x in scores], (-1, count))
        by_unit = zip(errors.axes, np.split(scores, cases.bounds[1:-1], 1), strict=True)
        return np.hstack([x.T @ own for x, own in by_unit]), True
    advice = "One step needs Laplace's method here, so use " + option("method", "refit", of="influence") + ". "
    with prefixed(advice):
        plain = Laplace(density.likelihood, density.sample, density.table)

    # Where the likelihood is no parabola, a row's share of the curvature at the mode is too unsteady to go by.
    is_exact = cases.noun == "rows" and plain.predictors.is_exact

    def logs(points: Floats) -> Floats:
        each = [one for _, one in plain.integrals(plain.inwards(points), np.arange(plain.units))]
        if is_exact:
            return np.hstack([_of_single_rows(one) for one in each])
        parts = np.split(cases.of_row, np.cumsum([len(one.losses) for one in each[:-1]], dtype=np.int64))
        return sum((_of_clusters(one, own, count) for one, own in zip(each, parts, strict=True)), np.zeros(count))

    slopes = np.empty((errors.axes.shape[2], count))
    for slope, (ahead, back, gap) in zip(slopes, errors.either_side(), strict=True):
        slope[:] = (logs(ahead) - logs(back)) / gap[owners]
    if is_exact:
        return slopes, True
    # What that leaves out, the doubt about effects that cases share, falls about evenly on the rows.
    sizes, first = sums_by(cases.of_row, density.weights, count), cases.bounds[:-1]
    slopes -= (np.add.reduceat(slopes, first, axis=1) / np.add.reduceat(sizes, first))[:, owners] * sizes
    return slopes if cases.copies is None else slopes / np.maximum(cases.copies, 1), False


def _of_single_rows(integral: Integral) -> Floats:
    """In a linear normal model. Of a weighted row it is that of one copy."""
    copies = np.fmax(integral.cells.sample.columns.get(WEIGHT, 1.0), 1.0)
    loadings, slope = integral.loadings, (integral.slope / copies).T[:, :, None]
    variances = np.einsum("ien,efn,jfn->nij", loadings, integral.precision.covariances, loadings)
    left = np.eye(len(loadings)) - variances @ (integral.weights / copies).transpose(2, 0, 1)
    gain = (slope * np.linalg.solve(left, variances @ slope)).sum(axis=(1, 2))
    return np.asarray(np.linalg.slogdet(left)[1] / 2 - integral.losses / copies - gain / 2)


def _of_clusters(integral: Integral, case_of_row: Ints, count: int) -> Floats:
    """The groups that lie within a cluster are integrated out, and the others' effects are at their modes."""
    pattern, found = integral.pattern, -sums_by(case_of_row, integral.losses, count)
    for index, (of_row, _, first) in enumerate(pattern.groups):
        is_within = sums_by(of_row, 1.0 * (case_of_row != case_of_row[first][of_row])) == 0
        widths = np.log(integral.precision.own_root(index).diagonal()).sum(axis=1)
        own = widths - (pattern.block(integral.modes, index) ** 2).sum(axis=0) / 2
        found += sums_by(case_of_row[first], own * is_within, count)
    return found
