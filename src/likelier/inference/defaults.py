"""Default intervals, and the p-values that agree with them: by t in a linear model, else by a calibrated profile."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.fitting.fitted import Fitted
from likelier.graph.elementary import exp, logistic, softplus
from likelier.graph.expr import DIV, MUL, NEG, Expr
from likelier.inference.calibration import Aim, can_draw, laws
from likelier.inference.crossing import CROSSED
from likelier.inference.cutoffs import normal_samples
from likelier.inference.linear import LinearModel, is_linear, linear_model
from likelier.inference.means import Contrasts
from likelier.inference.profile import (
    Intervals,
    peeled,
    profile_parameters,
    profile_quantity,
    through,
    wald_parameters,
    wald_quantity,
)
from likelier.inference.quantities import Quantity, on_centred
from likelier.inference.references import Basis, joint_reference, reference
from likelier.inference.slices import ParameterLanes, QuantityLanes
from likelier.inference.terms import Tests
from likelier.inference.walks import other_starts
from likelier.optimize.verdict import UNBOUNDED
from likelier.special.gaussian import Phi

_PULLS = 5
# As a share of the way from the estimate, close enough to the null value to go on in a straight line.
_ARRIVED = 2e-3
# Beyond this root a p-value underflows.
_FURTHEST = 38.0


def _by_t(model: LinearModel, contrasts: Floats, values: Floats, units: Ints, level: float) -> Floats:
    from scipy.special import stdtrit

    half = model.errors(contrasts, units) * stdtrit(model.df(contrasts, units), 0.5 + level / 2)
    return np.asarray(values + np.array([[-1], [1]]) * half)


def parameter_intervals(fitted: Fitted, units: Ints, which: Ints, aim: Aim, executor: Any = None) -> Intervals:
    # Without random effects the profile is t's, and serves thousands of levels without a dense covariance.
    if not (fitted.density.has_effects and (model := linear_model(fitted))):
        return profile_parameters(fitted, units, which, aim, executor)
    contrasts = 1.0 * (np.arange(fitted.density.size)[:, None] == which)
    ends, kinds = np.empty((2, len(units))), np.full((2, len(units)), CROSSED)
    own, cutoff = model.suits(contrasts, units), np.outer([model.basis, 0, 0], np.ones(len(units), np.int64))
    if own.any():
        ends[:, own] = _by_t(model, contrasts[:, own], model.fitted.point[which, units][own], units[own], aim.level)
    if not own.all():
        rest = profile_parameters(model.fitted, units[~own], which[~own], aim, executor)
        ends[:, ~own], kinds[:, ~own], cutoff[:, ~own] = rest.ends, rest.kinds, rest.cutoff
    return wald_parameters(fitted, units, which, aim.level)._replace(ends=ends, kinds=kinds, cutoff=cutoff)


def as_contrasts(model: LinearModel | None, units: Ints, quantity: Quantity) -> tuple[Floats, Floats] | None:
    """The items as contrasts of a linear model, with their values, if all are such."""
    if model is None or not is_linear(quantity):
        return None
    points = model.fitted.point[:, units]
    contrasts = quantity.whole_gradient(points)
    is_lost = model.fitted.estimates.verdicts.status[units] >= UNBOUNDED
    if not (model.suits(contrasts, units) | is_lost).all() or np.isnan(model.df(contrasts, units)).any():
        return None
    return contrasts, np.where(is_lost, np.nan, quantity.value(points))


def quantity_intervals(fitted: Fitted, units: Ints, quantity: Quantity, aim: Aim) -> Intervals:
    model, (inner, layers) = linear_model(fitted), peeled(quantity)
    if model and (found := as_contrasts(model, units, inner)):
        ends, kinds = through(
            layers, quantity, _by_t(model, *found, units, aim.level), np.full((2, len(units)), CROSSED)
        )
        cutoff = np.outer([model.basis, 0, 0], np.ones(len(units), np.int64))
    elif model and model.fitted is not fitted:
        _, _, ends, kinds, _, cutoff = profile_quantity(model.fitted, units, quantity, aim)  # type: ignore[assignment]
    else:
        return profile_quantity(fitted, units, quantity, aim)
    return wald_quantity(fitted, units, quantity, aim.level)._replace(ends=ends, kinds=kinds, cutoff=cutoff)


def _vanishing(root: Expr) -> Expr | None:
    """The simplest expression that is 0 just where this one is, or None if it never is."""
    while root.op is NEG or root.op is DIV or (root.op is MUL and not all(x.has_parameters for x in root.args)):
        root = root.args[0] if root.op is DIV or root.args[0].has_parameters else root.args[1]
    return root if root.has_parameters and root.op not in (exp, logistic, softplus, Phi) else None


def wald_p_values(fitted: Fitted, units: Ints, quantity: Quantity) -> Floats:
    from scipy.special import stdtr

    estimate, error, *_ = wald_quantity(fitted, units, quantity, 0.5)
    fitted, quantity = on_centred(fitted, units, quantity)
    rows, spare = normal_samples(fitted, units, quantity.whole_gradient(fitted.point[:, units]))
    with np.errstate(all="ignore"):
        error = error * np.sqrt(np.where((rows == np.inf) | fitted.is_least_squares, 1.0, rows / spare))
        return np.asarray(2 * stdtr(spare, -np.abs(estimate) / error))


def p_values(fitted: Fitted, units: Ints, quantity: Quantity, aim: Aim) -> Floats:
    """Two-sided, for each item being 0. NaN where it cannot be."""
    from scipy.special import ndtr, stdtr

    if (vanishing := _vanishing(quantity.root)) is None:
        return np.full(len(units), np.nan)
    quantity = replace(quantity, root=vanishing)
    if model := linear_model(fitted) if aim.seed is not None or not fitted.density.has_effects else None:
        if found := as_contrasts(model, units, quantity):
            return np.asarray(2 * stdtr(model.df(found[0], units), -np.abs(found[1]) / model.errors(found[0], units)))
        fitted = model.fitted
    fitted, quantity = on_centred(fitted, units, quantity)
    lanes, roots, points = roots_at_zero(fitted, units, quantity)
    gradient = quantity.whole_gradient(fitted.estimates.verdicts.runs.point[:, units])
    theory = reference(fitted, units, gradient, aim.seed is None)
    # The lanes may follow a parameter that runs the other way.
    turned = np.sign(np.sum(gradient * lanes.gradient(points, np.arange(len(units))), axis=0))
    p = theory.p_of_root(roots)
    chosen = np.flatnonzero(theory.doubted & (np.abs(roots) < _FURTHEST) & (roots != 0) & aim.simulates)
    if len(chosen) and can_draw(fitted, units[chosen[0]]):
        each = laws(fitted, lanes, chosen, points[:, chosen], -np.sign(roots * turned)[chosen], aim)
        p[chosen] = [2 * ndtr(-abs(law.score(abs(root)))) for law, root in zip(each, roots[chosen], strict=True)]
    return p


def joint_tests(fitted: Fitted, families: Sequence[Contrasts], aim: Aim) -> Tests:
    """For each unit and each family, that all its contrasts are 0.

    Outside a linear model, the ratio is that against their most telling combination, which is nearly that against all.
    """
    from scipy.special import chdtrc, chdtri

    model = linear_model(fitted) if aim.seed is not None else None
    found, units = Tests.blank(fitted.density.units * len(families)), np.arange(fitted.density.units)
    for index, (weights, offsets) in enumerate(families):
        items, each, read = units * len(families) + index, np.ones(len(offsets), np.int64), weights.any(axis=1)
        is_known = ~np.isnan(fitted.covariance.diagonal(0, 1, 2)[:, read]).any(axis=1) & ~np.isnan(offsets).any()
        for unit, item in zip(units[is_known], items[is_known], strict=True):
            if model and model.suits(weights, unit * each).all():
                test = model.f_test(weights, offsets + model.fitted.point[:, unit] @ weights, unit)
                found.statistic[item], found.df[item], found.den_df[item], found.p[item] = test
                found.cutoff[0, item] = model.basis
                continue
            covariance = weights[read].T @ fitted.covariance[unit][np.ix_(read, read)] @ weights[read]
            best, _, df, _ = np.linalg.lstsq(covariance, offsets + fitted.point[:, unit] @ weights, 1e-10)
            quantity = Contrasts(weights @ best[:, None], offsets @ best[:, None]).as_quantity(fitted.setup.names, 1)
            own = np.array([unit])
            centred, moved = on_centred(fitted, own, quantity)
            statistic = roots_at_zero(centred, own, moved)[1] ** 2 if best.any() else np.zeros(1)
            theory = joint_reference(fitted, own, weights[:, None])
            found.statistic[item], found.df[item], found.cutoff[0, item] = statistic[0], df, theory.basis[0]
            found.p[item] = theory.p_of_ratio(statistic, np.full(1, df))[0]
            if aim.seed is not None and theory.doubted[0] and best.any() and can_draw(fitted, unit):
                # The ratio is put right as that of the combination alone would be.
                found.p[item] = chdtrc(df, chdtri(1, p_values(fitted, own, quantity, aim)[0]))
                found.cutoff[0, item] = Basis.SIMULATION
    return found


def roots_at_zero(
    fitted: Fitted, units: Ints, quantity: Quantity
) -> tuple[ParameterLanes | QuantityLanes, Floats, Floats]:
    """Lanes that follow the items, the signed roots of the ratios against their being 0, and the best such points."""
    density, verdicts, every = fitted.density, fitted.estimates.verdicts, np.arange(len(units))
    points = verdicts.runs.point[:, units]
    estimates, targets = quantity.value(fitted.point[:, units]), np.zeros(len(units))
    is_possible = (verdicts.status[units] < UNBOUNDED) & np.isfinite(estimates)
    lanes: ParameterLanes | QuantityLanes = QuantityLanes(density, units, quantity, None, every, estimates)
    if is_linear(quantity) and (((slopes := quantity.whole_gradient(points)) != 0).sum(axis=0) == 1).all():
        which = (slopes != 0).argmax(axis=0)
        lanes, targets = ParameterLanes(density, units, which), -quantity.value(0 * points) / slopes[which, every]
        is_possible &= (targets >= density.lower[which, units]) & (targets <= density.upper[which, units])
        is_possible &= (targets > 0) | ~density.space.positive[which] | np.isin(which, [*fitted.spreads])
    origins, roots = (
        lanes.position(fitted.point[:, units], every),
        np.where(is_possible & (estimates == 0), 0.0, np.nan),
    )
    slicer, going = (
        lanes.slicer(other_starts(fitted, verdicts.runs[:0], units)),
        np.flatnonzero(is_possible & (estimates != 0)),
    )
    tangents = partial(_along_the_parabola, fitted, lanes)
    for pull in range(_PULLS):
        if len(going) == 0:
            break
        anchors = points[:, going]
        cut = slicer.cut(going, targets[going], anchors if pull else tangents(going, anchors, targets[going]), anchors)
        share = (cut.position - origins[going]) / (targets - origins)[going]
        root = np.sqrt(2 * np.maximum(cut.value - verdicts.value[units[going]], 0.0))
        is_valid = cut.value < np.inf
        is_done = is_valid & ((np.abs(share - 1) < _ARRIVED) | (root > _FURTHEST))
        points[:, going[is_valid]] = cut.point[:, is_valid]
        roots[going[is_done]] = (np.sign(estimates[going]) * root)[is_done] / share[is_done]
        going = going[is_valid & ~is_done]
    return lanes, roots, points


def _along_the_parabola(
    fitted: Fitted, lanes: ParameterLanes | QuantityLanes, some: Ints, points: Floats, targets: Floats
) -> Floats:
    units, slopes = lanes.units[some], lanes.gradient(points, some)
    read = np.flatnonzero(slopes.any(axis=1))
    pull = np.einsum("lji,jl->il", np.nan_to_num(fitted.covariance[units[:, None], read]), slopes[read])
    with np.errstate(all="ignore"):
        move = np.nan_to_num(pull * (targets - lanes.position(points, some)) / (pull * slopes).sum(axis=0))
    return np.asarray(np.clip(points + move, fitted.density.lower[:, units], fitted.density.upper[:, units]))
