"""No way to fail is cheaper than giving up, and no teacher is credited with hindsight."""

from itertools import islice
from random import Random

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from sos_lightning.evaluation.solving import shipped_model
from sos_lightning.tasks.countdown import CountdownTask
from sos_lightning.tasks.search import SearchTask
from sos_lightning.tasks.search.events import Explore, is_goal
from sos_lightning.tasks.search.teachers import blind
from tests import toys

BUDGET = 12
costs = st.sampled_from([0, 0.05, 0.3])


def cost(task, row, response, ended=True):
    scores = task.score([row], [response], [ended])
    return -scores.values[0] - sum(value for each in scores.step_rewards for value in each.values())


@pytest.mark.parametrize(
    ("puzzle", "dialect"),
    [("countdown", "stack"), ("countdown", "compact"), ("countdown", "paper"), ("maze", "cells")],
)
@given(st.integers(0, 30), st.integers(1, BUDGET), costs, costs, st.booleans(), st.data())
def test_no_way_to_fail_costs_less_than_giving_up_there(
    puzzle, dialect, seed, steps, slip_cost, repeat_cost, ended, data
):
    task = SearchTask(puzzle, None, dialect, BUDGET, slip_cost=slip_cost, repeat_cost=repeat_cost)
    problem, other = (task.puzzle.draw(Random(each)) for each in (seed, seed + 1))
    row, start = task.puzzle.row(problem), len(task.text.prompt(problem))
    *search, giving_up = blind(problem, Random(0), puzzle=task.puzzle, budget=steps)
    assume(not is_goal(giving_up))
    so_far, honest = (task.text.write(problem, search + end)[start:] for end in ([], [giving_up]))

    # Stray words, goal claims, and whole lines: its own again, and another problem's.
    theirs = task.text.write(other, islice(blind(other, Random(0), puzzle=task.puzzle), 100))
    claim = "7,7 equal: Goal Reached" if dialect == "paper" else "goal"
    pieces = [*task.text.words[-14:], claim, so_far, theirs[len(task.text.prompt(other)) :]]
    parting = "\n" if dialect == "paper" else " "
    response = parting.join([so_far, *data.draw(st.lists(st.sampled_from(pieces), max_size=20))])

    verdict = task.verdict(row, response, truncated=not ended)
    assume(not verdict.solved)
    went_on = sum(steps <= step < BUDGET for step in verdict.fresh)  # by chance, and legally
    assert sum(isinstance(event, Explore) for event in search) == steps
    assert (
        cost(task, row, response, ended) >= cost(task, row, honest) - went_on * repeat_cost - 1e-9
    )


FIRST = "@3 66 42 - 24 61 47"


@pytest.mark.parametrize(
    ("response", "ended", "slips"),
    [
        (f"{FIRST} fail", True, 0),
        (FIRST, True, 0),
        (FIRST, False, 0),
        (f"{FIRST} @2 61", False, 0),
        (f"{FIRST} goal", True, 1),
        (FIRST + " @2 ?" * 61, True, 61),
        (FIRST + " @2 ?" * 70, True, 70),
        (f"{FIRST} @ 1 2 3 @3 1 2 + 3 3 47 @2 3 3 + 6 47 @2 3 3 * 9 47 fail", True, 1),
    ],
    ids=["gives up", "ends", "cut off", "stub", "false goal", "junk", "more junk", "made-up state"],
)
def test_a_failure_pays_for_each_step_that_found_nothing_and_for_its_slips(response, ended, slips):
    task = CountdownTask("stack", slip_cost=0.3, repeat_cost=0.05)
    paid = cost(task, {"nums": [42, 61, 66], "target": 47}, response, ended)
    assert paid == pytest.approx(61 * 0.05 + slips * 0.3)


def test_steps_that_a_false_claim_only_lists_do_not_use_up_the_budget():
    task = CountdownTask("paper", repeat_cost=0.05)
    claim = (
        f"Current State: 47:[1, 46], Operations: {['1+1=2'] * 61}\n"
        "Exploring Operation: 1+46=47, Resulting Numbers: [47]\n47,47 equal: Goal Reached"
    )
    assert cost(task, {"nums": [42, 61, 66], "target": 47}, claim) == pytest.approx(62 * 0.05)


def evaluated(folder, *teacher):
    data = ["--count=1", "--held-out-count=30", "--out", folder]
    toys.command("generate", "--puzzle=maze", *teacher, *data)
    model = ["--model", shipped_model("maze", None), "--budget=15", "--max-new-tokens=1"]
    return toys.command("evaluate", *model, "--problems", folder)


@pytest.mark.slow
def test_thinned_traces_are_reported_as_the_search_that_they_were_thinned_from(tmp_path):
    whole = evaluated(tmp_path / "whole")
    thinned = evaluated(tmp_path / "thinned", "--teacher-options=drop=1")
    assert thinned["teachers"] == whole["teachers"]
    accuracy = thinned["teachers"]["within_limits"]["accuracy"]
    assert accuracy == thinned["strategies"]["astar"]["within_limits"] < 0.8


@pytest.mark.slow
def test_optimal_paths_are_no_search_and_get_no_accuracy(tmp_path):
    assert not {"teachers", "unsolved_set"} & evaluated(tmp_path, "--strategy=optimal").keys()
