"""What an RL update learns from."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from sos_lightning.algorithms.actions import Actions
from sos_lightning.models.packing import in_micro_batches, length_mask
from sos_lightning.models.reference import Reference
from sos_lightning.rollout.episodes import Episodes

PER_ACTION = ("mask", "old_logprobs", "old_values", "reference_logprobs")


@dataclass
class Experience:
    """Tensors are [batch, actions]. An action is one token, unless credit goes to steps."""

    prompts: list[list[int]]
    responses: list[list[int]]
    scores: Tensor  # [batch]
    mask: Tensor
    old_logprobs: Tensor
    old_values: Tensor
    reference_logprobs: Tensor
    actions: Actions = field(default_factory=Actions)
    group_size: int = 1  # so many rows in a row answer one prompt
    step_rewards: Tensor | None = None

    @classmethod
    def collect(
        cls,
        episodes: Episodes,
        actions: Actions,
        reference: Reference | None,
        temperature: float,
        tokens: int,
        step_ends: Sequence[Sequence[int]] = (),
    ) -> "Experience":
        """Add the reference's view of the episodes, reading `tokens` at a time."""
        prompts, samples = episodes.prompts, episodes.samples
        device = samples.logprobs.device
        reference_logprobs = samples.logprobs  # with no reference, the KL to it is 0
        if reference is not None:
            reference_logprobs = in_micro_batches(
                lambda *part: reference.read(*part).logprobs(temperature),
                prompts,
                samples.responses,
                tokens,
            )
        step_rewards = None
        if episodes.scores.step_rewards:
            step_rewards = actions.total(_on_last_tokens(episodes, step_ends).to(device))
        return cls(
            prompts=prompts,
            responses=samples.responses,
            scores=torch.tensor(episodes.scores.values, dtype=torch.float32, device=device),
            mask=actions.first(length_mask(samples.responses, device)),
            old_logprobs=actions.total(samples.logprobs),
            old_values=actions.first(samples.values),
            reference_logprobs=actions.total(reference_logprobs.to(device)),
            actions=actions,
            step_rewards=step_rewards,
        )

    @classmethod
    def join(cls, parts: Sequence["Experience"]) -> "Experience":
        """The parts' rows, one part after another."""

        def rows(name: str) -> list[Any]:
            return [row for part in parts for row in getattr(part, name)]

        names = parts[0]._per_action()
        lengths = [row for part in parts for row in part.actions.lengths or ()]
        return replace(
            parts[0],
            prompts=rows("prompts"),
            responses=rows("responses"),
            scores=torch.stack(rows("scores")),
            actions=Actions(lengths or None),
            **{name: cast(Any, pad_sequence(rows(name), batch_first=True)) for name in names},
        )

    def to(self, device: torch.device | str) -> "Experience":
        moved = {name: getattr(self, name).to(device) for name in ("scores", *self._per_action())}
        return replace(self, **moved)

    def select(self, rows: Sequence[int], group_size: int = 1) -> "Experience":
        """These rows, cut to their longest response."""
        rows = list(rows)
        responses = [self.responses[row] for row in rows]
        actions = self.actions.select(rows)
        width = max(map(len, actions.lengths or responses))
        return replace(
            self,
            prompts=[self.prompts[row] for row in rows],
            responses=responses,
            scores=self.scores[rows],
            actions=actions,
            group_size=group_size,
            **{name: getattr(self, name)[rows, :width] for name in self._per_action()},
        )

    def _per_action(self) -> tuple[str, ...]:
        return PER_ACTION if self.step_rewards is None else (*PER_ACTION, "step_rewards")


def _on_last_tokens(episodes: Episodes, step_ends: Sequence[Sequence[int]]) -> Tensor:
    """[batch, response]. A step past the last end is the rest of the response."""
    placed = torch.zeros(episodes.samples.logprobs.shape)
    for row, rewards in enumerate(episodes.scores.step_rewards):
        ends = [*step_ends[row], len(episodes.samples.responses[row])]
        for step, reward in rewards.items():
            placed[row, ends[min(step, len(ends) - 1)] - 1] += reward
    return placed
