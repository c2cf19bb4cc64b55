"""Find the runs in the given folders, and group those that differ only in their seed."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sos_lightning.errors import UserError, require
from sos_lightning.report.reading import Run, Stage, read_run
from sos_lightning.runs.results import read_index
from sos_lightning.runs.sweep import SWEEP


@dataclass
class Group:
    name: str
    runs: list[Run]


@dataclass
class Trial:
    """One stage of a group: a row of a table, or a colour on a chart."""

    label: str
    seeds: list[Stage]


def read_groups(folders: Sequence[Path]) -> list[Group]:
    groups: list[Group] = []
    loose: list[list[Run]] = []
    named = _named(folders)
    for name, folder in named.items():
        require(folder.is_dir(), f"{folder} is not a folder")
        if (folder / SWEEP).is_file():
            groups += _sweep(folder, name, among_others=len(named) > 1)
        elif run := read_run(folder, name):
            _join(loose, run)
        else:
            raise UserError(f"{folder} holds no run: give the folder of a recipe, stage or sweep")
    return groups + [Group(" + ".join(run.name for run in runs), runs) for runs in loose]


def trials(groups: Sequence[Group]) -> list[Trial]:
    found = []
    for group in groups:
        for name in dict.fromkeys(name for run in group.runs for name in run.stages):
            # A stage that was run alone has no name of its own.
            label = f"{group.name}: {name}" if name and len(groups) > 1 else name or group.name
            found.append(Trial(label, [r.stages[name] for r in group.runs if name in r.stages]))
    return found


def unseeded_settings(run: Run) -> dict[str, Any]:
    return {key: value for key, value in run.settings.items() if not _is_seed(key)}


def _is_seed(key: str) -> bool:
    return key.rpartition(".")[2] in ("seed", "seed_everything")


def _named(folders: Sequence[Path]) -> dict[str, Path]:
    """Each folder once, under the shortest end of its path that tells it from the others."""
    require(folders, "a report needs at least one folder")
    places = {Path(os.path.abspath(folder)): folder for folder in folders}
    depth = 1
    while len({place.parts[-depth:] for place in places}) < len(places):
        depth += 1
    return {Path(*place.parts[-depth:]).as_posix(): folder for place, folder in places.items()}


def _sweep(folder: Path, name: str, among_others: bool) -> list[Group]:
    groups: dict[str, list[Run]] = {}
    prefix = f"{name}/" if among_others else ""
    for part, variables in read_index(folder / SWEEP, "runs").items():
        if run := read_run(folder / part, prefix + part):  # later ones may not have started
            varied = ",".join(f"{k}={v}" for k, v in variables.items() if not _is_seed(k))
            groups.setdefault(prefix + varied if varied else name, []).append(run)
    require(groups, f"no run of the sweep in {folder} has started")
    return [Group(*entry) for entry in groups.items()]


def _join(groups: list[list[Run]], run: Run) -> None:
    for runs in groups:
        # A repeat with the same seed is no further evidence, and would narrow the interval.
        is_new_seed = all(run.settings != other.settings for other in runs)
        if is_new_seed and unseeded_settings(run) == unseeded_settings(runs[0]):
            runs.append(run)
            return
    groups.append([run])
