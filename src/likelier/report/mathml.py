"""A model as MathML, built from its syntax tree, so that a page needs no script to typeset it."""

import re
from collections.abc import Collection, Iterable
from html import escape

from likelier.language import syntax
from likelier.language.includes import with_include
from likelier.language.parser import parse
from likelier.language.syntax import Apply, Index, Name, Number, Operation, Statement, Term, Text, Vector
from likelier.language.unparse import (
    ATOM,
    COMPARISON,
    POWER,
    PRODUCT,
    SIGNED,
    SUM,
    formula_precedence,
    in_force,
    precedence,
)

_GREEK_NAMES = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau phi chi psi omega"
)
_SYMBOLS = dict(zip(_GREEK_NAMES.split(), "αβγδεζηθικλμνξπρστφχψω", strict=True)) | {"Phi": "Φ", "inf": "∞"}
_SIGNS = {"-": "−", "*": "⋅", "<=": "≤", ">=": "≥", "==": "=", "!=": "≠"}


def typeset(model: str, priors: Collection[syntax.Prior] = ()) -> list[str]:
    """A `<math>` element for each statement, or for each level of one that lists many. Bounds share the last lines."""
    statements = in_force(with_include(parse(model)), priors)
    chains: dict[syntax.Place, list[tuple[Term, Term]]] = {}
    for step in statements:
        if isinstance(step, syntax.Restriction):
            chains.setdefault(step.place, []).append((step.low, step.high))
    others = [s for s in statements if not isinstance(s, syntax.Restriction | syntax.Data | syntax.Parameter)]
    lines = [line for statement in others for line in _lines(statement)]
    bounds = list(map(_restriction, chains.values()))
    gap = '<mo>,</mo><mspace width="1em"/>'
    lines += [gap.join(bounds[first : first + 4]) for first in range(0, len(bounds), 4)]
    return [f'<math displaystyle="true">{line}</math>' for line in lines]


def _row(*parts: str) -> str:
    return f"<mrow>{''.join(parts)}</mrow>"


def _word(text: str, before: float = 0.5, after: float = 0.5) -> str:
    return f'<mspace width="{before}em"/><mtext>{escape(text)}</mtext><mspace width="{after}em"/>'


def _sign(sign: str) -> str:
    return _word(sign) if sign.isalpha() else f"<mo>{escape(_SIGNS.get(sign, sign))}</mo>"


def _fenced(parts: Iterable[str], ends: str = "()") -> str:
    inner = "<mo>,</mo>".join(parts)
    # Stretched brackets around one line of text look loose, and without a maths font they cannot stretch at all.
    stretch = "" if "<mfrac>" in inner else ' stretchy="false"'
    return _row(f"<mo{stretch}>{ends[0]}</mo>", inner, f"<mo{stretch}>{ends[1]}</mo>")


def _identifier(name: str) -> str:
    return f"<mn>{name}</mn>" if name.isdecimal() else f"<mi>{escape(_SYMBOLS.get(name, name))}</mi>"


def _name(name: str, keys: Iterable[str] = ()) -> str:
    """w1 and beta_pos get subscripts, as a paper would give them."""
    name = name.strip()
    parts = re.fullmatch(r"([A-Za-z]+)(?:_(\w+)|([0-9]+))", name)
    is_split = parts and (len(parts[1]) == 1 or parts[1] in _SYMBOLS)
    base, below = (parts[1], [_identifier(parts[2] or parts[3])]) if parts and is_split else (name, [])
    below += keys
    return f"<msub>{_identifier(base)}{_row('<mo>,</mo>'.join(below))}</msub>" if below else _identifier(base)


def _level(term: Term) -> int:
    # A power of ten is typeset as a product.
    return PRODUCT if isinstance(term, Number) and "e" in f"{term.value:.15g}" else precedence(term)


def _operand(term: Term, least: int) -> str:
    return _term(term) if _level(term) >= least else _fenced([_term(term)])


def _number(value: float) -> str:
    digits, _, exponent = f"{abs(value):.15g}".partition("e")
    power = f"<mo>×</mo><msup><mn>10</mn>{_number(int(exponent))}</msup>" if exponent else ""
    return _row("<mo>−</mo>" * (value < 0), f"<mn>{digits}</mn>", power)


def _term(term: Term) -> str:
    match term:
        case Number(value):
            return _number(value)
        case Text(value):
            return f"<mtext>“{escape(value)}”</mtext>"
        case Name(name):
            return _name(name)
        case Index(name, keys):
            return _name(name, map(_term, keys))
        case Vector(items):
            return _fenced(map(_term, items), "[]")
        case syntax.Formula(args):
            return _row(_function("linear"), _fenced([_formula(args[0], 0)]))
        case Apply("sqrt", (only,)):
            return f"<msqrt>{_term(only)}</msqrt>"
        case Apply("abs", (only,)):
            return _fenced([_term(only)], "||")
        case Apply():
            return _row(_function(term.name), _fenced(_arguments(term)))
    return _operation(term)


