"""A puzzle from outside the package: the one in docs/puzzles.md, and broken ones."""

import base64
import gzip
import json
import re
import shlex
from pathlib import Path
from random import Random

import pytest

from sos_lightning.cli.main import prepare
from sos_lightning.errors import UserError
from sos_lightning.tasks import search
from sos_lightning.tasks.search import SearchTask, load_puzzle, narration, teachers, verify, view
from sos_lightning.tasks.search.records import Recorder

ROW = {"problem": "a | b into b a"}
WIN = "<try> a on b <to> b a <goal>"


def run(line):
    return prepare(shlex.split(line))()


def test_the_documented_puzzle_is_short_and_imports_only_the_public_api(blocks_code):
    assert len(blocks_code.splitlines()) <= 80
    assert re.findall(".*import .*", blocks_code) == [f"from {search.__name__} import Puzzle"]


@pytest.mark.slow
def test_the_documented_commands_train_a_model_that_solves_it(blocks_code, save_module, page):
    save_module("blocks", blocks_code.replace('"abcd"', '"abc"'))
    train, solve, report = re.findall(r"^sos-lightning (.*logs/blocks.*)", page, re.MULTILINE)
    small = (
        "--data.count 500 --pretrain.trainer.max_steps 150 --pretrain.data.batch_size 16 "
        "--pretrain.model.policy.config.num_hidden_layers 2 --apa.trainer.max_epochs 2 "
        "--apa.data.rollouts 16 "
        # So short a run only learns the problems that it sees.
        "--after.split train --after.limit 40"
    )
    Path("blocks.yaml").write_text(re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)[0])
    run(f"{train} {small}")
    stages = json.loads(Path("logs/blocks/results.json").read_text())["stages"]
    after = stages["after"]
    assert after["puzzle"] == "blocks.Blocks"
    assert after["optimal"] > 0.25
    assert after["teachers"]["unlimited"]["accuracy"] == 1
    lines = list(map(json.loads, Path("logs/blocks/after.jsonl").read_text().splitlines()))
    line = next(line for line in lines if line["solved"])
    assert (
        run("score --puzzle blocks.Blocks logs/blocks/after.jsonl")["optimal"] == after["optimal"]
    )

    solved = run(f"{solve.partition(chr(39))[0]} '{line['problem']}'")
    assert solved["answer"] == ", ".join(line["solution"])
    run(report)
    packed = re.findall('"(?:problems|searches)":"(.*?)"', Path("logs/blocks.html").read_text())
    shown = b"".join(gzip.decompress(base64.b64decode(part)) for part in packed).decode()
    assert view(line).title in shown
    assert view(line).root.children[0].label in shown


@pytest.mark.parametrize("name", teachers.TEACHERS)
def test_each_teacher_writes_what_the_verifier_reads_back(blocks_code, name):
    puzzle, rng = load_puzzle("blocks.Blocks"), Random(0)
    record = Recorder(puzzle, name)
    for problem in [puzzle.draw(rng) for _ in range(20)]:
        row = record(problem, rng)
        verdict = verify(puzzle, problem, row["search_path"])
        assert (verdict.solved, verdict.explored) == (row["solved"], row["explored"])
        assert verdict.solution == (row["solution"] if row["solved"] else None)
        assert not any(verdict.errors.values())
        assert verdict.optimal or name not in ("astar", "optimal")


@pytest.mark.parametrize(
    ("response", "solved", "optimal", "explored", "errors"),
    [
        (WIN, True, True, 1, {}),
        (f"<try> b on a <to> a b <at> a | b {WIN}", True, True, 2, {}),
        (f"<try> a on a <to> a <at> a | b {WIN}", True, True, 2, {"rule": 1}),
        (f"<try> <try> b <to> {WIN}", True, True, 3, {"formatting": 2}),
        (f"<at> a b <at> a | b {WIN}", True, True, 1, {"exploration": 1}),
        ("<try> b on a <to> b a <goal>", False, False, 1, {"other": 1}),
        ("<at> b a <goal>", False, False, 0, {"exploration": 1, "other": 1}),
        ("<try> b on a <to> a b <goal>", False, False, 1, {"other": 1}),
        ("", False, False, 0, {}),
    ],
)
def test_verdicts(blocks_code, response, solved, optimal, explored, errors):
    verdict = SearchTask("blocks.Blocks").verdict(ROW, response)
    slips = {kind: count for kind, count in verdict.errors.items() if count}
    assert (verdict.solved, verdict.optimal, verdict.explored) == (solved, optimal, explored)
    assert slips == errors


def test_steps_and_choice_points_are_found_among_the_tokens(blocks_code):
    task, response = SearchTask("blocks.Blocks"), f"<try> b on a <to> a b <at> a | b {WIN}"
    assert task.step_ends(response, response.split()) == [7, 18]
    assert task.choice_points(response, response.split()) == [1, 2, 3, 12, 13, 14]


