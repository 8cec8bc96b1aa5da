"""Closing rows such as Mean and SD, which would be fitted as observations.

Such a label could also name a condition. So it must stand in a column of numbers, or be the first of its kind and in
a row that does sum up those above.
"""

from __future__ import annotations

import re
from functools import cache, partial
from itertools import takewhile

import numpy as np

from likelier.errors import DataError, listing
from likelier.tables.files.layout import OPENING_ROWS, Row
from likelier.tables.files.sheet import Options, Sheet, counted
from likelier.tables.spelling import as_number

_SUMMARY = re.compile(
    r"((grand|overall|group) )?((sub)?totals?|sum|summe|gesamt|totaal|means?|average|avg|mittelwert|median|count|sd|"
    r"std?\.? ?(dev|err)\w*|std|standard (deviation|error)|sem?|variance|min(imum)?|max(imum)?)\b.*|(m|n|mw)\W*",
    re.IGNORECASE,
)


def refuse_summaries(sheet: Sheet, options: Options) -> None:
    last = [(line, [cell or "" for cell in cells]) for line, cells in sheet.rows(slice(-OPENING_ROWS, None))]
    row_at = cache(lambda position: Row(*last[position]))
    for at, (name, column) in enumerate(zip(sheet.names, sheet.columns, strict=True)):
        rows = list(takewhile(partial(_may_close, at), map(row_at, reversed(range(len(last))))))
        labels = [row.cells[at] for row in rows if row.numbers]
        if not labels or len(rows) == len(last) or options.has_labels(name):
            continue
        above = {cell or "" for cell in column[: -len(rows)].unique().to_pylist()}
        words = {cell for cell in above if as_number(cell) is None}
        among_numbers = any(labels) and words < above - {""} and all(map(_SUMMARY.fullmatch, words))
        is_new = above.isdisjoint(labels) and (not any(labels) or len(set(labels)) == len(labels))
        if among_numbers or (is_new and _sums_up(sheet, len(rows), is_labelled=any(labels))):
            lines = sorted(row.line for row in rows)
            marked = (
                f"marked {listing(map(repr, dict.fromkeys(filter(None, labels[::-1]))))}"
                if any(labels)
                else f"without {name}"
            )
            raise DataError(
                f"From line {lines[0]} the table closes with {counted(len(rows), 'row')} {marked}, which looks like a "
                f"summary and not like data.\nRead the file with skip={lines}, or with labels={[name]} if it is data."
            )


def _may_close(at: int, row: Row) -> bool:
    """A row with such a label, with none in the first column, or with no number, as a footnote."""
    return bool(_SUMMARY.fullmatch(row.cells[at])) or not row.numbers or not (at or row.cells[0])


def _sums_up(sheet: Sheet, count: int, is_labelled: bool) -> bool:
    """Whether the first of the last rows has the rounded sum, mean or SD of a column that varies.

    Without a label it must have one for every such column, and a value that no trial has.
    """
    matches, is_new = [], False
    for column in sheet.columns:
        if not abs(claim := as_number(cell := column[-count].as_py()) or 0) > 0:
            continue
        numbers = np.array([as_number(other) for other in column[:-count].to_pylist()], dtype=float)
        if len(numbers := numbers[np.isfinite(numbers)]) and np.ptp(numbers):
            rounding = 0.5 * 10.0 ** -len(cell.partition(".")[2]) if "." in cell else 0.5 * is_labelled
            matches.append(np.isclose(claim, [numbers.sum(), numbers.mean(), numbers.std(ddof=1)], 0, rounding).any())
            is_new |= claim not in numbers
    return any(matches) if is_labelled else all(matches) and is_new
