"""How far a sum over nodes can be trusted: each group's rule is checked against a finer one and against other peaks,
and each verdict against the integral itself.
"""

from __future__ import annotations

from typing import TypeVar

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.density.marginal.groups import EXACT, HOPELESS
from likelier.density.marginal.integrals import Integrands, Peaks, find_peaks, integrals, plateaus, scattering
from likelier.density.marginal.quadrature import Placement, Quadrature, by_level
from likelier.density.runaway import COMMON, FAR, steepness
from likelier.model.rules import first_fixed, has_finer, rule
from likelier.optimize.descend import evaluate
from likelier.optimize.quadratic import quadratic_at
from likelier.optimize.verdict import BOUNDARY, FAILED, UNBOUNDED, Trouble, Verdicts

# Rules are refined while one evaluation of a unit takes fewer nanoseconds, or is not many times the coarsest.
THOROUGH, QUICK, _TIMES_THE_COARSEST = 1.5e9, 1e8, 12
# An error below this is made smaller only with nanoseconds to spare.
_ENOUGH, _SPARE = 1e-4, 1.5e6


Rules = TypeVar("Rules", bound=Quadrature)
# Rounds a kink that the effects sweep over, for the curvature that lies in it and between the nodes.
_SWEPT_SMOOTHING = 0.05


def refined(
    marginal: Rules, points: Floats, units: Ints, budget: float = THOROUGH, rivals: bool = True
) -> tuple[Floats, Floats, Rules]:
    """The value, its error and the rules, refined for these points as far as the budget goes.

    The error is the sum over the groups of how far the next finer rule differs, plus what lies under peaks that
    rule does not reach. Without `rivals`, no other peaks are looked for.
    """
    levels, anchors = marginal.placement.levels.copy(), marginal.placement.anchors.copy()
    value, error = np.empty((2, len(units)))
    for lanes in marginal.lanes_at_once(units):
        groups = marginal.groups_of(units[lanes])
        placement, value[lanes], error[lanes] = _refined(marginal, points[:, lanes], units[lanes], budget, rivals)
        np.maximum.at(levels, groups, placement.levels)
        moved = (placement.anchors != marginal.placement.anchors[:, groups]).any(axis=0)
        anchors[:, groups[moved]] = placement.anchors[:, moved]
    same = (levels == marginal.placement.levels).all() and (anchors == marginal.placement.anchors).all()
    return value, error, marginal if same else marginal.placed(Placement(levels, anchors))


def _refined(
    marginal: Quadrature, points: Floats, units: Ints, budget: float, rivals: bool
) -> tuple[Placement, Floats, Floats]:
    groups, counts, size = marginal.groups_of(units), marginal.group_counts[units], marginal.dimensions
    integrands, (levels, anchors) = marginal.integrands(points, units), marginal.placement.of(groups)
    peaks = find_peaks(integrands, anchors)
    rival_mass = rival_distance = np.zeros(len(groups))
    if rivals:
        peaks, moved, rival_mass, rival_distance = _other_peaks(integrands, peaks)
        anchors = np.where(moved, peaks.centre, anchors)

    def integrate(levels: Ints, wanted: Flags, into: Floats) -> Floats:
        for level, chosen in by_level(levels, wanted):
            into[chosen] = integrals(integrands[chosen], peaks.of(chosen), rule(size, level))
        return into

    def cost(levels: Ints) -> Floats:
        return marginal.per_lane(marginal.costs(levels, groups), units)

    allowed = np.maximum(budget, _TIMES_THE_COARSEST * cost(0 * levels)) * (budget > 0)
    raised = np.repeat(marginal.per_lane(peaks.height, units) < np.inf, counts)
    values, finer = integrate(levels, raised, np.full(len(groups), np.inf)), np.full(len(groups), np.inf)
    is_steep = np.repeat(steepness(marginal, marginal.spreads, points, units) > FAR / 2, counts)
    # Only a probability levels off, and so has cliffs.
    has_cliffs = any(one.family.discrete for one in marginal.likelihood.observations)
    if size > 1 and has_cliffs and budget > 0 and (leaps := is_steep & (levels < first_fixed(size))).any():
        leaps &= plateaus(integrands, peaks)[1] | (marginal.is_bounded & (np.abs(values) < COMMON))
        integrate(levels := np.where(leaps, first_fixed(size), levels), leaps, values)
    while True:
        integrate(levels + 1, raised, finer)
        reach = np.array([rule(size, level + 1).reach for level in range(levels.max() + 1)])[levels]
        with np.errstate(invalid="ignore"):
            errors = np.abs(finer - values) + np.log1p(rival_mass * (rival_distance > reach))
        error = marginal.per_lane(errors, units)
        raised = (errors > np.repeat(marginal.tolerance / counts, counts)) & has_finer(size, levels)
        raised &= np.repeat(error > marginal.tolerance, counts)
        raised &= np.repeat(cost(levels + raised) <= np.where(error > _ENOUGH, allowed, min(budget, _SPARE)), counts)
        if not raised.any():
            return Placement(levels, anchors), marginal.per_lane(values, units), error
        levels, values = levels + raised, np.where(raised, finer, values)


