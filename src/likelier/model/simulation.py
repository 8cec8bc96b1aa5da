"""Draws responses from a model. With a state the loop is closed: what is drawn at one row shapes the next."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.errors import DataError, ModelError
from likelier.families.base import NORMAL, UNIFORM
from likelier.families.binomial import Binomial
from likelier.families.censored import with_deadline
from likelier.graph.blanks import needs_blank, sees_blanks
from likelier.graph.expr import (
    ADD,
    BY_ROW,
    NAN,
    ONE,
    SUB,
    ZERO,
    Expr,
    all_of,
    any_of,
    choose,
    equal,
    frozen,
    is_blank,
    symbol,
    truth,
    where,
)
from likelier.graph.lookup import is_choice, pick, slots_of, store
from likelier.graph.scan import State
from likelier.graph.walk import in_order, substitute, symbols
from likelier.language.responses import (
    causal_order,
    columns_drawn_along,
    read_by_model,
)
from likelier.language.structure import Observation, Structure
from likelier.model.likelihood import STARTS_SEQUENCE, all_resting
from likelier.model.recording import Recording, recording_of
from likelier.model.sample import Sample, evaluator
from likelier.tables.spelling import number_label

_MOST_EXPANDED = 20_000_000
_WAS_MISSED = symbol("whether the observed trial was missed", BY_ROW)


def copies_of(weights: Floats, sample: Sample, has_state: bool, describe: Callable[[Ints], str]) -> Ints:
    """How often to draw each of the sample's rows, whose weights are not all 0 or 1."""
    if has_state:
        raise ModelError("A row of a sequence cannot be drawn several times, so its weight must be 0 or 1.")
    if weights.sum() > _MOST_EXPANDED:
        raise DataError(
            f"The weights stand for {weights.sum():,.0f} rows, and at most {_MOST_EXPANDED:,} can be "
            "simulated. Give the data as counts, with binomial or multinomial."
        )
    if len(odd := np.flatnonzero(weights != np.abs(np.rint(weights)))):
        place, weight = describe(np.sort(sample.table_rows(odd))), number_label(weights[odd[0]])
        raise DataError(f"Simulation needs weights that count rows, but the weight is {weight} in {place}.")
    return weights.astype(np.int64)


def simulate_responses(
    structure: Structure,
    observations: Sequence[Observation],
    sample: Sample,
    parameters: Mapping[Expr, Floats],
    rng: np.random.Generator,
    describe: Callable[[Ints], str],
    keep_missing: bool,
) -> dict[Expr, Floats]:
    """New columns for the responses. `parameters` has a value per unit, and `describe` puts table rows into words.

    A row that needs a blank predictor gets a blank. With `keep_missing`, so does one whose response is blank now,
    unless that is because the trial was missed, and the model draws which trials are.
    """
    staged = [recording_of(structure, column, sample) for column in columns_drawn_along(structure)]
    leaves = [*(leaf for one in observations for leaf in one.columns), *(one.column for one in staged)]
    drawn = {leaf: np.full(len(sample), np.nan) for leaf in leaves}
    _refuse_stale_sources(structure, staged, sample)
    _refuse_replay(structure, observations, sample, set(drawn))
    blanks = frozenset(leaf for leaf, values in sample.columns.items() if np.isnan(values).any()) | frozenset(drawn)
    misses = _misses(observations, staged)
    plans = [_Plan(one, blanks, keep_missing, staged, misses) for one in causal_order(structure, observations)]
    # What the data never have on a missed trial, a simulation does not have there either.
    lapsing = [plan for plan in plans if plan.missed is not ZERO and _is_lacking_if(plan.missed, plan.lacks, sample)]
    states = all_resting(structure.states, blanks)
    has_feedback = not drawn.keys().isdisjoint(symbols(state.following for state in states))
    has_tables = any(slots_of(state.following) for state in states)
    is_long = bool(states) and sample.has_long_sequence
    if (has_feedback or has_tables) and is_long and not staged and all(plan.from_noise is not None for plan in plans):
        return _from_noise(plans, states, sample, parameters, rng, describe)
    leaves += [
        *(leaf for plan in plans for leaf in plan.leaves),
        *symbols(test for test, _ in misses),
        *symbols(x for one in staged for x in one.parts.values()),
    ]
    if is_long and not (has_feedback or has_tables):
        sample, states = sample.with_states(leaves, parameters, states)[0], []
    for rows, given in sample.walk(list(dict.fromkeys(leaves)), parameters, states):
        positions = np.arange(*rows.indices(len(sample))) if isinstance(rows, slice) else rows
        observed = {leaf: given[leaf] for leaf in drawn}
        given.update(new := {leaf: np.full(len(positions), np.nan) for leaf in drawn})
        before = given | observed
        for plan in plans:
            # A family may read its own old response: a multinomial's totals, or the time of censoring.
            own = given | {leaf: observed[leaf] for leaf in plan.columns}
            if plan.missed is not ZERO:
                own[_WAS_MISSED] = _values(before, len(positions), slice(None), plan.missed)
            # Together, since the probabilities of a softmax share most of their work.
            own |= zip(plan.together, evaluator(plan.together)(own), strict=True)
            applies = _values(given, len(positions), slice(None), plan.applies)
            chosen = np.flatnonzero(applies * _values(own, len(positions), slice(None), plan.drawable))
            values = partial(_values, own, len(positions), chosen)
            for test, rule in plan.rules:
                if (invalid := values(test) == 0).any():
                    raise _not_valid(describe(np.sort(sample.table_rows(positions[chosen[invalid]]))), rule)
            for leaf, draws in zip(plan.columns, np.atleast_2d(plan.family.sample(rng, values)), strict=True):
                new[leaf][chosen] = draws
            for recording in staged:
                _bring_into_line(recording, given, new)
        for plan in (plan for plan in plans if plan.missed is not ZERO):
            lacking = _values(given, len(positions), slice(None), plan.missed) != 0
            if plan not in lapsing:
                lacking &= keep_missing & (_values(before, len(positions), slice(None), plan.lacks) != 0)
            given.update({leaf: np.where(lacking, np.nan, given[leaf]) for leaf in plan.columns})
        for leaf, column in drawn.items():
            column[rows] = given[leaf]
    return drawn


