"""A teacher that a small model can imitate: sort the numbers, and try moves in one fixed order.

The paper's teachers rank every child in their heads. This one decides only where it is in its plan,
whether a step is legal, and whether one more step would end about at the target. A small model did
not learn to look further ahead.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from random import Random

from sos_lightning.errors import require, require_chance, require_whole
from sos_lightning.tasks.countdown.plans import NEAR_FACTOR, SMALL, Choice, Plan, attempt
from sos_lightning.tasks.countdown.problem import Problem
from sos_lightning.tasks.countdown.steps import Numbers, Step, steps_between
from sos_lightning.tasks.search import Puzzle
from sos_lightning.tasks.search.events import ROOT, Event, Select, Visit
from sos_lightning.tasks.search.teachers import Node, narrate


def ordered(
    problem: Problem,
    rng: Random,
    *,
    puzzle: Puzzle,
    budget: int | None = None,
    near: int = 6,
    late: float = 0.0,
    wide: bool = False,
) -> Iterator[Event]:
    """Depth first along a fitted plan, with a last step only where it ends `near` the target.

    With the chance `late` it starts at a random one of the plan's first moves. Few searches would
    otherwise get to the end of the plan, and a pupil would seldom see it. A `wide` plan takes large
    results too, and serves five numbers.
    """
    from sos_lightning.tasks.countdown.plan_fitting import fitted_plan  # it needs numpy

    nums, target, most = tuple(sorted(problem.nums)), problem.target, 5 if wide else 4
    require(len(nums) <= most, f"this teacher takes at most {most} numbers, not {len(nums)}")
    require(type(wide) is bool, f"wide must be true or false, not {wide!r}")
    require_chance("late", late)
    require_whole("near", near, 0)

    def steps(a: int, b: int) -> tuple[Step, ...]:
        return steps_between(b, a) if wide and a < b else steps_between(a, b)

    def descend(node: Node, plan: Iterable[tuple[Choice, Plan]]) -> Iterator[Node]:
        if len(node.state) == 2:
            step = min(steps(*node.state), key=lambda step: abs(step.result - target))
            if abs(step.result - target) <= near if wide else _looks_near(node.state, target, near):
                yield Node((step.result,), node, step)
        for choice, further in plan:
            taken, state = attempt(node.state, target, choice, wide)
            if taken:
                i, j, kind = choice
                yield (child := Node(state, node, steps(node.state[i], node.state[j])[kind % 4]))
                yield from descend(child, further.items())

    def enters(state: Numbers) -> bool:
        return wide or len(state) == 2  # With both numbers in view, the estimate is easy.

    plan = list(fitted_plan(len(nums), wide, wide and len(nums) == 4 and nums[-1] <= SMALL).items())
    first = rng.randrange(len(plan)) if plan and rng.random() < late else 0
    yield Visit(problem.nums, ())
    if not wide:
        yield Select(ROOT)
    searched = descend(Node(nums), plan[first:])
    yield from narrate(puzzle, Problem(nums, target), searched, budget, enters)


def _looks_near(nums: Numbers, target: int, near: int) -> bool:
    """A rough estimate: a sum or a difference within `near`, or a product or a ratio about so."""
    smaller, larger = sorted(nums)
    sums, products = (
        (larger + smaller, larger - smaller),
        (larger * smaller, larger / (smaller or 1)),
    )
    return any(abs(value - target) <= near for value in sums) or any(
        target / NEAR_FACTOR <= value <= target * NEAR_FACTOR for value in products
    )
