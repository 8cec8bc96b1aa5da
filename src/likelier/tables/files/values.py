"""A column of a file as the numbers or labels that it spells."""

from __future__ import annotations

import json
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from likelier.errors import listing
from likelier.tables.cells import LARGEST_EXACT_INTEGER
from likelier.tables.files.sheet import TEXT, ArrowColumn, raw_bytes
from likelier.tables.spelling import BLANK_AMONG_NUMBERS, BLANK_AMONG_WORDS, as_number

# PsychoPy, jsPsych and databases write these for no response, but among words they may as well name a condition.
_MAYBE_BLANK = frozenset({"None", "null", "NULL"})
_LABELS_COMPARED = 10_000
_FIRST_CELLS = 100


class Values(NamedTuple):
    """An array or Series; the width of numbers written like 007; and labels that may have been meant as blanks."""

    cells: Any
    padded_width: int | None = None
    maybe_blank: Sequence[str] = ()


def interpret(text: ArrowColumn, blanks: Collection[str] | None) -> Values:
    """Numbers if every cell is one or is blank, and otherwise labels."""
    markers = BLANK_AMONG_WORDS if blanks is None else frozenset({"", *map(str, blanks)})
    no_value = markers | _MAYBE_BLANK
    if all(cell in markers or as_number(cell) is not None for cell in text[:_FIRST_CELLS].to_pylist()):
        for spelled in _spellings(text, no_value, is_plain=not blanks):
            for kind in (pa.int64(), pa.float64()):
                if (numbers := _cast(spelled, kind)) is not None:
                    return _unless_identifiers(spelled, numbers, kind) or Values(_blanked(text, no_value).to_pandas())
    found = set(text.filter(_is_in(text, no_value)).unique().to_pylist())
    labels = _blanked(text, markers) if found & markers else text
    return Values(labels.to_pandas(), maybe_blank=sorted(found - markers) if blanks is None else ())


def from_typed(column: ArrowColumn) -> Any:
    """A column of a format that states its types, as a Series."""
    is_inexact = pa.types.is_integer(column.type) and column.null_count and _exceeds_floats(column)
    # The copy is writable, which a view of Arrow's memory is not.
    return column.to_pandas(integer_object_nulls=bool(is_inexact)).copy()


def note_lookalikes(name: str, column: Any) -> list[str]:
    """A note if two labels look like one typed twice. Slips come from typing, so the first rows are enough."""
    if column.dtype.kind != "O":
        return []
    labels = column.iloc[:_LABELS_COMPARED].unique().tolist()
    seen: dict[str, str] = {}
    for label in dict.fromkeys(unicodedata.normalize("NFC", cell) for cell in labels if isinstance(cell, str)):
        other = seen.setdefault(unicodedata.normalize("NFKC", label).casefold().rstrip("."), label)
        # Single letters and their like differ in case on purpose.
        if other != label and len(label) > 2:
            return [f"Column {name} has both {other!r} and {label!r}, which count as different labels."]
    return []


def note_maybe_blank(names: list[str], columns: list[Values]) -> list[str]:
    return [
        f"Column {name} has {listing(column.maybe_blank)} as a label; "
        f"if that marks a missing value, give blanks={json.dumps(column.maybe_blank)}."
        for name, column in zip(names, columns, strict=True)
        if column.maybe_blank
    ]


def _spellings(text: ArrowColumn, markers: frozenset[str], is_plain: bool) -> Iterator[ArrowColumn]:
    """The text ever closer to the numbers that Arrow reads. Most columns need none of the later, dearer steps."""
    if is_plain:
        yield text
    text = _blanked(text, markers)
    yield text
    text = _blanked(pc.ascii_lower(text), BLANK_AMONG_NUMBERS)
    for word, digit in (("true", "1"), ("false", "0")):
        text = pc.if_else(pc.equal(text, word), digit, text)
    yield pc.replace_substring(text, "−", "-")


def _cast(text: ArrowColumn, kind: pa.DataType) -> Any:
    """An array, or None if a cell is not of this kind. Arrow rounds correctly, so numbers come back bit for bit."""
    numbers = np.empty(len(text), np.float64 if text.null_count else kind.to_pandas_dtype())
    start = 0
    try:
        # A failing cast is slow, so it should fail on a few cells.
        text[:_FIRST_CELLS].cast(kind)
        for chunk in text.chunks:
            numbers[start : start + len(chunk)] = chunk.cast(kind).to_numpy(zero_copy_only=False)
            start += len(chunk)
    except pa.ArrowInvalid:
        return None
    return numbers


def _unless_identifiers(text: ArrowColumn, numbers: Any, kind: pa.DataType) -> Values | None:
    """None where numbers would merge participants, as "7" and "007", or two that round to one float."""
    if numbers.dtype.kind == "f" and _are_long_identifiers(text, numbers):
        return None
    width = next(filter(None, map(_padded_width, text.chunks)), None) if pa.types.is_integer(kind) else None
    is_exact = not width or pc.all(pc.equal(pc.ascii_lpad(text.cast(kind).cast(TEXT), width, "0"), text)).as_py()
    return Values(numbers, width) if is_exact else None


def _padded_width(text: pa.Array) -> int | None:
    """The length of the first cell that opens like 007. Arrow's own functions take as long as reading the numbers."""
    codes, starts = raw_bytes(text)
    lengths = np.diff(starts)
    if not len(codes):
        return None
    padded = lengths[(lengths > 1) & (codes.take(starts[:-1] - starts[0], mode="clip") == ord("0"))]
    return int(padded[0]) if len(padded) else None


def _is_in(text: ArrowColumn, cells: Collection[str]) -> ArrowColumn:
    return pc.is_in(text, pa.array(cells, TEXT))


def _blanked(text: ArrowColumn, markers: Collection[str]) -> ArrowColumn:
    blank = _is_in(text, markers)
    return pc.if_else(blank, pa.scalar(None, TEXT), text) if pc.any(blank).as_py() else text


def _exceeds_floats(numbers: ArrowColumn) -> bool:
    return any(abs(end or 0) >= LARGEST_EXACT_INTEGER for end in pc.min_max(numbers).as_py().values())


def _are_long_identifiers(text: ArrowColumn, numbers: Any) -> bool:
    if not max(np.fmax.reduce(numbers), -np.fmin.reduce(numbers)) >= LARGEST_EXACT_INTEGER:
        return False
    return bool(pc.all(pc.match_substring_regex(text.filter(np.isfinite(numbers)), r"^-?\d+$")).as_py())
