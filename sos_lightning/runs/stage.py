"""Carry a plan out."""

import atexit
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from lightning import Trainer, seed_everything
from lightning.fabric.utilities.distributed import _destroy_dist_connection
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.accelerators import CUDAAccelerator
from lightning.pytorch.callbacks import ModelCheckpoint, ProgressBar
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.strategies import ModelParallelStrategy

from sos_lightning.errors import UserError, require
from sos_lightning.files.atomic import write_json
from sos_lightning.files.lock import locked
from sos_lightning.models import export
from sos_lightning.runs.folder import RunFolder, RunRecorder
from sos_lightning.runs.heartbeat import reporting
from sos_lightning.runs.logs import (
    JsonLinesLogger,
    log_settings,
    read_metrics,
    rewind_logs,
)
from sos_lightning.runs.plan import Plan
from sos_lightning.runs.results import read_results, write_results
from sos_lightning.runs.resuming import is_finished, is_trial, starting_point
from sos_lightning.runs.samples import SampleWriter
from sos_lightning.training import AtomicCheckpointIO, RLModule, ShardedStrategy
from sos_lightning.training.progress import Progress
from sos_lightning.training.symptoms import NO_GAIN
from sos_lightning.training.timer import RoundTimer
from sos_lightning.training.trainer_settings import check_trainer


def check_stage(plan: Plan) -> None:
    """What can be checked without loading a model or data, and without writing."""
    trainer = make_trainer(plan)
    if not is_trial(plan):
        is_finished(plan)
    if plan.command == "fit":
        check_trainer(trainer)


def run_stage(plan: Plan, line: list[str]) -> dict[str, Any]:
    """The results, or nothing on ranks other than 0. Further ranks are started with `line`."""
    if not is_trial(plan):
        return _run(plan, line)
    with tempfile.TemporaryDirectory() as folder:
        resumes = plan.may_extend and plan.folder.last.is_file()
        start = plan.folder.last if resumes else plan.given_checkpoint
        trial = replace(plan, folder=RunFolder(Path(folder)), given_checkpoint=start)
        if _run(trial, line):
            print(f"fast_dev_run: `{plan.command}` ran through. Nothing was kept.")
    return {}


def _run(plan: Plan, line: list[str]) -> dict[str, Any]:
    with _own_process_state(line), _errors_named():
        seed = seed_everything(plan.settings["seed_everything"], verbose=False)
        trainer = make_trainer(plan)
        leads = trainer.is_global_zero
        with locked(plan.folder.path) if leads else nullcontext(), reporting(_status(trainer)):
            if is_finished(plan):
                if not leads:
                    return {}
                if not plan.folder.inputs.exists():  # from here on, a change is noticed
                    plan.folder.record_inputs(plan.inputs())
                print(f"{plan.folder.path} is finished already: nothing is trained")
                return read_results(plan.folder.results)
            gpus = trainer.device_ids if isinstance(trainer.accelerator, CUDAAccelerator) else []
            with plan.folder.claimed(plan.command, seed, gpus) if leads else nullcontext():
                results = _fit(plan, trainer) if plan.command == "fit" else _measure(plan, trainer)
            if leads and not results.get("paused"):
                write_results(plan.folder.results, results)
            return results


def _status(trainer: Trainer) -> Callable[[], str]:
    bar = trainer.progress_bar_callback
    return bar.status if isinstance(bar, Progress) else lambda: f"step {trainer.global_step}"


def make_trainer(plan: Plan) -> Trainer:
    cli, path = plan.cli, plan.folder.path
    options = dict(cli.config_init.trainer.items(branches=True, nested=False))
    recorder = RunRecorder(plan.folder, plan.settings, plan.inputs)
    callbacks = [*cli.callbacks(), SampleWriter(path), recorder]
    if options["enable_checkpointing"] is False:
        callbacks.remove(cli.config_init.checkpoint)
    for callback in callbacks:
        if isinstance(callback, ModelCheckpoint):
            _keep_apart(callback, plan.folder)
    has_bar = any(isinstance(callback, ProgressBar) for callback in callbacks)
    if options["enable_progress_bar"] is not False and not has_bar:
        callbacks.append(Progress())
    loggers = options["logger"]
    if loggers in (None, True):
        loggers = TensorBoardLogger(path, name="", version="", default_hp_metric=False)
    options |= {
        "default_root_dir": path,
        "strategy": _strategy(plan),
        "callbacks": callbacks,
        "logger": [*_listed(loggers), JsonLinesLogger(path)],
        "plugins": [*_listed(options["plugins"]), AtomicCheckpointIO()],
    }
    try:
        return Trainer(**options)
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise UserError(f"trainer: {error}") from error


def _keep_apart(callback: ModelCheckpoint, folder: RunFolder) -> None:
    """It would replace or delete the run's own `last.ckpt` and `best.ckpt`."""
    callback.CHECKPOINT_NAME_LAST = "latest"
    ours = folder.last.parent.resolve()
    if callback.filename in ("best", "last") and Path(callback.dirpath or ours) == ours:
        callback.dirpath = str(ours / type(callback).__name__)


