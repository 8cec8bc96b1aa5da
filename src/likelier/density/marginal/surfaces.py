"""The density of a model with many random effects, which are integrated out by importance sampling.

Draws made at one point give a smooth likelihood around it. The value that is reported comes from new and more draws,
which follow from the point alone.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.density.base import Loss
from likelier.density.hierarchical import Posterior
from likelier.density.marginal.draws import Draws
from likelier.density.marginal.groups import HOPELESS, Grouped, Nodes
from likelier.density.marginal.importance import FEW, Estimate, estimated, proposal_for
from likelier.kernel.lowering import operations
from likelier.model.likelihood import Likelihood
from likelier.model.relaxation import prior_kinks
from likelier.model.sample import Sample
from likelier.tables.table import Table

# Efforts, as `Draws` takes them: on the way to a maximum, in a refit, and in a fit.
ROUGH, REFIT, FINE = 1 / 16, 1 / 4, 1.0


@dataclass(frozen=True, eq=False)
class Surface:
    """A unit's draws, and any `estimate` at a `point`. A summary needs no draws, so the `source` may be their maker."""

    source: Draws | Callable[[], Draws]
    estimate: Estimate | None = None
    point: Floats | None = None
    # As `Directions.judge` takes them.
    ridges: Floats | None = None

    @cached_property
    def draws(self) -> Draws:
        return self.source() if callable(self.source) else self.source

    @cached_property
    def offsets(self) -> Floats | float:
        """By group, what makes the draws' values agree with the estimate."""
        if self.estimate is None or self.point is None:
            return 0.0
        with np.errstate(invalid="ignore"):
            return np.asarray(self.estimate.values - self.draws.jets(self.point)[0])


class Reweighted(Grouped):
    """`surfaces` has the draws of some units. Any other unit gets new ones wherever it is evaluated.

    The random numbers are the same for every unit and seed, so that a saved fit can find its value again.
    """

    score_error, scatter, tolerance, harmless_error = 0.01, 0.1, 1e-3, HOPELESS
    effort = FINE

    def __init__(self, likelihood: Likelihood, sample: Sample, table: Table) -> None:
        super().__init__(likelihood, sample, table)
        self.has_kinks &= not self.effects_meet_kinks or bool(prior_kinks(likelihood))

    def _set_groups(self, sample: Sample) -> None:
        super()._set_groups(sample)
        self.surfaces: dict[int, Surface] = {}
        self._further: list[tuple[int, Surface]] | None = None
        # By unit, the last estimate and its point. A fit ends with one, and its results begin with the same.
        self._last: dict[int, tuple[bytes, Estimate]] = {}
        # Roughly the nanoseconds for one draw of each group.
        self._costs = 200 + 0.013 * operations(self.likelihood.roots) * self.groups.counts
        self.cost = FEW * float(self._costs.sum()) / len(self.group_counts)

    def _with(self, surfaces: dict[int, Surface]) -> Self:
        other = copy.copy(self)
        other.surfaces = self.surfaces | surfaces
        return other

    def loosened(self) -> Self:
        other = copy.copy(self)
        other.effort = REFIT
        return other

    def _drawn(
        self, point: Floats, unit: int, effort: float, estimate: Estimate | None = None, weak: Sequence[int] = ()
    ) -> Draws:
        integrands, rng = self.integrands(point[:, None], np.array([unit])), np.random.default_rng(0)
        adapted = (
            (estimate.proposal, estimate.waste)
            if estimate
            else proposal_for(integrands, self.dimensions, effort < FINE, rng)
        )
        return Draws.of(integrands, *adapted, effort, weak)

    def _estimate(self, point: Floats, unit: int) -> Estimate:
        if (last := self._last.get(unit)) is None or last[0] != point.tobytes():
            integrands, rng = self.integrands(point[:, None], np.array([unit])), np.random.default_rng(1)
            proposal = proposal_for(integrands, self.dimensions, False, rng)[0]
            found = estimated(integrands, proposal, self._costs[self.groups_of(np.array([unit]))], rng)
            last = self._last[unit] = point.tobytes(), found
        return last[1]

    def _calibrated(self, point: Floats, unit: int) -> Surface:
        estimate = self._estimate(point, unit)
        return Surface(partial(self._drawn, point, unit, self.effort, estimate), estimate, point)

    def loss_at(self, points: Floats, units: Ints) -> Loss:
        surfaces = [self._calibrated(point.copy(), unit) for point, unit in each_lane(points, units)]
        values, errors = np.array([(x.estimate.values.sum(), x.estimate.stated) for x in surfaces if x.estimate]).T
        return Loss(values, errors, self._with(dict(zip(units.tolist(), surfaces, strict=True))))

    def _for_scores(self, points: Floats) -> Self:
        """Single groups' values need none of the further draws that their sum does."""
        lanes = each_lane(points, np.arange(self.units))
        stale = [(x, i) for x, i in lanes if i not in self.surfaces or not self.surfaces[i].draws.seen(x).is_served]
        return self._with({unit: Surface(self._drawn(point, unit, self.effort)) for point, unit in stale})

    def _surface(self, point: Floats, unit: int) -> Surface:
        return self.surfaces.get(unit) or Surface(self._drawn(point, unit, REFIT))

    def by_group(self, points: Floats, units: Ints, smoothing: Floats | float = 0.0) -> Floats:
        parts = []
        for (point, unit), own in zip(each_lane(points, units), np.broadcast_to(smoothing, len(units)), strict=True):
            surface = self._surface(point, unit)
            parts.append(surface.draws.jets(point, own))
            parts[-1][0] += surface.offsets
        return np.hstack(parts)

    def posterior(self, points: Floats) -> Posterior:
        lanes = each_lane(points, np.arange(self.units))
        return Posterior(*np.concatenate([self._surface(x, unit).draws.posterior(x) for x, unit in lanes], axis=2))

    def nodes_of(self, unit: int) -> list[Nodes]:
        estimate = self.surfaces[unit].estimate
        assert estimate is not None
        return [Nodes("adaptive importance sampling", size) for size in estimate.draws.tolist()]


def each_lane(points: Floats, units: Ints) -> Iterator[tuple[Floats, int]]:
    return zip(points.T, units.tolist(), strict=True)
