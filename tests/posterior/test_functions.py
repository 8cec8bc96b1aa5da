"""Posteriors and modes of Python functions, against closed forms and the same models in the language."""

import math
import pickle

import numpy as np
import pytest
from scipy import special, stats

import likelier as lk

Y = np.array([1.2, 0.4, 2.9, 1.7, 2.2, 0.9])
DOSES = {"dose": [1, 2, 3, 4, 5, 6], "died": [2, 6, 15, 27, 35, 38]}


def normal(y, mean, sd=1.0):
    return -0.5 * ((y - mean) / sd) ** 2 - np.log(sd) - 0.5 * math.log(2 * math.pi)


def located(m, y):
    return normal(y, m)


def coin(p, k, n):
    return special.xlogy(k, p) + special.xlog1py(n - k, -p) + np.log(special.comb(n, k))


LOCATED = lk.Model.from_function(located, {"m": 1}, priors="prior m ~ normal(-1, 0.5)")
MEAN, SD = (Y.sum() - 4) / (len(Y) + 4), (len(Y) + 4) ** -0.5
EVIDENCE = stats.multivariate_normal(-np.ones(len(Y)), np.eye(len(Y)) + 0.25).logpdf(Y)


@pytest.fixture(scope="module")
def post():
    return lk.sample(LOCATED, {"y": Y})


def has_evidence(post, expected):
    value, error = post.evidence()
    return abs(value - expected) < 4 * error < 0.2


def test_a_normal_mean_has_its_conjugate_posterior_and_evidence(post):
    assert post.status == "ok"
    assert stats.kstest(post.draws["m"][::4], stats.norm(MEAN, SD).cdf).pvalue > 0.001
    assert has_evidence(post, EVIDENCE)
    assert post.derive("m - 0.5").above_zero == pytest.approx(stats.norm(MEAN, SD).sf(0.5), abs=0.03)


def test_the_mode_has_the_priors_and_its_loglik_has_not():
    fit = lk.fit(LOCATED, {"y": Y})
    assert (fit.method, fit.status) == ("map", "ok")
    assert (fit.params["m"], fit.se["m"]) == pytest.approx((MEAN, SD), rel=1e-5)
    assert fit.loglik == pytest.approx(normal(Y, MEAN).sum())
    assert fit.confint().loc["m", ["lower", "upper"]].tolist() == pytest.approx(
        stats.norm(MEAN, SD).interval(0.95), 1e-3
    )
    assert lk.fit(LOCATED, {"y": Y}, method="mle").params["m"] == pytest.approx(Y.mean())
    assert lk.loglik(LOCATED, {"y": Y}, {"m": 0.3}) == pytest.approx(normal(Y, 0.3).sum())
    # The prior counts once in a resample, and is no sign that the rows depend on each other.
    assert fit.bootstrap(20, kind="row").samples.m.count() == 20


def test_two_bounds_are_uniform_in_each_group_and_weights_count_rows():
    model = lk.Model.from_function(coin, {"p": 0.5}, bounds={"p": (0, 1)}, trials="n")
    data = {"who": ["a", "b", "c"], "k": [7, 0, 30], "n": [10, 10, 10], "times": [1, 2, 1]}
    with pytest.warns(lk.FitWarning, match="1 failed"):
        posts = lk.sample(model, data, by="who", weights="times")
    assert list(posts.status) == ["ok", "ok", "failed"]
    assert posts.params["p"][:2].tolist() == pytest.approx([8 / 12, 1 / 22], abs=0.01)
    assert has_evidence(posts["a"], -math.log(11))
    assert has_evidence(posts["b"], -math.log(21))


def test_a_prior_bounds_its_parameter_wherever_the_start_lies():
    def counted(rate, k):
        assert rate >= 0
        return special.xlogy(k, rate) - rate - special.gammaln(k + 1)

    model = lk.Model.from_function(counted, {"rate": -1}, priors="prior rate ~ exponential(1)")
    assert lk.fit(model, {"k": [3]}).params["rate"] == pytest.approx(1.5, rel=1e-5)
    assert has_evidence(lk.sample(model, {"k": [3]}), math.log(1 / 16))


def test_a_stated_limit_renormalises_the_prior_and_an_infinite_value_does_not():
    def pair(a, b, y):
        return normal(y, np.array([a, b]))

    def ordered(a, b, y):
        return pair(a, b, y) if a < b else -np.inf

    y, priors = np.array([0.5, 0.0]), "prior a, b ~ normal(0, 1)"
    within = stats.norm(0, math.sqrt(2)).logpdf(y).sum() + stats.norm.logcdf(-0.25)
    stated = lk.Model.from_function(pair, {"b": 0, "a": 1}, priors=priors + "; a < b")
    assert has_evidence(lk.sample(stated, {"y": y}), within + math.log(2))
    assert [*lk.fit(stated, {"y": [0.0, 2.0]}).params.values()] == pytest.approx([1, 0], abs=1e-5)
    assert has_evidence(lk.sample(lk.Model.from_function(ordered, {"a": 0, "b": 1}, priors=priors), {"y": y}), within)


