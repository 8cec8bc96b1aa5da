"""The likelihood-ratio test, with its null distribution from theory where that holds and else by simulation."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from likelier.arrays import Flags, Floats, Ints
from likelier.density.base import Density
from likelier.errors import LikelierError, ModelError, option
from likelier.fitting.inputs import generator
from likelier.fitting.refit import Refits, Starts, refit, starts_of
from likelier.inference.bootstrap import Block, Plan
from likelier.inference.cutoffs import mean_parameters, residual_df
from likelier.inference.goodness import bootstrap_p
from likelier.optimize.verdict import BOUNDARY, OK, UNBOUNDED, Trouble
from likelier.parallel import run_blocks
from likelier.selection.comparable import Entry
from likelier.selection.nesting import Nesting, nesting_at, starts_from_null
from likelier.selection.responses import with_responses_of
from likelier.selection.summed import calibrated_p, groups_to_calibrate, replicates_each
from likelier.selection.variances import MIXTURE, added_variances, mixture_p

METHODS = ("auto", "chi2", "bootstrap")
# A full model may fall short of its null by the solver's tolerance, and no more.
SHORTFALL = 1e-4
# The share of the null's parameters that may lie on an edge.
_FEW = 0.2


class Summed(Enum):
    """What was done about a statistic that is a sum of many small ones."""

    CALIBRATED = (
        "Small errors of chi-square add up over this many degrees of freedom, so p comes from the statistic's mean "
        "and variance in data simulated from the null."
    )
    DOUBTFUL = (
        "Chi-square is only approximate where data are few or the null's own fit is not ok, and its errors add up. "
        "The null cannot be simulated to correct them, so p may be too small."
    )


class Ratio(NamedTuple):
    """By unit, but for `overall_p`, of the test that the null holds in all, and the `nesting`, if it was looked for.

    `theory` names the distribution where there was no simulation. `lost` counts replicates without a statistic.
    `doubtful` is whether χ² stands in for a simulation that the models do not allow.
    `drawn` counts the data sets behind a simulated unit's p, and `calibrating` each unit's for a calibrated sum.
    """

    statistic: Floats
    p: Floats
    simulated: Flags
    lost: Ints
    overall_p: float
    theory: str
    nesting: Nesting | None
    doubtful: bool = False
    summed: Summed | None = None
    drawn: int = 0
    calibrating: int = 0


def statistics(null: Entry, full: Entry) -> Floats:
    return 2 * (full.fitted.loglik[full.units] - null.fitted.loglik[null.units])


def ratio_test(null: Entry, full: Entry, method: str, count: int, seed: int, executor: Any) -> Ratio:
    _require_spare_rows(full)
    statistic, df = np.maximum(statistics(null, full), 0.0), full.k - null.k
    theory, p = by_theory(null, full, method, statistic)
    nesting, simulated, doubtful = None, np.full(len(p), method == "bootstrap"), False
    if method == "auto":
        status = null.fitted.status_but_for_redundancy[null.units]
        variances = added_variances(null, full)
        nesting = Nesting.BOUNDARY if variances else nesting_at(null, full)
        if variances == 1 and (status == OK).all():
            overall, lost = (
                float(mixture_p(statistic.sum(keepdims=True), df.sum(), len(p))[0]),
                np.zeros(len(p), np.int64),
            )
            return Ratio(statistic, mixture_p(statistic, df), simulated, lost, overall, MIXTURE, nesting)
        simulated = ~_is_sound(null) | (nesting is not Nesting.REGULAR)
        # With an unidentified parameter χ² is too bold, so that test is refused. Otherwise it is given with a caution.
        if (not null.rows.has_formula or not full.rows.has_formula) and nesting is not Nesting.SINGULAR:
            simulated, doubtful = np.zeros(len(p), bool), bool(simulated.any())
    # A few participants on a bound must not cost a study its test.
    unaided = len(p) > 1 and nesting is Nesting.REGULAR and simulated.any() and _obstacle(null, full) is not None
    simulated &= not unaided
    if len(p) == 1 and simulated[0] and statistic[0] < 1e-6:
        return Ratio(statistic, np.ones(1), simulated, np.zeros(1, np.int64), 1.0, theory, nesting, doubtful)
    scores = on_chi2_scale(null, full, method, statistic)
    lost, overall = np.zeros(len(p), np.int64), float(special.chdtrc(df.sum(), scores.sum()))
    if simulated.any():
        replicates = _simulated_statistics(null, full, simulated, count, seed, executor)[0]
        p[simulated], lost[simulated] = bootstrap_p(statistic[simulated], replicates), np.isnan(replicates).sum(axis=1)
        others = generator(seed, 0, 1).gamma(df[~simulated].sum() / 2, 2, count)
        overall = float(bootstrap_p(np.where(simulated, statistic, scores).sum(), replicates.sum(axis=0) + others))
    found = Ratio(
        statistic, p, simulated, lost, overall, theory, nesting, doubtful, drawn=count * bool(simulated.any())
    )
    if unaided:
        return found._replace(summed=Summed.DOUBTFUL)
    if method != "auto" or statistic.sum() < 1e-6 or (len(p) == 1 and simulated[0]):
        return found
    return _calibrated(found, null, full, count, seed, executor) if len(p) >= groups_to_calibrate(null, full) else found


def _require_spare_rows(full: Entry) -> None:
    """A curve through every point has an infinite likelihood, which would decide the test by itself."""
    of_mean, setup = mean_parameters(full.fitted), full.fitted.setup
    if of_mean is not None and len(short := full.units[np.isnan(residual_df(full.fitted)[full.units])]):
        place = f" for {setup.groups.describe(setup.groups.fitted[short[0]])}" if setup.by else ""
        raise ModelError(
            f"The full model's curve has {of_mean.sum()} parameters and no more rows than that{place}, so nothing is "
            f"left to measure the noise by. {'Remove such groups' if setup.by else 'The test needs more rows'}."
        )


def _calibrated(found: Ratio, null: Entry, full: Entry, count: int, seed: int, executor: Any) -> Ratio:
    if _obstacle(null, full):
        return found._replace(summed=Summed.DOUBTFUL)
    groups = len(found.p)
    each = replicates_each(count, groups)
    drawn = _simulated_statistics(null, full, np.ones(groups, bool), each, seed, executor, 2)
    observed = on_chi2_scale(null, full, "auto", found.statistic)
    drawn = on_chi2_scale(null, full, "auto", drawn.swapaxes(1, 2)).swapaxes(1, 2)
    overall, lost = calibrated_p(observed.sum(), drawn), found.lost + np.isnan(drawn[0]).sum(axis=1)
    p = found.p if groups > 1 else np.array([overall])
    return found._replace(p=p, overall_p=overall, lost=lost, summed=Summed.CALIBRATED, calibrating=each)


def _is_sound(null: Entry) -> Flags:
    """By unit. A few of many parameters on an edge, such as one participant's at the ceiling, hardly disturb χ²."""
    verdicts = null.fitted.estimates.verdicts
    troubled = (verdicts.trouble[:, null.units] != Trouble.NONE).sum(axis=0)
    status = null.fitted.status_but_for_redundancy[null.units]
    return np.asarray((status == OK) | ((status == BOUNDARY) & (troubled <= _FEW * null.fitted.density.size)))


