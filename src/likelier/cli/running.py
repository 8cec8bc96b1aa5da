"""What long work needs: progress bars, and a cluster to run on."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Annotated, Any, NamedTuple

from likelier.cli.flags import Flag
from likelier.errors import LikelierError

# Shorter work is over before a bar could be read.
_PATIENCE = 0.4


class Running(NamedTuple):
    """running"""

    seed: Annotated[int, Flag("For everything random; 0 by default.", "N")] = 0
    scheduler: Annotated[
        str | None, Flag("A Dask scheduler, whose workers share groups and replicates.", "ADDRESS")
    ] = None
    quiet: Annotated[bool, Flag("Show no progress bars.", names=("-q", "--quiet"))] = False

    @contextmanager
    def executor(self) -> Iterator[Any]:
        """Gives the executor, or None to work here. Meanwhile progress shows on stderr, if that is a terminal."""
        from likelier.parallel import watching

        with ExitStack() as stack:
            if sys.stderr.isatty() and not self.quiet:
                stack.enter_context(watching(_Bars(stack)))
            yield None if self.scheduler is None else stack.enter_context(_client(self.scheduler))


class _Bars:
    def __init__(self, stack: ExitStack) -> None:
        self._stack, self._began = stack, time.monotonic()
        self._progress: Any = None
        self._tasks: dict[str, Any] = {}

    def __call__(self, description: str, done: int, total: int) -> None:
        from likelier.parallel import PULSE

        if time.monotonic() - self._began < _PATIENCE or total == 1:
            return
        if self._progress is None:
            from rich.console import Console
            from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

            title = TextColumn("{task.description}", markup=False)
            columns = (title, BarColumn(), TaskProgressColumn(), TimeRemainingColumn())
            progress = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
            self._progress = self._stack.enter_context(progress)
        if description not in self._tasks:
            self._tasks[description] = self._progress.add_task(description, total=None)
        # A bar without a total pulses, while there is no other.
        for name, task in self._tasks.items():
            self._progress.update(task, visible=name != PULSE or len(self._tasks) == 1)
        self._progress.update(self._tasks[description], completed=done, total=total or None)
        if done == total > 0:
            self._progress.remove_task(self._tasks.pop(description))


@contextmanager
def _client(address: str) -> Iterator[Any]:
    import importlib
    import logging

    try:
        distributed = importlib.import_module("distributed")
    except ImportError:
        raise LikelierError('--scheduler needs Dask. Install it with: pip install "likelier[dask]"') from None
    with ExitStack() as stack:
        # Dask logs a traceback for each connection that fails, and the command says what happened in one line.
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable()
        try:
            client = distributed.Client(address, timeout=10, set_as_default=False)
        except (OSError, ValueError) as error:
            raise LikelierError(f"No Dask scheduler answers at {address}: {error}") from None
        try:
            yield client
        finally:
            # Closing fails if the scheduler has gone, which must neither hide the message nor cost finished results.
            with suppress(OSError):
                client.close()
