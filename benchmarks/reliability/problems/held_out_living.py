"""Pharmacology, kinetics, growth, ecology and epidemiology. Written blind: none was fitted beforehand."""

import numpy as np
from numpy.random import Generator

from ..designs import dilutions, grid, times, trials
from ..distributions import Binomial, Curve, Density, LogNormal, NegativeBinomial, Normal, Poisson
from ..maths import (
    Array,
    Phi,
    exp,
    expm1,
    exprel,
    log,
    log1p,
    log_Phi,
    logaddexp,
    logistic,
    maximum,
    minimum,
    sqrt,
    where,
)
from ..problem import Design, Log, Problem, Seen
from .applied import ladder, merged, softplus, spawners
from .curves import bateman

LN10 = np.log(10)
# The assay's lower limit of 50 copies per millilitre, as log10.
LIMIT = 1.7


def crossed(first: Design, second: Design) -> Design:
    """Every setting of one predictor with every setting of another."""

    def design(rng: Generator) -> dict[str, Array]:
        columns = first(rng) | second(rng)
        return {name: mesh.ravel() for name, mesh in zip(columns, np.meshgrid(*columns.values()), strict=True)}

    return design


def counted(name: str, first: int, fewest: int, most: int) -> Design:
    """Consecutive whole numbers."""
    return lambda rng: {name: first + np.arange(rng.integers(fewest, most, endpoint=True))}


def irradiated(rng: Generator) -> dict[str, Array]:
    count = rng.integers(60, 200)
    return {"x": 2 * rng.integers(18, 41, count), "volume": np.round(rng.uniform(0.2, 1, count), 2)}


def titres(rng: Generator) -> dict[str, Array]:
    x = 5 * 2.0 ** np.arange(rng.integers(7, 11))
    return {"x": x, "n": 3 + rng.poisson(rng.choice([20, 60, 200]) * np.exp(-(np.log2(x / 40) ** 2) / 10))}


def catches(rng: Generator) -> dict[str, Array]:
    x = np.arange(rng.integers(18, 26), rng.integers(36, 50))
    return {"x": x, "n": 1 + rng.poisson(rng.choice([15, 50, 150]) * np.exp(-(((x - 31) / 8) ** 2)))}


def follow_up(rng: Generator) -> dict[str, Array]:
    t, vaccinated = (mesh.ravel() for mesh in np.meshgrid(np.arange(rng.integers(6, 19)) + 0.5, [0, 1]))
    return {"t": t, "vaccinated": vaccinated, "exposure": np.round(rng.choice([1e3, 3e3, 1e4]) * 0.96**t)}


def composites(rng: Generator) -> dict[str, Array]:
    """Days of the year with a satellite image, a fifth of which are lost to cloud."""
    t = np.arange(1, 366, rng.choice([8, 16]))
    return {"t": t[rng.random(len(t)) < 0.8]}


def surveys(rng: Generator) -> dict[str, Array]:
    return {"year": np.arange(rng.integers(1985, 1992), rng.integers(2001, 2012))}


def regoes(x: Array, top: Array, bottom: Array, mic: Array, k: Array) -> Curve:
    u = (x / mic) ** k
    return Curve(where(u > 1, top * (1 / u - 1) / (1 / u - top / bottom), top * (1 - u) / (1 - u * top / bottom)))


def clearances(t: Array, cl: Array, v1: Array, q: Array, v2: Array, s: Array) -> LogNormal:
    k10, k12, k21 = cl / v1, q / v1, q / v2
    gap = k10 + k12 - k21
    root = sqrt(gap**2 + 4 * k12 * k21)
    fast = (k10 + k12 + k21 + root) / 2
    weight = where(gap > 0, 2 * k12 * k21 / (root + gap), (root - gap) / 2)
    return LogNormal(log(100 / v1 * (exp(-fast * t) + weight * bateman(t, k10 * k21 / fast, fast))), s)


def steady_state(t: Array, ka: Array, cl: Array, v: Array, cv: Array) -> Normal:
    ke = cl / v
    terms = bateman(t, ka, ke) + exp(-(ka + ke) * t) * bateman(12 - t, ka, ke)
    mean = 250 * ka / v * terms / (expm1(-12 * ka) * expm1(-12 * ke))
    return Normal(mean, cv * mean)


