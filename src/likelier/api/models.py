"""Where a model's text comes from: the catalogue, or a file."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from likelier import catalogue
from likelier.api.values import ByName
from likelier.errors import ModelError
from likelier.tables import as_table

File: TypeAlias = str | os.PathLike[str]


class Listing(ByName[str]):
    """Names of catalogue models, each with its description."""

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
    return Listing({name: catalogue.description(name) for name in catalogue.matching(str(pattern))})


def model_text(name: str) -> str:
    """A catalogue model as it is written, with its columns, codings, bounds and source, and its priors as comments."""
    return catalogue.to_copy(str(name))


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
    from likelier.language.model_files import model_in

    given = [restrictions] if isinstance(restrictions, str | os.PathLike) else list(restrictions or ())
    return model_in(path, given, layout, None if data is None else as_table(data), categories)
