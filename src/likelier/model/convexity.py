"""Proves, where it can, that a likelihood has a single peak, so that one start is as good as a search."""

from functools import lru_cache, reduce
from operator import and_

from likelier.families.lognormal import LogNormal
from likelier.families.normal import Normal
from likelier.graph.elementary import exp, plain_log, softplus, square
from likelier.graph.expr import ADD, BY_INPUT, DIV, MUL, NEG, SUB, Expr, frozen, gate, symbol
from likelier.graph.lookup import is_choice
from likelier.graph.walk import in_order, substitute, symbols
from likelier.model.likelihood import Likelihood

# What is known of an expression's shape in the parameters, as bits. A straight one is both.
_CONVEX, _CONCAVE, _STRAIGHT = 1, 2, 3
_OF_STRAIGHT = {exp: _CONVEX, softplus: _CONVEX, square: _CONVEX, plain_log: _CONCAVE}


@lru_cache(maxsize=128)
def has_one_peak(likelihood: Likelihood, held: frozenset[Expr] = frozenset()) -> bool:
    """True of generalised linear models with their usual links, within straight restrictions.

    If some parameters are `held`, it speaks of the others, at any values of those.
    """
    if likelihood.states or likelihood.structure.effects:
        return False
    observations = likelihood.observations
    families = [one.family for one in observations]
    families = [
        Normal(x.mu, x.sigma) if isinstance(x, LogNormal) and not x.shift.has_parameters else x for x in families
    ]
    counts = {leaf for one in observations for leaf in symbols([one.response])}
    gaps = [limit.high - limit.low for limit in likelihood.structure.restrictions]
    loss = likelihood.loss
    if held:
        loss, *gaps = substitute([loss, *gaps], {leaf: symbol(f"held {leaf.name}", BY_INPUT) for leaf in held})
    if any(_shape(gap, counts) != _STRAIGHT for gap in gaps):
        return False
    if not held and len(families) == 1 and isinstance(normal := families[0], Normal) and not normal.sd.args:
        # Whatever the sd is, the best mean is that of least squares.
        return _shape(normal.mean_, counts) == _STRAIGHT and normal.sd not in symbols([normal.mean_, *gaps])
    return bool(_shape(loss, counts) & _CONVEX)


def _flipped(shape: int) -> int:
    return {_CONVEX: _CONCAVE, _CONCAVE: _CONVEX}.get(shape, shape)


def _shape(root: Expr, counts: set[Expr]) -> int:
    shapes: dict[Expr, int] = {}
    for node in in_order([root], lambda node: node.has_parameters):
        shapes[node] = _shape_of(node, shapes, counts) if node.has_parameters and node.args else _STRAIGHT
    return shapes[root]


def _terms_of_log_sum(node: Expr) -> list[Expr]:
    """If this is a softmax's normaliser, shift + log Σ exp(term - shift), its terms."""
    if node.op is not ADD or {arg.op for arg in node.args} != {frozen, plain_log}:
        return []
    shift, logged = node.args if node.args[0].op is frozen else node.args[::-1]
    summands = [x for x in in_order(logged.args, lambda x: x.op is ADD) if x.op is not ADD]
    exponents = [x.args[0] for x in summands if x.op is exp and x.args[0].op in (SUB, NEG)]
    if len(exponents) < len(summands) or any(x.args[-1] is not shift for x in exponents):
        return []
    return [x.args[0] for x in exponents if x.op is SUB]


def _shape_of(node: Expr, shapes: dict[Expr, int], counts: set[Expr]) -> int:
    op, args = node.op, node.args
    first, last = shapes[args[0]], shapes[args[-1]]
    if terms := _terms_of_log_sum(node):
        return _CONVEX * all(shapes[term] & _CONVEX for term in terms)
    if op in (ADD, SUB):
        return first & (last if op is ADD else _flipped(last))
    if op is NEG:
        return _flipped(first)
    if is_choice(node):
        return 0 if args[0].has_parameters else reduce(and_, (shapes[arg] for arg in args[1:]))
    if op in (MUL, gate, DIV):
        factor, other = args[::-1] if args[0].has_parameters else args
        if factor.has_parameters or (op is DIV and factor is args[0]):
            return 0
        # A family gates its terms by counts of the response, which are never negative.
        positive = factor.low >= 0 or (op is gate and not counts.isdisjoint(symbols([factor])))
        return shapes[other] if positive or shapes[other] == _STRAIGHT else 0
    curved = _CONCAVE if op.name == "log_Phi" else _OF_STRAIGHT.get(op, 0)
    return curved if first == _STRAIGHT else 0
