"""The columns that a simulation keeps at their values, though a response may have set them.

One that the model does not read, and that was fixed beforehand, is an exact function of the response only if its effect
drowns all noise. That happens, so such a column is only doubted. It is refused if no effect explains it: it needs
another row's response, or another column. One that the model reads is lagged if an earlier response fixes it.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property
from itertools import chain, combinations, product
from typing import NamedTuple

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.errors import DataError, ModelError, listing
from likelier.fitting.fitted import Fitted
from likelier.graph.expr import Expr
from likelier.graph.walk import symbols
from likelier.language.responses import read_by_model, recorded_in, sources
from likelier.language.structure import Structure
from likelier.model.hierarchy import groupings_of
from likelier.model.prediction import with_noise
from likelier.model.subsample import kinds
from likelier.tables import Table

# The exceptions that shuffled rows must make. By luck, data avoid this many about once in a million times.
_EXCEPTIONS, _LUCK = 20, 1e-6
# Most guesses fail within so many rows.
_GLANCE = 300
# The rows that a column needs for each value to form cells, and for each run of one value to mark stretches of trials.
_ROWS_EACH = 4
# Their pairs are tried too, so the cells of a wide table are taken from its first columns.
_MOST_KEYS = 12
# A counter makes one step in this share of its changes. A flag, which falls as often as it rises, cannot.
_REGULAR, _FEW_STEPS = 0.6, 6
_LAGS = {1: "the previous row's {}", 2: "the {} of two rows before", -1: "the next row's {}"}
WAY_OUT = (
    'Write it in terms of what is drawn, as in "choice == best" or "rt < 0.4". For an earlier response, check a '
    'function of the rows, or give the model a state, as in "state last = 0; next last = choice".'
)


class Held(NamedTuple):
    """Headers. The `doubted` ones are, in the data, exact functions of what is named beside them."""

    columns: tuple[str, ...]
    doubted: dict[str, str]


class _Input(NamedTuple):
    words: str
    values: Floats
    is_text: bool = False
    rows: Ints | None = None

    def at(self, some: slice) -> Floats:
        """Each row reads itself, or else the one that `rows` names."""
        return (
            self.values[some]
            if self.rows is None
            else np.where(self.rows[some] < 0, np.nan, self.values[self.rows[some]])
        )


def _in_densities(structure: Structure) -> list[Expr]:
    """These include a deadline, which says how a response is recorded and not how it is distributed."""
    return symbols(one.family.log_density(one.response) for one in with_noise(structure.observations))


def unread_columns(fitted: Fitted) -> list[str]:
    structure = fitted.setup.structure
    keys = [key for one in structure.effects for key in one.keys]
    own = [*(leaf for one in structure.observations for leaf in one.columns), *_in_densities(structure)]
    read = {*structure.headers(sources(structure, [*read_by_model(structure), *keys, *own])), *fitted.setup.by}
    return [name for name in dict.fromkeys(fitted.setup.table.names) if name not in read]


def held(fitted: Fitted, headers: Iterable[str]) -> Held:
    """Of these columns, which the model does not read. Raises ModelError for one that follows from the responses."""
    data, doubted, unknown = _Data(fitted), {}, list(headers)
    for column in (columns := data.columns(unknown)):
        if data.is_of_design(column):
            continue
        if one := data.totalled_by(column):
            raise _derived(column, f"a running total of {one.words}")
        if one := data.averaged_by(column):
            doubted[column.words] = f"each group's mean of {one.words}"
        for inputs, is_impossible in data.origins(column, [x for x in columns if x is not column]):
            words = listing(x.words for x in inputs)
            if _follows(column, inputs, False) and is_impossible:
                raise _derived(column, words)
            if _follows(column, inputs, True) or (not is_impossible and _follows(column, inputs, False)):
                doubted[column.words] = words
                break
    return Held(tuple(unknown), doubted)


def _derived(column: _Input, words: str) -> ModelError:
    return ModelError(
        f"In the data, {column.words} follows exactly from {words}. A simulation would leave it as it is, "
        "and the band would be wrong.\n" + WAY_OUT
    )


def refuse_doubted(table: Table, kept: Held) -> None:
    """A condition with an overwhelming effect looks the same, but then the model plainly needs it.

    One that counts the rows, as the day does beside a size that only grows, was not computed from a response.
    """
    for name, inputs in kept.doubted.items():
        steps = np.zeros(0) if (column := table.column(name)).is_text else np.diff(column.numbers())
        counts = np.unique(steps[np.abs(steps) > 0], return_counts=True)[1]
        if counts.max(initial=0) > _REGULAR * max(counts.sum(), _FEW_STEPS):
            continue
        raise ModelError(
            f"In the data, {name} follows exactly from {inputs}. If it was computed from the responses, a simulation "
            f"would leave it as it is, and the band would be wrong.\n{WAY_OUT}\nIf it was fixed beforehand, its effect "
            "drowns all noise: put it in the model, or write it in terms of the columns that the model reads."
        )


def refuse_lagged(fitted: Fitted) -> None:
    """With such a column held, each row is drawn one step ahead of the real ones, which serves for sums over rows.

    It does not for a function, which may compare rows, nor where a state or new effects tie the drawn rows together.
    """
    for name, inputs in _lagged(fitted):
        raise ModelError(
            f"The model reads {name}, which in the data follows exactly from {inputs}. A simulation would leave it as "
            "it is, so its responses would not follow one another as the model says, and the band would be wrong.\n"
            'Fit the model with a state in its place, as in "state last = 0; next last = '
            f'{fitted.setup.structure.observations[0].names[0]}", and with "reset subject" if it begins anew for each.'
        )


def _lagged(fitted: Fitted) -> Iterator[tuple[str, str]]:
    """The headers that the model reads and that earlier responses fix, each with what fixes it."""
    data = _Data(fitted)
    for column in data.columns(data.headers(read_by_model(data.structure))):
        # One that keeps step with the response itself, as the day does with a size, does so with earlier ones too.
        if column.words in data.response_names or any(data.fixes(column, [x]) for x in data.responses):
            continue
        earlier = (inputs for inputs in data.from_other_rows(column, (1, 2)) if data.fixes(column, inputs))
        if inputs := next(earlier, None):
            yield column.words, listing(x.words for x in inputs)


class _Data:
    """A fit's table, and what one of its columns may have been computed from."""

    def __init__(self, fitted: Fitted) -> None:
        self.setup, self.structure = fitted.setup, fitted.setup.structure
        observations, self._read = self.structure.observations, dict[str, _Input]()
        self.response_names = self.headers(recorded_in(self.structure)[x] for one in observations for x in one.columns)
        # What only a state reads, as it does a reward, may itself follow from the response and the design.
        read = symbols([x for one in observations for x in (one.applies, one.response, *one.family.determinants())])
        read += _in_densities(self.structure)
        self.predictor_names = [name for name in self.headers(read) if name not in self.response_names]
        keys = [*self.structure.resets, *(key for one in groupings_of(self.structure) for key in one.keys)]
        self.key_names, self.shifted = [*self.setup.by, *self.headers(keys)], cache(self._shifted)

    def headers(self, leaves: Iterable[Expr]) -> tuple[str, ...]:
        return self.structure.headers(sources(self.structure, leaves))

    def columns(self, headers: Iterable[str]) -> list[_Input]:
        table, names = self.setup.table, [name for name in dict.fromkeys(headers) if name in self.setup.table.names]
        for name in set(names).difference(self._read):
            # A function may read what no model can, such as lists.
            with suppress(DataError):
                column = table.column(name)
                self._read[name] = _Input(
                    name, column.levels().codes if column.is_text else column.numbers(), column.is_text
                )
        return [self._read[name] for name in names if name in self._read]

    @cached_property
    def responses(self) -> list[_Input]:
        return self.columns(self.response_names)

    @cached_property
    def others(self) -> list[_Input]:
        return self.columns(name for name in self.setup.table.names if name not in self.response_names)

    @cached_property
    def factors(self) -> list[_Input]:
        """The model's own columns that form cells."""
        own = self.columns([*self.key_names, *self.predictor_names])
        return [x for x in own if _forms_cells(x.values)]

    @cached_property
    def stretches(self) -> list[_Input]:
        """The columns that stay the same for long, as a participant or a block does, whether it reads them or not."""
        return [x for x in self.others if 0 < np.count_nonzero(np.diff(x.values)) <= len(x.values) / _ROWS_EACH]

    @cached_property
    def groups(self) -> list[Ints]:
        """Ways to number participants or blocks: as the model does, or by stretches of rows."""
        keys = [self.structure.resets, *(one.keys for one in groupings_of(self.structure)), ()]
        each = [[x.values for x in self.columns(self.headers(some))] for some in dict.fromkeys(keys)]
        each += [[np.cumsum(np.diff(x.values, prepend=0) != 0, dtype=float)] for x in self.stretches[:_MOST_KEYS]]
        return _distinct(kinds([self.setup.groups.of_row, *some]) for some in each)

    @cached_property
    def sequences(self) -> list[Ints]:
        """Ways to number the rows that follow one another. Participants may also take turns, row by row."""
        turns = [x.values for x in self.others if _forms_cells(x.values)][:_MOST_KEYS]
        return _distinct([*self.groups, *(kinds([self.setup.groups.of_row, x]) for x in turns)])

    def fixes(self, column: _Input, inputs: Sequence[_Input]) -> bool:
        return _follows(column, inputs, False) or _follows(column, inputs, True)

    def is_of_design(self, column: _Input) -> bool:
        """Whether the model's own predictors fix it. Then it tells the rows apart no more than they do."""
        cell = kinds([self.setup.groups.of_row, *(x.values for x in self.factors)])
        cells = (x for x in (cell.astype(float), *(x.values for x in self.factors)) if _forms_cells(x))
        is_copy = any(kinds([x, column.values]).max() == kinds([x]).max() for x in cells)
        return is_copy or any(self.fixes(column, [x]) for x in self.columns(self.predictor_names))

    def origins(self, column: _Input, beside: Sequence[_Input]) -> Iterator[tuple[list[_Input], bool]]:
        """What it may be computed from, the simplest first; and whether no effect of the column could mimic that.

        If a column `beside` it completes the function, then one of the two was computed, though it is not plain which.
        """
        yield from (([one], False) for one in self.responses)
        others = (*self.responses, *self.columns(self.predictor_names))
        yield from (([one, other], True) for one in self.responses for other in others if other is not one)
        keys = [*{x.words: x for x in (*self.factors, *self.stretches) if x is not column}.values()][:_MOST_KEYS]
        for one in self.responses:
            rest = [x for x in self.responses if x is not one and len(np.unique(x.values)) < len(np.unique(one.values))]
            cells = chain(
                ([x] for x in (*keys, *beside)), combinations([*keys, *rest], 2), combinations(self.factors, 3)
            )
            yield from (([one, *some], False) for some in cells)
        yield from ((inputs, True) for inputs in self.from_other_rows(column, _LAGS, beside))

    def totalled_by(self, column: _Input) -> _Input | None:
        """The response that fixes the column's step from the row before."""
        for number in range(0 if column.is_text else len(self.sequences)):
            before = self.shifted(number, 1)
            steps = column._replace(values=np.round(column.values - column._replace(rows=before).at(slice(None)), 9))
            for one in self.responses:
                if any(self.fixes(steps, [x]) for x in (one, one._replace(rows=before))):
                    return one
        return None

    def averaged_by(self, column: _Input) -> _Input | None:
        """The response whose mean in each group fixes the column."""
        for one, groups in product(self.responses, self.groups):
            is_constant = kinds([groups, column.values]).max() == groups.max()
            if is_constant and _is_in_order(_means(column.values, groups), _means(one.values, groups)):
                return one
        return None

    def from_other_rows(
        self, column: _Input, lags: Iterable[int], beside: Sequence[_Input] = ()
    ) -> Iterator[list[_Input]]:
        """Another row's response: alone, with this row's, or with a further column of its own row."""
        others = [x for x in (*self.responses, *self.factors, *beside) if x is not column]
        for sequence, lag in product(range(len(self.sequences)), lags):
            rows = self.shifted(sequence, lag)
            moved = {x.words: x._replace(words=_LAGS[lag].format(x.words), rows=rows) for x in others}
            for one in self.responses:
                yield [earlier := moved[one.words]]
                yield from ([earlier, x] for x in moved.values() if x is not earlier)
                yield [one, earlier]

    def _shifted(self, number: int, lag: int) -> Ints:
        """For each row, the one so many before it in its sequence, or -1."""
        sequence = self.sequences[number]
        order, found = np.argsort(sequence, kind="stable")[:: np.sign(lag)], np.full(len(sequence), -1)
        own, other = order[abs(lag) :], order[: -abs(lag)]
        found[own] = np.where(sequence[own] == sequence[other], other, -1)
        return found


