"""A posterior's draws: their densities beside the priors, the chains' traces and ranks, and pairs of parameters."""

from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np
from matplotlib.axes import Axes

from likelier.arrays import Floats
from likelier.errors import ModelError, listing, named
from likelier.fitting.fitted import Fitted
from likelier.graph.expr import BY_PARAMETER, symbol
from likelier.graph.walk import evaluate
from likelier.inference.options import positions_of
from likelier.inference.posterior import Centre, summarised
from likelier.report.plots.canvas import COLOURS, INK, Canvas, plain
from likelier.sampling.target import as_one_model

Names = str | Sequence[str] | None
_MOST_PANELS, _MOST_PAIRED, _MOST_POINTS = 20, 6, 2000
_RANK_BINS = 12
# The share of the draws at each end that a histogram leaves out, lest a long tail squeeze the rest into one bar.
_BEYOND = 0.002


def _chosen(canvas: Canvas, fits: Mapping[str, Fitted], names: Names, most: int) -> tuple[Centre, list[int]]:
    (centre,) = fits.values()
    assert isinstance(centre, Centre)
    own = positions_of(centre.setup.variables, names)
    if not own:
        raise ModelError("The model has no parameter to draw.")
    if len(own) > most and names is not None:
        raise ModelError(named("plot.parameters") + f" names {len(own):,}, and there is room for {most}.")
    canvas.footnote += f"The first {most} of {len(own):,} parameters. " * (len(own) > most)
    return centre, own[:most]


def _lone(centre: Centre) -> Centre:
    if centre.setup.by:
        raise ModelError(
            "This figure is of one group's draws. In Python, choose a group by its key: posts[key].plot(…)."
        )
    return centre


def _panels(canvas: Canvas, centre: Centre, own: Sequence[int]) -> list[Axes]:
    axes = canvas.panels([""] * len(own), share=False)
    for ax, index in zip(axes, own, strict=True):
        ax.set_title(canvas.symbol(centre.setup.names[index]), fontsize=9)
    return axes


def _histogram(ax: Axes, draws: Floats) -> Floats:
    """Gives its edges."""
    low, high = np.quantile(draws, [_BEYOND, 1 - _BEYOND])
    margin = 0.15 * (high - low)
    span = max(low - margin, draws.min()), min(high + margin, draws.max())
    counts, edges = np.histogram(draws, int(np.clip(np.sqrt(len(draws)) / 1.5, 10, 80)), span)
    ax.stairs(counts / len(draws) / np.diff(edges), edges, fill=True, color=COLOURS[0], alpha=0.5)
    ax.set_yticks([])
    return np.asarray(edges)


def density(canvas: Canvas, fits: Mapping[str, Fitted], *, parameters: Names = None) -> None:
    centre, own = _chosen(canvas, fits, parameters, _MOST_PANELS)
    if centre.setup.by:
        _by_group(canvas, centre, own)
        return
    margins, value = as_one_model(centre.density.likelihood)[1].margins, symbol("a plotted value", BY_PARAMETER)
    canvas.key("posterior", color=COLOURS[0], alpha=0.5, linestyle="-", linewidth=7)
    canvas.legend_outside = True
    for ax, index in zip(_panels(canvas, centre, own), own, strict=True):
        edges, margin = _histogram(ax, centre.parameters[0, index]), margins[index]
        ax.set_ylim(0, 1.15 * ax.get_ylim()[1])
        ax.spines["left"].set_visible(False)
        ax.set(title="", xlabel=ax.get_title())
        if margin.is_proper:
            grid = np.linspace(edges[0], edges[-1], 200)
            heights = np.exp(-evaluate(margin.loss(value), {value: grid}) - margin.log_mass) + 0 * grid
            ax.plot(grid, heights, color=COLOURS[1], linestyle="--", zorder=3)
            canvas.key("prior", color=COLOURS[1], linestyle="--")
    canvas.label("", "density")
    canvas.say(
        "Bars are the posterior's draws, without the farthest few. A dashed line is the parameter's own prior on the "
        "same scale, before any limit that ties it to others. An improper prior has none."
    )


