"""Model recovery: how often a criterion picks the model that produced the data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from likelier.api.models import by_name
from likelier.api.planned import Planned, kind_of
from likelier.api.planning_inputs import Plan, checked_data_sets, checked_folds, plan_of
from likelier.arrays import Floats
from likelier.errors import LikelierError, ModelError, listing
from likelier.fitting.inputs import generator
from likelier.optimize.verdict import STATUSES, UNBOUNDED
from likelier.planning.experiment import Experiment
from likelier.planning.scores import Criterion, Scorer, Scores, best_cut, choices, penalties_for
from likelier.planning.truth import Truth, redrawn_note
from likelier.selection.complexity import Penalty, penalty_notes

if TYPE_CHECKING:
    import pandas as pd

    from likelier.report.plots.canvas import Canvas


@dataclass(frozen=True, eq=False, repr=False)
class CrossFit(Planned):
    """The parametric bootstrap cross-fit (Wagenmakers, Ratcliff, Gomez and Iverson 2004).

    A difference is the first model's log-likelihood less the second's. Choosing the first above `cut` is right most
    often, in `accuracy` of the data sets. `observed` is the difference in the design's own responses, if it has any.
    """

    models: tuple[str, str]
    cut: float
    accuracy: float
    observed: float
    _differences: Floats

    @property
    def differences(self) -> pd.DataFrame:
        """A column for each true model. NaN where a fit failed."""
        import pandas as pd

        return pd.DataFrame(dict(zip(self.models, self._differences, strict=True)))

    @property
    def best(self) -> str | None:
        """The model on whose side of the cut the observed difference lies."""
        return None if np.isnan(self.observed - self.cut) else self.models[int(self.observed <= self.cut)]

    def _tables(self) -> dict[str, pd.DataFrame]:
        each = self.differences
        table = each.quantile([0.025, 0.5, 0.975]).T.set_axis(["lower", "median", "upper"], axis=1)
        table["above_cut"] = (each > self.cut).mean()
        table["above_observed"] = np.nan if np.isnan(self.observed) else (each > self.observed).mean()
        table["failed"] = each.isna().sum()
        return {"table": table.rename_axis("true")}

    def _numbers(self) -> dict[str, Any]:
        return {"cut": self.cut, "accuracy": self.accuracy, "observed": self.observed, "best": self.best}

    def _parts(self) -> list[pd.DataFrame | str]:
        first, second = self.models
        ending = f"Choosing {first} above {self.cut:.3g} is right in {100 * self.accuracy:.1f}% of the data sets."
        ending += f"\nThe observed difference is {self.observed:.3g}, which favours {self.best}." * bool(self.best)
        return [f"Cross-fit: the log-likelihood of {first} less that of {second}", self.table.dropna(axis=1), ending]

    def _draw(self, canvas: Canvas, kind: str | None) -> None:
        from likelier.report.plots.planning import draw_differences

        kind_of(kind, "differences")
        draw_differences(canvas, self.differences, self.cut, self.observed)


@dataclass(frozen=True, eq=False, repr=False)
class ModelRecovery(Planned):
    """`table` is the confusion matrix. Models that tie share the data set."""

    models: tuple[str, ...]
    criterion: Criterion
    n: int
    _scores: Sequence[Scores]
    _penalties: Sequence[Penalty]
    _observed: Floats
    _experiment: Experiment
    _seed: int

    @property
    def _shares(self) -> Floats:
        return np.array([choices(scores.by(self.criterion, self._penalties)).mean(axis=1) for scores in self._scores])

    def _matrix(self, values: Floats, rows: str, columns: str) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(values, pd.Index(self.models, name=rows), pd.Index(self.models, name=columns))

    @property
    def confusion(self) -> pd.DataFrame:
        """P(chosen | true): a row for each true model."""
        return self._matrix(self._shares, "true", "chosen")

    @property
    def inversion(self) -> pd.DataFrame:
        """P(true | chosen), if the models are equally likely beforehand: a row for each chosen model."""
        with np.errstate(invalid="ignore"):
            return self._matrix((self._shares / self._shares.sum(axis=0)).T, "chosen", "true")

    @property
    def errors(self) -> pd.DataFrame:
        """The Monte Carlo standard errors of `confusion`."""
        return self._matrix(np.sqrt(self._shares * (1 - self._shares) / self.n), "true", "chosen")

    @property
    def accuracy(self) -> float:
        """How often the true model is chosen, over all of them."""
        return float(self._shares.diagonal().mean())

    @property
    def verdicts(self) -> pd.DataFrame:
        """The number of fits with each verdict, by true and fitted model."""
        import pandas as pd

        counts = [np.bincount(row, minlength=len(STATUSES)) for scores in self._scores for row in scores.status]
        index = pd.MultiIndex.from_product([self.models] * 2, names=["true", "fitted"])
        return pd.DataFrame(counts, index, list(STATUSES))

    def by(self, criterion: Criterion) -> ModelRecovery:
        """The same fits, judged by another criterion."""
        checked_folds(criterion, None if all(np.isnan(x.cv).all() for x in self._scores) else "loo")
        penalties = self._penalties or penalties_for(criterion, self._experiment, self._seed, None)
        notes = penalty_notes(dict(zip(self.models, penalties, strict=True))) if criterion == "fia" else []
        return replace(
            self, notes=tuple(dict.fromkeys([*self.notes, *notes])), criterion=criterion, _penalties=penalties
        )

    def cross_fit(self, first: str | None = None, second: str | None = None) -> CrossFit:
        """Of two of the models, which need no names if there are only two."""
        pair = self.models if first is None and second is None else (first, second)
        if len(set(pair)) != 2 or not set(pair) <= set(self.models):
            raise ModelError(f"cross_fit takes the names of two of the models, which are {listing(self.models)}.")
        a, b = map(self.models.index, pair)
        each = np.array([self._scores[true].loglik[a] - self._scores[true].loglik[b] for true in (a, b)])
        observed = float(self._observed[a] - self._observed[b])
        return CrossFit(self.notes, (self.models[a], self.models[b]), *best_cut(*each), observed, each)

    def _tables(self) -> dict[str, pd.DataFrame]:
        return {name: getattr(self, name) for name in ("confusion", "inversion", "errors", "verdicts")}

    def _numbers(self) -> dict[str, Any]:
        return {"criterion": criterion_name(self.criterion), "n": self.n, "accuracy": self.accuracy}

    def _parts(self) -> list[pd.DataFrame | str]:
        title = (
            f"By {criterion_name(self.criterion)}, the true model is chosen in {100 * self.accuracy:.1f}% of "
            f"{self.n:,} data sets from each. Monte Carlo errors are at most {self.errors.to_numpy().max():.2g}."
        )
        confusion, inversion = self.confusion.round(3), self.inversion.round(3)
        return [title, "Confusion, P(chosen | true)", confusion, "Inversion, P(true | chosen)", inversion]

    def _draw(self, canvas: Canvas, kind: str | None) -> None:
        from likelier.report.plots.planning import draw_matrices

        kind = kind_of(kind, "confusion", "inversion")
        table, title = getattr(self, kind), "P(chosen | true)" if kind == "confusion" else "P(true | chosen)"
        matrices = {f"{title} by {criterion_name(self.criterion)}": (self.models, self.models, table.to_numpy())}
        draw_matrices(canvas, matrices, f"{table.columns.name} model", f"{table.index.name} model")


def criterion_name(criterion: Criterion) -> str:
    return criterion if isinstance(criterion, str) else getattr(criterion, "__name__", "the criterion")


def recover_models(
    models: Any,
    design: Any = None,
    truth: Any = None,
    *,
    n: int = 1000,
    criterion: Criterion = "aic",
    cv: int | str | None = None,
    weights: str | None = None,
    seed: int = 0,
    executor: Any = None,
) -> ModelRecovery:
    """Simulate `n` data sets from each model, fit every model to each, and count which is chosen.

    Parameters
    ----------
    models
        Texts or fits, in a list or by name; or a comparison. Fits also give the design and the truth.
    truth
        As for `lk.recover`: one for each model by its name, or values by parameter that all share.
    criterion
        "aic", "aicc", "bic", "fia", "cv", "loglik", or a function of arrays (loglik, k, N) whose least value wins.
    cv
        For "cv", a number of folds or "loo".
    """
    count, folds = checked_data_sets(n), checked_folds(criterion, cv)
    if len(named := by_name(models)) < 2:
        raise ModelError('recover_models needs two models or more, such as {"power": text1, "exponential": text2}.')
    plan = plan_of(named, design, weights, seed, executor)
    return recovery_on(plan, plan.truths(truth, seed), count, criterion, folds, seed, executor, _observed(plan, seed))


def recovery_on(
    plan: Plan,
    truths: Sequence[Truth],
    count: int,
    criterion: Criterion,
    folds: int | str | None,
    seed: int,
    executor: Any,
    observed: Floats,
) -> ModelRecovery:
    experiment, notes, points = plan.experiment, list(plan.notes), []
    for position, (name, truth) in enumerate(zip(plan.names, truths, strict=True)):
        try:
            drawn, redrawn = truth.draw(experiment.distinct(position), count, generator(seed, 0, position))
        except ModelError as error:
            raise ModelError(f"{name}: " + str(error)) from None
        points.append(drawn)
        notes += [*truth.notes, *redrawn_note(redrawn, name)]
    penalties = penalties_for(criterion, experiment, seed, executor)
    scores = Scorer(experiment, folds, seed).from_each(points, executor)
    failed = sum((x.status >= UNBOUNDED).sum(axis=1) for x in scores)
    notes += [
        f"{lost:,} fits of {name} found no maximum, and it could not be chosen there."
        for name, lost in zip(plan.names, np.asarray(failed), strict=True)
        if lost
    ]
    result = ModelRecovery(
        tuple(notes), tuple(plan.names), criterion, count, scores, penalties, observed, experiment, seed
    )
    return result.by(criterion)


def _observed(plan: Plan, seed: int) -> Floats:
    """The log-likelihoods of the design's own responses. NaN where it has none that can be fitted."""
    logliks = np.full(len(plan.names), np.nan)
    for position, model in enumerate(plan.experiment.models):
        if model.is_observed and model.table is plan.experiment.table:
            try:
                logliks[position] = plan.fitted(position, seed).loglik[0]
            except LikelierError:  # A design may hold mere placeholders for its responses.
                continue
    return logliks
