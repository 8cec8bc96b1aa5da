"""The best fit with one quantity kept at a given value: a point of its profile."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple, Protocol, cast

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.density.base import Density
from likelier.graph.scan import reached
from likelier.graph.walk import symbols
from likelier.inference.quantities import Quantity
from likelier.kernel.routine import Workspace
from likelier.model.relaxation import kinks_with_priors
from likelier.optimize.curvature import SHARED
from likelier.optimize.descend import descend, evaluate, made_valid, of_lanes
from likelier.optimize.finish import better, finish, from_start, plain_descent
from likelier.optimize.objective import Objective, Runs, Wrapper, layout, one_after_another
from likelier.optimize.optima import SAME
from likelier.optimize.quadratic import quadratic_at

# Of a penalty, over the square of the way from the estimate.
_FIRST_WEIGHT = 300.0


class Cut(NamedTuple):
    """By lane: the value that the quantity took, the objective there, and whether that is known to be least.

    `error` is what rounding may have done to the objective. At a `relabelled` point, the quantity would have another
    value under the labels of the fit itself.
    """

    position: Floats
    value: Floats
    point: Floats
    error: Floats
    settled: Flags
    relabelled: Flags


class Slicer(Protocol):
    # As a share of the way from the estimate, about how far a first cut at the cut-off stays from its target.
    shortfall: float

    def cut(self, lanes: Ints, targets: Floats, guesses: Floats, anchors: Floats) -> Cut:
        """Refit from `guesses`, or where these are not valid from `anchors`, which are valid points nearby."""

    def jump_between(self, lanes: Ints, low: Floats, high: Floats) -> Floats:
        """The one value between these at which each profile may jump, or NaN."""


class Lanes(Protocol):
    """What each lane follows, in its one of `units`. Where `lanes` are given, each has a column of `points`."""

    @property
    def units(self) -> Ints: ...

    @property
    def involved(self) -> Sequence[int]:
        """The parameters whose levels a cut does not search."""

    def position(self, points: Floats, lanes: Ints) -> Floats: ...

    def gradient(self, points: Floats, lanes: Ints) -> Floats: ...

    def reads(self, points: Floats, parameter: int) -> Flags:
        """The lanes that need a scan of this parameter of one level."""

    def slicer(self, others: OtherStarts) -> Slicer: ...

    def on(self, density: Density, units: Ints, lanes: Ints, estimates: Floats) -> ParameterLanes | QuantityLanes:
        """What these lanes follow, in units of another density that have these estimates of it."""


class ParameterLanes(NamedTuple):
    density: Density
    units: Ints
    which: Ints
    involved: Sequence[int] = ()

    def position(self, points: Floats, lanes: Ints) -> Floats:
        return points[self.which[lanes], np.arange(len(lanes))]

    def gradient(self, points: Floats, lanes: Ints) -> Floats:
        return np.asarray(np.arange(len(points))[:, None] == self.which[lanes], float)

    def reads(self, points: Floats, parameter: int) -> Flags:
        """None do, since a cut searches the held parameter's own level."""
        return np.zeros(len(self.units), bool)

    def slicer(self, others: OtherStarts) -> Slicer:
        return HeldParameters(self.density, self.units, self.which, others)

    def on(self, density: Density, units: Ints, lanes: Ints, estimates: Floats) -> ParameterLanes:
        return ParameterLanes(density, units, self.which[lanes])


class QuantityLanes(NamedTuple):
    density: Density
    units: Ints
    quantity: Quantity
    rounded: Quantity | None
    items: Ints
    estimates: Floats

    @property
    def involved(self) -> Sequence[int]:
        return self.quantity.involved

    def position(self, points: Floats, lanes: Ints) -> Floats:
        return self.quantity.value(points, self.items[lanes])

    def gradient(self, points: Floats, lanes: Ints) -> Floats:
        slope, involved = np.zeros(points.shape), self.quantity.involved
        slope[involved] = self.quantity.jet(points, self.items[lanes])[1 : 1 + len(involved)]
        return slope

    def reads(self, points: Floats, parameter: int) -> Flags:
        return self.quantity.reads(points, self.items, parameter)

    def slicer(self, others: OtherStarts) -> Slicer:
        return AugmentedLagrangian(*self, others)

    def on(self, density: Density, units: Ints, lanes: Ints, estimates: Floats) -> QuantityLanes:
        return self._replace(density=density, units=units, items=self.items[lanes], estimates=estimates)


def _is_settled(objective: Objective, runs: Runs, held: Flags | None = None) -> Flags:
    if runs.converged.all() or objective.space.rough.any():
        return runs.value < np.inf
    return runs.converged | quadratic_at(objective, runs, held).stationary


