"""Mazes: the draw, A*, the dialect and the files."""

import json
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sos_lightning.cli.main import prepare
from sos_lightning.errors import UserError
from sos_lightning.tasks.countdown import CountdownTask
from sos_lightning.tasks.maze import Mazes
from sos_lightning.tasks.search import SearchTask, verify, view
from sos_lightning.tasks.search.problem_files import read_problems
from sos_lightning.tasks.search.records import Recorder
from sos_lightning.tasks.search.teachers import TEACHERS
from sos_lightning.tasks.search.tree import show_grid

PUZZLE = Mazes()
DRAWN = [PUZZLE.draw(Random(seed)) for seed in range(60)]
TASK = SearchTask("maze", {"size": 4})
ROW = {"maze": "S..#\n.#..\n..G#"}
WIN = "1,0 2,0 2,1 2,2 goal"


def distances(maze):
    """An independent flood from the start."""
    cells = {(r, c) for r, row in enumerate(maze.rows) for c, m in enumerate(row) if m != "#"}
    found = {maze.start: 0}
    for r, c in (queue := [maze.start]):
        for cell in ({(r + 1, c), (r - 1, c), (r, c + 1), (r, c - 1)} & cells) - found.keys():
            found[cell] = found[r, c] + 1
            queue.append(cell)
    return found


def test_a_drawn_maze_has_30_to_50_walls_and_a_goal_10_moves_away():
    walls = [str(maze).count("#") for maze in DRAWN]
    assert 30 <= min(walls) < 33 < 47 < max(walls) <= 50
    assert min(distances(maze)[maze.goal] for maze in DRAWN) == 10
    assert {(len(maze.rows), *map(len, maze.rows)) for maze in DRAWN} == {(10,) * 11}


def test_astar_finds_a_shortest_path_and_expands_no_cell_that_it_need_not():
    for maze in DRAWN:
        row, cost = Recorder(PUZZLE)(maze, Random(0)), distances(maze)
        assert len(row["solution"]) == cost[maze.goal]
        bounds = [cost[cell] + PUZZLE.heuristic(maze, cell) - cost[maze.goal] for cell in cost]
        assert sum(b < 0 for b in bounds) <= row["explored"] < sum(b <= 0 for b in bounds)


def test_dropping_leaves_out_only_steps_off_the_winning_path():
    whole, half, bare = (
        [Recorder(PUZZLE, options={"drop": drop})(maze, Random(0)) for maze in DRAWN]
        for drop in (0, 0.5, 1)
    )
    assert [row["explored"] for row in bare] == [len(row["solution"]) for row in whole]
    totals = [sum(row["explored"] for row in rows) for rows in (bare, half, whole)]
    assert totals[0] < totals[1] < totals[2]
    for maze, row in zip(DRAWN, half, strict=True):
        verdict = verify(PUZZLE, maze, row["search_path"])
        assert verdict.optimal
        assert not any(verdict.errors.values())


@pytest.mark.parametrize("name", TEACHERS)
def test_each_teachers_trace_reads_back_and_survives_the_tokenizer(name):
    record, dialect = Recorder(PUZZLE, name), PUZZLE.dialects["cells"]
    tokenizer = dialect.tokenizer()
    for maze in DRAWN[:20]:
        row = record(maze, Random(0))
        trace = row["search_path"]
        verdict = verify(PUZZLE, maze, trace)
        assert (verdict.solution, verdict.explored) == (row["solution"], row["explored"])
        assert not any(verdict.errors.values())
        assert dialect.stated_problem(trace) == maze
        assert tokenizer.decode(tokenizer.encode(trace)) == trace


@pytest.mark.parametrize(
    ("response", "solution", "explored", "errors"),
    [
        (WIN, "DDRR", 4, {}),
        (f"0,1 0,2 @0 0,0 {WIN}", "DDRR", 6, {}),
        (f"0,1 0,0 {WIN}", "DDRR", 6, {}),
        (f"0,1 1,1 @0 0,0 {WIN}", "DDRR", 6, {"rule": 1}),
        ("0,1 1,1 2,1 2,2 goal", None, 4, {"rule": 1}),
        ("2,2 goal", None, 1, {"rule": 1}),
        ("@0 2,1 2,2 goal", None, 1, {"exploration": 1}),
        ("1,0 goal", None, 1, {"other": 1}),
        (f"#1,1 @3 @0 0,0 {WIN}", "DDRR", 4, {"formatting": 2}),
        ("1,0 2,0 2,1 2,2", None, 4, {}),
    ],
)
def test_only_a_walk_that_the_trace_took_solves_a_maze(response, solution, explored, errors):
    verdict = TASK.verdict(ROW, response)
    slips = {kind: count for kind, count in verdict.errors.items() if count}
    assert (verdict.solution, verdict.explored, slips) == (solution, explored, errors)
    assert len(TASK.step_ends(response, response.split())) == explored


def test_a_longer_path_is_solved_but_not_optimal_and_scores_less():
    scores = TASK.score([{"maze": "S.G\n..."}] * 2, ["0,1 0,2 goal", "1,0 1,1 1,2 0,2 goal"], [])
    assert (scores.metrics["accuracy"], scores.metrics["optimal"]) == ([1, 1], [1, 0])
    assert scores.values == [1 - 2 / 32, (1 - 4 / 32) / 2]


