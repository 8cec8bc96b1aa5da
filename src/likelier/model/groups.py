"""The groups into which `by` divides a table, and which of them can be fitted."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from likelier.arrays import Floats, Ints, offsets
from likelier.model.preparation import Fault
from likelier.tables import Table
from likelier.tables.levels import Levels, numbered

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class Groups:
    """Groups are numbered from 0 in the natural order of their keys, blank keys last. A table without keys is one.

    `of_row` is each row's group. `causes` words, on demand, why a group is not fitted; the others are the units.
    """

    table: Table
    columns: tuple[str, ...]
    of_row: Ints
    causes: Mapping[int, Callable[[], str]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self._bounds) - 1 if self.columns else 1

    @cached_property
    def fitted(self) -> Ints:
        """The group of each unit."""
        return np.delete(np.arange(len(self)), list(self.causes))

    @cached_property
    def unit_of_group(self) -> Ints:
        """-1 for a group that is not fitted."""
        return np.asarray(self.spread(np.arange(len(self.fitted)), -1))

    def spread(self, by_unit: Any, fill: Any = np.nan) -> Any:
        """An array by unit as one by group, along its first axis."""
        by_group = np.full((len(self), *by_unit.shape[1:]), fill, by_unit.dtype)
        by_group[self.fitted] = by_unit
        return by_group

    def rows(self, group: int) -> Ints:
        return self._order[self._bounds[group] : self._bounds[group + 1]]

    def keys(self, groups: Ints | None = None) -> pd.DataFrame:
        """The key columns, with the cells as they were given: a row for each of these groups, by default for all."""
        import pandas as pd

        rows = self._first_rows if groups is None else self._first_rows[groups]
        cells = {name: self.table.column(name).to_pandas().take(rows) for name in self.columns}
        return pd.DataFrame({name: series.reset_index(drop=True) for name, series in cells.items()})

    def index(self, groups: Ints | None = None) -> pd.Index[Any]:
        """The same as an index, with a level for each key column."""
        import pandas as pd

        keys = self.keys(groups)
        return pd.MultiIndex.from_frame(keys) if len(self.columns) > 1 else pd.Index(keys[self.columns[0]])

    def key(self, group: int) -> Any:
        """The group's value, None if that is blank, or a tuple of them for several key columns."""
        codes = zip(self._levels, self._codes[:, group].tolist(), strict=True)
        values = tuple(levels.values[code] if code < len(levels.values) else None for levels, code in codes)
        return values if len(values) > 1 else values[0]

    def labels(self, group: int) -> tuple[str, ...]:
        codes = zip(self._levels, self._codes[:, group].tolist(), strict=True)
        return tuple(levels.labels[code] if code < len(levels.labels) else "blank" for levels, code in codes)

    def describe(self, group: int) -> str:
        """Such as "subject = 007, cond = easy"."""
        return ", ".join(f"{name} = {label}" for name, label in zip(self.columns, self.labels(group), strict=True))

    def find(self, key: Any) -> int | None:
        """The group with this key, given by its values or by their labels."""
        parts = key if isinstance(key, tuple) else (key,)
        if len(parts) != len(self.columns):
            return None
        return self._by_codes.get(
            tuple(known.get(None if part != part else part) for known, part in zip(self._known, parts, strict=True))
        )

    def match(self, table: Table) -> Ints:
        """For each row of another table, the group that has its key, or -1."""
        other = groups_of(table, tuple(map(table.find, self.columns)))
        found = (self.find(other.key(group)) for group in range(len(other)))
        return np.array([-1 if group is None else group for group in found], np.int64)[other.of_row]

    def without(self, groups: Iterable[int], cause: Callable[[int], str]) -> Groups:
        """The same with these groups not fitted. A group keeps its first cause."""
        return self._with_causes({group: partial(cause, group) for group in groups})

    def without_faults(self, faults: Sequence[Fault]) -> Groups:
        causes: dict[int, Callable[[], str]] = {}
        for fault in reversed(faults):
            rows = fault.rows[np.argsort(self.of_row[fault.rows], kind="stable")]
            groups, first = np.unique(self.of_row[rows], return_index=True)
            parts = zip(groups.tolist(), np.split(rows, first[1:]), strict=False)
            causes.update((group, partial(fault.describe, own)) for group, own in parts)
        return self._with_causes(causes)

    def _with_causes(self, causes: Mapping[int, Callable[[], str]]) -> Groups:
        return replace(self, causes={**causes, **self.causes}) if causes else self

    def count(self, rows: Ints) -> Ints:
        """How many of these rows each group has."""
        return np.bincount(self.of_row[rows], minlength=len(self))

    @cached_property
    def _bounds(self) -> Ints:
        return offsets(np.bincount(self.of_row))

    @cached_property
    def _order(self) -> Ints:
        return np.argsort(self.of_row, kind="stable")

    @property
    def _first_rows(self) -> Ints:
        return self._order[self._bounds[:-1]]

    @cached_property
    def _levels(self) -> list[Levels]:
        return [self.table.column(name).levels() for name in self.columns]

    @cached_property
    def _codes(self) -> Ints:
        """(key columns, groups)."""
        return np.array([_blank_last(levels.codes[self._first_rows], levels) for levels in self._levels])

    @cached_property
    def _known(self) -> list[dict[Any, int]]:
        """For each key column, the code of each value and of each label."""
        return [
            {name: code for names in (levels.labels, (*levels.values, None)) for code, name in enumerate(names)}
            for levels in self._levels
        ]

    @cached_property
    def _by_codes(self) -> dict[tuple[int | None, ...], int]:
        return {codes: group for group, codes in enumerate(zip(*self._codes.tolist(), strict=True))}


def _blank_last(codes: Floats, levels: Levels) -> Ints:
    return np.nan_to_num(codes, nan=len(levels.labels)).astype(np.int64)


def groups_of(table: Table, columns: tuple[str, ...]) -> Groups:
    """The combinations of these columns' levels that occur. Those with a blank are not fitted."""
    of_row, faults = np.broadcast_to(np.int64(0), len(table)), []
    for name in columns:
        levels = table.column(name).levels()
        combined = of_row * (len(levels.labels) + 1) + _blank_last(levels.codes, levels)
        of_row = numbered(combined)[1]
        faults.append(Fault(np.flatnonzero(np.isnan(levels.codes)), partial(_blank_key, table, name)))
    return Groups(table, columns, of_row).without_faults(faults)


def members_met(own: Table, headers: tuple[str, ...], rows: Ints, owners: Ints, table: Table, units: Ints) -> Ints:
    """For each row of `table`, which of these `rows` of `own` has its unit and its cells under the headers, or -1."""
    if not {x.strip().casefold() for x in table.names}.issuperset(x.strip().casefold() for x in headers):
        return np.full(len(table), -1)
    labels = groups_of(own, headers)
    width = len(labels) + 1
    keys = owners * width + labels.of_row[rows]
    wanted = units * width + (labels.of_row if table is own else labels.match(table)) % width
    order = np.argsort(keys)
    nearest = order[np.minimum(np.searchsorted(keys[order], wanted), len(keys) - 1)]
    return np.where(keys[nearest] == wanted, nearest, -1)


def _blank_key(table: Table, name: str, rows: Ints) -> str:
    return f"{name} is blank in {table.describe_rows(rows)}, so it is not known whose data these are. Fill it in."
