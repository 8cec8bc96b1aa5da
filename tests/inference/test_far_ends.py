"""Ends that lie where other parameters have run off, against the limiting models."""

import numpy as np
import pytest
from scipy import optimize, special, stats

import likelier as lk
from benchmarks.reliability.problems import sets

pytestmark = pytest.mark.filterwarnings("ignore::likelier.FitWarning")
PROBLEMS = {problem.name: problem for problems in sets().values() for problem in problems}


def fitted(name, seed=0):
    case = PROBLEMS[name].case(seed)
    return case, lk.fit(case.problem.text, case.data)


def end(fit, name, side, level):
    return fit.confint(level, "profile", parameters=name).loc[name, [side, f"{side}_end"]].tolist()


def fall(fit, loglik, start):
    """In units of χ²."""
    return 2 * (fit.loglik + optimize.minimize(lambda p: -loglik(*p).sum(), start, method="Nelder-Mead").fun)


def test_a_curve_that_may_be_a_step_has_no_greatest_slope():
    case, fit = fitted("log-dose")
    y = case.data["y"]
    # One row may lie on the step itself.
    sse = 8 * y[:8].var() + 4 * y[9:].var()
    assert sse < 13 * fit.params["sd"] ** 2 * (1 + stats.f.ppf(0.99, 1, 9) / 9)
    assert end(fit, "h", "upper", 0.99) == [np.inf, "infinite"]


def test_a_profile_that_is_level_where_another_parameter_overflows_is_open():
    case, fit = fitted("discounting")
    now, delay, y = (case.data[name] for name in ("now", "delay", "y"))

    def limit(beta, worth):
        return stats.bernoulli.logpmf(y, special.expit(beta * (np.where(delay > 0, worth, 100) - now)))

    assert fall(fit, limit, [0.2, 60]) < stats.chi2.ppf(0.99, 1)
    assert end(fit, "s", "lower", 0.99) == [0, "bound"]


def test_a_profile_that_rounding_stops_a_hair_from_its_bound_ends_there():
    case, fit = fitted("hidden-reversals")

    def near_bound(beta, log_h):
        named = {"beta": beta, "h": np.exp(log_h), "p": 1 - 1e-5}
        return case.values(np.array([[named[name] for name in case.problem.truth]]))

    assert fall(fit, near_bound, [2.3, -23]) < stats.chi2.ppf(0.5, 1)
    assert end(fit, "p", "upper", 0.5) == [1, "bound"]


def test_a_truncated_weibull_that_may_be_a_pareto_has_no_least_shape():
    case, fit = fitted("stem-diameters", 1)
    assert fall(fit, lambda b: stats.pareto.logpdf(case.data["y"], b, scale=10), [3]) < stats.chi2.ppf(0.99, 1)
    assert end(fit, "k", "lower", 0.99) == [0, "bound"]


def test_a_walk_keeps_to_the_valley_that_reaches_furthest():
    case, fit = fitted("contrast-gain", 1)
    found, kind = end(fit, "c50", "lower", 0.5)

    def least_fall(c50):
        starts = [[4, 3, 2.2], [9, 20, 3]]
        return min(fall(fit, lambda dmax, h, gain: case.values(np.array([[dmax, c50, h, gain]])), x) for x in starts)

    assert kind == "crossed"
    assert least_fall(1.01 * found) < stats.chi2.ppf(0.5, 1) < least_fall(0.99 * found)


def test_a_profile_that_would_cross_beyond_an_underflow_is_not_open():
    case, fit = fitted("rating-curve", 1)
    x, y = case.data["x"], case.data["y"]
    residuals = np.log(y) - np.polyval(np.polyfit(x, np.log(y), 1), x)
    assert 2 * (fit.loglik - np.sum(stats.norm.logpdf(residuals, 0, residuals.std()) - np.log(y))) > 6.635
    assert "infinite" not in (end(fit, "h0", "lower", 0.99)[1], end(fit, "b", "upper", 0.99)[1])


def test_a_rate_of_absorption_has_no_limit_if_the_dose_may_arrive_at_once():
    case, fit = fitted("absorption-lag", 2)
    t, y = case.data["t"], case.data["y"]
    # The lag closes in on a row, which then fits exactly.
    curve = np.exp(-np.linspace(0, 0.2, 2001)[:, None] * t[t > 0.5])
    sse = y[t != 0.5] @ y[t != 0.5] - np.max((curve @ y[t > 0.5]) ** 2 / (curve**2).sum(axis=1))
    assert sse < fit.sse * (1 + stats.f.ppf(0.99, 1, len(y) - 4) / (len(y) - 4))
    assert end(fit, "ka", "upper", 0.99) == [np.inf, "infinite"]


def test_an_end_that_was_hard_to_find_is_checked_against_those_of_the_other_parameters():
    case, fit = fitted("bathtub-mortality", 2)

    def far_valley(a1, b1, c, a2):
        return case.values(np.array([[a1, b1, c, a2, 0.03]]))

    assert fall(fit, far_valley, [0.19, 1.1, -0.08, 0.1]) < stats.chi2.ppf(0.5, 1)
    # The two exponentials may swap roles at an equal likelihood.
    found = fit.confint(0.5)
    assert (found.upper["b2"] if fit.params["b1"] > -fit.params["b2"] else -found.lower["b1"]) > 0.03


@pytest.mark.parametrize("level", [0.68, 0.95, 0.99])
def test_a_valley_that_runs_off_to_infinity_comes_back_on_the_other_side(level):
    case, fit = fitted("prevalence-years")
    year, n, y = (case.data[name] for name in ("year", "n", "y"))

    def far_below(alpha, t0, height, slope, a=-1e5):
        decline = 2 * a * special.expit(-slope / a * (year - t0)) + height - a
        return stats.binom.logpmf(y, n, special.expit(alpha * (year - t0)) * decline)

    assert fall(fit, far_below, [1, 1992, 0.12, 0.01]) < stats.chi2.ppf(level, 1)
    assert end(fit, "a", "lower", level) == [-np.inf, "infinite"]
    assert fit.confint(level).lower["a"] == fit.derive("a*alpha", level=level).lower == -np.inf
