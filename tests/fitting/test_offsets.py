"""Predictors far from 0, against SciPy on the centred predictor, and against the same fit with it centred by hand."""

import numpy as np
import pytest
from scipy import optimize, special, stats

import likelier as lk

pytestmark = pytest.mark.filterwarnings("ignore::likelier.FitWarning")

YEARS = np.arange(2000.0, 2021.0)
NOISE = np.random.default_rng(0).normal(0, 0.5, len(YEARS))
GROWTH = {"x": YEARS, "y": 10 * np.exp(0.2 * (YEARS - 2000)) + NOISE}

# The curve in the years since 2000, its true values, and a as it is written from those.
CURVES = {
    "a*exp(b*x)": (lambda t, a, b: a * np.exp(b * t), [10, 0.2], lambda a, b: a * np.exp(-2000 * b)),
    "exp(-x/b)/a": (lambda t, a, b: np.exp(-t / b) / a, [0.02, 5], lambda a, b: a * np.exp(-2000 / b)),
    "a*x^b": (lambda t, a, b: a * (1 + t / 2000) ** b, [10, 80], lambda a, b: a * 2000**-b),
    "K/(1 + a*exp(-b*x))": (
        lambda t, a, b, k: k / (1 + a * np.exp(-b * t)),
        [20, 0.3, 50],
        lambda a, b, _: a * np.exp(2000 * b),
    ),
    "K*exp(-a*exp(-b*x)); a > 0": (
        lambda t, a, b, k: k * np.exp(-a * np.exp(-b * t)),
        [4, 0.25, 50],
        lambda a, b, _: a * np.exp(2000 * b),
    ),
}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("written", CURVES)
def test_a_curve_over_calendar_years_is_scipys_over_the_years_since_the_first(written, seed):
    curve, truth, a = CURVES[written]
    y = curve(YEARS - 2000, *truth) + NOISE
    best, covariance = optimize.curve_fit(curve, YEARS - 2000, y, truth, xtol=1e-14, ftol=1e-14)
    fit = lk.fit(f"y ~ {written}", {"x": YEARS, "y": y}, seed=seed)
    assert fit.status == "ok"
    assert [fit.params["b"], fit.se["b"]] == pytest.approx([best[1], np.sqrt(covariance[1, 1])], rel=1e-4)
    assert fit.params["a"] / a(*best) == pytest.approx(1, rel=1e-3)


def test_a_regression_on_seconds_of_unix_time_has_the_textbooks_errors():
    t = np.arange(256) / 64
    y = 1 * (np.random.default_rng(0).logistic(size=len(t)) < t - 2)
    design, best = np.column_stack([t**0, t]), np.zeros(2)
    for _ in range(20):
        p = special.expit(design @ best)
        covariance = np.linalg.inv(design.T * p * (1 - p) @ design)
        best += covariance @ design.T @ (y - p)
    fit, back = lk.fit("y ~ bernoulli(logistic(a + b*x))", {"x": 1.7e9 + t, "y": y}), np.array([[1, -1.7e9], [0, 1]])
    assert (fit.status, fit.k) == ("ok", 2)
    assert list(fit.params.values()) == pytest.approx(back @ best)
    assert list(fit.se.values()) == pytest.approx(np.sqrt(np.diag(back @ covariance @ back.T)), rel=1e-5)
    band = fit.predict({"x": [1.7e9]}, level=0.95, method="wald")
    assert band["upper"][0] == pytest.approx(special.expit(best[0] + 1.959964 * np.sqrt(covariance[0, 0])), rel=1e-5)


@pytest.mark.parametrize("waves", ["a*sin(2*pi*x/T + p)", "a*sin(2*pi*x/T) + b*cos(2*pi*x/T)"])
def test_a_period_does_not_depend_on_the_calendar(waves):
    rng = np.random.default_rng(0)
    t = rng.uniform(0, 200, 50)
    y = np.sin(2 * np.pi * t / 4.2 + 1) + rng.normal(0, 0.3, len(t))
    far, near = (lk.fit(f"y ~ c + {waves}", {"x": t + offset, "y": y}) for offset in (2_459_000, 0))
    assert (far.status, far.params["T"]) == ("ok", pytest.approx(4.2, abs=0.02))
    assert [far.loglik, far.se["T"]] == pytest.approx([near.loglik, near.se["T"]], rel=1e-5)


@pytest.mark.parametrize("count", [2, 8])
@pytest.mark.parametrize(
    ("model", "by"), [("a*exp(b*x)", "id"), ("a[id]*exp(b*x)", None), ("a[id]*exp(b[id]*x)", None)]
)
def test_groups_and_levels_are_centred_too(model, by, count):
    ids, x = np.arange(count).repeat(len(YEARS)), np.tile(YEARS, count)
    data = {"id": ids, "y": (1 + ids) * np.exp(0.2 * (x - 2000)) + np.random.default_rng(0).normal(0, 0.5, len(x))}
    far, near = (lk.fit(f"y ~ {model}", data | {"x": x - offset}, by=by) for offset in (0, 2000))
    assert np.all(far.status == "ok")
    assert np.array(far.loglik) == pytest.approx(np.array(near.loglik))


