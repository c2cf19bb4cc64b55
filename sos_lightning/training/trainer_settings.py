"""Trainer settings that a round-based, exactly resumable run has to handle itself, or refuse."""

from typing import Any

from lightning import Trainer
from lightning.pytorch.callbacks import GradientAccumulationScheduler, Timer
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy

from sos_lightning.errors import require
from sos_lightning.training.strategy import ShardedStrategy


class HeldFlags:
    """Settings that are kept from Lightning for a moment, and then put back."""

    def __init__(self) -> None:
        self.held: list[tuple[Any, str, Any]] = []

    def hold_update_flags(self, trainer: Trainer) -> None:
        """It refuses these under manual optimization, where it would ignore them. We obey them."""
        self._hold(trainer, "gradient_clip_val", None)
        self._hold(trainer, "accumulate_grad_batches", 1)

    def hold_max_steps(self, trainer: Trainer) -> None:
        """Given this, it takes any checkpoint for one from within an epoch, and runs that on."""
        self._hold(trainer.fit_loop.epoch_loop, "max_steps", -1)

    def _hold(self, owner: Any, name: str, unset: Any) -> None:
        self.held.append((owner, name, getattr(owner, name)))
        setattr(owner, name, unset)

    def release(self) -> None:
        while self.held:
            setattr(*self.held.pop())


def check_trainer(trainer: Trainer) -> None:
    callbacks = vars(trainer)["callbacks"]
    timed = any(isinstance(callback, Timer) for callback in callbacks)
    require(
        trainer.max_steps > 0 or (trainer.max_epochs or 0) > 0 or timed,
        "set trainer.max_steps or trainer.max_epochs (rounds) above 0, or trainer.max_time",
    )
    require(trainer.limit_train_batches > 0, "trainer.limit_train_batches must be above 0")
    interval = getattr(trainer, "val_check_interval", None)  # a duration leaves it unset
    require(
        interval == 1.0 and isinstance(interval, float),
        "validation runs between rounds: set trainer.check_val_every_n_epoch, "
        "not trainer.val_check_interval",
    )
    require((trainer.check_val_every_n_epoch or 0) > 0, "check_val_every_n_epoch must be above 0")
    require(trainer.accumulate_grad_batches > 0, "accumulate_grad_batches must be above 0")
    require(
        not any(isinstance(callback, GradientAccumulationScheduler) for callback in callbacks),
        "set trainer.accumulate_grad_batches, not a GradientAccumulationScheduler",
    )
    require((trainer.gradient_clip_val or 0) >= 0, "gradient_clip_val must be 0 or more")
    require(
        trainer.precision in ("32-true", "bf16-mixed"),
        f"trainer.precision must be 32-true or bf16-mixed, got {trainer.precision}",
    )
    strategy = trainer.strategy
    # The launcher that spawns or forks is the one that knows no cluster.
    spawns = strategy.launcher is not None and not hasattr(strategy.launcher, "cluster_environment")
    require(
        isinstance(strategy, SingleDeviceStrategy | DDPStrategy | ShardedStrategy) and not spawns,
        "trainer.strategy must be one device, `ddp` or `fsdp` (in Python, "
        "sos_lightning.training.ShardedStrategy): not spawned or forked",
    )
    check_processes(trainer)


def check_processes(trainer: Trainer) -> None:
    """Under SLURM, Lightning starts no process, and makes do with those that it finds."""
    wanted = trainer.num_devices * trainer.num_nodes
    require(
        trainer.world_size == wanted,
        f"trainer.devices and trainer.num_nodes ask for {wanted} processes, but the job has "
        f"{trainer.world_size}: start it with srun --ntasks-per-node={trainer.num_devices}, "
        "or unset SLURM_NTASKS to let it start its own",
    )
