"""The files in version1/ were written by release 0.1.0, and must never be written anew."""

import json
import warnings
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import likelier as lk
from likelier.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::likelier.FitWarning")

FOLDER = Path(__file__).with_name("version1")
FILES = pytest.mark.parametrize("path", sorted(FOLDER.glob("*.json")), ids=lambda path: path.stem)


def by_name(loaded):
    if isinstance(loaded, lk.Comparison):
        return loaded.fits
    return loaded if isinstance(loaded, Mapping) and not isinstance(loaded, lk.Fits) else {"model": loaded}


def stored_results(path, loaded):
    """Each result in the file, after its model's record and its fit."""
    for record in json.loads(path.read_text())["fits"]:
        whole = by_name(loaded)[record["name"]]
        for result in record["results"]:
            yield record, whole[tuple(result["group"])] if result["group"] else whole, result


def assert_numbers_are_those_of(path, loaded):
    for record, fit, result in stored_results(path, loaded):
        names = record["parameters"]
        assert dict(fit.params) == result["estimates"] and fit.status == result["status"]
        assert [fit.loglik, fit.loglik_kernel] == [float(result["loglik"]), float(result["loglik_kernel"])]
        covariance = np.array(result["covariance"], float).reshape(len(names), len(names))
        np.testing.assert_array_equal([fit.se[name] for name in names], np.sqrt(covariance.diagonal()))
        np.testing.assert_allclose(fit.cov.loc[names, names], covariance, rtol=1e-9, atol=1e-15)
        assert set(fit.flagged) == set(result["trouble"])


@FILES
def test_the_stored_numbers_come_back_and_outlast_the_migration(path, tmp_path):
    assert_numbers_are_those_of(path, loaded := lk.load(path))
    if hasattr(loaded, "save"):
        loaded.save(tmp_path / "new.json")
        assert json.loads((tmp_path / "new.json").read_text())["version"] == 2
        assert_numbers_are_those_of(path, lk.load(tmp_path / "new.json"))


@FILES
def test_every_column_comes_back(path):
    document, fits = json.loads(path.read_text()), by_name(lk.load(path))
    for record in document["fits"]:
        rows = fits[record["name"]].predict()
        for column in document["tables"][record["table"]]["columns"]:
            cells = column.get("values") or [column["levels"][i] if i >= 0 else None for i in column["codes"]]
            assert [None if pd.isna(cell) else cell for cell in rows[column["name"]]] == cells
            assert column["type"] != "category" or rows[column["name"]].cat.categories.tolist() == column["levels"]


@FILES
def test_the_criteria_follow_from_the_stored_likelihood(path):
    document, loaded = json.loads(path.read_text()), lk.load(path)
    for record, fit, result in stored_results(path, loaded):
        assert fit.aic == pytest.approx(2 * fit.k - 2 * float(result["loglik"]))
        assert fit.bic == pytest.approx(fit.k * np.log(fit.nobs) - 2 * float(result["loglik"]))
        if "flat" not in result["trouble"].values():
            is_curve = fit.method == "lse"
            assert fit.k == len(record["parameters"]) + is_curve
    if "comparison" in document:
        assert loaded.criterion == document["comparison"]["criterion"]
        assert np.isfinite(loaded.table[loaded.criterion]).all()
        assert loaded.table["weight"].sum() == pytest.approx(1)


@FILES
def test_the_analysis_can_go_on(path, tmp_path):
    for fit in by_name(lk.load(path)).values():
        rows = fit.predict()["w"].clip(1).sum() if "weights" in path.name else len(fit.predict())
        assert fit.summary() and len(fit.simulate()) == rows
        ends = fit.confint(parameters=list(fit.params)[:1]).dropna(subset=["lower", "upper"])
        assert len(ends) and (ends["lower"] <= ends["estimate"]).all() and (ends["estimate"] <= ends["upper"]).all()
        assert len(fit.bootstrap(4).samples) >= 4 and fit.export()


@FILES
def test_an_old_file_opens_without_a_warning(path):
    with warnings.catch_warnings(action="error"):
        lk.load(path)


@pytest.mark.parametrize("name", ["redundant", "redundant_lse"])
def test_an_old_fit_with_a_redundant_parameter_keeps_its_numbers_and_gets_todays_k(name):
    loaded = lk.load(path := FOLDER / "changed" / f"{name}.json")
    assert_numbers_are_those_of(path, loaded)
    assert loaded.k == len(loaded.params) - 1 + (loaded.method == "lse")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("blank_responses", "a blank in a comparison was scored"),
        ("own_response", "would refuse the model: y stands inside"),
        ("formula", "would refuse the model: This curve has no parameters"),
    ],
)
def test_a_fit_that_would_now_differ_keeps_its_numbers_and_says_so(name, cause):
    with pytest.warns(lk.FitWarning, match=f"would fit it differently.*{cause}"):
        loaded = lk.load(path := FOLDER / "changed" / f"{name}.json")
    assert_numbers_are_those_of(path, loaded)
    assert loaded.summary() and len(loaded.predict()) == 12


def test_a_group_whose_responses_are_all_blank_does_not_keep_the_others_from_loading():
    with pytest.warns(lk.FitWarning, match="no fit for 1 of the saved groups"):
        loaded = lk.load(FOLDER / "changed" / "blank_group.json")
    # Of six rows each, three and two were "r". The first group's two blanks were scored as other keys.
    assert loaded.params["p"].tolist() == pytest.approx([3 / 6, 2 / 6, np.nan], nan_ok=True)


def test_nothing_private_passes_from_an_old_file_into_new_outputs(tmp_path, capsys):
    path, outputs = (
        FOLDER / "changed" / "private.json",
        [tmp_path / name for name in ("a.json", "a.html", "b.json", "b.html")],
    )
    lk.load(path).save(outputs[0])
    lk.load(path).report(outputs[1])
    assert main(["show", str(path), "--json", "--save", str(outputs[2]), "--report", str(outputs[3])]) == 0
    assert "secret folder" not in capsys.readouterr().out
    for text in (output.read_text(encoding="utf-8") for output in outputs):
        assert "secret" not in text.lower() and "removed 2 of 8 rows" in text
