"""A text task's tools and environment: they begin its episodes, follow each turn, and score."""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from sos_lightning.errors import require
from sos_lightning.files.columns import column_name
from sos_lightning.files.imports import import_function, is_import_path
from sos_lightning.tasks.episode import Episode, Sequel
from sos_lightning.tasks.task import Row, Scores
from sos_lightning.tasks.text.binding import FROM_A_WORLD
from sos_lightning.tasks.text.calling import Caller
from sos_lightning.tasks.text.chat import Chat, ChatSettings
from sos_lightning.tasks.text.fields import TOOLS
from sos_lightning.tasks.text.messages import Message, turn
from sos_lightning.tasks.text.rows import blaming
from sos_lightning.tasks.text.template import Template
from sos_lightning.tasks.text.turns import environments, syntax
from sos_lightning.tasks.text.turns.dialogue import Dialogue, Limits
from sos_lightning.tasks.text.turns.tools import Tool, ToolError, schemas
from sos_lightning.tasks.transcripts import decode_after

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

Code = str | Callable[..., Any]  # an import path, or from Python the thing itself
COUNTS = ("tool_calls", "tool_errors", "hit_time_limit", "hit_result_limit")
METRICS = ("turns", *COUNTS, "hit_turn_limit", "hit_token_limit")
_PROBED = 8  # rows of each environment
_HEADER_TOKENS = 64  # more than any template takes to open the assistant's turn


@dataclass
class Playing:
    """An episode's `state`."""

    dialogue: Dialogue
    template: Template
    prompt: str | list[Message]  # with what the environment added
    asked: int  # how many of the episode's messages that makes
    reply: str = ""  # the model's latest
    last_reward: float = 0.0  # that of the step which ended the episode


