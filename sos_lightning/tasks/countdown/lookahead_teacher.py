"""A teacher that searches down to three numbers, and there picks one step by looking ahead.

Choosing the best of a dozen steps is something that a small model learns well, and a wrong choice
costs nothing where no step would have won. Each such state thus takes two steps in place of ten.
"""

from __future__ import annotations

from collections.abc import Iterator
from random import Random
from typing import TYPE_CHECKING

from sos_lightning.errors import require
from sos_lightning.tasks.countdown.dialects.numbers import WHOLE_BELOW
from sos_lightning.tasks.countdown.problem import Problem
from sos_lightning.tasks.countdown.steps import Numbers, Step, distinct_moves, steps_between
from sos_lightning.tasks.search import Puzzle
from sos_lightning.tasks.search.events import Event, Visit
from sos_lightning.tasks.search.teachers import Node, narrate

if TYPE_CHECKING:
    from sos_lightning.tasks.countdown.plan_fitting import Plan

MOST_NUMBERS = 5


def lookahead(
    problem: Problem, rng: Random, *, puzzle: Puzzle, budget: int | None = None, near: int = 1
) -> Iterator[Event]:
    """Four numbers get every first step, and five a fitted plan of two steps with small results.

    A last step is written if it ends `near` the target.
    """
    nums, target = tuple(sorted(problem.nums)), problem.target
    require(
        len(nums) <= MOST_NUMBERS, f"the lookahead teacher takes at most {MOST_NUMBERS} numbers"
    )

    def miss(move: tuple[Step, Numbers]) -> float:
        """By how much the best way on from this move misses the target."""
        if len(state := move[1]) == 1:
            return abs(state[0] - target)
        # A quotient counts though it is not whole: sizes are easier to learn than divisors.
        a, b = max(state), min(state)
        return min(abs(result - target) for result in (a + b, a * b, a - b, a / b if b else a))

    def descend(node: Node, plan: Plan | None) -> Iterator[Node]:
        if len(node.state) > 3:
            moves = list(_planned(node.state, plan))
        elif len(node.state) > 1:
            best = min(distinct_moves(node.state), key=miss)
            moves = [(*best, None)] if len(node.state) == 3 or miss(best) <= near else []
        else:
            return
        for step, state, further in moves:
            yield (child := Node(state, node, step))
            yield from descend(child, further)

    plan = None
    if len(nums) == MOST_NUMBERS:
        from sos_lightning.tasks.countdown.plan_fitting import lookahead_plan  # it needs numpy

        plan = lookahead_plan()
    events = narrate(puzzle, Problem(nums, target), descend(Node(nums), plan), budget)
    yield Visit(problem.nums, ())
    yield from events


def _planned(nums: Numbers, plan: Plan | None) -> Iterator[tuple[Step, Numbers, Plan | None]]:
    if plan is None:
        yield from ((*move, None) for move in distinct_moves(nums))
        return
    taken = set()
    for (i, j, operator), further in plan.items():
        steps = steps_between(max(nums[i], nums[j]), min(nums[i], nums[j]))
        if operator < len(steps) and (step := steps[operator]).result < WHOLE_BELOW:
            if step not in taken:
                yield step, (*nums[:i], *nums[i + 1 : j], *nums[j + 1 :], step.result), further
            taken.add(step)
