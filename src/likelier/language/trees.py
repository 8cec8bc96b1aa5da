"""Writes processing trees as a model's text, for a long table or a wide one."""

import re
import string
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from likelier.errors import DataError, ModelError, listing, option
from likelier.language.tree_files import Category, Trees
from likelier.tables import Table
from likelier.tables.spelling import natural_key

_PLAIN_NAME = re.compile(r"(?!(?:and|or|not|if|in)$)[A-Za-z_][A-Za-z0-9_]*")


def tree_text(
    trees: Trees, restrictions: list[str], layout: str | None, table: Table | None, labels: Sequence[str] | None
) -> str:
    """`labels` are the data's names for numbered categories, in order. `table` settles what is not given."""
    if layout not in (None, "long", "wide"):
        raise ModelError(f'layout is {layout!r}. Use "long" (columns tree and category) or "wide" (a column each).')
    for tree, count in Counter(category.tree for category in trees.categories).items():
        if count < 2:
            raise ModelError(f"The tree {tree} has one category. It needs two or more.")
    headers = {name.strip().casefold() for name in table.names} if table is not None else {"category"}
    is_long = layout == "long" or (layout is None and "category" in headers and (table is not None or labels is None))
    categories = list(trees.categories)
    if table is not None and not is_long and labels is None:
        labels = _numbered_columns(categories, table)
    if table is not None and is_long and trees.is_positional:
        categories = _labelled_as_in(categories, table, labels)
    elif labels is not None:
        categories = _renamed(categories, labels)
    columns, observations = _long(categories) if is_long else _wide(categories)
    if clashes := [name for name in trees.parameters if name.strip("`") in columns]:
        raise ModelError(f"{clashes[0]} is both a parameter and a column of the table. Rename one in the file.")
    lines = [f"data {', '.join(map(_quoted, columns))}"]
    lines += [f"parameters {', '.join(trees.parameters)}"] if trees.parameters else []
    lines += ["", *observations, *trees.bounds, *restrictions]
    return "\n".join(lines) + "\n"


def _quoted(name: str) -> str:
    if "`" in name or not name.isprintable():
        raise DataError(f"{name!r} cannot be named in a model. Rename it, without backticks or control characters.")
    return name if _PLAIN_NAME.fullmatch(name) else f"`{name}`"


def _by_tree(categories: list[Category]) -> dict[str, list[Category]]:
    trees: dict[str, list[Category]] = {}
    for category in categories:
        trees.setdefault(category.tree, []).append(category)
    return trees


def _long(categories: list[Category]) -> tuple[list[str], list[str]]:
    trees, observations = _by_tree(categories), []
    for tree, members in trees.items():
        if '"' in tree or not tree.isprintable():
            raise DataError(f"{tree!r} cannot be named in a model. Rename it, without quotes or control characters.")
        cells = ",\n".join(f"    {_quoted(one.name)}: {' + '.join(one.branches)}" for one in members)
        observations.append(f"category ~ categorical(\n{cells})" + f' if tree == "{tree}"' * (len(trees) > 1))
    return ["tree", "category"] if len(trees) > 1 else ["category"], observations


def _distinct(categories: list[Category]) -> list[Category]:
    """If trees share labels, each category is named after its tree as well."""
    if len({category.name for category in categories}) == len(categories):
        return categories
    return [category._replace(name=f"{category.tree}_{category.name}") for category in categories]


def _wide(categories: list[Category]) -> tuple[list[str], list[str]]:
    categories, observations = _distinct(categories), []
    for members in _by_tree(categories).values():
        cells = ",\n".join(f"    {' + '.join(one.branches)}" for one in members)
        observations.append(f"({', '.join(_quoted(one.name) for one in members)}) ~ multinomial(\n{cells})")
    return [category.name for category in categories], observations


def _is_number(label: str) -> bool:
    return bool(re.fullmatch("[0-9]{1,9}", label))


def _is_numbered(categories: list[Category]) -> bool:
    return all(_is_number(one.name) for one in categories)


def _is_numbered_through(categories: list[Category]) -> bool:
    """Whether the numbers run through all trees, and do not begin again in each."""
    return _is_numbered(categories) and len({int(one.name) for one in categories}) == len(categories)


def _by_number(categories: list[Category]) -> list[Category]:
    """Numbers give the order. Trees that have names stay in the order in which they come."""
    if _is_numbered_through(categories):
        return sorted(categories, key=lambda one: int(one.name))
    trees = _by_tree(categories)
    names = sorted(trees, key=int) if all(map(_is_number, trees)) else trees
    return [one for tree in names for one in sorted(trees[tree], key=lambda one: int(one.name))]


def _renamed(categories: list[Category], labels: Sequence[str]) -> list[Category]:
    if not _is_numbered(categories):
        raise ModelError(
            'categories is for a file whose categories are numbered. Add aliases, as in "hit = my_column".'
        )
    if isinstance(labels, str) or len(labels) != len(categories):
        raise ModelError(
            f"categories must be a list of {len(categories)} names, one for each of the file's categories."
        )
    return [one._replace(name=str(label)) for one, label in zip(_by_number(categories), labels, strict=True)]


def _unmatched(cause: str, categories: list[Category]) -> DataError:
    order = listing(_by_tree(_by_number(categories)))
    return DataError(
        f"{cause}\nName the file's categories with "
        + option("categories", [...])
        + f", by number, for the trees {order} in turn."
    )


