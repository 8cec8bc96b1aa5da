"""Reads processing trees as the field saves them: .eqn files, and MPTinR's model and restriction files.

The programs differ on whether a comment ends a tree, and on which lines of an .eqn file are branches. A tree's
probabilities sum to 1, and that decides. Every expression is parsed on its own before it becomes part of a model's
text, so a file can add no statement.
"""

import itertools
import random
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from likelier.errors import ModelError, listing
from likelier.graph.expr import ZERO, Expr, constant
from likelier.graph.walk import evaluate
from likelier.language.functions import FUNCTIONS, OPERATORS
from likelier.language.parser import parse_expression
from likelier.language.syntax import Apply, Name, Number, Operation, Term, terms_in
from likelier.language.unparse import term_text

_ARITHMETIC = {"+", "-", "*", "/", "^"}
# R's functions, each with its name here and its arguments.
_CALLS = {name: (name, ("x",)) for name in ("exp", "log", "sqrt", "abs")} | {
    "pnorm": ("Phi", ("q", "mean", "sd", "lower.tail")),
    "plogis": ("logistic", ("q", "location", "scale", "lower.tail")),
    "qnorm": ("probit", ("p",)),
    "qlogis": ("logit", ("p",)),
}
# These make a probability or a rate out of any number.
_LINKS = ("Phi", "logistic", "exp")
_TRUTH = {"TRUE": True, "T": True, "FALSE": False, "F": False}
# The names that R allows and the language has to quote, such as .a, g. and or.
_AWKWARD_NAME = re.compile(r"(?<![\w.])(?:\.(?!\d)[\w.]*|[^\W\d][\w.]*(?:\.\.[\w.]*|\.)|and|or|not)(?![\w.])")
_FIELD = r"""("[^"]*"|'[^']*'|\S+)"""
_BRANCH = re.compile(rf"{_FIELD}\s+{_FIELD}\s+(.+)")


class Category(NamedTuple):
    tree: str
    name: str
    branches: tuple[str, ...]


class Trees(NamedTuple):
    """`is_positional` if the file has no labels, so that its categories are known only by their order.

    `bounds` are the statements that keep the parameters in their ranges.
    """

    categories: tuple[Category, ...]
    parameters: tuple[str, ...]
    bounds: tuple[str, ...]
    is_positional: bool


class Line(NamedTuple):
    """A line without its comment, and where it is."""

    text: str
    origin: str
    is_comment: bool

    def error(self, message: str) -> ModelError:
        return ModelError(f"{self.origin}: " + message)


def lines_of(text: str, origin: str) -> list[Line]:
    return [
        Line(line.partition("#")[0].strip(), f"{origin}, line {number}", line.lstrip().startswith("#"))
        for number, line in enumerate(text.splitlines(), 1)
    ]


class _Branch(NamedTuple):
    """`text` and `term` are in the language. `scales` are those of its distribution functions."""

    tree: str
    category: str
    text: str
    term: Term
    scales: tuple[Term, ...]


def read_eqn(lines: list[Line]) -> Trees:
    """Each line has a tree, a category and a branch's probability.

    The first line may be a title or a count, and notes may follow the counted lines. Some files have neither, or a
    count that is out of date, so such a line is a branch after all if it belongs to a tree that needs it.
    """
    written = [line for line in lines if line.text]
    count = re.match(r"[0-9]{1,9}(?=\s|$)", written[0].text) if written else None
    is_count = bool(count and count[0] == written[0].text)
    begin = int(is_count or written[:1] == lines[:1])
    # A title may begin with a number too, as may a branch.
    counted = range(begin, 1 + int(count[0]) if count and begin else len(written))
    trees: dict[str, dict[int, Line]] = {}
    for place, line in list(enumerate(written))[is_count:]:
        trees.setdefault(re.findall(_FIELD, line.text)[0].strip("\"'"), {})[place] = line
    kept = sorted(place for tree in trees.values() for place in _needed(tree, counted))
    return _trees([_eqn_branch(written[place]) for place in kept], False)


