"""Small values that results hand out."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import numpy as np

from likelier.encoding import for_stdout
from likelier.inference.options import checked_count
from likelier.tables import Table, as_table
from likelier.tables.cells import is_pandas

Item = TypeVar("Item")


class ByName(dict[str, Item]):
    """A dict that cannot be changed, so that a result stays as it was computed. `dict(it)` gives one that can."""

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("A result cannot be changed. Make a copy with dict(…).")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self),)


def by_name(names: Iterable[str], values: Iterable[Any]) -> ByName[float]:
    return ByName(zip(names, map(float, values), strict=True))


class Printed(str):
    """Text that shows as itself at a prompt and in a notebook, without quotes or escapes.

    `str` of it suits the encoding of standard output. The text itself, as written to a file, stays exact.
    """

    def __str__(self) -> str:
        return for_stdout(self)

    __repr__ = __str__


if TYPE_CHECKING:
    import pandas as pd

_MOST_ROWS = 100_000_000


def index_of(data: Any) -> pd.Index[Any] | None:
    """A pandas table's row labels. They lose their names, which columns of the results have taken."""
    return data.index.set_names([None] * data.index.nlevels) if is_pandas(data, "DataFrame") else None


def design_table(design: Any) -> Table:
    """A table, or for a model without predictors a number of rows."""
    if isinstance(design, int | np.integer):
        design = {"row": np.arange(checked_count("The number of rows", int(design), 1, _MOST_ROWS)) + 1}
    return as_table(design)
