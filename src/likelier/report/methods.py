"""Sentences for a paper's methods section.

An option says what was asked for, and often something else runs: rows become whole sequences, χ² a simulation, a search
a single descent. So each sentence words the record that a computation left, and no function here reads an option.
"""

from __future__ import annotations

import dataclasses
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.errors import listing
from likelier.families.base import Family
from likelier.fitting.fitted import Fitted
from likelier.fitting.saving import Loaded
from likelier.fitting.setup import Setup
from likelier.inference.references import Basis
from likelier.optimize.search import Sought
from likelier.optimize.verdict import BOUNDARY, OK, STATUSES
from likelier.report.summary import priors_in_force, unscored_rows
from likelier.report.text import counted
from likelier.version import __version__

if TYPE_CHECKING:
    from likelier.fitting.integrated import Integrated
    from likelier.inference.bootstrap import Replicates
    from likelier.inference.goodness import Goodness
    from likelier.selection.cross_validation import Folds, HeldOut
    from likelier.selection.ratio import Ratio

CRITERIA = {"aic": "AIC", "aicc": "AICc", "bic": "BIC", "fia": "FIA", "cv": "cross-validated log-likelihood"}
CRITERIA |= {"evidence": "log evidence", "loo": "expected log predictive density (PSIS-LOO)"}
DESCRIPTION_LENGTH = "The integral in the Fisher information approximation (FIA) was taken by importance sampling."
SELECTION = "Model frequencies and protected exceedance probabilities came from random-effects model selection."
_OUTCOMES = {
    "boundary": "lay on a bound or on the edge of the valid region",
    "unidentified": "left some parameters unidentified",
    "diverged": "had an estimate that ran off without limit",
    "unbounded": "had an unbounded {}",
    "failed": "could not be established as a maximum",
}
_STAGES = {
    Sought.WITHOUT_EFFECTS: "taking some starts from the fit without random effects",
    Sought.SUBSAMPLE: "first on a subsample and then on all the data",
    Sought.SCANNED: "with scans of the data for frequencies or locations",
    Sought.SAMPLING_LIMIT: "passing over aliases beyond the sampling limit",
    Sought.BY_LEVEL: "solving for each level's own parameters apart",
}
ADJUSTED = "Satterthwaite's degrees of freedom, adjusted for estimated weights and for variances estimated at 0"
_THEORIES = {"chi2": "the χ² distribution", "F": "the F distribution"}
_THEORIES["chi2 mixture"] = "an equal mixture of two χ² distributions"
_THEORIES["satterthwaite"] = "the F distribution on Satterthwaite's degrees of freedom"
_THEORIES["adjusted"] = f"the F distribution on {ADJUSTED}"


def attributed(by_model: Mapping[str, Iterable[str]]) -> dict[str, str]:
    """Each distinct sentence, with its wording in the paragraph: it names its models unless it holds for all."""
    holders: dict[str, dict[str, None]] = {}
    for name, sentences in by_model.items():
        for sentence in sentences:
            holders.setdefault(sentence, {})[name] = None
    return {
        sentence: sentence if len(names) == len(by_model) else _after(f"For {listing(names, most=20)}", sentence)
        for sentence, names in holders.items()
    }


def _after(opening: str, sentence: str) -> str:
    return f"{opening}, {sentence[0].lower()}{sentence[1:]}"


def fitting(fits: Mapping[str, Fitted]) -> Iterator[str]:
    """The models, the data, the search, the errors and the verdicts."""
    subject = f"{len(fits)} models ({listing(fits, most=20)})" if len(fits) > 1 else "the model"
    ways = {name: _way(fitted) for name, fitted in fits.items()}
    shared = f" {next(iter(ways.values()))}" if len(set(ways.values())) == 1 else ""
    # A file names the release that wrote it, which need not be the one that fitted it.
    is_own = not any(isinstance(fitted, Loaded) for fitted in fits.values())
    yield f"We fitted {subject}{shared}{',' * (',' in shared)} with likelier{f' {__version__}' * is_own}."
    if not shared:
        yield from attributed({name: [f"Estimation was {way}."] for name, way in ways.items()}).values()
    if not any(fitted.is_least_squares or is_as_written(fitted.setup) for fitted in fits.values()):
        yield "Log-likelihoods include all constants."
    for topic in (_likelihood, _priors, data_sentences, _search, _errors):
        yield from attributed({name: topic(fitted) for name, fitted in fits.items()}).values()
    yield from _verdicts(fits)


