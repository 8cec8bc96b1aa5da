"""Oscillations and peaks."""

from ..designs import grid, nyquist, recording
from ..distributions import Curve, Normal, Poisson
from ..maths import Array, cos, exp, pi, sin, sqrt
from ..problem import Log, Problem, Seen


def bell(x: Array, centre: Array, width: Array) -> Array:
    return exp(-0.5 * ((x - centre) / width) ** 2)


SET = "development"
PROBLEMS = [
    Problem(
        "sine",
        "y ~ c + a*sin(2*pi*f*t + phase)",
        lambda t, c, a, f, phase: Curve(c + a * sin(2 * pi * f * t + phase)),
        {"c": (-1, 3), "a": (0.5, 3), "f": Seen(0.5, 8), "phase": (-3, 3)},
        recording(2, 20, 0.01),
        aliased=lambda t, f: abs(f) > nyquist(t),
    ),
    Problem(
        "light-curve",
        "y ~ normal(m + a*sin(2*pi*f*t) + b*cos(2*pi*f*t), sd); f > 0",
        lambda t, m, a, b, f, sd: Normal(m + a * sin(2 * pi * f * t) + b * cos(2 * pi * f * t), sd),
        {"m": (10, 16), "a": (0.2, 0.5), "b": (-0.4, 0.4), "f": Seen(0.3, 4), "sd": (0.02, 0.12)},
        recording(30, 120, 0.01, (60, 200)),
        aliased=lambda t, f: f > nyquist(t),
    ),
    Problem(
        "damped",
        "y ~ normal(a*exp(-t/tau)*cos(w*t + phase), sd)",
        lambda t, a, tau, w, phase, sd: Normal(a * exp(-t / tau) * cos(w * t + phase), sd),
        {"a": (2, 6), "tau": Log(2, 30), "w": Seen(1, 12), "phase": (-1, 1), "sd": (0.1, 0.5)},
        recording(5, 20, 0.05),
        aliased=lambda t, w: abs(w) > 2 * pi * nyquist(t),
    ),
    Problem(
        "cosinor",
        "y ~ mesor + a*cos(2*pi*(t - peak)/period); period > 0",
        lambda t, mesor, a, peak, period: Curve(mesor + a * cos(2 * pi * (t - peak) / period)),
        {"mesor": (36, 38), "a": (0.3, 1), "peak": Seen(0, 24), "period": Seen(21, 27)},
        recording(48, 240, 1, (20, 80)),
        aliased=lambda t, period: 1 / period > nyquist(t),
    ),
    Problem(
        "seasonal-counts",
        "y ~ poisson(exp(c + a*sin(w*t) + b*cos(w*t)))",
        lambda t, c, a, b, w: Poisson(exp(c + a * sin(w * t) + b * cos(w * t))),
        {"c": (2, 4), "a": (0.3, 1), "b": (-1, 1), "w": Seen(0.1, 1.2)},
        recording(60, 200, 1, (36, 120)),
        aliased=lambda t, w: abs(w) > 2 * pi * nyquist(t),
    ),
    Problem(
        "gaussian-peak",
        "y ~ c + a*exp(-0.5*((x - m)/s)^2)",
        lambda x, c, a, m, s: Curve(c + a * bell(x, m, s)),
        {"c": (0, 0.3), "a": (0.2, 2), "m": Seen(440, 660), "s": Log(8, 90)},
        grid(400, 700, (20, 100)),
    ),
    Problem(
        "lorentzian",
        "y ~ b0 + b1*x + a/(1 + ((x - m)/g)^2)",
        lambda x, b0, b1, a, m, g: Curve(b0 + b1 * x + a / (1 + ((x - m) / g) ** 2)),
        {"b0": (50, 200), "b1": (-0.1, 0.1), "a": (100, 900), "m": Seen(1560, 1640), "g": Log(3, 40)},
        grid(1500, 1700, (40, 120)),
    ),
    Problem(
        "two-peaks",
        "y ~ a1*exp(-0.5*((x - m1)/s1)^2) + a2*exp(-0.5*((x - m2)/s2)^2)",
        lambda x, a1, m1, s1, a2, m2, s2: Curve(a1 * bell(x, m1, s1) + a2 * bell(x, m2, s2)),
        {"a1": (5, 10), "m1": Seen(4, 5), "s1": (0.3, 0.8), "a2": (3, 8), "m2": Seen(5.2, 7), "s2": (0.3, 1)},
        grid(1, 10, (40, 100)),
    ),
    Problem(
        "spectral-line",
        "y ~ poisson(b*exp(-k*x) + a*exp(-0.5*((x - m)/s)^2)); a > 0; s > 0",
        lambda x, b, k, a, m, s: Poisson(b * exp(-k * x) + a * bell(x, m, s)),
        {"b": (20, 200), "k": (0.01, 0.05), "a": (25, 90), "m": Seen(30, 70), "s": (2, 6)},
        grid(0, 100, (40, 100)),
    ),
    Problem(
        "resonance",
        "y ~ a/sqrt((f0^2 - x^2)^2 + (g*x)^2)",
        lambda x, a, f0, g: Curve(a / sqrt((f0**2 - x**2) ** 2 + (g * x) ** 2)),
        {"a": Log(1e4, 1e5), "f0": Seen(150, 450), "g": Log(10, 150)},
        grid(50, 500, (15, 60)),
    ),
]
