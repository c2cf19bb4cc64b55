"""From the steps of a search to the events of its trace."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import TYPE_CHECKING, Any

from sos_lightning.errors import UserError, require_whole
from sos_lightning.tasks.search.events import (
    ROOT,
    Event,
    Explore,
    Generate,
    GiveUp,
    Outcome,
    Select,
    Visit,
)

if TYPE_CHECKING:
    from sos_lightning.tasks.search.puzzle import Puzzle

MOST_STATES = 200_000


class EndlessSearch(UserError):
    """A search went past `MOST_STATES`, or past the puzzle's longest path."""


@dataclass(slots=True, eq=False)
class Node:
    """A state, and the step that led to it."""

    state: Any
    parent: Node | None = None
    move: Any = None
    cost: float = 0

    def path(self) -> tuple[Any, ...]:
        moves, node = [], self
        while node.parent is not None:
            moves.append(node.move)
            node = node.parent
        return tuple(reversed(moves))


def narrate(
    puzzle: Puzzle,
    problem: Any,
    steps: Iterable[Node],
    budget: int | None = None,
    enters: Callable[[Any], bool] = lambda state: True,
) -> Iterator[Event]:
    """The events of a search, up to its first goal.

    It visits a new state at once if it `enters` that, and else only to take a step from there.
    """
    if budget is not None:
        require_whole("budget", budget, 1)
    start = puzzle.start(problem)
    yield Visit(start, ())
    if puzzle.is_goal(problem, start):
        yield Outcome(start, True)
        return
    known: dict[Node | None, tuple[str, Visit, Iterator[int]]] = {}  # id, visit, children's places
    root, standing = (ROOT, Visit(start, ()), count()), ROOT
    for explored, node in enumerate(steps, 1):
        parent, visit, places = known.get(node.parent, root)
        path = (*(visit.path or ()), node.move)
        if explored > MOST_STATES or len(path) > puzzle.longest_path:
            raise endless(puzzle, problem, f"{explored:,} steps and {len(path):,} moves deep")
        if standing != parent:
            standing = parent
            yield from (Select(parent), visit)
        yield Explore(node.move, node.state)
        if puzzle.is_goal(problem, node.state):
            yield Outcome(node.state, True)
            return
        if next(iter(puzzle.moves(problem, node.state)), None) is None:
            yield Outcome(node.state, False)
        else:
            child = f"{parent},{next(places)}"
            known[node] = child, Visit(node.state, path), count()
            yield Generate(child, node.state, node.move)
            if enters(node.state):
                standing = child
                yield from (Select(child), known[node][1])
        if explored == budget:
            break
    yield GiveUp()


def endless(puzzle: Puzzle, problem: Any, how_far: str) -> EndlessSearch:
    return EndlessSearch(
        f"the search of {puzzle.title(problem)!r} has no end in sight after {how_far}: "
        "bound the puzzle's states, draw easier problems, or give the teacher a budget"
    )
