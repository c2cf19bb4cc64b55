"""The systematic teacher, and the dialect that it is written in."""

import re
from itertools import combinations
from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sos_lightning.errors import UserError
from sos_lightning.tasks.countdown import CountdownTask, Problem, verify
from sos_lightning.tasks.countdown.dialects.pairs import Pairs, pair_at, places_in
from sos_lightning.tasks.countdown.problem import TARGETS
from sos_lightning.tasks.countdown.puzzle import COUNTDOWN
from sos_lightning.tasks.countdown.random_problems import draw_problems
from sos_lightning.tasks.search.records import Recorder

PAIRS, EASY = Pairs(), Problem((43, 61, 66), 48)
HOPELESS = Problem((61, 37, 53, 71, 12), 9_999)


def taught(problem, seed=0, **options):
    return Recorder(COUNTDOWN, "systematic", "pairs", options)(problem, Random(seed))


def lines(trace):
    return ["@" + line for line in trace[1:].split(" @")]


def test_places_name_each_pair_once_and_mean_the_same_on_any_level():
    pairs = [pair_at(place) for place in places_in(7)]
    assert pairs[:4] == [(1, 0), (2, 0), (2, 1), (3, 0)]
    assert sorted(pairs) == sorted(pair[::-1] for pair in combinations(range(7), 2))


@pytest.mark.parametrize(
    ("numbers", "count", "budget", "least"),
    [(4, 300, 200, 300), (5, 30, 1000, 28), (7, 5, 3000, 3)],
)
def test_its_rules_lose_next_to_no_solution(numbers, count, budget, least):
    problems = draw_problems(np.random.default_rng(0), numbers, count, TARGETS, None)
    traces = [taught(problem, budget=budget)["search_path"] for problem in problems]
    verdicts = list(map(verify, problems, traces))
    assert sum(verdict.solved for verdict in verdicts) >= least
    assert not any(any(verdict.errors.values()) for verdict in verdicts)


def test_it_seldom_comes_to_a_state_twice():
    verdict = verify(HOPELESS, taught(HOPELESS)["search_path"])
    assert verdict.stopped == "gave up"
    assert len(verdict.repeated) < 0.25 * verdict.explored


@pytest.mark.parametrize("again", [False, True])
def test_on_each_level_the_place_only_rises_and_a_pair_takes_each_operator_once(again):
    latest = {}
    for line in lines(taught(HOPELESS, skip=0.2, late=0.3, again=again)["search_path"]):
        level, place = int(line[1]), int(line.split()[1][1:])
        order = ("-", "+", "/", "*", "no")
        key = place, order.index(next(word for word in line.split() if word in order))
        assert key > latest.get(level, (-1, 0))
        latest = {above: one for above, one in latest.items() if above > level} | {level: key}


def test_the_second_lap_is_the_whole_search_with_places_that_count_on():
    def in_first_lap(line):
        level, place, rest = line.split(" ", 2)
        return f"{level} #{int(place[1:]) - len(places_in(int(level[1])))} {rest}"

    problem = Problem((61, 37, 53, 71, 12), 68)
    whole, twice = taught(problem), taught(problem, skip=1.0, again=True)
    second = lines(twice["search_path"][twice["search_path"].index("@5 #10") :])
    assert list(map(in_first_lap, second)) == lines(whole["search_path"])
    verdict = verify(problem, twice["search_path"])
    assert verdict.solved
    assert not any(verdict.errors.values())


@pytest.mark.parametrize(("again", "levels"), [(False, {"4", "5", "6"}), (True, set())])
def test_steps_on_four_numbers_or_more_are_skipped_only_in_the_first_of_two_laps(again, levels):
    trace = taught(Problem((61, 37, 53, 71, 12, 5), 68), skip=1.0, again=again)["search_path"]
    assert {line[1] for line in lines(trace) if re.search(" [-+*/] ", line)} == levels


