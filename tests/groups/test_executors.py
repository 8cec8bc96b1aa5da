import multiprocessing
import os
import signal
import subprocess
import sys
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from operator import truediv

import pandas as pd
import pytest
from groups.studies import POWER, forgetting

import likelier as lk
from likelier import parallel as executors
from likelier.fitting import fit as fitted
from likelier.parallel import run_blocks, watching

pytestmark = pytest.mark.filterwarnings("ignore::likelier.FitWarning")


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(fitted, "_LARGEST_BLOCK", 8)


def study(**options):
    return lk.fit(POWER, forgetting(400, highest=1.0), by=["id", "cond"], **options)


def processes():
    return ProcessPoolExecutor(2, multiprocessing.get_context("spawn"))


@pytest.mark.parametrize("pool", [partial(ThreadPoolExecutor, 3), processes])
def test_a_pool_gives_exactly_the_local_results(pool, small_blocks):
    local = study()
    with pool() as executor:
        pd.testing.assert_frame_equal(study(executor=executor).table, local.table, check_exact=True)
        drawn = local[3, "easy"].bootstrap(50, executor=executor)
    pd.testing.assert_frame_equal(drawn.samples, local[3, "easy"].bootstrap(50).samples, check_exact=True)


def test_a_dask_cluster_loses_and_doubles_nothing_when_a_worker_is_killed(small_blocks):
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "silence_logs": 100}
    options |= {"dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        victim, reported = min(client.run(os.getpid).values()), []

        def kill_midway(description, done, total):
            reported.append(done)
            if done == 10:
                os.kill(victim, getattr(signal, "SIGKILL", signal.SIGTERM))

        with watching(kill_midway):
            remote = study(executor=client)
        assert victim not in client.run(os.getpid).values()
        with pytest.raises(ZeroDivisionError):
            list(run_blocks(partial(truediv, 1), [1, 0, 2], "Dividing", client))
    assert reported == list(range(1, 101))
    pd.testing.assert_frame_equal(remote.table, study().table, check_exact=True)


# A scheduler and its worker, in one process that ends without a word once it has been given some tasks.
DOOMED_CLUSTER = """
import os, sys, time, distributed
options = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": None, "scheduler_port": 0}
cluster = distributed.LocalCluster(n_workers=1, processes=False, silence_logs=100, **options)
print(cluster.scheduler_address, flush=True)
while cluster.scheduler.n_tasks < int(sys.argv[1]):
    time.sleep(0.001)
os._exit(0)"""


@pytest.mark.parametrize("tasks", [1, 70])
def test_the_command_tells_of_a_lost_scheduler_in_one_line(tasks):
    pytest.importorskip("distributed")
    command = [
        sys.executable,
        "-m",
        "likelier",
        "fit",
        "murdock1961",
        "-m",
        "retention.power",
        "--bootstrap",
        "9999999",
    ]
    with subprocess.Popen([sys.executable, "-c", DOOMED_CLUSTER, str(tasks)], stdout=subprocess.PIPE) as cluster:
        try:
            address = cluster.stdout.readline().decode().strip()
            assert address.startswith("tcp://127.0.0.1:")
            done = subprocess.run([*command, "--scheduler", address], capture_output=True, text=True, timeout=120)
        finally:
            cluster.kill()
    (line,) = done.stderr.splitlines()
    assert done.returncode == 2 and line.startswith("Error: The Dask scheduler was lost")


def test_failures_of_the_cluster_are_told_apart_from_those_of_the_work():
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"allowed_failures": 0}}
    with distributed.LocalCluster(n_workers=1, silence_logs=100, **options) as cluster:
        with distributed.Client(cluster) as client:
            with pytest.raises(FileNotFoundError):
                list(run_blocks(os.stat, ["no such file"], "Looking", client))
            with pytest.raises(lk.LikelierError, match="workers died"):
                list(run_blocks(os._exit, [1], "Dying", client))
        with pytest.raises(lk.LikelierError, match="scheduler was lost"):
            study(executor=client)


class Recording(Executor):
    """Runs the first `willing` calls at once and leaves the rest waiting. Its worker is replaced at one call."""

    _max_workers = 2

    def __init__(self, willing=10**6, replaced_at=None):
        self.willing, self.replaced_at, self.futures, self.sizes = willing, replaced_at, [], []

    def submit(self, function, *args):
        if len(self.futures) == self.replaced_at:
            executors._JOBS.clear()
        self.futures.append(future := Future())
        self.sizes.append(sum(len(arg) for arg in args if arg))
        if len(self.futures) <= self.willing:
            try:
                future.set_result(function(*args))
            except ZeroDivisionError as error:
                future.set_exception(error)
        return future


@pytest.mark.parametrize(("replaced_at", "times_sent"), [(None, 2), (30, 3)])
def test_shared_data_travel_only_to_workers_that_lack_them(replaced_at, times_sent):
    executor, squares = Recording(replaced_at=replaced_at), [n * n for n in range(10_000)]
    assert list(run_blocks(squares.__getitem__, range(100), "Squaring", executor)) == squares[:100]
    assert sum(size > 10_000 for size in executor.sizes) == times_sent


def test_an_error_cancels_the_few_blocks_in_flight():
    executor = Recording(willing=2)
    with pytest.raises(ZeroDivisionError):
        list(run_blocks(partial(truediv, 1), [1, 0, *range(1, 1000)], "Dividing", executor))
    assert 2 < len(executor.futures) < 20
    assert all(future.cancelled() for future in executor.futures[2:])


def test_an_interrupt_cancels_the_blocks_in_flight():
    def interrupt(*_):
        raise KeyboardInterrupt

    executor = Recording(willing=1)
    with watching(interrupt), pytest.raises(KeyboardInterrupt):
        list(run_blocks(abs, range(1000), "Counting", executor))
    assert [future.cancelled() for future in executor.futures] == [False] + [True] * 7


@pytest.mark.parametrize("executor", [4, "tcp://scheduler:8786", ProcessPoolExecutor])
def test_what_is_no_executor_is_refused(executor):
    with pytest.raises(lk.ModelError, match="Give a concurrent"):
        study(executor=executor)
