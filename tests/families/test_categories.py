"""categorical and multinomial."""

import mpmath as mp
import numpy as np
import pytest
from families.catalogue import build, draw
from families.routes import ROUTES, assert_same_jet, by_numpy, exact_jet, jet, parameters
from scipy import special, stats

from likelier.errors import ModelError
from likelier.graph.elementary import exp, plain_log
from likelier.graph.expr import BY_PARAMETER, BY_ROW, VECTOR, equal, symbol, where
from likelier.graph.walk import in_order
from likelier.special.gaussian import Phi
from likelier.special.stable import softmax

Y, X = symbol("y", BY_ROW), symbol("x", BY_ROW)
COUNTS = VECTOR(*(symbol(f"count {i}", BY_ROW) for i in range(3)))


def categorical(*p, levels=None):
    return build("categorical", *p, levels=levels or tuple(range(1, len(p) + 1)))


def test_categorical_has_the_masses_tails_cells_and_draws_of_its_levels():
    levels, p = (7, 0.5, 2), (0.2, 0.5, 0.3)
    family = categorical(*p, levels=levels)
    found = np.exp(
        by_numpy([family.log_density(Y), *family.log_tails(Y), family.log_sf(family.before(Y))], {Y: levels})
    )
    np.testing.assert_allclose(found, [p, [1, 0.5, 0.8], [0, 0.5, 0.2], [0.2, 1, 0.5]])
    assert [(cell.value, cell.probability.low) for cell in family.cells(Y)] == list(zip(levels, p, strict=True))
    draws = draw(family, 3000)
    assert stats.chisquare([(draws == level).sum() for level in levels], 3000 * np.array(p)).pvalue > 1e-3


def test_a_softmax_takes_one_exponential_a_level_and_one_log_and_never_underflows():
    values = parameters(4)
    family = build("categorical", VECTOR(*softmax([X * value for value in values])), levels=(1, 2, 3, 4))
    kernel, point = family.log_kernel(Y), [-3000, 0, 2, 900]
    operations = [node.op for node in in_order([kernel])]
    assert (operations.count(exp), operations.count(plain_log)) == (4, 1)
    found = by_numpy([kernel], {Y: [1, 2, 3, 4], X: 1, **dict(zip(values, point, strict=True))})[0]
    np.testing.assert_allclose(found, special.log_softmax(point))
    assert not family.unproven_sum


@pytest.mark.parametrize("point", [(-1, 0.2, 1, 0.3), (9, 10, 12, 0.3), (-12, -10, -9, 0.3)])
def test_a_rating_model_with_recollection_is_right_far_from_its_criteria(point):
    recollection = symbol("R", BY_PARAMETER, (0.0, 1.0))
    variables = [*parameters(3), recollection]

    def shares(area, c1, c2, c3, r):
        below = [(1 - r) * area(c) for c in (c1, c2, c3)]
        return below[0], below[1] - below[0], below[2] - below[1], 1 - below[2]

    kernel = categorical(*shares(Phi, *variables)).log_kernel(Y)
    expected = [exact_jet(lambda *x, i=i: mp.log(shares(mp.ncdf, *x)[i]), point, digits=120) for i in range(4)]
    for route in ROUTES:
        found = route(jet(kernel, variables), {Y: [1, 2, 3, 4], **dict(zip(variables, point, strict=True))})
        for entries, wanted in zip(found.T, expected, strict=True):
            assert_same_jet(entries, wanted, point, 1e-12)


def test_probabilities_that_cannot_sum_to_one_are_refused():
    p, q = parameters(2)
    with pytest.raises(ModelError, match=r"sum to 0\.999"):
        categorical(0.333, 0.333, 0.333)
    with pytest.raises(ModelError, match="changes with the parameters"):
        build("multinomial", p * q, p * (1 - q), 1 - q, width=3)
    assert not categorical(p * q, p * (1 - q), 1 - p).unproven_sum


@pytest.mark.parametrize(
    "first", [lambda p: p * X, lambda p: where(equal(X, 1), p, 2 * p), lambda p: where(X < 50, p, 0)]
)
def test_a_sum_that_depends_on_the_data_is_judged_at_each_row(first):
    (p,) = parameters(1)
    limits = categorical(first(p), 1 - p).limits(Y)
    holds = by_numpy([limit.low <= limit.high for limit in limits], {p: 0.3, X: [1, 60]})
    assert holds.all(axis=0).tolist() == [True, False]


def test_multinomial_agrees_with_scipy_and_allows_an_empty_cell_of_probability_zero():
    rows, p = np.array([[3, 0, 4], [0, 0, 0], [500, 0, 20]]), (0.7, 0, 0.3)
    found = by_numpy(
        [build("multinomial", *p, width=3).log_density(COUNTS)], dict(zip(COUNTS.args, rows.T, strict=True))
    )
    np.testing.assert_allclose(found[0], stats.binom.logpmf(rows[:, 0], rows.sum(axis=1), 0.7), rtol=1e-12)


def test_multinomial_draws_keep_the_total_of_each_row():
    family = build("multinomial", 0.2, 0.5, 0.3, width=3, response=COUNTS)
    given = dict(zip(COUNTS.args, np.array([[1, 4000], [2, 0], [0, 1000]]), strict=True))
    draws = family.sample(np.random.default_rng(0), lambda x: by_numpy([x], given)[0])
    assert draws.sum(axis=0).tolist() == [3, 5000]
    assert stats.chisquare(draws[:, 1], [1000, 2500, 1500]).pvalue > 1e-3
    assert draw(build("multinomial", 0.5, 0.5, width=2, n=9), 2).sum(axis=0).tolist() == [9, 9]
    with pytest.raises(ModelError, match="n=trials"):
        draw(build("multinomial", 0.5, 0.5, width=2), 2)


def test_the_cells_of_a_mixture_are_the_weighted_cells_of_its_components():
    family = build("mixture", 0.25, categorical(1, 0), categorical(0.4, 0.6))
    assert [cell.probability.low for cell in family.cells(Y)] == pytest.approx([0.55, 0.45])
