"""Continue or answer prompts and conversations, for a reward."""

from __future__ import annotations

import codecs
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from itertools import chain
from typing import TYPE_CHECKING, Any

from sos_lightning.errors import UserError, require
from sos_lightning.files.columns import column_name
from sos_lightning.files.records import Record
from sos_lightning.tasks.episode import Episode, Example, Sequel
from sos_lightning.tasks.task import Row, Rows, Scores, Split, Task
from sos_lightning.tasks.text.answers import checked_pattern, find_answer
from sos_lightning.tasks.text.binding import FROM_A_WORLD
from sos_lightning.tasks.text.chat import DATE, Chat, ChatSettings
from sos_lightning.tasks.text.examples import Tokenized, spaced
from sos_lightning.tasks.text.fields import Fields
from sos_lightning.tasks.text.messages import checked_text
from sos_lightning.tasks.text.rewards import Reward, config_of
from sos_lightning.tasks.text.rows import Layout, blaming, cell
from sos_lightning.tasks.text.sources import open_source
from sos_lightning.tasks.text.splits import add_seeds, by_prompt, naming_problems, split_of
from sos_lightning.tasks.text.turns.dialogue import Limits
from sos_lightning.tasks.text.turns.syntax import call_syntax
from sos_lightning.tasks.text.turns.world import METRICS, World, opening

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_RECORDED = (
    *("column", "prompt_template", "first_words", "max_prompt_tokens", "chat_template"),
    *("subset", "splits", "validation_fraction", "test_fraction"),
    *("missing_end_penalty", "answer_pattern"),
    *("chosen_column", "rejected_column", "rendered", "ignore_columns"),
)


