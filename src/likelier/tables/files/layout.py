"""Which line names the columns, and which rows are data, among titles, export details, empty rows and summaries.

The last of the opening rows show which columns are in use and which hold numbers. The header is a row above the first
numbers that has words over them.
"""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial, reduce
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from likelier.arrays import Flags, Floats
from likelier.errors import DataError, listing, named, option
from likelier.tables.files.sheet import TEXT, ArrowColumn, Options, Sheet, counted, flags, may_hold
from likelier.tables.spelling import as_number

OPENING_ROWS = 200
_BODY_ROWS = 20
_MARKED_NUMBER = re.compile(r"[+-]?[0-9.,]*[0-9](?:[eE][+-]?[0-9]+)?")
# Gorilla's last line, and the fence of text copied from a page.
_END_MARKS = ("END OF FILE", "```")
_MOST_CLOSING, _ROWS_SEEN = 20, 200
_sd = partial(np.std, ddof=1)
_STATISTICS: dict[str, Callable[[Floats], Any]] = {
    r"(sub)?totals?|sum|summe|gesamt|totaal": np.sum,
    r"means?|average|avg|mittelwert|gemiddelde|moyenne|m\W*$|mw\W*$": np.mean,
    r"sd|std?\.? ?dev\w*|std|standard deviation": _sd,
    r"median": np.median,
    r"count|n\W*$": len,
    r"std?\.? ?err\w*|standard error|sem?": lambda x: _sd(x) / len(x) ** 0.5,
    r"variance": lambda x: _sd(x) ** 2,
}
# The last trial is often the least or the greatest, so these labels count only among numbers.
_LABEL = re.compile(rf"((grand|overall|group) )?({'|'.join(_STATISTICS)}|min(imum)?|max(imum)?)(\b|$)", re.IGNORECASE)
# Without a label, a mean and an SD count if their rounding is within this share of the SD, which chance rarely is.
_PRECISE = 0.02


class Row:
    """A row's line, from 1, its cells, and the positions of those that are filled, numbers and words."""

    def __init__(self, line: int, cells: list[str]) -> None:
        self.line, self.cells = line, cells
        values = {
            at: 0.0 if _MARKED_NUMBER.fullmatch(cell) else as_number(cell) for at, cell in enumerate(cells) if cell
        }
        self.filled = set(values)
        self.words = {at for at, value in values.items() if value is None}
        self.numbers = {at for at, value in values.items() if value is not None and not np.isnan(value)}


def below_header(grid: Sheet, options: Options, opens_with_quotes: bool = False) -> Sheet:
    """The data under their names, without outer spaces. Raises DataError where the header is missing or in doubt."""
    trimmed = [pc.utf8_trim_whitespace(x) if may_hold(x, " \t\n\u00a0\u202f\u3000") else x for x in grid.columns]
    grid = replace(grid, columns=trimmed)
    if options.skip:
        grid = grid.where(~np.isin(grid.lines, list(options.skip)))
        grid = grid.noting(f"Skipped {counted(len(set(options.skip)), 'line')}, as asked.")
    opening = grid.rows(slice(OPENING_ROWS + (options.header or 0)))
    rows = [Row(line, [cell for cell in cells if cell is not None]) for line, cells in opening if any(cells)]
    if not rows:
        raise DataError("The file is empty.")
    if options.names is not None and options.header is None:
        return _fitted(grid, list(options.names))
    if options.header is None:
        at = 0 if _qualtrics_rows(rows) else _find_header(rows, {line + 1 for line, x in opening if not any(x)})
    elif (at := next((at for at, row in enumerate(rows) if row.line == options.header), -1)) < 0:
        raise DataError(named("header") + f" is {options.header}, but that line is empty, skipped or past the end.")
    if at:
        grid = grid.noting(f"Took line {rows[at].line} as the header, and left out {counted(at, 'line')} above it.")
    if extra := _qualtrics_rows(rows[at:]):
        grid = grid.noting(f"Left out {counted(extra, 'row')} that Qualtrics puts below the header.")
    names, below = [unicodedata.normalize("NFC", name) for name in options.names or rows[at].cells], rows[at + 1 :]
    # NumPy and Matlab users write the header as a comment.
    if grid.separator == " " and names[0] in ("#", "%") and below and len(below[-1].cells) < len(names):
        names = names[1:]
    if _has_row_names(below, len(names), grid.separator, opens_with_quotes):
        grid = grid.noting("The header is one name short, so the first cell of each row was taken as the row's name.")
        names = ["", *names]
    return _fitted(grid.where(grid.lines > rows[at + extra].line), names)


def _qualtrics_rows(rows: list[Row]) -> int:
    """How many rows follow the first with the questions and, except in a workbook, their identifiers."""
    firsts = [row.cells[0] for row in rows[:3]]
    marked = (at for at, cell in enumerate(firsts) if cell.startswith('{"ImportId"'))
    return next(marked, int(firsts[:2] == ["StartDate", "Start Date"]))