def _by_group(canvas: Canvas, centre: Centre, own: Sequence[int]) -> None:
    found, groups = summarised(centre.parameters[:, own], 0.95), centre.setup.groups
    for place, ax in enumerate(_panels(canvas, centre, own)):
        ax.vlines(groups.fitted, found["lower"][:, place], found["upper"][:, place], color=COLOURS[0], linewidth=1)
        ax.plot(groups.fitted, found["median"][:, place], "o", color=COLOURS[0], markersize=3)
        ticks = range(0, len(groups), -(-len(groups) // 12))
        words = [plain(", ".join(groups.labels(x)), 16) for x in ticks]
        ax.set_xticks(ticks, words, rotation=90 * (sum(map(len, words)) > 20))
        ax.set_xlim(-0.7, len(groups) - 0.3)
    canvas.label(listing(groups.columns), "")
    canvas.say("Points are each group's posterior median, and lines its central 95% interval.")


def trace(canvas: Canvas, fits: Mapping[str, Fitted], *, parameters: Names = None) -> None:
    centre, own = _chosen(canvas, fits, parameters, _MOST_PANELS)
    draws = _lone(centre).drawn.results.draws[0]
    for ax, index in zip(_panels(canvas, centre, own), own, strict=True):
        ax.set_prop_cycle(color=COLOURS)
        ax.plot(draws[index].T, linewidth=0.4, alpha=0.7, rasterized=True)
    canvas.label("draw", "")
    canvas.say("Each colour is one chain. Chains that have mixed cover the same range throughout.")


def rank(canvas: Canvas, fits: Mapping[str, Fitted], *, parameters: Names = None) -> None:
    centre, own = _chosen(canvas, fits, parameters, _MOST_PANELS)
    draws, edges = _lone(centre).drawn.results.draws[0], np.linspace(0, 1, _RANK_BINS + 1)
    for ax, index in zip(_panels(canvas, centre, own), own, strict=True):
        ranks = draws[index].argsort(axis=None).argsort().reshape(draws[index].shape) / draws[index].size
        shares = np.array([np.histogram(chain, edges)[0] / len(chain) for chain in ranks])
        scale = 0.9 / max(shares.max(), 1.5 / _RANK_BINS)
        for chain, heights in enumerate(shares, 1):
            ax.stairs(chain + scale * heights, edges, baseline=chain, fill=True, color=COLOURS[0], alpha=0.5)
            ax.hlines(chain + scale / _RANK_BINS, 0, 1, color=INK, linewidth=0.5)
        ax.set_yticks(np.arange(len(shares)) + 1.3, map(str, range(1, len(shares) + 1)))
    canvas.label("rank among all draws, as a share", "chain")
    canvas.say("Each chain's draws by their rank among all. If the chains have mixed, the bars stay near the lines.")


def pairs(canvas: Canvas, fits: Mapping[str, Fitted], *, parameters: Names = None) -> None:
    centre, own = _chosen(canvas, fits, parameters, _MOST_PAIRED)
    draws, count = _lone(centre).parameters[0, own], len(own)
    side = min(2.2, 6.4 / count)
    axes = canvas.panels([""] * count**2, share=False, size=(side, side) if count > 1 else None, period=count)
    shown = draws[:, :: -(-centre.count // _MOST_POINTS)]
    for ax, (row, column) in zip(axes, product(range(count), repeat=2), strict=True):
        ax.set_visible(column <= row)
        if column == row:
            _histogram(ax, draws[row])
        elif column < row:
            ax.plot(shown[column], shown[row], ".", color=COLOURS[0], markersize=1.5, alpha=0.3, rasterized=True)
            ax.sharex(axes[column * (count + 1)])
        ax.tick_params(labelbottom=row == count - 1, labelleft=column == 0)
        if row == count - 1:
            ax.set_xlabel(canvas.symbol(centre.setup.names[own[column]]), fontsize=9)
        if column == 0 and row:
            ax.set_ylabel(canvas.symbol(centre.setup.names[own[row]]), fontsize=9)
    canvas.say(f"Points are {shown.shape[1]:,} draws of each pair of parameters, and bars the draws of each one.")
