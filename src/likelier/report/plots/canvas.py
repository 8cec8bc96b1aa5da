"""What all figures share: panels, colours that colour-blind readers can tell apart, the legend, and files."""

from __future__ import annotations

import io
import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from likelier.errors import ModelError
from likelier.report.files import PathLike, format_of, writing
from likelier.report.plots.view import View, few_conditions, varying
from likelier.report.text import printable

# The palette of Okabe and Ito. Lines and markers differ too, for print in grey.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#777777")
DASHES = ("-", "--", "-.", ":", (0, (6, 1.5, 1, 1.5, 1, 1.5)))
MARKERS = "os^Dv<>P"
INK, GREY = "#222222", "#C8C8C8"
_LONGEST_LABEL = 60
_MOST_CONDITIONS = 120

Columns = str | Sequence[str] | None


class Panel(NamedTuple):
    """Models of the same rows."""

    title: str
    views: Sequence[View]


def conditions_of(panels: Sequence[Panel], by: Columns, most: int, x: str | None = None) -> list[str]:
    """The columns that set conditions apart: those in `by`, or else predictors other than `x` that make few enough."""
    first = panels[0].views[0]
    if by is None:
        leaders = [panel.views[0] for panel in panels]
        predictors = varying([view for panel in panels for view in panel.views])
        return few_conditions({header: kind for header, kind in predictors.items() if header != x}, leaders, most)
    headers = [first.table.find(name) for name in ([by] if isinstance(by, str) else by)]
    if (count := len(first.conditions(headers))) > _MOST_CONDITIONS:
        raise ModelError(f"by makes {count:,} conditions, and a figure can show {_MOST_CONDITIONS}. Choose fewer.")
    return headers


