"""Parameters as functions of coordinates that have no bounds, with their priors and the Jacobian.

A bound may depend on earlier parameters. So an order, a sum below 1 or a correlation matrix leaves no edge either.
"""

from __future__ import annotations

import graphlib
import math
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache, reduce

import numpy as np

from likelier.arrays import Floats
from likelier.families.base import Limit
from likelier.graph.derivatives import gradient
from likelier.graph.elementary import exp, logistic, maximum, minimum, plain_log, softplus, sqrt
from likelier.graph.expr import BY_INPUT, BY_PARAMETER, NAN, ZERO, Expr, equal, symbol, total, where
from likelier.graph.walk import evaluate, substitute, symbols
from likelier.model.hierarchy import correlation_factor
from likelier.model.likelihood import Likelihood
from likelier.model.priors import Margin, Priors
from likelier.model.sample import Sample
from likelier.sampling.limits import plain_limits
from likelier.sampling.stage import Program

# Of a range: how close to its end a start may lie.
_NEAREST = 1e-9


class Coordinates:
    """`has_ends` says whether each parameter has a lower and an upper bound, the `program`'s fixed numbers."""

    def __init__(
        self, likelihood: Likelihood, priors: Priors, limits: tuple[Limit, ...], has_ends: tuple[tuple[bool, bool], ...]
    ) -> None:
        self.parameters = leaves = likelihood.parameters
        inputs = [symbol(f"coordinate {i}", BY_PARAMETER) for i in range(len(leaves))]
        self._bounds = [[symbol(f"{end} of {i}", BY_INPUT) for i in range(len(leaves))] for end in ("floor", "ceiling")]
        self.order, links = _links(likelihood, limits)
        self._ends: dict[int, tuple[Expr | None, Expr | None]] = {}
        values, losses = dict[Expr, Expr](), []
        for i in self.order:
            own = [x[i] for x in self._bounds]
            lows, highs = ([own[side]] * has_ends[i][side] + links[leaves[i], side] for side in (0, 1))
            self._ends[i] = reduce(maximum, lows) if lows else None, reduce(minimum, highs) if highs else None
            low, high = (None if x is None else substitute([x], values)[0] for x in self._ends[i])
            x, log_slope, log_gaps = _mapped(inputs[i], low, high)
            values[leaves[i]] = x
            # A unit may have a bound that others lack.
            is_valid = (x >= own[0]) & (x <= own[1])
            losses.append(
                _prior_loss(priors.margins[i], x, (low, high), log_gaps) - log_slope + where(is_valid, 0, NAN)
            )
        masses = sum(margin.log_mass * len(own) for margin, own in priors.alike.items())
        fixed = [*self._bounds[0], *self._bounds[1]]
        self.program = Program(inputs, fixed, total(losses) + masses, [values[leaf] for leaf in leaves])

    @np.errstate(all="ignore")
    def inwards(self, points: Floats, lower: Floats, upper: Floats, scale: Floats) -> Floats:
        """The coordinates of points, (parameters, …). One that lies beyond a bound is reflected at it."""
        given = dict(zip([*self._bounds[0], *self._bounds[1]], [*lower, *upper], strict=True))
        found = np.empty(points.shape)
        for i in self.order:
            x, (low, high) = points[i], (None if end is None else evaluate(end, given) for end in self._ends[i])
            if low is not None and high is not None:
                share = np.clip(np.abs(((x - low) / (high - low) + 1) % 2 - 1), _NEAREST, 1 - _NEAREST)
                x, found[i] = low + (high - low) * share, np.log(share / (1 - share))
            elif low is not None or high is not None:
                end, side = (low, 1) if high is None else (high, -1)
                gap = np.maximum(np.abs(x - end), _NEAREST * scale[i])
                x, found[i] = end + side * gap, np.log(gap)
            else:
                found[i] = x
            given[self.parameters[i]] = x
        return found


def _mapped(y: Expr, low: Expr | None, high: Expr | None) -> tuple[Expr, Expr, tuple[Expr, Expr]]:
    """The parameter, the log of its slope, and the logs of its distances from such ends as it has."""
    if low is not None and high is not None:
        width = plain_log(high - low)
        below, above = width - softplus(-y), width - softplus(y)
        return minimum(low + (high - low) * logistic(y), high), below + above - width, (below, above)
    if low is not None:
        return low + exp(y), y, (y, y)
    return (y, ZERO, (y, y)) if high is None else (high - exp(y), y, (y, y))


def _prior_loss(margin: Margin, x: Expr, ends: tuple[Expr | None, Expr | None], log_gaps: tuple[Expr, Expr]) -> Expr:
    """Much of a prior like beta(0.01, 0.01) lies closer to its pole than a double can. There it goes on as a power."""
    beyond = ZERO
    for side, (own, end) in enumerate(zip(ends, (margin.low, margin.high), strict=True)):
        if own is not None and (pole := margin.pole(side)):
            edge, power = pole
            is_beyond = equal(own, end) & (log_gaps[side] < math.log(abs(edge - end)))
            x = where(is_beyond, edge, x)
            beyond += where(is_beyond, power * (log_gaps[side] - math.log(abs(edge - end))), 0)
    return margin.loss(x) + beyond


def _links(
    likelihood: Likelihood, limits: Sequence[Limit]
) -> tuple[list[int], defaultdict[tuple[Expr, int], list[Expr]]]:
    """An order of the parameters, and for each one and side the bounds that earlier ones set."""
    position = {leaf: i for i, leaf in enumerate(likelihood.parameters)}
    order = [position[leaf] for leaf in dict.fromkeys([*ascending(limits), *position])]
    turn, links = {likelihood.parameters[i]: place for place, i in enumerate(order)}, defaultdict(list)
    for gap in dict.fromkeys(limit.high - limit.low for limit in limits):
        last = max(symbols([gap]), key=turn.__getitem__)
        if (slope := gradient(gap, [last])[0]).is_constant and 0 < abs(slope.low) < math.inf:
            links[last, int(slope.low < 0)].append(-substitute([gap], {last: ZERO})[0] / slope)
    for together in likelihood.structure.effects:
        factor, pairs = correlation_factor(together, 0.0)[0], iter(together.correlations)
        for i, j in zip(*np.tril_indices(len(factor), -1), strict=True):
            if (leaf := next(pairs)) in position and j and leaf not in ascending(limits):
                centre = total(a * b for a, b in zip(factor[i][:j], factor[j][:j], strict=True))
                reach = factor[j][j] * sqrt(1 - total(a * a for a in factor[i][:j]))
                links[leaf, 0].append(centre - reach)
                links[leaf, 1].append(centre + reach)
    return order, links


def joint_limits(likelihood: Likelihood, sample: Sample) -> tuple[Limit, ...]:
    """Those among the parameters alone that bind every unit. One on two levels binds only where a row has both."""
    own = {*likelihood.parameters}
    limits = (limit for limit in plain_limits(likelihood) if own >= {*symbols([limit.low, limit.high])})
    return tuple(x for x in limits if not x.applies.has_parameters and sample.per_unit(x.applies, np.fmax).all())


def ascending(limits: Sequence[Limit]) -> list[Expr]:
    """The parameters that must be at most or at least another, each after all that lie below it."""
    sorter = graphlib.TopologicalSorter[Expr]()
    for limit in limits:
        if all(x.has_parameters and not x.args for x in (limit.low, limit.high)):
            sorter.add(limit.high, limit.low)
    try:
        return list(sorter.static_order())
    except graphlib.CycleError:
        return []


coordinates_of = lru_cache(maxsize=64)(Coordinates)