def _needed(tree: dict[int, Line], counted: range) -> list[int]:
    """Of the lines that begin with one label, the places of those that are branches."""
    inside = [place for place in tree if place in counted]
    if len(inside) == len(tree) or len(tree) == 1:
        return inside
    chances = dict.fromkeys(tree, np.nan)
    for place, line in tree.items():
        with suppress(ModelError):
            chances[place] = _chance(_eqn_branch(line))
    for places in (inside, [x for x in tree if x < counted.stop], [x for x in tree if x >= counted.start], list(tree)):
        if len(places) > 1 and _is_one(sum(chances[place] for place in places)):
            return places
    # Either a faulty tree, which must not pass for notes, or notes that begin alike. A tree has some 1 - p.
    return list(tree) if inside or any(re.search(r"\b1 *-", line.text) for line in tree.values()) else []


def _eqn_branch(line: Line) -> _Branch:
    if not (fields := _BRANCH.fullmatch(line.text)):
        raise line.error(f'Expected a tree, a category and a probability, as in "old hit (1-D)*g", not {line.text!r}.')
    return _branch(_label(fields[1], line), _label(fields[2], line), fields[3].strip("\"'"), line)


def read_mptinr(lines: list[Line]) -> Trees:
    """Each line has a category's probability. Trees and categories are numbered through the file."""
    blocks = itertools.groupby(lines, lambda line: bool(line.text) or line.is_comment)
    trees = (tree for is_written, block in blocks if is_written for tree in _parted_at_comments(block))
    numbered = ((str(number), branch) for number, tree in enumerate(trees, 1) for branch in tree)
    return _trees([one._replace(tree=tree, category=str(i)) for i, (tree, one) in enumerate(numbered, 1)], True)


def _parted_at_comments(block: Iterable[Line]) -> Iterator[list[_Branch]]:
    """An empty line always ends a tree, and a line of comment does where the tree is complete."""
    runs = [
        [_branch("", "", line.text.rstrip("; "), line) for line in run]
        for is_comment, run in itertools.groupby(block, lambda line: line.is_comment)
        if not is_comment
    ]
    chances = [sum(map(_chance, run)) for run in runs] if len(runs) > 1 else [1.0] * len(runs)
    tree: list[_Branch] = []
    reached, left = 0.0, sum(chances)
    for run, chance in zip(runs, chances, strict=True):
        tree += run
        reached, left = reached + chance, left - chance
        # What is left must amount to a tree, and not to this one's rarest categories.
        if _is_one(reached) and left > 0.5:
            yield tree
            tree, reached = [], 0.0
    if tree:
        yield tree


def _is_one(chance: float) -> bool:
    return abs(chance - 1) < 1e-9


def _chance(branch: _Branch) -> float:
    """Its probability at an arbitrary point, which is the same for all branches."""

    def value(term: Term) -> Expr:
        if isinstance(term, Number | Name):
            return constant(term.value if isinstance(term, Number) else random.Random(term.name).uniform(0.4, 0.6))
        assert isinstance(term, Apply | Operation)
        values = [*map(value, term.args)]
        if isinstance(term, Apply):
            return FUNCTIONS[term.name](*values)
        result = values.pop(0) if len(values) > 1 else ZERO
        for sign, operand in zip(term.operators, values, strict=True):
            result = OPERATORS[sign](result, operand)
        return result

    with np.errstate(all="ignore"):
        return float(evaluate(value(branch.term), {}))


def _trees(branches: list[_Branch], is_positional: bool) -> Trees:
    trees: dict[str, dict[str, list[str]]] = {}
    for branch in branches:
        trees.setdefault(branch.tree, {}).setdefault(branch.category, []).append(branch.text)
    found = [Category(tree, name, tuple(each)) for tree, named in trees.items() for name, each in named.items()]
    parameters = dict.fromkeys(name for branch in branches for name in _names(branch.term))
    bounds = [f"{term_text(name)} in [0, 1]" for branch in branches for name in _probabilities(branch.term)]
    bounds += [f"{term_text(scale)} > 0" for branch in branches for scale in branch.scales if _names(scale)]
    return Trees(tuple(found), tuple(parameters), tuple(dict.fromkeys(bounds)), is_positional)


def _names(term: Term) -> list[str]:
    return [term_text(part) for part in terms_in(term) if isinstance(part, Name)]


def _probabilities(term: Term) -> Iterator[Name]:
    if isinstance(term, Name):
        yield term
    elif not (isinstance(term, Apply) and term.name in _LINKS):
        for part in getattr(term, "args", ()):
            yield from _probabilities(part)


