"""A model's objective as expressions, row by row. It holds no data, so it and its kernels serve many tables."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import chain
from typing import NamedTuple

from likelier.errors import ModelError, option
from likelier.families.base import Limit, Requirement
from likelier.families.curve import Curve
from likelier.graph.blanks import each_needs_blank, or_blank
from likelier.graph.elementary import exp, log1p, plain_log, power, sqrt, square
from likelier.graph.expr import (
    ADD,
    BY_ROW,
    DIV,
    MUL,
    NAN,
    NEG,
    ONE,
    SUB,
    VECTOR,
    ZERO,
    Expr,
    all_of,
    any_of,
    choose,
    equal,
    gate,
    symbol,
    total,
    where,
)
from likelier.graph.intervals import UNIT
from likelier.graph.lookup import is_among, is_choice, pick, store, stores
from likelier.graph.scan import State, reached
from likelier.graph.walk import in_order, symbols
from likelier.language.responses import recorded_in
from likelier.language.structure import Observation, Structure
from likelier.model.limits import by_level, plain
from likelier.special.stable import tight_range

WEIGHT = symbol("the weight", BY_ROW, (0.0, float("inf")))
COPIES = symbol("the copies of a row", BY_ROW, (1.0, float("inf")))
# A resample of groups numbers its draws, since a group that is drawn twice counts as two.
DRAWN = symbol("the draw of a resample", BY_ROW)
STARTS_SEQUENCE = symbol("the start of a sequence", BY_ROW, UNIT)
UNDER_A_ROOT = "what stands under a root or power must not be negative"


class Box(NamedTuple):
    """A limit between one parameter and the data alone, which the solver takes as a bound."""

    parameter: int
    is_upper: bool
    end: Expr
    limit: Limit


class Likelihood:
    """`blanks` are the columns that have blanks in the rows used. `proportions` are responses given as such."""

    def __init__(
        self, structure: Structure, squares: bool, weighted: bool, blanks: frozenset[Expr], proportions: frozenset[Expr]
    ) -> None:
        self.structure, self.squares, self.blanks, self.proportions = structure, squares, blanks, proportions
        self.weight = WEIGHT if weighted else ONE
        self.derived = dict(structure.derived)
        self.observations = [self._as_curve(one) if squares else one for one in structure.scored]
        if not squares and any(isinstance(one.family, Curve) for one in self.observations):
            raise ModelError("A model cannot mix curves with families. Give every observation a family.")

    def _as_curve(self, observation: Observation) -> Observation:
        family, y = observation.family, observation.response
        curve = family.curve()
        if curve is None or y.op is VECTOR:
            raise observation.place.error(
                option("method", "lse") + f' fits a mean, and {family.name} here has none. Use "mle".'
            )
        if y not in self.proportions and family.observed(y) is not y:
            y = symbol(f"{y.name} as a proportion", BY_ROW)
            self.derived[y] = family.observed(observation.response)
        return observation._replace(response=y, family=Curve(curve))

    def scores(self, observation: Observation) -> Expr:
        """The test for the rows that this observation scores."""
        has_blanks = not self.blanks.isdisjoint(observation.columns)
        return (
            observation.applies & ~observation.family.is_missing(observation.response)
            if has_blanks
            else observation.applies
        )

    def summed(self, each: Callable[[Observation], Expr]) -> Expr:
        """A row's weighted sum over the observations that score it."""
        return gate(self.weight, total(where(self.scores(one), each(one), 0) for one in self.observations))

    @cached_property
    def loss(self) -> Expr:
        """Minus the log-likelihood's kernel, or the squared residual. NaN outside the valid region."""

        def each(one: Observation) -> Expr:
            if self.squares:
                return square(one.response - one.family.arguments()[0])
            fixed = one.family.log_constant(one.response)
            return -one.family.log_kernel(one.response) - (fixed if fixed.has_parameters else ZERO)

        valid = all_of(~limit.applies | _holds(limit) for limit in self.limits)
        return self.summed(each) + where(valid, 0, NAN)

    @cached_property
    def constant(self) -> Expr:
        """What the kernel leaves out of the log-likelihood."""
        return self.summed(lambda one: ZERO if (c := one.family.log_constant(one.response)).has_parameters else c)

    @cached_property
    def trials(self) -> Expr:
        """How many observations a row counts as. A column that is modelled in stages counts once."""
        by_column: dict[Expr, list[tuple[Expr, Expr]]] = {}
        for one, written in zip(self.observations, self.structure.scored, strict=True):
            stages = by_column.setdefault(recorded_in(self.structure)[written.columns[0]], [])
            stages.append((self.scores(one), one.family.trials(one.response)))
        return gate(self.weight, total(choose(stages, 0) for stages in by_column.values()))

    @cached_property
    def scoring(self) -> list[tuple[Expr, Expr]]:
        each = [
            [(2 * ONE, one.family.arguments()[0])] if self.squares else one.family.scoring(one.response)
            for one in self.observations
        ]
        pairs = zip(self.observations, each, strict=True)
        return [(where(self.scores(one), self.weight * w, 0), e) for one, terms in pairs for w, e in terms if all(each)]

    @cached_property
    def defined(self) -> list[Expr]:
        """What has a value at every row."""
        return [x for one in self.observations if self.scores(one) is ONE for x in one.family.arguments()]

    @cached_property
    def states(self) -> list[State]:
        """The states that the score depends on. One whose update needs a blank stays as it was."""
        return all_resting(reached(self.structure.states, [self.loss]), self.blanks)

    @cached_property
    def roots(self) -> list[Expr]:
        return [self.loss, *(x for state in self.states for x in (state.initial, state.following))]

    @cached_property
    def parameters(self) -> tuple[Expr, ...]:
        """Least squares has no use for those that enter only a spread."""
        used = set(symbols([x for one in self.observations for x in one.family.arguments()]))
        used |= set(symbols(x for state in self.structure.states for x in state))
        return tuple(p for p in self.structure.parameters if p in used or not self.squares)

    def _limits_of(self, one: Observation) -> list[Limit]:
        own = (*one.family.limits(one.response), *_domains(one.family.arguments()))
        return [replace(limit, applies=limit.applies & self.scores(one)) for limit in own]

    @cached_property
    def _restrictions(self) -> list[Limit]:
        known = {*self.parameters, *(state.symbol for state in self.structure.states)}
        known |= {leaf for effects in self.structure.effects for leaf in effects.symbols}
        scored = any_of(map(self.scores, self.observations))
        return [
            replace(limit, applies=scored) if (limit.low - limit.high).varies & BY_ROW else limit
            for limit in self.structure.restrictions
            if all(leaf in known for leaf in symbols([limit.low, limit.high]) if leaf.has_parameters)
        ]

    @cached_property
    def _all_limits(self) -> list[Limit]:
        stated, is_big = chain(*map(self._limits_of, self.observations), self._restrictions), self.structure.big_index
        # A big index's limits are kept by the model of one level.
        parts = ([x] if is_big and pick in (x.low.op, x.high.op) else by_level(x) for x in stated)
        return [part for part in chain(*parts) if part.applies is not ZERO]

    @cached_property
    def plain_limits(self) -> dict[Expr, list[Limit]]:
        """All that bounds the parameters, in its plainest terms, by the `if` of the observations that bring it.

        Priors are cut to these. The solver keeps to the limits as written, for which the families supply barriers.
        """
        # What an update makes of a sequence's last row is never used.
        of_states = (
            x for x in _to_have_values([x for one in self.states for x in one[1:]]) if not x.high.varies & BY_ROW
        )
        stated = {ONE: [*self._restrictions, *of_states]}
        stated[ONE] += [x for one in self._restrictions for x in _to_have_values([one.low, one.high], one.applies)]
        for one in self.observations:
            own = stated.setdefault(one.applies, [])
            own += [*self._limits_of(one), *_to_have_values(one.family.arguments(), self.scores(one))]
        return {
            condition: [*filter(_is_open, dict.fromkeys(chain(*map(plain, filter(_is_open, own)))))]
            for condition, own in stated.items()
        }

    @cached_property
    def boxes(self) -> list[Box]:
        position = {parameter: index for index, parameter in enumerate(self.parameters)}
        return [
            Box(position[side], is_upper, end, limit)
            for limit in self._all_limits
            for side, end, is_upper in ((limit.low, limit.high, True), (limit.high, limit.low, False))
            if side in position and not end.has_parameters and not limit.applies.has_parameters
        ]

    @cached_property
    def limits(self) -> list[Limit]:
        """The limits on parameters that neither a bound nor the ranges of their terms secure."""
        boxed = {id(box.limit) for box in self.boxes}
        return [*filter(_is_open, dict.fromkeys(limit for limit in self._all_limits if id(limit) not in boxed))]

    @cached_property
    def requirements(self) -> list[Requirement]:
        """Everything that the data must satisfy whatever the parameters are."""
        found = [
            replace(need, holds=need.holds | ~self.scores(used))
            for used, written in zip(self.observations, self.structure.scored, strict=True)
            for need in written.family.requirements(written.response)
            if not self.squares or used.response is not written.response
        ]
        for limit in self._all_limits:
            if not (limit.low.has_parameters or limit.high.has_parameters or limit.applies.has_parameters):
                subject = limit.high if limit.high.varies or (not limit.low.varies and limit.low is ZERO) else limit.low
                holds = (
                    limit.low < limit.high if limit.reachable is ZERO and limit.low is ZERO else limit.low <= limit.high
                )
                found.append(Requirement(subject, holds | ~limit.applies, f"is not valid: {limit.rule}"))
        for key, values, description in self.structure.lookups:
            if not key.has_parameters:
                holds = ~equal(key, key) | is_among(key, values)
                found.append(Requirement(key, holds, f"is not one of the levels, {description}"))
        return [need for need in found if need.holds is not ONE]


