"""From the command line of a `fit`, `validate` or `test` to what it will do, and where."""

import glob
import itertools
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sos_lightning.errors import UserError, require
from sos_lightning.files.atomic import read_json
from sos_lightning.files.lock import require_unused
from sos_lightning.files.settings import require_same
from sos_lightning.files.shipped import find_config
from sos_lightning.models.storage import read_checkpoint
from sos_lightning.runs import settings as saved
from sos_lightning.runs.folder import LOGS, RunFolder
from sos_lightning.runs.inputs import Inputs, changed, files_of, modules_of
from sos_lightning.runs.layers import config_layers, over_stored
from sos_lightning.runs.lightning_cli import ConfigCLI
from sos_lightning.runs.merging import Layer
from sos_lightning.runs.names import CONFIG, PROVENANCE
from sos_lightning.runs.settings import (
    CALLBACKS,
    DISPLAY,
    LENGTH,
    POLICY_PATH,
    ROOT,
    SOURCE,
    TOKENIZER,
    Settings,
)

# What release 0.1.0 did where these are now null.
FORMER_DEFAULTS = {"model.init_args.task.init_args.dialect": "compact", saved.TOO_LONG: "cut"}


@dataclass(frozen=True)
class Plan:
    command: str
    cli: ConfigCLI
    settings: Settings
    folder: RunFolder
    given_checkpoint: Path | None  # one from outside the folder
    may_extend: bool  # its length was raised, or the folder's own checkpoint was named
    modules: Inputs  # as they were when the line was parsed: a later edit may not be what runs

    def inputs(self) -> Inputs:
        """But for the data, which are known by their rows."""
        unread = [SOURCE, *[POLICY_PATH, TOKENIZER] * bool(self.settings["ckpt_path"])]
        named = saved.with_values(self.settings, dict.fromkeys([*unread, "trainer"]))
        return files_of(named) | _modules(self.settings) | self.modules

    def check_folder(self) -> bool:
        """Refuse a folder made from other settings or inputs. True if nothing is left to do."""
        require_unused(self.folder.path, PROVENANCE)
        if not _holds_work(self.folder):
            return False
        made_by = "fit"  # which alone writes checkpoints
        if not self.folder.last.is_file():
            made_by = read_json(self.folder.path / PROVENANCE).get("command", self.command)
        require(
            made_by == self.command,
            f"{self.folder.path} holds the results of `{made_by}`: choose another folder",
        )
        # Parsing it again fills in the settings that were added after it was saved.
        old = ConfigCLI(self.command, [], [Layer(self.folder.settings())]).settings()
        free = [*DISPLAY, *saved.moved_together(old, self.settings)]
        old = saved.relocated(old, self.folder.path)
        changeable = [*free, *LENGTH] if self.may_extend or self.command != "fit" else free
        require_same(
            saved.without(old, changeable),
            saved.without(self.settings, changeable),
            self.folder.path,
        )
        if self.command == "fit" and (changes := changed(self.folder.made_from(), self.inputs())):
            raise UserError(
                f"{self.folder.path} was made before a change to {changes}. Undo the change, or "
                "use another folder, where `fit --ckpt_path` can go on from this run's checkpoint"
            )
        same_length = saved.only(old, LENGTH) == saved.only(self.settings, LENGTH)
        done = same_length and not saved.is_longer(self.settings, old)
        # Measuring is repeated, since the model behind the same path may have changed.
        return self.command == "fit" and self.folder.finished and done


def make_plan(command: str, arguments: Sequence[str]) -> Plan:
    configs, arguments = _take_option(arguments, "--config", "-c")
    paths, flags = _take_option(arguments, "--ckpt_path")
    checkpoint = Path(paths[-1]) if paths else None

    layers = [layer for name in configs for layer in config_layers(find_config(name))]
    if checkpoint is None:
        cli = ConfigCLI(command, flags, layers)
        if cli.config.ckpt_path is None:
            return _place(command, cli, cli.settings(), None, configs)
        checkpoint = Path(cli.config.ckpt_path)

    stored = _checkpoint_settings(checkpoint, command)
    described = stored or layers or any(flag.startswith("--model") for flag in flags)
    require(described, f"{checkpoint} holds no settings: give --config as well")
    layers = over_stored(stored, layers) if stored else layers
    cli = ConfigCLI(command, flags, layers)
    settings = cli.settings()
    if stored:
        # A config's starting model gives way to the checkpoint. A flag for it cannot.
        if not any("policy.path" in flag for flag in flags):
            settings = saved.with_values(settings, {POLICY_PATH: saved.get(stored, POLICY_PATH)})
        fixed = [*saved.STRUCTURE, *saved.STATE] if command == "fit" else saved.STRUCTURE
        old = saved.only(ConfigCLI(command, [], layers[:1]).settings(), fixed)
        _refuse_changes(old, saved.only(settings, fixed), checkpoint)
    return _place(command, cli, settings, checkpoint, configs)


def _refuse_changes(old: Settings, new: Settings, checkpoint: Path) -> None:
    for key in old | new:
        require(
            old.get(key) == new.get(key),
            f"{key} is {old.get(key)!r} in {checkpoint} and cannot change to {new.get(key)!r}; "
            "to start afresh from its weights, give it as model.policy.path",
        )


