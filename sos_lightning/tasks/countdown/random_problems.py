"""The paper's draw: a uniform target, then uniform numbers, redrawn until it can be reached."""

from __future__ import annotations

from collections.abc import Sequence, Set
from itertools import combinations

import numpy as np

from sos_lightning.tasks.countdown.dialects.numbers import WHOLE_BELOW
from sos_lightning.tasks.countdown.problem import NUMBERS, Problem
from sos_lightning.tasks.countdown.solver import solve
from sos_lightning.tasks.task import Split

SCREENED = 4  # numbers, at most
_CANDIDATES = 8192
_PATIENCE = 100  # Batches of candidates that find nothing, before a small space counts as used up.


def draw_problems(
    rng: np.random.Generator,
    numbers: int,
    count: int,
    targets: Sequence[int],
    split: Split | None,
    distinct: bool = False,
    largest: int = NUMBERS[-1],
    excluded: Set[str] = frozenset(),
    large: bool = False,
) -> list[Problem]:
    """`count` solvable problems of `split`, or of any split. Fewer, if no more can be found.

    With `large`, those of up to `SCREENED` numbers have no solution without a large result.
    """
    problems: list[Problem] = []
    taken = set(excluded)
    while missing := count - len(problems):
        wanted = rng.choice(targets, missing)
        found = _draw_numbers(rng, numbers, largest, wanted, split, taken, distinct, large)
        if not found:
            break
        problems += found
    return problems


def _draw_numbers(
    rng: np.random.Generator,
    numbers: int,
    largest: int,
    targets: np.ndarray,
    split: Split | None,
    taken: set[str],
    distinct: bool,
    large: bool,
) -> list[Problem]:
    """A problem for each target: the first of its candidates that will do."""
    found: dict[int, Problem] = {}
    waiting, idle = list(range(len(targets))), 0
    while waiting and idle < _PATIENCE:
        rows = np.resize(waiting, max(len(waiting), _CANDIDATES))
        nums = rng.integers(NUMBERS.start, largest + 1, (numbers, len(rows)), dtype=np.int32)
        # With few numbers most candidates fail, so they are screened together. With many, most
        # pass, and there are too many chains to try them all.
        if screened := numbers <= SCREENED:
            wide = np.int32 if largest**numbers < 2**31 else np.int64
            passed = reachable(list(nums.astype(wide)), targets[rows].astype(np.int32))
            rows, nums = rows[passed], nums[:, passed]
            if large:
                passed = ~reachable(list(nums.astype(wide)), targets[rows], WHOLE_BELOW)
                rows, nums = rows[passed], nums[:, passed]
        for row, candidate in zip(rows.tolist(), nums.T.tolist(), strict=True):
            if row in found:
                continue
            problem = Problem(tuple(candidate), int(targets[row]))
            if (split and problem.split != split) or (taken and problem.key in taken):
                continue
            if screened or solve(problem):
                found[row] = problem
                if distinct:
                    taken.add(problem.key)
        still_waiting = [row for row in waiting if row not in found]
        waiting, idle = still_waiting, idle + 1 if still_waiting == waiting else 0
    return [found[row] for row in sorted(found)]


def reachable(nums: list[np.ndarray], targets: np.ndarray, below: int | None = None) -> np.ndarray:
    """[candidates]: whether a chain of results `below` a bound gives the target.

    Each of `nums` is [candidates].
    """
    if len(nums) == 1:
        return nums[0] == targets
    reached = np.zeros(len(targets), dtype=bool)
    for i, j in combinations(range(len(nums)), 2):
        untouched = nums[:i] + nums[i + 1 : j] + nums[j + 1 :]
        larger, smaller = np.maximum(nums[i], nums[j]), np.minimum(nums[i], nums[j])
        product = larger * smaller
        quotient, remainder = np.divmod(larger, np.maximum(smaller, 1))
        # Where there is no exact quotient, the product is tried twice.
        quotient = np.where((remainder == 0) & (smaller > 0), quotient, product)
        for result in (larger + smaller, product, larger - smaller, quotient):
            onwards = reachable([*untouched, result], targets, below)
            reached |= onwards if below is None else onwards & (result < below)
    return reached
