"""Curves from pharmacology, kinetics, ecology, oscillations, spectra and engineering."""

import numpy as np
from numpy.random import Generator

from ..designs import dilutions, grid, nyquist, recording, times, trials
from ..distributions import LOG_ROOT_2PI, Binomial, Curve, Gamma, LogNormal, NegativeBinomial, Poisson
from ..maths import Array, Phi, atan, cos, exp, expm1, exprel, log, log1p, log_Phi, logistic, pi, sin, sqrt, tanh, where
from ..problem import Log, Problem, Seen
from .applied import inhibitor_plate, ladder, merged, record, softplus
from .curves import bateman
from .sciences import positions
from .signals import bell


def checkerboard(rng: Generator) -> dict[str, Array]:
    x, i = np.meshgrid(*(rng.choice([1, 2]) * np.array([0, 1, 2, 4, 8][: rng.integers(4, 6)]) for _ in range(2)))
    return {"x": x.ravel()[1:], "i": i.ravel()[1:]}


def landings(rng: Generator) -> dict[str, Array]:
    effort = np.sin(np.linspace(0.2, rng.uniform(1.5, 3), rng.integers(15, 30))) ** 2
    return {"catch": np.round(rng.uniform(250, 550) * effort * rng.lognormal(0, 0.15, len(effort)))}


def sinc(u: Array) -> Array:
    return where(u == 0, 1, sin(u) / u)


def zero_order(t: Array, cl: Array, v: Array, dur: Array) -> Curve:
    on = np.minimum(t, dur)
    return Curve(500 / v * on / dur * exprel(-cl / v * on) * exp(-cl / v * (t - on)))


def nth_order(t: Array, c0: Array, k: Array, n: Array) -> Curve:
    slope = (n - 1) * k * t
    z = log(abs(slope)) + (n - 1) * log(c0)
    return Curve(c0 * exp(where(slope > 0, softplus(z), log1p(-exp(z))) / (1 - n)))


def dispersion(x: Array, r20: Array, phi: Array, kex: Array) -> Curve:
    z = kex / (4 * x)
    series = z**2 * (1 / 3 - z**2 * (2 / 15 - z**2 * 17 / 315))
    return Curve(r20 + phi / kex * where(abs(z) < 0.01, series, 1 - tanh(z) / z))


def determinate(t: Array, wmax: Array, te: Array, tm: Array) -> Curve:
    share, power = np.minimum(t, te) / te, te / (te - tm)
    return Curve(wmax * (1 + power * (1 - share)) * share**power)


def cardinal(x: Array, top: Array, tmin: Array, topt: Array, tmax: Array) -> Curve:
    u, v = (x - tmin) / (topt - tmin), (x - topt) / (tmax - topt)
    return Curve(where((x > tmin) & (x < tmax), top * u**2 * (1 - v) / (2 * u - 1 - v), 0))


def surplus(catch: Array, r: Array, k: Array, q: Array, s: Array) -> LogNormal:
    path = [k]
    for taken in catch[:-1]:
        path.append(path[-1] + r * path[-1] * (k - path[-1]) / k - taken)
    return LogNormal(log(q * np.hstack(path)), s)


def bend(year: Array, a: Array, b1: Array, b2: Array, turn: Array, g: Array) -> Poisson:
    d = year - turn
    return Poisson(exp((a + b2 * abs(g)) + d * (b1 + where(d == 0, 0, b2 * d / (sqrt(d**2 + g**2) + abs(g))))))


def overshoot(t: Array, k: Array, w: Array, z: Array) -> Curve:
    angle, decay = w * t * sqrt((1 - z) * (1 + z)), z * w * t
    return Curve(k * (2 * sin(angle / 2) ** 2 - expm1(-decay) * cos(angle) - decay * exp(-decay) * sinc(angle)))


def elution(x: Array, area: Array, m: Array, s: Array, tau: Array) -> Curve:
    """Takes the asymptotic series of the normal tail where the exponential would cancel against it."""
    z, ratio = (x - m) / s, s / tau
    w = ratio - z
    far = log1p((-1 + (3 - 15 / w**2) / w**2) / w**2) - z**2 / 2 - log(w) - LOG_ROOT_2PI
    return Curve(area / tau * exp(where(w > 100, far, ratio * (ratio / 2 - z) + log_Phi(-w))))


