"""Excel, SPSS and Parquet files."""

from __future__ import annotations

import io
import zlib
from collections.abc import Callable
from functools import partial
from inspect import signature
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np
import pyarrow as pa

from likelier.errors import DataError, listing, option
from likelier.tables.files.layout import below_header
from likelier.tables.files.sheet import TEXT, Options, Sheet, counted
from likelier.tables.inputs import read_input
from likelier.tables.spelling import number_label


def read_workbook(path: Path, options: Options) -> Sheet:
    """One sheet's cells as text, so that a spreadsheet and the CSV saved from it are read alike."""
    import python_calamine as calamine

    content, has_merges = io.BytesIO(read_input(path)), path.suffix.lower() != ".ods"
    try:
        # #DIV/0! and its kin must not come as blanks.
        if not hasattr(calamine, "CellError") and path.suffix.lower() in (".xlsx", ".xlsm"):
            content = _with_errors_as_text(content)
        with calamine.CalamineWorkbook.from_filelike(content) as workbook:
            load = _with_known(workbook.get_sheet_by_name, load_merged_cells=has_merges)
            sheet = _choose_sheet(workbook, load, options.sheet)
            rows = _with_known(sheet.to_python, skip_empty_area=False, preserve_errors=True)()
    except (calamine.CalamineError, BadZipFile, zlib.error) as error:
        raise _damaged("a workbook", error) from None
    columns = [pa.chunked_array([list(map(_as_text, column))], TEXT) for column in zip(*rows, strict=True)]
    stored = {_as_text(cell) for row in rows for cell in row if isinstance(cell, float) and cell % 1}
    data = below_header(Sheet([], columns, np.arange(len(rows)) + 1, stored=stored), options)
    merged = (has_merges and len(data) and sheet.merged_cell_ranges) or ()
    if lines := [first[0] + 1 for first, last in merged if last[0] + 1 >= data.lines[0]]:
        return data.noting(
            f"The data have {counted(len(lines), 'range')} of merged cells, first at line {min(lines)}. Only the "
            "first cell of each has the value and the others are blank, so unmerge and fill them if they share it."
        )
    return data


def _with_known(method: Callable[..., Any], **options: bool) -> Callable[..., Any]:
    """Releases of calamine differ in their options."""
    return partial(method, **{name: value for name, value in options.items() if name in signature(method).parameters})


def _with_errors_as_text(content: io.BytesIO) -> io.BytesIO:
    with ZipFile(content) as old, ZipFile(changed := io.BytesIO(), "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b' t="e"', b' t="str"'))
    return io.BytesIO(changed.getvalue())


def read_spss(path: Path, options: Options) -> Sheet:
    """The stored codes, not their labels, since a model computes with them. Values declared missing are blank."""
    import pyreadstat

    # This puts the file on record. Older releases of pyreadstat take no bytes, and do not export their errors.
    read_input(path)
    try:
        frame, _ = pyreadstat.read_sav(str(path), encoding=options.encoding)
    except Exception as error:
        raise _damaged("an SPSS file", error) from None
    table = pa.Table.from_pandas(frame, preserve_index=False)
    return Sheet(table.column_names, table.columns)


def read_parquet(path: Path, options: Options) -> Sheet:
    import pyarrow.parquet

    try:
        table = pyarrow.parquet.ParquetFile(pa.BufferReader(read_input(path))).read()
    except pa.ArrowException as error:
        raise _damaged("a Parquet file", error) from None
    # pandas saves an unnamed index under such a name.
    table = table.drop_columns([name for name in table.column_names if name.startswith("__index_level_")])
    return Sheet(table.column_names, table.columns)


def _choose_sheet(workbook: Any, load: Callable[[str], Any], wanted: str | int | None) -> Any:
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    names = workbook.sheet_names
    if wanted is not None:
        for position, name in enumerate(names, 1):
            if wanted == position or str(wanted).strip().casefold() == name.strip().casefold():
                return load(name)
        raise DataError(f"There is no sheet {wanted!r}. The sheets are {listing(map(repr, names))}, counted from 1.")
    visible = [
        load(about.name)
        for about in workbook.sheets_metadata
        if about.typ == SheetTypeEnum.WorkSheet and about.visible == SheetVisibleEnum.Visible
    ]
    filled = [sheet for sheet in visible if sheet.height]
    if not filled:
        raise DataError("The file is empty.")
    if len(filled) > 1:
        raise DataError(
            f"The sheets {listing(repr(sheet.name) for sheet in filled)} all hold something. "
            "Choose one, as in " + option("sheet", filled[0].name) + "."
        )
    return filled[0]


def _as_text(cell: Any) -> str:
    return number_label(cell) if isinstance(cell, float) else str(getattr(cell, "value", cell))


def _damaged(kind: str, error: Exception) -> DataError:
    return DataError(
        f"This cannot be read as {kind} ({error}).\nIt may be damaged, protected by a password, or of another format "
        "than its name says. Save it again, or as CSV."
    )
