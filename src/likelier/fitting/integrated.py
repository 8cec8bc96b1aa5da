"""How a fit's integrals over its random effects were taken, how good they are, and what they say of each group."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.density.base import Density
from likelier.density.marginal.accuracy import EXACT, refined
from likelier.density.marginal.integrals import Posterior
from likelier.density.marginal.quadrature import Quadrature
from likelier.model.groups import groups_of
from likelier.model.rules import Rule, population, rule
from likelier.tables.table import Table


class Integration(NamedTuple):
    """How the random effects were integrated out.

    method   The rule that most groups use.
    nodes    The least and the most nodes that a group's rule has.
    error    The likely error in the log-likelihood: how far finer rules differ, summed over the groups.
    outside  The share of the effects' distribution at which the model is not valid, on average over the groups.
    """

    method: str
    nodes: tuple[int, int]
    error: float
    outside: float


class Integrated:
    """Every unit at its column of `points`. It follows from these alone, so a saved fit need not hold it.

    `found` is minus the log-likelihood's kernel as a fit found it, perhaps by slightly other rules.
    """

    def __init__(self, marginal: Density, points: Floats, found: Floats | None = None) -> None:
        assert isinstance(marginal, Quadrature)
        self.points, self.units = points, np.arange(marginal.units)
        self.value, self._own_error, self.density = refined(marginal, points, self.units)
        with np.errstate(invalid="ignore"):
            self.error = self._own_error if found is None else np.fmax(self._own_error, np.abs(found - self.value))
        self.names, self.group = [x.name for x in marginal.hierarchy.effects], str(marginal.likelihood.structure.group)
        self.group_counts, self.meets_tests = marginal.group_counts, marginal.effects_meet_tests
        # An error above this may be why a fit failed.
        self.harmless_error = max(EXACT, marginal.tolerance)
        # Each sd among the parameters, with the correlations that vanish with it.
        self.spreads = dict(zip(marginal.spreads.tolist(), marginal.partners, strict=True))

    @property
    def rules(self) -> list[Rule]:
        """Those that some group uses."""
        return [rule(len(self.names), int(level)) for level in np.unique(self.density.placement.levels)]

    def groups_of(self, units: Ints) -> Ints:
        return self.density.groups_of(units)

    def nearest(self, values: Floats) -> Floats:
        """These values of minus the kernel, as far as they lie within what the rules' error allows."""
        slack = 2 * self._own_error + 2 * self.density.tolerance
        with np.errstate(invalid="ignore"):
            return np.clip(values, self.value - slack, self.value + slack)

    @cached_property
    def posterior(self) -> Posterior:
        return self.density.posterior(self.points)

    def errors(self, covariance: Floats, points: Floats, written: Callable[[Floats], Floats], share: float) -> Floats:
        """(effects, groups): the posterior sds, widened by the delta method for the parameters' own errors.

        `covariance` is of `points`, which `written` turns into the model's own. They are moved by this `share` of an
        error along its axes, since across a narrow valley no slope is constant. One that has no error counts as known.
        """
        marginal, known = self.density, np.nan_to_num(covariance)
        sds, variance = np.sqrt(known.diagonal(0, 1, 2))[:, :, None], self.posterior.sds**2
        lengths, turns = np.linalg.eigh(known / np.where(sds > 0, sds, 1.0) / np.where(sds > 0, sds, 1.0).mT)
        room = np.minimum(points - marginal.lower, marginal.upper - points)
        for axis in (sds * turns * np.sqrt(np.maximum(lengths, 0.0))[:, None]).T:
            shares = np.divide(room, 2 * np.abs(axis), np.full(axis.shape, share), where=axis != 0).min(
                0, initial=share
            )
            ahead, back = (marginal.posterior(written(points + side * shares * axis)).means for side in (1, -1))
            variance += ((ahead - back) / np.repeat(2 * shares, marginal.group_counts)) ** 2
        return np.sqrt(variance)

    @cached_property
    def outside(self) -> Floats:
        marginal = self.density
        if not marginal.effects_meet_edges:
            return np.zeros(marginal.units)
        nodes, weights = population(marginal.dimensions)
        integrands = marginal.integrands(self.points, self.units)
        shares = [
            (integrands[batch].values("invalid", nodes) > 0) @ weights for batch in integrands.batches("value", 64)
        ]
        return marginal.per_lane(np.concatenate(shares), self.units) / marginal.group_counts

    @property
    def first_rows(self) -> Ints:
        """A row of the table for each group."""
        groups = self.density.groups
        return groups.table_rows(groups.bounds[:-1])

    def of_unit(self, unit: int) -> Integration:
        marginal = self.density
        levels = marginal.placement.levels[marginal.groups_of(np.array([unit]))]
        usual, least, most = (rule(marginal.dimensions, int(pick(levels))) for pick in (np.median, np.min, np.max))
        return Integration(usual.method, (least.size, most.size), float(self.error[unit]), float(self.outside[unit]))

    def effects_at(self, own: Table, table: Table, unit_of_row: Ints) -> Floats:
        """(effects, rows of `table`), NaN in a group that the fit to the table `own` has not met."""
        header, effects = self.group, np.full((len(self.names), len(table)), np.nan)
        if header.strip().casefold() in {name.strip().casefold() for name in table.names}:
            labels = groups_of(own, (header,))
            width = len(labels) + 1
            keys = np.repeat(self.units, self.group_counts) * width + labels.of_row[self.first_rows]
            wanted = unit_of_row * width + (labels.of_row if table is own else labels.match(table)) % width
            order = np.argsort(keys)
            nearest = order[np.minimum(np.searchsorted(keys[order], wanted), len(keys) - 1)]
            met = keys[nearest] == wanted
            effects[:, met] = self.posterior.means[:, nearest[met]]
        return effects
