"""A teacher that knows the rules and prefers no move: what a model has to improve on by itself."""

from __future__ import annotations

from collections.abc import Iterator
from random import Random

from sos_lightning.errors import require_chance, require_whole
from sos_lightning.tasks.countdown.problem import Problem
from sos_lightning.tasks.countdown.steps import distinct_moves
from sos_lightning.tasks.search import Puzzle
from sos_lightning.tasks.search.events import Event
from sos_lightning.tasks.search.narration import Node, narrate


def blind_pruned(
    problem: Problem,
    rng: Random,
    *,
    puzzle: Puzzle,
    budget: int | None = None,
    leave: float = 0.0,
    below: int = 200,
    near: int = 6,
) -> Iterator[Event]:
    """Depth first in random order, for `budget` steps, which by default is the puzzle's.

    It skips steps whose result is not `below` a bound, and last steps that do not end `near` the
    target. Each time that it backs up to a state other than the start, it leaves that one too with
    the chance `leave`.
    """
    require_chance("leave", leave)
    require_whole("below", below, 1)
    require_whole("near", near, 0)

    def descend(node: Node) -> Iterator[Node]:
        moves = distinct_moves(node.state)
        if len(node.state) == 2:
            moves = [move for move in moves if abs(move[0].result - problem.target) <= near]
        moves = [move for move in moves if move[0].result < below]
        rng.shuffle(moves)
        for step, state in moves:
            yield (child := Node(state, node, step))
            yield from descend(child)
            if node.parent is not None and len(state) > 1 and rng.random() < leave:
                return

    return narrate(
        puzzle, problem, descend(Node(problem.nums)), puzzle.budget if budget is None else budget
    )
