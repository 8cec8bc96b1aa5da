"""From drawn responses back to the columns that they are computed from."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats
from likelier.graph.blanks import or_blank, sees_blanks
from likelier.graph.elementary import exp, expm1, log1p, plain_log, sqrt, square
from likelier.graph.expr import ADD, DIV, MUL, NEG, SUB, Expr, Primitive, frozen
from likelier.graph.walk import in_order, symbols
from likelier.language.responses import columns_drawn_along, parts_by_column
from likelier.language.structure import Structure
from likelier.model.sample import Sample, evaluator

_MOST_CODES = 100


class Recording(NamedTuple):
    """A column and its `parts`, the symbols that are computed from it, each with its expression.

    `inverses` gives the column from each part that can be undone. Where none can, the `codes` are tried: its values,
    the commonest first.
    """

    column: Expr
    parts: dict[Expr, Expr]
    inverses: dict[Expr, Expr]
    codes: list[float]

    def part(self, leaf: Expr, given: Mapping[Expr, Any]) -> Any:
        x = self.parts[leaf]
        return evaluator((or_blank(x, symbols([x]), strict=True),))(given)[0]

    def restored(self, given: Mapping[Expr, Any], known: Mapping[Expr, Floats]) -> tuple[Floats, Flags]:
        """By row, a value that gives all the parts that are `known` there, and whether there is none."""
        unknown = {leaf: np.isnan(known[leaf]) for leaf in self.parts}
        waiting = ~np.logical_and.reduce(list(unknown.values()))
        values = np.full(len(waiting), np.nan)
        tries = [(leaf, evaluator((x,))({**given, **known})[0]) for leaf, x in self.inverses.items()]
        for undone, value in (*tries, *((None, np.float64(code)) for code in self.codes)):
            fits = waiting & ~np.isnan(value) if undone is not None else waiting.copy()
            for leaf in self.parts.keys() - {undone}:
                fits &= unknown[leaf] | np.isclose(self.part(leaf, {**given, self.column: value}), known[leaf], 1e-9, 0)
            values, waiting = np.where(fits, value, values), waiting & ~fits
            if not waiting.any():
                break
        return values, waiting

    def is_one_to_one(self, sample: Sample) -> bool:
        """For a column of one part: whether that tells which value the column has."""
        if self.inverses or not 1 < len(self.codes) < _MOST_CODES:
            return bool(self.inverses)
        (leaf,) = self.parts
        each = (self.part(leaf, {**sample.columns, self.column: np.float64(code)}) for code in self.codes)
        return not (np.diff(np.sort(np.broadcast_arrays(*each), axis=0), axis=0) == 0).any()


def recording_of(structure: Structure, column: Expr, sample: Sample) -> Recording:
    parts = {leaf: structure.derived.get(leaf, leaf) for leaf in parts_by_column(structure)[column]}
    facts, seen = structure.columns[column], sample.columns[column]
    # Solved from a category and another column, a column would get values that are none of its levels.
    solvable = {leaf: x for leaf, x in parts.items() if not facts.levels or len(symbols([x])) == 1}
    inverses = {leaf: found for leaf, x in solvable.items() if (found := solved_for(column, x, leaf)) is not None}
    if len(parts) == len(inverses) == 1:
        return Recording(column, parts, inverses, [])
    is_blank_a_value = any(map(sees_blanks, parts.values()))
    distinct, first, counts = np.unique(seen[is_blank_a_value | ~np.isnan(seen)], return_index=True, return_counts=True)
    codes = distinct[np.lexsort([first, -counts])[:_MOST_CODES]].tolist()
    if declared := structure.outline.levels.get(facts.name):
        codes += [structure.words.index(x) if isinstance(x, str) else x for x in declared.values]
    elif len(parts) > 1 and not facts.is_text:
        # A design has no values to learn from, so those of the tests serve: 0 stands for the rows that fail y > 0.
        named = sorted(x.low for x in in_order(parts.values()) if x.is_constant) or [1.0]
        codes += [*named, *(x + 1 for x in named), *(x - 1 for x in named)]
    return Recording(column, parts, inverses, [*dict.fromkeys(codes), *[np.nan] * is_blank_a_value])


def with_new_responses(structure: Structure, sample: Sample, responses: Mapping[Expr, Floats]) -> Sample:
    """With responses that were drawn for another model, and any column that this one reads behind them."""
    given, restored = {**sample.columns, **responses}, {}
    for column in columns_drawn_along(structure):
        if column not in responses:
            restored[column] = recording_of(structure, column, sample).restored(given, given)[0]
    return sample.with_columns({**responses, **restored})


def as_recorded(structure: Structure, sample: Sample, drawn: Mapping[Expr, Floats]) -> dict[Expr, Floats]:
    """The draws in the table's columns, as rt is of rt/1000, so that the table can be fitted again.

    A recoded response keeps a column of its own too. Where its source cannot be had, that is blank and not stale.
    """
    recorded, given = dict(drawn), {**sample.columns, **drawn}
    for column, parts in parts_by_column(structure).items():
        if parts == [column]:
            continue
        recording = recording_of(structure, column, sample)
        values, lacking = recording.restored(given, given)
        if lacking.any() and not drawn.keys().isdisjoint(parts):
            values = np.full(len(values), np.nan)
        else:
            recorded = {leaf: x for leaf, x in recorded.items() if leaf not in recording.inverses}
        if structure.columns[column].header is not None or not np.isnan(values).all():
            recorded[column] = values
    return recorded


_UNARY: dict[Primitive, Callable[[Expr], Expr]] = {
    NEG: NEG,
    frozen: frozen,
    plain_log: exp,
    exp: plain_log,
    log1p: expm1,
    sqrt: square,
}
# From the result and the other argument: the first argument, and the second.
_BINARY: dict[Primitive, Callable[[Expr, Expr], tuple[Expr, Expr]]] = {
    ADD: lambda result, other: (result - other, result - other),
    SUB: lambda result, other: (result + other, other - result),
    MUL: lambda result, other: (result / other, result / other),
    DIV: lambda result, other: (result * other, other / result),
}


def solved_for(leaf: Expr, x: Expr, result: Expr) -> Expr | None:
    """The leaf as an expression of `result`, given that x equals it. None if that cannot be done step by step."""
    while x is not leaf:
        holding = [position for position, arg in enumerate(x.args) if leaf in symbols([arg])]
        if len(holding) != 1 or (x.op not in _UNARY and x.op not in _BINARY):
            return None
        (position,) = holding
        result = _UNARY[x.op](result) if x.op in _UNARY else _BINARY[x.op](result, x.args[1 - position])[position]
        x = x.args[position]
    return result
