"""Expected (Fisher) information at many points at once, from the model's graph.

Each observation gives terms (w, e), and the information is Σ w ∇e ∇eᵀ. Where a family has a closed form they are exact.
Otherwise e is the log density, averaged over simulated responses, as is everything that follows a simulated state.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.errors import DataError, call
from likelier.families.normal import Normal
from likelier.graph.elementary import square
from likelier.graph.expr import ONE, ZERO, Expr, where
from likelier.graph.scan import State, with_gradient
from likelier.graph.walk import symbols
from likelier.inference.cells import outcomes_of
from likelier.language.structure import Observation
from likelier.model.likelihood import all_resting
from likelier.model.sample import Sample
from likelier.model.simulation import simulate_responses
from likelier.selection.candidate import Candidate, on_grid, planned_trials
from likelier.special.stable import log


def _terms(observation: Observation) -> list[tuple[Expr, Expr]]:
    family, y = observation.family, observation.response
    if outcomes := outcomes_of(observation):
        return [(planned_trials(observation) * rate, log(rate)) for rate in outcomes.rates]
    if isinstance(family, Normal):
        return [(square(1 / family.sd), family.mean_), (2 * ONE, log(family.sd))]
    for limit in family.limits(y):
        if limit.of_support and limit.reachable is not ZERO and (limit.high - limit.low).has_parameters:
            raise observation.place.error(
                f"This model has no Fisher information: {limit.rule}, the density need not vanish there, "
                "and a parameter moves that end. Fix the parameter, or use "
                + call("lk.recover")
                + ", which needs no information."
            )
    return [(ONE, family.log_density(y))]


class Information:
    """For the rows of a sample of one unit. `draws` is how often each row is simulated, where that is needed."""

    def __init__(self, candidate: Candidate, sample: Sample, draws: int) -> None:
        self.candidate, self.sample = candidate, sample
        self._states = tuple(all_resting(candidate.structure.states, candidate.blanks(sample)))
        self._terms = [(candidate.covers(one, sample), _terms(one)) for one in candidate.scored]
        read = symbols(x for covered, terms in self._terms for x in (covered, *(e for _, e in terms)))
        read += symbols(x for one in candidate.scored if not outcomes_of(one) for x in one.family.arguments())
        self.is_simulated = bool(self._states) or not {*candidate.responses}.isdisjoint(read)
        self.draws = draws if self.is_simulated else 1

    @cached_property
    def _rows(self) -> list[Ints]:
        everything = np.arange(len(self.sample))
        return [everything if self.is_simulated else everything[self.sample.column(x) != 0] for x, _ in self._terms]

    @cached_property
    def owners(self) -> Ints:
        """The row of each root."""
        pairs = zip(self._rows, self._terms, strict=True)
        return np.concatenate([np.tile(rows, self.draws * len(terms)) for rows, (_, terms) in pairs])

    @cached_property
    def _gradients(self) -> tuple[list[list[list[Expr]]], list[State]]:
        """For each term its weight and then its gradient, and the states with theirs."""
        parameters = self.candidate.parameters
        roots = [
            [[where(covered, w, 0), *with_gradient(e, parameters, self._states)[0][1:]] for w, e in terms]
            for covered, terms in self._terms
        ]
        return roots, with_gradient(ZERO, parameters, self._states)[1]

    def roots(self, points: Floats, rng: np.random.Generator) -> Floats:
        """(points, roots, parameters). A row's information is the sum of the outer products of its roots."""
        result = np.empty((len(points), points.shape[1], len(self.owners)))
        try:
            with np.errstate(all="ignore"):
                drawn = self._drawn(points, rng) if self.is_simulated else None
        except (DataError, ValueError):
            # A point at which nothing can be drawn has no information, and must not take the others with it.
            if points.shape[1] == 1:
                return np.full((1, len(self.owners), len(points)), np.nan)
            return np.concatenate([self.roots(half, rng) for half in np.array_split(points, 2, axis=1)])
        begin = 0
        for rows, terms in zip(self._rows, self._gradients[0], strict=True):
            flat = [x for term in terms for x in term]
            if drawn is None:
                values = on_grid(flat, self.sample, self.candidate.at(points), rows)
            else:
                found = drawn[0].values(flat, drawn[1], self._gradients[1])
                values = list(found.reshape(len(flat), points.shape[1], -1))
            for first in range(0, len(flat), 1 + len(points)):
                weight, end = values[first], begin + self.draws * len(rows)
                with np.errstate(all="ignore"):
                    scale = np.sqrt(weight / self.draws)
                    for out, slope in zip(result, values[first + 1 :], strict=False):
                        out[:, begin:end] = np.where(weight < 1e-300, 0.0, scale * slope)
                begin = end
        return result.transpose(1, 2, 0)

    def _drawn(self, points: Floats, rng: np.random.Generator) -> tuple[Sample, dict[Expr, Floats]]:
        candidate = self.candidate
        copies = self.sample.of_units(np.zeros(points.shape[1] * self.draws, np.int64))
        given = candidate.at(np.repeat(points, self.draws, axis=1))
        columns = simulate_responses(candidate.structure, candidate.observations, copies, given, rng, str, False)
        return copies.with_columns(columns), given
