"""Spells out the characters that an output's encoding lacks, as redirected output on Windows lacks χ."""

import codecs
import sys
import unicodedata

# The name of the error handler, for `errors=`.
SPELL_OUT = "likelier.spell_out"

_SIGNS = {"–": "-", "−": "-", "…": "...", "±": "+/-", "×": "x", "²": "2", "→": "->", "≤": "<=", "≥": ">=", "≠": "!="}


def _spelled(character: str) -> str:
    match unicodedata.name(character, "").split():
        case ["GREEK", "SMALL" | "CAPITAL" as size, "LETTER", name]:
            name = name.lower().replace("lamda", "lambda")  # Unicode's spelling
            return name if size == "SMALL" else name.capitalize()
    return _SIGNS.get(character) or ascii(character)[1:-1]


def _spell_out(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeEncodeError):
        raise error
    return "".join(map(_spelled, error.object[error.start : error.end])), error.end


codecs.register_error(SPELL_OUT, _spell_out)


def for_stdout(text: str) -> str:
    """The text, such that `print` cannot fail on it."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return text.encode(encoding, SPELL_OUT).decode(encoding)
