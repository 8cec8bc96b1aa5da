"""A primitive that is the end of a recurrence: a continued fraction, a sum or a quadrature.

The recurrence's states carry their first and second derivatives along, so the loop is differentiated once, and its
body is compiled once, however often it runs.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np

from likelier.arrays import Floats
from likelier.graph.derivatives import Jet, differentiate
from likelier.graph.expr import BY_PARAMETER, Expr, Operand, Primitive, symbol, total
from likelier.graph.walk import Evaluator, in_order, symbols

# The arguments that a result is differentiated by, in rising order: () for the value.
Derivative: TypeAlias = tuple[int, ...]
# Values that NumPy steps at once: few enough to stay in the cache.
_BLOCK = 8192


def no_higher_derivative(result: Expr, *_: Expr) -> NoReturn:
    """The `partials` of a second derivative. Leaving them out would silently make it flat."""
    raise NotImplementedError(f"{result.name} is a second derivative, and cannot be differentiated again.")


class Recurrence(NamedTuple):
    """From `initial`, apply `step` to the states while `more` holds, as it must cease to. The first is the result."""

    initial: Sequence[Operand]
    step: Callable[..., Sequence[Operand]]
    more: Callable[..., Expr]


class State(NamedTuple):
    initial: Expr
    following: Expr


@dataclass(frozen=True, eq=False, repr=False)
class LoopResult(Primitive):
    loop: Loop = field(kw_only=True)
    derivative: Derivative = field(kw_only=True)


class Loop:
    """Calling it builds an expression. `define` takes symbols for the arguments, and may use no others."""

    def __init__(self, name: str, arity: int, define: Callable[..., Recurrence]) -> None:
        self.name, self._define = name, define
        self.holders = [symbol(f"{name} argument {i}", BY_PARAMETER) for i in range(arity)]
        pairs = combinations_with_replacement(range(arity), 2)
        self._derivatives: list[Derivative] = [*((i,) for i in range(arity)), *sorted(pairs, key=lambda p: p[::-1])]
        self._results = {derivative: self._result(derivative) for derivative in [(), *self._derivatives]}
        self._latest: tuple[list[Floats], dict[Derivative, Floats]] = ([], {})

    def __call__(self, *operands: Operand) -> Expr:
        return self._results[()](*operands)

    def _result(self, derivative: Derivative) -> LoopResult:
        def partials(_: Expr, *args: Expr) -> list[Expr]:
            return [self._results[tuple(sorted((*derivative, i)))](*args) for i in range(len(args))]

        return LoopResult(
            f"{self.name}{list(derivative) or ''}",
            lambda *values: self._evaluate(derivative, values),
            partials if len(derivative) < 2 else no_higher_derivative,
            steep=True,
            loop=self,
            derivative=derivative,
        )

    def state(self, derivative: Derivative, index: int = 0) -> Expr:
        """The symbol of a state's derivative. By default that of the result."""
        return symbol(f"{self.name} state {index} {derivative}", BY_PARAMETER)

    @cached_property
    def _plain(self) -> tuple[dict[Expr, State], Expr]:
        recurrence = self._define(*self.holders)
        own = [self.state((), index) for index in range(len(recurrence.initial))]
        pairs = zip(recurrence.initial, recurrence.step(*own), strict=True)
        states = [State(total([initial]), total([following])) for initial, following in pairs]
        return dict(zip(own, states, strict=True)), recurrence.more(*own)

    @property
    def more(self) -> Expr:
        return self._plain[1]

    def _moving(self) -> list[Expr]:
        """The states that have derivatives, unlike a counter."""
        states, moving = self._plain[0], set(self.holders)
        order = in_order(part for state in states.values() for part in state)
        known = 0
        while known < len(moving):
            known = len(moving)
            for node in order:
                if node.op.partials and not moving.isdisjoint(node.args):
                    moving.add(node)
            moving.update(own for own, state in states.items() if not moving.isdisjoint(state))
        return [own for own in states if own in moving]

    @cached_property
    def _differentiated(self) -> dict[Expr, State]:
        states, arity = dict(self._plain[0]), len(self.holders)
        indices = {own: index for index, own in enumerate(states)}
        jets = {
            own: Jet(
                own,
                tuple(self.state((i,), indices[own]) for i in range(arity)),
                tuple(tuple(self.state((j, i), indices[own]) for j in range(i + 1)) for i in range(arity)),
            )
            for own in self._moving()
        }
        for own, jet in jets.items():
            initial, following = (differentiate(part, self.holders, chained=jets).entries for part in states[own])
            states.update(zip(jet.entries, map(State, initial, following), strict=True))
        return states

    def states(self, derivatives: Iterable[Derivative]) -> dict[Expr, State]:
        """The states that must be carried for these results, by their symbols."""
        wanted = list(derivatives)
        every = self._differentiated if any(wanted) else self._plain[0]
        needed: dict[Expr, State] = {}
        pending = [*map(self.state, wanted), *symbols([self.more])]
        while fresh := [own for own in pending if own in every and own not in needed]:
            needed.update((own, every[own]) for own in fresh)
            pending = symbols(every[own].following for own in fresh)
        return needed

    def _evaluate(self, derivative: Derivative, values: Sequence[Any]) -> Any:
        """One run gives every derivative, and they are asked for one after another, so the latest run is kept."""
        shape = np.broadcast_shapes(*map(np.shape, values))
        flat = [np.broadcast_to(value, shape).astype(float).ravel() for value in values]
        arguments, results = self._latest
        same = derivative in results and all(
            np.array_equal(new, old, equal_nan=True) for new, old in zip(flat, arguments, strict=True)
        )
        if not same:
            stepper = self._full_stepper if derivative else self._plain_stepper
            ends = np.empty((len(stepper.derivatives), flat[0].size))
            for begin in range(0, flat[0].size, _BLOCK):
                stepper.run([column[begin : begin + _BLOCK] for column in flat], ends[:, begin : begin + _BLOCK])
            results = dict(zip(stepper.derivatives, ends, strict=True))
            self._latest = (flat, results) if derivative else ([], {})
        return results[derivative].reshape(shape).copy()[()]

    @cached_property
    def _plain_stepper(self) -> _Stepper:
        return _Stepper(self, [()])

    @cached_property
    def _full_stepper(self) -> _Stepper:
        return _Stepper(self, self._derivatives)


class _Stepper:
    """Runs a loop with NumPy, dropping each value as it finishes."""

    def __init__(self, loop: Loop, derivatives: list[Derivative]) -> None:
        states = loop.states(derivatives)
        self.derivatives, self.holders, self.own = derivatives, loop.holders, list(states)
        self.results = [loop.state(derivative) for derivative in derivatives]
        self.initial = Evaluator([state.initial for state in states.values()])
        self.following = Evaluator([state.following for state in states.values()])
        self.more = Evaluator([loop.more])

    def run(self, arguments: list[Floats], ends: Floats) -> None:
        given: dict[Expr, Any] = dict(zip(self.holders, arguments, strict=True))
        given.update(zip(self.own, self.initial(given), strict=True))
        places = np.arange(ends.shape[1])
        while places.size:
            going = np.broadcast_to(self.more(given)[0] != 0, places.shape)
            if going.all():
                given.update(zip(self.own, self.following(given), strict=True))
                continue
            for end, result in zip(ends, self.results, strict=True):
                end[places] = given[result]
            given = {leaf: value[going] if np.ndim(value) else value for leaf, value in given.items()}
            places = places[going]
