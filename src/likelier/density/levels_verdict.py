"""The verdict on a model with one big index: on the shared parameters with the others refitted, then on each level."""

from typing import NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats, Ints, offsets
from likelier.density.levels_held import Held, eliminate, eliminate_own
from likelier.density.levels_profiled import Profiled
from likelier.optimize.descend import evaluate
from likelier.optimize.finish import finish
from likelier.optimize.objective import Runs
from likelier.optimize.quadratic import LEVEL
from likelier.optimize.verdict import _STATUS_OF, FAILED, OK, UNBOUNDED, Trouble, judge

# In units of both parameters' reach: one that follows another at this rate shares its trouble.
_FOLLOWS = 1e-3


class Parts(NamedTuple):
    """Covariances: `shared` is (units, s, s), and `own`, (slots, slots, cells), is that given the shared parameters.

    `rates`, (slots, s, cells), says how each slot follows these.
    """

    shared: Floats
    own: Floats
    rates: Floats


class Judged(NamedTuple):
    """As `Verdicts`, by the whole model's parameters. `inside` is just inside any edge, at `smoothing`."""

    inside: Floats
    smoothing: Floats
    point: Floats
    value: Floats
    status: Ints
    trouble: Ints
    parts: Parts


def judge_indexed(objective: Profiled, runs: Runs) -> Judged:
    problem, units, shared = objective.problem, runs.units, objective.shared
    counts = objective.counts[units]
    first = offsets(counts)[:-1]
    point, failed, of_shared = runs.point, runs.value == np.inf, np.zeros(runs.point.shape, np.int64)
    if objective.size:
        outer = judge(objective, runs)
        runs, point, failed, of_shared = outer.runs, outer.point, outer.status == FAILED, outer.trouble
    held, inside = objective.solve(runs.point, units)
    own = inside
    if (point != runs.point).any():
        held, own = objective.solve(point, units)
    inner = judge(held, finish(held, own))
    trouble = np.where(held.held, Trouble.NONE, inner.trouble)
    trouble[shared] = np.repeat(of_shared, counts, axis=1)
    # Where the shared parameters have gone onto an edge, the curvature can be had only from just inside it.
    stayed = np.repeat((point == runs.point).all(axis=0), counts)
    inside = inside.replaced(stayed, inner.runs[stayed])
    parts = _covariance_parts(objective, held, inside, counts, trouble)

    cells, owners = held.cells, objective.owners[units]
    ordinary = (problem.space.origin + problem.space.scale)[:, None]
    ordinary = np.clip(ordinary, problem.lower[:, owners], problem.upper[:, owners])
    # A level that has no rows leaves its parameters unidentified.
    trouble = problem.by_parameter(trouble, cells, counts, np.full(ordinary.shape, int(Trouble.FLAT)))
    status = _STATUS_OF[trouble].max(axis=0, initial=OK)
    failed = failed | np.logical_or.reduceat(inner.status == FAILED, first)
    return Judged(
        inside=problem.by_parameter(inside.point, cells, counts, ordinary),
        smoothing=np.maximum.reduceat(inside.smoothing, first),
        point=problem.by_parameter(inner.point, cells, counts, ordinary),
        value=np.nan_to_num(problem.combined(inner.value, cells, counts)[0], nan=np.inf, posinf=np.inf),
        status=np.where(failed & (status != UNBOUNDED), FAILED, status),
        trouble=trouble,
        parts=parts,
    )


