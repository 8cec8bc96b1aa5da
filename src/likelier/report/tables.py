"""A table as Markdown, LaTeX, CSV or plain text. Users' text stays text in each."""

from __future__ import annotations

import csv
import io
import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from likelier.encoding import for_stdout
from likelier.errors import DataError
from likelier.inference.options import checked_choice, checked_count
from likelier.report import latex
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
    re.compile(r"delta|(delta_)?(cv|fia|elpd)(_se)?|penalty|log_evidence|log_bayes_factor|p_loo"): 2,
    re.compile(r"weight(_.*)?|frequency|(protected_)?exceedance|r2|(fia|evidence)_error|probability"): 3,
}
_MARKS_OF_COMPARISON = {"weight", "wins", "cv_se", "fia_error", "delta_cv_se", "evidence_error", "elpd_se"}
_MOST_ROWS = 60
# So small a part of a standard error is 0 but for rounding.
_NOISE = 1e-9
_P_VALUES = ("p", "g2_p", "x2_p", "shape_p", "trend_p")
_HEADINGS = {"loglik": "log L", "aic": "AIC", "aicc": "AICc", "bic": "BIC", "r2": "r²", "sse": "SSE"}
_HEADINGS |= {"nobs": "N", "se": "SE", "g2": "G²", "x2": "X²", "g2_p": "p of G²", "x2_p": "p of X²", "sd": "SD"}
_HEADINGS |= {"delta": "Δ", "protected_exceedance": "PXP", "fia": "FIA", "fia_error": "its error", "den_df": "error df"}
_HEADINGS |= {"cv": "CV", "cv_se": "its error", "delta_cv_se": "error of Δ/2", "q1": "Q1", "q3": "Q3"}
_HEADINGS |= {"log_evidence": "log evidence", "evidence_error": "its error", "log_bayes_factor": "log BF"}
_HEADINGS |= {"elpd_se": "its error", "delta_elpd": "Δ elpd", "delta_elpd_se": "error of Δ", "bad_k": "high k"}
_HEADINGS |= {"shape_p": "p of shape", "trend_p": "p of trend"}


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


@dataclass(frozen=True)
class Estimate:
    """A cell with a value, and beside it a standard error or the two ends of an interval."""

    value: float
    aside: Sequence[float]

    def text(self, style: Callable[[float], str]) -> str:
        """All get the value's decimals, or more if the error would otherwise have fewer than two digits."""
        if math.isnan(self.value):
            return "–"
        spread = min(abs(x - self.value) for x in self.aside) if len(self.aside) > 1 else self.aside[0]
        if 0 < abs(self.value) < _NOISE * spread < math.inf:
            return Estimate(0.0, self.aside).text(style)
        if 0 < spread < math.inf and (shown := re.fullmatch(r"-?\d+\.(\d+)", style(self.value))):
            # A value that happens to be near 0 is known no better for that.
            excess = min(2, max(0, _power(spread) - _power(self.value)))
            style = partial(fixed, decimals=max(len(shown[1]) - excess, min(1 - _power(spread), len(shown[1]) + 2), 0))
        value, *aside = ("–" if math.isnan(x) else style(x) for x in (self.value, *self.aside))
        return f"{value} [{', '.join(aside)}]" if len(aside) > 1 else f"{value} ({aside[0]})"


def _power(value: float) -> int:
    return math.floor(math.log10(abs(value)))


class Cell(NamedTuple):
    text: str
    is_number: bool = False


class Grid(NamedTuple):
    """A table as it is shown, its index among the columns. The first few, the `keys`, say what a row is about."""

    header: list[str]
    rows: list[list[Cell]]
    numeric: list[bool]
    keys: int

    @property
    def widths(self) -> list[int]:
        lengths = [[len(name) for name in self.header], *([len(cell.text) for cell in row] for row in self.rows)]
        return list(map(max, zip(*lengths, strict=True)))

    def blocks(self, width: float) -> list[Grid]:
        """The columns, shared evenly among as few tables as each fit the width. Every one begins with the keys."""
        return [self._of(columns) for columns in self.shared_out(width)]

    def shared_out(self, width: float, own: Sequence[float] | None = None) -> list[list[int]]:
        """The columns of each of the `blocks`, by their `own` widths or else by their characters."""
        own = own or [
            x if numeric else min(x, latex.PARAGRAPH) for x, numeric in zip(self.widths, self.numeric, strict=True)
        ]
        widths = [x + latex.GAP for x in own]

        def packed(room: float) -> list[list[int]]:
            found: list[list[int]] = [[]]
            for column in range(self.keys, len(widths)):
                if found[-1] and sum(widths[: self.keys]) + sum(widths[x] for x in [*found[-1], column]) > room:
                    found.append([])
                found[-1].append(column)
            return found

        fewest = len(packed(width))
        even = next(found for room in np.linspace(width / 2, width, 25) if len(found := packed(room)) == fewest)
        return [[*range(self.keys), *columns] for columns in even]

    def _of(self, columns: Sequence[int]) -> Grid:
        rows = [[row[x] for x in columns] for row in self.rows]
        return Grid([self.header[x] for x in columns], rows, [self.numeric[x] for x in columns], self.keys)


