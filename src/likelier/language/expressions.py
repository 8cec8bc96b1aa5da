"""Turns terms into expressions, given what their names stand for."""

from __future__ import annotations

import difflib
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from typing import NamedTuple

from likelier import families
from likelier.errors import DataError, LikelierError, listing, message_of
from likelier.graph import elementary
from likelier.graph.blanks import or_blank
from likelier.graph.expr import NAN, ONE, ZERO, Expr, all_of, constant, fold, frozen, is_blank, total, where
from likelier.graph.lookup import pick, position
from likelier.graph.walk import symbols
from likelier.language import limits
from likelier.language.formulas import INSIDE_TERMS, WHOLE_TERMS
from likelier.language.functions import ELSEWHERE, FUNCTIONS, OPERATORS, OTHER_FUNCTIONS
from likelier.language.parser import COMPARISONS
from likelier.language.roles import ColumnFacts, Roles
from likelier.language.syntax import Apply, Formula, Index, Name, Number, Operation, Place, Term, Text, Vector
from likelier.special import stable
from likelier.tables import Table
from likelier.tables.spelling import twins


class TextAsNumber(Exception):
    """A column that holds text is used as a number. Whoever has the table can name the row."""

    def __init__(self, header: str, place: Place) -> None:
        self.header, self.place = header, place

    def explained(self, table: Table, advice: str = "") -> LikelierError:
        try:
            table.column(self.header).numbers()
        except DataError as error:
            labels = table.column(self.header).levels().labels
            if len(labels) == 2 and not advice:
                advice = f'\nFor 1 or 0, compare it: {self.place.text} == "{labels[-1]}".'
            return DataError(message_of(error) + f"{advice}\n{self.place.pointer()}")
        return self.place.error(f"{self.header} holds text, where a number is needed.")


class Value(NamedTuple):
    """One expression or a vector of them. Text is carried as its position among the model's words.

    `levels` names a vector's elements. `column` or `word` is set if the value is nothing but that.
    `is_default` marks the number that stands in for an absent column. Slots with several indices have the levels of
    each as `axes`, of which the last runs fastest.
    """

    items: tuple[Expr, ...]
    is_vector: bool = False
    is_text: bool = False
    levels: tuple[float | str, ...] = ()
    column: ColumnFacts | None = None
    word: str | None = None
    is_default: bool = False
    axes: tuple[tuple[float | str, ...], ...] = ()


def scalar(expression: Expr) -> Value:
    return Value((expression,))


