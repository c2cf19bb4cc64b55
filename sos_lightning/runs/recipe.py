"""A recipe: named stages, each an ordinary command line."""

import json
import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, cast

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from sos_lightning.errors import UserError, require
from sos_lightning.files.settings import (
    Loader,
    as_yaml,
    each_text,
    escaped,
    is_ambiguous,
    read_yaml,
)
from sos_lightning.files.shipped import CONFIGS
from sos_lightning.runs.settings import ROOT

TRAINER_COMMANDS = ("fit", "validate", "test")
ARMS = "arms"
CHOSEN = "<chosen>"  # a variable that the run sets, from its puzzle and its minutes
OUT = "<out>"  # stands for the run's folder, which may move
OUTPUTS = (ROOT, "out", "summary")  # the options that name what a stage writes
_USERS_TEXT = re.compile(r"arguments$|(model\.(init_args\.)?)?task\b")


@dataclass(frozen=True)
class Stage:
    name: str
    command: str
    options: dict[str, Any]
    label: str | None = None  # its name in the report

    def line(self, out: Path) -> list[str]:
        words = [self.command]
        for name, value in self.options.items():
            text = as_word(value)
            if name == "arguments":
                words += [word.replace(OUT, str(out)) for word in self.arguments()]
            elif text in ("true", "false") and self.command not in TRAINER_COMMANDS:
                words += [f"--{name}"] * (text == "true")  # a switch takes no value
            else:
                words.append(f"--{name}={text.replace(OUT, str(out))}")
        return words

    def arguments(self) -> list[str]:
        """The positional ones."""
        given = self.options.get("arguments", [])
        try:
            return list(map(str, given)) if isinstance(given, list) else shlex.split(str(given))
        except ValueError as error:
            raise UserError(f"arguments are split as a shell would: {error}") from error

    def outputs(self, out: Path) -> list[Path]:
        paths = (self.options.get(name) for name in OUTPUTS)
        return [Path(str(path).replace(OUT, str(out))) for path in paths if path is not None]

    def output(self, out: Path) -> Path | None:
        path = self.options.get(ROOT, self.options.get("out"))
        return None if path is None else Path(str(path).replace(OUT, str(out)))


class _AsTyped(Loader):
    """A stage is a command line, where `1.10` is not `1.1`, nor `12:30` the number 750."""


for _kind in ("int", "float", "bool", "null"):
    _AsTyped.add_constructor(f"tag:yaml.org,2002:{_kind}", lambda _, node: node.value or None)


def read_recipe(path: Path, overrides: Mapping[str, str]) -> list[Stage]:
    """An override names one of the recipe's variables, or `STAGE.OPTION`."""
    recipe, typed = with_overrides(path, overrides)
    given = {key.removeprefix("stages.") for key in overrides}
    stages = []
    for meant, (name, words) in zip(
        _resolved(recipe, path).values(), _resolved(typed, path).items(), strict=True
    ):
        options = {
            key: word if f"{name}.{key}" in given else _option(key, value, word)
            for value, (key, word) in zip(meant.values(), words.items(), strict=True)
            if key != "arguments" or value is not None
        }
        prefer_neighbour(options, path)
        command, label = options.pop("command"), options.pop("label", None)
        if command in TRAINER_COMMANDS:
            options.setdefault(ROOT, f"{OUT}/{name}")
        stages.append(Stage(name, command, options, label and str(label)))
    return stages


