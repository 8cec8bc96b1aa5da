"""A formula's variables on a table: which are factors, and the levels, centres and knots that the rows give them."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats
from likelier.errors import listing
from likelier.graph.blanks import or_blank
from likelier.graph.expr import BY_PARAMETER, BY_ROW, Expr, symbol
from likelier.graph.walk import evaluate, symbols
from likelier.language import bases, limits
from likelier.language.expressions import TextAsNumber, Value, number_in, scalar
from likelier.language.formulas import INSIDE_TERMS, WHOLE_TERMS, is_factor, variable_name
from likelier.language.indexing import codes_of, column_values
from likelier.language.outline import Outline
from likelier.language.roles import ColumnFacts, Roles, column_facts
from likelier.language.scope import Scope
from likelier.language.syntax import Apply, Formula, Name, Number, Operation, Term, Text, rewritten
from likelier.language.unparse import ATOM, POWER, literal, term_text
from likelier.tables import Table

# Each call's options in order, and then any that go by keyword alone.
_OPTIONS = {
    "factor": ("contrast", "reference"),
    "poly": ("degree", "raw"),
    "ns": ("df", "knots", "intercept", "boundary"),
    "bs": ("df", "knots", "degree", "intercept", "boundary"),
    "scale": ("center", "scale"),
    "center": (),
    "I": (),
}
_SYNONYMS = {
    "C": "factor",
    "centre": "center",
    "Boundary.knots": "boundary",
    "sdif": "differences",
    "poly": "polynomial",
}
_MOST_COPIES = 2_000_000


@dataclass
class Predictor:
    """A variable of a formula. `x` has its number at each row, or the position of its level; NaN for a blank.

    Its columns have the `texts`, and `basis` gives their values from x. With their `suffixes`, `stem` names them.
    A factor has `levels`, with their labels, and the name `key`. With treatment contrasts it has no columns.
    """

    term: Term
    stem: str
    x: Floats
    texts: Sequence[str] = ()
    suffixes: Sequence[str] = ("",)
    basis: Callable[[Floats], Floats] = np.atleast_2d
    key: Name | None = None
    levels: dict[float | str, str] = field(default_factory=dict)
    unused: Sequence[float | str] = ()
    reference: int = 0
    note: str = ""

    def test(self, level: float | str) -> str:
        assert self.key
        return f"({term_text(self.key)} == {literal(level)})"


class Namer(NamedTuple):
    """Gives out names that are not `taken`. Only a coefficient may have one of the names that the text `mentions`."""

    taken: set[str]
    mentions: frozenset[str]

    def __call__(self, *parts: str, is_own: bool = True) -> str:
        wanted = "_".join(filter(None, parts))
        name, count = wanted, 1
        while name in self.taken or (is_own and name in self.mentions):
            name = f"{wanted}_{(count := count + 1)}"
        self.taken.add(name)
        return name


def stem_of(text: str) -> str:
    """What can stand in a name."""
    return re.sub(r"\W+", "_", re.sub(r"^-(?=\d)", "minus", text)).strip("_")


class Predictors(Scope):
    """Reads the variables of a model's formulas from a table. What they need defined is added to `definitions`."""

    def __init__(self, outline: Outline, roles: Roles, table: Table, namer: Namer, copies: Floats | None) -> None:
        written = {term.name for term in outline.through_definitions(*outline.formulas) if isinstance(term, Name)}
        headers = {name: header for name, header in roles.data if header is not None and name in written}
        self.categories = {name: table.column(header).categories for name, header in headers.items()}
        roles = roles._replace(with_levels=roles.with_levels | {x for x, own in self.categories.items() if own})
        super().__init__(outline, roles, column_facts(roles, table), {})
        self.code_all_words()
        self.table, self.namer, self.copies = table, namer, copies
        self.definitions: list[str] = []
        self.coefficients = 0

    @cached_property
    def _rng(self) -> np.random.Generator:
        return np.random.default_rng(0)

    def _translate(self, term: Term) -> Value:
        if isinstance(term, Formula):
            return scalar(symbol(f"linear at {term.place.start}", BY_PARAMETER | BY_ROW))
        return super()._translate(term)

    def define(self, stem: str, text: str) -> str:
        self.definitions.append(f"{(name := self.namer(stem))} = {text}")
        return name

    def rows(self, x: Expr) -> Floats | None:
        """None unless the table settles it: it may hold a parameter, a state, or a response yet to be drawn."""
        leaves = symbols([x])
        if not all(leaf in self.columns and self._is_known(self.columns[leaf]) for leaf in leaves):
            return None
        given = column_values(self.table, {leaf: self.columns[leaf] for leaf in leaves}, self.words)
        if x in given:
            return given[x]
        with np.errstate(all="ignore"):
            return np.broadcast_to(np.asarray(evaluate(or_blank(x, given), given), float), len(self.table))

    def _is_known(self, facts: ColumnFacts) -> bool:
        if facts.header is None or facts.is_text or facts.name not in self.roles.responses:
            return facts.header is not None
        return not np.isnan(self.table.column(facts.header).numbers()).all()

    def plain(self, term: Term) -> Term:
        """Without the calls that only a formula has: centres and scales become numbers."""
        return rewritten(term, self._standardised)

    def _standardised(self, term: Term) -> Term:
        if not (isinstance(term, Apply) and term.name in INSIDE_TERMS):
            return term
        options, inner, place = _options(term), term.args[0], term.place
        if term.name == "I":
            return inner
        x = self._known_numbers(term)
        if centre := self._flag(options, "center", True) and float(x.mean()):
            inner = Operation(("-" if centre > 0 else "+",), (inner, Number(abs(centre), place)), place)
        if not self._flag(options, "scale", term.name == "scale"):
            return inner
        if x.min() == x.max():
            raise place.error(f"{term.args[0].place.text} never varies, so it cannot be scaled.")
        return Operation(("/",), (inner, Number(bases.norm(x - centre) / (len(x) - 1) ** 0.5, place)), place)

    def _known_numbers(self, call: Apply) -> Floats:
        x = self.rows(self.single(call.args[0]))
        if x is None or not (is_known := np.isfinite(x)).any():
            raise call.place.error(
                f"{call.name} takes its constants from the table, so it needs a column with numbers, or what is "
                "computed from such columns alone."
            )
        if self.copies is None:
            return x if is_known.all() else x[is_known]
        x, copies = x[is_known := is_known & (self.copies > 0)], self.copies[is_known]
        # Each row as often as it counts. Weights that are not whole, or too many, are shared out in proportion.
        is_whole = (copies == np.rint(copies)).all() and copies.sum() <= _MOST_COPIES
        counts = copies if is_whole else np.ceil(copies * _MOST_COPIES / copies.sum())
        return np.repeat(x, counts.astype(np.int64)) if len(x) else np.zeros(1)

    def predictor(self, term: Term) -> Predictor:
        """A factor is not ready until it is `coded`."""
        plain = self.plain(term)
        inner = term.args[0] if isinstance(term, Apply) and term.name in (*INSIDE_TERMS, *WHOLE_TERMS) else term
        stem = stem_of(variable_name(inner)) or "x"
        if isinstance(term, Apply) and term.name in ("poly", "ns", "bs", "center", "centre", "scale"):
            stem = f"{term.name}_{stem}"
        if is_factor(plain):
            return self._factor(term, stem, plain.args[0])
        curve = plain if isinstance(plain, Apply) and plain.name in ("poly", "ns", "bs") else None
        if not curve and self._is_factor(self.value(plain), plain):
            return self._factor(term, stem, plain)
        x = self.single(curve.args[0] if curve else plain)
        if not any(leaf.varies & BY_ROW or self.variables[leaf].role == "latent" for leaf in symbols([x])):
            raise term.place.error(
                f"{term.place.text} is the same in every row. A predictor is a column, or reads one."
            )
        # Any values stand for those that are not known, if they are unrelated to the rest.
        found = Predictor(term, stem, self._rng.random(len(self.table)) if (rows := self.rows(x)) is None else rows)
        if curve:
            (self._polynomial if curve.name == "poly" else self._spline)(found, curve)
        else:
            found.texts = [term_text(plain, POWER)]
        return found

    def _is_factor(self, value: Value, term: Term) -> bool:
        column = value.column
        if column and (self.categories.get(column.name) or column.name in self.outline.levels):
            return True
        if value.is_text and column and len(column.labels) > 2 * [*map(number_in, column.labels)].count(None) > 0:
            # One stray word would otherwise make a level of every measurement.
            advice = f"\nIf its values are labels, write factor({term.place.text})."
            raise TextAsNumber(str(column.header), term.place).explained(self.table, advice)
        return value.is_text or (isinstance(term, Name) and term.name in self.outline.levels)

    def _factor(self, term: Term, stem: str, inner: Term) -> Predictor:
        value, levels = self.value(inner), self.levels(inner)
        if value.is_vector or value.items[0].has_parameters:
            raise inner.place.error("A factor is a column, or is computed from columns alone.")
        if (column := value.column) and not {column.name, getattr(inner, "name", "")} & self.outline.levels.keys():
            order = {label: position for position, label in enumerate(self.categories.get(column.name, ()))}
            levels = dict(sorted(levels.items(), key=lambda pair: order.get(pair[1], 0)))
        for level in levels:
            if isinstance(level, str) and not re.fullmatch("[^\"“”\n]*|[^'‘’\n]*", level):
                raise inner.place.error(f"The level {level!r} cannot be written in a model's text. Rename it.")
        x: Floats | None
        if column and column.levels and self._is_known(column):
            # Many times quicker than a search for each row's level.
            positions = {level: position for position, level in enumerate(levels)}
            x = np.array([*(positions.get(x, np.nan) for x in column.levels), np.nan])[codes_of(self.table, column)]
        else:
            x = self.rows(self.position(inner, tuple(levels)))
        key = inner if isinstance(inner, Name) else Name(self.define(f"factor_{stem}", term_text(inner)), inner.place)
        if key is not inner:
            self._known[key.name] = value
        if x is None:
            x = (self._rng.permutation(len(self.table)) % len(levels)).astype(np.float64)
        return Predictor(term, stem, x, key=key, levels=levels)

    def coded(self, factor: Predictor, complete: Flags) -> None:
        """Gives a factor its contrasts, among the levels that the complete rows have."""
        term, name = factor.term, variable_name(factor.term)
        options = _options(term) if is_factor(term) else {}
        codes = np.fmax(factor.x, -1).astype(np.int64)
        is_used = np.bincount(codes[complete], minlength=len(factor.levels)) > 0
        factor.unused = [level for level, used in zip(factor.levels, is_used, strict=True) if not used]
        factor.levels = {a: b for (a, b), used in zip(factor.levels.items(), is_used, strict=True) if used}
        factor.x, labels = (np.cumsum(is_used, dtype=np.float64) - 1)[codes], list(factor.levels.values())
        if len(labels) < 2:
            raise term.place.error(f"{name} has only the level {labels[0]}, so there is nothing to compare. Remove it.")
        kind = _contrast(options["contrast"]) if "contrast" in options else "treatment"
        if reference := options.get("reference"):
            if kind != "treatment":
                raise reference.place.error(
                    "Only treatment contrasts have a reference. The others follow the levels' order."
                )
            factor.reference = list(factor.levels).index(self.literal_level(reference, factor.levels))
        if kind == "treatment":
            factor.note = f"{name} against {labels[factor.reference]}"
            return
        if len(labels) > (most := bases.CONTRASTS[kind]):
            raise term.place.error(f"{name} has {len(labels):,} levels. With these contrasts, the limit is {most:,}.")
        matrix, suffixes = bases.contrasts(kind, labels)
        tests = list(map(factor.test, factor.levels))
        factor.suffixes, factor.note = list(map(stem_of, suffixes)), f"{name} over {listing(labels)}"
        sums = (bases.weighted_sum([(column[i], tests[i]) for i in np.flatnonzero(column)]) for column in matrix)
        factor.texts = [self.define(f"coded_{factor.stem}_{a}", b) for a, b in zip(factor.suffixes, sums, strict=True)]
        factor.basis = lambda x: matrix[:, x.astype(np.int64)]

    def _polynomial(self, found: Predictor, call: Apply) -> None:
        options, x = _options(call), term_text(call.args[0], ATOM)
        degree = self._count(options, "degree", 1, 1, limits.DEGREE)
        found.suffixes = [str(power + 1) for power in range(degree)]
        if self._flag(options, "raw", False):
            found.texts = [x, *(f"{x}^{power}" for power in found.suffixes[1:])]
            found.basis = lambda x: x ** np.arange(1, degree + 1)[:, None]
            return
        if len(np.unique((known := self._known_numbers(call))[:1000])) <= degree >= len(np.unique(known)):
            raise call.place.error(f"A degree of {degree} needs at least {degree + 1} different values.")
        polynomials = bases.polynomials(known, degree)
        found.texts, found.basis = [self.namer(found.stem, suffix) for suffix in found.suffixes], polynomials.values
        self.definitions += map("{} = {}".format, found.texts, polynomials.texts(x, found.texts))

    def _spline(self, found: Predictor, call: Apply) -> None:
        options, is_natural = _options(call), call.name == "ns"
        degree = self._count(options, "degree", 3, 1, limits.DEGREE)
        has_intercept = self._flag(options, "intercept", False)
        if "boundary" in options:
            ends = np.sort(self._constants(options["boundary"]))
        else:
            ends = np.quantile(self._known_numbers(call), [0, 1])
        if len(ends) != 2 or ends[0] == ends[1]:
            raise call.place.error("A spline needs two different ends: those of its column, or boundary=[low, high].")
        least = (1 if is_natural else degree) + has_intercept
        if "knots" in options and "df" in options:
            raise call.place.error("Give df or knots, and not both.")
        if "knots" in options:
            inner = self._constants(options["knots"])
        elif count := self._count(options, "df", least, least, limits.KNOTS) - least:
            x = self._known_numbers(call)
            inside = x[(x >= ends[0]) & (x <= ends[1])]
            inner = np.quantile(inside if len(inside) else ends, np.linspace(0, 1, count + 2)[1:-1])
        else:
            inner = np.zeros(0)
        if len(inner) > limits.KNOTS or not ((inner > ends[0]) & (inner < ends[1])).all():
            raise call.place.error(
                f"The knots, {listing(f'{x:g}' for x in inner)}, must lie between {ends[0]:g} and {ends[1]:g}, "
                f"and number at most {limits.KNOTS}. Give a smaller df, or other knots."
            )
        splines = bases.splines(inner, ends, degree, has_intercept, is_natural)
        texts = splines.texts(term_text(call.args[0], ATOM))
        found.suffixes, found.basis = [str(i + 1) for i in range(len(texts))], splines.values
        found.texts = [self.define(f"{found.stem}_{i}", x) for i, x in zip(found.suffixes, texts, strict=True)]
        found.note = f"{variable_name(found.term)} with knots at {listing(f'{x:.4g}' for x in splines.breaks)}"

    def _constants(self, term: Term) -> Floats:
        items = self.numbers(term).items
        if not all(x.is_constant and np.isfinite(x.low) for x in items):
            raise term.place.error("This must be given in numbers.")
        return np.array([x.low for x in items])

    def _count(self, options: Mapping[str, Term], name: str, default: int, least: int, most: int) -> int:
        found = self._constants(options[name]) if name in options else [default]
        if len(found) != 1 or found[0] % 1 or not least <= found[0] <= most:
            raise options[name].place.error(f"{name} must be a whole number from {least} to {most}.")
        return int(found[0])

    def _flag(self, options: Mapping[str, Term], name: str, default: bool) -> bool:
        if name in options and not (isinstance(term := options[name], Number) and term.value in (0, 1)):
            raise options[name].place.error(f"Write {name}=true or {name}=false.")
        return bool(getattr(options.get(name), "value", default))


def _options(call: Apply) -> dict[str, Term]:
    """By name, the arguments after the first."""
    names = _OPTIONS.get(call.name) or _OPTIONS[_SYNONYMS.get(call.name, call.name)]
    usage = f"{call.name}({', '.join(['x', *names])})"
    if call.tags[0] or len(call.args) > 1 + len(names):
        raise call.place.error(f"This does not match {usage}.")
    found: dict[str, Term] = {}
    for default, arg, tag in zip(names, call.args[1:], call.tags[1:], strict=False):
        name = _SYNONYMS.get(tag[0], tag[0]) if tag else default
        if name not in names or name in found:
            raise arg.place.error(f"{usage} {'got a second' if name in found else 'has no'} argument {name}.")
        found[name] = arg
    return found


def _contrast(term: Term) -> str:
    word = term.value.lower().removeprefix("contr.") if isinstance(term, Text) else ""
    if (kind := _SYNONYMS.get(word, word)) not in bases.CONTRASTS:
        raise term.place.error(f"The contrasts are {listing(bases.CONTRASTS)}.")
    return kind
