"""The methods by which a fit speaks of rows and groups: what it expects, what it would draw, and how far off it is."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from likelier.api.values import design_table, index_of
from likelier.fitting.fitted import Fitted
from likelier.report import frames
from likelier.tables import as_table

if TYPE_CHECKING:
    import pandas as pd

    from likelier.api.checking import Check


class OfRows:
    """A result that was found on the rows of a table."""

    _fitted: Fitted
    _index: pd.Index[Any] | None

    def _labelled(self, rows: pd.DataFrame, data: Any = None) -> pd.DataFrame:
        """With the index of `data`, or of the fit's own, so that pandas puts each value back on its row."""
        index = self._index if data is None else index_of(data)
        if index is not None and len(index) == len(rows):
            rows.index = index.copy()
        return rows


class Predicting(OfRows):
    """For `Fit` and `Fits`."""

    def predict(
        self,
        data: Any = None,
        *,
        values: str | Sequence[str] | None = None,
        level: float | None = None,
        interval: str = "confidence",
        method: str = "auto",
        effects: str | None = None,
        seed: int = 0,
    ) -> pd.DataFrame:
        """The rows of `data`, by default the fit's own, with what the model expects there.

        `predicted` is the mean, for a binomial as a proportion; a choice gets `P(level)` for each level. `valid` is
        false where the row lies outside the valid region, as where a fitted probability exceeds 1. If the data have
        a column of that name, it is `valid_`. A pandas table keeps its index. What an unidentified fit leaves open,
        such as the mean in a condition that a participant missed, is blank and not valid.

        `values` adds a column for each of these definitions, states, random effects, parameters or expressions. A state
        has one for each slot, and its value before the row's update.

        With `level`, `lower` and `upper` give a pointwise confidence band. Its `method` is "profile" or "wald";
        "auto" profiles unless the model has a state or that would take seconds, and `attrs["method"]` says which.
        With `interval="prediction"` they hold a new observation instead, and `seed` serves where that is simulated.

        With random effects, `effects` is "group" (the default) for each group's own, "population" for the mean over
        all possible groups, which new groups get too, or "typical" for a group whose effects are at their means.

        With `by`, each row gets its own group's fit. Rows without the key columns are given for every group.
        """
        given = None if data is None else as_table(data)
        rows, columns, attrs = frames.predicted_columns(
            self._fitted, given, level, method, effects, values, interval, seed
        )
        table = rows.with_columns(columns).to_pandas()
        table.attrs = attrs
        return self._labelled(table, data)

    def simulate(
        self, data: Any = None, *, n: int | None = None, seed: int = 0, effects: str | None = None
    ) -> pd.DataFrame:
        """The rows of `data`, by default the fit's own, with responses drawn from the fitted model.

        For a model without predictors, `data` may be a number of rows. Groups of `by` are as for `predict`.
        Any random effects are drawn anew, or with `effects="group"` stay at each group's estimates.
        With `n`, that many data sets follow one another, and the column `replicate` numbers them from 1.
        A row of weight 3 becomes three rows of weight 1, each with its own draw.
        """
        table = frames.simulations_table(self._fitted, None if data is None else design_table(data), n, effects, seed)
        return self._labelled(table, data) if n is None else table

    def individual(self, names: str | Sequence[str], level: float = 0.95) -> pd.DataFrame:
        """A row for each group, with each of these definitions or expressions, and its `se_…`, `lower_…` and `upper_…`.

        With random effects the value is the mean given the group's data: that of `logistic(u)`, and not the logistic of
        u's mean. With `by` or indexed parameters it is the estimate, with a profile interval. The rows are the levels
        of whatever a definition varies by, and different groupings follow one another, as in `effects`.
        """
        from likelier.report.checking import individual
        from likelier.report.text import warn

        found = individual(self._fitted, names, level)
        warn(found.notes)
        return found.table

    def influence(
        self, by: str | None = None, *, method: str = "auto", seed: int = 0, executor: Any = None
    ) -> pd.DataFrame:
        """How far each row that was scored, or each level of the column `by`, moves the estimates.

        Each parameter's column has its estimate less the estimate without that case, in standard errors. `cook` is
        Cook's distance, which sums these up. The column `method` says whether the case was left out in a "refit", whose
        verdict is `status`, or by "one-step" of Newton's method. "auto" refits as many as a few seconds allow, the most
        influential first.
        """
        from likelier.report.checking import influence

        table = influence(self._fitted, by, method, seed, executor, by_position=True).table
        if by is None and self._index is not None:
            table.index = self._index[table.index.to_numpy()]
        return table

    def check(
        self,
        what: str | Sequence[str] | Callable[[pd.DataFrame], Any],
        by: str | Sequence[str] | None = None,
        *,
        statistic: str | float | Sequence[float] | Callable[[Any], float] = "mean",
        bins: int | Sequence[float] | Mapping[str, int | Sequence[float]] | None = None,
        level: float = 0.95,
        n: int | None = None,
        effects: str | None = None,
        seed: int = 0,
    ) -> Check:
        """A statistic of the data, beside its band in `n` data sets that are simulated from the fit.

        Parameters
        ----------
        what
            An expression such as "choice == best", or several. Or a function of a table of rows, which returns a
            number, or a Series or mapping of them.
        by
            Columns or expressions that divide the rows into cells. One that reads a response follows the simulated one.
            The groups of a study are pooled, unless their key is named here.
        statistic
            "mean", "sd", "sum", "count", "median", "quantiles" for 0.1, 0.3, … 0.9, a list of such shares, or a
            function of a cell's values.
        bins
            For the first of `by`, or by name: a number of equally full bins, or their edges. By default a column whose
            many values have few rows each gets 10.
        n
            By default 1,000, and down to 200 for a long table.
        effects
            As for `simulate`. If `by` names a grouping, the default is "group".
        """
        from likelier.api.checking import Check
        from likelier.report.checking import check

        result = check(self._fitted, what, by, statistic, bins, level, n, effects, seed)
        return Check(result.finding, result)

    def residuals(self, kind: str = "quantile", *, seed: int = 0) -> pd.Series[Any] | pd.DataFrame:
        """A residual for each row of the data, NaN where it is not scored; a column each for several responses.

        "quantile" residuals are standard normal under any true model, and random within a step for counts and
        censored rows. The other kinds are "pearson" and "deviance".
        """
        table = self._labelled(frames.residuals_table(self._fitted, kind, seed))
        return table.iloc[:, 0] if table.shape[1] == 1 else table
