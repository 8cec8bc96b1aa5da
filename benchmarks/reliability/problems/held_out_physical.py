"""Physics, engineering and economics, written without fitting any of them."""

import numpy as np
from numpy.random import Generator

from ..designs import dilutions, grid, nyquist, recording, sample, times, years
from ..distributions import (
    LOG_ROOT_2PI,
    Curve,
    Density,
    Gamma,
    LogNormal,
    Mass,
    Mixture,
    NegativeBinomial,
    Pareto,
    Poisson,
    SkewNormal,
    VonMises,
)
from ..maths import Array, cos, exp, expm1, exprel, lgamma, log, log1p, log_Phi, minimum, pi, sin, sqrt, where
from ..problem import Design, Log, Problem, Seen


def boreholes(rng: Generator) -> dict[str, Array]:
    """Days of the year, and depths in metres."""
    day, depth = np.meshgrid(15 + 30 * np.arange(rng.integers(5, 13)), [0, 0.5, 1, 2, 4][: rng.integers(2, 6)])
    return {"day": day.ravel(), "depth": depth.ravel()}


def quarters(rng: Generator) -> dict[str, Array]:
    return {"year": 1997.5 + np.arange(rng.integers(14, 44)) / 4}


def sweep(first: tuple[float, float], last: tuple[float, float], rows: tuple[int, int]) -> Design:
    """`x` evenly spaced in the logarithm, to three digits."""

    def design(rng: Generator) -> dict[str, Array]:
        low, high = (np.exp(rng.uniform(*np.log(ends))) for ends in (first, last))
        return {"x": np.array([float(f"{x:.3g}") for x in np.geomspace(low, high, rng.integers(*rows, endpoint=True))])}

    return design


def maturities(rng: Generator) -> dict[str, Array]:
    return {"t": np.array([0.083, 0.25, 0.5, 1, 2, 3, 5, 7, 10, 15, 20, 30][rng.integers(3) : rng.integers(9, 13)])}


def firms(rng: Generator) -> dict[str, Array]:
    size = rng.normal(4, 0.9, rng.integers(25, 150))
    return {name: np.ceil(rng.lognormal(size, 0.6)) for name in ("capital", "labour")}


def storms(rng: Generator) -> dict[str, Array]:
    return {"year": np.sort(rng.integers(rng.integers(1950, 1995), 2021, rng.integers(30, 160)))}


def chambers(rng: Generator) -> dict[str, Array]:
    """Degrees Celsius and percent humidity."""
    cells = np.array([[85, 85], [110, 85], [85, 60], [130, 85], [110, 60]][: rng.integers(3, 6)])
    return dict(zip(["temp", "rh"], np.repeat(cells, rng.integers(6, 20), axis=0).T, strict=True))


def roads(rng: Generator) -> dict[str, Array]:
    count = rng.integers(40, 200)
    return {"aadt": np.round(rng.lognormal(8.7, 0.7, count), -1), "miles": np.round(rng.uniform(0.1, 3, count), 2)}


def jonswap(x: Array, a: Array, fp: Array, g: Array) -> Gamma:
    r = exp(-0.5 * ((x / fp - 1) / where(x <= fp, 0.07, 0.09)) ** 2)
    return Gamma(8, 8 * x**5 / (a * exp(-1.25 * (fp / x) ** 4) * g**r))


def frechet(shape: Array, scale: Array, shift: Array) -> Density:
    def logs(y: Array) -> Array:
        z = log((y - shift) / scale)
        return log(shape / scale) - (1 + shape) * z - exp(-shape * z)

    return Density(logs, lambda rng, size: shift + scale / rng.weibull(shape, size))


def extended_pareto(kappa: Array, sigma: Array, xi: Array) -> Density:
    """The power of the generalised Pareto distribution function, of Naveau and others (2016)."""
    return Density(
        lambda y: log(kappa) + Pareto(sigma, xi).logpdf(y) + (kappa - 1) * log(-expm1(-log1p(xi * y / sigma) / xi)),
        lambda rng, size: sigma * ((1 - rng.random(size) ** (1 / kappa)) ** -xi - 1) / xi,
    )


