"""The reliability benchmark's judge rejects planted wrong fits, and accepts fits that are right by a closed form."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import likelier as lk
from benchmarks.reliability.designs import nyquist, sample
from benchmarks.reliability.distributions import Binomial, Mixture, Normal, Poisson
from benchmarks.reliability.judge import Answer, Judge
from benchmarks.reliability.maths import exp, logistic, pi, sin
from benchmarks.reliability.problem import Case, Problem
from benchmarks.reliability.problems import sets

PROBLEMS = [problem for problems in sets().values() for problem in problems]
NOISE = stats.norm.ppf((np.random.default_rng(0).permutation(40) + 0.5) / 40)


def case_of(distribution, truth, data, **options):
    problem = Problem("planted", "", distribution, dict.fromkeys(truth, (0, 1)), sample(1, 1), **options)
    return Case(problem, 0, {k: np.array(v, float) for k, v in data.items()}, np.array([*truth.values()], float))


def claim(case, point, errors, status="ok"):
    point = np.array(point, float)
    return Answer(status, point, case.value(point), np.array(errors, float))


def miss(case, answer, **rivals):
    found = Judge(case, {"planted": answer, **rivals}).miss("planted")
    return found and found.kind


@pytest.fixture
def line():
    """A regression on calendar years, whose estimates are correlated to 0.99998."""
    x = np.arange(1980.0, 2020)
    y = 0.1 * x - 190 + NOISE
    case = case_of(lambda x, a, b, sd: Normal(a + b * x, sd), {"a": -190, "b": 0.1, "sd": 1}, {"x": x, "y": y})
    (b, a), unscaled = np.polyfit(x, y, 1, cov="unscaled")
    sd = (y - a - b * x).std()
    errors = sd * np.sqrt([unscaled[1, 1], unscaled[0, 0], 1 / 80])
    return case, Answer("ok", np.array([a, b, sd]), stats.norm.logpdf(y, a + b * x, sd).sum(), errors)


def test_a_closed_form_passes(line):
    assert miss(*line) is None


def test_a_misreported_loglik_is_wrong_under_any_status(line):
    case, right = line
    for status in ("ok", "diverged", "failed"):
        assert miss(case, replace(right, status=status, loglik=right.loglik + 0.01)) == "value"


def test_a_point_short_of_the_peak_is_wrong(line):
    case, right = line
    assert miss(case, claim(case, right.point * [1, 1, 1.02], right.errors)) == "lower"


@pytest.mark.parametrize("factor", [1e-8, 0.25, 4, 64, 1e8, np.nan])
def test_a_wrong_standard_error_is_wrong(line, factor):
    case, right = line
    assert miss(case, replace(right, errors=right.errors * [1, factor, 1])) == "error"


@pytest.mark.parametrize("status", ["diverged", "unidentified", "unbounded"])
def test_a_false_alarm_is_wrong(line, status):
    case, right = line
    assert miss(case, replace(right, status=status)) == "verdict"


def test_an_honest_skewed_likelihood_passes():
    # The mean is 0.2 of its error from 0, so the error of its reciprocal is five times the estimate.
    mean = 0.2 / np.sqrt(40)
    case = case_of(lambda k: Normal(1 / k, 1), {"k": 10}, {"y": NOISE + mean})
    assert miss(case, claim(case, [1 / mean], [5 / mean])) is None
    case = case_of(lambda rate: Poisson(rate), {"rate": 1}, {"y": [1]})
    assert miss(case, claim(case, [1], [1])) is None


@pytest.mark.parametrize("error", [1, 10, 30, 1e3])
def test_a_point_on_a_ridge_to_infinity_is_diverged_and_not_ok(error):
    separated = {"x": [-2, -1, 1, 2], "y": [0, 0, 1, 1]}
    case = case_of(lambda x, b: Binomial(1, logistic(b * x)), {"b": 1}, separated)
    assert miss(case, claim(case, [12], [error])) == "error"
    assert miss(case, claim(case, [12], [np.nan], "diverged")) is None
    assert miss(case, claim(case, [3], [np.nan], "diverged")) == "lower"


def test_a_narrow_ridge_beside_a_plateau_is_no_regular_maximum():
    # The best curve is a step that passes through the middle row, and any other step is 0.8 lower.
    data = {"x": [0.0133, 0.0421, 0.133], "y": [18, 24, 37]}
    truth = {"top": 0.45, "a": 0.07, "b": 3}
    case = case_of(lambda x, top, a, b: Binomial(40, 0.5 + top * (1 - exp(-((x / a) ** b)))), truth, data)
    step = [0.425, 0.0421 / (-np.log(1 - 0.1 / 0.425)) ** (1 / 20), 20]
    assert miss(case, claim(case, step, [np.nan] * 3, "diverged")) is None
    assert miss(case, claim(case, step, [0.0416, 0.087, 593])) == "error"


def test_rounding_noise_is_neither_a_value_nor_a_rival():
    # In double precision this mean is 0 or a multiple of 2.2; in truth it is 1.5.
    case = case_of(lambda k: Normal((exp(1.5 * k) - 1) / k, 1), {"k": 1e-9}, {"y": NOISE + 2.2})
    noise = claim(case, [1e-16], [np.nan], "diverged")
    assert miss(case, noise) == "value"
    flat = case_of(lambda k: Normal((1 + 1.5 * k - 1) / k, 1), {"k": 1}, case.data)
    assert miss(flat, claim(flat, [1], [np.nan], "unidentified"), other=noise) is None


def test_an_alias_is_wrong_although_it_fits_as_well():
    t = np.arange(40) / 10
    data = {"t": t, "y": sin(2 * pi * 2 * t)}
    case = case_of(lambda t, f: Normal(sin(2 * pi * f * t), 1), {"f": 2}, data, aliased=lambda t, f: f > nyquist(t))
    error = 1 / np.linalg.norm(2 * pi * t * np.cos(2 * pi * 2 * t))
    assert miss(case, claim(case, [2], [error])) is None
    assert miss(case, claim(case, [12], [error])) == "alias"


def test_among_spikes_only_a_regular_maximum_is_a_rival():
    y, sd = np.concatenate([NOISE, NOISE + 20]), NOISE.std()
    truth = {"m1": 0, "s1": 1, "m2": 20, "s2": 1}
    case = case_of(lambda m1, s1, m2, s2: Mixture(0.5, Normal(m1, s1), Normal(m2, s2)), truth, {"y": y}, spikes=True)
    spike = claim(case, [y[0], 1e-140, 10, 10], [np.nan] * 4, "unbounded")
    right = claim(case, [0, sd, 20, sd], sd / np.sqrt([40, 80, 40, 80]))
    assert spike.loglik > right.loglik
    assert miss(case, right, other=spike) is None
    assert miss(case, spike) == "verdict"


@pytest.mark.parametrize("problem", PROBLEMS, ids=lambda problem: problem.name)
def test_the_text_and_both_evaluations_of_the_second_likelihood_agree(problem):
    case = problem.case(0)
    value = case.value(case.truth)
    assert case.exact(case.truth, value) == pytest.approx(value, abs=1e-7)
    assert lk.loglik(problem.text, case.data, case.named(case.truth)) == pytest.approx(value, abs=1e-7)


def test_problems_have_distinct_names():
    assert len({problem.name for problem in PROBLEMS}) == len(PROBLEMS)