def _unpolled(objective: Objective, involved: Sequence[int]) -> Objective:
    """With no pattern search of the levels that are not `involved`. On the whole, its cost grows as their square."""
    level, other = objective.layout.shape.level, copy.copy(objective)
    other.space = replace(objective.space, rough=objective.space.rough & np.isin(level, [SHARED, *level[[*involved]]]))
    return other


def holding(density: Density, held: Flags, minimise: Callable[[Density, Ints], Runs]) -> Runs:
    """Minimises each lane, with sharp kinks if it holds all that moves them.

    Rounding would then only take more steps, and beyond the data a huge coefficient can make a curve out of it.
    """
    lanes = np.arange(held.shape[1])
    if not (density.has_kinks and density.has_formula):
        return minimise(density, lanes)
    gaps = list(kinks_with_priors(density.likelihood).values())
    moving = set(symbols([*gaps, *(x for state in reached(density.states, gaps) for x in state)]))
    still = held[[leaf in moving for leaf in density.symbols]].all(axis=0)
    parts = [(density, lanes[~still]), (cast("Density", density.with_sharp_kinks()), lanes[still])]
    runs = one_after_another([minimise(objective, some) for objective, some in parts if len(some)])
    return runs[np.argsort(np.argsort(still, kind="stable"))]


def refit_holding(
    density: Density, guesses: Floats, anchors: Floats, units: Ints, held: Flags, doubted: Flags | None = None
) -> Runs:
    """The `held` parameters keep their values in `guesses`. `doubted` is as for `Density.minimise`."""
    runs = holding(density, held, lambda x, i: x.minimise(guesses[:, i], units[i], held[:, i], of_lanes(doubted, i)))
    if len(lost := np.flatnonzero(~runs.converged)):
        starts, units, held = np.where(held, guesses, anchors)[:, lost], units[lost], held[:, lost]
        starts = made_valid(density, starts, units, held)
        again = holding(density, held, lambda x, i: x.minimise(starts[:, i], units[i], held[:, i]))
        gained = again.value < runs.value[lost] + 1e-7 * again.converged
        runs = runs.replaced(lost[gained], again[gained])
    return runs


def _past_rounding(density: Density, runs: Runs, starts: Floats, held: Flags) -> Runs:
    """Rounded kinks fill in a narrow valley, so a refit that ends above its start is done again with sharp ones."""
    if not (density.has_kinks and density.has_formula):
        return runs
    sharp = density.with_sharp_kinks()
    if len(lanes := np.flatnonzero(evaluate(sharp, starts, runs.units).value < runs.value - SAME)) == 0:
        return runs
    again = descend(sharp, starts[:, lanes], runs.units[lanes], held=held[:, lanes])
    return runs.replaced(lanes, better(runs[lanes], again))


class OtherStarts(NamedTuple):
    """`points`, (parameters, units, starts), for the `wary` units, whose likelihood has several valleys.

    `doubted`, (parameters, all units), marks the levels that have several of their own. `aligned` gives points
    of some units under the labels of the fit itself.
    """

    wary: Ints
    points: Floats
    doubted: Flags
    aligned: Callable[[Floats, Ints], Floats]
    deferred: Ints | tuple[()] = ()
    pinned: Flags | None = None

    def of_levels(self, stepped: Flags) -> OtherStarts:
        """With only the search of the `doubted` levels. That of the wary units is `deferred` to where a walk ends.

        So is that of the `stepped` change points, which stay `pinned` until then, and with them that of the levels.
        """
        quick = self._replace(wary=self.wary[:0], points=self.points[:, :0], deferred=self.wary)
        return quick._replace(pinned=stepped, doubted=np.zeros_like(self.doubted)) if stepped.any() else quick

    def tried(self, objective: Objective, runs: Runs, units: Ints, held: Flags, fixed: Floats) -> Runs:
        """The runs, or better ones from these starts. The `held` parameters keep their values in `fixed`."""
        if len(chosen := np.flatnonzero(np.isin(units, self.wary))) == 0:
            return runs
        width = self.points.shape[2]
        starts = self.points[:, np.searchsorted(self.wary, units[chosen])].reshape(len(held), -1)
        each = np.repeat(chosen, width)
        starts = np.where(held[:, each], fixed[:, each], starts)
        found = descend(objective, starts, runs.units[each], held=held[:, each])
        found = self._under_own_labels(objective, found, units[each], held[:, each]).best_of(width)
        found = finish(objective, found, held[:, chosen])
        found = self._under_own_labels(objective, found, units[chosen], held[:, chosen])
        return runs.replaced(chosen, better(runs[chosen], found, 1e-4))

    def _under_own_labels(self, objective: Objective, runs: Runs, units: Ints, held: Flags) -> Runs:
        """A run that fits only by giving what is held another's role has no value."""
        points = self.aligned(runs.point, units)
        moved = (points != runs.point) & (runs.value < np.inf)
        if len(lanes := np.flatnonzero(moved.any(axis=0))) == 0:
            return runs
        there = evaluate(objective, points[:, lanes], runs.units[lanes], runs.smoothing[lanes])
        there.slots[there.at.value, (moved & held).any(axis=0)[lanes]] = np.inf
        return runs.replaced(lanes, there)


