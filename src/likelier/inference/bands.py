"""Pointwise confidence bands around what a model expects."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from likelier.arrays import Flags, Floats, Ints, offsets, quadratic_forms
from likelier.errors import ModelError, option
from likelier.fitting.estimable import errors_in_the_limit, estimable_covariance
from likelier.fitting.fitted import Fitted
from likelier.fitting.prediction import Placed, to_draw_from
from likelier.graph.derivatives import Sweeps
from likelier.graph.expr import BY_ROW, VECTOR, Expr, either_gate
from likelier.graph.lookup import FEW
from likelier.graph.scan import Differentiated
from likelier.graph.walk import in_order, symbols
from likelier.inference.calibration import Aim
from likelier.inference.cutoffs import cutoffs
from likelier.inference.defaults import quantity_intervals
from likelier.inference.options import checked_choice, checked_level
from likelier.inference.profile import MOST_INVOLVED, profile_quantity
from likelier.inference.quantities import Quantity, delta_error
from likelier.inference.references import joint_reference
from likelier.model.population import for_bands
from likelier.model.prediction import Design, expectations
from likelier.model.subsample import kinds
from likelier.special.adaptive import is_integral

# Nanoseconds for one evaluation at each distinct row, of which a profile takes some forty.
_AFFORDABLE = 1e8
# What NumPy adds to one of them, for the derivatives of an expectation by one parameter.
_PER_PARAMETER = 4e4
# How many times more evaluations it takes to narrow the rounding of a kink, or to poll across a jump.
_JAGGED = 3
# For a cut-off that is simulated. All rows share them, so the band stays smooth.
_DRAWS = 100


def bands(placed: Placed, level: float, method: str, effects: str | None) -> tuple[dict[str, Floats], str]:
    """For each of the design's expectations the ends, (2, rows); and the method that was used."""
    fitted, _, _, units, design = placed
    method, level = checked_choice("method", method, ("auto", "profile", "wald")), checked_level(level)
    aim = Aim(level, 0 if method == "auto" else None, _DRAWS)
    is_averaged = bool(design.structure.effects) and effects != "typical"
    if design.structure.effects:
        design, method = for_bands(design, units, effects, method)
    parameters, expected = fitted.density.symbols, expectations(design.structure)
    roots, values = list(expected.values()), fitted.density.parameter_values(fitted.point[:, np.unique(units)])
    unknown = np.isnan(design.values(roots, values))
    design, units, item_of_row = _distinct(design, roots, units)
    # Expectations that are quadratures, as with response times, take a hundred times longer to profile.
    is_slow = any(one.family.responses for one in design.structure.scored) or any(map(is_integral, in_order(roots)))
    if method == "auto" and (design.structure.states or is_slow):
        method = "wald"
    if method == "profile" and design.structure.states:
        raise ModelError(
            "What a model with a state expects has no profile band. Use " + option("method", "wald", of="predict") + "."
        )
    if method == "auto":
        involved = len(Quantity(VECTOR(*expected.values()), parameters).involved)
        cost = len(expected) * (len(units) * (fitted.density.cost + 2000) + _PER_PARAMETER * involved)
        cost *= _JAGGED if fitted.density.has_kinks or fitted.density.space.rough.any() else 1
        method = "profile" if cost < _AFFORDABLE and involved <= MOST_INVOLVED else "wald"
        aim = aim._replace(simulates=cost * _DRAWS < _AFFORDABLE)
    if method == "profile":
        ends = [_profiled(fitted, units, Quantity(root, parameters, design.sample.columns), aim) for root in roots]
    else:
        ends = list(_by_delta_method(fitted, design, expected, units, aim, is_averaged))
    found = zip(expected, unknown, ends, strict=True)
    return {name: np.where(blank, np.nan, x[:, item_of_row]) for name, blank, x in found}, method


