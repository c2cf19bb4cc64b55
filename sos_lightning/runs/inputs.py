"""What a result was made from, beside its settings: digests of models, files and users' code.

Each goes by the setting or the module that names it, so that a folder can move.
"""

import hashlib
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypedDict

from huggingface_hub.constants import HF_HUB_CACHE

from sos_lightning.errors import UserError
from sos_lightning.files.atomic import read_json
from sos_lightning.files.imports import is_import_path, search_working_folder
from sos_lightning.files.shipped import locate
from sos_lightning.runs.code import code_in, users_modules
from sos_lightning.runs.names import PROVENANCE, STAGES

_MODULE = "the module "
_MODEL_FILES = ("config.json", "adapter_config.json", "tokenizer_config.json")
# The settings that can hold a folder of data, or a name on the Hub.
_DATA = ("source", "problems")
_MODELS = ("path", "tokenizer", "model", "sampler")


class Input(TypedDict):
    path: str
    digest: str


Inputs = dict[str, Input]


def modules_of(settings: Mapping[str, Any]) -> Inputs:
    search_working_folder()
    texts = (text for _, text in texts_in(settings) if not os.path.exists(text))
    modules = users_modules(text.replace(":", ".") for text in texts if is_import_path(text))
    return {_MODULE + name: _module(path) for name, path in sorted(modules.items())}


def files_of(settings: Mapping[str, Any]) -> Inputs:
    """The files, models and data sets that any of the settings names."""
    return {
        key: {"path": text, "digest": digest}
        for key, text in texts_in(settings)
        if (digest := _digest_at(locate(text), key.rpartition(".")[2]))
    }


def changed(old: Inputs, new: Inputs) -> str:
    """Words for what has changed, if anything. What is gone has not: a result outlives it."""
    for name, known in old.items():  # a module that is found only once its importer has run
        if name.startswith(_MODULE) and name not in new and os.path.isfile(known["path"]):
            new = new | {name: _module(Path(known["path"]))}
    names = [name for name in old if name in new and old[name]["digest"] != new[name]["digest"]]
    return " and ".join(f"{name} ({new[name]['path']})" for name in names)


def texts_in(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Each text among settings, under its key as a flag has it."""
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, Mapping | list):
        for name, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from texts_in(item, key if name == "init_args" else f"{key}.{name}".lstrip("."))


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _module(path: Path) -> Input:
    return {"path": str(path), "digest": digest_of(code_in(path))}


def _digest_at(text: str, setting: str) -> str | None:
    """None for text that names nothing. A stop string such as "/" is no folder to read."""
    path = Path(text)
    if os.path.isfile(text):
        return _file(path)
    if not os.path.isdir(text):
        return _hub_commit(text, setting)
    if setting in _DATA:
        files, more = list(_data_files(path)), []
    elif path.name and any((path / name).is_file() for name in _MODEL_FILES):
        files, more = [one for one in path.iterdir() if _is_content(one)], [_base_model(path)]
    else:
        return None
    each = sorted((one.relative_to(path).as_posix(), _file(one)) for one in files)
    return digest_of(repr([*each, *more]).encode())


def _is_content(path: Path) -> bool:
    is_aside = path.name.startswith((".", "cache-", "README"))  # `datasets` keeps caches there
    return path.is_file() and not is_aside


def _data_files(folder: Path) -> Iterator[Path]:
    for path in folder.iterdir():
        if _is_content(path):
            yield path
        elif path.is_dir() and not (path.name.startswith(".") or _is_run(path)):
            yield from _data_files(path)


def _is_run(folder: Path) -> bool:
    return any((folder / name).is_file() for name in (PROVENANCE, STAGES))


def _base_model(adapter: Path) -> str | None:
    with suppress(UserError):
        base = read_json(adapter / "adapter_config.json").get("base_model_name_or_path")
        if base and Path(base).resolve() != adapter.resolve():
            return _digest_at(base, "model")
    return None


def _hub_commit(name: str, setting: str) -> str | None:
    """The one that was downloaded last."""
    kind = "datasets" if setting in _DATA else "models"
    reference = Path(HF_HUB_CACHE, f"{kind}--{name.replace('/', '--')}", "refs", "main")
    is_known = setting in (*_DATA, *_MODELS) and os.path.isfile(reference)
    return reference.read_text() if is_known else None


def _file(path: Path) -> str:
    status = path.stat()
    if status.st_size < 2**20:  # it can be written twice within one tick of the clock
        return digest_of(path.read_bytes())
    return _large_file(path.resolve(), status.st_size, status.st_ctime_ns)


@cache
def _large_file(path: Path, size: int, changed_at: int) -> str:
    """Read once for all the stages that name it."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
