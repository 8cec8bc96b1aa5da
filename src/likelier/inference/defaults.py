"""Default intervals, and the p-values that agree with them: by t in a linear model, else by a calibrated profile."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.fitting.fitted import Fitted
from likelier.graph.elementary import exp, logistic, softplus
from likelier.graph.expr import DIV, MUL, NEG, Expr
from likelier.inference.calibration import Aim, can_draw, laws
from likelier.inference.crossing import CROSSED
from likelier.inference.cutoffs import is_logged, normal_samples
from likelier.inference.linear import LinearModel, is_linear, linear_model
from likelier.inference.nulls import Null, frees_a_parameter, ratio_tests
from likelier.inference.profile import (
    Intervals,
    peeled,
    profile_parameters,
    profile_quantity,
    through,
    wald_parameters,
    wald_quantity,
)
from likelier.inference.quantities import Contrasts, Quantity, on_centred
from likelier.inference.references import Basis, reference
from likelier.inference.scanning import breakpoints, change_points
from likelier.inference.slices import ParameterLanes, QuantityLanes
from likelier.inference.walks import other_starts
from likelier.optimize.verdict import UNBOUNDED
from likelier.special.gaussian import Phi

_PULLS = 5
# As a share of the way from the estimate, close enough to the null value to go on in a straight line.
_ARRIVED = 2e-3
# Beyond this root a p-value underflows.
_FURTHEST = 38.0


class ByT(NamedTuple):
    """The items that t serves; and for those alone, their values, errors, degrees of freedom and `Basis`."""

    own: Flags
    values: Floats
    errors: Floats
    df: Floats
    basis: Ints


def by_t(model: LinearModel | None, units: Ints, quantity: Quantity) -> ByT:
    if model is None or not is_linear(quantity):
        return ByT(np.zeros(len(units), bool), np.zeros(0), np.zeros(0), np.zeros(0), np.zeros(0, np.int64))
    # Beside a far predictor the model as written has lost digits.
    centred, quantity = on_centred(model.fitted, units, quantity)
    points = centred.point
    if centred is not model.fitted and not centred.density.has_effects:
        points = centred.density.minimise(points, np.arange(centred.density.units)).point
    points = points[:, units]
    return _by_t(model._replace(fitted=centred), units, quantity.whole_gradient(points), quantity.value(points))


def _by_t(model: LinearModel, units: Ints, contrasts: Floats, values: Floats) -> ByT:
    own = model.suits(contrasts, units) & contrasts.any(axis=0)
    errors, df, basis = model.errors(contrasts[:, own], units[own])
    own[own] = has_df = ~np.isnan(df)
    return ByT(own, values[own], errors[has_df], df[has_df], basis[has_df])


def _joined(found: ByT, level: float, others: Callable[[Flags], Intervals]) -> dict[str, Any]:
    """The fields of `Intervals`, with those that t does not serve from the `others`."""
    from scipy.special import stdtrit

    own, half = found.own, found.errors * stdtrit(found.df, 0.5 + level / 2)
    ends, kinds = np.empty((2, len(own))), np.full((2, len(own)), CROSSED)
    ends[:, own], cutoff = [found.values - half, found.values + half], np.zeros((3, len(own)), np.int64)
    cutoff[0, own] = found.basis
    if not own.all():
        _, _, ends[:, ~own], kinds[:, ~own], _, cutoff[:, ~own], _ = others(~own)
    return {"ends": ends, "kinds": kinds, "cutoff": cutoff, "by_t": own}


def parameter_intervals(fitted: Fitted, units: Ints, which: Ints, aim: Aim, executor: Any = None) -> Intervals:
    # Without random effects the profile is t's, and serves thousands of levels without a dense covariance.
    if fitted.density.has_effects and (model := linear_model(fitted)):
        restricted = model.fitted
        own = _by_t(
            model, units, 1.0 * (np.arange(fitted.density.size)[:, None] == which), restricted.point[which, units]
        )
        fields = _joined(own, aim.level, lambda x: profile_parameters(restricted, units[x], which[x], aim, executor))
        return wald_parameters(fitted, units, which, aim.level)._replace(**fields)
    found = profile_parameters(fitted, units, which, aim, executor)
    leaves = fitted.density.symbols
    for index in np.unique(which[_is_near_zero(found)]):
        _on_to_zero(found, np.flatnonzero(which == index), units, Quantity(leaves[index], leaves), aim)
    return found


def quantity_intervals(fitted: Fitted, units: Ints, quantity: Quantity, aim: Aim) -> Intervals:
    if (model := linear_model(fitted)) is None:
        found = profile_quantity(fitted, units, quantity, aim)
        _on_to_zero(found, np.arange(len(units)), units, quantity, aim)
        return found
    (inner, layers), source = peeled(quantity), model.fitted
    if not (own := by_t(model, units, inner)).own.any():
        inner, layers = quantity, []
    fields = _joined(own, aim.level, lambda x: profile_quantity(source, units[x], inner.of_items(x), aim))
    if layers:
        fields["ends"], fields["kinds"] = through(layers, quantity, fields["ends"], fields["kinds"])
    return wald_quantity(fitted, units, quantity, aim.level)._replace(**fields)


def _is_near_zero(found: Intervals) -> Flags:
    """The items whose interval just leaves 0 out, in a model whose change points or breakpoints are sought."""
    density, (lower, upper) = found.fitted.density, found.ends
    if not (change_points(density) | breakpoints(density)).any():
        return np.zeros(len(lower), bool)
    return np.asarray((lower * upper > 0) & (np.minimum(np.abs(lower), np.abs(upper)) < np.abs(upper - lower)))


def _on_to_zero(found: Intervals, items: Ints, units: Ints, quantity: Quantity, aim: Aim) -> None:
    """A change that is sought among many places can be large by chance. Its interval reaches 0 if its test allows."""
    if len(items := items[_is_near_zero(found)[items]]) and aim.simulates:
        items = items[p_values(found.fitted, units[items], quantity.of_items(items), aim) > 1 - aim.level]
        found.ends[1 * (found.ends[0, items] < 0), items], found.cutoff[0, items] = 0.0, Basis.BOOTSTRAP


def _vanishing(root: Expr) -> Expr | None:
    """The simplest expression that is 0 just where this one is, or None if it never is."""
    while root.op is NEG or root.op is DIV or (root.op is MUL and not all(x.has_parameters for x in root.args)):
        root = root.args[0] if root.op is DIV or root.args[0].has_parameters else root.args[1]
    return root if root.has_parameters and root.op not in (exp, logistic, softplus, Phi) else None


def wald_p_values(fitted: Fitted, units: Ints, quantity: Quantity) -> Floats:
    from scipy.special import stdtr

    estimate, error, *_ = wald_quantity(fitted, units, quantity, 0.5)
    fitted, quantity = on_centred(fitted, units, quantity)
    rows, spare = normal_samples(fitted, units, quantity.whole_gradient(fitted.point[:, units]), True)
    with np.errstate(all="ignore"):
        error = error * np.sqrt(np.where((rows == np.inf) | fitted.is_least_squares, 1.0, rows / spare))
        return np.asarray(2 * stdtr(spare, -np.abs(estimate) / error))


def p_values(fitted: Fitted, units: Ints, quantity: Quantity, aim: Aim) -> Floats:
    """Two-sided, for each item being 0. NaN where it cannot be, and under priors."""
    from scipy.special import stdtr

    if fitted.has_priors or (vanishing := _vanishing(quantity.root)) is None:
        return np.full(len(units), np.nan)
    quantity = replace(quantity, root=vanishing)
    model = (
        linear_model(fitted) if aim.seed is not None or not (fitted.density.has_effects or is_logged(fitted)) else None
    )
    (own, values, errors, df, _), p = by_t(model, units, quantity), np.empty(len(units))
    p[own] = 2 * stdtr(df, -np.abs(values) / errors)
    if not own.all():
        p[~own] = _by_root(model.fitted if model else fitted, units[~own], quantity.of_items(~own), aim)
    return p


def _by_root(written: Fitted, units: Ints, asked: Quantity, aim: Aim) -> Floats:
    from scipy.special import ndtr

    fitted, quantity = on_centred(written, units, asked)
    lanes, roots, points = roots_at_zero(fitted, units, quantity)
    gradient = quantity.whole_gradient(fitted.estimates.verdicts.runs.point[:, units])
    theory = reference(fitted, units, gradient, aim.seed is None)
    p, is_open = theory.p_of_root(roots), (np.abs(roots) < _FURTHEST) & (roots != 0) & aim.simulates
    none = np.zeros(fitted.density.size, bool)
    if aim.seed is not None and is_linear(quantity) and len(items := np.flatnonzero(is_open)):
        offsets = quantity.value(0 * points)
        # The walk has stopped a hair short of 0.
        points = points - gradient * quantity.value(points) / np.maximum((gradient**2).sum(axis=0), 1e-300)
        points = np.clip(points, fitted.density.lower[:, units], fitted.density.upper[:, units])
        for item in items[frees_a_parameter(fitted, points[:, items], units[items], none)]:
            null, is_open[item] = Null(none, Contrasts(gradient[:, [item]], offsets[[item]])), False
            p[item] = ratio_tests(fitted, units[[item]], null, Null(none), gradient[:, [item], None], aim, False).p[0]
    if len(items := np.flatnonzero(theory.doubted & is_open)) and can_draw(fitted, units[items[0]]):
        # The lanes may follow a parameter that runs the other way.
        sides = -np.sign(roots * np.sum(gradient * lanes.gradient(points, np.arange(len(units))), axis=0))
        each = laws(fitted, lanes, items, points[:, items], sides[items], aim)
        p[items] = [2 * ndtr(-abs(law.score(abs(root)))) for law, root in zip(each, roots[items], strict=True)]
    return p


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
    origins = lanes.position(fitted.point[:, units], every)
    roots, going = np.where(is_possible & (estimates == 0), 0.0, np.nan), np.flatnonzero(is_possible & (estimates != 0))
    slicer = lanes.slicer(other_starts(fitted, verdicts.runs[:0], units))
    for pull in range(_PULLS):
        if len(going) == 0:
            break
        anchors = points[:, going]
        guesses = anchors if pull else _along_the_parabola(fitted, lanes, going, anchors, targets[going])
        cut = slicer.cut(going, targets[going], guesses, anchors)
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
