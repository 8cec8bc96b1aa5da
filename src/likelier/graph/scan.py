"""A scan: states that each step replaces by expressions in the states before it. Its derivative is another scan.

The derivatives of a state are further states, carried forward beside it, so nothing is kept of earlier steps. What a
step is (a row, a term of a series) and where the steps begin is left to whoever runs the states.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from likelier.graph.derivatives import Derivatives, Sweeps
from likelier.graph.expr import BY_PARAMETER, BY_ROW, ZERO, Expr, symbol, where
from likelier.graph.lookup import load, store, stored_likewise, stores
from likelier.graph.walk import in_order, rebuild, symbols


class State(NamedTuple):
    """What is carried: its value at a step, at the first step, and at the step after.

    It is one number, or a table if `following` is a `store`. Then `initial` is what every slot begins with.
    """

    symbol: Expr
    initial: Expr
    following: Expr


class Backward(State):
    """One that runs from the last step to the first. It may read the forward states, even to begin with."""


def changed(states: Sequence[State], change: Callable[[list[Expr]], list[Expr]]) -> list[State]:
    """With all their expressions changed in one pass, since they may share most of their nodes."""
    parts = change([x for state in states for x in state[1:]])
    return [type(state)(state.symbol, *parts[2 * i : 2 * i + 2]) for i, state in enumerate(states)]


def reached(states: Sequence[State], roots: Iterable[Expr]) -> list[State]:
    """The states that must be carried to know the roots, in their order."""
    unseen, waiting, seen = {state.symbol: state for state in states}, list(roots), set[Expr]()
    while waiting:
        nodes = in_order(waiting, lambda node: node not in seen)
        seen.update(nodes)
        found = [unseen.pop(node) for node in nodes if node in unseen]
        waiting = [*(x.following for x in found), *(x.initial for x in found if type(x) is Backward)]
    return [state for state in states if state.symbol not in unseen]


def moved_by(states: Sequence[State], sources: Iterable[Expr]) -> set[Expr]:
    """These symbols, and those of the states that depend on any of them."""
    users: defaultdict[Expr, list[Expr]] = defaultdict(list)
    for node in in_order(x for state in states for x in state[1:]):
        for arg in node.args:
            users[arg].append(node)
    for state in states:
        for x in state[1:]:
            users[x].append(state.symbol)
    moved = set(waiting := list(sources))
    while waiting:
        fresh = [user for user in users.pop(waiting.pop(), ()) if user not in moved]
        moved.update(fresh)
        waiting += fresh
    return {node for node in moved if not node.args}


def carrier(leaf: Expr, by: Iterable[Expr]) -> Expr:
    """The symbol of a state's derivative by these variables."""
    suffix = "".join(f" by {variable.name!r}" for variable in by)
    return symbol(leaf.name + suffix, leaf.varies | BY_PARAMETER) if suffix else leaf


