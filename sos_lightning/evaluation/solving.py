"""Solve one problem with a model, trying again until a solution is verified."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sos_lightning.errors import require
from sos_lightning.tasks.puzzles import DEFAULT, MODELS
from sos_lightning.tasks.search import Puzzle, SearchTask, load_puzzle
from sos_lightning.tasks.search.problem_files import parse_problem
from sos_lightning.tasks.search.verifier import Replay

if TYPE_CHECKING:
    from sos_lightning.models import Policy
    from sos_lightning.rollout import Sampling

# The functions import torch themselves: the rest of this package's counting needs none.

_PACKAGE = Path(__file__).parents[1]
_MOST_AT_ONCE = 32


@dataclass(frozen=True)
class Solution:
    answer: str | None
    """A verified solution as one line, or None if no attempt found one."""
    attempts: int
    tokens: int
    """The searches up to the one that succeeded, and their tokens."""
    line: dict[str, Any]
    """That search, or else the first, as `evaluate` writes it."""
    note: str | None
    """Says so if the problem is unlike those that the model was trained on."""

    @property
    def solved(self) -> bool:
        return self.answer is not None


def solve(
    problem: Any,
    model: str | Path | Policy | None = None,
    *,
    puzzle: str | None = None,
    attempts: int = 1,
    budget: int | None = None,
    seed: int = 0,
) -> Solution:
    """Let a model search, greedily at first and then at temperature 1.

    Args:
        problem: A row such as `{"nums": [6, 7, 8, 9], "target": 24}`, text such as a maze's, or
            one of the puzzle's own problems.
        model: A folder, a checkpoint or a loaded policy. By default, the best that ships.
        puzzle: A name or a class path. By default, the one that the model records.
        attempts: The most searches.
        budget: The most explored steps a search. By default, as in training.
        seed: For the attempts after the first.
    """
    from sos_lightning.evaluation.searching import search_task
    from sos_lightning.models import Policy, load_policy
    from sos_lightning.rollout import Sampling

    model = model or shipped_model(puzzle, _as_problem(load_puzzle(puzzle), problem))
    policy = model if isinstance(model, Policy) else load_policy(str(model))
    task = search_task(policy, budget=budget, puzzle=puzzle)
    problem = _as_problem(task.puzzle, problem)
    return keep_trying(policy, task, problem, Sampling(temperature=0.0), seed, attempts)


def _as_problem(puzzle: Puzzle, given: Any) -> Any:
    if isinstance(given, str):
        return parse_problem(puzzle, [given])
    return puzzle.problem(given) if isinstance(given, Mapping) else given


def keep_trying(
    policy: Policy, task: SearchTask, problem: Any, sampling: Sampling, seed: int, attempts: int
) -> Solution:
    from sos_lightning.evaluation.analysis import is_unfamiliar
    from sos_lightning.evaluation.searching import search

    require(attempts > 0, f"attempts must be above 0, not {attempts}")
    puzzle, row = task.puzzle, task.puzzle.row(problem)
    lines = search(policy, task, [row], sampling, seed)
    again = replace(sampling, temperature=sampling.temperature or 1.0)
    while len(lines) < attempts and not any(line["solved"] for line in lines):
        more = min(attempts - len(lines), len(lines), _MOST_AT_ONCE)
        lines += search(policy, task, [row], again, seed, more, first=len(lines))

    answer, line = None, lines[0]
    if found := [place for place, line in enumerate(lines) if line["solved"]]:
        line, lines = lines[found[0]], lines[: found[0] + 1]
        replay = Replay(puzzle, problem)
        replay.run(puzzle.dialects.read(problem, line["trace"], task.dialect))
        answer = puzzle.answer(problem, replay.chain)
    note = None
    if is_unfamiliar(policy, row):
        ranges = puzzle.coverage.show(policy.card["task"]["trained_on"])
        note = f"This lies outside what the model was trained on: {ranges}."
    return Solution(answer, len(lines), sum(each["tokens"] for each in lines), line, note)


def shipped_model(puzzle: str | None, problem: Any) -> Path:
    name = puzzle or DEFAULT
    require(name in MODELS, f"no model ships for the puzzle {name}: give one")
    in_wheel = _PACKAGE / "shipped_models"
    home = in_wheel if in_wheel.is_dir() else _PACKAGE.parent / "experiments"
    return home / MODELS[name](problem)
