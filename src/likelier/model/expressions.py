"""A user's expressions in the names of a model that is already bound, and in any other column of its table."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

from likelier.errors import ModelError, listing, message_of, named
from likelier.families.integrated import Integrated, expectation, integrated
from likelier.families.summed import Summed
from likelier.graph.expr import ONE, Expr, choose, constant, gate, total
from likelier.graph.lookup import load
from likelier.graph.walk import symbols
from likelier.language.expressions import TextAsNumber, Value, scalar
from likelier.language.hidden import scores
from likelier.language.inlining import inlined
from likelier.language.keys import label
from likelier.language.parser import parse_expression
from likelier.language.roles import CONSTANTS, ColumnFacts, column_facts
from likelier.language.scope import Scope
from likelier.language.structure import Structure
from likelier.language.syntax import Apply, Index, Name, Term
from likelier.tables import Table
from likelier.tables.table import folded


class Expression(NamedTuple):
    """One number for each row. If it `is_text`, that is a position among the model's words.

    It is the mean of its `cases`: each value that the discrete hidden variables can give it, after its chance.
    """

    root: Expr
    is_text: bool
    cases: tuple[tuple[Expr, Expr], ...] = ()


def texts_of(option: str, texts: str | Iterable[str] | None) -> list[str]:
    """An option that takes one expression or several."""
    listed = [] if texts is None else [texts] if isinstance(texts, str) or not isinstance(texts, Iterable) else [*texts]
    if not all(isinstance(text, str) for text in listed):
        raise ModelError(named(option) + f' is {texts!r}. Give names or expressions as text, such as "log(rt)".')
    return list(dict.fromkeys(text.strip() for text in listed))


def with_expressions(
    structure: Structure, table: Table, texts: Iterable[str]
) -> tuple[Structure, list[dict[str, Expression]]]:
    """The model with the further columns that the texts read. Each text gives one expression, or one for each slot.

    What reads a hidden variable is its mean given all the responses.
    """
    known = {one.label for one in structure.variables.values() if one.role == "parameter"}
    # A header or a parameter's label need not be spelt as the language would have it.
    terms = {
        text: parse_expression(f"`{text}`" if (text in table.names or text in known) and "`" not in text else text)
        for text in texts
    }
    terms = {text: inlined(term, structure.outline.functions) for text, term in terms.items()}
    scope = _Scope(structure, table, _further_columns(structure, table, terms.values()))
    try:
        values = {text: scope.inferred(term, "smoothed") for text, term in terms.items()}
    except TextAsNumber as misuse:
        raise misuse.place.error(f"{misuse.header} holds text, where a number is needed.") from None
    found = []
    for text, value in values.items():
        slots = map(label, value.levels or range(1, len(value.items) + 1))
        names = [f"{text}[{slot}]" for slot in slots] if value.is_vector else [text]
        each = (Expression(x, value.is_text, scope.cases.get(x, ((ONE, x),))) for x in value.items)
        found.append(dict(zip(names, each, strict=True)))
    extended = replace(
        structure,
        columns={**structure.columns, **{x: y for x, y in scope.columns.items() if x not in structure.columns}},
        words=tuple(scope.words),
        lookups=tuple(dict.fromkeys([*structure.lookups, *scope.lookups.values()])),
    )
    return extended, found


def _further_columns(structure: Structure, table: Table, terms: Iterable[Term]) -> tuple[ColumnFacts, ...]:
    model, roles = structure.outline, structure.roles
    taken = {
        *dict(roles.data),
        *roles.parameters,
        *dict(roles.defaults),
        *model.states,
        *model.effect_names,
        *model.hidden,
    }
    headers = set(map(folded, table.names))
    names = dict.fromkeys(
        term.name
        for term in model.through_definitions(*terms)
        if isinstance(term, Name) and term.name not in taken
        if term.name in table.names or (folded(term.name) in headers and term.name not in model.definitions)
    )
    data = tuple((name, table.find(name)) for name in names)
    # As of responses, nothing is assumed of their values.
    return column_facts(roles._replace(data=data, responses=frozenset(names), single_trials=()), table)


class _Scope(Scope):
    """Gives the symbols of the `structure` again, and knows no parameter that it lacks."""

    def __init__(self, structure: Structure, table: Table, further: tuple[ColumnFacts, ...]) -> None:
        bounds = {one.label: one.support for one in structure.variables.values()}
        super().__init__(structure.outline, structure.roles, (*structure.facts, *further), bounds, structure.indexing)
        self.table, self.structure = table, structure
        self.cases: dict[Expr, tuple[tuple[Expr, Expr], ...]] = {}
        self.copied = set(structure.hidden.copied if structure.hidden else ())
        labelled = ((x, one) for x, one in structure.variables.items() if one.role != "data" and one.levels)
        self.by_label = {one.label: x for x, one in labelled if one.name not in self.copied}
        self.symbol_of = {x: leaf for leaf, x in structure.derived.items()}
        for word in (*structure.words, *(level for column in further if column.is_text for level in column.levels)):
            self.code(word)
        # A response that the table lacks may have been found to hold text.
        texts = {column.name for column in structure.columns.values() if column.is_text}
        self.facts |= {name: self.facts[name]._replace(is_text=True) for name in texts}

    def inferred(self, term: Term, given: str) -> Value:
        """The mean over the hidden variables. A discrete one by itself stands for the chance of each of its levels."""
        if (hidden := self.structure.hidden) is None:
            return self.value(term)
        values = []
        for case, combination in enumerate(hidden.combinations):
            with self.assuming(combination):
                value = self.value(term)
            if value.column and value.column.name in combination:
                tests = (constant(level == combination[value.column.name]) for level in value.column.levels)
                value = Value(tuple(tests), True, levels=value.column.levels)
            values.append(value._replace(items=tuple(self._integrated(x, case, given) for x in value.items)))
        if all(value.items == values[0].items for value in values):
            return values[0]
        if values[0].is_text:
            raise term.place.error("This is text that depends on a hidden variable, so it has no mean. Compare it.")
        means = []
        for each in zip(*(value.items for value in values), strict=True):
            cases = tuple(
                (total(compress(hidden.chances[given], (x is y for y in each))), x) for x in dict.fromkeys(each)
            )
            means.append(total(gate(*pair) for pair in cases))
            self.cases[means[-1]] = cases
        return values[0]._replace(items=tuple(means), column=None)

    def _integrated(self, x: Expr, case: int, given: str) -> Expr:
        """Responses share no continuous variable, so each has its own, given its own value."""
        assert self.structure.hidden
        if {own.symbol for own in self.structure.hidden.continuous[case]}.isdisjoint(symbols([x])):
            return x
        by_response: dict[tuple[Expr, ...], list[tuple[Expr, Integrated, Expr]]] = {}
        for one in self.structure.scored if given != "expected" else ():
            family = one.family.components[case] if isinstance(one.family, Summed) else one.family
            if isinstance(family, Integrated):
                by_response.setdefault(one.columns, []).append((scores(one), family, one.response))
        continuous = self.structure.hidden.continuous[case]
        seen = {own for ways in by_response.values() for _, family, _ in ways for own in family.hidden}
        x = expectation(tuple(own for own in continuous if own not in seen), x)
        for ways in by_response.values():
            theirs = tuple(own for own in continuous if any(own in family.hidden for _, family, _ in ways))
            means = [(test, integrated(theirs, family.given_hidden(y), x)[1]) for test, family, y in ways]
            x = choose(means, expectation(theirs, x))
        return x

    def _apply(self, term: Apply) -> Value:
        if self.structure.hidden and term.name in self.structure.hidden.chances and len(term.args) == 1:
            return self.inferred(term.args[0], term.name)
        return super()._apply(term)

    def _named(self, term: Name) -> Value:
        if term.name in self.by_label:
            return scalar(self.by_label[term.name])
        value = super()._named(term)
        if value.is_vector or term.name not in self.outline.states or not value.levels:
            return value
        # A state that is kept as one table.
        size = len(value.levels)
        return value._replace(items=tuple(load(value.items[0], constant(i), size) for i in range(size)), is_vector=True)

    def name(self, term: Name) -> Value:
        model, name = self.outline, term.name
        if model.is_free(name) and not any(name in x for x in (self.facts, self.parameters, model.levels, CONSTANTS)):
            own = listing(
                [*model.definitions, *model.states, *model.effect_names, *model.hidden, *self.roles.parameters], most=30
            )
            lacking = message_of(self.table._no_column(name))
            raise ModelError(lacking + f" The model's own names are {own}.\n{term.place.pointer()}")
        return super().name(term)

    def index(self, term: Index) -> Value:
        """A level may be written as results name it, as in w2[easy]."""
        keys = [key.place.text for key in term.args]
        if (spelt := f"{term.name}[{','.join(keys)}]") in self.by_label and not self.facts.keys() >= set(keys):
            return scalar(self.by_label[spelt])
        return super().index(term)
