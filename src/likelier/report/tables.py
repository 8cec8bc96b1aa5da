"""A table as Markdown, LaTeX, CSV or plain text. Users' text stays text in each."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from likelier.encoding import for_stdout
from likelier.errors import DataError
from likelier.inference.options import checked_choice, checked_count
from likelier.report.files import PathLike, format_of, writable, write_text
from likelier.report.text import aligned, fixed, number, printable, wrapped
from likelier.tables.records import json_cell
from likelier.tables.spelling import as_number, is_missing

if TYPE_CHECKING:
    import pandas as pd

    from likelier.report.plots.canvas import Canvas

# Their differences matter and their size does not, so they get decimals in place of significant digits.
_CRITERIA = re.compile(r"(delta_)?(loglik(_kernel)?|aicc?|bic)")
# These may be the names of parameters, and are taken for statistics only in a comparison.
_OF_COMPARISON = {
    re.compile(r"delta|(delta_)?(cv|fia)(_se)?|penalty"): 2,
    re.compile(r"weight(_.*)?|frequency|(protected_)?exceedance|r2|fia_error"): 3,
}
_MOST_ROWS = 60
_P_VALUES = ("p", "g2_p", "x2_p", "shape_p", "trend_p")
_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}", "²": r"\textsuperscript{2}"}
)


class Finding(NamedTuple):
    """One table. `key` names it in JSON, and `method` is its sentence in the methods paragraph.

    `figure` draws it on an empty canvas, for the report to show below the table. It leaves `finish` to its caller.
    """

    key: str
    title: str
    table: pd.DataFrame
    notes: tuple[str, ...] = ()
    method: str = ""
    figure: Callable[[Canvas], None] | None = None


class Cell(NamedTuple):
    text: str
    is_number: bool = False


class Grid(NamedTuple):
    """A table as it is shown, its index among the columns."""

    header: list[str]
    rows: list[list[Cell]]
    numeric: list[bool]


def flat(table: pd.DataFrame) -> pd.DataFrame:
    """With the index as columns, unless it only numbers the rows."""
    if table.index.names == [None] and table.index.dtype.kind == "i":
        return table
    return table.reset_index(allow_duplicates=True, names=[name or "" for name in table.index.names])


def grid(table: pd.DataFrame, digits: int = 4) -> Grid:
    is_comparison = table.index.name == "model" and not {"weight", "wins", "cv_se", "fia_error"}.isdisjoint(table)
    table = flat(table)
    header = [_one_line(str(name)) for name in table.columns]
    styles = [_style(name, is_comparison, "method" in header, digits) for name in header]
    columns = [[_cell(value, style) for value in table.iloc[:, i].tolist()] for i, style in enumerate(styles)]
    numeric = [all(cell.is_number for cell in column) for column in columns]
    return Grid(header, [list(row) for row in zip(*columns, strict=True)], numeric)


def _one_line(text: str) -> str:
    return printable(text).replace("\n", " ")


def _style(column: str, is_comparison: bool, is_test: bool, digits: int) -> Callable[[float], str]:
    if _CRITERIA.fullmatch(column):
        return partial(fixed, decimals=2)
    for names, decimals in _OF_COMPARISON.items():
        if is_comparison and names.fullmatch(column):
            return partial(fixed, decimals=decimals)
    if (is_test and column in _P_VALUES) or (is_comparison and column == "wins"):
        return partial(number, digits=min(digits, 3) if column in _P_VALUES else 6)
    return partial(_significant, digits=digits)


def _significant(value: float, digits: int) -> str:
    if 10 ** (digits - 1) <= abs(value) < 1e9 or (value.is_integer() and abs(value) < 1e15):
        return f"{value + 0.0:.0f}"
    # Trailing zeros stay, because they say how many digits are known.
    return f"{value:#.{digits}g}" if np.isfinite(value) else number(value)


def _cell(value: Any, style: Callable[[float], str]) -> Cell:
    if is_missing(value):
        return Cell("–", True)
    if isinstance(value, bool | np.bool_) or not isinstance(value, Integral | float):
        return Cell(_one_line(str(value)))
    return Cell(str(value) if isinstance(value, Integral) else style(value), True)


def _text(table: pd.DataFrame, digits: int) -> str:
    shown = grid(table, digits)
    left = [position for position, numeric in enumerate(shown.numeric) if not numeric]
    return "\n".join(aligned([shown.header, *([cell.text for cell in row] for row in shown.rows)], left)) + "\n"


def as_text(*parts: str | Sequence[str] | pd.DataFrame | Finding, digits: int = 5) -> str:
    """Lines, lists of sentences, tables and findings, one below another. Of a long table only the first rows show."""

    def lines(part: str | Sequence[str] | pd.DataFrame | Finding) -> list[str]:
        if isinstance(part, Finding):
            return [part.title, _text(part.table, digits).rstrip(), *wrapped(part.notes)]
        if isinstance(part, Sequence):
            return [part] if isinstance(part, str) else wrapped([*map(str, part)])
        more = [f"and {len(part) - _MOST_ROWS:,} more rows"] * (len(part) > _MOST_ROWS)
        return [_text(part.head(_MOST_ROWS), digits).rstrip(), *more]

    blocks = ("\n".join(map(printable, lines(part))) for part in parts)
    return for_stdout("\n\n".join(filter(None, blocks)))


def _markdown(table: pd.DataFrame, digits: int) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*\[\]<>|&$~^@]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)

    shown = grid(table, digits)
    rule = ["---:" if numeric else ":---" for numeric in shown.numeric]
    rows = [[*map(escaped, shown.header)], rule, *([escaped(cell.text) for cell in row] for row in shown.rows)]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _latex(table: pd.DataFrame, digits: int) -> str:
    def typeset(cell: Cell) -> str:
        if not cell.is_number:
            return cell.text.translate(_LATEX)
        maths = re.sub(r"e\+?(-?)0*(\d+)", r" \\times 10^{\1\2}", cell.text).replace("inf", r"\infty")
        return "--" if cell.text == "–" else f"${maths}$"

    shown = grid(table, digits)
    header, *body = (" & ".join(map(typeset, row)) + r" \\" for row in [[*map(Cell, shown.header)], *shown.rows])
    columns = "".join("r" if numeric else "l" for numeric in shown.numeric)
    lines = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header, r"\midrule", *body, r"\bottomrule"]
    return "\n".join([*lines, r"\end{tabular}"]) + "\n"


def _csv(table: pd.DataFrame, digits: int) -> str:
    """With every digit, since a program reads it."""

    def inert(value: Any) -> Any:
        # A spreadsheet would run such a cell as a formula.
        if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) and as_number(value) is None:
            return "'" + value
        return "" if is_missing(value) else value

    table, out = flat(table), io.StringIO()
    csv.writer(out).writerows(
        [*map(inert, row)] for row in [tuple(table.columns), *table.itertuples(index=False, name=None)]
    )
    return out.getvalue()


_WRITERS: dict[str, Callable[[pd.DataFrame, int], str]] = {
    "markdown": _markdown,
    "latex": _latex,
    "csv": _csv,
    "text": _text,
}


def exported(table: pd.DataFrame, path: PathLike | None, format: str | None, digits: int) -> str:
    import pandas as pd

    if not isinstance(table, pd.DataFrame | pd.Series):
        raise DataError(f"export takes a pandas table, such as fit.confint(), not a {type(table).__name__}.")
    format = format or ("markdown" if path is None else format_of(writable(path), "table"))
    write = _WRITERS[checked_choice("format", format, [*_WRITERS])]
    text = write(pd.DataFrame(table), checked_count("digits", digits, 1, 17))
    if path is not None:
        # Without the mark, Excel takes UTF-8 for a Windows code page.
        write_text(path, "\ufeff" * (format == "csv" and not text.isascii()) + text)
    return text


def json_ready(value: Any) -> Any:
    """Strict JSON: NaN is null, infinities are text, and a table is a list of its rows."""
    if hasattr(value, "itertuples"):
        table = flat(value)
        value = [dict(zip(table.columns, row, strict=True)) for row in table.itertuples(index=False, name=None)]
    if isinstance(value, Mapping):
        return {str(key): json_ready(item) for key, item in value.items()}
    return [*map(json_ready, value)] if isinstance(value, list | tuple | np.ndarray) else json_cell(value)
