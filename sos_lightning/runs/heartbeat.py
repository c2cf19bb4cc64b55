"""Where no bar is drawn, as in a log file, a line says twice a minute how far the work has come."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

SECONDS = 30.0
_statuses: list[Callable[[], str]] = []  # from the outermost piece of work inwards


@contextmanager
def reporting(status: Callable[[], str]) -> Iterator[None]:
    _statuses.append(status)
    try:
        yield
    finally:
        _statuses.pop()


@contextmanager
def heartbeat() -> Iterator[None]:
    """From a thread, since one round of sampling can take longer than a minute."""
    started, ended = time.monotonic(), threading.Event()

    def beat() -> None:
        while not ended.wait(SECONDS):
            elapsed = timedelta(seconds=round(time.monotonic() - started))
            words = [status() for status in list(_statuses)]
            sys.stderr.write(" ".join([f"working ({elapsed})", *words]) + "\n")

    leads = all(os.environ.get(name, "0") == "0" for name in ("RANK", "LOCAL_RANK", "SLURM_PROCID"))
    if leads and not sys.stderr.isatty():
        threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
