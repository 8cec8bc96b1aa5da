"""Tests standard errors against the profile, wherever the data do not plainly fix every parameter."""

from typing import NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.optimize.descend import descend, evaluate
from likelier.optimize.experiments import FACTOR, LEAST_FIXED, drawn_in
from likelier.optimize.finish import better
from likelier.optimize.objective import FAR, Objective, Runs
from likelier.optimize.quadratic import NEGLIGIBLE, Quadratic, noise
from likelier.optimize.ridges import best_guess

# As a multiple of the fall that a standard error claims: both sides must be above this.
_LEVEL = 0.02
# In standard errors.
_NEARER = (1 / 8, 1 / 64)


class Parabolas(NamedTuple):
    """The parameters whose errors the profile belies, those on a side of which it is level, and its lowest point."""

    belied: Flags
    level: Flags
    lowest: Runs


def is_plain(objective: Objective, runs: Runs, quadratic: Quadratic) -> Flags:
    """Whether a regular minimum needs no test, because it is the only one or the data fix every parameter well."""
    return np.asarray(objective.has_one_minimum | well_fixed(objective, runs, quadratic).all(axis=0))


def well_fixed(objective: Objective, runs: Runs, quadratic: Quadratic) -> Flags:
    """The parameters with a small error and no extreme correlation. That is known only if the rounding is."""
    variance, space = quadratic.inverse.diagonal(), objective.space
    with np.errstate(all="ignore"):
        fixed = (variance < (0.2 * space.reach(runs)) ** 2) & (variance * runs.curvature < 1e4)
        # For a scale or a divisor 0 is infinitely far, so an error that reaches it is large whatever the ordinary size.
        fixed &= (4 * variance < runs.point**2) | ~(space.positive | space.divisor)[:, None]
    return np.asarray(fixed & (runs.error > 0))


def parabolas(objective: Objective, runs: Runs, covariance: Floats) -> Parabolas:
    """A standard error claims that the profile falls by ½ one error away. That is tried on both sides.

    A skewed profile is a parabola only nearer its peak, so a claim that fails is tried again there.
    """
    errors = np.sqrt(covariance.diagonal(0, 1, 2))
    chosen = np.argsort(-errors / objective.space.reach(runs).T, kind="stable")[:, :LEAST_FIXED]
    lane, parameter = np.arange(len(runs)).repeat(chosen.shape[1]), chosen.ravel()
    with np.errstate(all="ignore"):
        axes = np.nan_to_num(covariance[lane, parameter].T / errors[lane, parameter])
    falls, probes = _falls(objective, runs[lane], parameter, axes)
    level, doubted = (falls < _LEVEL).any(axis=1), np.flatnonzero(errors[lane, parameter] > 0)
    # An error that is conditional on a bound claims nothing of the side on which the refit leaves that.
    is_two_sided = np.asarray((errors[lane] > 0).all(axis=1))
    for share in _NEARER:
        # A move that leaves the valid region on both sides has tested nothing.
        is_unproved = _is_off(falls[doubted], is_two_sided[doubted]) | (falls[doubted] == np.inf).all(axis=1)
        doubted = doubted[is_unproved & (share**2 > 100 * noise(objective, runs)[lane[doubted]])]
        if len(doubted) == 0:
            break
        falls[doubted], nearer = _falls(
            objective, runs[lane[doubted]], parameter[doubted], share * axes[:, doubted], share
        )
        pairs = (2 * doubted[:, None] + np.arange(2)).ravel()
        probes = probes.replaced(pairs, better(probes[pairs], nearer, 0.0))
    belied, is_level = np.zeros((2, *runs.point.shape), bool)
    belied[parameter, lane], is_level[parameter, lane] = _is_off(falls, is_two_sided), level
    # An error that is mostly owed to one that has failed the test can only have passed it by chance.
    with np.errstate(all="ignore"):
        owed = (covariance / errors[:, :, None] / errors[:, None]) ** 2 > 0.5
    belied |= (owed & belied.T[:, None]).any(axis=2).T
    return Parabolas(belied, is_level, probes.best_of(2 * chosen.shape[1]))


def level_inwards(objective: Objective, runs: Runs, covariance: Floats) -> Flags:
    """The parameters that move at next to none of the cost that their errors claim, as a runaway is drawn back in.

    From far out, no refit with one of them held finds that way.
    """
    inner = evaluate(objective, drawn_in(objective, runs, np.full(len(runs), 1 / FAR)).point, runs.units)
    with np.errstate(all="ignore"):
        claim = (inner.point - runs.point) ** 2 / (2 * covariance.diagonal(0, 1, 2).T)
        return np.asarray(np.abs(inner.value - runs.value) + 1 / FAR < _LEVEL * claim) & (claim < np.inf)


def _is_off(falls: Floats, is_two_sided: Flags) -> Flags:
    """Whether both sides could be tried, and neither fell about as claimed; or one is level where both must fall."""
    is_missed = ((falls > FACTOR) | (falls < 1 / FACTOR)).all(axis=1) & (falls < np.inf).any(axis=1)
    return np.asarray(is_missed | ((falls < _LEVEL).any(axis=1) & is_two_sided))


def _falls(objective: Objective, runs: Runs, parameter: Ints, move: Floats, errors: float = 1.0) -> tuple[Floats, Runs]:
    """The refits with a parameter held so many `errors` down and up, and what they lose over what is claimed.

    `move` takes it there, along the parabola's axis. The loss is NaN where a bound leaves no room.
    """
    lanes = np.arange(2 * len(runs))
    runs, parameter, move = runs[lanes // 2], parameter.repeat(2), move.repeat(2, axis=1) * (2 * (lanes % 2) - 1)
    held, here = np.arange(objective.size)[:, None] == parameter, runs.point
    bound = np.where(lanes % 2, objective.upper[parameter, runs.units], objective.lower[parameter, runs.units])
    with np.errstate(all="ignore"):
        share = np.nan_to_num(np.minimum(0.9 * (bound - here[parameter, lanes]) / move[parameter, lanes], 1.0))
        share[move[parameter, lanes] == 0] = 0.0
        # The others follow by sums or by factors, or else stay.
        guesses = [here + share * move, here * np.exp(share * move / here), here]
        start = best_guess(objective, runs.units, guesses, held, guesses[0][parameter, lanes])
        smoothing, claim = np.where(runs.smoothing > 0, 1e-4, 0.0), (share * errors) ** 2 / 2
        probes = descend(
            objective, start, runs.units, steps=25, held=held, smoothing=smoothing, tolerance=1e-4 * errors**2
        )
        # A claim too slight to be confirmed can still be belied.
        loss = probes.value - runs.value
        is_clear = (claim > 100 * noise(objective, runs) + NEGLIGIBLE) | ((claim > 0) & (loss > _LEVEL))
        falls = np.where(is_clear, loss / claim, np.nan)
    return falls.reshape(-1, 2), probes
