"""Gather the searches and text samples that the page shows side by side."""

import base64
import gzip
import json
from collections.abc import Callable, Sequence
from itertools import islice
from math import isfinite
from typing import Any

from sos_lightning.report.labels import problem_set, rule
from sos_lightning.report.reading import Stage
from sos_lightning.report.trials import Trial
from sos_lightning.tasks import Row
from sos_lightning.tasks.search import view
from sos_lightning.tasks.search.tree import Tree

MOST_PROBLEMS, MOST_SEARCHES, MOST_STEPS, FOLDED_AFTER = 5_000, 40_000, 5_000, 500

Column = tuple[str, Stage]
"""A model's label, and the stage that holds its answers."""


def search_sets(trials: Sequence[Trial]) -> list[dict[str, Any]]:
    """What `viewer.js` reads for each set of problems."""
    sets = _on_the_same_problems(trials, lambda stage: stage.searches and stage.puzzle)
    most = min(MOST_PROBLEMS, max(MOST_SEARCHES // (sum(map(len, sets.values())) or 1), 1))
    return [_search_set(name, columns, most) for name, columns in sets.items()]


def sample_sets(trials: Sequence[Trial]) -> dict[str, list[Column]]:
    return _on_the_same_problems(trials, lambda stage: stage.samples)


def _on_the_same_problems(
    trials: Sequence[Trial], can_be_shown: Callable[[Stage], object]
) -> dict[str, list[Column]]:
    """Of several seeds, the first that can be shown."""
    alike: dict[tuple[str, str], tuple[str, str, list[Column]]] = {}
    for trial in trials:
        for value, stage in trial.stages.items():
            if can_be_shown(stage) and stage.outcomes:
                scorer = "" if stage.is_search else rule(stage, "val/reward")
                words = [problem_set(stage), f"seed {value}" * (len(trial.seeds) > 1), scorer]
                fresh = (", ".join(filter(None, words)), trial.source, list[Column]())
                columns = alike.setdefault((stage.outcomes.problems, scorer), fresh)[2]
                is_taken = any(label == trial.label for label, _ in columns)
                columns.append((trial.source if is_taken else trial.label, stage))
                break
    names = [name for name, _, _ in alike.values()]
    return {
        name if names.count(name) == 1 else f"{name}, as for {source}": columns
        for name, source, columns in alike.values()
    }


def _search_set(name: str, columns: Sequence[Column], most: int) -> dict[str, Any]:
    """The browser unpacks only the problems and the two models on view."""
    models, problems = [], dict[int, dict[str, Any]]()
    for label, stage in columns:
        searches = {}
        for number, line in islice(stage.searches.items(), most):
            tree = _tree(line)
            searches[number] = _search(line, tree)
            searches[number]["taught"] = None if stage.had_hindsight else line.get("teacher_solved")
            if number not in problems and stage.puzzle:
                row = stage.puzzle.row(stage.puzzle.problem(line))
                problems[number] = {
                    "number": number,
                    "title": tree.title,
                    "words": "" if tree.grid else json.dumps(row, ensure_ascii=False),
                    "grid": tree.grid,
                    "picture": tree.picture,
                    "difficult": line.get("difficult"),
                }
        is_kept = "searches" in stage.record
        models.append({"label": label, "searches": _pack(searches), "kept": is_kept})
    total = columns[0][1].summary["problems"]
    return {"name": name, "total": total, "problems": _pack([*problems.values()]), "models": models}


def _tree(line: Row) -> Tree:
    """A long search is folded, or cut short if that leaves it long."""
    tree = view(line, MOST_STEPS)
    tree.fold(after=FOLDED_AFTER)
    is_short = sum(1 for _ in tree.branches()) <= 2 * FOLDED_AFTER
    return tree if is_short else view(line, FOLDED_AFTER)


def _search(line: Row, tree: Tree) -> dict[str, Any]:
    """Its branches in reading order, each naming its parent: a deep tree needs no recursion."""
    rows: list[list[Any]] = []
    waiting = [(-1, branch) for branch in reversed(tree.root.children)]
    while waiting:
        parent, b = waiting.pop()
        waiting += [(len(rows), child) for child in reversed(b.children)]
        back = len(rows) - parent  # small numbers repeat, and so pack well
        row = [
            back,
            b.order or 0,
            b.label,
            b.leaves,
            b.outcome or "",
            int(b.wins and line["solved"]),
        ]
        row += [b.mistakes, b.cell or b.picture]
        while not row[-1]:
            row.pop()
        rows.append(row)
    values = [
        round(v, 2) if v is not None and isfinite(v) else None for v in line.get("values", [])
    ]
    return {
        "solved": line["solved"],
        "explored": line["explored"],
        "values": values[:MOST_STEPS],
        "rows": rows,
        "late": not line["solved"] and any(branch.wins for branch in tree.branches()),
        "ending": tree.ending,
    }


def _pack(value: object) -> str:
    text = json.dumps(value, separators=(",", ":"), allow_nan=False)
    return base64.b64encode(gzip.compress(text.encode(), 6, mtime=0)).decode()