def test_swapped_labels_are_found_though_the_search_misses_them():
    def mixed(w, m1, m2, s1, s2, y):
        return np.logaddexp(np.log(w) + normal(y, m1, s1), np.log1p(-w) + normal(y, m2, s2))

    rng, priors = np.random.default_rng(0), "prior m1, m2 ~ normal(12, 5); prior s1, s2 ~ lognormal(0, 0.7)"
    data = {"y": np.r_[rng.normal(10, 1, 60), rng.normal(15, 1.5, 40)]}
    start = {"w": 0.5, "m1": 9, "m2": 16, "s1": 1, "s2": 1}
    found = lk.sample(lk.Model.from_function(mixed, start, bounds={"w": (0, 1)}, priors=priors), data, seed=1)
    assert found.status == "ok"
    assert found.derive("m1 - m2").above_zero == pytest.approx(0.5, abs=0.05)
    text = lk.sample("y ~ mixture(w, normal(m1, s1), normal(m2, s2)); " + priors, data)
    assert found.evidence().value == pytest.approx(text.evidence().value, abs=0.05)


def test_hamiltonian_chains_move_by_differences_in_any_units(monkeypatch):
    monkeypatch.setattr("likelier.sampling.sampler._MOST_FOR_A_MIXTURE", 4)
    rng, names = np.random.default_rng(0), [f"b{i}" for i in range(5)]
    x = (rng.normal(size=(30, 5)) + 0.5 * rng.normal(size=(30, 1))) * 1000
    y = x @ rng.normal(0, 0.001, 5) + rng.normal(size=30)
    priors = f"prior {', '.join(names)} ~ normal(0, 0.001)"
    model = lk.Model.from_function(
        lambda params, y: normal(y, x @ np.array(params)), dict.fromkeys(names, 0.001), priors=priors
    )
    found, covariance = lk.sample(model, {"y": y}, draws=800), np.linalg.inv(x.T @ x + 1e6 * np.eye(5))
    sds = np.sqrt(covariance.diagonal())
    assert found.status == "ok"
    assert np.abs((found.table["mean"] - covariance @ x.T @ y) / sds).max() < 0.25
    assert (found.table["sd"] / sds).tolist() == pytest.approx([1] * 5, abs=0.15)
    assert has_evidence(found, stats.multivariate_normal(cov=1e-6 * x @ x.T + np.eye(30)).logpdf(y))


def simulating(count):
    noise = np.sort(np.random.default_rng(0).logistic(size=count))

    def simulated(middle, spread, dose, died):
        return coin(0.001 + 0.998 * np.searchsorted(noise, (dose - middle) / spread) / count, died, 40)

    priors = "prior middle ~ normal(3, 3); prior spread ~ lognormal(0, 1)"
    return lk.Model.from_function(simulated, {"middle": 1, "spread": 1}, priors=priors)


def test_a_coarse_simulation_is_refused_and_a_fine_one_is_noted(tmp_path):
    with pytest.raises(lk.ModelError, match=r"too rough to sample.*\n.*use more draws"):
        lk.sample(simulating(200), DOSES)
    found = lk.sample(model := simulating(50_000), DOSES)
    exact = lk.sample("died ~ binomial(40, 0.001 + 0.998*logistic((dose - middle)/spread)); " + model.priors, DOSES)
    assert found.status == "ok"
    assert np.abs((found.table["mean"] - exact.table["mean"]) / exact.table["sd"]).max() < 0.15
    found.save(tmp_path / "rough.json")
    assert "is rough" in found.notes[0]
    assert lk.load(tmp_path / "rough.json").notes == found.notes


def test_the_steps_of_a_change_point_are_not_taken_for_noise():
    x, priors = np.arange(40.0), "prior a, b ~ normal(0, 3); 0 < k < 39"
    y = 1.5 * (x > 22) + np.random.default_rng(3).normal(size=40)
    model = lk.Model.from_function(
        lambda a, b, k, x, y: normal(y, np.where(x < k, a, b)), {"a": 0, "b": 1, "k": 15}, priors=priors
    )
    sides = [x < k + 0.5 for k in range(39)]
    each = [stats.multivariate_normal(cov=np.eye(40) + 9 * (own == own[:, None])).logpdf(y) for own in sides]
    found = lk.sample(model, {"x": x, "y": y})
    assert found._drawn.setup.density.is_rough
    assert has_evidence(found, special.logsumexp(each) - math.log(39))


