"""The result of a fit, and of one fit to each of many groups."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

import numpy as np

from likelier.api.groups import ByGroup
from likelier.api.inferring import Inferring, Quantity
from likelier.api.predicting import Predicting
from likelier.api.presenting import Presenting
from likelier.api.values import ByName, Printed, by_name
from likelier.arrays import Floats
from likelier.errors import DataError
from likelier.fitting.fitted import Fitted
from likelier.language.linear import expanded_text
from likelier.optimize.verdict import STATUSES
from likelier.report import frames
from likelier.report.summary import ignored_priors, left_out, summary
from likelier.report.text import printable
from likelier.report.verdicts import Explanation, explain, flagged, remarks, statuses

if TYPE_CHECKING:
    import pandas as pd

    from likelier.api.hypotheses import GroupTest
    from likelier.api.inference import Derived
    from likelier.fitting.integrated import Integration

Number = TypeVar("Number")
ByParameter = TypeVar("ByParameter")


@dataclass(frozen=True, eq=False, repr=False)
class Result(Presenting, Predicting, Inferring[Quantity], Generic[Number, ByParameter, Quantity]):
    """What `Fit` and `Fits` share. They differ in whether a result is one value, or one for each group."""

    _fitted: Fitted
    _index: pd.Index[Any] | None = None
    _compared = None

    def _number(self, name: str) -> Number:
        raise NotImplementedError

    def _by_parameter(self, values: Floats) -> ByParameter:
        raise NotImplementedError

    @property
    def _fits(self) -> Mapping[str, Fitted]:
        return {"model": self._fitted}

    @cached_property
    def _explanation(self) -> Explanation:
        return explain(self._fitted)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._fitted, self._index)

    def __repr__(self) -> str:
        return str(self.summary())

    def summary(self) -> str:
        """The verdict, the estimates and the statistics, as text."""
        return Printed(summary(self._fitted, self._explanation))

    @property
    def model(self) -> str:
        """The model's text."""
        model = self._fitted.setup.model
        # As plain text, so that another table gives it levels, centres and knots of its own.
        return str(model) if isinstance(model, str) else model

    @property
    def expanded(self) -> str:
        """The model with any `linear(…)` and catalogue model written out, as text that fits to the same result."""
        return expanded_text(self._fitted.setup.structure.outline, self._fitted.setup.priors)

    @property
    def method(self) -> str:
        """ "mle", "lse", "reml" or "map"."""
        return "lse" if self._fitted.is_least_squares else self._fitted.setup.method or "mle"

    @property
    def params(self) -> ByParameter:
        """The estimates, by name."""
        return self._by_parameter(self._fitted.point)

    @property
    def se(self) -> ByParameter:
        """Standard errors from the observed information; NaN where one would mislead, which the notes explain."""
        return self._by_parameter(frames.standard_errors(self._fitted))

    @property
    def cov(self) -> pd.DataFrame:
        """The covariance matrix of the estimates. Those of groups are one below another, indexed by key too."""
        return frames.covariance_table(self._fitted)

    @property
    def k(self) -> int:
        """The free parameters less any redundant ones, with a least-squares σ. With `by`, the most in a group."""
        return int(self._fitted.k.max())

    @property
    def nobs(self) -> Number:
        """N as BIC and AICc count it: trials, with their weights."""
        return self._number("nobs")

    @property
    def loglik(self) -> Number:
        """The log-likelihood with every constant and no prior. For least squares, of normal errors with σ² = SSE/N."""
        return self._number("loglik")

    @property
    def loglik_kernel(self) -> Number:
        """The log-likelihood without the family's fixed constant, such as binomial coefficients."""
        return self._number("loglik_kernel")

    @property
    def sse(self) -> Number:
        """The sum of squared differences between the response and its mean; for a binomial, as proportions."""
        return self._number("sse")

    @property
    def r2(self) -> Number:
        """1 - SSE / SST."""
        return self._number("r2")

    @property
    def aic(self) -> Number:
        """NaN for a posterior mode, as are AICc and BIC."""
        return self._number("aic")

    @property
    def aicc(self) -> Number:
        """NaN unless N > k + 1."""
        return self._number("aicc")

    @property
    def bic(self) -> Number:
        return self._number("bic")

    @property
    def notes(self) -> tuple[str, ...]:
        """Sentences that explain the verdict, or that count the groups' verdicts if any is not ok."""
        return (*self._explanation.notes, *left_out(self._fitted), *ignored_priors(self._fitted))

    @property
    def optima(self) -> pd.DataFrame:
        """The best local optima that the search found, this fit first. Those of equal likelihood count as one."""
        return frames.optima_table(self._fitted)

    @property
    def effects(self) -> pd.DataFrame:
        """For each of their groups, the mean of each random effect given the group's data, and its error (`se_…`)."""
        return self._effects.copy()

    @cached_property
    def _effects(self) -> pd.DataFrame:
        return frames.effects_table(self._fitted)


