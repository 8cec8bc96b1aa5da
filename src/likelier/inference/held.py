"""The columns that a check reads and the model does not. They keep their values, though a response may have set them.

One that was fixed beforehand is an exact function of the response only if its effect drowns all noise. That happens, so
such a column is only doubted. It is refused if no effect explains it: it needs an earlier response, or another column.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.errors import DataError, ModelError, listing
from likelier.fitting.fitted import Fitted
from likelier.graph.walk import symbols
from likelier.language.responses import read_by_model, recorded_in, sources
from likelier.language.structure import Structure
from likelier.model.hierarchy import groupings_of
from likelier.model.subsample import kinds
from likelier.tables import Table

# The exceptions that shuffled rows must make. By luck, data avoid this many about once in a million times.
_EXCEPTIONS = 20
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


def unread_columns(fitted: Fitted) -> list[str]:
    structure = fitted.setup.structure
    keys = [key for one in structure.effects for key in one.keys]
    responses = [leaf for one in structure.observations for leaf in one.columns]
    read = {*structure.headers(sources(structure, [*read_by_model(structure), *keys, *responses])), *fitted.setup.by}
    return [name for name in dict.fromkeys(fitted.setup.table.names) if name not in read]


def held(fitted: Fitted, headers: Iterable[str]) -> Held:
    """Of these columns, which the model does not read. Raises ModelError for one that follows from the responses."""
    structure, table, doubted = fitted.setup.structure, fitted.setup.table, {}
    inputs = [*_inputs(fitted, structure, table)] if (headers := tuple(headers)) else []
    for header in headers:
        try:
            values, is_text = _values(table, header), table.column(header).is_text
        except DataError:
            # A function may read what no model can, such as lists.
            continue
        for own, is_impossible in inputs:
            known = ~np.isnan([values, *(x.values for x in own)]).any(axis=0)
            columns, words = [x.values[known] for x in own], listing(x.words for x in own)
            is_lookup = _is_function(values[known], columns, False)
            if is_lookup and is_impossible:
                raise ModelError(
                    f"In the data, {header} follows exactly from {words}. A simulation would leave it as it is, and "
                    "the band would be wrong.\n" + WAY_OUT
                )
            if is_lookup or _is_function(
                _ranked(values[known], columns[0]) if is_text else values[known], columns, True
            ):
                doubted[header] = words
                break
    return Held(headers, doubted)


def _values(table: Table, header: str) -> Floats:
    column = table.column(header)
    return column.levels().codes if column.is_text else column.numbers()


def _ranked(labels: Floats, response: Floats) -> Floats:
    """Labels have no order of their own, so each stands for its least response."""
    least = np.full(int(labels.max(initial=0)) + 1, np.inf)
    np.minimum.at(least, labels.astype(np.int64), response)
    return least[labels.astype(np.int64)]


def _inputs(fitted: Fitted, structure: Structure, table: Table) -> Iterator[tuple[list[_Input], bool]]:
    """What a column may be computed from, the simplest first; and whether no effect of the column could mimic that."""

    def columns(headers: Iterable[str]) -> list[_Input]:
        return [_Input(name, _values(table, name)) for name in dict.fromkeys(headers) if name in table.names]

    recorded = [recorded_in(structure)[leaf] for one in structure.observations for leaf in one.columns]
    responses = columns(names := structure.headers(sources(structure, recorded)))
    # What only a state reads, as it does a reward, may itself follow from the response and the design.
    read = [x for one in structure.observations for x in (one.applies, one.response, *one.family.determinants())]
    others = columns(name for name in structure.headers(sources(structure, symbols(read))) if name not in names)
    yield from (([one], False) for one in responses)
    yield from (([one, other], True) for one in responses for other in (*responses, *others) if other is not one)
    for keys in dict.fromkeys([structure.resets, *(one.keys for one in groupings_of(structure)), ()]):
        sequence = kinds([fitted.setup.groups.of_row, *(x.values for x in columns(structure.headers(keys)))])
        for one in responses:
            earlier = _Input(f"the previous row's {one.words}", _previous(one.values, sequence))
            yield from (([earlier], True), ([one, earlier], True))


def _previous(values: Floats, sequence: Ints) -> Floats:
    order, found = np.argsort(sequence, kind="stable"), np.full(len(values), np.nan)
    found[order[1:]] = np.where(np.diff(sequence[order]) == 0, values[order[:-1]], np.nan)
    return found


def _is_function(values: Floats, inputs: Sequence[Floats], is_monotonic: bool) -> bool:
    """Of all the inputs, without exception and beyond chance. If `is_monotonic`, it is so in the first."""
    if len(values) <= _EXCEPTIONS or _exceptions(values, inputs, is_monotonic):
        return False
    rng = np.random.default_rng(0)
    for index, own in enumerate(inputs):
        # Among rows that are otherwise alike, so that each input has to be needed in its own right.
        rest, shuffled = [*inputs[:index], *inputs[index + 1 :]], np.empty(len(own))
        shuffled[np.lexsort([np.arange(len(own)), *rest])] = own[np.lexsort([rng.random(len(own)), *rest])]
        if _exceptions(values, [*inputs[:index], shuffled, *inputs[index + 1 :]], is_monotonic) < _EXCEPTIONS:
            return False
    return True


def _exceptions(values: Floats, inputs: Sequence[Floats], is_monotonic: bool) -> int:
    """Rows that differ from the usual value at their inputs; and if `is_monotonic`, steps in the rarer direction."""
    kind, pair = kinds(inputs[::-1]), kinds([*inputs[::-1], values])
    usual = np.zeros(kind.max() + 1, np.int64)
    np.maximum.at(usual, kind, np.bincount(pair)[pair])
    count = len(values) - int(usual.sum())
    if not is_monotonic:
        return count
    order = np.argsort(pair)
    strata = kinds([0 * kind, *inputs[1:]])[order]
    ahead, behind, is_within = values[order][1:], values[order][:-1], np.diff(strata) == 0
    steps = (np.bincount(strata[1:], is_within & x) for x in (ahead > behind, ahead < behind))
    return count + int(np.minimum(*steps).sum())
