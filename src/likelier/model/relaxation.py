"""Smooths an objective for Newton's method: a barrier inside the valid region's edges, and rounded kinks."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

from likelier.graph.elementary import absolute, exp, log1p, magnitude, maximum, power, sqrt, square
from likelier.graph.expr import (
    ADD,
    BY_INPUT,
    BY_ROW,
    DIV,
    INFINITY,
    MUL,
    SUB,
    ZERO,
    Expr,
    any_of,
    equal,
    gate,
    symbol,
    total,
    where,
)
from likelier.graph.intervals import POSITIVE
from likelier.graph.singular import pinned
from likelier.graph.walk import in_order, rebuild
from likelier.model.likelihood import Likelihood, signed_like
from likelier.model.priors import priors_of

SMOOTHING = symbol("the smoothing", BY_INPUT)


class Relaxation:
    """`sizes` maps expressions to the symbols of their typical sizes, which each lane reads from its unit."""

    def __init__(self, likelihood: Likelihood) -> None:
        self.sizes: dict[Expr, Expr] = {}
        self.edges = [limit for limit in likelihood.limits if limit.reachable is not ZERO]
        barriers = []
        for limit in self.edges:
            slack = signed_like(limit.high - limit.low)
            # Unlike -log(slack), this levels off, and so cannot push a parameter to infinity.
            height = log1p(self._size(slack) / slack) if limit.log_slack is None else -limit.log_slack
            if limit.is_cusp:
                # Against the infinite slope of a root, a logarithm would let the slack shrink below its rounding.
                height = height + 1e4 * log1p(1e-7 * self._size(slack) / slack)
            # A row whose slack is exactly 0, as that of t^b is at t = 0, has no barrier.
            barriers.append(where(limit.applies & limit.reachable & (height < INFINITY), height, 0))
        self.row_barrier = gate(SMOOTHING, total(x for x in barriers if x.varies & BY_ROW))
        self.lone_barrier = gate(SMOOTHING, total(x for x in barriers if not x.varies & BY_ROW))
        # With random effects the priors are added, and rounded, outside the kernel.
        kinks = kinks_of(likelihood.roots) if likelihood.structure.effects else kinks_with_priors(likelihood)
        self.kinks = {node: self._size(gap) for node, gap in kinks.items()}
        # What lies outside the valid region, and a little inside, squared.
        misses = []
        for limit in likelihood.limits:
            slack = limit.high - limit.low
            short = 0.01 - slack / self._size(slack)
            misses.append(where(limit.applies & ~(short <= 0), square(short), 0))
        self.violation = total(misses)

    def _size(self, x: Expr) -> Expr:
        return self.sizes.setdefault(x, symbol(f"size {len(self.sizes)}", BY_INPUT, POSITIVE))

    def rounded(self, roots: Sequence[Expr]) -> list[Expr]:
        return with_rounded_kinks(roots, self.kinks, SMOOTHING)


def kinks_of(roots: Sequence[Expr]) -> dict[Expr, Expr]:
    """Each node that has a kink in the parameters, and what is 0 there."""
    return {
        node: node.args[0] - node.args[1] if node.op is maximum else node.args[0] if node.op is absolute else node
        for node in in_order(roots)
        if node.has_parameters and (node.op in (absolute, maximum) or _is_distance(node))
    }


def prior_kinks(likelihood: Likelihood) -> dict[Expr, Expr]:
    return kinks_of([priors.penalty]) if (priors := priors_of(likelihood)) else {}


def kinks_with_priors(likelihood: Likelihood) -> dict[Expr, Expr]:
    """All those of the objective."""
    return kinks_of(likelihood.roots) | prior_kinks(likelihood)


def _is_distance(node: Expr) -> bool:
    """The root of a sum of squares is a cone, whose tip a difference can reach as it does that of `abs`."""
    if node.op is not sqrt or node.args[0].low != 0:
        return False
    return any(x.op is square and x.has_parameters and x.args[0].op is SUB for x in in_order(node.args, _is_sum))


def _is_sum(node: Expr) -> bool:
    return node.op in (ADD, MUL, DIV)


def with_rounded_kinks(roots: Sequence[Expr], sizes: Mapping[Expr, Expr], smoothing: Expr) -> list[Expr]:
    """Each kink in `sizes` is rounded over its size times the smoothing."""

    order = in_order(roots) if sizes else []
    pins = pinned(order)
    roots_of_zero = (x for x in order if x.op is sqrt or (x.op is power and x.args[1].low < 1))
    magnified = set(in_order([x.args[0] for x in roots_of_zero if x.args[0].low <= 0]))

    def change(node: Expr, args: tuple[Expr, ...]) -> Expr | None:
        if node not in sizes:
            return None
        width_squared = square((smoothing + 1e-40) * sizes[node])
        if node.op is absolute:
            return sqrt(square(args[0]) + width_squared)
        if node.op is sqrt:
            return sqrt(args[0] + width_squared)
        if node in magnified and ZERO in node.args:
            # A root would magnify the faintest rounding of a 0, so this rounds the other side alone, to all orders.
            rise = args[node.args[0] is ZERO]
            is_live = (rise > 0) & (100 * square(rise) > width_squared)
            return where(is_live, rise * exp(-width_squared / square(where(is_live, rise, 1))), 0)
        gap = args[1] - args[0]
        sharp = where(gap < 0, args[0], args[1])
        rounding = 0.5 * width_squared / (sqrt(square(gap) + width_squared) + magnitude(gap))
        # A row that pins `min(x, k)` at 0 must keep it there, as below 0 a root or a probability is not valid.
        return sharp + where(any_of(equal(x, 0) for x in node.args if x in pins), 0, rounding)

    return rebuild(roots, change) if sizes else list(roots)


relaxation_of = lru_cache(maxsize=128)(Relaxation)
