import json
import os
import shutil
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close
from transformers import AutoModelForCausalLM, pipeline

from sos_lightning.errors import UserError
from sos_lightning.models import PolicySpec, load_policy
from sos_lightning.training import AtomicCheckpointIO
from tests import toys

pytestmark = pytest.mark.usefixtures("in_tmp_path")
PAIRS = [[1, 2, 3]], [[4, 5, 0]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("architecture", "critic", "mode"),
    [
        ("gpt2", "network", {"lora": {"r": 2}}),
        ("qwen3", "head", {"lora": {"r": 2, "target_modules": "all-linear"}}),
        ("gpt_neo", "head", {"top_blocks": 1}),
        ("llama", "network", {}),
    ],
)
def test_an_export_is_the_trained_model_and_brings_its_value_function_back(
    architecture, critic, mode
):
    module = toys.rl_module(toys.spec(architecture, **mode), critic=critic, lr=0.02)
    toys.fit(module, plugins=[AtomicCheckpointIO()]).save_checkpoint("run.ckpt")
    toys.command("export", "run.ckpt", "--out", "model")

    trained, ids = module.policy.eval(), torch.tensor([[1, 2, 3]])
    plain, report = AutoModelForCausalLM.from_pretrained("model", output_loading_info=True)
    assert not any(report.values())
    assert_close(plain(ids).logits, trained.model(ids).logits, atol=1e-4, rtol=0)
    assert not torch.allclose(plain(ids).logits, module.reference.model(ids).logits, atol=1e-2)
    written = pipeline("text-generation", "model")("b c", max_new_tokens=2, min_new_tokens=2)
    assert len(written[0]["generated_text"].replace(" ", "")) == 4

    continued = toys.rl_module(PolicySpec(path="model"), critic=critic)
    continued.configure_model()
    values = [policy.values(policy.read(*PAIRS)) for policy in (trained, continued.policy)]
    assert values[0].all()
    assert_close(*values, atol=1e-4, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["lora={r: 2}", "top_blocks=1"])
def test_a_partly_frozen_run_resumes_exactly_after_a_swap(mode):
    config = toys.write_config(Path("toy.yaml"))
    line = [
        "fit",
        "--config",
        config,
        f"--model.policy.{mode}",
        "--model.schedule={warmup: 0, decay: 0}",
        "--trainer.callbacks.patience=1",
        "--trainer.logger=false",
        "--data.passes=1",
        "--data.evaluation_size=3",
    ]
    toys.command(*line, "--trainer.max_epochs=3", "--trainer.default_root_dir=unbroken")
    toys.command(*line, "--trainer.max_epochs=2", "--trainer.default_root_dir=parts")
    toys.command("fit", "--ckpt_path=parts/checkpoints/last.ckpt", "--trainer.max_epochs=3")
    whole, parts = (toys.checkpoint(Path(name)) for name in ("unbroken", "parts"))
    assert whole["carried"]["swaps"] == parts["carried"]["swaps"] > 0
    assert_close(whole["state_dict"], parts["state_dict"], atol=0, rtol=0)


@pytest.mark.slow
def test_adapters_on_bfloat16_weights_are_merged_without_rounding():
    module = toys.rl_module(toys.spec("llama", dtype="bfloat16", lora={"r": 2}), lr=1e-4)
    toys.fit(module).save_checkpoint("run.ckpt")
    toys.command("export", "run.ckpt", "--out", "model")
    trained, merged = (
        x.model.model.layers[0].self_attn.v_proj for x in (module.policy, load_policy("model"))
    )
    update = merged.weight - trained.base_layer.weight.float()
    assert update.any()
    assert_close(update, trained.get_delta_weight("default"), atol=1e-7, rtol=0)


@pytest.mark.slow
def test_an_export_replaces_only_an_export(finished):
    Path("notes").mkdir()
    Path("notes/todo.txt").write_text("keep")
    with pytest.raises(UserError, match="holds no exported model"):
        toys.command("export", finished() / "checkpoints/last.ckpt", "--out", "notes")
    assert Path("notes/todo.txt").read_text() == "keep"


@pytest.mark.slow
def test_a_models_own_code_does_not_run_unless_asked(finished):
    folder = Path(shutil.copytree(finished() / "model", "model"))
    config = json.loads((folder / "config.json").read_text())
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    (folder / "config.json").write_text(
        json.dumps(config | {"model_type": "own", "auto_map": classes})
    )
    (folder / "own.py").write_text("open('ran', 'w')\n")
    with pytest.raises(UserError, match="custom code"):
        load_policy(folder)
    assert not Path("ran").exists()


@pytest.mark.slow
def test_sample_continues_each_prompt_repeatably(finished, capsys):
    line = [
        "sample",
        "--model",
        finished() / "model",
        "b c",
        "d",
        "--count=2",
        "--max-new-tokens=5",
    ]
    first = toys.command(*line)
    assert [sample["prompt"] for sample in first["samples"]] == ["b c", "b c", "d", "d"]
    assert "b c" + first["samples"][0]["response"] in capsys.readouterr().out
    assert toys.command(*line) == first != toys.command(*line, "--seed=1")


@pytest.mark.slow
def test_a_downloaded_model_samples_as_generate_does():
    from sos_lightning.rollout import Sampling, sample

    try:
        policy = load_policy("distilbert/distilgpt2")
    except UserError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")
    prompts = [policy.tokenizer.encode(text) for text in ("This film is", "After two long hours I")]
    samples = sample(policy, prompts, Sampling(temperature=0, max_new_tokens=6), [0, 0])
    for prompt, response in zip(prompts, samples.responses, strict=True):
        expected = policy.model.generate(torch.tensor([prompt]), max_new_tokens=6, do_sample=False)
        assert prompt + response == expected[0].tolist()


@pytest.mark.slow
def test_an_export_after_rl_keeps_the_models_dropout_settings(finished):
    assert AutoModelForCausalLM.from_pretrained(finished() / "model").config.resid_pdrop == 0.1


@pytest.mark.slow
@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o077, 0o600)])
def test_exported_weights_are_as_readable_as_the_umask_says(finished, request, umask, mode):
    checkpoint, before = finished() / "checkpoints/last.ckpt", os.umask(umask)
    request.addfinalizer(lambda: os.umask(before))
    toys.command("export", checkpoint, "--out", "model")
    modes = {path.name: path.stat().st_mode & 0o777 for path in Path("model").glob("*.safetensors")}
    assert modes == {"model.safetensors": mode, "critic.safetensors": mode}
