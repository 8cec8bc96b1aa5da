"""Brings runs to their minimum when plain Newton steps have not."""

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.optimize.descend import FIRST_SMOOTHING, affordable, descend, evaluate, of_lanes
from likelier.optimize.objective import Objective, Runs, side_by_side
from likelier.optimize.quadratic import NEGLIGIBLE, quadratic_at, spiking
from likelier.optimize.ridges import follow

# Above this many nanoseconds a lane, a spare lane is no longer free.
_CHEAP = 20_000
_STEPS_TO_ESCAPE = 12


def coordinates(objective: Objective) -> Flags:
    """Three choices of which parameters move by factors, as columns. A valley curved in one is straight in another."""
    space = objective.space
    return np.stack([space.positive, space.factor, ~space.location], axis=1)


def from_start(objective: Objective, points: Floats, units: Ints, held: Flags | None = None) -> Runs:
    """The minimum that each start leads to. Quick where the way is plain, and thorough where it is not."""
    return finish(objective, off_idle_bounds(objective, plain_descent(objective, points, units, held), held), held)


def plain_descent(objective: Objective, points: Floats, units: Ints, held: Flags | None = None) -> Runs:
    """Newton's method from good starts. A costly objective gets its barrier only if that turns out to be needed."""
    runs = None
    if objective.has_edges and objective.cost > _CHEAP:
        runs = descend(objective.without_barrier(), points, units, steps=12, held=held, damping=1e-7)
    if runs is None or not runs.converged.all():
        again = np.ones(len(units), bool) if runs is None else ~runs.converged
        found = descend(
            objective,
            points[:, again],
            units[again],
            steps=affordable(objective, 60),
            held=of_lanes(held, again),
            damping=1e-6,
        )
        runs = found if runs is None else runs.replaced(again, found)
    return runs


def from_rough_start(objective: Objective, points: Floats, units: Ints) -> Runs:
    """As `from_start`, and where that ends badly, the best of several routes from the same start."""
    runs = from_start(objective, _approach(objective, points, units), units)
    lost = np.flatnonzero(~quadratic_at(objective, runs).regular & (runs.value < np.inf))
    if len(lost) == 0:
        return runs
    choices, dampings = np.repeat(coordinates(objective), 3, axis=1), np.tile([1e-3, 1.0, 100.0], 3)
    routes = descend(
        objective,
        np.repeat(points[:, lost], 9, axis=1),
        np.repeat(units[lost], 9),
        steps=affordable(objective, 1000),
        logarithmic=np.tile(choices, len(lost)),
        damping=np.tile(dampings, len(lost)),
    )
    # A spike would outbid any regular minimum that another route has reached.
    has_peak = np.asarray(quadratic_at(objective, routes).regular.reshape(-1, 9).any(axis=1))
    is_spurned = spiking(objective, routes).any(axis=0) & has_peak.repeat(9)
    best = finish(objective, routes.best_of(9, np.where(is_spurned, np.inf, routes.worst)))
    margins = np.where(spiking(objective, runs[lost]).any(axis=0) & has_peak, -np.inf, NEGLIGIBLE)
    return runs.replaced(lost, better(runs[lost], best, margins))


def _approach(objective: Objective, points: Floats, units: Ints) -> Floats:
    """Cover most of the way on cheap subsamples, where these have a minimum that is valid in full."""
    approached, level = points, 1
    while part := objective.subsampled(level):
        # A subsample's own minimum is a few standard errors from the true one, so it need not be found exactly.
        runs = descend(part.without_barrier(), approached, units, steps=20, damping=1e-6, tolerance=0.1)
        approached, level = np.where(runs.converged, runs.point, approached), level + 1
    if level > 1 and objective.violation():
        return np.where(evaluate(objective.without_barrier(), approached, units).value < np.inf, approached, points)
    return approached


def better(runs: Runs, others: Runs, margin: Floats | float = NEGLIGIBLE) -> Runs:
    """Lane by lane, the other run if it is lower by more than `margin`."""
    lower = others.worst < runs.worst - margin
    return runs.replaced(lower, others[lower])


def finish(objective: Objective, runs: Runs, held: Flags | None = None) -> Runs:
    """Carry on with the runs that have not converged, in each choice of coordinates, and then by polling."""
    going = np.flatnonzero(~runs.converged & (runs.value < np.inf))
    for attempt in range(5):
        going = going[~spiking(objective, runs[going]).any(axis=0)] if len(going) else going
        if len(going) == 0:
            break
        lanes = np.repeat(going, 3)
        # A run that is jammed against an edge comes free under a stronger barrier.
        smoothing = np.maximum(runs.smoothing[lanes], FIRST_SMOOTHING * (attempt in (1, 3)))
        further = descend(
            objective,
            runs.point[:, lanes],
            runs.units[lanes],
            steps=affordable(objective, 150),
            held=of_lanes(held, lanes),
            logarithmic=np.tile(coordinates(objective), len(going)),
            smoothing=smoothing,
            patient=attempt > 0,
        )
        further = further.best_of(3, further.worst - NEGLIGIBLE * further.converged)
        if len(crawling := np.flatnonzero(~further.converged)):
            further = further.replaced(crawling, follow(objective, further[crawling], of_lanes(held, going[crawling])))
        gained = further.value < runs.value[going] - NEGLIGIBLE
        runs = runs.replaced(going, better(runs[going], further, -NEGLIGIBLE))
        going = going[~runs.converged[going] & (gained | (attempt == 0 and objective.is_smoothed))]
    if objective.space.rough.any():
        loose = objective.space.rough[:, None] & (objective.lower < objective.upper)[:, runs.units]
        movable = (loose & (True if held is None else ~held)).any(axis=0)
        stuck = np.flatnonzero(movable & ~quadratic_at(objective, runs, held).regular & (runs.value < np.inf))
        if len(stuck):
            runs = runs.replaced(stuck, _poll(objective, runs[stuck], of_lanes(held, stuck)))
    return runs


