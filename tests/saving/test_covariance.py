import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest

import likelier as lk
from likelier.fitting.covariance import compact
from likelier.optimize.curvature import SHARED

pytestmark = pytest.mark.filterwarnings("ignore::likelier.FitWarning")


def study(people, seed=0):
    rng, ids = np.random.default_rng(seed), np.repeat(np.arange(people), 8)
    x = np.tile(np.arange(8.0), people) + rng.uniform(size=len(ids))
    y = rng.normal(size=people)[ids] + np.minimum(x, 4) + 0.3 * rng.normal(size=len(ids))
    return pd.DataFrame({"id": ids, "site": ids // 10, "cond": rng.choice(["u", "v"], len(ids)), "x": x, "y": y})


def assert_same_covariance(found, expected):
    scale = np.sqrt(np.outer(expected.diagonal(), expected.diagonal()))
    np.testing.assert_array_equal(found.diagonal(), expected.diagonal())
    np.testing.assert_allclose(found / scale, expected / scale, rtol=0, atol=1e-9)


@pytest.mark.parametrize("seed", range(40))
def test_any_arrow_is_rebuilt_whichever_variances_are_missing(seed):
    rng = np.random.default_rng(seed)
    shared, levels = rng.integers(0, 5), rng.integers(1, 90)
    level = np.append(np.full(shared, SHARED), rng.integers(0, levels, 2 * levels))
    rates = rng.normal(size=(len(level), shared)) * (rng.random((len(level), shared)) < rng.uniform(0.05, 1))
    rates[:shared] = np.eye(shared) + 0.3 * rng.normal(size=(shared, shared))
    own = rng.normal(size=(len(level), len(level)))
    units = 10.0 ** rng.integers(-8, 8, len(level))
    matrix = (rates @ rates.T + (own @ own.T / len(own)) * (level == level[:, None]) * (level >= 0)) * np.outer(
        units, units
    )
    missing = rng.random(len(level)) < np.where(level == SHARED, 0.5, 0.1)
    matrix[missing] = matrix[:, missing] = np.nan
    arrow = compact(matrix, level, missing[:shared].sum())
    arrow.write_out(rebuilt := np.empty_like(matrix))
    assert_same_covariance(rebuilt, matrix)
    assert len(arrow.rows) <= shared * 2 * np.bincount(level[shared:]).max()


@pytest.mark.parametrize(
    "model",
    [
        "y ~ normal(a[id] + b[id]*x + c*x^2, s)",
        "y ~ a[id] + b*x",
        "y ~ normal(a[id, cond] + b[cond]*x, s[id])",
        "y ~ normal(a[id] + b*(x + 2000) + c*(x + 2000)^2, s)",
        "y ~ normal(a[id] + b*x, s); b in [0, 0.1]",
        "y ~ normal(a[id] + b*c*x, s)",
        "y ~ normal(a[id] + b*where(x > k, 1, 0), s); k in [1, 7]",
        "y ~ normal(a[id] + b*x + c*x^2, s); b + c <= 0.5",
    ],
)
def test_a_loaded_indexed_fit_has_the_same_errors_and_intervals(model, tmp_path):
    fit = lk.fit(model, study(40))
    fit.save(tmp_path / "a.json")
    loaded = pickle.loads(pickle.dumps(lk.load(tmp_path / "a.json")))
    assert_same_covariance(loaded.cov.to_numpy(), fit.cov.to_numpy())
    assert loaded.summary() == fit.summary()
    pd.testing.assert_frame_equal(loaded.optima, fit.optima)
    for method in ("wald", "profile"):
        options = {"method": method, "parameters": list(fit.params)[:2]}
        pd.testing.assert_frame_equal(loaded.confint(**options), fit.confint(**options), rtol=1e-4)


def test_groups_with_levels_of_their_own_come_back_whole(tmp_path):
    fits = lk.fit("y ~ normal(a[id] + b*x, s)", study(40), by="site")
    fits.save(tmp_path / "a.json")
    loaded = lk.load(tmp_path / "a.json")
    pd.testing.assert_frame_equal(loaded.table, fits.table, check_exact=True)
    pd.testing.assert_frame_equal(loaded.optima, fits.optima)
    assert_same_covariance(loaded[2].cov.to_numpy(), fits[2].cov.to_numpy())


@pytest.mark.parametrize(
    ("model", "by"),
    [
        ("y ~ normal(a[id] + b[id]*x + c*x^2, s)", None),
        ("y ~ normal(a[id] + b*c*x, s)", None),
        ("y ~ normal(a[id] + b*x, s)", "site"),
    ],
)
def test_a_file_grows_with_the_levels(model, by, tmp_path):
    sizes = []
    for people in (50, 200):
        lk.fit(model, study(people), by=by).save(tmp_path / "a.json")
        sizes.append((tmp_path / "a.json").stat().st_size)
    assert sizes[1] < 4.5 * sizes[0]


def test_saving_and_loading_never_hold_a_whole_matrix(tmp_path):
    fit = lk.fit("y ~ normal(a[id] + b[id]*x, s)", study(1000))
    tracemalloc.start()
    try:
        fit.save(tmp_path / "a.json")
        lk.load(tmp_path / "a.json").save(tmp_path / "b.json")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * 2001**2 / 2
