"""Log densities and samplers that share no code with likelier.

A parameter arrives as a column, one row for each point to evaluate, and broadcasts against the data. Outside the valid
region a log density is NaN or −∞.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from numpy.random import Generator

from .maths import Array, cos, exp, lbeta, lgamma, log, log1p, log_i0e, log_Phi, maximum, minimum, pi, sin, where, xlogy

LOG_ROOT_2PI = 0.5 * np.log(2 * pi)
# An estimate on the edge of the valid region may lie a rounding error outside it.
EDGE = 1e-9


def _within(value: Array, low: float, high: float) -> Array:
    return where((value >= low - EDGE) & (value <= high + EDGE), minimum(maximum(value, low), high), np.nan)


class Distribution:
    discrete: ClassVar[bool] = False

    def logpdf(self, y: Array) -> Array:
        """For (points, rows)."""
        raise NotImplementedError

    def draw(self, rng: Generator, size: int) -> Array:
        """The responses, or a dictionary of columns if it draws more than `y`."""
        raise NotImplementedError

    def clipped(self) -> "Distribution":
        """As written for a general optimiser, which cannot cope with an invalid probability."""
        return self


@dataclass
class Curve(Distribution):
    """Least squares: normal errors with the sd at its best. The noise drawn is 1 to 15% of the curve's range."""

    mean: Array

    def logpdf(self, y: Array) -> Array:
        variance = ((y - self.mean) ** 2).sum(axis=-1, keepdims=True) / len(y)
        return -len(y) * (LOG_ROOT_2PI + 0.5 + 0.5 * log(variance))

    def draw(self, rng: Generator, size: int) -> Array:
        return rng.normal(self.mean, np.ptp(self.mean) * 0.01 * 15 ** rng.random())


@dataclass
class Normal(Distribution):
    mean: Array
    sd: Array

    def logpdf(self, y: Array) -> Array:
        return -0.5 * ((y - self.mean) / self.sd) ** 2 - (log(self.sd) + LOG_ROOT_2PI)

    def draw(self, rng: Generator, size: int) -> Array:
        return rng.normal(self.mean, self.sd, size)


@dataclass
class Student(Distribution):
    df: Array
    loc: Array
    scale: Array

    def logpdf(self, y: Array) -> Array:
        constant = lbeta(self.df / 2, 0.5) + 0.5 * log(self.df) + log(self.scale)
        return -(self.df + 1) / 2 * log1p(((y - self.loc) / self.scale) ** 2 / self.df) - constant

    def draw(self, rng: Generator, size: int) -> Array:
        return self.loc + self.scale * rng.standard_t(self.df, size)


@dataclass
class SkewNormal(Distribution):
    loc: Array
    scale: Array
    slant: Array

    def logpdf(self, y: Array) -> Array:
        return np.log(2) + Normal(self.loc, self.scale).logpdf(y) + log_Phi(self.slant * (y - self.loc) / self.scale)

    def draw(self, rng: Generator, size: int) -> Array:
        z = rng.normal(size=size)
        return self.loc + self.scale * where(rng.normal(size=size) < self.slant * z, z, -z)


@dataclass
class ExGaussian(Distribution):
    mu: Array
    sigma: Array
    tau: Array

    def logpdf(self, y: Array) -> Array:
        z, ratio = (y - self.mu) / self.sigma, self.sigma / self.tau
        return where(self.sigma > 0, ratio * (ratio / 2 - z) + log_Phi(z - ratio) - log(self.tau), np.nan)

    def draw(self, rng: Generator, size: int) -> Array:
        return rng.normal(self.mu, self.sigma, size) + rng.exponential(self.tau, size)


@dataclass
class LogNormal(Distribution):
    mu: Array
    sigma: Array
    shift: Array = 0.0

    def logpdf(self, y: Array) -> Array:
        logs = log(y - self.shift)
        return Normal(self.mu, self.sigma).logpdf(logs) - logs

    def draw(self, rng: Generator, size: int) -> Array:
        return self.shift + rng.lognormal(self.mu, self.sigma, size)


@dataclass
class Gamma(Distribution):
    shape: Array
    rate: Array
    shift: Array = 0.0

    def logpdf(self, y: Array) -> Array:
        z = (y - self.shift) * self.rate
        return where((z >= 0) & (self.shape > 0), xlogy(self.shape - 1, z) - z, -np.inf) + (
            log(self.rate) - lgamma(self.shape)
        )

    def draw(self, rng: Generator, size: int) -> Array:
        return self.shift + rng.gamma(self.shape, 1 / self.rate, size)


