"""Continue or answer prompts, for a reward."""

from __future__ import annotations

import codecs
import hashlib
import math
import re
import reprlib
import unicodedata
from collections.abc import Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

from sos_lightning.errors import UserError, require
from sos_lightning.files.columns import column_name, missing_column
from sos_lightning.files.records import BARE, Record
from sos_lightning.tasks.task import Row, Scores, Split, Task
from sos_lightning.tasks.text.rewards import Reward
from sos_lightning.tasks.text.sources import open_source

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_USUAL_COLUMNS = ("prompt", "prompts", "text")


class TextTask(Task):
    """Prompts from a file or a data set, scored by any reward.

    Args:
        reward: What scores a response. Supervised training needs none.
        column: The column that holds the prompts. By default `prompt`, or else `text`.
        response_column: The column of responses to imitate in supervised training.
        subset: Which configuration of a data set to load, if it has several.
        encoding: The encoding of a file that is not UTF-8. By default it is detected.
        first_words: Keep only this many words from the start of each prompt.
        max_prompt_tokens: Drop tokens from the left of a longer prompt. The start token stays.
        chat_template: Present each prompt as a user's turn, in the tokenizer's chat template.
        validation_fraction: The share of prompts held out, if the data has no validation split.
        test_fraction: The share of prompts held out, if the data has no test split.
        stop_strings: Text that ends a response, as the end token does.
        missing_end_penalty: Subtracted from the score of a response that was cut off.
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
        self.reward = reward
        self.has_reward = reward is not None
        self.columns = (column_name(column),) if column else _USUAL_COLUMNS
        self.response_column = column_name(response_column) if response_column else None
        self.subset = subset
        self.encoding = encoding
        self.first_words = first_words
        self.max_prompt_tokens = max_prompt_tokens
        self.chat_template = chat_template
        self.validation_fraction = validation_fraction
        self.test_fraction = test_fraction
        self.stop_strings = tuple(stop_strings)
        self.missing_end_penalty = missing_end_penalty
        self.metrics = reward.metrics if reward else ()

    def check(self) -> None:
        """Load or import the reward now, so that a wrong name stops a run before it trains."""
        if self.reward:
            self.reward.check()

    def rows(self, source: str, split: Split) -> list[dict[str, Any]]:
        """Each row holds its columns, and under `prompt` the text that the model is given."""
        optional = [self.response_column] if self.response_column else []
        own = open_source(source, self.columns, optional, self.subset, self.encoding)
        if split != "train" and split in own:
            rows = [self._row(record) for record in own[split]]
        else:
            require("train" in own, f"{source} has no train split, only {', '.join(own)}")
            everything = [self._row(record) for record in own["train"]]
            # A split that the data has of its own takes nothing from the training prompts.
            homes = {split} | (own.keys() if split == "train" else set())
            rows = [row for row in everything if self._split_of(row["prompt"]) in homes]
            require(
                rows,
                f"none of the {len(everything)} prompts in {source} falls in the {split} split: "
                "add prompts, or change validation_fraction and test_fraction",
            )
        require(rows, f"the {split} split of {source} has no prompts")
        return rows

    def prompt(self, row: Row, tokenizer: PreTrainedTokenizerBase) -> list[int]:
        text = row["prompt"]
        if self.chat_template:
            require(tokenizer.chat_template, f"{tokenizer.name_or_path} has no chat template")
            turns = [{"role": "user", "content": text}]
            text = tokenizer.apply_chat_template(turns, add_generation_prompt=True, tokenize=False)
        # A chat template writes its own start token.
        encoded = tokenizer(
            text,
            add_special_tokens=not self.chat_template,
            return_special_tokens_mask=True,
            verbose=False,
        )
        ids, added = list(encoded["input_ids"]), encoded["special_tokens_mask"]
        require(0 in added, f"the prompt {reprlib.repr(text)} has no tokens")
        # Some tokenizers also add an end token, which would close the text before its response.
        ids = ids[: len(ids) - added[::-1].index(0)]
        if self.max_prompt_tokens is None or len(ids) <= self.max_prompt_tokens:
            return ids
        start = added.index(0) or int(ids[0] == tokenizer.bos_token_id)
        room = self.max_prompt_tokens - start
        require(room > 0, "max_prompt_tokens leaves no room beside the start token")
        return ids[:start] + ids[-room:]

    def score(self, rows: Sequence[Row], responses: Sequence[str], ended: Sequence[bool]) -> Scores:
        if self.reward is None:
            return Scores([0.0] * len(rows))
        scores = self.reward([row["prompt"] for row in rows], responses, rows)
        values = [
            value if has_end else value - self.missing_end_penalty
            for value, has_end in zip(scores.values, ended, strict=True)
        ]
        return Scores(values, scores.metrics)

    def demonstration(self, row: Row) -> str:
        if self.response_column is None:
            raise UserError("supervised training needs responses: set the task's response_column")
        response = row[self.response_column]
        # Table cells lose their outer spaces, which would join two words.
        seam = row["prompt"][-1:] + response[:1]
        joins_words = re.fullmatch(r"\S\w", seam) and not any(map(_is_wide, seam))
        return f" {response}" if joins_words and not self.chat_template else response

    def _row(self, record: Record) -> dict[str, Any]:
        row = dict(record.values)
        column = next(name for name in (*self.columns, BARE) if name in row)
        prompt = unicodedata.normalize("NFC", _text(record, column))
        require(prompt.strip(), f"{record.where}: the prompt is empty")
        if self.first_words:
            words = islice(re.finditer(r"\S+", prompt), self.first_words)
            prompt = prompt[: max(word.end() for word in words)]
        if self.response_column:
            _text(record, self.response_column)
        row.pop(BARE, None)
        return {**row, "prompt": prompt}

    def _split_of(self, prompt: str) -> Split:
        """Decided by the text alone, so that no seed, order or repeat leaks a prompt."""
        position = int.from_bytes(hashlib.sha256(prompt.encode()).digest()[:6]) / 2**48
        if position < self.validation_fraction:
            return "validation"
        return "test" if position >= 1 - self.test_fraction else "train"


def _text(record: Record, column: str) -> str:
    if column not in record.values:
        raise missing_column(record.where, [column], filter(None, record.values))
    value = record.values[column]
    # JSON can spell half of a character, which no tokenizer takes.
    if not isinstance(value, str) or re.search("[\ud800-\udfff]", value):
        raise UserError(
            f"{record.where}: {column or 'a prompt'} must be text, not {reprlib.repr(value)}"
        )
    return value


def _is_wide(character: str) -> bool:
    """Chinese and Japanese put no space between words."""
    return unicodedata.east_asian_width(character) in "WF"
