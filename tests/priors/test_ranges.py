"""A parameter's range is the model's, whatever the spelling and whether or not a level has rows."""

import numpy as np
import pandas as pd
import pytest

import likelier as lk

pytestmark = pytest.mark.filterwarnings("ignore::likelier.FitWarning")


def study(levels):
    """Group B has no rows of the level 0."""
    data = pd.DataFrame({"s": ["A"] + ["B"] * 2 * levels, "g": [0, *np.arange(1, levels + 1).repeat(2)]})
    return data.assign(y=1, t=0.5, z=np.r_[1, [1, 0] * levels], w=np.r_[1, [1, 0] * levels])


@pytest.mark.parametrize("levels", [1, 20])
@pytest.mark.parametrize(
    ("model", "end"),
    [
        ("y ~ poisson(a[g])", 0),
        ("y ~ poisson(a[g]*t)", 0),
        ("z ~ poisson(a[g]*w)", 0),
        ("y ~ poisson(a[g]*exp(b*t)); prior b ~ normal(0, 1)", 0),
        ("y ~ poisson(2*a[g] - 1)", 0.5),
        ("y ~ poisson(log(a[g]))", 1),
        ("y ~ poisson(a[g] - b); 0.25 < b < 1; prior b ~ beta(2, 2)", 0.25),
        ("z ~ bernoulli(1 - exp(-a[g]*t))", 0),
        ("y ~ normal(sqrt(a[g]), 0.1)", 0),
    ],
)
def test_a_level_without_rows_rests_on_the_bound_of_the_others(model, end, levels):
    fit = lk.fit(model + "; prior a ~ normal(-1, 1)", study(levels), by="s")["B"]
    assert (fit.status, fit.params["a[0]"]) == ("boundary", pytest.approx(end, abs=1e-7))
    assert fit.flagged["a[0]"] == "at its lower bound"
    assert "kink" not in fit.summary()
    # The profile falls by 1.92 where (a + 1)² has risen by 3.84.
    found = fit.confint(parameters="a[0]").iloc[0]
    assert [found.lower, found.upper] == pytest.approx([end, ((end + 1) ** 2 + 3.8415) ** 0.5 - 1], abs=2e-3)


@pytest.mark.parametrize("mean", ["a*t", "a*t/2 + a*t/2"])
def test_a_mode_with_rows_does_not_depend_on_whether_its_limit_is_a_range(mean):
    data = {"y": [0, 0, 0], "t": [1, 2, 3]}
    fit = lk.fit(f"y ~ poisson({mean}); prior a ~ normal(0.5, 1)", data)
    assert (fit.status, fit.params["a"]) == ("boundary", pytest.approx(0, abs=1e-7))
    inside = lk.fit(f"y ~ poisson({mean}); prior a ~ normal(0, 1)", data | {"y": [1, 2, 4]})
    assert [inside.params["a"], inside.se["a"]] == pytest.approx([1, 8**-0.5], rel=1e-5)


@pytest.mark.parametrize("rate", ["a[g]", "a[g]*t"])
def test_a_limit_under_a_condition_leaves_the_levels_that_others_read(rate):
    text = f"y ~ poisson({rate}) if g == 1; y ~ normal(a[g], 1) if g == 2; prior a ~ normal(0, 1)"
    data = {"g": [1, 1, 2, 2], "t": [1, 1, 1, 2], "y": [1, 2, -4, -2]}
    assert dict(lk.fit(text, data).params) == pytest.approx({"a[1]": 1, "a[2]": -2})
    assert lk.fit(text.replace("[g]", ""), data, by="g")[2].params["a"] == pytest.approx(-2)
