"""The true parameter values of simulated data: fixed, drawn from ranges or distributions, or taken from a table."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from likelier.arrays import Floats, Ints
from likelier.errors import ModelError, listing, option
from likelier.model.sample import Sample
from likelier.selection.candidate import Candidate, on_grid
from likelier.tables import number_label

# Draws tried for each one wanted, before the ranges are taken to miss the valid region.
_MOST_TRIES = 2000


class Range(NamedTuple):
    low: float
    high: float


@dataclass(frozen=True, eq=False)
class Truth:
    """For each parameter a `Range`, a column of values, or an object with `rvs`. Columns are read row by row."""

    candidate: Candidate
    sources: tuple[Any, ...]
    notes: tuple[str, ...] = ()

    @property
    def rows(self) -> int:
        return max((len(x) for x in self.sources if isinstance(x, np.ndarray)), default=1)

    @property
    def is_random(self) -> bool:
        return not all(isinstance(x, np.ndarray) for x in self.sources)

    def draw(self, sample: Sample, count: int, rng: np.random.Generator, in_turn: bool = True) -> tuple[Floats, float]:
        """(parameters, count), all valid at the sample's rows; and the share of draws that had to be made again."""
        rows = np.arange(count) % self.rows if count >= self.rows else np.arange(count) * self.rows // count
        rows = rows if in_turn else rng.integers(self.rows, size=count)
        points, waiting, tries = np.empty((len(self.sources), count)), np.arange(count), 0
        while len(waiting):
            # Several tries at once for each, so that a rarely valid draw does not cost a pass of its own.
            each = 1 + min(tries // len(waiting), 4096 // len(waiting))
            tried = self._points(np.repeat(rows[waiting], each), rng)
            valid = self.candidate.valid(sample, tried).reshape(-1, each)
            found, first = valid.any(axis=1), valid.argmax(axis=1)
            points[:, waiting] = tried[:, each * np.arange(len(waiting)) + first]
            waiting, tries = waiting[~found], tries + int(np.where(found, first + 1, each).sum())
            if len(waiting) and (not self.is_random or tries > _MOST_TRIES * (10 + count - len(waiting))):
                raise ModelError(self._why_invalid(sample, points[:, waiting[0]]))
        return points, 1 - count / tries

    def _points(self, rows: Ints, rng: np.random.Generator) -> Floats:
        points = np.empty((len(self.sources), len(rows)))
        for out, source in zip(points, self.sources, strict=True):
            if isinstance(source, np.ndarray):
                out[:] = source[rows % len(source)]
            elif isinstance(source, Range):
                out[:] = rng.uniform(*source, len(rows))
            else:
                out[:] = source.rvs(size=len(rows), random_state=rng)
        return points

    def _why_invalid(self, sample: Sample, point: Floats) -> str:
        candidate, cause = self.candidate, "a value lies outside its bounds"
        for limit in candidate.limits:
            broken = on_grid([limit.applies & ~(limit.low <= limit.high)], sample, candidate.at(point[:, None]))[0]
            if np.any(broken):
                cause = f"{limit.rule}, in row {sample.table_rows()[np.argmax(broken)] + 1} of the design"
        values = ", ".join(f"{name} = {value:.6g}" for name, value in zip(candidate.names, point, strict=True))
        opening = "Almost none of the true values drawn is" if self.is_random else "The true values are not"
        return f"{opening} valid. At {values}: {cause}. Give values at which the model holds."


def truth_of(candidate: Candidate, given: Mapping[str, Any], notes: tuple[str, ...] = ()) -> Truth:
    """A value for `w2` serves for each `w2[…]`. A parameter that is left out ranges over its bounds, if it has both."""
    names = candidate.names
    bases = [name.partition("[")[0] for name in names]
    if unknown := [key for key in given if key not in candidate.spellings]:
        raise ModelError(f"truth names {listing(unknown)}, but the model's parameters are {listing(names)}.")
    sources: list[Any] = []
    missing: list[str] = []
    by_bounds: list[str] = []
    for name, base, bounds in zip(names, bases, candidate.bounds.T, strict=True):
        if name in given or base in given:
            sources.append(_source(name, given[name if name in given else base], Range(*bounds)))
        else:
            (by_bounds if np.isfinite(bounds).all() else missing).append(base)
            sources.append(Range(*bounds))
    if missing:
        raise ModelError(
            f"truth gives no value for {listing(dict.fromkeys(missing))}. Give a number or a range, as in "
            + option("truth", {missing[0]: (0.1, 0.5)})
            + ", or a table of values, or a fit."
        )
    if len(lengths := {len(x) for x in sources if isinstance(x, np.ndarray)} - {1}) > 1:
        raise ModelError(f"The columns of truth have {listing(sorted(lengths))} values. Make them equally long.")
    if by_bounds:
        notes += (f"True values of {listing(dict.fromkeys(by_bounds))} were drawn evenly between the model's bounds.",)
    return Truth(candidate, tuple(sources), notes)


def _source(name: str, value: Any, bounds: Range) -> Any:
    if hasattr(value, "rvs"):
        return value
    try:
        values = np.array([value] if isinstance(value, Real) else value, float)
    except (TypeError, ValueError):
        values = np.zeros(0)
    if values.ndim != 1 or len(values) == 0 or not np.isfinite(values).all():
        raise ModelError(
            f"truth gives {name} the value {value!r:.60}. Use a finite number, a range such as (0.1, 0.5), "
            "a list of values, or a SciPy distribution."
        )
    if len(outside := values[(values < bounds.low) | (values > bounds.high)]):
        ends = ", ".join(map(number_label, bounds))
        raise ModelError(f"truth gives {name} = {number_label(outside[0])}, which is outside its bounds, [{ends}].")
    if not isinstance(value, tuple):
        return values
    if len(values) != 2 or values[0] > values[1]:
        raise ModelError(f"truth gives {name} the range {value!r:.60}. A range is (low, high); for values use a list.")
    return Range(*values)


def redrawn_note(share: float, name: str = "") -> list[str]:
    owner = f" for {name}" if name else ""
    return [f"{100 * share:.2g}% of the true values drawn{owner} were not valid, and were drawn again."] * (share > 0)
