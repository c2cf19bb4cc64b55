"""The searches that any puzzle can be taught.

A teacher is a function from a problem and a `random.Random` to events. One that has a parameter
named `puzzle` is given the puzzle, and its other keyword parameters are its options.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from itertools import count
from random import Random
from typing import TYPE_CHECKING, Any

from sos_lightning.errors import require_chance, require_whole
from sos_lightning.tasks.search.events import (
    Event,
)
from sos_lightning.tasks.search.narration import MOST_STATES, Node, endless, narrate

if TYPE_CHECKING:
    from sos_lightning.tasks.search.puzzle import Puzzle

Teacher = Callable[..., Iterable[Event]]
HINDSIGHT = ("drop", "hint", "direct")
"""The options by which a teacher knows the way beforehand. Its traces are then no searches."""


def depth_first(
    problem: Any, rng: Random, *, puzzle: Puzzle, budget: int | None = None
) -> Iterator[Event]:
    """Follow the move whose state has the least heuristic value, and back up when stuck."""

    def best_first(state: Any) -> list[tuple[Any, Any]]:
        moves = puzzle.moves(problem, state)
        return sorted(moves, key=lambda step: puzzle.heuristic(problem, step[1]))

    return narrate(puzzle, problem, descend(puzzle, problem, best_first), budget)


def blind(
    problem: Any,
    rng: Random,
    *,
    puzzle: Puzzle,
    budget: int | None = None,
    leave: float = 0.0,
    hint: float = 0.0,
    direct: float = 0.0,
) -> Iterator[Event]:
    """Depth first in random order, for `budget` steps, which by default is the puzzle's.

    Each time that it backs up to a state other than the start, it leaves that one too with the
    chance `leave`. Before each step, with the chance `hint`, it is put back on a solution's path.
    The share `direct` of its searches never leave that path.
    """
    require_chance("leave", leave)
    require_chance("hint", hint)
    require_chance("direct", direct)
    if direct and rng.random() < direct:
        hint = 1.0

    def shuffled(state: Any) -> list[tuple[Any, Any]]:
        moves = list(puzzle.moves(problem, state))
        rng.shuffle(moves)
        return moves

    way = set[Any]()
    if hint:
        state = puzzle.start(problem)
        for move in puzzle.solve(problem) or ():
            way.add(puzzle.canonical(state := puzzle.apply(problem, state, move)))
    steps = descend(
        puzzle,
        problem,
        shuffled,
        lambda: rng.random() < leave,
        lambda: way if way and rng.random() < hint else None,
    )
    return narrate(puzzle, problem, steps, puzzle.budget if budget is None else budget)


def breadth_first(
    problem: Any, rng: Random, *, puzzle: Puzzle, beam: int = 5, budget: int | None = None
) -> Iterator[Event]:
    """Try each move from a level's states, and keep the `beam` best new ones as the next level."""
    require_whole("beam", beam, 1)

    def steps() -> Iterator[Node]:
        level = [Node(puzzle.start(problem))]
        seen = {puzzle.canonical(level[0].state)}
        while level:
            children = []
            for node in level:
                for move, state in puzzle.moves(problem, node.state):
                    if (key := puzzle.canonical(state)) not in seen:
                        seen.add(key)
                        children.append(Node(state, node, move))
                        yield children[-1]
            level = sorted(children, key=lambda node: puzzle.heuristic(problem, node.state))[:beam]

    return narrate(puzzle, problem, steps(), budget, enters=lambda state: False)


def astar(
    problem: Any, rng: Random, *, puzzle: Puzzle, budget: int | None = None, drop: float = 0.0
) -> Iterator[Event]:
    """A*. A step is written when its state leaves the queue, so steps count expanded states.

    Each step off the winning path is left out, with all that lies under it, with the chance `drop`.
    """
    require_chance("drop", drop)
    steps = expansions(puzzle, problem, puzzle.heuristic)
    if drop:
        steps = _thinned(puzzle, problem, steps, lambda: rng.random() < drop)
    return narrate(puzzle, problem, steps, budget)


