"""What can be counted from the lines that `evaluate` writes, with no model at hand."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import accumulate
from math import inf
from statistics import fmean, median
from typing import Any

from sos_lightning.evaluation.statistics import accuracy, best_of, majority_vote, pass_at
from sos_lightning.tasks import Row
from sos_lightning.tasks.search import Puzzle

# By a puzzle's metric: the field of a line, and the summary's key for its interval.
_FURTHER_SHARES = {
    "accuracy_published": ("solved_published", "interval_published"),
    "optimal": ("optimal", "interval_optimal"),
}


CORRECTNESS = ("correct", "accuracy")
"""The first of these metrics that a task has says whether a response is right, by being 1."""


def criterion(metrics: Iterable[str], threshold: float | None) -> tuple[str | None, str]:
    """The metric that says whether a response is right, if one does, and the rule in words."""
    judge = next((name for name in CORRECTNESS if name in metrics and threshold is None), None)
    return judge, f"the metric {judge} is 1" if judge else f"the reward is above {threshold or 0:g}"


def name_reward(config: Mapping[str, Any]) -> str:
    """Words for a reward's config, which tell rewards on different scales apart."""
    args = config.get("init_args") or {}
    if parts := args.get("parts"):
        weights = dict.fromkeys(parts, 1) | (args.get("weights") or {})
        return " + ".join(
            (f"{weights[name]:g} * " if weights[name] != 1 else "") + name_reward(part)
            for name, part in parts.items()
            if weights[name]
        )
    kind = str(config.get("class_path")).rpartition(".")[2]
    details = [args[key] for key in ("label", "output") if args.get(key) is not None]
    name = args.get("model") or args.get("function") or kind
    return f"{name} ({', '.join(map(str, details))})" if details else name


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
    # It takes no verifier to see that a search is over its budget.
    late = {"answer": None, "value": -inf}
    choices = [{**line, **late} if line.get("stopped") == "step budget" else line for line in lines]

    def voted(k: int, own: Sequence[Row]) -> float:
        return majority_vote(_column(own[:k], "solved"), _column(own[:k], "answer"))

    def chosen(k: int, own: Sequence[Row]) -> float:
        return best_of(k, _column(own, "solved"), _column(own, "value"))

    rates = {
        "pass_at": _means(lines, samples, lambda k, own: pass_at(k, _column(own, "solved"))),
        "majority_vote": _means(choices, samples, voted),
        "tokens_at": _means(lines, samples, lambda k, own: k * fmean(_column(own, "tokens"))),
    }
    return rates | ({"best_of": _means(choices, samples, chosen)} if "value" in lines[0] else {})


def _means(
    lines: Sequence[Row], samples: int, measure: Callable[[int, Sequence[Row]], float]
) -> dict[str, float]:
    """For the powers of two and for all the samples: the mean over problems with k verdicts."""
    problems = [
        [line for line in lines[start : start + samples] if line["solved"] is not None]
        for start in range(0, len(lines), samples)
    ]
    sizes = sorted({samples, *(2**power for power in range(samples.bit_length()))})
    measured = {k: [measure(k, own) for own in problems if len(own) >= k] for k in sizes}
    return {str(k): fmean(values) for k, values in measured.items() if values}


def _column(lines: Sequence[Row], name: str) -> list[Any]:
    return [line[name] for line in lines]
