"""The derivatives of scans and loops, against mpmath's of the same recurrences."""

import itertools

import mpmath as mp
import numpy as np
import pytest

from likelier.graph.derivatives import gradient
from likelier.graph.elementary import exp
from likelier.graph.expr import BY_PARAMETER, ONE, ZERO, symbol
from likelier.graph.loops import Loop, Recurrence
from likelier.graph.scan import Differentiated, State, carrier, reached
from likelier.graph.walk import Evaluator, evaluate

A, B, P, Q, R = (symbol(name, BY_PARAMETER) for name in "abpqr")
POINT = (0.3, 0.8)


def step(p, q, a, b, exp):
    return p + a * (q - p) / (1 + q * q), q * exp(-b * p)


def after_five_steps(a, b):
    p, q = 0, b
    for _ in range(5):
        p, q = step(p, q, a, b, mp.exp)
    return p


def reference(by):
    with mp.workdps(40):
        return float(mp.diff(after_five_steps, POINT, (by.count(0), by.count(1))))


@pytest.mark.parametrize("order", [1, 2, 3])
def test_the_further_states_carry_the_derivatives(order):
    scan = Differentiated([*map(State, (P, Q), (ZERO, B), step(P, Q, A, B, exp))], [A, B], order)
    leaves, initial, following = zip(*scan.states, strict=True)
    given = dict(zip((A, B), POINT, strict=True))
    for parts in [initial, *[following] * 5]:
        given.update(zip(leaves, Evaluator(parts)(given), strict=True))
    found = scan.derivatives(P)
    assert len(found) == (order + 1) * (order + 2) // 2 - 1
    for by, x in found.items():
        assert evaluate(x, given) == pytest.approx(reference(by), rel=1e-12)


def test_only_derivatives_that_can_be_other_than_zero_are_carried():
    # r reads q before q is known to move, and p is a counter.
    states = [State(R, ZERO, R + Q * B), State(Q, ZERO, Q + A * P), State(P, ONE, P + 1)]
    further = {state.symbol for state in Differentiated(states, [A, B], 3).states[3:]}
    assert further == {carrier(Q, [A]), carrier(R, [A]), carrier(R, [B]), carrier(R, [A, B])}
    assert reached(states, [Q * A]) == states[1:]


def test_a_loop_has_third_derivatives_and_none_by_what_only_counts():
    def define(a, b, steps):
        return Recurrence((0, b, 0), lambda p, q, n: (*step(p, q, a, b, exp), n + 1), lambda p, q, n: n < steps)

    result = Loop("five steps", 3, define)(A, B, R)
    given = {A: np.full(2, POINT[0]), B: POINT[1], R: 5.0}
    for by in itertools.product(range(3), repeat=3):
        x = result
        for i in by:
            x = gradient(x, [A, B, R])[i]
        assert evaluate(x, given) == pytest.approx(0 if 2 in by else reference(by), rel=1e-12)
