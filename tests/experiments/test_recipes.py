import os
import shlex
from pathlib import Path

import pytest

from sos_lightning.cli import run
from sos_lightning.cli.main import prepare
from sos_lightning.files.settings import read_yaml
from sos_lightning.runs.plan import make_plan
from sos_lightning.runs.runner import check_recipe
from tests import toys
from tests.experiments.scripts import EXPERIMENTS, start_script

pytestmark = pytest.mark.slow
FILES = sorted(str(path.relative_to(EXPERIMENTS.parent)) for path in EXPERIMENTS.rglob("*.yaml"))
SMALL_DATA = "--count 16 --held-out-count 2 --workers 1"
# Those that cover every method, and one of the long runs.
SMALL_SWEEPS = {"method=fixed,swap,often,patience,trend", "method=ppo,grpo", "1792"}
SMALL_RUN = """
--jobs 1 --train.trainer.max_epochs 1 --train.data.rollouts 8 --train.data.batch_size 8
--train.model.policy.context 24
"""


@pytest.fixture(autouse=True)
def _at_the_root(in_tmp_path):
    """Recipes name the committed models and configs from the checkout's root."""
    Path("experiments").symlink_to(EXPERIMENTS)


def plan(*arguments):
    """Check every stage, as `run` does before it starts the first."""
    parsed = run.parse(arguments)
    for name, stages in parsed.runs.items():
        assert check_recipe(stages, parsed.out / name, prepare)


@pytest.mark.parametrize("path", FILES)
def test_every_recipe_and_config_can_be_planned(path):
    if "stages" in read_yaml(Path(path)):
        plan(path)
    else:
        assert make_plan("fit", ["--config", path]).cli.model


def test_the_swap_experiment_runs_each_method_and_draws_its_charts(monkeypatch):
    """A stand-in prints the script's lines, and they run here, small and with one seed."""
    Path("sos-lightning").write_text('#!/usr/bin/env bash\nprintf "%q " "$@"\necho\n')
    Path("sos-lightning").chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path.cwd()}{os.pathsep}{os.environ['PATH']}")
    for line in map(shlex.split, start_script("swap/run.sh").splitlines()):
        line = [
            word.split(",")[0] if word.startswith(("seed=", "train.")) else word for word in line
        ]
        if line[0] == "generate":
            toys.command(*line, *SMALL_DATA.split())
        elif line[0] == "report":
            toys.command(*line)
        elif SMALL_SWEEPS.intersection(line):
            toys.command(*line, *SMALL_RUN.split())
        else:  # three numbers, and the same methods with other settings
            plan(*line[1:])
    assert {path.name for path in Path("logs/swap").glob("*.svg")} == {"curves.svg", "long.svg"}
