"""Save between rounds, the only place from which a run resumes exactly, and stop there too."""

import math
import os
import signal
import threading
from pathlib import Path
from types import FrameType
from typing import Any, cast

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins import TorchCheckpointIO
from lightning.pytorch.plugins.environments import SLURMEnvironment

from sos_lightning.errors import Interrupted, require
from sos_lightning.files.atomic import atomic_file
from sos_lightning.models.storage import read_checkpoint
from sos_lightning.training import ranks
from sos_lightning.training.module import PolicyModule
from sos_lightning.training.monitor import Mode, Monitor, is_training_validation

LAST = "checkpoints/last.ckpt"
BEST = "checkpoints/best.ckpt"
START = "checkpoints/start.ckpt"  # until the first save, so that a false start holds no work


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own goes through the temporary folder, and a kill can cut the old file off."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None
    ) -> None:
        with atomic_file(path) as file:
            torch.save(checkpoint, file)

    def load_checkpoint(self, path: str | Path, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return read_checkpoint(path)


class Checkpointer(Monitor, Checkpoint):
    """Keeps `last.ckpt` and `best.ckpt`. On SIGTERM or Ctrl-C it finishes the round and saves.

    So it does on SLURM's warning signal, before Lightning requeues the job. The model that a run
    starts from is a candidate for the best, unless `num_sanity_val_steps` is 0.

    Args:
        monitor: The validation metric that picks the best checkpoint. By default `val/reward`, or
            `val/loss` where nothing gives a reward.
        mode: Whether more or less of it is better. By default `min` for a loss, and else `max`.
        every_n_rounds: Save this often, as well as after each validation.
    """

    def __init__(
        self,
        monitor: str | None = None,
        mode: Mode | None = None,
        every_n_rounds: int | None = None,
    ) -> None:
        super().__init__(monitor or "val/reward", mode or "max")
        self.given = monitor, mode
        require(every_n_rounds is None or every_n_rounds > 0, "every_n_rounds must be above 0")
        self.every_n_rounds = every_n_rounds
        self.best_step: int | None = None
        self.inherits_best = True  # False where the checkpoint's `best.ckpt` is in another folder
        self.validated = self.start_is_best = False
        self.stop_signal = 0
        self.handlers: dict[int, Any] = {}

    def check(self, module: LightningModule) -> None:
        """Settle the defaults, which depend on what the module measures."""
        own, (monitor, mode) = cast(PolicyModule, module), self.given
        known = own.validation_metrics()
        rewarded = own.task.has_reward and "val/reward" in known
        self.monitor = monitor or (
            "val/reward" if rewarded or "val/loss" not in known else "val/loss"
        )
        self.mode = mode or ("min" if self.monitor.endswith("loss") else "max")
        super().check(module)

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self.check(pl_module)
        self.measures_start = trainer.num_sanity_val_steps > 0

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.measures_start and self.best is None:
            trainer.num_sanity_val_steps = math.inf  # a whole validation, as the later ones are

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.validated = is_training_validation(trainer)
        # A model that no score is known of is no candidate. A run with no other is refused.
        unknown = self.monitor not in trainer.callback_metrics
        if unknown and (trainer.sanity_checking or self.best is not None):
            return
        if (self.validated or trainer.sanity_checking) and self.improved(trainer, or_tied=True):
            self.best_step, self.start_is_best = trainer.global_step, trainer.sanity_checking

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # A signal may reach one rank only, and all must stop after the same round.
        stop_signal = max(ranks.gather([self.stop_signal]))
        if vars(trainer)["fast_dev_run"]:
            return
        rounds = trainer.current_epoch + 1
        due = self.every_n_rounds is not None and rounds % self.every_n_rounds == 0
        folder = Path(trainer.default_root_dir)
        if due or self.validated or stop_signal or trainer.should_stop:
            # The best goes first: after a kill between the two, the resumed run writes it again.
            if trainer.is_global_zero and self.start_is_best:
                (folder / START).replace(folder / BEST)
            if self.best_step == trainer.global_step:
                trainer.save_checkpoint(folder / BEST)
            self._forget_start(trainer)
            trainer.save_checkpoint(folder / LAST)
        self.validated = False
        if stop_signal == _requeue_signal(trainer) and callable(self.handlers.get(stop_signal)):
            self.handlers[stop_signal](stop_signal, None)  # Lightning's, which was held back
        if stop_signal:
            raise Interrupted(stop_signal)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.on_sanity_check_start(trainer, pl_module)
        if self.start_is_best and not vars(trainer)["fast_dev_run"]:
            trainer.save_checkpoint(Path(trainer.default_root_dir) / START)

    def on_sanity_check_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Take the signals now: Lightning's own handler, set earlier, would exit 0."""
        if threading.current_thread() is threading.main_thread():
            for number in filter(None, (signal.SIGINT, signal.SIGTERM, _requeue_signal(trainer))):
                self.handlers.setdefault(number, signal.signal(number, self._ask_to_stop))

    def _ask_to_stop(self, number: int, frame: FrameType | None) -> None:
        if self.stop_signal and number == signal.SIGINT:
            os._exit(128 + number)
        self.stop_signal = number
        notice = b"\nFinishing the round and saving. Ctrl-C again leaves at once.\n"
        os.write(2, notice)  # `print` is not safe inside a signal handler

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._restore_handlers()
        if self.stop_signal and trainer.world_size == 1:  # it came during the last save
            raise Interrupted(self.stop_signal)

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        self._restore_handlers()
        self._forget_start(trainer)

    def _forget_start(self, trainer: Trainer) -> None:
        self.start_is_best = False
        if trainer.is_global_zero:
            Path(trainer.default_root_dir, START).unlink(missing_ok=True)

    def _restore_handlers(self) -> None:
        while self.handlers:
            signal.signal(*self.handlers.popitem())

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.best, "best_step": self.best_step}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self.inherits_best:
            self.best, self.best_step = state_dict["best"], state_dict["best_step"]


def _requeue_signal(trainer: Trainer) -> signal.Signals | None:
    cluster = getattr(trainer.strategy, "cluster_environment", None)
    if cluster is None and SLURMEnvironment.detect():  # one device's strategy does not keep it
        cluster = SLURMEnvironment()
    requeues = isinstance(cluster, SLURMEnvironment) and cluster.auto_requeue
    return cluster.requeue_signal if requeues else None  # type: ignore[union-attr]
