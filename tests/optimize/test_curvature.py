"""Every shape of curvature against NumPy's dense algebra."""

import numpy as np
import pytest

from likelier.optimize.curvature import SHARED, Arrow, Shape, inverse_root, inverses, partial_inverse, solve_downhill

LANES = 3


def arrow(rng, levels, shared):
    own = np.repeat(np.arange(levels), rng.integers(1, 4, levels))
    return Arrow(rng.permutation(np.append(own, np.full(shared, SHARED))))


SHAPES = {
    "one": lambda rng: Shape(1),
    "small": lambda rng: Shape(5),
    "medium": lambda rng: Shape(20),
    "large": lambda rng: Shape(60),
    "arrow": lambda rng: arrow(rng, 9, 2),
    "blocks": lambda rng: arrow(rng, 9, 0),
    "broad arrow": lambda rng: arrow(rng, 5, 40),
}


def matrices_of(shape, rng, definite=True):
    """(lanes, size, size) with a diagonal of 1, and their entries."""
    size = len(shape.level)
    lower = np.zeros((LANES, size, size))
    lower[:, shape.rows, shape.columns] = rng.normal(size=(LANES, len(shape.rows))) * (shape.rows != shape.columns)
    beside = lower + lower.transpose(0, 2, 1)
    least = np.maximum(-np.linalg.eigvalsh(beside)[:, :1, None], 1e-9)
    matrices = np.eye(size) + beside / least * (0.9 if definite else 1.5)
    return matrices, matrices[:, shape.rows, shape.columns].T


@pytest.fixture(params=SHAPES)
def case(request):
    rng = np.random.default_rng(len(request.param))
    return SHAPES[request.param](rng), rng


def test_a_definite_system_is_solved_exactly(case):
    shape, rng = case
    (matrices, entries), rights = matrices_of(shape, rng), rng.normal(size=(2, len(shape.level), LANES))
    solution, least = shape.solve(entries, rights)
    np.testing.assert_allclose(solution.transpose(2, 0, 1), np.linalg.solve(matrices, rights.T), atol=1e-11)
    assert (least > 0).all()


@pytest.mark.parametrize("count", [0, 3])
def test_parameters_that_meet_no_others_are_solved_too(count):
    shape, rng = Shape(40), np.random.default_rng(count)
    coupled = np.isin(np.arange(40), rng.choice(40, count, replace=False))
    matrices = matrices_of(shape, rng)[0] * np.outer(coupled, coupled) + np.diag(rng.uniform(1, 2, 40))
    rights = rng.normal(size=(2, 40, LANES))
    solution, least = shape.solve(matrices[:, shape.rows, shape.columns].T, rights)
    np.testing.assert_allclose(solution.transpose(2, 0, 1), np.linalg.solve(matrices, rights.T), atol=1e-11)
    assert (least > 0).all()


def test_an_indefinite_system_still_gives_a_step_downhill(case):
    shape, rng = case
    (matrices, entries), gradient = matrices_of(shape, rng, False), rng.normal(size=(1, len(shape.level), LANES))
    solution, least = shape.solve(entries, gradient)
    is_definite = np.linalg.eigvalsh(matrices)[:, 0] > 0
    assert ((solution[:, 0] * gradient[0]).sum(axis=0) > 0).all()
    assert np.array_equal(least > 0, is_definite)
    with np.errstate(all="ignore"):
        assert np.array_equal(shape.inverse(entries, np.ones(gradient.shape[1:])).definite, is_definite)


def test_the_inverse_is_among_the_free_parameters_whatever_their_units(case):
    shape, rng = case
    (matrices, entries), size = matrices_of(shape, rng), len(shape.level)
    unit = 10 ** rng.uniform(-2, 2, (size, LANES)) * (rng.random((size, LANES)) < 0.8)
    expected, vector = np.zeros(matrices.shape), rng.normal(size=(size, LANES))
    for lane, free in enumerate(unit.T > 0):
        expected[lane][np.ix_(free, free)] = np.linalg.inv(matrices[lane][np.ix_(free, free)])
    inverse = shape.inverse(entries, unit)
    assert inverse.definite.all()
    np.testing.assert_allclose(inverse.matrix(), expected, atol=1e-6)
    np.testing.assert_allclose(inverse.diagonal(), expected.diagonal(0, 1, 2).T, atol=1e-6)
    np.testing.assert_allclose(inverse.form(vector), np.einsum("il,lij,jl->l", vector, expected, vector), atol=1e-5)


def test_an_arrow_has_entries_in_proportion_to_its_levels():
    levels, own, shared = 2000, 2, 3
    shape = Arrow(np.append(np.repeat(np.arange(levels), own), np.full(shared, SHARED)))
    assert len(shape.rows) == levels * (3 + own * shared) + 6


def test_a_parameter_that_adds_nothing_is_passed_over():
    design = np.random.default_rng(0).normal(size=(10, 3))
    design[:, 2] = design[:, 0] - design[:, 1]
    inverse, taken = partial_inverse((design.T @ design)[:, :, None], True, 1e-11)
    assert list(taken[:, 0]) == [True, True, False]
    np.testing.assert_allclose(inverse[..., 0], np.pad(np.linalg.inv(design[:, :2].T @ design[:, :2]), (0, 1)))


def test_the_inverse_root_is_triangular():
    matrices, _ = matrices_of(Shape(4), np.random.default_rng(0))
    root = inverse_root(matrices.transpose(1, 2, 0), 1e-9).transpose(2, 0, 1)
    np.testing.assert_allclose(root @ root.transpose(0, 2, 1), np.linalg.inv(matrices), atol=1e-12)
    assert not np.tril(root, -1).any()


def test_large_matrices_are_solved_and_inverted_as_by_lapack():
    rng = np.random.default_rng(0)
    matrices, rights = (
        np.array([np.corrcoef(rng.normal(size=(101, 300))) for _ in range(2)]),
        rng.normal(size=(1, 101, 2)),
    )
    matrices[1, 3, 3] = -1
    found, definite = inverses(matrices)
    assert definite.tolist() == [True, False]
    assert found[0] == pytest.approx(np.linalg.inv(matrices[0]))
    solutions, least = solve_downhill(matrices.transpose(1, 2, 0), rights)
    assert solutions[:, 0, 0] == pytest.approx(np.linalg.solve(matrices[0], rights[0, :, 0]))
    assert least[1] < 0 < min(least[0], solutions[:, 0, 1] @ rights[0, :, 1])
