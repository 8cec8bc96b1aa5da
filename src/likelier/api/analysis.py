"""Runs what was asked for on some fits, and gathers the results as findings for the terminal, JSON and the report."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

from likelier.api.comparison import Comparison, compare, lrt
from likelier.api.results import Fit
from likelier.arrays import Floats
from likelier.errors import FitWarning, LikelierError
from likelier.report import methods
from likelier.report.comparison import Ranking
from likelier.report.tables import Finding, flat
from likelier.report.text import first_line

if TYPE_CHECKING:
    import pandas as pd

    from likelier.api.results import Fits

_ENDS = {"bound": "is a bound", "failed": "not found"}


class Requests(NamedTuple):
    """What to compute beyond the fits. `cluster` serves the bootstrap, the robust errors and cross-validation."""

    intervals: str | None = None
    level: float = 0.95
    bootstrap: int | None = None
    resample: str | None = None
    robust: bool = False
    cluster: str | None = None
    gof: bool = False
    derive: Sequence[str] = ()
    at: Mapping[str, float] | None = None
    lrt: bool = False
    criterion: str | None = None
    cv: int | str | None = None
    seed: int = 0


@dataclass
class Analysis:
    """`findings` are by model, and `overall` concern them together. `notes` say what could not be done, and why."""

    fits: Mapping[str, Fit | Fits]
    requests: Requests
    notes: list[str] = field(default_factory=list)
    findings: dict[str, list[Finding]] = field(default_factory=dict)
    overall: list[Finding] = field(default_factory=list)
    comparison: Comparison | None = None
    bootstraps: dict[str, Any] = field(default_factory=dict)

    def estimates(self, name: str) -> pd.DataFrame:
        """With the ends of the intervals, if there are any."""
        fit = self.fits[name]
        intervals = next((one.table for one in self.findings.get(name, ()) if one.key == "intervals"), None)
        return estimates_table(fit, intervals)

    def all_estimates(self) -> pd.DataFrame:
        return stacked({name: flat(self.estimates(name)) for name in self.fits})


def stacked(by_model: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """One below another, after a column that names the model if there are several."""
    import pandas as pd

    if len(by_model) == 1:
        return next(iter(by_model.values()))
    return pd.concat(by_model, names=["model", None]).droplevel(1).reset_index(allow_duplicates=True)


def estimates_table(fit: Fit | Fits, intervals: pd.DataFrame | None = None) -> pd.DataFrame:
    import pandas as pd

    names = list(fit._fitted.setup.names)
    ends = {} if intervals is None else interval_ends(fit, intervals)
    if isinstance(fit, Fit):
        columns: dict[str, Any] = {"estimate": list(fit.params.values()), "se": list(fit.se.values()), **ends}
        notes = [[reason] if (reason := fit.flagged.get(name)) else [] for name in names]
        for side in ("lower", "upper"):
            for own, kind in zip(notes, () if intervals is None else intervals.get(f"{side}_end", ()), strict=False):
                own += [f"{side} end {_ENDS[kind]}"] if kind in _ENDS else []
        columns |= {"note": ["; ".join(own) for own in notes]} if any(notes) else {}
        return pd.DataFrame(columns, pd.Index(names, name="parameter"))
    table, split = fit.table, len(fit.by) + 2 * len(names)
    wide = [pd.DataFrame(x.reshape(len(fit), -1), columns=[f"{side}_{n}" for n in names]) for side, x in ends.items()]
    return pd.concat([table.iloc[:, :split], *wide, table.iloc[:, split:]], axis=1)


def interval_ends(fit: Fit | Fits, intervals: pd.DataFrame) -> dict[str, Floats]:
    return {side: intervals[_own(fit, side)].to_numpy() for side in ("lower", "upper")}


def _own(fit: Fit | Fits, column: str) -> str:
    return column + "_" * (column in fit._fitted.setup.by)


def analyse(
    fits: Mapping[str, Fit | Fits],
    requests: Requests,
    executor: Any = None,
    notes: Sequence[str] = (),
    comparison: Comparison | None = None,
    ranking: Ranking | None = None,
) -> Analysis:
    """`comparison` is one that has been made already, and `ranking` the way to make one if the requests do not say."""
    analysis = Analysis(fits, requests, list(notes), {name: [] for name in fits}, [], comparison)
    steps = [
        (requests.intervals, _intervals),
        (requests.bootstrap is not None, _bootstrap),
        (requests.robust, _robust),
        (requests.gof, _goodness),
        (requests.derive, _derived),
    ]
    with warnings.catch_warnings():
        # Each finding carries its notes.
        warnings.simplefilter("ignore", FitWarning)
        if len(fits) > 1:
            _compare(analysis, ranking, executor)
        if requests.lrt:
            analysis.overall += _ratio_tests(analysis, executor)
        for step in (step for wanted, step in steps if wanted):
            _for_each_model(analysis, step, executor)
    return analysis


def _for_each_model(analysis: Analysis, step: Callable[[Analysis, str, Any], Finding], executor: Any) -> None:
    """What suits only some of the models, as a parameter's name may, is an error only if it suits none."""
    found, errors = {}, {}
    for name in analysis.fits:
        try:
            found[name] = step(analysis, name, executor)
        except LikelierError as error:
            errors[name] = error
    if len(errors) == len(analysis.fits):
        raise next(iter(errors.values()))
    worded = methods.attributed({name: [found[name].method] if name in found else [] for name in analysis.fits})
    for name, finding in found.items():
        analysis.findings[name].append(finding._replace(method=worded[finding.method]))
    analysis.notes += [f"For {name}: " + first_line(error) for name, error in errors.items()]


