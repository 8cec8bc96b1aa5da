"""What every family of one column must do."""

import math

import mpmath as mp
import numpy as np
import pytest
from families.catalogue import ENTRIES, build
from families.routes import ROUTES, assert_same_jet, by_numpy, exact_jet, jet, parameters
from scipy import special, stats

from likelier.families import NAMES
from likelier.graph.expr import BY_ROW, all_of, symbol

Y = symbol("y", BY_ROW)
each_family = pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: entry.name)
LEVELS = np.array([1e-4, 0.02, 0.3, 0.5, 0.77, 0.99, 1 - 1e-4])


def symbolic(entry):
    variables = parameters(len(entry.typical[0]))
    return entry.of(variables), variables


def typical_points(entry):
    return [(arguments, y) for arguments in entry.typical for y in entry.scipy(*arguments).ppf(LEVELS)]


def given(variables, points):
    return {Y: [y for _, y in points], **dict(zip(variables, np.transpose([x for x, _ in points]), strict=True))}


def test_the_suite_leaves_out_no_family_of_one_column():
    elsewhere = {
        "categorical",
        "multinomial",
        "wiener",
        "lba",
        "race",
        "mixture",
        "zeroinflated",
        "censored",
        "interval",
        "truncated",
        "custom",
    }
    assert {entry.name for entry in ENTRIES} == set(NAMES) - elsewhere


@each_family
def test_density_and_both_tails_agree_with_scipy(entry):
    family, variables = symbolic(entry)
    points = typical_points(entry)
    density = "logpmf" if family.discrete else "logpdf"
    expected = [[getattr(entry.scipy(*x), name)(y) for x, y in points] for name in (density, "logcdf", "logsf")]
    for route in ROUTES:
        found = route([family.log_density(Y), family.log_cdf(Y), family.log_sf(Y)], given(variables, points))
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-10)
        np.testing.assert_allclose(np.exp(found[1]) + np.exp(found[2]), 1, rtol=1e-13)


@each_family
def test_density_and_its_derivatives_agree_with_mpmath_even_at_extremes(entry):
    family, variables = symbolic(entry)
    typical = [point for point in typical_points(entry) if point[1] != point[0][0] or entry.name != "laplace"]
    points, fixed = [*typical[::2], *entry.extreme], entry.fixed
    expected = [
        exact_jet(lambda *free, x=x, y=y: entry.exact(mp.mpf(y), *map(mp.mpf, x[:fixed]), *free), x[fixed:], digits=160)
        for x, y in points
    ]
    for route in ROUTES:
        found = route(jet(family.log_density(Y), variables[fixed:]), given(variables, points))
        for entries, wanted, (x, _) in zip(found.T, expected, points, strict=True):
            assert_same_jet(entries, wanted, x[fixed:], 1e-11)


@each_family
def test_derivatives_of_the_tails_agree_with_differences_of_scipy(entry):
    family, variables = symbolic(entry)
    arguments, free = np.array(entry.typical[0], dtype=float), range(entry.fixed, len(variables))
    if entry.name == "vonmises":
        free = [1]  # SciPy's circle turns with the mean.
    ys = entry.scipy(*arguments).ppf([0.05, 0.4, 0.9] if entry.name != "bernoulli" else [0.1])
    values = {Y: ys, **dict(zip(variables, arguments, strict=True))}
    for tail, name in zip(family.log_tails(Y), ("logcdf", "logsf"), strict=True):
        for i in free:
            step = 2e-4 * arguments[i] * (np.arange(len(arguments)) == i)
            down, here, up = (getattr(entry.scipy(*(arguments + k * step)), name)(ys) for k in (-1, 0, 1))
            _, slope, bend = by_numpy(jet(tail, [variables[i]]), values)
            np.testing.assert_allclose(slope * arguments[i], (up - down) / 4e-4, rtol=1e-4, atol=1e-7)
            np.testing.assert_allclose(bend * arguments[i] ** 2, (up - 2 * here + down) / 4e-8, rtol=1e-3, atol=1e-5)


