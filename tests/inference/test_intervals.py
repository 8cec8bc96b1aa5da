import numpy as np
import pandas as pd
import pytest
from inference.retention_data import EXPONENTIAL, MURDOCK, POWER, exponential_loglik, line
from scipy import optimize, special, stats

import likelier as lk

pytestmark = pytest.mark.filterwarnings("ignore::likelier.FitWarning")
FALL = stats.chi2.ppf(0.95, 1) / 2
ENDS = ["lower", "upper"]
KINDS = ["lower_end", "upper_end"]
SEPARATED = ("y ~ bernoulli(logistic(a + b*x))", {"x": [1, 2, 3, 4, 5, 6], "y": [0, 0, 0, 1, 1, 1]})


def best(function, low, high):
    return -optimize.minimize_scalar(lambda x: -function(x), bounds=(low, high), options={"xatol": 1e-12}).fun


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (POWER, [[0.9076497742, 0.9810522424], [0.4363761504, 0.5636046437]]),
        (EXPONENTIAL, [[0.9985378246, 1.1215267345], [0.1131311232, 0.1495416667]]),
    ],
)
def test_profile_intervals_of_the_forgetting_curves_match_high_precision_ones(model, expected):
    table = lk.fit(model, MURDOCK).confint()
    np.testing.assert_allclose(table[ENDS], expected, rtol=1e-6)
    assert (table[KINDS] == "crossed").all(axis=None)


@pytest.mark.parametrize("method", ["profile", "wald"])
@pytest.mark.parametrize("model", ["y ~ a + b*x", "y ~ normal(a + b*x, sd)"])
def test_a_straight_line_gets_the_exact_t_interval(model, method):
    data = line(6)
    known = stats.linregress(data.x, data.y)
    expected = stats.t.interval(0.9, 4, known.slope, known.stderr)
    np.testing.assert_allclose(lk.fit(model, data).confint(0.9, method).loc["b", ENDS].tolist(), expected, rtol=1e-5)


def test_an_estimate_on_a_bound_has_that_bound_as_an_end():
    row = lk.fit("y ~ binomial(n, p)", {"y": [0], "n": [10]}).confint().loc["p"]
    assert row[["lower", *KINDS]].tolist() == [0, "bound", "crossed"]
    assert row.upper == pytest.approx(1 - np.exp(-FALL / 10), rel=1e-5)


def test_profiles_follow_the_edge_of_the_valid_region():
    data = MURDOCK.assign(correct=[100, 90, 60, 40, 30, 10])
    fit = lk.fit(EXPONENTIAL, data)
    assert fit.status == "boundary"
    for w2 in fit.confint().loc["w2", ENDS]:
        peak = best(lambda p, w2=w2: exponential_loglik(p * np.exp(w2), w2, data), 0.5, 1 - 1e-15)
        assert fit.loglik - peak == pytest.approx(FALL, abs=1e-4)
    first = fit.derive("w1*exp(-w2)")
    assert (first.upper, first.upper_end, first.lower_end) == (pytest.approx(1), "bound", "crossed")


def test_a_diverged_estimate_has_one_finite_end():
    fit = lk.fit(*SEPARATED)
    row = fit.confint(method="profile").loc["b"]
    assert row[["upper", *KINDS]].tolist() == [np.inf, "crossed", "infinite"]
    # By symmetry the best threshold is 3.5.
    assert -2 * special.log_expit(row.lower * np.array([0.5, 1.5, 2.5])).sum() == pytest.approx(FALL, abs=1e-4)
    band = fit.predict(level=0.95)
    np.testing.assert_allclose(band.lower, 1 - band.upper[::-1], atol=1e-4)


def test_what_is_identified_keeps_its_interval_beside_what_is_not():
    fit = lk.fit("correct ~ binomial(n, w1 * exp(-w2*(t - t0)))", MURDOCK)
    assert fit.confint().loc["t0", ENDS].tolist() == [-np.inf, np.inf]
    product = fit.derive("w1*exp(w2*t0)")
    assert (product.lower, product.upper) == pytest.approx((0.9985378, 1.1215267), rel=1e-5)


def test_a_profile_finds_its_way_along_a_ridge():
    data = {"t": [1, 10], "n": 100, "correct": [80, 30]}
    fit = lk.fit("correct ~ binomial(n, c + a*exp(-b*t)); a > 0; b > 0; c in [0, 1]", data)
    # Any a, however large, passes through both points with c = 0.3 and a steep enough b.
    assert fit.confint().upper["a"] == np.inf


