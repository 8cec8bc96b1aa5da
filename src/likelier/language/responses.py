"""Which column holds each response, and whether the observations add up to a probability model.

Densities multiply to a joint distribution if the responses can be put in an order in which each depends only on those
before it, and is scored once. `custom` is taken on trust, and a state reads only earlier rows.
"""

import math
from collections.abc import Iterable, Iterator
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter

from likelier import families
from likelier.errors import DataError, listing, option
from likelier.families.base import Family
from likelier.graph.blanks import is_blank_test, sees_blanks
from likelier.graph.expr import BY_ROW, Expr, constant, frozen
from likelier.graph.walk import in_order, substitute, symbols
from likelier.language.outline import Outline
from likelier.language.roles import Roles
from likelier.language.structure import Observation, Structure
from likelier.language.syntax import Apply, Name, Number, Operation, Term, Text, terms_in
from likelier.language.unparse import term_text

# What PsychoPy, jsPsych and their like record where no key was pressed.
_NO_RESPONSE = ("none", "null", "undefined", "[]")


def values_read(roots: Iterable[Expr]) -> set[Expr]:
    """The columns whose values matter to these expressions. A test for a blank does not look at the value."""
    nodes = in_order(roots, lambda node: not is_blank_test(node))
    return {node for node in nodes if not node.args and node.varies == BY_ROW}


def sources(structure: Structure, leaves: Iterable[Expr]) -> list[Expr]:
    """The table's columns behind these symbols, in the order written."""
    found = set(leaves)
    for leaf, x in reversed(list(structure.derived.items())):
        found.update(symbols([x]) if leaf in found else ())
    return [leaf for leaf in structure.columns if leaf in found]


def _inputs(structure: Structure) -> list[Expr]:
    roots = [x for one in structure.observations for x in (one.applies, *one.family.determinants())]
    roots += [x for effects in structure.effects for x in (*effects.means, *effects.sds)]
    return [*roots, *structure.resets, *(x for state in structure.states for x in state)]


def read_by_model(structure: Structure) -> set[Expr]:
    """The columns that a distribution, a condition or a state depends on."""
    return values_read(_inputs(structure))


@lru_cache(maxsize=128)
def recorded_in(structure: Structure) -> dict[Expr, Expr]:
    """For each response and computed term, the column that a new value of it would change: `key` of `side == key`.

    Of several, that is the first which is neither its own predictor nor a response, or failing that the first of all.
    """
    found = {leaf: leaf for one in structure.observations for leaf in one.columns}
    responses = set(found)
    for leaf in structure.derived:
        own = [one for one in structure.observations if leaf in one.columns]
        taken = responses | values_read(x for one in own for x in (one.applies, *one.family.determinants()))
        found[leaf] = min(sources(structure, [leaf]), key=taken.__contains__)
    return found


@lru_cache(maxsize=128)
def columns_drawn_along(structure: Structure) -> list[Expr]:
    """Those that a simulation must keep in line with their responses, row by row.

    Such a column is modelled in stages, as by a hurdle, or the model reads it besides the response that it gives.
    """
    responses = {leaf for one in structure.observations for leaf in one.columns}
    computed = {column: parts for column, parts in parts_by_column(structure).items() if parts != [column]}
    read = symbols(_inputs(structure)) if computed else ()
    return [
        column for column, parts in computed.items() if responses.issuperset(parts) and (parts[1:] or column in read)
    ]


def parts_by_column(structure: Structure) -> dict[Expr, list[Expr]]:
    """The reverse of `recorded_in`."""
    parts: dict[Expr, list[Expr]] = {}
    for leaf, column in recorded_in(structure).items():
        parts.setdefault(column, []).append(leaf)
    return parts


def causal_order(structure: Structure, observations: Iterable[Observation]) -> list[Observation]:
    """Each observation after those whose responses it depends on."""
    listed, column_of = list(observations), recorded_in(structure)
    terms = structure.derived.keys() - {leaf for one in listed for leaf in one.columns}
    columns, reads = [{column_of[leaf] for leaf in one.columns} for one in listed], []
    for one in listed:
        read = values_read([one.applies, *one.family.determinants()])
        # Given their total, hits and misses cannot both be drawn.
        reads.append(read.union(*(symbols([structure.derived[leaf]]) for leaf in read & terms)))

    of_blanks = [any(sees_blanks(structure.derived.get(leaf, leaf)) for leaf in one.columns) for one in listed]

    def follows(i: int, j: int) -> bool:
        if listed[i].columns == listed[j].columns:
            return False
        if columns[i] & columns[j] and of_blanks[i] != of_blanks[j]:
            return of_blanks[j]
        # Stages that test their own column come after the others, and in the order written.
        if not reads[i].isdisjoint(shared := columns[i] & columns[j]):
            return (j < i or reads[j].isdisjoint(shared)) and reads[j].isdisjoint({*listed[i].columns} - shared)
        return bool(_given_away(structure, listed[j], reads[i] - columns[i] - {*listed[i].columns}))

    earlier = {i: [j for j in range(len(listed)) if follows(i, j)] for i in range(len(listed))}
    try:
        return [listed[index] for index in TopologicalSorter(earlier).static_order()]
    except CycleError as cycle:
        circle = [listed[index] for index in cycle.args[1][1:]]
        raise circle[0].place.error(
            f"The distributions of {listing(listing(one.names) for one in circle)} depend on one another, so together "
            "they are no probability model. Let one of them stand without the others."
        ) from None


