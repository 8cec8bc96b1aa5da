"""The mean time and each response's chance, for any family of a time and a choice, by integrating its density.

The times are cut wherever one of the families inside begins, ends or has its centre. Within each piece the nodes crowd
towards both ends, double exponentially, so an edge or a narrow peak is resolved at whatever scale it has.
"""

from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from functools import lru_cache
from typing import Any

import numpy as np

from likelier.families.base import Family
from likelier.families.wrapping import PROBE, in_support, inverted
from likelier.graph.elementary import exp, magnitude
from likelier.graph.expr import (
    BY_PARAMETER,
    INFINITY,
    NAN,
    VECTOR,
    Expr,
    Primitive,
    choose,
    constant,
    equal,
    frozen,
    symbol,
    total,
    where,
)
from likelier.graph.walk import Evaluator, substitute
from likelier.special.logarithmic import largest
from likelier.special.quadrature import by_distinct_rows, sums_over

_STEP = 1 / 16
# A node's log odds of lying at the far end of its piece is the sinh of these.
_STEPS = _STEP * np.arange(-68, 69)
# The share of the times' spread that the furthest node may add to a mean which has converged.
_SETTLED = 1e-6


def integrated_outcomes(family: Family) -> list[Expr]:
    """The mean is blank where the tail is too heavy for it."""
    holders: dict[Expr, Expr] = {}
    general = _mapped(family, lambda x: holders.setdefault(x, symbol(f"timed argument {len(holders)}", BY_PARAMETER)))
    return substitute(_outcomes(general, tuple(holders.values())), {holder: x for x, holder in holders.items()})


def _mapped(part: Any, change: Callable[[Expr], Expr]) -> Any:
    """A family with its arguments changed, but for those that are plain numbers."""
    if isinstance(part, Expr):
        return VECTOR(*_mapped(part.args, change)) if part.op is VECTOR else part if part.is_constant else change(part)
    if isinstance(part, Family):
        return replace(part, **{x.name: _mapped(getattr(part, x.name), change) for x in fields(part)})  # type: ignore[type-var, arg-type]
    return tuple(_mapped(x, change) for x in part) if isinstance(part, tuple) else part


@lru_cache(maxsize=32)
def _outcomes(family: Family, holders: tuple[Expr, ...]) -> list[Expr]:
    (low, high), every = family.support(), list(_all_inside(family))
    centres, spreads = zip(*(_bulk(part, holders) for part in every if not part.parts()), strict=True)
    marks = dict.fromkeys([*(x for part in every for x in part.edges()), *centres])
    inner = (x for x in marks if x not in (low, high, INFINITY, -INFINITY))
    ends = [low, *_sorted([where(x < low, low, where(x < high, x, high)) for x in inner]), high]

    def terms(piece: Expr, odds: Expr, step: Expr, spread: Expr, *arguments: Expr) -> list[Expr]:
        cuts = arguments[: len(ends)]
        start, end = (choose([(equal(piece, i), x) for i, x in enumerate(some)]) for some in (cuts[:-1], cuts[1:]))
        reach = odds * where(end - start < spread, end - start, spread)
        share = 1 / (1 + reach * (1 / (end - start)))
        time = where(start > -INFINITY, start + reach * share, end - reach * share)
        masses = []
        for response in family.responses:
            y = VECTOR(PROBE, constant(response))
            roots = [in_support(family, y), family.log_density(y)]
            inside, logged = substitute(roots, {PROBE: time, **dict(zip(holders, arguments[len(ends) :], strict=True))})
            # Where the density underflows, the slopes of its log may overflow.
            masses.append(where(inside & (logged > -700), step * reach * share * share * exp(logged), 0))
        moment = time * total(masses)
        is_unsettled = (odds > np.exp(np.sinh(_STEPS[-2]))) & (magnitude(moment) > _SETTLED * spread)
        return [where(start < end, x, 0) for x in (where(is_unsettled, NAN, moment), *masses)]

    pieces = np.arange(len(ends) - 1.0)
    nodes = np.repeat(pieces, len(_STEPS)), *np.tile([np.exp(np.sinh(_STEPS)), _STEP * np.cosh(_STEPS)], len(pieces))
    arguments = [largest(where(x > 0, x, 0) for x in spreads), *ends, *holders]
    sums = [one(*arguments) for one in sums_over(f"{family.name} outcome", len(arguments), terms, *nodes)]
    return [x / total(sums[1:]) for x in sums]


def _all_inside(family: Family) -> Iterator[Family]:
    yield family
    for part in family.parts():
        yield from _all_inside(part)


def _bulk(family: Family, holders: tuple[Expr, ...]) -> tuple[Expr, Expr]:
    """A centre and a spread."""
    if outcomes := family.timed_outcomes():
        return frozen(outcomes[0]), frozen(outcomes[0] - family.support()[0])
    early, middle, late = (_quantile(family, holders, level) for level in (0.25, 0.5, 0.75))
    return middle, late - early


def _quantile(family: Family, holders: tuple[Expr, ...], level: float) -> Expr:
    """Flat to differentiation, since the integral does not depend on where it is cut."""
    log_cdf, support = Evaluator([family.log_cdf(PROBE)]), Evaluator(family.support())

    def evaluate(*columns: Any) -> Any:
        given = dict(zip(holders, columns[1:], strict=True))
        ends = (end + np.zeros(len(columns[0])) for end in support(given))
        return inverted(lambda y: log_cdf(given | {PROBE: y})[0], columns[0], *ends)

    return Primitive(f"{family.name} quantile", by_distinct_rows(evaluate))(level, *holders)


def _sorted(values: list[Expr]) -> list[Expr]:
    for done in range(1, len(values)):
        for i in range(done, 0, -1):
            a, b = values[i - 1 : i + 1]
            values[i - 1 : i + 1] = where(b < a, b, a), where(b < a, a, b)
    return values
