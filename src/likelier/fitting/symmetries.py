"""Points that are one and the same fit: like terms or components under other labels, other signs, and other turns."""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import permutations
from typing import NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.density.base import Density
from likelier.families.base import Family
from likelier.families.mixture import Mixture
from likelier.families.wrapping import Wrapper
from likelier.fitting.fitted import Estimates
from likelier.graph.expr import Expr
from likelier.graph.walk import Evaluator, symbols
from likelier.model.likelihood import Likelihood
from likelier.model.symmetry import Change, exchanges, phases, reflections
from likelier.optimize.descend import evaluate
from likelier.optimize.objective import Runs

_MOST_COMPONENTS = 6


class _Move(NamedTuple):
    """The parameters at `indices` take these `values`. The `turned` ones then go whole turns towards the reference."""

    indices: Ints
    values: Evaluator
    turned: Flags


def has_labels(objective: Density) -> bool:
    """Whether it is a mixture, whose other optima are other components and no doubt about these."""
    return objective.has_spikes or (objective.has_formula and bool(_relabellings(objective.likelihood)))


def aligned(objective: Density, points: Floats, reference: Floats, errors: Floats, units: Ints | None = None) -> Floats:
    """Each point as the equivalent one that is nearest to its `reference`. By default there is one for every unit."""
    if not objective.has_formula or objective.has_one_minimum or points.size == 0 or not _moves(objective.likelihood):
        return points
    units = np.arange(points.shape[1]) if units is None else units
    best, scale = points.copy(), np.where(errors > 0, errors, 0.3 * objective.space.reach(reference))
    # The moves write in place, so these rows always show the best.
    given = objective.parameter_values(best)

    @np.errstate(all="ignore")
    def made(move: _Move) -> bool:
        rows, new = move.indices, np.array([np.broadcast_to(x, len(units)) for x in move.values(given)])
        new -= 2 * np.pi * np.rint((new - reference[rows]) / (2 * np.pi)) * move.turned[:, None]
        after, before = ((((x - reference[rows]) / scale[rows]) ** 2).sum(axis=0) for x in (new, best[rows]))
        allowed = ((new >= objective.lower[rows][:, units]) & (new <= objective.upper[rows][:, units])).all(axis=0)
        if len(lanes := np.flatnonzero(allowed & (after < before * (1 - 1e-9)))) == 0:
            return False
        both = np.tile(best[:, lanes], 2)
        both[rows, len(lanes) :] = new[:, lanes]
        here, there = evaluate(objective, both, np.tile(units[lanes], 2)).value.reshape(2, -1)
        lanes = lanes[np.abs(there - here) < 1e-6]
        best[np.ix_(rows, lanes)] = new[:, lanes]
        return len(lanes) > 0

    while sum(map(made, _moves(objective.likelihood))):
        pass
    return best


@lru_cache(maxsize=128)
def _moves(likelihood: Likelihood) -> list[_Move]:
    """From these the model's symmetries are composed. Whether one holds is checked by value, wherever it is made."""
    parameters, roots = likelihood.parameters, likelihood.roots
    position = {parameter: index for index, parameter in enumerate(parameters)}
    wholes = [*exchanges(roots, parameters), *reflections(likelihood.loss, likelihood.states, parameters)]
    changes = [part for whole in (*_relabellings(likelihood), *wholes) for part in _with_levels(likelihood, whole)]
    turning = phases(roots, parameters)
    of_phase = {x for terms in turning.values() for x in terms}
    moves = [
        _Move(
            np.array([position[p] for p in change]),
            Evaluator(list(change.values())),
            np.array([p in of_phase for p in change]),
        )
        for change in {frozenset(change.items()): change for change in changes if change}.values()
    ]
    # A frequency too may be a whole turn away, where the times are whole numbers.
    angles = [p for p in symbols(turning) if p in position]
    return moves + [_Move(np.array([position[p]]), Evaluator([p]), np.array([True])) for p in angles]


def _with_levels(likelihood: Likelihood, change: Change) -> list[Change]:
    """The change itself, and as each level may make it alone."""
    by_level: defaultdict[tuple[str, ...], Change] = defaultdict(dict)
    for parameter, value in change.items():
        by_level[likelihood.structure.variables[parameter].levels][parameter] = value
    return [change, *(own for own in by_level.values() if () not in by_level and {*symbols(own.values())} <= {*own})]


@lru_cache(maxsize=128)
def _relabellings(likelihood: Likelihood) -> list[Change]:
    """A mixture's components trade places. Its logarithms hide from the graph that the weights are alike."""
    found: list[Change] = []
    for one in likelihood.observations:
        family = one.family
        while isinstance(family, Wrapper):
            family = family.d
        if isinstance(family, Mixture) and len(family.components) <= _MOST_COMPONENTS:
            found += _swaps(family, likelihood.parameters)
    return [moved for swap in found if (moved := {p: x for p, x in swap.items() if x is not p})]


def _parameters_of(family: Family, parameters: tuple[Expr, ...]) -> list[Expr]:
    each = ([p for p in parameters if p in leaves] for leaves in (set(symbols([x])) for x in family.arguments()))
    return list(dict.fromkeys(p for of_argument in each for p in of_argument))


def _swaps(mixture: Mixture, parameters: tuple[Expr, ...]) -> Iterator[Change]:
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
