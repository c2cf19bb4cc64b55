"""Fit the planned teacher's plan, on training problems only."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import combinations, product

import numpy as np

from sos_lightning.tasks.countdown.plan_fitting import Path, Plan, greedy_plan
from sos_lightning.tasks.countdown.planned_teacher import KINDS, SMALL, attempt
from sos_lightning.tasks.countdown.problem import HELD_OUT_TARGETS, Problem
from sos_lightning.tasks.countdown.random_problems import reachable
from sos_lightning.tasks.countdown.source import NUMBERS, TARGETS

UNSEEN_TARGETS = (*HELD_OUT_TARGETS, 43, 48, 51, 68, 73, 80, 92, 95, 98, 24)
"""Those of the public four-number test set, of the five-number one, and the Game of 24's."""

FITTED_ON = 100_000  # problems, solvable or not
SMALL_TARGETS = range(10, 40)  # for the plan for small numbers
RULE_COST = 0.1  # in steps: a choice that is seldom taken still has to be learned
TOO_RARE = 20  # problems


@cache
def wide_plan(numbers: int, small: bool = False) -> Plan:
    """Down to two numbers. With `small`, for numbers up to `SMALL`."""
    if numbers == 2:
        return {}
    problems = training_problems(numbers, small)
    columns = np.array([problem.nums for problem in problems], dtype=np.int32).T
    targets = np.array([problem.target for problem in problems], dtype=np.int32)
    costs, wins = {}, {}
    for path, rows, nums in _paths(list(columns), targets, np.arange(len(problems))):
        costs[path] = len(rows) / len(problems) + RULE_COST
        if len(nums) == 2:
            wins[path] = rows[reachable(list(nums), targets[rows])]
    # Chosen for the most solutions within 62 steps on four numbers, and within 200 on five.
    least_gain = 0.0005 if small else 0.0003 if numbers == 5 else 0.0001
    return greedy_plan(costs, wins, len(problems), least_gain)


def training_problems(numbers: int, small: bool) -> list[Problem]:
    rng = np.random.default_rng(0)
    largest, targets = (SMALL, SMALL_TARGETS) if small else (NUMBERS[-1], TARGETS)
    nums = np.sort(rng.integers(1, largest + 1, (FITTED_ON, numbers)))
    wanted = rng.choice([target for target in targets if target not in UNSEEN_TARGETS], FITTED_ON)
    problems = map(Problem, map(tuple, nums.tolist()), wanted.tolist())
    return [problem for problem in problems if problem.split == "train"]


def _paths(
    nums: Sequence[np.ndarray], targets: np.ndarray, rows: np.ndarray, path: Path = ()
) -> Iterator[tuple[Path, np.ndarray, Sequence[np.ndarray]]]:
    """Every path down to two numbers, the problems on which it is taken, and their numbers."""
    yield path, rows, nums
    if len(nums) == 2:
        return
    wanted = targets[rows]
    for (i, j), kind in product(combinations(range(len(nums)), 2), range(KINDS)):
        taken, state = attempt(nums, wanted, (i, j, kind))
        if np.count_nonzero(taken) >= TOO_RARE:
            further = [column[taken] for column in state]
            yield from _paths(further, targets, rows[taken], (*path, (i, j, kind)))
