import io
import runpy
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from report.artists import lines, points
from scipy import stats

import likelier as lk

pytestmark = pytest.mark.filterwarnings("ignore::likelier.FitWarning")
MURDOCK = lk.datasets.load("murdock1961")


def test_a_curve_shows_the_proportions_with_wilsons_intervals_and_the_papers_fit():
    (ax,) = lk.fit("retention.power", MURDOCK).plot().axes
    np.testing.assert_allclose(points(ax)[0], [MURDOCK.t, MURDOCK.correct / 100])
    bars = np.array(ax.containers[0].lines[2][0].get_segments())[:, :, 1]
    np.testing.assert_allclose(bars, [stats.binomtest(k, 100).proportion_ci(method="wilson") for k in MURDOCK.correct])
    ((t, p),) = lines(ax)
    np.testing.assert_allclose(p, 0.953 * t**-0.498, atol=1e-3)
    band = ax.collections[-1].get_paths()[0].vertices
    np.testing.assert_allclose(np.unique(band[band[:, 0] == 1, 1]), [0.90765, 0.98105], atol=1e-4)


def test_trials_and_frequencies_give_the_points_of_their_counts():
    long = pd.concat([MURDOCK.assign(y=1, w=MURDOCK.correct), MURDOCK.assign(y=0, w=100 - MURDOCK.correct)])
    model = "y ~ bernoulli(a * exp(-b*t))"
    for fit in (lk.fit(model, long, weights="w"), lk.fit(model, long.iloc[np.repeat(np.arange(12), long.w)])):
        np.testing.assert_allclose(points(fit.plot(band=False).axes[0])[0], [MURDOCK.t, MURDOCK.correct / 100])


def test_trials_are_binned_within_each_condition(rng):
    data = pd.DataFrame({"x": rng.normal(size=400), "c": ["a", "b"] * 200, "y": rng.integers(2, size=400)})
    (ax,) = lk.fit("y ~ bernoulli(logistic(a[c] + b*x))", data).plot(bins=4, band=False).axes
    own = data[data.c == "b"]
    np.testing.assert_allclose(points(ax)[1], own.groupby(pd.qcut(own.x, 4), observed=True)[["x", "y"]].mean().T)
    assert len(lines(ax)) == 2


def test_each_participant_has_a_panel_with_every_model():
    data = pd.concat(
        [MURDOCK.assign(id="007"), MURDOCK.assign(id="x", correct=50), MURDOCK.assign(id="z", correct=999)]
    )
    figure = lk.compare(["retention.power", "retention.exponential"], data, by="id").plot()
    assert [ax.get_title() for ax in figure.axes] == ["id = 007", "id = x"]
    assert "Not shown: 1 without a fit." in [text.get_text() for text in figure.texts]
    np.testing.assert_allclose([y for _, y in lines(figure.axes[1])], 0.5, atol=1e-6)
    (ax,) = lk.fit("retention.power", data, by="id").plot("estimates", parameters="w2").axes
    np.testing.assert_allclose(points(ax)[0][0], [0, 0.498], atol=5e-4)


def test_random_effects_give_the_populations_curve_or_each_groups_own(rng):
    data = pd.DataFrame({"id": np.repeat(range(6), 4), "x": [0, 1, 2, 3] * 6})
    data["y"] = rng.poisson(np.exp(2 + 0.3 * data.x + rng.normal(size=6)[data.id]))
    fit = lk.fit("y ~ poisson(exp(u[id] + b*x)); u[id] ~ normal(m, s)", data)
    ((x, mean),), (b, m, s) = lines(fit.plot().axes[0]), map(fit.params.get, "bms")
    np.testing.assert_allclose(mean, np.exp(m + b * x + s**2 / 2), rtol=1e-3)
    ((x, own),) = lines(fit.plot(groups=True).axes[4])
    np.testing.assert_allclose(own, np.exp(fit.effects.u[4] + b * x))


