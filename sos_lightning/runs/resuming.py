"""What a `fit` makes of the folder that it finds: finished, stopped or damaged."""

import shutil
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from lightning import Trainer

from sos_lightning.errors import UserError, require
from sos_lightning.files.atomic import atomic_file, read_json
from sos_lightning.models.storage import read_checkpoint
from sos_lightning.runs.folder import RunFolder
from sos_lightning.runs.logs import mend_logs, rewind_logs
from sos_lightning.runs.plan import Plan
from sos_lightning.runs.settings import LENGTH, SOURCE, only
from sos_lightning.training import RLModule

DRAWING = ("seed_everything", "model.init_args.task", "model.init_args.sampling", SOURCE)
"""With others of these, the rounds that a checkpoint has sampled ahead are of no use."""


def is_trial(plan: Plan) -> bool:
    return bool(plan.cli.config_init.trainer.fast_dev_run)


def is_finished(plan: Plan) -> bool:
    """Refuses a folder that was made with other settings, or from other rows."""
    if not plan.check_folder():
        return False
    data, folder = plan.cli.datamodule, plan.folder
    try:
        state = read_json(folder.rows)
    except UserError:  # the first release kept it in checkpoints only
        state = (_readable(folder.last) or {}).get(type(data).__qualname__)
    if state:
        data.check_finished(plan.cli.model.task, state)
    return True


def _readable(path: Path) -> dict[str, Any] | None:
    try:
        return read_checkpoint(path)
    except UserError:
        return None


def starting_point(plan: Plan, trainer: Trainer) -> Path | None:
    """The checkpoint to go on from. The folder's logs are put back to how they were then."""
    folder, checkpointer = plan.folder, plan.cli.config_init.checkpoint
    resumes = folder.last.is_file()
    start = folder.last if resumes else plan.given_checkpoint
    stored = read_checkpoint(start) if start else {}
    if is_trial(plan) and stored:  # its few steps come after the checkpoint's
        trainer.fit_loop.epoch_loop.max_steps += stored["global_step"]
        trainer.fit_loop.max_epochs = stored["rounds"] + 1
    elif start and (plan.may_extend or not resumes):
        lengths = [
            only(of, LENGTH) for of in (stored.get("run", {}).get("settings", {}), plan.settings)
        ]
        _require_room(trainer, stored, start, exact_is_fine=resumes and lengths[0] == lengths[1])
    if isinstance(module := plan.cli.model, RLModule) and not resumes:
        saved = stored.get("run", {}).get("settings", {})
        module.backlog.inherits = only(saved, DRAWING) == only(plan.settings, DRAWING)
    if not start:
        _set_requeue_checkpoints_aside(folder)
    leads = trainer.is_global_zero
    if leads:
        rewind_logs(folder.path, stored.get("run", {}).get("logs", {}) if resumes else {})
    if leads and resumes:
        mend_logs(folder.path, stored["global_step"])
    checkpointer.inherits_best = resumes and _has_best(folder, stored, leads)
    return start


def _set_requeue_checkpoints_aside(folder: RunFolder) -> None:
    """Given no checkpoint, Lightning would take one that it saved for SLURM within a round."""
    for path in list(folder.path.glob("hpc_ckpt_*.ckpt")):
        folder.last.parent.mkdir(exist_ok=True)
        with suppress(FileNotFoundError):  # another rank was faster
            path.rename(folder.last.parent / path.name)


def _has_best(folder: RunFolder, last: dict[str, Any], leads: bool) -> bool:
    """Whether the best model that `last.ckpt` knows of can be had. If not, a new one is found."""
    best_step = last.get("callbacks", {}).get("Checkpointer", {}).get("best_step")
    if best_step is None or _readable(folder.best):
        return True
    if best_step == last["global_step"]:
        if leads:
            with folder.last.open("rb") as source, atomic_file(folder.best) as copy:
                shutil.copyfileobj(source, copy)
        return True
    if leads:
        print(
            f"{folder.best} is damaged or missing: step {best_step}'s model is lost, and the best "
            f"is chosen from step {last['global_step']} on.",
            file=sys.stderr,
        )
    return False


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
