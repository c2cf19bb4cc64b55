"""One progress bar for a whole fit, and a line for each validation."""

import sys
from typing import Any, cast

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar
from tqdm import tqdm

from sos_lightning.training.module import PolicyModule

SHOWN = ("val/reward", "val/accuracy", "val/loss", "val/kl_to_initial")


class Progress(ProgressBar):
    """Lightning's bars start again every epoch, which here is every few seconds."""

    def __init__(self) -> None:
        super().__init__()
        self.enabled = True
        self.validated = False
        self.bar = tqdm(disable=True)

    def enable(self) -> None:
        self.enabled = True

    def disable(self) -> None:
        self.enabled = False

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.bar = tqdm(
            total=cast(PolicyModule, pl_module).total_steps,
            initial=trainer.global_step,
            unit="step",
            smoothing=0,
            leave=False,
            disable=None if self.enabled else True,  # None: only on a terminal
        )

    def on_train_batch_end(self, *args: Any) -> None:
        self.bar.update()

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.validated = not trainer.sanity_checking

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.enabled and self.validated:
            metrics = trainer.callback_metrics
            shown = [f"{name} {metrics[name]:.3f}" for name in SHOWN if name in metrics]
            if swaps := getattr(getattr(pl_module, "carried", None), "swaps", 0):
                shown.append(f"swaps {swaps}")
            steps = cast(PolicyModule, pl_module).total_steps
            tqdm.write("  ".join([f"step {trainer.global_step}/{steps}", *shown]), sys.stderr)
        self.validated = False

    def on_train_end(self, *args: Any, **kwargs: Any) -> None:
        self.bar.close()

    on_exception = on_train_end
