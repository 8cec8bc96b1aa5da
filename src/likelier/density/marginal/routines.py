"""The routines that evaluate one group at one value of its effects: minus the log of likelihood times prior.

Rows are summed with derivatives by the effects themselves, which are few. A closing stage then applies the chain
rule to reach the sds, the correlations and the standard effects, once per lane instead of once per row.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from likelier.density.wide import Term, WideStage, WideSum
from likelier.graph.derivatives import Jet, differentiate, gradient
from likelier.graph.elementary import square
from likelier.graph.expr import ADD, BY_INPUT, ZERO, Expr, any_of, gate, symbol, total
from likelier.graph.scan import changed
from likelier.graph.walk import in_order, substitute, symbols
from likelier.kernel.routine import Routine
from likelier.kernel.run import Stage
from likelier.language import limits
from likelier.model.hierarchy import hierarchy_of, varies_by_effect
from likelier.model.likelihood import Likelihood
from likelier.model.relaxation import SMOOTHING, relaxation_of
from likelier.model.summing import differentiated, summing_routine
from likelier.optimize.objective import layout

# The value alone; with derivatives by the standard effects; with all derivatives; or how many rows are invalid.
Kind: TypeAlias = Literal["value", "mode", "full", "invalid"]

# The weight of a barrier at the edges that effects can cross. It keeps a rule's centre inside, and is 0 at its nodes.
CENTRING = symbol("the centring", BY_INPUT)
# One over the number of groups, so that a barrier on the parameters alone counts once.
SHARE = symbol("the group's share", BY_INPUT)


class Conditional(NamedTuple):
    """The standard effects are read from `standard`, and from `inputs` the parameters, smoothing, centring, share,
    covariates and sizes. `results` is a value, gradient and packed Hessian by `size` variables, which for the kind
    "full" are the standard effects, the parameters and any smoothing.
    """

    stages: Sequence[Stage]
    columns: tuple[Expr, ...]
    standard: slice
    inputs: slice
    results: slice
    size: int
    slots: int


def barriers(likelihood: Likelihood, barrier: Expr) -> tuple[Expr, Expr]:
    """The terms of one of the relaxation's barriers that the effects have no part in, and the others."""
    if barrier is ZERO:
        return ZERO, ZERO
    summed = substitute([barrier], {SMOOTHING: ZERO + 1})
    terms = [node for node in in_order(summed, lambda node: node.op is ADD) if node.op is not ADD]
    moving = [term for term in terms if varies_by_effect(likelihood.structure, [term])]
    return total(term for term in terms if term not in moving), total(moving)


def invalid(likelihood: Likelihood) -> Expr:
    """A limit that only keeps a response in the support makes its likelihood 0, and the model no less valid."""
    responses = set(symbols(one.response for one in likelihood.observations))
    return any_of(
        limit.applies & ~(limit.low <= limit.high)
        for limit in likelihood.limits
        if not limit.of_support and responses.isdisjoint(symbols([limit.low, limit.high]))
    )


