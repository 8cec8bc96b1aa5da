"""Profile-likelihood and Wald intervals, for parameters and for functions of them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.density.base import NOTABLE_ERROR
from likelier.errors import ModelError, option
from likelier.fitting.estimable import errors_in_the_limit, running_off
from likelier.fitting.fitted import Fitted
from likelier.graph.elementary import exp, expm1, log1p, logistic, plain_log, softplus, sqrt, tanh
from likelier.graph.expr import ADD, DIV, MUL, NAN, NEG, SUB, Expr, where
from likelier.inference.calibration import Aim
from likelier.inference.crossing import BOUND, CROSSED, FAILED, INFINITE, Arrival, joined
from likelier.inference.cutoffs import Cutoffs, cutoffs, parameter_cutoffs
from likelier.inference.quantities import Quantity, delta_errors, in_logs, on_centred
from likelier.inference.references import Basis
from likelier.inference.regions import best_by_unit
from likelier.inference.routes import walk_parameters, walk_quantity
from likelier.model.relaxation import kinks_of
from likelier.model.scales import branches
from likelier.optimize.descend import values_at
from likelier.optimize.optima import SAME
from likelier.optimize.quadratic import spiking
from likelier.parallel import run_blocks
from likelier.special.gaussian import Phi
from likelier.special.trigonometric import atan

_ITEMS_AT_ONCE, _PARAMETERS_AT_ONCE = 8192, 200_000
# Their curvature is dense, whatever the model's shape.
MOST_INVOLVED = 300
# As a share of the fall. An end that is short by this much leaves 93% covered where 95% is claimed.
_BELIED = 0.15
_MONOTONE = {NEG, ADD, SUB, MUL, DIV, where, exp, expm1, plain_log, log1p, sqrt, logistic, softplus, Phi, tanh, atan}
_LEAST_ARGUMENT = {plain_log: 0.0, sqrt: 0.0, log1p: -1.0}


class Intervals(NamedTuple):
    """By item. `ends` and `kinds` are (2, items), and `kinds` index `ENDS`; Wald intervals have none.

    `fitted` is the fit that they surround, which is a new one if a profile met a better optimum. `cutoff` is as in an
    `Arrival`, by item. Those `by_t` needed no profile.
    """

    estimate: Floats
    error: Floats
    ends: Floats
    kinds: Ints | None
    fitted: Fitted
    cutoff: Ints
    by_t: Flags | bool = False


def wald_parameters(fitted: Fitted, units: Ints, which: Ints, level: float) -> Intervals:
    """Item i is the parameter `which[i]` of the unit `units[i]`."""
    estimate, error = fitted.point[which, units], np.sqrt(fitted.covariance[units, which, which])
    return _wald(fitted, estimate, error, parameter_cutoffs(fitted, units, which, level))


def wald_quantity(fitted: Fitted, units: Ints, quantity: Quantity, level: float) -> Intervals:
    """Item i of the quantity belongs to the unit `units[i]`."""
    centred, quantity = on_centred(fitted, units, quantity)
    points = centred.point[:, units]
    estimate, gradient = quantity.value(points), quantity.gradient(points)
    cut = cutoffs(centred, units, level, quantity.involved, gradient)
    error = delta_errors(centred, units, np.array(quantity.involved)[:, None], gradient)
    if (own := np.isnan(error) & np.asarray(running_off(centred).any(axis=0))[units]).any():
        error[own] = errors_in_the_limit(centred, units[own], quantity.of_items(own).whole_gradient(points[:, own]))
    return _wald(fitted, estimate, error, cut)


def _wald(fitted: Fitted, estimate: Floats, error: Floats, cut: Cutoffs) -> Intervals:
    ends = estimate + np.array([[-1], [1]]) * error * cut.errors
    return Intervals(estimate, error, ends, None, fitted, np.outer([Basis.F, 0, 0], cut.exact))


def profile_parameters(fitted: Fitted, units: Ints, which: Ints, aim: Aim, executor: Any = None) -> Intervals:
    """A parameter that centring leaves alone is held in the centred fit, which cannot travel to another process."""
    if not fitted.centred:
        return _held(fitted, units, which, aim, executor)
    changed, leaves = fitted.centred[1].outwards.changed[which], fitted.density.symbols
    apart = [which == index for index in np.unique(which[changed])] if fitted.needs_centring else [changed]
    ends, kinds, best = np.empty((2, len(units))), np.empty((2, len(units)), np.int64), fitted
    cutoff = np.empty((3, len(units)), np.int64)
    # If one part meets a better optimum, all are done again around it.
    for _ in range(2):
        for own in filter(np.any, [~changed, *apart]):
            assert best.centred
            if not changed[own].any():
                found = _held(best.centred[0], units[own], which[own], aim, None)
                found = found._replace(fitted=_as_written(best, found.fitted))
            elif fitted.needs_centring:
                found = _on_centred(best, units[own], Quantity(leaves[which[own][0]], leaves), aim)
            else:
                found = _held(best, units[own], which[own], aim, executor)
            assert found.kinds is not None
            ends[:, own], kinds[:, own], cutoff[:, own], best = found.ends, found.kinds, found.cutoff, found.fitted
        if best is fitted:
            break
    return wald_parameters(best, units, which, aim.level)._replace(ends=ends, kinds=kinds, cutoff=cutoff)


def _held(fitted: Fitted, units: Ints, which: Ints, aim: Aim, executor: Any) -> Intervals:
    walk = partial(_each_parameter, units=units, which=which, aim=aim, executor=executor)
    fitted, ends, kinds, cutoff = _around_the_best(fitted, units, walk)
    return wald_parameters(fitted, units, which, aim.level)._replace(ends=ends, kinds=kinds, cutoff=cutoff)


def profile_quantity(fitted: Fitted, units: Ints, quantity: Quantity, aim: Aim) -> Intervals:
    inner, layers = peeled(quantity)
    # As written the valley is too narrow for a penalty, though not for holding a parameter that it runs along.
    if fitted.centred and (fitted.needs_centring or not _is_changed_parameter(fitted, inner)):
        return _on_centred(fitted, units, quantity, aim)
    if len(inner.involved) > MOST_INVOLVED:
        cause = f"A profile can follow a function of at most {MOST_INVOLVED} parameters, not {len(inner.involved):,}."
        raise ModelError(f"{cause} Use " + option("method", "wald", of="derive") + " or the bootstrap.")

    def walk(fitted: Fitted) -> Arrival:
        # In each item it may be one parameter, such as that of the item's level.
        if all(x in inner.parameters or x is NAN for x in branches(inner.root)):
            which = np.array(inner.involved)[(slopes := inner.gradient(fitted.point[:, units]) == 1).argmax(axis=0)]
            if slopes.any(axis=0).all():
                return _each_parameter(fitted, units, which, aim, None)
        return joined(
            run_blocks(partial(walk_quantity, fitted, aim, inner, units), _blocks(fitted, len(units)), "Profiling")
        )

    fitted, ends, kinds, cutoff = _around_the_best(fitted, units, walk)
    if layers:
        # A row may pin a link's argument at infinity, as a dose of 0 does.
        is_pinned = np.isinf(there := inner.value(fitted.point[:, units])) & (kinds == FAILED)
        ends, kinds = np.where(is_pinned, there, ends), np.where(is_pinned, INFINITE, kinds)
    if inner.root.op is DIV and (np.isin(kinds, (INFINITE, FAILED)).any(axis=0) & ~np.isinf(ends).all(axis=0)).any():
        # Where the denominator may be 0 the values form two rays (Fieller 1954), which only the whole line holds.
        low, high = profile_quantity(fitted, units, replace(inner, root=inner.root.args[1]), aim).ends
        split = (low < 0) & (high > 0) & np.isin(kinds, (INFINITE, FAILED)).any(axis=0)
        ends, kinds = np.where(split, [[-np.inf], [np.inf]], ends), np.where(split, INFINITE, kinds)
    ends, kinds = through(layers, quantity, ends, kinds)
    return wald_quantity(fitted, units, quantity, aim.level)._replace(ends=ends, kinds=kinds, cutoff=cutoff)


def _is_changed_parameter(fitted: Fitted, quantity: Quantity) -> bool:
    assert fitted.centred
    return quantity.root in quantity.parameters and bool(fitted.centred[1].outwards.changed[quantity.involved[0]])


def _on_centred(fitted: Fitted, units: Ints, quantity: Quantity, aim: Aim) -> Intervals:
    """A factor that centring changes ranges over many decades, so it is followed in its log while it keeps its sign."""
    inner, layers = peeled(quantity)
    centred, moved = on_centred(fitted, units, inner)
    logged = in_logs(moved, inner.root) if inner.root in inner.parameters else None
    _, _, ends, kinds, best, cutoff, _ = profile_quantity(centred, units, logged or moved, aim)
    assert kinds is not None
    if logged:
        low, high = profile_quantity(centred, units, inner, aim).ends
        with np.errstate(over="ignore"):
            ends = np.select([low > 0, high < 0], [np.exp(ends), -np.exp(ends[::-1])], np.nan)
        kinds = np.where(high < 0, kinds[::-1], kinds)
    ends, kinds = through(layers, quantity, ends, kinds)
    return wald_quantity(_as_written(fitted, best), units, quantity, aim.level)._replace(
        ends=ends, kinds=kinds, cutoff=cutoff
    )


def _as_written(fitted: Fitted, best: Fitted) -> Fitted:
    """The fit, with any better optimum that a profile of its centred form has met."""
    assert fitted.centred
    (centred, centring), verdicts = fitted.centred, best.estimates.verdicts
    gained = np.flatnonzero(verdicts.value < centred.estimates.verdicts.value)
    return fitted.with_verdicts(centring.outwards.verdicts(verdicts.of(gained))) if len(gained) else fitted


def _each_parameter(fitted: Fitted, units: Ints, which: Ints, aim: Aim, executor: Any) -> Arrival:
    # A level's parameters share a block, since each one's interval may need the ends of the others.
    order = np.lexsort((fitted.density.layout.shape.level[which], units))
    blocks = [(units[order[block]], which[order[block]]) for block in _blocks(fitted, len(units))]
    return joined(run_blocks(partial(walk_parameters, fitted, aim), blocks, "Profiling", executor), order)


def _blocks(fitted: Fitted, count: int) -> list[slice]:
    size = min(_ITEMS_AT_ONCE, _PARAMETERS_AT_ONCE // max(fitted.density.size, 1))
    return [slice(begin, begin + size) for begin in range(0, max(count, 1), size)]


def _around_the_best(
    fitted: Fitted, units: Ints, walk: Callable[[Fitted], Arrival]
) -> tuple[Fitted, Floats, Ints, Ints]:
    """Profiles again for as long as doing so finds a better optimum."""
    for attempt in range(6):
        found = walk(fitted)
        better = _improved(fitted, np.repeat(units, 2), found) if attempt < 5 else None
        if better is None:
            break
        fitted = better
    _fail_where_belied(fitted, np.repeat(units, 2), found)
    # One end may need no calibration, and then has zeros.
    lower, upper = found.cutoff[:, ::2], found.cutoff[:, 1::2]
    cutoff = np.where(np.abs(lower) > np.abs(upper), lower, upper)
    return fitted, found.end.reshape(-1, 2).T, found.kind.reshape(-1, 2).T, cutoff


def _fail_where_belied(fitted: Fitted, units: Ints, found: Arrival) -> None:
    """Through a kink an integral's approximation is uneven, and may have fallen where the likelihood has not."""
    density = fitted.density
    if density.has_effects and not density.scatter and kinks_of(density.likelihood.roots):
        for lane in np.flatnonzero((found.kind == CROSSED) & (fitted.error[units] > NOTABLE_ERROR)):
            there = (found.point[:, [lane]], units[[lane]])
            (exact,), (error,), _ = density.loss_at(*there)
            (value,), best = values_at(density, *there).value, fitted.estimates.verdicts.value[units[lane]]
            exact += density.penalty(*there)[0]
            if value - exact > max(_BELIED * (value - best), error):
                found.end[lane], found.kind[lane] = np.nan, FAILED