def all_resting(states: Sequence[State], blanks: frozenset[Expr]) -> list[State]:
    """A state, or a slot of it, whose update needs a blank stays as it was."""
    parts = [x for state in states for x in (state.following, *chain(*(one.args for one in stores(state.following))))]
    needs = dict(zip(parts, each_needs_blank(parts, blanks), strict=True))

    def kept(table: Expr) -> Expr:
        if table.op is not store:
            return table
        before, place, size, value = table.args
        return store(kept(before), where(needs[place] | needs[value], -1, place), size, value)

    return [
        State(leaf, or_blank(first, blanks), kept(x) if x.op is store else where(needs[x], leaf, x))
        for leaf, first, x in states
    ]


def _is_open(limit: Limit) -> bool:
    """Whether some values of the parameters may break it."""
    low, high = limit.low, limit.high
    has_parameters = low.has_parameters or high.has_parameters
    return has_parameters and limit.applies is not ZERO and tight_range(low)[1] > tight_range(high)[0]


def _holds(limit: Limit) -> Expr:
    return limit.low <= (signed_like(limit.high) if limit.low is ZERO else limit.high)


def _domains(roots: Sequence[Expr]) -> Iterator[Limit]:
    """A root or fractional power of a sum has a value right up to where the sum is 0, so a maximum can lie there."""
    return (Limit(ZERO, base, UNDER_A_ROOT, is_cusp=True) for base in radicands(roots) if base.op in (ADD, SUB))


