import pickle

import numpy as np
import pandas as pd
import pytest
from inference.retention_data import EXPONENTIAL, LEARNER, MURDOCK, POWER, learner_logliks, line
from scipy import special, stats

import likelier as lk
from likelier.selection.criteria import select_in_population

pytestmark = pytest.mark.filterwarnings("ignore::likelier.FitWarning")
MODELS = {"power": POWER, "exponential": EXPONENTIAL}


def test_the_forgetting_curves_are_ranked_as_in_the_paper():
    result = lk.compare(MODELS, MURDOCK)
    table = result.table
    assert list(table.index) == list(result.fits) == ["exponential", "power"]
    np.testing.assert_allclose(table[["aic", "bic"]], [[41.3329354, 50.1267947], [57.4521988, 66.2460581]])
    assert table.weight["power"] == pytest.approx(special.expit(-(57.4521988 - 41.3329354) / 2))
    assert table.loc["power", ["k", "nobs", "status"]].tolist() == [2, 600, "ok"]
    assert repr(pickle.loads(pickle.dumps(result))) == repr(result)


def test_averaged_predictions_weigh_each_model():
    result = lk.compare({"flat": "y ~ a", "line": "y ~ a + b*x"}, line(5, seed=3), criterion="bic")
    new = {"x": [0.0, 9.0]}
    expected = sum(weight * result.fits[name].predict(new).predicted for name, weight in result.table.weight.items())
    np.testing.assert_allclose(result.predict(new).predicted, expected)


COUNTS = pd.DataFrame({"y": [1, 4, 2, 6, 3, 3], "x": [1, 2, np.nan, 4, 5, 6], "n": 10, "w": [1, 2, 1, 1, 1, 1]})


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (("y ~ poisson(a)", {}), ("y ~ poisson(exp(a + b*x))", {}), "different rows"),
        (("y ~ normal(m, s)", {}), ("log(y) ~ normal(m, s)", {}), "different responses"),
        (("y ~ poisson(a)", {}), ("y ~ normal(m, s)", {}), "densities"),
        (("y ~ normal(m, s)", {}), ("y ~ censored(normal(m, s), right=y >= 6)", {}), "densities"),
        (("y ~ binomial(n, p)", {}), ("y ~ binomial(n, p)", {"method": "lse"}), "least-squares"),
        (("y ~ poisson(a)", {}), ("y ~ poisson(a)", {"weights": "w"}), "weight"),
    ],
)
def test_likelihoods_on_different_scales_are_refused(first, second, message):
    fits = {
        name: lk.fit(model, COUNTS, **options) for name, (model, options) in zip("ab", (first, second), strict=True)
    }
    for call in (lambda: lk.compare(fits), lambda: lk.lrt(*fits.values())):
        with pytest.raises(lk.LikelierError, match=message):
            call()


def test_the_rows_values_count_and_their_order_does_not():
    fit = lk.fit(POWER, MURDOCK)
    assert lk.compare({"a": fit, "b": lk.fit(POWER, MURDOCK[::-1])}).table.delta.max() < 1e-8
    with pytest.raises(lk.DataError, match="different rows"):
        lk.compare({"a": fit, "b": lk.fit(POWER, MURDOCK.assign(correct=MURDOCK.correct - 1))})


def test_a_fit_without_a_maximum_is_not_ranked():
    result = lk.compare({"spike": "y ~ normal(a*x, s)", "plain": "y ~ normal(a, s)"}, {"x": [1, 2, 3], "y": [2, 4, 6]})
    assert result.best == "plain"
    assert result.table.loc["spike", "status"] == "unbounded"


def left_out(data, held):
    slope, intercept = np.polyfit(data.x[~held], data.y[~held], 1)
    errors = data.y - intercept - slope * data.x
    return stats.norm.logpdf(errors[held], 0, np.sqrt((errors[~held] ** 2).mean())).sum()


@pytest.mark.parametrize("model", ["y ~ a + b*x", "y ~ normal(a + b*x, sd)"])
@pytest.mark.parametrize(("cv", "column"), [("loo", "x"), (12, "x"), ("subject", "subject")])
def test_cross_validation_matches_refitting_by_hand(model, cv, column):
    data = line().assign(subject=np.arange(12) % 4)
    each = np.array([left_out(data, data[column] == level) for level in data[column].unique()])
    row = lk.compare([model], data, cv=cv).table.iloc[0]
    assert (row.cv, row.cv_se) == pytest.approx((each.sum(), each.std(ddof=1) * np.sqrt(len(each))), rel=1e-5)


