"""Parts of a fit as fits of their own, with the rest held: the levels of a big index, and what no spike touches.

What serves a group of `by` then serves a level. If nothing is shared, the two are the same thing.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.density.base import Blocks
from likelier.fitting.apart import judged_apart_from, rest_of
from likelier.fitting.fitted import Estimates, Fitted
from likelier.fitting.rank import rank
from likelier.optimize.descend import evaluate
from likelier.optimize.finish import finish


@dataclass(frozen=True, eq=False)
class Levels(Fitted):
    """Its units are the `blocks` of a whole fit, whose estimates are `whole`. Its parameters are a block's slots."""

    blocks: Blocks
    whole: Floats
    whole_value: Floats
    held: Flags
    centred = None

    @property
    def are_independent(self) -> bool:
        """Least squares shares a σ."""
        return bool(self.blocks.own.all()) and not self.is_least_squares

    @cached_property
    def rank(self) -> Ints:
        free: Ints = (~self.held).sum(axis=0)
        return np.minimum(rank(self.setup.density, self.estimates.verdicts) if self.are_independent else free, free)

    @cached_property
    def owners(self) -> Ints:
        return np.repeat(np.arange(self.whole.shape[1]), np.diff(self.blocks.first))

    @cached_property
    def slots(self) -> Ints:
        """For each of the whole's parameters."""
        slots = np.zeros(len(self.whole) + 1, np.int64)
        slots[self.blocks.parameter] = np.arange(len(self.held))[:, None]
        return slots[:-1]

    @cached_property
    def unit_of(self) -> Ints:
        """(the whole's parameters, its units): the unit that has each as its own, or -1."""
        found, (slot, unit) = np.full(self.whole.shape, -1), np.nonzero(~self.held)
        found[self.blocks.parameter[slot, unit], self.owners[unit]] = unit
        return found

    def sole_unit(self, parameters: Ints, units: Ints, read: Flags) -> Ints:
        """For items of the whole's `units`: the one level whose parameters each reads, or -1.

        `read` is (`parameters`, items).
        """
        found = np.where(read & self.blocks.own[self.slots[parameters], None], self.unit_of[parameters][:, units], -2)
        last = found.max(axis=0, initial=-1)
        return np.where(((found == last) | (found == -2)).all(axis=0), last, -1)

    def in_whole(self, points: Floats, units: Ints) -> Floats:
        """The whole's estimates, with each of these levels at its column of `points`."""
        whole, (slot, lane) = self.whole[:, self.owners[units]], np.nonzero(~self.held[:, units])
        whole[self.blocks.parameter[slot, units[lane]], lane] = points[slot, lane]
        return whole


_KNOWN: WeakKeyDictionary[Fitted, Levels] = WeakKeyDictionary()


def levels_of(fitted: Fitted) -> Levels | None:
    """None without levels, or where they are tied together and have no other optima to show."""
    if not fitted.density.layout.shape.has_levels:
        return None
    if fitted not in _KNOWN:
        blocks = fitted.density.blocks(fitted.estimates.verdicts.runs.point)
        if fitted.density.has_one_minimum and not blocks.own.all():
            return None
        _KNOWN[fitted] = _fitted_apart(fitted, blocks)
    return _KNOWN[fitted]


def _fitted_apart(fitted: Fitted, blocks: Blocks) -> Levels:
    held, units = ~blocks.own[:, None] | (blocks.parameter < 0), np.arange(blocks.density.units)
    density, runs = blocks.density.holding(held, blocks.points), fitted.estimates.verdicts.runs
    smoothing = np.repeat(runs.smoothing, np.diff(blocks.first))
    verdicts = judged_apart_from(density, held, finish(density, evaluate(density, blocks.points, units, smoothing)))
    optima, sought = density.search(units, fitted.setup.seed, None, None)
    estimates = Estimates(verdicts, optima, np.zeros(len(units), bool), sought)
    return Levels(
        fitted.setup.with_density(density), estimates, blocks, runs.point, fitted.estimates.verdicts.value, held
    )


def beside_spikes(fitted: Fitted) -> Fitted:
    """With its spikes held at plain points, so that the other parameters have a maximum."""
    density, verdicts, _ = rest_of(fitted.density, fitted.estimates.verdicts)
    if density is fitted.density:
        return fitted
    estimates = fitted.estimates._replace(verdicts=verdicts)
    if not density.has_spikes:
        # The optima that the search met are all spikes, and show none of the rest's rivals.
        optima = density.search(np.arange(density.units), fitted.setup.seed, verdicts.runs.point, None).optima
        estimates = estimates._replace(optima=optima)
    return replace(fitted, setup=fitted.setup.with_density(density), estimates=estimates)
