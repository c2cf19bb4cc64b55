"""Find the runs in the given folders, and group those that differ only in their seed."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sos_lightning.errors import require
from sos_lightning.report.evaluations import line_fields, read_evaluation
from sos_lightning.report.reading import Run, read_run
from sos_lightning.runs.names import CONFIG, METRICS, STAGES
from sos_lightning.runs.results import RESULTS, read_index, read_results
from sos_lightning.runs.sweep import SWEEP

_DEEPEST = 4
_SEED_IN_NAME = re.compile(r"[/,_-]?(?<![a-z])seed[=_-]?\d+")


@dataclass
class Group:
    name: str
    runs: list[Run]

    def by_seed(self) -> dict[str, Run]:
        """Under their values of the first seed that tells them all apart."""
        for key in filter(is_seed, self.runs[0].settings):
            named = {str(run.settings.get(key)): run for run in self.runs}
            if len(named) == len(self.runs):
                return named
        return {run.name: run for run in self.runs}


def read_groups(folders: Sequence[Path]) -> list[Group]:
    """A folder that is neither a run nor a sweep stands for those below it."""
    require(folders, "a report needs at least one folder")
    found: list[Path] = []
    for folder in folders:
        require(folder.exists(), f"{folder} is not a folder or a file")
        below = _find(folder, _DEEPEST)
        require(below, f"{folder} holds no run: give a recipe's, stage's or sweep's folder")
        found += below

    groups: list[Group] = []
    loose: list[list[Run]] = []
    named = _named(found)
    for name, folder in named.items():
        if (folder / SWEEP).is_file():
            groups += _sweep(folder, name, among_others=len(named) > 1)
        elif folder.is_file():
            loose.append([read_evaluation(folder, name)])
        elif run := read_run(folder, name):
            _join(loose, run)
    require(groups or loose, f"{folders[0]} holds no run: its {RESULTS} is empty")
    for runs in loose:
        name = _shared_name(runs)
        is_taken = any(group.name == name for group in groups)
        groups.append(Group(f"{name} ({runs[0].name})" if is_taken else name, runs))
    return groups


def title(folders: Sequence[Path]) -> str:
    """A folder called `run` goes by its parent's name."""
    common = Path(os.path.commonpath([os.path.abspath(folder) for folder in folders]))
    name = common.parent.name if common.name == "run" else common.name
    parts = list(_named(folders))
    if len(parts) == 1:
        return name
    if len(parts) > 4:
        return f"{len(parts)} runs in {name}"
    return f"{', '.join(parts[:-1])} and {parts[-1]}"


def _unseeded(run: Run) -> dict[str, Any]:
    return {key: value for key, value in run.settings.items() if not is_seed(key)}


def is_seed(key: str) -> bool:
    return key.rpartition(".")[2] in ("seed", "seed_everything")


def _find(folder: Path, depth: int) -> list[Path]:
    if folder.is_file() or (folder / SWEEP).is_file() or (folder / STAGES).is_file():
        return [folder]
    files = [
        path for path in sorted(folder.glob("*.jsonl")) if path.is_file() and line_fields(path)
    ]
    if (folder / RESULTS).is_file() or (folder / METRICS).is_file():
        results = read_results(folder / RESULTS) if (folder / RESULTS).is_file() else {}
        if files and "interval" in results:  # the `--summary` of one of them
            return files
        return [folder] if "stages" in results else [folder, *files]
    # An experiment's `run` goes before its controls.
    children = sorted(folder.iterdir(), key=lambda path: (path.name != "run", path.name))
    visible = [path for path in children if depth and path.is_dir() and path.name[0] != "."]
    below = [found for child in visible for found in _find(child, depth - 1)]
    return files + (below or ([folder] if (folder / CONFIG).is_file() else []))


def _named(folders: Sequence[Path]) -> dict[str, Path]:
    """Each folder once, under the shortest end of its path that tells it from the others."""
    places = {Path(os.path.abspath(folder)): folder for folder in folders}
    depth = 1
    while len({place.parts[-depth:] for place in places}) < len(places):
        depth += 1
    return {Path(*place.parts[-depth:]).as_posix(): folder for place, folder in places.items()}


def _shared_name(runs: Sequence[Run]) -> str:
    names = {_SEED_IN_NAME.sub("", run.name).strip("/,") for run in runs}
    if len(runs) == 1 or len(names) > 1:
        return " + ".join(run.name for run in runs)
    return names.pop() or title([runs[0].folder.parent])


def _sweep(folder: Path, name: str, among_others: bool) -> list[Group]:
    groups: dict[str, list[Run]] = {}
    prefix = f"{name}/" if among_others else ""
    for part, variables in read_index(folder / SWEEP, "runs").items():
        if run := read_run(folder / part, prefix + part):  # later ones may not have started
            varied = ",".join(f"{k}={v}" for k, v in variables.items() if not is_seed(k))
            varied = varied.removeprefix("arm=")
            groups.setdefault(prefix + varied if varied else name, []).append(run)
    require(groups, f"no run of the sweep in {folder} has started")
    return [Group(*entry) for entry in groups.items()]


def _join(groups: list[list[Run]], run: Run) -> None:
    for runs in groups:
        # A repeat with the same seed is no further evidence, and would narrow the interval.
        is_new_seed = all(run.settings != other.settings for other in runs)
        if is_new_seed and _agree(run, max(runs, key=lambda other: len(other.stages))):
            runs.append(run)
            return
    groups.append([run])


def _agree(first: Run, second: Run) -> bool:
    """But for their seeds. A run that is still going need agree only as far as it has come."""
    shorter, longer = sorted((first, second), key=lambda run: len(run.stages))
    if shorter.is_finished or list(shorter.stages) != list(longer.stages)[: len(shorter.stages)]:
        return _unseeded(first) == _unseeded(second)
    has_new_seed = any(longer.settings.get(key) != value for key, value in shorter.settings.items())
    settings = _unseeded(longer)
    return has_new_seed and all(settings.get(k) == v for k, v in _unseeded(shorter).items())
