"""Closing rows such as Mean and SD, which would be fitted as observations.

Such a label could also name a condition, and another language has other words. So the evidence is a known label in a
column of numbers, or that the rows do hold the statistics of those above them.
"""

import re
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from likelier.arrays import Floats
from likelier.errors import DataError, listing
from likelier.tables.files.sheet import Options, Sheet, counted
from likelier.tables.spelling import as_number

_MOST_CLOSING, _ROWS_SEEN = 20, 200
_sd = partial(np.std, ddof=1)
_STATISTICS: dict[str, Callable[[Floats], Any]] = {
    r"(sub)?totals?|sum|summe|gesamt|totaal": np.sum,
    r"means?|average|avg|mittelwert|gemiddelde|moyenne|m\W*$|mw\W*$": np.mean,
    r"sd|std?\.? ?dev\w*|std|standard deviation": _sd,
    r"median": np.median,
    r"count|n\W*$": len,
    r"std?\.? ?err\w*|standard error|sem?": lambda x: _sd(x) / len(x) ** 0.5,
    r"variance": lambda x: _sd(x) ** 2,
}
# The last trial is often the least or the greatest, so these labels count only among numbers.
_LABEL = re.compile(rf"((grand|overall|group) )?({'|'.join(_STATISTICS)}|min(imum)?|max(imum)?)(\b|$)", re.IGNORECASE)
# Without a label, a mean and an SD count if their rounding is within this share of the SD, which chance rarely is.
_PRECISE = 0.02


def refuse_summaries(sheet: Sheet, options: Options) -> None:
    last = [[cell or "" for cell in column[-_ROWS_SEEN:].to_pylist()] for column in sheet.columns]
    numbers = cache(lambda at: pd.to_numeric(sheet.columns[at].to_pandas(), errors="coerce").to_numpy(float))
    for at, (name, cells) in enumerate(zip(sheet.names, last, strict=True)):
        for start in () if options.has_labels(name) else _starts(cells):
            if not (at == 0 or _LABEL.match(cells[start])):
                continue
            rows = list(zip(*(column[start:] for column in last), strict=True))
            if _is_summary(rows, at, set(cells[:start]), numbers):
                lines = sheet.lines[-len(rows) :].tolist()
                marked = listing(map(repr, dict.fromkeys(filter(None, cells[start:]))))
                raise DataError(
                    f"From line {lines[0]} the table closes with {counted(len(rows), 'row')} "
                    f"{f'marked {marked}' if marked else f'without {name}'}, which looks like a summary and not like "
                    f"data.\nRead the file with skip={lines}, or with labels={[name]} if it is data."
                )


def _starts(cells: list[str]) -> list[int]:
    """Where a summary could begin, the earliest first. Its labels are words or nothing, and occur nowhere else."""
    starts, earliest = [], len(cells)
    for start in reversed(range(max(1, len(cells) - _MOST_CLOSING), len(cells))):
        if _is_number(cells[start]):
            break
        earliest = min(earliest, cells.index(cells[start]))
        starts += [start] * (earliest == start)
    return starts[::-1]


def _is_number(cell: str) -> bool:
    return (number := as_number(cell)) is not None and not np.isnan(number)


def _is_summary(rows: list[tuple[str, ...]], at: int, seen: set[str], numbers: Callable[[int], Floats]) -> bool:
    """`seen` has some of the cells above these rows in column `at`."""

    def matches(row: tuple[str, ...], statistic: Callable[[Floats], Any], share: float = np.inf) -> list[bool]:
        """For each column that varies, whether the row has its statistic, rounded by at most this share of its SD."""
        found = []
        for column, cell in ((column, cell) for column, cell in enumerate(row) if _is_number(cell)):
            above = numbers(column)[: -len(rows)]
            if len(above := above[np.isfinite(above)]) and np.ptp(above):
                rounding = 0.5 * 10.0 ** -len(cell.partition(".")[2])
                found.append(abs((as_number(cell) or 0) - statistic(above)) <= rounding <= share * _sd(above))
        return found

    if _LABEL.match(rows[0][at]) and any(map(_is_number, rows[0])):
        if all(as_number(cell) is not None for cell in seen) and any(map(_is_number, seen)):
            return True
        claims = [(row, statistic) for row in rows if (statistic := _statistic_of(row[at]))]
        if len({row[at] for row in rows}) == len(rows) and any(any(matches(*claim)) for claim in claims):
            return True
    # A label with a digit is one more participant or item.
    if at > 0 or re.search(r"\d", rows[0][at]):
        return False
    if not rows[0][at] and any(min(matches(rows[0], kind, _PRECISE), default=False) for kind in (np.sum, np.mean)):
        return True
    if len(rows) < 2 or not min(matches(rows[0], np.mean), default=False):
        return False
    return any(map(min, matches(rows[0], np.mean, _PRECISE), matches(rows[1], _sd, _PRECISE)))


def _statistic_of(label: str) -> Callable[[Floats], Any] | None:
    word = found[3] if (found := _LABEL.match(label)) else ""
    return next((statistic for key, statistic in _STATISTICS.items() if re.fullmatch(key, word, re.IGNORECASE)), None)
