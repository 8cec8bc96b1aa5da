"""A likelihood on a sample, as an objective for the solver."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from likelier.arrays import Floats, Ints, offsets, ranges
from likelier.density.routines import Routines, Variant, routines_of
from likelier.graph.expr import INFINITY, Expr, where
from likelier.kernel.lowering import operations
from likelier.kernel.routine import Routine, Rows, Workspace
from likelier.kernel.run import run
from likelier.model.convexity import has_one_peak
from likelier.model.likelihood import COPIES, STARTS_SEQUENCE, Likelihood
from likelier.model.relaxation import relaxation_of
from likelier.model.sample import Sample
from likelier.model.scales import hints
from likelier.model.subsample import pooled, subsample
from likelier.optimize.newton import EPSILON
from likelier.optimize.objective import Objective, layout

# A unit longer than this is always cut into chunks, each a lane. Their size depends on its length alone.
_LONGEST_LANE = 20_000
_LONGEST_CHUNK = 2024
# As a share of the largest response. The solver takes smaller residuals for an exact fit.
_LEAST_SD = 1e-9
# What it costs, in nanoseconds, to come back to Python after every evaluation.
_OVERHEAD = 80_000
# The first subsample that is searched has this many rows, or fewer if they would take longer than this.
_SUBSAMPLE_ROWS, _SUBSAMPLE_NANOSECONDS = 1000, 200_000


class Problem(Objective):
    """The kernel sums over `_summed`: the sample, or its distinct rows with their copies."""

    def __init__(self, likelihood: Likelihood, sample: Sample) -> None:
        self.likelihood = likelihood
        self.variant: Variant = "smoothed"
        relaxation = relaxation_of(likelihood)
        families = [one.family for one in likelihood.observations]
        self.has_edges, self.has_kinks = bool(relaxation.edges), bool(relaxation.kinks)
        self.has_scoring = bool(likelihood.scoring)
        self.is_bounded = likelihood.squares or all(family.discrete for family in families)
        self.has_spikes = any(family.has_spikes for family in families)
        self.has_one_minimum = has_one_peak(likelihood)
        self.space, sizes = hints(likelihood, sample)
        self.constants = np.append(sizes, _least_variance(likelihood, sample))
        self._set_rows(sample)
        self._set_units()
        # With one minimum there is no search to repay the pooling.
        is_poolable = not (self.has_one_minimum or likelihood.structure.states or likelihood.structure.effects)
        if is_poolable and (distinct := pooled(sample)):
            self._sum_over(distinct)

    def _set_rows(self, sample: Sample) -> None:
        self.sample = sample
        self._sum_over(sample)

    def _sum_over(self, sample: Sample) -> None:
        self._summed = sample
        self.cost = 30 + _cost_per_row(self.likelihood) * len(sample) / len(sample.counts)
        self._longest = int(sample.counts.max())
        self._chunks: tuple[Ints, Ints] | None = None

    def _set_units(self) -> None:
        likelihood, sample = self.likelihood, self.sample
        spans = np.array([parameter.range for parameter in likelihood.parameters]).reshape(-1, 2)
        self.lower, self.upper = np.repeat(spans.T[:, :, None], len(sample.counts), axis=2)
        for box in likelihood.boxes:
            bounds, tightest = (self.upper, np.fmin) if box.is_upper else (self.lower, np.fmax)
            end = where(box.limit.applies, box.end, INFINITY if box.is_upper else -INFINITY)
            bounds[box.parameter] = tightest(bounds[box.parameter], sample.per_unit(end, tightest))
        self.trials = sample.per_unit(likelihood.trials)
        self.noise = 2 * EPSILON * self.trials

    def on(self, sample: Sample, units: Ints) -> Problem:
        """The same model on other rows, such as resamples. Each new unit takes its hints from the one in `units`."""
        other = copy.copy(self)
        other.space = self.space.of_units(units)
        other._set_rows(sample)
        other._set_units()
        return other

    @property
    def rounding_variance(self) -> float:
        """The mean squared residual of a least-squares fit that rounding alone can explain."""
        return float(self.constants[-1] * (16 * EPSILON / _LEAST_SD) ** 2)

    def parameter_values(self, points: Floats) -> dict[Expr, Floats]:
        return dict(zip(self.likelihood.parameters, points, strict=True))

    def row_values(self, roots: Sequence[Expr], points: Floats) -> Floats:
        """(expressions, rows), with each unit at its column of `points`."""
        return self.sample.values(roots, self.parameter_values(points), self.likelihood.states)

    def unit_sums(self, roots: Sequence[Expr], points: Floats) -> Floats:
        """(expressions, units): `row_values` summed."""
        if self.likelihood.structure.effects:
            return np.add.reduceat(self.row_values(roots, points), self.sample.bounds[:-1], axis=1)
        return self.sample.sums(roots, self.parameter_values(points), self.likelihood.states)

    @property
    def routines(self) -> Routines:
        return routines_of(self.likelihood, self.variant, COPIES in self._summed.columns)

    @property
    def slots(self) -> int:
        return self.routines.rows.slots

    def _rows(self, first: Ints, count: Ints) -> Rows:
        return Rows([self._summed.column(x) for x in self.routines.columns], self.constants, first, count)

    def stages(self, units: Ints) -> tuple[Sequence[Routine], Rows] | None:
        # A block of lanes is as slow as its slowest, so where inner loops make lanes costly, each fills its own blocks.
        if self._longest > _LONGEST_LANE or self.cost * max(16 - len(units), 0.1) > _OVERHEAD:
            return None
        return self.routines.stages, self._rows(self._summed.bounds[units], self._summed.counts[units])

    def evaluate(self, workspace: Workspace, units: Ints) -> None:
        if whole := self.stages(units):
            run(whole[0], workspace, whole[1])
            return
        cuts, first_chunk = self._chunks = self._chunks or self._cut()
        number = first_chunk[units + 1] - first_chunk[units]
        routines, at = self.routines, layout(self.size)
        inputs, sums = slice(at.trial.start, at.evaluation.start), list(routines.rows.writes)
        at_once = max(1, 500_000 // (workspace.slots * int(number.max(initial=1))))
        for begin in range(0, len(units), at_once):
            lanes = slice(begin, begin + at_once)
            chunks = ranges(first_chunk[units[lanes]], number[lanes])
            parts = Workspace(workspace.slots, len(chunks))
            parts.values[inputs] = np.repeat(workspace.values[inputs, lanes], number[lanes], axis=1)
            run([routines.rows], parts, self._rows(cuts[chunks], cuts[chunks + 1] - cuts[chunks]))
            with np.errstate(all="ignore"):
                workspace.values[sums, lanes] = np.add.reduceat(parts.values[sums], offsets(number[lanes])[:-1], axis=1)
        if routines.closing:
            run([routines.closing], workspace, self._rows(units, units))

    def _cut(self) -> tuple[Ints, Ints]:
        """Where the chunks begin, and which is the first of each unit. A sequence is never cut."""
        sample = self._summed
        length = np.clip(-(-sample.counts // 64), 24, _LONGEST_CHUNK)
        number = -(-sample.counts // length)
        cuts = np.repeat(sample.bounds[:-1], number) + ranges(0 * number, number) * np.repeat(length, number)
        if STARTS_SEQUENCE in sample.columns:
            cuts = sample.sequences[np.searchsorted(sample.sequences, cuts)]
        cuts = np.append(cuts, len(sample))
        cuts = cuts[np.append(True, cuts[1:] > cuts[:-1])]
        return cuts, np.searchsorted(cuts, sample.bounds)

    def _as(self, variant: Variant) -> Problem:
        other = copy.copy(self)
        other.variant = variant
        other.has_edges = self.has_edges and variant == "edges"
        other.has_kinks = self.has_kinks and variant == "no barrier"
        other.has_scoring = self.has_scoring and variant != "violation"
        return other

    def without_barrier(self) -> Problem:
        return self._as("no barrier") if self.has_edges else self

    def with_sharp_kinks(self) -> Problem:
        return self._as("edges") if self.has_kinks else self

    def values_only(self) -> Problem:
        return self._as("values")

    def violation(self) -> Problem | None:
        return self._as("violation") if self.likelihood.limits else None

    def subsampled(self, level: int) -> Problem | None:
        affordable = int(_SUBSAMPLE_NANOSECONDS / _cost_per_row(self.likelihood))
        wanted = max(min(max(_SUBSAMPLE_ROWS, 100 * self.size), affordable), 30 * self.size) * 8**level
        if len(self._summed) < 4 * wanted * self.units:
            return None
        other, few = copy.copy(self), subsample(self.likelihood, self.sample, wanted)
        # Copies of 1 spare compiling the routines again.
        other._set_rows(few.with_columns({COPIES: np.ones(len(few))}) if COPIES in self._summed.columns else few)
        return other if 2 * len(few) < len(self._summed) else None


@lru_cache(maxsize=128)
def _cost_per_row(likelihood: Likelihood) -> float:
    size = min(len(likelihood.parameters), 30)
    return 0.8 + 0.05 * operations(likelihood.roots) * (1 + size / 3) + 0.05 * size**2 * (1 + len(likelihood.states))


def _least_variance(likelihood: Likelihood, sample: Sample) -> float:
    if not likelihood.squares:
        return 0.0
    responses = (sample.columns[one.response] for one in likelihood.observations)
    largest = max(float(np.fmax(np.fmax.reduce(y), -np.fmin.reduce(y))) for y in responses)
    return (_LEAST_SD * min(largest, 1e160)) ** 2 if largest > 1e-140 else 1e-20


def summed_loss(problem: Problem, points: Floats) -> Floats:
    """Per unit, by NumPy. For least squares this is the SSE, of which the solver has only a padded log."""
    return np.asarray(problem.unit_sums([problem.likelihood.loss], points)[0])
