"""Files to one DataFrame: each is split and tidied, then all are stacked, and only then is each column interpreted."""

from __future__ import annotations

import glob
import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from likelier.errors import DataError, listing, message_of, named, option
from likelier.tables.files.binary import read_parquet, read_spss, read_workbook
from likelier.tables.files.layout import refuse_summaries
from likelier.tables.files.sheet import TEXT, ArrowColumn, Options, Sheet, blanked, is_in
from likelier.tables.files.values import (
    Kin,
    Values,
    as_labels,
    from_typed,
    interpret,
    kin_of,
    with_decimal_points,
    without_codes,
)
from likelier.tables.inputs import read_input
from likelier.tables.origin import FileSpan, Origin, on_absence, on_file
from likelier.tables.spelling import natural_key

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_TYPED_READERS = {".sav": read_spss, ".zsav": read_spss, ".parquet": read_parquet, ".pq": read_parquet}
STANDARD_INPUT = Path("-")
# Excel, LibreOffice, macOS and Windows leave these beside the user's files.
_LITTER = ("~$", ".~lock.", "._", ".DS_Store", "Thumbs.db", "desktop.ini")


def load(source: object, options: Options, file_column: str | None) -> tuple[pd.DataFrame, Origin]:
    """The table, with `attrs` as `read` describes them, and where its rows came from."""
    paths, is_list = expand(source)
    sheets = []
    for path in paths:
        with _about(path):
            sheets.append(_read_sheet(path, options))
    kin = kin_of(sheets.copy())
    for position, path in enumerate(paths):
        with _about(path):
            sheets[position] = _with_values(sheets[position], kin, options)
    spans = tuple(
        FileSpan(_shown(path), len(sheet), sheet.lines, None if path == STANDARD_INPUT else os.path.realpath(path))
        for path, sheet in zip(paths, sheets, strict=True)
    )
    files = [Path(span.name).name for span in spans]
    notes = [on_file(file, note) for file, sheet in zip(files, sheets, strict=True) for note in sheet.notes]
    typed = all(sheet.lines is None for sheet in sheets)
    names, parts = _align(sheets, spans)
    if unknown := [name for name in options.labels if str(name).casefold() not in map(str.casefold, names)]:
        raise DataError(named("labels") + f" names {unknown[0]}, but the columns are {listing(names, most=30)}.")
    # From here `parts` alone holds the text, so that each column's is freed as its numbers are made.
    del sheets, kin
    for name, own in zip(names, parts, strict=True):
        if lacking := [file for file, part in zip(files, own, strict=True) if part is None]:
            notes.append(on_absence(name, lacking))
    # Each thread holds a column as text and as numbers at once, so there are few.
    with ThreadPoolExecutor(2) as pool:
        stacked = list(zip(names, pool.map(partial(_stack, spans, typed, options), names, parts), strict=True))
    pa.default_memory_pool().release_unused()
    columns = [values.cells for _, values in stacked]
    widths = {name: values.padded_width for name, values in stacked if values.padded_width}
    notes += [note for _, values in stacked for note in values.notes]
    if file_column := file_column or ("file" if is_list else None):
        if file_column.casefold() in map(str.casefold, names):
            raise DataError(
                f"The files already have a column {file_column}. Choose another for their names, as in "
                + option("file_column", "source")
                + "."
            )
        names.append(file_column)
        columns.append(pd.Categorical(short_names(paths)).repeat(np.array([span.length for span in spans])))
    frame = pd.DataFrame(dict(enumerate(columns)), copy=False)
    frame.columns = pd.Index(names)
    frame.attrs = {key: value for key, value in (("reading_notes", notes), ("zero_padded", widths)) if value}
    return frame, Origin(spans, notes=tuple(notes))


def _shown(path: Path) -> str:
    return "standard input" if path == STANDARD_INPUT else str(path)


