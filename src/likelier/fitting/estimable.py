"""Which results of an unidentified or diverged fit the data fix all the same: those that stay put along its ridges."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from likelier.arrays import Flags, Floats, Ints, quadratic_forms
from likelier.density.hierarchical import Hierarchical
from likelier.fitting.fitted import Fitted
from likelier.optimize.descend import evaluate
from likelier.optimize.quadratic import LEVEL
from likelier.optimize.verdict import OK, UNBOUNDED, UNIDENTIFIED, Trouble

# In units of the parameters' reach.
_STEP = 1e-4
# Beside the change that a step in any direction makes, one along a ridge that is more than the ridge's own error.
_NOTABLE = 1e-3
# One random direction could miss a dependence by chance.
_DIRECTIONS = 3
_LIMITS: WeakKeyDictionary[Fitted, tuple[Floats, Floats]] = WeakKeyDictionary()


def has_ridge(fitted: Fitted) -> Flags:
    """By unit."""
    verdicts = fitted.estimates.verdicts
    return np.asarray((verdicts.trouble == Trouble.FLAT).any(axis=0) & (verdicts.status < UNBOUNDED))


def estimable_covariance(fitted: Fitted) -> Floats:
    """With a generalised inverse where parameters are merely redundant. It gives what the data fix its right error."""
    is_redundant = fitted.estimates.verdicts.status == UNIDENTIFIED
    if not (is_redundant.any() and (is_redundant := is_redundant & (fitted.status_but_for_redundancy == OK)).any()):
        return fitted.covariance
    return np.where(is_redundant[:, None, None], fitted.generalised_covariance, fitted.covariance)


def drift(fitted: Fitted, result: Callable[[Fitted], Any]) -> Floats:
    """How far each number in a `result` moves in a short step along the ridges: 0 if the data fix it."""
    working, units = fitted.working, np.arange(fitted.density.units)

    def change(move: Floats) -> Floats:
        sides = [working.point + move, working.point - move]
        sides = [fitted.centred[1].outwards.points(x, units) for x in sides] if fitted.centred else sides
        ahead, back = (np.asarray(result(_placed_at(fitted, x)), float) for x in sides)
        # Less what rounding alone could make of it.
        return np.asarray(np.abs(ahead - back) - 1e-13 * np.abs(ahead))

    moves = _random_moves(fitted)
    step, trouble = _STEP * working.density.space.reach_at(working.point, units), working.estimates.verdicts.trouble
    is_free = np.isin(trouble, (Trouble.NONE, Trouble.KINK, Trouble.EDGE, Trouble.FLAT)) & has_ridge(fitted)
    ridges = _along_ridges(working, moves * (trouble == Trouble.FLAT), is_free)
    with np.errstate(all="ignore"):
        along, anyhow = (np.fmax.reduce([change(step * x) for x in some]) for some in (ridges, moves * is_free))
        return np.where(along > _NOTABLE * np.fmax(anyhow, 0), along, 0.0)


def _random_moves(fitted: Fitted) -> Floats:
    """(moves, parameters, units), alike for all units."""
    moves = np.random.default_rng(0).uniform(-1, 1, (_DIRECTIONS, len(fitted.point), 1))
    return np.repeat(moves + np.sign(moves), fitted.density.units, axis=2)


def running_off(fitted: Fitted) -> Flags:
    """(parameters, units): those that go to either infinity."""
    return np.isin(fitted.estimates.verdicts.trouble, (Trouble.RISING, Trouble.FALLING))


def runs_off(fitted: Fitted, units: Ints, gradient: Floats) -> Flags:
    """Whether each item does so itself, and does not merely read parameters whose infinities cancel in it.

    `gradient` is by all the parameters. An item without a slope to go by may depend on any.
    """
    has_slope = np.isfinite(gradient).all(axis=0) & gradient.any(axis=0)
    found = np.asarray((running_off(fitted)[:, units] & ((gradient != 0) | ~has_slope)).any(axis=0))
    items = np.flatnonzero(found & has_slope)
    found[items] = np.isnan(errors_in_the_limit(fitted, units[items], gradient[:, items]))
    return found


def errors_in_the_limit(fitted: Fitted, units: Ints, gradient: Floats) -> Floats:
    """Of items in which parameters that run off cancel, as in two cells beside a perfect reference. Else NaN."""
    density, errors, trouble = fitted.density, np.full(len(units), np.nan), fitted.estimates.verdicts.trouble[:, units]
    is_out, reads = running_off(fitted)[:, units], gradient != 0
    is_loose = (is_out | (trouble == Trouble.FLAT)) & is_out.any(axis=0)
    is_open = (reads & is_loose).any(axis=0) & (reads.sum(axis=0) > 1)
    is_open &= ~(reads & ~is_loose & (trouble != Trouble.NONE)).any(axis=0)
    is_open &= fitted.estimates.verdicts.status[units] < UNBOUNDED
    # Only in a regression is the way out straight, so that a slope shows what happens all along it.
    if is_open.any() and (density.without_effects if isinstance(density, Hierarchical) else density).has_one_minimum:
        units, gradient = units[is_open], gradient[:, is_open]
        if fitted.centred:
            fitted, centring = fitted.centred
            gradient = centring.outwards.gradients(gradient, fitted.point, units)
        covariance, ways = _limit(fitted)
        with np.errstate(all="ignore"):
            own = np.sqrt(quadratic_forms(covariance, gradient, units))
            along = np.max([np.abs((way[:, units] * gradient).sum(axis=0)) for way in ways], axis=0)
            reach = fitted.density.space.reach_at(fitted.point[:, units], units)
        # A level's own parameter that runs off keeps a huge variance, beside which any move would look small.
        is_fixed = (along < _NOTABLE * own) & (own < (np.abs(gradient) * reach).sum(axis=0))
        errors[is_open] = np.where(is_fixed, own, np.nan)
    return errors


def _limit(fitted: Fitted) -> tuple[Floats, Floats]:
    """A generalised covariance, and long moves along the ways out: NaN unless they take along all that runs off."""
    if fitted not in _LIMITS:
        is_out, trouble = running_off(fitted), fitted.estimates.verdicts.trouble
        is_loose = (is_out | (trouble == Trouble.FLAT)) & is_out.any(axis=0)
        is_free = (is_loose | (trouble == Trouble.NONE)) & is_out.any(axis=0)
        ways = _along_ridges(fitted, _random_moves(fitted) * is_loose, is_free)
        ways[..., (is_out & ~(np.abs(ways).max(axis=0) > _NOTABLE)).any(axis=0)] = np.nan
        reach = fitted.density.space.reach(fitted.estimates.verdicts.runs)
        _LIMITS[fitted] = np.nan_to_num(fitted.generalised_covariance), ways * reach
    return _LIMITS[fitted]


def _along_ridges(fitted: Fitted, moves: Floats, is_free: Flags) -> Floats:
    """The parts of these (moves, parameters, units) along which the likelihood is level, by inverse iteration."""
    density, runs, units = fitted.density, fitted.estimates.verdicts.runs, np.flatnonzero(is_free.any(axis=0))
    found, is_free = np.zeros(moves.shape), is_free[:, units]
    runs = evaluate(density, runs.point[:, units], units, runs.smoothing[units])
    shape, reach = runs.at.shape, density.space.reach(runs) * is_free
    entries = (
        np.nan_to_num(runs.slots[runs.at.hessian], posinf=0.0, neginf=0.0) * reach[shape.rows] * reach[shape.columns]
    )
    level = np.maximum(LEVEL, density.score_error * entries[shape.diagonal])
    entries[shape.diagonal] = np.abs(entries[shape.diagonal]) + level
    unit, moves = entries[shape.diagonal] ** -0.5, moves[..., units] * is_free
    for _ in range(3):
        solved = shape.solve(entries * unit[shape.rows] * unit[shape.columns], unit * level * moves)[0]
        moves = unit * solved.swapaxes(0, 1)
    found[..., units] = moves
    return found


def _placed_at(fitted: Fitted, points: Floats) -> Fitted:
    """Any random effects follow, by the fit's own rules of integration."""
    verdicts = fitted.estimates.verdicts._replace(point=points)
    other, integrated = Fitted(fitted.setup, fitted.estimates._replace(verdicts=verdicts)), copy.copy(fitted.integrated)
    if integrated:
        integrated.points = points
        vars(integrated).pop("posterior", None)
    vars(other).update(integrated=integrated, density=fitted.density)
    return other
