"""A verdict in the user's words: which parameters, why, and the way out."""

from typing import NamedTuple

import numpy as np

from likelier.errors import listing, option
from likelier.fitting.fitted import Fitted
from likelier.graph.elementary import power
from likelier.graph.expr import DIV, MUL
from likelier.graph.walk import in_order
from likelier.optimize.verdict import BOUNDARY, FAILED, STATUSES, UNBOUNDED, Trouble

_NEAR_OVERFLOW = 1e100
PROFILE_INTERVAL = option("method", "profile", of="confint", words="the profile interval")
REASONS = {
    Trouble.LOWER_BOUND: "at its lower bound",
    Trouble.UPPER_BOUND: "at its upper bound",
    Trouble.EDGE: "on the edge of the valid region",
    Trouble.FLAT: "not identified",
    Trouble.RISING: "runs off to +infinity",
    Trouble.FALLING: "runs off to -infinity",
    Trouble.VANISHING: "shrinks to 0",
    Trouble.SPIKE: "at a spike of the likelihood",
}


class Explanation(NamedTuple):
    """The first note explains the status, unless that is `ok`."""

    status: str
    flagged: dict[str, str]
    notes: tuple[str, ...]


def explain(fitted: Fitted, unit: int) -> Explanation:
    verdicts, names = fitted.estimates.verdicts, fitted.setup.names
    status = int(verdicts.status[unit])
    trouble = dict(zip(names, map(Trouble, verdicts.trouble[:, unit].tolist()), strict=True))
    values = dict(zip(names, fitted.point[:, unit].tolist(), strict=True))

    def having(*kinds: Trouble) -> list[str]:
        return [name for name in names if trouble[name] in kinds]

    notes: list[str] = []
    if status == FAILED:
        notes.append(
            "failed: the likelihood was still rising where the search ended, so this is not known to be a maximum. "
            "Give a start or bounds, centre or rescale the predictors, or try " + option("search", "anneal") + "."
        )
    if status == UNBOUNDED:
        notes.append(_unbounded(fitted, unit, having(Trouble.SPIKE)))
    if runaway := having(Trouble.RISING, Trouble.FALLING, Trouble.VANISHING):
        motions = listing(f"{name} {REASONS[trouble[name]]}" for name in runaway)
        reached = (
            "The numbers outgrew floating point, so the log-likelihood may fall slightly short of that limit."
            if max(abs(values[name]) for name in runaway) > _NEAR_OVERFLOW
            else "The log-likelihood is that limit, and the values shown are only where it was reached."
        )
        notes.append(
            f"diverged: the likelihood keeps rising to a limit as {motions}. {reached} "
            f"Bound or fix {listing(runaway, 'or')}, or use a simpler model."
        )
    if flat := having(Trouble.FLAT):
        notes.append(_unidentified(fitted, unit, flat, values))
    if status < UNBOUNDED:
        notes += _boundary(
            fitted, unit, having(Trouble.LOWER_BOUND, Trouble.UPPER_BOUND, Trouble.EDGE), trouble, values
        )
    if kinked := having(Trouble.KINK):
        notes.append(
            f"The likelihood is no parabola in {listing(kinked)}: the maximum lies on a kink, a step or a flat top. "
            "Curvature gives no standard error there, so use " + PROFILE_INTERVAL + "."
        )
    if not fitted.setup.is_text and status >= BOUNDARY and fitted.loglik[unit] > 0:
        notes.append("Check that the function returns the log-likelihood, and not its negative as for a minimiser.")
    if fitted.is_exact[unit]:
        notes.append("The curve passes through every point, so the log-likelihood is infinite and AIC means nothing.")
    if fitted.estimates.has_spike[unit] and status <= BOUNDARY:
        notes.append(
            "The likelihood also grows without limit where the density collapses onto single rows. "
            "This fit is the best regular maximum."
        )
    if fitted.is_least_squares and fitted.nobs[unit] <= fitted.rank[unit]:
        notes.append("There are no more rows than parameters, so there are no standard errors.")
    if fitted.integrated:
        from likelier.report.effects import effects_notes, failure

        if cause := failure(fitted.integrated, unit, status):
            notes = [cause]
        notes += effects_notes(fitted.integrated, unit, status)
    flagged = {name: REASONS[kind] for name, kind in trouble.items() if kind in REASONS}
    return Explanation(STATUSES[status], flagged, tuple(notes))


