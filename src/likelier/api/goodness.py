"""The result of a test of fit."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from likelier.arrays import Flags, Ints
from likelier.errors import ModelError, call, option
from likelier.fitting.fitted import Fitted
from likelier.fitting.inputs import checked_seed
from likelier.inference.cells import outcomes_of
from likelier.inference.goodness import METHODS, Goodness, default_replicates, goodness
from likelier.inference.options import checked_choice, checked_replicates
from likelier.report.frames import frame
from likelier.report.tables import as_text

if TYPE_CHECKING:
    import pandas as pd


def run_goodness(
    fitted: Fitted, units: Ints, method: str, pool: bool, count: int | None, seed: int, executor: Any
) -> GoodnessOfFit:
    method = checked_choice("method", method, METHODS)
    count = checked_replicates(default_replicates(fitted) if count is None else count, len(units))
    if fitted.integrated:
        raise ModelError(
            "Rows that share a random effect are not independent, as G² and X² need them to be. Look at residuals(), "
            "hold the data against simulate(), or test the model against a fuller one with " + call("lk.lrt") + "."
        )
    if method == "chi2" and not all(map(outcomes_of, fitted.density.observations)):
        raise ModelError(
            "Only binomial, multinomial and Poisson counts have a chi-square test. Use "
            + option("method", "auto", of="gof")
            + "."
        )
    found = goodness(fitted, units, method, bool(pool), count, checked_seed(seed), executor)
    return GoodnessOfFit(fitted, units, found, count)


def _column(name: str, description: str) -> Any:
    def value(self: GoodnessOfFit) -> Any:
        columns = self._columns
        values = columns.get(name, np.full(len(self._units), np.nan))
        if not self._fitted.setup.by:
            single = values[0].item()
            return int(single) if name == "df" and single.is_integer() else single
        return frame(self._fitted, self._units, {name: values}).set_index(list(self._fitted.setup.by)).iloc[:, 0]

    return property(value, doc=description)


@dataclass(frozen=True, eq=False, repr=False)
class GoodnessOfFit:
    """Each statistic is a number, or for a study a Series by group. One that does not apply is NaN."""

    _fitted: Fitted
    _units: Ints
    _found: Goodness
    _count: int

    g2 = _column("g2", "The deviance from the saturated model.")
    g2_p = _column("g2_p", "The p-value of G².")
    x2 = _column("x2", "Pearson's statistic.")
    x2_p = _column("x2_p", "The p-value of X².")
    df = _column("df", "The free cells less the parameters.")
    dispersion = _column("dispersion", "X² / df over the rows as given: above 1 if they vary more than they should.")
    shape = _column("shape", "Anderson and Darling's distance of the quantile residuals from normal.")
    shape_p = _column("shape_p", "The p-value of `shape`.")
    trend = _column("trend", "How far the residuals drift along the predictor where they do so most.")
    trend_p = _column("trend_p", "The p-value of `trend`.")
    p = _column("p", "The p-value to report: G²'s, or trend's for single trials, or twice the least of the other two.")
    method = _column("method", 'Where the p-values come from: "chi2" or "bootstrap".')

    @property
    def _columns(self) -> dict[str, Any]:
        found = self._found
        names = ("g2", "x2", "trend") if found.of_counts else ("shape", "trend")
        columns: dict[str, Any] = {}
        for name, statistic, p in zip(names, found.statistics, found.p, strict=False):
            columns |= {name: statistic, f"{name}_p": p}
        if found.of_counts:
            columns |= {
                "df": found.df,
                "dispersion": found.dispersion,
                "p": np.where(found.single, found.p[-1], found.p[0]),
            }
        else:
            columns["p"] = np.where(np.isnan(found.p[1]), found.p[0], np.minimum(2 * found.p.min(axis=0), 1))
        return columns | {"method": np.where(found.simulated, "bootstrap", "chi2")}

    @property
    def table(self) -> pd.DataFrame:
        """One row, or one for each group."""
        return frame(self._fitted, self._units, self._columns)

    @property
    def notes(self) -> tuple[str, ...]:
        found, notes = self._found, []

        def note(chosen: Flags, text: str) -> None:
            if chosen.any():
                notes.append(
                    f"In {chosen.sum():,} of {len(chosen):,} groups: " + text if self._fitted.setup.by else text
                )

        drawn = f"p comes from {self._count:,} data sets simulated from the fit."
        note(found.sparse & found.simulated, f"Many cells expect fewer than 5, too few for chi-square, so {drawn}")
        note(~found.sparse & found.simulated, drawn)
        note(
            found.sparse & ~found.simulated,
            "Many cells expect fewer than 5, so p from chi-square is not to be trusted.",
        )
        note(
            found.single,
            "Most cells hold a single trial, where G² and X² say little, so p is that of the trend in the residuals.",
        )
        note(
            found.df <= 0,
            "The model has as many parameters as there are free cells, so no degree of freedom is left. "
            "If rows were pooled, " + option("pool", False) + " tests whether they agree.",
        )
        note(found.lost > 0, f"{found.lost.sum():,} replicates could not be refitted, and count as more extreme.")
        note(
            (found.dispersion > 1.25) & (found.dispersion_p < 0.05),
            "The counts vary more than the model allows (see dispersion). If its curve is right they are overdispersed "
            "and its intervals too narrow: use betabinomial or negbinomial, a random effect, or "
            + call("robust_se")
            + ".",
        )
        return tuple(notes)

    def __repr__(self) -> str:
        return as_text("Goodness of fit", self.table, self.notes)
