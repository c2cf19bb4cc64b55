"""One update from several backward passes, under the Trainer's flags and its strategy."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, cast

import torch
from lightning import LightningModule
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities import GradClipAlgorithmType
from torch import Tensor
from torch.optim import Optimizer

from sos_lightning.errors import require
from sos_lightning.models.sharding import full, reshard


class Updater:
    """Adds gradients up over micro-batches, accumulated batches and ranks, then clips and steps."""

    def __init__(self, module: LightningModule, max_grad_norm: float | None) -> None:
        require(max_grad_norm is None or max_grad_norm > 0, "max_grad_norm must be above 0")
        self.module, self.max_grad_norm = module, max_grad_norm
        self.reset()

    def reset(self) -> None:
        self.losses: list[Tensor] = []  # a sum for each micro-batch since the last update
        self.count = 0.0  # what they are divided by
        self.batches = 0

    def __call__(self, loss_sums: Iterable[Tensor], count: float) -> dict[str, Tensor] | None:
        """Learn from one batch, whose loss is sum(`loss_sums` of all ranks) / `count`.

        No split of an update's data changes its gradient. Returns metrics if an update was due.
        """
        module, trainer = self.module, self.module.trainer
        if self.count:  # the gradient so far becomes its share of the larger mean
            for gradient in self._gradients():
                gradient.mul_(self.count / (self.count + count))
        self.count += count
        self.batches += 1
        divisor = self.count or 1  # nothing in the batch may count
        with self._unreduced():
            for loss_sum in loss_sums:
                self.losses.append(loss_sum.detach())
                with self._full_precision():  # a strategy takes the mean over ranks
                    module.manual_backward(loss_sum / (divisor / trainer.world_size))
        reshard(module)
        if self.batches < trainer.accumulate_grad_batches and not trainer.is_last_batch:
            return None
        with self._full_precision():
            self.reduce_gradients()
            loss = total(module, torch.stack(self.losses).sum()) / divisor
            norm = self._step(loss)
        self.reset()
        return {"train/loss": loss, "train/grad_norm": norm}

    def reduce_gradients(self) -> None:
        """DDP reduces in a backward pass that reaches every weight. This one adds nothing to them.

        Ranks can then differ in their number of micro-batches, and in the weights that they used.
        """
        if isinstance(self.module.trainer.strategy, DDPStrategy):
            trained = [weight for weight in self.module.parameters() if weight.requires_grad]
            self.module.manual_backward(torch.stack([w.flatten()[:0].sum() for w in trained]).sum())

    def _step(self, loss: Tensor) -> Tensor:
        module, trainer = self.module, self.module.trainer
        norm = full(torch.nn.utils.get_total_norm(self._gradients()))
        require(
            (loss + norm).isfinite(),
            f"the loss or its gradient is not finite at step {module.global_step + 1}; "
            "the weights and the last checkpoint are as they were before it",
        )
        optimizer = cast(Optimizer, module.optimizers())
        module.configure_gradient_clipping(
            optimizer, trainer.gradient_clip_val, trainer.gradient_clip_algorithm
        )
        optimizer.step()
        optimizer.zero_grad()
        return norm

    def clip(
        self,
        optimizer: Optimizer,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        # `clip_gradients` refuses a fused optimizer under autocast, even with no loss scaling.
        plugin = self.module.trainer.precision_plugin
        limit = self.max_grad_norm if gradient_clip_val is None else gradient_clip_val
        if gradient_clip_val and gradient_clip_algorithm == GradClipAlgorithmType.VALUE:
            plugin.clip_grad_by_value(optimizer, gradient_clip_val)
        elif limit:
            plugin.clip_grad_by_norm(optimizer, limit)

    def _full_precision(self) -> torch.autocast:
        return torch.autocast(self.module.device.type, enabled=False)

    def _gradients(self) -> list[Tensor]:
        groups = self.module.trainer.optimizers[0].param_groups
        return [w.grad for group in groups for w in group["params"] if w.grad is not None]

    def _unreduced(self) -> AbstractContextManager[Any]:
        strategy = self.module.trainer.strategy
        return (
            strategy.block_backward_sync() if isinstance(strategy, DDPStrategy) else nullcontext()
        )


def total(module: LightningModule, values: Tensor) -> Tensor:
    """The sum over all ranks."""
    if module.trainer.world_size == 1:
        return values
    summed = module.trainer.strategy.reduce(values.to(module.device, copy=True), reduce_op="sum")
    return summed.to(values.device)
