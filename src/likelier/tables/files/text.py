"""A file's bytes as text."""

from __future__ import annotations

import chardet

from likelier.errors import DataError


def decode(content: bytes, encoding: str | None = None) -> tuple[str, tuple[str, ...]]:
    """The text, with a line feed for each kind of line end, and a note if its encoding is a guess."""
    era = chardet.EncodingEra.MODERN_WEB
    found = encoding or chardet.detect(content, encoding_era=era, max_bytes=len(content) + 1)["encoding"]
    try:
        text = content.decode(found) if found else "\0"
    except (UnicodeError, LookupError) as error:
        raise DataError(
            f"The text cannot be read as {found} ({getattr(error, 'reason', error)}).\n"
            "Give its encoding with encoding=, or save it again as UTF-8."
        ) from None
    if "\0" in text:
        raise DataError(
            "This is not plain text, and its name does not end in .xlsx, .xls, .ods, .sav or .parquet.\n"
            'Save it as CSV in UTF-8. If it is text, give its encoding, as in encoding="utf-16-le".'
        )
    is_guess = not encoding and not str(found).lower().startswith(("utf", "ascii"))
    notes = (f"Read the text as {found}. If letters look wrong, give encoding=.",) if is_guess else ()
    # Files that were pasted together have a byte-order mark each, and files from DOS may end in Ctrl-Z.
    text = text.replace("\ufeff", "").rstrip("\x1a")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text, notes
