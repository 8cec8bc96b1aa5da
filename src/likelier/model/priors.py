"""The priors of a likelihood's parameters, each on its own range. Their Hessian is diagonal."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property, lru_cache
from itertools import chain, compress
from typing import NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats
from likelier.families.base import Family, Limit
from likelier.families.truncated import Truncated
from likelier.graph.derivatives import differentiate, gradient
from likelier.graph.elementary import plain_log
from likelier.graph.expr import BY_INPUT, BY_PARAMETER, ONE, ZERO, Expr, constant, gate, symbol, total
from likelier.graph.intervals import TINY
from likelier.graph.scan import reached
from likelier.graph.walk import Evaluator, evaluate, in_order, substitute, symbols
from likelier.language.keys import label
from likelier.language.structure import Prior, Structure, Variable
from likelier.language.syntax import Titled, bounded_name
from likelier.model.likelihood import Likelihood
from likelier.model.limits import levels_of

_VALUE = symbol("the value of a parameter", BY_PARAMETER)
_TYPICAL = 101
# As a share of an end, the least distance from it that has half its digits.
_BESIDE_A_POLE = 1e-8
# A density that rises as a lower power of the distance than this is level for as far as floating point reaches.
_LEAST_POLE = 1e-4


class Margin(NamedTuple):
    """One parameter's prior: the `family` cut to this range, or without a family flat on it."""

    family: Family | None
    low: float
    high: float

    @property
    def is_proper(self) -> bool:
        return self.family is not None or self.high - self.low < math.inf

    def loss(self, x: Expr) -> Expr:
        """Minus the log density, but for the `log_mass`."""
        return -self.family.log_density(x) if self.family else ZERO

    def stretch(self, x: Expr) -> Expr:
        """The log of the parameter's slope by its unconstrained coordinate, up to a constant."""
        gaps = [x - self.low] * (self.low > -math.inf) + [self.high - x] * (self.high < math.inf)
        return total(map(plain_log, gaps))

    def pole(self, side: int) -> tuple[float, float] | None:
        """If the density is infinite at this end: the last point towards it that is worth evaluating, and the power of
        the distance by which the density falls beside that."""
        end, inwards = (self.low, self.high)[side], 1 - 2 * side
        if self.family is None or math.isinf(end):
            return None
        edge = end + inwards * max(_BESIDE_A_POLE * abs(end), 1e-100)
        power = float(_jet(self.loss(_VALUE))({_VALUE: np.float64(edge)})[1] * (edge - end))
        return (edge, power) if power > _LEAST_POLE else None

    def draws(self, count: int, rng: np.random.Generator) -> Floats:
        """Of a proper one."""
        if self.family is None:
            return rng.uniform(self.low, self.high, count)
        return self._cut.sample(rng, lambda x: np.full(count, evaluate(x, {})))

    @property
    def _cut(self) -> Family:
        assert self.family
        is_whole = (self.low, self.high) == _support(self.family)
        return self.family if is_whole else Truncated(self.family, constant(self.low), constant(self.high))

    @property
    def log_mass(self) -> float:
        """What the density integrates to over the range. An improper one counts as normalised."""
        if self.family is None:
            return math.log(self.high - self.low) if self.is_proper else 0.0
        if self._cut is self.family:
            return 0.0
        return float(evaluate(self.family.log_within(constant(self.low), constant(self.high)), {}))


_CORRELATION = Margin(None, -1.0, 1.0)


def _support(family: Family) -> tuple[float, float]:
    low, high = (float(evaluate(end, {})) for end in family.support())
    return low, high