def _improved(fitted: Fitted, units: Ints, found: Arrival) -> Fitted | None:
    objective, verdicts = fitted.density, fitted.estimates.verdicts
    slack = 10 * SAME + 2 * (objective.noise[units] + objective.scatter)
    lanes = np.flatnonzero(found.least < verdicts.value[units] - slack)
    if len(lanes) == 0:
        return None
    runs = objective.minimise(found.best[:, lanes], units[lanes])
    runs = runs[~spiking(objective, runs).any(axis=0) & (runs.worst < verdicts.value[runs.units] - SAME)]
    if len(runs) == 0:
        return None
    return fitted.with_verdicts(objective.judge(best_by_unit(runs)))


def peeled(quantity: Quantity) -> tuple[Quantity, list[Expr]]:
    """The innermost quantity, and the monotone nodes around it from the inside out.

    An interval passes through these, which is quicker than profiling them, and exact where one saturates.
    """
    root, layers = quantity.root, []
    while root.op in _MONOTONE and sum(arg.has_parameters for arg in root.args) == 1:
        if root.op is where and root.args[0].has_parameters:
            break
        layers.append(root)
        root = next(arg for arg in root.args if arg.has_parameters)
    return replace(quantity, root=root), layers[::-1]


def through(layers: list[Expr], quantity: Quantity, ends: Floats, kinds: Ints) -> tuple[Floats, Ints]:
    """The ends, (2, items), of the innermost quantity as those of the whole."""
    nowhere = np.zeros((len(quantity.parameters), ends.shape[1]))
    for node in layers:
        inner = np.maximum(ends, _LEAST_ARGUMENT.get(node.op, -np.inf))
        kinds = np.where(inner > ends, BOUND, kinds)
        # An upper end of 0 is approached from below.
        inner[1, inner[1] == 0] = -0.0
        args = [inner if x.has_parameters else replace(quantity, root=x).value(nowhere) for x in node.args]
        with np.errstate(all="ignore"):
            ends = np.broadcast_to(node.op.evaluate(*args), inner.shape) + 0.0
        if node.op is MUL:
            ends = np.where((args[0] == 0) | (args[1] == 0), 0.0, ends)
        if node.op is DIV and node.args[1].has_parameters:
            # Across a pole the values form two rays, which only the whole line holds.
            ends = np.where((inner[0] < 0) & (inner[1] > 0), [[-np.inf], [np.inf]], ends)
        falling = ends[0] > ends[1]
        ends, kinds = np.where(falling, ends[::-1], ends), np.where(falling, kinds[::-1], kinds)
        # With one end unknown, so is the direction.
        if node.op in (NEG, SUB, MUL, DIV):
            ends = np.where(np.isnan(ends).any(axis=0), np.nan, ends)
    kinds = np.where(np.isinf(ends), INFINITE, np.where(kinds == INFINITE, BOUND, kinds))
    return ends, np.where(np.isnan(ends), FAILED, kinds)