def read_restrictions(lines: list[Line], parameters: tuple[str, ...]) -> list[str]:
    """Statements for lines such as "a = b = 0.5" and "a < b < c"."""
    orders: list[str] = []
    equals: dict[str, str] = {}
    known = set(parameters)

    def last_equal(side: str) -> str:
        chain = [side]
        while chain[-1] in equals:
            chain.append(equals[chain[-1]])
        equals.update(dict.fromkeys(chain[:-1], chain[-1]))
        return chain[-1]

    parts = [whole._replace(text=part.strip()) for whole in lines for part in whole.text.split(";") if part.strip()]
    for line in parts:
        signs = [sign[0] for sign in re.findall("[<>]=?|=", line.text)]
        if len(set(signs)) != 1:
            raise line.error(f'Expected a restriction such as "a = b = 0.5" or "a < b < c", not {line.text!r}.')
        read = [_branch("", "", side.strip(), line) for side in re.split("[<>]=?|=", line.text)]
        sides = [side.text for side in read]
        if unknown := [name for side in read for name in _names(side.term) if name not in known]:
            raise line.error(f"The trees have no parameter {unknown[0]}. They have {listing(parameters, most=30)}.")
        if signs[0] != "=":
            orders.append(f" {signs[0]} ".join(sides))
            continue
        for side in sides[:-1]:
            # Equalities may chain across lines: after "a = b", "a = 0.5" fixes b as well.
            ends = list(dict.fromkeys([last_equal(side), last_equal(sides[-1])]))
            ends.sort(key=lambda end: end not in known)
            if len(ends) == 2 and ends[0] not in known:
                raise line.error(f"{side} cannot be both {ends[0]} and {ends[1]}.")
            equals.update(itertools.pairwise(ends))
    return [*(f"{name} = {value}" for name, value in equals.items()), *orders]


def _label(field: str, line: Line) -> str:
    label = field.strip("\"'")
    if not label or not label.isprintable() or set(label) & set('"`'):
        raise line.error(f"{field!r} cannot be a label. Use letters and digits.")
    return label


def _branch(tree: str, category: str, expression: str, line: Line) -> _Branch:
    if "`" in expression:
        raise line.error("A parameter's name cannot have backticks. Use letters, digits and points.")
    text, scales = _AWKWARD_NAME.sub(r"`\g<0>`", expression), []
    try:
        written = parse_expression(text)
    except ModelError as error:
        raise line.error(str(error).replace("  line 1, ", "  ")) from None

    def translated(term: Term) -> Term:
        if isinstance(term, Name | Number):
            return term
        if isinstance(term, Operation) and set(term.operators) <= _ARITHMETIC:
            return term._replace(args=tuple(map(translated, term.args)))
        if not (isinstance(term, Apply) and term.name in _CALLS):
            raise line.error(
                f"{term.place.text!r} is not a product or sum of probabilities, nor one of {listing(_CALLS, 'or')}. "
                'For any other model, write observations such as "category ~ categorical(…)".'
            )
        name, slots = _CALLS[term.name]
        x, location, scale, lower = _arguments(term, slots, line)
        x = translated(x)
        if location:
            x = Operation(("-",), (x, translated(location)), term.place)
        if scale:
            scales.append(translated(scale))
            x = Operation(("/",), (x, scales[-1]), term.place)
        if lower and not _TRUTH[lower.place.text]:
            x = Operation(("-",), (x,), term.place)
        return Apply(name, (x,), (None,), term.place)

    term = translated(written)
    return _Branch(tree, category, text if term == written else term_text(term), term, tuple(scales))


def _arguments(call: Apply, slots: tuple[str, ...], line: Line) -> tuple[Term, Term | None, Term | None, Term | None]:
    """Matched as R does: by name, and the rest by position."""
    given = {tag[0]: x for tag, x in zip(call.tags, call.args, strict=True) if tag and tag[0] in slots}
    unnamed = [x for tag, x in zip(call.tags, call.args, strict=True) if not tag]
    given |= zip([slot for slot in slots if slot not in given], unnamed, strict=False)
    x, location, scale, lower = (given.get(slot) for slot in (*slots, "", "", "")[:4])
    if x is None or len(given) < len(call.args) or (lower and lower.place.text not in _TRUTH):
        raise line.error(f"Cannot read {call.place.text!r}. Here {call.name} takes {listing(slots)}.")
    return x, location, scale, lower
