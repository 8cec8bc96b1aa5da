"""Values row by row, and group by group."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import likelier as lk
from likelier.report.checking import individual


def replayed(trials, alpha):
    q, rows = {}, []
    for subject, choice, reward in trials[["subject", "choice", "reward"]].itertuples(index=False):
        own = q.setdefault(subject, {"left": 0.0, "right": 0.0})
        rows.append([*own.values(), error := np.nan if pd.isna(choice) else reward - own[choice]])
        if not np.isnan(error):
            own[choice] += alpha[subject] * error
    return np.array(rows)


@pytest.mark.filterwarnings("ignore::likelier.FitWarning")
@pytest.mark.parametrize("how", ["pooled", "by", "indexed", "effects"])
def test_states_and_unused_definitions_follow_each_participant(learner, trials, how):
    model = learner.model.replace("alpha in [0, 1]", "alpha = logistic(u[subject])")
    if how == "pooled":
        fit, alpha = learner, [learner.params["alpha"]] * 6
    elif how == "by":
        fit = lk.fit(learner.model, trials, by="subject")
        alpha = fit.params["alpha"]
    elif how == "indexed":
        fit = lk.fit(model, trials)
        alpha = special.expit([fit.params[f"u[{i}]"] for i in range(6)])
    else:
        fit = lk.fit(model + "u[subject] ~ normal(m, 1)", trials)
        alpha = special.expit(fit.effects["u"])
    found, expected = fit.predict(values=["q", "error", "surprise", "alpha"]), replayed(trials, alpha)
    assert found.index.equals(trials.index)
    assert found["valid"].all()
    # One participant never switched, which any learning rate explains.
    is_fixed = (trials["subject"] != 4) | (how != "by")
    assert found["alpha"].notna().equals(is_fixed)
    found, expected, trials = found[is_fixed], expected[is_fixed], trials[is_fixed]
    np.testing.assert_allclose(found[["q[left]", "q[right]", "error"]], expected, atol=1e-9)
    np.testing.assert_allclose(found["surprise"], np.abs(expected[:, 2]) * trials["salience"], atol=1e-9)
    np.testing.assert_allclose(found["alpha"], np.array(alpha)[trials["subject"]])


def test_a_loaded_fit_gives_the_same_and_says_which_column_it_lacks(learner, trials, tmp_path):
    learner.save(tmp_path / "fit.json")
    loaded = lk.load(tmp_path / "fit.json")
    np.testing.assert_array_equal(loaded.predict(values="error")["error"], learner.predict(values="error")["error"])
    with pytest.raises(lk.ModelError, match=r'keep=\["salience"\]'):
        loaded.predict(values="surprise")
    assert loaded.predict(trials, values="surprise")["surprise"].notna().sum() == 238


def test_a_state_that_is_kept_as_a_table_has_a_column_for_each_slot():
    item = np.tile(np.arange(20), 3)
    data = {"item": item, "y": np.arange(60) // 20 + np.sin(item)}
    fit = lk.fit("state n[item] = 0; next n[item] = n[item] + 1; y ~ normal(b*n[item], s)", data)
    found = fit.predict(values=["n", "sum(n)"])
    assert found["sum(n)"].tolist() == list(range(60))
    assert found["n[3]"].tolist() == [(item[:row] == 3).sum() for row in range(60)]


def test_values_may_be_text_name_a_level_or_meet_a_column_s_name(line):
    fit = lk.fit("y ~ custom(-(y - a[half])^2)", line)
    found = fit.predict(values=["a[b] - a[a]", 'where(x > 1, "far", half)', "x"])
    assert found["a[b] - a[a]"][0] == pytest.approx(np.diff(line.groupby("half")["y"].mean())[0])
    assert found.iloc[-2:, -2].tolist() == ["a", "far"]
    assert found["x_"].equals(line["x"])


def test_a_new_group_gets_the_population_s_mean_of_a_value(crossed):
    fit, _ = crossed
    found = fit.predict({"subject": [0, 99], "item": 0, "x": 0}, values="exp(u)")["exp(u)"]
    assert found.tolist() == pytest.approx(np.exp([fit.effects["u"].iloc[0], fit.params["su"] ** 2 / 2]))


def test_unknown_names_and_functions_are_refused(learner, line):
    with pytest.raises(lk.ModelError, match=r"no column eror(.|\n)*own names are error"):
        learner.predict(values="eror")
    with pytest.raises(lk.ModelError, match="as text"):
        learner.predict(values=[3])
    with pytest.raises(lk.ModelError, match="Least squares does not estimate s"):
        lk.fit("y ~ normal(a, s)", line, method="lse").predict(values="s")
    with pytest.raises(lk.ModelError, match="a value for each row"):
        learner.individual("error")
    function = lk.fit(lk.Model.from_function(lambda p, d: -((d["y"] - p["a"]) ** 2), {"a": 0.0}), line)
    for ask in (lambda: function.predict(values="a"), lambda: function.individual("a"), lambda: function.check("y")):
        with pytest.raises(lk.ModelError, match="needs a model in the language"):
            ask()


def test_a_group_s_value_is_the_posterior_mean_of_the_definition():
    correct = np.array([0, 1, 4, 4, 2, 3, 4, 0])
    model = "correct ~ binomial(4, p); p = logistic(u[subject]); u[subject] ~ normal(1, 2)"
    found = lk.fit(model, {"subject": np.arange(8), "correct": correct}).individual("p", 0.9)
    p = special.expit(u := np.linspace(-12, 14, 20001))
    for row, count in zip(found.to_numpy(), correct, strict=True):
        weights = stats.binom.pmf(count, 4, p) * stats.norm.pdf(u, 1, 2)
        mean = np.average(p, weights=weights)
        ends = np.interp([0.05, 0.95], weights.cumsum() / weights.sum(), p)
        assert row[:2] == pytest.approx([mean, np.average((p - mean) ** 2, weights=weights) ** 0.5], abs=1e-3)
        assert row[2:] == pytest.approx(ends, abs=6e-3)


def test_correlated_effects_are_drawn_together():
    rng, (subject, x) = np.random.default_rng(0), np.divmod(np.arange(24), 3)
    y = rng.normal(size=24) + x * rng.normal(size=8)[subject]
    model = "y ~ normal(u[subject] + v[subject]*x, 1); u[subject] ~ normal(0, 2); v[subject] ~ normal(0, 1)"
    found = lk.fit(model, {"subject": subject, "x": x, "y": y}).individual("exp(u + v)")["exp(u + v)"]
    design = np.column_stack([np.ones(3), np.arange(3)])
    covariance = np.linalg.inv(design.T @ design + np.diag([0.25, 1]))
    means = (y.reshape(8, 3) @ design @ covariance).sum(axis=1)
    assert found.tolist() == pytest.approx(np.exp(means + covariance.sum() / 2), rel=5e-3)


def test_each_grouping_has_its_rows_and_the_errors_allow_for_the_parameters(crossed, known_sds):
    fit, table = known_sds, crossed[1]
    found, effects = fit.individual(["u", "exp(w)", "a + u"]), fit.effects
    assert found.index.equals(effects.index)
    np.testing.assert_allclose(found["u"], effects["u"], atol=1e-9)
    np.testing.assert_allclose(found["se_u"], effects["se_u"], rtol=0.02)
    np.testing.assert_allclose(found["upper_u"] - found["u"], 1.96 * effects["se_u"], rtol=0.04)
    # Henderson's equations, with the coefficients flat.
    dummies = [pd.get_dummies(table[key]).to_numpy(float) for key in ("subject", "item")]
    design, p = np.column_stack([np.ones(len(table)), table["x"], *dummies]), crossed[0].params
    precision = design.T @ design / p["s"] ** 2 + np.diag([0, 0, *[p["su"] ** -2] * 12, *[p["sw"] ** -2] * 15])
    whole, given = np.linalg.inv(precision), np.linalg.inv(precision[2:, 2:]).diagonal()[12:]
    variances = whole[0, 0] + 2 * whole[0, 2:14] + whole.diagonal()[2:14]
    np.testing.assert_allclose(found["se_a + u"][:12], variances**0.5, rtol=0.04)
    np.testing.assert_allclose(found["exp(w)"][12:], np.exp(effects["w"][12:] + given / 2), rtol=1e-3)


@pytest.mark.filterwarnings("ignore::likelier.FitWarning")
@pytest.mark.parametrize("method", [None, "reml"])
@pytest.mark.parametrize("spread", [0.2, 4.0])
@pytest.mark.parametrize("sd", ["su", "exp(log_s)", "sqrt(v)", "1/sqrt(tau)"])
def test_intervals_allow_for_doubt_about_the_sd_even_if_it_is_estimated_at_0(sd, spread, method):
    means, group = spread * np.array([-1.2, -0.6, -0.1, 0.1, 0.5, 1.3]), np.repeat(np.arange(6), 4)
    data = {"g": group, "y": means[group] + np.tile([-1.2, -0.4, 0.4, 1.2], 6)}
    fit = lk.fit(f"y ~ normal(a + u[g], 1); u[g] ~ normal(0, {sd})", data, method=method)
    assert (fit.status == "ok") == (spread > 1)
    # By hand: a flat prior on the intercept, and Jeffreys's on the variance of a group's mean.
    su = np.geomspace(1e-3, 1e3, 2000)
    total = su**2 + 1 / 4
    weights, kept = su**2 * total**-3.5 * np.exp(-(means @ means) / (2 * total)), su**2 / total
    given = stats.norm(kept * means[0], np.sqrt(kept / 4 + kept**2 * total / 6))
    ends = fit.individual("u").iloc[0][["lower_u", "upper_u"]].to_numpy()
    assert np.diff(given.cdf(ends[:, None]) @ weights / weights.sum())[0] == pytest.approx(0.95, abs=0.03)


@pytest.mark.filterwarnings("ignore::likelier.FitWarning")
@pytest.mark.parametrize(
    ("plain", "spelt", "spread", "unit"),
    [
        ("su", "exp(log_s)", 0.2, 1e3),
        ("su[patient]", "exp(c + d*patient)", 0.2, 1),
        ("su[patient]", "exp(c[patient])", 0.65, 1),
        ("su[patient]", "sqrt(v + w*patient)", 4, 1),
    ],
)
def test_intervals_do_not_depend_on_how_the_sds_are_spelt(plain, spelt, spread, unit, monkeypatch):
    # Without refits, prediction intervals draw the sds too.
    monkeypatch.setattr("likelier.inference.forecast._AFFORDABLE", 0)
    means, group = spread * np.array([-1.2, -0.6, -0.1, 0.1, 0.5, 1.3] * 2), np.repeat(np.arange(12), 4)
    data = {"g": group, "patient": group % 2, "y": unit * (means[group] + np.tile([-1.2, -0.4, 0.4, 1.2], 12))}
    fits = [lk.fit(f"y ~ normal(a + u[g], s); u[g] ~ normal(0, {sd})", data) for sd in (plain, spelt)]
    np.testing.assert_allclose(*(x.individual("u").eval("upper_u - lower_u") for x in fits), rtol=0.1)
    new = {"g": [99], "patient": [1]}
    np.testing.assert_allclose(*(x.predict(new, interval="prediction").eval("upper - lower") for x in fits), rtol=0.02)


def test_an_sd_that_a_steep_trend_puts_near_0_is_still_in_doubt():
    means, group = np.array([0.1, -0.1] * 9 + [-0.8, 1.8]), np.repeat(np.arange(20), 4)
    data = {"g": group, "age": group / 20, "y": means[group] + np.tile([-1.2, -0.4, 0.4, 1.2], 20)}
    fit = lk.fit("y ~ normal(a + u[g], 1); u[g] ~ normal(0, exp(c + d*age))", data)
    assert np.exp(fit.params["c"]) < 1e-6
    # By hand: the likelihood of the first and the last group's sds, and the first's 95% profile interval.
    first, last, share = (
        np.geomspace(1e-14, 1, 200)[:, None, None],
        np.geomspace(0.1, 9, 99)[:, None],
        np.arange(20) / 19,
    )
    total = (first ** (1 - share) * last**share) ** 2 + 1 / 4
    centre = (means / total).sum(axis=2, keepdims=True) / (1 / total).sum(axis=2, keepdims=True)
    profile = stats.norm.logpdf(means, centre, total**0.5).sum(axis=2).max(axis=1)
    most = first.ravel()[profile > profile.max() - 1.92].max()
    assert most < fit.individual("u")["upper_u"][0] < 0.5


@pytest.mark.filterwarnings("ignore::likelier.FitWarning")
def test_each_group_of_a_study_draws_its_own_spelt_sd():
    means, group = np.array([-1.2, -0.6, -0.1, 0.1, 0.5, 1.3]), np.repeat(np.arange(6), 4)
    parts = [{"lab": x, "g": group, "y": x * means[group] + np.tile([-1.2, -0.4, 0.4, 1.2], 6)} for x in (0.2, 4)]
    data = pd.concat(map(pd.DataFrame, parts))
    fits = [lk.fit(f"y ~ normal(a + u[g], s); u[g] ~ normal(0, {sd})", data, by="lab") for sd in ("su", "exp(c)")]
    np.testing.assert_allclose(*(x.individual("u")["se_u"] for x in fits), rtol=0.1)


def test_the_table_of_effects_is_computed_once_and_cannot_be_changed(crossed, monkeypatch):
    first = crossed[0].effects
    first["u"] = 0.0
    monkeypatch.setattr("likelier.report.frames.effects_table", None)
    assert crossed[0].effects["u"].std() > 0


@pytest.mark.parametrize(("model", "by"), [("p = logistic(a)", "subject"), ("p = logistic(a[subject] + 0*age)", None)])
def test_separate_estimates_get_their_own_intervals(model, by):
    data = {"subject": ["b", "a", "c"], "age": [30, 20, 20], "k": [3, 10, 15]}
    found = lk.fit("k ~ binomial(20, p); " + model, data, by=by).individual("p")
    assert found.index.tolist() == ["a", "b", "c"]
    assert found["p"].tolist() == pytest.approx([0.5, 0.15, 0.75])
    fall = stats.binom.logpmf([10, 3, 15], 20, found[["p", "lower_p", "upper_p"]].to_numpy().T)
    np.testing.assert_allclose(fall[0] - fall[1:], stats.chi2.ppf(0.95, 1) / 2, rtol=1e-3)


@pytest.mark.filterwarnings("ignore::likelier.FitWarning")
@pytest.mark.parametrize("method", [None, "reml"])
@pytest.mark.parametrize(
    ("sd", "unit", "status"),
    [
        ("sqrt(v)", 1, "boundary"),
        ("v^0.5", 1, "boundary"),
        ("k*s", 1, "boundary"),
        ("exp(l)", 1e4, "diverged"),
        ("exp(l/2)", 1e6, "diverged"),
    ],
)
def test_an_sd_of_0_has_its_verdict_and_its_intervals_however_it_is_spelt(sd, unit, status, method):
    rng, group = np.random.default_rng(4), np.repeat(np.arange(12), 5)
    data = {"g": group, "y": unit * rng.normal(size=60)}
    plain, spelt = (lk.fit(f"y ~ normal(a + u[g], s); u[g] ~ normal(0, {x})", data, method=method) for x in ("su", sd))
    assert spelt.status == status
    assert spelt.params["s"] == pytest.approx(data["y"].std(ddof=method == "reml"), rel=1e-4)
    np.testing.assert_allclose(*(np.diff(x.individual("a + u").iloc[:, -2:]) for x in (plain, spelt)), rtol=0.08)


def test_an_sd_in_units_of_the_residual_one_gives_the_same_intervals():
    rng, group = np.random.default_rng(2), np.repeat(np.arange(6), 2)
    data = {"g": group, "y": rng.normal(size=12) + 5 * rng.normal(size=6)[group]}
    fits = [lk.fit(f"y ~ normal(a + u[g], s); u[g] ~ normal(0, {sd})", data) for sd in ("su", "k*s")]
    for text in ("u", "a + u"):
        np.testing.assert_allclose(*(np.diff(x.individual(text).iloc[:, -2:]) for x in fits), rtol=0.04)


def test_effects_whose_sd_reads_a_column_are_right_beside_a_restriction():
    means, group = 4 * np.array([-1.2, -0.6, -0.1, 0.1, 0.5, 1.3] * 2), np.repeat(np.arange(12), 4)
    data = {"g": group, "patient": group % 2, "y": means[group] + np.tile([-1.2, -0.4, 0.4, 1.2], 12)}
    fit = lk.fit("y ~ normal(u[g], 1); u[g] ~ normal(0, exp(c + d*patient)); c + d < 9", data)
    variances = np.exp(2 * (fit.params["c"] + fit.params["d"] * (np.arange(12) % 2)))
    np.testing.assert_allclose(fit.effects["u"], means * variances / (variances + 1 / 4), rtol=1e-5)


def rates_by_hand(count, a, sd):
    """The mean of a rate and of its square, and the count's likelihood, for each of these intercepts and sds."""
    log_rate = np.linspace(-25, 7, 641)
    weights = stats.norm.pdf(log_rate, a[..., None], sd[..., None]) * stats.poisson.pmf(count, np.exp(log_rate)) * 0.05
    mass = weights.sum(axis=-1) + (count == 0) * stats.norm.cdf(-25, a, sd) + 1e-300
    return weights @ np.exp(log_rate) / mass, weights @ np.exp(2 * log_rate) / mass, mass


