"""What the densities of all models with random effects share, however they integrate them out."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.density.compiled import Compiled
from likelier.density.symbolic import Symbolic
from likelier.errors import ModelError, option
from likelier.graph.expr import BY_ROW, ONE, Expr, jump, symbol
from likelier.graph.walk import in_order, substitute
from likelier.language import limits
from likelier.model.features import features_of
from likelier.model.hierarchy import drawn_effects, hierarchy_of, pooled, varies_by_effect, without_effects
from likelier.model.likelihood import Likelihood, likelihood_of
from likelier.model.sample import Sample
from likelier.model.scanner import RowScanner
from likelier.model.simulation import simulate_responses
from likelier.optimize.objective import Scanner
from likelier.tables.table import Table


class Posterior(NamedTuple):
    """(effects, groups), given the parameters. An effect is NaN in the groups of another grouping."""

    means: Floats
    sds: Floats


class Hierarchical(Symbolic):
    """`spreads` are the parameters that are an effect's sd, and `partners` each one's correlations."""

    has_effects = is_approximate = True
    score_error = 1e-5

    def __init__(self, likelihood: Likelihood, sample: Sample, table: Table) -> None:
        super().__init__(likelihood, sample, table)
        if likelihood.squares:
            raise ModelError(
                "Random effects are integrated out of a likelihood, so " + option("method", "lse") + " cannot fit them."
            )
        if (size := len(self.symbols)) > limits.DENSE:
            raise ModelError(f"The model has {size:,} parameters. With random effects the limit is {limits.DENSE:,}.")
        structure = likelihood.structure
        self.hierarchy = hierarchy_of(structure)
        self.dimensions = len(self.hierarchy.effects)
        self.effects_meet_tests = varies_by_effect(structure, [x for x in in_order(likelihood.roots) if x.op is jump])
        self.effects_meet_edges = varies_by_effect(structure, [x.high - x.low for x in likelihood.limits])
        position = {leaf: index for index, leaf in enumerate(likelihood.parameters)}
        self.spreads = np.array([position[x] for x in self.hierarchy.spreads], np.int64)
        self.partners = [[position[x] for x in some] for some in self.hierarchy.partners]
        # Which of the parameters the model without effects has.
        self.pooled_positions = np.array([position[x] for x in self._pooled().parameters], np.int64)

    def _set_space(self) -> None:
        """Where the model without effects has a parameter, that knows more of it."""
        plain, positions, space = self.without_effects, self.pooled_positions, self.space
        names = ("scale", "origin", "decades", "positive", "factor", "divisor")
        changed = {name: getattr(space, name).copy() for name in names}
        for name, values in changed.items():
            values[positions] = getattr(plain.space, name)
        places = {**space.places, **{int(positions[i]): values for i, values in plain.space.places.items()}}
        self.space = replace(space, places=places, **changed)

    def _pooled(self, keep_idle: bool = False) -> Likelihood:
        own = self.likelihood
        structure = pooled(own.structure, keep_idle)
        return likelihood_of(structure, own.squares, own.weight is not ONE, own.blanks, own.proportions)

    @cached_property
    def without_effects(self) -> Compiled:
        return Compiled(self._pooled(), self.sample, self.table)

    @property
    @abstractmethod
    def members(self) -> tuple[Ints, Ints]:
        """For all groups, by unit and then by grouping: each one's grouping and first row."""

    @abstractmethod
    def posterior(self, points: Floats) -> Posterior:
        """Of every group's effects, with each unit at its column of `points`."""

    @abstractmethod
    def losses(self, points: Floats, units: Ints) -> Floats:
        """The objective without derivatives or priors."""

    def subsampled(self, level: int) -> Hierarchical | None:
        return None

    def effect_moments(self, points: Floats) -> tuple[Floats, Ints]:
        return np.array(self.refined_near(points, np.arange(self.units)).posterior(points)), self.members[1]

    def given_effects(self) -> Compiled:
        own, leaves = self.likelihood, [symbol(f"known effect {i}", BY_ROW) for i in range(self.dimensions)]
        # No plain seed, from which a simulated column may have come.
        draws = (
            np.random.default_rng([1, 2])
            .standard_normal((self.dimensions, len(self.table)))
            .take(self.sample.table_rows(), 1)
        )
        values = substitute(self.hierarchy.values, dict(zip(self.hierarchy.standard, leaves, strict=True)))
        structure = without_effects(own.structure, tuple(values))
        likelihood = likelihood_of(structure, own.squares, own.weight is not ONE, own.blanks, own.proportions)
        return Compiled(likelihood, self.sample.with_columns(dict(zip(leaves, draws, strict=True))), self.table)

    def violation(self) -> Compiled | None:
        return Compiled(self._pooled(keep_idle=True), self.sample, self.table).violation()

    def scanner(self, units: Ints, bounds: Floats, start: Floats | None) -> Scanner | None:
        """The fit without effects is scanned too, but there a wave or a bend may stand for the groups' differences."""
        if not any(features_of(plain := self._pooled(keep_idle=True))):
            return None
        return RowScanner(plain, self.sample.of_units(units), self.space.scale[:, units], bounds, start)

    def threshold_gradients(self, parameters: dict[Expr, Floats]) -> None:
        return None

    def log_densities(self, parameters: dict[Expr, Floats]) -> Floats:
        return self.log_density_gradients(parameters)[0]  # type: ignore[no-any-return]

    def shared_by_rows(self, jets: Floats, owner: Ints) -> Floats:
        """From each case's objective and gradient to its log-likelihood and scores, shared equally by its rows."""
        jets = -jets
        jets[0] += np.bincount(owner, self.sample.column(self.likelihood.constant))
        counted = np.zeros(len(owner))
        counted[self.scored] = self.weights[self.scored]
        with np.errstate(all="ignore"):
            return np.where(counted > 0, (jets / np.bincount(owner, counted))[:, owner], 0.0)

    def simulated(self, parents: Ints, points: Floats, rng: np.random.Generator) -> Self:
        self.refuse_unlike_draws()
        structure, sample = self.likelihood.structure, self.expanded.sample.of_units(parents)
        parameters, describe = self.parameter_values(points[:, parents]), self.table.describe_rows
        given = sample.with_columns(drawn_effects(structure, sample, parameters, rng))
        drawn = simulate_responses(structure, structure.observations, given, parameters, rng, describe, True)
        return self.on(sample.with_columns(drawn), parents)
