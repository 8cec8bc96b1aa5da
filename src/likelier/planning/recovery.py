"""Recovery: data sets simulated at known values, fitted as real ones would be, to see what is found again."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.errors import LikelierError, ModelError, option
from likelier.fitting.apart import rest_of
from likelier.fitting.fitted import Fitted
from likelier.fitting.inputs import generator
from likelier.fitting.plausible import effect_errors
from likelier.fitting.symmetries import aligned
from likelier.graph.rounding import EPSILON
from likelier.inference.bootstrap import as_estimates
from likelier.inference.calibration import Aim
from likelier.inference.profile import profile_parameters, wald_parameters
from likelier.optimize.verdict import UNBOUNDED
from likelier.planning.experiment import Drawn, Experiment
from likelier.planning.plan import Plan, Truth, redrawn_note
from likelier.selection import criteria
from likelier.selection.complexity import Penalty, penalty_notes
from likelier.selection.criteria import Criterion, Scores
from likelier.selection.cross_validation import cross_validate


class Recovered(NamedTuple):
    """By one method: (parameters, data sets), but for `status`. An estimate that diverged is infinite."""

    names: list[str]
    true: Floats
    estimate: Floats
    se: Floats
    lower: Floats
    upper: Floats
    status: Ints


class RecoveredEffects(NamedTuple):
    """(effects, data sets), over each data set's groups. NaN where the fit has no maximum."""

    names: list[str]
    r: Floats
    mean_square: Floats
    coverage: Floats


def recover_parameters(
    plan: Plan, given: object, count: int, methods: Sequence[str], intervals: str | None, level: float
) -> tuple[dict[str, Recovered], RecoveredEffects, list[str]]:
    """By method, all on the same data sets; any random effects; and notes."""
    experiment, model = plan.experiment, plan.experiment.models[0]
    if model.effects and "lse" in methods:
        raise ModelError(
            "Random effects are integrated out of a likelihood, so " + option("method", "lse") + " cannot fit them."
        )
    # Least squares leaves out a spread's parameters.
    estimated = {x: [*map(model.parameters.index, model.likelihood(x == "lse").parameters)] for x in methods}
    if not all(estimated.values()):
        raise ModelError("The model has no parameter to recover.")
    truth = plan.truth(0, given)
    points, redrawn = truth.draw(experiment, count, generator(experiment.seed))
    measure, batches = partial(_estimates, estimated, intervals, level), experiment.batches(0, points, 1)
    found = experiment.run(measure, batches, "Parameter recovery", plan.executor)
    results = {}
    for method, own in estimated.items():
        values, status, found = found[: 4 * len(own)], found[4 * len(own)].astype(np.int64), found[4 * len(own) + 1 :]
        estimate, se, lower, upper = np.split(values, 4)
        results[method] = Recovered([model.names[i] for i in own], points[own], estimate, se, lower, upper, status)
    effects = RecoveredEffects([leaf.name for leaf in model.effects], *np.split(found, 3))
    return results, effects, [*plan.notes, *truth.notes, *redrawn_note(redrawn)]


def _estimates(
    estimated: dict[str, list[int]],
    intervals: str | None,
    level: float,
    experiment: Experiment,
    drawn: Drawn,
    _: object,
) -> Floats:
    """For each method in turn: rows of estimates, standard errors, lower ends and upper ends, and one of verdicts.

    Any random effects, as the first method finds them, have their rows last.
    """
    rows, effects = [], None
    for method, own in estimated.items():
        fitted = _relabelled(experiment.fit(0, drawn, method), drawn.truth[own])
        size, count = fitted.point.shape
        ends = np.full((2 * size, count), np.nan)
        if intervals:
            which, units = np.divmod(np.arange(size * count), count)
            if intervals == "profile":
                found = profile_parameters(fitted, units, which, Aim(level))
            else:
                found = wald_parameters(fitted, units, which, level)
            fitted, ends = found.fitted, found.ends.reshape(ends.shape)
        verdicts = fitted.estimates.verdicts
        estimates = as_estimates(verdicts.point, verdicts.trouble, rest_of(fitted.density, verdicts).lost)
        rows += [estimates, np.sqrt(fitted.covariance.diagonal(0, 1, 2).T), ends, verdicts.status]
        if drawn.effects and effects is None:
            effects = _effects_found(fitted, drawn, level)
    return np.vstack([*rows, *(() if effects is None else effects)])


