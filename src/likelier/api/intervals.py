"""Intervals as tables, with what a reader must be told about them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from likelier.arrays import Flags, Ints
from likelier.errors import listing, option
from likelier.fitting.fitted import Fitted
from likelier.fitting.refit import has_rival
from likelier.inference.crossing import ENDS, FAILED
from likelier.inference.cutoffs import cutoffs, has_exact_cutoff, mean_parameters
from likelier.inference.profile import Intervals
from likelier.report import methods
from likelier.report.frames import frame
from likelier.report.tables import as_text
from likelier.report.text import warn

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class Derived:
    """A function of the parameters. `se` is by the delta method, or from the bootstrap if that was the `method`.

    `lower_end` and `upper_end` say how a profile ended, and are None for the other methods.
    """

    expression: str
    level: float
    method: str
    estimate: float
    se: float
    lower: float
    upper: float
    lower_end: str | None
    upper_end: str | None
    notes: tuple[str, ...]

    def __float__(self) -> float:
        return self.estimate

    def __repr__(self) -> str:
        lower, upper = (
            f"{end:.6g}" + (f" ({kind})" if kind in ("bound", "failed") else "")
            for end, kind in ((self.lower, self.lower_end), (self.upper, self.upper_end))
        )
        interval = f"{100 * self.level:g}% {self.method} interval {lower} to {upper}"
        return as_text(f"{self.expression} = {self.estimate:.6g}, {interval}", self.notes)


def interval_table(
    fitted: Fitted,
    units: Ints,
    found: Intervals,
    label: str,
    labels: Sequence[str],
    level: float,
    involved: Sequence[Sequence[int]],
) -> pd.DataFrame:
    """`involved` has the parameters on which each label's value depends.

    `attrs["notes"]` has the sentences that were also given as a warning, and `attrs["source"]` says what was done.
    """
    columns = {"estimate": found.estimate, "se": found.error, "lower": found.ends[0], "upper": found.ends[1]}
    if found.kinds is not None:
        columns["lower_end"], columns["upper_end"] = np.array(ENDS, object)[found.kinds]
    table = frame(fitted, units, columns, label, labels)
    table.attrs["notes"] = notes = () if found.kinds is None else _notes(fitted, units, found, level)
    means = mean_parameters(fitted)
    of_mean = np.array([has_exact_cutoff(means, some) for some in involved], bool)
    failed = 0 if found.kinds is None else int((found.kinds == FAILED).sum())
    table.attrs["source"] = methods.likelihood_source(
        found.kinds is not None, of_mean, label == "quantity", failed, found.fitted is not fitted
    )
    warn(notes)
    return table


def _notes(fitted: Fitted, units: Ints, found: Intervals, level: float) -> tuple[str, ...]:
    def place(chosen: Flags) -> str:
        if not fitted.setup.by:
            return ""
        groups = fitted.setup.groups
        named = listing((f"({groups.describe(group)})" for group in groups.fitted[units[chosen]][:4]), most=4)
        return f" in {chosen.sum():,} group(s), such as {named}"

    notes, best = [], found.fitted
    gain = (fitted.estimates.verdicts.value - best.estimates.verdicts.value)[units]
    if (improved := gain > 0).any():
        values = zip(fitted.setup.names, best.point[:, units[0]], strict=True)
        start = option("start", {name: float(f"{x:.6g}") for name, x in values})
        notes.append(
            f"Profiling found a better optimum{place(improved)}, with a log-likelihood higher by {gain.max():.4g}. "
            "These estimates and intervals are of that one."
            + ("" if fitted.setup.by else " To adopt it, fit with " + start + ".")
        )
    everyone = np.arange(fitted.density.units)
    if (rivalled := has_rival(best, cutoffs(best, everyone, level, []).fall)[units]).any():
        notes.append(
            f"Another optimum fits nearly as well{place(rivalled)}. The intervals reach it, and so may hold values "
            "between the two that fit worse. See optima."
        )
    assert found.kinds is not None
    if (failed := (found.kinds == FAILED).any(axis=0).reshape(len(units), -1).any(axis=1)).any():
        notes.append(
            f"Some ends could not be found{place(failed)}, and are NaN: the fit is no maximum, leaves no degree of "
            "freedom, or could not be followed that far."
        )
    return tuple(notes)
