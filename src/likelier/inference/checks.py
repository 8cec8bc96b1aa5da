"""A statistic of the data, cell by cell, beside the same statistic of data sets that are simulated from the fit."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats, Ints, offsets, sums_by
from likelier.errors import DataError, ModelError, listing, named, option
from likelier.fitting.fitted import Fitted
from likelier.fitting.inputs import generator
from likelier.fitting.prediction import (
    SIMULATED_WITH,
    Copies,
    Placed,
    checked_effects,
    placed_with,
    to_draw_from,
    with_estimated_effects,
)
from likelier.graph.expr import Expr
from likelier.graph.scan import moved_by
from likelier.graph.walk import symbols
from likelier.inference.bootstrap import can_simulate
from likelier.inference.held import Held, held, refuse_doubted, refuse_lagged, unread_columns
from likelier.inference.options import checked_choice, checked_count
from likelier.language.responses import recorded_in, sources
from likelier.language.structure import Structure
from likelier.model.expressions import Expression
from likelier.model.hierarchy import groupings_of
from likelier.model.prediction import Design, as_columns, as_if_drawn, as_words, design_of, drawn_on
from likelier.model.recording import as_recorded
from likelier.model.subsample import kinds
from likelier.parallel import run_blocks

STATISTICS = ("mean", "sd", "sum", "count", "median", "quantiles")
# Those that it is usual to give of response times.
_QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9)
# By default: the simulated rows to aim at, and the fewest and the most data sets.
_ROWS, _FEWEST, _MOST = 5_000_000, 200, 1000
_MOST_NUMBERS = 50_000_000
# A column of more values than this is cut into bins, unless they are whole numbers with enough rows each.
_FEW_VALUES, _ENOUGH_ROWS, _BINS = 20, 5, 10


class Checked(NamedTuple):
    """`observed` is (statistics, cells), and `simulated` has the data sets as a last axis.

    `keys` have a value for each cell, and `labels` one for each statistic. `by` are those keys that are not a bin's
    ends, and `labelling` ones are no amounts. `rows` counts the data's in each cell and those
    `outside` them all, and `strays` is the share of the others whose simulated rows fell in none.
    """

    keys: dict[str, Any]
    by: tuple[str, ...]
    labelling: frozenset[str]
    labels: dict[str, Any]
    observed: Floats
    simulated: Floats
    rows: Ints
    outside: int
    strays: float
    effects: str | None
    left_out: int
    held: Held
    source: str


class _Key(NamedTuple):
    """One of `by`: its `levels`, or the edges between its bins, and their columns in the result."""

    root: Expr
    levels: Floats
    is_binned: bool
    columns: dict[str, Any]

    @property
    def size(self) -> int:
        return len(self.levels) - self.is_binned

    def places(self, values: Floats) -> Ints:
        """-1 for a value that is in no cell. A bin holds its upper edge, and the first its lower one too."""
        if self.is_binned:
            is_inside = (values >= self.levels[0]) & (values <= self.levels[-1])
            return np.where(is_inside, np.searchsorted(self.levels[1:-1], values), -1)
        order = np.argsort(self.levels)
        nearest = order[np.searchsorted(self.levels[order][:-1], values)]
        return np.where(self.levels[nearest] == values, nearest, -1)


def checked(
    fitted: Fitted,
    what: Sequence[str] | Callable[[Any], Any],
    by: Sequence[str],
    statistic: Any,
    bins: Any,
    count: int | None,
    effects: str | None,
    seed: int,
) -> Checked:
    """`what` are expressions for the `statistic` to sum up, or a function of a cell's rows."""
    whole, texts = fitted, list(dict.fromkeys([*by, *(() if callable(what) else what)]))
    fitted = fitted.only(np.isin(every := np.arange(fitted.density.units), can_simulate(fitted, every)))
    fitted.density.refuse_unlike_draws()
    placed, is_counted = _as_fitted(fitted)
    placed, each = placed_with(placed, texts)
    structure, slots = placed.design.structure, dict(zip(texts, each, strict=True))
    keys = {name: one for text in by for name, one in slots[text].items()}
    wanted = {} if callable(what) else {name: one for text in what for name, one in slots[text].items()}
    roots, moved = [one.root for one in (*keys.values(), *wanted.values())], _moved(structure)
    _refuse_idle(structure, wanted, statistic, moved, roots[: len(keys)])
    groups = {key for one in groupings_of(structure) for key in one.keys}
    if effects is None and not groups.isdisjoint(one.root for one in keys.values()):
        effects = "group"
    effects, parameters = checked_effects(fitted, effects, SIMULATED_WITH), to_draw_from(fitted, placed.units)
    design = with_estimated_effects(fitted, placed.design, placed.unit_of_row) if effects else placed.design
    values = design.values(roots, parameters)[:, None, is_counted]
    labelling = frozenset([*structure.headers((*groups, *structure.resets)), *fitted.setup.by])
    cuts = [
        _key(structure, name, one, x[0], own, name in labelling)
        for (name, one), x, own in zip(keys.items(), values, _bins_by_key(bins, [*keys]), strict=False)
    ]
    cells = _Cells(cuts, [not moved.isdisjoint(symbols([one.root])) for one in cuts], values[: len(cuts)])
    if callable(what):
        summary: _Summary = _OfTables(what, placed.table.take(np.flatnonzero(is_counted)).to_pandas())
    else:
        summary = _OfValues(statistic, [*wanted])
    observed = summary(values[len(cuts) :], own := cells.of(values[: len(cuts)]), cells.size, {})[:, 0]
    read = structure.headers(sources(structure, symbols(roots)))
    kept = held(fitted, [x for x in unread_columns(fitted) if x in read or summary.reads(x, own, cells.size)])
    refuse_doubted(fitted.setup.table, kept)
    is_own_state = not moved.isdisjoint(state.symbol for state in structure.states)
    if callable(what) or callable(statistic) or effects == "new" or is_own_state:
        refuse_lagged(fitted)
    count = int(np.clip(_ROWS // len(placed.table), _FEWEST, _MOST)) if count is None else count
    if checked_count("n", count, 2, _MOST_NUMBERS) * observed.size > _MOST_NUMBERS:
        raise DataError(
            f"{observed.size:,} statistics of {count:,} data sets are more than the limit of {_MOST_NUMBERS:,} in all. "
            "Make fewer cells with " + option("bins", _BINS, of="check") + ", or lower " + named("check.n") + "."
        )
    copies, rng = Copies(design if effects == "group" else placed.design, parameters), generator(seed)
    simulated, strays, done = np.empty((*observed.shape, count)), 0, 0

    def simulate(size: int) -> tuple[Floats, Ints]:
        (block, given), shape = fitted.varied(*copies.of(size), placed.unit_of_row, rng), (size, len(is_counted))
        drawn = drawn_on(block, given, rng, True)
        columns = as_columns(block, drawn) if callable(what) else {}
        columns = {name: block.in_table_order(x).reshape(shape)[:, is_counted] for name, x in columns.items()}
        there = _with_responses(block, drawn, roots).values(roots, given).reshape(-1, *shape).compress(is_counted, 2)
        places = cells.of(there[: len(cuts)])
        return summary(there[len(cuts) :], places, cells.size, columns), places

    for found, places in run_blocks(simulate, copies.sizes(count), "Simulating"):
        simulated[..., done : (done := done + len(places))] = found.swapaxes(1, 2)
        strays += int(((places < 0) & (own >= 0)).sum())
    is_known = ~np.isnan(values[len(cuts) :, 0]).all(axis=0) if wanted else True
    rows = np.bincount(own[(own >= 0) & is_known], minlength=cells.size)
    left_out = len(whole.setup.groups) - fitted.density.units
    share = strays / (count * own.size)
    return Checked(
        cells.columns,
        tuple(keys),
        labelling,
        summary.labels,
        observed,
        simulated,
        rows,
        int((own < 0).sum()),
        share,
        effects,
        left_out,
        kept,
        fitted.source,
    )


def _as_fitted(fitted: Fitted) -> tuple[Placed, Flags]:
    """On the rows that the fit read, each as often as its weight says; and which of them it scored."""
    setup, structure, density = fitted.setup, fitted.setup.structure, fitted.density.expanded
    rows, is_scored = np.sort(density.sample.table_rows()), np.zeros(len(setup.table), bool)
    table, units = setup.table.take(rows), setup.groups.unit_of_group[setup.groups.of_row[rows]]
    is_scored[density.sample.table_rows(density.scored)] = True
    design = design_of(structure, table, units)
    if (alike := as_if_drawn(design)) is not table:
        design = design_of(structure, alike, units)
    return Placed(fitted, alike, None, units, design), is_scored[rows]


def _moved(structure: Structure) -> set[Expr]:
    """The symbols that a simulation gives new values."""
    responses = [leaf for one in structure.observations for leaf in one.columns]
    effects = [leaf for one in structure.effects for leaf in one.symbols]
    states = [*structure.states, *(structure.hidden.backward if structure.hidden else ())]
    return moved_by(states, [*responses, *map(recorded_in(structure).__getitem__, responses), *effects])


def _refuse_idle(
    structure: Structure, wanted: Mapping[str, Expression], statistic: Any, moved: set[Expr], keys: Sequence[Expr]
) -> None:
    for name, one in wanted.items():
        if one.is_text and not (isinstance(statistic, str) and statistic == "count"):
            raise ModelError(f'{name} is text. For the share of one level, compare it, as in {name} == "…".')
    if idle := [name for name, one in wanted.items() if moved.isdisjoint(symbols([one.root, *keys]))]:
        drawn = listing(dict.fromkeys(name for one in structure.observations for name in one.names))
        raise ModelError(
            f"{listing(idle)} would be the same in every simulation, since the model draws only {drawn}. "
            "Write it in terms of what is drawn, as in choice == best for a column that says whether it was right."
        )


def _with_responses(design: Design, drawn: Mapping[Expr, Floats], roots: Sequence[Expr]) -> Design:
    """With what was drawn, and any column that the roots read and that a response is computed from."""
    structure, columns = design.structure, dict(drawn)
    behind = {recorded_in(structure).get(leaf, leaf) for leaf in drawn}.difference(drawn).intersection(symbols(roots))
    recorded = as_recorded(structure, design.sample, drawn) if behind else {}
    for leaf in behind:
        if np.isnan(columns.setdefault(leaf, recorded[leaf])).all():
            names = listing(name for one in structure.observations for name in one.names)
            raise ModelError(f"A simulated {names} does not say what {leaf.name} is. Check the former.")
    return design._replace(sample=design.sample.with_columns(columns))


def _bins_by_key(bins: Any, names: Sequence[str]) -> list[Any]:
    given = bins if isinstance(bins, Mapping) else {} if bins is None else {(*names, None)[0]: bins}
    if any(name not in names for name in given):
        raise ModelError(named("check.bins") + " cuts what " + named("check.by") + " names, and nothing else.")
    return [given.get(name) for name in names]


def _key(structure: Structure, name: str, key: Expression, values: Floats, bins: Any, is_label: bool) -> _Key:
    known = values[~np.isnan(values)]
    if len(known) == 0:
        raise DataError(f"{name} is blank in every row that was fitted, so it cannot tell cells apart.")
    levels, is_whole = np.unique(known), bool((known == np.rint(known)).all() and (np.abs(known) < 2**53).all())
    if key.is_text:
        if bins is not None:
            raise ModelError(f"{name} is text, which cannot be cut into bins.")
        own = structure.columns[key.root].levels if key.root in structure.columns else ()
        place = {word: index for index, word in enumerate(own)}
        levels = np.array(sorted(levels, key=lambda code: place.get(structure.words[int(code)], code)))
        return _Key(key.root, levels, False, {name: as_words(structure, levels)})
    if bins is None and len(levels) > _FEW_VALUES and not is_label:
        bins = None if is_whole and len(known) >= _ENOUGH_ROWS * len(levels) else _BINS
    if bins is None or (isinstance(bins, Integral) and checked_count("check.bins", int(bins), 1, 10**6) >= len(levels)):
        return _Key(key.root, levels, False, {name: levels.astype(np.int64) if is_whole else levels})
    if isinstance(bins, Integral):
        inner = np.unique(np.quantile(known, np.arange(1, int(bins)) / int(bins), method="inverted_cdf"))
        edges = np.concatenate([[-np.inf], inner[inner < levels[-1]], [np.inf]])
    elif len(edges := _numbers(bins)) < 2 or not (np.diff(edges) > 0).all():
        raise ModelError(named("check.bins") + f" is {bins!r}. Give their number, or their edges in rising order.")
    places = (cut := _Key(key.root, edges, True, {})).places(known)
    sizes, sums = (sums_by(places + 1, x, len(edges))[1:] for x in (np.ones(len(known)), known))
    means = np.where(sizes > 0, sums / np.maximum(sizes, 1), (edges[:-1] + edges[1:]) / 2)
    return cut._replace(columns={name: means, f"{name}_above": edges[:-1], f"{name}_up_to": edges[1:]})


def _numbers(given: Any) -> Floats:
    """Empty unless it is a number, or a flat list of them."""
    listed = np.atleast_1d(np.array(given, object)).tolist()
    return np.array(listed if all(isinstance(x, Real) for x in listed) else [], float)


class _Cells:
    """The combinations that the data have of the keys that stay, each with all levels of those that are drawn."""

    def __init__(self, keys: Sequence[_Key], are_drawn: Sequence[bool], observed: Floats) -> None:
        self.keys, self.are_drawn = keys, are_drawn
        places = np.array([key.places(x[0]) for key, x in zip(keys, observed, strict=True)], np.int64)
        fixed = places.reshape(len(keys), observed.shape[2])[~np.array(are_drawn, bool)]
        if len(rows := np.flatnonzero((fixed >= 0).all(axis=0))) == 0:
            raise DataError("No row that was fitted lies in any cell.")
        self.fixed = np.full(observed.shape[2], -1)
        self.fixed[rows] = kinds([0 * rows, *fixed[:, rows]])
        first = rows[np.unique(self.fixed[rows], return_index=True)[1]]
        sizes = [len(first), *(key.size for key, is_drawn in zip(keys, are_drawn, strict=True) if is_drawn)]
        if (size := np.prod(sizes, dtype=float)) > _MOST_NUMBERS // _FEWEST:
            raise DataError(named("check.by") + f" makes {size:,.0f} cells. Make fewer.")
        combination, *drawn = np.indices(sizes).reshape(len(sizes), -1)
        each = [
            drawn.pop(0) if is_drawn else x[first[combination]] for x, is_drawn in zip(places, are_drawn, strict=True)
        ]
        order = np.lexsort([combination, *each[::-1]])
        self.size, self.rank = len(order), np.append(np.argsort(order), -1)
        self.columns = {
            name: x[own[order]] for key, own in zip(keys, each, strict=True) for name, x in key.columns.items()
        }

    def of(self, values: Floats) -> Ints:
        """(data sets, rows): each row's cell, or -1. `values` has the keys before these."""
        cells = self.fixed
        for key, is_drawn, x in zip(self.keys, self.are_drawn, values, strict=True):
            if is_drawn:
                cells = np.where((cells < 0) | ((places := key.places(x)) < 0), -1, cells * key.size + places)
        return np.broadcast_to(self.rank[cells], values.shape[1:])


class _Summary:
    """Gives (statistics, data sets, cells), from the expressions' values or the columns that were drawn."""

    labels: dict[str, Any]

    def __call__(self, values: Floats, cells: Ints, size: int, drawn: Mapping[str, Any]) -> Floats:
        raise NotImplementedError

    def reads(self, header: str, cells: Ints, size: int) -> bool:
        """Whether it reads this column other than through the expressions."""
        return False


class _OfValues(_Summary):
    def __init__(self, statistic: Any, names: Sequence[str]) -> None:
        self.shares, self.statistic = np.full(1, 0.5), statistic
        if isinstance(statistic, str):
            is_several = checked_choice("check.statistic", statistic, STATISTICS) == "quantiles"
            self.shares = np.array(_QUANTILES) if is_several else self.shares
        elif is_several := not callable(statistic):
            self.shares, self.statistic = _numbers(statistic), "quantiles"
            if len(self.shares) == 0 or not ((self.shares >= 0) & (self.shares <= 1)).all():
                raise ModelError(
                    named("check.statistic")
                    + f" is {statistic!r}. Use {listing(map(repr, STATISTICS), 'or')}; or give "
                    "quantiles as shares, such as [0.25, 0.75]; or a function."
                )
        self.labels = {"quantity": np.repeat(names, len(self.shares))} if len(names) > 1 else {}
        self.labels |= {"quantile": np.tile(self.shares, len(names))} if is_several else {}

    def __call__(self, values: Floats, cells: Ints, size: int, drawn: Mapping[str, Any]) -> Floats:
        return np.vstack([self._of(x, np.where(np.isnan(x), -1, cells) + 1, size + 1)[..., 1:] for x in values])

    @np.errstate(all="ignore")
    def _of(self, values: Floats, cells: Ints, size: int) -> Floats:
        """Cell 0 holds the rows that do not count."""
        owners, shape = cells + size * np.arange(len(cells))[:, None], (-1, len(cells), size)
        total = partial(sums_by, owners, count=size * len(cells))
        counts = np.bincount(owners.ravel(), minlength=size * len(cells))
        if self.statistic in ("count", "sum"):
            return np.reshape(counts if self.statistic == "count" else total(values), shape)
        if self.statistic in ("mean", "sd"):
            means = total(values) / counts
            if self.statistic == "mean":
                return means.reshape(shape)
            return np.sqrt(total((values - means[owners]) ** 2) / np.maximum(counts - 1, 0)).reshape(shape)
        if not callable(self.statistic):
            order = np.argsort(values)
            values, cells = np.take_along_axis(values, order, 1), np.take_along_axis(cells, order, 1)
        # Small whole numbers are sorted in one pass.
        order = np.argsort(cells.astype(np.min_scalar_type(size)), kind="stable")
        ordered, bounds = np.take_along_axis(values, order, 1).ravel(), offsets(counts)
        if callable(self.statistic):
            parts = enumerate(np.split(ordered, bounds[1:-1]))
            return np.reshape([_one(self.statistic(x)) if len(x) and i % size else np.nan for i, x in parts], shape)
        rank = self.shares[:, None] * (counts - 1)
        below, above = (ordered.take(bounds[:-1] + x(rank).astype(np.int64), mode="clip") for x in (np.floor, np.ceil))
        between = np.where(below == above, below, below + (above - below) * (rank % 1))
        return np.where(counts > 0, between, np.nan).reshape(shape)


def _one(result: Any) -> float:
    if not isinstance(result, Real | np.bool_):
        raise ModelError(f"The function must return a number, not {type(result).__name__}.")
    return float(result)


class _OfTables(_Summary):
    """What the function gives for the data, a number or several by name, settles the statistics."""

    def __init__(self, function: Callable[[Any], Any], table: Any) -> None:
        self.function, self.table, self.labels = function, table, {}
        self.names: list[Any] | None = None

    def reads(self, header: str, cells: Ints, size: int) -> bool:
        """A function does if it fails without the column, or gives something else."""
        without = _OfTables(self.function, self.table.drop(columns=header))
        try:
            found = without(np.empty(0), cells, size, {})
        except Exception:
            return True
        return not np.array_equal(found, self.observed, equal_nan=True)

    def __call__(self, values: Floats, cells: Ints, size: int, drawn: Mapping[str, Any]) -> Floats:
        results: dict[tuple[int, int], dict[Any, Any]] = {}
        for number, own in enumerate(cells):
            for cell, rows in self.table.assign(**{name: x[number] for name, x in drawn.items()}).groupby(own):
                if cell >= 0:
                    result = self.function(rows)
                    results[number, cell] = dict(result.items()) if hasattr(result, "items") else {None: result}
        if self.names is None:
            self.names = list(dict.fromkeys(name for result in results.values() for name in result))
            labels = [", ".join(map(str, name)) if isinstance(name, tuple) else name for name in self.names]
            self.labels = {"quantity": labels} if self.names != [None] else {}
        found = np.full((len(self.names), len(cells), size), np.nan)
        for place, result in results.items():
            found[:, *place] = [_one(result.get(name, np.nan)) for name in self.names]
        if not drawn:
            self.observed = found
        return found
