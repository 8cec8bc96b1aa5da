"""The mean time and each response's chance, for any family of a time and a choice, by integrating its density.

The times are cut wherever one of the families inside begins, ends or has its median. Within each piece the nodes crowd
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
    symbol,
    total,
    where,
)
from likelier.graph.walk import Evaluator, substitute
from likelier.special.quadrature import by_distinct_rows, sums_over

_STEP = 0.1
# A node's log odds of lying at the far end of its piece is the sinh of these. A heavy tail needs the long side.
_STEPS = _STEP * np.arange(-42, 54)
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
    (low, high), (early, late) = family.support(), (_quantile(family, holders, level) for level in (0.25, 0.75))
    marks = [x for x in dict.fromkeys(_landmarks(family, holders)) if x not in (low, high, INFINITY, -INFINITY)]
    # One that does not divide the support is put where it does no harm.
    ends = [low, *_sorted([where((low < x) & (x < high), x, early) for x in marks]), high]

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
            counts = (start < end) & inside & (logged > -700)
            masses.append(where(counts, step * reach * share * share * exp(logged), 0))
        moment = time * total(masses)
        is_unsettled = (odds > np.exp(np.sinh(_STEPS[-2]))) & (magnitude(moment) > _SETTLED * spread)
        return [where(is_unsettled, NAN, where(start < end, moment, 0)), *masses]

    pieces = np.arange(len(ends) - 1.0)
    nodes = np.repeat(pieces, len(_STEPS)), *np.tile([np.exp(np.sinh(_STEPS)), _STEP * np.cosh(_STEPS)], len(pieces))
    arguments = [late - early, *ends, *holders]
    sums = [one(*arguments) for one in sums_over(f"{family.name} outcome", len(arguments), terms, *nodes)]
    return [x / total(sums[1:]) for x in sums]


def _landmarks(family: Family, holders: tuple[Expr, ...]) -> Iterator[Expr]:
    yield from family.edges()
    for part in family.parts():
        yield from _landmarks(part, holders)
    if not family.parts():
        yield _quantile(family, holders, 0.5)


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
