"""The routines that weigh fixed draws of the effects under other parameters.

A draw keeps the value of each *centred* effect. A change of the effects' means, sds and correlations then alters only
the draw's weight, and the rows need not be read again. That fails as an sd nears 0, so a *moving* effect keeps its
standard value instead. It changes the rows, as do the *direct* parameters, and the rows are differentiated by these few
alone. The centred effects *drift* with the parameters that the rows read, so that they stay where the likelihood is.

Correlated effects are factored with the moving ones last. The centred ones are then free of the thin directions of a
nearly singular covariance, along which a draw's weight would be a spike.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.density.marginal.routines import SHARE, barriers
from likelier.density.wide import Term, WideStage, WideSum
from likelier.graph.derivatives import gradient
from likelier.graph.elementary import exp, plain_log, square
from likelier.graph.expr import BY_INPUT, BY_PARAMETER, BY_ROW, NAN, ZERO, Expr, any_of, gate, symbol, total, where
from likelier.graph.scan import State, changed
from likelier.graph.walk import in_order, substitute, symbols
from likelier.kernel.routine import Rows, Workspace
from likelier.kernel.run import Stage, run
from likelier.language import limits
from likelier.model.hierarchy import hierarchy_of, varies_by_effect
from likelier.model.likelihood import Likelihood
from likelier.model.relaxation import SMOOTHING, relaxation_of, with_rounded_kinks
from likelier.model.sample import Sample, evaluator
from likelier.model.summing import differentiated, summing_routine
from likelier.optimize.objective import layout

Kind: TypeAlias = Literal["jet", "moments"]

LOG_WEIGHT = symbol("the draw's log weight", BY_ROW)
# Kinks that the effects sweep over are rounded this much, since their curvature lies between the draws.
_SWEPT_SMOOTHING = 0.01


class Roles(NamedTuple):
    """The positions of the `moving` effects, and of the parameters that are `direct` or that cause a drift.

    One that is `drifting` and not direct leaves the rows as they are, as `a` does in `a + u[subject]`. The moving
    effects are factored in the order given.
    """

    moving: tuple[int, ...] = ()
    direct: tuple[int, ...] = ()
    drifting: tuple[int, ...] = ()

    @property
    def reads_rows(self) -> bool:
        return bool(self.moving or self.direct)

    def order(self, size: int) -> tuple[int, ...]:
        """That in which this many effects are factored."""
        return (*(j for j in range(size) if j not in self.moving), *self.moving)


class Sums(NamedTuple):
    """A stage that reads its `inputs` from the first slots, and writes `length` sums to the next."""

    stage: Stage
    inputs: Sequence[Expr]
    columns: tuple[Expr, ...]
    length: int

    @property
    def slots(self) -> int:
        return len(self.inputs) + self.length

    def __call__(self, given: dict[Expr, Floats], sample: Sample, first: Ints, count: Ints, width: int = 1) -> Floats:
        """(sums, ranges of rows, width). Each input is broadcast to the last two."""
        workspace = Workspace(self.slots, len(first) * width)
        slots = workspace.values.reshape(-1, len(first), width)
        for slot, leaf in zip(slots, self.inputs, strict=False):
            slot[:] = given[leaf]
        run([self.stage], workspace, Rows([*map(sample.column, self.columns)], *np.repeat([first, count], width, 1)))
        return slots[len(self.inputs) :]


def _inputs(roots: Sequence[Expr], states: Sequence[State]) -> list[Expr]:
    return [leaf for leaf in symbols([*roots, *(x for state in states for x in state)]) if not leaf.varies & BY_ROW]


def _sums(roots: Sequence[Expr], states: Sequence[State] = ()) -> Sums:
    inputs = _inputs(roots, states)
    # A workspace begins as zeros.
    writes = {slot: x for slot, x in enumerate(roots, len(inputs)) if x is not ZERO}
    routine, columns = summing_routine({leaf: slot for slot, leaf in enumerate(inputs)}, writes, states)
    return Sums(routine, inputs, columns, len(roots))


def _jet_sums(
    term: Term, variables: Sequence[Expr], order: int, states: Sequence[State] = (), blanks: Sequence[Expr] = ()
) -> Sums:
    """The value, gradient and packed Hessian, as far as `order` goes."""
    if len(variables) <= limits.WRITTEN_OUT:
        scan = differentiated(states, variables, order, blanks)
        return _sums(scan.jet(*term).entries, scan.states)
    inputs = _inputs([term.root], states)
    wide = WideSum([term], variables, order, states, blanks, inputs)
    stage = WideStage([wide], range(len(inputs)), len(inputs) + np.arange(wide.length))
    return Sums(stage, inputs, stage.columns, wide.length)


class Chained(NamedTuple):
    """A jet that is summed `by_parts`, and then turned into that by the parameters, once for each range of rows.

    The `parts` are what a row reads of the parameters. From those to the correlations is nine tenths of the work.
    """

    parts: dict[Expr, Expr]
    by_parts: Sums
    closing: Sums

    def __call__(self, given: dict[Expr, Floats], sample: Sample, first: Ints, count: Ints) -> Floats:
        values = dict(zip(self.parts.values(), evaluator(tuple(self.parts))(given), strict=True))
        sums = self.by_parts(given | values, sample, first, count)
        return self.closing(given | {_part_sum(i): x for i, x in enumerate(sums)}, sample, first, np.ones_like(count))


def _chained_sums(root: Expr, variables: Sequence[Expr]) -> Chained:
    outermost = in_order([root], lambda node: bool(node.varies & BY_ROW))
    cut = [x for x in outermost if not x.varies & BY_ROW and not {*variables}.isdisjoint(symbols([x]))]
    parts = {x: symbol(f"part {i}", BY_PARAMETER, x.range) for i, x in enumerate(cut)}
    by_parts = _jet_sums(Term(substitute([root], parts)[0]), [*parts.values()], 2)
    return Chained(parts, by_parts, _jet_sums(Term(_part_sum(0) + _taylor(cut, _part_sum, variables)), variables, 2))


@cache
def _part_sum(entry: int) -> Expr:
    return symbol(f"entry {entry} of the derivatives by the parts", BY_INPUT)


def _taylor(inner: Sequence[Expr], entry: Callable[[int], Expr], variables: Sequence[Expr]) -> Expr:
    """The change in a function of `inner` whose jet has these entries, as a series about the point itself.

    It has that function's derivatives by the variables there.
    """
    still, at = substitute(inner, {x: held(x) for x in variables}), layout(len(inner))
    moves = [x - y for x, y in zip(inner, still, strict=True)]
    pairs = enumerate(zip(at.rows, at.columns, strict=True), at.hessian.start)
    straight = total(entry(at.gradient.start + i) * x for i, x in enumerate(moves))
    return straight + total((0.5 if i == j else 1.0) * entry(k) * moves[i] * moves[j] for k, (i, j) in pairs)


def held(leaf: Expr) -> Expr:
    """An input with this one's value, by which nothing is differentiated."""
    return symbol(f"{leaf.name} held", BY_INPUT, leaf.range)


