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
