"""Countdown's searches, graded as the paper grades them."""

from collections.abc import Sequence
from math import comb, prod

from sos_lightning.tasks.countdown.dialects.base import stated_target
from sos_lightning.tasks.countdown.problem import Problem
from sos_lightning.tasks.countdown.published import passes_published_check
from sos_lightning.tasks.countdown.steps import Step
from sos_lightning.tasks.countdown.strategies import PAPER_STRATEGIES
from sos_lightning.tasks.search.events import Visit
from sos_lightning.tasks.search.grading import Grading

MOST_COMPARED = 4
"""With more numbers, one failed depth-first search takes from thousands to millions of steps."""


class PaperGrading(Grading):
    metrics = ("accuracy", "accuracy_published", "explored", "errors")
    error_kinds = ("arithmetic", "exploration", "formatting", "other")

    def score(self, problem: Problem, explored: int) -> float:
        """1 less the share of the whole search tree that was explored."""
        leaves = prod(4 * comb(n, 2) for n in range(2, len(problem.nums) + 1))
        return max(0.0, 1 - (explored + 1) / leaves)

    def is_optimal(self, problem: Problem, moves: Sequence[Step]) -> bool:
        return True  # Every solution has one step fewer than there are numbers.

    def slip(self, move: Step) -> str:
        return "other" if move.is_correct() else "arithmetic"

    def looser_check(
        self, problem: Problem, prompt: Visit | None, chain: Sequence[Step | str]
    ) -> bool:
        if prompt:  # It believes the trace's own first line.
            problem = Problem(prompt.state, stated_target(prompt, problem))
        return passes_published_check(problem.nums, problem.target, chain)

    def baselines(self, problem: Problem) -> Sequence[str]:
        return PAPER_STRATEGIES if len(problem.nums) <= MOST_COMPARED else ()
