import math
import multiprocessing
import struct
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from unittest.mock import Mock

import mpmath as mp
import numpy as np
import pytest
from random_expressions import COLUMN, PARAMETERS, random_expression

from likelier.graph.derivatives import differentiate
from likelier.graph.elementary import exp, plain_log, power
from likelier.graph.expr import BY_INPUT, BY_PARAMETER, BY_ROW, symbol
from likelier.graph.lookup import load, pick, store
from likelier.kernel import native
from likelier.kernel import run as running
from likelier.kernel.interpret import interpret
from likelier.kernel.lowering import driver_ir, unrolled
from likelier.kernel.routine import Routine, Rows, Workspace
from likelier.kernel.run import is_compiled, run
from likelier.optimize.newton import step_routine

llvm = pytest.importorskip("llvmlite.binding")
A, B, _ = PARAMETERS


@pytest.fixture(params=["native", "baseline"], autouse=True)
def processor(request, monkeypatch):
    """On x86-64 the baseline has no AVX and no fused multiply-add."""
    monkeypatch.setenv("LIKELIER_KERNEL", request.param)


def mapped(root, *inputs):
    workspace = Workspace(3, len(inputs[0]))
    workspace.values[: len(inputs)] = inputs
    routine = Routine({A: 0, B: 1}, {2: root})
    assert is_compiled(routine)
    run([routine], workspace)
    return workspace.values[2]


def summing(root):
    entries = differentiate(root, PARAMETERS).entries
    return Routine(dict(zip(PARAMETERS, range(3), strict=True)), dict(enumerate(entries, 3)), [COLUMN], True)


def ragged(rng, lanes, longest):
    workspace = Workspace(13, lanes)
    workspace.values[:3] = rng.uniform(-1.5, 1.5, (3, lanes))
    column = rng.uniform(-1.5, 1.5, 2 * longest)
    return workspace, Rows([column], rng.integers(longest, size=lanes), rng.integers(longest, size=lanes))


@pytest.mark.parametrize("seed", range(25))
def test_the_kernel_agrees_with_numpy_on_random_expressions(seed):
    rng = np.random.default_rng(seed)
    routine, (workspace, rows) = summing(random_expression(rng, 4)[0]), ragged(rng, 21, 9)
    expected = workspace.values.copy()
    interpret(routine, expected, rows)
    assert is_compiled(routine)
    run([routine], workspace, rows)
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(workspace.values, expected, rtol=1e-9, atol=1e-10)


def worst_ulps(values, inputs, reference):
    with mp.workdps(30):
        exact = [reference(mp.mpf(x)) for x in inputs]
        return max(
            abs(mp.mpf(value) - truth) / math.ulp(float(truth)) for value, truth in zip(values, exact, strict=True)
        )


def test_exp_is_within_two_ulps_down_to_subnormal_results():
    rng = np.random.default_rng(0)
    x = np.concatenate(
        [rng.uniform(-745, 709.78, 3000), rng.uniform(-745.2, -707, 500), rng.normal(size=3000) ** 5 / 999]
    )
    assert worst_ulps(mapped(exp(A), x), x, mp.exp) < 2


def test_log_is_within_two_ulps_from_subnormal_arguments_up():
    rng = np.random.default_rng(0)
    x = np.concatenate(
        [2 ** rng.uniform(-1074, 1024, 3000), rng.uniform(0.5, 2, 3000), 1 + rng.normal(size=500) * 1e-9]
    )
    assert worst_ulps(mapped(plain_log(A), x), x, mp.log) < 2


def test_special_values_are_as_in_numpy():
    x = np.array([0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 5e-324, -5e-324, 1.7e308, -1.7e308, 709.79, -745.14, -746])
    bases, exponents = (grid.ravel() for grid in np.meshgrid([0.0, -2, 2, np.nan], [0.0, -1, 3, 2, 0.5]))
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(mapped(exp(A), x), np.exp(x), rtol=5e-16)
        np.testing.assert_allclose(mapped(plain_log(A), x), np.log(x), rtol=5e-16)
        np.testing.assert_allclose(mapped(power(A, B), bases, exponents), bases**exponents, rtol=1e-15)


@pytest.mark.parametrize("odd", [1.0, 5e-324, 1e-310, 1e280, 0.0, -1.0, np.nan])
def test_a_sum_of_logs_is_right_whatever_its_factors(odd):
    column = np.random.default_rng(0).lognormal(-3, 9, 20_000)
    column[[5, 7]] = odd
    counts = np.array([20_000, 6, 5, 0])
    workspace = Workspace(2, 4)
    workspace.values[0] = 1
    routine = Routine({A: 0}, {1: A - plain_log(A * COLUMN)}, [COLUMN], True)
    run([routine], workspace, Rows([column], 0 * counts, counts))
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(workspace.values[1], [(1 - np.log(column[:n])).sum() for n in counts], rtol=1e-13)


def test_a_carried_value_passes_from_row_to_row_within_its_lane():
    carried = symbol("carried", BY_PARAMETER | BY_ROW)
    routine = Routine({A: 0}, {1: carried}, [COLUMN], True, {carried: A * carried + COLUMN})
    workspace = Workspace(2, 2)
    workspace.values[0] = [0.5, 2]
    run([routine], workspace, Rows([np.array([8.0, 4, 2, 1])], np.array([0, 1]), np.array([4, 3])))
    assert workspace.values[1].tolist() == [0 + 8 + 8 + 6, 0 + 4 + 10]


def long_sum(_=None):
    workspace, rows = ragged(np.random.default_rng(0), 200, 3000)
    run([summing(exp(A * COLUMN) * B)], workspace, rows)
    return workspace.values


