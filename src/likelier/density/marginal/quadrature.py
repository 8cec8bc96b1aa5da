"""The marginal likelihood as a sum over each group's nodes by fixed rules."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.density.hierarchical import Posterior
from likelier.density.marginal.groups import EXACT, Grouped, Nodes
from likelier.density.marginal.integrals import differentiated, find_peaks, integrals, posterior
from likelier.density.marginal.routines import conditional
from likelier.kernel.lowering import operations
from likelier.model.likelihood import Likelihood
from likelier.model.rules import rule
from likelier.model.sample import Sample
from likelier.optimize.objective import layout
from likelier.tables.table import Table

_SUBSAMPLE_GROUPS = 60


class Placement(NamedTuple):
    """For each group, the level of its rule, and the standard effects from which its peak is sought."""

    levels: Ints
    anchors: Floats

    def of(self, groups: Ints) -> Placement:
        return Placement(self.levels[groups], self.anchors[:, groups])


class Quadrature(Grouped):
    """All groups start on the coarsest rule, and are refined towards the `tolerance`."""

    def __init__(self, likelihood: Likelihood, sample: Sample, table: Table) -> None:
        self._cost_per_row = 1 + 0.1 * operations(likelihood.roots) * (1 + len(likelihood.states))
        super().__init__(likelihood, sample, table)
        is_rough = self.effects_meet_kinks or self.effects_meet_tests
        self.tolerance = 1e-2 if is_rough else 1e-4 if self.dimensions == 3 or self.effects_meet_edges else 1e-6
        self.harmless_error = max(EXACT, self.tolerance)

    def _set_groups(self, sample: Sample) -> None:
        super()._set_groups(sample)
        self._place(self.coarsest)

    @property
    def coarsest(self) -> Placement:
        count = len(self.groups.counts)
        return Placement(np.zeros(count, np.int64), np.zeros((self.dimensions, count)))

    def _place(self, placement: Placement) -> None:
        self.placement = placement
        self.cost = float(self.costs(placement.levels).sum()) / len(self.group_counts)

    def placed(self, placement: Placement) -> Self:
        other = copy.copy(self)
        other._place(placement)
        return other

    def costs(self, levels: Ints, groups: Ints | slice = slice(None)) -> Floats:
        """Roughly the nanoseconds that each group takes with its rule at these levels."""
        sizes = np.array([rule(self.dimensions, level).size for level in range(levels.max() + 1)])
        variables = len(self.likelihood.parameters) + self.dimensions
        per_node = self._cost_per_row * self.groups.counts[groups] + 30 + 1.5 * variables**2
        return np.asarray(1000 + per_node * (sizes[levels] + 2 * self.dimensions + 4))

    def by_group(self, points: Floats, units: Ints, smoothing: Floats | float = 0.0) -> Floats:
        integrands, placement = self.integrands(points, units, smoothing), self.placement.of(self.groups_of(units))
        peaks = find_peaks(integrands, placement.anchors)
        # One group without a valid point settles the lane.
        valid = np.repeat(self.per_lane(peaks.height, units) < np.inf, self.group_counts[units])
        size = conditional(self.likelihood, "full").size - self.dimensions
        entries = np.full((layout(size).smoothing_slope, len(integrands)), np.nan)
        for level, chosen in by_level(placement.levels, valid):
            entries[:, chosen] = differentiated(integrands[chosen], peaks.of(chosen), rule(self.dimensions, level))
        return entries

    def losses(self, points: Floats, units: Ints, finer: bool = False) -> Floats:
        """The objective without derivatives, by its own rules or by those that serve as their check."""
        found = []
        for lanes in self.lanes_at_once(units):
            integrands = self.integrands(points[:, lanes], units[lanes])
            levels, anchors = self.placement.of(self.groups_of(units[lanes]))
            peaks, each = find_peaks(integrands, anchors), np.full(len(integrands), np.inf)
            for level, chosen in by_level(levels + finer, peaks.height < np.inf):
                each[chosen] = integrals(integrands[chosen], peaks.of(chosen), rule(self.dimensions, level))
            found.append(self.per_lane(each, units[lanes]))
        return np.fmin(np.concatenate(found), np.inf)

    def posterior(self, points: Floats) -> Posterior:
        """Of every group's effects, with each unit at its column of `points`."""
        integrands = self.integrands(points, np.arange(self.units))
        peaks = find_peaks(integrands, self.placement.anchors)
        moments = np.full((2, self.dimensions, len(integrands)), np.nan)
        for level, chosen in by_level(self.placement.levels, peaks.height < np.inf):
            moments[:, :, chosen] = posterior(integrands[chosen], peaks.of(chosen), rule(self.dimensions, level))
        return Posterior(*moments)

    def nodes_of(self, unit: int) -> list[Nodes]:
        rules = (rule(self.dimensions, int(level)) for level in self.placement.levels[self.groups_of(np.array([unit]))])
        return [Nodes(one.method, one.size) for one in rules]

    def subsampled(self, level: int) -> Quadrature | None:
        """Some whole groups of each unit."""
        wanted = max(_SUBSAMPLE_GROUPS, 8 * self.size) * 8**level
        if self.group_counts.sum() < 3 * wanted * self.units:
            return None
        return self._with_some_groups(wanted)


def by_level(levels: Ints, wanted: Flags) -> Iterator[tuple[int, Ints]]:
    for level in np.flatnonzero(np.bincount(levels[wanted])):
        yield int(level), np.flatnonzero(wanted & (levels == level))
