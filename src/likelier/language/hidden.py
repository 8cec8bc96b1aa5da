"""Sums and integrates a model's hidden variables out, which leaves ordinary families and states.

The model is translated once for each combination of the discrete ones' levels, and an observation is the mixture of
those translations. What earlier rows say of a chain or a latent class is carried as states: the forward algorithm.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from likelier.errors import ModelError, listing, message_of
from likelier.families.base import Family, Limit
from likelier.families.curve import Curve
from likelier.families.integrated import Continuous, Integrated
from likelier.families.shares import share_limits, sum_limits
from likelier.families.summed import Belief, Summed
from likelier.graph.expr import BY_ROW, MUL, ONE, ZERO, Expr, any_of, fold, frozen, gate, total, where
from likelier.graph.intervals import ANYTHING, Interval
from likelier.graph.lookup import store
from likelier.graph.scan import Backward, State, moved_by
from likelier.graph.walk import in_order, substitute, symbols
from likelier.language import limits
from likelier.language.keys import label
from likelier.language.markov import first_chances, next_chances
from likelier.language.responses import values_read
from likelier.language.scope import Scope
from likelier.language.states import blank_tests, states_of
from likelier.language.structure import ENDS_PART, Chain, Combination, Hidden, Observation, Variable
from likelier.language.syntax import Name, Term
from likelier.special.logarithmic import log_weighted_sum

_ROLES = {"class": "latent class", "chain": "chain", "discrete": "hidden variable", "continuous": "hidden variable"}


class Builders(NamedTuple):
    """Under the scope's present assumptions: the observations as written, and the family that a term stands for."""

    observations: Callable[[], list[Observation]]
    family: Callable[[Term], Family | None]


class _Case(NamedTuple):
    """The model at one combination. `chances` are those of its classes' levels, and of its levels drawn in the row."""

    observations: list[Observation]
    continuous: tuple[Continuous, ...]
    chances: tuple[Expr, Expr]
    first: Expr
    following: list[Expr]
    states: list[State]
    limits: list[Limit]


def without_hidden(scope: Scope, build: Builders) -> tuple[tuple[Observation, ...], tuple[State, ...], Hidden]:
    return _Elimination(scope, build).result()