def line(x: Array, b: Array, a: Array, x0: Array, w: Array, m: Array) -> Poisson:
    u, square = log(2) / m, ((x - x0) / w) ** 2
    return Poisson(b + a * exp(-m * where(u > 100, softplus(u + log(square)), log1p(expm1(u) * square))))


def glow(x: Array, b: Array, top: Array, e: Array, tm: Array) -> Poisson:
    u, d = e / 8.617e-5 * (1 / tm - 1 / x), 2 * 8.617e-5 / e
    return Poisson(b + top * exp(1 + u - d * tm - (x / tm) ** 2 * (1 - d * x) * exp(u)))


def edge(x: Array, c: Array, h: Array, e0: Array, w: Array, a: Array, e1: Array, s: Array) -> Curve:
    z = (x - e0) / w
    return Curve(c + h / pi * where(z < -1, atan(-1 / z), pi / 2 + atan(z)) + a * bell(x, e1, s))


def compression(x: Array, e0: Array, b0: Array, bp: Array, v0: Array) -> Curve:
    u = log(v0 / x)
    high, low = (v0 / x * exprel((bp - 1) * u) - exprel(u)) / bp, (exprel(bp * u) - exprel(u)) / (bp - 1)
    return Curve(e0 + b0 * x * u * where(bp > 0.5, high, low))


def tyre(x: Array, b: Array, c: Array, d: Array, e: Array) -> Curve:
    u = b * x
    small = u - e * u**3 * (1 / 3 - u**2 * (1 / 5 - u**2 / 7))
    return Curve(d * sin(c * atan(where(abs(u) < 0.01, small, (1 - e) * u + e * atan(u)))))


def permittivity(x: Array, einf: Array, de: Array, tau: Array, a: Array) -> Curve:
    u = (2 * pi * x * tau) ** a
    return Curve(einf + de / ((real := 1 + u * cos(a * pi / 2)) + u * sin(a * pi / 2) ** 2 * (u / real)))