@pytest.mark.parametrize(
    ("sd", "counts"),
    [
        ("4", [0, 0, 0, 0, 0, 0, 1, 30, 200, 3]),
        ("su", [3, 200, 30, 1, 0, 0, 0, 0, 0, 0]),
        ("exp(c + d*age)", [4, 1, 1, 1, 0, 1, 24, 16, 1, 0]),
        ("exp(c + d*age)", [1, 1, 2, 5, 2, 0, 6, 0, 2, 0]),
    ],
)
def test_a_rate_without_events_has_no_upper_tail_that_its_count_rules_out(sd, counts):
    data = {"g": np.arange(10), "age": (age := np.array([27, 35, 40, 60, 63, 66, 70, 70, 71, 78])), "k": counts}
    fit = lk.fit(f"k ~ poisson(rate); rate = exp(a + u[g]); u[g] ~ normal(0, {sd})", data)
    found, p = fit.individual("rate")[np.equal(counts, 0)].iloc[-1], fit.params
    own = np.exp(p["c"] + p["d"] * age[-1]) if "c" in p else p.get("su", 4)
    mean, square, _ = rates_by_hand(0, np.array(p["a"]), np.array(own))
    assert found["rate"] == pytest.approx(mean, rel=0.02)
    # The likelihood is exp(-rate), so whatever the parameters, the rate has about an exponential's tail at most.
    assert 0.8 * (square - mean**2) ** 0.5 < found["se_rate"] < (1 if "c" in p else 1.3 * (square - mean**2) ** 0.5)


