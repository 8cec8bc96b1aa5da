"""A posterior's verdict in words: what went wrong, in which parameters, by how much, and the way out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from likelier.arrays import Floats
from likelier.errors import call, joined, listing, option, spelled
from likelier.inference.posterior import Centre, Split, splits
from likelier.report.text import counted, number
from likelier.report.verdicts import Explanation
from likelier.sampling.sampler import (
    DIVERGENT,
    DRAWS_PER_CASE,
    FAILED,
    HIGHEST_K,
    IMPROPER,
    MULTIMODAL,
    OK,
    STATUSES,
    UNCONVERGED,
)

_MOST_NAMED = 4
# As a share of their range, how far the quartiles of parameters differ that have only swapped their labels.
_ALIKE = 0.1


def statuses(centre: Centre) -> NDArray[Any]:
    """Each group's verdict. One that could not be sampled has failed."""
    return np.array([STATUSES[x] for x in centre.setup.groups.spread(centre.drawn.results.status, FAILED)], object)


def explain(centre: Centre) -> Explanation:
    results, each = centre.drawn.results, statuses(centre)
    status = max(map(STATUSES.index, each))
    if not centre.setup.by:
        return Explanation(STATUSES[status], (_verdict(centre), *_of_modes(centre)))
    sentence = f"ok: the chains agree in every group. {_figures(results.mixing)}"
    if status != OK:
        counts = listing(f"{count:,} {name}" for name, count in Counter(each[each != "ok"]).most_common())
        sentence = f"Of {counted(len(each), 'group')}, {counts}. Each has its reason in " + call(".table") + "."
    mixed = sum(bool(_splits(centre, unit)) for unit in range(len(results.status)))
    aside = f"In {counted(mixed, 'group')} the posterior has several modes, which means mix. See note in "
    return Explanation(STATUSES[status], (sentence, *[aside + call(".table") + "."] * bool(mixed)))


def remarks(centre: Centre) -> NDArray[Any]:
    """Each group's notes, in one line."""
    groups, status = centre.setup.groups, centre.drawn.results.status
    found = np.full(len(groups), "", object)
    for unit, group in enumerate(groups.fitted):
        if status[unit] != OK or _splits(centre, unit):
            found[group] = spelled(joined(" ", explain(centre.of_unit(unit)).notes)).replace("\n", " ")
    for group, cause in groups.causes.items():
        found[group] = "failed: " + spelled(cause()).partition("\n")[0]
    return found


def _figures(mixing: Floats) -> str:
    rhat, sizes = np.fmax.reduce(mixing[..., 0], axis=None), np.fmin.reduce(mixing[..., 1:], axis=None)
    return f"R-hat is at most {rhat:.3f}, and the effective sample size at least {sizes:,.0f}."


def _verdict(centre: Centre) -> str:
    results = centre.drawn.results
    status, more = int(results.status[0]), option("draws", 4 * centre.count)
    if status == OK:
        return f"ok: the chains agree. {_figures(results.mixing)}"
    if status == FAILED:
        return "failed: there are no draws. " + centre.setup.density.why_invalid(0)
    if status == IMPROPER:
        return _improper(centre)
    worst, figures = _worst(centre)
    if status == UNCONVERGED:
        return (
            f"unconverged: the draws do not describe the posterior reliably. {figures} Ask for more, with "
            + more
            + f", or give {worst} a narrower prior."
        )
    if status == DIVERGENT:
        return (
            f"divergent: {100 * results.diverged[0]:.2g}% of the trajectories broke down where the posterior bends "
            f"sharply, so the draws may miss that region. {figures} Give {worst}, and any sd that may be near 0, a "
            "prior that keeps clear of the extremes; or make a step in the model smooth."
        )
    assert status == MULTIMODAL
    return (
        f"multimodal: the posterior has at least {results.modes[0]} separate modes, and the draws may not give each "
        f'its right weight. {figures} Order parameters that can swap places, as in "m1 < m2", or give {worst} '
        "bounds or a prior that leave one mode."
    )


