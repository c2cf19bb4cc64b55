"""Swap the reference when the reward has converged, or on a schedule."""

from typing import Any, cast

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.utilities import rank_zero_warn

from sos_lightning.algorithms.statistics import has_levelled_off, has_risen
from sos_lightning.errors import require
from sos_lightning.training.monitor import Mode, Monitor, is_training_validation
from sos_lightning.training.reinforcement import RLModule

PATIENCE = 2  # validations, in the default rule


class ReferenceSwap(Monitor, Callback):
    """APA cannot take the policy far from its reference. A new reference lets it go on.

    A late swap costs more than an early one. So by default the reward counts as converged as soon
    as either validation or the rollouts fail to show a gain, and noise can only hasten a swap.
    `patience`, `window` or `every_n_rounds` puts a rule of its own in that one's place.

    Args:
        monitor: A validation metric. It is a mean over all ranks, so they swap together.
        mode: Whether more or less of it is better.
        patience: Swap after this many validations in a row without a new best since the last swap.
        min_delta: A new best has to beat the old one by more than this.
        window: Swap once the trend shows that so many more validations would gain less than
            `min_delta`. Unlike `patience`, it does not take noise for a plateau.
        standard_errors: The margin by which the trend has to show that, or the rollouts a gain.
        every_n_rounds: Swap this often, whatever validation says.
        span: The default rule sets the rollouts of so many rounds against as many before them.
    """

    def __init__(
        self,
        monitor: str = "val/reward",
        mode: Mode = "max",
        patience: int | None = None,
        min_delta: float = 0.0,
        window: int | None = None,
        standard_errors: float = 2.0,
        every_n_rounds: int | None = None,
        span: int = 2,
    ) -> None:
        super().__init__(monitor, mode)
        require(patience is None or patience > 0, f"patience must be above 0, got {patience}")
        require(span > 0, f"span must be above 0, got {span}")
        require(min_delta >= 0, f"min_delta must be 0 or more, got {min_delta}")
        require(standard_errors >= 0, f"standard_errors must be 0 or more, got {standard_errors}")
        require(every_n_rounds is None or every_n_rounds > 0, "every_n_rounds must be above 0")
        if window is not None:
            require(every_n_rounds is None, "set window or every_n_rounds, not both")
            require(window >= 4, f"window must be 4 or more, to measure the noise; got {window}")
            require(min_delta > 0, "window needs a min_delta above 0: no data shows a gain of 0")
        self.patience = patience
        self.min_delta = min_delta
        self.window = window
        self.standard_errors = standard_errors
        self.every_n_rounds = every_n_rounds
        self.span = span
        self.waited = 0
        self.moments: list[list[float]] = []  # of all scores so far, a round each since the swap
        self.history: list[float] = []  # since the last swap; more is better

    @property
    def is_default(self) -> bool:
        return not (self.patience or self.window or self.every_n_rounds)

    def check(self, module: LightningModule) -> None:
        require(isinstance(module, RLModule), f"{type(module).__name__} has no reference to swap")
        super().check(module)

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self.check(pl_module)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if pl_module.reference is None:
            rank_zero_warn("ReferenceSwap does nothing: no term of this run uses a reference.")
        elif not (self.is_default or self.every_n_rounds or trainer.enable_validation):
            rank_zero_warn("ReferenceSwap does nothing without validation: set every_n_rounds.")

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        done, module = trainer.current_epoch, cast(RLModule, pl_module)
        if self.every_n_rounds and done and done % self.every_n_rounds == 0:
            self._swap(module)
        elif self.is_default:
            # Under a lag, the first rounds after a swap were sampled before it.
            rounds = 2 * self.span + getattr(vars(trainer).get("datamodule"), "lag", 0)
            self.moments = [*self.moments[-rounds:], module.carried.score_moments]
            if len(self.moments) > rounds and not self._rollouts_gain():
                self._swap(module)
                self.moments = [module.carried.score_moments]

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if is_training_validation(trainer) and not self.every_n_rounds and self._converged(trainer):
            self._swap(cast(RLModule, pl_module))

    def _rollouts_gain(self) -> bool:
        totals = torch.tensor(self.moments[-2 * self.span - 1 :: self.span], dtype=torch.float64)
        earlier, later = totals.diff(dim=0)
        return has_risen(earlier, later, self.standard_errors)

    def _converged(self, trainer: Trainer) -> bool:
        if self.window is None:
            self.waited = 0 if self.improved(trainer, by=self.min_delta) else self.waited + 1
            return self.waited >= (self.patience or PATIENCE)
        self.history.append(self.latest(trainer) * (1 if self.mode == "max" else -1))
        return has_levelled_off(self.history, self.window, self.min_delta, self.standard_errors)

    def _swap(self, module: RLModule) -> None:
        module.swap_reference()
        self.best, self.waited, self.history, self.moments = None, 0, [], []

    @property
    def state_key(self) -> str:
        return type(self).__qualname__ + repr({"monitor": self.monitor, "mode": self.mode})

    def state_dict(self) -> dict[str, Any]:
        curves = {"history": list(self.history), "moments": list(self.moments)}
        return {"best": self.best, "waited": self.waited, **curves}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best, self.waited = state_dict["best"], state_dict["waited"]
        self.history = state_dict.get("history", [])
        self.moments = state_dict.get("moments", [])
