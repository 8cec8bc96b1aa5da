"""Drawing from a posterior, and the result."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from likelier.api.fitting import setup_of
from likelier.fitting.inputs import generator
from likelier.sampling.prior import evidence_of
from likelier.sampling.sampler import DRAWS, STATUSES, Drawn, sample_setup
from likelier.tables import as_table


class Evidence(NamedTuple):
    """The log of the marginal likelihood, and its Monte Carlo error."""

    value: float
    error: float


@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    _drawn: Drawn

    @property
    def status(self) -> str:
        return STATUSES[self._drawn.results.status[0]]

    @property
    def draws(self) -> pd.DataFrame:
        names = self._drawn.setup.names
        return pd.DataFrame(self._drawn.results.draws[0, : len(names)].reshape(len(names), -1).T, columns=[*names])

    def evidence(self) -> Evidence:
        setup = self._drawn.setup
        (value,), (error,) = evidence_of(setup.density, self._drawn.results.log_mass, generator(setup.seed, 5))
        return Evidence(float(value), float(error))


def sample(
    model: str,
    data: Any,
    *,
    by: str | Sequence[str] | None = None,
    draws: int = DRAWS,
    weights: str | None = None,
    seed: int = 0,
    executor: Any = None,
) -> Posterior:
    """Draw from the posterior."""
    return Posterior(sample_setup(setup_of(model, as_table(data), by=by, weights=weights, seed=seed), draws, executor))
