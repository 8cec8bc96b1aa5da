"""What the results of planning share: a table, notes, and a figure."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from likelier.report.tables import as_text

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from likelier.report.plots.canvas import Canvas


@dataclass(frozen=True, eq=False, repr=False)
class Planned:
    """`notes` are sentences on what was assumed, and on every fit that failed."""

    notes: tuple[str, ...]

    def _tables(self) -> dict[str, pd.DataFrame]:
        """All that the result holds, by name. The first is `table`."""
        raise NotImplementedError

    def _numbers(self) -> dict[str, Any]:
        return {}

    def _parts(self) -> list[pd.DataFrame | str]:
        """What is printed."""
        raise NotImplementedError

    def _draw(self, canvas: Canvas, kind: str | None) -> None:
        raise NotImplementedError

    @property
    def table(self) -> pd.DataFrame:
        return next(iter(self._tables().values())).copy()

    def plot(self, kind: str | None = None, *, ax: Axes | None = None) -> Figure:
        """A Matplotlib figure, which you may change further. `ax` is for a figure of one panel."""
        from likelier.report.plots.canvas import Canvas

        self._draw(canvas := Canvas(ax, managed=True), kind)
        return canvas.finish()

    def __repr__(self) -> str:
        return as_text(*(x if isinstance(x, str) else _briefly(x) for x in self._parts()), self.notes)


def _briefly(table: pd.DataFrame) -> str:
    """Simulation supports no more digits than these."""
    return table.to_string(float_format="{:.4g}".format, na_rep="–", max_rows=60, index=any(table.index.names))


def kind_of(kind: str | None, *kinds: str) -> str:
    from likelier.inference.options import checked_choice

    return kinds[0] if kind is None else checked_choice("kind", kind, kinds)
