"""What a reader would take from the page is true."""

import json
import re
from itertools import permutations
from pathlib import Path
from random import Random

import pytest
from playwright.sync_api import expect

from sos_lightning.evaluation.statistics import accuracy
from sos_lightning.evaluation.summary import describe
from sos_lightning.files.atomic import write_jsonl
from sos_lightning.report import keep_records
from sos_lightning.runs.results import write_results
from sos_lightning.tasks.search import load_puzzle, verify
from sos_lightning.tasks.search.records import find_teacher

pytestmark = pytest.mark.slow

EXPERIMENTS = Path(__file__).parents[2] / "experiments"
TAUGHT = {"within_limits": accuracy([True] * 4), "searcher": "a teacher"}


def read(path):
    return list(map(json.loads, path.read_text().splitlines()))


def maze_line(rows):
    puzzle = load_puzzle("maze")
    maze = puzzle.problem({"maze": "\n".join(rows)})
    events = find_teacher(puzzle, "breadth-first")(maze, Random(0))
    trace = puzzle.dialects[puzzle.dialects.default].write(maze, events)
    line = puzzle.row(maze) | puzzle.identity() | verify(puzzle, maze, trace).fields()
    return line | {"prompt": "", "trace": trace, "truncated": False}


def open_maze(start, goal, side=3):
    cells = {start: "S", goal: "G"}
    return ["".join(cells.get((r, c), ".") for c in range(side)) for r in range(side)]


def test_kept_records_hold_searches_with_the_newly_solved_first(make_run, browse, tmp_path):
    folder = make_run(solved=1, problems=60, control=range(40, 60))
    keep_records([folder], tmp_path / "kept")
    tab = browse(tmp_path / "kept")
    tab.select_option("#second", "control")
    expect(tab.locator("#filters [value='newly solved']")).to_have_text("newly solved (12)")
    expect(tab.locator("#shown")).to_contain_text("holds 20 of its problems: picked ones")
    tab.click("#filters [value='newly solved']")
    expect(tab.locator("#problem option:checked")).to_have_text("52 from [50, 1, 1] · #41")
    expect(tab.locator(".solved .root")).to_contain_text("52 from [50, 1, 1]")


@pytest.mark.parametrize("summary", [None, "results.json", "after.json"])
def test_the_files_of_evaluate_can_be_viewed_without_a_recipe(make_run, browse, tmp_path, summary):
    alone = tmp_path / "alone"
    (make_run() / "lines").rename(alone)
    if summary:
        counted = describe(load_puzzle("countdown"), read(alone / "after.jsonl"))
        write_results(alone / summary, counted | {"teachers": TAUGHT})
    for given in ([alone], [alone / "before.jsonl", alone / "after.jsonl"]):
        tab = browse(*given)
        expect(tab.locator(".search")).to_have_count(2)
        expect(tab.locator(".answer p").first).to_have_text(re.compile("^after .* 75.0%"))
        expect(tab.locator("#missing")).to_have_count(0)
        expect(tab.locator("#results th", has_text="Teacher")).to_have_count(bool(summary) * 1)


def test_a_summary_alone_is_not_said_to_have_had_no_out(make_run, browse, tmp_path):
    counted = describe(load_puzzle("countdown"), read(make_run() / "lines/after.jsonl"))
    write_results(tmp_path / "alone/results.json", counted)
    expect(browse(tmp_path / "alone").locator("#missing li")).to_have_text(re.compile("not here"))


def test_each_reward_names_its_scorer_and_two_scorers_share_no_table(browse):
    tab = browse(EXPERIMENTS / "rlhf")
    assert "verified" not in tab.inner_text("main")
    labels, judge = (
        tab.locator("#results h3", has_text=f"the reward of rlhf/{name}")
        for name in ("labels", "judge")
    )
    expect(judge).to_contain_text("right if the reward is above 0.5")
    for heading, own, other in [(labels, "0.592", "0.500"), (judge, "0.500", "0.592")]:
        table = heading.locator("+ div").inner_text()
        assert own in table
        assert other not in table
    expect(tab.locator(".answer").first).to_contain_text(
        "the highest reward of the models, 0.509: scored by the reward of rlhf/judge"
    )
    expect(tab.locator("#kl figcaption small")).to_contain_text(["reward/model", "nlptown"])
    expect(tab.locator("#results tr", has_text="min val/loss")).to_have_count(3)


def test_two_scales_of_reward_share_no_table_or_chart(make_run, browse):
    folders = [make_run("cheap"), make_run("dear", lambda_=2)]
    for folder, cost in zip(folders, (0.01, 0.05), strict=True):
        task = {"init_args": {"puzzle": "maze", "step_cost": cost}}
        config = {"model": {"class_path": "a.RLModule", "init_args": {"task": task}}}
        (folder / "apa/config.yaml").write_text(json.dumps(config))
    tab, scales = browse(*folders), ["step_cost 0.01", "step_cost 0.05"]
    expect(tab.locator("#results h3", has_text="val/reward")).to_contain_text(scales)
    expect(tab.locator("#curves figcaption", has_text="val/reward")).to_contain_text(scales)


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("self-taught/seed1", ["Teacher", "apa", "settle"]),
        ("sentiment", ["apa: rl", "ppo: rl", "distilbert/distilgpt2"]),
    ],
)
def test_each_model_and_teacher_is_listed_once(browse, name, rows):
    names = browse(EXPERIMENTS / name).locator(".differences tbody").first.locator("th")
    assert names.evaluate_all("all => all.map(name => name.firstChild.data.trim())") == rows


