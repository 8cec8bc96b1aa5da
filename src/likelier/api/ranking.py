"""The result of comparing models."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from likelier.api.presenting import Presenting
from likelier.api.values import Printed
from likelier.arrays import Floats
from likelier.errors import ModelError, listing
from likelier.report import methods
from likelier.report.tables import Finding, as_text
from likelier.tables import as_table

if TYPE_CHECKING:
    import pandas as pd

_SHOWN: tuple[str, ...] = (
    "loglik",
    "k",
    "nobs",
    "r2",
    "aic",
    "aicc",
    "bic",
    "fia",
    "fia_error",
    "cv",
    "cv_se",
    "delta",
    "delta_cv_se",
)
_SHOWN += ("weight", "wins", "frequency", "protected_exceedance", "status")


class Ranking(NamedTuple):
    """The options of `lk.compare` that decide the table."""

    criterion: str | None = None
    cv: int | str | None = None
    cluster: str | None = None
    fia: bool = False
    seed: int = 0


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Presenting):
    """Models of the same data, best first by `criterion`.

    `omnibus_risk` is, for a study, the probability that the models are equally frequent among its groups.
    """

    fits: Mapping[str, Any]
    _ranking: Ranking
    notes: tuple[str, ...]
    omnibus_risk: float
    _table: pd.DataFrame
    _groups: pd.DataFrame | None
    _method: str

    @property
    def criterion(self) -> str:
        return str(self._ranking.criterion)

    @property
    def table(self) -> pd.DataFrame:
        """A row for each model. `delta` and `weight` are by `criterion`; `delta_aic` and the like by each."""
        return self._table.copy()

    @property
    def groups(self) -> pd.DataFrame:
        """For a study, a row for each group and model, with the criterion's `delta` and `weight` within the group."""
        if self._groups is None:
            raise ModelError("These fits have no groups. Fit the models with by to compare them over groups.")
        return self._groups.copy()

    @property
    def best(self) -> str:
        return str(self._table.index[0])

    def predict(self, data: Any = None) -> pd.DataFrame:
        """The models' predictions, averaged by their weights; in a study, by each group's own weights."""
        weighted = [name for name in self.fits if not np.isnan(self._table["weight"][name])]
        each = {name: self.fits[name].predict(data) for name in weighted}
        result: pd.DataFrame = each[self.best].copy()
        outputs = [x for x in result if str(x).startswith("P(") or x == "predicted" or str(x).startswith("predicted_")]
        # A column on which all agree needs no averaging, and may be one of the data's own.
        outputs = [x for x in outputs if not all(result[x].equals(table.get(x)) for table in each.values())]
        if odd := [name for name, table in each.items() if len(table) != len(result) or {*outputs} - {*table}]:
            raise ModelError(
                f"{listing(odd)} and {self.best} do not predict the same columns and rows. Give one table."
            )
        shares = {name: self._weights_at(name, result) for name in each}
        for column in outputs:
            result[column] = sum(np.where(w == 0, 0.0, w * each[name][column].to_numpy()) for name, w in shares.items())
        # The last column is `valid`, under whatever name the data leave free.
        valid = [each[name].iloc[:, -1] | (w < 1e-6) for name, w in shares.items()]
        result[result.columns[-1]] = np.all(valid, axis=0)
        return result

    def _weights_at(self, name: str, rows: pd.DataFrame) -> Floats:
        if self._groups is None:
            return np.full(len(rows), self._table["weight"][name])
        setup = self.fits[name]._fitted.setup
        column = self._groups["weight_" if "weight" in setup.by else "weight"]
        weights = column.to_numpy().reshape(len(setup.groups), -1)[:, list(self.fits).index(name)]
        return np.asarray(weights[setup.groups.match(as_table(rows[list(setup.by)]))])

    def _by_name(self) -> Mapping[str, Any]:
        return self.fits

    def _comparison(self) -> Comparison:
        return self

    def _finding(self) -> Finding:
        table, by_group = self._table, self._groups is not None
        shown = table[[column for column in _SHOWN if column in table]].dropna(axis=1, how="all")
        title = f"Best first by {methods.CRITERIA[self.criterion]}" + ", summed over groups" * by_group
        return Finding("comparison", title, shown, self.notes, self._method)

    def summary(self) -> str:
        """The main columns of the table, and the notes, as text."""
        return Printed(as_text(self._finding()))

    def __repr__(self) -> str:
        return str(self.summary())
