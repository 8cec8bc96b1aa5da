"""Numbers and sentences for a reader."""

import math
import sys
import textwrap
import warnings
from collections.abc import Sequence
from types import FrameType

from likelier.errors import FitWarning, joined, message_of, spelled

_WIDTH = 100


def number(value: float, digits: int = 6) -> str:
    return "–" if math.isnan(value) else f"{value + 0.0:.{digits}g}"


def fixed(value: float, decimals: int = 3) -> str:
    """For log-likelihoods and criteria, whose differences matter and whose size does not."""
    return "–" if math.isnan(value) else f"{round(value, decimals) + 0.0:.{decimals}f}"


def counted(count: float, noun: str) -> str:
    return f"{count:,.15g} {noun}{'' if count == 1 else 's'}"


def printable(text: str) -> str:
    """Users' text with any control character spelled out, so that it cannot drive a terminal."""
    return "".join(c if c.isprintable() or c == "\n" else " " if c in "\t\r" else repr(c)[1:-1] for c in spelled(text))


def aligned(rows: Sequence[Sequence[str]], left: Sequence[int] = (0,)) -> list[str]:
    """Columns flush right, but for those in `left`."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.ljust(width) if index in left else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    ]


def wrapped(paragraphs: Sequence[str]) -> list[str]:
    return [line for text in paragraphs for line in textwrap.wrap(spelled(text), _WIDTH, subsequent_indent="  ")]


def first_line(error: Exception) -> str:
    return spelled(message_of(error)).partition("\n")[0]


def warn(notes: Sequence[str]) -> None:
    """One warning for all the notes, if there are any. It points at the user's own line, however deep it arises."""
    if not notes:
        return
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").startswith("likelier."):
        frame, level = frame.f_back, level + 1
    warnings.warn(joined(" ", notes), FitWarning, stacklevel=level)
