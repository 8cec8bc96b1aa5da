"""What a model does with one level or a few, it does with many."""

import numpy as np
import pytest
from scipy import stats

import likelier as lk

pytestmark = pytest.mark.filterwarnings("ignore::likelier.FitWarning")


@pytest.mark.parametrize(("levels", "digits", "height", "seed"), [(12, 1, 0.6, 1), (30, 2, 0.4, 3)])
def test_a_shared_change_point_is_the_best_of_all_places(levels, digits, height, seed):
    rng, level = np.random.default_rng(seed), np.repeat(np.arange(levels), 16)
    x = rng.uniform(0, 10, len(level)).round(digits)
    y = rng.normal(size=levels)[level] + height * (x > 5) + rng.normal(size=len(level))
    least = min(np.linalg.lstsq(np.c_[np.eye(levels)[level], x > k], y, rcond=None)[1][0] for k in np.unique(x)[:-1])
    assert lk.fit("y ~ a[id] + b*(x > k)", {"id": level, "x": x, "y": y}).sse == pytest.approx(least)


@pytest.mark.parametrize("levels", [5, 6])
def test_amplitudes_are_positive_and_their_intervals_leave_out_the_mirror_image(levels):
    x = np.linspace(0, 10, 40)
    y = 2 * np.sin(2 * x + 3) + np.random.default_rng(0).normal(0, 0.5, (levels, 40))
    data = {"id": np.repeat(np.arange(levels), 40), "x": np.tile(x, levels), "y": y.ravel()}
    table = lk.fit("y ~ normal(a[id]*sin(2*x + p[id]), s)", data).confint()
    parts = np.linalg.lstsq(np.c_[np.sin(2 * x), np.cos(2 * x)], y.T, rcond=None)[0]
    amplitudes, phases = (table.loc[[f"{name}[{i}]" for i in range(levels)]] for name in "ap")
    np.testing.assert_allclose(amplitudes["estimate"], np.hypot(*parts), rtol=1e-6)
    np.testing.assert_allclose(phases["estimate"], np.arctan2(parts[1], parts[0]), rtol=1e-6)
    half = stats.norm.ppf(0.975) * 0.5 / np.sqrt(20)
    np.testing.assert_allclose(amplitudes[["lower", "upper"]], np.hypot(*parts)[:, None] + [-half, half], atol=0.03)


@pytest.mark.parametrize("levels", [2, 6])
def test_each_level_of_a_searched_replicate_keeps_the_labels_of_the_fit(levels):
    rng, level = np.random.default_rng(0), np.repeat(np.arange(levels), 30)
    data = {"id": level, "y": rng.normal(size=len(level)) + 8 * (np.arange(len(level)) % 3 == 0)}
    start = {
        f"{name}[{i}]": x
        for i in range(levels)
        for name, x in zip("wab", [(0.7, 0, 8), (0.3, 8, 0)][i % 2], strict=True)
    }
    fit = lk.fit("y ~ mixture(w[id], normal(a[id], 1), normal(b[id], 1))", data, start=start, search=False)
    samples = fit.bootstrap(4, search=True).samples
    np.testing.assert_allclose(samples[list(start)], np.tile(list(start.values()), (4, 1)), atol=2)
