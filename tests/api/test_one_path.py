"""One fit is a study of one unit, and every result prints through one formatter."""

import numpy as np
import pandas as pd
import pytest

import likelier as lk
from likelier.report.tables import as_text

DATA = pd.DataFrame({"g": "only", "t": [1, 3, 6, 9, 12, 18], "y": [94, 77, 40, 26, 24, 16]}, [7, 5, 3, 2, 9, 8])
MODEL = "y ~ binomial(100, a*exp(-b*t))"
CALLS = {
    "predict": lambda fit: fit.predict(level=0.9),
    "new rows": lambda fit: fit.predict({"t": [2, 4]}, level=0.9, method="wald"),
    "simulate": lambda fit: fit.simulate(seed=3),
    "confint": lambda fit: fit.confint(),
    "cov": lambda fit: fit.cov,
    "optima": lambda fit: fit.optima,
    "samples": lambda fit: fit.bootstrap(20).samples,
    "gof": lambda fit: fit.gof().table,
}


@pytest.mark.parametrize("call", CALLS.values(), ids=list(CALLS))
def test_a_study_of_one_group_has_the_tables_of_its_fit(call):
    alone, study = call(lk.fit(MODEL, DATA)), call(lk.fit(MODEL, DATA, by="g"))
    numbers = list(alone.select_dtypes("number"))
    np.testing.assert_allclose(study[numbers], alone[numbers], rtol=1e-5)


def test_a_column_gives_way_to_a_parameter_of_its_name():
    fit = lk.fit("y ~ poisson(loglik)", {"y": [2, 4]})
    assert fit.optima.loc[0].to_dict() == pytest.approx({"loglik": 3, "loglik_": np.log(3**6 / 48) - 6})
    assert list(fit.likelihood_curve("loglik", 3)) == ["loglik", "loglik_", "relative"]


@pytest.mark.parametrize("method", ["percentile", "bca"])
def test_a_model_without_parameters_has_no_bootstrap_intervals(method):
    assert lk.fit("y ~ poisson(3)", {"y": [2, 4]}).bootstrap(10).confint(method=method).empty


def test_a_bracket_in_a_functions_parameter_is_part_of_its_name():
    model = lk.Model.from_function(lambda p, data: -((data["y"] - p["m[0]"]) ** 2), {"m[0]": 0, "m[1]": 2})
    with pytest.warns(lk.FitWarning, match=r'for example "m\[1\] = '):
        assert "m[0] and m[1]" in lk.fit(model, {"y": [1, 2]}).summary()


def test_a_long_table_prints_its_first_rows_and_counts_the_rest():
    lines = as_text("Title", pd.DataFrame({"x": np.arange(100) / 3}), ["A note."], digits=3).splitlines()
    assert [line.strip() for line in lines[:5]] == ["Title", "", "x", "0", "0.333"]
    assert lines[-4:] == [" 19.7", "and 40 more rows", "", "A note."]