def _percent(analysis: Analysis) -> str:
    return f"{100 * analysis.requests.level:g}%"


def _intervals(analysis: Analysis, name: str, executor: Any) -> Finding:
    asked, fit = analysis.requests, analysis.fits[name]
    table = fit.confint(asked.level, str(asked.intervals), seed=asked.seed, executor=executor)
    sentence = methods.intervals(asked.level, table.attrs["source"]) * bool(len(table))
    title = f"{_percent(analysis)} {str(asked.intervals).replace('wald', 'Wald')} intervals"
    return Finding("intervals", title, table, tuple(table.attrs.get("notes", ())), sentence)


def _bootstrap(analysis: Analysis, name: str, executor: Any) -> Finding:
    asked = analysis.requests
    cluster = asked.cluster if asked.resample in (None, "cluster") else None
    result = analysis.bootstraps[name] = analysis.fits[name].bootstrap(
        asked.bootstrap or 0, asked.resample, cluster=cluster, seed=asked.seed, executor=executor
    )
    verdicts = ", ".join(f"{count:,} {status}" for status, count in result.counts.items() if count)
    title = f"{result.kind.capitalize()} bootstrap ({verdicts}), with {_percent(analysis)} percentile intervals"
    table = result.confint(asked.level)
    return Finding("bootstrap", title, table, result.notes, methods.bootstrap(asked.level, table.attrs["source"]))


def _robust(analysis: Analysis, name: str, executor: Any) -> Finding:
    import pandas as pd

    cluster, fit = analysis.requests.cluster, analysis.fits[name]
    errors = fit.robust_se(cluster)
    table = (
        errors if isinstance(errors, pd.DataFrame) else pd.Series(dict(errors)).rename_axis("parameter").to_frame("se")
    )
    clustered = f", clustered by {cluster}" if cluster else ""
    sentence = methods.robust(fit._fitted.density.cases(cluster, False).noun) * bool(table.notna().to_numpy().any())
    return Finding("robust_se", f"Robust standard errors{clustered}", table, (), sentence)


def _goodness(analysis: Analysis, name: str, executor: Any) -> Finding:
    result = analysis.fits[name].gof(seed=analysis.requests.seed, executor=executor)
    return Finding("gof", "Goodness of fit", result.table, result.notes, methods.goodness(result._found, result._count))


def _derived(analysis: Analysis, name: str, executor: Any) -> Finding:
    import pandas as pd

    asked, replicates = analysis.requests, analysis.bootstraps.get(name)
    method = asked.intervals or ("profile" if replicates is None else "bootstrap")
    tables = [
        replicates.derive(expression, asked.level, at=asked.at)
        if replicates is not None and method == "bootstrap"
        else analysis.fits[name]._derived_table(expression, asked.level, method, asked.at, 2000, asked.seed)
        for expression in asked.derive
    ]
    notes = tuple(dict.fromkeys(note for table in tables for note in table.attrs["notes"]))
    table = pd.concat(tables, ignore_index=not isinstance(analysis.fits[name], Fit))
    intervals = f"{_percent(analysis)} {method.replace('wald', 'Wald')} intervals"
    sentence = methods.derived(
        asked.level, {x: one.attrs["source"] for x, one in zip(asked.derive, tables, strict=True)}
    )
    return Finding("derived", f"Derived quantities, with {intervals}", table, notes, sentence)


def _compare(analysis: Analysis, ranking: Ranking | None, executor: Any) -> None:
    asked = analysis.requests
    if analysis.comparison is None:
        if ranking is None or asked.cv is not None:
            cluster = asked.cluster if isinstance(asked.cv, int) or asked.cv == "loo" else None
            ranking = Ranking(None, asked.cv, cluster, seed=asked.seed)
        options = ranking._replace(criterion=asked.criterion or ranking.criterion)._asdict()
        try:
            analysis.comparison = compare(analysis.fits, **options, executor=executor)
        except LikelierError as error:
            if asked.criterion or asked.cv is not None:
                raise
            analysis.notes.append("The models were not compared. " + str(error))
            return
    analysis.overall.append(analysis.comparison._finding())


def _ratio_tests(analysis: Analysis, executor: Any) -> Iterator[Finding]:
    """Each model against the next larger."""
    import pandas as pd

    fits, seed = analysis.fits, analysis.requests.seed
    pairs = pairwise(sorted(fits, key=lambda name: fits[name].k))
    tests = {pair: lrt(fits[pair[0]], fits[pair[1]], seed=seed, executor=executor) for pair in pairs}
    rows = [(*pair, test.statistic, test.df, test.p, test.method) for pair, test in tests.items()]
    table = pd.DataFrame(rows, columns=["null", "full", "statistic", "df", "p", "method"])
    notes = tuple(dict.fromkeys(note for test in tests.values() for note in test.notes))
    sentences = [methods.ratio_test(*pair, test._found) for pair, test in tests.items()]
    yield Finding("lrt", "Likelihood-ratio tests", table, notes, " ".join(sentences))
