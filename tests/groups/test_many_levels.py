"""A factor of many levels, against least squares and Fisher's scoring on the whole design matrix."""

import tracemalloc

import numpy as np
import pytest
from scipy import special

import likelier as lk
from likelier.density.wide import WideSum

# Each has its model, its inverse link, and the variance of a response with that mean.
FAMILIES = {
    "y": ("y ~ normal({}, s)", lambda x: x, np.ones_like),
    "k": ("k ~ binomial(40, logistic({}))", lambda x: 40 * special.expit(x), lambda m: m * (1 - m / 40)),
    "n": ("n ~ poisson(exp({}))", np.exp, lambda m: m),
}


def study(levels, each, covariates=0):
    rng, level = np.random.default_rng(0), np.arange(levels).repeat(each)
    x, *others = rng.normal(size=(1 + covariates, len(level)))
    effect = 0.5 * rng.normal(size=levels)[level]
    # The second level repeats the first, so that its coefficient is 0, and has no size but the ordinary one.
    rows = np.where(level == 1, np.arange(len(level)) - each, np.arange(len(level)))
    columns = {"x": x, "y": rng.normal(effect), "k": rng.binomial(40, special.expit(effect))}
    columns |= {"n": rng.poisson(np.exp(3 + effect))} | {f"z{i}": z for i, z in enumerate(others)}
    data = {name: values[rows] for name, values in columns.items()} | {"cl": np.char.mod("c%d", level)}
    design = np.column_stack([np.ones(len(level)), level[:, None] == np.arange(1, levels), *(z[rows] for z in others)])
    return data, design


def by_scoring(response, data, design, offset=0.0):
    """The coefficients and their errors."""
    _, mean, variance = FAMILIES[response]
    found = np.zeros(design.shape[1])
    found[0] = 3 * (response == "n")
    for _ in range(12):
        fitted = mean(design @ found + offset)
        information = design.T @ (variance(fitted)[:, None] * design)
        found += np.linalg.solve(information, design.T @ (data[response] - fitted))
    dispersion = np.mean((data["y"] - fitted) ** 2) if response == "y" else 1.0
    return found, np.sqrt(dispersion * np.linalg.inv(information).diagonal())


def assert_agrees(fit, expected):
    assert fit.status == "ok"
    estimates, errors = (np.array([*x.values()][: len(expected[0])]) for x in (fit.params, fit.se))
    np.testing.assert_allclose((estimates - expected[0]) / expected[1], 0, atol=1e-4)
    np.testing.assert_allclose(errors, expected[1], rtol=1e-5)


@pytest.mark.parametrize("response", FAMILIES)
@pytest.mark.parametrize(("levels", "size", "covariates"), [(600, 1e-3, 0), (3, 1e-9, 0), (30, -1e-6, 1)])
def test_a_small_offset_leaves_coefficients_identified(response, levels, size, covariates):
    data, design = study(levels, 3, covariates)
    fit = lk.fit(FAMILIES[response][0].format(f"linear(cl {'+ z0' * covariates} + offset({size}*x))"), data)
    assert_agrees(fit, by_scoring(response, data, design, size * data["x"]))


@pytest.mark.parametrize("mean", ["a + 1e-6", "1e-6*x - a", "a - 1e-6*x", "a + 1e-6*x + 1e-9"])
def test_a_negligible_term_does_not_size_the_parameter_beside_it(mean):
    y = np.array([-2.0, -1.0, 1.0, 2.0])
    fit = lk.fit(f"y ~ normal({mean}, s)", {"x": [1, -2, 3, 0.5], "y": y})
    assert fit.status == "ok"
    assert fit.se["a"] == pytest.approx(y.std() / 2, rel=1e-4)


WIDE = "linear(cl + " + " + ".join(f"z{i}" for i in range(60)) + ")"


@pytest.mark.parametrize("response", FAMILIES)
def test_many_shared_parameters_take_little_memory_and_few_hessians(response, monkeypatch):
    data, design = study(300, 5, 60)
    summed, hessians = WideSum.__call__, []

    def counted(self, inputs, rows):
        hessians.append(rows.count.sum() / len(design) * (self.length > 60**2 / 2))
        return summed(self, inputs, rows)

    monkeypatch.setattr(WideSum, "__call__", counted)
    fit, peak = with_peak(lambda: lk.fit(FAMILIES[response][0].format(WIDE), data))
    assert_agrees(fit, by_scoring(response, data, design))
    # A score of copies of all the levels' Hessians, and a few times the steps that Newton's method needs.
    assert peak < 20 * 300 * 62**2 / 2 * 8
    assert sum(hessians) < 40


def test_memory_does_not_grow_with_the_number_of_refits():
    data, _ = study(300, 5, 60)
    fitted = lk.fit(FAMILIES["k"][0].format(WIDE), data)._fitted

    def peak(count):
        units = np.zeros(count, np.int64)
        return with_peak(lambda: fitted.density.minimise(fitted.point[:, units], units))[1]

    assert peak(16) < 1.5 * peak(4)


def with_peak(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
