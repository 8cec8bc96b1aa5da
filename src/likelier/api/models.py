"""Where a model's text comes from: the catalogue, or a file."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from likelier import catalogue
from likelier.errors import DataError, ModelError
from likelier.language import limits
from likelier.language.tree_files import Line, lines_of, read_eqn, read_mptinr, read_restrictions
from likelier.language.trees import tree_text
from likelier.tables import as_table
from likelier.tables.inputs import read_input

File: TypeAlias = str | os.PathLike[str]

# Two labels and then more: no expression begins so.
_EQN_LINE = re.compile(r"[\w.]+\s+[\w.]+\s+[\w.(]")
_CATALOGUE_NAME = re.compile(r"(?:^|;)\s*([a-z_]+)\.\w+(?:\.wide)?\s*(?:;|$)")


class Listing(Mapping[str, str]):
    """Names of catalogue models, each with its description."""

    def __init__(self, names: Sequence[str]) -> None:
        self._descriptions = {name: catalogue.description(name) for name in names}

    def __getitem__(self, name: str) -> str:
        return self._descriptions[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._descriptions)

    def __len__(self) -> int:
        return len(self._descriptions)

    def __repr__(self) -> str:
        width = max(map(len, self))
        return "\n".join(f"{name:{width}}  {description}" for name, description in self.items())


def by_name(models: Any) -> dict[str, Any]:
    """One model, a list, a mapping by name, or a comparison. A model in a list is named by its text."""
    models = list(models) if isinstance(models, Listing) else getattr(models, "fits", models)
    if isinstance(models, str) or hasattr(models, "_fitted") or not isinstance(models, Iterable):
        return {"the model": models}
    pairs = list(models.items()) if isinstance(models, Mapping) else [(getattr(x, "model", x), x) for x in models]
    if not pairs or len({str(name) for name, _ in pairs}) < len(pairs):
        raise ModelError('Give models with different names, such as {"power": …, "exponential": …}.')
    return {str(name): model for name, model in pairs}


def models(pattern: str = "*") -> Listing:
    """The catalogue's models, as a mapping from name to description: all, a group's, or those like "retention.*"."""
    return Listing(catalogue.matching(str(pattern)))


def model_text(name: str) -> str:
    """A catalogue model as it is written, with its columns, codings, bounds and source."""
    return catalogue.text(str(name))


def read_model(
    path: File,
    *,
    restrictions: File | Sequence[File] = (),
    layout: str | None = None,
    data: Any = None,
    categories: Sequence[str] | None = None,
) -> str:
    """The model in a file, as text to fit: a model in the language, an .eqn file, or an MPTinR model file.

    Parameters
    ----------
    restrictions
        For trees: files of restrictions, or the restrictions themselves, such as "D1 = D2 = D3" or "g1 < g2".
    layout
        For trees: "long", with columns tree and category, or "wide", with a column of counts for each category.
    data
        The table to be fitted. It settles the layout, and gives its labels to an MPTinR file, which has none.
    categories
        The names that the data give to the file's numbered categories: in the order of their numbers, and where these
        begin again in each tree, tree by tree as in the file.
    """
    file = _as_path(path)
    text = _text_of(file)
    lines = lines_of(text, file.name)
    written = [line.text for line in lines if line.text]
    given = [restrictions] if isinstance(restrictions, str | os.PathLike) else list(restrictions or ())
    is_eqn = file.suffix.lower() == ".eqn"
    if not is_eqn and any(map(_is_in_the_language, written)):
        if given or layout or categories:
            raise ModelError(f"{file.name} is no tree file, so it takes no restrictions, layout or categories.")
        return text
    is_eqn = is_eqn or any(map(_EQN_LINE.match, written[1:2]))
    trees = read_eqn(lines) if is_eqn else read_mptinr(lines)
    if not trees.categories:
        raise ModelError(f"{file.name} holds no model.")
    statements = read_restrictions([line for entry in given for line in _restriction_lines(entry)], trees.parameters)
    return tree_text(trees, statements, layout, None if data is None else as_table(data), categories)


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
    from likelier.tables.files.text import decode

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
