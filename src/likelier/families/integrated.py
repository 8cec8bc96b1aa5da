"""A family whose arguments read continuous hidden variables, which each row draws anew: ∫ p(m) f(y | m) dm.

Each variable is written in a standard one, whose range is cut at every threshold and kink. A piece in which only tests
read a normal variable has a closed form. Any other is integrated adaptively.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from likelier.arrays import Floats
from likelier.families.base import Anchor, Cell, Family, Limit, Requirement, Values
from likelier.families.beta import Beta
from likelier.families.normal import Normal
from likelier.families.wrapping import PROBE, Derived, in_support, loosened
from likelier.graph.elementary import exp, log1p, logistic, magnitude, plain_log, softplus, square
from likelier.graph.expr import (
    BY_PARAMETER,
    BY_ROW,
    INFINITY,
    NAN,
    ONE,
    ZERO,
    Expr,
    all_of,
    constant,
    equal,
    frozen,
    gate,
    is_blank,
    jump,
    symbol,
    total,
    where,
)
from likelier.graph.intervals import TINY
from likelier.graph.walk import evaluate, in_order, substitute
from likelier.special import stable
from likelier.special.adaptive import at, dependents, free_parts, integral
from likelier.special.gaussian import log_Phi, log_phi, log_Phi_between
from likelier.special.logarithmic import Tails, log_weighted_sum
from likelier.special.pieces import pieces_of

# In sds. A normal density underflows beyond the first, but its tail has a logarithm far beyond.
_NORMAL_REACH, _NORMAL_END = 38.0, 1e6
# On the scale of logs or logits, as far as a square stays finite. A gamma or a beta of small shape has mass that far.
_LOG_REACH = 340.0
# The share of a hidden variable's values at which the model may be invalid, or have no value.
_MOST_INVALID = 1e-9
# The share of its mass that may lie beyond the reach.
_MOST_LOST = 1e-6


@dataclass(frozen=True)
class Continuous:
    """A hidden variable and its distribution, which may read those before it."""

    symbol: Expr
    family: Family


class _Standard(NamedTuple):
    """A hidden variable's `value` in a `variable` of about unit size, with its log density within ± `reach`."""

    variable: Expr
    value: Expr
    log_density: Expr
    reach: float


def _standard(hidden: Continuous) -> _Standard:
    family, (low, high) = hidden.family, hidden.family.support()
    u = symbol(f"standard {hidden.symbol.name}", BY_PARAMETER | BY_ROW)
    if isinstance(family, Normal):
        return _Standard(u, family.mean_ + family.sd * u, log_phi(u), _NORMAL_REACH)
    roles = {one.role: frozen(one.argument) for one in family.anchors(PROBE) if one.like is PROBE}
    if angles := family.angles():
        value, stretch, reach = angles[0] + u, ZERO, math.pi
    elif low.high > -math.inf and high.low < math.inf:
        value, reach = low + (high - low) * logistic(u), _LOG_REACH
        stretch = stable.log(high - low) - softplus(u) - softplus(-u)
    elif low.high > -math.inf or high.low < math.inf:
        end, sign, mean = *((low, 1) if low.high > -math.inf else (high, -1)), family.mean()
        size = ONE if mean is None else frozen(magnitude(mean - end))
        stretch, reach = u + where((size > 0) & (size < INFINITY), plain_log(size), 0), _LOG_REACH
        value = end + sign * exp(stretch)
    else:
        scale, reach = 0.5 * roles.get("spread", ONE), 40.0
        value, stretch = (
            roles.get("location", ZERO) + scale * (exp(u) - exp(-u)),
            stable.log(scale * (exp(u) + exp(-u))),
        )
    logged = family.log_density(value) + stretch
    if isinstance(family, Beta):
        # Its mass may lie nearer to 1 than floating point can tell, and its mirror image's lies near 0.
        logged = where(u > 0, Beta(family.b, family.a).log_density(logistic(-u)) + stretch, logged)
    # Where rounding has reached an end of the support. What that loses shows in the whole mass, which is checked.
    return _Standard(u, value, where(logged < INFINITY, logged, -INFINITY), reach)


