"""A stage that several runs of a sweep have in common runs once, and the others get a copy."""

import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from sos_lightning.files.atomic import atomic_file, atomic_folder, write_text
from sos_lightning.files.settings import dump_yaml, each_text, read_yaml
from sos_lightning.runs.inputs import changed, digest_of
from sos_lightning.runs.names import CONFIG
from sos_lightning.runs.recipe import OUT, Stage
from sos_lightning.runs.records import identity, inputs_of
from sos_lightning.runs.runner import RecipeRun

_NEVER_EDITED = (".ckpt", ".safetensors", ".arrow")


def stage_keys(stages: Sequence[Stage]) -> dict[str, str]:
    """Equal in two runs where a stage's line is, and those of the stages that it reads."""
    keys: dict[str, str] = {}
    for index, stage in enumerate(stages):
        line = rest = repr(identity(stage))
        read = []
        for other in stages[: index + 1]:
            for output in map(str, other.outputs(Path(OUT))):
                read += [keys.get(other.name)] * (output in line)
                rest = rest.replace(output, "")
        read += [*keys.values()] * (OUT in rest)  # it names the run's folder, and may read any
        keys[stage.name] = digest_of(repr((stage.name, line, read)).encode())
    return keys


def take_over(stage: Stage, maker: RecipeRun, run: RecipeRun) -> bool:
    """Copy a finished stage, unless `run` has work of its own on it, or other inputs."""
    record = maker.records[stage.name]
    pairs = zip(stage.outputs(maker.out), stage.outputs(run.out), strict=True)
    copies = [(source, target) for source, target in pairs if source != target]
    inputs = inputs_of(stage, run.out)
    if any(target.exists() for _, target in copies) or changed(record["inputs"], inputs):
        return False
    for source, target in copies:
        if source.is_dir():
            with atomic_folder(target) as folder:
                shutil.copytree(source, folder, copy_function=_link_or_copy, dirs_exist_ok=True)
                _rehome(folder / CONFIG, maker.out, run.out)
        elif source.is_file():
            with source.open("rb") as original, atomic_file(target) as copy:
                shutil.copyfileobj(original, copy)
    origin = record.get("shared_with", maker.name)
    run.record(stage, record | {"inputs": record["inputs"] | inputs, "shared_with": origin})
    run.say(stage, f"is shared with {origin}")
    return True


def _link_or_copy(source: str, target: str) -> None:
    if source.endswith(_NEVER_EDITED):
        with suppress(OSError):  # a file system without hard links
            return os.link(source, target)
    shutil.copy2(source, target)


def _rehome(config: Path, old: Path, new: Path) -> None:
    def moved(text: str) -> str:
        return f"{new}{text.removeprefix(str(old))}" if text.startswith(f"{old}/") else text

    if config.is_file():
        write_text(config, dump_yaml(each_text(read_yaml(config), moved)))