def test_a_histogram_has_the_fitted_density(rng):
    y = rng.normal(3, 2, 300)
    (ax,) = lk.fit("y ~ normal(m, s)", {"y": y}).plot().axes
    ((x, density),), (heights, edges, _) = lines(ax), ax.patches[0].get_data()
    np.testing.assert_allclose(density, stats.norm.pdf(x, y.mean(), y.std()), rtol=1e-5)
    assert heights @ np.diff(edges) == pytest.approx(1, abs=0.01)


def test_response_time_curves_rise_to_the_choice_probabilities():
    model = "(rt, upper) ~ wiener(1, 1, t0, 0.5)"
    fit = lk.fit(model, lk.simulate(model, 500, {"t0": 0.3}))
    upper = 1 / (1 + np.exp(-1))
    assert [y[-1] for _, y in lines(fit.plot("rt").axes[0])] == pytest.approx([1 - upper, upper], abs=0.01)
    assert [np.trapezoid(y, x) for x, y in lines(fit.plot().axes[0])] == pytest.approx([upper - 1, upper], abs=0.01)


def test_censored_times_get_the_kaplan_meier_curve(rng):
    time, lost = rng.exponential(size=50), rng.random(50) < 0.3
    fit = lk.fit("time ~ censored(exponential(r), right=lost == 1)", {"time": time, "lost": lost})
    (steps, model), known = lines(fit.plot().axes[0]), stats.ecdf(stats.CensoredData.right_censored(time, lost)).sf
    np.testing.assert_allclose(steps[1, 1:], known.evaluate(steps[0, 1:]), atol=1e-12)
    np.testing.assert_allclose(model[1], np.exp(-model[0] * (~lost).sum() / time.sum()), rtol=1e-5)


@pytest.mark.parametrize("scale", [[1, 2, 3], [3, 2, 1]])
def test_an_roc_cumulates_from_the_surest_old_whichever_way_the_scale_runs(scale):
    data = {"item": ["new"] * 3 + ["old"] * 3, "r": scale * 2, "w": [60, 30, 10, 20, 30, 50]}
    fit = lk.fit("r ~ categorical(softmax([0, a[item], b[item]]))", data, weights="w")
    (ax,) = fit.plot().axes
    np.testing.assert_allclose(points(ax)[0], [[0.1, 0.4], [0.5, 0.8]])
    np.testing.assert_allclose(lines(ax)[1], [[0, 0.1, 0.4, 1], [0, 0.5, 0.8, 1]], atol=1e-6)


def test_a_learning_curve_follows_each_sequence_from_its_start():
    data = {"s": [1, 2] * 3, "y": [1.0, 3, 2, 4, 6, 8]}
    (ax,) = lk.fit("y ~ normal(q, sd); state q = 0; next q = y; reset s", data).plot(bins=3).axes
    np.testing.assert_allclose([points(ax)[0], lines(ax)[0]], [[[1, 2, 3], [2, 3, 7]], [[1, 2, 3], [0, 2, 3]]])


def test_the_papers_probability_function_and_likelihood_curve():
    fit = lk.fit("y ~ binomial(n, w)", {"y": [7], "n": [10]})
    for ax, w in zip(fit.plot("probability", at=[{"w": 0.2}, {"w": 0.7}]).axes, (0.2, 0.7), strict=True):
        np.testing.assert_allclose([bar.get_height() for bar in ax.patches], stats.binom.pmf(range(11), 10, w))
    ((w, likelihood),) = lines(fit.plot("likelihood").axes[0])
    np.testing.assert_allclose(likelihood, stats.binom.pmf(7, 10, w))
    ((w, fall),) = lines(fit.plot("profile").axes[0])
    np.testing.assert_allclose(fall, stats.binom.logpmf(7, 10, w) - stats.binom.logpmf(7, 10, 0.7), atol=1e-9)


