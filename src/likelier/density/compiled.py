"""The density whose value and derivatives the kernel sums over the rows."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import compress

import numpy as np

from likelier.arrays import Flags, Floats, Ints, offsets, ranges
from likelier.density.chain.form import linear_form
from likelier.density.routines import Routines, Variant, routines_of
from likelier.density.symbolic import Symbolic
from likelier.graph.expr import Expr
from likelier.kernel.lowering import operations
from likelier.kernel.routine import Routine, Rows, Workspace
from likelier.kernel.run import run
from likelier.language import limits
from likelier.model.convexity import has_one_peak
from likelier.model.features import features_of
from likelier.model.likelihood import COPIES, STARTS_SEQUENCE, WEIGHT, Likelihood
from likelier.model.sample import Sample
from likelier.model.scanner import RowScanner
from likelier.model.subsample import FEWEST_POOLED, pooled, subsample
from likelier.model.summing import chunks
from likelier.optimize.objective import Objective, Scanner, Wrapper
from likelier.tables.table import Table

# A unit longer than this is always cut into chunks, each a lane. Their size depends on its length alone.
_LONGEST_LANE = 20_000
_LONGEST_CHUNK = 2024
# What it costs, in nanoseconds, to come back to Python after every evaluation.
_OVERHEAD = 80_000
# The first subsample that is searched has this many rows, or fewer if they would take longer than this.
_SUBSAMPLE_ROWS, _SUBSAMPLE_NANOSECONDS = 1000, 200_000


class Compiled(Symbolic):
    """The kernel sums over `_summed`: the sample, or its distinct rows with their copies."""

    order = 2
    _given: tuple[Expr, ...] = ()

    def __init__(self, likelihood: Likelihood, sample: Sample, table: Table, wholes: Ints | None = None) -> None:
        super().__init__(likelihood, sample, table)
        self.variant: Variant = "smoothed"
        # A prior at odds with the data can add a peak.
        self.has_one_minimum = has_one_peak(likelihood) and not self.priors
        self.has_scoring = bool(likelihood.scoring or linear_form(likelihood))
        if linear_form(likelihood):
            # The EM algorithm's steps are safe from afar, but crawl long before they promise little.
            self.scoring_gain = 1.0
        self._read_hints(sample, wholes)
        self._set_rows(sample)
        # With one minimum there is no search to repay the pooling.
        if not (self.has_one_minimum or likelihood.structure.states) and (distinct := pooled(sample)):
            self._sum_over(distinct)

    def _set_rows(self, sample: Sample, parents: Ints | None = None) -> None:
        super()._set_rows(sample, parents)
        self._sum_over(sample)

    def _sum_over(self, sample: Sample) -> None:
        self._summed = sample
        # A short unit's rows are pooled only in company, which must not widen its search.
        rows = np.where(self.sample.counts < FEWEST_POOLED, self.sample.counts, sample.counts)
        self._costs = 30 + _cost_per_row(self.likelihood) * rows
        self.cost = 2.0 ** round(math.log2(self._costs.mean()))
        self._longest = int(sample.counts.max())
        self._chunks: tuple[Ints, Ints] | None = None

    def loosened(self) -> Compiled:
        """A table of counts is simulated trial by trial. Counted again, it is as quick to refit as it was to fit."""
        if WEIGHT not in self.sample.columns or self.states or not (distinct := pooled(self.sample)):
            return self
        columns = dict(distinct.columns)
        columns[WEIGHT] = columns[WEIGHT] * columns.pop(COPIES)
        other = self.on(Sample(columns, distinct.bounds, distinct.origin), np.arange(self.units))
        # What is held stays held.
        other.lower, other.upper = self.lower, self.upper
        return other

    def alike_in_cost(self) -> list[Ints]:
        octave = np.rint(np.log2(self._costs))
        return [np.flatnonzero(octave == x) for x in np.unique(octave)]

    def sums(self, roots: Sequence[Expr], parameters: dict[Expr, Floats]) -> Floats:
        return self.sample.sums(roots, parameters, self.states)

    @property
    def routines(self) -> Routines:
        return routines_of(self.likelihood, self.variant, COPIES in self._summed.columns, self.order, self._given)

    @property
    def slots(self) -> int:
        return self.routines.rows.slots

    def _rows(self, first: Ints, count: Ints) -> Rows:
        return Rows([self._summed.column(x) for x in self.routines.columns], first, count)

    def stages(self, workspace: Workspace, units: Ints) -> tuple[Sequence[Routine], Rows] | None:
        workspace.values[self.layout.slots + len(self._given) :][: len(self.sizes)] = self.sizes[:, units]
        # A block of lanes is as slow as its slowest, so where inner loops make lanes costly, each fills its own blocks.
        rows, closing, _ = self.routines
        if (
            not isinstance(rows, Routine)
            or self._longest > _LONGEST_LANE
            or self.cost * max(16 - len(units), 0.1) > _OVERHEAD
        ):
            return None
        return [rows, closing] if closing else [rows], self._rows(
            self._summed.bounds[units], self._summed.counts[units]
        )

    def evaluate(self, workspace: Workspace, units: Ints) -> None:
        if whole := self.stages(workspace, units):
            run(whole[0], workspace, whole[1])
            return
        routines = self.routines
        if not isinstance(routines.rows, Routine):
            routines.rows(workspace, self._rows(self._summed.bounds[units], self._summed.counts[units]))
            return
        cuts, first_chunk = self._chunks = self._chunks or self._cut()
        number = first_chunk[units + 1] - first_chunk[units]
        inputs, sums = list(routines.rows.reads.values()), list(routines.rows.writes)
        at_once = max(1, 500_000 // (workspace.slots * int(number.max(initial=1))))
        for begin in range(0, len(units), at_once):
            lanes = slice(begin, begin + at_once)
            own = ranges(first_chunk[units[lanes]], number[lanes])
            parts = Workspace(workspace.slots, len(own))
            parts.values[inputs] = np.repeat(workspace.values[inputs, lanes], number[lanes], axis=1)
            run([routines.rows], parts, self._rows(cuts[own], cuts[own + 1] - cuts[own]))
            with np.errstate(all="ignore"):
                workspace.values[sums, lanes] = np.add.reduceat(parts.values[sums], offsets(number[lanes])[:-1], axis=1)
        if routines.closing:
            run([routines.closing], workspace, self._rows(units, units))

    def _cut(self) -> tuple[Ints, Ints]:
        """Where the chunks begin, and which is the first of each unit. A sequence is never cut."""
        sample = self._summed
        length = np.clip(-(-sample.counts // 64), 24, _LONGEST_CHUNK)
        owners, cuts, _ = chunks(sample.bounds[:-1], sample.counts, length, sample.columns.get(STARTS_SEQUENCE))
        return np.append(cuts, len(sample)), offsets(np.bincount(owners))

    def as_variant(self, variant: Variant) -> Compiled:
        other = copy.copy(self)
        other.variant = variant
        other.has_edges = self.has_edges and variant == "edges"
        other.has_kinks = self.has_kinks and variant == "no barrier"
        other.has_scoring = self.has_scoring and variant != "violation"
        return other

    def without_barrier(self) -> Compiled:
        return self.as_variant("no barrier") if self.has_edges else self

    def with_sharp_kinks(self) -> Compiled:
        return self.as_variant("edges") if self.has_kinks else self

    def up_to(self, order: int) -> Compiled:
        other = self.as_variant("sharp")
        other.order = order
        return other

    def given(self, fixed: Flags, values: Floats, units: Ints) -> Objective | None:
        # Derivatives that are written out cost less than compiling again.
        if self.size <= limits.WRITTEN_OUT:
            return None
        other, free = copy.copy(self), np.flatnonzero(~fixed)
        other._given, other.space = tuple(compress(self.symbols, fixed)), self.space.of_parameters(free)
        other.lower, other.upper = self.lower[free], self.upper[free]
        return _Given(other, units, values)

    def violation(self) -> Compiled | None:
        return self.as_variant("violation") if self.likelihood.limits else None

    def scanner(self, units: Ints, bounds: Floats, start: Floats | None) -> Scanner | None:
        if self.has_one_minimum or not any(features_of(self.likelihood)):
            return None
        return RowScanner(self.likelihood, self.of_units(units).sample, self.space.scale[:, units], bounds, start)

    def subsampled(self, level: int) -> Compiled | None:
        affordable = int(_SUBSAMPLE_NANOSECONDS / _cost_per_row(self.likelihood))
        wanted = max(min(max(_SUBSAMPLE_ROWS, 100 * self.size), affordable), 30 * self.size) * 8**level
        if len(self._summed) < 4 * wanted * self.units:
            return None
        other, few = self._copy(), subsample(self.likelihood, self.sample, wanted)
        # Copies of 1 spare compiling the routines again.
        other.sample = few
        other._sum_over(few.with_columns({COPIES: np.ones(len(few))}) if COPIES in self._summed.columns else few)
        return other if 3 * len(few) < len(self._summed) else None


class _Given(Wrapper):
    """Hands each unit's `values` to routines that take some parameters as inputs."""

    def __init__(self, inner: Compiled, units: Ints, values: Floats) -> None:
        super().__init__(inner, units)
        self.values = values

    def _load(self, workspace: Workspace, units: Ints) -> Ints:
        workspace.values[self.layout.slots :][: len(self.values)] = self.values[:, units]
        return self.inner_units[units]

    def evaluate(self, workspace: Workspace, units: Ints) -> None:
        self.inner.evaluate(workspace, self._load(workspace, units))

    def stages(self, workspace: Workspace, units: Ints) -> tuple[Sequence[Routine], Rows] | None:
        return self.inner.stages(workspace, self._load(workspace, units))


@lru_cache(maxsize=128)
def _cost_per_row(likelihood: Likelihood) -> float:
    size = len(likelihood.parameters)
    if size > limits.WRITTEN_OUT:
        tangents = 0.4 * size * len(form.first) ** 2 if (form := linear_form(likelihood)) else 0.0
        return 20 + 0.5 * operations(likelihood.roots) + 0.03 * size**2 + tangents
    return 0.8 + 0.05 * operations(likelihood.roots) * (1 + size / 3) + 0.05 * size**2 * (1 + len(likelihood.states))
