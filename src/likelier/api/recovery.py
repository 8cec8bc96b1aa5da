"""Parameter recovery: how well a design gives back the values that produced its data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from likelier.api.models import by_name
from likelier.api.planned import Planned, kind_of
from likelier.api.planning_inputs import checked_data_sets, plan_of
from likelier.arrays import Floats
from likelier.errors import ModelError, call
from likelier.fitting.inputs import generator
from likelier.inference.options import checked_choice, checked_level
from likelier.optimize.verdict import STATUSES
from likelier.planning.recovery import Recovered, Recoverer, accuracy, estimated_by, tradeoffs
from likelier.planning.truth import redrawn_note

if TYPE_CHECKING:
    import pandas as pd

    from likelier.report.plots.canvas import Canvas

# A correlation between errors from which the summary mentions a trade-off.
_STRONG = 0.8


class _Method(NamedTuple):
    names: list[str]
    truth: Floats
    found: Recovered

    @property
    def tradeoffs(self) -> Floats:
        return tradeoffs(self.found.estimate - self.truth)


@dataclass(frozen=True, eq=False, repr=False)
class Recovery(Planned):
    """`table` has a row for each parameter; with several methods, for each parameter and method."""

    n: int
    trials: float
    _methods: Mapping[str, _Method]

    def _by_parameter(self, rows: Mapping[str, Any]) -> pd.DataFrame:
        import pandas as pd

        frames = {x: pd.DataFrame(rows[x], pd.Index(own.names, name="parameter")) for x, own in self._methods.items()}
        if len(frames) == 1:
            return next(iter(frames.values()))
        joined = pd.concat(frames, names=["method"]).swaplevel()
        return joined.iloc[np.argsort(pd.factorize(joined.index.get_level_values(0))[0], kind="stable")]

    @property
    def tradeoffs(self) -> pd.DataFrame:
        """Correlations between the parameters' errors. Near ±1, the data fix a combination far better than either."""
        return self._by_parameter(
            {x: dict(zip(own.names, own.tradeoffs, strict=True)) for x, own in self._methods.items()}
        )

    @property
    def verdicts(self) -> pd.DataFrame:
        """The share of the fits with each verdict, by method."""
        import pandas as pd

        shares = [np.bincount(own.found.status, minlength=len(STATUSES)) / self.n for own in self._methods.values()]
        return pd.DataFrame(shares, pd.Index(list(self._methods), name="method"), list(STATUSES))

    @property
    def estimates(self) -> pd.DataFrame:
        """A row for each method, parameter and data set: the truth, the estimate, its interval and the verdict."""
        import pandas as pd

        frames = [
            pd.DataFrame(
                {"data_set": np.arange(1, self.n + 1), "method": method, "parameter": name, "true": own.truth[index]}
                | {key: x[index] for key, x in zip(("estimate", "se", "lower", "upper"), own.found, strict=False)}
                | {"status": np.array(STATUSES)[own.found.status]}
            )
            for method, own in self._methods.items()
            for index, name in enumerate(own.names)
        ]
        return pd.concat(frames, ignore_index=True)

    def _tables(self) -> dict[str, pd.DataFrame]:
        rows = {x: [accuracy(t, own.found, i) for i, t in enumerate(own.truth)] for x, own in self._methods.items()}
        return {"table": self._by_parameter(rows), "verdicts": self.verdicts, "tradeoffs": self.tradeoffs}

    def _numbers(self) -> dict[str, Any]:
        return {"n": self.n, "trials": self.trials}

    def _parts(self) -> list[pd.DataFrame | str]:
        table = self.table.drop(columns=["median_bias", "coverage_se"]).dropna(axis=1, how="all")
        verdicts = [
            f"Verdicts of {method}: " + ", ".join(f"{100 * x:.3g}% {status}" for status, x in row.items() if x)
            for method, row in self.verdicts.iterrows()
        ]
        return [
            f"Recovery from {self.n:,} simulated data sets of {self.trials:,.0f} trials",
            table,
            "\n".join(verdicts),
        ]

    def _draw(self, canvas: Canvas, kind: str | None) -> None:
        from likelier.report.plots import planning

        if kind_of(kind, "estimates", "tradeoffs") == "estimates":
            planning.draw_estimates(canvas, self.estimates)
        else:
            matrices = {method: (own.names, own.names, own.tradeoffs) for method, own in self._methods.items()}
            planning.draw_matrices(canvas, matrices, "", "correlation of the errors", signed=True)