_HIDDEN = {
    "chain": "The hidden Markov chain {} was summed out by the forward algorithm.",
    "class": "Each group's latent class, {}, was summed out.",
    "discrete": "The hidden variable {} was summed out in each row.",
    "continuous": "The hidden variable {} was integrated out in each row, exactly or by adaptive quadrature.",
}


def _way(fitted: Fitted) -> str:
    setup = fitted.setup
    each = f", separately for each of {counted(len(setup.groups), 'group')} by {listing(setup.by)}" if setup.by else ""
    return f"by {fitted.method_name}{each}"


def families_in(part: object) -> Iterator[Family]:
    """A family, or a tuple of them, with those inside a mixture or a wrapper."""
    if isinstance(part, Family):
        yield part
        part = tuple(getattr(part, field.name) for field in dataclasses.fields(part))  # type: ignore[arg-type]
    for each in part if isinstance(part, tuple) else ():
        yield from families_in(each)


def _families(setup: Setup) -> list[str]:
    scored = tuple(one.family for one in setup.structure.scored)
    return list(dict.fromkeys(x.name for x in families_in(scored) if x.is_written))


def is_as_written(setup: Setup) -> bool:
    """Whether the user wrote some of the log-likelihood, so that nothing is known of its constants."""
    return not setup.is_text or (not setup.density.squares and "custom" in _families(setup))


def _likelihood(fitted: Fitted) -> Iterator[str]:
    if fitted.is_least_squares:
        yield "The log-likelihood is that of independent normal errors, with their variance at its estimate."
    elif not fitted.setup.is_text:
        how = "differentiated by finite differences"
        if fitted.density.is_rough:
            how = f"smoothed by local regression, since its values had an error of about {fitted.error.max():.1g}"
        yield f"The log-likelihood was a Python function, which was {how}."
    else:
        names = _families(fitted.setup)
        yield f"The likelihood used the {listing(names)} famil{'ies' if names[1:] else 'y'}."
        yield from (_HIDDEN[one.kind].format(name) for name, one in fitted.setup.structure.outline.hidden.items())
    if is_as_written(fitted.setup):
        yield "The log-likelihood is reported as it was written, with no constant added."
    if fitted.integrated:
        yield _integration(fitted.integrated)


def prior_sentences(fitted: Fitted, unstated: str) -> Iterator[str]:
    stated, rest = priors_in_force(fitted)
    yield from [f"The priors, each cut to its parameter's bounds, were {'; '.join(stated)}."] * bool(stated)
    yield from [f"{unstated} prior was placed on {rest}."] * bool(rest)


def _priors(fitted: Fitted) -> Iterator[str]:
    if fitted.has_priors:
        yield from prior_sentences(fitted, "No")
        yield "The mode is on the scale on which the parameters are written, and log-likelihoods leave the priors out."


def _integration(integrated: Integrated) -> str:
    each = [integrated.of_unit(unit) for unit in integrated.units.tolist()]
    sizes = sorted({pick(size for one in each for size in one.nodes) for pick in (min, max)})
    counts = zip(integrated.groupings, integrated.group_counts.sum(axis=1), strict=True)
    groupings = listing(f"{one.name} ({counted(count, 'level')})" for one, count in counts)
    nodes = f", with {' to '.join(f'{size:,}' for size in sizes)} nodes a level" * (sizes[-1] > 0)
    methods = listing(dict.fromkeys(one.method for one in each), "or")
    return f"Normal random effects by {groupings} were " + f"integrated out by {methods}{nodes}.".replace(
        "by exact integration", "exactly"
    )


