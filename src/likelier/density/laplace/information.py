"""Hessians of mixed models by linear algebra, where differences would factor the precision for each parameter.

Let V be the covariance of the working response, Vᵢ its slopes, and r the residuals. A coefficient has a column, the
predictor's slope, and a covariance parameter has VᵢV⁻¹r. Their products under V⁻¹ give the average information
(Gilmour, Thompson and Cullis 1995). In a linear model the exact Hessian has these, -½ tr(V⁻¹VᵢV⁻¹Vⱼ), and terms in Vᵢⱼ.
REML adds the same products and terms for each whitened column of V⁻¹X as for V⁻¹r, less those among the columns.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from likelier.arrays import Floats, Ints, sums_by
from likelier.density.laplace.cells import finite
from likelier.density.laplace.cross import Dense
from likelier.density.laplace.integral import Integral


def average_information(integral: Integral, steps: Floats) -> Floats:
    """(coordinates, coordinates, lanes), for those that only the predictor reads. `steps` give its slopes."""
    spreads = integral.predictors.in_loadings
    products = _products(integral, _columns(integral, steps, integral.slope)[0])
    return np.asarray(products * (np.equal.outer(spreads, spreads) / (1 + spreads))[:, :, None])


def linear_hessians(integral: Integral, steps: Floats) -> Floats:
    """Likewise, but exact for a linear model's coefficients and the factors that its effects have to themselves."""
    points, count, bounds = integral.points, len(integral.pattern.at), integral.pattern.bounds
    fixed = integral.weights[0] * integral.restriction.whitened if integral.is_restricted else integral.slope[:0]
    columns = _columns(integral, steps, vectors := np.vstack([integral.slope, fixed]))
    hessian = sum((_products(integral, own) for own in columns), np.zeros(()))
    for lane, rows in enumerate(map(slice, bounds, bounds[1:])):
        among = columns[1:, :, rows] @ fixed[:, rows].T
        hessian[..., lane] -= np.einsum("kil,kjl->ij", among, among) / 2
    unit, factor = points.copy(), np.tile(np.eye(count)[:, :, None], points.shape[1])
    entries = []
    for block, effects in integral.predictors.factors.own:
        unit[block] = np.eye(len(block))[:, :, None]
        factor[effects[:, None], effects] = points[block] * np.tri(len(block))[:, :, None]
        entries += [(block[i, j], effects[i], effects[j]) for i, j in zip(*np.tril_indices(len(block)), strict=True)]
    places, rows, columns = np.transpose(entries)
    # The slopes of the effects' covariance by the factor's entries.
    slopes = np.einsum("ia,bil->iabl", np.eye(count)[rows], factor[:, columns])
    traces, by_covariance = _traces(
        integral, integral.cells.design(unit)[1], factor, slopes + slopes.swapaxes(1, 2), vectors
    )
    bends = 2 * by_covariance[rows[:, None], rows] * np.equal.outer(columns, columns)[:, :, None]
    hessian[places[:, None], places] += bends - traces / 2
    return hessian


def estimators_apart(integral: Integral, other: Integral) -> Floats:
    """(lanes, coordinates, coordinates): under the first's V, the covariance of the two estimates' difference."""
    pattern, (is_read, _) = integral.pattern, integral.fixed_design
    change = finite(other.restriction.estimator - integral.restriction.estimator)
    through = np.array([pattern.gathered(integral.loadings, x[None]) for x in change])
    change /= np.sqrt(np.where(integral.weights[0, 0] > 0, integral.weights[0, 0], np.inf))
    found = np.zeros((len(pattern.bounds) - 1, integral.size, integral.size))
    for own, (rows, effects) in zip(found, _lanes(integral), strict=True):
        own[np.ix_(is_read, is_read)] = sum(x @ x.T for x in (change[:, rows], through[:, effects]))
    return found


def _lanes(integral: Integral) -> Iterator[tuple[slice, Ints]]:
    """Each one's rows and standard effects."""
    bounds, lane_of = integral.pattern.bounds, integral.pattern.places[1]
    effects = np.split(np.argsort(lane_of, kind="stable"), np.cumsum(np.bincount(lane_of))[:-1])
    return zip(map(slice, bounds, bounds[1:]), effects, strict=True)


@np.errstate(all="ignore")
def _columns(integral: Integral, steps: Floats, vectors: Floats) -> Floats:
    """(vectors, coordinates, rows): -Vᵢ times each. The first is the loss's slope, and has the coefficients' too."""
    pattern, predictors = integral.pattern, integral.predictors
    columns, spreads = np.zeros((len(vectors), integral.size, vectors.shape[1])), predictors.in_loadings
    modes = [integral.modes, *(-pattern.gathered(integral.loadings, x[None]) for x in vectors[1:])]
    for i in np.flatnonzero(predictors.reading(predictors.linear)):
        offsets, loadings = integral.cells.design(integral.points + steps * (np.arange(integral.size) == i)[:, None])
        columns[0, i] = (offsets - integral.offsets)[0]
        if spreads[i]:
            change = (loadings - integral.loadings)[0]
            own = np.flatnonzero(change.any(axis=1))
            at, change, loadings = pattern.at[own], change[own], integral.loadings[0, own]
            for column, vector, mode in zip(columns[:, i], vectors, modes, strict=True):
                column[:] = (change * mode[at] - loadings * sums_by(at, change * vector)[at]).sum(axis=0)
        columns[:, i] = finite(columns[:, i]) / steps[i, integral.cells.sample.unit_of_row]
    return columns


