"""Carry a plan out."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from lightning import Trainer, seed_everything
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.loggers import TensorBoardLogger

from sos_lightning.errors import UserError, require
from sos_lightning.files.lock import locked
from sos_lightning.models.storage import export, read_checkpoint
from sos_lightning.runs.folder import RunRecorder
from sos_lightning.runs.logs import JsonLinesLogger, log_settings, read_metrics, rewind_logs
from sos_lightning.runs.plan import Plan
from sos_lightning.runs.results import read_results, write_results
from sos_lightning.runs.samples import SampleWriter
from sos_lightning.runs.settings import LENGTH, only
from sos_lightning.training import AtomicCheckpointIO
from sos_lightning.training.progress import Progress
from sos_lightning.training.trainer_settings import check_trainer


def check_stage(plan: Plan) -> None:
    """What can be checked without loading a model or data, and without writing."""
    plan.check_folder()
    trainer = make_trainer(plan)
    if plan.command == "fit":
        check_trainer(trainer)


def run_stage(plan: Plan, line: list[str]) -> dict[str, Any]:
    """The results, or nothing on ranks other than 0. Further ranks are started with `line`."""
    with _own_process_state(line), _lost_ranks_named():
        seed = seed_everything(plan.settings["seed_everything"], verbose=False)
        trainer = make_trainer(plan)
        leads = trainer.is_global_zero
        with locked(plan.folder.path) if leads else nullcontext():
            if plan.check_folder():
                return read_results(plan.folder.results) if leads else {}
            with plan.folder.claimed(plan.command, seed) if leads else nullcontext():
                results = _fit(plan, trainer) if plan.command == "fit" else _measure(plan, trainer)
            if leads:
                write_results(plan.folder.results, results)
            return results


def make_trainer(plan: Plan) -> Trainer:
    cli, path = plan.cli, plan.folder.path
    options = dict(cli.config_init.trainer.items(branches=True, nested=False))
    callbacks = [*cli.callbacks(), SampleWriter(path), RunRecorder(plan.folder, plan.settings)]
    has_bar = any(isinstance(callback, ProgressBar) for callback in callbacks)
    if options["enable_progress_bar"] is not False and not has_bar:
        callbacks.append(Progress())
    loggers = options["logger"]
    if loggers in (None, True):
        loggers = TensorBoardLogger(path, name="", version="", default_hp_metric=False)
    options |= {
        "default_root_dir": path,
        "callbacks": callbacks,
        "logger": [*_listed(loggers), JsonLinesLogger(path)],
        "plugins": [*_listed(options["plugins"]), AtomicCheckpointIO()],
    }
    try:
        return Trainer(**options)
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise UserError(f"trainer: {error}") from error


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def _fit(plan: Plan, trainer: Trainer) -> dict[str, Any]:
    folder, checkpointer = plan.folder, plan.cli.config_init.checkpoint
    resumes = folder.last.is_file()
    start = folder.last if resumes else plan.given_checkpoint
    stored = read_checkpoint(start) if start else {}
    if start and (plan.may_extend or not resumes):
        lengths = [
            only(of, LENGTH) for of in (stored.get("run", {}).get("settings", {}), plan.settings)
        ]
        _require_room(trainer, stored, start, exact_is_fine=resumes and lengths[0] == lengths[1])
    if trainer.is_global_zero:
        rewind_logs(folder.path, stored.get("run", {}).get("logs", {}) if resumes else {})
    del stored
    checkpointer.inherits_best = resumes
    trainer.fit(_module(plan, start), datamodule=plan.cli.datamodule, ckpt_path=start)
    if not trainer.is_global_zero:
        return {}

    best = folder.best if checkpointer.best_step is not None else folder.last
    export(best, folder.model, plan.cli.model.spec.trust_remote_code)
    by_step = read_metrics(folder.path)
    log_settings(trainer.loggers, plan.settings, by_step.get(checkpointer.best_step, {}))
    results = {
        "steps": trainer.global_step,
        "first": by_step.get(0),
        "best": by_step.get(checkpointer.best_step),
        "last": by_step.get(trainer.global_step),
    }
    before = by_step.get(0, {}).get(checkpointer.monitor)
    if before is not None and checkpointer.gain(before) > 1e-6:
        print(
            f"No trained model reached the starting one's {checkpointer.monitor}.", file=sys.stderr
        )
    return results


def _require_room(
    trainer: Trainer, stored: dict[str, Any], path: Path, exact_is_fine: bool
) -> None:
    done = {"max_steps": stored["global_step"], "max_epochs": stored["rounds"]}
    for name, count in done.items():
        limit = getattr(trainer, name)
        require(
            limit in (None, -1) or limit > count or (exact_is_fine and limit == count),
            f"trainer.{name} is {limit}, and {path} has done {count} already: raise it",
        )


def _measure(plan: Plan, trainer: Trainer) -> dict[str, Any]:
    measure, start = getattr(trainer, plan.command), plan.given_checkpoint
    if trainer.is_global_zero:
        rewind_logs(plan.folder.path, {})
    measure(_module(plan, start), datamodule=plan.cli.datamodule, ckpt_path=start, verbose=False)
    return (
        {"metrics": read_metrics(plan.folder.path).popitem()[1]} if trainer.is_global_zero else {}
    )


def _module(plan: Plan, checkpoint: Path | None) -> Any:
    """A checkpoint describes its own model, so the one that it started from need not exist."""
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
    finally:
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            torch.distributed.destroy_process_group()
        sys.argv = argv
        os.environ.clear()
        os.environ.update(environment)
        torch.set_num_threads(threads)


@contextmanager
def _lost_ranks_named() -> Iterator[None]:
    """When one rank fails, the others' tracebacks would bury its message."""
    try:
        yield
    except RuntimeError as error:
        if "gloo" in str(error) and "by peer" in str(error):  # torch has no class for this
            raise UserError("another process of this run has ended: see its own error") from error
        raise
