"""Where runs begin: draws over signs, decades, bounds and the data's own values, and points bred from known minima."""

from collections import defaultdict

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.optimize.descend import descend, evaluate
from likelier.optimize.objective import Objective, Runs
from likelier.optimize.quadratic import quadratic_at

# Each draw strays from the expected sizes by one of these many decades.
_STRAYING = np.array([0.2, 0.5, 0.5, 1.0, 1.0, 2.0])

_COMPLETIONS = _STEEP_RUNS = _MOST_TRIES = 16
# Nanoseconds for one generation of a steep run's start. A costly model has fewer and smaller ones.
_STEEP_BUDGET = 1e5
_FAR = 40.0
# How much steeper the links become over all the generations.
_STEEPENING = 4.0
_MOST_PARAMETERS = 16
# A ridge that has risen by more than this, in log-likelihood units, is not followed further.
_HOPELESS = 4.0


def draw(objective: Objective, units: Ints, count: int, rng: np.random.Generator, boldness: float = 1.0) -> Floats:
    """(parameters, units, count) points within the bounds.

    All units share the random numbers, so that a unit's draws do not depend on which others are drawn with it.
    """
    space = objective.space
    shape = (objective.size, 1, count)
    sign_draw, kind, position, breadth = rng.random((4, *shape))
    straying = boldness * _STRAYING[np.arange(count) % len(_STRAYING)] * rng.standard_normal(shape)
    size = space.scale[:, units, None] * 10 ** (space.decades[:, units, None] * (2 * breadth - 1) + straying)
    lower, upper = objective.lower[:, units, None], objective.upper[:, units, None]
    points = np.empty((objective.size, len(units), count))
    points[:] = np.where(sign_draw < 0.65, size, -size)
    for parameter, places in space.places.items():
        inside = places.quantile(units[:, None], position[parameter])
        choice, offset = kind[parameter], points[parameter]
        points[parameter] = np.where(choice < 0.75, inside, np.where(choice < 0.92, inside + offset, offset))
    with np.errstate(invalid="ignore"):
        # A draw beyond a bound is taken as far inside it as its size, and failing that anywhere between the bounds.
        points = np.where(points <= lower, lower + size, np.where(points >= upper, upper - size, points))
        anywhere = lower + (upper - lower) * position
        inside = (points > lower) & (points < upper) & (sign_draw * 7 % 1 < 0.5)
        points = np.where(np.isfinite(anywhere) & ~inside, anywhere, points)
    for chain in space.chains:
        points[list(chain)] = np.sort(points[list(chain)], axis=0)
    return np.minimum(np.maximum(points, lower), upper)


def plainest(objective: Objective, units: Ints, otherwise: Floats) -> Floats:
    """Each parameter at its origin, or a scale at its ordinary size, wherever that lies within the bounds."""
    origin = np.where(
        objective.space.positive[:, None], objective.space.scale[:, units], objective.space.origin[:, units]
    )
    return np.where((origin > objective.lower[:, units]) & (origin < objective.upper[:, units]), origin, otherwise)


def spread_out(objective: Objective, units: Ints) -> Floats:
    """The plainest point, but with the locations among one column at its clusters, as a mixture needs them."""
    space, lower, upper = objective.space, objective.lower[:, units], objective.upper[:, units]
    small = space.scale[:, units] / objective.size
    points = plainest(objective, units, np.where(lower > -np.inf, lower + small, upper - small))
    siblings: defaultdict[int, list[int]] = defaultdict(list)
    for parameter, places in space.places.items():
        siblings[id(places.values)].append(parameter)
    for some in siblings.values():
        points[some] = np.transpose([_clusters(space.places[some[0]].of_unit(unit), len(some)) for unit in units])
    points[space.positive] *= 2 / max(map(len, siblings.values()), default=2)
    return np.clip(points, lower, upper)


def _clusters(values: Floats, count: int) -> Floats:
    """The means of sorted values' clusters, by Ward's method: the neighbours that are cheapest to join are joined."""
    means, sizes = values.copy(), np.ones(len(values))
    while len(means) > count:
        i = int((np.diff(means) ** 2 * sizes[1:] * sizes[:-1] / (sizes[1:] + sizes[:-1])).argmin())
        means[i] += (means[i + 1] - means[i]) * sizes[i + 1] / (sizes[i] + sizes[i + 1])
        sizes[i] += sizes[i + 1]
        means, sizes = np.delete(means, i + 1), np.delete(sizes, i + 1)
    return np.resize(means, count)


