"""The rows of a model with random effects, whose independent cases are whole groups."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.errors import ModelError
from likelier.estimation.effects.accuracy import QUICK, refined
from likelier.estimation.effects.designs import drawn_effects
from likelier.estimation.effects.marginal import Marginal
from likelier.estimation.rows import Cases, ModelRows
from likelier.estimation.simulation import simulate_responses
from likelier.graph.expr import Expr


class GroupRows(ModelRows):
    """A group has one log-likelihood, which its rows share equally."""

    problem: Marginal
    has_groups, score_error = True, 1e-5

    @property
    def header(self) -> str:
        return str(self.likelihood.structure.group)

    def _points(self, parameters: dict[Expr, Floats]) -> Floats:
        return np.array([parameters[leaf] for leaf in self.likelihood.parameters]).reshape(-1, self.problem.units)

    def values(self, roots: Sequence[Expr], parameters: dict[Expr, Floats]) -> Floats:
        """With each group's effects at their estimates."""
        return self.problem.row_values(roots, self._points(parameters))

    def log_densities(self, parameters: dict[Expr, Floats]) -> Floats:
        return self.log_density_gradients(parameters)[0]  # type: ignore[no-any-return]

    def log_density_gradients(self, parameters: dict[Expr, Floats]) -> Floats:
        points, units, groups = self._points(parameters), np.arange(self.problem.units), self.problem.groups
        jets = -refined(self.problem, points, units, QUICK).marginal.by_group(points, units)[: 1 + len(points)]
        jets[0] += groups.per_unit(self.likelihood.constant)
        counted = np.zeros(len(groups))
        counted[self.scored] = self.weights[self.scored]
        with np.errstate(all="ignore"):
            shares = jets / np.add.reduceat(counted, groups.bounds[:-1])
        return np.where(counted > 0, shares[:, groups.unit_of_row], 0.0)

    def cases(self, cluster: str | None = None, whole_sequences: bool = True) -> Cases:
        groups = self.problem.groups
        if cluster is None:
            return Cases(groups.unit_of_row, self.problem.group_bounds, None, f"levels of {self.header}")
        cases = super().cases(cluster, whole_sequences=False)
        if not np.isin(np.flatnonzero(np.diff(cases.of_row)) + 1, groups.bounds).all():
            raise ModelError(
                f"{cluster} changes within a level of {self.header}, whose rows share their random effects and cannot "
                f"be parted. Use {self.header}, or a column that holds whole levels of it."
            )
        return cases

    def simulated(self, parents: Ints, points: Floats, rng: np.random.Generator) -> ModelRows:
        structure, copies = self.likelihood.structure, self.expanded.of_units(parents)
        assert isinstance(copies, GroupRows)
        sample, parameters = copies.sample, self.problem.parameter_values(points[:, parents])
        effects = drawn_effects(structure, sample, copies.problem.groups.bounds[:-1], parameters, rng)
        observations, describe = structure.observations, self.table.describe_rows
        given = sample.with_columns(effects)
        drawn = simulate_responses(structure, observations, given, parameters, rng, describe, True)
        return self.on(sample.with_columns(drawn), parents)

    def resampled(self, parents: Ints, cases: Cases, rng: np.random.Generator) -> ModelRows:
        """A group that is drawn twice counts as two."""
        problem, units = self.problem, np.arange(self.problem.units)
        marked = self.on(problem.of_groups(problem.groups_of(units), problem.group_counts), units)
        return ModelRows.resampled(marked, parents, cases, rng)
