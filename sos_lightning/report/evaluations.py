"""Read a file that `evaluate --out` wrote outside any recipe."""

import json
from pathlib import Path
from statistics import fmean
from typing import Any

from sos_lightning.errors import require
from sos_lightning.evaluation.statistics import accuracy
from sos_lightning.evaluation.summary import by_samples, describe, first_samples
from sos_lightning.files.atomic import read_json
from sos_lightning.report.reading import ANSWER_FIELDS, SEARCH_FIELDS, Run, Stage, pick, read_lines
from sos_lightning.runs.results import RESULTS
from sos_lightning.tasks.search import puzzle_of

_LONGEST_LINE = 2**26
_COUNTS = ("problems", "accuracy", "explored", "score")


def line_fields(path: Path) -> tuple[str, ...]:
    """The fields that its lines need if `evaluate` wrote it, or else none."""
    with path.open("rb") as handle:
        try:
            keys = set(json.loads(handle.readline(_LONGEST_LINE)))
        except (ValueError, TypeError):
            return ()
    return next((own for own in (ANSWER_FIELDS, SEARCH_FIELDS) if keys.issuperset(own)), ())


def read_evaluation(path: Path, name: str) -> Run:
    """A `--summary` beside it, of the same name or `results.json`, serves if its counts agree."""
    summary = _count(path)
    for beside in filter(Path.is_file, (path.with_name(RESULTS), path.with_suffix(".json"))):
        stored = read_json(beside)
        if isinstance(stored, dict) and all(stored.get(k) == summary.get(k) for k in _COUNTS):
            summary = stored
    name = name.removesuffix(".jsonl")
    return Run(name, {"": Stage("", summary, {}, path)}, path.with_suffix(""))


def _count(path: Path) -> dict[str, Any]:
    fields = line_fields(path)
    require(fields, f"{path} is not a folder, nor a file that `evaluate --out` wrote")
    lines = read_lines(path, fields)
    if fields == SEARCH_FIELDS:
        firsts = first_samples(lines)
        samples = len(lines) // len(firsts)
        summary = describe(puzzle_of(lines[0]), firsts)
        return summary | (by_samples(lines, samples) if samples > 1 else {})
    require(solved := pick(lines, "solved"), f"no response in {path} has a known reward")
    rewards = [line["rewards"][0] for line in lines if line["rewards"][0] is not None]
    summary = {key: lines[0][key] for key in ("scorer", "criterion") if key in lines[0]}
    summary |= {"task": None, "problems": len(lines), "scored": len(solved)}
    return summary | accuracy(solved) | {"score": fmean(rewards) if rewards else None}
