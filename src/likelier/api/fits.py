"""The result of fitting one model to each of many groups."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from likelier.api.effects import StudyEffects
from likelier.api.group_inference import GroupInference
from likelier.api.presenting import Presenting
from likelier.api.result import Fit
from likelier.api.rows import design_table
from likelier.api.values import ByName, Printed
from likelier.arrays import Floats
from likelier.errors import DataError, listing
from likelier.fitting.fitted import Fitted
from likelier.fitting.inputs import generator
from likelier.fitting.prediction import simulate_groups
from likelier.model.groups import Groups
from likelier.optimize.verdict import STATUSES
from likelier.report.groups import remarks, statuses, summary, verdict_notes
from likelier.report.summary import printable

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

        from likelier.api.frames import with_keys

        found = [np.vstack(self._fitted.optima(unit)) for unit in self._units.tolist()]
        groups = np.repeat(self._groups.fitted, [own.shape[1] for own in found])
        columns = _distinct([*self._fitted.setup.names, "loglik"])
        return with_keys(self._fitted, groups, pd.DataFrame(np.hstack(found).T, columns=columns))

    def summary(self) -> str:
        """The verdicts, the spread of the estimates, the first groups and the summed statistics, as text."""
        return Printed(summary(self._fitted))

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
        return (f"failed: this group could not be fitted. {self._cause}",)

    def summary(self) -> str:
        return Printed(printable(self.notes[0]))

    def __repr__(self) -> str:
        return str(self.summary())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(Fit, name):
            raise AttributeError(name)
        raise DataError(f"This group could not be fitted, so it has no {name}. {self._cause}")
