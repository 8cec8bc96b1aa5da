"""Builds a model's structure from its text and a table."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

from likelier import families
from likelier.errors import ModelError, listing, message_of
from likelier.families.base import Call, Family, Limit
from likelier.families.curve import Curve
from likelier.families.wrapping import PROBE
from likelier.graph.expr import BY_ROW, ONE, VECTOR, ZERO, Expr, truth, where
from likelier.graph.intervals import Interval
from likelier.graph.walk import symbols
from likelier.language import limits, syntax
from likelier.language.expressions import TextAsNumber, Value, number_in, scalar
from likelier.language.hidden import Builders, without_hidden
from likelier.language.indexing import indexing_of
from likelier.language.keys import label
from likelier.language.linear import linears_of, refuse_inestimable, written_out
from likelier.language.outline import Outline
from likelier.language.responses import facts_of_design
from likelier.language.roles import ColumnFacts, Roles, assign_roles
from likelier.language.scope import Scope
from likelier.language.states import states_of
from likelier.language.structure import Effects, Hidden, Indexing, Observation, Structure
from likelier.language.syntax import Apply, Index, Name, Term
from likelier.language.timeouts import facts_on
from likelier.tables import Table


def bind(text: str, table: Table, parameters: frozenset[str] | None = None, simulating: bool = False) -> Structure:
    """The model on this table. `parameters` and `simulating` are as for `assign_roles`."""
    if not isinstance(text, str):
        raise ModelError(f'A model is text, such as "y ~ normal(a + b*x, sd)", not {type(text).__name__}.')
    model = written_out(text, table, parameters, simulating)
    roles = assign_roles(model, table.names, parameters, simulating)
    return bind_to(model, roles, facts_on(model, roles, table), table)


def bind_to(
    model: Outline, roles: Roles, facts: tuple[ColumnFacts, ...], table: Table, indexing: Indexing | None = None
) -> Structure:
    """`indexing` is that of an earlier binding, to keep its parameters on a table with other combinations of levels."""
    try:
        if indexing is not None:
            refuse_inestimable(structure := _structure(model, roles, facts, indexing), table)
            return structure
        indexing = indexing_of(Scope(model, roles, facts, {}), table) if model.indexed else Indexing()
        return _structure(model, roles, facts, indexing)
    except TextAsNumber as misuse:
        raise misuse.explained(table) from None


def of_one_level(structure: Structure) -> Structure:
    """The model of any one level of the big index: the shared parameters, and one level's own."""
    return _reindexed(structure, structure.indexing._replace(one_level=True))


def without_big_index(structure: Structure) -> Structure:
    """The same model and parameters, to be solved all together."""
    return _reindexed(structure, structure.indexing._replace(local=()))


@lru_cache(maxsize=128)
def _reindexed(structure: Structure, indexing: Indexing) -> Structure:
    found = _structure(structure.outline, structure.roles, structure.facts, indexing)
    if structure.priors is None:
        return found
    return replace(found, priors=structure.priors, is_unconstrained=structure.is_unconstrained)


@lru_cache(maxsize=128)
def _structure(model: Outline, roles: Roles, facts: tuple[ColumnFacts, ...], indexing: Indexing) -> Structure:
    # Two passes, because a parameter's symbol carries its bounds, and these are expressions themselves.
    bounds = _bounds(Scope(model, roles, facts, {}, indexing))
    scope = Scope(model, roles, facts, bounds, indexing)
    scope.code_all_words()
    # Responses first, so that whatever reads one does so through its symbol.
    written = [(statement, _responses(scope, statement)) for statement in model.observations]
    responses = [list(map(scope.computed, _names(statement), values)) for statement, values in written]

    def observed() -> list[Observation]:
        return [_observation(scope, *pair) for pair in zip(model.observations, responses, strict=True)]

    def family(term: Term) -> Family | None:
        return _FamilyBuilder(scope, term, scalar(PROBE), ONE, PROBE).family(term, 1)

    observations, states, hidden = (
        without_hidden(scope, Builders(observed, family))
        if model.hidden
        else (tuple(observed()), tuple(states_of(scope)), None)
    )
    effects = tuple(_effects(scope, statement) for statement in model.effects)
    for declared in model.levels.values():
        for level in declared.values:
            scope.code(level)
    used = {name for name, cells in scope.parameters.items() if cells or name in scope.known_cells}
    restrictions = tuple(_restrictions(scope) if hidden is None else _in_each_case(scope, hidden))
    _refuse_idle_statements(scope, used)
    resets = tuple(scope.value(name).items[0] for name in model.resets)
    if hidden and hidden.groups:
        # As keys, the covariates of the classes' chances have their blanks and their changes seen to.
        chances = (x for name, own in hidden.priors.items() if model.hidden[name].keys for x in own)
        resets = tuple(dict.fromkeys([*hidden.groups, *(x for x in symbols(chances) if x.varies == BY_ROW)]))
    parameters = tuple(parameter for cells in scope.parameters.values() for parameter in cells.values())
    linears, coefficients = linears_of(scope) if not indexing.one_level else ((), ())
    parameters = tuple(dict.fromkeys((*coefficients, *parameters)))
    if len(parameters) > limits.PARAMETERS:
        raise ModelError(f"The model has {len(parameters):,} parameters. The limit is {limits.PARAMETERS:,}.")
    return Structure(
        outline=model,
        roles=roles,
        variables=scope.variables,
        parameters=parameters,
        columns=scope.columns,
        derived={leaf: x for x, leaf in scope.symbol_of.items()},
        derived_texts=frozenset(y.items[0] for values in responses for y in values if y.is_text and not y.column),
        words=tuple(scope.words),
        observations=observations,
        restrictions=restrictions,
        states=states,
        resets=resets,
        effects=effects,
        lookups=tuple(scope.lookups.values()),
        facts=facts,
        indexing=indexing,
        cells=scope.known_cells,
        big_index=scope.big_index,
        linears=linears,
        hidden=hidden,
    )


