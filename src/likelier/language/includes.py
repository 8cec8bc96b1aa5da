"""Puts a catalogue model in place of its name, adapted by the statements beside it."""

import difflib
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from likelier import catalogue
from likelier.errors import call
from likelier.language import syntax
from likelier.language.parser import parse
from likelier.language.syntax import Apply, Index, Name, Number, Statement, Term, bounded_name, names_in

_WIDE = ".wide"
_Targeted: TypeAlias = (
    syntax.Data | syntax.Definition | syntax.Function | syntax.Indexed | syntax.Next | syntax.Parameter | syntax.State
)


def with_include(statements: list[Statement]) -> list[Statement]:
    includes = [statement for statement in statements if isinstance(statement, syntax.Include)]
    if not includes:
        return statements
    included = [_statements_of(include) for include in includes[:2]]
    if len(includes) > 1:
        raise includes[1].place.error("A model can include one catalogue model. To compare two, fit each.")
    own = [statement for statement in statements if statement is not includes[0]]
    _refuse_strangers(includes[0].name, included[0], own)
    kept = _not_replaced(included[0], own)
    own = _with_plain_aliases(included[0], own)
    return [*_still_needed(kept, own), *own]


def _statements_of(include: syntax.Include) -> list[Statement]:
    name = include.name.removesuffix(_WIDE)
    if name not in catalogue.names():
        if name.lower().endswith((".eqn", ".model", ".txt")):
            raise include.place.error(
                "This looks like a file. Read it first: " + call("lk.read_model", f'lk.read_model("{name}")') + "."
            )
        statement = 'This is not an observation ("y ~ …"), a definition ("p = …") or a bound ("b > 0").\n'
        raise include.place.error(statement * ("." not in name) + catalogue.unknown(name))
    source = syntax.Titled(catalogue.text(name))
    source.origin = name
    statements = parse(source)
    if name == include.name:
        return statements
    return [_over_count_columns(one, include) if isinstance(one, syntax.Observation) else one for one in statements]


def _over_count_columns(observation: syntax.Observation, include: syntax.Include) -> syntax.Observation:
    call = observation.model
    if not (isinstance(call, Apply) and call.name == "categorical" and all(call.tags)):
        raise include.place.error(f"Only a tree has a {_WIDE} form, with one count column for each category.")
    columns = tuple(Name(tag[0], arg.place) for tag, arg in zip(call.tags, call.args, strict=True) if tag)
    multinomial = call._replace(name="multinomial", tags=(None,) * len(columns))
    return observation._replace(responses=columns, model=multinomial, condition=None)


def _targets(statements: Sequence[Statement], *kinds: type[_Targeted]) -> set[str]:
    return {one.target.name for one in statements if isinstance(one, kinds)}


def _defined(statements: Sequence[Statement]) -> set[str]:
    """The names that are given a meaning as a whole, and not at one level."""
    whole = [one for one in statements if not (isinstance(one, syntax.Definition) and isinstance(one.target, Index))]
    effects = {name for one in statements if isinstance(one, syntax.RandomEffects) for name in one.names}
    hidden = {one.name for one in statements if isinstance(one, syntax.Hidden)}
    return _targets(whole, syntax.Definition, syntax.State) | effects | hidden


def terms_of(statement: Statement) -> Iterator[Term | None]:
    """What the statement reads."""
    match statement:
        case syntax.Observation(responses, model, condition):
            yield from (*responses, model, condition)
        case syntax.Definition(target, value) | syntax.State(target, value) | syntax.Next(target, value):
            yield from (value, *getattr(target, "args", ()))
        case syntax.Function(_, arguments, value):
            named = (term for term in syntax.terms_in(value) if isinstance(term, Name | Index))
            yield from (Name(term.name, term.place) for term in named if term.name not in arguments)
        case syntax.Restriction(low, high):
            yield from (low, high)
        case syntax.Indexed(target):
            yield target
        case syntax.RandomEffects(_, columns, distribution):
            yield from columns
            yield distribution
        case syntax.Hidden(_, columns, distribution):
            yield from columns
            yield distribution
            yield Name(statement.switches, statement.place)
        case syntax.Reset(names):
            yield from names
        case syntax.Prior(_, distribution):
            yield distribution