@each_family
def test_mean_and_variance_agree_with_scipy(entry):
    family, variables = symbolic(entry)
    for arguments in entry.typical:
        frozen = entry.scipy(*arguments)
        expected = [frozen.mean(), frozen.var()]
        if entry.name == "vonmises":
            expected[1] = 1 - special.i1(arguments[1]) / special.i0(arguments[1])
        if not np.isfinite(expected[0]):
            assert family.mean() is None or np.isnan(
                by_numpy([family.mean()], dict(zip(variables, arguments, strict=True)))
            )
            continue
        found = by_numpy([family.mean(), family.variance()], dict(zip(variables, arguments, strict=True)))
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-14)


@each_family
def test_draws_follow_the_distribution_and_can_be_scored(entry):
    family, variables = symbolic(entry)
    for arguments in entry.typical:
        values = {leaf: np.full(4000, float(x)) for leaf, x in zip(variables, arguments, strict=True)}
        draws = family.sample(np.random.default_rng(1), lambda x, values=values: by_numpy([x], values)[0])
        frozen, jitter = entry.scipy(*arguments), np.random.default_rng(2).random(draws.shape)
        levels = frozen.cdf(draws) - (jitter * frozen.pmf(draws) if family.discrete else 0)
        assert stats.kstest(levels, "uniform").pvalue > 1e-3
        tests = [*(need.holds for need in family.requirements(Y)), *(x.low <= x.high for x in family.limits(Y))]
        assert by_numpy([all_of(tests)], values | {Y: draws}).all()


@each_family
def test_a_negative_argument_is_refused_where_scipy_refuses_it(entry):
    family, variables = symbolic(entry)
    valid = all_of(limit.low <= limit.high for limit in family.limits(Y) if not limit.of_support)
    for index in range(entry.fixed, len(variables)):
        arguments = [-7 if i == index else x for i, x in enumerate(entry.typical[0])]
        expected = not np.isnan(entry.scipy(*arguments).cdf(1))
        assert by_numpy([valid], given(variables, [(arguments, 1)]))[0, 0] == expected


@each_family
def test_tails_are_empty_beyond_the_support(entry):
    family, variables = symbolic(entry)
    low, high = entry.scipy(*entry.typical[0]).support() if entry.name != "vonmises" else (-math.pi, math.pi)
    points = [(entry.typical[0], y) for y in (-math.inf, low - 1, high, math.inf)]
    expected = [[-math.inf, -math.inf, 0, 0], [0, 0, -math.inf, -math.inf]]
    np.testing.assert_array_equal(by_numpy(family.log_tails(Y), given(variables, points)), expected)
    np.testing.assert_allclose(by_numpy(family.support(), given(variables, points))[:, 0], [low, high])


FAR_TAILS = [
    ("binomial", (3000, 0.9), 5, "lower"),
    ("binomial", (3000, 0.1), 2990, "upper"),
    ("betabinomial", (900, 0.01, 3000), 890, "upper"),
    ("poisson", (2000,), 3, "lower"),
    ("poisson", (0.01,), 300, "upper"),
    ("negbinomial", (4, 1e13), 400, "upper"),
    ("normal", (0, 1), 80, "upper"),
    ("student", (1e12, 0, 1), -50, "lower"),
    ("student", (40, 0, 1), 1e12, "upper"),
    ("cauchy", (0, 1), -1e100, "lower"),
    ("laplace", (0, 1), 5000, "upper"),
    ("beta", (300, 2), 1e-5, "lower"),
    ("vonmises", (0, 3000), -2, "lower"),
    ("vonmises", (-1, 1e6), -0.9, "upper"),
    ("exgaussian", (0, 1, 2), -60, "lower"),
    ("exgaussian", (0, 1, 2), 5000, "upper"),
    ("exgaussian", (0, 1, 1e-7), 50, "upper"),
    ("exponential", (1e-200, 0), 1, "lower"),
    ("gamma", (2.5, 1, 0), 3000, "upper"),
    ("lognormal", (0, 0.1, 0), 1e-4, "lower"),
    ("loglogistic", (200, 1, 0), 1e-3, "lower"),
    ("loglogistic", (40, 1, 0), 1e12, "upper"),
    ("weibull", (200, 1, 0), 1e-3, "lower"),
    ("wald", (40, 30, 0), 0.1, "lower"),
    ("wald", (2, 1, 0), 3000, "upper"),
]