def test_sums_are_the_same_on_any_number_of_threads(monkeypatch):
    results = []
    for threads in ("1", "2", "5"):
        monkeypatch.setenv("LIKELIER_THREADS", threads)
        results.append(long_sum())
    assert (results[0] == results[1]).all()
    assert (results[0] == results[2]).all()


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_can_use_threads(monkeypatch):
    monkeypatch.setenv("LIKELIER_THREADS", "2")
    expected = long_sum()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert (pool.apply_async(long_sum).get(timeout=60) == expected).all()


@pytest.mark.parametrize(
    ("column", "first", "count"),
    [
        (np.zeros(4), 2, 3),
        (np.zeros(4), -1, 2),
        (np.zeros(4), 4, 0),
        (np.zeros(4), 0, -1),
        (np.zeros(4), 2**62, 2**62),
        (np.zeros(8)[::2], 0, 4),
        (np.zeros(4, np.float32), 0, 4),
    ],
)
def test_rows_outside_a_column_are_refused_before_machine_code_runs(column, first, count):
    with pytest.raises(ValueError, match=r"column|range"):
        run([summing(A * COLUMN)], Workspace(13, 1), Rows([column], np.array([first]), np.array([count])))


def undefined_symbols(elf):
    """The names in an ELF object's symbol table that no section defines."""
    assert elf[:4] == b"\x7fELF"
    table, _, _, _, _, size, count = struct.unpack_from("<QIHHHHH", elf, 40)
    sections = [struct.unpack_from("<IIQQQQI", elf, table + size * index) for index in range(count)]
    ((*_, offset, length, strings),) = [section for section in sections if section[1] == 2]
    entries = [struct.unpack_from("<IBBH", elf, place) for place in range(offset + 24, offset + length, 24)]
    names = {elf[sections[strings][4] + name :].split(b"\0", 1)[0]: section for name, _, _, section in entries}
    assert b"stage" in names
    return [name for name, section in names.items() if section == 0]


@pytest.mark.parametrize(
    ("triple", "cpu", "features"),
    [
        ("aarch64-unknown-linux-gnu", "", ""),
        ("aarch64-unknown-linux-gnu", "apple-m1", ""),
        ("x86_64-unknown-linux-gnu", "x86-64", ""),
        ("x86_64-pc-windows-msvc", "x86-64", ""),
        ("x86_64-pc-windows-msvc", "skylake-avx512", "+avx512f"),
    ],
)
def test_the_engine_is_given_elf_without_unresolved_symbols(triple, cpu, features, monkeypatch):
    """Only the system's answers and the engine are stand-ins. The target machine is the one that a fit would use."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    monkeypatch.setattr(llvm, "get_process_triple", lambda: triple)
    monkeypatch.setattr(llvm, "get_host_cpu_name", lambda: cpu)
    monkeypatch.setattr(llvm, "get_host_cpu_features", lambda: Mock(flatten=lambda: features))
    monkeypatch.setattr(llvm, "create_mcjit_compiler", create := Mock())
    monkeypatch.setattr(native, "_target", native._target.__wrapped__)
    target, rng = native.current_target(), np.random.default_rng(3)
    large = summing(plain_log(A * COLUMN) + sum(random_expression(rng, 4)[0] for _ in range(4)))
    table = symbol("table", BY_PARAMETER | BY_ROW)
    stored = store(table, COLUMN, 1000, pick(COLUMN, A, B) + load(table, COLUMN, 1000))
    indexed = Routine({A: 0, B: 1}, {}, [COLUMN], True, {table: stored}, [load(table, COLUMN, 1000)])
    for routine in (large, indexed, step_routine(3, True, True, True)):
        native.assemble(unrolled(routine, target.width).text, target)
    native.assemble(driver_ir(target.width), target, optimise=False)
    assert create.call_count == 4
    for (module, machine), _ in create.call_args_list:
        module.verify()
        assert undefined_symbols(machine.emit_object(module)) == []


def all_alive_at_once(length):
    """The values of a chain, used last first, so that none can be dropped before all are known."""
    chain = [A]
    for _ in range(length):
        chain.append(chain[-1] / B)
    return Routine({A: 0, B: 1}, {2: reduce(lambda rest, value: value / rest, reversed(chain))})


@pytest.mark.parametrize("seed", range(4))
def test_frames_lie_on_the_heap_and_well_within_their_room(seed):
    rng = np.random.default_rng(seed)
    routine = summing(sum(random_expression(rng, 4)[0] for _ in range(8))) if seed else all_alive_at_once(600)

    def depth():
        workspace, rows = ragged(rng, 3, 4)
        run([routine], workspace, rows)
        memory = running._STACK.memory
        memory[:] = 0xA5
        run([routine], workspace, rows)
        return len(memory) - np.flatnonzero(memory != 0xA5)[0], running._STACK.size

    # A new thread has no room yet, so it gets just this routine's.
    with ThreadPoolExecutor(1) as thread:
        used, room = thread.submit(depth).result()
    assert (256 if seed else 500 * 32) < used < room / 2


def test_a_packed_workspace_runs_like_a_padded_one():
    x, workspace = symbol("x", BY_INPUT), Workspace(100_000, 3)
    workspace.values[:] = np.arange(300_000.0).reshape(-1, 3)
    expected = workspace.values.copy()
    expected[8] = expected[7] ** 2
    run([Routine({x: 7}, {8: x * x})], workspace)
    assert workspace.values.flags.c_contiguous
    assert (workspace.values == expected).all()
