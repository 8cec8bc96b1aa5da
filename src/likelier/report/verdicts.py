"""A verdict in the user's words: which parameters, why, and the way out."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from likelier.arrays import Flags, Ints
from likelier.density.base import MOST_BIASED, NOTABLE_ERROR
from likelier.errors import call, listing, named, option, spelled
from likelier.fitting.centring import left_remote
from likelier.fitting.fitted import NEAR_OVERFLOW, Fitted
from likelier.graph.elementary import power
from likelier.graph.expr import DIV, MUL
from likelier.graph.walk import in_order
from likelier.language.structure import Variable
from likelier.model.offsets import Move
from likelier.model.prediction import NEGLIGIBLE_SHARE
from likelier.optimize.search import Sought
from likelier.optimize.verdict import BOUNDARY, FAILED, OK, STATUSES, UNBOUNDED, Trouble
from likelier.tables.spelling import number_label

if TYPE_CHECKING:
    from likelier.fitting.integrated import Integrated

HELD = (Trouble.LOWER_BOUND, Trouble.UPPER_BOUND, Trouble.EDGE)
# Finding the row that no parameters can give takes a search of its own for each group.
_MOST_SEARCHED = 200
_SEE_GROUP = "No parameter values make the model valid. This group's own notes name the row."
_NO_MAXIMUM = "the search ended on a slope, or where floating point gave out"
PROFILE_INTERVAL = option("method", "profile", of="confint", words="the profile interval")
_REASONS: dict[int, str] = {
    Trouble.LOWER_BOUND: "at its lower bound",
    Trouble.UPPER_BOUND: "at its upper bound",
    -Trouble.LOWER_BOUND: "level down to its lower bound",
    -Trouble.UPPER_BOUND: "level up to its upper bound",
    Trouble.EDGE: "on the edge of the valid region",
    Trouble.FLAT: "not identified",
    Trouble.RISING: "runs off to +infinity",
    Trouble.FALLING: "runs off to -infinity",
    Trouble.VANISHING: "shrinks to 0",
    Trouble.SPIKE: "at a spike of the {}",
}
# In standard errors. A 95% interval that is moved by this much still covers 94%.
_NOTABLE_BIAS = 0.25
_HARD_INTEGRANDS = {
    "edge": "The effects reach past the edge of the valid region, where a group's likelihood drops to 0 at once.",
    "test": "An effect enters a test, where a group's likelihood jumps. Make the step smooth, with "
    "logistic((x - k)/width) for x > k.",
    "cliff": "Some group's likelihood has a cliff or several peaks in its effects. This happens when an sd runs off to "
    "infinity, as it does if no group's responses vary. Bound the sd, or use fewer effects.",
}


class Explanation(NamedTuple):
    """`status` is a study's worst. The first of the `sentences` says what it means."""

    status: str
    sentences: tuple[str, ...]

    @property
    def notes(self) -> tuple[str, ...]:
        """Without the sentence that all is ok."""
        return self.sentences[self.status == "ok" :]


def explain(fitted: Fitted) -> Explanation:
    status, by = int(_status_codes(fitted).max()), bool(fitted.setup.by)
    peak = "a mode of the posterior" if fitted.has_priors else "a maximum of the likelihood"
    sentences = [f"ok: {peak}{' in every group' * by}."] * (status == OK)
    if not by:
        sentences += _notes(fitted, status)
    elif status != OK:
        sentences.append(_counts_of_groups(fitted))
    if fitted.density.is_rough:
        sentences.append(_roughness(float(fitted.error.max())))
    sentences += _jumps(fitted) + _poles(fitted)
    if by and (count := int(_has(fitted, Sought.CUT_SHORT).sum())):
        sentences.append(
            f"The search was cut short in {count:,} of the groups, as note says in " + call(".table") + "."
        )
    return Explanation(STATUSES[status], tuple(sentences))


def _poles(fitted: Fitted) -> list[str]:
    """Of infinite priors that the search has kept away from."""
    if not (priors := fitted.density.priors) or fitted.at_poles.any():
        return []
    names = dict.fromkeys(one.name for one in compress(fitted.setup.variables, priors.has_pole))
    return [
        f"The prior of {listing(names)} is infinite at an end of its range. So is the posterior, unless the data rule "
        "that end out, and the estimates are then the best regular mode."
    ] * bool(names)


