"""The likelihood-ratio test, with its null distribution from theory where that holds and else by simulation."""

from __future__ import annotations

from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from likelier.arrays import Flags, Floats, Ints
from likelier.density.base import Density
from likelier.errors import LikelierError, ModelError, call, message_of, option
from likelier.fitting.fitted import Fitted
from likelier.fitting.inputs import generator
from likelier.fitting.refit import Refits, Starts, refit, starts_of
from likelier.inference.bootstrap import Plan, Refitted, bootstrap_p
from likelier.inference.calibration import Aim, bartlett_p, draws_for
from likelier.inference.cells import outcomes_of, tally
from likelier.inference.cutoffs import has_separate_sds, mean_parameters, residual_df
from likelier.inference.linear import linear_model
from likelier.inference.references import NO_GAIN, Basis, joint_reference, mixture_p
from likelier.inference.scarcity import has_few_groups, is_small
from likelier.optimize.verdict import BOUNDARY, OK, STATUSES, UNBOUNDED, Trouble
from likelier.selection.comparable import with_responses_of
from likelier.selection.nesting import Nested, Nesting, added_variances, nested, starts_from_null

METHODS = ("auto", "chi2", "bootstrap")
MIXTURE, SATTERTHWAITE = Basis.MIXTURE.word, Basis.SATTERTHWAITE.word
# A full model may fall short of its null by the solver's tolerance, and no more.
SHORTFALL = 1e-4
# The share of the null's parameters that may lie on an edge.
_FEW = 0.2
_SEVERAL, _MANY_DF = 5, 10
# A sum's bias in units of its sd, roughly, that is let pass.
_HARMLESS = 0.25
_MOST_CALIBRATING = 200


class Ratio(NamedTuple):
    """By unit, but for `overall_p`, of the test that the null holds in all, and the `nesting`, if it was looked for.

    `theory` names the distribution where there was no simulation. `lost` counts replicates without a statistic.
    `doubtful` is whether χ² stands in for a simulation that the models do not allow, and `uncalibrated` likewise
    for the sum over the units.
    `drawn` counts the data sets behind a simulated unit's p, and `calibrating` each unit's for a calibrated sum.
    `corrected` counts those behind each unit's Bartlett correction, and `adjusted` marks where Satterthwaite's F is.
    """

    statistic: Floats
    p: Floats
    simulated: Flags
    lost: Ints
    overall_p: float
    theory: str
    nesting: Nesting | None
    doubtful: bool = False
    uncalibrated: bool = False
    drawn: int = 0
    calibrating: int = 0
    corrected: Ints | int = 0
    adjusted: Flags | bool = False


class _Approximate(NamedTuple):
    """By unit: p, whether Satterthwaite's F was adjusted for it, and whether it is better simulated."""

    p: Floats
    adjusted: Flags | bool
    doubted: Flags


def statistics(null: Fitted, full: Fitted) -> Floats:
    with np.errstate(invalid="ignore"):
        return 2 * (full.loglik - null.loglik)


