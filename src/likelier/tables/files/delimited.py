"""CSV, TSV and spaced text as a sheet."""

from __future__ import annotations

from dataclasses import replace

import clevercsv
import numpy as np
import pyarrow.compute as pc

from likelier.errors import DataError
from likelier.tables.files.grid import below_header, opening_rows
from likelier.tables.files.layout import OPENING_ROWS, Layout, find_layout
from likelier.tables.files.sheet import Content, Options, Row, Sheet
from likelier.tables.files.splitting import split
from likelier.tables.files.text import decode
from likelier.tables.spelling import as_number

_SEPARATORS = ",;\t| "
_SAMPLE_CHARACTERS = 30_000
_CODE_FENCE = "```"


def read_delimited(content: Content, options: Options) -> tuple[Sheet, str]:
    """The file's cells, as text, and its separator."""
    text, notes = decode(bytes(content), options.encoding)
    del content
    sample = "\n".join(text.split("\n", OPENING_ROWS)[:OPENING_ROWS]) + "\n"
    sample = sample[: sample.find("\n", _SAMPLE_CHARACTERS) + 1 or None]
    if not sample.strip():
        raise DataError("The file is empty.")
    separator = options.separator or _find_separator(sample)
    grid = split(text.encode(), separator, sample)
    if _CODE_FENCE in sample:
        # Text copied from a page may keep its code fence.
        grid = grid.where(~np.asarray(pc.match_substring_regex(grid.columns[0], rf"^{_CODE_FENCE}\w*$"), dtype=bool))
    opening = opening_rows(grid, options)
    layout = find_layout(opening, options)
    below = [(line, cells) for line, cells in opening if line > layout.header_line and any(cells)]
    if separator == " " and layout.names[0] in ("#", "%") and below and len(below[-1][1]) < len(layout.names):
        # NumPy and Matlab users write the header as a comment.
        layout = replace(layout, names=layout.names[1:])
    if _has_row_names(text, below, layout, separator):
        note = "The header is one name short, so the first cell of each row was taken as the row's name."
        layout = replace(layout, names=["", *layout.names], notes=(*layout.notes, note))
    layout = replace(layout, notes=notes + layout.notes)
    return below_header(grid, layout, options.skip, spaced=separator == " "), separator


def _find_separator(sample: str) -> str:
    try:
        dialect = clevercsv.Detector().detect(sample, delimiters=_SEPARATORS)
    except clevercsv.Error as error:
        raise DataError(f"This cannot be read as a table of text: {error}. Save it again as CSV.") from None
    if dialect is None:
        raise DataError('It is unclear what separates the columns. Say which with separator=",", ";", "\\t" or " ".')
    # A single column has no separator.
    return dialect.delimiter or ","


def _has_row_names(text: str, rows: list[Row], layout: Layout, separator: str) -> bool:
    """Whether this is the work of R's write.table, whose header has no cell for the row names."""
    if not rows or any(len(cells) != len(layout.names) + 1 for _, cells in rows):
        return False
    firsts = [cells[0] for _, cells in rows]
    if len(set(firsts)) < len(firsts) or not any(cells[-1].strip() for _, cells in rows):
        return False
    if text.split("\n", rows[0][0])[rows[0][0] - 1].startswith('"'):
        return True
    # With commas, an unquoted decimal comma is the likelier reason for the extra cell.
    are_counted = firsts == [str(number + 1) for number in range(len(firsts))]
    return separator != "," and (are_counted or all(as_number(cell) is None for cell in firsts))