def test_intervals_and_robust_errors_survive_a_factor_near_the_end_of_floating_point():
    far, near = lk.fit("y ~ a*exp(b*x)", GROWTH), lk.fit("y ~ exp(c + b*(x - 2000))", GROWTH)
    ends, log_a = far.confint()[["lower", "upper"]], near.derive("c - 2000*b")
    assert list(ends.loc["b"]) == pytest.approx(list(near.confint().loc["b", ["lower", "upper"]]))
    assert np.log(list(ends.loc["a"])) == pytest.approx([log_a.lower, log_a.upper])
    assert far.robust_se()["b"] == pytest.approx(near.robust_se()["b"], rel=1e-5)
    assert np.isnan(far.se["a"])
    assert "cannot represent the variance of a" in far.notes[0]


def test_an_estimate_beyond_floating_point_is_said_to_be_so():
    fit = lk.fit("y ~ a*exp(b*x)", {"x": YEARS, "y": np.exp(0.5 * (YEARS - 2000)) + NOISE})
    assert fit.status == "failed"
    assert "cannot represent a there. Centre the predictors, for example as x - 2000" in fit.notes[0]


def test_a_model_that_depends_on_the_origin_is_not_centred():
    y = 3 * YEARS * np.exp(-0.001 * YEARS) + NOISE
    best, _ = optimize.curve_fit(lambda x, a, b: a * x * np.exp(b * x), YEARS, y, [3, -0.001], xtol=1e-14, ftol=1e-14)
    assert list(lk.fit("y ~ a*x*exp(b*x)", {"x": YEARS, "y": y}).params.values()) == pytest.approx(best, rel=1e-4)


STEPS = np.tile(np.arange(25.0), 4)
BENT = 1 + 0.2 * STEPS + 0.01 * STEPS**2 + np.random.default_rng(3).normal(size=len(STEPS))


def regression(*columns):
    """For `BENT`: the coefficients, their covariance, and each row's 95% interval, (2, rows)."""
    design = np.column_stack(columns)
    best, (sse,), rank, _ = np.linalg.lstsq(design, BENT, rcond=None)
    covariance = sse / (len(BENT) - rank) * np.linalg.inv(design.T @ design)
    half = stats.t.ppf(0.975, len(BENT) - rank) * np.sqrt((design @ covariance * design).sum(axis=1))
    return best, covariance, design @ best + [-half, half]


@pytest.mark.parametrize(("degree", "origin", "step"), [(1, 1.7e9, 1), (2, 1.7e9, 60), (2, 2.46e6, 1), (3, 2000, 0.25)])
def test_the_profile_of_a_prediction_is_the_textbooks_interval(degree, origin, step):
    curve = " + ".join(["a", "b*x", "c*x^2", "d*x^3"][: degree + 1])
    fit, ends = (
        lk.fit(f"y ~ {curve}", {"x": origin + step * STEPS, "y": BENT}),
        regression(np.vander(STEPS, degree + 1))[2],
    )
    band, one = fit.predict(level=0.95), fit.derive(curve, at={"x": origin + 10 * step})
    assert band.attrs["method"] == "profile"
    assert pytest.approx(ends, abs=1e-5) == band[["lower", "upper"]].to_numpy().T
    assert [one.lower, one.upper] == pytest.approx(ends[:, 10], abs=1e-5)


def test_a_quantity_that_depends_on_the_origin_keeps_it():
    fit = lk.fit("y ~ a + b*x", {"x": 2000 + STEPS, "y": BENT})
    ends = regression(STEPS**0, STEPS)[2][:, 10]
    for text, expected in [("a + b*2010", ends), ("a + b*x + b*(x < 1000)", ends), ("a + b*(2*x - 2010)", ends)]:
        found = fit.derive(text, at={"x": 2010})
        assert [found.lower, found.upper] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("term", "column"),
    [("(x > 2010)", STEPS > 10), ("(x == 2013)", STEPS == 13), ("max(x - 2023, 0)", np.maximum(STEPS - 23, 0))],
)
def test_a_date_in_the_model_is_not_lost(term, column):
    fit = lk.fit(f"y ~ a + b*x + c*{term}", {"x": 2000 + STEPS, "y": BENT})
    best, covariance, _ = regression(STEPS**0, STEPS, column)
    assert [fit.params["c"], fit.se["c"]] == pytest.approx([best[2], np.sqrt(covariance[2, 2])])


def test_bca_does_not_depend_on_the_calendar():
    def interval(origin):
        fit = lk.fit("y ~ a + b*x + c*x^2", {"x": origin + 3600 * STEPS, "y": BENT})
        found = fit.bootstrap(200).derive("a + b*x + c*x^2", method="bca", at={"x": origin + 36_000})
        return found[["lower", "upper"]].to_numpy()

    assert interval(1.7e9) == pytest.approx(interval(0), abs=1e-3)