def data_sentences(fitted: Fitted) -> Iterator[str]:
    setup = fitted.setup
    yield from (note for note in setup.table.notes if note.startswith("The filter"))
    weighted = f", weighted by {setup.weights}" if setup.weights else ""
    unscored = f", of which {left_out} were not scored" if (left_out := unscored_rows(fitted)) else ""
    yield f"The data had {counted(len(setup.table), 'row')}{weighted}{unscored} (N = {fitted.nobs.sum():,.15g})."
    if unfitted := list(setup.groups.causes):
        rows = counted(np.isin(setup.groups.of_row, unfitted).sum(), "row")
        yield f"Of the {len(setup.groups):,} groups, {len(unfitted):,} could not be fitted, which left out {rows}."


def _search(fitted: Fitted) -> Iterator[str]:
    if fitted.estimates.sought is None:
        yield "The estimates were loaded from a file that does not record how they were sought."
        return
    counts = Counter(_sought(Sought(x), fitted.density.is_rough) for x in fitted.estimates.sought.tolist())
    for sentence, count in counts.items():
        yield _after(f"In {counted(count, 'group')}", sentence) if len(counts) > 1 else sentence


def _sought(sought: Sought, is_rough: bool) -> str:
    if Sought.NOTHING_FREE in sought:
        return "No parameter was free, so the likelihood was only evaluated."
    given = " and from the given one" * (Sought.GIVEN_START in sought)
    steps = "simulated annealing and " * (Sought.ANNEALED in sought) + "damped Newton steps"
    steps = "the Nelder–Mead simplex and then Newton steps" if is_rough else steps
    stages = "".join(f", {words}" for stage, words in _STAGES.items() if stage in sought)
    if Sought.CUT_SHORT in sought:
        stages += "; this search was cut short by its budget"
    if Sought.MANY_STARTS in sought:
        return f"The optimum was sought by {steps} from many automatic starting points{given}{stages}."
    if Sought.ONE_PEAK in sought:
        proof = "The likelihood provably has at most one peak"
        return f"{proof}, which was sought by {steps} from one automatic starting point{given}{stages}."
    return f"The optimum was sought by {steps} from one given starting point."


def _errors(fitted: Fitted) -> Iterator[str]:
    verdicts = fitted.estimates.verdicts
    has_error = ~np.isnan(fitted.covariance.diagonal(0, 1, 2))
    if not has_error.any():
        return
    source = "the curvature of the log posterior" if fitted.has_priors else "the observed information"
    if fitted.is_least_squares:
        source = "the Gauss–Newton approximation to the Hessian of the sum of squares, with n − p degrees of freedom"
        if not fitted.is_gauss_newton.all():
            source += ", or from the Hessian itself where the two disagreed"
    if (has_error.any(axis=1) & (verdicts.status == BOUNDARY)).any():
        source += ", conditional on any bound or edge that was reached"
    yield f"Standard errors came from {source}."


def _verdicts(fits: Mapping[str, Fitted]) -> Iterator[str]:
    if all(fitted.setup.names and (fitted.estimates.verdicts.status == OK).all() for fitted in fits.values()):
        yield "A separate check confirmed that each fit is a local optimum."
    for name, fitted in fits.items():
        status, of_model = fitted.estimates.verdicts.status, f" of {name}" * (len(fits) > 1)
        for verdict, count in zip(*np.unique(status[status != OK], return_counts=True), strict=True):
            place = f"In {count:,} of {counted(len(status), 'fitted group')}, the" if fitted.setup.by else "The"
            yield f"{place} fit{of_model} {_OUTCOMES[STATUSES[verdict]].format(fitted.maximised)}."


def intervals(level: float, source: str) -> str:
    return f"Confidence intervals ({100 * level:g}%) came from {source}."


def derived(level: float, sources: Mapping[str, str]) -> str:
    """`sources` are by expression."""
    alike = {source: [x for x in sources if sources[x] == source] for source in sources.values()}
    parts = "; those ".join(f"for {listing(names)} came from {source}" for source, names in alike.items())
    return f"Intervals ({100 * level:g}%) {parts}."