def test_cross_validation_treats_a_weighted_row_as_that_many():
    counted, models = COUNTS.assign(w=[3, 5, 1, 4, 0, 2]), ["y ~ poisson(a)", "y ~ binomial(n, p)"]
    written_out = lk.compare(models, counted.loc[counted.index.repeat(counted.w)], cv="loo").table
    for cv in ("loo", 15):
        weighted = lk.compare(models, counted, weights="w", cv=cv).table
        np.testing.assert_allclose(*(x[["cv", "cv_se", "delta_cv_se"]] for x in (weighted, written_out)), rtol=1e-5)


def test_a_model_with_a_state_makes_all_leave_out_whole_sequences():
    data = lk.simulate(LEARNER, {"block": np.tile(np.arange(3), 80)}, {"alpha": 0.3, "beta": 4})
    table = lk.compare({"learner": LEARNER, "bias": "choice ~ categorical(p, 1 - p)"}, data, cv="loo").table
    parts = [(data[data.block != block], data[data.block == block]) for block in range(3)]
    learner = sum(learner_logliks(test, **lk.fit(LEARNER, rest).params).sum() for rest, test in parts)
    bias = sum(stats.bernoulli.logpmf(test.choice - 1, rest.choice.mean() - 1).sum() for rest, test in parts)
    assert (table.cv["learner"], table.cv["bias"]) == pytest.approx((learner, bias), rel=1e-6)


def test_a_held_out_row_outside_the_valid_region_is_flagged():
    with pytest.warns(lk.FitWarning, match="valid region"):
        assert lk.compare(MODELS, MURDOCK, cv="loo").table.cv["power"] == -np.inf


def test_a_study_sums_criteria_counts_winners_and_leaves_out_what_it_must():
    design = pd.DataFrame({"id": range(9)}).merge(MURDOCK.assign(n=400), how="cross")
    data = lk.simulate("correct ~ binomial(n, 0.9*where(id < 3, t^-w, exp(-w*t/4)))", design, {"w": 0.5})
    data.loc[0, "correct"] = -1
    result = lk.compare(MODELS, data, by="id", cv=3, criterion="bic")
    assert result.table.wins.to_dict() == {"exponential": 6, "power": 2}
    assert result.table.bic["power"] == pytest.approx(result.fits["power"].bic.sum())
    assert result.table.exceedance["exponential"] == pytest.approx(stats.beta.sf(0.5, 7, 3), abs=1e-3)
    assert "1 of 9 groups" in result.notes[0]
    alone = lk.compare(MODELS, data[data.id == 5], criterion="bic").predict()
    np.testing.assert_allclose(result.predict().query("id == 5").predicted, alone.predicted, rtol=1e-5)


def test_decisive_evidence_gives_the_exact_population_posterior():
    winners = np.repeat([0, 1, 2], [7, 4, 1])
    found = select_in_population(100.0 * (np.arange(3)[:, None] == winners))
    np.testing.assert_allclose(found.frequency, np.array([8, 5, 2]) / 15)
    draws = np.random.default_rng(0).dirichlet([8, 5, 2], 200_000).argmax(axis=1)
    np.testing.assert_allclose(found.exceedance, np.bincount(draws) / len(draws), atol=4e-3)
    unequal = 2 * special.factorial([7, 4, 1]).prod() / special.factorial(14)
    risk = 3.0**-12 / (3.0**-12 + unequal)
    assert found.omnibus_risk == pytest.approx(risk)
    np.testing.assert_allclose(found.protected, (1 - risk) * found.exceedance + risk / 3)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((MODELS,), {}, "give the table"),
        ((POWER, MURDOCK), {}, "several models"),
        ((MODELS, MURDOCK), {"criterion": "dic"}, "criterion is"),
        ((MODELS, MURDOCK), {"criterion": "cv"}, "needs folds"),
        ((MODELS, MURDOCK), {"cv": 10}, "only 6"),
        ((MODELS, MURDOCK), {"cv": 1}, "whole number"),
        ((MODELS, MURDOCK), {"cv": "n"}, "2 levels of n"),
    ],
)
def test_mistakes_are_named(arguments, options, message):
    with pytest.raises(lk.LikelierError, match=message):
        lk.compare(*arguments, **options)
