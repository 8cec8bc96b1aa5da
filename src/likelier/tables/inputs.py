"""The files that this process has read, so that no output replaces one.

A file is known by its place, which survives an editor that saves a new file there, and by its inode, which survives
renaming and is shared by hard links.
"""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_OPENING = 256


class _Seen(NamedTuple):
    place: str
    first_line: bytes


_places: set[str] = set()
_inodes: dict[tuple[int, int], _Seen] = {}


def read_input(path: Path, limit: int = -1) -> bytes:
    """A file's bytes, or the first `limit` of them. Every reader of the user's files gets them here."""
    with path.open("rb") as file:
        content, inode = file.read(limit), _inode(file.fileno())
    place = os.path.realpath(path)
    # An editor may put its new file in the place of a link.
    _places.update((place, os.path.join(os.path.realpath(path.parent), path.name)))
    _inodes[inode] = _Seen(place, _first_line(content))
    return content


def is_input(path: Path) -> bool:
    """Whether this file has been read, or is standard input. Pipes and devices hold nothing to lose."""
    if not os.path.isfile(path):
        return False
    if os.path.realpath(path) in _places:
        return True
    inode = _inode(path)
    with suppress(AttributeError, OSError, ValueError):
        if inode == _inode(sys.stdin.fileno()):
            return True
    if (seen := _inodes.get(inode)) is None:
        return False
    with suppress(OSError):
        if inode == _inode(seen.place):
            return True
    # The file has been renamed, or it has been deleted and another has got its inode. Its header tells which.
    with path.open("rb") as file:
        return _first_line(file.read(_OPENING)) == seen.first_line


def mark_as_input(place: str) -> None:
    _places.add(place)


def mark_as_output(path: Path) -> None:
    """This file has just been written, so its place and its inode no longer stand for one that was read."""
    _places.discard(os.path.realpath(path))
    _inodes.pop(_inode(path), None)


def _inode(file: Path | str | int) -> tuple[int, int]:
    status = os.stat(file)
    return status.st_dev, status.st_ino


def _first_line(content: bytes) -> bytes:
    return content[:_OPENING].partition(b"\n")[0]