SET = "development"
PROBLEMS = [
    # Dose-response and pharmacology
    Problem(
        "bell-shaped-response",
        "y ~ base + a/((1 + (ec50/x)^h)*(1 + (x/ic50)^h))",
        lambda x, base, a, ec50, ic50, h: Curve(base + a * logistic(h * log(x / ec50)) * logistic(h * log(ic50 / x))),
        {"base": (0, 20), "a": (60, 200), "ec50": Log(2, 30), "ic50": Log(40, 600), "h": (0.8, 2.2)},
        dilutions(200, 3000, zero=0),
    ),
    Problem(
        "joint-action",
        "y ~ binomial(n, Phi(a + b*log10(x + rho*i + k*sqrt(rho*x*i))))",
        lambda x, i, n, a, b, rho, k: Binomial(n, Phi(a + b / log(10) * log(x + rho * i + k * sqrt(rho * x * i)))),
        {"a": (-2.5, -1), "b": (1.5, 3.5), "rho": Log(0.2, 3), "k": (-0.8, 2.5)},
        trials(checkerboard, 10, 20, 30),
    ),
    Problem(
        "zero-order-absorption",
        "y ~ 500/(cl*dur)*(1 - exp(-cl/v*min(t, dur)))*exp(-cl/v*max(t - dur, 0))",
        zero_order,
        {"cl": Log(2, 15), "v": Log(20, 80), "dur": (0.7, 5)},
        ladder("t", 0, 0.5, 1, 1.5, 2, 3, 4, 6, 8, 12, 24, fewest=8),
        singular=lambda cl, v: abs(cl) < 1e-5 * abs(v),
        kinks=True,
    ),
    Problem(
        "effect-compartment",
        "y ~ e0 - emax*ce/(ec50 + ce); ce = 10*ke0/(ke0 - 0.3)*(exp(-0.3*t) - exp(-ke0*t))",
        lambda t, e0, emax, ec50, ke0: Curve(e0 - emax / (1 + ec50 / (10 * ke0 * bateman(t, 0.3, ke0)))),
        {"e0": (80, 100), "emax": (30, 70), "ec50": Log(0.8, 10), "ke0": Log(0.15, 2)},
        times(6, 30, zero=0.8, rows=(10, 20)),
        singular=lambda ke0: merged(ke0, 0.3),
    ),
    Problem(
        "tumour-regrowth",
        "y ~ lognormal(log(y0*(exp(-d*t) + exp(g*t) - 1)), s)",
        lambda t, y0, d, g, s: LogNormal(log(y0 * (exp(np.minimum(-d, g) * t) + expm1(np.maximum(-d, g) * t))), s),
        {"y0": Log(30, 150), "d": Log(0.005, 0.05), "g": Log(3e-4, 4e-3), "s": (0.04, 0.2)},
        ladder("t", *range(0, 505, 42), fewest=7),
        step=0.1,
    ),
    Problem(
        "induced-repair",
        "y ~ lognormal(-ar*x*(1 + (a0/ar - 1)*exp(-x/dc)) - b*x^2, s)",
        lambda x, ar, a0, dc, b, s: LogNormal(x * (ar * expm1(-x / dc) - a0 * exp(-x / dc) - b * x), s),
        {"ar": (0.1, 0.4), "a0": Log(0.8, 3), "dc": Log(0.12, 0.5), "b": (0.01, 0.06), "s": (0.02, 0.08)},
        ladder("x", 0.05, 0.1, 0.2, 0.3, 0.5, 0.75, 1, 1.5, 2, 3, 4, 6, fewest=9, repeats=(1, 3)),
        step=1e-3,
        singular=lambda ar: abs(ar) < 1e-5,
    ),
    # Kinetics
    Problem(
        "crystallisation",
        "y ~ a*(1 - exp(-(k*max(t - t0, 0))^n))",
        lambda t, a, k, t0, n: Curve(-a * expm1(-((k * np.maximum(t - t0, 0)) ** n))),
        {"a": (0.3, 1), "k": Log(0.03, 0.15), "t0": (1, 8), "n": (1.3, 3.5)},
        times(25, 100, rows=(12, 30)),
        kinks=True,
    ),
    Problem(
        "reaction-order",
        "y ~ (c0^(1 - n) + (n - 1)*k*t)^(1/(1 - n))",
        nth_order,
        {"c0": Log(0.1, 2), "k": Log(0.01, 0.15), "n": (0.9, 2.5)},
        times(30, 300, zero=0.8),
        singular=lambda n: merged(n, 1),
    ),
    Problem(
        "concerted-allostery",
        "y ~ vmax*a*(1 + a)^3/(l0 + (1 + a)^4); a = x/kr",
        lambda x, vmax, kr, l0: Curve(vmax * x / (kr + x) / (1 + l0 * (kr / (kr + x)) ** 4)),
        {"vmax": Log(5, 300), "kr": Log(0.1, 1), "l0": Log(10, 5000)},
        dilutions(3, 40),
    ),
    Problem(
        "surface-reaction",
        "y ~ k*ka*kb*x*i/(1 + ka*x + kb*i)^2",
        lambda x, i, k, ka, kb: Curve(k * (ka * x / (1 + ka * x + kb * i)) * (kb * i / (1 + ka * x + kb * i))),
        {"k": Log(1e-4, 1e-2), "ka": Log(0.005, 0.2), "kb": Log(0.01, 0.3)},
        inhibitor_plate,
    ),
    Problem(
        "relaxation-dispersion",
        "y ~ r20 + phi/kex*(1 - 4*x/kex*tanh(kex/(4*x)))",
        dispersion,
        {"r20": (8, 20), "phi": Log(3e3, 6e4), "kex": Log(300, 8000)},
        ladder("x", 50, 100, 150, 200, 300, 400, 500, 600, 800, 1000, fewest=7, repeats=(1, 2)),
    ),
    Problem(
        "chemisorption",
        "y ~ log(1 + a*b*t)/b",
        lambda t, a, b: Curve(log1p(a * b * t) / b),
        {"a": Log(0.3, 300), "b": Log(0.03, 0.5)},
        times(30, 600, rows=(6, 14)),
        singular=lambda t, a, b: abs(a * b) * t.max() < 1e-3,
    ),
    # Growth and ecology
    Problem(
        "determinate-growth",
        "y ~ wmax*(1 + (te - u)/(te - tm))*(u/te)^(te/(te - tm)); u = min(t, te)",
        determinate,
        {"wmax": (30, 60), "te": (35, 55), "tm": (12, 28)},
        times(28, 80, rows=(8, 16)),
    ),
    Problem(
        "seed-shadow",
        "y ~ negbinomial(q*p/(pi*u*(1 + x^2/u)^(p + 1)), size)",
        lambda x, q, p, u, size: NegativeBinomial(q * p / (pi * u) * exp(-(p + 1) * log1p(x**2 / u)), size),
        {"q": Log(5e3, 5e4), "p": Log(0.5, 3), "u": Log(50, 600), "size": Log(1.5, 10)},
        ladder("x", 1, 2, 4, 6, 10, 15, 20, 30, 45, 60, fewest=7, repeats=(3, 5)),
    ),
    Problem(
        "cardinal-temperatures",
        "y ~ where(tmin < x < tmax, top*(x - tmax)*(x - tmin)^2/((topt - tmin)*d), 0); "
        "d = (topt - tmin)*(x - topt) - (topt - tmax)*(topt + tmin - 2*x)",
        cardinal,
        {"top": (0.5, 2.5), "tmin": (0, 10), "topt": (32, 39), "tmax": (42, 48)},
        grid(4, 50, (9, 18)),
        kinks=True,
    ),
    Problem(
        "surplus-production",
        "state b = k; y ~ lognormal(log(q*b), s); next b = b + r*b*(1 - b/k) - catch; r in [0, 2]; k > 0",
        surplus,
        {"r": (0.2, 0.6), "k": Log(2000, 5000), "q": Log(2e-4, 2e-3), "s": (0.05, 0.2)},
        landings,
        step=1e-3,
    ),
    Problem(
        "turning-trend-years",
        "y ~ poisson(exp(a + b1*(year - turn) + b2*sqrt((year - turn)^2 + g^2)))",
        bend,
        {"a": (3, 5), "b1": (-0.02, 0.02), "b2": (0.02, 0.06), "turn": (1992, 2010), "g": Log(1, 10)},
        record,
        kinks=True,
    ),
    Problem(
        "bathtub-mortality",
        "y ~ poisson(exposure*(a1*exp(-b1*age) + c + a2*exp(b2*age)))",
        lambda age, exposure, a1, b1, c, a2, b2: Poisson(exposure * (c + a1 * exp(-b1 * age) + a2 * exp(b2 * age))),
        {"a1": (0.15, 0.5), "b1": Log(0.5, 2), "c": (0.02, 0.08), "a2": Log(1e-3, 1e-2), "b2": (0.18, 0.3)},
        lambda rng: {"age": (age := np.arange(rng.integers(14, 26))), "exposure": rng.choice([150, 2000]) // 1.2**age},
    ),
    # Oscillations
    Problem(
        "population-cycle-years",
        "y ~ lognormal(a + b*year + c*sin(2*pi*year/period + phase), s)",
        lambda year, a, b, c, period, phase, s: LogNormal(a + b * year + c * sin(phase + 2 * pi * year / period), s),
        {"a": (6, 10), "b": (-1e-3, 1e-3), "c": (0.6, 1.8), "period": Seen(3.5, 11), "phase": (-3, 3), "s": (0.2, 0.6)},
        record,
        step=1,
        aliased=lambda year, period: 1 / abs(period) > nyquist(year),
    ),
    Problem(
        "beats",
        "y ~ a1*sin(2*pi*f1*t + p1) + a2*sin(2*pi*f2*t + p2)",
        lambda t, a1, f1, p1, a2, f2, p2: Curve(a1 * sin(p1 + 2 * pi * f1 * t) + a2 * sin(p2 + 2 * pi * f2 * t)),
        {"a1": (1, 3), "f1": Seen(1, 1.5), "p1": (-3, 3), "a2": (0.5, 2), "f2": Seen(1.5, 2.2), "p2": (-3, 3)},
        recording(4, 15, 0.05, (50, 140)),
        aliased=lambda t, f1, f2: max(abs(f1), abs(f2)) > nyquist(t),
    ),
    Problem(
        "detuned-pulse",
        "y ~ binomial(n, c + a*(w/g)^2*sin(pi*g*0.1)^2); g = sqrt(w^2 + (x - x0)^2)",
        lambda x, n, c, a, w, x0: Binomial(n, c + a * (pi * w / 10 * sinc(pi / 10 * sqrt(w**2 + (x - x0) ** 2))) ** 2),
        {"c": (0.01, 0.08), "a": (0.6, 0.9), "w": Seen(3, 16), "x0": Seen(-10, 10)},
        trials(grid(-45, 45, (25, 70)), 50, 100, 200),
    ),
    Problem(
        "step-response",
        "y ~ k*(1 - exp(-z*w*t)*(cos(wd*t) + z/sqrt(1 - z^2)*sin(wd*t))); wd = w*sqrt(1 - z^2)",
        overshoot,
        {"k": Log(0.5, 20), "w": Seen(1.5, 10), "z": Log(0.08, 0.9)},
        recording(2, 8, 0.05, (25, 80)),
        aliased=lambda t, w, z: abs(w) * sqrt(1 - z**2) > 2 * pi * nyquist(t),
        singular=lambda z: merged(abs(z), 1),
    ),
    Problem(
        "etalon-fringes",
        "y ~ a/(1 + f*sin(pi*(t - t0)/period)^2)",
        lambda t, a, f, t0, period: Curve(a / (1 + f * sin(pi / period * (t - t0)) ** 2)),
        {"a": (0.5, 3), "f": Log(1, 40), "t0": Seen(0, 3), "period": Seen(2, 6)},
        recording(8, 25, 0.1, (60, 160)),
        aliased=lambda t, period: 1 / abs(period) > nyquist(t),
    ),
    Problem(
        "double-slit",
        "y ~ poisson(b + a*(sin(u)/u)^2*cos(k*(x - x0))^2); u = (x - x0)/w",
        lambda x, b, a, x0, w, k: Poisson(b + a * (sinc((x - x0) / w) * cos(k * (x - x0))) ** 2),
        {"b": Log(2, 20), "a": Log(50, 1000), "x0": Seen(-0.4, 0.4), "w": (0.4, 1), "k": Seen(3, 8)},
        positions,
        aliased=lambda x, k: abs(k) > pi * nyquist(x),
        singular=lambda x, x0: (abs(x - x0) < 1e-6).any(),
    ),
    # Peaks and spectra
    Problem(
        "elution-peak",
        "y ~ area/tau*exp(s^2/(2*tau^2) - (x - m)/tau)*Phi((x - m)/s - s/tau)",
        elution,
        {"area": Log(10, 1000), "m": Seen(6, 7.2), "s": Log(0.08, 0.3), "tau": Log(0.05, 0.6)},
        grid(4.5, 9.5, (30, 80)),
    ),
    Problem(
        "diffraction-line",
        "y ~ poisson(b + a*(1 + (2^(1/m) - 1)*((x - x0)/w)^2)^-m)",
        line,
        {"b": Log(10, 100), "a": Log(80, 2000), "x0": Seen(38, 38.8), "w": Log(0.06, 0.3), "m": Log(1, 10)},
        grid(37, 40, (35, 100)),
    ),
    Problem(
        "glow-peak",
        "y ~ poisson(b + top*exp(1 + u - (x/tm)^2*exp(u)*(1 - 2*kb*x/e) - 2*kb*tm/e)); "
        "u = e/(kb*x)*(x - tm)/tm; kb = 8.617e-5",
        glow,
        {"b": Log(3, 40), "top": Log(60, 3000), "e": (0.8, 2), "tm": Seen(430, 520)},
        grid(350, 570, (25, 70)),
    ),
    Problem(
        "quadrupole-doublet",
        "y ~ poisson(b*(1 - d/(1 + ((x - m - q/2)/g)^2) - d/(1 + ((x - m + q/2)/g)^2)))",
        lambda x, b, d, m, q, g: Poisson(b - sum(b * d * g**2 / (g**2 + (x - m - s) ** 2) for s in (q / 2, -q / 2))),
        {"b": Log(3e3, 3e4), "d": (0.05, 0.2), "m": Seen(0.1, 1.1), "q": Log(0.15, 2.5), "g": (0.12, 0.3)},
        grid(-3, 4, (50, 128)),
    ),
    Problem(
        "noise-spectrum",
        "y ~ gamma(4, 4/m); m = white + a/x^g + b/(1 + (x/corner)^2)",
        lambda x, white, a, g, b, corner: Gamma(4, 4 / (white + a * x**-g + b * corner**2 / (corner**2 + x**2))),
        {"white": Log(0.3, 2), "a": Log(20, 300), "g": (0.8, 1.6), "b": Log(10, 100), "corner": Log(20, 300)},
        lambda rng: {"x": np.round(np.geomspace(0.5, rng.choice([500, 2000, 10000]), rng.integers(40, 100)), 2)},
        step=1e-3,
    ),
    Problem(
        "absorption-edge",
        "y ~ c + h*(0.5 + atan((x - e0)/w)/pi) + a*exp(-0.5*((x - e1)/s)^2)",
        edge,
        {"c": (0, 0.2), "h": (0.8, 1.2), "e0": (15, 25), "w": (1, 3), "a": (0.3, 1), "e1": Seen(26, 33), "s": (2, 5)},
        grid(-5, 65, (40, 100)),
    ),
    # Physics and engineering
    Problem(
        "band-gap",
        "y ~ e0 - a*x^2/(x + b)",
        lambda x, e0, a, b: Curve(e0 - a * x / (1 + b / x)),
        {"e0": (1.1, 3.5), "a": (3e-4, 9e-4), "b": Log(100, 1000)},
        grid(10, 320, (8, 20)),
    ),
    Problem(
        "equation-of-state",
        "y ~ e0 + b0*x/bp*((v0/x)^bp/(bp - 1) + 1) - b0*v0/(bp - 1)",
        compression,
        {"e0": (-60, -5), "b0": (0.3, 1.5), "bp": (3.5, 5.5), "v0": (37, 44)},
        grid(32, 48, (7, 15)),
        singular=lambda bp: min(abs(bp), abs(bp - 1)) < 1e-3,
    ),
    Problem(
        "tyre-force",
        "y ~ d*sin(c*atan(b*x - e*(b*x - atan(b*x))))",
        tyre,
        {"b": (0.12, 0.35), "c": (1.2, 1.9), "d": (2500, 6000), "e": (-1.5, 0.7)},
        ladder("x", 0, 1, 2, 3, 4, 6, 8, 10, 12, 15, 20, 25, fewest=8, repeats=(2, 3)),
    ),
    Problem(
        "diode",
        "y ~ n*0.02585*log(x/i0 + 1) + r*x",
        lambda x, n, i0, r: Curve(0.02585 * n * log1p(x / i0) + r * x),
        {"n": (1, 2), "i0": Log(1e-12, 1e-7), "r": Log(0.3, 10)},
        dilutions(0.005, 0.2, zero=0.3),
    ),
    Problem(
        "order-parameter",
        "y ~ c + a*max(1 - x/tc, 0)^beta",
        lambda x, c, a, tc, beta: Curve(c + a * np.maximum((tc - x) / tc, 0) ** beta),
        {"c": (0, 30), "a": Log(100, 1000), "tc": Seen(55, 80), "beta": (0.25, 0.8)},
        grid(30, 90, (14, 40)),
        kinks=True,
    ),
    Problem(
        "dielectric-relaxation",
        "y ~ einf + de*(1 + u*cos(a*pi/2))/(1 + 2*u*cos(a*pi/2) + u^2); u = (2*pi*x*tau)^a",
        permittivity,
        {"einf": (2, 6), "de": Log(5, 70), "tau": Log(1e-6, 1e-4), "a": (0.5, 1)},
        dilutions(5e4, 3e6, zero=0),
    ),
]