def _find_header(rows: list[Row], after_empty: set[int]) -> int:
    # E-Prime's export puts each column's type, role and level above its name.
    for at, row in enumerate(rows[:-2][:3]):
        if row.cells[:2] == ["EXPNAME", "SUBJECT"]:
            return at + 2
    body = rows[max(len(rows) // 2, len(rows) - _BODY_ROWS) :]
    used = {at for row in body for at in row.filled}
    # R and pandas leave the first name out.
    wide = [row for row in rows if 2 * len(row.filled | (used & {0})) > len(used)] or rows[:1]
    body = [row for row in body if row in wide] or body
    numbers, words = Counter(at for row in body for at in row.numbers), Counter(at for row in body for at in row.words)
    numeric = {at for at, count in numbers.items() if count >= words[at]}
    above, first = [], wide[0]
    for row in wide if numeric else ():
        # Export details come as a name and a value, and are not the start of a wider table.
        is_detail = len(row.cells) == 2 < len(used) and 0 in row.words
        if len(row.numbers & numeric) > len(row.words & numeric) and not is_detail:
            break
        above += [row] if 2 * len(row.words & numeric) >= len(numeric) else []
    # Names may be numbers, as in "subject, 1, 3, 6".
    if not above and (not numeric or first.words & numeric):
        return rows.index(first)
    # A header narrower than its rows is reported with the first of them.
    if not above and rows[1:2] == [first] and first.line not in after_empty and not rows[0].numbers:
        return 0
    if not above:
        shown = listing(filter(None, first.cells), most=4)
        advice = option("names", [...]) + ", or with " + option("header", first.line)
        raise DataError(
            f"The columns have no names: line {first.line} already holds numbers ({shown}).\nAdd a line of names "
            "above it, or read the file with " + advice + " if these are the names."
        )
    in_words = [row for row in above if not row.numbers]
    complete = [r for r in in_words if len(set(r.cells) - {""}) == len(r.filled) >= len(used - ({0} - r.filled))]
    # An empty line sets titles and export details apart from the table.
    start = max((line for line in after_empty if complete and line <= complete[-1].line), default=0)
    header = next((row for row in complete if row.line >= start), above[0])
    later = (row for row in in_words if row.line > header.line and row.cells != header.cells)
    if doubtful := [row.line for row in later if len(row.words & numeric) > 1]:
        advice = option("skip", doubtful) + f" if line {header.line} holds them, or with "
        advice += option("header", doubtful[-1]) + " if that line does."
        raise DataError(
            f"Lines {listing([header.line, *doubtful])} have words where the rows below have numbers, as a second "
            "header or a row of units does.\nKeep one line of names, or read the file with " + advice
        )
    return rows.index(header)


def _has_row_names(rows: list[Row], width: int, separator: str, are_quoted: bool) -> bool:
    """Whether this is the work of R's write.table, whose header has no cell for the row names."""
    firsts = [row.cells[0] for row in rows if len(row.cells) == width + 1]
    if len(set(firsts)) < len(rows) or not any(width in row.filled for row in rows):
        return False
    # With commas, an unquoted decimal comma is the likelier reason for the extra cell.
    are_counted = firsts == [str(number + 1) for number in range(len(firsts))]
    return are_quoted or (separator != "," and (are_counted or all(0 in row.words for row in rows)))


def _fitted(grid: Sheet, names: list[str]) -> Sheet:
    """Short rows are filled with blanks, unless only spaces tell the columns apart."""
    width, spaced = len(names), grid.separator == " "
    lacking = [pa.chunked_array([pa.nulls(len(grid), TEXT)])] * (width - len(grid.columns))
    grid = replace(grid, columns=grid.columns + lacking)
    unwanted = [("empty row", []), *(("end mark", [mark]) for mark in _END_MARKS)]
    for kind, cells in unwanted + [("repeated header", names)] * (sum(map(bool, names)) > 1):
        if (rows := _rows_of(grid.columns, cells)).any():
            grid = grid.where(~rows).noting(f"Left out {counted(rows.sum(), kind)}, {grid.first(rows)}.")
    last = grid.columns[max((at for at, name in enumerate(names) if name), default=0)]
    short = flags(last.is_null()) if last.null_count else np.zeros(len(grid), bool)
    if (misfits := (short & spaced) | (len(grid.columns) > width and ~_rows_of(grid.columns[width:], []))).any():
        advice = (
            "Where spaces separate the columns, write NA for a missing value and quote any text that holds a space. "
            "If the file has one column, read it with " + option("separator", ",")
            if spaced
            else "Name every column, and quote any cell that holds the separator, such as a number with a decimal "
            "comma. If the file is one column of such numbers, read it with " + option("separator", ";")
        )
        line, found = grid.lines[misfits][0], counted(sum(x[misfits.argmax()].is_valid for x in grid.columns), "cell")
        raise DataError(f"Line {line} has {found}, but the header names {counted(width, 'column')}.\n" + advice + ".")
    if short.any():
        grid = grid.noting(f"Filled the end of {counted(short.sum(), 'short row')} with blanks, {grid.first(short)}.")
    kept = [
        (name or f"column_{at + 1}", column)
        for at, (name, column) in enumerate(zip(names, grid.columns, strict=False))
        if name or not (_rows_of([column], []).all() or (at == 0 and _counts_rows(column)))
    ]
    return replace(grid, names=[name for name, _ in kept], columns=[column for _, column in kept])


def _rows_of(columns: list[ArrowColumn], cells: list[str]) -> Flags:
    """The rows that hold these cells, and then only empty ones."""
    tests = (
        pc.equal(x, cell).fill_null(not cell) for x, cell in zip(columns, cells + [""] * len(columns), strict=False)
    )
    # The first column usually rules out every row.
    return flags(reduce(pc.and_, tests, first)) if pc.any(first := next(tests)).as_py() else np.zeros(len(first), bool)


def _counts_rows(column: ArrowColumn) -> bool:
    """Whether these are the row numbers of R, from 1, or of pandas, from 0."""
    return any(column.equals(pa.chunked_array([np.arange(len(column)) + first]).cast(TEXT)) for first in (0, 1))


def refuse_summaries(sheet: Sheet, options: Options) -> None:
    """Closing rows such as Mean and SD would be fitted as observations.

    Such a label could also name a condition, and another language has other words. So the evidence is a known label in
    a column of numbers, or that the rows do hold the statistics of those above them.
    """
    last = [[cell or "" for cell in column[-_ROWS_SEEN:].to_pylist()] for column in sheet.columns]
    numbers = cache(lambda at: pd.to_numeric(sheet.columns[at].to_pandas(), errors="coerce").to_numpy(float))
    for at, (name, cells) in enumerate(zip(sheet.names, last, strict=True)):
        for start in () if options.has_labels(name) else _starts(cells):
            if not (at == 0 or _LABEL.match(cells[start])):
                continue
            rows = list(zip(*(column[start:] for column in last), strict=True))
            if _is_summary(rows, at, set(cells[:start]), numbers):
                lines = sheet.lines[-len(rows) :].tolist()
                marked = listing(map(repr, dict.fromkeys(filter(None, cells[start:]))))
                advice = option("skip", lines) + ", or with " + option("labels", [name])
                raise DataError(
                    f"From line {lines[0]} the table closes with {counted(len(rows), 'row')} "
                    f"{f'marked {marked}' if marked else f'without {name}'}, which looks like a summary and not like "
                    "data.\nRead the file with " + advice + " if it is data."
                )


def _starts(cells: list[str]) -> list[int]:
    """Where a summary could begin, the earliest first. Its labels are words or nothing, and occur nowhere else."""
    starts, earliest = [], len(cells)
    for start in reversed(range(max(1, len(cells) - _MOST_CLOSING), len(cells))):
        if _is_number(cells[start]):
            break
        earliest = min(earliest, cells.index(cells[start]))
        starts += [start] * (earliest == start)
    return starts[::-1]


def _is_number(cell: str) -> bool:
    return (number := as_number(cell)) is not None and not np.isnan(number)


def _is_summary(rows: list[tuple[str, ...]], at: int, seen: set[str], numbers: Callable[[int], Floats]) -> bool:
    """`seen` has some of the cells above these rows in column `at`."""

    def matches(row: tuple[str, ...], statistic: Callable[[Floats], Any], share: float = np.inf) -> list[bool]:
        """For each column that varies, whether the row has its statistic, rounded by at most this share of its SD."""
        found = []
        for column, cell in ((column, cell) for column, cell in enumerate(row) if _is_number(cell)):
            above = numbers(column)[: -len(rows)]
            if len(above := above[np.isfinite(above)]) and np.ptp(above):
                rounding = 0.5 * 10.0 ** -len(cell.partition(".")[2])
                found.append(abs((as_number(cell) or 0) - statistic(above)) <= rounding <= share * _sd(above))
        return found

    if _LABEL.match(rows[0][at]) and any(map(_is_number, rows[0])):
        if all(as_number(cell) is not None for cell in seen) and any(map(_is_number, seen)):
            return True
        claims = [(row, statistic) for row in rows if (statistic := _statistic_of(row[at]))]
        if len({row[at] for row in rows}) == len(rows) and any(any(matches(*claim)) for claim in claims):
            return True
    # A label with a digit is one more participant or item.
    if at > 0 or re.search(r"\d", rows[0][at]):
        return False
    if not rows[0][at] and any(min(matches(rows[0], kind, _PRECISE), default=False) for kind in (np.sum, np.mean)):
        return True
    if len(rows) < 2 or not min(matches(rows[0], np.mean), default=False):
        return False
    return any(map(min, matches(rows[0], np.mean, _PRECISE), matches(rows[1], _sd, _PRECISE)))


def _statistic_of(label: str) -> Callable[[Floats], Any] | None:
    word = found[3] if (found := _LABEL.match(label)) else ""
    return next((statistic for key, statistic in _STATISTICS.items() if re.fullmatch(key, word, re.IGNORECASE)), None)
