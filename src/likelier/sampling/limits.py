"""The region to which the prior is cut: where no limit fails and nothing lacks a value, for a cause of its own.

A cause that the value of a response or a random effect enters is the likelihood's. That can differ from row to row.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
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
from likelier.sampling.undefined import fallible, faults, is_finite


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


def region_of(likelihood: Likelihood, sample: Sample) -> Region:
    """It holds every point at which the likelihood is above 0, and so the whole posterior."""
    limits, supports, needed, marks, origins = _parts(likelihood)
    # Which rows are scored belongs to the design.
    entered = {
        x: marks.of[x.low] | marks.of[x.high] | (marks.of[x.applies] if x.applies in marks.unknown else ZERO)
        for x in (*limits, *supports)
    }
    known, columns = marks.on(sample, [*entered.values(), *(marks.of[x] for x in origins)])
    reaches, states = faults(marks, likelihood.states, {x: ~known[marks.of[x]] for x in origins})

    def broken(own: list[Limit]) -> Expr:
        return any_of(~known[entered[x]] & x.applies & (x.low > x.high) for x in own)

    is_reached = any_of(rows & reaches[x] for rows, x in needed)
    lacks = any_of(rows & reaches[x] & ~is_finite(x) for rows, x in needed) | broken(supports)
    is_impossible = ~is_finite(likelihood.loss)
    inside = where(is_reached, where(is_impossible, INFINITY, 1), 0)
    return Region(where(broken(limits) | (lacks & is_impossible), NAN, inside), columns, tuple(states))


@lru_cache(maxsize=64)
def _parts(likelihood: Likelihood) -> tuple[list[Limit], list[Limit], list[tuple[Expr, Expr]], Marks, list[Expr]]:
    """The limits; that no support is empty; what needs a value, and in which rows; marks; where faults may begin."""
    limits = _beyond_margins(likelihood, likelihood.limits)
    families = [(likelihood.scores(one), x) for one in likelihood.observations for x in _with_parts(one.family)]
    supports = [
        Limit(family.before(low) + family.discrete, high, "", applies=rows)
        for rows, family in families
        for low, high in [family.support()]
        if low.has_parameters or high.has_parameters
    ]
    needed = [(rows, x) for rows, family in families for x in (*family.arguments(), *family.determinants())]
    needed += [(x.applies, side) for x in likelihood.limits for side in (x.low, x.high)]
    needed = [(rows, x) for rows, x in dict.fromkeys(needed) if x.has_parameters]
    sides = (side for x in (*limits, *supports) for side in (x.low, x.high, x.applies))
    marks, priors = Marks(likelihood, [*sides, *(x for _, x in needed)]), priors_of(likelihood)
    assert priors
    # A parameter is exactly 0 with probability 0.
    ranges = {x: (one.low or TINY, one.high or -TINY) for x, one in zip(priors.parameters, priors.margins, strict=True)}
    return limits, supports, needed, marks, fallible(marks.nodes, ranges)


def _with_parts(family: Family) -> Iterator[Family]:
    yield family
    for part in family.parts():
        yield from _with_parts(part)
