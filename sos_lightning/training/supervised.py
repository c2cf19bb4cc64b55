"""Learn to write a task's demonstrations: the mean of -log p over their tokens."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from sos_lightning.models.packing import length_mask, micro_batches
from sos_lightning.rollout import Episodes
from sos_lightning.tasks import Row
from sos_lightning.training.module import PolicyModule, Questions


@dataclass
class Demonstrations:
    prompts: list[list[int]]
    responses: list[list[int]]


class SupervisedModule(PolicyModule):
    """Pretrains a new model, or fine-tunes a loaded one."""

    def training_step(self, batch: Demonstrations) -> None:
        with self.one_step(length_mask(batch.responses, self.device)) as backward:
            for losses in self.token_losses(batch):
                backward(losses.sum())

    def token_losses(self, batch: Demonstrations) -> Iterator[Tensor]:
        """-log p of each response token, a micro-batch at a time."""
        for rows in micro_batches(batch.prompts, batch.responses, self.micro_batch_tokens):
            reading = self.policy.read(
                [batch.prompts[row] for row in rows], [batch.responses[row] for row in rows]
            )
            yield -reading.logprobs()[reading.packed.mask]

    def demonstrations(self, rows: Sequence[Row]) -> Demonstrations:
        """Each ends with the end token, unless the context cuts it off."""
        tokenizer, context = self.policy.tokenizer, self.policy.context
        prompts = [self.task.prompt(row, tokenizer) for row in rows]
        texts = [self.task.demonstration(row) for row in rows]
        encoded = tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]
        responses = [
            [*tokens, tokenizer.eos_token_id][: context - len(prompt)]
            for prompt, tokens in zip(prompts, encoded, strict=True)
        ]
        return Demonstrations(prompts, responses)

    def validation_metrics(self) -> list[str]:
        return [*super().validation_metrics(), "val/loss"]

    def measure(self, batch: Questions, episodes: Episodes) -> dict[str, Any]:
        return {"loss": torch.cat(list(self.token_losses(self.demonstrations(batch.rows))))}
