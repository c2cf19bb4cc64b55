import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from tests import toys
from tests.experiments.scripts import EXPERIMENTS

# One block, on the kernels. Its dialect and its context are not the demo's.
PRETRAINING = """
trainer: {max_steps: 1, limit_val_batches: 1, num_sanity_val_steps: 0}
model:
  class_path: sos_lightning.training.SupervisedModule
  init_args:
    task:
      class_path: sos_lightning.tasks.countdown.CountdownTask
      init_args: {dialect: stack, budget: 7}
    policy:
      context: 40
      config:
        {model_type: qwen3, num_hidden_layers: 1, hidden_size: 32, intermediate_size: 32,
         num_attention_heads: 1, num_key_value_heads: 1, head_dim: 32, max_position_embeddings: 64}
    too_long: cut
data:
  class_path: sos_lightning.training.DemonstrationDataModule
  init_args: {batch_size: 2, round_steps: 1}
"""


@pytest.fixture(autouse=True)
def _committed_files_stay_as_they_are(in_tmp_path):
    def written():
        files = (path for path in EXPERIMENTS.rglob("*") if "__pycache__" not in path.parts)
        return {path: path.stat().st_mtime_ns for path in files if path.is_file()}

    before = written()
    yield
    assert written() == before


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """What the benchmarks read of a run of the demo."""
    folder = tmp_path_factory.mktemp("demo")
    data, config = folder / "data", folder / "pretrain.yaml"
    options = "--numbers 3 --count 32 --held-out-count 2 --dialect stack --workers 1"
    toys.command("generate", *options.split(), "--out", data)
    config.write_text(PRETRAINING)
    where = "--data.source", data, "--trainer.default_root_dir", folder / "pretrain"
    toys.command("fit", "--config", config, *where)
    return folder


@pytest.fixture(scope="session")
def text_model(tmp_path_factory):
    """A GPT-2 with a chat template, in place of each model from the Hub."""
    folder, tokenizer = tmp_path_factory.mktemp("text_model"), toys.tokenizer()
    tokenizer.chat_template = "{% for one in messages %}{{ one.content }} {% endfor %}a"
    sizes = {
        "n_embd": 32,
        "n_head": 1,
        "n_layer": 3,
        "n_positions": 64,
        "vocab_size": len(tokenizer),
    }
    config = AutoConfig.for_model("gpt2", bos_token_id=0, eos_token_id=0, **sizes)
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
