"""Read a run's folder. Any file may be missing: the run may be unfinished, or a trimmed copy."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from sos_lightning.errors import require
from sos_lightning.files.settings import flatten, read_yaml
from sos_lightning.runs.names import CONFIG, METRICS, SAMPLES, STAGES
from sos_lightning.runs.recipe import OUT
from sos_lightning.runs.results import RESULTS, read_index, read_results
from sos_lightning.runs.settings import ROOT
from sos_lightning.tasks import Row
from sos_lightning.tasks.countdown import Problem
from sos_lightning.tasks.countdown.analysis import first_samples, problem_of

_SEARCH_FIELDS = ("nums", "target", "trace", "solved", "explored")


@dataclass
class Stage:
    name: str
    summary: dict[str, Any]
    """Empty until the stage has finished."""
    options: dict[str, str]
    output: Path
    """Its folder, or the file of an `evaluate`."""

    @property
    def is_evaluation(self) -> bool:
        return "interval" in self.summary

    @cached_property
    def metrics(self) -> list[Row]:
        return _read_lines(self.output / METRICS, ("step",))

    @cached_property
    def samples(self) -> list[Row]:
        return _read_lines(self.output / SAMPLES, ("prompt", "response", "reward"))

    @cached_property
    def searches(self) -> list[Row]:
        """One a problem."""
        return first_samples(_read_lines(self.output, _SEARCH_FIELDS)) if self.is_evaluation else []

    @cached_property
    def settings(self) -> dict[str, Any]:
        """With `<out>` for the run's folder, wherever that was when the stage ran."""
        if not (self.output / CONFIG).is_file():
            return self.options
        settings = flatten(read_yaml(self.output / CONFIG))
        folder = str(settings.pop(ROOT, ""))
        root = folder.removesuffix(self.options.get(ROOT, "").removeprefix(OUT))
        if root != folder:
            for key, value in settings.items():
                if isinstance(value, str) and value.startswith(f"{root}/"):
                    settings[key] = OUT + value.removeprefix(root)
        return {key.replace(".init_args", ""): value for key, value in settings.items()}


@dataclass
class Run:
    name: str
    stages: dict[str, Stage]

    @cached_property
    def comparable_searches(self) -> list[list[Stage]]:
        """The evaluations, in order, in one list for each set of problems."""
        sets: dict[tuple[Problem, ...], list[Stage]] = {}
        for stage in self.stages.values():
            if stage.searches:
                sets.setdefault(tuple(map(problem_of, stage.searches)), []).append(stage)
        return list(sets.values())

    @cached_property
    def settings(self) -> dict[str, Any]:
        return {
            f"{stage.name}.{key}".lstrip("."): value
            for stage in self.stages.values()
            for key, value in stage.settings.items()
        }


def read_run(folder: Path, name: str) -> Run | None:
    """None if the folder holds no run."""
    results = read_results(folder / RESULTS) if (folder / RESULTS).is_file() else {}
    if (folder / STAGES).is_file():
        records = read_index(folder / STAGES, "stages")
    elif isinstance(results.get("stages"), dict):
        records = {stage: {"summary": summary} for stage, summary in results["stages"].items()}
    elif results or (folder / CONFIG).is_file() or (folder / METRICS).is_file():
        return Run(name, {"": Stage("", results, {}, folder)})
    else:
        return None

    stages = {stage: _stage(folder, stage, record) for stage, record in records.items()}
    finished = {stage.output for stage in stages.values()}
    for started in sorted(path.parent for path in folder.glob(f"*/{CONFIG}")):
        if started not in finished:
            stages.setdefault(started.name, _stage(folder, started.name, {}))
    return Run(name, stages)


def _stage(folder: Path, name: str, record: dict[str, Any]) -> Stage:
    summary = record.get("summary") or {}
    usual = {"out": f"{OUT}/{name}.jsonl"} if "interval" in summary else {}
    options = record.get("line", usual or {ROOT: f"{OUT}/{name}"})
    output = options.get(ROOT, options.get("out", f"{OUT}/{name}"))
    return Stage(name, summary, options, Path(output.replace(OUT, str(folder))))


def _read_lines(path: Path, fields: Collection[str]) -> list[Row]:
    if not path.is_file():
        return []
    rows = []
    for number, line in enumerate(path.read_bytes().splitlines(keepends=True), 1):
        try:
            row = json.loads(line)
        except ValueError:
            if not line.endswith(b"\n") or not line.strip():
                continue  # a running stage may be half way through its last line
            row = None
        require(
            isinstance(row, dict) and all(field in row for field in fields),
            f"{path}, line {number}: expected a JSON object with {', '.join(fields)}",
        )
        rows.append(row)
    return rows
