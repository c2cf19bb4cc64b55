"""Countdown as a puzzle: a state is the numbers that are left, and a move is a step."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import combinations
from random import Random
from types import MappingProxyType
from typing import Any

from sos_lightning.errors import require
from sos_lightning.tasks import Row, Split, search
from sos_lightning.tasks.countdown.coverage import CountdownCoverage
from sos_lightning.tasks.countdown.dialects import BY_NAME, paper
from sos_lightning.tasks.countdown.grading import PaperGrading
from sos_lightning.tasks.countdown.layout import CountdownLayout
from sos_lightning.tasks.countdown.problem import (
    BUDGET,
    MAX_NUMBERS,
    NUMBERS,
    TARGETS,
    Problem,
    check_problem,
)
from sos_lightning.tasks.countdown.solver import solve
from sos_lightning.tasks.countdown.source import CountdownSource
from sos_lightning.tasks.countdown.steps import Numbers, Step, expression, steps_between
from sos_lightning.tasks.countdown.strategies import MIX, STRATEGIES


class Countdown(search.Puzzle):
    """`target` is for problems that come with none."""

    name = "countdown"
    field = "nums"
    budget = BUDGET
    longest_path = MAX_NUMBERS
    dialects = BY_NAME
    source = CountdownSource
    layout = CountdownLayout
    default_teacher = "mix"
    mixes = MappingProxyType({"mix": MIX})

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

    def solve(self, problem: Problem) -> tuple[Step, ...] | None:
        return solve(problem)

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

    # Its own parts

    def teachers(self) -> dict[str, search.teachers.Teacher]:
        return STRATEGIES | {k: v for k, v in super().teachers().items() if k not in STRATEGIES}

    @cached_property
    def grading(self) -> PaperGrading:
        return PaperGrading(self)

    @cached_property
    def coverage(self) -> CountdownCoverage:
        return CountdownCoverage(self)


COUNTDOWN = Countdown()


def verify(problem: Problem, text: str, dialect: str | None = None) -> search.Verdict:
    """Judge any text, prompt included, in linear time. The dialect is detected if not given."""
    return search.verify(COUNTDOWN, problem, text, dialect)
