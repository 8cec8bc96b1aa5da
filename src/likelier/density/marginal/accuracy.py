"""Checks each group's integral against a finer rule and against other peaks, and refines the groups that need it."""

from __future__ import annotations

import warnings
from functools import cached_property
from typing import NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.density.compiled import Problem
from likelier.density.marginal.density import Marginal, Placement, by_level
from likelier.density.marginal.integrals import Integrands, Peaks, Posterior, find_peaks, integrals, scattering
from likelier.density.marginal.rules import finest, population, rule
from likelier.errors import FitWarning

# Rules are refined while one evaluation of a unit takes fewer nanoseconds, or is not many times the coarsest.
THOROUGH, QUICK, _TIMES_THE_COARSEST = 1.5e9, 1e8, 12
# An error below this is made smaller only with nanoseconds to spare.
_ENOUGH, _SPARE = 1e-4, 1.5e6
# An error that could sway a close comparison of models.
NOTABLE_ERROR = 0.02


class Checked(NamedTuple):
    """`value` is minus the log-likelihood's kernel by the refined rules, and `error` its likely error, per lane."""

    marginal: Marginal
    value: Floats
    error: Floats


def refined(marginal: Marginal, points: Floats, units: Ints, budget: float = THOROUGH, rivals: bool = True) -> Checked:
    """With rules fine enough for these points, as far as the budget goes. A unit may have several points.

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
    return Checked(marginal if same else marginal.placed(Placement(levels, anchors)), value, error)


def _refined(
    marginal: Marginal, points: Floats, units: Ints, budget: float, rivals: bool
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
    while True:
        integrate(levels + 1, raised, finer)
        reach = np.array([rule(size, level + 1).nodes.max() for level in range(levels.max() + 1)])[levels]
        with np.errstate(invalid="ignore"):
            errors = np.abs(finer - values) + np.log1p(rival_mass * (rival_distance > reach))
        error = marginal.per_lane(errors, units)
        raised = (errors > np.repeat(marginal.tolerance / counts, counts)) & (levels < finest(size))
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


# A share of the effects' distribution outside the valid region that is too small to matter.
NEGLIGIBLE_SHARE = 1e-3


class Integration(NamedTuple):
    """How the random effects were integrated out.

    method   The rule that most groups use.
    nodes    The least and the most nodes that a group's rule has.
    error    The likely error in the log-likelihood: how far finer rules differ, summed over the groups.
    outside  The share of the effects' distribution at which the model is not valid, on average over the groups.
    """

    method: str
    nodes: tuple[int, int]
    error: float
    outside: float


class Integrated:
    """Every unit at its column of `points`. It follows from these alone, so a saved fit need not hold it.

    `found` is minus the log-likelihood's kernel as a fit found it, perhaps by slightly other rules.
    """

    def __init__(self, marginal: Problem, points: Floats, found: Floats | None = None) -> None:
        assert isinstance(marginal, Marginal)
        self.points, self.units = points, np.arange(marginal.units)
        self.marginal, self.value, self._own_error = refined(marginal, points, self.units)
        self.error = self._own_error
        if found is not None:
            with np.errstate(invalid="ignore"):
                self.error = np.fmax(self.error, np.abs(found - self.value))

    def nearest(self, values: Floats) -> Floats:
        """These values of minus the kernel, as far as they lie within what the rules' error allows."""
        slack = 2 * self._own_error + 2 * self.marginal.tolerance
        with np.errstate(invalid="ignore"):
            return np.clip(values, self.value - slack, self.value + slack)

    def warn_if_inexact(self) -> None:
        if np.isfinite(self.value).all() and not (error := self.error.sum()) < NOTABLE_ERROR:
            message = f"The log-likelihood has an error of about {error:.1g} from integrating out the random effects."
            warnings.warn(message, FitWarning, stacklevel=4)

    @cached_property
    def posterior(self) -> Posterior:
        return self.marginal.posterior(self.points)

    def errors(self, covariance: Floats) -> Floats:
        """(effects, groups): the posterior sds, widened by the delta method for the parameters' own errors.

        A parameter that has no error counts as known.
        """
        marginal, known = self.marginal, np.nan_to_num(covariance)
        steps, slopes = 1e-3 * np.sqrt(known.diagonal(0, 1, 2).T), []
        for parameter, step in enumerate(steps):
            moved = self.points.copy()
            moved[parameter] += np.where(moved[parameter] + step > marginal.upper[parameter], -step, step)
            run = np.repeat(moved[parameter] - self.points[parameter], marginal.group_counts)
            rise = marginal.posterior(moved).means - self.posterior.means
            slopes.append(np.divide(rise, run, np.zeros(rise.shape), where=run != 0))
        variance, by_group = self.posterior.sds**2, np.reshape(slopes, (len(steps), *self.posterior.sds.shape))
        for unit, own in enumerate(map(slice, marginal.group_bounds[:-1], marginal.group_bounds[1:])):
            variance[:, own] += (np.tensordot(known[unit], by_group[..., own], 1) * by_group[..., own]).sum(axis=0)
        return np.sqrt(variance)

    @cached_property
    def outside(self) -> Floats:
        marginal = self.marginal
        if not marginal.effects_meet_edges:
            return np.zeros(marginal.units)
        nodes, weights = population(marginal.dimensions)
        integrands = marginal.integrands(self.points, self.units)
        shares = [
            (integrands[batch].values("invalid", nodes) > 0) @ weights for batch in integrands.batches("value", 64)
        ]
        return marginal.per_lane(np.concatenate(shares), self.units) / marginal.group_counts

    @property
    def first_rows(self) -> Ints:
        """A row of the table for each group."""
        groups = self.marginal.groups
        return groups.table_rows(groups.bounds[:-1])

    def of_unit(self, unit: int) -> Integration:
        marginal = self.marginal
        levels = marginal.placement.levels[marginal.groups_of(np.array([unit]))]
        usual, least, most = (rule(marginal.dimensions, int(pick(levels))) for pick in (np.median, np.min, np.max))
        return Integration(usual.method, (least.size, most.size), float(self.error[unit]), float(self.outside[unit]))
