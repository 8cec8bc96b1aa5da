"""Proposes values for a model's frequencies, thresholds and small components, from what a fit leaves unexplained."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from likelier.arrays import Flags, Floats, Ints
from likelier.graph.expr import Expr
from likelier.graph.walk import symbols
from likelier.model.features import TARGET, Component, Place, Wave, features_of, residual
from likelier.model.likelihood import Likelihood
from likelier.model.sample import Sample, evaluator
from likelier.model.signals import rhythms, sampling, stretches, strongest
from likelier.optimize.objective import Proposal, Scan
from likelier.optimize.optima import CLEAR_LEAD

# Of a periodogram's peaks or a column's stretches, and of the places between a column's values.
_MOST_PEAKS, _MOST_PLACES = 6, 48
# In noise, refitting reorders a periodogram's peaks, so up to this many are tried if they are half as high as the best.
_MOST_RIVALS = 48
# A rate outside the scanned range counts as so many aliases that it wins only where there is nothing else.
_RULED_OUT = 1e6
# A negative frequency mostly mirrors a positive one, so it counts as just enough of an alias to lose a tie.
_MIRRORED = 1e-5


class Band(NamedTuple):
    """A wave's rates in one unit. Those from `low` to `high` are preferred to their aliases.

    Those from `first` to `last` are scanned, and all others are ruled out.
    """

    low: float = 0.0
    high: float = np.inf
    first: float = 0.0
    last: float = np.inf


def _band(times: Floats, least: float, most: float, start: float) -> Band:
    """The bounds allow rates from `least` to `most`. `start` is NaN if there is none."""
    if (found := sampling(times[np.isfinite(times)])) is None:
        return Band()
    limit, ceiling = found
    if limit == np.inf:
        last = most if most < np.inf else np.fmax(least + ceiling, 2 * start)
        return Band(first=least, last=last)
    # Between two multiples of the limit lies one alias of every rate. A bound may cut some off, which then lie beyond.
    low = limit * np.floor(np.fmax(least, start) / limit)
    first, last = max(low, least), low + limit * (1 if least <= low else 2)
    if ceiling > limit:
        first, last = least, most if most < np.inf else low + ceiling
    return Band(low, low + limit, first, min(last, most))


class RowScanner:
    """A `Scanner` for the units of a sample. `scale` has the parameters' ordinary sizes in each.

    `values` gives expressions in the rows of some lanes, where a lane's point alone does not say what they are.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        sample: Sample,
        scale: Floats,
        bounds: Floats,
        start: Floats | None,
        values: Callable[[Sequence[Expr], Floats, Ints], Floats] | None = None,
    ):
        self.likelihood, self.sample, self.scale, self.bounds, self.values = likelihood, sample, scale, bounds, values
        waves, places, components = features_of(likelihood)
        free = (bounds[0] < bounds[1]).any(axis=1)
        start = np.full(bounds.shape[1:], np.nan) if start is None else start
        self.waves = [(wave, self._bands(wave, start)) for wave in waves if free[wave.parameter]]
        self.scans: list[Scan] = [partial(self._wave, *pair) for pair in self.waves]
        self.scans += [partial(self._place, place) for place in places if free[place.parameter]]
        self.scans += [partial(self._component, part) for part in components if free[part.settings[0][0]]]
        scanned = [wave.parameter for wave in waves] + [place.parameter for place in places]
        self.scanned: Flags = np.isin(np.arange(len(scale)), scanned)
        rates = {wave.parameter for wave in waves}
        self.is_separable = all(rates.intersection(wave.partners) <= {wave.parameter} for wave in waves)
        self.phases: Flags = np.isin(np.arange(len(scale)), [index for wave in waves for index in wave.phases])
        self.limited: Flags = np.zeros(len(sample.counts), bool)
        for _, bands in self.waves:
            self.limited |= [band.high < np.inf for band in bands]

    def _at(self, x: Expr, points: Floats, target: Floats | float = np.nan) -> Floats:
        """An expression in the parameters alone."""
        given = dict(zip(self.likelihood.parameters, points, strict=True))
        return np.asarray(evaluator((x,))({**given, TARGET: np.asarray(target)})[0])

    def _by_unit(self, roots: Sequence[Expr], points: Floats, lanes: Ints) -> Iterator[Floats]:
        """(expressions, rows) for each lane, without the rows in which the first is blank."""
        sample = self.sample if len(lanes) == len(self.sample.counts) else self.sample.of_units(lanes)
        given = dict(zip(self.likelihood.parameters, points, strict=True))
        rows = self.values(roots, points, lanes) if self.values else sample.values(roots, given, self.likelihood.states)
        for values in np.split(rows, sample.bounds[1:-1], axis=1):
            yield values[:, np.isfinite(values[0])]

    def _bands(self, wave: Wave, start: Floats) -> list[Band]:
        lower, upper = self.bounds
        own, extremes = np.arange(len(lower))[:, None] == wave.parameter, (lower, upper, np.clip(0.0, lower, upper))
        ends = np.abs([self._at(wave.rate, np.where(own, x, others)) for x in extremes for others in extremes])
        # These are all the corners for two parameters, though between them the rate may pass through 0.
        count = len(symbols([wave.rate]))
        least, most = np.where(count > 1, 0.0, np.fmin.reduce(ends)), np.where(count > 2, np.inf, np.fmax.reduce(ends))
        clocks = np.split(self.sample.values([wave.clock])[0], self.sample.bounds[1:-1])
        return list(map(_band, clocks, least, most, np.abs(self._at(wave.rate, start))))

    def aliases(self, points: Floats, lanes: Ints) -> Floats:
        # A harmonic may lie beyond the limit, so each parameter is judged by its slowest wave.
        counts: dict[int, Floats] = {}
        for wave, bands in self.waves:
            low, high, first, last = np.array(bands)[lanes].T
            rate = np.abs(self._at(wave.rate, points))
            count = np.where((rate < first) | (rate > last), _RULED_OUT, (rate < low) | (rate > high))
            count += _MIRRORED * (points[wave.parameter] < 0)
            counts[wave.parameter] = np.minimum(count, counts.get(wave.parameter, np.inf))
        return sum(counts.values(), np.zeros(len(lanes)))

    def _wave(self, wave: Wave, bands: list[Band], points: Floats, lanes: Ints, affordable: int) -> Proposal:
        count, here = min(affordable, _MOST_RIVALS), np.abs(self._at(wave.rate, points))
        targets, partly = np.full((len(lanes), 2, count), np.nan), np.zeros(len(lanes), bool)
        for lane, values in enumerate(self._by_unit([wave.clock, *wave.signals], points, lanes)):
            band, times = bands[lanes[lane]], values[0]
            if band.first < band.last < np.inf:
                signals = np.nan_to_num(values[1:])
                rates, shares, partly[lane] = rhythms(times, signals, band.first, band.last, here[lane])
                inside = (rates >= band.low) & (rates <= band.high)
                for row, preferred in zip(targets[lane], (inside, ~inside), strict=True):
                    chosen = strongest(rates, shares * preferred, np.pi / np.ptp(times), _MOST_PEAKS, count)
                    row[: len(chosen)] = chosen
        ahead, back = (
            self._at(wave.setting, points[:, :, None], sign * targets.reshape(len(lanes), -1)) for sign in (1, -1)
        )
        lower, upper = self.bounds[:, wave.parameter, lanes, None]
        ahead, back = (np.where((x >= lower) & (x <= upper), x, np.nan) for x in (ahead, back))
        # Only a wave without a free phase can tell its direction, so that is tried for the strongest peak alone.
        settings = np.hstack([np.where(np.isnan(ahead), back, ahead), back[:, :1]])
        values = np.full((len(points), *settings.shape), np.nan)
        values[wave.parameter] = settings
        return Proposal(values, wave.partners, 4, partly)

    def _place(self, place: Place, points: Floats, lanes: Ints, affordable: int) -> Proposal:
        """Between values all over the column, and between those next to the estimate; and where the residuals lean."""
        spread, near = min(affordable, _MOST_PLACES), min(affordable, _MOST_PLACES) // 8
        values = np.full((len(points), len(lanes), spread + 2 * near + _MOST_PEAKS), np.nan)
        for lane, (data, residuals) in enumerate(self._by_unit([place.data, residual(self.likelihood)], points, lanes)):
            distinct, kind = np.unique(data, return_inverse=True)
            if len(distinct) < 2:
                continue
            own, scale = values[:, lane], self.scale[:, lanes[lane]]
            between = np.pad((distinct[1:] + distinct[:-1]) / 2, 1)
            between[[0, -1]] = distinct[[0, -1]]
            nearest = np.searchsorted(distinct, points[place.parameter, lane]) + np.arange(-near, near)
            chosen = np.append(np.linspace(1, len(distinct) - 1, spread).astype(np.int64), nearest)
            chosen = np.unique(np.clip(chosen, 1, len(distinct) - 1))
            own[place.parameter, : len(chosen)] = between[chosen]
            with np.errstate(all="ignore"):
                sums = np.bincount(kind, np.nan_to_num(residuals, posinf=0.0, neginf=0.0))
                found = stretches(sums, np.bincount(kind), False, min(affordable, _MOST_PEAKS))
            for candidate, (_, _, first, stop) in zip(own.T[::-1], found, strict=False):
                low, high = between[first], between[stop]
                candidate[place.parameter] = (low + high) / 2 if place.end is None else low
                if place.end is not None:
                    candidate[place.end] = high
                for width, power in place.widths.items():
                    candidate[width] = scale[width] * ((high - low) / scale[place.parameter]) ** power
        splits = self._splits(place, points, lanes, 0 if place.widths else min(affordable // 2, _MOST_PEAKS))
        return Proposal(np.concatenate([values, splits], axis=2), place.partners, 2)

    def _splits(self, place: Place, points: Floats, lanes: Ints, count: int) -> Floats:
        """Of all the places in the column, those that best part the residuals once the threshold is out of the way."""
        values, beyond = np.full((len(points), len(lanes), count), np.nan), points.copy()
        beyond[place.parameter] = self.sample.per_unit(place.data, np.fmax)[lanes]
        each = self._by_unit([place.data, residual(self.likelihood)], beyond, lanes) if count else ()
        for lane, (data, residuals) in enumerate(each):
            distinct, kind = np.unique(data, return_inverse=True)
            below = np.bincount(kind).cumsum()[:-1]
            with np.errstate(all="ignore"):
                sums = np.bincount(kind, np.nan_to_num(residuals, posinf=0.0, neginf=0.0)).cumsum()
                gains = (sums[:-1] - sums[-1:] * below / len(data)) ** 2 / (below * (len(data) - below))
            best = np.argsort(-gains, kind="stable")[:count]
            values[place.parameter, lane, : len(best)] = (distinct[best] + distinct[best + 1]) / 2
        return values

    def _component(self, component: Component, points: Floats, lanes: Ints, affordable: int) -> Proposal:
        """On the clusters of rows that are plainly more numerous than the fit expects."""
        values = np.full((len(points), len(lanes), min(affordable, _MOST_PEAKS) // 2), np.nan)
        roots = [component.log_density, component.response, self.likelihood.weight]
        roots += [like for _, _, like, _ in component.settings]
        for lane, (log_density, y, weights, *likes) in enumerate(self._by_unit(roots, points, lanes)):
            distinct, kind = np.unique(y, return_inverse=True)
            if len(distinct) < 2:
                continue
            with np.errstate(all="ignore"):
                density = np.bincount(kind, np.exp(log_density)) / np.bincount(kind)
                expected = weights.sum() * density * np.gradient(distinct)
                found = stretches(np.bincount(kind, weights), expected, True, values.shape[2])
            for candidate, (gain, excess, first, stop) in zip(values[:, lane].T, found, strict=False):
                rows = (kind >= first) & (kind < stop)
                if gain > CLEAR_LEAD:
                    for (parameter, setting, _, role), like in zip(component.settings, likes, strict=True):
                        targets = {"share": excess / weights.sum(), "spread": like[rows].std() or np.nan}
                        target = targets.get(role, like[rows].mean())
                        candidate[parameter] = self._at(setting, points[:, lane], target)
        return Proposal(values, [], 1)
