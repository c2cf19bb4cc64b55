"""A chat template, and what trial conversations show of how it writes a turn."""

from __future__ import annotations

import datetime
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

from sos_lightning.errors import UserError, require
from sos_lightning.tasks.text.messages import THOUGHTS, Message, turn
from sos_lightning.tasks.text.tokens import encode

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

MARK = "7f3Mark9c"
"""Stands for a text, to find where a template puts it. No escaping changes it."""

THINK, END_THINK = "<think>", "</think>"


class Template:
    """One tokenizer's template, with its arguments."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase, source: str, arguments: str) -> None:
        self.tokenizer, self.source = tokenizer, source
        self.arguments: dict[str, Any] = json.loads(arguments)

    @staticmethod
    def of(tokenizer: PreTrainedTokenizerBase, arguments: dict[str, Any], date: str) -> Template:
        """The same object for equal settings, so that its trials run once."""
        try:
            source = tokenizer.get_chat_template(tools=arguments.get("tools"))
        except ValueError as error:  # it has several, and none is the default
            raise UserError(f"cannot choose a chat template: {error}") from error
        return _kept(tokenizer, _dated(source, date), json.dumps(arguments, default=str))

    def render(self, messages: Sequence[Message], ask: bool = False) -> str:
        """With `ask`, the text goes on to the start of the assistant's next turn."""
        return self.apply([self.spelled(message) for message in messages], ask)

    def apply(self, spelled: Sequence[Message], ask: bool = False) -> str:
        try:
            return self.tokenizer.apply_chat_template(
                list(spelled),
                add_generation_prompt=ask,
                tokenize=False,
                **self.arguments | {"chat_template": self.source},
            )
        except Exception as error:  # a template raises what it likes
            raise UserError(f"the chat template refuses this conversation: {error}") from error

    # A turn in the form that this template reads

    def spelled(self, message: Message) -> Message:
        if message["role"] != "assistant":
            return message
        message = self._with_thought(message | {"content": self.unended(message["content"])})
        return _with_calls(message, self._calls_as_text) if "tool_calls" in message else message

    def unended(self, content: str) -> str:
        """Data may close a reply with the end token, which the template adds again."""
        while end := next((end for end in self.ends if content.rstrip().endswith(end)), None):
            content = content.rstrip().removesuffix(end)
        return content

    def quoted(self, content: str) -> str:
        """What a tool says must not close its turn and speak as another, so split its markers."""
        for marker in self.markers:
            content = content.replace(marker, f"{marker[0]} {marker[1:]}")
        return content.encode(errors="replace").decode()  # no tokenizer takes half a character

    def _with_thought(self, message: Message) -> Message:
        """Some templates read a thought from a field, and others from tags in the content."""
        content, thought = message["content"], message.get(THOUGHTS[0])
        if thought is None and END_THINK not in content:
            return message
        if self._reads_thoughts:
            before, _, after = content.partition(END_THINK)
            if thought is None:
                thought, content = before.replace(THINK, "", 1).strip("\n"), after.lstrip("\n")
            return message | dict.fromkeys(THOUGHTS, thought) | {"content": content}
        if thought is None:
            # A reply that was sampled from this template starts within its thought.
            opened = self.opening.rstrip().endswith(THINK) and THINK not in content
            return message | {"content": THINK + content} if opened else message
        if THINK in self.source or END_THINK in self.source or self._is_token(END_THINK):
            content = f"{THINK}\n{thought.strip()}\n{END_THINK}\n\n{content}"
        return message | {"content": content}

    @cached_property
    def _reads_thoughts(self) -> bool:
        return MARK in self._trial(turn("assistant", "a") | dict.fromkeys(THOUGHTS, MARK))

    @cached_property
    def _calls_as_text(self) -> bool:
        """Whether it takes a call's arguments as JSON text. Most write the JSON themselves."""
        for as_text in (False, True):
            with suppress(UserError):
                text = self._trial(_with_calls(_CALL, as_text))
                mangled = (repr(_ARGUMENTS), json.dumps(json.dumps(_ARGUMENTS)))
                if MARK in text and not any(wrong in text for wrong in mangled):
                    return as_text
        raise UserError(
            "the chat template cannot write tool calls: use a tokenizer whose template can, or "
            "write the calls in the messages' content"
        )

    # What it writes around a turn

    @cached_property
    def head(self) -> str:
        """What comes before a user's first words."""
        return self.apply([*self.system, turn("user", MARK)], ask=True).partition(MARK)[0]

    @cached_property
    def opening(self) -> str:
        """What comes between a user's words and the first token that the model writes."""
        return self.apply([*self.system, turn("user", MARK)], ask=True).partition(MARK)[2]

    @cached_property
    def prefill(self) -> str:
        """The end of `opening` that a finished turn lacks, such as the start of a thought."""
        text = self.apply([*self.system, turn("user", MARK), turn("assistant", MARK)])
        header = text.partition(MARK)[2].partition(MARK)[0].rstrip()
        return self.opening.removeprefix(header).lstrip() if self.opening.startswith(header) else ""

    @cached_property
    def closing(self) -> str:
        """What comes after the assistant's last words."""
        return self._trial(turn("assistant", MARK)).partition(MARK)[2]

    @cached_property
    def ends(self) -> dict[str, int]:
        """The tokens that end a turn, by their text. The first is the usual one."""
        added = self._added(self.closing)
        ends = ([token for token in added if self._tokens[token].special] or added)[:1]
        eos = [] if self.tokenizer.eos_token_id is None else [self.tokenizer.eos_token_id]
        with suppress(UserError):  # a call may end with a token of its own
            text = self._trial(_with_calls(_CALL, self._calls_as_text))
            after_call = [
                t for t in self._added(text.partition(MARK)[2]) if self._tokens[t].special
            ]
            if ends and {*after_call}.isdisjoint(ends + eos):
                ends += after_call[-1:]
        ends = ends or [*self._openers.values()]
        require(ends + eos, "neither the chat template nor the tokenizer has an end token")
        return {str(self.tokenizer.convert_ids_to_tokens(token)): token for token in ends + eos}

    def usual_end(self, reply: Message) -> int:
        """For a reply that the template does not close."""
        return self._openers.get("tool_calls" in reply, next(iter(self.ends.values())))

    @cached_property
    def _openers(self) -> dict[bool, int]:
        """GLM ends a turn with the marker of the next: a user's, or after a call a tool's."""
        found: dict[bool, int] = {}
        for calls, role in () if self.closing.strip() else ((False, "user"), (True, "tool")):
            with suppress(UserError):
                reply = _with_calls(_CALL, self._calls_as_text) if calls else turn("assistant", "a")
                before = self._trial(reply)
                text = self.apply([*self.system, turn("user", "a"), reply, turn(role, "a")])
                rest = text.removeprefix(before).lstrip() if text.startswith(before) else ""
                if marker := next(filter(rest.startswith, self.markers), None):
                    found[calls] = self.markers[marker]
        return found

    @cached_property
    def markers(self) -> dict[str, int]:
        """The special tokens, by their text."""
        return {token.content: at for at, token in self._tokens.items() if token.special}

    def _trial(self, reply: Message) -> str:
        return self.apply([*self.system, turn("user", "a"), reply])

    @cached_property
    def system(self) -> list[Message]:
        """Nothing, unless the template insists on a system prompt."""
        try:
            self.apply([turn("user", "a")], ask=True)
        except UserError:
            return [turn("system", "a")]
        return []

    def _added(self, text: str) -> list[int]:
        """The tokens in `text` that were added to the vocabulary, as markers are."""
        ids = [token for token in encode(self.tokenizer, text) if token in self._tokens]
        unknown = self.tokenizer.unk_token_id
        return [token for token in ids if token != unknown and self._tokens[token].content.strip()]

    def _is_token(self, text: str) -> bool:
        return any(token.content == text for token in self._tokens.values())

    @cached_property
    def _tokens(self) -> dict[int, Any]:
        return self.tokenizer.added_tokens_decoder


_ARGUMENTS = {"a": MARK}
_CALL = turn("assistant", "") | {
    "tool_calls": [
        {"id": "a" * 9, "type": "function", "function": {"name": "a", "arguments": _ARGUMENTS}}
    ]
}
_kept = lru_cache(maxsize=16)(Template)


def _with_calls(message: Message, as_text: bool) -> Message:
    calls = []
    for call in message["tool_calls"]:
        arguments = call["function"]["arguments"]
        arguments = json.dumps(arguments, ensure_ascii=False) if as_text else arguments
        calls.append(call | {"function": call["function"] | {"arguments": arguments}})
    return message | {"tool_calls": calls}


@lru_cache(maxsize=4)
def _dated(template: str, date: str) -> str:
    """A template that reads the clock would change every prompt at midnight."""
    day = datetime.date.fromisoformat(date)
    clock = r"""strftime_now\(\s*(["'])(.*?)\1\s*\)"""
    return re.sub(clock, lambda call: json.dumps(day.strftime(call[2])), template)