class HeldParameters:
    """Lane i holds the parameter `which[i]` of the unit `units[i]`."""

    shortfall = 0.0

    def __init__(self, objective: Density, units: Ints, which: Ints, others: OtherStarts) -> None:
        self.objective, self.units, self.which, self.others = objective, units, which, others

    def cut(self, lanes: Ints, targets: Floats, guesses: Floats, anchors: Floats) -> Cut:
        held, units = np.arange(self.objective.size)[:, None] == self.which[lanes], self.units[lanes]
        guesses = np.where(held, targets, guesses)
        self.objective = self.objective.refined_near(guesses, units)
        doubted = self.others.doubted[:, units] & self.objective.layout.shape.beside(self.which[lanes])
        still = held
        if self.others.pinned is not None:
            # A line through two plateaus leads to no third.
            guesses, still = (
                np.where(self.others.pinned[:, None] & ~held, anchors, guesses),
                held | self.others.pinned[:, None],
            )
        runs = refit_holding(self.objective, guesses, anchors, units, still, doubted)
        runs = _past_rounding(self.objective, runs, np.where(held, targets, anchors), still)

        def relabelled(runs: Runs) -> Flags:
            return np.asarray(((self.others.aligned(runs.point, units) != runs.point) & held).any(axis=0))

        # The search of a level is not to find the same fit under other labels.
        if doubted.any() and len(odd := np.flatnonzero(relabelled(runs) & doubted.any(axis=0))):
            plain = refit_holding(self.objective, guesses[:, odd], anchors[:, odd], units[odd], held[:, odd])
            runs = runs.replaced(odd, plain)
        runs = self.others.tried(_unpolled(self.objective, ()), runs, units, held, guesses)
        return Cut(
            targets, runs.value, runs.point, runs.error, _is_settled(self.objective, runs, held), relabelled(runs)
        )

    def jump_between(self, lanes: Ints, low: Floats, high: Floats) -> Floats:
        """Where a change point or breakpoint passes a row."""
        space, found = self.objective.space, np.full(len(lanes), np.nan)
        for parameter in np.intersect1d(self.which[lanes], list(space.places)).tolist():
            if space.rough[parameter] or self.objective.has_kinks:
                own, places = self.which[lanes] == parameter, space.places[parameter]
                first = places.above(units := self.units[lanes[own]], low[own])
                found[own] = np.where((first < high[own]) & (places.above(units, first) >= high[own]), first, np.nan)
        return found


