import numpy as np
import pytest
from functions.logliks import CEILING, DELAYS, LINE, MURDOCK, POWER, POWER_TEXT, binomial, normal
from scipy import optimize, stats

import likelier as lk

pytestmark = pytest.mark.filterwarnings("ignore::likelier.FitWarning")

Y = np.random.default_rng(0).normal(3, 2, 49)


def fitted(function, start, data, **options):
    return lk.fit(lk.Model.from_function(function, start, **options), data)


def ends(table):
    return table.sort_index()[["lower", "upper"]].to_numpy()


@pytest.mark.parametrize(("unit", "start"), [(1, 1), (1e-9, 1e-9), (1e9, 1e9), (1e-6, 1), (1e6, 1)])
def test_errors_are_the_closed_forms_in_any_units(unit, start):
    fit, sd = fitted(normal, {"mean": 0, "sd": start}, {"y": Y * unit}), Y.std() * unit
    assert list(fit.params.values()) == pytest.approx([Y.mean() * unit, sd], rel=1e-6, abs=0)
    assert list(fit.se.values()) == pytest.approx([sd / 7, sd / 98**0.5], rel=1e-6, abs=0)


def test_errors_hold_when_parameters_are_nearly_collinear():
    x = 2000 + np.arange(49) / 10
    fit, line = lk.fit(LINE, {"x": x, "y": Y + x}), stats.linregress(x, Y + x)
    expected = np.array([line.intercept_stderr, line.stderr]) * (47 / 49) ** 0.5
    assert fit.status == "ok"
    assert [fit.se["a"], fit.se["b"]] == pytest.approx(expected, rel=1e-5)


def test_errors_hold_for_a_function_in_single_precision():
    fit = fitted(lambda mean, sd, y: normal(y, mean, sd).astype("f4"), {"mean": 0, "sd": 1}, {"y": Y})
    assert fit.se["mean"] == pytest.approx(Y.std() / 7, rel=5e-3)


@pytest.mark.parametrize("bounds", [None, {"p": (0, 1)}])
def test_errors_hold_a_millionth_from_the_edge(bounds):
    fit = fitted(binomial, {"p": 0.5}, {"correct": [999_999], "n": 1e6}, bounds=bounds)
    assert fit.status == "ok"
    assert fit.se["p"] == pytest.approx((0.999999e-12) ** 0.5, rel=1e-3)


@pytest.mark.parametrize("by_bound", [True, False])
def test_errors_hold_where_only_one_side_can_be_differenced(by_bound):
    wall = Y.mean() + 1e-6

    def walled(mean, sd, y):
        return normal(y, mean, sd) + (0 if by_bound or mean <= wall else np.nan)

    fit = fitted(walled, {"mean": 0, "sd": 1}, {"y": Y}, bounds={"mean": (None, wall)} if by_bound else None)
    assert fit.status == "ok"
    assert list(fit.se.values()) == pytest.approx([Y.std() / 7, Y.std() / 98**0.5], rel=1e-4)


def test_a_maximum_in_a_corner_of_the_valid_region_is_found():
    def uniform(low, high, y):
        return np.where((y >= low) & (y <= high), -np.log(high - low), -np.inf)

    fit = fitted(uniform, {"low": -10, "high": 10}, {"y": Y})
    assert (fit.status, set(fit.flagged)) == ("boundary", {"low", "high"})
    assert list(fit.params.values()) == pytest.approx([Y.min(), Y.max()], rel=1e-10)


def test_a_ceiling_has_the_errors_and_intervals_of_exact_derivatives():
    fit, exact = lk.fit(POWER, CEILING), lk.fit(POWER_TEXT, CEILING)
    assert fit.status == "boundary"
    assert "stops being finite" in fit.notes[0]
    assert dict(fit.se) == pytest.approx(dict(exact.se), rel=1e-6, nan_ok=True)
    assert ends(fit.confint()) == pytest.approx(ends(exact.confint()), abs=1e-5)
    ours, theirs = (one.derive("w1 * 5^-w2") for one in (fit, exact))
    assert (ours.lower, ours.upper) == pytest.approx((theirs.lower, theirs.upper), abs=1e-5)


def test_a_slanting_edge_is_followed_by_the_fit_and_its_profiles():
    data = MURDOCK | {"correct": [100, 90, 60, 36, 24, 10]}
    fit = fitted(lambda a, b, t, n, correct: binomial(correct, n, a * np.exp(-b * t)), {"a": 0.5, "b": 0.5}, data)
    exact = lk.fit("correct ~ binomial(n, a * exp(-b*t))", data)
    assert (fit.status, fit.loglik) == ("boundary", pytest.approx(exact.loglik, abs=1e-7))
    assert ends(fit.confint()) == pytest.approx(ends(exact.confint()), abs=1e-5)


def test_redundant_parameters_are_flagged_and_the_others_keep_their_errors():
    def loglik(a, c, w2, t, n, correct):
        return binomial(correct, n, a * c * t**-w2)

    fit = fitted(loglik, {"a": 0.5, "c": 1, "w2": 0.5}, MURDOCK)
    assert (fit.status, set(fit.flagged)) == ("unidentified", {"a", "c"})
    assert fit.se["w2"] == pytest.approx(lk.fit(POWER_TEXT, MURDOCK).se["w2"], rel=1e-5)


