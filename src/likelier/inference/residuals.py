"""Pearson, deviance and randomised quantile residuals (Dunn and Smyth 1996)."""

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.density.base import Density
from likelier.errors import ModelError, option
from likelier.families.censored import Censored
from likelier.families.interval import Interval
from likelier.families.normal import Normal
from likelier.graph.elementary import exp, sqrt
from likelier.graph.expr import INFINITY, VECTOR, Expr, is_blank, truth, where
from likelier.inference.cells import discrepancies, outcomes_of
from likelier.language.structure import Observation

KINDS = ("quantile", "pearson", "deviance")
_DRAWS = 999


def rows_scored_by(density: Density, observation: Observation) -> Ints:
    return np.flatnonzero(
        (density.sample.values([density.likelihood.scores(observation)])[0] != 0) & (density.weights > 0)
    )


def residuals(density: Density, points: Floats, kind: str, rng: np.random.Generator) -> dict[str, Floats]:
    """By response, a value for each row of the table. NaN where the row is not scored."""
    from scipy.special import ndtri

    parameters, found = density.parameters(points), dict[str, Floats]()
    for one in density.observations:
        used = rows_scored_by(density, one)
        if kind == "quantile":
            lower, upper = tail_shares(density, one, used, parameters, rng, _DRAWS)
            values = np.where(lower < upper, ndtri(lower), -ndtri(upper))
        else:
            values = _standardised(density, one, parameters, kind)[used]
        column = found.setdefault(", ".join(one.names), np.full(len(density.table), np.nan))
        column[density.sample.table_rows(used)] = values
    return found


def _standardised(density: Density, observation: Observation, parameters: dict[Expr, Floats], kind: str) -> Floats:
    family, y = observation.family, observation.response
    if outcomes := outcomes_of(observation):
        roots = [*outcomes.counts, *(outcomes.trials * rate for rate in outcomes.rates)]
        observed, expected = np.split(density.values(roots, parameters), 2)
        size = np.sqrt(discrepancies(observed, expected)[kind == "pearson"].sum(axis=0))
        # A choice among several outcomes has no direction.
        return np.asarray(size if family.cells(y) else size * np.sign(observed[0] - expected[0]))
    mean, variance = family.mean(), family.variance()
    defined = isinstance(family, Normal) or (kind == "pearson" and family.curve() is not None and y.op is not VECTOR)
    if mean is None or variance is None or not defined:
        raise ModelError(
            f"{family.name} has no {kind} residuals. Use "
            + option("kind", "quantile", of="residuals")
            + ", which every family has."
        )
    return density.values([(y - mean) / sqrt(variance)], parameters)[0]  # type: ignore[no-any-return]


def _span(observation: Observation) -> list[Expr] | None:
    """The lower and upper tails just below and just above what was observed, if the family has tails."""
    family, y = observation.family, observation.response
    low = high = family.measurement(y)
    if isinstance(family, Censored):
        # Ranks among draws see the choice too, so they serve wherever draws can be had.
        if family.responses and family.uncensored() and not family.may_end_early:
            return None
        low = high = family.known(y)
        low, high = where(truth(family.left), -INFINITY, low), where(truth(family.right), INFINITY, high)
        family = family.d
    elif isinstance(family, Interval):
        low, high = (where(is_blank(x), end, x) for x, end in zip(y.args, (-INFINITY, INFINITY), strict=True))
        family = family.d
    elif y.op is VECTOR:
        return None
    try:
        below, above = family.log_tails(family.before(low)), family.log_tails(high)
    except ModelError:
        return None
    closed = [(low > -INFINITY, below, (0, 1)), (high < INFINITY, above, (1, 0))]
    return [where(test, exp(x), end) for test, tails, ends in closed for x, end in zip(tails, ends, strict=True)]


def tail_shares(
    density: Density,
    observation: Observation,
    used: Ints,
    parameters: dict[Expr, Floats],
    rng: np.random.Generator,
    draws: int,
) -> Floats:
    """(2, used rows): the probability below each response and that above it. Under the model each is uniform.

    Without a distribution function, the response is ranked among `draws` simulated ones, by its last column first.
    """
    share = rng.random(len(used))
    if span := _span(observation):
        below, above = np.split(density.values(span, parameters)[:, used], 2)
        return np.asarray(below + share * (above - below))
    family, y = observation.family, observation.response
    known: dict[Expr, Floats] = {}

    def values(x: Expr) -> Floats:
        if x not in known:
            known[x] = density.values([x], parameters)[0, used]
        return known[x]

    observed = np.array([values(column) for column in (y.args if y.op is VECTOR else [y])])
    if isinstance(family, Censored) and family.responses:
        observed = family.as_recorded(np.array([values(family.known(y)), observed[1]]), values)

    def keys(responses: Floats) -> Floats:
        """A trial without a choice comes last."""
        return np.where(np.isnan(responses), np.inf, responses)[::-1]

    own, (smaller, tied) = keys(observed), np.zeros((2, len(used)))
    for _ in range(draws):
        undecided = np.ones(len(used), bool)
        for drawn, seen in zip(keys(np.atleast_2d(family.sample(rng, values))), own, strict=True):
            smaller += undecided & (drawn < seen)
            undecided &= drawn == seen
        tied += undecided
    lower = (smaller + share * (tied + 1)) / (draws + 1)
    return np.array([lower, 1 - lower])
