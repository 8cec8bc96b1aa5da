"""One column, converted to numbers or levels when first asked for."""

from __future__ import annotations

import datetime
import re
from functools import cached_property
from typing import Any

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.errors import DataError, option
from likelier.tables.cells import LARGEST_EXACT_INTEGER, Cells, Coded, to_cells, to_series
from likelier.tables.levels import Levels, levels_of_coded, levels_of_numbers, occurring
from likelier.tables.origin import Origin
from likelier.tables.spelling import as_number, is_missing, label, number_label, twins

_LONGEST_SHOWN = 40
_TIMES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)
_WITH_COMMA = re.compile(r"\s*[+-]?[0-9.]*,[0-9.,]+\s*")


class Column:
    """A named column that never changes. `stored` must be a form that `to_cells` takes, and the column's own."""

    def __init__(self, name: str, stored: Any, origin: Origin) -> None:
        self.name = name
        self._stored = stored
        self._origin = origin

    def __reduce__(self) -> tuple[Any, ...]:
        # The caches would double the size and come back writable.
        return Column, (self.name, self._stored, self._origin)

    def __repr__(self) -> str:
        return f"<Column {self.name}>"

    @property
    def is_text(self) -> bool:
        """Whether some cell of the whole table is neither a number, true or false, nor blank."""
        return self._has_words

    @property
    def has_labels(self) -> bool:
        """Whether its levels are words, or are told apart by more than their numbers, as 1.1 and 1.10 are."""
        cells = self._cells
        if self._is_words:
            return True
        if isinstance(cells, Coded):
            return twins(cells.values[i] for i in occurring(cells)) is not None
        return cells.dtype.kind in "iu" and twins(np.unique(cells[np.abs(cells) >= LARGEST_EXACT_INTEGER])) is not None

    @property
    def categories(self) -> tuple[str, ...]:
        """The labels of a Categorical in its own order, even if it is no ordered one. Empty for other columns."""
        cells = self._cells
        is_categorical = isinstance(self._stored, Coded) or str(getattr(self._stored, "dtype", "")) == "category"
        if not (is_categorical and isinstance(cells, Coded)):
            return ()
        return tuple(filter(None, (label(value, self._is_words, cells.ordered) for value in cells.values)))

    def numbers(self) -> Floats:
        """The cells as read-only float64, NaN for a blank. Raises DataError if one is no number."""
        return self._numbers

    def levels(self) -> Levels:
        """The distinct values of the whole table's column, and each row's position among them."""
        return self._levels

    def show(self, row: int) -> str:
        """The cell as a message prints it: 0.94, "easy" or blank."""
        cell = self._cell(row)
        if is_missing(cell) or (isinstance(cell, str) and not cell.strip()):
            return "blank"
        if isinstance(cell, bool | np.bool_):
            return str(cell)
        if not isinstance(cell, str):
            return str(cell) if as_number(cell) is None else number_label(cell)
        if not self.is_text:
            return cell.strip()
        text = cell if len(cell) <= _LONGEST_SHOWN else cell[: _LONGEST_SHOWN - 1] + "…"
        return '"' + "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text) + '"'

    def to_pandas(self) -> Any:
        """The cells as they were given, in a new Series."""
        return to_series(self._stored)

    @cached_property
    def _cells(self) -> Cells:
        try:
            return to_cells(self._stored)
        except (TypeError, NotImplementedError) as error:
            raise DataError(
                f"Column {self.name} holds lists or other collections. Give each cell one number or label."
            ) from error

    @cached_property
    def _readings(self) -> tuple[Floats, Flags]:
        """For each distinct value, and last for code -1: its number, and whether it has none."""
        assert isinstance(self._cells, Coded)
        readings = [*map(as_number, self._cells.values), np.nan]
        return np.array(readings, dtype=np.float64), np.array([number is None for number in readings])

    @cached_property
    def _has_words(self) -> bool:
        return isinstance(self._cells, Coded) and bool(self._readings[1][occurring(self._cells)].any())

    @cached_property
    def _is_words(self) -> bool:
        """Beside no number at all, "none" is a label, though as a number it is blank."""
        cells = self._cells
        if self._has_words or not isinstance(cells, Coded):
            return self._has_words
        present = occurring(cells)
        labels = (label(cells.values[i], True, cells.ordered) for i in present)
        return bool(np.isnan(self._readings[0][present]).all()) and any(labels)

    @cached_property
    def _numbers(self) -> Floats:
        cells = self._cells
        if isinstance(cells, Coded):
            values, is_word = self._readings
            if self._has_words:
                raise self._not_numbers(np.flatnonzero(is_word[cells.codes]))
            numbers = values[cells.codes]
        else:
            numbers = np.ascontiguousarray(cells, dtype=np.float64).view()
        numbers.flags.writeable = False
        return numbers

    @cached_property
    def _levels(self) -> Levels:
        cells = self._cells
        if not isinstance(cells, Coded):
            return levels_of_numbers(cells)
        if any(isinstance(value, complex | np.complexfloating) for value in cells.values):
            raise DataError(f"Column {self.name} holds complex numbers. Give the real and imaginary parts as columns.")
        return levels_of_coded(cells, self._is_words)

    def _cell(self, row: int) -> Any:
        cells = self._cells
        if isinstance(cells, Coded):
            return None if cells.codes[row] < 0 else cells.values[cells.codes[row]]
        return cells[row]

    def _not_numbers(self, rows: Ints) -> DataError:
        # One word keeps a file's column of decimal commas from being read as numbers, so the word is the cause.
        rows = self._without_comma_numbers(rows)
        cell = self._cell(rows[0])
        if isinstance(cell, _TIMES):
            cause = "is a date or time, not a number.\nConvert it to a number, such as the seconds or days elapsed."
        elif isinstance(cell, complex | np.complexfloating):
            cause = "is a complex number.\nGive the real and imaginary parts as columns."
        elif isinstance(cell, str) and _WITH_COMMA.fullmatch(cell):
            cause = (
                "has a comma, which may mark decimals, thousands or a list of answers.\nWrite it with a decimal point "
                "and no thousands separator, or read the file with " + option("decimal", ",") + " if it is a decimal."
            )
        else:
            cause = "is not a number.\nCorrect it, or leave the cell empty if the value is missing."
        return DataError(f"{self.name} = {self.show(rows[0])} in {self._origin.describe(rows)} " + cause)

    def _without_comma_numbers(self, rows: Ints) -> Ints:
        assert isinstance(self._cells, Coded)
        has_comma = np.array([bool(_WITH_COMMA.fullmatch(str(value))) for value in self._cells.values])
        others = rows[~has_comma[self._cells.codes[rows]]]
        return others if len(others) else rows


