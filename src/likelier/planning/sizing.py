"""The same design with more or fewer trials."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from likelier.arrays import Floats, Ints, ranges
from likelier.errors import DataError
from likelier.families.betabinomial import BetaBinomial
from likelier.families.binomial import Binomial
from likelier.families.multinomial import Multinomial
from likelier.planning.experiment import MOST_ROWS, Experiment
from likelier.tables import Table


class Counter(NamedTuple):
    """A column that holds a row's number of trials. For a multinomial's own counts, `others` are then set to 0."""

    header: str
    others: tuple[str, ...]
    counts: Floats
    is_additive: bool


def counters(experiment: Experiment) -> list[Counter]:
    """One for each column of trials, if every observation has such a column. Else trials come as rows."""
    model, found = experiment.models[0], {}
    if experiment.has_states or experiment.weights is not None:
        return []
    sample = experiment.rows_of(0, np.arange(len(experiment.table)))
    for one in model.scored:
        family, own = one.family, one.columns
        if not isinstance(family, Binomial | Multinomial) or family.n is None:
            return []
        is_total = isinstance(family, Multinomial) and family.n is family.trials(one.response)
        if not (set(own) if is_total else {family.n}) <= set(model.structure.columns):
            return []
        header, *others = map(model.header, own if is_total else (family.n,))
        counts = np.nan_to_num(sample.column(family.n))
        found[header] = Counter(header, tuple(others), counts, not isinstance(family, BetaBinomial))
    return list(found.values())


def with_counts(table: Table, columns: list[Counter], counts: Ints | Floats) -> Table:
    """`counts` is (columns, rows)."""
    zeros = {other: np.zeros(len(table), np.int64) for column in columns for other in column.others}
    return table.with_columns(zeros | {x.header: row.astype(np.int64) for x, row in zip(columns, counts, strict=True)})


def apportioned(shares: Floats, whole: int) -> Ints:
    """Whole numbers with this sum, each within 1 of its share. What is left over is spread along the rows."""
    ends = np.floor(np.cumsum(shares) / shares.sum() * whole + 0.5 + 1e-9)
    return np.asarray(np.diff(ends, prepend=0), np.int64)


def sequences_of(experiment: Experiment) -> tuple[Ints, Ints]:
    """The table's rows sequence by sequence, and where each begins and the last ends: the longest that a model has."""
    pairs = zip(experiment.models, experiment.samples, strict=True)
    sample = min((sample for model, sample in pairs if model.structure.states), key=lambda x: len(x.sequences))
    return sample.table_rows(), sample.sequences


def balanced_step(experiment: Experiment) -> int:
    """The fewest trials that keep the design's proportions exactly."""
    if experiment.has_states:
        counts = np.diff(sequences_of(experiment)[1]) * 1.0
    else:
        columns = counters(experiment)
        counts = np.concatenate([x.counts for x in columns]) if columns else experiment.cells[1]
    return max(1, round(experiment.trials / math.gcd(*counts.astype(np.int64).tolist())))


def resized(experiment: Experiment, trials: int) -> Experiment:
    """With as near this many trials as its rows allow. A sequence is cut short, or its rows are run through again."""
    table, factor, weights = experiment.table, trials / experiment.trials, None
    if factor == 1:
        return experiment
    if columns := counters(experiment):
        own = np.array([column.counts for column in columns])
        counts = apportioned(own.ravel(), max(1, round(factor * own.sum()))).reshape(own.shape)
        kept = np.flatnonzero(counts.any(axis=0))
        table = with_counts(table.take(kept), columns, counts[:, kept])
    elif experiment.has_states:
        if factor * len(table) > MOST_ROWS:
            raise DataError(f"{trials:,} trials are too many: at most {MOST_ROWS:,} rows can be simulated.")
        rows, bounds = sequences_of(experiment)
        lengths = np.diff(bounds)
        wanted = apportioned(lengths * 1.0, max(1, round(factor * len(table))))
        table = table.take(
            rows[np.repeat(bounds[:-1], wanted) + ranges(0 * wanted, wanted) % np.repeat(lengths, wanted)]
        )
    else:
        rows, copies = experiment.cells
        counts, weights = (
            apportioned(copies, max(1, round(factor * copies.sum()))),
            experiment.weights or _unused_header(table, "copies"),
        )
        table = table.take(rows[counts > 0]).with_columns({weights: counts[counts > 0]})
    return Experiment(experiment.models, table, weights)


def _unused_header(table: Table, name: str) -> str:
    while name in table.names:
        name += "_"
    return name