@dataclass
class Weibull(Distribution):
    shape: Array
    scale: Array
    shift: Array = 0.0

    def logpdf(self, y: Array) -> Array:
        z = (y - self.shift) / self.scale
        return where(z >= 0, xlogy(self.shape - 1, z) - z**self.shape, -np.inf) + (log(self.shape) - log(self.scale))

    def draw(self, rng: Generator, size: int) -> Array:
        return self.shift + self.scale * rng.weibull(self.shape, size)


@dataclass
class LifeTest(Distribution):
    """Weibull lifetimes in a test that stops at `end`, which is recorded for every survivor."""

    shape: Array
    log_scale: Array
    end: float

    def logpdf(self, y: Array) -> Array:
        z = self.shape * (log(y) - self.log_scale)
        return where(self.shape > 0, where(y < self.end, log(self.shape) - log(y) + z, 0) - exp(z), np.nan)

    def draw(self, rng: Generator, size: int) -> Array:
        return minimum(exp(self.log_scale) * rng.weibull(self.shape, size), self.end)


@dataclass
class Wald(Distribution):
    drift: Array
    threshold: Array
    shift: Array

    def logpdf(self, y: Array) -> Array:
        time = y - self.shift
        misfit = (self.threshold - self.drift * time) ** 2 / (2 * time)
        return log(self.threshold) - 1.5 * log(time) - misfit - LOG_ROOT_2PI

    def draw(self, rng: Generator, size: int) -> Array:
        return self.shift + rng.wald(self.threshold / self.drift, self.threshold**2, size)


@dataclass
class Extreme(Distribution):
    """The generalised extreme-value distribution, for xi other than 0."""

    mu: Array
    sigma: Array
    xi: Array

    def logpdf(self, y: Array) -> Array:
        reduced = log1p(self.xi * (y - self.mu) / self.sigma) / self.xi
        return -(1 + self.xi) * reduced - exp(-reduced) - log(self.sigma)

    def draw(self, rng: Generator, size: int) -> Array:
        return self.mu + self.sigma * np.expm1(self.xi * rng.gumbel(size=size)) / self.xi


@dataclass
class Pareto(Distribution):
    """The generalised Pareto distribution of excesses, for xi other than 0."""

    sigma: Array
    xi: Array

    def logpdf(self, y: Array) -> Array:
        return -(1 + 1 / self.xi) * log1p(self.xi * y / self.sigma) - log(self.sigma)

    def draw(self, rng: Generator, size: int) -> Array:
        return self.sigma * np.expm1(self.xi * rng.exponential(size=size)) / self.xi


@dataclass
class VonMises(Distribution):
    mean: Array
    kappa: Array

    def logpdf(self, y: Array) -> Array:
        constant = where(self.kappa >= 0, log_i0e(self.kappa) + np.log(2 * pi), np.nan)
        return self.kappa * (cos(y - self.mean) - 1) - constant

    def draw(self, rng: Generator, size: int) -> Array:
        return rng.vonmises(self.mean, self.kappa, size)


@dataclass
class Binomial(Distribution):
    n: Array
    p: Array
    discrete = True

    def logpdf(self, y: Array) -> Array:
        p, misses = _within(self.p, 0, 1), self.n - y
        return xlogy(y, p) + xlogy(misses, 1 - p) + (lgamma(self.n + 1) - lgamma(y + 1) - lgamma(misses + 1))

    def draw(self, rng: Generator, size: int) -> Array:
        return rng.binomial(np.asarray(self.n, int), np.clip(self.p, 0, 1), size)

    def clipped(self) -> Distribution:
        return replace(self, p=np.clip(self.p, EDGE, 1 - EDGE))


@dataclass
class Poisson(Distribution):
    rate: Array
    discrete = True

    def logpdf(self, y: Array) -> Array:
        rate = _within(self.rate, 0, np.inf)
        return xlogy(y, rate) - rate - lgamma(y + 1)

    def draw(self, rng: Generator, size: int) -> Array:
        return rng.poisson(self.rate, size)

    def clipped(self) -> Distribution:
        return replace(self, rate=maximum(self.rate, EDGE))


@dataclass
class NegativeBinomial(Distribution):
    mean: Array
    size: Array
    discrete = True

    def logpdf(self, y: Array) -> Array:
        mean, size = _within(self.mean, 0, np.inf), self.size
        ways = -lbeta(size, y + 1) - log(size + y)
        return where(size > 0, ways + xlogy(y, mean / (mean + size)) - size * log1p(mean / size), np.nan)

    def draw(self, rng: Generator, size: int) -> Array:
        return rng.poisson(rng.gamma(self.size, self.mean / self.size, size))