@given(st.lists(st.sampled_from([*WIN.split(), "0,0", "0,1", "1,1", "3,3", "@1", "fail", "?"])))
def test_no_trace_outscores_the_shortest_path_and_any_can_be_drawn_and_repaired(words):
    response = " ".join([*words, "2,2 goal"])
    best, score = TASK.score([ROW] * 2, [WIN, response], []).values
    assert score <= best
    assert show_grid(view(line(response))).count("#") == 3
    for _ in range(4):
        if not TASK.verdict(ROW, response).solved:
            response = TASK.repair(ROW, response, Random(0))
    assert TASK.verdict(ROW, response).solved


def line(response, truncated=False):
    trace = TASK.trace(TASK.puzzle.problem(ROW), response)
    verdict = TASK.verdict(ROW, response).fields()
    return ROW | verdict | TASK.puzzle.identity() | {"trace": trace, "truncated": truncated}


def test_the_grid_shows_the_order_of_the_search_and_stars_the_path():
    assert show_grid(view(line(f"0,1 @0 0,0 {WIN}"))).splitlines() == [
        "  S   1   .   #",
        "  2*  #   .   .",
        "  3*  4*  G   #",
    ]


def test_a_tree_says_why_it_stopped_and_a_cut_off_event_is_no_mistake():
    assert view(line(WIN)).ending is None
    assert view(line("0,1 fail")).ending == "gave up"
    assert view(line(WIN), most_steps=2).ending == "the rest is not shown"
    whole, cut = (view(line("0,1 @0", truncated)) for truncated in (False, True))
    assert [branch.mistakes for branch in whole.branches()] == [[], [], ["formatting"]]
    assert [branch.mistakes for branch in cut.branches()] == [[], []]
    assert not any(TASK.verdict(ROW, "0,1 @0", truncated=True).errors.values())
    assert TASK.verdict(ROW, "@0 @0 0,0 0,1", truncated=True).errors["formatting"] == 1
    assert cut.ending == "cut off by the token limit"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("m.jsonl", '{"maze": "S.G\\n..."}\n{"maze": "S#G\\r\\n.#.\\r\\n"}'),
        ("m.csv", 'id,Maze\n1,"S.G\n..."\n2,"S#G\n.#."\n'),
        ("m.txt", "S . G\n. . .\n\nS#G\n.#.\n"),
    ],
)
def test_mazes_in_a_file_are_traced_and_scored_in_order(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    traces = tmp_path / "traces.jsonl"
    generate = ["generate", "--puzzle=maze", f"--problems={tmp_path / name}", f"--out={traces}"]
    assert prepare(generate)() == {"problems": 2, "solved": 1, "unsolvable": 1}
    rows = list(map(json.loads, traces.read_text().splitlines()))
    assert [(r["maze"], r["solution"]) for r in rows] == [("S.G\n...", "RR"), ("S#G\n.#.", None)]
    assert prepare(["score", "--puzzle=maze", str(traces)])()["optimal"] == 0.5


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("S..\n...", "one G, not 0"),
        ("S.G\nS..", "one S, not 2"),
        ("S.G\n..", "equally long"),
        ("S.G\n.x.", "not 'x'"),
        ("S..........G", "1 by 12"),
    ],
)
def test_a_wrong_maze_is_refused_with_its_line(tmp_path, text, cause):
    (tmp_path / "m.jsonl").write_text(f"{json.dumps(ROW)}\n{json.dumps({'maze': text})}")
    with pytest.raises(UserError, match=f"line 2: .*{cause}"):
        read_problems(PUZZLE, tmp_path / "m.jsonl")


def test_splits_share_no_maze_and_a_data_set_or_model_serves_its_own_puzzle_only(tmp_path):
    TASK.generate(tmp_path, count=300, held_out_count=40)
    splits = [set(TASK.rows(tmp_path, split)["maze"]) for split in ("train", "validation", "test")]
    assert [len(split) for split in splits[1:]] == [40, 40]
    assert len(set.union(*splits)) == sum(map(len, splits))
    card = TASK.card(TASK.rows(tmp_path, "train"), {})
    assert card["trained_on"] == {"rows": [4, 4], "columns": [4, 4], "walls": [5, 8]}
    with pytest.raises(UserError, match="a data set of maze, not of countdown"):
        CountdownTask().rows(tmp_path, "train")
    with pytest.raises(UserError, match="the model plays maze"):
        CountdownTask().card([], card)


@pytest.mark.parametrize(
    ("response", "step"),
    [("1,0 1,1", 1), ("1,0 @0 2,1 2,2", 1), ("1,0 2,0 #1,1 2,1", 2), ("1,0 2,0 goal", 2)],
    ids=["a step into a wall", "a return to a new cell", "a stray word", "a false goal"],
)
def test_a_slip_is_charged_no_earlier_than_it_is_written(response, step):
    task = SearchTask("maze", {"size": 4}, slip_cost=0.5)
    assert task.score([ROW], [response], [True]).step_rewards == [{step: -0.5}]
