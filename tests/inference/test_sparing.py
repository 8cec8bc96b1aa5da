"""The test of fit does not repeat a search that changes nothing."""

import numpy as np
import pytest

import likelier as lk
from likelier.fitting import refit
from likelier.inference import goodness

pytestmark = pytest.mark.filterwarnings("ignore::likelier.FitWarning")


def test_a_diverged_fit_gets_the_same_p_from_fewer_searches(monkeypatch):
    searched, estimate = [], refit.estimate

    def counting(density, **options):
        searched.append(len(options["units"]) * options["how"])
        return estimate(density, **options)

    monkeypatch.setattr(refit, "estimate", counting)
    data = {"g": list("aabbb"), "x": [0, 1, 0, 1, 2], "k": [0, 0, 1, 5, 4]}
    fit = lk.fit("k ~ binomial(6, Phi(a[g] + tanh(b)*x))", data)
    p = fit.gof(n=99).p
    assert fit.status == "diverged" and sum(searched) == goodness._PILOTS
    monkeypatch.setattr(goodness, "_PILOTS", 100)
    assert fit.gof(n=99).p == p and sum(searched) > 99


def test_the_search_stays_where_pilots_find_a_better_optimum(monkeypatch):
    monkeypatch.setattr(goodness, "has_rival", lambda *_: np.zeros(1, bool))
    data = {"g": list("aabbbbbb"), "x": [0, 1, 0, 1, 2, 3, 4, 5], "k": [0, 0, 3, 4, 2, 3, 3, 4]}
    fit = lk.fit("k ~ binomial(6, Phi(a[g] + sin(w*x)/2)); w in [0, 3]", data)
    assert fit.status == "diverged" and len(goodness._needing_no_search(fit._fitted, np.arange(1), 0, None)) == 0
