"""Excel, SPSS and Parquet files."""

from __future__ import annotations

import io
from pathlib import Path
from typing import Any

import pyarrow as pa

from likelier.errors import DataError, listing
from likelier.tables.files.grid import below_header, opening_rows
from likelier.tables.files.layout import find_layout
from likelier.tables.files.sheet import TEXT, Options, Sheet
from likelier.tables.inputs import read_input
from likelier.tables.spelling import number_label


def read_workbook(path: Path, options: Options) -> Sheet:
    """One sheet's cells as text, so that a spreadsheet and the CSV saved from it are read alike."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_filelike(io.BytesIO(read_input(path))) as workbook:
            sheet = _choose_sheet(workbook, options.sheet)
            # Otherwise #DIV/0! and its kin would come as blanks.
            cells = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    except CalamineError as error:
        raise _damaged("a workbook", error) from None
    columns = [pa.chunked_array([list(map(_as_text, column))], TEXT) for column in zip(*cells, strict=True)]
    grid = Sheet([], columns, range(1, len(cells) + 1))
    return below_header(grid, find_layout(opening_rows(grid, options), options), options.skip)


def read_spss(path: Path, options: Options) -> Sheet:
    """The stored codes, not their labels, since a model computes with them. Values declared missing are blank."""
    import pyreadstat

    try:
        frame, _ = pyreadstat.read_sav(io.BytesIO(read_input(path)), encoding=options.encoding, output_format="pandas")
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        raise _damaged("an SPSS file", error) from None
    return _typed(pa.Table.from_pandas(frame, preserve_index=False))


def read_parquet(path: Path, options: Options) -> Sheet:
    import pyarrow.parquet

    try:
        table = pyarrow.parquet.ParquetFile(pa.BufferReader(read_input(path))).read()
    except pa.ArrowException as error:
        raise _damaged("a Parquet file", error) from None
    # pandas saves an unnamed index under such a name.
    return _typed(table.drop_columns([name for name in table.column_names if name.startswith("__index_level_")]))


def _typed(table: pa.Table) -> Sheet:
    return Sheet(table.column_names, table.columns, typed=True)


def _choose_sheet(workbook: Any, wanted: str | int | None) -> Any:
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    names = workbook.sheet_names
    if wanted is not None:
        for position, name in enumerate(names, 1):
            if wanted == position or str(wanted).strip().casefold() == name.strip().casefold():
                return workbook.get_sheet_by_name(name, load_merged_cells=False)
        raise DataError(f"There is no sheet {wanted!r}. The sheets are {listing(map(repr, names))}, counted from 1.")
    visible = [
        workbook.get_sheet_by_name(about.name, load_merged_cells=False)
        for about in workbook.sheets_metadata
        if about.typ == SheetTypeEnum.WorkSheet and about.visible == SheetVisibleEnum.Visible
    ]
    filled = [sheet for sheet in visible if sheet.height]
    if not filled:
        raise DataError("The file is empty.")
    if len(filled) > 1:
        raise DataError(
            f"The sheets {listing(repr(sheet.name) for sheet in filled)} all hold something. "
            f"Choose one, as in sheet={filled[0].name!r}."
        )
    return filled[0]


def _as_text(cell: Any) -> str:
    if isinstance(cell, float):
        # A fourth decimal keeps 1.234 from looking like a thousand among typed decimal commas.
        text = number_label(cell)
        return text + "0" if text[-4:-3] == "." and "e" not in text else text
    return str(getattr(cell, "value", cell))


def _damaged(kind: str, error: Exception) -> DataError:
    return DataError(
        f"This cannot be read as {kind} ({error}).\nIt may be damaged, protected by a password, or of another format "
        "than its name says. Save it again, or as CSV."
    )