def birnbaum_saunders(alpha: Array, median: Array) -> Density:
    def logs(y: Array) -> Array:
        root = sqrt(y / median)
        return log((root + 1 / root) / (2 * alpha * y)) - 0.5 * ((root - 1 / root) / alpha) ** 2 - LOG_ROOT_2PI

    return Density(logs, lambda rng, size: median * np.exp(2 * np.arcsinh(rng.normal(0, alpha / 2, size))))


def modified_weibull(a: Array, b: Array, c: Array) -> Density:
    """Lai, Xie and Murthy (2003). Draws invert the cumulative hazard on a grid."""

    def sampler(rng: Generator, size: int) -> Array:
        t = np.geomspace(1e-6, 2000, 20000)
        return np.interp(rng.exponential(size=size), a * t**b * np.exp(c * t), t)

    return Density(lambda y: log(a * (b + c * y)) + (b - 1) * log(y) + c * y - a * y**b * exp(c * y), sampler)


def stopped_lognormal(mu: Array, sigma: Array, end: float) -> Density:
    life = LogNormal(mu, sigma)
    return Density(
        lambda y: where(y < end, life.logpdf(y), log_Phi((mu - np.log(end)) / sigma)),
        lambda rng, size: minimum(life.draw(rng, size), end),
    )


def johnson(g: Array, d: Array, loc: Array, scale: Array) -> Density:
    def logs(y: Array) -> Array:
        z = (y - loc) / scale
        asinh = where(z < 0, -1, 1) * log(abs(z) + sqrt(1 + z**2))
        return log(d / scale) - 0.5 * log1p(z**2) - 0.5 * (g + d * asinh) ** 2 - LOG_ROOT_2PI

    return Density(logs, lambda rng, size: loc + scale * np.sinh((rng.normal(size=size) - g) / d))


def dagum(a: Array, b: Array, p: Array) -> Density:
    return Density(
        lambda y: log(a * p / y) - a * log(y / b) - (p + 1) * log1p((y / b) ** -a),
        lambda rng, size: b * (rng.random(size) ** (-1 / p) - 1) ** (-1 / a),
    )


def kumaraswamy(a: Array, b: Array) -> Density:
    return Density(
        lambda y: log(a) + log(b) + (a - 1) * log(y) + (b - 1) * log1p(-(y**a)),
        lambda rng, size: rng.beta(1, b, size) ** (1 / a),
    )


def generalised_poisson(theta: Array, lam: Array) -> Mass:
    """Consul and Jain (1973). Draws count all the members of a branching process."""

    def sampler(rng: Generator, size: int) -> Array:
        total = born = rng.poisson(theta, size)
        while born.any():
            born = rng.poisson(lam * born)
            total = total + born
        return total

    return Mass(lambda y: log(theta) + (y - 1) * log(theta + lam * y) - theta - lam * y - lgamma(y + 1), sampler)


