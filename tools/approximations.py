"""Derive the rational approximations behind the special functions.

    python tools/approximations.py > src/likelier/special/coefficients.py

Each is a least-squares fit of the relative error at Chebyshev points, of the lowest degree that meets the tolerance.
"""

from collections.abc import Callable
from dataclasses import dataclass

import mpmath as mp

mp.mp.dps = 120
POINTS = 90
TOLERANCE = 1e-16


@dataclass(frozen=True)
class Target:
    name: str
    meaning: str
    function: Callable
    end: float
    # How many degrees the numerator has fewer than the denominator.
    decay: int = 0


def second_excess(z):
    hazard = mp.npdf(z) / mp.ncdf(-z)
    return 1 / (hazard - z) - z


def stirling(x):
    return mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2


def bessel_ratio(x):
    return mp.besseli(1, x) / mp.besseli(0, x)


def bessel_slope(x):
    return 1 - bessel_ratio(x) ** 2 - bessel_ratio(x) / x


TARGETS = [
    Target("SECOND_EXCESS", "k(z), where φ(z) / Φ(-z) = z + 1 / (z + k(z))", second_excess, mp.inf, decay=1),
    Target("LGAMMA", "lgamma(1 + z) / (z (z - 1))", lambda z: mp.loggamma(1 + z) / (z * (z - 1)), 2),
    Target("STIRLING", "x δ(x) in t = 1/x, with δ the error of Stirling's formula", lambda t: stirling(1 / t) / t, 1),
    Target("STIRLING_SLOPE", "x² δ'(x) in t = 1/x", lambda t: (mp.psi(0, 1 / t) + mp.log(t) + t / 2) / t**2, 1),
    Target("STIRLING_BEND", "x³ δ''(x) in t = 1/x", lambda t: (mp.psi(1, 1 / t) - t - t**2 / 2) / t**3, 1),
    Target("ATAN", "atan(x) / x in q = x²", lambda q: mp.atan(mp.sqrt(q)) / mp.sqrt(q), 1),
    Target("BESSEL_NEAR", "log(I0(x)) / q in q = x²", lambda q: mp.log(mp.besseli(0, mp.sqrt(q))) / q, 400),
    Target("BESSEL_RATIO_NEAR", "I1(x) / (x I0(x)) in q = x²", lambda q: bessel_ratio(mp.sqrt(q)) / mp.sqrt(q), 400),
    Target("BESSEL_SLOPE_NEAR", "the slope of I1(x) / I0(x) in q = x²", lambda q: bessel_slope(mp.sqrt(q)), 400),
    Target(
        "BESSEL_FAR",
        "√x exp(-x) I0(x) in t = 1/x",
        lambda t: mp.besseli(0, 1 / t) * mp.exp(-1 / t) / mp.sqrt(t),
        0.05,
    ),
    Target(
        "BESSEL_RATIO_FAR",
        "(1 - I1(x) / I0(x) - t/2) / t² in t = 1/x",
        lambda t: (1 - bessel_ratio(1 / t) - t / 2) / t**2,
        0.05,
    ),
]


def sample(target, count):
    unit = [(1 - mp.cospi((i + mp.mpf(0.5)) / count)) / 2 for i in range(count)]
    points = [4 * s / (1 - s) if target.end == mp.inf else target.end * s for s in unit]
    return [(x, target.function(x)) for x in points]


def polynomial(coefficients, x):
    return mp.fsum(c * x**i for i, c in enumerate(coefficients))


def fit(samples, above, below):
    """Solve P - f Q = 0 by least squares, reweighted by the last Q so that the residual is the relative error."""
    denominator = [mp.binomial(below, i) for i in range(below + 1)]
    for _ in range(5):
        rows, right = [], []
        for x, f in samples:
            weight = 1 / (f * polynomial(denominator, x))
            rows.append([weight * x**i for i in range(above + 1)] + [-weight * f * x**i for i in range(1, below + 1)])
            right.append(weight * f)
        design = mp.matrix(rows)
        solution = list(mp.lu_solve(design.T * design, design.T * mp.matrix(right)))
        numerator, denominator = solution[: above + 1], [1, *solution[above + 1 :]]
    return numerator, denominator


def approximate(target):
    samples, checks = sample(target, POINTS), sample(target, 4 * POINTS)
    for degree in range(4, 20):
        numerator, denominator = fit(samples, degree - target.decay, degree)
        if all(abs(polynomial(numerator, x) / polynomial(denominator, x) / f - 1) < TOLERANCE for x, f in checks):
            return numerator, denominator
    raise ArithmeticError(f"No rational function of low degree fits {target.name}.")


def main():
    print('"""Numerators and denominators, lowest power first. Written by tools/approximations.py."""\n\n# fmt: off')
    for target in TARGETS:
        print(f"# {target.meaning}, from 0 to {target.end}\n{target.name} = (")
        for coefficients in approximate(target):
            words = [repr(float(c)) for c in coefficients]
            lines = [", ".join(words[i : i + 4]) for i in range(0, len(words), 4)]
            print("    (" + ",\n     ".join(lines) + "),")
        print(")")


if __name__ == "__main__":
    main()
