"""Which files are meant, and what each is called in the table."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterable
from pathlib import Path

from likelier.errors import DataError
from likelier.tables.spelling import natural_key

STANDARD_INPUT = Path("-")
# Excel, LibreOffice, macOS and Windows leave these beside the user's files.
_LITTER = ("~$", ".~lock.", "._", ".DS_Store", "Thumbs.db", "desktop.ini")


def expand(source: object) -> tuple[list[Path], bool]:
    """The files, and whether the caller asked in a way that can give several."""
    is_list = isinstance(source, Iterable) and not isinstance(source, str | bytes) and not hasattr(source, "read")
    given = list(source) if is_list and isinstance(source, Iterable) else [source]
    if not given:
        raise DataError("The list of files is empty.")
    paths: list[Path] = []
    for entry in given:
        if not isinstance(entry, str | os.PathLike):
            raise DataError(f"Expected the path of a file, not a value of type {type(entry).__name__}.")
        name = os.path.expanduser(entry)
        if "\n" in name or "://" in name:
            raise DataError("Expected the path of a file, not its text or a web address. Save the data as a file.")
        # Windows shells pass patterns on as typed.
        if ("*" in name or "?" in name) and not os.path.exists(name):
            paths += _matches(Path(name))
            is_list = True
        else:
            paths.append(Path(name))
    # A shell has expanded the pattern if there are several paths.
    paths = _without_litter(paths) or paths
    seen: set[str] = set()
    for path in paths:
        if (real := os.path.realpath(path)) in seen:
            raise DataError(f"{path} is given twice, which would count its rows twice.")
        seen.add(real)
    return paths, is_list


def _matches(pattern: Path) -> list[Path]:
    """Brackets are part of a name where one has them, as in "Exp [1]", and otherwise list letters."""
    folder = next((parent for parent in pattern.parents if os.path.isdir(parent)), Path())
    rest = str(pattern.relative_to(folder)) if folder.parts else str(pattern)
    for form in (rest.replace("[", "[[]"), rest):
        names = sorted(glob.glob(form, root_dir=folder, recursive=True), key=natural_key)
        if paths := _without_litter([folder / name for name in names]):
            return paths
    raise DataError(f"No file matches {pattern}.")


def _without_litter(paths: list[Path]) -> list[Path]:
    return [path for path in paths if not path.name.startswith(_LITTER)]


def short_names(paths: list[Path]) -> list[str]:
    """Names without folder and extension, unless it takes those to tell the files apart."""
    stems = [path.stem for path in paths]
    if len(set(stems)) == len(stems):
        return stems
    parts = [Path(os.path.abspath(path)).parts for path in paths]
    shared = next((depth for depth, names in enumerate(zip(*parts, strict=False)) if len(set(names)) > 1), 0)
    tails = (["/".join(own[shared:][-depth:]) for own in parts] for depth in range(1, max(map(len, parts)) + 1))
    return next((names for names in tails if len(set(names)) == len(names)), [path.as_posix() for path in paths])