def _sides(scope: Scope, term: Term) -> Sequence[Expr]:
    """What a restriction's side stands for. An indexed parameter stands for each of its levels."""
    model = scope.outline
    for _ in model.definitions:
        if isinstance(term, Name) and term.name in model.definitions and term.name not in scope.facts:
            term = model.definitions[term.name].value
    if isinstance(term, Name | Index) and term.name in model.indexed and term.name in scope.parameters:
        declared = model.indexed[term.name]
        if isinstance(term, Name) or all(isinstance(key, Name) for key in term.args):
            return list(scope.cells(declared).values())
    return scope.numbers(term).items


def _pairs(scope: Scope, restriction: syntax.Restriction) -> list[tuple[Expr, Expr]]:
    lows, highs = _sides(scope, restriction.low), _sides(scope, restriction.high)
    if any(all(side.is_constant for side in sides) and len(sides) == 1 for sides in (lows, highs)):
        return list(itertools.product(lows, highs))
    values = [scope.numbers(restriction.low), scope.numbers(restriction.high)]
    return [pair.args for pair in scope.elementwise(VECTOR, values, restriction.place).items]  # type: ignore[misc]


def _is_parameter(scope: Scope, x: Expr) -> bool:
    return x in scope.variables and scope.variables[x].role == "parameter"


def _bounds(scope: Scope) -> dict[str, Interval]:
    bounds: dict[str, Interval] = {}
    for restriction in scope.outline.restrictions:
        for low, high in _pairs(scope, restriction):
            for parameter, other in ((low, high), (high, low)):
                if other.is_constant and _is_parameter(scope, parameter):
                    lower, upper = bounds.get(parameter.name, parameter.range)
                    span = (lower, min(upper, other.low)) if parameter is low else (max(lower, other.low), upper)
                    if span[0] >= span[1]:
                        advice = f'To fix it, write "{parameter.name} = {label(other.low)}".'
                        raise restriction.place.error(f"The bounds of {parameter.name} leave it no room. {advice}")
                    bounds[parameter.name] = span
    return bounds


def _restrictions(scope: Scope) -> Iterator[Limit]:
    for restriction in scope.outline.restrictions:
        for low, high in _pairs(scope, restriction):
            holds = low <= high
            if holds is ZERO:
                raise restriction.place.error("This can never hold, given the model's other bounds and definitions.")
            if holds is not ONE:
                yield Limit(low, high, f'"{restriction.place.text}" must hold')


def _in_each_case(scope: Scope, hidden: Hidden) -> dict[Limit, None]:
    """A restriction holds whatever the hidden variables are."""
    found: dict[Limit, None] = {}
    for combination in hidden.combinations:
        with scope.assuming(combination):
            found |= dict.fromkeys(_restrictions(scope))
    for limit in found:
        if read := [x.symbol for x in hidden.continuous[0] if x.symbol in symbols([limit.low, limit.high])]:
            raise ModelError(
                f"{limit.rule}, but {read[0].name} is hidden. Choose its family for the values it may take."
            )
    return found