@pytest.mark.filterwarnings("ignore::likelier.FitWarning")
def test_a_failed_fit_has_no_values_for_its_groups():
    data = {
        "g": range(10),
        "age": [20, 25, 31, 38, 45, 52, 60, 66, 72, 80],
        "k": [27, 25, 29, 24, 27, 25, 28, 24, 30, 40],
    }
    model = "k ~ binomial(40, p); p = logistic(a + u[g]); u[g] ~ normal(0, exp(c + d*age))"
    fit = lk.fit(model, data)
    with pytest.raises(lk.ModelError, match="verdict is failed"):
        fit.individual("p")


@pytest.mark.filterwarnings("ignore::likelier.FitWarning")
def test_an_error_that_rests_on_a_few_far_values_is_pointed_out():
    data = {
        "g": range(10),
        "age": [29, 35, 37, 38, 43, 47, 51, 52, 192, 204],
        "k": [33, 25, 17, 31, 24, 19, 28, 13, 40, 0],
    }
    fit = lk.fit("k ~ binomial(40, p); p = logistic(a + u[g]); u[g] ~ normal(0, exp(c + d*age))", data)
    (note,) = individual(fit._fitted, "u", 0.95).notes
    assert note.startswith("For 2 group(s) the posterior of u has so long a tail")


