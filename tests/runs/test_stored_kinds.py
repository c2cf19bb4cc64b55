"""Release 956b558's maze model, reward model, DPO and GRPO checkpoints and sweep still open."""

import json
import shutil
from pathlib import Path

import pytest
from safetensors.torch import load_file
from torch.testing import assert_close

from tests import toys

FIXTURE = Path(__file__).parents[1] / "fixtures/956b558"
FITS = ["run/maze", "run/reward", "run/dpo", "run/grpo", "sweep/seed=1/pretrain"]

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURE, tmp_path / "stored"))


@pytest.mark.parametrize("folder", [*map(Path, FITS)], ids=FITS)
def test_a_stored_checkpoint_gives_its_numbers_and_trains_on(folder):
    last, recorded = folder / "checkpoints/last.ckpt", toys.metrics(folder)[-1]
    metric = "val/loss" if "val/loss" in recorded else "val/reward"
    measured = toys.command("validate", "--ckpt_path", last)["metrics"]
    assert measured[metric] == pytest.approx(recorded[metric], rel=1e-3)
    assert recorded[metric] != 0
    steps = toys.command("fit", "--ckpt_path", last, "--trainer.max_epochs=3")["steps"]
    assert steps == recorded["step"] * 3 // 2


@pytest.mark.parametrize("folder", [*map(Path, FITS)], ids=FITS)
def test_a_stored_checkpoint_exports_to_its_stored_model(folder):
    toys.command("export", folder / "checkpoints/best.ckpt", "--out", "again")
    stored = load_file(folder / "model/model.safetensors")
    assert_close(load_file("again/model.safetensors"), stored, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("model", "folder"), [("run/maze", "run"), ("sweep/seed=1/pretrain", "sweep/seed=1")]
)
def test_a_stored_model_writes_the_searches_that_it_wrote(model, folder):
    line = f"evaluate --model {model}/model --problems {folder}/data --out again.jsonl"
    toys.command(*line.split(), "--against", f"{folder}/after.jsonl")
    again, stored = (
        [json.loads(row)["trace"] for row in Path(path).read_text().splitlines()]
        for path in ("again.jsonl", f"{folder}/after.jsonl")
    )
    assert again == stored


@pytest.mark.parametrize(
    ("line", "finished"),
    [("recipe.yaml --out run", 6), ("sweep.yaml --out sweep --sweep seed=0,1", 6)],
)
def test_a_stored_recipe_is_known_as_finished_and_can_be_reported(line, finished, capsys):
    toys.command("run", *line.split())
    assert capsys.readouterr().out.count("finished already") == finished
    assert Path(line.split()[2], "report.html").is_file()
