"""The solver, the draw and the teachers."""

import json
from collections import Counter
from itertools import combinations, product
from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sos_lightning.errors import UserError
from sos_lightning.tasks.countdown import Problem, check_problem, solve, verify
from sos_lightning.tasks.countdown.dialects import BY_NAME
from sos_lightning.tasks.countdown.problem import TARGETS
from sos_lightning.tasks.countdown.puzzle import COUNTDOWN
from sos_lightning.tasks.countdown.random_problems import draw_problems
from sos_lightning.tasks.countdown.strategies import (
    PAPER_STRATEGIES,
    STRATEGIES,
    follow,
)
from sos_lightning.tasks.search import records
from sos_lightning.tasks.search.events import Explore, Visit
from sos_lightning.tasks.search.verifier import judge, play_out
from tests.countdown.traces import record


def reference(shared, name):
    text = (shared / "countdown" / name).read_text()
    rows = map(json.loads, text.splitlines()) if name.endswith("l") else json.loads(text)
    return [(Problem(tuple(row["nums"]), row["target"]), row) for row in rows]


def solves(problem, chain):
    return play_out(COUNTDOWN, problem, chain) == (problem.target,)


def every_value(nums):
    if len(nums) == 1:
        return set(nums)
    values = set()
    for i, j in combinations(range(len(nums)), 2):
        small, large = sorted((nums[i], nums[j]))
        rest = [n for k, n in enumerate(nums) if k not in (i, j)]
        quotient = [large // small] if small and large % small == 0 else []
        for result in {large + small, large - small, large * small, *quotient}:
            values |= every_value([*rest, result])
    return values


@given(st.lists(st.integers(0, 12), min_size=2, max_size=4))
def test_the_solver_finds_a_legal_chain_exactly_when_there_is_one(nums):
    reachable = every_value(nums)
    for target in range(40):
        problem = Problem(tuple(nums), target)
        chain = solve(problem)
        assert (chain is not None) == (target in reachable)
        assert chain is None or solves(problem, chain)


def test_the_solver_handles_five_and_six_numbers():
    nums = (2, 3, 50, 71, 97)
    reachable = every_value(nums)
    for target in range(9000, 9040):
        assert bool(solve(Problem(nums, target))) == (target in reachable)
    hard = Problem((25, 50, 75, 100, 3, 6), 952)
    assert solves(hard, solve(hard))
    assert solve(Problem((1,) * 6, 10)) is None


@pytest.mark.parametrize(
    ("nums", "target"),
    [
        ([1], 1),
        ([1] * 8, 8),
        ([1, -1], 0),
        ([1, 2], 1_000_001),
        ([1, 10**5000], 3),
        ([1.5, 2], 3),
        ([True, 2], 3),
        ([1, 2], None),
    ],
    ids=range(8),
)
def test_a_problem_past_the_limits_is_refused(nums, target):
    with pytest.raises(UserError):
        check_problem(nums, target)


def test_the_split_ignores_the_order_of_the_numbers():
    assert Problem((9, 7, 8, 6), 24).key == "24:6,7,8,9"
    splits = Counter(Problem((a, b), 24).split for a in range(100) for b in range(a))
    assert splits == Counter(Problem((b, a), 24).split for a in range(100) for b in range(a))
    assert 70 < splits["test"] < 130
    assert 70 < splits["validation"] < 130


def test_targets_are_uniform_although_some_are_much_easier_to_reach():
    problems = draw_problems(np.random.default_rng(0), 3, 9100, TARGETS, "train")
    counts = Counter(problem.target for problem in problems)
    chi_squared = sum((counts[target] - 100) ** 2 / 100 for target in TARGETS)
    assert chi_squared < 135  # 90 degrees of freedom


def test_numbers_are_uniform_over_the_solvable_ones():
    solvable = {nums for nums in product(range(1, 100), repeat=2) if solve(Problem(nums, 24))}
    problems = draw_problems(np.random.default_rng(0), 2, 50 * len(solvable), [24], None)
    counts = Counter(problem.nums for problem in problems)
    assert set(counts) == solvable
    assert sum((count - 50) ** 2 / 50 for count in counts.values()) < 1.4 * len(solvable)


@pytest.mark.parametrize("numbers", [2, 3, 4, 5, 6])
def test_drawn_problems_are_solvable_and_of_their_split(numbers):
    problems = draw_problems(np.random.default_rng(0), numbers, 10, TARGETS, "test", distinct=True)
    assert len({problem.key for problem in problems}) == 10
    assert all(p.split == "test" and len(p.nums) == numbers and solve(p) for p in problems)


def test_the_mix_is_half_depth_first():
    rng = Random(0)
    mix, problem = records.Recorder(COUNTDOWN, "mix"), Problem((4, 6), 24)
    counts = Counter(mix(problem, rng)["strategy"] for _ in range(10_000))
    for name in PAPER_STRATEGIES:
        assert counts[name] == pytest.approx(2500 if name.startswith("dfs") else 500, rel=0.15)


def test_an_optimal_path_keeps_the_copies_of_a_repeated_number():
    row = record(Problem((5, 5, 5, 5), 20), "optimal", "compact")
    assert (
        row["search_path"] == "20 : 5 5 5 5 ; 5 + 5 10 @ 5 5 10 5 + 10 15 @ 5 15 5 + 15 20 20 goal"
    )


def test_a_search_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(records, "_MAX_EVENTS", 100)
    with pytest.raises(UserError, match="past the limit"):
        record(Problem((1, 2, 3, 4, 5, 6), 999_983), "dfs-sum", "paper")


def test_unshuffled_searches_match_the_papers_program_to_the_byte(shared):
    unshuffled = ("dfs-sum", "dfs-mult", "bfs-sum-1", "bfs-mult-1")
    cases = [
        case for case in reference(shared, "traces.jsonl") if case[1]["strategy"] in unshuffled
    ]
    assert len(cases) > 50
    for problem, row in cases:
        ours = record(problem, row["strategy"], "paper")
        assert ours["search_path"] == row["search_path"]


def test_the_papers_traces_read_cleanly_and_earn_their_published_rating(shared):
    for problem, row in reference(shared, "traces.jsonl") + reference(shared, "paper-dataset.json"):
        trace = row["search_path"]
        verdict = verify(problem, trace)
        assert not any(verdict.errors.values())
        assert verdict.solved == verdict.solved_published == ("Goal" in trace)
        rating = row.get("published_rating", row.get("rating"))
        assert judge(COUNTDOWN, row)["score"] == pytest.approx(rating)
        assert BY_NAME["paper"].write(problem, BY_NAME.read(problem, trace)) == trace


@pytest.mark.slow
def test_each_strategy_solves_the_problems_that_the_papers_does(shared):
    rng = Random(0)
    for problem, row in reference(shared, "outcomes.jsonl"):
        solved = {s for s in PAPER_STRATEGIES if record(problem, s, "compact", rng)["solved"]}
        assert solved == set(row["solved_by"]), problem


def test_optimal_paths_match_the_papers_where_no_number_repeats(shared):
    compared = 0
    for problem, row in reference(shared, "paper-dataset.json"):
        events = BY_NAME.read(problem, row["optimal_path"])
        chain = [event.move for event in events if isinstance(event, Explore)]
        assert list(map(str, chain)) == row["solution"]
        ours = list(follow(problem, chain))
        if all(len(set(e.state)) == len(e.state) for e in ours):
            assert BY_NAME["paper"].write(problem, ours) == row["optimal_path"]
            compared += 1
    assert compared >= 9


def test_the_reference_verdicts_hold(shared):
    for problem, row in reference(shared, "verdicts.jsonl"):
        verdict = verify(problem, row["search_path"])
        expected = row["solved"], row["solved_published"]
        assert (verdict.solved, verdict.solved_published) == expected, row["case"]


class ReplayedShuffle:
    """Puts children in the order that a reference trace wrote them in."""

    def __init__(self, trace):
        self.trace = trace

    def shuffle(self, children):
        line = "Exploring Operation: {}, Resulting Numbers: {}\n"
        at = {child: self.trace.find(line.format(child[1], list(child[2]))) for child in children}
        children.sort(key=lambda child: (at[child] < 0, at[child]))


def test_wide_beams_part_from_the_papers_program_only_at_a_tie(shared):
    identical = 0
    for problem, row in reference(shared, "traces.jsonl"):
        if row["strategy"] in ("bfs-sum-3", "bfs-mult-2"):
            search, trace = STRATEGIES[row["strategy"]], row["search_path"]
            ours = list(search(problem, ReplayedShuffle(trace)))
            identical += BY_NAME["paper"].write(problem, ours) == trace
            visits = [
                [event for event in events if isinstance(event, Visit)]
                for events in (ours, BY_NAME.read(problem, trace))
            ]
            if parting := next(((a, b) for a, b in zip(*visits, strict=False) if a != b), None):
                heuristic = search.keywords["heuristic"]
                assert len({heuristic(visit.state, problem.target) for visit in parting}) == 1
    assert identical > 15
