"""Each family of one column beside SciPy's, with its log density in mpmath and the points to try."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import mpmath as mp
import numpy as np
from scipy import stats

from likelier.families import family
from likelier.families.base import Call
from likelier.graph.expr import Expr, constant


def build(name, *positional, width=1, levels=(), response=None, **keywords):
    def packed(x):
        return constant(x) if isinstance(x, int | float) else x

    keywords = {key: packed(value) for key, value in keywords.items()}
    return family(name).build(Call(tuple(map(packed, positional)), keywords, width, levels, response))


def draw(family, rows):
    """Seeded draws from a family whose arguments are numbers."""
    return family.sample(np.random.default_rng(0), lambda x: np.full(rows, x.low))


@dataclass(frozen=True)
class Entry:
    """`typical` holds arguments at which SciPy is reliable, `extreme` pairs of arguments and y for mpmath."""

    name: str
    scipy: Callable
    exact: Callable
    typical: Sequence[tuple[float, ...]]
    extreme: Sequence[tuple[tuple[float, ...], float]]
    # How many leading arguments are data, which nothing is differentiated by.
    fixed: int = 0

    def of(self, arguments: Sequence[Expr | float]):
        return build(self.name, *arguments)


def log_beta(a, b):
    return mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b)


def log_choose(n, y):
    return -mp.log(n + 1) - log_beta(y + 1, n - y + 1)


def exact_exgaussian(y, mu, sigma, tau):
    return (sigma / tau) ** 2 / 2 - (y - mu) / tau + mp.log(mp.ncdf((y - mu) / sigma - sigma / tau) / tau)


def exact_student(y, df, loc, scale):
    return -(df + 1) / 2 * mp.log1p(((y - loc) / scale) ** 2 / df) - log_beta(df / 2, 0.5) - mp.log(mp.sqrt(df) * scale)


def exact_wald(y, drift, threshold, shift):
    return mp.log(threshold / (y - shift) * mp.npdf(drift * (y - shift), threshold, mp.sqrt(y - shift)))


ENTRIES = [
    Entry(
        "bernoulli",
        stats.bernoulli,
        lambda y, p: mp.log(p if y else 1 - p),
        [(0.3,)],
        [((1e-100,), 1), ((1e-100,), 0)],
    ),
    Entry(
        "binomial",
        stats.binom,
        lambda y, n, p: log_choose(n, y) + y * mp.log(p) + (n - y) * mp.log1p(-p),
        [(12, 0.3), (2000, 0.98)],
        [((1e9, 0.3), 9e8), ((50, 1e-30), 50)],
        fixed=1,
    ),
    Entry(
        "betabinomial",
        lambda n, p, precision: stats.betabinom(n, p * precision, (1 - p) * precision),
        lambda y, n, p, k: log_choose(n, y) + log_beta(y + p * k, n - y + (1 - p) * k) - log_beta(p * k, (1 - p) * k),
        [(12, 0.3, 4), (40, 0.6, 0.5)],
        [((30, 0.2, 1e14), 9), ((30, 0.2, 1e-6), 9), ((30, 0.2, 5), 0), ((30, 0.2, 5), 30)],
        fixed=1,
    ),
    Entry(
        "poisson",
        stats.poisson,
        lambda y, rate: y * mp.log(rate) - rate - mp.loggamma(y + 1),
        [(0.4,), (130,)],
        [((1e-20,), 40), ((1e5,), 0)],
    ),
    Entry(
        "negbinomial",
        lambda mean, size: stats.nbinom(size, size / (size + mean)),
        lambda y, m, r: -log_beta(r, y + 1) - mp.log(r + y) - r * mp.log1p(m / r) + y * mp.log(m / (m + r)),
        [(3, 1.5), (40, 200), (5, 0.3)],
        [((4, 1e14), 7), ((4, 1e-8), 7), ((4, 2), 5000), ((4, 2), 0)],
    ),
    Entry(
        "normal",
        stats.norm,
        lambda y, mean, sd: mp.log(mp.npdf(y, mean, sd)),
        [(1, 2)],
        [((0.5, 1e-3), 90)],
    ),
    Entry(
        "student",
        stats.t,
        exact_student,
        [(9, 1, 2), (0.7, -3, 0.5), (400, 1, 1)],
        [((1e15, 1, 2), 6), ((3, 1, 2), 1e40), ((1e-4, 1, 2), 3), ((4, 1, 2), 1)],
    ),
    Entry(
        "cauchy",
        stats.cauchy,
        lambda y, loc, scale: -mp.log(mp.pi * scale * (1 + ((y - loc) / scale) ** 2)),
        [(1, 2)],
        [((1, 2), 1e30), ((1, 2), 1)],
    ),
    Entry(
        "laplace",
        stats.laplace,
        lambda y, loc, scale: -abs(y - loc) / scale - mp.log(2 * scale),
        [(1, 2)],
        [((1, 2), -1e6)],
    ),
    Entry(
        "uniform",
        lambda lo, hi: stats.uniform(lo, hi - lo),
        lambda y, lo, hi: -mp.log(hi - lo),
        [(-1, 3)],
        [((1e-9, 3e-9), 2e-9)],
    ),
    Entry(
        "beta",
        stats.beta,
        lambda y, a, b: (a - 1) * mp.log(y) + (b - 1) * mp.log1p(-y) - log_beta(a, b),
        [(2, 5), (0.6, 0.8)],
        [((3e6, 7e6), 0.3001), ((1e-5, 4), 1e-100), ((5, 2), 1 - 1e-12)],
    ),
    Entry(
        "vonmises",
        lambda mean, kappa: stats.vonmises(kappa, mean),
        lambda y, mean, kappa: kappa * mp.cos(y - mean) - mp.log(2 * mp.pi * mp.besseli(0, kappa)),
        [(0, 0.3), (0, 9)],
        [((1, 0), 2), ((1, 1e12), 1 + 1e-6), ((-3, 800), 3), ((1, 19.9), -2)],
    ),
    Entry(
        "exgaussian",
        lambda mu, sigma, tau: stats.exponnorm(tau / sigma, mu, sigma),
        exact_exgaussian,
        [(400, 40, 100), (1, 2, 0.5)],
        [((1, 2, 1e-9), 3), ((1, 2, 1e-2), 3), ((1, 1e-9, 2), 3), ((1, 2, 3), -200), ((1, 2, 3), 1e5), ((1, 2, 1), 5)],
    ),
    Entry(
        "exponential",
        lambda rate, shift: stats.expon(shift, 1 / rate),
        lambda y, rate, shift: mp.log(rate) - rate * (y - shift),
        [(2, 0.3)],
        [((2, 0.3), 1e6)],
    ),
    Entry(
        "gamma",
        lambda shape, rate, shift: stats.gamma(shape, shift, 1 / rate),
        lambda y, a, rate, shift: (
            a * mp.log(rate * (y - shift)) - rate * (y - shift) - mp.log(mp.gamma(a) * (y - shift))
        ),
        [(3.5, 2, 0.3), (0.6, 0.01, -1)],
        [((1e7, 1e7, 0.5), 1.5002), ((1e-6, 2, 0.5), 3), ((3, 2, 0.5), 1e5)],
    ),
    Entry(
        "lognormal",
        lambda mu, sigma, shift: stats.lognorm(sigma, shift, float(mp.exp(mu))),
        lambda y, mu, sigma, shift: mp.log(mp.npdf(mp.log(y - shift), mu, sigma) / (y - shift)),
        [(-1, 0.4, 0.2)],
        [((1, 0.1, 0.2), 1e50)],
    ),
    Entry(
        "loglogistic",
        lambda shape, scale, shift: stats.fisk(shape, shift, scale),
        lambda y, k, scale, s: mp.log(k / (y - s) / (2 + ((y - s) / scale) ** k + ((y - s) / scale) ** -k)),
        [(3.5, 2, 0.2), (9, 200, -1)],
        [((300, 2, 0.5), 0.51), ((3, 2, 0.5), 1e40), ((0.2, 2, 0.5), 2.5)],
    ),
    Entry(
        "weibull",
        lambda shape, scale, shift: stats.weibull_min(shape, shift, scale),
        lambda y, k, scale, s: mp.log(k / scale) + (k - 1) * mp.log((y - s) / scale) - ((y - s) / scale) ** k,
        [(1.7, 3, 0.2), (0.7, 200, -1)],
        [((300, 2, 0.5), 0.51), ((3, 2, 0.5), 400)],
    ),
    Entry(
        "wald",
        lambda drift, threshold, shift: stats.invgauss(1 / (drift * threshold), shift, threshold**2),
        exact_wald,
        [(3, 1.2, 0.2), (0.2, 30, 150)],
        [((0, 1, 0.2), 3), ((300, 50, 0.2), 0.4), ((1, 1, 0.2), 1e6)],
    ),
]
