"""A likelihood split into linear predictors in the standard effects, and a loss of those predictors.

Most models have one predictor, however many effects enter it. So the rows are differentiated by few variables, to the
third order that Laplace's gradient needs, and the effects themselves are left to linear algebra.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache, partial
from itertools import permutations
from typing import NamedTuple

import numpy as np

from likelier.arrays import Flags, Ints
from likelier.density.laplace.factors import Orders, factors_of
from likelier.density.laplace.kinks import has_jump, rounded, sharp_nodes
from likelier.density.laplace.passes import Pass, row_inputs
from likelier.graph.derivatives import gradient
from likelier.graph.expr import ADD, BY_PARAMETER, BY_ROW, DIV, MUL, NEG, SUB, ZERO, Expr, gate, symbol, total
from likelier.graph.intervals import POSITIVE
from likelier.graph.lookup import is_choice, pick
from likelier.graph.scan import Differentiated, State, changed, moved_by
from likelier.graph.walk import in_order, rebuild, substitute, symbols
from likelier.kernel.lowering import operations
from likelier.model.hierarchy import columns_in_states, hierarchy_of
from likelier.model.likelihood import Likelihood
from likelier.model.summing import differentiated

_NONLINEAR = 2


class Slot(NamedTuple):
    """An indexed parameter. At a row it is the `position`th of `parameters`, or of `fixed` where that is -1."""

    leaf: Expr
    position: Expr
    parameters: Ints
    fixed: Sequence[float]


class Predictors:
    """η = offsets + loadings z, for the standard effects z, at each row.

    A row's derivatives by a predictor that enters a state, which the scan carries, are those through all earlier rows
    too. They serve the effects that are the same throughout a sequence, and `coupled.py` the others.

    `variables` are the parameters and slots. The loss reads the `direct` ones, and the predictors the `linear` ones.
    Each kink that an effect passes through is rounded over its one of `widths`.
    """

    def __init__(self, likelihood: Likelihood, orders: Orders = ()) -> None:
        structure, factors = likelihood.structure, factors_of(likelihood, orders)
        hierarchy = self.hierarchy = hierarchy_of(structure)
        self.factors = factors
        self.position = {leaf: index for index, leaf in enumerate(factors.symbols)}
        places = dict(zip(hierarchy.effects, factors.values, strict=True)) | factors.rest
        self.slots: list[Slot] = []
        written = [x for state in likelihood.states for x in state[1:]]
        curves = [x for one in likelihood.observations if (x := one.family.curve()) is not None]
        roots = [*substitute([likelihood.loss, *written, *curves], places), *factors.values]
        roots = self._with_slots(roots, {*in_order(roots[1 : 1 + len(written)])})
        roots, curves, self.effects = (
            roots[: (end := 1 + len(written))],
            roots[end:][: len(curves)],
            roots[end:][len(curves) :],
        )

        steady = {*columns_in_states(structure), *self.position, *hierarchy.standard}
        barred = {state.symbol for state in likelihood.states} | {*symbols(x.response for x in likelihood.observations)}
        for node in in_order(roots[1:]):
            if node.is_constant or (node.args and steady.issuperset(node.args)):
                steady.add(node)
            elif node not in steady and node.has_parameters:
                barred.add(node)
        found = _linear_nodes(roots, hierarchy.standard, barred)
        # With every sd fixed at 0 there is none. The mean then serves, as REML needs, or one that the loss never reads.
        found = found or [x for x in curves if x in in_order(roots) and x not in barred] or [hierarchy.standard[0]]
        self.eta = row_inputs("predictor", len(found))
        loss, *written = substitute(roots, dict(zip(found, self.eta, strict=True)))
        self.loss, self.states = self._sharp = loss, changed(likelihood.states, lambda _: written)
        self._whole, self._found, self._joint = roots, found, dict[tuple[Expr, ...], Pass]()
        self.offsets = substitute(found, dict.fromkeys(hierarchy.standard, ZERO))
        self.loadings = [gradient(x, hierarchy.standard) for x in found]
        self.blanks = {*likelihood.blanks, *(self.eta if likelihood.blanks else ())}

        self.variables = [*self.position, *(slot.leaf for slot in self.slots)]
        self.direct, self.linear = (
            [leaf for leaf in self.variables if leaf in read]
            for read in ({*symbols([loss, *written])}, {*symbols([*self.offsets, *sum(self.loadings, ())])})
        )
        moved = moved_by(self.states, self.eta)
        self.moves_states, nodes = len(moved) > len(self.eta), in_order([loss, *written])
        self.has_tests = not moved.isdisjoint(symbols(x for x in nodes if x.op.boolean))
        self._gaps = sharp_nodes(*self._sharp, self.eta)
        self.widths = [symbol(f"width {i}", BY_PARAMETER, POSITIVE) for i in range(len(self._gaps))]
        self.is_smooth, self.has_jump = not self._gaps, has_jump(*self._sharp, [*self.eta])
        if not (self.is_smooth or self.has_jump):
            self.loss, self.states = rounded(*self._sharp, [*self.eta], self.widths)
        work = operations([self.loss, *(x for state in self.states for x in state[1:])])
        self.cost = 1.0 + work * (1 + len(self.states) * len(found) ** 2)

    def _with_slots(self, roots: list[Expr], in_states: set[Expr]) -> list[Expr]:
        """A state remembers several levels of a parameter, which one slot could not tell apart."""

        def change(node: Expr, args: tuple[Expr, ...]) -> Expr | None:
            if node.op is not pick or args[0].has_parameters or not node.has_parameters or node in in_states:
                return None
            if not all(x in self.position or x.is_constant for x in args[1:]):
                return None
            leaf = symbol(f"slot {len(self.slots)}", BY_PARAMETER | BY_ROW, node.range)
            places = np.array([self.position.get(x, -1) for x in args[1:]])
            self.slots.append(Slot(leaf, args[0], places, [x.low for x in args[1:]]))
            return leaf

        return rebuild(roots, change)

    @cached_property
    def _second(self) -> tuple[list[Expr], list[State]]:
        scan = differentiated(self.states, [*self.eta], 2, self.blanks)
        jet, size = scan.jet(self.loss), range(len(self.eta))
        return [self.loss, *jet.gradient, *(jet.hessian[max(i, j)][min(i, j)] for i in size for j in size)], scan.states

    @cached_property
    def is_exact(self) -> bool:
        """Whether the loss is a parabola in the effects."""
        roots, states = self._second
        bends = roots[1 + len(self.eta) :]
        return self.is_smooth and not self.has_tests and moved_by(states, self.eta).isdisjoint(symbols(bends))

    @cached_property
    def design(self) -> Pass:
        """The offsets, and then each predictor's loadings."""
        return Pass([*self.offsets, *sum(self.loadings, ())])

    @cached_property
    def value(self) -> Pass:
        """The loss with its kinks, which all other passes round."""
        return Pass([self._sharp[0]], self._sharp[1])

    @cached_property
    def kinks_moved(self) -> Flags:
        """(kinks, groupings)."""
        found = np.zeros((len(self._gaps), len(self.hierarchy.groupings)), bool)
        for index, one in enumerate(self.hierarchy.groupings if self._gaps else ()):
            own = [x for x, row in zip(self.eta, self.loadings, strict=True) if {*row[one.effects]} != {ZERO}]
            found[:, index] = [*map(sharp_nodes(*self._sharp, own).__contains__, self._gaps)]
        return found

    @cached_property
    def gaps(self) -> Pass:
        """For each kink, what is 0 there, and its slopes by the predictors."""
        scan = Differentiated(self._sharp[1], [*self.eta], 1, self.blanks)
        return Pass([x for gap in self._gaps.values() for x in scan.jet(gap).entries], scan.states)

    @cached_property
    def curvature(self) -> Pass:
        """The loss, with its gradient and Hessian by the predictors."""
        return Pass(*self._second)

    def _swept(self, root: Expr, variables: Sequence[Expr], states: Sequence[State], *before: Expr) -> Pass:
        scan = Differentiated(states, variables, 1, self.blanks)
        return Pass([*before, *scan.jet(root).gradient], scan.states)

    @cached_property
    def slopes(self) -> Pass:
        """The loss, and its slopes by the predictors and the direct variables."""
        return self._swept(self.loss, [*self.eta, *self.direct], self.states, self.loss)

    @cached_property
    def variances(self) -> np.ndarray:
        return row_inputs("variance", len(self.eta), len(self.eta))

    @cached_property
    def shifts(self) -> np.ndarray:
        return row_inputs("shift", len(self.eta))

    @cached_property
    def _trace(self) -> Expr:
        return 0.5 * total(map(MUL, self.variances.ravel(), self._second[0][1 + len(self.eta) :]))

    @cached_property
    def skew(self) -> Pass:
        """The slopes by the predictors of half the trace of `variances` times the Hessian."""
        return self._swept(self._trace, [*self.eta], self._second[1])

    @cached_property
    def direct_slopes(self) -> Pass:
        """Those by the direct variables of that, of the loss, and of its gradient along `shifts`."""
        along = total(map(MUL, self.shifts, self._second[0][1:]))
        return self._swept(self.loss + along + self._trace, self.direct, self._second[1])

    @cached_property
    def adjoints(self) -> np.ndarray:
        return row_inputs("adjoint", len(self.eta) * (1 + len(self.hierarchy.effects)))

    @cached_property
    def linear_slopes(self) -> Pass:
        """By the linear variables, of the design's entries weighted by `adjoints`."""
        entries = [*self.offsets, *sum(self.loadings, ())]
        return self._swept(total(map(gate if self.blanks else MUL, self.adjoints, entries)), self.linear, [])

    def joint(self, variables: tuple[Expr, ...]) -> Pass:
        """The loss's gradient and packed Hessian by these, in terms of the standard effects."""
        if variables not in self._joint:
            expanded = partial(substitute, replacements=dict(zip(self.eta, self._found, strict=True)))
            scan = differentiated(changed(self.states, expanded), variables, 2, self.blanks)
            self._joint[variables] = Pass(scan.jet(expanded([self.loss])[0]).entries[1:], scan.states)
        return self._joint[variables]

    @cached_property
    def effect_jets(self) -> Pass:
        """Each effect, and its slopes by the standard ones."""
        return Pass([x for value in self.effects for x in (value, *gradient(value, self.hierarchy.standard))])

    @cached_property
    def coefficients(self) -> list[Expr] | None:
        """The variables of the mean, if this is a linear mixed model."""
        in_mean = [leaf for leaf in self.variables if leaf in {*symbols(self.offsets)}]
        elsewhere = [*gradient(self.offsets[0], in_mean), *sum(self.loadings, ())]
        is_linear = {*in_mean}.isdisjoint([*symbols(elsewhere), *self.direct])
        return in_mean if self.is_exact and len(self.eta) == 1 and is_linear and not self.moves_states else None

    def reading(self, leaves: Iterable[Expr]) -> Flags:
        """The parameters that these variables stand for."""
        own = {*leaves}
        places = [
            *(self.position.get(x, -1) for x in own),
            *(i for x in self.slots if x.leaf in own for i in x.parameters),
        ]
        return np.isin(np.arange(len(self.position)), places)

    @property
    def in_loadings(self) -> Flags:
        return self.reading(symbols(sum(self.loadings, ())))

    @cached_property
    def has_plain_loadings(self) -> bool:
        """Whether the effects enter one predictor, and no parameter of its mean multiplies them."""
        return len(self.eta) == 1 and not (self.in_loadings & self.reading(symbols(self.offsets))).any()

    @cached_property
    def multiplies_groupings(self) -> bool:
        """Whether something that one grouping's effects move multiplies or divides what another's move."""
        written, nodes = self._whole[1:], in_order(self._whole)
        states, moved = changed(self._sharp[1], lambda _: written), []
        for grouping in self.hierarchy.groupings:
            own = moved_by(states, self.hierarchy.standard[grouping.effects])
            for node in nodes:
                if not own.isdisjoint(node.args):
                    own.add(node)
            moved.append(own)
        products = [node.args for node in nodes if node.op in (MUL, DIV)]
        return len(self.eta) > 1 and any(a in x and b in y for x, y in permutations(moved, 2) for a, b in products)

    @cached_property
    def fixed_design(self) -> Pass:
        return Pass(gradient(self.offsets[0], self.coefficients or []))


