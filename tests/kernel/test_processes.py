"""Fits in processes that are hard to live in. Each runs in its own, since a failure is a crash or a hang."""

import os
import subprocess
import sys

import pytest

pytest.importorskip("llvmlite.binding")
forking = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

OPENING = """
import ctypes, os, sys, threading, time
import numpy as np
import likelier as lk

def fit_a_mean(name="rate"):
    found = lk.fit(f"y ~ poisson({name})", {"y": [1, 2, 6]})
    assert abs(found.params[name] - 3) < 1e-6
    os.write(1, f"{found.status} ".encode())

def fit_a_regression(size, rows):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(size, rows)), rng.normal(size=rows)
    data = {f"x{i}": column for i, column in enumerate(x)} | {"y": y}
    found = lk.fit("y ~ normal(" + " + ".join(f"b{i}*x{i}" for i in range(size)) + ", 1)", data)
    expected = np.linalg.lstsq(x.T, y)[0]
    assert np.allclose([found.params[f"b{i}"] for i in range(size)], expected, atol=1e-6)
    os.write(1, f"{found.status} ".encode())
"""


def outcome(script, **environment):
    environment = os.environ | {"LIKELIER_KERNEL": "native", "LIKELIER_THREADS": "2"} | environment
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-W", "always::UserWarning", "-c", OPENING + script]
    done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=900)
    assert done.returncode == 0, done.stderr
    return done.stdout.split(), done.stderr


@pytest.mark.parametrize(("size", "kernel"), [(60, "native"), (101, "numpy")], ids=["a large frame", "a large LU"])
def test_a_large_model_fits_in_a_small_thread(size, kernel):
    script = f"""
threading.stack_size(2**17)
thread = threading.Thread(target=fit_a_regression, args=({size}, 300))
thread.start()
thread.join()
assert threading.stack_size() == 2**17"""
    assert outcome(script, OPENBLAS_NUM_THREADS="2", LIKELIER_KERNEL=kernel) == (["ok"], "")


def test_a_thread_may_fit_after_the_main_thread_has_ended():
    script = """
import concurrent.futures.thread
threading.Thread(target=lambda: (threading.main_thread().join(), fit_a_regression(3, 300_000))).start()"""
    assert outcome(script) == (["ok"], "")


FAILING_LIBRARY = """
load = ctypes.CDLL.__init__
def load_but_llvm(self, name, *others, **options):
    if "llvmlite" in str(name):
        raise OSError("failed to map segment from shared object")
    load(self, name, *others, **options)
ctypes.CDLL.__init__ = load_but_llvm
"""
# Linux's PR_SET_MDWE, which systemd's MemoryDenyWriteExecute sets.
FORBID = """
if sys.platform != "linux" or ctypes.CDLL(None).prctl(65, 1, 0, 0, 0):
    import llvmlite.binding
    llvmlite.binding.ffi.lib._fntab["LLVMPY_TryAllocateExecutableMemory"] = lambda: 13
"""


@pytest.mark.parametrize(
    ("obstacle", "cause"),
    [
        ("sys.modules['llvmlite'] = None\n", "llvmlite"),
        (FAILING_LIBRARY, "shared object"),
        (FORBID, "executable memory"),
        ("lk.fit('y ~ normal(m, 1)', {'y': [1, 2]})" + FORBID, "executable memory"),
    ],
    ids=["absent", "unloadable", "forbidden", "forbidden after a fit"],
)
def test_numpy_serves_with_one_note_where_nothing_can_be_compiled(obstacle, cause):
    verdicts, notes = outcome(obstacle + "fit_a_mean('a'); fit_a_mean('b')")
    assert verdicts == ["ok", "ok"]
    assert notes.count("NumPy evaluates") == 1 and cause in notes


def test_whoever_asks_for_numpy_gets_no_note():
    assert outcome("sys.modules['llvmlite'] = None; fit_a_mean()", LIKELIER_KERNEL="numpy") == (["ok"], "")


# The other thread stops at its first call that is `wanted`, for long enough that the fork finds it there.
FORK_AT_A_CALL = """
import concurrent.futures, signal
from likelier import parallel as executors

arrived = threading.Event()
def stop(frame, event, _):
    module = frame.f_globals.get("__name__")
    if event == "call" and not arrived.is_set() and wanted(frame.f_code.co_name, module, frame):
        arrived.set()
        time.sleep(0.5)

def as_a_worker(name):
    with concurrent.futures.ThreadPoolExecutor(1) as executor:
        list(executors.results(fit_a_mean, [name], executor))

threading.setprofile(stop)
thread = threading.Thread(target=as_a_worker, args=["a"])
thread.start()
assert arrived.wait(300)
if not os.fork():
    signal.alarm(120)
    threading.setprofile(None)
    as_a_worker("b")
    os._exit(0)
status = os.wait()[1]
thread.join()
sys.exit(status != 0)
"""


@forking
@pytest.mark.parametrize(
    "place",
    [
        "name == '<module>' and module == 'likelier.kernel.run'",
        "name == '__exit__' and module == 'llvmlite.binding.ffi' and frame.f_back.f_code.co_name == '__call__'"
        " and frame.f_back.f_back.f_code.co_name == 'finalize_object'",
        "name == 'setdefault' and frame.f_back.f_code.co_name == '_shared' and frame.f_locals['key'][1] == 'a'",
        "module == 'likelier.kernel.routine' and name == 'slots'",
    ],
    ids=["an import", "LLVM", "the graph", "a cached property"],
)
def test_a_child_can_fit_wherever_another_thread_was_at_the_fork(place):
    verdicts, errors = outcome(f"wanted = lambda name, module, frame: {place}\n" + FORK_AT_A_CALL)
    assert (verdicts, errors) == (["ok", "ok"], "")


@forking
@pytest.mark.parametrize("algebra", ["matrix @ matrix", "np.linalg.solve(matrix, matrix)"])
def test_a_fork_waits_for_the_linear_algebra_of_a_fit(algebra):
    script = f"""
import concurrent.futures.thread, signal
matrix, begun, ended = np.random.default_rng(0).normal(size=(600, 600)), threading.Event(), []
def loglik(m, y):
    if not ended:
        begun.set()
        ended.append({algebra})
        time.sleep(0.5)
    return -((y - m) ** 2)

signal.alarm(300)
# Threads then take turns only where one waits or leaves Python.
sys.setswitchinterval(10)
threading.Thread(target=lambda: lk.fit(lk.Model.from_function(loglik, {{"m": 0.0}}), {{"y": [1, 2, 6]}})).start()
begun.wait()
child = os.fork() or os._exit(len(ended))
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))"""
    assert outcome(script) == (["1"], "")


@forking
def test_a_child_can_draw_though_another_thread_was_drawing_at_the_fork():
    script = """
import io, signal
from matplotlib.figure import Figure
held = threading.Event()
threading.Thread(target=lambda: (Figure._render_lock.acquire(), held.set(), time.sleep(60)), daemon=True).start()
held.wait()
if not (child := os.fork()):
    signal.alarm(60)
    Figure().savefig(io.BytesIO())
    os._exit(7)
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""
    assert outcome(script)[0] == ["7"]
