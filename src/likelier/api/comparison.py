"""Comparing models by information criteria and cross-validation."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from likelier.api.entries import entries_of, left_out_note
from likelier.api.fitting import fit_quietly, verdict_notes
from likelier.api.models import by_name
from likelier.api.ranking import Comparison, Ranking
from likelier.api.values import ByName, index_of
from likelier.arrays import Floats
from likelier.errors import LikelierError, Message, ModelError, call, joined, listing, option
from likelier.fitting.inputs import checked_seed
from likelier.inference.options import checked_choice, checked_count
from likelier.optimize.verdict import STATUSES, UNBOUNDED
from likelier.report import methods
from likelier.report.frames import frame
from likelier.report.text import warn
from likelier.selection import criteria
from likelier.selection.comparable import Entry, check_comparable, require_same_order
from likelier.selection.cross_validation import fold_notes, held_out, make_folds, total_error, totals_by_unit
from likelier.tables import as_table

_OF_FIT = ("method", "start", "search", "by", "weights")


def compare(
    fits: Mapping[str, Any] | Iterable[Any],
    data: Any = None,
    *,
    criterion: str | None = None,
    cv: int | str | None = None,
    cluster: str | None = None,
    fia: bool = False,
    seed: int = 0,
    executor: Any = None,
    **options: Any,
) -> Comparison:
    """Rank models of the same data.

    Parameters
    ----------
    fits
        Results of `lk.fit` by name, or a list of them. With `data`, model texts, fitted with `options` such as `by`.
    criterion
        "aic", "aicc", "bic", "fia" or "cv". By default "cv" if that is asked for and finite, and else "aic".
    cv
        A number of folds; "loo" to leave out one row at a time; or a column, to leave out one of its levels at a time.
    cluster
        With a number of folds, a column whose levels are kept whole.
    fia
        Adds minimum description length by the Fisher information approximation: `lk.complexity` less `loglik`.
    """
    import pandas as pd

    if (
        criterion is not None
        and checked_choice("criterion", criterion, (*criteria.CRITERIA, "fia", "cv")) == "cv"
        and cv is None
    ):
        raise ModelError(
            option("criterion", "cv") + " needs folds, such as " + option("cv", 10) + " or " + option("cv", "loo") + "."
        )
    if cluster is not None and (cv is None or (isinstance(cv, str) and cv != "loo")):
        raise ModelError(
            "cluster goes with a number of folds, as in " + option("cv", 10) + ", " + option("cluster", "subject") + "."
        )
    named = _fitted_by_name(fits, data, options, {"seed": seed, "executor": executor})
    entries = entries_of(named)
    in_order, first = check_comparable(entries), next(iter(entries.values()))
    each = {name: _by_unit(entries, name) for name in ("loglik", "nobs", *criteria.CRITERIA)}
    columns = _summed(entries, each)
    notes = left_out_note(first) + _fairness_notes(entries, each["nobs"])
    steps = []
    if cv is not None:
        require_same_order(in_order, "cross-validation")
        each["cv"], found, sentence = _cross_validated(entries, cv, cluster, seed, executor, notes)
        columns |= found
        steps.append(sentence)
    if fia or criterion == "fia":
        each["fia"], found = _description_lengths(entries, each, seed, executor, notes)
        columns |= found
        steps.append(methods.DESCRIPTION_LENGTH)
    if criterion is None:
        criterion = "cv" if cv is not None and np.isfinite(columns["cv"]).any() else "aic"
    scores = each[criterion] * {"cv": -2, "fia": 2}.get(criterion, 1)
    total = scores.sum(axis=1)
    if not np.isfinite(total).any():
        raise ModelError(joined(" ", [f"No model has a finite {criterion}. Use another criterion.", *notes]))
    columns |= {"delta": criteria.differences(total), "weight": criteria.weights(total)}
    order, risk, by_group = criteria.ranked(total), np.nan, None
    names = [list(named)[i] for i in order]
    if first.fitted.setup.by:
        within = each | {"delta": criteria.differences(scores), "weight": criteria.weights(scores)}
        risk = _over_groups(scores, columns, within, notes)
        steps.append(methods.SELECTION)
        by_group = frame(first.fitted, first.units, {key: x[order].T for key, x in within.items()}, "model", names)
    columns["status"] = [_verdicts(entry) for entry in entries.values()]
    table = pd.DataFrame(columns, pd.Index(list(named), name="model")).iloc[order]
    warn(notes)
    if 0 < len(own := [name for name, entry in entries.items() if methods.is_as_written(entry.fitted)]) < len(entries):
        notes.append(f"This holds if {listing(own)} kept every constant, as the language's families do.")
    ranking = Ranking(
        criterion, cv if cv is None or isinstance(cv, str) else int(cv), cluster, bool(fia), checked_seed(seed)
    )
    fits, method = ByName({name: named[name] for name in names}), " ".join([methods.ranking(criterion, first), *steps])
    return Comparison(fits, ranking, tuple(notes), risk, table, by_group, method)


def _fitted_by_name(fits: Any, data: Any, options: Mapping[str, Any], shared: Mapping[str, Any]) -> dict[str, Any]:
    if isinstance(fits, str) or hasattr(fits, "_fitted") or not isinstance(fits, Iterable):
        raise ModelError('compare takes several models by name, such as {"power": fit1, "exponential": fit2}.')
    named = by_name(fits)
    unfitted = [] if data is None else [name for name, model in named.items() if not hasattr(model, "_fitted")]
    if unknown := [name for name in options if not unfitted or name not in _OF_FIT]:
        raise ModelError(
            f"compare has no option {listing(unknown)}. "
            f"Given model texts and a table to fit, it passes {listing(_OF_FIT)} on to " + call("lk.fit") + "."
        )
    if data is None:
        return named
    if not unfitted:
        raise ModelError(
            "These models are fitted already, so the table would not be used. Give their texts, or no table."
        )
    table, notes = as_table(data), []
    for name in unfitted:
        try:
            named[name] = fit_quietly(named[name], table, index_of(data), **options, **shared)
        except LikelierError as error:
            raise type(error)(f"{name}: " + str(error)) from None
        notes += [_about(name, note) for note in verdict_notes(named[name])]
    warn(notes)
    return named


def _about(name: str, note: str) -> str:
    """The sentence after "For the model, ", with its options kept."""
    first, *rest = Message(note).parts
    return Message(f"For {name}, ", first[:1].lower() + first[1:] if isinstance(first, str) else first, *rest)


def _by_unit(entries: Mapping[str, Entry], statistic: str) -> Floats:
    """(models, units). A fit that is no maximum has no criterion."""
    values = np.array([getattr(fitted, statistic)[units] for fitted, units in entries.values()])
    status = np.array([fitted.estimates.verdicts.status[units] for fitted, units in entries.values()])
    return np.where(status >= UNBOUNDED, np.nan, values) if statistic in criteria.CRITERIA else values


def _summed(entries: Mapping[str, Entry], each: Mapping[str, Floats]) -> dict[str, Any]:
    nobs = each["nobs"].sum(axis=1)
    columns: dict[str, Any] = {
        "loglik": each["loglik"].sum(axis=1),
        "k": [int(entry.fitted.k[entry.units].sum()) for entry in entries.values()],
        "nobs": nobs.astype(np.int64) if (nobs == np.rint(nobs)).all() else nobs,
        "r2": [_mean(r2) for r2 in _by_unit(entries, "r2")],
    }
    for name in criteria.CRITERIA:
        total = each[name].sum(axis=1)
        columns |= {
            name: total,
            f"delta_{name}": criteria.differences(total),
            f"weight_{name}": criteria.weights(total),
        }
    return columns


def _mean(values: Floats) -> float:
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else np.nan


def _verdicts(entry: Entry) -> str:
    counts = Counter(entry.fitted.estimates.verdicts.status[entry.units].tolist())
    if not entry.fitted.setup.by:
        return STATUSES[max(counts)]
    return ", ".join(f"{count} {STATUSES[status]}" for status, count in sorted(counts.items()))


def _fairness_notes(entries: Mapping[str, Entry], nobs: Floats) -> list[str]:
    notes = [
        f"{name} has no maximum ({_verdicts(entry)}), so it has no criteria and is not ranked."
        for name, entry in entries.items()
        if (entry.fitted.estimates.verdicts.status[entry.units] >= UNBOUNDED).any()
    ]
    if not (nobs != nobs[0]).any():
        return notes
    notes.append("The families count different numbers of trials, N, so AICc and BIC do not compare them fairly.")
    if not all(entry.fitted.setup.is_text for entry in entries.values()):
        notes.append(
            "A function counts rows, unless from_function is given a column, as in "
            + option("trials", "n", of="from_function")
            + "."
        )
    return notes


def _cross_validated(
    entries: Mapping[str, Entry], cv: int | str, cluster: str | None, seed: int, executor: Any, notes: list[str]
) -> tuple[Floats, dict[str, Sequence[float] | Floats], str]:
    """The held-out log-likelihood by (model, unit), the table's columns, and what was done, in words."""
    count = None if isinstance(cv, str) else checked_count("cv", cv, 2, 1_000_000)
    folds = make_folds(list(entries.values()), count, cv if isinstance(cv, str) and cv != "loo" else cluster, seed)
    found = [held_out(entry, folds, seed, executor) for entry in entries.values()]
    notes += [note for name, one in zip(entries, found, strict=True) for note in fold_notes(name, folds, one)]
    by_unit = np.array([totals_by_unit(folds, one.loglik) for one in found])
    total = by_unit.sum(axis=1)
    best = found[int(np.argsort(-total)[0])].loglik
    with np.errstate(invalid="ignore"):
        paired = [total_error(folds, one.loglik - best) for one in found]
    errors = [total_error(folds, one.loglik) for one in found]
    sentence = methods.cross_validation(folds, found)
    return (
        by_unit,
        {"cv": total, "cv_se": errors, "delta_cv": criteria.differences(-total), "delta_cv_se": paired},
        sentence,
    )


