"""The region to which the prior is cut: where no limit fails and nothing lacks a value, for a cause of its own.

A cause that the value of a response or a random effect enters is the likelihood's. That can differ from row to row.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from likelier.arrays import Floats
from likelier.families.base import Family, Limit
from likelier.graph.expr import INFINITY, NAN, ZERO, Expr, any_of, where
from likelier.graph.intervals import TINY
from likelier.graph.scan import State
from likelier.model.likelihood import Likelihood
from likelier.model.limits import by_level, levels_of
from likelier.model.priors import priors_of
from likelier.model.sample import Sample
from likelier.sampling.marks import Marks
from likelier.sampling.undefined import faults, is_finite, may_fail, spans_within


def _beyond_margins(likelihood: Likelihood, written: Sequence[Limit] = ()) -> list[Limit]:
    """The plain limits and these, but for those that the ranges of the priors keep by themselves."""
    priors = priors_of(likelihood)
    assert priors
    ranges = dict(zip(priors.parameters, priors.bounds.T.tolist(), strict=True))

    def end(x: Expr, side: int) -> float:
        return float((min, max)[side](ranges.get(leaf, leaf.range)[side] for leaf in levels_of(x)))

    limits = dict.fromkeys(chain(*likelihood.plain_limits.values(), written))
    return [x for x in limits if not (levels_of(x.low) and levels_of(x.high) and end(x.low, 1) <= end(x.high, 0))]


@lru_cache(maxsize=64)
def plain_limits(likelihood: Likelihood) -> list[Limit]:
    """Those that the margins leave open, level by level."""
    parts = chain(*map(by_level, _beyond_margins(likelihood)))
    return [part for part in parts if part.low.has_parameters or part.high.has_parameters]


class Region(NamedTuple):
    """A row's `score`, with the columns and states that it needs besides the model's.

    That is NaN outside the region and 0 inside. Where only a step on the way to the arguments is infinite, as in
    exp(-t^b), it is infinite if the response is impossible, and otherwise 1.
    """

    score: Expr
    columns: dict[Expr, Floats]
    states: tuple[State, ...]


class _Parts(NamedTuple):
    """Of the `strict` limits, equality is out too. The `needed` must have values, each in the rows beside it."""

    limits: list[Limit]
    strict: list[Limit]
    needed: list[tuple[Expr, Expr]]
    fallible: list[Expr]
    marks: Marks


def region_of(likelihood: Likelihood, sample: Sample) -> Region:
    """It holds the whole posterior: beyond the limits, a point is outside only if the likelihood fails there too."""
    limits, strict, needed, fallible, marks = _parts(likelihood)
    # Which rows are scored belongs to the design.
    entered = {
        x: marks.of[x.low] | marks.of[x.high] | (marks.of[x.applies] if x.applies in marks.unknown else ZERO)
        for x in (*limits, *strict)
    }
    known, columns = marks.on(sample, [*entered.values(), *(marks.of[x] for x in fallible)])
    binds = {x: x.applies & ~known[mark] for x, mark in entered.items()}
    reaches, states = faults(marks, likelihood.states, {x: ~known[marks.of[x]] for x in fallible})
    is_broken = any_of(binds[x] & (x.low > x.high) for x in limits)
    is_empty = any_of(binds[x] & (x.low >= x.high) for x in strict)
    is_reached = any_of(rows & reaches[x] for rows, x in needed)
    lacks = any_of(rows & reaches[x] & ~is_finite(x) for rows, x in needed)
    is_impossible = ~is_finite(likelihood.loss)
    inside = where(is_reached, where(is_impossible, INFINITY, 1), 0)
    # The rows' loss does not hold the effects' distributions.
    is_broken |= any_of(reaches[x] & ~is_finite(x) for x in _of_effects(likelihood))
    return Region(where(is_broken | ((is_empty | lacks) & is_impossible), NAN, inside), columns, tuple(states))


@lru_cache(maxsize=64)
def _parts(likelihood: Likelihood) -> _Parts:
    limits, priors = _beyond_margins(likelihood, likelihood.limits), priors_of(likelihood)
    assert priors
    strict, needed = list[Limit](), [(x.applies, side) for x in likelihood.limits for side in (x.low, x.high)]
    for one in likelihood.observations:
        rows = likelihood.scores(one)
        strict += [replace(x, applies=x.applies & rows) for x in one.family.limits(one.response) if x.reachable is ZERO]
        for family in _with_parts(one.family):
            needed += [(rows, x) for x in (*family.arguments(), *family.determinants())]
            low, high = family.support()
            if low.has_parameters or high.has_parameters:
                # The support must hold some values. For counts, the upper side is the last of them.
                strict.append(Limit(family.before(low), -family.before(-high) - family.discrete, "", applies=rows))
    needed = [(rows, x) for rows, x in dict.fromkeys(needed) if x.has_parameters]
    sides = (side for x in (*limits, *strict) for side in (x.low, x.high, x.applies))
    marks = Marks(likelihood, [*sides, *(x for _, x in needed), *_of_effects(likelihood)])
    # A parameter is exactly 0 with probability 0.
    ranges = {x: (one.low or TINY, one.high or -TINY) for x, one in zip(priors.parameters, priors.margins, strict=True)}
    spans = spans_within(marks.nodes, ranges)
    strict = [x for x in strict if (x.low - x.high).has_parameters and spans[x.low][1] >= spans[x.high][0]]
    return _Parts(limits, strict, needed, [x for x in marks.nodes if may_fail(x, spans)], marks)


def _of_effects(likelihood: Likelihood) -> list[Expr]:
    return [x for one in likelihood.structure.effects for x in (*one.means, *one.sds)]


def _with_parts(family: Family) -> Iterator[Family]:
    yield family
    for part in family.parts():
        yield from _with_parts(part)
