"""The calls that one fit and a study's fits share: intervals, the bootstrap, residuals and goodness of fit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from likelier.api.values import index_of
from likelier.arrays import Floats, Ints
from likelier.errors import ModelError, listing, option
from likelier.fitting.fitted import Fitted
from likelier.fitting.inputs import generator
from likelier.inference.options import checked_choice, checked_level

if TYPE_CHECKING:
    import pandas as pd

    from likelier.api.bootstrap import Bootstrap
    from likelier.api.goodness import GoodnessOfFit
    from likelier.tables import Table

METHODS = ("profile", "wald", "bootstrap")


def positions_of(known: Sequence[str], names: str | Sequence[str] | None) -> list[int]:
    """Of these parameters, by default of all. `w2` stands for each `w2[…]`."""
    if names is None:
        return list(range(len(known)))
    found = []
    for name in [names] if isinstance(names, str) or not hasattr(names, "__iter__") else names:
        if not (matches := [i for i, full in enumerate(known) if name in (full, full.partition("[")[0])]):
            raise ModelError(f"There is no parameter {name}. The parameters are {listing(known)}.")
        found += matches
    return list(dict.fromkeys(found))


class Inferring:
    _fitted: Fitted
    _index: pd.Index[Any] | None

    @property
    def model(self) -> str:
        """The model's text."""
        return self._fitted.setup.model

    @property
    def method(self) -> str:
        """ "mle" or "lse"."""
        return "lse" if self._fitted.is_least_squares else "mle"

    @property
    def k(self) -> int:
        """The free parameters less any redundant ones, with a least-squares σ. With `by`, the most in a group."""
        return int(self._fitted.k[self._units].max())

    def _labelled(self, rows: pd.DataFrame, data: Any = None) -> pd.DataFrame:
        """With the index of `data`, or of the fit's own, so that pandas puts each value back on its row."""
        index = self._index if data is None else index_of(data)
        if index is not None and len(index) == len(rows):
            rows.index = index.copy()
        return rows

    @property
    def _units(self) -> Ints:
        return np.arange(self._fitted.density.units)

    def _positions(self, names: str | Sequence[str] | None) -> list[int]:
        return positions_of(self._fitted.setup.names, names)

    def confint(
        self,
        level: float = 0.95,
        method: str = "profile",
        *,
        parameters: str | Sequence[str] | None = None,
        n: int = 2000,
        seed: int = 0,
        executor: Any = None,
    ) -> pd.DataFrame:
        """Confidence intervals: a row for each parameter, with `estimate`, `lower` and `upper`.

        Parameters
        ----------
        method
            "profile" follows the likelihood, and labels each end in `lower_end` and `upper_end`: crossed, bound,
            infinite or failed. "wald" uses the standard error. "bootstrap" takes percentiles of `n` parametric ones.
        parameters
            Those to give intervals for, by default all.
        """
        from likelier.api.intervals import interval_table
        from likelier.inference.profile import profile_parameters, wald_parameters

        level, chosen = checked_level(level), self._positions(parameters)
        names = [self._fitted.setup.names[i] for i in chosen]
        if checked_choice("method", method, METHODS) == "bootstrap":
            return self.bootstrap(n, seed=seed, executor=executor).confint(level, parameters=names)
        items = (np.repeat(self._units, len(chosen)), np.tile(np.array(chosen, np.int64), len(self._units)))
        if method == "wald" or not chosen:
            found = wald_parameters(self._fitted, *items, level)
        else:
            found = profile_parameters(self._fitted, *items, level, executor)
        return interval_table(self._fitted, self._units, found, "parameter", names, level, [[i] for i in chosen])

    def _derived_table(
        self, expression: str, level: float, method: str, at: Mapping[str, float] | None, n: int, seed: int
    ) -> pd.DataFrame:
        from likelier.api.intervals import interval_table
        from likelier.inference.profile import profile_quantity, wald_quantity
        from likelier.inference.quantities import parse_quantity

        level, quantity = checked_level(level), parse_quantity(self._fitted, expression, at)
        if checked_choice("method", method, METHODS) == "bootstrap":
            return self.bootstrap(n, seed=seed).derive(expression, level, at=at)
        found = (profile_quantity if method == "profile" else wald_quantity)(self._fitted, self._units, quantity, level)
        return interval_table(self._fitted, self._units, found, "quantity", [expression], level, [quantity.involved])

    def bootstrap(
        self,
        n: int = 2000,
        kind: str | None = None,
        *,
        cluster: str | None = None,
        search: bool | None = None,
        seed: int = 0,
        executor: Any = None,
    ) -> Bootstrap:
        """Refit the model to `n` data sets like this one.

        Parameters
        ----------
        kind
            "parametric" (the default) simulates from the fit. "row" resamples the rows, or in a model with a state
            whole sequences, or with random effects whole groups.
            "cluster" resamples the levels of the column `cluster`, and is implied by it.
        search
            Whether each refit gets the full search. By default only if the fit has a rival optimum or is irregular.
        executor
            A `concurrent.futures` executor or a Dask client. The results do not depend on it.
        """
        from likelier.api.bootstrap import run_bootstrap

        return run_bootstrap(self._fitted, self._units, n, kind, cluster, search, seed, executor)

    def _robust_errors(self, cluster: str | None, small_sample: bool) -> Floats:
        from likelier.inference.sandwich import robust_errors

        return robust_errors(self._fitted, self._units, cluster, small_sample)

    def gof(
        self, *, method: str = "auto", pool: bool = True, n: int | None = None, seed: int = 0, executor: Any = None
    ) -> GoodnessOfFit:
        """Test whether the model could have given the data: by G² and X² for counts, else by the residuals.

        Parameters
        ----------
        method
            "auto" uses χ² where the cells allow it, and else `n` parametric replicates. "chi2" and "bootstrap" insist.
            By default `n` is 999, and fewer for more than 20,000 rows.
        pool
            Whether rows with the same predictors are added up first.
        """
        from likelier.api.goodness import run_goodness

        return run_goodness(self._fitted, self._units, method, pool, n, seed, executor)

    def residuals(self, kind: str = "quantile", *, seed: int = 0) -> pd.Series[Any] | pd.DataFrame:
        """A residual for each row of the data, NaN where it is not scored; a column each for several responses.

        "quantile" residuals are standard normal under any true model, and random within a step for counts and
        censored rows. The other kinds are "pearson" and "deviance".
        """
        import pandas as pd

        from likelier.inference.residuals import KINDS, residuals

        fitted, kind = self._fitted, checked_choice("kind", kind, KINDS)
        rows = fitted.density.of_units(self._units)
        table = self._labelled(pd.DataFrame(residuals(rows, fitted.point[:, self._units], kind, generator(seed))))
        return table.iloc[:, 0] if table.shape[1] == 1 else table

    def _with_bands(
        self,
        predicted: pd.DataFrame,
        table: Table,
        unit_of_row: Ints,
        level: float | None,
        method: str,
        effects: str | None = None,
    ) -> pd.DataFrame:
        if level is None:
            if method != "auto":
                raise ModelError(
                    f"method is {method!r}, but concerns the band. Ask for one with "
                    + option("level", 0.95, of="predict")
                    + "."
                )
            return predicted
        from likelier.inference import bands

        method = checked_choice("method", method, bands.METHODS)
        columns, method = bands.bands(self._fitted, table, unit_of_row, checked_level(level), method, effects)
        for name, column in columns.items():
            predicted[f"{name}_" if name in table.names else name] = column
        predicted.attrs["method"] = method
        return predicted
