"""The best fit with one quantity kept at a given value: a point of its profile."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.density.base import Differenced
from likelier.density.indexed import IndexedProblem
from likelier.density.levels_fitting import minimum_holding
from likelier.inference.approximate import Approximate, sharpened
from likelier.inference.quantities import Quantity
from likelier.kernel.routine import Workspace
from likelier.optimize.descend import descend, evaluate
from likelier.optimize.finish import better, finish, from_start
from likelier.optimize.objective import Objective, Runs, layout
from likelier.optimize.quadratic import shape_of
from likelier.optimize.zeros import off_idle_zeros


class Cut(NamedTuple):
    """By lane: the value that the quantity took, the objective there, and whether that is known to be least."""

    position: Floats
    value: Floats
    point: Floats
    settled: Flags


class Slicer(Protocol):
    def cut(self, lanes: Ints, targets: Floats, guesses: Floats, anchors: Floats) -> Cut:
        """Refit from `guesses`, or where these are not valid from `anchors`, which are valid points nearby."""


def _is_settled(objective: Objective, runs: Runs, held: Flags | None = None) -> Flags:
    if isinstance(objective, IndexedProblem) and held is not None:
        return runs.converged
    if runs.converged.all() or objective.space.rough.any():
        return runs.value < np.inf
    return runs.converged | shape_of(objective, runs, held).stationary


def refit_holding(objective: Objective, guesses: Floats, anchors: Floats, units: Ints, held: Flags) -> Runs:
    """The `held` parameters keep their values in `guesses`."""
    if isinstance(objective, IndexedProblem):
        return minimum_holding(objective, guesses, units, held)
    runs = from_start(objective, guesses, units, held)
    runs = (
        objective.reconsidered(runs, held)
        if isinstance(objective, Approximate)
        else off_idle_zeros(objective, runs, held)
    )
    if len(lost := np.flatnonzero(~runs.converged)):
        starts, units, held = np.where(held, guesses, anchors)[:, lost], units[lost], held[:, lost]
        outside = evaluate(objective, starts, units).value == np.inf
        if outside.any() and (violation := objective.violation()):
            starts[:, outside] = descend(violation, starts[:, outside], units[outside], held=held[:, outside]).point
        again = from_start(objective, starts, units, held)
        gained = again.value < runs.value[lost] + 1e-7 * again.converged
        runs = runs.replaced(lost[gained], again[gained])
    return runs


class OtherStarts(NamedTuple):
    """`points`, (parameters, units, starts), for the `wary` units, whose likelihood has several valleys."""

    wary: Ints
    points: Floats

    def tried(self, objective: Objective, runs: Runs, units: Ints, held: Flags, fixed: Floats) -> Runs:
        """The runs, or better ones from these starts. The `held` parameters keep their values in `fixed`."""
        if len(chosen := np.flatnonzero(np.isin(units, self.wary))) == 0:
            return runs
        width = self.points.shape[2]
        starts = self.points[:, np.searchsorted(self.wary, units[chosen])].reshape(len(held), -1)
        each = np.repeat(chosen, width)
        starts = np.where(held[:, each], fixed[:, each], starts)
        found = descend(objective, starts, runs.units[each], held=held[:, each]).best_of(width)
        return runs.replaced(chosen, better(runs[chosen], finish(objective, found, held[:, chosen]), 1e-4))


class HeldParameters:
    """Lane i holds the parameter `which[i]` of the unit `units[i]`."""

    def __init__(self, objective: Objective, units: Ints, which: Ints, others: OtherStarts) -> None:
        self.objective, self.units, self.which, self.others = objective, units, which, others

    def cut(self, lanes: Ints, targets: Floats, guesses: Floats, anchors: Floats) -> Cut:
        held, units = np.arange(self.objective.size)[:, None] == self.which[lanes], self.units[lanes]
        guesses = np.where(held, targets, guesses)
        self.objective = sharpened(self.objective, guesses, units)
        runs = refit_holding(self.objective, guesses, anchors, units, held)
        runs = self.others.tried(self.objective, runs, units, held, guesses)
        return Cut(targets, runs.value, runs.point, _is_settled(self.objective, runs, held))


class PinnedQuantity:
    """Lane i pulls item `items[i]` of a quantity to its target by a spring.

    Wherever the spring comes to rest is exactly on the profile, so it need not reach the target. Each lane's next
    target allows for the last one's shortfall (an augmented Lagrangian), and a spring that is resisted stiffens.
    """

    def __init__(
        self, objective: Objective, units: Ints, quantity: Quantity, items: Ints, others: OtherStarts, estimates: Floats
    ) -> None:
        self.objective, self.units, self.quantity, self.items = objective, units, quantity, items
        self.others, self.estimates = others, estimates
        self.stiffness, self.force = np.full(len(units), 300.0), np.zeros(len(units))

    def cut(self, lanes: Ints, targets: Floats, guesses: Floats, anchors: Floats) -> Cut:
        units, items = self.units[lanes], self.items[lanes]
        self.objective = sharpened(self.objective, guesses, units)
        rate = self.stiffness[lanes] / np.maximum(np.abs(targets - self.estimates[lanes]), 1e-100) ** 2
        rest = targets + self.force[lanes] / rate
        sprung, own = _Sprung(self.objective, units, self.quantity, items, rest, rate), np.arange(len(lanes))
        guesses = np.clip(guesses, sprung.lower, sprung.upper)
        tried = evaluate(sprung, np.hstack([guesses, anchors]), np.tile(own, 2)).value.reshape(2, -1)
        runs = from_start(sprung, np.where(tried[0] <= tried[1], guesses, anchors), own)
        free = np.zeros(guesses.shape, bool)
        runs = self.others.tried(sprung, off_idle_zeros(sprung, runs, free), units, free, guesses)
        position = self.quantity.value(runs.point, items)
        with np.errstate(all="ignore"):
            resisted = np.abs(position - targets) > 0.3 * np.abs(self.quantity.value(anchors, items) - targets)
            self.force[lanes] = np.where(resisted, 0.0, np.nan_to_num(rate * (rest - position)))
        self.stiffness[lanes] = np.minimum(self.stiffness[lanes] * np.where(resisted, 100, 1), 1e24)
        value = np.where(runs.value < np.inf, evaluate(self.objective, runs.point, units).value, np.inf)
        return Cut(np.where(value < np.inf, position, targets), value, runs.point, _is_settled(sprung, runs))


class _Sprung(Objective):
    """An objective plus rate (quantity - rest)² / 2. Its units are the lanes."""

    def __init__(
        self, inner: Objective, units: Ints, quantity: Quantity, items: Ints, rest: Floats, rate: Floats
    ) -> None:
        self.inner, self.inner_units, self.quantity, self.items = inner, units, quantity, items
        self.rest, self.rate = rest, rate
        self.space, self.cost, self.noise = inner.space.of_units(units), inner.cost + 500, inner.noise[units]
        self.lower, self.upper = inner.lower[:, units], inner.upper[:, units]
        self.has_edges, self.has_kinks, self.has_scoring = inner.has_edges, inner.has_kinks, inner.has_scoring
        self.is_bounded = True
        self.differenced = inner if isinstance(inner, Differenced) else None

    @property
    def slots(self) -> int:
        return self.inner.slots

    def _energy(self, units: Ints, lane: int, point: Sequence[float]) -> float:
        unit = units[lane]
        position = self.quantity.value(np.array(point)[:, None], self.items[[unit]])[0]
        return float(0.5 * self.rate[unit] * (position - self.rest[unit]) ** 2)

    def evaluate(self, workspace: Workspace, units: Ints) -> None:
        at, slots, rate = layout(self.size), workspace.values, self.rate[units]
        if self.differenced:
            included = self.differenced.evaluate_adding(
                workspace, self.inner_units[units], partial(self._energy, units)
            )
            rate = np.where(included, 0.0, rate)
        else:
            self.inner.evaluate(workspace, self.inner_units[units])
        jet, result = self.quantity.jet(slots[at.trial], self.items[units]), slots[at.evaluation]
        with np.errstate(all="ignore"):
            stretch, slope = jet[at.value] - self.rest[units], jet[at.gradient]
            bend = np.where(slots[at.trial_exactness] != 0, stretch * jet[at.hessian], 0.0)
            result[at.value] += 0.5 * rate * stretch**2
            result[at.gradient] += rate * stretch * slope
            result[at.hessian] += rate * (slope[at.rows] * slope[at.columns] + bend)
