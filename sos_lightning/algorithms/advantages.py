"""From rewards to advantages and returns."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from sos_lightning.errors import require


@dataclass(frozen=True)
class AdvantageInputs:
    """All [batch, response]. `values` are the critic's, from the time of sampling."""

    rewards: Tensor
    values: Tensor
    mask: Tensor
    group_size: int = 1  # so many rows in a row answer one prompt
    scores: Tensor | None = None  # [batch]: the rewards without the KL term; NaN where unknown


class AdvantageEstimator(ABC):
    uses_groups: bool = False
    """Whether it compares several responses to one prompt, and so needs no critic."""

    @abstractmethod
    def __call__(self, inputs: AdvantageInputs) -> tuple[Tensor, Tensor]:
        """Advantages, not yet whitened, and the returns that the critic learns."""


class GAE(AdvantageEstimator):
    """Generalized advantage estimation.

    d_t = r_t + gamma * V_{t+1} - V_t,  A_t = d_t + gamma * lam * A_{t+1},  G = A + V.
    V and A are 0 past the end of a response, also of one that was cut off.

    Args:
        gamma: The discount a token, or a step under step-level credit.
        lam: 1 trusts the observed return alone, 0 the critic alone.
    """

    def __init__(self, gamma: float = 1.0, lam: float = 0.95) -> None:
        require(0 <= gamma <= 1, f"gamma must be from 0 to 1, got {gamma}")
        require(0 <= lam <= 1, f"lam must be from 0 to 1, got {lam}")
        self.gamma = gamma
        self.lam = lam

    def __call__(self, inputs: AdvantageInputs) -> tuple[Tensor, Tensor]:
        values = torch.where(inputs.mask, inputs.values, 0)
        next_values = pad(values[:, 1:], (0, 1))
        deltas = torch.where(inputs.mask, inputs.rewards + self.gamma * next_values - values, 0)
        # The recursion, unrolled: each pass doubles how many later deltas an entry has summed.
        advantages, reach = deltas, 1
        while reach < deltas.shape[1]:
            later = pad(advantages[:, reach:], (0, reach))
            advantages = advantages + (self.gamma * self.lam) ** reach * later
            reach *= 2
        return advantages, advantages + values


class GroupBaseline(AdvantageEstimator):
    """Every token of a response gets one advantage, from R, the sum of its rewards.

    A response whose score is unknown has no part in its group's baseline.
    """

    uses_groups = True

    @abstractmethod
    def compare(self, totals: Tensor, scores: Tensor) -> Tensor:
        """R, and the score within it -> A. All are [prompts, group], and NaN where unknown."""

    def __call__(self, inputs: AdvantageInputs) -> tuple[Tensor, Tensor]:
        totals = torch.where(inputs.mask, inputs.rewards, 0).sum(dim=1, keepdim=True)
        scores = totals if inputs.scores is None else inputs.scores
        by_group = (-1, inputs.group_size)
        known = torch.where(scores.view_as(totals).isnan(), torch.nan, totals)
        advantages = self.compare(known.view(by_group), scores.view(by_group)).view(-1, 1)
        advantages = torch.where(advantages.isnan(), 0, advantages)  # or it has no known rival
        return advantages * inputs.mask, totals * inputs.mask


class GRPO(GroupBaseline):
    """A = R - mean(R), over the responses to one prompt.

    Args:
        normalize: Divide the scores by their deviation first. The KL term keeps its own scale, or
            it would be blown up wherever a group's scores tie.
    """

    def __init__(self, normalize: bool = True) -> None:
        self.normalize = normalize

    def compare(self, totals: Tensor, scores: Tensor) -> Tensor:
        if self.normalize:
            centred = scores - scores.nanmean(dim=1, keepdim=True)
            variance = centred.square().nansum(dim=1, keepdim=True) / _others(scores)
            totals = totals - scores + centred / (variance.sqrt() + 1e-4)
        return totals - totals.nanmean(dim=1, keepdim=True)


class RLOO(GroupBaseline):
    """A = R - the mean R of the other responses to the same prompt."""

    def compare(self, totals: Tensor, scores: Tensor) -> Tensor:
        return totals - (totals.nansum(dim=1, keepdim=True) - totals) / _others(totals)


def _others(by_group: Tensor) -> Tensor:
    """[prompts, 1]: how many known responses each known one has beside it."""
    return by_group.isfinite().sum(dim=1, keepdim=True) - 1
