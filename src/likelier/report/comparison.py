"""The tables, notes and sentences of a comparison of fits, and of a likelihood-ratio test."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.errors import ModelError, joined, listing, named, option, prefixed
from likelier.fitting.equal_terms import for_laplace, for_reml
from likelier.fitting.fitted import Fitted
from likelier.fitting.inputs import checked_seed
from likelier.fitting.setup import Setup
from likelier.inference.options import checked_choice, checked_replicates
from likelier.optimize.verdict import BOUNDARY, STATUSES, UNBOUNDED
from likelier.report import methods
from likelier.report.frames import frame
from likelier.report.inference import PRIORS_AS_DATA
from likelier.report.tables import Finding
from likelier.report.text import counted, warn
from likelier.selection import criteria
from likelier.selection.comparable import check_comparable, lined_up
from likelier.selection.criteria import Scores
from likelier.selection.cross_validation import cross_validate
from likelier.tables.sources import as_table

if TYPE_CHECKING:
    import pandas as pd

    from likelier.selection.ratio import Ratio

_SHOWN: tuple[str, ...] = ("loglik", "k", "nobs", "r2", "aic", "aicc", "bic", "fia", "fia_error", "cv", "cv_se")
_OVER_GROUPS = ("wins", "frequency", "protected_exceedance", "status")
_SHOWN += ("delta", "delta_cv_se", "weight", *_OVER_GROUPS)
_SHOWN_BY = {
    "evidence": ("log_evidence", "evidence_error", "log_bayes_factor", "probability", *_OVER_GROUPS),
    "loo": ("elpd", "elpd_se", "delta_elpd", "delta_elpd_se", "p_loo", "bad_k", *_OVER_GROUPS),
}


class Ranking(NamedTuple):
    """The options of `lk.compare` that decide the table."""

    criterion: str | None = None
    cv: int | str | None = None
    cluster: str | None = None
    fia: bool = False
    seed: int = 0
    draws: int | None = None


class Compared(NamedTuple):
    """`fits` are best first, and `ranking` names its criterion. Only a study has `groups` and an `omnibus_risk`."""

    fits: Mapping[str, Fitted]
    ranking: Ranking
    table: pd.DataFrame
    groups: pd.DataFrame | None
    omnibus_risk: float
    notes: tuple[str, ...]
    method: str

    @property
    def finding(self) -> Finding:
        title = f"Best first by {methods.CRITERIA[str(self.ranking.criterion)]}"
        title += ", summed over groups" * (self.groups is not None)
        columns = _SHOWN_BY.get(str(self.ranking.criterion), _SHOWN)
        shown = self.table[[column for column in columns if column in self.table]].dropna(axis=1, how="all")
        return Finding("comparison", title, shown, self.notes, self.method)


def check_ranking(ranking: Ranking) -> None:
    criterion, cv, cluster, _, seed, _ = ranking
    checked_seed(seed)
    if criterion is not None:
        criteria.check_criterion(criterion, cv is not None, (*criteria.CRITERIA, *criteria.OF_POSTERIORS))
    if cluster is not None and criterion != "loo" and (cv is None or (isinstance(cv, str) and cv != "loo")):
        example = option("cv", 10) + ", " + option("cluster", "subject")
        loo = option("criterion", "loo")
        raise ModelError(named("cluster") + " goes with a number of folds, as in " + example + ", or with " + loo + ".")


def compared(fits: Mapping[str, Fitted], ranking: Ranking, executor: Any = None) -> Compared:
    """Of point estimates."""
    fits, refitting = _on_equal_terms(fits, ranking.cv is not None)
    (criterion, cv, cluster, fia, seed, _), lined = ranking, lined_up(fits)
    check_comparable(lined, "" if cv is None else "cross-validation")
    first, tally = next(iter(lined.values())), _Tally(lined)
    if cv is not None:
        tally.cross_validate(cv, cluster, seed, executor)
    if fia or criterion == "fia":
        tally.add_description_lengths(seed, executor)
    criterion = criterion or ("cv" if any(fitted.has_priors for fitted in fits.values()) else None)
    criterion = criterion or (
        "cv" if cv is not None and np.isfinite(tally.scores.by("cv").sum(axis=1)).any() else "aic"
    )
    values, notes = tally.scores.by(criterion, tally.penalties), tally.notes
    if not np.isfinite(values.sum(axis=1)).any():
        raise ModelError(joined(" ", [f"No model has a finite {criterion}. Use another criterion.", *notes]))
    table, groups, risk = tally.tables(values, first.setup, {name: _verdicts(fitted) for name, fitted in lined.items()})
    warn(notes)
    notes += refitting + constants_notes({name: fitted.setup for name, fitted in fits.items()})
    method = " ".join([*refitting, ranked_by(criterion, first.setup), *tally.steps])
    ranking = Ranking(criterion, cv if cv is None or isinstance(cv, str) else int(cv), cluster, bool(fia), int(seed))
    return Compared({name: fits[name] for name in table.index}, ranking, table, groups, risk, tuple(notes), method)


def constants_notes(setups: Mapping[str, Setup]) -> list[str]:
    own = [name for name, setup in setups.items() if methods.is_as_written(setup)]
    is_mixed = 0 < len(own) < len(setups)
    return [f"This holds if {listing(own)} kept every constant, as the language's families do."] if is_mixed else []


def _on_equal_terms(fits: Mapping[str, Fitted], is_predictive: bool = False) -> tuple[dict[str, Fitted], list[str]]:
    refits = for_reml(fits, is_predictive)
    reason = "scores no held-out rows" if is_predictive else "compares only models with the same fixed effects"
    notes = [f"REML {reason}, so {_refitted(refits)} by maximum likelihood."] * bool(refits)
    if exact := for_laplace(fits := {**fits, **refits}):
        notes.append(f"Only fits that are integrated alike compare, so {_refitted(exact)} without Laplace's bias.")
    return {**fits, **exact}, notes


def _refitted(fits: Mapping[str, Fitted]) -> str:
    return f"{listing(fits)} {'were' if len(fits) > 1 else 'was'} refitted"


class Tally:
    """Gathers the table's `columns`, those `by_unit`, the notes, and the `steps` in the words of a methods section."""

    def __init__(self, notes: list[str], by_unit: dict[str, Floats], columns: dict[str, Any]) -> None:
        self.notes, self.by_unit, self.columns, self.steps = notes, by_unit, columns, list[str]()

    def summed(self, name: str, by_unit: Floats) -> Floats:
        self.by_unit[name], self.columns[name] = by_unit, (total := np.asarray(by_unit.sum(axis=1)))
        return total

    def select_in_population(self, values: Floats) -> float:
        """Adds the winners and the random-effects selection, and returns the omnibus risk."""
        usable = ~np.isnan(values).any(axis=0) & np.isfinite(values).any(axis=0)
        if lacking := (~usable).sum():
            self.notes.append(f"{lacking:,} groups lack the criterion, and count in neither wins nor frequencies.")
        found = criteria.select_in_population(-values[:, usable] / 2)
        self.columns |= {"wins": criteria.choices(values[:, usable]).sum(axis=1), "frequency": found.frequency}
        self.columns |= {"exceedance": found.exceedance, "protected_exceedance": found.protected}
        self.by_unit |= _evidence(values) | {"posterior": np.full(values.shape, np.nan)}
        self.by_unit["posterior"][:, usable] = found.posterior
        self.steps.append(methods.SELECTION)
        return found.omnibus_risk

    def tables(
        self, values: Floats, setup: Setup, status: Mapping[str, str]
    ) -> tuple[pd.DataFrame, pd.DataFrame | None, float]:
        """Ranked by `values`, deviances by model and unit: the models' table, the groups', and the omnibus risk."""
        import pandas as pd

        self.columns |= _evidence(total := values.sum(axis=1))
        order, index, risk, groups = criteria.ranked(total), pd.Index(list(status), name="model"), np.nan, None
        if setup.by:
            risk = self.select_in_population(values)
            within = {key: x[order].T for key, x in self.by_unit.items()}
            groups = frame(setup, np.arange(values.shape[1]), within, "model", list(index[order]))
        return pd.DataFrame(self.columns | {"status": list(status.values())}, index).iloc[order], groups, risk


