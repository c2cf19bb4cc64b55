"""The summary of a model's searches, beside those of its teachers."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from tqdm import tqdm

from sos_lightning.models import Policy
from sos_lightning.rollout.episodes import continuations
from sos_lightning.tasks import Row
from sos_lightning.tasks.countdown import CountdownTask, alignment, dialects, solve, verify
from sos_lightning.tasks.countdown.analysis import (
    describe,
    first_samples,
    pass_rates,
    problem_of,
    subset,
)
from sos_lightning.tasks.countdown.coverage import is_outside
from sos_lightning.tasks.countdown.events import Event, Explore
from sos_lightning.tasks.countdown.statistics import accuracy


def analyze(
    policy: Policy, task: CountdownTask, rows: Sequence[Row], lines: Sequence[Row]
) -> tuple[dict[str, Any], list[Row]]:
    """The summary of `search`'s lines, and the lines with the difficult problems marked."""
    firsts, samples = first_samples(lines), len(lines) // len(rows)
    summary: dict[str, Any] = describe(firsts) | {
        "unsolvable": sum(solve(problem_of(line)) is None for line in firsts if not line["solved"]),
        "outside_training_range": sum(is_unfamiliar(policy, row) for row in rows),
    }
    if samples > 1:
        summary["pass_at"] = pass_rates(lines, samples)
    if all(row.get("strategy") and row.get("search_path") for row in rows):
        taught = [verify(problem_of(row), row["search_path"]).solved for row in rows]
        summary["teachers"] = {
            "within_limits": accuracy([_fits_and_solves(policy, task, row) for row in rows]),
            "unlimited": accuracy(taught),
        }
        summary["unsolved_set"] = subset(firsts, [not solved for solved in taught])
    if max(summary["numbers"]) > alignment.MOST_NUMBERS:
        reason = f"the twelve strategies are too slow on over {alignment.MOST_NUMBERS} numbers"
        return summary | {"strategies_skipped": reason}, list(lines)

    limits = _limits(policy, task)
    attempts = [
        alignment.try_strategies(problem_of(line), line["trace"], limits)
        for line in tqdm(firsts, "strategies", unit=" problems", leave=False, disable=None)
    ]
    difficult = [not any(attempt.solved for attempt in row.values()) for row in attempts]
    summary["difficult_set"] = subset(firsts, difficult)
    summary["strategies"] = alignment.compare([line["solved"] for line in firsts], attempts)
    return summary, [{**line, "difficult": difficult[i // samples]} for i, line in enumerate(lines)]


def is_unfamiliar(policy: Policy, row: Row) -> bool:
    """Whether the problem lies outside the ranges that the model was trained on."""
    return is_outside(row, policy.card.get("task", {}).get("trained_on", {}))


def _limits(policy: Policy, task: CountdownTask) -> alignment.WithinLimits:
    @lru_cache(maxsize=16)  # several strategies often write the same trace
    def fits(trace: str) -> bool:
        tokens = policy.tokenizer.encode(trace, add_special_tokens=False, verbose=False)
        return len(tokens) < policy.context  # the start token takes a place too

    def within_limits(events: list[Event]) -> bool:
        if task.budget is not None and sum(type(e) is Explore for e in events) > task.budget:
            return False
        return fits(dialects.write(events, task.dialect).rstrip())

    return within_limits


def _fits_and_solves(policy: Policy, task: CountdownTask, row: Row) -> bool:
    """The row's own trace, held to the model's context and to the search budget."""
    tokenizer = policy.tokenizer
    prompt = task.prompt(row, tokenizer)
    response = tokenizer.encode(task.demonstration(row), add_special_tokens=False, verbose=False)
    (text,) = continuations(tokenizer, [prompt], [response[: policy.context - len(prompt)]])
    return task.verdict(row, text).solved