class Differentiated(Sweeps):
    """A scan with its derivatives by `variables`, up to `order`, and the sweeps of expressions in its states.

    Its `states` are the given ones, and after them one for each derivative that can be other than 0.
    """

    def __init__(
        self, states: Sequence[State], variables: Sequence[Expr], order: int, blanks: Iterable[Expr] = ()
    ) -> None:
        super().__init__(variables, order, blanks)
        initial = {state.symbol: self.derivatives(state.initial) for state in states}
        # What each state is given at a step: one value, or one for each of its stores.
        steps = {
            state.symbol: [one.args[3] for one in stores(state.following)] or [state.following] for state in states
        }
        roots = [x for values in steps.values() for x in values]
        nodes = in_order(roots, self.enters) if order else []
        # A wide node that many states read is differentiated once, like a state of its own.
        self.chained = {leaf: {(): leaf} for leaf in steps}
        wide = self.wide(roots, nodes, self.active(nodes)) if order < 3 else set()
        steps = {node: [node] for node in nodes if node in wide} | steps
        self.chained = {leaf: {} for leaf in steps}
        readers: defaultdict[Expr, list[Expr]] = defaultdict(list)
        for own, values in steps.items():
            for node in in_order(own.args if own in wide else values, self.enters):
                readers[node.args[0] if node.op is load else node].append(own)
        # Every derivative is 0 until it is found not to be, and then whatever reads it is done again.
        following: dict[Expr, list[Derivatives]] = {}
        waiting = dict.fromkeys(steps)
        while waiting:
            del waiting[own := next(iter(waiting))]
            if own in wide:
                before = self.chained.pop(own)
                self.chained[own] = self.derivatives(own)
            else:
                before, following[own] = self.chained[own], [self.derivatives(x) for x in steps[own]]
                self._carry(own, set(before).union(initial[own], *following[own]))
            if self.chained[own] != before:
                waiting |= dict.fromkeys(readers[own])
        self.states = list(states)
        for state in states:
            for by, leaf in self.chained[state.symbol].items():
                values = [found.get(by, ZERO) for found in following[state.symbol]]
                later = stored_likewise(state.following, leaf, values) if state.following.op is store else values[0]
                self.states.append(State(leaf, initial[state.symbol].get(by, ZERO), later))

    def _carry(self, leaf: Expr, live: Iterable[tuple[int, ...]]) -> None:
        """Names a state's derivatives, and from order 3 on their own slopes, which `derivatives` sweeps."""
        carriers = self.chained[leaf] = {by: carrier(leaf, [self.variables[i] for i in by]) for by in sorted(live)}
        for by, x in carriers.items() if self.order > 2 else ():
            higher = {(i,): tuple(sorted((*by, i))) for i in range(len(self.variables))}
            self.chained[x] = {slope: carriers[key] for slope, key in higher.items() if key in carriers}

    def derivatives(self, root: Expr) -> Derivatives:
        """All those of an expression in the states, from the first to `order`, that can be other than 0."""
        found = self.sweep(root, self.order)
        for lower in range(2, self.order):
            for by in [by for by in found if len(by) == lower]:
                found |= {(*by, i): x for (i,), x in self.sweep(found[by], 1).items() if i >= by[-1]}
        return found


def restarting(roots: Sequence[Expr], states: Sequence[State], starts: Expr) -> tuple[list[Expr], dict[Expr, Expr]]:
    """For a loop whose carries begin at 0 and run on through scans that begin wherever `starts` is 1.

    Gives the roots in terms of the carries, and each carry's next value. A table is never refilled. Its slots are
    stamped with the number of the scan that wrote them, and one with an old stamp reads as the first value.
    """

    def carry(name: str) -> Expr:
        return symbol(name, BY_PARAMETER | BY_ROW)

    begun = carry("the scans begun")
    current: dict[Expr, Expr] = {}
    tables: dict[Expr, tuple[Expr, Expr]] = {}
    stamps: dict[tuple[Expr, ...], Expr] = {}
    carries: dict[Expr, Expr] = {}
    for leaf, initial, following in states:
        carried = carry(f"carried {leaf.name}")
        first = where(starts, initial, carried)
        if following.op is not store:
            current[leaf], carries[carried] = first, following
            continue
        places = tuple(x for one in stores(following) for x in one.args[1:3])
        stamp = stamps.setdefault(places, carry(f"stamp {len(stamps)}"))
        carries[stamp] = stored_likewise(following, stamp, [begun + starts] * len(stores(following)))
        carries |= {leaf: following, begun: begun + starts} | ({carried: first} if initial.varies & BY_ROW else {})
        tables[leaf] = (stamp, first if initial.varies & BY_ROW else initial)

    def change(node: Expr, args: tuple[Expr, ...]) -> Expr | None:
        if node.op is load and args[0] in tables:
            stamp, first = tables[args[0]]
            return where(load(stamp, *args[1:]) < begun + starts, first, load(*args))
        return current.get(node)

    rebuilt = rebuild([*roots, *carries.values()], change)
    return rebuilt[: len(roots)], dict(zip(carries, rebuilt[len(roots) :], strict=True))


@lru_cache(maxsize=128)
def with_gradient(
    root: Expr, parameters: tuple[Expr, ...], states: tuple[State, ...]
) -> tuple[list[Expr], list[State]]:
    """The root and its gradient, and the states with further ones that carry their own gradients."""
    # Any column may be blank, and a state's slope of 0 must prevail over an infinite slope by the state.
    leaves = [leaf for leaf in symbols([root, *(x for state in states for x in state)]) if leaf.varies & BY_ROW]
    scan = Differentiated(states, parameters, 1, leaves)
    return [root, *scan.jet(root).gradient], scan.states
