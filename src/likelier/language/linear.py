"""A model with `linear(…)` as one without: its outline with the formulas written out, and their part of the graph."""

from __future__ import annotations

import difflib
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from likelier.errors import DataError, LikelierError, ModelError
from likelier.graph.blanks import needs_blank
from likelier.graph.elementary import absolute
from likelier.graph.expr import ADD, NEG, SUB, Expr, total
from likelier.graph.walk import evaluate, in_order, substitute, symbols
from likelier.language import syntax
from likelier.language.formulas import ExpandedTerm, Expansion
from likelier.language.includes import read_by
from likelier.language.indexing import column_values
from likelier.language.outline import Outline, outline
from likelier.language.parser import parse, parse_expression
from likelier.language.roles import assign_roles
from likelier.language.scope import Scope
from likelier.language.structure import Linear, LinearTerm, Structure
from likelier.language.syntax import Name, Statement, Term, names_in, rewritten
from likelier.language.unparse import in_force, statement_text
from likelier.tables import Table

# As a share of the terms that cancel: far above their rounding.
_ESTIMABLE = 1e-8
_SUMS = (ADD, SUB, NEG)
_ORIGIN = "linear(…) written out"


class Settled(str):
    """A fit's model. On any other table it keeps these expansions, and so the fit's levels, centres and knots."""

    expansions: tuple[Expansion, ...]


def settled(text: str, expansions: tuple[Expansion, ...]) -> str:
    if not expansions:
        return text
    found = Settled(text)
    found.expansions = expansions
    return found


def settled_on(text: str, table: Table, simulating: bool = False, weights: str | None = None) -> str:
    """The model as this table expands it. If it cannot, binding will say why."""
    with suppress(LikelierError):
        return settled(text, written_out(str(text), table, None, simulating, weights).expansions)
    return str(text)


def written_out(
    text: str,
    table: Table,
    parameters: frozenset[str] | None = None,
    simulating: bool = False,
    weights: str | None = None,
) -> Outline:
    """`parameters` and `simulating` are as for `assign_roles`, and `weights` is a header."""
    model = outline(str(text))
    if not model.formulas:
        return model
    if isinstance(text, Settled):
        return _with_expansions(model, text.expansions)
    from likelier.language.expansion import expansions_of

    roles = assign_roles(model, table.names, parameters, simulating)
    copies = None if weights is None else np.nan_to_num(table.column(weights).numbers(), posinf=0.0)
    return _with_expansions(model, expansions_of(model, roles, table, copies))


def expanded_text(model: Outline, priors: Collection[syntax.Prior]) -> str:
    """A text that needs neither `linear` nor the catalogue, with just these priors."""
    own = [one for one in model.statements if getattr(one.place.source, "origin", None) != _ORIGIN]
    return "\n".join([*map(statement_text, in_force(own, priors)), *(one.statements for one in model.expansions)])


@lru_cache(maxsize=128)
def _with_expansions(model: Outline, expansions: tuple[Expansion, ...]) -> Outline:
    """The user's statements keep their places in the text, for messages."""
    names: dict[Term, Term] = {}
    added: list[Statement] = []
    for formula, expansion in zip(model.formulas, expansions, strict=True):
        names[formula] = Name(expansion.value, formula.place)
        source = syntax.Titled(expansion.statements)
        source.origin = _ORIGIN
        try:
            added += parse(source)
        except ModelError as error:
            raise formula.place.error("Written out, this is too large. " + str(error).partition("\n")[0]) from None

    def changed(part: Any) -> Any:
        return rewritten(part, lambda term: names.get(term, term)) if isinstance(part, Term) else part

    own = [type(one)(*map(changed, one)) for one in model.statements]
    _refuse_idle_values(own, added)
    return Outline(model.text, own + added, expansions)


