"""Where a table's rows came from, and the notes on what was left out or assumed on the way."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from likelier.arrays import Ints
from likelier.errors import Message, listing
from likelier.tables.inputs import mark_as_input

# How the notes on a file's layout begin, in every release. They quote nothing from the file.
_ON_LAYOUT = ("Took line", "Left out", "Skipped", "Filled the end", "Read the text", "The header is", "The data have")


@dataclass(frozen=True, slots=True, eq=False)
class FileSpan:
    """A file's share of a table. `lines` gives each row's line, where the format has lines.

    `place` is its real path, by which a fit that is pickled keeps it safe in another process.
    """

    name: str
    length: int
    lines: Sequence[int] | Ints | None = None
    place: str | None = None

    def __post_init__(self) -> None:
        if self.place is not None:
            mark_as_input(self.place)

    def __reduce__(self) -> tuple[Any, ...]:
        return FileSpan, (self.name, self.length, self.lines, self.place)


@dataclass(frozen=True, slots=True, eq=False)
class Origin:
    """`rows` are the positions in the whole table, or None if this is the whole table.

    `is_saved` marks the table of a saved fit, which may have had more columns.
    """

    files: tuple[FileSpan, ...] = ()
    rows: Ints | None = None
    notes: tuple[str, ...] = ()
    is_saved: bool = False

    def take(self, rows: Ints) -> Origin:
        return replace(self, rows=rows if self.rows is None else self.rows[rows])

    def describe(self, rows: Ints) -> str:
        rows = np.atleast_1d(rows)
        if not len(rows):
            return "no row"
        row, name, asides = self._place(int(rows[0]))
        if len(rows) > 1:
            asides.append(f"and {len(rows) - 1} more")
        return f"row {row}{name}" + (f" ({', '.join(asides)})" if asides else "")

    def names(self, rows: Ints) -> Ints | list[str]:
        if len(self.files) > 1:
            return ["{}{}".format(*self._place(row)) for row in rows.tolist()]
        return (rows if self.rows is None else self.rows[rows]) + 1

    def _place(self, row: int) -> tuple[int, str, list[str]]:
        """Its number in its file, the words for that file if there are several, and for its line."""
        row = row if self.rows is None else int(self.rows[row])
        for file in self.files:
            if row < file.length:
                name = f" of {self._short_name(file)}" if len(self.files) > 1 else ""
                return row + 1, name, [] if file.lines is None else [f"line {file.lines[row]}"]
            row -= file.length
        return row + 1, "", []

    def _short_name(self, file: FileSpan) -> str:
        """Without folders, because these words reach reports. Files of one name go by their position."""
        names = [os.path.basename(other.name) for other in self.files]
        position = self.files.index(file)
        return names[position] if names.count(names[position]) == 1 else f"file {position + 1}, {names[position]}"


class Note(Message):
    """A sentence that names these `columns` and `files`, and quotes these `labels`. It names no folder.

    `otherwise` is what can be said where one of them must not show. `source` is the file whose rows it concerns.
    """

    columns: Collection[str] = ()
    labels: Collection[str] = ()
    files: Collection[str] = ()
    source: str | None = None
    otherwise: Note | None = None

    def __new__(cls, text: str, **about: object) -> Self:
        self = super().__new__(cls, text)
        vars(self).update(about)
        return self

    def __deepcopy__(self, memo: object) -> Self:
        # pandas copies a frame's attrs at every step, and a note never changes.
        return self


def on_file(file: str, said: str) -> Note:
    # Files are often named after participants.
    return Note(f"{file}: " + said, files=[file], source=file, otherwise=Note("A data file: " + said))


def on_column(name: str, said: str, labels: Collection[str] = ()) -> Note:
    return Note(f"Column {name} " + said, columns=[name], labels=labels)


def on_absence(name: str, files: Sequence[str]) -> Note:
    said = "is not in {}, so it is blank in those rows.".format
    unnamed = on_column(name, said("some of the files"))
    return Note(on_column(name, said(listing(files, "or", most=6))), columns=[name], files=files, otherwise=unnamed)


def on_filter(test: str, removed: str, columns: Collection[str], labels: Collection[str]) -> Note:
    return Note(f"The filter {test} removed {removed}", columns=columns, labels=labels, otherwise=_count(removed))


def _count(removed: str) -> Note:
    return Note(f"The filter on values that are not included here removed {removed}")


def discreet(text: str) -> Note | None:
    """What is safe to say of a note that has come back as bare text, and so may give anything away."""
    if text.startswith("The filter "):
        return _count(text.rpartition(" removed ")[2])
    if text.startswith("Column "):
        name, is_absent, _ = text.removeprefix("Column ").partition(" is not in ")
        return on_absence(name, ()).otherwise if is_absent else None
    said = text.rpartition(": ")[2]
    return on_file("", said).otherwise if said.startswith(_ON_LAYOUT) else None
