"""Every model fitted to data sets from one of them, and the choices that a criterion makes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.errors import ModelError
from likelier.fitting.fitted import Fitted
from likelier.fitting.inputs import generator
from likelier.optimize.verdict import UNBOUNDED
from likelier.parallel import run_blocks
from likelier.planning.experiment import Experiment
from likelier.selection import criteria
from likelier.selection.comparable import Entry
from likelier.selection.complexity import Penalty, penalty_of
from likelier.selection.cross_validation import held_out, make_folds, totals_by_unit

CRITERIA = (*criteria.CRITERIA, "fia", "cv", "loglik")
# A name, or a function of arrays of the log-likelihood, k and N. The least value wins.
Criterion: TypeAlias = str | Callable[[Floats, Floats, Floats], Any]


class Scores(NamedTuple):
    """Each is (models, data sets). A fit that is no maximum has no log-likelihood, and `cv` is NaN unless asked for."""

    loglik: Floats
    aic: Floats
    aicc: Floats
    bic: Floats
    cv: Floats
    k: Floats
    nobs: Floats
    status: Ints

    def by(self, criterion: Criterion, penalties: Sequence[Penalty] = ()) -> Floats:
        """On the scale of a deviance."""
        if callable(criterion):
            values = np.asarray(criterion(self.loglik, self.k, self.nobs), float)
            if values.shape != self.loglik.shape:
                raise ModelError("A criterion takes arrays of loglik, k and N, and must give an array of their shape.")
            return values
        if criterion == "fia":
            return np.asarray(2 * (np.array([[one.value] for one in penalties]) - self.loglik))
        return np.asarray(getattr(self, criterion) * (1 if criterion in criteria.CRITERIA else -2))


def scores_of(fits: Sequence[Fitted], folds: int | str | None = None, seed: int = 0) -> Scores:
    status = np.array([fit.estimates.verdicts.status for fit in fits])
    each = [np.array([getattr(fit, name) for fit in fits]) for name in ("loglik", "aic", "aicc", "bic")]
    each.append(np.full(status.shape, np.nan))
    if folds is not None:
        entries = [Entry(fit, np.arange(status.shape[1])) for fit in fits]
        made = make_folds(entries, None if isinstance(folds, str) else folds, None, seed)
        each[-1][:] = [totals_by_unit(made, held_out(entry, made, seed, None).loglik) for entry in entries]
    loglik, aic, aicc, bic, cv = (np.where(status >= UNBOUNDED, np.nan, x) for x in each)
    k = np.array([fit.k for fit in fits], float)
    return Scores(loglik, aic, aicc, bic, cv, k, np.array([fit.nobs for fit in fits]), status)


def joined(parts: Sequence[Scores]) -> Scores:
    return Scores(*map(np.hstack, zip(*parts, strict=True)))


class Batch(NamedTuple):
    """Data sets to draw from the model `source`, with random numbers of their own."""

    source: int
    truth: Floats
    stream: tuple[int, ...]


def batches(experiment: Experiment, source: int, truth: Floats, *stream: int) -> list[Batch]:
    parts = experiment.blocks(source, truth.shape[1])
    return [Batch(source, truth[:, part], (*stream, source, part.start)) for part in parts]


@dataclass(frozen=True)
class Scorer:
    experiment: Experiment
    folds: int | str | None
    seed: int

    def __call__(self, batch: Batch) -> Scores:
        experiment = self.experiment
        drawn = experiment.draw(batch.source, batch.truth, generator(self.seed, *batch.stream))
        fits = [experiment.fit(model, drawn, self.seed) for model in range(len(experiment.models))]
        return scores_of(fits, self.folds, self.seed)

    def from_each(self, truths: Sequence[Floats], executor: Any) -> list[Scores]:
        """For data sets from each model in turn."""
        work = [batch for source, truth in enumerate(truths) for batch in batches(self.experiment, source, truth, 1)]
        found = list(zip(work, run_blocks(self, work, "Model recovery", executor), strict=True))
        return [joined([x for batch, x in found if batch.source == source]) for source in range(len(truths))]


def penalties_for(criterion: Criterion, experiment: Experiment, seed: int, executor: Any) -> list[Penalty]:
    models = experiment.models if criterion == "fia" else ()
    return [penalty_of(model, experiment.table, experiment.weights, seed, executor) for model in models]


def choices(values: Floats) -> Floats:
    """1 for the best along the first axis, shared in a tie. All 0 where no model has a finite value."""
    best = criteria.differences(np.where(values < np.inf, values, np.nan)) < criteria.TIE
    return np.asarray(best / np.maximum(best.sum(axis=0), 1))


def best_cut(first: Floats, second: Floats) -> tuple[float, float]:
    """The value above which to choose the first model so as to be right most often, and how often that is.

    Each array has the gain of the first model over the second, in data sets from one of the two.
    """
    known = [np.sort(x[~np.isnan(x)]) for x in (first, second)]
    values = np.unique(np.concatenate(known))
    if len(values) < 2:
        return np.nan, np.nan
    cuts = (values[1:] + values[:-1]) / 2
    right = (len(known[0]) - np.searchsorted(known[0], cuts)) / len(first) + np.searchsorted(known[1], cuts) / len(
        second
    )
    best = np.flatnonzero(right >= right.max() - 1e-12)
    return float(cuts[best[len(best) // 2]]), float(right.max() / 2)
