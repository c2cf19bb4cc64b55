"""Merge configs and flags into one mapping, in LightningCLI's long form, with no reference left.

OmegaConf merges and resolves. It knows no classes, so each layer is first spelled out by what its
settings take: `init_args` is put in, text is told from YAML, and what is replaced whole is dropped.
"""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, is_dataclass, replace
from pathlib import Path
from types import NoneType
from typing import Any

import yaml
from omegaconf import OmegaConf

from sos_lightning.errors import UserError, require
from sos_lightning.files.settings import Loader, as_yaml, escaped, is_ambiguous, read_yaml
from sos_lightning.runs.settings import Settings
from sos_lightning.runs.signatures import Takes, parameters

# What a module uses where its config names no class.
DEFAULT_CLASSES = {
    "model.loss": "sos_lightning.algorithms.APA",
    "model.advantage": "sos_lightning.algorithms.GAE",
    "model.optimizer": "torch.optim.AdamW",
}
# A task holds users' text, in which any other `${` is text too.
_REFERENCE = r"(\.|oc\.|(model|data|trainer|checkpoint)\.|(seed_everything|ckpt_path)\})"


class Word(str):
    """A flag's value as it was typed, which only its setting can tell from YAML."""


class _Dotted(dict[str, Any]):
    """The rest of a dotted key. It changes one entry, even of what is otherwise replaced whole."""


@dataclass(frozen=True)
class Layer:
    settings: Settings
    folder: Path = Path()
    """Where the files are that it names as its parts."""


@dataclass(frozen=True)
class _Setting:
    key: str  # without `init_args`
    takes: Takes
    folder: Path

    def inner(self, name: Any, annotation: Any) -> "_Setting":
        return _Setting(f"{self.key}.{name}".lstrip("."), Takes.by(annotation), self.folder)


def merge(layers: Sequence[Layer], top: type) -> Settings:
    """Each layer goes over the last. The parameters of the class `top` are the sections."""
    settings: Settings = {}
    for layer in layers:
        settings = _merged(settings, layer.settings, _Setting("", Takes.by(top), layer.folder))
    if "${" not in str(settings):
        return settings
    filled = _with_defaults(settings, Takes.by(top))
    return _resolved(settings, OmegaConf.create(filled, flags={"allow_objects": True}))


def _merged(old: Any, value: Any, setting: _Setting) -> Any:
    kept, written = _spelled_out(old, value, setting)
    return OmegaConf.to_container(OmegaConf.merge(kept, written)) if kept else written


def _spelled_out(old: Any, value: Any, setting: _Setting) -> tuple[Settings | None, Any]:
    """What stays of `old`, and `value` in the long form."""
    if isinstance(value, str):
        value, setting = _read(value, setting)
    takes = setting.takes
    if isinstance(value, list):
        item = setting.inner("item", takes.item or Any)
        return None, [_merged(None, each, item) for each in value]
    if not isinstance(value, dict):
        is_text = isinstance(value, str) and setting.key.startswith("model.task.")
        return None, escaped(value, _REFERENCE) if is_text else value
    if isinstance(value, _Dotted) and isinstance(old, list) and old:
        return None, [*old[:-1], _merged(old[-1], value, setting.inner("item", takes.item or Any))]
    if takes.classes and (takes.entry is None or "class_path" in value):
        return _class_spelled_out(old, value, setting)

    old, entry = old if isinstance(old, dict) else {}, takes.entry or Any
    if isinstance(value, _Dotted):
        return _entries(old, _split(value), lambda name: setting.inner(name, entry))
    named = {name: old[name] for name in value if name in old}
    return _entries(named, value, lambda name: setting.inner(name, entry))


def _class_spelled_out(old: Any, value: Settings, setting: _Setting) -> tuple[Settings, Settings]:
    takes = setting.takes
    old_name, old_arguments = _class_and_arguments(old)
    name, arguments = _class_and_arguments(value)
    name = name or old_name or DEFAULT_CLASSES.get(setting.key)
    kind = takes.find(name) if name else takes.classes[0]
    taken = parameters(kind)
    if kind and old_name not in (None, name):
        old_arguments = {key: item for key, item in old_arguments.items() if key in taken}

    def inner(key: str) -> _Setting:
        known = taken.get(key)
        found = setting.inner(key, known.annotation if known else Any)
        found.takes.scalars |= {NoneType} if known and known.default is None else set()
        return found

    kept, written = _entries(old_arguments, arguments, inner)
    return _long_form(name, kept), _long_form(name, written)


def _long_form(name: str | None, arguments: Settings) -> Settings:
    if name is None:
        return arguments
    beside = {"dict_kwargs": arguments.pop("dict_kwargs")} if "dict_kwargs" in arguments else {}
    return {"class_path": str(name), "init_args": arguments, **beside}


