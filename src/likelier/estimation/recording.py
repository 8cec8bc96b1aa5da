"""From drawn responses back to the columns that they are computed from."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from likelier.arrays import Floats
from likelier.estimation.sample import Sample, evaluator
from likelier.graph.blanks import or_blank
from likelier.graph.expr import Expr
from likelier.graph.inverse import solved_for
from likelier.graph.walk import in_order, symbols
from likelier.language.responses import parts_by_column
from likelier.language.structure import Structure

_MOST_CODES = 100


class Recording(NamedTuple):
    """A column and its `parts`, the symbols that are computed from it, each with its expression.

    `codes` are the values to try where no expression can be undone, the commonest first.
    """

    column: Expr
    parts: dict[Expr, Expr]
    codes: list[float]

    def part(self, leaf: Expr, given: Mapping[Expr, Any]) -> Any:
        x = self.parts[leaf]
        return evaluator((or_blank(x, symbols([x]), strict=True),))(given)[0]

    def restored(self, given: Mapping[Expr, Any], known: Mapping[Expr, Floats]) -> Floats:
        """By row, a value that gives all the parts that are `known` there. NaN if there is none."""
        unknown = {leaf: np.isnan(known[leaf]) for leaf in self.parts}
        waiting = ~np.logical_and.reduce(list(unknown.values()))
        values = np.full(len(waiting), np.nan)
        inverses = {leaf: solved_for(self.column, x, leaf) for leaf, x in self.parts.items()}
        tries = [(leaf, evaluator((x,))({**given, **known})[0]) for leaf, x in inverses.items() if x is not None]
        for undone, value in (*tries, *((None, np.float64(code)) for code in self.codes)):
            fits = waiting & ~np.isnan(value)
            for leaf in self.parts.keys() - {undone}:
                fits &= unknown[leaf] | np.isclose(self.part(leaf, {**given, self.column: value}), known[leaf], 1e-9, 0)
            values, waiting = np.where(fits, value, values), waiting & ~fits
            if not waiting.any():
                break
        return values


def recording_of(structure: Structure, column: Expr, sample: Sample) -> Recording:
    parts = {leaf: structure.derived.get(leaf, leaf) for leaf in parts_by_column(structure)[column]}
    if len(parts) == 1 and all(solved_for(column, x, leaf) is not None for leaf, x in parts.items()):
        return Recording(column, parts, [])
    facts, seen = structure.columns[column], sample.columns[column]
    distinct, first, counts = np.unique(seen[~np.isnan(seen)], return_index=True, return_counts=True)
    codes = distinct[np.lexsort([first, -counts])[:_MOST_CODES]].tolist()
    if declared := structure.outline.levels.get(facts.name):
        codes += [structure.words.index(x) if isinstance(x, str) else x for x in declared.values]
    elif len(parts) > 1 and not facts.is_text:
        # A design has no values to learn from, so those of the tests serve: 0 stands for the rows that fail y > 0.
        named = sorted(x.low for x in in_order(parts.values()) if x.is_constant)
        codes += [*named, *(x + 1 for x in named), *(x - 1 for x in named)]
    return Recording(column, parts, codes)


def as_recorded(structure: Structure, sample: Sample, drawn: Mapping[Expr, Floats]) -> dict[Expr, Floats]:
    """The draws in the table's columns, as rt is of rt/1000, so that the table can be fitted again.

    A recoded response keeps a column of its own too. Where its source cannot be had, that is blank and not stale.
    """
    recorded, given = dict(drawn), {**sample.columns, **drawn}
    for column, parts in parts_by_column(structure).items():
        if parts == [column]:
            continue
        recording = recording_of(structure, column, sample)
        values, wanted = recording.restored(given, given), [leaf for leaf in parts if leaf in drawn]
        if any((np.isnan(values) & ~np.isnan(drawn[leaf])).any() for leaf in wanted):
            values = np.full(len(values), np.nan)
        else:
            for leaf in wanted:
                if solved_for(column, recording.parts[leaf], leaf) is not None:
                    del recorded[leaf]
        if structure.columns[column].header is not None or not np.isnan(values).all():
            recorded[column] = values
    return recorded
