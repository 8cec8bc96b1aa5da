"""What follows from a fit with random effects: predictions, simulation, intervals, tests and files."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import optimize, stats
from scipy.special import expit

import likelier as lk


def by_group(lines, a, b, s, su, sv, r):
    """Each group's exact log-likelihood under the linear model."""
    x = np.stack([np.ones(len(lines)), lines.x], axis=1).reshape(-1, 8, 2)
    covariance = x @ [[su**2, r * su * sv], [r * su * sv, sv**2]] @ x.transpose(0, 2, 1) + s**2 * np.eye(8)
    residual = (lines.y - a - b * lines.x).to_numpy().reshape(-1, 8, 1)
    squares = (residual * np.linalg.solve(covariance, residual)).sum(axis=(1, 2))
    return -0.5 * (np.linalg.slogdet(2 * np.pi * covariance)[1] + squares)


def test_profile_ends_lie_where_the_exact_likelihood_has_fallen(linear, lines):
    point, intervals = np.array(list(linear.params.values())), linear.confint(method="profile")
    for index in (1, 4, 5):
        for end in intervals.iloc[index][["lower", "upper"]]:

            def loss(others, index=index, end=end):
                return -by_group(lines, *np.insert(others, index, end)).sum()

            least = optimize.minimize(loss, np.delete(point, index)).fun
            assert 2 * (linear.loglik + least) == pytest.approx(stats.chi2.ppf(0.95, 1), abs=1e-3)


def test_a_profile_refines_its_rules_as_the_sd_grows():
    model, data = "y ~ binomial(2, logistic(u[g])); u[g] ~ normal(0, sd)", {"g": range(5), "y": [0, 2, 1, 1, 1]}
    with pytest.warns(lk.FitWarning, match="boundary"):
        fit = lk.fit(model, data)
    z = np.linspace(-9, 9, 4001)
    p = expit(fit.confint(method="profile").loc["sd", "upper"] * z)
    chances = stats.binom.pmf(np.array(data["y"])[:, None], 2, p) @ stats.norm.pdf(z) * (z[1] - z[0])
    assert 2 * (fit.loglik - np.log(chances).sum()) == pytest.approx(stats.chi2.ppf(0.95, 1), abs=5e-3)


def test_robust_errors_take_groups_as_the_cases(linear, lines):
    point = np.array(list(linear.params.values()))
    scores = np.array([by_group(lines, *point + h) - by_group(lines, *point - h) for h in 1e-5 * np.eye(6)]) / 2e-5
    expected = np.sqrt(((linear.cov.to_numpy() @ scores) ** 2).sum(axis=1))
    assert list(linear.robust_se().values()) == pytest.approx(expected, rel=1e-5)
    with pytest.raises(lk.ModelError, match="cannot be parted"):
        linear.robust_se(cluster="x")


def test_predictions_are_for_a_group_the_typical_one_or_the_population(logistic):
    a, b, sd = logistic.params.values()
    new, mean = {"x": [2.0, 2.0], "g": [3, 99]}, stats.norm(a + 2 * b, sd).expect(expit)
    predicted = logistic.predict(new)
    assert list(predicted.predicted) == pytest.approx([expit(a + 2 * b + logistic.effects.loc[3, "u"]), mean])
    assert list(predicted.effects) == ["group", "population"]
    assert logistic.predict({"x": [2.0]}).predicted[0] == pytest.approx(mean)
    assert list(logistic.predict(new, effects="typical").predicted) == pytest.approx([expit(a + 2 * b)] * 2)


def test_bands_leave_out_the_groups_own_effects_or_are_refused(linear):
    band = linear.predict({"x": [0.0]}, level=0.95, method="wald")
    assert list(band.loc[0, ["lower", "upper"]]) == pytest.approx(
        stats.norm.interval(0.95, linear.params["a"], linear.se["a"])
    )
    with pytest.raises(lk.ModelError, match='effects="population"'):
        linear.predict(level=0.95)


def test_a_population_prediction_carries_the_state_at_each_effect():
    model = "state q = 0; next q = q + u[g]*(1 - q); y ~ normal(q, 1); u[g] ~ normal(0.3, 0.1)"
    fit = lk.fit(model, {"g": [1, 1, 1], "y": [0, 0.2, 0.6]})
    assert list(fit.predict(effects="population").predicted) == pytest.approx([0, 0.3, 1 - (0.7**2 + 0.1**2)])


