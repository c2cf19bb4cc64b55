"""The ordered teacher with its wide plans."""

from collections import Counter
from itertools import combinations, product
from pathlib import Path
from random import Random

import numpy as np
import pytest
import yaml

from sos_lightning.errors import UserError
from sos_lightning.tasks.countdown import Problem, plan_fitting, verify
from sos_lightning.tasks.countdown.plan_fitting import greedy_plan
from sos_lightning.tasks.countdown.plans import KINDS, attempt
from sos_lightning.tasks.countdown.problem import TARGETS
from sos_lightning.tasks.countdown.puzzle import COUNTDOWN
from sos_lightning.tasks.countdown.random_problems import draw_problems
from sos_lightning.tasks.countdown.steps import distinct_moves
from sos_lightning.tasks.search.records import Recorder


def choices(numbers):
    pairs = combinations(range(numbers), 2)
    return [(*pair, kind) for pair, kind in product(pairs, range(KINDS))]


def verdicts(numbers, count, largest=99, targets=TARGETS):
    record, rng = Recorder(COUNTDOWN, "planned", "stack"), np.random.default_rng(1)
    problems = draw_problems(rng, numbers, count, targets, None, largest=largest)
    return [verify(problem, record(problem, Random(0))["search_path"]) for problem in problems]


@pytest.mark.parametrize("nums", [(3, 12, 50, 99), (1, 4, 4, 8), (6, 0, 6, 6), (7, 9, 7, 9)])
def test_the_choices_reach_each_state_that_a_legal_step_does_and_no_other(nums):
    attempts = [attempt(nums, 24, choice, wide=True) for choice in choices(4)]
    reached = {tuple(sorted(state)) for taken, state in attempts if taken}
    assert reached == {tuple(sorted(state)) for _, state in distinct_moves(nums)}


def test_equal_numbers_give_each_step_once():
    taken = [choice for choice in choices(4) if attempt((7, 9, 7, 9), 24, choice, wide=True)[0]]
    assert {choice[:2] for choice in taken} == {(0, 1), (0, 2), (1, 3)}


@pytest.mark.parametrize(("target", "taken"), [(34, False), (35, True), (45, True), (47, False)])
def test_a_large_result_beside_one_number_is_taken_if_their_ratio_is_near_the_target(target, taken):
    assert attempt((20, 40, 20), target, (0, 1, 5), wide=True) == (taken, (20, 800))


def test_the_fit_sees_the_same_steps_as_the_teacher_takes():
    rng = np.random.default_rng(0)
    nums, targets = rng.integers(0, 40, (3, 200)) ** 2 // 7, rng.integers(10, 101, 200)
    for choice in choices(3):
        taken, state = attempt(list(nums), targets, choice, wide=True)
        singly = [
            attempt(*row, choice, wide=True) for row in zip(nums.T.tolist(), targets, strict=True)
        ]
        assert singly == list(zip(taken, zip(*state, strict=True), strict=True))


def test_a_plan_takes_the_best_path_first_and_counts_a_shared_step_once():
    a, b, c = (0, 1, 0), (0, 1, 1), (0, 1, 2)
    costs = dict.fromkeys([(a,), (b,), (a, a), (a, b), (a, c), (b, a)], 1.0)
    wins = {(b, a): [0, 1, 2], (a, a): [3, 4], (a, b): [5, 6, 7, 8], (a, c): [5, 6, 7, 9]}
    plan = greedy_plan(costs, {path: np.array(won) for path, won in wins.items()}, 10, 0.12)
    assert repr(plan) == repr({a: {b: {}, a: {}}, b: {a: {}}})


@pytest.mark.parametrize("small", [False, True])
def test_neither_a_plan_nor_the_recipes_training_data_sees_a_held_out_target(small):
    problems = plan_fitting.training_problems(4, True, small)
    stages = yaml.safe_load(Path("configs/recipes/countdown5.yaml").read_text())["stages"]
    unseen = {24, *stages["four_problems"]["held-out-targets"]}
    unseen |= set(stages["five_problems"]["held-out-targets"])
    assert unseen == set(stages["openings"]["held-out-targets"])
    assert unseen == set(stages["searches"]["held-out-targets"])
    assert {problem.split for problem in problems} == {"train"}
    assert unseen.isdisjoint(problem.target for problem in problems)


@pytest.mark.parametrize(
    ("numbers", "largest", "targets", "least"),
    [(2, 99, TARGETS, 1), (3, 99, TARGETS, 1), (4, 99, TARGETS, 0.96), (4, 13, [24], 0.9)],
)
def test_it_solves_most_problems_within_62_steps_with_no_slip(numbers, largest, targets, least):
    judged = verdicts(numbers, 200, largest, targets)
    assert np.mean([verdict.solved and verdict.explored <= 62 for verdict in judged]) >= least
    assert not any(any(verdict.errors.values()) for verdict in judged)


@pytest.mark.slow
def test_it_searches_five_numbers(monkeypatch):
    monkeypatch.setattr(plan_fitting, "RANDOM", 4000)
    plan = plan_fitting.fitted_plan.__wrapped__(5, True, False)
    monkeypatch.setattr(plan_fitting, "fitted_plan", lambda *_: plan)
    judged = verdicts(5, 40)
    assert sum(verdict.solved for verdict in judged) > 20
    assert not any(any(verdict.errors.values()) for verdict in judged)


def test_a_late_start_is_the_end_of_the_whole_search():
    unsolvable, rng = Problem((50, 61, 83, 97), 10_000), Random(0)
    whole = Recorder(COUNTDOWN, "planned", "stack")(unsolvable, rng)["search_path"]
    record = Recorder(COUNTDOWN, "planned", "stack", {"late": 0.4})
    searches = Counter(record(unsolvable, rng)["search_path"] for _ in range(200))
    assert len(searches) > 10
    assert 105 < searches[whole] < 145
    assert all(whole.endswith(search.partition(";")[2]) for search in searches)


def test_six_numbers_are_refused():
    with pytest.raises(UserError, match="at most 5 numbers"):
        Recorder(COUNTDOWN, "planned", "stack")(Problem((1, 2, 3, 4, 5, 6), 24), Random(0))


@pytest.mark.parametrize("value", [-1, "x", 1.5])
@pytest.mark.parametrize(
    ("teacher", "options"),
    [
        ("planned", "budget near late wide"),
        ("blind-pruned", "budget leave below near"),
        ("blind", "budget leave"),
        ("astar", "budget drop"),
        ("breadth-first", "budget beam"),
    ],
)
def test_a_teacher_names_the_option_that_has_a_bad_value(teacher, options, value):
    for option in options.split():
        with pytest.raises(UserError, match=f"{option} must be .* not {value!r}"):
            Recorder(COUNTDOWN, teacher, "stack", {option: value})(Problem((1, 2, 3), 9), Random(0))
