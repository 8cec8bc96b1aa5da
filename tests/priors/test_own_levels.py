"""With priors, one group's files name only the levels that its rows have or that the text names."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import likelier as lk

pytestmark = pytest.mark.filterwarnings("ignore::likelier.FitWarning")


def study(each):
    names = [f"{owner}_{i}" for owner in ("mine", "theirs") for i in range(each)]
    data = pd.DataFrame({"s": names, "g": [name[:-2].strip("_") for name in names]}).merge(
        pd.DataFrame({"c": ["x", "z"]}), how="cross"
    )
    return data.assign(y=np.random.default_rng(0).normal(3, 1, len(data)))


def others_in(path):
    return set(re.findall(r"theirs_\d+", path.read_text(encoding="utf-8")))


@pytest.mark.parametrize("each", [2, 20])
@pytest.mark.parametrize(
    ("model", "named"),
    [
        ("y ~ normal(a[s], sd); prior a ~ normal(0, 1)", set()),
        ("y ~ normal(a[s], 1); prior a ~ exponential(1)", set()),
        ("y ~ normal(a[s], 1); prior a ~ normal(0, 1); prior a[theirs_1] ~ normal(5, 2)", {"theirs_1"}),
        ("y ~ normal(a[s, c], 1); prior a ~ normal(0, 1); prior a[theirs_1, x] ~ normal(5, 2)", {"theirs_1"}),
    ],
)
def test_one_groups_mode_is_saved_without_the_others_levels(tmp_path, model, named, each):
    fit = lk.fit(model, study(each), by="g")["mine"]
    fit.save(path := tmp_path / "one.json")
    loaded = lk.load(path)
    assert others_in(path) == named and loaded.status == "ok"
    assert dict(loaded.params) == {name: fit.params[name] for name in loaded.params}
    assert dict(loaded.se) == pytest.approx({name: fit.se[name] for name in loaded.params})


@pytest.mark.parametrize("named", [set(), {"theirs_1"}])
def test_one_groups_posterior_is_saved_and_reported_without_the_others_levels(tmp_path, named):
    model = "y ~ normal(a[s] + u[c], 1); u[c] ~ normal(0, 1); prior a ~ normal(0, 2)"
    model += "".join(f"; prior a[{name}] ~ normal(5, 2)" for name in named)
    post = lk.sample(model, data := study(2), by="g", draws=1000)["mine"]
    post.save(path := tmp_path / "one.json")
    post.report(page := tmp_path / "one.html")
    loaded = lk.load(path)
    assert others_in(path) == others_in(page) == named
    assert loaded.draws.equals(post.draws[[f"a[{name}]" for name in ("mine_0", "mine_1", *named)]])
    pd.testing.assert_frame_equal(loaded.effects, post.effects)
    s, c, y = (data[name].to_numpy()[:4] for name in ("s", "c", "y"))
    exact = stats.multivariate_normal.logpdf(y, None, np.eye(4) + 4 * (s == s[:, None]) + (c == c[:, None]))
    assert loaded.evidence().value == pytest.approx(exact, abs=0.1)


def test_limits_within_levels_leave_the_saved_evidence_as_it_was(tmp_path):
    model = 'y ~ normal(where(c == "x", a[s], b[s]), 1); a < b; prior a, b ~ normal(3, 1)'
    post = lk.sample(model, study(2), by="g", draws=1000)["mine"]
    post.save(path := tmp_path / "one.json")
    assert not others_in(path) and lk.load(path).evidence().value == pytest.approx(post.evidence().value)


def test_a_posterior_that_only_the_others_levels_make_improper_is_saved_with_draws(tmp_path):
    post = lk.sample("y ~ normal(a[s], 1); prior a ~ flat", data := study(2), by="g")["mine"]
    post.save(path := tmp_path / "one.json")
    assert post.status == "improper" and not others_in(path)
    assert lk.load(path).params["a[mine_0]"] == pytest.approx(data["y"][:2].mean(), abs=0.1)


@pytest.mark.parametrize("how", ["fit", "sample"])
def test_an_option_that_the_group_never_chose_is_kept(tmp_path, how):
    data = {"g": [1, 1, 1, 2, 2], "choice": [*"aabbc"]}
    model = "choice ~ categorical(softmax(each(v[choice]))); prior v ~ normal(0, 1)"
    one = getattr(lk, how)(model, data, by="g")[1]
    one.save(path := tmp_path / "one.json")
    assert "v[c]" in one.params and lk.load(path).params == one.params


@pytest.mark.parametrize("each", [2, 20])
def test_a_mode_that_only_the_others_levels_make_unbounded_is_saved_with_errors(tmp_path, each):
    fit = lk.fit("k ~ binomial(10, p[s]); prior p ~ beta(0.5, 0.5)", study(each).assign(k=3), by="g")["mine"]
    fit.save(path := tmp_path / "one.json")
    loaded, p = lk.load(path), 5.5 / 19
    assert (fit.status, loaded.status, others_in(path)) == ("unbounded", "ok", set())
    assert [loaded.params["p[mine_0]"], loaded.se["p[mine_0]"]] == pytest.approx([p, (p * (1 - p) / 19) ** 0.5])
