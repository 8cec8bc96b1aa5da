"""What a likelihood ratio is held against by default: the law that it has in a normal sample of the like size.

The signed root of a ratio is standard normal in large samples. In a normal sample of n cases with p parameters in the
mean, it is a function of t for a mean, and of χ² on n - p degrees of freedom for the sd. That is exact for a linear
model, close for a smooth curve, and serves random effects at Satterthwaite's n and p. What is left is simulated.
"""

from __future__ import annotations

from enum import IntEnum
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.fitting.estimable import runs_off
from likelier.fitting.fitted import Fitted
from likelier.graph.expr import ZERO
from likelier.graph.walk import symbols
from likelier.inference.cutoffs import PooledLevels, mean_parameters, normal_samples, rising_sd
from likelier.inference.scanning import breakpoints, change_points
from likelier.inference.scarcity import (
    AS_A_MEAN,
    TELLING,
    TOLERATED,
    biased_by_others,
    has_a_blurred_handful,
    has_few_groups,
    is_small,
)
from likelier.optimize.verdict import UNBOUNDED, Trouble

# Nanoseconds an evaluation, beyond which a model with random effects takes minutes to simulate.
_SLOW = 3e6
NO_GAIN = 1e-6


class Basis(IntEnum):
    """Where a cut-off or a p-value comes from."""

    CHI2 = 0
    F = 1
    EXACT = 2
    SATTERTHWAITE = 3
    REML = 4
    SIEGMUND = 5
    SIMULATION = 6
    BARTLETT = 7
    BOOTSTRAP = 8
    MIXTURE = 9
    BONFERRONI = 10
    SEPARATION = 11
    ADJUSTED = 12

    @property
    def word(self) -> str:
        return {Basis.F: "F", Basis.MIXTURE: "chi2 mixture"}.get(self, self.name.lower())


class Reference(NamedTuple):
    """By item: n, which may be infinite, and p. `sd` is 0 for a mean, and else the sign of its slope by the sd.

    One that is `doubted` is better simulated.
    """

    cases: Floats
    spent: Floats
    sd: Floats
    basis: Ints
    doubted: Flags

    @property
    def spare(self) -> Floats:
        return np.where(self.cases > self.spent, self.cases - self.spent, np.nan)

    def reaches(self, level: float) -> Floats:
        """(2, items): the roots at which an interval ends, below and above. A negative one lies on the other side."""
        tails = np.full(len(self.cases), 0.5 - level / 2)
        # Each side of a change point is the maximum of a random walk, whose tail is exponential (Siegmund 1988).
        tails[self.basis == Basis.SIEGMUND] = NormalDist().cdf(-np.sqrt(-2 * np.log(1 - np.sqrt(level))))
        # The likelihood ratio of separated responses is the chance of their being so, of which half counts.
        tails[self.basis == Basis.SEPARATION] = NormalDist().cdf(-np.sqrt(-2 * np.log(1 - level)))
        found = np.tile([-NormalDist().inv_cdf(x) for x in tails.tolist()], (2, 1))
        if (own := self.cases < np.inf).any():
            from scipy.special import chdtri, stdtrit

            n, spare, sd, tail = self.cases[own], self.spare[own], self.sd[own], tails[own]
            of_mean = np.sqrt(n * np.log1p(stdtrit(spare, tail) ** 2 / spare))
            ratios = chdtri(spare, [tail, 1 - tail]) / n
            of_sd = np.sign(ratios - 1) * np.sqrt(n * (ratios - 1 - np.log(ratios))) * [[1], [-1]]
            found[:, own] = np.select([sd > 0, sd < 0], [of_sd, of_sd[::-1]], of_mean)
        return found

    def errors(self, level: float) -> Floats:
        """How many standard errors the interval of a mean reaches."""
        reach, cases = self.reaches(level)[0], np.minimum(self.cases, 1e12)
        return np.asarray(np.sqrt(cases * np.expm1(reach**2 / cases)))

    def f_of(self, statistic: Floats, df: Floats | Ints) -> Floats:
        """From twice the gain in log-likelihood by `df` parameters of the mean."""
        with np.errstate(all="ignore"):
            return np.asarray(np.expm1(np.minimum(statistic / self.cases, 700)) * self.spare / df)

    def p_of_ratio(self, statistic: Floats, df: Floats | Ints) -> Floats:
        from scipy.special import chdtrc, fdtrc

        return np.where(self.cases < np.inf, fdtrc(df, self.spare, self.f_of(statistic, df)), chdtrc(df, statistic))

    def p_of_root(self, root: Floats) -> Floats:
        """Two-sided, so that it is below 1 - level just where the interval leaves the null value out."""
        from scipy.special import chdtr, chdtrc, chdtri, lambertw

        with np.errstate(all="ignore"):
            p = self.p_of_ratio(root**2, np.ones(len(root)))
            walk = np.exp(-0.5 * chdtri(1, p))
            squares = -self.cases * lambertw(-np.exp(-1 - root**2 / self.cases), -1 * (root * self.sd > 0)).real
            of_sd = 2 * np.minimum(chdtr(self.spare, squares), chdtrc(self.spare, squares))
        kinds = [self.sd != 0, self.basis == Basis.SIEGMUND, self.basis == Basis.SEPARATION]
        return np.asarray(np.select(kinds, [of_sd, walk * (2 - walk), walk], p))


