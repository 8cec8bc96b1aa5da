"""The evidence must not depend on how the model's limits are spelt. Expected values are integrals by SciPy."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

import likelier as lk


def assert_evidence(posterior, expected):
    evidence = posterior.evidence()
    assert posterior.status == "ok"
    assert evidence.error < 0.05
    assert evidence.value == pytest.approx(expected, abs=4 * evidence.error + 0.01)


def log_integral(function, low, high):
    return math.log(integrate.quad(function, low, high)[0])


def test_a_level_without_rows_keeps_the_range_of_the_others():
    text, prior = "k ~ binomial(10, p[c]); prior p ~ normal(0.5, 1)", stats.truncnorm(-0.5, 0.5, 0.5)
    data = pd.DataFrame({"g": list("AABBB"), "c": list("abbcd"), "k": [3, 5, 4, 8, 1]})
    expected = sum(log_integral(lambda p, k=k: stats.binom.pmf(k, 10, p) * prior.pdf(p), 0, 1) for k in (3, 5))
    assert_evidence(lk.sample(text, data, by="g")["A"], expected)
    blank = lk.sample(text, data.assign(k=[3, 5, np.nan, np.nan, np.nan]))
    assert_evidence(blank, expected)
    assert blank.draws["p[d]"].between(0, 1).all()


@pytest.mark.parametrize("text", ["state q = 0.1; next q = q + a", "state t = 0; next t = t + 1; q = 0.1 + a*t"])
def test_a_state_that_reads_no_response_cuts_the_prior(text):
    y = [1, 0, 1, 1, 0, 1]
    expected = log_integral(lambda a: stats.bernoulli.pmf(y, 0.1 + a * np.arange(6)).prod() / 0.18, 0, 0.18)
    assert_evidence(lk.sample(f"{text}; y ~ bernoulli(q); 0 < a < 1", {"y": y}), expected)


def test_a_positive_factor_does_not_hide_a_sign():
    y, (nodes, weights) = np.array([[0.3, -1.1, 0.6], [1.4, 0.2, -0.8]]), np.polynomial.hermite_e.hermegauss(40)

    def joint(s):
        each = stats.norm.pdf(y[..., None], 0, s * np.exp(0.3 * nodes)).prod(axis=1) @ weights / weights.sum()
        return each.prod() * stats.halfnorm.pdf(s)

    text = "y ~ normal(0, s*exp(v[g])); v[g] ~ normal(0, 0.3); prior s ~ normal(0, 1)"
    assert_evidence(lk.sample(text, {"y": y.ravel(), "g": [1, 1, 1, 2, 2, 2]}), log_integral(joint, 0, 8))


def test_a_limit_by_a_response_and_a_predictor_cuts_by_the_predictor():
    rt = np.array([0.5, 0.9, 0.3, 0.7])
    expected = log_integral(lambda t: stats.expon.pdf(rt, t, 0.5).prod() / 0.2, 0, 0.2)
    text = "rt ~ exponential(2, t); 0 < t < 1; t < min(rt, cap)"
    assert_evidence(lk.sample(text, {"rt": rt, "cap": [0.2] * 4}), expected)


@pytest.mark.parametrize("effect", ["", " - u[g]"])
def test_the_cutpoints_of_a_long_scale_are_an_order(effect):
    """Standard normal priors on probit cutpoints make the probabilities uniform on the simplex."""
    counts = np.array([1, 2, 3, 2, 4, 1, 2, 3, 1, 2, 1, 2])
    data = pd.DataFrame({"r": np.repeat(np.arange(1, 13), counts), "g": np.arange(24) % 2})
    text = f"r ~ categorical(bands(Phi(each(c[cut]){effect}))); cut = cuts(r); prior c ~ normal(0, 1)"
    text += "; u[g] ~ normal(0, 0.001)" * bool(effect)
    expected = special.gammaln(counts + 1).sum() + special.gammaln(12) - special.gammaln(36)
    assert_evidence(lk.sample(text, data), expected)


def test_a_state_begins_without_a_response():
    y = np.array([2, 1, 0, 1])
    prior = stats.truncnorm(1, np.inf, -1)
    expected = log_integral(lambda a: stats.poisson.pmf(y, a + 0.5 * np.r_[0, y[:-1]]).prod() * prior.pdf(a), 0, 9)
    text = "state q = 0; next q = y; y ~ poisson(a + 0.5*q); prior a ~ normal(-1, 1)"
    assert_evidence(lk.sample(text, {"y": y}), expected)


@pytest.mark.parametrize(
    ("limit", "holds"),
    [
        ("tan(a) < tan(b)", lambda a, b: np.tan(a) < np.tan(b)),
        ("1/a < 1/b", lambda a, b: 1 / a < 1 / b),
        ("Phi(20*a) < Phi(20*b)", lambda a, b: a < b),
        ("logistic(50*a) < logistic(50*(a + b))", lambda a, b: b > 0),
        ("1 - tanh(20*a) < 1 - tanh(20*b)", lambda a, b: a > b),
        ("exp(-3*a) < exp(-3*b)", lambda a, b: a > b),
    ],
)
def test_a_limit_through_a_function(limit, holds):
    t, y = np.array([0, 1, 2, 5]), np.array([2, 1, 0, 1])
    a, b = np.random.default_rng(0).normal([[0.3], [0]], 1, (2, 400_000))
    a, b = a[holds(a, b)], b[holds(a, b)]
    weights = stats.norm.pdf(y[:, None], a + b * t[:, None], 2).prod(axis=0)
    text = f"y ~ normal(a + b*t, 2); {limit}; prior a ~ normal(0.3, 1); prior b ~ normal(0, 1)"
    posterior = lk.sample(text, {"t": t, "y": y})
    assert_evidence(posterior, math.log(weights.mean()))
    assert posterior.draws["a"].mean() == pytest.approx(np.average(a, weights=weights), abs=0.08)


def cut_normal(likelihood, low, high, centre=0.5):
    """The log evidence under normal(centre, 1), cut to this range."""
    prior = stats.truncnorm(low - centre, high - centre, centre)
    return log_integral(lambda x: likelihood(x).prod() * prior.pdf(x), max(low, -9), min(high, 9))


@pytest.mark.parametrize(
    "mean",
    [
        "a*t",
        "t*a/2 + t*a/2",
        "exp(log(a) + log(t))",
        "sqrt(a)^2*t",
        "where(t > 2, a*t, sqrt(a)^2*t)",
        "log(exp(a*t))",
        "a*t*exp(u[g]); u[g] ~ normal(0, 0.001)",
        "exp(log(a*t) + u[g]); u[g] ~ normal(0, 0.001)",
        "q*t; state q = a; next q = q + 0*y",
    ],
)
def test_spellings_of_a_rate_that_must_not_be_negative(mean):
    data = {"t": np.array([1, 2, 3, 0.5]), "y": [0, 1, 2, 0], "g": [1, 1, 2, 2]}
    rate, *rest = mean.split(";")
    text = ";".join([f"y ~ poisson({rate})", *rest, "prior a ~ normal(0.5, 1)"])
    assert_evidence(lk.sample(text, data), cut_normal(lambda a: stats.poisson.pmf(data["y"], a * data["t"]), 0, np.inf))


@pytest.mark.parametrize("mean", ["sqrt(a)", "a^0.5", "exp(log(a)/2)", "where(t > 0, sqrt(a), sqrt(a*t^2))"])
def test_a_model_is_not_valid_where_it_has_no_value(mean):
    data = {"t": [1, -1, 1], "y": [0.3, 1.2, 0.1]}
    expected = cut_normal(lambda a: stats.norm.pdf(data["y"], np.sqrt(a)), 0, np.inf)
    assert_evidence(lk.sample(f"y ~ normal({mean}, 1); prior a ~ normal(0.5, 1)", data), expected)


def test_a_factor_of_zero_frees_its_row():
    x, t, y = np.array([1, 2, 10]), np.array([1, 1, 0]), [1, 0, 0]
    expected = cut_normal(lambda a: stats.poisson.pmf(y, (1 + a * x) * t), -0.5, np.inf)
    text = "y ~ poisson((1 + a*x)*t); prior a ~ normal(0.5, 1)"
    assert_evidence(lk.sample(text, {"x": x, "t": t, "y": y}), expected)


@pytest.mark.parametrize("items", [3, 17])
@pytest.mark.parametrize(
    "state",
    ["state q[item] = q0; next q[item] = (q[item] + y)/2; p = q[item]", "state p = q0; next p = (p + y)/2; reset item"],
)
def test_the_first_value_of_every_slot_cuts_the_prior(state, items):
    """Only the last item's first row sets the limit at 0.8. Its second row sets one that a response enters."""
    item, y = np.r_[:items, items - 1], np.r_[np.arange(items) % 2, 1]
    x = np.r_[np.zeros(items - 1), 0.2, -0.15]

    def likelihood(q0):
        return np.nan_to_num(stats.bernoulli.pmf(y, np.r_[[q0] * items, (q0 + y[-2]) / 2] + x))

    text = f"{state}; y ~ bernoulli(p + x); prior q0 ~ normal(0.5, 1)"
    assert_evidence(lk.sample(text, {"item": item, "x": x, "y": y}), cut_normal(likelihood, 0, 0.8))