def likelihood_source(is_profile: bool, cutoff: Ints, is_derived: bool, failed: int, improved: bool) -> str:
    """Of profile or Wald intervals. `cutoff` has each item's `Basis`, and the data sets behind it."""
    exact, usual = ("an F", "a chi-square") if is_profile else ("a t", "a normal")
    used, most = [Basis(x) for x in np.unique(cutoff[0])] or [Basis.CHI2], cutoff[1].max(initial=0)
    # Each with what it is for, which is said if there are several.
    words = {
        Basis.F: (f"{exact} cut-off", "the parameters of the mean"),
        Basis.EXACT: ("the cut-off of chi-square on the residual degrees of freedom", "the sd"),
        Basis.SATTERTHWAITE: ("cut-offs on Satterthwaite's degrees of freedom", ""),
        Basis.ADJUSTED: (f"cut-offs on {ADJUSTED}", "what rests on few groups"),
        Basis.REML: ("a cut-off on the REML criterion", "the variance components"),
        Basis.SIEGMUND: ("Siegmund's cut-off", "change points"),
        Basis.SEPARATION: ("a mid-p cut-off", "estimates that separate the responses"),
        Basis.SIMULATION: (f"cut-offs calibrated on up to {counted(most, 'simulated data set')}", ""),
        Basis.BOOTSTRAP: ("an end at 0 where a bootstrap test found no change", ""),
        Basis.CHI2: (f"{usual} {'one' if used[1:] else 'cut-off'}", "the others"),
    }
    cutoffs = listing(
        x + f" for {scope}" * bool(scope and used[1:]) for basis, (x, scope) in words.items() if basis in used
    )
    method = "the profile likelihood" if is_profile else "Wald's method" + " on delta-method errors" * is_derived
    asides = ["about a better optimum that profiling found"] * improved
    asides += [f"{counted(failed, 'end')} could not be found"] * bool(failed)
    return f"{method}, with {cutoffs}{_aside(asides)}"


def t_source(bases: Ints, others: str | None) -> str:
    """Of a linear model's coefficients and their linear functions. `others` is the source of any other intervals."""
    source = "the t distribution on the residual degrees of freedom"
    if (bases != Basis.F).any():
        df = ADJUSTED if (bases == Basis.ADJUSTED).any() else "Satterthwaite's degrees of freedom"
        where = " where groups were few" * (len(np.unique(bases)) > 1)
        source = f"the t distribution around the REML estimate, on {df}{where}"
    return f"{source}, for the coefficients, and otherwise from {others}" if others else source


def _aside(remarks: Sequence[str]) -> str:
    return f" ({'; '.join(remarks)})" if remarks else ""


def _cases(noun: str, divides: bool) -> str:
    return "observations (rows times their weights)" if divides else noun if noun == "rows" else f"whole {noun}"


def bootstrap_source(replicates: Replicates, samples: Floats, is_bca: bool) -> str:
    """`samples`, (quantities, units, replicates), are the values whose percentiles were taken."""
    return f"{'BCa ' * is_bca}percentiles of {_refits(replicates, samples)}"


def spread_of_modes(replicates: Replicates) -> str:
    return f"The posterior mode's variation between data sets came from {_refits(replicates, replicates.points)}."


def _refits(replicates: Replicates, samples: Floats) -> str:
    plan, cases = replicates.plan, replicates.cases
    drawn = "simulated from the fit (a parametric bootstrap)"
    if cases is not None:
        drawn = f"drawn by resampling {_cases(cases.noun, cases.copies is not None)} with replacement"
    each = f" for each of {counted(len(plan.units), 'group')}," if plan.fitted.setup.by else ""
    outcomes = {
        "lacked an estimate (and did not count in its interval)": np.isnan,
        "had an infinite estimate": np.isinf,
    }
    counts = {words: int(test(samples).any(axis=0).sum()) for words, test in outcomes.items()}
    odd = listing(f"{count:,} {words}" for words, count in counts.items() if count)
    of_all = f"; of {counted(replicates.status.size, 'refit')}, {odd}" if odd else ""
    return f"the refits to {counted(plan.count, 'data set')}{each} {drawn}{of_all}"


