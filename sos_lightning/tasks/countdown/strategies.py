"""The teachers: the paper's twelve searches, their mix, the optimal path, and the names of all.

A new one is a function from a problem and a random generator to events, and a line in `STRATEGIES`.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import combinations, count
from math import isqrt
from operator import itemgetter
from random import Random

from sos_lightning.tasks.countdown.blind_teacher import blind_pruned
from sos_lightning.tasks.countdown.problem import Problem
from sos_lightning.tasks.countdown.solver import solve
from sos_lightning.tasks.countdown.steps import Numbers, Step, steps_between
from sos_lightning.tasks.countdown.systematic_teacher import systematic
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
from sos_lightning.tasks.search.teachers import Teacher

Heuristic = Callable[[Numbers, int], float]
"""From a state's numbers and the target to a value. Lower is better."""


def sum_heuristic(nums: Numbers, target: int) -> float:
    """The mean distance of the numbers from the target."""
    total = 0
    for n in nums:
        total += abs(n - target)
    return total / len(nums)


def mult_heuristic(nums: Numbers, target: int) -> float:
    """The sum of each number's distance from the nearest divisor of the target other than 1."""
    total = 0
    for n in nums:
        total += n - target if n >= target else _distance_to_divisor(n, target)
    return total


@lru_cache(maxsize=1 << 16)
def _distance_to_divisor(n: int, target: int) -> int:
    return min(abs(n - divisor) for divisor in _divisors(target))


@lru_cache(maxsize=1 << 10)
def _divisors(target: int) -> list[int]:
    small = [d for d in range(2, isqrt(target) + 1) if target % d == 0]
    return [*small, *(target // d for d in small), target]


def ranked_children(
    nums: Numbers, target: int, heuristic: Heuristic
) -> list[tuple[float, Step, Numbers]]:
    """Each step from a state, with its value and the numbers it leaves, best first."""
    children = []
    for i, j in combinations(range(len(nums)), 2):
        untouched = nums[:i] + nums[i + 1 : j] + nums[j + 1 :]
        for step in steps_between(nums[i], nums[j]):
            child = (*untouched, step.result)
            children.append((heuristic(child, target), step, child))
    children.sort(key=itemgetter(0))
    return children


def depth_first(problem: Problem, rng: Random, heuristic: Heuristic) -> Iterator[Event]:
    """Follow the best child at once, and drop children whose value exceeds the target."""
    target = problem.target
    stack: list[tuple[Select, Visit, Iterator[tuple[int, tuple[float, Step, Numbers]]]]] = []

    def enter(node: str, visit: Visit) -> Visit:
        stack.append(
            (Select(node), visit, enumerate(ranked_children(visit.state, target, heuristic)))
        )
        return visit

    yield enter(ROOT, Visit(problem.nums, ()))
    while stack:
        back, visit, children = stack[-1]
        index, child = next(children, (0, None))
        if child is None or child[0] > target:
            stack.pop()
            continue
        _, step, nums = child
        if index:
            yield back
            yield visit
        yield Explore(step, nums)
        if len(nums) == 1:
            yield Outcome(nums, step.result == target)
            if step.result == target:
                return
        else:
            node = f"{back.node},{index}"
            yield Generate(node, nums, step)
            yield Select(node)
            yield enter(node, Visit(nums, (*(visit.path or ()), step)))


def breadth_first(
    problem: Problem, rng: Random, heuristic: Heuristic, beam: int
) -> Iterator[Event]:
    """Take the `beam` best states from a queue, and queue the `beam` best children of each."""
    target = problem.target
    arrival = count()  # Of two states with one value, the earlier leaves the queue first.
    queue = [(0.0, next(arrival), ROOT, Visit(problem.nums, ()))]
    while queue:
        for _, _, node, visit in [heapq.heappop(queue) for _ in range(min(beam, len(queue)))]:
            if node != ROOT:
                yield Select(node)
            yield visit
            if len(visit.state) == 1:
                continue
            children = ranked_children(visit.state, target, heuristic)[:beam]
            rng.shuffle(children)
            for index, (value, step, nums) in enumerate(children):
                yield Explore(step, nums)
                if len(nums) == 1:
                    yield Outcome(nums, step.result == target)
                    if step.result == target:
                        return
                    child = f"{node},0"  # Dead ends are queued, but not counted.
                else:
                    child = f"{node},{index}"
                    yield Generate(child, nums, step)
                queued = Visit(nums, (*(visit.path or ()), step))
                heapq.heappush(queue, (value, next(arrival), child, queued))
    yield GiveUp()


def optimal(problem: Problem, rng: Random) -> Iterator[Event]:
    """The winning steps alone."""
    return follow(problem, solve(problem) or ())


def follow(problem: Problem, chain: Sequence[Step]) -> Iterator[Event]:
    """The events of a known solution. With no steps, the search gives up."""
    nums, target = problem.nums, problem.target
    yield Visit(nums, ())
    for depth, step in enumerate(chain, 1):
        nums = step.apply(nums)
        yield Explore(step, nums)
        if len(nums) > 1:
            yield Generate(None, nums, step)
            yield Visit(nums, tuple(chain[:depth]))
    yield Outcome(nums[:1], nums[0] == target) if chain else GiveUp()


_HEURISTICS = {"sum": sum_heuristic, "mult": mult_heuristic}
_DEPTH_FIRST: dict[str, Teacher] = {
    f"dfs-{name}": partial(depth_first, heuristic=heuristic)
    for name, heuristic in _HEURISTICS.items()
}
_BREADTH_FIRST: dict[str, Teacher] = {
    f"bfs-{name}-{beam}": partial(breadth_first, heuristic=heuristic, beam=beam)
    for name, heuristic in _HEURISTICS.items()
    for beam in range(1, 6)
}
PAPER_STRATEGIES = (*_DEPTH_FIRST, *_BREADTH_FIRST)
STRATEGIES: dict[str, Teacher] = {
    **_DEPTH_FIRST,
    **_BREADTH_FIRST,
    "optimal": optimal,
    "blind-pruned": blind_pruned,
    "systematic": systematic,
}

# Twenty equal shares: a quarter for each depth-first search, a twentieth for each of the others.
MIX = (*_DEPTH_FIRST,) * 5 + (*_BREADTH_FIRST,)
