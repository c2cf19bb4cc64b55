"""Columns beside the prompt and the response that change what is asked or what is learned."""

import re
import reprlib
from collections.abc import Collection, Mapping
from typing import Any

from sos_lightning.errors import UserError, require
from sos_lightning.tasks.task import Row
from sos_lightning.tasks.text.messages import (
    Message,
    checked_text,
    from_json,
    is_conversation,
    listed,
    text_or_messages,
    turn,
)

TOOLS = ("tools", "functions")
_SYSTEMS = ("system", "system_prompt", "system_message", "system_instruction")
_HISTORIES = ("history", "chat_history")
_SETTINGS = (*_SYSTEMS, *_HISTORIES, "chat_template_kwargs", "enable_thinking")
ASKING = (*_SETTINGS, *TOOLS)
"""The columns that are a part of what the model is asked."""

_LABELS = ("label", "kto_tag")
_ROW_WEIGHTS = ("weight", "sample_weight", "loss_weight", "loss_mask", "loss_scale")
_TURN_WEIGHTS = (*_ROW_WEIGHTS, "train", "training", "trainable", "loss", "train_detail")
_MEDIA = ("image", "images", "videos", "audios")
_REPLY_PARTS = ("reasoning_content", "tool_calls")
_SPEAKERS = ("user", "assistant")
_BITS = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "false": False}


def to_ignore(column: str) -> str:
    return f"if the column means something else, list {column} in the task's ignore_columns"


class Fields:
    """A row's columns, less the empty ones and those that the task is told to pass over."""

    def __init__(self, row: Row, ignored: Collection[str]) -> None:
        self.values = {
            name: value
            for name, value in row.items()
            if name not in ignored and value is not None
            if not (isinstance(value, str) and value.strip() in ("", "[]", "{}"))
            if not (isinstance(value, list | dict) and not value)
        }

    # What is asked

    def needing_a_template(self) -> list[str]:
        """The columns that only a conversation has a place for."""
        return [name for name in _SETTINGS if name in self.values] + self._tool_columns()

    def system(self) -> str | None:
        name = next((name for name in _SYSTEMS if name in self.values), None)
        return name and checked_text(self.values[name], name, f"text ({to_ignore(name)})")

    def history(self) -> list[Message]:
        """Earlier turns, as pairs of a question and its reply or as messages. None is learned."""
        name = next((name for name in _HISTORIES if name in self.values), "history")
        history = self.values.get(name, [])
        if isinstance(history, str) and history.lstrip().startswith("["):
            history = from_json(history, name)
        if not is_conversation(history):
            require(
                isinstance(history, list)
                and all(isinstance(pair, list) and len(pair) == 2 for pair in history),
                f"{name} must be messages or [question, reply] pairs; {to_ignore(name)}",
            )
            history = [turn(*one) for pair in history for one in zip(_SPEAKERS, pair, strict=True)]
        messages = listed(text_or_messages(history, name)) if history else []
        return [message | {"weight": 0} for message in messages]

    def tools(self) -> list[dict[str, Any]]:
        """In the form that transformers gives to templates."""
        name = next(iter(self._tool_columns()), None)
        tools = listed(from_json(self.values[name], name)) if name else []
        return [_tool(from_json(tool, f"an item of {name}")) for tool in tools]

    def template_args(self) -> dict[str, Any]:
        arguments = from_json(self.values.get("chat_template_kwargs", {}), "chat_template_kwargs")
        require(isinstance(arguments, Mapping), "chat_template_kwargs must map names to values")
        require("chat_template" not in arguments, "chat_template_kwargs cannot hold a template")
        if "enable_thinking" in self.values:
            arguments = {"enable_thinking": self._flag("enable_thinking"), **arguments}
        return {name: value for name, value in arguments.items() if value is not None}

    def check_text_only(self) -> None:
        for name in _MEDIA:
            require(
                name not in self.values,
                f"the model is asked in text alone, and would not see the row's {name}: to go on "
                f"without, list {name} in the task's ignore_columns",
            )

    def _tool_columns(self) -> list[str]:
        """A column of that name may also list a carpenter's."""
        described = re.compile(r"""\s*\[?\s*['"]?\{""")
        return [name for name in TOOLS if described.match(str(self.values.get(name)))]

    # What is learned

    def is_learned(self) -> bool:
        """False for a row that is an example of what not to write."""
        for name in _LABELS:
            require(
                str(self.values.get(name)).strip() not in ("0", "0.0"),
                f"{name} is 0, which may be a class or mark a bad response: write false to leave "
                f"the row out; {to_ignore(name)}",
            )
        flags = [self._flag(name) for name in (*_LABELS, *_ROW_WEIGHTS) if name in self.values]
        return all(flags)

    def check_whole_reply(self) -> None:
        """For a response that is text, which has no place for these."""
        for name in _REPLY_PARTS:
            require(
                name not in self.values,
                f"the column {name} would not be learned: write the response as an assistant's "
                f"message that holds it; {to_ignore(name)}",
            )

    def check_pair(self) -> None:
        """Every pair counts the same in the loss."""
        usual = {"margin": False} | dict.fromkeys((*_LABELS, *_ROW_WEIGHTS), True)
        for name in (name for name in usual if name in self.values):
            require(
                _bit(self.values[name]) is usual[name],
                f"{name} is {reprlib.repr(self.values[name])}, but the loss of a pair has no "
                f"{name}: to train without it, list {name} in the task's ignore_columns",
            )

    def _flag(self, name: str) -> bool:
        if (flag := _bit(self.values[name])) is None:
            shown = reprlib.repr(self.values[name])
            raise UserError(f"{name} is {shown}, not true, false, 1 or 0; {to_ignore(name)}")
        return flag


def is_target(message: Message) -> bool:
    """Whether a turn is to be learned: an assistant's is, unless it says otherwise."""
    flags = {name: _bit(message[name]) for name in _TURN_WEIGHTS if name in message}
    for name, flag in flags.items():
        require(
            flag is False or (flag and message["role"] == "assistant"),
            f"a turn of the {message['role']} has {name} {reprlib.repr(message[name])}: "
            "only the assistant's turns are learned, each in full (1) or not at all (0)",
        )
    unwanted = _bit(message.get("masked")) or _bit(message.get("label")) is False
    return message["role"] == "assistant" and all(flags.values()) and not unwanted


def _tool(tool: Any) -> dict[str, Any]:
    require(isinstance(tool, dict), f"a tool is described by its fields, not {reprlib.repr(tool)}")
    is_wrapped = isinstance(tool.get("function"), Mapping)
    return tool if is_wrapped else {"type": "function", "function": tool}


def _bit(value: Any) -> bool | None:
    """A table's cells are text."""
    return _BITS.get(str(value).strip().lower())
