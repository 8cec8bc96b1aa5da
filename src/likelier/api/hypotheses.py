"""Marginal means, and a test across participants."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from likelier.api.inference import Tabled

if TYPE_CHECKING:
    import pandas as pd

    from likelier.report.hypotheses import MarginalMeans


class ByColumn(Tabled):
    def __getitem__(self, column: Any) -> Any:
        """Of the table."""
        return self.table[column]

    def _repr_html_(self) -> str:
        from likelier.report.pages import notebook_html

        return notebook_html(self._found)


@dataclass(frozen=True, eq=False, repr=False)
class Means(ByColumn):
    """Marginal means on the scale of the predictor. Behind a link, `response` has them on the response's scale too."""

    _marginal: MarginalMeans

    def pairs(self, adjust: str = "holm") -> pd.DataFrame:
        """The differences between the means, with intervals and `p`; within each level of `by`, if there is one.

        `adjust` is "holm", "tukey", "bonferroni", "fdr" or "none". The intervals are Tukey's or Bonferroni's.
        """
        return self._marginal.pairs(adjust).table

    def tests(self) -> pd.DataFrame:
        """Whether the means differ at all. With `by`, a row for each of its levels: the simple effects."""
        return self._marginal.tests().table


def _column(name: str, description: str) -> Any:
    def value(self: GroupTest) -> Any:
        column = self._found.table[name]
        return column.copy() if len(column) > 1 else column.tolist()[0]

    return property(value, doc=description)


@dataclass(frozen=True, eq=False, repr=False)
class GroupTest(ByColumn):
    """A test across participants. Each result is a number, or a Series if several pairs of levels were compared."""

    estimate = _column("estimate", "The mean, or the difference of means. By ranks, of medians.")
    se = _column("se", "Its standard error, from the spread of the participants' estimates.")
    lower = _column("lower", "The lower end of its interval.")
    upper = _column("upper", "The upper end of its interval.")
    statistic = _column("statistic", "t, or Wilcoxon's statistic.")
    df = _column("df", "The degrees of freedom of t.")
    p = _column("p", "Two-sided.")
    d = _column("d", "Cohen's d: the estimate in sds of the participants' values.")
    n = _column("n", "The participants that count.")
    left_out = _column("left_out", "Those without an estimate.")
    method = _column("method", '"t", "welch", "signed rank" or "rank sum".')