class Translator(ABC):
    roles: Roles

    def __init__(self) -> None:
        self.words: dict[str, int] = {}
        self.symbol_of: dict[Expr, Expr] = {}
        self.depth = self.size = 0

    @abstractmethod
    def name(self, term: Name) -> Value: ...

    @abstractmethod
    def index(self, term: Index) -> Value: ...

    @abstractmethod
    def levels(self, term: Term) -> dict[float | str, str]: ...

    def code(self, level: float | str) -> float:
        """The number that stands for a level."""
        return float(self.words.setdefault(level, len(self.words))) if isinstance(level, str) else level

    def spend(self, operations: int, place: Place) -> None:
        self.size += operations
        limits.check_size(self.size, place)

    def value(self, term: Term) -> Value:
        self.depth += 1
        if self.depth > limits.DEPTH:
            raise term.place.error(f"Through its definitions, the model is nested more than {limits.DEPTH} deep.")
        result = self._translate(term)
        self.depth -= 1
        self.spend(len(result.items), term.place)
        if any(item is NAN for item in result.items):
            raise term.place.error("This has no value: it is not a number.")
        # A computed response is read through its own symbol, so that a simulation's draws reach the state.
        return result._replace(items=tuple(self.symbol_of.get(x, x) for x in result.items))

    def _translate(self, term: Term) -> Value:
        match term:
            case Number(number):
                return scalar(constant(number))
            case Text(word):
                return Value((constant(self.code(word)),), is_text=True, word=word)
            case Name():
                return self._named(term)
            case Index():
                return self.index(term)
            case Vector(args):
                return Value(tuple(self.single(arg) for arg in args), is_vector=True)
            case Apply():
                return self._apply(term)
            case Formula():
                raise term.place.error("linear(…) stands only where a fitted model uses it.")
        return self._operation(term)

    @cached_property
    def _defaults(self) -> dict[str, float]:
        return dict(self.roles.defaults)

    def _named(self, term: Name) -> Value:
        if (default := self._defaults.get(term.name)) is not None:
            return Value((constant(default),), is_default=True)
        return self.name(term)

    def numbers(self, term: Term) -> Value:
        return self._as_numbers(self.value(term), term)

    def _as_numbers(self, value: Value, term: Term) -> Value:
        if value.is_text and value.column and value.column.header is not None:
            labels, (code,) = value.column.labels, value.items
            numbers = [number for number in map(number_in, labels) if number is not None]
            if len(numbers) < len(labels) or not twins(labels):
                raise TextAsNumber(value.column.header, term.place)
            # Labels such as 1.1 and 1.10 are text only to keep them apart.
            return scalar(pick(position(code, [*map(self.code, labels)]), *numbers))
        if value.is_text:
            raise term.place.error("This is text, where a number is needed. Text can only be compared, by == or !=.")
        return value

    def single(self, term: Term) -> Expr:
        value = self.numbers(term)
        if value.is_vector:
            raise term.place.error("This is a vector, where one number is needed. Index it, or take its sum(…).")
        return value.items[0]

    def elementwise(self, function: Callable[..., Expr], values: Sequence[Value], place: Place) -> Value:
        vectors = [value for value in values if value.is_vector]
        lengths = sorted({len(vector.items) for vector in vectors})
        if len(lengths) > 1:
            raise place.error(f"These vectors differ in length: {lengths[0]} and {lengths[-1]}.")
        length = lengths[0] if vectors else 1
        self.spend(length * len(values), place)
        columns = [value.items if value.is_vector else value.items * length for value in values]
        levels, axes = next(((vector.levels, vector.axes) for vector in vectors if vector.levels), ((), ()))
        if any(vector.axes not in (axes, ()) for vector in vectors):
            raise place.error("These tables have other indexes, or the same in another order.")
        return Value(tuple(map(function, *columns)), bool(vectors), levels=levels, axes=axes)

    def _operation(self, term: Operation) -> Value:
        signs = term.operators
        if signs[0] in COMPARISONS:
            tests = [self._compare(sign, term.args[i], term.args[i + 1], term.place) for i, sign in enumerate(signs)]
            return self.elementwise(lambda *parts: all_of(parts), tests, term.place)
        values = [self.numbers(arg) for arg in term.args]
        if len(values) == 1:
            return self.elementwise(lambda x: {"-": -x, "+": x, "not": ~x}[signs[0]], values, term.place)

        def combine(first: Expr, *rest: Expr) -> Expr:
            steps = list(zip(signs, rest, strict=True))
            if len(steps) > 16 and signs[0] in "+-":
                return total([first, *(x if sign == "+" else -x for sign, x in steps)])
            return reduce(lambda so_far, step: OPERATORS[step[0]](so_far, step[1]), steps, first)

        return self.elementwise(combine, values, term.place)

    def _compare(self, sign: str, left: Term, right: Term, place: Place) -> Value:
        a, b = self.value(left), self.value(right)
        if sign in ("==", "!="):
            _refuse_other_case(a, b, right)
            _refuse_other_case(b, a, left)
            _refuse_twin(a, right)
            _refuse_twin(b, left)
            a, b = self.as_level_of(a, b), self.as_level_of(b, a)
            for one, other in ((a, b), (b, a)):
                # What logs a timeout is read as a blank.
                timeouts = one.column.timeouts if one.column and one.is_text == other.is_text else ()
                if other.items in [(constant(self.code(x)),) for x in timeouts]:
                    return scalar(is_blank(one.items[0]) if sign == "==" else ~is_blank(one.items[0]))
            for column in (x.column for x, other in ((a, b), (b, a)) if other.is_text and not x.is_text):
                if column and not column.levels and column.name in self.roles.with_levels:
                    advice = f'To simulate it, declare them, as in levels {column.name} = ["a", "b"].'
                    raise place.error(f"{column.name} has no values to compare with text. {advice}")
        if sign not in ("==", "!=") or not (a.is_text and b.is_text):
            a, b = self._as_numbers(a, left), self._as_numbers(b, right)
        return self.elementwise(OPERATORS[sign], [a, b], place)

    def as_level_of(self, value: Value, other: Value) -> Value:
        """Text that labels a level of a column of numbers, as "007" may, stands for that number."""
        if value.word is None or other.is_text or other.column is None:
            return value
        level = dict(zip(other.column.labels, other.column.levels, strict=True)).get(value.word, number_in(value.word))
        return value if level is None else scalar(constant(self.code(level)))

    def _apply(self, term: Apply) -> Value:
        name, args = term.name, term.args
        if name not in FUNCTIONS and name not in OTHER_FUNCTIONS:
            raise term.place.error(_unknown_function(name[:100]))
        wanted = {"where": 3, "min": len(args), "max": len(args)}.get(name, 1)
        if name == "softmax" and len(args) > 1:
            args = (Vector(args, term.place),)
        if len(args) != wanted or any(term.tags):
            raise term.place.error(f"{name} takes {wanted} argument(s), by position.")
        if name == "where":
            return self._where(term)
        if name in ("blank", "preset"):
            return self._of_data(name, args[0])
        if name in ("each", "cuts"):
            return self._each(args[0]) if name == "each" else self._cuts(args[0])
        values = [self.numbers(arg) for arg in args]
        first = values[0]
        if name in FUNCTIONS:
            return self.elementwise(FUNCTIONS[name], values, term.place)
        extreme = elementary.minimum if name == "min" else elementary.maximum
        if len(values) > 1:
            return self.elementwise(lambda *items: fold(extreme, items, ZERO), values, term.place)
        if not first.is_vector:
            raise term.place.error(f"{name} of one argument takes a vector, such as [a, b]. It does not run over rows.")
        if name == "softmax":
            return first._replace(items=tuple(stable.softmax(first.items)))
        if name == "bands":
            steps = itertools.pairwise([ZERO, *first.items, ONE])
            return Value(tuple(OPERATORS["-"](upper, lower) for lower, upper in steps), is_vector=True)
        return scalar(total(first.items) if name == "sum" else fold(extreme, first.items, ZERO))

    def _of_data(self, function: str, term: Term) -> Value:
        value = self.value(term)
        if any(item.has_parameters for item in value.items):
            raise term.place.error(f"{function} takes a column, or what is computed from columns alone.")
        if function == "preset":
            return value._replace(items=tuple(map(frozen, value.items)))
        if value.is_default:
            return scalar(ONE)
        return self.elementwise(lambda x: is_blank(or_blank(x, symbols([x]))), [value], term.place)

    def _each(self, term: Term) -> Value:
        """An indexed parameter at every level of its first index."""
        if not isinstance(term, Index):
            raise term.place.error("each takes an indexed parameter, such as each(v[response]).")
        levels = tuple(self.levels(term.args[0]))
        self.spend(len(levels), term.place)
        keys = [Text(level, term.place) if isinstance(level, str) else Number(level, term.place) for level in levels]
        return Value(tuple(self.single(term._replace(args=(key, *term.args[1:]))) for key in keys), True, levels=levels)

    def _cuts(self, term: Term) -> Value:
        """The column without its last level, as an index for what lies between one level and the next."""
        levels, value = self.levels(term), self.value(term)
        if len(levels) < 2:
            raise term.place.error(f"{term.place.text} has one level, so there is nothing to cut.")
        name = f"cuts({term.place.text})"
        return value._replace(column=ColumnFacts(name, None, levels=(*levels,)[:-1], labels=(*levels.values(),)[:-1]))

    def _where(self, term: Apply) -> Value:
        branches = [self.value(arg) for arg in term.args[1:]]
        is_text = all(branch.is_text for branch in branches)
        if not is_text:
            branches = [self._as_numbers(*pair) for pair in zip(branches, term.args[1:], strict=True)]
        return self.elementwise(where, [self.numbers(term.args[0]), *branches], term.place)._replace(is_text=is_text)