class TextTask(Task):
    """Prompts or conversations from a file or a data set, scored by any reward.

    Args:
        reward: What scores a response. Supervised training needs none.
        column: The column that holds the prompts, as text or messages. By default a usual one.
        response_column: The column of responses to imitate in supervised training.
        subset: Which configuration of a data set to load, if it has several.
        encoding: The encoding of a file that is not UTF-8.
        first_words: Keep only this many words from the start of each prompt.
        max_prompt_tokens: Drop tokens from the left of a longer prompt. The start token stays.
        chat_template: Present a prompt that is text as a user's turn, as messages always are.
        validation_fraction: The share of prompts held out, if the data has no validation split.
        test_fraction: The share of prompts held out, if the data has no test split.
        stop_strings: Text that ends a response, as the end token does.
        missing_end_penalty: Subtracted from the score of a response that was cut off.
        prompt_template: Instead of `column`: text that names columns in braces.
        system_prompt: Opens each conversation that has none of its own.
        template_args: Arguments of the chat template, such as `enable_thinking`.
        date: What the chat template is told that today is.
        splits: The data's own names for `train`, `validation` and `test`, such as `train_sft`.
        answer_pattern: A regular expression whose last match is a response's answer.
        chosen_column: The column of a pair's better side. By default a usual one.
        rejected_column: The column of its worse side.
        rendered: Whether a prompt's one turn is in a chat template already, and so is asked as it
            is. By default, it is if it has this template's markers.
        ignore_columns: Columns such as `label` or `system` that do not have their usual meaning.
            Rewards still get them.
        tools: Functions that the model can call, by their import paths.
        environment: The import path of a class, or of a function that makes an instance. Several
            go by name, and each row's `environment` column chooses.
        environment_args: Keyword arguments for that class or function.
        problems: With an environment and no data, the number of seeds, in all splits together.
        limits: On an episode's turns and tokens, and on a tool's time and output.
        score_cut_off: Learn from an episode that a limit stopped as if it had ended there. By
            default its outcome is estimated, if it got nothing at its end.
    """

    def __init__(
        self,
        reward: Reward | None = None,
        column: str | None = None,
        response_column: str | None = None,
        subset: str | None = None,
        encoding: str | None = None,
        first_words: int | None = None,
        max_prompt_tokens: int | None = None,
        chat_template: bool = False,
        validation_fraction: float = 0.1,
        test_fraction: float = 0.1,
        stop_strings: Sequence[str] = (),
        missing_end_penalty: float = 0.0,
        prompt_template: str | None = None,
        system_prompt: str | None = None,
        template_args: dict[str, Any] | None = None,
        date: str = DATE,
        splits: dict[Split, str] | None = None,
        answer_pattern: str | None = None,
        chosen_column: str | None = None,
        rejected_column: str | None = None,
        rendered: bool | None = None,
        ignore_columns: Sequence[str] = (),
        tools: Sequence[str | Callable[..., Any]] = (),
        environment: str | dict[str, str] | Callable[..., Any] | None = None,
        environment_args: dict[str, Any] | None = None,
        problems: int = 10_000,
        limits: Limits = Limits(),
        score_cut_off: bool = False,
    ) -> None:
        require(first_words is None or first_words > 0, "first_words must be at least 1")
        require(
            max_prompt_tokens is None or max_prompt_tokens > 0,
            "max_prompt_tokens must be at least 1",
        )
        require(
            min(validation_fraction, test_fraction) >= 0
            and validation_fraction + test_fraction <= 1,
            "validation_fraction and test_fraction must be 0 or more, and sum to at most 1",
        )
        require(
            not isinstance(stop_strings, str) and all(stop_strings),
            "stop_strings must be a list of texts, none of them empty",
        )
        require(
            0 <= missing_end_penalty < math.inf,
            "missing_end_penalty is subtracted, so it must be a finite number of 0 or more",
        )
        try:
            codecs.lookup(encoding or "utf-8")
        except LookupError:
            raise UserError(f"unknown encoding {encoding!r}") from None
        require(
            {*(splits or ())} <= {"train", "validation", "test"},
            "the keys of splits are train, validation and test",
        )
        require(not isinstance(ignore_columns, str), "ignore_columns must be a list of names")
        require(0 < problems <= 10**6, "problems must be from 1 to 1,000,000")
        self.reward, self.environment, self.problems = reward, environment, problems
        self.has_reward = bool(reward or environment)
        self.column = column
        self.response_column = column_name(response_column) if response_column else None
        self.chosen_column, self.rejected_column = chosen_column, rejected_column
        self.ignore_columns = [column_name(name) for name in ignore_columns]
        sides = (chosen_column, rejected_column)
        self.layout = Layout(
            column, prompt_template, first_words, sides, self.ignore_columns, bool(environment)
        )
        # A column that is named as the prompt or the response has no second meaning.
        taken = [*self.ignore_columns, *self.layout.named, *filter(None, [self.response_column])]
        self.chat = ChatSettings(system_prompt, template_args, date, taken)
        self.rendered = rendered
        self.subset = subset
        self.encoding = encoding
        self.first_words = first_words
        self.max_prompt_tokens = max_prompt_tokens
        self.chat_template = chat_template
        self.validation_fraction = validation_fraction
        self.test_fraction = test_fraction
        self.stop_strings = tuple(stop_strings)
        self.missing_end_penalty = missing_end_penalty
        self.prompt_template = prompt_template
        self.splits = splits
        self.answer_pattern = checked_pattern(answer_pattern)
        self.metrics = reward.metrics if reward else ()
        self.needs_end = bool(answer_pattern or missing_end_penalty)
        world = World(tools, environment, environment_args, limits)
        self.world, self.score_cut_off = world if world.code else None, score_cut_off
        if self.world:
            self.metrics += METRICS
            self.needs_source = self.needs_source and not environment
            self.contexts_grow, self.max_tokens, self.max_segments = (
                True,
                limits.tokens,
                limits.turns,
            )
            self.needs_end = self.estimates_cut_off = not score_cut_off

    # Rows

    def rows(self, source: str, split: Split) -> list[dict[str, Any]]:
        """Each row holds its columns, and under `prompt` the text or messages that are asked."""
        own = self._open(source)
        if split != "train" and split in own:
            rows = self._rows(own[split], split)
        else:
            require("train" in own, f"{source} has no train split, only {', '.join(own)}")
            everything = self._rows(own["train"])
            # A split that the data has of its own takes nothing from the training prompts.
            homes = {split} | (own.keys() if split == "train" else set())
            key = naming_problems(everything) if self.environment else by_prompt
            shares = self.validation_fraction, self.test_fraction
            rows = [row for row in everything if split_of(key(row), *shares) in homes]
            require(
                rows,
                f"none of the {len(everything)} prompts in {source} falls in the {split} split: "
                "add prompts, or change validation_fraction and test_fraction",
            )
        require(rows, f"the {split} split of {source} has no prompts")
        return rows

    def all_rows(self, source: str) -> list[dict[str, Any]]:
        """A file's every row. Of data with a test split, that alone."""
        own = self._open(source)
        return (
            self._rows(own["test"], "test") if own.get("test") else self._rows(chain(*own.values()))
        )

    def _open(self, source: str) -> Mapping[Split, Any]:
        if self.environment and not source:
            seeds = range(self.problems)
            return {"train": [Record(f"seed {n}", {"prompt": "", "seed": n}) for n in seeds]}
        optional = [self.response_column] if self.response_column else []
        keys = [
            *self.layout.columns,
            *(self.world.columns() if self.world and not self.layout.named else ()),
        ]
        return open_source(source, keys, optional, self.subset, self.encoding, self.splits)

    def _rows(self, records: Iterable[Record], split: Split = "train") -> list[dict[str, Any]]:
        rows = [self.layout.row(record) for record in records]
        in_turns = any(Fields(row, self.chat.ignore_columns).needing_a_template() for row in rows)
        for row in rows:
            row.in_turns = in_turns
            if self.world and "messages" in row and not isinstance(row["prompt"], str):
                row["prompt"] = opening(row["prompt"], is_game=bool(self.environment))
            if self.response_column:
                with blaming(row):
                    cell(row, self.response_column)
        if self.environment:
            add_seeds(rows, split)
        return [*rows]

    # Checks before training

    def check(self) -> None:
        """Load or import the reward now, so that a wrong name stops a run before it trains."""
        if self.reward:
            self.reward.check()

    def check_rows(self, rows: Rows, tokenizer: PreTrainedTokenizerBase, context: int) -> None:
        listed = [rows[index] for index in range(len(rows))]
        self.needs_end |= self.world is None and any(map(self.is_in_turns, listed))
        if self.reward and listed:
            with blaming(listed[0]):
                added = FROM_A_WORLD if self.world else ()
                self.reward.check_columns(dict.fromkeys(chain(*listed, added)))
        for row in self.world.probed(listed, bool(self.reward)) if self.world else listed:
            with blaming(row):
                count = len(self.prompt(row, tokenizer))
                require(
                    count < context,
                    f"a prompt of {count} tokens leaves no room in the context of {context}: "
                    "shorten it, or set the task's max_prompt_tokens",
                )

    def longest_prompts(self, rows: Rows) -> Rows:
        return [] if self.environment else rows  # a reset can be slow

    # Tokens

    def prompt(self, row: Row, tokenizer: PreTrainedTokenizerBase) -> list[int]:
        if self.world:
            return self.begin([Episode(row)], tokenizer)[0]
        return Tokenized(self, row, tokenizer).prompt()

    def begin(
        self, episodes: Sequence[Episode], tokenizer: PreTrainedTokenizerBase
    ) -> Sequence[list[int]]:
        if self.world is None:
            return super().begin(episodes, tokenizer)
        contexts = []
        for episode in episodes:
            with blaming(episode.row):
                settings = self.chat_with_tools(episode.row)
                asked = self.world.begin(episode, tokenizer, settings)
                contexts.append(Tokenized(self, asked, tokenizer).prompt())
                if episode.state.dialogue.tools:  # refuse now calls that could not be read
                    call_syntax(episode.state.template)
        return contexts

    def follow(
        self, episodes: Sequence[Episode], tokenizer: PreTrainedTokenizerBase
    ) -> Sequence[Sequel]:
        if self.world:
            return self.world.follow(episodes, tokenizer)
        return super().follow(episodes, tokenizer)

    def chat_with_tools(self, row: Row) -> ChatSettings:
        if not (self.world and (tools := self.world.schemas(row))):
            return self.chat
        return replace(self.chat, template_args={**(self.chat.template_args or {}), "tools": tools})

    def end_tokens(self, tokenizer: PreTrainedTokenizerBase) -> list[int]:
        try:
            return list(Chat(tokenizer, self.chat, {}).template.ends.values())
        except UserError:  # text needs no template, and a conversation gets the error itself
            return []

    def is_in_turns(self, row: Row) -> bool:
        """Whether the row is asked as a conversation, whatever its response is."""
        return bool(
            self.chat_template
            or self.world
            or self.chat.system_prompt
            or not isinstance(row["prompt"], str)
            or getattr(row, "in_turns", False)
            or Fields(row, self.chat.ignore_columns).needing_a_template()
        )

    def demonstration(self, row: Row) -> str:
        """The response of a row that is text. A conversation's are known to `examples`."""
        usual = (name for name in ("completion", "response", "output") if name in row)
        column = self.response_column or next(usual, None)
        if column is None:
            raise UserError("supervised training needs responses: set the task's response_column")
        response = checked_text(row[column], column)
        return response if self.is_in_turns(row) else spaced(row["prompt"], response)

    def examples(self, rows: Sequence[Row], tokenizer: PreTrainedTokenizerBase) -> list[Example]:
        examples = []
        for row in rows:
            with blaming(row):
                examples += self._taught(row, tokenizer).demonstrations()
        return examples

    def pair(self, row: Row, tokenizer: PreTrainedTokenizerBase) -> tuple[Example, Example]:
        with blaming(row):
            return self._taught(row, tokenizer).pair()

    def _taught(self, row: Row, tokenizer: PreTrainedTokenizerBase) -> Tokenized:
        """A response follows what the environment says at first. A transcript holds that itself."""
        if self.world and self.environment and "messages" not in row:
            row = self.world.begin(Episode(row), tokenizer, self.chat_with_tools(row))
        return Tokenized(self, row, tokenizer)

    def pair_as_scored(self, row: Row, tokenizer: PreTrainedTokenizerBase) -> list[list[int]]:
        with blaming(row):
            return Tokenized(self, row, tokenizer).pair_as_scored()

    def chat_settings(self, row: Row, tokenizer: PreTrainedTokenizerBase) -> dict[str, Any] | None:
        """What a reward model records of how it read a conversation, for `ClassifierReward`."""
        return asdict(self.chat) if Tokenized(self, row, tokenizer).is_chat else None

    # Scores

    def score(self, rows: Sequence[Row], responses: Sequence[str], ended: Sequence[bool]) -> Scores:
        scores = Scores([0.0] * len(rows))
        if self.reward:
            rows = [{**row, "trainer_state": self.trainer_state} for row in rows]
            scores = self.reward([row["prompt"] for row in rows], responses, rows)
        values = [
            value if value is None or has_end else value - self.missing_end_penalty
            for value, has_end in zip(scores.values, ended, strict=True)
        ]
        return Scores(values, scores.metrics, unshaped=scores.unshaped or scores.values)

    def score_episodes(self, episodes: Sequence[Episode], responses: Sequence[str]) -> Scores:
        rows = [self.world.for_rewards(one) if self.world else one.row for one in episodes]
        rows = [
            {**r, "completion_ids": one.response} for r, one in zip(rows, episodes, strict=True)
        ]
        ended = [not episode.cut_off for episode in episodes]
        if self.world is None:
            return self.score(rows, responses, ended)
        # Only the last reply is an answer: earlier ones hold calls.
        scores = self.score(rows, [episode.state.reply for episode in episodes], ended)
        return self.world.scores(episodes, scores, alone=bool(self.environment and not self.reward))

    def step_ends(self, response: str, tokens: Sequence[str]) -> Sequence[int]:
        """A step is a turn, and a segment's end ends one anyway."""
        return [] if self.world else super().step_ends(response, tokens)

    def answer(self, row: Row, response: str) -> str | None:
        return find_answer(response, self.answer_pattern)

    def card(self, rows: Rows, earlier: Mapping[str, Any]) -> dict[str, Any]:
        settings = asdict(self.chat) | {name: getattr(self, name) for name in _RECORDED}
        settings["stop_strings"] = list(self.stop_strings)
        settings["reward"] = self.reward and self.reward.card()
        if self.world:
            if (world := self.world.card()) is None:
                return super().card(rows, earlier)
            settings |= world | {"problems": self.problems, "score_cut_off": self.score_cut_off}
        return self._config(settings) or super().card(rows, earlier)

    def _config(self, settings: dict[str, Any]) -> dict[str, Any] | None:
        return config_of(self, TextTask, **settings)
