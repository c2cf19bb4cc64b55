"""Queens, the sliding puzzle and Sokoban, and what every puzzle gets: hints and number features."""

from random import Random

import numpy as np
import pytest

from sos_lightning.errors import UserError
from sos_lightning.tasks.search import SearchTask, load_puzzle, verify
from sos_lightning.tasks.search.contract import check_contract
from sos_lightning.tasks.search.features import word_features
from sos_lightning.tasks.search.records import Recorder
from sos_lightning.tasks.search.teachers import expansions
from sos_lightning.tasks.search.tokenizer import word_tokenizer

NAMES = ["queens", "sliding", "sokoban"]


@pytest.mark.parametrize("name", NAMES)
def test_a_shipped_puzzle_keeps_the_contract_and_draws_solvable_problems(name):
    check_contract(puzzle := load_puzzle(name))
    rng = Random(0)
    for problem in (puzzle.draw(rng) for _ in range(10)):
        level_by_level = expansions(puzzle, problem, lambda *_: 0)
        nearest = next(node for node in level_by_level if puzzle.is_goal(problem, node.state))
        assert len(puzzle.solve(problem)) == len(nearest.path()) > 0


@pytest.mark.parametrize(("size", "solutions"), [(4, 2), (6, 4), (7, 40)])
def test_a_free_board_has_the_known_count_of_queens_solutions(size, solutions):
    puzzle = load_puzzle("queens", {"size": size, "blocked": 1})
    states = (node.state for node in expansions(puzzle, (), puzzle.heuristic))
    assert sum(puzzle.is_goal((), state) for state in states) == solutions


def test_sliding_reaches_half_of_the_arrangements():
    puzzle = load_puzzle("sliding", {"size": 2})
    problem = puzzle.read_problem("a b c _ into b a c _")
    assert puzzle.solve(problem) is None
    assert 1 + len([*expansions(puzzle, problem, puzzle.heuristic)]) == 24 // 2


@pytest.mark.parametrize(
    ("room", "moves"),
    [
        ("G4,4 P1,1 B1,2", {"R": "P1,2 B1,3", "U": "P0,1 B1,2"}),
        ("#1,3 #0,1 G4,4 P1,1 B1,2", {"R": None, "U": None}),
        ("G4,4 G4,3 P1,1 B1,2 B1,3", {"R": None}),
        ("G4,4 P1,1 B1,0", {"L": None, "R": "P1,2 B1,0"}),
    ],
)
def test_a_box_is_pushed_onto_free_floor_alone(room, moves):
    puzzle = load_puzzle("sokoban")
    problem = puzzle.read_problem(room)
    legal = {move: puzzle.spell_state(to) for move, to in puzzle.moves(problem, problem.start)}
    assert {move: legal.get(move) for move in moves} == moves


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("queens", "x0,0 x7,1", "from x0,0 to x6,6"),
        ("sliding", "a b c d e f g h _", "two boards"),
        ("sliding", "a a c d e f g h _ into a b c d e f g h _", "each once"),
        ("sokoban", "G0,0 B1,1", "one player"),
        ("sokoban", "G0,0 P2,2 B1,1 B3,3", "a goal for each"),
        ("sokoban", "#1,1 G0,0 P2,2 B1,1", "a wall's cell"),
        ("sokoban", "G0,9 P2,2 B1,1", "from 0,0 to 4,4"),
    ],
)
def test_a_wrong_problem_is_refused_with_its_cause(name, text, cause):
    with pytest.raises(UserError, match=cause):
        load_puzzle(name).problem({"problem": text})


@pytest.mark.parametrize("name", [*NAMES, "maze", "countdown"])
def test_hints_keep_a_search_legal_and_help_it(name):
    puzzle, solved = load_puzzle(name), []
    problems = [puzzle.draw(Random(seed)) for seed in range(12)]
    for hint in (0, 0.5, 1):
        record = Recorder(puzzle, "blind", None, {"budget": 25, "hint": hint})
        rows = [record(problem, Random(seed)) for seed, problem in enumerate(problems)]
        for problem, row in zip(problems, rows, strict=True):
            verdict = verify(puzzle, problem, row["search_path"])
            assert (verdict.solved, sum(verdict.errors.values())) == (row["solved"], 0)
            assert hint < 1 or row["explored"] == len(puzzle.solve(problem))
        solved.append(sum(row["solved"] for row in rows))
    assert solved[0] < solved[1]


def test_the_direct_share_of_searches_wastes_no_step():
    puzzle, rng = load_puzzle("sliding"), Random(0)
    record = Recorder(puzzle, "blind", None, {"budget": 25, "direct": 0.75})
    problems = [puzzle.draw(rng) for _ in range(200)]
    straight = sum(record(one, rng)["explored"] == len(puzzle.solve(one)) for one in problems)
    assert 135 < straight < 170


def test_a_task_that_ranks_no_solutions_scores_without_the_solver():
    alike, unranked = (SearchTask("maze", suboptimal=factor) for factor in (1.0, None))
    record, rng = Recorder(alike.puzzle, "blind"), Random(0)
    rows = [record(alike.puzzle.draw(rng), rng) for _ in range(8)]
    responses = [alike.demonstration(row) for row in rows]
    expected = alike.score(rows, responses, ())
    ranks = expected.metrics.pop("optimal")
    assert 0 < sum(ranks) < sum(expected.metrics["accuracy"])
    assert [unranked.verdict(*one).optimal for one in zip(rows, responses, strict=True)] == ranks
    unranked.puzzle.solve = None
    assert unranked.score(rows, responses, ()) == expected


def test_a_word_starts_near_those_with_like_numbers():
    cells = [f"{mark}{row},{column}" for mark in "BG" for row in range(5) for column in range(5)]
    tokenizer = word_tokenizer([*cells, "pour", "?"])
    rows = dict(
        zip(tokenizer.convert_ids_to_tokens(range(53)), word_features(tokenizer), strict=True)
    )

    def distance(first, second):
        return np.linalg.norm(rows[first] - rows[second])

    assert not rows["pour"].any()
    assert 0 < distance("B2,3", "G2,3") < distance("B2,3", "G2,1") < distance("B2,3", "G0,1")


def test_a_custom_puzzles_numbers_get_features():
    task = SearchTask("queens")
    tokenizer = task.tokenizer()
    assert task.token_features(tokenizer)[tokenizer.convert_tokens_to_ids("2,3")].any()