def by_theory(null: Entry, full: Entry, method: str, statistic: Floats) -> tuple[str, Floats]:
    """The last axis is over the units. One in which the full model adds no direction has p = 1.

    For two normal means the ratio is a function of F, which is exact if they are linear and close otherwise.
    """
    adds, df = full.k > null.k, np.maximum(full.k - null.k, 1)
    if method == "chi2" or mean_parameters(full.fitted) is None or mean_parameters(null.fitted) is None:
        return "chi2", np.where(adds, special.chdtrc(df, statistic), 1.0)
    nobs, spare = full.fitted.nobs[full.units], residual_df(full.fitted)[full.units]
    return "F", np.where(adds, special.fdtrc(df, spare, np.expm1(np.minimum(statistic / nobs, 700)) * spare / df), 1.0)


def on_chi2_scale(null: Entry, full: Entry, method: str, statistic: Floats) -> Floats:
    """On this scale, tests by F add up over units too."""
    theory, p = by_theory(null, full, method, statistic)
    return (
        np.where(p > 1e-300, special.chdtri(np.maximum(full.k - null.k, 1), p), statistic)
        if theory == "F"
        else statistic
    )


def _obstacle(null: Entry, full: Entry) -> LikelierError | None:
    """Why no data can be drawn from the null for both models, if so."""
    plan = Plan(null.fitted, null.units[:1], 1, "parametric", None, 0)
    try:
        with_responses_of(plan.draw(Block(0, 1))[0], full.rows, full.units[:1])
    except LikelierError as error:
        return error
    return None


def _simulated_statistics(
    null: Entry, full: Entry, chosen: Flags, count: int, seed: int, executor: Any, generations: int = 1
) -> Floats:
    """(generations, chosen units, count). Each generation is drawn from the null's fit to the one before."""
    if error := _obstacle(null, full):
        raise ModelError(
            "The p-value needs data simulated from the null. "
            + str(error)
            + "\nOr ask for "
            + option("method", "chi2", of="lrt")
            + ", which is too cautious on a boundary and too bold with an unidentified parameter."
        )
    plan = Plan(null.fitted, null.units[chosen], count, "parametric", None, seed)
    points = full.fitted.point.copy()
    points[:, full.units] = starts_from_null(null, full, null.fitted.point[:, null.units])
    # Under the null the full model's maximum may be anywhere, so each replicate gets the search that the data got.
    searched = Starts(points, np.ones(points.shape[1], bool), np.zeros(points.shape, bool))
    work = _Rerun(plan, starts_of(null.fitted), Entry(full.fitted, full.units[chosen]), searched, generations)
    found = np.hstack(list(run_blocks(work, plan.blocks, "Simulating the null", executor)))
    return found.reshape(generations, -1, count)


@dataclass(frozen=True)
class _Rerun:
    plan: Plan
    null_starts: Starts
    full: Entry
    full_starts: Starts
    generations: int

    def __call__(self, block: Block) -> Floats:
        (drawn, parents), seed = self.plan.draw(block), self.plan.seed
        own, found = block.parents(self.full.units, self.plan.count), []
        for generation in range(1, self.generations + 1):
            same = with_responses_of(drawn, self.full.rows, own)
            null = refit(drawn, self.null_starts, parents, seed)
            full = refit(same, self.full_starts, own, seed)
            found.append(np.maximum(2 * (_loglik(same, full) - _loglik(drawn, null)), 0.0))
            if generation < self.generations:
                points = np.where(null.status < UNBOUNDED, null.point, self.plan.fitted.point[:, parents])
                drawn = drawn.simulated(np.arange(len(parents)), points, generator(seed, block.begin, 2 + generation))
        return np.array(found)


def _loglik(rows: Density, found: Refits) -> Floats:
    """Up to what two fits by one method share. A search that failed still gives the best value that it reached."""
    constant = 0.0 if rows.squares else rows.constant()
    return np.where((found.status != UNBOUNDED) & (found.value < np.inf), constant - found.value, np.nan)
