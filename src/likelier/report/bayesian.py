"""The table, notes and sentences of a comparison of models with priors: by evidence, or by PSIS-LOO."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from likelier.arrays import Flags, Floats
from likelier.errors import DataError, ModelError, joined, listing, named, option, prefixed
from likelier.fitting.fit import fit_setup
from likelier.fitting.fitted import Fitted
from likelier.fitting.setup import Setup
from likelier.inference.options import checked_count
from likelier.report.comparison import (
    Compared,
    Ranking,
    Tally,
    constants_notes,
    left_out,
    ranked_by,
    status_counts,
    total_trials,
)
from likelier.report.posterior import ROUGH_EVIDENCE
from likelier.report.text import counted, warn
from likelier.sampling.sampler import DRAWS, FEWEST_DRAWS, OK, STATUSES, Drawn, require_sampleable
from likelier.selection import criteria
from likelier.selection.comparable import check_comparable, check_groups
from likelier.selection.cross_validation import error_of_sum
from likelier.selection.evidence import Assessed, assessed, is_fixed, posteriors_of
from likelier.selection.loo import Loo, cases_of

Source: TypeAlias = Fitted | Drawn
# These give a small model's log evidence to about 0.01.
_EVIDENCE_DRAWS, _MOST_DRAWS = 1000, 10_000_000


class _Modes(Mapping[str, Fitted]):
    """Figures, reports and saved files show fits, so a posterior's mode is found when one of those first asks."""

    def __init__(self, sources: Mapping[str, Source]) -> None:
        self.sources = dict(sources)

    def __getitem__(self, name: str) -> Fitted:
        if isinstance(source := self.sources[name], Drawn):
            self.sources[name] = source = fit_setup(_for_mode(source.setup), None)
        return source

    def __iter__(self) -> Iterator[str]:
        return iter(self.sources)

    def __len__(self) -> int:
        return len(self.sources)


def _for_mode(setup: Setup) -> Setup:
    return replace(setup, is_unconstrained=False, whole=setup.whole and _for_mode(setup.whole))


def compared_by_posteriors(sources: Mapping[str, Source], ranking: Ranking, executor: Any = None) -> Compared:
    _refuse_unsuited(sources, ranking)
    ranking = _settled(sources, ranking)
    criterion, cluster, by_loo = str(ranking.criterion), ranking.cluster, ranking.criterion == "loo"
    setups = {name: source.setup for name, source in sources.items()}
    # All that can be refused is, before the wait for draws.
    check_groups(setups)
    is_fitted = [x.groups.unit_of_group >= 0 for x in setups.values()]
    _check_models(_only(setups, np.all(is_fitted, axis=0)), by_loo, cluster)
    found = {}
    for name, source in sources.items():
        with prefixed(f"{name}: "):
            posteriors = posteriors_of(source, ranking.draws or DRAWS, ranking.seed, executor)
            found[name] = assessed(source.setup, posteriors, by_loo, cluster, executor)
    first, values = next(iter(setups.values())), np.array([one.value for one in found.values()])
    usable = ~np.isnan(values).any(axis=0) if first.by else np.ones(1, bool)
    setups = _only(setups, usable)
    tally = _PosteriorTally(setups, found, usable)
    if np.isnan(tally.values).all():
        raise ModelError(joined(" ", ["No model can be ranked.", *tally.notes]))
    tally.add_loo(cluster) if by_loo else tally.add_evidence()
    first, status = next(iter(setups.values())), dict(zip(found, tally.statuses, strict=True))
    table, groups, risk = tally.tables(-2 * tally.values, first, status)
    warn(tally.notes)
    notes = (*tally.notes, *tally.remarks, *constants_notes(setups))
    sentences = [ranked_by(criterion, first, "posterior"), _sampling(sources, ranking, tally), *tally.steps]
    fits = _Modes({name: sources[name] for name in table.index})
    return Compared(fits, ranking, table, groups, risk, notes, " ".join(filter(None, sentences)))