class _Elimination:
    def __init__(self, scope: Scope, build: Builders) -> None:
        self.scope, self.build, self.statements = scope, build, scope.outline.hidden
        self.symbols = {name: scope.value(Name(name, one.place)).items[0] for name, one in self.statements.items()}
        self.classes, self.chains, self.discrete = (
            [name for name, one in self.statements.items() if one.kind == kind]
            for kind in ("class", "chain", "discrete")
        )
        names = [*self.classes, *self.chains, *self.discrete]
        self.levels = {name: tuple(scope.levels(Name(name, self.statements[name].place))) for name in names}
        if (count := math.prod(map(len, self.levels.values()))) > limits.COMBINATIONS:
            raise self.statements[names[-1]].place.error(
                f"The hidden variables have {count:,} combinations of levels. The limit is {limits.COMBINATIONS}."
            )
        self.combinations = [dict(zip(names, x, strict=True)) for x in itertools.product(*self.levels.values())]
        self.places = list(itertools.product(*(range(len(self.levels[name])) for name in self.chains)))
        self.per_place = math.prod(len(self.levels[name]) for name in self.discrete)
        self.per_class = len(self.places) * self.per_place
        self.continuous = [name for name in self._checked_order() if name not in names]

    def _checked_order(self) -> list[str]:
        """From a translation in which the hidden variables are symbols. It also tells which states need copies."""
        scope, name_of = self.scope, {leaf: name for name, leaf in self.symbols.items()}
        observations, states = self.build.observations(), list(states_of(scope))
        moved = {name: moved_by(states, [leaf]) for name, leaf in self.symbols.items()}

        def read(roots: Sequence[Expr]) -> list[str]:
            leaves = symbols(roots)
            return [name for name, own in moved.items() if not own.isdisjoint(leaves)]

        for state in states:
            name = scope.variables[state.symbol].name
            if others := [x for x in read([state.symbol]) if x not in self.classes]:
                raise scope.outline.states[name].place.error(
                    f"The state {name} reads {others[0]}, so it would need a value for every history of {others[0]}. "
                    "A state may read a latent class. Otherwise update it from the data, and use both in the response."
                )
            scope.copied |= {name} if read([state.symbol]) else set()
        for one in observations:
            if (names := read(_parts(one))) and (one.given or isinstance(one.family, Curve)):
                problem = "What is given is never scored" if one.given else "A curve has no family to weigh its values"
                raise one.place.error(f"{problem}, so it cannot read the hidden {names[0]}. Score it with a family.")
        needs, used = {}, {name for one in observations for name in read(_parts(one))}
        for name, own in self.statements.items():
            drawn, later = self._written(name)
            needs[name], is_early = read(drawn), own.kind in ("class", "chain")
            used |= {*needs[name], *read(later)} - {name}
            for other in (*needs[name], *read(later)) if own.kind != "continuous" else ():
                kind = self.statements[other].kind
                if kind == "continuous" or (is_early and other in needs[name] and kind != "class"):
                    raise own.place.error(f"The {_ROLES[own.kind]} {name} cannot depend on the {_ROLES[kind]} {other}.")
            if is_early and not {x.symbol for x in states}.isdisjoint(symbols(drawn)):
                raise own.place.error(f"{name} is drawn before the first row, so that draw cannot depend on a state.")
        if idle := [name for name in name_of.values() if name not in used]:
            raise self.statements[idle[0]].place.error(f"The hidden variable {idle[0]} is not used by the model.")
        try:
            return list(TopologicalSorter(needs).static_order())
        except CycleError as cycle:
            circle = cycle.args[1]
            raise self.statements[circle[0]].place.error(
                f"{circle[0]} is drawn from itself: {' → '.join(circle)}."
            ) from None

    def _written(self, name: str) -> tuple[Sequence[Expr], Sequence[Expr]]:
        """What decides its draw, and for a chain its later steps."""
        one = self.statements[name]
        if one.kind == "chain":
            return first_chances(self.scope, one), next_chances(self.scope, one)
        return self._family(name).determinants() if one.kind == "continuous" else self._chances(name), ()

    def _family(self, name: str) -> Family:
        call = self.statements[name].distribution
        family = self.build.family(call)
        if family is None or family.discrete or family.columns > 1 or family.parts() or family.name == "custom":
            raise call.place.error(
                "A hidden variable is markov(…), categorical(…), or a plain continuous family such as normal(m, s). "
                "For a mixture, let a categorical one choose the arguments."
            )
        return family

    def _chances(self, name: str) -> tuple[Expr, ...]:
        """By level."""
        call, levels = self.statements[name].distribution, self.levels[name]
        if any(tag and tag[1] == "=" for tag in call.tags) or len({tag is None for tag in call.tags}) > 1:
            raise call.place.error("categorical takes probabilities in order or with labels, as in (a: p, b: 1 - p).")
        chances = [x for arg in call.args for x in self.scope.numbers(arg).items]
        if len(chances) != len(levels):
            raise call.place.error(f"{name} has {len(levels)} levels, and categorical {len(chances)} probabilities.")
        if call.tags[0]:
            labelled = dict(zip((tag[0] for tag in call.tags if tag), chances, strict=False))
            if {*labelled} != {*map(label, levels)}:
                raise call.place.error(f"The labels must be the levels of {name}: {listing(map(label, levels))}.")
            chances = [labelled[label(level)] for level in levels]
        return tuple(chances)

    def _case(self, combination: Combination) -> _Case:
        scope, found = self.scope, list[Limit]()

        def checked(name: str, chances: Sequence[Expr]) -> Sequence[Expr]:
            try:
                found.extend(sum_limits(chances, f"The probabilities of {name}"))
            except ModelError as error:
                raise self.statements[name].place.error(message_of(error)) from None
            found.extend(x for p in chances for x in share_limits(p, f"each probability of {name}", ONE))
            return chances

        def joint(names: Sequence[str], chances: Callable[[str], Sequence[Expr]]) -> Expr:
            own = (checked(x, chances(x))[self.levels[x].index(combination[x])] for x in names)
            return fold(MUL, own, ONE)

        with scope.assuming(combination):
            steps = [checked(name, self._steps(name, combination[name])) for name in self.chains]
            continuous = tuple(Continuous(self.symbols[name], self._family(name)) for name in self.continuous)
            return _Case(
                [_integrated(one, continuous) for one in self.build.observations()],
                continuous,
                (joint(self.classes, self._chances), joint(self.discrete, self._chances)),
                joint(self.chains, lambda name: first_chances(scope, self.statements[name])),
                [fold(MUL, (own[i] for own, i in zip(steps, place, strict=True)), ONE) for place in self.places],
                list(states_of(scope)),
                found,
            )

    def _steps(self, name: str, level: float | str) -> list[Expr]:
        """Like any state, a chain stays as it is where its update needs a blank."""
        chances = next_chances(self.scope, self.statements[name])
        is_blank = any_of(blank_tests(chances))
        return [where(is_blank, float(x == level), p) for x, p in zip(self.levels[name], chances, strict=True)]

    def _carried(self, name: str, count: int, support: Interval = (0.0, math.inf)) -> list[Expr]:
        return [self.scope.declare(Variable(name, (str(i + 1),), support, "state")) for i in range(count)]

    def result(self) -> tuple[tuple[Observation, ...], tuple[State, ...], Hidden]:
        cases = list(map(self._case, self.combinations))
        count, width, step = len(cases) // self.per_class, len(self.places), self.per_place
        evidence = self._carried("the evidence for a class", count, ANYTHING) if self.classes else [ZERO]
        ahead = self._carried(f"the chance of {listing(self.chains)}", count * width) if self.chains else [ONE] * count
        within = _in_runs([ahead[i // step] * case.chances[1] for i, case in enumerate(cases)], self.per_class)
        before = Belief(tuple(case.chances[0] for case in cases[:: self.per_class]), tuple(evidence), within)
        observations, after = _summed(cases, before)
        filtered = [x for own in after.within for x in own]
        responses = {leaf for one in observations for leaf in one.columns}

        own_states = list(dict.fromkeys(state for case in cases for state in case.states))
        states = list(own_states)
        for i, leaf in enumerate(ahead if self.chains else ()):
            members = range(i // width * self.per_class, (i // width + 1) * self.per_class)
            steps = _preset([cases[s].following[i % width] for s in members], responses)
            later = total(gate(filtered[s], p) for s, p in zip(members, steps, strict=True))
            states.append(State(leaf, cases[i * step].first, later))
        groups, parts = self._groups()
        states = [self._renewed(state) for state in states] if parts else states
        states += map(State, evidence, itertools.repeat(ZERO), after.evidence if self.classes else ())

        smoothed, hindsight, backward = self._looking_back(cases, ahead, before, after, bool(parts))
        read = [x for case in cases for one in case.observations for x in (one.applies, *one.family.determinants())]
        read += [x for case in cases for x in case.following] + [x for state in own_states for x in state]
        firsts, drawn = tuple(case.first for case in cases[::step]), tuple(case.chances[1] for case in cases)
        chain = Chain(firsts, drawn, tuple(tuple(case.following) for case in cases))
        hidden = Hidden(
            chain=chain if self.chains and not self.classes else None,
            combinations=tuple(self.combinations),
            chances={"expected": before.chances, "filtered": after.chances, "smoothed": tuple(smoothed)},
            backward=tuple(backward),
            hindsight=hindsight,
            continuous=tuple(case.continuous for case in cases),
            priors={name: self._chances(name) for name in (*self.classes, *self.discrete)},
            copied=frozenset(self.scope.copied),
            groups=groups,
            parts=parts,
            optional=frozenset(responses - values_read(read)),
        )
        return observations, tuple(states), hidden

    def _looking_back(
        self, cases: Sequence[_Case], ahead: Sequence[Expr], before: Belief, after: Belief, has_parts: bool
    ) -> tuple[list[Expr], Expr, list[Backward]]:
        """The smoothed chances, the hindsight, and the states that they read.

        These carry how far the later rows raise each hidden state's chance, and each class's evidence in those rows.
        """
        count, width = len(before.shares), len(self.places)
        raised = self._carried("the rise of a hidden state", count * width) if self.chains else [ONE] * count
        later = self._carried("the later evidence for a class", count, ANYTHING) if self.classes else [ZERO]
        rises = [total(map(gate, x.following, raised[s // self.per_class * width :])) for s, x in enumerate(cases)]
        rises = [where(ENDS_PART, 1, x) for x in rises] if has_parts else rises
        within = _in_runs([*map(gate, itertools.chain(*after.within), rises)], self.per_class)
        by_state = _in_runs([*itertools.chain(*within)], self.per_place)
        backward = [
            Backward(leaf, ONE, where(old > 1e-300, total(own) / old, 0))
            for leaf, old, own in zip(raised if self.chains else (), ahead, by_state, strict=False)
        ]
        of_row = substitute(after.evidence, dict.fromkeys(before.evidence, ZERO))
        backward += [Backward(leaf, ZERO, leaf + x) for leaf, x in zip(later, of_row, strict=True) if self.classes]
        whole = Belief(after.shares, (*map(Expr.__add__, after.evidence, later),), within)

        def log_later(belief: Belief) -> Expr:
            """The log density of the later rows, up to a term that the belief does not change."""
            raising = map(total, _in_runs([*map(gate, itertools.chain(*belief.within), rises)], self.per_class))
            both = log_weighted_sum([*map(gate, belief.shares, raising)], [*map(Expr.__add__, belief.evidence, later)])
            return both - log_weighted_sum(belief.shares, belief.evidence)

        return [*whole.chances], log_later(after) - log_later(before) if backward else ZERO, backward

    def _groups(self) -> tuple[tuple[Expr, ...], tuple[Expr, ...]]:
        """The columns that stay the same through a latent class's group, and those by which states reset within it."""
        if not self.classes:
            return (), ()
        scope, statements = self.scope, [self.statements[name] for name in self.classes]
        if len({frozenset(key.name for key in one.keys) for one in statements}) > 1:
            raise statements[-1].place.error("All latent classes of a model must vary by the same columns.")
        if strange := [key for key in statements[0].keys if scope.value(key).items[0].varies != BY_ROW]:
            raise strange[0].place.error("A latent class varies by a column.")
        keys = tuple(dict.fromkeys(scope.value(key).items[0] for key in statements[0].keys))
        resets = (scope.value(name).items[0] for name in scope.outline.resets)
        return keys, tuple(dict.fromkeys(x for x in resets if x not in keys))

    def _renewed(self, state: State) -> State:
        """A group is one sequence, since its class stays. So the last row before a reset sets the first value again."""
        if state.initial.varies & BY_ROW:
            raise self.scope.outline.resets[0].place.error(
                "With latent classes, whatever begins anew within a group must begin at numbers or parameters."
            )
        assert state.following.op is not store
        following = where(blank_tests([state.following])[0], state.symbol, state.following)
        return state._replace(following=where(frozen(ENDS_PART), state.initial, following))


def _in_runs(values: Sequence[Expr], length: int) -> tuple[tuple[Expr, ...], ...]:
    return tuple(tuple(values[begin : begin + length]) for begin in range(0, len(values), length))


def _parts(one: Observation) -> list[Expr]:
    return [one.family.log_density(one.response)] if not isinstance(one.family, Curve) else one.family.arguments()


def _preset(steps: Sequence[Expr], responses: set[Expr]) -> list[Expr]:
    """Unless the steps read a response, their columns are predictors, and no outcomes for a simulation to draw."""
    if not responses.isdisjoint(symbols(steps)):
        return list(steps)
    data = (x for x in in_order(steps, lambda node: node.has_parameters) if x.varies == BY_ROW and x.op is not frozen)
    return substitute(steps, {x: frozen(x) for x in data})


def _integrated(one: Observation, continuous: Sequence[Continuous]) -> Observation:
    needed, roots = list[Continuous](), _parts(one)
    for hidden in reversed(continuous):
        if hidden.symbol in symbols(roots):
            needed.insert(0, hidden)
            roots += hidden.family.determinants()
    if len(needed) > limits.INTEGRALS:
        raise one.place.error(
            f"This reads {len(needed)} continuous hidden variables, and the limit is {limits.INTEGRALS}. "
            "A sum of normal ones can be written as one."
        )
    if needed:
        one = one._replace(family=Integrated(one.family, tuple(needed)))
        try:
            one.family.log_kernel(one.response)
        except ModelError as error:
            raise one.place.error(message_of(error)) from None
    return one


def scores(one: Observation) -> Expr:
    return one.applies & ~one.family.is_missing(one.response)


def _summed(cases: Sequence[_Case], belief: Belief) -> tuple[tuple[Observation, ...], Belief]:
    """Each observation is conditional on those before it, except on others of its own response, which it excludes."""
    each = list(zip(*(case.observations for case in cases), strict=True))
    found, bounds = [same[0] for same in each], tuple(dict.fromkeys(x for case in cases for x in case.limits))
    integrated: dict[Expr, Observation] = {}
    for members in _by_response(each):
        before = belief
        for index in members:
            one, families = found[index], [same.family for same in each[index]]
            for hidden in (x for family in families if isinstance(family, Integrated) for x in family.hidden):
                if (first := integrated.setdefault(hidden.symbol, one)).columns != one.columns:
                    raise one.place.error(
                        f"{listing(first.names)} and {listing(one.names)} both read {hidden.symbol.name}. Join them in "
                        "one categorical response, or number the rows and write a random effect: "
                        f'"{hidden.symbol.name}[row] ~ normal(…)".'
                    )
            if any(family != families[0] for family in families):
                family = Summed.over(before, families, bounds)
                found[index] = one._replace(family=family)
                belief = before.after(family.logs(one.response))[1].where(scores(found[index]), belief)
    return tuple(found), belief


def _by_response(each: Sequence[Sequence[Observation]]) -> Iterator[list[int]]:
    """The observations of each response together, after those that they read, and otherwise as written."""
    members: dict[tuple[Expr, ...], list[int]] = {}
    for index, same in enumerate(each):
        members.setdefault(same[0].columns, []).append(index)
    reads: Mapping[tuple[Expr, ...], set[Expr]] = {
        columns: values_read(x for i in own for one in each[i] for x in (one.applies, *one.family.determinants()))
        for columns, own in members.items()
    }
    while members:
        free = (x for x in members if all(reads[x].isdisjoint(other) for other in members if other != x))
        yield members.pop(next(free, next(iter(members))))