def test_fresh_random_numbers_are_refused_though_the_start_hides_them():
    rng = np.random.default_rng(0)

    def fresh(m, y):
        return normal(y, m).sum() + 1e-3 * rng.normal() * (m < 3)

    with pytest.raises(lk.ModelError, match="two different values for the same"):
        lk.sample(lk.Model.from_function(fresh, {"m": 9}, priors="prior m ~ normal(0, 1)"), {"y": Y})


def test_an_improper_posterior_is_named():
    model = lk.Model.from_function(lambda b, y: special.log_expit(b * y), {"b": 1}, priors="prior b ~ flat")
    with pytest.warns(lk.FitWarning, match="infinite mass along b"):
        assert lk.sample(model, {"y": [1, 2]}).status == "improper"


@pytest.mark.filterwarnings("ignore:The order of")
def test_it_is_compared_with_a_text_by_the_evidence(post):
    text = "y ~ normal(m, 1); prior m ~ normal(-1, 0.5)"
    for models in ({"function": LOCATED, "text": text}, {"function": post, "text": lk.sample(text, {"y": Y})}):
        found = lk.compare(models, {"y": Y} if models["function"] is LOCATED else None)
        assert found.table["log_evidence"].tolist() == pytest.approx([EVIDENCE] * 2, abs=0.05)


def test_a_saved_or_pickled_posterior_keeps_its_results(post, tmp_path):
    post.save(tmp_path / "post.json")
    for other in (lk.load(tmp_path / "post.json"), pickle.loads(pickle.dumps(post))):
        assert other.draws.equals(post.draws)
        assert (other.summary(), other.evidence()) == (post.summary(), post.evidence())


def test_a_saved_posterior_has_no_column_that_is_not_known_to_be_read(tmp_path):
    model = lk.Model.from_function(
        lambda params, data: normal(data.y, params["a mean"]), {"a mean": 1}, bounds={"a mean": (0, 3)}
    )
    lk.sample(model, {"y": Y, "secret": Y}, draws=160).save(tmp_path / "post.json")
    assert "secret" not in (tmp_path / "post.json").read_text()
    assert lk.load(tmp_path / "post.json").draws.shape == (160, 1)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_its_draws_reach_arviz(post):
    pytest.importorskip("arviz")
    assert post.to_arviz().posterior["m"].to_numpy().ravel().tolist() == post.draws["m"].tolist()


def test_the_report_shows_the_priors_and_the_draws(post, tmp_path):
    post.report(tmp_path / "post.html", evidence=True)
    page = (tmp_path / "post.html").read_text(encoding="utf-8")
    assert "Python function located" in page
    assert "m ~ normal(-1, 0.5)" in page
    assert post.plot().axes[0].get_xlabel()


@pytest.mark.parametrize(
    "ask",
    [
        lambda x: x.predict(),
        lambda x: x.simulate(prior=True),
        lambda x: x.check("y"),
        lambda x: x.means("y"),
        lambda x: x.plot("curve"),
    ],
)
def test_what_needs_a_formula_is_refused(post, ask):
    with pytest.raises(lk.ModelError, match=r"(?s)needs a model in the language.*post\.draws"):
        ask(post)


def test_a_missing_prior_is_proposed():
    with pytest.raises(lk.ModelError, match=r"(?s)no prior for m.*prior m ~ normal\(0, .*from_function as priors="):
        lk.sample(lk.Model.from_function(located, {"m": 1}), {"y": Y})


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ("m ~ normal(0, 1)", "statements such as"),
        ("prior q ~ normal(0, 1)", "no parameter q. start names m"),
        ("m < y", "no parameter y"),
        ("prior m ~ poisson(1)", "continuous"),
        ({"m": (0, 1)}, "It is text"),
    ],
)
def test_bad_priors_are_refused_at_once(priors, message):
    with pytest.raises(lk.ModelError, match=message):
        lk.Model.from_function(located, {"m": 1}, priors=priors)


def test_a_curve_is_told_the_family_to_write():
    with pytest.raises(lk.ModelError, match=r'write "y ~ normal\(a\*exp\(-b\*t\), sd2\)"'):
        lk.sample("y ~ a*exp(-b*t); prior a, b ~ normal(0, 1)", {"y": Y, "t": np.arange(6), "sd": Y})


def test_psis_loo_is_the_closed_form():
    model = lk.Model.from_function(located, {"m": 1}, priors="prior m ~ normal(0, 1)")
    exact = stats.norm.logpdf(Y, (Y.sum() - Y) / len(Y), math.sqrt(1 + 1 / len(Y))).sum()
    found = lk.compare({"function": model, "fixed": "y ~ normal(0, 1)"}, {"y": Y}, criterion="loo")
    assert found.table["elpd"]["function"] == pytest.approx(exact, abs=0.1)


def test_maximum_likelihood_says_that_it_ignores_the_priors():
    assert "priors play no part" in lk.fit(LOCATED, {"y": Y}, method="mle").summary()