def anchored(parameter: Expr) -> Expr:
    """Its value where the draws were made."""
    return symbol(f"{parameter.name} at the anchor", BY_INPUT)


def drift(effect: int, parameter: int) -> Expr:
    return symbol(f"the drift of effect {effect} with parameter {parameter}", BY_INPUT)


def drawn(effect: int) -> Expr:
    return symbol(f"the draw of effect {effect}", BY_ROW)


def row_sum(entry: int) -> Expr:
    return symbol(f"entry {entry} of the rows' derivatives", BY_ROW)


def of_group(covariate: Expr) -> Expr:
    return symbol(f"{covariate.name} of the group", BY_INPUT, covariate.range)


def _is_lone(likelihood: Likelihood, roots: Sequence[Expr]) -> bool:
    """Whether these are in the parameters alone."""
    return {*symbols(roots)} <= {*likelihood.parameters}


@lru_cache(maxsize=128)
def in_rows(likelihood: Likelihood) -> tuple[int, ...]:
    """The parameters that the rows read, other than through the effects."""
    roots = [one.family.log_density(one.response) for one in likelihood.observations]
    roots += [x for state in likelihood.states for x in state]
    # A negative sd needs no rows to show it: it has no logarithm.
    sds = {sd for together in likelihood.structure.effects for sd in together.sds}
    ends = ([limit.low, limit.high] for limit in likelihood.limits if limit.high not in sds)
    read = {*symbols([*roots, *(x for pair in ends if not _is_lone(likelihood, pair) for x in pair)])}
    return tuple(index for index, parameter in enumerate(likelihood.parameters) if parameter in read)


@lru_cache(maxsize=256)
def rows(likelihood: Likelihood, roles: Roles, order: int = 2) -> tuple[Sums, tuple[Expr, ...]]:
    """The loss of a group's rows at given effects, and the variables by which it is differentiated."""
    effects, parameters = hierarchy_of(likelihood.structure).effects, likelihood.parameters
    relaxation, is_exact = relaxation_of(likelihood), order < 2 or not roles.reads_rows
    is_swept = varies_by_effect(likelihood.structure, list(relaxation.kinks))
    places = {
        x: x + total(drift(j, i) * (parameters[i] - held(parameters[i])) for i in roles.direct)
        for j, x in enumerate(effects)
        if j not in roles.moving
    }

    def prepared(roots: Sequence[Expr]) -> list[Expr]:
        if is_exact:
            return list(roots)
        rounding = ZERO + _SWEPT_SMOOTHING if is_swept else SMOOTHING
        return substitute(with_rounded_kinks(roots, relaxation.kinks, rounding), places)

    barrier = ZERO if is_exact or not roles.direct else gate(SMOOTHING, barriers(likelihood, relaxation.row_barrier)[0])
    loss, *defined = prepared([likelihood.loss + barrier, *likelihood.defined])
    states = changed(likelihood.states, prepared)
    variables = [*(effects[j] for j in roles.moving), *(parameters[i] for i in roles.direct)]
    variables += [SMOOTHING] * (SMOOTHING in _inputs([loss], states))
    sums = _jet_sums(Term(loss, defined), variables, order * bool(variables), states, [*likelihood.blanks])
    return sums, tuple(variables)