@pytest.mark.parametrize(("name", "arguments", "y", "side"), FAR_TAILS)
def test_far_tails_neither_underflow_nor_cancel(name, arguments, y, side):
    entry, family = next(entry for entry in ENTRIES if entry.name == name), build(name, *arguments)
    direction = 1 if side == "upper" else -1
    with mp.workdps(40):

        def exact(x):
            return entry.exact(mp.mpf(x), *map(mp.mpf, arguments))

        if family.discrete:
            counts = range(y + 1, int(min(y + 40, family.support()[1].low)) + 1) if direction > 0 else range(y + 1)
            expected = mp.log(mp.fsum(mp.exp(exact(count)) for count in counts))
        else:
            room = abs(family.support()[direction > 0].low - y)
            width = 1 / max(abs(mp.diff(exact, y, h=abs(y) * mp.mpf(1e-12))), 1 / mp.mpf(room))
            cuts = sorted({min(k, (1 - mp.mpf(1e-20)) * room / width) for k in (0, 3, 12, 50, mp.inf)})
            area = mp.quad(lambda k: mp.exp(exact(y + direction * k * width) - exact(y)), cuts, maxdegree=4)
            expected = exact(y) + mp.log(area * width)
    assert by_numpy([getattr(family.log_tails(Y), side)], {Y: y})[0] == pytest.approx(float(expected), rel=1e-11)


@pytest.mark.parametrize(
    ("name", "arguments", "limit", "y", "slope"),
    [
        # The slopes are the score tests for overdispersion, for heavy tails and for skew.
        ("negbinomial", lambda c: (4, 1 / c), stats.poisson(4).logpmf, 7, ((7 - 4) ** 2 - 7) / 2),
        ("betabinomial", lambda c: (9, 0.25, 1 / c), stats.binom(9, 0.25).logpmf, 4, 6 / 0.25 + 10 / 0.75 - 36),
        ("student", lambda c: (1 / c, 0, 1), stats.norm.logpdf, 2, (16 - 2 * 4 - 1) / 4),
        ("exgaussian", lambda c: (0, 1, c), stats.norm.logpdf, 2, 2),
        ("exgaussian", lambda c: (0, c, 1), stats.expon.logpdf, 2, 0),
    ],
)
def test_a_family_reaches_its_limiting_case_with_the_right_slope(name, arguments, limit, y, slope):
    (c,) = parameters(1)
    for route in ROUTES:
        found = route(jet(build(name, *arguments(c)).log_density(Y), [c]), {c: [0], Y: [y]})[:, 0]
        np.testing.assert_allclose(found[:2], [limit(y), slope], rtol=1e-13)
        assert np.isfinite(found[2])


@pytest.mark.parametrize("mean", [-3, -0.5, 1, math.pi, 7])
def test_the_von_mises_circle_starts_at_minus_pi_wherever_the_mean_is(mean):
    ys, frozen = np.linspace(-3.1, 3.1, 9), stats.vonmises(2.5, mean)
    expected = frozen.cdf(ys) - frozen.cdf(-math.pi)
    found = np.exp(by_numpy(build("vonmises", mean, 2.5).log_tails(Y), {Y: ys}))
    np.testing.assert_allclose(found, [expected, 1 - expected], atol=1e-11)


@pytest.mark.parametrize(("mean", "y"), [(0, -1), (0, 1), (0, 0), (-math.pi, 0), (math.pi, -1), (-2 * math.pi, 1)])
def test_von_mises_tails_move_with_the_mean_where_an_end_is_at_the_mode_or_opposite_it(mean, y):
    (variable,), density = parameters(1), stats.vonmises(2.5, mean).pdf
    for tail, sign in zip(build("vonmises", variable, 2.5).log_tails(Y), (1, -1), strict=True):
        value, slope, _ = by_numpy(jet(tail, [variable]), {Y: y, variable: mean})
        assert np.exp(value) * slope == pytest.approx(sign * (density(math.pi) - density(y)), abs=1e-11)
