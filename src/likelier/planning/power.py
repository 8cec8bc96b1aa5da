"""How often a test or a criterion finds the model that the data came from, at each size of study.

The last model of the experiment is the true one. Participants are fitted apart and their statistics added, as
`lk.lrt` and `lk.compare` do for a study.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from likelier.arrays import Floats
from likelier.errors import ModelError, option
from likelier.fitting.fitted import Fitted
from likelier.fitting.inputs import generator
from likelier.optimize.verdict import UNBOUNDED
from likelier.parallel import run_blocks
from likelier.planning.experiment import Experiment
from likelier.planning.scores import Batch, Criterion, Scorer, batches, choices, joined, penalties_for
from likelier.planning.sizing import balanced_step, resized
from likelier.planning.truth import Truth
from likelier.selection.comparable import Entry
from likelier.selection.complexity import Penalty
from likelier.selection.nesting import Nesting, nesting_at
from likelier.selection.ratio import SHORTFALL, on_chi2_scale, statistics
from likelier.selection.summed import groups_to_calibrate

# A search gives up at this multiple of the design's trials, or this many participants.
_MOST_GROWTH, _MOST_PARTICIPANTS = 256, 256
_PILOTS = 32
_DATA_SETS_AT_ONCE = 200_000


class Point(NamedTuple):
    """`failed` counts the data sets that lack a statistic. A study with no others is a miss."""

    size: int
    power: float
    error: float
    failed: int


@dataclass(frozen=True)
class _Tester:
    """Gives a row of statistics for the data sets, and one for each generation drawn from the last one's null."""

    experiment: Experiment
    method: str
    seed: int
    generations: int = 0

    def fits(self, source: int, truth: Floats, rng: np.random.Generator) -> tuple[Entry, Entry]:
        drawn, units = self.experiment.draw(source, truth, rng), np.arange(truth.shape[1])
        null, full = (Entry(self.experiment.fit(model, drawn, self.seed), units) for model in (0, 1))
        return null, full

    def __call__(self, batch: Batch) -> Floats:
        rng, count = generator(self.seed, *batch.stream), batch.truth.shape[1]
        result, lanes = np.full((1 + self.generations, count), np.nan), np.arange(count)
        null, full = self.fits(1, batch.truth, rng)
        result[0] = self._scores(null, full)
        # One replicate from each study, pooled, serves for a whole bootstrap of each (Giacomini et al. 2013).
        for before, row in pairwise(result):
            points = self._point_of_null(null.fitted)
            usable = ~np.isnan(before[lanes]) & self.experiment.models[0].valid(self.experiment.distinct(0), points)
            if len(lanes := lanes[usable]) == 0:
                break
            null, full = self.fits(0, points[:, usable], rng)
            row[lanes] = self._scores(null, full)
        return result

    def _scores(self, null: Entry, full: Entry) -> Floats:
        return on_chi2_scale(null, full, self.method, _statistics(null, full))

    def _point_of_null(self, null: Fitted) -> Floats:
        values = null.density.parameters(null.estimates.verdicts.runs.point)
        return np.array([values[leaf] for leaf in self.experiment.models[0].parameters]).reshape(-1, len(null.nobs))


def _statistics(null: Entry, full: Entry) -> Floats:
    """NaN where a fit has no maximum, or the full model fell short of its null."""
    with np.errstate(invalid="ignore"):
        found = statistics(null, full)
    status = np.maximum(*(entry.fitted.estimates.verdicts.status for entry in (null, full)))
    return np.where((status < UNBOUNDED) & (found > -2 * SHORTFALL), np.maximum(found, 0.0), np.nan)


def _pilot(experiment: Experiment, truth: Truth, seed: int) -> tuple[Entry, Entry]:
    rng, count = generator(seed, 0), min(_PILOTS, experiment.blocks(1, _PILOTS)[0].stop)
    return _Tester(experiment, "chi2", seed).fits(1, truth.draw(experiment.distinct(1), count, rng)[0], rng)


def nesting_in(experiment: Experiment, truth: Truth, seed: int) -> Nesting:
    """How the null lies in the full model, judged on the soundest of a few simulated data sets."""
    pair = _pilot(experiment, truth, seed) if len(experiment.models) == 2 else None
    if pair is None or pair[0].k.min() >= pair[1].k.min():
        raise ModelError(
            "The likelihood-ratio test needs one null, with fewer parameters than the full model, and given first. "
            "For the power of a choice between any models, give " + option("criterion", "aic") + ' or "bic".'
        )
    null, full = pair
    with np.errstate(invalid="ignore"):
        if (statistics(null, full) < -0.01).mean() > 0.2:
            raise ModelError(
                "The full model often fits worse than the null, so it does not contain it, and the likelihood-ratio "
                "test does not apply. For the power of a choice between them, give "
                + option("criterion", "aic")
                + ' or "bic".'
            )
    return nesting_at(null, full)


