import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from groups.studies import POWER, forgetting, learners
from scipy import optimize, stats

import likelier as lk

pytestmark = pytest.mark.filterwarnings("ignore::likelier.FitWarning")


def test_each_group_gets_its_closed_form_estimates():
    data = forgetting(30).sample(frac=1, random_state=0)
    fits = lk.fit("z ~ normal(mu, sd)", data, by=["id", "cond"])
    z = data.groupby(["id", "cond"]).z
    pd.testing.assert_series_equal(fits.params.mu, z.mean(), check_names=False, atol=1e-6)
    np.testing.assert_allclose(fits.params.sd, z.std(ddof=0), rtol=1e-5)
    np.testing.assert_allclose(fits.se.mu, z.std(ddof=0) / np.sqrt(6), rtol=1e-5)
    np.testing.assert_allclose(fits.loglik, z.apply(lambda x: stats.norm.logpdf(x, x.mean(), x.std(ddof=0)).sum()))
    assert fits.cov.loc[(3, "hard", "mu"), "mu"] == pytest.approx(z.var(ddof=0)[3, "hard"] / 6, rel=1e-5)
    assert len(fits) == 60
    assert list(fits) == list(z.groups)


@pytest.mark.filterwarnings("ignore:Values in x were outside bounds:RuntimeWarning:scipy")
def test_groups_at_the_ceiling_reach_the_constrained_maximum():
    data = forgetting(12, highest=1.0)
    fits = lk.fit(POWER, data, by=["id", "cond"])
    assert {"ok", "boundary"} == set(fits.status)
    for key, rows in data.groupby(["id", "cond"]):
        y, t = rows.y.to_numpy(), rows.t.to_numpy()
        found = optimize.minimize(
            lambda w, y=y, t=t: -stats.binom.logpmf(y, 20, w[0] * t ** -w[1]).sum(),
            [0.7, 0.4],
            bounds=[(0.1, 1 - 1e-10), (1e-3, 3)],
            method="SLSQP",
        )
        assert fits.loglik[key] == pytest.approx(-found.fun, abs=1e-4)


@pytest.mark.parametrize(("model", "method"), [(POWER, None), (POWER, "lse"), ("z ~ a * t^-b[cond]", None)])
def test_a_groups_fit_is_that_of_its_rows_alone(model, method):
    data = forgetting(4).astype({"y": float}).sample(frac=1, random_state=1)
    data.loc[[25, 40], ["y", "z"]] = np.nan
    ours, alone = lk.fit(model, data, by="id", method=method)[2], lk.fit(model, data[data.id == 2], method=method)
    assert ours.params == pytest.approx(alone.params, rel=1e-5)
    assert ours.se == pytest.approx(alone.se, rel=1e-4)
    assert (ours.nobs, ours.bic, ours.r2) == pytest.approx((alone.nobs, alone.bic, alone.r2))
    assert "11 of 12 scored" in ours.summary()
    pd.testing.assert_frame_equal(ours.predict(), alone.predict(), rtol=1e-5)
    pd.testing.assert_frame_equal(ours.simulate(seed=3), alone.simulate(seed=3), rtol=1e-4, atol=1e-5)
    pd.testing.assert_frame_equal(ours.confint(), alone.confint(), rtol=1e-3)


def test_each_group_has_a_state_of_its_own():
    model = """choice ~ bernoulli(logistic(beta * (q[1] - q[0])))
        state q[choice] = 0; next q[choice] = q[choice] + alpha * (reward - q[choice]); alpha in [0, 1]"""
    data = learners(3, 90)
    fits = lk.fit(model, data, by="id")
    for who, rows in data.groupby("id"):
        assert fits.loglik[who] == pytest.approx(lk.fit(model, rows).loglik, abs=1e-6)


BAD_ROWS = {
    "is not a count": {"y": 0.5},
    "with a blank response": {"y": np.nan},
    "is not a number": {"y": "absent"},
    "is infinite": {"t": np.inf},
    "hold no trials": {"n": 0, "y": 0},
    "No parameter values": {"t": 0.0},
}