SET = "held-out"
PROBLEMS = [
    # Oscillations
    Problem(
        "two-harmonics",
        "y ~ m + a1*cos(2*pi*t/period + p1) + a2*cos(4*pi*t/period + p2)",
        lambda t, m, a1, p1, a2, p2, period: Curve(
            m + a1 * cos(2 * pi * t / period + p1) + a2 * cos(4 * pi * t / period + p2)
        ),
        {"m": (8, 15), "a1": (0.2, 0.5), "p1": (-3, 3), "a2": (0.04, 0.18), "p2": (-3, 3), "period": Seen(3, 12)},
        recording(20, 120, 0.1, (30, 120)),
        aliased=lambda t, period: 1 / abs(period) > nyquist(t),
    ),
    Problem(
        "quantum-oscillations",
        "y ~ c + a*exp(-d/x)*cos(2*pi*(f/x + phase))",
        lambda x, c, a, d, f, phase: Curve(c + a * exp(-d / x) * cos(2 * pi * (f / x + phase))),
        {"c": (-0.02, 0.02), "a": Log(1, 10), "d": (5, 30), "f": Seen(25, 120), "phase": (-0.5, 0.5)},
        grid(4, 14, (80, 200)),
    ),
    Problem(
        "ground-temperature",
        "y ~ m + a*exp(-depth/d)*sin(2*pi*(day - t0)/365 - depth/d)",
        lambda day, depth, m, a, d, t0: Curve(m + a * exp(-depth / d) * sin(2 * pi * (day - t0) / 365 - depth / d)),
        {"m": (5, 18), "a": (6, 15), "d": (1.2, 3.5), "t0": (90, 125)},
        boreholes,
        step=0.1,
    ),
    Problem(
        "driven-qubit",
        "y ~ c - a*exp(-t/tau)*(cos(w*t) + sin(w*t)/(w*tau))",
        lambda t, c, a, tau, w: Curve(c - a * exp(-t / tau) * (cos(w * t) + sin(w * t) / (w * tau))),
        {"c": (0.4, 0.55), "a": (0.3, 0.45), "tau": Log(0.5, 15), "w": Seen(3, 25)},
        recording(1, 6, 0.02, (30, 120)),
        aliased=lambda t, w: abs(w) > 2 * pi * nyquist(t),
        singular=lambda t, w: abs(w) * t.max() < 1e-3,
    ),
    # Peaks and spectra
    Problem(
        "sunspot-cycle-years",
        "y ~ a*(year - start)^3/(exp(((year - start)/b)^2) - 0.71)",
        lambda year, a, start, b: Curve(a * (year - start) ** 3 / (exp(((year - start) / b) ** 2) - 0.71)),
        {"a": (2, 6), "start": Seen(1995.5, 1997.2), "b": (3.6, 5)},
        quarters,
        step=0.1,
    ),
    Problem(
        "energy-loss",
        "y ~ poisson(a*exp(-(z + exp(-z))/2)); z = (x - mpv)/w",
        lambda x, a, mpv, w: Poisson(a * exp(-((x - mpv) / w + exp((mpv - x) / w)) / 2)),
        {"a": Log(20, 800), "mpv": Seen(60, 120), "w": (5, 16)},
        grid(30, 250, (20, 70)),
    ),
    Problem(
        "ferromagnetic-resonance",
        "y ~ c + (s*w^2 + a*w*(x - h0))/((x - h0)^2 + w^2)",
        lambda x, c, s, a, h0, w: Curve(c + (s * w**2 + a * w * (x - h0)) / ((x - h0) ** 2 + w**2)),
        {"c": (-1, 1), "s": (2, 20), "a": (-20, 20), "h0": Seen(700, 1100), "w": Log(15, 100)},
        grid(400, 1400, (40, 150)),
    ),
    Problem(
        "wave-spectrum",
        "y ~ gamma(8, 8/m); m = a*x^-5*exp(-1.25*(fp/x)^4)*g^r; r = exp(-(x - fp)^2/(2*s^2*fp^2));"
        " s = where(x <= fp, 0.07, 0.09)",
        jonswap,
        {"a": Log(2e-4, 1e-3), "fp": Seen(0.09, 0.15), "g": (1, 6)},
        lambda rng: {"x": np.round(0.08 + 0.005 * np.arange(rng.integers(25, 60)), 3)},
        step=1e-6,
    ),
    Problem(
        "cutoff-power-law",
        "y ~ poisson(b + k*x^-g*exp(-x/cut))",
        lambda x, b, k, g, cut: Poisson(b + k * x**-g * exp(-x / cut)),
        {"b": (1, 8), "k": Log(2e3, 5e4), "g": (0.8, 2), "cut": Log(15, 200)},
        sweep((2, 5), (50, 200), (20, 80)),
    ),
    Problem(
        "sphere-scattering",
        "y ~ lognormal(log(b + i0*(3*(sin(u) - u*cos(u))/u^3)^2), s); u = x*r",
        lambda x, b, i0, r, s: LogNormal(log(b + i0 * 9 * (sin(x * r) - x * r * cos(x * r)) ** 2 / (x * r) ** 6), s),
        {"b": Log(0.02, 0.5), "i0": Log(20, 500), "r": Log(20, 90), "s": (0.03, 0.15)},
        sweep((0.005, 0.015), (0.1, 0.35), (40, 150)),
        step=1e-4,
    ),
    Problem(
        "galaxy-profile",
        "y ~ lognormal(log(sky + ie*exp(-(2*n - 1/3)*((x/re)^(1/n) - 1))), s)",
        lambda x, sky, ie, re, n, s: LogNormal(log(sky + ie * exp((1 / 3 - 2 * n) * ((x / re) ** (1 / n) - 1))), s),
        {"sky": (5, 30), "ie": Log(20, 300), "re": Log(4, 30), "n": Log(0.8, 5), "s": (0.02, 0.1)},
        sweep((0.5, 2), (25, 120), (15, 50)),
        step=0.01,
    ),
    Problem(
        "photon-antibunching",
        "y ~ poisson(c*(1 - (1 + a)*d*exp(-abs(x - x0)/t1) + a*d*exp(-abs(x - x0)/t2)))",
        lambda x, c, a, d, x0, t1, t2: Poisson(
            c * (1 - d * ((1 + a) * exp(-abs(x - x0) / t1) - a * exp(-abs(x - x0) / t2)))
        ),
        {"c": Log(60, 1000), "a": (0.2, 1.2), "d": (0.6, 0.95), "x0": Seen(-4, 4), "t1": (4, 14), "t2": Log(30, 250)},
        grid(-200, 200, (100, 200)),
        kinks=True,
    ),
    # Engineering and economic curves
    Problem(
        "shear-thinning",
        "y ~ lognormal(log(eta0*(1 + (lam*x)^a)^((n - 1)/a)), s)",
        lambda x, eta0, lam, a, n, s: LogNormal(log(eta0) + (n - 1) / a * log1p((lam * x) ** a), s),
        {"eta0": Log(500, 5e4), "lam": Log(0.05, 10), "a": (0.5, 2.2), "n": (0.2, 0.6), "s": (0.01, 0.06)},
        sweep((0.01, 0.5), (50, 600), (12, 35)),
        step=0.1,
    ),
    Problem(
        "yield-stress",
        "y ~ t0 + k*x^n",
        lambda x, t0, k, n: Curve(t0 + k * x**n),
        {"t0": Log(1, 20), "k": Log(0.1, 3), "n": (0.35, 0.9)},
        lambda rng: {"x": np.array([5.11, 10.2, 170, 341, 511, 1022] + [51.1, 102] * rng.integers(2))},
    ),
    Problem(
        "strain-hardening",
        "y ~ s0 + q*(1 - exp(-b*t)) + h*t",
        lambda t, s0, q, b, h: Curve(s0 - q * expm1(-b * t) + h * t),
        {"s0": (150, 500), "q": (60, 300), "b": Log(6, 60), "h": (50, 600)},
        times(0.06, 0.3, rows=(15, 60)),
        step=0.1,
    ),
    Problem(
        "glass-viscosity",
        "y ~ a + b/(x - t0)",
        lambda x, a, b, t0: Curve(a + b / (x - t0)),
        {"a": (-3.5, -1.5), "b": (3500, 6000), "t0": (150, 320)},
        grid(550, 1500, (7, 20)),
        step=0.01,
    ),
    Problem(
        "sips-isotherm",
        "y ~ qm*(k*x)^n/(1 + (k*x)^n)",
        lambda x, qm, k, n: Curve(qm * (k * x) ** n / (1 + (k * x) ** n)),
        {"qm": Log(20, 400), "k": Log(0.005, 0.3), "n": (0.5, 1.5)},
        dilutions(50, 500, zero=0.3),
    ),
    Problem(
        "yield-curve",
        "y ~ b0 + b1*g + b2*(g - exp(-t/tau)); g = (1 - exp(-t/tau))/(t/tau)",
        lambda t, b0, b1, b2, tau: Curve(b0 + (b1 + b2) * exprel(-t / tau) - b2 * exp(-t / tau)),
        {"b0": (3.5, 7), "b1": (-3.5, 1), "b2": (-4, 4), "tau": Log(0.7, 5)},
        maturities,
        step=0.01,
    ),
    Problem(
        "ces-production",
        "y ~ lognormal(log(a) - nu/rho*log(d*capital^-rho + (1 - d)*labour^-rho), s); d in [0, 1]",
        lambda capital, labour, a, nu, rho, d, s: LogNormal(
            log(a) + nu * np.log(labour) - nu / rho * log1p(d * expm1(rho * np.log(labour / capital))), s
        ),
        {"a": Log(1, 20), "nu": (0.85, 1.15), "rho": (-0.5, 1.5), "d": (0.2, 0.6), "s": (0.08, 0.35)},
        firms,
        step=0.1,
        singular=lambda rho: abs(rho) < 1e-4,
    ),
    Problem(
        "product-diffusion",
        "y ~ m*(p + q)^2/p*e/(1 + q/p*e)^2; e = exp(-(p + q)*t)",
        lambda t, m, p, q: Curve(m * p * (p + q) ** 2 * exp(-(p + q) * t) / (p + q * exp(-(p + q) * t)) ** 2),
        {"m": Log(5e3, 1e5), "p": Log(0.003, 0.04), "q": (0.2, 0.6)},
        lambda rng: {"t": 1 + np.arange(rng.integers(7, 20))},
        step=1,
    ),
    Problem(
        "volatility-smile",
        "y ~ a + b*(rho*(x - m) + sqrt((x - m)^2 + s^2)); b > 0; rho in [-1, 1]; s > 0",
        lambda x, a, b, rho, m, s: Curve(a + b * (rho * (x - m) + sqrt((x - m) ** 2 + s**2))),
        {"a": (0.005, 0.04), "b": (0.05, 0.3), "rho": (-0.8, -0.1), "m": (-0.05, 0.15), "s": (0.08, 0.35)},
        grid(-0.6, 0.45, (11, 35)),
        kinks=True,
    ),
    Problem(
        "oil-production-years",
        "y ~ 4*top*e/(1 + e)^2; e = exp(-r*(year - peak))",
        lambda year, top, r, peak: Curve(4 * top / (2 + exp(r * (year - peak)) + exp(r * (peak - year)))),
        {"top": Log(200, 4000), "r": (0.06, 0.2), "peak": Seen(1975, 2005)},
        years,
        step=1,
    ),
    Problem(
        "well-decline",
        "y ~ lognormal(log(qi/(1 + b*di*t)^(1/b)), s)",
        lambda t, qi, b, di, s: LogNormal(log(qi) - log1p(b * di * t) / b, s),
        {"qi": Log(200, 3000), "b": (0.2, 1.4), "di": Log(0.03, 0.4), "s": (0.04, 0.2)},
        lambda rng: {"t": np.arange(rng.integers(10, 72))},
        step=0.1,
        singular=lambda b: abs(b) < 1e-4,
    ),
    # Extremes
    Problem(
        "frechet-gusts",
        "y ~ custom(log(shape/scale) - (1 + shape)*log(z) - z^-shape); z = (y - shift)/scale; shape > 0; scale > 0",
        frechet,
        {"shape": (2.5, 8), "scale": (15, 40), "shift": (10, 40)},
        sample(20, 80),
        step=0.1,
        spikes=True,
    ),
    Problem(
        "growing-excesses-years",
        "y ~ custom(-log(s) - (1 + 1/xi)*log(1 + xi*y/s)); s = exp(a + b*(year - 2000))",
        lambda year, a, b, xi: Pareto(exp(a + b * (year - 2000)), xi),
        {"a": (1.5, 3), "b": (-0.005, 0.02), "xi": (-0.2, 0.35)},
        storms,
        step=0.1,
        spikes=True,
        singular=lambda xi: abs(xi) < 1e-4,
    ),
    Problem(
        "wet-day-rainfall",
        "y ~ custom(log(kappa/sigma) - (1 + 1/xi)*log(z) + (kappa - 1)*log(1 - z^(-1/xi))); z = 1 + xi*y/sigma;"
        " kappa > 0; sigma > 0",
        extended_pareto,
        {"kappa": (0.9, 2.2), "sigma": (3, 10), "xi": (0.03, 0.35)},
        sample(50, 200),
        step=0.1,
        spikes=True,
        singular=lambda xi: abs(xi) < 1e-4,
    ),
    # Lifetimes
    Problem(
        "crack-growth-lives",
        "y ~ custom(log((r + 1/r)/(2*alpha*y)) - (r - 1/r)^2/(2*alpha^2) - log(2*pi)/2); r = sqrt(y/median)",
        birnbaum_saunders,
        {"alpha": Log(0.15, 1), "median": Log(100, 5000)},
        sample(10, 100),
        step=1,
    ),
    Problem(
        "bathtub-lives",
        "y ~ custom(log(a) + log(b + c*y) + (b - 1)*log(y) + c*y - a*y^b*exp(c*y)); b > 0; c > 0",
        modified_weibull,
        {"a": Log(0.01, 0.08), "b": (0.4, 0.9), "c": Log(0.005, 0.03)},
        sample(20, 100),
        step=0.01,
    ),
    Problem(
        "humidity-test",
        "y ~ censored(lognormal(log(a*rh^-n) + ea/(8.617e-5*(temp + 273.15)), s), right=y >= 3000)",
        lambda temp, rh, a, n, ea, s: stopped_lognormal(
            log(a) - n * np.log(rh) + ea / (8.617e-5 * (temp + 273.15)), s, 3000
        ),
        {"a": Log(0.002, 0.008), "n": (2.5, 2.9), "ea": (0.72, 0.77), "s": (0.3, 0.8)},
        chambers,
        step=1,
    ),
    # Skewed distributions
    Problem(
        "johnson-returns",
        "y ~ custom(log(d/scale) - log(2*pi*(1 + z^2))/2 - (g + d*log(z + sqrt(z^2 + 1)))^2/2); z = (y - loc)/scale;"
        " d > 0; scale > 0",
        johnson,
        {"g": (-0.3, 0.8), "d": (1, 2.2), "loc": (0, 2), "scale": (2, 7)},
        sample(48, 200),
        step=0.01,
        spikes=True,
    ),
    Problem(
        "household-incomes",
        "y ~ custom(log(a*p/y) + a*p*log(y/b) - (p + 1)*log(1 + (y/b)^a)); a > 0; p > 0",
        dagum,
        {"a": (2.5, 4.5), "b": Log(2e4, 8e4), "p": (0.4, 1.3)},
        sample(40, 200),
        step=100,
    ),
    Problem(
        "reservoir-storage",
        "y ~ custom(log(a) + log(b) + (a - 1)*log(y) + (b - 1)*log(1 - y^a))",
        kumaraswamy,
        {"a": Log(1.2, 7), "b": Log(1, 8)},
        sample(15, 80),
        step=0.001,
    ),
    Problem(
        "production-frontier",
        "y ~ custom(log(2/s) - e^2/2 - log(2*pi)/2 + log(Phi(-lam*e)));"
        " e = (y - b0 - b1*log(capital) - b2*log(labour))/s; lam > 0",
        lambda capital, labour, b0, b1, b2, s, lam: SkewNormal(
            b0 + b1 * np.log(capital) + b2 * np.log(labour), s, -lam
        ),
        {"b0": (0.5, 3), "b1": (0.2, 0.45), "b2": (0.5, 0.8), "s": (0.2, 0.6), "lam": (0.8, 3)},
        firms,
    ),
    # Counts and mixtures
    Problem(
        "cascading-outages",
        "y ~ custom(log(theta) + (y - 1)*log(theta + lam*y) - theta - lam*y - lgamma(y + 1)); lam in [0, 1]",
        generalised_poisson,
        {"theta": Log(0.5, 5), "lam": (0.05, 0.6)},
        sample(25, 200),
    ),
    Problem(
        "road-crashes",
        "y ~ negbinomial(miles*a*aadt^b*exp(c*aadt), size)",
        lambda aadt, miles, a, b, c, size: NegativeBinomial(miles * a * exp(b * np.log(aadt) + c * aadt), size),
        {"a": Log(5e-4, 4e-3), "b": (0.7, 1), "c": (-3e-5, 2e-5), "size": Log(1, 8)},
        roads,
    ),
    Problem(
        "wind-directions",
        "y ~ mixture(w, vonmises(m1, k1), vonmises(m2, k2)); w in [0, 1]",
        lambda w, m1, k1, m2, k2: Mixture(w, VonMises(m1, k1), VonMises(m2, k2)),
        {"w": (0.3, 0.75), "m1": (-2.5, -1), "k1": Log(1.5, 10), "m2": (0, 2), "k2": Log(1, 8)},
        sample(50, 200),
        step=0.01,
        spikes=True,
        spurious=lambda y, w: len(y) * min(w, 1 - w) < 6,
    ),
]