def _refuse_idle_statements(scope: Scope, used: set[str]) -> None:
    """A bound on a name that stands nowhere else is a slip, and would leave the intended parameter without it."""
    model = scope.outline
    named = [term for r in model.restrictions for term in model.through_definitions(r.low, r.high)]
    named += [*model.indexed.values(), *(definition.target for definition in model.level_definitions)]
    for term in named:
        if not isinstance(term, Name | Index) or term.name in used or term.name in scope.facts:
            continue
        if term.name in scope.parameters or (isinstance(term, Index) and model.is_free(term.name)):
            others = f" Its parameters are {listing(sorted(used))}." if used else ""
            raise term.place.error(f"{term.name} is not used by the model.{others}")


def _responses(scope: Scope, statement: syntax.Observation) -> list[Value]:
    *leading, last = statement.responses
    over_levels = scope.outline.is_over_levels(statement)
    values = [*map(scope.numbers, leading), scope.value(last) if over_levels else scope.numbers(last)]
    for term, value in zip(statement.responses, values, strict=True):
        if value.is_vector or value.items[0].varies != BY_ROW:
            raise term.place.error("What stands before ~ must be a column, or be computed from columns alone.")
    return values


def _names(statement: syntax.Observation) -> tuple[str, ...]:
    return tuple(term.name if isinstance(term, Name) else term.place.text for term in statement.responses)


def _observation(scope: Scope, statement: syntax.Observation, responses: list[Value]) -> Observation:
    columns = [value.items[0] for value in responses]
    applies = truth(scope.single(statement.condition)) if statement.condition else ONE
    if statement.condition and applies.has_parameters:
        raise statement.condition.place.error("The test after if must depend on the data alone. Use where(…).")
    response = VECTOR(*columns) if len(columns) > 1 else columns[0]
    builder = _FamilyBuilder(scope, statement.responses[-1], responses[-1], applies, response)
    family = builder.family(statement.model, len(columns))
    if family is None:
        if len(columns) > 1 or statement.given:
            raise statement.model.place.error("A family is needed here, such as normal(mean, sd).")
        family = Curve(scope.single(statement.model))
    if fixed := facts_of_design(family, response, scope.written(response)):
        for x in fixed:
            scope.computed(
                f"term {len(scope.symbol_of) + 1} of {listing(leaf.name.strip() for leaf in symbols([x]))}", scalar(x)
            )
        return _observation(scope, statement, responses)
    return Observation(_names(statement), response, family, applies, statement.given, statement.place)


