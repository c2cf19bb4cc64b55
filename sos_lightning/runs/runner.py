"""Run a recipe's stages in order. Finished ones are skipped, and the others resume."""

import shlex
import shutil
import time
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from sos_lightning.errors import UserError, require
from sos_lightning.files.atomic import atomic_folder, recover_folder
from sos_lightning.files.lock import locked, require_unused
from sos_lightning.files.settings import require_same
from sos_lightning.runs.folder import RunFolder
from sos_lightning.runs.names import STAGES
from sos_lightning.runs.recipe import OUT, Stage
from sos_lightning.runs.results import RESULTS, read_index, read_results, write_results

Job = Callable[[], dict[str, Any]]


def check_recipe(
    stages: Sequence[Stage], out: Path, prepare: Callable[[list[str]], Job]
) -> dict[str, Job]:
    """Check every line before the first one runs. `prepare` turns a line into its job."""
    require_unused(out, STAGES)
    _finished(stages, out)
    jobs = {}
    for stage in stages:
        try:
            jobs[stage.name] = prepare(stage.line(out))
        except UserError as error:
            raise UserError(f"stage {stage.name}: {error}") from error
    return jobs


def run_recipe(stages: Sequence[Stage], out: Path, jobs: dict[str, Job]) -> dict[str, Any]:
    """Each job is let go once it has run, and its model with it."""
    with locked(out):
        records = _finished(stages, out)
        if len(records) < len(stages):
            (out / RESULTS).unlink(missing_ok=True)
        write_results(out / STAGES, {"stages": records})
        for stage in stages:
            if stage.name in records:
                print(f"[{stage.name}] finished already", flush=True)
                continue
            print(f"[{stage.name}] sos-lightning {shlex.join(stage.line(out))}", flush=True)
            started = time.perf_counter()
            summary = jobs.pop(stage.name)()
            seconds = round(time.perf_counter() - started, 1)
            records[stage.name] = {"line": _identity(stage), "seconds": seconds, "summary": summary}
            write_results(out / STAGES, {"stages": records})

        summaries = {name: record["summary"] for name, record in records.items()}
        results = {"stages": summaries}
        recover_folder(out / "model")
        if not (out / RESULTS).is_file() or not (out / "model").is_dir():
            _copy_model(stages, out)
        write_results(out / RESULTS, results)
    return results


def _identity(stage: Stage) -> dict[str, str]:
    """As text, so that a value counts as the same from the recipe and from the command line."""
    words = stage.line(Path(OUT))
    options = (word.removeprefix("--").partition("=") for word in words[1:])
    return {"command": words[0]} | {name: value for name, _, value in options}


def _finished(stages: Sequence[Stage], out: Path) -> dict[str, Any]:
    """The records of the leading stages that need not run again. Refuses changed settings."""
    if (out / RESULTS).is_file():
        read_results(out / RESULTS)
    if not (out / STAGES).is_file():
        return {}
    records = read_index(out / STAGES, "stages")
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
    finished = {}
    for index, stage in enumerate(stages[: len(records)]):
        # Once a stage's output and all later ones are deleted, its settings are free again.
        if any(written[index:]) or all(present[: index + 1]):
            old, new = records[stage.name]["line"], _identity(stage)
            require_same({stage.name: old}, {stage.name: new}, out)
        if all(present[: index + 1]):
            finished[stage.name] = records[stage.name]
    return finished


def _copy_model(stages: Sequence[Stage], out: Path) -> None:
    trained = [path for stage in stages if stage.command == "fit" and (path := stage.output(out))]
    if trained:
        with atomic_folder(out / "model") as folder:
            shutil.copytree(RunFolder(trained[-1]).model, folder, dirs_exist_ok=True)
