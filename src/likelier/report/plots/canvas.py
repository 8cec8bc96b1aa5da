"""What all figures share: panels, colours that colour-blind readers can tell apart, the legend, and files."""

from __future__ import annotations

import io
import math
import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.container import Container
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from likelier.errors import ModelError, named, option
from likelier.report.files import PathLike, format_of, writing
from likelier.report.plots.view import View
from likelier.report.text import printable

# The palette of Okabe and Ito. Lines and markers differ too, for print in grey.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#777777")
DASHES = ("-", "--", "-.", ":", (0, (6, 1.5, 1, 1.5, 1, 1.5)))
MARKERS = "os^Dv<>P"
INK, GREY = "#222222", "#C8C8C8"
_LONGEST_LABEL = 60
# In inches: what a journal's page leaves for panels, and the sizes that a figure may be given.
_PAGE = 6.7
_SIZES = (1, 50)
_IN_WORDS = {"rt": "response time"}


class Panel(NamedTuple):
    """Models of the same rows."""

    title: str
    views: Sequence[View]


def plain(text: str, longest: float = _LONGEST_LABEL) -> str:
    """Users' text, which Matplotlib would otherwise read as maths between dollar signs."""
    text = printable(text).replace("\n", " ")
    return (text if len(text) <= longest else text[: int(longest) - 1] + "…").replace("$", r"\$")


class Style(NamedTuple):
    """What the user sets in any figure. `labels` has words for the names of columns, levels, models and parameters."""

    title: str | None = None
    xlabel: str | None = None
    ylabel: str | None = None
    labels: Mapping[Any, str] | None = None
    size: tuple[float, float] | None = None

    @classmethod
    def taken_from(cls, options: dict[str, Any]) -> Style:
        """Removes its own from the options."""
        style = cls(*(options.pop(name, None) for name in cls._fields))
        if not isinstance(style.labels, Mapping | None):
            example = option("labels", {"t": "Delay (s)"}, of="plot")
            raise ModelError(f"labels is {style.labels!r}. Give words for each name, as in " + example + ".")
        size: Any = style.size
        is_pair = isinstance(size, tuple | list) and len(size) == 2 and all(isinstance(x, Real) for x in size)
        if size is not None and not (is_pair and all(_SIZES[0] <= x <= _SIZES[1] for x in size)):
            inches = f"Give a width and a height of {_SIZES[0]} to {_SIZES[1]} inches."
            raise ModelError(named("plot.size") + f" is {size!r}. {inches}")
        return style._replace(labels={str(name): str(words) for name, words in (style.labels or {}).items()})


