"""A column of a file as the numbers or labels that it spells."""

from __future__ import annotations

import json
import math
import re
import unicodedata
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from likelier.errors import listing
from likelier.tables.cells import LARGEST_EXACT_INTEGER
from likelier.tables.files.sheet import TEXT, ArrowColumn, blanked, is_in
from likelier.tables.spelling import BLANK_AMONG_NUMBERS, BLANK_AMONG_WORDS, as_number, natural_key, padding, twins

# PsychoPy, jsPsych and databases write these for no response, but among words they may as well name a condition.
_MAYBE_BLANK = frozenset({"None", "null", "NULL"})
_LABELS_COMPARED = 10_000
_FIRST_CELLS = 100
# Measurements soon have a 0.5, a 1.05 or a 2, and numbered items never do.
_ITEM = re.compile(r"[1-9]\d*\.[1-9]\d*")


class Values(NamedTuple):
    """An array or Series; the width of numbers written like 007; and what to say after the column's name."""

    cells: Any
    padded_width: int | None = None
    notes: tuple[str, ...] = ()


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


def from_typed(column: ArrowColumn) -> Values:
    """A column of a format that states its types."""
    ends = pc.min_max(column).as_py().values() if pa.types.is_integer(column.type) and column.null_count else ()
    is_inexact = any(abs(end or 0) >= LARGEST_EXACT_INTEGER for end in ends)
    notes = _lookalikes(column) if column.type in (TEXT, pa.large_string()) else ()
    # The copy is writable, which a view of Arrow's memory is not.
    return Values(column.to_pandas(integer_object_nulls=is_inexact).copy(), notes=notes)


def interpret(name: str, text: ArrowColumn, files: list[ArrowColumn]) -> Values:
    """Numbers if every cell is one or is blank, and otherwise labels. `files` are the parts that make up `text`."""
    if all(as_number(cell) is not None for cell in text[:_FIRST_CELLS].to_pylist()):
        for spelled in _spellings(text):
            for kind in (pa.int64(), pa.float64()):
                with suppress(pa.ArrowInvalid):
                    return _numbers_or_labels(spelled, kind, files)
    distinct = text.unique().drop_null()
    labels = _without(text, BLANK_AMONG_WORDS) if pc.any(is_in(distinct, BLANK_AMONG_WORDS)).as_py() else text
    notes = _lookalikes(labels)
    if found := sorted(distinct.filter(is_in(distinct, _MAYBE_BLANK)).to_pylist()):
        notes += (f"has {listing(found)} as a label; if that marks a missing value, give blanks={json.dumps(found)}.",)
    if pc.any(is_in(distinct, ["NA"])).as_py() and pc.all(pc.match_substring_regex(distinct, "^([A-Z]{2})?$")).as_py():
        notes += (f"has NA, taken as blank; if that is a label like the others, give labels={json.dumps([name])}.",)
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


def _numbers_or_labels(text: ArrowColumn, kind: pa.DataType, files: list[ArrowColumn]) -> Values:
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
    both = f"has both {pair[0]!r} and {pair[1]!r}"
    if _differ_in_format(files):
        return Values(numbers, notes=(f"{both}, taken as one number that its files write differently.",))
    return Values(text.to_pandas(), notes=(f"{both}, which count as different labels but as the same number.",))


def _differ_in_format(files: list[ArrowColumn]) -> bool:
    """Whether some files have fixed decimals and the others no zeros to spare, as when Excel has saved one."""
    cells = [[cell for cell in file.unique().to_pylist() if not math.isnan(_value(cell or ""))] for file in files]
    varying = [own for own in cells if len({len(cell.partition(".")[2]) for cell in own}) > 1]
    are_items = all(_ITEM.fullmatch(cell) for own in cells for cell in own)
    return bool(varying) and not are_items and not any(any(padding(cell)) for own in varying for cell in own)


def _lookalikes(text: ArrowColumn) -> tuple[str, ...]:
    """A note if two labels look like one typed twice. Slips come from typing, so the first rows are enough."""
    seen: dict[str, str] = {}
    for cell in text[:_LABELS_COMPARED].unique().drop_null().to_pylist():
        label = unicodedata.normalize("NFC", cell)
        other = seen.setdefault(unicodedata.normalize("NFKC", label).casefold().rstrip("."), label)
        # Single letters and their like differ in case on purpose.
        if other != label and len(label) > 2:
            return (f"has both {other!r} and {label!r}, which count as different labels.",)
    return ()
