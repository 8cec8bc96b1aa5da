"""Points that are one and the same fit: a mixture's components under other labels, and an angle a whole turn away."""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import permutations

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.density.base import Density
from likelier.families.base import Family
from likelier.families.mixture import Mixture
from likelier.families.wrapping import Wrapper
from likelier.fitting.fitted import Estimates
from likelier.graph.expr import Expr
from likelier.graph.walk import in_order, symbols
from likelier.model.likelihood import Likelihood
from likelier.model.sample import evaluator
from likelier.optimize.descend import evaluate
from likelier.optimize.objective import Runs
from likelier.special.trigonometric import cos, sin

_MOST_COMPONENTS = 6


def has_labels(objective: Density) -> bool:
    return objective.has_spikes or (objective.has_formula and bool(_relabellings(objective.likelihood)))


def aligned(
    objective: Density, points: Floats, values: Floats, reference: Floats, errors: Floats, units: Ints | None = None
) -> Floats:
    """Each point as the equivalent one that is nearest to its `reference`. By default there is one for every unit."""
    if not objective.has_formula or len(values) == 0:
        return points
    relabellings, angles = _relabellings(objective.likelihood), _angles(objective.likelihood)
    if not (relabellings or angles):
        return points
    units = np.arange(len(values)) if units is None else units
    scale = np.where(errors > 0, errors, 0.3 * objective.space.reach(reference))
    best, nearest = points.copy(), (((points - reference) / scale) ** 2).sum(axis=0)

    def consider(other: Floats) -> None:
        distance = (((other - reference) / scale) ** 2).sum(axis=0)
        allowed = ((other >= objective.lower[:, units]) & (other <= objective.upper[:, units])).all(axis=0)
        lanes = np.flatnonzero(allowed & (distance < nearest) & (values < np.inf))
        if len(lanes):
            lanes = lanes[np.abs(evaluate(objective, other[:, lanes], units[lanes]).value - values[lanes]) < 1e-6]
            best[:, lanes], nearest[lanes] = other[:, lanes], distance[lanes]

    for relabelling in relabellings:
        consider(np.array(np.broadcast_arrays(*evaluator(relabelling)(objective.parameter_values(points)))))
    for angle in angles:
        turned = best.copy()
        turned[angle] -= 2 * np.pi * np.rint(np.nan_to_num(best - reference)[angle] / (2 * np.pi))
        consider(turned)
    return best


@lru_cache(maxsize=128)
def _angles(likelihood: Likelihood) -> list[int]:
    """The parameters under a sine or cosine. Whether a whole turn leaves the fit as it is, is checked by value."""
    inside = set(symbols(node for node in in_order([likelihood.loss]) if node.op in (sin, cos)))
    return [index for index, parameter in enumerate(likelihood.parameters) if parameter in inside]


@lru_cache(maxsize=128)
def _relabellings(likelihood: Likelihood) -> list[tuple[Expr, ...]]:
    """Candidates for the parameters after components trade places. Whether one is a symmetry is checked by value."""
    found = []
    for one in likelihood.observations:
        family = one.family
        while isinstance(family, Wrapper):
            family = family.d
        if isinstance(family, Mixture) and len(family.components) <= _MOST_COMPONENTS:
            swaps = _swaps(family, likelihood.parameters)
            found += [tuple(swap.get(p, p) for p in likelihood.parameters) for swap in swaps]
    return [candidate for candidate in dict.fromkeys(found) if candidate != likelihood.parameters]


def _parameters_of(family: Family, parameters: tuple[Expr, ...]) -> list[Expr]:
    each = ([p for p in parameters if p in leaves] for leaves in (set(symbols([x])) for x in family.arguments()))
    return list(dict.fromkeys(p for of_argument in each for p in of_argument))


def _swaps(mixture: Mixture, parameters: tuple[Expr, ...]) -> Iterator[dict[Expr, Expr]]:
    parts, weights = mixture.components, mixture.weights
    used = [_parameters_of(part, parameters) for part in parts]
    own = [[p for p in of_part if sum(p in other for other in used) == 1] for of_part in used]
    for order in permutations(range(len(parts))):
        if all(type(parts[i]) is type(parts[j]) and len(own[i]) == len(own[j]) for i, j in enumerate(order)):
            swap = {p: q for i, j in enumerate(order) for p, q in zip(own[i], own[j], strict=True)}
            swap |= {weights[i]: weights[j] for i, j in enumerate(order) if weights[i] in parameters}
            if order == (1, 0) and weights[0] not in parameters:
                # A weight on a logit or probit scale turns into its complement by a change of sign.
                swap |= {p: -p for p in symbols(weights) if p in parameters}
            yield swap


def _wrapped(points: Floats) -> Floats:
    with np.errstate(invalid="ignore"):
        return np.asarray(points - 2 * np.pi * np.ceil(points / (2 * np.pi) - 0.5))


def within_half_a_turn(density: Density, estimates: Estimates) -> Estimates:
    """Turns each unbounded parameter of a mean direction, in the units where that leaves the likelihood as it is."""
    if not density.has_formula:
        return estimates
    likelihood, verdicts, optima = density.likelihood, estimates.verdicts, estimates.optima
    used = symbols(angle for one in likelihood.observations for angle in one.family.angles())
    # The levels of an indexed parameter enter alike, so one trial serves them all.
    by_name: defaultdict[str, list[int]] = defaultdict(list)
    for index, parameter in enumerate(likelihood.parameters if used else ()):
        if parameter in used and parameter.range == (-np.inf, np.inf):
            by_name[likelihood.structure.variables[parameter].name].append(index)
    for indices in by_name.values():
        point = verdicts.point.copy()
        point[indices] = _wrapped(point[indices])
        if np.array_equal(point, verdicts.point):
            continue
        there, here = (density.loss_at(x, verdicts.runs.units) for x in (point, verdicts.point))
        same = np.isclose(there.value, here.value, rtol=1e-11, atol=1e-9 + here.error)
        shift = np.where(same, point - verdicts.point, 0.0)
        verdicts = verdicts._replace(point=verdicts.point + shift, runs=_moved(verdicts.runs, shift))
        optima = _moved(optima, shift[:, optima.units])
    return estimates._replace(verdicts=verdicts, optima=optima)


def _moved(runs: Runs, shift: Floats) -> Runs:
    return runs.changed(runs.at.point, runs.point + shift)
