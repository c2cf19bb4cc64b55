"""LoRA on disk: checkpoints without their base model, and exports of the adapter alone."""

import shutil
from pathlib import Path

import peft
import pytest
import torch
from torch.testing import assert_close
from transformers import AutoModelForCausalLM

from sos_lightning.errors import UserError
from sos_lightning.models import PolicySpec, load_policy
from sos_lightning.training import ReferenceSwap
from tests import toys

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("in_tmp_path")]
IDS = torch.tensor([[1, 2, 3]])
LAST = "all/run/checkpoints/last.ckpt"


def write_base(folder="all/base", nudge=0.0):
    policy = toys.policy("llama", critic=None)
    policy.model.lm_head.weight.data[0] += nudge
    policy.model.save_pretrained(folder)
    policy.tokenizer.save_pretrained(folder)


def trained(lora=None, rounds=2, start=None, path="all/base", dtype="float32", **options):
    """It swaps after each round, and leaves its checkpoint at `LAST`."""
    spec = PolicySpec(path=path, lora={"r": 2, **(lora or {})}, dtype=dtype)
    module = toys.rl_module(spec, lr=0.02, **options)
    swap = ReferenceSwap(every_n_rounds=1)
    trainer = toys.fit(module, None, rounds, start, callbacks=[swap], default_root_dir="all/run")
    trainer.save_checkpoint(LAST)
    return module


def assert_same(model, module):
    assert_close(model(IDS).logits, module.policy.eval().model(IDS).logits, atol=1e-4, rtol=0)


@pytest.fixture(autouse=True)
def base(in_tmp_path):
    write_base()


@pytest.mark.parametrize(
    "options", [{"critic": "network"}, {"dtype": "bfloat16", "reference_device": "cpu"}]
)
def test_a_checkpoint_holds_no_base_even_after_a_swap_and_resumes_exactly(options):
    unbroken = trained(rounds=3, **options).state_dict()
    trained(**options)
    names = torch.load(LAST)["state_dict"]
    assert {name.partition(".")[0] for name in names} == {"policy", "reference", "initial"}
    assert all("lora_" in name or "critic.head" in name for name in names)
    resumed = trained(rounds=3, start=LAST, **options)
    assert_close(resumed.state_dict(), unbroken, atol=0, rtol=0)
    assert torch.load(LAST)["state_dict"].keys() == names.keys()


def test_base_weights_that_the_adapters_start_changed_are_stored():
    module = trained({"init_lora_weights": "pissa"})
    stored = torch.load(LAST)["state_dict"]
    assert "policy.model.model.layers.0.self_attn.q_proj.base_layer.weight" in stored
    assert_same(load_policy(LAST).model, module)


def test_a_base_that_has_changed_or_is_gone_is_named_and_one_that_moved_is_found():
    module = trained()
    write_base(nudge=1e-6)
    with pytest.raises(UserError, match=r"base has changed since: it lacks model\.lm_head"):
        load_policy(LAST)
    with pytest.raises(UserError, match="base has changed since"):
        trained(rounds=3, start=LAST)

    write_base()
    shutil.move("all", "moved")  # with the run, as a recipe's folder is
    last = LAST.replace("all", "moved")
    assert_same(load_policy(last).model, module)

    shutil.move("moved/base", "elsewhere")
    with pytest.raises(UserError, match=r"all/base is gone.*ln -s FOLDER .*checkpoints/base"):
        load_policy(last)
    Path(last).with_name("base").symlink_to(Path("elsewhere").resolve())
    assert_same(load_policy(last).model, module)


def test_the_command_line_goes_on_from_a_checkpoint_and_still_stores_no_base():
    policy = ["config=null", "path=all/base", "lora={r: 2}"]
    line = ["fit", "--config", toys.write_config(Path("toy.yaml")), "--data.passes=1"]
    line += ["--model.schedule={warmup: 0, decay: 0}", *(f"--model.policy.{x}" for x in policy)]
    toys.command(*line, "--trainer.max_epochs=2", "--trainer.default_root_dir=unbroken")
    toys.command(*line, "--trainer.max_epochs=1", "--trainer.default_root_dir=parts")
    toys.command("fit", "--ckpt_path=parts/checkpoints/last.ckpt", "--trainer.max_epochs=2")
    whole, parts = (toys.checkpoint(Path(name))["state_dict"] for name in ("unbroken", "parts"))
    assert_close(whole, parts, atol=0, rtol=0)
    assert not any("base_layer" in name for name in parts)


def test_a_checkpoint_that_holds_its_base_needs_no_other():
    """As those of format 1 do."""
    unbroken = trained(rounds=3).state_dict()
    module, old = trained(), torch.load(LAST)
    del old["policy"]["card"]["base"]
    torch.save(old | {"format_version": 1, "state_dict": module.state_dict()}, "old.ckpt")
    with pytest.raises(UserError, match="give --base"):
        toys.command("export", "old.ckpt", "--out=adapter", "--adapter")
    toys.command("export", "old.ckpt", "--out=adapter", "--adapter", "--base=all/base")
    assert_same(load_policy("adapter").model, module)

    write_base(nudge=1.0)
    assert_same(load_policy("old.ckpt").model, module)
    resumed = trained(rounds=3, start="old.ckpt")
    assert_close(resumed.state_dict(), unbroken, atol=0, rtol=0)
    assert_same(load_policy(LAST).model, resumed)
    with pytest.raises(UserError, match="not the model that was trained"):
        toys.command("export", "old.ckpt", "--out=wrong", "--adapter", "--base=all/base")


@pytest.mark.parametrize("targets", ["all-linear", ["embed_tokens", "lm_head"]])
def test_plain_peft_loads_an_exported_adapter(targets):
    module = trained({"target_modules": targets})
    toys.command("export", LAST, "--out=adapter", "--adapter")
    assert not list(Path("adapter").glob("model*"))
    base = AutoModelForCausalLM.from_pretrained("all/base")
    assert not torch.allclose(base(IDS).logits, module.policy.model(IDS).logits, atol=1e-2)
    assert_same(peft.PeftModel.from_pretrained(base, "adapter"), module)
    assert_same(peft.AutoPeftModelForCausalLM.from_pretrained("adapter"), module)
    ours = load_policy("adapter")
    assert_close(ours.critic.state_dict(), module.policy.critic.state_dict())


def test_an_adapter_is_exported_from_a_base_that_training_rounded_to_bfloat16(monkeypatch):
    monkeypatch.setattr("sos_lightning.models.exporting.TOLERANCE", 1e-4)  # a toy rounds little
    module = trained(rounds=1, dtype="bfloat16")
    toys.command("export", LAST, "--out=adapter", "--adapter")
    base = AutoModelForCausalLM.from_pretrained("all/base", dtype=torch.bfloat16).float()
    assert_same(peft.PeftModel.from_pretrained(base, "adapter"), module.float())


def test_an_export_does_not_replace_the_base_and_needs_adapters_to_write_them():
    toys.fit(toys.rl_module(toys.spec("llama")), rounds=1).save_checkpoint("full.ckpt")
    with pytest.raises(UserError, match="trained without LoRA"):
        toys.command("export", "full.ckpt", "--out=adapter", "--adapter")
    toys.command("export", "full.ckpt", "--out=export")
    trained(path="export", rounds=1)
    with pytest.raises(UserError, match="is the base model"):
        toys.command("export", LAST, "--out=export")


def test_adapters_may_not_train_the_biases_of_bfloat16_weights():
    with pytest.raises(UserError, match="bias trains the model's own weights"):
        toys.policy(dtype="bfloat16", lora={"r": 2, "bias": "all"})
