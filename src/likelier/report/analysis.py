"""Runs what was asked for on some fits, and gathers the results as findings for the terminal, JSON and the report."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from likelier.errors import FitWarning, LikelierError, message_of, prefixed
from likelier.fitting.fitted import Fitted
from likelier.inference.sandwich import robust_errors
from likelier.model.expressions import texts_of
from likelier.report import checking, hypotheses, methods
from likelier.report.checking import CheckResult
from likelier.report.frames import estimates_table, frame
from likelier.report.inference import Resampled, confint, derive, goodness_of_fit, resampled
from likelier.report.tables import Finding
from likelier.report.text import first_line

if TYPE_CHECKING:
    import pandas as pd

    from likelier.report.comparison import Compared, Ranking
    from likelier.report.plots.canvas import Canvas


# Beyond this many, a report would wait minutes for profiles that nobody asked for.
_MOST_PROFILES = 2000
_MOST_PARAMETERS = 40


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
    tests: bool = False
    means: Sequence[str] = ()
    means_of: str | None = None
    adjust: str = "holm"
    test: Sequence[str] = ()
    between: str | None = None
    within: str | None = None
    values: Sequence[str] = ()
    prediction_intervals: bool = False
    individual: Sequence[str] = ()
    influence: bool | str = False
    check: Any = ()
    check_by: Sequence[str] = ()
    check_statistic: Any = "mean"
    check_bins: Any = None
    simulations: int | None = None
    draws: int | None = None

    def for_report(self, fits: Mapping[str, Fitted]) -> Requests:
        """A report always has intervals."""
        sizes = [fitted.point.shape for fitted in fits.values()]
        is_small = sum(k * units for k, units in sizes) <= _MOST_PROFILES and max(sizes)[0] <= _MOST_PARAMETERS
        return self if self.intervals is not None else self._replace(intervals="auto" if is_small else "wald")


@dataclass
class Analysis:
    """`findings` are by model and key, and `overall` concern the models together. `notes` say what was not done.

    `unabridged` has, by model and key, the findings with a row for each case, of which a reader is shown a few.
    """

    fits: Mapping[str, Fitted]
    requests: Requests
    executor: Any = None
    notes: list[str] = field(default_factory=list)
    compared: Compared | None = None
    findings: dict[str, dict[str, Finding]] = field(default_factory=dict)
    overall: list[Finding] = field(default_factory=list)
    bootstraps: dict[str, Resampled] = field(default_factory=dict)
    checks: dict[str, CheckResult] = field(default_factory=dict)
    unabridged: dict[str, dict[str, Finding]] = field(default_factory=dict)

    def run(self, ranking: Ranking | None = None) -> Analysis:
        """`ranking` is the way to compare the models, if that has not been done and the requests do not say."""
        asked, self.findings = self.requests, {name: {} for name in self.fits}
        steps: list[tuple[Any, Callable[[str], Finding | list[Finding]]]] = [
            (asked.intervals, self._intervals),
            (asked.bootstrap is not None, self._bootstrap),
            (asked.robust, self._robust),
            (asked.gof, lambda name: goodness_of_fit(self.fits[name], seed=asked.seed, executor=self.executor)),
            (asked.derive, self._derived),
            (asked.tests, lambda name: hypotheses.tests(self.fits[name], seed=asked.seed)),
            *((True, partial(self._means, *x)) for x in enumerate(texts_of("means", asked.means))),
            (asked.test, self._across),
            (asked.individual, lambda name: checking.individual(self.fits[name], asked.individual, asked.level)),
            (asked.check, self._check),
            (asked.influence, self._influence),
            (asked.values or asked.prediction_intervals, self._by_row),
        ]
        # Each finding carries its notes.
        with warnings.catch_warnings(action="ignore", category=FitWarning):
            if len(self.fits) > 1:
                self.compared = self.compared or self._compare(ranking)
                self.overall += [self.compared.finding] if self.compared else []
            if asked.lrt:
                self.overall.append(self._ratio_tests())
            for step in (step for wanted, step in steps if wanted):
                self._for_each_model(step)
        return self

    def estimates(self, name: str) -> pd.DataFrame:
        """With the ends of the intervals, if there are any."""
        intervals = self.findings[name].get("intervals")
        return estimates_table(self.fits[name], intervals.table if intervals else None)

    def paragraph(self, order: Sequence[str]) -> str:
        """For a paper's methods section, with the models in this order."""
        findings = [*(one for name in order for one in self.findings[name].values()), *self.overall]
        return " ".join(dict.fromkeys(filter(None, [*methods.fitting(self.fits), *(one.method for one in findings)])))

    def _for_each_model(self, step: Callable[[str], Finding | list[Finding]]) -> None:
        """What suits only some of the models, as a parameter's name may, is an error only if it suits none."""
        found, errors = {}, {}
        for name in self.fits:
            try:
                found[name] = own if isinstance(own := step(name), list) else [own]
            except LikelierError as error:
                errors[name] = error
        if not found:
            raise next(iter(errors.values()))
        worded = methods.attributed({name: [one.method for one in found.get(name, ())] for name in self.fits})
        for name, each in found.items():
            self.findings[name] |= {one.key: one._replace(method=worded[one.method]) for one in each}
        self.notes += [f"For {name}: " + first_line(error) for name, error in errors.items()]

    def _title(self, method: str, table: pd.DataFrame) -> str:
        if method == "auto":
            method = "profile" if {*table.iloc[:, -1]} <= {"profile", "failed"} else "calibrated"
        return f"{100 * self.requests.level:g}% {method.replace('wald', 'Wald')} intervals"

    def _intervals(self, name: str) -> Finding:
        asked, method = self.requests, str(self.requests.intervals)
        table = confint(self.fits[name], asked.level, method, seed=asked.seed, executor=self.executor)
        sentence = methods.intervals(asked.level, table.attrs["source"]) * bool(len(table))
        return Finding("intervals", self._title(method, table), table, table.attrs["notes"], sentence)

    def _bootstrap(self, name: str) -> Finding:
        asked = self.requests
        cluster = asked.cluster if asked.resample in (None, "cluster") else None
        self.bootstraps[name] = resampled(
            self.fits[name], asked.bootstrap or 0, asked.resample, cluster, seed=asked.seed, executor=self.executor
        )
        return self.bootstraps[name].finding(asked.level)

    def _robust(self, name: str) -> Finding:
        cluster, fitted = self.requests.cluster, self.fits[name]
        names, units = fitted.setup.names, np.arange(fitted.density.units)
        errors = robust_errors(fitted, units, cluster, False)
        if fitted.setup.by:
            table = frame(fitted, units, dict(zip(names, errors, strict=True)))
        else:
            table = frame(fitted, units, {"se": errors}, "parameter", names)
        title = "Robust standard errors" + f", clustered by {cluster}" * bool(cluster)
        sentence = methods.robust(fitted.density.cases(cluster, False).noun) * (not np.isnan(errors).all())
        return Finding("robust_se", title, table, (), sentence)

    def _derived(self, name: str) -> Finding:
        import pandas as pd

        asked, fitted, replicates = self.requests, self.fits[name], self.bootstraps.get(name)
        method = asked.intervals or ("auto" if replicates is None or fitted.has_priors else "bootstrap")
        tables = {
            expression: replicates.derive(expression, asked.level, at=asked.at)
            if replicates is not None and method == "bootstrap"
            else derive(fitted, expression, asked.level, method, asked.at, seed=asked.seed)
            for expression in asked.derive
        }
        notes = tuple(dict.fromkeys(note for table in tables.values() for note in table.attrs["notes"]))
        sentence = methods.derived(asked.level, {x: table.attrs["source"] for x, table in tables.items()})
        table = pd.concat(tables.values(), ignore_index=bool(fitted.setup.by))
        return Finding("derived", f"Derived quantities, with {self._title(method, table)}", table, notes, sentence)

    def _means(self, index: int, factors: str, name: str) -> list[Finding]:
        """With their pairs, and within levels their simple effects. Later requests get numbered keys."""
        asked, method = self.requests, self.requests.intervals
        how = (asked.means_of, asked.at, asked.level, method if method in ("profile", "wald") else "auto")
        means = hypotheses.MarginalMeans.of(self.fits[name], factors, None, *how, seed=asked.seed)
        found = [means.means(), means.pairs(asked.adjust)]
        found += (
            [means.tests()]
            if len(means.margins.levels) > means.margins.compared and not means.fitted.has_priors
            else []
        )
        return [one._replace(key=one.key + f"_{index + 1}" * (index > 0)) for one in found]

    def _across(self, name: str) -> Finding:
        import pandas as pd

        asked = self.requests
        how = (asked.between, asked.within, asked.level, "auto", asked.at)
        each = [hypotheses.across_groups(self.fits[name], x, *how) for x in texts_of("test", asked.test)]
        notes, sentence = tuple(dict.fromkeys(x for one in each for x in one.notes)), " ".join(x.method for x in each)
        return each[0]._replace(table=pd.concat(one.table for one in each), notes=notes, method=sentence)

    def _check(self, name: str) -> Finding:
        asked = self.requests
        how = (asked.check_by, asked.check_statistic, asked.check_bins, asked.level, asked.simulations)
        self.checks[name] = checking.check(self.fits[name], asked.check, *how, seed=asked.seed)

        def draw(canvas: Canvas) -> None:
            from likelier.report.plots.checks import draw_checks

            draw_checks(canvas, {name: self.checks[name]})

        return self.checks[name].finding._replace(figure=draw)

    def _influence(self, name: str) -> Finding:
        by, fitted = self.requests.influence, self.fits[name]
        column = None if by is True or (by == "row" and by not in fitted.setup.table.names) else str(by)
        return self._abridged(name, checking.influence(fitted, column, "auto", self.requests.seed, self.executor))

    def _by_row(self, name: str) -> Finding:
        asked = self.requests
        level = asked.level if asked.prediction_intervals else None
        return self._abridged(name, checking.by_row(self.fits[name], asked.values, level, asked.seed))

    def _abridged(self, name: str, finding: Finding) -> Finding:
        self.unabridged.setdefault(name, {})[finding.key] = finding
        return checking.abridged(finding)

    def _compare(self, ranking: Ranking | None) -> Compared | None:
        from likelier.report.comparison import Ranking
        from likelier.report.ranking import ranked
        from likelier.selection.criteria import OF_POSTERIORS

        asked = self.requests
        if ranking is None or asked.cv is not None:
            ranking = Ranking(None, asked.cv, seed=asked.seed)
        criterion = asked.criterion or ranking.criterion
        if ranking.criterion not in (None, criterion) and {criterion, ranking.criterion} & {*OF_POSTERIORS}:
            # Criteria of point estimates share one table. One of posteriors shares its options with no other.
            ranking = Ranking(seed=ranking.seed)
        cluster = asked.cluster if isinstance(asked.cv, int) or "loo" in (asked.cv, asked.criterion) else None
        draws = ranking.draws if asked.draws is None else asked.draws
        ranking = ranking._replace(criterion=criterion, cluster=cluster or ranking.cluster, draws=draws)
        try:
            return ranked(self.fits, ranking, self.executor)
        except LikelierError as error:
            if asked.criterion or asked.cv is not None or asked.draws is not None:
                raise
            self.notes.append("The models were not compared. " + message_of(error))
            return None

    def _ratio_tests(self) -> Finding:
        """Each model against the next larger."""
        import pandas as pd

        from likelier.report.comparison import tested

        fits, seed = self.fits, self.requests.seed
        tests = {}
        for null, full in pairwise(sorted(fits, key=lambda name: fits[name].k.max())):
            with prefixed(f"{null} cannot be tested against {full}. "):
                tests[null, full] = tested(fits[null], fits[full], seed=seed, executor=self.executor)
        rows = [(*pair, test.statistic, test.df, test.p, test.method) for pair, test in tests.items()]
        table = pd.DataFrame(rows, columns=["null", "full", "statistic", "df", "p", "method"])
        notes = tuple(dict.fromkeys(note for test in tests.values() for note in test.notes))
        sentences = [methods.ratio_test(*pair, test.found) for pair, test in tests.items()]
        return Finding("lrt", "Likelihood-ratio tests", table, notes, " ".join(sentences))
