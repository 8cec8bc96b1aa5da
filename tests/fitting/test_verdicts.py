"""Each kind of trouble gets its verdict, and its likelihood where a closed form or a simpler model gives that."""

import math

import numpy as np
import pytest
from scipy import optimize, stats

import likelier as lk

RNG = np.random.default_rng(0)
T, X, YEARS = np.array([1, 3, 6, 9, 12, 18.0]), np.arange(1.0, 21), np.arange(1990, 2021.0)
NOISE, SPREAD = RNG.normal(size=20), np.sort(RNG.uniform(0, 10, 200))
RECALL = {"t": T, "n": 100, "y": [94, 77, 40, 26, 24, 16]}
CEILING = {**RECALL, "y": [100, 77, 40, 26, 24, 16]}
ONE_GROUP_ZERO = {"t": np.tile(T, 2), "g": np.repeat(["a", "b"], 6), "n": 50, "y": [45, 38, 20, 13, 12, 8] + [0] * 6}
FROM_ZERO = {"t": [0, 1, 2, 4, 8], "n": 50, "y": [0, 10, 16, 22, 35]}
SEPARATED = {"x": X[:8], "y": [0, 0, 0, 0, 1, 1, 1, 1]}
TIED = {**SEPARATED, "x": [1, 2, 3, 4, 4, 5, 6, 7]}
GROWTH = 5 * np.exp(0.08 * (YEARS - 2000))
THRESHOLDS = ",".join(["Phi(c1)", *(f"Phi(c{i + 1}) - Phi(c{i})" for i in range(1, 8)), "1 - Phi(c8)"])

