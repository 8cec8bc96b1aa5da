"""Drawing from a posterior, and the results: of one table, and of each of many groups."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, cast, overload

import pandas as pd

from likelier.api.checking import Check
from likelier.api.fitting import setup_of
from likelier.api.groups import ByGroup
from likelier.api.hypotheses import ByColumn
from likelier.api.predicting import OfRows
from likelier.api.results import NoFit
from likelier.api.values import Printed, by_name, design_table, index_of
from likelier.arrays import Floats
from likelier.errors import ModelError
from likelier.inference.posterior import Centre
from likelier.parallel import check_executor
from likelier.report import checking, convergence, frames, posterior
from likelier.report.summary import left_out
from likelier.report.tables import as_text
from likelier.report.text import warn
from likelier.report.verdicts import Explanation
from likelier.sampling.sampler import DRAWS, Drawn, sample_setup
from likelier.tables import as_table

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from likelier.api.functions import Model
    from likelier.report.files import PathLike


class Evidence(NamedTuple):
    """The log of the marginal likelihood, and its Monte Carlo error. For a study, each is a Series by group."""

    value: Any
    error: Any


@dataclass(frozen=True, eq=False, repr=False)
class DerivedDraws:
    """A function of the parameters. `estimate` is its mean, and `above_zero` the probability that it is positive."""

    expression: str
    level: float
    estimate: float
    sd: float
    lower: float
    median: float
    upper: float
    above_zero: float
    draws: Floats
    notes: tuple[str, ...]

    def __float__(self) -> float:
        return self.estimate

    def __repr__(self) -> str:
        interval = f"{100 * self.level:g}% interval {self.lower:.4g} to {self.upper:.4g}"
        line = f"{self.expression} = {self.estimate:.4g}, {interval}, P(> 0) = {self.above_zero:.3f}"
        return as_text(line, self.notes)


@dataclass(frozen=True, eq=False, repr=False)
class MeansOfDraws(ByColumn):
    """Marginal means on the scale of the predictor. Behind a link, `response` has them on the response's scale too."""

    _marginal: posterior.PosteriorMeans

    def pairs(self) -> pd.DataFrame:
        """The differences between the means, with intervals and the probability `above_zero`."""
        return self._marginal.differences().table