def _linear_nodes(roots: Sequence[Expr], standard: Sequence[Expr], barred: set[Expr]) -> list[Expr]:
    """Nodes that are linear in the standard effects and free of the `barred`, and through which all their uses go.

    They lie as high as they can. But two that are functions of one node, as η and η - log k are, give way to it.
    """
    degree: dict[Expr, int] = dict.fromkeys(standard, 1)
    tops = [*roots]
    for node in in_order(roots):
        each = [degree.get(arg, 0) for arg in node.args]
        if node in barred or not barred.isdisjoint(node.args):
            barred.add(node)
        if any(each):
            is_sum = node.op in (ADD, SUB, NEG) or (is_choice(node) and not each[0])
            is_product = node.op is MUL or (node.op is DIV and not each[1])
            degree[node] = (
                _NONLINEAR if node in barred else max(each) if is_sum else sum(each) if is_product else _NONLINEAR
            )
            tops += node.args if degree[node] >= _NONLINEAR else ()
    shared: dict[Expr, list[Expr]] = {}
    for node in (node for node in tops if degree.get(node) == 1):
        chain = [node]
        while len(below := {arg for arg in chain[-1].args if arg in degree}) == 1:
            chain += below
        shared[chain[-1]] = [x for x in shared.get(chain[-1], chain) if x in chain]
    return [chain[0] for chain in shared.values()]


predictors_of = lru_cache(maxsize=64)(Predictors)