def recover(
    model: Any,
    design: Any = None,
    truth: Any = None,
    *,
    n: int = 1000,
    method: str | Sequence[str] | None = None,
    intervals: str | None = "profile",
    level: float = 0.95,
    weights: str | None = None,
    seed: int = 0,
    executor: Any = None,
) -> Recovery:
    """Simulate `n` data sets at known values, fit each, and compare the estimates with the truth.

    Parameters
    ----------
    model
        A model's text, or its fit, which then also gives the design and the truth.
    design
        A table of the predictors and the numbers of trials, or a number of rows.
    truth
        By parameter a number, a range `(low, high)`, a list or a SciPy distribution. Or a table, a fit or a bootstrap.
    method
        "mle", "lse", or both in a list, which are then given the same data sets.
    intervals, level
        The intervals whose coverage is measured: "profile", "wald", or None.
    """
    count, level = checked_data_sets(n), checked_level(level)
    intervals = None if intervals is None else checked_choice("intervals", intervals, ("profile", "wald"))
    if len(named := by_name(model)) > 1:
        raise ModelError(
            "recover takes one model. To see whether several can be told apart, use " + call("lk.recover_models") + "."
        )
    plan = plan_of(named, design, weights, seed, executor)
    experiment, fit = plan.experiment, plan.fits[0]
    if not method:
        method = "lse" if experiment.models[0].is_curve or (fit and fit.is_least_squares) else "mle"
    given = method if isinstance(method, list | tuple) else [method]
    methods = tuple(dict.fromkeys(checked_choice("method", x, ("mle", "lse")) for x in given))  # type: ignore[arg-type]
    own = [estimated_by(experiment, x) for x in methods]
    if not all(own):
        raise ModelError("The model has no parameter to recover.")
    source = plan.truth(0, truth, seed)
    points, redrawn = source.draw(experiment.distinct(0), count, generator(seed))
    found = Recoverer(experiment, methods, intervals, level, seed).run(points, executor)
    results = {
        name: _Method([experiment.models[0].names[i] for i in estimated], points[estimated], recovered)
        for name, estimated, recovered in zip(methods, own, found, strict=True)
    }
    notes = [*plan.notes, *source.notes, *redrawn_note(redrawn)]
    notes += [note for name, result in results.items() for note in _notes(name, result, intervals is not None)]
    return Recovery(tuple(notes), count, experiment.trials, results)


def _notes(method: str, own: _Method, has_intervals: bool) -> list[str]:
    notes, count = [], len(own.found.status)
    if lost := int((~np.isfinite(own.found.estimate)).any(axis=0).sum()):
        notes.append(
            f"{lost:,} of {count:,} fits by {method} lack a finite estimate of some parameter. They are counted under "
            "no_estimate, and are not in its bias, sd, rmse or r, which therefore flatter it."
        )
    if has_intervals and (lost := int(np.isnan([own.found.lower, own.found.upper]).any(axis=0).any(axis=0).sum())):
        notes.append(f"{lost:,} fits by {method} lack an interval for some parameter, which counts as not covering.")
    strengths = np.triu(np.nan_to_num(own.tradeoffs), 1)
    first, second = np.unravel_index(np.abs(strengths).argmax(), strengths.shape)
    if abs(strongest := strengths[first, second]) > _STRONG:
        notes.append(f"By {method}, {own.names[first]} and {own.names[second]} trade off: r = {strongest:.2f}.")
    return notes
