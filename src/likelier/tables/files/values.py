"""A column of a file as the numbers or labels that it spells.

Decimal commas and thousands separators are first rewritten as plain numbers, in the one way that fits all the cells of
a column. Two kinds have a second reading: 1,234 and 1.234 may be thousands, and 1,2 may list two answers. The file's
decimal mark settles those, where it is known.
"""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from likelier.errors import DataError, listing, option
from likelier.tables.cells import LARGEST_EXACT_INTEGER
from likelier.tables.files.sheet import TEXT, ArrowColumn, Options, Sheet, blanked, is_in, may_hold
from likelier.tables.origin import Note, on_column
from likelier.tables.spelling import BLANK_AMONG_NUMBERS, BLANK_AMONG_WORDS, as_number, natural_key, padding, twins

# PsychoPy, jsPsych and databases write these for no response, but among words they may as well name a condition.
_MAYBE_BLANK = frozenset({"None", "null", "NULL"})
_LABELS_COMPARED = 10_000
# The first cells rule most columns out at no cost.
_FIRST_CELLS = 100
# Measurements soon have a 0.5, a 1.05 or a 2, and numbered items never do.
_ITEM = re.compile(r"[1-9]\d*\.[1-9]\d*")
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
# A column's first cell with a pattern, in any file with that separator: a short file may leave open what others show.
Kin: TypeAlias = Callable[[str, str, str], str | None]


class Values(NamedTuple):
    """An array or Series; the width of numbers written like 007; and what there is to say of the column."""

    cells: Any
    padded_width: int | None = None
    notes: tuple[Note, ...] = ()


def without_codes(column: ArrowColumn, codes: list[str], by_value: bool) -> ArrowColumn:
    """A column of any type with null for each cell that has the text or the value of a code."""
    try:
        text = pc.utf8_trim_whitespace(column.cast(TEXT))
    except pa.ArrowException:
        return column
    words = {code.strip() for code in codes}
    values = {value for word in words if not math.isnan(value := _value(word))}
    blank = is_in(text, words)
    if values and by_value:
        try:
            equal = pc.is_in(pc.add(_without(text, BLANK_AMONG_WORDS).cast(pa.float64()), 0.0), pa.array(values))
        except pa.ArrowInvalid:
            equal = is_in(text, [cell for cell in text.unique().drop_null().to_pylist() if _value(cell) in values])
        blank = pc.or_(blank, equal)
    return blanked(column, blank)


def _value(cell: str) -> float:
    value = None if cell.lower() in ("true", "false") else as_number(cell.replace(",", "."))
    return math.nan if value is None else value + 0.0


def as_labels(text: ArrowColumn) -> Values:
    """Each cell as it is written. As a category of an ordered Categorical, even NA is a label."""
    labels = sorted(filter(None, text.unique().to_pylist()), key=natural_key)
    codes = pc.index_in(text, pa.array(labels, TEXT)).fill_null(-1).to_numpy()
    return Values(pd.Categorical.from_codes(codes, pd.Index(labels), ordered=True))


def from_typed(name: str, column: ArrowColumn) -> Values:
    """A column of a format that states its types."""
    ends = pc.min_max(column).as_py().values() if pa.types.is_integer(column.type) and column.null_count else ()
    is_inexact = any(abs(end or 0) >= LARGEST_EXACT_INTEGER for end in ends)
    notes = _lookalikes(name, column) if column.type in (TEXT, pa.large_string()) else ()
    # The copy is writable, which a view of Arrow's memory is not.
    return Values(column.to_pandas(integer_object_nulls=is_inexact).copy(), notes=notes)


def interpret(name: str, text: ArrowColumn, files: list[ArrowColumn]) -> Values:
    """Numbers if every cell is one or is blank, and otherwise labels. `files` are the parts that make up `text`."""
    if all(as_number(cell) is not None for cell in text[:_FIRST_CELLS].to_pylist()):
        for spelled in _spellings(text):
            for kind in (pa.int64(), pa.float64()):
                with suppress(pa.ArrowInvalid):
                    return _numbers_or_labels(name, spelled, kind, files)
    distinct = text.unique().drop_null()
    labels = _without(text, BLANK_AMONG_WORDS) if pc.any(is_in(distinct, BLANK_AMONG_WORDS)).as_py() else text
    notes = _lookalikes(name, labels)
    if found := sorted(distinct.filter(is_in(distinct, _MAYBE_BLANK)).to_pylist()):
        said = f"has {listing(found)} as a label; if that marks a missing value, give " + option("blanks", found) + "."
        notes += (on_column(name, said, found),)
    if pc.any(is_in(distinct, ["NA"])).as_py() and pc.all(pc.match_substring_regex(distinct, "^([A-Z]{2})?$")).as_py():
        said = "has NA, taken as blank; if that is a label like the others, give " + option("labels", [name]) + "."
        notes += (on_column(name, said),)
    return Values(labels.to_pandas(), notes=notes)


