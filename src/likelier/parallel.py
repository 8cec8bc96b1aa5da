"""Runs long work in blocks of a fixed size, so that results never depend on who ran them.

The blocks run here, on a `concurrent.futures` executor or on a Dask client. What they share is pickled once and kept
by each worker, with the kernels that it compiles for it.
"""

import importlib
import os
import pickle
import threading
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from typing import Any, TypeAlias, TypeVar

from likelier.errors import LikelierError, ModelError

Block = TypeVar("Block")
Result = TypeVar("Result")

# Is told what is being done, how many blocks are finished, and how many there are, or 0 if that is not known.
Watcher: TypeAlias = Callable[[str, int, int], None]

PULSE = "Fitting"
_WATCHER: ContextVar[Watcher | None] = ContextVar("watcher", default=None)
# Blocks sent ahead for each worker: enough that none waits for a slow one, and few enough to bound the memory.
_AHEAD = 4
# A cluster may have no workers yet, and one that scales by its queue must see some work.
_LEAST_AHEAD_ON_DASK = 64
_JOBS_KEPT = 2
_JOBS: dict[str, Callable[[Any], Any]] = {}
# Building graphs is not thread-safe, and one block already keeps all of a process's cores busy.
_ONE_AT_A_TIME = threading.RLock()


@contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    token = _WATCHER.set(watcher)
    try:
        yield
    finally:
        _WATCHER.reset(token)


def pulse() -> None:
    """Tells any watcher of one more step of work whose end is not known."""
    if watcher := _WATCHER.get():
        watcher(PULSE, 0, 0)


def check_executor(executor: Any) -> None:
    if executor is not None and (isinstance(executor, type) or not hasattr(executor, "submit")):
        raise ModelError(
            f"executor is {executor!r}. Give a concurrent.futures executor, such as ProcessPoolExecutor(4), "
            "or a Dask client, such as distributed.Client(address)."
        )


def run_blocks(
    work: Callable[[Block], Result], blocks: Sequence[Block], description: str, executor: Any = None
) -> Iterator[Result]:
    """Each block's result, in order. With an executor, `work`, the blocks and the results must pickle.

    Put what the blocks share into `work`, as by `partial`: it goes to each worker once.
    """
    check_executor(executor)
    watcher = _WATCHER.get()
    each = (work(block) for block in blocks) if executor is None else results(work, blocks, executor)
    with closing(each):
        for done, result in enumerate(each, 1):
            if watcher:
                watcher(description, done, len(blocks))
            yield result


class _UnknownJob:
    """A worker's answer when it has not been sent the shared work."""


def _run(job: str, shared: bytes | None, block: bytes) -> Any:
    with _ONE_AT_A_TIME:
        if job not in _JOBS:
            if shared is None:
                return _UnknownJob()
            for old in list(_JOBS)[: 1 - _JOBS_KEPT]:
                _JOBS.pop(old, None)
            _JOBS[job] = pickle.loads(shared)
        return _JOBS[job](pickle.loads(block))


def results(work: Callable[[Any], Any], blocks: Sequence[Any], executor: Any) -> Generator[Any, None, None]:
    """Each block's result, in order. On an error, an interrupt or `close`, the blocks not yet begun are cancelled."""
    job = os.urandom(16).hex()
    try:
        yield from (_on_dask if hasattr(executor, "nthreads") else _on_pool)(job, pickle.dumps(work), blocks, executor)
    finally:
        _JOBS.pop(job, None)


@contextmanager
def _explaining(client: Any) -> Iterator[None]:
    """Turns a failure of the cluster into a message. An error of the work itself passes."""
    from concurrent.futures import CancelledError

    distributed = importlib.import_module("distributed")
    try:
        yield
    except distributed.KilledWorker:
        raise LikelierError(
            "Several Dask workers died on the same block of work, perhaps for lack of memory. See their logs."
        ) from None
    except Exception as error:
        # Dask tells of the loss in several ways, by what the client was doing at that moment.
        causes = (error, error.__cause__)
        is_cut_off = any(isinstance(cause, distributed.comm.CommClosedError | CancelledError) for cause in causes)
        if client.status == "running" and not is_cut_off:
            raise
        raise LikelierError(
            "The Dask scheduler was lost, or cancelled the work. Check that it is running, and connect again."
        ) from None


def _on_dask(job: str, shared: bytes, blocks: Sequence[Any], client: Any) -> Generator[Any, None, None]:
    with _explaining(client), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        # A task, unlike scattered data, is made again if the workers that hold it die.
        held = client.submit(bytes, shared, key=f"likelier_data-{job}")
    flying: deque[Any] = deque()

    def send(number: int) -> Any:
        key = f"likelier-{job}-{number}"
        return client.submit(_run, job, held, pickle.dumps(blocks[number]), key=key, priority=-number)

    try:
        with _explaining(client):
            for done in range(len(blocks)):
                ahead = max(_LEAST_AHEAD_ON_DASK, _AHEAD * len(client.nthreads()))
                flying.extend(map(send, range(done + len(flying), min(done + ahead, len(blocks)))))
                yield flying[0].result()
                flying.popleft().release()
    finally:
        # A scheduler that is gone has nothing left to cancel.
        with suppress(LikelierError), _explaining(client):
            if client.status == "running":
                client.cancel([held, *flying])


def _on_pool(job: str, shared: bytes, blocks: Sequence[Any], executor: Any) -> Generator[Any, None, None]:
    from concurrent.futures import FIRST_COMPLETED, Future, wait

    # The interface neither counts workers nor addresses one. So the first blocks carry the shared work, and a later
    # block that meets a worker without it is sent again with it.
    workers = getattr(executor, "_max_workers", None) or getattr(executor, "num_workers", None) or os.cpu_count() or 1
    flying: dict[int, Future[Any]] = {}

    def send(number: int, with_shared: bool) -> None:
        flying[number] = executor.submit(_run, job, shared if with_shared else None, pickle.dumps(blocks[number]))

    try:
        for done in range(len(blocks)):
            for number in range(done + len(flying), min(done + _AHEAD * workers, len(blocks))):
                send(number, number < workers)
            finished: set[Future[Any]] = set()
            while flying[done] not in finished:
                finished |= wait(set(flying.values()) - finished, return_when=FIRST_COMPLETED).done
                for number, future in list(flying.items()):
                    if future in finished and isinstance(future.result(), _UnknownJob):
                        send(number, True)
            yield flying.pop(done).result()
    finally:
        for future in flying.values():
            future.cancel()