def student_ends(
    placed: Placed, moments: Mapping[str, tuple[Expr, Expr]], level: float
) -> tuple[dict[str, Floats], Flags]:
    """Those of a new normal observation, for each mean and sd; and the rows whose means t does not describe."""
    fitted, _, _, units, design = placed
    found, every, is_left = {}, np.arange(len(fitted.point)), np.full(len(units), not moments)
    for name, (mean, sd) in moments.items():
        there, spread = design.values([mean, sd], to_draw_from(fitted, placed.units))
        few, owners, item_of_row = _distinct(design, [mean], units)
        (jet,) = _with_slopes(fitted, few, [mean], owners, False)
        involved = every if design.states else Quantity(mean, fitted.density.symbols).involved
        if len(involved) == 0:
            return {}, np.ones(len(units), bool)
        cut, error = cutoffs(fitted, owners, level, involved, jet[1:][involved]), _errors(fitted, jet[1:], owners)
        is_left |= ~(cut.exact & ~np.isnan(error))[item_of_row] & ~np.isnan(there)
        found[name] = there + np.array([[-1], [1]]) * cut.errors[item_of_row] * np.hypot(error[item_of_row], spread)
    return found, is_left


def _distinct(design: Design, roots: list[Expr], units: Ints) -> tuple[Design, Ints, Ints]:
    """The design on one row of each kind that the roots can tell apart, their units, and each table row's kind."""
    sample = design.sample
    if design.structure.states:
        return design, units, np.arange(len(units))
    columns = {leaf: sample.columns[leaf] for leaf in symbols(roots) if leaf in sample.columns}
    kind = kinds([sample.unit_of_row, *columns.values()])
    rows = np.zeros(kind.max() + 1, np.int64)
    rows[kind] = np.arange(len(kind))
    bounds = offsets(np.bincount(sample.unit_of_row[rows]))
    few = replace(sample, columns={leaf: x[rows] for leaf, x in columns.items()}, bounds=bounds, origin=None)
    return design._replace(sample=few), units[sample.table_rows(rows)], design.in_table_order(kind)


def _profiled(fitted: Fitted, units: Ints, quantity: Quantity, aim: Aim) -> Floats:
    if not quantity.involved:
        return np.tile(quantity.value(fitted.point[:, units]), (2, 1))
    return (profile_quantity if aim.seed is None else quantity_intervals)(fitted, units, quantity, aim).ends


def _with_slopes(fitted: Fitted, design: Design, roots: list[Expr], units: Ints, is_averaged: bool) -> Iterator[Floats]:
    """(1 + parameters, rows) for each root: its value and its gradient.

    A node that many others read, such as a softmax's normaliser, is differentiated once, and the chain rule through it
    is done in numbers. That cannot be where the values are averages, since the mean of a product is not that of means.
    """
    parameters, states = fitted.density.symbols, design.states
    nodes, count = in_order(roots), len(parameters)
    uses = Counter(arg for node in nodes for arg in node.args if arg.args and arg.has_parameters)
    hubs = [node for node in nodes if uses[node] > FEW and len(roots) > FEW and not is_averaged]
    # Any column may be blank, and a state's slope of 0 must prevail over an infinite slope by the state.
    blanks = [leaf for leaf in symbols([*roots, *(x for state in states for x in state)]) if leaf.varies & BY_ROW]
    scan, outer = Differentiated(states, parameters, 1, blanks), Sweeps([*parameters, *hubs], 1, blanks)
    outer.chained = {node: slopes for node, slopes in scan.chained.items() if node not in hubs}
    swept = [*(scan.sweep(hub, 1) for hub in hubs), *(outer.sweep(root, 1) for root in roots)]
    given = fitted.density.parameter_values(fitted.point[:, np.unique(units)])
    every = [*roots, *(x for slopes in swept for x in slopes.values())]
    values = design.in_table_order(design.sample.values(every, given, scan.states))
    means, *parts = np.split(values, np.cumsum([len(roots), *map(len, swept[:-1])]))
    places = [np.array([i for (i,) in slopes], np.int64) for slopes in swept]
    for mean, place, part in zip(means, places[len(hubs) :], parts[len(hubs) :], strict=True):
        jet, direct = np.zeros((1 + count, len(units))), place < count
        jet[0], jet[1 + place[direct]] = mean, part[direct]
        for hub, weight in zip(place[~direct] - count, part[~direct], strict=True):
            with np.errstate(all="ignore"):
                jet[1 + places[hub]] += either_gate.evaluate(weight, parts[hub])
        yield jet


