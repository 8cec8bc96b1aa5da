"""The part of an unbounded fit that its spike does not touch, such as the other levels beside one with equal responses.

The objective is then a sum of two parts with no parameter in common, so the other part has a minimum and errors of its
own. It is minimised and judged again alone, since a run stops at a spike and the spike's curvature drowns the rest.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from likelier.arrays import Flags, Ints, scattered
from likelier.kernel.routine import Routine, Rows, Workspace
from likelier.optimize.descend import evaluate
from likelier.optimize.finish import from_rough_start
from likelier.optimize.objective import Objective, Runs
from likelier.optimize.separable import Held
from likelier.optimize.verdict import FAILED, UNBOUNDED, Trouble, Verdicts, judge


def tied_to_spikes(objective: Objective, verdicts: Verdicts) -> Flags:
    spiking = verdicts.trouble == Trouble.SPIKE
    # No curvature shows what a shared jump ties together.
    if objective.space.rough[verdicts.runs.at.shape.shared].any():
        return np.asarray(spiking | spiking.any(axis=0))
    return tied_to(objective, verdicts.runs, spiking)


def tied_to(objective: Objective, runs: Runs, chosen: Flags) -> Flags:
    """(parameters, lanes): the chosen, and all that share a term with one of them, directly or through others."""
    tied = chosen.copy()
    if len(lanes := np.flatnonzero(tied.any(axis=0))):
        # At a spike the residuals are 0, and so is many an entry that is not so elsewhere.
        point, units = runs.point[:, lanes], runs.units[lanes]
        step = 1e-3 * (1 + scattered(objective.size))[:, None] * objective.space.reach_at(point, units)
        nearby = np.where(point + step < objective.upper[:, units], point + step, point - step)
        there = evaluate(objective, np.maximum(nearby, objective.lower[:, units]), units)
        tied[:, lanes] = runs.at.shape.connected(there.slots[runs.at.hessian], tied[:, lanes])
    return np.asarray(tied)


class _Rest(Held):
    """Without derivatives by what it holds."""

    def evaluate(self, workspace: Workspace, units: Ints) -> None:
        super().evaluate(workspace, units)
        at, held = self.layout, self.held[:, units]
        workspace.values[at.evaluation][at.gradient][held] = 0.0
        workspace.values[at.evaluation][at.smoothing_gradient][held] = 0.0
        workspace.values[at.evaluation][at.hessian][held[at.rows] | held[at.columns]] = 0.0

    def stages(self, workspace: Workspace, units: Ints) -> tuple[Sequence[Routine], Rows] | None:
        return None

    def _of(self, inner: Objective) -> Held:
        return _Rest(inner, self.inner_units, self.points, self.held)


def with_the_rest_judged(objective: Objective, verdicts: Verdicts) -> Verdicts:
    tied = tied_to_spikes(objective, verdicts)
    if len(lanes := np.flatnonzero((verdicts.status == UNBOUNDED) & tied.any(axis=0) & ~tied.all(axis=0))) == 0:
        return verdicts
    whole, tied = verdicts.of(lanes), tied[:, lanes]
    rest = _Rest(objective, whole.runs.units, whole.runs.point, tied)
    found = with_the_rest_judged(rest, judge(rest, from_rough_start(rest, whole.runs.point, np.arange(len(lanes)))))
    found = found._replace(
        runs=evaluate(objective, found.runs.point, whole.runs.units, found.runs.smoothing),
        status=whole.status,
        trouble=np.where(tied, whole.trouble, found.trouble),
    ).of(sound := np.flatnonzero(found.status != FAILED))
    return verdicts.replaced(lanes[sound], found)