def _effects_found(fitted: Fitted, drawn: Drawn, level: float) -> Floats:
    """The arrays of `RecoveredEffects`, from the estimates and errors that `Fit.effects` gives."""
    integrated, count = fitted.integrated, len(drawn.counts)
    assert integrated
    width, unit = drawn.rows.max() + 1, integrated.unit_of_group
    places = np.repeat(np.arange(count), drawn.counts) * width + drawn.rows
    order = np.argsort(places)
    rows = order[np.searchsorted(places[order], unit * width + integrated.first_rows)]
    true, found = np.array([x[rows] for x in drawn.effects.values()]), integrated.posterior.means
    # An effect has no value in the groups of another grouping.
    is_own = ~np.isnan(found)

    def mean(values: Floats | Flags) -> Floats:
        sums, sizes = (np.array([np.bincount(unit, row) for row in x]) for x in (np.where(is_own, values, 0), is_own))
        return np.asarray(sums / sizes)

    with np.errstate(all="ignore"):
        covered = np.abs(found - true) <= NormalDist().inv_cdf((1 + level) / 2) * effect_errors(fitted)
        x, y = (values - mean(values)[:, unit] for values in (true, found))
        # Estimates that are all the same, as at an sd of 0, tell nobody apart.
        r = np.where(mean(y**2) > EPSILON * mean(x**2), mean(x * y) / np.sqrt(mean(x**2) * mean(y**2)), 0.0)
        measures = np.array([r, mean((found - true) ** 2), mean(covered)])
    return np.where(fitted.estimates.verdicts.status < UNBOUNDED, measures, np.nan)


def _relabelled(fitted: Fitted, truth: Floats) -> Fitted:
    """Like terms and components have no order or sign of their own, so they take those nearest to the truth."""
    density, verdicts = fitted.density, fitted.estimates.verdicts
    points = aligned(density, verdicts.point, truth, np.zeros(truth.shape))
    if len(moved := np.flatnonzero((np.nan_to_num(points - verdicts.point) != 0).any(axis=0))) == 0:
        return fitted
    return fitted.with_verdicts(density.judge(density.minimise(points[:, moved], moved)))


def check_choice(criterion: Criterion, has_folds: bool, *others: str) -> None:
    if not callable(criterion):
        criteria.check_criterion(criterion, has_folds, (*others, *criteria.CRITERIA, "loglik"))


def scores_on(folds: int | str | None, experiment: Experiment, drawn: Drawn, _: object) -> Floats:
    """Every model's `Scores` on these data sets, as one array."""
    fits = experiment.fit_each(drawn)
    held_out = np.nan if folds is None else cross_validate(fits, folds, None, experiment.seed, None).by_unit
    return np.array(criteria.scores_of(fits, held_out))


class CrossFitted(NamedTuple):
    """`differences` are the first model's log-likelihood less the second's, in the data sets from each of the two."""

    models: tuple[str, str]
    differences: Floats
    cut: float
    accuracy: float
    observed: float
    best: str | None


