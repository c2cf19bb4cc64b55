"""An exact solver. It works back from the target, which is far cheaper than trying every chain.

The last step of a solution joins the values of two groups of numbers. Each value of the smaller
group leaves only a few that the larger group could need, and each of those is a smaller problem.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import combinations

from sos_lightning.tasks.countdown.problem import Problem
from sos_lightning.tasks.countdown.steps import Numbers, Step, steps_between

Chain = tuple[Step, ...]


def solve(problem: Problem) -> Chain | None:
    """The steps of one solution, or None if there is none."""
    return _reach(problem.nums, problem.target)


def _reach(nums: Numbers, target: int) -> Chain | None:
    if len(nums) == 2:
        return next(((step,) for step in steps_between(*nums) if step.result == target), None)
    for small, large in _divisions(nums):
        within = _value_set(large) if len(large) <= 3 else None
        for value, chain in _values(small):
            if value == target == 0:  # Zero times anything will do.
                other, rest = next(_values(large))
                return (*chain, *rest, Step(0, "*", other, 0))
            for other in _partners(value, target):
                if (within is None or other in within) and (found := _reach(large, other)):
                    last = next(s for s in steps_between(value, other) if s.result == target)
                    return (*chain, *found, last)
    return None


def _partners(value: int, target: int) -> list[int]:
    """Every number that one step can join with `value` to give `target`."""
    partners = [abs(target - value), target + value]
    if value:
        partners.append(target * value)
        if target and target % value == 0:
            partners.append(target // value)
        if target and value % target == 0:
            partners.append(value // target)
    return partners


def _values(nums: Numbers) -> Iterator[tuple[int, Chain]]:
    """Every value that uses all of `nums`, with its steps."""
    if len(nums) == 1:
        yield nums[0], ()
        return
    for small, large in _divisions(nums):
        for a, first in _values(small):
            for b, second in _values(large):
                for step in steps_between(a, b):
                    yield step.result, (*first, *second, step)


@lru_cache(maxsize=1 << 8)  # One problem asks for the same few groups again and again.
def _value_set(nums: Numbers) -> set[int]:
    """As `_values`, without the steps, for up to three numbers."""
    if len(nums) == 1:
        return {*nums}
    found: set[int] = set()
    for (a,), others in _divisions(nums):
        for b in _value_set(others):
            found.update((a + b, a * b, abs(a - b)))
            if a and b and (a % b == 0 or b % a == 0):
                found.add(max(a // b, b // a))
    return found


@lru_cache(maxsize=1 << 8)
def _divisions(nums: Numbers) -> list[tuple[Numbers, Numbers]]:
    pick = nums.__getitem__
    return [
        (tuple(map(pick, small)), tuple(map(pick, large)))
        for small, large in _position_divisions(len(nums))
    ]


@cache
def _position_divisions(count: int) -> list[tuple[Numbers, Numbers]]:
    """Each way to divide `count` positions into two groups, once, the smaller group first."""
    return [
        (small, tuple(i for i in range(count) if i not in small))
        for size in range(1, count // 2 + 1)
        for small in combinations(range(count), size)
        if 2 * size < count or 0 in small
    ]