@pytest.mark.parametrize("cause", BAD_ROWS)
def test_a_bad_group_is_listed_with_its_cause_and_spares_the_rest(cause):
    model, clean = POWER + "; b > 0.01", forgetting(4)
    data = clean.astype({"y": object})
    for column, value in BAD_ROWS[cause].items():
        data.loc[data.id == 1, column] = value
    with pytest.warns(lk.FitWarning, match="3 ok and 1 failed") as caught:
        fits = lk.fit(model, data, by="id")
    assert len(caught) == 1
    table = pickle.loads(pickle.dumps(fits)).table
    assert list(table.status) == ["ok", "failed", "ok", "ok"]
    assert cause in table.note[1]
    assert cause in fits[1].notes[0]
    assert np.isnan([table.loglik[1], table.a[1], fits[1].params["a"]]).all()
    np.testing.assert_allclose(table.loglik[[0, 2, 3]], lk.fit(model, clean, by="id").loglik[[0, 2, 3]])
    assert fits[3].loglik == table.loglik[3]
    assert list(fits.predict().groupby("id").predicted.count()) == [12, 0, 12, 12]
    assert list(fits.simulate().groupby("id").y.count()) == [12, 0, 12, 12]
    with pytest.raises(lk.DataError, match=cause):
        fits[1].predict()


def test_a_group_whose_bounds_cannot_be_met_is_set_aside():
    data = {"id": [1, 1, 1, 2, 2, 2], "rt": [0.5, 0.7, 0.9, 0.05, 0.6, 0.8]}
    table = lk.fit("rt ~ exponential(rate, t0); t0 > 0.1", data, by="id").table
    assert (table.t0[0], table.rate[0]) == pytest.approx((0.5, 5.0))
    assert "t0 to be at least 0.1 and at most 0.05" in table.note[1]


def test_rows_with_a_blank_key_are_counted_and_not_fitted():
    fits = lk.fit("y ~ poisson(rate)", {"id": ["a", None, "a", None], "y": [1, 2, 3, 4]}, by="id")
    assert list(fits) == ["a", None]
    assert fits["a"].params["rate"] == pytest.approx(2)
    assert "id is blank in row 2 (and 1 more)" in fits.table.note[1]


def test_a_study_with_no_usable_group_is_refused_with_a_cause():
    with pytest.raises(lk.DataError, match=r"No group can be fitted\. For id = 0: .* is not a count"):
        lk.fit("z ~ poisson(rate)", forgetting(2), by="id")


def test_labels_stay_as_written_and_in_natural_order(tmp_path):
    (path := tmp_path / "study.csv").write_text("id,y\n010,1\n007,4\n9,2\n007,6\n")
    fits = lk.fit("y ~ poisson(rate)", path, by="ID")
    assert list(fits.table.id) == ["007", "9", "010"]
    assert fits["007"].params["rate"] == pytest.approx(5)
    with pytest.raises(KeyError, match="'007'"):
        fits["8"]


def test_levels_are_those_of_the_whole_table():
    data = forgetting(3).query("not (id == 1 and cond == 'hard')")
    fit = pickle.loads(pickle.dumps(lk.fit("y ~ binomial(n, a * t^-b[cond])", data, by="id")[1]))
    assert (fit.status, list(fit.flagged)) == ("unidentified", ["b[hard]"])


def test_new_rows_are_predicted_by_their_own_group_or_else_by_all():
    fits = lk.fit(POWER, forgetting(3), by="id")
    at_two = fits.params.a * 2.0**-fits.params.b
    np.testing.assert_allclose(fits.predict({"id": [2, 0, 2], "t": 2, "n": 1}).predicted, at_two[[2, 0, 2]])
    np.testing.assert_allclose(fits.predict({"t": [2], "n": [1]}).set_index("id").predicted, at_two)
    drawn = fits.simulate({"t": [2], "n": [10**8]})
    np.testing.assert_allclose(drawn.y / drawn.n, at_two, rtol=1e-3)
    with pytest.raises(lk.DataError, match="No group has id = 7"):
        fits.predict({"id": [7], "t": [2], "n": [1]})


def test_a_key_named_like_a_result_keeps_its_column():
    table = lk.fit("y ~ poisson(rate)", {"status": ["old", "new"], "y": [3, 4]}, by="status").table
    assert (list(table.status), list(table.status_)) == (["new", "old"], ["ok", "ok"])


def test_good_groups_give_no_warning_and_a_summary_of_bounded_length():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        fits = lk.fit("z ~ normal(mu, sd)", forgetting(500), by="id")
    assert "500, by id" in fits.summary()
    assert len(repr(fits).splitlines()) < 40


@pytest.mark.parametrize(("by", "error"), [([], lk.ModelError), (3, lk.ModelError), ("who", lk.DataError)])
def test_by_must_name_columns(by, error):
    with pytest.raises(error, match="column"):
        lk.fit(POWER, forgetting(2), by=by)
