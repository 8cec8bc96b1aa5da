"""A file's bytes as text."""

from __future__ import annotations

import io
import math
from typing import Any

from charset_normalizer import from_bytes

from likelier.errors import DataError, option

# A table has too few words to tell one code page from another, so only the commonest is taken without being named.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
# Nor is a table prose, so the library is not to judge by how much it looks like it.
_UNJUDGED: dict[str, Any] = {"steps": 1, "chunk_size": 1, "threshold": math.inf, "preemptive_behaviour": False}


def decode(content: bytes, encoding: str | None = None) -> tuple[str, tuple[str, ...]]:
    """The text, with a line feed for each kind of line end, and a note if its encoding is a guess."""
    notes: tuple[str, ...] = ()
    if encoding:
        try:
            text = content.decode(encoding)
        except (UnicodeError, LookupError) as error:
            raise DataError(
                f"The text cannot be read as {encoding} ({getattr(error, 'reason', error)}).\n"
                "Give its encoding with " + option("encoding") + ", or save it again as UTF-8."
            ) from None
    else:
        found = from_bytes(content, **_UNJUDGED, cp_isolation=_ENCODINGS).best()
        text = "\0" if found is None else str(found)
        if found is not None and found.encoding == "cp1252":
            notes = ("Read the text as cp1252. If letters look wrong, give " + option("encoding") + ".",)
    if "\0" in text:
        raise DataError(
            "This is not plain text in UTF-8, UTF-16 or cp1252, and its name does not end in .xlsx, .xls, .ods, .sav "
            "or .parquet.\nSave it as CSV in UTF-8, or give its encoding, as in "
            + option("encoding", "utf-16-le")
            + "."
        )
    # Files that were pasted together have a byte-order mark each, and files from DOS may end in Ctrl-Z.
    text = text.replace("\ufeff", "").rstrip("\x1a")
    return io.IncrementalNewlineDecoder(None, translate=True).decode(text, final=True), notes