def ratio_test(null: Fitted, full: Fitted, method: str, count: int, seed: int, executor: Any) -> Ratio:
    """The units of the two fits correspond one to one."""
    _require_testable(null, full)
    statistic, df, groups = np.maximum(statistics(null, full), 0.0), full.k - null.k, null.density.units
    theory, p = by_theory(null, full, method, statistic)
    nesting, simulated, lost, doubtful = None, np.full(groups, method == "bootstrap"), np.zeros(groups, np.int64), False
    if method == "auto":
        variances = added_variances(null, full)
        nesting = (place := Nested(Nesting.BOUNDARY) if variances else nested(null, full)).nesting
        if variances == 1 and (null.status_but_for_redundancy == OK).all():
            overall = float(mixture_p(statistic.sum(keepdims=True), df.sum(), groups)[0])
            return Ratio(statistic, mixture_p(statistic, df), simulated, lost, overall, MIXTURE, nesting)
        simulated = ~_is_sound(null) | (nesting is not Nesting.REGULAR)
        # With an unidentified parameter χ² is too bold, so that test is refused. Otherwise it is given with a caution.
        if not (null.density.has_formula and full.density.has_formula) and nesting is not Nesting.SINGULAR:
            simulated, doubtful = np.zeros(groups, bool), bool(simulated.any())
    found = Ratio(statistic, p, simulated, lost, np.nan, theory, nesting, doubtful)
    if nesting is Nesting.REGULAR and not simulated.all():
        found = _in_small_samples(null, full, place, found, count, seed, executor)
    p, is_own = found.p, found.theory == SATTERTHWAITE
    scores = _as_chi2(p, df, statistic) if is_own else on_chi2_scale(null, full, method, statistic)
    found = found._replace(overall_p=float(p[0] if groups == 1 else special.chdtrc(df.sum(), scores.sum())))
    if simulated.any():
        # A few participants on a bound must not cost a study its test.
        if groups > 1 and nesting is Nesting.REGULAR and _obstacle(null, full):
            return found._replace(simulated=np.zeros(groups, bool), uncalibrated=True)
        if groups == 1 and statistic[0] < NO_GAIN:
            return found._replace(p=np.ones(1), overall_p=1.0)
        (replicates,) = _simulated(Plan(null, np.flatnonzero(simulated), count, seed=seed), full, 1, executor)
        p[simulated], lost[simulated] = bootstrap_p(statistic[simulated], replicates), np.isnan(replicates).sum(axis=1)
        others = generator(seed, 0, 1).gamma(df[~simulated].sum() / 2, 2, count)
        overall = float(bootstrap_p(np.where(simulated, statistic, scores).sum(), replicates.sum(axis=0) + others))
        found = found._replace(p=p, lost=lost, overall_p=overall, drawn=count)
    is_settled = method != "auto" or statistic.sum() < NO_GAIN or (groups == 1 and (simulated[0] or is_own))
    if is_settled or groups < groups_to_calibrate(null, full):
        return found
    if _obstacle(null, full):
        return found._replace(uncalibrated=True)
    # Groups are independent, so the more there are, the fewer replicates each needs.
    each = min(count, _MOST_CALIBRATING, max(-(-count // groups), count // 50 + 2))
    drawn = _simulated(Plan(null, np.arange(groups), each, seed=seed), full, 2, executor)
    drawn = on_chi2_scale(null, full, method, drawn.swapaxes(1, 2)).swapaxes(1, 2)
    overall, lost = _calibrated_p(scores.sum(), *drawn), lost + np.isnan(drawn[0]).sum(axis=1)
    p = p if groups > 1 else np.array([overall])
    return found._replace(p=p, overall_p=overall, lost=lost, calibrating=each)


def _require_testable(null: Fitted, full: Fitted) -> None:
    def place(unit: Any) -> str:
        return f" for {full.setup.groups.describe(full.setup.groups.fitted[unit])}" if full.setup.by else ""

    unit, compare = (full.k - null.k).argmin(), call("lk.compare")
    small, large = null.k[unit], full.k[unit]
    if (null.k == full.k).all():
        raise ModelError(
            f"Both models have k = {small}, so neither is a special case of the other. Use " + compare + "."
        )
    if small > large:
        raise ModelError(f"The null has k = {small} and the full model k = {large}. Give the simpler model first.")
    if null.is_least_squares != full.is_least_squares:
        raise ModelError("Only one of the models was fitted by least squares. Fit both by the same method.")
    for name, fitted in (("null", null), ("full model", full)):
        if (status := fitted.estimates.verdicts.status.max()) >= UNBOUNDED:
            raise ModelError(f"The {name}'s verdict is {STATUSES[status]}, so it has no maximum to test with.")
    gains = statistics(null, full) / 2
    if (gains < -SHORTFALL - sum(x.error for x in (null, full) if x.density.is_approximate)).any():
        raise ModelError(
            f"The full model fits worse than its null{place(gains.argmin())}, by {-gains.min():.4g} in log-likelihood. "
            "Either it does not contain the null, and "
            + compare
            + " is the tool, or its fit needs a start at the null's estimates."
        )
    # A curve through every point has an infinite likelihood, which would decide the test by itself.
    if (of_mean := mean_parameters(full)) is not None and len(short := np.flatnonzero(np.isnan(residual_df(full)))):
        raise ModelError(
            f"The full model's curve has {of_mean.sum()} parameters and no more rows than that{place(short[0])}, so "
            "nothing is left to measure the noise by. "
            + ("Remove such groups." if full.setup.by else "The test needs more rows.")
        )


def _is_sound(null: Fitted) -> Flags:
    """By unit. A few of many parameters on an edge, such as one participant's at the ceiling, hardly disturb χ².

    Nor does a singular covariance of random effects that both models have.
    """
    trouble, status = null.estimates.verdicts.trouble != Trouble.NONE, null.status_but_for_redundancy
    spreads = null.spreads
    troubled = np.delete(trouble, [*spreads, *chain(*spreads.values())], axis=0).sum(axis=0)
    return np.asarray((status == OK) | ((status == BOUNDARY) & (troubled <= _FEW * null.density.size)))


def by_theory(null: Fitted, full: Fitted, method: str, statistic: Floats) -> tuple[str, Floats]:
    """The last axis is over the units. One in which the full model adds no direction has p = 1.

    For two normal means the ratio is a function of F, which is exact if they are linear and close otherwise.
    """
    adds, df = full.k > null.k, np.maximum(full.k - null.k, 1)
    if method == "chi2" or mean_parameters(full) is None or mean_parameters(null) is None:
        return "chi2", np.where(adds, special.chdtrc(df, statistic), 1.0)
    gain, spare = np.expm1(np.minimum(statistic / full.nobs, 700)), residual_df(full)
    return "F", np.where(adds, special.fdtrc(df, spare, gain * spare / df), 1.0)


def on_chi2_scale(null: Fitted, full: Fitted, method: str, statistic: Floats) -> Floats:
    """On this scale, tests by F add up over units too."""
    theory, p = by_theory(null, full, method, statistic)
    return _as_chi2(p, full.k - null.k, statistic) if theory == "F" else statistic


def _as_chi2(p: Floats, df: Ints, statistic: Floats) -> Floats:
    return np.where((p > 1e-300) & ~np.isnan(statistic), special.chdtri(np.maximum(df, 1), p), statistic)


def as_by_default(null: Fitted, full: Fitted, method: str, statistic: Floats) -> Floats:
    """As `on_chi2_scale`, and with the correction for few groups that the default test makes."""
    is_regular = (
        method == "auto" and full.density.has_effects and (found := nested(null, full)).nesting is Nesting.REGULAR
    )
    if is_regular and (own := _with_few_groups(null, full, found, statistic)):
        return _as_chi2(own.p, full.k - null.k, statistic)
    return on_chi2_scale(null, full, method, statistic)


def _in_small_samples(
    null: Fitted, full: Fitted, place: Nested, found: Ratio, count: int, seed: int, executor: Any
) -> Ratio:
    """With each unit's p put right, where the null is an ordinary point and yet the groups or the rows are few."""
    statistic, df, units = found.statistic, full.k - null.k, np.arange(full.density.units)
    if full.density.has_effects:
        if not (own := _with_few_groups(null, full, place, statistic)):
            return found
        found, chosen = found._replace(theory=SATTERTHWAITE, p=own.p, adjusted=own.adjusted), own.doubted
    elif found.theory == "chi2":
        # What overfitting does to a scale, it does in both models alike.
        chosen = is_small(full, units, np.zeros(full.point.shape))
    else:
        return found
    chosen = chosen & ~found.simulated & (df > 0) & (statistic > NO_GAIN)
    if not chosen.any() or (len(units) == 1 and groups_to_calibrate(null, full) == 1):
        return found
    if not (null.density.has_formula and full.density.has_formula) or _obstacle(null, full):
        return found._replace(uncalibrated=True)
    count = min(count, draws_for(full.density, Aim(0.95), len(units) > 1))
    (replicates,) = _simulated(Plan(null, units[chosen], count, seed=seed), full, 1, executor, search=False)
    found.p[chosen] = bartlett_p(statistic[chosen], df[chosen], replicates)
    found.lost[chosen] = np.isnan(replicates).sum(axis=1)
    return found._replace(corrected=count * chosen)


def _with_few_groups(null: Fitted, full: Fitted, found: Nested, statistic: Floats) -> _Approximate | None:
    """p on Satterthwaite's degrees of freedom: from F by REML in a linear model, and else from the ratio itself."""
    from likelier.fitting.freedom import linear_coefficients

    if not (null.integrated and found.mismatch and has_few_groups(full).any()):
        return None
    units, df = np.arange(full.density.units), full.k - null.k
    contrasts = found.contrasts(int(df.max()))
    theory = joint_reference(full, units, np.repeat(contrasts[:, None], len(units), axis=1))
    p = np.where(df > 0, theory.p_of_ratio(statistic, np.maximum(df, 1)), 1.0)
    # Two fits by REML have the same coefficients.
    if full.setup.method != "reml" and linear_coefficients(null) is not None and (model := linear_model(full)):
        assert found.point is not None
        values, bases = (model.fitted.point - found.point).T @ contrasts, np.full(len(units), Basis.SATTERTHWAITE)
        for unit in units[model.suits(np.abs(contrasts).sum(axis=1, keepdims=True), units)].tolist():
            *_, p[unit], bases[unit] = model.f_test(contrasts, values[unit], unit)
        return _Approximate(p, bases == Basis.ADJUSTED, np.zeros(len(units), bool))
    return _Approximate(p, False, theory.doubted) if np.isfinite(theory.cases).any() else None


def groups_to_calibrate(null: Fitted, full: Fitted) -> float:
    """The number of groups like these from which the sum of their statistics no longer follows χ².

    χ² is a little off in each small group, and always in the same direction. The sum's error grows with the number of
    groups and its spread only with their root, so 100 groups of ten trials reject a true null most of the time.
    """
    is_exact = all(not one.density.has_effects and linear_model(one) for one in (null, full))
    if is_exact or not (null.density.has_formula and full.density.has_formula):
        return np.inf
    sizes, df = full.integrated.group_counts.min(axis=0) if full.integrated else full.nobs, (full.k - null.k).mean()
    # One fit that frees a parameter for each participant is such a sum itself, as is one with an sd for each.
    if (df >= _MANY_DF or has_separate_sds(full)) and full.k.mean() * np.sqrt(df) * np.mean(1 / sizes) > _HARMLESS / 2:
        return 1
    if not full.integrated and all(map(outcomes_of, full.density.observations)):
        # Many trials in a few conditions do not make a curve straight.
        sizes = tally(full.density, full.point, True).sets
    bias = full.k.mean() * np.sqrt(df) * np.mean(1 / np.maximum(sizes, 1))
    return max(_SEVERAL, float(_HARMLESS / bias) ** 2)


def _calibrated_p(total: float, first: Floats, second: Floats) -> float:
    """From the sum's mean and variance in `first`, (groups, replicates): the statistics of data drawn from the fit.

    These are themselves a little off, by about as much as the `second`, drawn at their estimates, are in turn, which
    corrects them (Davidson and MacKinnon 2007).
    """
    first = np.where(np.isnan(first), np.fmax.reduce(first, axis=None), first)
    corrected = 2 * first - np.where(np.isnan(second), first, second)
    mean = corrected.mean(axis=1).sum()
    # The simulated mean has an error of its own.
    variance = first.var(axis=1, ddof=1).sum() + corrected.var(axis=1, ddof=1).sum() / first.shape[1]
    if not (mean > 0 and variance > 0):
        return 1.0
    return float(special.gammaincc(mean**2 / variance, total * mean / variance))


def _obstacle(null: Fitted, full: Fitted) -> LikelierError | None:
    """Why no data can be drawn from the null for both models, if so."""
    first = np.zeros(1, np.int64)
    try:
        with_responses_of(null.density.simulated(first, null.point, generator(0)), full.density, first)
    except LikelierError as error:
        return error
    return None


def _simulated(plan: Plan, full: Fitted, generations: int, executor: Any, search: bool = True) -> Floats:
    """Statistics of data from the plan's fit, the null: (generations, units, replicates)."""
    if error := _obstacle(plan.fitted, full):
        advice = ", which is too cautious on a boundary and too bold with an unidentified parameter."
        opening = "The p-value needs data simulated from the null. "
        raise ModelError(opening + message_of(error) + "\nOr ask for " + option("method", "chi2", of="lrt") + advice)
    # Under an irregular null the full model's maximum may be anywhere, so each replicate then gets the search.
    searched = starts_of(full, search)._replace(point=starts_from_null(plan.fitted, full, plan.fitted.point))
    measure = partial(_statistics, full, searched, starts_of(plan.fitted) if generations == 2 else None)
    return plan.run(measure, "Simulating the null", executor)


def _statistics(full: Fitted, starts: Starts, again_from: Starts | None, plan: Plan, refitted: Refitted) -> Floats:
    """With starts for the null, a second row is of data sets drawn from its fits to the first."""
    block, drawn, parents, null = refitted
    same = with_responses_of(drawn, full.density, parents)
    found = np.maximum(2 * (_loglik(same, refit(same, starts, parents, plan.seed)) - _loglik(drawn, null)), 0.0)
    if again_from is None:
        return found[None]
    points = np.where(null.status < UNBOUNDED, null.point, plan.fitted.point[:, parents])
    drawn = drawn.simulated(np.arange(len(parents)), points, generator(plan.seed, block.begin, 3))
    second = Refitted(block, drawn, parents, refit(drawn, again_from, parents, plan.seed))
    return np.vstack([found, _statistics(full, starts, None, plan, second)])


def _loglik(density: Density, found: Refits) -> Floats:
    """Up to what two fits by one method share. A search that failed still gives the best value that it reached."""
    constant = 0.0 if density.squares else density.constant()
    return np.where((found.status != UNBOUNDED) & (found.value < np.inf), constant - found.value, np.nan)
