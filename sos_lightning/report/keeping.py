"""Fold each run into two files, which are all that a report and a rerun need."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sos_lightning.errors import require
from sos_lightning.files.atomic import read_json, write_jsonl
from sos_lightning.report.curves import CHARTED
from sos_lightning.report.groups import read_groups
from sos_lightning.report.reading import RECORDS, Run, Stage
from sos_lightning.runs.names import CONFIG, METRICS, PROVENANCE, STAGES
from sos_lightning.runs.results import RESULTS, read_results, write_results
from sos_lightning.runs.sweep import SWEEP

MOST_SAMPLES = 12
_NEWLY_SOLVED, _LOST, _SEARCHES, _MOST_STEPS = 12, 4, 20, 250


def keep_records(folders: Sequence[str | Path], out: str | Path) -> None:
    """Write these runs' records under `out`, laid out as they are below their common folder."""
    sources = [Path(os.path.abspath(folder)) for folder in folders]
    runs = [run for group in read_groups(sources) for run in group.runs]
    common = os.path.commonpath([path.parent if path.is_file() else path for path in sources])
    places = {run: Path(out, run.folder.relative_to(common)) for run in runs}
    for run, place in places.items():
        require(run.is_finished, f"{run.folder} is unfinished: run its line again first")
        require(
            not any((place / name).exists() for name in (STAGES, CONFIG, METRICS))
            and ((place / RECORDS).exists() or not (place / RESULTS).exists()),
            f"{place} holds a run's own files: keep the records in another folder",
        )
    chosen = _telling_problems([stage for run in runs for stage in run.stages.values()])
    records = {run: [_record(s, chosen.get(s, [])) for s in run.stages.values()] for run in runs}
    for run, place in places.items():
        results = _results(run)
        write_jsonl(place / RECORDS, records[run])
        write_results(place / RESULTS, results)
        sweep = run.folder.parent / SWEEP
        if sweep.is_file() and sweep.is_relative_to(common):
            write_results(place.parent / SWEEP, read_results(sweep))


def _results(run: Run) -> dict[str, Any]:
    """A recipe's as it wrote them. A stage that ran alone gets the same form."""
    if "" in run.stages:
        return {"stages": {"": run.stages[""].summary}}
    return read_results(run.folder / RESULTS)


def _telling_problems(stages: Sequence[Stage]) -> dict[Stage, list[int]]:
    """Whose searches to keep: those that later models newly solve, then lose, then the first.

    A problem on which any search is long would take too much room.
    """
    peers: dict[str, dict[Stage, list[float | None]]] = {}
    for stage in stages:
        if stage.searches and stage.outcomes:
            peers.setdefault(stage.outcomes.problems, {})[stage] = stage.outcomes.scores
    chosen: dict[Stage, list[int]] = {}
    for scores in peers.values():
        rows = dict(enumerate(zip(*scores.values(), strict=True), 1))
        rows = {
            number: own
            for number, own in rows.items()
            if all(s.searches.get(number, {}).get("explored", 0) <= _MOST_STEPS for s in scores)
        }
        gained = [number for number, own in rows.items() if any(own) and not own[0]]
        lost = [number for number, own in rows.items() if own[0] and not all(own)]
        numbers = dict.fromkeys([*gained[:_NEWLY_SOLVED], *lost[:_LOST], *rows])
        chosen |= dict.fromkeys(scores, list(numbers)[:_SEARCHES])
    return chosen


def _record(stage: Stage, problems: Sequence[int]) -> dict[str, Any]:
    provenance, outcomes = stage.output / PROVENANCE, stage.outcomes
    metrics = [{k: v for k, v in row.items() if _is_kept(k)} for row in stage.metrics]
    searches = stage.record.get("searches") or {
        number: {key: value for key, value in stage.searches[number].items() if key != "segments"}
        for number in problems
    }
    parts = {
        "config": stage.config,
        "provenance": read_json(provenance) if provenance.is_file() else None,
        "metrics": metrics,
        "samples": stage.samples[:MOST_SAMPLES],
        "searches": searches,
        "outcomes": outcomes
        and {
            "problems": outcomes.problems,
            "scores": _digits(outcomes.scores) if stage.is_evaluation else outcomes.scores,
            "teacher": outcomes.teacher and _digits(outcomes.teacher),
            "rewards": outcomes.rewards,
        },
    }
    record = {key: value for key, value in stage.record.items() if key not in ("summary", "inputs")}
    parts = {key: value for key, value in parts.items() if value}
    return {"stage": stage.name, "line": stage.options} | record | parts


def _is_kept(metric: str) -> bool:
    return metric in CHARTED or metric.startswith(("val/", "test/"))


def _digits(solved: Sequence[float | None]) -> str:
    return "".join("?" if each is None else str(int(each)) for each in solved)