def _roughness(noise: float) -> str:
    note = (
        f"The function is rough: near the maximum its values stray by about {noise:.1g} from a smooth surface. The "
        "log-likelihood, estimates, errors and intervals are those of that surface."
    )
    return note + (noise > NOTABLE_ERROR) * (
        " If it simulates, the draws may also shift the whole surface, by more than that: fit again with other draws "
        "to see how much, or use more of them. If it calls a solver, tighten the tolerance."
    )


def _jumps(fitted: Fitted) -> list[str]:
    """In the largest group that has a maximum. The note on a notable roughness gives the same advice."""
    density, units = fitted.density, np.flatnonzero(fitted.estimates.verdicts.status <= BOUNDARY)
    if not len(units) or (density.is_rough and fitted.error.max() > NOTABLE_ERROR):
        return []
    unit = int(units[density.trials[units].argmax()])
    if not (jump := density.jump_near(unit, fitted.point[:, unit], fitted.covariance[unit])):
        return []
    return [
        f"The function jumps near the maximum, by as much as a move of {float(f'{jump:.1g}'):g} standard errors would "
        "change it. If it calls a solver, the tolerance is too loose, and the estimates may be off by several times "
        "that: tighten it and fit again."
    ]


def flagged(fitted: Fitted) -> dict[str, str]:
    """The parameters that the verdict of a single fit concerns, each with its reason."""
    return _reasons(fitted, _kinds(fitted)[:, 0].tolist())


def _kinds(fitted: Fitted) -> Ints:
    """The trouble, negated where a rough function has levelled off and the estimate is short of its bound."""
    trouble, density = fitted.estimates.verdicts.trouble, fitted.density
    if not density.is_rough:
        return trouble
    is_low, is_high = trouble == Trouble.LOWER_BOUND, trouble == Trouble.UPPER_BOUND
    is_short = (is_low & (fitted.point > density.lower)) | (is_high & (fitted.point < density.upper))
    return np.where(is_short, -trouble, trouble)


def _reasons(fitted: Fitted, trouble: Sequence[int]) -> dict[str, str]:
    kinds = zip(fitted.setup.names, trouble, strict=True)
    return {name: _REASONS[kind].format(fitted.maximised) for name, kind in kinds if kind in _REASONS}


def _status_codes(fitted: Fitted) -> Ints:
    return np.asarray(fitted.setup.groups.spread(fitted.estimates.verdicts.status, FAILED))


def _has(fitted: Fitted, flag: Sought) -> Flags:
    sought = fitted.estimates.sought
    return np.zeros(fitted.density.units, bool) if sought is None else (sought & flag) != 0


def _why_failed(fitted: Fitted, unit: int) -> str:
    verdicts = fitted.estimates.verdicts
    return fitted.density.why_failed(unit, verdicts.runs.point[:, unit], verdicts.trouble[:, unit])


def statuses(fitted: Fitted) -> NDArray[Any]:
    """Each group's verdict. One that has no fit has failed."""
    return np.array(STATUSES, object)[_status_codes(fitted)]


def determined(fitted: Fitted) -> Flags:
    """(parameters, units): whether the data give an estimate."""
    verdicts = fitted.estimates.verdicts
    return (verdicts.status < UNBOUNDED) & (verdicts.trouble < Trouble.FLAT)


def remarks(fitted: Fitted) -> NDArray[Any]:
    """For each group, a line on what its verdict concerns, or on why it has no fit. Empty if it is ok."""
    setup, verdicts = fitted.setup, fitted.estimates.verdicts
    by_unit = np.full(len(verdicts.status), "", object)
    troubled = np.flatnonzero(verdicts.status != OK)
    # Many groups share few patterns, so each pattern is worded once.
    patterns, which = np.unique(_kinds(fitted)[:, troubled].T, axis=0, return_inverse=True)
    worded = ["; ".join(map(" ".join, _reasons(fitted, row).items())) for row in patterns.tolist()]
    by_unit[troubled] = np.array(worded, object)[which.ravel()]
    for unit in np.flatnonzero(verdicts.status == FAILED).tolist():
        by_unit[unit] = _why_failed(fitted, unit).partition(". ")[0] or _NO_MAXIMUM
    by_unit[_has(fitted, Sought.OUT_OF_RANGE)] = "floating point cannot represent the estimates: centre the predictors"
    by_unit[_has(fitted, Sought.UNCENTRED)] = "a predictor lies too far from 0: centre it"
    short = _has(fitted, Sought.CUT_SHORT)
    by_unit[short] = [f"{note}{'; ' * bool(note)}the search was cut short" for note in by_unit[short]]
    by_group = np.asarray(setup.groups.spread(by_unit, ""))
    unexplained = set(setup.invalid[_MOST_SEARCHED:])
    for group, cause in setup.groups.causes.items():
        by_group[group] = _SEE_GROUP if group in unexplained else spelled(cause()).replace("\n", " ")
    return by_group


