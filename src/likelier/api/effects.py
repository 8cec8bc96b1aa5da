"""What a fit, or a study's fits, say about their random effects."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from likelier.arrays import Ints
from likelier.errors import ModelError
from likelier.fitting.fitted import Fitted
from likelier.model.groups import groups_of

if TYPE_CHECKING:
    import pandas as pd

    from likelier.fitting.integrated import Integrated, Integration


def integrated_of(fitted: Fitted) -> Integrated:
    if fitted.integrated is None:
        raise ModelError('The model has no random effects. One is written as "u[subject] ~ normal(0, sd)".')
    return fitted.integrated


def effects_table(fitted: Fitted, units: Ints) -> pd.DataFrame:
    import pandas as pd

    integrated, setup = integrated_of(fitted), fitted.setup
    own, keys = (
        integrated.groups_of(units),
        groups_of(setup.table, (*dict.fromkeys([*setup.by, str(setup.structure.group)]),)),
    )
    numbers = keys.of_row[integrated.first_rows[own]]
    order, names = np.argsort(numbers), integrated.names
    values = np.vstack([integrated.posterior.means, integrated.errors(fitted.covariance)])[:, own[order]]
    return pd.DataFrame(values.T, keys.index(numbers[order]), [*names, *(f"se_{name}" for name in names)])


class FitEffects:
    _fitted: Fitted
    _unit: int

    @property
    def effects(self) -> pd.DataFrame:
        """A row for each group: the mean of each random effect given the group's data, and its error (`se_…`)."""
        return effects_table(self._fitted, np.array([self._unit]))

    @property
    def integration(self) -> Integration | None:
        """How the random effects were integrated out, and with what error. None if the model has none."""
        integrated = self._fitted.integrated
        return None if integrated is None else integrated.of_unit(self._unit)


class StudyEffects:
    _fitted: Fitted

    @property
    def effects(self) -> pd.DataFrame:
        """As `Fit.effects`, indexed by the key columns too."""
        return effects_table(self._fitted, integrated_of(self._fitted).units)

    @property
    def integration(self) -> pd.DataFrame | None:
        """As `Fit.integration`, with a row for each group that has a fit."""
        import pandas as pd

        if (integrated := self._fitted.integrated) is None:
            return None
        groups = self._fitted.setup.groups
        rows: list[Any] = [integrated.of_unit(unit) for unit in integrated.units.tolist()]
        return pd.DataFrame(rows, groups.index(groups.fitted))