def flat(table: pd.DataFrame) -> pd.DataFrame:
    """With the index as columns, unless it only numbers the rows."""
    if table.index.names == [None] and table.index.dtype.kind == "i":
        return table
    return table.reset_index(allow_duplicates=True, names=[name or "" for name in table.index.names])


def grid(table: pd.DataFrame, digits: int = 4, names: Collection[str] | None = None) -> Grid:
    """Given the user's own `names`, the other columns get the headings that a paper would give them."""
    is_comparison = table.index.name == "model" and not _MARKS_OF_COMPARISON.isdisjoint(table)
    keys, table = flat(table).shape[1] - table.shape[1], flat(_without_noise(table))
    header = [_one_line(str(name)) for name in table.columns]
    styles = [_style(name, is_comparison, "method" in header, digits) for name in header]
    columns = [[_cell(value, style) for value in table.iloc[:, i].tolist()] for i, style in enumerate(styles)]
    numeric = [all(cell.is_number for cell in column) for column in columns]
    if not keys:
        # The first column, and the user's own or those of text that follow it.
        is_key = [place == 0 or not numeric[place] or name in (names or ()) for place, name in enumerate(header[:3])]
        keys = [*is_key, False].index(False)
    if names is not None:
        header = [name if name in names else _HEADINGS.get(name, name) for name in header]
    return Grid(header, [list(row) for row in zip(*columns, strict=True)], numeric, keys)


def _without_noise(table: pd.DataFrame) -> pd.DataFrame:
    """Only where the scale is known, since 1e-16 may also be a p-value, or a rate in small units."""
    numbers, table = table.select_dtypes(float), table.copy()
    scales: dict[Any, Any] = dict.fromkeys(numbers if "cook" in table.attrs else ["g2", "x2"] * ("g2_p" in table), 1)
    if table.columns.is_unique:
        scales |= {"estimate": numbers["se"].replace(np.inf, 0)} if "se" in numbers else {}
        for name in scales.keys() & set(numbers):
            table[name] = table[name].mask(table[name].abs() < _NOISE * scales[name], 0.0)
    return table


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
    if isinstance(value, Estimate):
        return Cell(value.text(style), True)
    if is_missing(value):
        return Cell("–", True)
    if isinstance(value, bool | np.bool_) or not isinstance(value, Integral | float):
        return Cell(_one_line(str(value)))
    return Cell(str(value) if isinstance(value, Integral) else style(value), True)


def _text(shown: Grid) -> str:
    left = [position for position, numeric in enumerate(shown.numeric) if not numeric]
    return "\n".join(aligned([shown.header, *([cell.text for cell in row] for row in shown.rows)], left)) + "\n"


def as_text(*parts: str | Sequence[str] | pd.DataFrame | Finding, digits: int = 5) -> str:
    """Lines, lists of sentences, tables and findings, one below another. Of a long table only the first rows show."""

    def lines(part: str | Sequence[str] | pd.DataFrame | Finding) -> list[str]:
        if isinstance(part, Finding):
            return [part.title, _text(grid(part.table, digits)).rstrip(), *wrapped(part.notes)]
        if isinstance(part, Sequence):
            return [part] if isinstance(part, str) else wrapped([*map(str, part)])
        more = [f"and {len(part) - _MOST_ROWS:,} more rows"] * (len(part) > _MOST_ROWS)
        return [_text(grid(part.head(_MOST_ROWS), digits)).rstrip(), *more]

    blocks = ("\n".join(map(printable, lines(part))) for part in parts)
    return for_stdout("\n\n".join(filter(None, blocks)))


def _markdown(shown: Grid) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*\[\]<>|&$~^@]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)

    rule = ["---:" if numeric else ":---" for numeric in shown.numeric]
    rows = [
        [*map(escaped, shown.header)],
        rule,
        *([x if is_number else escaped(x) for x, is_number in row] for row in shown.rows),
    ]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _latex(shown: Grid) -> str:
    """A table that is too wide or too long for a page becomes several, which each fit."""
    rows = [[latex.typeset(*cell) for cell in row] for row in [[*map(Cell, shown.header)], *shown.rows]]
    widths = latex.column_widths(rows, shown.keys)
    blocks = shown.shared_out(latex.PAGE_WIDTH, widths)
    return latex.tabulars(rows, widths, shown.numeric, blocks)


def _csv(table: pd.DataFrame) -> str:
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


_WRITERS: dict[str, Callable[[Grid], str]] = {"markdown": _markdown, "latex": _latex, "text": _text}


def format_for(path: PathLike | None, format: str | None = None) -> str:
    format = format or ("markdown" if path is None else format_of(writable(path), "table"))
    return checked_choice("format", format, [*_WRITERS, "csv"])


def exported(
    table: pd.DataFrame, path: PathLike | None, format: str | None, digits: int, names: Collection[str] | None = None
) -> str:
    """`names` is as for `grid`."""
    import pandas as pd

    if not isinstance(table, pd.DataFrame | pd.Series):
        raise DataError(f"export takes a pandas table, such as fit.confint(), not a {type(table).__name__}.")
    format, digits = format_for(path, format), checked_count("digits", digits, 1, 17)
    table = table.to_frame() if isinstance(table, pd.Series) else table
    text = _csv(table) if format == "csv" else _WRITERS[format](grid(table, digits, names))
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
