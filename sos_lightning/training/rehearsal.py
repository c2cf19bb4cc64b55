"""Imitation beside RL, for what its gradient does not keep up. InstructGPT calls it PPO-ptx."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from sos_lightning.errors import UserError, require, require_whole
from sos_lightning.files.shipped import locate
from sos_lightning.models.policy import Policy
from sos_lightning.rollout.episodes import spell
from sos_lightning.tasks import Example, Rows, Task
from sos_lightning.training.demonstrations import NOTHING, Demonstrations, fitted
from sos_lightning.training.module import PolicyModule
from sos_lightning.training.seeds import Stream, seed_for


@dataclass(frozen=True)
class Rehearsal:
    """Adds `weight` times the mean of -log p over some demonstrations to each minibatch's loss.

    Args:
        source: Where the task reads them from.
        weight: Beside the RL loss.
        rows: Demonstrations a minibatch. Each gives one of its windows, at random.
        first_window: False leaves that one out, so that how a response starts is RL's alone.
        exempt: A regular expression over a window's tokens, context included, each stripped and
            followed by one space. The tokens that it matches are RL's alone.
    """

    source: str
    weight: float = 1.0
    rows: int = 16
    first_window: bool = True
    exempt: str | None = None

    def __post_init__(self) -> None:
        require(self.weight > 0, f"rehearsal.weight must be above 0, got {self.weight}")
        require_whole("rehearsal.rows", self.rows, 1)
        try:
            re.compile(self.exempt or "")
        except re.error as error:
            raise UserError(f"rehearsal.exempt is no regular expression: {error}") from error

    def open(self, task: Task, policy: Policy) -> Rows:
        rows = task.rows(locate(self.source), "train")
        drawn = self.examples(task, policy, rows, range(100 if len(rows) else 0))
        require(
            drawn,
            f"rehearsal.source, {self.source}, has next to nothing to rehearse: its demonstrations "
            + ("pass the context" if self.first_window else "have no window after the first"),
        )
        if self.exempt:
            masks = [self.unmatched(one, policy) for one in drawn]
            require(
                0 < np.concatenate(masks).mean() < 1,
                f"rehearsal.exempt matches all or none of {self.source}, whose windows read as "
                f"{''.join(_words(drawn[0], policy))[:80]!r}",
            )
        return rows

    def loss_sums(self, module: PolicyModule, rows: Rows, count: Tensor) -> Iterator[Tensor]:
        """Sums that come to this term once they are divided by all ranks' `count`."""
        trainer = module.trainer
        batches = module.global_step * trainer.accumulate_grad_batches + module.updater.batches
        start = self.rows * batches
        places = range(start + trainer.global_rank, start + self.rows, trainer.world_size)
        examples = self.examples(module.task, module.policy, rows, places)
        examples = [self.masked(one, module.policy) for one in examples]
        batch = Demonstrations.of(examples or [NOTHING])
        tokens = batch.mask(range(len(batch.responses)), module.device).sum()
        count, tokens = module.total(torch.stack([count, tokens]))
        for losses in module.token_losses(batch):
            module.train_means.add({"train/rehearsal_loss": losses.detach()})
            yield self.weight * count * losses.sum() / tokens.clamp(min=1)

    def examples(self, task: Task, policy: Policy, rows: Rows, places: range) -> list[Example]:
        """At these places of an endless series of draws. A draw may give none."""
        examples = []
        for place in places:
            random = np.random.default_rng(seed_for(Stream.REHEARSAL, place))
            windows = task.examples([rows[int(random.integers(len(rows)))]], policy.tokenizer)
            if windows := windows[0 if self.first_window else 1 :]:
                examples.append(windows[random.integers(len(windows))])
        return [one for one in examples if fitted(one, policy.context, None)]

    def masked(self, example: Example, policy: Policy) -> Example:
        if not self.exempt:
            return example
        learned = self.unmatched(example, policy) & (example.learned or True)
        return replace(example, learned=learned.tolist())

    def unmatched(self, example: Example, policy: Policy) -> np.ndarray:
        """True on the response's tokens that no match of `exempt` overlaps."""
        words = _words(example, policy)
        owners = np.repeat(np.arange(len(words)), list(map(len, words)))  # of each character
        unmatched = np.ones(len(words), bool)
        for match in re.finditer(self.exempt or "", "".join(words)):
            unmatched[owners[match.start() : match.end()]] = False
        return unmatched[len(example.prompt) :]


def _words(example: Example, policy: Policy) -> list[str]:
    (tokens,) = spell(policy, [example.prompt + example.response])
    return [f"{token.strip()} " for token in tokens]