def read_by(statements: Sequence[Statement]) -> set[str]:
    return names_in(*(term for statement in statements for term in terms_of(statement)))


def _not_replaced(included: list[Statement], own: list[Statement]) -> list[Statement]:
    defined = _defined(own)
    taken = defined | _targets(own, syntax.Data)
    bounds = {found for one in own if isinstance(one, syntax.Restriction) and (found := bounded_name(one))}
    freed = {name for name, _ in bounds} | _targets(own, syntax.Indexed, syntax.Parameter)
    observed = names_in(*(term for one in own if isinstance(one, syntax.Observation) for term in one.responses))
    updated, levelled = _targets(own, syntax.Next), {one.name for one in own if isinstance(one, syntax.Levels)}
    updated |= defined - _targets(own, syntax.State)

    def replacement(statement: Statement) -> Statement | None:
        match statement:
            case syntax.Definition(target) | syntax.State(target) | syntax.Gap(target) | syntax.Parameter(target) if (
                target.name in taken
            ):
                return None
            case syntax.Definition(Name() as target, Number() | Name()) if target.name in freed:
                return syntax.Parameter(target, target.place)
            case syntax.Function(target) if target.name in _targets(own, syntax.Function):
                return None
            case syntax.Hidden(name) if name in defined:
                return None
            case syntax.Next(target) if target.name in updated:
                return None
            case syntax.Levels(name) if name in levelled:
                return None
            case syntax.Restriction() if bounded_name(statement) in bounds:
                return None
            case syntax.Observation(responses) if names_in(*responses) & observed:
                return None
        return statement

    return [new for statement in included if (new := replacement(statement)) is not None]


def _still_needed(kept: list[Statement], own: list[Statement]) -> list[Statement]:
    """Without the bounds and columns that only a replaced statement had a use for."""
    definitions = {one.target.name: one for one in (*kept, *own) if isinstance(one, syntax.Definition)}
    passive = (syntax.Definition, syntax.Restriction)
    reached: set[str] = set()
    found = read_by([one for one in (*kept, *own) if not isinstance(one, passive)])
    while found := found - reached:
        reached |= found
        found = read_by([definitions[name] for name in found if name in definitions])

    def is_needed(statement: Statement) -> bool:
        if isinstance(statement, syntax.Data | syntax.Gap):
            return statement.target.name in reached
        return not isinstance(statement, syntax.Restriction) or read_by([statement]) <= reached | {"inf", "pi"}

    return list(filter(is_needed, kept))


def _with_plain_aliases(included: list[Statement], own: list[Statement]) -> list[Statement]:
    """In "correct = k", k is the table's column even if the model has a k of its own."""
    columns = _targets(included, syntax.Data)
    inner = _targets(included, syntax.Definition, syntax.State, syntax.Parameter) - _defined(own)

    def plain(term: Term) -> Term:
        # Outer spaces do not count in finding a header, but they make another name.
        return term._replace(name=f" {term.name}") if isinstance(term, Name) and term.name in inner else term

    return [
        one._replace(value=syntax.rewritten(one.value, plain))
        if isinstance(one, syntax.Definition) and one.target.name in columns
        else one
        for one in own
    ]


def _refuse_strangers(model: str, included: list[Statement], own: list[Statement]) -> None:
    """A misspelt "gues = 0.5" would change nothing. A new name for a function of the estimates is welcome."""
    inner = _targets(included, syntax.Definition, syntax.Parameter)
    known = read_by(included) | inner
    read, estimable = known | read_by(own), inner | _defined(own)
    # Its coefficients have no names as yet, so definitions are checked once it is written out.
    has_formula = any(isinstance(term, syntax.Formula) for one in own for term in syntax.terms_in(*terms_of(one)))
    for statement in own:
        match statement:
            case syntax.Definition() if has_formula:
                continue
            case syntax.Definition(Name(name), value) if name not in read and names_in(value).isdisjoint(estimable):
                pass
            case syntax.Levels(name) if name not in read:
                pass
            case _:
                continue
        near = [other for other in known if other.lower() == name.lower()] or difflib.get_close_matches(name, known, 1)
        advice = f"Did you mean {near[0]}?" if near else f"Its names are {', '.join(sorted(known))}."
        raise statement.place.error(f"{model} has no name {name}, so this would change nothing. {advice}")