class TakenColumn(Column):
    """Some rows of a column. Kind and levels are the whole column's, so that all subsets agree on them."""

    def __init__(self, whole: Column, rows: Ints, origin: Origin) -> None:
        super().__init__(whole.name, None, origin)
        self._whole: Column = whole._whole if isinstance(whole, TakenColumn) else whole
        self._rows: Ints = whole._rows[rows] if isinstance(whole, TakenColumn) else rows

    def __reduce__(self) -> tuple[Any, ...]:
        return TakenColumn, (self._whole, self._rows, self._origin)

    @property
    def is_text(self) -> bool:
        return self._whole.is_text

    @property
    def has_labels(self) -> bool:
        return self._whole.has_labels

    @property
    def categories(self) -> tuple[str, ...]:
        return self._whole.categories

    def to_pandas(self) -> Any:
        return self._whole.to_pandas().take(self._rows).reset_index(drop=True)

    @cached_property
    def _cells(self) -> Cells:
        cells = self._whole._cells
        return Coded(cells.codes[self._rows], cells.values) if isinstance(cells, Coded) else cells[self._rows]

    @cached_property
    def _readings(self) -> tuple[Floats, Flags]:
        return self._whole._readings

    @cached_property
    def _levels(self) -> Levels:
        return self._whole.levels().take(self._rows)
