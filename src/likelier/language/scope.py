"""What each name of a model stands for: a column, a parameter, a definition, a state, or what is drawn unseen."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TypeVar

import numpy as np

from likelier.errors import listing
from likelier.graph.expr import BY_ROW, ZERO, Expr, all_of, constant, symbol, where
from likelier.graph.intervals import ANYTHING, UNIT, Interval
from likelier.graph.lookup import FEW, load, pick, position
from likelier.graph.walk import evaluate, symbols
from likelier.language import limits
from likelier.language.expressions import Value, number_in, scalar
from likelier.language.keys import Keys, label, looked_up, numbered_cells, over
from likelier.language.outline import Outline
from likelier.language.roles import CONSTANTS, ColumnFacts, Roles
from likelier.language.structure import BigIndex, Cell, Combination, Indexing, Lookup, Variable
from likelier.language.syntax import Apply, Hidden, Index, Name, Number, Place, Term, Text

Item = TypeVar("Item")


class Scope(Keys):
    """`bounds` gives the range of parameters by their full name, such as `w2[easy]`."""

    def __init__(
        self,
        outline: Outline,
        roles: Roles,
        facts: Sequence[ColumnFacts],
        bounds: Mapping[str, Interval],
        indexing: Indexing = Indexing(),  # noqa: B008 (it is immutable)
    ) -> None:
        super().__init__()
        self.outline, self.roles, self.bounds = outline, roles, bounds
        self.facts = {column.name: column for column in facts}
        self.variables: dict[Expr, Variable] = {}
        self.columns: dict[Expr, ColumnFacts] = {}
        self.parameters: dict[str, dict[str, Expr]] = {name: {} for name in roles.parameters}
        self.indexing, self._local = indexing, dict(indexing.local)
        self.known_cells: dict[str, dict[Cell, Expr]] = {}
        self.big_index: BigIndex | None = None
        self._known: dict[str, Value] = {}
        self._computed: dict[str, Value] = {}
        self._open: list[str] = []
        self._levels: dict[Term, dict[float | str, str]] = {}
        # The hidden variables that stand for a level and not for a symbol, and the states that differ by latent class.
        self.assumed: Combination = {}
        self.copied: set[str] = set()

    @contextmanager
    def assuming(self, combination: Combination) -> Iterator[None]:
        before, self.assumed, self._known = self.assumed, combination, dict(self._computed)
        try:
            yield
        finally:
            self.assumed, self._known = before, dict(self._computed)

    def code_all_words(self) -> None:
        for column in self.facts.values():
            for level in column.levels if column.is_text else ():
                self.code(level)

    def declare(self, variable: Variable) -> Expr:
        self.variables[leaf := variable.symbol] = variable
        return leaf

    def parameter(self, name: str, levels: tuple[str, ...] = (), span: Interval = ANYTHING) -> Expr:
        label = Variable(name, levels).label
        created = self.declare(Variable(name, levels, self.bounds.get(label, span)))
        return self.parameters.setdefault(name, {}).setdefault(label, created)

    def computed(self, name: str, value: Value) -> Value:
        """An expression in the columns as a symbol of its own, which stands for it from now on."""
        if not value.items[0].args:
            return value
        leaf = self.symbol_of.setdefault(value.items[0], symbol(f"{name} ", BY_ROW))
        self._computed[name] = value._replace(items=(leaf,))
        self._known = dict(self._computed)
        return self._computed[name]

    def written(self, leaf: Expr) -> Expr:
        """The expression that a `computed` symbol stands for. Anything else stands for itself."""
        return next((x for x, other in self.symbol_of.items() if other is leaf), leaf)

    def name(self, term: Name) -> Value:
        name = term.name
        if self._open[-1:] == [name] and name in self.facts:
            return self._column(name)
        if name in self._open:
            cycle = " → ".join([*self._open[self._open.index(name) :], name])
            raise term.place.error(f"{name} is defined by itself: {cycle}. To carry a value over rows, use state.")
        if name not in self._known:
            self._open.append(name)
            self._known[name] = self._meaning(term)
            self._open.pop()
        return self._known[name]

    def _meaning(self, term: Name) -> Value:
        name, outline = term.name, self.outline
        if name in outline.definitions:
            return self.value(outline.definitions[name].value)
        if name in outline.states:
            return self._state(name)
        if name in outline.effect_names:
            return scalar(self.declare(Variable(name, role="latent")))
        if name in outline.hidden:
            return self._hidden(outline.hidden[name])
        if name in self.facts:
            return self._column(name)
        if name in self.parameters:
            return self.index(outline.indexed[name]) if name in outline.indexed else scalar(self.parameter(name))
        if name in outline.levels:
            levels = outline.levels[name].values
            codes = tuple(constant(self.code(level)) for level in levels)
            return Value(codes, True, isinstance(levels[0], str), levels)
        if name in CONSTANTS:
            return scalar(constant(CONSTANTS[name]))
        raise term.place.error(f"The model has no name {name}. Its parameters are {listing(self.parameters)}.")

    def _column(self, name: str) -> Value:
        facts = self.facts[name]
        if name in self.outline.levels and facts.header is None:
            facts = facts._replace(is_text=isinstance(self.outline.levels[name].values[0], str))
        leaf = self.declare(Variable(name, (), facts.span, "data"))
        self.columns[leaf] = facts
        return Value((leaf,), is_text=facts.is_text, column=facts)

    def _hidden(self, one: Hidden) -> Value:
        if one.kind == "continuous":
            is_positive = one.distribution.name in ("gamma", "lognormal", "exponential", "weibull", "beta")
            span = (0.0, math.inf) if is_positive and len(one.distribution.args) < 3 else ANYTHING
            return scalar(self.declare(Variable(one.name, (), span, "hidden")))
        levels = self._hidden_levels(one)
        facts = ColumnFacts(
            one.name, None, isinstance(next(iter(levels)), str), ANYTHING, (*levels,), (*levels.values(),)
        )
        if one.name in self.assumed:
            return Value((constant(self.code(self.assumed[one.name])),), is_text=facts.is_text, column=facts)
        return Value((self.declare(Variable(one.name, role="hidden")),), is_text=facts.is_text, column=facts)

    def _hidden_levels(self, one: Hidden) -> dict[float | str, str]:
        call, declared = one.distribution, self.outline.levels.get(one.name)
        levels: Sequence[float | str]
        if one.kind == "chain" and isinstance(count := call.args[0], Number):
            if count.value not in range(limits.COMBINATIONS + 1):
                raise count.place.error(f"A chain has a whole number of states, up to {limits.COMBINATIONS}.")
            levels = [*map(float, range(1, int(count.value) + 1))]
        elif one.kind == "chain":
            levels = [*self.levels(call.args[0])]
        elif declared:
            levels = declared.values
        elif labels := [tag[0] for tag in call.tags if tag]:
            numbers = [x for x in map(number_in, labels) if x is not None]
            levels = numbers if len(numbers) == len(labels) else labels
        else:
            values = list(map(self.numbers, call.args))
            levels = values[0].levels or [*map(float, range(1, sum(len(x.items) for x in values) + 1))]
        if len({*levels}) < 2 or (declared and tuple(levels) != declared.values):
            raise call.place.error(f"{one.name} needs one list of at least two levels.")
        return {level: label(level) for level in levels}

    def _state(self, name: str) -> Value:
        target = self.outline.states[name].target
        classes = [x for x in self.assumed if name in self.copied and self.outline.hidden[x].kind == "class"]
        copy = tuple(f"{x} = {label(self.assumed[x])}" for x in classes)
        if isinstance(target, Name):
            return scalar(self.declare(Variable(name, copy, role="state")))
        axes = tuple(tuple(self.levels(key)) for key in target.args)
        if (size := math.prod(map(len, axes))) > limits.SLOTS:
            raise target.place.error(f"{name} has {size:,} slots. The limit is {limits.SLOTS:,}.")
        shaped = over(axes)
        if size > FEW and self._is_touched_by_slot(name):
            return shaped._replace(items=(self.declare(Variable(name, copy, role="state")),), is_vector=False)
        self.spend(size, target.place)
        cells = itertools.product(*axes)
        return shaped._replace(
            items=tuple(self.declare(Variable(name, (*map(label, x), *copy), role="state")) for x in cells)
        )

    def _compare(self, sign: str, left: Term, right: Term, place: Place) -> Value:
        """No table can add a level to a hidden variable, so a test for any other is a slip."""
        for side, other in ((left, right), (right, left)) if self.outline.hidden and sign in ("==", "!=") else ():
            if (
                isinstance(other, Number | Text)
                and (facts := self.value(side).column)
                and facts.name in self.outline.hidden
            ):
                self.literal_level(other, dict(zip(facts.levels, facts.labels, strict=True)))
        return super()._compare(sign, left, right, place)

    def _is_touched_by_slot(self, name: str) -> bool:
        """If rows read and write by keys, the state is one table, and costs nothing for the slots left alone."""
        outline = self.outline
        uses: list[Term] = [update.target for update in outline.updates if update.target.name == name]
        # Within a latent class's group, a reset sets every slot.
        is_refilled = outline.class_keys and {x.name for x in outline.resets} - {x.name for x in outline.class_keys}
        if not uses or is_refilled or self.value(outline.states[name].value).is_vector:
            return False
        for term in outline.terms():
            uses += [term] if isinstance(term, Name) else []
            if isinstance(term, Apply) and term.name == "each":
                uses += [Name(arg.name, arg.place) for arg in term.args if isinstance(arg, Index)]
        return not any(isinstance(term, Name) and term.name == name for term in uses)

    def levels(self, term: Term) -> dict[float | str, str]:
        """The levels that a term names, declared or else a column's own, each with its label."""
        if term not in self._levels:
            self._levels[term] = self._find_levels(term)
        return self._levels[term]

    def _find_levels(self, term: Term) -> dict[float | str, str]:
        if isinstance(term, Name) and term.name in self.outline.levels:
            return {level: label(level) for level in self.outline.levels[term.name].values}
        value = self.value(term)
        column = value.column
        if column is None and (codes := self.possible_values(value)):
            levels = sorted(list(self.words)[int(code)] for code in codes) if value.is_text else codes
            return {level: label(level) for level in levels}
        if column and column.name in self.outline.levels:
            return self.levels(Name(column.name, term.place))
        if column is None or not column.levels:
            advice = f"Name a column that has values, or declare them: levels {term.place.text} = [1, 2]."
            raise term.place.error(f"The levels of {term.place.text} are not known. {advice}")
        if len(column.levels) > limits.LEVELS:
            raise term.place.error(f"{column.name} has {len(column.levels):,} levels. The limit is {limits.LEVELS:,}.")
        return dict(zip(column.levels, column.labels, strict=True))

    def possible_values(self, value: Value) -> list[float]:
        """Of a test, or of what is computed from the levels of a few columns. Empty for anything else."""
        x = self.written(value.items[0])
        if value.is_vector or x.varies != BY_ROW:
            return []
        if x.op.boolean:
            return [0.0, 1.0]
        if x.op is where and not symbols(x.args[1:]):
            return sorted({branch.low for branch in x.args[1:]})
        leaves = symbols([x])
        levels = [[*map(self.code, self.columns[leaf].levels)] if leaf in self.columns else [] for leaf in leaves]
        if not 0 < math.prod(map(len, levels)) <= limits.LEVELS:
            return []
        values = evaluate(x, dict(zip(leaves, np.meshgrid(*levels), strict=True)))
        return list(np.unique(values[np.isfinite(values)]).tolist())

    def index(self, term: Index) -> Value:
        name = term.name
        if name in self.outline.effect_names:
            keys = next(effects.keys for effects in self.outline.effects if name in effects.names)
            if [key.place.text for key in term.args] != [key.place.text for key in keys]:
                raise term.place.error(f"The random effect {name} varies by {listing(key.name for key in keys)}.")
            return self.name(Name(name, term.place))
        if (hidden := self.outline.hidden.get(name)) and hidden.keys:
            if [key.place.text for key in term.args] != [key.place.text for key in hidden.keys]:
                raise term.place.error(f"The latent class {name} varies by {listing(key.name for key in hidden.keys)}.")
            return self.name(Name(name, term.place))
        if name in self.parameters:
            return scalar(self._indexed_parameter(term))
        vector = self.name(Name(name, term.place))
        if vector.axes and len(term.args) <= len(vector.axes):
            return self.part_of_table(vector, term)
        if not (vector.is_vector or vector.levels) or len(term.args) != 1:
            kind = "a column" if vector.column else "not a vector with one index"
            kind = f"a table with {len(vector.axes)} indexes" if vector.axes else kind
            raise term.place.error(f"{name} is {kind}, so it cannot be indexed like this.")
        key, levels = term.args[0], vector.levels or tuple(map(float, range(1, len(vector.items) + 1)))
        if not vector.is_vector:
            return scalar(load(vector.items[0], self.position(key, levels), len(levels)))
        if isinstance(key, Number | Text):
            item = vector.items[int(self.position(key, levels).low)]
        elif len(levels) > FEW:
            self.spend(len(levels), term.place)
            item = pick(self.position(key, levels), *vector.items)
        else:
            item = looked_up(list(zip(self.matches(key, levels).values(), vector.items, strict=True)))
        return Value((item,), is_text=vector.is_text)

    def _indexed_parameter(self, term: Index) -> Expr:
        name, cells = term.name, self.cells(term)
        if name in self.outline.switches:
            cells = {(old, old): ZERO for old, _ in cells} | cells
        keys, declared = self._kept(name, term.args), self._kept(name, self.outline.indexed[name].args)
        sets = [
            (self.literal_level(key, levels),) if isinstance(key, Number | Text) else tuple(levels)
            for key, levels in zip(keys, map(self.levels, declared), strict=True)
        ]
        if math.prod(map(len, sets)) < len(cells):
            cells = {cell: cells[cell] for cell in itertools.product(*sets)}
        is_gathered = name in self._local and not self.indexing.one_level
        is_sparse = len(cells) < math.prod(map(len, sets)) and not self.indexing.one_level
        if is_gathered or is_sparse or len(cells) > FEW:
            self.spend(len(cells), term.place)
            places = [self.position(key, levels) for key, levels in zip(keys, sets, strict=True)]
            combined, codes = numbered_cells(places, sets, cells)
            if is_sparse:
                self.lookups[combined, codes] = Lookup(combined, codes, listing(self.parameters[name], "or"))
            if is_gathered:
                self.big_index = BigIndex(places[self._local[name]], sets[self._local[name]])
            if is_gathered or len(cells) > FEW:
                return pick(position(combined, codes), *cells.values())
        tests = [self.matches(key, levels) for key, levels in zip(keys, sets, strict=True)]
        return looked_up(
            [(all_of(test[level] for test, level in zip(tests, cell, strict=True)), x) for cell, x in cells.items()]
        )

    def _kept(self, name: str, by_index: Sequence[Item]) -> tuple[Item, ...]:
        """Without the entry for the big index, if that is left out."""
        left_out = self._local.get(name) if self.indexing.one_level else None
        return tuple(item for index, item in enumerate(by_index) if index != left_out)

    def cells(self, term: Index) -> dict[Cell, Expr]:
        """An indexed parameter's value at each combination of levels."""
        name, declared = term.name, self.outline.indexed.get(term.name)
        if declared is None or len(declared.args) != len(term.args):
            raise term.place.error(f"Index {name} by the same columns everywhere, and at least once by their names.")
        if name not in self.known_cells:
            sets = [self.levels(key) for key in declared.args]
            occurring = dict(self.indexing.occurring).get(name)
            count = math.prod(map(len, sets)) if occurring is None else len(occurring)
            if count > limits.PARAMETERS:
                raise term.place.error(f"{name} has {count:,} levels. The limit is {limits.PARAMETERS:,} parameters.")
            self.spend(count, term.place)
            fixed = self._fixed_cells(name, sets)
            cells = self.known_cells[name] = {}
            if self.indexing.one_level and name in self._local:
                fixed, sets[self._local[name]] = {}, dict.fromkeys(sets[self._local[name]], "each")
            span = ANYTHING
            if name in self.outline.switches:
                occurring, span = tuple(itertools.permutations(sets[0], 2)), UNIT
                if stays := [value for (old, new), value in fixed.items() if old == new]:
                    raise stays[0].place.error("The chance of staying is what the others leave, so it cannot be set.")
            for cell in itertools.product(*sets) if occurring is None else occurring:
                if cell not in fixed:
                    labels = tuple(levels[level] for levels, level in zip(sets, cell, strict=True))
                    cells[self._kept(name, cell)] = self.parameter(name, labels, span)
            for cell, value in fixed.items():
                cells[cell] = self._fixed(value)
        return self.known_cells[name]

    def _fixed(self, term: Term) -> Expr:
        """A cell is the same under every combination."""
        if not self.outline.hidden:
            return self.single(term)
        with self.assuming({}):
            value = self.single(term)
        if any(leaf in self.variables and self.variables[leaf].role == "hidden" for leaf in symbols([value])):
            raise term.place.error("One level of a parameter cannot be set from a hidden variable. Use where(…).")
        return value

    def _fixed_cells(self, name: str, sets: Sequence[Mapping[float | str, str]]) -> dict[Cell, Term]:
        fixed = {}
        for definition in self.outline.level_definitions:
            target = definition.target
            if target.name == name and isinstance(target, Index):
                if len(target.args) != len(sets):
                    raise target.place.error(f"{name} has {len(sets)} index(es).")
                fixed[tuple(map(self.literal_level, target.args, sets))] = definition.value
        return fixed
