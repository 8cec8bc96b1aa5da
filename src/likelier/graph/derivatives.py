"""Exact gradients and Hessians, by one backward sweep.

Each node hands its weight, and the weight of each pair that it is part of, down to its arguments (the edge pushing
of Gower and Mello, 2012). A chain of scalar functions then costs a few operations whatever the number of parameters,
and only pairs that interact are ever formed.

A *wide* node, such as a long sum, would hand a pair to every two of its terms. Its pairs go straight to the variables
instead, by its gradient. Where that is long too, the node stays in the result as one more variable, and the Hessian is
left in factored form.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TypeAlias

from likelier.graph.elementary import maximum, power, sqrt
from likelier.graph.expr import (
    ADD,
    BY_PARAMETER,
    BY_ROW,
    MUL,
    NEG,
    ONE,
    SUB,
    ZERO,
    Expr,
    Primitive,
    any_of,
    constant,
    either_gate,
    equal,
    gate,
    symbol,
    total,
    truth,
    where,
)
from likelier.graph.intervals import TINY
from likelier.graph.lookup import FEW, is_choice, load, pick
from likelier.graph.singular import is_singular, singular
from likelier.graph.walk import in_order, substitute

# The positions of the variables that something is differentiated by, in rising order: () for the value.
Derivative: TypeAlias = tuple[int, ...]
# Those derivatives of an expression that can be other than 0.
Derivatives: TypeAlias = dict[Derivative, Expr]
Pair: TypeAlias = tuple[Expr, Expr]
Bend: TypeAlias = tuple[Pair, Expr]


@dataclass(frozen=True)
class Jet:
    """A value with its derivatives. `hessian[i][j]` is filled for j <= i."""

    value: Expr
    gradient: tuple[Expr, ...]
    hessian: tuple[tuple[Expr, ...], ...]

    @property
    def entries(self) -> tuple[Expr, ...]:
        return (self.value, *self.gradient, *(entry for row in self.hessian for entry in row))

    def holding(self, entries: Sequence[Expr]) -> "Jet":
        """A jet of this shape with other entries."""
        rest = iter(entries)
        return Jet(
            next(rest),
            tuple(next(rest) for _ in self.gradient),
            tuple(tuple(next(rest) for _ in row) for row in self.hessian),
        )


def gradient(root: Expr, variables: Sequence[Expr]) -> tuple[Expr, ...]:
    return differentiate(root, variables, second=False).gradient


def differentiate(root: Expr, variables: Sequence[Expr], *, second: bool = True, blanks: Iterable[Expr] = ()) -> Jet:
    """The derivatives of `root` by the symbols in `variables`. `blanks` are the symbols that may be NaN."""
    return Sweeps(variables, 1 + second, blanks).jet(root)


class Sweeps:
    """Differentiates expressions by `variables`, once or, from `order` 2 on, twice. `blanks` may be NaN.

    A variable is a symbol, or any node that is to count as one. `chained` has the derivatives of the nodes below which
    no sweep goes, such as states.
    """

    def __init__(self, variables: Sequence[Expr], order: int, blanks: Iterable[Expr] = ()) -> None:
        self.variables, self.order, self.blanks = variables, order, frozenset(blanks)
        self.positions = {variable: index for index, variable in enumerate(variables)}
        self.chained: dict[Expr, Derivatives] = {}

    def jet(self, root: Expr, defined: Iterable[Expr] = (), exactness: Expr = ONE, outer: Iterable[Pair] = ()) -> Jet:
        """`sweep`, with the zeros written out."""
        found, size = self.sweep(root, self.order, defined, exactness, outer), len(self.variables)
        hessian = (tuple(found.get((j, i), ZERO) for j in range(i + 1)) for i in range(size * (self.order > 1)))
        return Jet(root, tuple(found.get((i,), ZERO) for i in range(size * (self.order > 0))), tuple(hessian))

    def enters(self, node: Expr) -> bool:
        return node not in self.positions and node not in self.chained and node.op is not load

    def sweep(
        self,
        root: Expr,
        order: int,
        defined: Iterable[Expr] = (),
        exactness: Expr = ONE,
        outer: Iterable[Pair] = (),
        factors: list[Derivatives] | None = None,
        moves: dict[Expr, Expr] | None = None,
        weighed: dict[Expr, tuple[Expr, Expr]] | None = None,
    ) -> Derivatives:
        """The first derivatives, and from `order` 2 on the second.

        defined    Expressions that have a value whichever branch is taken, and so need no protection.
        exactness  1 gives the Hessian; 0 gives Σ w ∇e ∇eᵀ over the pairs (w, e) in `outer` in its place.
        factors    If given, it receives the gradients of the wide nodes that stay. They follow the variables.
        moves      Tests of whether any variable moves a node, which nested sweeps share.
        weighed    If given, it receives the root's slope by each node, and that times the node.
        """
        if not order:
            return {}
        second, outer = order > 1, list(outer if order > 1 else ())
        moves = {} if moves is None else moves
        roots = [root, *(e for _, e in outer)]
        nodes = in_order(roots, self.enters)
        active = self.active(nodes)
        wide = self.wide(roots, nodes, active, factors is not None) if second else set()
        hidden = [node for node in nodes if node.args and not self.enters(node) and is_singular(node, self.blanks)]
        conditional, guarded = _conditional(nodes, [root, *defined]), singular(nodes, [*self.blanks, *hidden])
        weights: defaultdict[Expr, list[Expr]] = defaultdict(list, {root: [ONE]})
        pairs = _Pairs()
        for weight, e in outer:
            pairs.add(e, e, gate(1 - exactness, weight))
        positions = {node: self.positions[node] for node in nodes if node in self.positions}
        for node in reversed(nodes):
            if node not in active or node in self.positions:
                continue
            slopes, bends = _local(node, active, second) if self.enters(node) else self._chain(node, second)
            if node in guarded and node.op in (sqrt, power) and node.args[0].low <= TINY and self.enters(node):
                slopes, bends = self._finite_at_rest(node.args[0], slopes, bends, moves)
            elif node in guarded and len(node.args) == 1 and self.enters(node):
                # A curve that has levelled off, as Φ(log x) has at x = 0, bends by infinity times 0.
                bends = [(pair, x if x.is_constant else where(_is_finite(pair[0]), x, 0)) for pair, x in bends]
            fragile = node in conditional or node.op.steep
            times: Callable[[Expr, Expr], Expr] = either_gate if node in guarded else gate if fragile else MUL
            if partners := pairs.pop(node):
                if node in wide:
                    through = self._listed(self.sweep(node, 1))
                    if factors is not None:
                        needed = any_of(map(truth, partners.values())) if times is not MUL else ONE
                        through = self._factored(through, needed, factors, positions)
                    pairs.push(node, partners, through, times)
                else:
                    pairs.push(node, partners, slopes, self._selecting(times, node), self._selects(node))
            times, weight = self._selecting(times, node), total(weights.pop(node, []))
            if weighed is not None:
                weighed[node] = (weight, times(weight, node))
            for (a, b), bend in bends:
                pairs.add(a, b, times(gate(exactness, weight), bend))
            for arg, slope in slopes:
                weights[arg].append(times(weight, slope))
        positions |= {x: self.positions[x] for x in (*weights, *pairs.terms) if x in self.positions}
        found: Derivatives = {(positions[x],): total(terms) for x, terms in weights.items() if x in positions}
        for a, row in pairs.terms.items():
            for b, terms in row.items():
                if a in positions and b in positions and positions[a] <= positions[b]:
                    found[positions[a], positions[b]] = total(terms)
        return {by: x for by, x in sorted(found.items()) if x is not ZERO}

    def active(self, nodes: Sequence[Expr]) -> set[Expr]:
        """The nodes that have a derivative."""
        active: set[Expr] = set()
        for node in nodes:
            if self.enters(node):
                if node.op.partials and not active.isdisjoint(node.args):
                    active.add(node)
            elif node in self.positions or self.chained.get(node.args[0] if node.op is load else node):
                active.add(node)
        return active

    def wide(
        self, roots: Sequence[Expr], nodes: Sequence[Expr], active: set[Expr], is_factored: bool = False
    ) -> set[Expr]:
        """The nodes that join many terms or depend on many leaves, where a wide node below counts as one.

        The variables themselves count only if `is_factored`: else the pairs would end at them anyway.
        """
        if len(active) <= 2 * FEW:
            return set()
        nodes = [node for node in nodes if node in active]
        uses = Counter([*roots, *(arg for node in nodes for arg in node.args)])
        wide: set[Expr] = set()
        leaves: dict[Expr, set[Expr]] = {}
        terms: dict[Expr, int] = {}
        for node in nodes:
            if not self.enters(node):
                leaves[node] = {node} if is_factored or node not in self.positions else set()
                terms[node] = len(leaves[node])
                continue
            args, joins = [arg for arg in node.args if arg in active], node.op in _JOINING
            leaves[node] = set().union(*[leaves[arg] for arg in args])
            terms[node] = sum(terms[arg] for arg in args) if joins else 1
            # A sum takes the place of a wide term that is its alone, so that one long sum is one wide node.
            heirs = [arg for arg in args if joins and arg in wide and uses[arg] == 1]
            if heirs or max(len(leaves[node]), terms[node]) > FEW:
                wide.add(node)
                wide.difference_update(heirs)
                leaves[node], terms[node] = {node}, 1
        return wide

    def _listed(self, found: Derivatives) -> list[Pair]:
        return [(self.variables[by[0]], slope) for by, slope in found.items() if len(by) == 1]

    def _chain(self, node: Expr, second: bool) -> tuple[list[Pair], list[Bend]]:
        if node.op is load:
            found = {by: load(table, *node.args[1:]) for by, table in self.chained[node.args[0]].items()}
        else:
            found = self.chained[node]
        pairs = ((by, bend) for by, bend in found.items() if second and len(by) == 2)
        return self._listed(found), [((self.variables[i], self.variables[j]), bend) for (i, j), bend in pairs]

    def _finite_at_rest(
        self, base: Expr, slopes: list[Pair], bends: list[Bend], moves: dict[Expr, Expr]
    ) -> tuple[list[Pair], list[Bend]]:
        """A root's infinite derivatives by its base count as 0 in a row where no variable moves the base.

        Left to meet the zeros further down, they would fail where two terms cancel, as in `a - a*exp(-b*x)`.
        """
        if base not in moves:
            moves[base] = any_of(map(truth, self.sweep(base, 1, moves=moves).values()))

        def finite(x: Expr) -> Expr:
            return where(moves[base] | _is_finite(x), x, 0)

        return (
            [(arg, finite(x) if arg is base else x) for arg, x in slopes],
            [(pair, finite(x) if base in pair else x) for pair, x in bends],
        )

    def _factored(
        self, slopes: list[Pair], needed: Expr, factors: list[Derivatives], positions: dict[Expr, int]
    ) -> list[Pair]:
        """The slopes by symbols, if they are many, as one new variable.

        Where it is not `needed` they may be NaN. They are made 0 there, unless that alone would make them vary by row.
        """
        plain = [(variable, slope) for variable, slope in slopes if not variable.args]
        if len(plain) <= FEW:
            return slopes
        needed = needed if any(slope.varies & BY_ROW for _, slope in plain) else ONE
        added = symbol(f"wide node {len(factors)}", BY_PARAMETER)
        positions[added] = len(self.variables) + len(factors)
        factors.append({(self.positions[variable],): gate(needed, slope) for variable, slope in plain})
        return [(added, ONE), *((variable, slope) for variable, slope in slopes if variable.args)]

    def _selects(self, node: Expr) -> bool:
        return is_choice(node) and self.enters(node)

    def _selecting(self, times: Callable[[Expr, Expr], Expr], node: Expr) -> Callable[[Expr, Expr], Expr]:
        """At a choice the slope is the test itself, and selecting by it is exact and cheap."""
        if self._selects(node):
            return lambda weight, slope: where(slope, weight, 0)
        return either_gate if node.op is either_gate or (node.op is gate and node.args[0].has_parameters) else times


_JOINING = {ADD, SUB, NEG, where, pick, maximum}


class _Pairs:
    """The weight of each pair of nodes, as a list of terms that both orders of the pair share."""

    def __init__(self) -> None:
        self.terms: defaultdict[Expr, dict[Expr, list[Expr]]] = defaultdict(dict)

    def add(self, a: Expr, b: Expr, weight: Expr) -> None:
        if weight is not ZERO:
            self.terms[b][a] = self.terms[a].setdefault(b, [])
            self.terms[a][b].append(weight)

    def pop(self, node: Expr) -> dict[Expr, Expr]:
        partners = {other: total(terms) for other, terms in self.terms.pop(node, {}).items()}
        for other in partners.keys() - {node}:
            del self.terms[other][node]
        return partners

    def push(
        self,
        node: Expr,
        partners: dict[Expr, Expr],
        slopes: Sequence[Pair],
        times: Callable[[Expr, Expr], Expr],
        is_exclusive: bool = False,
    ) -> None:
        """Hands a node's pairs to what it has slopes by. If `is_exclusive`, no two slopes are other than 0 at once."""
        for other, shared in partners.items():
            for i, (a, slope) in enumerate(slopes):
                weight = times(shared, slope)
                if other is not node:
                    self.add(a, other, weight * (2 if a is other else 1))
                elif is_exclusive:
                    self.add(a, a, weight)
                else:
                    for b, slope_b in slopes[: i + 1]:
                        self.add(a, b, times(weight, slope_b))


