"""What the densities with one grouping column share, however they integrate. Each unit has its own groups.

The independent cases are whole groups. A group has one log-likelihood, which its rows share equally.
"""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from likelier.arrays import Flags, Floats, Ints, offsets, ranges, scattered
from likelier.density.base import Cases
from likelier.density.hierarchical import Hierarchical
from likelier.density.marginal.integrals import Integrands
from likelier.density.marginal.routines import barriers
from likelier.density.priors import as_evaluation
from likelier.density.runaway import steepest
from likelier.errors import ModelError
from likelier.graph.expr import ZERO, Expr
from likelier.kernel.routine import Workspace
from likelier.model.hierarchy import varies_by_effect
from likelier.model.likelihood import DRAWN, Likelihood
from likelier.model.relaxation import relaxation_of
from likelier.model.sample import Sample
from likelier.optimize.descend import evaluate
from likelier.optimize.objective import Runs, layout
from likelier.tables.table import Table

# Errors of integration, in log-likelihood units: one that leaves no doubt, and one that leaves no maximum.
EXACT, HOPELESS = 1e-3, 0.5
# An optimum by a rough integration that is this close to the best may yet overtake it.
RIVALRY = 4.0

_NUMBERS_AT_ONCE = 2_000_000


class Nodes(NamedTuple):
    """How one group's integral is taken, and at how many values of its effects."""

    method: str
    size: int


