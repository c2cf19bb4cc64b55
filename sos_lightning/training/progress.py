"""One progress bar for a whole fit or measurement, and a line for each validation."""

import sys
from typing import Any, cast

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar
from tqdm import tqdm

from sos_lightning.models.fast import path_of
from sos_lightning.training.module import PolicyModule
from sos_lightning.training.monitor import is_training_validation

SHOWN = ("val/reward", "val/accuracy", "val/loss", "val/kl_to_initial")


class Progress(ProgressBar):
    """Lightning's bars start again every epoch, which here is every few seconds."""

    def __init__(self) -> None:
        super().__init__()
        self.enabled = True
        self.validated = False
        self.bar = tqdm(disable=True)
        self.steps = ""  # how many are done
        self.batches: int | None = None  # those measured so far, during a validation or a test

    def status(self) -> str:
        """How far it has come, for where no bar is drawn."""
        measured = "" if self.batches is None else f"measuring batch {self.batches + 1}"
        return ", ".join(filter(None, [self.steps, measured])) or "loading"

    def _count_steps(self, trainer: Trainer) -> None:
        total = cast(PolicyModule, trainer.lightning_module).total_steps
        self.steps = f"step {trainer.global_step}" + (f"/{total}" if total else "")

    def enable(self) -> None:
        self.enabled = True

    def disable(self) -> None:
        self.enabled = False

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.enabled:
            network = cast(PolicyModule, pl_module).policy.model.base_model
            print(f"The model runs on {path_of(network)}.", file=sys.stderr)
        self.bar = self._open(
            cast(PolicyModule, pl_module).total_steps, "step", trainer.global_step
        )
        self._count_steps(trainer)

    def _open(self, total: float, unit: str, initial: int = 0) -> tqdm:
        disable = None if self.enabled else True  # None: only on a terminal
        return tqdm(
            total=total, initial=initial, unit=unit, smoothing=0, leave=False, disable=disable
        )

    def on_train_batch_end(self, trainer: Trainer, *args: Any) -> None:
        self._count_steps(trainer)
        self.bar.update(trainer.global_step - self.bar.n)  # an update may take several batches

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.batches = 0
        if not is_training_validation(trainer):
            self.bar = self._open(self.total_val_batches, "batch")

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.batches = 0
        self.bar = self._open(sum(trainer.num_test_batches), "batch")

    def on_validation_batch_end(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        self.batches = (self.batches or 0) + 1
        if not is_training_validation(trainer):
            self.bar.update()

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.batches = None
        self.validated = is_training_validation(trainer)
        if not self.validated:
            self.bar.close()

    on_test_batch_end = on_validation_batch_end
    on_test_end = on_validation_end

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.enabled and self.validated:
            metrics = trainer.callback_metrics
            shown = [f"{name} {metrics[name]:.3f}" for name in SHOWN if name in metrics]
            if swaps := getattr(getattr(pl_module, "carried", None), "swaps", 0):
                shown.append(f"swaps {swaps}")
            tqdm.write("  ".join([self.steps, *shown]), sys.stderr)
        self.validated = False

    def on_train_end(self, *args: Any, **kwargs: Any) -> None:
        self.bar.close()

    on_exception = on_train_end
