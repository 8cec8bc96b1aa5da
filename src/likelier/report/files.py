"""Writes an output file whole or not at all, and never over an input."""

import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, Literal, TypeAlias

from likelier.errors import DataError, ModelError, listing
from likelier.tables.inputs import is_input, mark_as_output

PathLike: TypeAlias = str | os.PathLike[str]
# Given a file that has been read: whether the output holds all its data, and so may take its place.
Supersedes: TypeAlias = Callable[[Path], bool] | None
_FIGURES = {f".{name}": name for name in ("png", "pdf", "svg", "eps", "tif", "tiff", "jpg", "jpeg")}
_TABLES = {".md": "markdown", ".tex": "latex", ".csv": "csv", ".txt": "text"}


def format_of(path: PathLike, thing: Literal["table", "figure"]) -> str:
    formats = _TABLES if thing == "table" else _FIGURES
    if (suffix := Path(path).suffix.lower()) not in formats:
        endings = listing(formats, "or")
        raise ModelError(f"The name {path} does not say what kind of {thing} to write. End it in {endings}.")
    return formats[suffix]


def writable(path: PathLike, supersedes: Supersedes = None) -> Path:
    """The path, once it is known that writing there can work and destroys no input."""
    if not isinstance(path, str | os.PathLike):
        raise DataError(f"Expected the path of a file to write, not a value of type {type(path).__name__}.")
    target = Path(os.path.expanduser(path))
    if os.path.isdir(target):
        raise DataError(f"{target} is a folder. Name a file to write.")
    if not os.path.isdir(target.parent):
        raise DataError(f"{target} cannot be written, because there is no folder {target.parent}.")
    if is_input(target) and not (supersedes and supersedes(target)):
        raise DataError(f"{target} is an input, and writing would destroy it. Choose another name.")
    return target


@contextmanager
def writing(path: PathLike, supersedes: Supersedes = None) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only if the block ends well."""
    target = writable(path, supersedes)
    try:
        if target.exists() and not target.is_file():
            # A pipe or a device cannot be replaced, and holds nothing to lose.
            with target.open("wb") as stream:
                yield stream
            return
        real = target.resolve()
        if real.exists() and not os.access(real, os.W_OK):
            raise DataError(f"{target} is read-only. Choose another name.")
        was_input = is_input(real)
        draft = real.with_name(f".likelier-{secrets.token_hex(8)}.part")
        try:
            with draft.open("xb") as stream:
                if real.exists():
                    shutil.copymode(real, draft)
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            draft.replace(real)
            if not was_input:
                mark_as_output(real)
        finally:
            draft.unlink(missing_ok=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise DataError(f"{target} cannot be written: {error.strerror or error}.") from None


def write_text(path: PathLike, text: str) -> None:
    with writing(path) as stream:
        stream.write(text.encode(errors="backslashreplace"))