def optimal(problem: Any, rng: Random, *, puzzle: Puzzle) -> Iterator[Event]:
    """The moves of a cheapest solution alone."""
    return follow(puzzle, problem, puzzle.solve(problem) or ())


TEACHERS: dict[str, Teacher] = {
    "depth-first": depth_first,
    "breadth-first": breadth_first,
    "astar": astar,
    "optimal": optimal,
    "blind": blind,
}


def follow(puzzle: Puzzle, problem: Any, moves: Sequence[Any]) -> Iterator[Event]:
    def steps() -> Iterator[Node]:
        node = Node(puzzle.start(problem))
        for move in moves:
            yield (node := Node(puzzle.apply(problem, node.state, move), node, move))

    return narrate(puzzle, problem, steps())


def descend(
    puzzle: Puzzle,
    problem: Any,
    moves: Callable[[Any], Iterable[tuple[Any, Any]]],
    leaves: Callable[[], bool] = lambda: False,
    hinted: Callable[[], Set[Any] | None] = lambda: None,
) -> Iterator[Node]:
    """The steps of a depth-first search that tries `moves(state)` and enters no state twice.

    Where `hinted` gives states, it backs up as far as it must to step onto a new one of them.
    """
    root = Node(puzzle.start(problem))
    stack, entered = [(root, list(moves(root.state)))], {puzzle.canonical(root.state)}
    while stack:
        if wanted := (hinted() or set()) - entered:
            _turn_towards(wanted, stack, puzzle)
        node, untried = stack[-1]
        while untried:
            move, state = untried.pop(0)
            if (key := puzzle.canonical(state)) not in entered:
                yield (child := Node(state, node, move))
                if further := list(moves(state)):  # A dead end is seen only by stepping on it.
                    entered.add(key)
                stack.append((child, further))
                break
        else:
            stack.pop()
            while len(stack) > 1 and leaves():
                stack.pop()


def _turn_towards(wanted: Set[Any], stack: list[tuple[Node, list[Any]]], puzzle: Puzzle) -> None:
    for depth in reversed(range(len(stack))):
        untried = stack[depth][1]
        for place, (_, state) in enumerate(untried):
            if puzzle.canonical(state) in wanted:
                untried.insert(0, untried.pop(place))
                del stack[depth + 1 :]
                return


def expansions(
    puzzle: Puzzle, problem: Any, heuristic: Callable[[Any, Any], float]
) -> Iterator[Node]:
    """A*'s states after the start, by least g + h, then least h, then the latest queued."""
    queue: list[tuple[float, float, int, Node]] = [(0, 0, 0, Node(puzzle.start(problem)))]
    arrival, closed = count(1), set()
    while queue:
        node = heapq.heappop(queue)[-1]
        if (key := puzzle.canonical(node.state)) in closed:
            continue
        closed.add(key)
        if len(closed) > MOST_STATES:
            raise endless(puzzle, problem, f"{MOST_STATES:,} states")
        if node.parent is not None:
            yield node
        for move, state in puzzle.moves(problem, node.state):
            if puzzle.canonical(state) not in closed:
                cost = node.cost + puzzle.cost(problem, node.state, move)
                left = heuristic(problem, state)
                heapq.heappush(
                    queue, (cost + left, left, -next(arrival), Node(state, node, move, cost))
                )


def cheapest_path(puzzle: Puzzle, problem: Any) -> tuple[Any, ...] | None:
    if puzzle.is_goal(problem, puzzle.start(problem)):
        return ()
    heuristic = puzzle.heuristic if puzzle.consistent_heuristic else lambda *_: 0
    nodes = expansions(puzzle, problem, heuristic)
    return next((node.path() for node in nodes if puzzle.is_goal(problem, node.state)), None)


def _thinned(
    puzzle: Puzzle, problem: Any, steps: Iterable[Node], drops: Callable[[], bool]
) -> Iterator[Node]:
    taken, winning, dropped = [], set(), set[Node | None]()
    for node in steps:
        taken.append(node)
        if puzzle.is_goal(problem, node.state):
            while node.parent is not None:
                winning.add(node)
                node = node.parent
            break
    for node in taken:
        if winning and node not in winning and (node.parent in dropped or drops()):
            dropped.add(node)
        else:
            yield node
