"""Intervals, the bootstrap and tests of fit, each run for all the units of a fit and laid out as a table.

A table of intervals has in `attrs["notes"]` what a reader must be told, and in `attrs["source"]` what was done.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.errors import ModelError, call, listing, named, option
from likelier.fitting.fitted import Fitted
from likelier.fitting.inputs import checked_seed
from likelier.fitting.refit import has_rival
from likelier.inference.bootstrap import (
    KINDS,
    Plan,
    Replicates,
    bca_ends,
    bootstrap,
    can_simulate,
    percentile_ends,
    percentile_p,
)
from likelier.inference.calibration import UNDRAWN, Aim
from likelier.inference.cells import outcomes_of
from likelier.inference.crossing import ENDS, FAILED
from likelier.inference.cutoffs import general_fall
from likelier.inference.defaults import p_values, parameter_intervals, quantity_intervals, wald_p_values
from likelier.inference.goodness import METHODS, Goodness, default_replicates, goodness
from likelier.inference.linear import linear_model
from likelier.inference.options import checked_choice, checked_level, checked_replicates, positions_of
from likelier.inference.profile import Intervals, profile_parameters, profile_quantity, wald_parameters, wald_quantity
from likelier.inference.quantities import Quantity, parse_quantity
from likelier.inference.references import Basis
from likelier.inference.scanning import scan_notes
from likelier.optimize.verdict import BOUNDARY, STATUSES
from likelier.report import methods
from likelier.report.frames import frame, with_priors_note
from likelier.report.tables import Finding
from likelier.report.text import warn
from likelier.report.verdicts import PROFILE_INTERVAL

if TYPE_CHECKING:
    import pandas as pd

Names: TypeAlias = str | Sequence[str] | None
Values: TypeAlias = Mapping[str, float] | None
REPLICATES = 2000
INTERVALS = ("auto", "profile", "wald", "bootstrap")
PRIORS_AS_DATA = "A test of a posterior mode would count its priors as data."
NO_P = "p is blank, since the priors would count as data. For a test, fit with " + option("method", "mle") + "."
_SHRUNKEN = (
    "Replicates of a posterior mode give no interval. They show how that estimate varies, and not how far the priors "
    "have pulled it from the true value. Use "
    + option("method", "profile", of="confint", words="the fit's own confint")
    + " or "
    + call("lk.sample")
    + "."
)


def aim_of(level: float, method: str, count: int | None, seed: int) -> Aim:
    """With the options checked."""
    is_calibrated = checked_choice("method", method, INTERVALS) == "auto"
    count = None if count is None else checked_replicates(count, 1)
    return Aim(checked_level(level), checked_seed(seed) if is_calibrated else None, count)


def confint(
    fitted: Fitted,
    level: float,
    method: str = "auto",
    parameters: Names = None,
    count: int | None = None,
    seed: int = 0,
    executor: Any = None,
) -> pd.DataFrame:
    aim, chosen = aim_of(level, method, count, seed), positions_of(fitted.setup.variables, parameters)
    if method == "bootstrap":
        _refuse_modes(fitted)
        return resampled(fitted, count or REPLICATES, seed=seed, executor=executor).confint(
            level, parameters=parameters
        )
    units = np.arange(fitted.density.units)
    items = (np.repeat(units, len(chosen)), np.tile(np.array(chosen, np.int64), len(units)))
    if method == "wald" or not chosen:
        found = wald_parameters(fitted, *items, aim.level)
    else:
        found = (parameter_intervals if method == "auto" else profile_parameters)(fitted, *items, aim, executor)
    return interval_table(fitted, found, aim, "parameter", [fitted.setup.names[i] for i in chosen])


def derive(
    fitted: Fitted, expression: str, level: float, method: str, at: Values, count: int | None = None, seed: int = 0
) -> pd.DataFrame:
    aim, quantity = aim_of(level, method, count, seed), parse_quantity(fitted, expression, at)
    if method == "bootstrap":
        _refuse_modes(fitted)
        return resampled(fitted, count or REPLICATES, seed=seed).derive(expression, level, at=at)
    found = intervals_of(fitted, units := np.arange(fitted.density.units), quantity, aim, method)
    return interval_table(fitted, found, aim, "quantity", [expression], p_of(found, units, quantity, aim))


def intervals_of(fitted: Fitted, units: Ints, quantity: Quantity, aim: Aim, method: str) -> Intervals:
    if method == "wald":
        return wald_quantity(fitted, units, quantity, aim.level)
    return (quantity_intervals if method == "auto" else profile_quantity)(fitted, units, quantity, aim)


def p_of(found: Intervals, units: Ints, quantity: Quantity, aim: Aim) -> Floats:
    """For each item being 0, by the method of its interval."""
    if found.fitted.has_priors:
        return np.full(len(units), np.nan)
    return (wald_p_values if found.kinds is None else partial(p_values, aim=aim))(found.fitted, units, quantity)


def interval_table(
    fitted: Fitted, found: Intervals, aim: Aim, label: str, names: Sequence[Any], p: Floats | None = None
) -> pd.DataFrame:
    columns: dict[str, Any] = {
        "estimate": found.estimate,
        "se": found.error,
        "lower": found.ends[0],
        "upper": found.ends[1],
    }
    columns |= {} if p is None else {"p": p}
    notes, failed, is_profile = [], 0, found.kinds is not None
    if found.kinds is not None:
        columns["lower_end"], columns["upper_end"] = np.array(ENDS, object)[found.kinds]
        notes = _profile_notes(fitted, found.fitted, found.kinds == FAILED, aim.level)
        failed = int((found.kinds == FAILED).sum())
    if is_profile and aim.seed is not None:
        columns["method"] = np.array(["profile", "profile", *(basis.word for basis in [*Basis][2:])], object)[
            found.cutoff[0]
        ]
    table = frame(fitted, np.arange(fitted.density.units), columns, label, [*names])
    by_t, is_given = np.broadcast_to(found.by_t, found.estimate.shape), ~np.isnan(found.estimate)
    source = methods.likelihood_source(
        is_profile, found.cutoff[:, is_given & ~by_t], label == "quantity", failed, found.fitted is not fitted
    )
    if by_t.any():
        source = methods.t_source(found.cutoff[0, by_t], source if (is_given & ~by_t).any() else None)
    warn(notes)
    notes += scan_notes(found.fitted, label == "parameter") if is_profile else []
    if fitted.has_priors:
        source = source.replace("profile likelihood", "profile of the posterior (the likelihood times the priors)")
        notes += [with_priors_note(is_profile), *[NO_P] * (p is not None)]
    table.attrs = {"notes": (*notes, *calibration_notes(fitted, found.cutoff)), "source": source}
    return table


def calibration_notes(fitted: Fitted, cutoff: Ints) -> Iterator[str]:
    """`cutoff` has each item's `Basis`, its data sets, and how many of those were lost."""
    bases, draws, lost = cutoff
    if (
        np.isin(bases, (Basis.SATTERTHWAITE, Basis.ADJUSTED, Basis.REML)).any()
        and fitted.setup.method != "reml"
        and linear_model(fitted)
    ):
        yield "This rests on a refit by REML, since maximum likelihood makes the sds of few groups too small."
    if (bases == Basis.ADJUSTED).any():
        yield (
            "Where the method is adjusted, Satterthwaite's own result, which lmerTest gives, would be too bold. It "
            "takes the rows' weights and any variance of 0 as known."
        )
    if (draws == UNDRAWN).any():
        yield "Chi-square is only approximate for these data, and the model cannot be simulated to correct it."
    if lost.any():
        yield f"{lost.sum():,} simulated data sets could not be refitted, and count as extreme."


