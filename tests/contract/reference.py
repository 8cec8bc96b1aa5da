"""The right answers, found without likelier: by enumeration where levels are independent, and else by SciPy."""

from functools import cache, cached_property

import numpy as np
from contract.problems import FOCUS
from scipy import optimize, stats

# The sum of all of a level's parameters. It is identified even where one of them is redundant.
SUM = "sum"
_GRID, _ZOOM = np.linspace(0, 1, 61), np.linspace(0, 1, 9)


def _peak(function, low, high, zooms):
    """The place and height of the maximum along a last axis, from a grid and then ever finer ones."""
    for fractions in [_GRID] + [_ZOOM] * zooms:
        grid = low + (high - low) * fractions
        values = function(grid)
        grid, best = np.broadcast_to(grid, values.shape), values.argmax(axis=-1, keepdims=True)
        low, place, high = (np.take_along_axis(grid, np.clip(best + i, 0, len(fractions) - 1), -1) for i in (-1, 0, 1))
    return place[..., 0], values.max(axis=-1)


def _derivatives(function, point, step):
    steps = np.diag(step * np.maximum(np.abs(point), 0.1))
    return np.stack([(function(point + h) - function(point - h)) / (2 * h.sum()) for h in steps], axis=-1)


class Reference:
    """One fit of `levels`, to the rows of `halves`. A point has the parameters of the hard level, then of the easy.

    The easy levels are all alike, so one stands for them all.
    """

    cutoff = stats.chi2.ppf(0.95, 1) / 2
    multiple = stats.norm.ppf(0.975)

    def __init__(self, problem, levels, halves):
        self.problem, self.levels, self.halves = problem, levels, halves
        self.names = list(problem.ranges)
        self.rows = self.rows_of(FOCUS if FOCUS in levels else levels[0], halves)
        self.nobs = len(self.rows["y"]) * problem.trials * len(levels)
        self.directions = 2 * len(levels) + len(problem.shared)
        self.k = self.directions + problem.least_squares

    def rows_of(self, level, halves):
        table = self.problem.table([level])
        return {name: column.to_numpy() for name, column in table[table.half.isin(halves)].items()}

    @property
    def estimates(self):
        return dict(zip(self.names, self.point, strict=False))

    @cached_property
    def moments(self):
        """The mean and variance of each row of the hard level."""
        return self.problem.evaluate(self.rows, **self.estimates)[1:]

    @cached_property
    def _free(self):
        """The other errors are conditional on the parameters that have none."""
        stuck = set(self.problem.flagged + self.problem.kinked) - ({"a"} if self.problem.redundant else set())
        return np.array([name not in stuck for name in self.names] + [True] * (len(self.point) - len(self.names)))

    def _scores(self, point):
        return _derivatives(lambda free: self.logliks(self._with(free)), point, 1e-5)

    def _with(self, free):
        point = self.point.copy()
        point[self._free] = free
        return point

    @cached_property
    def covariance(self):
        return np.linalg.inv(-_derivatives(lambda free: self._scores(free).sum(axis=0), self.point[self._free], 1e-4))

    def _errors(self, covariance):
        errors = np.full(len(self.point), np.nan)
        errors[self._free] = np.sqrt(np.diag(covariance))
        errors = dict(zip(self.names, errors, strict=False))
        return errors | dict.fromkeys(self.problem.flagged, np.nan)

    @cached_property
    def se(self):
        return self._errors(self.covariance if self._free.any() else np.empty((0, 0)))

    @cached_property
    def robust_se(self):
        has_jump = self.problem.status == "unidentified" and not self.problem.redundant
        if self.problem.kinked or has_jump or not self._free.any():
            return dict.fromkeys(self.se, np.nan)
        scores = self._scores(self.point[self._free])
        cases = scores.reshape(-1, self.problem.sequence, scores.shape[1]).sum(axis=1)
        return self._errors(self.bread @ cases.T @ cases @ self.bread)

    @property
    def bread(self):
        return self.covariance


