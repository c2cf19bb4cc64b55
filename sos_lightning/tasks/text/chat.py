"""A row's conversation: the turns that its columns add, and the template that writes it."""

from __future__ import annotations

import datetime
import re
import reprlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from sos_lightning.errors import UserError, require
from sos_lightning.tasks.task import Row
from sos_lightning.tasks.text.fields import Fields, to_ignore
from sos_lightning.tasks.text.messages import Message, turn
from sos_lightning.tasks.text.template import THINK, Template

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

DATE = "2026-01-01"

_TAG = re.compile(r"<[^<>\s]+>|\[/?[A-Z_]+\]")
_ANY_TEMPLATES_START = re.compile(r"\s*(<s>|<bos>)?\s*(<[|\uff5c]|\[INST\]|<start_of_turn>)")


@dataclass(frozen=True)
class ChatSettings:
    """What a chat template is given beside the messages, under `TextTask`'s names."""

    system_prompt: str | None = None
    template_args: dict[str, Any] | None = None
    date: str = DATE
    ignore_columns: Sequence[str] = ()

    def __post_init__(self) -> None:
        try:
            datetime.date.fromisoformat(self.date)
        except (TypeError, ValueError):
            raise UserError(f"date must be written as {DATE}, not {self.date!r}") from None


class Chat:
    def __init__(
        self, tokenizer: PreTrainedTokenizerBase, settings: ChatSettings, row: Row
    ) -> None:
        self.tokenizer, self.settings = tokenizer, settings
        self.fields = Fields(row, settings.ignore_columns)

    @cached_property
    def template(self) -> Template:
        if not self.tokenizer.chat_template:
            column = next(iter(self.fields.needing_a_template()), None)
            raise UserError(
                f"{self.tokenizer.name_or_path or 'the tokenizer'} has no chat template, which "
                f"{f'the column {column}' if column else 'a conversation'} needs: use a chat model "
                "or its tokenizer; "
                + (to_ignore(column) if column else "or set rendered to ask a turn as it is")
            )
        tools = {"tools": tools} if (tools := self.fields.tools()) else {}
        arguments = (self.settings.template_args or {}) | tools | self.fields.template_args()
        return Template.of(self.tokenizer, arguments, self.settings.date)

    def opened(self, prompt: str | Sequence[Message]) -> list[Message]:
        """The prompt as messages, after the system prompt and the history that it lacks."""
        self.fields.check_text_only()
        messages = [turn("user", prompt)] if isinstance(prompt, str) else list(prompt)
        own = [messages.pop(0)] if messages[0]["role"] == "system" else []
        history = self.fields.history()
        said = [[one["content"] for one in part[: len(history)]] for part in (history, messages)]
        messages = [*own, *([] if said[0] == said[1] else history), *messages]
        system = self.fields.system()
        if messages[0]["role"] == "system":
            require(
                (system or "").strip() in messages[0]["content"],
                f"the row's system column and its system message differ; {to_ignore('system')}",
            )
        elif system := system or self.settings.system_prompt:
            messages.insert(0, turn("system", system))
        return messages

    def is_rendered(self, text: str) -> bool:
        """Whether a user's turn is a whole prompt that this template wrote earlier."""
        tag = _TAG.match(text.lstrip())
        starts = tag and tag[0] in self.template.head
        header = self.template.opening.partition(THINK)[0]
        asks = _TAG.search(header) and squeezed(header) in squeezed(text)
        marked = _ANY_TEMPLATES_START.match(text) or text.rstrip().endswith(f"\n{THINK}")
        starts = starts or (asks and text.lstrip().startswith("<|"))
        require(
            (starts and asks) or not (starts or asks or marked),
            f"the turn {reprlib.repr(text)} has a chat template's markers, but is no whole prompt "
            "in this one: set the task's rendered to true to ask it as it is, or false to quote it",
        )
        return bool(starts)


def squeezed(text: str) -> str:
    """Templates trim texts, and space their markers, as they like."""
    return "".join(text.split())
