"""Whatever the user gives as data, made into a `Table`. The readers of files are imported only when one is read."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from likelier.errors import DataError
from likelier.tables.cells import copy_columns, copy_narwhals, copy_pandas, is_pandas, zero_padded
from likelier.tables.column import Column
from likelier.tables.origin import Origin
from likelier.tables.table import Table

if TYPE_CHECKING:
    import pandas as pd

Paths: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


def read(
    path: Paths,
    *,
    sheet: str | int | None = None,
    header: int | None = None,
    names: Sequence[str] | None = None,
    skip: Collection[int] = (),
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    blanks: Collection[str | float] | None = None,
    labels: Collection[str] = (),
    file_column: str | None = None,
) -> pd.DataFrame:
    """Read CSV, TSV, spaced text, Excel, SPSS or Parquet files as one table.

    Most files need no option. Where one is ambiguous, the error names the option that settles it.

    Parameters
    ----------
    path
        A file, "-" for standard input, a pattern such as "data/*.csv", or a list of these.
    sheet
        A workbook's sheet, by name or by position from 1.
    header
        The line that names the columns, counted from 1.
    names
        Names for the columns of a file without a header, or in place of those in line `header`.
    skip
        Lines to leave out, counted from 1.
    separator
        The character between cells. " " stands for any run of spaces and tabs.
    decimal
        "." or ",": the decimal mark in columns that could have either, such as 1,234.
    encoding
        The text's encoding, such as "cp1252".
    blanks
        Further cells that mean no value, such as -99, or "None" among words. Numbers are matched by value.
    labels
        Columns to keep as written, as ordered Categoricals: there NA is a label, and 1,2 is no number.
    file_column
        The column for each file's name. A list or a pattern gets "file" by default.

    Returns
    -------
    DataFrame
        Where there is something to say, ``attrs["reading_notes"]`` lists what was left out or assumed, and
        ``attrs["zero_padded"]`` gives the width of columns written like 007, which fits use to label their levels.
    """
    from likelier.tables.files.load import load
    from likelier.tables.files.sheet import Options

    options = Options(sheet, header, names, skip, separator, decimal, encoding, blanks, labels)
    return load(path, options, file_column)[0]


def as_table(data: Any) -> Table:
    """A snapshot of a pandas, polars or Arrow table, a mapping of columns, a list of rows, or one or more files."""
    if isinstance(data, Table):
        return data
    table = _convert(data)
    if not table.names:
        raise DataError("The data have no columns and no rows.")
    if not len(table):
        raise DataError("The data have no rows. If they were filtered, check that the filter keeps some.")
    return table


def read_table(path: Paths, *, file_column: str | None = None, **options: Any) -> Table:
    """As `read`, with the same options, but the table knows each row's file and line."""
    from likelier.tables.files.load import load
    from likelier.tables.files.sheet import Options

    return _from_pandas(*load(path, Options(**options), file_column))


def _convert(data: Any) -> Table:
    if isinstance(data, Mapping):
        return Table.of(data, *copy_columns(data), Origin())
    if is_pandas(data, "DataFrame"):
        return _from_pandas(copy_pandas(data), Origin(notes=tuple(data.attrs.get("reading_notes", ()))))
    if isinstance(data, Iterator):
        data = list(data)
    if _is_path(data) or (isinstance(data, list | tuple) and data and all(map(_is_path, data))):
        return read_table(data)
    if isinstance(data, list | tuple) and all(isinstance(row, Mapping) for row in data):
        names = dict.fromkeys(name for row in data for name in row)
        return Table.of(names, [tuple(row.get(name) for row in data) for name in names], len(data), Origin())
    if isinstance(data, np.ndarray) and data.dtype.names:
        return _convert({name: data[name] for name in data.dtype.names})
    return _from_other_library(data)


def _is_path(data: object) -> bool:
    return isinstance(data, str | os.PathLike)


def _from_pandas(frame: Any, origin: Origin) -> Table:
    # groupby() and set_index() move columns into the index, where a model should still find them.
    if indexed := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(indexed, allow_duplicates=True)
    keys = frame.columns.tolist()
    return Table(tuple(map(str, keys)), len(frame), partial(_pandas_column, frame, keys, origin), origin)


def _from_other_library(data: Any) -> Table:
    import narwhals as nw

    frame = nw.from_native(data, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    if not isinstance(frame, nw.DataFrame):
        raise DataError(
            f"The data are of type {type(data).__name__}, which has no named columns. Give a pandas, polars or Arrow "
            'table, a mapping such as {"t": [1, 3], "correct": [94, 77]}, or the path of a file.'
        )
    return Table.of(frame.columns, map(copy_narwhals, frame.iter_columns()), len(frame), Origin())


def _pandas_column(frame: Any, keys: Sequence[Any], origin: Origin, position: int) -> Column:
    # By name is the quicker way, but a repeated name gives several columns.
    key = keys[position]
    series = frame[key] if isinstance(key, str) and keys.count(key) == 1 else frame.iloc[:, position]
    width = frame.attrs.get("zero_padded", {}).get(key)
    return Column(str(key), zero_padded(series, width) if width else series, origin)
