"""A primitive that is the end of a recurrence: a continued fraction, a sum or a quadrature.

It is a scan that runs until a test fails. So it has derivatives of any order, and its body is compiled once, however
often it runs.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np

from likelier.arrays import Floats
from likelier.graph.derivatives import Derivative
from likelier.graph.expr import BY_PARAMETER, ZERO, Expr, Operand, Primitive, symbol, total
from likelier.graph.scan import Differentiated, State, carrier, reached
from likelier.graph.walk import Evaluator

# Values that NumPy steps at once: few enough to stay in the cache.
_BLOCK = 8192
# A truncated interval calls one loop at four ends, and their derivatives are asked for in turn.
_RUNS_KEPT = 4


class Recurrence(NamedTuple):
    """From `initial`, apply `step` to the states while `more` holds, as it must cease to. The first is the result."""

    initial: Sequence[Operand]
    step: Callable[..., Sequence[Operand]]
    more: Callable[..., Expr]


@dataclass(frozen=True, eq=False, repr=False)
class LoopResult(Primitive):
    loop: Loop = field(kw_only=True)
    derivative: Derivative = field(kw_only=True)


class Loop:
    """Calling it builds an expression. `define` takes symbols for the arguments, and may use no others.

    It runs for about so many `steps`, which is what its cost is reckoned by.
    """

    def __init__(self, name: str, arity: int, define: Callable[..., Recurrence], steps: int = 12) -> None:
        self.name, self._define, self.steps = name, define, steps
        self.holders = [symbol(f"{name} argument {i}", BY_PARAMETER) for i in range(arity)]
        self._results: dict[Derivative, LoopResult] = {}
        self._latest: deque[tuple[list[Floats], dict[Derivative, Floats]]] = deque(maxlen=_RUNS_KEPT)

    def __call__(self, *operands: Operand) -> Expr:
        return self._result(())(*operands)

    def _result(self, derivative: Derivative) -> LoopResult:
        def partials(_: Expr, *args: Expr) -> list[Expr]:
            return [self._result(tuple(sorted((*derivative, i))))(*args) for i in range(len(args))]

        name, evaluate = f"{self.name}{list(derivative) or ''}", lambda *values: self._evaluate(derivative, values)
        result = LoopResult(name, evaluate, partials, steep=True, loop=self, derivative=derivative)
        return self._results.setdefault(derivative, result)

    def state(self, derivative: Derivative) -> Expr:
        """The symbol of the state that ends as this derivative of the result."""
        return carrier(self._plain[0][0].symbol, [self.holders[i] for i in derivative])

    @cached_property
    def _plain(self) -> tuple[list[State], Expr]:
        recurrence = self._define(*self.holders)
        own = [symbol(f"{self.name} state {index}", BY_PARAMETER) for index in range(len(recurrence.initial))]
        parts = zip(own, recurrence.initial, recurrence.step(*own), strict=True)
        return [State(leaf, total([first]), total([later])) for leaf, first, later in parts], recurrence.more(*own)

    @property
    def more(self) -> Expr:
        return self._plain[1]

    def states(self, derivatives: Iterable[Derivative]) -> list[State]:
        """The states that must be carried for these results."""
        wanted = {self.state(derivative): len(derivative) for derivative in derivatives}
        every = _differentiated(self, max(wanted.values()))
        flat = {leaf: State(leaf, ZERO, ZERO) for leaf in wanted}
        return [*(flat | {state.symbol: state for state in reached(every, [*wanted, self.more])}).values()]

    def _evaluate(self, derivative: Derivative, values: Sequence[Any]) -> Any:
        """One run gives every derivative, and they are asked for one after another, so the latest runs are kept."""
        shape = np.broadcast_shapes(*map(np.shape, values))
        flat = [np.broadcast_to(value, shape).astype(float).ravel() for value in values]
        for arguments, results in self._latest.copy():
            if derivative in results and all(map(partial(np.array_equal, equal_nan=True), flat, arguments)):
                break
        else:
            stepper = _stepper(self, max(len(derivative), 2) if derivative else 0)
            ends = np.empty((len(stepper.derivatives), flat[0].size))
            for begin in range(0, flat[0].size, _BLOCK):
                stepper.run([column[begin : begin + _BLOCK] for column in flat], ends[:, begin : begin + _BLOCK])
            results = dict(zip(stepper.derivatives, ends, strict=True))
            self._latest.extend([(flat, results)] if derivative else [])
        return results[derivative].reshape(shape).copy()[()]


@cache
def _differentiated(loop: Loop, order: int) -> list[State]:
    return Differentiated(loop._plain[0], loop.holders, order).states


@cache
def _stepper(loop: Loop, order: int) -> _Stepper:
    positions = range(len(loop.holders))
    return _Stepper(loop, [by for n in range(order + 1) for by in combinations_with_replacement(positions, n)])


class _Stepper:
    """Runs a loop with NumPy, dropping each value as it finishes."""

    def __init__(self, loop: Loop, derivatives: list[Derivative]) -> None:
        states = loop.states(derivatives)
        self.derivatives, self.holders, self.own = derivatives, loop.holders, [state.symbol for state in states]
        self.results = [loop.state(derivative) for derivative in derivatives]
        self.initial = Evaluator([state.initial for state in states])
        self.following = Evaluator([state.following for state in states])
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
