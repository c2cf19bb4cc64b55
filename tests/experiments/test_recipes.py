from pathlib import Path

import pytest

from sos_lightning.cli import run
from sos_lightning.cli.main import prepare
from sos_lightning.files.settings import read_yaml
from sos_lightning.runs.plan import make_plan
from sos_lightning.runs.runner import check_recipe
from tests.experiments.scripts import EXPERIMENTS

pytestmark = pytest.mark.slow
FILES = sorted(str(path.relative_to(EXPERIMENTS.parent)) for path in EXPERIMENTS.rglob("*.yaml"))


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
