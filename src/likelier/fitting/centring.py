"""Fits on centred predictors where the model allows it, and gives the results in the parameters as written."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from likelier.arrays import Flags, Floats, Ints, scattered
from likelier.density.base import Density
from likelier.fitting.setup import density_of
from likelier.graph.derivatives import gradient
from likelier.graph.expr import BY_INPUT, ZERO, Expr, symbol
from likelier.model.offsets import DISTANCE, Move, composed, moves
from likelier.model.sample import evaluator
from likelier.optimize.descend import evaluate
from likelier.optimize.objective import Runs
from likelier.optimize.starts import draw
from likelier.optimize.verdict import Trouble, Verdicts

_CHECKED_ROWS, _CHECKED_POINTS = 16, 24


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
    if not density.has_formula or density.has_effects or density.states:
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


def _centred(density: Density) -> tuple[Density, list[Move], dict[Expr, Floats]] | None:
    sample, centred, chosen, distances = density.sample, density, list[Move](), dict[Expr, Floats]()
    for move in moves(density.likelihood, sample):
        if any(move.column is other.column for other in chosen):
            continue
        with np.errstate(all="ignore"):
            distance = move.distances(sample)
            values = move.lowered(sample.columns[move.column], distance[sample.unit_of_row])
        # The kernel relies on what it has been told of the column's range.
        if ((values < move.column.low) | (values > move.column.high)).any():
            continue
        trial = density_of(density.likelihood, sample.with_columns({move.column: values}), density.table)
        if _leaves_the_likelihood(trial, move):
            sample, centred = trial.sample, trial
            distances[symbol(f"the offset of {move.column.name}", BY_INPUT)] = distance
            chosen.append(move)
    # A short range may seem far from 0 even now, as that of a log does.
    _CENTRED[centred] = None
    return (centred, chosen, distances) if chosen else None


def _leaves_the_likelihood(density: Density, move: Move) -> bool:
    """Tried on rows from all levels, at random points, for a move that is short enough to lose no digits."""
    rows = (scattered(_CHECKED_ROWS * density.size) * len(density.sample)).astype(np.int64)
    copies = density.sample.take(np.tile(rows, _CHECKED_POINTS), np.full(_CHECKED_POINTS, len(rows)))
    values = copies.columns[move.column]
    distance = 0.7 * np.fmin.reduce(np.log(values) if move.in_logs else values)
    points = draw(density, np.zeros(1, np.int64), _CHECKED_POINTS, np.random.default_rng(0), 0.3)[:, 0]
    moved = Change(density, move.parameters, {DISTANCE: np.array([distance])}).points(
        points, np.zeros(_CHECKED_POINTS, np.int64)
    )
    lowered = copies.with_columns({move.column: move.lowered(values, distance)})
    here, there = (
        sample.values([density.likelihood.loss], density.parameter_values(x))[0]
        for sample, x in ((copies, points), (lowered, moved))
    )
    return bool(np.isfinite(here).any() and np.allclose(here, there, rtol=1e-6, atol=1e-12, equal_nan=True))