def off_idle_bounds(objective: Objective, runs: Runs, held: Flags | None = None, doubted: Flags | bool = False) -> Runs:
    """Try again from further inside, where a run has ended on a bound without a slope that holds it there.

    A likelihood is even in an sd, so a step that lands on sd = 0 finds no slope, however much there is to gain.
    `doubted` parameters are tried again from any bound.
    """
    point, scale = runs.point, objective.space.scale[:, runs.units]
    below, above = point - objective.lower[:, runs.units], objective.upper[:, runs.units] - point
    room = np.minimum(below, above)
    if not (idle := room < 0.02 * scale).any():
        return runs
    # A parameter that moves by factors only creeps towards 0, and shows by its curvature that it should not.
    idle &= np.where(room > 0, runs.curvature < 0, doubted | (np.abs(runs.gradient) * scale < 1e-3))
    idle &= (below + above > 0) & (runs.value < np.inf) & (True if held is None else ~held)
    if len(lanes := np.flatnonzero(idle.any(axis=0))) == 0:
        return runs
    # One start lies a few standard errors inside, and one far. Moving by factors, neither can leap back to 0.
    twice, far = np.repeat(lanes, 2), 0.4 * np.minimum(scale, below + above)
    with np.errstate(all="ignore"):
        near = np.fmin(4 / np.sqrt(np.abs(runs.curvature)), 2 * far)
    moves = np.stack([x[:, lanes] for x in (near, far)], axis=2).reshape(objective.size, -1)
    starts = point[:, twice] + (idle * np.where(above > below, 1, -1))[:, twice] * moves
    tried = descend(
        objective,
        starts,
        runs.units[twice],
        steps=_STEPS_TO_ESCAPE,
        held=of_lanes(held, twice),
        logarithmic=idle[:, twice],
    ).best_of(2)
    if not (gained := tried.value < runs.value[lanes] - 100 * NEGLIGIBLE).any():
        return runs
    lanes = lanes[gained]
    freed = descend(objective, tried.point[:, gained], runs.units[lanes], steps=30, held=of_lanes(held, lanes))
    return runs.replaced(lanes, better(runs[lanes], freed))


def _poll(objective: Objective, runs: Runs, held: Flags | None) -> Runs:
    """Pattern search over the parameters whose slopes cannot be trusted, with Newton's method for the others."""
    rough = objective.space.rough
    dimension, count = int(rough.sum()), len(runs)
    along = np.linspace(-1, 1, 49 if dimension == 1 else 17)
    oblique = np.random.default_rng(0).uniform(-1, 1, (dimension, 16 * (dimension - 1)))
    pattern = np.zeros((objective.size, dimension * len(along) + oblique.shape[1]))
    pattern[rough] = np.hstack([np.kron(np.eye(dimension), along), oblique])
    width = pattern.shape[1]
    fixed = np.broadcast_to(False if held is None else held, (objective.size, count))
    radius = np.where(fixed, 0.0, objective.space.reach(runs))
    going = np.arange(count)
    for _ in range(60):
        lanes = np.repeat(going, width)
        points = runs.point[:, lanes] + radius[:, lanes] * np.tile(pattern, len(going))
        steps, pinned = 25 if objective.cost < _CHEAP else 1, fixed[:, lanes] | rough[:, None]
        tried = descend(objective, points, runs.units[lanes], steps=steps, held=pinned)
        leader = tried.best_of(width)
        if steps == 1:
            # Where lanes are costly, only the point of the pattern that promises most is refitted.
            inverse = quadratic_at(objective, tried, pinned).inverse
            with np.errstate(all="ignore"):
                leader = tried.best_of(
                    width, tried.value - np.where(inverse.definite, inverse.form(tried.gradient) / 2, 0)
                )
            leader = descend(objective, leader.point, leader.units, steps=25, held=fixed[:, going] | rough[:, None])
        values = tried.value.reshape(-1, width)
        gained = leader.value < runs.value[going] - 1e-11
        runs = runs.replaced(going, better(runs[going], leader, 1e-11))
        radius[:, going] *= np.where(gained, 0.5, 0.2)
        going = going[values.max(axis=1) > runs.value[going] + 1e-9]
        going = going[(radius[:, going] > 1e-13 * objective.space.reach(runs)[:, going]).any(axis=0)]
        if len(going) == 0:
            break
    # Once more with nothing held, so that the result has all its derivatives.
    released = descend(objective, runs.point, runs.units, steps=25, held=held, smoothing=runs.smoothing)
    return side_by_side([released, runs], count).best_of(2, np.stack([released.value - NEGLIGIBLE, runs.value], 1))