def _place(
    command: str, cli: ConfigCLI, settings: Settings, checkpoint: Path | None, configs: list[str]
) -> Plan:
    """Choose the folder: the one asked for, the checkpoint's own, or a new one under `logs/`."""
    root, modules = saved.get(settings, ROOT), _modules(settings)
    owner = RunFolder.holding(checkpoint) if checkpoint and command == "fit" else None
    if owner and checkpoint == owner.last and (root is None or _same(root, owner.path)):
        settings = saved.with_values(settings, {ROOT: str(owner.path)})
        return Plan(command, cli, settings, owner, None, True, modules)

    settings = saved.with_values(settings, {"ckpt_path": checkpoint and str(checkpoint)})

    def placed(path: Path) -> Plan:
        folder = RunFolder(path)
        longer = folder.last.is_file() and saved.is_longer(settings, _saved_settings(folder))
        there = saved.with_values(settings, {ROOT: str(path)})
        plan = Plan(command, cli, there, folder, checkpoint, command == "fit" and longer, modules)
        return _keeping_defaults(plan) if _holds_work(folder) else plan

    # Measuring into a training run's folder gets a folder inside it.
    if root is not None and (command == "fit" or not RunFolder(Path(root)).last.parent.is_dir()):
        return placed(Path(root))
    parent = Path(root or LOGS)
    name = _name(configs[-1]) if configs and command == "fit" else command
    # Not by the digest, which changes with the length, and with each setting that a release adds.
    earlier = sorted(parent.glob(f"{glob.escape(name)}-*/{CONFIG}"))
    if plans := [plan for path in earlier if _goes_on(plan := placed(path.parent))]:
        return max(plans, key=lambda plan: (not plan.may_extend, plan.folder.last.stat().st_mtime))
    name = f"{name}-{saved.digest(settings)}"
    names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    return placed(next(parent / x for x in names if not _holds_work(RunFolder(parent / x))))


def _modules(settings: Settings) -> Inputs:
    return modules_of(settings | {"trainer": settings["trainer"]["callbacks"]})


def _keeping_defaults(plan: Plan) -> Plan:
    """A run goes on with the defaults that it began with."""
    stored = _saved_settings(plan.folder)
    kept: dict[str, Any] = {
        key: former
        for key, former in FORMER_DEFAULTS.items()
        if saved.get(stored, key) == former and saved.only(plan.settings, [key]) == {key: None}
    }
    checkpointer = plan.cli.config_init.checkpoint
    chosen_by = saved.get(stored, "checkpoint.monitor")
    if checkpointer.given == (None, None) and chosen_by == "val/reward" != checkpointer.monitor:
        kept |= {"checkpoint.monitor": chosen_by, "checkpoint.mode": "max"}
    callbacks = saved.get(plan.settings, CALLBACKS) or []
    if (as_stored := saved.with_former_patience(callbacks, stored)) != callbacks:
        kept[CALLBACKS] = as_stored
    if not kept:
        return plan
    settings = saved.with_values(plan.settings, kept)
    return replace(plan, cli=ConfigCLI(plan.command, [], [Layer(settings)]), settings=settings)


def _holds_work(folder: RunFolder) -> bool:
    """False if it failed or was stopped before it had anything to lose."""
    return folder.finished or folder.best.is_file() or folder.last.is_file()


def _saved_settings(folder: RunFolder) -> Settings:
    """A damaged folder is reported when it is the one asked for, and is in no other run's way."""
    with suppress(UserError, OSError):
        return folder.settings()
    return {}


def _goes_on(plan: Plan) -> bool:
    """Whether the plan resumes an interrupted run in its folder, or lengthens a finished one."""
    if not plan.folder.last.is_file() or plan.folder.finished != plan.may_extend:
        return False
    old, new = (
        saved.without(settings, (*DISPLAY, *LENGTH, *saved.PATHS))
        for settings in (_saved_settings(plan.folder), plan.settings)
    )
    if all(old[key] == new[key] for key in old.keys() & new.keys()):  # spares parsing most folders
        with suppress(UserError):
            plan.check_folder()
            return True
    return False


def _same(first: str, second: Path) -> bool:
    return Path(first).resolve() == second.resolve()


def _name(config: str) -> str:
    path = find_config(config).resolve()
    return path.parent.name if RunFolder.holding(path) else f"{path.parent.name}-{path.stem}"


def _take_option(arguments: Sequence[str], *names: str) -> tuple[list[str], list[str]]:
    """An option's values, and the other arguments."""
    values, rest = [], []
    remaining = iter(arguments)
    for argument in remaining:
        name, equals, value = argument.partition("=")
        if name not in names:
            rest.append(argument)
        elif value := value if equals else next(remaining, ""):
            values.append(value)
        else:
            raise UserError(f"{name} needs a path")
    return values, rest


def _checkpoint_settings(path: Path, command: str) -> Settings | None:
    """None for a checkpoint that was saved without the command line, or of weights alone."""
    checkpoint = read_checkpoint(path)
    require(
        command != "fit" or "optimizer_states" in checkpoint,
        f"{path} holds weights alone: to start afresh from them, give it as model.policy.path",
    )
    settings = checkpoint.get("run", {}).get("settings")
    return settings and saved.relocated(saved.migrated(settings), path.parent.parent)