def test_the_surface_has_its_contours_where_the_likelihood_falls_by_chi_square():
    ax = lk.fit("y ~ normal(a + b*x, 1)", {"x": [-1, 1, -1, 1], "y": [0, 4, 2, 2]}).plot("surface").axes[0]
    a, b = ax.collections[1].get_paths()[1].vertices.T
    np.testing.assert_allclose(4 * ((a - 2) ** 2 + (b - 1) ** 2), stats.chi2.ppf(0.95, 2), rtol=0.01)


def test_residuals_and_replicates_are_drawn(rng):
    y = rng.normal(size=30)
    fit = lk.fit("y ~ normal(m, s)", {"y": y})
    np.testing.assert_allclose(points(fit.plot("residuals").axes[1])[0][1], np.sort(stats.zscore(y)), atol=1e-6)
    assert 195 <= fit.plot("bootstrap", replicates=200).axes[0].patches[0].get_data().values.sum() <= 200


def test_labels_stay_text():
    data = {"$x^$": [1, 2, 3] * 2, "g": ["$\\bad{$"] * 3 + ["_b"] * 3, "y": [1, 2, 4, 2, 3, 9]}
    figure = lk.compare({"_$\\no$": lk.fit("y ~ poisson(a[g] * `$x^$`)", data)}).plot()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(drawn := io.StringIO(), format="svg")
    assert all(text in drawn.getvalue() for text in ("$x^$<", "g = $\\bad{$<", "_$\\no$<"))


def test_a_figure_goes_into_the_users_axes_and_leaves_their_settings_alone():
    before, (figure, (_, ax)) = dict(matplotlib.rcParams), plt.subplots(1, 2)
    assert lk.fit("retention.power", MURDOCK).plot(ax=ax) is figure and ax.get_xlabel() == "t"
    assert dict(matplotlib.rcParams) == before and len(plt.get_fignums()) == 1


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("pie", {}, "The kinds are"),
        ("curve", {"colour": 1}, "It has x, by"),
        ("rt", {}, "continuous"),
        (None, {"bins": 0}, "from 1 to 10,000"),
    ],
)
def test_a_bad_request_is_explained_and_leaves_no_figure(kind, options, message):
    with pytest.raises(lk.ModelError, match=message):
        lk.fit("retention.power", MURDOCK).plot(kind, **options)
    assert not plt.get_fignums()


def test_the_demo_prints_table_1_and_draws_figure_4(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "paper.py"))
    shown = " ".join(capsys.readouterr().out.split())
    assert "-313.37 -305.31 0.0540 0.0169" in shown and "w2 0.498 0.131 0.511 0.141" in shown
    assert (tmp_path / "figure4.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("family", ["normal(m, s[cond])", "mixture(0.01, normal(m, 9), normal(m, s[cond]))"])
def test_conditions_that_differ_only_in_spread_get_a_panel_each(family):
    data = {"cond": ["narrow", "wide"] * 50, "y": np.random.default_rng(2).normal(size=100) * np.tile([1, 4], 50)}
    figure = lk.fit(f"y ~ {family}", data).plot()
    assert [ax.get_title() for ax in figure.axes] == ["cond = narrow", "cond = wide"]


def test_conditions_are_counted_over_all_panels():
    data = {"lab": np.arange(120) // 60, "id": np.arange(120) // 10, "x": np.arange(120) % 5}
    data["y"] = np.random.default_rng(2).normal(size=120)
    with pytest.warns(lk.FitWarning):
        figure = lk.fit("y ~ normal(m[id] + b*x, s)", data, by="lab").plot("curve")
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["data", "model"]


def test_a_curve_without_a_family_is_drawn():
    x, y = np.arange(6.0), np.array([1, 3, 2, 5, 4, 7.0])
    line = lk.fit("y ~ a + b*x", {"x": x, "y": y}).plot().axes[0].lines[-1]
    np.testing.assert_allclose(line.get_ydata(), np.polyval(np.polyfit(x, y, 1), line.get_xdata()), atol=1e-6)
