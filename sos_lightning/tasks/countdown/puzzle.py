"""Countdown as a puzzle: a state is the numbers that are left, and a move is a step."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import combinations
from math import comb, prod
from pathlib import Path
from random import Random
from types import MappingProxyType
from typing import Any

from sos_lightning.errors import require
from sos_lightning.tasks import Row, Rows, Split, search
from sos_lightning.tasks.countdown import coverage, problem_files
from sos_lightning.tasks.countdown.dialects import BY_NAME, paper
from sos_lightning.tasks.countdown.dialects.base import stated_target
from sos_lightning.tasks.countdown.problem import (
    BUDGET,
    MAX_NUMBERS,
    NUMBERS,
    TARGETS,
    Problem,
    check_problem,
)
from sos_lightning.tasks.countdown.published import passes_published_check
from sos_lightning.tasks.countdown.solver import solve
from sos_lightning.tasks.countdown.source import CountdownSource
from sos_lightning.tasks.countdown.steps import Numbers, Step, expression, steps_between
from sos_lightning.tasks.countdown.strategies import MIX, PAPER_STRATEGIES, STRATEGIES
from sos_lightning.tasks.search.coverage import Ranges, span

MOST_COMPARED = 4
"""With more numbers, one failed depth-first search takes from thousands to millions of steps."""


class Countdown(search.Puzzle):
    """`target` is for problems that come with none."""

    name = "countdown"
    field = "nums"
    budget = BUDGET
    longest_path = MAX_NUMBERS
    dialects = BY_NAME
    source = CountdownSource
    default_teacher = "mix"
    mixes = MappingProxyType({"mix": MIX})
    metrics = ("accuracy", "accuracy_published", "explored", "errors")
    error_kinds = ("arithmetic", "exploration", "formatting", "other")

    def __init__(self, target: int | None = None) -> None:
        self.target = target

    # The rules

    def draw(self, rng: Random) -> Problem:
        """Four numbers. A data set draws many at once, through `CountdownSource`."""
        target = rng.choice(TARGETS)
        while not solve(problem := Problem(tuple(rng.choices(NUMBERS, k=4)), target)):
            pass
        return problem

    def start(self, problem: Problem) -> Numbers:
        return problem.nums

    def moves(self, problem: Problem, state: Numbers) -> Iterator[tuple[Step, Numbers]]:
        for i, j in combinations(range(len(state)), 2):
            untouched = state[:i] + state[i + 1 : j] + state[j + 1 :]
            for step in steps_between(state[i], state[j]):
                yield step, (*untouched, step.result)

    def is_goal(self, problem: Problem, state: Numbers) -> bool:
        return state == (problem.target,)

    def heuristic(self, problem: Problem, state: Numbers) -> int:
        return len(state) - 1

    def canonical(self, state: Numbers) -> Numbers:
        return tuple(sorted(state))

    def apply(self, problem: Problem, state: Numbers, move: Step | str) -> Numbers | None:
        if isinstance(move, str) or not (move.is_correct() and move.is_available(state)):
            return None
        return move.apply(state)

    def slip(self, problem: Problem, state: Numbers, move: Step) -> str:
        return "other" if move.is_correct() else "arithmetic"

    def solve(self, problem: Problem) -> tuple[Step, ...] | None:
        return solve(problem)

    def is_optimal(self, problem: Problem, moves: Sequence[Step]) -> bool:
        return True  # Every solution has one step fewer than there are numbers.

    # The paper

    def teachers(self) -> dict[str, search.teachers.Teacher]:
        return STRATEGIES | {k: v for k, v in super().teachers().items() if k not in STRATEGIES}

    def baselines(self, problem: Problem) -> Sequence[str]:
        return PAPER_STRATEGIES if len(problem.nums) <= MOST_COMPARED else ()

    def looser_check(self, problem: Problem, prompt: Any, chain: Sequence[Step | str]) -> bool:
        if prompt:  # It believes the trace's own first line.
            problem = Problem(prompt.state, stated_target(prompt, problem))
        return passes_published_check(problem.nums, problem.target, chain)

    def score(self, problem: Problem, verdict: search.Verdict) -> float:
        """0 if unsolved, else 1 less the share of the whole search tree that was explored."""
        leaves = prod(4 * comb(n, 2) for n in range(2, len(problem.nums) + 1))
        return max(0.0, 1 - (verdict.explored + 1) / leaves) if verdict.solved else 0.0

    # Text

    def spell_state(self, state: Numbers) -> str:
        return " ".join(map(str, state))

    def read_state(self, text: str) -> Numbers:
        return tuple(map(int, text.split()))

    def read_move(self, text: str) -> Step | str:
        return paper.read_step(text)

    def show_state(self, state: Numbers) -> str:
        return str(list(state))

    def title(self, problem: Problem) -> str:
        return f"{problem.target} from {list(problem.nums)}"

    def move_kind(self, problem: Problem, state: Numbers, move: Step) -> str:
        return move.operator

    def answer(self, problem: Problem, moves: Sequence[Step]) -> str:
        return f"{expression(problem.nums, moves)} = {problem.target}"

    # Files

    def identity(self) -> dict[str, Any]:
        return {"puzzle": self.name}  # Whatever is stored has its own targets.

    def key(self, problem: Problem) -> str:
        return problem.key

    def split(self, problem: Problem) -> Split:
        return problem.split

    def row(self, problem: Problem) -> dict[str, Any]:
        return {"nums": list(problem.nums), "target": problem.target}

    def problem(self, row: Row) -> Problem:
        require(row.get("nums") is not None, "a Countdown problem needs nums")
        return check_problem(row["nums"], row.get("target", self.target))

    def parse(self, words: Sequence[str]) -> Problem:
        require(self.target is not None, "a Countdown problem needs a --target")
        nums = [int(word) if word.isdecimal() else word for word in " ".join(words).split()]
        return check_problem(nums, self.target)

    def read_problems(self, path: str | Path) -> list[dict[str, Any]]:
        return problem_files.read_problems(path, self.target)

    def read_traces(self, path: str | Path) -> list[dict[str, Any]]:
        return problem_files.read_traces(path, self.target)

    def ranges(self, rows: Rows) -> Ranges:
        return coverage.ranges_of(rows)

    def show_ranges(self, ranges: Ranges) -> str:
        spans = {name: span(ends) for name, ends in ranges.items()}
        return "{count} numbers from {numbers}, and targets from {targets}".format_map(spans)

    def longest(self, rows: Rows) -> Rows:
        ranges = self.ranges(rows)
        nums = ranges["numbers"][1:] * ranges["count"][1]
        return [{"nums": nums, "target": ranges["targets"][1]}]

    def describe(self, problems: Sequence[Problem]) -> dict[str, Any]:
        return {"numbers": sorted({len(problem.nums) for problem in problems})}

    def example(self, ranges: Ranges) -> list[str]:
        count = ranges.get("count", [4])[-1]
        return ["--target", "24", *map(str, _EXAMPLES[count])]


_EXAMPLES = {
    2: (4, 6),
    3: (2, 3, 4),
    4: (6, 7, 8, 9),
    5: (3, 11, 20, 35, 47),
    6: (3, 11, 20, 35, 47, 52),
}
COUNTDOWN = Countdown()


def verify(problem: Problem, text: str, dialect: str | None = None) -> search.Verdict:
    """Judge any text, prompt included, in linear time. The dialect is detected if not given."""
    return search.verify(COUNTDOWN, problem, text, dialect)