def _profile_notes(fitted: Fitted, best: Fitted, failed: Flags, level: float) -> list[str]:
    """`best` is the fit that the intervals surround, and `failed` is by end and item."""
    setup, units, notes = fitted.setup, np.arange(fitted.density.units), []

    def place(chosen: Flags) -> str:
        if not setup.by:
            return ""
        some = listing((f"({setup.groups.describe(group)})" for group in setup.groups.fitted[chosen][:4]), most=4)
        return f" in {chosen.sum():,} group(s), such as {some}"

    gain = fitted.estimates.verdicts.value - best.estimates.verdicts.value
    if (improved := gain > 0).any():
        start = option(
            "start", {name: float(f"{x:.6g}") for name, x in zip(setup.names, best.point[:, 0], strict=True)}
        )
        notes.append(
            f"Profiling found a better optimum{place(improved)}, with a log-{fitted.maximised} higher by "
            f"{gain.max():.4g}. These estimates and intervals are of that one."
            + ("" if setup.by else " To adopt it, fit with " + start + ".")
        )
    if (rivalled := has_rival(best, general_fall(best, units, level))).any():
        notes.append(
            f"Another optimum fits nearly as well{place(rivalled)}. The intervals reach it, and so may hold values "
            "between the two that fit worse. See optima."
        )
    if (failed := np.asarray(failed.reshape(2, len(units), -1).any(axis=(0, 2)))).any():
        notes.append(
            f"Some ends could not be found{place(failed)}, and are NaN: the fit is no maximum, leaves no degree of "
            "freedom, or could not be followed that far."
        )
    return notes


