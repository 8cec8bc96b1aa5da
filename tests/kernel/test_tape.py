"""Long routines run from a tape. It, the unrolled code and NumPy must agree, also where memory is indexed."""

import numpy as np
import pytest
from random_expressions import COLUMN, PARAMETERS, random_expression
from scipy import special

from likelier.graph.derivatives import differentiate
from likelier.graph.expr import BY_PARAMETER, BY_ROW, symbol
from likelier.graph.lookup import load, pick, position, store
from likelier.kernel import run as running
from likelier.kernel.native import current_target
from likelier.kernel.routine import Routine, Rows, Workspace
from likelier.kernel.run import lowered, record
from likelier.language.functions import FUNCTIONS
from likelier.special.gamma import gamma_tails

pytest.importorskip("llvmlite.binding")
A, B, _ = PARAMETERS
KEY, TABLE = symbol("key", BY_ROW), symbol("table", BY_PARAMETER | BY_ROW)
READS = dict(zip(PARAMETERS, range(3), strict=True))


@pytest.fixture(params=["native-tape", "native-unrolled", "baseline-tape", "baseline-unrolled", "numpy-"])
def route(request, monkeypatch):
    processor, form = request.param.split("-")
    monkeypatch.setenv("LIKELIER_KERNEL", processor)
    monkeypatch.setattr(running, "_LONGEST_UNROLLED", 0 if form == "tape" else 10**9)


def recorded(routine, parameters, columns, first, count):
    workspace = Workspace(max(routine.slots, 3), len(first))
    workspace.values[:3] = parameters
    rows = Rows([np.array(x, float) for x in columns], np.array(first), np.array(count))
    return record(routine, workspace, rows), workspace.values


@pytest.mark.parametrize("seed", range(8))
def test_the_tape_agrees_with_numpy_on_random_expressions(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    entries = differentiate(random_expression(rng, 4)[0], PARAMETERS).entries
    routine = Routine(READS, dict(enumerate(entries, 3)), [COLUMN], True, records=entries[:3])
    data = rng.uniform(-1.5, 1.5, (3, 21)), [rng.uniform(-1.5, 1.5, 18)], *rng.integers(9, size=(2, 21))
    monkeypatch.setattr(running, "_LONGEST_UNROLLED", 0)
    taped = recorded(routine, *data)
    monkeypatch.setenv("LIKELIER_KERNEL", "numpy")
    for found, expected in zip(taped, recorded(routine, *data), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-10, equal_nan=False)


def test_a_key_picks_its_value_and_any_other_key_a_blank(route):
    codes = np.random.default_rng(0).permutation(np.arange(-20, 55, 2.5))
    values = [A * COLUMN + i if i % 2 else B + i for i in range(len(codes))]
    keys = [*codes, 0.1, -1e300, 1e300, np.inf, np.nan]
    routine = Routine(READS, {}, [KEY, COLUMN], True, records=[pick(position(KEY, codes), *values)])
    found, _ = recorded(routine, [[2], [7], [0]], [keys, np.full(len(keys), 50)], [0], [len(keys)])
    np.testing.assert_array_equal(found[:, 0], [i + (100 if i % 2 else 7) for i in range(len(codes))] + [np.nan] * 5)


def test_each_lane_has_a_table_of_its_own_and_no_key_leaves_it(route):
    rng = np.random.default_rng(1)
    keys, x = rng.choice([0, 1, 2, 3, 4, 5, -1, -1e18, 1e18, np.nan], 60), rng.normal(size=60)
    first, count, rates = rng.integers(30, size=11), rng.integers(30, size=11), rng.random(11)
    old = load(TABLE, KEY, 5)
    following = store(store(TABLE, KEY, 5, A * old + COLUMN), 0, 5, load(TABLE, 0, 5) + 1)
    routine = Routine(READS, {}, [KEY, COLUMN], True, {TABLE: following}, [old])
    expected = []
    for begin, length, rate in zip(first, count, rates, strict=True):
        table = dict.fromkeys(range(5), 0.0)
        for row in range(begin, begin + length):
            expected.append(table.get(keys[row], np.nan))
            table |= ({keys[row]: rate * expected[-1] + x[row]} if keys[row] in table else {}) | {0: table[0] + 1}
    np.testing.assert_allclose(recorded(routine, rates, [keys, x], first, count)[0][:, 0], expected, rtol=1e-13)


def test_carries_change_all_at_once(route):
    older, newer = (symbol(name, BY_PARAMETER | BY_ROW) for name in ("older", "newer"))
    routine = Routine({}, {}, [COLUMN], True, {newer: older + newer + COLUMN, older: newer}, [newer])
    assert recorded(routine, 0, [[1, 0, 0, 0, 0, 0, 0]], [0], [7])[0].ravel().tolist() == [0, 1, 1, 2, 3, 5, 8]


def test_an_inner_loop_gives_its_value_and_slope(route):
    jet, x = differentiate(gamma_tails(A, B * COLUMN)[0], [A, B]), np.array([0.3, 2.0, 9.0])
    found, _ = recorded(Routine(READS, {}, [COLUMN], True, records=jet.entries), [[2.5], [1], [0]], [x], [0], [3])
    below, at, above = (np.log(special.gammainc(2.5 + step, x)) for step in (-1e-5, 0, 1e-5))
    np.testing.assert_allclose(found[:, :2].T, [at, (above - below) / 2e-5], rtol=1e-6)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_function_of_the_language_is_compiled(name):
    x = np.array([0, 1e-300, 1e-20, 0.01, 0.3, 0.4999, 0.5, 0.7, 1 - 1e-12, 1, 1.5, -0.5, np.nan])
    routine = Routine({}, {}, [COLUMN], True, records=[FUNCTIONS[name](COLUMN)])
    assert running.is_compiled(routine)
    found = recorded(routine, 0, [x], [0], [len(x)])[0][:, 0]
    np.testing.assert_allclose(found, routine.evaluator({COLUMN: x})[0], rtol=1e-13, atol=1e-15)


def test_the_code_of_a_table_does_not_grow_with_its_slots():
    def instructions(size):
        carries = {TABLE: store(TABLE, KEY, size, load(TABLE, KEY, size) + A)}
        routine = Routine(READS, {3: load(TABLE, KEY, size)}, [KEY], True, carries)
        return lowered(routine, current_target()).text.count("\n")

    assert instructions(20) == instructions(5000)
