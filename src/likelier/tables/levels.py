"""A column's distinct values, named and put in order."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.tables.cells import Array, Coded
from likelier.tables.spelling import label, natural_key, number_label


@dataclass(frozen=True, slots=True, eq=False)
class Levels:
    """`codes` holds each row's position in `labels`, or NaN for a blank. `values` are the levels as they were given."""

    codes: Floats
    labels: tuple[str, ...]
    values: tuple[Any, ...]

    def __post_init__(self) -> None:
        self.codes.flags.writeable = False

    def take(self, rows: Ints) -> Levels:
        return Levels(self.codes[rows], self.labels, self.values)


def numbered(numbers: Array) -> tuple[Array, Ints]:
    """The distinct numbers in order, and each one's position among them. Small whole numbers need no sorting."""
    low, high = numbers.min(), numbers.max()
    if numbers.dtype.kind != "b" and low > -(2**52) and high < 2**52 and float(high) - float(low) < 4 * len(numbers):
        whole = numbers.astype(np.int64)
        if numbers.dtype.kind != "f" or np.array_equal(whole, numbers):
            whole -= int(low)
            seen = np.zeros(int(high) - int(low) + 1, bool)
            seen[whole] = True
            return (np.flatnonzero(seen) + int(low)).astype(numbers.dtype), (np.cumsum(seen) - 1)[whole]
    distinct = np.unique(numbers)
    return distinct, np.searchsorted(distinct, numbers)


def levels_of_numbers(numbers: Array) -> Levels:
    distinct, positions = numbered(numbers)
    codes = positions.astype(np.float64)
    if distinct.dtype.kind == "f" and np.isnan(distinct[-1]):
        distinct = distinct[:-1]
        codes[codes == len(distinct)] = np.nan
    return Levels(codes, tuple(map(number_label, distinct)), tuple(distinct.tolist()))


def levels_of_coded(cells: Coded, among_words: bool) -> Levels:
    present = occurring(cells).tolist()
    labels = {position: label(cells.values[position], among_words, cells.ordered) for position in present}
    # Cells that differ only in outer spaces or in type (1 and "1") are one level.
    values: dict[str, Any] = {}
    for position, name in labels.items():
        if name is not None:
            values.setdefault(name, cells.values[position])
    order = list(values) if cells.ordered else sorted(values, key=natural_key)
    rank = {name: float(position) for position, name in enumerate(order)}
    # The extra last entry serves code -1.
    recode = np.full(len(cells.values) + 1, np.nan)
    recode[list(labels)] = [np.nan if name is None else rank[name] for name in labels.values()]
    return Levels(recode[cells.codes], tuple(order), tuple(values[name] for name in order))


def occurring(cells: Coded) -> Ints:
    """Positions of the values that some row holds. A Categorical may list others."""
    seen = np.zeros(len(cells.values) + 1, dtype=bool)
    seen[cells.codes] = True
    return np.flatnonzero(seen[:-1])