def _description_lengths(
    entries: Mapping[str, Entry], each: Mapping[str, Floats], seed: int, executor: Any, notes: list[str]
) -> tuple[Floats, dict[str, Sequence[float] | Floats]]:
    """FIA by (model, unit), and the table's columns."""
    from likelier.selection.description import unit_penalties

    penalties, errors = unit_penalties(entries, seed, executor, notes)
    by_unit = np.where(np.isnan(each["aic"]), np.nan, penalties - each["loglik"])
    total = by_unit.sum(axis=1)
    columns = {"fia": total, "fia_error": errors, "penalty": penalties.sum(axis=1)}
    return by_unit, {**columns, "delta_fia": criteria.differences(total), "weight_fia": criteria.weights(2 * total)}


def _over_groups(scores: Floats, columns: dict[str, Any], within: dict[str, Floats], notes: list[str]) -> float:
    """Adds the winners and the random-effects selection to the columns, and returns the omnibus risk."""
    from likelier.selection.population import select_in_population

    usable = ~np.isnan(scores).any(axis=0) & np.isfinite(scores).any(axis=0)
    if not usable.all():
        notes.append(f"{(~usable).sum():,} groups lack the criterion, and count in neither wins nor frequencies.")
    found = select_in_population(-scores[:, usable] / 2)
    columns |= {"wins": criteria.wins(scores[:, usable]), "frequency": found.frequency}
    columns |= {"exceedance": found.exceedance, "protected_exceedance": found.protected}
    within["posterior"] = np.full(scores.shape, np.nan)
    within["posterior"][:, usable] = found.posterior
    return found.omnibus_risk
