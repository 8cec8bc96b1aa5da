"""Prediction intervals."""

import numpy as np
import pytest
from scipy import stats

import likelier as lk
from likelier.inference import forecast

NEW = {"x": [0.5, 3.0], "half": ["a", "b"]}


def textbook(x, y, at, variances=1.0, new_variances=1.0):
    design, new = (np.column_stack([np.ones(len(v)), v]) for v in (x, at))
    inverse = np.linalg.inv(design.T / variances @ design)
    slopes = inverse @ (design.T / variances @ y)
    spread = ((y - design @ slopes) ** 2 / variances).sum() / (len(x) - 2)
    error = np.sqrt(spread * (new_variances + (new @ inverse * new).sum(axis=1)))
    return stats.t(len(x) - 2, new @ slopes, error)


def shares(distribution, found, scale=np.asarray):
    return distribution.cdf(scale(found[["lower", "upper"]].to_numpy(float).T))


@pytest.mark.parametrize("model", ["y ~ normal(a + b*x, s)", "y ~ a + b*x"])
def test_a_straight_line_has_student_s_interval(line, model):
    found = lk.fit(model, line).predict(NEW, level=0.9, interval="prediction")
    assert found.attrs["method"] == "t"
    np.testing.assert_allclose(shares(textbook(line["x"], line["y"], NEW["x"]), found).T, [[0.05, 0.95]] * 2, rtol=1e-6)


def test_so_it_has_with_known_weights_and_in_each_group(line):
    found = lk.fit("y ~ normal(a + b*x, s*sqrt(1 + x))", line, by="half").predict(NEW, interval="prediction")
    for row, (_, own) in enumerate(line.groupby("half")):
        x, at = own["x"].to_numpy(), np.array(NEW["x"])[[row]]
        exact = textbook(x, own["y"].to_numpy(), at, variances=1 + x, new_variances=1 + at)
        assert shares(exact, found.iloc[[row]]).ravel() == pytest.approx([0.025, 0.975], rel=1e-6)


def test_calibration_finds_the_exact_interval_of_a_small_sample(line):
    few = line[:6]
    found = lk.fit("y ~ lognormal(a + b*x, s)", few.assign(y=np.exp(few["y"]))).predict(NEW, interval="prediction")
    assert found.attrs["method"] == "calibrated"
    exact = textbook(few["x"], few["y"], NEW["x"])
    np.testing.assert_allclose(shares(exact, found, np.log).T, [[0.025, 0.975]] * 2, atol=0.013)
    times = np.array([0.3, 1.1, 2.0, 0.7, 0.2])
    found = lk.fit("y ~ exponential(rate)", {"y": times}).predict({"row": [1]}, interval="prediction")
    assert shares(stats.f(2, 10, scale=times.mean()), found).ravel() == pytest.approx([0.025, 0.975], abs=0.008)


def test_counts_are_on_the_scale_of_their_expectations():
    data = {"k": np.full(100, 12), "m": 8, "n": 20, "rating": ["low"] * 2 + ["mid"] * 58 + ["top"] * 40}
    expected = stats.binom.ppf([0.025, 0.975], 20, 0.6) / 20
    found = lk.fit("k ~ binomial(n, p)", data).predict({"n": [20, None]}, interval="prediction")
    assert found.loc[0, ["lower", "upper"]].tolist() == pytest.approx(expected)
    assert found.loc[1, ["lower", "upper"]].isna().all()
    found = lk.fit("(k, m) ~ multinomial(p, 1 - p, n=n)", data).predict({"n": [20]}, interval="prediction")
    assert found.loc[0, ["P(k)_lower", "P(k)_upper"]].tolist() == pytest.approx(expected)
    found = lk.fit("rating ~ categorical(p, q, 1 - p - q)", data).predict({"n": [1]}, level=0.8, interval="prediction")
    assert found.loc[0, ["lower", "upper"]].tolist() == ["mid", "top"]