# status, flagged, model, data
CASES = [
    ("boundary", "a b", "y ~ binomial(n, a*exp(-b*t))", CEILING),
    ("boundary", "a b", "y ~ binomial(n, a - b*t)", {**RECALL, "y": [90, 70, 50, 20, 5, 0]}),
    ("boundary", "p", "y ~ binomial(n, p)", {**RECALL, "y": 0}),
    ("boundary", "r[b]", "y ~ poisson(r[g])", ONE_GROUP_ZERO),
    ("boundary", "a[b]", "y ~ binomial(n, a[g]*exp(-b*t))", ONE_GROUP_ZERO),
    ("boundary", "a", "y ~ binomial(n, a*t^-b)", {"t": T, "n": 1e9, "y": 1e7 * np.array(CEILING["y"])}),
    ("boundary", "shift", "y ~ exponential(rate, shift)", {"y": 1 + RNG.exponential(size=50)}),
    ("boundary", "a b h", "y ~ uniform(a + b*x - h, a + b*x + h)", {"x": X, "y": X + RNG.random(20)}),
    ("boundary", "a b", "y ~ normal(a + b*x, s); a + b < 0", {"x": X, "y": X + NOISE / 9}),
    ("boundary", "b c", "y ~ a + b*x + c*x^2; b < c", {"x": X, "y": X + NOISE / 9}),
    ("boundary", "a", "y ~ normal(sqrt(a)*x, s); a > 0", {"x": X, "y": NOISE - X}),
    ("boundary", "tau", "y ~ exgaussian(m, s, tau)", {"y": -RNG.exponential(size=60)}),
    ("diverged", "a", "y ~ poisson(exp(a))", {"y": [0, 0, 0]}),
    ("diverged", "a[b]", "y ~ binomial(n, logistic(a[g] - b*t))", ONE_GROUP_ZERO),
    ("diverged", "a b", "y ~ bernoulli(Phi(a + b*x))", SEPARATED),
    ("diverged", "a b", "y ~ bernoulli(1/(1 + exp(-a - b*x)))", TIED),
    ("diverged", "m s", "y ~ bernoulli(Phi((x - m)/s))", SEPARATED),
    ("diverged", "a b", "y ~ bernoulli(logistic(a + b*x))", {"x": YEARS, "y": YEARS > 2004}),
    ("diverged", "V K", "y ~ V*x/(K + x); K > 0", {"x": X, "y": X + 0.02 * X**2}),
    ("diverged", "size", "y ~ negbinomial(m, size)", {"y": [3, 4, 3, 5, 4, 4, 3, 5, 4]}),
    ("diverged", "c", "y ~ binomial(n, a*(1 + b*t)^-c); b > 0; c > 0", {**RECALL, "y": [88, 74, 52, 35, 20, 6]}),
    ("diverged", "shift", "y ~ lognormal(m, s, shift)", {"y": 10 - np.random.default_rng(1).exponential(size=30)}),
    ("diverged", "m s", "y ~ truncated(normal(m, s), 0)", {"y": np.random.default_rng(1).exponential(size=50) ** 1.5}),
    ("unidentified", "a t0", "y ~ binomial(n, a*exp(-b*(t - t0)))", RECALL),
    ("unidentified", "a b", "y ~ binomial(n, a*b*exp(-c*t))", {"t": T, "n": 1e9, "y": 1e7 * np.array(RECALL["y"])}),
    ("unidentified", "b c", "y ~ normal(a + b*x + c*z, s)", {"x": X, "z": 2 * X, "y": NOISE}),
    ("unidentified", "c", "y ~ a + b*x + c*z", {"x": X, "z": 0, "y": NOISE}),
    ("unidentified", "a b c", "y ~ a + b*x + c*x^2", {"x": [1, 2], "y": [3, 5]}),
    ("unidentified", "a b", "y ~ binomial(n, logistic(a + b*t))", {"t": [2], "n": 10, "y": 3}),
    ("unidentified", "c", "y ~ normal(where(x < c, a, b), s)", {"x": X, "y": 6 * (X > 12) + NOISE}),
    ("unidentified", "m", "y ~ laplace(m, s)", {"y": NOISE}),
    ("unbounded", "", "y ~ normal(m, s)", {"y": [0, 0, 0]}),
    ("unbounded", "", "y ~ normal(a + b*x, s)", {"x": X, "y": 0.1 + 0.3 * X}),
    ("unbounded", "", "y ~ normal(a*sin(w*x), s)", {"x": SPREAD, "y": np.sin(3 * SPREAD)}),
    ("unbounded", "", "y ~ normal(m[g], s[g])", {"g": list("aaab"), "y": [1, 2, 4, 3]}),
    ("unbounded", "", "y ~ normal(m, exp(log_sd))", {"y": [2, 2, 2]}),
    ("unbounded", "", "y ~ gamma(shape, rate, shift)", {"y": 1 + RNG.gamma(0.5, size=50)}),
    *(
        ("unbounded", "", f"y ~ {name}(a, b)", {"y": [1, 1, 1]})
        for name in ("gamma", "laplace", "exponential", "uniform")
    ),
    ("ok", "", "y ~ binomial(n, a*t^b)", FROM_ZERO),
    ("ok", "", "y ~ binomial(n, 1 - exp(-(t/a)^b))", FROM_ZERO),
    ("ok", "", "y ~ binomial(n, logistic(b*(log(t) - a)))", FROM_ZERO),
    ("ok", "", "y ~ poisson(a*exp(b*x))", {"x": YEARS, "y": RNG.poisson(GROWTH)}),
    ("ok", "", "y ~ normal(a + b*x + c*x^2, s)", {"x": YEARS, "y": GROWTH + RNG.normal(size=31)}),
    ("ok", "", "y ~ normal(a + b*x, s)", {"x": 1.7e18 + 3.6e12 * X, "y": X + NOISE}),
    ("ok", "", "y ~ normal(m, s)", {"y": 1.7e9 + NOISE}),
    ("ok", "", "y ~ a*exp(-b*t)", {"t": [0, 1, 2, 3], "y": [8, 4, 2, 1]}),
    ("ok", "", "y ~ binomial(n, logistic(a + b*t))", {"t": [0, 1], "n": 10, "y": [3, 6]}),
    ("ok", "", "y ~ normal(a + b*abs(x - c), s)", {"x": X, "y": abs(X - 8) - (X == 8) + NOISE / 9}),
    ("ok", "", "y ~ normal(a + where(x < c, 0, b*(x - c)), s)", {"x": X, "y": (X - 8).clip(0) - (X == 8) + NOISE / 9}),
    ("ok", "", "y ~ binomial(n, min(1, a*t^-b))", {**RECALL, "y": [100, 100, 70, 46, 34, 26]}),
    ("ok", "", "y ~ binomial(n, 1 - exp(-a*x))", {"x": [1, 2, 900], "n": [1e5, 1e5, 1], "y": [63212, 86466, 0]}),
    ("ok", "", "y ~ binomial(n, p)", {"n": [1e9], "y": 3}),
    ("ok", "", "y ~ weibull(shape, scale, shift)", {"y": 1 + RNG.weibull(2, size=200)}),
    ("ok", "", f"y ~ categorical({THRESHOLDS})", {"y": RNG.integers(9, size=300)}),
    ("ok", "", "y ~ normal(0, 1)", {"y": NOISE}),
]


