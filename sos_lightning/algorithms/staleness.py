"""For older weights' responses: corrections for PPO and APA, and a loss made for them."""

from dataclasses import dataclass

import torch
from torch import Tensor

from sos_lightning.algorithms.losses import Loss, LossInputs, PolicyLoss
from sos_lightning.errors import require


@dataclass(frozen=True)
class Correction:
    """loss * min(exp(lp_old - lp_sampled), cap), or 0 where exp(lp - lp_old) is above the cap.

    Args:
        cap: The largest importance ratio.
        read_again_from: From this `data.lag` up, the policy reads a round before it learns from it.
            That gives lp_old, about which PPO clips, and the critic's values. At a smaller lag both
            are those of the weights that sampled, which saves a forward pass.
        weigh_apa: APA has no ratio of its own, so its loss gets min(exp(lp - lp_sampled), cap).
    """

    cap: float = 3.0
    read_again_from: int = 2
    weigh_apa: bool = True

    def __post_init__(self) -> None:
        require(self.cap > 1, f"correction.cap must be above 1, got {self.cap}")
        require(self.read_again_from > 0, "correction.read_again_from must be above 0")

    def __call__(self, loss: Loss, inputs: LossInputs, sampled_logprobs: Tensor) -> Loss:
        weights = (inputs.old_logprobs - sampled_logprobs).exp()
        dropped = (inputs.logprobs.detach() - inputs.old_logprobs).exp() > self.cap
        capped = (dropped | (weights > self.cap)).float()
        per_token = torch.where(dropped, 0, weights.clamp(max=self.cap) * loss.per_token)
        return Loss(per_token, {**loss.metrics, "capped": capped})

    def weighed(self, loss: Loss, inputs: LossInputs) -> Loss:
        """A regression fits what its data favours, which here is what older weights favoured."""
        if not self.weigh_apa:
            return loss
        weights = (inputs.logprobs.detach() - inputs.old_logprobs).exp()
        per_token = weights.clamp(max=self.cap) * loss.per_token
        return Loss(per_token, {**loss.metrics, "capped": (weights > self.cap).float()})


class M2PO(PolicyLoss):
    """Second-moment trust policy optimization: -A * ratio, where ratio = exp(lp - lp_sampled).

    Of the tokens that have already moved the way their advantage points, the furthest are dropped,
    until the mean of log(ratio)^2 over the rest of those in the micro-batch is within `threshold`.

    Args:
        threshold: The largest second moment.
    """

    uses_reference = False

    def __init__(self, threshold: float = 0.04) -> None:
        require(threshold > 0, f"M2PO's threshold must be above 0, got {threshold}")
        self.threshold = threshold

    def __call__(self, inputs: LossInputs) -> Loss:
        change = inputs.logprobs - inputs.old_logprobs
        moved = inputs.mask & (inputs.advantages * change > 0)
        squares, order = change.detach()[moved].square().sort(stable=True)
        means = squares.cumsum(dim=0) / torch.arange(1, len(squares) + 1, device=squares.device)
        dropped = torch.zeros_like(moved)
        dropped[moved] = (means > self.threshold)[order.argsort()]
        per_token = -inputs.advantages * torch.where(dropped, 0, change).exp() * ~dropped
        return Loss(per_token, {"clip_fraction": dropped.float()})
