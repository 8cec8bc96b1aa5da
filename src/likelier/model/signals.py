"""Finds what stands out in a column of residuals: a rhythm, a stretch, or a cluster of rows. Rates are angular."""

from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from likelier.arrays import Floats, Ints, scattered

# Uneven times are scanned up to this many cycles in the median gap.
_CYCLES_PER_GAP = 8
_GAPS = 64
# The mean cosine of the gaps at a grid's own rate. Random times seldom reach the first. Beyond the second, times stray
# by under half a percent of a step, as they do by rounding.
_NEAR_GRID, _ON_GRID = 0.7, 0.999
# Points of a periodogram within the width of a peak, and the most points that a short table gets.
_OVERSAMPLING, _MOST_RATES = 3, 2**17
# A range that has more is scanned in up to this many such pieces. Random times need a dozen.
_MOST_PIECES = 16
# In log-likelihood units. Noise does not reach this at any of a million rates.
_PLAIN = 30.0


class Sampling(NamedTuple):
    """`limit` is half a cycle for each step of the grid that the times lie near, or infinite if there is none.

    `ceiling` is the highest rate worth a scan. It is the limit, if the times lie on the grid.
    """

    limit: float
    ceiling: float


def sampling(times: Floats) -> Sampling | None:
    """None if the times are too few to show a rhythm, as those of a dummy variable are."""
    gaps = np.diff(np.unique(times))
    gaps = gaps[gaps > 1e-9 * gaps.sum()]
    if len(gaps) < 3:
        return None
    some = gaps if len(gaps) <= _GAPS else gaps[(scattered(_GAPS) * len(gaps)).astype(np.int64)]
    step, ceiling = _step(tuple(some)), 2 * np.pi * _CYCLES_PER_GAP / float(np.median(some))
    if step is None:
        return Sampling(np.inf, ceiling)
    is_exact = np.cos(2 * np.pi / step * gaps).mean() > _ON_GRID
    return Sampling(np.pi / step, np.pi / step if is_exact else max(ceiling, 2 * np.pi / step))


@lru_cache(maxsize=16)
def _step(some: tuple[float, ...]) -> float | None:
    """The longest step of which the gaps are nearly multiples."""
    median = np.median(some)
    # A long pause would need a finer list of rates, and says little about the grid on either side of it.
    gaps = np.array([gap for gap in some if gap < 8 * median])
    cycles = np.arange(0, 4 * _CYCLES_PER_GAP, 1 / 48) / median
    agreement = np.cos(2 * np.pi * np.outer(cycles, gaps)).mean(axis=1)
    peaks = _local_maxima(agreement)
    for peak in peaks[agreement[peaks] > _NEAR_GRID]:
        # A gap of no steps suits any grid. Few others agree somewhere by chance, so they must do so more exactly.
        steps = np.rint(gaps * cycles[peak])
        if len(whole := gaps[steps > 0]) > 2:
            step, chance = float(whole.sum() / steps.sum()), 4.5 / np.sqrt(2 * len(whole))
            if np.cos(2 * np.pi / step * whole).mean() > np.clip(chance, _NEAR_GRID, _ON_GRID):
                return step
    return None


def _local_maxima(x: Floats) -> Ints:
    return 1 + np.flatnonzero((x[1:-1] > x[:-2]) & (x[1:-1] >= x[2:]))


def rhythms(times: Floats, signals: Floats, low: float, high: float, near: float) -> tuple[Floats, Floats, bool]:
    """The signals' peaks from `low` to `high`: their rates, the shares that they explain, and if any may be missing.

    If the times span too many cycles, their densest stretch is scanned in full, and all of them `near` one rate. That
    is enough if a rhythm is plain in the stretch, since any stronger one would be too.
    """
    most = max(_MOST_RATES, _OVERSAMPLING * len(times))
    product = 2 * np.pi * most / _OVERSAMPLING
    if (high - low) * np.ptp(times) <= product:
        return *_periodogram(times, signals, low, high), False
    ordered, span, band = np.sort(times), product / (high - low), product / np.ptp(times)
    first = ordered[(np.searchsorted(ordered, ordered + span) - np.arange(len(times))).argmax()]
    rows, begin = (times >= first) & (times <= first + span), np.clip(np.nan_to_num(near) - band / 2, low, high - band)
    stretch, pieces = _periodogram(times[rows], signals[:, rows], low, high), int(np.ceil((high - low) / band))
    is_faint = bool(stretch[1].max(initial=0.0) * rows.sum() / 2 < _PLAIN)
    if is_faint and pieces <= _MOST_PIECES:
        ends = pairwise(np.linspace(low, high, pieces + 1))
        rates, shares = np.hstack([_periodogram(times, signals, *pair) for pair in ends])
        return rates, shares, False
    rates, shares = np.hstack([stretch, _periodogram(times, signals, begin, begin + band)])
    return rates, shares, is_faint


