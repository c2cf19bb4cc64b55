"""One run of a recipe: its checks, and the bookkeeping around each stage."""

import itertools
import shlex
import shutil
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from sos_lightning.files.atomic import atomic_folder, recover_folder
from sos_lightning.files.lock import require_unused
from sos_lightning.runs.folder import RunFolder
from sos_lightning.runs.names import STAGES
from sos_lightning.runs.plan import make_plan
from sos_lightning.runs.recipe import TRAINER_COMMANDS, Stage
from sos_lightning.runs.records import (
    finished_records,
    identity,
    inputs_of,
    is_trained,
    naming,
    outdated_by,
    read_records,
)
from sos_lightning.runs.results import RESULTS, read_results, write_results
from sos_lightning.runs.workers import Job, Prepare

SUPERSEDED = "superseded"


def check_recipe(stages: Sequence[Stage], out: Path, prepare: Prepare) -> dict[str, Job]:
    """Check every line before the first one runs. `prepare` turns a line into its job.

    A finished stage's is not checked again: it may name a teacher that has been retired since.
    """
    require_unused(out, STAGES)
    finished = finished_records(stages, out)
    jobs: dict[str, Job] = {}
    lines: dict[Path, list[str]] = {}  # of the training stages still to run, by their folders
    for stage in stages:
        line = stage.line(out)
        later = partial(_prepare_and_run, prepare, line)
        if stage.name in finished:
            jobs[stage.name] = later
            continue
        with naming(stage):
            if stand_in := _stand_in(line, lines):
                make_plan(stage.command, stand_in[1:])
            jobs[stage.name] = later if stand_in else prepare(line)
        if stage.command == "fit" and (folder := stage.output(out)):
            lines[folder] = stand_in or line
    return jobs


def _prepare_and_run(prepare: Prepare, line: list[str]) -> dict[str, Any]:
    return prepare(line)()


def _stand_in(line: list[str], unfinished: dict[Path, list[str]]) -> list[str] | None:
    """For a line whose checkpoint or config is yet to be written: one with the same settings."""
    for word in line if line[0] in TRAINER_COMMANDS else []:
        option, _, value = word.partition("=")
        for folder, earlier in unfinished.items():
            if option in ("--ckpt_path", "--config") and folder in Path(value).parents:
                return [line[0], *earlier[1:], *(other for other in line[1:] if other != word)]
    return None


class RecipeRun:
    """Its stages run in order. The caller holds the lock on `out`, and does the work."""

    def __init__(self, stages: Sequence[Stage], out: Path, name: str = "") -> None:
        """`name` tells it from the other runs of a sweep."""
        self.stages, self.out, self.name = stages, out, name
        self.records = finished_records(stages, out)
        stored = read_results(out / STAGES) if (out / STAGES).is_file() else {}
        earlier = stored.get("outdated", {}) | read_records(out)
        self.outdated = {key: one for key, one in earlier.items() if key not in self.records}
        self.superseded: Path | None = None
        if self.next_stage:
            if any(self._outdated_by(stage) for stage in stages):
                self._keep(out / STAGES, shutil.copy)
                self._keep(out / RESULTS, shutil.copy)
            (out / RESULTS).unlink(missing_ok=True)
        for stage in stages[: len(self.records)]:
            self.say(stage, "finished already")
            if "inputs" not in self.records[stage.name]:  # release 0.1.0 kept none
                self.records[stage.name]["inputs"] = inputs_of(stage, out)
        self._write()

    @property
    def next_stage(self) -> Stage | None:
        return next((stage for stage in self.stages if stage.name not in self.records), None)

    def label(self, stage: Stage) -> str:
        return f"[{self.name} {stage.name}]" if self.name else f"[{stage.name}]"

    def say(self, stage: Stage, words: str) -> None:
        print(self.label(stage), words, flush=True)

    def clear(self, stage: Stage) -> None:
        """Set aside what the stage made from other inputs: it cannot be made again."""
        if changes := self._outdated_by(stage):
            for path in stage.outputs(self.out):
                self._keep(path, shutil.move)
            kept = f" What it had written is in {self.superseded}" * bool(self.superseded)
            self.say(stage, f"runs again, after a change to {changes}.{kept}")
            del self.outdated[stage.name]
            self._write()

    def begin(self, stage: Stage) -> None:
        self.say(stage, f"sos-lightning {shlex.join(stage.line(self.out))}")
        spent = self.outdated.get(stage.name, {}).get("seconds", 0) * is_trained(stage, self.out)
        self.inputs = inputs_of(stage, self.out)
        self.started = time.perf_counter() - spent

    def finish(self, stage: Stage, summary: dict[str, Any]) -> None:
        seconds = round(time.perf_counter() - self.started, 1)
        inputs = inputs_of(stage, self.out) | self.inputs  # with what it downloaded or imported
        record = {"line": identity(stage), "seconds": seconds, "summary": summary}
        self.record(stage, record | {"inputs": inputs})

    def record(self, stage: Stage, record: dict[str, Any]) -> None:
        self.records[stage.name] = record
        self.outdated.pop(stage.name, None)
        self._write()

    def close(self) -> dict[str, Any]:
        """The results. A stage whose `trainer.max_time` ran out is named under `paused`."""
        results = {"stages": {name: record["summary"] for name, record in self.records.items()}}
        if stage := self.next_stage:
            return {**results, "paused": stage.name}
        recover_folder(self.out / "model")
        if not (self.out / RESULTS).is_file() or not (self.out / "model").is_dir():
            _copy_model(self.stages, self.out)
        write_results(self.out / RESULTS, results)
        return results

    def _outdated_by(self, stage: Stage) -> str:
        return outdated_by(stage, self.outdated.get(stage.name, {}), self.out)

    def _keep(self, path: Path, transfer: Callable[[Path, Path], object]) -> None:
        if not (path.is_file() or path.is_dir()):
            return
        if self.superseded is None:
            numbered = (self.out / SUPERSEDED / str(number) for number in itertools.count(1))
            self.superseded = next(folder for folder in numbered if not folder.exists())
        inside = path.is_relative_to(self.out)
        place = self.superseded / (path.relative_to(self.out) if inside else path.name)
        place.parent.mkdir(parents=True, exist_ok=True)
        transfer(path, place)

    def _write(self) -> None:
        for stage in self.stages[: len(self.records)]:
            self.records[stage.name].pop("label", None)
            self.records[stage.name] |= {"label": stage.label} if stage.label else {}
        outdated = {"outdated": self.outdated} if self.outdated else {}
        write_results(self.out / STAGES, {"stages": self.records, **outdated})


def _copy_model(stages: Sequence[Stage], out: Path) -> None:
    made = [
        RunFolder(path).model if stage.command == "fit" else path
        for stage in stages
        if stage.command in ("fit", "blend") and (path := stage.output(out))
    ]
    if made and made[-1].is_dir():
        with atomic_folder(out / "model") as folder:
            shutil.copytree(made[-1], folder, dirs_exist_ok=True)