def _refuse_unsuited(sources: Mapping[str, Source], ranking: Ranking) -> None:
    if plain := [name for name, x in sources.items() if x.setup.method != "map" and not is_fixed(x.setup)]:
        raise ModelError(
            f"{listing(plain)} {'were' if plain[1:] else 'was'} fitted without priors, which the evidence and PSIS-LOO "
            "need, and a maximum of the likelihood cannot be ranked beside a posterior. Fit all with "
            + option("method", "map")
            + ", or all with "
            + option("method", "mle")
            + "."
        )
    ways = option("criterion", "evidence") + " or " + option("criterion", "loo")
    if ranking.fia or ranking.criterion not in (None, "cv", *criteria.OF_POSTERIORS):
        raise ModelError(
            "AIC, BIC and FIA are for a maximum of the likelihood, and these models have priors. Rank by "
            + ways
            + ", or fit with "
            + option("method", "mle")
            + ", which ignores the priors."
        )
    if ranking.cv is not None:
        raise ModelError(
            named("cv") + " refits point estimates, and cannot be joined with a ranking of posteriors. Leave it out, "
            "and rank by " + ways + "."
        )


def _settled(sources: Mapping[str, Source], ranking: Ranking) -> Ranking:
    """With the draws and the seed by which a saved comparison is made again."""
    criterion, draws, seed = ranking.criterion or "evidence", ranking.draws, ranking.seed
    given = [x for x in sources.values() if isinstance(x, Drawn)]
    if given and all(isinstance(x, Drawn) or is_fixed(x.setup) for x in sources.values()):
        if draws is not None:
            raise ModelError("These posteriors have their draws already. Leave " + named("draws") + " out here.")
        draws, seed = max(int(np.prod(x.results.draws.shape[2:])) for x in given), given[0].setup.seed
    if draws is None:
        draws = DRAWS if criterion == "loo" else _EVIDENCE_DRAWS
    draws = checked_count("draws", draws, FEWEST_DRAWS, _MOST_DRAWS)
    return ranking._replace(criterion=criterion, fia=False, seed=int(seed), draws=draws)


def _only(setups: Mapping[str, Setup], groups: Flags) -> dict[str, Setup]:
    if not groups.any():
        raise DataError("There is no group in which every model has a posterior. Sample each to see the causes.")
    others = {name: np.flatnonzero(~groups[x.groups.fitted]) for name, x in setups.items()}
    return {name: x.without_invalid(others[name]) if len(others[name]) else x for name, x in setups.items()}


def _check_models(setups: Mapping[str, Setup], by_loo: bool, cluster: str | None) -> None:
    check_comparable(setups, "PSIS-LOO" * by_loo)
    cases = []
    for name, setup in setups.items():
        with prefixed(f"{name}: "):
            if not is_fixed(setup):
                require_sampleable(setup, "" if by_loo else "The evidence")
            if by_loo:
                cases.append(cases_of(setup.density, cluster)[0][setup.density.scored])
    if not all(np.array_equal(x, cases[0]) for x in cases):
        raise DataError(f"The models' tables differ in {cluster}. Fit all to one table.")


