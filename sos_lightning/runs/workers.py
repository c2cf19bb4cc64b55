"""Processes that run a sweep's stages side by side."""

import io
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from multiprocessing.connection import Connection
from typing import Any, TextIO

from sos_lightning.errors import Interrupted, UserError
from sos_lightning.runs.heartbeat import heartbeat

Job = Callable[[], dict[str, Any]]
Prepare = Callable[[list[str]], Job]
"""Checks a command line, and returns the job that carries it out."""


class Worker:
    """It takes one line after another, so that the libraries are imported once."""

    def __init__(self, prepare: Prepare) -> None:
        # A fork would copy the threads and locks of whatever the caller has loaded.
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs, prepare))
        self.process.start()
        theirs.close()

    def start(self, line: list[str], label: str, threads: int) -> None:
        self.label = label
        self.pipe.send((line, label, threads))

    def summary(self) -> dict[str, Any]:
        try:
            answer = self.pipe.recv()
        except (EOFError, ConnectionError):
            answer = "its process ended. If it printed no error, memory ran out: lower --jobs"
        if isinstance(answer, str):
            raise UserError(f"{self.label} {answer}")
        return answer


def stop(workers: list[Worker]) -> None:
    """One that is training finishes its round and saves, unless Ctrl-C comes again."""
    handler = signal.signal(signal.SIGTERM, signal.SIG_IGN)
    try:
        for worker in workers:
            worker.process.terminate()
        for worker in workers:
            worker.process.join()
    finally:
        for worker in workers:
            worker.process.kill()
        signal.signal(signal.SIGTERM, handler)


class _Labelled(io.TextIOBase):
    """Writes whole lines, each with the stage that it is from."""

    def __init__(self, stream: TextIO, label: str) -> None:
        self.stream, self.label, self.rest = stream, label, ""

    def write(self, text: str) -> int:
        *lines, self.rest = (self.rest + text).split("\n")
        self.stream.write("".join(f"{self.label} {line}\n" for line in lines))
        self.stream.flush()
        return len(text)


def _serve(pipe: Connection, prepare: Prepare) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent passes it on as SIGTERM
    threading.Thread(target=_end_with_parent, daemon=True).start()
    signal.signal(signal.SIGTERM, interrupt)
    try:
        while True:
            pipe.send(_work(prepare, *pipe.recv()))
    except EOFError:
        pass
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # it is on its way out


def _work(prepare: Prepare, line: list[str], label: str, threads: int) -> dict[str, Any] | str:
    """The summary, or an error's message."""
    import torch

    torch.set_num_threads(threads)
    out, errors = _Labelled(sys.stdout, label), _Labelled(sys.stderr, label)
    with redirect_stdout(out), redirect_stderr(errors), heartbeat():
        try:
            return prepare(line)()
        except (UserError, OSError) as error:
            return str(error)


def interrupt(number: int, frame: object) -> None:
    raise Interrupted(number)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