class Fit(Result[float, Mapping[str, float], "Derived"]):
    """A fitted model. It never changes, and holds its own copy of the data."""

    def _number(self, name: str) -> float:
        value = float(getattr(self._fitted, name)[0])
        return int(value) if name == "nobs" and value.is_integer() else value

    def _by_parameter(self, values: Floats) -> Mapping[str, float]:
        return by_name(self._fitted.setup.names, values[:, 0])

    def _quantity(self, table: pd.DataFrame, level: float, method: str) -> Derived:
        from likelier.api.inference import Derived

        row = table.iloc[0]
        estimate, se, lower, upper = (float(row[name]) for name in ("estimate", "se", "lower", "upper"))
        kinds = (row.get("lower_end"), row.get("upper_end"))
        return Derived(
            table.index[0],
            level,
            row.get("method", method),
            estimate,
            se,
            lower,
            upper,
            *kinds,
            table.attrs["notes"],
            float(row["p"]),
        )

    @property
    def status(self) -> str:
        """The verdict: ok, boundary, unidentified, diverged, unbounded or failed."""
        return STATUSES[int(self._fitted.estimates.verdicts.status[0])]

    @property
    def flagged(self) -> Mapping[str, str]:
        """The parameters that the verdict concerns, each with its reason."""
        return ByName(flagged(self._fitted))

    @property
    def integration(self) -> Integration | None:
        """How the random effects were integrated out, and with what error. None if the model has none."""
        integrated = self._fitted.integrated
        return None if integrated is None else integrated.of_unit(0)

    def likelihood_curve(self, parameter: str, values: Any = 101, *, profile: bool = True) -> pd.DataFrame:
        """The log-likelihood along one parameter: at these `values`, or at this many across its plausible range.

        The other parameters are refitted at each value, or without `profile` stay at their estimates. The table has
        them all, `loglik`, and `relative`, the likelihood as a share of its maximum. With priors it is the posterior
        that is maximised and that `relative` describes, and the table also has `log_posterior`.
        """
        return frames.likelihood_table(self._fitted, [parameter], [values], profile)

    def likelihood_surface(self, x: str, y: str, values: Any = 41, *, profile: bool = True) -> pd.DataFrame:
        """As `likelihood_curve`, with a row for each pair of values. `values` is a number, or a pair of sequences."""
        return frames.likelihood_table(self._fitted, [x, y], values, profile)


class Fits(Result["pd.Series[Any]", "pd.DataFrame", "pd.DataFrame"], ByGroup[Fit]):
    """One model fitted to each group. It maps a group's key to its `Fit`, and has `Fit`'s results for all at once.

    A number becomes a Series by group, numbers by name a table with a column for each, and a table begins with the
    key columns. A group that has no fit keeps its rows, which are blank.
    """

    # Mapping would compare every group's fit, and forbid hashing.
    __eq__, __hash__ = object.__eq__, object.__hash__

    def _number(self, name: str) -> pd.Series[Any]:
        return frames.by_group(self._fitted, name, self._fitted.setup.groups.spread(getattr(self._fitted, name)))

    def _by_parameter(self, values: Floats) -> pd.DataFrame:
        return frames.by_group_and_parameter(self._fitted, values)

    def _quantity(self, table: pd.DataFrame, level: float, method: str) -> pd.DataFrame:
        return table

    @cached_property
    def _remarks(self) -> Any:
        return remarks(self._fitted)

    def _of_group(self, unit: int, index: pd.Index[Any] | None) -> Fit:
        return Fit(self._fitted.of_unit(unit), index)

    def _without_result(self, cause: str) -> Fit:
        return cast(Fit, NoFit(self._fitted.setup.names, cause))

    @property
    def table(self) -> pd.DataFrame:
        """A row for each group: its keys, estimates, errors (`se_…`), statistics, `status`, and a `note` on that."""
        return frames.study_table(self._fitted, self._remarks)

    @property
    def status(self) -> pd.Series[Any]:
        """Each group's verdict. A group that has no fit is `failed`."""
        return frames.by_group(self._fitted, "status", statuses(self._fitted))

    @property
    def flagged(self) -> pd.Series[Any]:
        """For each group whose verdict is not ok, the parameters concerned, or why it has no fit."""
        return frames.flagged_groups(self._fitted, self._remarks)

    @property
    def integration(self) -> pd.DataFrame | None:
        """As `Fit.integration`, with a row for each group that has a fit."""
        return frames.integration_table(self._fitted)

    def test(
        self,
        expression: str,
        *,
        between: str | None = None,
        within: str | None = None,
        level: float = 0.95,
        method: str = "auto",
        at: Mapping[str, float] | None = None,
    ) -> GroupTest:
        """Test across the participants whether an expression, such as "a[hard] - a[easy]", is 0 on average.

        Parameters
        ----------
        between
            A column that divides the participants, whose levels are then compared.
        within
            One of several columns of `by`, whose levels are compared within each participant.
        method
            "t" or "rank". "auto" uses t unless an estimate has diverged.
        """
        from likelier.api.hypotheses import GroupTest
        from likelier.report.hypotheses import across_groups

        return GroupTest(across_groups(self._fitted, expression, between, within, level, method, at))


def result_of(fitted: Fitted, index: pd.Index[Any] | None = None) -> Fit | Fits:
    return (Fits if fitted.setup.by else Fit)(fitted, index)


@dataclass(frozen=True, repr=False)
class NoFit:
    """Stands for the fit of a group that has none, so that a loop over all groups goes on. Its numbers are NaN."""

    _names: tuple[str, ...]
    _cause: str
    _like: type = Fit

    status = "failed"
    loglik = loglik_kernel = sse = r2 = aic = aicc = bic = nobs = float("nan")

    @property
    def params(self) -> Mapping[str, float]:
        return ByName(dict.fromkeys(self._names, np.nan))

    se = params

    @property
    def flagged(self) -> Mapping[str, str]:
        return ByName()

    @property
    def notes(self) -> tuple[str, ...]:
        return ("failed: this group could not be fitted. " + self._cause,)

    def summary(self) -> str:
        return Printed(printable(self.notes[0]))

    def __repr__(self) -> str:
        return str(self.summary())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self._like, name):
            raise AttributeError(name)
        raise DataError(f"This group could not be fitted, so it has no {name}. " + self._cause)
