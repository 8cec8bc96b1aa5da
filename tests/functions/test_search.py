"""The search of a function, which has no graph to show its scales and frequencies."""

import numpy as np
import pytest
from functions.logliks import normal
from scipy import optimize

import likelier as lk
from benchmarks.reliability.climbing import climb
from benchmarks.reliability.problems import sets

pytestmark = pytest.mark.filterwarnings("ignore::likelier.FitWarning")


def far_wave(seed, digits):
    """A fit from a frequency that is thirty times too low, and the log-likelihood of the truth."""
    rng = np.random.default_rng(seed)
    x, truth = np.sort(rng.uniform(0, 10, 60)), 30 * rng.uniform(0.8, 1.2)
    y = np.sin(truth * x + 1) + 0.3 * rng.normal(size=60)

    def loglik(a, f, phase, y):
        return normal(y, (a * np.sin(f * x + phase)).round(digits), 0.3)

    fit = lk.fit(lk.Model.from_function(loglik, {"a": 1, "f": 1, "phase": 0.5}), {"y": y})
    return fit, loglik(1, truth, 1, y).sum()


@pytest.mark.parametrize(("seed", "digits"), [(5, 15), (6, 15), (7, 15), (1, 2), (2, 2)])
def test_a_peak_far_beyond_the_draws_is_found_on_its_axis(seed, digits):
    fit, at_truth = far_wave(seed, digits)
    assert fit.loglik > at_truth - 0.1


def test_a_rough_search_among_many_peaks_without_bounds_says_that_it_was_cut_short():
    assert "cut short" in " ".join(far_wave(0, 2)[0].notes)


@pytest.mark.parametrize("search", [True, False])
@pytest.mark.parametrize("seed", [6, 13])
def test_a_spike_does_not_hide_the_maximum_that_the_start_leads_to(seed, search):
    rng = np.random.default_rng(seed)
    y = np.where(rng.random(120) < 0.4, rng.normal(50, 5, 120), rng.normal(72, 9, 120))

    def loglik(w, m1, m2, s1, s2, y):
        return np.logaddexp(np.log(w) + normal(y, m1, s1), np.log(1 - w) + normal(y, m2, s2))

    start = {"w": 0.5, "m1": 45, "m2": 65, "s1": 5, "s2": 5}
    best = optimize.minimize(lambda x: -loglik(*x, y).sum(), [*start.values()], method="Nelder-Mead")
    fit = lk.fit(lk.Model.from_function(loglik, start), {"y": y}, search=search)
    assert (fit.status, fit.loglik) == ("ok", pytest.approx(-best.fun, abs=1e-3))


def test_a_maximum_that_has_recurred_is_confirmed_beyond_the_ordinary_budget():
    x = np.geomspace(0.1, 50, 12)
    y = 10 * x / (2 + x + x**2 / 15) + np.random.default_rng(3).normal(0, 0.2, 12)

    def curve(x, top, half, inhibition):
        return top * x / (half + x + x**2 / inhibition)

    def loglik(top, half, inhibition, sd, y):
        return normal(y, curve(x, top, half, inhibition), sd)

    fit = lk.fit(lk.Model.from_function(loglik, {"top": 8, "half": 1, "inhibition": 10, "sd": 0.3}), {"y": y})
    assert [*fit.params.values()][:3] == pytest.approx(optimize.curve_fit(curve, x, y, [10, 2, 15])[0], rel=1e-4)
    assert not fit.notes


def test_a_breakpoint_that_has_left_the_data_is_scanned_from_the_start():
    (problem,) = (one for some in sets().values() for one in some if one.name == "broken-stick-years")
    case = problem.case(3)
    start = {"a": 12.5, "b": 0.055, "change": 1982.5}
    model = lk.Model.from_function(lambda a, b, change, y: float(case.value(np.array([a, b, change]))), start)
    assert lk.fit(model, case.data).loglik > climb(case, case.truth)[1] - 1e-4