def _counts_of_groups(fitted: Fitted) -> str:
    """The count of each verdict, with the first group that has no fit."""
    groups, counts = fitted.setup.groups, np.bincount(_status_codes(fitted))
    each = listing(f"{count:,} {status}" for status, count in zip(STATUSES, counts, strict=False) if count)
    note = f"Verdicts of the {len(groups):,} groups: {each}. "
    note += "In " + call(".table") + ", status and note say which, and why."
    if causes := groups.causes:
        which, such_as = ("One group", ":") if len(causes) == 1 else (f"{len(causes):,} groups", ", such as")
        note += f" {which} could not be fitted{such_as} {groups.describe(min(causes))}. " + causes[min(causes)]()
    return note


def _notes(fitted: Fitted, status: int) -> list[str]:
    """Of a single fit. The first explains the status, unless that is ok."""
    names, what = fitted.setup.names, fitted.maximised
    trouble = dict(zip(names, map(Trouble, fitted.estimates.verdicts.trouble[:, 0].tolist()), strict=True))
    values = dict(zip(names, fitted.point[:, 0].tolist(), strict=True))

    def having(*kinds: Trouble) -> list[str]:
        return [name for name in names if trouble[name] in kinds]

    notes: list[str] = []
    if status == FAILED and (cause := _why_failed(fitted, 0)):
        return [f"failed: {cause}."]
    if _has(fitted, Sought.UNCENTRED)[0]:
        advice = _how_to_centre(fitted, left_remote(fitted.setup.density))
        notes.append(f"failed: a predictor lies so far from 0 that rounding hides the likelihood's shape. {advice}")
    elif fitted.centred:
        notes += _beyond_floating_point(fitted, status)
    if status == FAILED and not notes:
        notes.append(
            f"failed: {_NO_MAXIMUM}, so this is not known to be a maximum. An estimate that is extreme, or nearly "
            "equal to another, may be on its way to a limit: bound it. Otherwise give a start, centre or rescale the "
            "predictors, or try " + option("search", "anneal") + "."
        )
    if poles := [*compress(names, fitted.at_poles[:, 0])]:
        notes.append(
            f"unbounded: the prior of {listing(poles)} is infinite at an end of its range, and so is the posterior, "
            "which has no mode. Use a prior that is finite there, such as a beta or gamma with shapes of 1 or more."
        )
    elif status == UNBOUNDED:
        notes.append(
            f"unbounded: the {what} grows without limit as the density collapses onto the data at "
            f"{listing(having(Trouble.SPIKE))}, so it has no maximum. Either the model fits some rows exactly, or a "
            "shift has reached a response. Bound the scale or shape away from 0, keep the shift below the data, or "
            "fit the curve by least squares."
        )
    if runaway := having(Trouble.RISING, Trouble.FALLING, Trouble.VANISHING):
        motions = listing(f"{name} {_REASONS[trouble[name]]}" for name in runaway)
        reached = (
            "The numbers outgrew floating point, so the log-likelihood may fall slightly short of that limit."
            if any(not 1 / NEAR_OVERFLOW < abs(values[name]) < NEAR_OVERFLOW for name in runaway)
            else "The log-likelihood is that limit, and the values shown are only where it was reached."
        )
        notes.append(
            f"diverged: the {what} keeps rising to a limit as {motions}. {reached} "
            f"Bound or fix {listing(runaway, 'or')}, or use a simpler model."
            + " A prior would also hold it."
            * fitted.has_priors
        )
    if flat := having(Trouble.FLAT):
        notes.append(_unidentified(fitted, flat))
    if status < UNBOUNDED and (held := having(*HELD)):
        notes.append(_boundary(fitted, held, trouble))
    if (kinked := having(Trouble.KINK)) and fitted.density.is_rough:
        notes.append(
            f"The profile bears out no standard error for {listing(kinked)}: the function's noise hides so small a "
            "fall, or the likelihood is no parabola across the stretch that it takes to average the noise out. Use "
            + PROFILE_INTERVAL
            + ", or lessen the noise: a simulation may have too few draws, or a solver too loose a tolerance."
        )
    elif kinked:
        notes.append(
            f"The {what} is no parabola in {listing(kinked)}: the maximum lies on a kink, a step or a flat top. "
            "Curvature gives no standard error there, so use " + PROFILE_INTERVAL + "."
        )
    if not fitted.density.has_formula and status >= BOUNDARY and fitted.loglik[0] > 0:
        notes.append("Check that the function returns the log-likelihood, and not its negative as for a minimiser.")
    if fitted.is_exact[0]:
        notes.append("The curve passes through every point, so the log-likelihood is infinite and AIC means nothing.")
    if fitted.estimates.has_spike[0] and status <= BOUNDARY:
        notes.append(
            f"The {what} also grows without limit where the density collapses onto single rows. "
            "This fit is the best regular maximum."
        )
    if _has(fitted, Sought.CUT_SHORT)[0]:
        notes.append(
            "The search was cut short by its budget before other starts had confirmed this maximum, so a higher one "
            "may exist. Try another " + named("seed") + ", or give a start or bounds."
        )
    if fitted.is_least_squares and not fitted.is_gauss_newton[0]:
        notes.append(
            "The curve is far from straight in its parameters here, as where two rates are equal. So the standard "
            "errors come from the full Hessian, and not from its Gauss–Newton approximation."
        )
    if fitted.is_least_squares and fitted.nobs[0] <= fitted.rank[0]:
        notes.append("There are no more rows than parameters, so there are no standard errors.")
    if fitted.integrated:
        biases = _biases(fitted, fitted.integrated) if status <= BOUNDARY else []
        return _with_integration(fitted.integrated, status, notes) + biases
    return notes


