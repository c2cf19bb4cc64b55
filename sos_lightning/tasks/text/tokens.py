"""Text as token ids, the way that the model reads it whole."""

from __future__ import annotations

import reprlib
from typing import TYPE_CHECKING

from sos_lightning.errors import require

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


def encode(tokenizer: PreTrainedTokenizerBase, text: str) -> list[int]:
    return list(tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])


def one_start(tokenizer: PreTrainedTokenizerBase, text: str, ids: list[int]) -> list[int]:
    """Text that a chat template has rendered brings its own start token."""
    own = tokenizer.bos_token and text.startswith(tokenizer.bos_token)
    return ids[1:] if own and ids[:2] == [tokenizer.bos_token_id] * 2 else ids


def encode_prompt(tokenizer: PreTrainedTokenizerBase, text: str) -> list[int]:
    """With the start token, if the tokenizer adds one."""
    encoded = tokenizer(text, return_special_tokens_mask=True, verbose=False)
    ids, added = list(encoded["input_ids"]), encoded["special_tokens_mask"]
    require(0 in added, f"the prompt {reprlib.repr(text)} has no tokens")
    # Some tokenizers also add an end token, which would close the text before its response.
    return one_start(tokenizer, text, ids[: len(ids) - added[::-1].index(0)])


def encode_after(tokenizer: PreTrainedTokenizerBase, prompt: str, response: str) -> list[int]:
    """The response's tokens in running text: alone, SentencePiece puts a space before it."""
    for before in (prompt, "\n"):  # the prompt's last token may merge with the response's first
        start, whole = encode(tokenizer, before), encode(tokenizer, before + response)
        if whole[: len(start)] == start:
            return whole[len(start) :]
    return encode(tokenizer, response)


def encode_target(tokenizer: PreTrainedTokenizerBase, prompt: str, response: str) -> list[int]:
    """As `encode_after`, for a response that the model is to learn to write."""
    ids, unknown = encode_after(tokenizer, prompt, response), tokenizer.unk_token
    require(
        tokenizer.unk_token_id not in ids or unknown in response,
        f"the tokenizer cannot spell {reprlib.repr(response)}, and would teach {unknown} in it",
    )
    return ids