def test_simulated_groups_have_the_models_covariance(linear):
    params = {"a": 1, "b": 0, "s": 0.5, "su": 2, "sv": 1, "cor[u,v]": -0.6}
    design = {"g": np.tile(np.arange(20000), 2), "x": np.repeat([0.0, 1.0], 20000)}
    y = lk.simulate(linear.model, design, params).y.to_numpy().reshape(2, -1)
    assert np.cov(y) == pytest.approx(np.array([[4.25, 2.8], [2.8, 2.85]]), rel=0.04)
    with pytest.raises(lk.ModelError, match="sd of u must not be negative"):
        lk.simulate(linear.model, design, params | {"su": -1})


def test_simulation_can_keep_the_groups_estimates(linear):
    fitted = linear.predict().predicted
    assert (linear.simulate(effects="group").y - fitted).std() == pytest.approx(linear.params["s"], rel=0.15)
    assert (linear.simulate().y - fitted).std() > 1.5 * linear.params["s"]
    with pytest.raises(lk.DataError, match="no effects for the g of row 1"):
        linear.simulate({"g": [99], "x": [0]}, effects="group")


@pytest.mark.parametrize("kind", ["parametric", "row"])
def test_the_bootstrap_varies_whole_groups(linear, kind):
    samples = linear.bootstrap(150, kind).samples
    assert samples["a"].std() == pytest.approx(linear.se["a"], rel=0.2)


def test_an_executor_gives_the_same_bootstrap(logistic):
    with ThreadPoolExecutor(2) as pool:
        shared = pickle.loads(pickle.dumps(logistic)).bootstrap(20, executor=pool)
    assert shared.samples.equals(logistic.bootstrap(20).samples)


def test_a_variance_is_tested_against_a_mixture(linear, lines):
    none = lk.fit("y ~ normal(a + b*x, s)", lines)
    one = lk.fit("y ~ normal(a + u[g] + b*x, s); u[g] ~ normal(0, spread)", lines)
    first, second = lk.lrt(none, one), lk.lrt(one, linear)
    assert first.p == pytest.approx(stats.chi2.sf(first.statistic, 1) / 2, rel=1e-9, abs=0)
    assert second.p == pytest.approx(stats.chi2.sf(second.statistic, [1, 2]).mean(), rel=1e-9, abs=0)


def test_a_fixed_effect_is_tested_by_theory(logistic, choices):
    test = lk.lrt(lk.fit("y ~ bernoulli(logistic(a + u[g])); u[g] ~ normal(0, sd)", choices), logistic)
    assert (test.method, test.df) == ("satterthwaite", 1)


@pytest.mark.filterwarnings("ignore::likelier.FitWarning")
def test_cross_validation_leaves_out_whole_groups_for_every_model(linear, lines):
    few = lines[lines.g < 8]
    models = {"mixed": linear.model, "pooled": "y ~ normal(a + b*x, s)"}
    table = lk.compare(models, few, cv="loo").table
    for name, model in models.items():
        each = (lk.loglik(model, few[few.g == g], lk.fit(model, few[few.g != g]).params) for g in range(8))
        assert table.loc[name, "cv"] == pytest.approx(sum(each), abs=1e-3)


def test_residuals_are_about_each_groups_own_line(linear, lines):
    expected = (lines.y - linear.predict().predicted) / linear.params["s"]
    assert linear.residuals().to_numpy() == pytest.approx(expected, abs=1e-8)


def test_goodness_of_fit_is_refused_with_the_reason(logistic):
    with pytest.raises(lk.ModelError, match="not independent"):
        logistic.gof()


@pytest.mark.filterwarnings("error")
def test_a_saved_fit_comes_back_whole(logistic, tmp_path):
    logistic.save(tmp_path / "fit.json")
    loaded = lk.load(tmp_path / "fit.json")
    assert loaded.summary() == logistic.summary()
    assert loaded.effects.equals(logistic.effects)


def test_a_model_without_effects_says_so(lines):
    fit = lk.fit("y ~ normal(a, s)", lines)
    assert fit.integration is None
    for ask in (lambda: fit.effects, lambda: fit.predict(effects="typical"), lambda: fit.simulate(effects="group")):
        with pytest.raises(lk.ModelError, match="no random effects"):
            ask()


