"""Hands the responses that were drawn for one model to another model of the same data."""

import numpy as np

from likelier.arrays import Ints
from likelier.density.base import Density
from likelier.graph.expr import Expr
from likelier.model.recording import with_new_responses


def with_responses_of(source: Density, target: Density, parents: Ints) -> Density:
    """A data set for each of the target's `parents`, holding the responses that were drawn for another model."""
    template = target.expanded.of_units(parents)
    theirs = dict(_drawn_columns(source))
    scored = [name for name, _ in _drawn_columns(source, given=False)]
    # The same responses may go by other names in another table.
    renamed = dict(zip((name for name, _ in _drawn_columns(target, given=False)), scored, strict=False))
    words = {word: code for code, word in enumerate(target.likelihood.structure.words)}
    recoded = np.array([*(words.get(word, np.nan) for word in source.likelihood.structure.words), np.nan])
    columns = {}
    for leaf, (name, is_text) in _columns_by_name(target).items():
        if (origin := theirs.get(renamed.get(name, name))) is not None:
            values = source.sample.columns[origin][source.scored]
            columns[leaf] = template.sample.columns[leaf].copy()
            columns[leaf][template.scored] = recoded[np.nan_to_num(values, nan=-1).astype(int)] if is_text else values
    return target.on(with_new_responses(target.likelihood.structure, template.sample, columns), parents)


def _drawn_columns(rows: Density, given: bool = True) -> list[tuple[str, Expr]]:
    observations = [*rows.observations, *(one for one in rows.likelihood.structure.observations if one.given and given)]
    names = _columns_by_name(rows)
    return sorted({names[leaf][0]: leaf for one in observations for leaf in one.columns}.items())


def _columns_by_name(rows: Density) -> dict[Expr, tuple[str, bool]]:
    structure = rows.likelihood.structure
    headers = {leaf: facts.header for leaf, facts in structure.columns.items()}
    return {leaf: (headers.get(leaf) or leaf.name, structure.holds_text(leaf)) for leaf in rows.sample.columns}