@pytest.mark.parametrize(("skip", "high", "levels"), [(1.0, 0.0, "4"), (0.0, 1.0, "")])
def test_skip_high_takes_the_place_of_skip_on_four_numbers(skip, high, levels):
    options = {"skip": skip, "skip_high": high}
    problem = Problem((61, 37, 53, 71), 13)
    first_lap = taught(problem, again=True, **options)["search_path"].partition("@4 #6")[0]
    assert {line[1] for line in lines(first_lap) if re.search(" [-+*/] ", line)} == {*levels}
    with pytest.raises(UserError, match="skip_high needs again"):
        taught(problem, **options)


@pytest.mark.parametrize(("numbers", "last"), [(5, 19), (6, 14)])
def test_a_second_lap_is_taken_only_where_the_dialect_has_its_places(numbers, last):
    problem, options = Problem((2,) * numbers, 97), {"again": True, "late": 1.0, "budget": 1}
    trace = " ".join(taught(problem, seed, **options)["search_path"] for seed in range(100))
    assert max(map(int, re.findall(rf"@{numbers} #(\d+)", trace))) == last
    assert set(trace.split()) <= set(PAIRS.words)


def test_a_blind_search_takes_the_same_steps_for_any_target_but_for_its_last_ones():
    def steps(target, **options):
        row = taught(Problem((61, 37, 53, 71), target), **options)
        assert not row["solved"]
        found = re.findall(r"@[34] #\d+ \d+ (.*?)(?= @| check| fail)", row["search_path"])
        return [step for step in found if not step.endswith("no")]

    assert steps(13, blind=True) == steps(91, blind=True)
    assert steps(13) != steps(91)


def test_a_blind_search_puts_large_results_off_to_its_second_lap_and_loses_none():
    row = taught(Problem((39, 34, 26), 51), blind=True, again=True)  # 39 * 34 / 26
    steps = re.findall(r"@3 #(\d) [^@]*? [-+*/] (\d+_?)", row["search_path"])
    assert {int(place) >= 3 for place, result in steps if result.endswith("_")} == {True}
    assert row["solved"]


@pytest.mark.parametrize("numbers", [4, 5, 6])
def test_skipping_at_every_level_leaves_a_trace_with_no_slip(numbers):
    problems = draw_problems(np.random.default_rng(0), numbers, 40, TARGETS, None)
    for seed, problem in enumerate(problems):
        trace = taught(problem, seed, skip=0.7, late=0.3, again=True, budget=30)["search_path"]
        assert not any(verify(problem, trace).errors.values())


def test_the_documented_lines():
    assert taught(EASY)["search_path"] == "@3 #0 48 43 61 66 - 5 @2 #0 48 43 5 + 48 goal"
    padded = taught(Problem((42, 61, 66), 47))
    assert padded["search_path"].startswith("@4 #0 47 42 61 66 _ = 66 @3 #0 47 42 61 66 - 5 @2")
    assert padded["explored"] == 2


@pytest.mark.parametrize("last", range(10, 22, 2))
def test_a_blank_among_six_numbers_changes_no_step(last):
    problem = Problem((7, 31, 59, 83, 97, last), 50)
    trace = taught(problem, budget=80)["search_path"]
    assert trace.startswith(f"{PAIRS.prompt(problem)} ")
    assert PAIRS.stated_problem(trace) == problem
    verdict = verify(problem, trace)
    assert not any(verdict.errors.values())
    assert verdict.explored == len(PAIRS.steps.findall(trace.removeprefix(PAIRS.prompt(problem))))
    for line in lines(trace)[:4]:
        assert int(line[1]) == len(re.split(" [-=n]", line)[0].split()) - 3


def test_a_model_sees_a_result_pass_from_seven_places_to_six():
    trace = taught(Problem((7, 31, 59, 83, 97, 20), 50), budget=2)["search_path"]
    assert lines(trace) == [
        "@7 #0 50 7 31 59 83 _ 97 20 - 77",
        "@6 #0 50 7 31 59 83 _ 77 no",
        "@5 #0 50 7 31 59 83 77 - 6",
    ]


