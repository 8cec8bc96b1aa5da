import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from functions.logliks import (
    CEILING,
    LEARNER,
    LEARNER_TEXT,
    LINE,
    MURDOCK,
    POWER,
    POWER_TEXT,
    learners,
    line,
    normal,
)
from scipy import stats

import likelier as lk

pytestmark = pytest.mark.filterwarnings("ignore::likelier.FitWarning")

RNG = np.random.default_rng(0)
X = RNG.normal(size=40)
DATA = pd.DataFrame({"x": X, "y": 1 + 0.4 * X + RNG.normal(size=40) * np.exp(X / 2), "who": np.arange(40) // 4})
LINE_TEXT = "y ~ normal(a + b*x, sd)"
TOTAL = lk.Model.from_function(lambda p, d: line(**p, x=d.x, y=d.y).sum(), {"a": 0, "b": 0, "sd": 1}, name="total")
FLAT = lk.Model.from_function(lambda a, sd, y: normal(y, a, sd), {"a": 0, "sd": 1})
STUDY = pd.concat(
    pd.DataFrame(one | {"who": name})
    for name, one in {"a": MURDOCK, "b": MURDOCK | {"correct": [9, 8, np.nan, 3, 2, 1]}, "c": CEILING}.items()
)


@pytest.mark.parametrize("cluster", [None, "who"])
def test_sandwich_errors_are_whites(cluster):
    design = np.column_stack([np.ones(40), X])
    bread = np.linalg.inv(design.T @ design)
    scores = design * (DATA.y.to_numpy() - design @ bread @ design.T @ DATA.y.to_numpy())[:, None]
    scores = scores.reshape(10, 4, 2).sum(axis=1) if cluster else scores
    errors = lk.fit(LINE, DATA).robust_se(cluster)
    assert [errors["a"], errors["b"]] == pytest.approx(np.sqrt(np.diag(bread @ scores.T @ scores @ bread)), rel=1e-5)


@pytest.mark.parametrize("model", [LINE, TOTAL])
@pytest.mark.parametrize("options", [{"kind": "row"}, {"cluster": "who"}])
def test_resamples_have_the_estimates_of_the_same_model_as_text(model, options):
    ours, theirs = (lk.fit(one, DATA).bootstrap(20, **options).samples for one in (model, LINE_TEXT))
    assert ours.to_numpy() == pytest.approx(theirs[ours.columns].to_numpy(), abs=1e-5)


def test_resamples_on_an_edge_are_counted_as_such():
    ours, theirs = (lk.fit(one, CEILING).bootstrap(20, "row").counts for one in (POWER, POWER_TEXT))
    assert ours == theirs
    assert ours["boundary"] > 0


def test_sequences_are_resampled_and_left_out_only_whole():
    fits = {"function": lk.fit(LEARNER, learners()), "text": lk.fit(LEARNER_TEXT, learners())}
    ours, theirs = (fit.bootstrap(12, cluster="subject").samples for fit in fits.values())
    assert ours.to_numpy() == pytest.approx(theirs[ours.columns].to_numpy(), abs=1e-4)
    assert np.ptp(lk.compare(fits, cv="subject").table["cv"].to_numpy()) < 1e-4
    with pytest.raises(lk.ModelError, match="depends on other rows"):
        fits["function"].bootstrap(5, "row")
    with pytest.raises(lk.ModelError, match="depends on other rows"):
        lk.compare({"function": fits["function"]}, cv=5)
    with pytest.raises(lk.ModelError, match="one level of reward depends"):
        fits["function"].bootstrap(5, cluster="reward")


def test_resampled_clusters_with_an_sd_of_0_have_the_closed_forms_and_cost_little():
    who, calls = np.repeat(np.arange(10), 5), []
    y = np.random.default_rng(1).normal(3, 1, (10, 5))
    # With equal means no resample has any variance between its clusters.
    y += 3 - y.mean(axis=1, keepdims=True)

    def one_way(mean, between, within, y, who):
        calls.append(1)
        rows = y.reshape(-1, 5) if (np.diff(who.reshape(-1, 5)) == 0).all() else np.nan * y[:, None]
        means, variance = rows.mean(axis=1, keepdims=True), within**2 + 5 * between**2
        shared = (means - mean) ** 2 / variance + np.log(variance * within**8) / 5
        return -0.5 * (((rows - means) / within) ** 2 + shared).ravel()

    bounds = {"between": (0, None), "within": (0, None)}
    model = lk.Model.from_function(one_way, {"mean": 1, "between": 1, "within": 1}, bounds=bounds)
    with pytest.warns(lk.FitWarning, match="between is at its lower bound"):
        fit = lk.fit(model, {"y": y.ravel(), "who": who})
    assert [fit.se["mean"], fit.se["within"]] == pytest.approx(y.std() / np.sqrt([50, 100]), rel=1e-5)
    calls.clear()
    drawn = fit.bootstrap(6, cluster="who")
    assert drawn.samples[["mean", "between"]].to_numpy() == pytest.approx(np.tile([3, 0], (6, 1)), abs=1e-6)
    assert drawn.counts["boundary"] == 6 and len(calls) < 6 * 1250


def test_a_function_and_the_same_text_tie_in_a_comparison():
    table = lk.compare({"function": LINE, "text": LINE_TEXT}, DATA, cv=5).table[["aic", "bic", "cv"]]
    assert table.loc["function"].to_numpy() == pytest.approx(table.loc["text"].to_numpy(), abs=1e-5)


@pytest.mark.parametrize("other", [LINE, LINE_TEXT])
@pytest.mark.parametrize("table", [DATA[1:], DATA.assign(y=DATA.y + 1)])
def test_fits_of_other_rows_are_not_compared(other, table):
    with pytest.raises(lk.DataError, match="different rows"):
        lk.compare({"one": lk.fit(LINE, DATA), "other": lk.fit(other, table)})


@pytest.mark.parametrize(
    ("null", "full"), [(FLAT, LINE), (FLAT, TOTAL), ("y ~ normal(a, sd)", LINE), (FLAT, LINE_TEXT)]
)
def test_the_ratio_test_is_wilkss(null, full):
    test, statistic = lk.lrt(lk.fit(null, DATA), lk.fit(full, DATA)), -40 * np.log(1 - DATA.x.corr(DATA.y) ** 2)
    assert (test.statistic, test.p) == pytest.approx((statistic, stats.chi2.sf(statistic, 1)), rel=1e-6)
    assert any("could not be confirmed" in note for note in test.notes) == (full is TOTAL)


def test_a_null_on_a_boundary_is_tested_with_a_caution():
    rising = lk.Model.from_function(line, {"a": 0, "b": 1, "sd": 1}, bounds={"b": (0, None)})
    assert "too cautious" in lk.lrt(lk.fit(FLAT, DATA), lk.fit(rising, DATA)).notes[0]


def test_a_group_without_a_likelihood_leaves_the_others_their_fits():
    fits = pickle.loads(pickle.dumps(lk.fit(POWER, STUDY, by="who")))
    assert list(fits.status) == ["ok", "failed", "boundary"]
    assert "blanks in correct" in fits["b"].notes[0]
    assert fits["c"].confint()["lower"].to_numpy() == pytest.approx(
        lk.fit(POWER_TEXT, CEILING).confint()["lower"], 1e-5
    )


def test_an_executor_gives_the_same_fits_or_says_why_it_cannot():
    with ThreadPoolExecutor(2) as executor:
        assert lk.fit(LINE, DATA, by="who", executor=executor).table.equals(lk.fit(LINE, DATA, by="who").table)
        with pytest.raises(lk.ModelError, match="top level"):
            lk.fit(FLAT, DATA, by="who", executor=executor)


def test_a_report_names_the_function_and_its_derivatives(tmp_path):
    lk.fit(POWER, MURDOCK).report(tmp_path / "fit.html", intervals="wald")
    page = (tmp_path / "fit.html").read_text(encoding="utf-8")
    assert "Python function power" in page
    assert "finite differences" in page


REFUSED = {
    "predict": lambda fit: fit.predict(),
    "simulate": lambda fit: fit.simulate(),
    "plot": lambda fit: fit.plot(),
    "residuals": lambda fit: fit.residuals(),
    "gof": lambda fit: fit.gof(),
    "parametric bootstrap": lambda fit: fit.bootstrap(10),
    "save": lambda fit: fit.save("never written.json"),
    "fia": lambda fit: lk.compare([fit], criterion="fia"),
    "complexity": lambda fit: lk.complexity(fit),
    "recover": lambda fit: lk.recover(fit),
    "lk.simulate": lambda fit: lk.simulate(fit.model, MURDOCK, {"w1": 0.9, "w2": 0.5}),
    "least squares": lambda fit: lk.fit(fit.model, MURDOCK, method="lse"),
}


@pytest.mark.parametrize("by", [None, "n"])
@pytest.mark.parametrize("call", REFUSED)
def test_what_needs_more_than_a_likelihood_is_refused(call, by):
    with pytest.raises(lk.ModelError, match="function"):
        REFUSED[call](lk.fit(POWER, MURDOCK, by=by, search=False))


def test_what_needs_the_rows_values_is_refused_for_a_total():
    fit = lk.fit(TOTAL, DATA)
    for call in (fit.robust_se, lambda: lk.compare([fit], cv=5), lambda: lk.fit(TOTAL, DATA, weights="who")):
        with pytest.raises(lk.ModelError, match="without summing"):
            call()
