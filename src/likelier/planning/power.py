"""How often a test or a criterion finds the model that the data came from, at each size of study.

The last model of the experiment is the true one. Participants are fitted apart and their statistics added, as
`lk.lrt` and `lk.compare` do for a study. With random effects the design holds all of them, and a study is one fit.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from likelier.arrays import Floats
from likelier.density.base import NOTABLE_ERROR
from likelier.errors import ModelError, listing, named, option
from likelier.fitting.inputs import generator
from likelier.optimize.verdict import UNBOUNDED
from likelier.planning.differences import check_effects, check_labels, check_nested, check_true_values
from likelier.planning.experiment import Drawn, Experiment
from likelier.planning.participants import Participants, fewest_groups, participants_of
from likelier.planning.plan import Plan, redrawn_note
from likelier.planning.pool import balanced_step, resized
from likelier.planning.recovery import scores_on
from likelier.selection.criteria import Criterion, Scores, choices
from likelier.selection.nesting import Nesting, added_variances, nesting_at
from likelier.selection.ratio import SHORTFALL, as_by_default, groups_to_calibrate, statistics

# A search gives up at this multiple of the design's trials, or this many participants.
_MOST_GROWTH, _MOST_PARTICIPANTS = 256, 256
# With random effects, at this many participants, or trials for each.
_MOST_WITH_EFFECTS = 1024
_PILOTS = 32
# A test may reject a true null this many times as often as it claims, before its critical value is simulated.
_TOO_BOLD = 1.25
_DATA_SETS_AT_ONCE = 200_000


class Point(NamedTuple):
    """`failed` counts the data sets that lack a statistic. A study with no others is a miss."""

    size: int
    power: float
    error: float
    failed: int


class Curve(NamedTuple):
    """The power of `n` studies at each size, with the least `size` that reaches the target.

    With random effects, `held` says in words what is the same at every size.
    """

    over: str
    n: int
    target: float
    size: int | None
    interpolated: float
    points: list[Point]
    notes: list[str]
    held: str = ""


class _Ladder(NamedTuple):
    """The sizes of study that a search may try: from `first`, in balanced steps, up to `most`."""

    power_at: Callable[[int], Point]
    first: int
    step: int
    most: int
    held: str = ""


def _test_statistics(
    method: str, generations: int, experiment: Experiment, drawn: Drawn, rng: np.random.Generator
) -> Floats:
    """A row of statistics for the data sets, and one for each generation drawn from the last one's null.

    NaN where a fit has no maximum, or the full model fell short of its null.
    """
    null, full = experiment.fit_each(drawn)
    gains, status = statistics(null, full), np.maximum(null.estimates.verdicts.status, full.estimates.verdicts.status)
    # An integral's own error would take longer to find than the fit did.
    slack = NOTABLE_ERROR if experiment.has_effects else SHORTFALL
    gains = np.where((status < UNBOUNDED) & (gains > -2 * slack), np.maximum(gains, 0.0), np.nan)
    result = np.vstack([as_by_default(null, full, method, gains), np.full((generations, len(gains)), np.nan)])
    # One replicate from each study, pooled, serves for a whole bootstrap of each (Giacomini et al. 2013).
    if generations:
        model, values = experiment.models[0], null.density.parameters(null.estimates.verdicts.runs.point)
        points = np.reshape([values[leaf] for leaf in model.parameters], (-1, len(gains)))
        if (usable := ~np.isnan(result[0]) & model.valid(experiment.distinct(0), points)).any():
            drawn = experiment.draw(0, points[:, usable], rng)
            result[1:, usable] = _test_statistics(method, generations - 1, experiment, drawn, rng)
    return result


class PowerAnalysis:
    """`criterion` is "lrt" for the test, whose `method` is "chi2", "bootstrap", or "auto" as in `lk.lrt`."""

    def __init__(
        self,
        plan: Plan,
        given: Any,
        criterion: Criterion,
        method: str,
        alpha: float,
        folds: int | str | None,
        count: int,
        subject: str | None,
        within: bool,
    ) -> None:
        self.experiment, self.executor, self.truth = (
            plan.experiment,
            plan.executor,
            plan.truth(len(plan.fits) - 1, given),
        )
        self.criterion, self.method, self.alpha, self.folds, self.count = criterion, method, alpha, folds, count
        self.notes, self.redrawn = [*plan.notes, *self.truth.notes], 0.0
        self.penalties = self.experiment.penalties(self.executor) if criterion == "fia" else {}
        # The statistics of the first participants of each study, summed: one entry for each number of them.
        self._sums: list[Floats] = []
        # The generations of replicates in the sums, and the number of participants from which `lk.lrt` needs two.
        self._depth, self._calibrated_from = 0, np.inf
        *rivals, full = self.experiment.models
        check_effects(rivals, full)
        self.people = participants_of(self.experiment, subject) if self.experiment.has_effects else None
        if subject is not None and self.people is None:
            raise ModelError(named("subject") + " is for models with random effects, and these have none.")
        if self.people is not None and not within:
            check_labels(self.people)
        # Whether each set of true values is known to be one person's. Rows that are all alike hold no groups.
        is_within = within or self.truth.is_of_individuals or len(self.experiment.cells[0]) == 1
        self._is_personal = is_within and self.people is None
        # By size: the design, and how many run it apart.
        self._studies: dict[int, tuple[Experiment, int]] = {}

    def _pilots(self, experiment: Experiment) -> Drawn:
        rng, source = generator(experiment.seed, 0), self.truth.model
        points, _ = self.truth.draw(experiment, min(_PILOTS, experiment.batch_size(source)), rng)
        return experiment.draw(source, points, rng)

    def _choose_test(self, experiment: Experiment) -> None:
        """By how the null lies in the full model, judged on the soundest of a few simulated data sets."""
        if self.criterion != "lrt":
            return
        pilots = experiment.fit_each(self._pilots(experiment)) if len(experiment.models) == 2 else []
        advice = "give " + option("criterion", "aic") + " or " + option("criterion", "bic") + "."
        if not pilots or pilots[0].k.min() >= pilots[1].k.min():
            raise ModelError(
                "The likelihood-ratio test needs one null, with fewer parameters than the full model, and given first. "
                "For the power of a choice between any models, " + advice
            )
        null, full = pilots
        if (statistics(null, full) < -0.01).mean() > 0.2:
            raise ModelError(
                "The full model often fits worse than the null, so it does not contain it, and the likelihood-ratio "
                "test does not apply. For the power of a choice between them, " + advice
            )
        self._df = full.k.min() - null.k.min()
        if self.method != "chi2":
            self._calibrated_from = groups_to_calibrate(null, full)
        if self.method != "auto" and not full.density.has_effects:
            return
        nesting = Nesting.BOUNDARY if added_variances(null, full) else nesting_at(null, full)
        if full.density.has_effects:
            check_nested(experiment.models[0], experiment.models[1], nesting)
        if self.method == "auto" and nesting is not Nesting.REGULAR:
            self.method = "bootstrap"
            self.notes.append(
                f"Chi-square is not used, because {nesting.value}. The critical value is simulated from the "
                "fitted null."
            )

    def curve(self, over: str, sizes: Sequence[int] | None, other: int | None, target: float) -> Curve:
        """At these numbers of trials or participants, or else at those of a search for the target.

        With random effects, `other` may give the number of whichever is not varied.
        """
        ladder = self._apart(over) if self.people is None else self._together(self.people, over, sizes, other)
        points = _bracketed(ladder, target) if sizes is None else list(map(ladder.power_at, sizes))
        # Several sizes may come to one design.
        points = sorted({point.size: point for point in points}.values())
        self.notes += redrawn_note(self.redrawn)
        if failed := sum(point.failed for point in points):
            self.notes.append(
                f"In {failed:,} data sets some model has no maximum. Each is left out of its study, or if alone "
                "is a miss."
            )
        size = next((point.size for point in points if point.power >= target), None)
        if not self._is_personal:
            check_true_values(*self._studies[size or points[-1].size], self.truth, self.executor)
        return Curve(
            over,
            self.count,
            target,
            size,
            _crossing(points, target),
            points,
            list(dict.fromkeys(self.notes)),
            ladder.held,
        )

    def _apart(self, over: str) -> _Ladder:
        self._choose_test(self.experiment)
        if over == "participants":
            return _Ladder(self._at_participants, 1, 1, _MOST_PARTICIPANTS)
        own = round(self.experiment.trials)
        return _Ladder(self._at_trials, own, balanced_step(self.experiment), _MOST_GROWTH * own)

    def _together(self, people: Participants, over: str, sizes: Sequence[int] | None, other: int | None) -> _Ladder:
        design_at: Callable[[int], Participants]
        if over == "participants":
            people = people.running(other or people.trials_each)
            design_at, own, step = people.numbering, len(people), people.step
            held = f"Participants are the levels of {people.header}, with {people.trials_each:,} trials each."
        else:
            people = people.numbering(other or len(people))
            design_at, own = people.running, people.trials_each
            step = -(-balanced_step(people.experiment) // len(people))
            held = f"Trials are for each of {len(people):,} participants, the levels of {people.header}."
        held += f" Each has several values of {listing(people.within)}." if people.within else ""
        # The design may be a mere pattern, of one trial by one patient and one control, and identify nothing.
        first = max(sizes or [own, _PILOTS // step * step])
        self._choose_test(design_at(first).experiment)

        def power_at(size: int) -> Point:
            design = design_at(size)
            experiment = design.experiment.with_starts(self._pilots(design.experiment))
            self._depth = max(self._generations(1), int(self._has_few_groups(experiment)))
            (found,) = self._simulate(experiment, range(1), f"{size:,} {over}")
            return self._point(experiment, size, found, 1, self._depth)

        return _Ladder(power_at, first, step, max(_MOST_WITH_EFFECTS, first), held)

    def _has_few_groups(self, experiment: Experiment) -> bool:
        """Whether χ² is too bold, as it would be for normal data with a mean from each group, where F is exact."""
        if self.criterion != "lrt" or self.method != "auto":
            return False
        groups, df = fewest_groups(experiment), self._df
        spare, gain = groups - df - 1, np.expm1(special.chdtri(df, self.alpha) / groups)
        if spare > 0 and special.fdtrc(df, spare, gain * spare / df) <= _TOO_BOLD * self.alpha:
            return False
        self.notes.append(
            "Where the random effects have few levels, chi-square is too bold, so the critical value is simulated from "
            "the fitted null."
        )
        return True

    def _generations(self, people: int) -> int:
        return 2 if people >= self._calibrated_from else int(self.method == "bootstrap")

    def _at_trials(self, trials: int) -> Point:
        experiment, self._depth = resized(self.experiment, trials), self._generations(1)
        (found,) = self._simulate(experiment, range(1), f"{trials:,} trials")
        return self._point(experiment, round(experiment.trials), found, 1, self._depth)

    def _at_participants(self, number: int) -> Point:
        if self._generations(number) > self._depth:
            self._depth, self._sums = self._generations(number), []
        while (done := len(self._sums)) < number:
            people = range(done, min(number, done + max(1, _DATA_SETS_AT_ONCE // self.count)))
            for found in self._simulate(self.experiment, people, f"{number:,} participants"):
                self._sums.append(found + self._sums[-1] if self._sums else found)
        return self._point(self.experiment, number, self._sums[number - 1], number, self._generations(number))

    def _simulate(self, experiment: Experiment, people: range, description: str) -> list[Floats]:
        """For each participant, what adds up over participants, by study: statistics, and last 1 if there are any."""
        source, batches = self.truth.model, []
        for person in people:
            rng = generator(experiment.seed, 2, person)
            points, self.redrawn = self.truth.draw(experiment, self.count, rng, in_turn=False)
            batches += experiment.batches(source, points, 3, person, round(experiment.trials), source)
        if self.criterion == "lrt":
            measure = partial(_test_statistics, self.method, self._depth)
            found = experiment.run(measure, batches, description, self.executor)
            # A replicate that was lost counts as the most extreme.
            found[1:2] = np.where(np.isnan(found[1:2]), np.fmax.reduce(found[1:2], None, initial=0.0), found[1:2])
            found[2:] = np.where(np.isnan(found[2:]), found[1:-1], found[2:])
        else:
            scores = Scores(*experiment.run(partial(scores_on, self.folds), batches, description, self.executor))
            # The integral is of one trial's information, and so the same at every size.
            found = scores.by(
                self.criterion, np.array([[one.at(experiment.trials)] for one in self.penalties.values()])
            )
        usable = ~np.isnan(found).any(axis=0)
        return np.hsplit(np.vstack([np.where(usable, found, 0.0), usable]), len(people))

    def _point(self, experiment: Experiment, size: int, sums: Floats, people: int, generations: int) -> Point:
        self._studies[size] = experiment, people
        extra, fitted = 0.0, sums[-1]
        if self.criterion != "lrt":
            hits = choices(sums[:-1])[-1] * (fitted > 0)
        elif generations:
            # The critical value is itself estimated, and its error moves the power.
            step = (self.alpha * (1 - self.alpha) / self.count) ** 0.5
            shares = np.clip(1 - self.alpha + np.array([0, -step, step]), 0, 1)
            shift = (sums[1] - sums[2]).mean() if generations == 2 else 0.0
            hits, more, fewer = sums[0] > np.quantile(sums[1], shares, method="higher")[:, None] + shift + 1e-6
            extra = (more.mean() - fewer.mean()) / 2
        else:
            hits = sums[0] > special.chdtri(np.maximum(fitted, 1) * self._df, self.alpha)
        error = (float(np.var(hits, ddof=1)) / self.count + extra**2) ** 0.5
        return Point(size, float(hits.mean()), error, int((people - fitted).sum()))


def _bracketed(ladder: _Ladder, target: float) -> list[Point]:
    """Doubles or halves until the target lies between two sizes, then narrows to 4% or one balanced step."""
    power_at, size, step, most, _ = ladder
    tried: dict[int, Point] = {}
    while size not in tried and 1 <= size <= most:
        tried[size] = power_at(size)
        high = min((n for n, point in tried.items() if point.power >= target), default=None)
        low = max((n for n in tried if high is None or n < high), default=0)
        if high is not None and high - low <= 0.04 * high:
            break
        wanted = 2 * low if high is None else (low + high) // 2
        size = wanted // step * step if wanted >= 4 * step else wanted
    return list(tried.values())


def _crossing(points: Sequence[Point], target: float) -> float:
    """Where the power passes the target. Between two sizes its probit is close to straight in the root of the size."""
    first = next((index for index, point in enumerate(points) if point.power >= target), 0)
    if first == 0:
        return np.nan
    pair = points[first - 1 : first + 1]
    probits = special.ndtri(np.clip([point.power for point in pair], 1e-4, 1 - 1e-4))
    return float(np.interp(special.ndtri(target), probits, np.sqrt([point.size for point in pair])) ** 2)