def recombine(draws: Floats, parents: Floats, rng: np.random.Generator) -> Floats:
    """Each draw with most of its parameters taken from one of the unit's `parents`, (parameters, units, number).

    In a sum of components this keeps those that are right, and looks again for one that is not.
    """
    size, _, count = draws.shape
    chosen = (parents.shape[2] * rng.random(count) ** 2).astype(np.int64)
    # Parameters that are written next to one another tend to belong to one component.
    first, length = rng.integers(size, size=count), rng.integers(1, max(2, min(4, size)), size=count)
    redrawn = ((np.arange(size)[:, None] - first) % size < length) | (rng.random((size, count)) < 0.5 / size)
    return np.where(redrawn[:, None], draws, parents[:, :, chosen])


def completed(objective: Objective, start: Floats, units: Ints, seed: int) -> Floats:
    """`start`, (parameters, units), with the best of a few draws in the places where it is NaN."""
    if not np.isnan(start).any():
        return start
    draws = draw(objective, units, _COMPLETIONS, np.random.default_rng(seed))
    points = np.where(np.isnan(start)[:, :, None], draws, start[:, :, None]).reshape(len(start), -1)
    return evaluate(objective, points, np.repeat(units, _COMPLETIONS)).best_of(_COMPLETIONS).point


def from_extremes(objective: Objective, leaders: Runs) -> Runs:
    """For each leader, runs in a row that began with one parameter held far up or far down, and were then let go.

    A better minimum far out along a ridge often has a basin too small for random draws to hit: a learner with a tiny
    rate and a huge temperature, or a psychometric function that is a step. So has an onset before the first row, and
    a location is therefore held just beyond its data.
    """
    swept = np.argsort(objective.space.location, kind="stable")[:_MOST_PARAMETERS]
    lane, index, upwards = np.indices((len(leaders), len(swept), 2)).reshape(3, -1)
    parameter, units = swept[index], leaders.units[lane]
    here = leaders.point[parameter, lane]
    bound = np.where(upwards, objective.upper[parameter, units], objective.lower[parameter, units])
    held = np.arange(objective.size)[:, None] == parameter
    target = _far(here, bound, objective.space.scale[parameter, units])
    for location, places in objective.space.places.items():
        ends = places.quantile(units, upwards) + (upwards - 0.5) * objective.space.scale[location, units]
        ends = np.clip(ends, objective.lower[location, units], objective.upper[location, units])
        target = np.where(parameter == location, ends, target)
    covariance = quadratic_at(objective, leaders).covariance[lane, parameter].T
    points = np.where(held, target, _along_ridge(objective, leaders.point[:, lane], covariance, parameter, target))
    by_factors = ~objective.space.location[:, None]

    def descended(starts: Floats, lanes: Flags, steps: int, holding: bool) -> Runs:
        fixed = held[:, lanes] if holding else None
        return descend(
            objective, starts[:, lanes], units[lanes], steps=steps, held=fixed, logarithmic=by_factors, smoothing=1e-3
        )

    going, hopeless = np.ones(len(units), bool), leaders.value[lane] + _HOPELESS
    runs = descended(points, going, 3, True)
    # Several times what each slope promises is a generous guess at how far a run will still fall.
    with np.errstate(all="ignore"):
        promise = np.fmin(
            runs.gradient**2 / np.abs(runs.curvature), np.abs(runs.gradient) * objective.space.reach(runs)
        )
        going = (runs.value - 3 * np.nansum(promise, axis=0) < hopeless) & (here != bound)
    for steps, holding in ((10, True), (40, False)):
        if going.any():
            runs = runs.replaced(going, descended(runs.point, going, steps, holding))
        going &= runs.value < hopeless
    runs.slots[runs.at.value, ~going] = np.inf
    return runs