class World:
    """The arguments are `TextTask`'s. No code is imported before it is needed."""

    def __init__(
        self,
        tools: Sequence[Code],
        environment: Code | Mapping[str, Code] | None,
        environment_args: Mapping[str, Any] | None,
        limits: Limits,
    ) -> None:
        require(not isinstance(tools, str), "tools must be a list of functions")
        require(environment or not environment_args, "environment_args need an environment")
        self.named_tools, self.environment = list(tools), environment
        self.environment_args, self.limits = environment_args or {}, limits
        makers = environment.values() if isinstance(environment, Mapping) else [environment]
        self.code = [one for one in (*tools, *makers) if one is not None]
        for one in self.code:
            require(
                callable(one) or is_import_path(one),
                f"the tool or environment {one!r} must be an import path, such as my_tools.search",
            )
        self.shown: dict[Any, list[dict[str, Any]]] = {}

    @cached_property
    def tools(self) -> list[Tool]:
        return [_imported(tool, "tool") for tool in self.named_tools]

    def open(self, row: Row) -> Dialogue:
        caller, environment = Caller(threaded=self.limits.threads > 0), None
        if (make := self._maker(row)) is not None:
            make = partial(_imported(make, "environment"), **self.environment_args)
            environment = environments.start(make, row, caller)
        return Dialogue(self.tools, environment, caller, self.limits)

    def schemas(self, row: Row) -> list[dict[str, Any]]:
        """The tools that a row's prompt shows."""
        if (key := self._maker(row)) not in self.shown:
            self.shown[key] = schemas(self.open(row).tools)
        return self.shown[key]

    def begin(
        self,
        episode: Episode,
        tokenizer: PreTrainedTokenizerBase,
        settings: ChatSettings,
    ) -> Row:
        """The row to ask: with the environment's first words, and no tool that cannot be called."""
        row = {name: value for name, value in episode.row.items() if name not in TOOLS}
        dialogue, chat = self.open(episode.row), Chat(tokenizer, settings, row)
        if environment := dialogue.environment:
            row["prompt"] = _observing(row["prompt"], environment, chat.template)
        episode.messages = chat.opened(row["prompt"])
        episode.state = Playing(dialogue, chat.template, row["prompt"], len(episode.messages))
        return row

    def card(self) -> dict[str, Any] | None:
        """None if a model should not record it: arguments can hold a key to a service."""
        if self.environment_args or any(map(callable, self.code)):
            return None
        limits = asdict(self.limits)
        return {"tools": self.named_tools, "environment": self.environment, "limits": limits}

    def probed(self, rows: Sequence[Row], has_other_reward: bool) -> Sequence[Row]:
        """The rows to check before any training: of each environment a few, as a reset is slow."""
        if not self.environment:
            return rows
        by_maker = defaultdict(list)
        for row in rows:
            with blaming(row):
                by_maker[self._maker(row)].append(row)
        probed = [own[:_PROBED] for own in by_maker.values()]
        for own in probed:
            with blaming(own[0]):
                started = [one for row in own if (one := self.open(row).environment)]
                require(
                    started[0].has_reward or has_other_reward,
                    "the environment has no get_reward: add one, or set the task's reward. In the "
                    "gym shape, reset returns the text and a dict",
                )
                environments.check_seeded(started, own[-1])
        return [row for own in probed for row in own]

    def columns(self) -> list[str]:
        """Any of them makes a row, which then needs no prompt."""
        makers = [self.environment] if not isinstance(self.environment, Mapping) else []
        resets = [getattr(_imported(make, "environment"), "reset", None) for make in makers if make]
        named = [name for one in resets if one for name in inspect.signature(one).parameters]
        return ["environment", "seed", *map(column_name, named[1:])] if self.environment else []

    def _maker(self, row: Row) -> Code | None:
        if not isinstance(self.environment, Mapping):
            return self.environment
        require(
            row.get("environment") in self.environment,
            f"the column environment must be one of {', '.join(self.environment)}",
        )
        return self.environment[row["environment"]]

    def follow(
        self, episodes: Sequence[Episode], tokenizer: PreTrainedTokenizerBase
    ) -> list[Sequel]:
        """A context only grows: it is the last one, the ids that were sampled, and the answer."""
        replies = [self._reply(episode, tokenizer) for episode in episodes]

        def answer(episode: Episode, reply: Message | ToolError) -> Any:
            state, ended = episode.state, episode.segments[-1].ended
            return state.dialogue.answer(reply, state.reply) if ended else None

        with ThreadPoolExecutor(self.limits.threads or 1) as pool:
            answers = list((pool.map if self.limits.threads else map)(answer, episodes, replies))
        return [self._sequel(*each) for each in zip(episodes, answers, strict=True)]

    def _reply(self, episode: Episode, tokenizer: PreTrainedTokenizerBase) -> Message | ToolError:
        state, last = episode.state, episode.segments[-1]
        before = last.context[-_HEADER_TOKENS:]
        text = decode_after(tokenizer, before, last.response)
        closed = last.ended and last.response[-1] in state.template.markers.values()
        closing = tokenizer.decode(last.response[-1:]) if closed else ""
        state.reply = state.template.unended(text.removesuffix(closing))
        episode.messages.append(turn("assistant", state.reply))
        if state.dialogue.tools and last.ended:
            try:
                episode.messages[-1] = syntax.read_reply(
                    state.template, tokenizer.decode(before), text
                )
            except ToolError as error:
                return error
        return episode.messages[-1]

    def _sequel(
        self, episode: Episode, answer: tuple[list[Message], environments.Step] | None
    ) -> Sequel:
        state, last = episode.state, episode.segments[-1]
        if answer is None:  # half a reply is no action
            return Sequel(last.context + last.response, cut_off=True)
        messages, step = answer
        episode.messages += messages
        if step.terminated:
            state.last_reward = step.reward
            return Sequel()
        out_of_turns = step.truncated or len(episode.segments) >= self.limits.turns
        state.dialogue.counts["hit_turn_limit"] = out_of_turns
        told = syntax.told(state.template, last.response, messages)
        return Sequel(last.context + last.response + told, step.reward, cut_off=out_of_turns)

    def for_rewards(self, episode: Episode) -> Row:
        """An episode's row, with what TRL gives a reward function."""
        state = episode.state
        instance = state.dialogue.environment and state.dialogue.environment.instance
        added = dict(zip(FROM_A_WORLD, (episode.messages[state.asked :], instance), strict=True))
        return {**episode.row, "prompt": state.prompt, **added}

    def scores(self, episodes: Sequence[Episode], others: Scores, alone: bool) -> Scores:
        """The environment's reward at the end, added to the `others` of a reward function."""
        own = [_final_reward(episode.state) for episode in episodes]
        for episode in episodes:
            if environment := episode.state.dialogue.environment:
                environment.close()
        if alone:  # there is no reward function to stand in for one that is unknown
            known = zip(own, others.values, strict=True)
            others = replace(others, values=[None if one is None else v for one, v in known])
        metrics: dict[str, list[float]] = {name: [] for name in METRICS}
        for episode in episodes:
            counts = episode.state.dialogue.counts
            counts["turns"] = len(episode.segments)
            counts["hit_token_limit"] = episode.cut_off and not counts["hit_turn_limit"]
            for name in METRICS:
                metrics[name].append(float(counts[name]))
        return replace(
            others,
            values=list(map(_sum, own, others.values)),
            unshaped=list(map(_sum, own, others.unshaped)),
            metrics={**others.metrics, **metrics},
        )


def opening(conversation: list[Message], is_game: bool) -> list[Message]:
    """What of a transcript is asked: up to the user's last words or, in a game, the first."""
    users = [at for at, message in enumerate(conversation) if message["role"] == "user"]
    return conversation[: users[0 if is_game else -1] + 1] if users else conversation


def _observing(
    prompt: str | list[Message], environment: environments.Environment, template: Template
) -> str | list[Message]:
    *earlier, last = [turn("user", prompt)] if isinstance(prompt, str) else prompt
    if not environment.observation or template.quoted(environment.observation) in last["content"]:
        require(
            last["content"], "the prompt is empty, and the environment's reset returned no text"
        )
        return prompt  # as in a transcript
    if last["role"] != "user":
        earlier, last = [*earlier, last], turn("user", "")
    gap = "\n\n" if environment.takes_replies and last["content"] else ""  # TRL leaves none
    content = last["content"] + gap + template.quoted(environment.observation)
    return content if isinstance(prompt, str) else [*earlier, last | {"content": content}]


def _final_reward(state: Playing) -> float | None:
    environment = state.dialogue.environment
    if environment is None:
        return None
    return _sum(
        environment.final_reward(), state.last_reward if environment.takes_replies else None
    )


def _sum(first: float | None, second: float | None) -> float | None:
    return second if first is None else first + (second or 0.0)


def _imported(code: Code, kind: str) -> Callable[..., Any]:
    return import_function(code, kind) if isinstance(code, str) else code
