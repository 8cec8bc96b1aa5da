"""Every family's log density and log tails, differentiated three times and compiled, against differences in mpmath."""

from functools import partial

import mpmath as mp
import numpy as np
import pytest
from families.catalogue import ENTRIES, build
from families.routes import exact_third, jet, parameters
from families.test_every_family import FAR_TAILS, symbolic
from families.test_response_times import CHOICE, TIME, exact_lba, exact_wiener, lba, wiener
from scipy import stats

from likelier.families import NAMES
from likelier.graph.derivatives import gradient
from likelier.graph.expr import BY_PARAMETER, BY_ROW, ONE, VECTOR, symbol, where
from likelier.graph.walk import substitute
from likelier.kernel.routine import Routine, Workspace
from likelier.kernel.run import is_compiled, run
from likelier.special.gamma import lgamma
from likelier.special.gaussian import Phi
from likelier.special.stable import log, softmax

Y = symbol("y", BY_ROW)
LINES = 3
BY_NAME = {entry.name: entry for entry in ENTRIES}
each_family = pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: entry.name)


def check(root, data, variables, exact, points, tolerance=1e-10, third=exact_third):
    """A point holds the data, then the variables, which move along random lines in proportion to their sizes."""
    distance, direction = symbol("distance", BY_PARAMETER), [symbol(f"way of {x}", BY_PARAMETER) for x in variables]
    moved = substitute([root], {x: x + distance * d for x, d in zip(variables, direction, strict=True)})
    roots = gradient(jet(moved[0], [distance])[2], [distance])
    lanes = np.repeat(np.array(points, float), LINES, axis=0)
    free = lanes[:, len(data) :]
    ways = np.where(free == 0, 1, free) * np.random.default_rng(0).uniform(-1, 1, free.shape)
    given = {distance: 0, **dict(zip((*data, *variables, *direction), (*lanes.T, *ways.T), strict=True))}
    routine = Routine({leaf: i for i, leaf in enumerate(given)}, {len(given): roots[0]})
    assert is_compiled(routine)
    workspace = Workspace(len(given) + 1, len(lanes))
    workspace.values[:-1] = np.broadcast_arrays(*given.values())
    run([routine], workspace)
    still = np.zeros((len(lanes), len(data)))
    expected = np.reshape([*map(partial(third, exact), lanes.tolist(), np.hstack([still, ways]).tolist())], (-1, LINES))
    errors = np.abs(workspace.values[-1].reshape(-1, LINES) - expected).max(axis=1)
    errors /= np.abs(expected).max(axis=1, initial=1)
    assert errors.max() < tolerance, points[errors.argmax()]


def typical_points(entry, levels):
    return [(y, *x) for x in entry.typical for y in entry.scipy(*x).ppf(levels)]


@each_family
def test_the_density_of_one_column(entry):
    family, variables = symbolic(entry)
    points = [*typical_points(entry, [1e-4, 0.3, 0.99]), *((y, *x) for x, y in entry.extreme)]
    check(family.log_density(Y), [Y, *variables[: entry.fixed]], variables[entry.fixed :], entry.exact, points)


def beta_tail(upper, x, a, b):
    return mp.betainc(*((b, a, 0, 1 - x) if upper else (a, b, 0, x)), regularized=True)


def gamma_tail(upper, x, shape):
    return mp.gammainc(shape, *((x, mp.inf) if upper else (0, x)), regularized=True)


def normal_tail(upper, z):
    return mp.ncdf(-z if upper else z)


def weibull_tail(upper, hazard):
    return mp.exp(-hazard) if upper else -mp.expm1(-hazard)


def symmetric(beyond):
    def tail(upper, y, *arguments):
        *shape, loc, scale = arguments
        smaller = beyond(abs(y - loc) / scale, *shape)
        return smaller if upper == (y > loc) else 1 - smaller

    return tail


