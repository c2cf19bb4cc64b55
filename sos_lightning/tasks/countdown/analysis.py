"""What can be counted from the lines that `evaluate` writes, with no model at hand."""

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from statistics import fmean, median
from typing import Any

from sos_lightning.errors import UserError, require
from sos_lightning.files.records import read_records
from sos_lightning.tasks.countdown.problem import Problem, check_problem
from sos_lightning.tasks.countdown.statistics import accuracy, pass_at
from sos_lightning.tasks.task import Row


def problem_of(row: Row) -> Problem:
    return Problem(tuple(row["nums"]), row["target"])


def first_samples(lines: Sequence[Row]) -> list[Row]:
    """One line a problem: further samples of it are not independent trials."""
    return [line for line in lines if not line.get("sample")]


def describe(lines: Sequence[Row]) -> dict[str, Any]:
    """From one line a problem."""
    errors: Counter[str] = Counter()
    for line in lines:
        errors.update(line["errors"])
    published = accuracy([line["solved_published"] for line in lines])
    steps = [line["explored"] for line in lines if line["solved"]]
    counts = dict(sorted(Counter(steps).items()))
    return {
        "problems": len(lines),
        "numbers": sorted({len(line["nums"]) for line in lines}),
        **accuracy([line["solved"] for line in lines]),
        "accuracy_published": published["accuracy"],
        "interval_published": published["interval"],
        "explored": fmean(line["explored"] for line in lines),
        "errors": dict(errors),
        "steps_to_solution": {"mean": fmean(steps), "median": median(steps)} if steps else None,
        "accuracy_by_budget": {
            str(budget): total / len(lines)
            for budget, total in zip(counts, accumulate(counts.values()), strict=True)
        },
    }


def subset(lines: Sequence[Row], chosen: Sequence[bool]) -> dict[str, Any]:
    solved = [line["solved"] for line, keep in zip(lines, chosen, strict=True) if keep]
    empty = {"accuracy": None, "interval": None}
    return {"problems": len(solved), **(accuracy(solved) if solved else empty)}


def pass_rates(lines: Sequence[Row], samples: int) -> dict[str, float]:
    """pass@k for the powers of two, and for all the samples. A problem's lines are adjacent."""
    solved = [line["solved"] for line in lines]
    problems = [solved[start : start + samples] for start in range(0, len(solved), samples)]
    sizes = sorted({samples, *(2**power for power in range(samples.bit_length()))})
    return {str(k): fmean(pass_at(k, problem) for problem in problems) for k in sizes}


def read_outcomes(path: Path, rows: Sequence[Row]) -> list[bool]:
    """Whether the first line that `path` has for each of these problems is solved."""
    outcomes: dict[str, bool] = {}
    for record in read_records(path, ["solved"], optional=["nums", "target"]):
        nums, solved = record.values.get("nums"), record.values.get("solved")
        if not isinstance(nums, list) or not isinstance(solved, bool):
            raise UserError(f"{record.where}: expected a line that `evaluate` or `score` wrote")
        outcomes.setdefault(check_problem(nums, record.values.get("target")).key, solved)
    keys = [problem_of(row).key for row in rows]
    for key in keys:
        require(key in outcomes, f"{path} has no line for {key}: a paired test needs each problem")
    return [outcomes[key] for key in keys]
