"""From rewards to advantages and returns."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from sos_lightning.errors import require


@dataclass(frozen=True)
class AdvantageInputs:
    """All [batch, response]. `values` are the critic's, from the time of sampling."""

    rewards: Tensor
    values: Tensor
    mask: Tensor


class AdvantageEstimator(ABC):
    @abstractmethod
    def __call__(self, inputs: AdvantageInputs) -> tuple[Tensor, Tensor]:
        """Advantages, not yet whitened, and the returns that the critic learns."""


class GAE(AdvantageEstimator):
    """Generalized advantage estimation.

    d_t = r_t + gamma * V_{t+1} - V_t,  A_t = d_t + gamma * lam * A_{t+1},  G = A + V.
    V and A are 0 past the end of a response, also of one that was cut off.

    Args:
        gamma: The discount a token.
        lam: 1 trusts the observed return alone, 0 the critic alone.
    """

    def __init__(self, gamma: float = 1.0, lam: float = 0.95) -> None:
        require(0 <= gamma <= 1, f"gamma must be from 0 to 1, got {gamma}")
        require(0 <= lam <= 1, f"lam must be from 0 to 1, got {lam}")
        self.gamma = gamma
        self.lam = lam

    def __call__(self, inputs: AdvantageInputs) -> tuple[Tensor, Tensor]:
        values = torch.where(inputs.mask, inputs.values, 0)
        next_values = torch.nn.functional.pad(values[:, 1:], (0, 1))
        deltas = torch.where(inputs.mask, inputs.rewards + self.gamma * next_values - values, 0)
        advantages = deltas.clone()
        for t in reversed(range(deltas.shape[1] - 1)):
            advantages[:, t] += self.gamma * self.lam * advantages[:, t + 1]
        return advantages, advantages + values
