"""How a puzzle's searches are scored and reported, beyond solved or not."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from sos_lightning.tasks.search.events import Visit

if TYPE_CHECKING:
    from sos_lightning.tasks.search.puzzle import Puzzle


class Grading:
    """A puzzle with published conventions of its own subclasses this."""

    metrics: tuple[str, ...] = ("accuracy", "optimal", "explored", "errors")
    error_kinds: tuple[str, ...] = ("rule", "exploration", "formatting", "other")

    def __init__(self, puzzle: Puzzle) -> None:
        self.puzzle = puzzle

    def score(self, problem: Any, explored: int) -> float:
        """Of a search that solves the problem: from 1 down to a half at the budget."""
        return max(0.0, 1 - explored / (2 * self.puzzle.budget))

    def is_optimal(self, problem: Any, moves: Sequence[Any]) -> bool:
        """Whether a solution is as cheap as any."""
        puzzle = self.puzzle

        def total(path: Sequence[Any]) -> float:
            state, cost = puzzle.start(problem), 0.0
            for move in path:
                cost += puzzle.cost(problem, state, move)
                state = puzzle.apply(problem, state, move)
            return cost

        return total(moves) <= total(puzzle.solve(problem) or ()) + 1e-9

    def slip(self, move: Any) -> str:
        """Which of `error_kinds` an illegal move is."""
        return "rule"

    def looser_check(self, problem: Any, prompt: Visit | None, chain: Sequence[Any]) -> bool | None:
        """The verdict of a check that published figures rest on, if there is one."""
        return None

    def baselines(self, problem: Any) -> Sequence[str]:
        """The teachers that `evaluate` compares a model with. None, if they would be too slow."""
        return ("astar", "depth-first", "breadth-first")
