"""Dose-response, kinetics, growth, oscillations and peaks."""

import numpy as np
from numpy.random import Generator

from ..designs import dilutions, grid, nyquist, recording, times, trials
from ..distributions import Binomial, Curve, LogNormal, Normal, Poisson
from ..maths import (
    Array,
    cos,
    exp,
    expm1,
    exprel,
    log,
    log1mexp,
    log1p,
    logaddexp,
    logistic,
    maximum,
    minimum,
    pi,
    sin,
    sqrt,
    where,
)
from ..problem import Log, Problem, Seen
from .applied import ladder, merged, record, softplus
from .signals import bell

LN10 = np.log(10)


def flasks(rng: Generator) -> dict[str, Array]:
    """More cells are plated at higher doses."""
    x = ladder("x", 0, 1, 2, 3, 4, 6, 8, 10, fewest=5, repeats=(2, 3))(rng)["x"]
    return {"x": x, "cells": 100 * 2 ** (x // 2)}


def antagonist_plate(rng: Generator) -> dict[str, Array]:
    x, i = np.meshgrid(
        np.arange(-9, rng.choice([-5.9, -4.9]), rng.choice([0.5, 1])), [0, 1e-8, 1e-7, 1e-6][: rng.integers(3, 5)]
    )
    return {"x": x.ravel(), "i": i.ravel()}


def injections(rng: Generator) -> dict[str, Array]:
    """Two or three molar concentrations, each washed out after 120 seconds."""
    t, c = np.meshgrid(
        np.arange(0, rng.choice([200, 300]), 20), rng.choice([1e-8, 1e-7]) * 3.0 ** np.arange(rng.integers(2, 4))
    )
    return {"t": t.ravel(), "c": c.ravel()}


def positions(rng: Generator) -> dict[str, Array]:
    half = rng.integers(10, 25)
    return {"x": np.arange(-half, half + 1) * rng.choice([0.1, 0.125])}


def reactor_bins(rng: Generator) -> dict[str, Array]:
    """Distance over energy, with the count expected if nothing oscillates."""
    x = np.arange(16000, rng.integers(60000, 110000), rng.choice([2000, 4000]))
    return {"x": x, "flux": np.round(rng.choice([40, 150, 600]) * bell(np.log(x), np.log(45000), 0.5), 1)}


def nights(rng: Generator) -> dict[str, Array]:
    """Modified Julian dates."""
    return {
        "t": np.round(59000 + np.sort(rng.uniform(rng.uniform(0, 30), rng.uniform(65, 150), rng.integers(18, 60))), 2)
    }


def directions(rng: Generator) -> dict[str, Array]:
    return {"x": np.repeat(np.arange(0, 360, rng.choice([22.5, 30, 45])), rng.integers(2, 6))}


def sensorgram(t: Array, c: Array, rmax: Array, kon: Array, koff: Array) -> Curve:
    on = minimum(t, 120)
    return Curve(rmax * kon * c * on * exprel(-(kon * c + koff) * on) * exp(-koff * (t - on)))


def viral_load(t: Array, v0: Array, c: Array, d: Array, s: Array) -> Normal:
    """Factors out the slower exponential, and takes a series where the rates merge."""
    z, slower = (c - d) * t, minimum(c, d)
    fall = exp((slower - c) * t)
    series = fall * (1 / 2 + z * (1 / 6 + z * (1 / 24 + z * (1 / 120 + z / 720))))
    late = where(abs(z) < 0.01, (c * t) ** 2 * series, (c / (c - d)) ** 2 * (exp((slower - d) * t) - fall * (1 + z)))
    return Normal((log(v0 * (fall * (1 + c * t) + late)) - slower * t) / LN10, s)


def baranyi(t: Array, y0: Array, ymax: Array, mu: Array, lag: Array) -> Curve:
    z = mu * (t - lag) + log1mexp(mu * t)
    rising = -logaddexp(-LN10 * y0 - softplus(z), -LN10 * ymax - softplus(-z))
    g = exp(-mu * lag + log1mexp(-mu * t))
    falling = LN10 * y0 + log((1 - g) / (1 - g * exp(LN10 * (y0 - ymax))))
    return Curve(where(mu > 0, rising, falling) / LN10)


def somers(t: Array, linf: Array, k: Array, t0: Array, c: Array, ts: Array) -> Curve:
    seasons = c / pi * cos(pi * (t + t0 - 2 * ts)) * sin(pi * (t - t0))
    return Curve(-linf * expm1(-k * (t - t0 + seasons)))


def orbit(t: Array, v0: Array, k: Array, period: Array, tp: Array, e: Array, w: Array) -> Curve:
    anomaly = 2 * pi * (t - tp) / period
    return Curve(v0 + k * (cos(anomaly + w) + e * cos(2 * anomaly + w)))


def fraser_suzuki(x: Array, h: Array, x0: Array, w: Array, s: Array) -> Curve:
    z = 2 * s * (x - x0) / w
    return Curve(where(z > -1, h * exp(-np.log(2) * (log1p(z) / s) ** 2), 0))


def lensing(t: Array, source: Array, blend: Array, t0: Array, te: Array, u0: Array) -> Curve:
    square = u0**2 + ((t - t0) / te) ** 2
    root = sqrt(square * (square + 4))
    return Curve((source + blend) + 4 * source / (root * (square + 2 + root)))


def greybody(x: Array, a: Array, beta: Array, temp: Array, s: Array) -> LogNormal:
    z = 14388 / (x * temp)
    return LogNormal(log(a / (z * exprel(-abs(z)))) - maximum(z, 0) + (3 + beta) * log(250 / x), s)


def tuning(x: Array, b: Array, a1: Array, a2: Array, k: Array, pref: Array) -> Poisson:
    half = (x - pref) * pi / 360
    return Poisson(b + a1 * exp(-2 * k * sin(half) ** 2) + a2 * exp(-2 * k * cos(half) ** 2))


SET = "development"
PROBLEMS = [
    # Dose-response
    Problem(
        "two-site-competition",  # Motulsky and Christopoulos
        "y ~ bottom + (top - bottom)*(f/(1 + 10^(x - high)) + (1 - f)/(1 + 10^(x - low))); f in [0, 1]",
        lambda x, bottom, top, f, high, low: Curve(
            bottom + (top - bottom) * (f * logistic(LN10 * (high - x)) + (1 - f) * logistic(LN10 * (low - x)))
        ),
        {"bottom": (100, 400), "top": (2000, 5000), "f": (0.2, 0.8), "high": (-9.5, -7.5), "low": (-7.5, -5)},
        grid(-11, -4, (12, 26)),
    ),
    Problem(
        "multi-target",  # Colonies that survive radiation, after Elkind and Sutton
        "y ~ poisson(cells*pe*(1 - (1 - exp(-x/d0))^m))",
        lambda x, cells, pe, d0, m: Poisson(-cells * pe * expm1(m * log1mexp(x / d0))),
        {"pe": (0.2, 0.8), "d0": (0.9, 2.5), "m": Log(1.2, 10)},
        flasks,
    ),
    Problem(
        "schild-shift",  # Lew and Angus, in molar units
        "y ~ top/(1 + 10^((logec50 + log10(1 + (i/kb)^s) - x)*h))",
        lambda x, i, top, logec50, kb, s, h: Curve(
            top * logistic(h * (LN10 * (x - logec50) - softplus(s * log(i / kb))))
        ),
        {"top": (80, 120), "logec50": (-8.2, -6.8), "kb": Log(3e-9, 2e-7), "s": (0.8, 1.2), "h": (0.7, 1.6)},
        antagonist_plate,
    ),
    Problem(
        "ames-assay",  # Breslow
        "y ~ poisson(exp(a + b*log(x + x0) - g*x)); x0 > 0",
        lambda x, a, b, x0, g: Poisson(exp(a + b * log(x0 + x) - g * x)),
        {"a": (1.8, 3), "b": (0.25, 0.7), "x0": Log(3, 40), "g": Log(3e-4, 2e-3)},
        ladder("x", 0, 10, 33, 100, 333, 1000, 3333, fewest=6, repeats=(2, 4)),
    ),
    Problem(
        "no-effect-concentration",  # Fox
        "y ~ binomial(n, a*exp(-b*max(x - nec, 0)))",
        lambda x, n, a, b, nec: Binomial(n, a * exp(b * minimum(nec - x, 0))),
        {"a": (0.8, 0.99), "b": Log(0.02, 0.3), "nec": Log(1, 20)},
        trials(dilutions(30, 200, zero=0.8), 10, 20),
        kinks=True,
    ),
    # Kinetics
    Problem(
        "chevron",  # Folding and unfolding against denaturant, after Jackson and Fersht
        "y ~ log(kf*exp(-mf*x) + ku*exp(mu*x))",
        lambda x, kf, mf, ku, mu: Curve(log(kf * exp(-mf * x) + ku * exp(mu * x))),
        {"kf": Log(20, 2000), "mf": (1, 2.2), "ku": Log(1e-4, 0.1), "mu": (0.4, 1.3)},
        grid(0, 8, (12, 30)),
    ),
    Problem(
        "sensorgram",  # One-to-one binding in surface plasmon resonance, after Karlsson and others
        "y ~ rmax*kon*c/kobs*(1 - exp(-kobs*min(t, 120)))*exp(-koff*max(t - 120, 0)); kobs = kon*c + koff",
        sensorgram,
        {"rmax": (30, 200), "kon": Log(2e4, 1e6), "koff": Log(3e-4, 3e-2)},
        injections,
        singular=lambda c, kon, koff: merged(-kon * c, koff).any(),
    ),
    Problem(
        "autocatalysis",  # Watzky and Finke
        "y ~ a*(1 - (k1 + k2)/(k2 + k1*exp((k1 + k2)*t)))",
        lambda t, a, k1, k2: Curve(a / (1 + 1 / (k1 * t * exprel((k1 + k2) * t)))),
        {"a": Log(50, 5000), "k1": Log(1e-4, 3e-2), "k2": Log(0.12, 0.8)},
        times(15, 80, rows=(12, 40)),
        singular=lambda k1, k2: merged(-k1, k2),
    ),
    Problem(
        "ph-profile",  # Michaelis and Davidsohn
        "y ~ vmax/(1 + 10^(pk1 - x) + 10^(x - pk2))",
        lambda x, vmax, pk1, pk2: Curve(vmax * exp(-softplus(logaddexp(LN10 * (pk1 - x), LN10 * (x - pk2))))),
        {"vmax": Log(1, 500), "pk1": (4.5, 7), "pk2": (6.8, 9.5)},
        grid(4, 10, (8, 16)),
    ),
    Problem(
        "viral-clearance",  # Perelson and others
        "y ~ normal(log10(v0*exp(-c*t) + c*v0/(c - d)*(c/(c - d)*(exp(-d*t) - exp(-c*t)) - d*t*exp(-c*t))), s)",
        viral_load,
        {"v0": Log(2e4, 6e5), "c": Log(1, 5), "d": (0.3, 0.8), "s": (0.03, 0.15)},
        ladder("t", 0, 0.08, 0.17, 0.25, 0.5, 0.75, 1, 1.25, 1.5, 1.75, 2, 3, 4, 5, 6, 7, fewest=13),
        singular=lambda c, d: merged(c, d),
    ),
    # Growth
    Problem(
        "bacterial-lag",  # Baranyi and Roberts, as nlsMicrobio writes it
        "y ~ ymax + log10((exp(mu*lag) + exp(mu*t) - 1)/(exp(mu*t) - 1 + exp(mu*lag)*10^(ymax - y0)))",
        baranyi,
        {"y0": (2, 4), "ymax": (8, 9.5), "mu": Log(0.3, 1.2), "lag": (0.5, 8)},
        times(16, 60, zero=0.8, rows=(10, 20)),
    ),
    Problem(
        "adolescent-height",  # Preece and Baines, model 1
        "y ~ normal(h1 - 2*(h1 - hs)/(exp(s0*(x - spurt)) + exp(s1*(x - spurt))), sd)",
        lambda x, h1, hs, s0, s1, spurt, sd: Normal(
            h1 - 2 * (h1 - hs) * exp(-logaddexp(s0 * (x - spurt), s1 * (x - spurt))), sd
        ),
        {"h1": (172, 178), "hs": (160, 165), "s0": (0.09, 0.13), "s1": (0.9, 1.5), "spurt": (12, 15), "sd": (0.3, 1)},
        grid(2, 20, (14, 32)),
        step=0.1,
    ),
    Problem(
        "seasonal-growth",  # Somers
        "y ~ linf*(1 - exp(-k*(t - t0) - c*k/(2*pi)*(sin(2*pi*(t - ts)) - sin(2*pi*(t0 - ts)))))",
        somers,
        {"linf": (15, 60), "k": Log(0.2, 1), "t0": (-0.5, 0), "c": (0.3, 1), "ts": (0, 1)},
        times(2, 5, zero=0, rows=(20, 50)),
    ),
    Problem(
        "bi-logistic-years",  # Meyer
        "y ~ k1/(1 + exp(-log(81)/d1*(year - m1))) + k2/(1 + exp(-log(81)/d2*(year - m2)))",
        lambda year, k1, d1, m1, k2, d2, m2: Curve(
            k1 * logistic(log(81) * (year - m1) / d1) + k2 * logistic(log(81) * (year - m2) / d2)
        ),
        {"k1": (300, 1000), "d1": (12, 35), "m1": (1965, 1990), "k2": (300, 1500), "d2": (10, 30), "m2": (2000, 2018)},
        record,
    ),
    Problem(
        "square-root-growth",  # Ratkowsky and others, in kelvin
        "y ~ b*(x - tmin)*(1 - exp(c*(x - tmax)))",
        lambda x, b, tmin, c, tmax: Curve(b * (tmin - x) * expm1(c * (x - tmax))),
        {"b": (0.02, 0.05), "tmin": (268, 280), "c": Log(0.08, 0.5), "tmax": (320, 324)},
        grid(282, 322, (10, 22)),
    ),
    # Oscillations
    Problem(
        "radial-velocity",  # An orbit to first order in its eccentricity, as in Lucy
        "y ~ v0 + k*(cos(m + w) + e*cos(2*m + w)); m = 2*pi*(t - tp)/period; e in [0, 1]; period > 0",
        orbit,
        {"v0": (-30, 30), "k": Log(10, 200), "period": Seen(3, 30), "tp": (0, 3), "e": (0.02, 0.3), "w": (-3, 3)},
        recording(60, 300, 1, (25, 70)),
        aliased=lambda t, period: 1 / period > nyquist(t),
    ),
    Problem(
        "neutrino-survival",  # Two flavours, as in KamLAND, in eV² and km/GeV
        "y ~ poisson(norm*flux*(1 - mixing*sin(1.267*dm2*x)^2)); mixing in [0, 1]",
        lambda x, flux, norm, mixing, dm2: Poisson(norm * flux * (1 - mixing / 2 * (1 - cos(2.534 * dm2 * x)))),
        {"norm": (0.9, 1.1), "mixing": (0.5, 0.95), "dm2": Seen(4e-5, 1.5e-4)},
        reactor_bins,
        aliased=lambda x, dm2: 1.267 * abs(dm2) > pi * nyquist(x),
    ),
    Problem(
        "muon-precession",  # The five-parameter fit of Bennett and others, in microseconds
        "y ~ poisson(n0*exp(-t/tau)*(1 + a*cos(w*t + phase)))",
        lambda t, n0, tau, a, w, phase: Poisson(n0 * exp(-t / tau) * (1 + a * cos(w * t + phase))),
        {"n0": Log(50, 5000), "tau": (55, 70), "a": (0.15, 0.45), "w": Seen(1.2, 1.7), "phase": (-3, 3)},
        recording(30, 120, 0.5),
        aliased=lambda t, w: abs(w) > 2 * pi * nyquist(t),
    ),
    Problem(
        "linear-chirp",  # Djurić and Kay
        "y ~ a*cos(2*pi*(f*t + k*t^2/2) + phase)",
        lambda t, a, f, k, phase: Curve(a * cos(phase + pi * t * (2 * f + k * t))),
        {"a": (0.5, 3), "f": Seen(0.5, 3), "k": Seen(0.05, 0.5), "phase": (-3, 3)},
        recording(2, 6, 0.04, (40, 120)),
        # A twin has k larger by 1/step², and f by half the sampling rate.
        aliased=lambda t, f, k: abs(f) > nyquist(t) or abs(k) > 2 * nyquist(t) ** 2,
    ),
    Problem(
        "gabor-field",  # Marčelja
        "y ~ c + a*exp(-(x - x0)^2/(2*s^2))*cos(2*pi*f*(x - x0) + phase)",
        lambda x, c, a, x0, s, f, phase: Curve(c + a * bell(x, x0, s) * cos(2 * pi * f * (x - x0) + phase)),
        {"c": (0, 20), "a": (10, 60), "x0": Seen(-0.6, 0.6), "s": (0.3, 0.9), "f": Seen(0.3, 1.3), "phase": (-3, 3)},
        positions,
        aliased=lambda x, f: abs(f) > nyquist(x),
    ),
    # Peaks
    Problem(
        "tailing-peak",  # Fraser and Suzuki
        "y ~ where(z > 0, h*exp(-log(2)*(log(z)/s)^2), 0); z = 1 + 2*s*(x - x0)/w",
        fraser_suzuki,
        {"h": Log(20, 900), "x0": Seen(11.5, 13), "w": Log(0.3, 1.5), "s": (0.03, 0.7)},
        grid(10, 15, (25, 80)),
        singular=lambda s: abs(s) < 1e-4,
    ),
    Problem(
        "supernova",  # Bazin and others
        "y ~ c + a*exp(-(t - t0)/fall)/(1 + exp(-(t - t0)/rise))",
        lambda t, c, a, t0, fall, rise: Curve(
            c + a * exp(-logaddexp((t - t0) / fall, (t - t0) * (1 / fall - 1 / rise)))
        ),
        {"c": (-5, 5), "a": Log(100, 2000), "t0": Seen(59025, 59055), "fall": (12, 50), "rise": (1.5, 6)},
        nights,
    ),
    Problem(
        "microlensing",  # Paczyński
        "y ~ source*(u^2 + 2)/(u*sqrt(u^2 + 4)) + blend; u = sqrt(u0^2 + ((t - t0)/te)^2)",
        lensing,
        {"source": Log(100, 1000), "blend": (0, 300), "t0": Seen(59035, 59070), "te": Log(8, 40), "u0": Log(0.1, 1)},
        nights,
    ),
    Problem(
        "dust-spectrum",  # The modified black body of Hildebrand, in microns
        "y ~ lognormal(log(a*(250/x)^(3 + beta)/(exp(14388/(x*temp)) - 1)), s)",
        greybody,
        {"a": Log(10, 1000), "beta": (1.2, 2.2), "temp": (14, 45), "s": (0.05, 0.2)},
        ladder("x", 1200, 850, 500, 450, 350, 250, 160, 100, 70, fewest=7, repeats=(1, 2)),
        step=1e-5,
    ),
    Problem(
        "direction-tuning",  # Two opposite von Mises peaks, after Swindale and others, in degrees
        "y ~ poisson(b + a1*exp(k*(cos(d) - 1)) + a2*exp(k*(cos(d - pi) - 1))); d = (x - pref)*pi/180",
        tuning,
        {"b": Log(0.5, 8), "a1": Log(8, 50), "a2": Log(1, 15), "k": Log(1.5, 12), "pref": Seen(0, 360)},
        directions,
    ),
]
