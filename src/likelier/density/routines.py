"""Differentiates a likelihood into the routines that the kernel runs."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple, TypeAlias

from likelier.graph import expr
from likelier.graph.derivatives import Jet, Pair, differentiate
from likelier.graph.elementary import magnitude, plain_log, square
from likelier.graph.expr import BY_INPUT, BY_PARAMETER, BY_ROW, ONE, ZERO, Expr, symbol, where
from likelier.graph.walk import in_order, rebuild, substitute, symbols
from likelier.kernel.routine import Routine
from likelier.language.structure import State
from likelier.model.likelihood import COPIES, STARTS_SEQUENCE, Likelihood
from likelier.model.relaxation import SMOOTHING, relaxation_of
from likelier.optimize.objective import layout

# The objective sharpened in full; without its barrier; with sharp kinks; without relaxation or derivatives; or the
# violation of its valid region.
Variant: TypeAlias = Literal["smoothed", "no barrier", "edges", "values", "violation"]

EXACTNESS = symbol("the exactness", BY_INPUT)
# Added to the mean squared residual, so that an exact fit has a finite log. It does not move the minimum.
LEAST_VARIANCE = symbol("the least variance", BY_INPUT)
_CHEAP = {expr.ADD, expr.SUB, expr.MUL, expr.NEG, expr.where, expr.gate, square, magnitude}


class Routines(NamedTuple):
    """`rows` sums over rows, and `closing`, if there is one, makes the evaluation of the sums.

    `columns` are the expressions in the data whose values `rows` reads.
    """

    rows: Routine
    closing: Routine | None
    columns: tuple[Expr, ...]

    @property
    def stages(self) -> list[Routine]:
        return [self.rows, self.closing] if self.closing else [self.rows]


class Recursion:
    """Differentiates expressions in states, whose own derivatives are carried from row to row with them."""

    def __init__(self, states: Sequence[State], variables: Sequence[Expr], blanks: Iterable[Expr]) -> None:
        self.variables, self.blanks = variables, list(blanks)
        self.chained: dict[Expr, Jet] = {}
        self.carries: dict[Expr, Expr] = {}
        self.current: dict[Expr, Expr] = {}
        # Only derivatives that can be other than 0 are carried. Each pass may find more.
        live: set[tuple[int, int]] = {(i, 0) for i in range(len(states))}
        initial = [differentiate(state.initial, variables, blanks=self.blanks) for state in states]
        while states:
            leaves = {key: symbol(f"state {key}", BY_PARAMETER | BY_ROW) for key in sorted(live)}
            for i, (state, first) in enumerate(zip(states, initial, strict=True)):
                self.chained[state.symbol] = first.holding(
                    [leaves.get((i, entry), ZERO) if entry else state.symbol for entry in range(len(first.entries))]
                )
            following = [self.jet(state.following) for state in states]
            found = {
                (i, entry)
                for jets in (initial, following)
                for i, jet in enumerate(jets)
                for entry, x in enumerate(jet.entries)
                if x is not ZERO
            }
            if found <= live:
                break
            live |= found
        for i, entry in sorted(live):
            carried = symbol(f"carried {i, entry}", BY_PARAMETER | BY_ROW)
            leaf = self.chained[states[i].symbol].entries[entry]
            self.current[leaf] = where(STARTS_SEQUENCE, initial[i].entries[entry], carried)
            self.carries[carried] = following[i].entries[entry]

    def jet(self, root: Expr, defined: Iterable[Expr] = (), outer: Sequence[Pair] = ()) -> Jet:
        exactness = EXACTNESS if outer else ONE
        return differentiate(
            root,
            self.variables,
            defined=defined,
            blanks=self.blanks,
            chained=self.chained,
            exactness=exactness,
            outer=outer,
        )


def summing_routine(
    reads: Mapping[Expr, int], writes: Mapping[int, Expr], constants: Sequence[Expr], recursion: Recursion
) -> tuple[Routine, tuple[Expr, ...]]:
    """The routine, and the expressions in the data that it reads. Costly ones are left for NumPy to compute once."""
    roots = substitute([*writes.values(), *recursion.carries.values()], recursion.current)
    roots = rebuild(roots, _divided_once)
    costly: set[Expr] = set()
    for node in in_order(roots):
        cheap = (node.op in _CHEAP or node.op.boolean) and costly.isdisjoint(node.args)
        if node.varies == BY_ROW and node.args and not cheap:
            costly.add(node)
    outermost = [node for node in in_order(roots, lambda node: node not in costly) if node in costly]
    hoisted = {x: symbol(f"computed {i}", BY_ROW, x.range) for i, x in enumerate(outermost)}
    roots = substitute(roots, hoisted)
    columns = [leaf for leaf in symbols(roots) if leaf.varies == BY_ROW]
    sources = {leaf: x for x, leaf in hoisted.items()}
    carries = dict(zip(recursion.carries, roots[len(writes) :], strict=True))
    routine = Routine(reads, dict(zip(writes, roots, strict=False)), constants, columns, True, carries)
    return routine, tuple(sources.get(leaf, leaf) for leaf in columns)


def _divided_once(node: Expr, args: tuple[Expr, ...]) -> Expr | None:
    """Division is slow, and by parameters alone it can be done before the first row."""
    if node.op is expr.DIV and args[0].varies & BY_ROW and args[1].varies == BY_PARAMETER:
        return args[0] * (1 / args[1])
    return None


def _evaluation(jet: Jet, size: int) -> list[Expr]:
    """The entries in the layout's order. The smoothing, if the jet has it, is its last variable."""
    if not jet.gradient:
        return [jet.value, *[ZERO] * (layout(size).smoothing_gradient.stop - 1)]
    smoothed = [jet.gradient[size], *jet.hessian[size][:size]] if len(jet.gradient) > size else [ZERO] * (size + 1)
    return [jet.value, *jet.gradient[:size], *(x for row in jet.hessian[:size] for x in row), *smoothed]