@pytest.mark.parametrize(("status", "flagged", "model", "data"), CASES, ids=[case[2][:60] for case in CASES])
def test_the_verdict_names_the_trouble_and_its_parameters(fit, status, flagged, model, data):
    for seed in (0, 1):
        result = fit(model, data, seed=seed)
        assert result.status == status
        if status == "unbounded":
            assert result.loglik == math.inf
        else:
            assert set(flagged.split()) <= set(result.flagged)
        if status in ("ok", "boundary", "unidentified"):
            assert set(result.flagged) == set(flagged.split())
        assert all(math.isnan(result.se[name]) and name in " ".join(result.notes) for name in result.flagged)


def test_a_verdict_other_than_ok_warns_once_and_heads_the_summary():
    with pytest.warns(lk.FitWarning, match="boundary: a is on the edge") as caught:
        result = lk.fit("y ~ binomial(n, a*t^-b)", CEILING)
    assert len(caught) == 1
    assert result.summary().startswith("boundary")
    assert "conditional" in result.summary()


def test_a_ceiling_is_met_exactly_and_the_other_error_is_conditional_on_it(fit):
    def loss(b):
        return -stats.binom.logpmf(CEILING["y"], 100, T**-b).sum()

    best = optimize.minimize_scalar(loss, (0.3, 0.5, 0.9), tol=1e-12)
    curvature = (loss(best.x + 1e-4) - 2 * best.fun + loss(best.x - 1e-4)) / 1e-8
    result = fit("y ~ binomial(n, a*t^-b)", CEILING)
    assert result.params["a"] == 1
    assert (result.params["b"], result.loglik) == pytest.approx((best.x, -best.fun), rel=1e-7)
    assert result.se["b"] == pytest.approx(curvature**-0.5, rel=1e-4)


def test_order_restrictions_pool_the_means_that_break_them(fit):
    data = {"g": np.repeat([1, 2, 3], 2), "y": [0.5, 1.5, 2.5, 3.5, 1.5, 2.5]}
    result = fit("y ~ normal(m[g], s); m[1] < m[2] < m[3]", data)
    assert [result.params[f"m[{level}]"] for level in (1, 2, 3)] == pytest.approx([1, 2.5, 2.5], abs=1e-7)
    assert set(result.flagged) == {"m[2]", "m[3]"}


def test_a_diverged_fit_gives_the_limit_of_the_likelihood(fit):
    assert fit("y ~ bernoulli(logistic(a + b*x))", TIED).loglik == pytest.approx(2 * math.log(0.5), abs=1e-7)
    counts = [3, 4, 3, 5, 4, 4, 3, 5, 4]
    result = fit("y ~ negbinomial(m, size)", {"y": counts})
    assert result.loglik == pytest.approx(stats.poisson.logpmf(counts, np.mean(counts)).sum(), abs=1e-7)
    assert result.se["m"] == pytest.approx(math.sqrt(np.mean(counts) / 9), rel=1e-4)


def test_identified_parameters_keep_their_errors_beside_redundant_ones(fit):
    result = fit("y ~ binomial(n, a*exp(-b*(t - t0)))", RECALL)
    assert (result.params["b"], result.se["b"]) == pytest.approx((0.130825794989176, 0.00925334095016822), rel=1e-5)


def test_a_row_that_no_parameter_can_explain_is_named():
    with pytest.raises(lk.DataError, match=r"row 1, where .*t = 0"):
        lk.fit("y ~ binomial(n, a*t^-b)", {**FROM_ZERO, "y": [49, 40, 30, 22, 15]})


def test_a_mixture_reports_its_regular_maximum_and_mentions_the_spikes(fit):
    rng = np.random.default_rng(1)
    low, high = rng.normal(0, 1, 7), rng.normal(30, 2, 5)
    result = fit("y ~ mixture(w, normal(a, s), normal(b, u))", {"y": np.append(low, high)})
    parts = [stats.norm.logpdf(y, y.mean(), y.std()).sum() + len(y) * math.log(len(y) / 12) for y in (low, high)]
    assert (result.status, result.loglik) == ("ok", pytest.approx(sum(parts), abs=1e-6))
    assert "without limit" in result.notes[0]
    # Swapping the labels gives the same likelihood, and is not listed as another optimum.
    assert (result.optima["loglik"] > result.loglik - 1e-3).sum() == 1


