"""The DataModules for demonstrations and for rollouts."""

from collections.abc import Iterator
from typing import Any, cast

import numpy as np
import torch

from sos_lightning.errors import require
from sos_lightning.rollout import Experience
from sos_lightning.training.reinforcement import RLModule
from sos_lightning.training.rounds import RoundDataModule
from sos_lightning.training.seeds import Stream, seed_for
from sos_lightning.training.supervised import Demonstrations, SupervisedModule


class DemonstrationDataModule(RoundDataModule):
    """Batches of demonstrations, drawn at random.

    Args:
        batch_size: Demonstrations a step.
        round_steps: Steps a round. Logging, validation and checkpoints happen between rounds.
    """

    module_class = SupervisedModule

    def __init__(self, batch_size: int = 64, round_steps: int = 50, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        require(batch_size > 0 and round_steps > 0, "batch_size and round_steps must be above 0")
        self.batch_size = batch_size
        self.round_steps = round_steps

    @property
    def steps_per_round(self) -> int:
        return self.round_steps

    def round(self, index: int) -> Iterator[Demonstrations]:
        module = cast(SupervisedModule, self.module)
        for _ in range(self.round_steps):
            start = self.attached.global_step * self.batch_size
            yield module.demonstrations(self.training_rows(self.share(start, self.batch_size)))


class RolloutDataModule(RoundDataModule):
    """Refills experience from the current policy, once a round.

    Args:
        rollouts: Responses sampled a round.
        batch_size: Responses a step.
        passes: Passes over a round's responses.
        group_size: Responses to each prompt. A group stays together, in one minibatch.
    """

    module_class = RLModule

    def __init__(
        self,
        rollouts: int = 256,
        batch_size: int = 64,
        passes: int = 1,
        group_size: int = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require(
            min(rollouts, batch_size, passes, group_size) > 0,
            "rollouts, batch_size, passes and group_size must be above 0",
        )
        # A round smaller than a batch is one batch.
        self.batch_size = min(batch_size, rollouts)
        require(
            rollouts % self.batch_size == 0,
            f"data.rollouts ({rollouts}) must be a multiple of data.batch_size ({batch_size})",
        )
        self.rollouts = rollouts
        self.passes = passes
        self.group_size = group_size

    def check_module(self, module: object) -> None:
        super().check_module(module)
        estimator = cast(RLModule, module).advantage
        require(
            self.group_size > 1 or not estimator.uses_groups,
            f"{type(estimator).__name__} compares responses: set data.group_size to 2 or more",
        )

    def setup(self, stage: str) -> None:
        processes = self.attached.world_size
        super().setup(stage)
        require(
            stage != "fit" or self.batch_size % (self.group_size * processes) == 0,
            f"data.batch_size ({self.batch_size}) must be a multiple of data.group_size "
            f"({self.group_size}) times the processes ({processes})",
        )

    @property
    def steps_per_round(self) -> int:
        return self.passes * self.rollouts // self.batch_size

    def round(self, index: int) -> Iterator[Experience]:
        size, prompts = self.group_size, self.rollouts // self.group_size
        places = self.share(index * prompts, prompts)
        rows = [row for row in self.training_rows(places) for _ in range(size)]
        seeds = [
            seed_for(Stream.ROLLOUT, place * size + k) for place in places for k in range(size)
        ]
        with torch.no_grad(), self.attached.precision_plugin.forward_context():
            experience = cast(RLModule, self.module).collect(rows, seeds)

        groups = np.arange(len(rows)).reshape(-1, size)
        random = np.random.default_rng(
            seed_for(Stream.MINIBATCHES, index, self.attached.global_rank)
        )
        for _ in range(self.passes):
            shuffled = groups[random.permutation(len(groups))]
            for minibatch in shuffled.reshape(self.rollouts // self.batch_size, -1):
                yield experience.select(minibatch.tolist(), size)
