"""Turn a checkpoint into a folder that transformers loads, or an adapter that peft does."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM

from sos_lightning.errors import UserError, require
from sos_lightning.files.atomic import atomic_folder
from sos_lightning.models.bases import complete
from sos_lightning.models.policy import Policy
from sos_lightning.models.reward_model import SCORE_HEAD, as_classifier
from sos_lightning.models.saving import load_our_tokenizer, probe, save_adapter, save_model
from sos_lightning.models.storage import (
    BASE,
    CARD,
    Stored,
    as_trained,
    loading,
    merged,
    open_folder,
    read_checkpoint,
)

TOLERANCE = 0.01  # in log-probability. Merging adapters changes the order of sums


def export(
    checkpoint: str | Path,
    folder: str | Path,
    trust_remote_code: bool = False,
    adapter: bool = False,
    base: str | Path | None = None,
) -> None:
    """Write a checkpoint's model, tokenizer and value function. Only an export is replaced.

    The folder appears only once it has been read back, and has given the checkpoint's numbers.

    Args:
        adapter: Write LoRA's adapter alone, in place of the merged model.
        base: The folder or Hub name of LoRA's base model, if the checkpoint does not lead to it.
    """
    folder = Path(folder)
    require(
        not folder.exists() or (folder / CARD).is_file() or not any(folder.iterdir()),
        f"{folder} is not empty and holds no exported model: choose another folder",
    )
    contents = read_checkpoint(checkpoint)
    given = [os.path.abspath(base) if os.path.isdir(base) else str(base)] if base else []
    place = complete(contents, checkpoint, trust_remote_code, given) or next(iter(given), None)
    require(
        not (place and os.path.realpath(place) == os.path.realpath(folder)),
        f"{folder} is the base model that {checkpoint} needs: choose another folder",
    )
    # Merging adapters into bfloat16 weights would round much of what they learned away.
    options = {"dtype": torch.float32, "trust_remote_code": trust_remote_code}
    policy, card = as_trained(contents, options), contents["policy"]["card"]
    prove = _proof(policy, card["context"], checkpoint)

    score_head = contents["state_dict"].get(SCORE_HEAD)
    if adapter:
        require(contents["policy"]["lora"] is not None, f"{checkpoint} was trained without LoRA")
        require(score_head is None, "a reward model is exported whole, as a classifier")
        if place is None:
            raise UserError(f"{checkpoint} does not name its adapter's base model: give --base")
        stored, known = _unmerged(policy, card), card.get(BASE, {})
        revision = known["revision"] if place == known.get("path") else None
        dtypes = {name: weight.dtype for name, weight in contents["state_dict"].items()}
    else:
        stored = merged(policy, contents)
    if score_head is not None:  # a reward model becomes a classifier, which proves its own scores
        prove(stored)
        classifier = as_classifier(stored.model, stored.tokenizer, score_head, stored.card)
        stored = replace(stored, model=classifier)
    with atomic_folder(folder) as temporary:
        if adapter:
            save_adapter(stored.model, temporary, place, revision)
        else:
            save_model(stored.model, temporary)
        stored.save_beside_model(temporary, trust_remote_code)
        del contents, policy, stored  # a large model is held once
        if adapter:
            prove(_on_rounded_base(temporary, options, dtypes))
        elif score_head is None:
            prove(open_folder(str(temporary), options))


def _unmerged(policy: Policy, card: dict[str, Any]) -> Stored:
    """With a value head, but no value network: that is as large as the base."""
    head = policy.critic if policy.critic and policy.critic.network is None else None
    card = {key: value for key, value in card.items() if key != BASE}
    card["critic"] = head.kind if head else None
    return Stored(policy.model, policy.tokenizer, card, head.state_dict() if head else {})


def _on_rounded_base(
    folder: Path, options: dict[str, Any], dtypes: dict[str, torch.dtype]
) -> Stored:
    """Read an adapter back. Training may have held its base in fewer bits than the base's file."""
    with loading(f"the model {folder}"):
        model = AutoModelForCausalLM.from_pretrained(folder, **options)
        tokenizer = load_our_tokenizer(folder, options["trust_remote_code"])
    for name, weight in model.named_parameters("policy.model"):
        weight.data = weight.data.to(dtypes.get(name, weight.dtype)).float()
    return Stored(model, tokenizer, {}, {})


def _proof(policy: Policy, context: int, checkpoint: str | Path) -> Callable[[Stored], None]:
    """A function that refuses any model but the one that `policy` is now."""
    expected = probe(policy.model, policy.tokenizer, context)
    vocabulary = policy.tokenizer.get_vocab()

    def prove(result: Stored) -> None:
        found = probe(result.model, result.tokenizer, context)
        gaps = (found - expected).abs() if found.shape == expected.shape else expected + torch.inf
        gap = gaps.amax(dim=-1).median()  # rounding can send a single token to another expert
        require(
            gap <= TOLERANCE and result.tokenizer.get_vocab() == vocabulary,
            f"the export of {checkpoint} is not the model that was trained: its vocabulary "
            f"differs, or its log-probabilities do (by {gap:.3g}). The checkpoint is unharmed",
        )

    return prove
