"""CSV, TSV and spaced text as a sheet.

Python's csv module says what the cells are. Arrow is several times as fast and agrees with it on a block of lines
that are each a row of the same width, so it gets those.
"""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice, zip_longest
from typing import Any

import clevercsv
import numpy as np
import pyarrow as pa
import pyarrow.csv

from likelier.arrays import Ints
from likelier.errors import DataError, option
from likelier.tables.files.layout import OPENING_ROWS, below_header
from likelier.tables.files.sheet import TEXT, ArrowColumn, Options, Sheet
from likelier.tables.files.text import decode

_SEPARATORS = ",;\t| "
_QUOTED = re.compile(rf'"(?<![^{_SEPARATORS}\n]")(?:[^"]++|"")*+"')
_SAMPLE_LETTERS = 30_000
_BLOCK_LETTERS = 1 << 21
# Its default is shorter than a cell of jsPsych's mouse tracks.
csv.field_size_limit(2**31 - 1)


def read_delimited(content: bytes, options: Options) -> Sheet:
    text, notes = decode(content, options.encoding)
    # Each is as large as the file, so neither is kept longer than it is needed.
    del content
    # What is quoted says nothing of the separator, and a survey's questions can outweigh all the rest.
    opening = "".join(islice(io.StringIO(_QUOTED.sub('"a"', text[: 30 * _SAMPLE_LETTERS])), OPENING_ROWS))
    sample = opening[: opening.find("\n", _SAMPLE_LETTERS) + 1 or None]
    if not sample.strip():
        raise DataError("The file is empty.")
    separator = options.separator or _find_separator(sample)
    grid = Sheet([], *_split(text, separator), notes, separator=separator)
    del text
    return below_header(grid, options, opens_with_quotes=sample.rstrip().rpartition("\n")[2].startswith('"'))


def _find_separator(sample: str) -> str:
    try:
        dialect = clevercsv.Detector().detect(sample, delimiters=_SEPARATORS)
    except clevercsv.Error as error:
        raise DataError(f"This cannot be read as a table of text: {error}. Save it again as CSV.") from None
    if dialect is None:
        raise DataError(
            "It is unclear what separates the columns. Say which with "
            + option("separator", ",")
            + ', ";", "\\t" or " ".'
        )
    # A single column has no separator.
    return dialect.delimiter or ","


def _spans(text: str) -> Iterator[slice]:
    """Blocks of whole lines."""
    start = 0
    while start < len(text):
        yield slice(start, start := text.find("\n", start + _BLOCK_LETTERS) + 1 or len(text))


def _split(text: str, separator: str) -> tuple[list[ArrowColumn], Ints]:
    """The columns, with null for the cells that a row lacks, and each row's line. Empty lines are rows too."""
    text, blocks, lines, line, width = text if text.endswith("\n") else text + "\n", [], [], 1, 1
    with ThreadPoolExecutor(2) as pool:
        regular = pool.map(lambda span: _regular_columns(text[span].encode(), separator), _spans(text))
    stream = zip(_spans(text), regular, strict=True)
    for span, columns in stream:
        onwards = (text[some] for some, _ in chain([(span, columns)], stream))
        rows, ends = ([], np.arange(len(columns[0]) + 1)) if columns else _rows(onwards, separator, line)
        lines.append((line + ends[:-1]).astype(np.int32))
        line, width = line + int(ends[-1]), max(width, len(columns), *map(len, rows))
        # One very wide row would have all the others padded to its size.
        if width * line > 10 * len(text) + 10**7:
            raise DataError(f"A row has {width:,} cells, far more than the others. Quote or remove it.")
        blocks.append(columns or [pa.array(cells, TEXT) for cells in zip_longest(*rows)])
    padded = ([*columns, *[pa.nulls(len(columns[0]), TEXT)] * (width - len(columns))] for columns in blocks)
    return [pa.chunked_array(chunks) for chunks in zip(*padded, strict=True)], np.concatenate(lines)


def _regular_columns(block: bytes, separator: str) -> list[ArrowColumn]:
    """The columns if the block is regular, and otherwise none."""
    # Arrow does not know that spaces may only pad.
    if separator == " " and (block[0:1] == b" " or any(pad in block for pad in (b"\t", b"  ", b" \n", b"\n "))):
        if b'"' in block:
            return []
        block = b"\n".join(map(b" ".join, map(bytes.split, block.split(b"\n"))))
    if separator != " " and b" " in block and b' "' in block:
        return []
    most = block.count(separator.encode(), 0, block.find(b"\n")) + 1
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(block),
            pyarrow.csv.ReadOptions(autogenerate_column_names=True, block_size=len(block) + 1, use_threads=False),
            pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types={f"f{i}": TEXT for i in range(most)}, check_utf8=False),
        )
    except pa.ArrowInvalid:
        return []
    if b'"' in block and (len(table) != block.count(b"\n") or "\n" in table.columns[-1][-1].as_py()):
        return []
    return [column.chunk(0) for column in table.combine_chunks().columns]


def _rows(blocks: Iterator[str], separator: str, first: int) -> tuple[list[list[str]], Ints]:
    """The rows, and the number of lines before each and after the last. A block that ends in a row takes the next."""
    lines: list[str] = []

    def source() -> Iterator[str]:
        for block in blocks:
            lines.extend(added := list(io.StringIO(block)))
            yield from added

    def reader(text: Iterable[str], strict: bool) -> Any:
        text = (line.replace("\t", " ").strip(" \n") + "\n" for line in text) if separator == " " else text
        return csv.reader(text, delimiter=separator, skipinitialspace=True, strict=strict)

    rows: list[list[str]] = []
    ends, lenient = [0], reader(source(), strict=False)
    while not rows or ends[-1] < len(lines):
        rows.append(row := next(lenient) or [""])
        ends.append(lenient.line_num)
        # A stray quote would swallow the rows after it, so a row of several lines must be quoted by the book.
        if ends[-1] - ends[-2] > 1 or "\n" in row[-1]:
            try:
                next(reader(lines[ends[-2] : ends[-1]], strict=True))
            except csv.Error:
                raise DataError(
                    f'Line {first + ends[-2]} opens a quote (") that is not closed where a cell ends. '
                    "Close or remove it."
                ) from None
    return rows, np.array(ends)
