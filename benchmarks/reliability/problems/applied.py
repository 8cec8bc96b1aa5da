"""Published models from many fields, as their users type them."""

import numpy as np
from numpy.random import Generator

from ..designs import dilutions, grid, nyquist, recording, sample, times, trials
from ..distributions import (
    EDGE,
    Binomial,
    Curve,
    Extreme,
    Gamma,
    Learner,
    LifeTest,
    LogNormal,
    Mixture,
    NegativeBinomial,
    Normal,
    Poisson,
    VonMises,
    Wald,
)
from ..maths import Array, Phi, cos, exp, expm1, exprel, log, log1p, logistic, maximum, minimum, pi, sqrt, where
from ..problem import Design, Log, Problem, Seen
from .behaviour import bandit
from .curves import bateman


def ladder(name: str, *values: float, fewest: int, repeats: tuple[int, int] = (1, 1)) -> Design:
    """The customary settings of a protocol, of which at least the first `fewest` are run."""

    def design(rng: Generator) -> dict[str, Array]:
        count = rng.integers(fewest, len(values), endpoint=True)
        return {name: np.repeat(values[:count], rng.integers(*repeats, endpoint=True))}

    return design


def inhibitor_plate(rng: Generator) -> dict[str, Array]:
    x, i = np.meshgrid(rng.choice([1, 5]) * 2.0 ** np.arange(rng.integers(5, 8)), [0, 2, 10, 30][: rng.integers(3, 5)])
    return {"x": x.ravel(), "i": i.ravel()}


def spawners(rng: Generator) -> dict[str, Array]:
    return {"x": np.round(rng.lognormal(np.log(rng.uniform(5e4, 3e5)), rng.uniform(0.4, 0.9), rng.integers(15, 45)))}


def days(rng: Generator) -> dict[str, Array]:
    return {"t": np.arange(rng.integers(20, 70))}


def life_table(rng: Generator) -> dict[str, Array]:
    age = np.arange(rng.choice([30, 50, 65]), rng.choice([90, 100]) + 1, rng.choice([2, 5]))
    return {"age": age, "exposure": np.round(rng.choice([300, 3000, 30000]) * np.exp(-((age / 80) ** 6)))}


def record(rng: Generator) -> dict[str, Array]:
    return {"year": np.arange(rng.integers(1940, 1995), 2021)}


def lures(rng: Generator) -> dict[str, Array]:
    return {"lure": np.round(rng.uniform(-3.14, 3.14, rng.integers(40, 160)), 2)}


def perturbations(rng: Generator) -> dict[str, Array]:
    """Reaches at baseline, under a rotation, and then without it or briefly against it."""
    lengths = [5, rng.integers(25, 60), rng.integers(0, 10), rng.integers(0, 20)]
    return {"rotation": np.repeat([0, 30, -30, 0], lengths)}


def prospects(rng: Generator) -> dict[str, Array]:
    p, prize = np.meshgrid([0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95], [50, 100, 200][: rng.integers(2, 4)])
    return {"p": p.ravel(), "prize": prize.ravel(), "low": prize.ravel() * rng.choice([0, 0, 0.25, 0.5], p.size)}


def balloons(rng: Generator) -> dict[str, Array]:
    """Each chance to pump, over balloons of three kinds."""
    bursts = rng.choice([0.1, 0.15, 0.2], rng.integers(15, 30))
    chances = np.minimum(rng.geometric(bursts), 10)
    return {"burst": np.repeat(bursts, chances), "pump": np.concatenate([np.arange(k) + 1 for k in chances])}


def lower_root(a: Array, b: Array, c: Array) -> Array:
    """(b - sqrt(b^2 - 4ac))/(2a), without the cancellation."""
    root = sqrt(b**2 - 4 * a * c)
    return where(b > 0, 2 * c / (b + root), (b - root) / (2 * a))


def softplus(x: Array) -> Array:
    return maximum(x, 0) + log1p(exp(-abs(x)))


