"""The results of planning."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from likelier.arrays import Floats
from likelier.errors import ModelError, listing
from likelier.planning.recovery import Contest, CrossFitted, Recovered, check_choice
from likelier.report import planning as report
from likelier.report.planning import Summary
from likelier.report.tables import as_text
from likelier.selection.complexity import Penalty
from likelier.selection.criteria import Criterion

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Planned:
    """A table, notes and a figure."""

    _summarise: Callable[[], Summary]

    @cached_property
    def _summary(self) -> Summary:
        return self._summarise()

    @property
    def table(self) -> pd.DataFrame:
        return next(iter(self._summary.tables.values())).copy()

    @property
    def notes(self) -> tuple[str, ...]:
        """Sentences on what was assumed, and on every fit that failed."""
        return self._summary.notes

    def plot(self, kind: str | None = None, *, ax: Axes | None = None) -> Figure:
        """A Matplotlib figure, which you may change further. `ax` is for a figure of one panel."""
        from likelier.report.plots.canvas import Canvas
        from likelier.report.plots.planning import draw

        return draw(Canvas(ax, managed=True), self._summary, kind)

    def __repr__(self) -> str:
        return as_text(*self._summary.parts, self.notes, digits=4)


@dataclass(frozen=True, eq=False, repr=False)
class Complexity(Planned):
    """The penalty of the Fisher information approximation: FIA = penalty − log-likelihood, and less is better.

    `least_trials` is the N below which the penalties of these models are out of order, and no ranking can be trusted.
    """

    _penalties: Mapping[str, Penalty]
    least_trials: float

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


@dataclass(frozen=True, eq=False, repr=False)
class Recovery(Planned):
    """`table` has a row for each parameter; with several methods, for each parameter and method."""

    _found: Mapping[str, Recovered]
    n: int
    trials: float

    @property
    def tradeoffs(self) -> pd.DataFrame:
        """Correlations between the parameters' errors. Near ±1, the data fix a combination far better than either."""
        return self._summary.tables["tradeoffs"].copy()

    @property
    def effects(self) -> pd.DataFrame:
        """For each random effect, how well the groups' own values come back: `rmse`, `r` and `coverage`."""
        if "effects" not in self._summary.tables:
            raise ModelError("The model has no random effects.")
        return self._summary.tables["effects"].copy()

    @property
    def verdicts(self) -> pd.DataFrame:
        """The share of the fits with each verdict, by method."""
        return self._summary.tables["verdicts"].copy()

    @property
    def estimates(self) -> pd.DataFrame:
        """A row for each method, parameter and data set: the truth, the estimate, its interval and the verdict."""
        return report.estimates_table(self._found)


@dataclass(frozen=True, eq=False, repr=False)
class CrossFit(Planned):
    """The parametric bootstrap cross-fit (Wagenmakers, Ratcliff, Gomez and Iverson 2004).

    A difference is the first model's log-likelihood less the second's. Choosing the first above `cut` is right most
    often, in `accuracy` of the data sets. `observed` is the difference in the design's own responses, if it has any.
    `best` is the model on whose side of the cut it lies.
    """

    _found: CrossFitted
    models: tuple[str, str]
    cut: float
    accuracy: float
    observed: float
    best: str | None

    @property
    def differences(self) -> pd.DataFrame:
        """A column for each true model. NaN where a fit failed."""
        return report.differences_table(self._found)


@dataclass(frozen=True, eq=False, repr=False)
class ModelRecovery(Planned):
    """`table` is the confusion matrix. Models that tie share the data set.

    `accuracy` is how often the true model is chosen, over all of them.
    """

    _contest: Contest
    _observed: Floats
    models: tuple[str, ...]
    criterion: Criterion
    n: int
    accuracy: float

    @classmethod
    def _of(cls, found: Contest, observed: Floats) -> ModelRecovery:
        summarise, names = partial(report.model_recovery, found), found.experiment.names
        return cls(summarise, found, observed, names, found.criterion, found.data_sets, found.accuracy)

    @property
    def confusion(self) -> pd.DataFrame:
        """P(chosen | true): a row for each true model."""
        return self._summary.tables["confusion"].copy()

    @property
    def inversion(self) -> pd.DataFrame:
        """P(true | chosen), if the models are equally likely beforehand: a row for each chosen model."""
        return self._summary.tables["inversion"].copy()

    @property
    def errors(self) -> pd.DataFrame:
        """The Monte Carlo standard errors of `confusion`."""
        return self._summary.tables["errors"].copy()

    @property
    def verdicts(self) -> pd.DataFrame:
        """The number of fits with each verdict, by true and fitted model."""
        return self._summary.tables["verdicts"].copy()

    def by(self, criterion: Criterion) -> ModelRecovery:
        """The same fits, judged by another criterion."""
        check_choice(criterion, has_folds=not np.isnan(self._contest.scores.cv).all())
        return self._of(self._contest.by(criterion), self._observed)

    def cross_fit(self, first: str | None = None, second: str | None = None) -> CrossFit:
        """Of two of the models, which need no names if there are only two."""
        pair = self.models if first is None and second is None else (first, second)
        if len(set(pair)) != 2 or not set(pair) <= set(self.models):
            raise ModelError(f"cross_fit takes the names of two of the models, which are {listing(self.models)}.")
        a, b = map(self.models.index, pair)
        found = self._contest.cross_fit(a, b, self._observed)
        summarise = partial(report.cross_fit, found, self._contest.notes)
        return CrossFit(summarise, found, found.models, found.cut, found.accuracy, found.observed, found.best)


@dataclass(frozen=True, eq=False, repr=False)
class Power(Planned):
    """`table` has the `power` and its Monte Carlo `error` at each number of trials or participants, as `over` says.

    `size` is the smallest in the table whose power reaches the target, or None. `interpolated` is where between two
    sizes of the table the power passes the target, and NaN if it does not.
    """

    over: str
    n: int
    target: float
    size: int | None
    interpolated: float


@dataclass(frozen=True, eq=False, repr=False)
class OptimalDesign(Planned):
    """`table` is the design, ready for `lk.simulate` or the other planning calls.

    For one model, `gain` is how many times as many trials the given design would need for the same precision. For
    several, it is the rise in the share of correct choices. `error` is its Monte Carlo error.
    """

    gain: float
    error: float

    @property
    def comparison(self) -> pd.DataFrame:
        """The given design and the optimised one, measured at true values that the search did not use."""
        return self._summary.tables["comparison"].copy()

    @property
    def conditions(self) -> pd.DataFrame:
        """The distinct conditions of both designs, with the trials that each design gives them."""
        return self._summary.tables["conditions"].copy()
