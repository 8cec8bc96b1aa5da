"""The marginal likelihood by Laplace's method, which is exact if the model is normal and linear in its effects."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import Self

import numpy as np

from likelier.arrays import Flags, Floats, Ints, sums_by
from likelier.density.base import Cases
from likelier.density.hierarchical import Hierarchical, Posterior
from likelier.density.laplace.cells import ROWS_AT_ONCE, Cells
from likelier.density.laplace.collapsed import Collapsed, Gridded
from likelier.density.laplace.coupled import Coupled
from likelier.density.laplace.curvature import Direct, Known, advance
from likelier.density.laplace.information import average_information, linear_hessians
from likelier.density.laplace.integral import Integral
from likelier.density.laplace.ladder import grid, rule
from likelier.density.laplace.louis import louis_hessians
from likelier.density.laplace.nested import Nested
from likelier.density.laplace.pattern import Pattern
from likelier.density.laplace.precision import Precision
from likelier.density.laplace.predictors import predictors_of
from likelier.density.marginal.routines import barriers
from likelier.errors import ModelError, listing, option
from likelier.graph.derivatives import differentiate
from likelier.graph.expr import ZERO, Expr
from likelier.kernel.routine import Workspace
from likelier.language import limits
from likelier.model.convexity import has_one_peak
from likelier.model.hierarchy import couples, varies_by_effect
from likelier.model.likelihood import Likelihood
from likelier.model.relaxation import prior_kinks, relaxation_of
from likelier.model.rules import Rule
from likelier.model.sample import Sample, evaluator
from likelier.tables.table import Table

# Of one component: the effects that are solved densely, and their entries with the leading ones.
_MOST_DENSE, _MOST_CROSS = 6_000, 1e8
# Rows, times the effects that one sequence couples.
_MOST_COUPLED = 5e6
# A grouping with more effects is not corrected by quadrature.
MOST_CORRECTED = 3
# The formula for a Hessian costs about as much as differences by this many parameters.
_FEW = 5
_UNCONNECTED = "unconnected sets of groups"
_CROSSED_ADVICE = "Crossed effects tie all rows together, so use the profile, the parametric bootstrap, or AIC."


class Approximation(Hierarchical):
    """`levels` has each grouping's rule, or -1 for none; in a `kind` of integral other than the plain one, the
    first level serves all its rules. `anchor` is what is `Known` of a good point of each unit.

    `widths`, (kinks, units), are those of rounding, and mean nothing until they have been suited to a point.
    `offset` is added to each unit's value. If it `is_natural`, its parameters are the natural coordinates. If it
    `is_strict`, every step of a run that asks for an exact Hessian gets one, and else only a lone evaluation does.
    """

    is_natural = is_strict = False
    kind: type[Integral] = Integral
    # How far such a rule's value may be from that of which its gradient is the slope.
    order, inconsistency = 2, 0.0
    curvature_error = 1e-8

    def __init__(self, likelihood: Likelihood, sample: Sample, table: Table) -> None:
        super().__init__(likelihood, sample, table)
        self.predictors = predictors_of(likelihood)
        self.factors, self.is_restricted = self.predictors.factors, likelihood.structure.integration == "reml"
        self._refuse_unsuited()
        # Without coefficients there is nothing to restrict.
        self.is_restricted &= bool(self.predictors.coefficients)
        self.levels = (-1,) * len(self.hierarchy.groupings)
        self.widths = np.ones((len(self.predictors.widths), len(sample.counts)))
        self._read_hints(sample)
        self._set_rows(sample)
        self._set_space()
        self._barrier = barriers(likelihood, relaxation_of(likelihood).lone_barrier)[0]
        self.has_edges, self.has_scoring = self._barrier is not ZERO, False
        # The integral rounds the likelihood's kinks in its own way.
        self.has_kinks = bool(prior_kinks(likelihood))

    def _refuse_unsuited(self) -> None:
        if self.is_restricted and self.predictors.coefficients is None:
            raise ModelError(
                option("method", "reml") + " needs a normal response whose mean is linear in all its parameters and "
                "effects, and whose sds share no parameter with it. Fit this model by maximum likelihood."
            )
        if self.predictors.has_jump:
            raise ModelError(
                "A random effect makes the likelihood jump, as k does in where(x > k[subject], a, b). Laplace's "
                "method, which several groupings need, cannot integrate over that. Make the step smooth, as with "
                "logistic((x - k[subject])/width). If the branches do meet, write them with max, min or abs."
            )

    def _set_rows(self, sample: Sample, parents: Ints | None = None) -> None:
        super()._set_rows(sample, parents)
        vars(self).pop("without_effects", None)
        self.pattern = pattern = Pattern.of(
            self.hierarchy.groupings, sample, couples(self.likelihood.structure, sample)
        )
        leading, dense = pattern.shapes
        if dense.max() > _MOST_DENSE or (leading * dense).max() > _MOST_CROSS:
            worst, name = (leading * dense + dense**2).argmax(), pattern.groupings[pattern.lead].name
            raise ModelError(
                f"{leading[worst]:,} effects by {name} are crossed with {dense[worst]:,} others. The limits are "
                f"{_MOST_DENSE:,} for the others, and {_MOST_CROSS:,.0f} for the product of the two."
            )
        if pattern.is_coupled and (rows := sample.counts.max()) * pattern.directions > _MOST_COUPLED:
            raise ModelError(
                f"A sequence meets {pattern.directions:,} random effects through its state, and there are {rows:,} "
                f"rows. The limit is {_MOST_COUPLED:,.0f} for the product of the two."
            )
        self.offset, self.widths = np.zeros(self.units), self.widths if parents is None else self.widths[:, parents]
        self.noise, self._stacks = 8 * self.noise + 1e-10 + self.inconsistency, dict[bytes, Cells]()
        self._known = Known.length(self.size, int(pattern.places[0].max()) + 1)
        inherited = None if parents is None else (self._anchor, parents)
        self._anchor: Callable[[], Floats] = cache(
            partial(_first_anchor, (self._known, self.units), self.size, inherited)
        )
        self._algebra = 0.05 * float((leading * dense**2 + dense**3 / 3).sum()) / self.units
        self.cost = self.cost_at(self.levels)

    def cost_at(self, levels: Sequence[int]) -> float:
        sizes, rows = [one.size for one in self.rules_at(levels) if one], len(self.sample) / self.units
        kinds = {Integral: sum(sizes), Nested: math.prod(sizes), Collapsed: 8 * sum(sizes), Gridded: 3 * sum(sizes)}
        nodes = kinds[self.kind]
        per_row = (
            self.predictors.cost * (20 + 3 * nodes + 4 * self.pattern.is_coupled * self.pattern.directions)
            + 20 * self.dimensions**2
        )
        return 1e5 + self._algebra + rows * per_row

    def rules_at(self, levels: Sequence[int]) -> list[Rule | None]:
        sizes = [one.size for one in self.hierarchy.groupings]
        if self.kind is Gridded:
            return [grid(levels[0])]
        if self.kind is Collapsed:
            return [rule(sizes[self.pattern.lead], levels[0])]
        if self.kind is Nested:
            return [rule(size, levels[0]) for size in (sizes[self.pattern.lead], int(self.pattern.shapes[1].max()))]
        return [rule(size, level) if level >= 0 else None for size, level in zip(sizes, levels, strict=True)]

    def changed(self, **attributes: object) -> Self:
        other = copy.copy(self)
        vars(other).update(attributes)
        other.cost = other.cost_at(other.levels)
        return other

    def up_to(self, order: int) -> Self:
        return self.changed(order=order)

    def without_barrier(self) -> Self:
        return self.changed(has_edges=False)

    def with_sharp_kinks(self) -> Self:
        return self.changed(has_kinks=False) if self.has_kinks else self

    @property
    def natural(self) -> Self:
        if self.is_natural:
            return self
        space, places, lower, upper = self.space, self.factors.places, self.lower.copy(), self.upper.copy()
        scale, origin, positive = space.scale.copy(), space.origin.copy(), space.positive.copy()
        for block in self.factors.blocks:
            scale[block] = scale[block.diagonal()][np.maximum(*np.indices(block.shape))]
        lower[places], upper[places], origin[places], positive[places] = -np.inf, np.inf, 0.0, False
        space = replace(space, scale=scale, origin=origin, positive=positive)
        return self.changed(is_natural=True, has_edges=False, space=space, lower=lower, upper=upper)

    # Evaluating

    def integrals(
        self, points: Floats, units: Ints, modes: Floats | None = None, latest: list[Precision] | None = None
    ) -> Iterator[tuple[slice, Integral]]:
        """A few lanes at a time, at points in natural coordinates. `latest` keeps one precision for the next."""
        size = max(1, ROWS_AT_ONCE // int(self.sample.counts[units].max(initial=1)))
        for lanes in (slice(begin, begin + size) for begin in range(0, len(units), size)):
            cells = self._stack(units[lanes])
            start = np.zeros(cells.pattern.size) if modes is None else modes[:, lanes][cells.pattern.places]
            rules, earlier = self.rules_at(self.levels), latest.pop() if latest else None
            kind = Coupled if cells.pattern.is_coupled else self.kind
            integral = kind(cells, points[:, lanes], start, rules, self.is_restricted, earlier)
            if latest is not None:
                latest.append(integral.precision)
            yield lanes, integral

    def _stack(self, units: Ints) -> Cells:
        if (found := self._stacks.get(key := units.tobytes())) is None:
            is_whole = np.array_equal(units, np.arange(self.units))
            parts = (
                (self.sample, self.pattern) if is_whole else (self.sample.of_units(units), self.pattern.of_units(units))
            )
            if len(self._stacks) > 8:
                self._stacks.clear()
            found = self._stacks[key] = Cells(self.predictors, *parts, self.widths[:, units])
        return found

    def slopes(
        self, units: Ints, points: Floats, lanes: Ints, modes: Floats, latest: list[Precision] | None = None
    ) -> tuple[Floats, Floats, Floats]:
        value, gradient, found = np.empty(len(lanes)), np.zeros(points.shape), np.zeros(modes.shape)
        for some, integral in self.integrals(points, units[lanes], modes, latest):
            value[some] = sums_by(integral.pattern.unit_of, integral.value)
            gradient[:, some] = integral.gradient() if self.order else 0.0
            found[:, some][integral.pattern.places] = integral.modes
        return value, gradient, found

    def inwards(self, points: Floats) -> Floats:
        return points if self.is_natural else self.factors.inwards(points)

    def losses(self, points: Floats, units: Ints) -> Floats:
        each = self.integrals(self.inwards(points), units)
        values = np.concatenate([sums_by(x.pattern.unit_of, x.value) for _, x in each])
        return np.asarray(np.fmin(values + self.offset[units], np.inf))

    @property
    def _carried(self) -> int:
        """How much a run keeps of what is `Known`, from its end. Of a wide model's Hessian it would use nothing."""
        return self._known - Known.length(self.size, 0) * self.is_wide

    @property
    def slots(self) -> int:
        """After the layout's come the last trial, what is known of that, and what is known of the best point."""
        return self.layout.slots + self.size + 2 * self._carried

    def evaluate(self, workspace: Workspace, units: Ints) -> None:
        at, slots, carried = self.layout, workspace.values, self._carried
        tried, latest, best = np.split(slots[at.slots : self.slots], [self.size, self.size + carried])
        is_first, points, state = ~latest.any(axis=0), slots[at.trial], self.anchor.take(units, 1)
        best[:] = state[-carried:] = np.where(
            is_first, state[-carried:], np.where((tried == slots[at.point]).all(axis=0), latest, best)
        )
        known, natural = Known.within(state, self.size), self.inwards(points)
        if self.order < 2:
            value, known.gradient[:], _ = self.slopes(units, natural, np.arange(len(units)), known.modes)
        else:
            is_exact = (slots[at.trial_exactness] != 0) & ((slots[at.running] == 0) | self.is_strict)
            value = self._advance(known, natural, units, is_exact)
        tried[:], latest[:] = points, state[-carried:]
        gradient, hessian = known.gradient, known.hessian.transpose(2, 0, 1)
        if self.priors:
            jets = self._prior_jets(self.factors.outwards(natural), units, slots[at.trial_smoothing])
            slopes, bends = self.factors.separable(natural, jets[1:3])
            value, gradient, hessian = value + jets[0].sum(axis=0), gradient + slopes, hessian + bends
        if not self.is_natural:
            gradient, hessian = self.factors.chained(points, gradient, hessian)
        evaluation = slots[at.evaluation]
        evaluation[:] = 0.0
        evaluation[at.value], evaluation[at.gradient] = value + self.offset[units], gradient
        evaluation[at.hessian] = hessian[:, at.rows, at.columns].T
        if self.has_edges:
            self._add_barrier(evaluation, points, units, slots[at.trial_smoothing])
        if self.has_kinks:
            # A parameter whose prior has a kink is its own natural coordinate.
            evaluation[at.smoothing_slope] += jets[3].sum(axis=0)
            evaluation[at.smoothing_gradient] += jets[4]

    def _advance(self, known: Known, points: Floats, units: Ints, is_exact: Flags) -> Floats:
        own = self.natural
        reach, room = own.space.reach_at(points, units), own.upper[:, units] - points
        latest = list[Precision]()
        return advance(
            partial(self.slopes, units, latest=latest), known, points, is_exact, reach, room, *self._ways(units, latest)
        )

    def _ways(self, units: Ints, latest: list[Precision]) -> tuple[Direct | None, Direct | None]:
        """To an exact Hessian and to a first guess, where there are quicker ones than differences."""

        def by(formula: Callable[[Integral, Floats], Floats], step: float, rest: Flags) -> Direct:
            def hessians(points: Floats, lanes: Ints, modes: Floats) -> Floats:
                steps = step * self.natural.space.reach_at(points, units[lanes])
                each = self.integrals(points, units[lanes], modes, latest)
                return np.concatenate([formula(x, steps[:, some]) for some, x in each], axis=2)

            return Direct(hessians, np.flatnonzero(rest))

        if self.is_wide:
            return Direct(partial(self._louis, units), np.flatnonzero(self._beyond_louis), True), None
        predictors, (leading, dense) = self.predictors, self.pattern.shapes
        own = np.isin(np.arange(self.size), [i for block, _ in self.factors.own for i in block.flat])
        # The formula keeps a dense square for each factor's entry, which must be small beside the rest of the work.
        work = max(leading @ dense, len(self.sample) * self.dimensions**2)
        is_worth = own.sum() > _FEW and own.sum() * dense @ dense <= work
        in_mean = predictors.reading(predictors.coefficients or ())
        # Under REML each coefficient costs it nearly as much as a difference.
        if is_worth and predictors.coefficients is not None and self.is_restricted * in_mean.sum() < own.sum():
            return by(linear_hessians, 1.0, ~own & ~in_mean), None
        return None, by(average_information, 1e-6, predictors.reading(predictors.direct)) if self.is_linear else None

    @property
    def is_linear(self) -> bool:
        """Whether it is a generalised linear mixed model, which has one peak given its covariances."""
        return has_one_peak(self._pooled()) and self.predictors.has_plain_loadings and not self.pattern.is_coupled

    @property
    def is_wide(self) -> bool:
        """Whether it has many indexed parameters, and the means to do without differences by them."""
        pattern, indexed = self.pattern, sum(len(slot.parameters) for slot in self.predictors.slots)
        has_rule = pattern.groupings[pattern.lead].size <= MOST_CORRECTED and not pattern.is_coupled
        return bool(indexed > limits.WRITTEN_OUT and has_rule and pattern.shapes[1].sum() <= _MOST_DENSE * self.units)

    @property
    def _beyond_louis(self) -> Flags:
        """The parameters in determinants that it leaves out."""
        if self.is_restricted:
            return ~self.predictors.reading(self.predictors.coefficients or ())
        return np.isin(np.arange(self.size), self.factors.places) & (len(self.levels) > 1)

    def _louis(self, units: Ints, points: Floats, lanes: Ints, modes: Floats) -> Floats:
        nodes = rule(self.pattern.groupings[self.pattern.lead].size, max(self.levels[self.pattern.lead], 0))
        return np.concatenate(
            [louis_hessians(x, nodes) for _, x in self.integrals(points, units[lanes], modes)], axis=2
        )

    @property
    def anchor(self) -> Floats:
        return self._anchor()

    def anchored(self, points: Floats, units: Ints) -> Self:
        """At these points, in natural coordinates, of units that do not repeat."""
        anchor, own = self.anchor.copy(), self.anchor[:, units]
        self._advance(Known.within(own, self.size), points, units, np.ones(len(units), bool))
        anchor[:, units] = own
        return self.changed(_anchor=lambda: anchor)

    def _add_barrier(self, evaluation: Floats, points: Floats, units: Ints, smoothing: Floats) -> None:
        at, leaves = self.layout, relaxation_of(self.likelihood).sizes.values()
        sizes = dict(zip(leaves, self.sizes[:, units], strict=False))
        found = evaluator(_jet(self._barrier, self.symbols))(self.parameter_values(points) | sizes)
        jets = np.array([np.broadcast_to(x, len(units)) for x in found])
        with np.errstate(invalid="ignore"):
            evaluation[: at.smoothing_slope] += np.where(smoothing > 0, smoothing * jets, 0.0)
        evaluation[at.smoothing_slope :] = jets[: 1 + self.size]

    # Row by row

    def _by_cell(self, points: Floats) -> Floats:
        """(2, effects, cells): the effects' means and sds given the data."""
        each = self.integrals(self.inwards(points), np.arange(self.units))
        return np.concatenate([one.effects() for _, one in each], axis=2)

    @property
    def members(self) -> tuple[Ints, Ints]:
        rows = np.concatenate([own.first for own in self.pattern.groups])
        grouping = np.repeat(np.arange(len(self.pattern.counts)), self.pattern.counts)
        order = np.argsort(self.sample.unit_of_row[rows], kind="stable")
        return grouping[order], rows[order]

    def posterior(self, points: Floats) -> Posterior:
        (grouping, rows), sizes = self.members, [one.size for one in self.hierarchy.groupings]
        is_own = np.repeat(np.arange(len(sizes)), sizes)[:, None] == grouping
        moments = self._by_cell(points)[..., rows]
        return Posterior(*np.where(is_own, moments, np.nan))

    def values(self, roots: Sequence[Expr], parameters: dict[Expr, Floats]) -> Floats:
        if not varies_by_effect(self.likelihood.structure, roots):
            return super().values(roots, parameters)
        means = self._by_cell(self._points(parameters))[0]
        sample = self.sample.with_columns(dict(zip(self.hierarchy.effects, means, strict=True)))
        return sample.values(roots, parameters, self.states)

    def log_density_gradients(self, parameters: dict[Expr, Floats]) -> Floats:
        points, pattern = self._points(parameters), self.pattern
        each = self.integrals(self.inwards(points), np.arange(self.units))
        jets = np.hstack([np.vstack([one.value, one.gradient(by_component=True)]) for _, one in each])
        jets[1:] = self.factors.chained(points[:, pattern.unit_of], jets[1:], None)[0]
        return self.shared_by_rows(jets, pattern.component_of_cell)

    def cases(self, cluster: str | None = None, whole_sequences: bool = True) -> Cases:
        """Groups that share an effect, directly or through others, cannot be parted."""
        pattern, of_row = self.pattern, self.pattern.component_of_cell
        outermost = [
            x.name for x, count in zip(pattern.groupings, pattern.counts, strict=True) if count == of_row.max() + 1
        ]
        if cluster is None:
            bounds = np.searchsorted(pattern.unit_of, np.arange(self.units + 1))
            return Cases(of_row, bounds, None, f"levels of {outermost[0]}" if outermost else _UNCONNECTED)
        cases = super().cases(cluster, whole_sequences=False)
        if len(np.unique(of_row * cases.bounds[-1] + cases.of_row)) > len(pattern.unit_of):
            names = listing(one.name for one in pattern.groupings)
            advice = f"Use {outermost[0]}, or a column that holds whole levels of it." if outermost else _CROSSED_ADVICE
            raise ModelError(f"Levels of {cluster} share random effects by {names}, and so cannot be parted. {advice}")
        return cases

    def require_several(self, cases: Cases, units: Ints, purpose: str) -> None:
        if cases.noun == _UNCONNECTED and (cases.per_unit[units] < 2).any():
            raise ModelError(f"{purpose} needs independent sets of rows. {_CROSSED_ADVICE}")
        super().require_several(cases, units, purpose)


def _first_anchor(shape: tuple[int, int], size: int, inherited: tuple[Callable[[], Floats], Ints] | None) -> Floats:
    """Nothing is known of new rows, but that their Hessian is like their parent's."""
    own = Known.within(anchor := np.zeros(shape), size)
    if inherited:
        theirs = Known.within(inherited[0]()[:, inherited[1]], size)
        own.hessian[:], own.age[:] = theirs.hessian, theirs.age
        own.keep_only_the_shape()
    return anchor


@lru_cache(maxsize=32)
def _jet(barrier: Expr, parameters: tuple[Expr, ...]) -> tuple[Expr, ...]:
    return differentiate(barrier, parameters).entries
