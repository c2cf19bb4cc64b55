"""Under `data.lag`: the rounds that are sampled, or being sampled, and wait for their turn."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import torch
from lightning.pytorch.strategies import ModelParallelStrategy
from lightning.pytorch.utilities import rank_zero_warn
from torch import Tensor

from sos_lightning.models.fast import set_kernel_threads
from sos_lightning.rollout import Episodes, Experience
from sos_lightning.rollout.helpers import CannotCopy, ProcessHelper, ServerHelper
from sos_lightning.rollout.orders import Order
from sos_lightning.rollout.sampler import Seed
from sos_lightning.rollout.stored import from_lines
from sos_lightning.tasks import Row
from sos_lightning.training import ranks

Prompts = Callable[[int], tuple[list[Row], list[Seed]]]
"""A round's rows on this rank, and their seeds."""


@dataclass
class Stale(Experience):
    """Experience from older weights, whose `old_logprobs` and `old_values` may be read again."""

    sampled_logprobs: Tensor = field(kw_only=True)


class Backlog:
    """It keeps responses and no weights, so that a large lag takes little memory."""

    def __init__(self, module: Any) -> None:
        self.module = module
        self.rounds: dict[int, list[str]] = {}  # this rank's episodes of each
        self.coming: dict[int, Future[list[str]]] = {}
        self.group_size = self.rollouts = 1
        self.inherits = True  # False where a checkpoint's rounds were drawn with other settings
        self.helper: ServerHelper | ProcessHelper | None = None

    def open(self, rollouts: int, group_size: int, overlap: bool | None) -> None:
        """Get a helper that samples while the updates run. See `RolloutDataModule`."""
        module, self.threads = self.module, torch.get_num_threads()
        self.rollouts, self.group_size = rollouts, group_size
        if module.trainer.current_epoch == 0:  # what an earlier Trainer left
            self.rounds.clear()
        has_spare_core = module.trainer.strategy.root_device.type == "cpu" and self.threads > 1
        if module.sampler is not None and overlap is not False:
            sharded = isinstance(module.trainer.strategy, ModelParallelStrategy)
            self.helper = ServerHelper(module.task, module.sampler, sharded)
        elif has_spare_core if overlap is None else overlap:
            self.helper = ProcessHelper(module.task, max(self.threads // 2, 1))
            torch.set_num_threads(self.threads - self.threads // 2)
            set_kernel_threads(self.threads)
        self.thread = ThreadPoolExecutor(1)

    def close(self) -> None:
        if self.helper is not None:
            self.helper.close()
            self.thread.shutdown(cancel_futures=True)
            self.helper, self.coming = None, {}
            torch.set_num_threads(self.threads)
            set_kernel_threads(None)

    def turn(self, index: int, lag: int, prompts: Prompts) -> Episodes:
        """Round `index`. Today's weights sample each round up to `index + lag` that is missing."""
        missing = [one for one in range(index, index + lag + 1) if one not in self.rounds]
        with self.module.gathered("policy"):
            if index in missing:
                self._sample_now(missing.pop(0), prompts)
            self._update_helper()
            for later in missing:
                if self.helper is None:
                    self._sample_now(later, prompts)
                else:
                    self.coming[later] = self.thread.submit(self._fill, self._order(later, prompts))
        return from_lines(self.rounds.pop(index), prompts(index)[0], self.module.device)

    def wait(self) -> None:
        """Until no rank samples any more, so that a server can be given other weights."""
        if self.helper is not None:
            self.rounds |= {index: lines.result() for index, lines in self.coming.items()}
            self.coming.clear()
        if isinstance(self.helper, ServerHelper):
            ranks.gather([])

    def _fill(self, order: Order) -> list[str]:
        """Once another process is done, the update's kernels get its threads back."""
        assert self.helper is not None
        lent = self.threads if isinstance(self.helper, ProcessHelper) else None
        set_kernel_threads(None)
        lines = self.helper.fill(order)
        set_kernel_threads(lent)
        return lines

    def _order(self, index: int, prompts: Prompts) -> Order:
        module, device = self.module, self.module.device.type
        autocast = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None
        return Order(*prompts(index), module.sampling, module.task.trainer_state, autocast)

    def _sample_now(self, index: int, prompts: Prompts) -> None:
        module, order = self.module, self._order(index, prompts)
        self.rounds[index] = order.fill(module.policy, module.task, module.updated_sampler())

    def _update_helper(self) -> None:
        if isinstance(self.helper, ServerHelper):
            ranks.gather([])  # as in `wait`
        try:
            if self.helper is not None:
                self.helper.update(self.module.policy)
        except CannotCopy as error:
            rank_zero_warn(
                "Sampling and updates take turns, since another process cannot get a copy of the "
                f"task and the model ({error}). Define classes and functions in a module."
            )
            self.close()

    def state_dict(self) -> dict[int, list[list[str]]]:
        """Each round's groups, of all ranks and in order: another number of ranks can go on."""
        self.wait()
        size, state = self.group_size, {}
        for index, lines in self.rounds.items():
            own = [(at, lines[at : at + size]) for at in range(0, len(lines), size)]
            state[index] = [group for _, group in sorted(ranks.gather(own), key=lambda x: x[0])]
        return state

    def load_state_dict(self, state: dict[int, list[list[str]]]) -> None:
        """Rounds that this run would not have drawn are left out, and so sampled again."""
        sizes = [self.group_size] * (self.rollouts // self.group_size)
        own = slice(self.module.trainer.global_rank, None, self.module.trainer.world_size)
        self.rounds = {
            index: [line for group in groups[own] for line in group]
            for index, groups in state.items()
            if self.inherits and [*map(len, groups)] == sizes
        }
