"""Differentiates a likelihood into the routines that the kernel runs."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.density.chain.form import linear_form
from likelier.density.wide import Sum, Term, WideStage, WideSum
from likelier.errors import ModelError
from likelier.graph.elementary import plain_log
from likelier.graph.expr import BY_INPUT, ONE, ZERO, Expr, symbol, total
from likelier.graph.rounding import carried_error, rounding_error
from likelier.graph.scan import changed
from likelier.graph.walk import symbols
from likelier.kernel.routine import Routine
from likelier.language import limits
from likelier.model.convexity import has_one_peak
from likelier.model.likelihood import COPIES, Likelihood
from likelier.model.priors import priors_of
from likelier.model.relaxation import SMOOTHING, relaxation_of
from likelier.model.summing import differentiated, summing_routine
from likelier.optimize.objective import layout

# The objective smoothed in full; without its barrier; with sharp kinks; not smoothed; or the violation of its limits.
Variant: TypeAlias = Literal["smoothed", "no barrier", "edges", "sharp", "violation"]

EXACTNESS = symbol("the exactness", BY_INPUT)
# Added to the mean squared residual, so that an exact fit has a finite log. It does not move the minimum.
LEAST_VARIANCE = symbol("the least variance", BY_INPUT)


class Routines(NamedTuple):
    """`rows` sums over rows, and `closing`, if there is one, makes the evaluation of the sums.

    `columns` are the expressions in the data whose values `rows` reads. The slots that follow the layout's hold the
    `given` parameters, the relaxation's sizes and then the least variance.
    """

    rows: Routine | WideStage
    closing: Routine | None
    columns: tuple[Expr, ...]


def _evaluation_slots(size: int, is_smoothed: bool) -> Ints:
    """The slots of an evaluation, in the order of a jet's entries. The smoothing, if it has it, comes last."""
    at = layout(size)
    middle = (at.smoothing_slope, at.hessian) if is_smoothed else (at.hessian, at.smoothing_slope)
    return np.asarray(at.evaluation.start + np.r_[at.value, at.gradient, *middle, at.smoothing_gradient])


def _log_squares(sums: Any, count: Any, least_variance: Any, log: Callable[[Any], Any]) -> tuple[Any, Any]:
    """(n/2) log SSE, which is in log-likelihood units, and the factor for the derivatives of SSE.

    Scaling all of them alike keeps the step that SSE would take.
    """
    padded = sums + count * least_variance
    return 0.5 * count * log(padded / count), 0.5 * count / padded


def _wide_entries(squares: bool, has_error: bool, parts: list[Floats], inputs: Floats) -> Floats:
    """The rounding error, which is the last part if there is one, and then the evaluation."""
    error = parts.pop() if has_error else np.zeros((len(parts[0]), 1))
    if squares:
        value, factor = _log_squares(parts[0][:, :1], parts.pop(1), inputs[-1, :, None], np.log)
        parts[0], error = np.hstack([value, factor * parts[0][:, 1:]]), factor * error
    return np.hstack([error, sum(parts[1:], parts[0])])


def _with_lone(parts: list[Floats], _: Floats) -> Floats:
    parts[0][:, 1:] += sum(parts[1:])
    return parts[0]