def _misses(observations: Sequence[Observation], staged: Sequence[Recording]) -> list[tuple[Expr, set[Expr]]]:
    """The tests for a missed trial where the model draws that, each with the columns that it is drawn from or into."""
    found = []
    for one in observations:
        own = {*one.columns, *symbols([one.applies, *one.family.determinants()])}
        if family := with_deadline(one.family):
            found.append((one.applies & ~family.exact(one.response), own))
        found += [
            (one.applies & is_blank(recording.column), own | {*recording.parts})
            for recording in staged
            if any(sees_blanks(recording.parts[leaf]) for leaf in one.columns if leaf in recording.parts)
        ]
    return found


def _is_lacking_if(missed: Expr, lacks: Expr, sample: Sample) -> bool:
    are_missed, are_lacking = sample.values([missed, lacks]) != 0
    return bool(are_missed.any() and are_lacking[are_missed].all())


def _bring_into_line(recording: Recording, given: dict[Expr, Any], new: Mapping[Expr, Floats]) -> None:
    """The column takes a value that gives the stages drawn so far, and the other stages follow from that."""
    restored, lacking = recording.restored(given, new)
    given[recording.column] = np.where(lacking, given[recording.column], restored)
    for leaf in recording.parts:
        given[leaf] = np.where(np.isnan(new[leaf]), recording.part(leaf, given), new[leaf])


def _from_noise(
    plans: Sequence["_Plan"],
    states: Sequence[State],
    sample: Sample,
    parameters: Mapping[Expr, Floats],
    rng: np.random.Generator,
    describe: Callable[[Ints], str],
) -> dict[Expr, Floats]:
    """With the noise drawn in advance, responses are expressions in it, and the loop closes inside the states."""
    responses = {plan.columns[0]: NAN for plan in plans}
    noise: dict[Expr, Floats] = {}
    broken: list[tuple[Expr, str]] = []
    for number, plan in enumerate(plans):
        assert plan.from_noise is not None
        (leaf,) = plan.columns
        known = {other: x for other, x in responses.items() if other is not leaf}
        for kind, draw in ((UNIFORM, rng.random), (NORMAL, rng.standard_normal)):
            if kind in symbols([plan.from_noise]):
                known[kind] = symbol(f"{kind.name} {number}", BY_ROW)
                noise[known[kind]] = draw(len(sample))
        drawable, value, *tests = substitute([plan.drawable, plan.from_noise, *(x for x, _ in plan.rules)], known)
        broken += [(drawable & ~test, rule) for test, (_, rule) in zip(tests, plan.rules, strict=True)]
        responses[leaf] = where(drawable, value, responses[leaf])
    followings = substitute([state.following for state in states], responses)
    closed = [state._replace(following=x) for state, x in zip(states, followings, strict=True)]
    first_broken = choose([(test, position) for position, (test, _) in enumerate(broken)], -1)
    faults, *values = sample.with_columns(noise).values([first_broken, *responses.values()], parameters, closed)
    # Only the first fault is a cause: later rows of its sequence inherit its draw.
    if len(rows := np.flatnonzero(faults >= 0)[:1]):
        raise _not_valid(describe(sample.table_rows(rows)), broken[int(faults[rows[0]])][1])
    return dict(zip(responses, values, strict=True))