def _periodogram(times: Floats, signals: Floats, low: float, high: float) -> tuple[Floats, Floats]:
    """Lomb's, by a Fourier transform of the rows binned in time, with the middle of the band shifted to 0."""
    times = times - times.min()
    if not (times.max() > 0 and high > low):
        return np.zeros(0), np.zeros(0)
    half = int(_OVERSAMPLING * (high - low) * times.max() / (4 * np.pi)) + 8
    length, spacing, middle = 1 << (4 * half).bit_length(), (high - low) / (2 * half), (low + high) / 2
    offsets, turned = np.arange(-half, half + 1), np.exp(-1j * middle * times)

    def transform(values: NDArray[np.complex128], multiple: int) -> NDArray[np.complex128]:
        bins = np.rint(times * (multiple * spacing * length / (2 * np.pi))).astype(np.int64) % length
        binned = np.bincount(bins, values.real, length) + 1j * np.bincount(bins, values.imag, length)
        return np.fft.fft(binned)[offsets] / len(times)

    window, found = 0.99 * transform(turned * turned, 2), [np.zeros((2, 0))]
    for signal in signals:
        with np.errstate(all="ignore"):
            signal = (signal - signal.mean()) / signal.std()
        if np.isfinite(signal).all():
            z = transform(signal * turned, 1)
            power = 2 * (np.abs(z) ** 2 - (z * z * window.conj()).real) / (1 - np.abs(window) ** 2)
            # A peak may lie at an end of the band, or less than a point from it.
            power = np.pad(power, 1)
            peaks = _local_maxima(power)
            left, top, right = power[peaks - 1], power[peaks], power[peaks + 1]
            shift = 0.5 * (right - left) / (2 * top - left - right)
            found.append(np.stack([middle + spacing * (offsets[peaks - 1] + shift), top + (right - left) * shift / 4]))
    rates, shares = np.hstack(found)
    return np.clip(rates, low, high), shares


def strongest(rates: Floats, shares: Floats, apart: float, least: int, most: int) -> list[float]:
    """The rates of the highest peaks. After the `least`, only those that are half as high as the first."""
    chosen: list[float] = []
    half = shares.max(initial=0.0) / 2
    while len(chosen) < most:
        kept = shares > half * (len(chosen) >= least)
        if len(rates := rates[kept]) == 0:
            break
        chosen.append(rates[shares[kept].argmax()])
        shares = np.where(np.abs(rates - chosen[-1]) < apart, 0.0, shares[kept])
    return chosen


class Stretch(NamedTuple):
    """The entries from `first` up to `stop`, what they have in `excess`, and the log-likelihood that this is worth."""

    gain: float
    excess: float
    first: int
    stop: int


def stretches(observed: Floats | Ints, expected: Floats | Ints, are_counts: bool, count: int) -> list[Stretch]:
    """The runs of entries, of any length and apart from one another, whose sums are most out of the ordinary.

    `expected` is each entry's mean if they `are_counts`, and otherwise its variance about a mean of 0.
    """
    sums = np.pad(np.cumsum([observed, expected], axis=1), ((0, 0), (1, 0)))
    lengths = [1 << power for power in range(max(len(observed).bit_length() - 1, 1))]
    firsts = [np.arange(0, len(observed) - length + 1, max(length // 4, 1)) for length in lengths]
    first = np.concatenate(firsts)
    stop = first + np.repeat(lengths, [len(some) for some in firsts])
    seen, due = sums[:, stop] - sums[:, first]
    with np.errstate(all="ignore"):
        due = np.maximum(due, 1e-15 * sums[1, -1])
        gains = np.where(seen > due, seen * np.log(seen / due) - seen + due, 0) if are_counts else seen**2 / (2 * due)
    gains, chosen = np.nan_to_num(gains), list[Stretch]()
    while len(chosen) < count and gains[best := gains.argmax()] > 0:
        chosen.append(Stretch(gains[best], seen[best] - are_counts * due[best], first[best], stop[best]))
        gains[(first < stop[best]) & (stop > first[best])] = 0.0
    return chosen
