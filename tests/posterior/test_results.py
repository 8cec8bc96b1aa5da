"""Against conjugate closed forms. A tolerance is about four Monte Carlo errors at an effective size of 1,000."""

import json
import pickle
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import likelier as lk
from likelier.sampling.sampler import STATUSES

COIN, TOSSES, EXACT = "k ~ binomial(n, p); prior p ~ beta(2, 3)", {"k": [7], "n": [10]}, stats.beta(9, 6)
# With known sds, the mean and the effects are jointly normal.
NESTED = "y ~ normal(m + u, 1); u[s] ~ normal(0, 2); prior m ~ normal(0, 3)"
ROWS = pd.DataFrame({"s": list("bbaacc"), "y": [3.0, 4.0, -2.0, -1.0, 0.5, 1.5]}, index=range(10, 16))
FLAT = "y ~ bernoulli(logistic(a)); prior a ~ flat"


def nested_exactly(rows):
    """The mean and covariance of m and then the effects, in the order of their groups."""
    design = np.column_stack([np.ones(len(rows)), pd.get_dummies(rows["s"])])
    covariance = np.linalg.inv(design.T @ design + np.diag([1 / 9] + [1 / 4] * (design.shape[1] - 1)))
    return covariance @ design.T @ rows["y"], covariance


@pytest.fixture(scope="module")
def coin():
    return lk.sample(COIN, TOSSES, draws=4003)


@pytest.fixture(scope="module")
def nested():
    return lk.sample(NESTED, ROWS)


@pytest.fixture(scope="module")
def study():
    data = {"who": ["all", "all", "both", "both", "none"], "y": [1, 1, 1, 0, None]}
    with pytest.warns(lk.FitWarning, match="Of 3 groups, 1 improper and 1 failed"):
        return lk.sample(FLAT, data, by="who")


def test_summaries_are_those_of_the_beta_posterior(coin):
    assert (coin.status, coin.notes, coin.draws.shape) == ("ok", (), (4003, 1))
    row = coin.table.loc["p"]
    expected = [EXACT.mean(), EXACT.std(), *EXACT.ppf([0.025, 0.5, 0.975])]
    assert row.iloc[:5].tolist() == pytest.approx(expected, abs=0.03)
    assert coin.params["p"] == pytest.approx(coin.draws["p"].mean())
    assert coin.cov.loc["p", "p"] == pytest.approx(EXACT.var(), rel=0.15)
    assert coin.confint(0.5).iloc[0, 1:].tolist() == pytest.approx(EXACT.interval(0.5), abs=0.02)
    evidence = coin.evidence()
    assert evidence.value == pytest.approx(stats.betabinom(10, 2, 3).logpmf(7), abs=4 * evidence.error + 1e-3)


def test_changing_the_draws_leaves_the_posterior_as_it_is(coin):
    draws = coin.draws
    draws.iloc[:] = 0.0
    assert coin.draws["p"].min() > 0


def test_derived_quantities_have_their_probabilities(coin):
    assert coin.derive("p - 0.5").above_zero == pytest.approx(EXACT.sf(0.5), abs=0.04)
    assert float(coin.derive("p > 0.5")) == coin.derive("p - 0.5").above_zero
    assert coin.derive("n*p/(1 - p)", at={"n": 2}).estimate == pytest.approx(2 * 9 / 5, rel=0.08)
    with pytest.warns(lk.FitWarning, match=r"no value in 2\d\.?\d?% of the draws"):
        coin.derive("log(p - 0.5)")


def test_bands_are_the_beta_and_the_beta_binomial(coin):
    band = coin.predict({"n": [100]}, level=0.8, values="2*p").iloc[0]
    assert [band["lower"], band["upper"]] == pytest.approx(EXACT.interval(0.8), abs=0.025)
    assert [band["2*p"], band["2*p_upper"]] == pytest.approx([2 * band["predicted"], 2 * band["upper"]])
    new = coin.predict({"n": [20]}, level=0.8, interval="prediction").iloc[0]
    assert [20 * new["lower"], 20 * new["upper"]] == pytest.approx(stats.betabinom(20, 9, 6).interval(0.8), abs=1.01)


@pytest.mark.parametrize(("prior", "shape"), [(False, (9, 6)), (True, (2, 3))])
def test_each_simulated_data_set_has_one_draw_of_its_own(coin, prior, shape):
    drawn = coin.simulate({"n": [500, 500]}, n=2000, prior=prior)["k"].to_numpy().reshape(-1, 2)
    assert drawn.std() == pytest.approx(stats.betabinom(500, *shape).std(), rel=0.1)
    assert np.corrcoef(drawn.T)[0, 1] > 0.95
    check = coin.check("k", prior=prior, n=4000)
    assert check.table["simulated"][0] == pytest.approx(stats.betabinom(10, *shape).mean(), abs=0.2)
    assert f"from the {'prior' if prior else 'posterior'}" in check.notes[0]