def summed(name):
    def tail(upper, y, n, *rest):
        counts = range(int(y) + 1, int(n) + 1) if upper else range(int(y) + 1)
        return mp.fsum(mp.exp(BY_NAME[name].exact(count, n, *rest)) for count in counts)

    return tail


def vonmises_tail(upper, y, mean, kappa):
    # The Fourier series, with Bessel's ratios by their backward recurrence.
    ratio = waves = 0
    for k in range(int(60 + 20 * mp.sqrt(kappa)), 0, -1):
        ratio = 1 / (2 * k / kappa + ratio)
        waves = ratio * (waves + (mp.sin(k * (y - mean)) + mp.sin(k * (mp.pi + mean))) / k)
    return 0.5 + (-1 if upper else 1) * (y / 2 + waves) / mp.pi


def exgaussian_tail(upper, y, mu, sigma, tau):
    lagging = tau * mp.exp(BY_NAME["exgaussian"].exact(y, mu, sigma, tau))
    return normal_tail(upper, (y - mu) / sigma) + (lagging if upper else -lagging)


def wald_tail(upper, y, drift, threshold, shift):
    t = y - shift
    returned = mp.exp(2 * drift * threshold) * mp.ncdf(-(drift * t + threshold) / mp.sqrt(t))
    return normal_tail(upper, (drift * t - threshold) / mp.sqrt(t)) + (-returned if upper else returned)


# P(Y > y) if `upper`, and else P(Y <= y)
TAILS = {
    "bernoulli": lambda upper, y, p: p if upper else 1 - p,
    "binomial": lambda upper, y, n, p: beta_tail(not upper, p, y + 1, n - y),
    "betabinomial": summed("betabinomial"),
    "poisson": lambda upper, y, rate: gamma_tail(not upper, rate, y + 1),
    "negbinomial": lambda upper, y, mean, size: beta_tail(upper, size / (size + mean), size, y + 1),
    "normal": lambda upper, y, mean, sd: normal_tail(upper, (y - mean) / sd),
    "student": symmetric(lambda z, df: beta_tail(False, df / (df + z * z), df / 2, 0.5) / 2),
    "cauchy": symmetric(lambda z: mp.acot(z) / mp.pi),
    "laplace": symmetric(lambda z: mp.exp(-z) / 2),
    "uniform": lambda upper, y, lo, hi: (hi - y if upper else y - lo) / (hi - lo),
    "beta": beta_tail,
    "vonmises": vonmises_tail,
    "exgaussian": exgaussian_tail,
    "exponential": lambda upper, y, rate, shift: weibull_tail(upper, rate * (y - shift)),
    "gamma": lambda upper, y, shape, rate, shift: gamma_tail(upper, rate * (y - shift), shape),
    "lognormal": lambda upper, y, mu, sigma, shift: normal_tail(upper, (mp.log(y - shift) - mu) / sigma),
    "weibull": lambda upper, y, shape, scale, shift: weibull_tail(upper, ((y - shift) / scale) ** shape),
    "loglogistic": lambda upper, y, k, scale, s: 1 / (1 + ((y - s) / scale) ** (k if upper else -k)),
    "wald": wald_tail,
}
# The Fourier series cancels far out, and the derivatives by a rate of 1e-200 overflow.
TOO_FAR = ("vonmises", "exponential")


@each_family
def test_both_tails_of_one_column(entry):
    family, variables = symbolic(entry)
    upper, high = symbol("upper", BY_ROW), entry.scipy(*entry.typical[0]).support()[1]
    inside = [point for point in typical_points(entry, [0.02, 0.6]) if point[0] < high]
    points = [(side, *point) for side in (0, 1) for point in inside]
    far = [row for row in FAR_TAILS if row[0] == entry.name and row[0] not in TOO_FAR]
    points += [(int(side == "upper"), y, *x) for _, x, y, side in far]
    root = where(upper > 0, *family.log_tails(Y).swapped())
    data, free = [upper, Y, *variables[: entry.fixed]], variables[entry.fixed :]
    check(root, data, free, lambda *x: mp.log(TAILS[entry.name](*x)), points, 1e-8 if entry.name == "wald" else 1e-10)


