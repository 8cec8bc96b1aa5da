"""The methods by which a fit speaks of single rows: what it expects, what it would draw, and how far off it is."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from likelier.api.values import design_table, index_of
from likelier.fitting.fitted import Fitted
from likelier.fitting.inputs import generator
from likelier.report import frames
from likelier.tables import as_table

if TYPE_CHECKING:
    import pandas as pd


class Predicting:
    """For `Fit` and `Fits`."""

    _fitted: Fitted
    _index: pd.Index[Any] | None

    def _labelled(self, rows: pd.DataFrame, data: Any = None) -> pd.DataFrame:
        """With the index of `data`, or of the fit's own, so that pandas puts each value back on its row."""
        index = self._index if data is None else index_of(data)
        if index is not None and len(index) == len(rows):
            rows.index = index.copy()
        return rows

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

        With `by`, each row gets its own group's fit. Rows without the key columns are given for every group.
        """
        table = None if data is None else as_table(data)
        return self._labelled(frames.predictions_table(self._fitted, table, level, method, effects), data)

    def simulate(self, data: Any = None, *, seed: int = 0, effects: str | None = None) -> pd.DataFrame:
        """The rows of `data`, by default the fit's own, with responses drawn from the fitted model.

        For a model without predictors, `data` may be a number of rows. Groups of `by` are as for `predict`.
        Any random effects are drawn anew, or with `effects="group"` stay at each group's estimates.
        """
        from likelier.fitting.prediction import simulated

        table = None if data is None else design_table(data)
        return self._labelled(simulated(self._fitted, table, generator(seed), effects).to_pandas(), data)

    def residuals(self, kind: str = "quantile", *, seed: int = 0) -> pd.Series[Any] | pd.DataFrame:
        """A residual for each row of the data, NaN where it is not scored; a column each for several responses.

        "quantile" residuals are standard normal under any true model, and random within a step for counts and
        censored rows. The other kinds are "pearson" and "deviance".
        """
        table = self._labelled(frames.residuals_table(self._fitted, kind, seed))
        return table.iloc[:, 0] if table.shape[1] == 1 else table
