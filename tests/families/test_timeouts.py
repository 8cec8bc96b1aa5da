"""The ways in which a table may log a trial that timed out, in fits, simulations and checks."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import likelier as lk

RUNNERS = "(rt, key) ~ censored(race(wald(2, 1), wald(1, 1)), right={})"
FAST, SLOW = stats.invgauss(1 / 2), stats.invgauss(1)
ANSWERED = FAST.logpdf(0.7) + SLOW.logsf(0.7) + SLOW.logpdf(0.9) + FAST.logsf(0.9)


def three_trials(logged, key):
    return {"rt": [0.7, logged, 0.9], "key": [1, key, 2], "late": [0, 1, 0]}


@pytest.mark.parametrize(
    ("test", "logged", "key", "end"),
    [
        ("rt >= 2 or rt == 0", 0, None, 2),
        ("rt >= 2 or rt < 0", -1, 0, 2),
        ("rt == 2 or rt == -1", -1, None, 2),
        ("rt >= 2 or blank(key)", 0, None, 2),
        ("rt >= 2 or late", 0, None, 2),
        ("rt > 2", 2.5, 9, 2),
        ("key == 0", 1.5, 0, 1.5),
        ("rt >= 2 or key == 0", 1.5, 0, 1.5),
        ("rt >= 2 or key == 0", None, 0, 2),
    ],
)
def test_a_timeout_is_scored_at_the_stated_deadline_and_a_dropout_at_its_own_time(test, logged, key, end):
    fit = lk.fit(RUNNERS.format(test), three_trials(logged, key))
    assert (fit.loglik, fit.nobs) == (pytest.approx(ANSWERED + FAST.logsf(end) + SLOW.logsf(end)), 3)


@pytest.mark.parametrize("test", ["blank(key)", "rt == 0", "late"])
def test_a_timeout_at_a_time_of_zero_needs_a_deadline(test):
    with pytest.raises(lk.DataError, match=r"(?s)row 2 .*state the deadline"):
        lk.fit(RUNNERS.format(test), three_trials(0, None))


@pytest.mark.parametrize("test", ["rt >= 2 or late", "rt >= 2 or key == 0"])
def test_rows_that_a_flag_censors_early_cannot_be_simulated(test):
    with pytest.raises(lk.ModelError, match="To simulate"):
        lk.fit(RUNNERS.format(test), three_trials(1.5, 0)).simulate()


def test_a_simulated_timeout_passes_a_strict_test():
    table = lk.simulate(RUNNERS.format("rt > 0.4"), 100, {})
    assert 0 < table["key"].isna().mean() < 1
    assert table["key"].isna().tolist() == (table["rt"] > 0.4).tolist()


@pytest.mark.parametrize(
    ("levels", "mark"), [(("left", "right"), "timeout"), (("left", "right"), "None"), ((1, 2), 0), ((1, 2), 9)]
)
@pytest.mark.parametrize("is_declared", [False, True])
def test_a_value_that_only_timeouts_have_is_no_runner_and_is_written_back(levels, mark, is_declared, tmp_path):
    model = "(rt, key) ~ censored(race(exponential(each(v[key]))), right=rt >= 1)"
    times = np.random.default_rng(0).exponential([1, 2], (200, 2))
    rt, winner = np.minimum(times.min(axis=1), 1), times.argmin(axis=1)
    table = {"rt": rt, "key": [levels[i] if t < 1 else mark for t, i in zip(rt, winner, strict=True)]}
    fit = lk.fit(model + f"; levels key = {list(levels)}".replace("'", '"') * is_declared, table)
    rates = {f"v[{level}]": ((winner == i) & (rt < 1)).sum() / rt.sum() for i, level in enumerate(levels)}
    assert dict(fit.params) == pytest.approx(rates, rel=1e-5)
    fit.save(tmp_path / "fit.json")
    for drawn in (fit.simulate(), lk.load(tmp_path / "fit.json").simulate()):
        assert (drawn["key"] == mark).tolist() == (drawn["rt"] == 1).tolist()
        assert set(drawn["key"]) == {*levels, mark}


RISKS = {"years": [1, 2, 3, 4, 5], "status": [1, 0, 2, 1, 0], "cause": ["ill", "lost", "dead", "ill", "lost"]}


@pytest.mark.parametrize(
    "model",
    [
        "(years, status) ~ censored(race(exponential(a), exponential(b)), right=status == 0)",
        "(years, status) ~ censored(race(1: exponential(a), 2: exponential(b)), status == 0)",
        "levels status = [1, 2]; (years, status) ~ censored(race(exponential([a, b])), right=not status != 0)",
        '(years, cause) ~ censored(race(ill: exponential(a), dead: exponential(b)), right=cause == "lost")',
    ],
)
def test_competing_risks_give_events_over_time_at_risk(model):
    assert dict(lk.fit(model, RISKS).params) == pytest.approx({"a": 2 / 15, "b": 1 / 15}, rel=1e-5)


@pytest.mark.parametrize(
    ("test", "status", "way_out"),
    [("status < 1", 1, "right=status == 0"), ("status == 0", None, r"or blank\(status\)")],
)
def test_a_status_that_cannot_be_read_is_refused(test, status, way_out):
    with pytest.raises(lk.DataError, match=way_out):
        model = f"(years, status) ~ censored(race(exponential(each(v[status]))), right={test})"
        lk.fit(model, RISKS | {"status": [status, 0, 2, 1, 0]})


def test_a_learner_learns_nothing_from_a_labelled_timeout():
    model = "(rt, key) ~ censored(race(exponential(q)), right=rt >= 2); state q[key] = 1; next q[key] = q[key] + 1"
    found = lk.loglik(model, {"rt": [0.5, 2, 0.25], "key": ["f", "timeout", "j"]}, {})
    assert found == pytest.approx(-2 * 0.5 - 3 * 2 - 3 * 0.25)


@pytest.mark.parametrize("chance", ["where(key == 1, 0.8, 0.2)", "0.5"])
@pytest.mark.parametrize(
    "choice",
    [
        "(rt, key) ~ censored(race(exponential(1), exponential(0.5 + q)), right=rt >= 0.5)",
        "blank(key) ~ bernoulli(0.4); key ~ bernoulli(logistic(q)) if not blank(key)",
    ],
)
def test_an_outcome_follows_the_simulated_trial_unless_an_answered_one_had_none(choice, chance):
    model = f"reward ~ given bernoulli({chance}); {choice}; state q = 0; next q = reward; reset s"
    table = lk.simulate(model, {"s": np.repeat(range(20), 10)}, {})
    is_withheld = table["key"].notna() & (table.index % 10 == 9)
    table["reward"] = table["reward"].where(table["key"].notna() & ~is_withheld)
    drawn = lk.fit(model, table).simulate(seed=5)
    assert (table["key"].isna() & drawn["key"].notna()).sum() > 20
    assert drawn["reward"].isna().tolist() == (drawn["key"].isna() | is_withheld).tolist()


def test_an_infinite_mean_is_a_valid_prediction_and_a_division_by_zero_is_not():
    found = lk.fit("y ~ loglogistic(0.8, s)", {"y": [1, 2, 4]}).predict()
    assert (found["predicted"].tolist(), found["valid"].all()) == ([np.inf] * 3, True)
    fit = lk.fit("y ~ loglogistic(2, s/x)", {"y": [1, 2, 4], "x": [1, 1, 1]})
    assert fit.predict(pd.DataFrame({"x": [1, 0]}))["valid"].tolist() == [True, False]


@pytest.mark.parametrize(("logged", "key"), [(np.nan, np.nan), (5, 1), (0, 0)])
@pytest.mark.parametrize("time", ["rt", "ms/1000"])
def test_a_check_does_not_depend_on_how_timeouts_are_logged(logged, key, time):
    model = RUNNERS.format("rt >= 0.5 or blank(rt) or rt == 0").replace("rt", time)
    column, table = time.partition("/")[0], lk.simulate(model, 200, {})
    is_late = table["key"].isna()
    other = table.assign(**{column: table[column].mask(is_late, logged * 1000), "key": table["key"].mask(is_late, key)})
    for what, expected in ((column, table[column].mean()), (lambda rows: rows[column].std(), table[column].std())):
        found, plain = (lk.fit(model, x).check(what, n=20).table for x in (other, table))
        assert found["observed"].item() == pytest.approx(expected)
        pd.testing.assert_frame_equal(found, plain)


def test_a_column_of_deadlines_can_be_checked():
    model = RUNNERS.format("rt >= limit")
    table = lk.simulate(model, {"limit": [0.3, 0.6] * 200}, {})
    found = lk.fit(model, table).check("rt >= limit", by="limit", n=200).table
    assert found["simulated"].tolist() == pytest.approx(FAST.sf([0.3, 0.6]) * SLOW.sf([0.3, 0.6]), abs=0.01)


def test_a_timeout_that_is_logged_just_before_the_deadline_is_no_runner():
    rows = {"rt": [*np.linspace(0.3, 1, 40), 1.099, 1.1, 1.1], "key": ["a", "b"] * 20 + ["timeout"] * 3}
    text, values = "(rt, key) ~ censored(race(exponential(each(v[key]))), right=rt >= 1.1{})", {"v[a]": 1, "v[b]": 1}
    with pytest.raises(lk.DataError, match="before the deadline in row 41"):
        lk.fit(text.format(""), rows)
    assert lk.loglik(text.format(' or key == "timeout"'), rows, values) == pytest.approx(-2 * sum(rows["rt"]))
