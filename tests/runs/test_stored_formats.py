"""What format version 1 stored has to open in every later release."""

import json
import shutil
from pathlib import Path

import pytest
from safetensors.torch import load_file
from torch.testing import assert_close

from sos_lightning.errors import UserError
from sos_lightning.files.settings import flatten, read_yaml
from sos_lightning.models import load_policy
from sos_lightning.runs.plan import make_plan
from tests import toys

FIXTURE = Path(__file__).parents[1] / "fixtures/v1"


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURE, tmp_path / "stored"))


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_stored_run_is_known_as_finished_and_can_be_reported(capsys):
    results = json.loads(Path("run/results.json").read_text())
    toys.command("run", "recipe.yaml", "--out", "run")
    assert capsys.readouterr().out.count("finished already") == 3
    assert json.loads(Path("run/results.json").read_text())["stages"] == results["stages"]
    assert Path("run/report.html").is_file()


APA = [
    "fit",
    "--config=apa.yaml",
    "--data.source=dataset",
    "--model.policy.path=run/pretrain/model",
]


def test_settings_that_were_added_since_do_not_make_a_stored_run_another():
    plan = make_plan("fit", [*APA[1:], "--trainer.default_root_dir=run/apa"])
    assert flatten(plan.settings).keys() > flatten(read_yaml(plan.folder.config)).keys()
    assert plan.check_folder()  # nothing is left to do


@pytest.mark.slow
def test_the_same_line_finds_a_stored_run_that_was_interrupted():
    folder = Path(shutil.copytree("run/apa", f"logs/{Path.cwd().name}-apa-0123abcd"))
    (folder / "results.json").unlink()
    recorded = toys.metrics(folder)
    assert toys.command(*APA)["steps"] == 2
    assert list(Path("logs").iterdir()) == [folder]
    assert toys.metrics(folder) == recorded
    assert (folder / "results.json").is_file()


@pytest.mark.slow
def test_a_stored_recipe_goes_on_when_its_config_is_given_more_rounds(capsys):
    Path("apa.yaml").write_text(Path("apa.yaml").read_text().replace("epochs: 2", "epochs: 3"))
    recorded = toys.metrics(Path("run/apa"))
    (results,) = toys.command("run", "recipe.yaml", "--out", "run")["runs"]
    assert capsys.readouterr().out.count("finished already") == 1
    assert results["stages"]["apa"]["steps"] == 3
    assert toys.metrics(Path("run/apa"))[:-1] == recorded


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
