"""The rules of the game: one step, and a chain of them."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

Numbers = tuple[int, ...]
OPERATORS = ("+", "-", "*", "/")


class Step(NamedTuple):
    """`left operator right = result`, as somebody wrote it: it may be wrong."""

    left: int
    operator: str
    right: int
    result: int

    def __str__(self) -> str:
        return f"{self.left}{self.operator}{self.right}={self.result}"

    def is_correct(self) -> bool:
        left, operator, right, result = self
        if operator == "+":
            return left + right == result
        if operator == "-":
            return left - right == result >= 0
        if operator == "*":
            return left * right == result
        return operator == "/" and right != 0 and left == result * right

    def is_available(self, nums: Numbers) -> bool:
        if self.left == self.right:
            return nums.count(self.left) > 1
        return self.left in nums and self.right in nums

    def apply(self, nums: Numbers) -> Numbers:
        """The untouched numbers in order, then the result."""
        rest = list(nums)
        if self.left in rest:
            rest.remove(self.left)
        if self.right in rest:
            rest.remove(self.right)
        return (*rest, self.result)


@lru_cache(maxsize=1 << 16)
def steps_between(a: int, b: int) -> tuple[Step, ...]:
    """The legal steps on two numbers, in the paper's order."""
    larger, smaller = (a, b) if a >= b else (b, a)
    steps = (
        Step(a, "+", b, a + b),
        Step(a, "*", b, a * b),
        Step(larger, "-", smaller, larger - smaller),
    )
    if smaller and larger % smaller == 0:
        return (*steps, Step(larger, "/", smaller, larger // smaller))
    return steps


def distinct_moves(nums: Numbers) -> list[tuple[Step, Numbers]]:
    """Each step once, with its larger operand first, and the numbers that it leaves."""
    moves: dict[Step, Numbers] = {}
    for i, j in combinations(range(len(nums)), 2):
        untouched = nums[:i] + nums[i + 1 : j] + nums[j + 1 :]
        for step in steps_between(max(nums[i], nums[j]), min(nums[i], nums[j])):
            moves.setdefault(step, (*untouched, step.result))
    return list(moves.items())


def expression(nums: Numbers, chain: Iterable[Step]) -> str:
    """A solution as one expression, such as `(66 - 61) + 42`."""
    values, texts = list(nums), list(map(str, nums))

    def take(value: int) -> str:
        place = values.index(value)
        del values[place]
        return texts.pop(place)

    for step in chain:
        texts.append(f"({take(step.left)} {step.operator} {take(step.right)})")
        values.append(step.result)
    return texts[0][1:-1]
