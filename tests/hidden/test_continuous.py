"""Integrals in a row, against closed forms and SciPy's quadrature."""

import numpy as np
import pytest
from scipy import integrate, optimize, stats
from scipy.special import expit, i0

import likelier as lk

rng = np.random.default_rng(1)
X = np.round(rng.normal(0, 1.5, 60), 2)
ROWS = {"x": X, "y": (rng.random(60) < expit(1.5 * X)) * 1, "r": X + rng.normal(size=60), "k": rng.poisson(3, 60)}
Y, R, K = ROWS["y"], ROWS["r"], ROWS["k"]
M, Phi = "hidden m ~ normal(x, s)", stats.norm.cdf


def chosen(p):
    return np.log(np.where(Y == 1, p, 1 - p))


def smooth(function, s):
    nodes = np.linspace(-10, 10, 4001)[:, None]
    return integrate.trapezoid(stats.norm.pdf(nodes) * function(X + s * nodes), nodes, axis=0)


def wave_zeros(c):
    return [optimize.brentq(lambda m: m**3 - 3 * m - c, *ends) for ends in ((-3, -1), (-1, 1), (1, 3))]


CASES = {
    "threshold": (f"{M}; y ~ bernoulli(m > c)", lambda s, c: chosen(Phi((X - c) / s))),
    "lapses": (
        f"{M}; y ~ bernoulli(0.1 + 0.8*(logistic(m) > c))",
        lambda s, c: chosen(0.1 + 0.8 * Phi((X - np.log(c / (1 - c))) / s)),
    ),
    "band": (f"{M}; y ~ bernoulli(abs(m) < c)", lambda s, c: chosen(Phi((c - X) / s) - Phi((-c - X) / s))),
    "quadratic": (
        f"{M}; y ~ bernoulli(m^2 < c)",
        lambda s, c: chosen(Phi((c**0.5 - X) / s) - Phi((-(c**0.5) - X) / s)),
    ),
    "narrow": (
        f"{M}; y ~ bernoulli(exp(-(500*m - 90)^2) > c)",
        lambda s, c: chosen(
            np.diff(Phi((0.18 + np.array([[-1], [1]]) * np.sqrt(-np.log(c)) / 500 - X) / s), axis=0)[0]
        ),
    ),
    "cubic": (
        f"{M}; y ~ bernoulli(m^3 - 3*m > c)",
        lambda s, c: chosen(1 - [1, -1, 1] @ Phi((np.c_[wave_zeros(c)] - X) / s)),
    ),
    "two": (
        f"{M}; hidden n ~ normal(0, 1); y ~ bernoulli(c*m + (1 - c)*n > 0)",
        lambda s, c: chosen(Phi(c * X / np.hypot(c * s, 1 - c))),
    ),
    "chained": (f"hidden n ~ normal(m, c); {M}; y ~ bernoulli(n > 0)", lambda s, c: chosen(Phi(X / np.hypot(s, c)))),
    "logistic": (
        f"{M}; y ~ bernoulli(logistic(30*(m - c)))",
        lambda s, c: chosen(smooth(lambda m: expit(30 * (m - c)), s)),
    ),
    "kink": (
        f"{M}; k ~ poisson(exp(max(m, c)/4))",
        lambda s, c: (
            np.log(
                [
                    integrate.quad(
                        lambda m, x=x, k=k: np.exp(
                            -0.5 * ((m - x) / s) ** 2 + k * max(m, c) / 4 - np.exp(max(m, c) / 4)
                        ),
                        x - 12 * s,
                        x + 12 * s,
                        points=[c],
                        epsabs=0,
                        epsrel=1e-12,
                    )[0]
                    for x, k in zip(X, K, strict=True)
                ]
            )
            - np.log(s * np.sqrt(2 * np.pi))
            + stats.poisson.logpmf(K, 1)
            + 1
        ),
    ),
    "far": (f"{M}; r + 90 ~ normal(m, c)", lambda s, c: stats.norm.logpdf(R + 90, X, np.hypot(s, c))),
    "peak on a floor": (
        f"{M}; r ~ mixture(0.2, uniform(-50, 50), normal(m, c/100))",
        lambda s, c: np.log(0.002 + 0.8 * stats.norm.pdf(R, X, np.hypot(s, c / 100))),
    ),
    "bump": (
        f"{M}; y ~ bernoulli(0.02 + 0.9*exp(-0.5*(100*(m - 1)/c)^2))",
        lambda s, c: chosen(0.02 + 0.009 * c * np.sqrt(2 * np.pi) * stats.norm.pdf(1, X, np.hypot(s, c / 100))),
    ),
    "two steps": (
        f"{M}; y ~ bernoulli(0.02 + 0.9*(Phi(500*(m - 1)) - Phi(500*(m - 1 - c/20))))",
        lambda s, c: chosen(0.02 + 0.9 * np.diff(Phi((np.c_[[1, 1 + c / 20]] - X) / np.hypot(s, 0.002)), axis=0)[0]),
    ),
    "best of three": (
        f"{M}; hidden a ~ normal(c, 1); hidden b ~ normal(0, 1); y ~ bernoulli(m > max(a, b))",
        lambda s, c: chosen(smooth(lambda m: Phi(m - c) * Phi(m), s)),
    ),
    "small shapes": (
        "hidden m ~ beta(c/4, s/10); k ~ binomial(12, m)",
        lambda s, c: stats.betabinom.logpmf(K, 12, c / 4, s / 10),
    ),
    "measured": (f"{M}; r ~ normal(m, c/1000)", lambda s, c: stats.norm.logpdf(R, X, np.hypot(s, c / 1000))),
    "gamma": ("hidden m ~ gamma(c, s); k ~ poisson(m)", lambda s, c: stats.nbinom.logpmf(K, c, s / (1 + s))),
    "precision": (
        "hidden m ~ gamma(5*c, 5*c); r ~ normal(x, s/sqrt(m))",
        lambda s, c: stats.t.logpdf(R, 10 * c, X, s),
    ),
    "beta": (
        "hidden m ~ beta(4*c, 2*s); k ~ binomial(12, m)",
        lambda s, c: stats.betabinom.logpmf(K, 12, 4 * c, 2 * s),
    ),
    "laplace": ("hidden m ~ laplace(x, s); y ~ bernoulli(m > c)", lambda s, c: chosen(stats.laplace.sf(c, X, s))),
    "circle": (
        "hidden m ~ vonmises(x/2, s); r/2 ~ vonmises(m, 9*c)",
        lambda s, c: np.log(
            i0(np.sqrt(s**2 + 81 * c**2 + 18 * s * c * np.cos((R - X) / 2))) / (2 * np.pi * i0(s) * i0(9 * c))
        ),
    ),
    "support": (
        f"{M}; r ~ uniform(m - c, m + c)",
        lambda s, c: np.log((Phi((R + c - X) / s) - Phi((R - c - X) / s)) / (2 * c)),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_integral_and_its_derivatives_are_right(name, derivatives_at):
    text, logs = CASES[name]

    def loglik(point):
        return logs(*point).sum()

    point, h = np.array([1.3, 0.4]), 1e-4
    assert lk.loglik(text, ROWS, {"s": 1.3, "c": 0.4}) == pytest.approx(loglik(point), abs=1e-7)
    value, gradient, hessian = derivatives_at(f"parameters s, c; {text}", ROWS, point)
    steps = h * np.eye(2)
    assert value == pytest.approx(loglik(point), abs=1e-7)
    assert gradient == pytest.approx(
        [(loglik(point + a) - loglik(point - a)) / (2 * h) for a in steps], rel=1e-5, abs=1e-4
    )
    bends = [
        [sum(i * j * loglik(point + i * a + j * b) for i in (1, -1) for j in (1, -1)) for a in steps] for b in steps
    ]
    assert hessian == pytest.approx(np.array(bends) / (4 * h * h), rel=1e-3, abs=1e-3)


def test_a_second_narrow_peak_is_found():
    squares = np.array([0.3, 1.0, 2.5, 4.0])
    found = lk.loglik("hidden m ~ normal(0.4, 1); y ~ normal(m^2, 0.001)", {"y": squares}, {})
    assert found == pytest.approx(stats.ncx2.logpdf(squares, 1, 0.16).sum(), abs=1e-4)


def test_a_response_far_in_the_tail_keeps_its_logarithm():
    assert lk.loglik("hidden m ~ normal(x, 1); y ~ bernoulli(m > 0)", {"x": [-60], "y": [1]}, {}) == pytest.approx(
        stats.norm.logcdf(-60)
    )


def test_ratings_from_ordered_criteria():
    text = f"{M}; g ~ categorical(m < a, a <= m < b, m >= b); a < b"
    rows = {"x": X, "g": np.digitize(R, [-0.5, 1]) + 1}
    fit, plain = lk.fit(text, rows), lk.fit("g ~ categorical(bands(Phi(([a, b] - x)/s))); s > 0", rows)
    assert fit.status == "ok"
    assert dict(fit.params) == pytest.approx(dict(plain.params), rel=1e-5)
    assert dict(fit.se) == pytest.approx(dict(plain.se), rel=1e-4)


@pytest.mark.filterwarnings("ignore::likelier.FitWarning")
def test_a_lapse_rate_may_lie_on_its_bound():
    rows = {"x": X, "y": (R > 0.3) * 1}
    fit = lk.fit(f"{M}; y ~ bernoulli(lapse/2 + (1 - lapse)*(m > c))", rows)
    plain = lk.fit("y ~ bernoulli(lapse/2 + (1 - lapse)*Phi((x - c)/s)); s > 0; lapse in [0, 1]", rows)
    assert (fit.status, plain.status) == ("boundary", "boundary")
    assert fit.loglik == pytest.approx(plain.loglik, abs=1e-6)


@pytest.mark.filterwarnings("ignore::likelier.FitWarning")
@pytest.mark.parametrize("floor", [0.0, 0.05])
def test_a_floor_under_a_smooth_curve_needs_no_bounds(floor):
    x = np.linspace(-6, 6, 9)
    yes = np.floor(1000 * (floor + 0.9 * np.exp(-(x**2) / 4) / 2**0.5))
    rows = {"x": np.tile(x, 2), "y": np.repeat([1, 0], 9), "n": np.r_[yes, 1000 - yes]}
    fit = lk.fit(f"{M}; y ~ bernoulli(g + 0.9*exp(-m^2/2))", rows, weights="n")
    plain = lk.fit(
        "y ~ bernoulli(g + 0.9*exp(-x^2/2/(1 + s^2))/sqrt(1 + s^2)); s > 0; g in [0, 0.1]", rows, weights="n"
    )
    assert fit.status == plain.status
    assert fit.loglik == pytest.approx(plain.loglik, abs=1e-6)


def test_means_given_the_response_and_predictions():
    found = lk.fit(f"{M}; s = 2; r ~ normal(m, 1)", ROWS).predict(values=["m", "expected(m)", "m > 0"])
    mean = (X + 4 * R) / 5
    assert found["m"].to_numpy() == pytest.approx(mean, abs=1e-8)
    assert found["m > 0"].to_numpy() == pytest.approx(Phi(mean / 0.8**0.5), abs=1e-8)
    assert pytest.approx(np.array([X, X]), abs=1e-8) == found[["expected(m)", "predicted"]].to_numpy().T
    found = lk.fit(f"{M}; s = 1; y ~ bernoulli(m > 0)", ROWS).predict(values=["m"])
    assert found["m"].to_numpy() == pytest.approx(X + stats.norm.pdf(X) / np.where(Y, Phi(X), -Phi(-X)), abs=1e-8)
    assert found["predicted"].to_numpy() == pytest.approx(Phi(X))


def test_a_continuous_variable_within_a_discrete_one():
    text = "hidden z ~ categorical(0.3, 0.7); hidden m ~ normal(x, z); y ~ bernoulli(m > 0)"
    assert lk.loglik(text, ROWS, {}) == pytest.approx(chosen(0.3 * Phi(X) + 0.7 * Phi(X / 2)).sum())


def test_simulation_draws_the_hidden_values():
    text = "hidden m ~ gamma(3, 3); hidden n ~ normal(1, 1/sqrt(m)); y ~ normal(n, 1e-6)"
    assert stats.kstest(lk.simulate(text, 5000, {})["y"], stats.t(6, 1).cdf).pvalue > 0.01


def test_values_at_which_the_family_is_invalid_are_not_left_out_in_silence():
    assert lk.loglik("hidden m ~ normal(3, s); k ~ poisson(m)", ROWS, {"s": 2}) == -np.inf
    assert lk.loglik("hidden m ~ normal(3, s); k ~ poisson(m)", ROWS, {"s": 0.2}) > -np.inf


def test_more_crossings_than_are_followed_give_no_value():
    assert lk.loglik("hidden m ~ normal(x, 1); y ~ bernoulli(sin(5*m) > 0)", ROWS, {}) == -np.inf


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{M}; y ~ bernoulli(m > 0); r ~ normal(m, 1)", "both read m"),
        (f"{M}; y ~ bernoulli(m > c); m > 0", "m is hidden"),
        (f"{M}; state v = 0; next v = m; r ~ normal(v, 1)", "every history of m"),
        (f"{M}; hidden z ~ categorical(softmax([0, m])); r ~ normal(z, 1)", "cannot depend on"),
        ("hidden m ~ normal(r, s); r ~ normal(m, 1)", "inside its own distribution"),
        ("; ".join(f"hidden {x} ~ normal(0, 1)" for x in "abcd") + "; r ~ normal(a*b*c*d, s)", "the limit is 3"),
    ],
)
def test_what_cannot_be_integrated_is_refused_with_the_cause(text, message):
    with pytest.raises(lk.LikelierError, match=message):
        lk.fit(text, ROWS)


def test_a_long_table_has_its_predictions_from_the_kernel():
    x = np.linspace(-2, 2, 1000)
    fit = lk.fit(f"{M}; s = 0.5; k ~ poisson(exp(m))", {"x": x, "k": np.arange(1000) % 4, "g": x > 0.3}, by="g")
    assert fit.predict()["predicted"].to_numpy() == pytest.approx(np.exp(x + 0.125))