def _how_to_centre(fitted: Fitted, moves: list[Move]) -> str:
    columns = fitted.setup.density.sample.columns
    examples = listing(
        f"{move.column.name} {'/' if move.in_logs else '-'} {number_label(np.nanmin(columns[move.column]))}"
        for move in moves
    )
    return f"Centre the predictors{', for example as ' * bool(moves)}{examples}."


def _beyond_floating_point(fitted: Fitted, status: int) -> list[str]:
    """Of estimates, or else of variances, that only centred predictors bring within range."""
    assert fitted.centred
    centred, centring = fitted.centred
    names, advice = np.array(fitted.setup.names), _how_to_centre(fitted, centring.moves)
    if _has(fitted, Sought.OUT_OF_RANGE)[0]:
        cause = f"floating point cannot represent {listing(names[centring.outwards.changed].tolist())} there"
        return [f"failed: the likelihood has a higher maximum, but {cause}. {advice}"]
    lost = np.isnan(fitted.covariance[0].diagonal()) & centring.outwards.changed
    if status == OK and lost.any() and not np.isnan(centred.covariance[0]).any():
        cause = f"Floating point cannot represent the variance of {listing(names[lost].tolist())}"
        return [f"{cause}, so there is no standard error. {advice}"]
    return []


def _setting(variable: Variable, value: float) -> str:
    keys = ", ".join(f'"{key}"' for key in variable.levels)
    return f"{variable.name}[{keys}] = {value:.4g}" if keys else f'"{variable.name} = {value:.4g}"'


def _references(fitted: Fitted, flat: list[int], count: int) -> list[str]:
    """The first level of each later term, at 0; or at 1 where the terms multiply. Within bounds that may cost fit."""
    density, variables, values = fitted.density, fitted.setup.variables, fitted.point[:, 0]
    if density.has_formula and np.isinf([density.lower[flat], density.upper[flat]]).all():
        loose, values = {density.symbols[i] for i in flat}, np.zeros(len(values))
        for node in in_order(density.likelihood.roots):
            if not loose.isdisjoint(node.args):
                if node.op in (MUL, DIV, power) and loose.issuperset(node.args):
                    values = np.ones(len(values))
                loose.add(node)
    firsts = {variables[i].name: i for i in reversed(flat)}
    chosen = sorted(firsts.values(), key=lambda i: not variables[i].levels)[: min(count, max(len(firsts) - 1, 1))]
    return [_setting(variables[i], values[i]) for i in reversed(chosen)]


def _unidentified(fitted: Fitted, flat: list[str]) -> str:
    last, redundant = flat[-1], int(fitted.density.size - fitted.rank[0])
    positions = np.flatnonzero(fitted.estimates.verdicts.trouble[:, 0] == Trouble.FLAT).tolist()
    example = _setting(fitted.setup.variables[positions[-1]], fitted.point[positions[-1], 0])
    if len(flat) > 1 and redundant:
        settings = _references(fitted, positions, redundant)
        return (
            f"unidentified: the data fix only a combination of {listing(flat)}, so k leaves out {redundant}. "
            f"Set {'one' if redundant == 1 else redundant} of them as a reference, "
            f"for example {listing(settings)}."
        )
    if fitted.density.space.rough[positions].all() and not redundant:
        return (
            f"unidentified: every value of {listing(flat, 'or')} between the neighbouring data points fits equally "
            "well. Its profile interval gives the range."
        )
    if len(flat) > 1:
        return (
            f"unidentified: the data fix only a combination of {listing(flat)}. "
            f"Set one or more of them, for example {example}."
        )
    return (
        f"unidentified: the {fitted.maximised} does not change with {last} here, once any other parameters are "
        f"refitted. Remove it or set it, for example {example}."
    )


