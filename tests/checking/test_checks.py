"""Many simulations from a fit, and statistics of the data beside them."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

import likelier as lk
from likelier.cli import main
from likelier.fitting import prediction


def test_replicates_are_numbered_differ_and_keep_the_blanks(learner, trials, monkeypatch):
    monkeypatch.setattr(prediction, "_ROWS_AT_ONCE", 500)
    found = learner.simulate(n=5)
    assert found.columns[0] == "replicate"
    assert found["replicate"].tolist() == np.repeat([1, 2, 3, 4, 5], 240).tolist()
    assert found["trial"].tolist() == trials["trial"].tolist() * 5
    assert found["choice"].isna().tolist() == trials["choice"].isna().tolist() * 5
    assert found.groupby("replicate")["choice"].agg(tuple).nunique() == 5


def test_each_replicate_has_effects_of_its_own(crossed):
    fit, _ = crossed
    new, kept = (
        fit.simulate(n=200, effects=x).query("subject == 0").groupby("replicate")["y"].mean() for x in ("new", "group")
    )
    assert new.std() == pytest.approx(fit.params["su"], rel=0.2)
    assert kept.std() == pytest.approx(fit.params["s"] / 12**0.5, rel=0.2)
    own, anew = (fit.check("y", "subject", n=200, effects=x).table.eval("upper - lower")[0] for x in (None, "new"))
    assert own < 0.3 * anew


@pytest.mark.parametrize(
    ("statistic", "by_hand"),
    [
        ("mean", "mean"),
        ("sd", "std"),
        ("sum", "sum"),
        ("count", "count"),
        (0.3, lambda x: x.quantile(0.3)),
        (np.ptp, np.ptp),
    ],
)
def test_the_statistics_are_those_of_the_simulated_tables(statistic, by_hand):
    model = "(rt, upper) ~ wiener(1.2, v[cond], 0.3, 0.5)"
    data = lk.simulate(model, {"cond": ["easy", "hard"] * 60}, {"v[easy]": 1.0, "v[hard]": 0.2})
    fit = lk.fit(model, data)
    found = fit.check("rt", ["upper", "cond"], statistic=statistic, n=39, seed=2).table
    each = fit.simulate(n=39, seed=2).groupby(["upper", "cond", "replicate"])["rt"].agg(by_hand).unstack()
    observed = data.groupby(["upper", "cond"])["rt"].agg(by_hand).to_numpy()
    assert found[["upper", "cond"]].to_numpy().tolist() == [[0, "easy"], [0, "hard"], [1, "easy"], [1, "hard"]]
    expected = [observed, each.mean(axis=1), each.min(axis=1), each.max(axis=1)]
    np.testing.assert_allclose(found[["observed", "simulated", "lower", "upper_"]].T, expected)
    tails = [(each.le(observed, axis=0)).sum(axis=1), (each.ge(observed, axis=0)).sum(axis=1)]
    np.testing.assert_allclose(found["p"], np.minimum((np.minimum(*tails) + 1) / 20, 1))


def test_a_learning_curve_is_simulated_with_the_loop_closed(learner, trials):
    found = learner.check("choice == best", "trial", bins=[0, 2, 10, 40], n=400).table
    scored = trials.dropna()
    correct = (scored["choice"] == scored["best"]).groupby(pd.cut(scored["trial"], [0, 2, 10, 40]), observed=True)
    assert found["observed"].tolist() == pytest.approx(correct.mean().tolist())
    assert found["rows"].tolist() == correct.size().tolist()
    rng, q, curve = np.random.default_rng(0), np.zeros((2, 20000)), []
    for _ in range(40):
        best = rng.random(20000) < 1 / (1 + np.exp(learner.params["beta"] * (q[0] - q[1])))
        chosen = 1 * best, np.arange(20000)
        q[chosen] += learner.params["alpha"] * ((rng.random(20000) < 0.2 + 0.6 * best) - q[chosen])
        curve.append(best.mean())
    assert found["simulated"].tolist() == pytest.approx([np.mean(x) for x in np.split(curve, [2, 10])], abs=0.02)


def test_a_function_of_the_rows_and_a_state_see_the_simulated_responses(learner):
    def function(rows):
        return {"right": (rows["choice"] == rows["best"]).mean(), "paid": rows["reward"].mean()}

    found, expected = (learner.check(x, "subject", n=20).table for x in (function, ["choice == best", "reward"]))
    assert found["quantity"].tolist() == ["right", "paid"] * 6
    np.testing.assert_allclose(found.iloc[:, 2:], expected.iloc[:, 2:])
    values = learner.check("sum(q)", n=20).table
    again = learner.simulate(n=20).assign(subject=lambda x: x["subject"] + 6 * x["replicate"])
    assert values["simulated"][0] == pytest.approx(learner.predict(again, values="sum(q)").dropna()["sum(q)"].mean())


def test_a_weighted_row_is_drawn_as_often_as_it_counts_and_a_recoded_column_follows():
    fit = lk.fit('key == "r" ~ bernoulli(p)', {"key": ["r", "l"], "count": [30, 70]}, weights="count")
    (found,) = fit.check('key == "l"', statistic="sum", n=4000).table.itertuples()
    assert (found.observed, found.rows) == (70, 100)
    assert [found.lower, found.upper] == pytest.approx(stats.binom.interval(0.95, 100, 0.7), abs=1)


def test_a_study_is_pooled_without_the_groups_that_have_no_fit():
    rng, group = np.random.default_rng(0), np.repeat([1, 2, 3], 50)
    data = pd.DataFrame(
        {"group": group, "x": rng.random(150), "y": np.where(group < 3, rng.normal(group, 0.5), np.nan)}
    )
    with pytest.warns(lk.FitWarning):
        fits = lk.fit("y ~ normal(m, s)", data, by="group")
    check = fits.check("y", "x")
    assert check.table["rows"].tolist() == [10] * 10
    assert check.table["x"].tolist() == pytest.approx(np.sort(data["x"][:100]).reshape(10, 10).mean(axis=1))
    assert "1 group(s) have no estimates" in check.notes[1]
    assert fits.check("y", "group").table["simulated"].tolist() == pytest.approx(
        fits.params["m"][:2].tolist(), abs=0.01
    )
    assert fits.simulate(n=2)["y"].isna().tolist() == (group == 3).tolist() * 2


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        ({"what": "salience"}, "the same in every simulation"),
        ({"what": "choice"}, "compare it"),
        ({"what": []}, "Say what to check"),
        ({"statistic": "mode"}, "statistic is 'mode'"),
        ({"statistic": [10, 50]}, "as shares"),
        ({"statistic": lambda x: x}, "must return a number"),
        ({"bins": 3}, "cuts what by names"),
        ({"by": "trial", "bins": [3, 1]}, "rising order"),
        ({"by": "best", "bins": 2}, "cannot be cut"),
        ({"by": "trial", "bins": [50, 60]}, "in any cell"),
        ({"by": "trial", "n": 10**7}, "more than the limit"),
    ],
)
def test_slips_are_named(learner, asked, words):
    with pytest.raises(lk.LikelierError, match=words):
        learner.check(**{"what": "reward"} | asked)


@pytest.mark.parametrize(("by", "panels"), [(None, 1), ("trial", 1), (["best", "choice", "salience"], 3)])
def test_the_figure_shows_every_observed_value(learner, by, panels):
    check = pickle.loads(pickle.dumps(learner.check("reward", by, n=20)))
    figure = check.plot(ax=Figure().subplots()) if panels == 1 else check.plot()
    points = [x for ax in figure.axes for x in ax.lines if x.get_marker() != "None"]
    drawn = np.hstack([x.get_xdata() if by is None else x.get_ydata() for x in points])
    assert len(figure.axes) == panels
    assert np.sort(drawn) == pytest.approx(np.sort(check.table["observed"]))


def test_the_command_and_the_report_give_them_all(line, tmp_path, capsys):
    line.to_csv(data := tmp_path / "line.csv", index=False)
    asked = ["--values", "a + b*x", "--prediction-intervals", "--individual", "b", "--influence", "row"]
    asked += [
        "--check",
        "y",
        "--check-by",
        "x",
        "--check-bins",
        "2",
        "--check-statistic",
        "0.25,0.75",
        "--simulations",
        "50",
    ]
    assert main(["fit", str(data), "-m", "y ~ a + b*x", "--json", *asked]) == 0
    (found,), fit = json.loads(capsys.readouterr().out)["fits"], lk.fit("y ~ a + b*x", line)
    assert [row["upper"] for row in found["predictions"]] == pytest.approx(fit.predict(interval="prediction")["upper"])
    assert {row["row"] - 1: row["cook"] for row in found["influence"]} == pytest.approx(
        fit.influence()["cook"].to_dict()
    )
    assert found["individual"][0]["b"] == pytest.approx(fit.params["b"])
    expected = fit.check("y", "x", bins=2, statistic=[0.25, 0.75], n=50).table
    assert [row["lower"] for row in found["check"]] == pytest.approx(expected["lower"])
    assert main(["fit", str(data), "-m", "y ~ a + b*x", "--check-by", "x"]) == 2
    fit.report(
        page := tmp_path / "a.html", values="a", individual="b", influence=True, check="y", prediction_intervals=True
    )
    methods = page.read_text(encoding="utf-8").partition('id="methods"')[2]
    for words in ("for each row", "from Student", "Values of b", "refitting without it", "compared the mean of y"):
        assert words in methods


def test_the_command_writes_every_row_and_the_figure_from_a_saved_fit(learner, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    learner.save("fit.json", keep="all")
    asked = ["show", "fit.json", "--values", "error", "--influence", "row", "--simulations", "20"]
    assert main([*asked, "--predictions", "rows.csv", "--simulate", "drawn.csv", "--json"]) == 0
    (found,) = json.loads(capsys.readouterr().out)["fits"]
    assert (len(found["predictions"]), len(found["influence"])) == (240, 238)
    np.testing.assert_allclose(pd.read_csv("rows.csv")["error"], learner.predict(values="error")["error"])
    assert pd.read_csv("drawn.csv")["replicate"].max() == 20
    asked += ["--check", "choice == best", "--check-by", "trial", "--plot-kind", "check", "--plot-ylabel", "Right"]
    assert main([*asked, "--plot", "check.svg", "--report", "page.html"]) == 0
    assert "the most influential 10 of 238" in capsys.readouterr().out
    assert "Right" in (tmp_path / "check.svg").read_text(encoding="utf-8")
    assert "Points are the mean of choice == best" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_each_copy_of_a_weighted_row_gets_its_own_draw():
    counts = pd.DataFrame({"y": [0, 1, 2, 3, 4, 5], "n": [109, 65, 22, 3, 1, 0]})
    fit = lk.fit("y ~ poisson(rate)", counts, weights="n")
    drawn = fit.simulate(n=400)
    assert drawn["n"][:201].tolist() == [1] * 200 + [0]
    assert drawn.query("n == 1").groupby("replicate")["y"].mean().std() == pytest.approx((0.61 / 200) ** 0.5, rel=0.12)
    assert [len(fit.simulate(x)) for x in ({"N": [2, 3]}, {"n": [1, 0]}, 7)] == [5, 2, 7]
    for weight, reason in ((1.5, "weight is 1.5 in row 2"), (-1, "count rows"), (1e9, "at most 20,000,000")):
        with pytest.raises(lk.DataError, match=reason):
            fit.simulate({"n": [1, weight]})


def test_rows_beyond_the_bins_are_counted_and_each_statistic_must_read_a_draw(line):
    fit = lk.fit("y ~ normal(a + b*x, s)", line)
    notes = fit.check("y", by="x", bins=[0, 0.5, 1], n=50).notes
    assert notes[0].startswith("In 0 of 2 comparisons")
    assert notes[1].startswith("1 of the data's rows")
    with pytest.raises(lk.ModelError, match=r"^x would be the same"):
        fit.check(["y", "x"])


@pytest.fixture(scope="module")
def computed():
    rng, (trial, subject) = np.random.default_rng(0), np.divmod(np.arange(300), 3)
    best, cond = rng.integers(2, size=(2, 300))
    table = pd.DataFrame({"subject": subject, "trial": trial, "best": best, "cond": cond})
    table["choice"], table["rt"] = best ^ (rng.random(300) < 0.3), rng.lognormal(cond - 1, 0.3)
    table["previous"] = table.groupby("subject")["choice"].shift()
    table = table.eval("accuracy = choice == best\nstay = choice == previous\nlog_rt = log(rt)\nfast = rt < 0.4")
    table["pace"] = np.select([table["rt"] < 0.4, table["rt"] < 0.9], ["quick", "middling"], "slow")
    return lk.fit("choice ~ bernoulli(p[best]); rt ~ lognormal(m, s)", table, by="subject")


@pytest.mark.parametrize(
    ("what", "by", "words"),
    [
        ("rt", "accuracy", "accuracy follows exactly from choice and best"),
        ("rt * accuracy", None, "accuracy follows"),
        (lambda rows: rows.rt[rows.accuracy].mean(), None, "accuracy follows"),
        ("choice", "previous", "from the previous row's choice"),
        ("rt", "stay", "from choice and the previous row's choice"),
    ],
)
def test_a_column_that_only_the_responses_can_have_set_is_refused(computed, what, by, words):
    with pytest.raises(lk.ModelError, match=words):
        computed.check(what, by, n=20)


@pytest.mark.parametrize("by", ["fast", "log_rt", "pace"])
def test_a_column_that_a_response_alone_fixes_is_refused(computed, by):
    with pytest.raises(lk.ModelError, match=f"{by} follows exactly from rt(.|\n)*rt < 0.4"):
        computed.check("choice", by, n=20)


def test_a_design_column_that_the_model_omits_is_checked_and_named(computed):
    found = computed.check("rt", ["cond", "best"], n=99)
    assert (found.table["p"] < 0.05).all()
    assert found.notes[-1].startswith("The simulations hold cond as observed")
    assert "hold trial as" in computed.check(lambda rows: rows["rt"].corr(rows["trial"]), n=20).notes[-1]
    assert len(computed.check("rt", ["choice == best", "subject"], n=20).notes) == 1


@pytest.mark.filterwarnings("ignore::likelier.FitWarning")
@pytest.mark.parametrize("slips", [0, 0.02, 0.2])
def test_a_strong_effect_is_checked_and_one_without_exception_is_named(slips):
    rng, (subject, trial) = np.random.default_rng(0), np.divmod(np.arange(400), 100)
    cond = trial // 25 % 2
    table = {"subject": subject, "trial": trial, "cond": cond, "y": cond ^ (rng.random(400) < slips)}
    table["size"] = np.rint(100 * subject + 5 * trial + 10 * slips * rng.normal(size=400))
    fit = lk.fit("y ~ bernoulli(p[subject]); size ~ normal(m[subject], s)", table)
    if slips:
        assert (fit.check("y", "cond", n=99).table["p"] < 0.05).all()
    else:
        with pytest.raises(lk.ModelError, match="fixed beforehand, its effect drowns all noise: put it in the model"):
            fit.check("y", "cond", n=99)
        assert (lk.fit("y ~ bernoulli(p[cond])", table).check("y", "cond", n=99).table["p"] > 0.9).all()
    assert fit.check("size", "trial", n=99).table["p"][0] < 0.05


def test_a_latent_class_follows_the_simulated_responses():
    model = "z[id] ~ categorical(0: 1 - w, 1: w); k ~ binomial(20, where(z == 1, p, 0.5))"
    fit = lk.fit(model, lk.simulate(model, {"id": np.arange(120) // 3}, {"w": 0.3, "p": 0.9}))
    (found,), w = fit.check("z == 1").table.itertuples(), fit.params["w"]
    # The classes are all but certain, so their share is binomial.
    assert [found.lower, found.upper] == pytest.approx(np.divide(stats.binom.interval(0.95, 40, w), 40), abs=0.03)


@pytest.fixture(scope="module")
def timed():
    rng, (subject, trial) = np.random.default_rng(0), np.divmod(np.arange(480), 60)
    cond, best = rng.integers(2, size=(2, 480))
    table = pd.DataFrame({"subject": subject, "trial": trial, "cond": cond, "best": best, "gap": rng.random(480)})
    table["choice"], table["rt"] = best ^ (rng.random(480) < 0.3), rng.lognormal(0.2 * cond + 0.1 * subject, 0.3)
    times, right = table.groupby("subject")["rt"], (table["choice"] == best).groupby(subject)
    table["z"] = (table["rt"] - times.transform("mean")) / times.transform("std")
    table["third"] = table.groupby(["subject", "cond"])["rt"].transform(lambda x: pd.qcut(x, 3, labels=False))
    table["outlier"], table["pace"] = table["z"].abs() > 1.2, np.where(table["z"].abs() > 1, "odd", "usual")
    table["was_right"], table["older"] = right.shift().astype(float), table.groupby("subject")["choice"].shift(2)
    return lk.fit("choice ~ bernoulli(p[best]); rt ~ lognormal(m[cond], s)", table)


@pytest.mark.parametrize(
    ("by", "words"),
    [
        ("z", "rt and subject"),
        ("third", "rt, cond and subject"),
        ("outlier", "rt and subject"),
        ("pace", "rt and subject"),
        ("was_right", "the previous row's choice and the previous row's best"),
        ("older", "the choice of two rows before"),
    ],
)
def test_a_column_that_follows_a_response_within_cells_or_from_another_row_is_refused(timed, by, words):
    with pytest.raises(lk.ModelError, match=f"{by} follows exactly from {words}"):
        timed.check("rt", by, n=20)


def test_design_columns_pass_though_the_table_has_computed_ones(timed):
    for by in ("trial", "gap", ["subject", "cond"]):
        assert timed.check("rt", by, n=20).notes[-1].startswith("The simulations hold")


@pytest.mark.parametrize("weight", [np.tile([50, 100, 200, 400, 800], 20), np.geomspace(50, 800, 100)])
def test_a_column_that_the_model_s_predictors_fix_passes_however_small_the_noise(weight):
    rating = np.log(weight) + np.random.default_rng(0).normal(0, 1e-3, 100)
    table = {"weight": weight, "log_weight": np.log(weight), "heavy": np.where(weight > 300, "yes", "no")}
    fit = lk.fit("rating ~ normal(a + b*log_weight, s)", table | {"rating": rating})
    for by in ("weight", "heavy"):
        assert fit.check("rating", by, n=200).table["p"].max() > 0.2


@pytest.mark.filterwarnings("ignore::likelier.FitWarning")
def test_a_model_that_reads_an_earlier_response_is_checked_only_one_step_ahead():
    rng, subject = np.random.default_rng(0), np.arange(600) // 100
    table = pd.DataFrame({"subject": subject, "y": np.cumsum(rng.random(600) < 0.1) % 2})
    table["before"] = 2 * table.groupby("subject")["y"].shift().fillna(0.5) - 1
    fit = lk.fit("y ~ bernoulli(logistic(a + b*before))", table)
    mixed = lk.fit("y ~ bernoulli(logistic(u[subject] + b*before)); u[subject] ~ normal(0, 1)", table)
    for ask in (lambda: fit.check(lambda rows: (rows["y"].diff() == 0).mean()), lambda: mixed.check("y", "before")):
        with pytest.raises(lk.ModelError, match=r"reads before, .* previous row's y(.|\n)*next last = y"):
            ask()
    assert (fit.check("y", "before").table["p"] > 0.05).all()


def test_running_totals_and_splits_by_a_groups_mean_are_refused():
    text, who = "y ~ bernoulli(logistic(a + b*x))", np.arange(1200) // 40
    rows = lk.simulate(text, {"who": who, "x": np.tile([0, 1], 600)}, {"a": 0, "b": 1})
    means = rows.groupby("who")["y"].transform("mean")
    rows = rows.assign(points=rows.groupby("who")["y"].cumsum() * 10, good=means > means.median(), age=who * 7 % 30)
    fit = lk.fit(text, rows)
    for by, words in (("points", "a running total of y"), ("good", "each group's mean of y")):
        with pytest.raises(lk.ModelError, match=words):
            fit.check("y", by=by)
    assert len(fit.check("y", by="age", n=20).table) > 1