class Priors:
    """By parameter: what was `stated`, if anything, and its `margins`.

    A range is where the bounds, the family's support and the model's limits by plain numbers all allow the parameter.
    """

    def __init__(self, likelihood: Likelihood) -> None:
        structure, self.parameters = likelihood.structure, likelihood.parameters
        self.is_unconstrained, self._has_effects = structure.is_unconstrained, bool(structure.effects)
        known = {(one.name, one.levels): one for one in structure.priors or ()}
        variables = [structure.variables[leaf] for leaf in self.parameters]
        self.stated = [known.get((one.name, one.levels), known.get((one.name, ()))) for one in variables]
        ranges = _ranges(likelihood)
        self.margins = [_margin(*each) for each in zip(self.parameters, self.stated, ranges, strict=True)]
        _refuse_overruled_bounds(structure, variables, self.stated, self.margins)
        self.bounds = np.reshape([one[1:] for one in self.margins], (-1, 2)).T
        # Where a model is cut into levels, each has a share of a prior that they have in common.
        self.shares = [symbol(f"share of prior {i}", BY_INPUT) for i in range(len(variables))]
        self.shares *= structure.indexing.one_level

    def term(self, margin: Margin, x: Expr) -> Expr:
        # Correlations have a joint range, which a factor of their matrix keeps better than a barrier would.
        is_stretched = self.is_unconstrained and not (margin == _CORRELATION and self._has_effects)
        return margin.loss(x) - margin.stretch(x) if is_stretched else margin.loss(x)

    @cached_property
    def penalty(self) -> Expr:
        """What the priors add to the objective."""
        terms = map(self.term, self.margins, self.parameters)
        return total(map(gate, self.shares, terms) if self.shares else terms)

    @cached_property
    def mirrored(self) -> frozenset[Expr]:
        """The parameters from 0 to infinity whose penalty, as one of their absolute value, has no kink at 0."""
        values, slopes, _ = self.jets(np.zeros((len(self.margins), 1)))[..., 0]
        is_smooth = (self.bounds[0] == 0) & (self.bounds[1] == np.inf) & ((slopes == 0) | ~(values < np.inf))
        return frozenset(compress(self.parameters, is_smooth))

    @cached_property
    def alike(self) -> dict[Margin, list[int]]:
        found = defaultdict(list)
        for index, margin in enumerate(self.margins):
            found[margin].append(index)
        return found

    def jets(self, points: Floats) -> Floats:
        """(3, parameters, lanes): each parameter's penalty, with its first and second derivatives."""
        found = np.zeros((3, *points.shape))
        for margin, own in self.alike.items():
            for out, values in zip(found, _jet(self.term(margin, _VALUE))({_VALUE: points[own]}), strict=True):
                out[own] = values
        return found

    @cached_property
    def typical(self) -> Floats:
        """(parameters, draws): some draws of each, always the same, or NaN if its prior is improper."""
        found = np.full((len(self.margins), _TYPICAL), np.nan)
        for margin, own in self.alike.items():
            found[own] = margin.draws(_TYPICAL, np.random.default_rng(0)) if margin.is_proper else np.nan
        return found

    @cached_property
    def centres(self) -> Floats:
        """Roughly each family's median, or NaN. A peak near them may be far from any of the likelihood's."""
        return np.where([one.family is None for one in self.margins], np.nan, np.median(self.typical, axis=1))

    @cached_property
    def poles(self) -> Flags:
        """(2, parameters): the ends of the ranges, lower and upper, at which a density is infinite."""
        found = np.zeros(self.bounds.shape, bool)
        for margin, own in self.alike.items():
            # On the scale without bounds, any density that has an integral vanishes there.
            found[:, own] = [[bool(margin.pole(side)) and not self.is_unconstrained] for side in (0, 1)]
        return found

    @property
    def has_pole(self) -> Flags:
        return np.asarray(self.poles.any(axis=0))

    @property
    def is_bounded(self) -> bool:
        return not self.poles.any()


def _ranges(likelihood: Likelihood) -> list[list[float]]:
    """What the limits allow in any row that reads the parameter. So a level's range does not depend on its rows."""
    limits, leaves = likelihood.plain_limits, likelihood.parameters
    of_effects = [x for one in likelihood.structure.effects for x in (*one.means, *one.sds)]
    allowed: defaultdict[Expr, list[list[float]]] = defaultdict(list)
    for condition in dict.fromkeys(one.applies for one in likelihood.observations):
        roots = [x for one in likelihood.observations if one.applies is condition for x in one.family.arguments()]
        ranges = _implied(leaves, [*limits[ONE], *limits[condition]])
        for leaf in symbols([*roots, *of_effects, *chain(*reached(likelihood.states, roots))]):
            allowed[leaf] += [ranges[leaf]] if leaf in ranges else []
    always = _implied(leaves, limits[ONE]) if not all(allowed[leaf] for leaf in leaves) else {}
    each = (allowed[leaf] or [always[leaf]] for leaf in leaves)
    return [[min(low for low, _ in own), max(high for _, high in own)] for own in each]