@dataclass(frozen=True, eq=False, repr=False)
class Sampled(OfRows):
    """What `Posterior` and `Posteriors` share."""

    _drawn: Drawn
    _count: int | None = None
    _index: pd.Index[Any] | None = None

    @cached_property
    def _fitted(self) -> Centre:  # type: ignore[override]
        return Centre.of(self._drawn, self._count)

    @cached_property
    def _explanation(self) -> Explanation:
        return posterior.explained(self._fitted)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._drawn, self._count, self._index)

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        from likelier.report.posterior_page import notebook_html

        return notebook_html(self._fitted)

    def summary(self) -> str:
        """The verdict, the model and the main table, as text."""
        return Printed(posterior.as_summary(self._fitted, self._explanation))

    @property
    def model(self) -> str:
        """The model's text."""
        return str(self._drawn.setup.model)

    @property
    def notes(self) -> tuple[str, ...]:
        """Sentences that explain a verdict other than ok, or that tell of several modes."""
        return (*self._explanation.notes, *left_out(self._fitted))

    @property
    def draws(self) -> pd.DataFrame:
        """A row for each draw, one chain after another, and a column for each parameter. Effects are in `to_arviz`."""
        return posterior.draws_table(self._fitted)

    @property
    def table(self) -> pd.DataFrame:
        """For each parameter: `mean`, `sd`, `median`, the 95% interval, `rhat`, `ess_bulk` and `ess_tail`."""
        return posterior.main_table(self._fitted)

    @property
    def cov(self) -> pd.DataFrame:
        """The covariance matrix of the draws. Those of groups are one below another, indexed by key too."""
        return frames.covariance_table(self._fitted)

    @property
    def effects(self) -> pd.DataFrame:
        """For each of their groups, the posterior mean of each random effect, and its sd (`se_…`)."""
        return posterior.effects_table(self._fitted)

    def confint(self, level: float = 0.95, *, parameters: str | Sequence[str] | None = None) -> pd.DataFrame:
        """Central credible intervals: a row for each parameter, with its mean as `estimate`, `lower` and `upper`."""
        return posterior.intervals(self._fitted, level, parameters)

    def individual(self, names: str | Sequence[str], level: float = 0.95) -> pd.DataFrame:
        """A row for each group, with the posterior mean of these expressions, and `se_…`, `lower_…` and `upper_…`."""
        found = posterior.individual(self._fitted, names, level)
        warn(found.notes)
        return found.table

    def means(
        self,
        factors: str | Sequence[str],
        *,
        by: str | Sequence[str] | None = None,
        of: str | None = None,
        at: Mapping[str, Any] | None = None,
        level: float = 0.95,
    ) -> MeansOfDraws:
        """The marginal means for the levels of some factors, as `Fit.means` defines them, with their `.pairs()`."""
        marginal = posterior.PosteriorMeans.of(posterior.usable(self._fitted), factors, by, of, at, level)
        return MeansOfDraws(marginal.means(), marginal)

    def predict(
        self,
        data: Any = None,
        *,
        values: str | Sequence[str] | None = None,
        level: float | None = None,
        interval: str = "confidence",
        effects: str | None = None,
        seed: int = 0,
    ) -> pd.DataFrame:
        """As `Fit.predict`, with the posterior mean of each expectation and of each of the `values`.

        With `level`, all of these get a pointwise credible band, which covers a group's own effects too. With
        `interval="prediction"` the band holds a new observation instead. A long table is given evenly spaced draws
        and not all, and `attrs["draws"]` counts them.
        """
        given = None if data is None else as_table(data)
        table = posterior.predictions(self._fitted, given, values, level, interval, effects, seed)
        warn(table.attrs["notes"])
        return self._labelled(table, data)

    def simulate(
        self, data: Any = None, *, n: int | None = None, prior: bool = False, effects: str | None = None, seed: int = 0
    ) -> pd.DataFrame:
        """As `Fit.simulate`, but each data set has its own draw from the posterior, or with `prior` from the prior."""
        centre, effects = posterior.to_simulate_from(self._fitted, prior, effects, seed)
        table = frames.simulations_table(centre, None if data is None else design_table(data), n, effects, seed)
        return self._labelled(table, data) if n is None else table

    def check(
        self,
        what: str | Sequence[str] | Callable[[pd.DataFrame], Any],
        by: str | Sequence[str] | None = None,
        *,
        prior: bool = False,
        statistic: str | float | Sequence[float] | Callable[[Any], float] = "mean",
        bins: int | Sequence[float] | Mapping[str, int | Sequence[float]] | None = None,
        level: float = 0.95,
        n: int | None = None,
        effects: str | None = None,
        seed: int = 0,
    ) -> Check:
        """As `Fit.check`, but each data set has its own draw from the posterior, or with `prior` from the prior.

        An expression that reads parameters, such as a residual, is taken at their medians for the observed data.
        """
        centre, effects = posterior.to_simulate_from(self._fitted, prior, effects, seed)
        result = checking.check(centre, what, by, statistic, bins, level, n, effects, seed)
        return Check(result.finding, result)

    def evidence(self) -> Evidence:
        """The log of the data's probability under the model and its priors, all of which must be proper."""
        found = posterior.evidence(self._fitted)
        warn(found.notes)
        pair = found.table.iloc[:, -2:].to_numpy().T
        if not self._drawn.setup.by:
            return Evidence(*pair[:, 0].tolist())
        return Evidence(*(frames.by_group(self._fitted, *x) for x in zip(Evidence._fields, pair, strict=True)))

    def plot(self, kind: str | None = None, *, ax: Axes | None = None, **options: Any) -> Figure:
        """A Matplotlib figure: by default the data with the model, as for `Fit.plot`, whose options hold here too.

        The kinds "density", "trace", "rank" and "pairs" show the draws, of all or of the named `parameters`. A Python
        function has only these, and "density" by default.
        """
        from likelier.report.plots.canvas import Canvas
        from likelier.report.plots.figures import draw

        kind = "density" if kind is None and not self._drawn.setup.is_text else kind
        return draw(Canvas(ax, managed=True), {"model": posterior.usable(self._fitted)}, kind, **options)

    def report(self, path: PathLike, *, title: str | None = None, **requests: Any) -> None:
        """Write one HTML page with the verdict, the main table, figures and a methods paragraph.

        `requests` add to it, as the flags of `likelier sample` do: `evidence=True`, `derive=["log(2)/w2"]`, `means`,
        `individual`, `check` and their options.
        """
        from likelier.report.posterior_page import report

        report(self._fitted, path, title, requests)

    def save(self, path: PathLike, *, keep: str | Iterable[str] | None = None) -> None:
        """Write the model, its data and all the draws as JSON, for `lk.load`. `keep` is as for `Fit.save`."""
        from likelier.report.saved_draws import save_posterior

        save_posterior(self._fitted, path, () if keep is None else keep)


