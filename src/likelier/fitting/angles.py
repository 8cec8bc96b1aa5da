"""A mean direction is known only up to whole turns, so it is reported between -π and π."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from likelier.arrays import Floats
from likelier.density.compiled import Problem, summed_loss
from likelier.fitting.fit import Estimates
from likelier.graph.walk import symbols
from likelier.optimize.objective import Runs


def _wrapped(points: Floats) -> Floats:
    with np.errstate(invalid="ignore"):
        return np.asarray(points - 2 * np.pi * np.ceil(points / (2 * np.pi) - 0.5))


def within_half_a_turn(problem: Problem, estimates: Estimates) -> Estimates:
    """Turns each unbounded parameter of a mean direction, in the units where that leaves the likelihood as it is."""
    likelihood, verdicts, optima = problem.likelihood, estimates.verdicts, estimates.optima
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
        same = np.isclose(summed_loss(problem, point), summed_loss(problem, verdicts.point), rtol=1e-11, atol=1e-9)
        shift = np.where(same, point - verdicts.point, 0.0)
        verdicts = verdicts._replace(point=verdicts.point + shift, runs=_moved(verdicts.runs, shift))
        optima = _moved(optima, shift[:, optima.units])
    return estimates._replace(verdicts=verdicts, optima=optima)


def _moved(runs: Runs, shift: Floats) -> Runs:
    slots = runs.slots.copy()
    slots[runs.at.point] += shift
    return replace(runs, slots=slots)
