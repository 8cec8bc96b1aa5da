"""The result of holding a fit against simulations from it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from likelier.api.inference import Tabled
from likelier.report.checking import CheckResult

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Check(Tabled):
    """A statistic of the data, beside the same statistic of data sets that were simulated from the fit.

    The `table` has a row for each cell: `observed`, the mean of the `simulated`, their band, and the two-sided share
    `p` beyond. `rows` counts the data's rows in the cell, and `used` the simulations in which it had a value.
    """

    _result: CheckResult

    def plot(self, *, ax: Axes | None = None, **style: Any) -> Figure:
        """The data as points on the simulations' band. The first of `by` is the horizontal axis.

        `title`, `xlabel`, `ylabel`, `labels` and `size` are as for `Fit.plot`.
        """
        from likelier.report.plots.canvas import Canvas
        from likelier.report.plots.checks import figure_of_checks

        return figure_of_checks(Canvas(ax, managed=True), {"model": self._result}, **style)