class AugmentedLagrangian:
    """Lane i draws item `items[i]` of a quantity to its target by a quadratic penalty.

    Wherever the penalised minimum lies is exactly on the profile, so it need not reach the target. Each lane's
    multiplier allows for the last shortfall, and a penalty that is resisted grows.

    The minimum often lies on a kink of the quantity, so the penalty is on its `rounded` form if it has one.
    """

    shortfall = 4 / _FIRST_WEIGHT

    def __init__(
        self,
        objective: Density,
        units: Ints,
        quantity: Quantity,
        rounded: Quantity | None,
        items: Ints,
        estimates: Floats,
        others: OtherStarts,
    ) -> None:
        self.objective, self.units, self.quantity, self.items = objective, units, quantity, items
        self.pulled, self.others, self.estimates = rounded or quantity, others, estimates
        self.weight, self.multiplier = np.full(len(units), _FIRST_WEIGHT), np.zeros(len(units))

    def cut(self, lanes: Ints, targets: Floats, guesses: Floats, anchors: Floats) -> Cut:
        units, items = self.units[lanes], self.items[lanes]
        self.objective = self.objective.refined_near(guesses, units)
        rate = self.weight[lanes] / np.maximum(np.abs(targets - self.estimates[lanes]), 1e-100) ** 2
        rest = targets + self.multiplier[lanes] / rate
        coupled = self.objective.coupling(np.array(self.quantity.involved))
        penalised, own = Penalised(coupled, units, self.pulled, items, rest, rate), np.arange(len(lanes))
        guesses = np.clip(guesses, penalised.lower, penalised.upper)
        tried = evaluate(penalised, np.hstack([guesses, anchors]), np.tile(own, 2)).value.reshape(2, -1)
        starts = np.where(tried[0] <= tried[1], guesses, anchors)
        is_deferred = self.others.pinned is not None or np.isin(units, self.others.deferred).all()
        if penalised.space.rough.any() and is_deferred:
            runs = plain_descent(penalised, starts, own)
        else:
            runs = self._searched(penalised, starts, units, guesses)
        position = self.quantity.value(runs.point, items)
        with np.errstate(all="ignore"):
            resisted = np.abs(position - targets) > 0.3 * np.abs(self.quantity.value(anchors, items) - targets)
            self.multiplier[lanes] = np.where(resisted, 0.0, np.nan_to_num(rate * (rest - position)))
        self.weight[lanes] = np.minimum(self.weight[lanes] * np.where(resisted, 100, 1), 1e24)
        value = np.where(runs.value < np.inf, evaluate(self.objective, runs.point, units).value, np.inf)
        relabelled = ~np.isclose(self.quantity.value(self.others.aligned(runs.point, units), items), position, atol=0)
        position = np.where(value < np.inf, position, targets)
        return Cut(position, value, runs.point, runs.error, _is_settled(penalised, runs), relabelled)

    def _searched(self, penalised: Objective, starts: Floats, units: Ints, guesses: Floats) -> Runs:
        """The change points of levels that the quantity does not read are searched level by level."""
        level, involved, own = self.objective.layout.shape.level, self.quantity.involved, np.arange(len(units))
        near, held = _unpolled(penalised, involved), np.zeros(starts.shape, bool)
        runs = self.others.tried(near, from_start(near, starts, own), units, held, guesses)
        if (near.space.rough == penalised.space.rough).all():
            return runs
        held[np.isin(level, level[involved]) & (level != SHARED)] = held[involved] = True
        return better(runs, plain_descent(penalised, self.objective.minimise(runs.point, units, held).point, own))

    def jump_between(self, lanes: Ints, low: Floats, high: Floats) -> Floats:
        return np.full(len(lanes), np.nan)


class Penalised(Wrapper):
    """An objective plus rate (quantity - rest)² / 2. Its units are the lanes.

    A quantity with one parameter more than the objective takes the smoothing for it.
    """

    def __init__(
        self, inner: Objective, units: Ints, quantity: Quantity, items: Ints, rest: Floats, rate: Floats
    ) -> None:
        super().__init__(inner, units)
        self.quantity, self.items, self.rest, self.rate = quantity, items, rest, rate
        self.cost, self.is_bounded, self.has_spikes, self.has_one_minimum = inner.cost + 500, True, False, False

    @cached_property
    def _places(self) -> tuple[Ints, Ints, Ints]:
        """Where an evaluation keeps the quantity's slopes; which of its second derivatives it keeps, and where."""
        at, involved = self.layout, np.array(self.quantity.involved)
        own = layout(len(involved))
        low, high = np.sort([involved[own.rows], involved[own.columns]], axis=0)
        plain, entries = high < at.size, at.smoothing_gradient.start + low
        entries[plain] = at.hessian.start + at.shape.position(high[plain], low[plain])
        kept = np.flatnonzero(low < at.size)
        return np.where(involved < at.size, at.gradient.start + involved, at.smoothing_slope), kept, entries[kept]

    def _penalty(self, units: Ints, lane: int, point: Sequence[float]) -> float:
        unit = units[lane]
        position = self.quantity.value(np.array([*point, 0.0])[:, None], self.items[[unit]])[0]
        return float(0.5 * self.rate[unit] * (position - self.rest[unit]) ** 2)

    def evaluate(self, workspace: Workspace, units: Ints) -> None:
        at, slots, involved = self.layout, workspace.values, np.array(self.quantity.involved)
        included = self.inner.evaluate_adding(workspace, self.inner_units[units], partial(self._penalty, units))
        own, rate = layout(len(involved)), np.where(included, 0.0, self.rate[units])
        jet = self.quantity.jet(np.vstack([slots[at.trial], slots[at.trial_smoothing]]), self.items[units])
        result, (slopes, bends, entries) = slots[at.evaluation], self._places
        with np.errstate(all="ignore"):
            miss, slope = jet[own.value] - self.rest[units], jet[own.gradient]
            bend = np.where(slots[at.trial_exactness] != 0, miss * jet[own.hessian], 0.0)
            result[at.value] += 0.5 * rate * miss**2
            result[slopes] += rate * miss * slope
            result[entries] += (rate * (slope[own.rows] * slope[own.columns] + bend))[bends]
