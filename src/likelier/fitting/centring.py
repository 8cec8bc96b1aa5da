"""Fits on centred predictors where the model allows it, and gives the results in the parameters as written."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from likelier.arrays import Flags, Floats, Ints, scattered
from likelier.density.base import Density
from likelier.fitting.setup import density_of
from likelier.graph.derivatives import gradient
from likelier.graph.expr import BY_INPUT, BY_ROW, ZERO, Expr, symbol
from likelier.graph.scan import changed
from likelier.graph.walk import in_order, substitute
from likelier.model.hierarchy import hierarchy_of, pooled
from likelier.model.likelihood import STARTS_SEQUENCE, Likelihood, likelihood_of
from likelier.model.offsets import DISTANCE, Move, composed, moves
from likelier.model.sample import Sample, evaluator
from likelier.optimize.descend import evaluate
from likelier.optimize.objective import FAR, Runs
from likelier.optimize.starts import draw
from likelier.optimize.verdict import Trouble, Verdicts

_CHECKED_ROWS, _CHECKED_POINTS = 16, 24
# Beyond this a parameter, or what it multiplies, may have overflowed.
_MOST_DECADES = 250


class Change(NamedTuple):
    """The parameters of `density`, as expressions in another's and in `distances`, which have a value for each unit."""

    density: Density
    roots: tuple[Expr, ...]
    distances: dict[Expr, Floats]

    def _values(self, roots: tuple[Expr, ...], points: Floats, units: Ints) -> Floats:
        given = self.density.parameter_values(points) | {leaf: x[units] for leaf, x in self.distances.items()}
        return np.array([np.broadcast_to(x, len(units)) for x in evaluator(roots)(given)])

    def points(self, points: Floats, units: Ints) -> Floats:
        return self._values(self.roots, points, units)

    def runs(self, runs: Runs) -> Runs:
        """With their own values, which are the more exact, and the derivatives in the new parameters."""
        at, there = runs.at, evaluate(self.density, self.points(runs.point, runs.units), runs.units, runs.smoothing)
        slots = runs.slots.copy()
        for block in (at.point, at.gradient, at.hessian, at.smoothing_gradient):
            slots[block] = there.slots[block]
        return replace(runs, slots=slots)

    def _slopes(self, points: Floats) -> list[tuple[int, list[int], Floats]]:
        """Each parameter that changes, those that it is made of, and its slopes in them, (parameters, lanes)."""
        found = []
        for index, (leaf, root) in enumerate(zip(self.density.symbols, self.roots, strict=True)):
            if root is not leaf:
                slopes = {i: x for i, x in enumerate(gradient(root, self.density.symbols)) if x is not ZERO}
                found.append((index, list(slopes), tuple(slopes.values())))
        units = np.arange(points.shape[1])
        return [(index, parts, self._values(slopes, points, units)) for index, parts, slopes in found]

    def shifts(self, shifts: Floats, points: Floats, units: Ints) -> Floats:
        """Small moves from these units' columns of `points`."""
        result = shifts.copy()
        for index, parts, slopes in self._slopes(points):
            result[index] = (slopes[:, units] * shifts[parts]).sum(axis=0)
        return result

    def gradients(self, gradients: Floats, points: Floats, units: Ints) -> Floats:
        """Gradients in the new parameters as those in the old, at these units' columns of `points`."""
        result = np.where(self.changed[:, None], 0.0, gradients)
        for index, parts, slopes in self._slopes(points):
            result[parts] += slopes[:, units] * gradients[index]
        return result

    def of_units(self, units: Ints) -> Change:
        return self._replace(distances={leaf: x[units] for leaf, x in self.distances.items()})

    def covariance(self, covariance: Floats, verdicts: Verdicts) -> Floats:
        """It is conditional on a parameter that is held by a bound. A variance that cannot be represented is NaN."""
        slopes = self.of_units(verdicts.runs.units)._slopes(verdicts.point)
        missing, result = np.isnan(covariance.diagonal(0, 1, 2)), np.nan_to_num(covariance)
        loose = missing & ~np.isin(verdicts.trouble.T, (Trouble.LOWER_BOUND, Trouble.UPPER_BOUND))
        with np.errstate(all="ignore"):
            for _ in ("rows", "columns"):
                before = result.copy()
                for index, parts, slope in slopes:
                    result[:, index] = np.einsum("pl,lpj->lj", slope, before[:, parts])
                result = result.transpose(0, 2, 1)
        for index, parts, _ in slopes:
            variance = result[:, index, index]
            missing[:, index] |= loose[:, parts].any(axis=1) | ~(variance > np.finfo(float).tiny) | np.isinf(variance)
        result[missing] = result.transpose(0, 2, 1)[missing] = np.nan
        return result

    def verdicts(self, verdicts: Verdicts) -> Verdicts:
        """A parameter shares the fate of any that it is made of and that has no estimate."""
        units, trouble = verdicts.runs.units, verdicts.trouble.copy()
        point = self.points(verdicts.point, units)
        for index, parts, _ in self.of_units(units)._slopes(verdicts.point):
            others = verdicts.trouble[[part for part in parts if part != index]]
            runs_off = np.isin(others, (Trouble.RISING, Trouble.FALLING, Trouble.VANISHING)).any(axis=0)
            shrinks = np.abs(point[index]) < np.abs(verdicts.point[index])
            way = np.select([shrinks, point[index] > 0], [Trouble.VANISHING, Trouble.RISING], Trouble.FALLING)
            trouble[index] = np.where(
                runs_off, way, np.maximum(trouble[index], Trouble.FLAT * (others == Trouble.FLAT).any(axis=0))
            )
        covariance = self.covariance(verdicts.covariance, verdicts) if verdicts.covariance.size else verdicts.covariance
        return verdicts._replace(runs=self.runs(verdicts.runs), point=point, trouble=trouble, covariance=covariance)

    @property
    def changed(self) -> Flags:
        return np.array([root is not leaf for leaf, root in zip(self.density.symbols, self.roots, strict=True)])


