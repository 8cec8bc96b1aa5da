"""The records that the stages of reading pass on."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from likelier.arrays import Flags
from likelier.errors import DataError, named

# Arrow ships no type annotations.
ArrowColumn: TypeAlias = Any

TEXT = pa.string()
_LISTS = {"names": '["t", "correct"]', "skip": "[2, 3]", "blanks": '[-99, "None"]', "labels": '["country"]'}


@dataclass(frozen=True, slots=True)
class Options:
    """What the user said about a file. `read` documents each; None leaves it to be worked out."""

    sheet: str | int | None = None
    header: int | None = None
    names: Sequence[str] | None = None
    skip: Collection[int] = ()
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    blanks: Collection[str | float] | None = None
    labels: Collection[str] = ()

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise DataError(named("decimal") + f' is {self.decimal!r}, but must be "." or ",".')
        if self.separator is not None and (len(self.separator.encode()) != 1 or self.separator in '"\r\n'):
            raise DataError(
                named("separator") + f' is {self.separator!r}, but must be one character, such as ";" or "\\t".'
            )
        if self.header is not None and (not isinstance(self.header, int) or self.header < 1):
            raise DataError(named("header") + f" is {self.header!r}, but must be a line's number, counted from 1.")
        for name, example in _LISTS.items():
            if isinstance(value := getattr(self, name), str) or not isinstance(value, Collection | None):
                raise DataError(f"{name} is {value!r}, but must be a list, such as {example}.")

    def has_labels(self, column: str) -> bool:
        return column.casefold() in (str(name).casefold() for name in self.labels)


@dataclass(frozen=True, slots=True, eq=False)
class Sheet:
    """One file's table. A column is the text that the file holds, unless the format has types and no lines.

    `lines` gives each row's line. `notes` say what was left out or assumed, and quote
    nothing from the file. `stored` are the cells that a spreadsheet holds as numbers, whose point is beyond doubt.
    """

    names: list[str]
    columns: list[ArrowColumn]
    lines: Any = None
    notes: tuple[str, ...] = ()
    stored: Collection[str] = ()
    separator: str = ""

    def __len__(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    def where(self, keep: Flags) -> Sheet:
        start = int(keep.argmax()) if len(keep) else 0
        # A slice copies nothing.
        if keep[rows := slice(start, start + np.count_nonzero(keep))].all():
            return replace(self, columns=[column[rows] for column in self.columns], lines=self.lines[rows])
        return replace(self, columns=[column.filter(keep) for column in self.columns], lines=self.lines[keep])

    def rows(self, some: slice) -> list[tuple[int, list[Any]]]:
        columns = (column[some].to_pylist() for column in self.columns)
        return [(line, cells) for line, *cells in zip(self.lines[some].tolist(), *columns, strict=True)]

    def first(self, rows: Flags) -> str:
        return f"first at line {self.lines[rows.argmax()]}"

    def noting(self, note: str) -> Sheet:
        return replace(self, notes=(*self.notes, note))


def flags(truths: ArrowColumn) -> Flags:
    return np.asarray(truths.fill_null(False), dtype=bool)


def is_in(text: ArrowColumn, cells: Collection[str]) -> ArrowColumn:
    return pc.is_in(text, pa.array(cells, TEXT))


def may_hold(text: ArrowColumn, letters: str) -> bool:
    """A look at Arrow's buffers, which is many times quicker than one at the cells, but may see too much."""
    buffers = (bytes(chunk.buffers()[2] or b"") for chunk in text.chunks)
    return any(letter.encode()[:1] in buffer for buffer in buffers for letter in letters)


def blanked(column: ArrowColumn, blank: ArrowColumn) -> ArrowColumn:
    if not pc.any(blank).as_py():
        return column
    # Arrow's if_else garbles sliced text in some releases.
    masks = np.split(flags(blank), np.cumsum([len(chunk) for chunk in column.chunks]))
    rows = (pa.array(np.arange(len(mask)), mask=mask) for mask in masks)
    return pa.chunked_array(list(map(pa.Array.take, column.chunks, rows)), column.type)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
