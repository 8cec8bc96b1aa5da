"""How far the approximation is from the integral, by importance sampling.

The rest of the effects are drawn from their normal approximation. Given them the leading groups are independent, and
are integrated by quadrature. That takes most of the variance out of the weights.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from likelier.arrays import Floats, sums_by
from likelier.density.laplace.integral import Integral
from likelier.model.rules import Rule

# Draws come in mirrored pairs, and in rounds of this many.
_PAIRS, _MOST_ROUNDS = 4, 64
# In log-likelihood units: an error of sampling that is not worth more draws.
_ENOUGH = 0.01


class Gap(NamedTuple):
    """By lane: the log-likelihood less its approximation, and the likely error of that."""

    value: Floats
    error: Floats


@np.errstate(all="ignore")
def sampled_gap(integral: Integral, rule: Rule | None, evaluations: float) -> Gap:
    """Without a `rule` the leading effects are drawn too. `evaluations` of all the cells can be afforded."""
    pattern, rng = integral.pattern, np.random.default_rng(0)
    by_lane, logs = partial(sums_by, pattern.unit_of), np.zeros((0, len(pattern.unit_of)))
    if rule and not pattern.batches:
        gap = by_lane(_log_weights(integral, np.zeros((pattern.size, 1)), rule)[0] + _added(integral))
        return Gap(gap, np.abs(gap))
    for turn in range(int(np.clip(evaluations / (2 * _PAIRS * (rule.size if rule else 1)), 2, _MOST_ROUNDS))):
        noise = rng.standard_normal((pattern.size, _PAIRS))
        pattern.block(noise, pattern.lead)[:] *= rule is None
        logs = np.vstack(
            [logs, _log_weights(integral, np.stack([noise, -noise], axis=2).reshape(pattern.size, -1), rule)]
        )
        weights = np.exp(logs - (top := logs.max(axis=0)))
        # Truncated as by Ionides (2008), so that one draw from a heavy tail cannot carry the estimate off.
        weights = np.minimum(weights, weights.sum(axis=0) / len(logs) ** 0.5).reshape(-1, 2, logs.shape[1]).mean(axis=1)
        estimate, variance = top + np.log(weights.mean(axis=0)), weights.var(axis=0, ddof=1) / weights.mean(axis=0) ** 2
        if turn > 2 and (by_lane(variance) < _ENOUGH**2 * len(weights)).all():
            break
    # Where a few weights outdo all others their mean is too low, and that of a lognormal shows by about how much.
    # Its spread is taken from the upper half, since draws that fall off a cliff say nothing of the large weights.
    middle = np.nanmedian(finite := np.where(logs > -np.inf, logs, np.nan), axis=0)
    spread = 2 * np.nanmean(np.maximum(finite - middle, 0) ** 2, axis=0)
    # Their variance is then too low as well. Of a lognormal's, mirroring can remove the part that is linear.
    variance = np.maximum(variance / len(weights), np.log1p((np.expm1(spread) - spread) / len(weights)))
    missed = np.maximum(middle + spread / 2 - estimate, 0) * np.minimum(4 * variance, 1)
    gap, error = by_lane(estimate + _added(integral)), 2 * np.sqrt(by_lane(variance)) + by_lane(missed)
    # Beside chance, the rule has an error of its own, and what made the gap has a tail that no draw has met.
    return Gap(gap, np.maximum(error, _ENOUGH) + 0.1 * np.abs(gap))


def _added(integral: Integral) -> Floats:
    """To Laplace's value, by component."""
    return np.asarray(integral.value - integral.height - integral.precision.log_determinant / 2)


def _log_weights(integral: Integral, noise: Floats, rule: Rule | None) -> Floats:
    return np.array([one.logs for one in integral.beside(noise, rule, integral.predictors.value)])
