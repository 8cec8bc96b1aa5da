"""The special functions against mpmath, by NumPy and by the kernel."""

import math
import subprocess
import sys

import mpmath as mp
import numpy as np
import pytest
from families.routes import ROUTES, assert_same_jet, by_kernel, exact_jet, exact_third, jet, parameters

from likelier.graph.derivatives import gradient
from likelier.special.gamma import beta_tails, gamma_tails, lgamma, log_rising_ratio, stirling_error
from likelier.special.gaussian import Phi, excess, log_mills, log_Phi
from likelier.special.logarithmic import log1mexp, log1p_ratio
from likelier.special.stable import log
from likelier.special.trigonometric import atan, cos, log_scaled_i0, sin, tan

X, Y, Z = parameters(3)
each_route = pytest.mark.parametrize("route", ROUTES)


def decades(low, high, count=25):
    return 10 ** np.random.default_rng(0).uniform(low, high, count)


def both_signs(*sizes):
    return np.concatenate([*sizes, *(-np.asarray(part) for part in sizes)])


def exact_log_Phi(z):
    return mp.log(mp.ncdf(z)) if z < 0 else mp.log1p(-mp.ncdf(-z))


def exact_stirling_error(x):
    return mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2


GAUSSIAN = both_signs(decades(-3, 0), np.linspace(1, 37, 25))
ANGLES = both_signs(decades(-9, 1), decades(1, 8))
# Each with the points at which its value and both derivatives must hold to 2e-14, relative to themselves.
FUNCTIONS = {
    "Phi": (Phi, lambda z: mp.ncdf(z), GAUSSIAN[GAUSSIAN < 8]),
    "log_Phi": (log_Phi, exact_log_Phi, [*GAUSSIAN, *-decades(1, 12)]),
    "log_mills": (log_mills, lambda z: exact_log_Phi(-z) - mp.log(mp.npdf(z)), [*GAUSSIAN, *decades(1, 12)]),
    "lgamma": (lgamma, mp.loggamma, [*decades(-12, -0.1), *decades(0.4, 14), 1.1, 1.9, 2.1]),
    "stirling_error": (stirling_error, exact_stirling_error, [*decades(-8, 1), *decades(0, 9)]),
    "log_scaled_i0": (
        log_scaled_i0,
        lambda x: mp.log(mp.besseli(0, x)) - x,
        [*decades(-8, 9), *np.linspace(1, 40, 40)],
    ),
    "log1mexp": (log1mexp, lambda x: mp.log1p(-mp.exp(x)), -decades(-12, 2.8)),
    "sin": (sin, mp.sin, ANGLES),
    "cos": (cos, mp.cos, ANGLES),
    "tan": (tan, mp.tan, ANGLES),
    "atan": (atan, mp.atan, both_signs(decades(-9, 9), decades(-1, 1))),
}


def four_orders(function):
    lower = jet(function(X), [X])
    return [*lower, *gradient(lower[2], [X])]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_third_derivative_has_twelve_digits(name):
    function, exact, points = FUNCTIONS[name]
    points = [x for x in points if name != "log_mills" or x > -15]  # Beyond, the differences lose it beside x²/2.
    expected = [exact_third(exact, [x], [x], digits=140) / x**3 for x in map(float, points)]
    for route in ROUTES:
        np.testing.assert_allclose(
            route(four_orders(function), {X: points})[3], expected, rtol=1e-12, atol=1e-40 * (name == "Phi")
        )


@pytest.mark.parametrize("name", FUNCTIONS)
def test_value_and_derivatives_have_fourteen_digits(name):
    function, exact, points = FUNCTIONS[name]
    expected = np.array([exact_jet(exact, [x], digits=140) for x in points]).T
    for route in ROUTES:
        np.testing.assert_allclose(route(jet(function(X), [X]), {X: points}), expected, rtol=2e-14)


@each_route
@pytest.mark.parametrize(
    ("function", "pairs"),
    [
        (Phi, [(-math.inf, 0), (math.inf, 1), (0, 0.5), (-1e200, 0), (1e200, 1), (-40, 0)]),
        (log_Phi, [(-math.inf, -math.inf), (math.inf, 0), (-1e150, -5e299), (1e200, 0)]),
        (excess, [(math.inf, 0), (-math.inf, math.inf), (1e200, 1e-200)]),
        (lgamma, [(0, math.inf), (1, 0), (2, 0), (-1, math.inf), (-2, math.inf), (math.inf, math.inf)]),
        (lgamma, [(-math.inf, math.inf), (1e308, math.inf), (5e-324, -math.log(5e-324))]),
        (log_scaled_i0, [(0, 0), (math.inf, -math.inf)]),
        (log1mexp, [(0, -math.inf), (-math.inf, 0), (1, math.nan)]),
        (sin, [(0, 0), (math.inf, math.nan), (math.pi, math.sin(math.pi)), (1e14, math.sin(1e14))]),
        (cos, [(0, 1), (-math.inf, math.nan), (math.pi / 2, math.cos(math.pi / 2))]),
        (atan, [(0, 0), (math.inf, math.pi / 2), (-math.inf, -math.pi / 2)]),
    ],
)
def test_special_values_are_right_and_a_blank_stays_blank(route, function, pairs):
    points, expected = zip(*pairs, (math.nan, math.nan), strict=True)
    np.testing.assert_allclose(route([function(X)], {X: points})[0], expected, rtol=1e-15)


