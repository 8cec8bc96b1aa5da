"""The Fisher information approximation, against integrals done by hand or by quadrature."""

import math
import pickle

import numpy as np
import pytest
from scipy import integrate, special, stats

import likelier as lk

DELAYS = np.array([1.0, 3, 6, 9, 12, 18])
MURDOCK = {"t": DELAYS, "n": 100, "correct": [94, 77, 40, 26, 24, 16]}
TWO = {"g": [1, 2], "n": [30, 70]}


def assert_penalty(found, k, nobs, volume, slack=0.0):
    expected = k / 2 * math.log(nobs / (2 * math.pi)) + math.log(volume)
    assert found.error < 0.01
    assert abs(found.penalty - expected) < 4 * found.error + slack


@pytest.mark.parametrize("p", ["a", "logistic(a)", "Phi(a/50)", "exp(-a)", "a/(1 + a); a > 0", "a^3; a in [0, 1]"])
def test_a_binomial_has_the_volume_pi_however_it_is_parameterised(p):
    assert_penalty(lk.complexity(f"y ~ binomial(n, p); p = {p}", {"n": [40]}), 1, 40, math.pi)


def test_the_error_is_the_spread_between_seeds():
    found = [lk.complexity("y ~ binomial(n, p)", {"n": [40]}, seed=seed) for seed in range(12)]
    assert 0.4 < np.std([x.penalty for x in found], ddof=1) / np.mean([x.error for x in found]) < 1.8


def test_a_multinomial_has_the_volume_of_its_sphere():
    found = lk.complexity("y ~ categorical(a, b, c, 1 - a - b - c)", 500)
    assert_penalty(found, 3, 500, math.pi**2 / special.gamma(2))


def test_an_order_among_five_rates_leaves_one_part_in_120():
    model = (
        "y ~ binomial(n, where(g == 1, a, where(g == 2, b, where(g == 3, c, where(g == 4, d, e))))); a < b < c < d < e"
    )
    assert_penalty(lk.complexity(model, {"g": [1, 2, 3, 4, 5], "n": 100}), 5, 500, math.pi**5 / 5**2.5 / 120)


def test_trials_count_alike_as_totals_rows_or_weights():
    volume, model = math.pi**2 * math.sqrt(0.3 * 0.7), "y ~ bernoulli(p[g])"
    assert_penalty(lk.complexity("y ~ binomial(n, p[g])", TWO), 2, 100, volume)
    assert_penalty(lk.complexity(model, {"g": np.repeat([1, 2], [30, 70])}), 2, 100, volume)
    assert_penalty(lk.complexity(model, TWO, weights="n"), 2, 100, volume)


def test_the_valid_region_bounds_a_forgetting_curve():
    def root_determinant(angle, rate):
        p = np.sin(angle) ** 2 * DELAYS**-rate
        weights = p / (1 - p) / len(DELAYS)
        spread = weights.sum() * (weights @ np.log(DELAYS) ** 2) - (weights @ np.log(DELAYS)) ** 2
        return math.sqrt(max(spread, 0)) * 2 / np.tan(angle)

    volume = integrate.dblquad(root_determinant, 0, 40, 0, math.pi / 2, epsabs=1e-4)[0]
    assert_penalty(lk.complexity("retention.power", MURDOCK), 2, 600, volume)


def test_a_normal_has_its_closed_form():
    found = lk.complexity("y ~ normal(mu, sd); mu in [0, 3]; sd in [0.5, 2]", 80)
    assert_penalty(found, 2, 80, 3 * math.sqrt(2) * (1 / 0.5 - 1 / 2))


def test_a_family_without_a_closed_form_is_simulated():
    def information(p):
        def logs(at):
            return stats.betabinom.logpmf(np.arange(9), 8, 4 * at, 4 * (1 - at))

        return np.exp(logs(p)) @ ((logs(p + 1e-6) - logs(p - 1e-6)) / 2e-6) ** 2 / 8

    found = lk.complexity("y ~ betabinomial(n, p, 4); p in [0.2, 0.7]", {"n": [8] * 10}, precision=0.008)
    assert_penalty(found, 1, 80, integrate.quad(lambda p: information(p) ** 0.5, 0.2, 0.7)[0], 0.002)


