"""Marks the rows at which the value of a response or a random effect enters an expression.

A response that only selects among expressions in the parameters, as a branch, a slot or a test that multiplies, does
not enter them. What is made of the responses alone, such as their count, is a value like theirs.
"""

from __future__ import annotations

from collections.abc import Sequence

from likelier.arrays import Floats
from likelier.graph.blanks import is_blank_test
from likelier.graph.expr import BY_ROW, MUL, ONE, ZERO, Expr, any_of, equal, gate, symbol
from likelier.graph.lookup import chosen, is_choice, load, store, stores
from likelier.graph.scan import State, moved_by
from likelier.graph.walk import in_order
from likelier.language.responses import recorded_in
from likelier.model.likelihood import Likelihood
from likelier.model.sample import Sample


class Marks:
    """`of` has a test for each of the `nodes`, those of the roots and the states. It reads no parameter or effect.

    Each state that may be entered has its mark as another state. A table also has one for all its slots at once.
    """

    def __init__(self, likelihood: Likelihood, roots: Sequence[Expr]) -> None:
        states = likelihood.states
        drawn = [leaf for one in likelihood.observations for leaf in one.columns]
        drawn += [recorded_in(likelihood.structure).get(leaf, leaf) for leaf in drawn]
        effects = [leaf for one in likelihood.structure.effects for leaf in one.symbols]
        self.nodes = in_order([*roots, *(x for state in states for x in state)])
        self.random = self._reading(moved_by(states, effects))
        self.unknown = self._reading(moved_by(states, [*likelihood.parameters, *effects]))
        self._entered = moved_by(states, [*drawn, *effects])
        marked = [x for x in states if x.symbol in self._entered]
        self._own, self._anywhere = (
            {x.symbol: symbol(f"{what} {x.symbol.name}", x.symbol.varies) for x in marked}
            for what in ("in", "all over")
        )
        self.of = dict[Expr, Expr]()
        for node in self.nodes:
            self.of[node] = self._mark(node)
        self._states = [*states, *(x for state in marked for x in self._carried(state))]

    def _reading(self, leaves: set[Expr]) -> set[Expr]:
        for node in self.nodes:
            if not leaves.isdisjoint(node.args):
                leaves.add(node)
        return leaves

    def _as_key(self, key: Expr, selected: Expr) -> Expr:
        return ZERO if selected in self.unknown and key not in self.unknown else self.of[key]

    def _mark(self, node: Expr) -> Expr:
        args, marks, unknown = node.args, self.of, self.unknown
        if not args:
            return self._own.get(node, ONE if node in self._entered else ZERO)
        if is_blank_test(node) and not node.has_parameters:
            return ZERO
        if node.op is load:
            table, place, size = args
            if table not in self._own:
                return self._as_key(place, table)
            slot = ONE if place in unknown else load(self._own[table], place, size)
            return self._as_key(place, table) | self._anywhere[table] | slot
        if is_choice(node) and args[0] not in unknown:
            return self._as_key(args[0], node) | chosen(node, marks)
        if is_choice(node) and args[0] not in self.random and unknown.issuperset(args):
            return any_of(marks[x] for x in args[1:])
        if node.op in (MUL, gate):
            # A factor of 0 in the design keeps the other one out.
            own = {x: self._as_key(x, node) if x.op.boolean else marks[x] for x in args}
            return any_of(own.values()) & ~any_of(equal(x, 0) for x in args if x not in unknown and own[x] is ZERO)
        return any_of(marks[x] for x in args)

    def _carried(self, state: State) -> list[State]:
        leaf, initial, following = state
        table, scattered = self._own[leaf], self._anywhere[leaf]
        for _, place, size, value in (one.args for one in stores(following)):
            table = store(table, -1 if place in self.unknown else place, size, self.of[value])
            scattered |= self._as_key(place, leaf) | (self.of[value] if place in self.unknown else ZERO)
        own = State(self._own[leaf], self.of[initial], table if stores(following) else self.of[following])
        return [own, State(self._anywhere[leaf], ZERO, scattered)]

    def on(self, sample: Sample, marks: Sequence[Expr]) -> tuple[dict[Expr, Expr], dict[Expr, Floats]]:
        """Each of these tests as a number or a column, and the values of those columns."""
        found, columns = {x: x for x in marks}, dict[Expr, Floats]()
        varying = [x for x in found if not x.is_constant]
        for mark, values in zip(varying, sample.values(varying, {}, self._states) != 0 if varying else (), strict=True):
            if values.all() or not values.any():
                found[mark] = ONE if values.any() else ZERO
            else:
                found[mark] = symbol(f"entered rows {len(columns)}", BY_ROW)
                columns[found[mark]] = values.astype(float)
        return found, columns