def test_effects_and_their_predictions_are_the_normal_ones(nested):
    mean, covariance = nested_exactly(ROWS)
    assert list(nested.draws) == ["m"] and list(nested.effects.index) == ["a", "b", "c"]
    assert nested.effects["u"].tolist() == pytest.approx(mean[1:], abs=0.15)
    assert nested.effects["se_u"].tolist() == pytest.approx(np.sqrt(covariance.diagonal()[1:]), rel=0.1)
    own, variance = mean[0] + mean[2], covariance[np.ix_([0, 2], [0, 2])].sum()
    assert nested.individual("m + u").loc["b"].iloc[:2].tolist() == pytest.approx([own, variance**0.5], abs=0.08)
    assert nested.predict().index.equals(ROWS.index)
    for interval, more in (("confidence", [0, 0]), ("prediction", [1, 5])):
        found = nested.predict({"s": ["b", "new"]}, level=0.8, interval=interval)
        sds = np.sqrt(np.add([variance, covariance[0, 0]], more))
        assert found["effects"].tolist() == ["group", "population"]
        assert ((found["upper"] - found["lower"]) / sds).tolist() == pytest.approx([2.563] * 2, rel=0.1)
    check = nested.check("y", by="s", n=4000).table.set_index("s").loc["b"]
    assert check["upper"] - check["lower"] == pytest.approx(3.92 * (variance + 0.5) ** 0.5, rel=0.1)


def test_groups_of_unequal_size_keep_their_own_effects():
    rows = pd.concat([ROWS.assign(lab=1), ROWS[:4].assign(lab=2, y=-ROWS["y"])])
    posts = lk.sample(NESTED, rows, by="lab")
    for lab, own in rows.groupby("lab"):
        assert posts.effects.loc[lab, "u"].tolist() == pytest.approx(nested_exactly(own)[0][1:], abs=0.17)
        assert np.allclose(posts[lab].effects, posts.effects.loc[lab])


def test_a_state_follows_each_draw():
    model = "state q = 0; y ~ normal(b*q, 1); next q = q + 1; prior b ~ normal(0, 1)"
    post, q, y = lk.sample(model, {"y": [0.1, 1.2, 1.7, 3.4]}), np.arange(4), np.array([0.1, 1.2, 1.7, 3.4])
    found = post.predict(level=0.8, values="q")
    assert found["predicted"].tolist() == pytest.approx(q * (q @ y) / 15, abs=0.1)
    assert (found["upper"] - found["lower"]).tolist() == pytest.approx(2.563 * q / 15**0.5, rel=0.1)


def test_means_and_their_pairs_are_normal():
    post = lk.sample("y ~ normal(a[c], 1); prior a ~ normal(0, 1)", {"c": list("xxxzzz"), "y": [1, 2, 1, 0, 1, 1]})
    assert post.means("c")["estimate"].tolist() == pytest.approx([1, 0.5], abs=0.06)
    assert post.means("c").pairs()["above_zero"].item() == pytest.approx(stats.norm.cdf(0.5**0.5), abs=0.05)


def test_an_improper_posterior_is_named_and_has_no_draws(tmp_path):
    with pytest.warns(lk.FitWarning, match="improper: .* along a, .*prior a ~"):
        post = lk.sample(FLAT, {"y": [1, 1]})
    assert post.draws.shape == (0, 1) and post.table.isna().all(axis=None) and np.isnan(post.params["a"])
    for refused in (post.predict, post.plot, post.evidence, post.to_arviz, lambda: post.derive("a")):
        with pytest.raises(lk.ModelError, match="no draws"):
            refused()
    post.report(tmp_path / "page.html")
    post.save(tmp_path / "saved.json")
    assert lk.load(tmp_path / "saved.json").notes == post.notes


def test_groups_without_a_posterior_keep_blank_rows(study):
    assert study.status.to_dict() == {"all": "improper", "both": "ok", "none": "failed"}
    for table, column in [(study.table, "mean"), (study.confint(), "lower"), (study.derive("a > 0"), "above_zero")]:
        assert table.columns[0] == "who" and table[column].isna().tolist() == [True, False, True]
    assert study.draws.groupby("who")["a"].agg(["size", "count"]).to_numpy().tolist() == [[1, 0], [4000] * 2, [1, 0]]
    # The posterior of a is the logistic distribution, so that of the chance is uniform.
    band = study.predict(level=0.8)
    assert band["valid"].tolist() == [False, False, True, True, False]
    assert band.loc[2, ["lower", "upper"]].tolist() == pytest.approx([0.1, 0.9], abs=0.04)
    assert "2 group(s)" in " ".join(study.check("y").notes)
    assert [one.status for one in study.values()] == ["improper", "ok", "failed"]
    assert "along a" in study.table["note"][0] and "Not shown: 2" in study.plot("means").caption


@pytest.mark.parametrize(
    ("model", "advice"),
    [
        ("y ~ normal(a^2, 1); prior a ~ normal(0, 5)", "a > 0"),
        ("y ~ mixture(0.5, normal(a, 1), normal(b, 1)); prior a, b ~ normal(0, 5)", "a < b"),
    ],
)
def test_the_note_on_modes_advises_what_leaves_one(model, advice):
    data = {"y": [9, 8, 8.5, 1, 0, 2]}
    (note,) = lk.sample(model, data).notes
    assert "mix the modes" in note and f'"{advice}"' in note
    assert lk.sample(f"{model}; {advice}", data).notes == ()


