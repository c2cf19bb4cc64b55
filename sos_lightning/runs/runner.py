"""Run a recipe's stages in order. Finished ones are skipped, and the others resume."""

import shlex
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

from sos_lightning.errors import UserError, require
from sos_lightning.files.atomic import atomic_folder, recover_folder
from sos_lightning.files.lock import locked, require_unused
from sos_lightning.files.settings import as_yaml, each_text, require_same
from sos_lightning.runs.folder import RunFolder
from sos_lightning.runs.names import STAGES
from sos_lightning.runs.plan import make_plan
from sos_lightning.runs.recipe import OUT, TRAINER_COMMANDS, Stage
from sos_lightning.runs.results import RESULTS, read_index, read_results, write_results
from sos_lightning.runs.settings import DISPLAY, LENGTH, ROOT

Job = Callable[[], dict[str, Any]]


def check_recipe(
    stages: Sequence[Stage], out: Path, prepare: Callable[[list[str]], Job]
) -> dict[str, Job]:
    """Check every line before the first one runs. `prepare` turns a line into its job."""
    require_unused(out, STAGES)
    finished = _finished(stages, out)
    jobs: dict[str, Job] = {}
    lines: dict[Path, list[str]] = {}  # of the training stages still to run, by their folders
    for stage in stages:
        line = stage.line(out)
        with _named(stage):
            if stand_in := _stand_in(line, lines):
                make_plan(stage.command, stand_in[1:])
                jobs[stage.name] = partial(_prepare_and_run, prepare, line)
            else:
                jobs[stage.name] = prepare(line)
        if stage.command == "fit" and stage.name not in finished and (folder := stage.output(out)):
            lines[folder] = stand_in or line
    return jobs


def _prepare_and_run(prepare: Callable[[list[str]], Job], line: list[str]) -> dict[str, Any]:
    return prepare(line)()


def _stand_in(line: list[str], unfinished: dict[Path, list[str]]) -> list[str] | None:
    """For a line whose checkpoint or config is yet to be written: one with the same settings."""
    for word in line if line[0] in TRAINER_COMMANDS else []:
        option, _, value = word.partition("=")
        for folder, earlier in unfinished.items():
            if option in ("--ckpt_path", "--config") and folder in Path(value).parents:
                return [line[0], *earlier[1:], *(other for other in line[1:] if other != word)]
    return None


@contextmanager
def _named(stage: Stage) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"stage {stage.name}: {error}") from error


def run_recipe(stages: Sequence[Stage], out: Path, jobs: dict[str, Job]) -> dict[str, Any]:
    """Each job is let go once it has run, and its model with it.

    A stage whose `trainer.max_time` runs out is named under `paused`, and none runs after it.
    """
    with locked(out):
        records, earlier = _finished(stages, out), _records(out)
        if len(records) < len(stages):
            (out / RESULTS).unlink(missing_ok=True)
        write_results(out / STAGES, {"stages": records})
        for stage in stages:
            if stage.name in records:
                print(f"[{stage.name}] finished already", flush=True)
            else:
                print(f"[{stage.name}] sos-lightning {shlex.join(stage.line(out))}", flush=True)
                spent = earlier.get(stage.name, {}).get("seconds", 0) * _is_trained(stage, out)
                started = time.perf_counter()
                summary = jobs.pop(stage.name)()
                if summary.get("paused"):
                    return {"stages": _summaries(records), "paused": stage.name}
                seconds = round(spent + time.perf_counter() - started, 1)
                record = {"line": _identity(stage), "seconds": seconds, "summary": summary}
                records[stage.name] = record
            records[stage.name].pop("label", None)
            records[stage.name] |= {"label": stage.label} if stage.label else {}
            write_results(out / STAGES, {"stages": records})

        results = {"stages": _summaries(records)}
        recover_folder(out / "model")
        if not (out / RESULTS).is_file() or not (out / "model").is_dir():
            _copy_model(stages, out)
        write_results(out / RESULTS, results)
    return results


def _summaries(records: dict[str, Any]) -> dict[str, Any]:
    return {name: record["summary"] for name, record in records.items()}


def _records(out: Path) -> dict[str, Any]:
    return read_index(out / STAGES, "stages") if (out / STAGES).is_file() else {}


def _is_trained(stage: Stage, out: Path) -> bool:
    folder = stage.output(out)
    return stage.command == "fit" and folder is not None and RunFolder(folder).finished


def _identity(stage: Stage) -> dict[str, str]:
    """As text, so that a value counts as the same from the recipe and from the command line."""
    words = stage.line(Path(OUT))
    options = (word.removeprefix("--").partition("=") for word in words[1:])
    return {"command": words[0]} | {name: value for name, _, value in options}


def _finished(stages: Sequence[Stage], out: Path) -> dict[str, Any]:
    """The records of the leading stages that need not run again. Refuses changed settings."""
    if (out / RESULTS).is_file():
        read_results(out / RESULTS)
    if not (records := _records(out)):
        return {}
    order = [stage.name for stage in stages]
    require_same({"stages": list(records)}, {"stages": order[: len(records)]}, out)

    present = [(output := stage.output(out)) is None or output.exists() for stage in stages]
    written = [
        bool(stage.output(out)) and kept for stage, kept in zip(stages, present, strict=True)
    ]
    trained = [
        (stage.name, kept)
        for stage, kept in zip(stages, present, strict=True)
        if stage.command == "fit"
    ]
    for (earlier, has_earlier), (later, has_later) in pairwise(trained):
        require(
            has_earlier or not has_later,
            f"{out} has lost stage {earlier}, on which {later} may rest: delete that one too",
        )
    finished, redone = {}, False
    for index, stage in enumerate(stages[: len(records)]):
        longer = _is_lengthened(stage, stages[index + 1 :], out)
        # Once a stage's output and all later ones are deleted, its settings are free again.
        if any(written[index:]) or all(present[: index + 1]):
            free = {*DISPLAY, *LENGTH * longer} - {ROOT}
            old, new = (
                {key: value for key, value in line.items() if key not in free}
                for line in (records[stage.name]["line"], _identity(stage))
            )
            same = [
                key for key in old.keys() & new.keys() if _meaning(old[key]) == _meaning(new[key])
            ]
            new |= {key: old[key] for key in same}
            require_same({stage.name: old}, {stage.name: new}, out)
        redone = redone or longer or not present[index]
        if not redone:
            finished[stage.name] = records[stage.name]
    return finished


def _meaning(text: str) -> Any:
    """`1.0e-3` is `0.001`, and `"1"` is `1`, in a mapping too."""
    return each_text(as_yaml(text), as_yaml)


def _is_lengthened(stage: Stage, later: Sequence[Stage], out: Path) -> bool:
    """Whether a finished training stage is asked to go on, by its line or by its config."""
    if not _is_trained(stage, out):
        return False
    with _named(stage):
        plan = make_plan("fit", stage.line(out)[1:])
    if not plan.may_extend:
        return False
    for other in later:
        rests = any(f"{plan.folder.path}/" in word for word in other.line(out))
        trained = other.command == "fit" and (path := other.output(out)) and path.exists()
        require(
            not (rests and trained),
            f"stage {other.name} rests on {stage.name} as it is now: delete it to let "
            f"{stage.name} go on",
        )
    return True


def _copy_model(stages: Sequence[Stage], out: Path) -> None:
    trained = [path for stage in stages if stage.command == "fit" and (path := stage.output(out))]
    if trained and RunFolder(trained[-1]).model.is_dir():
        with atomic_folder(out / "model") as folder:
            shutil.copytree(RunFolder(trained[-1]).model, folder, dirs_exist_ok=True)