def exact_gamma(y, *arguments):
    return BY_NAME["gamma"].exact(y, *arguments, 0)


def gamma_between(low, high, shape, rate):
    return mp.log(mp.gammainc(shape, rate * low, rate * high, regularized=True))


def exact_softmax(level, *values):
    return values[int(level)] - mp.log(mp.fsum(map(mp.exp, values)))


A, B, C = parameters(3)
GAMMA, ENDS = build("gamma", A, B), VECTOR(Y, Y + 1)
# The family, its response, the log density but for a constant, and the points (y, a, b, c).
OTHERS = {
    "censored": (
        build("censored", GAMMA, right=ONE),
        Y,
        lambda y, a, b, c: gamma_between(y, mp.inf, a, b),
        [(0.5, 2.5, 1.5, 0), (300, 2.5, 1.5, 0)],
    ),
    "interval": (
        build("interval", GAMMA, width=2),
        ENDS,
        lambda y, a, b, c: gamma_between(y, y + 1, a, b),
        [(0.5, 2.5, 1.5, 0), (40, 2.5, 1.5, 0), (0.1, 40.5, 1.5, 0)],
    ),
    "truncated": (
        build("truncated", GAMMA, C),
        Y,
        lambda y, a, b, c: exact_gamma(y, a, b) - gamma_between(c, mp.inf, a, b),
        [(2, 2.5, 1.5, 0.5), (41, 2.5, 1.5, 40)],
    ),
    "mixture": (
        build("mixture", C, build("exponential", 1), GAMMA),
        Y,
        lambda y, a, b, c: mp.log(c * mp.exp(-y) + (1 - c) * mp.exp(exact_gamma(y, a, b))),
        [(2, 2.5, 1.5, 0.2), (60, 2.5, 0.5, 0.2)],
    ),
    "zeroinflated": (
        build("zeroinflated", C, build("negbinomial", A, B)),
        Y,
        lambda y, a, b, c: mp.log(c * (y == 0) + (1 - c) * mp.exp(BY_NAME["negbinomial"].exact(y, a, b))),
        [(0, 2.5, 1.5, 0.2), (7, 2.5, 1.5, 0.2), (0, 300, 50, 1e-3)],
    ),
    "race": (
        build("race", build("wald", A, B, C), build("wald", 1, B), GAMMA, width=2, levels=(0, 1, 2)),
        VECTOR(Y, ONE),
        lambda y, a, b, c: (
            BY_NAME["wald"].exact(y, 1, b, 0)
            + (mp.log(wald_tail(True, y, a, b, c)) if y > c else 0)
            + gamma_between(y, mp.inf, a, b)
        ),
        [(0.7, 2.5, 1.5, 0.2), (0.3, 2.5, 1.5, 0.5), (9, 2.5, 1.5, 0.2)],
    ),
    "categorical": (
        build("categorical", VECTOR(*softmax([A, B, C])), levels=(0, 1, 2)),
        Y,
        exact_softmax,
        [(0, 0, 0, 0), (2, 1, -0.5, 2), (1, 30, -800, 29)],
    ),
    "multinomial": (
        build("multinomial", VECTOR(*softmax([A, B, C])), width=3),
        VECTOR(Y, 2 * Y, Y - 1),
        lambda y, *values: sum(n * exact_softmax(i, *values) for i, n in enumerate((y, 2 * y, y - 1))),
        [(1, 0, 0, 0), (5, 1, -0.5, 2)],
    ),
    "custom": (
        build("custom", lgamma(Y + A) + log(Phi(B * C))),
        Y,
        lambda y, a, b, c: mp.loggamma(y + a) + mp.log(mp.ncdf(b * c)),
        [(0, 0.3, 0, 2), (40, 2, -30, 2)],
    ),
}


