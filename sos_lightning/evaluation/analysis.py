"""The summary of a model's searches, beside those of its teachers."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from pathlib import Path
from random import Random
from typing import Any

from tqdm import tqdm

from sos_lightning.evaluation import alignment
from sos_lightning.evaluation.moves import move_shares
from sos_lightning.evaluation.statistics import accuracy
from sos_lightning.evaluation.summary import (
    by_samples,
    by_steps,
    describe,
    explored_on_both,
    first_samples,
    subset,
)
from sos_lightning.models import Policy
from sos_lightning.rollout.episodes import continuations
from sos_lightning.tasks import Example, Row
from sos_lightning.tasks.search import SearchTask, Verdict, puzzle_of, verify
from sos_lightning.tasks.search.dataset import stored_settings
from sos_lightning.tasks.search.events import Event, Explore
from sos_lightning.tasks.search.records import Recorder, find_teacher
from sos_lightning.tasks.search.teachers import HINDSIGHT

Marks = list[dict[str, bool]]
"""Fields to add to each problem's lines."""


def analyze(
    policy: Policy, task: SearchTask, rows: Sequence[Row], lines: Sequence[Row], source: str
) -> tuple[dict[str, Any], list[Row]]:
    """The summary of `search`'s lines, and the lines with what the teachers made of each.

    `source` is the data set or the file that the rows come from.
    """
    puzzle, firsts, samples = task.puzzle, first_samples(lines), len(lines) // len(rows)
    failed = [line for line in firsts if not line["solved"]]
    summary = describe(puzzle, firsts) | {
        "failures": dict(Counter(line["stopped"] for line in failed).most_common()),
        "unsolvable": sum(puzzle.solve(puzzle.problem(line)) is None for line in failed),
        "outside_training_range": sum(is_unfamiliar(policy, row) for row in rows),
        "moves": move_shares(puzzle, _searches(task, firsts, "trace", task.dialect)),
    }
    if samples > 1:
        summary |= by_samples(lines, samples)
    marks: Marks = [{} for _ in rows]
    if Path(source).is_dir() and (searched := _real_searches(task, rows, Path(source))):
        summary |= _beside_own_teachers(policy, task, searched, firsts, marks)
    summary |= _beside_baselines(policy, task, firsts, marks)
    return summary, [{**line, **marks[place // samples]} for place, line in enumerate(lines)]


def is_unfamiliar(policy: Policy, row: Row) -> bool:
    """Whether the problem lies outside the ranges that the model was trained on."""
    card = policy.card.get("task", {})
    return "trained_on" in card and puzzle_of(card).coverage.is_outside(row, card["trained_on"])


def _real_searches(task: SearchTask, rows: Sequence[Row], folder: Path) -> Sequence[Row]:
    """A data set's rows, with traces that did not know the way beforehand. None, if there are none.

    A trace that was written with hindsight is no search, so its teacher searches again.
    """
    puzzle, options = task.puzzle, stored_settings(folder).get("teacher_options", {})
    names = {row["strategy"] for row in rows}
    if "optimal" in names:
        return []
    if not any(map(options.get, HINDSIGHT)):
        return rows
    options = {name: value for name, value in options.items() if name not in HINDSIGHT}
    if not names <= puzzle.teachers().keys():  # A data set must not choose what code runs.
        return []
    teachers = {name: Recorder(puzzle, name, task.dialect, options) for name in names}
    problems = [(teachers[row["strategy"]], puzzle.problem(row)) for row in rows]
    return [teacher(problem, Random(puzzle.key(problem))) for teacher, problem in problems]


def _beside_own_teachers(
    policy: Policy, task: SearchTask, rows: Sequence[Row], firsts: Sequence[Row], marks: Marks
) -> dict[str, Any]:
    puzzle = task.puzzle
    taught = [verify(puzzle, puzzle.problem(row), row["search_path"]).solved for row in rows]
    held = [_held_to_limits(policy, task, row) for row in rows]
    steps = [verdict.explored if verdict.solved else None for verdict in held]
    for mark, verdict in zip(marks, held, strict=True):
        mark["teacher_solved"] = verdict.solved
    return {
        "teachers": {
            "searcher": ", ".join(sorted({row["strategy"] for row in rows})),
            "within_limits": accuracy([verdict.solved for verdict in held]),
            "unlimited": accuracy(taught),
            **by_steps([n for n in steps if n is not None], len(rows)),
            "explored_on_both": explored_on_both(firsts, steps),
            "moves": move_shares(puzzle, _searches(task, rows, "search_path", None)),
        },
        "unsolved_set": subset(firsts, [not solved for solved in taught]),
    }


def _beside_baselines(
    policy: Policy, task: SearchTask, firsts: Sequence[Row], marks: Marks
) -> dict[str, Any]:
    puzzle = task.puzzle
    searches = list(_searches(task, firsts, "trace", task.dialect))
    if not all(puzzle.grading.baselines(problem) for problem, _ in searches):
        return {"strategies_skipped": "the puzzle's baselines are too slow on problems this large"}
    teachers = {
        name: find_teacher(puzzle, name) for name in puzzle.grading.baselines(searches[0][0])
    }

    @lru_cache(maxsize=16)  # several strategies often write the same trace
    def fits(trace: str) -> bool:
        tokens = policy.tokenizer.encode(trace, add_special_tokens=False, verbose=False)
        return len(tokens) < policy.context  # the start token takes a place too

    def within_limits(problem: Any, events: list[Event]) -> bool:
        if task.budget is not None and sum(isinstance(e, Explore) for e in events) > task.budget:
            return False
        return bool(task.window) or fits(task.text.write(problem, events).rstrip())

    attempts = []
    for problem, events in tqdm(
        searches, "strategies", unit=" problems", leave=False, disable=None
    ):
        theirs = alignment.visited_states(puzzle, problem, events)
        limits = partial(within_limits, problem)
        attempts.append(alignment.try_strategies(puzzle, problem, teachers, theirs, limits))
    for mark, own in zip(marks, attempts, strict=True):
        mark["difficult"] = not any(attempt.solved for attempt in own.values())
    strategies = alignment.compare([line["solved"] for line in firsts], attempts)
    for name, entry in strategies.items():
        steps = [own[name].explored if own[name].solved else None for own in attempts]
        entry["explored_on_both"] = explored_on_both(firsts, steps)
    difficult = [mark["difficult"] for mark in marks]
    return {"difficult_set": subset(firsts, difficult), "strategies": strategies}


def _searches(
    task: SearchTask, rows: Sequence[Row], field: str, dialect: str | None
) -> Iterator[tuple[Any, Iterator[Event]]]:
    for row in rows:
        problem = task.puzzle.problem(row)
        yield problem, task.puzzle.dialects.read(problem, row[field], dialect)


def _held_to_limits(policy: Policy, task: SearchTask, row: Row) -> Verdict:
    """The verdict on the row's own trace, within the model's context and the search budget."""
    tokenizer = policy.tokenizer
    prompt = task.prompt(row, tokenizer)
    response = tokenizer.encode(task.demonstration(row), add_special_tokens=False, verbose=False)
    *full, last = task.in_windows(Example(prompt, response), tokenizer)
    held = [token for window in full for token in window.response]
    held += last.response[: max((task.window or policy.context) - len(last.prompt), 0)]
    (text,) = continuations(tokenizer, [prompt], [held])
    return task.verdict(row, text)
