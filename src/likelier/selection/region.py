"""Maps all of ℝᵏ onto a model's region, one parameter after another.

Each parameter ranges over what its bounds and the earlier parameters leave it: exactly so for the limits that are
straight in it, such as an order or a ceiling on a factor. The ends go to infinity, where an integrable singularity
becomes an exponential tail, which a sampling density with heavier tails covers with a finite variance.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.graph.derivatives import gradient
from likelier.graph.expr import ZERO, Expr, constant, where
from likelier.graph.walk import in_order, substitute, symbols
from likelier.model.sample import Sample
from likelier.model.scales import hints
from likelier.selection.candidate import Candidate, on_grid


class _Slack(NamedTuple):
    """What must not be negative at these rows."""

    value: Expr
    rows: Ints


class _Line(NamedTuple):
    """A slack as level + slope × parameter."""

    level: Expr
    slope: Expr
    rows: Ints


class Mapped(NamedTuple):
    """`log_jacobian` is -inf where a parameter has no room. `open_ends` is (2, parameters, points): below and above."""

    points: Floats
    log_jacobian: Floats
    open_ends: Flags


class Region:
    def __init__(self, candidate: Candidate, sample: Sample) -> None:
        self.candidate, self.sample = candidate, sample
        self._steps = _ordered(candidate.parameters, list(_slacks(candidate, sample)))
        with np.errstate(all="ignore"):
            space = hints(candidate.likelihood(False), sample)[0]
        self._scale = np.where((space.scale > 0) & (space.scale < np.inf), space.scale, 1.0)[:, 0]
        self._origin = np.nan_to_num(space.origin[:, 0])

    def map(self, coordinates: Floats) -> Mapped:
        points, log_jacobian = np.zeros(coordinates.shape), np.zeros(coordinates.shape[1])
        open_ends = np.zeros((2, *coordinates.shape), bool)
        with np.errstate(all="ignore"):
            for index, lines in self._steps:
                z, scale, (low, high) = coordinates[index], self._scale[index], self._room(index, lines, points)
                open_ends[:, index] = below, above = low == -np.inf, high == np.inf
                # Measured from the nearer end, which keeps its distance from that end exact.
                near = (high - low) / (1 + np.exp(np.abs(z)))
                cases = [below & above, above, below]
                inside = np.where(z < 0, low + near, high - near)
                anywhere = self._origin[index] + scale * np.sinh(z)
                points[index] = np.select(cases, [anywhere, low + scale * np.exp(z), high - scale / np.exp(z)], inside)
                slopes = [scale * np.cosh(z), scale * np.exp(z), scale / np.exp(z)]
                slope = np.select(cases, slopes, near / (1 + np.exp(-np.abs(z))))
                log_jacobian += np.where(low < high, np.log(slope), -np.inf)
        return Mapped(points, log_jacobian, open_ends)

    def _room(self, index: int, lines: list[_Line], points: Floats) -> tuple[Floats, Floats]:
        low, high = np.repeat(self.candidate.bounds[:, [index]], points.shape[1], axis=1)
        for line in lines:
            level, slope = on_grid(line[:2], self.sample, self.candidate.at(points), line.rows)
            end = np.atleast_2d(-level / slope)
            low = np.fmax(low, np.fmax.reduce(np.where(slope > 0, end, -np.inf), axis=1))
            high = np.fmin(high, np.fmin.reduce(np.where(slope < 0, end, np.inf), axis=1))
        return low, high


def _slacks(candidate: Candidate, sample: Sample) -> Iterator[_Slack]:
    """One for each way through a limit's tests of the data, so that each level of a factor has a limit of its own."""
    for limit in candidate.limits:
        if limit.applies.has_parameters:
            continue
        slack, rows = limit.high - limit.low, np.flatnonzero(sample.column(limit.applies))
        branches = (node.args[0] for node in in_order([slack]) if node.op is where and node.has_parameters)
        tests = [test for test in dict.fromkeys(branches) if not test.has_parameters]
        ways, which = np.unique(sample.values([ZERO, *tests])[:, rows].T, axis=0, return_inverse=True)
        for number, way in enumerate(ways):
            decided = dict(zip(tests, map(constant, way[1:]), strict=True))
            yield _Slack(substitute([slack], decided)[0], rows[which.ravel() == number])


def _as_line(slack: _Slack, parameter: Expr) -> _Line | None:
    slope = gradient(slack.value, [parameter])[0]
    tests = [node for node in in_order([slack.value]) if node.op.boolean]
    if parameter in symbols([slope, *tests]):
        return None
    return _Line(substitute([slack.value], {parameter: ZERO})[0], slope, slack.rows)


def _ordered(parameters: tuple[Expr, ...], slacks: list[_Slack]) -> list[tuple[int, list[_Line]]]:
    """Chosen from the last backwards. A parameter takes the limits that are left on it, which are best straight."""
    lines = [
        {leaf: _as_line(slack, leaf) for leaf in symbols([slack.value]) if leaf.has_parameters} for slack in slacks
    ]

    def awkwardness(parameter: Expr) -> tuple[float, int]:
        own = [line[parameter] for line in lines if parameter in line]
        # The end of a chain has the fewest limits, and taking it first leaves no point without room.
        return own.count(None) / max(len(own), 1), len(own)

    steps, left = [], list(parameters)
    while left:
        left.remove(last := min(left, key=awkwardness))
        steps.append((parameters.index(last), [found for line in lines if (found := line.get(last))]))
        lines = [line for line in lines if last not in line]
    return steps[::-1]
