"""What a comparison needs of each model's posterior: its evidence, or its predictions of cases left out."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.fitting.fitted import Fitted
from likelier.fitting.inputs import generator
from likelier.fitting.setup import Setup
from likelier.sampling.chains import CHAINS
from likelier.sampling.effects import members_of
from likelier.sampling.prior import evidence_of
from likelier.sampling.sampler import FAILED, FEWEST_DRAWS, IMPROPER, OK, Drawn, Results, for_sampling, sample_setup
from likelier.selection.loo import Loo, loo_of

# Of a study's draws, those that are held at one time.
_NUMBERS_AT_ONCE = 10_000_000
# Groups that share their draws of the prior have errors that add up, so a study takes so many sets of those.
_PRIOR_SAMPLES = 64


class Assessed(NamedTuple):
    """By group: the sampler's status, and the log evidence or the summed elpd, which is NaN if there is none.

    An evidence has a Monte Carlo `error`. The `variance` is the group's share of that of the sum over the groups.
    """

    status: Ints
    value: Floats
    error: Floats
    variance: Floats
    loo: Loo | None


def is_fixed(setup: Setup) -> bool:
    """Whether the model has nothing to draw, so that its likelihood is its evidence."""
    return setup.is_text and not setup.names and not setup.density.has_effects and not setup.density.squares


def posteriors_of(source: Fitted | Drawn, draws: int, seed: int, executor: Any) -> Iterator[Drawn]:
    """Of some groups at a time."""
    if isinstance(source, Drawn):
        yield source
        return
    setup = replace(for_sampling(source.setup), seed=seed)
    units = np.arange(setup.density.units)
    if is_fixed(setup):
        blank = Results._make([np.zeros(len(units))] * len(Results._fields))
        none, log_mass = np.zeros((len(units), 0, CHAINS, FEWEST_DRAWS // CHAINS)), np.c_[source.loglik, 0 * units]
        yield Drawn(setup, blank._replace(status=np.full(len(units), OK), draws=none, log_mass=log_mass))
        return
    step = max(1, _NUMBERS_AT_ONCE // (draws * (len(setup.names) + len(members_of(setup.density).effect))))
    for begin in units[::step]:
        yield sample_setup(setup.without_invalid(np.delete(units, slice(begin, begin + step))), draws, executor)


def _evidences(drawn: Drawn) -> Floats:
    """By unit: the log evidence, its error, and its covariance with the sum of all."""
    density, rng, found = drawn.setup.density, generator(drawn.setup.seed, 5), []
    for units in np.array_split(np.arange(density.units), min(density.units, _PRIOR_SAMPLES)):
        log_mass = drawn.results.log_mass[units]
        value, error = evidence_of(density.of_units(units), log_mass, rng)
        shared = np.sqrt(np.maximum(error**2 - log_mass[:, 1] ** 2, 0))
        found.append([value, error, log_mass[:, 1] ** 2 + shared * np.nansum(shared)])
    return np.hstack(found)


def assessed(setup: Setup, posteriors: Iterator[Drawn], by_loo: bool, cluster: str | None, executor: Any) -> Assessed:
    count, parts = len(setup.groups), list[Loo]()
    status, (value, error, variance) = np.full(count, FAILED), np.full((3, count), np.nan)
    for drawn in posteriors:
        groups = drawn.setup.groups.fitted
        status[groups] = drawn.results.status
        if by_loo:
            parts.append(part := loo_of(drawn, cluster, executor))
            value[groups] = np.bincount(part.group, part.elpd * part.times, count)[groups]
        else:
            value[groups], error[groups], variance[groups] = _evidences(drawn)
    value[(status >= IMPROPER) | ~np.isfinite(value)] = np.nan
    loo = Loo._make(map(np.concatenate, zip(*parts, strict=True))) if by_loo else None
    return Assessed(status, value, error, variance, loo)
