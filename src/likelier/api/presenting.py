"""The methods by which results are drawn, reported, exported and saved. Each imports what it needs when called."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from likelier.api.values import Printed
from likelier.fitting.fitted import Fitted

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from likelier.report.comparison import Compared
    from likelier.report.files import PathLike


def export(table: pd.DataFrame, path: PathLike | None = None, *, format: str | None = None, digits: int = 4) -> str:
    """Any table, such as `fit.confint()`, as text; which is also written to `path`, if there is one.

    `format` is "markdown", "latex" (for the booktabs package), "csv" or "text". By default it follows the end of the
    path, or is Markdown. Numbers get `digits` significant digits, except in CSV, which keeps them all.
    """
    from likelier.report.tables import exported

    return Printed(exported(table, path, format, digits))


class Presenting:
    """For `Fit`, `Fits` and `Comparison`."""

    _compared: Compared | None

    @property
    def _fits(self) -> Mapping[str, Fitted]:
        raise NotImplementedError

    def plot(self, kind: str | None = None, *, ax: Axes | None = None, **options: Any) -> Figure:
        """A Matplotlib figure of the data with the fit, which you may change further.

        Parameters
        ----------
        kind
            By default whichever suits the model of "curve", "means", "calibration", "learning", "distribution",
            "survival" and "roc". Also "rt", "residuals", "probability", "likelihood", "surface", "profile",
            "bootstrap" and, for groups, "estimates".
        ax
            Axes to draw in, for a figure of one panel.
        options
            For any kind `title`, `xlabel`, `ylabel`, `size` in inches, and `labels`, which has words for names, as in
            `{"t": "Delay (s)"}`. Then the kind's own, such as `x`, `by`, `bins` and `band`; `groups`, which is True for
            a panel each, False for their mean, or a list of keys; and `response`. docs/figures.md lists them.

        Returns
        -------
        The figure, whose `caption` says what its points, bars and lines are.
        """
        from likelier.api.inference import Bootstrap
        from likelier.report.plots.canvas import Canvas
        from likelier.report.plots.figures import draw

        if isinstance(replicates := options.get("replicates"), Bootstrap):
            options["replicates"] = replicates._found
        return draw(Canvas(ax, managed=True), self._fits, kind, **options)

    def report(self, path: PathLike, *, title: str | None = None, **requests: Any) -> None:
        """Write one HTML page with the verdicts, the estimates and their intervals, figures and a methods paragraph.

        `requests` add to it: `gof=True`, `bootstrap=2000`, `derive=["log(2)/w2"]`, `robust=True`, `lrt=True`, and
        `intervals`, `level`, `resample`, `cluster`, `at` and `seed`, as the flags of `likelier fit`. `labels` has
        words for the names in its figures, as for `plot`.
        """
        from likelier.report.pages import report

        report(self._fits, self._compared, path, title, requests)

    def export(
        self, path: PathLike | None = None, *, format: str | None = None, digits: int = 4, summary: bool = False
    ) -> str:
        """The main table as Markdown, LaTeX, text or CSV: the estimates, or the comparison. See `lk.export`.

        CSV has every number, and the others are laid out for a paper. With `summary`, a study's table has a row for
        each parameter, with its mean, sd and quartiles over the groups.
        """
        from likelier.report import printed
        from likelier.report.tables import exported, format_for

        format = format_for(path, format)
        if summary:
            table = printed.summary(self._fits)
        elif self._compared:
            table = printed.ranking(self._compared, format)
        else:
            table = printed.estimates(self._fits, {}, format)
        names = () if summary or self._compared else printed.own_names(*self._fits.values())
        return Printed(exported(table, path, format, digits, names))

    def _repr_html_(self) -> str:
        from likelier.report.pages import notebook_html

        return notebook_html(self._compared.finding if self._compared else self._fits["model"])

    def save(self, path: PathLike, *, keep: str | Iterable[str] | None = None) -> None:
        """Write the model, its data and the results as JSON, which `lk.load` and every later release can read.

        The file holds only the columns that were used. `keep` names further ones, as a later `cluster=` or figure may
        need, or is "all".
        """
        from likelier.report.saved import save

        save(self._fits, self._compared, path, () if keep is None else keep)