def _conditional(order: Sequence[Expr], defined: Iterable[Expr]) -> set[Expr]:
    """The nodes whose value may go unused, and so may be anything."""
    needed = set(defined)
    for node in reversed(order):
        if node in needed and node.op is not either_gate:
            needed.update(node.args[:1] if is_choice(node) or node.op is gate else node.args)
    return set(order) - needed


def _is_finite(x: Expr) -> Expr:
    return equal(x - x, 0)


def _local(node: Expr, active: set[Expr], second: bool) -> tuple[list[Pair], list[Bend]]:
    """A node's first and second derivatives by its distinct active arguments."""
    assert node.op.partials
    args = node.args
    slopes: dict[Expr, Expr] = {}
    for arg, slope in zip(args, node.op.partials(node, *args), strict=True):
        if arg in active:
            slopes[arg] = slopes.get(arg, ZERO) + slope
    bends: list[Bend] = []
    if second and node.op is not pick:
        holders, templates = _second_partials(node.op, len(args))
        used = [(args[i], args[j], i != j, bend) for i, j, bend in templates if args[i] in active and args[j] in active]
        filled = substitute([bend for *_, bend in used], dict(zip(holders, args, strict=True))) if used else []
        for (a, b, mixed, _), bend in zip(used, filled, strict=True):
            bends.append(((a, b), 2 * bend if mixed and a is b else bend))
    return [(arg, slope) for arg, slope in slopes.items() if slope is not ZERO], bends


@cache
def _second_partials(op: Primitive, arity: int) -> tuple[list[Expr], list[tuple[int, int, Expr]]]:
    assert op.partials
    holders = [symbol(f"argument {i}", BY_PARAMETER) for i in range(arity)]
    templates = []
    for i, slope in enumerate(op.partials(op(*holders), *holders)):
        # The slopes of 0^b are products of 0 and infinity.
        root, blanks = slope if isinstance(slope, Expr) else constant(slope), holders if op is power else ()
        row = differentiate(root, holders[: i + 1], second=False, blanks=blanks).gradient
        templates += [(i, j, bend) for j, bend in enumerate(row) if bend is not ZERO]
    return holders, templates
