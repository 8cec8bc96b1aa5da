"""A table of counts is refitted as a table of counts."""

import numpy as np

import likelier as lk


def test_simulated_trials_are_counted_again_and_what_is_held_stays_held():
    fitted = lk.fit("y ~ bernoulli(p)", {"y": [0, 1], "n": [300, 500]}, weights="n")._fitted
    drawn = fitted.density.simulated(np.zeros(3, np.int64), fitted.point, np.random.default_rng(0))
    counted = drawn.holding(np.ones((1, 3), bool), np.full((1, 3), 0.4)).loosened()
    ones = drawn.sample.columns[drawn.observations[0].response].reshape(3, 800).sum(axis=1)
    np.testing.assert_array_equal(counted.weights, np.transpose([800 - ones, ones]).ravel())
    assert (counted.lower == 0.4).all() and (counted.upper == 0.4).all()
