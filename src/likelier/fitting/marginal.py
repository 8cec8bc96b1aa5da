"""Maximises the marginal likelihood, refining its rules until they are accurate at the maximum itself."""

from dataclasses import replace

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.density.compiled import Problem
from likelier.density.marginal.accuracy import NOTABLE_ERROR, QUICK, refined
from likelier.density.marginal.density import Marginal
from likelier.density.marginal.review import reviewed
from likelier.density.marginal.rules import finest
from likelier.density.marginal.starts import AGREEING, explore
from likelier.fitting.fit import Estimates
from likelier.optimize.descend import descend, evaluate
from likelier.optimize.finish import finish
from likelier.optimize.objective import Runs, side_by_side
from likelier.optimize.pool import KEPT, distinct
from likelier.optimize.quadratic import shape_of, spiking
from likelier.optimize.search import Sought
from likelier.optimize.verdict import Verdicts, judge

# A result on the coarsest rule that is this close to the best may yet overtake it.
_RIVALRY = 4.0
_ROUNDS = 5


def estimate_marginal(marginal: Problem, start: Floats | None, how: bool | str, seed: int, units: Ints) -> Estimates:
    """What `estimate` does for a model with random effects."""
    assert isinstance(marginal, Marginal)
    count, parts, sought = len(units), [], np.zeros(len(units), np.int64)
    if how and marginal.size:
        found, sought = explore(marginal, units, seed, how == "anneal")
        parts.append(found)
    if start is not None or not marginal.size:
        points = np.zeros((0, count)) if start is None else start
        parts.append(descend(marginal, points, units, steps=60) if marginal.size else evaluate(marginal, points, units))
        sought |= Sought.GIVEN_START if marginal.size else Sought.NOTHING_FREE
    chosen = np.hstack([_contenders(part, count) for part in parts]).ravel()
    pool = side_by_side(parts, count)
    marginal, settled = _settle(marginal, pool[chosen])
    pool.slots[pool.at.value] = np.inf
    optima = distinct(marginal, pool.replaced(chosen, settled), count)

    verdicts = _judged(marginal, optima[::KEPT])
    if (moved := verdicts.runs.value < optima.value[::KEPT] - AGREEING).any():
        marginal, again = _settle(marginal, verdicts.runs[moved])
        verdicts = _judged(marginal, verdicts.runs.replaced(moved, again))
    verdicts = reviewed(marginal, verdicts)
    has_spike = np.logical_or.reduce(spiking(marginal, optima).any(axis=0).reshape(-1, KEPT), 1)
    return Estimates(verdicts, optima, has_spike, sought)


def _contenders(pool: Runs, count: int) -> Flags:
    values = pool.value.reshape(count, -1)
    with np.errstate(invalid="ignore"):
        chosen = (values < values[:, :1] + _RIVALRY) & (np.diff(values, prepend=-np.inf) > AGREEING)
    chosen[:, 0], chosen[:, 3:] = True, False
    return chosen


def _settle(marginal: Marginal, starts: Runs) -> tuple[Marginal, Runs]:
    """The minimum that each start leads to, and the objective with rules that are fine enough there."""
    points, units = starts.point, starts.units
    if marginal.size == 0:
        marginal = refined(marginal, points, units).marginal
        return marginal, evaluate(marginal, points, units)
    marginal = refined(marginal, points, units, QUICK, rivals=False).marginal
    runs = descend(marginal, points, units, steps=50, smoothing=np.maximum(starts.smoothing, 1e-4))
    for _ in range(_ROUNDS):
        finer = refined(marginal, runs.point, units).marginal
        if finer is marginal:
            break
        changed = (np.vstack(finer.placement) != np.vstack(marginal.placement)).any(axis=0)
        marginal, lanes = finer, np.flatnonzero(np.logical_or.reduceat(changed, finer.group_bounds[:-1])[units])
        again = descend(marginal, runs.point[:, lanes], units[lanes], steps=40, smoothing=runs.smoothing[lanes])
        runs = runs.replaced(lanes, again)
    if len(going := np.flatnonzero(~_is_lost(marginal, runs, ~runs.converged))):
        runs = runs.replaced(going, finish(marginal, runs[going]))
    return marginal, marginal.reconsidered(runs, np.zeros(points.shape, bool))


def _is_lost(marginal: Marginal, runs: Runs, doubtful: Flags) -> Flags:
    """Which doubtful runs even the finest rule cannot serve. Long work on them would only explore its error."""
    most = np.maximum.reduceat(marginal.placement.levels, marginal.group_bounds[:-1])[runs.units]
    lost = doubtful & (most == finest(marginal.dimensions)) & ~spiking(marginal, runs).any(axis=0)
    if lost.any():
        error = refined(marginal, runs.point[:, lost], runs.units[lost], budget=0, rivals=False).error
        lost[lost] = error > max(NOTABLE_ERROR, marginal.tolerance)
    return np.asarray(lost)


def _judged(marginal: Marginal, runs: Runs) -> Verdicts:
    """A lost run fails without the experiments, as one that has no value would."""
    lost, slots = _is_lost(marginal, runs, ~shape_of(marginal, runs).regular), runs.slots.copy()
    slots[runs.at.value, lost] = np.inf
    verdicts = judge(marginal, replace(runs, slots=slots))
    value = np.where(lost, runs.value, verdicts.value)
    return verdicts._replace(runs=verdicts.runs.replaced(lost, runs[lost]), value=value)