def test_a_kink_gets_no_standard_error():
    fit = fitted(lambda centre, scale, y: -abs(y - centre) / scale - np.log(scale), {"centre": 0, "scale": 1}, {"y": Y})
    assert fit.params["centre"] == pytest.approx(np.median(Y), abs=1e-5)
    assert np.isnan(fit.se["centre"])
    assert fit.se["scale"] == pytest.approx(np.abs(Y - np.median(Y)).mean() / 7, rel=1e-4)


def test_separation_diverges():
    data = {"x": [-2, -1, 1, 2, 3], "y": [0, 0, 1, 1, 1]}
    fit = fitted(lambda b, x, y: -np.logaddexp(0, (1 - 2 * y) * b * x), {"b": 1}, data)
    assert (fit.status, fit.loglik) == ("diverged", pytest.approx(0, abs=1e-6))


@pytest.mark.parametrize("seed", [1, 12])
def test_equal_rates_are_approached_only_as_far_as_rounding_allows(seed):
    t = np.array([0.25, 0.5, 1, 2, 4, 6, 8, 12, 24])
    # No two different rates can peak as sharply as this.
    y = 10 * (0.3 * t) ** (1.4 if seed % 2 else 1.1) * np.exp(-0.3 * t) + np.random.default_rng(seed).normal(0, 0.1, 9)

    def oral(a, ka, ke, sd, y):
        return normal(y, a * ka * (np.exp(-ke * t) - np.exp(-ka * t)) / (ka - ke), sd)

    fit = fitted(oral, {"a": 10, "ka": 1, "ke": 0.2, "sd": 1}, {"y": y}, bounds={"sd": (0, None)})
    limit = optimize.least_squares(lambda p: p[0] * t * np.exp(-p[1] * t) - y, [3, 0.3], xtol=1e-14, ftol=1e-14).fun
    exact = lk.fit("y ~ normal(a*ka*(exp(-ke*t) - exp(-ka*t))/(ka - ke), sd)", {"t": t, "y": y})
    assert (fit.status, fit.loglik) == ("ok", pytest.approx(normal(limit, 0, np.mean(limit**2) ** 0.5).sum(), abs=1e-5))
    assert dict(fit.se) == pytest.approx(dict(exact.se), rel=0.01)


def test_a_curve_without_a_plateau_diverges_to_a_power_law():
    x = np.repeat([0.01, 0.03, 0.1, 0.3, 1, 3, 10], 2)
    y = 100 - 4 * x - 0.01 * x**3 + np.random.default_rng(1).normal(0, 0.5, 14)
    model = lk.Model.from_function(
        lambda c, e, b, y: normal(y, c + (100 - c) / (1 + (x / e) ** b), 0.5),
        {"c": -100, "e": 30, "b": 1.1},
        bounds={"b": (0, None)},
    )
    fit = lk.fit(model, {"y": y}, search=False)
    limit = optimize.least_squares(lambda p: 100 - p[0] * x ** p[1] - y, [4, 1]).fun
    assert (fit.status, set(fit.flagged)) == ("diverged", {"c", "e"})
    assert fit.loglik == pytest.approx(normal(limit, 0, 0.5).sum(), abs=1e-4)


def test_the_watch_for_cancellation_costs_an_ordinary_fit_few_calls():
    calls, k = [], np.random.default_rng(1).poisson(3, 50)
    fit = fitted(lambda rate, k: calls.append(1) or stats.poisson.logpmf(k, rate), {"rate": 1}, {"k": k})
    assert fit.se["rate"] == pytest.approx((k.mean() / 50) ** 0.5, rel=1e-6)
    assert len(calls) < 360


def test_a_density_that_collapses_is_unbounded():
    assert fitted(lambda sd, y: normal(y, 2, sd), {"sd": 1}, {"y": [2, 2, 2]}).status == "unbounded"


def test_a_negated_loglik_is_pointed_out():
    fit = fitted(lambda mean, y: -normal(y, mean, 1), {"mean": 0}, {"y": Y})
    assert fit.status != "ok"
    assert "not its negative" in fit.notes[-1]


def test_the_search_leaves_the_starts_own_valley():
    x = np.arange(49) / 5
    model = lk.Model.from_function(lambda w, x, y: normal(y, np.sin(w * x), 0.3), {"w": 0.6}, bounds={"w": (0, 5)})
    data = {"x": x, "y": np.sin(2.2 * x) + (Y - 3) / 8}
    assert lk.fit(model, data).params["w"] == pytest.approx(2.2, abs=0.03)
    assert lk.fit(model, data, search=False).params["w"] < 1.5


def test_random_data_sets_get_the_verdicts_and_errors_of_exact_derivatives():
    t = np.tile(DELAYS, 20)
    data = {"who": np.repeat(range(20), 6), "t": t, "n": 20}
    data["correct"] = np.random.default_rng(1).binomial(20, 0.95 * t**-0.45)
    fits, exact = (lk.fit(model, data, by="who") for model in (POWER, POWER_TEXT))
    assert set(fits.status) == {"ok", "boundary"}
    assert list(fits.status) == list(exact.status)
    assert fits.loglik.to_numpy() == pytest.approx(exact.loglik.to_numpy(), abs=1e-7)
    assert fits.se.to_numpy() == pytest.approx(exact.se.to_numpy(), rel=1e-5, nan_ok=True)
