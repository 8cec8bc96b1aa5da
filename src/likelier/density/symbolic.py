"""What the densities of all models in the language share: hints and bounds, rows as expressions, and simulation."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Self

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.density.base import Density, Loss
from likelier.density.priors import smoothed_jets
from likelier.errors import ModelError, listing, option
from likelier.families.interval import Interval
from likelier.graph.expr import BY_ROW, INFINITY, ONE, ZERO, Expr, any_of, equal, jump, total, where
from likelier.graph.rounding import EPSILON
from likelier.graph.scan import with_gradient
from likelier.graph.walk import in_order, substitute, symbols
from likelier.language.structure import Observation, Structure
from likelier.model.likelihood import WEIGHT, Likelihood
from likelier.model.prediction import with_noise
from likelier.model.priors import priors_of
from likelier.model.relaxation import prior_kinks, relaxation_of
from likelier.model.sample import Sample
from likelier.model.scales import hints, places_of
from likelier.model.simulation import copies_of, draw_many, simulate_responses
from likelier.optimize.starts import draw
from likelier.tables.spelling import number_label
from likelier.tables.table import Table

# As a share of the largest response. The optimiser takes smaller residuals for an exact fit.
_LEAST_SD = 1e-9
# Points that are tried to find out why none is valid.
DRAWS = 200


class Symbolic(Density):
    """`sizes` has a column for each unit: the typical sizes that the relaxation asks for, the least variance, and any
    shares of the priors."""

    has_formula = True
    sizes: Floats

    def __init__(self, likelihood: Likelihood, sample: Sample, table: Table) -> None:
        self.likelihood, self.table, self.redundant = likelihood, table, np.zeros(len(sample.counts), np.int64)
        self.symbols, self.states, self.squares = likelihood.parameters, likelihood.states, likelihood.squares
        self.priors, self.counts_twins = priors_of(likelihood), likelihood.structure.is_unconstrained
        self.variables = tuple(likelihood.structure.variables[leaf] for leaf in self.symbols)

    def _read_hints(self, sample: Sample, wholes: Ints | None = None) -> None:
        """Units from `wholes[i]` up to `wholes[i + 1]` are parts of one, whose sizes they take."""
        likelihood, relaxation = self.likelihood, relaxation_of(self.likelihood)
        families = [one.family for one in likelihood.observations]
        self.has_edges, self.has_kinks = bool(relaxation.edges), bool(relaxation.kinks or prior_kinks(likelihood))
        self.is_bounded = likelihood.squares or all(family.discrete for family in families)
        self.is_bounded &= self.priors is None or self.priors.is_bounded
        self.has_spikes = any(family.has_spikes for family in families)
        whole = sample if wholes is None else Sample(sample.columns, sample.bounds[wholes])
        self.space, sizes = hints(likelihood, whole)
        least_sd = _LEAST_SD * _largest_responses(likelihood, whole) if likelihood.squares else 0.0 * whole.counts
        shares = np.ones((len(self.priors.shares) if self.priors else 0, len(least_sd)))
        self.sizes = np.vstack([sizes, least_sd**2, shares])
        if wholes is not None:
            owners = np.repeat(np.arange(len(whole.counts)), np.diff(wholes))
            self.space = replace(self.space.of_units(owners), places=places_of(likelihood, sample))
            self.sizes = self.sizes[:, owners]

    def _set_rows(self, sample: Sample, parents: Ints | None = None) -> None:
        self.sample, (self.lower, self.upper) = sample, self._supports(len(sample.counts))
        self.sizes = self.sizes if parents is None else self.sizes[:, parents]
        for box in self.likelihood.boxes:
            bounds, tightest = (self.upper, np.fmin) if box.is_upper else (self.lower, np.fmax)
            end = where(box.limit.applies, box.end, INFINITY if box.is_upper else -INFINITY)
            bounds[box.parameter] = tightest(bounds[box.parameter], sample.per_unit(end, tightest))
        self.trials = sample.per_unit(self.likelihood.trials)
        self.noise = 2 * EPSILON * self.trials

    def _supports(self, units: int) -> Floats:
        ends = np.array([leaf.range for leaf in self.symbols]).reshape(-1, 2).T
        return np.repeat((np.clip(ends, *self.priors.bounds) if self.priors else ends)[:, :, None], units, axis=2)

    def _prior_jets(self, points: Floats, units: Ints, smoothing: Floats) -> Floats:
        assert self.priors
        return smoothed_jets(self.priors, points, smoothing if self.has_kinks else None, self.space.scale[:, units])

    def loss_at(self, points: Floats, units: Ints) -> Loss:
        """By NumPy, since of a sum of squares the optimiser has only a padded log."""
        some = self.of_units(units)
        value = some.sample.sums([self.likelihood.loss], self.parameter_values(points), self.states)[0]
        if not self.squares:
            return Loss(value, some.noise, self)
        # What rounding alone leaves where the curve passes through every point.
        return Loss(value, some.trials * (16 * EPSILON * _largest_responses(self.likelihood, some.sample)) ** 2, self)

    def constant(self) -> Floats:
        if self.squares:
            return -0.5 * float(np.log(2 * np.pi)) * self.trials
        return self.sample.per_unit(self.likelihood.constant)

    def why_invalid(self, unit: int, point: Floats | None = None) -> str:
        likelihood = self.likelihood
        if contradiction := self._crossed_bounds(unit):
            return contradiction
        count = 1 if point is not None else int(np.clip(2e6 // self.sample.counts[unit], 4, DRAWS))
        units = np.full(count, unit)
        points = draw(self, units[:1], count, np.random.default_rng(0))[:, 0] if point is None else point[:, None]
        copies = self.on(self.sample.of_units(units), units)
        given = self.parameter_values(points)
        invalid = ~np.isfinite(copies.values([likelihood.loss], given)[0]).reshape(count, -1)
        always = invalid.all(axis=0)
        fewest = int(invalid.sum(axis=1).argmin())
        culprits = np.flatnonzero(always if always.any() else invalid[fewest])
        if len(culprits) == 0:
            return "The likelihood has a value there, but its slope is infinite or undefined."
        tests = [limit.applies & ~(limit.low <= limit.high) for limit in likelihood.limits]
        broken = copies.values(tests, given).reshape(-1, *invalid.shape)[:, :, culprits[0]]
        broken = broken if always.any() else broken[:, [fewest]]
        rules = dict.fromkeys(limit.rule for limit, fails in zip(likelihood.limits, broken, strict=True) if fails.any())
        cause = listing(rules) if rules else "the response is impossible there, or the model is undefined"
        row = _describe_row(likelihood.structure, self.table, np.sort(copies.sample.table_rows(culprits)))
        if point is not None:
            return f"The model is not valid in {row}: {cause}."
        scope = "in" if always.any() else "in all rows at once. The nearest miss fails in"
        return (
            f"No parameter values make the model valid {scope} {row}: {cause}.\n"
            "Loosen the bounds, remove the row, or change the model: (1 + t)^-b can start at t = 0, and t^-b cannot."
        )

    def _crossed_bounds(self, unit: int) -> str | None:
        for leaf, low, high in zip(self.symbols, self.lower[:, unit], self.upper[:, unit], strict=True):
            if low > high:
                ends = f"at least {number_label(low)} and at most {number_label(high)}"
                return f"The model and the data need {leaf.name} to be {ends}."
        return None

    def edges_met(self, unit: int, point: Floats) -> Iterator[tuple[str, set[str]]]:
        blocks, _, _, members, points = self.of_units(np.array([unit])).blocks(point[:, None])
        likelihood, sample, given = blocks.likelihood, blocks.sample, blocks.parameter_values(points)
        sizes = dict(zip(relaxation_of(likelihood).sizes, self.sizes[:, unit], strict=False))
        for limit in (*relaxation_of(likelihood).edges, *(box.limit for box in likelihood.boxes)):
            gap = limit.high - limit.low
            slack = blocks.values([where(limit.applies & limit.reachable, gap, np.inf)], given)[0]
            if len(rows := np.flatnonzero(slack <= 1e-7 * sizes.get(gap, 0.0))):
                place = (
                    f" in {self.table.describe_rows(np.sort(sample.table_rows(rows)))}" if gap.varies & BY_ROW else ""
                )
                leaves = set(symbols([gap]))
                involved = members[[leaf in leaves for leaf in blocks.symbols]][:, sample.unit_of_row[rows]]
                yield limit.rule + place, {self.symbols[index].name for index in np.unique(involved[involved >= 0])}

    @property
    def observations(self) -> list[Observation]:
        return with_noise(self.likelihood.observations)

    @cached_property
    def scored(self) -> Ints:
        test = any_of(map(self.likelihood.scores, self.likelihood.observations))
        rows = np.flatnonzero((self.sample.values([test])[0] != 0) & (self.weights > 0))
        if not self.likelihood.structure.resets:
            return rows
        return rows[np.lexsort([self.sample.table_rows(rows), self.sample.unit_of_row[rows]])]

    def values(self, roots: Sequence[Expr], parameters: dict[Expr, Floats]) -> Floats:
        return self.sample.values(roots, parameters, self.states)

    def log_densities(self, parameters: dict[Expr, Floats]) -> Floats:
        return self.values([_log_density(self.likelihood)], parameters)[0]  # type: ignore[no-any-return]

    def log_density_gradients(self, parameters: dict[Expr, Floats]) -> Floats:
        likelihood = self.likelihood
        roots, states = with_gradient(_log_density(likelihood), likelihood.parameters, tuple(likelihood.states))
        return self.sample.values(roots, parameters, states)

    def threshold_gradients(self, parameters: dict[Expr, Floats]) -> list[Floats] | None:
        likelihood = self.likelihood
        tests = [node.args[0] for node in in_order(likelihood.roots) if node.op is jump]
        gaps = [test.args[0] - test.args[1] for test in tests if len(test.args) == 2]
        gaps += [
            where(likelihood.scores(one) & end.applies, end.high - end.low, 0)
            for one in likelihood.observations
            for end in one.family.limits(one.response)
            if end.of_support and end.reachable is not ZERO
        ]
        jets = (
            with_gradient(gap, likelihood.parameters, tuple(likelihood.states)) for gap in gaps if gap.has_parameters
        )
        return [self.sample.values(roots[1:], parameters, states) for roots, states in jets]

    @cached_property
    def expanded(self) -> Self:
        if WEIGHT not in self.sample.columns or np.isin(self.weights, (0, 1)).all():
            return self
        copies = copies_of(self.weights, self.sample, bool(self.states), self.table.describe_rows)
        rows = np.repeat(np.arange(len(copies)), copies)
        sample = self.sample.take(rows, np.add.reduceat(copies, self.sample.bounds[:-1]))
        return self.on(sample.with_columns({WEIGHT: np.ones(len(rows))}), np.arange(self.units))

    def refuse_unlike_draws(self) -> None:
        intervals = [one for one in self.observations if isinstance(one.family, Interval)]
        if any(self.sample.any(self.likelihood.scores(one) & ~equal(*one.response.args)) for one in intervals):
            raise ModelError(
                "The model does not say how the intervals came about, and exact draws would hold more information "
                "than the data do. Resample with "
                + option("kind", "row", of="bootstrap", words='bootstrap(kind="row")')
                + ", and judge the fit by its residuals."
            )

    def simulated(self, parents: Ints, points: Floats, rng: np.random.Generator) -> Self:
        self.refuse_unlike_draws()
        structure, template = self.likelihood.structure, self.expanded.sample
        observations = [*self.observations, *(one for one in structure.observations if one.given)]
        parameters, sample = self.parameters(points), template.of_units(parents)
        if len(observations) == 1 and not structure.states and (parents == parents[0]).all():
            own = {leaf: x[parents[:1]] for leaf, x in parameters.items()}
            drawn = draw_many(observations[0], template.of_units(parents[:1]), own, len(parents), rng)
        else:
            each = {leaf: x[parents] for leaf, x in parameters.items()}
            describe = self.table.describe_rows
            drawn = simulate_responses(structure, observations, sample, each, rng, describe, True)
        return self.on(sample.with_columns(drawn), parents)


def _describe_row(structure: Structure, table: Table, rows: Ints) -> str:
    """Such as "row 1, where t = 0 and n = 100"."""
    headers = dict.fromkeys(facts.header for facts in structure.columns.values() if facts.header in table.names)
    cells = [f"{header} = {table.column(str(header)).show(rows[0])}" for header in headers]
    return table.describe_rows(rows) + (f", where {listing(cells, most=8)}" if cells else "")


def _largest_responses(likelihood: Likelihood, sample: Sample) -> Floats:
    """By unit, in size. Responses of 0 have no size to go by."""
    ends = [sample.per_unit(one.response, end) for one in likelihood.observations for end in (np.fmin, np.fmax)]
    largest = np.fmax.reduce(np.abs(ends))
    return np.where(largest > 1e-140, np.minimum(largest, 1e160), 0.1)


@lru_cache(maxsize=128)
def _log_density(likelihood: Likelihood) -> Expr:
    if not likelihood.squares:
        return substitute([likelihood.constant - likelihood.loss], {WEIGHT: ONE})[0]
    pairs = zip(likelihood.observations, with_noise(likelihood.observations), strict=True)
    return total(where(likelihood.scores(one), noisy.family.log_density(one.response), 0) for one, noisy in pairs)