class Centring(NamedTuple):
    """`inwards` leads to the density on the columns after these `moves`, and `outwards` back."""

    moves: list[Move]
    inwards: Change
    outwards: Change


_CENTRED: WeakKeyDictionary[Density, tuple[Density, list[Move], dict[Expr, Floats]] | None] = WeakKeyDictionary()


def centring_of(density: Density) -> Centring | None:
    # A prior is on a parameter as it is written.
    if not density.has_formula or density.priors:
        return None
    if density not in _CENTRED:
        _CENTRED[density] = _centred(density)
    if (known := _CENTRED[density]) is None:
        return None
    centred, chosen, distances = known
    steps = list(zip(chosen, distances, strict=True))
    back = [(move, -distance) for move, distance in reversed(steps)]
    return Centring(
        chosen,
        Change(centred, composed(density.symbols, steps), distances),
        Change(density, composed(density.symbols, back), distances),
    )


def left_remote(density: Density) -> list[Move]:
    """For the predictors that could not be centred, though they lie so far from 0 that the curvature loses digits."""
    if not density.has_formula:
        return []
    moved = {move.column for move in centring.moves} if (centring := centring_of(density)) else set()
    found = {move.column: move for move in reversed([*moves(_without_effects(density), density.sample, FAR)])}
    return [move for column, move in found.items() if column not in moved]


def _without_effects(density: Density) -> Likelihood:
    own = density.likelihood
    if not density.has_effects:
        return own
    return likelihood_of(pooled(own.structure, keep_idle=True), False, False, own.blanks, own.proportions)