def merged(first: Array, second: Array) -> bool:
    return abs(first - second) < 1e-3 * abs(second)


def end_product(t: Array, a: Array, k1: Array, k2: Array) -> Curve:
    slower = minimum(k1, k2)
    return Curve(a * (-expm1(-slower * t) - slower * bateman(t, k1, k2)))


def melt(x: Array, yn: Array, mn: Array, yu: Array, mu: Array, dh: Array, tm: Array) -> Curve:
    z = dh / 0.008314 * (1 / tm - 1 / x)
    return Curve((yn + mn * x) * logistic(-z) + (yu + mu * x) * logistic(z))


def retention(x: Array, dry: Array, wet: Array, alpha: Array, n: Array) -> Curve:
    power = (alpha * x) ** n
    logs = where(power < np.inf, log1p(power), n * log(alpha * x))
    return Curve(wet + (wet - dry) * expm1(-(1 - 1 / n) * logs))


def outbreak(t: Array, k: Array, r: Array, mid: Array, a: Array, size: Array) -> NegativeBinomial:
    z = log(a) - r * (t - mid)
    return NegativeBinomial(k * r / a * exp(-softplus(-z) - softplus(z) / a), size)


def faults(t: Array, a: Array, b: Array, c: Array) -> Poisson:
    """The difference of the cumulative counts over a common denominator."""
    before = exp(-b * t)
    return Poisson(a * (1 + c) * before * -expm1(-b) / ((1 + c * before) * (1 + c * exp(-b * (t + 1)))))


def window(x: Array, early: Array, late: Array, s1: Array, s2: Array) -> Binomial:
    first, second = (x - early) / s1, (x - late) / s2
    p = where(second > 0, Phi(-second) - Phi(-first), Phi(first) - Phi(second))
    # Far in a tail the curves can cross widely and still leave p within EDGE of 0.
    return Binomial(20, where(first >= second - EDGE, p, -np.inf))


def two_states(rotation: Array, af: Array, bf: Array, aslow: Array, bslow: Array) -> Curve:
    fast, slow, path = 0 * af, 0 * aslow, []
    for target in rotation:
        path.append(fast + slow)
        error = target - path[-1]
        fast, slow = af * fast + bf * error, aslow * slow + bslow * error
    return Curve(np.hstack(path))


def hybrid(reward: Array, kappa: Array, eta: Array, beta: Array) -> Learner:
    def learn(chosen: Array, paid: float, q: Array, attention: Array) -> list[Array]:
        error = paid - q
        return [q + kappa * attention * chosen * error, attention + eta * chosen * (abs(error) - attention)]

    return Learner(reward, [[0.5, 0.5], [1, 1]], lambda q, attention: beta * q, learn)


def equivalent(p: Array, prize: Array, low: Array, delta: Array, g: Array, rho: Array) -> Curve:
    z = log(delta) + g * log(p / (1 - p))
    loss = logistic(-z) * expm1(rho * log(low / prize))
    logs = where(loss > -0.5, log1p(loss), log(logistic(z) + logistic(-z) * (low / prize) ** rho))
    return Curve(prize * exp(logs / rho))