def _worst(centre: Centre) -> tuple[str, str]:
    """The parameter that has mixed least, and a sentence with the figures."""
    results, names = centre.drawn.results, dict(enumerate(centre.setup.names))
    names |= {i: f"{name}[{label}]" for name, own in centre.effect_places.items() for label, i in own.items()}
    rhat, sizes = results.mixing[0, :, 0], results.mixing[0, :, 1:].min(axis=1)
    needed, order = results.draws[0, 0].size / DRAWS_PER_CASE, np.argsort(sizes).tolist()
    worst = names[np.argsort(sizes[: len(centre.point)])[0] if len(centre.point) else 0]
    if np.isnan(sizes).all():
        return worst, "The chains did not move."
    found = f"The effective sample size is {sizes[order[0]]:,.0f} for {names[order[0]]}"
    if short := [names[i] for i in order[1:] if sizes[i] < needed]:
        found += f", and below the {needed:,.0f} needed for {listing(short, most=_MOST_NAMED)} too"
    elif sizes[order[0]] < needed:
        found += f", where {needed:,.0f} are needed"
    found += f"; R-hat is {np.nanmax(rhat):.3f} for {names[int(np.nanargmax(rhat))]}."
    if results.pareto_k[0] > HIGHEST_K:
        found += f" The proposals' weights have a Pareto k of {results.pareto_k[0]:.2f}, above {HIGHEST_K}."
    return worst, found


def _improper(centre: Centre) -> str:
    own = [one for one, x in zip(centre.setup.variables, centre.drawn.results.is_unbounded[0], strict=True) if x]
    return (
        f"improper: the posterior has infinite mass along {listing(one.label for one in own)}, so there are no draws. "
        "Either the data do not rule out the far values of a flat prior, or the likelihood has a spike. Give two "
        f'bounds, or a proper prior that vanishes at any spike, as in "prior {own[0].name} ~ '
        + ('lognormal(0, 1)".' if own[0].support[0] >= 0 else 'normal(0, 10)".')
    )


def _splits(centre: Centre, unit: int) -> list[Split]:
    has_several = centre.has_draws[unit] and centre.drawn.results.modes[unit] > 1
    return splits(centre.parameters[unit]) if has_several else []


def _of_modes(centre: Centre) -> Iterator[str]:
    if not (found := _splits(centre, 0)):
        return
    names, first = centre.setup.names, found[0]
    yield (
        f"The posterior has several modes: {100 * first.share:.0f}% of the draws of {names[first.parameter]} lie below "
        f"{_cut(first)}, apart from the rest. The means, sds and intervals of "
        f"{listing(names[one.parameter] for one in found)} mix the modes, and may describe none. To keep one, add "
        f'"{_restriction(centre, found)}" to the model.'
    )


def _cut(split: Split) -> str:
    """The roundest number in the gap."""
    middle = (split.low + split.high) / 2
    each = (0.0, *(float(number(middle, digits)) for digits in range(1, 18)))
    return number(next(x for x in each if split.low <= x <= split.high), 15)


def _restriction(centre: Centre, found: Sequence[Split]) -> str:
    """An order among parameters that have the same distribution, or else a bound in the gap."""
    names, own = centre.setup.names, [one.parameter for one in found]
    tails = np.quantile(centre.parameters[0, own], [0.05, 0.95], axis=1).T
    for ends, split in zip(tails, found, strict=True):
        alike = np.flatnonzero(np.abs(tails - ends).max(axis=1) < _ALIKE * np.ptp(ends))
        # Labels that swap pull opposite ways, and so do not both lie below the gap more often than by chance.
        below = centre.parameters[0, np.array(own)[alike]] < (split.low + split.high) / 2
        if len(alike) > 1 and below.all(axis=0).mean() < below.mean(axis=1).prod():
            return " < ".join(names[own[i]] for i in alike)
    return f"{names[own[0]]} {'<' if found[0].share > 0.6 else '>'} {_cut(found[0])}"