def _distinct(numberings: Iterable[Ints]) -> list[Ints]:
    return [*{x.tobytes(): x for x in numberings}.values()]


def _means(values: Floats, groups: Ints) -> Floats:
    with np.errstate(invalid="ignore"):
        return np.bincount(groups, np.nan_to_num(values)) / np.bincount(groups, ~np.isnan(values))


def _is_in_order(values: Floats, by: Floats) -> bool:
    """Whether they are the others in new units, or bins of them that luck would hardly bring about.

    A dose, which differs in every group, may well put the groups' means in order.
    """
    values, by = np.round([values, by], 9)[:, ~np.isnan(values + by)]
    steps, ties = np.diff(values[np.argsort(by)]), np.unique(values, return_counts=True)[1]
    is_copy = len(ties) > 3 and np.ptp(by) > 0 and abs(np.corrcoef(values, by)[0, 1]) > 1 - 1e-9
    is_monotone = (
        len(ties) < len(values) / 2
        and ((steps >= 0).all() or (steps <= 0).all())
        and not steps[np.diff(np.sort(by)) == 0].any()
    )
    log_luck = sum(map(math.lgamma, ties + 1)) - math.lgamma(len(values) + 1)
    return bool(is_copy or (is_monotone and log_luck < math.log(_LUCK)))