def _numbered_columns(categories: list[Category], table: Table) -> Sequence[str] | None:
    """The columns of numbered categories: those named 1, V1 or X1 and so on, or else all the table's."""
    headers = {name.strip().casefold() for name in table.names}
    if not _is_numbered(categories) or {f"{one.tree}_{one.name}".casefold() for one in categories} <= headers:
        return None
    numbers = sorted({int(one.name) for one in categories}) if _is_numbered_through(categories) else None
    for prefix in ("", "V", "X"):
        series = sorted((name for name in table.names if re.fullmatch(f"{prefix}[0-9]+", name)), key=natural_key)
        if prefix == "" and series == [*map(str, numbers or ())] != []:
            return series
        # With one more in the series, as when V1 holds the participant, the counts could be any of them.
        if series == [f"{prefix}{number}" for number in numbers or range(1, len(categories) + 1)]:
            break
    else:
        series = list(table.names)
        if len(series) != len(categories):
            sizes = f"The file has {len(categories)} numbered categories, and the data have {len(series)} columns."
            raise _unmatched(sizes, categories)
        _refuse_alphabetical(series, categories)
    _require_one_order(categories)
    return series


def _require_one_order(categories: list[Category]) -> None:
    """Counts that have only a position were laid out for some program, and MPTinR and TreeBUGS sort named trees."""
    ordered, trees = _by_number(categories), _by_tree(categories)
    # R's alphabet depends on its locale.
    keys: list[Callable[[str], Any]] = [int] if all(map(_is_number, trees)) else [str, str.casefold]
    for key in keys:
        in_r = sorted(categories, key=lambda one: (key(one.tree), int(one.name)))
        if ordered != in_r and not (_is_numbered_through(categories) and ordered == categories):
            raise _unmatched(
                f"Programs differ on the order of this file's categories (MPTinR takes the trees as "
                f"{listing(_by_tree(in_r))}), so columns cannot be matched by their position.",
                categories,
            )


def _refuse_alphabetical(labels: Sequence[str], categories: list[Category], ranks: Sequence[Any] = ()) -> None:
    """Pivoting and grouping sort the labels, and their order then says nothing, unless they count, as E1 and E2 do.

    `ranks` are what would have been sorted, if not the labels.
    """
    stems = sorted({re.sub("[0-9]", "", label).casefold() for label in labels})
    is_series = len(stems) == 1 or " ".join(stems) in " ".join(string.ascii_lowercase)
    counts = is_series and list(labels) == sorted(labels, key=natural_key)
    ranks = list(ranks or labels)
    # Two labels are in order half the time.
    if len(labels) > 2 and not counts and ranks in (sorted(ranks), sorted(ranks, key=lambda x: str(x).casefold())):
        raise _unmatched(
            f"The file's categories have no names, and the data's ({listing(labels)}) are in alphabetical order, "
            "which need not be the file's.",
            categories,
        )


def _labelled_as_in(categories: list[Category], table: Table, labels: Sequence[str] | None) -> list[Category]:
    """A file without labels takes those of a long table: the `labels`, or else by their numbers or rows."""
    shape = [len(members) for members in _by_tree(categories).values()]
    names = table.column(table.find("category")).levels()
    trees = table.column(table.find("tree")).levels() if len(shape) > 1 else None
    codes = np.stack([trees.codes if trees else np.zeros(len(table)), names.codes])
    codes = codes[:, (codes >= 0).all(axis=0)].astype(np.int64)
    _, firsts, repeats = np.unique(codes, axis=1, return_index=True, return_counts=True)
    pairs = codes[:, np.sort(firsts)].T
    found = _by_tree([Category(trees.labels[t] if trees else "1", names.labels[c], ()) for t, c in pairs])
    seen = [one for members in found.values() for one in members]
    if labels is not None:
        return _in_their_trees(_renamed(categories, labels), seen)
    if {one[:2] for one in seen} <= {one[:2] for one in categories}:
        return categories
    # Numbers from 1 are positions. With a 0 among them they are codes, whose order is anybody's.
    if (
        _is_numbered(seen)
        and all(int(one.name) for one in seen)
        and (all(map(_is_number, found)) or sorted(one.name for one in seen) == sorted(one.name for one in categories))
    ):
        seen = _by_number(seen)
    elif len(set(repeats)) > 1:
        # Trial by trial, the order of first appearance is chance.
        raise _unmatched("The file has no labels, and the rows do not list every category equally often.", categories)
    elif np.count_nonzero(np.diff(pairs[:, 0])) >= len(found):
        raise _unmatched("The file has no labels, and the rows of one tree do not stand together.", categories)
    elif _is_numbered(seen) and seen != _by_number(seen):
        raise _unmatched("The file has no labels, and the rows are not in the order of their numbers.", categories)
    else:
        _refuse_alphabetical([one.name for one in _distinct(seen)], categories, [one[:2] for one in seen])
    if (counts := [len(members) for members in _by_tree(seen).values()]) != shape:
        raise DataError(
            f"The file's trees have {listing(shape)} categories, but those of the data have {listing(counts)}."
        )
    return [label._replace(branches=one.branches) for label, one in zip(seen, categories, strict=True)]


def _in_their_trees(categories: list[Category], seen: list[Category]) -> list[Category]:
    """With the data's names for the trees in which these categories are seen."""
    known = {label.name: one for label, one in zip(_distinct(seen), seen, strict=True)}
    trees = {one.tree: known[one.name].tree for one in categories if one.name in known}
    return [Category(trees.get(one.tree, one.tree), known.get(one.name, one).name, one.branches) for one in categories]