def _added(*parts: Sequence[Expr]) -> list[Expr]:
    return [expr.total(entries) for entries in zip(*parts, strict=True)]


@lru_cache(maxsize=256)
def routines_of(likelihood: Likelihood, variant: Variant, is_pooled: bool = False) -> Routines:
    """With `is_pooled`, each row counts `COPIES` times."""
    parameters, relaxation = likelihood.parameters, relaxation_of(likelihood)
    size, at = len(parameters), layout(len(parameters))
    squares = likelihood.squares and variant != "violation"
    loss = relaxation.violation if variant == "violation" else likelihood.loss
    scoring, defined = ([], []) if variant == "violation" else (likelihood.scoring, likelihood.defined)
    states = likelihood.states
    row_barrier, lone_barrier = relaxation.row_barrier, relaxation.lone_barrier
    if variant in ("no barrier", "values", "violation"):
        row_barrier = lone_barrier = ZERO
    if variant in ("smoothed", "no barrier"):
        loss, row_barrier = relaxation.rounded([loss, row_barrier])
        defined, scoring = relaxation.rounded(defined), [(w, e) for w, e in map(relaxation.rounded, scoring)]
        states = [State(*relaxation.rounded(state)) for state in states]
    is_smoothed = SMOOTHING in symbols([loss, row_barrier, lone_barrier, *(x for state in states for x in state)])
    variables = () if variant == "values" else (*parameters, SMOOTHING) if is_smoothed else parameters
    recursion = Recursion(states, variables, likelihood.blanks)

    def entries(root: Expr, outer: Sequence[Pair] = ()) -> list[Expr]:
        return _evaluation(recursion.jet(root, defined, outer), size)

    # Scoring stands in for the likelihood's curvature, never for the barrier's.
    sums = [entries(loss, scoring), entries(row_barrier)] if scoring else [entries(loss + row_barrier)]
    sums = [*sums, [likelihood.trials]] if squares else [_added(*sums)]
    sums = [[COPIES * x for x in part] for part in sums] if is_pooled else sums
    reads = dict(zip(parameters, range(at.trial.start, at.trial.stop), strict=True))
    reads |= {SMOOTHING: at.trial_smoothing, EXACTNESS: at.trial_exactness}
    constants = [*relaxation.sizes.values(), LEAST_VARIANCE]
    results = range(at.evaluation.start, at.evaluation.stop)
    if not squares and lone_barrier is ZERO:
        rows, columns = summing_routine(reads, dict(zip(results, sums[0], strict=True)), constants, recursion)
        return Routines(rows, None, columns)

    slots = {x: at.slots + i for i, x in enumerate(dict.fromkeys(x for part in sums for x in part if x is not ZERO))}
    summed = {x: symbol(f"sum {slot}", BY_INPUT) for x, slot in slots.items()}
    totals = [[summed.get(x, ZERO) for x in part] for part in sums]
    if squares:
        # (n/2) log SSE is in log-likelihood units. Scaling all derivatives alike keeps the step that SSE would take.
        (sse, *slopes), count = totals[0], totals.pop()[0]
        padded = sse + count * LEAST_VARIANCE
        totals[0] = [0.5 * count * plain_log(padded / count), *(x * (0.5 * count / padded) for x in slopes)]
    closed = _added(*totals, entries(lone_barrier))
    closing = Routine(
        reads | {summed[x]: slot for x, slot in slots.items()}, dict(zip(results, closed, strict=True)), constants
    )
    rows, columns = summing_routine(reads, {slot: x for x, slot in slots.items()}, constants, recursion)
    return Routines(rows, closing, columns)