@np.errstate(all="ignore")
def _products(integral: Integral, columns: Floats) -> Floats:
    """(coordinates, coordinates, lanes), under V⁻¹."""
    pattern, weights = integral.pattern, integral.weights[0, 0]
    sides = np.zeros((integral.size, pattern.size))
    for i in np.flatnonzero(columns.any(axis=1)):
        sides[i] = pattern.gathered(integral.loadings, weights * columns[[i]])
    solved = integral.precision.solve(sides.T)
    products = [
        (weights[rows] * columns[:, rows]) @ columns[:, rows].T - sides[:, some] @ solved[some]
        for rows, some in _lanes(integral)
    ]
    return np.stack(products, axis=2)


def _traces(
    integral: Integral, design: Floats, factor: Floats, slopes: Floats, vectors: Floats
) -> tuple[Floats, Floats]:
    """By lane: tr(EᵢMEⱼM) for the `slopes` Eᵢ, and the objective's slope by the effects' covariance.

    M is XᵀV⁻¹X for the effects' own `design` X. With the leading effects alone in V, it has blocks D among these, F
    across and G among the rest. The rest's covariance C then makes them D - FCFᵀ, FN and GN, with N = I - CG.
    """
    pattern, precision, weights = integral.pattern, integral.precision, integral.weights[0, 0]
    lead, others, groups = pattern.leading, pattern.others, pattern.groups[pattern.lead]
    count, lane_of_cell = factor.shape[2], integral.cells.sample.unit_of_row
    by_group, in_lane = partial(pattern.by_group, grouping=pattern.lead), np.eye(count)[pattern.unit_of]
    whitened = np.einsum("abn,an->bn", precision.root.take(groups.of_cell, 2), integral.loadings[0, lead])
    absorbed = by_group(whitened[:, None] * weights * design[0, lead])
    left = design[0, lead] - np.einsum("abn,an->bn", absorbed.take(groups.of_cell, 2), whitened)
    d, leading = by_group(left[:, None] * weights * design[0, lead]), slopes[:, lead, lead]
    q, traces = np.zeros(d.shape), np.zeros((len(slopes), len(slopes), count))
    within = np.zeros((len(pattern.at), *pattern.at.shape))
    if pattern.batches:
        rest, length = weights * design[0, others], len(precision.rest_covariance)
        across, (c, m) = Dense(pattern, left[:, None] * rest), np.zeros((2, length))
        g = sums_by(pattern.entries[1], design[0, others][:, None] * rest, length)
        g -= Dense(pattern, whitened[:, None] * rest).gram()
        # Each place in the square has the lane and the two effects that it lies between, or else those of a 0.
        source = np.full(length, factor.size)
        source[pattern.entries[1]] = (others[:, None] * len(factor) + others)[:, :, None] * count + lane_of_cell
        for batch, f in zip(pattern.batches, across.blocks, strict=True):
            shape, lanes = batch.within(g).shape, pattern.unit_of[batch.components]
            root, *e = (np.append(x, 0.0)[source[batch.square]].reshape(shape) for x in (factor, *slopes))
            batch.within(c)[:] = root @ batch.within(precision.rest_covariance) @ root.mT
            n = np.eye(shape[1]) - batch.within(c) @ batch.within(g)
            batch.within(m)[:] = batch.within(g) @ n
            k, blocks = np.zeros((len(slopes), *shape)), f.reshape(len(f), -1, len(d), shape[1])
            for i in np.flatnonzero(leading.any(axis=(1, 2, 3))):
                k[i] = f.mT @ (leading[i][:, :, lanes].T[:, None] @ blocks).reshape(f.shape)
            em, kc = np.array(e) @ batch.within(m), k @ batch.within(c)
            both = _paired(n.mT @ k @ n, np.array(e))
            traces += (_paired(em, em) + _paired(kc, kc) + both + both.swapaxes(0, 1)) @ in_lane[batch.components]
        q = by_group(np.einsum("aen,bn,en->abn", across.times_square(c), left, rest))
        within[others[:, None], others] = m[pattern.entries[1]]
    each, group_in_lane = leading[..., pattern.unit_of[groups.component]], in_lane[groups.component]
    for i in np.flatnonzero(leading.any(axis=(1, 2, 3))):
        traces[i] += (
            np.einsum("abg,jabg->jg", np.einsum("abg,bcg,cdg->adg", d, each[i], d - 2 * q), each) @ group_in_lane
        )
    within[lead, lead] = (d - q).take(groups.of_cell, 2)
    by_covariance, pulls = np.zeros(factor.shape), np.array([pattern.gathered(design, x[None]) for x in vectors]).T
    for index, (one, own) in enumerate(zip(pattern.groupings, pattern.groups, strict=True)):
        pull, blocks = pattern.block(pulls, index), within[one.effects, one.effects][..., own.first]
        by_covariance[one.effects, one.effects] = (
            (blocks - np.einsum("agk,bgk->abg", pull, pull)) @ in_lane[own.component] / 2
        )
    return traces, by_covariance


def _paired(first: Floats, second: Floats) -> Floats:
    """(i, j, components): the traces of the products of (i, components, …) and (j, components, …) matrices."""
    a, b = (x.reshape(*x.shape[:2], -1).swapaxes(0, 1) for x in (first, second.mT))
    return np.asarray((a @ b.mT).transpose(1, 2, 0))
