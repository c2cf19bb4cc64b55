"""Let a model search on Countdown problems, and count what it solves."""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

from tqdm import tqdm

from sos_lightning.errors import require
from sos_lightning.models import Policy
from sos_lightning.rollout import Sampling, sample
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
from sos_lightning.tasks.countdown.step_values import step_values


def countdown_task(policy: Policy, dialect: str | None, budget: int | None) -> CountdownTask:
    """The task that the model records, with any changes."""
    card = policy.card.get("task", {})
    require(
        dialect or "dialect" in card,
        "the model does not record that it was trained on Countdown: give its --dialect",
    )
    task = CountdownTask(dialect or card["dialect"], budget or card.get("budget", 62))
    task.card([], card)  # refuses another dialect than the model's
    return task


def search(
    policy: Policy,
    task: CountdownTask,
    rows: Sequence[Row],
    sampling: Sampling,
    seed: int,
    samples: int = 1,
) -> list[dict[str, Any]]:
    """`samples` traces a problem, one after the other. The model writes every token of them."""
    lines = []
    tokenizer = policy.tokenizer
    spell = cache(lambda token: str(tokenizer.decode([token], skip_special_tokens=True)))
    prompts = [task.prompt(row, tokenizer) for row in rows]
    draws = [(place, number) for place in range(len(rows)) for number in range(samples)]
    with tqdm(total=len(draws), unit=" searches", leave=False, disable=None) as bar:
        for start in range(0, len(draws), sampling.chunk_size):
            chunk = draws[start : start + sampling.chunk_size]
            asked, seeds = [prompts[place] for place, _ in chunk], [(seed, *draw) for draw in chunk]
            drawn = sample(policy, asked, sampling, seeds, task.stop_strings)
            texts = continuations(tokenizer, asked, drawn.responses)
            for (place, number), response, text, values in zip(
                chunk, drawn.responses, texts, drawn.values.tolist(), strict=True
            ):
                row, verdict = rows[place], task.verdict(rows[place], text)
                line = {
                    "nums": list(row["nums"]),
                    "target": row["target"],
                    "prompt": tokenizer.decode(prompts[place]),
                    "trace": tokenizer.decode([*prompts[place], *response]),
                    **vars(verdict),
                    "tokens": len(response),
                }
                if samples > 1:
                    line["sample"] = number
                if policy.critic is not None:
                    values = step_values(text, list(map(spell, response)), values, task.dialect)
                    line["values"] = [round(value, 3) for value in values[: verdict.explored]]
                lines.append(line)
            bar.update(len(chunk))
    return lines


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
