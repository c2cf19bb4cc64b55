"""Run jobs on several cores, in order, with one result a worker in memory."""

from __future__ import annotations

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection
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
    processes, pipes = [], []
    try:
        with _children_deaf_to_ctrl_c():
            for _ in range(workers):
                pipe, far_end = context.Pipe()
                process = context.Process(target=_work, args=(far_end,), daemon=True)
                process.start()
                far_end.close()
                processes.append(process)
                pipes.append(pipe)
        for worker, pipe in enumerate(pipes):
            pipe.send((function, jobs[worker::workers]))
        for index in range(len(jobs)):
            result = pipes[index % workers].recv()
            if isinstance(result, Exception):
                raise result
            yield result
    except (EOFError, ConnectionError):
        raise UserError(
            "a worker process died: it ran out of memory, or the calling script lacks "
            "an `if __name__ == '__main__'` guard. One worker needs no processes"
        ) from None
    finally:
        for process in processes:
            process.kill()
            process.join()


@contextmanager
def _children_deaf_to_ctrl_c() -> Iterator[None]:
    """A child inherits the signal mask, so it is silent even while it is still importing."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    resource_tracker.ensure_running()  # Starting this helper would lift the mask.
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)


def _work(pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    with suppress(EOFError, ConnectionError):
        function, jobs = pipe.recv()
        for job in jobs:
            try:
                result = function(job)
            except Exception as error:
                result = error
            pipe.send(result)


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
