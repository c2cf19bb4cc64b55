"""Swap the reference when the validation reward has converged."""

from typing import Any, cast

from lightning import Callback, LightningModule, Trainer

from sos_lightning.errors import require
from sos_lightning.training.monitor import Mode, Monitor, is_training_validation
from sos_lightning.training.reinforcement import RLModule


class ReferenceSwap(Monitor, Callback):
    """APA cannot take the policy far from its reference. A new reference lets it go on.

    Args:
        monitor: A validation metric. It is a mean over all ranks, so they swap together.
        mode: Whether more or less of it is better.
        patience: Swap after this many validations in a row without a new best since the last swap.
        min_delta: A new best has to beat the old one by more than this.
    """

    def __init__(
        self,
        monitor: str = "val/reward",
        mode: Mode = "max",
        patience: int = 2,
        min_delta: float = 0.0,
    ) -> None:
        super().__init__(monitor, mode)
        require(patience > 0, f"patience must be above 0, got {patience}")
        require(min_delta >= 0, f"min_delta must be 0 or more, got {min_delta}")
        self.patience = patience
        self.min_delta = min_delta
        self.waited = 0

    def check(self, module: LightningModule) -> None:
        require(isinstance(module, RLModule), f"{type(module).__name__} has no reference to swap")
        super().check(module)

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self.check(pl_module)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not is_training_validation(trainer):
            return
        self.waited = 0 if self.improved(trainer, by=self.min_delta) else self.waited + 1
        if self.waited >= self.patience:
            cast(RLModule, pl_module).swap_reference()
            self.best, self.waited = None, 0

    @property
    def state_key(self) -> str:
        return self._generate_state_key(monitor=self.monitor, mode=self.mode)

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.best, "waited": self.waited}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best, self.waited = state_dict["best"], state_dict["waited"]
