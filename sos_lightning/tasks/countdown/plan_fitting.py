"""Fit the ordered teacher's plan on training problems, so that the best moves come first."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import combinations, product

import numpy as np

from sos_lightning.tasks.countdown.plans import KINDS, SMALL, Choice, Plan, attempt
from sos_lightning.tasks.countdown.problem import HELD_OUT_TARGETS, NUMBERS, TARGETS, Problem
from sos_lightning.tasks.countdown.random_problems import draw_problems, reachable

Path = tuple[Choice, ...]

SOLVABLE = 20_000  # problems, for a narrow plan
RANDOM = 100_000  # problems, solvable or not, for a wide one

# For wide plans.
UNSEEN_TARGETS = (*HELD_OUT_TARGETS, 43, 48, 51, 68, 73, 80, 92, 95, 98, 24)
"""Those of the public four-number test set, of the five-number one, and the Game of 24's."""
SMALL_TARGETS = range(10, 40)  # for the plan for small numbers
RULE_COST = 0.1  # in steps: a choice that is seldom taken still has to be learned
TOO_RARE = 20  # problems


@cache
def fitted_plan(numbers: int, wide: bool, small: bool) -> Plan:
    """Down to two numbers. A wide plan may be `small`: for numbers up to `SMALL`."""
    if numbers == 2:
        return {}
    problems = training_problems(numbers, wide, small)
    columns = np.sort(np.array([problem.nums for problem in problems], dtype=np.int32)).T
    targets = np.array([problem.target for problem in problems], dtype=np.int32)
    costs, wins = {}, {}
    for path, rows, nums in _paths(list(columns), targets, np.arange(len(problems)), wide):
        costs[path] = len(rows) / len(problems) + RULE_COST * wide
        if len(nums) == 2:
            wins[path] = rows[reachable(list(nums), targets[rows])]
    # Chosen for the most solutions within 62 steps on four numbers, and within 200 on five.
    least_gain = 0.001 if not wide else 0.0005 if small else 0.0003 if numbers == 5 else 0.0001
    return greedy_plan(costs, wins, len(problems), least_gain)


def training_problems(numbers: int, wide: bool, small: bool) -> list[Problem]:
    rng, unseen = np.random.default_rng(0), UNSEEN_TARGETS if wide else HELD_OUT_TARGETS
    targets = [target for target in (SMALL_TARGETS if small else TARGETS) if target not in unseen]
    if not wide:
        return draw_problems(rng, numbers, SOLVABLE, targets, "train")
    nums = rng.integers(1, (SMALL if small else NUMBERS[-1]) + 1, (RANDOM, numbers))
    problems = map(Problem, map(tuple, nums.tolist()), rng.choice(targets, RANDOM).tolist())
    return [problem for problem in problems if problem.split == "train"]


def greedy_plan(
    costs: dict[Path, float], wins: dict[Path, np.ndarray], problems: int, least_gain: float
) -> Plan:
    """Add the path that solves the most new problems a step, for as long as one is worth it.

    Args:
        costs: For each path, the share of the problems on which its last step is written.
        wins: For each whole path, the indices of the problems that it solves.
        least_gain: The share of the problems that a path must solve for each step that it costs.
    """
    plan: Plan = {}
    paths, places = list(wins), {path: place for place, path in enumerate(costs)}
    steps = np.array([[places[path[: end + 1]] for end in range(len(path))] for path in paths])
    cost = np.array(list(costs.values()))
    # One entry for each pair of a problem that is still unsolved and a path that solves it.
    problem = np.concatenate(list(wins.values()))
    solver = np.repeat(np.arange(len(paths)), [len(won) for won in wins.values()])
    while True:
        solved = np.bincount(solver, minlength=len(paths)) / problems
        gains = solved / np.maximum(cost[steps].sum(axis=1), 1e-9)
        if gains[best := gains.argmax()] < least_gain:
            return plan
        branch = plan
        for choice in paths[best]:
            branch = branch.setdefault(choice, {})
        cost[steps[best]] = 0  # Later paths share these steps.
        unsolved = ~np.isin(problem, wins[paths[best]])
        problem, solver = problem[unsolved], solver[unsolved]


def _paths(
    nums: Sequence[np.ndarray], targets: np.ndarray, rows: np.ndarray, wide: bool, path: Path = ()
) -> Iterator[tuple[Path, np.ndarray, Sequence[np.ndarray]]]:
    """Every path down to two numbers, the problems on which it is taken, and their numbers."""
    yield path, rows, nums
    if len(nums) == 2:
        return
    wanted, kinds = targets[rows], range(KINDS if wide else KINDS // 2)
    for (i, j), kind in product(combinations(range(len(nums)), 2), kinds):
        taken, state = attempt(nums, wanted, (i, j, kind), wide)
        if np.count_nonzero(taken) >= (TOO_RARE if wide else 1):
            further = [column[taken] for column in state]
            yield from _paths(further, targets, rows[taken], wide, (*path, (i, j, kind)))
