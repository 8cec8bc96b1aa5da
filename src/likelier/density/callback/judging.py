"""Judges the minima of a Python function, whose kinks, jumps and edges no graph shows and only further calls reveal."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeAlias

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.density.callback.axes import with_axes_scanned
from likelier.density.callback.edges import Lane, Spot
from likelier.density.callback.jumps import is_against_jump, is_among_jumps
from likelier.density.callback.kinks import covariance_along_kinks, ends_at_kink, with_scans, with_steps_scanned
from likelier.density.callback.noise import Sharpness
from likelier.optimize.objective import Objective, Runs
from likelier.optimize.optima import CLEAR_LEAD, KEPT
from likelier.optimize.quadratic import quadratic_at
from likelier.optimize.search import Search, Sought
from likelier.optimize.verdict import (
    BOUNDARY,
    FAILED,
    STATUS_OF,
    UNBOUNDED,
    Trouble,
    Verdicts,
    inverse_apart_from,
    judge,
)

# A parameter with one of these is at no bound or limit, and so may lie on a kink.
_INSIDE = Trouble.NONE, Trouble.KINK, Trouble.FLAT

LaneOf: TypeAlias = Callable[[int], Lane]


def followed_up(
    objective: Objective, lane_of: LaneOf, found: Search, met: set[tuple[int, Sharpness]], start: Sequence[float]
) -> Search:
    """The search's minima after the scans that kinks and steps call for. `met` is what each unit's runs have met."""
    optima, sought = found
    leaders = optima[::KEPT]
    # To a plain fit of one or two parameters, even the test for kinks would add a notable share.
    is_plain = quadratic_at(objective, leaders).regular & (optima.value[1::KEPT] > leaders.value + CLEAR_LEAD)
    doubted = ~is_plain | (objective.size > 2)
    for index in np.flatnonzero(leaders.value < np.inf):
        own, lane = KEPT * index + np.arange(KEPT), lane_of(unit := int(leaders.units[index]))
        has_slid = (unit, "kink") in met
        with np.errstate(all="ignore"):
            if objective.space.rough.any():
                optima = optima.replaced(own, with_steps_scanned(objective, lane, optima[own]))
            elif (unit, "jump") in met and is_among_jumps(lane, leaders.point[:, index].tolist()):
                optima.error[own[0]] = np.inf
            else:
                # Where the runs have ended apart, there may be many more valleys.
                if optima.value[own[1]] < np.inf:
                    optima = optima.replaced(own, with_axes_scanned(objective, lane, optima[own], start))
                if doubted[index] and (pool := with_scans(objective, lane, optima[own], start, has_slid)):
                    optima = optima.replaced(own, pool)
                    sought[index] |= Sought.SCANNED
    return Search(optima, sought)


def on_edges(lane_of: LaneOf, points: Floats, units: Ints) -> Flags:
    held = np.zeros(points.shape, bool)
    with np.errstate(all="ignore"):
        for index, (unit, point) in enumerate(zip(units.tolist(), points.T.tolist(), strict=True)):
            lane = lane_of(unit)
            if (value := lane.loss(point)) < math.inf:
                held[lane.on_edge(Spot(point, value)), index] = True
    return held


def judged(objective: Objective, lane_of: LaneOf, runs: Runs, with_errors: bool) -> Verdicts:
    """A minimum that the search found among jumps has an infinite error, and no experiment could vouch for it."""
    status, trouble = np.full(len(runs), FAILED), np.zeros(runs.point.shape, np.int64)
    failed = Verdicts(runs, runs.point, runs.value, status, trouble, np.full(runs.hessian.shape, np.nan))
    lanes = np.flatnonzero(runs.error != np.inf)
    return failed.replaced(lanes, _judged(objective, lane_of, runs[lanes], with_errors)) if len(lanes) else failed


@np.errstate(all="ignore")
def _judged(objective: Objective, lane_of: LaneOf, runs: Runs, with_errors: bool) -> Verdicts:
    """With the edges and kinks that only further calls reveal, and the covariance from extrapolated differences."""
    verdicts, at = judge(objective, runs), runs.at
    runs, trouble, is_maximum = verdicts.runs, verdicts.trouble, verdicts.status < UNBOUNDED
    runaways = np.isin(trouble, (Trouble.RISING, Trouble.FALLING)) & is_maximum
    for index in np.flatnonzero(runaways.any(axis=0)):
        if ends_at_kink(objective, lane_of(int(runs.units[index])), runs[index : index + 1], runaways[:, index]):
            trouble[runaways[:, index], index] = Trouble.FLAT
            verdicts.status[index] = STATUS_OF[trouble[:, index]].max()
    careful, fixed, sharing = runs.slots[at.hessian].copy(), trouble.copy(), {}
    for index in np.flatnonzero(is_maximum & with_errors):
        lane, curvatures = lane_of(int(runs.units[index])), runs.curvature[:, index].tolist()
        spot = Spot(runs.point[:, index].tolist(), float(runs.value[index]))
        lane.error = float(runs.error[index])
        if (slopes := lane.slopes(spot, curvatures, careful=True)) is None:
            continue
        if kinked := [i for i in slopes.kinked() if trouble[i, index] in _INSIDE]:
            # Differences across a kink would bend the other parameters' curvature too.
            lane.movable = [i for i in lane.movable if i not in kinked]
            slopes = lane.slopes(spot, curvatures, careful=True) or slopes
        careful[:, index] = slopes.hessian[at.rows, at.columns]
        trouble[kinked, index] = fixed[kinked, index] = np.maximum(trouble[kinked, index], Trouble.KINK)
        if len(kinked) > 1:
            sharing[index] = np.setdiff1d(np.flatnonzero(trouble[:, index] <= Trouble.KINK), kinked)
        # The other parameters that the edge holds move along it, and the rest adjust to that.
        fixed[[pivot.parameter for pivot in slopes.pivots], index] = Trouble.EDGE
    lanes = np.flatnonzero((fixed == Trouble.EDGE).any(axis=0) if with_errors else is_maximum)
    on_edge = on_edges(lane_of, runs.point[:, lanes], runs.units[lanes]) & (trouble[:, lanes] <= Trouble.KINK)
    trouble[:, lanes] = np.where(on_edge, Trouble.EDGE, trouble[:, lanes])
    runs = runs.changed(at.hessian, careful)
    pressed = quadratic_at(objective, runs).pressed | (fixed == Trouble.KINK)
    covariance = inverse_apart_from(objective, runs, fixed, pressed)[0].matrix()
    for index, smooth in sharing.items():
        if len(smooth := smooth[trouble[smooth, index] <= Trouble.KINK]):
            run = runs[index : index + 1]
            covariance[index, smooth[:, None], smooth] = covariance_along_kinks(objective, run, smooth)
            trouble[smooth, index] = Trouble.NONE
    trouble[(trouble == Trouble.NONE) & ~(covariance.diagonal(0, 1, 2).T > 0) & is_maximum] = Trouble.KINK
    status = np.maximum(verdicts.status, BOUNDARY * (trouble == Trouble.EDGE).any(axis=0))
    lanes = np.flatnonzero(np.isin(trouble, (Trouble.KINK, Trouble.SPIKE)).any(axis=0))
    lost = [n for n in lanes if is_against_jump(lane_of(int(runs.units[n])), runs.point[:, n].tolist())]
    status[lost], trouble[:, lost] = FAILED, Trouble.NONE
    return verdicts._replace(status=status).with_covariance(covariance)


def why_failed(lane: Lane, point: Floats) -> str:
    with np.errstate(all="ignore"), suppress(Exception):
        if is_against_jump(lane, point.tolist()) or is_among_jumps(lane, point.tolist()):
            return (
                "the function jumps too much near the best point found. No slope shows what lies beyond or along "
                "such a jump. If it calls a solver, tighten the tolerance, or use a method for stiff equations. "
                "If it returns a penalty for parameters that are not valid, return -inf instead. If the jump is "
                "the model's own, make its place a single parameter"
            )
    return ""
