"""The optimizer that pretrains small models fastest, and the learning-rate schedule."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor
from torch.optim.optimizer import ParamsT

from sos_lightning.errors import require
from sos_lightning.models.fast import has_bfloat16
from sos_lightning.models.sharding import full, sharded_like


@dataclass(frozen=True)
class Schedule:
    """A factor on the learning rate: up from 0, level, then down. By default it is constant.

    Args:
        warmup: The share of the run over which it rises.
        decay: The share of the run, at its end, over which it falls.
        shape: How it falls.
        floor: What it falls to.
    """

    warmup: float = 0.0
    decay: float = 0.0
    shape: Literal["linear", "cosine"] = "linear"
    floor: float = 0.0

    def __post_init__(self) -> None:
        for name in ("warmup", "decay", "floor"):
            require(0 <= getattr(self, name) <= 1, f"schedule.{name} must be from 0 to 1")

    def __call__(self, step: int, steps: int) -> float:
        rise = min((step + 1) / (self.warmup * steps), 1) if self.warmup else 1
        left = min(max(steps - step, 0) / (self.decay * steps), 1) if self.decay else 1
        if self.shape == "cosine":
            left = (1 - math.cos(math.pi * left)) / 2
        return rise * (self.floor + (1 - self.floor) * left)


class Muon(torch.optim.AdamW):
    """Muon on the groups whose `role` is `matrix`, and AdamW on the others.

    `torch.optim.Muon` takes matrices only, one at a time and in bfloat16, which most CPUs emulate.

    Args:
        params: Groups from `Policy.trainable_groups`.
        lr: Muon's rate.
        embedding_lr: AdamW's rate for input embeddings.
        other_lr: AdamW's rate for the output layer, the value head and vectors.
        momentum: Muon's Nesterov momentum.
        betas: AdamW's.
        weight_decay: Of the matrices.
        bfloat16: Orthogonalize in it, on a GPU or a CPU that has the instructions. That is faster,
            and changes an update by about 1%.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 0.01,
        embedding_lr: float = 0.01,
        other_lr: float = 0.003,
        momentum: float = 0.95,
        betas: tuple[float, float] = (0.9, 0.95),
        weight_decay: float = 0.0,
        bfloat16: bool = False,
    ) -> None:
        require(min(lr, embedding_lr, other_lr) >= 0, "Muon's learning rates must be 0 or more")
        super().__init__(params, lr=other_lr, betas=betas, weight_decay=0.0, fused=True)
        self.bfloat16 = bfloat16
        for group in self.param_groups:
            if group.get("role") == "matrix":
                group.update(lr=lr, momentum=momentum, weight_decay=weight_decay)
            elif group.get("role") == "embedding":
                group.update(lr=embedding_lr)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        for group in self.param_groups:
            if group.get("role") == "matrix":
                self._step_matrices(group)
        super().step()  # AdamW passes over the matrices, whose gradients are now spent
        return loss

    @torch.no_grad()
    def _step_matrices(self, group: dict[str, Any]) -> None:
        batches = defaultdict(list)
        for weight in group["params"]:
            if weight.grad is not None:  # sharded matrices are gathered one at a time
                batches[weight.shape, isinstance(weight, DTensor) and id(weight)].append(weight)
        for ((rows, columns), _), weights in batches.items():
            directions = []
            for weight in weights:
                state = self.state[weight]
                if not state:
                    state.update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
                state["momentum"].lerp_(weight.grad, 1 - group["momentum"])
                directions.append(full(weight.grad.lerp_(state["momentum"], group["momentum"])))
                weight.grad = None
            rate = group["lr"] * max(1, rows / columns) ** 0.5
            stack = torch.stack(directions)
            if self.bfloat16 and (stack.is_cuda or has_bfloat16()):
                stack = stack.bfloat16()
            for weight, update in zip(weights, orthogonalize(stack).to(directions[0]), strict=True):
                if group["weight_decay"]:
                    weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(sharded_like(weight, update), alpha=rate)


def orthogonalize(matrices: Tensor) -> Tensor:
    """[count, rows, columns]: push each one's singular values towards 1, by Newton-Schulz steps."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(
            x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445
        )
    return x.mT if tall else x
