"""What one cell means: a number, a blank or a label."""

import math
import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from numbers import Real

import numpy as np

# Among words these are blank too. The others may name a condition there ("none", "."), so they are blank among numbers.
BLANK_AMONG_WORDS = frozenset({"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "#NULL!"})
BLANK_AMONG_NUMBERS = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "#null!", "null", "none", "undefined", "."})
TRUTH_VALUES = {"true": 1.0, "false": 0.0}

# Narrower than float(), which would read the label "1_2" as twelve.
_NUMBER = re.compile(r"[+-]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[+-]?[0-9]+)?|inf|infinity)")
_WHOLE_WITH_POINT = re.compile(r"([+-]?[0-9]+)\.0*")
_DIGITS = re.compile(r"([0-9]+)")


def as_number(cell: object) -> float | None:
    """The cell's value, NaN if it is blank, and None if it is no number."""
    if isinstance(cell, str):
        text = cell.strip().lower().replace("−", "-")
        if _NUMBER.fullmatch(text):
            return float(text)
        return math.nan if text in BLANK_AMONG_NUMBERS else TRUTH_VALUES.get(text)
    if isinstance(cell, np.timedelta64):  # NumPy counts it among the integers.
        return None
    if isinstance(cell, Real | Decimal | np.bool_):
        try:
            return float(cell)
        except OverflowError:
            return -math.inf if cell < 0 else math.inf
    return math.nan if is_missing(cell) else None


def is_missing(cell: object) -> bool:
    """Whether the cell is one of the libraries' marks for no value."""
    if isinstance(cell, float | np.floating):
        return math.isnan(cell)
    if isinstance(cell, np.datetime64 | np.timedelta64):
        return bool(np.isnat(cell))
    # By name, so that pandas need not be imported.
    return cell is None or type(cell).__name__ in ("NAType", "NaTType")


def number_label(number: object) -> str:
    """A number as a level's name: "1" and "2.5", never "1.0"."""
    if isinstance(number, int | np.integer | np.bool_):
        return str(int(number))
    return "0" if number == 0 else _without_point(str(number))


def label(cell: object, among_words: bool, declared: bool = False) -> str | None:
    """The name of the cell's level, or None if it is blank. A word that is `declared` as a level may be NA."""
    if is_missing(cell):
        return None
    if not isinstance(cell, str):
        is_word = as_number(cell) is None or (among_words and isinstance(cell, bool | np.bool_))
        return str(cell) if is_word else number_label(cell)
    # macOS stores an accent apart from its letter.
    text = unicodedata.normalize("NFC", cell.strip())
    if among_words:
        return None if not text or (text in BLANK_AMONG_WORDS and not declared) else text
    if text.lower() in BLANK_AMONG_NUMBERS:
        return None
    # Other spellings stay: "007" is not subject "7", nor "1.10" item "1.1".
    return number_label(TRUTH_VALUES[text.lower()]) if text.lower() in TRUTH_VALUES else _without_point(text)


def padding(numeral: str) -> tuple[str, int]:
    """What a numeral says beyond its value as a float: all digits of 007 or a long identifier, and the 0 of 1.10."""
    whole, _, fraction = numeral.strip().lstrip("+-−").partition(".")
    is_identifier = whole.isdigit() and (len(whole) > 15 or (len(whole) > 1 and whole[0] == "0"))
    digits = fraction.rstrip("0")
    return whole if is_identifier else "", len(fraction) - len(digits) if digits.isdigit() else 0


def twins(cells: Iterable[object]) -> tuple[str, str] | None:
    """Two labels that are the same number, such as 1.1 and 1.10. Mere styles, as in 1, 1.0 and +1, are not two."""
    seen: dict[float, str] = {}
    for cell in cells:
        if (value := as_number(cell)) is not None and not math.isnan(value):
            other = seen.setdefault(value, text := str(cell))
            if other != text and padding(other) != padding(text):
                return other, text
    return None


def natural_key(text: str) -> tuple[object, ...]:
    """Sorts numbers by value, then words without regard to case, with "s2" before "s10"."""
    if _NUMBER.fullmatch(plain := text.lower().replace("−", "-")):
        # Long identifiers can round to the same float.
        return (0, float(plain), len(text), text)
    pieces = _DIGITS.split(text.casefold())
    return (1, [float(piece) if position % 2 else piece for position, piece in enumerate(pieces)], text)


def _without_point(text: str) -> str:
    whole = _WHOLE_WITH_POINT.fullmatch(text)
    return whole[1] if whole else text
