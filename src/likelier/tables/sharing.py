"""What a file that others may see can hold of a table: some columns, and notes that tell of nothing else."""

import re
from collections.abc import Collection, Iterable
from functools import partial
from pathlib import PureWindowsPath

import numpy as np

from likelier.errors import DataError
from likelier.tables.column import Column
from likelier.tables.origin import Origin
from likelier.tables.table import Table

_ON_A_FILE = re.compile(r"(?:.*[/\\])?(.+?): (.*)", re.DOTALL)
_FILTER = re.compile(r"The filter (.*) (removed [\d,]+ of .*)", re.DOTALL)
_QUOTED = re.compile(r"""(?<!\w)(?:"([^"]*)"|'([^']*)'|“([^”]*)”|‘([^’]*)’)""")
# In a filter: a name in backticks, or one that is neither a function nor a word of the language.
_NAME = re.compile(r"`([^`]+)`|(?<![\w.])(?!(?:and|or|not|in|pi|inf)\b)([^\W\d][\w.]*+)(?!\s*\()")
_LISTS_COLUMNS = re.compile(r"(?:There is no column|Took .* among the words of) (.*)(?:, so its rows| as a label\.)")
_LISTS_FILES = re.compile(r"(Column .* is not in )(.*)(, so it is blank in those rows.)")
_WITHHELD = "The filter on values that are not included here"


def only(table: Table, names: Collection[str]) -> Table:
    """These columns alone, with no trace of the others or of any rows that were left out."""
    positions = [position for position, name in enumerate(table.names) if name in names]
    notes = shareable_notes(table, names)
    origin = Origin(notes=tuple(filter(None, map(notes.get, table.notes))))
    return Table(tuple(table.names[i] for i in positions), len(table), partial(_column, table, positions), origin)


def _column(table: Table, positions: list[int], position: int) -> Column:
    return table._at(positions[position])


def file_names(table: Table) -> list[str]:
    """The files that its rows came from, without their folders."""
    files, rows = table._origin.files, table._origin.rows
    ends = np.cumsum([file.length for file in files])
    used = range(len(files)) if rows is None or not files else np.unique(np.searchsorted(ends, rows, "right"))
    return list(dict.fromkeys(PureWindowsPath(files[i].name).name for i in used))


def shareable_notes(table: Table, names: Collection[str]) -> dict[str, str]:
    """Each of the table's notes as it may be shown beside these columns, or "" if it may not.

    Notes pass through pandas and saved files as text, and may outlive the columns and rows that they concern. So a
    name or a label is let through only if it is found among those that are shown anyway.
    """
    if not table.notes:
        return {}
    shown = [table._at(position) for position, name in enumerate(table.names) if name in names]
    labels = {label for column in shown for label in _labels(column)}
    folded, files = {column.name.strip().casefold() for column in shown}, set(file_names(table))

    def is_shown(text: str, mentioned: Iterable[str] = ()) -> bool:
        quoted = map("".join, _QUOTED.findall(text))
        return labels.issuperset(quoted) and folded.issuperset(name.strip().casefold() for name in mentioned)

    def on_columns(note: str) -> str:
        mentioned: list[str] = []
        if (listed := _LISTS_FILES.fullmatch(note)) and files != {listed[2]}:
            note = f"{listed[1]}some of the files{listed[3]}"
        if listed := _LISTS_COLUMNS.match(note):
            mentioned = re.split(", | or | and ", listed[1])
        elif note.startswith("Column "):
            fitting = [name for name in table.names if note.startswith(f"Column {name} ")]
            mentioned = [max(fitting, key=len, default=note)]
        return note * is_shown(note, mentioned)

    def shareable(note: str) -> str:
        if filtered := _FILTER.fullmatch(note):
            mentioned = map("".join, _NAME.findall(_QUOTED.sub("", filtered[1])))
            return note if is_shown(filtered[1], mentioned) else f"{_WITHHELD} {filtered[2]}"
        if note.startswith("Column ") or not (on_file := _ON_A_FILE.fullmatch(note)):
            return on_columns(note)
        name, said = on_file[1], on_columns(on_file[2])
        # Files are often named after participants. Without `files`, it is not known whose rows are left.
        return (
            "" if not said or (files and name not in files) else f"{name if len(files) == 1 else 'A data file'}: {said}"
        )

    return {note: shareable(note) for note in table.notes}


def without_other_columns(message: str, others: Collection[str]) -> str:
    """A message up to the first further sentence that names one of these columns, as advice and quoted cells do."""
    first, *sentences = re.split(r"(?<=[.?])\s+", message)
    named = re.compile("|".join(rf"(?<!\w){re.escape(name)}(?!\w)" for name in others if name) or "(?!)")
    count = next((i for i, sentence in enumerate(sentences) if named.search(sentence)), len(sentences))
    return " ".join([first, *sentences[:count]])


def _labels(column: Column) -> list[str]:
    """Those that its own rows have."""
    try:
        if not column.has_labels:
            return []
        levels = column.levels()
    except DataError:
        return []
    return [levels.labels[int(code)] for code in np.unique(levels.codes[~np.isnan(levels.codes)])]
