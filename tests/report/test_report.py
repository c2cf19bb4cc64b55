import base64
import gzip
import json
import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from sos_lightning.cli.main import prepare
from sos_lightning.errors import UserError
from sos_lightning.files.atomic import write_json, write_jsonl
from sos_lightning.report import tables, viewer, write_report
from sos_lightning.report.chart import Chart, Series
from sos_lightning.report.curves import (
    accuracy_against_budget,
    accuracy_against_samples,
    learning_curves,
    reward_against_kl,
)
from sos_lightning.report.drawing import draw, draw_figure
from sos_lightning.report.groups import read_groups
from sos_lightning.report.trials import by_problem_set, trials
from tests import toys


def unpack(text):
    return json.loads(gzip.decompress(base64.b64decode(text)))


def cell(table, row, column):
    found = table[row][column]
    return found.text, found.note


def test_one_run_shows_its_own_interval_and_a_paired_test(make_run):
    groups = read_groups([make_run(solved=6, problems=10)])
    assert cell(tables.results(trials(groups)), "after", "Accuracy") == ("60.0%", "31.3% to 83.2%")
    assert cell(tables.recorded_tests(groups), "after", "Gained") == ("5", "")


def test_runs_that_differ_only_in_seed_are_averaged(make_run):
    seeds = [make_run(f"s{seed}", seed, solved=9 + seed, problems=20) for seed in range(3)]
    groups = read_groups([*seeds, make_run("other", lambda_=2, problems=20)])
    table = tables.results(trials(groups))
    assert cell(table, "s0 + s1 + s2: after", "Accuracy") == ("50.0%", "37.6% to 62.4%")
    assert list(tables.differing_settings(groups)) == ["apa.model.lambda_"]


def test_a_repeat_of_one_seed_is_not_a_further_seed(make_run):
    first, second = make_run("a/run"), make_run("b/run")
    assert [group.name for group in read_groups([first, second, first])] == ["a/run", "b/run"]


