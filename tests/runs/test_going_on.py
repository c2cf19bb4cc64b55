"""A finished run is made longer, or a later stage starts from it."""

import json
from pathlib import Path

import pytest
import yaml
from torch.testing import assert_close

from sos_lightning.errors import UserError
from tests import toys

pytestmark = [pytest.mark.usefixtures("in_tmp_path"), pytest.mark.slow]
FIT = {"command": "fit", "config": "toy.yaml", "trainer.max_epochs": 1, "trainer.logger": False}


@pytest.fixture(autouse=True)
def config(in_tmp_path):
    """A constant rate, so that a run in parts is the unbroken one. The optimizer is the default."""
    settings = yaml.safe_load(toys.write_config(Path("toy.yaml"), "supervised").read_text())
    settings["model"]["init_args"]["schedule"] = {"warmup": 0, "decay": 0}
    del settings["model"]["init_args"]["optimizer"]
    Path("toy.yaml").write_text(yaml.safe_dump(settings))


def run(stages, *flags):
    Path("recipe.yaml").write_text(yaml.safe_dump({"stages": stages}, sort_keys=False))
    return toys.command("run", "recipe.yaml", "--out=run", *flags)["runs"][0]["stages"]


def test_raising_max_epochs_on_the_same_line_goes_on_and_lowering_it_does_not():
    line = ["fit", "--config=toy.yaml", "--trainer.logger=false"]
    toys.command(*line, "--trainer.max_epochs=2", "--trainer.default_root_dir=whole")
    toys.command(*line, "--trainer.max_epochs=1")
    toys.command(*line, "--trainer.max_epochs=2")
    (folder,) = Path("logs").iterdir()
    assert len(json.loads((folder / "provenance.json").read_text())["resumed"]) == 1
    whole, parts = (toys.checkpoint(path)["state_dict"] for path in (Path("whole"), folder))
    assert_close(parts, whole, atol=0, rtol=0)
    with pytest.raises(UserError, match="max_epochs was 2 and is now 1"):
        toys.command(*line, "--trainer.max_epochs=1", "--trainer.default_root_dir=whole")


def test_a_run_that_was_stored_under_the_earlier_default_swap_goes_on_with_that():
    line = ["fit", f"--config={toys.write_config(Path('rl.yaml'), 'rl')}", "--trainer.logger=false"]
    toys.command(*line, "--trainer.max_epochs=1")
    (path,) = Path("logs").glob("*/config.yaml")
    path.write_text(path.read_text().replace("      span: 2\n", ""))
    assert "span" not in path.read_text()
    toys.command(*line, "--trainer.max_epochs=2", "--trainer.callbacks.patience=null")
    assert list(Path("logs").iterdir()) == [path.parent]
    assert yaml.safe_load(path.read_text())["trainer"]["callbacks"][0]["init_args"]["patience"] == 2


def test_the_default_swap_comes_at_the_same_round_in_a_run_that_was_broken_off():
    line = ["fit", f"--config={toys.write_config(Path('rl.yaml'), 'rl')}"]
    line += ["--trainer.callbacks.patience=null", "--trainer.limit_val_batches=0"]
    line += ["--trainer.callbacks.standard_errors=99", "--trainer.default_root_dir=run"]
    for rounds in (3, 6):
        toys.command(*line, f"--trainer.max_epochs={rounds}")
    swaps = [row["reference/swaps"] for row in toys.metrics(Path("run")) if "round" in row]
    assert swaps == [0, 0, 0, 0, 1, 1]


def test_a_stage_names_an_earlier_checkpoint_and_follows_it_when_it_goes_on():
    measure = {"command": "validate", "ckpt_path": "${out}/first/checkpoints/last.ckpt"}
    stages = {"first": FIT | {"label": "The start"}, "measure": measure}
    with pytest.raises(UserError, match=r"stage measure: .*nothing"):
        run(stages, "--measure.data.nothing=1")
    for rounds in (1, 2):
        results = run(stages, f"--first.trainer.max_epochs={rounds}")
        assert results["first"]["steps"] == 3 * rounds
        last = results["first"]["last"]["val/loss"]
        assert results["measure"]["metrics"]["val/loss"] == pytest.approx(last)
    assert (
        json.loads(Path("run/stages.json").read_text())["stages"]["first"]["label"] == "The start"
    )


def test_a_stage_does_not_go_on_underneath_one_that_was_trained_from_it(capsys):
    more = {"command": "fit", "ckpt_path": "${out}/first/checkpoints/last.ckpt"}
    stages = {"first": FIT, "second": more | {"trainer.max_epochs": 2}}
    assert run(stages)["second"]["steps"] == 6
    assert capsys.readouterr().out.endswith(
        "validate --ckpt_path run/second/checkpoints/best.ckpt\n"
    )
    with pytest.raises(UserError, match="stage second rests on first"):
        run(stages, "--first.trainer.max_epochs=2")


def test_a_recipe_stops_at_a_stage_that_ran_out_of_time_and_goes_on_from_there(capsys):
    stages = {"first": FIT | {"trainer.max_epochs": 2}, "second": FIT | {"command": "validate"}}
    assert run(stages, "--first.trainer.max_time=00:00:00:00") == {}
    assert "ran out at step 3" in capsys.readouterr().out
    assert not Path("run/second").exists()
    assert run(stages)["first"]["steps"] == 6
    assert Path("run/second/results.json").is_file()