class Grouped(Hierarchical):
    """`sample` has the rows by unit, each group's together. `groups` has the same rows with a unit for each group.

    Unit u has the groups from `group_bounds[u]` up to `group_bounds[u + 1]`. `tolerance` is an error in a unit's
    log-likelihood that is not worth reducing, and one above `harmless_error` may be why a fit failed.
    """

    tolerance: float
    harmless_error: float

    def __init__(self, likelihood: Likelihood, sample: Sample, table: Table) -> None:
        super().__init__(likelihood, sample, table)
        structure, relaxation = likelihood.structure, relaxation_of(likelihood)
        self._read_hints(sample)
        self._set_rows(sample)
        walls = (relaxation.row_barrier, relaxation.lone_barrier)
        self.has_edges = any(barriers(likelihood, wall)[0] is not ZERO for wall in walls)
        self.effects_meet_kinks = varies_by_effect(structure, list(relaxation.kinks))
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
        largest = steepest(self, self.spreads, points, units).repeat(counts)
        return Integrands(self.likelihood, self.sample, first, rows, inputs, self.effects_meet_kinks, largest)

    def lanes_at_once(self, units: Ints) -> Iterator[slice]:
        integrands = _NUMBERS_AT_ONCE // (100 * self.dimensions + self.size**2 // 2)
        size = max(1, integrands // int(self.group_counts[units].max(initial=1)))
        return (slice(begin, begin + size) for begin in range(0, len(units), size))

    def evaluate(self, workspace: Workspace, units: Ints) -> None:
        at, slots = layout(self.size), workspace.values
        for lanes in self.lanes_at_once(units):
            points = slots[at.trial, lanes]
            evaluation = slots[at.evaluation, lanes]
            evaluation[:] = 0.0
            each = self.by_group(points, units[lanes], slots[at.trial_smoothing, lanes] * self.is_smoothed)
            # Any smoothing is the last variable, so the entries by the parameters come first in each block.
            own = layout(at.size + (len(each) > at.smoothing_slope))
            entries = [0, *range(1, 1 + at.size), *range(own.hessian.start, own.hessian.start + len(at.rows))]
            if own.size > at.size and self.is_smoothed:
                entries += [own.size, *range(entries[-1] + 1, entries[-1] + own.size)]
            evaluation[: len(entries)] = self.per_lane(each, units[lanes])[entries]
            if self.priors:
                evaluation += as_evaluation(
                    at, self._prior_jets(points, units[lanes], slots[at.trial_smoothing, lanes])
                )
            self._look_past_zero(points, units[lanes], evaluation)
        # What cancels at the nodes does so at the effects' means too, where its error is quick to bound.
        if (plain := self.without_effects).size and not plain.has_one_minimum:
            slots[at.trial_error] = evaluate(plain, slots[at.trial][self.pooled_positions], units).error

    @abstractmethod
    def by_group(self, points: Floats, units: Ints, smoothing: Floats | float = 0.0) -> Floats:
        """The value, gradient and Hessian of each of `groups_of(units)`, with any smoothing as a last variable."""

    @abstractmethod
    def nodes_of(self, unit: int) -> list[Nodes]:
        """For each of its groups, in a density that `loss_at` has given."""

    @abstractmethod
    def _for_scores(self, points: Floats) -> Grouped:
        """The same, accurate in every group's value and slopes, with each unit at its column of `points`."""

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

    def _onto_zero(self, runs: Runs, held: Flags | None) -> Runs:
        """Set to 0 each sd that is no better than that."""
        for spread in self.spreads:
            sd, reachable = runs.point[spread], (self.lower[spread, runs.units] == 0) & (held is None or ~held[spread])
            if len(lanes := np.flatnonzero(reachable & (sd > 0) & (np.abs(runs.curvature[spread]) * sd**2 < 1e-8))):
                points = runs.point[:, lanes]
                points[spread] = 0.0
                at_zero = evaluate(self, points, runs.units[lanes], runs.smoothing[lanes])
                no_worse = at_zero.value < runs.value[lanes] + 1e-9
                runs = runs.replaced(
                    lanes[no_worse], at_zero.changed(runs.at.converged, runs.converged[lanes])[no_worse]
                )
        return runs

    def with_sharp_kinks(self) -> Self:
        """One smoothing serves kinks and barrier alike, so with edges the kinks stay rounded."""
        other = copy.copy(self)
        other.has_kinks = self.has_kinks and (self.has_edges or self.effects_meet_kinks)
        return other

    def of_groups(self, groups: Ints, counts: Ints) -> Sample:
        """These groups, which may repeat, as units of these many groups."""
        taken = self.groups.of_units(groups)
        return Sample(
            {**taken.columns, DRAWN: taken.unit_of_row.astype(float)}, taken.bounds[offsets(counts)], taken.origin
        )

    def _with_some_groups(self, wanted: int) -> Self:
        """About this many of each unit's, or all that it has."""
        kept = [
            begin + (np.unique((scattered(wanted) * count).astype(np.int64)) if count > wanted else np.arange(count))
            for begin, count in zip(self.group_bounds, self.group_counts, strict=False)
        ]
        other = self._copy()
        other._set_groups(self.of_groups(np.concatenate(kept), np.array([len(some) for some in kept])))
        return other

    def values(self, roots: Sequence[Expr], parameters: dict[Expr, Floats]) -> Floats:
        points = self._points(parameters)
        means = self.refined_near(points, np.arange(self.units)).posterior(points).means
        by_group = self.parameter_values(np.repeat(points, self.group_counts, axis=1))
        return self.groups.values(roots, by_group | dict(zip(self.hierarchy.effects, means, strict=True)), self.states)

    def log_density_gradients(self, parameters: dict[Expr, Floats]) -> Floats:
        points, units, groups = self._points(parameters), np.arange(self.units), self.groups
        jets = self._for_scores(points).by_group(points, units)[: 1 + len(points)]
        return self.shared_by_rows(jets, groups.unit_of_row)

    def cases(self, cluster: str | None = None, whole_sequences: bool = True) -> Cases:
        groups, header = self.groups, self.hierarchy.groupings[0].name
        if cluster is None:
            return Cases(groups.unit_of_row, self.group_bounds, None, f"levels of {header}")
        cases = super().cases(cluster, whole_sequences=False)
        if not np.isin(np.flatnonzero(np.diff(cases.of_row)) + 1, groups.bounds).all():
            raise ModelError(
                f"{cluster} changes within a level of {header}, whose rows share their random effects and cannot "
                f"be parted. Use {header}, or a column that holds whole levels of it."
            )
        return cases