def _refuse_modes(fitted: Fitted) -> None:
    # Redrawing each prior's centre for each replicate would mend the percentiles under normal priors alone.
    if fitted.has_priors:
        raise ModelError(_SHRUNKEN + " Or fit with " + option("method", "mle") + ", which ignores the priors.")


def resampled(
    fitted: Fitted,
    count: int,
    kind: str | None = None,
    cluster: str | None = None,
    search: bool | None = None,
    seed: int = 0,
    executor: Any = None,
) -> Resampled:
    kind = checked_choice("kind", ("cluster" if cluster else "parametric") if kind is None else kind, KINDS)
    if (kind == "cluster") != (cluster is not None):
        raise ModelError(
            option("kind", "cluster", of="bootstrap")
            + " and "
            + named("cluster")
            + ', a column such as "subject", go together. Give both or neither.'
        )
    count, units = checked_replicates(count, fitted.density.units), np.arange(fitted.density.units)
    plan = Plan(fitted, can_simulate(fitted, units, in_part=True), count, kind, cluster, checked_seed(seed))
    result = Resampled(bootstrap(plan, None if search is None else bool(search), executor))
    if (result.replicates.status > BOUNDARY).mean() > 0.01:
        warn(result.notes)
    return result


class Resampled(NamedTuple):
    """What a bootstrap's replicates say."""

    replicates: Replicates

    @property
    def counts(self) -> dict[str, int]:
        numbers = np.bincount(self.replicates.status.ravel(), minlength=len(STATUSES))
        return dict(zip(STATUSES, numbers.tolist(), strict=True))

    @property
    def notes(self) -> tuple[str, ...]:
        poor = [f"{count:,} {status}" for status, count in list(self.counts.items())[BOUNDARY + 1 :] if count]
        note = (
            f"Of {self.replicates.status.size:,} replicates, {listing(poor)}. A parameter that diverged counts as "
            "infinite. One without an estimate is left out of its interval, whose column used counts the rest."
        )
        return (note,) * bool(poor) + (_SHRUNKEN,) * self.replicates.plan.fitted.has_priors

    @property
    def errors(self) -> Floats:
        return _spread(self.replicates.points)

    def confint(self, level: float, method: str = "percentile", parameters: Names = None) -> pd.DataFrame:
        fitted, units = self.replicates.plan.fitted, self.replicates.plan.units
        chosen, names = positions_of(fitted.setup.variables, parameters), fitted.setup.names
        gradients = {names[i]: np.broadcast_to(np.eye(len(names), 1, -i), (len(names), len(units))) for i in chosen}
        estimates, samples = fitted.point[chosen][:, units], self.replicates.points[chosen]
        return self._table("parameter", gradients, estimates, samples, level, method)

    def derive(self, expression: str, level: float, method: str = "percentile", at: Values = None) -> pd.DataFrame:
        plan = self.replicates.plan
        quantity, point = parse_quantity(plan.fitted, expression, at), plan.fitted.point[:, plan.units]
        estimates, samples = quantity.value(point)[None], quantity.value(self.replicates.points)[None]
        return self._table("quantity", {expression: quantity.gradient(point)}, estimates, samples, level, method)

    def _table(
        self, label: str, gradients: Mapping[str, Floats], estimates: Floats, samples: Floats, level: float, method: str
    ) -> pd.DataFrame:
        """`gradients` are by each row's label."""
        plan, level, notes = self.replicates.plan, checked_level(level), self.notes
        _refuse_modes(plan.fitted)
        if checked_choice("method", method, ("percentile", "bca")) == "bca" and gradients:
            lower, upper = bca_ends(plan, samples, estimates, [*gradients.values()], level)
            if np.isnan(lower).any():
                notes += ("BCa needs a regular maximum, and is NaN where there is none. Use " + PROFILE_INTERVAL + ".",)
                warn(notes[-1:])
        else:
            lower, upper = percentile_ends(samples, level)
        columns = {"estimate": estimates, "se": _spread(samples), "lower": lower, "upper": upper}
        if label == "quantity":
            columns["p"] = percentile_p(samples)
        columns["used"] = (~np.isnan(samples)).sum(axis=-1)
        table = frame(plan.fitted, plan.units, {name: x.T for name, x in columns.items()}, label, [*gradients])
        table.attrs = {"notes": notes, "source": methods.bootstrap_source(self.replicates, samples, method == "bca")}
        return table

    def finding(self, level: float) -> Finding:
        verdicts = ", ".join(f"{count:,} {status}" for status, count in self.counts.items() if count)
        plan, points, _ = self.replicates
        title = f"{plan.kind.capitalize()} bootstrap ({verdicts})"
        if plan.fitted.has_priors:
            used = (~np.isnan(points)).sum(axis=-1)
            columns = {"estimate": plan.fitted.point[:, plan.units].T, "se": self.errors.T, "used": used.T}
            table = frame(plan.fitted, plan.units, columns, "parameter", [*plan.fitted.setup.names])
            return Finding("bootstrap", title, table, self.notes, methods.spread_of_modes(self.replicates))
        table, title = self.confint(level), f"{title}, with {100 * level:g}% percentile intervals"
        return Finding("bootstrap", title, table, self.notes, methods.bootstrap(level, table.attrs["source"]))


