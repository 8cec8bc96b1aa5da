"""The solver judges the rules' sum. This asks whether its verdicts hold for the integral itself."""

import numpy as np

from likelier.arrays import Flags, Floats
from likelier.density.marginal.accuracy import refined
from likelier.density.marginal.density import Marginal
from likelier.optimize.descend import evaluate
from likelier.optimize.quadratic import shape_of
from likelier.optimize.verdict import BOUNDARY, DIVERGED, FAILED, UNBOUNDED, Trouble, Verdicts

# Errors of integration, in log-likelihood units: one that leaves no doubt, and one that leaves no maximum.
EXACT, _HOPELESS = 1e-3, 0.5
# Rounds a kink that the effects sweep over, for the curvature that lies in it and between the nodes.
_SWEPT_SMOOTHING = 0.05
# A parameter this many times its expected size may be on its way to infinity.
FAR = 30


def reviewed(marginal: Marginal, verdicts: Verdicts) -> Verdicts:
    if marginal.effects_meet_kinks:
        verdicts = _with_swept_kinks(marginal, verdicts)
    point, units, status, trouble = verdicts.point, verdicts.runs.units, verdicts.status.copy(), verdicts.trouble.copy()
    error = refined(marginal, point, units, budget=0).error
    # Where many effects are all smooth, the error is large only because the rules are coarse, and is smooth too.
    is_rough = marginal.effects_meet_tests or marginal.effects_meet_kinks
    may_be_rough = marginal.dimensions <= 3 or marginal.effects_meet_edges
    suspect = (error > EXACT) & (is_rough | (may_be_rough & (error > marginal.tolerance)))
    doubted = ~(error < _HOPELESS) & (status != UNBOUNDED)
    for lane in np.flatnonzero(suspect & ~doubted & (status <= BOUNDARY)):
        doubted[lane] = not _is_borne_out(marginal, point[:, lane], verdicts.covariance[lane], units[lane])
    status[doubted] = FAILED
    for lane in np.flatnonzero((status == FAILED) & (error > EXACT) & (error < _HOPELESS)):
        if (runaway := _runaway(marginal, point[:, lane], units[lane], error[lane])).any():
            outwards = np.where(point[:, lane] > 0, Trouble.RISING, Trouble.FALLING)
            status[lane], trouble[:, lane] = DIVERGED, np.where(runaway, outwards, Trouble.NONE)
    covariance = np.where(doubted[:, None, None], np.nan, verdicts.covariance)
    return verdicts._replace(status=status, trouble=trouble, covariance=covariance)


def _runaway(marginal: Marginal, point: Floats, unit: int, error: float) -> Flags:
    """As an sd runs off, each integrand becomes a step, and the rules' error hides the last of the gain."""
    far = np.abs(point - marginal.space.origin) > FAR * marginal.space.scale
    points = point[:, None] * np.where(far[:, None], [1, 3, 10], 1)
    if not far[marginal.spreads].any() or (points > marginal.upper[:, [unit]]).any():
        return np.zeros(len(point), bool)
    values = marginal.values(points, np.full(3, unit), finer=True)
    return np.asarray(far & (values < values[0] + 2 * error).all())


def _with_swept_kinks(marginal: Marginal, verdicts: Verdicts) -> Verdicts:
    """The integral over a kink is smooth. Only the rule's sum has kinks, where a node crosses one."""
    runs = verdicts.runs
    trouble = np.where(verdicts.trouble == Trouble.KINK, Trouble.NONE, verdicts.trouble)
    rounded = evaluate(marginal, runs.point, runs.units, _SWEPT_SMOOTHING)
    rounded.slots[rounded.at.gradient] = 0.0
    shape = shape_of(marginal, rounded, trouble != Trouble.NONE)
    missing = ((trouble != Trouble.NONE) | ~shape.stationary | (verdicts.status > BOUNDARY)).T
    covariance = np.where(missing[:, :, None] | missing[:, None, :], np.nan, shape.covariance)
    return verdicts._replace(trouble=trouble, covariance=covariance)


def _is_borne_out(marginal: Marginal, point: Floats, covariance: Floats, unit: int) -> bool:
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
    found[inside] = marginal.values(points[:, inside], np.full(inside.sum(), unit), finer=True)
    falls = np.where(found[1:] < np.inf, 8 * (found[1:] - found[0]), np.nan).reshape(2, -1)
    return not ((falls < 0.2).any() or (np.abs(falls.mean(axis=0) - 1) > 0.3).any())