def _centred(density: Density) -> tuple[Density, list[Move], dict[Expr, Floats]] | None:
    sample, centred, chosen, distances = density.sample, density, list[Move](), dict[Expr, Floats]()
    for move in moves(_without_effects(density), sample):
        if move.is_bounded or any(move.column is other.column for other in chosen):
            continue
        with np.errstate(all="ignore"):
            distance = move.distances(sample)
            values = move.lowered(sample.columns[move.column], distance[sample.unit_of_row])
        # The kernel relies on what it has been told of the column's range.
        if ((values < move.column.low) | (values > move.column.high)).any():
            continue
        trial = density_of(density.likelihood, sample.with_columns({move.column: values}), density.table)
        if _leaves_the_likelihood(trial, move, sample, distance):
            sample, centred = trial.sample, trial
            distances[symbol(f"the offset of {move.column.name}", BY_INPUT)] = distance
            chosen.append(move)
    # A short range may seem far from 0 even now, as that of a log does.
    _CENTRED[centred] = None
    return (centred, chosen, distances) if chosen else None


def _leaves_the_likelihood(density: Density, move: Move, before: Sample, distances: Floats) -> bool:
    """Tried at random points, on rows from all levels and from both ends of the column.

    A short move loses no digits. The whole move shows a constant that ties the model to the origin: `max(x - 2010, 0)`.
    """
    sample, loss, states = density.sample, density.likelihood.loss, list(density.likelihood.states)
    standard: dict[Expr, Floats] = {}
    if density.has_effects:
        # What holds whatever the standard effects are holds for the integral over them.
        hierarchy = hierarchy_of(density.likelihood.structure)
        values_of = dict(zip(hierarchy.effects, hierarchy.values, strict=True))
        (loss,), states = substitute([loss], values_of), changed(states, lambda roots: substitute(roots, values_of))
        standard = {
            leaf: np.random.default_rng(i).normal(size=_CHECKED_POINTS) for i, leaf in enumerate(hierarchy.standard)
        }
    nodes = in_order([loss, *(x for state in states for x in (state.initial, state.following))])
    tests = [x for x in nodes if x.op.boolean and x.varies == BY_ROW]
    if not np.array_equal(sample.values(tests), before.values(tests)):
        return False
    values = sample.columns[move.column]
    rows = (scattered(_CHECKED_ROWS * density.size) * len(sample)).astype(np.int64)
    rows = np.append(rows, [np.nanargmin(values), np.nanargmax(values)])
    # Each point is a unit, so all its rows are moved alike.
    units = np.arange(_CHECKED_POINTS)
    copies = sample.take(np.tile(rows, len(units)), np.full(len(units), len(rows)))
    if states:
        # Any rows will do as a sequence.
        copies = copies.with_columns({STARTS_SEQUENCE: np.tile(1.0 * (np.arange(len(rows)) % 4 == 0), len(units))})
    values, points = (
        copies.columns[move.column],
        draw(density, units[:1], len(units), np.random.default_rng(0), 0.3)[:, 0],
    )

    def losses(distance: Floats, points: Floats) -> Floats:
        lowered = copies.with_columns({move.column: move.lowered(values, distance)})
        return lowered.values([loss], density.parameter_values(points) | standard, states).reshape(len(units), -1)

    def moved(distance: Floats) -> Floats:
        return Change(density, move.parameters, {DISTANCE: distance}).points(points, 0 * units)

    short, back = 0.7 * np.fmin.reduce(np.log(values) if move.in_logs else values, keepdims=True), -distances[:1]
    here, there = losses(np.zeros(1), points), losses(short, moved(short))
    if not (np.isfinite(here).any() and np.allclose(here, there, rtol=1e-6, atol=1e-12, equal_nan=True)):
        return False
    return same_but_for_rounding(here, partial(losses, back), moved(back))


def same_but_for_rounding(exact: Floats, function: Callable[[Floats], Floats], points: Floats) -> bool:
    """Whether a function, which may cancel or overflow, has these values, (points, cases), where that can be told."""
    jolts = 1 + 1e-14 * np.random.default_rng(0).standard_normal((5, *points.shape))
    with np.errstate(all="ignore"):
        values = function(points)
        slack = np.max([np.abs(function(points * x) - values) for x in jolts], axis=0) + 1e-9 * np.abs(values) + 1e-12
        told = np.isfinite(slack) & (np.abs(np.log10(np.abs(points))).max(axis=0)[:, None] < _MOST_DECADES)
        return bool((np.abs(values - exact) <= slack)[told].all())
