"""The methods by which results are drawn, reported, exported and saved. Each imports what it needs when called."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from likelier.api.comparison import Comparison
    from likelier.api.results import Fit, Fits
    from likelier.report.files import PathLike


class Presenting:
    """For `Fit`, `Fits` and `Comparison`."""

    def _by_name(self) -> Mapping[str, Fit | Fits]:
        return {"model": cast("Fit | Fits", self)}

    def _comparison(self) -> Comparison | None:
        return None

    def plot(self, kind: str | None = None, *, ax: Axes | None = None, **options: Any) -> Figure:
        """A Matplotlib figure of the data with the fit, which you may change further.

        Parameters
        ----------
        kind
            By default whichever suits the model of "curve", "means", "calibration", "learning", "distribution" and
            "survival". Also "rt", "roc", "residuals", "probability", "likelihood", "surface", "profile", "bootstrap"
            and, for groups, "estimates".
        ax
            Axes to draw in, for a figure of one panel.
        options
            Those of the kind, such as `x`, `by`, `bins` and `band`; `groups`, the keys of the groups to draw; and
            `response`, for a model that describes several. docs/figures.md lists them.
        """
        from likelier.api.figures import figure_of
        from likelier.report.plots.canvas import Canvas

        canvas = Canvas(ax, managed=True)
        try:
            return figure_of(self._by_name(), kind, canvas, **options).figure
        except BaseException:
            canvas.discard()
            raise

    def report(self, path: PathLike, *, title: str | None = None, **requests: Any) -> None:
        """Write one HTML page with the verdicts, the estimates and their intervals, figures and a methods paragraph.

        `requests` add to it: `gof=True`, `bootstrap=2000`, `derive=["log(2)/w2"]`, `robust=True`, `lrt=True`, and
        `intervals`, `level`, `resample`, `cluster`, `at` and `seed`, as the flags of `likelier fit`.
        """
        from likelier.api.reporting import report

        report(self._by_name(), path, title, requests, self._comparison())

    def export(self, path: PathLike | None = None, *, format: str | None = None, digits: int = 4) -> str:
        """The main table as Markdown, LaTeX or CSV: the estimates, or the comparison. See `lk.export`."""
        from likelier.api.analysis import estimates_table
        from likelier.api.exporting import export

        comparison = self._comparison()
        table = comparison._finding().table if comparison else estimates_table(self._by_name()["model"])
        return export(table, path, format=format, digits=digits)

    def _repr_html_(self) -> str:
        from likelier.api.reporting import displayed

        return displayed(cast("Fit | Fits | Comparison", self))

    def save(self, path: PathLike, *, keep: str | Iterable[str] | None = None) -> None:
        """Write the model, its data and the results as JSON, which `lk.load` and every later release can read.

        The file holds only the columns that were used. `keep` names further ones, as a later `cluster=` or figure may
        need, or is "all".
        """
        from likelier.api.saving import save

        save(self._by_name(), path, self._comparison(), () if keep is None else keep)