def _given_away(structure: Structure, observation: Observation, read: set[Expr]) -> list[str]:
    """The responses that follow from these columns. One of several sources, as `side` of `key == side`, is safe."""
    pairs = zip(observation.names, observation.columns, strict=True)
    return [name for name, leaf in pairs if leaf in read or read.issuperset(sources(structure, [leaf]))]


def facts_of_design(family: Family, response: Expr, written: Expr) -> list[Expr]:
    """Terms that hold the response's column beside another, and from which it cancels. `written` is its expression.

    Such are the trials `hit + miss`, a mean direction `error - lure_error`, the total under a response
    `hit/(hit + miss)`, and whatever `preset` marks.
    """
    own = {*symbols([response]), *symbols([written])}
    nodes = [x for x in in_order(family.determinants()) if x.args and x.varies == BY_ROW]
    inner = set(in_order(written.args))
    return [
        x
        for x in nodes
        if len(leaves := symbols([x])) > 1 and not own.isdisjoint(leaves)
        if x.op is frozen
        or (x in (family.trials(response), *family.angles()) and not own.issuperset(leaves))
        or (x in inner and symbols(substitute([written], {x: constant(math.pi)})))
    ]


@lru_cache(maxsize=128)
def refuse_improper(structure: Structure) -> None:
    """Such a likelihood need not sum to 1 over the possible data, and beats any model that does."""
    for one in structure.observations:
        own = set(sources(structure, one.columns))
        read = values_read(one.family.determinants())
        others = [other for other in structure.scored if not own.isdisjoint(sources(structure, other.columns))]
        if all(other.columns == one.columns and other.family.name != "custom" for other in others):
            read |= values_read([one.applies])
        if inside := _given_away(structure, one, read):
            raise one.place.error(
                f"{inside[0]} stands inside its own distribution, which is then no probability model: it does not sum "
                "to 1 over the responses, and its likelihood compares with no other.\nFor an earlier row's value, use "
                "a state; for a limit, truncated or censored; for a density that you have normalised yourself, custom. "
                "If it cancels out of a term with another column, write preset(…) around that."
            )
    causal_order(structure, structure.observations)


def refuse_formula(model: Outline, roles: Roles) -> None:
    """In R, `y ~ x` implies its coefficients. Here it would be the curve y = x, with nothing to estimate."""
    if roles.parameters or model.states or model.effects or model.formulas or model.hidden:
        return
    terms = [list(model.through_definitions(one.model)) for one in model.observations]
    if any(isinstance(term, Apply) and term.name in families.NAMES for some in terms for term in some):
        return
    if not any(_has_coefficient(model, one.model) for one in model.observations):
        first = model.observations[0]
        example = f"{term_text(first.responses[0])} ~ normal(linear({term_text(first.model)}), sd)"
        raise first.model.place.error(
            f'This curve has no parameters. An R formula stands inside linear(…), as in "{example}".'
        )


def _has_coefficient(model: Outline, term: Term) -> bool:
    """Whether a value was fixed on purpose: by name, or as a term that R would not take."""
    if isinstance(term, Operation) and term.operators[0] in ("+", "-", "*", "/"):
        return any(_has_coefficient(model, arg) for arg in term.args)
    if isinstance(term, Number):
        return term.value not in (0, 1)
    return any(not model.is_free(part.name) for part in terms_in(term) if isinstance(part, Name))


@lru_cache(maxsize=128)
def refuse_unmarked_misses(structure: Structure) -> None:
    """A recoding would score "None" like any other key, and a learner would take it for one more option."""
    model, recorded = structure.outline, recorded_in(structure)
    slots = [key for state in model.states.values() for key in getattr(state.target, "args", ())]
    options = {term.name for term in model.through_definitions(*slots) if isinstance(term, Name)}
    for one in structure.scored:
        for leaf in one.columns:
            facts = structure.columns[recorded[leaf]]
            marks = [word for word in facts.labels if word.casefold() in _NO_RESPONSE and word not in _words(model)]
            if marks and (leaf in structure.derived or facts.name in options):
                levels = ", ".join(f'"{word}"' for word in facts.labels[:12])
                raise DataError(
                    f'{facts.header} holds "{marks[0]}", which may mark a missed trial. If it does, read the file with '
                    + option("blanks", [marks[0]])
                    + ", or make those cells blank.\nIf it is a response like the others, say so: "
                    f"levels {facts.name.strip()} = [{levels}]."
                )


def _words(model: Outline) -> Iterator[object]:
    yield from (term.value for term in model.terms() if isinstance(term, Text))
    yield from (value for levels in model.levels.values() for value in levels.values)
