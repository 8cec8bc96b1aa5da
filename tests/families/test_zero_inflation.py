"""zeroinflated, against SciPy's distributions."""

import numpy as np
import pytest
from families.catalogue import build, draw
from families.routes import ROUTES, by_numpy, jet, parameters
from families.test_every_family import Y
from scipy import stats

import likelier as lk

INNER = {
    "poisson": (build("poisson", 2), stats.poisson(2)),
    "binomial": (build("binomial", 9, 0.3), stats.binom(9, 0.3)),
    "gamma": (build("gamma", 2, 1), stats.gamma(2)),
    "normal": (build("normal", 1, 2), stats.norm(1, 2)),
}


@pytest.mark.parametrize("name", INNER)
def test_density_tails_moments_and_draws(name):
    inner, frozen = INNER[name]
    family, ys = build("zeroinflated", 0.3, inner), np.array([0, 1, 2, 6])
    density = 0.3 * (ys == 0) + 0.7 * (frozen.pmf(ys) if inner.discrete else frozen.pdf(ys) * (ys != 0))
    expected = np.log([density, 0.3 + 0.7 * frozen.cdf(ys), 0.7 * frozen.sf(ys)])
    for route in ROUTES:
        np.testing.assert_allclose(route([family.log_density(Y), *family.log_tails(Y)], {Y: ys}), expected, rtol=1e-11)
    assert np.exp(by_numpy([family.log_within(Y, Y)], {Y: 0})[0]) == pytest.approx(density[0])
    mean = 0.7 * frozen.mean()
    assert [family.mean().low, family.variance().low] == pytest.approx([mean, 0.7 * frozen.moment(2) - mean**2])
    draws = draw(family, 20_000)
    assert stats.binomtest(int((draws == 0).sum()), 20_000, density[0]).pvalue > 1e-3
    assert draws.mean() == pytest.approx(mean, abs=4 * stats.sem(draws))
    kept = draws[(draws >= 0) & (draws <= 3)]
    assert build("truncated", family, 0, 3).mean().low == pytest.approx(kept.mean(), abs=4 * stats.sem(kept))


def test_without_inflation_the_slope_is_the_score_test():
    (p,) = parameters(1)
    found = by_numpy(jet(build("zeroinflated", p, build("poisson", 2)).log_density(Y), [p]), {p: 0, Y: [0, 3]})
    np.testing.assert_allclose(found[:2], [stats.poisson(2).logpmf([0, 3]), [np.exp(2) - 1, -1]])


@pytest.mark.parametrize("inner", ["lognormal(m, 1)", "truncated(poisson(exp(m)), lo=1)"])
def test_over_a_family_without_zeros_it_is_a_hurdle(inner):
    table = {"y": [0, 0, 0, 1, 2, 2, 5, 3]}
    fit, stages = (
        lk.fit(x, table) for x in (f"y ~ zeroinflated(p, {inner})", f"y == 0 ~ bernoulli(p); y ~ {inner} if y > 0")
    )
    assert [fit.params["p"], fit.loglik] == pytest.approx([3 / 8, stages.loglik])


def test_a_hurdles_residuals_are_standard_normal():
    model = "y ~ zeroinflated(0.4, normal(1, 2))"
    assert stats.kstest(np.ravel(lk.fit(model, lk.simulate(model, 2000, {})).residuals()), "norm").pvalue > 1e-3


def test_a_hurdles_probability_of_zero_is_not_set_beside_a_density():
    table = {"y": [0, 0, 1.5, 2.2, 0.7]}
    with pytest.raises(lk.ModelError, match="probability to a density"):
        lk.fit("y ~ mixture(w, zeroinflated(p, exponential(1)), exponential(2))", table)
    with pytest.raises(lk.ModelError, match="continuous"):
        lk.compare({"hurdle": "y ~ zeroinflated(p, exponential(r))", "plain": "y ~ exponential(r)"}, table)