@pytest.mark.parametrize("options", [3, 17])
def test_a_response_that_chooses_the_slot_does_not_protect_it(options):
    """Some first responses leave the second row's slot alone, so the model is valid for all only if q0 + 0.5 < 1."""
    data = {"item": [1, 2, 1], "y": [1, 0, 1], "x": [0, 0.5, 0]}
    text = f"levels item = {[*range(1, options + 1)]}; state q[item] = q0; next q[2 - y] = 0.25"
    text += "; y ~ bernoulli(q[item] + x); prior q0 ~ normal(0.5, 1)"
    expected = cut_normal(lambda q0: np.array([q0, 0.5 - q0, 0.25]), 0, 0.5)
    assert_evidence(lk.sample(text, data), expected)


@pytest.mark.parametrize("rate", ["a[g]", "a[g]*t"])
def test_a_limit_under_a_condition_cuts_only_the_levels_that_meet_it(rate):
    text = f"y ~ poisson({rate}) if g == 1; y ~ normal(a[g], 1) if g == 2; prior a ~ normal(0.5, 1)"
    expected = cut_normal(lambda a: stats.poisson.pmf([1, 2], a), 0, np.inf)
    expected += cut_normal(lambda a: stats.norm.pdf([-1, -2], a), -np.inf, np.inf)
    assert_evidence(lk.sample(text, {"g": [1, 1, 2, 2], "t": [1, 1, 1, 2], "y": [1, 2, -1, -2]}), expected)
