"""Finds predictors that lie far from 0, such as calendar years, and the parameters that would make up for moving them.

`a*exp(b*x)` on x is `a*exp(b*d) * exp(b*x')` on x' = x - d: the same model, but with a valley that is neither narrow
nor beyond the range of floating point. A power of x is moved likewise in its log. The graph suggests how each parameter
changes, and whether that leaves the likelihood as it was is checked by value.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from math import comb
from typing import NamedTuple

import numpy as np

from likelier.arrays import Floats, scattered
from likelier.graph.elementary import exp, plain_log, square
from likelier.graph.expr import ADD, BY_INPUT, BY_ROW, DIV, MUL, NEG, ONE, SUB, ZERO, Expr, symbol, total
from likelier.graph.intervals import TINY
from likelier.graph.lookup import is_choice
from likelier.graph.solving import solved
from likelier.graph.walk import in_order, substitute, symbols
from likelier.model.algebra import Term, terms
from likelier.model.likelihood import Likelihood
from likelier.model.sample import Sample
from likelier.model.scales import magnitudes_of
from likelier.special.trigonometric import cos, sin

DISTANCE = symbol("the distance that a column is moved", BY_INPUT)
# A column is far from 0 if it lies this many times its range away.
_FAR = 5.0
_PROBED = scattered(32)


class Move(NamedTuple):
    """If the column, or its log, is lowered by `DISTANCE`, each parameter must become its entry in `parameters`.

    One that `is_bounded` cannot be made, as bounds would have to move too.
    """

    column: Expr
    in_logs: bool
    parameters: tuple[Expr, ...]
    is_bounded: bool

    def lowered(self, values: Floats, distance: Floats) -> Floats:
        return values / np.exp(distance) if self.in_logs else values - distance

    def distances(self, sample: Sample) -> Floats:
        """By unit. The column is left just above 0 or the least value that the kernel counts on, or its log is."""
        values = sample.columns[self.column]
        low, high = (end.reduceat(values, sample.bounds[:-1]) for end in (np.fmin, np.fmax))
        low, high = (np.log(low), np.log(high)) if self.in_logs else (low, high)
        least = 0.0 if self.in_logs else max(self.column.low, 0.0)
        return np.nan_to_num(low - least - np.where(high > low, high - low, np.abs(low)) / 8)


def moves(likelihood: Likelihood, sample: Sample, far: float = _FAR) -> Iterator[Move]:
    """The candidates, for the columns that lie this many times their range from 0 in the first unit."""
    rows = (_PROBED * sample.counts[0]).astype(np.int64)
    for column, values in sample.columns.items():
        low, high = np.fmin.reduce(values[rows]), np.fmax.reduce(values[rows])
        if 0 < far * (high - low) < max(low, -high):
            for in_logs in (False, True)[: 1 + int(column.low >= 0)]:
                if move := _move(likelihood, column, in_logs):
                    yield move


class _Power(NamedTuple):
    """A term that is `coefficient * other * u^degree`, in the column or its log, u, and other data."""

    rows: Expr
    other: Expr
    degree: int
    coefficient: Expr


def _as_power(term: Term, u: Expr) -> _Power:
    def split(x: Expr) -> tuple[Expr, int, Expr]:
        if x is u or x.is_constant:
            return (ONE, 1, ONE) if x is u else (ONE, 0, x)
        if x.op not in (MUL, DIV, NEG, square):
            return x, 0, ONE
        (a, m, c), (b, n, d) = split(x.args[0]), split(x.args[-1])
        if x.op is NEG:
            return a, m, -c
        return (a / b, m - n, c / d) if x.op is DIV else (a * b, m + n, c * d)

    other, degree, factor = split(term.data)
    return _Power(term.rows, other, degree, factor * term.coefficient)


def _factors(x: Expr, power: int = 1) -> Iterator[tuple[Expr, int]]:
    if x.op in (MUL, DIV, NEG):
        for position, arg in enumerate(x.args):
            yield from _factors(arg, -power if x.op is DIV and position else power)
    else:
        yield x, power


def _outermost(roots: Sequence[Expr], nodes: Sequence[Expr], joins: set[Expr]) -> list[Expr]:
    """The `joins` that something other than one of them uses."""
    used = [*roots, *(arg for node in nodes if node not in joins for arg in node.args)]
    return [x for x in dict.fromkeys(used) if x in joins]


@lru_cache(maxsize=128)
def _move(likelihood: Likelihood, column: Expr, in_logs: bool) -> Move | None:
    """None if no parameter would change but locations, which are measured from the data anyway."""
    if any(column in symbols([one.response]) for one in likelihood.observations):
        return None
    roots = [x for one in likelihood.observations for x in one.family.determinants()]
    roots += [x for state in likelihood.states for x in (state.initial, state.following)]
    nodes, u = in_order(roots, lambda node: node.has_parameters), plain_log(column) if in_logs else column
    among = {leaf: _as_power(Term(ONE, data, ONE), u) for leaf, data in magnitudes_of(likelihood).among.items()}
    located = {leaf: leaf - x.coefficient * DISTANCE for leaf, x in among.items() if (x.other, x.degree) == (ONE, 1)}
    changed: dict[Expr, Expr] = {}
    left: dict[Expr, dict[Expr, Expr]] = {}
    arithmetic = {
        x for x in nodes if x.op in (ADD, SUB, NEG, MUL, DIV) or (is_choice(x) and x.args[0].varies == BY_ROW)
    }
    for node in _outermost(roots, nodes, {x for x in arithmetic if x.has_parameters}):
        powers = [_as_power(term, u) for term in terms(node)]
        plain = [x for x in powers if not x.coefficient.varies & BY_ROW]
        if located.keys().isdisjoint(symbols(x.coefficient for x in plain)):
            found, left[node] = _by_lower_terms(plain)
            changed = found | changed
        for polynomial in _multiplying_curves(powers):
            changed = _by_lower_terms(polynomial)[0] | changed
    products = _outermost(roots, nodes, {x for x in nodes if x.op in (MUL, DIV, NEG)})
    factors = _by_factors([dict(_factors(x)) for x in products], left)
    if not (changed := factors | changed):
        return None
    changed |= located
    # A bound that only gives a factor its sign need not move.
    bounded = {likelihood.parameters[box.parameter] for box in likelihood.boxes if box.end is not ZERO}
    is_bounded = any(
        leaf in bounded or not all(np.isinf(end) or (abs(end) <= TINY and leaf in factors) for end in leaf.range)
        for leaf in changed
    )
    return Move(column, in_logs, tuple(changed.get(leaf, leaf) for leaf in likelihood.parameters), is_bounded)


def _multiplying_curves(powers: Sequence[_Power]) -> Iterable[list[_Power]]:
    """The polynomials that are multiplied by what has both parameters and data, as in `(a + b*x) * sin(w*x)`."""
    found: defaultdict[frozenset[tuple[Expr, int]], list[_Power]] = defaultdict(list)
    for term in (x for x in powers if x.coefficient.varies & BY_ROW):
        curve = [(x, power) for x, power in _factors(term.coefficient) if x.varies & BY_ROW]
        (rest,) = substitute([term.coefficient], {x: ONE for x, _ in curve})
        found[frozenset(curve)].append(term._replace(coefficient=rest))
    return found.values()


def _takers(candidates: Sequence[tuple[Expr, Expr]], rows: Expr, kept: set[Expr]) -> list[tuple[Expr, Expr]]:
    """Of (rows, coefficient): one for just these rows, or else one for each level. Each with its parameter."""
    usable = [
        (own, coefficient, leaf)
        for own, coefficient in candidates
        for leaf in symbols([coefficient])
        if leaf not in kept and solved(coefficient, leaf, DISTANCE) is not None
    ]
    same = [(coefficient, leaf) for own, coefficient, leaf in usable if own is rows]
    if same or rows is not ONE:
        return same[:1]
    levels = {own: (x, leaf) for own, x, leaf in usable if symbols([own]) == symbols([usable[0][0]])}
    return list(levels.values())


def _by_lower_terms(powers: Sequence[_Power]) -> tuple[dict[Expr, Expr], dict[Expr, Expr]]:
    """A polynomial's lower coefficients take up the shift of the higher. Second comes, by rows, any constant left."""
    gains: defaultdict[tuple[Expr, Expr], list[Expr]] = defaultdict(list)
    left: defaultdict[Expr, list[Expr]] = defaultdict(list)
    for term in powers:
        gain = term.coefficient
        for degree in reversed(range(term.degree)):
            gain = gain * DISTANCE
            lower = [(x.rows, x.coefficient) for x in powers if (x.other, x.degree) == (term.other, degree)]
            takers = _takers(lower, term.rows, set(symbols([term.coefficient])))
            for taker in takers:
                gains[taker].append(comb(term.degree, degree) * gain)
            if not takers and (term.other, degree) == (ONE, 0):
                left[term.rows].append(gain)
    changed = {leaf: solved(x, leaf, x + total(parts)) for (x, leaf), parts in gains.items()}
    return {leaf: x for leaf, x in changed.items() if x is not None}, {rows: total(x) for rows, x in left.items()}