def tofts(t: Array, ktrans: Array, ve: Array, vp: Array) -> Curve:
    terms = [a * (vp * exp(-m * t) + ktrans * bateman(t, m, ktrans / ve)) for a, m in [(3.99, 0.144), (4.78, 0.0111)]]
    return Curve(0.1 * sum(terms))


def viral_load(t: Array, p1: Array, d1: Array, p2: Array, d2: Array, s: Array) -> Density:
    mean = logaddexp(p1 - d1 * t, p2 - d2 * t) / LN10
    return Density(
        lambda y: where(y > LIMIT, Normal(mean, s).logpdf(y), log_Phi((LIMIT - mean) / s)),
        lambda rng, size: maximum(rng.normal(mean, s, size), LIMIT),
    )


def competition(t: Array, i: Array, bmax: Array, k3: Array, k4: Array) -> Curve:
    on, ka, kb = 0.2, 0.25, k3 * i * 1e-9 + k4
    fast = (ka + kb + sqrt((ka - kb) ** 2 + 4 * on * k3 * i * 1e-9)) / 2
    slow = (ka * k4 + 0.05 * k3 * i * 1e-9) / fast
    both = bateman(t, fast, slow)
    return Curve(bmax * on * (both + k4 / fast * (t * exprel(-slow * t) - both)))


def wiseman(x: Array, dh: Array, n: Array, k: Array, q0: Array) -> Curve:
    r = 1 / (n * k * 2e-5)
    return Curve(q0 + dh / 2 * (1 + (1 - x / n - r) / sqrt((x / n + r - 1) ** 2 + 4 * r)))


def schnute(t: Array, l1: Array, l2: Array, a: Array, b: Array, s: Array) -> LogNormal:
    share = (t - 1) * exprel(-a * (t - 1)) / (9 * exprel(-9 * a))
    rest = exp(-a * (t - 1)) * (10 - t) * exprel(-a * (10 - t)) / (9 * exprel(-9 * a))
    z = b * log(l2 / l1)
    return LogNormal(log(l1) + where(abs(z) < 1, log1p(share * expm1(z)), log(rest + share * exp(z))) / b, s)


def geeraerd(t: Array, n0: Array, nres: Array, kmax: Array, sl: Array) -> Curve:
    odds = exp(kmax * (t - sl)) * -expm1(-kmax * t)
    return Curve(log(10**n0 / (1 + odds) + 10**nres / (1 + 1 / odds)) / LN10)


def schoolfield(x: Array, r: Array, e: Array, eh: Array, th: Array) -> Curve:
    cold = 1 / (x + 273.15)
    return Curve(r * exp(e / 8.62e-5 * (1 / 293.15 - cold) - softplus(eh / 8.62e-5 * (1 / (th + 273.15) - cold))))


def farrington(age: Array, n: Array, a: Array, b: Array, c: Array) -> Binomial:
    z = b * age
    ramp = where(z < 1e-4, 0.5 - z / 3 + z**2 / 8, (exprel(-z) - exp(-z)) / z)
    return Binomial(n, -expm1(-a * age**2 * ramp - c * age * (1 - exprel(-z))))