def from_steep(objective: Objective, leaders: Runs, rng: np.random.Generator) -> Runs:
    """For each leader, runs in a row that began with the links held many times as steep, and the rest drawn anew.

    Under a lapse rate, a chooser who is otherwise without noise may fit better, in a valley that no slope leads to.
    That likelihood is nearly a staircase, so each start is bred by its values alone, while the links go on steepening.
    """
    size, space, power = objective.size, objective.space, objective.space.steepness[:, None, None]
    tries = int(np.clip(_STEEP_BUDGET / objective.cost, 1, _MOST_TRIES))
    points, going = np.repeat(leaders.point[:, :, None], _STEEP_RUNS, axis=2), np.arange(len(leaders))
    # The steepest parameter is not bred, or every start would return to the leader's gentle links.
    with np.errstate(divide="ignore"):
        relative = np.abs(leaders.point / space.scale[:, leaders.units]) ** power[:, 0]
    is_bred = np.arange(size)[:, None] != np.where(power[:, 0] != 0, relative, -1).argmax(axis=0)
    steepness = np.ones(_STEEP_RUNS)
    # Each parameter gives the staircase one more dimension.
    generations = int(np.clip(3 * size, 1, tries))
    for generation in range(generations):
        growth = _STEEPENING ** (1 / generations) * (1 if generation else np.resize([5.0, _FAR], _STEEP_RUNS))
        units, steepness = leaders.units[going], steepness * growth
        parents = (points[:, going] * growth**power).repeat(tries, axis=2)
        drawn = draw(objective, units, parents.shape[2], rng, 0.5) * steepness.repeat(tries) ** power
        bred = _bred(objective, units, parents, drawn, rng, is_first=generation == 0)
        is_kept = ~is_bred[:, going, None] | (np.arange(parents.shape[2]) % tries < (generation > 0))
        bred = np.where(is_kept, parents, bred).reshape(size, -1)
        each = units.repeat(parents.shape[2])
        bred = np.clip(bred, objective.lower[:, each], objective.upper[:, each])
        best = evaluate(objective.up_to(0), bred, each).best_of(tries)
        points[:, going] = best.point.reshape(size, len(going), -1)
        behind = best.value.reshape(len(going), -1).min(axis=1) - leaders.value[going]
        if len(going := going[behind < _HOPELESS * (generations - generation)]) == 0:
            break
    is_steep = power[:, 0] != 0
    runs = descend(objective, points.reshape(size, -1), leaders.units.repeat(_STEEP_RUNS), steps=10, held=is_steep)
    hopeful = runs.value < leaders.value.repeat(_STEEP_RUNS) + _HOPELESS
    freed = descend(objective, runs.point[:, hopeful], runs.units[hopeful], steps=40, logarithmic=is_steep)
    return runs.changed(runs.at.value, np.inf).replaced(hopeful, freed)


def _bred(
    objective: Objective, units: Ints, parents: Floats, drawn: Floats, rng: np.random.Generator, is_first: bool
) -> Floats:
    """The (parameters, units, count) parents with about two parameters redrawn or moved; at first, with all."""
    size, space, count = objective.size, objective.space, parents.shape[2]
    strays = rng.normal(size=(size, 1, count)) * 10 ** rng.uniform(-1.5, 0, count)
    near = np.where(
        space.location[:, None, None], parents + strays * space.scale[:, units, None], parents * np.exp(strays)
    )
    is_inside = (near > objective.lower[:, units, None]) & (near < objective.upper[:, units, None])
    kind, choice = rng.random((2, size, 1, count))
    moved = np.where(is_inside & (kind > (0.5 if is_first else 0.3)), near, drawn)
    return np.where(is_first | (choice < 2 / size), moved, parents)


def _along_ridge(objective: Objective, points: Floats, covariance: Floats, parameter: Ints, target: Floats) -> Floats:
    """The others follow as powers of the moved parameter, with the exponents that the ridge has at its start."""
    lanes = np.arange(len(parameter))
    here = points[parameter, lanes]
    with np.errstate(all="ignore"):
        exponents = np.clip(covariance / covariance[parameter, lanes] * here / points, -1.0, 1.0)
        factors = np.clip(target / here, 1 / _FAR, _FAR) ** exponents
    return np.where(np.isfinite(factors) & ~objective.space.location[:, None], points * factors, points)


def _far(here: Floats, bound: Floats, scale: Floats) -> Floats:
    """Most of the way to a finite bound. Towards an infinite one, many times larger or many times nearer to 0."""
    with np.errstate(invalid="ignore"):
        outwards = np.sign(bound) * np.maximum(np.abs(here) * _FAR, scale)
        return np.where(
            np.isfinite(bound), bound + (here - bound) / _FAR, np.where(here * bound < 0, here / _FAR, outwards)
        )