def test_a_state_that_is_the_last_response_gives_a_markov_chain():
    model = "y ~ bernoulli(where(last == 1, stay, 1 - stay)); state last = 0; next last = y; stay in [0.1, 0.9]"
    volume = 2 * (math.asin(0.9**0.5) - math.asin(0.1**0.5))
    assert_penalty(lk.complexity(model, 20, precision=0.008), 1, 20, volume)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ("y ~ normal(mu, 1)", "mu goes to"),
        ("y ~ normal(mu, sd); mu in [0, 1]", "sd goes to 0"),
        ("y ~ normal(0, sd); sd > 1", "sd goes to infinity"),
        ("y ~ normal(0, exp(s)); s > 0", "s goes to infinity"),
        ("y ~ poisson(exp(a))", "a goes to infinity"),
    ],
)
def test_a_divergent_integral_names_the_parameter_to_bound(model, cause):
    with pytest.raises(lk.ModelError, match=f"diverges as {cause}"):
        lk.complexity(model, 30)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ("y ~ binomial(n, a*b); a in [0, 1]; b in [0, 1]", "cannot identify a and b"),
        ("y ~ uniform(0, top)", "no Fisher information"),
        ("y ~ a*g", "no likelihood"),
        ("y ~ normal(u, 1); u[g] ~ normal(0, su)", "random effects"),
        (len, "Python function"),
    ],
)
def test_a_model_without_a_complexity_is_refused_with_the_reason(model, cause):
    with pytest.raises(lk.ModelError, match=cause):
        lk.complexity(model, TWO)


def test_too_few_trials_for_a_ranking_are_pointed_out():
    models = {"one": "y ~ binomial(n, p)", "two": "y ~ binomial(n, p[g]); p in [0.4, 0.6]"}
    with pytest.warns(lk.FitWarning, match="too small to trust"):
        found = lk.complexity(models, {"g": [1, 2], "n": 50})
    volume = (2 * (math.asin(0.6**0.5) - math.asin(0.4**0.5))) ** 2 / 2
    assert found.least_trials == pytest.approx(2 * math.pi * (math.pi / volume) ** 2, rel=0.03)
    assert pickle.loads(pickle.dumps(found)).table.equals(found.table)


def test_compare_adds_the_penalty_to_the_lack_of_fit():
    data = {"g": [1, 2], "n": [30, 70], "y": [10, 40]}
    found = lk.compare({"one": "y ~ binomial(n, p)", "two": "y ~ binomial(n, p[g])"}, data, criterion="fia")
    penalty = 0.5 * math.log(100 / (2 * math.pi)) + math.log(math.pi)
    assert found.table["fia"]["one"] == pytest.approx(
        penalty - stats.binom.logpmf([10, 40], [30, 70], 0.5).sum(), abs=0.01
    )
    assert found.best == "two"
    assert np.log(found.table["weight"]).diff().iloc[1] == pytest.approx(-found.table["delta_fia"]["one"])


def test_each_group_of_a_study_is_penalised_for_its_own_trials():
    data = {"who": [1, 2, 2], "n": [20, 100, 100], "y": [5, 40, None]}
    table = lk.compare({"rate": "y ~ binomial(n, p)"}, data, by="who", fia=True).table
    expected = sum(0.5 * math.log(n / (2 * math.pi)) + math.log(math.pi) for n in (20, 100))
    assert table["penalty"]["rate"] == pytest.approx(expected, abs=0.02)


def test_a_mixture_of_single_trials_has_the_information_of_its_mean():
    found = lk.complexity("y ~ mixture(w, bernoulli(0.2), bernoulli(0.9))", 50)
    assert_penalty(found, 1, 50, 2 * (math.asin(0.9**0.5) - math.asin(0.2**0.5)))
