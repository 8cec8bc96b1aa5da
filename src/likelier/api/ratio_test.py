"""Testing a model against a special case of it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from likelier.api.entries import entries_of, left_out_note
from likelier.errors import ModelError, call, option
from likelier.fitting.inputs import checked_seed
from likelier.inference.options import checked_choice, checked_replicates
from likelier.optimize.verdict import STATUSES, UNBOUNDED
from likelier.report.frames import frame
from likelier.report.tables import as_text
from likelier.selection.comparable import Entry, check_comparable, require_same_order
from likelier.selection.nesting import Nesting
from likelier.selection.ratio import METHODS, SHORTFALL, Ratio, Summed, ratio_test, statistics
from likelier.selection.variances import MIXTURE

if TYPE_CHECKING:
    import pandas as pd

_DOUBTS: dict[Nesting | None, str] = {
    Nesting.UNKNOWN: "That holds if the null is the full model at ordinary values of its parameters, which could not "
    "be confirmed. The check needs each row's log-likelihood, with the same constants in both models.",
    Nesting.REGULAR: "That is only approximate where the null's own fit is not ok.",
}


@dataclass(frozen=True, eq=False, repr=False)
class RatioTest:
    """`statistic` is twice the gain in log-likelihood. `method` is "chi2", "F", "chi2 mixture" or "bootstrap".

    For a study these test that the null holds in every group, and `table` has each group's own test.
    """

    statistic: float
    df: int
    p: float
    method: str
    notes: tuple[str, ...]
    _table: pd.DataFrame
    _found: Ratio

    @property
    def table(self) -> pd.DataFrame:
        return self._table.copy()

    def __repr__(self) -> str:
        result = f"statistic = {self.statistic:.6g}, df = {self.df}, p = {self.p:.4g} ({self.method})"
        return as_text(f"Likelihood-ratio test: {result}", self._table if len(self._table) > 1 else "", self.notes)


def lrt(null: Any, full: Any, *, method: str = "auto", n: int = 999, seed: int = 0, executor: Any = None) -> RatioTest:
    """Test whether `full` fits better than its special case `null` by more than chance. Both are results of `lk.fit`.

    Parameters
    ----------
    method
        "auto" uses χ², or F for least squares and normal means, if the null is an ordinary point of the full model.
        For one random effect's sd it uses a mixture of χ².
        Otherwise it simulates `n` data sets from the null and refits both models. "chi2" and "bootstrap" insist.
    """
    method = checked_choice("method", method, METHODS)
    entries = entries_of({"the null": null, "the full model": full})
    in_order, (small, large) = check_comparable(entries), entries.values()
    if method != "chi2":
        require_same_order(in_order, "the test")
    _check_nested(small, large)
    count, df = checked_replicates(n, len(small.units)), large.k - small.k
    found = ratio_test(small, large, method, count, checked_seed(seed), executor)
    simulated = found.simulated | (found.summed is Summed.CALIBRATED and len(found.p) == 1)
    columns = {"statistic": found.statistic, "df": df, "p": found.p}
    table = frame(small.fitted, small.units, columns | {"method": np.where(simulated, "bootstrap", found.theory)})
    used = "bootstrap" if found.simulated.any() or found.summed is Summed.CALIBRATED else found.theory
    notes = (*left_out_note(small), *_notes(found))
    return RatioTest(float(found.statistic.sum()), int(df.sum()), found.overall_p, used, notes, table, found)


def _check_nested(null: Entry, full: Entry) -> None:
    unit = (full.k - null.k).argmin()
    small, large = null.k[unit], full.k[unit]
    if (null.k == full.k).all():
        raise ModelError(
            f"Both models have k = {small}, so neither is a special case of the other. Use " + call("lk.compare") + "."
        )
    if small > large:
        raise ModelError(f"The null has k = {small} and the full model k = {large}. Give the simpler model first.")
    if null.fitted.is_least_squares != full.fitted.is_least_squares:
        raise ModelError("Only one of the models was fitted by least squares. Fit both by the same method.")
    for name, (fitted, units) in (("null", null), ("full model", full)):
        if (status := fitted.estimates.verdicts.status[units].max()) >= UNBOUNDED:
            raise ModelError(f"The {name}'s verdict is {STATUSES[status]}, so it has no maximum to test with.")
    with np.errstate(invalid="ignore"):
        gains = statistics(null, full) / 2
    inexact = sum(fitted.error[units] for fitted, units in (null, full) if fitted.density.is_approximate)
    if (gains < -SHORTFALL - inexact).any():
        groups = full.fitted.setup.groups
        place = f" for {groups.describe(groups.fitted[full.units[gains.argmin()]])}" if full.fitted.setup.by else ""
        raise ModelError(
            f"The full model fits worse than its null{place}, by {-gains.min():.4g} in log-likelihood. Either it does "
            "not contain the null, and "
            + call("lk.compare")
            + " is the tool, or its fit needs a start at the null's estimates."
        )


def _notes(found: Ratio) -> list[str]:
    notes, count = [], found.drawn
    if found.simulated.any() and not count:
        notes.append("The full model fits no better than the null, so p is 1 and nothing was simulated.")
    elif count:
        source = (
            f"p comes from {count:,} data sets simulated from the null, and cannot fall below {1 / (count + 1):.2g}."
        )
        if found.summed is Summed.CALIBRATED:
            source = source.replace("p comes", "a group's own p comes")
        if found.nesting is None:
            notes.append(source)
        elif found.nesting is Nesting.REGULAR:
            notes.append(f"Where the null's own fit is not ok, chi-square does not hold, so {source}")
        else:
            notes.append(f"Chi-square is not used, because {found.nesting.value}. So {source}")
    if found.doubtful:
        notes.append(
            "A Python function cannot be simulated, so p is from chi-square. "
            + _DOUBTS.get(found.nesting, "A null on a boundary, as here, makes that too cautious as a rule.")
        )
    if found.theory == MIXTURE:
        notes.append(
            "An sd of 0 lies on a boundary, so p is from an equal mixture of chi-square "
            "on df and df - 1 degrees of freedom. "
            "With few groups that is cautious, and " + option("method", "bootstrap", of="lrt") + " is closer."
        )
    if found.summed:
        notes.append(found.summed.value)
    if found.lost.any():
        notes.append(f"{found.lost.sum():,} replicates could not be refitted, and count as more extreme than the data.")
    return notes
