"""Pointwise confidence bands around what a model expects."""

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.errors import ModelError, option
from likelier.fitting.fitted import Fitted
from likelier.fitting.prediction import Placed
from likelier.graph.expr import Expr
from likelier.graph.scan import with_gradient
from likelier.graph.walk import symbols
from likelier.inference.cutoffs import cutoffs
from likelier.inference.options import checked_choice, checked_level
from likelier.inference.profile import MOST_INVOLVED, profile_quantity
from likelier.inference.quantities import Quantity, covariance_among, delta_error
from likelier.model.population import for_bands
from likelier.model.prediction import Design, expectations
from likelier.model.subsample import kinds

# Nanoseconds for one evaluation at each distinct row, of which a profile takes some forty.
_AFFORDABLE = 1e8


def bands(placed: Placed, level: float, method: str, effects: str | None) -> tuple[dict[str, Floats], str]:
    """For each of the design's expectations the ends, (2, rows); and the method that was used."""
    fitted, _, _, units, design = placed
    method, level = checked_choice("method", method, ("auto", "profile", "wald")), checked_level(level)
    if design.structure.effects:
        design, method = for_bands(design, units, effects, method)
    parameters, found = fitted.density.symbols, {}
    expected = expectations(design.structure)
    read = design.sample.columns
    columns = {leaf: design.in_table_order(read[leaf]) for leaf in symbols(expected.values()) if leaf in read}
    # With response times the expectations are quadratures, which take a hundred times longer to profile.
    if method == "auto" and (design.structure.states or any(one.family.responses for one in design.structure.scored)):
        method = "wald"
    item_of_row = kinds([units, *columns.values()]) if method != "wald" else units[:0]
    first = np.zeros(item_of_row.max(initial=-1) + 1, np.int64)
    first[item_of_row] = np.arange(len(item_of_row))
    if method == "profile" and design.structure.states:
        raise ModelError(
            "What a model with a state expects has no profile band. Use " + option("method", "wald", of="predict") + "."
        )
    if method == "auto":
        affordable = len(first) * len(expected) * (fitted.density.cost + 2000) < _AFFORDABLE
        few = all(len(Quantity(root, parameters).involved) <= MOST_INVOLVED for root in expected.values())
        method = "profile" if affordable and few else "wald"
    values = fitted.density.parameter_values(fitted.point[:, np.unique(units)])
    for name, root in expected.items():
        if method == "profile":
            quantity = Quantity(root, parameters, {leaf: x[first] for leaf, x in columns.items()})
            found[name] = _profiled(fitted, units[first], quantity, level)[:, item_of_row]
        else:
            found[name] = _by_delta_method(fitted, design, root, units, level, name.startswith("P("))
        found[name][:, np.isnan(design.values([root], values)[0])] = np.nan
    return found, method


def _profiled(fitted: Fitted, units: Ints, quantity: Quantity, level: float) -> Floats:
    if not quantity.involved:
        return np.tile(quantity.value(fitted.point[:, units]), (2, 1))
    return profile_quantity(fitted, units, quantity, level).ends


def _by_delta_method(fitted: Fitted, design: Design, root: Expr, units: Ints, level: float, is_share: bool) -> Floats:
    """On the logit or log scale where the mean has such bounds, so that the band keeps within them."""
    parameters = fitted.density.symbols
    roots, states = with_gradient(root, parameters, tuple(design.states))
    given = fitted.density.parameter_values(fitted.point[:, np.unique(units)])
    values = design.in_table_order(design.sample.values(roots, given, states))
    mean, slopes, error = values[0], values[1:], np.empty(len(units))
    if fitted.centred:
        fitted, centring = fitted.centred
        slopes = centring.outwards.gradients(slopes, fitted.point, units)
    # A row reads few of an indexed model's parameters.
    most = int((slopes != 0).sum(axis=0).max(initial=1))
    for begin in range(0, len(units), step := max(1, 2**20 // max(most**2, len(parameters), 1))):
        block = slice(begin, begin + step)
        read = np.argsort(slopes[:, block] == 0, axis=0, kind="stable")[:most]
        gradient = np.take_along_axis(slopes[:, block], read, axis=0)
        error[block] = delta_error(gradient, covariance_among(fitted, units[block], read))
    involved = range(len(parameters)) if design.states else Quantity(root, parameters).involved
    half = np.array([[-1], [1]]) * error * cutoffs(fitted, units, level, list(involved)).errors
    families = [] if fitted.is_least_squares else [one.family for one in design.structure.scored]
    supports = [family.support() for family in families]
    is_positive = bool(families) and all(low.low >= 0 for low, _ in supports)
    bounded = all(family.discrete and high.low < np.inf for family, (_, high) in zip(families, supports, strict=True))
    with np.errstate(all="ignore"):
        if is_share or (is_positive and bounded):
            ends = 1 / (1 + (1 - mean) / mean * np.exp(-half / (mean * (1 - mean))))
            return np.where((mean > 0) & (mean < 1), ends, np.where(half == 0, mean, np.nan))
        return np.asarray(np.where(is_positive & (mean > 0), mean * np.exp(half / mean), mean + half))