def signed_like(x: Expr) -> Expr:
    """Without its positive factors, which can underflow and so pass a negative number off as 0."""
    if x.op is MUL:
        return signed_like(x.args[0]) * signed_like(x.args[1])
    if x.op is DIV and x.args[1].low > 0:
        return signed_like(x.args[0])
    return -signed_like(x.args[0]) if x.op is NEG else ONE if x.low > 0 else x


def _always_needed(roots: Sequence[Expr]) -> list[Expr]:
    return in_order(roots, lambda node: node.has_parameters and not is_choice(node) and node.op is not gate)


def radicands(roots: Sequence[Expr]) -> Iterator[Expr]:
    """What stands under a root or a fractional power, and could be negative."""
    for node in _always_needed(roots):
        if node.op is exp and (product := node.args[0].args[0] if node.args[0].op is NEG else node.args[0]).op is MUL:
            bases = [1 + factor.args[0] for factor in product.args if factor.op is log1p]
        else:
            is_fractional = node.op is power and (node.args[1].has_parameters or node.args[1].low % 1 > 0)
            bases = [node.args[0]] if is_fractional or node.op is sqrt else []
        yield from (base for base in bases if base.has_parameters and base.low < 0)


def _to_have_values(roots: Sequence[Expr], applies: Expr = ONE) -> list[Limit]:
    """What the roots' logarithms, roots and powers need in order to have a value."""
    logged = (x.args[0] + (x.op is log1p) for x in _always_needed(roots) if x.op in (plain_log, log1p))
    rule = "what stands under a logarithm, root or power must not be negative"
    return [Limit(ZERO, base, rule, applies=applies) for base in (*radicands(roots), *logged)]


likelihood_of = lru_cache(maxsize=128)(Likelihood)
