"""Binds a model's `prior` statements to its parameters. Only a method that asks for them ever sees them."""

from __future__ import annotations

import difflib
import math
from dataclasses import replace
from functools import lru_cache

from likelier import families
from likelier.errors import ModelError, listing, message_of
from likelier.families.base import Call, Family
from likelier.families.custom import Custom
from likelier.families.truncated import Truncated
from likelier.families.wrapping import PROBE, Coarsened
from likelier.graph.expr import VECTOR, ZERO, Expr
from likelier.language import syntax
from likelier.language.keys import label
from likelier.language.outline import outline
from likelier.language.roles import CONSTANTS
from likelier.language.scope import Scope
from likelier.language.structure import Prior, Structure, Variable
from likelier.language.syntax import Apply, Index, Name, Number, Term, Text

FLAT = "flat"
NO_FAMILY = "Priors need a family, such as normal(curve, sd), to weigh the data against them."


def has_own_priors(model: object) -> bool:
    """Whether it is a text in which the user wrote a prior. It is then fitted by MAP unless a method is named."""
    return isinstance(model, str) and any(one.is_own for one in outline(str(model)).priors)


@lru_cache(maxsize=128)
def with_priors(structure: Structure, is_unconstrained: bool = False) -> Structure:
    """The user's own statements prevail over a catalogue model's, and those on one level over those on all."""
    scope = Scope(structure.outline, structure.roles, structure.facts, {}, structure.indexing)
    variables = [structure.variables[leaf] for leaf in structure.parameters]
    found: dict[tuple[str, tuple[str, ...]], Prior] = {}
    for statement in sorted(structure.outline.priors, key=lambda one: one.is_own):
        if (levels := _levels(structure, variables, statement)) is None:
            continue
        name = statement.target.name
        if (known := found.get((name, levels))) and known.statement.is_own:
            raise statement.place.error(f"{Variable(name, levels).label} has a second prior.")
        found[name, levels] = Prior(name, levels, _family(scope, statement.distribution), statement)
    priors = tuple(sorted(found.values(), key=lambda one: bool(one.levels)))
    return replace(structure, priors=priors, is_unconstrained=is_unconstrained)


def _levels(structure: Structure, variables: list[Variable], statement: syntax.Prior) -> tuple[str, ...] | None:
    """Of the one cell that it is for, or none if it is for all. None for a catalogue's whose parameter has gone."""
    target, model = statement.target, structure.outline
    cells = [one.levels for one in variables if one.name == target.name]
    if not cells and not statement.is_own:
        return None
    if not cells:
        raise target.place.error(_why_no_parameter(structure, [*dict.fromkeys(x.name for x in variables)], target.name))
    if not isinstance(target, Index):
        return ()
    keys = tuple(key.place.text for key in target.args)
    if keys == tuple(key.place.text for key in getattr(model.indexed.get(target.name), "args", ())):
        return ()
    spelt = tuple(label(key.value) if isinstance(key, Number | Text) else key.place.text for key in target.args)
    for levels in (keys, spelt):
        if levels in cells:
            return levels
    known = listing(Variable(target.name, levels).label for levels in cells)
    raise target.place.error(f"The model has no parameter {target.place.text}. It has {known}.")


def _why_no_parameter(structure: Structure, names: list[str], name: str) -> str:
    model, near = structure.outline, difflib.get_close_matches(name, names, 1)
    kinds = {
        "is a random effect, which has its distribution already": model.effect_names,
        "is hidden, and has its distribution already": model.hidden,
        "is defined by the model": [*model.definitions, *model.states],
        "is a column": dict(structure.roles.data),
    }
    what = next((f"{name} {words}" for words, own in kinds.items() if name in own), None)
    advice = f" Did you mean {near[0]}?" if near and not what else ""
    return f"{what or f'The model has no name {name}'}.{advice} Priors are for its parameters: {listing(names)}."


def _family(scope: Scope, term: Term) -> Family | None:
    if isinstance(term, Name) and term.name == FLAT:
        return None
    family = _argument(scope, term)
    if not isinstance(family, Family):
        raise term.place.error(f"A prior is a family, such as normal(0, 2.5), or {FLAT}.")
    if family.is_mass(PROBE) is not ZERO:
        raise term.place.error(f"A parameter is continuous, so {family.name} cannot be its prior.")
    for limit in family.limits(PROBE):
        if (limit.low < limit.high if limit.reachable is ZERO else limit.low <= limit.high) is ZERO:
            raise term.place.error(f"This prior is not valid: {limit.rule}.")
    return family


def _argument(scope: Scope, term: Term) -> Expr | Family:
    if isinstance(term, Apply) and term.name in families.NAMES:
        kind = families.family(term.name)
        if kind.over_levels:
            raise term.place.error(f"A parameter is one continuous number, so {term.name} cannot be its prior.")
        if issubclass(kind, Coarsened | Custom):
            raise term.place.error(f"A prior is a family with a density of its own, which {term.name} is not.")
        arguments = [(tag, _argument(scope, x)) for tag, x in zip(term.tags, term.args, strict=True)]
        if term.name != Truncated.name and any(
            isinstance(x, Expr) and math.isinf(x.low) and x.is_constant for _, x in arguments
        ):
            raise term.place.error(f"The arguments of {term.name} must be finite. For no prior at all, write {FLAT}.")
        positional, keywords = tuple(x for tag, x in arguments if not tag), {tag[0]: x for tag, x in arguments if tag}
        try:
            return kind.build(Call(positional, keywords, response=PROBE))
        except ModelError as error:
            raise term.place.error(message_of(error)) from None
    model = scope.outline
    for part in model.through_definitions(term):
        if isinstance(part, Name | Index) and part.name not in model.definitions and part.name not in CONSTANTS:
            raise part.place.error(
                f"A prior is made of numbers, and {part.name} is none. For values that are drawn around other "
                'parameters, write a random effect: "u[subject] ~ normal(m, s)".'
            )
    value = scope.numbers(term)
    if not all(x.is_constant for x in value.items):
        raise term.place.error("A prior is made of numbers, and this has no value.")
    return VECTOR(*value.items) if value.is_vector else value.items[0]