def test_a_rate_without_events_is_right_beside_crossed_effects():
    rng, (subject, item) = np.random.default_rng(1), np.divmod(np.arange(72), 6)
    counts = rng.poisson(np.exp(np.linspace(-8, 5, 12)[subject] + np.linspace(-0.4, 0.4, 6)[item]))
    model = "k ~ poisson(rate*exp(w[item])); rate = exp(a + u[g]); u[g] ~ normal(0, su); w[item] ~ normal(0, sw)"
    fit = lk.fit(model, {"g": subject, "item": item, "k": counts})
    # The other subjects all but fix the items' effects, whose sum is then the exposure.
    found, p, exposure = fit.individual("rate").iloc[0], fit.params, np.exp(fit.effects["w"]).sum()
    mean, square, _ = rates_by_hand(0, np.array(p["a"] + np.log(exposure)), np.array(p["su"]))
    assert found["rate"] == pytest.approx(mean / exposure, rel=0.05)
    assert found["se_rate"] == pytest.approx((square - mean**2) ** 0.5 / exposure, rel=0.2)


def test_a_mean_that_a_normal_tail_would_decide_is_blank():
    text = "k ~ poisson(exp(v)); v[s, c] ~ normal(a + u[s], 0.3); u[s] ~ normal(0, su); rate = exp(a + u)"
    rows = lk.simulate(text, {"s": np.arange(40) // 4, "c": np.arange(40) % 2}, {"a": -1, "su": 4})
    with pytest.warns(lk.FitWarning, match="Report the interval"):
        found = lk.fit(text, rows).individual(["rate"])
    counts = rows.groupby("s")["k"].mean()
    assert found["rate"][counts == 0].isna().all()
    assert found["rate"][counts > 20].to_numpy() == pytest.approx(counts[counts > 20].to_numpy(), rel=0.1)