def _boundary(fitted: Fitted, held: list[str], trouble: dict[str, Trouble]) -> str:
    density, is_low = fitted.density, [kind == Trouble.LOWER_BOUND for kind in trouble.values()]
    bounds = dict(zip(trouble, np.where(is_low, density.lower[:, 0], density.upper[:, 0]) + 0.0, strict=True))
    edges = list(density.edges_met(0, fitted.point[:, 0]))
    explained = {name for _, involved in edges for name in involved}
    kinds = dict(zip(trouble, _kinds(fitted)[:, 0].tolist(), strict=True))
    places = [
        f"{'the likelihood of ' * (kinds[name] < 0)}{name} is {_REASONS[kinds[name]]}"
        + f", {bounds[name]:.6g}" * (trouble[name] != Trouble.EDGE)
        + ", and the value shown is one of many that fit as well" * (kinds[name] < 0)
        for name in held
        if name not in explained or trouble[name] != Trouble.EDGE
    ]
    if rules := list(dict.fromkeys(rule for rule, involved in edges if not involved.isdisjoint(held))):
        on_edge = [name for name in held if name in explained and trouble[name] == Trouble.EDGE]
        subject = f"{listing(on_edge)} {'is' if len(on_edge) == 1 else 'are'} " if on_edge else "that is "
        places.append(f"{subject}on the edge of the valid region, where {listing(rules)}")
    others = np.isfinite(fitted.covariance[0].diagonal()).any()
    conditional = " The other errors are conditional on this." if others else ""
    return (
        f"boundary: {'; '.join(places)}. The fit is the {'mode' if fitted.has_priors else 'maximum'}, but a standard "
        f"error would mislead for {listing(held)}: use " + PROFILE_INTERVAL + f".{conditional}"
    )


def _with_integration(integrated: Integrated, status: int, notes: list[str]) -> list[str]:
    """With what must be said of the random effects. If their integration made the fit fail, that is all there is."""
    error, outside = integrated.error[0], integrated.outside[0]
    if status == FAILED and not error <= integrated.harmless_error:
        cause = "edge" if outside > NEGLIGIBLE_SHARE else "test" if integrated.meets_tests else "cliff"
        notes = [
            "failed: the random effects could not be integrated out closely enough to establish a maximum (the error "
            f"in the log-likelihood is about {error:.1g}). {_HARD_INTEGRANDS[cause]}"
        ]
    if outside > NEGLIGIBLE_SHARE:
        notes.append(
            f"About {100 * outside:.2g}% of the effects' distribution lies outside the valid region. Such effects "
            "count as having no likelihood, and the rest is not scaled up to make good the loss. Put the effect on a "
            "scale where every value is valid, such as logistic(u) for a probability or exp(u) for a rate."
        )
    if error > NOTABLE_ERROR and status != FAILED:
        notes.append(
            f"The log-likelihood has an error of about {error:.1g} from integrating out the effects, so smaller "
            "differences between models mean nothing."
        )
    return notes


def _biases(fitted: Fitted, integrated: Integrated) -> list[str]:
    biases = integrated.biases(fitted.covariance)[:, 0]
    if fitted.setup.integration != "laplace" and (np.abs(biases) > MOST_BIASED).any():
        # The verdict rests on a measurement of its own, which found less.
        return [
            "Two measurements by sampling disagree on how far Laplace's approximation has moved the estimates, so it "
            "is unsteady near them. Check by fitting data simulated from this fit."
        ]
    each = [
        f"{name} about {abs(bias):.1f} standard errors too {'high' if bias > 0 else 'low'}"
        if bias > -np.inf
        else f"{name} at 0, where its maximum is not"
        for name, bias in zip(fitted.setup.names, biases.tolist(), strict=True)
        if abs(bias) > _NOTABLE_BIAS
    ]
    advice = " The default integration corrects most of that." * (fitted.setup.integration == "laplace")
    return [f"Laplace's approximation leaves {listing(each, most=6)}.{advice}"] * bool(each)
