"""How far the approximation is from the integral, by importance sampling.

The rest of the effects are drawn from their normal approximation. Given them the leading groups are independent, and
are integrated by quadrature. That takes most of the variance out of the weights.
"""

import numpy as np

from likelier.arrays import Floats
from likelier.density.laplace.integral import Integral
from likelier.model.rules import Rule

# Draws come in mirrored pairs, and in rounds of this many.
_PAIRS, _MOST_ROUNDS = 4, 64


@np.errstate(all="ignore")
def likely_error(integral: Integral, rule: Rule | None, evaluations: float) -> Floats:
    """By lane. Without a `rule` the leading effects are drawn too. `evaluations` of all the cells can be afforded."""
    pattern, rng = integral.pattern, np.random.default_rng(0)
    rounds = int(np.clip(evaluations / (2 * _PAIRS * (rule.size if rule else 1)), 2, _MOST_ROUNDS))
    if rule and not pattern.batches:
        logs = _log_weights(integral, np.zeros((pattern.size, 1)), rule)
        return np.abs(np.bincount(pattern.unit_of, logs[0] + _added(integral)))
    parts = []
    for _ in range(rounds):
        noise = rng.standard_normal((pattern.size, _PAIRS))
        pattern.block(noise, pattern.lead)[:] *= rule is None
        parts.append(_log_weights(integral, np.stack([noise, -noise], axis=2).reshape(pattern.size, -1), rule))
    logs = np.vstack(parts)
    weights = np.exp(logs - (top := logs.max(axis=0))).reshape(-1, 2, logs.shape[1]).mean(axis=1)
    estimate, variance = top + np.log(weights.mean(axis=0)), weights.var(axis=0, ddof=1) / weights.mean(axis=0) ** 2
    # Where a few weights outdo all others their mean is too low, and that of a lognormal shows by about how much.
    finite = np.where(logs > -np.inf, logs, np.nan)
    lognormal = np.nanmean(finite, axis=0) + np.nanvar(finite, axis=0) / 2
    shortfall = np.clip(lognormal - estimate, 0, np.nanvar(finite, axis=0) / 2) * np.minimum(
        variance / len(weights) * 4, 1
    )
    gap, chance, missed = (np.bincount(pattern.unit_of, x) for x in (estimate + _added(integral), variance, shortfall))
    return np.asarray(np.maximum(np.abs(gap), np.abs(gap + missed)) + np.sqrt(chance / len(weights)))


def _added(integral: Integral) -> Floats:
    """To Laplace's value, by component."""
    return np.asarray(integral.value - integral.height - integral.precision.log_determinant / 2)


def _log_weights(integral: Integral, noise: Floats, rule: Rule | None) -> Floats:
    """(draws, components): the log of the integrand over that which Laplace's method takes it for."""
    pattern, predictors, lead = integral.pattern, integral.predictors, integral.pattern.lead
    groups, root = pattern.groups[lead], integral.precision.root
    nodes, log_weights = rule[:2] if rule else (np.zeros((len(root), 1)), np.zeros(1))
    moves = np.einsum("abg,bk->kag", root, nodes)
    loadings = integral.loadings[:, pattern.leading]
    spread = np.einsum("jan,abn->bjn", loadings, root[..., groups.of_cell])
    found = []
    for draw, white in zip(integral.precision.coloured(noise).T, noise.T, strict=True):
        eta, standard = integral.eta + integral.along(draw), integral.modes + draw
        at_nodes = (
            integral.rows(predictors.value, (predictors.eta, eta + np.tensordot(x, spread, 1))) for x in nodes.T
        )
        rises = np.array([pattern.by_group(integral.cells.by_cell(x)[0] - integral.losses, lead) for x in at_nodes])
        rises += (moves * (pattern.block(standard, lead) + moves / 2)).sum(axis=1)
        logs = np.logaddexp.reduce(np.fmax(log_weights[:, None] - rises, -np.inf))
        prior = pattern.by_component(None, white**2 - standard**2 + integral.modes**2) / 2
        found.append(np.bincount(groups.component, logs) + prior)
    return np.array(found)