@pytest.mark.parametrize(
    ("status", "words"),
    [
        ("unconverged", r"size is 40 for u\[b\], where 1,000 are needed; R-hat is 1.200 for u\[b\].*draws=16000"),
        ("divergent", r"2% of the trajectories.*Give m"),
        ("multimodal", r"at least 3 separate modes.*give m bounds"),
    ],
)
def test_a_verdict_names_the_parameter_the_figure_and_the_way_out(nested, status, words):
    results = nested._drawn.results
    mixing = results.mixing.copy()
    mixing[0, 2] = 1.2, 40, 90
    changes = {"status": [STATUSES.index(status)], "mixing": mixing, "diverged": [0.02], "modes": [3]}
    results = results._replace(**{name: np.array(x) for name, x in changes.items()})
    post = lk.Posterior(replace(nested._drawn, results=results))
    assert post.status == status and re.search(words, str(post.notes[0]))
    with pytest.warns(lk.FitWarning, match="may be off"):
        post.evidence()


@pytest.mark.parametrize("name", ["coin", "nested", "study"])
def test_files_and_pickles_keep_every_draw(name, request, tmp_path):
    post = request.getfixturevalue(name)
    post.save(tmp_path / "saved.json")
    for again in (lk.load(tmp_path / "saved.json"), pickle.loads(pickle.dumps(post))):
        assert type(again) is type(post) and again.summary() == post.summary()
        assert again.draws.equals(post.draws) and again.table.equals(post.table)
        assert again.predict()["predicted"].tolist() == pytest.approx(post.predict()["predicted"].tolist(), nan_ok=True)


def test_a_catalogue_models_file_keeps_its_priors_and_no_other_column(tmp_path):
    post = lk.sample("retention.power", lk.datasets.load("murdock1961").assign(secret="Jo"), draws=400)
    post.save(path := tmp_path / "saved.json")
    assert lk.load(path).evidence() == post.evidence() and "secret" not in path.read_text()
    document = json.loads(path.read_text())
    document["posterior"]["count"] = 800
    (cut := tmp_path / "cut.json").write_text(json.dumps(document))
    with pytest.raises(lk.DataError, match="damaged: some of its draws are missing"):
        lk.load(cut)


def test_the_prior_is_drawn_at_its_density(coin):
    x, y = coin.plot("density").axes[0].lines[0].get_data()
    assert y == pytest.approx(stats.beta(2, 3).pdf(x))
    assert [len(coin.plot(kind).axes) for kind in ("trace", "rank", "pairs")] == [1, 1, 1]
    with pytest.raises(lk.ModelError, match="no plot called 'profile'"):
        coin.plot("profile")


def test_users_text_stays_text_in_the_report(tmp_path):
    data = {"<b>": ["<script>$x$", "<script>$x$", "y"], "y": [1.0, 2.0, 0.0]}
    post = lk.sample("y ~ normal(a[`<b>`], 1); prior a ~ normal(0, 1)", data, draws=400)
    post.report(path := tmp_path / "page.html", title="<i>", evidence=True, check="y", means="<b>")
    for page in (path.read_text(encoding="utf-8"), post._repr_html_()):
        assert "&lt;script&gt;" in page and "<script" not in page and "<i>" not in page
    assert "was not drawn" not in path.read_text(encoding="utf-8")


def test_draws_without_a_value_are_left_out_and_counted_alike_everywhere():
    post = lk.sample("y ~ normal(a, 1); prior a ~ normal(0, 1)", {"y": [-1, 1]})
    a = post.draws["a"].to_numpy()
    logs, words = np.log(a[a > 0]), re.escape(f"log(a) has no value in {100 * (a < 0).mean():.3g}% of the draws")
    with pytest.warns(lk.FitWarning, match=words):
        assert post.individual("log(a)")["log(a)"].item() == pytest.approx(logs.mean())
    with pytest.warns(lk.FitWarning, match=words):
        row = post.predict(values="log(a)", level=0.9).iloc[0]
    assert row["log(a)"] == pytest.approx(logs.mean())
    assert row["log(a)_upper"] == pytest.approx(np.quantile(logs, 0.95), abs=0.01)


def test_a_prediction_that_some_draws_lack_is_counted_and_not_valid():
    post = lk.sample("y ~ normal(log(a + x), 1); prior a ~ normal(0, 1)", {"x": [50], "y": [4]})
    a = post.draws["a"].to_numpy()
    with pytest.warns(lk.FitWarning, match=f"predicted has no value in {100 * (a < 0).mean():.3g}% of the draws"):
        row = post.predict({"x": [0]}, level=0.9).iloc[0]
    assert (row["predicted"], row["valid"]) == (pytest.approx(np.log(a[a > 0]).mean()), False)