class Enumerated(Reference):
    """Two parameters for each level and none shared, so that grids can find every peak, edge and jump."""

    zooms = 12

    @cached_property
    def _others(self):
        return [reference(self.problem, "A", self.halves)] * (len(self.levels) - 1)

    def logliks(self, point):
        return self.problem.evaluate(self.rows, a=point[0], b=point[1])[0]

    def _best(self, name, values):
        """The other parameter and the log-likelihood, at the best fit with `name` held at each of these values."""
        held = np.asarray(values, float)[..., None]

        def loglik(other):
            a, b = {"a": (held, other), "b": (other, held), SUM: (held - other, other)}[name]
            a, b = np.broadcast_arrays(a, b)
            total = self.logliks([a[..., None], b[..., None]]).sum(axis=-1)
            return np.where(np.isnan(total) | (a < self.problem.ranges["a"][0]), -np.inf, total)

        return _peak(loglik, *self.problem.ranges["a" if name == "b" else "b"], self.zooms)

    @cached_property
    def point(self):
        b = _peak(lambda values: self._best("b", values)[1], *self.problem.ranges["b"], self.zooms)[0]
        return np.array([self._best("b", b)[0], b])

    @cached_property
    def loglik(self):
        return self.logliks(self.point).sum() + sum(other.loglik for other in self._others)

    def drop(self, name, values):
        return self.logliks(self.point).sum() - self._best(name, values)[1]

    def held_out(self, half):
        own = self.problem.evaluate(self.rows_of(self.rows["level"][0], [half]), **self.estimates)[0].sum()
        return own + sum(other.held_out(half) for other in self._others)

    @cache  # noqa: B019
    def interval(self, name):
        """The least and the greatest value within the cut-off, whatever lies between them."""
        (a_low, a_high), (b_low, b_high) = self.problem.ranges.values()
        ranges = self.problem.ranges | {SUM: (a_low + b_low, max(a_high + b_low, a_low + b_high))}
        grid = np.linspace(*ranges[name], 200)
        within = np.flatnonzero(self.drop(name, grid) < self.cutoff)
        ends = []
        for index, side in ((within[0], -1), (within[-1], 1)):
            if not 0 <= index + side < len(grid):
                bound = self.problem.bounds.get(name, (None, None))[side > 0]
                ends.append((side * np.inf, "infinite") if bound is None else (bound, "bound"))
                continue
            inner, outer = grid[index], grid[index + side]
            for _ in range(5):
                values = np.linspace(inner, outer, 12)
                last = np.flatnonzero(self.drop(name, values) < self.cutoff)[-1]
                inner, outer = values[last : last + 2]
            ends.append((inner, "crossed"))
        return ends


class Optimised(Reference):
    """A regular problem whose levels share a parameter, which for least squares is the variance."""

    def _evaluated(self, point, halves=None):
        """Each row's response, log density and mean."""
        hard = dict(zip(self.names, point, strict=False))
        parts = [(self._rows(self.rows["level"][0], halves or self.halves), hard)]
        if len(self.levels) > 1:
            easy = hard | dict(zip("ab", point[-2:], strict=True))
            parts += [(self._rows("A", halves or self.halves), easy)] * (len(self.levels) - 1)
        return np.hstack([[rows["y"], *self.problem.evaluate(rows, **values)[:2]] for rows, values in parts])

    @cache  # noqa: B019
    def _rows(self, level, halves):
        return self.rows_of(level, halves)

    def logliks(self, point):
        return self._evaluated(point)[1]

    def _maximum(self, start, complete=lambda point: point):
        def objective(relative):
            return -self.total(complete(relative * start))

        found = optimize.minimize(objective, np.ones(len(start)), method="SLSQP", options={"ftol": 1e-12})
        return complete(found.x * start), -found.fun

    def total(self, point):
        return np.nan_to_num(self.logliks(point).sum(), nan=-1e10)

    @cached_property
    def point(self):
        names = self.names + ["a", "b"] * (len(self.levels) > 1)
        return self._maximum(np.array([np.mean(self.problem.ranges[name]) for name in names]))[0]

    @cached_property
    def loglik(self):
        return self.total(self.point)

    def drop(self, name, value):
        index = 0 if name == SUM else self.names.index(name)

        def complete(others):
            return np.insert(others, index, value - (name == SUM) * others[: len(self.names) - 1].sum())

        return self.loglik - self._maximum(np.delete(self.point, index), complete)[1]

    def held_out(self, half):
        return self._evaluated(self.point, (half,))[1].sum()

    @cache  # noqa: B019
    def interval(self, name):
        centre = sum(self.estimates.values()) if name == SUM else self.estimates[name]
        ends = (
            optimize.brentq(lambda value: self.drop(name, value) - self.cutoff, centre, centre * far, rtol=1e-6)
            for far in (0.6, 1.4)
        )
        return [(end, "crossed") for end in ends]


class LeastSquares(Optimised):
    """The conventions of R's `nls`."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.df = self.nobs - self.directions
        self.multiple = stats.t.ppf(0.975, self.df)
        self.cutoff = self.nobs / 2 * np.log1p(self.multiple**2 / self.df)

    def sse(self, point):
        y, _, mean = self._evaluated(point)
        return ((y - mean) ** 2).sum()

    def total(self, point):
        return -self.nobs / 2 * (np.log(2 * np.pi * self.sse(point) / self.nobs) + 1)

    def held_out(self, half):
        y, _, mean = self._evaluated(self.point, (half,))
        return stats.norm.logpdf(y, mean, np.sqrt(self.sse(self.point) / self.nobs)).sum()

    @cached_property
    def moments(self):
        return self.problem.evaluate(self.rows, **self.estimates)[1], self.sse(self.point) / self.df

    @cached_property
    def bread(self):
        jacobian = _derivatives(lambda point: self._evaluated(point)[2], self.point, 1e-5)
        return np.linalg.inv(jacobian.T @ jacobian)

    @cached_property
    def covariance(self):
        return self.bread * self.sse(self.point) / self.df


@cache
def reference(problem, levels, halves=(0, 1)):
    """`levels` has a letter for each level."""
    kind = LeastSquares if problem.least_squares else Optimised if problem.shared else Enumerated
    return kind(problem, levels, halves)