def reference(fitted: Fitted, units: Ints, gradient: Floats, is_textbook: bool = False) -> Reference:
    """Each item has a column of `gradient`, by all the parameters. The textbook has χ², and F for a normal mean."""
    density, count, slopes = fitted.density, len(units), gradient
    # Without a slope to go by, it may depend on them all.
    gradient = np.where(np.isfinite(gradient).all(axis=0) & gradient.any(axis=0), gradient, 1.0)
    reads, sd = gradient != 0, np.zeros(count)
    cases, spare = normal_samples(fitted, units, gradient, is_textbook)
    basis = np.where(cases < np.inf, Basis.F, Basis.CHI2)
    spent = np.subtract(cases, spare, np.zeros(count), where=cases < np.inf)
    # The laws below are those of a likelihood ratio, and data simulated at a null point know nothing of a prior.
    if is_textbook or density.priors:
        return Reference(cases, spent, sd, basis, np.zeros(count, bool))
    if (of_mean := mean_parameters(fitted)) is not None and (own := ~reads[of_mean].any(axis=0)).any():
        sd[own] = np.sign(gradient[~of_mean][0] * rising_sd(fitted)[units])[own]
        cases[own], spent[own], basis[own] = fitted.nobs[units[own]], fitted.k[units[own]] - 1, Basis.EXACT
    basis[:] = Basis.F if isinstance(fitted, PooledLevels) else basis
    doubted = basis == Basis.CHI2
    doubted &= is_small(fitted, units, gradient) if doubted.any() else False
    if density.has_effects and (own := has_few_groups(fitted)[units]).any():
        cases[own], spent[own], sd[own], basis[own] = _with_effects(fitted, units[own], gradient[:, own])
        # An effect's sd is like that of a normal sample only if each group shows its effect well.
        is_blurred = (sd != 0) & (fitted.nobs[units] < TELLING * cases) & (cases < AS_A_MEAN**2 / (2 * TOLERATED))
        doubted = (doubted & reads[biased_by_others(density)].any(axis=0)) | is_blurred
        doubted = (doubted | has_a_blurred_handful(fitted)[units]) & (fitted.setup.method != "reml")
    doubted &= not (density.has_effects and (density.scatter or density.cost > _SLOW))
    if (stepped := reads[change_points(density)].any(axis=0)).any():
        basis[stepped], sd[stepped] = Basis.SIEGMUND, 0.0
    # Each refit would need the search. An interval holds every valley that fits, which errs on the safe side.
    doubted &= not (density.squares or (change_points(density) | breakpoints(density)).any())
    if density.is_bounded and density.has_one_minimum and not density.squares:
        is_separated = runs_off(fitted, units, slopes)
        basis[is_separated], doubted[is_separated] = Basis.SEPARATION, False
    doubted |= (reads & on_support(fitted)[:, units]).any(axis=0)
    return Reference(cases, spent, sd, basis, doubted & (fitted.estimates.verdicts.status[units] < UNBOUNDED))


