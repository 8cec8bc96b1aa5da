"""The limits that cut the prior: those that no response and no random effect enters.

That can differ from row to row. A state, or a slot of it, is clear of the responses until an update brings one in.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import chain

from likelier.arrays import Floats
from likelier.families.base import Limit
from likelier.graph.blanks import is_blank_test
from likelier.graph.elementary import log1p, plain_log, power, sqrt
from likelier.graph.expr import BY_ROW, MUL, ONE, ZERO, Expr, all_of, any_of, equal, gate, symbol
from likelier.graph.lookup import chosen, is_choice, load, store, stores
from likelier.graph.scan import State, moved_by
from likelier.graph.walk import in_order
from likelier.language.responses import recorded_in
from likelier.model.likelihood import Likelihood
from likelier.model.limits import by_level, levels_of
from likelier.model.priors import priors_of
from likelier.model.sample import Sample


def _beyond_margins(likelihood: Likelihood, written: Sequence[Limit] = ()) -> list[Limit]:
    """The plain limits and these, but for those that the ranges of the priors keep by themselves."""
    priors = priors_of(likelihood)
    assert priors
    ranges = dict(zip(priors.parameters, priors.bounds.T.tolist(), strict=True))

    def end(x: Expr, side: int) -> float:
        return float((min, max)[side](ranges.get(leaf, leaf.range)[side] for leaf in levels_of(x)))

    limits = dict.fromkeys(chain(*likelihood.plain_limits.values(), written))
    return [x for x in limits if not (levels_of(x.low) and levels_of(x.high) and end(x.low, 1) <= end(x.high, 0))]


@lru_cache(maxsize=64)
def plain_limits(likelihood: Likelihood) -> list[Limit]:
    """Those that the margins leave open, level by level."""
    parts = chain(*map(by_level, _beyond_margins(likelihood)))
    return [part for part in parts if part.low.has_parameters or part.high.has_parameters]


def valid_for_any_response(likelihood: Likelihood, sample: Sample) -> tuple[Expr, dict[Expr, Floats]]:
    """A row's test of those limits, and the columns that it needs besides the sample's."""
    tests, states = _tests(likelihood)
    marks = [mark for mark in tests if not mark.is_constant]
    found, columns = list(tests.get(ZERO, ())), dict[Expr, Floats]()
    for mark, is_entered in zip(marks, sample.values(marks, {}, states) != 0 if marks else (), strict=True):
        if not is_entered.all():
            columns[leaf := symbol(f"entered rows {len(columns)}", BY_ROW)] = is_entered.astype(float)
            found.append(leaf | all_of(tests[mark]))
    return all_of(found), columns


@lru_cache(maxsize=64)
def _tests(likelihood: Likelihood) -> tuple[dict[Expr, list[Expr]], list[State]]:
    """By the mark of the rows at which something enters them; with the states that the marks read."""
    # As it is written, a limit also fails where a term that both sides share has no value.
    limits = _beyond_margins(likelihood, likelihood.limits)
    # So does this one, which reaches into the branches of an argument.
    limits += [
        Limit(x, x, "", applies=likelihood.scores(one))
        for one in likelihood.observations
        for x in one.family.arguments()
        if any(map(_may_lack_a_value, in_order([x])))
    ]
    # Which rows are scored belongs to the design.
    read = [(x.low, x.high, *[x.applies] * x.applies.has_parameters) for x in dict.fromkeys(limits)]
    drawn = [leaf for one in likelihood.observations for leaf in one.columns]
    drawn += [recorded_in(likelihood.structure).get(leaf, leaf) for leaf in drawn]
    effects = [leaf for one in likelihood.structure.effects for leaf in one.symbols]
    marks, states = _marks(
        [x for each in read for x in each], likelihood.states, [*drawn, *effects], [*likelihood.parameters, *effects]
    )
    tests = dict[Expr, list[Expr]]()
    for limit, each in zip(dict.fromkeys(limits), read, strict=True):
        tests.setdefault(any_of(marks[x] for x in each), []).append(~limit.applies | (limit.low <= limit.high))
    return tests, states


def _may_lack_a_value(node: Expr) -> bool:
    return node.op in (plain_log, log1p, sqrt, power) and node.has_parameters and node.args[0].low < 0


def _marks(
    roots: Sequence[Expr], states: Sequence[State], sources: Collection[Expr], unknowns: Collection[Expr]
) -> tuple[dict[Expr, Expr], list[State]]:
    """For each node, a test for the rows at which one of the `sources` enters it. It reads none of the `unknowns`.

    Each state that they may enter has its mark as another state. A table also has one for a slot that they choose.
    """
    entered, unknown = moved_by(states, sources), moved_by(states, unknowns)
    marked = [x for x in states if x.symbol in entered]
    own, anywhere = (
        {x.symbol: symbol(f"{what} {x.symbol.name}", x.symbol.varies) for x in marked} for what in ("in", "all over")
    )
    marks = dict[Expr, Expr]()
    for node in in_order([*roots, *(x for state in marked for x in state[1:])]):
        args = node.args
        if not unknown.isdisjoint(args):
            unknown.add(node)
        if not args:
            marks[node] = own.get(node, ONE if node in entered else ZERO)
        elif is_blank_test(node) and not node.has_parameters:
            marks[node] = ZERO
        elif node.op is load and args[0] in own:
            slot = ONE if args[1] in unknown else load(own[args[0]], *args[1:])
            marks[node] = marks[args[1]] | anywhere[args[0]] | slot
        elif is_choice(node) and args[0] not in unknown:
            marks[node] = marks[args[0]] | chosen(node, marks)
        else:
            # A factor of 0 in the design keeps the other one out.
            factors = (x for x in args if node.op in (MUL, gate) and x not in unknown and marks[x] is ZERO)
            marks[node] = any_of(marks[x] for x in args) & ~any_of(equal(x, 0) for x in factors)
    carried = list(states)
    for leaf, initial, following in marked:
        table, scattered = own[leaf], anywhere[leaf]
        for _, place, size, value in (one.args for one in stores(following)):
            table = store(table, -1 if place in unknown else place, size, marks[value])
            scattered |= marks[place] | (marks[value] if place in unknown else ZERO)
        carried.append(State(own[leaf], marks[initial], table if stores(following) else marks[following]))
        carried.append(State(anywhere[leaf], ZERO, scattered))
    return marks, carried
