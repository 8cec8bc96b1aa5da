"""Decides, from the text and the table, how indexed parameters are laid out."""

from collections.abc import Mapping, Sequence

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.graph.expr import Expr
from likelier.language.outline import Outline
from likelier.language.roles import ColumnFacts
from likelier.language.scope import Scope
from likelier.language.structure import Cell, Indexing
from likelier.language.syntax import Apply, Index, Name, Term
from likelier.tables import Table
from likelier.tables.levels import numbered


def indexing_of(scope: Scope, table: Table) -> Indexing:
    outline = scope.outline
    declared = {name: term for name, term in outline.indexed.items() if name in scope.parameters}
    plain = plain_keys(outline, declared)
    occurring = {
        name: occurring_cells(scope, table, term.args)
        for name, term in declared.items()
        if len(term.args) == len(plain[name]) and has_only_occurring(scope, term.args)
    }
    found = Indexing(tuple(occurring.items()))
    keys = {key.name: key for term in declared.values() for key in term.args if isinstance(key, Name)}
    headers = {name: str(column.header) for name, key in keys.items() if (column := _column(scope, key))}
    sizes = {name: len(scope.levels(keys[name])) for name in headers}
    for key in sorted(sizes, key=lambda name: -sizes[name]) if not outline.effects else ():
        local = {name: key_names(term).index(key) for name, term in declared.items() if key in key_names(term)}
        if (
            sizes[key] > 1
            and all(key in plain[name] and key_names(declared[name]).count(key) == 1 for name in local)
            and all(scope.single(d.value).is_constant for d in outline.level_definitions if d.target.name in local)
            and (not outline.has_sequences or _is_constant_in_sequences(scope, table, keys[key]))
        ):
            apart = [headers[key]] if len(local) == len(scope.parameters) else []
            found = found._replace(local=found.local or tuple(local.items()), apart=(*found.apart, *apart))
    return found


def has_only_occurring(scope: Scope, keys: Sequence[Term]) -> bool:
    """Whether a parameter with these indices lacks the combinations of levels that no row has."""
    return len(keys) > 1 and all(_column(scope, key) for key in keys) and not _with_declared_levels(scope, keys)


def key_names(term: Index) -> list[str | None]:
    return [key.name if isinstance(key, Name) else None for key in term.args]


def plain_keys(outline: Outline, declared: Mapping[str, Index]) -> dict[str, set[str]]:
    """For each parameter, the keys by which a row reads it at its own level alone, wherever the text uses it."""
    keys = {name: key_names(term) for name, term in declared.items()}
    plain = {name: {key for key in own if key and key not in outline.hidden} for name, own in keys.items()}
    for term in outline.terms():
        if isinstance(term, Index) and term.name in keys:
            plain[term.name] &= {a for a, b in zip(key_names(term), keys[term.name], strict=False) if a and a == b}
        elif isinstance(term, Apply) and term.name == "each":
            for name in (arg.name for arg in term.args if isinstance(arg, Index) and arg.name in keys):
                plain[name] -= {keys[name][0]}
    return plain


def _column(scope: Scope, key: Term) -> ColumnFacts | None:
    """The table's column that a key stands for."""
    column = scope.value(key).column
    return column if column and column.header is not None and column.levels else None


def _with_declared_levels(scope: Scope, keys: Sequence[Term]) -> list[Term]:
    """Keys whose levels the text lists. It does so to have them all, whether or not they occur."""
    names = [(key, {getattr(key, "name", None), getattr(scope.value(key).column, "name", None)}) for key in keys]
    return [key for key, known_as in names if not known_as.isdisjoint(scope.outline.levels)]


def numbers_of(table: Table, column: ColumnFacts) -> Floats:
    numbers = table.column(str(column.header)).numbers()
    return np.where(np.isin(numbers, column.timeouts), np.nan, numbers) if column.timeouts else numbers


def codes_of(table: Table, column: ColumnFacts) -> Ints:
    """Each row's position in the column's levels, or -1 for a blank."""
    cells = table.column(str(column.header))
    if not column.is_text:
        numbers = numbers_of(table, column)
        return np.where(np.isnan(numbers), -1, np.searchsorted(np.array(column.levels), numbers))
    known, own = {level: code for code, level in enumerate(column.levels)}, cells.levels()
    codes = np.array([*(known.get(name, -1) for name in own.labels), -1])
    return codes[np.fmax(own.codes, -1).astype(np.int64)]


def column_values(table: Table, columns: Mapping[Expr, ColumnFacts], words: Mapping[str, int]) -> dict[Expr, Floats]:
    """By symbol. Text has its code among the `words`, and is blank unless it is one of the column's levels."""
    return {
        leaf: np.array([*(words[str(level)] for level in facts.levels), np.nan])[codes_of(table, facts)]
        if facts.is_text
        else numbers_of(table, facts)
        for leaf, facts in columns.items()
    }


def _one_of_each(codes: Sequence[Ints], length: int) -> Ints:
    """A row for each combination of codes, in the order of the combinations."""
    combined = np.zeros(length, np.int64)
    for column in codes:
        combined = numbered(combined * (column.max() + 2) + column)[1]
    rows = np.empty(combined.max() + 1, np.int64)
    rows[combined] = np.arange(length)
    return rows


def occurring_cells(scope: Scope, table: Table, keys: Sequence[Term]) -> tuple[Cell, ...]:
    columns = [column for key in keys if (column := _column(scope, key))]
    codes = np.array([codes_of(table, column) for column in columns])
    return tuple(
        tuple(column.levels[code] for column, code in zip(columns, cell, strict=True))
        for cell in codes[:, _one_of_each(list(codes), len(table))].T.tolist()
        if min(cell) >= 0
    )


def _is_constant_in_sequences(scope: Scope, table: Table, key: Term) -> bool:
    """If a state ran from one level into another, it would tie their parameters together."""
    columns = [scope.value(term).column for term in (*(scope.outline.class_keys or scope.outline.resets), key)]
    codes = [codes_of(table, column) for column in columns if column and column.header is not None]
    return len(_one_of_each(codes, len(table))) == len(_one_of_each(codes[:-1], len(table)))
