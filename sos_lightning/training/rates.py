"""The optimizer, and the learning rates of each of its updates."""

from dataclasses import dataclass, field
from typing import Any, Literal, cast

from lightning import LightningModule
from lightning.pytorch.cli import LRSchedulerCallable, OptimizerCallable
from lightning.pytorch.utilities import rank_zero_warn
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from sos_lightning.errors import UserError, require
from sos_lightning.training.monitor import check_monitored
from sos_lightning.training.optimization import Schedule


@dataclass
class Rates:
    """Follows our `schedule`, or a torch scheduler in its place."""

    module: LightningModule
    make_optimizer: OptimizerCallable
    schedule: Schedule
    make_scheduler: LRSchedulerCallable | None
    interval: Literal["step", "epoch"]
    factors: dict[str, float] = field(default_factory=dict)  # by the role of a parameter group

    def configure(self, groups: list[dict[str, Any]]) -> Any:
        try:
            optimizer = self.make_optimizer(groups)
        except ValueError as error:
            raise UserError(f"optimizer: {error}") from error
        for group in optimizer.param_groups:
            group["lr"] = group["peak_lr"] = group["lr"] * self.factors.get(group["role"], 1)
        if self.make_scheduler is None:
            return optimizer
        if self.schedule != Schedule():
            rank_zero_warn("model.lr_scheduler takes the place of model.schedule.")
        try:
            scheduler = self.make_scheduler(optimizer)
        except (ValueError, TypeError) as error:
            raise UserError(f"lr_scheduler: {error}") from error
        if isinstance(scheduler, ReduceLROnPlateau):
            check_monitored(_watched_by(scheduler), scheduler, self.module)
        return [optimizer], [scheduler]

    @property
    def factor(self) -> float:
        """The present rates, as a share of their peak."""
        first = self.module.trainer.optimizers[0].param_groups[0]
        return first["lr"] / first["peak_lr"] if first["peak_lr"] else 0.0

    def follow_schedule(self, total_steps: int) -> None:
        """Set the rates of the next update, where `LearningRateMonitor` finds them."""
        if self.make_scheduler is not None:
            return
        require(
            total_steps or self.schedule == Schedule(),
            "model.schedule needs the run's length: set trainer.max_steps or trainer.max_epochs",
        )
        factor = self.schedule(self.module.global_step, total_steps)
        for group in self.module.trainer.optimizers[0].param_groups:
            group["lr"] = group["peak_lr"] * factor

    def after_update(self, total_steps: int) -> None:
        self.follow_schedule(total_steps)
        scheduler = cast(LRScheduler | None, self.module.lr_schedulers())
        due = self.interval == "step" or self.module.trainer.is_last_batch
        if scheduler and due and not isinstance(scheduler, ReduceLROnPlateau):
            try:
                self.module.lr_scheduler_step(scheduler, None)
            except ValueError as error:  # one with a length of its own has run out
                raise UserError(f"lr_scheduler: {error}") from error

    def after_validation(self, metrics: dict[str, float]) -> None:
        if isinstance(scheduler := self.module.lr_schedulers(), ReduceLROnPlateau):
            self.module.lr_scheduler_step(scheduler, metrics[_watched_by(scheduler)])


def _watched_by(scheduler: ReduceLROnPlateau) -> str:
    """Lightning's subclass names its metric. Torch's own class does not."""
    return getattr(scheduler, "monitor", "val/reward" if scheduler.mode == "max" else "val/loss")