def test_compiled_lgamma_keeps_its_relative_accuracy_beside_its_zeros():
    points = [1 - 1e-12, 1 + 1e-12, 2 - 1e-12, 2 + 1e-12]
    with mp.workdps(40):
        expected = [float(mp.loggamma(x)) for x in points]
    np.testing.assert_allclose(by_kernel([lgamma.expand(X)], {X: points})[0], expected, rtol=1e-14)


@each_route
def test_gamma_functions_reflect_below_zero(route):
    points = [-0.3, -1.7, -20.25, -1e-9]
    exact = (mp.loggamma, mp.digamma, lambda x: mp.psi(1, x), lambda x: mp.psi(2, x))
    expected = [[float(f(x).real) for x in points] for f in exact]
    np.testing.assert_allclose(route(four_orders(lgamma), {X: points}), expected, rtol=1e-13)


@pytest.mark.parametrize("values", [np.arange(50_000.0) % 300, np.linspace(0.5, 900, 50_000)])
def test_lgamma_of_a_long_column_agrees_with_the_standard_library(values):
    expected = [math.lgamma(x) if x else math.inf for x in values[:400]]
    np.testing.assert_allclose(lgamma.evaluate(values)[:400], expected, rtol=1e-13, atol=1e-14)


def test_counts_and_probits_are_scored_without_scipy():
    script = (
        "import sys; from likelier.families import family; from likelier.graph.expr import constant as c\n"
        "from likelier.special.gaussian import Phi\n"
        "family('binomial')(c(9), Phi(0.3)).log_density(c(4)); family('poisson')(c(2)).log_density(c(4))\n"
        "assert 'scipy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@each_route
def test_rising_ratio_keeps_its_derivatives_as_the_size_grows(route):
    sizes = np.array([1e-3, 0.7, 20, 99, 101, 1e4, 1e9, 1e15])

    def exact(x):
        return mp.fsum(mp.log1p(j / x) for j in range(7))

    found = route(jet(log_rising_ratio(1 / X, Y), [X]), {X: sizes, Y: 7})
    expected = np.array([exact_jet(exact, [x]) for x in sizes]).T
    np.testing.assert_allclose(found[0], expected[0], rtol=1e-14, atol=1e-14)
    np.testing.assert_allclose(found[1:], expected[1:], rtol=1e-11)


@each_route
def test_log1p_ratio_has_its_taylor_coefficients_at_zero(route):
    np.testing.assert_allclose(route(jet(log1p_ratio(X), [X]), {X: [0]})[:, 0], [1, -1 / 2, 2 / 3])


@each_route
def test_the_log_of_a_difference_of_normal_areas_holds_in_both_tails(route):
    points = [(-1, 0.5), (-60, -59), (45, 45.5), (9, 30), (-8, 8), (0.3, 0.301)]
    found = route(jet(log(Phi(Y) - Phi(X)), [X, Y]), dict(zip((X, Y), np.transpose(points), strict=True)))

    def exact(low, high):
        return mp.log(mp.ncdf(high) - mp.ncdf(low) if low < 0 else mp.ncdf(-low) - mp.ncdf(-high))

    for entries, point in zip(found.T, points, strict=True):
        assert_same_jet(entries, exact_jet(exact, point), point, 1e-12)


def check_tails(tails, variables, exact, points):
    given = dict(zip(variables, np.transpose(points), strict=True))
    for side, tail in enumerate(tails):
        expected = [exact_jet(lambda *x, side=side: mp.log(exact(side, *x)), point, digits=60) for point in points]
        for route in ROUTES:
            for entries, wanted, point in zip(route(jet(tail, variables), given).T, expected, points, strict=True):
                assert_same_jet(entries, wanted, point, 1e-12)


def test_incomplete_gamma_holds_in_both_tails_with_its_shape_derivatives():
    points = [
        (0.5, 0.3),
        (0.05, 1.1),
        (1, 2.5),
        (3, 4),
        (3, 3.9),
        (2.5, 2000),
        (40.5, 1e-9),
        (300.5, 290),
        (300.5, 340),
    ]

    def exact(upper, a, x):
        return mp.gammainc(a, *((x, mp.inf) if upper else (0, x)), regularized=True)

    check_tails(gamma_tails(X, Y), [X, Y], exact, points)


def test_incomplete_beta_holds_in_both_tails_with_its_shape_derivatives():
    points = [
        (0.5, 0.5, 0.3),
        (2, 3, 0.2),
        (2, 3, 0.7),
        (1, 1, 0.5),
        (400, 30.5, 0.01),
        (0.1, 900, 0.8),
        (90, 70, 0.55),
    ]

    def exact(upper, a, b, x):
        return mp.betainc(*((b, a, 0, 1 - x) if upper else (a, b, 0, x)), regularized=True)

    check_tails(beta_tails(X, Y, Z, 1 - Z), [X, Y, Z], exact, points)


def test_incomplete_functions_converge_at_the_mean_of_a_shape_of_a_billion():
    # Ramanujan: P(a, a) = 1/2 + 1 / (3 √(2πa)) + O(a^-1.5).
    found = by_kernel([gamma_tails(X, X).lower, beta_tails(X, X, Y, Y).lower], {X: [1e9], Y: [0.5]})
    np.testing.assert_allclose(np.exp(found[:, 0]), [0.5 + 1 / (3 * math.sqrt(2e9 * math.pi)), 0.5], rtol=1e-11)


@each_route
def test_a_continued_fraction_of_invalid_arguments_is_blank(route):
    found = route([gamma_tails(X, Y).lower], {X: [-1, 2, math.nan, math.inf], Y: [1, -1, 1, 1]})
    assert np.isnan(found).all()