def _refuse_idle_values(own: list[Statement], added: list[Statement]) -> None:
    """The text does not show the coefficients' names, so a slip in one that is to be fixed would go unseen."""
    read = read_by(own + added)
    for one in own:
        if isinstance(one, syntax.Definition) and one.target.name not in read and not names_in(one.value):
            near = difflib.get_close_matches(one.target.name, read, 1)
            advice = f" Did you mean {near[0]}?" if near else ""
            raise one.place.error(f"The model has no name {one.target.name}, so this would change nothing.{advice}")


def linears_of(scope: Scope) -> tuple[tuple[Linear, ...], list[Expr]]:
    """With all their coefficients, in R's order. The scope has translated the model."""
    linears, coefficients = [], []
    for expansion in scope.outline.expansions:
        place = scope.outline.definitions[expansion.value].place
        fixed, value = (scope.single(Name(name, place)) for name in (expansion.fixed, expansion.value))
        positions = {one.key: {level: i for i, level in enumerate(one.levels)} for one in expansion.factors}
        terms = [
            LinearTerm(term.name, frozenset(term.variables), _coefficients(scope, term, positions))
            for term in expansion.terms
        ]
        coefficients += [x for term in terms for x in term.coefficients]
        factors = {}
        for one in expansion.factors:
            key = scope.value(Name(one.key, place))
            scope.expect(key.items[0], (*one.levels, *one.unused))
            if one.is_fixed and key.column:
                present = set(key.column.levels or one.levels)
                factors[key.column.header or key.column.name] = tuple(x for x in one.levels if x in present)
        read = symbols(substitute([fixed], {leaf: x for x, leaf in scope.symbol_of.items()}))
        others = {facts.header or facts.name: facts for leaf, facts in scope.columns.items() if leaf in read}
        factors |= {header: facts.levels for header, facts in others.items() if facts.is_text and header not in factors}
        covariates = tuple(header for header in others if header not in factors)
        inestimable = scope.single(parse_expression(expansion.inestimable)) if expansion.inestimable else None
        tested = tuple(term for term in terms if term.variables)
        linears.append(Linear(expansion.name, fixed, value, tested, factors, covariates, inestimable))
    return tuple(linears), coefficients


def _coefficients(
    scope: Scope, term: ExpandedTerm, positions: Mapping[str, Mapping[float | str, int]]
) -> tuple[Expr, ...]:
    """The term's parameters, with its first variable running fastest."""
    order = {}
    for name, places in term.coefficients:
        own = scope.parameters.get(name, {})
        for cell, x in scope.known_cells.get(name, {(): own.get(name)}).items():
            if x is not None and own.get(x.name) is x:
                levels = list(cell)
                order[x] = [positions[at].get(levels.pop(), -1) if isinstance(at, str) else at for at in places[::-1]]
    return tuple(sorted(order, key=order.__getitem__))


def refuse_inestimable(structure: Structure, table: Table) -> None:
    """For another table than the fit's: the rows whose value would hang on which coefficient was left out."""
    for linear in structure.linears:
        if (gap := linear.inestimable) is None or not structure.columns.keys() >= {*symbols([gap])}:
            continue
        columns = {leaf: structure.columns[leaf] for leaf in symbols([gap, linear.fixed]) if leaf in structure.columns}
        present = {leaf: facts for leaf, facts in columns.items() if facts.header in table.names}
        given = dict.fromkeys(columns, np.full(len(table), np.nan))
        given |= column_values(table, present, {word: code for code, word in enumerate(structure.words)})
        size = total(absolute(x) for x in in_order([gap], lambda x: x.op in _SUMS) if x.op not in _SUMS)
        is_off = (absolute(gap) > _ESTIMABLE * size) & ~needs_blank([gap, linear.fixed], present)
        if present.keys() >= {*symbols([gap])} and len(rows := np.flatnonzero(evaluate(is_off, given))):
            headers = structure.headers(leaf for leaf in structure.columns if leaf in symbols([gap]))
            cells = " with ".join(f"{header} = {table.column(header).show(rows[0])}" for header in headers)
            raise DataError(
                f"The fit says nothing of {cells}, as in {table.describe_rows(rows)}. Its own data had no such rows, "
                "so a coefficient was left out. Remove these rows, or fit a model without that term."
            )
