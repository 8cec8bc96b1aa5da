"""PSIS-LOO, against ArviZ and against leaving cases out of conjugate models exactly."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import likelier as lk
from likelier.selection import loo
from likelier.selection.loo import loo_of, smoothed

RNG = np.random.default_rng(2)
GROUP = np.arange(10).repeat(4)
DATA = pd.DataFrame({"g": GROUP, "c": GROUP % 2, "x": RNG.normal(size=40)})
DATA["y"] = 0.7 * RNG.normal(size=10)[GROUP] + 0.5 * DATA["x"] + RNG.normal(size=40)
DATA = DATA.sample(frac=1, random_state=0).reset_index(drop=True)
PRIOR = "; prior m ~ normal(0, 2)"
MEAN, SLOPE = "y ~ normal(m, 1)" + PRIOR, "y ~ normal(m + b*x, 1); prior b ~ normal(0, 1)" + PRIOR
MIXED = "y ~ normal(m + u[g], 1); u[g] ~ normal(0, 0.7)" + PRIOR


def same(column):
    return np.equal.outer(*[DATA[column].to_numpy()] * 2)


# What each model says of the responses before it has seen any.
COVARIANCES = {
    MEAN: np.eye(40) + 4,
    SLOPE: np.eye(40) + 4 + np.outer(DATA["x"], DATA["x"]),
    MIXED: np.eye(40) + 4 + 0.49 * same("g"),
    "y ~ normal(m[c], 1)" + PRIOR: np.eye(40) + 4 * same("c"),
    "y ~ normal(m[c], 1); m[0] = 0" + PRIOR: np.eye(40) + 4 * np.outer(DATA["c"], DATA["c"]),
    MIXED.replace("m + ", "m + v[c] + ") + "; v[c] ~ normal(0, 1)": np.eye(40) + 4 + 0.49 * same("g") + same("c"),
}


def exact(y, covariance, cases):
    """By case, in the order in which they first occur."""
    y, cases = np.asarray(y), np.asarray(cases)
    rests = [cases != case for case in pd.unique(cases)]
    others = [stats.multivariate_normal.logpdf(y[rest], cov=covariance[np.ix_(rest, rest)]) for rest in rests]
    return stats.multivariate_normal.logpdf(y, cov=covariance) - np.array(others)


def drawn(model, data=DATA, **options):
    return lk.sample(model, data, **options)._drawn


def test_smoothing_agrees_with_arviz():
    with warnings.catch_warnings(action="ignore"):
        arviz = pytest.importorskip("arviz")
    logs = stats.norm.logpdf(np.array([[0.1], [1.5], [4], [9]]), np.random.default_rng(0).normal(0, 0.7, 2000))
    weights, shapes = arviz.psislw(-logs)
    elpd, _, k = smoothed(logs)
    assert k == pytest.approx(shapes, abs=1e-9)
    assert elpd == pytest.approx(special.logsumexp(weights + logs, axis=1), abs=1e-9)


@pytest.mark.parametrize("model", COVARIANCES)
def test_rows_are_predicted_as_if_left_out(model):
    found = loo_of(drawn(model))
    assert found.row.tolist() == list(range(40))
    assert found.elpd == pytest.approx(exact(DATA["y"], COVARIANCES[model], range(40)), abs=0.12)
    assert len(found.bad) == 0


@pytest.mark.parametrize("model", [SLOPE, MIXED])
def test_a_group_that_is_left_out_takes_its_effects_along(model):
    found = loo_of(drawn(model), "g")
    errors = np.abs(found.elpd - exact(DATA["y"], COVARIANCES[model], DATA["g"]))
    assert (errors < np.where(found.pareto_k < 0.5, 0.12, 0.4)).all()


def test_nested_effects_are_integrated_out_of_the_outer_group():
    data = DATA.assign(pair=DATA["g"] // 2)[kept := DATA["g"] < 6]
    model = MIXED.replace("m + ", "m + v[pair] + ") + "; v[pair] ~ normal(0, 0.5)"
    covariance = COVARIANCES[MIXED][np.ix_(kept, kept)] + 0.25 * np.equal.outer(*[data["pair"].to_numpy()] * 2)
    found = loo_of(drawn(model, data, draws=1000), "pair")
    assert found.elpd == pytest.approx(exact(data["y"], covariance, data["pair"]), abs=0.2)


@pytest.mark.parametrize("cluster", [None, "g"])
def test_a_state_carries_the_actual_rows(cluster):
    model = "state last = 0; reset g; y ~ normal(m*last, 1); next last = x" + PRIOR
    last = DATA.groupby("g")["x"].shift(fill_value=0)
    expected = exact(DATA["y"], np.eye(40) + 4 * np.outer(last, last), DATA["g"] if cluster else range(40))
    assert loo_of(drawn(model), cluster).elpd == pytest.approx(expected, abs=0.1)


def test_a_learner_with_missed_trials_has_the_likelihoods_of_a_plain_loop():
    choice, reward = RNG.integers(2, size=(2, 200)) * 1.0
    choice[::17] = np.nan
    posterior = drawn("learning.rescorla_wagner", {"choice": choice, "reward": reward}, draws=400)
    (alpha, beta), values, logs = posterior.results.draws[0].reshape(2, -1), np.zeros((2, 400)), []
    for chosen, paid in zip(choice[choice >= 0].astype(int), reward[choice >= 0], strict=True):
        logs.append(special.log_softmax(beta * values, axis=0)[chosen])
        values[chosen] += alpha * (paid - values[chosen])
    found = loo_of(posterior)
    assert found.elpd + found.p_loo == pytest.approx(np.log(np.exp(logs).mean(axis=1)))
    assert found.pareto_k[0] == -np.inf  # The first choice is a toss-up whatever the parameters.


@pytest.mark.parametrize(("model", "cluster"), [(MIXED, None), (MIXED, "g"), (SLOPE, "g")])
def test_blocks_do_not_change_the_result(monkeypatch, model, cluster):
    posterior = drawn(model, draws=160, by="c")
    whole = loo_of(posterior, cluster)
    monkeypatch.setattr(loo, "_NUMBERS_AT_ONCE", 200)
    assert np.array(loo_of(posterior, cluster)) == pytest.approx(np.array(whole), abs=1e-5)


def test_a_weighted_row_is_left_out_one_copy_at_a_time():
    data = {"y": [1, 0, 1], "count": [7, 3, 0]}
    found = loo_of(drawn("y ~ bernoulli(p)", data, weights="count"))
    each = np.log([7 / 11] * 7 + [3 / 11] * 3)
    assert found.value == pytest.approx(each.sum(), abs=0.15)
    assert found.error == pytest.approx(np.sqrt(10) * each.std(ddof=1), abs=0.15)
    with pytest.raises(lk.DataError, match="weights that count rows"):
        loo_of(drawn("y ~ bernoulli(p)", data | {"count": [1.5, 2, 1]}, weights="count"))


def test_the_table_pairs_the_differences():
    table = lk.compare({"mean": MEAN, "slope": SLOPE, "fixed": "y ~ normal(0, 1)"}, DATA, criterion="loo").table
    each = {"mean": exact(DATA["y"], COVARIANCES[MEAN], range(40)), "fixed": stats.norm.logpdf(DATA["y"])}
    each = pd.DataFrame(each | {"slope": exact(DATA["y"], COVARIANCES[SLOPE], range(40))})[table.index]
    gaps = each.sub(each[each.sum().idxmax()], axis=0)
    expected = np.c_[each.sum(), each.std() * 40**0.5, -gaps.sum(), gaps.std() * 40**0.5]
    assert table[["elpd", "elpd_se", "delta_elpd", "delta_elpd_se"]].to_numpy() == pytest.approx(expected, abs=0.2)
    assert table["p_loo"][["fixed", "mean", "slope"]].tolist() == pytest.approx([0, 1.5, 2.5], abs=1)
    assert table["bad_k"].tolist() == [0, 0, 0]


def test_a_study_leaves_rows_out_within_each_group():
    result = lk.compare({"mean": MEAN, "mixed": MIXED}, DATA, by="c", criterion="loo")
    each = exact(DATA["y"], COVARIANCES[MIXED] * same("c"), range(40))
    assert result.groups.query("model == 'mixed'")["elpd"].tolist() == pytest.approx(
        np.bincount(DATA["c"], each), abs=0.3
    )
    assert "random effects that its group's other rows suggest" in result.notes[-1]


def test_a_row_that_moves_the_posterior_too_far_is_named():
    data = DATA.assign(x=DATA["x"].mask(DATA.index == 6, 60.0))
    with pytest.warns(lk.FitWarning, match=r"slope: Pareto k is above 0.7 for 1 of 40 rows \(row 7\)"):
        table = lk.compare({"mean": MEAN, "slope": SLOPE}, data, criterion="loo").table
    assert table["bad_k"].to_dict() == {"mean": 0, "slope": 1}


def test_a_cluster_that_cuts_through_groups_is_refused():
    with pytest.raises(lk.ModelError, match=r"mixed: .*cannot be parted"):
        lk.compare({"mean": MEAN, "mixed": MIXED}, DATA.assign(h=DATA.index % 3), criterion="loo", cluster="h")