@pytest.mark.filterwarnings("ignore::likelier.FitWarning")
def test_with_an_sd_of_0_the_populations_band_is_the_typical_groups():
    data = {"g": np.arange(6).repeat(4), "y": np.tile([0.0, 1.0, 3.0, 4.0], 6)}
    fit = lk.fit("y ~ normal(m + u[g], s); u[g] ~ normal(0, su)", data)
    band = fit.predict(effects="population", level=0.95, method="wald")
    np.testing.assert_allclose(band.upper, 2 + 1.959964 * np.sqrt(2.5 / 24), rtol=1e-5)


@pytest.mark.filterwarnings("ignore::likelier.FitWarning")
def test_a_model_without_effects_may_be_a_function_and_shares_their_folds():
    rng = np.random.default_rng(4)
    data = {"g": np.arange(4).repeat(6), "y": rng.normal(rng.normal(size=4).repeat(6))}
    function = lk.Model.from_function(lambda a, s, y: stats.norm.logpdf(y, a, s), {"a": 0, "s": 1})
    full = lk.fit("y ~ normal(a + u[g], s); u[g] ~ normal(0, su)", data)
    test = lk.lrt(lk.fit(function, data), full)
    assert test.p == pytest.approx(stats.chi2.sf(test.statistic, 1))
    assert "p is from chi-square" in test.notes[0]
    compared = lk.compare({"plain": lk.fit("y ~ normal(a, s)", data), "full": full}, cv="loo")
    assert "all models leave out whole levels of g" in " ".join(compared.notes)


@pytest.mark.filterwarnings("ignore::likelier.FitWarning")
def test_laplaces_bias_is_no_evidence_against_a_null():
    school, room = np.divmod(np.arange(250 * 3).repeat(2), 3)
    design = {"school": school, "room": room, "x": np.random.default_rng(0).normal(size=len(school))}
    model = "y ~ bernoulli(logistic(a + b*x + u[school] + v[school, room]))"
    model += "; u[school] ~ normal(0, su); v[school, room] ~ normal(0, sv)"
    data = lk.simulate(model, design, {"a": -1, "b": 0, "su": 1.5, "sv": 1.5}, seed=1)
    null, full = lk.fit(model.replace(" + b*x", ""), data, integration="laplace"), lk.fit(model, data)
    assert full.loglik > null.loglik + 5
    test, ranking = lk.lrt(null, full), lk.compare({"null": null, "full": full})
    assert test.statistic == pytest.approx((full.params["b"] / full.se["b"]) ** 2, abs=0.02)
    assert ranking.best == "null" and "null was refitted" in " ".join(ranking.notes)


def test_a_coefficient_beside_sampled_effects_is_tested_by_theory():
    subject, rng = np.arange(30).repeat(40), np.random.default_rng(0)
    design = {"s": subject, "g": subject % 2, **{f"x{i}": rng.normal(size=1200) for i in range(3)}}
    model = "y ~ bernoulli(logistic(u[s] + v0[s]*x0 + v1[s]*x1 + v2[s]*x2)); u[s] ~ normal(m + d*g, sd)"
    model += "".join(f"; v{i}[s] ~ normal(0.5, sv)" for i in range(3))
    data = lk.simulate(model, design, {"m": 0, "d": 0.6, "sd": 0.8, "sv": 0.7})
    test = lk.lrt(lk.fit(model.replace(" + d*g", ""), data), lk.fit(model, data), n=3)
    # As for two samples of 15, whose t² is 28 (exp(statistic / 30) - 1).
    assert (test.method, test.p) == (
        "satterthwaite",
        pytest.approx(stats.f.sf(28 * np.expm1(test.statistic / 30), 1, 28), rel=0.1),
    )


@pytest.mark.filterwarnings("ignore::likelier.FitWarning")
def test_a_learner_whose_rate_does_not_vary_is_on_the_boundary_by_laplace():
    model = """
    levels choice = [1, 2]; state q[choice] = 0; reset subject
    p = logistic(beta*(q[2] - q[1])); choice ~ categorical(1 - p, p)
    next q[choice] = q[choice] + logistic(u[subject])*(reward - q[choice])
    u[subject] ~ normal(m, s); reward ~ given bernoulli(where(choice == 1, 0.3, 0.7))
    """
    one = lk.simulate(model, {"subject": [0] * 80}, {"beta": 3, "m": -1, "s": 0.1})
    data = {name: np.tile(one[name], 5) for name in ("choice", "reward")} | {"subject": np.arange(5).repeat(80)}
    fit = lk.fit(model, data, integration="laplace")
    assert (fit.status, fit.params["s"]) == ("boundary", 0) and "boundary" in fit.notes[0]