def test_the_curve_of_an_intercept_meets_the_cutoff_at_the_ends_of_its_interval():
    counts = np.random.default_rng(0).poisson(np.exp(1 + (STEPS / 24) ** 2))
    fit = lk.fit("y ~ poisson(exp(a + b*x + c*x^2))", {"x": 2000 + STEPS, "y": counts})
    curve = fit.likelihood_curve("a", fit.confint().loc["a", ["lower", "upper"]].tolist())
    assert list(fit.loglik - curve["loglik"]) == pytest.approx([stats.chi2.ppf(0.95, 1) / 2] * 2, abs=1e-3)


def test_a_trend_beside_a_wave_has_the_interval_that_it_has_near_0():
    rng = np.random.default_rng(1)
    t = 3600 * np.sort(rng.random(50))
    y = t / 3600 + 2 * np.sin(t / 108 + 1) + rng.normal(0, 0.5, len(t))
    far, near = (
        lk.fit("y ~ c + d*x + a*sin(w*x) + b*cos(w*x)", {"x": t + origin, "y": y}).confint(parameters=["d", "w"])
        for origin in (1.7e9, 0)
    )
    assert far[["lower", "upper"]].to_numpy() == pytest.approx(near[["lower", "upper"]].to_numpy(), rel=1e-4)


@pytest.mark.parametrize(
    ("curve", "effects", "origin"),
    [
        ("a + u[g] + b*x + c*x^2", "u[g] ~ normal(0, su)", 2.46e6),
        ("a + u[g] + b*x + c*x^2 + r*z", "u[g] ~ normal(0, su); state z = 0; reset g; next z = y", 2.46e6),
        ("a + v[g] + (b + u[g])*x + c*x^2", "(u[g], v[g]) ~ mvnormal(su, sv)", 2000),
    ],
)
def test_random_effects_do_not_depend_on_the_calendar(curve, effects, origin):
    g, rng = np.arange(len(STEPS)) % 12, np.random.default_rng(0)
    y = BENT + rng.normal(size=12)[g] + rng.normal(0, 0.2, 12)[g] * STEPS
    far, near = (lk.fit(f"y ~ normal({curve}, s); {effects}", {"g": g, "x": x + STEPS, "y": y}) for x in (origin, 0))
    assert (far.status, far.loglik, far.se["c"]) == (
        "ok",
        pytest.approx(near.loglik),
        pytest.approx(near.se["c"], 1e-3),
    )
    assert far.effects[["u", "se_u"]].to_numpy() == pytest.approx(near.effects[["u", "se_u"]].to_numpy(), abs=2e-3)


def test_a_trend_with_a_lagged_response_is_the_regression_on_that_lag():
    fit = lk.fit("state z = 0; y ~ a + b*x + c*x^2 + r*z; next z = y", {"x": 2.46e6 + STEPS, "y": BENT})
    best, covariance, _ = regression(STEPS**0, STEPS, STEPS**2, np.append(0, BENT[:-1]))
    assert [fit.params["r"], fit.se["r"]] == pytest.approx([best[3], np.sqrt(covariance[3, 3])])


@pytest.mark.parametrize("wave", ["a[g]*sin(w*x) + b[g]*cos(w*x)", "(a + c*x)*sin(w*x + p)"])
def test_waves_by_level_or_of_growing_height_do_not_depend_on_the_calendar(wave):
    rng, g = np.random.default_rng(0), np.arange(72) % 3
    u = np.sort(rng.random(72))
    data = {"g": g, "y": (0.5 + u) * np.sin(33 * u + 0.3 * g) + rng.normal(0, 0.3, 72)}
    far, near = (lk.fit(f"y ~ m + {wave}", data | {"x": origin + 432_000 * u}) for origin in (1.7e9, 0))
    assert (far.status, far.se["w"]) == ("ok", pytest.approx(near.se["w"], rel=1e-4))


@pytest.mark.parametrize(
    ("curve", "offset"),
    [("a + b*t + c*t^2; a > -1e30", 1e6), ("a + b*t + c*t^2; a > -1e30", 1e10), ("a + b*t; a < 5", 1e8)],
)
def test_a_remote_predictor_that_bounds_keep_from_being_centred_gets_no_false_verdict(fit, curve, offset):
    x = np.linspace(0, 10, 30)
    data = {"t": x + offset, "y": 1 + 0.5 * x + np.random.default_rng(0).normal(size=30)}
    result = fit(f"y ~ {curve}", data)
    assert (result.status, np.isnan(result.se["b"])) == ("failed", True)
    assert f"as t - {offset:.0f}" in result.notes[0].replace(f"{offset:g}", f"{offset:.0f}")
    slope = fit("y ~ a + b*t; a < 5", {**data, "t": x + 1e5})
    assert (slope.status, slope.se["b"]) == ("ok", pytest.approx(stats.linregress(x, data["y"]).stderr, rel=1e-4))
