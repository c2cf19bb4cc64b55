"""A teacher for up to five numbers that follows a fitted plan, large results included.

It decides only where it is in the plan, whether a step is legal, and whether the result of one more
step would be about the target. A small model did not learn to look further ahead.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from random import Random
from typing import TYPE_CHECKING, Any

from sos_lightning.errors import require, require_chance, require_whole
from sos_lightning.tasks.countdown.dialects.numbers import WHOLE_BELOW
from sos_lightning.tasks.countdown.problem import Problem
from sos_lightning.tasks.countdown.steps import distinct_moves, steps_between
from sos_lightning.tasks.search import Puzzle
from sos_lightning.tasks.search.events import Event, Visit
from sos_lightning.tasks.search.teachers import Node, narrate

if TYPE_CHECKING:
    from sos_lightning.tasks.countdown.plan_fitting import Choice, Plan

MOST_NUMBERS = 5
KINDS = 8  # The four operators with a result below `WHOLE_BELOW`, then the four with a larger one.
NEAR_FACTOR = 1.15
SMALL = 13  # Four numbers up to this allow so many more steps that they get a plan of their own.


def planned(
    problem: Problem,
    rng: Random,
    *,
    puzzle: Puzzle,
    budget: int | None = None,
    near: int = 3,
    late: float = 0.0,
) -> Iterator[Event]:
    """Depth first along the plan, with a last step only where it ends `near` the target.

    With the chance `late` it starts at a random one of the plan's first moves. Few searches would
    otherwise get to the end of the plan, and a pupil would seldom see it.
    """
    from sos_lightning.tasks.countdown.wide_plan import wide_plan  # it needs numpy

    nums, target = tuple(sorted(problem.nums)), problem.target
    require(len(nums) <= MOST_NUMBERS, f"the planned teacher takes at most {MOST_NUMBERS} numbers")
    require_chance("late", late)
    require_whole("near", near, 0)

    def descend(node: Node, plan: Iterable[tuple[Choice, Plan]]) -> Iterator[Node]:
        if len(node.state) == 2:
            step, last = min(distinct_moves(node.state), key=lambda move: abs(move[1][0] - target))
            if abs(step.result - target) <= near:
                yield Node(last, node, step)
        for choice, further in plan:
            taken, state = attempt(node.state, target, choice)
            if taken:
                a, b = node.state[choice[0]], node.state[choice[1]]
                step = steps_between(max(a, b), min(a, b))[choice[2] % 4]
                yield (child := Node(state, node, step))
                yield from descend(child, further.items())

    plan = list(wide_plan(len(nums), len(nums) == 4 and nums[-1] <= SMALL).items())
    first = rng.randrange(len(plan)) if plan and rng.random() < late else 0
    events = narrate(puzzle, Problem(nums, target), descend(Node(nums), plan[first:]), budget)
    yield Visit(problem.nums, ())
    yield from events


def attempt(nums: Sequence[Any], target: Any, choice: Choice) -> tuple[Any, tuple[Any, ...]]:
    """Whether the teacher takes this choice, and the numbers that it leaves.

    The numbers and the target are ints, or arrays with an entry for each of many problems.
    """
    i, j, kind = choice
    a, b, rest = nums[i], nums[j], (*nums[:i], *nums[i + 1 : j], *nums[j + 1 :])
    smaller = (a + b - abs(a - b)) // 2
    quotient, remainder = divmod(a + b - smaller, smaller + (smaller == 0))
    result = (a + b, a * b, abs(a - b), quotient)[kind % 4]
    taken = result < WHOLE_BELOW if kind < 4 else (result >= WHOLE_BELOW) & (result < 10_000)
    if kind % 4 == 3:
        taken &= (remainder == 0) & (smaller > 1)  # Dividing by 1 is multiplying by it.
    if kind >= 4 and len(rest) == 1:  # It is kept if a division could end near the target.
        wanted = rest[0] * target
        taken &= (result <= wanted * NEAR_FACTOR) & (wanted <= result * NEAR_FACTOR)
    for place in range(j):  # Of equal numbers, only the first copies are used.
        if place != i:
            taken &= (nums[place] != b) & ((nums[place] != a) | (place > i))
    return taken, (*rest, result)
