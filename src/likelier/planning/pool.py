"""The pieces that a design is made of: single trials, rows, or for a learner whole sequences.

Information adds up over pieces, so a design is a share of the trials for each, and can be made larger or smaller.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np

from likelier.arrays import Floats, Ints, offsets, ranges
from likelier.errors import DataError, ModelError, listing, named
from likelier.families.betabinomial import BetaBinomial
from likelier.families.binomial import Binomial
from likelier.families.multinomial import Multinomial
from likelier.graph.walk import symbols
from likelier.planning.experiment import MOST_ROWS, Experiment
from likelier.selection.candidate import pooled
from likelier.tables import Table

_MOST_PIECES = 10_000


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


def apportioned(shares: Floats, whole: float) -> Ints:
    """Whole numbers with the sum nearest to `whole`, and at least 1. What is left over is spread along the rows."""
    ends = np.floor(np.cumsum(shares) / shares.sum() * max(1, round(whole)) + 0.5 + 1e-9)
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
        counts = apportioned(own.ravel(), factor * own.sum()).reshape(own.shape)
        kept = np.flatnonzero(counts.any(axis=0))
        table = with_counts(table.take(kept), columns, counts[:, kept])
    elif experiment.has_states:
        if factor * len(table) > MOST_ROWS:
            raise DataError(f"{trials:,} trials are too many: at most {MOST_ROWS:,} rows can be simulated.")
        rows, bounds = sequences_of(experiment)
        lengths = np.diff(bounds)
        wanted = apportioned(lengths * 1.0, factor * len(table))
        within = ranges(0 * wanted, wanted) % np.repeat(lengths, wanted)
        table = table.take(rows[np.repeat(bounds[:-1], wanted) + within])
    else:
        rows, copies = experiment.cells
        counts, weights = apportioned(copies, factor * copies.sum()), experiment.weights or "copies"
        while weights != experiment.weights and weights in table.names:
            weights += "_"
        table = table.take(rows[counts > 0]).with_columns({weights: counts[counts > 0]})
    return experiment.on(table, weights)


class Axis(NamedTuple):
    """A column that may be chosen: anywhere between two `values`, or among them. Places on it run from 0 to 1."""

    header: str
    values: Floats
    is_range: bool

    def grid(self, count: int) -> Floats:
        return np.linspace(0, 1, count if self.is_range else len(self.values))

    def _between(self, places: Floats) -> Floats:
        low, high = self.values
        # Over several decades, what matters near the low end happens on a finer scale.
        is_wide = low > 0 and high > 20 * low
        return np.asarray(low * (high / low) ** places if is_wide else low + (high - low) * places)

    def at(self, places: Floats) -> Floats:
        """Rounded to a small part of the axis, so that they read well."""
        if not self.is_range:
            return self.values[np.rint(places * (len(self.values) - 1)).astype(np.int64)]
        exact = self._between(places)
        digits = np.ceil(-np.log10(self._between(places + 3e-4) - exact)).astype(np.int64)
        rounded = np.array([round(x, n) + 0.0 for x, n in zip(exact.tolist(), digits.tolist(), strict=True)])
        return np.where(places <= 0, self.values[0], np.where(places >= 1, self.values[1], rounded.clip(*self.values)))


def axes_of(experiment: Experiment, vary: Mapping[str, Any]) -> list[Axis]:
    if not isinstance(vary, Mapping):
        raise ModelError(named("vary") + ' maps columns to a range or to a list of values, such as {"t": (1, 30)}.')
    roles = [model.structure.roles for model in experiment.models]
    used = {*condition_headers(experiment)} - {
        header for x in roles for name, header in x.data if name in x.with_levels
    }
    axes = []
    for name, given in vary.items():
        if (header := experiment.table.find(str(name))) not in used:
            others = f"It can vary {listing(sorted(used), 'or')}." if used else "This model has none."
            raise ModelError(
                named("vary") + f" names {name}, which is not one of the model's numeric predictors. {others}"
            )
        try:
            values = np.array(given, float)
        except (TypeError, ValueError):
            values = np.zeros(0)
        is_range = isinstance(given, tuple)
        is_sound = values.ndim == 1 and len(values) > 0 and np.isfinite(values).all()
        if not is_sound or (is_range and not (len(values) == 2 and values[0] < values[1])):
            raise ModelError(
                named("vary") + f" gives {name} {given!r:.60}. Use a range, (low, high), or a list of numbers."
            )
        axes.append(Axis(header, values if is_range else np.unique(values), is_range))
    return axes


@dataclass(frozen=True, eq=False)
class Stock:
    """The kinds of piece in a design. Kind i has the table's `rows[bounds[i]:bounds[i + 1]]`, `copies[i]` times."""

    experiment: Experiment
    axes: Sequence[Axis]
    counter: Counter | None
    rows: Ints
    bounds: Ints
    copies: Floats

    def grid(self, budget: int) -> Pool:
        """Every kind at every place of a grid, with about `budget` places if there are ranges."""
        fixed = math.prod(len(axis.values) for axis in self.axes if not axis.is_range)
        dimension = max(1, sum(axis.is_range for axis in self.axes))
        room = min(budget * dimension**2, _MOST_PIECES / fixed / len(self.copies))
        grids = [axis.grid(max(3, (int(room ** (1 / dimension)) - 1) | 1)) for axis in self.axes]
        if (count := len(self.copies) * math.prod(map(len, grids))) > _MOST_PIECES:
            raise ModelError(
                f"There are {count:,} conditions to choose among, and the limit is {_MOST_PIECES:,}. "
                "Vary fewer columns, list fewer values, or give a design with fewer distinct rows."
            )
        places = np.array(list(product(*grids))).reshape(count // len(self.copies), len(grids))
        return Pool(self, np.repeat(np.arange(len(self.copies)), len(places)), np.tile(places, (len(self.copies), 1)))

    def as_given(self) -> Pool:
        return Pool(self, np.arange(len(self.copies)), np.zeros((len(self.copies), 0)))


def stock_of(experiment: Experiment, axes: Sequence[Axis] = ()) -> Stock:
    """Pieces that differ only in the axes' columns are of one kind."""
    varied, columns = {axis.header for axis in axes}, counters(experiment)
    counter = columns[0] if len(columns) == 1 and columns[0].is_additive else None
    if experiment.has_states:
        rows, bounds = sequences_of(experiment)
        keys = np.array([np.zeros(len(rows)), *experiment.keys(frozenset(varied | set(reset_headers(experiment))))])
        kinds: dict[bytes, list[Ints]] = {}
        for begin, end in pairwise(bounds):
            kinds.setdefault(keys[:, rows[begin:end]].tobytes(), []).append(rows[begin:end])
        rows, lengths = np.concatenate([x[0] for x in kinds.values()]), np.array([len(x[0]) for x in kinds.values()])
        bounds, copies = offsets(lengths), np.array([len(alike) for alike in kinds.values()], float)
    else:
        if counter:
            rows, copies = pooled(experiment.keys(frozenset({*varied, counter.header})), experiment.row_trials)
        else:
            keys = np.array([experiment.row_trials, *experiment.keys(frozenset(varied))])
            rows, copies = pooled(list(keys), experiment.copies * (experiment.row_trials > 0))
        bounds = np.arange(len(rows) + 1)
    # A model is simplified by what its columns' values allow, so it must have seen the axes' ends.
    table = experiment.table.take(np.append(np.arange(len(experiment.table)), [0, 0]))
    ends = {x.header: np.append(experiment.table.column(x.header).numbers(), x.values[[0, -1]]) for x in axes}
    models = tuple(replace(model, table=table.with_columns(ends)) for model in experiment.models)
    return Stock(replace(experiment, models=models) if axes else experiment, axes, counter, rows, bounds, copies)


def reset_headers(experiment: Experiment) -> list[str]:
    return [model.header(leaf) for model in experiment.models for leaf in symbols(model.structure.resets)]


def predictor_headers(experiment: Experiment) -> list[str]:
    used = {model.header(leaf) for model in experiment.models for leaf in model.predictors}
    return [header for header in dict.fromkeys(experiment.table.names) if header in used]


def condition_headers(experiment: Experiment) -> list[str]:
    """The predictors that neither count trials nor mark sequences."""
    others = {*reset_headers(experiment), *(column.header for column in counters(experiment))}
    return [header for header in predictor_headers(experiment) if header not in others]


@dataclass(frozen=True, eq=False)
class Pool:
    """Pieces to choose among: each is of one of the stock's `kinds`, at its `places` on the axes."""

    stock: Stock
    kinds: Ints
    places: Floats

    def __len__(self) -> int:
        return len(self.kinds)

    def __getitem__(self, pieces: Any) -> Pool:
        return Pool(self.stock, self.kinds[pieces], self.places[pieces])

    @cached_property
    def piece_of_row(self) -> Ints:
        return np.repeat(np.arange(len(self)), np.diff(self.stock.bounds)[self.kinds])

    @cached_property
    def table(self) -> Table:
        stock = self.stock
        rows = stock.rows[ranges(stock.bounds[self.kinds], np.diff(stock.bounds)[self.kinds])]
        values = {x.header: x.at(at)[self.piece_of_row] for x, at in zip(stock.axes, self.places.T, strict=False)}
        table = stock.experiment.table.take(rows).with_columns(values)
        return with_counts(table, [stock.counter], np.ones((1, len(table)))) if stock.counter else table

    @cached_property
    def experiment(self) -> Experiment:
        """One of each piece."""
        return self.stock.experiment.on(self.table, None, self.piece_of_row)

    @cached_property
    def trials(self) -> Floats:
        """In each piece."""
        return np.bincount(self.piece_of_row, self.experiment.row_trials).astype(float)

    def design(self, counts: Ints) -> Experiment:
        """With this many of each piece, laid out as the user's own design is."""
        own, counter, chosen = self.stock.experiment, self.stock.counter, np.flatnonzero(counts)
        if counter:
            return own.on(with_counts(self[chosen].table, [counter], counts[None, chosen]))
        if own.weights is not None:
            return own.on(self[chosen].table.with_columns({own.weights: counts[chosen]}), own.weights)
        each, labels = self[np.repeat(chosen, counts[chosen])], {}
        if own.has_states:
            rows, bounds = sequences_of(own)
            pieces = own.table.take(rows[bounds[:-1]][each.piece_of_row])
            labels = {header: pieces.column(header).to_pandas() for header in reset_headers(own)}
        return own.on(each.table.with_columns(labels))
