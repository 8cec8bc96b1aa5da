"""Writes each formula of a model out as ordinary statements.

A factor with treatment contrasts indexes a parameter, whose reference levels are set to 0, so that a row costs the same
however many levels there are. Any other column is an expression with a coefficient of its own.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from likelier import families
from likelier.arrays import Floats, Ints
from likelier.errors import DataError, listing
from likelier.language import aliasing, limits, syntax
from likelier.language.bases import weighted_sum
from likelier.language.expressions import TextAsNumber
from likelier.language.formulas import (
    Coefficient,
    ExpandedTerm,
    Expansion,
    Factor,
    Product,
    RandomTerm,
    in_full,
    variable_name,
)
from likelier.language.includes import read_by, terms_of
from likelier.language.indexing import has_only_occurring, occurring_cells
from likelier.language.outline import Outline
from likelier.language.predictors import Namer, Predictor, Predictors, stem_of
from likelier.language.roles import Roles
from likelier.language.structure import Cell
from likelier.language.syntax import Apply, Formula, Index, Name, Term, names_in, terms_in
from likelier.language.unparse import PRODUCT, literal, term_text
from likelier.tables import Table


def expansions_of(model: Outline, roles: Roles, table: Table, copies: Floats | None = None) -> tuple[Expansion, ...]:
    """In the order of the model's formulas. `copies` are the rows' weights."""
    taken, mentions = _names_in_use(model)
    scope = Predictors(model, roles, table, Namer(set(taken), mentions), copies)
    try:
        return tuple(_Writer(scope, formula, prefix).expansion() for formula, prefix in _prefixes(model).items())
    except TextAsNumber as misuse:
        raise misuse.explained(table) from None


@lru_cache(maxsize=128)
def _names_in_use(model: Outline) -> tuple[frozenset[str], frozenset[str]]:
    """As a `Namer` begins with them."""
    holding = {
        name
        for name, one in model.definitions.items()
        if any(isinstance(term, Formula) for term in model.through_definitions(one.value))
    }
    data = names_in(*model.formulas, *model.must_be_data()) | {
        *model.states,
        *model.effect_names,
        *model.levels,
        *model.hidden,
    }
    included = read_by([one for one in model.statements if isinstance(one.place.source, syntax.Titled)])
    return frozenset(holding | data | included), frozenset(read_by(model.statements) | model.definitions.keys())


@lru_cache(maxsize=128)
def _prefixes(model: Outline) -> Mapping[Formula, str]:
    """Each formula is named after the definition or argument that it stands in, and numbered if that has several."""
    if len(model.formulas) == 1:
        return dict.fromkeys(model.formulas, "")
    found: dict[Term, str] = {}
    for statement in model.statements:
        match statement:
            case syntax.Observation(responses):
                name = term_text(responses[0])
            case syntax.RandomEffects(effects):
                name = "_".join(effects)
            case syntax.Hidden(name):
                pass
            case syntax.Definition(target) | syntax.State(target) | syntax.Next(target):
                name = target.name
            case _:
                name = ""
        for term in terms_in(*terms_of(statement)):
            found.setdefault(term, name)
            if isinstance(term, Apply) and term.name in families.NAMES:
                for arg, tag, usual in zip(term.args, term.tags, _argument_names(term), strict=False):
                    own = tag[0] if tag else usual
                    found |= dict.fromkeys(terms_in(arg), own if model.observations == [statement] else f"{name}_{own}")
    stems = {formula: stem_of(found[formula]) for formula in model.formulas}
    names = {formula: stem if stem[:1].isalpha() else f"b{stem}" for formula, stem in stems.items()}
    counts, numbers = Counter(names.values()), {name: itertools.count(1) for name in names.values()}
    return {x: name + (str(next(numbers[name])) if counts[name] > 1 else "") for x, name in names.items()}


def _argument_names(call: Apply) -> Iterator[str]:
    family = families.family(call.name)
    # A family that takes any number of arguments holds them in fewer fields, which name none of them.
    names = list(family._fields())
    return iter(names) if len(names) >= len(call.args) else itertools.repeat(call.name)


class _Block(NamedTuple):
    """A name's part of a term: a product of the chosen `columns` of some variables, at each cell of the `keys`.

    Each key is a factor, with whether its reference level is left out. `places` is as for `Coefficient`.
    """

    stem: str
    columns: tuple[tuple[Predictor, int], ...]
    keys: tuple[tuple[Predictor, bool], ...]
    places: tuple[int | str, ...]

    @property
    def texts(self) -> list[str]:
        return [one.texts[column] for one, column in self.columns]

    def tests(self, cell: Cell) -> list[str]:
        return [one.test(level) for (one, _), level in zip(self.keys, cell, strict=True)]

    def labels(self, cell: Cell) -> list[str]:
        return [one.levels[level] for (one, _), level in zip(self.keys, cell, strict=True)]


class _Column(NamedTuple):
    """Of the design matrix. They sort in R's order, in which a term's first variable runs fastest."""

    order: tuple[int, ...]
    name: str
    cell: Cell


def _blocks(predictors: Mapping[int, Predictor], full: set[int], product: Product) -> Iterator[_Block]:
    own = [predictors[x] for x in product]
    is_key = [bool(one.key) and (x in full or not one.texts) for x, one in zip(product, own, strict=True)]
    keys = tuple((one, x not in full) for x, one, indexes in zip(product, own, is_key, strict=True) if indexes)
    choices: list[Sequence[int | str]] = [
        [one.key.name] if indexes and one.key else range(len(one.texts))
        for one, indexes in zip(own, is_key, strict=True)
    ]
    for backwards in itertools.product(*choices[::-1]):
        pairs = list(zip(own, places := backwards[::-1], strict=True))
        stems = [x for one, at in pairs for x in (one.stem, one.suffixes[at] if isinstance(at, int) else "") if x]
        yield _Block("_".join(stems), tuple((one, at) for one, at in pairs if isinstance(at, int)), keys, places)


class _Writer:
    def __init__(self, scope: Predictors, formula: Formula, prefix: str) -> None:
        self.scope, self.place, self.prefix, self.terms = scope, formula.place, prefix, scope.outline.formulas[formula]
        used = sorted(set().union(*self.terms.products, *(x for one in self.terms.random for x in one.products)))
        scope.definitions = []
        self.predictors = {x: scope.predictor(self.terms.variables[x]) for x in used}
        self.factors = {x: one for x, one in self.predictors.items() if one.key}
        complete = np.ones(len(scope.table), bool)
        for one in self.predictors.values():
            complete &= np.isfinite(one.x)
            if not complete.any():
                name = variable_name(one.term)
                raise DataError(
                    f"No row has a value for {name} and for the predictors before it.\n{one.term.place.pointer()}"
                )
        for one in self.factors.values():
            scope.coded(one, complete)
        self.rows = np.arange(len(complete)) if complete.all() else np.flatnonzero(complete)
        self.parameters: list[str] = []
        self.statements: list[str] = []
        # The names that have no coefficient left.
        self.aliased: set[str] = set()

    def blocks(self, products: Sequence[Product]) -> list[list[_Block]]:
        if sum(math.prod(len(self.predictors[x].texts) or 1 for x in product) for product in products) > limits.DENSE:
            raise self.place.error(f"This has more than {limits.DENSE:,} coefficients, which is the limit.")
        pairs = zip(in_full(products, self.factors), products, strict=True)
        return [list(_blocks(self.predictors, *pair)) for pair in pairs]

    def expansion(self) -> Expansion:
        scope, prefix, products = self.scope, self.prefix, self.terms.products
        named = [
            {scope.namer(prefix or "b" * bool(x.stem), x.stem or "intercept", is_own=False): x for x in blocks}
            for blocks in self.blocks(products)
        ]
        blocks = {name: block for term in named for name, block in term.items()}
        aliased, inestimable = self.restrict(named)
        parts = [self.summand(name, block) for name, block in blocks.items()]
        for offset in map(scope.plain, self.terms.offsets):
            scope.single(offset)
            parts.append(term_text(offset, PRODUCT))
        random = [part for term in self.terms.random for part in self.effects(term)]
        value = scope.namer(prefix, "predictor")
        fixed = scope.namer(prefix, "fixed") if random else value
        lines = [f"{value} = {' + '.join([fixed, *random])}"] * bool(random) + [f"{fixed} = {' + '.join(parts) or 0}"]
        lines += [*scope.definitions, *self.statements]
        lines += [f"parameters {', '.join(names)}"] if (names := [*blocks, *self.parameters]) else []
        read = names_in(*self.terms.variables, *self.terms.offsets)
        spelled = [Name(name, self.place) for name, header in scope.roles.data if name in read and header != name]
        lines += [f"data {', '.join(map(term_text, spelled))}"] * bool(spelled)
        terms = []
        for product, term in zip(products, named, strict=True):
            variables = tuple(variable_name(self.predictors[x].term) for x in product)
            coefficients = tuple(Coefficient(name, block.places) for name, block in term.items())
            terms.append(ExpandedTerm(":".join(variables), variables, coefficients))
        factors = tuple(
            Factor(one.key.name, tuple(one.levels), tuple(one.unused), any(x in product for product in products))
            for x, one in self.factors.items()
            if one.key
        )
        notes = [("Coding", one.note) for one in self.predictors.values() if one.note]
        notes += [("Left out", note) for note in aliased]
        return Expansion(prefix, value, fixed, "\n".join(lines), tuple(terms), factors, inestimable, tuple(notes))

    def summand(self, name: str, block: _Block) -> str:
        keys = [(term_text(one.key), one, is_contrast) for one, is_contrast in block.keys if one.key]
        if name in self.scope.outline.definitions or name in self.aliased:
            # One value holds for all the cells that have a coefficient.
            tests = [
                f"({key} != {literal([*one.levels][one.reference])})" for key, one, is_contrast in keys if is_contrast
            ]
            return "*".join([name, *tests, *block.texts])
        return "*".join([f"{name}[{', '.join(key for key, *_ in keys)}]" if keys else name, *block.texts])

    def cells(self, block: _Block) -> Sequence[Cell]:
        """Those that the language gives a parameter with these indices."""
        keys, sets = [one.key for one, _ in block.keys if one.key], [[*x.levels, *x.unused] for x, _ in block.keys]
        if has_only_occurring(self.scope, keys):
            return occurring_cells(self.scope, self.scope.table, keys)
        return list(itertools.islice(itertools.product(*sets), limits.PARAMETERS + 1))

    def restrict(self, named: Sequence[dict[str, _Block]]) -> tuple[list[str], str]:
        """Sets to 0 the reference cells and what the rows cannot tell. Gives notes on the latter, and `inestimable`."""
        model, columns, zeros, empty = self.scope.outline, [], dict[str, list[Cell]](), []
        blocks = {name: x for term in named for name, x in term.items() if name not in model.definitions}
        for number, term in enumerate(named):
            for name, block in ((name, block) for name, block in term.items() if name in blocks):
                cells, zeros[name] = self.cells(block), []
                self.scope.coefficients += len(cells)
                if self.scope.coefficients > limits.PARAMETERS:
                    raise self.place.error(
                        f"This has more than {limits.PARAMETERS:,} coefficients, which is the limit."
                    )
                positions = [{level: i for i, level in enumerate(one.levels)} for one, _ in block.keys]
                references = [one.reference if is_contrast else -1 for one, is_contrast in block.keys]
                given = self.given(name, block)
                if len(cells) < (possible := math.prod(map(len, positions))):
                    empty.append(
                        (listing((variable_name(one.term) for one, _ in block.keys), "by"), possible, len(cells))
                    )
                for cell in (cell for cell in cells if cell not in given):
                    at = [known.get(level, -1) for known, level in zip(positions, cell, strict=True)]
                    if any(i in (-1, reference) for i, reference in zip(at, references, strict=True)):
                        zeros[name].append(cell)
                        continue
                    order = [at.pop() if isinstance(place, str) else place for place in block.places[::-1]]
                    columns.append(_Column((number, *order), name, cell))
        columns.sort()
        is_aliased, direction = aliasing.aliased(self.design(blocks, columns), self.rows)
        labels = []
        for _, name, cell in itertools.compress(columns, is_aliased):
            zeros[name].append(cell)
            labels.append(f"{name}[{','.join(blocks[name].labels(cell))}]" if cell else name)
        self.aliased = zeros.keys() - {x.name for x in itertools.compress(columns, ~is_aliased)}
        self.aliased -= {one.target.name for one in model.level_definitions}
        for name, cells in (zeros | {name: [()] for name in self.aliased}).items():
            targets = (f"{name}[{', '.join(map(literal, cell))}]" if cell else name for cell in cells)
            self.statements += ["; ".join(f"{target} = 0" for target in targets)] * bool(cells)
        notes = [f"{a - b:,} of the {a:,} cells of {name}, which have no rows" for name, a, b in dict.fromkeys(empty)]
        notes += [
            f"{listing(labels)}, set to 0: the rows cannot tell {'it' if len(labels) == 1 else 'them'} from the others"
        ] * bool(labels)
        parts = [
            (weight, "*".join([*blocks[name].tests(cell), *blocks[name].texts]))
            for (_, name, cell), weight in zip(columns, direction.tolist(), strict=True)
            if weight
        ]
        for one in self.factors.values():
            parts += [(math.pi, one.test(level)) for level in one.unused]
            if one.unused:
                notes.append(
                    f"{variable_name(one.term)} = {listing(map(literal, one.unused))}, which no complete row has"
                )
        return notes, weighted_sum(parts) if parts else ""

    def given(self, name: str, block: _Block) -> set[Cell]:
        """The cells that the user's own statements define."""
        sets = [one.levels | dict.fromkeys(one.unused, "") for one, _ in block.keys]
        targets = [one.target for one in self.scope.outline.level_definitions if one.target.name == name]
        return {tuple(map(self.scope.literal_level, x.args, sets)) for x in targets if isinstance(x, Index)}

    def design(self, blocks: dict[str, _Block], columns: Sequence[_Column]) -> aliasing.Design:
        members: dict[str, dict[Cell, int]] = {}
        for position, (_, name, cell) in enumerate(columns):
            members.setdefault(name, {})[cell] = position
        plain, indexed = ([name for name in members if bool(blocks[name].keys) == kind] for kind in (False, True))
        finders = [_finder(blocks[name], members[name], len(columns)) for name in indexed]
        dense = np.array([members[name][()] for name in plain], np.int64)

        def read(rows: Ints) -> aliasing.Rows:
            bases = {id(one): one.basis(one.x[rows]) for one in self.predictors.values() if one.texts}

            def products(names: list[str]) -> Floats:
                found = np.ones((len(names), len(rows)))
                for values, name in zip(found, names, strict=True):
                    for one, column in blocks[name].columns:
                        values *= bases[id(one)][column]
                return found

            places = np.array([finder.places(rows) for finder in finders], np.int64).reshape(-1, len(rows))
            return aliasing.Rows(dense, products(plain), places, products(indexed))

        widest = np.zeros(len(columns), bool)
        widest[max(([*members[name].values()] for name in indexed), key=len, default=[])] = True
        return aliasing.Design(read, widest, len(members))

    def effects(self, term: RandomTerm) -> list[str]:
        """Adds the statements of a random term, and gives its summands."""
        scope, keys = self.scope, ", ".join(map(term_text, term.keys))
        group = "_".join(stem_of(variable_name(key)) for key in term.keys)
        for key in term.keys:
            if scope.value(key).column is None:
                raise key.place.error("Random effects vary by a column.")
        effects, sds, parts = [], [], []
        for block in itertools.chain(*self.blocks(term.products)):
            sets = [
                [x for i, x in enumerate(one.levels) if i != one.reference or not is_contrast]
                for one, is_contrast in block.keys
            ]
            for cell in (backwards[::-1] for backwards in itertools.product(*sets[::-1])):
                stems = [self.prefix, group, block.stem, *map(stem_of, block.labels(cell))]
                effects.append(f"{scope.namer('u', *stems, is_own=False)}[{keys}]")
                sds.append(scope.namer("sd", *stems, is_own=False))
                parts.append("*".join([effects[-1], *block.tests(cell), *block.texts]))
                if len(effects) > limits.EFFECTS:
                    raise term.place.error(f"This has more than {limits.EFFECTS} random effects, which is the limit.")
        self.parameters += sds
        if term.is_correlated and len(effects) > 1:
            self.statements.append(f"({', '.join(effects)}) ~ mvnormal({', '.join(sds)})")
        else:
            self.statements += map("{} ~ normal(0, {})".format, effects, sds)
        return parts


class _Finder(NamedTuple):
    """Which of a block's columns each row has. `codes` numbers their cells, in order, and ends in one that none has."""

    factors: list[Predictor]
    codes: Floats
    columns: Ints

    def places(self, rows: Ints) -> Ints:
        codes = _numbered(self.factors, [one.x[rows] for one in self.factors])
        found = np.searchsorted(self.codes, codes)
        return self.columns[np.where(self.codes[found] == codes, found, -1)]


def _numbered(factors: Sequence[Predictor], positions: Sequence[Floats]) -> Floats:
    codes = np.zeros(len(positions[0]))
    for one, own in zip(factors, positions, strict=True):
        codes = codes * len(one.levels) + own
    return codes


def _finder(block: _Block, members: dict[Cell, int], none: int) -> _Finder:
    factors = [one for one, _ in block.keys]
    known = [{level: i for i, level in enumerate(one.levels)} for one in factors]
    codes = _numbered(factors, [np.array([at[cell[i]] for cell in members], float) for i, at in enumerate(known)])
    order = np.argsort(codes)
    return _Finder(factors, np.append(codes[order], np.inf), np.append(np.array([*members.values()])[order], none))