def _with_value(roots: Sequence[Expr], leaf: Expr, value: Expr) -> list[Expr]:
    """The logarithms of the value and of its complement are then taken before it underflows or rounds to 1."""
    logs = {plain_log(leaf): stable.log(value), leaf: value}
    for x in (log1p(-leaf), plain_log(1 - leaf)):
        logs[x] = stable.log(stable.complement(value))
    return substitute(roots, logs)


def _log_mass(low: Expr, high: Expr) -> Expr:
    """Of a standard normal. The first and the last piece run on to infinity."""
    if low.is_constant and low.low == -_NORMAL_END:
        return log_Phi(high)
    return log_Phi(-low) if high.is_constant and high.low == _NORMAL_END else log_Phi_between(low, high)


def _over(hidden: Continuous, logged: Expr, factor: Expr, gaps: Sequence[Expr]) -> tuple[Expr, Expr, list[Expr]]:
    """The log of the integral of exp(logged), the factor's mean under it, and the gaps at which both have kinks."""
    u, value, weight, reach = _standard(hidden)
    logged, factor, *gaps = _with_value([logged, factor, *gaps], hidden.symbol, value)
    is_normal = isinstance(hidden.family, Normal)
    pieces, is_lost, meetings = pieces_of([logged, factor, weight], u, _NORMAL_END if is_normal else reach, reach, gaps)
    logs, masses, moments = [], [], []
    for low, high, (own, multiple, weight) in pieces:
        inside = dependents([own, multiple], [u])
        is_level, ends = own not in inside, (low, high, reach)
        level, mass = stable.unlogged(own) if is_level else (ZERO, ONE)
        own, share = (ZERO, own.args[0]) if own.op is plain_log and not is_level else (own, ONE)
        is_left_out = is_blank(own + share) & (weight < math.log(_MOST_INVALID))
        height = weight if is_level else where(is_left_out, -INFINITY, own + weight)
        top, area = (_log_mass(low, high), ONE) if is_level and is_normal else integral(height, share, ONE, u, *ends)
        moment = gate(area, multiple)
        if multiple in inside:
            own_top, moment = integral(height, share, multiple, u, *ends)
            moment = gate(moment, exp(own_top - top))
        logs.append(where(low < high, level + top, -INFINITY))
        masses.append(where(low < high, mass * area, 0))
        moments.append(where(low < high, gate(mass, moment), 0))
    whole = log_weighted_sum(masses, logs) + where(is_lost, NAN, 0)
    mean = ONE if factor is ONE else total(gate(x, exp(log - whole)) for x, log in zip(moments, logs, strict=True))
    return whole, mean, meetings


@lru_cache(maxsize=256)
def integrated(hidden: tuple[Continuous, ...], logged: Expr, factor: Expr = ONE) -> tuple[Expr, Expr]:
    """log E exp(logged), and E factor exp(logged) / E exp(logged)."""
    gaps: list[Expr] = []
    for one in reversed(hidden):
        inside = dependents([logged, factor], [one.symbol])
        if logged in inside or factor in inside:
            mine = dependents(gaps, [one.symbol])
            whole, factor, meetings = _over(one, logged, factor, [x for x in gaps if x in mine])
            logged, gaps = whole if logged in inside else logged, [x for x in gaps if x not in mine] + meetings
    return logged, factor


def expectation(hidden: tuple[Continuous, ...], x: Expr) -> Expr:
    if x.low >= 0 and x in dependents([x], [one.symbol for one in hidden]):
        logged = integrated(hidden, stable.log(x))[0]
        return where(equal(logged, -INFINITY), 0, exp(logged))
    return integrated(hidden, ZERO, x)[1]


