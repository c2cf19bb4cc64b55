"""What can be counted from the lines that `evaluate` writes, with no model at hand."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import accumulate
from pathlib import Path
from statistics import fmean, median
from typing import Any

from sos_lightning.errors import require
from sos_lightning.evaluation.statistics import accuracy, best_of, majority_vote, pass_at
from sos_lightning.files.records import read_records
from sos_lightning.tasks import Row
from sos_lightning.tasks.search import Puzzle
from sos_lightning.tasks.search.problem_files import located

# By a puzzle's metric: the field of a line, and the summary's key for its interval.
_FURTHER_SHARES = {
    "accuracy_published": ("solved_published", "interval_published"),
    "optimal": ("optimal", "interval_optimal"),
}


def first_samples(lines: Sequence[Row]) -> list[Row]:
    """One line a problem: further samples of it are not independent trials."""
    return [line for line in lines if not line.get("sample")]


def describe(puzzle: Puzzle, lines: Sequence[Row]) -> dict[str, Any]:
    """Searches, from one line a problem."""
    errors: Counter[str] = Counter()
    for line in lines:
        errors.update(line["errors"])
    summary = {
        **puzzle.identity(),
        "problems": len(lines),
        **puzzle.coverage.describe([puzzle.problem(line) for line in lines]),
        **accuracy([line["solved"] for line in lines]),
    }
    for metric, (field, interval) in _FURTHER_SHARES.items():
        if metric in puzzle.grading.metrics:
            share = accuracy([line[field] for line in lines])
            summary |= {metric: share["accuracy"], interval: share["interval"]}
    steps = [line["explored"] for line in lines if line["solved"]]
    return summary | {
        "explored": fmean(line["explored"] for line in lines),
        "errors": dict(errors),
        **by_steps(steps, len(lines)),
    }


def by_steps(steps: Sequence[int], problems: int) -> dict[str, Any]:
    """How soon solutions come, from the steps of the solved problems."""
    return {
        "steps_to_solution": {"mean": fmean(steps), "median": median(steps)} if steps else None,
        "accuracy_by_budget": accuracy_by_budget(steps, problems),
    }


def accuracy_by_budget(steps: Sequence[int], problems: int) -> dict[str, float]:
    """It lists the budgets at which accuracy rises."""
    counts = dict(sorted(Counter(steps).items()))
    totals = zip(counts, accumulate(counts.values()), strict=True)
    return {str(budget): total / problems for budget, total in totals}


def explored_on_both(ours: Sequence[Row], theirs: Sequence[int | None]) -> dict[str, Any] | None:
    """Mean steps where both solve the problem. `theirs` is None where the teacher does not."""
    pairs = [
        (line["explored"], steps)
        for line, steps in zip(ours, theirs, strict=True)
        if line["solved"] and steps is not None
    ]
    if not pairs:
        return None
    model, teacher = map(fmean, zip(*pairs, strict=True))
    return {"problems": len(pairs), "model": model, "teacher": teacher}


def subset(lines: Sequence[Row], chosen: Sequence[bool]) -> dict[str, Any]:
    solved = [line["solved"] for line, keep in zip(lines, chosen, strict=True) if keep]
    empty = {"accuracy": None, "interval": None}
    return {"problems": len(solved), **(accuracy(solved) if solved else empty)}


def by_samples(lines: Sequence[Row], samples: int) -> dict[str, dict[str, float]]:
    """What more samples buy, and at how many tokens. A problem's lines are adjacent."""

    def voted(k: int, own: Sequence[Row]) -> float:
        return majority_vote(_column(own[:k], "solved"), _column(own[:k], "answer"))

    def chosen(k: int, own: Sequence[Row]) -> float:
        return best_of(k, _column(own, "solved"), _column(own, "value"))

    rates = {
        "pass_at": pass_rates(lines, samples),
        "majority_vote": _means(lines, samples, voted),
        "tokens_at": _means(lines, samples, lambda k, own: k * fmean(_column(own, "tokens"))),
    }
    return rates | ({"best_of": _means(lines, samples, chosen)} if "value" in lines[0] else {})


def pass_rates(lines: Sequence[Row], samples: int) -> dict[str, float]:
    return _means(lines, samples, lambda k, own: pass_at(k, _column(own, "solved")))


def read_outcomes(puzzle: Puzzle | None, path: Path, rows: Sequence[Row]) -> list[bool]:
    """Whether the first line that `path` has for each row's problem, or else prompt, is solved."""

    def key(row: Row) -> str:
        return puzzle.key(puzzle.problem(row)) if puzzle else str(row.get("rendered_prompt"))

    outcomes: dict[str, bool] = {}
    for record in read_records(path, ["solved"]):
        with located(record):
            solved = record.values.get("solved")
            require(isinstance(solved, bool), "expected a line that `evaluate` or `score` wrote")
            outcomes.setdefault(key(record.values), bool(solved))
    keys = list(map(key, rows))
    for each in keys:
        require(
            each in outcomes, f"{path} has no line for {each}: a paired test needs each problem"
        )
    return [outcomes[each] for each in keys]


def _means(
    lines: Sequence[Row], samples: int, measure: Callable[[int, Sequence[Row]], float]
) -> dict[str, float]:
    """The mean over problems, for the powers of two and for all the samples."""
    problems = [lines[start : start + samples] for start in range(0, len(lines), samples)]
    sizes = sorted({samples, *(2**power for power in range(samples.bit_length()))})
    return {str(k): fmean(measure(k, own) for own in problems) for k in sizes}


def _column(lines: Sequence[Row], name: str) -> list[Any]:
    return [line[name] for line in lines]