@dataclass
class Study:
    """`criterion` is "lrt" for the test, whose `method` is "chi2", "bootstrap", or "auto" for χ² or F."""

    experiment: Experiment
    truth: Truth
    criterion: Criterion
    method: str
    alpha: float
    folds: int | str | None
    count: int
    seed: int
    executor: Any
    redrawn: float = 0.0
    penalties: list[Penalty] = field(default_factory=list)
    # The statistics of the first participants of each study, summed: one entry for each number of them.
    _sums: list[Floats] = field(default_factory=list)
    # How many generations of replicates they include.
    _depth: int = 0

    @cached_property
    def _pilot(self) -> tuple[Entry, Entry]:
        return _pilot(self.experiment, self.truth, self.seed)

    @cached_property
    def _calibrated_from(self) -> float:
        """The number of participants from which `lk.lrt` simulates their sum."""
        if self.criterion != "lrt" or self.method == "chi2":
            return np.inf
        return groups_to_calibrate(*self._pilot)

    def _generations(self, people: int) -> int:
        return 2 if people >= self._calibrated_from else int(self.method == "bootstrap")

    def at_trials(self, trials: int) -> Point:
        experiment, self._depth = resized(self.experiment, trials), self._generations(1)
        found = self._simulate(experiment, range(1), f"{trials:,} trials", self._penalties(experiment))
        return self._point(round(experiment.trials), found[0], 1)

    def at_participants(self, number: int) -> Point:
        if self._generations(number) > self._depth:
            self._depth, self._sums = self._generations(number), []
        while (done := len(self._sums)) < number:
            people = range(done, min(number, done + max(1, _DATA_SETS_AT_ONCE // self.count)))
            penalties = self._penalties(self.experiment)
            for found in self._simulate(self.experiment, people, f"{number:,} participants", penalties):
                self._sums.append(found + self._sums[-1] if self._sums else found)
        return self._point(number, self._sums[number - 1], number)

    def _penalties(self, experiment: Experiment) -> list[Penalty]:
        # The integral is of one trial's information, and so the same at every size.
        self.penalties = self.penalties or penalties_for(self.criterion, self.experiment, self.seed, self.executor)
        return [one._replace(nobs=experiment.trials) for one in self.penalties]

    def _simulate(
        self, experiment: Experiment, people: range, description: str, penalties: list[Penalty]
    ) -> list[Floats]:
        """For each participant, what adds up over participants, by study: statistics, and last 1 if there are any."""
        source, work = len(experiment.models) - 1, []
        for person in people:
            rng = generator(self.seed, 2, person)
            truth, self.redrawn = self.truth.draw(experiment.distinct(source), self.count, rng, in_turn=False)
            work += batches(experiment, source, truth, 3, person, round(experiment.trials))
        if self.criterion == "lrt":
            tester = _Tester(experiment, self.method, self.seed, self._depth)
            found = np.hstack(list(run_blocks(tester, work, description, self.executor)))
            # A replicate that was lost counts as the most extreme.
            found[1:2] = np.where(np.isnan(found[1:2]), np.fmax.reduce(found[1:2], None, initial=0.0), found[1:2])
            found[2:] = np.where(np.isnan(found[2:]), found[1:-1], found[2:])
        else:
            scorer = Scorer(experiment, self.folds, self.seed)
            found = joined(list(run_blocks(scorer, work, description, self.executor))).by(self.criterion, penalties)
        usable = ~np.isnan(found).any(axis=0)
        return np.hsplit(np.vstack([np.where(usable, found, 0.0), usable]), len(people))

    def _point(self, size: int, sums: Floats, people: int) -> Point:
        extra, fitted = 0.0, sums[-1]
        if self.criterion != "lrt":
            hits = choices(sums[:-1])[-1] * (fitted > 0)
        elif generations := self._generations(people):
            # The critical value is itself estimated, and its error moves the power.
            step = (self.alpha * (1 - self.alpha) / self.count) ** 0.5
            shares = np.clip(1 - self.alpha + np.array([0, -step, step]), 0, 1)
            shift = (sums[1] - sums[2]).mean() if generations == 2 else 0.0
            hits, more, fewer = sums[0] > np.quantile(sums[1], shares, method="higher")[:, None] + shift + 1e-6
            extra = (more.mean() - fewer.mean()) / 2
        else:
            null, full = self._pilot
            df = np.maximum(fitted, 1) * (full.k.min() - null.k.min())
            hits = sums[0] > special.chdtri(df, self.alpha)
        error = (float(np.var(hits, ddof=1)) / self.count + extra**2) ** 0.5
        return Point(size, float(hits.mean()), error, int((people - fitted).sum()))

    def search(self, over: str, target: float) -> list[Point]:
        if over == "participants":
            return _bracketed(self.at_participants, 1, 1, _MOST_PARTICIPANTS, target)
        own = round(self.experiment.trials)
        return _bracketed(self.at_trials, own, balanced_step(self.experiment), _MOST_GROWTH * own, target)


def _bracketed(power_at: Callable[[int], Point], size: int, step: int, most: int, target: float) -> list[Point]:
    """Doubles or halves until the target lies between two sizes, then narrows to 4% or one balanced step."""
    tried: dict[int, Point] = {}
    while size not in tried and 1 <= size <= most:
        tried[size] = power_at(size)
        high = min((n for n, point in tried.items() if point.power >= target), default=None)
        low = max((n for n in tried if high is None or n < high), default=0)
        if high is not None and high - low <= 0.04 * high:
            break
        wanted = 2 * low if high is None else (low + high) // 2
        size = wanted // step * step if wanted >= 4 * step else wanted
    return sorted({point.size: point for point in tried.values()}.values())


def crossing(points: Sequence[Point], target: float) -> float:
    """Where the power passes the target. Between two sizes its probit is close to straight in the root of the size."""
    first = next((index for index, point in enumerate(points) if point.power >= target), 0)
    if first == 0:
        return np.nan
    pair = points[first - 1 : first + 1]
    probits = special.ndtri(np.clip([point.power for point in pair], 1e-4, 1 - 1e-4))
    return float(np.interp(special.ndtri(target), probits, np.sqrt([point.size for point in pair])) ** 2)
