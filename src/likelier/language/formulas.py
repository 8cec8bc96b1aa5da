"""The algebra of R's formulas (Wilkinson and Rogers, 1973), and the record of what a formula was written out as."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, TypeAlias, TypeGuard

from likelier.language import limits
from likelier.language.syntax import Apply, Formula, Name, Number, Operation, Place, Term, Text, Vector
from likelier.language.unparse import term_text

# The calls that only a formula has: those that may stand anywhere in it, and those that make a variable by themselves.
INSIDE_TERMS = ("I", "center", "centre", "scale")
WHOLE_TERMS = ("factor", "C", "poly", "ns", "bs", "offset")

# A product of variables, by their positions in order of appearance. The intercept is the empty one.
Product: TypeAlias = tuple[int, ...]
# Counts operations, and refuses if there have been too many.
Spend: TypeAlias = Callable[[int, Place], None]


class RandomTerm(NamedTuple):
    products: tuple[Product, ...]
    keys: tuple[Term, ...]
    is_correlated: bool
    place: Place


class Terms(NamedTuple):
    """Products are in R's order: by degree, and then as written."""

    variables: tuple[Term, ...]
    products: tuple[Product, ...]
    offsets: tuple[Term, ...]
    random: tuple[RandomTerm, ...]


class Coefficient(NamedTuple):
    """A parameter's name, and for each variable of its term the position of its column or the name that indexes it."""

    name: str
    places: Sequence[int | str]


class ExpandedTerm(NamedTuple):
    name: str
    variables: Sequence[str]
    coefficients: Sequence[Coefficient]


class Factor(NamedTuple):
    """`key` names it in the `statements`. `levels` are in order, and only rows with a blank have the `unused` ones."""

    key: str
    levels: Sequence[float | str]
    unused: Sequence[float | str]
    is_fixed: bool


class Expansion(NamedTuple):
    """All that a table decided of one formula, as plain values that a saved fit can hold.

    The `statements` define the names `value` and `fixed`. `inestimable` is an expression, as in `Linear`, or empty.
    """

    name: str
    value: str
    fixed: str
    statements: str
    terms: Sequence[ExpandedTerm]
    factors: Sequence[Factor]
    inestimable: str
    notes: Sequence[tuple[str, str]]


def is_factor(term: Term) -> TypeGuard[Apply]:
    return isinstance(term, Apply) and term.name in ("factor", "C")


def variable_name(term: Term) -> str:
    return term.name if isinstance(term, Name) else " ".join(term.place.text.split())


def terms_of_formula(formula: Formula, spend: Spend) -> Terms:
    algebra = _Algebra({}, spend, is_whole=True)
    products = algebra.with_intercept(formula.args[0])
    if not (products or algebra.offsets or algebra.random):
        raise formula.place.error("This formula has no terms. For an intercept alone, write linear(1).")
    variables = tuple(term for _, term in algebra.variables.values())
    return Terms(variables, products, tuple(algebra.offsets.values()), tuple(algebra.random))


def in_full(products: Sequence[Product], factors: Collection[int]) -> list[set[int]]:
    """For each product, the factors that get a column for every level, and not their contrasts. This is R's rule.

    Contrasts suffice if the product without the factor lies in an earlier one. Without an intercept, the first factor
    makes up for it.
    """
    sets, found = [set(product) for product in products], []
    lacks_intercept = () not in products
    for position, own in enumerate(sets):
        present = [x for x in products[position] if x in factors]
        found.append({x for x in present if len(own) > 1 and not any(map((own - {x}).issubset, sets[:position]))})
        if lacks_intercept and present:
            found[-1].add(present[0])
            lacks_intercept = False
    return found


