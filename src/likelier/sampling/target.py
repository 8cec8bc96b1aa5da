"""The joint density of the data, the parameters and any random effects, in coordinates without bounds.

Points are (units, coordinates, draws), with the parameters first. Each unit's density integrates to its evidence, but
for the share of the prior that the model's joint limits cut off.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.density.base import Density
from likelier.graph.expr import ONE
from likelier.graph.walk import symbols
from likelier.kernel.routine import BLOCK
from likelier.language import limits
from likelier.language.binding import without_big_index
from likelier.model.convexity import has_one_peak
from likelier.model.likelihood import Likelihood, likelihood_of
from likelier.model.priors import Priors, priors_of
from likelier.parallel import pulse
from likelier.sampling.coordinates import Coordinates, coordinates_of, joint_limits
from likelier.sampling.effects import Members, Span, effect_stages, fitted_sites, spans_of, with_sites
from likelier.sampling.rows import lookups_of, row_stage
from likelier.sampling.stage import Stage

# In one stage's workspace, which then stays in the cache.
_NUMBERS_AT_ONCE = 2**18


@lru_cache(maxsize=64)
def as_one_model(likelihood: Likelihood) -> tuple[Likelihood, Priors]:
    """With every level of an index written out, so that each has its own limits."""
    if likelihood.structure.big_index:
        structure, own = without_big_index(likelihood.structure), likelihood
        structure = replace(structure, restrictions=own.structure.restrictions, resets=own.structure.resets)
        likelihood = likelihood_of(structure, False, own.weight is not ONE, own.blanks, own.proportions)
    priors = priors_of(likelihood)
    assert priors
    return likelihood, priors


@lru_cache(maxsize=64)
def _is_rugged(likelihood: Likelihood) -> bool:
    """Unless the likelihood is known to have one peak in the effects, and these enter no sd."""
    structure, own = likelihood.structure, likelihood
    if not (effects := tuple(leaf for one in structure.effects for leaf in one.symbols)):
        return False
    if not {*effects}.isdisjoint(symbols(sd for one in structure.effects for sd in one.sds)):
        return True
    given = replace(structure, effects=(), parameters=(*structure.parameters, *effects))
    whole = likelihood_of(given, False, own.weight is not ONE, own.blanks, own.proportions)
    return not has_one_peak(whole, frozenset(structure.parameters))


@dataclass(frozen=True)
class Target:
    """The `stages` give the parameters, each block of effects, and the likelihood. `numbers` end every ledger.

    `is_spare`, (units, coordinates), marks the places of groups that a unit lacks, which are standard normal.
    The sites of effects move with the `shifting` parameters. It `is_rugged` if the effects may have several modes.
    """

    coordinates: Coordinates
    stages: tuple[Stage, ...]
    numbers: Floats
    constant: Floats
    is_spare: Flags
    shifting: tuple[int, ...]
    spans: tuple[Span, ...]
    is_rugged: bool

    @staticmethod
    def of(density: Density, members: Members) -> Target:
        (likelihood, priors), size, units = as_one_model(density.likelihood), density.size, np.arange(density.units)
        has_ends = np.transpose([np.isfinite(x).all(axis=1) for x in (density.lower, density.upper)])
        coordinates = coordinates_of(
            likelihood, priors, joint_limits(likelihood, density.sample), tuple(map(tuple, has_ends.tolist()))
        )
        own, bounds = np.tile(np.arange(size)[:, None], len(units)), np.vstack([density.lower, density.upper])
        parameters = Stage(coordinates.program, units, own, own + size + len(members.effect), bounds, own[:0])
        rows = row_stage(density, likelihood, members, likelihood.loss)
        position = {leaf: i for i, leaf in enumerate(density.symbols)}
        shifting = tuple(leaf for leaf in rows.program.inputs if leaf in position)[: limits.WRITTEN_OUT]
        stages = (parameters, *(effect_stages(density, members, shifting) if members.symbols else ()), rows)
        is_spare = np.hstack([np.zeros((len(units), size), bool), members.table_rows.T < 0])
        constant = density.constant() - 0.5 * math.log(2 * math.pi) * is_spare.sum(axis=1)
        spans = spans_of(density, members)[0]
        numbers, places = np.array(lookups_of(likelihood)[1]), tuple(position[leaf] for leaf in shifting)
        return Target(coordinates, stages, numbers, constant, is_spare, places, spans, _is_rugged(likelihood))

    @property
    def parameters(self) -> int:
        return len(self.coordinates.parameters)

    @property
    def units(self) -> int:
        return len(self.constant)

    @property
    def size(self) -> int:
        return int(self.is_spare.shape[1])

    def of_units(self, units: Ints) -> Target:
        """These, which ascend."""
        if len(units) == self.units:
            return self
        stages = tuple(stage.of_units(units) for stage in self.stages)
        return replace(self, stages=stages, constant=self.constant[units], is_spare=self.is_spare[units])

    def _opened(self, points: Floats) -> Floats:
        ledger = np.empty((self.units, 2 * self.size + len(self.numbers), points.shape[2]))
        # A spare place keeps its coordinate as its value.
        ledger[:, : self.size] = ledger[:, self.size : 2 * self.size] = points
        ledger[:, 2 * self.size :] = self.numbers[:, None]
        return ledger

    def _ledger(self, points: Floats) -> tuple[Floats, Floats]:
        """With all values filled in, and the loss but for the likelihood."""
        ledger = self._opened(points)
        loss = sum(stage.forwards(ledger) for stage in self.stages[:-1]) - self.constant[:, None]
        if self.is_spare.any():
            loss += 0.5 * np.square(points * self.is_spare[..., None]).sum(axis=1)
        return ledger, np.asarray(loss)

    @property
    def width(self) -> int:
        """The most draws that are worth evaluating at once."""
        return BLOCK * max(1, _NUMBERS_AT_ONCE // (BLOCK * max(stage.numbers for stage in self.stages)))

    def _in_batches(self, points: Floats) -> list[Floats]:
        return np.split(points, range(self.width, points.shape[2], self.width), axis=2)

    @np.errstate(all="ignore")
    def log_density(self, points: Floats) -> Floats:
        """(units, draws), and -inf where a point is not valid."""
        found = []
        for some in self._in_batches(points):
            ledger, loss = self._ledger(some)
            found.append(_as_log_density(loss + self.stages[-1].forwards(ledger)))
            pulse()
        return np.hstack(found)

    @np.errstate(all="ignore")
    def log_density_by_group(self, points: Floats, span: Span) -> Floats:
        """(groups of all units, draws): the terms of the log density that each group's effects may enter."""
        found = []
        for some in self._in_batches(points):
            self.stages[0].forwards(ledger := self._opened(some))
            loss = 0.5 * np.square(span.of(np.where(self.is_spare[..., None], some, 0.0))).sum(axis=1)
            for stage, summing in zip(self.stages[1:], self._summing_by_group[span], strict=True):
                loss += summing @ stage.cell_losses(ledger)
            found.append(_as_log_density(loss))
        return np.hstack(found)

    @property
    def separable(self) -> list[Span]:
        """The groupings in which no sequence meets two groups."""
        return [span for span in self.spans if (self.stages[-1].groups[span.number] >= 0).all()]

    @cached_property
    def _summing_by_group(self) -> dict[Span, list[Any]]:
        from scipy.sparse import csr_array

        def summing(stage: Stage, span: Span) -> Any:
            groups, count = stage.owners * span.groups + stage.groups[span.number], len(stage.owners)
            return csr_array((np.ones(count), (groups, np.arange(count))), (self.units * span.groups, count))

        return {span: [summing(stage, span) for stage in self.stages[1:]] for span in self.separable}

    @np.errstate(all="ignore")
    def values(self, points: Floats) -> Floats:
        """The parameters and effects at these points."""
        return np.concatenate([self._ledger(x)[0][:, self.size : 2 * self.size] for x in self._in_batches(points)], 2)

    @np.errstate(all="ignore")
    def _swept(self, points: Floats) -> tuple[Floats, Floats, Floats]:
        ledger, loss = self._ledger(points)
        slopes = np.zeros(ledger.shape)
        slopes[:, : self.size] = points * self.is_spare[..., None]
        loss += self.stages[-1].backwards(ledger, slopes)
        for stage in self.stages[-2::-1]:
            stage.backwards(ledger, slopes)
        return _as_log_density(loss + 0.0 * slopes[:, : self.size].sum(axis=1)), ledger, slopes

    def with_gradient(self, points: Floats) -> tuple[Floats, Floats]:
        """The log density, and its gradient, which is 0 where a point is not valid."""
        found, _, slopes = self._swept(points)
        return found, np.where((found > -np.inf)[:, None], -slopes[:, : self.size], 0.0)

    def _with_sites(self, index: int, sites: Floats) -> Target:
        return replace(
            self, stages=(*self.stages[:index], with_sites(self.stages[index], sites), *self.stages[index + 1 :])
        )

    def without_sites(self, span: Span) -> Target:
        """In which that grouping's coordinates are its standard effects."""
        found = self
        for index, stage in enumerate(self.stages[1:-1], 1):
            if span.places.start <= stage.sources[0, 0] < span.places.stop:
                size = len(stage.targets)
                found = found._with_sites(index, np.zeros((len(stage.owners), size, size + len(self.shifting) + 1)))
        return found

    @np.errstate(all="ignore")
    def with_effects_near(self, means: Floats, sds: Floats) -> Target:
        """With sites that have these means and sds, which are (units, coordinates)."""
        found = self
        for index, stage in enumerate(self.stages[1:-1], 1):
            mean, sd = (x[stage.owners, stage.targets - self.size].T[..., None] for x in (means, sds))
            still = np.zeros((*sd.shape[:2], len(self.shifting)))
            found = found._with_sites(
                index, np.concatenate([np.eye(sd.shape[1]) + 0 * sd, still, -mean], axis=2) / sd**2
            )
        return found

    def with_sites_at(self, points: Floats, rng: np.random.Generator) -> Target:
        """With sites that fit the likelihood around these points. The groups of a block are all moved at once."""
        found = self
        for index in range(len(self.stages) - 2, 0, -1):
            stage, moved = found.stages[index], list[Floats]()
            for places in stage.targets - self.size:
                moved.append(points.copy())
                # Towards the middle, where a group is likelier to stay valid.
                moved[-1][stage.owners, places] -= np.sign(points[stage.owners, places] + 1e-3 * rng.standard_normal())
            for place in self.shifting:
                moved.append(points.copy())
                moved[-1][:, place] += 0.3 * (np.roll(points[:, place], 1, axis=1) - points[:, place])
            here, *others = (found._effects_and_slopes(stage, x) for x in (points, *moved))
            pairs = (np.array([[here[part], there[part]] for there in others]) for part in (0, 1))
            found = found._with_sites(index, fitted_sites(*pairs))
        return found

    def _effects_and_slopes(self, stage: Stage, points: Floats) -> tuple[Floats, Floats]:
        """The effects are followed by the shifting parameters."""
        found, ledger, slopes = self._swept(points)
        own = np.vstack([stage.targets, stage.sources[len(stage.targets) :][: len(self.shifting)]])
        return ledger[stage.owners, own], np.where(
            found[stage.owners] > -np.inf, slopes[stage.owners, stage.targets], np.nan
        )


def _as_log_density(loss: Floats) -> Floats:
    # An infinite density is that of a point which rounding has put on its bound.
    return np.where(np.isfinite(loss), -loss, -np.inf)
