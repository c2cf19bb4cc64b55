"""Find the teacher and the budget that leave RL the most to learn in a puzzle.

RL needs searches that differ, and of which some succeed and some fail. So the teacher is blind, and
the budget is that within which it solves half. Where it solves few, it gets just enough hints.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import ceil, inf
from random import Random
from statistics import fmean, median_high, quantiles
from typing import Any

from sos_lightning.errors import require
from sos_lightning.tasks.search.puzzle import Puzzle
from sos_lightning.tasks.search.records import Recorder
from sos_lightning.tasks.task import Row

PROBLEMS = 100
LEAST_BUDGET, HINTED_BUDGET, MOST_BUDGET = 1.5, 2.5, 8.0  # times a long solution's moves
ENOUGH_BLIND, ENOUGH_HINTED, TOO_MANY = 0.3, 0.7, 0.95  # shares of the problems, solved
HINTS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)


class Survey:
    """Of some training problems. The same puzzle always gives the same answers."""

    def __init__(self, puzzle: Puzzle) -> None:
        self.puzzle = puzzle
        rng = Random(0)
        drawn = (puzzle.draw(rng) for _ in range(100 * PROBLEMS))
        training = (problem for problem in drawn if puzzle.split(problem) == "train")
        self.problems = [problem for _, problem in zip(range(PROBLEMS), training, strict=False)]
        self.shortest = [len(moves) for p in self.problems if (moves := puzzle.solve(p))]
        require(
            len(self.shortest) >= PROBLEMS // 10,
            f"only {len(self.shortest)} of {PROBLEMS} drawn problems have a solution of a move or "
            "more, so RL would have nothing to learn from: have `draw` give solvable ones",
        )

    @property
    def long_solution(self) -> float:
        """Nineteen in twenty take no more moves."""
        return quantiles(self.shortest, n=20, method="inclusive")[-1]

    def searches(self, teacher: str, options: Mapping[str, Any]) -> list[Row]:
        record, rng = Recorder(self.puzzle, teacher, None, options), Random(0)
        return [record(problem, rng) for problem in self.problems]

    def solved(self, searches: Sequence[Row]) -> float:
        """As a share of the problems that can be."""
        return fmean(row["solved"] for row in searches if row["solution"] is not None)

    def budget(self) -> int:
        """Never above the puzzle's own."""
        least, hinted, most = (
            min(ceil(factor * self.long_solution), self.puzzle.budget)
            for factor in (LEAST_BUDGET, HINTED_BUDGET, MOST_BUDGET)
        )
        blind = self.searches(self.puzzle.blind_teacher, {"budget": most})
        if self.solved(blind) < ENOUGH_BLIND:
            return hinted
        steps = [row["explored"] if row["solved"] else inf for row in blind if row["solution"]]
        return int(min(max(median_high(steps), least), most))

    def teacher(self, budget: int) -> tuple[str, dict[str, Any]]:
        """Its name and its options."""
        name, options = self.puzzle.blind_teacher, {"budget": budget}
        blind = self.solved(self.searches(name, options))
        require(
            blind < TOO_MANY,
            f"random moves solve {blind:.0%} of the problems within {budget} steps, so RL would "
            "have nothing to learn: have `draw` give harder ones, or lower --budget",
        )
        if blind >= ENOUGH_BLIND:
            return name, options
        for hint in HINTS:
            share = self.solved(self.searches("blind", hinted := options | {"hint": hint}))
            if share >= ENOUGH_HINTED:
                break
        require(
            share >= ENOUGH_BLIND,
            f"even with hints the teacher solves {share:.0%} of the problems within {budget} "
            f"steps, so RL would have nothing to learn from: a solution takes up to "
            f"{max(self.shortest)} moves, so raise --budget, or have `draw` give easier problems",
        )
        return "blind", hinted
