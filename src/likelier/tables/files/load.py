"""Files to one DataFrame: each is split and tidied, then all are stacked, and only then is each column interpreted."""

from __future__ import annotations

import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from likelier.errors import DataError, listing
from likelier.tables.files.binary import read_parquet, read_spss, read_workbook
from likelier.tables.files.decimals import with_decimal_points
from likelier.tables.files.paths import STANDARD_INPUT, expand, short_names
from likelier.tables.files.sheet import TEXT, ArrowColumn, Content, Options, Sheet, counted
from likelier.tables.files.tidy import refuse_totals, tidy
from likelier.tables.files.values import Values, from_typed, interpret, note_lookalikes, note_maybe_blank
from likelier.tables.inputs import read_input
from likelier.tables.origin import FileSpan, Origin

_ROWS_FOR_THREADS = 50_000
# Each thread holds a column as text and as numbers at once.
_MOST_THREADS = 4
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_TYPED_READERS = {".sav": read_spss, ".zsav": read_spss, ".parquet": read_parquet, ".pq": read_parquet}


def load(source: object, options: Options, file_column: str | None) -> tuple[pd.DataFrame, Origin]:
    """The table, with `attrs` as `read` describes them, and where its rows came from."""
    paths, is_list = expand(source)
    sheets = [_read_file(path, options) for path in paths]
    spans = tuple(FileSpan(_shown(path), len(sheet), sheet.lines) for path, sheet in zip(paths, sheets, strict=True))
    notes = [
        f"{Path(span.name).name}: {note}" for span, sheet in zip(spans, sheets, strict=True) for note in sheet.notes
    ]
    typed = all(sheet.typed for sheet in sheets)
    names, parts = _align(sheets, spans, notes)
    # From here `parts` alone holds the text, so that each column's is freed as its numbers are made.
    del sheets
    stacked = _stack_all(names, parts, spans, typed, options)
    columns = [column.cells for column in stacked]
    widths = {name: column.padded_width for name, column in zip(names, stacked, strict=True) if column.padded_width}
    notes += note_maybe_blank(names, stacked)
    notes += [note for name, column in zip(names, columns, strict=True) for note in note_lookalikes(name, column)]
    if file_column := file_column or ("file" if is_list else None):
        if file_column.casefold() in map(str.casefold, names):
            raise DataError(
                f"The files already have a column {file_column}. "
                'Choose another for their names, as in file_column="source".'
            )
        names.append(file_column)
        columns.append(pd.Categorical(short_names(paths)).repeat(np.array([span.length for span in spans])))
    frame = pd.DataFrame(dict(enumerate(columns)), copy=False)
    frame.columns = pd.Index(names)
    frame.attrs = {key: value for key, value in (("reading_notes", notes), ("zero_padded", widths)) if value}
    return frame, Origin(spans, notes=tuple(notes))


def _shown(path: Path) -> str:
    return "standard input" if path == STANDARD_INPUT else str(path)


def _read_file(path: Path, options: Options) -> Sheet:
    try:
        return _read_sheet(path, options)
    except FileNotFoundError:
        raise DataError(f"There is no file {path}{'' if path.is_absolute() else f' in {Path.cwd()}'}.") from None
    except OSError as error:
        if path.is_dir():
            raise DataError(f"{path} is a folder. Name its files, as in {path / '*.csv'}.") from None
        raise DataError(f"{_shown(path)} cannot be read: {error.strerror or error}.") from None
    except DataError as error:
        raise DataError(f"{_shown(path)}: {error}") from None


def _read_sheet(path: Path, options: Options) -> Sheet:
    suffix = path.suffix.lower()
    if suffix in _TYPED_READERS:
        return _with_rows(_TYPED_READERS[suffix](path, options))
    if suffix in (".json", ".jsonl", ".xml", ".html"):
        raise DataError(f"{suffix[1:].upper()} is not read as data. Save the table as CSV.")
    if suffix in _WORKBOOKS:
        sheet, separator = read_workbook(path, options), ""
    else:
        # Finding encoding and dialect takes a tenth of a second to import.
        from likelier.tables.files.delimited import read_delimited

        sheet, separator = read_delimited(_content(path), options)
    sheet = with_decimal_points(_with_rows(tidy(sheet)), separator, options)
    refuse_totals(sheet)
    if options.skip:
        sheet = replace(sheet, notes=(*sheet.notes, f"Skipped {counted(len(set(options.skip)), 'line')}, as asked."))
    return sheet


def _content(path: Path) -> Content:
    if path == STANDARD_INPUT:
        return sys.stdin.buffer.read()
    return read_input(path)


def _with_rows(sheet: Sheet) -> Sheet:
    if not len(sheet):
        raise DataError(f"There are no rows below the header ({listing(sheet.names, most=6)}).")
    return sheet


def _align(
    sheets: list[Sheet], spans: tuple[FileSpan, ...], notes: list[str]
) -> tuple[list[str], list[list[ArrowColumn | None]]]:
    """The names of all columns, and each column's part from each file. Adds notes on the parts that are missing."""
    names: dict[tuple[str, int], str] = {}
    keyed = []
    for sheet in sheets:
        keys = _keys(sheet.names)
        keyed.append(dict(zip(keys, sheet.columns, strict=True)))
        for key, name in zip(keys, sheet.names, strict=True):
            names.setdefault(key, name)
    for span, columns in zip(spans, keyed, strict=True):
        if not columns.keys() & keyed[0].keys():
            raise DataError(f"{span.name} and {spans[0].name} have no column in common, so they are not one table.")
    for key, name in names.items():
        if lacking := [Path(span.name).name for span, own in zip(spans, keyed, strict=True) if key not in own]:
            notes.append(f"Column {name} is not in {listing(lacking, 'or', most=6)}, so it is blank in those rows.")
    return list(names.values()), [[columns.get(key) for columns in keyed] for key in names]


def _keys(names: list[str]) -> list[tuple[str, int]]:
    """Files may differ in the case of a name, unless case is what tells two columns apart."""
    folded = Counter(name.casefold() for name in names)
    seen: Counter[str] = Counter()
    keys = []
    for name in names:
        key = name.casefold() if folded[name.casefold()] == 1 else name
        keys.append((key, seen[key]))
        seen[key] += 1
    return keys


def _stack_all(
    names: list[str], parts: list[list[ArrowColumn | None]], spans: tuple[FileSpan, ...], typed: bool, options: Options
) -> list[Values]:
    def stack(position: int) -> Values:
        stacked = _stack(names[position], parts[position], spans, typed, options)
        parts[position].clear()
        pa.default_memory_pool().release_unused()
        return stacked

    if sum(span.length for span in spans) < _ROWS_FOR_THREADS:
        return [stack(position) for position in range(len(names))]
    with ThreadPoolExecutor(min(pa.cpu_count(), _MOST_THREADS)) as pool:
        return list(pool.map(stack, range(len(names))))


def _stack(
    name: str, parts: list[ArrowColumn | None], spans: tuple[FileSpan, ...], typed: bool, options: Options
) -> Values:
    kinds = {part.type for part in parts if part is not None}
    typed = typed and len(kinds) == 1
    kind = kinds.pop() if typed else TEXT
    chunks: list[pa.Array] = []
    for part, span in zip(parts, spans, strict=True):
        try:
            chunks += [pa.nulls(span.length, kind)] if part is None else part.cast(kind).chunks
        except pa.ArrowException:
            raise DataError(f"Column {name} of {span.name} is of another type than in the other files.") from None
    column = pa.chunked_array(chunks, kind)
    return Values(from_typed(column)) if typed else interpret(column, options.blanks)
