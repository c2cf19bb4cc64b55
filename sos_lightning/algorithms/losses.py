"""Policy and value losses, a token at a time. An `Aggregation` makes one number of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from sos_lightning.errors import require


@dataclass(frozen=True)
class LossInputs:
    """All [batch, response]: log-probabilities of the sampled tokens, and their advantages."""

    logprobs: Tensor  # under the policy now; carries the gradient
    old_logprobs: Tensor  # under the policy that sampled them, unless `Correction` read again
    reference_logprobs: Tensor  # the same as `old_logprobs` in a run with no reference
    advantages: Tensor
    mask: Tensor
    entropy: Callable[[], Tensor]  # the policy's, differentiable; computed only when called


@dataclass(frozen=True)
class Loss:
    """All [batch, response]. Each metric's mean over real tokens is logged as `train/<name>`."""

    per_token: Tensor
    metrics: Mapping[str, Tensor] = field(default_factory=dict)

    def named(self, name: str) -> "Loss":
        """With the loss so far among its metrics."""
        return Loss(self.per_token, {name: self.per_token, **self.metrics})

    def plus(self, weight: float, **term: Tensor) -> "Loss":
        """With `weight` times a further term, which is logged under its name."""
        (value,) = term.values()
        return Loss(self.per_token + weight * value, {**self.metrics, **term})


class PolicyLoss(ABC):
    uses_reference: bool = True
    """False spares a run the reference. It is not inherited, since a subclass may read more."""

    corrected: bool = False
    """True for a loss that clips about `old_logprobs`. Under a lag, `Correction` then weighs it."""

    weighed: bool = False
    """True for one that, like APA, gets a plain importance weight under a lag."""

    needs_float32: bool = False
    """True makes `execution: auto` keep fp32 products on a CPU."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.uses_reference = vars(cls).get("uses_reference", True)

    @abstractmethod
    def __call__(self, inputs: LossInputs) -> Loss: ...


class APA(PolicyLoss):
    """Advantage-induced policy alignment: (lp - A / lambda - lp_ref)^2.

    Args:
        lambda_: A larger one keeps the policy closer to the reference. Not GAE's `lam`.
    """

    weighed = True

    def __init__(self, lambda_: float = 2.0) -> None:
        require(lambda_ > 0, f"APA's lambda_ must be above 0, got {lambda_}")
        self.lambda_ = lambda_

    def __call__(self, inputs: LossInputs) -> Loss:
        residual = inputs.logprobs - inputs.advantages / self.lambda_ - inputs.reference_logprobs
        return Loss(residual.square(), {"apa_residual": residual.abs()})


class PPO(PolicyLoss):
    """max(-A * ratio, -A * clip(ratio, 1 - clip, 1 + clip_high)), where ratio = exp(lp - lp_old).

    Args:
        clip: How far the ratio may fall.
        clip_high: How far it may rise. By default as far; DAPO has 0.28 beside 0.2.
    """

    uses_reference = False
    corrected = True

    def __init__(self, clip: float = 0.2, clip_high: float | None = None) -> None:
        name = type(self).__name__
        require(clip > 0, f"{name}'s clip must be above 0, got {clip}")
        require(clip_high is None or clip_high > 0, f"{name}'s clip_high must be above 0")
        self.clip = clip
        self.clip_high = clip_high

    def ratio(self, inputs: LossInputs) -> Tensor:
        return (inputs.logprobs - inputs.old_logprobs).exp()

    def __call__(self, inputs: LossInputs) -> Loss:
        ratio, high = self.ratio(inputs), self.clip_high or self.clip
        plain = -inputs.advantages * ratio
        clipped = -inputs.advantages * ratio.clamp(1 - self.clip, 1 + high)
        return Loss(torch.maximum(plain, clipped), {"clip_fraction": (clipped > plain).float()})


class GSPO(PPO):
    """PPO with one ratio for a whole response: exp(mean(lp - lp_old)). It goes with `SequenceMean`.

    Args:
        clip: How far the ratio may fall.
        clip_high: How far it may rise.
    """

    uses_reference = False
    needs_float32 = True  # After any update, bfloat16 products round anew, by more than its clip.

    def __init__(self, clip: float = 3e-4, clip_high: float | None = 4e-4) -> None:
        super().__init__(clip, clip_high)

    def ratio(self, inputs: LossInputs) -> Tensor:
        change = torch.where(inputs.mask, inputs.logprobs - inputs.old_logprobs, 0)
        mean = change.sum(dim=1, keepdim=True) / inputs.mask.sum(dim=1, keepdim=True)
        # Each token has the response's ratio and its own gradient, so advantages may differ.
        return (mean.detach() + (change - change.detach())).exp()


class AWR(PolicyLoss):
    """Advantage-weighted regression: -lp * min(exp(A / lambda), max_weight).

    Args:
        lambda_: A smaller one favours the best responses more.
        max_weight: The cap on a token's weight.
    """

    uses_reference = False

    def __init__(self, lambda_: float = 1.0, max_weight: float = 20.0) -> None:
        require(lambda_ > 0, f"AWR's lambda_ must be above 0, got {lambda_}")
        require(max_weight > 0, f"AWR's max_weight must be above 0, got {max_weight}")
        self.lambda_ = lambda_
        self.max_weight = max_weight

    def __call__(self, inputs: LossInputs) -> Loss:
        weights = (inputs.advantages / self.lambda_).exp().clamp(max=self.max_weight)
        return Loss(-inputs.logprobs * weights, {"awr_weight": weights})


def k3(logprobs: Tensor, reference_logprobs: Tensor) -> Tensor:
    """exp(d) - d - 1, where d = lp_ref - lp: an estimate of the KL that is never negative."""
    difference = reference_logprobs - logprobs
    return difference.expm1() - difference


@dataclass(frozen=True)
class ValueLoss:
    """0.5 * (V - G)^2, or the larger of that and the same with V clipped to V_old +- clip.

    Args:
        weight: Its weight beside the policy loss.
        clip: PPO's `cliprange_value`. None does not clip.
    """

    weight: float = 1.0
    clip: float | None = None

    def __post_init__(self) -> None:
        require(self.weight >= 0, f"value_loss.weight must be 0 or more, got {self.weight}")
        require(self.clip is None or self.clip > 0, "value_loss.clip must be above 0")

    def __call__(self, values: Tensor, old_values: Tensor, returns: Tensor) -> Tensor:
        error = (values - returns).square()
        if self.clip is not None:
            clipped = values.clamp(old_values - self.clip, old_values + self.clip)
            error = torch.maximum(error, (clipped - returns).square())
        return 0.5 * error
