"""Looks values up by keys: each is a level as written, or an expression that must be one of the levels at every row."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence

from likelier.errors import listing
from likelier.graph.expr import ZERO, Expr, choose, constant, equal, total
from likelier.graph.lookup import FEW, load, pick, position
from likelier.language.expressions import Translator, Value, number_in
from likelier.language.structure import Cell, Lookup
from likelier.language.syntax import Index, Number, Term, Text


def label(level: float | str) -> str:
    return level if isinstance(level, str) else f"{level:.15g}"


class Keys(Translator):
    """`lookups` gathers what the data are then checked for."""

    def __init__(self) -> None:
        super().__init__()
        self.lookups: dict[tuple[Expr, tuple[float, ...]], Lookup] = {}

    def part_of_table(self, table: Value, term: Index) -> Value:
        """A slot, or all those that the further indexes run over."""
        rest, first = over(table.axes[len(term.args) :]), self.first_slot(term.args, table.axes)
        width = max(len(rest.levels), 1)
        self.spend(len(table.items) + width, term.place)
        if not table.is_vector:
            return rest._replace(items=tuple(load(table.items[0], first + i, len(table.levels)) for i in range(width)))
        if len(table.items) > FEW * width:
            row = self.first_slot(term.args, table.axes[: len(term.args)])
            return rest._replace(items=tuple(pick(row, *table.items[i::width]) for i in range(width)))
        tests = self.tests_of_slots(term.args, table.axes)
        cases = list(zip(tests, table.items, strict=True))
        return rest._replace(items=tuple(looked_up(cases[i::width]) for i in range(width)))

    def first_slot(self, keys: Sequence[Term], axes: Sequence[Cell]) -> Expr:
        """The position of the first slot that these leading keys select."""
        return numbered_cells([*map(self.position, keys, axes), *[ZERO] * (len(axes) - len(keys))], axes, ())[0]

    def tests_of_slots(self, keys: Sequence[Term], axes: Sequence[Cell]) -> list[Expr]:
        """For each slot, the test that these leading keys select it. A blank in any key leaves all of them open."""
        if len(keys) == 1:
            tests = list(self.matches(keys[0], axes[0]).values())
        else:
            row = self.first_slot(keys, axes[: len(keys)])
            tests = [equal(row, i) for i in range(math.prod(map(len, axes[: len(keys)])))]
        return [test for test in tests for _ in range(math.prod(map(len, axes[len(keys) :])))]

    def literal_level(self, term: Term, levels: Mapping[float | str, str]) -> float | str:
        if isinstance(term, Number | Text):
            if term.value in levels:
                return term.value
            for level, written in levels.items():
                if term.value in (level, written) or number_in(str(term.value)) == level:
                    return level
        advice = " They are labels, so quote it." * (term.place.text in levels.values())
        raise term.place.error(f"{term.place.text} is not one of the levels: {listing(levels.values(), 'or')}.{advice}")

    def matches(self, key: Term, levels: tuple[float | str, ...]) -> dict[float | str, Expr]:
        """For each level, the test that the key is at it."""
        if isinstance(key, Number | Text):
            chosen = levels[int(self.position(key, levels).low)]
            return {level: constant(level == chosen) for level in levels}
        self.spend(len(levels), key.place)
        value = self._key(key, levels)
        return {level: equal(value, self.code(level)) for level in levels}

    def position(self, key: Term, levels: Cell) -> Expr:
        if isinstance(key, Number | Text):
            known = key.value in levels
            return constant(
                levels.index(key.value if known else self.literal_level(key, {x: label(x) for x in levels}))
            )
        return position(self._key(key, levels), tuple(map(self.code, levels)))

    def _key(self, key: Term, levels: Cell) -> Expr:
        value = self.value(key) if isinstance(levels[0], str) else self.numbers(key)
        if value.is_vector or value.is_text != isinstance(levels[0], str):
            raise key.place.error(f"This must be one of {listing(map(label, levels), 'or')} at each row.")
        self.expect(value.items[0], levels)
        return value.items[0]

    def expect(self, key: Expr, levels: Sequence[float | str]) -> None:
        codes = tuple(map(self.code, levels))
        self.lookups[key, codes] = Lookup(key, codes, listing(map(label, levels), "or"))


def over(axes: tuple[Cell, ...]) -> Value:
    """A value with these indexes, which has no items as yet."""
    if len(axes) < 2:
        return Value((), bool(axes), levels=axes[0] if axes else ())
    return Value((), True, levels=tuple(",".join(map(label, cell)) for cell in itertools.product(*axes)), axes=axes)


def numbered_cells(
    places: Sequence[Expr], sets: Sequence[Cell], cells: Iterable[Cell]
) -> tuple[Expr, tuple[float, ...]]:
    """Numbers the combinations of levels: a row's, from its positions among each index's levels, and each cell's."""
    strides = [math.prod(map(len, sets[index + 1 :])) for index in range(len(sets))]
    steps = [{level: i * stride for i, level in enumerate(of)} for of, stride in zip(sets, strides, strict=True)]
    codes = tuple(float(sum(step[level] for step, level in zip(steps, cell, strict=True))) for cell in cells)
    return total(place * stride for place, stride in zip(places, strides, strict=True)), codes


def looked_up(cases: Sequence[tuple[Expr, Expr]]) -> Expr:
    """Keys are checked against the data beforehand, so the last case needs no test."""
    possible = [(test, value) for test, value in cases if not (test.is_constant and test.low == 0)]
    return choose(possible[:-1], possible[-1][1]) if possible else constant(math.nan)
