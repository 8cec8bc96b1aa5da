"""The methods that give a fit's intervals and tests. Each imports what it needs when called."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from likelier.fitting.fitted import Fitted

if TYPE_CHECKING:
    import pandas as pd

    from likelier.api.hypotheses import Means
    from likelier.api.inference import Bootstrap, GoodnessOfFit

Quantity = TypeVar("Quantity")


class Inferring(Generic[Quantity]):
    """For `Fit` and `Fits`."""

    _fitted: Fitted

    def _quantity(self, table: pd.DataFrame, level: float, method: str) -> Quantity:
        raise NotImplementedError

    def confint(
        self,
        level: float = 0.95,
        method: str = "auto",
        *,
        parameters: str | Sequence[str] | None = None,
        n: int | None = None,
        seed: int = 0,
        executor: Any = None,
    ) -> pd.DataFrame:
        """Confidence intervals: a row for each parameter, with `estimate`, `lower` and `upper`.

        Parameters
        ----------
        method
            "auto" follows the likelihood to a cut-off that holds in small samples too, and names it in `method`.
            "profile" goes to the textbook's. Both label each end in `lower_end` and `upper_end`: crossed, bound,
            infinite or failed. "wald" uses the standard error. "bootstrap" takes percentiles of parametric replicates.
        n, seed
            The data sets to simulate, if any are: by default 2,000 for the bootstrap, and some hundreds for a cut-off.
        parameters
            Those to give intervals for, by default all.
        """
        from likelier.report.inference import confint

        return confint(self._fitted, level, method, parameters, n, seed, executor)

    def derive(
        self,
        expression: str,
        level: float = 0.95,
        method: str = "auto",
        *,
        at: Mapping[str, float] | None = None,
        n: int | None = None,
        seed: int = 0,
    ) -> Quantity:
        """An expression of the parameters, such as "log(2)/w2" or "w2[hard] - w2[easy]", with its interval.

        Its `p` is two-sided, for the expression being 0: write "w - 0.5" to test another value.
        It may use the model's definitions, and columns to which `at` gives a value. The rest is as for `confint`.
        """
        from likelier.report.inference import derive

        return self._quantity(derive(self._fitted, expression, level, method, at, n, seed), level, method)

    def tests(self, *, method: str = "auto", n: int | None = None, seed: int = 0) -> pd.DataFrame:
        """A row for each term of `linear(…)`, or if there is none for each parameter, with `p` for its being 0.

        A term is tested without the interactions that contain it (type II). `statistic` is F where there is a
        `den_df`, and else twice the gain in log-likelihood. The column `method` names where p comes from: by default
        something that holds in small samples too, from `n` simulated data sets if need be. "chi2" insists on χ².
        """
        from likelier.report.hypotheses import tests

        return tests(self._fitted, method, n, seed).table

    def means(
        self,
        factors: str | Sequence[str],
        *,
        by: str | Sequence[str] | None = None,
        of: str | None = None,
        at: Mapping[str, Any] | None = None,
        level: float = 0.95,
        method: str = "auto",
        n: int | None = None,
        seed: int = 0,
    ) -> Means:
        """The marginal means for the levels of some factors, whose `.pairs()` are their differences.

        Other factors are averaged evenly, and covariates are at their means.

        Parameters
        ----------
        factors, by
            Those to compare, and those within whose levels to do so. "tension | wool" says both.
        of
            Which `linear(…)`, if several have these factors; or any definition or indexed parameter.
        at
            A value or a list of them for some columns, such as {"age": [20, 60]}.
        method
            "auto", "profile" or "wald", as for `confint`.
        """
        from likelier.api.hypotheses import Means
        from likelier.report.hypotheses import MarginalMeans

        marginal = MarginalMeans.of(self._fitted, factors, by, of, at, level, method, n, seed)
        return Means(marginal.means(), marginal)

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
        from likelier.api.inference import Bootstrap
        from likelier.report.inference import resampled

        return Bootstrap(resampled(self._fitted, n, kind, cluster, search, seed, executor))

    def robust_se(self, cluster: str | None = None, *, small_sample: bool = False) -> Any:
        """Sandwich errors, which hold if the variance is misdescribed, or rows of one `cluster` are correlated.

        They are by name, or for groups in a table with a column for each parameter.
        `small_sample` multiplies the variances by G / (G - 1) × (n - 1) / (n - p), for G clusters of n rows in all.
        """
        from likelier.api.inference import errors_by_name
        from likelier.inference.sandwich import robust_errors

        units = np.arange(self._fitted.density.units)
        return errors_by_name(self._fitted, units, robust_errors(self._fitted, units, cluster, small_sample))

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
        from likelier.api.inference import GoodnessOfFit
        from likelier.report.inference import goodness_of_fit

        return GoodnessOfFit(goodness_of_fit(self._fitted, method, pool, n, seed, executor), self._fitted.setup.by)
