"""The result of one fit."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from likelier.api.effects import FitEffects
from likelier.api.fit_inference import FitInference
from likelier.api.presenting import Presenting
from likelier.api.rows import design_table
from likelier.api.values import ByName, Printed, by_name
from likelier.fitting.fitted import Fitted
from likelier.fitting.inputs import generator
from likelier.optimize.verdict import STATUSES
from likelier.report.summary import summary
from likelier.report.verdicts import Explanation, explain
from likelier.tables import as_table

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Fit(FitInference, FitEffects, Presenting):
    """A fitted model. It never changes, and holds its own copy of the data."""

    _fitted: Fitted
    _unit: int = 0
    _index: pd.Index[Any] | None = None

    @property
    def params(self) -> Mapping[str, float]:
        """The estimates, by name."""
        return by_name(self._fitted.setup.names, self._fitted.point[:, self._unit])

    @property
    def se(self) -> Mapping[str, float]:
        """Standard errors from the observed information; NaN where one would mislead, which `notes` explains."""
        return by_name(self._fitted.setup.names, np.sqrt(self._fitted.covariance[self._unit].diagonal()))

    @property
    def cov(self) -> pd.DataFrame:
        """The covariance matrix of the estimates."""
        import pandas as pd

        names = list(self._fitted.setup.names)
        return pd.DataFrame(self._fitted.covariance[self._unit].copy(), index=names, columns=names)

    @property
    def nobs(self) -> float:
        """N as BIC and AICc count it: trials, with their weights."""
        count = float(self._fitted.nobs[self._unit])
        return int(count) if count.is_integer() else count

    @property
    def loglik(self) -> float:
        """The log-likelihood with every constant. For least squares, that of normal errors with σ² = SSE / N."""
        return float(self._fitted.loglik[self._unit])

    @property
    def loglik_kernel(self) -> float:
        """The log-likelihood without the family's fixed constant, such as binomial coefficients."""
        return float(self._fitted.loglik_kernel[self._unit])

    @property
    def sse(self) -> float:
        """The sum of squared differences between the response and its mean; for a binomial, as proportions."""
        return float(self._fitted.sse[self._unit])

    @property
    def r2(self) -> float:
        """1 - SSE / SST."""
        return float(self._fitted.r2[self._unit])

    @property
    def aic(self) -> float:
        return float(self._fitted.aic[self._unit])

    @property
    def aicc(self) -> float:
        """NaN unless N > k + 1."""
        return float(self._fitted.aicc[self._unit])

    @property
    def bic(self) -> float:
        return float(self._fitted.bic[self._unit])

    @property
    def status(self) -> str:
        """The verdict: ok, boundary, unidentified, diverged, unbounded or failed."""
        return STATUSES[int(self._fitted.estimates.verdicts.status[self._unit])]

    @property
    def flagged(self) -> Mapping[str, str]:
        """The parameters that the verdict concerns, each with its reason."""
        return ByName(self._explanation.flagged)

    @property
    def notes(self) -> tuple[str, ...]:
        """Sentences that explain the verdict."""
        return self._explanation.notes

    @cached_property
    def _explanation(self) -> Explanation:
        return explain(self._fitted, self._unit)

    @property
    def optima(self) -> pd.DataFrame:
        """The best local optima that the search found, this fit first. Those of equal likelihood count as one."""
        import pandas as pd

        points, logliks = self._fitted.optima(self._unit)
        table = pd.DataFrame(points.T, columns=list(self._fitted.setup.names))
        table.insert(len(points), "loglik", logliks, allow_duplicates=True)
        return table

    def summary(self) -> str:
        """The verdict, the estimates and the statistics, as text."""
        return Printed(summary(self._fitted, self._unit, self._explanation))

    def __repr__(self) -> str:
        return str(self.summary())

    def predict(
        self, data: Any = None, *, level: float | None = None, method: str = "auto", effects: str | None = None
    ) -> pd.DataFrame:
        """The rows of `data`, by default the fit's own, with what the model expects there.

        `predicted` is the mean, for a binomial as a proportion; a choice gets `P(level)` for each level. `valid` is
        false where the row lies outside the valid region, as where a fitted probability exceeds 1. If the data have
        a column of that name, it is `valid_`. A pandas table keeps its index.

        With `level`, `lower` and `upper` give a pointwise confidence band. Its `method` is "profile" or "wald";
        "auto" profiles unless the model has a state or that would take seconds, and `attrs["method"]` says which.

        With random effects, `effects` is "group" (the default) for each group's own, "population" for the mean over
        all possible groups, which new groups get too, or "typical" for a group whose effects are at their means.
        """
        from likelier.fitting import prediction as group_prediction
        from likelier.model.prediction import design_of, on_new_table

        setup = self._fitted.setup
        table = setup.table if data is None else as_table(data)
        design = design_of(setup.structure if data is None else on_new_table(setup.structure, table), table)
        predicted = table.with_columns(
            group_prediction.predicted(self._fitted, design, self._units, effects)
        ).to_pandas()
        units = np.full(len(table), self._unit)
        return self._labelled(self._with_bands(predicted, table, units, level, method, effects), data)

    def simulate(self, data: Any = None, *, seed: int = 0, effects: str | None = None) -> pd.DataFrame:
        """The rows of `data`, by default the fit's own, with responses drawn from the fitted model.

        For a model without predictors, `data` may be a number of rows.
        Any random effects are drawn anew, or with `effects="group"` stay at each group's estimates.
        """
        from likelier.fitting.prediction import simulated
        from likelier.model.prediction import design_of, on_new_table

        setup = self._fitted.setup
        table = setup.table if data is None else design_table(data)
        design = design_of(setup.structure if data is None else on_new_table(setup.structure, table), table)
        drawn = simulated(self._fitted, design, self._units, generator(seed), data is None, effects)
        return self._labelled(table.with_columns(drawn).to_pandas(), data)