@lru_cache(maxsize=256)
def routines_of(
    likelihood: Likelihood, variant: Variant, is_pooled: bool = False, order: int = 2, given: tuple[Expr, ...] = ()
) -> Routines:
    """With `is_pooled`, each row counts `COPIES` times. Derivatives beyond `order` are not computed, and come as 0.

    The `given` parameters are inputs, which the layout leaves out.
    """
    parameters, relaxation = tuple(x for x in likelihood.parameters if x not in given), relaxation_of(likelihood)
    if len(parameters) > limits.DENSE:
        raise ModelError(
            f"The model has {len(parameters):,} parameters that must be estimated together. The limit is "
            f"{limits.DENSE:,}.\nIt is {limits.PARAMETERS:,} where nearly all have one index, and each row and each "
            "sequence of a state reads one level of it."
        )
    size, at = len(parameters), layout(len(parameters))
    squares = likelihood.squares and variant != "violation"
    loss = relaxation.violation if variant == "violation" else likelihood.loss
    scoring, defined = ([], []) if variant == "violation" else (likelihood.scoring, likelihood.defined)
    states = likelihood.states
    row_barrier, lone_barrier = relaxation.row_barrier, relaxation.lone_barrier
    if variant in ("no barrier", "sharp", "violation"):
        row_barrier = lone_barrier = ZERO
    priors = priors_of(likelihood)
    penalty = priors.penalty if priors and variant != "violation" else ZERO
    if variant in ("smoothed", "no barrier"):
        loss, row_barrier, penalty = relaxation.rounded([loss, row_barrier, penalty])
        defined, scoring = relaxation.rounded(defined), [(w, e) for w, e in map(relaxation.rounded, scoring)]
        states = changed(states, relaxation.rounded)
    # What is added once, and not at each row.
    lone = lone_barrier + penalty
    is_smoothed = SMOOTHING in symbols([loss, row_barrier, lone, *(x for state in states for x in state)])
    variables = (*parameters, SMOOTHING) if is_smoothed else parameters
    results = _evaluation_slots(size, is_smoothed)
    # Scoring stands in for the likelihood's curvature, never for the barrier's.
    terms = [Term(loss, defined, EXACTNESS, scoring), Term(row_barrier, defined)]
    terms = terms if scoring else [Term(loss + row_barrier, defined)]
    reads = dict(zip(parameters, range(at.trial.start, at.trial.stop), strict=True))
    reads |= {SMOOTHING: at.trial_smoothing, EXACTNESS: at.trial_exactness}
    inputs = [*given, *relaxation.sizes.values(), LEAST_VARIANCE, *(priors.shares if priors else ())]
    reads |= {leaf: slot for slot, leaf in enumerate(inputs, at.slots)}
    copies, end = COPIES if is_pooled else ONE, at.slots + len(inputs)

    def wide(terms: Sequence[Term], order: int = order, once: bool = False) -> WideSum:
        if not once:
            terms = [x._replace(root=copies * x.root, outer=[(copies * w, e) for w, e in x.outer]) for x in terms]
        return WideSum(terms, variables, order, [] if once else states, likelihood.blanks, [*reads], once)

    if order and variant != "violation" and (form := linear_form(likelihood)):
        from likelier.density.chain.sums import chain_sum

        form = form.changed(relaxation.rounded) if variant in ("smoothed", "no barrier") else form
        chain = chain_sum(
            form._replace(rest=form.rest + row_barrier), variables, likelihood.blanks, (*reads,), EXACTNESS
        )
        sums_of_chain: list[Sum] = [chain, *([wide([Term(lone)], 2, True)] if lone is not ZERO else [])]
        stage = WideStage(sums_of_chain, [*reads.values()], np.append(at.trial_error, results), _with_lone)
        return Routines(stage, None, stage.columns)

    if size > limits.WRITTEN_OUT:
        parts = [wide(terms[:1]), wide([Term(likelihood.trials)], 0)] if squares else [wide(terms)]
        parts += [wide(terms[1:])] if squares and row_barrier is not ZERO else []
        parts += [wide([Term(lone)], once=True)] if lone is not ZERO else []
        # With one peak, a wide model is a long sum that gains nothing by cancelling.
        has_error = order > 1 and not has_one_peak(likelihood)
        error = (
            rounding_error(differentiated(states, variables, 1, likelihood.blanks), loss, defined)
            if has_error
            else ZERO
        )
        parts += [wide([Term(error)], 0)] * has_error
        combined = partial(_wide_entries, squares, has_error)
        stage = WideStage(parts, [*reads.values()], np.append(at.trial_error, results), combined)
        return Routines(stage, None, stage.columns)

    scan, slots = differentiated(states, variables, order, likelihood.blanks), [*results.tolist(), at.trial_error]

    carried, carriers = carried_error(states, loss, likelihood.blanks) if order > 1 else (ZERO, [])
    states = [*scan.states, *carriers]

    def entries(term: Term) -> list[Expr]:
        # The barrier is no part of the result, and its slopes are steep by design.
        error = rounding_error(scan, loss, defined) + carried if order > 1 and term is terms[0] else ZERO
        return [*[*scan.jet(*term).entries, *[ZERO] * len(results)][: len(results)], error]

    sums = [*map(entries, terms), [likelihood.trials]] if squares else [_added(*map(entries, terms))]
    sums = [[copies * x for x in part] for part in sums] if is_pooled else sums
    if not squares and lone is ZERO:
        rows, columns = summing_routine(reads, dict(zip(slots, sums[0], strict=True)), states)
        return Routines(rows, None, columns)

    spare = {x: slot for slot, x in enumerate(dict.fromkeys(x for part in sums for x in part if x is not ZERO), end)}
    summed = {x: symbol(f"sum {slot}", BY_INPUT) for x, slot in spare.items()}
    totals = [[summed.get(x, ZERO) for x in part] for part in sums]
    if squares:
        value, factor = _log_squares(totals[0][0], totals.pop()[0], LEAST_VARIANCE, plain_log)
        totals[0] = [value, *(x * factor for x in totals[0][1:])]
    closed = dict(zip(slots, _added(*totals, entries(Term(lone, defined))), strict=True))
    closing = Routine(reads | {summed[x]: slot for x, slot in spare.items()}, closed)
    rows, columns = summing_routine(reads, {slot: x for x, slot in spare.items()}, states)
    return Routines(rows, closing, columns)


def _added(*parts: Sequence[Expr]) -> list[Expr]:
    return [total(entries) for entries in zip(*parts, strict=True)]
