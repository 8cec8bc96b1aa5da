"""What a posterior mode says of itself, what it refuses, and how it is kept."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import likelier as lk
from likelier import catalogue
from likelier.cli import main
from likelier.language.outline import outline

pytestmark = pytest.mark.filterwarnings("ignore::likelier.FitWarning")
RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"g": [*"abc"] * 4, "id": np.arange(4).repeat(3), "y": RNG.normal(np.tile([0, 1, 3], 4))})
KNOWN = "y ~ normal(m, 1); prior m ~ normal(0, 0.5)"
FACTOR = "y ~ normal(linear(g), s); prior b_g ~ normal(0, 1)"
MIXED = "y ~ normal(linear(g + (1 | id)), s); prior b_g ~ normal(0, 1); prior sd_id ~ gamma(2, 2)"
RECALL = {"t": [1, 3, 6, 9, 12, 18], "n": 100, "correct": [94, 77, 40, 26, 24, 16]}
MODE, ERROR = DATA.y.sum() / 16, 0.25


def test_the_summary_and_the_report_speak_of_the_posterior_and_its_priors(tmp_path):
    fit = lk.fit(FACTOR, DATA)
    text = " ".join(fit.summary().split())
    assert text.startswith("ok: a mode of the posterior.")
    assert "Priors b_g ~ normal(0, 1) none for intercept and s" in text
    assert "AIC" not in text and "BIC" not in text
    assert np.isnan([fit.aic, fit.aicc, fit.bic]).all()
    fit.report(tmp_path / "fit.html")
    page = (tmp_path / "fit.html").read_text(encoding="utf-8")
    for words in (
        "by the posterior mode",
        "were b_g ~ normal(0, 1)",
        "No prior was placed on",
        "profile of the posterior",
    ):
        assert words in page
    assert "maximum of the likelihood" not in page


@pytest.mark.parametrize("method", ["mle", "lse"])
def test_other_methods_ignore_priors_and_say_so(method):
    fit = lk.fit(KNOWN, DATA, method=method)
    assert fit.params["m"] == pytest.approx(DATA.y.mean())
    assert "priors play no part" in fit.notes[0]
    assert "prior" not in fit.expanded


@pytest.mark.parametrize("method", ["auto", "profile", "wald"])
def test_a_normal_posterior_s_intervals_are_its_own_quantiles(method):
    fit, expected = lk.fit(KNOWN, DATA), stats.norm.interval(0.95, MODE, ERROR)
    table, derived = fit.confint(method=method), fit.derive("2*m", method=method)
    band = fit.predict(level=0.95, method=method)
    assert [table.lower["m"], table.upper["m"]] == pytest.approx(expected, rel=1e-5)
    assert [derived.lower / 2, derived.upper / 2] == pytest.approx(expected, rel=1e-4)
    assert [band.lower[0], band.upper[0]] == pytest.approx(expected, rel=1e-4)
    assert np.isnan(derived.p) and 'method="mle"' in derived.notes[-1]
    assert all("include the priors" in x.attrs["notes"][0] for x in (table, band))


def test_an_unknown_sd_brings_no_f_cut_off():
    fit = lk.fit(FACTOR, DATA)
    table = fit.confint()
    assert set(table.method) == {"profile"}
    for name, row in table.iterrows():
        curve = fit.likelihood_curve(name, [row.lower, row.upper])
        assert (-2 * np.log(curve.relative)).tolist() == pytest.approx([3.8415] * 2, abs=2e-3)
    means = fit.means("g")
    assert means.table.lower["a"] == pytest.approx(table.lower["intercept"], abs=1e-4)
    assert means.pairs("tukey").p.isna().all() and means.pairs().p.isna().all()


def test_a_curve_keeps_the_likelihood_apart_from_the_posterior():
    curve = lk.fit(KNOWN, DATA).likelihood_curve("m", [0.0, 1, 2])
    assert curve.loglik.tolist() == pytest.approx([stats.norm.logpdf(DATA.y, m).sum() for m in range(3)])
    assert curve.relative.tolist() == pytest.approx(np.exp(-(((curve.m - MODE) / ERROR) ** 2) / 2))


def test_a_prediction_interval_is_the_posterior_s():
    row = lk.fit(KNOWN, DATA).predict(interval="prediction").iloc[0]
    assert [row.lower, row.upper] == pytest.approx(stats.norm.interval(0.95, MODE, np.hypot(1, ERROR)), abs=0.04)


@pytest.mark.parametrize(
    "call",
    [
        lambda fit: fit.tests(),
        lambda fit: fit.means("g").tests(),
        lambda fit: fit.robust_se(),
        lambda fit: fit.gof(method="chi2"),
        lambda fit: fit.bootstrap(20).confint(),
        lambda fit: fit.bootstrap(20).confint(method="bca"),
        lambda fit: fit.bootstrap(20).derive("2*s"),
        lambda fit: fit.confint(method="bootstrap"),
        lambda fit: fit.derive("2*s", method="bootstrap"),
        lambda fit: lk.lrt(lk.fit("y ~ normal(m, s)", DATA), fit),
        lambda fit: lk.compare({"a": fit, "b": lk.fit("y ~ normal(m, s)", DATA)}, criterion="aic"),
        lambda fit: lk.compare({"a": fit, "b": fit}, cv=3, fia=True),
    ],
)
def test_what_would_absorb_a_prior_is_refused_with_the_way_out(call):
    with pytest.raises(lk.ModelError, match='method="mle"'):
        call(lk.fit(FACTOR, DATA))


def test_a_function_has_no_priors():
    with pytest.raises(lk.ModelError, match="needs prior statements"):
        lk.fit(lk.Model.from_function(lambda m, y: -((y - m) ** 2), {"m": 0}), DATA, method="map")


def test_cross_validation_refits_with_the_priors_and_scores_without():
    table = lk.compare({"map": KNOWN, "ml": "y ~ normal(m, 1)"}, DATA, cv="loo").table
    assert table.cv["map"] == pytest.approx(stats.norm.logpdf(DATA.y, (DATA.y.sum() - DATA.y) / 15).sum())
    assert np.isnan(table.aic["map"])


def test_refits_keep_the_prior():
    fit = lk.fit(KNOWN, DATA)
    left_out = (MODE - (DATA.y.sum() - DATA.y) / 15) / ERROR
    assert fit.influence().m.tolist() == pytest.approx(left_out, abs=1e-6)
    assert fit.influence(method="one-step").m.tolist() == pytest.approx(left_out * 15 / 16, abs=1e-6)
    replicates = fit.bootstrap(4000)
    assert [replicates.samples.m.mean(), replicates.se["m"]] == pytest.approx([MODE * 0.75, 12**0.5 / 16], abs=0.015)


def test_replicates_of_a_mode_are_shown_without_intervals(tmp_path):
    fit = lk.fit(KNOWN, DATA)
    text = " ".join(repr(replicates := fit.bootstrap(50)).split())
    assert f"{replicates.se['m']:.3f}"[:-1] in text and "lk.sample" in text and "lower" not in text
    fit.report(tmp_path / "fit.html", bootstrap=50, derive=["2*m"])
    page = (tmp_path / "fit.html").read_text(encoding="utf-8")
    assert "variation between data sets" in page and "Bootstrap replicates" in page and "percentile" not in page


def test_a_test_of_fit_is_simulated():
    found = lk.fit("retention.power", RECALL, method="map").gof(n=99)
    assert (found.method, np.isnan(found.df), found.p < 0.05) == ("bootstrap", True, True)


def test_a_mixed_model_has_its_other_results_without_reml():
    fit = lk.fit(MIXED, DATA)
    assert set(fit.confint().method) == set(fit.means("g").table.method) == {"profile"}
    for table in (fit.individual("u_id"), fit.influence("id").iloc[:, :3], fit.predict(interval="prediction")):
        assert table.notna().all(axis=None)
    assert len(fit.check("y", by="g").table) == 3


def test_a_test_across_groups_warns_and_leaves_out_what_only_a_prior_gives():
    fits = lk.fit("y ~ normal(m[g], 1); prior m ~ normal(0, 1)", DATA.iloc[1:], by="id")
    found, wide = fits.test("m[c] - m[a]"), DATA.y.to_numpy().reshape(4, 3)[1:]
    assert (found.n, found.p) == (3, pytest.approx(stats.ttest_rel(wide[:, 2], wide[:, 0]).pvalue, rel=1e-4))
    assert "posterior modes" in found.notes[-1]


@pytest.mark.parametrize(
    ("model", "data", "options"),
    [
        (FACTOR, DATA, {}),
        (MIXED, DATA, {}),
        (KNOWN, DATA, {"by": "id"}),
        (KNOWN, DATA, {"method": "mle"}),
        ("retention.power", RECALL, {}),
        ("retention.wickelgren; beta = 1; prior psi ~ normal(0, 0.1)", RECALL, {}),
    ],
)
def test_a_fit_is_the_same_when_loaded_or_written_out(model, data, options, tmp_path, recwarn):
    fit = lk.fit(model, data, **options)
    fit.save(tmp_path / "fit.json")
    loaded, again = lk.load(tmp_path / "fit.json"), lk.fit(fit.expanded, data, by=options.get("by"))
    assert (loaded.summary(), again.method) == (fit.summary(), fit.method)
    assert not recwarn
    for other in (loaded, again):
        pd.testing.assert_frame_equal(other.optima, fit.optima, atol=1e-4)
    pd.testing.assert_frame_equal(loaded.confint(), fit.confint(), atol=1e-4)


def test_a_saved_fit_keeps_its_priors_when_the_catalogue_changes(tmp_path, monkeypatch, recwarn):
    fits = {method: lk.fit("retention.power", RECALL, method=method) for method in ("map", None)}
    for method, fit in fits.items():
        fit.save(tmp_path / f"{method}.json")
    changed = catalogue.text("retention.power").replace("gamma(1.2, 1)", "gamma(90, 1)")
    monkeypatch.setattr(catalogue, "text", lambda name: changed)
    outline.cache_clear()
    try:
        mode, plain = (lk.load(tmp_path / f"{method}.json") for method in fits)
        assert (plain.model, plain.method, mode.method) == ("retention.power", "mle", "map")
        assert "w1, w2 ~ gamma(1.2, 1)" in mode.summary()
        pd.testing.assert_frame_equal(mode.confint(), fits["map"].confint())
        assert not recwarn
    finally:
        outline.cache_clear()


def test_one_group_is_saved_without_the_levels_of_others(tmp_path):
    data = {"id": [1, 1, 2], "g": ["own", "own", "secret"], "y": [1.0, 2, 3]}
    lk.fit("y ~ normal(m[g], 1); prior m ~ normal(0, 1)", data, by="id")[1].save(tmp_path / "one.json")
    assert "secret" not in (tmp_path / "one.json").read_text()
    assert dict(lk.load(tmp_path / "one.json").se) == pytest.approx({"m[own]": 3**-0.5})


def test_recovery_shows_the_shrinkage_and_other_plans_say_that_they_ignore_it():
    table = lk.recover(KNOWN, 12, {"m": 2}, n=2000).table
    assert table.bias.iloc[0] == pytest.approx(-0.5, abs=0.02)
    assert "play no part" in str(lk.recover(KNOWN, 12, {"m": 2}, n=20, method="mle"))
    assert "play no part" in str(lk.power("y ~ normal(0, 1)", KNOWN, 12, {"m": 1}, trials=12, n=20))


@pytest.mark.parametrize("flags", [["-m", KNOWN], ["-m", KNOWN, "--method", "map"]])
def test_the_command_fits_the_mode(flags, tmp_path, capsys):
    DATA.to_csv(tmp_path / "data.csv", index=False)
    assert not main(["fit", str(tmp_path / "data.csv"), *flags, "--json"])
    (found,) = json.loads(capsys.readouterr().out)["fits"]
    assert (found["method"], found["params"]["m"], found["aic"]) == ("map", pytest.approx(MODE), None)
