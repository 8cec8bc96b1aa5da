"""How well chains have mixed, and how heavy the tail of importance weights is (Vehtari et al. 2021, 2024)."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy import fft
from scipy.special import ndtri

from likelier.arrays import Floats

_TAIL = 0.05
_NUMBERS_AT_ONCE = 2**17


class Mixing(NamedTuple):
    """The rank-normalised split R-hat, and the effective sample sizes of the bulk and of the worse 5% tail."""

    rhat: Floats
    bulk: Floats
    tail: Floats


def mixing(draws: Floats) -> Mixing:
    """Of (…, chains, draws). All are NaN for a quantity that does not vary."""
    flat = draws.reshape(-1, *draws.shape[-2:])
    step = max(1, _NUMBERS_AT_ONCE // math.prod(draws.shape[-2:]))
    parts = [_mixing(flat[begin : begin + step]) for begin in range(0, max(len(flat), 1), step)]
    return Mixing(*np.hstack(parts).reshape(3, *draws.shape[:-2]))


@np.errstate(all="ignore")
def _mixing(draws: Floats) -> Floats:
    half = draws.shape[2] // 2
    split = np.concatenate([draws[..., :half], draws[..., -half:]], axis=1)
    scores, ordered = _normal_scores(split)
    count = ordered.shape[1]
    median = ordered[:, (count - 1) // 2 : count // 2 + 1].mean(axis=1)[:, None, None]
    rhat = np.fmax(_rhat(scores), _rhat(_normal_scores(np.abs(split - median))[0]))
    # The middle draw of an odd chain is in neither half, but counts for the quantiles.
    ordered = np.sort(draws.reshape(len(draws), draws.shape[1] * draws.shape[2])) if draws.shape[2] % 2 else ordered
    tails = [split <= ordered[:, int(share * (ordered.shape[1] - 1)), None, None] for share in (_TAIL, 1 - _TAIL)]
    bulk, *tail = effective_size(np.array([scores, *tails], np.float32))
    return np.array([rhat, bulk, np.minimum(*tail)])


def _normal_scores(draws: Floats) -> tuple[np.ndarray, Floats]:
    """Of the ranks within each quantity, in which ties share their mean; and each quantity's draws in order."""
    flat = draws.reshape(len(draws), -1 if len(draws) else 0)
    order, count = flat.argsort(axis=1), flat.shape[1]
    order += count * np.arange(len(flat))[:, None]
    ordered, is_new = flat.take(order), np.ones(flat.shape, bool)
    is_new[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    begins = np.flatnonzero(is_new)
    lengths = np.diff(begins, append=flat.size)
    by_half_rank = ndtri((np.arange(2 * count) / 2 + 0.625) / (count + 0.25)).astype(np.float32)
    scores = np.empty(flat.size, np.float32)
    scores[order.ravel()] = by_half_rank[2 * (begins % max(count, 1)) + lengths - 1].repeat(lengths)
    return scores.reshape(draws.shape), ordered


def _rhat(draws: Floats) -> Floats:
    within, length = draws.var(axis=2, ddof=1).mean(axis=1), draws.shape[2]
    return np.asarray(np.sqrt((length - 1) / length + draws.mean(axis=2).var(axis=1, ddof=1) / within))


@np.errstate(all="ignore")
def effective_size(draws: Floats) -> Floats:
    """Of the mean of (…, chains, draws), by Geyer's (1992) initial monotone sequence."""
    chains, length = draws.shape[-2:]
    means, padded = draws.mean(axis=-1, keepdims=True), fft.next_fast_len(2 * length, real=True)
    spectra = fft.rfft(draws - means, padded)
    covariances = fft.irfft((spectra.real**2 + spectra.imag**2).mean(axis=-2), padded)[..., :length] / length
    within = covariances[..., :1] * length / (length - 1)
    correlations = 1 - (within - covariances) / (covariances[..., :1] + means.var(axis=-2, ddof=1))
    correlations[..., 0] = 1.0
    even, odd = (correlations[..., first : length // 2 * 2 - 2 : 2] for first in (0, 1))
    # The pair that ends the sequence adds its first half alone.
    is_kept = np.logical_and.accumulate(even + odd > 0, axis=-1)
    is_kept[..., -1] = False
    last = np.take_along_axis(even, is_kept.sum(axis=-1, keepdims=True), axis=-1)[..., 0]
    time = 2 * (np.minimum.accumulate(even + odd, axis=-1) * is_kept).sum(axis=-1) - 1 + np.maximum(last, 0)
    return np.asarray(chains * length / np.maximum(time, 1 / np.log10(chains * length)), float)


class Tail(NamedTuple):
    """A generalised Pareto law of how far the largest weights exceed the next. Its `shape` is Pareto's k."""

    shape: Floats
    scale: Floats


@np.errstate(all="ignore")
def pareto_tail(excess: Floats) -> Tail:
    """Of values that ascend along the last axis, by Zhang and Stephens's (2009) mean over a grid."""
    count = excess.shape[-1]
    nodes = 30 + int(np.sqrt(count))
    steps = 1 - np.sqrt(nodes / (np.arange(nodes) + 0.5))
    rates = steps / (3 * excess[..., [int(count / 4 + 0.5) - 1]]) + 1 / excess[..., -1:]
    shapes = np.log1p(-rates[..., None] * excess[..., None, :]).mean(axis=-1)
    logliks = count * (np.log(-rates / shapes) - shapes - 1)
    weights = np.exp(logliks - logliks.max(axis=-1, keepdims=True))
    rate = (rates * weights).sum(axis=-1) / weights.sum(axis=-1)
    shape = np.log1p(-rate[..., None] * excess).mean(axis=-1)
    # As if ten more values had shown a shape of 0.5.
    return Tail((count * shape + 5) / (count + 10), -shape / rate)


def tail_length(count: int) -> int:
    """How many of so many independent weights make their tail."""
    return math.ceil(min(count / 5, 3 * math.sqrt(count)))


@np.errstate(all="ignore")
def pareto_k(log_weights: Floats) -> Floats:
    """Along the last axis. Above 0.7, no number of draws that can be afforded would be enough."""
    length = tail_length(log_weights.shape[-1])
    largest = np.sort(np.partition(log_weights, -length - 1)[..., -length - 1 :])
    weights = np.exp(largest - largest[..., -1:])
    return np.nan_to_num(pareto_tail(weights[..., 1:] - weights[..., :1]).shape, nan=np.inf, posinf=np.inf)
