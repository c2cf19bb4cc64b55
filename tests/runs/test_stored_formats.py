"""What each release stored has to open in every later one."""

import json
import shutil
from pathlib import Path

import pytest
from safetensors.torch import load_file
from torch.testing import assert_close

from sos_lightning.errors import UserError
from sos_lightning.models import load_policy
from tests import toys

FIXTURES = sorted((Path(__file__).parents[1] / "fixtures").glob("v*"))


@pytest.fixture(autouse=True, params=FIXTURES, ids=lambda path: path.name)
def stored(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "stored"))


@pytest.mark.parametrize(
    ("stage", "metric"), [("pretrain", "val/loss"), ("apa", "val/kl_to_initial")]
)
def test_a_stored_checkpoint_gives_its_numbers_and_trains_on(stage, metric):
    folder = Path("run", stage)
    last, recorded = folder / "checkpoints/last.ckpt", toys.metrics(folder)[-1]
    measured = toys.command("validate", "--ckpt_path", last)["metrics"]
    assert measured[metric] == pytest.approx(recorded[metric], rel=0.01)
    assert recorded[metric] > 0
    longer = ["--trainer.max_steps=6", "--trainer.max_epochs=6"]
    assert toys.command("fit", "--ckpt_path", last, *longer)["steps"] == 6


def test_a_stored_checkpoint_exports_to_its_stored_model():
    toys.command("export", "run/apa/checkpoints/last.ckpt", "--out", "again")
    for name in ("model.safetensors", "critic.safetensors"):
        assert_close(load_file(f"again/{name}"), load_file(f"run/model/{name}"), atol=0, rtol=0)
    assert load_policy("run/model").card["task"]["dialect"] == "compact"


def test_a_stored_run_is_known_as_finished_and_can_be_reported(capsys):
    results = json.loads(Path("run/results.json").read_text())
    toys.command("run", "recipe.yaml", "--out", "run")
    assert capsys.readouterr().out.count("finished already") == 3
    assert json.loads(Path("run/results.json").read_text())["stages"] == results["stages"]
    assert Path("run/report.html").is_file()


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("results.json", "run recipe.yaml --out run"),
        ("results.json", "report run --out page.html"),
        ("model/sos_lightning.json", "solve --model run/model --target 10 5 5"),
    ],
)
def test_a_newer_format_is_refused_by_name(name, line):
    path = Path("run", name)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    with pytest.raises(UserError, match=f"{path.name} has .* format_version 99"):
        toys.command(*line.split())
