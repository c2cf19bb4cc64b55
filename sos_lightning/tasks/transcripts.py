"""An episode's tokens and messages as text. It needs no torch, so a report can use it."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


def decode_after(tokenizer: PreTrainedTokenizerBase, before: list[int], ids: list[int]) -> str:
    """Their text in running text: alone, SentencePiece drops a space before it."""
    start, whole = tokenizer.decode(before), tokenizer.decode(before + ids)
    return whole.removeprefix(start) if whole.startswith(start) else tokenizer.decode(ids)


def said(message: Mapping[str, Any]) -> str:
    """A turn's thought, its words, and its calls as `name({...})`."""
    calls = (call["function"] for call in message.get("tool_calls", ()))
    written = [f"{c['name']}({json.dumps(c['arguments'], ensure_ascii=False)})" for c in calls]
    return "\n".join(filter(None, [message.get("reasoning_content"), message["content"], *written]))


def as_lines(messages: Sequence[Mapping[str, Any]]) -> str:
    return "\n".join(f"{message['role']}: {said(message)}" for message in messages)