SET = "held-out"
PROBLEMS = [
    # Dose-response and pharmacology
    Problem(
        "herbicide-weibull",  # The first Weibull curve of Ritz and Streibig
        "y ~ c + (d - c)*exp(-(x/e)^b)",
        lambda x, b, c, d, e: Curve(d + (d - c) * expm1(-((x / e) ** b))),
        {"b": (0.7, 2.5), "c": (0, 0.8), "d": (3, 8), "e": Log(10, 300)},
        dilutions(100, 2000, zero=0.8),
    ),
    Problem(
        "low-dose-stimulation",  # Cedergreen, Ritz and Streibig, with alpha at 0.5
        "y ~ c + (d - c + f*exp(-1/sqrt(x)))/(1 + (x/e)^b)",
        lambda x, b, c, d, e, f: Curve(c + (d - c + f * exp(-(x**-0.5))) * logistic(-b * log(x / e))),
        {"b": (1.2, 3.5), "c": (0, 0.2), "d": (0.9, 1.2), "e": Log(5, 60), "f": (0.1, 0.8)},
        dilutions(60, 600, zero=0),
    ),
    Problem(
        "multistage-tumours",  # Armitage and Doll, as in benchmark-dose analysis
        "y ~ binomial(n, g + (1 - g)*(1 - exp(-b1*x - b2*x^2 - b3*x^3))); g in [0, 1]; b1 > 0; b2 > 0; b3 > 0",
        lambda x, n, g, b1, b2, b3: Binomial(n, g - (1 - g) * expm1(-x * (b1 + x * (b2 + x * b3)))),
        {"g": (0.01, 0.15), "b1": Log(2e-4, 5e-3), "b2": Log(5e-7, 3e-5), "b3": Log(1e-9, 5e-8)},
        trials(ladder("x", 0, 10, 25, 50, 100, 200, 400, fewest=6), 20, 50),
    ),
    Problem(
        "benchmark-exponential",  # The fifth model of Slob, for an organ's weight
        "y ~ lognormal(log(a*(c - (c - 1)*exp(-(x/b)^d))), s); b > 0; d > 0",
        lambda x, a, b, c, d, s: LogNormal(log(a * (exp(-((x / b) ** d)) - c * expm1(-((x / b) ** d)))), s),
        {"a": (5, 15), "b": Log(30, 400), "c": (1.3, 2.2), "d": (0.9, 2.5), "s": (0.05, 0.15)},
        ladder("x", 0, 10, 30, 100, 300, 1000, fewest=5, repeats=(4, 10)),
        step=0.01,
    ),
    Problem(
        "independent-drugs",  # Bliss, on a checkerboard
        "y ~ e0/((1 + (x/ca)^ha)*(1 + (i/cb)^hb))",
        lambda x, i, e0, ca, ha, cb, hb: Curve(e0 / (1 + (x / ca) ** ha) / (1 + (i / cb) ** hb)),
        {"e0": (90, 110), "ca": Log(10, 1000), "ha": (0.6, 2.5), "cb": Log(0.3, 20), "hb": (0.6, 2.5)},
        crossed(ladder("x", 0, 3, 10, 30, 100, 300, 1000, fewest=5), ladder("i", 0, 0.1, 0.3, 1, 3, 10, fewest=4)),
    ),
    Problem(
        "antibiotic-net-growth",  # Regoes and others
        "y ~ top - (top - bottom)*(x/mic)^k/((x/mic)^k - bottom/top)",
        regoes,
        {"top": (0.5, 1.2), "bottom": (-8, -2), "mic": Log(0.02, 1), "k": (0.7, 2.5)},
        dilutions(1, 32, zero=0.8),
        singular=lambda top, bottom: abs(top) < 1e-5 * abs(bottom),
    ),
    Problem(
        "tissue-complications",  # Lyman
        "y ~ bernoulli(Phi((x - td)/(m*td))); td = td50*volume^-a",
        lambda x, volume, td50, m, a: Binomial(1, Phi((x * volume**a / td50 - 1) / m)),
        {"td50": (45, 70), "m": (0.1, 0.35), "a": Log(0.08, 0.7)},
        irradiated,
    ),
    # Pharmacokinetics
    Problem(
        "oral-two-compartments",  # By macro-constants, as in Gibaldi and Perrier
        "y ~ lognormal(log(a*exp(-alpha*t) + b*exp(-beta*t) - (a + b)*exp(-ka*t)), s); alpha > 0; beta > 0; ka > 0",
        lambda t, a, b, alpha, beta, ka, s: LogNormal(
            log(a * (ka - alpha) * bateman(t, alpha, ka) + b * (ka - beta) * bateman(t, beta, ka)), s
        ),
        {
            "a": Log(20, 150),
            "b": Log(4, 25),
            "alpha": Log(0.25, 0.9),
            "beta": Log(0.025, 0.12),
            "ka": Log(1, 4),
            "s": (0.05, 0.2),
        },
        ladder("t", 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4, 6, 8, 12, 16, 24, 36, 48, fewest=11),
        step=0.01,
    ),
    Problem(
        "bolus-clearances",  # Two compartments, by clearances and volumes
        "y ~ lognormal(log(100/v1*((a - k21)*exp(-a*t) + (k21 - b)*exp(-b*t))/(a - b)), s); "
        "k10 = cl/v1; k12 = q/v1; k21 = q/v2; total = k10 + k12 + k21; "
        "a = (total + sqrt(total^2 - 4*k10*k21))/2; b = k10*k21/a; cl > 0; v1 > 0; q > 0; v2 > 0",
        clearances,
        {"cl": Log(2, 10), "v1": Log(8, 40), "q": Log(2, 25), "v2": Log(15, 100), "s": (0.05, 0.2)},
        ladder("t", 0.083, 0.25, 0.5, 1, 1.5, 2, 3, 4, 6, 8, 12, 24, fewest=9),
        step=0.001,
    ),
    Problem(
        "steady-state-dosing",  # 250 mg by mouth every 12 hours, with proportional error
        "y ~ normal(m, cv*m); ke = cl/v; "
        "m = 250*ka/(v*(ka - ke))*(exp(-ke*t)/(1 - exp(-12*ke)) - exp(-ka*t)/(1 - exp(-12*ka))); "
        "ka > 0; cl > 0; v > 0",
        steady_state,
        {"ka": Log(0.3, 2.5), "cl": Log(2, 12), "v": Log(25, 80), "cv": (0.05, 0.18)},
        ladder("t", 0, 0.5, 1, 1.5, 2, 3, 4, 6, 8, 12, fewest=8, repeats=(1, 2)),
        step=0.01,
        singular=lambda ka, cl, v: merged(ka, cl / v),
    ),
    Problem(
        "indicator-dilution",  # The gamma variate of Thompson and others
        "y ~ k*u^a*exp(-u/b); u = max(t - t0, 0)",
        lambda t, k, a, b, t0: Curve(k * maximum(t - t0, 0) ** a * exp(-maximum(t - t0, 0) / b)),
        {"k": Log(0.5, 10), "a": (1.8, 4), "b": (1.2, 3.5), "t0": Seen(4, 12)},
        counted("t", 0, 22, 50),
        kinks=True,
    ),
    Problem(
        "contrast-leakage",  # The extended model of Tofts, with the plasma curve of Weinmann
        "y ~ 0.1*(vp*(3.99*e1 + 4.78*e2) + ktrans*(3.99*(e1 - e)/(kep - 0.144) + 4.78*(e2 - e)/(kep - 0.0111))); "
        "kep = ktrans/ve; e = exp(-kep*t); e1 = exp(-0.144*t); e2 = exp(-0.0111*t); "
        "ktrans > 0; ve in [0, 1]; vp in [0, 1]",
        tofts,
        {"ktrans": Log(0.02, 0.6), "ve": (0.1, 0.6), "vp": (0, 0.08)},
        times(4, 12, zero=0, rows=(20, 60)),
        singular=lambda ktrans, ve: merged(ktrans / ve, 0.144) or merged(ktrans / ve, 0.0111),
    ),
    Problem(
        "censored-viral-load",  # The two phases of Wu and Ding
        "y ~ censored(normal(log10(exp(p1 - d1*t) + exp(p2 - d2*t)), s), left=y <= 1.7)",
        viral_load,
        {"p1": (10.5, 13), "d1": (0.3, 0.7), "p2": (6.5, 8.5), "d2": Log(0.02, 0.07), "s": (0.08, 0.25)},
        ladder("t", 0, 2, 4, 7, 10, 14, 21, 28, 42, 56, 84, 112, fewest=9, repeats=(1, 2)),
        step=0.01,
    ),
    # Enzymes and binding
    Problem(
        "two-substrates",  # The sequential mechanism of Cleland
        "y ~ vmax*x*z/(kia*kb + kb*x + ka*z + x*z)",
        lambda x, z, vmax, ka, kb, kia: Curve(vmax / (1 + ka / x + kb / z * (1 + kia / x))),
        {"vmax": Log(1, 300), "ka": Log(10, 200), "kb": Log(0.2, 5), "kia": Log(5, 300)},
        crossed(ladder("x", 10, 20, 50, 100, 200, 500, fewest=4), ladder("z", 0.25, 0.5, 1, 2, 5, fewest=4)),
    ),
    Problem(
        "total-binding",  # One site with nonspecific binding, as in Motulsky and Christopoulos
        "y ~ bmax*x/(kd + x) + ns*x + background",
        lambda x, bmax, kd, ns, background: Curve(background + x * (ns + bmax / (kd + x))),
        {"bmax": Log(800, 8000), "kd": Log(0.3, 10), "ns": Log(5, 100), "background": (20, 100)},
        dilutions(8, 100),
        step=1,
    ),
    Problem(
        "competitive-association",  # Motulsky and Mahan, with a known tracer and the competitor in nanomolar
        "y ~ bmax*0.2/(kf - ks)*(k4*(kf - ks)/(kf*ks) + (k4 - kf)/kf*exp(-kf*t) - (k4 - ks)/ks*exp(-ks*t)); "
        "ka = 0.2 + 0.05; kb = k3*i*1e-9 + k4; root = sqrt((ka - kb)^2 + 4*0.2*k3*i*1e-9); "
        "kf = (ka + kb + root)/2; ks = (ka + kb - root)/2; k3 > 0; k4 > 0",
        competition,
        {"bmax": Log(500, 5000), "k3": Log(3e6, 1e8), "k4": Log(0.01, 0.5)},
        crossed(times(30, 120, rows=(8, 14)), ladder("i", 3, 10, 30, fewest=2)),
        step=1,
        singular=lambda k3, k4: k4 + 1e-8 * k3 < 1e-6,
    ),
    Problem(
        "covalent-inactivation",  # Kitz and Wilson, with loss of activity in the control
        "y ~ a*exp(-(k0 + kinact*i/(ki + i))*t)",
        lambda t, i, a, k0, kinact, ki: Curve(a * exp(-k0 * t - kinact * t * i / (ki + i))),
        {"a": (92, 108), "k0": (0, 0.008), "kinact": Log(0.02, 0.3), "ki": Log(1, 60)},
        crossed(ladder("t", 0, 5, 10, 20, 30, fewest=4), ladder("i", 0, 1, 2.5, 5, 10, 25, 50, fewest=5)),
    ),
    Problem(
        "titration-heats",  # Wiseman and others, against the molar ratio, with 20 micromolar in the cell
        "y ~ q0 + dh*(0.5 + (1 - x/n - r)/(2*sqrt((1 + x/n + r)^2 - 4*x/n))); r = 1/(n*k*2e-5)",
        wiseman,
        {"dh": (-15, -3), "n": (0.7, 1.3), "k": Log(1e5, 3e7), "q0": (-0.4, 0.4)},
        lambda rng: {"x": np.round(np.linspace(0.08, rng.uniform(1.8, 3), rng.integers(15, 30)), 3)},
    ),
    Problem(
        "stepwise-binding",  # Adair, for two sites, in micromolar
        "y ~ top*(k1*x + 2*k1*k2*x^2)/(2*(1 + k1*x + k1*k2*x^2)); k1 > 0; k2 > 0",
        lambda x, top, k1, k2: Curve(top * k1 * x * (0.5 + k2 * x) / (1 + k1 * x * (1 + k2 * x))),
        {"top": (0.8, 1.2), "k1": Log(0.02, 1), "k2": Log(0.02, 1)},
        dilutions(20, 500),
    ),
    Problem(
        "two-transporters",  # The dual isotherm of Epstein
        "y ~ normal(m, cv*m); m = v1*x/(k1 + x) + v2*x/(k2 + x); k1 > 0; k2 > 0",
        lambda x, v1, k1, v2, k2, cv: Normal(m := x * (v1 / (k1 + x) + v2 / (k2 + x)), cv * m),
        {"v1": (4, 15), "k1": Log(0.01, 0.2), "v2": (8, 40), "k2": Log(2, 25), "cv": (0.03, 0.12)},
        ladder("x", 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 25, 50, fewest=9, repeats=(1, 3)),
        step=0.01,
    ),
    # Growth
    Problem(
        "schnute-lengths",  # Schnute, with reference ages of 1 and 10
        "y ~ lognormal(log((l1^b + (l2^b - l1^b)*(1 - exp(-a*(t - 1)))/(1 - exp(-a*9)))^(1/b)), s)",
        schnute,
        {"l1": (10, 20), "l2": (45, 90), "a": (0.08, 0.5), "b": (-0.5, 1.5), "s": (0.05, 0.12)},
        lambda rng: {"t": np.minimum(1 + rng.negative_binomial(3, 0.45, rng.integers(30, 150)), 16)},
        step=0.5,
        singular=lambda a, b: min(abs(a), abs(b)) < 1e-4,
    ),
    Problem(
        "three-phase-growth",  # Buchanan, Whiting and Damert
        "y ~ min(y0 + mu*max(t - lag, 0), ymax)",
        lambda t, y0, mu, lag, ymax: Curve(minimum(y0 + mu * maximum(t - lag, 0), ymax)),
        {"y0": (2.5, 4), "mu": Log(0.15, 0.6), "lag": (2, 10), "ymax": (8, 9.5)},
        times(24, 72, zero=0.9, rows=(9, 20)),
        step=0.01,
        kinks=True,
    ),
    Problem(
        "infant-length",  # Jenss and Bayley, in months
        "y ~ normal(a + b*t - exp(c - d*t), sd)",
        lambda t, a, b, c, d, sd: Normal(a + b * t - exp(c - d * t), sd),
        {"a": (70, 78), "b": (0.5, 0.7), "c": (3, 3.3), "d": Log(0.08, 0.25), "sd": (0.3, 1)},
        ladder("t", 0, 1, 2, 4, 6, 9, 12, 15, 18, 24, 36, 48, 60, 72, fewest=9),
        step=0.1,
    ),
    Problem(
        "lactation",  # Dijkstra and others, on monthly test days
        "y ~ m0*exp(mu/k*(1 - exp(-k*t)) - decline*t)",
        lambda t, m0, mu, k, decline: Curve(m0 * exp(t * (mu * exprel(-k * t) - decline))),
        {"m0": (15, 28), "mu": (0.02, 0.05), "k": (0.04, 0.1), "decline": (0.0015, 0.004)},
        lambda rng: {"t": np.arange(rng.integers(5, 25), 306, rng.choice([14, 30]))},
        step=0.1,
        singular=lambda k: abs(k) < 1e-6,
    ),
    Problem(
        "shoulder-and-tail",  # Microbial inactivation, in Geeraerd, Herremans and Van Impe
        "y ~ log10((10^n0 - 10^nres)*exp(-kmax*t)*exp(kmax*sl)/(1 + (exp(kmax*sl) - 1)*exp(-kmax*t)) + 10^nres)",
        geeraerd,
        {"n0": (6.5, 9), "nres": (1, 3.5), "kmax": Log(0.4, 2), "sl": (0.5, 6)},
        times(15, 45, zero=0.9, rows=(9, 20)),
        step=0.01,
    ),
    Problem(
        "green-season",  # The double logistic of Beck and others
        "y ~ low + (high - low)*(1/(1 + exp(-ms*(t - spring))) + 1/(1 + exp(ma*(t - autumn))) - 1)",
        lambda t, low, high, ms, spring, ma, autumn: Curve(
            low + (high - low) * (logistic(ms * (t - spring)) - logistic(ma * (t - autumn)))
        ),
        {
            "low": (0.1, 0.35),
            "high": (0.6, 0.9),
            "ms": Log(0.05, 0.2),
            "spring": Seen(100, 160),
            "ma": Log(0.03, 0.12),
            "autumn": Seen(250, 310),
        },
        composites,
        step=0.001,
    ),
    # Ecology
    Problem(
        "heat-inactivation",  # Sharpe and Schoolfield, for high temperatures in Celsius
        "y ~ r*exp(e/k*(1/293.15 - 1/(x + 273.15)))/(1 + exp(eh/k*(1/(th + 273.15) - 1/(x + 273.15)))); k = 8.62e-5",
        schoolfield,
        {"r": Log(0.2, 3), "e": (0.4, 1), "eh": (2, 6), "th": (28, 40)},
        ladder("x", 10, 13, 16, 19, 22, 25, 28, 31, 34, 37, 40, 43, 46, fewest=10, repeats=(1, 3)),
    ),
    Problem(
        "hockey-stick-recruits",  # Barrowman and Myers
        "y ~ lognormal(log(a*min(x, knee)), s)",
        lambda x, a, knee, s: LogNormal(log(a * minimum(x, knee)), s),
        {"a": Log(1, 15), "knee": Log(5e4, 3e5), "s": (0.25, 0.7)},
        spawners,
        step=1,
        kinks=True,
    ),
    Problem(
        "skewed-niche",  # The fifth model of Huisman, Olff and Fresco, along the soil's pH
        "y ~ binomial(n, 1/((1 + exp(a + b*x))*(1 + exp(c - d*x))))",
        lambda x, n, a, b, c, d: Binomial(n, logistic(-a - b * x) * logistic(d * x - c)),
        {"a": (-13, -10), "b": (1.5, 2), "c": (12, 16), "d": (2.7, 3.5)},
        trials(grid(3, 8.5, (10, 25)), 10, 20, 40),
    ),
    Problem(
        "trouser-trawl",  # The selectivity of Millar and Walsh, with an estimated split
        "y ~ binomial(n, p*r/(p*r + 1 - p)); r = logistic(2*log(3)*(x - l50)/sr); p in [0, 1]",
        lambda x, n, p, l50, sr: Binomial(n, logistic(log(p) - log1p(-p) - softplus(np.log(9) * (l50 - x) / sr))),
        {"p": (0.42, 0.65), "l50": (26, 35), "sr": (3, 9)},
        catches,
    ),
    # Epidemiology
    Problem(
        "childhood-serology",  # The force of infection of Farrington
        "y ~ binomial(n, 1 - exp(a/b*age*exp(-b*age) + (a/b - c)/b*(exp(-b*age) - 1) - c*age)); a > 0; b > 0; c > 0",
        farrington,
        {"a": Log(0.03, 0.2), "b": (0.18, 0.4), "c": (0, 0.04)},
        trials(ladder("age", *range(1, 16), 17, 20, 23, 27, 32, 37, 44, fewest=15), 20, 50, 150),
        singular=lambda b: b < 1e-4,
    ),
    Problem(
        "subexponential-onset",  # The generalised growth of Viboud, Simonsen and Chowell
        "y ~ negbinomial(r*(c0^(1 - p) + (1 - p)*r*t)^(p/(1 - p)), size); r > 0; c0 > 0; p in [0, 1]",
        lambda t, r, p, c0, size: NegativeBinomial(
            r * exp(p * where(p < 1, log(c0 ** (1 - p) + (1 - p) * r * t) / (1 - p), log(c0) + r * t)), size
        ),
        {"r": Log(0.4, 1.2), "p": (0.45, 0.85), "c0": Log(1, 20), "size": Log(5, 50)},
        counted("t", 0, 15, 40),
        singular=lambda p: merged(p, 1),
    ),
    Problem(
        "plague-deaths",  # The weekly curve of Kermack and McKendrick
        "y ~ poisson(a*(1 - tanh(b*t - phi)^2))",
        lambda t, a, b, phi: Poisson(4 * a * logistic(2 * (b * t - phi)) * logistic(2 * (phi - b * t))),
        {"a": Log(20, 900), "b": (0.13, 0.3), "phi": (2.2, 4)},
        counted("t", 1, 12, 32),
    ),
    Problem(
        "protective-titre",  # The scaled logit of Dunning
        "y ~ binomial(n, exposed/(1 + exp(a + b*log(x)))); exposed in [0, 1]",
        lambda x, n, exposed, a, b: Binomial(n, exposed * logistic(-a - b * log(x))),
        {"exposed": (0.15, 0.7), "a": (-7, -4), "b": (1.2, 2.2)},
        titres,
    ),
    Problem(
        "waning-efficacy",  # Exponential waning, as in Kanaan and Farrington, by months since vaccination
        "y ~ poisson(exposure*rate*(1 - vaccinated*ve*exp(-w*t)))",
        lambda t, vaccinated, exposure, rate, ve, w: Poisson(
            exposure * rate * where(vaccinated, 1 - ve * exp(-w * t), 1)
        ),
        {"rate": Log(0.003, 0.02), "ve": (0.5, 0.95), "w": Log(0.01, 0.2)},
        follow_up,
    ),
    Problem(
        "prevalence-years",  # The double logistic that UNAIDS fitted to antenatal surveys of HIV
        "y ~ binomial(n, logistic(alpha*(year - t0))*(2*a*logistic(-beta*(year - t0)) + b))",
        lambda year, n, alpha, beta, t0, a, b: Binomial(
            n, (b + 2 * a / (1 + exp(beta * (year - t0)))) / (1 + exp(alpha * (t0 - year)))
        ),
        {"alpha": (0.4, 1), "beta": (0.1, 0.4), "t0": (1989, 1996), "a": (0.06, 0.25), "b": (0.02, 0.1)},
        trials(surveys, 300, 1000, 5000),
    ),
]
