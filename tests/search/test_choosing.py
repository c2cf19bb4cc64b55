"""The `search` recipe, which chooses its own settings."""

import json
from pathlib import Path

import pytest

from sos_lightning.cli import run
from sos_lightning.errors import UserError
from sos_lightning.files.settings import read_yaml
from sos_lightning.runs import choosing
from sos_lightning.tasks.search import Puzzle, load_puzzle
from sos_lightning.tasks.search.survey import Survey, solved
from tests import toys

SPEED = {"tokens": 30000.0, "traces": 2000.0, "verdicts": 2000.0}
LINE = """
from sos_lightning.tasks.search import Puzzle

class Line(Puzzle):
    def draw(self, rng):
        return rng.randrange(10, 900), rng.choice({distances})
    def start(self, problem):
        return problem[0]
    def moves(self, problem, state):
        return [(str(by), state + by) for by in {strides} if 0 <= state + by < 999]
    def is_goal(self, problem, state):
        return state == sum(problem)
    def spell_state(self, state):
        return str(state)
    def read_state(self, text):
        return int(text)
    def spell_problem(self, problem):
        return "{{}} plus {{}}".format(*problem)
    def read_problem(self, text):
        return tuple(map(int, text.split(" plus ")))
"""


@pytest.fixture
def measured(monkeypatch, in_tmp_path):
    """Each time that the machine is timed."""
    calls = []
    monkeypatch.setattr(choosing, "measure_speed", lambda *given: calls.append(given) or SPEED)
    return calls


def chosen(*words):
    return [one.values for one in run.parse(["search", *map(str, words)]).chosen.values()]


def test_a_teacher_gets_hints_only_where_blind_search_solves_few():
    for name, helps in {"queens": [], "sokoban": ["hint"], "sliding": ["direct", "hint"]}.items():
        survey = Survey(load_puzzle(name))
        budget = survey.budget()
        options = survey.options(survey.teacher(budget), budget, {})
        assert max(survey.lengths) < budget <= survey.puzzle.budget
        assert sorted(options) == ["budget", *helps]


@pytest.mark.parametrize("name", ["countdown", "maze", "queens", "sliding", "sokoban"])
def test_every_shipped_puzzle_gets_a_teacher_that_solves_some(name):
    survey = Survey(load_puzzle(name))
    teacher = survey.teacher(budget := survey.budget())
    options = survey.options(teacher, budget, {})
    assert solved(survey.searches(teacher, options)) < 1
    options.pop("direct", None)  # those traces all succeed
    assert 0.3 <= solved(survey.searches(teacher, options)) < 0.95


def test_a_problem_that_is_only_its_start_gets_no_direct_traces():
    class Sorting(Puzzle):
        def draw(self, rng):
            return tuple(rng.sample(range(9), 6))

        def is_goal(self, problem, state):
            return list(state) == sorted(state)

        def moves(self, problem, state):
            return [(str(count), state[:count][::-1] + state[count:]) for count in range(2, 7)]

        def spell_state(self, state):
            return " ".join(map(str, state))

        def read_state(self, text):
            return tuple(map(int, text.split()))

    survey = Survey(Sorting())
    assert solved(survey.searches("blind", {"budget": 12})) < 0.05
    assert survey.options("blind", 12, {}).keys() == {"budget", "hint"}


def test_a_puzzle_with_a_mix_of_teachers_keeps_it_and_its_budget():
    survey = Survey(load_puzzle("countdown"))
    assert (survey.teacher(62), survey.budget()) == ("mix", 62)
    assert max(row["explored"] for row in survey.searches("mix", survey.options("mix", 9, {}))) == 9


def test_a_mix_that_leaves_nothing_to_learn_gives_way_to_the_blind_teacher():
    puzzle = load_puzzle("queens")
    puzzle.default_teacher, puzzle.mixes = "best", {"best": ["optimal"]}
    survey = Survey(puzzle)
    assert survey.teacher(survey.budget()) == "blind"


def test_given_options_keep_the_budget_and_the_hints():
    survey = Survey(load_puzzle("sliding"))
    options = survey.options("blind", 25, {"leave": 0.1})
    assert options.keys() == {"budget", "leave", "hint", "direct"}
    chosen = survey.options("blind", 25, {})
    for given in ({"hint": 0.9}, {"direct": 0}, {"direct": 0.5}):
        assert survey.options("blind", 25, given) == chosen | given
    assert survey.options("optimal", 25, {}) == {"budget": 25}


