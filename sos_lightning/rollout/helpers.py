"""Fill orders beside the training: from a thread that waits for a server, or in another process.

Each has a copy of the policy, which keeps the weights that it was given while the policy trains on.
"""

import gc
import os
import pickle
import subprocess
import sys
import threading
import traceback
from contextlib import suppress
from copy import deepcopy
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any

import torch
from torch import Tensor

from sos_lightning.allocator import KEEP_MEMORY
from sos_lightning.errors import UserError
from sos_lightning.models.freezing import copy_sharing_frozen
from sos_lightning.models.policy import Policy
from sos_lightning.rollout.orders import Order
from sos_lightning.rollout.protocol import Sampler
from sos_lightning.tasks import Task

# Ctrl-C and a scheduler's signal reach every process. The trainer still needs this one's round.
START = f"""
import signal
for number in signal.SIGINT, signal.SIGTERM, signal.SIGUSR1:
    signal.signal(number, lambda *_: None)
import {__name__} as helpers
helpers.serve()
"""


class CannotCopy(Exception):
    """Another process cannot be given the task or the policy."""


class ServerHelper:
    def __init__(self, task: Task, sampler: Sampler, sharded: bool) -> None:
        self.task, self.sampler, self.sharded = task, sampler, sharded
        self.policy: Policy | None = None

    def update(self, policy: Policy) -> None:
        if self.policy is None:  # a sharded policy's frozen weights are whole only for a while
            self.policy = deepcopy(policy) if self.sharded else copy_sharing_frozen(policy)
        _set_trained(self.policy, _trained(policy))
        self.sampler.update(self.policy)

    def fill(self, order: Order) -> list[str]:
        assert self.policy is not None
        return order.fill(self.policy, self.task, self.sampler)

    def close(self) -> None:
        """A thread cannot be ended. It has the sampler's own limits on time."""


class ProcessHelper:
    """Neither a fork, which would copy locks, nor `spawn`, which would run the user's script."""

    def __init__(self, task: Task, threads: int) -> None:
        self.task, self.has_policy = task, False
        self.pipe, theirs = Pipe()
        environment = {"OMP_NUM_THREADS": str(threads), "PYTHONPATH": os.pathsep.join(sys.path)}
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", START, str(theirs.fileno())],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                env=KEEP_MEMORY | os.environ | environment,
            )

    def update(self, policy: Policy) -> None:
        if self.has_policy:
            self._ask(pickle.dumps(_trained(policy)))
            return
        try:
            both = pickle.dumps((policy, self.task))
        except Exception as error:
            raise CannotCopy(error) from error
        self._ask(both)
        self.has_policy = True

    def fill(self, order: Order) -> list[str]:
        return self._ask(pickle.dumps(order))

    def _ask(self, message: bytes) -> Any:
        try:
            self.pipe.send_bytes(message)
            answer = self.pipe.recv()
        except (EOFError, OSError) as error:
            raise UserError(
                f"the process that samples ahead ended with code {self.process.wait()}. If it "
                "printed no error, it was killed or memory ran out. The run can resume"
            ) from error
        if isinstance(answer, Exception):
            raise answer
        return answer

    def close(self) -> None:
        self.process.kill()
        self.process.communicate()


def serve() -> None:
    """The other side of `ProcessHelper`."""
    pipe = Connection(int(sys.argv[1]))
    os.set_inheritable(pipe.fileno(), False)  # or a tool's process could hide that this one ended
    threading.Thread(target=_end_with_parent, args=[os.dup(0)], daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    with suppress(EOFError, ConnectionError):
        both = pipe.recv_bytes()
        try:
            policy, task = pickle.loads(both)
        except Exception as error:
            pipe.send(CannotCopy(str(error)))
            return
        del both
        gc.freeze()  # each full collection would walk all the libraries' objects
        pipe.send(None)
        while True:
            pipe.send(_answer(policy, task, pipe.recv_bytes()))


def _answer(policy: Policy, task: Task, message: bytes) -> list[str] | Exception | None:
    try:
        if isinstance(request := pickle.loads(message), Order):
            return request.fill(policy, task)
        _set_trained(policy, request)
    except (UserError, OSError) as error:
        return UserError(str(error))
    except Exception:  # not every exception can be pickled, and none with its traceback
        return RuntimeError(f"in the process that samples ahead:\n{traceback.format_exc()}")
    return None


def _end_with_parent(lifeline: int) -> None:
    os.read(lifeline, 1)  # nothing is written: it returns once the parent is gone
    os._exit(1)


def _trained(policy: Policy) -> list[Tensor]:
    return [weight.detach() for weight in policy.parameters() if weight.requires_grad]


@torch.no_grad()
def _set_trained(policy: Policy, weights: list[Tensor]) -> None:
    for own, given in zip(_trained(policy), weights, strict=True):
        own.copy_(given)
