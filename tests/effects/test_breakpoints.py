"""Hinges and steps beside a random intercept, against its closed-form likelihood on a grid."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import likelier as lk
from likelier.density.marginal.quadrature import Quadrature
from likelier.inference.scanning import breakpoints
from likelier.optimize.descend import descend

pytestmark = pytest.mark.filterwarnings("ignore::likelier.FitWarning")
FALL, ENDS = stats.chi2.ppf(0.95, 1) / 2, ["lower", "upper"]
GROUPS, ROWS = 6, 30
HINGE, STEP = "max(t - k, 0)", "(t > k)"
TERMS = {HINGE: lambda t, k: np.maximum(t - k, 0), STEP: lambda t, k: 1.0 * (t > k)}


class Study:
    """Given k and the ratio of the variances within and between groups, the fit is generalised least squares."""

    def __init__(self, term, size, seed, staggered=False, bounds=(3, 17)):
        rng, self.term = np.random.default_rng(seed), TERMS[term]
        t = np.tile(np.sort(rng.uniform(0, 20, ROWS)), GROUPS)
        noise = (rng.normal(0, 1, (GROUPS, ROWS)) + rng.normal(0, 2, (GROUPS, 1))).ravel()
        if staggered:
            t = (np.repeat(rng.uniform(0, 12, GROUPS), ROWS) + rng.uniform(0, 8, len(t))).round(1)
        y = noise + size * self.term(t, 12)
        data = pd.DataFrame({"g": np.repeat(range(GROUPS), ROWS), "t": t, "y": y})
        model = f"y ~ normal(u[g] + a + b*t + c*{term}, s); u[g] ~ normal(0, su)"
        self.fit = lk.fit(model + (f"; k in {list(bounds)}" if bounds else ""), data)

        low, high = bounds or (t.min() + 1e-3, t.max() - 1e-3)
        k = np.unique([*np.linspace(low, high, 300), *t, *(t - 1e-7)])
        self.k, ratios = k[(k >= low) & (k <= high)], np.geomspace(1e-4, 1, 150)
        columns = np.stack(np.broadcast_arrays(1.0, t, self.term(t, self.k[:, None]), y), axis=-1)
        means = columns.reshape(-1, GROUPS, ROWS, 4).mean(axis=2)
        total, between = columns.swapaxes(1, 2) @ columns, ROWS * means.swapaxes(1, 2) @ means
        products = total - (1 - ratios[:, None, None, None]) * between
        self.inverse = np.linalg.inv(products[..., :3, :3])
        self.slopes = (self.inverse @ products[..., :3, 3:])[..., 0]
        squares = products[..., 3, 3] - (self.slopes * products[..., :3, 3]).sum(axis=-1)
        logliks = GROUPS / 2 * np.log(ratios[:, None]) - len(t) / 2 * np.log(2 * np.pi * np.e * squares / len(t))
        self.loglik = logliks.max()
        self.room = squares * np.expm1(2 * (logliks - self.loglik + FALL) / len(t))

    def span(self, *weights):
        """Of this combination of a, b and c."""
        weights, within = np.stack(np.broadcast_arrays(*weights, self.k)[:3], axis=-1), self.room > 0
        centre = (self.slopes * weights).sum(axis=-1)[within]
        half = np.sqrt((self.room * np.einsum("ki,rkij,kj->rk", weights, self.inverse, weights))[within])
        return pytest.approx([(centre - half).min(), (centre + half).max()], abs=2e-3)

    def interval(self, name):
        return self.fit.confint(parameters=name, method="profile").loc[name, ENDS].tolist()


@pytest.fixture
def work(monkeypatch):
    """The cost of each evaluation of an integral, in that of one lane on the coarsest rule."""
    costs, evaluate = [], Quadrature.evaluate

    def counted(self, workspace, units):
        costs.append(len(units) * self.cost / self.costs(0 * self.placement.levels).sum())
        evaluate(self, workspace, units)

    monkeypatch.setattr(Quadrature, "evaluate", counted)
    return costs


def test_the_fit_finds_a_bend_that_the_differences_between_groups_hide():
    study = Study(HINGE, 0.06, 4, staggered=True, bounds=None)
    assert study.fit.loglik == pytest.approx(study.loglik, abs=5e-3)


@pytest.mark.parametrize(("term", "size", "seed", "at"), [(STEP, 1.5, 1, 10), (HINGE, 0.06, 3, 19)])
def test_intervals_and_bands_span_the_confidence_region(term, size, seed, at):
    study = Study(term, size, seed)
    derived, band = (
        study.fit.derive("b + c", method="profile"),
        study.fit.predict({"t": [at]}, level=0.95, effects="typical", method="profile"),
    )
    assert study.interval("c") == study.span(0, 0, 1)
    assert [derived.lower, derived.upper] == study.span(0, 1, 1)
    assert band[ENDS].iloc[0].tolist() == study.span(1, at, study.term(at, study.k))


def test_an_interval_is_measured_from_the_best_fit_that_its_scan_meets():
    study = Study(HINGE, 0.06, 2, staggered=True)
    derived = study.fit.derive("b + c")
    assert [derived.lower, derived.upper] == study.span(0, 1, 1)


def test_the_interval_of_a_weak_breakpoint_takes_few_evaluations(work):
    study = Study(HINGE, 0.06, 0, bounds=None)
    work.clear()
    assert study.interval("k") == pytest.approx(study.k[(study.room > 0).any(axis=0)][[0, -1]], abs=0.07)
    assert len(work) < 1000
    assert sum(work) < 20_000


def test_a_steep_hinge_is_exact_on_the_coarsest_rule(monkeypatch):
    fit, levels, placed = Study(HINGE, 20.0, 0).fit, [0], Quadrature.placed
    monkeypatch.setattr(Quadrature, "placed", lambda self, to: levels.append(to.levels.max()) or placed(self, to))
    fit.confint(parameters="c")
    assert max(levels) == 0


def test_a_breakpoint_that_an_effect_moves_is_not_scanned():
    t, g = np.tile(np.arange(10.0), 4), np.repeat(range(4), 10)
    data = {"t": t, "g": g, "y": np.random.default_rng(0).normal(np.maximum(t - 3 - g, 0), 0.5)}
    for sd, is_scanned in ((0, True), (1, False)):
        fit = lk.fit(f"y ~ normal(max(t - k - u[g], 0), 0.5); u[g] ~ normal(0, {sd})", data)
        assert breakpoints(fit._fitted.density).any() == is_scanned


def test_a_run_keeps_its_true_value_where_a_huge_slope_magnifies_the_rounded_kink():
    t = np.arange(20.0)
    y = np.random.default_rng(0).normal(size=20)
    density = lk.fit("y ~ normal(a + c*max(t - k, 0), 1)", {"t": t, "y": y})._fitted.density
    # The bend lies beyond the data, so only a matters. Constants are left out.
    run = descend(density, np.array([[0.5], [-1e19], [25.0]]), np.zeros(1, np.int64), steps=1)
    assert run.value[0] == pytest.approx(((y - 0.5) ** 2).sum() / 2)