def _other_peaks(integrands: Integrands, peaks: Peaks) -> tuple[Peaks, Flags, Floats, Floats]:
    """The heaviest peaks; which of them are new; and the next heaviest's relative mass and its distance in widths."""
    size, count = peaks.centre.shape
    starts = scattering(size, (1.0, 2.5) if size < 3 else (2.0,))
    each = np.arange(count)
    others = find_peaks(integrands[np.repeat(each, starts.shape[1])], np.tile(starts, count), persist=False)
    found = Peaks(*(
        np.concatenate([own[..., None], other.reshape(*own.shape, -1)], axis=-1)
        for own, other in zip(peaks, others, strict=True)
    ))  # fmt: skip
    with np.errstate(all="ignore"):
        log_mass = np.log(found.spread.diagonal()).sum(axis=-1) - found.height
        log_mass = np.where(np.isfinite(log_mass), log_mass, -np.inf)
        # Only a clear gain is worth a move, and only to a peak that is higher as well.
        gain = np.where(found.height < peaks.height[:, None] - 0.1, log_mass - log_mass[:, :1] - 0.1, -np.inf)
        best = np.where(gain.max(axis=1) > 0, gain.argmax(axis=1), 0)
        peaks = Peaks(*(x[..., each, best] for x in found))
        offset = found.centre - peaks.centre[:, :, None]
        for j in reversed(range(size)):
            offset[j] /= peaks.spread[j, j][:, None]
            offset[:j] -= peaks.spread[:j, j, :, None] * offset[j]
        distance = np.abs(offset).max(axis=0)
        relative = np.where(distance > 2, np.exp(log_mass - log_mass[each, best, None]), 0.0)
    rival = np.nan_to_num(relative).argmax(axis=1)
    return peaks, best > 0, np.nan_to_num(relative[each, rival]), distance[each, rival]


def reviewed(marginal: Quadrature, verdicts: Verdicts) -> Verdicts:
    if marginal.effects_meet_kinks:
        verdicts = _with_swept_kinks(marginal, verdicts)
    point, units, status = verdicts.point, verdicts.runs.units, verdicts.status.copy()
    error = refined(marginal, point, units, budget=0)[1]
    is_rough = marginal.effects_meet_tests or marginal.effects_meet_kinks
    suspect = (error > EXACT) & (is_rough | (error > marginal.tolerance))
    doubted = ~(error < HOPELESS) & (status != UNBOUNDED)
    for lane in np.flatnonzero(suspect & ~doubted & (status <= BOUNDARY)):
        doubted[lane] = not _is_borne_out(marginal, point[:, lane], verdicts.covariance[lane], units[lane])
    status[doubted] = FAILED
    return verdicts._replace(status=status).with_covariance(verdicts.covariance)


def _with_swept_kinks(marginal: Quadrature, verdicts: Verdicts) -> Verdicts:
    """The integral over a kink is smooth. Only the rule's sum has kinks, where a node crosses one."""
    runs = verdicts.runs
    trouble = np.where(verdicts.trouble == Trouble.KINK, Trouble.NONE, verdicts.trouble)
    rounded = evaluate(marginal, runs.point, runs.units, _SWEPT_SMOOTHING)
    rounded.slots[rounded.at.gradient] = 0.0
    shape = quadratic_at(marginal, rounded, trouble != Trouble.NONE)
    covariance = np.where((shape.stationary & (verdicts.status <= BOUNDARY))[:, None, None], shape.covariance, np.nan)
    return verdicts._replace(trouble=trouble).with_covariance(covariance)


def _is_borne_out(marginal: Quadrature, point: Floats, covariance: Floats, unit: int) -> bool:
    """Derivatives at the nodes cannot see a cliff between them. Do values by a finer rule show the same maximum?

    Half a standard error away along each independent direction, the log-likelihood should fall by 1/8.
    """
    free = np.flatnonzero(covariance.diagonal() > 0)
    errors = np.sqrt(covariance.diagonal()[free])
    values, vectors = np.linalg.eigh(covariance[np.ix_(free, free)] / np.outer(errors, errors))
    moves = np.zeros((len(point), len(free)))
    moves[free] = 0.5 * errors[:, None] * vectors * np.sqrt(np.maximum(values, 0))
    points = point[:, None] + np.hstack([0 * point[:, None], moves, -moves])
    inside = ((points >= marginal.lower[:, [unit]]) & (points <= marginal.upper[:, [unit]])).all(axis=0)
    found = np.full(len(inside), np.nan)
    tried = points[:, inside], np.full(inside.sum(), unit)
    found[inside] = marginal.losses(*tried, finer=True) + marginal.penalty(*tried)
    falls = np.where(found[1:] < np.inf, 8 * (found[1:] - found[0]), np.nan).reshape(2, -1)
    return not ((falls < 0.2).any() or (np.abs(falls.mean(axis=0) - 1) > 0.3).any())
