"""Comparison by the evidence, against marginal likelihoods in closed form."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

import likelier as lk
from likelier.cli import main
from likelier.selection import evidence

RATES = pd.DataFrame({"second": [0, 1], "n": 40, "k": [14, 23]})
TWO = "k ~ binomial(n, a*(1 - second) + b*second); 0 < a < 1; 0 < b < 1"
MODELS = {"same": "k ~ binomial(n, p)", "free": TWO, "rising": TWO + "; a < b", "chance": "k ~ binomial(n, 0.5)"}
BETA = "k ~ binomial(n, p); prior p ~ beta({}, {})"


def exact_for_rates(k, n=40):
    first, second = (stats.beta(1 + x, 1 + n - x) for x in k)
    rises = integrate.quad(lambda p: first.cdf(p) * second.pdf(p), 0, 1)[0]
    same = np.log(special.comb(n, k)).sum() + special.betaln(1 + sum(k), 1 + 2 * n - sum(k))
    free, chance = -2 * np.log(n + 1), stats.binom.logpmf(k, n, 0.5).sum()
    return pd.Series({"same": same, "free": free, "rising": free + np.log(2 * rises), "chance": chance})


def assert_agrees(table, exact, most=0.05):
    assert (table["evidence_error"] < most).all()
    assert ((table["log_evidence"] - exact).abs() <= 4 * table["evidence_error"] + 1e-6).all()


@pytest.fixture(scope="module")
def rates():
    return lk.compare(MODELS, RATES, criterion="evidence")


def test_an_order_restriction_and_a_point_null_get_their_bayes_factors(rates):
    exact = exact_for_rates([14, 23]).sort_values(ascending=False)
    assert list(rates.fits) == list(exact.index)
    assert_agrees(rates.table, exact)
    assert rates.table["log_bayes_factor"].to_numpy() == pytest.approx(exact - exact.max(), abs=0.06)
    assert rates.table["probability"].to_numpy() == pytest.approx(special.softmax(exact), abs=0.02)
    assert rates.notes == ()


def test_posteriors_modes_and_texts_all_default_to_the_evidence():
    texts = {"low": BETA.format(2, 8), "high": BETA.format(5, 5)}
    data = {"n": [30], "k": [17]}
    exact = pd.Series({"low": stats.betabinom.logpmf(17, 30, 2, 8), "high": stats.betabinom.logpmf(17, 30, 5, 5)})
    posteriors = {name: lk.sample(text, data) for name, text in texts.items()}
    mixed = {"low": posteriors["low"], "high": lk.fit(texts["high"], data)}
    for result in (lk.compare(texts, data), lk.compare(mixed), drawn := lk.compare(posteriors)):
        assert result.criterion == "evidence"
        assert_agrees(result.table, exact)
    assert drawn.fits["low"] is posteriors["low"]
    assert drawn.table.loc["low", "log_evidence"] == posteriors["low"].evidence().value


def test_a_mode_at_an_infinite_prior_density_has_an_evidence_all_the_same():
    with pytest.warns(lk.FitWarning):
        result = lk.compare({"jeffreys": BETA.format(0.5, 0.5), "flat": BETA.format(1, 1)}, {"n": [9], "k": [0]})
    assert_agrees(result.table, pd.Series({"jeffreys": stats.betabinom.logpmf(0, 9, 0.5, 0.5), "flat": -np.log(10)}))


def test_a_mixed_model_and_a_normal_mean_have_their_marginal_likelihoods():
    rng, group = np.random.default_rng(1), np.arange(8).repeat(4)
    y = rng.normal(size=8)[group] + rng.normal(size=32)
    texts = {
        "pooled": "y ~ normal(m, 1); prior m ~ normal(0, 2)",
        "mixed": "y ~ normal(m + u[g], 1); u[g] ~ normal(0, s); prior m ~ normal(0, 2); prior s ~ normal(0, 1)",
    }

    def given(sd):
        return stats.multivariate_normal.pdf(y, cov=np.eye(32) + 4 + sd**2 * (group[:, None] == group))

    mixed = integrate.quad(lambda sd: given(sd) * stats.halfnorm.pdf(sd), 0, 8, epsabs=0)[0]
    assert_agrees(
        lk.compare(texts, {"g": group, "y": y}).table, np.log(pd.Series({"pooled": given(0), "mixed": mixed}))
    )


@pytest.mark.parametrize("at_once", [10_000_000, 4000])
def test_a_study_sums_and_selects_by_each_groups_evidence(monkeypatch, at_once):
    monkeypatch.setattr(evidence, "_NUMBERS_AT_ONCE", at_once)
    counts = [[10, 30], [12, 28], [20, 20], [8, 25], [5, 31]]
    study = pd.DataFrame(
        {"who": np.arange(6).repeat(2), "second": [0, 1] * 6, "n": 40, "k": [*np.ravel(counts), 50, 1]}
    )
    with pytest.warns(lk.FitWarning):
        result = lk.compare({x: MODELS[x] for x in ("same", "rising")}, study, by="who", criterion="evidence")
    exact = pd.DataFrame(map(exact_for_rates, counts))[["rising", "same"]]
    assert_agrees(result.table, exact.sum(), 0.1)
    assert result.groups["log_evidence"][:10].to_numpy() == pytest.approx(exact.to_numpy().ravel(), abs=0.08)
    assert result.table["wins"].tolist() == [4, 1]
    assert result.table["protected_exceedance"].iloc[0] > 0.6
    assert "1 of 6 groups are left out" in result.notes[0]


def test_one_groups_fits_compare_as_its_rows_alone_would():
    study = pd.concat([RATES.assign(who=1), RATES.assign(who=2, k=[30, 9])])
    fits = {name: lk.fit(MODELS[name], study, by="who", method="map")[1] for name in ("same", "free")}
    assert_agrees(lk.compare(fits).table, exact_for_rates([14, 23])[["free", "same"]])


def test_an_order_that_the_draws_leave_open_is_said_to_be():
    with pytest.warns(lk.FitWarning, match="order of .* is open"):
        lk.compare({"a": BETA.format(2, 2), "b": BETA.format(2, 2.0001)}, RATES)


@pytest.mark.parametrize(("status", "note"), [(2, r"not ok for b \(divergent\)"), (4, "b has no value.*improper")])
def test_the_samplers_verdict_reaches_the_notes(status, note):
    posteriors = {"a": lk.sample(BETA.format(9, 1), RATES), "b": lk.sample(BETA.format(2, 2), RATES)}
    posteriors["b"]._drawn.results.status[:] = status
    with pytest.warns(lk.FitWarning, match=note):
        assert lk.compare(posteriors).best == ("b" if status == 2 else "a")


def test_a_rough_evidence_is_said_to_be():
    posteriors = {"a": lk.sample(BETA.format(90, 1), RATES), "b": lk.sample(BETA.format(2, 2), RATES)}
    posteriors["b"]._drawn.results.log_mass[:, 1] = 0.8
    with pytest.warns(lk.FitWarning, match="evidence of b is too rough"):
        lk.compare(posteriors)


@pytest.mark.parametrize(
    ("other", "options", "message"),
    [
        ("k ~ binomial(n, p)", {}, 'b was fitted without priors.*method="map"'),
        ("k ~ binomial(n, logistic(x)); prior x ~ flat", {}, "b: The evidence needs a proper prior for x"),
        ("k ~ binomial(n, logistic(x))", {"criterion": "evidence"}, r"(?s)b: .*prior x ~ normal"),
        (BETA.format(1, 2), {"criterion": "aic"}, 'AIC, BIC and FIA.*criterion="evidence"'),
        (BETA.format(1, 2), {"fia": True}, "AIC, BIC and FIA"),
        (BETA.format(1, 2), {"criterion": "evidence", "cv": 2}, "cv refits point estimates"),
        (BETA.format(1, 2), {"criterion": "evidence", "cluster": "second"}, "cluster goes with"),
        (BETA.format(1, 2), {"draws": 10}, "draws is 10"),
        (BETA.format(1, 2), {"method": "mle", "draws": 500}, "draws goes with"),
        ("k ~ normal(m, 5); prior m ~ normal(0, 20)", {}, "probabilities where b gives densities"),
    ],
)
def test_what_cannot_be_ranked_is_refused(other, options, message):
    with pytest.raises(lk.ModelError, match=message):
        lk.compare({"a": BETA.format(2, 2), "b": other}, RATES, **options)


def test_posteriors_of_different_data_are_refused():
    with pytest.raises(lk.DataError, match="different rows"):
        lk.compare({"a": lk.sample(MODELS["same"], RATES), "b": lk.sample(MODELS["same"], RATES[:1])})


@pytest.mark.parametrize("by", [None, "who"])
@pytest.mark.parametrize("source", ["texts", "modes", "posteriors", "file"])
@pytest.mark.filterwarnings("ignore::likelier.FitWarning")
def test_posterior_means_are_averaged_by_the_models_probabilities(tmp_path, source, by):
    data = pd.DataFrame({"who": ["a", "b"], "k": [0, 5], "n": 5}, index=[7, 8])[: 2 if by else 1]
    models = {"flat": BETA.format(1, 1), "low": BETA.format(1, 3)}
    if source == "texts":
        result = lk.compare(models | {"chance": MODELS["chance"]}, data, criterion="evidence", by=by)
    else:
        each = {name: (lk.fit if source == "modes" else lk.sample)(x, data, by=by) for name, x in models.items()}
        result = lk.compare(each | {"chance": lk.fit(MODELS["chance"], data, by=by)})
    if source == "file":
        result.save(tmp_path / "saved.json")
        result = lk.load(tmp_path / "saved.json")
    k = data["k"].to_numpy()
    evidences = [stats.betabinom.pmf(k, 5, 1, 1), stats.betabinom.pmf(k, 5, 1, 3), stats.binom.pmf(k, 5, 0.5)]
    exact = np.average([(k + 1) / 7, (k + 1) / 9, 0 * k + 0.5], axis=0, weights=evidences)
    assert result.predict(data)["predicted"].to_dict() == pytest.approx(
        dict(zip(data.index, exact, strict=True)), abs=0.015
    )


@pytest.mark.parametrize("criterion", ["evidence", "loo"])
@pytest.mark.filterwarnings("ignore::likelier.FitWarning")
def test_a_comparison_of_posteriors_is_reported_and_saved(tmp_path, criterion):
    posteriors = {name: lk.sample(MODELS[name], RATES, draws=800, seed=3) for name in ("same", "rising")}
    result = lk.compare(posteriors, criterion=criterion)
    words = {"evidence": "log evidence", "loo": "PSIS-LOO"}[criterion]
    assert words in result.summary()
    assert "rising" in result.export()
    result.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert words in page
    assert "800 draws from each posterior" in page
    result.save(tmp_path / "saved.json")
    pd.testing.assert_frame_equal(lk.load(tmp_path / "saved.json").table, result.table)


def test_the_command_ranks_by_the_evidence(tmp_path, capsys):
    RATES.to_csv(path := tmp_path / "rates.csv", index=False)
    main(["fit", str(path), "-m", MODELS["same"], "-m", TWO, "--criterion", "evidence", "--draws", "2000", "--json"])
    found = json.loads(capsys.readouterr().out)
    values = [row["log_evidence"] for row in found["comparison"]]
    assert values == pytest.approx(exact_for_rates([14, 23])[["free", "same"]].tolist(), abs=0.04)


@pytest.mark.parametrize("saved", [{"criterion": "loo", "cluster": "second", "draws": 400}, {"cv": "loo"}])
@pytest.mark.filterwarnings("ignore::likelier.FitWarning")
def test_show_ranks_by_the_evidence_whatever_options_the_saved_criterion_had(tmp_path, saved):
    models = {name: MODELS[name] for name in ("same", "chance")}
    lk.compare(models, RATES, method="map", **saved).save(path := tmp_path / "saved.json")
    assert main(["show", str(path), "--criterion", "evidence", "--comparison", str(tmp_path / "table.csv")]) == 0
    assert_agrees(pd.read_csv(tmp_path / "table.csv", index_col=0), exact_for_rates(RATES["k"])[[*models]])