@dataclass
class Canvas:
    """A figure being drawn. `caption` collects what a reader must be told about it."""

    ax: Axes | None = None
    managed: bool = False
    legend_outside: bool = False
    footnote: str = ""
    style: Style = field(default_factory=Style)
    axes: list[Axes] = field(default_factory=list)
    caption: list[str] = field(default_factory=list)
    bars: dict[Axes, list[Container]] = field(default_factory=dict)
    _keys: dict[str, Line2D] = field(default_factory=dict)
    _series: dict[str, int] = field(default_factory=dict)

    @property
    def figure(self) -> Figure:
        figure = self.axes[0].figure.figure
        assert isinstance(figure, Figure)
        return figure

    @property
    def labels(self) -> Mapping[str, str]:
        return self.style.labels or {}

    def words(self, text: str) -> str:
        """A name, or a condition such as "set_size = 4, cond = easy", as a reader should see it."""
        if text in self.labels:
            return self.labels[text]
        for separator in (", ", " = ", " < ", " ≤ ", " > "):
            if separator in text:
                return separator.join(map(self.words, text.split(separator)))
        return _IN_WORDS.get(text) or re.sub(r"(?<=[a-zA-Z]{2})_(?=[a-zA-Z]{2})", " ", text)

    def axis(self, text: str) -> str:
        """The same with a capital, unless it begins with a symbol, such as t or pH."""
        words = self.words(text)
        is_word = text not in self.labels and re.match(r"[a-z]{3,}($|[-,]| (?![=<>!]))", words)
        return plain(words[0].upper() + words[1:] if is_word else words)

    def symbol(self, name: str) -> str:
        """A parameter's name stays as the model spells it."""
        return plain(self.labels.get(name, name))

    def panels(
        self, titles: Sequence[str], share: bool = True, size: tuple[float, float] | None = None, period: int = 1
    ) -> list[Axes]:
        """`size` is that of one panel. Conditions that come round every `period` panels line up in columns."""
        count = len(titles)
        if self.ax is not None and count > 1:
            raise ModelError(f"This figure has {count} panels, so it cannot be drawn in one ax. Leave ax out.")
        if self.ax is not None and self.style.size:
            raise ModelError("size is that of a whole figure, so it cannot go with ax. Leave one out.")
        columns = count if count <= 3 else min(5, math.ceil(math.sqrt(count)))
        columns = period * max(1, round(columns / period)) if period <= 6 else columns
        rows, width = math.ceil(count / columns), min(3.0, _PAGE / columns)
        width, height = size or ((5.0, 3.6) if count == 1 else (width, 0.7 * width + 0.45))
        if self.ax is None:
            margin = 0.5 * (count > 1)
            figure = self._new_figure((width * columns + margin, height * rows + margin))
            grid = list(figure.subplots(rows, columns, sharex=share, sharey=share, squeeze=False).ravel())
            for position in range(count, len(grid)):
                grid[position].remove()
                grid[position - columns].tick_params(labelbottom=True)
        self.axes = grid[:count] if self.ax is None else [self.ax]
        font = 8 if columns <= 3 else 7
        for ax, title in zip(self.axes, titles, strict=True):
            ax.spines[["top", "right"]].set_visible(False)
            ax.tick_params(labelsize=9 if count == 1 else font)
            if count > 1:
                for axis in (ax.xaxis, ax.yaxis):
                    axis.set_major_locator(MaxNLocator(5 if columns <= 3 else 3, steps=[1, 2, 5, 10]))
            if title:
                ax.set_title(_broken(plain(self.words(title), 100), int(120 * width / font)), fontsize=font + 0.5)
        return self.axes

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
        self._put_labels(self.axis(x) or None, self.axis(y) or None)

    def _put_labels(self, x: str | None, y: str | None) -> None:
        ax, figure = self.axes[0], self.figure
        setters: Sequence[Any] = (
            (ax.set_xlabel, ax.set_ylabel) if len(self.axes) == 1 else (figure.supxlabel, figure.supylabel)
        )
        for put, text in zip(setters, (x, y), strict=True):
            if text is not None:
                put(text, fontsize=10)

    def say(self, sentence: str) -> None:
        if sentence not in self.caption:
            self.caption.append(sentence)

    def key(self, label: str, **look: Any) -> None:
        """Add a line to the legend, once."""
        if label not in self._keys:
            self._keys[label] = Line2D([], [], **{"linestyle": "none", **look})

    def _place(self, series: str) -> int:
        return self._series.setdefault(series, len(self._series)) if series else 0

    def colour(self, series: str) -> str:
        """That of a series, such as a condition. With no series it is black."""
        return COLOURS[self._place(series) % len(COLOURS)] if series else INK

    def data_look(self, series: str = "") -> dict[str, Any]:
        """Markers for the data of a series."""
        marker = MARKERS[self._place(series) % len(MARKERS)]
        look: dict[str, Any] = {
            "color": self.colour(series),
            "marker": marker,
            "markersize": 4.5 - (len(self.axes) > 2) - 0.5 * (len(self.axes) > 6),
        }
        self._keys[series or "data"] = Line2D([], [], linestyle="none", **look)
        return look | {"linestyle": "none", "zorder": 3}

    def model_look(self, view: View, place: int, series: str = "", **more: Any) -> dict[str, Any]:
        """A model's line. Its colour tells the series where there are any, and else the model."""
        look: dict[str, Any] = {
            "color": INK if series else COLOURS[place % len(COLOURS)],
            "linestyle": DASHES[place % len(DASHES)],
        }
        look |= {"linewidth": 1.5 - 0.4 * (len(self.axes) > 6), **more}
        if series:
            self.key(series, color=self.colour(series), linestyle="-")
        self.key(view.name, **look)
        return look | ({"color": self.colour(series)} if series else {})

    def finish(self) -> Figure:
        figure, style = self.figure, self.style
        title, x, y = (None if text is None else plain(str(text), math.inf) for text in style[:3])
        self._put_labels(x, y)
        if style.size:
            figure.set_size_inches(style.size)
        if footnote := self.footnote.strip():
            figure.text(0.995, 0.005, footnote, ha="right", va="bottom", fontsize=7)
            if self.ax is None:
                # An empty line makes room for it.
                figure.supxlabel(figure.get_supxlabel() + "\n" if figure.get_supxlabel() else " ", fontsize=10)
        title = title and textwrap.fill(title, int(11 * figure.get_figwidth()))
        if legend := self._legend():
            # A figure's own title would be laid over the legend.
            legend.set_title(title or "", FontProperties(size=11))
        elif title:
            (self.axes[0].set_title if self.ax is not None else figure.suptitle)(title, fontsize=11)
        if self.ax is None:
            vars(figure)["caption"] = " ".join([*self.caption, footnote]).strip()
        return figure

    def _legend(self) -> Legend | None:
        """Draws it, and returns it if it stands above the panels."""
        # The data come first, and then the models.
        order = sorted(self._keys, key=lambda label: label != "data" and label not in self._series)
        if len(order) < 2:
            return None
        # Matplotlib leaves out a label that begins with an underscore.
        labels = [" " * words.startswith("_") + plain(words) for words in map(self.words, order)]
        entries, longest = ([self._keys[label] for label in order], labels), max(map(len, labels))
        is_crowded = self.legend_outside or len(self.axes) > 1 or len(labels) > 3 or longest > 28
        if self.ax is not None or not is_crowded:
            self.axes[0].legend(*entries, frameon=False, fontsize=9)
            return None
        width = self.figure.get_figwidth()
        is_one_line = sum(0.6 + 0.068 * len(label) for label in labels) < width
        rows = 1 if is_one_line else math.ceil(len(labels) / max(1, int(width / (0.6 + 0.068 * longest))))
        if not self.style.size:
            self.figure.set_figheight(self.figure.get_figheight() + 0.2 * rows)
        look: dict[str, Any] = {"frameon": False, "fontsize": 8.5, "ncols": math.ceil(len(labels) / rows)}
        return self.figure.legend(*entries, loc="outside upper center", columnspacing=1.2, **look)


def _broken(title: str, width: int) -> str:
    """Into lines, between its conditions where that is enough."""
    parts = [title] if len(title) <= width else re.split(r", | (?=\()", title)
    return "\n".join(textwrap.fill(part, width) for part in parts)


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
