"""An episode: what a model was given and what it wrote, a segment at a time."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import accumulate
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np


@dataclass(frozen=True)
class Example:
    """A prompt and a response to learn from, as token ids. The response has its end token."""

    prompt: list[int]
    response: list[int]
    learned: list[bool] | None = None
    """False on the response's tokens that are not to be learned, such as a user's later turns."""


@dataclass(frozen=True)
class Segment:
    """A context, and the response that the model wrote to it. Arrays have an entry a token."""

    context: list[int]
    response: list[int]  # its end token included
    ended: bool  # False where a limit on length stopped the model
    logprobs: np.ndarray
    values: np.ndarray
    entropy: np.ndarray
    version: int = 0  # of the weights that wrote it: the updates that they had had


@dataclass(frozen=True)
class Sequel:
    """What follows a segment: another context, or the episode's end."""

    context: list[int] | None = None
    reward: float = 0.0  # RL adds it on the segment's last token
    cut_off: bool = False  # a limit stopped the episode, which would have gone on from `context`


@dataclass
class Episode:
    row: Mapping[str, Any]
    segments: list[Segment] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)  # one a segment
    cut_off: bool = False
    unanswered: list[int] | None = None  # the context that a cut-off episode would have had next
    messages: list[dict[str, Any]] = field(default_factory=list)  # of a conversation, whole
    state: Any = None  # the task's own, from `begin` until the episode has its score

    @property
    def response(self) -> list[int]:
        """The model's own tokens in a row. The algorithms see these, and no context."""
        return [token for segment in self.segments for token in segment.response]

    @property
    def segment_ends(self) -> list[int]:
        """The count of those tokens up to the end of each segment."""
        return list(accumulate(len(segment.response) for segment in self.segments))

    def sequences(self) -> list[Example]:
        """What a model reads. A segment whose context goes on from the last shares its sequence."""
        found: list[Example] = []
        for segment in self.segments:
            so_far = found[-1].prompt + found[-1].response if found else None
            if so_far is None or segment.context[: len(so_far)] != so_far:
                found.append(Example(segment.context, segment.response))
                continue
            last, given = found.pop(), segment.context[len(so_far) :]
            learned = last.learned or [True] * len(last.response)
            learned = learned + [False] * len(given) + [True] * len(segment.response)
            found.append(Example(last.prompt, last.response + given + segment.response, learned))
        return found