def _without(text: ArrowColumn, markers: Collection[str]) -> ArrowColumn:
    return blanked(text, is_in(text, markers))


def _spellings(text: ArrowColumn) -> Iterator[ArrowColumn]:
    """The text ever closer to the numbers that Arrow reads. Most columns need none of the later, dearer steps."""
    yield text
    yield (text := _without(text, BLANK_AMONG_WORDS | _MAYBE_BLANK))
    text = _without(pc.ascii_lower(text), BLANK_AMONG_NUMBERS)
    for word, digit in (("true", "1"), ("false", "0")):
        text = pc.if_else(pc.equal(text, word), digit, text)
    yield pc.replace_substring(text, "−", "-")


def _numbers_or_labels(name: str, text: ArrowColumn, kind: pa.DataType, files: list[ArrowColumn]) -> Values:
    """The text stays where numbers would merge labels: 7 and 007, 1.1 and 1.10, or two that round to one float.

    Raises ArrowInvalid if a cell is not of this kind. Arrow rounds correctly, so numbers come back bit for bit.
    """
    numbers, start = np.empty(len(text), np.float64 if text.null_count else kind.to_pandas_dtype()), 0
    for chunk in text.chunks:
        numbers[start : start + len(chunk)] = chunk.cast(kind).to_numpy(zero_copy_only=False)
        start += len(chunk)
    is_inexact = (
        numbers.dtype.kind == "f" and max(np.fmax.reduce(numbers), -np.fmin.reduce(numbers)) >= LARGEST_EXACT_INTEGER
    )
    if is_inexact and pc.all(pc.match_substring_regex(text.filter(np.isfinite(numbers)), r"^-?\d+$")).as_py():
        return Values(text.to_pandas())
    if pa.types.is_integer(kind):
        if (pc.max(lengths := pc.binary_length(text)).as_py() or 0) < 2:
            return Values(numbers)
        padded = pc.and_(pc.starts_with(text, "0"), pc.greater(lengths, 1))
        width = len(text.filter(padded)[0].as_py()) if pc.any(padded).as_py() else None
        is_exact = not width or pc.all(pc.equal(pc.ascii_lpad(text.cast(kind).cast(TEXT), width, "0"), text)).as_py()
        return Values(numbers, width) if is_exact else Values(text.to_pandas())
    # Of two such spellings one has zeros to spare, so only numbers that are written so somewhere need a look.
    values, padded = pa.chunked_array([numbers]), pc.and_(pc.greater_equal(text, "00"), pc.less(text, "0:"))
    suspects = values.filter(pc.or_(padded, pc.ends_with(text, "0"))).unique()
    spellings = text.filter(pc.is_in(values, suspects)).unique() if len(suspects) else suspects
    if len(spellings) == len(suspects) or not (pair := twins(spellings.to_pylist())):
        return Values(numbers)
    if _differ_in_format(files):
        return Values(numbers, notes=(_on_both(name, pair, "taken as one number that its files write differently"),))
    return Values(
        text.to_pandas(), notes=(_on_both(name, pair, "which count as different labels but as the same number"),)
    )


def _on_both(name: str, pair: tuple[str, str], outcome: str) -> Note:
    return on_column(name, f"has both {pair[0]!r} and {pair[1]!r}, {outcome}.", pair)


def _differ_in_format(files: list[ArrowColumn]) -> bool:
    """Whether some files have fixed decimals and the others no zeros to spare, as when Excel has saved one."""
    cells = [[cell for cell in file.unique().to_pylist() if not math.isnan(_value(cell or ""))] for file in files]
    varying = [own for own in cells if len({len(cell.partition(".")[2]) for cell in own}) > 1]
    are_items = all(_ITEM.fullmatch(cell) for own in cells for cell in own)
    return bool(varying) and not are_items and not any(any(padding(cell)) for own in varying for cell in own)


def _lookalikes(name: str, text: ArrowColumn) -> tuple[Note, ...]:
    """A note if two labels look like one typed twice. Slips come from typing, so the first rows are enough."""
    seen: dict[str, str] = {}
    for cell in text[:_LABELS_COMPARED].unique().drop_null().to_pylist():
        label = unicodedata.normalize("NFC", cell)
        other = seen.setdefault(unicodedata.normalize("NFKC", label).casefold().rstrip("."), label)
        # Single letters and their like differ in case on purpose.
        if other != label and len(label) > 2:
            return (_on_both(name, (other, label), "which count as different labels"),)
    return ()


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
    decimal, thousand = option("decimal", own), option("decimal", _OTHER[own])
    raise DataError(
        f"{sheet.names[position]} = {cell} in line {sheet.lines[row]} may be a decimal or {cell.replace(own, '')}, "
        "and the other columns do not settle it.\n"
        + ("Read the file with " + decimal + " for the first or " + thousand + " for the second.")
    )
