"""Draws many data sets for the same rows at the same parameters, which is much of a small bootstrap's work."""

from collections.abc import Mapping

import numpy as np

from likelier.arrays import Floats
from likelier.estimation.sample import Sample, evaluator
from likelier.families.binomial import Binomial
from likelier.graph.expr import Expr
from likelier.language.structure import Observation


def draw_many(
    observation: Observation, sample: Sample, parameters: Mapping[Expr, Floats], count: int, rng: np.random.Generator
) -> dict[Expr, Floats]:
    """The responses of `count` copies of a sample of one unit, one copy after another."""
    family = observation.family
    if isinstance(family, Binomial) and (largest := sample.values([family.n], parameters).max()) < count / 8:
        draws = _dealt(observation, sample, parameters, int(largest), count, rng)
    else:
        draws = family.sample(rng, lambda x: np.repeat(sample.values([x], parameters)[0], count))
    pairs = zip(observation.columns, np.atleast_2d(draws), strict=True)
    return {leaf: x.reshape(-1, count).T.ravel() for leaf, x in pairs}


def _dealt(
    observation: Observation,
    sample: Sample,
    parameters: Mapping[Expr, Floats],
    largest: int,
    count: int,
    rng: np.random.Generator,
) -> Floats:
    """Drawing how often each outcome occurs and then shuffling is the same, and several times quicker."""
    family, y, outcomes = observation.family, observation.response, np.arange(largest + 1.0)
    evaluate = evaluator((family.log_density(y), family.trials(y)))
    logged, trials = evaluate(sample.given(evaluate.symbols, parameters, slice(None)) | {y: outcomes[:, None]})
    logged = np.broadcast_to(np.where(outcomes[:, None] <= trials, logged, -np.inf), (len(outcomes), len(sample)))
    masses = np.exp(logged.T)
    # NumPy gives any rounding error to the last outcome, so that is 0, which every row can have.
    frequencies = rng.multinomial(count, (masses / masses.sum(axis=1, keepdims=True))[:, ::-1])
    draws = np.repeat(np.tile(outcomes[::-1], len(sample)), frequencies.ravel()).reshape(-1, count)
    return rng.permuted(draws, axis=1, out=draws).ravel()
