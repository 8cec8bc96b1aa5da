"""Runs Newton's method from many points at once, and retires the lanes that finish."""

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.kernel.native import current_target
from likelier.kernel.routine import Workspace
from likelier.kernel.run import run
from likelier.optimize.curvature import MOST_TRACED
from likelier.optimize.newton import LEAST_SMOOTHING, step, step_routine
from likelier.optimize.objective import ALWAYS, TWO_SIDED, Objective, Runs, one_after_another
from likelier.parallel import pulse

FIRST_SMOOTHING = 0.02
# Numbers in one workspace: it stays in the cache, and memory does not grow with the number of lanes.
_WORKSPACE = 1_000_000
_NANOSECONDS_BETWEEN_SIGNALS = 2e7
# Nanoseconds for one evaluation of every unit, above which saving evaluations repays compiling or calling more.
_HEAVY = 500_000


def _batches(objective: Objective, lanes: int) -> list[slice]:
    size = max(16, _WORKSPACE // max(objective.layout.slots, objective.slots) // 8 * 8)
    return [slice(begin, begin + size) for begin in range(0, max(lanes, 1), size)]


def _workspace(objective: Objective, points: Floats) -> Workspace:
    at = objective.layout
    workspace = Workspace(max(at.slots, objective.slots), points.shape[1])
    workspace.values[at.trial] = workspace.values[at.point] = points
    return workspace


def evaluate(
    objective: Objective, points: Floats, units: Ints, smoothing: Floats | float = 0.0, exactness: float = 1.0
) -> Runs:
    """The objective at these points, as runs that have not moved. The points must lie within the bounds."""
    at, parts = objective.layout, []
    for batch in _batches(objective, len(units)):
        workspace = _workspace(objective, points[:, batch])
        slots = workspace.values
        slots[at.trial_smoothing] = slots[at.smoothing] = smoothing if np.isscalar(smoothing) else smoothing[batch]  # type: ignore[index]
        slots[at.trial_exactness] = slots[at.exactness] = exactness
        objective.evaluate(workspace, units[batch])
        slots[at.best], slots[at.error] = slots[at.evaluation], slots[at.trial_error]
        invalid = ~np.isfinite(slots[[at.value, at.smoothing_slope]]).all(axis=0)
        slots[at.value, invalid], slots[at.smoothing_slope, invalid] = np.inf, 0.0
        parts.append(Runs(at, slots[at.kept], units[batch]))
    return one_after_another(parts)


def values_at(objective: Objective, points: Floats, units: Ints) -> Runs:
    """As `evaluate`, for a caller that reads no derivatives."""
    return evaluate(objective.up_to(0) if objective.cost * objective.units > _HEAVY else objective, points, units)


def descend(
    objective: Objective,
    points: Floats,
    units: Ints,
    *,
    steps: int = 100,
    held: Flags | None = None,
    logarithmic: Flags | None = None,
    smoothing: Floats | float = FIRST_SMOOTHING,
    least_smoothing: float = LEAST_SMOOTHING,
    damping: Floats | float = 1e-4,
    tolerance: float = 1e-15,
    patient: bool = False,
    stride: float = 1.0,
    penalty: Floats | None = None,
) -> Runs:
    """Minimise from each column of `points`, for the unit that `units` gives it, in at most `steps` evaluations.

    held         Parameters that stay where they are: (parameters, lanes) or (parameters, 1).
    logarithmic  Likewise, parameters that move by factors, as the positive ones always do.
    smoothing     To begin with; near an edge, that at which the point was found. It ends at `least_smoothing`.
    tolerance    The gain that Newton's method may still promise when a lane stops, in log-likelihood units.
    patient      Converge at each smoothing before lowering it. Slow, but it follows a faint slope along a curved edge.
    stride       Multiplies the longest step allowed.
    penalty       Per lane, a weight on the distance from ordinary values, which is then part of the result's value.
    """
    at, space, parts = objective.layout, objective.space, []
    steps *= 2 if objective.has_kinks and steps > 20 else 1
    coordinates = np.where(space.positive[:, None], ALWAYS, 0.0 if logarithmic is None else logarithmic)
    if penalty is not None:
        coordinates = np.where((space.positive | space.divisor)[:, None], TWO_SIDED, coordinates)

    def cut(setting: Floats | Flags | float, batch: slice) -> Floats | Flags | float:
        return setting if isinstance(setting, float) or setting.shape[-1] == 1 else setting[..., batch]

    for batch in _batches(objective, len(units)):
        these = units[batch]
        lower, upper = objective.lower[:, these], objective.upper[:, these]
        start = np.minimum(np.maximum(points[:, batch], lower), upper)
        workspace = _workspace(objective, start)
        slots = workspace.values
        if held is not None:
            lower, upper = np.where(cut(held, batch), start, lower), np.where(cut(held, batch), start, upper)
        slots[at.lower], slots[at.upper] = lower, upper
        slots[at.scale], slots[at.origin] = stride * space.scale[:, these], space.origin[:, these]
        slots[at.logarithmic] = cut(coordinates, batch)
        slots[at.smoothing] = slots[at.trial_smoothing] = cut(smoothing, batch) if objective.is_smoothed else 0.0
        slots[at.trial_exactness], slots[at.scoring_gain] = not objective.has_scoring, objective.scoring_gain
        slots[at.value], slots[at.running] = np.inf, 1.0
        # A rounded kink guides Newton's method only from within its width, so that must narrow gently.
        slots[at.shrinkage] = slots[at.least_shrinkage] = 0.15 if objective.has_kinks else 0.01
        # The first evaluation is accepted like a good step, which eases the damping.
        slots[at.damping], slots[at.noise] = 10 * cut(damping, batch), objective.noise[these]
        slots[at.least_smoothing], slots[at.centring] = least_smoothing, 1e-7 if patient else 0.25
        # A pass over a long table is costly, and its standard errors so small that fewer of their digits matter.
        slots[at.tolerance] = tolerance + np.minimum(5e11 * objective.noise[these] ** 2, 9e-8)
        if penalty is not None:
            slots[at.penalty] = penalty[batch]
        parts.append(Runs(at, _iterate(objective, workspace, these, steps, penalty is not None), these))
    runs = one_after_another(parts)
    if not objective.has_kinks or penalty is not None:
        return runs
    # Rounding is not straight in the smoothing, so the sharp value is put right wherever some of it is left: after an
    # early stop, or where a huge coefficient magnifies it.
    left = runs.smoothing * np.maximum(np.abs(runs.slots[at.smoothing_slope]), 1.0)
    is_far = space.is_far(runs).any(axis=0)
    if (early := ((left > 1e-7) | is_far) & (runs.value < np.inf) & (runs.smoothing > 0)).any():
        exact = evaluate(objective, runs.point[:, early], units[early])
        runs.slots[at.smoothing_slope, early] = (runs.smoothed_value[early] - exact.value) / runs.smoothing[early]
        # Rounding that dwarfs the value leaves it no digits, and the noise could pass for a better minimum.
        lost = ~np.isclose(runs.value[early], exact.value, rtol=1e-12, atol=1e-7)
        runs = runs.replaced(np.flatnonzero(early)[lost], exact[lost])
    # Beyond the data, a huge coefficient can make a curve of its own out of the rounding.
    faked = is_far & runs.converged & (runs.value > runs.smoothed_value + 1e-3)
    if faked.any() and not (sharp := objective.with_sharp_kinks()).has_kinks:
        again = descend(sharp, runs.point[:, faked], units[faked], steps=steps, held=of_lanes(held, faked))
        return runs.replaced(faked, again)
    return runs


def with_exact_curvature(objective: Objective, runs: Runs) -> Runs:
    """A run that was stopped short may have only scoring's stand-in for its Hessian."""
    if not objective.has_scoring or not (scored := (runs.slots[runs.at.exactness] == 0) & (runs.value < np.inf)).any():
        return runs
    some = runs[scored]
    exact = evaluate(objective, some.point, some.units, some.smoothing)
    return runs.replaced(scored, some.changed(runs.at.hessian, exact.slots[runs.at.hessian]))


def made_valid(
    objective: Objective, points: Floats, units: Ints, held: Flags | None = None, chosen: Flags | None = None
) -> Floats:
    """The `chosen` points, by default those that are not valid, moved well inside the valid region if they can be."""
    chosen = evaluate(objective, points, units).value == np.inf if chosen is None else chosen
    # A rate of 0 lies on a bound, and is valid only as long as it has no event to account for.
    lower, upper = objective.lower[:, units], objective.upper[:, units]
    inset = 0.01 * np.minimum(objective.space.scale[:, units], upper - lower) * ~objective.space.positive[:, None]
    points = np.where(chosen & (True if held is None else ~held), np.clip(points, lower + inset, upper - inset), points)
    if chosen.any() and (violation := objective.violation()):
        points[:, chosen] = descend(
            violation, points[:, chosen], units[chosen], steps=30, held=of_lanes(held, chosen)
        ).point
    return points


def of_lanes(held: Flags | None, lanes: Flags | Ints) -> Flags | None:
    return held if held is None or held.shape[1] == 1 else held[:, lanes]


def _iterate(objective: Objective, workspace: Workspace, units: Ints, steps: int, penalised: bool) -> Floats:
    at = objective.layout
    variant = (objective.is_smoothed, objective.has_scoring, penalised)
    is_small = at.size <= MOST_TRACED and not at.shape.has_levels
    compiled = step_routine(at.size, *variant) if is_small and current_target() else None
    results, lanes = workspace.values[at.kept], None
    stages = objective.stages(workspace, units) if compiled else None
    burst = 8
    while steps > 0:
        if compiled and stages:
            # A block runs until its slowest lane ends, so many lanes go in short bursts and are packed in between.
            worth_packing = objective.cost * workspace.lanes * burst > 2e5 and workspace.lanes > 8
            longest = max(1, int(_NANOSECONDS_BETWEEN_SIGNALS / 8 / objective.cost))
            repeats = min(steps, longest, burst if worth_packing else 8 * burst)
            run([*stages[0], compiled], workspace, stages[1], repeats=repeats, watched=at.running)
            steps, burst = steps - repeats, burst + burst // 4
        else:
            pulse()
            objective.evaluate(workspace, units)
            if compiled:
                run([compiled], workspace)
            else:
                with np.errstate(all="ignore"):
                    for place, values in step(workspace.values.copy(), at, *variant):
                        workspace.values[place] = values
            steps -= 1
        going = np.flatnonzero(workspace.values[at.running])
        if len(going) < workspace.lanes or steps <= 0:
            if lanes is not None:
                results[:, lanes] = workspace.values[at.kept]
            if len(going) == 0 or steps <= 0:
                break
            lanes = going if lanes is None else lanes[going]
            workspace, units = workspace.of_lanes(going), units[going]
            stages = objective.stages(workspace, units) if compiled else None
    return results


def affordable(objective: Objective, steps: int) -> int:
    return int(np.clip(2e8 / objective.cost, 30, steps))
