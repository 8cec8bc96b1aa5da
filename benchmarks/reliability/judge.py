"""Checks of an answer that need no reference, and none of the fitter's own arithmetic.

Every check that fails has a witness: a value from mpmath, a better point, or a profile. So the judge can miss a wrong
fit, but should not accuse a right one.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from .climbing import climb, refit, whitened
from .maths import Array
from .problem import Case, off_zero

TOLERANCE = 1e-3
# A limit is only approached, and some are approached as slowly as 1/log.
LIMIT_TOLERANCE = 1e-2
# Shares of a standard error. A skewed profile is a parabola only nearer its peak.
DISTANCES = (1, 1 / 4, 1 / 16, 1 / 64)
# The fall on one side must be within this factor of the parabola's, so an error may be off by a factor of 3.
FACTOR = 10
# The other side must fall by this share of it, which a ridge to infinity does at no distance.
LEAST_FALL = 0.05
NO_ANSWER = ("failed", "refused")


@dataclass(frozen=True)
class Answer:
    """What a fitter claims. `status` is one of likelier's, or `refused` if it raised an error."""

    status: str
    point: Array
    loglik: float
    errors: Array
    message: str = ""


class Miss(NamedTuple):
    kind: str
    detail: str
    witness: Array | None = None


class Rival(NamedTuple):
    source: str
    point: Array
    value: float


class Judge:
    """Judges the answers for one case, each of which is a rival to the others."""

    def __init__(self, case: Case, answers: Mapping[str, Answer]) -> None:
        self.case, self.answers = case, answers
        self._all = np.ones(len(case.truth), bool)

    def miss(self, who: str) -> Miss | None:
        """The first check that an answer fails. `failed` and `refused` claim no more than their value."""
        with np.errstate(all="ignore"):
            return next(self._misses(self.answers[who]), None)

    def _misses(self, answer: Answer) -> Iterator[Miss]:
        case = self.case
        if answer.status == "unbounded":
            if not case.problem.spikes:
                yield Miss("verdict", "this likelihood is bounded")
            if rival := self._rival_above(-np.inf):
                yield Miss("verdict", f"a regular maximum of {rival.value:.4f} exists, by {rival.source}", rival.point)
            return
        if answer.status in NO_ANSWER and not np.isfinite(answer.loglik):
            return
        value = case.exact(answer.point, answer.loglik)
        if not abs(value - answer.loglik) <= TOLERANCE:
            yield Miss("value", f"reports {answer.loglik:.4f} where mpmath gives {value:.4f}")
        if answer.status in NO_ANSWER:
            return
        if case.holds(case.problem.aliased, answer.point):
            yield Miss("alias", "the frequency is above the sampling limit")
        floor = value + (LIMIT_TOLERANCE if answer.status == "diverged" else TOLERANCE)
        top, height = climb(case, answer.point, tolerance=1e-8)
        if rival := self._rival_above(floor) or self._confirmed("a refit", top, height, floor):
            yield Miss("lower", f"{rival.value - value:.4g} below {rival.source}", rival.point)
        if answer.status == "ok":
            yield from self._error_misses(answer.point, top, value, answer.errors)
        is_flagged = answer.status in ("unidentified", "diverged") and not case.holds(
            case.problem.singular, answer.point
        )
        if is_flagged and self._is_regular(answer.point, DISTANCES[:1]):
            yield Miss("verdict", "the estimates are a regular maximum")

    @cached_property
    def _rivals(self) -> list[Rival]:
        """Best first, by their values in double precision. Among spikes, each is taken to the top of its hill."""
        case = self.case
        rivals = [
            Rival(who, *(climb(case, a.point) if case.problem.spikes else (a.point, case.value(a.point))))
            for who, a in self.answers.items()
        ]
        rivals += [Rival("the truth", case.truth, case.value(case.truth))]
        rivals += [Rival("the truth, refitted", *climb(case, case.truth))]
        return sorted(rivals, key=lambda rival: -rival.value)

    def _rival_above(self, floor: float) -> Rival | None:
        return next(filter(None, (self._confirmed(*rival, floor) for rival in self._rivals)), None)

    def _confirmed(self, source: str, point: Array, value: float, floor: float) -> Rival | None:
        case, problem = self.case, self.case.problem
        if not value > floor or case.holds(problem.aliased, point):
            return None
        if problem.spikes and (case.holds(problem.spurious, point) or not self._is_regular(point, DISTANCES[:2])):
            return None
        value = case.exact(off_zero(point), value)
        return Rival(source, point, value) if value > floor else None

    def _is_regular(self, point: Array, distances: tuple[float, ...]) -> bool:
        """Whether the point is a stationary peak, whose own standard errors pass the test of the profile."""
        if self.case.value(point) == -np.inf:
            return False
        basis, is_peak = whitened(self.case, point, self._all)
        errors = np.linalg.norm(basis, axis=1)
        return is_peak and all(
            Profile(self.case, point, basis, held, error).is_parabolic(distances) for held, error in enumerate(errors)
        )

    def _error_misses(self, point: Array, top: Array, value: float, errors: Array) -> Iterator[Miss]:
        case = self.case
        # A fitter may stop a hair short of the top, which would tilt the profile at short distances.
        centre = top if (abs(top - point) < 0.1 * errors).all() else point
        basis = whitened(case, centre, self._all)[0]
        for held, (name, error) in enumerate(case.named(errors).items()):
            claim = f"{name} = {point[held]:.4g} ± {error:.3g}"
            if not 0 < error < np.inf:
                if not (np.isnan(error) and (case.problem.kinks or not self._is_regular(point, DISTANCES))):
                    yield Miss("error", f"{claim} has no standard error")
                continue
            profile = Profile(case, centre, basis, held, error)
            is_parabolic = profile.is_parabolic(DISTANCES)
            for end, reached in profile.reached:
                if reached > value + TOLERANCE and (rival := self._confirmed("", *climb(case, end), value + TOLERANCE)):
                    yield Miss("lower", f"{rival.value - value:.4g} below the profile of {claim}", rival.point)
            if not is_parabolic:
                left, right = profile.falls(1) / 2
                yield Miss("error", f"{claim}, but the profile falls by {left:.2g} and {right:.2g}")


class Profile:
    """The log-likelihood on both sides of a peak, with one parameter held and the others refitted."""

    def __init__(self, case: Case, peak: Array, basis: Array, held: int, error: float) -> None:
        self._refit = partial(refit, case, peak, basis, held)
        self._value, self._error = case.value(peak), error
        self._falls: dict[float, Array] = {}
        self.reached: list[tuple[Array, float]] = []

    def falls(self, share: float) -> Array:
        """At this share of the standard error, as multiples of the parabola's fall."""
        if share not in self._falls:
            expected = share**2 / 2
            self.reached += [self._refit(side * share * self._error, 1e-3 * expected) for side in (-1, 1)]
            self._falls[share] = np.array([(self._value - value) / expected for _, value in self.reached[-2:]])
        return self._falls[share]

    def is_parabolic(self, distances: tuple[float, ...]) -> bool:
        for share in distances:
            falls = self.falls(share)
            if falls.min() > LEAST_FALL and ((falls > 1 / FACTOR) & (falls < FACTOR)).any():
                # A long move can leave a narrow ridge for a plateau that lies about 1/2 below it. A short move then
                # stays on the ridge and falls by nothing, or reaches the same plateau and falls far too much.
                return bool(LEAST_FALL < self.falls(min(share / 4, DISTANCES[-1])).min() < FACTOR**2)
        return False
