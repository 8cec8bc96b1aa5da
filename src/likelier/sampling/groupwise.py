"""A move of each group's effects by itself.

One participant's posterior often has a second mode or a long arm, which no trajectory of all the coordinates finds.
But given all else, the groups of one grouping are independent small problems. So each gets a mixture of its own, and
chooses by their weights among its present effects and some draws from that (Andrieu, Doucet and Holenstein 2010).
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from likelier.arrays import Floats, Ints, ranges
from likelier.sampling.effects import Span
from likelier.sampling.importance import Mixture, enriched, first_proposal, fitted_to
from likelier.sampling.target import Target

# Draws to choose among. Together they cost about as much as three gradients.
_TRIES = 7
_FROM_THE_POPULATION = 128


@dataclass(frozen=True)
class _Groups:
    """The `chosen` groups as the units of a density of their own, with all else as at one `point`."""

    whole: Target
    span: Span
    point: Floats
    chosen: Ints

    @property
    def units(self) -> int:
        return len(self.chosen)

    @property
    def size(self) -> int:
        return self.span.effects

    def of_units(self, units: Ints) -> _Groups:
        return replace(self, chosen=self.chosen[units])

    def among_all(self, points: Floats) -> Floats:
        effects = np.zeros((self.whole.units * self.span.groups, *points.shape[1:]))
        effects[self.chosen] = points
        return self.span.put(self.point.repeat(points.shape[2], axis=2), effects)

    def log_density(self, points: Floats) -> Floats:
        return self.whole.log_density_by_group(self.among_all(points), self.span)[self.chosen]

    def population(self, rng: np.random.Generator) -> Floats:
        """Draws from the effects' own distribution, among which all their modes lie."""
        noise = rng.standard_normal((self.units, self.size, _FROM_THE_POPULATION))
        wanted = self.span.of(self.whole.without_sites(self.span).values(self.among_all(noise)))
        steps = np.tile(np.eye(self.size, self.size + 1), (self.units, 1, 1))
        slopes, origin = np.split(self.span.of(self.whole.values(self.among_all(steps))), [self.size], axis=2)
        # An effect whose sd is 0 is the same at any coordinate.
        slopes = slopes - origin + np.eye(self.size) * (slopes == origin).all(axis=2, keepdims=True)
        found = np.linalg.solve(np.nan_to_num(slopes), wanted - origin)
        return np.asarray(np.where(np.isfinite(found) & (np.ptp(found, axis=2, keepdims=True) > 0), found, noise))


class Move(NamedTuple):
    span: Span
    proposals: Mixture

    @staticmethod
    def of(target: Target, span: Span, points: Floats, is_thorough: bool, rng: np.random.Generator) -> Move:
        """Each group's mixture has parts for these draws, and parts that are sought from its whole population."""
        groups = _Groups(target, span, points[..., :1], np.arange(target.units * span.groups))
        drawn = groups.population(rng)
        prior, halves = np.stack([drawn.mean(axis=2), drawn.std(axis=2)], axis=1), np.full((groups.units, 2), 0.5)
        proposal = first_proposal(groups, halves, np.stack(np.split(drawn, 2, axis=2), axis=1), prior, rng)[0]
        proposal = enriched(groups, proposal, rng)[0] if is_thorough else proposal
        return Move(span, proposal._replace(mixture=proposal.mixture.beside(fitted_to(span.of(points), rng))).guarded())

    def of_units(self, units: Ints) -> Move:
        count = self.span.groups
        return Move(self.span, self.proposals.of_units(ranges(units * count, np.full(len(units), count))))

    def __call__(self, target: Target, points: Floats, rng: np.random.Generator) -> Floats:
        (span, proposals), lanes = self, points.shape[2]
        effects = np.concatenate([span.of(points), proposals.draw(_TRIES * lanes, rng)], axis=2)
        heights = target.log_density_by_group(span.put(np.tile(points, _TRIES + 1), effects), span)
        bids = heights - proposals.densities(effects)[0] + rng.gumbel(size=heights.shape)
        places = bids.reshape(-1, _TRIES + 1, lanes).argmax(axis=1) * lanes + np.arange(lanes)
        return span.put(points.copy(), np.take_along_axis(effects, places[:, None], axis=2))