def _formula(term: Term, least: int) -> str:
    """Its operators are no arithmetic, so a slash makes no fraction, and a star stays a star."""
    if not isinstance(term, Operation):
        return _term(term)
    level, signs = formula_precedence(term), [""] * (len(term.args) - len(term.operators))
    signs += ["<mo>∗</mo>" if sign == "*" else _sign(sign) for sign in term.operators]
    inner = _row(*(sign + _formula(x, level + 1) for sign, x in zip(signs, term.args, strict=True)))
    return _fenced([inner]) if level < least else inner


def _function(name: str) -> str:
    return f'<mi mathvariant="normal">{escape("Φ" if name == "Phi" else name)}</mi>'


def _arguments(call: Apply) -> list[str]:
    tags = ["" if tag is None else f"<mtext>{escape(tag[0])}</mtext>{_sign(tag[1])}" for tag in call.tags]
    return [_row(tag, _term(argument)) for tag, argument in zip(tags, call.args, strict=True)]


def _operation(term: Operation) -> str:
    level, (first, *rest) = _level(term), term.args
    if not rest:
        return _row(_sign(term.operators[0]), _operand(first, POWER if level == SIGNED else level))
    if level == POWER:
        return f"<msup>{_operand(first, ATOM)}{_row(_term(rest[0]))}</msup>"
    parts = [_operand(first, level + (level == COMPARISON))]
    for position, (sign, operand) in enumerate(zip(term.operators, rest, strict=True)):
        if sign == "/":
            above = "".join(parts) if position else _term(first)
            parts = [f"<mfrac>{_row(above)}{_row(_term(operand))}</mfrac>"]
        else:
            parts += [_sign(sign), _operand(operand, POWER if _level(operand) == SIGNED else level + 1)]
    return _row(*parts)


def _tuple(parts: list[str]) -> str:
    return parts[0] if len(parts) == 1 else _fenced(parts)


def _restriction(pairs: list[tuple[Term, Term]]) -> str:
    """The parser splits a chain into its steps, lower side first."""
    if len(pairs) > 1 and pairs[0][1] != pairs[1][0]:
        pairs.reverse()
    sides = [pairs[0][0], *(high for _, high in pairs)]
    if len(sides) == 2 and isinstance(sides[0], Number):
        return _row(_operand(sides[1], SUM), _sign(">="), _term(sides[0]))
    return _row(_sign("<=").join(_operand(side, SUM) for side in sides))


def _lines(statement: Statement) -> list[str]:
    if isinstance(statement, syntax.Observation):
        left = _tuple([_term(response) for response in statement.responses]) + "<mo>∼</mo>"
        left += _word("given", 0) * statement.given
        condition = _word("if", 1) + _term(statement.condition) if statement.condition else ""
        model = statement.model
        if isinstance(model, Apply) and len(model.args) > 1 and len(model.place.text) > 70:
            ends = ["<mo>,</mo>"] * (len(model.args) - 1) + [f'<mo stretchy="false">)</mo>{condition}']
            listed = [f'<mspace width="2em"/>{a}{end}' for a, end in zip(_arguments(model), ends, strict=True)]
            return [f'{left}{_function(model.name)}<mo stretchy="false">(</mo>', *listed]
        return [left + _term(model) + condition]
    return [_line(statement)]


def _line(statement: Statement) -> str:
    match statement:
        case syntax.Definition(target, value):
            return _term(target) + _sign("=") + _term(value)
        case syntax.Function(target, arguments, value):
            return _function(target.name) + _fenced(map(_name, arguments)) + _sign("=") + _term(value)
        case syntax.State(target, value):
            return _term(target) + _sign("=") + _term(value) + _word("at first", 1, 0)
        case syntax.Next(target, value):
            return _term(target) + "<mo>←</mo>" + _term(value) + _word("after each row", 1, 0)
        case syntax.Reset(names):
            return _word("starting afresh for each", 0) + "<mo>,</mo>".join(map(_term, names))
        case syntax.RandomEffects(names, keys, distribution):
            return _tuple([_name(name, [*map(_term, keys)]) for name in names]) + "<mo>∼</mo>" + _term(distribution)
        case syntax.Hidden(name, keys, distribution):
            return _name(name, [*map(_term, keys)]) + "<mo>∼</mo>" + _term(distribution) + _word("hidden", 1, 0)
        case syntax.Prior(target, distribution):
            return _term(target) + "<mo>∼</mo>" + _term(distribution) + _word("as a prior", 1, 0)
        case syntax.Levels(name, values, place):
            levels = (_term(Text(value, place)) if isinstance(value, str) else _number(value) for value in values)
            return _name(name) + "<mo>∈</mo>" + _fenced(levels, "{}")
        case syntax.Indexed(target):
            return _term(target) + _word("free at each level", 1, 0)
    return f"<mtext>{escape(statement.place.text)}</mtext>"
