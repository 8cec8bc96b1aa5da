"""How far Laplace's approximation is off, and what is done about it: rules for its groupings, and then sampling."""

from __future__ import annotations

from functools import cache
from typing import Self

import numpy as np

from likelier.arrays import Floats, Ints, sums_by
from likelier.density.base import Loss
from likelier.density.laplace.approximation import MOST_CORRECTED, Approximation
from likelier.density.laplace.cells import ROWS_AT_ONCE, Cells
from likelier.density.laplace.collapsed import Collapsed, Gridded
from likelier.density.laplace.curvature import Known
from likelier.density.laplace.importance import Gap, sampled_gap
from likelier.density.laplace.integral import BLUNTED, Integral
from likelier.density.laplace.ladder import STRETCHED, finest, grid, rule
from likelier.density.laplace.nested import Nested
from likelier.density.marginal.routines import invalid
from likelier.density.runaway import COMMON, FAR, FURTHEST, steepness
from likelier.model.hierarchy import drawn_effects
from likelier.model.rules import first_fixed
from likelier.model.sample import Sample

# Nanoseconds that the corrections of one evaluation may take, if they are many times the rest; and the check of a fit.
_CORRECTING, _CHECKING = 1e8, 1e8
# The check may always take as long as this many evaluations, since a few dozen draws miss a skewed tail.
# After collapsing, no rule has taken the skew of the rest, and draws must find all of it.
_CHECKED_FOR = {Integral: 8, Nested: 8, Collapsed: 40, Gridded: 40}
# The error in the log-likelihood at which one grouping's rule aims. With several, more than this is left anyway.
_AIM, _CROSSED_AIM = 1e-4, 0.02
# The share by which an sd is moved, for the slope of what sampling finds.
_SHRUNK = 0.1
# An error of sampling that grows by this factor in such a move shows a breakdown.
_WILD = 3.0
# In log-likelihood units. An approximation that is off by less cannot move an estimate by much of its error.
BIASING = 0.1
# Nested rules serve up to this many effects in a row, aim at this error, and end where Gauss–Hermite's do.
_MOST_NESTED, _NESTED_AIM, _FINEST_NESTED = 3, 2e-3, 3
# The widths of rounding are narrowed this often, and stay if they change by less than this share.
_NARROWINGS, _SAME_WIDTH = 3, 0.15
# In ordinary sizes: the least sd that they follow; one as good as 0; and that for which its rule is then chosen.
_LEAST_SPREAD, _VANISHED, _TRIED_SPREAD = 0.1, 0.03, 0.5