class _Tally(Tally):
    def __init__(self, fits: Mapping[str, Fitted]) -> None:
        self.fits, self.scores = fits, criteria.scores_of(fits.values())
        self.penalties: Floats | float = np.nan
        notes = left_out(next(iter(fits.values())).setup) + _fairness_notes(fits, self.scores)
        known_r2 = (x.r2[~np.isnan(x.r2)] for x in fits.values())
        columns = {
            "loglik": self.scores.loglik.sum(axis=1),
            "k": self.scores.k.sum(axis=1).astype(np.int64),
            "nobs": total_trials(self.scores.nobs),
            "r2": [r2.mean() if len(r2) else np.nan for r2 in known_r2],
        }
        super().__init__(notes, {"loglik": self.scores.loglik, "nobs": self.scores.nobs}, columns)
        for name in criteria.INFORMATION_CRITERIA:
            total = self.summed(name, self.scores.by(name))
            self.columns |= _evidence(total, f"_{name}")

    def cross_validate(self, cv: int | str, cluster: str | None, seed: int, executor: Any) -> None:
        validation = cross_validate(self.fits.values(), cv, cluster, seed, executor)
        self.scores = self.scores._replace(cv=validation.by_unit)
        total = self.summed("cv", self.scores.cv)
        self.columns |= {"cv_se": validation.errors(), "delta_cv": criteria.differences(-total)}
        self.columns["delta_cv_se"] = validation.errors(less=int(np.argsort(-total)[0]))
        self.steps.append(methods.cross_validation(*validation))
        if cv == "loo" and len({bool(x.density.states) or x.density.has_effects for x in self.fits.values()}) > 1:
            self.notes.append(
                f"One model's rows depend on each other, so all models leave out whole {validation.folds.noun}."
            )
        for name, (loglik, status) in zip(self.fits, validation.found, strict=True):
            if outside := validation.folds.times[loglik == -np.inf].sum():
                self.notes.append(
                    f"{name}: {outside:,.0f} of the held-out {validation.folds.noun} are impossible, or lie outside "
                    "the valid region, under the fit to the rest. Its cv is therefore -inf."
                )
            if poor := int((status > BOUNDARY).sum()):
                self.notes.append(
                    f"{name}: in {poor:,} of {len(status):,} folds the remaining data gave no proper maximum, as when "
                    "a level is left out entirely. Its cv rests on arbitrary values there, or is NaN if there were "
                    "none."
                )

    def add_description_lengths(self, seed: int, executor: Any) -> None:
        from likelier.selection.complexity import penalties_of_fit, penalty_notes

        found = {}
        for name, fitted in self.fits.items():
            with prefixed(f"{name} has no FIA. "):
                found[name] = penalties_of_fit(fitted, seed, executor)
        self.notes += penalty_notes({name: own[self.scores.nobs[0].argmin()] for name, own in found.items()})
        self.penalties = penalties = np.array([[one.value for one in own] for own in found.values()])
        total = self.summed("fia", self.scores.by("fia", penalties) / 2)
        # The units share their random numbers, so their errors add.
        self.columns["fia_error"] = [sum(one.error for one in own) for own in found.values()]
        self.columns |= {"penalty": penalties.sum(axis=1), "delta_fia": criteria.differences(total)}
        self.columns["weight_fia"] = criteria.weights(2 * total)
        self.steps.append(methods.DESCRIPTION_LENGTH)


