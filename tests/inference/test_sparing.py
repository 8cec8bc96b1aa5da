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
    p = fit.gof(n=399).p
    assert fit.status == "diverged" and sum(searched) == goodness._PILOTS
    monkeypatch.setattr(goodness, "_PILOTS", 400)
    assert fit.gof(n=399).p == p and sum(searched) > 399 * p


def test_replicates_that_only_seem_extreme_are_searched(monkeypatch):
    data = {"g": list("aabbbbbb"), "x": [0, 1, 0, 1, 2, 3, 4, 5], "k": [0, 0, 3, 4, 2, 3, 3, 4]}
    fit = lk.fit("k ~ binomial(6, Phi(a[g] + sin(w*x)/2)); w in [0, 3]", data)
    always_searched = fit.gof(n=199).p
    monkeypatch.setattr(goodness, "has_rival", lambda *_: np.zeros(1, bool))
    assert fit.status == "diverged" and fit.gof(n=199).p == always_searched
    monkeypatch.setattr(goodness, "_PILOTS", 0)
    assert fit.gof(n=199).p > always_searched