def _forms_cells(values: Floats) -> bool:
    return 1 < len(np.unique(values)) <= len(values) / _ROWS_EACH


def _follows(column: _Input, inputs: Sequence[_Input], is_ordered: bool) -> bool:
    """From all the inputs, without exception and beyond chance. If it `is_ordered`, it keeps step with the first."""
    for rows in map(slice, (_GLANCE, 10 * _GLANCE, None)):
        own = np.array([x.at(rows) for x in (column, *inputs)])
        values, *columns = own[:, ~np.isnan(own).any(axis=0)]
        # Measurements that never recur can show no function but by their order.
        if any(len(np.unique(x)) == len(x) > _GLANCE // 2 for x in columns[int(is_ordered) :]):
            return False
        if len(values) and _exceptions(values, columns, is_ordered, column.is_text):
            return False
    if len(values) <= _EXCEPTIONS:
        return False
    rng = np.random.default_rng(0)
    for index, own in enumerate(columns):
        # Among rows that are otherwise alike, so that each input has to be needed in its own right.
        rest, shuffled = [*columns[:index], *columns[index + 1 :]], np.empty(len(own))
        if is_ordered and index:
            # In order, no two rows need share the first.
            rest = rest[1:]
        shuffled[np.lexsort([np.arange(len(own)), *rest])] = own[np.lexsort([rng.random(len(own)), *rest])]
        mixed = [*columns[:index], shuffled, *columns[index + 1 :]]
        if _exceptions(values, mixed, is_ordered, column.is_text) < (1 if is_ordered and index else _EXCEPTIONS):
            return False
    return True


def _exceptions(values: Floats, inputs: Sequence[Floats], is_ordered: bool, is_text: bool) -> int:
    """Rows that differ from the usual value at their inputs.

    If it `is_ordered`, also the turns that the values take as the first input rises and the others stay. A bin or a
    standard score takes none, and a flag for both tails is allowed its one. Labels turn when one of them comes back.
    """
    kind, pair = kinds(inputs[::-1]), kinds([*inputs[::-1], values])
    usual = np.zeros(kind.max() + 1, np.int64)
    np.maximum.at(usual, kind, np.bincount(pair)[pair])
    count = len(values) - int(usual.sum())
    if not is_ordered:
        return count
    order = np.argsort(pair)
    cells, values = kinds([0 * kind, *inputs[1:]])[order], values[order]
    steps = np.flatnonzero((np.diff(cells) == 0) & (np.diff(values) != 0))
    if is_text:
        labels = np.bincount(cells[np.unique(kinds([cells, values]), return_index=True)[1]])
        turns = np.bincount(cells[steps], minlength=len(labels)) + 1 - labels
    else:
        rises = values[steps + 1] > values[steps]
        turns = np.bincount(cells[steps[1:]][(np.diff(cells[steps]) == 0) & (rises[1:] != rises[:-1])])
    return count + int(np.maximum(turns - 1, 0).sum())
