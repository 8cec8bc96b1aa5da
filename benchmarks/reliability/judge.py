"""Checks of an answer that need no reference, and none of the fitter's own arithmetic.

Every check that fails has a witness: a value from mpmath, a better point, or a profile. So the judge can miss a wrong
fit, but should not accuse a right one.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .climbing import climb, profile, whitened
from .maths import Array
from .problem import Case, off_zero

TOLERANCE = 1e-3
# A limit is only approached, and some are approached as slowly as 1/log.
LIMIT_TOLERANCE = 1e-2
# Shares of a standard error. A skewed profile is a parabola only nearer its peak.
DISTANCES = (1, 1 / 4, 1 / 16, 1 / 64)
# The fall on one side must be within this factor of the parabola's, so an error may be off by a factor of 2.
FACTOR = 4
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
        if rival := self._rival_above(floor) or self._confirmed("a refit", *climb(case, answer.point), floor):
            yield Miss("lower", f"{rival.value - value:.4g} below {rival.source}", rival.point)
        if answer.status == "ok":
            yield from self._error_misses(answer.point, value, answer.errors)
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
        value = self.case.value(point)
        if value == -np.inf:
            return False
        basis, is_peak = whitened(self.case, point, self._all)
        errors = np.linalg.norm(basis, axis=1)
        return is_peak and all(
            any(_is_parabolic(self._falls(point, value, basis, held, error, share)[0]) for share in distances)
            for held, error in enumerate(errors)
        )

    def _falls(
        self, point: Array, value: float, basis: Array, held: int, error: float, share: float
    ) -> tuple[Array, list[tuple[Array, float]]]:
        """The profile's fall on each side, as a multiple of the parabola's, and the points that it reached."""
        expected = share**2 / 2
        ends = [profile(self.case, point, basis, held, side * share * error, 1e-3 * expected) for side in (-1, 1)]
        return np.array([(value - reached) / expected for _, reached in ends]), ends

    def _error_misses(self, point: Array, value: float, errors: Array) -> Iterator[Miss]:
        case = self.case
        basis = whitened(case, point, self._all)[0]
        for held, (name, error) in enumerate(case.named(errors).items()):
            claim = f"{name} = {point[held]:.4g} ± {error:.3g}"
            if not 0 < error < np.inf:
                if not (case.problem.kinks and np.isnan(error)):
                    yield Miss("error", f"{claim} has no standard error")
                continue
            seen = []
            for share in DISTANCES:
                falls, ends = self._falls(point, value, basis, held, error, share)
                seen.append(falls)
                for end in (end for end in ends if end[1] > value + TOLERANCE):
                    if rival := self._confirmed("its profile", *climb(case, end[0]), value + TOLERANCE):
                        yield Miss("lower", f"{rival.value - value:.4g} below the profile of {claim}", rival.point)
                if _is_parabolic(falls):
                    break
            else:
                yield Miss("error", f"{claim}, but the profile falls by {seen[0][0] / 2:.2g} and {seen[0][1] / 2:.2g}")


def _is_parabolic(falls: Array) -> bool:
    return bool(falls.min() > LEAST_FALL and ((falls > 1 / FACTOR) & (falls < FACTOR)).any())