def test_a_problem_with_a_word_that_the_model_lacks_is_refused(blocks_code):
    task = SearchTask("blocks.Blocks")
    with pytest.raises(UserError, match="the model lacks a word of"):
        task.prompt({"problem": "a | z into z a"}, task.tokenizer())


def test_repairs_alone_lead_to_an_optimal_solution(blocks_code):
    task, response = SearchTask("blocks.Blocks"), "<try> nonsense <fail>"
    row = {"problem": "a b | c d into d c b a"}
    for _ in range(4):
        assert not task.verdict(row, response).solved
        response = task.repair(row, response, Random(0))
    assert task.verdict(row, response).optimal


COUNTING = """
import random
from sos_lightning.tasks.search import Puzzle

class Sound(Puzzle):
    def draw(self, rng): return rng.randrange(1, 9)
    def moves(self, problem, n): return [("down", n - 1)] * (n > 0) + [("up", n + 1)] * (n < 9)
    def is_goal(self, problem, n): return n == 0
    def spell_state(self, n): return str(n)
    def read_state(self, text): return int(text)

class Broken(Sound):
    """


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("def read_move(self, text): return 'up'", "the move 'down' does not read back"),
        ("def read_state(self, text): return text", "the state . does not read back"),
        ("def start(self, problem): return [problem]", r"the state \[.\] is unhashable"),
        ("def moves(self, problem, n): return [('up', n + 1)]", "has no end in sight"),
        ("def moves(self, problem, n): return iter(lambda: ('up', 1), 0)", "have no end"),
        ("def moves(self, problem, n): return ['down']", "pairs of a move and the state"),
        ("def moves(self, problem, n): return [('go', 0), ('go', 1)]", "leads to two states"),
        ("def is_goal(self, problem, n): return False", "none of 8 drawn problems has a solution"),
        ("def draw(self, rng): return random.randrange(1, 10**9)", "two problems for one seed"),
        ("def cost(self, *args): return -1", "negative cost"),
        ("def cost(self, *args): return 1 / 0", "it raised ZeroDivisionError"),
        ("consistent_heuristic = True; heuristic = lambda s, p, n: 2 * n", "not consistent"),
    ],
)
def test_a_broken_contract_is_named_before_any_work(save_module, monkeypatch, change, cause):
    for module in (narration, teachers):
        monkeypatch.setattr(module, "MOST_STATES", 100)
    save_module("counting", COUNTING + change)
    load_puzzle("counting.Sound")
    with pytest.raises(UserError, match=f"counting.Broken breaks the contract: .*{cause}"):
        SearchTask("counting.Broken")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--puzzle sudoku", "unknown puzzle 'sudoku': choose from countdown, maze"),
        ("--puzzle random.Random", "no subclass of"),
        ("--puzzle sos_lightning.tasks.search.Puzzle", "must implement draw"),
        ("--puzzle maze --puzzle-options width=3", "unexpected keyword argument 'width'"),
        ("--puzzle maze --numbers 3", "unrecognized arguments: --numbers"),
        ("--puzzle maze --teacher-options beam=3", "its options are: budget"),
    ],
)
def test_a_wrong_puzzle_or_option_is_named(options, cause):
    with pytest.raises(UserError, match=cause):
        prepare(shlex.split(f"generate {options} --count 5 --out out"))


def test_the_cheapest_solution_is_not_always_the_shortest(save_module):
    leap = """def moves(self, problem, n): return [("leap", 0), *Sound.moves(self, problem, n)]
    def cost(self, problem, n, move): return 2.5 if move == "leap" else 1"""
    save_module("counting", COUNTING + leap)
    task = SearchTask("counting.Broken", step_cost=0)
    rows = [{"problem": "2"}, {"problem": "3"}]
    scores = task.score(rows, ["<try> leap <to> 0 <goal>"] * 2, [True] * 2)
    assert (scores.values, scores.metrics["optimal"]) == ([0.5, 1], [0, 1])


TEACHER = """
from sos_lightning.tasks.search import teachers
import helper

def search(problem, rng, puzzle):
    return teachers.blind(problem, rng, puzzle=puzzle, budget=helper.BUDGET)
"""


@pytest.mark.parametrize("edited", ["blocks", "mine", "helper"])
def test_a_data_set_is_not_reused_after_its_code_was_edited(blocks_code, save_module, edited):
    modules = {"blocks": blocks_code, "helper": "BUDGET = 3", "mine": TEACHER}
    for name, code in modules.items():
        save_module(name, code)
    line = "generate --puzzle blocks.Blocks --strategy mine.search --count 9 --held-out-count 1"
    assert run(f"{line} --out data") == run(f"{line} --out data")
    for name, code in modules.items():
        save_module(name, code + "\nBUDGET = 2" * (name == edited))
    with pytest.raises(UserError, match="blocks or mine has changed since data was generated"):
        run(f"{line} --out data")
