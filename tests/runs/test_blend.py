import json

import pytest
from torch.testing import assert_close
from transformers import AutoModelForCausalLM

from sos_lightning.errors import UserError
from sos_lightning.files.shipped import CONFIGS
from tests import toys


def blend(finished, start, out, share=0.25):
    tuned = finished() / "model"
    toys.command("blend", "--model", tuned, "--start", start, "--share", share, "--out", out)


def test_a_blend_lies_its_share_of_the_way_to_the_start(finished, tmp_path):
    folders = finished() / "model", finished("supervised") / "model", tmp_path / "blend"
    blend(finished, *folders[1:])
    tuned, start, blended = (AutoModelForCausalLM.from_pretrained(f).state_dict() for f in folders)
    assert_close(blended, {name: 0.75 * tuned[name] + 0.25 * start[name] for name in tuned})
    assert all(not blended[name].equal(tuned[name]) for name in tuned if "mlp" in name)
    cards = [json.loads((folder / "sos_lightning.json").read_text()) for folder in folders]
    assert cards[2] == cards[0] | {"critic": None}


def test_a_recipe_that_ends_with_a_blend_gives_that_model(finished, tmp_path):
    models = {"model": finished() / "model", "start": finished("supervised") / "model"}
    stage = {"command": "blend", **models, "share": 0.25, "out": "${out}/blend"}
    (tmp_path / "recipe.yaml").write_text(json.dumps({"stages": {"blend": stage}}, default=str))
    toys.command("run", tmp_path / "recipe.yaml", "--out", tmp_path / "run")
    given, blended = (tmp_path / "run" / name / "model.safetensors" for name in ("model", "blend"))
    assert given.read_bytes() == blended.read_bytes()


def test_a_blend_refuses_another_model_a_share_above_one_and_a_folder_in_use(finished, tmp_path):
    tuned = finished() / "model"
    with pytest.raises(UserError, match="cannot have started from"):
        blend(finished, CONFIGS / "benchmark/pupil", tmp_path / "blend")
    with pytest.raises(UserError, match="share must be from 0 to 1"):
        blend(finished, tuned, tmp_path / "blend", share=20)
    with pytest.raises(UserError, match="is not empty"):
        blend(finished, tuned, tuned)


def test_a_blend_of_a_checkpoint_says_to_export_it(finished, tmp_path):
    with pytest.raises(UserError, match="is a file: `export`"):
        blend(finished, finished() / "checkpoints/last.ckpt", tmp_path / "blend")