def test_a_step_in_the_likelihood_ends_the_interval_at_the_data():
    x = np.arange(30.0)
    data = {"x": x, "y": (x > 12) + np.random.default_rng(1).normal(0, 0.1, 30)}
    table = lk.fit("y ~ normal(a + b*(x > c), sd)", data).confint(parameters="c")
    np.testing.assert_allclose(table[ENDS], [[12, 13]], atol=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_a_derived_interval_is_that_of_the_model_rewritten_in_its_terms(seed):
    data = lk.simulate(EXPONENTIAL, MURDOCK.assign(n=20), {"w1": 1.0, "w2": 0.15}, seed=seed)
    derived = lk.fit(EXPONENTIAL, data).derive("w1*exp(-w2*t)", at={"t": 7})
    rewritten = lk.fit("correct ~ binomial(n, p7 * exp(-w2*(t - 7)))", data).confint().loc["p7"]
    assert (derived.lower, derived.upper) == pytest.approx(tuple(rewritten[ENDS]), rel=1e-4)


def test_intervals_pass_through_monotone_functions_and_across_poles():
    fit = lk.fit(EXPONENTIAL + "; half = log(2)/w2", MURDOCK)
    half = fit.derive("half")
    assert (half.lower, half.upper) == pytest.approx(np.log(2) / np.array([0.1495416667, 0.1131311232]), rel=1e-6)
    assert half.se == pytest.approx(np.log(2) * fit.se["w2"] / fit.params["w2"] ** 2)
    pole = fit.derive("1/(w2 - 0.12)")
    assert (pole.lower, pole.upper) == (-np.inf, np.inf)
    assert fit.derive("(w2 - 0.13)^2").lower == 0


@pytest.mark.parametrize("unit", [1e-6, 1e3, 1e8])
def test_intervals_do_not_depend_on_time_units(unit):
    ends = lk.fit(EXPONENTIAL, MURDOCK.assign(t=MURDOCK.t * unit)).confint().loc["w2", ENDS]
    assert tuple(ends * unit) == pytest.approx((0.1131311232, 0.1495416667), rel=1e-5)


def test_a_contrast_of_two_levels_gets_the_two_sample_t_interval():
    data = line().assign(cond=["easy", "hard"] * 6)
    found = lk.fit("y ~ normal(m[cond], sd)", data).derive('m[hard] - m["easy"]')
    expected = stats.ttest_ind(data.y[1::2], data.y[::2]).confidence_interval()
    assert (found.lower, found.upper) == pytest.approx(tuple(expected), rel=1e-5)


def test_a_better_optimum_met_while_profiling_is_used_and_reported():
    y = np.array([-3.1, -3.0, 3.0, 3.1, 3.2])
    fit = lk.fit("y ~ cauchy(m, 1)", {"y": y}, start={"m": -2.5}, search=False)
    assert fit.params["m"] < 0
    with pytest.warns(lk.FitWarning, match="better optimum"):
        table = fit.confint(0.9999)
    expected = optimize.minimize_scalar(lambda m: -stats.cauchy.logpdf(y, m, 1).sum(), bounds=(0, 5)).x
    assert table.estimate["m"] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("method", ["profile", "wald"])
def test_the_band_of_a_line_is_the_textbook_one(method):
    data, x = line(), np.array([-1.0, 1.5, 1.5, 6.0])
    known = stats.linregress(data.x, data.y)
    error = known.stderr * np.sqrt(data.x.var(ddof=0) + (x - data.x.mean()) ** 2)
    expected = stats.t.interval(0.95, 10, known.intercept + known.slope * x, error)
    band = lk.fit("y ~ a + b*x", data).predict({"x": x}, level=0.95, method=method)
    np.testing.assert_allclose(band[ENDS].T, expected, rtol=1e-4)


def test_a_wald_band_of_a_probability_stays_within_0_and_1():
    band = lk.fit("y ~ binomial(n, p)", {"y": [9], "n": [10]}).predict(level=0.95, method="wald")
    np.testing.assert_allclose(band[ENDS], [special.expit(stats.norm.interval(0.95, np.log(9), 0.9**-0.5))], rtol=1e-5)


def test_curves_and_surfaces_hold_the_log_likelihood():
    fit = lk.fit(EXPONENTIAL, MURDOCK)
    for row in fit.likelihood_curve("w2", 5).itertuples():
        assert row.loglik == pytest.approx(best(lambda w1, w2=row.w2: exponential_loglik(w1, w2), 0.5, np.exp(row.w2)))
    surface = fit.likelihood_surface("w1", "w2", ([1.0, 1.3], [0.1, 0.2]))
    expected = [exponential_loglik(1.0, 0.1), exponential_loglik(1.0, 0.2), -np.inf, -np.inf]
    np.testing.assert_allclose(surface.loglik, expected)


def test_every_group_gets_the_intervals_it_would_get_alone():
    design = pd.DataFrame({"id": ["007", "a", "b", "c"]}).merge(MURDOCK, how="cross")
    data = lk.simulate(EXPONENTIAL, design, {"w1": 1.12, "w2": 0.13})
    data.loc[6, "correct"] = 101
    fits = lk.fit(EXPONENTIAL, data, by="id")
    table, halves = fits.confint().set_index(["id", "parameter"]), fits.derive("log(2)/w2").set_index("id")
    bands = fits.predict({"t": [4], "n": 100}, level=0.9).set_index("id")
    assert table.loc["a", "lower"].isna().all()
    for key in ("007", "b", "c"):
        alone = lk.fit(EXPONENTIAL, data[data.id == key])
        np.testing.assert_allclose(table.loc[key, ENDS], alone.confint()[ENDS], rtol=1e-5)
        assert bands.lower[key] == pytest.approx(alone.predict({"t": [4], "n": 100}, level=0.9).lower[0], rel=1e-5)
        assert halves.upper[key] == pytest.approx(alone.derive("log(2)/w2").upper, rel=1e-5)


@pytest.mark.parametrize(
    ("source", "fitted", "design"),
    [
        ("y ~ normal(a*exp(-b*t), 0.05)", "y ~ a*exp(-b*t)", MURDOCK[["t"]]),
        ("y ~ binomial(20, a*exp(-b*t))", None, MURDOCK[["t"]]),
        ("y ~ bernoulli(logistic(a + 8*b*t))", None, pd.DataFrame({"t": np.linspace(-2, 2, 120)})),
    ],
)
def test_default_intervals_cover_the_truth_93_to_97_times_in_100(source, fitted, design):
    truth = {"a": 0.85, "b": 0.1}
    data = lk.simulate(source, pd.DataFrame({"study": range(1500)}).merge(design, how="cross"), truth)
    for name, rows in lk.fit(fitted or source, data, by="study").confint().groupby("parameter"):
        assert 0.93 <= ((rows.lower <= truth[name]) & (truth[name] <= rows.upper)).mean() <= 0.97


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.confint(95), "level is 95"),
        (lambda fit: fit.confint(method="exact"), "'profile', 'wald' or 'bootstrap'"),
        (lambda fit: fit.confint(parameters="w3"), "no parameter w3"),
        (lambda fit: fit.derive("w1*t"), "at="),
        (lambda fit: fit.derive("2 + 2"), "no parameter"),
        (lambda fit: fit.derive("w1 > 1"), "jumps"),
        (lambda fit: fit.derive("__import__(w1)"), "never run as code"),
        (lambda fit: fit.likelihood_surface("w1", "w1"), "different"),
        (lambda fit: fit.likelihood_surface("w1", "w2", 5000), "number of points"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(lk.ModelError, match=message):
        call(lk.fit(EXPONENTIAL, MURDOCK))


def test_a_wald_band_takes_each_distinct_row_once(monkeypatch):
    from likelier.inference import bands

    sizes, errors = [], bands._errors
    monkeypatch.setattr(bands, "_errors", lambda *args: sizes.append(len(args[2])) or errors(*args))
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"id": rng.integers(0, 2, 500), "g": rng.integers(0, 3, 500), "y": rng.poisson(4, 500)})
    band = lk.fit("y ~ poisson(m[g])", data, by="id").predict(level=0.95, method="wald")
    cells = data.groupby(["id", "g"])["y"]
    upper = cells.transform("mean") * np.exp(stats.norm.ppf(0.975) / np.sqrt(cells.transform("sum")))
    assert list(band["upper"]) == pytest.approx(list(upper))
    assert sizes == [6]