class Corrected(Approximation):
    """Its `offset` is what importance sampling adds, which a refit that `is_loose` does without."""

    is_loose = False

    @property
    def is_corrected(self) -> bool:
        return self.likelihood.structure.integration == "auto" and not self.predictors.is_exact

    @property
    def _is_by_rules(self) -> bool:
        """Whether rules take the whole integral, so that finer ones are all the check that it needs."""
        return self.kind is Nested and self.predictors.is_smooth

    def _set_rows(self, sample: Sample, parents: Ints | None = None) -> None:
        super()._set_rows(sample, parents)
        self._gaps: dict[tuple[object, ...], Gap] = {}

    @property
    def natural(self) -> Self:
        natural, spreads = super().natural, np.union1d(self.spreads, self.factors.places)
        if natural is not self and self.is_corrected and self.is_bounded:
            furthest = FURTHEST * natural.space.scale[spreads]
            natural.lower[spreads] = np.maximum(natural.lower[spreads], -furthest)
            natural.upper[spreads] = np.minimum(natural.upper[spreads], furthest)
        return natural

    def steepness(self, points: Floats, units: Ints) -> Floats:
        """The largest sd in ordinary sizes, if it can turn integrands into cliffs. In natural coordinates."""
        largest = steepness(self, self.spreads, self.factors.outwards(points), units)
        return largest * (self.is_corrected and self.is_bounded)

    def loosened(self) -> Self:
        return self.changed(is_loose=True)

    def around(self, points: Floats, found: Floats | None) -> Self:
        """As a fit that `found` these values at each unit's point ended, and anchored there once a run needs that."""
        natural, units = self.factors.inwards(points, 0.0), np.arange(self.units)
        ruled = self.ruled_at(natural, units)
        if found is None:
            ruled = ruled.sampled_at(natural, units)
        elif self.is_corrected and not ruled._is_by_rules:
            ruled = ruled.changed(
                offset=np.nan_to_num(found - ruled.natural.losses(natural, units), posinf=0, neginf=0)
            )
        return ruled.changed(_anchor=cache(lambda: ruled.anchored(natural, units).anchor))

    def _off_zero(self, points: Floats, units: Ints, share: float = _VANISHED) -> Floats:
        """In natural coordinates. A factor's column of zeros has no slope, however much there is to gain."""
        natural, sds = self.factors.inwards(points, 0.0), self.factors.sds
        natural[sds] = np.maximum(natural[sds], share * np.maximum(self.space.scale[sds][:, units], points[sds]))
        return natural

    def rounded_at(self, points: Floats, units: Ints) -> Self:
        """With widths that are the sds which they leave to the kinks' gaps. The points are in natural coordinates.

        They begin as those of the effects' own distribution. Effects that hardly vary count as varying a little, or
        the parameters would meet the kinks sharp.
        """
        if self.predictors.is_smooth:
            return self
        points, cells = self._off_zero(self.factors.outwards(points), units, _LEAST_SPREAD), self._stack(units)
        found = self._blur(cells, points, *cells.design(points), np.eye(self.dimensions)[:, :, None])
        widths, plain = self.widths.copy(), self if self.kind is Gridded else self._plain
        for turn in range(_NARROWINGS + 1):
            widths[:, units] = np.where(found > 0, BLUNTED * found, widths[:, units])
            each = plain.changed(widths=widths, _stacks={}).integrals(points, units) if turn < _NARROWINGS else ()
            parts = [self._blur(x.cells, x.points, x.eta, x.loadings, x.precision.covariances) for _, x in each]
            found = np.hstack(parts) if parts else found
        if np.allclose(widths, self.widths, _SAME_WIDTH, 0.0):
            return self
        return self._reruled(widths=widths, _stacks={}, _gaps={})

    def _blur(self, cells: Cells, points: Floats, eta: Floats, loadings: Floats, covariances: Floats) -> Floats:
        """On a grid it is the spacing, unless the leading effect varies too little to smooth the kink for the rest."""
        if self.kind is not Gridded:
            return cells.blur(points, eta, loadings, covariances)
        is_lead = np.arange(self.dimensions) == self.pattern.leading.start
        parts = np.diag(1.0 * is_lead)[:, :, None], covariances * np.outer(~is_lead, ~is_lead)[:, :, None]
        lead, rest = (np.nan_to_num(cells.blur(points, eta, loadings, x)) for x in parts)
        return np.asarray(np.maximum(np.ptp(grid(self.levels[0]).nodes[0, :2]) * lead, BLUNTED * rest - lead) / BLUNTED)

    @property
    def _plain(self) -> Self:
        return self.changed(kind=Integral, levels=(-1,) * len(self.levels))

    def ruled_at(self, points: Floats, units: Ints) -> Self:
        """With widths and rules that suit these points, which are in natural coordinates."""
        if gridded := self._gridded_at(points, units):
            return gridded
        own = self._plain._reruled() if self.kind is Gridded else self
        return own.rounded_at(points, units)._with_rules(points, units)

    def _gridded_at(self, points: Floats, units: Ints) -> Self | None:
        """On the coarsest grid that serves, if the leading effect moves a kink and that grid can be afforded."""
        pattern = self.pattern
        if not (self.is_corrected and self.predictors.kinks_moved[:, pattern.lead].any() and pattern.batches):
            return None
        if pattern.groupings[pattern.lead].size > 1 or pattern.is_coupled or self.is_wide:
            return None
        is_steep = (self.steepness(points, units) > FAR).all()
        ruled = self if self.kind is Gridded else self._reruled(kind=Gridded, levels=(0,) * len(self.levels))
        ruled = ruled.rounded_at(points, units)
        while ruled.cost < _CORRECTING and not is_steep:
            shapes = [x.shape for _, x in ruled.integrals(points, units) if isinstance(x, Gridded)]
            if all(x.is_resolved for x in shapes):
                # Nested rules take the rest exactly, but see only one peak.
                is_needed = self._best_kind is not Nested or any(x.has_rivals for x in shapes)
                return ruled.rounded_at(points, units) if is_needed else None
            ruled = ruled._reruled(levels=tuple(level + 1 for level in ruled.levels))
        return None

    def _with_rules(self, points: Floats, units: Ints) -> Self:
        """Each grouping's rule is made finer for as long as that changes the value, and can be afforded."""
        if not self.is_corrected:
            return self
        is_steep = (self.steepness(points, units) > FAR).all() or max(self.levels) >= STRETCHED
        if self._best_kind is not Integral and not is_steep:
            return self._finest_at(points, units)
        levels, pattern, plain = list(self.levels), self.pattern, self._plain
        aim, budget = _AIM if len(levels) == 1 else _CROSSED_AIM, max(_CORRECTING, 4 * plain.cost)
        # At an sd of 0 a rule adds nothing, and yet it may decide whether the likelihood rises from there.
        points, scale = points.copy(), self.space.scale[sds := self.factors.sds][:, units]
        is_vanished = (np.abs(points[sds]) < _VANISHED * scale) & (not is_steep)
        points[sds] = np.where(is_vanished, _TRIED_SPREAD * scale, points[sds])
        for _, integral in plain.integrals(points, units):
            for index, grouping in sorted(enumerate(pattern.groupings), key=lambda pair: -pattern.counts[pair[0]]):
                if is_steep and 1 < grouping.size <= MOST_CORRECTED and index == pattern.lead and not self.is_wide:
                    leapt = [first_fixed(grouping.size) if i == index else level for i, level in enumerate(levels)]
                    is_common = abs(integral.height.sum()) < COMMON * integral.pattern.counts[index]
                    levels = leapt if is_common and plain.cost_at(leapt) <= budget else levels
                value = _added(integral, index, levels[index])
                while (
                    pattern.steady[index] and grouping.size <= MOST_CORRECTED and levels[index] < finest(grouping.size)
                ):
                    raised = [level + (i == index) for i, level in enumerate(levels)]
                    if plain.cost_at(raised) > budget:
                        break
                    finer = _added(integral, index, raised[index])
                    # Beside a cliff, coarse rules agree in missing the tail.
                    is_doubted = (
                        is_steep and grouping.size == 1 and levels[index] < STRETCHED and np.abs(finer).max() > aim
                    )
                    is_doubted |= levels[index] < self._least_level(grouping.size) - 1
                    allowed = aim * np.maximum(1, np.abs(finer) * (len(levels) > 1 and not is_steep))
                    if not (is_doubted or (np.abs(finer - value) > allowed).any()):
                        break
                    levels, value = raised, finer
        return self if tuple(levels) == self.levels else self._reruled(kind=Integral, levels=tuple(levels))

    def _least_level(self, size: int) -> int:
        """Of the rule that checks a grouping's. Only close nodes see a kink, and far ones may agree by chance."""
        return 0 if self.predictors.is_smooth else 4 - size

    def _reruled(self, **attributes: object) -> Self:
        Known.within(anchor := self.anchor.copy(), self.size).keep_only_the_shape()
        return self.changed(_anchor=lambda: anchor, **attributes)

    @property
    def _best_kind(self) -> type[Integral]:
        """Where the groupings' effects only add up, their joint mode serves, and each grouping can have a rule."""
        inner, outer = self.pattern.groupings[self.pattern.lead].size, self.pattern.shapes[1].max()
        if outer == 0 or self.is_wide or inner > MOST_CORRECTED or self.pattern.is_coupled:
            return Integral
        if inner + outer <= _MOST_NESTED:
            return Nested
        return Collapsed if self.predictors.multiplies_groupings else Integral

    @property
    def _finer(self) -> Self:
        return self.changed(kind=self._best_kind, levels=tuple(level + 1 for level in self.levels))

    def _finest_at(self, points: Floats, units: Ints) -> Self:
        """For the best kind of integral. The rest may count for nothing here and much near by, so a rule is used."""
        ruled = (self._finer if self.kind is Integral else self).natural
        budget, value = max(_CORRECTING, 5 * ruled.cost_at([0])), ruled.losses(points, units)
        while True:
            gap = np.nan_to_num(np.abs((finer := ruled._finer.losses(points, units)) - value), posinf=0.0).max()
            if gap < _NESTED_AIM or ruled._finer.cost > budget or ruled.levels[0] == _FINEST_NESTED:
                break
            ruled, value = ruled._finer, finer
        if ruled.levels == self.levels:
            return self
        slack = 0.1 * gap + 1e-7
        noise = self.noise - self.inconsistency + slack
        return self._reruled(kind=ruled.kind, levels=ruled.levels, inconsistency=slack, noise=noise)

    def _gap_at(self, points: Floats, units: Ints) -> Gap:
        """At points in natural coordinates, without the `offset`. It is kept for the verdict and the notes."""
        key = (points.tobytes(), units.tobytes(), self.levels, self.kind)
        if key not in self._gaps:
            self._gaps[key] = self._measured_gap(points, units)
        return self._gaps[key]

    def _measured_gap(self, points: Floats, units: Ints) -> Gap:
        # At an sd's limit, normal draws fall off the cliffs and the other groupings count for nothing.
        is_fixed = any(one and one.is_fixed for one in self.rules_at(self.levels))
        if self._is_by_rules or is_fixed or (self.steepness(points, units) > FURTHEST / 2).all():
            finer = self.natural.changed(levels=tuple(level + (level >= 0) for level in self.levels))
            gap = self.natural.losses(points, units) - finer.losses(points, units)
            return Gap(gap, np.abs(gap))
        lead, rows = self.pattern.lead, len(self.sample) / self.units
        size, affordable = (
            self.pattern.groupings[lead].size,
            max(_CHECKING, _CHECKED_FOR[self.kind] * self.cost)
            / (rows * self.predictors.cost * len(units) ** 0.5 + 3e4),
        )
        level = max(self.levels[lead] + 1, self._least_level(size), 1)
        checking = grid(level) if self.kind is Gridded else rule(size, level) if size <= MOST_CORRECTED else None
        gaps = [sampled_gap(one, checking, affordable) for _, one in self.integrals(points, units)]
        return Gap(*np.hstack(gaps))

    def sampled_at(self, points: Floats, units: Ints) -> Self:
        """With the value corrected at these points in natural coordinates, where sampling shows by how much."""
        if not self.is_corrected or self.is_loose:
            return self
        written = self.factors.outwards(points)
        offset, (gap, error) = self.offset.copy(), self._gap_at(self.factors.inwards(written, 0.0), units)
        offset[units] = np.where(np.abs(gap) > error, -gap, 0.0)
        return self.changed(offset=offset)

    def error_at(self, points: Floats, units: Ints) -> Floats:
        """The likely error of the log-likelihood."""
        if self.predictors.is_exact:
            return self.noise[units]
        gap, error = self._gap_at(self.factors.inwards(points, 0.0), units)
        return np.asarray(np.maximum(np.abs(gap + self.offset[units]), error) + self.noise[units])

    def biases(self, points: Floats, covariance: Floats, units: Ints) -> Floats:
        """(parameters, units), in standard errors: how far the approximation has likely moved the estimates.

        That shows in how its gap changes with each sd. An sd of 0 is -∞ if the likelihood in truth rises from there.
        """
        biases, natural = np.zeros(points.shape), self.factors.inwards(points, 0.0)
        if self.predictors.is_exact:
            return biases
        (here, error), is_zero = self._gap_at(natural, units), points[self.spreads] == 0
        if not (is_zero.any() or (np.abs(here) + error > BIASING).any()):
            return biases
        # From 0, an sd goes as far as the approximation takes for a fall of ½.
        curvature = np.abs(Known.within(self.anchor, self.size).hessian.diagonal().T[:, units])
        with np.errstate(all="ignore"):
            steps = np.fmin(curvature**-0.5, self.space.scale[:, units])
            steps *= np.where(points + steps < self.upper[:, units], 1, -1)
            steps[self.spreads] = np.where(is_zero, steps[self.spreads], -_SHRUNK * points[self.spreads])
            for spread in self._biased:
                move = steps * (np.arange(self.size) == spread)[:, None]
                there = self._gap_at(self.factors.inwards(points + move, 0.0), units)
                gain = there.value - here
                # Where the approximation breaks down, a gap tells nothing of the slope here. The other side may.
                if (is_wild := ~(there.error < _WILD * error + BIASING) & (points[spread] != 0)).any():
                    other = self._gap_at(self.factors.inwards(points - move, 0.0), units)
                    gain = np.where(is_wild & (other.error < np.fmin(there.error, np.inf)), here - other.value, gain)
                biases -= np.nan_to_num(covariance[:, spread].T * gain / steps[spread])
                is_belied = (points[spread] == 0) & (gain > curvature[spread] * steps[spread] ** 2 / 2 + BIASING)
                is_belied &= spread in self.spreads
                biases[spread, is_belied] = -np.inf
            return np.where(np.isinf(biases), biases, np.nan_to_num(biases / np.sqrt(covariance.diagonal(0, 1, 2).T)))

    @property
    def _biased(self) -> Ints:
        """What the gap changes with: the sds; and with rounding, all parameters but indexed ones and correlations."""
        predictors = self.predictors
        is_apart = predictors.reading(slot.leaf for slot in predictors.slots) | predictors.is_smooth
        is_apart[[i for some in self.partners for i in some]] = True
        return np.union1d(self.spreads, np.flatnonzero(~is_apart))

    def outside_at(self, points: Floats) -> Floats:
        """By unit, the share of its rows that new effects would take out of the valid region."""
        if not self.effects_meet_edges:
            return np.zeros(self.units)
        units = np.tile(np.arange(self.units), max(1, ROWS_AT_ONCE // len(self.sample)))
        sample, parameters = self.sample.of_units(units), self.parameter_values(points[:, units])
        effects = drawn_effects(self.likelihood.structure, sample, parameters, np.random.default_rng(0))
        counts = sample.with_columns(effects).sums([invalid(self.likelihood)], parameters, self.states)[0]
        return np.asarray(sums_by(units, counts / sample.counts) / np.bincount(units))

    def loss_at(self, points: Floats, units: Ints) -> Loss:
        ruled = self.ruled_at(natural := self.factors.inwards(points, 0.0), units).sampled_at(natural, units)
        return Loss(ruled.losses(points, units), ruled.error_at(points, units), ruled)


def _added(integral: Integral, grouping: int, level: int) -> Floats:
    """By lane, what one grouping's rule adds."""
    pattern = integral.pattern
    if level < 0:
        return np.zeros(len(pattern.bounds) - 1)
    correction = integral.corrected(grouping, rule(pattern.groupings[grouping].size, level))
    return sums_by(pattern.unit_of[pattern.groups[grouping].component], correction.value)
