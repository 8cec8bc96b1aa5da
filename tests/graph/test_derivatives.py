import mpmath as mp
import numpy as np
import pytest
from random_expressions import COLUMN, PARAMETERS, random_expression

from likelier.graph.derivatives import differentiate
from likelier.graph.elementary import exp, logistic, plain_log, power, sqrt, square
from likelier.graph.expr import BY_PARAMETER, symbol, where
from likelier.graph.walk import Evaluator, evaluate, in_order, substitute
from likelier.kernel.lowering import expanded
from likelier.special.gaussian import Phi
from likelier.special.stable import complement, log, softmax, tight_range

A, B, C = PARAMETERS
ORDERS = [(0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1), (2, 0, 0), (1, 1, 0), (0, 2, 0), (1, 0, 1), (0, 1, 1), (0, 0, 2)]


def jet_at(root, point, x, **options):
    given = dict(zip([*PARAMETERS, COLUMN], map(np.float64, [*point, x]), strict=True))
    return np.array(Evaluator(differentiate(root, PARAMETERS, **options).entries)(given), float)


@pytest.mark.parametrize("seed", range(60))
def test_derivatives_of_random_expressions_agree_with_mpmath(seed):
    rng = np.random.default_rng(seed)
    root, reference = random_expression(rng, 4)
    *point, x = rng.uniform(-1.5, 1.5, 4).tolist()
    with mp.workdps(30):
        expected = [float(mp.diff(lambda *values: reference(*values, mp.mpf(x)), point, order)) for order in ORDERS]
    np.testing.assert_allclose(jet_at(root, point, x), expected, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize(
    "root", [power(COLUMN, A), sqrt(A * COLUMN), power(COLUMN / B, A), logistic(A * plain_log(COLUMN))]
)
def test_a_zero_in_the_data_gives_zero_derivatives_where_the_value_is_constant(root):
    assert (jet_at(root, [0.5, 2, 0], 0.0) == 0).all()


@pytest.mark.parametrize("base", [1 - exp(-B * COLUMN), C - C * exp(-B * COLUMN), plain_log(1 + B * COLUMN)])
def test_a_root_of_a_zero_that_no_parameter_moves_is_flat_to_the_fourth_order(base):
    for root in (power(base, A), sqrt(base), exp(A * plain_log(base))):
        for second in differentiate(root, PARAMETERS).entries:
            assert (jet_at(second, [0.5, 2, 3], 0.0) == 0).all()


def test_a_root_of_a_zero_that_a_parameter_moves_keeps_its_infinite_slope():
    assert jet_at(sqrt(A * COLUMN), [0, 0, 0], 1.0)[1] == np.inf


def test_a_blank_in_the_branch_not_taken_reaches_no_derivative():
    root = where(A > 0, A * A, exp(B * COLUMN))
    assert jet_at(root, [3, 1, 0], np.nan, blanks=[COLUMN]).tolist() == [9, 6, 0, 0, 2, 0, 0, 0, 0, 0]


@pytest.mark.parametrize(
    ("root", "expected"),
    [
        (log(complement(logistic(A))), lambda a: -mp.log1p(mp.exp(a))),
        (log(complement(B + (1 - B) * Phi(A))), lambda a: mp.log(0.75 * mp.ncdf(-a))),
        (log(complement(complement(exp(-A)))), lambda a: -a),
        (log(softmax([A, B, -A])[1]), lambda a: 0.25 - mp.log(mp.exp(a) + mp.exp(0.25) + mp.exp(-a))),
    ],
)
@pytest.mark.parametrize("a", [0.3, 45.0, 900.0])
def test_logs_of_tiny_probabilities_do_not_underflow(root, expected, a):
    assert evaluate(root, {A: np.float64(a), B: np.float64(0.25)}) == pytest.approx(float(expected(a)), rel=1e-13)


@pytest.mark.parametrize("seed", range(40))
def test_every_value_lies_within_the_range_that_rewrites_and_the_compiler_rely_on(seed):
    rng = np.random.default_rng(seed)
    spans = [(0.0, 1.0), (-3.0, -0.5), (1.0, 900.0), (-2.0, 5.0), (0.0, 1e-3)]
    bounded = {leaf: symbol(leaf.name, leaf.varies, spans[rng.integers(5)]) for leaf in [*PARAMETERS, COLUMN]}
    given = {leaf: leaf.low + (leaf.high - leaf.low) * rng.beta(0.05, 0.05, 200) for leaf in bounded.values()}
    given = {leaf: values.clip(*leaf.range) for leaf, values in given.items()}
    (root,) = substitute([random_expression(rng, 4)[0]], bounded)
    nodes = in_order(expanded(differentiate(root, list(given)[:3]).entries))
    for node, values in zip(nodes, Evaluator(nodes)(given), strict=True):
        low, high = (end + side * (1e-12 * abs(end) + 1e-15) for end, side in zip(node.range, (-1, 1), strict=True))
        assert not np.any((values < low) | (values > high)), node


def test_the_range_of_a_tree_is_found_exactly():
    detect, guess = (symbol(name, BY_PARAMETER, (0.0, 1.0)) for name in "dg")
    assert tight_range(detect + (1 - detect) * guess) == (0, 1)
    assert tight_range(detect + guess) == (0, 2)


def test_a_guarded_slope_has_its_own_slope_where_it_is_zero():
    a, x = PARAMETERS[0], COLUMN
    (slope,) = differentiate(square(a * x), [a], blanks=[x]).gradient
    assert Evaluator(differentiate(slope, [a]).gradient)({a: np.float64(0), x: np.float64(3)}) == [18]
