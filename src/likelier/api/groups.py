"""A study's result as a mapping from each group's key to that group's own."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from likelier.errors import listing
from likelier.fitting.fitted import Fitted

if TYPE_CHECKING:
    import pandas as pd

One = TypeVar("One")


class ByGroup(Mapping[Any, One]):
    _fitted: Fitted
    _index: pd.Index[Any] | None

    def _of_group(self, unit: int, index: pd.Index[Any] | None) -> One:
        raise NotImplementedError

    def _without_result(self, cause: str) -> One:
        raise NotImplementedError

    def __len__(self) -> int:
        return len(self._fitted.setup.groups)

    def __iter__(self) -> Iterator[Any]:
        return map(self._fitted.setup.groups.key, range(len(self)))

    def __contains__(self, key: object) -> bool:
        return self._fitted.setup.groups.find(key) is not None

    def __getitem__(self, key: Any) -> One:
        """That of the group with this value of `by`, or with this tuple of values if there are several columns."""
        groups = self._fitted.setup.groups
        if (group := groups.find(key)) is None:
            some = [repr(groups.key(group)) for group in range(min(len(self), 4))]
            raise KeyError(f"No group has the key {key!r}. Keys, by {listing(self.by)}, are such as {listing(some)}.")
        if group in groups.causes:
            return self._without_result(groups.causes[group]())
        index = None if self._index is None else self._index[groups.rows(group)]
        return self._of_group(groups.unit_of_group[group], index)

    @property
    def by(self) -> tuple[str, ...]:
        """The names of the key columns."""
        return self._fitted.setup.by
