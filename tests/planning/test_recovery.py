"""Parameter and model recovery, against textbook variances and exact enumeration."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import likelier as lk

X = np.linspace(0, 3, 12)
LINE = "y ~ normal(a + b*x, sd)"
DELAYS = {"t": [1, 3, 6, 9, 12, 18], "n": 100}
MURDOCK = DELAYS | {"correct": [94, 77, 40, 26, 24, 16]}
TASK = "; levels choice = [1, 2]; reward ~ given bernoulli(where(choice == 1, 0.7, 0.3))"
COINS = {"fair": "y ~ binomial(n, 0.5)", "bent": "y ~ binomial(n, p)"}


def test_a_line_is_recovered_with_the_textbook_variance():
    found = lk.recover(LINE, {"x": X}, {"a": 1, "b": (-1, 1), "sd": 2}, n=6000)
    design = np.column_stack([np.ones(12), X])
    covariance, table = 4 * np.linalg.inv(design.T @ design), found.table
    assert table["sd"][["a", "b"]].tolist() == pytest.approx(np.sqrt(covariance.diagonal()), rel=0.03)
    assert (table["bias"].abs() < 4 * table["bias_se"])[["a", "b"]].all()
    assert table["coverage"][["a", "b"]].tolist() == pytest.approx([0.95, 0.95], abs=0.012)
    assert table["bias"]["sd"] == pytest.approx(2 * stats.chi.mean(10) / 12**0.5 - 2, abs=0.02)
    assert table["r"]["b"] == pytest.approx((1 + 3 * covariance[1, 1]) ** -0.5, abs=0.03)
    assert found.tradeoffs["a"]["b"] == pytest.approx(covariance[0, 1] / covariance.diagonal().prod() ** 0.5, abs=0.02)
    assert "a and b trade off" in repr(found)


def test_least_squares_is_less_efficient_where_variances_differ():
    x = np.array([1.0, 1, 1, 1, 1, 20])
    table = lk.recover("y ~ poisson(r*x)", {"x": x}, {"r": 3}, method=["mle", "lse"], intervals=None, n=8000).table
    assert table["sd"]["r", "mle"] == pytest.approx((3 / x.sum()) ** 0.5, rel=0.03)
    assert table["sd"]["r", "lse"] == pytest.approx((3 * (x**3).sum()) ** 0.5 / (x @ x), rel=0.03)


def test_a_curve_takes_its_noise_from_its_fit():
    fit = lk.fit("y ~ b*x", {"x": X, "y": 2 * X + np.cos(7 * X)})
    assert lk.recover(fit, n=4000, intervals="wald").table["sd"]["b"] == pytest.approx(fit.se["b"], rel=0.04)


def test_estimates_that_diverge_are_counted():
    found = lk.recover("y ~ binomial(n, logistic(a))", {"n": [5]}, {"a": 1}, n=2000)
    chance = special.expit(1) ** 5 + special.expit(-1) ** 5
    assert found.verdicts["diverged"]["mle"] == pytest.approx(chance, abs=0.03)
    assert found.table["no_estimate"]["a"] == np.isinf(found.estimates["estimate"]).sum() > 0
    assert "lack a finite estimate" in found.notes[0]


@pytest.mark.parametrize(
    ("design", "weights"), [({"g": ["a", "b"], "w": [50, 200]}, "w"), ({"g": ["a"] * 50 + ["b"] * 200}, None)]
)
def test_counted_trials_vary_as_single_ones_do(design, weights):
    model = "y ~ categorical(hit: p[g], miss: 1 - p[g])"
    table = lk.recover(model, design, {"p[a]": 0.3, "p[b]": 0.6}, weights=weights, n=4000, intervals=None).table
    assert table["sd"].tolist() == pytest.approx([(0.21 / 50) ** 0.5, (0.24 / 200) ** 0.5], rel=0.04)


def test_true_values_come_from_tables_lists_and_distributions():
    def drawn(truth):
        rows = lk.recover(LINE, {"x": X}, truth, n=300, intervals=None).estimates
        return rows.pivot(index="data_set", columns="parameter", values="true")

    table = pd.DataFrame({"who": ["p", "q", "r"], "a": [1, 2, 3], "b": [4, 5, 6], "sd": 1})
    assert drawn(table)[["a", "b"]].value_counts().to_dict() == {(1, 4): 100, (2, 5): 100, (3, 6): 100}
    mixed = drawn({"a": [1, 2], "b": stats.norm(5, 2), "sd": (1, 2)})
    assert set(mixed["a"]) == {1, 2}
    assert (
        min(stats.kstest(mixed["b"], "norm", (5, 2)).pvalue, stats.kstest(mixed["sd"], "uniform", (1, 1)).pvalue) > 1e-3
    )


def test_invalid_draws_are_made_again_and_counted():
    found = lk.recover("retention.power", DELAYS, {"w1": (0.5, 1.5), "w2": 0.5}, intervals=None)
    assert found.estimates.query("parameter == 'w1'")["true"].max() <= 1
    assert 45 < float(found.notes[0].partition("%")[0]) < 55


def test_a_row_without_its_predictor_holds_no_trials_and_is_named():
    found = lk.recover("y ~ binomial(n, p*x)", {"x": [1, None], "n": 50}, {"p": 0.2}, n=2000, intervals=None)
    assert (found.trials, found.table["sd"]["p"]) == (50, pytest.approx((0.16 / 50) ** 0.5, rel=0.06))
    assert "row 2" in found.notes[0]


def test_a_design_that_cannot_be_simulated_is_refused():
    with pytest.raises(lk.DataError, match=r"n = 2\.5 in row 2 is not a count"):
        lk.recover("y ~ binomial(n, p)", {"n": [2, 2.5]}, {"p": 0.2})
    with pytest.raises(lk.DataError, match="reward ~ given"):
        lk.recover("learning.rescorla_wagner", 50, {"beta": 3})


def test_a_mixtures_components_keep_their_labels():
    truth = {"w": 0.5, "m1": 0, "m2": 8}
    found = lk.recover("y ~ mixture(w, normal(m1, 1), normal(m2, 1))", 60, truth, n=30, intervals=None)
    assert found.table["rmse"].max() < 0.4


def test_a_learner_is_recovered_from_its_own_choices():
    truth = {"alpha": (0.1, 0.6), "beta": (2, 4)}
    found = lk.recover("learning.rescorla_wagner" + TASK, 400, truth, n=60, intervals="wald")
    assert found.table["r"].min() > 0.7
    assert found.table["coverage"].min() > 0.8


@pytest.mark.parametrize(
    ("truth", "message"),
    [
        ({"w1": 0.9}, "no value for w2"),
        ({"w1": 0.9, "w3": 1}, "names w3"),
        ({"w1": 0.9, "w2": -1}, "outside its bounds"),
        ({"w1": 0.9, "w2": (2, 1)}, "A range is"),
        ({"w1": "high", "w2": 1}, "finite number"),
        ({"w1": 2, "w2": 1}, "at most 1, in row 1"),
        ({"w1": (2, 3), "w2": 1}, "Almost none"),
        ({"w1": [0.1, 0.2], "w2": [1, 2, 3]}, "equally long"),
    ],
)
def test_bad_true_values_are_refused(truth, message):
    with pytest.raises(lk.ModelError, match=message):
        lk.recover("retention.power", DELAYS, truth)


@pytest.fixture(scope="module")
def coins():
    return lk.recover_models(COINS, {"n": [30]}, {"p": 0.7}, n=5000)


def bent_wins(p, penalty):
    y = np.arange(31)
    gain = stats.binom.logpmf(y, 30, y / 30) - stats.binom.logpmf(y, 30, 0.5)
    return stats.binom.pmf(y, 30, p) @ (gain > penalty)


@pytest.mark.parametrize(
    ("criterion", "penalty"),
    [
        ("aic", 1),
        ("bic", np.log(30) / 2),
        ("fia", np.log(30 * np.pi / 2) / 2),
        (lambda loglik, k, nobs: 3 * k - loglik, 3),
    ],
)
def test_confusion_and_inversion_agree_with_enumeration(coins, criterion, penalty):
    found, exact = coins.by(criterion), np.array([bent_wins(0.5, penalty), bent_wins(0.7, penalty)])
    assert (np.abs(found.confusion["bent"] - exact) < 4 * found.errors["bent"]).all()
    assert found.inversion.loc["bent"].tolist() == pytest.approx(exact / exact.sum(), abs=0.02)
    assert found.confusion.sum(axis=1).tolist() == pytest.approx([1, 1])


def test_models_that_tie_share_the_data_set():
    models = {"plain": "y ~ binomial(n, p)", "logit": "y ~ binomial(n, logistic(a))"}
    assert (lk.recover_models(models, {"n": [200]}, {"p": 0.4, "a": 0}, n=50).confusion == 0.5).all(axis=None)


def test_the_cross_fit_of_two_points_cuts_midway():
    models = {"high": "y ~ normal(1, 1)", "low": "y ~ normal(0, 1)"}
    found = lk.recover_models(models, {"y": [0.9, 1.1, 0.5, 1.5]}, n=8000).cross_fit()
    assert found.accuracy == pytest.approx(stats.norm.cdf(1), abs=0.012)
    assert abs(found.cut) < 0.4
    assert (found.observed, found.best) == (pytest.approx(2), "high")


def test_models_that_order_words_and_rows_differently_read_the_same_data():
    design = {"who": [2, 1] * 20, "x": np.linspace(0, 1, 40)}
    one = "y ~ categorical(yes: logistic(a*x), no: 1 - logistic(a*x))"
    other = "y ~ categorical(no: 1 - logistic(a*x + s), yes: logistic(a*x + s)); state s = 0; next s = s/2; reset who"
    differences = lk.recover_models([one, other], design, {"a": 1.5}, n=40).cross_fit().differences
    assert differences.abs().max(axis=None) < 1e-6


def test_cross_validation_prefers_the_true_curve():
    models = {"flat": "y ~ normal(a, sd)", "line": LINE}
    found = lk.recover_models(models, {"x": X}, {"a": 0, "b": 3, "sd": 1}, criterion="cv", cv="loo", n=100)
    assert found.confusion["line"]["line"] > 0.95
    assert found.confusion["flat"]["flat"] > 0.6


def test_models_of_different_responses_are_refused():
    with pytest.raises(lk.ModelError, match="same responses"):
        lk.recover_models(["y ~ poisson(a)", "z ~ poisson(a)"], 5, {"a": 1})


def test_results_depend_on_the_seed_alone_and_pickle():
    models = ["retention.power", "retention.hyperbolic"]
    here = lk.recover_models(models, MURDOCK, n=2100)
    with ThreadPoolExecutor(2) as pool:
        there = lk.recover_models(models, MURDOCK, n=2100, executor=pool)
    assert pickle.loads(pickle.dumps(there)).cross_fit().differences.equals(here.cross_fit().differences)
    assert not lk.recover_models(models, MURDOCK, n=2100, seed=1).table.equals(here.table)


def test_many_levels_are_recovered_with_the_errors_of_their_own_trials():
    design = {"subject": np.repeat(np.arange(40), 2), "n": 50}
    found = lk.recover("y ~ binomial(n, p[subject])", design, {"p": (0.3, 0.7)}, n=10, intervals="wald").estimates
    np.testing.assert_allclose(found["se"], np.sqrt(found["estimate"] * (1 - found["estimate"]) / 100), rtol=1e-5)
    assert abs(((found["estimate"] - found["true"]) / found["se"]).std() - 1) < 0.15
