"""The model in a file, which may be text in the language, an .eqn file or an MPTinR file."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

from likelier import catalogue
from likelier.errors import DataError, ModelError
from likelier.language import limits
from likelier.language.tree_files import Line, lines_of, read_eqn, read_mptinr, read_restrictions
from likelier.language.trees import tree_text
from likelier.tables import Table
from likelier.tables.files.text import decode
from likelier.tables.inputs import read_input

File: TypeAlias = str | os.PathLike[str]

# Two labels and then more: no expression begins so.
_EQN_LINE = re.compile(r"[\w.]+\s+[\w.]+\s+[\w.(]")
_CATALOGUE_NAME = re.compile(r"(?:^|;)\s*([a-z_]+)\.\w+(?:\.wide)?\s*(?:;|$)")


def model_in(
    path: File, restrictions: Sequence[File], layout: str | None, table: Table | None, categories: Sequence[str] | None
) -> str:
    file = _as_path(path)
    text = _text_of(file)
    lines = lines_of(text, file.name)
    written = [line.text for line in lines if line.text]
    is_eqn = file.suffix.lower() == ".eqn"
    if not is_eqn and any(map(_is_in_the_language, written)):
        if restrictions or layout or categories:
            raise ModelError(f"{file.name} is no tree file, so it takes no restrictions, layout or categories.")
        return text
    is_eqn = is_eqn or any(map(_EQN_LINE.match, written[1:2]))
    trees = read_eqn(lines) if is_eqn else read_mptinr(lines)
    if not trees.categories:
        raise ModelError(f"{file.name} holds no model.")
    statements = read_restrictions(
        [line for entry in restrictions for line in _restriction_lines(entry)], trees.parameters
    )
    return tree_text(trees, statements, layout, table, categories)


def _is_in_the_language(line: str) -> bool:
    included = _CATALOGUE_NAME.search(line)
    groups = {name.partition(".")[0] for name in catalogue.names()} if included else ()
    return bool(set(line) & set("~∼˜")) or (included is not None and included[1] in groups)


def _restriction_lines(entry: File) -> list[Line]:
    if isinstance(entry, str) and set(entry) & set("=<>") and not os.path.isfile(entry):
        return lines_of(entry, "restrictions")
    file = _as_path(entry)
    return lines_of(_text_of(file), file.name)


def _as_path(path: File) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ModelError(f"Expected the path of a file, not a value of type {type(path).__name__}.")
    return Path(os.path.expanduser(path))


def _text_of(file: Path) -> str:
    try:
        raw = read_input(file, 4 * limits.LENGTH + 1)
    except (OSError, ValueError) as error:
        raise ModelError(f"Cannot read {file}: {getattr(error, 'strerror', error)}.") from None
    try:
        text = decode(raw)[0] if len(raw) <= 4 * limits.LENGTH else None
    except DataError:
        raise ModelError(f"{file.name} is not plain text. Save the model as a text file in UTF-8.") from None
    if text is None or len(text) > limits.LENGTH:
        raise ModelError(f"{file.name} is too long for a model. The limit is {limits.LENGTH:,} characters.")
    return text.removeprefix("\ufeff")
