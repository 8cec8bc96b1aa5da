"""Intervals, resampling and goodness of fit for every group of a study at once."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from likelier.api.inference import Inferring
from likelier.fitting.prediction import predict_groups
from likelier.tables import as_table

if TYPE_CHECKING:
    import pandas as pd


class GroupInference(Inferring):
    """Tables begin with the key columns. A group that has no fit keeps its rows, which are blank."""

    def derive(
        self,
        expression: str,
        level: float = 0.95,
        method: str = "profile",
        *,
        at: Mapping[str, float] | None = None,
        n: int = 2000,
        seed: int = 0,
    ) -> pd.DataFrame:
        """As `Fit.derive`, with a row for each group."""
        return self._derived_table(expression, level, method, at, n, seed)

    def robust_se(self, cluster: str | None = None, *, small_sample: bool = False) -> pd.DataFrame:
        """As `Fit.robust_se`, with a row for each group and a column for each parameter."""
        from likelier.report.frames import frame

        errors = zip(self._fitted.setup.names, self._robust_errors(cluster, small_sample), strict=True)
        return frame(self._fitted, self._units, dict(errors))

    def predict(
        self, data: Any = None, *, level: float | None = None, method: str = "auto", effects: str | None = None
    ) -> pd.DataFrame:
        """As `Fit.predict`, each row by its own group's fit. Rows without the key columns are given for every group."""
        table = predict_groups(self._fitted, None if data is None else as_table(data), effects)
        groups = self._fitted.setup.groups
        units = np.asarray(groups.unit_of_group[groups.of_row if data is None else groups.match(table)])
        return self._labelled(self._with_bands(table.to_pandas(), table, units, level, method, effects), data)
