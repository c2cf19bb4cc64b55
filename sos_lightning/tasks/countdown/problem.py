"""What a Countdown problem is, how large one may be, and which split it belongs to."""

from __future__ import annotations

import operator
import reprlib
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from sos_lightning.errors import UserError
from sos_lightning.tasks.task import Split

MIN_NUMBERS = 2
MAX_NUMBERS = 7
MAX_VALUE = 1_000_000

TARGETS = range(10, 101)
NUMBERS = range(1, 100)
"""What the paper draws from."""

BUDGET = 62
"""The explored steps that the paper's 4,096-token context holds."""

HELD_OUT_TARGETS = (14, 39, 41, 57, 62, 81, 87, 89, 96)
"""The targets of the public Countdown-4 test set."""


@dataclass(frozen=True, slots=True)
class Problem:
    """Combine all of `nums`, each exactly once, into `target`."""

    nums: tuple[int, ...]
    target: int

    @property
    def key(self) -> str:
        """The problem whatever the order of its numbers, such as `24:6,7,8,9`."""
        return f"{self.target}:{','.join(map(str, sorted(self.nums)))}"

    @property
    def split(self) -> Split:
        """Decided by the problem alone, so that no seed or size leaks one split into another."""
        bucket = zlib.crc32(self.key.encode()) % 50
        return "test" if bucket == 0 else "validation" if bucket == 1 else "train"


def check_problem(nums: Iterable[Any], target: Any) -> Problem:
    """A problem from outside. Raises `UserError` if it is past the limits."""
    nums = tuple(nums)
    if not MIN_NUMBERS <= len(nums) <= MAX_NUMBERS:
        raise UserError(f"a problem has {MIN_NUMBERS} to {MAX_NUMBERS} numbers, not {len(nums)}")
    return Problem(tuple([_whole(n, "each number") for n in nums]), _whole(target, "the target"))


def _whole(value: Any, name: str) -> int:
    if type(value) is int and 0 <= value <= MAX_VALUE:  # Each row is checked each time it is used.
        return value
    rule = f"{name} must be a whole number from 0 to {MAX_VALUE:,}"
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise UserError(f"{rule}, not {reprlib.repr(value)}")
    number = operator.index(value)
    if not 0 <= number <= MAX_VALUE:
        # Python refuses to print an integer of thousands of digits.
        raise UserError(f"{rule}, not {number if number.bit_length() < 128 else 'one so large'}")
    return number
