"""A recipe: named stages, each an ordinary command line."""

import json
import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from sos_lightning.errors import UserError, require
from sos_lightning.files.settings import read_yaml
from sos_lightning.files.shipped import CONFIGS
from sos_lightning.runs.settings import ROOT

TRAINER_COMMANDS = ("fit", "validate", "test")
OUT = "<out>"  # stands for the run's folder, which may move


@dataclass(frozen=True)
class Stage:
    name: str
    command: str
    options: dict[str, Any]

    def line(self, out: Path) -> list[str]:
        words = [self.command]
        for name, value in self.options.items():
            text = value if isinstance(value, str) else json.dumps(value)
            if name == "arguments":  # the positional ones
                listed = self._split(value) if isinstance(value, str) else value
                words += [str(word).replace(OUT, str(out)) for word in listed]
            elif text in ("true", "false") and self.command not in TRAINER_COMMANDS:
                words += [f"--{name}"] * (text == "true")  # a switch takes no value
            else:
                words.append(f"--{name}={text.replace(OUT, str(out))}")
        return words

    def _split(self, arguments: str) -> list[str]:
        try:
            return shlex.split(arguments)
        except ValueError as error:
            raise UserError(f"arguments are split as a shell would: {error}") from error

    def output(self, out: Path) -> Path | None:
        path = self.options.get(ROOT, self.options.get("out"))
        return None if path is None else Path(path.replace(OUT, str(out)))


def read_recipe(path: Path, overrides: Mapping[str, str]) -> list[Stage]:
    """An override names one of the recipe's variables, or `STAGE.OPTION`."""
    recipe = read_yaml(path)
    stages = recipe.get("stages")
    if not isinstance(stages, dict) or not stages:
        raise UserError(f"{path} is no recipe: it has no `stages`")
    for name, stage in stages.items():
        require(
            isinstance(stage, dict) and stage.get("command") not in (None, "run"),
            f"{path}: stage {name} needs a `command`, which cannot be `run`",
        )
        if stage["command"] in TRAINER_COMMANDS:
            stage.setdefault(ROOT, f"{OUT}/{name}")

    variables = [name for name in recipe if name != "stages"]
    for key, value in overrides.items():
        name, _, option = key.removeprefix("stages.").partition(".")
        if option and name in stages:
            stages[name].pop(option, None)
            stages[name][option] = value  # last on the line, so that it wins
        else:
            require(
                key in variables,
                f"unknown option --{key}: give one of the recipe's variables "
                f"({', '.join(variables)}), or STAGE.OPTION for a stage ({', '.join(stages)})",
            )
            recipe[key] = value
    try:
        resolved = OmegaConf.to_container(OmegaConf.create(recipe | {"out": OUT}), resolve=True)
    except OmegaConfBaseException as error:
        raise UserError(f"{path}: {str(error).splitlines()[0]}") from error
    stages = cast(dict[str, Any], resolved)["stages"]
    for stage in stages.values():
        _prefer_neighbour(stage, path)
    return [Stage(str(name), stage.pop("command"), stage) for name, stage in stages.items()]


def _prefer_neighbour(stage: dict[str, Any], recipe: Path) -> None:
    """In a copy of `configs/`, a recipe's `countdown3/apa` is the copy, with its edits."""
    folder = Path(os.path.normpath(recipe.parent / ".."))
    neighbour = folder / f"{stage.get('config')}.yaml"
    if neighbour.is_file() and folder.resolve() != CONFIGS.resolve():
        stage["config"] = str(neighbour)
