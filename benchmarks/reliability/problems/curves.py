"""Dose-response, kinetics and growth."""

from ..designs import dilutions, grid, times, trials, years
from ..distributions import Binomial, Curve, LogNormal, NegativeBinomial, Normal, Poisson
from ..maths import Array, Phi, exp, expm1, exprel, log, logistic, maximum, minimum
from ..problem import Log, Problem


def bateman(t: Array, first: Array, second: Array) -> Array:
    """(exp(-first*t) - exp(-second*t))/(second - first), without the cancellation."""
    return t * exp(-minimum(first, second) * t) * exprel(-abs(second - first) * t)


SET = "development"
PROBLEMS = [
    Problem(
        "hill",
        "y ~ bottom + (top - bottom)/(1 + (x/ic50)^h)",
        lambda x, bottom, top, ic50, h: Curve(bottom + (top - bottom) / (1 + (x / ic50) ** h)),
        {"bottom": (0, 20), "top": (80, 110), "ic50": Log(1, 100), "h": (0.6, 2.5)},
        dilutions(10, 1000),
    ),
    Problem(
        "log-dose",
        "y ~ normal(bottom + (top - bottom)/(1 + 10^((logec50 - x)*h)), sd)",
        lambda x, bottom, top, logec50, h, sd: Normal(
            bottom + (top - bottom) * logistic(log(10) * (x - logec50) * h), sd
        ),
        {"bottom": (0, 20), "top": (80, 120), "logec50": (-8.5, -5), "h": (0.5, 2), "sd": (2, 8)},
        grid(-9, -4, (8, 24)),
    ),
    Problem(
        "partial-inhibition",
        "y ~ normal(bottom + (top - bottom)/(1 + exp(h*(log(x) - log(ic50)))), sd)",
        lambda x, bottom, top, ic50, h, sd: Normal(bottom + (top - bottom) * logistic(-h * log(x / ic50)), sd),
        {"bottom": (0, 20), "top": (90, 110), "ic50": Log(10, 60), "h": (0.7, 2), "sd": (1, 5)},
        dilutions(10, 30, zero=0),
    ),
    Problem(
        "emax",
        "y ~ normal(e0 + emax*x/(ed50 + x), sd); ed50 > 0",
        lambda x, e0, emax, ed50, sd: Normal(e0 + emax * x / (ed50 + x), sd),
        {"e0": (0, 10), "emax": (10, 40), "ed50": Log(5, 300), "sd": (1, 5)},
        dilutions(50, 400, zero=1),
    ),
    Problem(
        "five-parameter",
        "y ~ d + (a - d)/(1 + (x/c)^b)^g; c > 0; g > 0",
        lambda x, a, b, c, d, g: Curve(d + (a - d) * (1 + (x / c) ** b) ** -g),
        {"a": (0.02, 0.2), "b": (0.8, 2), "c": Log(20, 300), "d": (2, 3.5), "g": Log(0.4, 2.5)},
        dilutions(300, 5000),
    ),
    Problem(
        "mortality",
        "y ~ binomial(n, c + (1 - c)*Phi(b*log(x/ld50))); c in [0, 1]",
        lambda x, n, c, b, ld50: Binomial(n, c + (1 - c) * Phi(b * log(x / ld50))),
        {"c": (0, 0.15), "b": (0.5, 2), "ld50": Log(1, 30)},
        trials(dilutions(10, 200, zero=0), 5, 10, 20),
    ),
    Problem(
        "infection",
        "y ~ binomial(n, 1 - (1 + x/b)^-a); a > 0; b > 0",
        lambda x, n, a, b: Binomial(n, 1 - (1 + x / b) ** -a),
        {"a": Log(0.15, 3), "b": Log(100, 10000)},
        trials(dilutions(1e4, 1e6), 4, 8, 12),
    ),
    Problem(
        "michaelis-menten",
        "y ~ vmax*x/(km + x)",
        lambda x, vmax, km: Curve(vmax * x / (km + x)),
        {"vmax": Log(1e-3, 1), "km": Log(1, 300)},
        dilutions(5, 200),
    ),
    Problem(
        "inhibition",
        "y ~ vmax*x/(km + x + x^2/ki); km > 0; ki > 0",
        lambda x, vmax, km, ki: Curve(vmax * x / (km + x + x**2 / ki)),
        {"vmax": (20, 200), "km": Log(2, 50), "ki": Log(20, 1000)},
        dilutions(50, 1000),
    ),
    Problem(
        "oral-dose",
        "y ~ 100*ka/(v*(ka - ke))*(exp(-ke*t) - exp(-ka*t))",
        lambda t, ka, ke, v: Curve(100 * ka / v * bateman(t, ke, ka)),
        {"ka": Log(0.25, 1.5), "ke": Log(0.1, 0.4), "v": (10, 50)},
        times(12, 36, rows=(8, 14)),
        singular=lambda ka, ke: abs(ka - ke) < 1e-3 * abs(ke),
    ),
    Problem(
        "oral-dose-lognormal",
        "y ~ lognormal(log(a*(exp(-ke*t) - exp(-ka*t))), s); ka > 0; ke > 0",
        lambda t, a, ka, ke, s: LogNormal(log(a * (ka - ke) * bateman(t, ke, ka)), s),
        {"a": (5, 30), "ka": Log(0.3, 1.5), "ke": Log(0.1, 0.28), "s": (0.08, 0.3)},
        times(10, 24, zero=0, rows=(8, 14)),
    ),
    Problem(
        "two-exponentials",
        "y ~ a*exp(-k1*t) + b*exp(-k2*t); k1 > 0; k2 > 0",
        lambda t, a, k1, b, k2: Curve(a * exp(-k1 * t) + b * exp(-k2 * t)),
        {"a": (20, 80), "k1": Log(0.3, 3), "b": (10, 50), "k2": Log(0.05, 0.4)},
        times(6, 40, rows=(10, 30)),
    ),
    Problem(
        "decay-counts",
        "y ~ poisson(background + a*exp(-t/tau))",
        lambda t, background, a, tau: Poisson(background + a * exp(-t / tau)),
        {"background": Log(0.2, 20), "a": Log(20, 500), "tau": Log(20, 400)},
        times(60, 900, rows=(12, 60)),
    ),
    Problem(
        "stretched",
        "y ~ a*exp(-(t/tau)^b)",
        lambda t, a, tau, b: Curve(a * exp(-((t / tau) ** b))),
        {"a": (0.8, 1.2), "tau": Log(1e-3, 2e-2), "b": (0.4, 1.2)},
        times(3e-3, 5e-2, rows=(10, 40)),
    ),
    Problem(
        "arrhenius",
        "y ~ a*exp(-e/(8.314*x))",
        lambda x, a, e: Curve(a * exp(-e / x / 8.314)),
        {"a": Log(1e7, 1e9), "e": (45e3, 60e3)},
        grid(280, 360, (8, 15)),
    ),
    Problem(
        "chapman-richards",
        "y ~ a*(1 - exp(-b*t))^c",
        lambda t, a, b, c: Curve(a * (-expm1(-b * t)) ** c),
        {"a": (20, 45), "b": Log(0.01, 0.08), "c": (0.6, 3)},
        times(30, 150),
    ),
    Problem(
        "gompertz",
        "y ~ normal(a*exp(-b*exp(-c*t)), sd)",
        lambda t, a, b, c, sd: Normal(a * exp(-b * exp(-c * t)), sd),
        {"a": (500, 3000), "b": (2, 6), "c": Log(0.03, 0.15), "sd": (10, 60)},
        times(20, 120),
    ),
    Problem(
        "bertalanffy",
        "y ~ normal(m, cv*m); m = linf*(1 - exp(-k*(t - t0)))",
        lambda t, linf, k, t0, cv: Normal(mean := -linf * expm1(-k * (t - t0)), cv * mean),
        {"linf": (40, 120), "k": Log(0.05, 0.5), "t0": (-2, -0.2), "cv": (0.04, 0.15)},
        times(4, 20, rows=(20, 80)),
    ),
    Problem(
        "logistic-years",
        "y ~ k/(1 + exp(-r*(year - mid)))",
        lambda year, k, r, mid: Curve(k * logistic(r * (year - mid))),
        {"k": Log(1e5, 1e8), "r": (0.05, 0.3), "mid": (1975, 2015)},
        years,
    ),
    Problem(
        "exponential-years",
        "y ~ a*exp(r*year)",
        lambda year, a, r: Curve(a * exp(r * year)),
        {"a": Log(1e-24, 1e-20), "r": (0.02, 0.035)},
        years,
    ),
    Problem(
        "counts-years",
        "y ~ negbinomial(exp(a + b*year), size)",
        lambda year, a, b, size: NegativeBinomial(exp(a + b * year), size),
        {"a": (-58, -56), "b": (0.0298, 0.0305), "size": Log(2, 100)},
        years,
    ),
    Problem(
        "broken-stick-years",
        "y ~ a + b*max(0, year - change)",
        lambda year, a, b, change: Curve(a + b * maximum(0, year - change)),
        {"a": (10, 15), "b": (0.01, 0.1), "change": (1970, 1995)},
        years,
        kinks=True,
    ),
]
