"""Tiny models and a tiny task, for tests that train in a second."""

import json
import warnings

import torch
import yaml
from lightning import Trainer, seed_everything
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from sos_lightning.cli.main import prepare
from sos_lightning.models import PolicySpec
from sos_lightning.models.building import build_policy
from sos_lightning.tasks import Scores, Task
from sos_lightning.training import RLModule, RolloutDataModule

WORDS = ["<end>", *"abcdefghijk"]
CONTEXT = 24
_ROTARY = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": CONTEXT,
    "attention_dropout": 0.3,
    "initializer_range": 0.1,
    "pad_token_id": None,
}
# Each has dropout in its config, and weights large enough for context to matter.
CONFIGS = {
    "gpt2": {
        "n_embd": 32,
        "n_layer": 2,
        "n_head": 4,
        "n_positions": CONTEXT,
        "initializer_range": 0.1,
    },
    "gpt_neo": {
        "hidden_size": 32,
        "num_layers": 2,
        "num_heads": 4,
        "attention_types": [[["global", "local"], 1]],
        "window_size": 5,
        "max_position_embeddings": CONTEXT,
        "resid_dropout": 0.3,
        "initializer_range": 0.1,
    },
    "llama": _ROTARY,
    "qwen3": _ROTARY,
    # Its sliding window needs its own cache, and it caps its logits.
    "gemma2": _ROTARY
    | {"sliding_window": 5, "attn_logit_softcapping": None, "final_logit_softcapping": 2.0},
}


def tokenizer():
    vocabulary = {word: index for index, word in enumerate(WORDS)}
    backend = Tokenizer(models.WordLevel(vocabulary, unk_token="k"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        eos_token="<end>",
        pad_token="<end>",
        model_input_names=["input_ids", "attention_mask"],
    )


class WriteA(Task):
    """The score is the share of a response's words that are `a`."""

    metrics = ("any_a",)
    needs_end = False

    def __init__(self, count: int = 40):
        self.count = count

    def rows(self, source, split):
        count = self.count if split == "train" else 13
        return [{"id": i, "text": " ".join(WORDS[2 + i % 5 :][: 1 + i % 4])} for i in range(count)]

    def prompt(self, row, tokenizer):
        return tokenizer.encode(row["text"])

    def score(self, rows, responses, ended):
        shares = [text.split().count("a") / max(len(text.split()), 1) for text in responses]
        return Scores(shares, {"any_a": [float(share > 0) for share in shares]})

    def demonstration(self, row):
        return " a b" * (1 + row["id"] % 4)

    def step_ends(self, response, tokens):
        return range(2, len(tokens), 2)

    def repair(self, row, response, rng):
        return " a a" if response.split()[:1] == ["b"] else " b"

    def tokenizer(self):
        return tokenizer()


def spec(architecture="gpt2", **options):
    return PolicySpec(config={"model_type": architecture, **CONFIGS[architecture]}, **options)


def policy(architecture="gpt2", critic="head", **options):
    torch.manual_seed(0)
    built = build_policy(spec(architecture, **options), critic, tokenizer, lambda _: None)
    if critic:
        torch.nn.init.normal_(built.critic.head[-1].weight)  # it starts at zero
    return built.eval()


def prompts(count=12):
    return [[1 + (row * 3 + k) % 11 for k in range(1 + row % 6)] for row in range(count)]


def rl_module(policy=None, lr=3e-3, task=None, **options):
    options.setdefault("optimizer", lambda groups: torch.optim.Adam(groups, lr=lr))
    return RLModule(task=task or WriteA(), policy=policy or spec(), **options)


def fit(module, data=None, rounds=2, start=None, **options):
    """Train with a plain Trainer, and return it."""
    seed_everything(0, verbose=False)
    quiet = dict.fromkeys(
        ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
    )
    defaults = {"accelerator": "cpu", "num_sanity_val_steps": 0, **quiet}
    trainer = Trainer(max_epochs=rounds, **(defaults | options))
    data = data or RolloutDataModule(source="toy", rollouts=16, batch_size=8)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="lightning")
        trainer.fit(module, datamodule=data, ckpt_path=start)
    return trainer


def write_config(path, kind="rl"):
    """A config in which every piece of state that a run carries has an effect."""
    model = {
        "task": {"class_path": "tests.toys.WriteA"},
        "policy": {"config": {"model_type": "gpt2", **CONFIGS["gpt2"]}},
        "schedule": {"warmup": 0.2, "decay": 0.5},
        "micro_batch_tokens": 60,
        "validation_sampling": {"temperature": 1.0, "chunk_size": 3},
    }
    trainer = {"max_epochs": 8, "accelerator": "cpu"}
    if kind == "rl":
        module, loader = "RLModule", "RolloutDataModule"
        data = {"rollouts": 16, "batch_size": 8, "passes": 2}
        model |= {
            "kl": {"coefficient": 0.05, "target": 0.5, "horizon": 20},
            "scaling": {"running": True},
            "optimizer": {"class_path": "torch.optim.AdamW", "init_args": {"lr": 0.003}},
        }
        swap = {"patience": 2, "min_delta": 1.0}
        trainer["callbacks"] = [
            {"class_path": "sos_lightning.training.ReferenceSwap", "init_args": swap}
        ]
    else:
        module, loader = "SupervisedModule", "DemonstrationDataModule"
        data = {"batch_size": 6, "round_steps": 3}
        model["optimizer"] = {"class_path": "sos_lightning.training.Muon"}
        if kind == "guided":
            loader = "SelfTrainingDataModule"
            data |= {"rollouts": 9, "repairs": 1}
    config = {
        "trainer": trainer,
        "model": {"class_path": f"sos_lightning.training.{module}", "init_args": model},
        "data": {
            "class_path": f"sos_lightning.training.{loader}",
            "init_args": {"source": "toy", **data},
        },
    }
    path.write_text(yaml.safe_dump(config))
    return path


def command(*words):
    """Run a command line in this process."""
    return prepare([str(word) for word in words])()


def metrics(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def checkpoint(folder, name="last"):
    return torch.load(folder / "checkpoints" / f"{name}.ckpt", weights_only=True)
