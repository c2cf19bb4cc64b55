"""A dialect spells a trace's events as text, and reads them back from any text."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, Any

from sos_lightning.errors import UserError, require
from sos_lightning.tasks.search.events import Event
from sos_lightning.tasks.search.tokenizer import END_OF_TEXT, word_tokenizer

if TYPE_CHECKING:
    import numpy as np
    from transformers import PreTrainedTokenizerBase

_LEADING_MARKERS = re.compile(rf"(?:\s|{re.escape(END_OF_TEXT)})*+")
_TRAILING_MARKERS = re.compile(rf"(?:\s*+{re.escape(END_OF_TEXT[::-1])})*+")


class Dialect(ABC):
    """A puzzle's dialects must differ in their prompts, by which a stored trace is told apart."""

    words: Sequence[str]
    """Its tokens, `UNKNOWN` among them."""

    steps: re.Pattern[str]
    """Matches once in a response for each step that `read` counts, and ends where that ends."""

    choices: re.Pattern[str]
    """Matches the text in a response that chooses a move."""

    stop_strings: tuple[str, ...] = ()

    @abstractmethod
    def prompt(self, problem: Any) -> str:
        """The start of every trace of `problem`."""

    @abstractmethod
    def write(self, problem: Any, events: Iterable[Event]) -> str:
        """A trace. The first event is a visit to the start, which is written as the prompt."""

    @abstractmethod
    def read(self, problem: Any, text: str) -> Iterator[Event]:
        """The events in any text, prompt included. What cannot be read becomes `Garbled`."""

    @abstractmethod
    def stated_problem(self, text: str) -> Any | None:
        """The problem that a trace starts with, if it starts with one."""

    def recognizes(self, text: str) -> bool:
        return self.stated_problem(text) is not None

    def adopt(self, problem: Any, events: Iterable[Event]) -> Iterable[Event]:
        """Events that were read in another dialect, with what this one needs filled in."""
        return events

    def still_open(self, response: str) -> str:
        """For a `window`: the steps that lead to the last one, and all from that one's start on.

        The last step may be unfinished, so it does not yet close those that it leaves.
        """
        raise UserError(f"the dialect {type(self).__name__} cannot be cut back to its open path")

    def tokenizer(self) -> PreTrainedTokenizerBase:
        return word_tokenizer(self.words)

    def token_features(self, tokenizer: PreTrainedTokenizerBase) -> np.ndarray | None:
        """As `Task.token_features`. By default, words start from the numbers in them."""
        from sos_lightning.tasks.search.features import word_features  # it needs numpy

        return word_features(tokenizer)

    def step_ends(self, response: str, tokens: Sequence[str]) -> list[int]:
        """For each explored step, the count of tokens up to its end."""
        starts = [0, *accumulate(map(_ink, tokens))]
        return [bisect_left(starts, end) for _, end in _spans(self.steps, response)]

    def choice_points(self, response: str, tokens: Sequence[str]) -> list[int]:
        starts = [0, *accumulate(map(_ink, tokens))]
        return [
            index
            for start, end in _spans(self.choices, response)
            for index in range(bisect_right(starts, start) - 1, bisect_left(starts, end))
        ]


class Dialects(dict[str, Dialect]):
    """A puzzle's dialects by name. The first is the default."""

    def __missing__(self, name: str) -> Dialect:
        raise UserError(f"unknown dialect {name!r}: choose from {', '.join(self)}")

    @property
    def default(self) -> str:
        return next(iter(self))

    def detect(self, text: str) -> str:
        """The dialect that a trace is written in. Text that is in none counts as the default."""
        text, (default, *others) = _strip_start(text), self
        return next((name for name in others if self[name].recognizes(text)), default)

    def read(self, problem: Any, text: str, name: str | None = None) -> Iterator[Event]:
        """The dialect is detected if it is not given. End markers around the text are ignored."""
        return self[name or self.detect(text)].read(problem, _strip_end(_strip_start(text)))

    def stated_problem(self, text: str) -> Any | None:
        return self[self.detect(text)].stated_problem(_strip_start(text))

    def convert(self, problem: Any, trace: str, name: str) -> str:
        """A trace of any of these dialects, in the named one."""
        if self.detect(trace) == name:
            return _strip_end(_strip_start(trace))
        return self[name].write(problem, self[name].adopt(problem, self.read(problem, trace)))

    def after_prompt(self, problem: Any, trace: str, name: str) -> str:
        """What follows the prompt in a trace of any of these dialects, in the named one."""
        prompt = self[name].prompt(problem)
        if not trace.startswith(prompt):
            trace = self.convert(problem, trace.replace("\r\n", "\n"), name)
            require(
                trace.startswith(prompt),
                f"a trace does not start with its problem, {prompt.strip()!r}",
            )
        return _strip_end(trace[len(prompt) :])


def _strip_start(text: str) -> str:
    return _LEADING_MARKERS.sub("", text, count=1)


def _strip_end(text: str) -> str:
    if END_OF_TEXT not in text:
        return text
    # Matched backwards: a search for a run that ends the text would take quadratic time.
    return _TRAILING_MARKERS.sub("", text[::-1], count=1)[::-1]


def _spans(pattern: re.Pattern[str], text: str) -> Iterator[tuple[int, int]]:
    """Where each match starts and ends, counted in `_ink`."""
    position = written = 0
    for match in pattern.finditer(text):
        start = written + _ink(text[position : match.start()])
        position, written = match.end(), start + _ink(match[0])
        yield start, written


def _ink(text: str) -> int:
    """Places are counted without spaces, which a token that is decoded alone may lose."""
    return len("".join(text.split()))