def test_experiments_whose_folders_differ_only_in_seed_keep_their_own_rows(make_run, tmp_path):
    for seed in range(4):
        make_run(f"all/seed={seed}", seed, lambda_=seed // 2)
    (evaluations,) = by_problem_set(trials(read_groups([tmp_path / "all"]))).values()
    assert len(tables.results(evaluations)) == 4


def test_a_sweep_is_grouped_by_its_values_and_may_be_unfinished(make_run, tmp_path):
    runs = {f"x={x},seed={s}": {"x": str(x), "seed": str(s)} for x in (1, 2) for s in (0, 1)}
    write_json(tmp_path / "sweep/sweep.json", {"format_version": 1, "runs": runs})
    for name, values in list(runs.items())[:3]:
        make_run(f"sweep/{name}", values["seed"], values["x"])
    groups = read_groups([tmp_path / "sweep"])
    assert [(group.name, len(group.runs)) for group in groups] == [("x=1", 2), ("x=2", 1)]


def test_each_swap_is_marked_at_its_step(make_run):
    ((chart, _),) = learning_curves(trials(read_groups([make_run()])))
    assert chart.series[0].swaps == [20, 40]


@pytest.mark.parametrize(
    ("swaps", "marks", "unmarked"),
    [([0], 0, []), ([40], 40, []), ([41], 0, ["0"]), ([3, 35, 5], 8, ["1"])],
)
def test_a_crowded_chart_names_its_busiest_series_and_marks_the_others(swaps, marks, unmarked):
    line = [(step, step, step / 100) for step in range(50)]
    series = [Series(f"run {i}", i, [line], swaps=[*range(n)]) for i, n in enumerate(swaps)]
    chart = Chart("Reward", "", "update", series)
    on_page, figure = draw(chart, "chart"), draw_figure([chart])
    for drawn in (on_page.svg + str(chart.swap_notes), figure):
        assert len(re.findall(r"-swap\d", drawn)) == marks
        assert re.findall(r"too many swaps to mark: run (\d)", drawn) == unmarked
        assert ("with its update" in drawn) == (marks > 0)


@pytest.mark.parametrize("shares", [(0, 0), (1, 1), (0.97, 1)])
def test_an_axis_of_shares_stays_between_none_and_all(shares):
    line = [(step, step, share) for step, share in enumerate(shares)]
    svg = draw(Chart("Accuracy", "", "update", [Series("a", 0, [line])], True), "chart").svg
    ticks = [float(tick.replace("\N{MINUS SIGN}", "-")) for tick in re.findall(r">(\S+)%<", svg)]
    assert 0 <= min(ticks) < max(ticks) <= 100


def test_a_band_spans_the_seeds_that_reach_each_step():
    lines = [[(0, 0, 0), (10, 10, 4), (20, 20, 8)], [(0, 0, 2), (5, 5, 4), (10, 10, 2)]]
    band = Series("", 0, lines).band
    assert (list(band.x), list(band.mean)) == ([0, 5, 10, 20], [1, 3, 3, 8])
    assert (list(band.low), list(band.high)) == ([0, 2, 2, 8], [2, 4, 4, 8])


def test_the_page_has_every_part_and_refers_to_nothing_outside(make_run, page):
    folders = make_run(), make_run("other", lambda_=2)
    text = page(*folders)
    parts = [
        "better",
        "results",
        "viewer",
        "curves",
        "kl",
        "budget",
        "moves",
        "strategies",
        "settings",
    ]
    assert re.findall('<section id="(.*?)"', text) == parts
    assert not re.search(r'src=|href="[^#]|url\([^#]|@import|/elsewhere', text)
    assert text == page(*folders)


@pytest.mark.parametrize("numbers", [3, 4])
def test_published_figures_stand_beside_four_numbers_only(make_run, page, numbers):
    assert ("56.52%" in page(make_run(numbers=numbers))) == (numbers == 4)


def test_the_viewer_holds_every_problem_up_to_its_limit(make_run, monkeypatch):
    rows = trials(read_groups([make_run(problems=150)]))
    (shown,) = viewer.search_sets(rows)
    assert [len(unpack(model["searches"])) for model in shown["models"]] == [150, 150]
    monkeypatch.setattr(viewer, "MOST_SEARCHES", 100)
    (shown,) = viewer.search_sets(rows)
    assert (len(unpack(shown["problems"])), shown["total"]) == (50, 150)


def test_an_endless_search_is_cut_short_and_says_so(make_run):
    rows = trials(read_groups([make_run(problems=1, slip="1 + 1 2 " * 4000)]))
    (search,) = unpack(viewer.search_sets(rows)[0]["models"][0]["searches"]).values()
    assert len(search["rows"]) <= 3 * viewer.FOLDED_AFTER
    assert "not shown" in search["ending"]


def test_a_puzzle_that_cannot_be_imported_costs_only_the_viewer(maze_run, summarize, page):
    for stage in ("cut", "whole"):
        summarize(maze_run, stage, puzzle="elsewhere.Puzzle")
    assert re.search("1 gained, 0 lost.*cannot be imported", page(maze_run), re.DOTALL)


def test_more_steps_and_samples_are_charted_and_moves_compared(make_run, summarize):
    folder = make_run()
    teachers = {"accuracy_by_budget": {"3": 0.5}, "moves": {"Move 1": {"*": 1.0}}}
    teachers["within_limits"] = {"accuracy": 0.5}
    summarize(folder, "before", teachers=teachers, moves={"Move 1": {"+": 0.25, "*": 0.75}})
    rates = {"pass_at": {"1": 0.5, "2": 0.75}, "best_of": {"1": 0.5, "2": 0.625}}
    summarize(folder, "after", moves={"Move 1": {"+": 1.0}}, tokens_at={"1": 9, "2": 18}, **rates)
    rows = trials(read_groups([folder]))

    (budget,), (samples,) = accuracy_against_budget(rows), accuracy_against_samples(rows)
    assert {series.label: list(series.band.mean) for series in budget.series} == {
        "before": [0, 0.25, 0.25, 0.25],
        "after": [0, 0.75, 0.75, 0.75],
        "Teacher": [0, 0, 0.5, 0.5],
    }
    assert [list(series.band.mean) for series in samples.series] == [[0.5, 0.75], [0.5, 0.625]]
    assert cell(tables.samples(rows), "after: tokens a problem", "k = 2") == ("18", "")
    ((heading, moves),) = tables.moves(rows)
    assert (heading, cell(moves, "after", "*")) == ("Move 1", ("0.0%", "-75.0"))
    assert cell(moves, "Teacher", "*") == ("100.0%", "+25.0")


def test_a_long_search_is_drawn_against_the_log_of_its_budget(make_run, summarize, tmp_path):
    folder = make_run()
    summarize(folder, "after", accuracy_by_budget={"2": 0.25, "30": 0.5, "2999": 0.75})
    (chart,) = accuracy_against_budget(trials(read_groups([folder])))
    band = chart.series[1].band
    assert (band.x[[0, 1, -1]].tolist(), band.mean[[0, 1, -1]].tolist()) == (
        [1, 2, 3000],
        [0, 0.25, 0.75],
    )
    toys.command("report", folder, "--by-budget", "--out", tmp_path / "budget.svg")
    ticks = re.findall(r'x="([\d.]+)"[^>]*>(10+)</text>', (tmp_path / "budget.svg").read_text())
    ten, hundred, thousand = (float(x) for x, _ in ticks)
    assert hundred - ten == pytest.approx(thousand - hundred)


def test_preference_stages_get_their_own_charts_and_a_judge_is_set_against_kl(tmp_path):
    logged = {"val/accuracy": 0.5, "val/reward": 1, "val/reward_judge": 2, "val/kl_to_initial": 3}
    for name, row in [("DPO", logged), ("Reward", {"val/accuracy": 0.5})]:
        write_jsonl(tmp_path / name / "metrics.jsonl", [{"step": 1} | row])
        write_json(tmp_path / name / "config.yaml", {"model": {"class_path": f"a.{name}Module"}})
    rows = trials(read_groups([tmp_path]))
    titles = [charts[0].title for charts in learning_curves(rows)]
    assert titles == ["DPO: val/accuracy", "Reward model: val/accuracy"]
    points = [chart.series[0].lines[0] for chart in reward_against_kl(rows)]
    assert points == [[(1, 3, 1)], [(1, 3, 2)]]
    write_report([tmp_path], tmp_path / "curves.svg")
    assert "val/reward_judge against KL" in (tmp_path / "curves.svg").read_text()


def test_the_page_says_when_the_starting_model_was_the_best(make_run, summarize, page):
    folder = make_run()
    summarize(folder, "after", {"line": {"model": "<out>/apa/model"}})
    assert "starting model" not in page(folder)
    summarize(folder, "apa", best={"step": 0, "val/reward": 0.5})
    assert re.search(r"apa \(its starting model\).*the starting model", page(folder), re.DOTALL)


def test_a_task_with_no_reward_is_charted_by_its_loss(tmp_path):
    write_jsonl(tmp_path / "metrics.jsonl", [{"step": 1, "val/reward": 0.0, "val/loss": 2.0}])
    write_json(tmp_path / "config.yaml", {"model": {"task": {"reward": None}}})
    ((chart,),) = learning_curves(rows := trials(read_groups([tmp_path])))
    ((*_, table),) = tables.measures(rows)
    assert (chart.title, tables.columns(table)) == ("Training: val/loss", ["val/loss", "At update"])


def test_text_runs_show_samples_before_and_after(make_text_run, page):
    text = page(make_text_run("The film", " was dull", " was fine\ud83d"))
    assert re.search("test/reward.*0.875.*The film.*was dull.*was fine", text, re.DOTALL)


def test_a_trimmed_copy_still_gives_its_results(make_run, page):
    folder = make_run()
    shutil.rmtree(folder / "lines")
    shutil.rmtree(folder / "apa")
    assert re.search("75.0%.*No searches to view.*No learning curve", page(folder), re.DOTALL)
    (folder / "stages.json").unlink()
    assert "75.0%" in page(folder)


def test_a_stage_in_mid_run_shows_what_it_has_logged(make_run, page):
    folder = make_run()
    (folder / "results.json").unlink()
    write_json(folder / "stages.json", {"format_version": 1, "stages": {}})
    with (folder / "apa/metrics.jsonl").open("a") as log:
        log.write('{"step": 50, "val/reward": NaN}\n{"step": 60, "val/re')
    for text in page(folder), page(folder / "apa"):
        assert "apa (unfinished)" in text
        assert text.count('-series0-mean"') == 3
        assert not re.search(r"\bnan\b", text)


def test_the_figure_is_an_svg_with_a_line_for_each_run(make_run, tmp_path):
    folders = make_run("<a>"), make_run("b", lambda_=2)
    prepare(["report", *map(str, folders), f"--out={tmp_path / 'curve.svg'}"])()
    figure = ElementTree.parse(tmp_path / "curve.svg")
    # These runs log no accuracy, so a second chart sets reward against KL.
    assert "val/reward against KL" in (tmp_path / "curve.svg").read_text()
    parts = [group.get("id", "").rpartition("-")[2] for group in figure.findall(".//{*}g")]
    assert (parts.count("mean"), parts.count("swap20"), parts.count("swap40")) == (4, 4, 4)
    assert "<a>: apa" in [text.text for text in figure.findall(".//{*}text")]


def test_bad_input_is_named(make_run, make_text_run, page, tmp_path):
    with pytest.raises(UserError, match="is not a folder"):
        page(tmp_path / "absent")
    with pytest.raises(UserError, match="holds no run"):
        page(tmp_path)
    with pytest.raises(UserError, match="give --out"):
        prepare(["report", "run"])
    with pytest.raises(UserError, match="must end in"):
        prepare(["report", "run", "--out=run/results.json"])
    with pytest.raises(UserError, match="no curve"):
        write_report([make_text_run("a", "b", "c")], tmp_path / "curve.svg")
    folder = make_run()
    write_jsonl(folder / "lines/after.jsonl", [{"nums": [1, 2]}])
    with pytest.raises(UserError, match=r"after\.jsonl, line 1"):
        page(folder)
    write_json(folder / "stages.json", {"format_version": 99, "stages": {}})
    with pytest.raises(UserError, match="upgrade"):
        page(folder)


@pytest.mark.slow
def test_reporting_loads_neither_torch_nor_lightning():
    check = (
        "import sys, sos_lightning.cli.report; assert not {'torch', 'lightning'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", check], check=True)
