"""What a file that others may see can hold of a table: some columns, and notes that tell of nothing else."""

import re
from collections.abc import Collection, Sequence
from itertools import takewhile
from pathlib import PureWindowsPath

import numpy as np

from likelier.errors import DataError
from likelier.tables.column import Column
from likelier.tables.origin import Note, Origin, discreet
from likelier.tables.table import Table, folded


def only(table: Table, names: Collection[str]) -> Table:
    """These columns alone, with no trace of the others or of any rows that were left out."""
    notes, columns = shareable_notes(table, names), table.columns(names)
    origin = Origin(notes=tuple(filter(None, map(notes.get, table.notes))))
    return Table(tuple(column.name for column in columns), len(table), columns.__getitem__, origin)


def file_names(table: Table) -> list[str]:
    """The files that its rows came from, without their folders."""
    files, rows = table._origin.files, table._origin.rows
    ends = np.cumsum([file.length for file in files])
    used = range(len(files)) if rows is None or not files else np.unique(np.searchsorted(ends, rows, "right"))
    return list(dict.fromkeys(PureWindowsPath(files[i].name).name for i in used))


def shareable_notes(table: Table, names: Collection[str]) -> dict[str, str]:
    """Each of the table's notes as it may be shown beside these columns, or "" if it may not.

    A note may outlive the columns and rows that it concerns. So a name or a label is let through only if it is found
    among those that are shown anyway.
    """
    if not table.notes:
        return {}
    shown = table.columns(names)
    labels = {label for column in shown for label in _labels(column)}
    columns, files = {folded(column.name) for column in shown}, set(file_names(table))

    def shareable(note: Note | None) -> str:
        # Without `files`, it is not known whose rows are left.
        if note is None or (files and note.source and note.source not in files):
            return ""
        is_shown = columns.issuperset(map(folded, note.columns)) and labels.issuperset(note.labels)
        # Several files are counted, and not named.
        names_no_other = not note.files or (len(files) == 1 and files.issuperset(note.files))
        return note if is_shown and names_no_other else shareable(note.otherwise)

    return {note: shareable(note if isinstance(note, Note) else discreet(note)) for note in table.notes}


def vetted(texts: Sequence[str], table: Table) -> tuple[str, ...]:
    """Notes that `only` once let through with this table, which tell of no names and labels but those in them."""
    labels = [label for column in table.columns() for label in _labels(column)]

    def restored(text: str) -> str:
        # Which files a table came from is not saved, so a note that may name one stays in doubt.
        if not text.startswith(("The filter ", "Column ")) or " is not in " in text:
            return text
        columns = [name for name in table.names if _holds(text.casefold(), folded(name))]
        quoted = [label for label in labels if _holds(text, label) or repr(label) in text]
        return Note(text, columns=columns, labels=quoted, otherwise=discreet(text))

    return tuple(map(restored, texts))


def without_other_columns(message: str, others: Collection[str]) -> str:
    """A message up to the first further sentence that names one of these columns, as advice and quoted cells do."""
    first, *sentences = re.split(r"(?<=[.?])\s+", message)
    return " ".join([first, *takewhile(lambda text: not any(_holds(text, name) for name in others if name), sentences)])


def _holds(text: str, words: str) -> bool:
    return words in text and bool(re.search(rf"(?<!\w){re.escape(words)}(?!\w)", text))


def _labels(column: Column) -> list[str]:
    """Those that its own rows have."""
    try:
        if not column.has_labels:
            return []
        levels = column.levels()
    except DataError:
        return []
    return [levels.labels[int(code)] for code in np.unique(levels.codes[~np.isnan(levels.codes)])]
