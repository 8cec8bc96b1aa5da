"""How flexible a model is on a design."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from likelier.api.models import by_name
from likelier.api.planned import Planned, kind_of
from likelier.api.planning_inputs import checked_share, plan_of
from likelier.errors import ModelError
from likelier.report.text import warn
from likelier.selection.complexity import PRECISION, Penalty, least_trials, penalties_of, penalty_notes

if TYPE_CHECKING:
    import pandas as pd

    from likelier.report.plots.canvas import Canvas


@dataclass(frozen=True, eq=False, repr=False)
class Complexity(Planned):
    """The penalty of the Fisher information approximation: FIA = penalty − log-likelihood, and less is better."""

    _penalties: Mapping[str, Penalty]

    @property
    def _only(self) -> Penalty:
        if len(self._penalties) > 1:
            raise ModelError('There are several models. Read each from the table, as in table["penalty"].')
        return next(iter(self._penalties.values()))

    @property
    def penalty(self) -> float:
        """(k/2) log(N/2π) + log ∫ √det I."""
        return self._only.value

    @property
    def error(self) -> float:
        """The penalty's Monte Carlo standard error."""
        return self._only.error

    @property
    def log_volume(self) -> float:
        """log ∫ √det I, the part that does not change with N."""
        return self._only.log_volume

    @property
    def least_trials(self) -> float:
        """The N below which the penalties of these models are out of order, and no ranking can be trusted."""
        return least_trials(self._penalties)

    def _tables(self) -> dict[str, pd.DataFrame]:
        import pandas as pd

        rows = [(x.value, x.error, x.k, x.nobs, x.log_volume) for x in self._penalties.values()]
        index = pd.Index(list(self._penalties), name="model")
        return {"table": pd.DataFrame(rows, index, ["penalty", "error", "k", "nobs", "log_volume"])}

    def _numbers(self) -> dict[str, Any]:
        return {"least_trials": self.least_trials}

    def _parts(self) -> list[pd.DataFrame | str]:
        table = self.table.rename(columns={"nobs": "N"})
        shown = table.assign(N=table["N"].map("{:.10g}".format)).to_string(float_format="{:.3f}".format)
        return ["Complexity by the Fisher information approximation, in log-likelihood units", shown]

    def _draw(self, canvas: Canvas, kind: str | None) -> None:
        from likelier.report.plots.planning import draw_penalties

        kind_of(kind, "penalty")
        draw_penalties(canvas, self._penalties, self.least_trials)


def complexity(
    model: Any,
    design: Any = None,
    weights: str | None = None,
    *,
    precision: float = PRECISION,
    seed: int = 0,
    executor: Any = None,
) -> Complexity:
    """The minimum description length penalty of a model, over all that its bounds and restrictions allow.

    Parameters
    ----------
    model
        A model's text or its fit; or several, in a list or by name.
    design
        A table of the predictors and the numbers of trials. By default a fit's own.
    weights
        The name of a column of frequencies.
    precision
        The Monte Carlo error to aim for.
    """
    precision = checked_share("precision", precision, PRECISION)
    plan = plan_of(by_name(model), design, weights, seed, executor)
    experiment = plan.experiment
    models = dict(zip(plan.names, experiment.models, strict=True))
    penalties = penalties_of(models, experiment.table, experiment.weights, seed, executor, precision)
    warn(notes := penalty_notes(penalties, precision))
    return Complexity((*plan.notes, *notes), penalties)
