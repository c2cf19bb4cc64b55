"""Read a policy from disk: from a checkpoint, or from a folder that transformers loads."""

import json
import pickle
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoTokenizer,
    GenerationConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)
from transformers.dynamic_module_utils import custom_object_save
from transformers.utils import has_file

from sos_lightning.errors import UserError, require
from sos_lightning.files.atomic import read_json, write_json
from sos_lightning.files.versions import FORMAT_VERSIONS, check_version
from sos_lightning.models.critic import Critic
from sos_lightning.models.freezing import add_adapters, merge_adapters
from sos_lightning.models.policy import Policy
from sos_lightning.models.saving import load_our_tokenizer, match_mode_of_weights, save_tokenizer

CARD = "sos_lightning.json"
CRITIC = "critic.safetensors"
BASE = "base"  # in the card of a policy with adapters: see `bases`


@dataclass(frozen=True)
class Stored:
    """A policy's parts, with any adapters merged."""

    model: PreTrainedModel
    tokenizer: PreTrainedTokenizerBase
    card: dict[str, Any]
    critic_weights: dict[str, Tensor]
    is_plain: bool = False  # its weights are a folder's, and nothing was merged into them

    def save_beside_model(self, folder: Path, trust_remote_code: bool = False) -> None:
        save_tokenizer(self.tokenizer, folder, trust_remote_code)
        if self.critic_weights:
            save_file(self.critic_weights, folder / CRITIC)
        write_json(folder / CARD, {"format_version": FORMAT_VERSIONS["model"], **self.card})
        match_mode_of_weights(folder / CARD)


@contextmanager
def loading(what: str) -> Iterator[None]:
    """transformers and the Hub client report a wrong name, file or size with many error types."""
    try:
        yield
    except Exception as error:
        cause = " ".join(str(error).split())[:300]
        raise UserError(f"cannot load {what}: {cause}") from error


def describe(policy: Policy, lora: dict[str, Any] | None) -> dict[str, Any]:
    """All that a checkpoint needs beside its weights, in plain types."""
    with tempfile.TemporaryDirectory() as folder:
        if policy.model.is_remote_code():
            custom_object_save(policy.model, folder, config=policy.stored_config)
        policy.stored_config.save_pretrained(folder)
        policy.tokenizer.save_pretrained(folder)
        paths = sorted(path for path in Path(folder).rglob("*") if path.is_file())
        files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
    return {
        "files": files,
        "generation": json.loads(policy.model.generation_config.to_json_string()),
        "lora": lora,
        "card": policy.card | {"context": policy.context, "critic": _kind(policy.critic)},
    }


def _kind(critic: Critic | None) -> str | None:
    return None if critic is None else critic.kind


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    """Load without running code from the file, and say what is wrong with one that is bad."""
    require(Path(path).is_file(), f"there is no checkpoint at {path}")
    if not zipfile.is_zipfile(path):
        with open(path, "rb") as file:
            starts_right = b"PK".startswith(file.read(2))
        raise UserError(
            f"{path} is " + ("a cut-off checkpoint" if starts_right else "no checkpoint")
        )
    with loading(f"{path}, a damaged checkpoint"), zipfile.ZipFile(path) as archive:
        damaged = archive.testzip()  # torch writes checksums, and never reads them
    require(damaged is None, f"{path} is a damaged checkpoint: its checksum fails at {damaged}")
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise UserError(f"{path} holds more than weights and plain data, or is damaged") from error
    except (RuntimeError, EOFError) as error:
        raise UserError(f"{path} is a damaged checkpoint: {error}") from error
    require(isinstance(checkpoint, dict), f"{path} is no checkpoint")
    check_version("checkpoint", checkpoint.get("format_version"), path)
    return checkpoint


def as_trained(
    checkpoint: dict[str, Any],
    options: dict[str, Any],
    tokenizer: PreTrainedTokenizerBase | None = None,
) -> Policy:
    """`options` are `from_config`'s. `bases.complete` has put back what the checkpoint left out."""
    described, weights = checkpoint["policy"], checkpoint["state_dict"]
    trust = options["trust_remote_code"]
    with tempfile.TemporaryDirectory() as folder, loading("the checkpoint's model"):
        for name, content in described["files"].items():
            target = (Path(folder) / name).resolve()
            require(target.is_relative_to(Path(folder).resolve()), f"bad file name {name!r}")
            target.parent.mkdir(exist_ok=True)
            target.write_bytes(content)
        config = AutoConfig.from_pretrained(folder, trust_remote_code=trust)
        tokenizer = tokenizer or load_our_tokenizer(folder, trust)
        model = AutoModelForCausalLM.from_config(config, **options)
    model.generation_config = GenerationConfig.from_dict(described["generation"])

    kind, lora = described["card"]["critic"], described["lora"]
    policy = Policy(model, tokenizer, 0, Critic(model, kind) if kind else None)
    for network in policy.networks() if lora is not None else []:
        add_adapters(network, lora)
    nn.ModuleDict({"policy": policy}).load_state_dict(
        {name: weight for name, weight in weights.items() if name.startswith("policy.")}
    )
    return policy


def merged(policy: Policy, checkpoint: dict[str, Any]) -> Stored:
    described = checkpoint["policy"]
    for network in policy.networks() if described["lora"] is not None else []:
        merge_adapters(network)
    critic_weights = policy.critic.state_dict() if policy.critic else {}
    card = {key: value for key, value in described["card"].items() if key != BASE}
    return Stored(policy.model, policy.tokenizer, card, critic_weights)


def open_folder(
    path: str, options: dict[str, Any], tokenizer: PreTrainedTokenizerBase | None = None
) -> Stored:
    """A local folder or a Hub name. A peft adapter comes merged into its base model."""
    folder = Path(path)
    require(not folder.is_file(), f"{path} is a file: `export` makes a checkpoint a folder")
    looks_local = len(folder.parts) > 2 or path.startswith((".", "/")) or folder.suffix == ".ckpt"
    looks_local = looks_local or Path(folder.parts[0] if folder.parts else ".").is_dir()
    is_model = (folder / "config.json").is_file() or (folder / "adapter_config.json").is_file()
    require(is_model or not looks_local, f"there is no model at {path}")
    card = {}
    if (folder / CARD).is_file():
        card = read_json(folder / CARD)
        check_version("model", card.pop("format_version", None), folder / CARD)
    with loading(f"the model {path}"):
        model, report = AutoModelForCausalLM.from_pretrained(
            path, output_loading_info=True, **options
        )
        missing = sorted(report["missing_keys"])  # transformers would leave them random
        require(not missing, f"it has no weights for {', '.join(missing[:3])}")
        source, trust = path, options["trust_remote_code"]
        if adapters := getattr(model, "peft_config", None):
            if not has_file(path, "tokenizer_config.json"):
                source = next(iter(adapters.values())).base_model_name_or_path
            merge_adapters(model)
            if card:  # with the end tokens of the task that it learned
                model.generation_config = GenerationConfig.from_pretrained(folder)
        if tokenizer is None and card:
            tokenizer = load_our_tokenizer(folder, trust)
        elif tokenizer is None:
            tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=trust)
        critic_weights = load_file(folder / CRITIC) if card.get("critic") else {}
    return Stored(model, tokenizer, card, critic_weights, is_plain=not adapters)
