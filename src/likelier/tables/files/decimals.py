"""Decimal commas and thousands separators, rewritten as plain numbers.

A column is read in the one way that fits all its cells. Two kinds have a second reading: 1,234 and 1.234 may be
thousands, and 1,2 may list two answers. The file's decimal mark settles those, where it is known.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import TypeAlias

import pyarrow.compute as pc

from likelier.errors import DataError
from likelier.tables.files.sheet import ArrowColumn, Options, Sheet, blanked, is_in, may_hold
from likelier.tables.spelling import BLANK_AMONG_NUMBERS, as_number

_OTHER = {".": ",", ",": "."}
# Spaces that do not break, and the Swiss apostrophe.
_GROUPING = "\u00a0\u202f'’"
_BLANK = "|".join(sorted(BLANK_AMONG_NUMBERS)).replace(".", r"\.")
_NUMBER = {
    mark: rf"[+−-]?(?:(?:(?:\d+|[1-9]\d{{0,2}}(?:[{other}{_GROUPING}]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)"
    r"(?:e[+-]?\d+)?|inf|infinity)"
    for mark, other in _OTHER.items()
}
# Two small numbers side by side, as answers, items and versions are. They are no proof of a decimal mark.
_PAIR = r"\d+|\d[.,][1-9]|[1-9]\d?[.,][1-9]\d?"
_FIRST_CELLS = 1_000
# A column's first cell with a pattern, in any file with that separator: a short file may leave open what others show.
Kin: TypeAlias = Callable[[str, str, str], str | None]


def kin_of(sheets: Sequence[Sheet]) -> Kin:
    @cache
    def find(separator: str, name: str, pattern: str) -> str | None:
        alike = (sheet for sheet in sheets if sheet.separator == separator and sheet.lines is not None)
        columns = (sheet.columns[sheet.names.index(name)] for sheet in alike if name in sheet.names)
        return next((column[row - 1].as_py() for column in columns if (row := _first(column, pattern))), None)

    return find


def with_decimal_points(sheet: Sheet, kin: Kin, options: Options) -> Sheet:
    """The sheet with its numbers in plain form. Raises DataError where one may be a decimal or a thousand."""
    typed = [blanked(column, is_in(column, sheet.stored)) if sheet.stored else column for column in sheet.columns]

    @cache
    def fitting(position: int) -> str:
        marks = "" if options.has_labels(sheet.names[position]) else _OTHER
        return "".join(mark for mark in marks if _all_match(typed[position], _NUMBER[mark]))

    @cache
    def shown() -> set[str]:
        one_way = [(column, marks) for position, column in enumerate(typed) if len(marks := fitting(position)) == 1]
        # Between commas, any decimal point shows how the file was written.
        return {mark for column, mark in one_way if mark + sheet.separator == ".," or not _all_match(column, _PAIR)}

    def file_mark() -> str | None:
        marks = shown() or ({","} if sheet.separator == ";" else set())
        return options.decimal or (next(iter(marks)) if len(marks) == 1 else None)

    columns = list(sheet.columns)
    for position, column in enumerate(typed):
        # Most columns are plainly whole numbers, decimals or words, which shows without a look at every cell.
        is_doubtful = may_hold(column, ".") and _all_match(column, _NUMBER[","])
        if not (is_doubtful or may_hold(column, "," + _GROUPING)) or not (mark := fitting(position)):
            continue
        if len(mark) == 2:
            mark = options.decimal or _settled(sheet, position, column, file_mark(), shown(), kin)
        elif mark == "," and _all_match(column, _PAIR):
            # No number format writes 2,10 beside 1,2, so then the separator alone is too little to go by.
            is_list = _first(column, r",\d0$") and _first(column, r",\d$") and not (shown() or options.decimal)
            if is_list or file_mark() != "," or kin(sheet.separator, sheet.names[position], r"^\d+,\d+,\d"):
                continue
        plain = pc.replace_substring_regex(column, rf"(\d)[{_OTHER[mark]}{_GROUPING}]", r"\1")
        columns[position] = pc.coalesce(pc.replace_substring(plain, ",", "."), columns[position])
    return replace(sheet, columns=columns)


def _all_match(column: ArrowColumn, pattern: str) -> bool:
    # The first cells rule most columns out at no cost.
    matches = (pc.match_substring_regex(x, rf"(?i)^(?:{pattern}|{_BLANK})$") for x in (column[:_FIRST_CELLS], column))
    return all(pc.all(found, min_count=0).as_py() for found in matches)


def _first(column: ArrowColumn, pattern: str) -> int:
    """The first row that holds the pattern, from 1, or 0."""
    return int(pc.index(pc.match_substring_regex(column, pattern), True).as_py()) + 1


def _settled(sheet: Sheet, position: int, column: ArrowColumn, mark: str | None, shown: set[str], kin: Kin) -> str:
    """The decimal mark of a column that both marks fit."""
    if (row := _first(column, r"\d[.,]\d") - 1) < 0:
        return "."
    own = "," if "," in (cell := column[row].as_py()) else "."
    if mark in (own, "."):
        return mark
    # A point is a decimal point, unless the file has decimal commas, or 1.234 is nearer to a 987 as thousands.
    whole = kin(sheet.separator, sheet.names[position], r"^\d{3}$")
    if own == "." and not (mark or shown or (whole and abs(as_number(cell) or 0) * 1000**0.5 < int(whole))):
        return own
    raise DataError(
        f"{sheet.names[position]} = {cell} in line {sheet.lines[row]} may be a decimal or {cell.replace(own, '')}, "
        f'and the other columns do not settle it.\nRead the file with decimal="{own}" for the first or '
        f'decimal="{_OTHER[own]}" for the second.'
    )
