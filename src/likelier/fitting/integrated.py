"""How a fit's integrals over its random effects were taken, how good they are, and what they say of each group."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.density.base import Density
from likelier.density.hierarchical import Hierarchical, Posterior
from likelier.density.laplace.density import Laplace
from likelier.density.laplace.nested import Nested
from likelier.density.marginal.groups import EXACT, Grouped
from likelier.density.runaway import drawn_in
from likelier.model.groups import members_met
from likelier.model.rules import population
from likelier.tables.table import Table


class Integration(NamedTuple):
    """How the random effects were integrated out.

    method   In words. Where groups have rules of their own, the one that most use.
    nodes    The least and the most nodes that a group's rule has; 0 where there are none.
    error    The likely error in the log-likelihood.
    outside  The share of the effects' distribution at which the model is not valid, on average over the groups.
    """

    method: str
    nodes: tuple[int, int]
    error: float
    outside: float


def integrated(density: Density, points: Floats, found: Floats | None = None) -> Integrated:
    """Every unit at its column of `points`. `found` is minus the log-likelihood's kernel as a fit found it."""
    if isinstance(density, Laplace):
        return ByLaplace(density, points, found)
    assert isinstance(density, Grouped)
    return ByNodes(density, points, found)


class Integrated(ABC):
    """Its `density` is accurate at the `points`. The groups of all groupings are numbered together, unit by unit.

    An error above the `harmless_error` may be why a fit failed.
    """

    density: Hierarchical
    error: Floats
    outside: Floats
    harmless_error = np.inf

    def __init__(self, density: Hierarchical, points: Floats) -> None:
        self.points, self.units, self.groupings = points, np.arange(density.units), density.hierarchy.groupings
        self.names, self.meets_tests = [x.name for x in density.hierarchy.effects], density.effects_meet_tests
        # Each sd among the parameters, with the correlations that vanish with it.
        self.spreads = dict(zip(density.spreads.tolist(), density.partners, strict=True))
        self.grouping_of, rows = density.members
        # A row of the table for each group.
        self.first_rows, self.unit_of_group = density.sample.table_rows(rows), density.sample.unit_of_row[rows]

    @abstractmethod
    def of_unit(self, unit: int) -> Integration: ...

    @abstractmethod
    def nearest(self, values: Floats) -> Floats:
        """These values of minus the kernel, as far as they lie within what the rules' error allows."""

    def biases(self, covariance: Floats) -> Floats:
        """(parameters, units), in standard errors: how far the approximation has likely moved the estimates."""
        return np.zeros(self.points.shape)

    def drawn_in(self, points: Floats, units: Ints) -> Floats:
        """Back along the way by which any sd has run off, to where the integrals are smooth."""
        return drawn_in(self.density, self.density.spreads, points, units)

    @property
    def fixed_design(self) -> frozenset[bytes]:
        """Of a fit by REML: its columns."""
        return frozenset()

    @property
    def group_counts(self) -> Ints:
        """(groupings, units)."""
        each = range(len(self.groupings))
        return np.array([np.bincount(self.unit_of_group[self.grouping_of == index]) for index in each])

    @cached_property
    def posterior(self) -> Posterior:
        return self.density.posterior(self.points)

    def effects_at(self, own: Table, table: Table, unit_of_row: Ints) -> Floats:
        """(effects, rows of `table`), NaN in a group that the fit to the table `own` has not met."""
        effects = np.full((len(self.names), len(table)), np.nan)
        for index, grouping in enumerate(self.groupings):
            groups = np.flatnonzero(self.grouping_of == index)
            rows, owners = self.first_rows[groups], self.unit_of_group[groups]
            met = members_met(own, grouping.headers, rows, owners, table, unit_of_row)
            effects[grouping.effects, met >= 0] = self.posterior.means[grouping.effects, groups[met[met >= 0]]]
        return effects


class ByNodes(Integrated):
    density: Grouped

    def __init__(self, marginal: Grouped, points: Floats, found: Floats | None) -> None:
        super().__init__(marginal, points)
        self.value, self._own_error, accurate = marginal.loss_at(points, self.units)
        assert isinstance(accurate, Grouped)
        self.density = accurate
        with np.errstate(invalid="ignore"):
            self.error = self._own_error if found is None else np.fmax(self._own_error, np.abs(found - self.value))
        self.harmless_error = marginal.harmless_error

    def nearest(self, values: Floats) -> Floats:
        slack = 2 * self._own_error + 2 * self.density.tolerance
        with np.errstate(invalid="ignore"):
            return np.clip(values, self.value - slack, self.value + slack)

    @cached_property
    def outside(self) -> Floats:  # type: ignore[override]
        marginal = self.density
        if not marginal.effects_meet_edges:
            return np.zeros(marginal.units)
        nodes, weights = population(marginal.dimensions)
        integrands = marginal.integrands(self.points, self.units)
        shares = [
            (integrands[batch].values("invalid", nodes) > 0) @ weights for batch in integrands.batches("value", 64)
        ]
        return marginal.per_lane(np.concatenate(shares), self.units) / marginal.group_counts

    def of_unit(self, unit: int) -> Integration:
        nodes = sorted(self.density.nodes_of(unit), key=lambda one: one.size)
        least, usual, most = nodes[0], nodes[(len(nodes) - 1) // 2], nodes[-1]
        return Integration(usual.method, (least.size, most.size), float(self.error[unit]), float(self.outside[unit]))


class ByLaplace(Integrated):
    density: Laplace

    def __init__(self, laplace: Laplace, points: Floats, found: Floats | None) -> None:
        super().__init__(laplace, points)
        self.density = laplace.around(points, found)

    @cached_property
    def error(self) -> Floats:  # type: ignore[override]
        return self.density.error_at(self.points, self.units)

    @cached_property
    def outside(self) -> Floats:  # type: ignore[override]
        return self.density.outside_at(self.points)

    def nearest(self, values: Floats) -> Floats:
        value = self.density.losses(self.points, self.units)
        return np.where(np.abs(values - value) < EXACT, values, value)

    def of_unit(self, unit: int) -> Integration:
        sizes = [one.size for one in self.density.rules_at(self.density.levels) if one]
        method = "exact integration" if self.density.predictors.is_exact else "Laplace's approximation"
        if sizes:
            method = (
                "adaptive quadrature"
                if len(self.groupings) == 1 or self.density.kind is Nested
                else f"{method} corrected by quadrature"
            )
        nodes = (min(sizes, default=0), max(sizes, default=0))
        return Integration(method, nodes, float(self.error[unit]), float(self.outside[unit]))

    def biases(self, covariance: Floats) -> Floats:
        return self.density.biases(self.points, covariance, self.units)

    @property
    def fixed_design(self) -> frozenset[bytes]:
        each = self.density.integrals(self.density.inwards(self.points), self.units)
        return frozenset(
            column.tobytes()
            for _, one in each
            for column in one.fixed_design[1][:, one.cells.sample.table_rows().argsort()]
        )
