"""A move of each group's effects by itself, for a model with one grouping.

One participant's posterior often has a second mode or a long arm, which no trajectory of all the coordinates finds.
But given the parameters the groups are independent small problems. So each gets a mixture of its own, and chooses by
their weights among its present effects and some draws from that (Andrieu, Doucet and Holenstein 2010).
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from likelier.arrays import Floats, Ints, ranges
from likelier.sampling.importance import Mixture, enriched, first_proposal, with_draws
from likelier.sampling.target import Target

# Draws to choose among. Together they cost about as much as three gradients.
TRIES = 7


def _by_group(target: Target, points: Floats) -> Floats:
    """The effects' coordinates, as (groups of all units, effects, draws)."""
    own = points[:, target.parameters :].reshape(target.units, -1, target.groups, points.shape[2])
    return own.swapaxes(1, 2).reshape(-1, own.shape[1], points.shape[2])


def _joined(target: Target, parameters: Floats, effects: Floats) -> Floats:
    own = effects.reshape(target.units, target.groups, *effects.shape[1:]).swapaxes(1, 2)
    return np.concatenate([parameters, own.reshape(target.units, -1, effects.shape[2])], axis=1)


@dataclass(frozen=True)
class _Groups:
    """The `chosen` groups as the units of a density of their own, at one point of the `parameters`."""

    whole: Target
    parameters: Floats
    chosen: Ints
    size: int

    @property
    def units(self) -> int:
        return len(self.chosen)

    def of_units(self, units: Ints) -> _Groups:
        return replace(self, chosen=self.chosen[units])

    def log_density(self, points: Floats) -> Floats:
        effects = np.zeros((self.whole.units * self.whole.groups, *points.shape[1:]))
        effects[self.chosen] = points
        every = _joined(self.whole, self.parameters.repeat(points.shape[2], axis=2), effects)
        return self.whole.log_density_by_group(every)[self.chosen]


def proposals_for(target: Target, points: Floats, is_thorough: bool, rng: np.random.Generator) -> Mixture:
    """Fitted to these draws, and at the first one's parameters. Each is guarded by the spread of all the groups."""
    coordinates, values = (_by_group(target, x) for x in (points, target.values(points)))
    population = values.reshape(target.units, target.groups, *values.shape[1:])
    middle, width = (x(population, axis=(1, 3)).repeat(target.groups, axis=0) for x in (np.mean, np.std))
    with np.errstate(all="ignore"):
        slope = np.nan_to_num(coordinates.std(axis=2) / values.std(axis=2), posinf=0.0)
    prior = np.stack([coordinates.mean(axis=2) + slope * (middle - values.mean(axis=2)), slope * width], axis=1)
    groups = _Groups(target, points[:, : target.parameters, :1], np.arange(len(values)), values.shape[1])
    proposal = first_proposal(groups, np.ones((groups.units, 1)), coordinates[:, None], prior, rng)[0]
    proposal = enriched(groups, proposal, rng)[0] if is_thorough else proposal
    return proposal._replace(mixture=with_draws(proposal.mixture, coordinates, rng)).guarded()


def of_units(proposals: Mixture, target: Target, units: Ints) -> Mixture:
    return proposals.of_units(ranges(units * target.groups, np.full(len(units), target.groups)))


def moved(target: Target, proposals: Mixture, points: Floats, rng: np.random.Generator) -> Floats:
    lanes, parameters = points.shape[2], points[:, : target.parameters]
    effects = np.concatenate([_by_group(target, points), proposals.draw(TRIES * lanes, rng)], axis=2)
    heights = target.log_density_by_group(_joined(target, np.tile(parameters, TRIES + 1), effects))
    bids = (heights - proposals.densities(effects)[0] + rng.gumbel(size=heights.shape)).reshape(-1, TRIES + 1, lanes)
    places = bids.argmax(axis=1) * lanes + np.arange(lanes)
    return _joined(target, parameters, np.take_along_axis(effects, places[:, None], axis=2))
