"""The tables, numbers, sentences and figures in which the results of planning are shown."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from likelier.arrays import Floats
from likelier.optimize.verdict import STATUSES
from likelier.planning.experiment import Experiment
from likelier.planning.pool import condition_headers, counters, predictor_headers
from likelier.planning.recovery import Contest, CrossFitted, Recovered, RecoveredEffects
from likelier.selection.complexity import Penalty, least_trials
from likelier.selection.criteria import Criterion

if TYPE_CHECKING:
    import pandas as pd

    from likelier.planning.design import Optimised
    from likelier.planning.power import Curve

# A correlation between errors from which the summary mentions a trade-off.
_STRONG = 0.8


class Summary(NamedTuple):
    """The first of the `tables` is the main one, and `parts` are what is printed.

    `figures` has, for each kind and first for the default, what its drawing needs.
    """

    tables: dict[str, pd.DataFrame]
    numbers: dict[str, Any]
    parts: list[pd.DataFrame | str]
    figures: dict[str, tuple[Any, ...]]
    notes: tuple[str, ...]


def _name(criterion: Criterion) -> str:
    return criterion if isinstance(criterion, str) else getattr(criterion, "__name__", "the criterion")


def _verdict_counts(statuses: Any, index: pd.Index[Any]) -> pd.DataFrame:
    import pandas as pd

    counts = [np.bincount(row.astype(np.int64), minlength=len(STATUSES)) for row in statuses]
    return pd.DataFrame(counts, index, list(STATUSES))


def complexity(penalties: Mapping[str, Penalty], notes: Sequence[str]) -> Summary:
    import pandas as pd

    rows, least = [(x.value, x.error, x.k, x.nobs, x.log_volume) for x in penalties.values()], least_trials(penalties)
    table = pd.DataFrame(rows, pd.Index(list(penalties), name="model"), ["penalty", "error", "k", "nobs", "log_volume"])
    title = "Complexity by the Fisher information approximation, in log-likelihood units"
    parts: list[pd.DataFrame | str] = [title, table.rename(columns={"nobs": "N"})]
    return Summary({"table": table}, {"least_trials": least}, parts, {"penalty": (penalties, least)}, tuple(notes))


def recovery(
    found: Mapping[str, Recovered], effects: RecoveredEffects, trials: float, has_intervals: bool, notes: Sequence[str]
) -> Summary:
    """`found` is by method."""
    import pandas as pd

    count = len(next(iter(found.values())).status)
    table = _by_parameter({x: pd.DataFrame(map(_accuracy, *own[1:-1]), own.names) for x, own in found.items()})
    tradeoffs = {
        x: pd.DataFrame((own.estimate - own.true).T, None, own.names).corr(min_periods=3) for x, own in found.items()
    }
    verdicts = _verdict_counts([own.status for own in found.values()], pd.Index(list(found), name="method")) / count
    shares = "\n".join(
        f"Verdicts of {method}: " + ", ".join(f"{100 * x:.3g}% {status}" for status, x in row.items() if x)
        for method, row in verdicts.iterrows()
    )
    shown = table.drop(columns=["median_bias", "coverage_se"]).dropna(axis=1, how="all")
    tables = {"table": table, "verdicts": verdicts, "tradeoffs": _by_parameter(tradeoffs)}
    parts: list[pd.DataFrame | str] = [f"Recovery from {count:,} simulated data sets of {trials:,.0f} trials", shown]
    if effects.names:
        tables["effects"] = _effects_table(effects)
        parts += ["Each group's own effects", tables["effects"]]
    return Summary(
        tables,
        {"n": count, "trials": trials},
        [*parts, shares],
        {"estimates": (found,), "tradeoffs": (tradeoffs, "", "correlation of the errors", True)},
        (*notes, *(note for x, own in found.items() for note in _recovery_notes(x, own, tradeoffs[x], has_intervals))),
    )


def _effects_table(found: RecoveredEffects) -> pd.DataFrame:
    """As for a parameter, a data set without estimates is in no mean, but counts as not covering."""
    import pandas as pd

    r, squares, coverage = (pd.DataFrame(x, pd.Index(found.names, name="effect")) for x in found[1:])
    columns = {"rmse": squares.mean(axis=1) ** 0.5, "r": r.mean(axis=1), "coverage": coverage.fillna(0).mean(axis=1)}
    return pd.DataFrame(columns | {"no_estimate": squares.isna().sum(axis=1)})


def _by_parameter(by_method: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    import pandas as pd

    if len(by_method) == 1:
        return next(iter(by_method.values())).rename_axis("parameter")
    joined = pd.concat(by_method, names=["method", "parameter"]).swaplevel()
    return joined.iloc[np.argsort(pd.factorize(joined.index.get_level_values(0))[0], kind="stable")]


def _accuracy(true: Floats, estimate: Floats, se: Floats, lower: Floats, upper: Floats) -> dict[str, Any]:
    """Of one parameter. Means are over the finite estimates, and an interval that is missing does not cover."""
    import pandas as pd

    errors, known = estimate - true, np.isfinite(estimate)
    misses, coverage = errors[known], np.nan if np.isnan(lower).all() else ((lower <= true) & (true <= upper)).mean()
    # Too few estimates give NaN, and the notes say so.
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return {
            "true": true.mean(),
            "bias": misses.mean(),
            "bias_se": misses.std(ddof=1) / np.sqrt(len(misses)),
            "median_bias": np.nanmedian(errors),
            "sd": misses.std(ddof=1),
            "se": np.sqrt(np.mean(se[np.isfinite(se)] ** 2)),
            "rmse": np.sqrt(np.mean(misses**2)),
            "r": pd.DataFrame(np.column_stack([true, estimate])).corr(min_periods=3).iat[0, 1],
            "coverage": coverage,
            "coverage_se": np.sqrt(coverage * (1 - coverage) / len(true)),
            "no_estimate": len(true) - len(misses),
        }


def _recovery_notes(method: str, found: Recovered, tradeoffs: pd.DataFrame, has_intervals: bool) -> Iterator[str]:
    if lost := (~np.isfinite(found.estimate)).any(axis=0).sum():
        yield (
            f"{lost:,} of {len(found.status):,} fits by {method} lack a finite estimate of some parameter. They are "
            "counted under no_estimate, and are not in its bias, sd, rmse or r, which therefore flatter it."
        )
    if has_intervals and (lost := np.isnan([found.lower, found.upper]).any(axis=(0, 1)).sum()):
        yield f"{lost:,} fits by {method} lack an interval for some parameter, which counts as not covering."
    strengths = np.triu(np.nan_to_num(tradeoffs), 1)
    first, second = np.unravel_index(np.abs(strengths).argmax(), strengths.shape)
    if abs(strongest := strengths[first, second]) > _STRONG:
        yield f"By {method}, {found.names[first]} and {found.names[second]} trade off: r = {strongest:.2f}."


def estimates_table(found: Mapping[str, Recovered]) -> pd.DataFrame:
    import pandas as pd

    frames = [
        pd.DataFrame(
            {"data_set": np.arange(len(own.status)) + 1, "method": method, "parameter": name}
            | {key: getattr(own, key)[index] for key in own._fields[1:-1]}
            | {"status": np.array(STATUSES)[own.status]}
        )
        for method, own in found.items()
        for index, name in enumerate(own.names)
    ]
    return pd.concat(frames, ignore_index=True)


def model_recovery(found: Contest) -> Summary:
    import pandas as pd

    names, criterion, count = found.experiment.names, _name(found.criterion), found.data_sets
    confusion = pd.DataFrame(found.confusion, pd.Index(names, name="true"), pd.Index(names, name="chosen"))
    inversion, errors = (confusion / confusion.sum()).T, (confusion * (1 - confusion) / count) ** 0.5
    pairs = pd.MultiIndex.from_product([names, names], names=["true", "fitted"])
    verdicts = _verdict_counts(found.by_source(found.scores.status).reshape(-1, count), pairs)
    title = (
        f"By {criterion}, the true model is chosen in {100 * found.accuracy:.1f}% of {count:,} data sets from each. "
        f"Monte Carlo errors are at most {errors.to_numpy().max():.2g}."
    )
    figures = {
        "confusion": ({f"P(chosen | true) by {criterion}": confusion}, "chosen model", "true model"),
        "inversion": ({f"P(true | chosen) by {criterion}": inversion}, "true model", "chosen model"),
    }
    return Summary(
        {"confusion": confusion, "inversion": inversion, "errors": errors, "verdicts": verdicts},
        {"criterion": criterion, "n": count, "accuracy": found.accuracy},
        [title, "Confusion, P(chosen | true)", confusion, "Inversion, P(true | chosen)", inversion],
        dict(figures),
        found.notes,
    )


def differences_table(found: CrossFitted) -> pd.DataFrame:
    import pandas as pd

    return pd.DataFrame(dict(zip(found.models, found.differences, strict=True)))


def cross_fit(found: CrossFitted, notes: tuple[str, ...]) -> Summary:
    each, ((first, second), _, cut, accuracy, observed, best) = differences_table(found), found
    table = each.quantile([0.025, 0.5, 0.975]).T.set_axis(["lower", "median", "upper"], axis=1).rename_axis("true")
    table["above_cut"] = (each > cut).mean()
    table["above_observed"] = np.nan if np.isnan(observed) else (each > observed).mean()
    table["failed"] = each.isna().sum()
    ending = f"Choosing {first} above {cut:.3g} is right in {100 * accuracy:.1f}% of the data sets."
    ending += f"\nThe observed difference is {observed:.3g}, which favours {best}." * bool(best)
    return Summary(
        {"table": table},
        {"cut": cut, "accuracy": accuracy, "observed": observed, "best": best},
        [f"Cross-fit: the log-likelihood of {first} less that of {second}", table.dropna(axis=1), ending],
        {"differences": (each, cut, observed)},
        notes,
    )


def power(curve: Curve, criterion: Criterion, alpha: float) -> Summary:
    import pandas as pd

    over, count, target, size, interpolated, points, notes, held = curve
    table = pd.DataFrame(points).rename(columns={"size": over}).set_index(over)
    subject = f"likelihood-ratio test at {alpha:g}" if criterion == "lrt" else f"choice by {_name(criterion)}"
    ending = f"None of these sizes reaches a power of {target:g}."
    if size is not None:
        ending = f"The smallest of these sizes with a power of {target:g} is {size:,} {over}."
        if interpolated < 0.95 * size - 1:
            ending += f" By interpolation, about {np.ceil(interpolated):,.0f} would do."
    return Summary(
        {"table": table},
        {"n": count, "target": target, "size": size, "interpolated": interpolated},
        [
            f"Power of the {subject}, from {count:,} simulated studies of each size" + f".\n{held}" * bool(held),
            table,
            ending,
        ],
        {"power": (table, target, size)},
        tuple(notes),
    )


def design(found: Optimised, quantity: str | None, criterion: Criterion, keep_weights: bool) -> Summary:
    import pandas as pd

    given, best, varied, gain, error, measures, notes = found
    sentence = "The given design cannot identify the model at all."
    if correct := measures.get("correct"):
        sentence = (
            f"In fresh simulations, {_name(criterion)} chooses the true model in {100 * correct[1]:.1f}% of the "
            f"data sets, against {100 * correct[0]:.1f}% with the given design."
        )
    elif gain < np.inf:
        subject = "the parameters" if quantity is None else quantity
        sentence = f"To estimate {subject} as precisely, the given design would need {gain:.3g} times as many trials."
    doubt = "The gain is no more than twice its error, so the new design is not shown to be better."
    index, conditions = pd.Index(["given", "optimised"], name="design"), _conditions(given, best, varied)
    comparison = pd.DataFrame({"trials": [round(given.trials), round(best.trials)], **measures}, index)
    chosen = conditions[conditions.iloc[:, -1] > 0]
    shown = pd.concat([chosen.iloc[:, :-2], chosen.iloc[:, -1].rename("trials")], axis=1)
    return Summary(
        {"table": _design_table(best, keep_weights), "comparison": comparison, "conditions": conditions},
        {"gain": gain, "error": error},
        ["Optimised design", shown, comparison, sentence],
        {"trials": (conditions,)},
        (*notes, *[doubt] * (gain - (0 if correct else 1) <= 2 * error)),
    )


def _design_table(experiment: Experiment, keep_weights: bool) -> pd.DataFrame:
    """The columns that the models read. Other columns, and old responses, belonged to the rows that were given."""
    import pandas as pd

    counts = [header for column in counters(experiment) for header in (column.header, *column.others)]
    table = experiment.table
    if experiment.weights is not None and keep_weights:
        counts.append(experiment.weights)
    elif experiment.weights is not None:
        table = table.take(np.repeat(np.arange(len(table)), experiment.copies.astype(np.int64)))
    columns = {header: table.column(header).to_pandas() for header in [*predictor_headers(experiment), *counts]}
    return pd.DataFrame(columns or {"row": np.arange(1, len(table) + 1)})


def _conditions(given: Experiment, optimised: Experiment, varied: list[str]) -> pd.DataFrame:
    """The distinct conditions, with the varied columns first, and then two columns of trials."""
    import pandas as pd

    # A learner's other columns change from trial to trial, and are not what was chosen.
    headers = varied if varied and given.has_states else list(dict.fromkeys([*varied, *condition_headers(given)]))
    labels = ["given", "optimised"] if {"given", "optimised"}.isdisjoint(headers) else ["given_", "optimised_"]
    parts = [
        pd.DataFrame(
            {header: design.table.column(header).to_pandas() for header in headers}
            | {label: np.rint(design.copies * design.row_trials).astype(np.int64) * (label == own) for label in labels}
        )
        for own, design in zip(labels, (given, optimised), strict=True)
    ]
    both = pd.concat(parts, ignore_index=True)
    if not headers:
        return both.sum().to_frame().T
    return both.groupby(headers, dropna=False, observed=True, as_index=False).sum()