def _by_factors(products: Sequence[dict[Expr, int]], left: dict[Expr, dict[Expr, Expr]]) -> dict[Expr, Expr]:
    """A factor takes up the constant `left` in an exponent, and the heights of a sine and cosine that in an angle."""
    changed: dict[Expr, Expr] = {}
    heights: dict[tuple[Expr, Expr], tuple[Expr, Expr]] = {}
    for factors in products:
        plain = [
            (term.rows, term.coefficient, power)
            for x, power in factors.items()
            for term in (terms(x) if is_choice(x) else [Term(ONE, ONE, x)])
            if not term.coefficient.args and term.coefficient.has_parameters
        ]
        powers, own = {leaf: power for _, leaf, power in plain}, dict[Expr, Expr]()
        for x, power in factors.items():
            for rows, gain in left.get(x.args[0], {}).items() if x.op in (exp, sin, cos) else ():
                for _, leaf in _takers([one[:2] for one in plain], rows, set(symbols([x]))):
                    if x.op is exp:
                        own[leaf] = own.get(leaf, leaf) * exp(power * powers[leaf] * gain)
                    else:
                        heights[x, next(where for where, one, _ in plain if one is leaf)] = leaf, gain
        changed = own | changed
    for (x, rows), (a, turn) in heights.items():
        if x.op is sin and (other := heights.get((cos(x.args[0]), rows))):
            b = other[0]
            changed |= {a: a * cos(turn) - b * sin(turn), b: a * sin(turn) + b * cos(turn)}
    return changed


def composed(parameters: Sequence[Expr], steps: Sequence[tuple[Move, Expr]]) -> tuple[Expr, ...]:
    """The parameters after these moves in turn, each by its own distance."""
    result = tuple(parameters)
    for move, distance in steps:
        result = tuple(substitute(move.parameters, {**dict(zip(parameters, result, strict=True)), DISTANCE: distance}))
    return result
