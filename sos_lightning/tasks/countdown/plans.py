"""The choices that the ordered teacher's plan is made of, and when it takes one."""

from collections.abc import Sequence
from typing import Any

from sos_lightning.tasks.countdown.dialects.numbers import WHOLE_BELOW

Choice = tuple[int, int, int]
"""Two positions in a state, and one of the `KINDS` of step."""
Plan = dict[Choice, "Plan"]
"""The choices to try from a state, in order, each with the plan for the state that it leads to."""

KINDS = 8  # The four operators with a result below `WHOLE_BELOW`, then the four with a larger one.
NEAR_FACTOR = 1.15  # How far off the target a rough product or ratio may be.
SMALL = 13  # Four numbers up to this allow so many more steps that they get a wide plan apart.


def attempt(
    nums: Sequence[Any], target: Any, choice: Choice, wide: bool
) -> tuple[Any, tuple[Any, ...]]:
    """Whether the teacher takes this choice, and the numbers that it leaves.

    The numbers and the target are ints, or arrays with an entry for each of many problems.
    """
    i, j, kind = choice
    a, b, rest = nums[i], nums[j], (*nums[:i], *nums[i + 1 : j], *nums[j + 1 :])
    operator, taken = kind % 4, True
    if operator == 3:
        smaller = (a + b - abs(a - b)) // 2
        result, remainder = divmod(a + b - smaller, smaller + (smaller == 0))
        # To a wide plan, dividing by 1 is multiplying by it.
        taken = (remainder == 0) & (smaller > (1 if wide else 0))
    else:
        result = a + b if operator == 0 else a * b if operator == 1 else abs(a - b)
    taken &= result < WHOLE_BELOW if kind < 4 else (result >= WHOLE_BELOW) & (result < 10_000)
    if kind >= 4 and len(rest) == 1:  # It is kept if a division could end near the target.
        wanted = rest[0] * target
        taken &= (result <= wanted * NEAR_FACTOR) & (wanted <= result * NEAR_FACTOR)
    if wide:  # Of equal numbers, only the first copies are used.
        for place in range(j):
            if place != i:
                taken &= (nums[place] != b) & ((nums[place] != a) | (place > i))
    return taken, (*rest, result)
