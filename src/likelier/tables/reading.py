"""The ways in for files. They import the readers only when called."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, TypeAlias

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
