"""One round of the search: draw points, screen them, and descend from the chosen."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.optimize.descend import FIRST_SMOOTHING, descend, evaluate, made_valid
from likelier.optimize.finish import coordinates, off_idle_bounds
from likelier.optimize.objective import Objective, Runs
from likelier.optimize.pool import COSTLY, KEPT, SPIKE, ranks
from likelier.optimize.starts import draw, recombine

# Moves (parameters, units, count) points somewhere better before they descend.
Mover: TypeAlias = Callable[[Objective, Floats, Ints, np.random.Generator], Floats]

_DRAWS_PER_RUN = 4
# Runs take turns at these choices of coordinates, smoothing and damping, since no one of them suits every surface.
_COORDINATES = np.array([0, 1, 0, 2, 0, 1, 0, 1])
_SMOOTHING = FIRST_SMOOTHING * np.array([1, 1, 0.05, 1, 1, 0.05, 5, 1])
_DAMPING = np.array([1e-2, 1e-2, 1e-2, 1e-2, 1.0, 1.0, 1e-4, 1e-4])
# Nanoseconds for one evaluation of every unit, above which saving evaluations repays compiling or calling more.
_HEAVY = 500_000
# In log-likelihood units.
_FAR_BEHIND = 20.0


def explore(
    objective: Objective,
    units: Ints,
    width: int,
    rng: np.random.Generator,
    known: Runs | None,
    mover: Mover | None,
    attempt: int,
) -> Runs:
    """`width` runs for each unit: from fresh draws, and for the second half from crosses with the `known` minima."""
    count, size = len(units), objective.size
    share = width if known is None else width // 2
    draws = draw(objective, units, _DRAWS_PER_RUN * width, rng, 1 + attempt / 4)
    if known is not None:
        usable = (ranks(objective, known) < SPIKE).reshape(count, KEPT)
        parents = np.where(usable, known.point.reshape(size, count, KEPT), draws[:, :, :KEPT])
        crossed = draws[:, :, _DRAWS_PER_RUN * share :]
        crossed[:] = recombine(crossed, parents, rng)
    points, values = _screen(objective, draws, units)
    points = points[:, _chosen(values.reshape(-1, _DRAWS_PER_RUN * share), share)]
    if mover:
        points = mover(objective, points.reshape(size, count, width), units, rng).reshape(size, -1)
    runs = off_idle_bounds(objective, _descend_all(objective, points, np.repeat(units, width), width))
    return _follow_spikes(objective, runs, width) if objective.has_spikes else runs


def _is_heavy(objective: Objective) -> bool:
    return objective.cost * objective.units > _HEAVY


def _screen(objective: Objective, draws: Floats, units: Ints) -> tuple[Floats, Floats]:
    """The draws as lanes with their values, after solving for the linear parameters, and repair where few are valid."""
    space, per_unit = objective.space, draws.shape[2]
    points, units = draws.reshape(objective.size, -1), np.repeat(units, per_unit)
    if objective.has_scoring and space.linear.any():
        # With one sd for all, the draws are ranked by their curves alone.
        points = np.where((space.positive & ~space.linear)[:, None], space.scale[:, None], points)
        runs = descend(objective, points, units, steps=3, held=~space.linear[:, None], damping=1e-10, stride=1e30)
    else:
        runs = evaluate(objective.values_only() if _is_heavy(objective) else objective, points, units)
    points, values = runs.point, runs.value
    scarce = np.repeat((values < np.inf).reshape(-1, per_unit).mean(axis=1) < 0.03, per_unit) & (values == np.inf)
    if scarce.any() and objective.violation():
        points = made_valid(objective, points, units, chosen=scarce)
        values[scarce] = evaluate(objective, points[:, scarce], units[scarce]).value
    return points, values


def _chosen(values: Floats, count: int) -> Ints:
    """`count` lanes from each row: half by merit, and then any valid ones, as the best tend to share a basin."""
    priority = np.where(values < np.inf, 0.0, 1.0)
    merit = values.argsort(axis=1, kind="stable")[:, : count // 2]
    np.put_along_axis(priority, merit, np.linspace(-2, -1, count // 2), axis=1)
    first = values.shape[1] * np.arange(len(values))[:, None]
    return np.ravel(priority.argsort(axis=1, kind="stable")[:, :count] + first)


def _descend_all(objective: Objective, points: Floats, units: Ints, width: int) -> Runs:
    route = np.arange(len(units)) % len(_COORDINATES)
    logarithmic, steps = coordinates(objective)[:, _COORDINATES[route]], 40 + 4 * min(objective.size, 20)
    staged = _is_heavy(objective) and not objective.is_smoothed
    first_steps = 4 + objective.size if staged else steps
    runs = descend(
        objective,
        points,
        units,
        steps=first_steps,
        logarithmic=logarithmic,
        smoothing=_SMOOTHING[route],
        damping=_DAMPING[route],
    )
    if not staged:
        return runs

    def carried_on(runs: Runs, lanes: Flags) -> Runs:
        lanes = lanes & ~runs.converged & (runs.value < np.inf)
        further = descend(objective, runs.point[:, lanes], units[lanes], steps=steps, logarithmic=logarithmic[:, lanes])
        return runs.replaced(lanes, further)

    # Each unit's leader finishes first, and runs that are already in its bowl need go no further.
    leader = np.repeat(runs.value.reshape(-1, width).argmin(axis=1) + np.arange(0, len(units), width), width)
    is_leader = leader == np.arange(len(units))
    runs = carried_on(runs, is_leader)
    absorbed = _in_bowl(runs, runs[leader])
    # Where each lane is very costly, those still far behind are given up.
    hopeful = (objective.cost < COSTLY) | (runs.value < runs.value[leader] + _FAR_BEHIND)
    return carried_on(runs.replaced(absorbed, runs[leader[absorbed]]), hopeful & ~absorbed & ~is_leader)


def _in_bowl(runs: Runs, minima: Runs) -> Flags:
    """Whether each run is near its minimum, with the value and the slope that the minimum's parabola has there."""
    with np.errstate(all="ignore"):
        offset = runs.point - minima.point
        slope = (minima.gradient * offset).sum(axis=0)
        bend = np.einsum("il,lij,jl->l", offset, minima.hessian, offset)
        value_error = np.abs(runs.value - minima.value - slope - bend / 2)
        slope_error = np.abs((runs.gradient * offset).sum(axis=0) - slope - bend)
        return np.asarray(minima.converged & (bend < 16) & (value_error + slope_error / 2 <= 0.5 * bend + 1e-6))


def _follow_spikes(objective: Objective, runs: Runs, width: int) -> Runs:
    """Runs on their way into a spike would crowd out the regular minima, so they go on until that shows."""
    rank = ranks(objective, runs)
    settled = np.where(runs.converged, rank, SPIKE).reshape(-1, width).min(axis=1)
    ahead = ~runs.converged & (rank < np.repeat(settled, width))
    if not ahead.any():
        return runs
    return runs.replaced(
        ahead, descend(objective, runs.point[:, ahead], runs.units[ahead], smoothing=runs.smoothing[ahead])
    )
