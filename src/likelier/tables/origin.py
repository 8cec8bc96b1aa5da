"""Where a table's rows came from, for messages."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from likelier.arrays import Ints
from likelier.tables.inputs import mark_as_input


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
        row = int(rows[0] if self.rows is None else self.rows[rows[0]])
        name, asides = "", []
        for file in self.files:
            if row < file.length:
                name = f" of {self._short_name(file)}" if len(self.files) > 1 else ""
                asides = [] if file.lines is None else [f"line {file.lines[row]}"]
                break
            row -= file.length
        if len(rows) > 1:
            asides.append(f"and {len(rows) - 1} more")
        return f"row {row + 1}{name}" + (f" ({', '.join(asides)})" if asides else "")

    def _short_name(self, file: FileSpan) -> str:
        """Without folders, because these words reach reports. Files of one name go by their position."""
        names = [os.path.basename(other.name) for other in self.files]
        position = self.files.index(file)
        return names[position] if names.count(names[position]) == 1 else f"file {position + 1}, {names[position]}"
