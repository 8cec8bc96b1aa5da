"""Figures keep to the design: its doses, conditions, participants and counterbalancing."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from report.artists import bars, legend, lines, points, titles
from scipy import stats

import likelier as lk
from likelier.cli import main
from likelier.report.plots.canvas import Canvas
from likelier.report.plots.figures import draw

pytestmark = pytest.mark.filterwarnings("ignore::likelier.FitWarning")
LINE = "y ~ normal(a + b*x, s)"


def crossed(**levels):
    return pd.MultiIndex.from_product(levels.values(), names=levels).to_frame(index=False)


@pytest.fixture
def study(rng):
    data = crossed(id=range(60), cond=["a", "b"], x=[0, 1, 2, 3])
    return data.assign(y=rng.normal(size=60)[data.id] * 3 + data.x * (data.cond == "a") + rng.normal(size=len(data)))


@pytest.mark.parametrize("doses", [[0, 0.1, 0.3, 1, 3, 10, 100], np.geomspace(0.1, 100, 20)])
def test_designed_doses_stay_the_doses_that_were_run(doses, rng):
    data = crossed(dose=doses, animal=range(3))
    data["dead"] = 1 * (rng.random(len(data)) < 0.1 + 0.8 * data.dose / (data.dose + 3))
    (ax,) = lk.fit("dead ~ bernoulli(0.1 + 0.8*dose/(dose + k))", data).plot(band=False).axes
    np.testing.assert_allclose(points(ax)[0], [doses, data.groupby("dose").dead.mean()])
    assert ax.get_xscale() == ("log" if doses[0] else "symlog") and ax.get_xlim()[0] < doses[0]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("Dose", "Proportion dead")


def test_a_trait_of_participants_is_binned_however_many_trials_each_gave(rng):
    data = crossed(id=range(60), trial=range(20))
    data["x"], data["y"] = rng.binomial(100, 0.4, 60)[data.id], rng.normal(size=1200) + rng.normal(size=60)[data.id]
    figure = lk.fit("y ~ normal(u[id] + b*x, s); u[id] ~ normal(a, su)", data).plot(band=False)
    assert len(points(figure.axes[0])[0][0]) < data.x.nunique() and "pools a bin" in figure.caption


def test_a_histogram_of_rounded_values_has_no_false_gaps():
    y = np.repeat(np.arange(10), 30)
    heights, edges, _ = lk.fit("y ~ normal(m, s)", {"y": y}).plot().axes[0].patches[0].get_data()
    np.testing.assert_allclose(edges, np.arange(-0.5, 10))
    np.testing.assert_allclose(heights, 0.1)


def test_a_study_shows_the_mean_of_all_its_participants_in_each_condition(study):
    # One who gave more rows counts no more for that.
    data = pd.concat([study, study[study.id == 0]])
    figure = lk.fit(LINE, data, by=["id", "cond"]).plot()
    (ax,), own = figure.axes, study[study.cond == "b"]
    wide = own.pivot(index="id", columns="x", values="y")
    np.testing.assert_allclose(points(ax)[1][1], wide.mean())
    np.testing.assert_allclose(bars(ax, 1).T, stats.t.interval(0.95, 59, wide.mean(), wide.sem()))
    x, y = lines(ax)[1]
    np.testing.assert_allclose(y, np.polyval(np.polyfit(own.x, own.y, 1), x), atol=1e-5)
    assert list(legend(figure)) == ["cond = a", "cond = b", "model"] and "mean over id" in figure.caption


def test_every_group_can_have_a_panel_and_too_many_are_refused(study):
    assert titles(lk.fit(LINE, study[study.id < 49], by="id").plot(groups=True))[-1] == "id = 48"
    with pytest.raises(lk.ModelError, match="480 panels"):
        lk.fit("y ~ normal(m, 1)", study.reset_index(), by="index").plot(groups=range(480))


def test_a_mean_counts_the_groups_that_some_model_could_not_fit(study):
    data = study.assign(y=np.where(study.id == 3, -1, study.y**2))
    figure = lk.compare({"a": "y ~ normal(m, s)", "b": "y ~ lognormal(m, s)"}, data, by="id").plot("means")
    np.testing.assert_allclose(points(figure.axes[0])[0][1], data.y[data.id != 3].mean())
    assert "Not shown: 1 without a fit." in figure.caption


def test_where_participants_ran_their_own_values_the_line_joins_their_predictions(study):
    data = study.assign(x=study.x + study.id % 3)
    fits = lk.fit(LINE, data, by="id")
    np.testing.assert_allclose(lines(fits.plot().axes[0])[0][1], fits.predict().groupby("x").predicted.mean())


def test_bars_of_repeated_measures_are_over_participants_whichever_model_is_first(study):
    fits = {"pooled": lk.fit("y ~ normal(m[cond], s)", study)}
    fits["mixed"] = lk.fit("y ~ normal(m[cond] + u[id], s); u[id] ~ normal(0, su)", study)
    wide = study.pivot_table("y", "id", "cond")
    expected = stats.t.interval(0.95, 59, wide.mean(), wide.sem())
    (ax,) = fits["mixed"].plot().axes
    np.testing.assert_allclose(bars(ax).T, expected)
    assert [label.get_text() for label in ax.get_xticklabels()] == ["a", "b"]
    figure = draw(Canvas(), {name: fit._fitted for name, fit in fits.items()}, "means")
    np.testing.assert_allclose(bars(figure.axes[0]).T, expected)


def test_the_bar_of_a_proportion_over_participants_is_wilsons_for_their_effective_trials():
    k = np.array([2, 19, 10, 18, 5, 17, 16, 12])
    (ax,) = lk.fit("k ~ binomial(20, p)", {"k": k, "id": range(8)}, by="id").plot().axes
    p, half, z = k.mean() / 20, stats.t.ppf(0.975, 7) * stats.sem(k / 20), stats.norm.ppf(0.975)
    n = p * (1 - p) * (z / half) ** 2
    np.testing.assert_allclose(np.abs(bars(ax)[0] - p) / np.sqrt(bars(ax)[0] * (1 - bars(ax)[0]) / n), z)


def test_response_times_are_shown_by_participant_and_condition_and_by_thirds_of_an_amount(rng):
    data = crossed(id=["p", "q"], cond=["a", "b"], x=range(1, 31))
    data["rt"] = np.exp(rng.normal(size=len(data)) / 4 + (data.cond == "b"))
    figure = lk.fit("rt ~ lognormal(m[cond], s)", data, by="id").plot("rt")
    assert titles(figure) == [f"id = {who}, cond = {cond}" for who in "pq" for cond in "ab"]
    expected = np.quantile(data.rt[-30:], [0.1, 0.3, 0.5, 0.7, 0.9], method="inverted_cdf")
    np.testing.assert_allclose(points(figure.axes[3])[0][0], expected)
    fit = lk.fit("rt ~ lognormal(a + b*x, s)", data)
    assert titles(fit.plot("rt")) == ["x ≤ 10", "10 < x ≤ 20", "x > 20"]
    data["z"] = rng.normal(size=len(data))
    assert "Pooled over z." in lk.fit("rt ~ lognormal(a + b*x + c*z, s)", data).plot(x="x").caption


def test_ratings_are_shown_apart_in_each_condition(rng):
    data = crossed(cond=["a", "b"], x=[0, 1, 2], trial=range(40))
    data["y"] = np.digitize(data.x + (data.cond == "b") + rng.logistic(size=len(data)), [0, 1, 2, 3])
    fit = lk.fit("y ~ categorical(bands(logistic(each(c[cut]) - b*x - d*(cond == 'b')))); cut = cuts(y)", data)
    figure, own = fit.plot(), data[data.cond == "b"]
    assert titles(figure) == ["cond = a", "cond = b"]
    np.testing.assert_allclose(points(figure.axes[1])[4][1], (own.y == 4).groupby(own.x).mean())
    assert fit.plot(ax=Figure().subplots()).texts[0].get_text() == "Pooled over cond."
    (ax,) = fit.plot("means", by="cond").axes
    np.testing.assert_allclose(points(ax)[1][1], own.y.value_counts(normalize=True).sort_index())


def test_the_default_figure_of_ratings_is_the_models_own_smooth_roc():
    data = crossed(signal=[0, 1], rating=[1, 2, 3, 4]).assign(n=[50, 30, 15, 5, 15, 20, 25, 40])
    fit = lk.fit("sdt.unequal_variance", data, weights="n")
    (ax,) = fit.plot().axes
    np.testing.assert_allclose(points(ax)[0], [[0.05, 0.2, 0.5], [0.4, 0.65, 0.85]])
    false_alarms, hits = (line := lines(ax)[1])[:, np.abs(line[0] - 0.5) < 0.4999]
    expected = stats.norm.cdf((fit.params["mu"] + stats.norm.ppf(false_alarms)) / fit.params["sigma"])
    np.testing.assert_allclose(hits, expected, atol=1e-4)
    assert np.diff([0, *false_alarms, 1]).max() < 0.02


def test_bias_conditions_share_an_roc_and_conditions_of_sensitivity_do_not():
    data = crossed(cond=["a", "b"], old=[0, 1]).assign(yes=[10, 60, 40, 70])
    fit = lk.fit("yes ~ binomial(100, old*d + (1 - old*d)*g[cond]); g in [0, 1]", data)
    _, (false_alarms, hits) = lines(fit.plot().axes[0])
    np.testing.assert_allclose(hits, fit.params["d"] + (1 - fit.params["d"]) * false_alarms, atol=1e-6)
    fit = lk.fit("yes ~ binomial(100, Phi(old*d[cond] - c[cond]))", data)
    _, *curves = lines(fit.plot().axes[0])
    sensitivity = np.diff(stats.norm.ppf([[0.1, 0.6], [0.4, 0.7]])).ravel()
    np.testing.assert_allclose([np.interp(0.5, *curve) for curve in curves], stats.norm.cdf(sensitivity), atol=1e-3)


def test_a_survival_curve_has_a_tick_at_each_censored_time_and_a_legend_of_its_lines():
    data = {"t": [1, 2, 3, 4] * 2, "lost": [0, 1, 0, 1, 0, 0, 0, 0], "arm": list("aaaabbbb")}
    figure = lk.fit("t ~ censored(exponential(r[arm]), right=lost == 1)", data).plot()
    np.testing.assert_allclose(points(figure.axes[0]), [[[2, 4], [3 / 4, 3 / 8]]])
    looks = {words: (line.get_linestyle(), line.get_marker()) for words, line in legend(figure).items()}
    assert looks == {"arm = a": ("-", "|"), "arm = b": ("-", ""), "model": ("--", "None")}


def test_the_learning_curve_of_counterbalanced_arms_is_that_of_the_better_one(rng):
    data = crossed(id=range(8), trial=range(10))
    data["better"] = np.where(data.id % 2, "left", "right")
    is_better = rng.random(80) < 0.4 + data.trial / 18
    data["choice"] = np.where(is_better == (data.better == "left"), "left", "right")
    data["reward"] = 1 * is_better
    fit = lk.fit("learning.rescorla_wagner; reset id; beta = 2", data)
    predicted = fit.predict()
    chance = np.where(data.better == "left", predicted["P(left)"], predicted["P(right)"])
    (ax,) = fit.plot(bins=10, best="better").axes
    np.testing.assert_allclose(points(ax)[0][1], is_better.groupby(data.trial).mean())
    np.testing.assert_allclose(lines(ax)[-1][1], chance.reshape(8, 10).mean(axis=0))
    assert fit.plot(best=False).axes[0].get_ylabel() == "Proportion with choice = right"
    with pytest.raises(lk.ModelError, match=r"trial = 0 in row 1.*no level of choice"):
        fit.plot(best="trial")


LEARNER = "learning.rescorla_wagner; reset id; levels choice = ['a', 'b']; beta = 5; reward ~ given bernoulli({})"


def test_the_best_option_follows_the_task_through_a_reversal():
    design, model = crossed(id=range(8), trial=range(10)), LEARNER.format("where(choice == good, 0.8, 0.2)")
    design["good"] = np.where((design.id + design.trial // 5) % 2, "a", "b")
    data = lk.simulate(model, design, {"alpha": 0.4})
    figure = lk.fit(model, data).plot(bins=10)
    np.testing.assert_allclose(points(figure.axes[0])[0][1], (data.choice == data.good).groupby(data.trial).mean())
    assert "given statement" in figure.caption


def test_equal_arms_have_no_best_option_and_the_models_favourite_is_shown():
    data = lk.simulate(LEARNER.format(0.5), crossed(id=range(60), trial=range(10)), {"alpha": 0.4})
    figure = (fit := lk.fit(LEARNER.format(0.5), data)).plot(bins=10)
    chance = fit.predict()["P(a)"]
    took = ((data.choice == "a") == (chance > 0.5))[chance != 0.5]
    np.testing.assert_allclose(points(figure.axes[0])[0][1], took.groupby(data.trial).mean())
    assert "favoured" in figure.axes[0].get_ylabel() and f"Not shown: {600 - len(took)} " in figure.caption


def test_a_line_never_joins_single_rows_whose_predictions_differ_by_more_than_x(rng):
    data = crossed(id=range(12), trial=range(10)).assign(x=rng.uniform(0, 10, 120), z=rng.normal(size=120))
    data["y"] = data.x + data.z + rng.normal(size=12)[data.id] + rng.normal(size=120)
    for fit in (lk.fit(LINE, data, by="id"), lk.fit("y ~ normal(b*x + c*z, s)", data)):
        assert (np.diff(lines(fit.plot(x="x").axes[0])[0][1]) > 0).all()


def test_the_bars_of_two_conditions_stand_apart_and_by_does_not_hide_pooling(study):
    fit = lk.fit("y ~ normal(a[cond] + b*x, s)", study)
    (ax,) = fit.plot(band=False).axes
    first, second = (one.lines[2][0].get_transform().transform((1, 0))[0] for one in ax.containers)
    assert second - first > 2
    assert "Pooled over x." in fit.plot("survival", by="cond").caption


def test_a_checks_figure_has_no_backticks():
    check = lk.fit("`r t` ~ normal(m, 1)", {"r t": [1, 2, 4]}).check("`r t`", n=20)
    assert check.plot().axes[0].get_xlabel() == "Mean of r t" and "`" not in check.plot().caption
    assert check.plot(labels={"r t": "time"}).axes[0].get_xlabel() == "Mean of time"


def test_estimates_are_labelled_by_participant():
    data = {"who": list("xxyyzz"), "y": [5, 7, 0, 2, 3, 3.5]}
    for fit in (
        lk.fit("y ~ normal(m, 1)", data, by="who"),
        lk.fit("y ~ normal(m[who], 1); m[who] ~ normal(3, 9)", data),
    ):
        (ax,) = fit.plot("estimates").axes
        assert [label.get_text() for label in ax.get_yticklabels()] == ["y", "z", "x"]
        np.testing.assert_allclose(points(ax)[0][0], [1, 3.25, 6], atol=0.03)


def test_labels_a_title_and_a_size_are_set_from_python_and_from_the_command(study, tmp_path):
    fit = lk.fit("y ~ normal(a[cond] + b*x, s)", study)
    labels = {"x": "Delay (s)", "cond": "Cue", "a": "valid", "model": "line"}
    figure = fit.plot(labels=labels, ylabel="pH", title="Recall", size=(3.5, 2.5))
    assert (figure.axes[0].get_xlabel(), figure.axes[0].get_ylabel()) == ("Delay (s)", "pH")
    assert list(legend(figure)) == ["Cue = valid", "Cue = b", "line"]
    assert figure.legends[0].get_title().get_text() == "Recall" and list(figure.get_size_inches()) == [3.5, 2.5]
    study.to_csv(tmp_path / "d.csv", index=False)
    flags = [
        "--by",
        "id",
        "--plot-groups",
        "3,7",
        "--plot-by",
        "cond",
        "--plot-label",
        "id=Rat",
        "--plot-xlabel",
        "Lag",
        "--plot-size",
        "4x3",
    ]
    assert main(["fit", str(tmp_path / "d.csv"), "-m", LINE, "--plot", str(tmp_path / "f.svg"), *flags]) == 0
    drawn = (tmp_path / "f.svg").read_text(encoding="utf-8")
    assert all(part in drawn for part in ('width="288pt" height="216pt"', ">Rat = 7<", ">Lag<", ">cond = b<"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [("--plot-size big", "as 3.5x2.8"), ("--plot-size 0.1x3", "1 to 50 inches"), ("--plot-label t", "its words")],
)
def test_a_bad_size_or_label_is_explained(flags, message, tmp_path, capsys):
    assert main(["fit", "murdock1961", "-m", "retention.power", "--plot", str(tmp_path / "f.png"), *flags.split()]) == 2
    assert message in capsys.readouterr().err