@pytest.mark.parametrize("seed", range(6))
def test_two_interchangeable_components_come_in_rising_order(fit, seed):
    rng = np.random.default_rng(seed)
    y = rng.normal(4.0 * (rng.random(80) < rng.uniform(0.2, 0.8)))
    result = fit("y ~ mixture(w, normal(a, s), normal(b, s))", {"y": y}, seed=seed)
    assert (result.params["a"], result.params["b"]) == pytest.approx((0, 4), abs=0.8)


def test_a_component_on_two_close_rows_is_a_spike_and_not_the_fit(fit):
    rng = np.random.default_rng(3)
    y = np.concatenate([rng.normal(0, 1, 40), rng.normal(3, 1, 40), [1.5, 1.5 + 1e-9]])
    result = fit("y ~ mixture(w, normal(a, s), normal(b, u)); a < b", {"y": y})
    on_the_pair = {"w": 2 / 82, "a": 1.5, "s": 1e-9, "b": y.mean(), "u": y.std()}
    assert result.loglik < lk.loglik("y ~ mixture(w, normal(a, s), normal(b, u))", {"y": y}, on_the_pair)
    assert (result.status, min(result.params["s"], result.params["u"]) > 0.005 * y.std()) == ("ok", True)


@pytest.mark.parametrize("gain", [1e-4, 3e-6, 1e-7])
def test_a_faint_maximum_beside_a_bound_is_not_divergence(fit, gain):
    peak = (gain / 3) ** 0.25
    result = fit(f"y ~ custom(-3*(a^2 - {peak**2})^2 - (y - m)^2); a > 0", {"y": [1]})
    assert result.status in ("ok", "boundary", "unidentified")
    assert result.loglik == pytest.approx(0, abs=2e-7)


def test_an_exact_least_squares_fit_says_so(fit):
    result = fit("y ~ a + b*x", {"x": X, "y": 0.1 + 0.3 * X})
    assert (result.status, result.loglik, result.r2) == ("ok", math.inf, 1)
    assert "every point" in result.notes[0]


def test_least_absolute_deviations_agree_with_linear_programming(fit):
    rng = np.random.default_rng(2)
    design = np.column_stack([np.ones(60), rng.normal(size=(60, 3))])
    y = design.sum(axis=1) + rng.laplace(size=60)
    costs, constraints = np.append(np.zeros(4), np.ones(120)), np.hstack([design, np.eye(60), -np.eye(60)])
    best = optimize.linprog(costs, A_eq=constraints, b_eq=y, bounds=[(None, None)] * 4 + [(0, None)] * 120)
    result = fit("y ~ laplace(a + b*u + c*v + d*w, s)", dict(zip("yuvw", [y, *design.T[1:]], strict=True)))
    assert list(result.params.values()) == pytest.approx([*best.x[:4], best.fun / 60], abs=1e-7)
    assert (result.status, math.isnan(result.se["a"])) == ("ok", True)
    assert result.se["s"] == pytest.approx(best.fun / 60**1.5, rel=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_a_change_point_agrees_with_trying_every_split(fit, seed):
    rng = np.random.default_rng(seed)
    x = np.arange(1850, 2150)
    y = rng.poisson(np.where(x < 1930, 3, 2))
    splits = [sum(stats.poisson.logpmf(part, part.mean()).sum() for part in np.split(y, [i])) for i in range(1, 300)]
    assert fit("y ~ poisson(where(x < c, a, b))", {"x": x, "y": y}).loglik == pytest.approx(max(splits), abs=1e-6)


def test_two_equal_predictors_among_many_are_the_only_ones_flagged():
    x = np.random.default_rng(0).normal(size=(61, 400))
    data = {f"x{i}": x[max(i, 1)] for i in range(60)} | {"y": x[60] + x[1]}
    with pytest.warns(lk.FitWarning):
        fit = lk.fit(f"y ~ normal({' + '.join(f'b{i}*x{i}' for i in range(60))}, sd)", data)
    assert (fit.status, set(fit.flagged), fit.k) == ("unidentified", {"b0", "b1"}, 60)