class Posterior(Sampled):
    """Draws from a model's posterior. It never changes, and holds its own copy of the data."""

    @property
    def status(self) -> str:
        """The verdict: ok, unconverged, divergent, multimodal, improper or failed. The last two have no draws."""
        return self._explanation.status

    @property
    def params(self) -> Mapping[str, float]:
        """The posterior means, by name."""
        return by_name(self._drawn.setup.names, self._fitted.parameters[0].mean(axis=1))

    def derive(self, expression: str, level: float = 0.95, *, at: Mapping[str, float] | None = None) -> DerivedDraws:
        """An expression of the parameters, such as "log(2)/w2", over the draws. The mean of "a > b" is a probability.

        It may use the model's definitions, and columns to which `at` gives a value.
        """
        found, draws = posterior.derived(self._fitted, [expression], level, at)
        warn(found.notes)
        numbers = {str(name): float(x) for name, x in found.table.iloc[0].items()}
        return DerivedDraws(expression, level, **numbers, draws=draws[0, 0], notes=found.notes)

    def to_arviz(self) -> Any:
        """ArviZ's `InferenceData`, with the chains of the parameters and effects, and the observed responses."""
        from likelier.report.inference_data import inference_data

        return inference_data(posterior.usable(self._fitted))


class Posteriors(Sampled, ByGroup[Posterior]):  # type: ignore[misc]
    """The posterior of each group. It maps a group's key to its `Posterior`, and has the results for all at once.

    A table begins with the key columns. A group without draws keeps its rows, which are blank.
    """

    __eq__, __hash__ = object.__eq__, object.__hash__

    def _of_group(self, unit: int, index: pd.Index[Any] | None) -> Posterior:
        return Posterior(self._drawn.of_unit(unit), self._count, index)

    def _without_result(self, cause: str) -> Posterior:
        return cast(Posterior, NoFit(self._drawn.setup.names, cause, Posterior))

    @property
    def status(self) -> pd.Series[Any]:
        """Each group's verdict."""
        return frames.by_group(self._fitted, "status", convergence.statuses(self._fitted))

    @property
    def params(self) -> pd.DataFrame:
        """The posterior means: a row for each group, and a column for each parameter."""
        return frames.by_group_and_parameter(self._fitted, self._fitted.parameters.mean(axis=2).T)

    def derive(self, expression: str, level: float = 0.95, *, at: Mapping[str, float] | None = None) -> pd.DataFrame:
        """As `Posterior.derive`, with a row for each group."""
        found = posterior.derived(self._fitted, [expression], level, at)[0]
        warn(found.notes)
        return found.table

    def to_arviz(self) -> Any:
        """Refused, since each group has chains of its own."""
        raise ModelError("ArviZ takes one posterior. Choose a group by its key, as in posts[key].to_arviz().")


def posterior_of(drawn: Drawn, count: int, index: pd.Index[Any] | None = None) -> Posterior | Posteriors:
    return (Posteriors if drawn.setup.by else Posterior)(drawn, int(count), index)


@overload
def sample(model: str | Model, data: Any, *, by: None = None, **options: Any) -> Posterior: ...
@overload
def sample(model: str | Model, data: Any, *, by: str | Sequence[str], **options: Any) -> Posteriors: ...
def sample(  # type: ignore[misc]
    model: str | Model,
    data: Any,
    *,
    by: str | Sequence[str] | None = None,
    draws: int = DRAWS,
    weights: str | None = None,
    seed: int = 0,
    executor: Any = None,
) -> Posterior | Posteriors:
    """Draw from a model's posterior, or say why the draws cannot be trusted.

    Parameters
    ----------
    model
        Text in the model language, with a statement such as "prior b ~ normal(0, 2.5)" for each parameter. One with
        two bounds is uniform by default, and a catalogue model brings its own priors. Or a `Model.from_function`, with
        such statements as its `priors`.
    data
        A pandas, polars or Arrow table, a mapping of columns, or a file's path. It is never changed.
    by
        A column's name, or several. Each group of rows that agree in them gets a posterior of its own.
    draws
        How many to keep. The chains run on until these are worth a quarter as many independent ones.
    weights
        The name of a column of frequencies.
    seed
        The same seed gives the same draws.
    executor
        A `concurrent.futures` executor or a Dask client, among whose workers the groups are shared.

    Returns
    -------
    A `Posterior`, or with `by` a `Posteriors`. A `FitWarning` tells of any verdict but ok.

    Raises
    ------
    ModelError
        If a parameter has neither a prior nor two bounds. The message proposes one on the data's scale.
    DataError
        If the data do not suit the model, or no parameter values make it valid.

    Examples
    --------
    >>> post = sample("k ~ binomial(n, p); 0 < p < 1", {"k": [7], "n": [10]})
    >>> post.status, round(post.params["p"], 1)
    ('ok', 0.7)
    """
    check_executor(executor)
    setup = setup_of(model, as_table(data), by=by, weights=weights, seed=seed)
    result = posterior_of(sample_setup(setup, draws, executor), draws, index_of(data))
    warn(result.notes[: result._explanation.status != "ok"])
    return result