def _not_valid(place: str, rule: str) -> DataError:
    return DataError(f"At these parameter values the model is not valid in {place}: {rule}.")


def _values(given: Mapping[Expr, Any], count: int, chosen: Ints | slice, x: Expr) -> Floats:
    return np.broadcast_to(given[x] if x in given else evaluator((x,))(given)[0], count)[chosen]


class _Plan:
    """Which rows of one observation can be drawn, and what must hold there."""

    def __init__(
        self,
        observation: Observation,
        blanks: frozenset[Expr],
        keep_missing: bool,
        staged: Sequence[Recording],
        misses: Sequence[tuple[Expr, set[Expr]]],
    ) -> None:
        family, y = observation.family, observation.response
        self.family, self.columns = family, observation.columns
        self.from_noise = family.from_noise()
        self.leaves = [*self.columns, *symbols([observation.applies, family.log_density(y), *family.arguments()])]
        predictors = blanks.difference(self.columns)
        incomplete = needs_blank([family.log_density(y), *family.arguments()], predictors)
        applies = observation.applies & ~needs_blank([observation.applies], blanks)
        recordings = [one for one in staged if not one.parts.keys().isdisjoint(self.columns)]
        for recording in recordings:
            # Where a blank is itself modelled it is drawn anew, and decides whether the other stages are.
            if of_blanks := {leaf for leaf, x in recording.parts.items() if sees_blanks(x)}:
                keep_missing = False
                applies &= ~is_blank(recording.column) if of_blanks.isdisjoint(self.columns) else ONE
        # A stage is selected by its column's new value. Any other test of the response is one for a blank in the old.
        self.applies, self.lacks = applies if recordings else ONE, family.is_missing(y)
        self.missed = any_of(test for test, own in misses if own.isdisjoint(self.columns) and not recordings)
        kept = ~self.lacks | (ZERO if self.missed is ZERO else truth(_WAS_MISSED)) if keep_missing else ONE
        self.drawable = ~incomplete & kept & (ONE if recordings else applies)
        rules = [(all_of(~is_blank(x) for x in family.arguments()), "an argument has no value", False)]
        rules += [(need.holds, f"an argument {need.problem}", need.of_support) for need in family.requirements(y)]
        rules += [(~one.applies | (one.low <= one.high), one.rule, one.of_support) for one in family.limits(y)]
        # Rules about the old response do not bind the new one, unless an argument reads it, as a total of counts does.
        unread = set(self.columns).difference(symbols(family.determinants()))
        self.rules = [
            (test, rule)
            for test, rule, of_support in rules
            if test is not ONE and (set(self.columns) if of_support else unread).isdisjoint(symbols([test]))
        ]
        self.leaves += symbols(test for test, _ in self.rules)
        self.together = (self.drawable, *(test for test, _ in self.rules), *family.arguments())


def _refuse_stale_sources(structure: Structure, staged: Sequence[Recording], sample: Sample) -> None:
    for one in staged:
        if len(one.parts) == 1 and one.column in read_by_model(structure) and not one.is_one_to_one(sample):
            response, column = next(iter(one.parts)).name.strip(), one.column.name.strip()
            raise ModelError(
                f"The model reads {column}, but what it draws is {response}, which does not say what {column} is. "
                f"To simulate, write the model in terms of {response} alone."
            )