def test_a_puzzle_with_few_problems_is_refused():
    with pytest.raises(UserError, match="too few different problems"):
        Survey(load_puzzle("queens", {"size": 4, "blocked": 1}))


def test_a_start_that_is_a_goal_is_no_success():
    rows = [{"solved": True, "solution": []}, {"solved": False, "solution": ["a"]}]
    assert solved(rows) == 0


def test_a_teacher_too_slow_to_learn_from_is_refused_unless_its_traces_are_given(measured):
    slow = "--puzzle", "queens", "--speed", SPEED | {"traces": 1.5}
    with pytest.raises(UserError, match=r"writes 1\.5 traces a second"):
        chosen(*slow)
    assert chosen(*slow, "--traces", 9000)[0]["traces"] == 9000


@pytest.mark.slow
def test_more_minutes_buy_a_larger_model_and_a_given_value_is_built_on(measured):
    short, long = chosen("--puzzle", "queens", "--sweep", "minutes=3,300")
    assert short["width"] < long["width"]
    assert short["steps"] < long["steps"]
    assert short["rounds"] < long["rounds"]
    assert len(measured) == 1
    (given,) = chosen("--puzzle", "queens", "--minutes", 3, "--budget", 40, "--width", 128)
    assert (given["teacher_options"], given["heads"]) == ({"budget": 40}, 4)
    assert given["context"] > short["context"]
    assert given["steps"] < short["steps"]


@pytest.mark.slow
def test_a_search_too_long_for_a_context_gets_a_window(measured):
    large = "--puzzle", "queens", "--puzzle_options", "{size: 8}"
    (values,) = chosen(*large, "--budget", 150, "--teacher", "blind")
    assert values["window"] == values["context"] == choosing.WINDOW
    assert values["step_cost"] == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("puzzle", "words", "cause"),
    [
        ({"distances": [1, 2], "strides": [1]}, [], "blind teacher solves 100%.*harder ones"),
        ({"distances": [30], "strides": [1, -1]}, ["--budget", 9], "30 moves, so raise --budget"),
        ({"distances": [7], "strides": [1, -1]}, ["--minutes", "soon"], "--minutes must be"),
        ({"distances": [7], "strides": [1, -1]}, ["--width", 100], "multiple of 64"),
        ({"distances": [7], "strides": [1, -1]}, ["--context", 16], "must hold a trace"),
        ({"distances": [7], "strides": [1, -1]}, ["--speed", 5], "--speed is a mapping"),
        (None, [], "give --puzzle"),
    ],
)
def test_what_cannot_work_is_refused_before_any_training(
    measured, save_module, puzzle, words, cause
):
    if puzzle:
        save_module("line", LINE.format(**puzzle))
    with pytest.raises(UserError, match=cause):
        chosen(*["--puzzle", "line.Line"] * bool(puzzle), *words)
    assert not Path("logs").exists()


@pytest.mark.slow
def test_the_written_recipe_repeats_the_run_and_the_same_line_resumes_it(save_module, capsys):
    save_module("line", LINE.format(distances=[3, 4, 5], strides=[1, -1, 2, -2]))
    line = "run search --puzzle line.Line --minutes 0.05 --steps 6 --rounds 1 --held_out 8"
    line += " --traces 64 --rollouts 16 --out a"
    with pytest.warns(UserWarning, match="solves no validation problem"):
        toys.command(*line.split())
    printed = capsys.readouterr().out
    assert "--gamma 0.9 " in printed
    table = printed[printed.index("\nteachers") :].splitlines()[1:4]
    assert [row.split()[0] for row in table] == ["teachers", "pupil", "final"]
    assert all(Path("a", name).is_dir() for name in ("data", "pretrain/model", "model"))

    recipe = read_yaml(Path("a/recipe.yaml"))
    toys.command(*line.split())
    assert capsys.readouterr().out.count("finished already") == len(recipe["stages"])
    assert read_yaml(Path("a/recipe.yaml")) == recipe

    toys.command("run", "a/recipe.yaml", "--out", "b")
    first, again = (json.loads(Path(out, "results.json").read_text())["stages"] for out in "ab")
    assert first["apa"]["last"]["train/policy_loss"] == again["apa"]["last"]["train/policy_loss"]
    assert first["final"] == again["final"]
