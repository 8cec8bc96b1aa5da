"""Which groups meet in a cell, which is a row of the sample, and so where the precision of the effects has entries.

Groups that no chain of cells connects are independent, as the schools of a nested design are. Within such a component
the largest grouping leads: its groups meet only the rest, and are eliminated one by one. The rest is dense.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats, Ints, numbered_within, offsets, ranges, sums_by
from likelier.model.hierarchy import Grouping, groups_in
from likelier.model.likelihood import STARTS_SEQUENCE
from likelier.model.sample import Sample

_LONG_RUN = 8


class Groups(NamedTuple):
    """Of one grouping, in their components' order: each cell's group, and each group's component and first cell."""

    of_cell: Ints
    component: Ints
    first: Ints


class Batch(NamedTuple):
    """Components of like size. `lead` and `rest` have their effects' places, padded with the place after the last.

    `cross` and `square` are where their blocks of the precision lie in flat arrays.
    """

    components: Ints
    lead: Ints
    rest: Ints
    cross: slice
    square: slice

    def within(self, square: Floats) -> Floats:
        """(components, rest, rest): a view."""
        return square[self.square].reshape(*self.rest.shape, -1)


class Pattern:
    """Unit u has the cells from `bounds[u]` up to `bounds[u + 1]`, and component c lies in `unit_of[c]`.

    All standard effects form one vector, in which each grouping has (effects, groups) in turn.

    Where sequences couple the effects that they meet, `begins` marks their first cells, and only a grouping that is
    `steady` in them can lead.
    """

    def __init__(
        self,
        groupings: Sequence[Grouping],
        groups: Sequence[Groups],
        bounds: Ints,
        unit_of: Ints,
        begins: Flags | None = None,
    ) -> None:
        self.groupings, self.groups, self.bounds, self.unit_of = groupings, groups, bounds, unit_of
        self.counts = [len(own.first) for own in groups]
        self.starts = offsets(np.array([one.size * count for one, count in zip(groupings, self.counts, strict=True)]))
        self.begins, self.is_coupled = begins, begins is not None
        self.steady = [begins is None or not np.diff(own.of_cell)[~begins[1:]].any() for own in groups]
        self.size, self.lead = int(self.starts[-1]), int((np.diff(self.starts) * self.steady).argmax())
        self.component_of_cell = groups[0].component[groups[0].of_cell]
        self.owner = np.concatenate([np.tile(own.component, x.size) for x, own in zip(groupings, groups, strict=True)])
        every = np.arange(self.size)
        # (effects, cells): the places of each cell's effects.
        self.at = np.vstack([self.block(every, index).take(own.of_cell, 1) for index, own in enumerate(groups)])
        self.leading = groupings[self.lead].effects
        self.others = np.delete(np.arange(len(self.at)), self.leading)

    @staticmethod
    def of(groupings: Sequence[Grouping], cells: Sample, is_coupled: bool) -> Pattern:
        found = [groups_in(cells, grouping.keys) for grouping in groupings]
        component = _components([of_cell for of_cell, _ in found])
        groups = []
        for of_cell, first in found:
            order = np.argsort(component[first], kind="stable")
            groups.append(Groups(np.argsort(order)[of_cell], component[first[order]], first[order]))
        unit_of = np.zeros(component.max() + 1, np.int64)
        unit_of[component] = cells.unit_of_row
        begins = cells.columns[STARTS_SEQUENCE] != 0 if is_coupled else None
        return Pattern(groupings, groups, cells.bounds, unit_of, begins)

    def of_units(self, units: Ints) -> Pattern:
        """These units, which may repeat."""

        def taken(bounds: Ints) -> tuple[Ints, Ints, Ints]:
            """What the units have, how many each, and how far its numbers move."""
            counts = np.diff(bounds)[units]
            return ranges(bounds[units], counts), counts, offsets(counts)[:-1] - bounds[units]

        every = np.arange(len(self.bounds))
        (cells, sizes, cell_moves), groups = taken(self.bounds), []
        _, numbers, component_moves = taken(np.searchsorted(self.unit_of, every))
        for of_cell, component, first in self.groups:
            own, counts, moves = taken(np.searchsorted(self.unit_of[component], every))
            of_cell, component = of_cell[cells] + moves.repeat(sizes), component[own] + component_moves.repeat(counts)
            groups.append(Groups(of_cell, component, first[own] + cell_moves.repeat(counts)))
        begins = None if self.begins is None else self.begins[cells]
        return Pattern(self.groupings, groups, offsets(sizes), np.arange(len(units)).repeat(numbers), begins)

    @cached_property
    def alone(self) -> list[Pattern]:
        """Each grouping with the others' effects held, so that each of its groups is a component."""
        return [
            Pattern(
                [one._replace(effects=slice(0, one.size))],
                [own._replace(component=np.arange(len(own.first)))],
                self.bounds,
                self.unit_of[own.component],
            )
            for one, own in zip(self.groupings, self.groups, strict=True)
        ]

    def block(self, vector: np.ndarray, grouping: int) -> np.ndarray:
        """(effects, groups, …): a view of one grouping's part."""
        own = vector[self.starts[grouping] : self.starts[grouping + 1]]
        return own.reshape(-1, self.counts[grouping], *vector.shape[1:])

    def along(self, loadings: Floats, standard: Floats) -> Floats:
        """(predictors, cells): how these standard effects move the predictors."""
        return np.asarray(np.einsum("jen,en->jn", loadings, standard[self.at]))

    def gathered(self, loadings: Floats, by_predictors: Floats) -> Floats:
        """Slopes by the standard effects, from those by the cells' predictors."""
        by_cell = np.einsum("jen,jn->en", loadings, by_predictors)
        return np.hstack([self.by_group(by_cell[one.effects], i).ravel() for i, one in enumerate(self.groupings)])

    @cached_property
    def _runs(self) -> list[Ints | None]:
        """For each grouping, where its stretches of one group's cells begin, if summing those first is quicker."""
        firsts = (np.flatnonzero(np.diff(own.of_cell, prepend=-1)) for own in self.groups)
        return [first if _LONG_RUN * len(first) < len(self.component_of_cell) else None for first in firsts]

    def by_group(self, by_cell: Floats, grouping: int) -> Floats:
        """Sums along the last axis."""
        of_cell, count = self.groups[grouping].of_cell, self.counts[grouping]
        if (runs := self._runs[grouping]) is not None:
            by_cell, of_cell = np.add.reduceat(by_cell, runs, axis=-1), of_cell[runs]
        sums = [sums_by(of_cell, x, count) for x in by_cell.reshape(-1, len(of_cell))]
        return np.reshape(sums, (*by_cell.shape[:-1], count))

    def by_component(self, by_cell: Floats | None, by_effect: Floats | None) -> Floats:
        parts = ((self.component_of_cell, by_cell), (self.owner, by_effect))
        return sum((sums_by(owner, x, len(self.unit_of)) for owner, x in parts if x is not None), np.zeros(1))

    @cached_property
    def places(self) -> tuple[Ints, Ints]:
        """For each standard effect, its place among its unit's, and that unit."""
        return numbered_within(self.unit_of[self.owner]), self.unit_of[self.owner]

    @cached_property
    def shapes(self) -> Ints:
        """(2, components): the numbers of leading effects, and of the rest."""
        leading = self.groupings[self.lead].size * np.bincount(self.groups[self.lead].component)
        return np.array([leading, np.bincount(self.owner) - leading])

    @cached_property
    def _packing(self) -> tuple[list[Batch], Ints, Ints]:
        """The batches; and for each standard effect, where its row begins in a flat array, and its column."""
        own = self.block(np.arange(self.size), self.lead)
        lead, rest = own.T.ravel(), np.delete(np.arange(self.size), own.ravel())
        column, row, batches = np.zeros(self.size, np.int64), np.zeros(self.size, np.int64), list[Batch]()
        column[lead], column[rest] = numbered_within(self.owner[lead]), numbered_within(self.owner[rest])
        kinds = np.unique([100, 1] @ np.ceil(2 * np.log2(self.shapes)), return_inverse=True)[1]
        ends = [0, 0]
        for kind in range(kinds.max() + 1):
            components = np.flatnonzero(kinds == kind)
            width, parts = self.shapes[1, components].max(), []
            for side, effects in enumerate((lead, rest)):
                effects, height = effects[kinds[self.owner[effects]] == kind], self.shapes[side, components].max()
                table = np.full((len(components), height), self.size)
                line = np.searchsorted(components, self.owner[effects])
                table[line, column[effects]] = effects
                row[effects] = ends[side] + (line * height + column[effects]) * width
                parts.append((table, slice(ends[side], ends[side] + table.size * width)))
                ends[side] = parts[-1][1].stop
            batches.append(Batch(components, parts[0][0], parts[1][0], parts[0][1], parts[1][1]))
        return batches, row, column

    @property
    def batches(self) -> list[Batch]:
        return self._packing[0] if len(self.others) else []

    @property
    def packed(self) -> tuple[Ints, Ints]:
        return self._packing[1:]

    @cached_property
    def entries(self) -> tuple[Ints, Ints]:
        """(effects, other effects, cells): the flat places of each cell's entries, in the cross and square blocks."""
        row, column = self.packed
        columns = column[self.at[self.others]]
        return row[self.at[self.leading]][:, None] + columns, row[self.at[self.others]][:, None] + columns

    @cached_property
    def sequence_of_cell(self) -> Ints:
        return np.arange(self.at.shape[1]) if self.begins is None else self.begins.cumsum() - 1

    @cached_property
    def own_directions(self) -> Ints:
        """(effects, cells): the number of each among those that the cell's sequence meets. Steady ones keep theirs."""
        found: Ints = np.indices(self.at.shape)[0]
        is_steady = np.repeat(self.steady, [one.size for one in self.groupings])
        met, which = np.unique(self.sequence_of_cell * self.size + self.at[~is_steady], return_inverse=True)
        free = np.delete(np.arange(len(met) + len(found)), np.flatnonzero(is_steady))
        found[~is_steady] = free[numbered_within(met // self.size)][which].reshape(-1, found.shape[1])
        return found

    @cached_property
    def directions(self) -> int:
        return int(self.own_directions.max()) + 1 if self.is_coupled else len(self.at)

    @cached_property
    def other_directions(self) -> Ints:
        return np.delete(np.arange(self.directions), self.leading)

    @cached_property
    def reached_entries(self) -> Ints:
        """(other effects, other directions, cells): flat places in the square. One that is not used has any."""
        if not self.is_coupled:
            return self.entries[1]
        (row, column), sequence = self.packed, self.sequence_of_cell
        columns = np.zeros((self.directions, sequence[-1] + 1), np.int64)
        columns[self.own_directions, sequence] = column[self.at]
        return np.asarray(row[self.at[self.others]][:, None] + columns[self.other_directions].take(sequence, 1))


def _components(groups: Sequence[Ints]) -> Ints:
    """For each cell. They are numbered in the order of the first grouping."""
    if len(groups) == 1:
        return groups[0]
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    starts = offsets(np.array([own.max() + 1 for own in groups]))
    ends = np.concatenate([own + start for own, start in zip(groups[1:], starts[1:], strict=False)])
    links = coo_array((np.ones(len(ends), bool), (np.tile(groups[0], len(groups) - 1), ends)), (starts[-1],) * 2)
    labels = connected_components(links, directed=False)[1][: starts[1]]
    return np.unique(np.unique(labels, return_index=True)[1][labels], return_inverse=True)[1][groups[0]]
