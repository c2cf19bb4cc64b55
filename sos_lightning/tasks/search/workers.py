"""Run jobs on several cores, in order."""

from __future__ import annotations

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from typing import TypeVar

from sos_lightning.errors import UserError

Job = TypeVar("Job")
Result = TypeVar("Result")


def available_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def ordered_map(
    function: Callable[[Job], Result], jobs: Sequence[Job], workers: int
) -> Generator[Result, None, None]:
    """`map`, on `workers` processes. Closing the generator ends them."""
    workers = min(workers, len(jobs))
    if workers <= 1:
        yield from map(function, jobs)
        return
    # A fork would copy the threads and locks of whatever the caller has loaded.
    context = multiprocessing.get_context("spawn")
    try:
        with ProcessPoolExecutor(workers, context, _end_with_parent) as pool:
            _hold_ctrl_c(True)  # The workers start here and inherit this, until they are ready.
            try:
                results = pool.map(function, jobs)
            finally:
                _hold_ctrl_c(False)
            yield from results
    except BrokenExecutor:
        raise UserError(
            "a worker process died: it ran out of memory, or the calling script lacks "
            "an `if __name__ == '__main__'` guard. One worker needs no processes"
        ) from None


def _end_with_parent() -> None:
    """And end in silence on Ctrl-C, which the parent reports."""

    def wait() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    _hold_ctrl_c(False)
    threading.Thread(target=wait, daemon=True).start()


def _hold_ctrl_c(held: bool) -> None:
    if os.name == "posix":
        signal.pthread_sigmask(signal.SIG_BLOCK if held else signal.SIG_UNBLOCK, {signal.SIGINT})