def total_trials(by_unit: Floats) -> Any:
    nobs = by_unit.sum(axis=1)
    return nobs.astype(np.int64) if (nobs == np.rint(nobs)).all() else nobs


def _evidence(values: Floats, suffix: str = "") -> dict[str, Floats]:
    return {f"delta{suffix}": criteria.differences(values), f"weight{suffix}": criteria.weights(values)}


def _verdicts(fitted: Fitted) -> str:
    return status_counts(fitted.estimates.verdicts.status, STATUSES, bool(fitted.setup.by))


def status_counts(statuses: Ints, words: Sequence[str], is_study: bool) -> str:
    counts: Counter[int] = Counter(statuses.tolist())
    if not is_study:
        return words[max(counts)]
    return ", ".join(f"{count} {words[status]}" for status, count in sorted(counts.items()))


def left_out(setup: Setup, needed: str = "maximum") -> list[str]:
    groups = setup.groups
    if len(missing := np.delete(np.arange(len(groups)), groups.fitted)) == 0:
        return []
    some = listing(f"({groups.describe(group)})" for group in missing[:3])
    return [f"{len(missing):,} of {len(groups):,} groups are left out, as some model has no {needed} there: {some}."]


def _fairness_notes(fits: Mapping[str, Fitted], scores: Scores) -> list[str]:
    notes = [
        f"{name} has no maximum ({_verdicts(fitted)}), so it has no criteria and is not ranked."
        for (name, fitted), status in zip(fits.items(), scores.status, strict=True)
        if (status >= UNBOUNDED).any()
    ]
    if modes := [name for name, fitted in fits.items() if fitted.has_priors]:
        notes.append(f"AIC and BIC are blank for {listing(modes)}, since priors have shrunk the estimates.")
    if (scores.nobs != scores.nobs[0]).any():
        notes.append("The families count different numbers of trials, N, so AICc and BIC do not compare them fairly.")
        if not all(fitted.setup.is_text for fitted in fits.values()):
            example = option("trials", "n", of="from_function")
            notes.append("A function counts rows, unless from_function is given a column, as in " + example + ".")
    return notes