def plain(text: str) -> str:
    """Users' text, which Matplotlib would otherwise read as maths between dollar signs."""
    text = printable(text).replace("\n", " ")
    return (text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…").replace("$", r"\$")


@dataclass
class Canvas:
    """A figure being drawn. `caption` collects what a reader must be told about it."""

    ax: Axes | None = None
    managed: bool = False
    legend_outside: bool = False
    footnote: str = ""
    axes: list[Axes] = field(default_factory=list)
    caption: list[str] = field(default_factory=list)
    _keys: dict[str, Line2D] = field(default_factory=dict)
    _series: dict[str, int] = field(default_factory=dict)

    @property
    def figure(self) -> Figure:
        figure = self.axes[0].figure.figure
        assert isinstance(figure, Figure)
        return figure

    def panels(self, titles: Sequence[str], share: bool = True, size: tuple[float, float] | None = None) -> list[Axes]:
        count = len(titles)
        if self.ax is not None and count > 1:
            raise ModelError(f"This figure has {count} panels, so it cannot be drawn in one ax. Leave ax out.")
        columns = count if count <= 3 else min(6, math.ceil(math.sqrt(count)))
        rows = math.ceil(count / columns)
        width, height = size or ((5.0, 3.6) if count == 1 else (3.0, 2.6) if columns <= 3 else (2.0, 1.7))
        if self.ax is None:
            margin = 0.5 * (count > 1)
            figure = self._new_figure((width * columns + margin, height * rows + margin))
            grid = list(figure.subplots(rows, columns, sharex=share, sharey=share, squeeze=False).ravel())
            for position in range(count, len(grid)):
                grid[position].remove()
                grid[position - columns].tick_params(labelbottom=True)
        self.axes = grid[:count] if self.ax is None else [self.ax]
        for ax, title in zip(self.axes, titles, strict=True):
            ax.spines[["top", "right"]].set_visible(False)
            ax.tick_params(labelsize=9 if count == 1 else 8)
            if title:
                ax.set_title("\n".join(textwrap.wrap(plain(title), int(13 * width))), fontsize=9)
        return self.axes

    def each_model(
        self, panels: Sequence[Panel], size: tuple[float, float] | None = None
    ) -> list[tuple[Axes, int, View]]:
        """Lays out the panels, and gives every model of each with its place there. The first one draws the data."""
        axes = self.panels([panel.title for panel in panels], size=size)
        return [(ax, *model) for ax, panel in zip(axes, panels, strict=True) for model in enumerate(panel.views)]

    def _new_figure(self, size: tuple[float, float]) -> Figure:
        if not self.managed:
            return Figure(size, layout="constrained")
        import matplotlib.pyplot as plt

        figure = plt.figure(figsize=size, layout="constrained")
        # A notebook shows what a cell returns and also every open figure, which would be twice.
        if "inline" in matplotlib.get_backend():
            plt.close(figure)
        return figure

    def discard(self) -> None:
        """So that pyplot does not show a figure that was never finished."""
        if self.managed and self.axes and self.ax is None:
            import matplotlib.pyplot as plt

            plt.close(self.figure)

    def label(self, x: str, y: str) -> None:
        """One label for all panels. An empty one leaves each its own."""
        if len(self.axes) == 1:
            self.axes[0].set(xlabel=plain(x) or self.axes[0].get_xlabel(), ylabel=plain(y))
        else:
            for put, text in ((self.figure.supxlabel, x), (self.figure.supylabel, y)):
                if text:
                    put(plain(text), fontsize=10)

    def say(self, sentence: str) -> None:
        if sentence not in self.caption:
            self.caption.append(sentence)

    def key(self, label: str, **look: Any) -> None:
        """Add a line to the legend, once."""
        if label not in self._keys:
            self._keys[label] = Line2D([], [], **{"linestyle": "none", **look})

    def data_look(self, series: str = "") -> dict[str, Any]:
        """Markers for the data of a series, such as a condition. With no series they are black."""
        place = self._series.setdefault(series, len(self._series)) if series else 0
        colour = COLOURS[place % len(COLOURS)] if series else INK
        look = {"color": colour, "marker": MARKERS[place % len(MARKERS)], "markersize": 4.5 - (len(self.axes) > 3)}
        self.key(series or "data", **look)
        return look | {"linestyle": "none", "zorder": 3}

    def model_look(self, view: View, place: int, series: str = "") -> dict[str, Any]:
        """A model's line. Its colour tells the series where there are any, and else the model."""
        dashes = DASHES[place % len(DASHES)]
        look = {"color": INK if series else COLOURS[place % len(COLOURS)], "linestyle": dashes, "linewidth": 1.5}
        self.key(view.name, **look)
        return look | ({"color": self.data_look(series)["color"]} if series else {})

    def finish(self) -> Figure:
        if self.footnote:
            self.figure.text(0.995, 0.005, self.footnote.strip(), ha="right", va="bottom", fontsize=8)
        # The data come first, and then the lines.
        keys = dict(sorted(self._keys.items(), key=lambda item: item[1].get_linestyle() != "None"))
        if len(keys) > 1:
            # Matplotlib leaves out a label that begins with an underscore.
            labels = [" " * label.startswith("_") + plain(label) for label in keys]
            entries = (list(keys.values()), labels)
            is_crowded = self.legend_outside or len(self.axes) > 1 or len(labels) > 3 or max(map(len, labels)) > 28
            if self.ax is not None or not is_crowded:
                self.axes[0].legend(*entries, frameon=False, fontsize=9)
            else:
                fitting = int(self.figure.get_figwidth() / (0.7 + 0.07 * max(map(len, labels))))
                columns = max(1, min(len(labels), fitting))
                self.figure.legend(*entries, loc="outside upper center", ncols=columns, frameon=False, fontsize=9)
                self.figure.set_figheight(self.figure.get_figheight() + 0.2 * math.ceil(len(labels) / columns))
        return self.figure


def rendered(figure: Figure, format: str) -> bytes:
    # Journals refuse the Type 3 fonts that Matplotlib embeds by default.
    # An SVG keeps its text as text, so that a browser can supply the letters that Matplotlib's font lacks.
    with matplotlib.rc_context({"pdf.fonttype": 42, "ps.fonttype": 42, "svg.fonttype": "none", "svg.hashsalt": "0"}):
        figure.savefig(stream := io.BytesIO(), format=format, dpi=150 if format == "svg" else 300)
    return stream.getvalue()


def save_figure(figure: Figure, path: PathLike) -> None:
    content = rendered(figure, format_of(path, "figure"))
    with writing(path) as stream:
        stream.write(content)