def _class_and_arguments(value: Any) -> tuple[Any, Settings]:
    """From the long form, the short one, or a class's name alone."""
    if not isinstance(value, dict):
        return value if isinstance(value, str) else None, {}
    arguments = _split(value)
    name, inner = arguments.pop("class_path", None), arguments.pop("init_args", None)
    if isinstance(inner, str):
        inner = as_yaml(inner)
    require(isinstance(inner, dict | None), f"`init_args` must hold settings, not {inner!r}")
    return name, _split(inner or {}) | arguments


def _split(value: Settings) -> Settings:
    """`{"a.b": 1}` becomes `{"a": {"b": 1}}`."""
    split: Settings = {}
    for key, item in value.items():
        name, dot, rest = str(key).partition(".")
        earlier = split.get(name)
        earlier = earlier if isinstance(earlier, dict) else {}
        split[name] = _Dotted(earlier | {rest: item}) if dot else item
    return split


def _entries(
    old: Settings, new: Settings, inner: Callable[[str], _Setting]
) -> tuple[Settings, Settings]:
    kept, written = dict(old), {}
    for name, value in new.items():
        appends = str(name).endswith("+") and str not in inner(name[:-1]).takes.scalars
        setting = inner(name := name[:-1] if appends else name)
        if value is None and NoneType not in setting.takes.scalars:
            continue  # a section or a setting that is left empty changes nothing
        before = kept.pop(name, None)
        if appends:
            written[name] = [*_listed(before), *_listed(_merged(None, value, setting))]
            continue
        stays, written[name] = _spelled_out(before, value, setting)
        if stays:
            kept[name] = stays
    return kept, written


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def _read(text: str, setting: _Setting) -> tuple[Any, _Setting]:
    """What text means to its setting: itself, a YAML value, a class, or a file that holds it."""
    takes = setting.takes
    if str in takes.scalars:
        # To the Trainer, the text "2" is 2. Runs have stored it in both ways.
        is_word = isinstance(text, Word) or setting.key == "trainer.devices"
        return _word(text, takes) if is_word else text, setting
    if text.startswith("${"):
        return str(text), setting
    if takes.classes or takes.entry:
        for path in (setting.folder / text, Path(text)):
            if os.path.isfile(path):
                return read_yaml(path), replace(setting, folder=path.parent)
    try:
        value = int(text) if text.isdecimal() else yaml.load(str(text), Loader)
    except yaml.YAMLError as error:
        raise UserError(f"{'--' * isinstance(text, Word)}{setting.key}: {error}") from error
    require(value is not None or NoneType in takes.scalars, f"{setting.key} needs a value")
    if takes.classes and not isinstance(value, dict | list | str):
        require(
            type(value) in takes.scalars,
            f"{setting.key} must hold settings, each as `key: value`, not {text!r}",
        )
    is_class = isinstance(value, str) and takes.classes and isinstance(takes.find(value), type)
    return {"class_path": value} if is_class else value, setting


def _word(word: str, takes: Takes) -> Any:
    """Where text would do, a word is something else only if it plainly is."""
    word = str(word)
    value = int(word) if word.isdecimal() else as_yaml(word)
    if word.startswith(("'", '"')):
        is_meant = isinstance(value, str) and is_ambiguous(value)
    elif isinstance(value, list):
        is_meant = word.startswith("[") and takes.item is not None
    elif isinstance(value, dict):  # but not a template such as `{question}`
        is_taken = takes.entry is not None or bool(takes.classes)
        is_meant = is_taken and word.startswith("{") and (":" in word or not value)
    else:
        is_plain = word == "null" if value is None else not re.search(r"\s", word)
        is_meant = is_plain and type(value) in takes.scalars - {str}
    return value if is_meant else word


def _with_defaults(value: Any, takes: Takes) -> Any:
    """For references to settings that no layer names."""
    if not isinstance(value, dict) or not takes.classes:
        return value
    name, arguments = _class_and_arguments(value)
    for key, parameter in parameters(takes.find(name) if name else takes.classes[0]).items():
        default = parameter.default
        default = asdict(default) if is_dataclass(type(default)) else default
        given = arguments.get(key, default)
        if isinstance(given, dict) and isinstance(default, dict):
            given = default | given
        if isinstance(given, dict | list | str | int | float | NoneType):
            arguments[key] = _with_defaults(given, Takes.by(parameter.annotation))
    return _long_form(name, arguments)


def _resolved(value: Any, config: Any) -> Any:
    """`config` holds `value` and the defaults, which are left to the parser."""
    if isinstance(value, dict):
        return {
            key: _resolved(item, config[key]) if "${" in str(item) else item
            for key, item in value.items()
        }
    return OmegaConf.to_container(config, resolve=True) if OmegaConf.is_config(config) else config