@pytest.mark.parametrize("name", OTHERS)
def test_wrappers_and_categories(name):
    family, response, exact, points = OTHERS[name]
    check(family.log_density(response), [Y], [A, B, C], exact, points)


def test_a_mixture_far_out_in_one_tail_loses_only_what_cancels():
    """The leading component's log density has a slope of 450 there, whose cube cancels out of the result."""
    family, response, exact, _ = OTHERS["mixture"]
    check(family.log_density(response), [Y], [A, B, C], exact, [(900, 2.5, 0.5, 0.2)], 2.0**-52 * 450**3)


def test_no_family_is_left_out():
    assert {*TAILS, *OTHERS, "wiener", "lba"} == set(NAMES)


def test_wiener():
    points = [
        (time + 0.25, upper, a, v, 0.25, w, sv)
        for time, a in [(1e-5, 2), (0.499, 1), (0.501, 1), (90, 0.4)]
        for upper, v, w, sv in [(0, 1.5, 0.4, 0), (1, -6, 0.97, 1.2)]
    ]
    variables = parameters(5)
    check(wiener(*variables).log_density(VECTOR(TIME, CHOICE)), [TIME, CHOICE], variables, exact_wiener, points)


def full_diffusion(time, upper, a, v, t0, w, sv, sw, st0):
    """At the lower boundary, from the series of images on a fine grid."""
    nodes, weights = np.polynomial.legendre.leggauss(60)
    reach, share = min(st0, time - t0), (nodes + 1) / 2
    t, start = (time - t0 - reach + reach * share**2)[:, None], w + sw * nodes / 2
    series = sum((start + 2 * k) * stats.norm.pdf(start + 2 * k, 0, np.sqrt(t) / a) for k in range(-6, 7)) / t
    exponent = ((a * start * sv) ** 2 - 2 * a * v * start - v**2 * t) / (2 * (1 + sv**2 * t))
    return np.log((share * weights) @ (series * np.exp(exponent) / np.sqrt(1 + sv**2 * t)) @ weights / 2 * reach / st0)


def fitted_third(function, point, direction):
    steps = 0.02 * np.cos(np.linspace(0, np.pi, 13))
    values = [function(*(np.array(point) + step * np.array(direction))) for step in steps]
    return np.polynomial.Chebyshev.fit(steps, values, 12).deriv(3)(0)


def test_wiener_with_ranges_of_start_and_non_decision_time():
    points = [
        (0.95, 0, 1.5, 1.2, 0.25, 0.55, 1, 0.3, 0.2),
        (0.31, 0, 1.5, 1.2, 0.25, 0.55, 1, 0.3, 0.2),
        (0.35, 0, 1, 2, 0.25, 0.3, 0.5, 0.4, 0.3),
        (3, 0, 1.6, -5, 0.25, 0.5, 0, 0.2, 0.5),
    ]
    variables = parameters(7)
    root = wiener(*variables).log_density(VECTOR(TIME, CHOICE))
    check(root, [TIME, CHOICE], variables, full_diffusion, points, 1e-5, fitted_third)


def test_lba():
    points = [
        (0.7, 1, 2.4, 0.7, -1, 1.2, 2.3, 0.1, 0.6),
        (0.16, 2, 2.4, 0.7, 1, 1.2, 2.3, 0.1, 1),
        (300, 1, 2.4, 0.7, 1, 1.2, 2.3, 0.1, 1),
        (0.7, 0, 2.4, 0.7, 1, 1e-7, 2.3, 0.1, 1),
        (0.7, 2, 2.4, 0.7, 1, 0.012, 2.3, 0.1, 1),
        (0.7, 1, 2.4, 0.7, 1, 2, 2, 0.1, 1),
    ]
    variables = parameters(7)
    root = lba(variables[:3], *variables[3:]).log_density(VECTOR(TIME, CHOICE))
    check(root, [TIME, CHOICE], variables, exact_lba, points, third=partial(exact_third, digits=300))
