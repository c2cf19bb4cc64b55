"""Write a model, an adapter and a tokenizer so that transformers reads the same ones back."""

import shutil
from contextlib import suppress
from copy import copy
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor
from transformers import (
    AutoTokenizer,
    GenerationConfig,
    PreTrainedConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)

from sos_lightning.files.atomic import read_json, write_json, write_text

_PIN = "stored_tokenizer"


def save_model(model: PreTrainedModel, folder: Path) -> None:
    """transformers loads a `temperature` without `do_sample`, and then refuses to save it."""
    if not model.can_generate():
        model.save_pretrained(folder)
        return
    generation, model.generation_config = model.generation_config, GenerationConfig()
    model.save_pretrained(folder)
    model.generation_config = generation
    generation.to_json_file(folder / "generation_config.json")


def save_adapter(
    model: PreTrainedModel,
    folder: Path,
    base: str | None = None,
    revision: str | None = None,
    weights: dict[str, Tensor] | None = None,
) -> None:
    """In the layout of peft's own `PeftModel`, which names its weights through two wrappers."""
    import peft

    config = copy(model.peft_config["default"])
    config.base_model_name_or_path, config.revision = base, revision
    config.task_type, config.inference_mode = "CAUSAL_LM", True
    config.save_pretrained(folder)
    model.generation_config.to_json_file(folder / "generation_config.json")
    own = peft.get_peft_model_state_dict(model, weights, save_embedding_layers=False)
    named = {f"base_model.model.{name}": weight.contiguous() for name, weight in own.items()}
    save_file(named, folder / "adapter_model.safetensors", {"format": "pt"})


def match_mode_of_weights(plain: Path) -> None:
    """Copy a file's mode to the weights beside it: safetensors writes 0600, whatever the umask."""
    for path in plain.parent.glob("*.safetensors"):
        with suppress(OSError):  # Some mounts have no modes.
            shutil.copymode(plain, path)


def save_tokenizer(tokenizer: PreTrainedTokenizerBase, folder: Path, trust: bool) -> None:
    """For some architectures, such as Qwen2, `AutoTokenizer` takes theirs in place of the stored
    class, unless the folder names one under `auto_map`. The file named there need never run.
    """
    tokenizer.save_pretrained(folder)
    kind = type(tokenizer).__name__
    if type(AutoTokenizer.from_pretrained(folder, trust_remote_code=trust)).__name__ != kind:
        code = f"from transformers import {kind}\n\n\nclass Stored({kind}):\n    pass\n"
        write_text(folder / f"{_PIN}.py", code)
        settings = read_json(folder / "tokenizer_config.json")
        settings["auto_map"] = {"AutoTokenizer": [None, f"{_PIN}.Stored"]}
        write_json(folder / "tokenizer_config.json", settings)


def load_our_tokenizer(folder: str | Path, trust: bool) -> PreTrainedTokenizerBase:
    """The class that we stored, whatever the architecture beside it."""
    pinned = Path(folder, f"{_PIN}.py").is_file()
    tokenizer = AutoTokenizer.from_pretrained(
        folder, config=PreTrainedConfig(), trust_remote_code=trust and not pinned
    )
    if pinned:
        tokenizer.init_kwargs.pop("auto_map", None)
    return tokenizer


def probe_tokens(tokenizer: Any, context: int) -> Tensor:
    generator = torch.Generator().manual_seed(0)
    ordinary = torch.tensor(sorted(set(range(len(tokenizer))) - set(tokenizer.all_special_ids)))
    return ordinary[torch.randint(len(ordinary), (2, min(context, 16)), generator=generator)]


@torch.no_grad()
def probe(model: PreTrainedModel, tokenizer: Any, context: int) -> Tensor:
    """[2, tokens, vocabulary]: log-probabilities over a fixed batch, by which to know a model."""
    tokens = probe_tokens(tokenizer, context)
    return model.eval()(input_ids=tokens, use_cache=False).logits.float().log_softmax(dim=-1)
