"""The marginal likelihood as a sum over each group's nodes by fixed rules. Each unit has its own groups."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from likelier.arrays import Flags, Floats, Ints, offsets, ranges, scattered
from likelier.density.hierarchical import Hierarchical, Posterior
from likelier.density.marginal.integrals import Integrands, differentiated, find_peaks, integrals, posterior
from likelier.density.marginal.routines import barriers, conditional
from likelier.graph.expr import ZERO
from likelier.kernel.lowering import operations
from likelier.kernel.routine import Workspace
from likelier.model.hierarchy import varies_by_effect
from likelier.model.likelihood import DRAWN, Likelihood
from likelier.model.relaxation import relaxation_of
from likelier.model.rules import rule
from likelier.model.sample import Sample
from likelier.optimize.descend import evaluate
from likelier.optimize.objective import layout
from likelier.tables.table import Table

_NUMBERS_AT_ONCE = 2_000_000
_SUBSAMPLE_GROUPS = 60


class Placement(NamedTuple):
    """For each group, the level of its rule, and the standard effects from which its peak is sought."""

    levels: Ints
    anchors: Floats

    def of(self, groups: Ints) -> Placement:
        return Placement(self.levels[groups], self.anchors[:, groups])


class Quadrature(Hierarchical):
    """`sample` has the rows by unit, each group's together. `groups` has the same rows with a unit for each group.

    Unit u has the groups from `group_bounds[u]` up to `group_bounds[u + 1]`. All start on the coarsest rule.
    `tolerance` is the error in a unit's log-likelihood at which their refinement aims.
    """

    def __init__(self, likelihood: Likelihood, sample: Sample, table: Table) -> None:
        super().__init__(likelihood, sample, table)
        structure, relaxation = likelihood.structure, relaxation_of(likelihood)
        self._cost_per_row = 1 + 0.1 * operations(likelihood.roots) * (1 + len(likelihood.states))
        self._read_hints(sample)
        self._set_rows(sample)
        walls = (relaxation.row_barrier, relaxation.lone_barrier)
        self.has_edges = any(barriers(likelihood, wall)[0] is not ZERO for wall in walls)
        self.effects_meet_kinks = varies_by_effect(structure, list(relaxation.kinks))
        is_rough = self.effects_meet_kinks or self.effects_meet_tests or self.dimensions > 3
        self.tolerance = 1e-2 if is_rough else 1e-4 if self.dimensions == 3 or self.effects_meet_edges else 1e-6
        self._set_space()

    def _set_rows(self, sample: Sample, parents: Ints | None = None) -> None:
        super()._set_rows(sample, parents)
        self._set_groups(sample)
        self.noise = 8 * self.noise + 1e-13 * self.group_counts

    def _set_groups(self, sample: Sample) -> None:
        self.sample = sample
        vars(self).pop("without_effects", None)
        codes = np.array([sample.columns[key] for key in (*self.hierarchy.keys, DRAWN) if key in sample.columns])
        starts = np.append(True, np.diff(codes).any(axis=0))
        starts[sample.bounds[:-1]] = True
        self.groups = Sample(sample.columns, np.append(np.flatnonzero(starts), len(sample)), sample.origin)
        self.group_bounds = np.searchsorted(self.groups.bounds, sample.bounds)
        self.group_counts = np.diff(self.group_bounds)
        count = len(self.groups.counts)
        self._place(Placement(np.zeros(count, np.int64), np.zeros((self.dimensions, count))))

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

    @property
    def members(self) -> tuple[Ints, Ints]:
        return 0 * self.groups.counts, self.groups.bounds[:-1]

    def groups_of(self, units: Ints) -> Ints:
        return ranges(self.group_bounds[units], self.group_counts[units])

    def per_lane(self, values: Floats, units: Ints, combine: np.ufunc = np.add) -> Floats:
        """The sum, or another reduction, along the last axis, which follows `groups_of(units)`."""
        with np.errstate(all="ignore"):
            return np.asarray(combine.reduceat(values, offsets(self.group_counts[units])[:-1], axis=-1))

    def integrands(self, points: Floats, units: Ints, smoothing: Floats | float = 0.0) -> Integrands:
        """One for each of `groups_of(units)`, at that unit's column of `points`."""
        groups, counts = self.groups_of(units), self.group_counts[units]
        first = self.groups.bounds[groups]
        settings = np.vstack([points, np.broadcast_to(smoothing, len(units)), np.zeros(len(units)), 1 / counts])
        covariates = [self.sample.columns[leaf][first] for leaf in self.hierarchy.covariates]
        inputs = np.vstack([np.repeat(settings, counts, axis=1), *covariates, self.sizes[:-1, units.repeat(counts)]])
        rows = self.groups.counts[groups]
        return Integrands(self.likelihood, self.sample, first, rows, inputs, self.effects_meet_kinks)

    def lanes_at_once(self, units: Ints) -> Iterator[slice]:
        integrands = _NUMBERS_AT_ONCE // (100 * self.dimensions + self.size**2 // 2)
        size = max(1, integrands // int(self.group_counts[units].max(initial=1)))
        return (slice(begin, begin + size) for begin in range(0, len(units), size))

    def evaluate(self, workspace: Workspace, units: Ints) -> None:
        at, slots = layout(self.size), workspace.values
        own = layout(conditional(self.likelihood, "full").size - self.dimensions)
        # Any smoothing is the last variable, so the entries by the parameters come first in each block.
        entries = [0, *range(1, 1 + at.size), *range(own.hessian.start, own.hessian.start + len(at.rows))]
        if own.size > at.size and self.is_smoothed:
            entries += [own.size, *range(entries[-1] + 1, entries[-1] + own.size)]
        for lanes in self.lanes_at_once(units):
            points = slots[at.trial, lanes]
            evaluation = slots[at.evaluation, lanes]
            evaluation[:] = 0.0
            each = self.by_group(points, units[lanes], slots[at.trial_smoothing, lanes] * self.is_smoothed)
            evaluation[: len(entries)] = self.per_lane(each, units[lanes])[entries]
            self._look_past_zero(points, units[lanes], evaluation)
        # What cancels at the nodes does so at the effects' means too, where its error is quick to bound.
        if (plain := self.without_effects).size and not plain.has_one_minimum:
            slots[at.trial_error] = evaluate(plain, slots[at.trial][self.pooled_positions], units).error

    def by_group(self, points: Floats, units: Ints, smoothing: Floats | float = 0.0) -> Floats:
        """The value, gradient and Hessian of each of `groups_of(units)`, with any smoothing as a last variable."""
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

    def _look_past_zero(self, points: Floats, units: Ints, evaluation: Floats) -> None:
        """At an sd of 0, symmetry makes the slope 0 even at a saddle. Give the slopes from a little way inside."""
        at = layout(self.size)
        for spread, partners in zip(self.spreads, self.partners, strict=True):
            if len(lanes := np.flatnonzero(points[spread] == 0)):
                bends = evaluation[at.hessian][at.shape.unpacked[spread]][:, lanes]
                with np.errstate(all="ignore"):
                    inside = np.fmin(0.1 / np.sqrt(np.abs(bends[spread])), 0.1 * self.space.scale[spread, units[lanes]])
                    level = np.abs(evaluation[1 + spread, lanes]) * inside < 1e-10
                    evaluation[1 + spread, lanes] += level * inside * bends[spread]
                    # A correlation of the other sign may let the sd grow.
                    for partner in partners:
                        evaluation[1 + partner, lanes] += ~level * inside * bends[partner]

    def posterior(self, points: Floats) -> Posterior:
        """Of every group's effects, with each unit at its column of `points`."""
        integrands = self.integrands(points, np.arange(self.units))
        peaks = find_peaks(integrands, self.placement.anchors)
        moments = np.full((2, self.dimensions, len(integrands)), np.nan)
        for level, chosen in by_level(self.placement.levels, peaks.height < np.inf):
            moments[:, :, chosen] = posterior(integrands[chosen], peaks.of(chosen), rule(self.dimensions, level))
        return Posterior(*moments)

    def with_sharp_kinks(self) -> Self:
        """One smoothing serves kinks and barrier alike, so with edges the kinks stay rounded."""
        other = copy.copy(self)
        other.has_kinks = self.has_kinks and (self.has_edges or self.effects_meet_kinks)
        return other

    def subsampled(self, level: int) -> Quadrature | None:
        """Some whole groups of each unit."""
        wanted = max(_SUBSAMPLE_GROUPS, 8 * self.size) * 8**level
        if self.group_counts.sum() < 3 * wanted * self.units:
            return None
        kept = [
            begin + np.unique((scattered(wanted) * count).astype(np.int64))
            for begin, count in zip(self.group_bounds, self.group_counts, strict=False)
        ]
        other = self._copy()
        other._set_groups(self.of_groups(np.concatenate(kept), np.array([len(some) for some in kept])))
        return other

    def of_groups(self, groups: Ints, counts: Ints) -> Sample:
        """These groups, which may repeat, as units of these many groups."""
        taken = self.groups.of_units(groups)
        return Sample(
            {**taken.columns, DRAWN: taken.unit_of_row.astype(float)}, taken.bounds[offsets(counts)], taken.origin
        )


def by_level(levels: Ints, wanted: Flags) -> Iterator[tuple[int, Ints]]:
    for level in np.flatnonzero(np.bincount(levels[wanted])):
        yield int(level), np.flatnonzero(wanted & (levels == level))