class Coordinates(NamedTuple):
    """In the parameters and a draw: each effect's standard value, its own value, and its slope by the first."""

    standard: tuple[Expr, ...]
    effects: tuple[Expr, ...]
    slopes: tuple[Expr, ...]


def correlations(likelihood: Likelihood) -> dict[tuple[int, int], Expr]:
    """By the positions of two correlated effects, either way round."""
    effects, found = hierarchy_of(likelihood.structure).effects, {}
    for together in likelihood.structure.effects:
        places = [*map(effects.index, together.symbols)]
        for i, j, x in zip(*np.tril_indices(len(places), -1), together.correlations, strict=True):
            found[places[i], places[j]] = found[places[j], places[i]] = x
    return found


def _factored(likelihood: Likelihood, order: tuple[int, ...]) -> list[Expr]:
    """The effects in their standard values, had each statement named them in this order."""
    effects, pairs, statements = hierarchy_of(likelihood.structure).effects, correlations(likelihood), []
    for one in likelihood.structure.effects:
        places = [j for j in order if effects[j] in one.symbols]
        own = [one.symbols.index(effects[j]) for j in places]
        leaves, means, sds = (tuple(some[i] for i in own) for some in (one.symbols, one.means, one.sds))
        between = tuple(pairs[i, j] for row, i in enumerate(places) for j in places[:row])
        statements.append(one._replace(symbols=leaves, means=means, sds=sds, correlations=between))
    turned = hierarchy_of(replace(likelihood.structure, effects=tuple(statements)))
    return [turned.values[turned.effects.index(leaf)] for leaf in effects]


@lru_cache(maxsize=256)
def coordinates(likelihood: Likelihood, roles: Roles) -> Coordinates:
    hierarchy, parameters = hierarchy_of(likelihood.structure), likelihood.parameters
    values = _factored(likelihood, roles.order(len(hierarchy.effects)))
    values = substitute(values, {x: of_group(x) for x in hierarchy.covariates})
    slopes = [gradient(x, [z])[0] for x, z in zip(values, hierarchy.standard, strict=True)]
    standard = []
    for j, z in enumerate(hierarchy.standard):
        if j in roles.moving:
            standard.append(drawn(j))
            continue
        own = drawn(j) + total(drift(j, i) * (parameters[i] - anchored(parameters[i])) for i in roles.drifting)
        standard.append((own - substitute([values[j]], {z: ZERO})[0]) * (1 / slopes[j]))
        values[j] = own
    # One effect's distribution may depend on others.
    for _ in values:
        standard = substitute(standard, dict(zip(hierarchy.standard, standard, strict=True)))
    places = dict(zip(hierarchy.standard, standard, strict=True))
    return Coordinates(tuple(standard), tuple(substitute(values, places)), tuple(substitute(slopes, places)))


@lru_cache(maxsize=256)
def in_the_rows(likelihood: Likelihood, roles: Roles) -> tuple[Expr, ...]:
    """The effects as the rows read them. These stay at the anchor in a parameter that the effects can stand for."""
    parameters, found = likelihood.parameters, []
    absorbed = [i for i in roles.drifting if i not in roles.direct]
    for j, x in enumerate(coordinates(likelihood, roles).effects):
        if j in roles.moving:
            found.append(x - total(drift(j, i) * (parameters[i] - anchored(parameters[i])) for i in absorbed))
        else:
            found += substitute([x], {drift(j, i): ZERO for i in absorbed})
    return tuple(found)


@lru_cache(maxsize=256)
def weights(likelihood: Likelihood, roles: Roles, kind: Kind) -> Sums | Chained:
    """Sums over a group's draws, which are the rows here.

    The "jet" is the weight with its derivatives by the parameters and any smoothing. The "moments" are the weight,
    its square, and the weighted first and second powers of each effect's distance from its `held` value.
    """
    (standard, values, slopes), parameters = coordinates(likelihood, roles), likelihood.parameters
    effects = hierarchy_of(likelihood.structure).effects
    broken = (limit.applies & ~(limit.low <= limit.high) for limit in likelihood.limits)
    loss = 0.5 * total(map(square, standard)) + where(any_of(x for x in broken if _is_lone(likelihood, [x])), NAN, 0)
    loss += total(plain_log(x) for j, x in enumerate(slopes) if j not in roles.moving)
    if kind == "moments":
        weight, offsets = exp(LOG_WEIGHT - loss), [x - held(leaf) for x, leaf in zip(values, effects, strict=True)]
        return _sums([weight, square(weight), *(weight * x for x in offsets), *(weight * square(x) for x in offsets)])
    loss += gate(SMOOTHING, SHARE * barriers(likelihood, relaxation_of(likelihood).lone_barrier)[0])
    inner = substitute(rows(likelihood, roles)[1], dict(zip(effects, in_the_rows(likelihood, roles), strict=True)))
    loss += _taylor(inner, row_sum, (*parameters, SMOOTHING))
    return _chained_sums(exp(LOG_WEIGHT - loss), [*parameters, *[SMOOTHING] * (SMOOTHING in symbols([loss]))])
