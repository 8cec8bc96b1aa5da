"""The files that this process has read, so that no output replaces one."""

import os
from contextlib import suppress
from pathlib import Path

_read: set[str] = set()


def read_input(path: Path) -> bytes:
    """A file's bytes. Every reader of the user's files gets them here."""
    content = path.read_bytes()
    _read.add(os.path.realpath(path))
    return content


def is_input(path: Path) -> bool:
    for source in tuple(_read):
        with suppress(OSError, ValueError):
            if os.path.samefile(source, path):
                return True
    return False