def _spread(samples: Floats) -> Floats:
    """The sd along the last axis, leaving out NaN. It is infinite if a replicate is."""
    known = ~np.isnan(samples)
    count = known.sum(axis=-1)
    with np.errstate(all="ignore"):
        mean = samples.sum(axis=-1, where=known) / count
        squares = ((samples - mean[..., None]) ** 2).sum(axis=-1, where=known)
        sd = np.sqrt(squares / np.where(count > 1, count - 1, np.nan))
    return np.where(np.isinf(samples).any(axis=-1), np.inf, sd)


def goodness_of_fit(
    fitted: Fitted,
    method: str = "auto",
    pool: bool = True,
    count: int | None = None,
    seed: int = 0,
    executor: Any = None,
) -> Finding:
    method, units = checked_choice("method", method, METHODS), np.arange(fitted.density.units)
    count = checked_replicates(default_replicates(fitted) if count is None else count, len(units))
    if fitted.density.has_effects:
        raise ModelError(
            "Rows that share a random effect are not independent, as G² and X² need them to be. Look at residuals(), "
            "hold the data against simulations with check(), or test the model against a fuller one with "
            + call("lk.lrt")
            + "."
        )
    if method == "chi2":
        fitted.refuse_priors(
            "Estimates that priors have shrunk leave χ² no known degrees of freedom, so "
            + option("method", "auto", of="gof")
            + " simulates p."
        )
    if method == "chi2" and not all(map(outcomes_of, fitted.density.observations)):
        advice = "Use " + option("method", "auto", of="gof") + "."
        raise ModelError("Only binomial, multinomial and Poisson counts have a chi-square test. " + advice)
    found = goodness(fitted, units, method, bool(pool), count, checked_seed(seed), executor)
    columns: dict[str, Any] = {}
    names = ("g2", "x2", "trend") if found.of_counts else ("shape", "trend")
    for name, statistic, p in zip(names, found.statistics, found.p, strict=False):
        columns |= {name: statistic, f"{name}_p": p}
    if found.of_counts:
        columns |= {"df": found.df, "dispersion": found.dispersion, "p": np.where(found.single, *found.p[[-1, 0]])}
    else:
        columns["p"] = np.where(np.isnan(found.p[1]), found.p[0], np.minimum(2 * found.p.min(axis=0), 1))
    table = frame(fitted, units, columns | {"method": np.where(found.simulated, "bootstrap", "chi2")})
    table.attrs["overdispersed"] = int(_is_overdispersed(found).sum())
    notes = tuple(
        f"In {holds.sum():,} of {len(units):,} groups: " + note if fitted.setup.by else note
        for note, holds in _goodness_notes(found, count).items()
        if holds.any()
    )
    notes += ("Each was refitted with the priors, under which df and dispersion are not defined.",) * fitted.has_priors
    return Finding("gof", "Goodness of fit", table, notes, methods.goodness(found, count))


def _is_overdispersed(found: Goodness) -> Flags:
    return (found.dispersion > 1.25) & (found.dispersion_p < 0.05)


def _goodness_notes(found: Goodness, count: int) -> dict[str, Flags]:
    """Each sentence, with the units for which it holds."""
    drawn, sparse = f"p comes from {count:,} data sets simulated from the fit.", "Many cells expect fewer than 5"
    single = "Most cells hold a single trial, where G² and X² say little, so p is that of the trend in the residuals."
    saturated = (
        "The model has as many parameters as there are free cells, so no degree of freedom is left. "
        "If rows were pooled, " + option("pool", False) + " tests whether they agree."
    )
    overdispersed = (
        "The counts vary more than the model allows (see dispersion). If its curve is right they are overdispersed "
        "and its intervals too narrow: use betabinomial or negbinomial, a random effect, or " + call("robust_se") + "."
    )
    return {
        f"{sparse}, too few for chi-square, so {drawn}": found.sparse & found.simulated,
        drawn: ~found.sparse & found.simulated,
        f"{sparse}, so p from chi-square is not to be trusted.": found.sparse & ~found.simulated,
        single: found.single,
        saturated: found.df <= 0,
        f"{found.lost.sum():,} replicates could not be refitted, and count as more extreme.": found.lost > 0,
        overdispersed: _is_overdispersed(found),
    }
