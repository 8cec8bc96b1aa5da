"""A model with one big index, as many small problems that have some parameters in common.

The rows of one unit at one level are a cell. A cell's likelihood has the shared parameters and that level's own, so a
row costs the same however many levels there are.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import fields, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats, Ints, offsets, ranges
from likelier.density.compiled import Problem
from likelier.density.routines import Variant
from likelier.errors import ModelError
from likelier.kernel.routine import Workspace
from likelier.language.binding import of_one_level
from likelier.model.likelihood import WEIGHT, Likelihood, likelihood_of
from likelier.model.sample import Sample
from likelier.optimize.descend import evaluate
from likelier.optimize.objective import Space, layout

# The most parameters for which the solver may work on the whole Hessian.
MOST_DENSE = 300


class Members(NamedTuple):
    """How a cell's parameters, its slots, stand for the model's. The last level is that of rows with a blank key.

    `parameter` is (slots, levels), and -1 where the slot is fixed or unused. `fixed` has the value there, or NaN.
    """

    likelihood: Likelihood
    is_shared: Flags
    parameter: Ints
    fixed: Floats


@lru_cache(maxsize=32)
def _members(likelihood: Likelihood) -> Members:
    whole, one = likelihood.structure, of_one_level(likelihood.structure)
    assert whole.big_index
    own = likelihood_of(one, likelihood.squares, likelihood.weight is WEIGHT, likelihood.blanks, likelihood.proportions)
    position = {leaf: index for index, leaf in enumerate(likelihood.parameters)}
    slots = {leaf: index for index, leaf in enumerate(own.parameters)}
    levels = {level: index for index, level in enumerate(whole.big_index.levels)}
    shared = np.array([position.get(leaf, -1) for leaf in slots], np.int64)
    is_shared, parameter = np.ones(len(slots), bool), np.repeat(shared[:, None], len(levels) + 1, axis=1)
    fixed = np.full(parameter.shape, np.nan)
    for name, place in whole.indexing.local:
        for cell, value in whole.cells[name].items():
            if (slot := slots.get(one.cells[name].get(cell[:place] + cell[place + 1 :], value))) is not None:
                is_shared[slot], parameter[slot, -1] = False, -1
                parameter[slot, levels[cell[place]]] = position.get(value, -1)
                fixed[slot, levels[cell[place]]] = value.low if value.is_constant else np.nan
    return Members(own, is_shared, parameter, fixed)


def part_of(space: Space, slots: Ints, units: Ints) -> Space:
    """The hints for these parameters, which may repeat, and these units."""
    arrays = {f.name: x[slots] for f in fields(space) if isinstance(x := getattr(space, f.name), np.ndarray)}
    places = {slot: values[units] for slot, values in space.places.items()}
    chosen = {index: places[slot] for index, slot in enumerate(slots.tolist()) if slot in places}
    return replace(space, **arrays, places=chosen, chains=())


class IndexedProblem(Problem):
    """`cells` is the problem whose units are the cells. Unit u has cells `first_cell[u]` up to `first_cell[u + 1]`.

    By slot and cell, `parameter` is the model's parameter or -1, and `resting` is the value where it is -1.
    """

    def __init__(self, likelihood: Likelihood, sample: Sample) -> None:
        self.likelihood, self.members = likelihood, _members(likelihood)
        self._divide(sample, lambda by_cell, _: Problem(self.members.likelihood, by_cell))

    def _divide(self, sample: Sample, problem_on: Callable[[Sample, Ints], Problem]) -> None:
        members, big_index = self.members, self.likelihood.structure.big_index
        assert big_index
        width = len(big_index.levels) + 1
        level = np.nan_to_num(sample.values([big_index.level])[0], nan=width - 1).astype(np.int64)
        key = sample.unit_of_row * width + level
        self._keys, counts = np.unique(key, return_counts=True)
        cells = problem_on(sample.take(np.argsort(key, kind="stable"), counts), self._keys)
        self.sample, self.first_cell = sample, np.searchsorted(self._keys, width * np.arange(len(sample.counts) + 1))
        self._set_cells(cells)
        self.parameter, fixed = members.parameter[:, self._keys % width], members.fixed[:, self._keys % width]
        ordinary = np.clip((cells.space.origin + cells.space.scale)[:, None], cells.lower, cells.upper)
        self.resting = np.where(np.isnan(fixed), ordinary, fixed)

        spans = np.array([parameter.range for parameter in self.likelihood.parameters]).reshape(-1, 2)
        self.lower, self.upper = np.repeat(spans.T[:, :, None], len(sample.counts), axis=2)
        used = self.parameter >= 0
        places = (self.parameter[used], np.broadcast_to(self._keys // width, used.shape)[used])
        np.maximum.at(self.lower, places, cells.lower[used])
        np.minimum.at(self.upper, places, cells.upper[used])
        self.trials, self.noise = (np.add.reduceat(x, self.first_cell[:-1]) for x in (cells.trials, cells.noise))
        slot_of = np.zeros(self.size + 1, np.int64)
        slot_of[members.parameter] = np.arange(len(members.parameter))[:, None]
        self.space = part_of(cells.space, slot_of[:-1], self.first_cell[:-1])
        self.cost = cells.cost * cells.units / self.units

    def _set_cells(self, cells: Problem) -> None:
        self.cells, self.constants, self.variant = cells, cells.constants, cells.variant
        self.has_edges, self.has_kinks, self.has_scoring = cells.has_edges, cells.has_kinks, cells.has_scoring
        self.is_bounded, self.has_spikes = cells.is_bounded, cells.has_spikes
        self.has_one_minimum = cells.has_one_minimum

    def on(self, sample: Sample, units: Ints) -> IndexedProblem:
        width = self.members.parameter.shape[1]

        def problem_on(by_cell: Sample, keys: Ints) -> Problem:
            parents = np.searchsorted(self._keys, units[keys // width] * width + keys % width)
            return self.cells.on(by_cell, np.minimum(parents, self.cells.units - 1))

        other = copy.copy(self)
        other._divide(sample, problem_on)
        return other

    def cells_of(self, units: Ints) -> tuple[Ints, Ints]:
        """These units' cells, one unit after another, and how many each has."""
        counts = np.diff(self.first_cell)[units]
        return ranges(self.first_cell[units], counts), counts

    def by_cell(self, points: Floats, cells: Ints, counts: Ints) -> Floats:
        """(slots, cells), from a point of the whole model for each run of `counts` cells."""
        parameter, lane = self.parameter[:, cells], np.repeat(np.arange(len(counts)), counts)
        return np.where(parameter >= 0, points[parameter, lane], self.resting[:, cells])

    def by_parameter(self, values: np.ndarray, cells: Ints, counts: Ints, otherwise: np.ndarray) -> np.ndarray:
        """The reverse of `by_cell`. A parameter that none of the cells has keeps its entry in `otherwise`."""
        parameter, result = self.parameter[:, cells], otherwise.copy()
        used = parameter >= 0
        result[parameter[used], np.broadcast_to(np.repeat(np.arange(len(counts)), counts), used.shape)[used]] = values[
            used
        ]
        return result

    def combined(self, values: Floats, cells: Ints, counts: Ints) -> tuple[Floats, Floats]:
        """The whole's value for each run of cells, and the weight that each cell's derivatives have in it."""
        first = offsets(counts)[:-1]
        if not self.likelihood.squares or self.variant == "violation":
            with np.errstate(invalid="ignore"):
                return np.add.reduceat(values, first), np.ones(len(cells))
        # A cell's value is (n/2) log(SSE/n), and it is the SSEs that add.
        rows = self.cells.trials[cells]
        with np.errstate(all="ignore"):
            variance, total = np.where(rows > 0, np.exp(2 * values / rows), 0.0), np.add.reduceat(rows, first)
            pooled = np.add.reduceat(rows * variance, first) / total
            return 0.5 * total * np.log(pooled), variance / np.repeat(pooled, counts)

    @property
    def slots(self) -> int:
        return 0

    def stages(self, units: Ints) -> None:
        return None

    def evaluate(self, workspace: Workspace, units: Ints) -> None:
        """With the Hessian written out, for what cannot use its blocks."""
        at, slots = layout(self.size), workspace.values
        if self.size > MOST_DENSE and (len(units) > 2 or slots[at.running].any()):
            raise ModelError(
                f"This works on the whole Hessian, which it can for at most {MOST_DENSE} parameters, and the model has "
                f'{self.size:,}. Use method="wald" or a percentile bootstrap, or fit the levels apart with by=.'
            )
        for exactness in np.unique(slots[at.trial_exactness]):
            lanes = np.flatnonzero(slots[at.trial_exactness] == exactness)
            cells, counts = self.cells_of(units[lanes])
            points = self.by_cell(slots[at.trial][:, lanes], cells, counts)
            runs = evaluate(self.cells, points, cells, np.repeat(slots[at.trial_smoothing, lanes], counts), exactness)
            value, weights = self.combined(runs.smoothed_value, cells, counts)
            parameter = self.parameter[:, cells]
            pair = at.unpacked[parameter[runs.at.rows], parameter[runs.at.columns]]
            used = parameter >= 0
            parts = (
                (at.gradient.start + parameter, runs.gradient, used),
                (at.smoothing_gradient.start + parameter, runs.smoothing_gradient, used),
                (at.hessian.start + pair, runs.slots[runs.at.hessian], used[runs.at.rows] & used[runs.at.columns]),
                (at.smoothing_slope, runs.slots[[runs.at.smoothing_slope]], np.ones((1, len(cells)), bool)),
            )
            lane, sums = np.repeat(np.arange(len(lanes)), counts), np.zeros((at.smoothing_gradient.stop, len(lanes)))
            with np.errstate(all="ignore"):
                for place, entries, wanted in parts:
                    flat = np.broadcast_to(place * len(lanes) + lane, wanted.shape)
                    np.add.at(sums.reshape(-1), flat[wanted], (entries * weights)[wanted])
            sums[at.value] = value
            slots[at.evaluation, lanes] = sums

    def _as(self, variant: Variant) -> IndexedProblem:
        other = copy.copy(self)
        other._set_cells(self.cells._as(variant))
        return other

    def violation(self) -> Problem | None:
        return self._as("violation") if self.cells.violation() else None

    def subsampled(self, level: int) -> None:
        return None


def problem_of(likelihood: Likelihood, sample: Sample) -> Problem:
    """The problem of the kind that suits the model."""
    if likelihood.structure.big_index and not _members(likelihood).is_shared.all():
        return IndexedProblem(likelihood, sample)
    return Problem(likelihood, sample)
