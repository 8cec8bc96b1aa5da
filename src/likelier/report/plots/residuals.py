"""Residuals along a predictor, and against the normal quantiles that they should follow."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import special

from likelier.arrays import Floats
from likelier.report.plots.bins import Rows, bin_codes, pooled
from likelier.report.plots.canvas import GREY, Canvas, plain

_MOST_POINTS = 4000


def residuals(canvas: Canvas, by_model: Mapping[str, Floats], x_label: str, kind: str) -> None:
    """Each model has a row of places along the horizontal axis and a row of residuals."""
    along, normal = canvas.panels(["", ""], share=False, size=(3.3, 2.8))
    canvas.say(
        f"{kind.capitalize()} residuals, which should scatter evenly about 0 (left) and follow the line (right)."
    )
    for name, found in by_model.items():
        x, values = found[:, np.isfinite(found).all(axis=0)]
        look, is_many = canvas.data_look(name), len(values) > 100
        dots: dict[str, Any] = look | (
            {"markersize": 2, "alpha": 0.3, "markeredgewidth": 0, "rasterized": True} if is_many else {}
        )
        some = np.linspace(0, len(values) - 1, min(len(values), _MOST_POINTS)).astype(np.int64)
        along.plot(x[some], values[some], **dots)
        if is_many:
            rows = Rows(x, values, values, np.ones(len(x)))
            means = pooled(rows, bin_codes(rows, False, 12)[0], False)
            joined: dict[str, Any] = look | {"linestyle": "-", "linewidth": 1}
            along.errorbar(means.x, means.observed, means.errors, **joined)
            canvas.say("The joined points are means of bins, with 95% intervals.")
        if len(some) < len(values):
            canvas.say(f"The dots are {len(some):,} of the {len(values):,} rows.")
        expected = special.ndtri((some + 0.625) / (len(values) + 0.25))
        normal.plot(expected, np.sort(values)[some], **dots)[0].set_alpha(1)
    along.axhline(0, color=GREY, linewidth=1, zorder=0)
    normal.axline((0, 0), slope=1, color=GREY, linewidth=1, zorder=0)
    along.set(xlabel=plain(x_label), ylabel=f"{kind} residual")
    normal.set_xlabel("normal quantile")
