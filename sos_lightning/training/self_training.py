"""STaR and guided self-training: imitate the model's own successes."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch

from sos_lightning.errors import UserError, require
from sos_lightning.models import Policy
from sos_lightning.models.building import build_policy
from sos_lightning.rollout import Sampling
from sos_lightning.rollout.guidance import Success, find_successes
from sos_lightning.tasks import Rows, Split
from sos_lightning.training import ranks
from sos_lightning.training.data import DemonstrationDataModule
from sos_lightning.training.demonstrations import Demonstrations
from sos_lightning.training.seeds import Stream, seed_for
from sos_lightning.training.supervised import SupervisedModule


class SelfTrainingDataModule(DemonstrationDataModule):
    """Each round samples new responses, and deals out those that succeeded, again if need be.

    Args:
        rollouts: Prompts a round, each sampled once.
        sampler: The model that samples, fixed for the stage. Null is the policy as it trains.
        sampling: How responses are drawn.
        threshold: A response is kept if it scores above this.
        repairs: How often the task may repair a failed response for the model to go on from.
            0 is STaR.
    """

    def __init__(
        self,
        rollouts: int = 256,
        sampler: str | None = None,
        sampling: Sampling = Sampling(temperature=0.8),
        threshold: float = 0.0,
        repairs: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require(rollouts > 0, f"data.rollouts must be above 0, got {rollouts}")
        require(repairs >= 0, f"data.repairs must be 0 or more, got {repairs}")
        self.rollouts = rollouts
        self.sampler = sampler
        self.sampling = sampling
        self.threshold = threshold
        self.repairs = repairs
        self.fixed: Policy | None = None

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit" and self.sampler:
            task = self.module.task
            spec = replace(self.module.spec, path=self.sampler, config=None, lora=None)
            self.fixed = build_policy(spec, None, task.tokenizer, task.token_features).eval()
            require(
                self.fixed.tokenizer.get_vocab() == self.module.policy.tokenizer.get_vocab(),
                f"data.sampler, {self.sampler}, has another vocabulary than the policy",
            )
            self.fixed.context = min(self.fixed.context, self.module.policy.context)

    def usable_rows(self, split: Split, rows: Rows) -> Sequence[int]:
        """It learns from samples. Demonstrations, where there are any, only give `val/loss`."""
        if split == "train":
            return range(len(rows))
        module = cast(SupervisedModule, self.module)
        try:
            module.demonstrations([rows[0]])
        except UserError:
            module.validates_loss = False
            return range(len(rows))
        return super().usable_rows(split, rows)

    def round(self, index: int) -> Iterator[Demonstrations]:
        kept = self._collect(index)
        random = np.random.default_rng(seed_for(Stream.MINIBATCHES, index))
        passes = -(-self.round_steps * self.batch_size // len(kept))
        order = np.concatenate([random.permutation(len(kept)) for _ in range(passes)])
        for step in range(self.round_steps):
            batch = [kept[order[at]] for at in self.share(step * self.batch_size, self.batch_size)]
            yield Demonstrations.of([sequence for one in batch for sequence in one.sequences])

    def _collect(self, index: int) -> list[Success]:
        """All ranks' successes, in the order of their prompts."""
        module, places = self.module, self.share(index * self.rollouts, self.rollouts)
        rows, seeds = self.training_rows(places), [seed_for(Stream.ROLLOUT, at) for at in places]
        with (
            torch.no_grad(),
            self.attached.precision_plugin.forward_context(),
            nullcontext() if self.fixed else module.gathered("policy"),
        ):
            policy = self.fixed.to(module.device) if self.fixed else module.policy
            sampler = None if self.fixed else module.updated_sampler()
            found = find_successes(
                policy,
                module.task,
                rows,
                self.sampling,
                seeds,
                self.threshold,
                self.repairs,
                sampler,
                version=0 if self.fixed else module.global_step,
                note=lambda metrics: module.train_means.add(
                    {f"rollout/{name}": values for name, values in metrics.items()}
                ),
            )
        module.train_means.add(
            {
                "rollout/kept": [one is not None for one in found],
                "rollout/unaided": [one is not None and one.repairs == 0 for one in found],
            }
        )
        by_place = dict(ranks.gather(list(zip(places, found, strict=True))))
        kept = [one for place in sorted(by_place) if (one := by_place[place])]
        require(
            kept,
            f"none of round {index + 1}'s {self.rollouts} responses scored above data.threshold "
            f"({self.threshold}): start from a better model, or raise data.rollouts",
        )
        return kept