def with_overrides(path: Path, overrides: Mapping[str, str]) -> tuple[dict[str, Any], ...]:
    """The recipe without its arms, twice: as it is meant, and with each word as it was typed."""
    recipe, typed = read_yaml(path), read_yaml(path, _AsTyped)
    _check_stages(recipe.get("stages"), path)
    if isinstance(recipe.get(ARMS), dict):
        del recipe[ARMS], typed[ARMS]
    variables = [name for name in recipe if name != "stages"]
    for key, word in overrides.items():
        name, _, option = key.removeprefix("stages.").partition(".")
        meant = word if isinstance(meant := as_yaml(word), str | dict) else meant
        for tree, value in ((recipe, meant), (typed, word)):
            if option and name in tree["stages"]:
                # Last on the line, so that it wins. Stages can share a mapping, through an alias.
                others = {k: v for k, v in tree["stages"][name].items() if k != option}
                tree["stages"][name] = others | {option: value}
            else:
                require(
                    key in variables,
                    f"unknown option --{key}: give one of the recipe's variables "
                    f"({', '.join(variables)}), or STAGE.OPTION for a stage "
                    f"({', '.join(map(str, recipe['stages']))})",
                )
                tree[key] = value
    return recipe, typed


def as_word(value: Any) -> str:
    """As a command line would give it."""
    return value if isinstance(value, str) else json.dumps(value)


def read_arms(path: Path) -> dict[str, dict[str, str]]:
    """Each arm's overrides, as a command line would give them."""
    arms, typed = read_yaml(path).get(ARMS), read_yaml(path, _AsTyped).get(ARMS)
    if not isinstance(arms, dict) or not isinstance(typed, dict):
        return {}
    overrides = {}
    for meant, (name, words) in zip(arms.values(), typed.items(), strict=True):
        require(
            isinstance(meant, dict | None),
            f"{path}: arm {name} must hold overrides, each as `key: value`",
        )
        values = {
            key: _option(key.partition(".")[2], meant.get(key), word)
            for key, word in (words if meant else {}).items()
        }
        overrides[name] = {key: as_word(value) for key, value in values.items()}
    return overrides


def _check_stages(stages: Any, path: Path) -> None:
    require(isinstance(stages, dict) and stages, f"{path} is no recipe: it has no `stages`")
    for name, stage in stages.items():
        require(
            isinstance(stage, dict) and stage.get("command") not in (None, "run"),
            f"{path}: stage {name} needs a `command`, which cannot be `run`",
        )
        arguments = stage.get("arguments")
        words = arguments if isinstance(arguments, list) else [arguments]
        require(
            not any(isinstance(word, dict | list) for word in words),
            f"{path}: stage {name}: `arguments` are a list of words; put quotes around one "
            "that holds a colon or brackets",
        )


def _resolved(recipe: dict[str, Any], path: Path) -> dict[str, dict[str, Any]]:
    """The stages. In users' text, a `${` that names no variable is text too."""
    names = "|".join(re.escape(str(name)) for name in [*recipe, "out"])
    as_text = partial(escaped, reference=rf"(\.|oc\.|({names})[.}}])")
    stages = {
        name: {
            key: each_text(value, as_text) if _USERS_TEXT.match(str(key)) else value
            for key, value in stage.items()
        }
        for name, stage in recipe["stages"].items()
    }
    try:
        config = OmegaConf.create(recipe | {"stages": stages, "out": OUT})
        return cast(dict[str, Any], OmegaConf.to_container(config.stages, resolve=True))
    except OmegaConfBaseException as error:
        raise UserError(f"{path}: {str(error).splitlines()[0]}") from error


def _option(name: str, value: Any, word: Any) -> Any:
    """Words and numbers go on as typed. Text that was in quotes stays text in a config."""
    if name == "arguments" or (type(value) in (int, float) and str(value) != word):
        return word
    if isinstance(value, str) and name.startswith(("model.", "data.")) and is_ambiguous(value):
        # A list or a mapping in quotes is how it is written on a command line.
        is_text = ".options." in name or not value.startswith(("[", "{"))
        return json.dumps(value) if is_text else value
    return word if isinstance(value, str) else value


def prefer_neighbour(stage: dict[str, Any], recipe: Path) -> None:
    """In a copy of `configs/`, a recipe's `countdown3/apa` is the copy, with its edits."""
    folder = Path(os.path.normpath(recipe.parent / ".."))
    neighbour = folder / f"{stage.get('config')}.yaml"
    if neighbour.is_file() and folder.resolve() != CONFIGS.resolve():
        stage["config"] = str(neighbour)