def _strategy(plan: Plan) -> Any:
    """Lightning's names for a sharded strategy both lead to our subclass of its FSDP2 one."""
    strategy = plan.cli.config_init.trainer.strategy
    if str(strategy).rpartition(".")[2] in ("fsdp", "ModelParallelStrategy", "ShardedStrategy"):
        return ShardedStrategy()
    if type(strategy) is not ModelParallelStrategy:
        return deepcopy(strategy)  # a Trainer changes it, and the checks make one too
    given = plan.cli.config.trainer.strategy.init_args
    require(
        given.tensor_parallel_size in ("auto", 1),
        "tensor parallelism is not supported: set trainer.strategy to fsdp",
    )
    return ShardedStrategy(given.process_group_backend, given.timeout)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def _fit(plan: Plan, trainer: Trainer) -> dict[str, Any]:
    folder, checkpointer = plan.folder, plan.cli.config_init.checkpoint
    start = starting_point(plan, trainer)
    trainer.fit(_module(plan, start), datamodule=plan.cli.datamodule, ckpt_path=start)

    saves = checkpointer in trainer.checkpoint_callbacks and not is_trial(plan)
    final = folder.best if checkpointer.best_step is not None else folder.last
    if not saves:  # a model is exported from a checkpoint
        trainer.save_checkpoint(final := folder.path / "export.ckpt", weights_only=True)
    if not trainer.is_global_zero:
        return {}
    export(final, folder.model, plan.cli.model.spec.trust_remote_code)
    if not saves:
        final.unlink()
    write_json(folder.rows, plan.cli.datamodule.state_dict())

    callbacks = vars(trainer)["callbacks"]
    by_step = read_metrics(folder.path)
    log_settings(trainer.loggers, plan.settings, by_step.get(checkpointer.best_step, {}))
    best = None  # what is known of it, should its line be lost
    if checkpointer.best_step is not None:
        best = {"step": checkpointer.best_step, checkpointer.monitor: checkpointer.best}
    results = {
        "steps": trainer.global_step,
        "path": next(one.path for one in callbacks if isinstance(one, RunRecorder)),
        "first": by_step.get(0),
        "best": by_step.get(checkpointer.best_step, best),
        "last": by_step.get(trainer.global_step),
    }
    if saves and any(isinstance(one, RoundTimer) and one.paused for one in callbacks):
        results["paused"] = True
    if checkpointer.best_step == min(by_step, default=0) < trainer.global_step:
        results["best_is_start"] = True
    module = trainer.lightning_module
    found = [*module.diagnosis.found.values()] if isinstance(module, RLModule) else []
    at_first = by_step.get(0, {}).get(checkpointer.monitor)
    if trainer.global_step and at_first is not None and at_first == checkpointer.best:
        found.append(NO_GAIN)
    return results | ({"symptoms": found} if found else {})


def _measure(plan: Plan, trainer: Trainer) -> dict[str, Any]:
    measure, start = getattr(trainer, plan.command), plan.given_checkpoint
    limit = "limit_test_batches" if plan.command == "test" else "limit_val_batches"
    require(getattr(trainer, limit), f"trainer.{limit} is 0, which leaves nothing to measure")
    if trainer.is_global_zero:
        rewind_logs(plan.folder.path, {})
    measure(_module(plan, start), datamodule=plan.cli.datamodule, ckpt_path=start, verbose=False)
    if not trainer.is_global_zero:
        return {}
    return {"metrics": next(reversed(read_metrics(plan.folder.path).values()), {})}


def _module(plan: Plan, checkpoint: Path | None) -> Any:
    """A checkpoint describes its own model, so the one it started from is not opened here."""
    module = plan.cli.model
    if checkpoint is not None:
        module.spec = replace(module.spec, path=str(checkpoint), config=None, tokenizer=None)
    return module


@contextmanager
def _own_process_state(line: list[str]) -> Iterator[None]:
    """Lightning starts ranks from `sys.argv`, and leaves state that would mislead a next stage."""
    argv, environment, threads = sys.argv, dict(os.environ), torch.get_num_threads()
    sys.argv = [argv[0], *line]
    try:
        yield
        # Not after an error: this can wait for the other ranks, and the error is yet to be printed.
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            torch.distributed.destroy_process_group()
    except Exception:
        # Under NCCL, Lightning would wait at exit too, and the others would not see this one end.
        atexit.unregister(_destroy_dist_connection)
        raise
    finally:
        sys.argv = argv
        os.environ.clear()
        os.environ.update(environment)
        torch.set_num_threads(threads)


@contextmanager
def _errors_named() -> Iterator[None]:
    """Lightning's own complaints are one line too. A lost rank's would bury the cause's."""
    try:
        yield
    except MisconfigurationException as error:
        raise UserError(f"trainer: {error}") from error
    except RuntimeError as error:
        if "gloo" in str(error) and "by peer" in str(error):  # torch has no class for this
            raise UserError("another process of this run has ended: see its own error") from error
        raise