def joint_reference(fitted: Fitted, units: Ints, contrasts: Floats) -> Reference:
    """For a test of several `contrasts` at once: (parameters, units, contrasts), in the model as it is written."""
    count, each = contrasts.shape[2], units.repeat(contrasts.shape[2])
    gradient = contrasts.reshape(len(contrasts), -1)
    if fitted.centred:
        fitted, centring = fitted.centred
        gradient = centring.outwards.gradients(gradient, fitted.point, each)
    cases, spent, sd, basis, doubted = (x.reshape(-1, count) for x in reference(fitted, each, gradient))
    # F holds only for means of one normal sample.
    is_mixed = (basis != basis[:, :1]).any(axis=1) | ((basis == Basis.F) & (cases != cases[:, :1])).any(axis=1)
    is_mixed |= np.isin(basis[:, 0], (Basis.EXACT, Basis.SEPARATION)) & (count > 1)
    with np.errstate(all="ignore"):
        size = np.where(is_mixed, np.inf, 1 / (1 / cases).mean(axis=1))
        lost = np.where(size < np.inf, size * (spent / cases).mean(axis=1), 0.0)
    doubted = doubted.any(axis=1) | (is_mixed & is_small(fitted, each, gradient).reshape(-1, count).any(axis=1))
    return Reference(size, lost, sd[:, 0] * (count == 1), np.where(is_mixed, Basis.CHI2, basis[:, 0]), doubted)


def mixture_p(statistic: Floats, df: Ints | Floats, tests: int = 1) -> Floats:
    """For the sum of the statistics of this many independent tests, whose degrees of freedom add up to `df`.

    The null value of one parameter lies on a boundary. With df - 1 others, such as the correlations that vanish with an
    sd, one statistic follows an equal mixture of χ² on df - 1 and on df (Self and Liang 1987; Stram and Lee 1994).
    """
    from scipy.special import bdtrc, chdtrc

    shares = -np.diff(bdtrc(np.arange(-1.0, tests + 1), tests, 0.5))
    freedom = df - tests + np.arange(tests + 1)[:, None]
    tails = np.where(freedom > 0, chdtrc(np.maximum(freedom, 1), statistic), 0.0)
    return np.where(statistic < NO_GAIN, 1.0, shares @ tails)


def _with_effects(fitted: Fitted, units: Ints, gradient: Floats) -> tuple[Floats, Floats, Floats, Ints]:
    from likelier.fitting.freedom import freedom_of, groups_behind

    freedom, reads = freedom_of(fitted), gradient != 0
    (cases, spent), which = freedom.as_sample(gradient, units), reads.argmax(axis=0)
    groups, lost = freedom.groups[which, units], freedom.spent[which, units]
    is_own = ~reads[freedom.coefficients].any(axis=0) & (groups < np.inf)
    # A correlation is the slope of one effect on another, and a contrast of sds is much like one.
    is_correlation = np.isin(which, [i for some in fitted.spreads.values() for i in some])
    is_slope = is_correlation | (reads.sum(axis=0) > 1)
    cases, spent = np.where(is_own, groups, cases), np.where(is_own, np.minimum(lost + is_slope, groups - 1), spent)
    is_plain = (fitted.setup.method == "reml") & ~reads[freedom.coefficients].any(axis=0)
    # REML has allowed for the groups' mean, but not for that slope.
    cases = np.where(is_plain & is_correlation, np.maximum(groups_behind(fitted)[which, units] - 1, 2), cases)
    spent = np.where(is_plain & is_correlation, 1.0, spent)
    sd = np.sign(gradient[which, np.arange(len(units))]) * (is_own & ~is_slope) * freedom.widens[which, units]
    return cases, spent, sd, np.where(is_plain, Basis.REML, Basis.SATTERTHWAITE)


def on_support(fitted: Fitted) -> Flags:
    """(parameters, units): estimates that a response holds at the end of its range. No χ² holds for them."""
    density, trouble = fitted.density, fitted.estimates.verdicts.trouble
    is_held = (trouble >= Trouble.LOWER_BOUND) & (trouble <= Trouble.EDGE)
    if not (density.has_formula and is_held.any()):
        return np.zeros(trouble.shape, bool)
    limits = [*density.likelihood.limits, *(box.limit for box in density.likelihood.boxes)]
    ends = [x.high - x.low for x in limits if x.of_support and x.reachable is not ZERO]
    in_ends = {*symbols(ends)}
    return np.asarray(is_held & np.array([[leaf in in_ends] for leaf in density.symbols]))
