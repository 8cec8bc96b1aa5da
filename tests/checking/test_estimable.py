"""What an unidentified fit predicts, and what it leaves blank."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

import likelier as lk

pytestmark = pytest.mark.filterwarnings("ignore::likelier.FitWarning")


@pytest.fixture(scope="module")
def study():
    """Participant 0 lacks the reference level, and participant 1 the other. Then each cell's first row."""
    rng = np.random.default_rng(0)
    whole = pd.DataFrame(product(range(3), "ab", range(2020, 2026)), columns=["id", "c", "year"])
    whole = whole.assign(y=1e6 + 10 * (whole["c"] == "b") + rng.normal(size=36), k=rng.poisson(20, 36))
    return whole.drop([*range(6), *range(18, 24)]), whole[::6]


LACKING = [True, False, False, True, False, False]


@pytest.mark.parametrize(
    ("model", "by", "method"),
    [
        ("y ~ normal(m, s); m = linear(c + year)", "id", "t"),
        ('y ~ m; m = a[id] + b[id]*(c == "b")', None, "t"),
        ("k ~ poisson(m); m = exp(linear(c))", "id", "calibrated"),
    ],
)
def test_a_missing_cell_is_blank_and_the_others_keep_their_method(study, model, by, method):
    fit, cells = lk.fit(model, study[0], by=by), study[1]
    found = fit.predict(cells, interval="prediction", values="m")
    assert found.attrs["method"].split(", ")[0] == method
    for column in ("predicted", "lower", "upper", "m"):
        assert found[column].isna().tolist() == LACKING
    assert (~found["valid"]).tolist() == LACKING
    assert fit.predict(cells, level=0.95, method="wald")["lower"].isna().tolist() == LACKING
    assert fit.simulate(cells, n=2)[model[0]].isna().tolist() == LACKING * 2
    assert fit.predict()["valid"].all()


def test_a_missing_sd_leaves_the_mean_but_no_interval_or_draw(study):
    fit = lk.fit("y ~ normal(a, s[c])", study[0], by="id")
    found = fit.predict(study[1], interval="prediction")
    assert found["valid"].all()
    assert found["upper"].isna().tolist() == fit.simulate(study[1])["y"].isna().tolist() == LACKING


def test_redundant_parameters_predict_as_the_model_without_them(study):
    redundant, plain = (lk.fit(f"k ~ normal({x}, s)", study[0]) for x in ("a[id] + b[c]", 'a[id] + b*(c == "b")'))
    assert redundant.status == "unidentified"
    for options in ({"interval": "prediction"}, {"level": 0.9, "method": "wald"}):
        pd.testing.assert_frame_equal(redundant.predict(study[1], **options), plain.predict(study[1], **options))
    assert redundant.predict(values="a")["a"].isna().all()


def test_random_effects_follow_the_ridge(study):
    fit = lk.fit("k ~ normal(a + u[id], s); u[id] ~ normal(m, 2)", study[0])
    assert fit.predict(study[1])["valid"].all()
    assert fit.simulate(study[1])["k"].notna().all()
    found = fit.individual(["u", "a + u"])
    assert found["u"].isna().all()
    assert found["a + u"].notna().all()
