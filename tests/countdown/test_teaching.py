"""Teachers' options, teachers from outside the package, and guidance."""

from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sos_lightning.errors import UserError
from sos_lightning.tasks.countdown import (
    Countdown,
    CountdownTask,
    Problem,
    solve,
    verify,
)
from sos_lightning.tasks.countdown.dialects import BY_NAME
from sos_lightning.tasks.countdown.steps import Step
from sos_lightning.tasks.countdown.strategies import STRATEGIES
from sos_lightning.tasks.search.records import Recorder, find_teacher
from tests.countdown.traces import record

ROW = {"nums": [3, 4, 5], "target": 17}  # the solver's chain is 4*5=20, 20-3=17
problems = st.builds(
    Problem, st.lists(st.integers(1, 12), min_size=2, max_size=4).map(tuple), st.integers(1, 30)
)


def test_a_teacher_that_cannot_be_found_is_named():
    with pytest.raises(UserError, match="cannot import the strategy"):
        record(Problem((1, 2, 3, 4, 5), 15), "nowhere.search")


@pytest.mark.parametrize("value", [-1, "x", 1.5])
@pytest.mark.parametrize(
    ("teacher", "options"),
    [
        ("blind-pruned", "budget leave below near"),
        ("blind", "budget leave"),
        ("astar", "budget drop"),
        ("breadth-first", "budget beam"),
    ],
)
def test_a_teacher_names_the_option_that_has_a_bad_value(teacher, options, value):
    for option in options.split():
        with pytest.raises(UserError, match=f"{option} must be .* not {value!r}"):
            Recorder(Countdown(), teacher, "stack", {option: value})(
                Problem((1, 2, 3), 9), Random(0)
            )


@pytest.mark.parametrize(
    ("response", "repaired"),
    [
        ("", {"4 * 5 20 @ 3 20"}),
        ("3 + 4 7 @ 5 7 5 + 7 12 17 dead", {"4 * 5 20 @ 3 20"}),
        ("3 + 4 7 3 + 5 8 fail", {"4 * 5 20 @ 3 20", "3 + 4 7 4 * 5 20 @ 3 20"}),
        ("4 * 5 20 @ 3 20 3 + 20 23 17 dead", {"4 * 5 20 @ 3 20 20 - 3 17 17 goal"}),
        ("@ 3 4 5 3 + 4 7 fail", {"@ 3 4 5 4 * 5 20 @ 3 20"}),
        ("4 + 5 20 @ 3 20 20 - 3 17 17 goal", {"4 * 5 20 @ 3 20"}),  # it got there by a slip
    ],
)
def test_a_repair_puts_the_solutions_next_step_at_the_deepest_state_reached(response, repaired):
    found = {
        CountdownTask("compact").repair(ROW, response, Random(seed)).strip() for seed in range(20)
    }
    assert found == repaired


def test_a_repair_leaves_room_to_finish_within_the_budget():
    late, task = "3 + 4 7 3 + 5 8 4 * 5 20 @ 3 20 fail", CountdownTask("compact", budget=3)
    found = {task.repair(ROW, late, Random(seed)).strip() for seed in range(20)}
    assert found == {"4 * 5 20 @ 3 20", "3 + 4 7 4 * 5 20 @ 3 20"}


@given(
    problems,
    st.sampled_from(["bfs-sum-1", "bfs-mult-3", "dfs-sum"]),
    st.sampled_from(list(BY_NAME)),
)
def test_one_repair_for_each_step_solves_any_solvable_problem(problem, strategy, dialect):
    task, row = CountdownTask(dialect, budget=None), record(problem, strategy, dialect)
    response = task.demonstration(row)
    if solve(problem) is None:
        assert task.repair(row, response, Random(0)) is None
        return
    for _ in problem.nums[1:]:
        if not task.verdict(row, response).solved:
            response = task.repair(row, response, Random(0))
    verdict = task.verdict(row, response)
    assert verdict.solved
    assert not any(verdict.errors.values())


def test_an_action_ends_with_each_explored_step():
    response = "3 + 4 7 3 * 4 12 @ 5 12 5 + 12 17 17 goal"
    assert CountdownTask("compact").step_ends(response, response.split()) == [4, 8, 15]


def test_the_choice_points_are_the_operands_and_operator_of_each_step():
    response = "52 * 100 52_ 0 @ 3 52_ 0 52_ 0 - 3 51_ 97"
    assert CountdownTask("compact").choice_points(response, response.split()) == [
        0,
        1,
        2,
        9,
        10,
        11,
        12,
    ]


@pytest.mark.parametrize("dialect", ["compact", "paper"])
@pytest.mark.parametrize("numbers", [3, 4, 5, 6])
def test_the_blind_teacher_is_seeded_makes_no_slips_and_stops_at_its_budget(numbers, dialect):
    problem = Problem((2, 3, 5, 7, 11, 13)[:numbers], 9973)
    blind = Recorder(Countdown(), "blind", dialect, {"budget": 20})
    first, again, other = (blind(problem, Random(seed)) for seed in (0, 0, 1))
    assert first == again != other
    verdict = verify(problem, first["search_path"])
    assert (verdict.explored, verdict.stopped) == (20, "gave up")
    assert not any(verdict.errors.values())


@given(problems, st.sampled_from(["bfs-sum-3", "dfs-mult", "optimal"]), st.integers(1, 12))
def test_a_teacher_with_no_budget_of_its_own_is_stopped_at_one(problem, strategy, budget):
    whole, cut = (
        Recorder(Countdown(), strategy, "stack", options)(problem, Random(0))
        for options in ({}, {"budget": budget})
    )
    verdict = verify(problem, cut["search_path"])
    assert whole["search_path"].startswith(cut["search_path"].removesuffix(" fail"))
    assert verdict.explored == min(budget, whole["explored"])
    assert verdict.solved == (whole["solved"] and whole["explored"] <= budget)
    assert not any(verdict.errors.values())


def test_a_teacher_that_takes_any_option_gets_the_budget(monkeypatch):
    monkeypatch.setitem(STRATEGIES, "any", lambda problem, rng, **options: options)
    assert find_teacher(Countdown(), "any", {"budget": 99})(None, None) == {"budget": 99}


def test_a_blind_teacher_that_always_leaves_goes_back_to_the_start_after_each_dead_end():
    blind = Recorder(Countdown(), "blind", "compact", {"budget": 9, "leave": 1})
    trace = blind(Problem((2, 3, 5, 7), 9973), Random(0))["search_path"]
    assert trace.count("dead") == 3
    assert trace.count("dead @ 2 3 5 7 ") == 2


def test_an_answer_is_one_expression_that_uses_each_number_once():
    chain = [Step(66, "-", 61, 5), Step(5, "+", 42, 47)]
    assert Countdown().answer(Problem((42, 61, 66), 47), chain) == "(66 - 61) + 42 = 47"
    chain = [Step(2, "+", 2, 4), Step(4, "*", 4, 16)]
    assert Countdown().answer(Problem((2, 4, 2), 16), chain) == "4 * (2 + 2) = 16"