def test_known_and_new_groups_get_henderson_s_errors(crossed, known_sds, monkeypatch):
    monkeypatch.setattr(forecast, "_MANY", 0)
    monkeypatch.setattr(forecast, "_AFFORDABLE", 0)
    fit, table, p = known_sds, crossed[1], crossed[0].params
    new = {"subject": [0, 0, 99, 99], "item": [1, 99, 1, 99], "x": 0.5}
    found = fit.predict(new, interval="prediction")

    def design(rows):
        subject, item = (np.minimum(rows[key], most) for key, most in (("subject", 12), ("item", 15)))
        return np.column_stack(
            [np.ones(len(item)), np.ones(len(item)) * rows["x"], np.eye(13)[subject], np.eye(16)[item]]
        )

    own, priors = design(table), np.diag([0, 0, *[p["su"] ** -2] * 13, *[p["sw"] ** -2] * 16])
    covariance = np.linalg.inv(own.T @ own / p["s"] ** 2 + priors)
    errors = np.sqrt(p["s"] ** 2 + (design(new) @ covariance * design(new)).sum(axis=1))
    np.testing.assert_allclose(found["upper"] - found["lower"], 2 * 1.96 * errors, rtol=0.04)
    np.testing.assert_allclose(found[["lower", "upper"]].mean(axis=1), found["predicted"], atol=0.03)
    typical = fit.predict(new, interval="prediction", effects="typical")
    assert (typical["upper"] - typical["lower"]).max() < 0.6 * (found["upper"] - found["lower"]).max()


def test_few_groups_widen_the_interval_of_a_new_one(monkeypatch):
    means, group = np.array([-1.2, -0.3, 0.1, 0.5, 1.6]), np.repeat(np.arange(5), 2)
    data = {"group": group, "y": means[group] + np.tile([-0.05, 0.05], 5)}
    fit = lk.fit("y ~ normal(u[group], s); u[group] ~ normal(m, su)", data)
    found = fit.predict({"no_group": [1]}, interval="prediction")
    exact = stats.t(4, means.mean(), means.std(ddof=1) * 1.2**0.5)
    assert shares(exact, found).ravel() == pytest.approx([0.025, 0.975], abs=0.012)
    monkeypatch.setattr(forecast, "_AFFORDABLE", 0)
    found = fit.predict({"no_group": [1]}, interval="prediction")
    assert found.attrs["method"] == "wald"
    assert shares(exact, found).ravel() == pytest.approx([0.025, 0.975], abs=0.006)


def test_refits_with_effects_are_spared_the_verdict_s_experiments(monkeypatch):
    data = {"group": np.repeat(np.arange(4), 2), "x": [0, 1] * 4, "k": [0, 9, 3, 10, 1, 10, 6, 10]}
    fit = lk.fit("k ~ binomial(10, logistic(linear(x + (1 | group))))", data)
    monkeypatch.setattr("likelier.optimize.verdict.runaways", None)
    found = fit.predict({"group": [3], "x": [1]}, interval="prediction")
    assert found.attrs["method"] == "calibrated"
    assert found["upper"][0] == 1


def test_a_state_gives_the_interval_one_step_ahead():
    model = "state last = 0; next last = log(y); y ~ lognormal(a + b*last, s)"
    data = lk.simulate(model, 200, {"a": 0.2, "b": 0.6, "s": 0.5})
    found, logs = lk.fit(model, data).predict(data[:5], interval="prediction"), np.log(data["y"].to_numpy())
    before = np.append(0, logs[:-1])
    np.testing.assert_allclose(
        shares(textbook(before, logs, before[:5]), found, np.log).T, [[0.025, 0.975]] * 5, atol=0.004
    )


def test_angles_are_not_cut_at_half_a_turn_and_censored_times_are_the_true_ones():
    angles = stats.vonmises(8, 3.0).rvs(300, random_state=0)
    fit = lk.fit("y ~ vonmises(mean, kappa)", {"y": angles})
    found = fit.predict({"row": [1]}, interval="prediction")
    assert (found["upper"] - found["lower"])[0] == pytest.approx(
        2 * stats.vonmises.ppf(0.975, fit.params["kappa"]), rel=0.03
    )
    times = stats.expon.rvs(size=300, random_state=0)
    fit = lk.fit("t ~ censored(exponential(rate), right=lost)", {"t": np.minimum(times, 1), "lost": times > 1})
    upper = fit.predict({"row": [1]}, interval="prediction")["upper"][0]
    assert upper == pytest.approx(np.log(40) / fit.params["rate"], rel=0.05)


def test_bad_options_are_named(line):
    fit = lk.fit("y ~ normal(a + b*x, s)", line)
    with pytest.raises(lk.ModelError, match="interval is 'new'"):
        fit.predict(interval="new")
    with pytest.raises(lk.ModelError, match="concerns the confidence band"):
        fit.predict(interval="prediction", method="wald")
