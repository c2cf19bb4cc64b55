import json
import os
import shlex
from pathlib import Path

import pytest

from sos_lightning.cli import run
from sos_lightning.files.atomic import write_jsonl
from sos_lightning.runs.plan import make_plan
from sos_lightning.runs.settings import get
from tests import toys
from tests.experiments.scripts import EXPERIMENTS, run_script, start_script

METHODS = EXPERIMENTS / "methods"
SMALL = """
--jobs 1 --data.count 64 --data.held-out-count 4 --data.workers 1
--train.trainer.max_epochs 1 --train.data.rollouts 8 --train.data.batch_size 8
"""


def tables(source, capsys):
    capsys.readouterr()
    run_script("methods/tables.py", source)
    return capsys.readouterr().out.strip().split("\n\n")


def test_the_page_shows_the_tables_of_its_figures(capsys):
    page = (METHODS / "README.md").read_text()
    assert [table in page for table in tables(METHODS / "figures.jsonl", capsys)] == [True] * 3


@pytest.mark.slow
def test_each_method_ships_with_the_rate_that_was_found_for_it(capsys):
    rows = tables(METHODS / "figures.jsonl", capsys)[1].splitlines()[2:]
    assert len(rows) == 12
    for _, method, *_, rate, _ in (row.replace("`", "").split("|") for row in rows):
        settings = make_plan("fit", ["--config", f"countdown3/{method.strip()}"]).settings
        assert get(settings, "model.init_args.optimizer.init_args.lr") == float(rate)


def test_a_gap_is_paired_by_seed_and_a_rate_is_its_parabolas_top(capsys, tmp_path):
    runs = [
        {"sweep": puzzle, "arm": arm, "seed": seed, "before": 10, "seconds": 5}
        | {"after": 50 + 10 * seed + (arm == "ppo") * (1 + seed) * weight}
        for puzzle, weight in (("countdown", 0), ("queens", 2))
        for arm in ("step-apa", "ppo")
        for seed in range(3)
    ]
    for rate, after in (("0.001", 70), ("0.002", 80), ("0.004", 80)):
        runs.append({"sweep": "rates", "arm": "ppo", "train.model.optimizer.lr": rate})
        runs[-1]["after"] = after
    write_jsonl(tmp_path / "figures.jsonl", runs)
    methods, rates, _ = tables(tmp_path / "figures.jsonl", capsys)
    # The gaps are 1, 2 and 3, so the radius is 4.303 / sqrt(3).
    assert methods.splitlines()[3].endswith("| 64.0 (52.0 to 76.0) | +2.0 (-0.5 to +4.5) | 5 |")
    assert rates.endswith("| 0.0028 |")  # the geometric mean of the two that tie


@pytest.mark.slow
def test_the_script_plans_every_sweep_and_trains_its_pupils(in_tmp_path, monkeypatch, capsys):
    """A stand-in prints the script's lines. Those on the pupils here run small, with two arms."""
    Path("experiments").symlink_to(EXPERIMENTS)
    Path("sos-lightning").write_text('#!/usr/bin/env bash\nprintf "%q " "$@"\necho\n')
    Path("sos-lightning").chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path.cwd()}{os.pathsep}{os.environ['PATH']}")
    for line in map(shlex.split, start_script("methods/run.sh").splitlines()):
        assert len(run.parse(line[1:]).runs) > 1
        if "--pupil" in line:
            line[line.index("seed=0,1,2")] = "seed=0"
            toys.command(*line, *SMALL.split(), "--arm", "step-apa", "--arm", "guided")
    assert "| Sokoban | Queens |" in tables("logs/methods", capsys)[0]
    kept = map(json.loads, Path("logs/methods/figures.jsonl").read_text().splitlines())
    assert [one["arm"] for one in kept] == ["step-apa", "guided"] * 2