SET = "development"
PROBLEMS = [
    # Pharmacology
    Problem(
        "hormesis",  # Brain and Cousens
        "y ~ c + (d - c + f*x)/(1 + (x/e)^b)",
        lambda x, b, c, d, e, f: Curve(c + (d - c + f * x) / (1 + (x / e) ** b)),
        {"b": (1.4, 3), "c": (0, 15), "d": (90, 110), "e": Log(5, 50), "f": Log(0.3, 5)},
        dilutions(50, 1000, zero=0.8),
    ),
    Problem(
        "operational-agonism",  # Black and Leff, in molar units
        "y ~ 100*(tau*x)^h/((ka + x)^h + (tau*x)^h); ka > 0; tau > 0",
        lambda x, tau, ka, h: Curve(100 * logistic(h * (log(tau) - log1p(ka / x)))),
        {"tau": Log(0.5, 20), "ka": Log(1e-7, 1e-5), "h": (0.7, 2)},
        dilutions(3e-6, 1e-4, zero=0),
    ),
    Problem(
        "absorption-lag",
        "y ~ a*ka/(ka - ke)*(exp(-ke*u) - exp(-ka*u)); u = max(t - lag, 0)",
        lambda t, a, ka, ke, lag: Curve(a * ka * bateman(maximum(t - lag, 0), ke, ka)),
        {"a": (5, 30), "ka": Log(0.3, 2.5), "ke": Log(0.08, 0.35), "lag": (0.1, 1.2)},
        ladder("t", 0, 0.25, 0.5, 1, 1.5, 2, 3, 4, 6, 8, 12, 24, 36, fewest=10),
        singular=lambda ka, ke: merged(ka, ke),
        kinks=True,
    ),
    # Enzymes and chemical kinetics
    Problem(
        "tight-binding",  # Morrison
        "y ~ v0*(1 - (e + x + ki - sqrt((e + x + ki)^2 - 4*e*x))/(2*e))",
        lambda x, v0, e, ki: Curve(v0 * (1 - lower_root(e, e + x + ki, x))),
        {"v0": (50, 150), "e": Log(2, 30), "ki": Log(0.1, 20)},
        dilutions(30, 500, zero=0.8),
        singular=lambda e, ki: abs(e) < 1e-3 * abs(ki),
    ),
    Problem(
        "mixed-inhibition",
        "y ~ vmax*x/(km*(1 + i/ki) + x*(1 + i/(alpha*ki)))",
        lambda x, i, vmax, km, ki, alpha: Curve(vmax * x / (km + x + i / ki * (km + x / alpha))),
        {"vmax": Log(1, 200), "km": Log(3, 80), "ki": Log(2, 30), "alpha": Log(0.5, 50)},
        inhibitor_plate,
    ),
    Problem(
        "slow-binding",  # Morrison and Walsh
        "y ~ y0 + vs*t + (vi - vs)*(1 - exp(-k*t))/k",
        lambda t, y0, vi, vs, k: Curve(y0 + t * (vs + (vi - vs) * exprel(-k * t))),
        {"y0": (0, 0.1), "vi": Log(5e-4, 3e-3), "vs": (0, 3e-4), "k": Log(5e-4, 1e-2)},
        times(300, 3600, rows=(12, 40)),
    ),
    Problem(
        "consecutive-reactions",  # The last species of A -> B -> C
        "y ~ a*(1 + (k1*exp(-k2*t) - k2*exp(-k1*t))/(k2 - k1))",
        end_product,
        {"a": (0.5, 2), "k1": Log(0.03, 0.3), "k2": Log(0.03, 0.15)},
        times(20, 150),
        singular=lambda k1, k2: merged(k1, k2),
    ),
    Problem(
        "thermal-melt",  # Two states with sloping baselines, in kelvin
        "y ~ (yn + mn*x + (yu + mu*x)*k)/(1 + k); k = exp(dh/0.008314*(1/tm - 1/x))",
        melt,
        {"yn": (-32, -28), "mn": (0.02, 0.04), "yu": (-4, 0), "mu": (-0.01, 0), "dh": (150, 500), "tm": (315, 350)},
        grid(283, 368, (25, 60)),
    ),
    # Ecology and fisheries
    Problem(
        "stock-recruitment",  # Shepherd
        "y ~ lognormal(log(a*x/(1 + (x/k)^b)), s)",
        lambda x, a, k, b, s: LogNormal(log(a * x) - softplus(b * log(x / k)), s),
        {"a": Log(2, 20), "k": Log(4e4, 4e5), "b": (0.8, 3), "s": (0.2, 0.7)},
        spawners,
        step=1,
    ),
    Problem(
        "functional-response",  # Real: prey eaten of n offered
        "y ~ binomial(n, b*n^q/(1 + b*h*n^(q + 1)))",
        lambda n, b, q, h: Binomial(n, 1 / (n**-q / b + h * n)),
        {"b": Log(0.08, 0.4), "q": (0, 0.7), "h": Log(0.04, 0.15)},
        ladder("n", 2, 4, 8, 16, 32, 64, 128, fewest=5, repeats=(3, 6)),
    ),
    Problem(
        "thermal-performance",  # Brière and others
        "y ~ a*x*(x - tmin)*sqrt(max(tmax - x, 0))",
        lambda x, a, tmin, tmax: Curve(a * x * (x - tmin) * sqrt(maximum(tmax - x, 0))),
        {"a": Log(2e-5, 2e-4), "tmin": (6, 12), "tmax": (32, 42)},
        grid(12, 40, (7, 14)),
        kinks=True,
    ),
    # Plant physiology
    Problem(
        "light-response",  # The non-rectangular hyperbola of Marshall and Biscoe
        "y ~ (phi*x + amax - sqrt((phi*x + amax)^2 - 4*theta*phi*x*amax))/(2*theta) - rd",
        lambda x, phi, amax, theta, rd: Curve(lower_root(theta, phi * x + amax, phi * x * amax) - rd),
        {"phi": (0.03, 0.08), "amax": (8, 35), "theta": (0.3, 0.95), "rd": (0.5, 2.5)},
        ladder("x", 0, 25, 50, 100, 200, 400, 600, 800, 1200, 1600, 2000, fewest=8, repeats=(1, 2)),
        singular=lambda theta: abs(theta) < 1e-3,
    ),
    Problem(
        "co2-response",  # Farquhar, von Caemmerer and Berry
        "y ~ min(vcmax*(x - 42.75)/(x + 710), j*(x - 42.75)/(4*x + 342)) - rd",
        lambda x, vcmax, j, rd: Curve((x - 42.75) * minimum(vcmax / (x + 710), j / (4 * x + 342)) - rd),
        {"vcmax": (45, 90), "j": (100, 170), "rd": (0.5, 2.5)},
        ladder("x", 50, 80, 120, 170, 230, 300, 400, 550, 700, 900, 1200, 1500, fewest=8),
        kinks=True,
    ),
    Problem(
        "photoinhibition",  # Platt, Gallegos and Harrison
        "y ~ ps*(1 - exp(-alpha*x/ps))*exp(-beta*x/ps)",
        lambda x, ps, alpha, beta: Curve(alpha * x * bateman(1, beta * x / ps, (alpha + beta) * x / ps)),
        {"ps": (3, 15), "alpha": Log(0.015, 0.1), "beta": Log(2e-4, 6e-3)},
        ladder("x", 0, 10, 25, 50, 90, 150, 250, 400, 600, 900, 1400, 2000, fewest=8, repeats=(1, 2)),
    ),
    # Soil and hydrology
    Problem(
        "water-retention",  # van Genuchten
        "y ~ dry + (wet - dry)/(1 + (alpha*x)^n)^(1 - 1/n)",
        retention,
        {"dry": (0.03, 0.12), "wet": (0.35, 0.52), "alpha": Log(0.005, 0.15), "n": Log(1.15, 3)},
        ladder("x", 0, 10, 30, 60, 100, 330, 1000, 3000, 5000, 15000, fewest=7, repeats=(1, 2)),
    ),
    Problem(
        "rating-curve",  # Discharge against the water's height above sea level
        "y ~ lognormal(log(a*(x - h0)^b), s)",
        lambda x, a, h0, b, s: LogNormal(log(a) + b * log(x - h0), s),
        {"a": Log(5, 60), "h0": (100, 100.9), "b": (1.4, 2.8), "s": (0.03, 0.15)},
        grid(101, 104, (10, 30)),
        step=0.01,
    ),
    Problem(
        "spherical-variogram",
        "y ~ nugget + sill*where(x < reach, 1.5*x/reach - 0.5*(x/reach)^3, 1)",
        lambda x, nugget, sill, reach: Curve(
            nugget + sill * where(x < reach, x / reach * (3 - (x / reach) ** 2) / 2, 1)
        ),
        {"nugget": (0, 0.3), "sill": (0.3, 1), "reach": Log(400, 2000)},
        grid(20, 1500, (10, 18)),
    ),
    # Epidemiology
    Problem(
        "outbreak",  # Daily cases under the growth curve of Richards
        "y ~ negbinomial(k*r*e*(1 + a*e)^(-1 - 1/a), size); e = exp(-r*(t - mid)); a > 0",
        outbreak,
        {"k": Log(300, 20000), "r": (0.1, 0.3), "mid": (20, 45), "a": Log(0.2, 2), "size": Log(4, 50)},
        days,
    ),
    Problem(
        "seroreversion",  # The reversible catalytic model of Muench
        "y ~ binomial(n, foi/(foi + rho)*(1 - exp(-(foi + rho)*age)))",
        lambda age, n, foi, rho: Binomial(n, foi * age * exprel(-(foi + rho) * age)),
        {"foi": Log(0.01, 0.2), "rho": Log(0.002, 0.05)},
        trials(ladder("age", 1, 3, 5, 8, 12, 17, 25, 35, 45, 60, fewest=6), 10, 25, 60),
        singular=lambda foi, rho: merged(-rho, foi),
    ),
    Problem(
        "gompertz-makeham",
        "y ~ poisson(exposure*(c + a*exp(b*age)))",
        lambda age, exposure, a, b, c: Poisson(exposure * (c + a * exp(b * age))),
        {"a": Log(1e-5, 1e-4), "b": (0.08, 0.11), "c": Log(2e-4, 4e-3)},
        life_table,
    ),
    # Reliability
    Problem(
        "accelerated-life",  # Weibull lifetimes with Arrhenius's law, stopped at 5,000 hours
        "y ~ censored(weibull(shape, exp(a + ea*11605/(x + 273.15))), right=y >= 5000)",
        lambda x, shape, a, ea: LifeTest(shape, a + ea * 11605 / (x + 273.15), 5000),
        {"shape": (0.9, 4), "a": (-12.5, -11.5), "ea": (0.65, 0.73)},
        ladder("x", 150, 125, 105, 85, fewest=3, repeats=(5, 15)),
        step=1,
    ),
    Problem(
        "fatigue-limit",  # Stromeyer
        "y ~ lognormal(a - b*log(x - limit), s)",
        lambda x, a, b, limit, s: LogNormal(a - b * log(x - limit), s),
        {"a": (20, 24), "b": (1.3, 2.2), "limit": (180, 290), "s": (0.15, 0.6)},
        grid(300, 600, (10, 30)),
        step=1,
    ),
    Problem(
        "software-faults",  # The inflection S-shaped model of Ohba
        "y ~ poisson(a*((1 - v)/(1 + c*v) - (1 - u)/(1 + c*u))); u = exp(-b*t); v = exp(-b*(t + 1)); c > 0",
        faults,
        {"a": Log(60, 600), "b": Log(0.03, 0.2), "c": Log(0.3, 20)},
        days,
    ),
    # Oscillations and spectroscopy
    Problem(
        "ramsey-fringes",
        "y ~ binomial(n, c + a*exp(-(t/t2)^2)*cos(2*pi*f*t + phase))",
        lambda t, n, c, a, t2, f, phase: Binomial(n, c + a * exp(-((t / t2) ** 2)) * cos(2 * pi * f * t + phase)),
        {"c": (0.45, 0.55), "a": (0.2, 0.44), "t2": Log(3, 30), "f": Seen(0.2, 2), "phase": (-0.5, 0.5)},
        trials(recording(4, 15, 0.1, (30, 80)), 50, 200, 1000),
        aliased=lambda t, f: abs(f) > nyquist(t),
    ),
    Problem(
        "fano-resonance",  # Fano
        "y ~ c + a*(q + e)^2/(1 + e^2); e = 2*(x - x0)/g",
        lambda x, c, a, q, x0, g: Curve(c + a * (q * g / 2 + (x - x0)) ** 2 / ((g / 2) ** 2 + (x - x0) ** 2)),
        {"c": (20, 200), "a": (10, 100), "q": Log(0.5, 12), "x0": Seen(510, 530), "g": Log(3, 20)},
        grid(480, 560, (30, 80)),
    ),
    Problem(
        "pseudo-voigt",  # A line of powder diffraction
        "y ~ poisson(b + a*(eta/(1 + z^2) + (1 - eta)*exp(-log(2)*z^2))); z = 2*(x - x0)/fwhm; eta in [0, 1]",
        lambda x, b, a, eta, x0, fwhm: Poisson(
            b + a * (eta / (1 + (square := (2 * (x - x0) / fwhm) ** 2)) + (1 - eta) * 0.5**square)
        ),
        {"b": Log(5, 100), "a": Log(40, 2000), "eta": (0, 1), "x0": Seen(37.9, 38.5), "fwhm": Log(0.1, 0.6)},
        grid(37.2, 39.2, (30, 80)),
    ),
    Problem(
        "fluorescence-correlation",  # Diffusion with a triplet state, in seconds
        "y ~ 1 + (1 + f/(1 - f)*exp(-t/tt))/(n*(1 + t/td)*sqrt(1 + t/(25*td)))",
        lambda t, n, td, f, tt: Curve(
            1 + (1 + f / (1 - f) * exp(-t / tt)) / (n * (1 + t / td) * sqrt(1 + t / td / 25))
        ),
        {"n": Log(0.5, 20), "td": Log(3e-5, 1e-3), "f": (0.05, 0.3), "tt": Log(1e-6, 1e-5)},
        ladder("t", *np.round(np.geomspace(5e-7, 0.1, 50), 8), fewest=35),
    ),
    Problem(
        "inversion-recovery",  # Magnitude images, as in Look-Locker mapping of T1
        "y ~ abs(a - b*exp(-t/t1))",
        lambda t, a, b, t1: Curve(abs(a - b * exp(-t / t1))),
        {"a": (400, 500), "b": (700, 950), "t1": Log(250, 1800)},
        times(2000, 5000, zero=0, rows=(7, 12)),
        step=1,
        kinks=True,
    ),
    # Extremes and mixtures
    Problem(
        "rising-maxima",
        "y ~ custom(-log(sigma) - (1 + 1/xi)*log(z) - z^(-1/xi)); z = 1 + xi*(y - a - b*year)/sigma",
        lambda year, a, b, sigma, xi: Extreme(a + b * year, sigma, xi),
        {"a": (-4, -2), "b": (0.002, 0.004), "sigma": (0.08, 0.25), "xi": (-0.25, 0.25)},
        record,
        step=0.01,
        spikes=True,
        singular=lambda xi: abs(xi) < 1e-4,
    ),
    Problem(
        "pearson-floods",  # Pearson's type III
        "y ~ gamma(shape, 1/scale, shift)",
        lambda shape, scale, shift: Gamma(shape, 1 / scale, shift),
        {"shape": Log(1.5, 15), "scale": Log(50, 500), "shift": Seen(100, 1000)},
        sample(20, 90),
        step=1,
        spikes=True,
    ),
    Problem(
        "parasite-loads",  # A zero-inflated negative binomial
        "y ~ mixture(w, poisson(0), negbinomial(mu, k))",
        lambda w, mu, k: Mixture(w, Poisson(0.0), NegativeBinomial(mu, k)),
        {"w": (0.05, 0.5), "mu": Log(1.5, 40), "k": Log(0.4, 5)},
        sample(25, 150),
    ),
    # Psychophysics, memory and response times
    Problem(
        "simultaneity",  # Two noisy criteria, after Yarrow and others
        "y ~ binomial(20, Phi((x - early)/s1) - Phi((x - late)/s2))",
        window,
        {"early": (-220, -80), "late": (100, 300), "s1": (50, 90), "s2": (60, 120)},
        grid(-450, 450, (9, 15)),
    ),
    Problem(
        "swap-errors",  # Bays, Catalao and Husain
        "y ~ mixture(guess, vonmises(0, 0), mixture(swap, vonmises(lure, kappa), vonmises(0, kappa))); "
        "guess in [0, 1]; swap in [0, 1]",
        lambda lure, guess, swap, kappa: Mixture(
            guess, VonMises(0, 0), Mixture(swap, VonMises(lure, kappa), VonMises(0, kappa))
        ),
        {"guess": (0, 0.5), "swap": (0, 0.3), "kappa": Log(3, 25)},
        lures,
        spikes=True,
        spurious=lambda y, guess: len(y) * (1 - guess) < 6,
    ),
    Problem(
        "retrieval-speed",  # The speed-accuracy trade-off of Wickelgren
        "y ~ normal(a*(1 - exp(-rate*max(t - t0, 0))), sd)",
        lambda t, a, rate, t0, sd: Normal(-a * expm1(-rate * maximum(t - t0, 0)), sd),
        {"a": (1.5, 3.5), "rate": Log(1.5, 10), "t0": (0.25, 0.5), "sd": (0.08, 0.3)},
        ladder("t", 0.25, 0.35, 0.5, 0.7, 1, 1.4, 2, 3.2, fewest=6, repeats=(1, 3)),
        kinks=True,
    ),
    Problem(
        "shifted-wald",  # Heathcote
        "y ~ wald(drift, threshold, shift); drift > 0",
        lambda drift, threshold, shift: Wald(drift, threshold, shift),
        {"drift": (2, 6), "threshold": (0.6, 2), "shift": Seen(0.1, 0.35)},
        sample(20, 150),
        step=0.001,
    ),
    # Learners and gambling
    Problem(
        "motor-adaptation",  # The fast and slow states of Smith, Ghazizadeh and Shadmehr
        "state fast = 0; state slow = 0; y ~ fast + slow; e = rotation - fast - slow; "
        "next fast = af*fast + bf*e; next slow = aslow*slow + bslow*e; "
        "af in [0, 1]; bf in [0, 1]; aslow in [0, 1]; bslow in [0, 1]",
        two_states,
        {"af": (0.5, 0.9), "bf": (0.1, 0.4), "aslow": (0.98, 1), "bslow": Log(0.01, 0.1)},
        perturbations,
    ),
    Problem(
        "associability",  # The hybrid of Rescorla-Wagner and Pearce-Hall in Li and others
        "levels arm = [1, 2]; state q[arm] = 0.5; state attention[arm] = 1; y ~ categorical(softmax(beta*q)); "
        "e = reward - q[y]; next q[y] = q[y] + kappa*attention[y]*e; "
        "next attention[y] = eta*abs(e) + (1 - eta)*attention[y]; kappa in [0, 1]; eta in [0, 1]; beta > 0",
        hybrid,
        {"kappa": (0.15, 0.9), "eta": (0.05, 0.8), "beta": Log(1.5, 10)},
        bandit,
    ),
    Problem(
        "certainty-equivalents",  # Gonzalez and Wu
        "y ~ (w*prize^rho + (1 - w)*low^rho)^(1/rho); w = delta*p^g/(delta*p^g + (1 - p)^g); delta > 0; rho > 0",
        equivalent,
        {"delta": (0.4, 1.4), "g": (0.3, 1), "rho": (0.4, 1.1)},
        prospects,
        step=1,
    ),
    Problem(
        "balloon-risk",  # Wallsten, Pleskac and Lejuez, with known chances of a burst
        "y ~ bernoulli(1/(1 + exp(beta*(pump + g/log(1 - burst)))))",
        lambda pump, burst, beta, g: Binomial(1, logistic(-beta * (pump + g / log1p(-burst)))),
        {"beta": Log(0.4, 2.5), "g": (0.5, 1.6)},
        balloons,
    ),
]
