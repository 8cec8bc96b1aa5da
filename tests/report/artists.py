"""What a figure shows, as numbers and words."""

import numpy as np


def lines(ax):
    return [line.get_xydata().T for line in ax.lines if line.get_linestyle() != "None"]


def points(ax):
    return [line.get_xydata().T for line in ax.lines if line.get_linestyle() == "None"]


def bars(ax, series=0):
    """(points, 2): the lower and upper ends."""
    return np.array(ax.containers[series].lines[2][-1].get_segments())[:, :, 1]


def legend(figure):
    """Each entry's handle, by its words."""
    found = figure.legends[0] if figure.legends else figure.axes[0].get_legend()
    return {text.get_text(): handle for text, handle in zip(found.get_texts(), found.legend_handles, strict=True)}


def titles(figure):
    return [ax.get_title().replace("\n", ", ") for ax in figure.axes]