def _implied(parameters: Sequence[Expr], limits: list[Limit]) -> dict[Expr, list[float]]:
    """The ranges that follow from straight limits, as from w1 + w2 < 1 for weights above 0.

    An indexed parameter stands in a limit for all its levels.
    """
    ranges = {leaf: [0.0 if leaf.low == TINY else leaf.low, leaf.high] for leaf in parameters}
    gaps = dict.fromkeys(limit.high - limit.low for limit in limits)
    straight = [found for gap in gaps if (found := _straight(gap, ranges.keys()))]
    # Only an end that was open is passed on, so this ends.
    open_ends = math.inf
    while open_ends > (open_ends := np.isinf([*ranges.values()]).sum()):
        for rest, terms in straight:
            most = [max(slope * ranges.get(x, x.range)[slope > 0] for x in levels) for slope, levels in terms]
            for i, (slope, levels) in enumerate(terms):
                end = -(rest + sum(most[:i] + most[i + 1 :])) / slope + 0.0
                for own in (ranges[x] for x in levels if x in ranges):
                    own[slope < 0] = (min if slope < 0 else max)(own[slope < 0], end)
    return ranges


def _straight(gap: Expr, parameters: Collection[Expr]) -> tuple[float, list[tuple[float, list[Expr]]]] | None:
    """If it is a number plus multiples of parameters: the number, and each multiple with that parameter's levels."""
    terms = {x: levels for x in in_order([gap], lambda x: not levels_of(x)) if x.varies and (levels := levels_of(x))}
    if not all(x.has_parameters and all(y in parameters or y.is_constant for y in terms[x]) for x in terms):
        return None
    leaves = [symbol(f"term {i}", BY_PARAMETER) for i in range(len(terms))]
    (gap,) = substitute([gap], dict(zip(terms, leaves, strict=True)))
    # A step has the slope 0, and is not straight.
    if symbols(slopes := gradient(gap, leaves)) or any(x.args and not x.op.partials for x in in_order([gap])):
        return None
    multiples = [(x.low, levels) for x, levels in zip(slopes, terms.values(), strict=True) if x.low]
    return float(evaluate(gap, dict.fromkeys(leaves, 0.0))), multiples


def _refuse_overruled_bounds(
    structure: Structure, variables: list[Variable], stated: list[Prior | None], margins: list[Margin]
) -> None:
    """A catalogue model's prior must not take back the room that the user has given a parameter."""
    restrictions = (one for one in structure.outline.restrictions if not isinstance(one.place.source, Titled))
    own = {found: one for one in restrictions if (found := bounded_name(one))}
    for variable, prior, margin in zip(variables, stated, margins, strict=True):
        for side in (0, 1) if prior and not prior.statement.is_own and margin.family else ():
            assert margin.family
            end = _support(margin.family)[side]
            if (bound := own.get((variable.name, bool(side)))) and (end - variable.support[side]) * (0.5 - side) > 0:
                raise bound.place.error(
                    f"The catalogue's prior for {variable.name} ends at {label(end)}, within this bound. Write one "
                    f'that covers it, as in "prior {variable.name} ~ normal(0, 5)".'
                )


def _margin(parameter: Expr, prior: Prior | None, allowed: list[float]) -> Margin:
    if prior is None or prior.family is None:
        return Margin(None, *allowed)
    low, high = _support(prior.family)
    if (low := max(low, allowed[0])) >= (high := min(high, allowed[1])):
        span = " to ".join(map(label, allowed))
        raise prior.statement.place.error(f"This prior lies outside the range of {parameter.name}, which is {span}.")
    return Margin(prior.family, low, high)


@lru_cache(maxsize=128)
def _jet(penalty: Expr) -> Evaluator:
    return Evaluator(differentiate(penalty, [_VALUE]).entries)


@lru_cache(maxsize=128)
def priors_of(likelihood: Likelihood) -> Priors | None:
    """None unless the method asks for them."""
    return None if likelihood.structure.priors is None else Priors(likelihood)