@lru_cache(maxsize=256)
def conditional(likelihood: Likelihood, kind: Kind) -> Conditional:
    hierarchy, relaxation = hierarchy_of(likelihood.structure), relaxation_of(likelihood)
    parameters, standard = likelihood.parameters, hierarchy.standard
    row_fixed, row_moving = barriers(likelihood, relaxation.row_barrier)
    lone_fixed, lone_moving = barriers(likelihood, relaxation.lone_barrier)
    summed = likelihood.loss + gate(SMOOTHING, row_fixed) + gate(CENTRING, row_moving)
    once = 0.5 * total(map(square, standard)) + gate(SMOOTHING, SHARE * lone_fixed) + gate(CENTRING, lone_moving)
    if kind == "invalid":
        summed, once = invalid(likelihood), ZERO
    summed, *defined = relaxation.rounded([summed, *likelihood.defined])
    states = changed(likelihood.states, relaxation.rounded)
    leaves = set(symbols([summed, *(x for state in states for x in state)]))

    smoothed = [SMOOTHING] if SMOOTHING in {*leaves, *symbols([once])} else []
    variables = {"mode": [*standard], "full": [*standard, *parameters, *smoothed]}.get(kind, [])

    # For the kind "mode" these are the solver's own slots.
    at = layout(len(standard))
    inputs = [*parameters, SMOOTHING, CENTRING, SHARE]
    covariates = {leaf: symbol(f"{leaf.name} of the group", BY_INPUT, leaf.range) for leaf in hierarchy.covariates}
    inputs += [*covariates.values(), *relaxation.sizes.values()]
    first = at.trial.start if kind == "mode" else 0
    begin = at.slots if kind == "mode" else len(standard)
    reads = {
        leaf: slot for start, some in ((first, standard), (begin, inputs)) for slot, leaf in enumerate(some, start)
    }
    end = begin + len(inputs)
    effects = dict(zip(hierarchy.effects, substitute(hierarchy.values, covariates), strict=True))
    own = slice(first, first + len(standard))
    if len(variables) > limits.WRITTEN_OUT:
        summed, once, *defined = substitute([summed, once, *defined], effects)
        states, length = changed(states, lambda roots: substitute(roots, effects)), layout(len(variables)).hessian.stop
        parts = [
            WideSum([Term(summed, defined)], variables, 2, states, likelihood.blanks, [*reads]),
            WideSum([Term(once)], variables, 2, [], (), [*reads], once=True),
        ]
        stage = WideStage(parts, [*reads.values()], np.arange(end, end + length))
        return Conditional(
            [stage], stage.columns, own, slice(begin, end), slice(end, end + length), len(variables), stage.slots
        )

    direct = [*hierarchy.effects, *(x for x in variables if x in leaves)] if variables else []
    scan = differentiated(states, direct, 2 if direct else 0, likelihood.blanks)
    sums = scan.jet(summed, defined)
    slots = {x: slot for slot, x in enumerate(dict.fromkeys(x for x in sums.entries if x is not ZERO), end)}
    held = {x: symbol(f"sum {slot}", BY_INPUT) for x, slot in slots.items()}
    rows, columns = summing_routine(reads, {slot: x for x, slot in slots.items()}, scan.states, given=effects)

    totals = sums.holding([held.get(x, ZERO) for x in sums.entries])
    entries = _chained(totals, [effects.get(x, x) for x in direct], substitute([once], effects)[0], variables)
    results = at.evaluation.start if kind == "mode" else end + len(slots)
    # A workspace begins as zeros.
    writes = {slot: x for slot, x in enumerate(entries, results) if x is not ZERO}
    closing = Routine(reads | {held[x]: slot for x, slot in slots.items()}, writes)
    return Conditional(
        (rows, closing),
        columns,
        own,
        slice(begin, end),
        slice(results, results + len(entries)),
        len(variables),
        max(results + len(entries), end + len(slots)),
    )


def _chained(outer: Jet, inner: Sequence[Expr], added: Expr, variables: Sequence[Expr]) -> tuple[Expr, ...]:
    """The entries of f(inner) + added by the variables, where `outer` is the jet of f."""
    straight = differentiate(added + total(g * x for g, x in zip(outer.gradient, inner, strict=True)), variables)
    slopes = [gradient(x, variables) for x in inner]
    # For each variable, those of `inner` that move with it.
    moving = [[(a, row[i]) for a, row in enumerate(slopes) if row[i] is not ZERO] for i in range(len(variables))]
    hessian = [
        bend + total(x * total(outer.hessian[max(a, b)][min(a, b)] * y for b, y in moving[j]) for a, x in moving[i])
        for i, row in enumerate(straight.hessian)
        for j, bend in enumerate(row)
    ]
    return (outer.value + added, *straight.gradient, *hessian)
