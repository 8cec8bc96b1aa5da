"""Refuses a model that uses a response twice at some row, which only the data can show."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.graph.blanks import needs_blank
from likelier.graph.expr import ZERO, Expr
from likelier.graph.walk import substitute
from likelier.language.responses import parts_by_column, sources, values_read
from likelier.language.structure import Observation, Structure
from likelier.model.likelihood import STARTS_SEQUENCE, Likelihood
from likelier.model.recording import solved_for
from likelier.model.sample import Sample
from likelier.tables import Table

_SCORED_TWICE = (
    "{name} is scored twice in {place}, which is no probability model. Give each row one distribution, by tests after "
    "if that exclude one another, or use a mixture."
)
_FORETOLD = (
    "A state begins at {name}, which in {place} then stands inside its own distribution. That is no probability model. "
    "Begin the state at a number or a parameter, or give first rows a weight of 0."
)


def refuse_double_use(likelihood: Likelihood, sample: Sample, table: Table) -> None:
    for message, found in ((_SCORED_TWICE, _scored_twice), (_FORETOLD, _foretold)):
        for one, rows in found(likelihood, sample):
            place = table.describe_rows(np.sort(sample.table_rows(rows)))
            raise one.place.error(message.format(name=one.names[0], place=place))


def _scored_twice(likelihood: Likelihood, sample: Sample) -> Iterator[tuple[Observation, Ints]]:
    structure = likelihood.structure
    for column, parts in parts_by_column(structure).items():
        scoring = [(one, leaf) for one in structure.scored for leaf in one.columns if leaf in parts]
        for (first, a), (second, b) in combinations(scoring, 2):
            if first is second or "custom" in (first.family.name, second.family.name):
                continue
            rows = np.flatnonzero(sample.values([likelihood.scores(first) & likelihood.scores(second)])[0])
            if len(rows) and (a is b or _overlap(structure, column, {a: first, b: second}, sample, rows)):
                yield second, rows


def _overlap(structure: Structure, column: Expr, pair: dict[Expr, Observation], sample: Sample, rows: Ints) -> bool:
    """Whether one part of a column follows from the other. A part that a test on the column selects is conditional."""
    if any(column in sources(structure, values_read([one.applies])) for one in pair.values()):
        return False
    values = [sample.columns[leaf][rows] for leaf in pair]
    kinds = [_distinct(x) for x in values]
    is_whole = any(solved_for(column, structure.derived.get(leaf, leaf), leaf) is not None for leaf in pair)
    follows = all(one.family.discrete for one in pair.values()) and _distinct(*values) == max(kinds)
    # A part that is the same wherever both are scored, as `not blank(rt)` is, selects the other.
    return min(kinds) > 1 and (is_whole or follows)


def _distinct(*columns: Floats) -> int:
    return int(np.unique(np.array(columns), axis=1).shape[1])


def _foretold(likelihood: Likelihood, sample: Sample) -> Iterator[tuple[Observation, Ints]]:
    """A state that begins at the response hands the first row of each sequence its own value."""
    structure = likelihood.structure
    first_values = {state.symbol: state.initial for state in structure.states}
    for one in structure.scored if values_read(first_values.values()) else ():
        reads = needs_blank(substitute(one.family.determinants(), first_values), one.columns)
        if reads is not ZERO:
            hidden = sample.with_columns({leaf: np.full(len(sample), np.nan) for leaf in one.columns})
            scored = sample.values([STARTS_SEQUENCE & likelihood.scores(one) & likelihood.weight])[0]
            if len(rows := np.flatnonzero(scored * hidden.values([reads])[0])):
                yield one, rows