def bootstrap(level: float, source: str) -> str:
    return f"Bootstrap intervals ({100 * level:g}%) came from {source}."


def robust(noun: str) -> str:
    """`noun` names the cases that were taken to be independent."""
    clustered = f", clustered by the {noun}" * (noun != "rows")
    return f"Robust standard errors came from the sandwich estimator{clustered}, with no small-sample factor."


def _in_groups(counts: Mapping[str, int]) -> str:
    """The references that were used, and if they are several, for how many groups."""
    used = {words: count for words, count in counts.items() if count}
    return listing(words + f" in {counted(count, 'group')}" * (len(used) > 1) for words, count in used.items())


def _lost(count: int) -> list[str]:
    return [f"{counted(count, 'replicate')} could not be refitted, and counted as extreme"] * bool(count)


def goodness(found: Goodness, count: int) -> str:
    statistics = "the shape (Anderson–Darling) and trend of quantile residuals"
    if found.of_counts:
        trend = " and, where most cells hold one trial, by the trend of the residuals"
        statistics = "G² and Pearson's X²" + trend * bool(found.single.any())
    has_p = ~np.isnan(found.p).all(axis=0)
    if not has_p.any():
        return f"Goodness of fit was measured by {statistics}, for which no p-value could be given."
    simulation = f"a parametric bootstrap of {counted(count, 'data set')}"
    used = _in_groups(
        {_THEORIES["chi2"]: (has_p & ~found.simulated).sum(), simulation: (has_p & found.simulated).sum()}
    )
    asides = _lost(int(found.lost.sum())) + [f"{counted((~has_p).sum(), 'group')} had none"] * (not has_p.all())
    each = " in each group" * (has_p.size > 1)
    return f"Goodness of fit was tested{each} by {statistics}, with p from {used}{_aside(asides)}."


def ratio_test(null: str, full: str, found: Ratio) -> str:
    groups, simulated = len(found.p), int(found.simulated.sum())
    subject = f"We tested {null} against {full} by the likelihood ratio"
    subject += f", summed over {groups:,} groups" * (groups > 1)
    theory = _THEORIES["adjusted" if np.any(found.adjusted) else found.theory]
    if found.calibrating:
        source = (
            "a gamma distribution with the statistic's mean and variance in a double parametric bootstrap of "
            f"{counted(found.calibrating, 'data set')}{' a group' * (groups > 1)}"
        )
    elif simulated and not found.drawn:
        return f"{subject}, which showed no gain, so that p is 1."
    elif simulated:
        simulation = f"a parametric bootstrap of {counted(found.drawn, 'data set')} from the null"
        source = _in_groups({simulation: simulated, theory: groups - simulated})
    elif groups > 1 and found.theory != "chi2":
        summing = "after conversion to χ²" if found.theory != "chi2 mixture" else "convolved over the groups"
        source = f"{theory} in each, {summing}"
    elif groups == 1 and (count := int(np.max(found.corrected))):
        source = f"{theory}, with Bartlett's correction from {counted(count, 'simulated data set')}"
    else:
        source = theory
    return f"{subject}, with p from {source}{_aside(_lost(int(found.lost.sum())))}."


def cross_validation(folds: Folds, found: Sequence[HeldOut]) -> str:
    units, count = int(folds.unit_of_fold[-1]) + 1, f"{folds.times.sum():,.15g}"
    within = " within each group" * (units > 1)
    if (folds.copies == 1).all() and len(folds.fold) == len(folds.unit_of_fold):
        case = "observation of a weighted row" if folds.divides else re.sub(r"s\b", "", folds.noun, count=1)
        scheme = f"left out one {case} at a time{within}, {count} in all."
    else:
        scheme = f"used {len(folds.unit_of_fold) // units:,} folds{within}."
        scheme += f" The {count} {_cases(folds.noun, folds.divides)} were dealt to them at random."
    status = np.hstack([one.status for one in found])
    poor = int((status > BOUNDARY).sum())
    return f"Cross-validation {scheme}" + f" Of the {len(status):,} refits, {poor:,} had no proper maximum." * bool(
        poor
    )