def _refuse_other_case(column: Value, word: Value, term: Term) -> None:
    """A part of the data may well lack a level, but one that differs only in case is a slip."""
    if column.column and column.is_text and word.word is not None and word.word not in column.column.labels:
        for label in column.column.labels:
            if label.casefold() == word.word.strip().casefold():
                raise term.place.error(
                    f'{column.column.name} is never "{word.word}", but it is "{label}". Case matters.'
                )


def _refuse_twin(column: Value, term: Term) -> None:
    """As a number, 1.10 would also be the item 1.1."""
    if column.column and isinstance(term, Number):
        alike = [label for label in column.column.labels if number_in(label) == term.value]
        if len(alike) > 1:
            raise term.place.error(f'{column.column.name} has {listing(alike)}. Quote the one meant: "{alike[-1]}".')


def number_in(word: str) -> float | None:
    """The number that a label spells, if any."""
    try:
        return {"true": 1.0, "false": 0.0}[word.lower()] if word.isalpha() else float(word)
    except (KeyError, ValueError):
        return None


def _unknown_function(name: str) -> str:
    if name in families.NAMES:
        return f"{name} is a family: it stands alone after ~, or inside mixture, censored, interval or truncated."
    if name in (*INSIDE_TERMS, *WHOLE_TERMS):
        return f"{name} stands only inside linear(…)" + (
            ", and there inside no other call." if name in WHOLE_TERMS else "."
        )
    known = [*FUNCTIONS, *OTHER_FUNCTIONS, *families.NAMES, "linear"]
    bare = name.rpartition(".")[2].lower()
    near = [ELSEWHERE[bare]] if bare in ELSEWHERE else difflib.get_close_matches(bare, known, 1, 0.7)
    advice = f"Did you mean {near[0]}?" if near else f"To multiply, write {name}*(…). A model is never run as code."
    return f"There is no function or family called {name}. {advice}"