class Contest(NamedTuple):
    """Every model fitted to equally many data sets from each in turn, and judged by `criterion`."""

    experiment: Experiment
    scores: Scores
    notes: tuple[str, ...]
    criterion: Criterion = "aic"
    penalties: dict[str, Penalty] | None = None

    def by(self, criterion: Criterion, penalties: dict[str, Penalty] | None = None) -> Contest:
        notes, penalties = self.notes, penalties or self.penalties
        if criterion == "fia":
            notes += tuple(penalty_notes(penalties := penalties or self.experiment.penalties(None)))
        return Contest(self.experiment, self.scores, tuple(dict.fromkeys(notes)), criterion, penalties)

    @property
    def data_sets(self) -> int:
        """From each model."""
        return len(self.scores.k[0]) // len(self.scores.k)

    def by_source(self, values: Floats | Ints) -> Floats:
        """(true model, fitted model, data sets)."""
        return np.stack(np.hsplit(values, len(values)))

    @property
    def confusion(self) -> Floats:
        """P(chosen | true): a row for each true model."""
        penalties = np.array([[one.value] for one in self.penalties.values()]) if self.penalties else np.nan
        return np.asarray(self.by_source(criteria.choices(self.scores.by(self.criterion, penalties))).mean(axis=2))

    @property
    def accuracy(self) -> float:
        return float(self.confusion.diagonal().mean())

    def cross_fit(self, first: int, second: int, logliks: Floats) -> CrossFitted:
        """`logliks` are every model's in the observed data."""
        deviances = self.by_source(self.scores.by("loglik"))[[first, second]]
        differences, observed = (
            (deviances[:, second] - deviances[:, first]) / 2,
            float(logliks[first] - logliks[second]),
        )
        models, (cut, accuracy) = (self.experiment.names[first], self.experiment.names[second]), _best_cut(*differences)
        best = None if np.isnan(observed - cut) else models[observed <= cut]
        return CrossFitted(models, differences, cut, accuracy, observed, best)


def contest(plan: Plan, truths: Sequence[Truth], count: int, criterion: Criterion, folds: int | str | None) -> Contest:
    experiment, notes, batches = plan.experiment, list(plan.notes), []
    for source, (name, truth) in enumerate(zip(experiment.names, truths, strict=True)):
        points, redrawn = truth.draw(experiment, count, generator(experiment.seed, 0, source))
        batches += experiment.batches(source, points, 1, source)
        notes += [*truth.notes, *redrawn_note(redrawn, name)]
    # First, since a model may have none.
    penalties = experiment.penalties(plan.executor) if criterion == "fia" else None
    scores = Scores(*experiment.run(partial(scores_on, folds), batches, "Model recovery", plan.executor))
    for name, lost in zip(experiment.names, (scores.status >= UNBOUNDED).sum(axis=1), strict=True):
        notes += [f"{lost:,} fits of {name} found no maximum, and it could not be chosen there."] * bool(lost)
    return Contest(experiment, scores, tuple(notes)).by(criterion, penalties)


def observed_logliks(plan: Plan) -> Floats:
    """Of the design's own responses. NaN where it has none that can be fitted."""
    logliks = np.full(len(plan.fits), np.nan)
    for position, model in enumerate(plan.experiment.models):
        if model.is_observed and model.table is plan.experiment.table:
            # A design may hold mere placeholders for its responses.
            with suppress(LikelierError):
                logliks[position] = plan.fitted(position).loglik[0]
    return logliks


def _best_cut(first: Floats, second: Floats) -> tuple[float, float]:
    """The value above which to choose the first model so as to be right most often, and how often that is.

    Each array has the gain of the first model over the second, in as many data sets from one of the two.
    """
    known = [np.sort(x[~np.isnan(x)]) for x in (first, second)]
    values = np.unique(np.concatenate(known))
    if len(values) < 2:
        return np.nan, np.nan
    cuts = (values[1:] + values[:-1]) / 2
    right = (len(known[0]) - np.searchsorted(known[0], cuts) + np.searchsorted(known[1], cuts)) / len(first)
    best = np.flatnonzero(right >= right.max() - 1e-12)
    return float(cuts[best[len(best) // 2]]), float(right.max() / 2)
