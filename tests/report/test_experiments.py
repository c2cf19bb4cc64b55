import json
import re
from itertools import chain
from pathlib import Path

import pytest

from sos_lightning.errors import UserError
from sos_lightning.evaluation.statistics import over_seeds
from sos_lightning.report.comparing import contests
from sos_lightning.report.curves import accuracy_against_budget, learning_curves
from sos_lightning.report.groups import read_groups
from sos_lightning.report.trials import trials

EXPERIMENTS = Path(__file__).parents[2] / "experiments"
FOLDERS = sorted(path.parent.name for path in EXPERIMENTS.glob("*/README.md"))


@pytest.mark.slow
@pytest.mark.parametrize("name", FOLDERS)
def test_every_experiment_can_be_reported(name, page):
    recorded = list((EXPERIMENTS / name).rglob("results.json"))
    if not recorded:  # such as timings, which are no run
        with pytest.raises(UserError, match="holds no run"):
            page(EXPERIMENTS / name)
        return
    text = page(EXPERIMENTS / name)
    assert ('id="viewer"' in text) or not (EXPERIMENTS / name / "model").is_dir()
    assert f"<h1>{name}</h1>" in text
    assert re.search(r"<h2>Results</h2>\s*<h3>.*</h3>\s*<div class=.scroll", text)


def benchmark_gap(arm):
    """Against APA, in points, seed by seed."""

    def accuracies(arm):
        runs = sorted((EXPERIMENTS / "benchmark/run").glob(f"arm={arm},*/results.json"))
        return [100 * json.loads(run.read_text())["stages"]["after"]["accuracy"] for run in runs]

    return over_seeds([a - b for a, b in zip(accuracies(arm), accuracies("apa"), strict=True)])


def test_the_report_finds_the_benchmarks_difference_and_gives_each_arm_one_colour():
    rows = trials(read_groups([EXPERIMENTS / "benchmark/run"]))
    (contest,) = contests(rows)
    intervals = [gap.estimate.interval for row in contest.differences for gap in row if gap]
    assert pytest.approx([end / 100 for end in benchmark_gap("grpo").interval]) in intervals

    charts = [*chain(*learning_curves(rows)), *accuracy_against_budget(rows)]
    colours = {(one.label.split(":")[0], one.colour) for chart in charts for one in chart.series}
    assert len(colours) == len(dict(colours)) == len({colour for _, colour in colours}) == 5


def test_a_control_in_a_run_of_its_own_is_paired():
    (contest,) = contests(trials(read_groups([EXPERIMENTS / "demo"])))
    labels = [entry.label for entry in contest.entries]
    assert labels == ["pretrained", "APA", "more imitation", "Teacher"]
    assert "69 gained, 16 lost" in contest.differences[2][1].evidence


def test_the_benchmarks_page_gives_the_differences_of_its_records():
    page = (EXPERIMENTS / "benchmark/README.md").read_text().replace("*", "")
    for arm in ("grpo", "apa-again"):
        gap = benchmark_gap(arm)
        assert "{:+.1f} ({:+.1f} to {:+.1f})".format(gap.mean, *gap.interval) in page
