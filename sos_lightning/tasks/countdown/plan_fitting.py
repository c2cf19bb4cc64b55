"""Fit a fixed order of moves to training problems, and so the ordered teacher's plan."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from itertools import combinations

import numpy as np

from sos_lightning.tasks.countdown.problem import HELD_OUT_TARGETS
from sos_lightning.tasks.countdown.random_problems import draw_problems, reachable
from sos_lightning.tasks.countdown.source import TARGETS

Choice = tuple[int, int, int]
"""Two positions in a state, and an index into `steps_between` them."""
Path = tuple[Choice, ...]
Plan = dict[Choice, "Plan"]
"""The choices to try from a state, in order, each with the plan for the state that it leads to."""

TOO_LARGE = 200  # Such results seldom help, and take several tokens to write.
FITTED_ON = 20_000  # problems
LEAST_GAIN = 0.001  # A path must solve this share of the problems for each step that it costs.


@cache
def fitted_plan(numbers: int) -> Plan:
    """The ordered teacher's, down to two numbers."""
    if numbers == 2:
        return {}
    targets = [target for target in TARGETS if target not in HELD_OUT_TARGETS]
    problems = draw_problems(np.random.default_rng(0), numbers, FITTED_ON, targets, "train")
    columns = list(np.sort([problem.nums for problem in problems]).T)
    wanted = np.array([problem.target for problem in problems])
    costs, wins = {}, {}
    for path, allowed, nums in _paths(columns, np.ones(len(problems), dtype=bool)):
        costs[path] = allowed.mean()
        if len(nums) == 2:
            wins[path] = np.flatnonzero(allowed & reachable(nums, wanted))
    return greedy_plan(costs, wins, len(problems), LEAST_GAIN)


def greedy_plan(
    costs: dict[Path, float], wins: dict[Path, np.ndarray], problems: int, least_gain: float
) -> Plan:
    """Add the path that solves the most new problems a step, for as long as one is worth it.

    Args:
        costs: For each path, the share of the problems on which its last step is written.
        wins: For each whole path, the indices of the problems that it solves.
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


def _results(a: np.ndarray, b: np.ndarray) -> list[tuple[np.ndarray, np.ndarray | bool]]:
    """`steps_between` for many problems at once: each result, and where it is legal."""
    larger, smaller = np.maximum(a, b), np.minimum(a, b)
    quotient, remainder = np.divmod(larger, np.maximum(smaller, 1))
    exact = (remainder == 0) & (smaller > 0)
    return [(a + b, True), (a * b, True), (larger - smaller, True), (quotient, exact)]


def _paths(
    nums: list[np.ndarray], allowed: np.ndarray, path: Path = ()
) -> Iterator[tuple[Path, np.ndarray, list[np.ndarray]]]:
    """Every path down to two numbers, the problems that allow it, and those numbers."""
    yield path, allowed, nums
    if len(nums) == 2:
        return
    for i, j in combinations(range(len(nums)), 2):
        for operator, (result, legal) in enumerate(_results(nums[i], nums[j])):
            rest = [*nums[:i], *nums[i + 1 : j], *nums[j + 1 :], result]
            taken = allowed & legal & (result < TOO_LARGE)
            yield from _paths(rest, taken, (*path, (i, j, operator)))