class _PosteriorTally(Tally):
    """`values` is (models, usable groups). `remarks` are notes that are no cause for a warning."""

    def __init__(self, setups: Mapping[str, Setup], found: Mapping[str, Assessed], usable: Flags) -> None:
        nobs = np.array([x.density.trials for x in setups.values()])
        columns = {"nobs": total_trials(nobs)}
        super().__init__(left_out(next(iter(setups.values())), "posterior"), {"nobs": nobs}, columns)
        self.setups, self.found, self.usable, self.remarks = setups, found, usable, list[str]()
        self.values = np.array([one.value[usable] for one in found.values()])
        self.best = int(criteria.ranked(-self.values.sum(axis=1))[0])
        self.statuses = [status_counts(found[x].status[usable], STATUSES, bool(setups[x].by)) for x in found]
        self.doubts = list[str]()
        for (name, one), values, status in zip(found.items(), self.values, self.statuses, strict=True):
            if np.isnan(values).any():
                self.notes.append(f"{name} has no value (the sampler's verdict is {status}), and is not ranked.")
            elif (one.status[usable] != OK).any():
                self.doubts.append(f"{name} ({status})")
                self.notes.append(
                    f"The sampler is not ok for {name} ({status}), so its value may be off by more than its error. "
                    "Sample it alone to see why, or ask for more " + named("draws") + "."
                )

    def add_evidence(self) -> None:
        total = self.summed("log_evidence", self.values)
        own = self.by_unit["evidence_error"] = np.array([x.error[self.usable] for x in self.found.values()])
        errors, factors = (
            np.sqrt([x.variance[self.usable].sum() for x in self.found.values()]),
            total - total[self.best],
        )
        self.columns |= {"evidence_error": errors, "log_bayes_factor": factors}
        self.columns["probability"] = criteria.weights(-2 * total)
        names, more = list(self.found), "Ask for more " + named("draws") + "."
        for index, name in enumerate(names):
            if (worst := own[index].max()) > ROUGH_EVIDENCE:
                self.notes.append(
                    f"The log evidence of {name} is too rough to rank it by: its error is {worst:.2g}"
                    f"{' in one group' * bool(self.setups[name].by)}, and may be larger still. " + more
                )
            if index != self.best and -factors[index] < 2 * (error := np.hypot(errors[index], errors[self.best])):
                self.notes.append(
                    f"The order of {names[self.best]} and {name} is open: their log Bayes factor, "
                    f"{-factors[index]:.2g}, is within twice its Monte Carlo error, {error:.2g}. " + more
                )
        if functions := [name for name, x in self.setups.items() if not x.is_text]:
            self.remarks.append(
                f"Any share of the prior in which {listing(functions)} is not finite counts against it, whereas a "
                "text's prior is cut to where it is valid. State a function's limits in its bounds or its priors."
            )
        self.steps.append(
            "The marginal likelihood was estimated by importance or bridge sampling, with a Monte Carlo error of at "
            f"most {np.nanmax(errors):.2g} in its log, and the models had equal prior probabilities."
        )

    def add_loo(self, cluster: str | None) -> None:
        each = [Loo._make(x[self.usable[loo.group]] for x in loo) for one in self.found.values() if (loo := one.loo)]
        total, elpd, times = self.summed("elpd", self.values), np.array([x.elpd for x in each]), each[0].times
        self.columns |= {"elpd_se": error_of_sum(elpd, times), "delta_elpd": criteria.differences(-total)}
        self.columns["delta_elpd_se"] = error_of_sum(elpd - elpd[self.best], times)
        self.summed("p_loo", self._by_group(each[0], [x.p_loo * times for x in each]))
        self.columns |= {"pareto_k": [x.pareto_k.max() for x in each], "bad_k": [len(x.bad) for x in each]}
        noun = "rows" if cluster is None else f"levels of {cluster}"
        for (name, setup), loo in zip(self.setups.items(), each, strict=True):
            if len(loo.bad):
                place = "those with " * (cluster is not None) + setup.table.describe_rows(np.sort(loo.row[loo.bad]))
                self.notes.append(
                    f"{name}: Pareto k is above {loo.highest_k[0]:.2g} for {len(loo.bad):,} of {len(times):,} {noun} "
                    f"({place}). Each moves the posterior too far for PSIS-LOO, so elpd is probably too high. Rank by "
                    + option("criterion", "evidence")
                    + ", or refit the posterior modes with "
                    + option("cv", cluster or "loo")
                    + "."
                )
        densities = [x.density for x in self.setups.values()]
        if any(x.has_effects for x in densities):
            self.remarks.append(
                "Each row was predicted with the random effects that its group's other rows suggest."
                if cluster is None
                else "The random effects of each level that was left out were integrated out."
            )
        if cluster is None and any(x.states and x.likelihood.structure.outline.states for x in densities):
            self.remarks.append("A row that was left out did not inform the parameters, but still updated the state.")
        bad = max(len(x.bad) for x in each)
        self.steps += [
            f"Pareto-smoothed importance sampling left out each of {times.sum():,.0f} {noun} in turn. Pareto k was too "
            + (f"high for {bad:,} of them in the worst model." if bad else "high for none."),
            *self.remarks,
        ]

    def _by_group(self, loo: Loo, by_case: list[Floats]) -> Floats:
        return np.array([np.bincount(loo.group, x, len(self.usable))[self.usable] for x in by_case])


def _sampling(sources: Mapping[str, Source], ranking: Ranking, tally: _PosteriorTally) -> str:
    counts = {
        int(np.prod(x.results.draws.shape[2:])) if isinstance(x, Drawn) else ranking.draws or 0
        for x in sources.values()
        if not is_fixed(x.setup)
    }
    if not counts:
        return ""
    size = "at least " * (len(counts) > 1) + counted(min(counts), "draw")
    doubts = f"; the sampler's diagnostics were not met for {listing(tally.doubts)}" * bool(tally.doubts)
    return f"This rested on {size} from each posterior{doubts}."