def ranked_by(criterion: str, setup: Setup, needed: str = "maximum") -> str:
    count, groups = setup.density.units, len(setup.groups)
    summed = f", summed over {counted(count, 'group')}" * bool(setup.by)
    summed += f" of the {groups:,}, those in which every model had a {needed}" * (count < groups)
    return f"Models were ranked by {methods.CRITERIA[criterion]}{summed}."


def averaged(comparison: Compared, each: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """The predictions of the models that have a weight, the best first, as one table."""
    best, result = next(iter(each)), next(iter(each.values())).copy()
    outputs = [x for x in result if str(x).startswith(("P(", "predicted_")) or x == "predicted"]
    # A column on which all agree needs no averaging, and may be one of the data's own.
    outputs = [x for x in outputs if not all(x in table and result[x].equals(table[x]) for table in each.values())]
    if odd := [name for name, table in each.items() if len(table) != len(result) or {*outputs} - {*table}]:
        raise ModelError(f"{listing(odd)} and {best} do not predict the same columns and rows. Give one table.")
    weights, setup = comparison.table["weight"].to_numpy()[None], comparison.fits[best].setup
    if comparison.groups is not None:
        weights = comparison.groups["weight_" if "weight" in setup.by else "weight"].to_numpy()
        weights = weights.reshape(len(setup.groups), -1)[setup.groups.match(as_table(result[list(setup.by)]))]
    shares = [(each[name], w) for name, w in zip(comparison.fits, weights.T, strict=True) if name in each]
    for column in outputs:
        result[column] = sum(np.where(w == 0, 0.0, w * table[column].to_numpy()) for table, w in shares)
    # The last column is `valid`, under whatever name the data leave free.
    result[result.columns[-1]] = np.all([table.iloc[:, -1].to_numpy() | (w < 1e-6) for table, w in shares], axis=0)
    return result


class Tested(NamedTuple):
    """Of all units together, but for `table` and `found`."""

    statistic: float
    df: int
    p: float
    method: str
    notes: tuple[str, ...]
    table: pd.DataFrame
    found: Ratio


def tested(
    null: Fitted, full: Fitted, method: str = "auto", n: int = 999, seed: int = 0, executor: Any = None
) -> Tested:
    from likelier.selection.ratio import METHODS, ratio_test

    for fitted in (null, full):
        fitted.refuse_priors(PRIORS_AS_DATA)
    fits, refitting = _on_equal_terms({"the null": null, "the full model": full})
    method, fits = checked_choice("method", method, METHODS), lined_up(fits)
    check_comparable(fits, "" if method == "chi2" else "the test")
    null, full = fits.values()
    units, df = np.arange(null.density.units), full.k - null.k
    found = ratio_test(null, full, method, checked_replicates(n, len(units)), checked_seed(seed), executor)
    each = np.where(found.corrected, "bartlett", np.where(found.adjusted, "adjusted", found.theory))
    each = np.where(found.simulated | bool(found.calibrating and len(units) == 1), "bootstrap", each)
    table = frame(null, units, {"statistic": found.statistic, "df": df, "p": found.p, "method": each})
    used = "bootstrap" if found.simulated.any() or found.calibrating else found.theory if units[1:].any() else each[0]
    notes = (*refitting, *left_out(null.setup), *_test_notes(found))
    return Tested(float(found.statistic.sum()), int(df.sum()), found.overall_p, str(used), notes, table, found)


def _test_notes(found: Ratio) -> Iterator[str]:
    from likelier.selection.nesting import Nesting
    from likelier.selection.ratio import MIXTURE, SATTERTHWAITE

    if count := found.drawn:
        source = "a group's own p" if found.calibrating else "p"
        source += (
            f" comes from {count:,} data sets simulated from the null, and cannot fall below {1 / (count + 1):.2g}."
        )
        if found.nesting is None:
            yield source
        elif found.nesting is Nesting.REGULAR:
            yield f"Where the null's own fit is not ok, chi-square does not hold, so {source}"
        else:
            yield f"Chi-square is not used, because {found.nesting.value}. So {source}"
    elif found.simulated.any():
        yield "The full model fits no better than the null, so p is 1 and nothing was simulated."
    if found.doubtful:
        doubt = "A null on a boundary, as here, makes that too cautious as a rule."
        if found.nesting is Nesting.REGULAR:
            doubt = "That is only approximate where the null's own fit is not ok."
        elif found.nesting is Nesting.UNKNOWN:
            doubt = (
                "That holds if the null is the full model at ordinary values of its parameters, which could not be "
                "confirmed. The check needs each row's log-likelihood, with the same constants in both models."
            )
        yield f"A Python function cannot be simulated, so p is from chi-square. {doubt}"
    if found.theory == MIXTURE:
        yield (
            "An sd of 0 lies on a boundary, so p is from an equal mixture of chi-square on df and df - 1 degrees of "
            "freedom. With few groups that is cautious, and " + option("method", "bootstrap", of="lrt") + " is closer."
        )
    if found.theory == SATTERTHWAITE and not np.all(np.logical_or(found.corrected, found.adjusted)):
        yield "Chi-square is too bold with few groups, so p is from F on Satterthwaite's degrees of freedom."
    if np.any(found.adjusted):
        yield f"Chi-square is too bold with few groups, so p is from F on {methods.ADJUSTED}."
    if count := int(np.max(found.corrected)):
        source = "p" if len(found.p) == 1 else "a group's own p"
        yield f"The data are few, so {source} is from chi-square scaled to its mean in {count:,} simulated data sets."
    if found.calibrating:
        yield (
            "Small errors of chi-square add up over this many degrees of freedom, so p comes from the statistic's mean "
            "and variance in data simulated from the null."
        )
    if found.uncalibrated:
        yield (
            "Chi-square is only approximate where data are few or the null's own fit is not ok, and its errors add up. "
            "The null cannot be simulated to correct them, so p may be too small."
        )
    if found.lost.any():
        yield f"{found.lost.sum():,} replicates could not be refitted, and count as more extreme than the data."