@contextmanager
def _about(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise DataError(f"There is no file {path}{'' if path.is_absolute() else f' in {Path.cwd()}'}.") from None
    except OSError as error:
        if path.is_dir():
            raise DataError(f"{path} is a folder. Name its files, as in {path / '*.csv'}.") from None
        raise DataError(f"{_shown(path)} cannot be read: {error.strerror or error}.") from None
    except DataError as error:
        raise DataError(f"{_shown(path)}: " + message_of(error)) from None


def _read_sheet(path: Path, options: Options) -> Sheet:
    suffix = path.suffix.lower()
    if suffix in (".json", ".jsonl", ".xml", ".html"):
        raise DataError(f"{suffix[1:].upper()} is not read as data. Save the table as CSV.")
    if reader := _TYPED_READERS.get(suffix, read_workbook if suffix in _WORKBOOKS else None):
        sheet = reader(path, options)
    else:
        # The library that finds the separator takes a tenth of a second to import.
        from likelier.tables.files.delimited import read_delimited

        sheet = read_delimited(sys.stdin.buffer.read() if path == STANDARD_INPUT else read_input(path), options)
    if not len(sheet):
        raise DataError(f"There are no rows below the header ({listing(sheet.names, most=6)}).")
    if options.blanks is None or sheet.lines is None:
        return sheet
    # A code must not sway the reading of decimal marks, and only after that does a cell have a value.
    return replace(sheet, columns=[blanked(x, is_in(x, [*map(str, options.blanks)])) for x in sheet.columns])


def _with_values(sheet: Sheet, kin: Kin, options: Options) -> Sheet:
    if sheet.lines is not None:
        refuse_summaries(sheet := with_decimal_points(sheet, kin, options), options)
    if options.blanks is None:
        return sheet
    pairs, codes = zip(sheet.names, sheet.columns, strict=True), [*map(str, options.blanks)]
    return replace(sheet, columns=[without_codes(x, codes, not options.has_labels(name)) for name, x in pairs])


def _align(sheets: list[Sheet], spans: tuple[FileSpan, ...]) -> tuple[list[str], list[list[ArrowColumn | None]]]:
    """The names of all columns, and each column's part from each file."""
    names: dict[tuple[str, int], str] = {}
    keyed = []
    for sheet, span in zip(sheets, spans, strict=True):
        keys = _keys(sheet.names)
        keyed.append(dict(zip(keys, sheet.columns, strict=True)))
        if keyed[0].keys().isdisjoint(keys):
            raise DataError(f"{span.name} and {spans[0].name} have no column in common, so they are not one table.")
        for key, name in zip(keys, sheet.names, strict=True):
            names.setdefault(key, name)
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


def _stack(
    spans: tuple[FileSpan, ...], typed: bool, options: Options, name: str, parts: list[ArrowColumn | None]
) -> Values:
    kinds = {part.type for part in parts if part is not None}
    typed = typed and len(kinds) == 1 and not options.has_labels(name)
    kind = kinds.pop() if typed else TEXT
    files = []
    for part, span in zip(parts, spans, strict=True):
        try:
            files.append(pa.chunked_array([pa.nulls(span.length, kind)]) if part is None else part.cast(kind))
        except pa.ArrowException:
            raise DataError(f"Column {name} of {span.name} is of another type than in the other files.") from None
    parts.clear()
    pa.default_memory_pool().release_unused()
    column = pa.chunked_array([chunk for file in files for chunk in file.chunks], kind)
    if typed:
        return from_typed(name, column)
    return as_labels(column) if options.has_labels(name) else interpret(name, column, files)


def expand(source: object) -> tuple[list[Path], bool]:
    """The files, and whether the caller asked in a way that can give several."""
    is_list = isinstance(source, Iterable) and not isinstance(source, str | bytes) and not hasattr(source, "read")
    given = list(source) if is_list and isinstance(source, Iterable) else [source]
    if not given:
        raise DataError("The list of files is empty.")
    paths: list[Path] = []
    for entry in given:
        if not isinstance(entry, str | os.PathLike):
            raise DataError(f"Expected the path of a file, not a value of type {type(entry).__name__}.")
        name = os.path.expanduser(entry)
        if "\n" in name or "://" in name:
            raise DataError("Expected the path of a file, not its text or a web address. Save the data as a file.")
        # Windows shells pass patterns on as typed.
        if ("*" in name or "?" in name) and not os.path.exists(name):
            paths += _matches(Path(name))
            is_list = True
        else:
            paths.append(Path(name))
    # A shell has expanded the pattern if there are several paths.
    paths = _without_litter(paths) or paths
    seen: set[str] = set()
    for path in paths:
        if (real := os.path.realpath(path)) in seen:
            raise DataError(f"{path} is given twice, which would count its rows twice.")
        seen.add(real)
    return paths, is_list


def _matches(pattern: Path) -> list[Path]:
    """Brackets are part of a name where one has them, as in "Exp [1]", and otherwise list letters."""
    folder = next((parent for parent in pattern.parents if os.path.isdir(parent)), Path())
    rest = str(pattern.relative_to(folder)) if folder.parts else str(pattern)
    for form in (rest.replace("[", "[[]"), rest):
        names = sorted(glob.glob(form, root_dir=folder, recursive=True), key=natural_key)
        if paths := _without_litter([folder / name for name in names]):
            return paths
    raise DataError(f"No file matches {pattern}.")


def _without_litter(paths: list[Path]) -> list[Path]:
    return [path for path in paths if not path.name.startswith(_LITTER)]


def short_names(paths: list[Path]) -> list[str]:
    """Names without folder and extension, unless it takes those to tell the files apart."""
    stems = [path.stem for path in paths]
    if len(set(stems)) == len(stems):
        return stems
    parts = [Path(os.path.abspath(path)).parts for path in paths]
    shared = next((depth for depth, names in enumerate(zip(*parts, strict=False)) if len(set(names)) > 1), 0)
    tails = (["/".join(own[shared:][-depth:]) for own in parts] for depth in range(1, max(map(len, parts)) + 1))
    return next((names for names in tails if len(set(names)) == len(names)), [path.as_posix() for path in paths])