def _errors(fitted: Fitted, slopes: Floats, units: Ints) -> Floats:
    errors = _by_covariance(fitted, slopes, units)
    lacking = np.isnan(errors)
    errors[lacking] = errors_in_the_limit(fitted, units[lacking], slopes[:, lacking])
    return errors


def _by_covariance(fitted: Fitted, slopes: Floats, units: Ints) -> Floats:
    if fitted.centred:
        fitted, centring = fitted.centred
        slopes = centring.outwards.gradients(slopes, fitted.point, units)
    covariances = estimable_covariance(fitted)
    # A row reads few of an indexed model's parameters, and all of a softmax's.
    error, most = np.empty(len(units)), int((slopes != 0).sum(axis=0).max(initial=1))
    if most > max(FEW, len(slopes) // FEW):
        unknown = np.isnan(covariances.diagonal(0, 1, 2))
        variance = quadratic_forms(np.nan_to_num(covariances) if unknown.any() else covariances, slopes, units)
        return np.where((unknown[units].T & (slopes != 0)).any(axis=0), np.nan, np.sqrt(np.maximum(variance, 0.0)))
    for begin in range(0, len(units), step := max(1, 2**20 // max(most**2, len(slopes), 1))):
        block = slice(begin, begin + step)
        read = np.argsort(slopes[:, block] == 0, axis=0, kind="stable")[:most]
        gradient = np.take_along_axis(slopes[:, block], read, axis=0)
        error[block] = delta_error(gradient, covariances[units[block, None, None], read.T[:, :, None], read.T[:, None]])
    return error


def _by_delta_method(
    fitted: Fitted, design: Design, expected: dict[str, Expr], units: Ints, aim: Aim, is_averaged: bool
) -> Iterator[Floats]:
    """On the logit or log scale where the mean has such bounds, so that the band keeps within them."""
    parameters, roots = fitted.density.symbols, list(expected.values())
    involved = [*range(len(parameters))] if design.states else Quantity(VECTOR(*roots), parameters).involved
    families = [] if fitted.is_least_squares else [one.family for one in design.structure.scored]
    supports = [family.support() for family in families]
    is_positive = bool(families) and all(low.low >= 0 for low, _ in supports)
    bounded = all(family.discrete and high.low < np.inf for family, (_, high) in zip(families, supports, strict=True))
    for name, jet in zip(expected, _with_slopes(fitted, design, roots, units, is_averaged), strict=True):
        multiple = cutoffs(fitted, units, aim.level, involved, jet[1:][involved]).errors
        if aim.seed is not None and fitted.density.has_effects:
            multiple = joint_reference(fitted, units, np.nan_to_num(jet[1:, :, None])).errors(aim.level)
        with np.errstate(all="ignore"):
            mean, half = jet[0], np.array([[-1], [1]]) * multiple * _errors(fitted, jet[1:], units)
            if name.startswith("P(") or (is_positive and bounded):
                ends = 1 / (1 + (1 - mean) / mean * np.exp(-half / (mean * (1 - mean))))
                ends = np.where((mean > 0) & (mean < 1), ends, np.where(half == 0, mean, np.nan))
            else:
                ends = np.where(is_positive & (mean > 0), mean * np.exp(half / mean), mean + half)
        yield ends
