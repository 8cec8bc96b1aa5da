"""A scan: states that each step replaces by expressions in the states before it. Its derivative is another scan.

The derivatives of a state are further states, carried forward beside it, so nothing is kept of earlier steps. What a
step is (a row, a term of a series) and where the steps begin is left to whoever runs the states.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from likelier.graph.derivatives import Jet, Pair, differentiate
from likelier.graph.expr import BY_PARAMETER, ONE, ZERO, Expr, symbol
from likelier.graph.walk import symbols

# The positions of the variables that something is differentiated by, in rising order: () for the value.
Derivative: TypeAlias = tuple[int, ...]


class State(NamedTuple):
    """One number that is carried: its value at a step, at the first step, and at the step after."""

    symbol: Expr
    initial: Expr
    following: Expr


def reached(states: Sequence[State], roots: Iterable[Expr]) -> list[State]:
    """The states that must be carried to know the roots, in their order."""
    unseen, waiting = {state.symbol: state for state in states}, symbols(roots)
    while waiting:
        waiting = symbols([unseen.pop(leaf).following for leaf in waiting if leaf in unseen])
    return [state for state in states if state.symbol not in unseen]


def carrier(leaf: Expr, by: Iterable[Expr]) -> Expr:
    """The symbol of a state's derivative by these variables."""
    suffix = "".join(f" by {variable.name!r}" for variable in by)
    return symbol(leaf.name + suffix, leaf.varies | BY_PARAMETER) if suffix else leaf


class Differentiated:
    """A scan with its derivatives by `variables`, up to `order`. `blanks` are the symbols that may be NaN.

    Its `states` are the given ones, and after them one for each derivative that can be other than 0.
    """

    def __init__(
        self, states: Sequence[State], variables: Sequence[Expr], order: int, blanks: Iterable[Expr] = ()
    ) -> None:
        self.variables, self.order, self.blanks = variables, order, list(blanks)
        self._chained: dict[Expr, Jet] = {}
        initial = {state: self.derivatives(state.initial) for state in states}
        following: dict[State, dict[Derivative, Expr]] = {}
        carriers: dict[State, dict[Derivative, Expr]] = {state: {} for state in states}
        readers: dict[Expr, list[State]] = {state.symbol: [] for state in states}
        for state in states:
            for leaf in readers.keys() & symbols([state.following]):
                readers[leaf].append(state)
        # Every derivative is 0 until it is found not to be, and then the states that read it are done again.
        waiting = dict.fromkeys(states)
        while waiting:
            del waiting[state := next(iter(waiting))]
            following[state] = self.derivatives(state.following)
            if fresh := (initial[state].keys() | following[state].keys()) - carriers[state].keys():
                carriers[state] |= {by: carrier(state.symbol, [variables[i] for i in by]) for by in fresh}
                self._chain(state.symbol, carriers[state])
                waiting |= dict.fromkeys(readers[state.symbol])
        self.states = [*states] + [
            State(leaf, initial[state].get(by, ZERO), following[state].get(by, ZERO))
            for state in states
            for by, leaf in sorted(carriers[state].items())
        ]

    def _chain(self, leaf: Expr, carriers: dict[Derivative, Expr]) -> None:
        """Records which symbols are the derivatives of a state, and of those derivatives that `derivatives` sweeps."""

        def slopes(by: Derivative) -> tuple[Expr, ...]:
            return tuple(carriers.get(tuple(sorted((*by, i))), ZERO) for i in range(len(self.variables)))

        hessian = tuple(slopes((i,))[: i + 1] for i in range(len(self.variables)) if self.order > 1)
        self._chained[leaf] = Jet(leaf, slopes(()), hessian)
        if self.order > 2:
            self._chained |= {x: Jet(x, slopes(by), ()) for by, x in carriers.items() if len(by) < self.order}

    def jet(self, root: Expr, defined: Iterable[Expr] = (), exactness: Expr = ONE, outer: Iterable[Pair] = ()) -> Jet:
        """`differentiate` for an expression in the states. It has a Hessian from order 2 on."""
        return differentiate(
            root,
            self.variables,
            second=self.order > 1,
            defined=defined,
            blanks=self.blanks,
            chained=self._chained,
            exactness=exactness,
            outer=outer,
        )

    def derivatives(self, root: Expr) -> dict[Derivative, Expr]:
        """All those of an expression in the states, from the first to `order`, that can be other than 0."""
        if not self.order:
            return {}
        jet = self.jet(root)
        found: dict[Derivative, Expr] = {(i,): x for i, x in enumerate(jet.gradient)}
        found |= {(j, i): x for i, row in enumerate(jet.hessian) for j, x in enumerate(row)}
        for lower in range(2, self.order):
            for by in [by for by in found if len(by) == lower]:
                sweep = differentiate(
                    found[by], self.variables, second=False, blanks=self.blanks, chained=self._chained
                )
                found |= {(*by, i): x for i, x in enumerate(sweep.gradient) if i >= by[-1]}
        return {by: x for by, x in found.items() if x is not ZERO}
