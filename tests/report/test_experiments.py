import json
import re
import runpy
import sys
from itertools import chain
from pathlib import Path

import pytest

from sos_lightning.errors import UserError
from sos_lightning.evaluation.statistics import over_seeds
from sos_lightning.files.atomic import write_jsonl
from sos_lightning.report.comparing import contests
from sos_lightning.report.curves import accuracy_against_budget, learning_curves
from sos_lightning.report.groups import read_groups
from sos_lightning.report.trials import trials
from sos_lightning.runs.recipe import read_recipe
from sos_lightning.runs.results import write_results

EXPERIMENTS = Path(__file__).parents[2] / "experiments"
METHODS = EXPERIMENTS / "methods"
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


def test_the_report_finds_the_differences_that_the_methods_experiment_states():
    rows = trials(read_groups([METHODS / "run"]))
    (contest,) = contests(rows)
    places = {entry.source.removesuffix("_test"): i for i, entry in enumerate(contest.entries)}
    places["teachers"] = -1
    for claim in json.loads((METHODS / "comparison.json").read_text())["differences"]:
        found = contest.differences[places[claim["second"]]][places[claim["first"]]]
        assert found.estimate.interval == pytest.approx(claim["interval"])
    assert {contest.entries[places[name]].label for name in ("more", "ppo")} == {"more", "ppo"}

    charts = [*chain(*learning_curves(rows)), *accuracy_against_budget(rows)]
    colours = {(series.label, series.colour) for chart in charts for series in chart.series}
    assert len(colours) == len(dict(colours)) == len({colour for _, colour in colours}) == 12


def test_a_control_in_a_run_of_its_own_is_paired():
    (contest,) = contests(trials(read_groups([EXPERIMENTS / "demo"])))
    labels = [entry.label for entry in contest.entries]
    assert labels == ["pretrained", "APA", "more imitation", "Teacher"]
    assert "65 gained, 26 lost" in contest.differences[2][1].evidence


def compare(monkeypatch, sweep):
    monkeypatch.setattr(sys, "argv", ["compare.py", str(sweep)])
    runpy.run_path(str(METHODS / "compare.py"), run_name="__main__")
    return json.loads((sweep / "comparison.json").read_text())


@pytest.fixture
def sweep(tmp_path):
    """Of 10 problems, every model solves the first 2 + seed, and APA 1 + seed more."""
    write_results(tmp_path / "sweep.json", {"runs": {f"seed={seed}": {} for seed in range(3)}})
    trained = [s.name for s in read_recipe(METHODS / "recipe.yaml", {}) if s.command == "fit"]
    tested = {"pretrain_test": {"teachers": {"within_limits": {"accuracy": 0.6}}}}
    for seed in range(3):
        run = tmp_path / f"seed={seed}"
        write_results(run / "results.json", {"stages": tested})
        for name in trained:
            count = 2 + seed + (1 + seed) * (name == "apa")
            write_jsonl(run / f"{name}.jsonl", [{"solved": at < count} for at in range(10)])
            write_jsonl(run / name / "timings.jsonl", [{"time/round_seconds": 1.5}] * 2)
    return tmp_path


def test_methods_are_compared_seed_by_seed_and_problem_by_problem(monkeypatch, sweep):
    results = compare(monkeypatch, sweep)
    assert results["systems"]["apa"]["seeds"] == pytest.approx([0.3, 0.5, 0.7])
    assert results["systems"]["apa"]["seconds"] == [3, 3, 3]
    claims = {(claim["first"], claim["second"]): claim for claim in results["differences"]}
    radius = 4.3027 * 0.1 / 3**0.5  # the gaps are 0.1, 0.2 and 0.3
    assert claims["apa", "more"]["interval"] == pytest.approx([0.2 - radius, 0.2 + radius], 1e-3)
    assert claims["apa", "more"]["pooled"] == {"gained": 6, "lost": 0, "p_value": 2 / 2**6}
    assert claims["apa", "teachers"]["mean"] == pytest.approx(-0.1)
    assert "APA, fixed reference" in (sweep / "accuracy.svg").read_text()


def test_an_unfinished_sweep_is_refused_with_the_file_that_it_lacks(monkeypatch, sweep, capsys):
    (sweep / "seed=1/ppo.jsonl").unlink()
    with pytest.raises(SystemExit):
        compare(monkeypatch, sweep)
    assert "seed=1/ppo.jsonl" in capsys.readouterr().err


def test_the_benchmarks_page_gives_the_differences_of_its_records():
    def accuracies(arm):
        runs = sorted((EXPERIMENTS / "benchmark/run").glob(f"arm={arm},*/results.json"))
        return [100 * json.loads(run.read_text())["stages"]["after"]["accuracy"] for run in runs]

    page = (EXPERIMENTS / "benchmark/README.md").read_text().replace("*", "")
    for arm in ("grpo", "apa-again"):
        gap = over_seeds([a - b for a, b in zip(accuracies(arm), accuracies("apa"), strict=True)])
        assert "{:+.1f} ({:+.1f} to {:+.1f})".format(gap.mean, *gap.interval) in page
