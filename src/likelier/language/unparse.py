"""Statements as text again, so that a model can be written out with the catalogue model that it includes."""

from collections.abc import Collection, Iterable

from likelier.errors import ModelError
from likelier.language import syntax
from likelier.language.includes import with_include
from likelier.language.parser import COMPARISONS, FORMULA_OPERATORS, parse
from likelier.language.syntax import Apply, Index, Name, Number, Operation, Statement, Term, Text, Vector
from likelier.language.tokens import tokenize

OR, AND, NOT, COMPARISON, SUM, PRODUCT, SIGNED, POWER, ATOM = range(9)
_LEVELS = {"or": OR, "and": AND, "not": NOT, "+": SUM, "-": SUM, "*": PRODUCT, "/": PRODUCT, "^": POWER}
_LEVELS |= dict.fromkeys(COMPARISONS, COMPARISON)


def in_force(statements: Iterable[Statement], priors: Collection[syntax.Prior]) -> list[Statement]:
    """Without other priors than these. Once written out, a catalogue model's would pass for the user's own."""
    return [one for one in statements if not isinstance(one, syntax.Prior) or one in priors]


def resolved(model: str, priors: Collection[syntax.Prior] = ()) -> str:
    """The same model, under these priors, in a text that needs no catalogue."""
    statements = parse(model)
    if not any(isinstance(statement, syntax.Include) for statement in statements):
        return model
    return "\n".join(map(statement_text, in_force(with_include(statements), priors)))


def precedence(term: Term) -> int:
    if isinstance(term, Number):
        return SIGNED if str(term.value).startswith("-") else ATOM
    if not isinstance(term, Operation):
        return ATOM
    return SIGNED if len(term.args) == 1 and term.operators != ("not",) else _LEVELS[term.operators[0]]


def formula_precedence(term: Operation) -> int:
    return next(level for level, signs in enumerate(FORMULA_OPERATORS) if term.operators[0] in signs)


def _formula_text(term: Term, least: int) -> str:
    if not isinstance(term, Operation):
        return term_text(term)
    level = formula_precedence(term)
    signs = (*[""] * (len(term.args) - len(term.operators)), *term.operators)
    gap = " " * (level < 2)
    parts = (sign + gap * bool(sign) + _formula_text(x, level + 1) for sign, x in zip(signs, term.args, strict=True))
    return f"({gap.join(parts)})" if level < least else gap.join(parts)


def _name(name: str) -> str:
    try:
        is_plain = tokenize(name)[0][:2] == ("name", name)
    except ModelError:
        is_plain = False
    return name if is_plain else f"`{name}`"


def literal(value: float | str) -> str:
    if isinstance(value, str):
        return f'"{value}"' if {*value}.isdisjoint('"“”') else f"'{value}'"
    return repr(value).removesuffix(".0")


def _listed(terms: Iterable[Term]) -> str:
    return ", ".join(map(term_text, terms))


def _tuple(parts: list[str]) -> str:
    return parts[0] if len(parts) == 1 else f"({', '.join(parts)})"


def term_text(term: Term, least: int = OR) -> str:
    """In brackets if it binds less tightly than `least`."""
    level = precedence(term)
    if level < least:
        return f"({term_text(term)})"
    match term:
        case Number(value) | Text(value):
            return literal(value)
        case Name(name):
            return _name(name)
        case Index(name, keys):
            return f"{_name(name)}[{_listed(keys)}]"
        case Vector(items):
            return f"[{_listed(items)}]"
        case syntax.Formula(body):
            return f"linear({_formula_text(body[0], 0)})"
        case Apply(name, arguments, tags):
            marks = ["" if tag is None else f"{tag[0]}=" if tag[1] == "=" else f"{literal(tag[0])}: " for tag in tags]
            return f"{name}({', '.join(mark + term_text(x) for mark, x in zip(marks, arguments, strict=True))})"
    first, *rest = term.args
    if not rest:
        return term.operators[0] + " " * (level == NOT) + term_text(first, level)
    if level == POWER:
        return f"{term_text(first, ATOM)}^{term_text(rest[0], SIGNED)}"
    steps = (f" {sign} {term_text(x, level + 1)}" for sign, x in zip(term.operators, rest, strict=True))
    return term_text(first, level + 1) + "".join(steps)


def statement_text(statement: Statement) -> str:
    match statement:
        case syntax.Observation(responses, model, condition, given):
            test = "" if condition is None else f" if {term_text(condition)}"
            return f"{_tuple([*map(term_text, responses)])} ~ {'given ' * given}{term_text(model)}{test}"
        case syntax.RandomEffects(names, keys, distribution):
            index = ", ".join(map(term_text, keys))
            return f"{_tuple([f'{_name(name)}[{index}]' for name in names])} ~ {term_text(distribution)}"
        case syntax.Hidden(name, keys, distribution):
            return (
                f"{_name(name)}[{_listed(keys)}]" if keys else f"hidden {_name(name)}"
            ) + f" ~ {term_text(distribution)}"
        case syntax.Definition(target, value):
            return f"{term_text(target)} = {term_text(value)}"
        case syntax.Function(target, arguments, value):
            return f"{term_text(target)}({', '.join(map(_name, arguments))}) = {term_text(value)}"
        case syntax.State(target, value) | syntax.Next(target, value):
            return f"{type(statement).__name__.lower()} {term_text(target)} = {term_text(value)}"
        case syntax.Prior(target, distribution):
            return f"prior {term_text(target)} ~ {term_text(distribution)}"
        case syntax.Restriction(low, high):
            return f"{term_text(low, SUM)} <= {term_text(high, SUM)}"
        case syntax.Levels(name, values):
            return f"levels {_name(name)} = [{', '.join(map(literal, values))}]"
        case syntax.Reset(names):
            return f"reset {_listed(names)}"
        case syntax.Data(target, default):
            return f"data {term_text(target)}" + ("" if default is None else f" = {literal(default)}")
        case syntax.Parameter(target):
            return f"parameters {term_text(target)}"
        case syntax.Indexed(target):
            return term_text(target)
    return statement.place.text
