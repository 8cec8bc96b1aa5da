"""The results of inference: a derived quantity, a bootstrap and a test of fit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from likelier.api.values import ByName, by_name
from likelier.arrays import Floats, Ints
from likelier.fitting.fitted import Fitted
from likelier.optimize.verdict import STATUSES
from likelier.report.frames import frame, points_table
from likelier.report.tables import Finding, as_text

if TYPE_CHECKING:
    import pandas as pd

    from likelier.report.inference import Resampled


def errors_by_name(fitted: Fitted, units: Ints, errors: Floats) -> Mapping[str, float] | pd.DataFrame:
    if not fitted.setup.by:
        return by_name(fitted.setup.names, errors[:, 0])
    return frame(fitted, units, dict(zip(fitted.setup.names, errors, strict=True)))


@dataclass(frozen=True, repr=False)
class Derived:
    """A function of the parameters. `se` is by the delta method, or from the bootstrap if that was the `method`.

    `lower_end` and `upper_end` say how a profile ended, and are None for the other methods. `p` is two-sided,
    for its being 0, and NaN if it cannot be.
    """

    expression: str
    level: float
    method: str
    estimate: float
    se: float
    lower: float
    upper: float
    lower_end: str | None
    upper_end: str | None
    notes: tuple[str, ...]
    p: float

    def __float__(self) -> float:
        return self.estimate

    def __repr__(self) -> str:
        lower, upper = (
            f"{end:.6g}" + (f" ({kind})" if kind in ("bound", "failed") else "")
            for end, kind in ((self.lower, self.lower_end), (self.upper, self.upper_end))
        )
        interval = f"{100 * self.level:g}% {self.method} interval {lower} to {upper}"
        interval += f", p = {self.p:.3g}" * (not np.isnan(self.p))
        return as_text(f"{self.expression} = {self.estimate:.6g}, {interval}", self.notes)


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap:
    """Estimates from many data sets like the one fitted. For a study, every table has the groups' key columns."""

    _found: Resampled

    @property
    def kind(self) -> str:
        return self._found.replicates.plan.kind

    @property
    def n(self) -> int:
        """The number of replicates, of each group if there are several."""
        return self._found.replicates.plan.count

    @property
    def samples(self) -> pd.DataFrame:
        """A row for each replicate. A parameter is infinite where it diverged, and NaN where it has no estimate."""
        plan, points, status = self._found.replicates
        return points_table(plan.fitted, np.repeat(plan.units, plan.count), points.reshape(len(points), status.size))

    @property
    def status(self) -> pd.Series[Any]:
        """The verdict of each row of `samples`."""
        import pandas as pd

        codes = self._found.replicates.status.ravel()
        return pd.Series(pd.Categorical.from_codes(codes, pd.Index(STATUSES)), name="status")

    @property
    def counts(self) -> Mapping[str, int]:
        """How many replicates had each verdict."""
        return ByName(self._found.counts)

    @property
    def notes(self) -> tuple[str, ...]:
        return self._found.notes

    @property
    def se(self) -> Mapping[str, float] | pd.DataFrame:
        """The standard deviations of the replicates: by name, or for a study as a table."""
        plan = self._found.replicates.plan
        return errors_by_name(plan.fitted, plan.units, self._found.errors)

    def confint(
        self, level: float = 0.95, method: str = "percentile", *, parameters: str | Sequence[str] | None = None
    ) -> pd.DataFrame:
        """Intervals from the percentiles, or with "bca" from percentiles corrected for bias and skew.

        A posterior mode has none, since its replicates do not show how far the priors have pulled it.
        """
        return self._found.confint(level, method, parameters)

    def derive(
        self, expression: str, level: float = 0.95, method: str = "percentile", *, at: Mapping[str, float] | None = None
    ) -> pd.DataFrame:
        """As `confint`, for an expression of the parameters."""
        return self._found.derive(expression, level, method, at)

    def __repr__(self) -> str:
        title, table, notes = self._found.finding(0.95)[1:4]
        return as_text(title, table, notes)


def _column(name: str, description: str) -> Any:
    def value(self: GoodnessOfFit) -> Any:
        table = self._found.table.set_index(list(self._by)) if self._by else self._found.table
        values = table.reindex(columns=[name + "_" * (name in self._by)]).iloc[:, 0]
        if self._by:
            return values
        (single,) = values.tolist()
        return int(single) if name == "df" and float(single).is_integer() else single

    return property(value, doc=description)


@dataclass(frozen=True, eq=False, repr=False)
class Tabled:
    """A result that is one table with its notes."""

    _found: Finding

    @property
    def table(self) -> pd.DataFrame:
        """All the numbers. For a study it has rows for each group."""
        return self._found.table.copy()

    @property
    def notes(self) -> tuple[str, ...]:
        return self._found.notes

    def __repr__(self) -> str:
        return as_text(self._found.title, self._found.table, self.notes)


@dataclass(frozen=True, eq=False, repr=False)
class GoodnessOfFit(Tabled):
    """Each statistic is a number, or for a study a Series by group. One that does not apply is NaN."""

    _by: tuple[str, ...]

    g2 = _column("g2", "The deviance from the saturated model.")
    g2_p = _column("g2_p", "The p-value of G².")
    x2 = _column("x2", "Pearson's statistic.")
    x2_p = _column("x2_p", "The p-value of X².")
    df = _column("df", "The free cells less the parameters.")
    dispersion = _column("dispersion", "X² / df over the rows as given: above 1 if they vary more than they should.")
    shape = _column("shape", "Anderson and Darling's distance of the quantile residuals from normal.")
    shape_p = _column("shape_p", "The p-value of `shape`.")
    trend = _column("trend", "How far the residuals drift along the predictor where they do so most.")
    trend_p = _column("trend_p", "The p-value of `trend`.")
    p = _column("p", "The p-value to report: G²'s, or trend's for single trials, or twice the least of the other two.")
    method = _column("method", 'Where the p-values come from: "chi2" or "bootstrap".')