@dataclass(frozen=True)
class Integrated(Derived):
    name = "integral"
    any_width = True
    is_written = False
    d: Family
    hidden: tuple[Continuous, ...]

    @property
    def _symbols(self) -> list[Expr]:
        return [one.symbol for one in self.hidden]

    def _is_free(self, *roots: Expr) -> bool:
        return dependents(roots, self._symbols).isdisjoint(roots)

    def _free(self, roots: Sequence[Expr]) -> list[Expr]:
        return free_parts([*roots, *(x for one in self.hidden for x in one.family.determinants())], self._symbols)

    @property
    def columns(self) -> int:
        return self.d.columns

    def arguments(self) -> list[Expr]:
        own = [*self.d.arguments(), *(x for one in self.hidden for x in one.family.arguments())]
        return [x for x in own if self._is_free(x)]

    def determinants(self) -> list[Expr]:
        return self._free(self.d.determinants())

    def _open_limits(self, y: Expr) -> list[Limit]:
        """Those that the hidden variables enter, and that their ranges do not secure."""
        return [
            limit
            for limit in (*self.d.limits(y), *(x for one in self.hidden for x in one.family.limits(PROBE)))
            if not limit.of_support and not self._is_free(limit.low, limit.high)
            if stable.tight_range(limit.low)[1] > stable.tight_range(limit.high)[0]
        ]

    def given_hidden(self, y: Expr) -> Expr:
        """The log kernel, before anything is integrated out."""
        fixed = self.d.log_constant(y)
        logged = self.d.log_kernel(y) + (ZERO if self._is_free(fixed) else fixed)
        ends = [x for x in self.d.limits(y) if x.of_support and not self._is_free(x.low, x.high)]
        cuts = all_of(~x.applies | jump(x.low <= x.high) for x in ends)
        return where(cuts & in_support(self.d, y), logged, -INFINITY) if ends else logged

    def log_kernel(self, y: Expr) -> Expr:
        return integrated(self.hidden, self.given_hidden(y))[0]

    def log_constant(self, y: Expr) -> Expr:
        return fixed if self._is_free(fixed := self.d.log_constant(y)) else ZERO

    def log_tails(self, y: Expr) -> Tails:
        return Tails(*(integrated(self.hidden, x)[0] for x in self.d.log_tails(y)))

    def _mean_of(self, x: Expr | None) -> Expr | None:
        return None if x is None else expectation(self.hidden, x)

    def mean(self) -> Expr | None:
        return self._mean_of(self.d.mean())

    def curve(self) -> Expr | None:
        return self._mean_of(self.d.curve())

    def variance(self) -> Expr | None:
        own, centre, within = self.d.mean(), self.mean(), self.d.variance()
        return None if own is None or centre is None or within is None else self._mean_of(within + square(own - centre))

    def cells(self, y: Expr) -> list[Cell]:
        return [replace(cell, probability=expectation(self.hidden, cell.probability)) for cell in self.d.cells(y)]

    def timed_outcomes(self) -> list[Expr] | None:
        return (outcomes := self.d.timed_outcomes()) and [expectation(self.hidden, x) for x in outcomes]

    def angles(self) -> list[Expr]:
        return [expectation(self.hidden, x) for x in self.d.angles()]

    def observed(self, y: Expr) -> Expr:
        return self.d.observed(y)

    def trials(self, y: Expr) -> Expr:
        return self.d.trials(y)

    def is_missing(self, y: Expr) -> Expr:
        return self.d.is_missing(y)

    def open_ends(self, y: Expr) -> list[Expr]:
        return self.d.open_ends(y)

    def support(self) -> tuple[Expr, Expr]:
        low, high = self.d.support()
        return low if self._is_free(low) else -INFINITY, high if self._is_free(high) else INFINITY

    def sample(self, rng: np.random.Generator, values: Values) -> Floats:
        for one in self.hidden:
            drawn = one.family.sample(rng, values)
            for centre in map(values, one.family.angles()[:1]):
                drawn = centre + (drawn - centre + math.pi) % (2 * math.pi) - math.pi
            values = partial(_values_with, values, one.symbol, drawn)
        return self.d.sample(rng, values)

    def limits(self, y: Expr) -> list[Limit]:
        own = [limit for one in self.hidden for limit in one.family.limits(PROBE) if not limit.of_support]
        plain = [x for x in (*self.d.limits(y), *own) if self._is_free(x.low, x.high, x.applies, x.reachable)]
        found = [*map(loosened, plain), *(x for limit in self._open_limits(y) for x in self._without_hidden(limit))]
        for index, one in enumerate(self.hidden):
            if not isinstance(one.family, Normal):
                lost = frozen(expectation(self.hidden[:index], magnitude(_over(one, ZERO, ONE, ())[0])))
                rule = f"the distribution of {one.symbol.name} must not be so extreme that it cannot be integrated"
                found.append(Limit(lost, constant(_MOST_LOST), rule, ZERO))
        return found

    def _without_hidden(self, limit: Limit) -> Iterator[Limit]:
        inside = dependents([limit.low, limit.high], self._symbols)
        outside_tests = in_order([limit.low, limit.high], lambda node: node in inside and node.op is not jump)
        if len(self.hidden) == 1 and self._symbols[0] not in outside_tests:
            # Only tests read it, so the limit has a few values, each with an edge on which an estimate may lie.
            u, value, _, reach = _standard(self.hidden[0])
            sides = substitute([limit.low, limit.high], {self._symbols[0]: value})
            for low, high, (below, above) in pieces_of(sides, u, reach, reach).pieces:
                yield Limit(where(low < high, below, 0), where(low < high, above, 1), limit.rule, applies=limit.applies)
            return
        atoms = [x for x in stable.straight_atoms(limit.high - limit.low) or () if x in inside]
        if len(atoms) == 1 and np.isfinite(atoms[0].range).all():
            # A straight function of a sigmoid or a bump, as with a lapse rate, is valid if it is so at both ends.
            for end in atoms[0].range:
                low, high = substitute([limit.low, limit.high], {atoms[0]: ZERO if end == TINY else constant(end)})
                yield Limit(low, high, limit.rule, applies=limit.applies)
            return
        share = expectation(self.hidden, ~jump(limit.low <= limit.high))
        rule = f"{limit.rule}, for all but a negligible share of the hidden values"
        yield Limit(share, constant(_MOST_INVALID), rule, applies=limit.applies)

    def requirements(self, y: Expr) -> list[Requirement]:
        own = [need for one in self.hidden for need in one.family.requirements(one.symbol)]
        return [need for need in (*self.d.requirements(y), *own) if self._is_free(need.holds)]

    def anchors(self, y: Expr) -> list[Anchor]:
        """A hidden variable is as large as its location and its spread."""
        anchors = self.d.anchors(y)
        for one in reversed(self.hidden):
            sized = [x.argument for x in one.family.anchors(PROBE) if x.like is PROBE]
            size = total(sized) if sized else ONE if (mean := one.family.mean()) is None else mean
            own = [x for x in one.family.anchors(PROBE) if x.like.is_constant]
            anchors = [replace(x, argument=at(x.argument, one.symbol, size)) for x in anchors] + own
        return [x for x in anchors if self._is_free(x.like)]


def _values_with(values: Values, leaf: Expr, drawn: Floats, x: Expr) -> Floats:
    parts = {part: symbol(f"known part {i}", BY_ROW) for i, part in enumerate(free_parts([x], [leaf]))}
    given = {own: values(part) for part, own in parts.items()}
    return np.broadcast_to(evaluate(substitute([x], parts)[0], given | {leaf: drawn}), drawn.shape)