def test_a_large_number_is_divided_only_after_its_check():
    trace = taught(Problem((90, 80, 54), 48))["search_path"]
    assert trace.endswith("* 43_ 20 check 48 90 * 43_ 20 @2 #0 48 90 43_ 20 / 48 goal")
    assert verify(Problem((90, 80, 54), 48), trace).solution == ["80*54=4320", "4320/90=48"]


@pytest.mark.parametrize(
    ("response", "explored", "slips", "solved"),
    [
        ("@3 #0 48 43 61 66 no @3 #1 48 61 43 66 - 23", 1, {}, False),
        ("@3 #0 48 43 61 66 - 5 check 1 1 * 9 @2 #0 48 43 5 + 48 goal", 2, {}, True),
        ("@3 #0 48 43 61 66 + 5 @2 #0 48 43 5 + 48 goal", 2, {"arithmetic": 1}, False),
        ("@2 #0 48 43 5 + 48 goal", 1, {"exploration": 1}, False),
        ("@3 #0 48 43 61 66 - 5 goal", 1, {"formatting": 1}, False),
        ("@3 #0 47 43 61 66 - 5", 1, {"other": 1}, False),
        ("@3 #0 48 43 no @3 48 43 61 66 - 5", 1, {"formatting": 1}, False),
    ],
)
def test_only_steps_count_and_each_is_checked(response, explored, slips, solved):
    verdict = verify(EASY, f"{PAIRS.prompt(EASY)} no {response}")
    assert (verdict.explored, verdict.solved) == (explored, solved)
    assert {kind: count for kind, count in verdict.errors.items() if count} == slips
    assert len(PAIRS.steps.findall(response)) == explored


@given(st.lists(st.sampled_from(["@2", "@3", "#0", "47", "5", "4_", "-", "no", "=", "fail"])))
def test_any_words_have_as_many_step_ends_as_steps_and_a_cut_only_drops_lines(words):
    response = " ".join(words)
    assert (
        len(PAIRS.steps.findall(response))
        == verify(EASY, f"{PAIRS.prompt(EASY)} {response}").explored
    )
    rest = iter(words)
    assert all(word in rest for word in PAIRS.still_open(response).split())


@pytest.mark.parametrize(
    ("written", "kept"),
    [
        ("- 5 @3 a @2 b @3 c no @3 d", "- 5 @3 c no @3 d"),
        ("= 5 @4 a @3 b check c @2 d @2", "= 5 @4 a @3 b check c @2 d @2"),
        ("no @4 a @3 b @4 c @3", "no @4 c @3"),
    ],
)
def test_the_cut_goes_by_the_marks_alone(written, kept):
    assert PAIRS.still_open(written) == kept


@pytest.mark.parametrize(("budget", "ends"), [(40, False), (None, True)])
def test_a_search_that_only_breaks_off_teaches_no_end(budget, ends):
    task = CountdownTask("pairs", budget=9000, window=128)
    row, tokenizer = taught(HOPELESS, budget=budget), task.tokenizer()
    assert row["search_path"].endswith("fail") is ends
    assert (task.examples([row], tokenizer)[-1].response[-1] == tokenizer.eos_token_id) is ends


def test_a_switch_given_as_text_is_refused():
    with pytest.raises(UserError, match="again must be true or false"):
        taught(HOPELESS, again="false")


def test_the_stack_dialect_names_the_one_that_takes_seven_numbers():
    with pytest.raises(UserError, match="at most 6 numbers: the pairs dialect takes more"):
        CountdownTask("stack").text.prompt(Problem((1,) * 7, 7))


def test_numbers_of_three_digits_can_be_drawn():
    drawn = draw_problems(np.random.default_rng(0), 4, 20, TARGETS, None, largest=999)
    assert max(max(problem.nums) for problem in drawn) > 900
    assert all(map(COUNTDOWN.solve, drawn))