def test_a_sweeps_headline_names_its_better_arm_within_what_is_possible(
    make_run, summarize, browse, tmp_path
):
    for arm, counts in [("worse", (1, 1)), ("better", (2, 4))]:
        for seed, solved in enumerate(counts):
            folder = make_run(f"sweep/{arm}/seed={seed}", seed, arm, solved)
            summarize(folder, "after", teachers=TAUGHT)
    tab = browse(tmp_path / "sweep")
    expect(tab.locator(".answer b")).to_have_text("better: after")
    expect(tab.locator(".answer i", has_text="Teacher")).to_have_count(1)
    row = tab.locator(".differences tr:visible", has_text=re.compile(r"^\s*better: after"))
    expect(row).to_contain_text("+50.0 (-100.0 to +100.0)")


def test_a_teacher_with_hindsight_is_not_shown_as_a_searcher(make_run, summarize, browse):
    folder = make_run()
    thinned = {"strategy": "astar", "teacher_options": {"drop": 0.6}}
    summarize(folder, "data", {"line": {"out": "<out>/data"}}, settings=thinned)
    line = {"line": {"out": "<out>/lines/after.jsonl", "problems": "<out>/data"}}
    summarize(folder, "after", line, teachers={"within_limits": accuracy([True])}, unsolved_set={})
    tab = browse(folder)
    expect(tab.locator("tbody th", has_text="Teacher")).to_have_count(0)
    expect(tab.locator("#missing")).to_contain_text("hindsight")
    summarize(folder, "after", teachers=TAUGHT)
    expect(browse(folder).locator("#results tbody th", has_text="Teacher")).to_have_count(1)


def test_a_goal_past_the_budget_is_not_green_and_says_why(browse, tmp_path):
    line = maze_line(open_maze((0, 0), (2, 2))) | {"solved": False, "stopped": "step budget"}
    write_jsonl(tmp_path / "late.jsonl", [line])
    tab = browse(tmp_path / "late.jsonl")
    expect(tab.locator(".verdict")).to_contain_text("not counted")
    expect(tab.locator(".ending")).to_contain_text("budget")
    expect(tab.locator(".search .wins")).to_have_count(0)


def test_a_long_search_opens_at_its_goal(browse, tmp_path):
    write_jsonl(tmp_path / "long.jsonl", [maze_line(open_maze((0, 0), (7, 7), 8))])
    tab = browse(tmp_path / "long.jsonl")
    tree, goal = tab.locator(".tree"), tab.locator(".wins .outcome")
    assert tree.evaluate("tree => tree.scrollHeight > tree.clientHeight")
    tree.scroll_into_view_if_needed()
    expect(goal).to_be_in_viewport(ratio=0.99)


def test_a_shared_link_opens_at_the_viewer_and_a_plain_one_at_the_top(make_run, browse):
    tab = browse(make_run(solved=6, problems=10), make_run("other", lambda_=2))
    assert (tab.evaluate("scrollY"), "#" in tab.url) == (0, False)
    expect(tab.locator("#trees")).not_to_be_in_viewport()
    tab.click("#next")
    shared = tab.context.new_page()
    shared.goto(tab.url)
    expect(shared.locator(".root").first).to_be_in_viewport()


def test_find_opens_the_maze_with_exactly_that_title(browse, tmp_path):
    ends = list(permutations([(0, 1), (1, 0), (1, 2)], 2))
    lines = [maze_line(open_maze(*pair)) for pair in [*ends, ends[0]]]
    write_jsonl(tmp_path / "mazes.jsonl", lines)
    tab = browse(tmp_path / "mazes.jsonl")
    options = tab.locator("#problem option").all_inner_texts()
    for title in sorted({option.partition(" · ")[0] for option in options}):
        tab.fill("#find", title)
        expect(tab.locator(".root")).to_have_text(title)
    twin = next(option for option in options if option.endswith("#7"))
    tab.fill("#find", twin)
    expect(tab.locator("#problem option")).to_have_text([twin])


def test_find_takes_a_problem_as_people_write_it(make_run, browse, tmp_path):
    line = read(make_run() / "lines/before.jsonl")[1]
    problems = [([10, 7, 69, 1], 20), ([20, 7, 69, 1], 10), ([5, 6, 7, 8], 9)]
    write_jsonl(
        tmp_path / "own.jsonl", [line | {"nums": n, "target": t} for n, t in problems[::-1]]
    )
    tab = browse(tmp_path / "own.jsonl")
    for numbers, target in problems:
        tab.fill("#find", f"{' '.join(map(str, numbers))} target {target}")
        expect(tab.locator(".root")).to_have_text(f"{target} from {numbers}")


def test_with_the_keyboard_every_charts_values_are_on_screen(browse):
    names = "benchmark", "any-puzzle", "countdown4", "self-taught"  # many lines make a long reading
    tab = browse(*(EXPERIMENTS / name for name in names))
    charts = tab.locator(".chart").all()
    charts[0].locator(".plot").focus()
    for chart in charts:
        while not chart.locator(".plot").evaluate("plot => plot === document.activeElement"):
            tab.keyboard.press("Tab")
        expect(chart.locator(".reading")).to_be_in_viewport(ratio=0.99)
        tab.keyboard.press("Home")
        expect(chart.locator(".reading")).to_be_in_viewport(ratio=0.99)
