"""Intervals beside a change point or breakpoint, against an enumeration of its places."""

import numpy as np
import pytest
from scipy import stats

import likelier as lk
from likelier.optimize import finish

pytestmark = pytest.mark.filterwarnings("ignore::likelier.FitWarning")
FALL = stats.chi2.ppf(0.95, 1) / 2
ENDS = ["lower", "upper"]
STEP = "y ~ normal(where(x < k, a, b), 1)"


def clustered(rows, rng):
    return np.sort(rng.choice(rng.uniform(0, 100, 5), rows) + rng.normal(0, 0.2, rows))


def stepped(rows, seed, errors=5):
    """With a step of about this many standard errors."""
    rng = np.random.default_rng(seed)
    return {"x": clustered(rows, rng), "y": rng.normal(2 * errors / rows**0.5 * (np.arange(rows) > 0.4 * rows))}


def enumerated(x, y):
    """The ends for k, a and b. At each place the means have closed forms."""
    before, sums = np.arange(1, len(y)), y.cumsum()[:-1]
    sides = [(before, sums), (len(y) - before, y.sum() - sums)]
    logliks = sum(total**2 / count / 2 for count, total in sides)
    room = logliks - logliks.max() + FALL
    ends = [[x[:-1][room > 0].min(), x[1:][room > 0].max()]]
    for count, total in sides:
        mean, half = (total / count)[room > 0], np.sqrt(2 * (room / count)[room > 0])
        ends.append([(mean - half).min(), (mean + half).max()])
    return ends


@pytest.mark.parametrize(("rows", "seed"), [(40, 1), (300, 0), (300, 2), (1500, 3)])
def test_a_change_point_is_scanned_between_all_rows_however_they_cluster(rows, seed):
    table = lk.fit(STEP, data := stepped(rows, seed)).confint(method="profile")
    np.testing.assert_allclose(table.loc[["k", "a", "b"], ENDS], enumerated(**data), atol=2e-4)
    assert not any("scan" in note for note in table.attrs["notes"])


def test_a_long_table_is_scanned_down_to_single_rows_where_it_fits_and_says_so():
    table = lk.fit(STEP, data := stepped(30_000, 0, errors=12)).confint(method="profile")
    np.testing.assert_allclose(table.loc[["k", "a", "b"], ENDS], enumerated(**data), atol=2e-5)
    assert "too many to scan" in table.attrs["notes"][-1]


def test_each_level_is_scanned_at_its_own_rows():
    parts = [stepped(200, seed) for seed in range(20)]
    data = {name: np.concatenate([part[name] for part in parts]) for name in "xy"} | {"g": np.repeat(range(20), 200)}
    table = lk.fit(STEP + "; k[g]; a[g]; b[g]", data).confint(parameters=["k[7]", "a[7]", "b[7]"], method="profile")
    np.testing.assert_allclose(table[ENDS], enumerated(**parts[7]), atol=2e-4)
    assert not any("scan" in note for note in table.attrs["notes"])


@pytest.mark.parametrize(("rows", "seed"), [(30, 23), (100, 1)])
def test_a_breakpoint_is_scanned_within_wide_gaps_too(rows, seed):
    rng = np.random.default_rng(seed)
    x = clustered(rows, rng)
    hinge = np.maximum(x - x[rows // 2], 0)
    y = rng.normal(12 * hinge / hinge.std() / rows**0.5)
    hinges = np.maximum(x - np.union1d(x[:-1], np.linspace(x[0], x[-2], 20_000))[:, None], 0)
    spread = rows * hinges.var(axis=1)
    slope = hinges @ (y - y.mean()) / spread
    room = slope**2 * spread - (slope**2 * spread).max() + 2 * FALL
    level = hinges.mean(axis=1)[room > 0]
    mean, half = y.mean() - slope[room > 0] * level, np.sqrt(room[room > 0] * (1 / rows + level**2 / spread[room > 0]))
    table = lk.fit("y ~ normal(a + b*max(x - k, 0), 1)", {"x": x, "y": y}).confint(parameters="a")
    assert table.loc["a", ENDS].tolist() == pytest.approx([(mean - half).min(), (mean + half).max()], abs=1e-3)


@pytest.mark.parametrize(
    ("mean", "cause"), [("where(x < k + 2, a, b)", "on a grid"), ("a + b*(x > k) + c*(x > j)", "every combination")]
)
def test_a_scan_that_cannot_try_every_place_says_so(mean, cause):
    fit = lk.fit(f"y ~ normal({mean}, 1)", stepped(30, 0, errors=10))
    assert cause in fit.derive("b").notes[-1]
    assert cause in fit.predict({"x": [50]}, level=0.95).attrs["notes"][-1]


def test_change_points_are_searched_where_a_walk_ends_and_not_at_each_step(monkeypatch):
    rng, rows = np.random.default_rng(3), np.arange(40.0)
    y = rng.normal(2.0 * (rows > rng.uniform(12, 28, (20, 1))))
    fit = lk.fit(
        "y ~ normal(where(x < k[g], a[g], b[g]), s)",
        {"x": np.tile(rows, 20), "y": y.ravel(), "g": np.repeat(range(20), 40)},
    )
    fit.confint(parameters="k[0]", method="profile")
    searched, poll = [], finish._poll

    def counted(objective, runs, held):
        searched.append(objective.space.rough.sum())
        return poll(objective, runs, held)

    monkeypatch.setattr(finish, "_poll", counted)
    found = fit.derive("k[0] - k[1]", method="profile")
    assert max(searched) <= 2
    assert len(searched) < 25

    sse = np.array([[k * one[:k].var() + (40 - k) * one[k:].var() for k in range(1, 40)] for one in y])
    excess, spare = sse - sse.min(axis=1, keepdims=True), 800 - 60
    within = excess[0, :, None] + excess[1] < sse.min(axis=1).sum() * stats.f.ppf(0.95, 1, spare) / spare
    apart = np.subtract(*np.nonzero(within))
    assert [found.lower, found.upper] == pytest.approx([apart.min() - 1, apart.max() + 1], abs=1e-3)