class _Algebra:
    """`is_whole` is false for a side of a bar, which can have neither offsets nor bars of its own."""

    def __init__(self, variables: dict[str, tuple[int, Term]], spend: Spend, is_whole: bool = False) -> None:
        self.variables, self.is_whole, self.has_intercept = variables, is_whole, True
        self.spend = spend
        self.offsets: dict[str, Term] = {}
        self.random: list[RandomTerm] = []

    def with_intercept(self, term: Term) -> tuple[Product, ...]:
        products = sorted(self.summand(term, True), key=len)
        return (*[()] * self.has_intercept, *products)

    def summand(self, term: Term, is_added: bool) -> list[Product]:
        """What stands between plus and minus signs. Only here may it be a number, an offset or a random term."""
        if isinstance(term, Number):
            if term.value not in (0, 1):
                raise term.place.error(
                    f"A formula's numbers are 1 and 0. To add this one, write offset({term.place.text})."
                )
            self.has_intercept = bool(term.value) == is_added
            return []
        if isinstance(term, Operation) and term.operators[0] in ("+", "-"):
            kept: dict[Product, None] = {}
            signs = ("+",) * (len(term.args) - len(term.operators)) + term.operators
            for sign, arg in zip(signs, term.args, strict=True):
                for product in self.summand(arg, is_added == (sign == "+")):
                    kept.setdefault(product) if sign == "+" else kept.pop(product, None)
            return self.distinct(list(kept), term.place)
        if self.is_whole and is_added and isinstance(term, Operation) and "|" in term.operators[0]:
            self.random += self.random_terms(term)
        elif self.is_whole and is_added and isinstance(term, Apply) and term.name == "offset":
            if len(term.args) != 1 or any(term.tags):
                raise term.place.error("offset takes one expression.")
            self.offsets[term_text(term)] = term.args[0]
        else:
            return self.operand(term)
        return []

    def operand(self, term: Term) -> list[Product]:
        if isinstance(term, Number | Text | Vector):
            raise term.place.error(
                "A column is needed here. For arithmetic write I(…), and quote a header in backticks."
            )
        sign = term.operators[0] if isinstance(term, Operation) else ""
        if "|" in sign or (isinstance(term, Apply) and term.name == "offset"):
            raise term.place.error("A random term or an offset can only be added to the other terms.")
        if not isinstance(term, Operation):
            return [(self.variables.setdefault(term_text(term), (len(self.variables), term))[0],)]
        if sign in ("+", "-"):
            is_whole, self.is_whole = self.is_whole, False
            found, self.is_whole = self.summand(term, True), is_whole
            return found
        found = self.operand(term.args[0])
        for sign, arg in zip(term.operators, term.args[1:], strict=True):
            if sign == "^":
                found = self.power(found, arg, term.place)
                continue
            own, outer = self.operand(arg), [tuple({x for one in found for x in one})] if sign == "/" else found
            kept = {":": [], "/": found, "*": found + own}[sign]
            found = self.distinct(kept + self.crossed(outer, own, term.place), term.place)
        return found

    def random_terms(self, term: Operation) -> list[RandomTerm]:
        if len(term.args) > 2:
            raise term.place.error("Put each random term in brackets: (1 | subject) + (1 | item).")
        products = _Algebra(self.variables, self.spend).with_intercept(term.args[0])
        if not products:
            raise term.args[0].place.error("This leaves nothing to vary by group. For an intercept alone, write 1.")
        grouping = _Algebra({}, self.spend)
        groups = grouping.operand(term.args[1])
        keys = [key.args[0] if is_factor(key) else key for _, key in grouping.variables.values()]
        if not groups or not all(isinstance(key, Name) for key in keys):
            raise term.args[1].place.error("After the bar stand the columns that tell groups apart: g, a:b or a/b.")
        is_correlated = term.operators == ("|",)
        return [RandomTerm(products, tuple(keys[x] for x in one), is_correlated, term.place) for one in groups]

    def distinct(self, products: Sequence[Product], place: Place) -> list[Product]:
        self.spend(len(products), place)
        if len(found := list(dict.fromkeys(products))) > limits.TERMS:
            raise place.error(f"Multiplied out, this has more than {limits.TERMS:,} terms.")
        return found

    def crossed(self, left: Sequence[Product], right: Sequence[Product], place: Place) -> list[Product]:
        self.spend(len(left) * len(right), place)
        return self.distinct([tuple(sorted({*a, *b})) for a in left for b in right], place)

    def power(self, base: list[Product], exponent: Term, place: Place) -> list[Product]:
        if len(base) == 1 and len(base[0]) == 1:
            raise place.error(f"In a formula ^ crosses terms, so this would be no power. Write I({place.text}).")
        if not isinstance(exponent, Number) or exponent.value < 1 or exponent.value % 1:
            raise exponent.place.error("This must be a whole number: the highest order of the interactions.")
        found = base
        for _ in range(min(int(exponent.value), len(base)) - 1):
            found = self.crossed(base, found, place)
        return found