def _covariance_parts(objective: Profiled, held: Held, runs: Runs, counts: Ints, trouble: Ints) -> Parts:
    """Also marks, in `trouble`, the slots that follow shared parameters along a ridge or out to infinity."""
    problem, shared, first = objective.problem, objective.shared, offsets(counts)[:-1]
    at_bound = (trouble == Trouble.LOWER_BOUND) | (trouble == Trouble.UPPER_BOUND)
    exact = evaluate(held, runs.point, runs.units, runs.smoothing, exactness=float(not problem.likelihood.squares))
    reduced = eliminate_own(exact, ~held.held & ~at_bound, objective.is_shared)
    weights = problem.combined(exact.smoothed_value, held.cells, counts)[1]
    reach = held.space.reach(runs.point)
    scale = reach[shared][:, first]
    with np.errstate(all="ignore"):
        own = np.where(reduced.done & reduced.done[:, None], -reduced.hessian / weights, 0.0)
        rates = np.where(reduced.done[:, None], -reduced.hessian[:, shared], 0.0)
        rates[shared, np.arange(len(shared))] = 1.0
        hessian = np.add.reduceat(reduced.hessian[shared][:, shared] * weights, first, axis=2) * scale * scale[:, None]
        hessian = np.nan_to_num(hessian, posinf=0.0, neginf=0.0)
        of_shared = trouble[shared][:, first]
        ridges = _ridges(hessian, of_shared >= Trouble.FLAT)
        _pass_on(
            trouble,
            np.einsum("isc,src->irc", rates, np.repeat(ridges * scale[:, None], counts, 2)) / reach[:, None],
            shared,
        )
        # Any curvature along the ridges gives the same covariance to whatever does not move along them.
        hessian += np.einsum("iru,jru->iju", ridges, ridges) * np.abs(hessian).max(axis=(0, 1), initial=1.0)
        inverse = eliminate(hessian, hessian[:, :0], ~at_bound[shared][:, first], 1e-15)
        covariance = np.where(inverse.done & inverse.done[:, None], -inverse.hessian * scale * scale[:, None], 0.0)
    return Parts(covariance.transpose(2, 0, 1), own, rates)


def _ridges(hessian: Floats, loose: Flags) -> Floats:
    """(s, directions, units): directions among the `loose` parameters along which nothing changes, and zeros."""
    if not loose.any():
        return hessian[:, :0]
    among = np.where(loose & loose[:, None], hessian, np.eye(len(loose))[:, :, None]).transpose(2, 0, 1)
    values, vectors = np.linalg.eigh(among)
    level = values <= np.maximum(LEVEL, 1e-13 * values[:, -1:])
    return np.asarray((vectors * level[:, None, :]).transpose(1, 2, 0) * loose[:, None])


def _pass_on(trouble: Ints, moves: Floats, shared: Ints) -> None:
    """`moves`, (slots, directions, cells), is how each slot moves along each ridge."""
    outwards = 1.0 * (trouble[shared] == Trouble.RISING) - (trouble[shared] == Trouble.FALLING)
    drift = np.einsum("irc,src,sc->ic", moves, moves[shared], outwards)
    kind = np.where(drift > _FOLLOWS, Trouble.RISING, np.where(drift < -_FOLLOWS, Trouble.FALLING, Trouble.FLAT))
    follows = (np.abs(moves) > _FOLLOWS).any(axis=1) & (trouble == Trouble.NONE)
    follows[shared] = False
    trouble[follows] = kind[follows]


def covariance_of(objective: Profiled, units: Ints, judged: Judged) -> Floats:
    """(units, parameters, parameters), NaN for the parameters in trouble."""
    problem, (entries, counts) = objective.problem, objective.entries(units)
    covariance, bounds = np.empty((len(units), problem.size, problem.size)), offsets(counts)
    for unit, result in enumerate(covariance):
        these = slice(*bounds[unit : unit + 2])
        parameter = problem.parameter[:, objective.cells[entries[these]]]
        used = parameter >= 0
        rates = np.zeros((problem.size, objective.size))
        rates[parameter[used]] = judged.parts.rates[:, :, these].transpose(0, 2, 1)[used]
        with np.errstate(all="ignore"):
            np.matmul(rates @ judged.parts.shared[unit], rates.T, out=result)
            own = used & ~objective.is_shared[:, None]
            i, j, cell = np.nonzero(own & own[:, None])
            result[parameter[i, cell], parameter[j, cell]] += judged.parts.own[:, :, these][i, j, cell]
        missing = (judged.trouble[:, unit] != Trouble.NONE) | (judged.status[unit] >= UNBOUNDED)
        missing |= ~(result.diagonal() > 0)
        result[missing] = result[:, missing] = np.nan
    return covariance
