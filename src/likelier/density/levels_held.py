"""Cells with some of their parameters held, and the elimination of the others from their derivatives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.kernel.routine import Routine, Rows, Workspace
from likelier.optimize.objective import Objective, Runs, layout


class Held(Objective):
    """Unit i is `cells[i]` of another objective, with the `held` parameters at column i of `points`.

    `smoothing`, by unit, is added to the solver's own, so that the minimum stays sharpened by that much.
    """

    def __init__(self, inner: Objective, cells: Ints, points: Floats, held: Flags, smoothing: Floats | None = None):
        self.inner, self.cells, self.points, self.held, self.smoothing = inner, cells, points, held, smoothing
        self.space, self.cost, self.noise = inner.space.of_units(cells), inner.cost, inner.noise[cells]
        self.lower, self.upper = (np.where(held, points, bound[:, cells]) for bound in (inner.lower, inner.upper))
        self.has_edges, self.has_kinks, self.has_scoring = inner.has_edges, inner.has_kinks, inner.has_scoring
        self.is_bounded, self.has_spikes = inner.is_bounded, inner.has_spikes
        self.has_one_minimum = inner.has_one_minimum

    @property
    def slots(self) -> int:
        return self.inner.slots

    def evaluate(self, workspace: Workspace, units: Ints) -> None:
        smoothing = workspace.values[layout(self.size).trial_smoothing]
        own = smoothing.copy()
        smoothing += 0.0 if self.smoothing is None else self.smoothing[units]
        self.inner.evaluate(workspace, self.cells[units])
        smoothing[:] = own

    def stages(self, units: Ints) -> tuple[Sequence[Routine], Rows] | None:
        return self.inner.stages(self.cells[units]) if self.smoothing is None else None

    def _of(self, inner: Objective) -> Held:
        return Held(inner, self.cells, self.points, self.held)

    def without_barrier(self) -> Held:
        return self._of(self.inner.without_barrier())

    def with_sharp_kinks(self) -> Held:
        return self._of(self.inner.with_sharp_kinks())

    def values_only(self) -> Held:
        return self._of(self.inner.values_only())

    def subsampled(self, level: int) -> Held | None:
        return self._of(inner) if (inner := self.inner.subsampled(level)) else None

    def violation(self) -> Held | None:
        return self._of(inner) if (inner := self.inner.violation()) else None


class Eliminated(NamedTuple):
    """Lanes come last. Among the parameters that remain, `hessian` is the Schur complement.

    Between two that were eliminated it is minus their inverse Hessian. At [eliminated, remaining] it is minus the
    rate at which the first follows the second. `gradients` are reduced likewise.
    """

    hessian: Floats
    gradients: Floats
    done: Flags


def eliminate(hessian: Floats, gradients: Floats, free: Flags, least: Floats | float) -> Eliminated:
    """Sweeps (k, k, lanes) and (k, count, lanes) on the `free` parameters.

    One whose pivot is under `least` times its curvature adds nothing to those before it, and is passed over.
    """
    size = len(hessian)
    swept, done = np.concatenate([hessian, gradients], axis=1), np.zeros(free.shape, bool)
    with np.errstate(all="ignore"):
        for i in np.flatnonzero(free.any(axis=1)):
            pivot = swept[i, i].copy()
            done[i] = free[i] & (pivot > least * np.abs(hessian[i, i])) & (pivot > 1e-200) & (pivot < np.inf)
            ratios = np.where(done[i], swept[i] / pivot, 0.0)
            reduced = swept - swept[:, i, None] * ratios
            reduced[i], reduced[:, i], reduced[i, i] = ratios, ratios[:size], -1 / pivot
            swept = np.where(done[i], reduced, swept)
    return Eliminated(swept[:, :size], swept[:, size:], done)


def eliminate_own(runs: Runs, free: Flags, is_shared: Flags) -> Eliminated:
    """For runs of cells: the `free` slots eliminated, and the gradient and smoothed gradient reduced."""
    wanted = free | is_shared[:, None]
    # Derivatives by a parameter that stays where it is may be infinite.
    hessian = np.where(wanted & wanted[:, None], runs.slots[runs.at.hessian][runs.at.unpacked], 0.0)
    gradients = np.where(wanted[:, None], np.stack([runs.gradient, runs.smoothing_gradient], axis=1), 0.0)
    # A barrier's curvature dwarfs the rest without harm.
    return eliminate(hessian, gradients, free, np.where(runs.smoothing > 0, 1e-14, 1e-11))
