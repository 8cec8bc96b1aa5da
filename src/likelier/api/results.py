"""The result of one fit."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from likelier.api.effects import FitEffects, StudyEffects
from likelier.api.fit_inference import FitInference
from likelier.api.group_inference import GroupInference
from likelier.api.presenting import Presenting
from likelier.api.values import ByName, Printed, by_name, design_table
from likelier.arrays import Floats
from likelier.errors import DataError, listing
from likelier.fitting.fitted import Fitted
from likelier.fitting.inputs import generator
from likelier.fitting.prediction import simulate_groups
from likelier.model.groups import Groups
from likelier.optimize.verdict import STATUSES
from likelier.report.groups import remarks, statuses, verdict_notes
from likelier.report.groups import summary as study_summary
from likelier.report.summary import summary
from likelier.report.text import printable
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


if TYPE_CHECKING:
    import pandas as pd

_STATISTICS = ("loglik", "loglik_kernel", "sse", "r2", "aic", "aicc", "bic", "nobs")


def _statistic(name: str) -> Any:
    def by_group(self: Fits) -> pd.Series[Any]:
        return self._series(name, self._groups.spread(getattr(self._fitted, name)))

    return property(by_group, doc=f"`Fit.{name}` by group, NaN for a group that has no fit.")


@dataclass(frozen=True, eq=False, repr=False)
class Fits(GroupInference, StudyEffects, Presenting, Mapping[Any, Fit]):
    """One model fitted to each group. It maps a group's key to its `Fit`, and has `Fit`'s results for all at once."""

    _fitted: Fitted
    _index: pd.Index[Any] | None = None

    # Mapping would compare every group's fit, and forbid hashing.
    __eq__, __hash__ = object.__eq__, object.__hash__

    @property
    def _groups(self) -> Groups:
        return self._fitted.setup.groups

    def __len__(self) -> int:
        return len(self._groups)

    def __iter__(self) -> Iterator[Any]:
        return map(self._groups.key, range(len(self)))

    def __contains__(self, key: object) -> bool:
        return self._groups.find(key) is not None

    def __getitem__(self, key: Any) -> Fit:
        """The fit of the group with this value of `by`, or with this tuple of values if there are several columns."""
        groups = self._groups
        if (group := groups.find(key)) is None:
            some = [repr(groups.key(group)) for group in range(min(len(self), 4))]
            raise KeyError(f"No group has the key {key!r}. Keys, by {listing(self.by)}, are such as {listing(some)}.")
        if group in groups.causes:
            return cast(Fit, NoFit(self._fitted.setup.names, groups.causes[group]()))
        index = None if self._index is None else self._index[groups.rows(group)]
        return Fit(self._fitted.of_unit(groups.unit_of_group[group]), _index=index)

    def __reduce__(self) -> tuple[Any, ...]:
        return Fits, (self._fitted, self._index)

    @property
    def by(self) -> tuple[str, ...]:
        """The names of the key columns."""
        return self._groups.columns

    @property
    def table(self) -> pd.DataFrame:
        """A row for each group: its keys, estimates, errors (`se_…`), statistics, `status`, and a `note` on that."""
        import pandas as pd

        fitted, groups = self._fitted, self._groups
        shown = ("loglik", *(("sse", "r2") if fitted.is_least_squares else ()), "aic", "bic", "nobs")
        fixed = {name: groups.spread(getattr(fitted, name)) for name in shown}
        fixed |= {"status": self._statuses, "note": self._remarks}
        names = [*fitted.setup.names, *(f"se_{name}" for name in fitted.setup.names)]
        numbers = groups.spread(np.hstack([fitted.point.T, self._errors]))
        table = pd.concat([groups.keys(), pd.DataFrame(numbers, columns=names), pd.DataFrame(fixed)], axis=1)
        table.columns = pd.Index(_distinct(list(table.columns)))
        return table

    @property
    def params(self) -> pd.DataFrame:
        """The estimates: a row for each group, and a column for each parameter."""
        return self._frame(self._fitted.point.T)

    @property
    def se(self) -> pd.DataFrame:
        """Standard errors, laid out as `params`; NaN where one would mislead."""
        return self._frame(self._errors)

    @property
    def cov(self) -> pd.DataFrame:
        """Each group's covariance matrix, one below another, indexed by key and parameter."""
        import pandas as pd

        names, groups = list(self._fitted.setup.names), self._groups
        keys = groups.keys(np.repeat(np.arange(len(self)), len(names)))
        index = pd.MultiIndex.from_arrays([*(keys[name] for name in self.by), names * len(self)])
        stacked = groups.spread(self._fitted.covariance).reshape(len(index), len(names))
        return pd.DataFrame(stacked, index=index.set_names([*self.by, "parameter"]), columns=names)

    loglik, loglik_kernel, sse, r2, aic, aicc, bic, nobs = map(_statistic, _STATISTICS)

    @property
    def status(self) -> pd.Series[Any]:
        """Each group's verdict. A group that has no fit is `failed`."""
        return self._series("status", self._statuses)

    @property
    def flagged(self) -> pd.Series[Any]:
        """For each group whose verdict is not ok, the parameters concerned, or why it has no fit."""
        return self._series("note", self._remarks).iloc[np.flatnonzero(self._statuses != "ok")]

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """Sentences that count the verdicts, if any is not ok."""
        return verdict_notes(self._fitted)

    @property
    def optima(self) -> pd.DataFrame:
        """As `Fit.optima`, after the key columns, for each group that has a fit."""
        import pandas as pd

        from likelier.report.frames import with_keys

        found = [np.vstack(self._fitted.optima(unit)) for unit in self._units.tolist()]
        groups = np.repeat(self._groups.fitted, [own.shape[1] for own in found])
        columns = _distinct([*self._fitted.setup.names, "loglik"])
        return with_keys(self._fitted, groups, pd.DataFrame(np.hstack(found).T, columns=columns))

    def summary(self) -> str:
        """The verdicts, the spread of the estimates, the first groups and the summed statistics, as text."""
        return Printed(study_summary(self._fitted))

    def __repr__(self) -> str:
        return str(self.summary())

    def simulate(self, data: Any = None, *, seed: int = 0, effects: str | None = None) -> pd.DataFrame:
        """As `Fit.simulate`, with groups as for `predict`. A group that has no fit gets blank responses."""
        drawn = simulate_groups(self._fitted, None if data is None else design_table(data), generator(seed), effects)
        return self._labelled(drawn.to_pandas(), data)

    @property
    def _errors(self) -> Floats:
        return np.sqrt(self._fitted.covariance.diagonal(0, 1, 2))

    @property
    def _statuses(self) -> Any:
        return np.array(STATUSES, object)[statuses(self._fitted)]

    @cached_property
    def _remarks(self) -> Any:
        return remarks(self._fitted)

    def _series(self, name: str, by_group: Any) -> pd.Series[Any]:
        import pandas as pd

        return pd.Series(by_group, self._groups.index(), name=name, copy=True)

    def _frame(self, by_unit: Floats) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(self._groups.spread(by_unit), self._groups.index(), list(self._fitted.setup.names))


def _distinct(names: list[str]) -> list[str]:
    """A name that an earlier column has taken, as a key called `status` does, gains a trailing underscore."""
    seen: dict[str, None] = {}
    for name in names:
        while name in seen:
            name += "_"
        seen[name] = None
    return list(seen)


@dataclass(frozen=True, repr=False)
class NoFit:
    """Stands for the fit of a group that has none, so that a loop over all groups goes on. Its numbers are NaN."""

    _names: tuple[str, ...]
    _cause: str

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
        if name.startswith("_") or not hasattr(Fit, name):
            raise AttributeError(name)
        raise DataError(f"This group could not be fitted, so it has no {name}. " + self._cause)
