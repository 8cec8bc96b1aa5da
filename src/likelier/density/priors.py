"""Priors where no kernel adds them: beside an integral over random effects, and for levels that have no rows."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.graph.derivatives import differentiate
from likelier.graph.expr import BY_INPUT, Expr, symbol
from likelier.graph.intervals import POSITIVE
from likelier.graph.walk import Evaluator
from likelier.kernel.routine import Workspace
from likelier.model.priors import Priors
from likelier.model.relaxation import SMOOTHING, kinks_of, with_rounded_kinks
from likelier.optimize.objective import Layout, Objective, Space
from likelier.optimize.optima import KEPT
from likelier.optimize.search import search
from likelier.optimize.verdict import Trouble, judge

_SIZE = symbol("the size of a parameter", BY_INPUT, POSITIVE)


@lru_cache(maxsize=128)
def _jet(term: Expr, parameter: Expr, is_rounded: bool) -> Evaluator:
    (rounded,) = with_rounded_kinks([term], dict.fromkeys(kinks_of([term] * is_rounded), _SIZE), SMOOTHING)
    value, slope, smoothing_slope, bend, smoothing_gradient, _ = differentiate(rounded, [parameter, SMOOTHING]).entries
    return Evaluator([value, slope, bend, smoothing_slope, smoothing_gradient])


def smoothed_jets(priors: Priors, points: Floats, smoothing: Floats | None, sizes: Floats) -> Floats:
    """As `Priors.jets`, and then the first two of those by the smoothing, if there is one to round the kinks."""
    found = np.zeros((5, *points.shape))
    for margin, own in priors.alike.items():
        leaf = priors.parameters[own[0]]
        given = {leaf: points[own], _SIZE: sizes[own], SMOOTHING: 0.0 if smoothing is None else smoothing}
        for out, values in zip(found, _jet(priors.term(margin, leaf), leaf, smoothing is not None)(given), strict=True):
            out[own] = values
    return found


def as_evaluation(at: Layout, jets: Floats) -> Floats:
    """Of the sum over the parameters."""
    found, (values, slopes, bends, smoothing_slopes, crossed) = np.zeros((at.best.stop, jets.shape[2])), jets
    found[at.gradient], found[at.hessian.start + at.diagonal], found[at.smoothing_gradient] = slopes, bends, crossed
    found[at.value], found[at.smoothing_slope] = values.sum(axis=0), smoothing_slopes.sum(axis=0)
    return found


class _Alone(Objective):
    """Unit i is the prior of the parameter `which[i]`, without any data."""

    cost = 2000.0

    def __init__(self, priors: Priors, which: Ints) -> None:
        self.priors, self.which, self.noise = priors, which, np.zeros(len(which))
        ends = np.array([priors.parameters[i].range for i in which]).T
        self.lower, self.upper = np.clip(ends, *priors.bounds[:, which])[:, None]
        low, middle, high = np.quantile(priors.typical[which], [0.1, 0.5, 0.9], axis=1)[:, None]
        self.space = replace(Space.alike(np.ones(1), len(which)), scale=high - low, origin=middle)
        self.has_kinks, self.is_bounded = bool(kinks_of([priors.penalty])), priors.is_bounded

    def evaluate(self, workspace: Workspace, units: Ints) -> None:
        at, slots, shape = self.layout, workspace.values, (len(self.priors.parameters), len(units))
        points, sizes = (np.broadcast_to(x, shape) for x in (slots[at.trial], self.space.scale[:, units]))
        jets = smoothed_jets(self.priors, points, slots[at.trial_smoothing], sizes)
        slots[at.evaluation] = as_evaluation(at, jets[:, None, self.which[units], np.arange(len(units))])


@lru_cache(maxsize=32)
def modes_alone(priors: Priors) -> tuple[Floats, Ints]:
    """By parameter, the mode of its prior and the `Trouble` there. A flat one has NaN."""
    modes, trouble = np.full(len(priors.margins), np.nan), np.full(len(priors.margins), int(Trouble.FLAT))
    if alike := [own for x, own in priors.alike.items() if x.is_proper and (x.family or priors.is_unconstrained)]:
        alone = _Alone(priors, np.array([own[0] for own in alike]))
        verdicts = judge(alone, search(alone, np.arange(len(alike)), 0, alone.space.origin).optima[::KEPT])
        for own, mode, kind in zip(alike, verdicts.point[0], verdicts.trouble[0], strict=True):
            modes[own], trouble[own] = mode, kind
    return modes, trouble
