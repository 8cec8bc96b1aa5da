"""The table that every other layer sees."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from likelier.arrays import Ints
from likelier.errors import DataError, listing, option
from likelier.tables.cells import Coded, copy_columns
from likelier.tables.column import Column, TakenColumn
from likelier.tables.origin import Origin

if TYPE_CHECKING:
    import pandas as pd


class Table:
    """Named columns of one length, which never change. Make one with `as_table`.

    `load` makes the column at a position when it is first used, and must pickle.
    """

    def __init__(self, names: tuple[str, ...], length: int, load: Callable[[int], Column], origin: Origin) -> None:
        self.names = names
        self._length = length
        self._load = load
        self._origin = origin
        self._columns: dict[int, Column] = {}

    @staticmethod
    def of(names: Iterable[object], stored: Iterable[Any], length: int, origin: Origin) -> Table:
        """From columns in the forms that `to_cells` takes."""
        columns = [Column(str(name), cells, origin) for name, cells in zip(names, stored, strict=True)]
        return Table(tuple(column.name for column in columns), length, columns.__getitem__, origin)

    def __reduce__(self) -> tuple[Any, ...]:
        return Table, (self.names, self._length, self._load, self._origin)

    def __len__(self) -> int:
        return self._length

    def __repr__(self) -> str:
        return f"<Table of {self._length} rows: {listing(self.names)}>"

    @property
    def notes(self) -> tuple[str, ...]:
        """Sentences for the summary on what was left out or assumed in reading the files."""
        return self._origin.notes

    def column(self, name: str) -> Column:
        """The column of exactly this name."""
        count = self.names.count(name)
        if count == 0:
            raise self._no_column(name)
        if count > 1:
            raise DataError(f"The data have {count} columns named {name}. Rename or remove all but one.")
        return self._at(self.names.index(name))

    def columns(self, names: Collection[str] | None = None) -> list[Column]:
        """All columns, or those with one of these names, in the table's order."""
        return [self._at(at) for at, name in enumerate(self.names) if names is None or name in names]

    def find(self, name: str) -> str:
        """The name of the column that an option means. Case and outer spaces count only to settle a tie."""
        if name in self.names:
            return name
        matches = list(dict.fromkeys(column for column in self.names if folded(column) == folded(name)))
        if not matches:
            raise self._no_column(name)
        if len(matches) > 1:
            raise DataError(f"{name} could mean the column {listing(map(repr, matches), 'or')}. Write it exactly.")
        return matches[0]

    def take(self, rows: Ints) -> Table:
        """These rows, in this order. They keep their numbers in messages, and columns keep all their levels."""
        rows = np.asarray(rows)
        rows = np.flatnonzero(rows) if rows.dtype.kind == "b" else rows.astype(np.int64)
        origin = self._origin.take(rows)
        return Table(self.names, len(rows), partial(_taken_column, self, rows, origin), origin)

    def subset(self, rows: Ints, note: str) -> Table:
        """Unlike `take`, as if the other rows had never been there: their levels are gone. Rows keep their numbers."""
        origin = replace(self._origin.take(rows), notes=(*self.notes, note))
        return Table(self.names, len(rows), partial(_cut_column, self, rows, origin), origin)

    def with_columns(self, columns: Mapping[str, Any]) -> Table:
        """A table with these columns replaced, or added at the end."""
        stored, _ = copy_columns(columns, self._length)
        new = {name: Column(name, cells, self._origin) for name, cells in zip(columns, stored, strict=True)}
        names = (*self.names, *(name for name in new if name not in self.names))
        return Table(names, self._length, partial(_new_or_old_column, self, names, new), self._origin)

    def describe_rows(self, rows: Ints) -> str:
        """Words for a message, such as "row 3 (and 5 more)". `rows` count from 0, and the words from 1."""
        return self._origin.describe(rows)

    def row_names(self, rows: Ints) -> Ints | list[str]:
        """As messages name them: by their numbers before any filter, and among several files as "3 of b.csv"."""
        return self._origin.names(rows)

    def to_pandas(self) -> pd.DataFrame:
        """A new DataFrame of the cells as they were given, indexed from 0."""
        import pandas as pd

        frame = pd.DataFrame(dict(enumerate(column.to_pandas() for column in self.columns())), copy=False)
        frame.columns = pd.Index(self.names)
        return frame

    def _at(self, position: int) -> Column:
        if position not in self._columns:
            self._columns[position] = self._load(position)
        return self._columns[position]

    def _no_column(self, name: str) -> DataError:
        from difflib import get_close_matches

        by_folded = {folded(column): column for column in self.names}
        nearest = get_close_matches(folded(name), by_folded, n=1)
        hint = f" Did you mean {by_folded[nearest[0]]}?" if nearest else ""
        if self._origin.is_saved:
            hint += " A saved fit holds only the columns that it used, unless it is saved with "
            hint += option("keep", [name]) + "."
        return DataError(
            f"The data have no column {name}." + hint + f"\nTheir columns are {listing(self.names, most=30)}."
        )


def folded(name: object) -> str:
    return str(name).strip().casefold()


def _taken_column(whole: Table, rows: Ints, origin: Origin, position: int) -> Column:
    return TakenColumn(whole._at(position), rows, origin)


def _cut_column(table: Table, rows: Ints, origin: Origin, position: int) -> Column:
    whole = table._at(position)
    if isinstance(whole._stored, Coded):
        return Column(whole.name, replace(whole._stored, codes=whole._stored.codes[rows]), origin)
    return Column(whole.name, whole.to_pandas().take(rows), origin)


def _new_or_old_column(old: Table, names: tuple[str, ...], new: Mapping[str, Column], position: int) -> Column:
    return new[names[position]] if names[position] in new else old._at(position)