def _unbounded(fitted: Fitted, unit: int, spiking: list[str]) -> str:
    return (
        f"unbounded: the likelihood grows without limit as the density collapses onto the data at {listing(spiking)}, "
        "so it has no maximum. Either the model fits some rows exactly, or a shift has reached a response. "
        "Bound the scale or shape away from 0, keep the shift below the data, or fit the curve by least squares."
    )


def _setting(name: str, value: float) -> str:
    base, _, level = name.partition("[")
    keys = ", ".join(f'"{key}"' for key in level[:-1].split(","))
    return f"{base}[{keys}] = {value:.4g}" if level else f'"{name} = {value:.4g}"'


def _references(fitted: Fitted, flat: list[str], values: dict[str, float], count: int) -> list[str]:
    """The first level of each later term, at 0; or at 1 where the terms multiply. Within bounds that may cost fit."""
    density, names = fitted.density, fitted.setup.names
    loose = {density.symbols[names.index(name)] for name in flat}
    neutral = 0.0
    for node in in_order(density.likelihood.roots) if fitted.setup.is_text else ():
        if not loose.isdisjoint(node.args):
            neutral = 1.0 if node.op in (MUL, DIV, power) and loose.issuperset(node.args) else neutral
            loose.add(node)
    firsts = {name.partition("[")[0]: name for name in reversed(flat)}
    chosen = sorted(firsts.values(), key=lambda name: "[" not in name)[: min(count, max(len(firsts) - 1, 1))]
    is_free = (
        fitted.setup.is_text
        and np.isinf([fitted.density.lower, fitted.density.upper])[:, [*map(names.index, flat)]].all()
    )
    return [_setting(name, neutral if is_free else values[name]) for name in reversed(chosen)]


def _unidentified(fitted: Fitted, unit: int, flat: list[str], values: dict[str, float]) -> str:
    last, redundant = flat[-1], int(fitted.density.size - fitted.rank[unit])
    example = _setting(last, values[last])
    if len(flat) > 1 and redundant:
        settings = _references(fitted, flat, values, redundant)
        return (
            f"unidentified: the data fix only a combination of {listing(flat)}, so k leaves out {redundant}. "
            f"Set {'one' if redundant == 1 else redundant} of them as a reference, "
            f"for example {listing(settings)}."
        )
    if len(flat) > 1:
        return (
            f"unidentified: the data fix only a combination of {listing(flat)}. "
            f"Set one or more of them, for example {example}."
        )
    if fitted.density.space.rough[fitted.setup.names.index(last)] and not redundant:
        return (
            f"unidentified: every value of {last} between the neighbouring data points fits equally well. "
            "Its profile interval gives the range."
        )
    return f"unidentified: the likelihood does not change with {last} here. Remove it or set it, for example {example}."


def _boundary(
    fitted: Fitted, unit: int, held: list[str], trouble: dict[str, Trouble], values: dict[str, float]
) -> list[str]:
    if not held:
        return []
    edges = list(fitted.density.edges_met(unit, fitted.point[:, unit]))
    explained = {name for _, involved in edges for name in involved}
    places = [
        f"{name} is {REASONS[trouble[name]]}" + (f", {values[name]:.6g}" if trouble[name] != Trouble.EDGE else "")
        for name in held
        if name not in explained or trouble[name] != Trouble.EDGE
    ]
    if rules := list(dict.fromkeys(rule for rule, involved in edges if not involved.isdisjoint(held))):
        on_edge = [name for name in held if name in explained and trouble[name] == Trouble.EDGE]
        subject = f"{listing(on_edge)} {'is' if len(on_edge) == 1 else 'are'} " if on_edge else "that is "
        places.append(f"{subject}on the edge of the valid region, where {listing(rules)}")
    others = np.isfinite(fitted.covariance[unit].diagonal()).any()
    conditional = " The other errors are conditional on this." if others else ""
    return [
        f"boundary: {'; '.join(places)}. The fit is the maximum, but a standard error would mislead for "
        f"{listing(held)}: use " + PROFILE_INTERVAL + f".{conditional}"
    ]