class _FamilyBuilder:
    """Builds the families of one observation, whose last response may have levels."""

    def __init__(self, scope: Scope, term: Term, response: Value, applies: Expr, y: Expr) -> None:
        self.scope, self.term, self.response, self.applies = scope, term, response, applies
        self.y, self.calls = y, 0
        # While a race's one family stands for all its runners: which of them is built, and the vectors met.
        self.runner: int | None = None
        self.vectors: list[Value] = []

    def family(self, term: Term, width: int, depth: int = 0, mixed: bool = False) -> Family | None:
        definitions = self.scope.outline.definitions
        for _ in definitions:
            if isinstance(term, Name) and term.name in definitions:
                term = definitions[term.name].value
        if not isinstance(term, Apply) or term.name not in families.NAMES:
            return None
        self.calls += 1
        if depth > 8 or self.calls > 200:
            raise term.place.error("Families are nested more than 8 deep, or number more than 200, in one observation.")
        kind = families.family(term.name)
        inside = (x.name for x in self.scope.outline.through_definitions(term) if isinstance(x, Apply))
        if mixed and not kind.any_width and all(families.family(x).width == 1 for x in inside if x in families.NAMES):
            width = 1  # It may be a contaminant, which describes the response time alone.
        positional: list[Expr | Family] = []
        keywords: dict[str, Expr | Family] = {}
        inner_width = kind.inner_width or width
        is_spread = term.name == "race" and term.tags == (None,)
        for arg, tag in zip(term.args, term.tags, strict=True) if not is_spread else ():
            argument = self.family(arg, inner_width, depth + 1, term.name == "mixture") or self.packed(arg)
            if tag and tag[1] == "=":
                if tag[0] in keywords:
                    raise arg.place.error(f"The argument {tag[0]} is given twice.")
                keywords[tag[0]] = argument
            elif keywords:
                raise arg.place.error("An argument without a name cannot follow one with a name.")
            else:
                positional.append(argument)
        positional += self.runners(term.args[0], depth + 1) if is_spread else ()
        labels = [tag[0] for tag in term.tags if tag and tag[1] == ":"]
        if labels and (not kind.over_levels or len(set(labels)) != len(positional)):
            raise term.place.error(
                "Labels are for categorical and race: one for each alternative, and no two the same."
            )
        levels = self.levels(term, labels, positional or list(keywords.values())) if kind.over_levels else ()
        try:
            return kind.build(Call(tuple(positional), keywords, width, levels, self.y))
        except ModelError as error:
            raise term.place.error(message_of(error)) from None

    def runners(self, term: Term, depth: int) -> list[Expr | Family]:
        """One for each element of the vectors among the family's arguments."""
        found, self.vectors = list[Expr | Family](), []
        while not found or (self.vectors and len(found) < len(self.vectors[0].items)):
            self.runner = len(found)
            found.append(self.family(term, 1, depth) or self.packed(term))
        self.runner = None
        return found

    def packed(self, term: Term) -> Expr:
        value = self.scope.numbers(term)
        if value.is_vector and self.runner is not None:
            self.vectors.append(value)
            return self.scope.elementwise(lambda _, x: x, [self.vectors[0], value], term.place).items[self.runner]
        return VECTOR(*value.items) if value.is_vector else value.items[0]

    def levels(self, call: Apply, labels: list[str], arguments: Sequence[Expr | Family]) -> tuple[float, ...]:
        scope, column, first = self.scope, self.response.column, arguments[0]
        is_vector = isinstance(first, Expr) and first.op is VECTOR
        count = len(first.args) if isinstance(first, Expr) and is_vector else len(arguments)
        named = (
            scope.value(call.args[0]).levels if is_vector else next((x.levels for x in self.vectors if x.levels), ())
        )
        declared = isinstance(self.term, Name) and self.term.name in scope.outline.levels
        levels: Sequence[float | str]
        if labels:
            levels = self.labelled(call, labels)
        elif named and not declared:
            levels = named
        elif declared or (column and column.header is not None):
            levels = list(scope.levels(self.term))
        else:
            levels, possible = [float(level) for level in range(1, count + 1)], scope.possible_values(self.response)
            if possible and (self.response.is_text or not {*possible} <= {*levels}):
                levels = list(scope.levels(self.term))
        if len(levels) != count:
            raise call.place.error(
                f"{call.name} has {count} alternatives, but {self.term.place.text} has {len(levels)} levels: "
                f"{listing(map(label, levels))}. If some never occur, declare them all: "
                f"levels {self.term.place.text} = […]."
            )
        y = self.response.items[0]
        if column and column.header is None:
            scope.columns[y] = column._replace(is_text=isinstance(levels[0], str))
        elif self.response.is_text != isinstance(levels[0], str):
            name, held = self.term.place.text, "text" if self.response.is_text else "numbers"
            raise self.term.place.error(
                f"{name} must be one of {listing(map(label, levels), 'or')}, but holds {held}. "
                f"Recode it, or list its own values in the model's order: levels {name} = […]."
            )
        scope.expect(where(self.applies, y, float("nan")), levels)
        return tuple(map(scope.code, levels))

    def labelled(self, call: Apply, labels: list[str]) -> Sequence[float | str]:
        column = self.response.column
        numbers = [number for number in map(number_in, labels) if number is not None]
        if self.response.is_text or (len(numbers) < len(labels) and column and column.header is None):
            return labels
        if len(numbers) < len(labels):
            raise call.place.error(f"{self.term.place.text} holds numbers, so the labels must be those numbers.")
        return numbers


def _effects(scope: Scope, statement: syntax.RandomEffects) -> Effects:
    call, names = statement.distribution, statement.names
    args = [scope.single(arg) for arg in call.args]
    keywords: Mapping[str, Expr] = {tag[0]: arg for tag, arg in zip(call.tags, args, strict=True) if tag}
    if call.name == "normal" and len(names) == 1 and len(args) == 2 and set(keywords) <= {"mean", "sd"}:
        means, sds = [keywords.get("mean", args[0])], [keywords.get("sd", args[1])]
    elif call.name == "mvnormal" and len(args) == len(names) > 1 and not keywords:
        means, sds = [ZERO] * len(names), args
    else:
        raise call.place.error("A random effect is normal(mean, sd); several together are mvnormal(sd1, sd2, …).")
    if any(x in scope.variables and scope.variables[x].role == "hidden" for x in symbols(args)):
        raise call.place.error(
            "A random effect's distribution cannot read a hidden variable. Write u[subject] ~ normal(0, 1), and use "
            "m[z] + s[z]*u[subject]."
        )
    pairs = [(earlier, later) for i, later in enumerate(names) for earlier in names[:i]]
    return Effects(
        tuple(scope.single(Name(name, statement.place)) for name in names),
        tuple(means),
        tuple(sds),
        tuple(scope.parameter("cor", pair, (-1.0, 1.0)) for pair in pairs),
        tuple(dict.fromkeys(_key(scope, key) for key in statement.keys)),
    )


def _key(scope: Scope, key: Name) -> Expr:
    if (value := scope.value(key)).column is None:
        raise key.place.error("Random effects vary by a column.")
    return value.items[0]
