"""A comparison shows, exports and saves in the same way under every criterion."""

import json

import numpy as np
import pandas as pd
import pytest

import likelier as lk
from likelier.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::likelier.FitWarning")

MURDOCK = lk.datasets.load("murdock1961")
MODELS = ["retention.power", "retention.exponential"]


@pytest.mark.parametrize("options", [{"criterion": "bic"}, {"criterion": "fia"}, {"cv": "loo"}])
def test_a_comparison_keeps_its_ranking_in_every_form(options, tmp_path):
    result = lk.compare(MODELS, MURDOCK, **options)
    result.save(tmp_path / "saved.json")
    loaded = lk.load(tmp_path / "saved.json")
    assert loaded.criterion == options.get("criterion", "cv")
    pd.testing.assert_frame_equal(loaded.table, result.table, atol=1e-5)
    shown = f"{result.table[result.criterion].iloc[0]:.2f}".lstrip("-")
    assert all(shown in text for text in (result.summary(), result.export(), result._repr_html_()))


def test_a_report_says_how_the_models_were_cross_validated(tmp_path):
    lk.compare(MODELS, MURDOCK, cv=3).report(tmp_path / "out.html")
    assert "Cross-validation used 3 folds." in (tmp_path / "out.html").read_text(encoding="utf-8")


def test_the_command_shows_saved_fits_as_they_were_ranked(tmp_path, capsys):
    saved = str(tmp_path / "saved.json")
    assert main(["fit", "murdock1961", "-m", MODELS[0], "-m", MODELS[1], "--criterion", "bic", "--save", saved]) == 0
    for flags, criterion in (([], "bic"), (["--criterion", "aicc"], "aicc")):
        capsys.readouterr()
        assert main(["show", saved, "--json", *flags]) == 0
        assert json.loads(capsys.readouterr().out)["criterion"] == criterion


def test_saved_fits_that_cannot_be_compared_still_load(tmp_path):
    saved = str(tmp_path / "saved.json")
    assert main(["fit", "murdock1961", "-m", MODELS[0], "-m", "delay: t ~ normal(m, s)", "--save", saved]) == 0
    assert lk.load(saved)["delay"].params["m"] == pytest.approx(49 / 6)


def test_a_listing_of_the_catalogue_compares_its_models():
    listed = lk.models("retention.h*")
    assert list(lk.compare(listed, MURDOCK).fits) == ["retention.hyperbolic"]


def test_criteria_keep_their_decimals_and_weights_get_three():
    result = lk.compare(MODELS, MURDOCK.assign(n=1_000_000, correct=MURDOCK.correct * 10_000))
    assert f"{result.table.aic.iloc[0]:.2f}" in repr(result)
    assert "| 0.000 | ok |" in result.export()


def test_a_parameter_named_like_a_statistic_keeps_its_digits():
    fits = lk.fit("y ~ normal(delta, cv)", {"g": [1, 1], "y": [0.001, 0.003]}, by="g")
    assert "| g | delta | cv |" in fits.export() and "| 0.002000 (0.000707) | 0.001000 (0.000500) |" in fits.export()


def test_models_with_and_without_random_effects_share_their_n():
    rng = np.random.default_rng(3)
    data = {"id": np.arange(40) // 4, "y": rng.normal(size=40) + np.repeat(rng.normal(size=10), 4)}
    models = {"fixed": "y ~ normal(m, s)", "mixed": "y ~ normal(u[id], s); u[id] ~ normal(m, su)"}
    result = lk.compare(models, data)
    assert (list(result.table["nobs"]), result.notes) == ([40, 40], ())
    assert result.fits["mixed"].bic == pytest.approx(3 * np.log(40) - 2 * result.fits["mixed"].loglik)


@pytest.mark.parametrize("levels", [2, 8])
def test_a_group_that_lacks_a_combination_of_levels_loads(levels, tmp_path):
    cells = pd.MultiIndex.from_product([[1, 2], range(levels), ["p", "q"], [0, 1]], names=["g", "a", "b", "again"])
    data = cells.to_frame(index=False).assign(y=np.random.default_rng(1).normal(size=len(cells))).iloc[2:]
    fit = lk.fit("y ~ normal(m[a, b], s)", data, by="g")[1]
    fit.save(tmp_path / "group.json")
    loaded = lk.load(tmp_path / "group.json")
    assert (loaded.params, loaded.flagged) == (fit.params, {"m[0,p]": "not identified"})
    np.testing.assert_allclose(loaded.predict()["predicted"], fit.predict()["predicted"])
