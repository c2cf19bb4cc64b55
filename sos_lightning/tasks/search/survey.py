"""Find the teacher and the budget that leave RL the most to learn in a puzzle.

RL needs searches that differ, and of which some succeed and some fail. So the teacher is blind, and
the budget is that within which it solves half. Where it solves few, it gets just enough hints.
Where it solves next to none, and a problem sets more than the start, most traces go straight to the
goal: from searches that wander, a small model may never learn what that has to do with the moves.
A puzzle whose default teacher is a mix has such searches of its own, and keeps them and its budget.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from math import ceil, inf
from random import Random
from statistics import fmean, median_high, quantiles
from typing import Any

from sos_lightning.errors import UserError, require
from sos_lightning.tasks.search.puzzle import Puzzle
from sos_lightning.tasks.search.records import Recorder
from sos_lightning.tasks.search.teachers import HINDSIGHT
from sos_lightning.tasks.task import Row

PROBLEMS, FEWEST_HELD_OUT, MOST_DRAWS = 100, 20, 5000
LEAST_BUDGET, HINTED_BUDGET, MOST_BUDGET = 1.5, 2.5, 8.0  # times a long solution's moves
TOO_FEW, ENOUGH_BLIND, ENOUGH_HINTED, TOO_MANY = 0.1, 0.3, 0.7, 0.95  # shares that are solved
HINTS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
HOPELESS, DIRECT = 0.05, 0.75  # solved with no hints; the share of traces that then waste no step


class Survey:
    """Of some training problems. The same puzzle always gives the same answers."""

    def __init__(self, puzzle: Puzzle) -> None:
        self.problems, self._searches = _training_problems(puzzle), dict[str, list[Row]]()
        solutions = {repr(puzzle.row(one)): puzzle.solve(one) for one in self.problems}
        self.puzzle = copy(puzzle)  # with a memory, since a solver may be slow
        vars(self.puzzle)["solve"] = lambda problem: solutions[repr(puzzle.row(problem))]
        self.lengths = [len(moves) for one in self.problems if (moves := self.puzzle.solve(one))]
        require(
            len(self.lengths) >= TOO_FEW * PROBLEMS,
            f"only {len(self.lengths)} of {PROBLEMS} drawn problems have a solution of a move or "
            "more, so RL would have nothing to learn from: have `draw` give solvable ones",
        )

    def searches(self, teacher: str, options: Mapping[str, Any]) -> list[Row]:
        if (key := repr((teacher, options))) not in self._searches:
            record, rng = Recorder(self.puzzle, teacher, None, options), Random(0)
            self._searches[key] = [record(problem, rng) for problem in self.problems]
        return self._searches[key]

    @property
    def has_mix(self) -> bool:
        """Whether its default teacher is a mix that solves some problems, and not nearly all."""
        name, options = self.puzzle.default_teacher, {"budget": self.puzzle.budget}
        is_mix = name in self.puzzle.mixes
        return is_mix and ENOUGH_BLIND <= solved(self.searches(name, options)) < TOO_MANY

    def budget(self) -> int:
        """Never above the puzzle's own."""
        if self.has_mix:
            return self.puzzle.budget
        long_solution = quantiles(self.lengths, n=20, method="inclusive")[-1]
        least, hinted, most = (
            min(ceil(factor * long_solution), self.puzzle.budget)
            for factor in (LEAST_BUDGET, HINTED_BUDGET, MOST_BUDGET)
        )
        blind = self.searches("blind", {"budget": most})
        if solved(blind) < ENOUGH_BLIND:
            return hinted
        steps = [row["explored"] if row["solved"] else inf for row in blind if row["solution"]]
        return int(min(max(median_high(steps), least), most))

    def teacher(self, budget: int) -> str:
        name = self.puzzle.default_teacher if self.has_mix else "blind"
        share = solved(self.searches(name, {"budget": budget}))
        require(
            share < TOO_MANY,
            f"the {name} teacher solves {share:.0%} of the solvable problems within {budget} steps"
            ", so RL would have nothing to learn: have `draw` give harder ones, or lower --budget",
        )
        return name

    def options(self, teacher: str, budget: int, given: Mapping[str, Any]) -> dict[str, Any]:
        """The `given` ones, with the budget and any hints."""
        unaided = {"budget": budget} | {k: v for k, v in given.items() if k not in HINDSIGHT}
        hints = self._hints(unaided) if teacher == "blind" else {}
        share = solved(self.searches(teacher, options := {"budget": budget, **hints, **given}))
        require(
            share >= TOO_FEW,
            f"the {teacher} teacher solves {share:.0%} of the solvable problems within {budget} "
            "steps, so RL would have nothing to learn from: a cheapest solution takes up to "
            f"{max(self.lengths)} moves, so raise --budget, or have `draw` give easier problems",
        )
        return options

    def _hints(self, unaided: Mapping[str, Any]) -> dict[str, float]:
        """What the blind teacher needs beside these options."""

        def share(**hints: float) -> float:
            return solved(self.searches("blind", {**unaided, **hints}))

        if share() >= ENOUGH_BLIND:
            return {}
        hint = next((one for one in HINTS if share(hint=one) >= ENOUGH_HINTED), HINTS[-1])
        if share() < HOPELESS and any(self.puzzle.start(one) != one for one in self.problems):
            return {"hint": hint, "direct": DIRECT}
        return {"hint": hint}


def solved(searches: Sequence[Row]) -> float:
    """As a share of the problems that have a solution of a move or more."""
    return fmean(row["solved"] for row in searches if row["solution"])


def _training_problems(puzzle: Puzzle) -> list[Any]:
    """Refuses a puzzle with too few problems to hold any out."""
    rng, training, held_out = Random(0), [], {"validation": set[str](), "test": set[str]()}
    for _ in range(MOST_DRAWS):
        if (split := puzzle.split(problem := puzzle.draw(rng))) == "train":
            training.append(problem)
        else:
            held_out[split].add(puzzle.key(problem))
        fewest = min(map(len, held_out.values()))
        if fewest >= FEWEST_HELD_OUT and len(training) >= PROBLEMS:
            return training[:PROBLEMS]
    raise UserError(
        f"`draw` gives too few different problems to measure a model on: {MOST_DRAWS:,} draws left "
        f"{fewest} for a held-out split, which needs {FEWEST_HELD_OUT}. Vary the start or the goal"
    )
