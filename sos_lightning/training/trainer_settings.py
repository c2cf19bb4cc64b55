"""Trainer settings that a round-based, exactly resumable run cannot honour."""

from lightning import Trainer
from lightning.pytorch.callbacks import Timer
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy

from sos_lightning.errors import require


def check_trainer(trainer: Trainer) -> None:
    require(
        not any(isinstance(callback, Timer) for callback in vars(trainer)["callbacks"]),
        "trainer.max_time makes a run unrepeatable: set trainer.max_steps or trainer.max_epochs",
    )
    require(
        trainer.max_steps > 0 or (trainer.max_epochs or 0) > 0,
        "set trainer.max_steps or trainer.max_epochs (rounds) above 0",
    )
    require(
        trainer.val_check_interval == 1.0 and isinstance(trainer.val_check_interval, float),
        "validation runs between rounds: set trainer.check_val_every_n_epoch, "
        "not trainer.val_check_interval",
    )
    require((trainer.check_val_every_n_epoch or 0) > 0, "check_val_every_n_epoch must be above 0")
    require(
        trainer.accumulate_grad_batches == 1,
        "set data.batch_size and model.micro_batch_tokens, not trainer.accumulate_grad_batches",
    )
    require(not trainer.gradient_clip_val, "set model.max_grad_norm, not trainer.gradient_clip_val")
    require(
        trainer.precision in ("32-true", "bf16-mixed"),
        f"trainer.precision must be 32-true or bf16-mixed, got {trainer.precision}",
    )
    strategy = trainer.strategy
    require(
        type(strategy) is SingleDeviceStrategy
        or (type(strategy) is DDPStrategy and strategy._start_method == "popen"),
        "trainer.strategy must be one device or `ddp`: not spawned, forked or sharded",
    )
    require(
        not vars(trainer)["fast_dev_run"],
        "for a short run, set trainer.max_steps, not fast_dev_run",
    )