def _covariate_terms(structure: Structure, sample: Sample, drawn: set[Expr]) -> set[Expr]:
    """The parts of the updates that are a parameter's value by group or covariate, and so hold no outcome.

    What stays the same through a sequence answers no response. Nor does anything in a design without responses, but
    there a column that is added to the state is still meant as an outcome: only an index or part of a rate is not.
    """
    nodes, changing = in_order(state.following for state in structure.states), {*drawn}
    changing |= {state.symbol for state in structure.states}
    for node in nodes:
        if not changing.isdisjoint(node.args):
            changing.add(node)
    within = sample.columns[STARTS_SEQUENCE][1:] == 0
    is_bare = all(np.isnan(sample.columns[leaf]).all() for one in structure.scored for leaf in one.columns)
    indexes = {key.place.text for term in structure.outline.indexed.values() for key in term.args} if is_bare else ()

    @cache
    def is_covariate(leaf: Expr) -> bool:
        return leaf.has_parameters or leaf.name in indexes or not (np.diff(sample.columns[leaf])[within] != 0).any()

    return {
        arg
        for node in nodes
        if node in changing
        for arg in node.args
        if arg.has_parameters and arg not in changing
        if (is_bare and node.op not in (ADD, SUB, where, pick, store)) or all(map(is_covariate, symbols([arg])))
    }


def _refuse_replay(structure: Structure, observations: Sequence[Observation], sample: Sample, drawn: set[Expr]) -> None:
    """An outcome that answered the observed response says nothing about a simulated one.

    An outcome is a column that the state reads and that the response of its own row does not depend on.
    """
    updates = [state.following for state in structure.states]
    if drawn.isdisjoint(symbols(updates)):
        return
    known = set(symbols(x for one in observations for x in (one.applies, one.family.log_density(one.response))))
    covariate_terms = _covariate_terms(structure, sample, drawn)

    def columns_in(*roots: Expr) -> set[Expr]:
        return set(symbols(roots)) - drawn

    def is_set_in_advance(node: Expr) -> bool:
        if node.has_parameters or node.op is frozen:
            return node in covariate_terms or not node.has_parameters
        if is_choice(node) and not drawn.isdisjoint(symbols(node.args[:1])):
            # A choice between columns by the response lists what each response would bring.
            each = list(map(columns_in, node.args[1:]))
            return all(each) and len(set().union(*each)) == sum(map(len, each))
        # A column that the response is compared with holds the right answer.
        return node.op is equal and not drawn.isdisjoint(node.args)

    for leaf in in_order(updates, lambda node: not is_set_in_advance(node)):
        if not leaf.args and leaf.varies and not leaf.has_parameters and leaf not in drawn and leaf not in known:
            name = leaf.name.strip()
            raise ModelError(
                f"The state reads a simulated response and the column {name}, whose values answered the observed "
                f'responses.\nSay how the task responds, such as "{name} ~ given bernoulli(chance[choice])", so that '
                f"each simulated response draws its own.\n"
                f'If {name} does not depend on the response, write preset({name}), or add "{name} = preset({name})".'
            )


def draw_many(
    observation: Observation, sample: Sample, parameters: Mapping[Expr, Floats], count: int, rng: np.random.Generator
) -> dict[Expr, Floats]:
    """The responses of `count` copies of a sample of one unit, one copy after another."""
    family = observation.family
    if isinstance(family, Binomial) and (largest := sample.values([family.n], parameters).max()) < count / 8:
        draws = _dealt(observation, sample, parameters, int(largest), count, rng)
    else:
        known = dict(zip(family.arguments(), sample.values(family.arguments(), parameters), strict=True))
        draws = family.sample(
            rng, lambda x: np.repeat(known[x] if x in known else sample.values([x], parameters)[0], count)
        )
    pairs = zip(observation.columns, np.atleast_2d(draws), strict=True)
    return {leaf: x.reshape(-1, count).T.ravel() for leaf, x in pairs}


def _dealt(
    observation: Observation,
    sample: Sample,
    parameters: Mapping[Expr, Floats],
    largest: int,
    count: int,
    rng: np.random.Generator,
) -> Floats:
    """Drawing how often each outcome occurs and then shuffling is the same, and several times quicker."""
    family, y, outcomes = observation.family, observation.response, np.arange(largest + 1.0)
    evaluate = evaluator((family.log_density(y), family.trials(y)))
    logged, trials = evaluate(sample.given(evaluate.symbols, parameters, slice(None)) | {y: outcomes[:, None]})
    logged = np.broadcast_to(np.where(outcomes[:, None] <= trials, logged, -np.inf), (len(outcomes), len(sample)))
    masses = np.exp(logged.T)
    # NumPy gives any rounding error to the last outcome, so that is 0, which every row can have.
    frequencies = rng.multinomial(count, (masses / masses.sum(axis=1, keepdims=True))[:, ::-1])
    draws = np.repeat(np.tile(outcomes[::-1], len(sample)), frequencies.ravel()).reshape(-1, count)
    return rng.permuted(draws, axis=1, out=draws).ravel()