@dataclass
class Density(Distribution):
    """For a distribution that one problem uses: its log density of `y`, and its sampler of `rng` and `size`."""

    logs: Callable[[Array], Array]
    sampler: Callable[[Generator, int], Array]

    def logpdf(self, y: Array) -> Array:
        return self.logs(y)

    def draw(self, rng: Generator, size: int) -> Array:
        return self.sampler(rng, size)


class Mass(Density):
    discrete = True


@dataclass
class Categorical(Distribution):
    """Responses numbered from 1, with a log probability for each."""

    logs: list[Array]
    discrete = True

    def logpdf(self, y: Array) -> Array:
        return sum(where(y == level, logs, 0) for level, logs in enumerate(self.logs, 1))

    def draw(self, rng: Generator, size: int) -> Array:
        return 1 + np.argmax([logs + rng.gumbel(size=size) for logs in self.logs], axis=0)


@dataclass
class Mixture(Distribution):
    weight: Array
    first: Distribution
    second: Distribution

    @property
    def discrete(self) -> bool:
        return self.first.discrete

    def logpdf(self, y: Array) -> Array:
        weight = _within(self.weight, 0, 1)
        return log(weight * exp(self.first.logpdf(y)) + (1 - weight) * exp(self.second.logpdf(y)))

    def draw(self, rng: Generator, size: int) -> Array:
        return where(rng.random(size) < self.weight, self.first.draw(rng, size), self.second.draw(rng, size))


@dataclass
class Learner(Distribution):
    """Choices `y` among arms numbered from 1, by a softmax of `weigh(*state)`. Each part of the state is a vector.

    `learn(chosen, reward, *state)` gives the next state, where `chosen` is 1 at the arm taken and 0 elsewhere. In a
    design, `reward` holds what each arm would pay on each trial; in the data, what the chosen arm paid.
    """

    reward: Array
    first: list[list[float]]
    weigh: Callable[..., Array]
    learn: Callable[..., list[Array]]
    discrete = True

    def logpdf(self, y: Array) -> Array:
        chosen = np.eye(len(self.first[0]))[y.astype(int) - 1]
        states = [[np.array([part], float) for part in self.first]]
        for arm, reward in zip(chosen[:-1], self.reward, strict=False):
            states.append(self.learn(arm, reward, *states[-1]))
        states[0] = [np.broadcast_to(part, last.shape) for part, last in zip(states[0], states[-1], strict=True)]
        weights = self.weigh(*(np.array(history) for history in zip(*states, strict=True)))
        weights = weights - weights.max(axis=-1, keepdims=True)
        return (weights[np.arange(len(y)), :, y.astype(int) - 1] - log(exp(weights).sum(axis=-1))).T

    def draw(self, rng: Generator, size: int) -> Array:
        state, arms, choices = [np.array(part, float) for part in self.first], np.eye(len(self.first[0])), []
        for pays in self.reward:
            choices.append(np.argmax(self.weigh(*state) + rng.gumbel(size=len(arms))))
            state = self.learn(arms[choices[-1]], pays[choices[-1]], *state)
        return {"y": np.add(choices, 1), "reward": self.reward[np.arange(size), choices]}


def tapered(b: Array, corner: Array) -> Density:
    """Pareto's distribution above 1, with an exponential taper."""
    return Density(
        lambda y: log(b / y + 1 / corner) - b * log(y) - (y - 1) / corner,
        lambda rng, size: 1 + minimum(rng.pareto(b, size), rng.exponential(corner, size)),
    )


def diffusion(upper: Array, a: Array, v: Array, t0: Array, w: Array) -> Density:
    """The series for short and long times of Navarro and Fuss (2009). Draws are on a lattice of milliseconds."""

    def logs(y: Array, upper: Array = upper) -> Array:
        drift, start, u = where(upper, -v, v), where(upper, 1 - w, w), (y - t0) / a**2
        images = sum((start + 2 * k) * exp(-2 * k * (start + k) / u) for k in range(-3, 4))
        modes = sum(k * exp((1 - k * k) * pi**2 * u / 2) * sin(k * pi * start) for k in range(1, 6))
        short, long = log(images) - start**2 / (2 * u) - 1.5 * log(u) - LOG_ROOT_2PI, log(pi * modes) - pi**2 * u / 2
        total = where(u < 0.5, short, long) - drift * (a * start + drift * (y - t0) / 2) - 2 * log(a)
        return where((w > 0) & (w < 1) & (u > 0), total, -np.inf)

    def sampler(rng: Generator, size: int) -> Array:
        y, side = (column.ravel() for column in np.meshgrid(np.arange(10000) / 1000, [0.0, 1.0]))
        chances = np.exp(logs(y, side))
        taken = rng.choice(len(y), size, p=chances / chances.sum())
        return {"y": y[taken], "upper": side[taken]}

    return Density(logs, sampler)
